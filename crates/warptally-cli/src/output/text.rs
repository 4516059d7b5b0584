//! The report for a terminal.

use std::fmt::Write;

use warptally_core::CheckId;
use warptally_verify::report::{Outcome, Report, Standing};

use super::style::{self, BAD, FAINT, GOOD, STRONG};
use super::{detail, summary};

pub fn render(report: &Report, verbose: bool) -> String {
    let mut text = String::new();
    if verbose || report.cases.len() == 1 {
        text.extend(report.cases.iter().map(|case| detail::render(case, verbose)));
    }
    text += &summary::table(report).render("");
    text.push('\n');
    for line in summary::provenance(report) {
        _ = writeln!(text, "{FAINT}{line}{FAINT:#}");
    }
    for remark in summary::remarks(report) {
        let (word, style) = style::of(remark.check.outcome);
        _ = writeln!(text, "{style}{word}{style:#}: {}{}", remark.subject(), remark.check.message);
    }
    let mut failures =
        report.cases.iter().flat_map(|case| &case.checks).filter(|check| check.outcome == Outcome::Failed);
    if failures.clone().next().is_some() && failures.clone().all(|check| check.id == CheckId::Baseline) {
        text += "If the change is meant, accept it with `verify --bless`.\n";
    }
    if failures.any(|check| [CheckId::Counters, CheckId::Budget].contains(&check.id)) {
        text += "`explain CASE` shows where the bytes go.\n";
    }
    let style = match report.outcome() > Outcome::Warning {
        true => BAD,
        false if report.cases.iter().all(|case| case.standing() == Standing::Passed) => GOOD,
        false => STRONG,
    };
    _ = writeln!(text, "{style}{}{style:#}", summary::tally(report));
    text
}
