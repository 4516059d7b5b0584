//! The runner's source, which this crate carries.

use warptally_build::Carried;

/// `runner/` holds links to the files of warptally-runner, which `cargo package` turns into copies. It would leave out
/// a folder that had a `Cargo.toml`, hence the other names.
pub const RUNNER: Carried = Carried {
    what: "the GPU runner",
    file: "warptally-runner",
    variable: "WARPTALLY_RUNNER",
    source: &[
        ("Cargo.toml", include_str!("../runner/manifest.toml")),
        ("Cargo.lock", include_str!("../runner/lock.toml")),
        (".cargo/config.toml", include_str!("../runner/config.toml")),
        ("build.rs", include_str!("../runner/build.rs")),
        ("src/cuda12.rs", include_str!("../runner/cuda12.rs")),
        ("src/cupti.rs", include_str!("../runner/cupti.rs")),
        ("src/driver.rs", include_str!("../runner/driver.rs")),
        ("src/main.rs", include_str!("../runner/main.rs")),
        ("src/memory.rs", include_str!("../runner/memory.rs")),
        ("src/profiler.rs", include_str!("../runner/profiler.rs")),
        ("src/protocol.rs", include_str!("protocol.rs")),
    ],
};

#[cfg(test)]
mod tests {
    #[test]
    fn every_module_of_the_runner_is_carried() {
        assert_eq!(super::RUNNER.missing_modules("src/main.rs"), [""; 0]);
    }
}
