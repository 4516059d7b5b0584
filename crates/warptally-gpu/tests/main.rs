//! The client against a mock runner and, when asked for, against a GPU.
#![cfg(unix)]

mod launches;
mod mock;
mod on_gpu;
mod on_gpu_hopper;
#[path = "../src/protocol.rs"]
mod protocol;
mod with_mock;
