//! Finds global loads that ptxas may delete, or move down into the branch that alone uses them.
//!
//! The rules were read from the machine code of ptxas 13.0 for `sm_90`. It takes the arithmetic on a loaded value along
//! with the load. It moves no load into a loop, or past one or a check that may trap, and only a `.nc` load past a
//! global write, a barrier or a fence.

use rustc_hash::FxHashSet;
use warptally_core::{Cause, Kind, Policy};

use crate::analysis::Flow;
use crate::program::{At, Inst, Op, Program, Reg, StateSpace};

/// Instructions that all searches together may visit. The loads left over are taken to stay where they are.
const BUDGET: usize = 1 << 23;

/// The loads that the machine code may make less often than the PTX does, and why.
pub fn movable_loads<'p>(program: &'p Program, flow: &'p Flow) -> impl Iterator<Item = (At, Cause)> {
    let (readers, writers) = (program.index_by(|inst| inst.reads()), program.writers());
    let mut search = Search { program, flow, readers, writers, budget: BUDGET };
    let loads = program.code.iter().zip(0..).filter(|(inst, _)| {
        inst.access().is_some_and(|it| it.kind == Kind::Load && may_be_global(it.space) && !it.polls())
            && !inst.dst.is_empty()
    });
    loads.filter_map(move |(_, at)| {
        let value = search.value_of(at)?;
        if value.uses.is_empty() {
            return Some((at, Cause::UnusedLoad));
        }
        search.sinks(&value)?.then_some((at, Cause::SunkLoad))
    })
}

fn may_be_global(space: StateSpace) -> bool {
    matches!(space, StateSpace::Global | StateSpace::Generic)
}

/// What becomes of a load's result.
struct Value {
    load: At,
    /// Its own registers, and those of the arithmetic that can move with it.
    registers: FxHashSet<Reg>,
    /// The instructions that read those and cannot move.
    uses: FxHashSet<At>,
}

/// Its methods give `None` once the budget is spent.
struct Search<'p> {
    program: &'p Program,
    flow: &'p Flow,
    readers: Vec<Vec<At>>,
    writers: Vec<Vec<At>>,
    budget: usize,
}

impl<'p> Search<'p> {
    fn visit(&mut self, at: At) -> Option<&'p Inst> {
        self.budget = self.budget.checked_sub(1)?;
        Some(&self.program.code[at as usize])
    }

    /// Whether its results go straight to their readers: not into another function, nor to be merged with other values.
    fn can_move(&self, at: At) -> bool {
        let function = |at: At| self.program.function_of(at);
        self.program.code[at as usize].dst.iter().all(|&dst| match self.readers[dst as usize][..] {
            [] => true,
            [first, ..] => self.writers[dst as usize].len() == 1 && function(first) == function(at),
        })
    }

    fn value_of(&mut self, load: At) -> Option<Value> {
        let mut value = Value { load, registers: FxHashSet::default(), uses: FxHashSet::default() };
        let mut pending = vec![load];
        while let Some(at) = pending.pop() {
            let inst = self.visit(at)?;
            if (at == load || inst.is_pure()) && self.can_move(at) {
                let new = inst.dst.iter().filter(|&&dst| value.registers.insert(dst));
                pending.extend(new.flat_map(|&dst| &self.readers[dst as usize]));
            } else {
                value.uses.insert(at);
            }
        }
        Some(value)
    }

    /// Moves the load down for as long as all its uses lie ahead, and says whether some lanes then go round it.
    fn sinks(&mut self, value: &Value) -> Option<bool> {
        let program = self.program;
        let load = &program.code[value.load as usize];
        if value.uses.contains(&value.load) {
            return Some(false);
        }
        let is_read_only = load.access().is_some_and(|access| access.policy == Policy::ReadOnly);
        let stops = |at: At| {
            value.uses.contains(&at)
                || match program.code[at as usize].op {
                    Op::Access(access) => !is_read_only && access.writes() && may_be_global(access.space),
                    Op::Barrier(_) | Op::Fence { .. } | Op::Mbarrier(_) | Op::ClusterBarrier { .. } => !is_read_only,
                    Op::Trap => true,
                    _ => false,
                }
        };
        let (mut at, mut passed) = (value.load + 1, FxHashSet::from_iter([value.load]));
        while passed.insert(at) {
            let inst = self.visit(at)?;
            if stops(at) {
                // Guarded arithmetic becomes a selection, which needs the value in every lane.
                let is_alike = |&other: &At| {
                    let other = &program.code[other as usize];
                    other.guard == inst.guard && !other.is_pure()
                };
                let is_new = inst.guard != load.guard
                    && inst.guard.is_some_and(|guard| !value.registers.contains(&guard.predicate));
                return Some(is_new && value.uses.contains(&at) && value.uses.iter().all(is_alike));
            }
            at = match (inst.op, inst.guard) {
                (Op::Exit | Op::Return, Some(_)) => return Some(true),
                (Op::Branch(target), Some(_)) => {
                    for side in [at + 1, target] {
                        if self.region([side], value.load)?.is_disjoint(&value.uses) {
                            return Some(true);
                        }
                    }
                    // Both sides lead to a use, so the load can only move on to where they meet.
                    let Some(&join) = self.flow.joins[at as usize].last() else { break };
                    let between = self.region([at + 1, target], join)?;
                    if between.contains(&at) || between.iter().any(|&at| stops(at)) {
                        break;
                    }
                    if between.iter().any(|&at| matches!(program.code[at as usize].op, Op::Exit | Op::Return)) {
                        return Some(true);
                    }
                    join
                }
                (Op::Branch(target), None) => target,
                (_, None) if inst.leaves() => break,
                _ => at + 1,
            };
        }
        Some(false)
    }

    /// The instructions that can be reached from `starts` without passing `end`.
    fn region<const N: usize>(&mut self, starts: [At; N], end: At) -> Option<FxHashSet<At>> {
        let (mut seen, mut pending) = (FxHashSet::default(), starts.to_vec());
        while let Some(at) = pending.pop() {
            if at != end && seen.insert(at) {
                self.visit(at)?;
                pending.extend(self.program.successors(at));
            }
        }
        Some(seen)
    }
}
