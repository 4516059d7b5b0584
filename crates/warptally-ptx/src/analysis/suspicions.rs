//! Where even the machine code does not settle a count, as it depends on timing or on how hardware counts.

use std::collections::BTreeSet;

use warptally_core::{Cause, Kind, Policy, SiteId, Suspicion, buffer_address};

use super::influence::depending_on;
use super::{Flow, Targets, propagate, varying_by_lane};
use crate::asynchronous::Mbarrier;
use crate::program::{At, Inst, MemoryOp, Op, Program, Reg, Source, StateSpace, reachable};

/// Only so many of a kernel's atomics are compared with its loads.
const MAX_ATOMICS: usize = 256;

pub fn suspicions(program: &Program, flow: &Flow) -> Vec<Suspicion> {
    let polling = flow.polling_loops.iter().map(|body| (Cause::PollingLoop, body[0], polls(program, body)));
    let found = polling
        .chain(flow.order_dependent.iter().map(|&at| (Cause::AtomicOrder, at, vec![at])))
        .chain(left_behind(program, flow))
        .chain(mixed_pointers(program).map(|at| (Cause::MixedPointer, at, vec![at])))
        .chain(bypassing_copies(program).filter(|it| it.1).map(|(at, _)| (Cause::PredicatedCopy, at, vec![at])))
        .chain(retried_atomics(program))
        .chain(recursion(program))
        .chain(timed(program, flow))
        .chain(racing_loads(program, flow));
    found.map(|(cause, at, code)| suspicion(program, cause, at, code)).collect()
}

/// Of the accesses among `code`.
pub fn suspicion(program: &Program, cause: Cause, at: At, code: Vec<At>) -> Suspicion {
    let accesses = code.into_iter().filter(|&at| program.code[at as usize].access().is_some());
    let mut accesses: Vec<_> = accesses.map(SiteId).collect();
    accesses.sort_unstable();
    Suspicion { cause, site: SiteId(at), accesses }
}

/// The accesses whose address, lanes or count depend on a timer or on where the block runs.
fn timed(program: &Program, flow: &Flow) -> Option<(Cause, At, Vec<At>)> {
    let marks = program.registers.iter().map(|it| u64::from(matches!(it.source, Source::Unsteady(_))));
    steered_by(program, flow, Cause::Timer, marks.collect())
}

/// Those that depend on a look at a word before its atomic, as in `if (x > *max) atomicMax(max, x)`.
fn racing_loads(program: &Program, flow: &Flow) -> Option<(Cause, At, Vec<At>)> {
    let word = |inst: &Inst, is_wanted: fn(&MemoryOp) -> bool| {
        inst.access().filter(|it| is_wanted(it)).map(|access| (access.space, inst.src[0], access.offset))
    };
    let updates = program.code.iter().filter_map(|inst| word(inst, |it| it.update.is_some() && !it.is_retried()));
    let updated = Vec::from_iter(updates.take(MAX_ATOMICS));
    let is_look =
        |inst: &&Inst| word(inst, |it| it.kind == Kind::Load && !it.polls()).is_some_and(|it| updated.contains(&it));
    let mut marks = vec![0; program.registers.len()];
    program.code.iter().filter(is_look).flat_map(|inst| &inst.dst).for_each(|&dst| marks[dst as usize] = 1);
    steered_by(program, flow, Cause::RacingLoad, marks)
}

/// `marks` has a 1 for each register that the `cause` sets.
fn steered_by(program: &Program, flow: &Flow, cause: Cause, mut marks: Vec<u64>) -> Option<(Cause, At, Vec<At>)> {
    marks.contains(&1).then_some(())?;
    propagate(
        program,
        &mut marks,
        |_, inst, sources| if inst.op == Op::Mbarrier(Mbarrier::Test) { 0 } else { sources },
    );
    let mut steered = vec![false; program.code.len()];
    for (at, inst) in (0..).zip(&program.code) {
        if inst.op != Op::Trap && inst.guard.is_some_and(|guard| marks[guard.predicate as usize] != 0) {
            steered.iter_mut().zip(depending_on(program, flow, at)).for_each(|(old, new)| *old |= new);
        }
        steered[at as usize] |= inst.access().is_some() && marks[inst.src[0] as usize] != 0;
    }
    let accesses = (0..).zip(&program.code).filter(|&(at, inst)| steered[at as usize] && inst.access().is_some());
    let accesses = Vec::from_iter(accesses.map(|(at, _)| at));
    Some((cause, *accesses.first()?, accesses))
}

/// The store of each `cp.async.cg`, and whether the copy has a guard or can leave out its source. The profiler works
/// out its wavefronts in code that it patches in, and gets them wrong for these.
pub fn bypassing_copies(program: &Program) -> impl Iterator<Item = (At, bool)> {
    let accesses = || (0..).zip(&program.code).filter(|(_, inst)| inst.access().is_some());
    let is_store =
        |inst: &Inst| inst.access().is_some_and(|it| (it.policy, it.kind) == (Policy::AsyncCopyBypassL1, Kind::Store));
    let copies = accesses().zip(accesses().skip(1)).filter(move |(_, (_, store))| is_store(store));
    copies.map(|((_, load), (at, store))| (at, store.guard.is_some() || load.src.len() > 1))
}

/// Machine code's loops of a shared load and a swap, which another warp can come between.
fn retried_atomics(program: &Program) -> impl Iterator<Item = (Cause, At, Vec<At>)> {
    let accesses = || (0..).zip(&program.code).filter_map(|(at, inst)| Some((at, inst.access()?)));
    let pairs = accesses().zip(accesses().skip(1)).filter(|(_, (_, access))| access.is_retried());
    pairs.map(|((load, ..), (swap, ..))| (Cause::RetriedAtomic, swap, vec![load, swap]))
}

/// All depths of a recursion share one convergence barrier, and the GPU lets lanes past it early. They stay apart
/// until a barrier of the block.
fn recursion(program: &Program) -> Option<(Cause, At, Vec<At>)> {
    let first = *program.recursive_calls.first()?;
    Some((Cause::Recursion, first, until(program, program.recursive_calls.iter().copied(), Inst::gathers_block)))
}

/// Lanes that poll in vain yield, and the rest of their warp does not wait for them after the loop. That takes a loop
/// whose lanes see different values, and do not act on them together.
fn left_behind(program: &Program, flow: &Flow) -> Option<(Cause, At, Vec<At>)> {
    flow.polling_loops.first()?;
    let varies = varying_by_lane(program);
    let parts = |inst: &Inst| {
        inst.access().is_some_and(MemoryOp::polls) && inst.dst.iter().any(|&result| varies[result as usize])
    };
    let is_whole_warp =
        |mask: Reg| matches!(program.registers[mask as usize].source, Source::Constant(it) if it as u32 == u32::MAX);
    let gathers = |inst: &Inst| {
        inst.gathers_block()
            || matches!(inst.op, Op::Collective(_)) && inst.guard.is_none() && is_whole_warp(inst.src[0])
    };
    let has = |body: &[At], wanted: &dyn Fn(&Inst) -> bool| body.iter().any(|&at| wanted(&program.code[at as usize]));
    let loops = flow.polling_loops.iter().filter(|body| has(body, &parts) && !has(body, &gathers));
    let heads = Vec::from_iter(loops.map(|body| body[0]));
    let (first, polling) = (*heads.first()?, BTreeSet::from_iter(flow.polling_loops.iter().flatten()));
    let after = until(program, heads.into_iter(), gathers).into_iter().filter(|at| !polling.contains(at));
    Some((Cause::AtomicOrder, first, after.collect()))
}

/// The code that lanes run from `starts`, before an instruction `gathers` them.
fn until(program: &Program, starts: impl Iterator<Item = At>, gathers: impl Fn(&Inst) -> bool + Copy) -> Vec<At> {
    let next = |at: At| program.successors(at).filter(move |_| !gathers(&program.code[at as usize]));
    let apart = reachable(program.code.len(), starts, next);
    (0..).zip(apart).filter_map(|(at, is_apart)| is_apart.then_some(at)).collect()
}

/// A polling loop with its callees, and its first look if the compiler has put that before it.
fn polls(program: &Program, body: &[At]) -> Vec<At> {
    let word = |at: At| {
        let inst = &program.code[at as usize];
        inst.access().filter(|it| it.polls()).map(|access| (access.space, inst.src[0], access.offset))
    };
    let (mut code, words) = (with_callees(program, body), Vec::from_iter(body.iter().filter_map(|&at| word(at))));
    let first_look = (0..body[0]).rev().find(|&at| word(at).is_some_and(|it| words.contains(&it)));
    code.extend(first_look.filter(|at| !body.contains(at)));
    code
}

fn with_callees(program: &Program, body: &[At]) -> Vec<At> {
    let callee = |&at: &At| if let Op::Call(entry) = program.code[at as usize].op { Some(entry) } else { None };
    let entries: Vec<_> = body.iter().filter_map(callee).collect();
    if entries.is_empty() {
        return body.to_vec();
    }
    let mut inside = reachable(program.code.len(), entries, |at| program.successors_and_callee(at));
    body.iter().for_each(|&at| inside[at as usize] = true);
    (0..).zip(inside).filter_map(|(at, is_inside)| is_inside.then_some(at)).collect()
}

/// The accesses through a pointer that may be local or global.
fn mixed_pointers(program: &Program) -> impl Iterator<Item = At> {
    let pointers = vec![Some(buffer_address(0)); program.constant_bytes.div_ceil(8) as usize];
    let pointers = super::Pointers { in_constants: pointers, in_variables: 0, mapped: 0 };
    let targets = if program.local_bytes > 0 { Targets::new(program, 1, &pointers).of } else { Vec::new() };
    (0..).zip(targets).filter_map(|(at, targets): (At, u64)| {
        let may_be = |space| targets & Targets::all_in(space) != 0;
        let is_generic = program.code[at as usize].access()?.space == StateSpace::Generic;
        (is_generic && may_be(StateSpace::Local) && may_be(StateSpace::Global)).then_some(at)
    })
}
