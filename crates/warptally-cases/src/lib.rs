//! What users keep in files: case files, baselines and recordings; and the suite that a command works on.
//!
//! This crate judges nothing and prints nothing.

mod baseline;
pub mod case_file;
mod code;
mod files;
mod fingerprint;
mod program;
mod recording;
mod store;
mod suite;
pub mod text;

pub use baseline::{Accepted, AcceptedMachineCode, Baseline};
pub use code::{Code, Cubin, Cubins, MachineSource, PtxModule};
pub use files::Files;
pub use fingerprint::{chained_fingerprint, fingerprint, inputs_fingerprint};
pub use program::{Part, Program};
pub use recording::{RecordedMachineCode, Recording, Recordings};
pub use store::{Store, Stored, Updated};
pub use suite::{Entry, MAX_CHAIN, Suite, related, select};
pub use text::FileError;
pub use warptally_build::{MachineCode, NoMachineCode};
