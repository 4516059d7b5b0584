//! Moves a finding from an inlined function to the line that calls it.

use warptally_core::Site;
use warptally_model::{Prediction, SiteTraffic};

use crate::{Evidence, Finding};

/// The line of the access that a finding is about.
pub(crate) fn line_of<'a>(evidence: &Evidence<'a>, finding: &Finding) -> Option<&'a SiteTraffic> {
    let is_own = |line: &&SiteTraffic| {
        Some(&line.site) == finding.access_site() && line.buffer.map(|it| evidence.buffer_name(it)) == finding.buffer
    };
    let lines = evidence.prediction?.sites.iter().filter(is_own);
    lines.rev().max_by_key(|it| (it.sectors + it.wavefronts).saturating_sub(it.ideal_sectors + it.ideal_wavefronts))
}

pub(super) fn place(evidence: &Evidence, prediction: &Prediction, findings: &mut [Finding]) {
    let outermost_first = |line: &'_ SiteTraffic| Vec::from_iter(line.callers.iter().rev().cloned());
    // A kernel that only calls one function, as to fill in a template's arguments, has nothing to say on its own line.
    let wrappers = prediction.sites.iter().map(outermost_first).reduce(|common, callers| {
        common.into_iter().zip(callers).take_while(|(one, other)| one == other).map(|(site, _)| site).collect()
    });
    for finding in findings {
        if let Some(line) = line_of(evidence, finding).filter(|line| !line.callers.is_empty()) {
            let stack: Vec<Site> = std::iter::once(&line.site).chain(&line.callers).cloned().collect();
            finding.site = stack.iter().rev().nth(wrappers.as_ref().map_or(0, Vec::len)).cloned();
            finding.inline_stack = stack;
        }
    }
}
