//! Which throughput is which, and what holds the kernel back.

use warptally_core::Counter;

use super::{Explanation, Section, Table, Tone, Topic};
use crate::Evidence;
use crate::speed::{Figure, Speed, Tier};
use crate::units::{self, bytes, count, figure, flop_rate, percent, rate};

pub(super) fn section(explanation: &Explanation) -> Option<Section> {
    let (evidence, speed) = (&explanation.evidence, Speed::of(&explanation.evidence));
    let basis = |figure: Figure| if figure.measured { explanation.seen() } else { "modelled" };
    let mut table = Table::new(&["level", ">read", ">written", ">throughput", ">peak", ">of peak", "bytes are", ""]);
    for level in speed.levels.iter().filter(|level| level.bytes() > 0.0 || level.level != Tier::Shared) {
        let size = |figure: Option<Figure>| figure.map_or("?".into(), |figure| bytes(figure.value as u64));
        let duration = speed.duration.filter(|_| level.is_whole());
        let mut bases: Vec<_> = [level.read, level.written].into_iter().flatten().map(basis).collect();
        bases.extend(level.sum.map(|_| explanation.seen()));
        bases.dedup();
        table.push(
            if level.level == Tier::Dram { Tone::Total } else { Tone::Plain },
            [
                level.level.name().into(),
                size(level.read),
                size(level.written),
                duration.map(|duration| rate(level.bytes() / duration)).unwrap_or_default(),
                level.peak.map(rate).unwrap_or_default(),
                level.floor().zip(duration).map(|(floor, duration)| percent(floor, duration)).unwrap_or_default(),
                bases.join(", "),
                level.level.meaning().into(),
            ],
        );
    }

    let mut paragraphs = Vec::new();
    if let Some(total) = evidence.value(Counter::DramRate).filter(|_| speed.level(Tier::Dram).is_none()) {
        paragraphs.push(format!("DRAM's reads and writes together, which is \"the\" bandwidth: {}.", rate(total)));
    }
    paragraphs.extend(evidence.dram_sum().map(|sum| {
        format!("DRAM's reads and writes were {} only together: {}.", explanation.seen(), bytes(sum as u64))
    }));
    if speed.withholds_model {
        paragraphs
            .push("The counters contradict the model, so bytes that rest on it are not set against this time.".into());
    }
    let efficiencies = ["loads", "stores"].into_iter().zip(speed.efficiency);
    let efficiencies = efficiencies
        .filter_map(|(what, used)| Some(format!("{what} {} ({})", percent(used?.value, 1.0), basis(used?))));
    if let Some(list) = efficiencies.reduce(|loads, stores| format!("{loads}, {stores}")) {
        let is_over = speed.efficiency.iter().flatten().any(|used| used.value > 1.005);
        let over = if is_over { " Above 100%, lanes share an address." } else { "" };
        paragraphs.push(format!("Efficiency, requested bytes over L1's: {list}.{over}"));
    }
    paragraphs.extend(hit_rates(evidence));
    paragraphs.extend(speed.flops.map(|flops| {
        let mut text = format!("FLOPs: {} ({})", count(flops.value as u64), basis(flops));
        if speed.tensor_flops > 0.0 {
            text += &format!(", {} of them on tensor cores", units::percent(speed.tensor_flops, flops.value));
        }
        if flops.value > 0.0 {
            text.extend(speed.duration.map(|duration| format!(", {}", flop_rate(flops.value / duration))));
            text.extend(speed.intensity().map(|intensity| format!(", {} per DRAM byte", figure(intensity))));
            let ridge =
                speed.flop_peak.zip(evidence.profile).map(|(peak, profile)| peak / profile.dram_bytes_per_second);
            text.extend(ridge.map(|ridge| format!("; the two roofs meet at {} per byte", figure(ridge))));
        }
        text + "."
    }));
    let title = match speed.duration {
        Some(duration) => format!("Throughput over the {} {}", units::time(duration), explanation.seen()),
        None => "Bytes at each level".into(),
    };
    Some(Section { topic: Topic::Throughput, title, table, paragraphs })
}

fn hit_rates(evidence: &Evidence) -> Option<String> {
    let [l1, l2] = [Counter::L1HitRate, Counter::L2HitRate].map(|counter| evidence.estimate(counter));
    let mut text =
        format!("Hit rates, modelled as Nsight Compute counts them: L1 {}%, L2 {}%.", l1?.expected, l2?.expected);
    let moved = |tier: Tier, write| tier.modelled(evidence, write).unwrap_or(0.0);
    let (read, written) = (moved(Tier::L2, false), moved(Tier::L2, true));
    if l1?.expected < 5 {
        text += " L1 hits only on a sector that its SM has used before, so a low rate is no fault.";
    }
    if written > 0.05 * (read + written) {
        let share = percent(written, read + written);
        text += &format!(" L2 counts every store as a hit, and writes are {share} of its traffic.");
    }
    let fills: u64 = evidence.prediction?.buffers.iter().map(|buffer| buffer.ledger.fill_reads).sum();
    if fills as f64 > 0.05 * (read + written) {
        text += " Each read that completes a partly written sector is a miss.";
    }
    Some(text)
}
