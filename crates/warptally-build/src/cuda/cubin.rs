//! What a cubin says of itself, and which GPUs load it.

use std::fmt;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

use super::NoMachineCode;
use super::tools::version_in;

const HEADER_BYTES: usize = 64;
const EM_CUDA: [u8; 2] = 190u16.to_le_bytes();
/// From this version of the ELF ABI on, the architecture is the second byte of the flags, not the first.
const NEW_ABI: u8 = 8;

pub(super) fn is_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x7fELF")
}

/// The compute capability, times ten, that a cubin is for. `None` for anything else.
pub fn cubin_sm(bytes: &[u8]) -> Option<u32> {
    Some(Architecture::of_elf(bytes).ok().filter(|_| is_elf(bytes))?.sm)
}

/// Where the symbol table has a function.
pub(super) fn symbol_index(cubin: &[u8], name: &str) -> Option<usize> {
    let file = ElfFile64::<LittleEndian>::parse(cubin).ok()?;
    file.section_by_name(&format!(".text.{name}"))?;
    Some(file.symbols().find(|symbol| symbol.name() == Ok(name))?.index().0)
}

/// The names of the variables that a cubin has in some sections. The error says how it is damaged.
pub fn cubin_variables<'a>(cubin: &'a [u8], sections: &[&str]) -> Result<Vec<&'a str>, String> {
    let read = || {
        let file = ElfFile64::<LittleEndian>::parse(cubin)?;
        let mut names = Vec::new();
        for section in file.sections().filter(|it| it.name().is_ok_and(|name| sections.contains(&name))) {
            for symbol in file.symbols().filter(|it| it.section_index() == Some(section.index()) && it.size() > 0) {
                names.push(symbol.name()?);
            }
        }
        Ok(names)
    };
    read().map_err(|error: object::Error| error.to_string())
}

/// The PTX that ptxas keeps in a cubin with line information, a NUL after each line.
pub fn debug_ptx(cubin: &[u8]) -> Option<String> {
    let file = ElfFile64::<LittleEndian>::parse(cubin).ok()?;
    Some(crate::process::text(file.section_by_name(".nv_debug_ptx_txt")?.data().ok()?).replace('\0', "\n"))
}

/// Such as `sm_86` or `sm_90a`. Of two that a GPU can load, it takes the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Architecture {
    pub sm: u32,
    reach: Reach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Portable,
    Family,
    OneChip,
}

impl Architecture {
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.strip_prefix("sm_")?;
        let suffixes = [("a", Reach::OneChip), ("f", Reach::Family), ("", Reach::Portable)];
        suffixes
            .into_iter()
            .find_map(|(suffix, reach)| Some(Self { sm: name.strip_suffix(suffix)?.parse().ok()?, reach }))
    }

    /// From an ELF file's header, which does not tell `sm_90a` from `sm_90`.
    pub fn of_elf(bytes: &[u8]) -> Result<Self, NoMachineCode> {
        let Some(header) = bytes.first_chunk::<HEADER_BYTES>() else {
            return Err(NoMachineCode::Rejected("the cubin is damaged: it ends within its header".into()));
        };
        if header[18..20] != EM_CUDA {
            return Err(NoMachineCode::Rejected(
                "this is a program, library or object file for a CPU; `cuobjdump -xelf all FILE` extracts its cubins"
                    .into(),
            ));
        }
        Ok(Self { sm: header[48 + usize::from(header[8] >= NEW_ABI)].into(), reach: Reach::Portable })
    }

    pub fn of_listing(listing: &str) -> Option<Self> {
        Self::parse(listing.lines().find_map(|line| line.trim().strip_prefix(".target"))?.trim())
    }

    /// Whether a GPU of `sm` loads a cubin for this architecture.
    pub fn runs_on(self, sm: u32) -> bool {
        self.sm == sm || (self.reach != Reach::OneChip && self.sm / 10 == sm / 10 && self.sm < sm)
    }

    /// Whether PTX for this architecture compiles for a GPU of `sm`.
    pub fn compiles_for(self, sm: u32) -> bool {
        self.runs_on(sm) || (self.reach == Reach::Portable && self.sm < sm)
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let suffix = match self.reach {
            Reach::Portable => "",
            Reach::Family => "f",
            Reach::OneChip => "a",
        };
        write!(f, "sm_{}{suffix}", self.sm)
    }
}

/// The tool that wrote a cubin, and its version.
pub(super) fn maker(cubin: &[u8]) -> Option<(String, String)> {
    // A note holds the tool's name and then its version line, each ended by a zero.
    let strings = || cubin.split(|&byte| byte == 0);
    let noted = strings().zip(strings().skip(1)).find_map(|(tool, line)| {
        let line = str::from_utf8(line).ok().filter(|line| line.starts_with("Cuda compilation tools"))?;
        Some((str::from_utf8(tool).ok().filter(|tool| !tool.is_empty())?.to_owned(), version_in(line)?.to_owned()))
    });
    // Before that note, the header's version field held the release: 124 for 12.4.
    let release = || cubin.get(20).filter(|&&release| cubin[8] < NEW_ABI && release >= 70);
    noted.or_else(|| release().map(|release| ("ptxas".into(), format!("{}.{}", release / 10, release % 10))))
}
