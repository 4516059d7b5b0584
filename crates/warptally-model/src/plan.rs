//! Which blocks of a launch run, and which others each stands for.

use std::collections::BTreeSet;
use std::ops::Range;

use warptally_core::{BlockBox, Dim3};

use crate::hash::mix;

/// The blocks that a prediction ran. Another executor of the same launch can follow it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// In rising order. The first starts at block 0.
    pub(crate) windows: Vec<Window>,
    /// The first window's blocks from this one on are synthesised, and do not run.
    pub(crate) head: u64,
    /// Run to learn how blocks differ.
    pub(crate) probes: Vec<u64>,
    /// Together, the blocks that did not run in a window.
    pub(crate) strata: Vec<Stratum>,
    /// Whether the blocks of each stratum provably take the same path.
    pub(crate) proven: bool,
    /// Whether the sampled blocks are spread over their strata.
    pub(crate) spread: bool,
}

/// Consecutive blocks that go through the cache model and into the footprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub start: u64,
    /// The blocks before this one warm the caches up. The others give the rates at which the launch goes on.
    pub steady: u64,
    pub end: u64,
}

impl Window {
    /// About `length` blocks from about `start` on, in whole planes or rows of the grid, as footprints grow with those.
    pub fn at(grid: Dim3, start: u64, length: u64) -> Self {
        let unit = Self::unit(grid, length);
        let (start, length) = (start.next_multiple_of(unit), length.next_multiple_of(unit));
        let [start, steady, end] =
            [0, (length / 2).next_multiple_of(unit), length].map(|offset| (start + offset).min(grid.count()));
        Self { start, steady, end }
    }

    fn unit(grid: Dim3, length: u64) -> u64 {
        let units = [u64::from(grid.x) * u64::from(grid.y), grid.x.into()];
        units.into_iter().find(|&unit| unit <= length / 2).unwrap_or(1)
    }

    /// Up to a wave longer, such that its last wave is about as full as the launch's. Where a wave's blocks all write at
    /// their end, that decides what stays in L2.
    pub fn ending_like_launch(self, grid: Dim3, wave: u64) -> Self {
        let last_wave = |blocks: u64| (blocks - 1) % wave;
        let ends = (self.end..grid.count().min(self.end + wave)).step_by(Self::unit(grid, self.len()) as usize);
        Self {
            end: ends.min_by_key(|&end| last_wave(end).abs_diff(last_wave(grid.count()))).unwrap_or(self.end),
            ..self
        }
    }

    /// Up to `count` windows past block `after`, of which the last ends the grid. They lie a little unevenly, so as not to
    /// fall into step with the launch.
    pub fn spread(grid: Dim3, after: u64, length: u64, count: u64) -> Vec<Self> {
        let length = length.next_multiple_of(Self::unit(grid, length));
        let gap = (grid.count() - after).saturating_sub(count * length) / count.max(1);
        let mut windows: Vec<Self> = Vec::new();
        for left in (0..count).rev() {
            let early = if left == 0 { 0 } else { mix(left) % (gap / 4 + 1) };
            let start = grid.count().saturating_sub(length + left * (length + gap) + early);
            let window = Self::at(grid, start.max(windows.last().map_or(after, |last| last.end)), length);
            windows.extend((window.steady < window.end).then_some(window));
        }
        windows
    }

    pub fn len(self) -> u64 {
        self.end - self.start
    }

    /// Whether its steady part moves along the grid's slowest axis, and so shows all the ways in which an affine
    /// footprint grows.
    pub fn spans_every_axis(self, grid: Dim3) -> bool {
        let slice = if grid.z > 1 {
            u64::from(grid.x) * u64::from(grid.y)
        } else if grid.y > 1 {
            grid.x.into()
        } else {
            1
        };
        self.steady > 0 && self.steady.is_multiple_of(slice) && self.end.is_multiple_of(slice)
    }
}

/// Blocks that are expected to be alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stratum {
    /// How many the sampled blocks stand for, which leaves out the corners.
    pub blocks: u64,
    /// Those that run, in rising order.
    pub sampled: Vec<u64>,
    /// These run too, and stand only for themselves. An affine address is at its extremes in them, so a missing
    /// bounds check shows there if anywhere.
    pub corners: Vec<u64>,
}

impl Stratum {
    pub fn blocks_run(&self) -> impl Iterator<Item = u64> {
        self.sampled.iter().chain(&self.corners).copied()
    }
}

impl Plan {
    pub(crate) fn whole(blocks: u64) -> Self {
        Self { windows: vec![Window { start: 0, steady: blocks / 2, end: blocks }], head: blocks, ..Self::default() }
    }

    /// The linear indices of the blocks that ran, in rising order.
    pub fn blocks(&self) -> impl Iterator<Item = u64> + use<> {
        let mut ranges = self.ranges_run();
        ranges.extend(self.scattered().into_iter().map(|block| block..block + 1));
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.into_iter().flatten()
    }

    pub fn runs(&self, block: u64) -> bool {
        self.ranges_run().iter().any(|range| range.contains(&block))
            || self.strata.iter().flat_map(Stratum::blocks_run).chain(self.probes.iter().copied()).any(|it| it == block)
    }

    pub(crate) fn blocks_run(&self) -> u64 {
        self.ranges_run().iter().map(|range| range.end - range.start).sum::<u64>() + self.scattered().len() as u64
    }

    /// What ran of the windows.
    pub(crate) fn ranges_run(&self) -> Vec<Range<u64>> {
        let later = self.windows.iter().skip(1).map(|window| window.start..window.end);
        std::iter::once(0..self.head).chain(later).collect()
    }

    fn scattered(&self) -> BTreeSet<u64> {
        let (sampled, ranges) = (self.strata.iter().flat_map(Stratum::blocks_run), self.ranges_run());
        let is_outside = |block: &u64| !ranges.iter().any(|range| range.contains(block));
        sampled.chain(self.probes.iter().copied()).filter(is_outside).collect()
    }
}

/// Divides what `boxes` have outside the ranges `taken` into strata, with about `sampled` sampled blocks among them.
pub(crate) fn stratify(grid: Dim3, boxes: &[BlockBox], taken: &[Range<u64>], sampled: u64) -> Vec<Stratum> {
    let remaining = grid.count() - taken.iter().map(|range| range.end - range.start).sum::<u64>();
    let stratum = |&BlockBox { first, size }: &BlockBox| {
        let block = |index: u64| {
            let Dim3 { x, y, z } = size.position(index);
            grid.linear(Dim3::new(first.x + x, first.y + y, first.z + z))
        };
        let blocks_before = |limit: u64| {
            let (mut before, mut end) = (0, size.count());
            while before < end {
                let middle = before.midpoint(end);
                if block(middle) < limit { before = middle + 1 } else { end = middle }
            }
            before
        };
        let mut skipped =
            Vec::from_iter(taken.iter().map(|range| blocks_before(range.start)..blocks_before(range.end)));
        let mut corners = corners(size);
        corners.retain(|corner| !skipped.iter().any(|range| range.contains(corner)));
        skipped.extend(corners.iter().map(|&corner| corner..corner + 1));
        skipped.sort_unstable_by_key(|range| range.start);
        let blocks = size.count() - skipped.iter().map(|range| range.end - range.start).sum::<u64>();
        let past_skipped = |rank: u64| {
            skipped
                .iter()
                .fold(rank, |index, range| if range.start <= index { index + range.end - range.start } else { index })
        };
        // A quarter of the sampled blocks go evenly and not by size, so that edges get enough to show how they vary.
        let by_size = (u128::from(sampled) * u128::from(blocks) / u128::from(remaining.max(1))) as u64;
        let share = (3 * by_size + sampled / boxes.len() as u64) / 4;
        let count = share.saturating_sub(corners.len() as u64).max(2).min(blocks);
        let bound = |pick: u64| (u128::from(blocks) * u128::from(pick) / u128::from(count)) as u64;
        let rank = |pick: u64| bound(pick) + mix(pick ^ blocks << 20) % (bound(pick + 1) - bound(pick));
        (blocks > 0 || !corners.is_empty()).then(|| Stratum {
            blocks,
            sampled: (0..count).map(|pick| block(past_skipped(rank(pick)))).collect(),
            corners: corners.iter().map(|&corner| block(corner)).collect(),
        })
    };
    boxes.iter().filter_map(stratum).collect()
}

/// The linear indices of a box's corners within it, in rising order.
fn corners(size: Dim3) -> Vec<u64> {
    let corner = |bits: u32| {
        let end = |axis: u32, length: u32| (bits >> axis & 1) * (length - 1);
        size.linear(Dim3::new(end(0, size.x), end(1, size.y), end(2, size.z)))
    };
    (0..8).map(corner).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The faces, edges, corners and interior of a grid: where blocks usually differ, for when nothing is proven.
pub(crate) fn edges_and_interior(grid: Dim3) -> Vec<BlockBox> {
    let parts = |size: u32| match size {
        1 => vec![(0, 1)],
        2 => vec![(0, 1), (1, 1)],
        _ => vec![(0, 1), (1, size - 2), (size - 1, 1)],
    };
    let mut boxes = Vec::new();
    for z in parts(grid.z) {
        for y in parts(grid.y) {
            for x in parts(grid.x) {
                boxes.push(BlockBox { first: Dim3::new(x.0, y.0, z.0), size: Dim3::new(x.1, y.1, z.1) });
            }
        }
    }
    boxes
}
