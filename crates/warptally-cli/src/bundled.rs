//! The code that a bundle carries: PTX, cubins and their listings, so that the GPU machine needs no tools.

use std::path::Path;

use serde::{Deserialize, Serialize};
use warptally_build::MachineCode;
use warptally_cases::{Code, MachineSource, text};
use warptally_ptx::limits;

use crate::code::{read_bytes, read_ptx};
use crate::error::{Error, Result};

/// What a bundle's manifest says of one piece of code.
#[derive(Serialize, Deserialize)]
pub struct BundledCode {
    pub compiler: String,
    #[serde(default = "one")]
    ptx_modules: usize,
    /// The compute capability, times ten, that its cubins are for.
    sm: Option<u32>,
    /// What made each of its cubins.
    #[serde(default)]
    assemblers: Vec<String>,
    /// Which of them came ready made.
    #[serde(default)]
    given: Vec<usize>,
    #[serde(default)]
    ptxas_flags: Vec<String>,
}

fn one() -> usize {
    1
}

/// The names of the files of one part: its PTX, its cubin and its listing.
fn names(index: usize) -> [String; 3] {
    let stem = if index == 0 { "bundle".into() } else { format!("bundle-{}", index + 1) };
    ["ptx", "cubin", "sass"].map(|extension| format!("{stem}.{extension}"))
}

impl BundledCode {
    /// Writes the PTX, and any machine code for GPUs of `sm`.
    pub fn write(folder: &Path, code: &Code, sm: u32) -> Result<Self> {
        for (index, ptx) in code.ptx.iter().enumerate() {
            text::write(&folder.join(&names(index)[0]), &ptx.text)?;
        }
        let cubins = code.cubins(sm).unwrap_or_default();
        for (index, cubin) in cubins.iter().enumerate() {
            let [_, binary, listing] = names(index).map(|name| folder.join(name));
            text::write(&binary, &cubin.code.cubin)?;
            text::write(&listing, &cubin.code.listing)?;
        }
        Ok(Self {
            compiler: code.compiler.clone(),
            ptx_modules: code.ptx.len(),
            sm: Some(sm),
            assemblers: cubins.iter().map(|cubin| cubin.code.assembler.clone()).collect(),
            given: (0..cubins.len()).filter(|&index| cubins[index].code.is_given).collect(),
            ptxas_flags: code.ptxas_flags().into(),
        })
    }

    pub fn read(&self, folder: &Path) -> Result<Code> {
        let files = |index| names(index).map(|name| folder.join(name));
        let ptx = (0..self.ptx_modules).map(|index| read_ptx(&files(index)[0])).collect::<Result<Vec<_>>>()?;
        let name = files(0)[usize::from(ptx.is_empty())].display().to_string();
        let code = Code::new(&name, &ptx, MachineSource::Ptxas(self.ptxas_flags.clone())).map_err(Error::invalid)?;
        if let Some(sm) = self.sm.filter(|_| !self.assemblers.is_empty() && !warptally_build::is_machine_code_off()) {
            let read = |(index, assembler): (usize, &String)| {
                let [_, cubin, listing] = files(index);
                let listing = text::read(&listing, "the listing", limits::LISTING_BYTES as u64)?;
                let is_given = self.given.contains(&index);
                Ok(MachineCode { cubin: read_bytes(&cubin)?, listing, assembler: assembler.clone(), is_given })
            };
            code.adopt(sm, self.assemblers.iter().enumerate().map(read).collect::<Result<_>>()?);
        }
        Ok(code.made_by(&self.compiler))
    }
}
