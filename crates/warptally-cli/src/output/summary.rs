//! What the text and Markdown reports both say: a row for each case, what needs attention, and the last line.

use warptally_core::{CheckId, Counter, Kind, Level, SECTOR_BYTES, Space, units};
use warptally_judge::Status;
use warptally_verify::report::{CaseReport, Check, Command, CounterReport, Outcome, Report, Standing};

use super::style::{self, BAD, DOUBTFUL, GOOD, PLAIN};
use super::table::{Cell, Table, figures, words};

/// Follows a figure that is below the noise.
const NOISE_MARK: &str = "*";

pub fn table(report: &Report) -> Table {
    let seen = if report.gpu.is_some() { "measured" } else { "recorded" };
    let columns = match report.command {
        Command::Verify => vec![
            words("case"),
            figures("L1 sectors", "expected"),
            figures("", seen),
            figures("DRAM read", "expected"),
            figures("", seen),
            figures("DRAM written", "expected"),
            figures("", seen),
            words("verdict"),
        ],
        Command::Predict => vec![
            words("case"),
            figures("L1", "requests"),
            figures("L1", "sectors"),
            figures("shared", "wavefronts"),
            figures("L2", "read"),
            figures("DRAM", "read"),
            figures("DRAM", "written"),
            figures("of that,", "drain"),
            words("findings"),
        ],
    };
    Table { columns, rows: report.cases.iter().map(|case| row(report, case)).collect() }
}

fn row(report: &Report, case: &CaseReport) -> Vec<Cell> {
    let cell = |counters: &[Counter], value: &dyn Fn(&CounterReport) -> Option<u64>, show: fn(u64) -> String| {
        let counters = || counters.iter().map(|counter| case.counters.get(counter.name()));
        let total: Option<u64> = counters().map(|counter| value(counter?)).sum();
        let is_wrong = counters().flatten().any(|counter| counter.outcome == Some(Outcome::Failed));
        Cell(total.map_or("-".into(), show), if is_wrong { BAD } else { PLAIN })
    };
    let expected = |counters: &[Counter], show| cell(counters, &|counter| Some(counter.model?.expected), show);
    let seen = |counters: &[Counter], show| {
        let Cell(text, style) =
            cell(counters, &|it| if report.gpu.is_some() { it.measured } else { it.recorded }, show);
        Cell(text + if is_below_noise(case, counters[0]) { NOISE_MARK } else { " " }, style)
    };
    // Copies and matrices have counters of their own, which are read only where the kernel has any.
    let with_own = |plain: &[Counter], level: Level| {
        let is_used =
            |counter: &Counter| case.counters.get(counter.name()).and_then(|it| it.model).is_some_and(|it| it.high > 0);
        let own = Counter::ON_DEMAND.into_iter().filter(|counter| counter.level() == level).filter(is_used);
        Vec::from_iter(plain.iter().copied().chain(own))
    };
    let requests = Kind::ALL.map(|kind| Counter::global(kind).0);
    let sectors = with_own(&Kind::ALL.map(|kind| Counter::global(kind).1), Level::L1);
    let wavefronts = [Kind::Load, Kind::Store, Kind::Atomic].map(|kind| Counter::units(Space::Shared, kind));
    let wavefronts = with_own(&wavefronts, Level::Shared);
    let mark = if case.basis.is_some_and(|basis| basis.extrapolated) { " ~" } else { "" };
    let name = format!("{}{mark}", case.name).into();
    match report.command {
        Command::Verify => vec![
            name,
            expected(&sectors, units::count),
            seen(&sectors, units::count),
            expected(&[Counter::DramReadBytes], units::bytes),
            seen(&[Counter::DramReadBytes], units::bytes),
            expected(&[Counter::TotalWriteBytes], units::bytes),
            seen(&[Counter::TotalWriteBytes], units::bytes),
            verdict(case),
        ],
        Command::Predict => vec![
            name,
            expected(&requests, units::count),
            expected(&sectors, units::count),
            expected(&wavefronts, units::count),
            expected(&[Counter::L2ReadSectors], |sectors| units::bytes(sectors * SECTOR_BYTES)),
            expected(&[Counter::DramReadBytes], units::bytes),
            expected(&[Counter::TotalWriteBytes], units::bytes),
            expected(&[Counter::DrainWriteBytes], units::bytes),
            if case.basis.is_none() || case.outcome > Outcome::Warning {
                verdict(case)
            } else {
                finding_ids(case, true).into()
            },
        ],
    }
}

fn is_below_noise(case: &CaseReport, counter: Counter) -> bool {
    case.counters.get(counter.name()).is_some_and(|counter| counter.judgement == Some(Status::BelowNoise))
}

fn is_skipped(case: &CaseReport) -> bool {
    case.checks.iter().any(|check| check.id == CheckId::Skipped)
}

fn verdict(case: &CaseReport) -> Cell {
    let has = |id| case.checks.iter().any(|check| check.id == id);
    let (word, style) = match case.standing() {
        Standing::Passed if case.recorded.is_some() => ("ok (recorded)", GOOD),
        Standing::NotChecked if is_skipped(case) => ("skipped", DOUBTFUL),
        Standing::NotChecked if case.outcome != Outcome::Warning => ("not checked", DOUBTFUL),
        Standing::PartlyChecked if case.outcome != Outcome::Warning => match has(CheckId::Counters) {
            true => ("partly checked", DOUBTFUL),
            false if has(CheckId::StaleRecording) => ("checked on the CPU only, recording stale", DOUBTFUL),
            false => ("checked on the CPU only", DOUBTFUL),
        },
        _ => style::of(case.outcome),
    };
    Cell(word.into(), style)
}

/// The distinct ids of the findings that do, or do not, need action.
pub fn finding_ids(case: &CaseReport, needs_action: bool) -> String {
    let mut ids = Vec::new();
    for finding in case.findings.iter().filter(|finding| finding.needs_action() == needs_action) {
        ids.extend((!ids.contains(&&*finding.id)).then_some(&*finding.id));
    }
    ids.join(", ")
}

/// A check that did not pass, with the cases of which it says the same.
pub struct Remark<'a> {
    pub check: &'a Check,
    cases: Vec<&'a str>,
}

impl Remark<'_> {
    /// Empty, or ends in a colon and a space.
    pub fn subject(&self) -> String {
        match self.cases[..] {
            [] => String::new(),
            [first, second, _, _, ..] => format!("{first}, {second} and {} more: ", self.cases.len() - 2),
            _ => format!("{}: ", self.cases.join(", ")),
        }
    }
}

/// The worst come last, where a log's reader looks.
pub fn remarks(report: &Report) -> Vec<Remark<'_>> {
    let of_cases = report.cases.iter().flat_map(|case| case.checks.iter().map(|check| (Some(&case.name[..]), check)));
    let all = of_cases.chain(report.checks.iter().map(|check| (None, check)));
    let (mut remarks, mut places) = (Vec::new(), std::collections::HashMap::new());
    for (case, check) in all.filter(|(_, check)| check.outcome != Outcome::Passed) {
        let place = *places.entry((check.outcome, &check.message)).or_insert_with(|| {
            remarks.push(Remark { check, cases: Vec::new() });
            remarks.len() - 1
        });
        remarks[place].cases.extend(case);
    }
    remarks.sort_by_key(|remark| remark.check.outcome);
    remarks
}

/// What the figures are, and where they come from.
pub fn provenance(report: &Report) -> Vec<String> {
    let code = match report.cases.iter().find_map(|case| case.assembler.as_ref()) {
        None if report.cases.iter().all(|case| case.basis.is_none()) => format!("code by {}", report.compiler),
        None => format!("PTX by {}", report.compiler),
        Some(assembler) if *assembler == report.compiler => format!("machine code by {assembler}"),
        Some(assembler) => format!("machine code by {} and {assembler}", report.compiler),
    };
    let mut lines = vec![format!("Modelled for the {} from {code}. DRAM writes include the drain.", report.device)];
    if report.cases.iter().any(|case| case.after.is_some()) {
        lines.push("In a chain they also include what earlier cases left in L2.".into());
    }
    let extrapolated = || report.cases.iter().filter_map(|case| case.basis).filter(|basis| basis.extrapolated);
    if extrapolated().any(|basis| basis.blocks_run < basis.blocks) {
        lines.push("~ is extrapolated from some of the blocks; --exact runs them all.".into());
    } else if extrapolated().next().is_some() {
        lines.push("~ is extrapolated, past L1, from the first trips of long loops.".into());
    }
    if report.cases.iter().flat_map(|case| &case.lines).any(|line| line.memory == "<local>") {
        lines.push("The columns of L1 leave out local memory; -v shows it.".into());
    }
    let mut shown =
        report.cases.iter().flat_map(|case| [Counter::DramReadBytes, Counter::TotalWriteBytes].map(|it| (case, it)));
    if shown.any(|(case, counter)| is_below_noise(case, counter)) {
        lines.push(format!("{NOISE_MARK} is below the noise: it is in range, but only a larger case can check it."));
    }
    lines.extend(report.gpu.iter().map(|gpu| {
        format!("Measured on {}, driver {}, ECC {}.", gpu.name, gpu.driver, if gpu.ecc { "on" } else { "off" })
    }));
    let origins: std::collections::BTreeSet<_> =
        report.cases.iter().filter_map(|case| case.recorded.as_ref()).collect();
    lines.extend(origins.into_iter().map(|origin| format!("Recorded on {origin}.")));
    lines
}

pub fn tally(report: &Report) -> String {
    use Standing::*;
    let count = |standing| report.cases.iter().filter(|case| case.standing() == standing).count();
    let counted = |standing| {
        let is_shown = count(standing) > 0 || matches!(standing, Passed | Failed);
        is_shown.then(|| format!("{} {}", count(standing), style::of_standing(standing)))
    };
    let good = [Passed, Warned, PartlyChecked, NotChecked];
    let good: Vec<_> = match report.command {
        Command::Verify => good.into_iter().filter_map(counted).collect(),
        Command::Predict => {
            let skipped = report.cases.iter().filter(|case| is_skipped(case)).count();
            let predicted = format!("{} predicted", good.map(count).iter().sum::<usize>() - skipped);
            [predicted].into_iter().chain((skipped > 0).then(|| format!("{skipped} skipped"))).collect()
        }
    };
    let mut tally =
        Vec::from_iter(good.into_iter().chain([Failed, NotRun, Invalid].into_iter().filter_map(counted))).join(", ");
    if report.command == Command::Verify {
        let with = |value: fn(&CounterReport) -> Option<u64>| {
            report.cases.iter().filter(|case| case.counters.values().any(|it| value(it).is_some())).count()
        };
        let (measured, recorded) = (with(|counter| counter.measured), with(|counter| counter.recorded));
        let neither = report.cases.len() - measured - recorded;
        tally +=
            &format!(" ({measured} measured on a GPU, {recorded} compared with recordings, {neither} with neither)");
        let is_warned = |case: &&CaseReport| case.outcome == Outcome::Warning && case.standing() != Warned;
        let warned = report.cases.iter().filter(is_warned).count();
        tally.extend((warned > 0).then(|| format!("; warnings in {warned} of those not fully checked")));
        if report.checks.iter().any(|check| check.outcome > Outcome::Warning) {
            tally += "; a check of the whole run did not pass";
        }
    }
    report.shard.iter().fold(tally, |tally, shard| format!("shard {}/{}: {tally}", shard.index, shard.count))
}
