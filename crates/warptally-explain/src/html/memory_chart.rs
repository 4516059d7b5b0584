//! The levels of memory, with the bytes on each arrow between them.

use warptally_core::{Counter, Space};

use super::escape;
use crate::Explanation;
use crate::speed::{Limit, Speed, Tier};
use crate::units::{bytes, time};

const TIERS: [Tier; 5] = [Tier::L1, Tier::Shared, Tier::L2, Tier::Dram, Tier::Host];

pub(super) fn draw(explanation: &Explanation) -> Option<String> {
    let evidence = &explanation.evidence;
    let flow = |tier: Tier, write| tier.measured(evidence, write).or(tier.modelled(evidence, write));
    let max = TIERS.iter().flat_map(|&tier| [flow(tier, false), flow(tier, true)]).flatten().reduce(f64::max)?;
    let speed = Speed::of(evidence);
    let bottleneck = speed.bound(evidence).and_then(|bound| bound.limit);
    let unit = |name: &str, remark: Option<String>, limits: &[Limit]| {
        let mark = bottleneck.filter(|limit| limits.contains(limit)).map(|limit| {
            let floor = speed.floors.first().filter(|it| it.0 == limit).map(|it| time(it.1));
            format!("<em>bottleneck{}</em>", floor.map(|floor| format!(": needs {floor}")).unwrap_or_default())
        });
        format!(
            "<div class=\"unit{}\"><b>{}</b>{}<span>{}</span></div>",
            if mark.is_some() { " bottleneck" } else { "" },
            escape(name),
            mark.unwrap_or_default(),
            escape(&remark.unwrap_or_default()),
        )
    };
    // A level with the arrows that lead to it. Shared and host memory are left out if the kernel has no use for them.
    let level = |tier: Tier, unit: String| {
        let is_idle = [false, true].iter().all(|&write| flow(tier, write).unwrap_or(0.0) == 0.0);
        let arrows =
            [false, true].map(|write| arrow(explanation, tier, write, flow(tier, write).unwrap_or(0.0) / max.max(1.0)));
        match tier {
            Tier::Shared | Tier::Host if is_idle => String::new(),
            _ => format!("<div class=\"level\"><div class=\"flows\">{}</div>{unit}</div>\n", arrows.concat()),
        }
    };

    let size = |value: f64| bytes(value as u64);
    let requested = flow(Tier::Requested, false).zip(flow(Tier::Requested, true));
    let requested =
        requested.map(|(read, written)| format!("its lanes read {} and write {}", size(read), size(written)));
    let drain = [
        evidence.estimate(Counter::DrainWriteBytes).map(|drain| format!("{} expected", bytes(drain.expected))),
        evidence.value(Counter::DrainWriteBytes).map(|drain| format!("{} {}", size(drain), explanation.seen())),
    ];
    let drain = drain.into_iter().flatten().reduce(|a, b| format!("{a}, {b}"));
    let drain = drain.map(|drain| format!("still unwritten when the kernel ends, which is the drain: {drain}"));
    let l2 = evidence.profile.map_or("L2".into(), |profile| format!("L2, {}", bytes(profile.l2_bytes)));
    let dram = evidence.dram_sum().map(|sum| format!("both ways: {} {}", size(sum), explanation.seen()));
    let rows = [
        unit("Kernel", requested, &[Limit::Arithmetic, Limit::Tensor, Limit::Issue, Limit::Blocks]),
        level(Tier::L1, unit("L1", None, &[Limit::OnChip]))
            + &level(Tier::Shared, unit("Shared memory", None, &[Limit::OnChip])),
        level(Tier::L2, unit(&l2, drain, &[Limit::L2, Limit::Atomics])),
        level(Tier::Dram, unit("DRAM", dram, &[Limit::Dram]))
            + &level(Tier::Host, unit("Host memory", None, &[Limit::Host])),
    ];
    let rows: String = rows.iter().map(|row| format!("<div class=\"levels\">{row}</div>\n")).collect();
    Some(format!("<div class=\"chart\" role=\"group\" aria-label=\"Memory chart\">{rows}</div>\n"))
}

/// Reads point up, towards the kernel. `share` is of the largest flow.
fn arrow(explanation: &Explanation, tier: Tier, write: bool, share: f64) -> String {
    let evidence = &explanation.evidence;
    let shaft = 1.0 + 8.0 * share.sqrt();
    let (tail, neck, tip) = if write { (0, 44, 60) } else { (60, 16, 0) };
    let side = |sign: f64| [(sign * shaft, tail), (sign * shaft, neck), (sign * (shaft + 6.0), neck)];
    let points = side(-1.0).into_iter().chain([(0.0, tip)]).chain(side(1.0).into_iter().rev());
    let points: String = points.map(|(x, y)| format!("{x:.1},{y} ")).collect();
    let class = if share == 0.0 { "idle" } else { ["read", "write"][usize::from(write)] };

    let counters = tier.counters(write).0;
    let is_off = counters.iter().any(|&counter| evidence.compared(counter).is_some_and(|it| it.departs()));
    let figures = [
        ("expected", tier.modelled(evidence, write), false),
        (explanation.seen(), tier.measured(evidence, write), is_off),
    ];
    let figure = |(word, value, is_off): (&str, Option<f64>, bool)| {
        let class = if is_off { " class=\"bad\"" } else { "" };
        Some(format!("<span><b{class}>{}</b> {word}</span>", bytes(value? as u64)))
    };
    let figures = figures.into_iter().filter_map(figure).reduce(|a, b| a + &b);
    format!(
        "<div class=\"flow\"><svg viewBox=\"-15 0 30 60\" aria-label=\"{}\"><polygon class=\"{class}\" points=\"{points}\"/></svg>\
         <div>{}{}<small>{}</small></div></div>",
        ["read", "written"][usize::from(write)],
        figures.unwrap_or("<span>not collected</span>".into()),
        fills(explanation).filter(|_| tier == Tier::Dram && !write).unwrap_or_default(),
        escape(&metric(explanation, tier, write)),
    )
}

/// The reads that stores cause.
fn fills(explanation: &Explanation) -> Option<String> {
    let evidence = &explanation.evidence;
    let buffers = &evidence.prediction.filter(|_| evidence.models_caches())?.buffers;
    let filled: u64 = buffers.iter().map(|buffer| buffer.ledger.fill_reads).sum();
    (filled > 0 && filled * 50 >= evidence.estimate(Counter::DramReadBytes)?.expected).then(|| {
        format!("<span class=\"fills\">{} of the expected reads completes partly written sectors</span>", bytes(filled))
    })
}

fn metric(explanation: &Explanation, tier: Tier, write: bool) -> String {
    let (evidence, counters) = (&explanation.evidence, tier.counters(write).0);
    let is_there = |&counter: &Counter| {
        evidence.value(counter).is_some_and(|value| value > 0.0)
            || evidence.estimate(counter).is_some_and(|it| it.expected > 0)
    };
    let mut used = counters.iter().copied().filter(is_there);
    let main = tier.stand_in(evidence, write).or(used.next()).unwrap_or(counters[0]);
    let others = used.filter(|counter| *counter != main);
    let mut others =
        Vec::from_iter(others.map(|it| if it.space() == Some(Space::Local) { " + local" } else { " + atomics" }));
    others.dedup();
    main.name().to_owned() + &others.concat()
}
