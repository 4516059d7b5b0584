//! Programs whose source warptally carries, and compiles into the user's cache when they are first needed.

use std::path::{Path, PathBuf};
use std::{env, fs};

use xxhash_rust::xxh3::xxh3_64;

use crate::error::at;
use crate::{BuildError, Toolchain, cache_dir, lock, process};

pub struct Carried {
    /// Such as "the GPU runner".
    pub what: &'static str,
    /// The name of the one file that cargo makes of it.
    pub file: &'static str,
    /// The variable that can name another such file.
    pub variable: &'static str,
    /// Each file's path and text.
    pub source: &'static [(&'static str, &'static str)],
}

impl Carried {
    /// The variable's file, else one beside this program, else [`Carried::build`]'s.
    pub fn find(&self, progress: &dyn Fn(&str)) -> Result<PathBuf, BuildError> {
        let chosen = env::var_os(self.variable).filter(|path| !path.is_empty()).map(PathBuf::from);
        let beside = || Some(env::current_exe().ok()?.with_file_name(self.file)).filter(|path| path.is_file());
        chosen.or_else(beside).map_or_else(|| self.build(progress), Ok)
    }

    /// Compiles it, unless it is in the cache. That needs Rust, but no CUDA and no driver, and the one file that it
    /// gives can be copied to another machine.
    pub fn build(&self, progress: &dyn Fn(&str)) -> Result<PathBuf, BuildError> {
        let all = cache_dir()?.join("runners");
        let version = xxh3_64(String::from_iter(self.source.iter().map(|(_, text)| *text)).as_bytes());
        let folder = all.join(format!("{}-{version:016x}", env::consts::ARCH));
        let file = folder.join(self.file);
        if file.is_file() {
            return Ok(file);
        }
        let _lock = lock(&all, progress)?;
        if !file.is_file() {
            progress(&format!("Compiling {}, once, into {}", self.what, folder.display()));
            self.compile(&folder.join("source"), &file)?;
        }
        Ok(file)
    }

    fn compile(&self, source: &Path, file: &Path) -> Result<(), BuildError> {
        for (name, text) in self.source {
            let path = source.join(name);
            fs::create_dir_all(path.parent().unwrap_or(source))
                .and_then(|()| fs::write(&path, text))
                .map_err(at(&path))?;
        }
        let mut cargo = Toolchain::find(Path::new("."))?.cargo();
        cargo.current_dir(source).args(["build", "--quiet", "--locked", "--target-dir=target"]);
        process::stdout(&mut cargo, &format!("`cargo build` in {}", source.display()))?;
        // Only a whole file gets its name.
        let built = source.join("target/debug").join(self.file);
        fs::rename(&built, file).map_err(at(&built))?;
        fs::remove_dir_all(source).map_err(at(source))
    }

    /// The modules that `root` declares and the source lacks.
    pub fn missing_modules(&self, root: &str) -> Vec<String> {
        let text = self.source.iter().find(|(name, _)| *name == root).map_or("mod root;", |file| file.1);
        let modules = text.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'));
        let paths = modules.map(|module| format!("src/{module}.rs"));
        paths.filter(|path| self.source.iter().all(|(name, _)| name != path)).collect()
    }
}
