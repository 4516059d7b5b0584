//! Reads `--device`, and opens the GPU.

use std::path::Path;

use warptally_cases::text;
use warptally_gpu::{GpuError, Session};
use warptally_model::Profile;

use crate::error::{Error, Result};
use crate::progress;

#[derive(clap::Args, Default)]
pub struct Device {
    /// The GPU to model: a built-in profile's name, or a file from `calibrate` [default: the GPU in use, else h100]
    #[arg(long, value_name = "NAME|FILE")]
    pub device: Option<String>,
}

impl Device {
    /// The profile that was asked for, if one was.
    pub fn chosen(&self) -> Result<Option<Profile>> {
        let Some(name) = &self.device else { return Ok(None) };
        let path = Path::new(name);
        match Profile::builtin(name) {
            Some(profile) => Ok(Some(profile)),
            None if path.is_file() => Profile::from_toml(&text::read(path, "the profile", text::MAX_BYTES)?)
                .map(Some)
                .map_err(Error::at(path)),
            None => {
                let known = Vec::from_iter(Profile::builtin_names()).join(", ");
                Err(Error::invalid(format!(
                    "`{name}` is neither a profile's file nor one of {known}; `calibrate` measures a new GPU"
                )))
            }
        }
    }
}

pub fn open_gpu() -> std::result::Result<Session, GpuError> {
    if !warptally_gpu::driver_present() {
        return Err(GpuError::NoDriver("its library, libcuda, was not found".into()));
    }
    Session::open(&warptally_gpu::RUNNER.find(&progress::say)?)
}
