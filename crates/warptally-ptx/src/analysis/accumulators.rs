//! Where a kernel uses the results of a warpgroup's products, which it must have waited for.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::alu::{Alu, Func};
use crate::program::{At, Op, Program};

/// The first use of each accumulator in each run of instructions with no jump or wait between them, in rising order.
/// Compilers copy accumulators that are under way and ptxas removes the copies, so those are no uses. Machine code has
/// none either, as ptxas adds the waits that it misses.
pub fn readers_of_products(program: &Program, is_target: &[bool]) -> Vec<At> {
    let products = program.code.iter().filter(|inst| matches!(inst.op, Op::Product(it) if it.warpgroup.is_some()));
    let products = products.filter(|_| program.assembled.is_none());
    let accumulators = FxHashMap::from_iter(products.flat_map(|inst| inst.dst.iter().map(|&dst| (dst, inst.dst[0]))));
    let (mut readers, mut seen) = (Vec::new(), FxHashSet::default());
    for (inst, at) in program.code.iter().zip(0..).take_while(|_| !accumulators.is_empty()) {
        if is_target[at as usize] || matches!(inst.op, Op::Product(_)) {
            seen.clear();
        }
        if inst.guard.is_none() && !matches!(inst.op, Op::Product(_) | Op::Compute(Alu { func: Func::Move, .. })) {
            let new = inst.src.iter().filter_map(|src| accumulators.get(src)).filter(|&&first| seen.insert(first));
            readers.extend((new.count() > 0).then_some(at));
        }
    }
    readers
}
