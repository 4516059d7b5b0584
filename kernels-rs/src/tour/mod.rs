//! Small kernels that show one feature of the language each, and prove it on hardware.

pub mod cooperation;
pub mod flow;
pub mod ordinary;
pub mod types;
