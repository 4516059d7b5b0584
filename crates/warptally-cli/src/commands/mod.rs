//! The command line, with a module for each command.

mod bench;
mod bundle;
mod calibrate;
#[cfg(unix)]
mod capture;
mod doctor;
mod explain;
mod import;
mod list;
mod merge;
mod metric;
mod new;
mod predict;
mod verify;

use crate::error::{Result, exit_code};
use crate::home::Home;

/// Checks a GPU kernel's hardware counters against a model of its memory traffic, and explains every difference.
#[derive(clap::Parser)]
#[command(name = "warptally", version, after_help = EXIT_CODES)]
pub enum Cli {
    /// Make every check that this machine allows, and say which it could not make
    Verify(verify::Args),
    /// Give the counters that a GPU would show, with no GPU
    Predict(predict::Args),
    /// Say why the counters of a case, or of a profiler's export, are what they are
    Explain(explain::Args),
    /// Run a CUDA program, and write a case file of its launches
    #[cfg(unix)]
    Capture(capture::Args),
    /// Say what a metric counts, and its name in the other profiler
    Metric(metric::Args),
    /// Time cases on the GPU, and set their bandwidth against its roof
    Bench(bench::Args),
    /// Name the cases
    List(list::Args),
    /// Join the JSON reports of a suite's shards
    Merge(merge::Args),
    /// List what this machine has and lacks, each with its fix
    Doctor(doctor::Args),
    /// Measure the profile of this machine's GPU
    Calibrate(calibrate::Args),
    /// Make a workspace with one kernel, its baseline, an xtask and a CI workflow
    New(new::Args),
    /// Make a folder that verifies on a GPU machine that has no Rust
    Bundle(bundle::Args),
    /// Bring back what a bundle measured, as recordings
    Import(import::Args),
}

const EXIT_CODES: &str = "Exit codes: 0 passed; 1 a check failed; 2 bad input or usage; 3 something could not be measured or is not supported.";

impl Cli {
    /// Gives the exit code.
    pub fn run(self, home: &Home) -> Result<u8> {
        let outcome = match self {
            #[cfg(unix)]
            Self::Capture(args) => return capture::run(home, args),
            Self::Verify(args) => verify::run(home, args),
            Self::Predict(args) => predict::run(home, args),
            Self::Explain(args) => explain::run(home, args),
            Self::Metric(args) => metric::run(args),
            Self::Bench(args) => bench::run(home, args),
            Self::List(args) => list::run(home, args),
            Self::Merge(args) => merge::run(args),
            Self::Doctor(args) => doctor::run(home, args),
            Self::Calibrate(args) => calibrate::run(args),
            Self::New(args) => new::run(args),
            Self::Bundle(args) => bundle::run(home, args),
            Self::Import(args) => import::run(home, args),
        };
        outcome.map(exit_code)
    }
}
