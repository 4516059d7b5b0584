//! Keeps the trace of a long loop short. Past a block's first accesses, it has each one but no longer their order.

use rustc_hash::FxHashMap;

use crate::{Access, BlockTrace, Kind, Shape, SiteId, Space, Sync, SyncKind, WarpTrace, locate};

/// The global and local accesses of a block that stay in order, unless a reader of the trace asks for more. Its warps
/// have equal shares.
const ORDERED: usize = 1 << 19;
/// Shared accesses stay in order until a block has about this many, unless a reader of the trace asks for more.
const ORDERED_SHARED: usize = 1 << 16;
/// The most repeats of one warp that are looked up when they come again.
const MAX_KNOWN: usize = 1 << 16;

/// `length` accesses to one buffer, each `stride` bytes past the one before, and all of that `times` over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Repeat {
    pub first: Access,
    pub stride: i64,
    pub length: u64,
    pub times: u64,
}

impl Repeat {
    #[inline]
    pub fn nth(&self, index: u64) -> Access {
        Access { base: self.first.base.wrapping_add_signed(self.stride.wrapping_mul(index as i64)), ..self.first }
    }

    /// Each of its distinct accesses, once.
    pub fn accesses(&self) -> impl Iterator<Item = Access> {
        (0..self.length).map(|index| self.nth(index))
    }

    pub fn count(&self) -> u64 {
        self.length * self.times
    }

    /// Says whether it could take `access` as its next.
    #[inline]
    fn extend(&mut self, access: &Access) -> bool {
        if (Access { base: self.first.base, ..*access }) != self.first
            || locate(access.base).0 != locate(self.first.base).0
        {
            return false;
        }
        let distance = access.base.wrapping_sub(self.first.base) as i64;
        match (self.length, self.times) {
            (1, _) if distance == 0 => self.times += 1,
            (1, 1) => (self.stride, self.length) = (distance, 2),
            (2.., _) if access.base == self.nth(self.length).base => self.length += 1,
            _ => return false,
        }
        true
    }
}

/// A place in a warp's trace, by its accesses and its syncs.
#[derive(Clone, Copy, Debug, Default)]
pub struct TracePosition(usize, usize);

/// How far a trace has been folded.
#[derive(Clone, Debug, Default)]
pub struct Folding {
    warps: Vec<WarpFolding>,
    /// How many global and local accesses stay in order, if that is more than [`ORDERED`].
    pub ordered: usize,
    /// How many shared accesses stay in order, if that is more than [`ORDERED_SHARED`].
    pub ordered_shared: usize,
}

#[derive(Clone, Debug, Default)]
struct WarpFolding {
    /// What comes before this is there to stay.
    settled: TracePosition,
    is_held: bool,
    /// How many more global and local accesses stay in order.
    room: usize,
    /// The same for shared ones, once the block has enough.
    shared_room: Option<usize>,
    shared: usize,
    /// The repeat that each site is adding to.
    open: FxHashMap<SiteId, Repeat>,
    known: FxHashMap<(Access, i64, u64), usize>,
    has_fence: bool,
    /// How many accesses were in order when the first was not.
    gap: Option<usize>,
}

impl Folding {
    pub(crate) fn reset(&mut self) {
        self.warps.clear();
    }
}

impl BlockTrace {
    fn ordered_share(&self) -> usize {
        ORDERED.max(self.folding.ordered) / self.warps.len().max(1)
    }

    fn start_folding(&mut self) {
        let room = self.ordered_share();
        self.folding.warps.resize_with(self.warps.len(), || WarpFolding { room, ..WarpFolding::default() });
    }

    /// An executor calls this now and then. It says whether the block has done more than poll since the last call.
    pub fn fold(&mut self) -> bool {
        self.start_folding();
        let Folding { warps, ordered_shared, .. } = &mut self.folding;
        let free = warps.iter_mut().zip(&mut self.warps).filter(|(folding, _)| !folding.is_held);
        let has_progressed = free.fold(false, |any, (folding, warp)| folding.fold(warp) | any);
        // All warps stop at one moment, so no read stays whose write has gone.
        if warps.iter().map(|warp| warp.shared).sum::<usize>() > ORDERED_SHARED.max(*ordered_shared) {
            for (folding, warp) in warps.iter_mut().zip(&self.warps) {
                let unsettled = warp.accesses[folding.settled.0..].iter();
                folding.shared_room.get_or_insert_with(|| unsettled.filter(|it| it.op.space == Space::Shared).count());
            }
        }
        has_progressed
    }

    /// Marks the end of a warp's trace, and keeps it from being folded until it is released.
    pub fn hold(&mut self, warp: usize) -> TracePosition {
        self.start_folding();
        self.folding.warps[warp].is_held = true;
        TracePosition(self.warps[warp].accesses.len(), self.warps[warp].syncs.len())
    }

    pub fn release(&mut self, warp: usize) {
        self.folding.warps.get_mut(warp).into_iter().for_each(|folding| folding.is_held = false);
    }

    /// A warp has run two periods of a loop, from each mark on. This adds so many more `periods`, in which each access
    /// goes on moving as it did. It says whether it could.
    pub fn repeat(&mut self, warp: usize, [first, second]: [TracePosition; 2], periods: u64) -> bool {
        let (trace, folding) = (&mut self.warps[warp], &mut self.folding.warps[warp]);
        let (before, after) = (&trace.accesses[first.0..second.0], &trace.accesses[second.0..]);
        let is_moved = |(from, to): (&Access, &Access)| {
            let is_same_shape = match (from.shape, to.shape) {
                (Shape::Offsets(from), Shape::Offsets(to)) => self.offsets[from as usize] == self.offsets[to as usize],
                (from, to) => from == to,
            };
            is_same_shape
                && from.link == to.link
                && (from.site, from.op, from.mask, locate(from.base).0) == (to.site, to.op, to.mask, locate(to.base).0)
        };
        let mut syncs = trace.syncs[second.1..].to_vec();
        syncs.retain(|sync| !matches!(sync.kind, SyncKind::Resume(_)));
        let needs_other_warps = after.iter().any(|it| it.op.space == Space::Shared)
            || syncs.iter().any(|sync| sync.kind == SyncKind::Block);
        if before.len() != after.len()
            || !before.iter().zip(after).all(is_moved)
            || syncs.iter().any(|sync| matches!(sync.kind, SyncKind::Event(_)))
            || needs_other_warps && folding.shared_room.is_none()
        {
            return false;
        }
        let repeat = |(from, &first): (&Access, &Access)| Repeat {
            first,
            stride: first.base.wrapping_sub(from.base) as i64,
            length: periods + 1,
            times: 1,
        };
        let period = Vec::from_iter(before.iter().zip(after).map(repeat));
        folding.fold(trace);
        if period.iter().any(|repeat| repeat.first.op.space == Space::Shared) {
            folding.gap.get_or_insert(trace.accesses.len());
        }

        // As many periods as there is room for stay in order.
        let (mut cached, mut before_each) = (Vec::<&Repeat>::new(), Vec::new());
        for repeat in &period {
            before_each.push(cached.len());
            cached.extend((repeat.first.op.space != Space::Shared).then_some(repeat));
        }
        let mut ordered = if cached.is_empty() && folding.room > 0 {
            periods
        } else {
            periods.min(folding.room.div_ceil(cached.len().max(1)) as u64)
        };
        if ordered.saturating_mul(syncs.len() as u64) > (ORDERED + folding.room) as u64 {
            (ordered, folding.room) = (0, 0);
        }
        for index in (1..=ordered).take_while(|_| cached.len() + syncs.len() > 0) {
            let place = |sync: &Sync| before_each.get(sync.before as usize - second.0).copied().unwrap_or(cached.len());
            let start = trace.accesses.len();
            trace.syncs.extend(syncs.iter().map(|sync| Sync { before: (start + place(sync)) as u32, ..*sync }));
            trace.accesses.extend(cached.iter().map(|repeat| repeat.nth(index)));
        }
        folding.fold(trace);
        for repeat in &period {
            let done = if repeat.first.op.space == Space::Shared { 0 } else { ordered };
            let (first, count) = (repeat.nth(done + 1), periods - done);
            let (length, times) = if repeat.stride == 0 { (1, count) } else { (count, 1) };
            if count > 0 {
                folding.gap.get_or_insert(trace.accesses.len());
                folding.add(Repeat { first, length, times, ..*repeat }, &mut trace.repeats);
            }
        }
        true
    }

    /// An executor calls this when the block has ended.
    pub fn finish(&mut self) {
        let share = self.ordered_share();
        if !self.folding.warps.is_empty() || self.warps.iter().any(|warp| warp.accesses.len() > share) {
            self.start_folding();
            for (index, (warp, mut folding)) in self.warps.iter_mut().zip(self.folding.warps.drain(..)).enumerate() {
                folding.fold(warp);
                folding.gap.into_iter().for_each(|position| self.events.note_gap(index, position));
                let mut open = Vec::from_iter(std::mem::take(&mut folding.open).into_values());
                open.sort_unstable_by_key(|repeat| repeat.first.site);
                open.into_iter().for_each(|repeat| folding.close(repeat, &mut warp.repeats));
            }
        }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let warp = |it: &WarpTrace| size_of_val(&*it.accesses) + size_of_val(&*it.syncs) + size_of_val(&*it.repeats);
        self.warps.iter().map(warp).sum::<usize>() + size_of_val(&*self.offsets) + size_of_val(&*self.events.all)
    }
}

impl WarpFolding {
    /// Says whether any new access was more than a poll.
    fn fold(&mut self, WarpTrace { accesses, syncs, repeats }: &mut WarpTrace) -> bool {
        let (TracePosition(mut kept, mut syncs_kept), mut next_sync, mut has_progressed) =
            (self.settled, self.settled.1, false);
        let new = &accesses[kept..];
        if new.len() < self.room && self.shared_room.is_none() {
            // All of them stay where they are.
            let shared = new.iter().filter(|access| access.op.space == Space::Shared).count();
            (self.room, self.shared) = (self.room - (new.len() - shared), self.shared + shared);
            self.has_fence |= syncs[syncs_kept..].iter().any(is_fence);
            self.settled = TracePosition(accesses.len(), syncs.len());
            return new.iter().any(is_progress);
        }
        for position in self.settled.0..=accesses.len() {
            while let Some(&sync) = syncs.get(next_sync).filter(|sync| sync.before as usize <= position) {
                // Even a late fence changes what counts as a race.
                let is_first_fence = is_fence(&sync) && !std::mem::replace(&mut self.has_fence, true);
                if self.room > 0 || self.shared_room != Some(0) || is_first_fence {
                    syncs[syncs_kept] = Sync { before: kept as u32, ..sync };
                    syncs_kept += 1;
                }
                next_sync += 1;
            }
            let Some(&access) = accesses.get(position) else { break };
            has_progressed |= is_progress(&access);
            let is_shared = access.op.space == Space::Shared;
            match if is_shared { self.shared_room.as_mut() } else { Some(&mut self.room) } {
                Some(0) => {
                    self.gap.get_or_insert(kept);
                    self.add(Repeat { first: access, stride: 0, length: 1, times: 1 }, repeats);
                }
                room => {
                    room.into_iter().for_each(|room| *room -= 1);
                    accesses[kept] = access;
                    (kept, self.shared) = (kept + 1, self.shared + usize::from(is_shared));
                }
            }
        }
        accesses.truncate(kept);
        syncs.truncate(syncs_kept);
        self.settled = TracePosition(kept, syncs_kept);
        has_progressed
    }

    #[inline]
    fn add(&mut self, next: Repeat, repeats: &mut Vec<Repeat>) {
        let Some(open) = self.open.get_mut(&next.first.site) else {
            self.open.insert(next.first.site, next);
            return;
        };
        if (next.count() == 1 || next.length > 1 && open.length > 1 && open.stride == next.stride)
            && open.extend(&next.first)
        {
            open.length += next.length - 1;
        } else {
            let ended = std::mem::replace(open, next);
            self.close(ended, repeats);
        }
    }

    fn close(&mut self, repeat: Repeat, repeats: &mut Vec<Repeat>) {
        let key = (repeat.first, repeat.stride, repeat.length);
        if let Some(&index) = self.known.get(&key) {
            return repeats[index].times += repeat.times;
        }
        self.known.extend((self.known.len() < MAX_KNOWN).then_some((key, repeats.len())));
        repeats.push(repeat);
    }
}

fn is_fence(sync: &Sync) -> bool {
    matches!(sync.kind, SyncKind::Fence | SyncKind::BlockFence)
}

/// Whether it is more than a poll.
#[inline]
fn is_progress(access: &Access) -> bool {
    access.op.kind != Kind::Atomic && !access.op.policy.is_coherent()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::{Op, buffer_address};

    /// Two warps, whose trips each make a global access at `address(trip)`, a shared one and a barrier.
    fn folded(trips: u64, address: impl Fn(u64) -> u64) -> BlockTrace {
        let access = |site, space, base| {
            let op = Op::plain(space, Kind::Load, 4);
            Access { base, shape: Shape::Stride(4), site: SiteId(site), mask: u32::MAX, op, link: Default::default() }
        };
        let mut trace = BlockTrace::default();
        trace.reset(2);
        for trip in 0..trips {
            for warp in &mut trace.warps {
                warp.accesses
                    .extend([access(3, Space::Global, address(trip)), access(9, Space::Shared, trip % 2 * 128)]);
                warp.sync(SyncKind::Block);
            }
            if trip % 1000 == 0 {
                assert!(trace.fold());
            }
        }
        trace.finish();
        trace
    }

    #[test]
    fn folding_loses_no_access_and_keeps_the_first_in_order() {
        let patterns: [fn(u64) -> u64; 4] = [
            |trip| buffer_address(0) + trip * 1024,
            |trip| buffer_address(0) + trip % 250 * 1024,
            |trip| buffer_address((trip / 3 % 2) as usize) + 4096 - trip % 5 / 2 * 128,
            |trip| buffer_address(0) + trip * trip % 1009 * 128,
        ];
        for address in patterns {
            let (trips, share) = (300_000, ORDERED as u64 / 2);
            let warp = &folded(trips, address).warps[1];
            let ordered = warp.accesses.iter().filter(|it| it.op.space == Space::Global);
            assert!(ordered.map(|it| it.base).eq((0..share).map(address)));
            assert_eq!(warp.syncs.len() as u64, share - 1);

            let mut left = BTreeMap::<u64, i64>::new();
            (share..trips).for_each(|trip| *left.entry(address(trip)).or_default() += 1);
            for repeat in warp.repeats.iter().filter(|it| it.first.op.space == Space::Global) {
                repeat.accesses().for_each(|it| *left.entry(it.base).or_default() -= repeat.times as i64);
            }
            assert!(left.values().all(|&count| count == 0));
            assert_eq!(warp.accesses.len() as u64 + warp.repeats.iter().map(Repeat::count).sum::<u64>(), 2 * trips);
            assert!(warp.repeats.len() < 1200, "{}", warp.repeats.len());
        }
    }

    #[test]
    fn a_short_block_stays_as_it_is() {
        let trace = folded(1500, |trip| trip * 4);
        assert!(trace.warps.iter().all(|warp| (warp.accesses.len(), warp.repeats.len()) == (3000, 0)));
        assert!(trace.warps[0].syncs.iter().map(|sync| sync.before).eq((1..=1500).map(|trip| 2 * trip)));
        assert_eq!(trace.events.gap(0), None);
    }

    #[test]
    fn the_gap_is_where_the_first_access_lost_its_place() {
        let trace = folded(40_000, |trip| trip * 4);
        let (gap, accesses) = (trace.events.gap(1).unwrap() as usize, &trace.warps[1].accesses);
        assert_eq!(accesses.iter().rposition(|it| it.op.space == Space::Shared), Some(gap - 2));
    }
}
