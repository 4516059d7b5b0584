//! What stops a command, and the exit codes.

use std::fmt::Display;
use std::path::Path;

use warptally_build::BuildError;
use warptally_cases::FileError;
use warptally_gpu::GpuError;
use warptally_verify::report::{Check, Outcome};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Error {
    pub outcome: Outcome,
    pub message: String,
}

pub fn exit_code(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::Passed | Outcome::NotChecked | Outcome::Warning => 0,
        Outcome::Failed => 1,
        Outcome::Invalid => 2,
        Outcome::Unsupported => 3,
    }
}

impl Error {
    /// Bad input or usage.
    pub fn invalid(message: impl Display) -> Self {
        Self { outcome: Outcome::Invalid, message: message.to_string() }
    }

    /// Something asked for that this machine cannot do.
    pub fn unsupported(message: impl Display) -> Self {
        Self { outcome: Outcome::Unsupported, message: message.to_string() }
    }

    /// For `map_err`: what went wrong with a file.
    pub fn at<E: Display>(path: &Path) -> impl Fn(E) -> Self {
        move |error| Self::invalid(format!("{}: {error}", path.display()))
    }
}

impl From<Check> for Error {
    fn from(check: Check) -> Self {
        Self { outcome: check.outcome, message: check.message }
    }
}

impl From<FileError> for Error {
    fn from(error: FileError) -> Self {
        Self::invalid(error)
    }
}

impl From<GpuError> for Error {
    fn from(error: GpuError) -> Self {
        Self::unsupported(error)
    }
}

impl From<BuildError> for Error {
    fn from(error: BuildError) -> Self {
        if matches!(error, BuildError::Compile { .. } | BuildError::Manifest { .. }) {
            Self::invalid(error)
        } else {
            Self::unsupported(error)
        }
    }
}
