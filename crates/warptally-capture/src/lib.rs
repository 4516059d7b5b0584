//! Turns the launches of a running CUDA program into a case file.
//!
//! The driver loads [`LIBRARY`] into the program. That only reports and answers questions; all is decided here, so a
//! crash of the program loses nothing. [`server`] listens, [`recorder`] keeps each distinct launch, [`extent`] finds the
//! memory that it uses, [`chain`] puts the launches in order, and [`folder`] writes them. This crate prints nothing.

#![cfg(unix)]

mod arguments;
mod chain;
mod code;
mod extent;
mod folder;
mod inert;
mod names;
mod outcome;
mod protocol;
mod recorder;
mod render;
mod server;
mod settler;
mod snapshot;
mod tally;

use std::path::PathBuf;

pub use folder::{CASE_FILE, Folder};
pub use protocol::Trouble;
pub use recorder::Recording;
pub use server::Server;
use warptally_build::Carried;

/// `injection/` holds links to the files of warptally-injection, as warptally-gpu's `runner/` does for the runner.
pub const LIBRARY: Carried = Carried {
    what: "the library for capturing",
    file: "libwarptally_injection.so",
    variable: "WARPTALLY_INJECTION",
    source: &[
        ("Cargo.toml", include_str!("../injection/manifest.toml")),
        ("Cargo.lock", include_str!("../injection/lock.toml")),
        ("src/callbacks.rs", include_str!("../injection/callbacks.rs")),
        ("src/code.rs", include_str!("../injection/code.rs")),
        ("src/cupti.rs", include_str!("../injection/cupti.rs")),
        ("src/driver.rs", include_str!("../injection/driver.rs")),
        ("src/functions.rs", include_str!("../injection/functions.rs")),
        ("src/graph.rs", include_str!("../injection/graph.rs")),
        ("src/launch.rs", include_str!("../injection/launch.rs")),
        ("src/lib.rs", include_str!("../injection/lib.rs")),
        ("src/nvtx.rs", include_str!("../injection/nvtx.rs")),
        ("src/protocol.rs", include_str!("protocol.rs")),
        ("src/watcher.rs", include_str!("../injection/watcher.rs")),
    ],
};

/// Which launches are captured, and how much of them.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Parts of kernels' names. With none, every kernel is chosen.
    pub kernels: Vec<String>,
    pub range: Option<String>,
    /// Of the launches that those two choose, so many are passed over, and then so many taken.
    pub skip: u64,
    pub count: Option<u64>,
    /// The most distinct launches that are kept of one kernel.
    pub per_kernel: usize,
    /// Whether the contents of every buffer that is read are kept, and not only of those that steer.
    pub keeps_data: bool,
    /// Of the code and the contents together.
    pub max_bytes: u64,
    /// The libraries to try, in order, unless the program has loaded one.
    pub cupti: Vec<PathBuf>,
}

impl Settings {
    fn chooses(&self, symbol: &str) -> bool {
        let readable = || warptally_ptx::readable_name(symbol);
        self.kernels.is_empty() || self.kernels.iter().any(|part| symbol.contains(part) || readable().contains(part))
    }

    /// Whether the launch is taken that has so many chosen ones before it.
    fn takes(&self, before: u64) -> bool {
        before.checked_sub(self.skip).is_some_and(|taken| self.count.is_none_or(|count| taken < count))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_module_of_the_library_is_carried() {
        assert_eq!(super::LIBRARY.missing_modules("src/lib.rs"), [""; 0]);
    }
}
