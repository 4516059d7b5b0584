//! Goes through a cluster's traces in an order that they could have run in, and keeps the [`Order`] up to date.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use warptally_core::{Access, BlockTrace, EventKind, Kind, Policy, Queue, Space, SyncKind, WarpTrace, lanes};

use crate::order::{Ending, Moment, Order};
use crate::words::{is_strong, origin};

pub trait Visitor {
    /// A block begins a phase, which lasts until its next barrier. Says whether the phase's accesses are of interest.
    fn begin_phase(&mut self, rank: usize, warps: &[&[Access]]) -> bool;

    /// `index` is the access's position in its warp's trace.
    fn access(&mut self, order: &Order, moment: Moment, rank: usize, index: u32, access: &Access);
}

/// For each flag that earlier clusters have released to, how many clusters had run when the last of them did.
pub type Releases = FxHashMap<u64, u32>;

pub fn has_fences(traces: &[BlockTrace]) -> bool {
    let mut syncs = traces.iter().flat_map(|trace| &trace.warps).flat_map(|warp| &warp.syncs);
    syncs.any(|sync| matches!(sync.kind, SyncKind::Fence | SyncKind::BlockFence))
}

/// Flags are followed only if `releases` is given. It stops early if a long block has lost some of its order, since
/// what follows would look like races; the second result says whether it came to the end.
pub fn replay(
    traces: &[BlockTrace],
    is_cooperative: bool,
    releases: Option<&Releases>,
    visitor: &mut impl Visitor,
) -> (Order, bool) {
    let per_block = traces[0].warps.len();
    let mut replay = Replay {
        traces,
        per_block,
        releases,
        stops_at_gaps: releases.is_some() || traces.iter().any(|trace| !trace.events.all.is_empty()),
        order: Order::new(traces.len(), per_block, is_cooperative),
        cursors: vec![Cursor::default(); traces.len() * per_block],
        blocks: vec![Block::default(); traces.len()],
        turns: BinaryHeap::new(),
        phase: Vec::new(),
    };
    let is_whole = replay.run(visitor).is_ok();
    (replay.order, is_whole)
}

struct Replay<'a> {
    traces: &'a [BlockTrace],
    per_block: usize,
    releases: Option<&'a Releases>,
    stops_at_gaps: bool,
    order: Order,
    cursors: Vec<Cursor>,
    blocks: Vec<Block>,
    /// The warps that stand before an event, by its turn.
    turns: BinaryHeap<Reverse<(u32, usize)>>,
    phase: Vec<&'a [Access]>,
}

#[derive(Clone, Default)]
struct Cursor {
    access: usize,
    sync: usize,
    has_exited: bool,
    /// The last [`EventKind::Issue`]: where its accesses stop, its lanes and its ending.
    issue: Option<(usize, u32, Ending)>,
}

#[derive(Clone, Default)]
struct Block {
    /// The warps that have neither come to the barrier nor exited.
    running: usize,
    /// Those that have come to it.
    waiting: usize,
    is_wanted: bool,
}

struct Gap;

impl<'a> Replay<'a> {
    fn run(&mut self, visitor: &mut impl Visitor) -> Result<(), Gap> {
        for rank in 0..self.traces.len() {
            self.begin_phase(rank, visitor)?;
            self.pass_barriers(rank, visitor)?;
        }
        while let Some(Reverse((_, warp))) = self.turns.pop() {
            let (rank, cursor) = (warp / self.per_block, &mut self.cursors[warp]);
            let trace = &self.traces[rank];
            if let SyncKind::Event(index) = trace.warps[warp % self.per_block].syncs[cursor.sync - 1].kind {
                let event = &trace.events.all[index as usize];
                if let (Some(ending), EventKind::Issue { accesses, .. }) = (self.order.event(warp, event), event.kind) {
                    cursor.issue = Some((cursor.access + accesses as usize, event.lanes, ending));
                }
            }
            self.advance(warp, visitor)?;
            self.pass_barriers(rank, visitor)?;
        }
        Ok(())
    }

    fn pass_barriers(&mut self, rank: usize, visitor: &mut impl Visitor) -> Result<(), Gap> {
        while self.blocks[rank].running == 0 && self.blocks[rank].waiting > 0 {
            self.order.block_barrier(rank);
            self.begin_phase(rank, visitor)?;
        }
        Ok(())
    }

    fn begin_phase(&mut self, rank: usize, visitor: &mut impl Visitor) -> Result<(), Gap> {
        let warps = rank * self.per_block..(rank + 1) * self.per_block;
        let stretch = |(warp, cursor): (&'a WarpTrace, &Cursor)| {
            let barrier = warp.syncs[cursor.sync..].iter().find(|sync| sync.kind == SyncKind::Block);
            &warp.accesses[cursor.access..barrier.map_or(warp.accesses.len(), |barrier| barrier.before as usize)]
        };
        self.phase.clear();
        self.phase.extend(self.traces[rank].warps.iter().zip(&self.cursors[warps.clone()]).map(stretch));
        let is_wanted = visitor.begin_phase(rank, &self.phase);
        self.blocks[rank] = Block { running: self.per_block, waiting: 0, is_wanted };
        warps.into_iter().try_for_each(|warp| self.advance(warp, visitor))
    }

    /// Takes a warp on to its next event, its block's next barrier or its end.
    fn advance(&mut self, warp: usize, visitor: &mut impl Visitor) -> Result<(), Gap> {
        let (rank, within) = (warp / self.per_block, warp % self.per_block);
        let (trace, own) = (&self.traces[rank], &self.traces[rank].warps[within]);
        let gap = trace.events.gap(within).filter(|_| self.stops_at_gaps).map_or(usize::MAX, |gap| gap as usize);
        loop {
            let sync = own.syncs.get(self.cursors[warp].sync);
            let end = sync.map_or(own.accesses.len(), |sync| sync.before as usize);
            let start = std::mem::replace(&mut self.cursors[warp].access, end);
            if self.blocks[rank].is_wanted || self.releases.is_some() {
                (start..end.min(gap)).for_each(|index| self.access(warp, rank, index, &own.accesses[index], visitor));
            }
            if end >= gap {
                return Err(Gap);
            }
            let Some(sync) = sync else {
                if !std::mem::replace(&mut self.cursors[warp].has_exited, true) {
                    self.order.exit(warp);
                }
                self.blocks[rank].running -= 1;
                return Ok(());
            };
            self.cursors[warp].sync += 1;
            let turn = match sync.kind {
                SyncKind::Block => {
                    self.blocks[rank].running -= 1;
                    self.blocks[rank].waiting += 1;
                    return Ok(());
                }
                SyncKind::Event(index) => trace.events.all[index as usize].turn,
                SyncKind::Resume(turn) if self.releases.is_some() => turn,
                SyncKind::Resume(_) | SyncKind::InvalidateL1 => continue,
                SyncKind::Warp(mask) => {
                    self.order.warp_barrier(warp, mask);
                    continue;
                }
                SyncKind::Fence | SyncKind::BlockFence => {
                    self.order.fence(warp, sync.kind == SyncKind::BlockFence);
                    continue;
                }
            };
            self.turns.push(Reverse((turn, warp)));
            return Ok(());
        }
    }

    #[inline]
    fn access(&mut self, warp: usize, rank: usize, index: usize, access: &Access, visitor: &mut impl Visitor) {
        if access.op.space == Space::Local || access.op.policy == Policy::Prefetch {
            return;
        }
        let (lanes, ending) = match self.cursors[warp].issue {
            Some((end, lanes, ending)) if index < end => (lanes, ending),
            _ if access.op.policy.is_async_copy() => (access.mask, self.order.group(warp, Queue::Copies)),
            _ => (access.mask, Ending::AtOnce),
        };
        if let Some(releases) = self.releases.filter(|_| ending == Ending::AtOnce && is_strong(access.op)) {
            self.pass_flags(warp, rank, access, releases);
        }
        let moment = Moment { warp: warp as u32, time: self.order.tick(warp), lanes, ending };
        visitor.access(&self.order, moment, rank, index as u32, access);
    }

    fn pass_flags(&mut self, warp: usize, rank: usize, access: &Access, releases: &Releases) {
        for lane in lanes(access.mask) {
            let address = self.traces[rank].address(access, lane) + origin(rank, access.op.space);
            if matches!(access.op.kind, Kind::Load | Kind::Atomic) {
                self.order.acquire(warp, address, releases.get(&address).copied().unwrap_or(0));
            }
            if access.op.kind != Kind::Load {
                self.order.release(warp, address);
            }
        }
    }
}
