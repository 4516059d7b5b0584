//! Where a suite's files are.

use std::path::PathBuf;

#[derive(Clone)]
pub struct Files {
    /// What the paths of source files are relative to.
    pub root: PathBuf,
    /// The case file, or the kernels crate's folder.
    pub suite: PathBuf,
    pub is_case_file: bool,
}

impl Files {
    pub fn baseline(&self) -> PathBuf {
        self.kept("baseline.toml")
    }

    /// What `capture` saw of the whole program.
    pub fn program(&self) -> PathBuf {
        self.kept("program.toml")
    }

    pub fn recordings_folder(&self) -> PathBuf {
        self.kept("recordings")
    }

    pub fn recordings(&self, device: &str) -> PathBuf {
        self.recordings_folder().join(format!("{device}.toml"))
    }

    fn kept(&self, name: &str) -> PathBuf {
        if self.is_case_file { self.suite.with_extension(name) } else { self.suite.join(name) }
    }
}
