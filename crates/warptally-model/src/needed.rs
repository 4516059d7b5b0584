//! The distinct bytes of a whole launch, from those of its windows.
//!
//! In a gap the footprint grows as it does in the windows on either side. The gap's sampled blocks bound that: only
//! their fresh traffic, which goes to bytes that no window touched, can add to it.

use warptally_core::{Launch, SECTOR_BYTES};

use crate::extrapolate::Totals;
use crate::footprint::{Extent, Side, Sides};
use crate::gaps::{Gap, shares};
use crate::request::Count;
use crate::span::Span;
use crate::survey::{Mark, SampledBlock, Survey};

/// How many standard deviations of a gap's fresh share a range allows.
const DEVIATIONS: f64 = 3.0;
/// Data is taken to come back if the windows' rates make a footprint this many times too large. A smaller excess is only
/// their error.
pub const RETURNS: f64 = 1.5;
/// The share of a pool's estimated footprint that is sure.
const POOL_SURE: f64 = 0.85;

/// One of an extent's sizes.
type Size = fn(&Extent) -> u64;

/// What is read, or what is written, of one buffer.
#[derive(Clone, Debug, Default)]
pub struct Needed {
    pub extent: Extent,
    /// By how many bytes, in whole pieces, it may be smaller and larger than that.
    pub fewer: f64,
    pub more: f64,
    /// The part of `more` that sampled blocks point to, though no window shows how it comes about.
    pub unexplained: f64,
    /// For each gap, the share of its traffic that goes as in the window after it, and not the one before.
    pub as_later: Vec<f64>,
}

pub fn needed(survey: &Survey, totals: &Totals, gaps: &[Gap], launch: &Launch, fetch_bytes: u32) -> Vec<Sides<Needed>> {
    let is_whole = survey.swept.is_none()
        && gaps.iter().all(|gap| gap.blocks == 0)
        && (survey.plan.strata.is_empty() || !survey.is_partly_ordered);
    let side = |buffer: usize, side: Side| {
        let rows = || totals.rows.iter().filter(|(row, _)| row.is_of(buffer, side));
        let [asked, sectors] = [Count::NeededBytes, Count::Units]
            .map(|count| rows().map(|(_, total)| total.cost[count] as f64).sum::<f64>());
        let whole = Extent::whole(launch.buffers[buffer].bytes(), fetch_bytes);
        let units: Span = rows().map(|(_, total)| total.units()).sum();
        let outliers = rows().map(|(_, total)| total.outlying_units).sum::<f64>();
        let error = (units.high - outliers - units.low) / 2.0 / sectors.max(1.0);
        let growth = Growth { survey, buffer, side, asked, error, outlying_bytes: outliers * SECTOR_BYTES as f64 };
        match &survey.swept {
            _ if is_whole => Needed { extent: growth.seen(), ..Needed::default() },
            Some((extents, inner)) => match inner.of_buffer(buffer, side, Count::NeededBytes) {
                0.0 => growth.through(gaps, whole, sectors, fetch_bytes),
                each => growth.swept(extents[buffer][side], each * launch.grid.count() as f64, whole, sectors),
            },
            None => growth.through(gaps, whole, sectors, fetch_bytes),
        }
    };
    (0..launch.buffers.len()).map(|buffer| Sides::from_fn(|which| side(buffer, which))).collect()
}

/// What is known of one side of one buffer.
struct Growth<'a> {
    survey: &'a Survey,
    buffer: usize,
    side: Side,
    /// The distinct bytes of each request of the launch, added up.
    asked: f64,
    /// The share by which that may be off.
    error: f64,
    /// What blocks far larger than the sampled ones may ask for besides.
    outlying_bytes: f64,
}

/// A gap's traffic in bytes, and the fresh part of that.
struct Traffic {
    all: f64,
    fresh: Span,
}

impl Growth<'_> {
    fn last(&self) -> &Mark {
        &self.survey.marks.last().expect("a plan has a window")[1]
    }

    fn seen(&self) -> Extent {
        self.last().extents[self.buffer][self.side]
    }

    fn asked_by(&self, mark: &Mark) -> f64 {
        mark.tally.of_buffer(self.buffer, self.side, Count::NeededBytes)
    }

    fn size_at(&self, size: Size, mark: &Mark) -> f64 {
        size(&mark.extents[self.buffer][self.side]) as f64
    }

    /// By how much `size` grew, and how many bytes were asked for.
    fn between(&self, size: Size, from: &Mark, to: &Mark) -> (f64, f64) {
        (self.size_at(size, to) - self.size_at(size, from), self.asked_by(to) - self.asked_by(from))
    }

    fn traffic(&self, gaps: &[Gap]) -> Vec<Traffic> {
        let asked = |block: &SampledBlock| block.tally.of_buffer(self.buffer, self.side, Count::NeededBytes);
        let left = (self.asked - self.asked_by(self.last())).max(0.0);
        let traffic = |(gap, share): (&Gap, f64)| {
            let (all, sampled) = (left * share, gap.sum(asked));
            if !self.survey.plan.spread || sampled == 0.0 {
                // With no gap, it is what the faces of the grid do and synthesised blocks do not.
                return Traffic { all, fresh: Span::over([if gap.blocks == 0 { all } else { 0.0 }, 0.0, all]) };
            }
            let fresh = gap.sum(|block| asked(block) * block.fresh[self.buffer][self.side]) / sampled;
            let count = gap.sampled.iter().filter(|(_, block)| asked(block) > 0.0).count() as f64;
            let error = DEVIATIONS * (fresh * (1.0 - fresh).max(0.0) / count).sqrt();
            Traffic { all, fresh: Span::exact(fresh).widened(error, error).within(0.0, 1.0) * all }
        };
        gaps.iter().zip(shares(gaps, asked)).map(traffic).collect()
    }

    /// `swept` is the footprint, and `all_inner` what is asked for, if the blocks on the grid's faces do as the inner ones.
    fn swept(&self, swept: Extent, all_inner: f64, whole: Extent, sectors: f64) -> Needed {
        let (share, size) = (self.asked / all_inner, swept.fetched_bytes as f64);
        // Each size is scaled and rounded by itself, which must not turn their order round.
        let bytes = swept.bytes.min(self.asked as u64);
        let sector_bytes = swept.sector_bytes.min(sectors as u64 * SECTOR_BYTES).max(bytes);
        let fetched = (size * sector_bytes as f64 / swept.sector_bytes.max(1) as f64).max(sector_bytes as f64);
        let most = (size * share.max(1.0)).min(2.0 * sectors * SECTOR_BYTES as f64) + self.outlying_bytes;
        let more = most.min(whole.fetched_bytes as f64).max(fetched) - fetched;
        Needed {
            extent: Extent { bytes, sector_bytes, fetched_bytes: fetched.round() as u64, ..whole },
            fewer: (fetched - size * share).max(0.0),
            more,
            unexplained: self.outlying_bytes.min(more),
            ..Needed::default()
        }
    }

    /// `sectors` are the launch's at L1.
    fn through(&self, gaps: &[Gap], whole: Extent, sectors: f64, fetch_bytes: u32) -> Needed {
        let traffic = self.traffic(gaps);
        let padding = (sectors * SECTOR_BYTES as f64 / self.asked.max(1.0)).max(1.0);
        let sizes: [(Size, f64); 3] = [
            (|extent| extent.bytes, 1.0),
            (|extent| extent.sector_bytes, padding),
            (|extent| extent.fetched_bytes, padding * f64::from(fetch_bytes) / SECTOR_BYTES as f64),
        ];
        let [bytes, sector_bytes, fetched] = sizes.map(|(size, most_padding)| {
            let seen = size(&self.seen()) as f64;
            let usual_padding = if seen > 0.0 { seen / self.seen().bytes as f64 } else { most_padding.min(padding) };
            let growths = self.in_gaps(&traffic, size, Span::over([usual_padding, 1.0, most_padding]));
            let grown: Span = growths.iter().map(|growth| growth.bytes).sum();
            let error = self.error * self.asked * grown.expected / (self.asked - self.asked_by(self.last())).max(1.0);
            let total = Span::exact(seen) + grown.widened(error, error);
            let pooled = self.of_a_pool(&traffic, size).filter(|&pooled| RETURNS * pooled < total.expected);
            let total = pooled.map_or(total, |pooled| Span { expected: pooled, ..total }.holding(POOL_SURE * pooled));
            (total.within(seen, size(&whole) as f64), growths)
        });
        let [bytes, sector_bytes] = [bytes, sector_bytes].map(|(total, _)| total.expected.round() as u64);
        let ((total, growths), sector_bytes) = (fetched, sector_bytes.max(bytes));
        // The windows say nothing of blocks that do otherwise than an affine launch's.
        let odd = |block: &SampledBlock| match block.breaks_affinity {
            true => {
                block.tally.of_buffer(self.buffer, self.side, Count::NeededBytes) * block.fresh[self.buffer][self.side]
            }
            false => 0.0,
        };
        let odd = 2.0 * padding * gaps.iter().map(|gap| gap.sum(odd)).sum::<f64>() + self.outlying_bytes;
        let more = (total.high + odd).min(whole.fetched_bytes as f64).max(total.expected) - total.expected;
        let unexplained = growths.iter().filter(|it| !it.is_explained).map(|it| it.bytes.high - it.bytes.expected);
        Needed {
            extent: Extent {
                bytes,
                sector_bytes,
                fetched_bytes: (total.expected.round() as u64).max(sector_bytes),
                ..whole
            },
            fewer: total.expected - total.low,
            more,
            unexplained: (odd + unexplained.sum::<f64>()).min(more),
            as_later: growths.iter().map(|growth| growth.as_later).collect(),
        }
    }

    /// The whole footprint, if blocks draw from a pool at random. The share of their traffic that is not fresh is then the
    /// share of the pool that the windows have seen, and the windows find ever less that is new, in just that measure.
    fn of_a_pool(&self, traffic: &[Traffic], size: Size) -> Option<f64> {
        let left: f64 = traffic.iter().map(|gap| gap.all).sum();
        let (seen, fresh) = (size(&self.seen()) as f64, traffic.iter().map(|gap| gap.fresh.expected).sum::<f64>());
        let pool = seen / (1.0 - fresh / left);
        let [(first_rate, first_unseen), (last_rate, last_unseen)] =
            [self.survey.marks.first()?, self.survey.marks.last()?].map(|[steady, end]| {
                let (grown, asked) = self.between(size, steady, end);
                (grown / asked, pool - self.size_at(size, steady).midpoint(self.size_at(size, end)))
            });
        let (slowing, expected) = (1.0 - last_rate / first_rate, 1.0 - last_unseen / first_unseen);
        ((slowing - expected).abs() < expected / 2.0)
            .then(|| pool - (pool - seen) * (-left * last_rate / last_unseen).exp())
    }

    /// `padding` is how much `size` can grow with each fresh byte.
    fn in_gaps(&self, traffic: &[Traffic], size: Size, padding: Span) -> Vec<GapGrowth> {
        let marks = &self.survey.marks;
        let between = |from, to| self.between(size, from, to);
        let rate = |window: usize| {
            let (grown, asked) = marks.get(window).map(|[steady, end]| between(steady, end))?;
            (asked > 0.0).then(|| grown / asked)
        };
        // What a window takes in to warm up, beyond its rate.
        let warm_up = |window: usize| {
            let (rate, [steady, _]) = (rate(window).filter(|&rate| rate > 0.0)?, &marks[window]);
            let (grown, asked) = match window.checked_sub(1) {
                Some(before) => between(&marks[before][1], steady),
                None => (self.size_at(size, steady), self.asked_by(steady)),
            };
            Some((grown - rate * asked).max(0.0))
        };
        // Data may come in lumps as large as that, and a steady part may have one more or less than its share.
        let lumps = (0..marks.len()).filter_map(|it| Some(warm_up(it)? / between(&marks[it][0], &marks[it][1]).1));
        let known = Vec::from_iter((0..marks.len()).filter_map(rate));
        let noise = lumps.fold(0.0, f64::max).max(jitter(&known));
        let all_fresh: f64 = traffic.iter().map(|gap| gap.fresh.expected).sum();
        let growth = |(gap, &Traffic { all, fresh }): (usize, &Traffic)| {
            let (before, after) = (rate(gap), rate(gap + 1));
            let mut rates = Vec::from_iter(before.into_iter().chain(after));
            if rates.is_empty() {
                rates.clone_from(&known);
            }
            let growing = Vec::from_iter(rates.iter().copied().filter(|&rate| rate > 0.0));
            let mean = growing.iter().sum::<f64>() / growing.len().max(1) as f64;
            let rate = Span::over([mean].into_iter().chain(growing.iter().copied())).widened(noise, noise);
            let most = fresh.high * padding.high;
            let mut as_later = 0.5;
            let bytes = if growing.is_empty() {
                // The fresh traffic is taken to come back to its bytes as often as the rest does.
                let seen = self.seen().bytes as f64;
                let share = if rates.is_empty() { 1.0 } else { seen / (self.asked - all_fresh).max(seen).max(1.0) };
                let expected = if self.survey.plan.spread || !rates.is_empty() { fresh.expected } else { all };
                let is_unknown = self.survey.plan.spread || rates.is_empty();
                Span::over([expected * share * padding.expected, 0.0, if is_unknown { most } else { 0.0 }])
            } else if growing.len() < rates.len() {
                // One phase gives way to another somewhere in the gap, and the fresh blocks are of the growing one.
                let share = fresh.expected / all.max(1.0);
                as_later = if after > before { share } else { 1.0 - share };
                Span::over([rate.expected * fresh.expected, 0.0, rate.high * fresh.high])
            } else {
                rate * all
            };
            // What the next window took in to warm up, the gap had brought in already.
            let warm_up = warm_up(gap + 1).unwrap_or(0.0);
            // A bound on the fresh bytes must not make them look sparser than they were.
            let bytes = Span { expected: bytes.expected.min(fresh.high * padding.expected), ..bytes };
            let bytes = (bytes.holding(bytes.expected) + Span::over([-warm_up, 0.0])).within(0.0, most);
            GapGrowth { bytes, is_explained: !growing.is_empty(), as_later }
        };
        traffic.iter().enumerate().map(growth).collect()
    }
}

/// How far each rate may be off by chance, from how much they go up and down beyond their trend.
fn jitter(rates: &[f64]) -> f64 {
    let (steps, trend) = (rates.windows(2).map(|pair| (pair[1] - pair[0]).abs()), Span::over(rates.iter().copied()));
    DEVIATIONS * (steps.sum::<f64>() - (trend.high - trend.low)).max(0.0) / rates.len().max(1) as f64
}

struct GapGrowth {
    bytes: Span,
    is_explained: bool,
    as_later: f64,
}
