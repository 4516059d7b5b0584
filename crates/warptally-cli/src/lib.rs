//! warptally's commands. The `warptally` binary runs them on case files, and a workspace's `xtask` on its Rust kernels.

mod bundled;
mod chains;
mod code;
mod commands;
mod cuda;
mod device;
mod error;
mod findings;
mod home;
mod output;
mod program;
mod progress;
mod project;
mod sweep;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use home::Home;
use output::style::BAD;

/// The `main` of a workspace's `xtask`, which must link the kernels crate in the folder `kernels`.
pub fn xtask(kernels: impl AsRef<Path>) -> ExitCode {
    run(Some(kernels.as_ref()))
}

/// The `main` of the `warptally` binary.
#[doc(hidden)]
pub fn standalone() -> ExitCode {
    run(None)
}

fn run(kernels: Option<&Path>) -> ExitCode {
    let outcome = Home::find(kernels).and_then(|home| {
        let matches = commands::Cli::command().bin_name(home.command()).get_matches();
        commands::Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).run(&home)
    });
    ExitCode::from(outcome.unwrap_or_else(|error| {
        progress::to_stderr(&format!("{BAD}error{BAD:#}: {}", error.message));
        error::exit_code(error.outcome)
    }))
}
