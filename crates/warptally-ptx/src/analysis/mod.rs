//! What can be known of a kernel without running it on data.

mod accumulators;
mod bounds;
mod classes;
mod detours;
mod flow;
mod influence;
mod leap;
mod linear;
mod liveness;
mod polling;
mod prompt;
mod prover;
mod pruning;
mod registers;
mod slice;
mod suspicions;
mod targets;
mod thread;
mod unset;
mod uses;

pub use accumulators::readers_of_products;
pub use bounds::{BoundsProof, prove_bounds};
pub use classes::classes;
pub use flow::{Flow, leaders};
pub use influence::{Nondeterminism, influenced};
pub use prompt::prompt_accesses;
pub use pruning::pruned;
pub use registers::estimate_registers;
pub use slice::Slice;
pub use suspicions::{bypassing_copies, suspicion, suspicions};
pub use targets::{Pointers, Targets};
pub use unset::unset_variables;
pub use uses::{agreeing_lanes, stores_one_value, uses};

use warptally_core::Kind;

use crate::program::{Inst, Op, Program, Source, StateSpace};

/// Spreads marks from each instruction's sources to its results until nothing changes, in whatever order the
/// instructions run. `rule` gets the union of the marks of the sources and gives those of the results.
pub fn propagate(program: &Program, marks: &mut [u64], mut rule: impl FnMut(usize, &Inst, u64) -> u64) {
    let readers = program.index_by(|inst| inst.src.iter().copied());
    let mut pending: Vec<_> = (0..program.code.len() as u32).rev().collect();
    while let Some(at) = pending.pop() {
        let inst = &program.code[at as usize];
        // These hand each register its own earlier value.
        if matches!(inst.op, Op::Save | Op::Restore) {
            continue;
        }
        let result = rule(at as usize, inst, inst.src.iter().fold(0, |all, &src| all | marks[src as usize]));
        for &dst in &inst.dst {
            if result & !marks[dst as usize] != 0 {
                marks[dst as usize] |= result;
                pending.extend(&readers[dst as usize]);
            }
        }
    }
}

/// For each register, whether the lanes of a warp may have different values in it.
pub fn varying_by_lane(program: &Program) -> Vec<bool> {
    let by_lane = |source| u64::from(matches!(source, Source::Thread(_) | Source::Lane));
    let mut varies: Vec<_> = program.registers.iter().map(|register| by_lane(register.source)).collect();
    propagate(program, &mut varies, |_, inst, sources| {
        sources | u64::from(inst.access().is_some_and(|it| it.kind == Kind::Atomic || it.space == StateSpace::Local))
    });
    varies.into_iter().map(|mark| mark != 0).collect()
}
