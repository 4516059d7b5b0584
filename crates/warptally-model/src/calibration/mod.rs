//! Measuring a profile: the launches to measure on a GPU, and the profile that their counters give.

mod family;
mod fit;
mod probes;

#[doc(hidden)]
pub use crate::cache::L2_SHARE;
pub use fit::{BAND_START, FitError, check_family, fit};
pub use probes::probes;

/// The kernels that [`probes`] launches.
pub const PTX: &str = include_str!("probes.ptx");
