//! The findings in one sentence, which claims no more than was checked.

use std::collections::BTreeSet;

use warptally_core::{Counter, Kind, Profiler};

use crate::{Evidence, Explanation, Verdict};

impl Explanation<'_> {
    pub(crate) fn headline(&self) -> (String, Verdict) {
        // Findings that one change mends are one thing.
        let with = |verdict| {
            let findings = self.findings.iter().enumerate().filter(|(_, finding)| finding.verdict == verdict);
            let things = findings.map(|(index, it)| it.remedy.as_ref().map(|remedy| &remedy.action).ok_or(index));
            things.collect::<BTreeSet<_>>().len()
        };
        let things = |n: usize| if n == 1 { "1 thing".into() } else { format!("{n} things") };
        let is_export = self.evidence.profiler().is_some_and(|profiler| profiler != Profiler::Warptally);
        let (is_modelled, is_doubted) = (self.evidence.prediction.is_some(), !self.warnings.is_empty());
        let (text, verdict) = match (with(Verdict::Fix), with(Verdict::Open)) {
            (fix, open) if !self.hazards.is_empty() => {
                let hazards = match self.hazards.len() {
                    1 => "1 hazard".into(),
                    count => format!("{count} hazards"),
                };
                let mut text = format!("{hazards} to fix first: the kernel's results can be wrong.");
                text.extend((fix > 0).then(|| format!(" Then {} to fix in its traffic.", things(fix))));
                text.extend((open > 0).then(|| format!(" {} not settled.", things(open))));
                (text, Verdict::Fix)
            }
            (0, 0) if self.lack.is_some() => (String::new(), Verdict::Open),
            (0, 0) if is_doubted && is_export => ("Not settled: see the warning above.".into(), Verdict::Open),
            (0, 0) if is_doubted => ("No fault found, but see the warning above.".into(), Verdict::Open),
            (0, 0) if is_modelled => ("Nothing to fix in how the kernel uses memory.".into(), Verdict::Expected),
            (0, 0) => of_counters_alone(&self.evidence),
            (0, open) if is_export => (format!("{} not settled.", things(open)), Verdict::Open),
            (0, open) => (format!("No fault found, and {} not settled.", things(open)), Verdict::Open),
            (fix, 0) => (format!("{} to fix in the kernel.", things(fix)), Verdict::Fix),
            (fix, open) => (format!("{} to fix in the kernel, and {open} not settled.", things(fix)), Verdict::Fix),
        };
        match self.lack {
            Some(lack) if text.is_empty() => (lack.into(), verdict),
            Some(lack) => (format!("{lack} {text}"), verdict),
            None => (text, verdict),
        }
    }
}

fn of_counters_alone(evidence: &Evidence) -> (String, Verdict) {
    use Counter::*;
    let has = |counter| evidence.value(counter).is_some();
    let shows = |kind, efficiency| {
        let (requests, sectors) = Counter::global(kind);
        let has_none = [requests, sectors].iter().any(|&counter| evidence.value(counter) == Some(0.0));
        has_none || evidence.sectors_per_access(kind).is_some() || has(efficiency) || has(IdealGlobalSectors)
    };
    let text = match (shows(Kind::Load, LoadEfficiency), shows(Kind::Store, StoreEfficiency)) {
        (true, true) => return ("These counters show nothing to fix.".into(), Verdict::Expected),
        (true, false) => "These counters show nothing to fix in the loads, and too little of the stores.",
        (false, true) => "These counters show nothing to fix in the stores, and too little of the loads.",
        _ if [IdealSharedWavefronts, Conflicts, LoadConflicts, StoreConflicts].into_iter().any(has) => {
            "These counters show nothing to fix in shared memory, and too little of global memory."
        }
        _ => "Little could be checked: these counters do not show how the kernel's lanes access memory.",
    };
    (text.into(), Verdict::Open)
}
