//! What orders a block's accesses besides its own barriers: phases of other barriers, fences and asynchronous work.

use crate::{BlockTrace, SiteId, SyncKind};

/// A longer block keeps no more events.
const MAX_EVENTS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    pub site: SiteId,
    /// Those of the warp that take part.
    pub lanes: u32,
    /// Rises in the order in which the cluster's events ran.
    pub turn: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// All that the lanes did before is ordered before whatever follows a wait for the phase.
    Arrive(Phase),
    /// The lanes have seen the phase complete, and so every earlier one of its barrier.
    Wait(Phase),
    /// The phase cannot complete until the lanes' earlier `cp.async` copies have.
    ArriveAfterCopies(Phase),
    /// Orders plain accesses with bulk copies and with products of a warpgroup.
    ProxyFence,
    /// The warp's next so many accesses are those of one bulk copy, product or remote store. They go on in the
    /// background.
    Issue { accesses: u32, end: Completion },
    /// Closes a group of what the lanes have issued to the queue.
    Commit(Queue),
    /// The lanes wait until only their latest `pending` groups are under way. With `reads_only`, the others may still
    /// be writing.
    Drain { queue: Queue, pending: u32, reads_only: bool },
}

/// How a thread learns that asynchronous work has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    Phase(Phase),
    Queue(Queue),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Queue {
    /// `cp.async`. Its accesses have no [`EventKind::Issue`], as their policy tells them apart.
    Copies,
    BulkCopies,
    /// Each warp's trace has a quarter of a product's reads, but the four warps start and end it as one.
    Products,
}

/// One use of a barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Phase {
    pub barrier: BarrierId,
    /// Counts from 0, and goes on counting when an mbarrier is set up again.
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BarrierId {
    /// A barrier of some of one block's warps.
    Named {
        rank: u8,
        number: u8,
    },
    Cluster,
    /// An mbarrier, at an address as [`crate::Space::Cluster`] has them.
    Memory(u32),
}

/// A block's events. [`SyncKind::Event`] gives each its place in a warp.
#[derive(Clone, Debug, Default)]
pub struct Events {
    /// Set by whoever reads the trace. Without it there are none.
    pub are_wanted: bool,
    /// In the order in which they ran.
    pub all: Vec<Event>,
    /// For each warp, how many accesses it had made when its order first lost an access or an event.
    pub(crate) gaps: Vec<Option<u32>>,
}

impl Events {
    /// How many of a warp's first accesses have nothing missing among them, unless that is true of all.
    pub fn gap(&self, warp: usize) -> Option<u32> {
        self.gaps.get(warp).copied().flatten()
    }

    #[cold]
    pub(crate) fn note_gap(&mut self, warp: usize, position: usize) {
        self.gaps.resize(self.gaps.len().max(warp + 1), None);
        self.gaps[warp] = Some(self.gap(warp).unwrap_or(u32::MAX).min(position as u32));
    }
}

impl BlockTrace {
    #[inline]
    pub fn event(&mut self, warp: usize, event: Event) {
        if !self.events.are_wanted {
        } else if self.events.all.len() == MAX_EVENTS {
            self.events.note_gap(warp, self.warps[warp].accesses.len());
        } else {
            self.warps[warp].sync(SyncKind::Event(self.events.all.len() as u32));
            self.events.all.push(event);
        }
    }

    #[inline]
    pub fn resume(&mut self, warp: usize, turn: u32) {
        if self.events.are_wanted {
            self.warps[warp].sync(SyncKind::Resume(turn));
        }
    }
}
