//! The counters themselves: expected, range and measured.

use warptally_core::{Counter, Level, Profiler, Reading};
use warptally_judge::Status;

use super::{Explanation, Section, Table, Tone, Topic};
use crate::units::Unit;

const SHORT_EXPORT: usize = 24;

pub(super) fn section(explanation: &Explanation) -> Option<Section> {
    let evidence = &explanation.evidence;
    let mut table = Table::new(&["counter", ">expected", ">range", &format!(">{}", explanation.seen()), ""]);
    let mut paragraphs = Vec::new();
    // In a short export each counter was asked for by name, so a 0 is an answer.
    let is_short =
        evidence.prediction.is_none() && evidence.measured.is_some_and(|it| it.by_name.len() <= SHORT_EXPORT);
    for &name in explanation.metrics {
        let counter = Counter::named(name);
        let estimate = counter.and_then(|counter| evidence.estimate(counter));
        let reading = evidence.measured.and_then(|measured| measured.by_name.get(name));
        let is_dram = counter.is_some_and(|it| it.level() == Level::Dram) && (estimate.is_some() || reading.is_some());
        let is_zero = estimate.is_none_or(|estimate| estimate.expected == 0)
            && reading.is_none_or(|reading| reading.value == 0.0 && !is_short);
        let is_discussed = counter.is_some() && explanation.findings.iter().any(|finding| finding.counter == counter);
        let is_aside = evidence.models_caches()
            && estimate.is_none()
            && !is_discussed
            && reading.is_some_and(|r| r.exported_as.is_none());
        if is_zero && !is_dram || is_aside {
            continue;
        }
        let show = |value: f64| Unit::of_metric(name).show(value);
        let is_timed = evidence.prediction.zip(counter).is_some_and(|(it, counter)| it.doubts.is_timed(counter));
        let range = |estimate: warptally_model::Estimate| match estimate.low == estimate.high {
            _ if is_timed => "depends on timing".into(),
            true => "exact".into(),
            false => format!("{} to {}", show(estimate.low as f64), show(estimate.high as f64)),
        };
        let (remark, tone) = match counter.and_then(|counter| evidence.compared(counter)) {
            Some(it) if it.status == Status::Differs => {
                (if it.gap > 0.0 { "above" } else { "below" }.into(), Tone::Bad)
            }
            Some(it) => (it.status.words().into(), if it.gap == 0.0 { Tone::Plain } else { Tone::Total }),
            None => (reading.map(|reading| remark(name, reading)).unwrap_or_default(), Tone::Plain),
        };
        let is_rate = matches!(counter, Some(Counter::L1HitRate | Counter::L2HitRate));
        let missing = if evidence.measured.is_some() && !is_rate { "not collected" } else { "" };
        table.push(
            tone,
            [
                name.into(),
                estimate.map(|estimate| show(estimate.expected as f64)).unwrap_or_default(),
                estimate.map(range).unwrap_or_default(),
                reading.map_or(missing.into(), |reading| show(reading.value)),
                remark,
            ],
        );
        if counter == Some(Counter::L2HitRate) && !is_discussed && estimate.is_none() {
            paragraphs.push("L2 counts every store as a hit, so its hit rate overstates reuse.".into());
        }
        if let Some((reading, caveat)) = reading.and_then(|reading| Some((reading, reading.caveat?))) {
            let metric = reading.exported_as.as_deref().filter(|source| source.contains('_')).unwrap_or(name);
            paragraphs.push(format!("`{metric}` is not compared: {caveat}."));
        }
    }
    let doubts = evidence.judgement.iter().flat_map(|judgement| judgement.doubts_used());
    paragraphs.extend(doubts.map(|(doubt, bounds)| format!("Doubt: {doubt} {}.", bounds.join(", "))));
    let others = evidence
        .measured
        .map_or(0, |measured| measured.by_name.keys().filter(|name| !explanation.metrics.contains(&&name[..])).count());
    if others > 0 && evidence.profiler() != Some(Profiler::Warptally) {
        paragraphs.push(format!("Other metrics in the export: {others}. `--format json` has them all."));
    }
    paragraphs.dedup();
    Some(Section { topic: Topic::Counters, title: "Counters".into(), table, paragraphs })
}

fn remark(name: &str, reading: &Reading) -> String {
    let [min, max] = [reading.min, reading.max].map(|value| Unit::of_metric(name).show(value));
    let spread = (min != max).then(|| format!("{min} to {max}"));
    let source = reading.exported_as.as_ref().map(|source| format!("from {source}"));
    spread.into_iter().chain(source).collect::<Vec<_>>().join(", ")
}
