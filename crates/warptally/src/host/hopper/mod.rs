//! Hopper's asynchronous operations in the source model.
//!
//! A lane leaves its [`Operation`] and is suspended. Once its warp has lined up, a [`Step`] carries it out at once, and
//! leaves the events by which the search for hazards knows that it would have gone on in the background.

mod barriers;
pub mod calls;
mod copies;
mod products;

use std::cell::Cell;
use std::panic::Location;
use std::rc::Rc;

use warptally_core::{
    BlockTrace, Dim3, Event, EventKind, FaultKind, Op, Queue, SiteId, WARP_SIZE, WARPGROUP_WARPS, lanes,
};

use self::barriers::Barriers;
use self::products::Product;
use super::lane::{Block, Lane};
use crate::hopper::WARPGROUP;
use crate::instruction::Asynchronous;

#[derive(Clone, Copy)]
pub enum Operation {
    Asynchronous(Asynchronous),
    WaitForStores(u32),
    Multiply(Product),
    CommitProducts,
    WaitForProducts(u32),
}

#[derive(Default)]
pub struct LaneState {
    /// `None` if the lane only keeps step with the others.
    operation: Cell<Option<Operation>>,
    /// The products that it has started, and those that it has seen end.
    started: Cell<u64>,
    ended: Cell<u64>,
    /// A bit for each group of bulk stores that it has not waited for. The lowest is the group that is still open.
    stores: Cell<u128>,
    latest_store: Cell<Option<&'static Location<'static>>>,
}

impl LaneState {
    /// When the lane has ended: where it started a store that it did not wait for.
    pub fn take_unfinished_store(&self) -> Option<&'static Location<'static>> {
        self.latest_store.take().filter(|_| self.stores.take() != 0)
    }
}

#[derive(Default)]
pub struct WarpState {
    /// The phase of the warpgroup's or the cluster's barrier that it has arrived in.
    arrived_in: Option<u32>,
    pub has_stored: bool,
}

/// What the blocks of a cluster have in common.
pub struct Common {
    /// By rank.
    blocks: Vec<Rc<Block>>,
    /// The merged entries and operations of all its blocks.
    pub steps: u64,
    barriers: Barriers,
    /// For each warp of the cluster, the products that it has started.
    products: Vec<u64>,
}

impl Common {
    pub fn new(blocks: Vec<Rc<Block>>) -> Self {
        Self { blocks, steps: 0, barriers: Barriers::default(), products: Vec::new() }
    }

    pub fn start(&mut self) {
        let warps = self.blocks.len() * self.warps_per_block();
        self.steps = 0;
        self.barriers.start(warps);
        self.products.clear();
        self.products.resize(warps, 0);
    }

    pub fn note_exit(&mut self, block: Dim3, warp: usize) {
        let warp = self.rank_of(block) * self.warps_per_block() + warp;
        self.barriers.note_exit(warp);
    }

    fn rank_of(&self, block: Dim3) -> usize {
        block.x as usize % self.blocks.len()
    }

    fn warps_per_block(&self) -> usize {
        (self.blocks[0].size.count() as usize).div_ceil(WARP_SIZE)
    }
}

/// A lane of the warp, and what is wrong with its operation.
type Refusal = (usize, FaultKind, String);

/// One warp's go at an operation.
pub struct Step<'a> {
    pub common: &'a mut Common,
    pub trace: &'a mut BlockTrace,
    /// In its block.
    pub warp: usize,
    pub state: &'a mut WarpState,
    pub site: SiteId,
    pub turn: &'a mut u64,
}

impl Step<'_> {
    /// Says whether the lanes of `group` are done, or must wait and ask again. The `live` ones have not ended.
    pub fn run(&mut self, warp: &[Lane], group: u32, live: u32) -> Result<bool, Refusal> {
        let operation = |lane: usize| warp[lane].hopper.operation.get();
        let (first, rank) = (group.trailing_zeros() as usize, self.common.rank_of(warp[0].block().index.get()));
        let drain = |queue, pending| EventKind::Drain { queue, pending, reads_only: queue == Queue::BulkCopies };
        let whole = |all: u32| match lanes(all & !group).next() {
            Some(absent) => Err((
                first,
                FaultKind::DivergentBarrier,
                format!("this needs its whole warp, but lane {absent} is elsewhere"),
            )),
            None => Ok(()),
        };
        if let Some(
            Operation::Multiply(_)
            | Operation::WaitForProducts(_)
            | Operation::Asynchronous(Asynchronous::SyncWarpgroup),
        ) = operation(first)
        {
            let size = warp[0].block().size;
            if size.count() != u64::from(size.x) || (self.warp / WARPGROUP_WARPS + 1) as u32 * WARPGROUP > size.x {
                let detail = "this needs a whole warpgroup: 128 threads of a block that extends along x alone";
                return Err((first, FaultKind::DivergentBarrier, detail.into()));
            }
            whole(u32::MAX)?;
        }
        match operation(first) {
            Some(Operation::Asynchronous(Asynchronous::Wait { .. })) => return self.wait(rank, warp, group),
            Some(Operation::Asynchronous(Asynchronous::SyncWarpgroup)) => return Ok(self.sync(rank, group, false)),
            Some(Operation::Asynchronous(Asynchronous::SyncCluster)) => {
                return whole(live).map(|()| self.sync(rank, group, true));
            }
            Some(Operation::Asynchronous(Asynchronous::ProxyFence)) => self.event(group, EventKind::ProxyFence),
            Some(Operation::Asynchronous(Asynchronous::CommitStores)) => {
                self.event(group, EventKind::Commit(Queue::BulkCopies));
            }
            Some(Operation::WaitForStores(pending)) => self.event(group, drain(Queue::BulkCopies, pending)),
            Some(Operation::Multiply(_)) => self.multiply(rank, warp)?,
            Some(Operation::CommitProducts) => {
                let own = self.in_cluster(rank);
                self.common.products[own] += 1;
                self.event(group, EventKind::Commit(Queue::Products));
            }
            Some(Operation::WaitForProducts(pending)) if !self.can_end_products(rank, pending) => return Ok(false),
            Some(Operation::WaitForProducts(pending)) => self.event(group, drain(Queue::Products, pending)),
            Some(Operation::Asynchronous(_)) | None => {
                for lane in lanes(group) {
                    let Some(Operation::Asynchronous(own)) = operation(lane) else { continue };
                    self.run_alone(rank, &warp[lane], own).map_err(|(kind, detail)| (lane, kind, detail))?;
                }
            }
        }
        Ok(true)
    }

    fn run_alone(&mut self, rank: usize, lane: &Lane, operation: Asynchronous) -> Result<(), (FaultKind, String)> {
        let bit = 1 << lane.id();
        match operation {
            Asynchronous::SetUp { barrier, arrivals } => self.common.barriers.set_up(rank, barrier, arrivals)?,
            Asynchronous::Expect { barrier, bytes } => self.arrive(bit, rank, barrier, bytes)?,
            Asynchronous::Arrive { barrier, rank } => self.arrive(bit, rank as usize, barrier, 0)?,
            Asynchronous::Load { copy, barrier, is_for_all } => self.load(rank, lane, copy, barrier, is_for_all)?,
            Asynchronous::Store(copy) => {
                self.state.has_stored = true;
                self.store(rank, lane, copy);
            }
            _ => return Err((FaultKind::DivergentBarrier, "the lanes of its warp are at different operations".into())),
        }
        Ok(())
    }

    fn in_cluster(&self, rank: usize) -> usize {
        rank * self.common.warps_per_block() + self.warp
    }

    fn event(&mut self, lanes: u32, kind: EventKind) {
        *self.turn += 1;
        self.trace.event(self.warp, Event { kind, site: self.site, lanes, turn: *self.turn as u32 });
    }

    /// Traces accesses whose lanes are just pieces of one operation.
    fn trace_pieces(&mut self, op: Op, addresses: &[u64]) {
        for pieces in addresses.chunks(WARP_SIZE) {
            let lanes = std::array::from_fn(|lane| pieces.get(lane).copied().unwrap_or(0));
            self.trace.push_lanes(self.warp, self.site, op, u32::MAX >> (WARP_SIZE - pieces.len()), &lanes);
            self.trace.work += 1;
        }
    }
}

/// The index of a chunk among a block's words of shared memory, given its panel's address.
fn chunk_index(panel: u64, row: usize, chunk: usize) -> usize {
    panel as usize / 16 + 8 * row + (chunk ^ (row % 8))
}
