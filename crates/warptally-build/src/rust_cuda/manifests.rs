//! The manifests of the builder and the wrapper.
//!
//! Both name rust-cuda's crates by their versions on crates.io. Those releases predate today's compilers, so a
//! `[patch]` takes them from the user's checkout, where they carry the same numbers.

use std::path::Path;

use toml::{Table, Value, toml};

use crate::kernels::{CRATE_ATTRIBUTES, Package};

const BUILDER: &str = include_str!("../../rust-cuda-builder/manifest.toml");

/// rustc's pass would copy a barrier into both arms of a branch.
const NO_JUMP_THREADING: &str = "-Zmir-enable-passes=-JumpThreading";

/// For dependencies: little of them is called, and libNVVM optimises that.
const ONLY_NVVM_OPTIMISES: &str = "-Cno-prepopulate-passes";

/// Every warning has been shown by the host's build, and would bury the errors here.
const QUIET: &str = "-Awarnings";

/// With line tables LLVM 7 verifies each module, and refuses the type that `cuda_std` gives `match.any.sync`.
const ONLY_WHAT_IS_CALLED: &str = "-Zcross-crate-inline-threshold=always";

/// rust-cuda calls these `compute_80` and so on. With rustc's names too, one `cfg` serves both back ends.
const GENERATIONS: [u32; 9] = [70, 75, 80, 86, 87, 89, 90, 100, 120];

pub(super) fn builder(checkout: &Path) -> String {
    let patch = in_checkout(checkout, "cuda_builder");
    format!("{BUILDER}\n{}", toml! { [patch.crates-io] cuda_builder = patch })
}

/// A `cdylib`, which is what rust-cuda links to PTX, that holds the kernels and turns on warptally's `cuda_std` layer.
pub(super) fn wrapper(package: &Package, checkout: &Path) -> String {
    let (name, folder) = (package.name.as_str(), text_of(package.manifest.parent().unwrap_or(&package.manifest)));
    let mut dependencies = toml! { kernels = { package = name, path = folder } };
    let library = package.dependencies.iter().find(|dependency| dependency["name"] == "warptally");
    dependencies.extend(library.map(|library| ("warptally".to_owned(), with_cuda_std(library).into())));

    let flags = [NO_JUMP_THREADING, ONLY_NVVM_OPTIMISES, QUIET].map(String::from).to_vec();
    let generations = GENERATIONS.into_iter().filter(|&sm| sm <= package.sm).map(|sm| format!("+sm_{sm}"));
    let generations = format!("-Ctarget-feature={}", generations.collect::<Vec<_>>().join(","));
    let library_flags = vec![NO_JUMP_THREADING.to_owned(), QUIET.to_owned(), generations];
    // `cuda_builder` gives every crate `no_std` itself.
    let features = CRATE_ATTRIBUTES.iter().filter(|&&attribute| attribute != "no_std");
    let mut own_flags = library_flags.clone();
    own_flags.extend(features.map(|list| format!("-Zcrate-attr={list}")));
    let cuda_std_flags = [&flags[..], &[ONLY_WHAT_IS_CALLED.to_owned()]].concat();
    let mut profiles = toml! { warptally = { rustflags = library_flags } cuda_std = { rustflags = cuda_std_flags } };
    profiles.insert(name.to_owned(), toml! { rustflags = own_flags }.into());
    let patch = in_checkout(checkout, "cuda_std");
    let manifest = toml! {
        cargo-features = ["profile-rustflags"]
        dependencies = dependencies

        [package]
        name = "warptally-rust-cuda-wrapper"
        edition = "2024"

        [lib]
        path = "lib.rs"
        crate-type = ["cdylib"]

        [profile.release]
        rustflags = flags
        build-override = { rustflags = [] }
        package = profiles

        [patch.crates-io]
        cuda_std = patch

        [workspace]
    };
    manifest.to_string()
}

/// The user's own versions, and rust-cuda's of `glam`: `cuda_std` allows any, but compiles only with some.
pub(super) fn wrapper_lock(own: &str, rust_cuda: &str) -> String {
    let packages = |lock: &str| {
        let packages = lock.parse::<Table>().ok().and_then(|mut lock| lock.remove("package"));
        packages.and_then(|packages| packages.try_into::<Vec<Table>>().ok()).unwrap_or_default()
    };
    let is_glam = |package: &Table| package.get("name").and_then(Value::as_str) == Some("glam");
    let mut kept = packages(own);
    if !kept.iter().any(is_glam) {
        kept.extend(packages(rust_cuda).into_iter().filter(is_glam).map(|mut glam| {
            glam.remove("dependencies");
            glam
        }));
    }
    toml! { version = 4 package = kept }.to_string()
}

/// The same warptally as `cargo metadata` says that the kernels depend on.
fn with_cuda_std(dependency: &serde_json::Value) -> Table {
    let field = |name| dependency[name].as_str();
    let mut keys = Vec::new();
    if let Some(path) = field("path") {
        keys.push(("path", path));
    } else if let Some(git) = field("source").and_then(|source| source.strip_prefix("git+")) {
        let (url, reference) = git.split_once('?').unwrap_or((git, ""));
        keys.push(("git", url));
        keys.extend(reference.split_once('='));
    } else {
        keys.extend(field("req").map(|version| ("version", version)));
        keys.extend(field("registry").map(|index| ("registry-index", index)));
    }
    let mut table = toml! { features = ["rust-cuda"] };
    table.extend(keys.into_iter().map(|(key, value)| (key.to_owned(), value.into())));
    table
}

fn in_checkout(checkout: &Path, name: &str) -> Table {
    let path = text_of(&checkout.join("crates").join(name));
    toml! { path = path }
}

fn text_of(path: &Path) -> String {
    path.display().to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_wrapper_takes_warptally_from_where_the_kernels_do() {
        let check = |dependency: serde_json::Value, mut expected: Table| {
            let package = Package {
                is_specific: false,
                name: "kernels-rs".into(),
                manifest: "/a \"b\"/kernels-rs/Cargo.toml".into(),
                workspace: "/a \"b\"".into(),
                sm: 70,
                dependencies: vec![json!({"name": "half"}), dependency],
            };
            let manifest: Table = wrapper(&package, Path::new("/checkout")).parse().unwrap();
            expected.extend(toml! { features = ["rust-cuda"] });
            assert_eq!(manifest["dependencies"]["warptally"], expected.into());
            assert_eq!(manifest["dependencies"]["kernels"]["path"].as_str(), Some("/a \"b\"/kernels-rs"));
        };
        check(json!({"name": "warptally", "path": "/w", "req": "*"}), toml! { path = "/w" });
        check(json!({"name": "warptally", "source": "git+file:///w", "req": "*"}), toml! { git = "file:///w" });
        check(
            json!({"name": "warptally", "source": "git+file:///w?tag=v1", "req": "*"}),
            toml! { git = "file:///w" tag = "v1" },
        );
        check(json!({"name": "warptally", "source": "registry+x", "req": "^0.1"}), toml! { version = "^0.1" });
    }

    #[test]
    fn only_glam_is_locked_to_the_checkout() {
        let lock = |packages: &[(&str, &str)]| -> String {
            let entry = |(name, version): &(_, _)| format!("[[package]]\nname = '{name}'\nversion = '{version}'\n");
            format!("version = 4\n{}", packages.iter().map(entry).collect::<String>())
        };
        let theirs = lock(&[("glam", "0.30.9"), ("half", "2.0.0")]);
        let merged = wrapper_lock(&lock(&[("half", "2.7.1")]), &theirs);
        assert_eq!(merged.parse::<Table>(), lock(&[("half", "2.7.1"), ("glam", "0.30.9")]).parse());
    }
}
