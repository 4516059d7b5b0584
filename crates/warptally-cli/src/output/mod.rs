//! A report in each of its formats.

mod detail;
mod junit;
mod markdown;
pub mod style;
mod summary;
pub mod table;
mod text;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use warptally_cases::text::write;
use warptally_verify::report::{Outcome, Report};

use crate::error::{Error, Result};

#[derive(clap::Args)]
pub struct Output {
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// Write the report to this file, and show the table too
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Show every case's counters and checks, and the findings that need no action too
    #[arg(long, short)]
    verbose: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Junit,
    Markdown,
}

impl Output {
    pub fn emit(&self, report: &Report) -> Result<Outcome> {
        let text = || text::render(report, self.verbose);
        let rendered = match self.format {
            Format::Text => text(),
            Format::Json => serde_json::to_string_pretty(report).expect("JSON can hold a report") + "\n",
            Format::Junit => junit::render(report),
            Format::Markdown => markdown::render(report),
        };
        match &self.output {
            None => print(&rendered)?,
            Some(path) => {
                print(&text())?;
                write(path, &anstream::adapter::strip_str(&rendered).to_string())?;
            }
        }
        Ok(report.outcome())
    }
}

/// Refuses an `output` that is one of `inputs`, or a file of code or data in a folder among them.
pub fn protect(output: &Path, inputs: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    let Ok(target) = output.canonicalize() else { return Ok(()) };
    let is_kept = target.extension().is_some_and(|extension| extension == "toml" || extension == "rs");
    let mut inputs = inputs.into_iter().filter_map(|input| input.canonicalize().ok());
    match target.is_file() && inputs.any(|input| input == target || is_kept && target.starts_with(input)) {
        true => Err(Error::at(output)("this command reads that file, so it will not write over it; name another")),
        false => Ok(()),
    }
}

/// Colour follows the terminal and `NO_COLOR`. A reader that stops early, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match anstream::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::invalid(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}
