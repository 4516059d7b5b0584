//! What comes first: the limit that binds the kernel, its occupancy, and which findings need a reader.

use warptally_core::{Launch, Profiler, Resources, WARP_SIZE};

use super::Explanation;
use crate::speed::Speed;
use crate::units::{count, percent};
use crate::{Evidence, Finding, Verdict, id};

const ACHIEVED_OCCUPANCY: &str = "sm__warps_active.avg.pct_of_peak_sustained_active";

impl<'a> Explanation<'a> {
    pub(crate) fn overview(&self) -> Vec<String> {
        let bound = Speed::of(&self.evidence).bound(&self.evidence).map(|bound| bound.words);
        bound.into_iter().chain(occupancy(&self.evidence)).collect()
    }

    /// The findings to show in full, and those to fold away.
    pub(crate) fn shown_and_folded(&self) -> (Vec<&'a Finding>, Vec<&'a Finding>) {
        // Whoever brings an export asks why its figures are what they are.
        let is_asked = self.is_verbose || self.evidence.profiler().is_some_and(|it| it != Profiler::Warptally);
        self.findings.iter().partition(|finding| {
            let is_removal = finding.id == id::COMPILER_CHANGED && finding.buffer.is_some();
            is_asked || is_removal || finding.verdict != Verdict::Expected || finding.costs_time == Some(true)
        })
    }

    /// A finding's advice, without the change itself if an earlier finding has that.
    pub(crate) fn advice(&self, finding: &Finding) -> String {
        let mut earlier = self.findings.iter().take_while(|other| !std::ptr::eq(*other, finding));
        let action = finding.remedy.as_ref().map(|remedy| &remedy.action);
        let first = earlier.find(|other| action.is_some() && other.remedy.as_ref().map(|it| &it.action) == action);
        match first.zip(action) {
            Some((first, action)) => {
                finding.advice.replacen(action, &format!("The same as for {} above.", first.id), 1)
            }
            None => finding.advice.clone(),
        }
    }
}

pub(crate) fn advice_label(finding: &Finding) -> &'static str {
    if finding.verdict == Verdict::Expected && finding.remedy.is_some() { "Tried" } else { "To do" }
}

/// The ids of findings that need no action, in one line.
pub(crate) fn folded_line(findings: &[&Finding]) -> Option<String> {
    let mut names: Vec<String> = Vec::new();
    for finding in findings {
        let name = match finding.remedy {
            Some(_) => format!("{} (a change would not pay)", finding.id),
            None => finding.id.into(),
        };
        names.extend((!names.contains(&name)).then_some(name));
    }
    (!names.is_empty()).then(|| format!("No action needed: {}.", names.join(", ")))
}

/// The share of an SM's warps that a launch can have resident.
pub(crate) fn occupancy_share(evidence: &Evidence) -> Option<f64> {
    let warps = f64::from(evidence.prediction?.occupancy.blocks_per_sm) * evidence.launch?.warps_per_block() as f64;
    Some(warps * WARP_SIZE as f64 / f64::from(evidence.profile?.threads_per_sm))
}

fn occupancy(evidence: &Evidence) -> Option<String> {
    let achieved = evidence.measured.and_then(|measured| measured.by_name.get(ACHIEVED_OCCUPANCY));
    let achieved = achieved.map(|it| format!("The measured occupancy is {}.", percent(it.value, 100.0)));
    [modelled_occupancy(evidence), achieved].into_iter().flatten().reduce(|a, b| format!("{a} {b}"))
}

fn modelled_occupancy(evidence: &Evidence) -> Option<String> {
    let (launch, prediction, profile) = (evidence.launch?, evidence.prediction?, evidence.profile?);
    let (blocks, resources) =
        (prediction.occupancy.blocks_per_sm, evidence.resources().unwrap_or(prediction.resources));
    let lean = Launch { dynamic_shared: 0, ..launch.clone() };
    let holds_more = |launch, resources| profile.occupancy(launch, resources).blocks_per_sm > blocks;
    let share = occupancy_share(evidence)?;
    let about = if evidence.resources().is_none() { "an estimated " } else { "" };
    let cause = if share > 0.995 {
        String::new()
    } else if holds_more(launch, Resources { registers: 0, ..resources }) {
        format!(", at {about}{} registers a thread", resources.registers)
    } else if holds_more(&lean, Resources { static_shared: 0, ..resources }) {
        format!(
            ", at {} B of shared memory each",
            count(u64::from(resources.static_shared) + u64::from(launch.dynamic_shared))
        )
    } else if holds_more(&lean, Resources::default()) {
        ", for their registers and shared memory".into()
    } else {
        format!(", of {} threads each", launch.block.count())
    };
    let mut text = format!(
        "Theoretical occupancy is {}: an SM holds {blocks} {}{cause}.",
        percent(share, 1.0),
        if blocks == 1 { "block" } else { "blocks" }
    );
    let (all, wave) = (launch.grid.count(), prediction.occupancy.wave);
    if all * 10 < wave * 9 {
        let reached = percent(share * all as f64, wave as f64);
        text += &format!(" With {} in the grid, it reaches only {reached}.", count(all));
    }
    Some(text)
}
