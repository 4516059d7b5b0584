//! Reads compiled code from files: PTX, a cubin, a fat binary, or what a bundle carries.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use warptally_build::{MachineCode, NoMachineCode, Ptx};
use warptally_cases::{Code, Cubin, MachineSource, text};
use warptally_ptx::limits;

use crate::error::{Error, Result};
use crate::home::BundleManifest;

const MAX_BINARY_BYTES: u64 = 1 << 30;

/// Gives the code, and its compiler's name. `name` is what its lines are reported by.
pub fn of_ptx(Ptx { text, compiler }: Ptx, name: &str, ptxas_flags: Vec<String>) -> Result<(Code, String)> {
    Ok((Code::new(name, &[text], MachineSource::Ptxas(ptxas_flags)).map_err(Error::invalid)?, compiler))
}

/// The same for a file, whose sources are named from `root`. Of a fat binary, it takes what a GPU of compute capability
/// `sm` would.
pub fn read(path: &Path, root: &Path, sm: impl FnOnce() -> Result<u32>) -> Result<(Code, String)> {
    require_file(path)?;
    let mut start = Vec::new();
    // A file that cannot be read is reported below.
    _ = File::open(path).and_then(|file| file.take(4).read_to_end(&mut start));
    let is_named_binary = path.extension().is_some_and(|it| it == "cubin" || it == "fatbin");
    if warptally_build::is_binary(&start) || is_named_binary {
        return read_binary(path, sm()?);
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

fn read_ptx(path: &Path) -> Result<String> {
    Ok(text::read(path, "the PTX", limits::TEXT_BYTES as u64)?)
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    if path.metadata().map_err(Error::at(path))?.len() > MAX_BINARY_BYTES {
        return Err(Error::at(path)(
            "this is past the limit of 1 GiB; take the kernel's cubin out with `cuobjdump -xelf`",
        ));
    }
    fs::read(path).map_err(Error::at(path))
}

fn read_binary(path: &Path, sm: u32) -> Result<(Code, String)> {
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
    let ptx = warptally_build::embedded_ptx(&bytes, sm).map_err(refuse)?;
    let code = Code::new(&name, &ptx, MachineSource::Binary(bytes)).map_err(Error::invalid)?;
    let compiler = match (ptx.first(), code.cubins(sm)) {
        (_, Err(lack @ NoMachineCode::Rejected(_))) | (None, Err(lack)) => return Err(refuse(lack)),
        (_, Ok(cubins)) => cubins[0].code.assembler.clone(),
        (Some(ptx), Err(_)) => compiler_of(ptx),
    };
    Ok((code, compiler))
}

/// The names of the files of a bundle's part: its PTX, its cubin and its listing.
fn bundled(index: usize) -> [String; 3] {
    let stem = if index == 0 { "bundle".into() } else { format!("bundle-{}", index + 1) };
    ["ptx", "cubin", "sass"].map(|extension| format!("{stem}.{extension}"))
}

pub fn read_bundle(root: &Path, manifest: &BundleManifest) -> Result<Code> {
    let files = |index| bundled(index).map(|name| root.join(name));
    let ptx = (0..manifest.ptx_modules).map(|index| read_ptx(&files(index)[0])).collect::<Result<Vec<_>>>()?;
    let name = files(0)[usize::from(ptx.is_empty())].display().to_string();
    let code = Code::new(&name, &ptx, MachineSource::Ptxas(manifest.ptxas_flags.clone())).map_err(Error::invalid)?;
    if let Some(sm) = manifest.sm.filter(|_| !manifest.assemblers.is_empty() && !warptally_build::is_machine_code_off())
    {
        let read = |(index, assembler): (usize, &String)| {
            let [_, cubin, listing] = files(index);
            let listing = text::read(&listing, "the listing", limits::LISTING_BYTES as u64)?;
            Ok(MachineCode {
                cubin: read_bytes(&cubin)?,
                listing,
                assembler: assembler.clone(),
                is_given: manifest.given.contains(&index),
            })
        };
        code.adopt(sm, manifest.assemblers.iter().enumerate().map(read).collect::<Result<_>>()?);
    }
    Ok(code)
}

/// Writes the PTX, and any machine code for GPUs of `sm`. Gives the cubins.
pub fn write_bundle(root: &Path, code: &Code, sm: u32) -> Result<Vec<Rc<Cubin>>> {
    for (index, ptx) in code.ptx.iter().enumerate() {
        text::write(&root.join(&bundled(index)[0]), &ptx.text)?;
    }
    let cubins = code.cubins(sm).unwrap_or_default();
    for (index, cubin) in cubins.iter().enumerate() {
        let [_, binary, listing] = bundled(index).map(|name| root.join(name));
        text::write(&binary, &cubin.code.cubin)?;
        text::write(&listing, &cubin.code.listing)?;
    }
    Ok(cubins)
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
