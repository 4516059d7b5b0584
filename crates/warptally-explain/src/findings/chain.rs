//! What a kernel has to do with those before it: their stores that leave L2 during it, and whether fusing would pay.

use warptally_core::{Change, Counter, Measure, Remedy};
use warptally_model::{BufferTraffic, EarlierWrites, Predecessors, Prediction};

use crate::speed::{Limit, Speed};
use crate::units::{bytes, time};
use crate::{Evidence, Finding, Verdict, id};

/// L2 absorbs an intermediate if DRAM sees less than this share of its bytes, written and read, during the two kernels.
const ABSORBED: f64 = 0.1;
/// Fusing is not worth a word for less than this share of the two kernels' DRAM traffic.
const WORTHWHILE: f64 = 0.05;
/// Nor if the later kernel reads less than this share of what the earlier one wrote, as the rest must be for another.
const CONSUMED: f64 = 0.9;

pub(super) fn findings(evidence: &Evidence) -> Vec<Finding> {
    let Some((before, prediction)) =
        evidence.predecessors.zip(evidence.prediction).filter(|_| evidence.models_caches())
    else {
        return Vec::new();
    };
    let earlier = prediction.earlier.iter().filter(|it| it.written_back > 0).map(|it| earlier_writes(before, it));
    earlier.chain(fusion(evidence, before, prediction)).collect()
}

fn earlier_writes(before: &Predecessors, writes: &EarlierWrites) -> Finding {
    let history = &before.histories[writes.allocation];
    let text = format!(
        "{} of what {} stored in `{}` is written back on this kernel's account.",
        bytes(writes.written_back),
        before.writer(writes.allocation),
        history.name,
    );
    Finding::new(id::EARLIER_WRITES, Verdict::Expected, text)
        .of_bytes(writes.written_back)
        .advising("Nothing: in a run of launches, each one writes back the tail of the one before.")
}

/// All that a launch's own stores to a buffer bring to DRAM, sooner or later.
fn stored(traffic: &BufferTraffic) -> u64 {
    traffic.needed_write_bytes + traffic.ledger.write_padding + traffic.ledger.rewritten
}

/// A launch's reads and its own writes, the drain included.
pub(crate) fn own_dram_bytes(prediction: &Prediction) -> u64 {
    let expected = |counter| prediction.counters.get(&counter).map_or(0, |it| it.expected);
    let in_own_buffers = prediction.buffers.iter().map(|it| it.ledger.earlier_writes);
    let earlier: u64 = in_own_buffers.chain(prediction.earlier.iter().map(|it| it.written_back + it.left_dirty)).sum();
    expected(Counter::DramReadBytes) + expected(Counter::TotalWriteBytes).saturating_sub(earlier)
}

fn fusion(evidence: &Evidence, before: &Predecessors, prediction: &Prediction) -> Option<Finding> {
    let (mut names, mut size, mut reads, mut writes) = (Vec::new(), 0, 0, 0);
    for &(own, earlier) in &before.intermediates {
        let (read, written) = (&prediction.buffers[own], &before.prediction.buffers[earlier]);
        let ([first, end], [read_first, read_end]) = (written.write_span, read.read_span);
        // Either may have been sampled, so the spans need not match.
        let meets =
            2 * end.min(read_end).saturating_sub(first.max(read_first)) > (end - first).min(read_end - read_first);
        let is_only_passed_on = meets
            && written.needed_read_bytes == 0
            && read.needed_write_bytes == 0
            && read.needed_read_bytes as f64 >= CONSUMED * written.needed_write_bytes as f64;
        // What the earlier kernel did not write has to be read either way.
        let missed = written.needed_write_bytes.saturating_sub(read.ledger.resident).min(read.dram_read_bytes.expected);
        let seen = written.dram_write_bytes.expected + read.dram_write_bytes.expected + missed;
        if is_only_passed_on && seen as f64 >= ABSORBED * 2.0 * written.needed_write_bytes as f64 {
            names.push(evidence.buffer_name(own));
            size += written.needed_write_bytes;
            reads += missed;
            writes += stored(written);
        }
    }
    let (all, saved) = (own_dram_bytes(&before.prediction) + own_dram_bytes(prediction), reads + writes);
    let buffer = names.first().filter(|_| saved as f64 >= WORTHWHILE * all as f64)?.clone();
    let [seconds_before, seconds_after] = least_times(evidence, before, all, saved)?;
    let seconds_saved = seconds_before - seconds_after;

    let (named, earlier) = (Vec::from_iter(names.iter().map(|name| format!("`{name}`"))).join(" and "), &before.case);
    let (is, it) = if names.len() == 1 { ("is", "it") } else { ("are", "them") };
    let text = format!(
        "{named} ({}) {is} written by `{earlier}`, and of the kernels in this chain only this one reads {it}. L2 does \
         not keep all of {it}: DRAM takes {} and gives back {}.",
        bytes(size),
        bytes(writes),
        bytes(reads),
    );
    let action = format!("Fuse this kernel with `{earlier}`, and keep {named} on the chip.");
    let gain = match seconds_saved > 0.0 {
        true => format!("and {} of their least time of {}", time(seconds_saved), time(seconds_before)),
        false => "but no time, as DRAM is not their limit".into(),
    };
    let advice = format!(
        "{action} That would save {} of their {} of DRAM traffic, {gain} (modelled). It takes a kernel whose blocks each \
         compute the part that they read, and a program that needs {named} for nothing else.",
        bytes(saved),
        bytes(all),
    );
    let remedy = Remedy {
        change: Change::Fuse { with: earlier.clone() },
        action,
        measure: Measure::DramBytes,
        before: all,
        after: all.saturating_sub(saved),
        seconds_before,
        seconds_after,
        seconds_saved,
        example: None,
    };
    let verdict = if seconds_saved > 0.0 { Verdict::Open } else { Verdict::Expected };
    let finding = Finding::new(id::FUSION, verdict, text).of_bytes(saved).advising(advice);
    Some(Finding { buffer: Some(buffer), remedy: Some(remedy), ..finding }.costing(Some(seconds_saved > 0.0)))
}

/// The least time of the two kernels together, with `all` their DRAM bytes and with `saved` fewer.
fn least_times(evidence: &Evidence, before: &Predecessors, all: u64, saved: u64) -> Option<[f64; 2]> {
    let (profile, modelled) = (evidence.profile?, Evidence { measured: None, judgement: None, ..*evidence });
    let earlier = Evidence { launch: Some(&before.launch), prediction: Some(&before.prediction), ..modelled };
    let floors = [Speed::of(&earlier).floors, Speed::of(&modelled).floors].concat();
    let together = |limit: Limit| floors.iter().filter(|it| it.0 == limit).map(|it| it.1).sum::<f64>();
    // Fusing takes the intermediate from the other levels of memory too.
    let computing = [Limit::Arithmetic, Limit::Tensor, Limit::Issue, Limit::Atomics].map(together);
    let computing = computing.into_iter().fold(0.0, f64::max);
    Some([all, all.saturating_sub(saved)].map(|bytes| (bytes as f64 / profile.dram_bytes_per_second).max(computing)))
}
