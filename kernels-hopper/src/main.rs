//! `cargo run -p kernels-hopper -- COMMAND`: warptally's commands on these kernels.

// Linking the kernels is what registers their cases.
use kernels_hopper as _;

fn main() -> std::process::ExitCode {
    warptally_cli::xtask(env!("CARGO_MANIFEST_DIR"))
}
