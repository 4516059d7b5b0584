//! Hazards among the blocks that run together: one block, a cluster or a cooperative grid.

use rustc_hash::{FxHashMap, FxHashSet};
use warptally_core::{Access, BlockTrace, ByteSet, Kind, Policy, Shape, SiteId, Space, WARP_SIZE, WarpTrace};

use crate::filter::{PhaseFilter, SHARED_REGION, region, unsettled_regions};
use crate::order::{Ending, Moment, Order, View};
use crate::replay::{Releases, Visitor, has_fences, replay};
use crate::shadow::{Record, Shadow};
use crate::sighting::{Cause, Sighting, Sightings, Touch};
use crate::sites::Sites;
use crate::words::{Class, WORD_BYTES, first_byte, for_each_word, in_shared, is_collective, lanes_within, origin};

/// Keeps its allocations from one cluster to the next.
#[derive(Default)]
pub struct ClusterChecker {
    filter: PhaseFilter,
    shadow: Shadow,
}

impl ClusterChecker {
    /// `blocks` has the linear index of each rank.
    pub fn check(
        &mut self,
        traces: &[BlockTrace],
        blocks: &[u64],
        is_cooperative: bool,
        sites: &mut Sites,
    ) -> Sightings {
        self.shadow.clear();
        let mut search = Search {
            filter: &mut self.filter,
            shadow: &mut self.shadow,
            unsettled: unsettled_regions(traces),
            suspects: vec![0; traces.len()],
            written: vec![ByteSet::default(); traces.len()],
            remote: FxHashMap::default(),
            judge: Judge { traces, blocks, sites, found: Sightings::default() },
        };
        let none = Releases::default();
        let (order, is_whole) = replay(traces, is_cooperative, has_fences(traces).then_some(&none), &mut search);
        if is_whole {
            search.find_exits(&order);
        }
        // A read that comes too early for want of a barrier is a race, and saying both would mislead.
        let mut found = search.judge.found;
        let races = found.iter().filter_map(|it| Some([it.access.site, it.rival?.site]));
        let racing: FxHashSet<SiteId> = races.flatten().collect();
        found.retain(|it| it.cause != Cause::Unwritten || !racing.contains(&it.access.site));
        found
    }
}

struct Search<'a, 'e> {
    filter: &'a mut PhaseFilter,
    shadow: &'a mut Shadow,
    /// The regions that get the exact check throughout, and those that get it in each block's present phase.
    unsettled: u64,
    suspects: Vec<u64>,
    /// Of each block's shared memory.
    written: Vec<ByteSet>,
    /// Each warp's last access to each other block, and a word that it touched.
    remote: FxHashMap<(u32, usize), (Record, u64)>,
    judge: Judge<'a, 'e>,
}

impl Visitor for Search<'_, '_> {
    fn begin_phase(&mut self, rank: usize, phase: &[&[Access]]) -> bool {
        let trace = &self.judge.traces[rank];
        if self.unsettled & !SHARED_REGION == 0 {
            self.shadow.forget_global();
        }
        self.suspects[rank] = self.filter.overlapping_regions(trace, phase, self.unsettled);
        let mut has_shared = false;
        for access in phase.iter().copied().flatten().filter(|access| access.op.space == Space::Shared) {
            has_shared = true;
            // Volatile stores can be seen at any time, so they count from the start of the phase.
            if Class::of(access.op) == Class::VolatileWrite {
                for_each_word(trace, access, |word, bits| _ = self.written[rank].insert(word, bits));
            }
        }
        has_shared || self.suspects[rank] != 0
    }

    #[inline]
    fn access(&mut self, order: &Order, moment: Moment, rank: usize, index: u32, access: &Access) {
        let (trace, space) = (&self.judge.traces[rank], access.op.space);
        let is_suspect = self.suspects[rank] != 0 && region(trace, access) & self.suspects[rank] != 0;
        if !is_suspect && space == Space::Global {
            return;
        }
        let (class, is_collective) = (self.judge.sites.class(access), is_collective(access.op));
        let line = if is_suspect { self.judge.sites.line(access.site) } else { 0 };
        let record = Record { bits: 0, moment, index, site: access.site, line, class, is_collective };
        let first_word = origin(rank, space) / WORD_BYTES;
        for_each_word(trace, access, |word, bits| {
            let (word, new) = (first_word + word, Record { bits, ..record });
            let mut unwritten = 0;
            if let Some((target, offset)) = in_shared(word * WORD_BYTES) {
                let written = &mut self.written[target];
                if access.op.kind == Kind::Store {
                    unwritten = written.insert(offset / WORD_BYTES, bits);
                } else if let missing @ 1.. = bits & !written.word(offset / WORD_BYTES) {
                    self.judge.report_alone(Cause::Unwritten, &Record { bits: missing, ..new }, word);
                }
                if target != rank && moment.ending == Ending::AtOnce {
                    self.remote.insert((moment.warp, target), (new, word));
                }
            }
            if is_suspect {
                let meeting = Meeting { order, word, new: &new, policy: access.op.policy, unwritten };
                self.shadow.cell(word).add(new, |old| self.judge.meet(&meeting, old));
            }
        });
    }
}

impl Search<'_, '_> {
    /// A block's shared memory goes when it exits, so some thread of it must outlast each access from another block.
    fn find_exits(&mut self, order: &Order) {
        let mut remote = Vec::from_iter(self.remote.drain());
        remote.sort_unstable_by_key(|&(key, _)| key);
        for ((_, target), (record, word)) in remote {
            if !View::of(&order.known_to_block(target)).has_begun(&record.moment) {
                self.judge.report_alone(Cause::Exited, &record, word);
            }
        }
    }
}

/// A new access to a word.
struct Meeting<'a> {
    order: &'a Order,
    word: u64,
    new: &'a Record,
    policy: Policy,
    /// The bytes of shared memory that it is the first to write.
    unwritten: u64,
}

/// Decides whether two accesses race, and keeps those that do.
struct Judge<'a, 'e> {
    traces: &'a [BlockTrace],
    blocks: &'a [u64],
    sites: &'a mut Sites<'e>,
    found: Sightings,
}

impl<'a> Judge<'a, '_> {
    /// Says whether the new access can stand for the old one from now on.
    #[inline]
    fn meet(&mut self, meeting: &Meeting, old: &Record) -> bool {
        let &Meeting { order, new, .. } = meeting;
        let is_same_warp = old.moment.warp == new.moment.warp;
        let is_repeat = new.class == Class::VolatileWrite && is_same_warp && old.line == new.line;
        // Code that is written for lanes in lockstep makes its accesses volatile.
        let is_lockstep = is_same_warp
            && (old.class.is_volatile() || new.class.is_volatile())
            && (old.moment.ending, new.moment.ending) == (Ending::AtOnce, Ending::AtOnce);
        if is_lockstep || !new.class.rivals().contains(&old.class) {
            return is_repeat;
        }
        let view = order.view(new.moment.warp, old.is_collective || new.is_collective);
        let ended = order.ended(&old.moment, old.class.is_read(), view);
        if ended != old.moment.lanes {
            let races = self.race(meeting, old, ended);
            // A thread's earlier write stays, so that a race with it is reported for its line too.
            return new.class == Class::Write && (old.line == new.line || !races && old.class.is_read());
        }
        // An implicit fence ends each bulk copy, and libraries rely on `cp.async` needing none before a product.
        if matches!(meeting.policy, Policy::Bulk | Policy::Product)
            && new.class == Class::Read
            && old.moment.ending == Ending::AtOnce
            && in_shared(meeting.word * WORD_BYTES).is_some()
            && !order.is_proxied(&old.moment, new.moment.warp)
        {
            self.report(Cause::NoProxyFence, meeting, old, |_, _| true);
        }
        new.class == Class::Write
    }

    /// Looks lane by lane. The new access's warp as a whole knows only that the old one's `ended` lanes are done.
    fn race(&mut self, meeting: &Meeting, old: &Record, ended: u32) -> bool {
        let &Meeting { order, new, .. } = meeting;
        let by_lane = old.moment.warp == new.moment.warp && !old.is_collective && !new.is_collective;
        let is_same_access = (old.moment.warp, old.index) == (new.moment.warp, new.index);
        // After a reduction by shuffles, Triton lets every lane that has the result store it.
        let agreeing = if is_same_access { self.sites.agreeing_lanes(new.site) } else { 0 };
        let is_unordered = |old_lane: usize, new_lane: usize| match by_lane {
            _ if is_same_access => (old_lane ^ new_lane) & !agreeing != 0,
            true => {
                let view = order.lane_view(new.moment.warp, new_lane, old_lane);
                order.ended(&old.moment, old.class.is_read(), view) >> old_lane & 1 == 0
            }
            false => old.is_collective || ended >> old_lane & 1 == 0,
        };
        if by_lane && !is_same_access && is_lane_for_lane(self.source(old).2, self.source(new).2) {
            let view = order.view(new.moment.warp, true);
            if order.ended(&old.moment, old.class.is_read(), view) == old.moment.lanes {
                return false;
            }
        }
        let cause = match (old.moment.ending, new.moment.ending) {
            _ if old.class.is_volatile() && new.class.is_volatile() => Cause::Volatile,
            _ if is_same_access => Cause::Unordered,
            (Ending::AtOnce, Ending::AtOnce) => Cause::Unordered,
            (Ending::AtOnce, _) if old.class.is_read() && meeting.unwritten & old.bits != 0 => Cause::NoWait,
            (Ending::AtOnce, _) if old.class.is_read() => Cause::Reused,
            (Ending::AtOnce, _) => Cause::Unordered,
            _ if order.view(new.moment.warp, true).has_begun(&old.moment) => Cause::NoWait,
            _ if old.class.is_read() && new.moment.ending != Ending::AtOnce => Cause::Reused,
            _ => Cause::Overlaps,
        };
        self.report(cause, meeting, old, is_unordered)
    }

    /// Says whether some pair of lanes, the old access's and the new one's, `is_unordered` at the same byte.
    fn report(
        &mut self,
        cause: Cause,
        &Meeting { word, new, .. }: &Meeting,
        old: &Record,
        is_unordered: impl Fn(usize, usize) -> bool,
    ) -> bool {
        if self.found.has(word * WORD_BYTES, cause, new.site, Some(old.site)) {
            return true;
        }
        let (mut olds, mut count) = ([(0, 0); WARP_SIZE], 0);
        self.lanes(old, word, new.bits).for_each(|lane| (olds[count], count) = (lane, count + 1));
        let find = |judge: &Self, [old_lanes, new_lanes]: [u32; 2]| {
            let mut news = judge.lanes(new, word, old.bits).filter(|(lane, _)| new_lanes >> lane & 1 == 1);
            news.find_map(|(new_lane, new_bits)| {
                let mut rivals = olds[..count].iter().filter(|(_, bits)| bits & new_bits != 0);
                let rival = rivals.find(|&&(lane, _)| old_lanes >> lane & 1 == 1 && is_unordered(lane, new_lane));
                rival.map(|&(old_lane, old_bits)| (old_lane, new_lane, first_byte(word, old_bits & new_bits)))
            })
        };
        if find(self, [u32::MAX; 2]).is_none() {
            return false;
        }
        let used = [old, new].map(|record| self.used_lanes(record));
        if let Some((old_lane, new_lane, address)) = find(self, used) {
            let (access, rival) = (self.touch(new, new_lane), Some(self.touch(old, old_lane)));
            self.found.add(Sighting { cause, address, owner: self.owner(address), access, rival });
        }
        true
    }

    #[cold]
    fn report_alone(&mut self, cause: Cause, record: &Record, word: u64) {
        if self.found.has(word * WORD_BYTES, cause, record.site, None) {
            return;
        }
        let used = self.used_lanes(record);
        if let Some((lane, bits)) = self.lanes(record, word, u64::MAX).find(|(lane, _)| used >> lane & 1 == 1) {
            let (address, access) = (first_byte(word, bits), self.touch(record, lane));
            self.found.add(Sighting { cause, address, owner: self.owner(address), access, rival: None });
        }
    }

    /// The lanes of a record that touch any of `bits`, each with those that it touches.
    fn lanes(&self, record: &Record, word: u64, bits: u64) -> impl Iterator<Item = (usize, u64)> + use<'a> {
        let (rank, _, access) = self.source(record);
        lanes_within(&self.traces[rank], access, word - origin(rank, access.op.space) / WORD_BYTES, record.bits & bits)
    }

    /// A record's rank, warp and access.
    fn source(&self, record: &Record) -> (usize, &'a WarpTrace, &'a Access) {
        let (warp, per_block) = (record.moment.warp as usize, self.traces[0].warps.len());
        let trace = &self.traces[warp / per_block].warps[warp % per_block];
        (warp / per_block, trace, &trace.accesses[record.index as usize])
    }

    fn used_lanes(&mut self, record: &Record) -> u32 {
        let (_, warp, access) = self.source(record);
        self.sites.used_lanes(access, record.moment.warp, warp)
    }

    fn touch(&self, record: &Record, lane: usize) -> Touch {
        let (rank, _, access) = self.source(record);
        let warp = record.moment.warp as usize % self.traces[0].warps.len();
        Touch::new(access, &record.moment, self.blocks[rank], warp, lane)
    }

    fn owner(&self, address: u64) -> Option<u64> {
        in_shared(address).map(|(rank, _)| self.blocks[rank])
    }
}

/// Whether each lane touches the same bytes in both, and no other lane does.
fn is_lane_for_lane(old: &Access, new: &Access) -> bool {
    let is_apart = matches!(new.shape, Shape::Stride(stride) if stride.unsigned_abs() >= new.op.width.into());
    (old.base, old.shape, old.op.width) == (new.base, new.shape, new.op.width)
        && (is_apart || (old.mask | new.mask).is_power_of_two())
}
