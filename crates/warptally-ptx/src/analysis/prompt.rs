//! Which loads and stores a warp issues straight after the one before, without waiting.

use warptally_core::Kind;

use crate::asynchronous::Mbarrier;
use crate::program::{Op, Program, StateSpace};

/// The most instructions between two stores. An H100 merged a sixth of the stores that had two trips of a
/// four-instruction loop between them. One that waits for the result of another counts twice.
const MAX_BETWEEN: u32 = 8;

/// For each instruction. Machine code waits where it first uses a loaded value. PTX has its arithmetic among its
/// accesses, and ptxas moves that out of the way, so it waits only where an access needs the value.
pub fn prompt_accesses(program: &Program) -> Vec<bool> {
    let is_scheduled = program.assembled.is_some();
    let max_between = if is_scheduled { MAX_BETWEEN } else { 2 * MAX_BETWEEN };
    let mut starts_trip = vec![false; program.code.len() + 1];
    for (at, inst) in program.code.iter().enumerate() {
        if let Op::Branch(target) = inst.op {
            starts_trip[target as usize] |= target as usize <= at;
        }
    }
    // A register is under way if it has the number of the present burst of loads.
    let (mut burst_of, mut burst, mut has_loads) = (vec![0; program.registers.len()], 1, false);
    let (mut since_store, mut last_store, mut written_at) = (u32::MAX, 0, vec![0; program.registers.len()]);
    let mut prompt = vec![false; program.code.len()];
    for (at, inst) in program.code.iter().enumerate() {
        let access = inst.access().filter(|it| !matches!(it.space, StateSpace::Shared | StateSpace::Constant));
        let is_dependent = inst.reads().any(|register| burst_of[register as usize] == burst);
        let ends_trip = matches!(inst.op, Op::Branch(target) if target as usize <= at);
        let is_boundary = starts_trip[at]
            || ends_trip
            || matches!(inst.op, Op::Barrier(_) | Op::Call(_) | Op::Mbarrier(Mbarrier::Test));
        let waits = is_boundary || is_dependent && (is_scheduled || !inst.is_pure());
        if waits {
            (burst, has_loads) = (burst + 1, false);
        }
        since_store = if is_boundary { u32::MAX } else { since_store };
        let kind = access.map(|access| access.kind);
        prompt[at] = if kind == Some(Kind::Store) { since_store <= max_between } else { has_loads };
        let is_chained = is_scheduled && inst.reads().any(|register| written_at[register as usize] > last_store);
        inst.dst.iter().for_each(|&dst| written_at[dst as usize] = at);
        (since_store, last_store) = match kind {
            Some(Kind::Store) => (0, at),
            _ => (since_store.saturating_add(inst.work << u32::from(is_chained)), last_store),
        };
        let is_load = kind.is_some_and(|kind| kind != Kind::Store);
        has_loads |= is_load || matches!(inst.op, Op::Bulk(_));
        // A copy's own accesses follow each other at once.
        prompt[at] |= matches!(inst.op, Op::Bulk(_));
        let is_under_way = is_load || is_dependent && !waits;
        inst.dst.iter().for_each(|&dst| burst_of[dst as usize] = if is_under_way { burst } else { 0 });
    }
    prompt
}
