//! The source model: a kernel's body run on the CPU, one lane at a time, against handles that record.
//!
//! Each lane writes what it does to a [`log`]. [`merge`] lines the lanes of a warp up again and writes the trace.
//! [`scheduler`] runs the warps of a block, suspending lanes at barriers, [`cluster`] runs blocks together,
//! and [`executor`] offers that to the tools.

mod arrays;
pub mod backend;
pub mod call;
pub mod case;
pub mod checked;
mod cluster;
mod collective;
pub mod executor;
mod fiber;
pub mod frame;
mod hopper;
pub mod input;
mod lane;
mod log;
mod matrix;
mod merge;
#[cfg(feature = "model")]
mod on_cpu;
pub mod plan;
mod scheduler;
#[cfg(feature = "model")]
pub mod traffic;
mod unwind;
