//! Finding the runner, or compiling it from the source that this crate carries.

use std::path::{Path, PathBuf};
use std::{env, fs};

use warptally_build::{BuildError, Toolchain, cache_dir, lock};
use xxhash_rust::xxh3::xxh3_64;

use crate::GpuError;

/// The runner's file name. One beside the tool is used as it is.
pub const RUNNER_NAME: &str = "warptally-runner";

/// `runner/` holds links to the files of warptally-runner, which `cargo package` turns into copies. It would leave out
/// a folder that had a `Cargo.toml`, hence the other names.
const SOURCE: [(&str, &str); 11] = [
    ("Cargo.toml", include_str!("../runner/manifest.toml")),
    ("Cargo.lock", include_str!("../runner/lock.toml")),
    (".cargo/config.toml", include_str!("../runner/config.toml")),
    ("build.rs", include_str!("../runner/build.rs")),
    ("src/cuda12.rs", include_str!("../runner/cuda12.rs")),
    ("src/cupti.rs", include_str!("../runner/cupti.rs")),
    ("src/driver.rs", include_str!("../runner/driver.rs")),
    ("src/main.rs", include_str!("../runner/main.rs")),
    ("src/memory.rs", include_str!("../runner/memory.rs")),
    ("src/profiler.rs", include_str!("../runner/profiler.rs")),
    ("src/protocol.rs", include_str!("protocol.rs")),
];

/// `WARPTALLY_RUNNER`, else a runner beside this program, else [`build_runner`]'s.
pub fn find_runner(progress: &dyn Fn(&str)) -> Result<PathBuf, GpuError> {
    let chosen = env::var_os("WARPTALLY_RUNNER").filter(|path| !path.is_empty()).map(PathBuf::from);
    let beside = || Some(env::current_exe().ok()?.with_file_name(RUNNER_NAME)).filter(|path| path.is_file());
    chosen.or_else(beside).map_or_else(|| build_runner(progress), Ok)
}

/// Compiles the runner into the user's cache, unless it is there. That needs Rust, but no CUDA and no driver, and the
/// one file that it gives can be copied to another machine.
pub fn build_runner(progress: &dyn Fn(&str)) -> Result<PathBuf, GpuError> {
    let runners = cache_dir()?.join("runners");
    let version = xxh3_64(SOURCE.map(|(_, text)| text).concat().as_bytes());
    let folder = runners.join(format!("{}-{version:016x}", env::consts::ARCH));
    let runner = folder.join(RUNNER_NAME);
    if runner.is_file() {
        return Ok(runner);
    }
    let _lock = lock(&runners, progress)?;
    if !runner.is_file() {
        progress(&format!("Compiling the GPU runner, once, into {}", folder.display()));
        compile(&folder, &runner)?;
    }
    Ok(runner)
}

fn compile(folder: &Path, runner: &Path) -> Result<(), BuildError> {
    let at = |path: &Path| {
        let path = path.to_owned();
        |source| BuildError::Io { path, source }
    };
    let source = folder.join("source");
    for (name, text) in SOURCE {
        let path = source.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&source))
            .and_then(|()| fs::write(&path, text))
            .map_err(at(&path))?;
    }
    let mut cargo = Toolchain::find(Path::new("."))?.cargo();
    cargo.current_dir(&source).args(["build", "--quiet", "--locked", "--target-dir=target"]);
    let output = cargo.output().map_err(|source| BuildError::NoToolchain { program: "cargo".to_owned(), source })?;
    if !output.status.success() {
        let output = String::from_utf8_lossy(&output.stderr).into_owned();
        return Err(BuildError::Tool { doing: format!("`cargo build` in {}", source.display()), output });
    }
    // Only a whole runner gets its name.
    let built = source.join("target/debug").join(RUNNER_NAME);
    fs::rename(&built, runner).map_err(at(&built))?;
    fs::remove_dir_all(&source).map_err(at(&source))
}

#[cfg(test)]
mod tests {
    use super::SOURCE;

    #[test]
    fn every_module_of_the_runner_is_carried() {
        let main = SOURCE.iter().find(|(name, _)| *name == "src/main.rs").unwrap().1;
        let modules = main.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'));
        let mut needed: Vec<_> = modules.chain(["main"]).map(|module| format!("src/{module}.rs")).collect();
        needed.sort();
        assert_eq!(
            needed,
            SOURCE.map(|(name, _)| name).into_iter().filter(|name| name.starts_with("src/")).collect::<Vec<_>>()
        );
    }
}
