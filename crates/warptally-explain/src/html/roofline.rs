//! The roofline, and beside it the least time that each limit allows.

use super::escape;
use super::svg::{Svg, legend};
use crate::Explanation;
use crate::speed::Speed;
use crate::units::{self, figure, flop_rate, rate};

const TOP: f64 = 10.0;
const BOTTOM: f64 = 230.0;
/// The most labels along either axis.
const TICKS: usize = 6;

pub(super) fn draw(explanation: &Explanation) -> Option<String> {
    let (profile, speed) = (explanation.evidence.profile?, Speed::of(&explanation.evidence));
    let (peak, bandwidth) = (speed.flop_peak?, profile.dram_bytes_per_second);
    let intensity = speed.intensity().filter(|&intensity| intensity > 0.0);
    let achieved =
        speed.flops.zip(speed.duration).map(|(flops, duration)| flops.value / duration).filter(|&it| it > 0.0);

    // Both axes are in powers of ten, wide enough for the kernel's point.
    let power = |value: f64| value.log10().clamp(-9.0, 18.0);
    let (first, last) =
        (power(intensity.unwrap_or(1.0)).floor().min(-2.0), power(intensity.unwrap_or(1.0)).ceil().max(3.0));
    let lowest = (power(bandwidth) + first).min(achieved.map_or(f64::MAX, power)).floor();
    let highest = (power(peak) + 0.1).ceil();
    let x = |intensity: f64| 100.0 * (power(intensity) - first) / (last - first);
    let y = |flops: f64| BOTTOM - (power(flops) - lowest) / (highest - lowest) * (BOTTOM - TOP);
    let decades = |from: f64, to: f64| {
        (from as i32..=to as i32).step_by(((to - from) as usize + 1).div_ceil(TICKS)).map(|power| 10_f64.powi(power))
    };

    let mut svg = Svg::default();
    for tick in decades(first, last) {
        svg.line("grid", &[(x(tick), TOP), (x(tick), BOTTOM)]);
        let label = if (0.01..=1000.0).contains(&tick) { figure(tick) } else { format!("{tick:.0e}") };
        svg.text("faint middle", (x(tick), BOTTOM + 20.0), &label);
    }
    for tick in decades(lowest, highest) {
        svg.line("grid", &[(0.0, y(tick)), (100.0, y(tick))]);
        svg.row_label(y(tick), &flop_rate(tick));
    }
    svg.text("faint middle", (50.0, BOTTOM + 38.0), "FLOPs per byte of DRAM traffic");
    let (start, ridge) = (10_f64.powf(first), peak / bandwidth);
    svg.line("roof", &[(0.0, y(start * bandwidth)), (x(ridge), y(peak)), (100.0, y(peak))]);
    let kernel = match (intensity, achieved) {
        (Some(intensity), Some(achieved)) => {
            svg.dot("write", (x(intensity), y(achieved)), 6.0);
            ("write", format!("the kernel: {} {}", flop_rate(achieved), explanation.seen()))
        }
        (Some(intensity), None) => {
            svg.line("dashed", &[(x(intensity), BOTTOM), (x(intensity), y(peak.min(intensity * bandwidth)))]);
            ("write", "no time was measured: the kernel is on the dashes".into())
        }
        (None, _) => ("idle", "with no FLOPs or no DRAM bytes, the kernel has no point here".into()),
    };
    let roofs = ("read", format!("the roofs: DRAM {}, compute {}", rate(bandwidth), flop_rate(peak)));
    Some(format!(
        "<div class=\"pair\"><figure><figcaption>The least time that each limit allows</figcaption>\n{}</figure>\n\
         <figure><figcaption>Roofline</figcaption>\n{}{}</figure></div>\n",
        bars(explanation, &speed),
        svg.finish("Roofline", BOTTOM + 44.0, 11),
        legend(&[roofs, kernel]),
    ))
}

fn bars(explanation: &Explanation, speed: &Speed) -> String {
    let floors = speed.floors.iter().copied().filter(|&(_, floor)| floor > 0.0);
    let floors = floors.map(|(limit, floor)| (limit.name().to_owned(), floor, "read"));
    let whole = speed.duration.map(|duration| (format!("the kernel, {}", explanation.seen()), duration, "write"));
    let times: Vec<_> = whole.into_iter().chain(floors).collect();
    let longest = times.iter().map(|time| time.1).fold(0.0, f64::max);
    times.iter().map(|(name, time, class)| bar(class, name, &units::time(*time), time / longest)).collect()
}

pub(super) fn bar(class: &str, name: &str, value: &str, share: f64) -> String {
    format!(
        "<div class=\"bar\"><span>{}</span><b>{}</b><div><i class=\"{class}\" style=\"width:{:.1}%\"></i></div></div>\n",
        escape(name),
        escape(value),
        100.0 * share,
    )
}
