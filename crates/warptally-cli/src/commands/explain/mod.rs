//! `explain`: a case in depth, or a profiler's export.

mod case;
mod export;
mod input;
mod json;
mod subject;

use std::path::{Path, PathBuf};

use warptally_cases::{Entry, Program, text};
use warptally_explain::{Cost, Explanation};
use warptally_exports::{DecimalMark, dictionary};
use warptally_model::Profile;
use warptally_verify::report::Outcome;
use warptally_verify::{Depth, Request};

use crate::cuda::Purpose;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::output::{print, protect};
use crate::program::Costs;
use crate::progress;
use crate::project::{Cases, Selection};
use crate::sweep::Sweep;
use subject::Sources;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Explain this export of Nsight Compute or nvprof (CSV, text or .ncu-rep; - for standard input), alone or against the cases
    #[arg(long, value_name = "EXPORT")]
    counters: Option<PathBuf>,
    /// The export's decimal mark, where its numbers do not show it
    #[arg(long, value_enum, requires = "counters", ignore_case = true)]
    decimal: Option<Decimal>,
    /// Run every block, however long that takes, instead of extrapolating large launches
    #[arg(long)]
    exact: bool,
    /// Take each case at the sizes of its `bench(…)`, where its time means something
    #[arg(long)]
    bench: bool,
    /// Leave the GPU alone even if there is one
    #[arg(long)]
    no_gpu: bool,
    /// Add a sweep of one parameter: n=1024,4096 or n=FIRST..LAST (doubling) or n=FIRST..LAST:STEP
    #[arg(long, value_name = "NAME=VALUES", conflicts_with = "counters")]
    sweep: Option<Sweep>,
    /// Also write one self-contained page, with the memory chart and the other pictures
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also explain the findings that need no action
    #[arg(long, short)]
    verbose: bool,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Decimal {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

pub fn run(home: &Home, mut args: Args) -> Result<Outcome> {
    let captured = args.captured(home)?;
    let program = captured.clone().filter(|_| args.is_about_all());
    let is_measured = program.is_none() && !args.no_gpu && warptally_gpu::driver_present();
    if let Some(profile) = captured.filter(|_| !is_measured).and_then(|program| Profile::for_gpu_name(&program.gpu)) {
        args.selection.device.device.get_or_insert(profile.name);
    }
    let mut costs = Costs::new();
    let mark = args.decimal.map(|decimal| match decimal {
        Decimal::Point => DecimalMark::Point,
        Decimal::Comma => DecimalMark::Comma,
    });
    let launches = args.counters.as_deref().map(|path| input::read(path, mark)).transpose()?;
    args.html.iter().try_for_each(|html| protect(html, args.counters.clone()))?;
    let Selection { filter, source, .. } = &args.selection;
    let names_cases = !filter.is_empty() || source.cases.is_some() || source.ptx.is_some() || program.is_some();
    let purpose = Purpose {
        uses_gpu: launches.is_none() && !args.no_gpu && program.is_none(),
        exported_sm: launches
            .iter()
            .flatten()
            .find_map(|launch| launch.sm.or_else(|| Some(Profile::for_gpu_name(launch.gpu.as_ref()?)?.sm))),
        ..Purpose::default()
    };
    let project = names_cases.then(|| args.selection.open(home, args.html.as_deref(), purpose)).transpose();
    let project = project.map_err(|error| with_file_hint(error, filter))?;
    // JSON has every launch of an export; a reader is better served by one summary of those that are alike.
    let (each, summed_up) = match (&launches, &project) {
        (Some(launches), _) => export::subjects(launches, project.as_ref(), &args)?,
        (None, Some(project)) => (Vec::new(), case::subjects(project, &args, program.is_some().then_some(&mut costs))?),
        (None, None) => {
            return Err(Error::invalid(
                "name a case to explain (`list` shows them), or give an export with `--counters FILE`",
            ));
        }
    };
    let each = if each.is_empty() { &summed_up } else { &each };

    let sources = Sources::read(project.as_ref(), &summed_up);
    let metrics = Vec::from_iter(dictionary::entries().iter().map(|entry| entry.name));
    let explanations = summed_up.iter().map(|subject| subject.explanation(&sources, &metrics));
    let explanations = Vec::from_iter(explanations.map(|it| Explanation { is_verbose: args.verbose, ..it }));
    let whole = program.map(|program| {
        let cost = |it: &Explanation| Some((it.name.to_owned(), Ok(Cost::of(&it.evidence, it.findings)?)));
        let profile = explanations.iter().find_map(|it| it.evidence.profile).map_or("", |profile| &profile.name);
        costs.extend(explanations.iter().filter_map(cost));
        crate::program::whole(&program, &costs, profile)
    });
    if let Some(path) = &args.html {
        text::write(path, &warptally_explain::page(&explanations, whole.as_ref()))?;
        progress::say(&format!("Wrote {}", path.display()));
    }
    print(&match args.format {
        Format::Text if let Some(whole) = &whole => {
            warptally_explain::program_text(whole) + "\nName a kernel or a case to see it in depth.\n"
        }
        Format::Text => explanations.iter().map(warptally_explain::text).collect::<Vec<_>>().join("\n\n"),
        Format::Json => json::render(each),
    })?;
    Ok(summed_up.iter().map(|subject| subject.outcome).max().unwrap_or_default())
}

impl Args {
    /// What `capture` saw, if the cases are a capture's.
    fn captured(&self, home: &Home) -> Result<Option<Program>> {
        let source = &self.selection.source;
        if self.counters.is_some() || source.cases.is_none() && !matches!(home, Home::Bundle { .. }) {
            return Ok(None);
        }
        Ok(Program::load(&Cases::find(home, source, &[])?.files.program())?)
    }

    fn is_about_all(&self) -> bool {
        self.selection.filter.is_empty() && self.sweep.is_none() && self.selection.source.ptx.is_none()
    }

    /// How a case is to be modelled.
    fn request<'a>(&self, entry: &'a Entry) -> Result<Request<'a>> {
        if self.bench && entry.bench().is_empty() {
            return Err(Error::invalid(format!("{} has no `bench(…)`; add one, or leave out --bench", entry.name())));
        }
        let overrides = if self.bench { entry.bench() } else { &[] };
        Ok(Request { depth: Depth::Traffic, exact: self.exact, overrides, ..Request::default() })
    }
}

/// A filter that finds no case but names a file was most likely meant for an option.
fn with_file_hint(error: Error, filter: &[String]) -> Error {
    let file = filter.iter().find(|word| Path::new(word).is_file());
    let Some(file) = file.filter(|_| error.outcome == Outcome::Invalid) else { return error };
    let (what, option) = match Path::new(file).extension().and_then(|extension| extension.to_str()) {
        Some("toml") => ("a case file", "--cases"),
        Some("ptx") => ("PTX", "--ptx"),
        _ => ("a profiler's export", "--counters"),
    };
    let file = file.escape_debug();
    Error::invalid(format!(
        "`{file}` is a file, but stands where a case's name goes; if it is {what}, pass `{option} {file}` (as a name: {})",
        error.message,
    ))
}
