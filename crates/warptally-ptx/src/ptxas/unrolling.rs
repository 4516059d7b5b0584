//! Finds loops that ptxas may unroll although their lanes go round different numbers of times.
//!
//! It runs the odd iterations first, so such lanes fall out of step. The rules were read from the machine code of ptxas
//! 13.0 for `sm_90`: the loop is short, counts by a constant, and has no atomic and no branch but its own.

use crate::alu::Func;
use crate::analysis::{Flow, varying_by_lane};
use crate::program::{At, Inst, Op, Program, Reg, StateSpace};

/// ptxas unrolls a body of 45 instructions, and not one of 85.
pub const MAX_BODY: usize = 84;

/// The instructions of each such loop that has a global access, its head first.
pub fn uneven_loops<'f>(program: &Program, flow: &'f Flow) -> impl Iterator<Item = &'f [At]> {
    let varies = varying_by_lane(program);
    let is_uneven = move |test: &Inst| test.src.iter().any(|&src| varies[src as usize]);
    flow.short_loops.iter().map(Vec::as_slice).filter(move |body| counting_test(program, body).is_some_and(&is_uneven))
}

/// The comparison that ends the loop, if ptxas would unroll it.
fn counting_test<'p>(program: &'p Program, body: &[At]) -> Option<&'p Inst> {
    let code = || body.iter().map(|&at| &program.code[at as usize]);
    let accesses = || code().filter_map(Inst::access);
    if body.iter().any(|at| program.no_unroll.binary_search(at).is_ok())
        || code().any(|inst| matches!(inst.op, Op::Call(_)))
        || accesses().any(|access| access.update.is_some())
        || !accesses().any(|access| matches!(access.space, StateSpace::Global | StateSpace::Generic))
    {
        return None;
    }
    let writer = |register: Reg| only(code().filter(|inst| inst.dst.contains(&register)));
    let ways_out = code().filter(|inst| inst.leaves() || matches!(inst.op, Op::Branch(_)));
    let test = writer(only(ways_out.filter_map(|inst| inst.guard))?.predicate)?;

    // The register that this one is a copy of, give or take a constant.
    let earlier = |&register: &Reg| {
        let inst = writer(register)?;
        let Op::Compute(alu) = inst.op else { return None };
        let variables = inst.src.iter().copied().filter(|&src| program.constant(src).is_none());
        only(variables).filter(|_| matches!(alu.func, Func::Move | Func::Add | Func::Sub))
    };
    // Only a cycle of such steps is longer than the body.
    let counts = |register: Reg| std::iter::successors(Some(register), earlier).nth(body.len()).is_some();
    let is_fixed = |register: Reg| code().all(|inst| !inst.dst.contains(&register));
    let [a, b] = test.src[..] else { return None };
    (counts(a) && is_fixed(b) || counts(b) && is_fixed(a)).then_some(test)
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
