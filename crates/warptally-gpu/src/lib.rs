//! Runs kernels on a GPU and measures them.
//!
//! This crate never links the driver. It decides every step and has the runner, a process of its own, carry it out, so
//! that the tool starts on any machine and a kernel that faults or hangs costs one case.

mod counters;
mod doctor;
mod environment;
mod error;
mod fill;
mod image;
mod link;
mod protocol;
mod runner;
mod session;
mod stage;
mod tensor_maps;
mod variables;

pub use doctor::{Check, Status, doctor};
pub use environment::{cupti_candidates, driver_present};
pub use error::GpuError;
pub use image::Image;
pub use runner::RUNNER;
pub use session::Session;
pub use stage::Step;
