//! Guesses at what ptxas makes of the PTX, for machines that lack it. A guess that cannot settle a count gives a suspicion.

mod addresses;
mod merges;
mod sinking;
mod unrolling;

pub use merges::Merges;
pub use unrolling::MAX_BODY;
use warptally_core::{Cause, Suspicion};

use crate::analysis::{Flow, bypassing_copies, suspicion};
use crate::program::{At, Op, Program};

/// Every place where the machine code may make other accesses than the executor does.
pub fn suspicions(program: &Program, flow: &Flow, merges: &Merges) -> Vec<Suspicion> {
    let alone = |(at, cause)| (cause, at, vec![at]);
    let unrolled = unrolling::uneven_loops(program, flow).map(|body| (Cause::UnrolledLoop, body[0], body.to_vec()));
    let found = (unconverged(program, flow).into_iter().chain(unrolled))
        .chain(program.expanded.iter().map(|&at| alone((at, Cause::ExpandedAccess))))
        // A branch around a copy may become its guard.
        .chain(bypassing_copies(program).filter(|it| !it.1).map(|(at, _)| alone((at, Cause::PredicatedCopy))))
        .chain(sinking::movable_loads(program, flow).map(alone))
        .chain(merges.changeable.iter().map(|(&at, &cause)| alone((at, cause))));
    found.map(|(cause, at, code)| suspicion(program, cause, at, code)).collect()
}

/// Where lanes may part for good, each with the code that they run until a barrier gathers them. An instruction is
/// listed once, for the first place that leads to it.
fn unconverged(program: &Program, flow: &Flow) -> Vec<(Cause, At, Vec<At>)> {
    let instructions = || (0..).zip(&program.code);
    let calls = program.indirect_calls.iter().map(|&at| (at, Cause::IndirectCall));
    let recursive = instructions().filter(|(_, inst)| inst.op == Op::Save).map(|(at, _)| (at, Cause::Recursion));
    let mut returns_to = vec![Vec::new(); program.entries.len()];
    for (at, inst) in instructions() {
        if let Op::Call(entry) = inst.op {
            returns_to[program.function_of(entry)].push(at + 1);
        }
    }
    let mut seen = vec![false; program.code.len()];
    let follow = |(start, cause): (At, Cause)| {
        let (mut code, mut pending) = (Vec::new(), vec![start]);
        while let Some(at) = pending.pop() {
            let inst = &program.code[at as usize];
            if !inst.gathers_block() && !std::mem::replace(&mut seen[at as usize], true) {
                code.push(at);
                pending.extend(program.successors_and_callee(at));
                if inst.op == Op::Return {
                    pending.append(&mut returns_to[program.function_of(at)]);
                }
            }
        }
        (cause, start, code)
    };
    calls.chain(recursive).chain(flow.irregular_loops.iter().copied()).map(follow).collect()
}
