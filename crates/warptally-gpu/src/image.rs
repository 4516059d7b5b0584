//! A module's code, as the driver is given it.

use crate::GpuError;

/// Where a cubin has the variables in global memory, without and with a first value.
const GLOBAL_SECTIONS: [&str; 2] = [".nv.global", ".nv.global.init"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image<'a> {
    /// The driver compiles it, with a ptxas of its own.
    Ptx(&'a str),
    /// The driver runs it as it is, or else the error is [`GpuError::CubinRefused`].
    Cubin(&'a [u8]),
}

impl<'a> Image<'a> {
    pub(crate) fn bytes(self) -> &'a [u8] {
        match self {
            Self::Ptx(ptx) => ptx.as_bytes(),
            Self::Cubin(cubin) => cubin,
        }
    }
}

/// The names of a cubin's variables in global memory. The driver is not told a cubin's length, so this also refuses one
/// that is cut short.
pub(crate) fn cubin_variables(cubin: &[u8]) -> Result<Vec<&str>, GpuError> {
    warptally_build::cubin_variables(cubin, &GLOBAL_SECTIONS)
        .map_err(|error| GpuError::CubinRefused(format!("it is damaged: {error}")))
}
