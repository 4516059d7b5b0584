//! Proves that the blocks which did not run stay in bounds.

use warptally_core::{Dim3, Fill, Kind, Policy, buffer_address, locate};

use super::linear::{Doubt, Linear};
use super::prover::{Goal, Prover};
use super::thread::{Thread, deciding};
use super::{Slice, Targets};
use crate::alu::{Outcomes, Ty};
use crate::bind::Bound;
use crate::program::{MemoryOp, StateSpace};

/// What is known of a launch's bounds without running it.
pub struct BoundsProof {
    /// Whether no block but the `suspects` can leave its bounds or trap.
    pub is_complete: bool,
    /// Blocks that the proof could not cover. Only running them tells.
    pub suspects: Vec<Dim3>,
}

pub fn prove_bounds(bound: &Bound) -> BoundsProof {
    let slice = Slice::steering(bound.program(), &bound.kernel.flow, &bound.targets, false);
    let proof = Prover::new(bound, &slice, Goal::Bounds).prove();
    let (Ok(boxes) | Err(boxes)) = &proof;
    let singles = boxes.iter().filter(|it| it.size.count() == 1);
    let last = boxes.last().filter(|last| proof.is_err() && last.size.count() > 1);
    BoundsProof {
        is_complete: proof.is_ok() && !indexes_constants(bound),
        suspects: last.into_iter().chain(singles).map(|it| it.first).collect(),
    }
}

/// Whether an address in constant memory differs between blocks. Those are no traffic, so the prover does not follow them.
fn indexes_constants(bound: &Bound) -> bool {
    let (inputs, mut code) = (super::classes::dependencies(bound, &[]), bound.program().code.iter());
    code.any(|inst| {
        inst.access().is_some_and(|it| it.space == StateSpace::Constant) && inputs[inst.src[0] as usize] != 0
    })
}

/// Makes the access at `at`, if all threads of the region are in bounds with it.
pub fn access(thread: &mut Thread, bound: &Bound, at: usize) -> Result<(), Doubt> {
    let inst = &bound.program().code[at];
    let access = inst.access().expect("it is an access");
    let is_empty = deciding(inst).iter().any(|&bytes| thread.numbers[bytes as usize].known() == Some(0));
    if access.space != StateSpace::Constant && access.policy != Policy::Prefetch && !is_empty {
        let address = thread.numbers[inst.src[0] as usize];
        let address = thread.symbols.add(&address, &Linear::constant(access.offset as u64), 1);
        check(thread, bound, at, access, &address)?;
    }
    thread.forget(inst);
    if let Some((min, max)) = loaded_range(bound, at, access).filter(|_| deciding(inst).is_empty()) {
        inst.dst.iter().for_each(|&dst| thread.numbers[dst as usize] = thread.symbols.between(min, max, Doubt::Data));
    }
    Ok(())
}

fn check(thread: &mut Thread, bound: &Bound, at: usize, access: &MemoryOp, address: &Linear) -> Result<(), Doubt> {
    let is_wide = matches!(access.space, StateSpace::Global | StateSpace::Generic);
    let ty = if is_wide { Ty::U64 } else { Ty::U32 };
    let symbols = &mut thread.symbols;
    let min = symbols.min(address, ty).ok_or_else(|| symbols.doubt(&[*address]))? as u64;
    let space = if access.space == StateSpace::Generic { StateSpace::of_generic(min) } else { access.space };
    let window = if is_wide { space.window() } else { 0 };
    let (start, size) = match space {
        StateSpace::Shared => {
            let reserved = if is_wide { bound.program().reserved_shared() } else { 0 };
            let (start, size) = bound.targets.shared_extent(bound.program(), at, bound.shared_bytes);
            (window + reserved + start, size)
        }
        StateSpace::Local => (window, bound.local_bytes),
        StateSpace::Constant => (window, bound.program().constant_bytes),
        _ => {
            let buffer = locate(min).0;
            bound
                .sizes
                .get(buffer)
                .map(|&size| (buffer_address(buffer), size))
                .ok_or_else(|| symbols.doubt(&[*address]))?
        }
    };
    let last = start + size.checked_sub(access.width.into()).ok_or(Doubt::Data)?;
    for (limit, beyond) in [(start, Outcomes::LESS), (last, Outcomes::GREATER)] {
        if symbols.compare(address, &Linear::constant(limit), ty, beyond)? {
            return Err(Doubt::Data);
        }
    }
    Ok(())
}

/// The values that a load can give, if it reads the elements of a buffer whose fill says, and which nothing writes.
fn loaded_range(bound: &Bound, at: usize, access: &MemoryOp) -> Option<(i128, i128)> {
    let targets = bound.targets.of[at];
    let mut buffers = (0..bound.sizes.len()).filter(|&index| Targets::buffer(index) & targets != 0);
    let buffer = bound.buffer(buffers.next().filter(|_| buffers.next().is_none())?)?;
    let (min, max) = match buffer.fill {
        Fill::Zeros => (0, 0),
        Fill::Below { bound, .. } => (0, i128::from(bound) - 1),
        Fill::Integers { first, count: count @ 1.., .. } => (first.into(), i128::from(first) + i128::from(count) - 1),
        Fill::Step(step @ 0..) => (0, i128::from(step) * i128::from(buffer.len.saturating_sub(1))),
        _ => return None,
    };
    let is_plain =
        access.kind == Kind::Load && !buffer.element.is_float() && access.element.bytes() == buffer.element.size();
    let is_constant = targets & !Targets::all_in(StateSpace::Global) == 0 && targets & bound.written == 0;
    (is_plain && is_constant && !access.element.is_float() && max <= access.element.range().1).then_some((min, max))
}
