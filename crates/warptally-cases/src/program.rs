//! What `capture` saw of a whole program: how often each kernel ran, for how long, and which of its launches have cases.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::text::{self, FileError};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    version: u32,
    /// Its file's name. The arguments are not kept, as they can hold secrets.
    pub name: String,
    pub gpu: String,
    pub date: String,
    /// What was left out or went wrong.
    #[serde(default)]
    pub notes: Vec<String>,
    #[serde(default, rename = "part")]
    pub parts: Vec<Part>,
}

/// The launches that one case stands for, or those of one kernel that have none for one reason.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// The kernel's short name, and its name in the code.
    pub kernel: String,
    pub symbol: String,
    pub case: Option<String>,
    pub left_out: Option<String>,
    pub launches: u64,
    /// How many of them took up memory straight from the case that this one runs after.
    #[serde(default)]
    pub following: u64,
    /// Of all of them together.
    pub nanoseconds: u64,
}

impl Program {
    /// As of today, with no parts yet.
    pub fn new(name: &str, gpu: &str) -> Self {
        Self {
            version: VERSION,
            name: name.into(),
            gpu: gpu.into(),
            date: text::today(),
            notes: Vec::new(),
            parts: Vec::new(),
        }
    }

    /// `None` if there is no such file.
    pub fn load(path: &Path) -> Result<Option<Self>, FileError> {
        let parse = || text::parse(path, &text::read(path, "this file", text::MAX_BYTES)?, VERSION, "capture again");
        path.exists().then(parse).transpose()
    }

    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        let body = toml::to_string(self).expect("TOML can hold a program");
        text::write(
            path,
            &format!("# Written by `warptally capture`. Times were measured while the program ran.\n{body}"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_opens() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/released/v1/cases.program.toml");
        let program = Program::load(&path).unwrap().unwrap();
        let [part] = &program.parts[..] else { panic!("{:?}", program.parts) };
        assert_eq!((&*program.gpu, part.case.as_deref()), ("NVIDIA H100 80GB HBM3", Some("vec_add/1")));
        assert_eq!((part.launches, part.nanoseconds), (1, 1760));
    }
}
