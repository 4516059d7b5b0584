//! Cases in, checks out: runs a case on the CPU, gets its readings, and holds it to its budgets and its baseline.
//!
//! This crate prints nothing and picks no exit code. It is internal: the commands and their JSON are the interface.

mod analysis;
mod bench;
mod bounds;
mod budget;
mod chain;
mod compiled;
mod cpu;
mod decoded;
mod executable;
mod export;
mod gate;
mod hardware;
mod hazards;
mod machine_code;
mod outputs;
mod ptx_uses;
mod reference;
pub mod report;
mod rerun;
mod results;
mod source_alone;
mod verify;

pub use analysis::{Analysis, Observation, Origin};
pub use bench::{Roof, Timing};
pub use chain::LastChain;
pub use cpu::{Depth, Modelled, Request, model};
pub use decoded::lack_of_machine_code;
pub use export::{Matcher, Pairing, alike};
pub use gate::Strictness;
pub use hardware::{Hardware, Instruments};
pub use verify::{Settings, Verifier};
