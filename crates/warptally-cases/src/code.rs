//! A suite's compiled code: its PTX, and its machine code for each generation of GPU.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use warptally_build::{MachineCode, NoMachineCode};
use warptally_ptx::{Listing, Module, ParseError};

pub struct Code {
    /// One, unless they came from a cubin or a fat binary.
    pub ptx: Vec<Arc<PtxModule>>,
    /// Such as "rustc 1.95.0".
    pub compiler: String,
    /// Of the file that it came from.
    name: String,
    source: MachineSource,
    cubins: Mutex<BTreeMap<u32, Cubins>>,
}

/// Where machine code comes from.
pub enum MachineSource {
    /// There is to be none.
    Nowhere,
    /// With these flags.
    Ptxas(Vec<String>),
    /// A cubin or a fat binary. If the one kernel that is wanted of it is known, only that is listed.
    Binary { bytes: Vec<u8>, kernel: Option<String> },
}

pub struct PtxModule {
    /// What its lines are reported by.
    pub name: String,
    pub text: String,
    pub module: Module,
}

pub struct Cubin {
    /// What its listing's lines are reported by.
    pub name: String,
    pub code: MachineCode,
    pub listing: Result<Listing, ParseError>,
    /// Why the driver would not load it, once it has said so.
    pub refusal: OnceLock<String>,
}

/// There is at least one.
pub type Cubins = Result<Vec<Arc<Cubin>>, NoMachineCode>;

impl Code {
    /// `name` is what the PTX's lines are reported by.
    pub fn new(name: &str, ptx: &[String], source: MachineSource) -> Result<Self, ParseError> {
        let module = |(index, text): (usize, &String)| {
            // A C string that was saved whole ends in a NUL.
            let text = text.trim_end_matches(['\0', '\r', '\n']).to_owned() + "\n";
            let is_named = ptx.len() == 1 && !matches!(source, MachineSource::Binary { .. });
            let name = if is_named { name.into() } else { part_name(name, "PTX", index, ptx.len()) };
            Ok(Arc::new(PtxModule { module: Module::parse(&text, &name)?, name, text }))
        };
        let ptx = ptx.iter().enumerate().map(module).collect::<Result<_, _>>()?;
        Ok(Self { ptx, compiler: String::new(), name: name.into(), source, cubins: Mutex::default() })
    }

    #[must_use]
    pub fn made_by(self, compiler: &str) -> Self {
        Self { compiler: compiler.into(), ..self }
    }

    /// Takes machine code that was made elsewhere, so that no tool is needed for GPUs of `sm`.
    pub fn adopt(&self, sm: u32, codes: Vec<MachineCode>) {
        self.known_cubins().insert(sm, Ok(self.parse(codes)));
    }

    /// What a GPU of compute capability `sm`, times ten, runs.
    pub fn cubins(&self, sm: u32) -> Cubins {
        self.known_cubins().entry(sm).or_insert_with(|| Ok(self.parse(self.make(sm)?))).clone()
    }

    fn known_cubins(&self) -> MutexGuard<'_, BTreeMap<u32, Cubins>> {
        self.cubins.lock().expect("no thread panics with it")
    }

    fn make(&self, sm: u32) -> Result<Vec<MachineCode>, NoMachineCode> {
        let (mut codes, flags) = match &self.source {
            MachineSource::Nowhere => return Err(NoMachineCode::Off),
            MachineSource::Ptxas(_) if self.ptx.is_empty() => {
                return Err(NoMachineCode::NoneFits(format!(
                    "{} has neither PTX nor machine code for sm_{sm}",
                    self.name
                )));
            }
            MachineSource::Ptxas(flags) => (Vec::new(), &flags[..]),
            MachineSource::Binary { bytes, kernel } => match warptally_build::read_binary(bytes, sm, kernel.as_deref())
            {
                Err(NoMachineCode::NoneFits(_)) if !self.ptx.is_empty() => (Vec::new(), &[][..]),
                Ok(codes) if codes.iter().flat_map(functions).any(|it| Some(it) == kernel.as_deref()) => {
                    return Ok(codes);
                }
                listed => (listed?, &[][..]),
            },
        };
        // The driver too compiles the PTX of a unit that has no cubin for its GPU.
        let listed = HashSet::<_>::from_iter(codes.iter().flat_map(functions));
        let is_listed = |ptx: &PtxModule| ptx.module.kernel_names().iter().all(|name| listed.contains(name));
        let unlisted = self.ptx.iter().filter(|ptx| codes.is_empty() || !is_listed(ptx));
        let assembled = Vec::from_iter(unlisted.map(|ptx| warptally_build::machine_code(&ptx.text, sm, flags)));
        match codes.is_empty() {
            true => codes = assembled.into_iter().collect::<Result<_, _>>()?,
            // Those that fail fall back to their PTX.
            false => codes.extend(assembled.into_iter().flatten()),
        }
        Ok(codes)
    }

    fn parse(&self, codes: Vec<MachineCode>) -> Vec<Arc<Cubin>> {
        let count = codes.len();
        let homes = self.ptx.iter().flat_map(|ptx| ptx.module.kernel_names().into_iter().map(move |name| (name, ptx)));
        let homes = HashMap::<_, _>::from_iter(homes);
        let cubin = |(index, code): (usize, MachineCode)| {
            let name = part_name(&self.name, "SASS", index, count);
            let ptx = functions(&code).find_map(|function| homes.get(function));
            let listing = Listing::parse(&code.listing, &name, ptx.map_or(&self.name, |ptx| &ptx.name));
            Arc::new(Cubin { name, code, listing, refusal: OnceLock::new() })
        };
        codes.into_iter().enumerate().map(cubin).collect()
    }

    /// Whether a cubin was made from this PTX. A fat binary may hold PTX for another architecture, which
    /// `__CUDA_ARCH__` can make other code.
    pub fn is_source_of(&self, ptx: &PtxModule, cubin: &Cubin) -> bool {
        let is_same_target = || cubin.listing.as_ref().ok().map(Listing::sm) == warptally_build::target_sm(&ptx.text);
        !cubin.code.is_given || is_same_target()
    }

    /// What ptxas is given besides the PTX.
    pub fn ptxas_flags(&self) -> &[String] {
        if let MachineSource::Ptxas(flags) = &self.source { flags } else { &[] }
    }

    /// The PTX or the listing whose lines are reported by this name.
    pub fn text_of(&self, name: &str) -> Option<String> {
        let cubins = self.known_cubins();
        let listings = cubins.values().flatten().flatten().map(|cubin| (&cubin.name, &cubin.code.listing));
        let mut texts = self.ptx.iter().map(|ptx| (&ptx.name, &ptx.text)).chain(listings);
        texts.find(|(known, _)| *known == name).map(|(_, text)| text.clone())
    }

    /// The same on every machine, whatever tools it has.
    pub fn bytes(&self) -> Vec<u8> {
        match &self.source {
            MachineSource::Binary { bytes, .. } => bytes.clone(),
            _ => self.ptx.iter().flat_map(|ptx| ptx.text.bytes()).collect(),
        }
    }
}

/// The names of a listing's functions, without parsing it.
fn functions(code: &MachineCode) -> impl Iterator<Item = &str> {
    code.listing.lines().filter_map(|line| line.strip_prefix(".text.")?.strip_suffix(':'))
}

fn part_name(file: &str, language: &str, index: usize, count: usize) -> String {
    let file = file.strip_suffix(" (as PTX)").unwrap_or(file);
    let part = if count > 1 { format!(", part {}", index + 1) } else { String::new() };
    format!("{file} (as {language}{part})")
}
