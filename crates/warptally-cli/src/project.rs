//! Finds the cases that a command works on, their code, and the files that are kept beside them.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use warptally_build::{Backend, Request};
use warptally_cases::case_file::OwnCode;
use warptally_cases::{Code, Entry, Files, Suite, case_file, related, select, text};
use warptally_core::{CheckId, Omission};
use warptally_verify::report::{CaseReport, Check, Outcome};

use crate::cuda::{self, Purpose, Target};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::{code, output, progress};

#[derive(clap::Args, Default)]
pub struct Source {
    /// Work on a case file, which launches code from any compiler
    #[arg(long, value_name = "FILE")]
    pub cases: Option<PathBuf>,
    /// Use this PTX, .cu source, cubin or fat binary instead of the cases' own
    #[arg(long, value_name = "FILE")]
    pub ptx: Option<PathBuf>,
    /// Give nvcc this flag for a .cu file, after the case file's own; it can be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    pub nvcc_flag: Vec<String>,
    /// What compiles the Rust kernels [default: rustc]
    #[arg(long, conflicts_with_all = ["cases", "ptx"])]
    pub backend: Option<Compiler>,
}

#[derive(clap::ValueEnum, Clone, Copy)]
pub enum Compiler {
    /// rustc's own NVPTX back end, which needs nothing installed
    Rustc,
    /// rust-cuda, from the checkout that WARPTALLY_RUST_CUDA names
    RustCuda,
}

/// The cases that a command works on, and the GPU that it models.
#[derive(clap::Args)]
pub struct Selection {
    /// Only these cases: a name, its leading parts, or any part of it
    pub filter: Vec<String>,
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub device: Device,
}

/// Which of the cases that are marked `slow` or `skip` run.
#[derive(clap::Args)]
pub struct Omissions {
    /// Also run the cases that are marked slow
    #[arg(long)]
    slow: bool,
}

impl Omissions {
    /// The report of a case that is left out. One that a filter names in full always runs.
    pub fn report(&self, entry: &Entry, filters: &[String]) -> Option<CaseReport> {
        let message = match entry.omission().filter(|_| !filters.contains(&entry.name()))? {
            Omission::Slow(_) if self.slow => return None,
            Omission::Slow(reason) => format!("it is marked slow ({reason}); --slow runs it"),
            Omission::Skip(reason) => format!("it is marked to be skipped ({reason}); its full name runs it"),
        };
        let mut report = CaseReport::new(entry.name());
        report.add([Check::new(CheckId::Skipped, Outcome::NotChecked, message)]);
        Some(report)
    }

    /// A run that leaves out every case must not pass.
    pub fn check(&self, entries: &[Entry], filters: &[String]) -> Option<Check> {
        let is_empty = entries.iter().all(|entry| self.report(entry, filters).is_some());
        is_empty
            .then(|| Check::new(CheckId::Skipped, Outcome::Unsupported, "no case ran, as all are marked slow or skip"))
    }
}

pub struct Project {
    pub suite: Suite,
    pub files: Files,
}

/// A suite's cases, before there is PTX for them.
#[derive(Clone)]
pub struct Cases {
    pub entries: Vec<Entry>,
    /// Those that were not picked too.
    all: Arc<[Entry]>,
    pub files: Files,
    /// The PTX that a case file names.
    own_ptx: Option<PathBuf>,
    nvcc_flags: Vec<String>,
}

impl Cases {
    /// Keeps the cases that any of the `filters` picks, or all if there is none.
    pub fn find(home: &Home, source: &Source, filters: &[String]) -> Result<Self> {
        let (root, suite) = match (&source.cases, home) {
            (Some(file), _) => (file.parent().unwrap_or(Path::new("")).into(), file.clone()),
            (None, Home::Workspace { root, kernels }) => (root.clone(), kernels.clone()),
            (None, Home::Bundle { root, manifest }) => (root.clone(), root.join(&manifest.suite)),
            (None, Home::Standalone) => {
                let message = "give a case file with `--cases FILE`; for Rust kernels, run `cargo xtask` in their workspace (`warptally new DIR` makes one)";
                return Err(Error::invalid(message));
            }
        };
        let files = Files { is_case_file: source.cases.is_some() || suite.is_file(), root, suite };
        let (entries, own_ptx, nvcc_flags): (Vec<_>, _, _) = if files.is_case_file {
            let file = case_file::load(&files.suite)?;
            (file.cases.into_iter().map(Entry::File).collect(), file.ptx, file.nvcc_flags)
        } else {
            (warptally::__private::cases().into_iter().map(|case| Entry::Rust(case.into())).collect(), None, Vec::new())
        };
        Ok(Self {
            all: entries.clone().into(),
            entries: select(entries, filters).map_err(Error::invalid)?,
            files,
            own_ptx,
            nvcc_flags,
        })
    }

    pub fn names(&self) -> Vec<String> {
        self.entries.iter().map(Entry::name).collect()
    }

    /// The same suite with only these of its cases.
    pub fn only(&self, entries: Vec<Entry>) -> Self {
        Self { entries, ..self.clone() }
    }

    /// Gets the code.
    pub fn compile(self, home: &Home, source: &Source, device: &Device, purpose: Purpose) -> Result<Project> {
        let chained = related(&self.all, &self.entries);
        let mut own = BTreeMap::<OwnCode, BTreeSet<String>>::new();
        let mut all_have_own = source.ptx.is_none();
        for entry in self.entries.iter().chain(&chained).filter(|_| source.ptx.is_none()) {
            match entry.own_code() {
                // All of a file's PTX is decoded at once, whichever kernel is wanted.
                Some(code) => {
                    let kernel = if code.binary.is_some() { code.kernel } else { String::new() };
                    own.entry(OwnCode { kernel, ..code }).or_default().insert(entry.name());
                }
                None => all_have_own = false,
            }
        }
        let named = source.ptx.as_ref().or(self.own_ptx.as_ref());
        let has_cuda = named.into_iter().chain(own.keys().flat_map(|it| &it.ptx)).any(|path| case_file::is_cuda(path));
        let is_bundled = matches!(home, Home::Bundle { .. }) && source.cases.is_none() && source.ptx.is_none();
        if !source.nvcc_flag.is_empty() && (is_bundled || !has_cuda) {
            return Err(Error::invalid("--nvcc-flag is for a .cu file, and none is compiled; name one with --ptx"));
        }

        let known_sm = OnceCell::new();
        let sm = || known_sm.get_or_init(|| Target::new(device, purpose).map(|it| it.running_sm())).clone();
        let read = |path: &Path| {
            if !case_file::is_cuda(path) {
                return code::read(path, &self.files.root, sm);
            }
            code::require_file(path)?;
            let flags = [&self.nvcc_flags[..], &source.nvcc_flag].concat();
            let mut ptx = cuda::compile(path, &flags, &self.files, device, purpose)?;
            ptx.text = code::with_relative_sources(&ptx.text, &self.files.root);
            code::of_ptx(ptx, &format!("{} (as PTX)", path.display()), warptally_build::ptxas_flags(&flags))
        };
        let mut own_code = BTreeMap::new();
        let mut add = |code: Code, cases: Vec<&String>| {
            let code = Arc::new(code);
            own_code.extend(cases.into_iter().map(|case| (case.clone(), code.clone())));
        };
        let shared = match (named, home) {
            (_, Home::Bundle { .. }) if source.backend.is_some() => {
                return Err(Error::invalid("a bundle's PTX is already compiled; give `--backend` to `bundle` instead"));
            }
            (_, Home::Bundle { root, manifest }) if is_bundled => {
                let is_wanted = |case: &String| own.values().any(|cases| cases.contains(case));
                for part in manifest.own_code.iter().filter(|part| part.cases.iter().any(is_wanted)) {
                    add(part.code.read(&root.join(&part.folder))?, part.cases.iter().collect());
                }
                own.clear();
                Some(manifest.code.read(root)?)
            }
            _ if all_have_own => None,
            (Some(path), _) => Some(read(path)?),
            (None, _) => {
                let picked = Vec::from_iter(self.entries.iter().chain(&chained).map(Entry::name));
                Some(build_ptx(&self.files, source.backend, (picked.len() < self.all.len()).then_some(&picked))?)
            }
        };
        if own.len() > 1 {
            code::list_ahead(&Vec::from_iter(own.keys()), sm()?);
        }
        for (OwnCode { ptx, binary, kernel }, cases) in &own {
            let code = match (binary, ptx) {
                (Some(binary), _) => code::read_binary(binary, sm()?, Some(kernel), ptx.as_deref()),
                (None, ptx) => read(ptx.as_ref().expect("it has one of the two")),
            };
            add(code?, cases.iter().collect());
        }
        let code = shared.map(Arc::new).unwrap_or_else(|| own_code[&self.entries[0].name()].clone());
        Ok(Project { suite: Suite { entries: self.entries, chained, code, own_code }, files: self.files })
    }
}

impl Selection {
    /// `output` is a file that the command is to write, which must not be one of the suite's own.
    pub fn open(&self, home: &Home, output: Option<&Path>, purpose: Purpose) -> Result<Project> {
        let all = Cases::find(home, &self.source, &[])?;
        // The inputs of the cases that the filter leaves out must not be written over either.
        let inputs = Vec::from_iter(all.entries.iter().flat_map(Entry::inputs).map(|input| all.files.root.join(input)));
        let own_code =
            all.entries.iter().filter_map(Entry::own_code).flat_map(|code| [code.ptx, code.binary]).flatten();
        let inputs = Vec::from_iter(inputs.into_iter().chain(own_code));
        let cases = Cases { entries: select(all.entries, &self.filter).map_err(Error::invalid)?, ..all };
        if let Some(output) = output {
            let Cases { files, own_ptx, .. } = &cases;
            let kept = [files.suite.clone(), files.baseline(), files.program(), files.recordings_folder()]
                .into_iter()
                .chain(inputs);
            let named = [own_ptx.clone(), self.source.ptx.clone(), self.device.device.as_ref().map(PathBuf::from)];
            output::protect(output, kept.chain(named.into_iter().flatten()))?;
        }
        cases.compile(home, &self.source, &self.device, purpose)
    }
}

/// If only some cases are `picked`, only their kernels are assembled.
fn build_ptx(files: &Files, compiler: Option<Compiler>, picked: Option<&[String]>) -> Result<Code> {
    let backend = if matches!(compiler, Some(Compiler::RustCuda)) { Backend::RustCuda } else { Backend::Rustc };
    let target_dir = std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| files.root.join("target"), PathBuf::from);
    let copy = target_dir.join("warptally").join(files.suite.file_name().unwrap_or_default()).with_extension("ptx");
    let request = Request { manifest: files.suite.join("Cargo.toml"), target_dir, backend };
    let ptx = warptally_build::build_ptx(&request, &progress::say)?;
    text::write(&copy, &ptx.text)?;
    let entries = picked.map(|cases| entries_of(&ptx.text, cases)).filter(|entries| !entries.is_empty());
    let flags = Vec::from_iter(entries.map(|entries| format!("--entry={}", entries.join(","))));
    code::of_ptx(ptx, &copy.strip_prefix(&files.root).unwrap_or(&copy).display().to_string(), flags)
}

/// The entry points of these cases' kernels, with every instance of a generic one.
fn entries_of<'a>(ptx: &'a str, cases: &[String]) -> Vec<&'a str> {
    let kernels = BTreeSet::from_iter(cases.iter().filter_map(|case| case.split('/').next()));
    let is_instance =
        |entry: &str, kernel| entry.strip_prefix(kernel).is_some_and(|rest| rest.is_empty() || rest.starts_with("__"));
    let entries = ptx.lines().filter_map(|line| line.split_once(".entry ")?.1.split('(').next());
    entries.filter(|entry| kernels.iter().any(|kernel| is_instance(entry, kernel))).collect()
}
