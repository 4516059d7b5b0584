//! `core` for the GPU, built once for each toolchain and target.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use crate::error::at;
use crate::process::{cache_dir, lock, stdout};
use crate::{BuildError, Toolchain};

pub(crate) const TARGET: &str = "nvptx64-nvidia-cuda";

/// Raised whenever this file changes what a sysroot holds.
const VERSION: u32 = 1;

/// rustc links this crate to every other, but its functions never reach the PTX, so it can be empty.
const COMPILER_BUILTINS: &str = "#![feature(compiler_builtins)]\n#![compiler_builtins]\n#![no_std]\n";

/// A GPU architecture, as LLVM calls it.
#[derive(Clone, Copy)]
pub(crate) struct Cpu {
    pub sm: u32,
    pub is_specific: bool,
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.sm, if self.is_specific { "a" } else { "" })
    }
}

/// What every crate that goes into the PTX is compiled with, `core` included.
pub(crate) fn codegen_flags(cpu: Cpu) -> Vec<String> {
    // ISA 8.0 is the newest that every CUDA 12 driver reads. Later GPUs need a later ISA, which LLVM then picks.
    let isa = (cpu.sm <= 90).then_some("-Ctarget-feature=+ptx80");
    let flags = [
        // Jump threading copies a barrier into both arms of a branch, which is undefined on a GPU.
        "-Zmir-enable-passes=-JumpThreading",
        // A load that is sunk towards its first use loses its source line. ptxas schedules loads by itself.
        "-Cllvm-args=-disable-machine-sink",
        // ptxas refuses anything fuller.
        "-Cdebuginfo=line-directives-only",
        // A panic is one `trap`, with no message to format.
        "-Zunstable-options",
        "-Cpanic=immediate-abort",
    ];
    flags.into_iter().chain(isa).map(str::to_owned).chain([format!("-Ctarget-cpu={cpu}")]).collect()
}

/// The folder to give to `--sysroot`.
pub(crate) fn ensure(toolchain: &Toolchain, cpu: Cpu, progress: &dyn Fn(&str)) -> Result<PathBuf, BuildError> {
    let sysroots = cache_dir()?.join("sysroots");
    let sysroot = sysroots.join(format!("{}-{cpu}-v{VERSION}", toolchain.id));
    if sysroot.is_dir() {
        return Ok(sysroot);
    }
    let _lock = lock(&sysroots, progress)?;
    if !sysroot.is_dir() {
        let source = toolchain.fetch_library_source(progress)?;
        progress(&format!("Compiling `core` for {cpu}, once for {}, into {}", toolchain.name(), sysroot.display()));
        // Only a whole sysroot gets its name. What a killed run left here is overwritten.
        let staging = sysroot.with_added_extension("partial");
        build(toolchain, cpu, &source, &staging)?;
        fs::rename(&staging, &sysroot).map_err(at(&sysroot))?;
    }
    Ok(sysroot)
}

pub(crate) fn libraries(sysroot: &Path) -> PathBuf {
    sysroot.join("lib/rustlib").join(TARGET).join("lib")
}

fn build(toolchain: &Toolchain, cpu: Cpu, source: &Path, sysroot: &Path) -> Result<(), BuildError> {
    let libraries = libraries(sysroot);
    fs::create_dir_all(&libraries).map_err(at(&libraries))?;
    let builtins = sysroot.join("compiler_builtins.rs");
    fs::write(&builtins, COMPILER_BUILTINS).map_err(at(&builtins))?;

    for (name, root) in [("core", source.join("core/src/lib.rs")), ("compiler_builtins", builtins)] {
        let mut rustc = toolchain.rustc();
        rustc.env("RUSTC_BOOTSTRAP", "1").arg(root).args(["--crate-name", name, "--crate-type=rlib", "--edition=2024"]);
        rustc.args(["--target", TARGET, "-Copt-level=3", "-Ccodegen-units=1"]).args(codegen_flags(cpu));
        // Bitcode alone is a third of the work, and link-time optimisation reads nothing else.
        rustc.args(["-Clinker-plugin-lto", "-Zforce-unstable-if-unmarked", "--cap-lints=allow"]);
        rustc.arg(format!("--remap-path-prefix={}=/rustc/library", source.display()));
        rustc.arg("--sysroot").arg(sysroot).arg("--out-dir").arg(&libraries);
        stdout(&mut rustc, &format!("compiling `{name}` for {cpu}"))?;
    }
    Ok(())
}
