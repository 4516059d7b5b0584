//! Which buffers can receive a value that two right runs need not agree on.

use warptally_core::Kind;

use super::{Flow, Targets, propagate};
use crate::alu::{Func, Ty};
use crate::asynchronous::Bulk;
use crate::program::{At, Inst, MemoryOp, Op, Program, Reg, Source, StateSpace, reachable};

/// Where such values come from.
#[derive(Clone, Copy, Debug)]
pub enum Nondeterminism<'a> {
    /// The contents of these buffers and, if `shared`, of shared memory.
    Memory { buffers: &'a [usize], shared: bool },
    /// What atomics return, what an exchange leaves behind, and timers.
    AtomicOrder,
    /// Approximate arithmetic, arithmetic that ptxas may fuse, and sums of floats by atomics.
    Rounding,
}

/// The objects, as a set of [`Targets`], that `source` can reach through registers, memory and branches.
pub fn influenced(program: &Program, flow: &Flow, targets: &Targets, source: Nondeterminism) -> u64 {
    let update = |inst: &Inst| inst.access().and_then(|access| access.update);
    let writers = program.writers();
    let is_float = |register: Reg| {
        writers[register as usize]
            .iter()
            .any(|&at| matches!(program.code[at as usize].op, Op::Compute(alu) if alu.ty.is_float()))
    };
    let starts = |at: usize, inst: &Inst| match source {
        Nondeterminism::Memory { .. } => false,
        Nondeterminism::AtomicOrder => {
            // An exchange whose old value goes unused is how a tensor map is published.
            let is_blind = inst.dst.is_empty() && targets.writes[at] & !targets.maps == 0;
            inst.access().is_some_and(|access| access.kind == Kind::Atomic && !access.is_retried() && !is_blind)
                || inst.src.iter().any(|&src| matches!(program.registers[src as usize].source, Source::Unsteady(_)))
        }
        Nondeterminism::Rounding => {
            program.inexact.binary_search(&(at as At)).is_ok()
                || matches!(inst.op, Op::Product(product) if product.sums[1].is_float())
                || matches!(inst.op, Op::Bulk(Bulk { update: Some((_, ty)), .. }) if ty.is_none_or(Ty::is_float))
                || update(inst).is_some_and(|alu| alu.ty.is_float())
                || inst.access().is_some_and(MemoryOp::is_retried) && is_float(inst.src[1])
        }
    };
    // An integer sum, minimum or maximum is the same in any order.
    let commutes = |inst: &Inst| {
        let swaps = update(inst).is_some_and(|alu| matches!(alu.func, Func::Exchange | Func::CompareAndSwap));
        matches!(source, Nondeterminism::AtomicOrder) && update(inst).is_some() && !swaps
    };
    let mut objects = match source {
        Nondeterminism::Memory { buffers, shared } => {
            let shared = if shared { Targets::all_in(StateSpace::Shared) } else { 0 };
            buffers.iter().fold(shared, |all, &buffer| all | Targets::buffer(buffer))
        }
        _ => 0,
    };
    let (mut marks, mut steered) = (vec![0; program.registers.len()], vec![false; program.code.len()]);
    loop {
        propagate(program, &mut marks, |at, inst, sources| {
            let reads = targets.reads[at] & objects != 0;
            sources | u64::from(reads || steered[at] || starts(at, inst))
        });
        let mut has_grown = false;
        for (at, inst) in program.code.iter().enumerate() {
            let is_marked = |register: u32| marks[register as usize] != 0;
            // A check that can only trap changes nothing in a run that ends.
            if !steered[at] && inst.op != Op::Trap && inst.guard.is_some_and(|guard| is_marked(guard.predicate)) {
                steered.iter_mut().zip(depending_on(program, flow, at as At)).for_each(|(old, new)| *old |= new);
                has_grown = true;
            }
            let is_changed = steered[at] || inst.reads().any(is_marked) || starts(at, inst) && !commutes(inst);
            let passes_on = matches!(inst.op, Op::Bulk(_)) && targets.reads[at] & objects != 0;
            if (is_changed || passes_on) && targets.writes[at] & !objects != 0 {
                objects |= targets.writes[at];
                has_grown = true;
            }
        }
        if !has_grown {
            return objects;
        }
    }
}

/// The instructions whose running depends on the guard of the one at `at`.
pub fn depending_on(program: &Program, flow: &Flow, at: At) -> Vec<bool> {
    let until = |end: Option<At>| {
        let next = |from| program.successors_and_callee(from).filter(move |&next| Some(next) != end);
        reachable(program.code.len(), [at], next)
    };
    match program.code[at as usize].op {
        Op::Branch(_) | Op::Exit | Op::Return => {
            let exits = |inside: &Vec<bool>| program.code.iter().zip(inside).any(|(it, &is)| is && it.op == Op::Exit);
            let mut regions = flow.joins[at as usize].iter().rev().map(|&join| until(Some(join)));
            regions.find(|region| !exits(region)).unwrap_or_else(|| until(None))
        }
        _ => until(Some(at + 1)),
    }
}
