//! Proves which blocks run the same instructions on the same lanes.

use warptally_core::{BlockBox, Dim3};

use super::prover::{Goal, MAX_BOXES, Prover};
use super::thread::{deciding, is_choice};
use super::{Slice, propagate};
use crate::asynchronous::Mbarrier;
use crate::bind::Bound;
use crate::program::{Op, Reg, Source};

/// A value's marks say which axes of the block's index it depends on, or that it depends on memory that can vary.
const BY_DATA: u64 = 1 << 3;

pub fn classes(bound: &Bound) -> Option<Vec<BlockBox>> {
    if bound.launch.grouping.is_cooperative {
        return None;
    }
    let slice = Slice::traffic(bound.program(), &bound.kernel.flow, &bound.targets);
    let whole = BlockBox { first: Dim3::default(), size: bound.launch.grid };
    let marks = dependencies(bound, &[]);
    if decisions(bound, &slice, &marks, true) == 0 {
        return Some(vec![whole]);
    }
    // Bounds checks and clamps are worth a class each, but not worth having no classes at all.
    let by_running = |goal| Prover::new(bound, &slice, goal).prove().ok();
    by_running(Goal::PathsAndChoices).or_else(|| by_running(Goal::Paths)).or_else(|| {
        // Loops may be too long to run through. Then the tests that no loop changes are settled by themselves, and each
        // position along an axis that still decides anything is a class.
        let mut prover = Prover::new(bound, &slice, Goal::InvariantTests { marks: &marks });
        let (boxes, settled) = prover.prove().map_or((vec![whole], Vec::new()), |boxes| (boxes, prover.settled()));
        apart_along(&boxes, decisions(bound, &slice, &dependencies(bound, &settled), false))
    })
}

/// For each register. The instructions `settled` give the same in all blocks of a class.
pub fn dependencies(bound: &Bound, settled: &[usize]) -> Vec<u64> {
    let (program, targets) = (bound.program(), &bound.targets.of);
    let axis = |source| match source {
        Source::Block(axis) => 1 << axis,
        // The blocks of one rank make no box.
        Source::Rank if bound.cluster.count() > 1 => BY_DATA,
        _ => 0,
    };
    let mut marks: Vec<_> = program.registers.iter().map(|it| axis(it.source)).collect();
    // A guard that varies is itself a decision, so its effect on the result need not be followed.
    propagate(program, &mut marks, |at, inst, sources| match inst.op {
        Op::Access(_) if sources != 0 || targets[at] & bound.written != 0 => BY_DATA,
        // Every wait ends, or its block faults.
        Op::Mbarrier(Mbarrier::Test) => 0,
        Op::Product(_) | Op::Mbarrier(_) => BY_DATA,
        _ if settled.binary_search(&at).is_ok() => 0,
        _ => sources,
    });
    marks
}

/// The marks of all that decides a path, and of traps and choices between values if `is_strict`.
fn decisions(bound: &Bound, slice: &Slice, marks: &[u64], is_strict: bool) -> u64 {
    let union = |registers: &[Reg]| registers.iter().fold(0, |all, &register| all | marks[register as usize]);
    let if_strict = |marks: u64| if is_strict && marks & BY_DATA == 0 { marks } else { 0 };
    bound.program().code.iter().zip(&slice.computes).zip(0..).fold(0, |all, ((inst, &computes), at)| {
        let guard = union(inst.guard.map(|guard| guard.predicate).as_slice());
        let choice = union(if inst.op == Op::Select { &inst.src[2..] } else { &inst.src });
        all | match inst.op {
            _ if slice.skipping(at).is_some() || inst.is_pure() && !computes => 0,
            Op::Trap | Op::Refuse(_) => if_strict(guard),
            _ if is_choice(inst) => guard | if_strict(choice),
            _ => guard | union(deciding(inst)),
        }
    })
}

/// Cuts boxes into slices of one block along the marked axes.
fn apart_along(boxes: &[BlockBox], marks: u64) -> Option<Vec<BlockBox>> {
    let slices = boxes.iter().flat_map(|&BlockBox { first, size }| {
        let [x, y, z] =
            [(1, size.x), (2, size.y), (4, size.z)].map(|(axis, size)| if marks & axis == 0 { 1 } else { size });
        let (count, size) = (Dim3::new(x, y, z), Dim3::new(size.x / x, size.y / y, size.z / z));
        let slice = move |at: Dim3| BlockBox { first: Dim3::new(first.x + at.x, first.y + at.y, first.z + at.z), size };
        (0..count.count()).map(move |index| slice(count.position(index)))
    });
    Some(Vec::from_iter(slices.take(MAX_BOXES + 1))).filter(|slices| marks & BY_DATA == 0 && slices.len() <= MAX_BOXES)
}
