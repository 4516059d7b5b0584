//! `bundle`: a folder that verifies on a GPU machine that has no Rust.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use warptally_cases::{Entry, Files, text};
use warptally_verify::report::Outcome;

use crate::bundled::BundledCode;
use crate::cuda::{Purpose, Target};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::home::{BundleManifest, Home, OwnBundledCode};
use crate::project::{Cases, Project, Source};
use crate::{output, progress};

const CARRIED: &[warptally_build::Carried] = &[
    warptally_gpu::RUNNER,
    #[cfg(unix)]
    warptally_capture::LIBRARY,
];

#[derive(clap::Args)]
pub struct Args {
    /// A new or empty folder, or an earlier bundle to bring up to date
    dir: PathBuf,
    #[command(flatten)]
    source: Source,
    /// The GPU to compile for: a built-in profile's name, or a file from `calibrate` [default: h100]
    #[arg(long, value_name = "NAME|FILE")]
    device: Option<String>,
}

pub fn run(home: &Home, Args { dir, source, device }: Args) -> Result<Outcome> {
    let is_occupied = dir.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    if is_occupied && !dir.join(BundleManifest::FILE).is_file() {
        return Err(Error::at(&dir)("this folder has files and is not a bundle; name a new or empty one"));
    }
    let device = Device { device };
    let Project { suite, files } =
        Cases::find(home, &source, &[])?.compile(home, &source, &device, Purpose::default())?;
    let travelling = travelling(&files, &suite.entries)?;
    let mut carried = Vec::new();
    for program in CARRIED {
        carried.push((program.find(&progress::say)?, program.file));
    }
    let program = std::env::current_exe().map_err(Error::unsupported)?;

    let inside = |path: &Path| path.strip_prefix(&files.root).unwrap_or(path).to_path_buf();
    let sm = Target::new(&device, Purpose::default())?.sm;
    if let Err(lack) = suite.code.cubins(sm) {
        progress::say(&format!("The bundle has no machine code: {lack}"));
    }
    let mut own_code = Vec::new();
    for (code, number) in suite.codes().skip(1).zip(1..) {
        let cases = suite.own_code.iter().filter(|(_, own)| Arc::ptr_eq(own, code)).map(|(case, _)| case.clone());
        let folder = PathBuf::from(format!("bundle-code/{number}"));
        own_code.push(OwnBundledCode {
            cases: cases.collect(),
            code: BundledCode::write(&dir.join(&folder), code, sm)?,
            folder,
        });
    }
    let code = BundledCode::write(&dir, &suite.code, sm)?;
    let manifest = BundleManifest { version: BundleManifest::VERSION, suite: inside(&files.suite), code, own_code };
    text::write(&dir.join(BundleManifest::FILE), &toml::to_string(&manifest).map_err(Error::at(&files.suite))?)?;
    copy(&program, &dir.join("warptally"))?;
    carried.iter().try_for_each(|(path, name)| copy(path, &dir.join(name)))?;
    for path in travelling.iter().filter(|path| path.exists()) {
        copy(path, &dir.join(inside(path)))?;
    }

    let cases = source.cases.map(|file| format!(" --cases {}", file.display())).unwrap_or_default();
    output::print(&format!(
        "Bundled {} cases in {dir}. Copy it to the GPU machine and run there:\n\n    ./warptally verify --require-gpu\n\n\
         Then copy its `results` folder back, and keep the measurements as recordings:\n\n    {} import {dir}{cases}\n",
        suite.entries.len(),
        home.command(),
        dir = dir.display(),
    ))?;
    Ok(Outcome::Passed)
}

/// The suite's own files. Sources go along so that `explain` can show them.
fn travelling(files: &Files, entries: &[Entry]) -> Result<Vec<PathBuf>> {
    let mut paths = vec![files.baseline(), files.recordings_folder(), files.program()];
    if !files.is_case_file {
        paths.extend(rust_sources(&files.suite));
        return Ok(paths);
    }
    for input in entries.iter().flat_map(Entry::inputs) {
        if !input.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            let message = format!(
                "the input {} lies outside the case file's folder, so it cannot be bundled; move it there",
                input.display()
            );
            return Err(Error::at(&files.suite)(message));
        }
        paths.push(files.root.join(input));
    }
    paths.push(files.suite.clone());
    paths.sort();
    paths.dedup();
    Ok(paths)
}

fn rust_sources(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let is_own =
        |entry: &walkdir::DirEntry| entry.file_name() != "target" && !entry.path().join(BundleManifest::FILE).exists();
    let paths =
        walkdir::WalkDir::new(folder).into_iter().filter_entry(is_own).flatten().map(walkdir::DirEntry::into_path);
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "rs"))
}

/// Copies a file or a folder, with its permissions.
fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        let mut entries = from.read_dir().map_err(Error::at(from))?.flatten();
        return entries.try_for_each(|entry| copy(&entry.path(), &to.join(entry.file_name())));
    }
    let partial = to.with_added_extension("partial");
    let attempt = || {
        std::fs::create_dir_all(to.parent().unwrap_or(to))?;
        std::fs::copy(from, &partial)?;
        std::fs::rename(&partial, to)
    };
    attempt().map_err(|error| Error::invalid(format!("cannot copy {} to {}: {error}", from.display(), to.display())))
}
