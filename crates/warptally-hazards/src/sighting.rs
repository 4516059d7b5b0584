//! Hazards as they are first seen, in the terms of the trace.

use rustc_hash::FxHashMap;
use warptally_core::{Access, Kind, Queue, SiteId, WARP_SIZE};

use crate::order::{Ending, Moment};
use crate::words::in_shared;

/// What is wrong. Of several causes between the same lines, the first here says most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// A race between blocks that do not run together, which no barrier mends.
    Apart,
    /// Nothing waits for asynchronous work to end.
    NoWait,
    /// A copy overwrites what is still to be read.
    Reused,
    /// Asynchronous work is ordered neither before nor after an access.
    Overlaps,
    /// Any other race.
    Unordered,
    NoProxyFence,
    /// The block whose shared memory is touched may have exited.
    Exited,
    Unwritten,
    /// Volatile data passes between warps in no fixed order. That is no race, but seldom meant.
    Volatile,
}

/// The kind of asynchronous work that an access is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Copy,
    /// One that ends at an mbarrier.
    BulkCopy,
    /// One that ends with its group.
    BulkStore,
    RemoteStore,
    Product,
}

/// One lane's part in a hazard.
#[derive(Clone, Copy)]
pub struct Touch {
    pub site: SiteId,
    pub kind: Kind,
    pub work: Option<Work>,
    pub block: u64,
    pub thread: u32,
    /// Whether all lanes of the access belong to that thread.
    is_bulk: bool,
}

impl Touch {
    pub fn new(access: &Access, moment: &Moment, block: u64, warp: usize, lane: usize) -> Self {
        let is_bulk = access.op.policy.is_bulk();
        let work = match moment.ending {
            Ending::AtOnce => None,
            Ending::Phase(_) => Some(if is_bulk { Work::BulkCopy } else { Work::RemoteStore }),
            Ending::Group { queue: Queue::Copies, .. } => Some(Work::Copy),
            Ending::Group { queue: Queue::BulkCopies, .. } => Some(Work::BulkStore),
            Ending::Group { queue: Queue::Products, .. } => Some(Work::Product),
        };
        let lane = if is_bulk { moment.lanes.trailing_zeros() as usize } else { lane };
        Self { site: access.site, kind: access.op.kind, work, block, thread: (warp * WARP_SIZE + lane) as u32, is_bulk }
    }

    /// From the touch of an access's lane 0.
    pub fn of_lane(self, lane: u8) -> Self {
        Self { thread: self.thread + if self.is_bulk { 0 } else { lane.into() }, ..self }
    }
}

#[derive(Clone, Copy)]
pub struct Sighting {
    pub cause: Cause,
    /// With [`crate::words::origin`] added.
    pub address: u64,
    /// The block whose shared memory that is in.
    pub owner: Option<u64>,
    pub access: Touch,
    pub rival: Option<Touch>,
}

type Key = (bool, SiteId, Option<SiteId>, u8);

/// One for each space, pair of sites and cause.
#[derive(Clone, Default)]
pub struct Sightings(FxHashMap<Key, Sighting>);

fn key(address: u64, cause: Cause, site: SiteId, rival: Option<SiteId>) -> Key {
    (in_shared(address).is_some(), site, rival, cause as u8)
}

impl Sightings {
    pub fn has(&self, address: u64, cause: Cause, site: SiteId, rival: Option<SiteId>) -> bool {
        self.0.contains_key(&key(address, cause, site, rival))
    }

    /// That of the lowest block stays, so the order in which blocks run does not show.
    pub fn add(&mut self, new: Sighting) {
        let key = key(new.address, new.cause, new.access.site, new.rival.map(|rival| rival.site));
        let kept = self.0.entry(key).or_insert(new);
        if new.access.block < kept.access.block {
            *kept = new;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Sighting> {
        self.0.values()
    }

    pub fn retain(&mut self, keeps: impl Fn(&Sighting) -> bool) {
        self.0.retain(|_, sighting| keeps(sighting));
    }
}
