//! The traces of a few blocks, and counts at L1 that are scaled from them to the launch.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use warptally_core::{
    Access, BlockTrace, Dim3, Executor, Kind, LaneOffsets, Launch, Repeat, Resources, SECTOR_BYTES, Shape, Site,
    SiteId, Space, Sync, Worker, lanes, locate,
};

use super::{Group, Replay};
use crate::count::{BlockCounter, CountOptions, Tally};
use crate::hash::mix;
use crate::request::Count;
use crate::{Prediction, SiteTraffic};

/// The warp instructions after which no further block is run.
const WORK: u64 = 60_000;
const MAX_BLOCKS: u64 = 8;
/// How many times each instruction of a warp is kept in a short excerpt.
pub const SHORT: usize = 64;
/// The most accesses of a block that are looked at one by one.
const MAX_ACCESSES: u64 = 1 << 16;

#[derive(Default)]
pub struct TracedBlocks {
    /// An inner block comes first, then its neighbours along x and y.
    pub traces: Vec<(Dim3, BlockTrace)>,
    pub sites: FxHashMap<SiteId, Site>,
    /// Whether blocks depend on their order or on their cluster, so that their work cannot be dealt out anew.
    pub are_bound: bool,
    buffers: usize,
}

impl TracedBlocks {
    /// None at all if the kernel faults.
    pub fn spread(replay: &Replay, launch: &Launch) -> Self {
        let (grid, total) = (launch.grid, launch.grid.count());
        let middle = |size: u32| (size - 1) / 2;
        let inner = grid.linear(Dim3::new(middle(grid.x), middle(grid.y), middle(grid.z)));
        let near = [inner, inner + 1, inner + u64::from(grid.x)].into_iter().filter(|&block| block < total);
        let wanted = Vec::from_iter(near.chain((1..MAX_BLOCKS).map(|pick| mix(pick) % total)).chain([0]));
        let affordable = (WORK / (replay.prediction.instructions / total).max(1)).clamp(3, MAX_BLOCKS);
        let count = affordable.min(replay.prediction.coverage.blocks_run.div_ceil(4).max(total.min(2)));
        Self::run(replay, launch, |interact| match interact {
            true => Vec::from_iter(0..count.min(total)),
            false => {
                let mut seen = BTreeSet::new();
                wanted.iter().copied().filter(|&block| seen.insert(block)).take(count as usize).collect()
            }
        })
    }

    /// `pick` is told whether the blocks must run in order, and gives distinct ones.
    pub fn run(replay: &Replay, launch: &Launch, pick: impl Fn(bool) -> Vec<u64>) -> Self {
        let mut blocks = Self { buffers: launch.buffers.len(), ..Self::default() };
        replay.rerun.with_executor(launch, &mut |executor| {
            let mut worker = executor.worker();
            blocks.are_bound = executor.blocks_interact() || executor.cluster().count() > 1;
            let run = |block: u64| {
                let (block, mut trace) = (launch.grid.position(block), BlockTrace::default());
                worker.run_block(block, &mut trace).ok().map(|()| (block, trace))
            };
            blocks.traces =
                pick(executor.blocks_interact()).into_iter().map(run).collect::<Option<_>>().unwrap_or_default();
            for warp in blocks.traces.iter().flat_map(|(_, trace)| &trace.warps) {
                for access in warp.accesses.iter().chain(warp.repeats.iter().map(|repeat| &repeat.first)) {
                    blocks.sites.entry(access.site).or_insert_with(|| executor.site(access.site));
                }
            }
        });
        blocks
    }

    pub fn has_repeats(&self) -> bool {
        self.traces.iter().any(|(_, trace)| trace.has_repeats(&Space::ALL))
    }

    pub fn is_of(&self, access: &Access, line: &SiteTraffic) -> bool {
        access.op == line.op && buffer_of(access) == line.buffer && self.sites[&access.site] == line.site
    }

    /// Whether each block has so few accesses to a buffer, and all in order, that an excerpt can have them all.
    pub fn is_brief(&self, buffer: usize) -> bool {
        let is_own = |access: &Access| buffer_of(access) == Some(buffer);
        self.traces.iter().all(|(_, trace)| {
            let accesses = trace.warps.iter().flat_map(|warp| &warp.accesses).filter(|it| is_own(it));
            let mut repeats = trace.warps.iter().flat_map(|warp| &warp.repeats);
            accesses.count() as u64 <= MAX_ACCESSES && !repeats.any(|repeat| is_own(&repeat.first))
        })
    }

    /// The bytes in the distinct sectors of a buffer that the first block loads, and those that its lanes ask for.
    pub fn loaded_bytes(&self, buffer: usize) -> Option<[u64; 2]> {
        let (_, trace) = self.traces.first().filter(|_| self.is_brief(buffer))?;
        let loads = trace.warps.iter().flat_map(|warp| &warp.accesses);
        let (mut sectors, mut asked) = (FxHashSet::default(), 0);
        for load in loads.filter(|it| it.op.kind == Kind::Load && !it.op.is_prefetch() && buffer_of(it) == Some(buffer))
        {
            asked += u64::from(load.mask.count_ones()) * u64::from(load.op.width);
            let mut last = u64::MAX;
            let spanned = |first: u64| first..first + u64::from(load.op.width).div_ceil(SECTOR_BYTES);
            let own = lanes(load.mask).flat_map(|lane| spanned(trace.address(load, lane) / SECTOR_BYTES));
            sectors.extend(own.filter(|&sector| std::mem::replace(&mut last, sector) != sector));
        }
        (asked > 0).then_some([sectors.len() as u64 * SECTOR_BYTES, asked])
    }

    pub fn has_local_variable(&self) -> bool {
        /// A word that is stored this often is the state of a loop.
        const OFTEN: usize = 4;
        let Some(warp) = self.traces.first().and_then(|(_, trace)| trace.warps.first()) else { return false };
        let (mut places, mut stores) = (FxHashMap::default(), FxHashMap::<u64, usize>::default());
        let is_fixed = warp.all_in(Space::Local).take(MAX_ACCESSES as usize).all(|access| {
            *stores.entry(access.base).or_default() += usize::from(access.op.kind == Kind::Store);
            access.shape == Shape::Stride(0) && *places.entry(access.site).or_insert(access.base) == access.base
        });
        is_fixed && stores.values().any(|&count| count >= OFTEN)
    }

    /// The accesses that `wanted` picks, with each instruction of a warp up to `quota` times.
    pub fn excerpt(&self, prediction: &Prediction, quota: usize, wanted: impl Fn(&Access) -> bool) -> Excerpt {
        let traces = Vec::from_iter(self.traces.iter().map(|(_, trace)| shortened(trace, quota, &wanted)));
        let tally = count(&traces, self.buffers);
        let mut weights = FxHashMap::default();
        let mut seen = BTreeMap::<_, u64>::new();
        for (row, tally) in &tally.rows {
            *seen.entry((&self.sites[&row.site], row.op, row.buffer)).or_default() += tally.cost[Count::LaneBytes];
        }
        let lines = prediction.sites.iter().map(|it| ((&it.site, it.op, it.buffer.map(|it| it as u32)), it.lane_bytes));
        let lines = BTreeMap::from_iter(lines);
        for row in tally.rows.keys() {
            let key = (&self.sites[&row.site], row.op, row.buffer);
            weights.entry(row.site).or_insert(lines.get(&key).map_or(0.0, |&all| all as f64 / seen[&key] as f64));
        }
        let mut launch = BTreeMap::<Group, Sums>::new();
        for line in &prediction.sites {
            let units = [line.sectors + line.wavefronts, line.ideal_sectors + line.ideal_wavefronts];
            launch.entry(Group::of(line)).or_default().add(line.requests, units, 1.0);
        }
        let mut excerpt = Excerpt { traces, weights, launch, before: BTreeMap::new(), buffers: self.buffers };
        excerpt.before = excerpt.sums(&tally);
        excerpt
    }

    pub fn excerpt_of(&self, prediction: &Prediction, buffer: usize, quota: usize) -> Excerpt {
        self.excerpt(prediction, quota, |access| buffer_of(access) == Some(buffer))
    }
}

pub fn buffer_of(access: &Access) -> Option<usize> {
    (access.op.space == Space::Global).then(|| locate(access.base).0)
}

/// Counts one more, and gives the count before.
pub fn next(count: &mut usize) -> usize {
    std::mem::replace(count, *count + 1)
}

fn shortened(trace: &BlockTrace, quota: usize, wanted: impl Fn(&Access) -> bool) -> BlockTrace {
    let mut short = BlockTrace::default();
    short.reset(trace.warps.len());
    short.other_halves.all.clone_from(&trace.other_halves.all);
    let mut offsets = FxHashMap::default();
    for (warp, kept) in trace.warps.iter().zip(&mut short.warps) {
        let (mut seen, mut syncs) = (FxHashMap::<SiteId, usize>::default(), warp.syncs.iter().peekable());
        let mut repeated = FxHashMap::<SiteId, usize>::default();
        let is_early = |repeat: &&Repeat| next(repeated.entry(repeat.first.site).or_default()) < quota.min(SHORT);
        let late = warp.repeats.iter().filter(is_early).flat_map(|repeat| repeat.accesses().take(quota.min(SHORT)));
        for (position, mut access) in warp.accesses.iter().copied().chain(late).enumerate() {
            while let Some(sync) = syncs.next_if(|sync| sync.before as usize <= position) {
                kept.syncs.push(Sync { before: kept.accesses.len() as u32, ..*sync });
            }
            if access.op.is_prefetch() || !wanted(&access) || next(seen.entry(access.site).or_default()) >= quota {
                continue;
            }
            if let Shape::Offsets(index) = &mut access.shape {
                *index = *offsets.entry(*index).or_insert_with(|| {
                    short.offsets.push(trace.offsets[*index as usize]);
                    short.offsets.len() as u32 - 1
                });
            }
            kept.accesses.push(access);
        }
    }
    short
}

fn count(traces: &[BlockTrace], buffers: usize) -> Tally {
    let options = CountOptions { executor: &NoCode, buffers, footprints: None, sampler: None, local: false };
    let mut counter = BlockCounter::new(options);
    (0..).zip(traces).for_each(|(block, trace)| _ = counter.count(block, trace, &mut Vec::new()));
    counter.take()
}

/// Counts at L1 need the traces alone, which outlive the executor that made them.
struct NoCode;

impl Executor for NoCode {
    fn worker(&self) -> Box<dyn Worker + '_> {
        unreachable!("counting runs no block")
    }

    fn site(&self, _: SiteId) -> Site {
        Site::default()
    }

    fn blocks_interact(&self) -> bool {
        false
    }

    fn resources(&self) -> Resources {
        Resources::default()
    }
}

/// Sectors or wavefronts.
#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    requests: f64,
    ideal: f64,
    excess: f64,
}

impl Sums {
    fn add(&mut self, requests: u64, [units, ideal]: [u64; 2], weight: f64) {
        self.requests += weight * requests as f64;
        self.ideal += weight * ideal as f64;
        self.excess += weight * units.saturating_sub(ideal) as f64;
    }

    /// Each part is scaled by itself, so that a change which leaves no excess gets the launch's exact ideal.
    fn scaled(self, before: Self, after: Self) -> Self {
        let scale = |part: fn(&Self) -> f64| match part(&before) > 0.0 {
            true => part(&self) * part(&after) / part(&before),
            false => part(&self) + part(&after),
        };
        Self { requests: scale(|it| it.requests), ideal: scale(|it| it.ideal), excess: scale(|it| it.excess) }
    }
}

/// Some accesses of a few blocks, which stand for all of their kind in the launch.
pub struct Excerpt {
    pub traces: Vec<BlockTrace>,
    /// How many of the launch's accesses one of an instruction's stands for.
    weights: FxHashMap<SiteId, f64>,
    launch: BTreeMap<Group, Sums>,
    before: BTreeMap<Group, Sums>,
    buffers: usize,
}

/// What a change makes of one group of the launch's accesses.
#[derive(Clone, Debug, Default)]
pub struct Counted {
    /// Before and after.
    pub requests: [f64; 2],
    /// Sectors or wavefronts, likewise.
    pub units: [f64; 2],
    /// How many more of them are then beyond the ideal.
    pub added_excess: f64,
    /// For each instruction, the request that is then furthest from ideal, and by how much.
    pub examples: Vec<(SiteId, u64, LaneOffsets)>,
}

pub type Counts = BTreeMap<Group, Counted>;

impl Excerpt {
    pub fn weight(&self, site: SiteId) -> f64 {
        self.weights.get(&site).copied().unwrap_or(0.0)
    }

    fn sums(&self, tally: &Tally) -> BTreeMap<Group, Sums> {
        let mut sums = BTreeMap::<Group, Sums>::new();
        for (row, tally) in &tally.rows {
            let group = Group::new(row.op.space, row.buffer.map(|it| it as usize), row.op.kind);
            let units = [Count::Units, Count::IdealUnits].map(|count| tally.cost[count]);
            sums.entry(group).or_default().add(tally.cost[Count::Requests], units, self.weight(row.site));
        }
        sums
    }

    /// The launch's counts if `change` were made to every block. An access keeps its instruction's id through it.
    pub fn after(&self, change: impl Fn(&mut BlockTrace)) -> Counts {
        let mut traces = self.traces.clone();
        traces.iter_mut().for_each(change);
        self.against(self, &traces)
    }

    /// The same where `traces` are made from another excerpt, of another shape of the launch.
    pub fn against(&self, other: &Self, traces: &[BlockTrace]) -> Counts {
        let tally = count(traces, self.buffers);
        let after = other.sums(&tally);
        let counted = |&group: &Group| {
            let [all, before, after] =
                [&self.launch, &self.before, &after].map(|sums| sums.get(&group).copied().unwrap_or_default());
            let changed = all.scaled(before, after);
            let rows = tally
                .rows
                .iter()
                .filter(|(row, _)| Group::new(row.op.space, row.buffer.map(|it| it as usize), row.op.kind) == group);
            let examples = rows.filter_map(|(row, tally)| {
                let worst = tally.worst.as_ref()?;
                Some((row.site, worst.excess, LaneOffsets { width: row.op.width, offsets: worst.offsets.into() }))
            });
            let units = [all, changed].map(|sums| sums.ideal + sums.excess);
            let (requests, added_excess) = ([all.requests, changed.requests], (changed.excess - all.excess).max(0.0));
            (group, Counted { requests, units, added_excess, examples: examples.collect() })
        };
        self.before.keys().chain(after.keys()).collect::<BTreeSet<_>>().into_iter().map(counted).collect()
    }
}
