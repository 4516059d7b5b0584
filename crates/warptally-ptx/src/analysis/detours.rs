//! Finds the branches that need not be run to know a kernel's traffic.
//!
//! Compilers expand a division or an `erf` into a fast path and a slow one, chosen by the data. Neither touches
//! memory and the lanes meet again, so unless the result steers something, both can be left out, and with them the data.

use std::ops::Range;

use super::propagate;
use crate::program::{At, Collective, Convergence, Inst, Op, Program, Source, StateSpace};

/// The longest that is looked for, in instructions.
const MAX_LENGTH: usize = 1 << 14;

const BY_DATA: u64 = 1;
const BY_LANE: u64 = 2;

/// Each starts with its branch, is entered nowhere else, and is left only at its end. They are disjoint and sorted.
pub fn detours(program: &Program) -> Vec<Range<At>> {
    let is_by_lane = |source| matches!(source, Source::Thread(_) | Source::Lane);
    let mut marks = Vec::from_iter(program.registers.iter().map(|it| if is_by_lane(it.source) { BY_LANE } else { 0 }));
    propagate(program, &mut marks, |_, inst, sources| match inst.op {
        Op::Access(access) if access.update.is_some() || access.space == StateSpace::Local => BY_DATA | BY_LANE,
        Op::Access(_) => sources | BY_DATA,
        Op::Compute(alu) | Op::Test(alu) if !alu.is_integer() => sources | BY_DATA,
        _ => sources,
    });
    // For each instruction, the first and the last that jump to it.
    let mut entered_from = vec![None; program.code.len()];
    for (at, inst) in program.code.iter().enumerate() {
        if let Op::Branch(target) = inst.op {
            entered_from[target as usize].get_or_insert((at, at)).1 = at;
        }
    }

    let (mut detours, mut at) = (Vec::new(), 0);
    while let Some(inst) = program.code.get(at) {
        let mark = inst.guard.map_or(0, |guard| marks[guard.predicate as usize]);
        let is_candidate = matches!(inst.op, Op::Branch(_)) && mark & BY_DATA != 0;
        let end = is_candidate.then(|| end_of_detour(program, &entered_from, at)).flatten();
        // Where lanes can part, machine code must also gather them again.
        let meets = |&end: &usize| {
            let next = program.code[end..].iter().find(|inst| !inst.is_pure());
            mark & BY_LANE == 0
                || program.assembled.is_none()
                || next
                    .is_some_and(|it| matches!(it.op, Op::Collective(Collective::Reconverge(_))) && it.guard.is_none())
        };
        let end = end.filter(meets);
        detours.extend(end.map(|end| at as At..end as At));
        at = end.unwrap_or(at + 1);
    }
    detours
}

fn end_of_detour(program: &Program, entered_from: &[Option<(usize, usize)>], start: usize) -> Option<usize> {
    // One bit for each convergence barrier that is set up within.
    let (mut end, mut last_entry, mut barriers) = (start + 1, start, 0_u32);
    for (at, Inst { op, .. }) in program.code.iter().enumerate().skip(start).take(MAX_LENGTH) {
        if at == end {
            return (last_entry < end).then_some(end);
        }
        if let Some((first, last)) = entered_from[at].filter(|_| at > start) {
            last_entry = last_entry.max(if first < start { usize::MAX } else { last });
        }
        match *op {
            Op::Branch(target) if target as usize > start => end = end.max(target as usize),
            Op::Convergence(Convergence::Enter(number)) => barriers |= 1 << number,
            Op::Convergence(Convergence::Break(number)) | Op::Collective(Collective::Reconverge(number))
                if barriers >> number & 1 == 1 => {}
            Op::Access(access) if access.space == StateSpace::Constant => {}
            _ if program.code[at].is_pure() => {}
            _ => return None,
        }
    }
    None
}
