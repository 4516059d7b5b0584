//! From evidence to findings.

mod access;
mod advice;
mod against_model;
mod alignment;
mod buffers;
mod chain;
mod dram_counters;
mod eviction;
mod excess;
mod hit_rates;
mod inlining;
mod l1_counters;
mod local;
mod remedy_words;
mod reuse;
mod shared;
mod shared_counters;

use warptally_core::{Counter, Profiler, Space};

pub(crate) use access::Pattern;
pub(crate) use chain::own_dram_bytes;
use excess::Excess;
pub(crate) use inlining::line_of;
use warptally_model::Replay;

use crate::speed::Speed;
use crate::{Evidence, Finding, Verdict, id, units};

/// DRAM's reads and writes during the kernel.
pub(crate) const DRAM: [Counter; 2] = [Counter::DramReadBytes, Counter::DramWriteBytes];
/// Below this much DRAM traffic, what other clients read and write is a large part of any measurement.
const NOISY_BYTES: f64 = (1 << 20) as f64;

/// Everything that the evidence supports, by verdict and then by the time that its remedy saves.
///
/// For each buffer, the needed bytes plus its findings' `dram_read` and `dram_write` are the DRAM bytes that the model
/// expects. A measured counter outside its range that nothing accounts for gives an [`id::UNEXPLAINED`] finding.
pub fn findings(evidence: &Evidence) -> Vec<Finding> {
    let speed = Speed::of(evidence);
    let modelled = evidence.launch.zip(evidence.prediction);
    let replay =
        evidence.rerun.zip(modelled).map(|(rerun, (launch, prediction))| Replay::new(rerun, launch, prediction));
    let mut drafts = Vec::new();
    if let Some(prediction) = evidence.prediction {
        drafts.extend(buffers::findings(evidence, prediction, &speed));
        drafts.extend(shared::findings(prediction));
        drafts.extend(reuse::findings(evidence, prediction, replay.as_ref(), &drafts));
    }
    drafts.extend(local::finding(evidence, replay.as_ref()));
    let mut found = advice::settle(evidence, replay.as_ref(), drafts);
    evidence.prediction.into_iter().for_each(|prediction| inlining::place(evidence, prediction, &mut found));
    found.extend(chain::findings(evidence));
    if let Some(measured) = evidence.measured {
        found.extend(l1_counters::findings(evidence, measured));
        if evidence.prediction.is_none() {
            found.extend(shared_counters::findings(measured));
        }
        found.extend(hit_rates::findings(evidence, measured));
        found.extend(against_model::findings(evidence));
        // Rates with no duration cannot be held against the model's bytes.
        if !evidence.models_caches() || measured.first(&DRAM).is_none() {
            found.extend(dram_counters::findings(evidence, measured, &found));
        }
    }
    found.extend(below_noise(evidence));
    let saved = |finding: &Finding| finding.remedy.as_ref().map_or(0.0, |remedy| remedy.seconds_saved);
    found.sort_by(|a, b| a.verdict.cmp(&b.verdict).then(saved(b).total_cmp(&saved(a))).then(b.bytes.cmp(&a.bytes)));
    found
}

fn below_noise(evidence: &Evidence) -> Option<Finding> {
    let (subject, bytes) = match evidence.prediction {
        Some(prediction) => {
            let moved = prediction.buffers.iter().map(|buffer| {
                let ledger = &buffer.ledger;
                let unused = ledger.sector_waste + ledger.write_padding + ledger.prefetched;
                buffer.needed_read_bytes + buffer.needed_write_bytes + unused
            });
            let local = prediction.sites.iter().filter(|site| site.op.space == Space::Local);
            let local = local.map(|site| site.dram_read_bytes.expected + site.dram_write_bytes.expected);
            ("The kernel's sectors come to only", moved.chain(local).sum::<u64>() as f64)
        }
        None => ("The DRAM counters show only", evidence.dram_sum().or(evidence.measured?.sum(&DRAM))?),
    };
    if bytes >= NOISY_BYTES {
        return None;
    }
    let mut text =
        format!("{subject} {}. DRAM counters count every client of the GPU's memory", units::bytes(bytes as u64));
    text += &match evidence.profile.filter(|profile| profile.measured) {
        Some(profile) => format!(
            ": on the {}, about {} of reads and {} of writes can be theirs.",
            profile.name.to_uppercase(),
            units::bytes(profile.read_noise_bytes),
            units::bytes(profile.write_noise_bytes),
        ),
        None => ", such as instruction fetch, page tables, a display and the profiler itself.".into(),
    };
    for (counter, what) in DRAM.into_iter().zip(["Reads", "Writes"]) {
        let reading = evidence.measured.and_then(|measured| measured.get(counter));
        if let Some(reading) = reading.filter(|reading| reading.min < reading.max) {
            let [min, max] = [reading.min, reading.max].map(|bytes| units::bytes(bytes as u64));
            text += &format!(" {what} ran from {min} to {max} between launches.");
        }
    }
    let tool = if evidence.profiler() == Some(Profiler::Nvprof) { "requests" } else { "requests and sectors" };
    let advice = format!(
        "Expect another figure on each run. At this size trust the {tool} at L1; judge DRAM on buffers several times \
         the size of L2."
    );
    Some(Finding::new(id::BELOW_NOISE, Verdict::Expected, text).of_bytes(bytes as u64).advising(advice))
}
