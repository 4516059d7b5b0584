//! Reads compiled code from files: PTX, a cubin or a fat binary.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use rayon::prelude::*;
use warptally_build::{NoMachineCode, Ptx};
use warptally_cases::case_file::OwnCode;
use warptally_cases::{Code, MachineSource, text};
use warptally_ptx::limits;

use crate::error::{Error, Result};

const MAX_BINARY_BYTES: u64 = 1 << 30;

/// `name` is what its lines are reported by.
pub fn of_ptx(Ptx { text, compiler }: Ptx, name: &str, ptxas_flags: Vec<String>) -> Result<Code> {
    Ok(Code::new(name, &[text], MachineSource::Ptxas(ptxas_flags)).map_err(Error::invalid)?.made_by(&compiler))
}

/// The same for a file, whose sources are named from `root`. Of a fat binary, it takes what a GPU of compute capability
/// `sm` would.
pub fn read(path: &Path, root: &Path, sm: impl FnOnce() -> Result<u32>) -> Result<Code> {
    require_file(path)?;
    let mut start = Vec::new();
    // A file that cannot be read is reported below.
    _ = File::open(path).and_then(|file| file.take(4).read_to_end(&mut start));
    let is_named_binary = path.extension().is_some_and(|it| it == "cubin" || it == "fatbin");
    if warptally_build::is_binary(&start) || is_named_binary {
        return read_binary(path, sm()?, None, None);
    }
    let text = with_relative_sources(&read_ptx(path)?, root);
    of_ptx(Ptx { compiler: compiler_of(&text), text }, &path.display().to_string(), Vec::new())
}

/// nvcc names its sources by absolute paths. Those in `root`, or near it, get paths from there.
pub fn with_relative_sources(ptx: &str, root: &Path) -> String {
    const MAX_PARENTS: usize = 2;
    let Ok(root) = Path::new(".").join(root).canonicalize() else { return ptx.into() };
    let relative = |line: &str| {
        let (head, rest) = line.split_once('"').filter(|(head, _)| head.trim_start().starts_with(".file"))?;
        let (path, tail) = rest.split_once('"')?;
        let path = Some(Path::new(path)).filter(|path| path.is_absolute())?;
        // Libraries are told from the user's code by their paths.
        path.components().all(|part| part.as_os_str() != "include" || path.starts_with(&root)).then_some(())?;
        let path = path.canonicalize().unwrap_or(path.into());
        let folders = root.ancestors().take(MAX_PARENTS + 1).filter(|folder| folder.parent().is_some());
        let (ups, within) = folders.enumerate().find_map(|(ups, it)| Some((ups, path.strip_prefix(it).ok()?)))?;
        let within = within.to_str().filter(|it| it.is_ascii() && !it.contains(['"', '\\']))?;
        Some(format!("{head}\"{}{within}\"{tail}", "../".repeat(ups)))
    };
    ptx.split_inclusive('\n').map(|line| relative(line).map_or(Cow::from(line), Cow::from)).collect()
}

pub fn read_ptx(path: &Path) -> Result<String> {
    Ok(text::read(path, "the PTX", limits::TEXT_BYTES as u64)?)
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    if path.metadata().map_err(Error::at(path))?.len() > MAX_BINARY_BYTES {
        return Err(Error::at(path)(
            "this is past the limit of 1 GiB; take the kernel's cubin out with `cuobjdump -xelf`",
        ));
    }
    fs::read(path).map_err(Error::at(path))
}

/// Only `kernel` need be listed, if it is given. `own_ptx` is the file that a cubin was made from.
pub fn read_binary(path: &Path, sm: u32, kernel: Option<&str>, own_ptx: Option<&Path>) -> Result<Code> {
    [path].into_iter().chain(own_ptx).try_for_each(require_file)?;
    let (bytes, name) = (read_bytes(path)?, path.display().to_string());
    let refuse = |lack: NoMachineCode| match lack {
        NoMachineCode::Rejected(why) | NoMachineCode::NoneFits(why) => Error::at(path)(why),
        NoMachineCode::Off => {
            Error::unsupported(format!("{name}: this has no PTX, and WARPTALLY_MACHINE_CODE=0 rules out machine code"))
        }
        NoMachineCode::NotInstalled(tool) => {
            Error::unsupported(format!("{name}: reading this takes {tool}; `doctor --fetch-tools` fetches it"))
        }
        NoMachineCode::Unable(why) => Error::unsupported(format!("{name}: {why}")),
    };
    let ptx = match own_ptx {
        Some(path) => vec![read_ptx(path)?],
        None => warptally_build::embedded_ptx(&bytes, sm).map_err(refuse)?,
    };
    let code = Code::new(&name, &ptx, MachineSource::Binary { bytes, kernel: kernel.map(Into::into) })
        .map_err(Error::invalid)?;
    let compiler = match (ptx.first(), code.cubins(sm)) {
        (_, Err(lack @ NoMachineCode::Rejected(_))) | (None, Err(lack)) => return Err(refuse(lack)),
        (_, Ok(cubins)) => cubins[0].code.assembler.clone(),
        (Some(ptx), Err(_)) => compiler_of(ptx),
    };
    Ok(code.made_by(&compiler))
}

/// Has the tools list many binaries side by side, into their cache. Whatever fails is reported when it is read.
pub fn list_ahead(codes: &[&OwnCode], sm: u32) {
    codes.par_iter().for_each(|code| {
        let bytes = code.binary.as_deref().filter(|path| path.is_file()).and_then(|path| read_bytes(path).ok());
        _ = bytes.map(|bytes| warptally_build::read_binary(&bytes, sm, Some(&code.kernel)));
    });
}

/// Opening a pipe could wait for ever.
pub fn require_file(path: &Path) -> Result<()> {
    match path.metadata() {
        Ok(found) if !found.is_file() => Err(Error::at(path)("the code must be a file")),
        _ => Ok(()),
    }
}

/// Compilers sign their PTX in the comment at its top.
pub fn compiler_of(ptx: &str) -> String {
    let after = |mark| ptx.lines().take(12).find_map(|line| Some(line.split_once(mark)?.1.trim()));
    let release = after("Cuda compilation tools, release")
        .map(|release| format!("CUDA {}", release.rsplit(", V").next().unwrap_or(release)));
    release.or_else(|| after("Generated by").map(Into::into)).unwrap_or_else(|| "an unknown compiler".into())
}
