//! Traces for blocks that did not run, made by moving the addresses of one that did.
//!
//! When blocks are long, the two waves that the cache model needs cost too much to run. In most such kernels each
//! address is an affine function of the block's index, and so is each loop's count. A few blocks reveal those functions,
//! and a few more confirm them. Synthesised blocks feed the cache model and the footprint; the counts at L1 always come
//! from blocks that ran.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use warptally_core::{Access, BlockTrace, Dim3, FetchHint, Launch, Op, Repeat, Shape, SiteId, Space, WarpTrace, lanes};

use crate::hash::mix;

/// An inner block and its neighbours along x, y and z.
const BASIS: usize = 4;
/// A block may lack this share of the traffic that is synthesised for it, as it does after a ragged last trip.
pub const MAX_EXCESS: f64 = 0.1;

pub struct AffineSynthesis {
    grid: Dim3,
    origin: Dim3,
    /// The origin's trace, without shared memory.
    trace: BlockTrace,
    /// For each warp: those of its accesses, then those of its repeats.
    steps: Vec<Vec<Step>>,
}

/// What changes for one access with each step along x, y and z.
#[derive(Clone, Copy, Default)]
struct Step {
    bytes: [i64; 3],
    /// The count of its site's accesses.
    trips: [i32; 3],
    /// How many of those the origin has from this one on.
    trips_left: i32,
}

/// The blocks to learn from: the basis, and then `witnesses` inner blocks. However many those are, they cover the grid.
pub fn probes(grid: Dim3, witnesses: u64) -> Vec<u64> {
    let (first, size) = inner(grid);
    let Dim3 { x, y, z } = first;
    let next = |at: u32, size: u32| (at + 1).min(size - 1);
    let basis = [(x, y, z), (next(x, grid.x), y, z), (x, next(y, grid.y), z), (x, y, next(z, grid.z))];
    let witness = |number: u64| {
        // From the far end, each falls somewhere in the longest stretch that is left.
        let from_end = if number == 0 { 0 } else { number.reverse_bits() | mix(number) >> (number.ilog2() + 2) };
        let at = size.position(size.count() - 1 - ((u128::from(from_end) * u128::from(size.count())) >> 64) as u64);
        (x + at.x, y + at.y, z + at.z)
    };
    let blocks = basis.into_iter().chain((0..witnesses).map(witness));
    blocks.map(|(x, y, z)| grid.linear(Dim3::new(x, y, z))).collect()
}

/// The first block and the size of the grid without its faces, where blocks are often cut short.
fn inner(grid: Dim3) -> (Dim3, Dim3) {
    let [x, y, z] = [grid.x, grid.y, grid.z].map(|size| if size >= 4 { (1, size - 2) } else { (0, size) });
    (Dim3::new(x.0, y.0, z.0), Dim3::new(x.1, y.1, z.1))
}

impl AffineSynthesis {
    /// From the basis of [`probes`]. It is a guess until [`AffineSynthesis::excess`] bears it out.
    pub fn guess(grid: Dim3, probes: &[u64], traces: &BTreeMap<u64, BlockTrace>) -> Self {
        let trace = without_shared(&traces[&probes[0]]);
        let steps = (0..trace.warps.len()).map(|warp| steps(&trace, &probes[1..BASIS], traces, warp)).collect();
        Self { grid, origin: grid.position(probes[0]), trace, steps }
    }

    /// The block with the most trips, if blocks differ in those. Its trace has what any other's has.
    pub fn longest(&self) -> Option<u64> {
        let slope = |axis: usize| self.steps.iter().flatten().map(|step| i64::from(step.trips[axis])).sum::<i64>();
        let end = |axis, at: u32, size: u32| [0, at, size - 1][(slope(axis).signum() + 1) as usize];
        let (Dim3 { x, y, z }, grid) = (self.origin, self.grid);
        self.varies().then(|| grid.linear(Dim3::new(end(0, x, grid.x), end(1, y, grid.y), end(2, z, grid.z))))
    }

    /// The same functions, on another block's trace.
    pub fn moved_to(&self, block: u64, trace: &BlockTrace) -> Self {
        let trace = without_shared(trace);
        let warps = trace.warps.iter().zip(self.trace.warps.iter().zip(&self.steps));
        let steps = warps.map(|(warp, (old, steps))| {
            let known = by_site(firsts(old).zip(steps).map(|(access, step)| (access.site, *step)));
            with_ordinals(warp, |access, ordinal, count| {
                let known = known.get(&access.site).map(|steps| steps[ordinal.min(steps.len() - 1)]);
                Step { trips_left: (count - ordinal) as i32, ..known.unwrap_or_default() }
            })
        });
        Self { grid: self.grid, origin: self.grid.position(block), steps: steps.collect(), trace }
    }

    fn varies(&self) -> bool {
        self.steps.iter().flatten().any(|step| step.trips != [0; 3])
    }

    /// Whether its blocks are so long that only their first accesses are in order.
    pub fn is_partly_ordered(&self) -> bool {
        self.trace.warps.iter().any(|warp| !warp.repeats.is_empty())
    }

    /// Whether a block that ran is much as this would have made it, or lies on a face of the grid.
    pub fn allows(&self, block: u64, real: &BlockTrace) -> bool {
        let (at, (first, size)) = (self.grid.position(block), inner(self.grid));
        let axes = [(at.x, first.x, size.x), (at.y, first.y, size.y), (at.z, first.z, size.z)];
        axes.iter().any(|&(at, first, size)| !(first..first + size).contains(&at))
            || self.excess(block, real).is_some_and(|excess| excess <= MAX_EXCESS)
    }

    /// The share of the synthesised traffic that a block which ran does not have. `None` if it has any other.
    pub fn excess(&self, block: u64, real: &BlockTrace) -> Option<f64> {
        let distance = self.distance(self.grid.position(block));
        let (mut all, mut found) = (0, 0);
        for ((model, steps), warp) in self.trace.warps.iter().zip(&self.steps).zip(&real.warps) {
            let made = || model.accesses.iter().zip(steps).filter_map(|(access, step)| step.apply(access, distance));
            let is_same = |made: &Access, access: &Access| match made.shape {
                Shape::Stride(_) if made == access => true,
                Shape::Offsets(own)
                    if let Shape::Offsets(other) = access.shape
                        && (made.base, made.op, made.mask) == (access.base, access.op, access.mask)
                        && self.trace.offsets[own as usize] == real.offsets[other as usize] =>
                {
                    true
                }
                _ => {
                    (made.op, made.mask) == (access.op, access.mask)
                        && lanes(made.mask).all(|lane| self.trace.address(made, lane) == real.address(access, lane))
                }
            };
            let mut accesses = cached(warp);
            if !made().all(|made| accesses.next().is_some_and(|it| is_same(&made, it))) || accesses.next().is_some() {
                // An unrolled loop has other sites, in another order, for another count of trips.
                let known = FxHashMap::from_iter(made().map(|made| (outline(&self.trace, &made), made)));
                let is_part = |access: &Access| {
                    let made = known.get(&outline(real, access)).filter(|made| access.mask & !made.mask == 0);
                    made.is_some_and(|made| is_same(&Access { mask: access.mask, ..*made }, access))
                };
                cached(warp).all(is_part).then_some(())?;
            }
            all += made().map(|made| weight(&made)).sum::<u64>();
            found += cached(warp).map(weight).sum::<u64>();

            let mut made = model.repeats.iter().zip(&steps[model.accesses.len()..]).peekable();
            for repeat in warp.repeats.iter().filter(|repeat| is_cached(&repeat.first)) {
                // A ragged last trip has fewer lanes.
                let is_whole = |(model, _): &(&Repeat, _)| model.first.mask == repeat.first.mask;
                if repeat.count() == 1 && repeat.first.mask != u32::MAX && !made.peek().is_some_and(is_whole) {
                    continue;
                }
                let (model, step) = made.next()?;
                let starts_alike = step.apply(&model.first, distance).is_some_and(|it| is_same(&it, &repeat.first));
                (starts_alike && repeat.stride == model.stride && repeat.length <= model.length).then_some(())?;
                found += repeat.count() * weight(&repeat.first);
            }
            all += model.repeats.iter().map(|repeat| repeat.count() * weight(&repeat.first)).sum::<u64>();
        }
        Some(all.abs_diff(found) as f64 / all.max(1) as f64)
    }

    fn distance(&self, at: Dim3) -> [i64; 3] {
        [(at.x, self.origin.x), (at.y, self.origin.y), (at.z, self.origin.z)].map(|(a, b)| i64::from(a) - i64::from(b))
    }

    /// The trace that has the shapes, and all that block 0 would do, with how far that moves along x, y and z. `None` if
    /// blocks differ in their trips.
    pub fn translations(&self) -> Option<(&BlockTrace, impl Iterator<Item = (Repeat, [i64; 3])>)> {
        let distance = self.distance(Dim3::new(0, 0, 0));
        let all = self.trace.warps.iter().zip(&self.steps).flat_map(|(warp, steps)| {
            let ordered = warp.accesses.iter().map(|&first| Repeat { first, stride: 0, length: 1, times: 1 });
            ordered.chain(warp.repeats.iter().copied()).zip(steps)
        });
        let moved = move |(repeat, step): (Repeat, &Step)| {
            Some((Repeat { first: step.apply(&repeat.first, distance)?, ..repeat }, step.bytes))
        };
        (!self.varies()).then(|| (&self.trace, all.filter_map(moved)))
    }

    /// The grid, and how far each access that [`AffineSynthesis::write`] makes moves along x, y and z. `None` unless
    /// they are all global, the same in every block and in every line, and stay in their buffers.
    pub fn global_steps(&self, share: f64) -> Option<(Dim3, Vec<[i64; 3]>)> {
        let all = self.trace.warps.iter().zip(&self.steps);
        let all = all.flat_map(|(warp, steps)| warp.accesses.iter().zip(steps).take(leading(warp, share)));
        let step = |(access, step): (&Access, &Step)| {
            let stays = step.trips == [0; 3] && step.bytes.iter().all(|bytes| bytes.unsigned_abs() < Launch::MAX_BYTES);
            let is_by_lines = access.op.space == Space::Global && access.op.hints.fetch != FetchHint::TwoLines;
            (stays && is_by_lines).then_some(step.bytes)
        };
        Some((self.grid, all.map(step).collect::<Option<_>>()?))
    }

    /// Writes the first `share` of a block's ordered accesses. `trace` must be empty or one that this wrote before.
    pub fn write(&self, block: u64, share: f64, trace: &mut BlockTrace) {
        if trace.warps.is_empty() {
            trace.warps.resize_with(self.trace.warps.len(), WarpTrace::default);
            trace.offsets.clone_from(&self.trace.offsets);
            trace.other_halves.all.clone_from(&self.trace.other_halves.all);
        }
        let distance = self.distance(self.grid.position(block));
        for ((warp, model), steps) in trace.warps.iter_mut().zip(&self.trace.warps).zip(&self.steps) {
            warp.accesses.clear();
            warp.syncs.clear();
            let (mut start, end) = (0, leading(model, share));
            let syncs = model.syncs.iter().take_while(|sync| (sync.before as usize) < end);
            for sync in syncs.map(Some).chain([None]) {
                let until = sync.map_or(end, |sync| sync.before as usize);
                let stretch = model.accesses[start..until].iter().zip(&steps[start..until]);
                warp.accesses.extend(stretch.filter_map(|(access, step)| step.apply(access, distance)));
                sync.into_iter().for_each(|sync| warp.sync(sync.kind));
                start = until;
            }
        }
    }
}

impl Step {
    /// The access of the block at that distance from the origin, if it makes it.
    #[inline]
    fn apply(&self, access: &Access, distance: [i64; 3]) -> Option<Access> {
        let along =
            |steps: [i64; 3]| (0..3).fold(0_i64, |sum, it| sum.wrapping_add(steps[it].wrapping_mul(distance[it])));
        let base = access.base.wrapping_add_signed(along(self.bytes));
        (along(self.trips.map(i64::from)) > -i64::from(self.trips_left)).then_some(Access { base, ..*access })
    }
}

fn leading(warp: &WarpTrace, share: f64) -> usize {
    (warp.accesses.len() as f64 * share).ceil() as usize
}

/// Compares each access with the same one of its site in the origin's neighbours.
fn steps(origin: &BlockTrace, neighbours: &[u64], traces: &BTreeMap<u64, BlockTrace>, warp: usize) -> Vec<Step> {
    let start = |trace: &BlockTrace, access: &Access| trace.address(access, access.mask.trailing_zeros() as usize);
    let starts = |trace: &BlockTrace| by_site(firsts(&trace.warps[warp]).map(|it| (it.site, start(trace, it))));
    let (own, others) = (starts(origin), Vec::from_iter(neighbours.iter().map(|block| starts(&traces[block]))));
    with_ordinals(&origin.warps[warp], |access, ordinal, count| {
        let mut step = Step { trips_left: (count - ordinal) as i32, ..Step::default() };
        for (axis, other) in others.iter().map(|starts| starts.get(&access.site)).enumerate() {
            step.trips[axis] = other.map_or(0, Vec::len) as i32 - count as i32;
            if let Some(other) = other {
                let ordinal = ordinal.min(other.len() - 1);
                step.bytes[axis] = other[ordinal].wrapping_sub(own[&access.site][ordinal]) as i64;
            }
        }
        step
    })
}

/// Calls `step` with each of [`firsts`], its number among those of its site, and how many those are.
fn with_ordinals(warp: &WarpTrace, step: impl Fn(&Access, usize, usize) -> Step) -> Vec<Step> {
    let mut counts = FxHashMap::<SiteId, (usize, usize)>::default();
    firsts(warp).for_each(|access| counts.entry(access.site).or_default().1 += 1);
    let step = |access: &Access| {
        let (seen, count) = counts.entry(access.site).or_default();
        *seen += 1;
        step(access, *seen - 1, *count)
    };
    firsts(warp).map(step).collect()
}

fn by_site<T>(items: impl Iterator<Item = (SiteId, T)>) -> FxHashMap<SiteId, Vec<T>> {
    let mut sites = FxHashMap::<_, Vec<_>>::default();
    items.for_each(|(site, item)| sites.entry(site).or_default().push(item));
    sites
}

fn outline(trace: &BlockTrace, access: &Access) -> (Op, u64) {
    (access.op, trace.address(access, access.mask.trailing_zeros() as usize))
}

/// About how many lines it touches.
fn weight(access: &Access) -> u64 {
    if matches!(access.shape, Shape::Stride(-16..=16)) { 1 } else { access.mask.count_ones().into() }
}

fn is_cached(access: &Access) -> bool {
    access.op.space.is_cached()
}

fn cached(warp: &WarpTrace) -> impl Iterator<Item = &Access> {
    warp.accesses.iter().filter(|access| is_cached(access))
}

/// The accesses that reach the caches, and then the first of each such repeat.
fn firsts(warp: &WarpTrace) -> impl Iterator<Item = &Access> {
    cached(warp).chain(warp.repeats.iter().map(|repeat| &repeat.first).filter(|access| is_cached(access)))
}

fn without_shared(trace: &BlockTrace) -> BlockTrace {
    let (mut offsets, mut numbers) = (Vec::new(), BTreeMap::new());
    let mut renumbered = |mut access: Access| {
        if let Shape::Offsets(index) = &mut access.shape {
            *index = *numbers.entry(*index).or_insert_with(|| {
                offsets.push(trace.offsets[*index as usize]);
                offsets.len() as u32 - 1
            });
        }
        access
    };
    let mut warps = Vec::new();
    for stream in &trace.warps {
        let (mut warp, mut syncs) = (WarpTrace::default(), stream.syncs.iter().peekable());
        for (position, access) in stream.accesses.iter().enumerate() {
            while let Some(sync) = syncs.next_if(|sync| sync.before as usize <= position) {
                warp.sync(sync.kind);
            }
            warp.accesses.extend(is_cached(access).then(|| renumbered(*access)));
        }
        let repeats = stream.repeats.iter().filter(|repeat| is_cached(&repeat.first));
        warp.repeats.extend(repeats.map(|repeat| Repeat { first: renumbered(repeat.first), ..*repeat }));
        warps.push(warp);
    }
    let mut kept = BlockTrace { warps, offsets, ..BlockTrace::default() };
    kept.other_halves.all.clone_from(&trace.other_halves.all);
    kept
}
