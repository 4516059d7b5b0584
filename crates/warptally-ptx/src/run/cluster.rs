//! Runs the blocks of a cluster, or of a cooperative launch, in turns.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use warptally_core::{BlockTrace, Dim3, Event, EventKind, Fault, FaultKind, Grouping, RANK_SHIFT, SiteId, Worker};

use super::waits::{ClusterBarrier, MemoryBarrier};
use super::{Halt, Machine, Outcome, Run, halt};
use crate::analysis::Targets;
use crate::bind::Bound;
use crate::program::{At, StateSpace};

/// What blocks that run together have in common.
pub struct Common {
    /// Each block's shared memory. It is empty if no data moves through it.
    pub shared: Vec<Rc<[Cell<u32>]>>,
    /// For each of its words, whether the run has left out the value. Empty unless the plan leaves any out.
    pub omitted: Vec<Vec<Cell<bool>>>,
    /// By block and offset.
    pub mbarriers: RefCell<FxHashMap<(usize, u32), MemoryBarrier>>,
    pub barrier: RefCell<ClusterBarrier>,
    /// Counts whatever may end a wait.
    pub progress: Cell<u64>,
    /// The tests of mbarriers that seem never to end.
    pub stuck: RefCell<BTreeSet<At>>,
    turn: Cell<u32>,
}

/// One host thread's state.
pub struct Cluster<'a> {
    bound: &'a Bound<'a>,
    common: Rc<Common>,
    /// Made when first needed.
    machines: Vec<Machine<'a>>,
}

impl<'a> Cluster<'a> {
    pub fn new(bound: &'a Bound<'a>) -> Self {
        let (plan, blocks) = (&bound.plan, 0..bound.together().count());
        let words = |is_needed: bool| if is_needed { bound.shared_bytes.next_multiple_of(16) as usize / 4 } else { 0 };
        let is_touched = plan.touched & Targets::all_in(StateSpace::Shared) != 0;
        let common = Common {
            shared: blocks.clone().map(|_| vec![Cell::new(0); words(is_touched)].into()).collect(),
            omitted: blocks.map(|_| vec![Cell::new(false); words(plan.omits_values)]).collect(),
            mbarriers: RefCell::default(),
            barrier: RefCell::default(),
            progress: Cell::new(0),
            stuck: RefCell::default(),
            turn: Cell::new(0),
        };
        Self { bound, common: Rc::new(common), machines: Vec::new() }
    }

    fn block(&self, first: Dim3, member: usize) -> Dim3 {
        let within = self.bound.together().position(member as u64);
        Dim3::new(first.x + within.x, first.y + within.y, first.z + within.z)
    }

    /// Gives the block and the warp along with any fault.
    fn run(&mut self, first: Dim3, traces: &mut [BlockTrace], may_skip: bool) -> Result<(), (usize, usize, Box<Halt>)> {
        self.common.mbarriers.borrow_mut().clear();
        self.common.stuck.borrow_mut().clear();
        self.common.turn.set(0);
        for (member, trace) in traces.iter_mut().enumerate() {
            let block = self.block(first, member);
            self.machines[member].start(block, may_skip, trace);
        }
        if self.bound.plan.has_cluster_barrier {
            self.common.barrier.borrow_mut().start(self.machines.iter().flat_map(Machine::threads));
        }
        loop {
            let mut is_running = false;
            for (member, (machine, trace)) in self.machines.iter_mut().zip(&mut *traces).enumerate() {
                is_running |= machine.run_round(trace).map_err(|(warp, halt)| (member, warp, halt))?;
            }
            if !is_running {
                return Ok(());
            }
        }
    }
}

impl Worker for Cluster<'_> {
    fn run_block(&mut self, block: Dim3, trace: &mut BlockTrace) -> Result<(), Fault> {
        let bound = self.bound;
        bound.cluster_traces.take(bound.together(), block, trace, |first, traces| self.run_cluster(first, traces))
    }

    fn run_cluster(&mut self, first: Dim3, traces: &mut [BlockTrace]) -> Result<(), Fault> {
        let members = self.machines.len()..traces.len();
        self.machines.extend(members.map(|member| Machine::new(self.bound, self.common.clone(), member)));
        let outcome = match self.run(first, traces, !self.bound.plan.latches.is_empty()) {
            // Warps that skipped are out of step with each other, which a fault at a barrier may be due to.
            Err((.., halt))
                if matches!(halt.kind, FaultKind::DivergentBarrier | FaultKind::Deadlock)
                    && self.machines.iter().any(|machine| machine.block.skipped > 0) =>
            {
                self.run(first, traces, false)
            }
            outcome => outcome,
        };
        self.machines.iter().zip(traces).for_each(|(machine, trace)| machine.finish(trace));
        outcome.map_err(|(member, warp, halt)| self.machines[member].fault(self.block(first, member), warp, *halt))
    }
}

/// Some bytes of a block's shared memory.
#[derive(Clone, Copy)]
pub struct SharedPlace {
    /// An index into [`Common::shared`].
    pub member: usize,
    pub offset: u32,
}

/// The rank in what should be an offset into shared memory. Without clusters, only an address that `mapa` made has one.
pub fn stray_rank(offset: u64) -> Option<usize> {
    let rank = offset >> RANK_SHIFT;
    (1..Grouping::MAX_CLUSTER_BLOCKS).contains(&rank).then_some(rank as usize)
}

impl Run<'_, '_> {
    pub(super) fn event(&mut self, at: At, lanes: u32, kind: EventKind) {
        if self.trace.events.are_wanted {
            self.trace.event(self.index, Event { kind, site: SiteId(at), lanes, turn: self.next_turn() });
        }
    }

    pub(super) fn note_resumption(&mut self) {
        if self.plan.has_flags {
            self.trace.resume(self.index, self.next_turn());
        }
    }

    fn next_turn(&self) -> u32 {
        self.private.common.turn.replace(self.private.common.turn.get().saturating_add(1))
    }

    pub(super) fn note_progress(&self) {
        self.private.common.progress.update(|count| count + 1);
    }

    /// The block that an address of the cluster's shared memory lies in, and the rest of the address. Without
    /// clusters, all of it is an offset.
    pub(super) fn owner(&self, address: u32) -> SharedPlace {
        match self.block.bound.cluster.count() {
            1 => SharedPlace { member: self.private.member, offset: address },
            _ => SharedPlace { member: (address >> RANK_SHIFT) as usize, offset: address & self.private.offset_mask },
        }
    }

    /// The address as events and [`warptally_core::Space::Cluster`] have it.
    pub(super) fn cluster_address(&self, place: SharedPlace) -> u32 {
        if self.block.bound.cluster.count() == 1 {
            place.offset
        } else {
            (place.member as u32) << RANK_SHIFT | place.offset
        }
    }

    pub(super) fn check_rank(&self, at: At, lane: usize, member: usize) -> Outcome<()> {
        let blocks = self.block.bound.cluster.count();
        if member == self.private.member || (member as u64) < blocks {
            return Ok(());
        }
        let detail =
            format!("it names the block of rank {member}, but the cluster has {blocks}; check the case's `cluster`");
        halt(FaultKind::OutOfBounds, at, 1 << lane, detail)
    }

    /// Checks the `bytes` that `what` takes up at an address of the cluster's shared memory.
    pub(super) fn shared_place(
        &self,
        (at, lane): (At, usize),
        what: &str,
        address: u64,
        (bytes, alignment): (u64, u32),
    ) -> Outcome<SharedPlace> {
        let bound = self.block.bound;
        let place = self.owner(address.wrapping_sub(bound.program().reserved_shared()) as u32);
        self.check_rank(at, lane, stray_rank(place.offset.into()).unwrap_or(place.member))?;
        let (offset, size) = (place.offset as i32, bound.shared_bytes);
        if u64::from(place.offset) + bytes > size {
            let detail = format!("{what} of {bytes} bytes at byte {offset} of shared memory, which has {size} bytes");
            halt(FaultKind::OutOfBounds, at, 1 << lane, detail)
        } else if !place.offset.is_multiple_of(alignment) {
            let detail = format!("{what} at byte {offset} of shared memory, which is no multiple of {alignment}");
            halt(FaultKind::Misaligned, at, 1 << lane, detail)
        } else {
            Ok(place)
        }
    }
}
