//! The footprint of a whole grid of affine blocks: one block's bytes, swept along each axis.

use std::collections::BTreeMap;

use warptally_core::{Access, BlockTrace, Launch, Repeat, SECTOR_BYTES, Shape, Space, buffer_address, lanes, locate};

use crate::footprint::{Extent, Side, Sides};
use crate::synthesis::AffineSynthesis;

/// The most runs of bytes in a set. A footprint with more is taken from a smaller grid.
const MAX_RUNS: usize = 1 << 17;

/// The most ways in which the bytes of one buffer may move.
const MAX_MOTIONS: usize = 1 << 10;

/// The first address of each run of bytes, and the one past its end.
#[derive(Clone, Default)]
struct Runs(Vec<(i64, i64)>);

/// The bytes of block 0, by how far they move with each step along x, y and z, and by the stride and length of their
/// repeat.
type Moving = BTreeMap<([i64; 3], (i64, u64)), Runs>;

/// By buffer, in the order of [`Extent`]'s fields.
type Sizes = Vec<[f64; 3]>;

/// `None` if blocks differ in their trips, or a single block's bytes are too scattered.
pub fn sweep(synthesis: &AffineSynthesis, launch: &Launch, fetch_bytes: u32) -> Option<Vec<Sides<Extent>>> {
    let mut sets = BTreeMap::<(usize, Side), Moving>::new();
    let (trace, repeats) = synthesis.translations()?;
    for (Repeat { first: access, stride, length, .. }, steps) in
        repeats.filter(|it| it.0.first.op.space == Space::Global && !it.0.first.op.is_prefetch())
    {
        for side in Side::BOTH.into_iter().filter(|side| side.has(access.op.kind)) {
            let moving = sets.entry((locate(access.base).0, side)).or_default();
            if moving.len() > MAX_MOTIONS {
                return None;
            }
            let runs = moving.entry((steps, (stride, length))).or_default();
            runs.add(trace, &access);
            if runs.0.len() > 4 * MAX_RUNS {
                *runs = std::mem::take(runs).merged()?;
            }
        }
    }
    let mut extents = vec![Sides::<Extent>::default(); launch.buffers.len()];
    for ((_, side), moving) in sets {
        let moving = moving.into_iter().map(|(steps, runs)| Some((steps, runs.merged()?))).collect::<Option<_>>()?;
        let sizes = Sweep { moving, launch, fetch_bytes }.sizes()?;
        // A block's index may choose the buffer, so any of them can gain.
        for ((sides, buffer), sizes) in extents.iter_mut().zip(&launch.buffers).zip(sizes) {
            let (whole, before) = (Extent::whole(buffer.bytes(), fetch_bytes), sides[side]);
            sides[side] = Extent {
                bytes: (before.bytes + sizes[0].round() as u64).min(whole.bytes),
                sector_bytes: (before.sector_bytes + sizes[1].round() as u64).min(whole.sector_bytes),
                fetched_bytes: (before.fetched_bytes + sizes[2].round() as u64).min(whole.fetched_bytes),
                ..whole
            };
        }
    }
    Some(extents)
}

struct Sweep<'a> {
    moving: Moving,
    launch: &'a Launch,
    fetch_bytes: u32,
}

impl Sweep<'_> {
    fn grid(&self) -> [u64; 3] {
        [self.launch.grid.x, self.launch.grid.y, self.launch.grid.z].map(u64::from)
    }

    fn sizes(&self) -> Option<Sizes> {
        let mut grid = self.grid();
        loop {
            if let Some(sizes) = self.extended(grid, 0) {
                return Some(sizes);
            }
            let moves = |axis: &usize| grid[*axis] > 2 && self.moving.keys().any(|(steps, _)| steps[*axis] != 0);
            let longest = (0..3).filter(moves).max_by_key(|&axis| grid[axis])?;
            grid[longest] = (grid[longest] / 16).next_power_of_two().max(2);
        }
    }

    /// From `axis` on, the sizes go on growing past the end of `grid` as they do in its second half.
    fn extended(&self, grid: [u64; 3], axis: usize) -> Option<Sizes> {
        let Some(axis) = (axis..3).find(|&axis| grid[axis] < self.grid()[axis]) else { return self.exactly(grid) };
        let mut half = grid;
        half[axis] /= 2;
        let (at_end, at_half) = (self.extended(grid, axis + 1)?, self.extended(half, axis + 1)?);
        let halves = (self.grid()[axis] - grid[axis]) as f64 / half[axis] as f64;
        let extend =
            |(end, half): (&[f64; 3], [f64; 3])| std::array::from_fn(|at| end[at] + halves * (end[at] - half[at]));
        Some(at_end.iter().zip(at_half).map(extend).collect())
    }

    fn exactly(&self, grid: [u64; 3]) -> Option<Sizes> {
        let mut all = Runs::default();
        for (&(steps, trips), runs) in &self.moving {
            // Short steps join runs up, and so go first.
            let mut motions = [(steps[0], grid[0]), (steps[1], grid[1]), (steps[2], grid[2]), trips];
            motions.sort_by_key(|(step, _)| step.unsigned_abs());
            let swept = motions.into_iter().try_fold(runs.clone(), |runs, (step, count)| runs.swept(step, count))?;
            all = all.with(&swept, 0)?;
        }
        let sizes = |(index, buffer): (usize, &warptally_core::Buffer)| {
            let start = buffer_address(index) as i64;
            [1, SECTOR_BYTES as i64, self.fetch_bytes.into()].map(|piece| all.size(start, buffer.bytes() as i64, piece))
        };
        Some(self.launch.buffers.iter().enumerate().map(sizes).collect())
    }
}

impl Runs {
    fn add(&mut self, trace: &BlockTrace, access: &Access) {
        let width = i64::from(access.op.width);
        let (mask, length) = match access.shape {
            Shape::Stride(0) => (1, width),
            Shape::Stride(stride) if i64::from(stride) == width && access.mask == u32::MAX => (1, 32 * width),
            _ => (access.mask, width),
        };
        for start in lanes(mask).map(|lane| trace.address(access, lane) as i64) {
            match self.0.last_mut() {
                Some(last) if (last.0..=last.1).contains(&start) => last.1 = last.1.max(start.saturating_add(length)),
                _ => self.0.push((start, start.saturating_add(length))),
            }
        }
    }

    /// In rising order, with none touching.
    fn merged(mut self) -> Option<Self> {
        // The stable sort takes two sorted halves in one pass.
        self.0.sort();
        self.0.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1;
            kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
            touches
        });
        (self.0.len() <= MAX_RUNS).then_some(self)
    }

    fn with(mut self, other: &Self, shift: i64) -> Option<Self> {
        self.0.extend(other.0.iter().map(|(start, end)| (start.saturating_add(shift), end.saturating_add(shift))));
        self.merged()
    }

    /// The union of `count` copies, each `step` bytes past the last.
    fn swept(mut self, step: i64, count: u64) -> Option<Self> {
        let mut copies = 1;
        while copies < count && step != 0 {
            let more = copies.min(count - copies);
            self = self.clone().with(&self, step.saturating_mul(more as i64))?;
            copies += more;
        }
        Some(self)
    }

    /// The bytes among the `length` from `origin` on, in whole pieces.
    fn size(&self, origin: i64, length: i64, piece: i64) -> f64 {
        let (mut pieces, mut next) = (0, 0);
        for run in &self.0 {
            let [start, end] = [run.0, run.1].map(|address| address.saturating_sub(origin).clamp(0, length));
            if start < end {
                let (first, last) = ((start / piece).max(next), (end - 1) / piece);
                (pieces, next) = (pieces + last + 1 - first, last + 1);
            }
        }
        (pieces * piece) as f64
    }
}
