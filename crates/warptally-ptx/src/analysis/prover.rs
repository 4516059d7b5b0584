//! Proves something of whole boxes of blocks.
//!
//! One abstract thread stands for a box of threads and blocks. Where it cannot decide a branch, the box is cut and each
//! part is run again. If every thread takes one path in all blocks of a box, so does every warp.

use std::collections::BTreeMap;

use warptally_core::BlockBox;

use super::Slice;
use super::leap::{Head, MIN_TRIPS, leap};
use super::linear::Doubt;
use super::thread::{Region, Thread};
use crate::bind::Bound;
use crate::limits;
use crate::program::{At, Op, Reg, Source, StateSpace};

pub const MAX_BOXES: usize = 256;
/// Abstract instructions of one attempt.
const BUDGET: u64 = 3_000_000;
const MAX_SYMBOLS: usize = 1 << 20;
const NESTED_LEAPS: u32 = 3;

/// What is to hold in each box of more than one block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal<'p> {
    /// Each thread takes one path.
    Paths,
    /// It also traps in all or none, and makes the same choices between values.
    PathsAndChoices,
    /// No access is out of bounds, and no thread traps.
    Bounds,
    /// Each test that has one value for a thread's whole life, and whose register has a mark, comes out alike.
    InvariantTests { marks: &'p [u64] },
}

/// A branch back to the head of a loop, and how many calls deep it is.
type Latch = (usize, usize);

pub struct Prover<'p> {
    bound: &'p Bound<'p>,
    slice: &'p Slice,
    goal: Goal<'p>,
    budget: u64,
    /// How many leaps may yet be tried one within another.
    leaps: u32,
    has_leapt: bool,
    /// For each invariant instruction, whether its result was known in every box.
    invariants: BTreeMap<usize, bool>,
}

impl<'p> Prover<'p> {
    pub fn new(bound: &'p Bound<'p>, slice: &'p Slice, goal: Goal<'p>) -> Self {
        Self { bound, slice, goal, budget: BUDGET, leaps: NESTED_LEAPS, has_leapt: false, invariants: BTreeMap::new() }
    }

    /// Boxes that make up the grid. If there is no proof: those found so far, and then the one that it stopped at.
    pub fn prove(&mut self) -> Result<Vec<BlockBox>, Vec<BlockBox>> {
        let (mut boxes, mut pending) = (Vec::new(), vec![Region::whole(self.bound.launch)]);
        'boxes: while let Some(region) = pending.pop() {
            let mut parts = if region.blocks().size.count() == 1 { Vec::new() } else { vec![region] };
            while let Some(part) = parts.pop() {
                match self.run(&part) {
                    Ok(()) => {}
                    // A leap may have forgotten what would settle it.
                    Err(Doubt::Trips | Doubt::Data) if self.has_leapt && std::mem::take(&mut self.leaps) > 0 => {
                        parts.push(part)
                    }
                    Err(Doubt::Cut { axis: axis @ ..3, at }) => parts.extend(part.cut(axis, at)),
                    Err(Doubt::Cut { axis, at }) if boxes.len() + pending.len() < MAX_BOXES => {
                        pending.extend(region.cut(axis, at));
                        continue 'boxes;
                    }
                    Err(_) => return Err([boxes, vec![region.blocks()]].concat()),
                }
            }
            boxes.push(region.blocks());
        }
        Ok(boxes)
    }

    /// The invariant instructions that give one result in each box, in rising order.
    pub fn settled(&self) -> Vec<usize> {
        self.invariants.iter().filter_map(|(&at, &is_decided)| is_decided.then_some(at)).collect()
    }

    fn spend(&mut self, instructions: u64, thread: &Thread) -> Result<(), Doubt> {
        self.budget = self
            .budget
            .checked_sub(instructions)
            .filter(|_| thread.symbols.count() < MAX_SYMBOLS)
            .ok_or(Doubt::Data)?;
        Ok(())
    }

    /// Runs all threads of a region as one, to their end.
    fn run(&mut self, region: &Region) -> Result<(), Doubt> {
        let program = self.bound.program();
        let mut thread = Thread::new(self.bound, region);
        self.spend(program.registers.len() as u64 / 4, &thread)?;
        if let Goal::InvariantTests { marks } = self.goal {
            return self.run_invariants(thread, marks);
        }
        self.follow(&mut thread, 0, None).map(drop)
    }

    /// Runs a thread from `next` on. Gives whether it took the branch `until`, and stopped there, before it ended.
    fn follow(&mut self, thread: &mut Thread, mut next: At, until: Option<Latch>) -> Result<bool, Doubt> {
        let program = self.bound.program();
        let (is_strict, checks) = (self.goal == Goal::PathsAndChoices, self.goal == Goal::Bounds);
        // For each loop: its trips since the last leap, and its last head if the next may leap.
        let mut loops = BTreeMap::<Latch, (u64, Option<Head>)>::new();
        loop {
            self.spend(1, thread)?;
            if let Some(detour) = self.slice.skipping(next) {
                next = detour.end;
                continue;
            }
            let at = next as usize;
            let (inst, computes) = (&program.code[at], self.slice.computes[at]);
            next += 1;
            if !computes && (inst.is_pure() || inst.access().is_some_and(|it| it.space == StateSpace::Constant)) {
                continue;
            }
            let guard =
                inst.guard.map_or(Ok(true), |it| thread.truths[it.predicate as usize].map(|holds| holds != it.negated));
            match (guard, inst.op) {
                (Ok(false), _) => {}
                (_, Op::Trap | Op::Refuse(_)) if checks => return Err(guard.err().unwrap_or(Doubt::Data)),
                (Err(doubt), Op::Trap | Op::Refuse(_)) if doubt == Doubt::Data || !is_strict => {}
                (Err(Doubt::Data), _) if inst.is_pure() => thread.forget(inst),
                (Err(doubt), _) => return Err(doubt),
                (_, Op::Exit | Op::Trap | Op::Refuse(_)) => return Ok(false),
                (_, Op::Branch(_)) if until == Some((at, thread.calls.len())) => return Ok(true),
                (_, Op::Branch(head)) if self.leaps > 0 && head < next => {
                    let latch = (at, thread.calls.len());
                    let (trips, before) = loops.entry(latch).or_default();
                    self.leaps -= 1;
                    let trip = |thread: &mut Thread| {
                        let copied = self.spend(program.registers.len() as u64 / 4, thread);
                        copied.and_then(|()| self.follow(thread, head, Some(latch))) == Ok(true)
                    };
                    let has_leapt = before.take().is_some_and(|before| leap(thread, &before, &program.registers, trip));
                    self.leaps += 1;
                    self.has_leapt |= has_leapt;
                    *trips = if has_leapt { 0 } else { *trips + 1 };
                    // A loop that allows no leap is tried ever more rarely.
                    *before = (*trips >= MIN_TRIPS && trips.is_power_of_two()).then(|| Head::of(thread));
                    next = head;
                }
                (_, Op::Branch(target)) => next = target,
                (_, Op::Call(_)) if thread.calls.len() == limits::CALL_DEPTH as usize => return Err(Doubt::Data),
                (_, Op::Call(entry)) => thread.calls.push(std::mem::replace(&mut next, entry)),
                // Another call may come to the same loop, but that is no trip of it.
                (_, Op::Return) if until.is_some_and(|(_, depth)| depth == thread.calls.len()) => return Ok(false),
                (_, Op::Return) => next = thread.calls.pop().ok_or(Doubt::Data)?,
                (_, Op::Bulk(_) | Op::Mbarrier(_)) if checks => return Err(Doubt::Data),
                (_, Op::Product(product)) if checks && product.warpgroup.is_some() => return Err(Doubt::Data),
                (_, Op::Access(_)) if checks => super::bounds::access(thread, self.bound, at)?,
                _ => {
                    self.spend(inst.src.len() as u64 / 4, thread)?;
                    thread.step(self.bound, inst, computes, is_strict)?;
                }
            }
        }
    }

    /// Evaluates each instruction that alone sets its register, from registers of the same kind.
    fn run_invariants(&mut self, mut thread: Thread, marks: &[u64]) -> Result<(), Doubt> {
        let program = self.bound.program();
        self.spend(program.code.len() as u64, &thread)?;
        let mut is_invariant = Vec::from_iter(program.registers.iter().map(|it| it.source != Source::Instructions));
        let writers = program.writers();
        for (at, inst) in
            program.code.iter().enumerate().filter(|&(at, inst)| self.slice.computes[at] && inst.is_pure())
        {
            let Some(dst) = inst.dst.first().map(|&dst| dst as usize) else { continue };
            if writers[dst].len() > 1 || inst.guard.is_some() || !inst.src.iter().all(|&src| is_invariant[src as usize])
            {
                continue;
            }
            is_invariant[dst] = true;
            thread.step(self.bound, inst, true, false)?;
            match thread.truths[dst] {
                _ if marks[dst] == 0 => {}
                _ if !program.is_predicate(dst as Reg) => {
                    *self.invariants.entry(at).or_insert(true) &= thread.numbers[dst].known().is_some()
                }
                _ if !matches!(inst.op, Op::Test(_)) => {}
                Err(cut @ Doubt::Cut { .. }) => return Err(cut),
                truth => *self.invariants.entry(at).or_insert(true) &= truth.is_ok(),
            }
        }
        Ok(())
    }
}
