//! Skips the middle of a long loop, in a run that is only for its traffic.
//!
//! A warp is watched for two periods of the loop's trips. If both take the same steps, each operand has moved by some
//! amount. The loop goes on that way for as long as every test keeps its outcome and every operation stays linear. The
//! warp jumps to the last such period and runs it, so each access is still checked at both ends of its range.

use warptally_core::{Policy, TracePosition, WARP_SIZE, lanes};

use super::drift::{self, Moving};
use super::values::{EXPANDED, UNIFORM, Value};
use super::{Run, Tally};
use crate::alu::vector::Lanes;
use crate::limits::SKIPPED_WORK;
use crate::plan::{Code, Plan, Slot};
use crate::program::{BarrierAction, Op};

/// The trips of a period that are tried in turn: for a plain loop, for a ring of stages, and for a mask.
const PERIODS: [u32; 3] = [1, 12, 256];
const MAX_PERIOD_STEPS: usize = 1 << 14;
/// A skip of fewer warp instructions does not pay for its proof.
const MIN_GAIN: u64 = 1 << 14;

/// One warp's attempts.
#[derive(Default)]
pub struct Watch {
    /// The block's work at which the next may begin.
    pub next_attempt: u64,
    failures: usize,
    attempt: Option<Attempt>,
    steps: Vec<Seen>,
    /// The lanes of the expanded values among those of `steps` and [`Attempt::states`], whose `base` is an index here.
    expanded: Vec<Lanes>,
    /// Warp instructions and flops, as in the block's tally.
    pub tally: Tally,
}

struct Attempt {
    /// The step that branches back.
    latch: usize,
    period: u32,
    trips: u32,
    /// The loops around the warp, times [`PERIODS`].
    candidates: usize,
    /// At the start of each period so far.
    states: Vec<State>,
}

struct State {
    variables: Vec<Value>,
    mask: u32,
    steps: usize,
    tally: Tally,
    trace: TracePosition,
}

/// A step that ran, with its operands.
struct Seen {
    index: u32,
    mask: u32,
    active: u32,
    operands: [Value; 4],
}

impl Watch {
    pub fn start(&mut self, first_attempt: u64) {
        (self.next_attempt, self.failures, self.attempt) = (first_attempt, 0, None);
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.attempt.is_some()
    }
}

impl Run<'_, '_> {
    /// At a branch back that the whole path takes. Each attempt is at another loop around it, or another period.
    #[cold]
    pub(super) fn begin_watch(&mut self, branch: usize) {
        let is_around = |&&latch: &&usize| latch >= branch && self.plan.steps[latch].a as usize <= branch;
        let latches = Vec::from_iter(self.plan.latches.iter().rev().filter(is_around));
        let (watch, candidates) = (&mut self.warp.watch, latches.len() * PERIODS.len());
        let turn = watch.failures % candidates;
        let (latch, period) = (*latches[turn % latches.len()], PERIODS[turn / latches.len()]);
        watch.attempt = Some(Attempt { latch, period, trips: 0, candidates, states: Vec::new() });
        watch.steps.clear();
        watch.expanded.clear();
    }

    fn end_watch(&mut self, has_paid: bool) {
        let watch = &mut self.warp.watch;
        let Some(Attempt { candidates, .. }) = watch.attempt.take() else { return };
        watch.failures += usize::from(!has_paid);
        let is_round_over = !has_paid && watch.failures.is_multiple_of(candidates);
        let wait = if is_round_over { self.block.executed().saturating_mul(3) } else { 0 };
        watch.next_attempt = self.block.executed().saturating_add(wait);
        self.trace.release(self.index);
    }

    /// Before each step of a warp that is watched.
    #[inline(never)]
    pub(super) fn observe(&mut self, index: usize, mask: u32) {
        let (step, inst) = (&self.plan.steps[index], &self.plan.insts[index]);
        let Some(attempt) = &self.warp.watch.attempt else { return };
        let has_left = index > attempt.latch || index < self.plan.steps[attempt.latch].a as usize;
        let since = self.warp.watch.steps.len() - attempt.states.last().map_or(0, |state| state.steps);
        if has_left && !self.is_diverged(mask) || since == MAX_PERIOD_STEPS || !can_repeat(self.plan, index) {
            return self.end_watch(false);
        }
        let (mut operands, active) = ([Value::default(); 4], self.guarded(step, mask));
        if active != 0 && !attempt.states.is_empty() {
            let count = if step.computes || inst.access().is_some() { 4 } else { 1 };
            operands.iter_mut().zip(&inst.src).take(count).for_each(|(operand, &slot)| *operand = self.kept(slot));
        }
        self.warp.watch.steps.push(Seen { index: index as u32, mask, active, operands });
    }

    fn is_diverged(&self, mask: u32) -> bool {
        mask != self.warp.paths.alive
    }

    fn kept(&mut self, slot: Slot) -> Value {
        let (value, watch) = (self.value(slot), &mut self.warp.watch);
        if value.form != EXPANDED {
            return value;
        }
        watch.expanded.push(self.warp.lanes[slot as usize]);
        Value { base: watch.expanded.len() as u64 - 1, ..value }
    }

    /// After a branch that the whole path took.
    #[inline(never)]
    pub(super) fn count_trip(&mut self, branch: usize, mask: u32) {
        let Some(attempt) = self.warp.watch.attempt.as_mut().filter(|attempt| attempt.latch == branch) else { return };
        attempt.trips += 1;
        if (attempt.trips - 1) % attempt.period != 0 {
            return;
        } else if !self.warp.paths.ready.is_empty() || !self.warp.paths.parked.is_empty() {
            return self.end_watch(false);
        }
        let variables = self.plan.variables.clone().map(|slot| self.kept(slot as Slot)).collect();
        let (watch, trace) = (&mut self.warp.watch, self.trace.hold(self.index));
        let states = &mut watch.attempt.as_mut().expect("it is on").states;
        states.push(State { variables, mask, steps: watch.steps.len(), tally: watch.tally, trace });
        if let Ok(states) = <[State; 3]>::try_from(std::mem::take(states)).map_err(|fewer| *states = fewer) {
            let gain = self.skip(&states).unwrap_or(0);
            self.end_watch(gain >= MIN_GAIN);
        }
    }

    /// Gives the warp instructions that it skipped.
    fn skip(&mut self, [first, second, third]: &[State; 3]) -> Option<u64> {
        (first.mask == second.mask && second.mask == third.mask).then_some(())?;
        let mut moves = Vec::new();
        for (slot, ((&a, &b), &c)) in
            self.plan.variables.clone().zip(first.variables.iter().zip(&second.variables).zip(&third.variables))
        {
            let distance = self.distance(b, c, u32::MAX).filter(|&it| self.distance(a, b, u32::MAX) == Some(it))?;
            (distance == 0 || !self.plan.predicates[slot]).then_some(())?;
            moves.extend((distance != 0).then_some((slot, distance)));
        }
        let steps = &self.warp.watch.steps;
        let (before, after) = (&steps[first.steps..second.steps], &steps[second.steps..]);
        let work = (third.tally[0] - second.tally[0]).max(1);
        let mut last = (before.len() == after.len()).then_some(SKIPPED_WORK / work + 3)?;
        // The test that ends the loop comes last, and shortens the search for all others.
        for (before, after) in before.iter().zip(after).rev() {
            last = self.last_alike(before, after, last).filter(|&last| last > 2)?;
        }

        let periods = last - 2;
        self.trace.repeat(self.index, [first.trace, second.trace], periods).then_some(())?;
        for (slot, distance) in moves {
            let add = |value: &mut u64| *value = value.wrapping_add(distance.wrapping_mul(periods));
            match &mut self.warp.values[slot] {
                Value { form: EXPANDED, .. } => self.warp.lanes[slot].iter_mut().for_each(add),
                Value { base, .. } => add(base),
            }
        }
        (0..third.tally.len())
            .for_each(|kind| self.block.tally[kind] += periods * (third.tally[kind] - second.tally[kind]));
        self.block.skipped += periods * work;
        Some(periods * work)
    }

    /// The last period, up to `limit`, in which a step goes on as it did from the first to the second.
    fn last_alike(&self, before: &Seen, after: &Seen, limit: u64) -> Option<u64> {
        ((before.index, before.mask, before.active) == (after.index, after.mask, after.active)).then_some(())?;
        if before.operands == after.operands {
            return Some(limit);
        }
        let mut moves = [0; 4];
        for (distance, (&from, &to)) in moves.iter_mut().zip(before.operands.iter().zip(&after.operands)) {
            *distance = self.distance(from, to, before.active)?;
        }
        match &self.plan.insts[before.index as usize].op {
            _ if moves == [0; 4] => Some(limit),
            Op::Access(_) => {
                (!self.plan.steps[before.index as usize].computes && moves[1..] == [0; 3]).then_some(limit)
            }
            Op::Select => (moves[2] == 0).then_some(limit),
            op @ (Op::Compute(alu) | Op::Test(alu)) => {
                let is_uniform = before.operands.iter().all(|value| value.form == UNIFORM);
                let mut active = lanes(before.active).take(if is_uniform { 1 } else { WARP_SIZE });
                active.try_fold(limit, |limit, lane| {
                    let moving = Moving { starts: before.operands.map(|value| self.lane_of(value, lane)), moves };
                    drift::last_alike(alu, matches!(op, Op::Test(_)), moving, limit)
                })
            }
            _ => None,
        }
    }

    /// How far a kept value has moved, if that is the same in all lanes of `mask`.
    fn distance(&self, from: Value, to: Value, mask: u32) -> Option<u64> {
        if from.form == to.form && from.form != EXPANDED {
            return Some(to.base.wrapping_sub(from.base));
        }
        let mut distances = lanes(mask).map(|lane| self.lane_of(to, lane).wrapping_sub(self.lane_of(from, lane)));
        distances.next().filter(|&first| distances.all(|other| other == first))
    }

    fn lane_of(&self, kept: Value, lane: usize) -> u64 {
        match kept.form {
            EXPANDED => self.warp.watch.expanded[kept.base as usize][lane],
            form => kept.base.wrapping_add_signed(self.block.patterns.offsets[form as usize][lane]),
        }
    }
}

/// Whether a step depends on nothing but its operands, and leaves nothing behind but its results and the trace.
fn can_repeat(plan: &Plan, index: usize) -> bool {
    let (step, inst) = (&plan.steps[index], &plan.insts[index]);
    match inst.op {
        _ if step.code == Code::Wait => false,
        // Its lanes drop out where another access would fault.
        Op::Access(access) if access.policy == Policy::Prefetch || step.omits => false,
        Op::Access(access) => !step.computes || !access.writes() && !access.polls(),
        // The warp gets ahead of the others, which is harmless only if none waits for what another computes.
        Op::Barrier(barrier) => barrier.action == BarrierAction::Wait && !plan.warps_interact,
        Op::Call(_) | Op::Return | Op::Save | Op::Restore => false,
        Op::Product(_) | Op::Bulk(_) | Op::Mbarrier(_) | Op::ClusterBarrier { .. } => false,
        _ => inst.src.len() <= 4,
    }
}
