//! From PTX, a cubin or a fat binary to machine code, with the first tools that can do it.

use super::NoMachineCode::{NoneFits, NotInstalled, Off, Rejected, Unable};
use super::cubin::{self, Architecture};
use super::fat_binary::{self, Chosen, Kind};
use super::run::unable;
use super::store::Store;
use super::tools::{self, Folders, Pair, identity};
use super::{MachineCode, NoMachineCode, nvdisasm, ptxas};
use crate::process::text;

/// Assembles PTX for GPUs of compute capability `sm`, times ten, or else for its own target, and lists the result.
/// `flags` are for ptxas.
pub fn machine_code(ptx: &str, sm: u32, flags: &[String]) -> Result<MachineCode, NoMachineCode> {
    if tools::is_machine_code_off() {
        return Err(Off);
    }
    Toolbox::of_this_machine().machine_code(ptx, sm, flags)
}

/// Lists a cubin, or the cubins that a GPU of `sm` would load from a fat binary. There is at least one. If one of them has a
/// `kernel` of that very name, only that kernel is listed, which in a library's large cubin is ten times as quick.
pub fn read_binary(bytes: &[u8], sm: u32, kernel: Option<&str>) -> Result<Vec<MachineCode>, NoMachineCode> {
    if tools::is_machine_code_off() {
        return Err(Off);
    }
    Toolbox::of_this_machine().read_binary(bytes, sm, kernel)
}

/// The cubins that a GPU of `sm` would load from a cubin or a fat binary.
pub fn cubins_in(bytes: &[u8], sm: u32) -> Result<Vec<Vec<u8>>, NoMachineCode> {
    if cubin::is_elf(bytes) {
        return Ok(vec![bytes.into()]);
    }
    Ok(Toolbox::of_this_machine().choose(bytes, Kind::Cubin, sm)?.images)
}

/// Whether a file that starts with these bytes is a cubin or a fat binary.
pub fn is_binary(start: &[u8]) -> bool {
    cubin::is_elf(start) || fat_binary::is_fat_binary(start)
}

/// The PTX modules that a driver would compile from a fat binary for a GPU of `sm`. A cubin has none.
pub fn embedded_ptx(bytes: &[u8], sm: u32) -> Result<Vec<String>, NoMachineCode> {
    Toolbox::of_this_machine().embedded_ptx(bytes, sm)
}

pub(super) struct Toolbox {
    pub folders: Folders,
    pub store: Store,
}

impl Toolbox {
    fn of_this_machine() -> Self {
        Self { folders: Folders::of_this_machine(), store: Store::of_this_user() }
    }

    pub fn machine_code(&self, ptx: &str, sm: u32, flags: &[String]) -> Result<MachineCode, NoMachineCode> {
        let flags = [&[format!("-arch={}", ptxas::architecture(ptx, sm))], flags].concat();
        let pairs = self.folders.pairs();
        if pairs.is_empty() {
            // ptxas alone can still say that the PTX is at fault.
            first_able("ptxas", &self.folders.all("ptxas"), |tool| ptxas::run(tool, ptx, &flags))?;
        }
        first_able("nvdisasm", &pairs, |pair| {
            let tools = identity(&pair.ptxas) + &identity(&pair.nvdisasm);
            let joined = flags.join("\0");
            let key = [ptx, &joined, &tools].map(str::as_bytes);
            self.store.get_or_make(&key, || assemble_and_list(pair, ptx, &flags))
        })
    }

    pub fn read_binary(&self, bytes: &[u8], sm: u32, kernel: Option<&str>) -> Result<Vec<MachineCode>, NoMachineCode> {
        if cubin::is_elf(bytes) {
            let check = |made: Architecture| if made.runs_on(sm) { Ok(()) } else { Err(no_cubin(&[made], sm)) };
            check(Architecture::of_elf(bytes)?)?;
            let code = self.list(bytes, kernel.and_then(|name| cubin::symbol_index(bytes, name)))?;
            Architecture::of_listing(&code.listing).map_or(Ok(()), check)?;
            return Ok(vec![code]);
        }
        let Chosen { images, present } = self.choose(bytes, Kind::Cubin, sm)?;
        if images.is_empty() {
            return Err(no_cubin(&present, sm));
        }
        match images.iter().find_map(|cubin| Some((cubin, cubin::symbol_index(cubin, kernel?)?))) {
            Some((cubin, symbol)) => Ok(vec![self.list(cubin, Some(symbol))?]),
            None => images.iter().map(|cubin| self.list(cubin, None)).collect(),
        }
    }

    pub fn embedded_ptx(&self, bytes: &[u8], sm: u32) -> Result<Vec<String>, NoMachineCode> {
        if cubin::is_elf(bytes) {
            return Architecture::of_elf(bytes).map(|_| Vec::new());
        }
        Ok(self.choose(bytes, Kind::Ptx, sm)?.images.iter().map(|ptx| text(ptx).replace('\0', "")).collect())
    }

    fn choose(&self, bytes: &[u8], kind: Kind, sm: u32) -> Result<Chosen, NoMachineCode> {
        if !fat_binary::is_fat_binary(bytes) {
            let fix = "`nvcc -cubin` and `nvcc -fatbin` make those";
            return Err(Rejected(format!("this is neither a cubin nor a fat binary; {fix}")));
        }
        // An old cuobjdump calls a new fat binary invalid, so each one gets a try.
        let tools = self.folders.all("cuobjdump");
        let mut answers = tools.iter().map(|tool| fat_binary::choose(tool, bytes, kind, sm));
        let first = answers.next().ok_or(NotInstalled("cuobjdump"))?;
        first.or_else(|error| answers.find_map(Result::ok).ok_or(error))
    }

    /// With a `symbol`, the listing has the code of that function alone.
    fn list(&self, cubin: &[u8], symbol: Option<usize>) -> Result<MachineCode, NoMachineCode> {
        let symbol = symbol.map(|index| index.to_string());
        let flags =
            Vec::from_iter([nvdisasm::SOURCE_LINES].into_iter().chain(symbol.iter().flat_map(|it| ["-fun", it])));
        first_able("nvdisasm", &self.folders.all("nvdisasm"), |tool| {
            self.store.get_or_make(&[cubin, identity(tool).as_bytes(), flags.concat().as_bytes()], || {
                let assembler = cubin::maker(cubin).map(|(tool, version)| format!("{tool} {version}"));
                let assembler = assembler.unwrap_or_else(|| "ptxas (version unknown)".into());
                let listing = nvdisasm::run(tool, cubin, &flags)?;
                Ok(MachineCode { listing, cubin: cubin.to_vec(), assembler, is_given: true })
            })
        })
    }
}

fn assemble_and_list(pair: &Pair, ptx: &str, flags: &[String]) -> Result<MachineCode, NoMachineCode> {
    let cubin = ptxas::run(&pair.ptxas, ptx, flags)?;
    let has_source_lines = ptx.lines().any(|line| line.split_whitespace().next() == Some(".loc"));
    let lines = if has_source_lines { nvdisasm::SOURCE_LINES } else { nvdisasm::PTX_LINES };
    let listing = nvdisasm::run(&pair.nvdisasm, &cubin, &[lines]).map_err(|error| match error {
        // ptxas has just made this cubin, so the user's input is not at fault.
        Rejected(why) => unable(&pair.nvdisasm, why),
        other => other,
    })?;
    let version = tools::version(&pair.ptxas).unwrap_or_else(|| "(version unknown)".into());
    Ok(MachineCode { cubin, listing, assembler: format!("ptxas {version}"), is_given: false })
}

/// The answer of the first tool that is able to give one, or else why the first was not.
fn first_able<Tool, T>(
    name: &'static str,
    tools: &[Tool],
    attempt: impl FnMut(&Tool) -> Result<T, NoMachineCode>,
) -> Result<T, NoMachineCode> {
    let mut first_failure = None;
    for answer in tools.iter().map(attempt) {
        match answer {
            Err(failure @ Unable(_)) => first_failure = first_failure.or(Some(failure)),
            answer => return answer,
        }
    }
    Err(first_failure.unwrap_or(NotInstalled(name)))
}

fn no_cubin(present: &[Architecture], sm: u32) -> NoMachineCode {
    let names: Vec<_> = present.iter().map(Architecture::to_string).collect();
    let has =
        if names.is_empty() { "no machine code".into() } else { format!("machine code for {}", names.join(", ")) };
    NoneFits(format!(
        "a GPU of sm_{sm} cannot load this file, which has {has}; compile it with -arch=sm_{sm}, or name its GPU with --device"
    ))
}
