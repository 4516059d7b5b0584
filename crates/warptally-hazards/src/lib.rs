//! Watches a kernel run, and finds what is wrong without being a fault: races, and reads of unwritten shared memory.
//!
//! All of it is found on the access stream, so it serves both executors. This crate touches neither a file nor a GPU.

mod block;
mod grid;
mod hazard;
mod threads;
mod words;

use std::collections::BTreeMap;
use std::sync::Mutex;

use warptally_core::{
    BlockBox, BlockTrace, CheckId, Dim3, Executor, Fault, Launch, Resources, Site, SiteId, Space, Suspicion, SyncKind,
    Worker, locate,
};

use block::BlockChecker;
pub use grid::{Excess, Footprint};
pub use hazard::{Hazard, Party};
use hazard::{Key, Sighting};

/// The shared accesses of one block among which races are looked for.
const CHECKED_SHARED: usize = 1 << 21;

/// An executor that runs another and looks at every trace on its way out.
pub struct Watched<'a> {
    inner: &'a dyn Executor,
    launch: &'a Launch,
    find_hazards: bool,
    /// Whether the footprint leaves out the repeats of long blocks.
    is_brief: bool,
    seen: Mutex<Observed>,
}

/// What a [`Watched`] executor saw. It does not depend on the order in which the blocks ran.
pub struct Observed {
    pub footprint: Footprint,
    /// The linear indices of the blocks that ran.
    blocks: Vec<u64>,
    sightings: BTreeMap<Key, Sighting>,
    hazards: Vec<Hazard>,
    has_own_ordering: bool,
    has_long_blocks: bool,
}

impl<'a> Watched<'a> {
    /// Records the footprint, and finds hazards.
    pub fn new(inner: &'a dyn Executor, launch: &'a Launch) -> Self {
        let seen = Observed {
            footprint: Footprint::new(launch.buffers.len()),
            blocks: Vec::new(),
            sightings: BTreeMap::new(),
            hazards: Vec::new(),
            has_own_ordering: false,
            has_long_blocks: false,
        };
        Self { inner, launch, find_hazards: true, is_brief: false, seen: Mutex::new(seen) }
    }

    /// Only records the footprint.
    pub fn footprint_only(inner: &'a dyn Executor, launch: &'a Launch) -> Self {
        Self { find_hazards: false, ..Self::new(inner, launch) }
    }

    /// Runs blocks from both ends of the grid, where the edge cases are, until they have cost `work`.
    pub fn sample(&mut self, mut work: u64) -> Result<(), Fault> {
        self.is_brief = true;
        let (blocks, in_order) = (self.launch.grid.count(), self.blocks_interact());
        let (mut worker, mut trace) = (self.worker(), BlockTrace::default());
        for turn in 0..blocks {
            let block = match turn % 2 {
                _ if in_order => turn,
                0 => turn / 2,
                _ => blocks - 1 - turn / 2,
            };
            worker.run_block(self.launch.grid.position(block), &mut trace)?;
            work = work.saturating_sub(trace.work.max(1));
            if work == 0 {
                break;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Observed {
        let mut seen = self.seen.into_inner().expect("no worker panicked");
        seen.blocks.sort_unstable();
        seen.hazards = seen.sightings.values().map(|sighting| sighting.resolve(self.inner, self.launch)).collect();
        seen
    }
}

impl Observed {
    pub fn blocks(&self) -> u64 {
        self.blocks.len() as u64
    }

    pub fn has_shared_hazards(&self) -> bool {
        self.hazards.iter().any(|hazard| hazard.kind != CheckId::GlobalRace)
    }

    /// Whether the kernel orders its threads with fences or partial barriers. Races are then not looked for between
    /// blocks, nor within the blocks that do so.
    pub fn has_own_ordering(&self) -> bool {
        self.has_own_ordering
    }

    /// Whether a block was so long that races within it were looked for only among its first accesses.
    pub fn has_long_blocks(&self) -> bool {
        self.has_long_blocks
    }

    /// The buffers that are raced for.
    pub fn contested_buffers(&self) -> Vec<usize> {
        let between_blocks = self.footprint.contested().into_iter().filter(|_| !self.has_own_ordering);
        let within_blocks = self.hazards.iter().filter_map(|hazard| hazard.buffer);
        between_blocks.map(|address| locate(address).0).chain(within_blocks).collect()
    }

    /// The hazards, one for each kind and pair of lines.
    ///
    /// A race between blocks is found without knowing who took part. To name them, `again` is asked to call its
    /// argument with an executor of the same launch on fresh memory.
    pub fn hazards(&self, launch: &Launch, again: impl FnOnce(&mut dyn FnMut(&dyn Executor))) -> Vec<Hazard> {
        let mut hazards = self.hazards.clone();
        let contested = self.footprint.contested();
        if !contested.is_empty() && !self.has_own_ordering {
            again(&mut |executor| {
                let sightings = grid::find_parties(executor, launch, &self.blocks, &contested);
                hazards.extend(sightings.iter().map(|sighting| sighting.resolve(executor, launch)));
            });
        }
        // Of two races between the same lines, that between blocks is kept, as no barrier mends it.
        let in_one_block = |it: &Hazard| it.rival.as_ref().is_none_or(|rival| rival.block == it.access.block);
        hazards.sort_by(|a, b| (a.lines(), in_one_block(a), &a.place).cmp(&(b.lines(), in_one_block(b), &b.place)));
        hazards.dedup_by(|a, b| a.lines() == b.lines());
        hazards
    }
}

impl Executor for Watched<'_> {
    fn worker(&self) -> Box<dyn Worker + '_> {
        Box::new(WatchedWorker { watched: self, inner: self.inner.worker(), checker: BlockChecker::default() })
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
    checker: BlockChecker,
}

impl Worker for WatchedWorker<'_> {
    fn run_block(&mut self, block: Dim3, trace: &mut BlockTrace) -> Result<(), Fault> {
        let Watched { launch, find_hazards, seen, .. } = self.watched;
        trace.folding.ordered_shared = if *find_hazards { CHECKED_SHARED } else { 0 };
        trace.events.are_wanted = *find_hazards;
        self.inner.run_block(block, trace)?;
        let block = launch.grid.linear(block);
        let mut syncs = trace.warps.iter().flat_map(|warp| &warp.syncs);
        let has_own_ordering = syncs.any(|sync| matches!(sync.kind, SyncKind::Fence | SyncKind::Event(_)));
        let sightings = if *find_hazards && !has_own_ordering { self.checker.check(block, trace) } else { Vec::new() };

        let has_long_blocks = trace.has_repeats(&[Space::Shared, Space::Global]);
        if self.watched.is_brief {
            trace.warps.iter_mut().for_each(|warp| warp.repeats.clear());
        }

        let mut seen = seen.lock().expect("no worker panicked");
        seen.blocks.push(block);
        seen.has_own_ordering |= has_own_ordering;
        if *find_hazards {
            seen.has_long_blocks |= has_long_blocks;
            seen.footprint.note_conflicts(trace);
        }
        seen.footprint.add(trace);
        for sighting in sightings {
            let kept = seen.sightings.entry(sighting.key()).or_insert(sighting);
            if block < kept.access.block {
                *kept = sighting;
            }
        }
        Ok(())
    }
}
