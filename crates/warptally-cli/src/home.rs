//! Where this program runs: by itself, as a workspace's xtask, or in a bundle.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use warptally_cases::text;

use crate::bundled::BundledCode;
use crate::error::{Error, Result};

pub enum Home {
    Standalone,
    Workspace {
        root: PathBuf,
        /// The kernels crate.
        kernels: PathBuf,
    },
    Bundle {
        root: PathBuf,
        manifest: BundleManifest,
    },
}

/// Lies beside the program in a bundle. Its paths are relative to the bundle.
#[derive(Serialize, Deserialize)]
pub struct BundleManifest {
    pub version: u32,
    /// The case file, or the kernels crate's folder.
    pub suite: PathBuf,
    #[serde(flatten)]
    pub code: BundledCode,
    /// The code that cases name for themselves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub own_code: Vec<OwnBundledCode>,
}

#[derive(Serialize, Deserialize)]
pub struct OwnBundledCode {
    pub folder: PathBuf,
    pub cases: Vec<String>,
    #[serde(flatten)]
    pub code: BundledCode,
}

impl BundleManifest {
    pub const FILE: &str = "warptally-bundle.toml";
    pub const VERSION: u32 = 1;
    /// The folder for what the bundle measures.
    pub const RESULTS: &str = "results";
}

impl Home {
    pub fn find(kernels: Option<&Path>) -> Result<Self> {
        let folder = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_path_buf()));
        if let Some(root) = folder
            && let path = root.join(BundleManifest::FILE)
            && path.exists()
        {
            let manifest = text::read(&path, "the bundle's manifest", text::MAX_BYTES)?;
            let manifest = text::parse(&path, &manifest, BundleManifest::VERSION, "make the bundle again")?;
            return Ok(Self::Bundle { root, manifest });
        }
        let Some(kernels) = kernels else { return Ok(Self::Standalone) };
        let kernels = kernels.canonicalize().map_err(Error::at(kernels))?;
        let root = kernels.ancestors().find(|folder| folder.join("Cargo.lock").is_file()).unwrap_or(&kernels).into();
        Ok(Self::Workspace { root, kernels })
    }

    /// What a user types before a command's name.
    pub fn command(&self) -> &'static str {
        match self {
            Self::Standalone => "warptally",
            Self::Workspace { .. } => "cargo xtask",
            Self::Bundle { .. } => "./warptally",
        }
    }
}
