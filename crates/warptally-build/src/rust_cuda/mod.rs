//! A crate to PTX through `cuda_builder`, with the rust-cuda that the user has installed.
//!
//! Two crates are written to the cache: the builder, which calls `cuda_builder`, and a wrapper for it to compile. The
//! user's own manifest and lock file stay as they are.

mod callers;
mod installation;
mod manifests;
mod needs;

use std::fs;
use std::path::Path;

use self::installation::Installation;
use crate::error::at;
use crate::kernels::Package;
use crate::process::{cache_dir, lock, output, stdout, text};
use crate::{BuildError, Ptx, Request, Toolchain, directives, source_lines};

const BUILDER: &str = "warptally-rust-cuda-builder";
const BUILDER_SOURCE: &str = include_str!("../../rust-cuda-builder/main.rs");

/// The builder's exit code for a crate that does not compile.
const DOES_NOT_COMPILE: i32 = 2;

/// The oldest GPU that CUDA 13's libNVVM compiles for, and rust-cuda's own default.
const OLDEST_SM: u32 = 75;

pub(crate) fn build(request: &Request, progress: &dyn Fn(&str)) -> Result<Ptx, BuildError> {
    let installation = Installation::find()?;
    let manifest = request.manifest.canonicalize().map_err(at(&request.manifest))?;
    let package = Package::read(&Toolchain::find(manifest.parent().unwrap_or(&manifest))?, manifest)?;
    if package.is_specific {
        let problem = "`sm = \"90a\"` needs the default back end; leave `--backend rust-cuda` out".into();
        return Err(BuildError::Manifest { manifest: package.manifest, problem });
    }

    // `core` and `cuda_std` take minutes to compile, so all of a user's projects share them.
    let folder = cache_dir()?.join("rust-cuda").join(&installation.toolchain.id);
    let _lock = lock(&folder, progress)?;
    let (builder, wrapper) = (folder.join("builder"), folder.join("wrapper"));

    if !builder.join("target").exists() {
        progress("Building the program that calls cuda_builder (once)");
    }
    let their_lock = fs::read_to_string(installation.checkout.join("Cargo.lock")).unwrap_or_default();
    write(&builder.join("main.rs"), BUILDER_SOURCE)?;
    write(&builder.join("Cargo.toml"), &manifests::builder(&installation.checkout))?;
    write(&builder.join("Cargo.lock"), &their_lock)?;
    let cargo = |folder: &Path, args: &[&str]| {
        let mut cargo = installation.cargo();
        cargo.current_dir(folder).args(args);
        cargo
    };
    let mut build = cargo(&builder, &["build", "--quiet", "--target-dir=target"]);
    stdout(&mut build, "building cuda_builder").map_err(needs::explain)?;

    let own_lock = fs::read_to_string(package.workspace.join("Cargo.lock")).unwrap_or_default();
    write(&wrapper.join("Cargo.toml"), &manifests::wrapper(&package, &installation.checkout))?;
    write(&wrapper.join("Cargo.lock"), &manifests::wrapper_lock(&own_lock, &their_lock))?;
    // Always written, so that cargo links again: the builder reads a by-product that cargo does not track.
    fs::write(wrapper.join("lib.rs"), "extern crate kernels;\n").map_err(at(&wrapper))?;

    let first = if wrapper.join("target").exists() { "" } else { " (the first build takes minutes)" };
    progress(&format!("Compiling {} to PTX with rust-cuda{first}", package.name));
    let ptx = folder.join("kernels.ptx");
    let mut run = cargo(&builder, &["run", "--quiet", "--target-dir=target", "--bin", BUILDER, "--"]);
    run.arg(&wrapper).arg(format!("compute_{}", package.sm.max(OLDEST_SM))).arg(installation.intrinsics()).arg(&ptx);
    let answer = output(&mut run)?;
    let diagnostics = text(&answer.stderr);
    match answer.status.code() {
        Some(0) => {}
        Some(DOES_NOT_COMPILE) if diagnostics.contains(&format!("could not compile `{}`", package.name)) => {
            return Err(BuildError::Compile { what: package.name, diagnostics });
        }
        _ => {
            return Err(needs::explain(BuildError::Tool {
                doing: "compiling with rust-cuda".into(),
                output: diagnostics,
            }));
        }
    }

    let raw = fs::read_to_string(&ptx).map_err(at(&ptx))?;
    let verbose = callers::as_comments(&directives::hoist(&raw), &package.workspace);
    Ok(Ptx { text: source_lines::attribute(&verbose), compiler: installation.name() })
}

/// Leaves a file that is already right alone, so that cargo finds its crate fresh.
fn write(path: &Path, contents: &str) -> Result<(), BuildError> {
    if fs::read_to_string(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| fs::write(path, contents)).map_err(at(path))
}
