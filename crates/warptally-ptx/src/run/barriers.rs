//! The barriers of a block, and which of its warps can run.

use std::sync::atomic::Ordering;

use rustc_hash::FxHashMap;
use warptally_core::{BarrierId, BlockTrace, EventKind, FaultKind, Phase, Space, SyncKind, WARP_SIZE, lanes};

use super::paths::Parked;
use super::values::Value;
use super::{Halt, Machine, halt};
use crate::program::{At, BarrierAction, Op, Program, reachable};

const BARRIERS: usize = 16;

/// A fault, with the warp that it is in.
type Checked = Result<(), (usize, Box<Halt>)>;

#[derive(Clone, Copy, Default)]
struct Barrier {
    /// Warps that have come, whether or not they wait.
    arrivals: u32,
    /// One bit for each warp.
    waiting: u32,
    /// 0 for all that have not exited.
    expected_warps: u32,
    /// Whether it is for only some of the block's warps, or some do not wait.
    is_named: bool,
    voters: u32,
    ayes: u32,
}

#[derive(Default)]
pub struct Barriers {
    barriers: [Barrier; BARRIERS],
    /// How often each has opened as a named one.
    phases: [u32; BARRIERS],
    /// One bit for each warp.
    alive: u32,
    runnable: u32,
    /// For each warp, the exited lanes that are known to have left properly.
    excused: [u32; WARP_SIZE],
    /// For some barriers, the instructions that lie after them and never before.
    beyond: FxHashMap<At, Vec<bool>>,
}

impl Barriers {
    pub fn start(&mut self, warps: usize) {
        (self.barriers, self.phases) = Default::default();
        self.alive = u32::MAX >> (32 - warps);
        self.runnable = self.alive;
        self.excused = [0; WARP_SIZE];
    }

    /// The first warp that can run, from `index` on and round again.
    #[inline]
    pub fn next_runnable(&self, index: usize) -> Option<usize> {
        lanes(self.runnable.rotate_right(index as u32)).next().map(|distance| (index + distance) % 32)
    }
}

impl Machine<'_> {
    #[inline]
    pub(super) fn exited(&mut self, index: usize, trace: &mut BlockTrace) -> Checked {
        let barriers = &mut self.barriers;
        barriers.alive &= !(1 << index);
        barriers.runnable &= !(1 << index);
        if barriers.runnable == barriers.alive {
            return Ok(());
        }
        (0..BARRIERS).try_for_each(|number| self.open_if_complete(number, trace))
    }

    /// All lanes of the warp that have not exited are parked at a barrier.
    pub(super) fn arrive(&mut self, index: usize, trace: &mut BlockTrace) -> Checked {
        let (bound, warps) = (self.block.bound, self.warps.len() as u32);
        let run = self.warp(index, trace);
        let describe = |parked: &Parked| {
            let inst = &run.plan.insts[parked.step];
            let Op::Barrier(barrier) = inst.op else { unreachable!("the warp stopped at a barrier") };
            let operand =
                |position: usize| run.lane(inst.src[position], parked.path.mask.trailing_zeros() as usize) as u32;
            (barrier, operand(0) as usize % BARRIERS, operand(1).div_ceil(WARP_SIZE as u32))
        };
        let parked = &run.warp.paths.parked;
        let first = parked[0];
        let (barrier, number, expected_warps) = describe(&first);
        let is_apart = |other: &&Parked| {
            other.step != first.step && (barrier.aligned || describe(other).0.aligned) || describe(other).1 != number
        };
        if let Some(&other) = parked[1..].iter().find(is_apart) {
            let elsewhere = bound.program().site(other.path.at - 1);
            let detail = format!("lanes {:#010x} of its warp are at another barrier, at {elsewhere}", other.path.mask);
            return self.diverged(index, first, detail);
        }
        let (mut voters, mut ayes) = (0, 0);
        for parked in parked {
            if let Some(&vote) = run.plan.insts[parked.step].src.get(2) {
                voters += parked.path.mask.count_ones();
                ayes += (run.value(vote).base as u32 & parked.path.mask).count_ones();
            }
        }
        let is_named = expected_warps != 0 && (expected_warps != warps || bound.plan.has_arrivals);
        if is_named {
            self.note(index, number, EventKind::Arrive, trace);
        } else {
            trace.warps[index].sync(SyncKind::Block);
        }

        let state = &mut self.barriers.barriers[number];
        state.is_named = is_named;
        (state.arrivals, state.expected_warps) = (state.arrivals + 1, expected_warps);
        (state.voters, state.ayes) = (state.voters + voters, state.ayes + ayes);
        if barrier.action == BarrierAction::Arrive {
            self.wake(index, Barrier::default(), trace);
        } else {
            state.waiting |= 1 << index;
            self.barriers.runnable &= !(1 << index);
        }
        self.open_if_complete(number, trace)
    }

    fn open_if_complete(&mut self, number: usize, trace: &mut BlockTrace) -> Checked {
        let state = self.barriers.barriers[number];
        // A barrier of the whole block does not wait for threads that have exited.
        let is_whole = state.expected_warps == 0 || state.expected_warps as usize == self.warps.len();
        let expected = if is_whole { self.barriers.alive.count_ones() } else { state.expected_warps };
        // A counted barrier opens too once only warps that have exited could make up its count.
        let exited = self.warps.len() as u32 - self.barriers.alive.count_ones();
        let lacks_only_exited = state.waiting == self.barriers.alive && state.arrivals + exited >= expected;
        if state.arrivals == 0 || state.arrivals < expected && !lacks_only_exited {
            return Ok(());
        }
        if let Some(witness) = lanes(state.waiting).next() {
            if state.arrivals < state.expected_warps {
                let at = self.warps[witness].paths.parked[0].path.at - 1;
                self.block.bound.kernel.short_barrier.fetch_min(at, Ordering::Relaxed);
            }
            if is_whole {
                self.check_exits(witness, trace)?;
            }
        }
        self.barriers.barriers[number] = Barrier::default();
        self.barriers.runnable |= state.waiting;
        for index in lanes(state.waiting) {
            if state.is_named {
                self.note(index, number, EventKind::Wait, trace);
            }
            self.wake(index, state, trace);
        }
        self.barriers.phases[number] += u32::from(state.is_named);
        Ok(())
    }

    /// The event of a warp that is parked at a named barrier.
    fn note(&mut self, index: usize, number: usize, kind: fn(Phase) -> EventKind, trace: &mut BlockTrace) {
        let rank = if self.block.bound.cluster.count() > 1 { self.private.member as u8 } else { 0 };
        let phase =
            Phase { barrier: BarrierId::Named { rank, number: number as u8 }, number: self.barriers.phases[number] };
        let mut run = self.warp(index, trace);
        run.event(run.warp.paths.parked[0].path.at - 1, run.warp.paths.alive, kind(phase));
    }

    fn wake(&mut self, index: usize, state: Barrier, trace: &mut BlockTrace) {
        let mut run = self.warp(index, trace);
        while let Some(Parked { path, step }) = run.warp.paths.parked.pop() {
            let inst = &run.plan.insts[step];
            if let (Op::Barrier(barrier), &[dst]) = (inst.op, &inst.dst[..]) {
                let keeps = run.keeps_others(step, path.mask);
                let holds =
                    if barrier.action == BarrierAction::All { state.ayes == state.voters } else { state.ayes > 0 };
                match barrier.action {
                    BarrierAction::Count => run.set(dst, Value::uniform(state.ayes.into()), path.mask, keeps),
                    _ => run.set_predicate(dst, u32::from(holds).wrapping_neg(), path.mask, keeps),
                }
            }
            run.warp.paths.resume(path);
        }
    }

    /// A thread may return before a barrier. It may not go round the barrier and on to shared memory. Other accesses prove
    /// nothing, as compilers merge the last ones of a thread that returns with the same ones after the barrier.
    fn check_exits(&mut self, witness: usize, trace: &BlockTrace) -> Checked {
        let (bound, waiting) = (self.block.bound, self.warps[witness].paths.parked[0]);
        for (index, warp) in self.warps.iter().enumerate() {
            let exited = warp.threads & !warp.paths.alive;
            let mut suspects = exited & !std::mem::replace(&mut self.barriers.excused[index], exited);
            for access in trace.warps[index].accesses.iter().rev() {
                if suspects == 0 {
                    break;
                }
                let barrier = waiting.path.at - 1;
                let beyond = self.barriers.beyond.entry(barrier).or_insert_with(|| beyond(bound.program(), barrier));
                if access.mask & suspects != 0 && access.op.space == Space::Shared && beyond[access.site.0 as usize] {
                    let lane = (access.mask & suspects).trailing_zeros() as usize;
                    let thread = bound.launch.block.position((index * WARP_SIZE + lane) as u64);
                    let after = bound.program().site(access.site.0);
                    return self.diverged(
                        witness,
                        waiting,
                        format!("thread {thread} skips this barrier and goes on to use shared memory at {after}"),
                    );
                }
                if !beyond[access.site.0 as usize] {
                    suspects &= !access.mask;
                }
            }
        }
        Ok(())
    }

    pub(super) fn check_for_deadlock(&mut self) -> Checked {
        let Some(index) = lanes(self.barriers.alive).next() else { return Ok(()) };
        let detail =
            "it waits for ever, as the threads that it expects wait at another barrier, or the block has too few";
        self.diverged(index, self.warps[index].paths.parked[0], detail.into())
    }

    fn diverged(&mut self, index: usize, Parked { path, .. }: Parked, detail: String) -> Checked {
        self.warps[index].scope = path.scope;
        halt(FaultKind::DivergentBarrier, path.at - 1, path.mask, detail).map_err(|halt| (index, halt))
    }
}

/// Marks the instructions that can follow `barrier` but cannot lead to it.
fn beyond(program: &Program, barrier: At) -> Vec<bool> {
    let count = program.code.len();
    // One more node for each function stands for its return.
    let return_of = |at: At| (count + program.entries.partition_point(|&entry| entry <= at) - 1) as u32;
    let mut edges = Vec::new();
    for (inst, at) in program.code.iter().zip(0..) {
        match inst.op {
            Op::Call(entry) => edges.extend([(at, entry), (return_of(entry), at + 1)]),
            Op::Return => edges.push((at, return_of(at))),
            _ => edges.extend(program.successors(at).map(|next| (at, next))),
        }
    }
    let reach = |edges: &mut dyn Iterator<Item = (u32, u32)>| {
        let mut next = vec![Vec::new(); count + program.entries.len()];
        edges.for_each(|(from, to)| next[from as usize].push(to));
        reachable(next.len(), [barrier], |node| next[node as usize].iter().copied())
    };
    let after = reach(&mut edges.iter().copied());
    let before = reach(&mut edges.iter().map(|&(from, to)| (to, from)));
    after.into_iter().zip(before).map(|(after, before)| after && !before).collect()
}
