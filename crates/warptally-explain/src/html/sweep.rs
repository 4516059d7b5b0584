//! DRAM bytes over needed bytes, as one parameter changes.

use warptally_core::Counter;

use super::escape;
use super::svg::{Svg, legend};
use crate::Sweep;
use crate::content::needed;
use crate::units::figure;

const TOP: f64 = 10.0;
const BOTTOM: f64 = 220.0;
/// Every third is left on a narrow screen.
const MAX_LABELS: usize = 7;

pub(super) fn draw(sweep: &Sweep) -> Option<String> {
    let steps = sweep.points.len().checked_sub(1).filter(|&steps| steps > 0)?;
    let x = |index: usize| 100.0 * index as f64 / steps as f64;
    // For each point: its place, and the low, expected and high ratios.
    let ratios = |side: usize, counter: Counter| -> Vec<(f64, [f64; 3])> {
        let points = sweep.points.iter().enumerate().filter_map(|(index, (_, prediction))| {
            let (needed, dram) =
                (Some(needed(prediction)[side]).filter(|&bytes| bytes > 0)?, prediction.counters.get(&counter)?);
            Some((x(index), [dram.low, dram.expected, dram.high].map(|bytes| bytes as f64 / needed as f64)))
        });
        points.collect()
    };
    let series = [
        ("write", "written + drain, over needed writes", ratios(1, Counter::TotalWriteBytes)),
        ("read", "DRAM reads, over needed reads", ratios(0, Counter::DramReadBytes)),
    ];
    let max = series.iter().flat_map(|series| &series.2).map(|(_, ratios)| ratios[1]).fold(1.0, f64::max);
    let tick = 2_f64.powf((1.1 * max / 5.0).log2().ceil());
    let ticks = (1.1 * max / tick).ceil();
    let y = |ratio: f64| BOTTOM - (ratio / (tick * ticks)).min(1.0) * (BOTTOM - TOP);

    let mut svg = Svg::default();
    for ratio in (0..=ticks as u32).map(|step| f64::from(step) * tick) {
        svg.line("grid", &[(0.0, y(ratio)), (100.0, y(ratio))]);
        svg.row_label(y(ratio), &format!("{}×", figure(ratio)));
    }
    let labelled = sweep.points.iter().enumerate().step_by(sweep.points.len().div_ceil(MAX_LABELS));
    for (nth, (index, (value, _))) in labelled.enumerate() {
        let anchor = if index == steps {
            "end"
        } else if index > 0 {
            "middle"
        } else {
            ""
        };
        let class = format!("faint {anchor} {}", if nth % 3 == 0 { "" } else { "sparse" });
        svg.text(&class, (x(index), BOTTOM + 20.0), &value.to_string());
    }
    for (class, _, points) in &series {
        let edge = |which: usize| points.iter().map(move |(x, ratios)| (*x, y(ratios[which])));
        svg.polygon(&format!("{class} band"), &edge(0).chain(edge(2).rev()).collect::<Vec<_>>());
        svg.line(&format!("{class}-line"), &edge(1).collect::<Vec<_>>());
        edge(1).for_each(|point| svg.dot(class, point, 3.5));
    }
    let key = Vec::from_iter(series.iter().rev().map(|&(class, name, _)| (class, name.to_owned())));
    Some(format!(
        "<figure><figcaption>By {}: <span>bands are the ranges, noise included</span></figcaption>\n{}{}</figure>\n",
        escape(sweep.parameter),
        svg.finish("Sweep", BOTTOM + 26.0, 6),
        legend(&key),
    ))
}
