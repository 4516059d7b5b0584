//! Watches a kernel run, and finds what is wrong without being a fault: races, missing waits and fences, and reads of
//! unwritten shared memory.
//!
//! All of it is found on the access stream, so it serves both executors. This crate touches neither a file nor a GPU.

mod between;
mod clock;
mod filter;
mod footprint;
mod hazard;
mod order;
mod queue;
mod replay;
mod shadow;
mod sighting;
mod sites;
mod within;
mod words;

use std::sync::Mutex;

use rustc_hash::FxHashSet;
use warptally_core::{
    BlockBox, BlockTrace, CheckId, ClusterTraces, Dim3, Executor, Fault, Kind, Launch, Resources, Site, SiteId, Space,
    Suspicion, Worker,
};

pub use footprint::{Excess, Footprint};
pub use hazard::{Hazard, Party};
use sighting::{Sighting, Sightings};
use sites::Sites;
use within::ClusterChecker;

/// The shared accesses of one block among which races are looked for.
const CHECKED_SHARED: usize = 1 << 21;

/// An executor that runs another and looks at every trace on its way out.
pub struct Watched<'a> {
    inner: &'a dyn Executor,
    launch: &'a Launch,
    find_hazards: bool,
    /// Whether the footprint leaves out the repeats of long blocks.
    is_brief: bool,
    traces: ClusterTraces,
    seen: Mutex<Observed>,
}

/// What a [`Watched`] executor saw. It does not depend on the order in which the blocks ran.
pub struct Observed {
    pub footprint: Footprint,
    /// The linear index of the first block of each cluster that ran.
    clusters: Vec<u64>,
    cluster_size: u64,
    sightings: Sightings,
    /// Those within clusters.
    hazards: Vec<Hazard>,
    /// See [`sites::guesses`].
    guesses: FxHashSet<SiteId>,
    has_fences: bool,
    has_long_blocks: bool,
}

/// The hazards of a run, one for each kind, buffer and pair of lines.
pub struct Found {
    pub hazards: Vec<Hazard>,
    /// Whether blocks that do not run together share more than could be followed.
    pub has_too_much_sharing: bool,
}

impl<'a> Watched<'a> {
    /// Records the footprint, and finds hazards.
    pub fn new(inner: &'a dyn Executor, launch: &'a Launch) -> Self {
        let seen = Observed {
            footprint: Footprint::new(launch.buffers.len()),
            clusters: Vec::new(),
            cluster_size: inner.cluster().count(),
            sightings: Sightings::default(),
            hazards: Vec::new(),
            guesses: FxHashSet::default(),
            has_fences: false,
            has_long_blocks: false,
        };
        let (traces, seen) = (ClusterTraces::default(), Mutex::new(seen));
        Self { inner, launch, find_hazards: true, is_brief: false, traces, seen }
    }

    /// Only records the footprint.
    pub fn footprint_only(inner: &'a dyn Executor, launch: &'a Launch) -> Self {
        Self { find_hazards: false, ..Self::new(inner, launch) }
    }

    /// Runs clusters from both ends of the grid, where the edge cases are, until they have cost `work`.
    pub fn sample(&mut self, mut work: u64) -> Result<(), Fault> {
        self.is_brief = true;
        let (grid, shape, in_order) = (self.launch.grid, self.cluster(), self.blocks_interact());
        let clusters = Dim3::new(grid.x / shape.x, grid.y / shape.y, grid.z / shape.z);
        let (mut worker, mut traces) = (self.worker(), vec![BlockTrace::default(); shape.count() as usize]);
        for turn in 0..clusters.count() {
            let Dim3 { x, y, z } = clusters.position(match turn % 2 {
                _ if in_order => turn,
                0 => turn / 2,
                _ => clusters.count() - 1 - turn / 2,
            });
            worker.run_cluster(Dim3::new(x * shape.x, y * shape.y, z * shape.z), &mut traces)?;
            work = work.saturating_sub(traces.iter().map(|trace| trace.work.max(1)).sum());
            if work == 0 {
                break;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Observed {
        let mut seen = self.seen.into_inner().expect("no worker panicked");
        seen.clusters.sort_unstable();
        seen.hazards = seen.resolve(&seen.sightings, self.inner, self.launch);
        seen
    }
}

impl Observed {
    pub fn blocks(&self) -> u64 {
        self.clusters.len() as u64 * self.cluster_size
    }

    pub fn has_shared_hazards(&self) -> bool {
        self.hazards.iter().any(|hazard| hazard.kind != CheckId::GlobalRace)
    }

    /// Whether a block was so long that races within it were looked for only among its first accesses.
    pub fn has_long_blocks(&self) -> bool {
        self.has_long_blocks
    }

    /// Blocks that do not run together are seen to conflict without knowing who took part, or in what order. To find
    /// out, `again` is asked to call its argument with an executor of the same launch on fresh memory.
    pub fn hazards(&self, launch: &Launch, again: impl FnOnce(&mut dyn FnMut(&dyn Executor))) -> Found {
        let (mut hazards, mut has_too_much_sharing) = (self.hazards.clone(), false);
        if self.footprint.is_contested() {
            again(&mut |executor| {
                let (found, is_whole) =
                    between::search(executor, launch, &self.clusters, &self.footprint, self.has_fences);
                hazards.extend(self.resolve(&found, executor, launch));
                has_too_much_sharing = !is_whole;
            });
        }
        hazards.sort_by(|a, b| a.lines().cmp(&b.lines()).then_with(|| a.rank().cmp(&b.rank())));
        hazards.dedup_by(|other, kept| {
            let is_same = other.lines().cmp(&kept.lines()).is_eq();
            kept.instructions.extend(other.instructions.iter().filter(|_| is_same));
            if is_same && !kept.has_signature(&other.signature()) {
                kept.other_signatures.push(other.signature());
            }
            is_same
        });
        Found { hazards, has_too_much_sharing }
    }

    fn resolve(&self, sightings: &Sightings, executor: &dyn Executor, launch: &Launch) -> Vec<Hazard> {
        let is_guess = |it: &Sighting| {
            let mut sides = it.rival.into_iter().flat_map(|rival| [(it.access, rival), (rival, it.access)]);
            sides.any(|(load, other)| {
                self.guesses.contains(&load.site) && matches!(other.kind, Kind::Atomic | Kind::Reduction)
            })
        };
        sightings.iter().filter(|it| !is_guess(it)).map(|it| Hazard::new(it, executor, launch)).collect()
    }
}

impl Executor for Watched<'_> {
    fn worker(&self) -> Box<dyn Worker + '_> {
        let (inner, sites) = (self.inner.worker(), Sites::new(self.inner));
        Box::new(WatchedWorker { watched: self, inner, checker: ClusterChecker::default(), sites })
    }

    fn site(&self, id: SiteId) -> Site {
        self.inner.site(id)
    }

    fn callers(&self, id: SiteId) -> Vec<Site> {
        self.inner.callers(id)
    }

    fn blocks_interact(&self) -> bool {
        self.inner.blocks_interact()
    }

    fn resources(&self) -> Resources {
        self.inner.resources()
    }

    fn cluster(&self) -> Dim3 {
        self.inner.cluster()
    }

    fn is_machine_code(&self) -> bool {
        self.inner.is_machine_code()
    }

    fn classes(&self) -> Option<Vec<BlockBox>> {
        self.inner.classes()
    }

    fn is_prompt(&self, site: SiteId) -> Option<bool> {
        self.inner.is_prompt(site)
    }

    fn suspicions(&self) -> &[Suspicion] {
        self.inner.suspicions()
    }
}

struct WatchedWorker<'a> {
    watched: &'a Watched<'a>,
    inner: Box<dyn Worker + 'a>,
    checker: ClusterChecker,
    sites: Sites<'a>,
}

impl Worker for WatchedWorker<'_> {
    fn run_block(&mut self, block: Dim3, trace: &mut BlockTrace) -> Result<(), Fault> {
        let watched = self.watched;
        watched.traces.take(watched.cluster(), block, trace, |first, traces| self.run_cluster(first, traces))
    }

    fn run_cluster(&mut self, first: Dim3, traces: &mut [BlockTrace]) -> Result<(), Fault> {
        let &Watched { launch, find_hazards, is_brief, ref seen, .. } = self.watched;
        traces.iter_mut().for_each(|trace| ask_for_order(trace, find_hazards));
        self.inner.run_cluster(first, traces)?;
        let blocks = blocks_of(launch, self.watched.cluster(), first);
        self.sites.begin_cluster();
        let found = find_hazards.then(|| {
            let sightings = self.checker.check(traces, &blocks, launch.grouping.is_cooperative, &mut self.sites);
            let guesses: FxHashSet<_> = traces.iter().flat_map(sites::guesses).collect();
            (sightings, guesses, replay::has_fences(traces), traces.iter().any(is_long))
        });
        if is_brief {
            traces.iter_mut().flat_map(|trace| &mut trace.warps).for_each(|warp| warp.repeats.clear());
        }

        let mut seen = seen.lock().expect("no worker panicked");
        seen.clusters.push(blocks[0]);
        if let Some((sightings, guesses, has_fences, has_long_blocks)) = found {
            sightings.iter().for_each(|&sighting| seen.sightings.add(sighting));
            seen.guesses.extend(guesses);
            seen.has_fences |= has_fences;
            seen.has_long_blocks |= has_long_blocks;
            traces.iter().for_each(|trace| seen.footprint.note_conflicts(trace, &mut self.sites));
        }
        traces.iter().for_each(|trace| seen.footprint.add(trace, &mut self.sites));
        Ok(())
    }
}

fn ask_for_order(trace: &mut BlockTrace, is_wanted: bool) {
    trace.folding.ordered_shared = if is_wanted { CHECKED_SHARED } else { 0 };
    trace.events.are_wanted = is_wanted;
}

fn is_long(trace: &BlockTrace) -> bool {
    let has_gap = || (0..trace.warps.len()).any(|warp| trace.events.gap(warp).is_some());
    trace.has_repeats(&[Space::Shared, Space::Cluster, Space::Global])
        || has_gap() && (!trace.events.all.is_empty() || replay::has_fences(std::slice::from_ref(trace)))
}

/// The linear indices of a cluster's blocks, by rank.
fn blocks_of(launch: &Launch, shape: Dim3, first: Dim3) -> Vec<u64> {
    let index = |Dim3 { x, y, z }| launch.grid.linear(Dim3::new(first.x + x, first.y + y, first.z + z));
    (0..shape.count()).map(|rank| index(shape.position(rank))).collect()
}
