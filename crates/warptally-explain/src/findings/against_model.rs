//! Puts the judgement into words: what remains between the model and a measurement.

use warptally_core::{Cause, Counter, Level, Space};
use warptally_judge::{Comparison, Status};

use crate::units::bytes;
use crate::{Evidence, Finding, Verdict, id};

const CONTROL_THE_CACHE: &str = "`warptally verify` sets the cache state itself, which settles it.";

pub(super) fn findings(evidence: &Evidence) -> Vec<Finding> {
    let finding = |(counter, comparison): (Counter, &Comparison)| {
        let value = evidence.value(counter)?;
        let finding = match comparison.status {
            Status::Agrees | Status::BelowNoise => return noise(evidence, counter, value),
            Status::Allowed => allowed(evidence, counter, comparison, value)?,
            Status::TooNoisy => {
                let text = figures(counter, comparison, value) + " Other repeats reached the range.";
                Finding::new(id::OTHER_CLIENTS, Verdict::Open, text).advising("Measure again on an idle GPU.")
            }
            Status::Differs | Status::Missing => {
                let finding = Finding::new(id::UNEXPLAINED, Verdict::Open, figures(counter, comparison, value));
                finding.advising(advice(evidence, counter, comparison))
            }
        };
        let size = counter.unit().bytes().unwrap_or(0) as f64 * (value - comparison.estimate.expected as f64).abs();
        Some(finding.about(counter).of_bytes(size as u64))
    };
    evidence.comparisons().filter_map(finding).collect()
}

fn figures(counter: Counter, Comparison { estimate, .. }: &Comparison, value: f64) -> String {
    let [expected, low, high] = [estimate.expected, estimate.low, estimate.high].map(|it| counter.show(it as f64));
    let range = if estimate.low == estimate.high { String::new() } else { format!(" ({low} to {high})") };
    format!("`{counter}` is {}, where the model has {expected}{range}.", counter.show(value))
}

/// Named after the last doubt that it took. It is open, as counters cannot show that a doubt is the cause.
fn allowed(evidence: &Evidence, counter: Counter, comparison: &Comparison, value: f64) -> Option<Finding> {
    let allowance = comparison.allowances.last()?;
    let (id, advice) = match allowance.cause {
        // The finding on local memory speaks of these.
        Cause::Spill | Cause::LocalArray => return None,
        // The table of counters names the doubt, and there is nothing to do.
        Cause::ProfilerJitter if !comparison.departs() => return None,
        Cause::ResidentInputs => (id::L2_RESIDENT, CONTROL_THE_CACHE),
        Cause::WriteBackTiming => (id::WRITE_BACK, "`warptally verify` also measures those writes, the drain."),
        Cause::FlushedCache => (
            id::CACHE_FLUSHED,
            "Compare with a cold case, or profile with `--cache-control none --replay-mode application`.",
        ),
        Cause::EarlierWrites => (id::OTHER_CLIENTS, CONTROL_THE_CACHE),
        Cause::OverwrittenCopy => (id::COMPILER_CHANGED, "Wait for the earlier copy before the later one starts."),
        _ => (id::COMPILER_CHANGED, "Trust the measurement for this kernel."),
    };
    let text = format!(
        "{} The difference is within a doubt: {}.",
        figures(counter, comparison, value),
        allowance.cause.words()
    );
    let finding = match counter {
        Counter::DramBytes => Finding::new(id, Verdict::Open, text)
            .advising("The sum does not say; collect `dram__bytes_read.sum` and `dram__bytes_write.sum`."),
        // All that is not written yet fits in L2.
        _ if allowance.cause == Cause::WriteBackTiming => {
            let left = evidence.estimate(Counter::TotalWriteBytes)?.expected.saturating_sub(value as u64);
            Finding::new(id, Verdict::Expected, format!("{text} The {} that remain fit in L2.", bytes(left)))
                .advising(advice)
        }
        _ => Finding::new(id, Verdict::Open, text).advising(advice),
    };
    Some(finding.at(allowance.site.as_ref()))
}

fn advice(evidence: &Evidence, counter: Counter, comparison: &Comparison) -> &'static str {
    let spills = evidence.spilled_bytes() > 0 && !evidence.is_machine_code();
    let same_accesses = evidence.has_same_accesses();
    match counter.space() {
        Some(_) if evidence.is_machine_code() => {
            "This count follows from the machine code and its addresses, so the GPU made other accesses: check that \
             the kernel, its compiler, its launch shape, its arguments and its inputs are the same."
        }
        Some(Space::Global) => {
            "This count follows from the addresses alone, so the GPU made other accesses: check that the kernel, its \
             launch shape, its arguments and its inputs are the same, then look for accesses that ptxas merged, \
             or branches after which it joins lanes in another place."
        }
        _ if same_accesses == Some(false) => "The counts at L1 differ too; settle those first.",
        _ if matches!(counter.level(), Level::L1 | Level::Shared) => {
            "Nothing that warptally knows of ptxas accounts for it; look at the machine code with `nvdisasm`."
        }
        _ if spills && evidence.value(Counter::LocalStoreSectors).is_none() => {
            "The machine code spills registers; collect the local-memory counters to see how much."
        }
        _ if same_accesses.is_none() => {
            "Check that the case has the kernel, arguments and inputs of the launch that was measured. The requests \
             and sectors at L1 would show that, so collect them too."
        }
        _ if comparison.gap > 0.0 => {
            "Check for other users of the GPU and measure again. If it stays, the model lacks something: please report it."
        }
        _ => "Measure again. If it stays, the caches do better than the model knows: please report it.",
    }
}

/// A surplus that is inside the range, yet large enough beside the kernel's own bytes to puzzle a reader.
fn noise(evidence: &Evidence, counter: Counter, value: f64) -> Option<Finding> {
    let profile = evidence.profile?;
    let buffers = evidence.prediction?.buffers.iter();
    let (verb, floor, own): (_, _, u64) = match counter {
        Counter::DramReadBytes => {
            ("read", profile.read_noise_bytes as f64, buffers.map(|b| b.dram_read_bytes.expected).sum())
        }
        Counter::TotalWriteBytes => (
            "wrote",
            profile.write_noise_bytes as f64,
            buffers.map(|b| b.dram_write_bytes.expected + b.ledger.left_dirty).sum(),
        ),
        _ => return None,
    };
    let surplus = value - own as f64;
    (surplus > 0.02 * own as f64 && surplus <= floor).then(|| {
        let text = format!(
            "DRAM {verb} {} more than the buffers account for{}. That is within the {} that other clients add on this GPU.",
            bytes(surplus as u64),
            if counter == Counter::TotalWriteBytes { ", with what was left in L2" } else { "" },
            bytes(floor as u64),
        );
        let finding = Finding::new(id::OTHER_CLIENTS, Verdict::Expected, text).about(counter);
        finding.of_bytes(surplus as u64).advising("Nothing: it does not grow with the kernel.")
    })
}
