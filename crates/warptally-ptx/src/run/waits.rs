//! mbarriers, the cluster's barrier, and the warps that wait for them.
//!
//! A warp whose wait fails tries again at its next turn. Only when nothing else moves does a test give false, as it may
//! on the GPU after a time, and when that changes nothing either, the block is deadlocked.

use warptally_core::{BarrierId, Completion, EventKind, FaultKind, Kind, Phase, Queue, Space, lanes};

use super::cluster::SharedPlace;
use super::compute::RESULT;
use super::inner::Next;
use super::paths::Path;
use super::{Outcome, Run, halt};
use crate::asynchronous::{Mbarrier, Ordering};
use crate::names;
use crate::program::At;

/// Tries of one warp with no progress in the cluster, after which a test gives false,
const TRIES_TO_TIME_OUT: u32 = 2;
/// lanes that wait for it to reconverge go on,
const TRIES_TO_GO_ON: u32 = 8;
/// and it is deadlocked.
const TRIES_TO_DEADLOCK: u32 = 1 << 12;

#[derive(Clone, Copy, Default)]
pub struct MemoryBarrier {
    /// Arrivals in each phase; 0 once it is invalid.
    expected: i64,
    pending: i64,
    bytes: i64,
    /// The phases that have completed, and those of them from before it was last set up.
    phases: u32,
    earlier_phases: u32,
}

impl MemoryBarrier {
    fn parity(&self) -> u32 {
        (self.phases - self.earlier_phases) % 2
    }

    fn is_untouched(&self) -> bool {
        (self.pending, self.bytes) == (self.expected, 0)
    }
}

#[derive(Default)]
pub struct ClusterBarrier {
    /// For each warp of the cluster: its lanes that have not exited, and those that have arrived.
    warps: Vec<(u32, u32)>,
    phases: u32,
}

impl ClusterBarrier {
    pub fn start(&mut self, threads: impl Iterator<Item = u32>) {
        *self = Self { warps: threads.map(|alive| (alive, 0)).collect(), phases: 0 };
    }

    /// It does not wait for threads that have exited.
    pub fn update(&mut self, warp: usize, alive: u32, arriving: u32) {
        self.warps[warp] = (alive, self.warps[warp].1 | arriving);
        if alive & !self.warps[warp].1 == 0
            && self.missing() == 0
            && self.warps.iter().any(|&(_, arrived)| arrived != 0)
        {
            self.warps.iter_mut().for_each(|(_, arrived)| *arrived = 0);
            self.phases += 1;
        }
    }

    fn missing(&self) -> u32 {
        self.warps.iter().map(|(alive, arrived)| (alive & !arrived).count_ones()).sum()
    }
}

/// How long a warp has waited in vain.
#[derive(Default)]
pub struct Patience {
    progress: u64,
    tries: u32,
    /// How many accesses it had made at its last long wait.
    accesses: usize,
}

impl Run<'_, '_> {
    pub(super) fn order(&mut self, index: usize, ordering: Ordering, mask: u32) {
        let kind = match ordering {
            Ordering::Commit(queue) => EventKind::Commit(queue),
            Ordering::Drain { queue, pending, reads_only } => EventKind::Drain { queue, pending, reads_only },
            Ordering::ProxyFence => EventKind::ProxyFence,
        };
        match ordering {
            Ordering::Commit(Queue::Products) => {
                self.block.products.groups[self.index] += 1;
                self.note_progress();
            }
            Ordering::Drain { queue: Queue::Products, pending, .. } => {
                self.warp.under_way.drain(self.block.products.groups[self.index], pending)
            }
            _ => {}
        }
        self.event(self.plan.steps[index].at, mask, kind);
    }

    /// The four warps of a warpgroup end a product as one, so none gets further ahead of the others than its wait allows.
    /// If they never catch up, it goes on alone.
    pub(super) fn wait_for_products(&mut self, index: usize, drain: Ordering, path: Path, active: u32) -> Next {
        if let Ordering::Drain { pending, .. } = drain
            && !self.block.products.can_end(self.index, pending)
            && self.try_again(path) < TRIES_TO_GO_ON
        {
            self.warp.paths.ready.insert(0, path);
            return Next::OtherWarp;
        }
        self.order(index, drain, active);
        Next::Step
    }

    /// Before some lanes of a store are traced. If one mbarrier counts them all, they last until its phase ends.
    pub(super) fn issue_counted_store(&mut self, at: At, mask: u32) -> Outcome<()> {
        let (Some(barriers), first) = (&self.warp.counted_by, mask.trailing_zeros() as usize) else { return Ok(()) };
        if lanes(mask).all(|lane| barriers[lane] == barriers[first]) {
            let place = self.mbarrier_place(at, first, barriers[first])?;
            let end = Completion::Phase(self.update_mbarrier((at, first), place, [0, 0], false)?.0);
            self.event(at, mask, EventKind::Issue { accesses: 1, end });
        }
        Ok(())
    }

    /// Splits the lanes into those that agree on all of the step's operands.
    fn alike(&self, index: usize, mut left: u32) -> impl Iterator<Item = u32> + use<> {
        let (sources, mut groups) = (&self.plan.insts[index].src, Vec::new());
        let is_uniform = sources.iter().all(|&slot| self.value(slot).form == super::UNIFORM);
        while let (Some(first), false) = (lanes(left).next(), is_uniform) {
            let agrees =
                |&lane: &usize| sources.iter().all(|&it| self.lane(it, lane) as u32 == self.lane(it, first) as u32);
            groups.push(lanes(left).filter(agrees).fold(0, |all, lane| all | 1 << lane));
            left &= !groups[groups.len() - 1];
        }
        groups.into_iter().chain((left != 0).then_some(left))
    }

    pub(super) fn mbarrier_place(&self, at: At, lane: usize, address: u64) -> Outcome<SharedPlace> {
        self.shared_place((at, lane), "an mbarrier", address, (8, 8))
    }

    fn mbarrier_at(&self, at: At, lane: usize, place: SharedPlace) -> Outcome<MemoryBarrier> {
        let known = self.private.common.mbarriers.borrow().get(&(place.member, place.offset)).copied();
        known.filter(|barrier| barrier.expected > 0 || barrier.pending > 0).map(Ok).unwrap_or_else(|| {
            let fix = if place.member == self.private.member { "the block" } else { "the cluster" };
            let detail = format!(
                "{} is not set up; run `mbarrier.init` first, and then a barrier of {fix}",
                self.mbarrier_name(place)
            );
            halt(FaultKind::InvalidObject, at, 1 << lane, detail)
        })
    }

    fn mbarrier_name(&self, SharedPlace { member, offset }: SharedPlace) -> String {
        let owner =
            if member == self.private.member { String::new() } else { format!(" of the block of rank {member}") };
        match self.block.bound.variable_at(Space::Shared, offset.into()) {
            Some(it) if it.size == Some(8) => format!("the mbarrier `{}`{owner}", names::plain(&it.name)),
            Some(it) if it.size.is_some() => {
                format!("the mbarrier at byte {} of `{}`{owner}", u64::from(offset) - it.offset, names::plain(&it.name))
            }
            _ => format!("the mbarrier at byte {offset} of shared memory{owner}"),
        }
    }

    /// Expects more `bytes`, and counts `arrivals`. Gives the phase that they were for, and the barrier as it was.
    pub(super) fn update_mbarrier(
        &mut self,
        (at, lane): (At, usize),
        place: SharedPlace,
        [arrivals, bytes]: [i64; 2],
        drops: bool,
    ) -> Outcome<(Phase, MemoryBarrier)> {
        let old = self.mbarrier_at(at, lane, place)?;
        let mut new = MemoryBarrier { pending: old.pending - arrivals, bytes: old.bytes + bytes, ..old };
        new.expected -= if drops { arrivals } else { 0 };
        if new.pending < 0 {
            let (name, waits) = (self.mbarrier_name(place), self.what_it_awaits(&old));
            let hint =
                if old.bytes > 0 { ", and a stage can be armed again only after that phase has ended" } else { "" };
            let detail = format!("one arrival too many for {name}, which {waits}{hint}");
            return halt(
                if old.bytes == 0 { FaultKind::InvalidObject } else { FaultKind::Deadlock },
                at,
                1 << lane,
                detail,
            );
        } else if (new.pending, new.bytes) == (0, 0) {
            (new.pending, new.phases) = (new.expected, new.phases + 1);
        }
        self.private.common.mbarriers.borrow_mut().insert((place.member, place.offset), new);
        self.note_progress();
        Ok((Phase { barrier: BarrierId::Memory(self.cluster_address(place)), number: old.phases }, old))
    }

    fn what_it_awaits(&self, barrier: &MemoryBarrier) -> String {
        let MemoryBarrier { pending, expected, bytes, .. } = *barrier;
        let arrivals = format!("{pending} of its {expected} arrivals");
        let fix = "the count of `expect_tx` must be that of the copies";
        match (pending, bytes) {
            (_, 0) => format!("still expects {arrivals}"),
            (0, 1..) => format!("still expects {bytes} bytes; {fix}"),
            (0, _) => format!("got {} bytes more than it was told to expect; {fix}", -bytes),
            (_, 1..) => format!("still expects {arrivals} and {bytes} bytes"),
            _ => format!("still expects {arrivals}, and got {} bytes that it was not told to expect", -bytes),
        }
    }

    /// All but [`Mbarrier::Test`].
    #[inline(never)]
    pub(super) fn mbarrier(&mut self, index: usize, action: Mbarrier, mask: u32) -> Outcome<()> {
        let (at, inst) = (self.plan.steps[index].at, &self.plan.insts[index]);
        self.warp.counted_by = None;
        if action == Mbarrier::CountNextStore {
            let barriers = self.trace.events.are_wanted.then(|| Box::new(*self.operands(&inst.src[..1]).0[0]));
            self.warp.counted_by = barriers;
            return Ok(());
        }
        for group in self.alike(index, mask) {
            let first = group.trailing_zeros() as usize;
            let place = self.mbarrier_place(at, first, self.lane(inst.src[0], first))?;
            let [count, bytes] =
                [1, 2].map(|it| inst.src.get(it).map_or(0, |&it| i64::from(self.lane(it, first) as i32)));
            let Mbarrier::Update { drops, after_copies } = action else {
                if action == Mbarrier::Init && !(1..Mbarrier::LIMIT as i64).contains(&count) {
                    let detail = format!("an mbarrier expects 1 to {} arrivals, not {count}", Mbarrier::LIMIT - 1);
                    return halt(FaultKind::InvalidObject, at, group, detail);
                }
                let mut all = self.private.common.mbarriers.borrow_mut();
                let barrier = all.entry((place.member, place.offset)).or_default();
                let phases = barrier.phases;
                *barrier = MemoryBarrier { expected: count, pending: count, bytes: 0, phases, earlier_phases: phases };
                continue;
            };
            // One instruction can complete several phases.
            let mut phases: Vec<(Phase, u32)> = Vec::new();
            for lane in lanes(group) {
                let (phase, old) = self.update_mbarrier((at, lane), place, [count, bytes], drops)?;
                let pending = (Mbarrier::LIMIT - old.pending as u64) % Mbarrier::LIMIT;
                self.block.scratch[RESULT][lane] = u64::from(old.parity()) << 63 | pending << Mbarrier::PENDING_SHIFT;
                match phases.last_mut() {
                    _ if !self.trace.events.are_wanted => {}
                    Some((last, lanes)) if *last == phase => *lanes |= 1 << lane,
                    _ => phases.push((phase, 1 << lane)),
                }
            }
            for (phase, lanes) in phases {
                if after_copies {
                    self.event(at, lanes, EventKind::ArriveAfterCopies(phase));
                } else if count > 0 || bytes < 0 {
                    self.event(at, lanes, EventKind::Arrive(phase));
                }
            }
        }
        if let (&[dst], true) = (&inst.dst[..], self.plan.steps[index].computes) {
            self.set_result(dst, mask, self.keeps_others(index, mask));
        }
        Ok(())
    }

    /// `path` is at the test, and its `active` lanes make it.
    pub(super) fn test_mbarrier(&mut self, index: usize, path: Path, active: u32) -> Outcome<Next> {
        let (at, inst) = (path.at, &self.plan.insts[index]);
        let look = |run: &Self, group: u32| {
            let lane = group.trailing_zeros() as usize;
            let place = run.mbarrier_place(at, lane, run.lane(inst.src[0], lane))?;
            let (barrier, parity) = (run.mbarrier_at(at, lane, place)?, run.lane(inst.src[1], lane) as u32 >> 31);
            Outcome::Ok((place, barrier, barrier.parity() != parity))
        };
        let mut passed = 0;
        for group in self.alike(index, active) {
            passed |= if look(self, group)?.2 { group } else { 0 };
        }
        if passed != active {
            let tries = self.try_again(path);
            if tries < TRIES_TO_TIME_OUT {
                self.warp.paths.ready.insert(0, path);
                return Ok(Next::OtherWarp);
            } else if tries > TRIES_TO_DEADLOCK {
                let (place, barrier, _) = look(self, active & !passed)?;
                self.private.common.stuck.borrow_mut().insert(at);
                // A wait that was plainly never served says less than the one that holds up its producer.
                if !barrier.is_untouched() || tries > 2 * TRIES_TO_DEADLOCK {
                    return halt(FaultKind::Deadlock, at, active & !passed, self.endless_wait(at, place, &barrier));
                }
            }
        }
        for group in self.alike(index, if self.trace.events.are_wanted { passed } else { 0 }) {
            let (place, barrier, _) = look(self, group)?;
            if barrier.phases > barrier.earlier_phases {
                let barrier_id = BarrierId::Memory(self.cluster_address(place));
                self.event(at, group, EventKind::Wait(Phase { barrier: barrier_id, number: barrier.phases - 1 }));
            }
        }
        self.set_predicate(inst.dst[0], passed, active, self.keeps_others(index, active));
        if passed == active {
            return Ok(Next::Step);
        }
        self.warp.paths.ready.insert(0, Path { at: at + 1, ..path });
        Ok(Next::OtherWarp)
    }

    #[cold]
    fn endless_wait(&self, at: At, place: SharedPlace, barrier: &MemoryBarrier) -> String {
        let (name, waits) = (self.mbarrier_name(place), self.what_it_awaits(barrier));
        let (phase, parity) = (barrier.phases - barrier.earlier_phases, barrier.parity());
        let mut detail = format!("it waits for ever for phase {phase} (parity {parity}) of {name}, which {waits}");
        if barrier.is_untouched() {
            let (program, stuck) = (self.block.bound.program(), self.private.common.stuck.borrow());
            let other = stuck.iter().map(|&it| program.site(it)).find(|site| *site != program.site(at));
            detail += &other.map_or("; check the parity".into(), |site| {
                format!("; another warp waits for ever at {site}, so check the parities of both waits")
            });
            if phase >= 2 {
                detail += ", and that no stage is refilled before all its readers have waited for it";
            }
        }
        detail
    }

    pub(super) fn arrive_in_cluster(&mut self, index: usize, mask: u32) {
        let mut barrier = self.private.common.barrier.borrow_mut();
        let phase = Phase { barrier: BarrierId::Cluster, number: barrier.phases };
        barrier.update(self.warp_in_cluster(), self.warp.paths.alive, mask);
        self.note_progress();
        self.event(self.plan.steps[index].at, mask, EventKind::Arrive(phase));
    }

    pub(super) fn wait_for_cluster(&mut self, path: Path, active: u32) -> Outcome<Next> {
        let barrier = self.private.common.barrier.borrow();
        if barrier.warps[self.warp_in_cluster()].1 & active == 0 {
            if let Some(number) = barrier.phases.checked_sub(1) {
                self.event(path.at, active, EventKind::Wait(Phase { barrier: BarrierId::Cluster, number }));
            }
            return Ok(Next::Step);
        } else if self.try_again(path) > 3 * TRIES_TO_DEADLOCK {
            let detail = format!("it waits for ever, as {} threads of the cluster never arrive", barrier.missing());
            return halt(FaultKind::Deadlock, path.at, active, detail);
        }
        self.warp.paths.ready.insert(0, path);
        Ok(Next::OtherWarp)
    }

    pub(super) fn warp_in_cluster(&self) -> usize {
        self.private.member * self.trace.warps.len() + self.index
    }

    /// Counts a failed wait, and gives how many there have been since anything moved.
    fn try_again(&mut self, path: Path) -> u32 {
        let (patience, progress) = (&mut self.warp.patience, self.private.common.progress.get());
        let is_futile = std::mem::replace(&mut patience.progress, progress) == progress;
        patience.tries = if is_futile { patience.tries + 1 } else { 0 };
        let tries = patience.tries;
        if tries >= TRIES_TO_GO_ON
            && (self.warp.paths.release_waiting_for(path.scope) || self.release_converging() || self.has_written())
        {
            self.note_progress();
        }
        tries
    }

    /// Whether the warp has done other work since it was last asked, as it may between tests that do not block.
    fn has_written(&mut self) -> bool {
        let accesses = &self.trace.warps[self.index].accesses;
        // Folding may have shortened the trace since.
        let since = std::mem::replace(&mut self.warp.patience.accesses, accesses.len()).min(accesses.len());
        accesses[since..].iter().any(|it| it.op.kind != Kind::Load && it.op.space != Space::Local)
    }
}
