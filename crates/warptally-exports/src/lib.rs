//! Reads the exports of Nsight Compute and nvprof, and knows what their metrics count.
//!
//! An export is first cut into cells (`csv`, `ncu_text`, `nvprof_text`). Only then, with the whole file as evidence
//! of how it writes numbers, do they become counters (`number`, `unit`, `convert`). This crate touches neither a file
//! nor a GPU.

mod cells;
mod convert;
mod csv;
mod derive;
mod device;
pub mod dictionary;
mod kernel_name;
mod launch;
mod log_prefix;
mod ncu_text;
mod number;
mod nvprof_text;
mod rules;
mod unit;

use std::collections::HashSet;

use cells::Line;
pub use launch::ProfiledLaunch;
pub use number::DecimalMark;

/// The largest export that is read.
pub const MAX_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExportError {
    #[error("it is larger than the limit of {} MiB; export fewer launches with `ncu --kernel-name` or `--launch-count`", MAX_BYTES >> 20)]
    TooLarge,
    #[error(
        "it is a binary report; export it first with `ncu --import REPORT --csv --page raw` or `nvprof -i REPORT --csv`"
    )]
    Binary,
    /// Only `ncu` can read it.
    #[error("it is a binary report of Nsight Compute; export it first with `ncu --import REPORT --csv --page raw`")]
    Report,
    #[error("it is only the profiler's log; the counters went to the report `{0}`, so pass that")]
    OnlyLog(String),
    #[error("it holds no counters, because the profiler said: {0}")]
    ProfilerFailed(String),
    #[error(
        "it holds no counters of Nsight Compute or nvprof, as CSV or as text; collect them with\n  {}",
        dictionary::ncu_command(&[dictionary::CORE, dictionary::SHARED].concat(), None)
    )]
    NoCounters,
    #[error("line {line}: {problem}")]
    Line { line: usize, problem: String },
}

/// The launches of an export, in its order. `mark` settles numbers such as 1.234 where the file itself does not.
pub fn read(bytes: &[u8], mark: Option<DecimalMark>) -> Result<Vec<ProfiledLaunch>, ExportError> {
    // Reports hold the names of metrics as text, which could pass for a table. The second kind is compressed.
    if bytes.starts_with(b"NVR\0") || bytes.starts_with(b"\x28\xb5\x2f\xfd") {
        return Err(ExportError::Report);
    } else if bytes.starts_with(b"SQLite format 3\0") {
        return Err(ExportError::Binary);
    } else if bytes.len() > MAX_BYTES {
        return Err(ExportError::TooLarge);
    }
    // Text that was copied from a web page has no-break spaces.
    let text = encoding_rs::UTF_8.decode(bytes).0.replace('\u{a0}', " ");
    // A terminal's log has colour codes.
    let text = if text.contains("\u{1b}[") { anstream::adapter::strip_str(&text).to_string() } else { text };
    // A profiler's progress ends in a bare carriage return.
    let lines = text.lines().zip(1..).flat_map(|(line, number)| line.split('\r').map(move |part| (number, part)));
    let ranks = log_prefix::by_rank(lines.map(|(number, line)| (number, line.trim_end_matches(' '))));
    // Profilers end every line, so one that is not ended may have been cut.
    let unended = (!text.ends_with(['\n', '\r'])).then(|| text.lines().count());

    let mut found = Vec::new();
    for lines in &ranks {
        let is_unended = lines.last().map(|line| line.0) == unended;
        let tables = csv::read(lines, is_unended)?;
        // A row with tabs or spaces between its fields would pass for text too.
        let taken = HashSet::<_>::from_iter(tables.iter().flat_map(|launch| &launch.cells).map(|cell| cell.line));
        let rest = Vec::from_iter(lines.iter().copied().filter(|(number, _)| !taken.contains(number)));
        found.extend(tables);
        found.extend(ncu_text::read(&rest, is_unended && rest.last() == lines.last())?);
        found.extend(nvprof_text::read(lines, is_unended)?);
    }
    found.retain(|launch| !launch.is_empty());
    found.sort_by_key(|launch| launch.launch.line);
    cells::note_shorter_end(&mut found);
    let lines = || ranks.iter().flatten();
    let said = lines().find_map(failure);
    if found.is_empty() {
        let report = lines().find_map(|(_, line)| line.trim().strip_prefix("==PROF== Report: "));
        return Err(match (said, report) {
            _ if text.contains('\0') => ExportError::Binary,
            (Some(said), _) => ExportError::ProfilerFailed(said),
            (None, Some(report)) => ExportError::OnlyLog(cells::quotable(report)),
            (None, None) => lines().find_map(log_prefix::unknown).unwrap_or(ExportError::NoCounters),
        });
    }
    let mut launches = convert::launches(found, mark)?;
    if let Some(said) = said {
        launches.iter_mut().for_each(|launch| launch.note_failure(&said));
    }
    Ok(launches)
}

/// A line in which the profiler says that something went wrong.
fn failure(&(_, line): &Line) -> Option<String> {
    let (_, said) = line.trim().strip_prefix("==")?.split_once("== ")?;
    let is_failure = line.contains("==ERROR==")
        || said.starts_with("Error")
        || said.contains("No ") && said.contains("were profiled");
    is_failure.then(|| cells::quotable(line.trim()))
}
