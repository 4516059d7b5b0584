//! What an explanation says, as paragraphs and tables that the terminal and the page both draw.

mod account;
mod counters;
mod headline;
mod overview;
mod program;
mod series;
mod source;
mod throughput;

use std::collections::BTreeMap;

pub(crate) use overview::{advice_label, folded_line, occupancy_share};
pub use program::{Cost, Share, WholeProgram};
pub(crate) use series::needed;
pub(crate) use source::access_name;
use warptally_core::CheckId;
use warptally_model::Prediction;

use crate::units::count;
use crate::{Evidence, Finding};

/// One case in depth.
#[derive(Clone, Default)]
pub struct Explanation<'a> {
    pub name: &'a str,
    pub evidence: Evidence<'a>,
    pub hazards: Vec<Hazard<'a>>,
    /// Reasons to doubt all that follows, so they are shown before it.
    pub warnings: &'a [String],
    pub findings: &'a [Finding],
    /// Whether findings that need no action are shown in full too.
    pub is_verbose: bool,
    /// Where and when the counters were taken, to follow "Measured" or "Recorded".
    pub origin: &'a str,
    /// Whether they come from an earlier run.
    pub is_recorded: bool,
    /// What was assumed, or could not be done. An indented line is a command, and is never wrapped.
    pub notes: &'a [String],
    /// Why an export says nothing of the launch, if that is so.
    pub lack: Option<&'a str>,
    /// The metrics that the table of counters lists, in order. An export may have thousands of others.
    pub metrics: &'a [&'a str],
    /// The same launch from each cache state.
    pub states: Vec<Evidence<'a>>,
    pub sweep: Option<Sweep<'a>>,
    /// The text of the files that the prediction's sites name.
    pub sources: BTreeMap<&'a str, &'a str>,
}

/// A race, or a read of unwritten shared memory.
#[derive(Clone, Copy)]
pub struct Hazard<'a> {
    pub id: CheckId,
    /// Where it is, and what to do.
    pub message: &'a str,
}

impl Hazard<'_> {
    pub(crate) const VERDICT: &'static str = "fix your kernel; its results can be wrong";
}

/// The same case at several values of one parameter.
#[derive(Clone)]
pub struct Sweep<'a> {
    pub parameter: &'a str,
    pub points: Vec<(i128, &'a Prediction)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Source,
    Account,
    Counters,
    States,
    Throughput,
    Sweep,
    Program,
}

pub(crate) struct Section {
    pub topic: Topic,
    pub title: String,
    pub table: Table,
    pub paragraphs: Vec<String>,
}

pub(crate) struct Table {
    /// Those that start with `>` are of figures, which align to the right.
    pub columns: Vec<String>,
    pub rows: Vec<TableRow>,
}

pub(crate) enum TableRow {
    Cells(Vec<String>, Tone),
    /// A line of source, with its number, across all columns.
    Code(u32, String),
    /// A heading across all columns.
    Caption(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tone {
    Plain,
    Faint,
    Total,
    Bad,
}

impl Section {
    pub fn mentions(&self, word: &str) -> bool {
        let cells =
            self.table.rows.iter().flat_map(|row| if let TableRow::Cells(cells, _) = row { &cells[..] } else { &[] });
        let mut texts = cells.chain(&self.paragraphs).map(String::as_str);
        texts.any(|text| text.contains(word)) || self.table.used_columns().iter().any(|column| column.1.contains(word))
    }
}

/// To stand above the first section that has the word.
pub(crate) const DRAIN: (&str, &str) =
    ("drain", "The drain is what the kernel has stored but L2 still holds when it ends. DRAM gets it later.");

impl Table {
    fn new(columns: &[&str]) -> Self {
        Self { columns: columns.iter().map(|&column| column.into()).collect(), rows: Vec::new() }
    }

    fn push(&mut self, tone: Tone, cells: impl IntoIterator<Item = String>) {
        self.rows.push(TableRow::Cells(cells.into_iter().collect(), tone));
    }

    /// The columns that have anything in them: index, heading, and whether they hold figures.
    pub fn used_columns(&self) -> Vec<(usize, &str, bool)> {
        let is_filled = |index: usize, row: &TableRow| matches!(row, TableRow::Cells(cells, _) if cells.get(index).is_some_and(|cell| !cell.is_empty()));
        let used =
            self.columns.iter().enumerate().filter(|(index, _)| self.rows.iter().any(|row| is_filled(*index, row)));
        used.map(|(index, column)| (index, column.trim_start_matches('>'), column.starts_with('>'))).collect()
    }
}

impl Explanation<'_> {
    pub(crate) fn sections(&self) -> Vec<Section> {
        let sections =
            [source::section, account::section, series::states, counters::section, throughput::section, series::sweep];
        let is_empty = |section: &Section| section.table.rows.is_empty() && section.paragraphs.is_empty();
        sections.iter().filter_map(|section| section(self)).filter(|section| !is_empty(section)).collect()
    }

    /// "measured" or "recorded".
    pub(crate) fn seen(&self) -> &'static str {
        if self.is_recorded { "recorded" } else { "measured" }
    }

    /// What was launched, and where the figures come from.
    pub(crate) fn provenance(&self) -> Vec<String> {
        let Evidence { launch, prediction, profile, measured, .. } = self.evidence;
        let launch = launch.map(|launch| {
            let left = self.evidence.predecessors.map(|before| format!("as {} left it", before.case));
            format!("Grid {}, block {}, L2 {}.", launch.grid, launch.block, left.unwrap_or(launch.cache.to_string()))
        });
        let model = prediction.map(|prediction| {
            let gpu = match profile {
                Some(profile) if profile.measured => format!("for the {}", profile.name.to_uppercase()),
                Some(profile) => format!("for the {}, from its published figures", profile.name.to_uppercase()),
                None => "up to L1 only, as this GPU has no profile".into(),
            };
            let coverage = &prediction.coverage;
            let (run, all) = (count(coverage.blocks_run), count(coverage.blocks));
            let how = if coverage.is_extrapolated() {
                format!("; extrapolated from {run} of {all} blocks")
            } else if coverage.has_long_blocks {
                "; past L1, extrapolated from the first trips of long loops".into()
            } else {
                String::new()
            };
            format!("Modelled {gpu}{how}.")
        });
        let hardware = match measured {
            Some(_) if self.is_recorded => format!("Recorded {}.", self.origin),
            Some(_) => format!("Measured {}.", self.origin),
            None => "No hardware was measured.".into(),
        };
        launch.into_iter().chain(model).chain([hardware]).collect()
    }
}
