//! One case in full: its traffic by line and by buffer, its counters, its findings and what passed.

use std::fmt::Write;

use warptally_core::units;
use warptally_judge::Status;
use warptally_model::Estimate;
use warptally_verify::report::{CaseReport, Outcome, ResourceReport};

use super::style::{self, GOOD, STRONG};
use super::table::{Cell, Table, figures, words};

pub fn render(case: &CaseReport, verbose: bool) -> String {
    if case.basis.is_none() {
        return String::new();
    }
    let mut text = format!("{STRONG}{}{STRONG:#}\n", case.name);
    if let Some(ResourceReport { taken, blocks_per_sm }) = case.resources {
        _ = writeln!(
            text,
            "  {} registers and {} B of local memory a thread; an SM holds {blocks_per_sm} of its blocks\n",
            taken.registers, taken.local
        );
    }
    for table in [lines(case), buffers(case), counters(case)].iter().filter(|table| !table.rows.is_empty()) {
        _ = writeln!(text, "{}", table.render("  "));
    }
    for finding in case.findings.iter().filter(|finding| verbose || finding.needs_action()) {
        _ = writeln!(
            text,
            "{}",
            textwrap::fill(
                &finding.message,
                textwrap::Options::new(116).initial_indent("  ").subsequent_indent("    ")
            )
        );
    }
    let folded = super::summary::finding_ids(case, false);
    if !verbose && !folded.is_empty() {
        _ = writeln!(text, "  No action needed: {folded}. `--verbose` says why.");
    }
    for check in case.checks.iter().filter(|check| check.outcome == Outcome::Passed) {
        _ = writeln!(text, "  {GOOD}ok{GOOD:#}: {}", check.message);
    }
    text + "\n"
}

fn unless_zero(value: u64, show: fn(u64) -> String) -> Cell {
    if value == 0 { "-".into() } else { show(value).into() }
}

fn expected(estimate: Estimate) -> Cell {
    unless_zero(estimate.expected, units::bytes)
}

fn lines(case: &CaseReport) -> Table {
    let mut columns = vec![words("line"), words("access")];
    columns.extend(
        ["needed", "requests", "sectors", "wavefronts", "L2", "DRAM read", "written + drain"]
            .map(|heading| figures("", heading)),
    );
    let rows = case.lines.iter().map(|line| {
        vec![
            line.site.to_string().into(),
            format!("{} {}", line.kind.verb(), line.memory).into(),
            unless_zero(line.needed_bytes, units::bytes),
            unless_zero(line.requests, units::count),
            unless_zero(line.sectors, units::count),
            unless_zero(line.wavefronts, units::count),
            expected(line.l2_bytes),
            expected(line.dram_read_bytes),
            expected(line.dram_write_bytes),
        ]
    });
    Table { columns, rows: rows.collect() }
}

fn buffers(case: &CaseReport) -> Table {
    let mut columns = vec![words("buffer")];
    for group in ["read", "written"] {
        columns.extend([figures(group, "needed"), figures("", "L2"), figures("", "DRAM")]);
    }
    let rows = case.buffers.iter().map(|buffer| {
        vec![
            buffer.name.clone().into(),
            unless_zero(buffer.needed_read_bytes, units::bytes),
            expected(buffer.l2_read_bytes),
            expected(buffer.dram_read_bytes),
            unless_zero(buffer.needed_write_bytes, units::bytes),
            expected(buffer.l2_write_bytes),
            expected(buffer.dram_write_bytes),
        ]
    });
    Table { columns, rows: rows.collect() }
}

fn counters(case: &CaseReport) -> Table {
    let seen = if case.recorded.is_some() { "recorded" } else { "measured" };
    let columns = vec![words("counter"), figures("", "expected"), figures("", "range"), figures("", seen), words("")];
    let rows = case.counters.iter().filter_map(|(metric, counter)| {
        let seen = counter.measured.or(counter.recorded);
        let Estimate { expected, low, high } = counter.model.filter(|model| model.high > 0 || seen > Some(0))?;
        let (word, style) = counter.outcome.map(style::of).unwrap_or_default();
        let word = counter.judgement.map_or(word, Status::words);
        Some(vec![
            metric.clone().into(),
            units::count(expected).into(),
            if counter.timed {
                "depends on timing".into()
            } else if low == high {
                "exact".into()
            } else {
                format!("{} to {}", units::count(low), units::count(high)).into()
            },
            seen.map_or("-".into(), units::count).into(),
            Cell(word.into(), style),
        ])
    });
    Table { columns, rows: rows.collect() }
}
