//! Steps on registers, for values of any form and any set of lanes.

use warptally_core::{SyncKind, WARP_SIZE, lanes};

use super::values::{EXPANDED, UNIFORM, Value};
use super::{Outcome, Run};
use crate::alu::vector::{self, Lanes};
use crate::alu::{Alu, Func};
use crate::plan::{Slot, ZERO};
use crate::program::Op;

/// The scratch lanes that results are made in. Those before it hold operands.
pub const RESULT: usize = 4;

impl Run<'_, '_> {
    /// Runs a step that the inner loop has no case for.
    #[inline(never)]
    pub(super) fn general(&mut self, index: usize, mask: u32) -> Outcome<()> {
        let inst = &self.plan.insts[index];
        let keeps = self.keeps_others(index, mask);
        match inst.op {
            _ if mask == 0 => {}
            Op::Access(_) => self.access(index, mask)?,
            Op::Fence { invalidates_l1, is_within_block } => {
                let fence = if is_within_block { SyncKind::BlockFence } else { SyncKind::Fence };
                let kinds = [fence].into_iter().chain(invalidates_l1.then_some(SyncKind::InvalidateL1));
                kinds.for_each(|kind| self.trace.warps[self.index].sync(kind));
            }
            Op::Product(ref product) => self.product(index, product, mask)?,
            Op::ReadsProduct => self.check_accumulators(index, mask)?,
            Op::Bulk(ref copy) => self.bulk(index, copy, mask)?,
            Op::Mbarrier(action) => self.mbarrier(index, action, mask)?,
            Op::Order(ordering) => self.order(index, ordering, mask),
            Op::ClusterBarrier { .. } => self.arrive_in_cluster(index, mask),
            Op::ActiveMask => self.set(inst.dst[0], Value::uniform(mask.into()), mask, keeps),
            Op::Convergence(convergence) => self.converge(index, convergence, mask, keeps),
            Op::Save | Op::Restore => self.save_or_restore(index, mask),
            _ => self.compute(index, mask, keeps),
        }
        Ok(())
    }

    /// Whether the step must leave the other lanes of its results as they are.
    #[inline]
    pub(super) fn keeps_others(&self, index: usize, mask: u32) -> bool {
        self.plan.steps[index].preserves_before > 0 && mask != self.warp.paths.alive
    }

    #[inline(never)]
    pub(super) fn compute(&mut self, index: usize, mask: u32, keeps: bool) {
        let inst = &self.plan.insts[index];
        let slot = |operand: usize| inst.src.get(operand).copied().unwrap_or(ZERO);
        let slots = [slot(0), slot(1), slot(2), slot(3)];
        let values = [self.value(slots[0]), self.value(slots[1]), self.value(slots[2]), self.value(slots[3])];
        let is_uniform = values.iter().fold(0, |all, value| all | value.form) == UNIFORM;
        let (dst, bases) = (inst.dst[0], [values[0].base, values[1].base, values[2].base, values[3].base]);
        match &inst.op {
            Op::Logic(logic) => self.set_predicate(dst, logic.apply(bases[0], bases[1]) as u32, mask, keeps),
            Op::Test(alu) if is_uniform => {
                self.set_predicate(dst, (alu.apply(bases) as u32).wrapping_neg(), mask, keeps)
            }
            Op::Test(alu) => {
                let ([a, b, ..], _) = self.operands(&slots[..2]);
                let result = vector::test(alu, a, b, mask);
                self.set_predicate(dst, result, mask, keeps);
            }
            Op::Compute(Alu { func: Func::Move, flush: false, .. }) if keeps || values[0].form == EXPANDED => {
                self.copy(dst, slots[0], mask, keeps)
            }
            Op::Compute(alu) if is_uniform => self.set(dst, Value::uniform(alu.apply(bases)), mask, keeps),
            Op::Compute(alu)
                if let Some(value) =
                    self.bitwise(alu, values[0], values[1]).or_else(|| self.divide(alu, values[0], values[1])) =>
            {
                self.set(dst, value, mask, keeps)
            }
            Op::Compute(alu) => {
                let may_be_pattern = !keeps && alu.is_integer() && values.iter().all(|value| value.form != EXPANDED);
                let (operands, result) = self.operands(&inst.src);
                vector::compute(alu, operands, if may_be_pattern { u32::MAX } else { mask }, result);
                let (memo, result) = (&mut self.block.memos[index], &self.block.scratch[RESULT]);
                match may_be_pattern.then(|| self.block.patterns.recognise(memo, result, alu.result_bits())) {
                    None | Some(EXPANDED) => self.set_result(dst, mask, keeps),
                    Some(form) => self.warp.values[dst as usize] = Value { base: result[0], form },
                }
            }
            _ => match bases[2] as u32 & mask {
                0 => self.copy(dst, slots[1], mask, keeps),
                all if all == mask => self.copy(dst, slots[0], mask, keeps),
                some => {
                    let ([a, b, ..], result) = self.operands(&slots[..2]);
                    *result = *b;
                    vector::blend(some, a, result);
                    self.set_result(dst, mask, keeps);
                }
            },
        }
    }

    /// Compilers write sums as `or` when no bit can carry. Such steps leave a pattern as it is, or remove it.
    #[inline(always)]
    fn bitwise(&self, alu: &Alu, a: Value, b: Value) -> Option<Value> {
        let (patterned, other) = if b.form == UNIFORM { (a, b) } else { (b, a) };
        let bits = self.block.patterns.extents[patterned.form as usize].bits;
        if other.form != UNIFORM || patterned.form == EXPANDED || patterned.base & bits != 0 {
            return None;
        }
        let (base, form) = match alu.func {
            Func::Or if other.base & bits == 0 => (patterned.base | other.base, patterned.form),
            Func::Xor if other.base & bits == 0 => (patterned.base ^ other.base, patterned.form),
            Func::And if other.base & bits == 0 => (patterned.base & other.base, UNIFORM),
            Func::And if other.base & bits == bits => (patterned.base & other.base, patterned.form),
            _ => return None,
        };
        (!alu.paired).then_some(Value { base, form })
    }

    /// Where all lanes have one quotient, a division removes a pattern and a remainder leaves it as it is.
    #[inline(always)]
    fn divide(&self, alu: &Alu, a: Value, b: Value) -> Option<Value> {
        let is_division = matches!(alu.func, Func::Div | Func::Rem | Func::Shr);
        if !is_division || a.form == EXPANDED || b.form != UNIFORM || !alu.is_plain() || !alu.is_integer() {
            return None;
        }
        let (extent, largest) = (&self.block.patterns.extents[a.form as usize], alu.ty.range().1 as u64);
        let min = a.base.wrapping_add(extent.min) & alu.ty.mask();
        let divisor = if alu.func == Func::Shr { 1_u64.unbounded_shl(b.base as u32) } else { b.base & alu.ty.mask() };
        let quotient =
            min.checked_div(divisor).filter(|_| divisor <= largest && min.saturating_add(extent.span) < largest)?;
        let remainder = min - quotient * divisor;
        (remainder + extent.span < divisor).then(|| match alu.func {
            Func::Rem => Value { base: remainder.wrapping_sub(extent.min), ..a },
            _ => Value::uniform(quotient),
        })
    }

    /// The lanes of up to four slots, and room for a result.
    #[inline(always)]
    pub(super) fn operands(&mut self, slots: &[Slot]) -> ([&Lanes; 4], &mut Lanes) {
        let [expansions @ .., result] = &mut *self.block.scratch;
        let mut operands = [&[0; WARP_SIZE]; 4];
        for ((operand, expansion), &slot) in operands.iter_mut().zip(expansions).zip(slots) {
            let value = self.warp.values[slot as usize];
            *operand = if value.form == EXPANDED {
                &self.warp.lanes[slot as usize]
            } else {
                self.block.patterns.expand(value, expansion);
                expansion
            };
        }
        (operands, result)
    }

    #[inline]
    pub(super) fn lane(&self, slot: Slot, lane: usize) -> u64 {
        match self.value(slot) {
            Value { form: EXPANDED, .. } => self.warp.lanes[slot as usize][lane],
            Value { base, form } => base.wrapping_add_signed(self.block.patterns.offsets[form as usize][lane]),
        }
    }

    fn copy(&mut self, dst: Slot, src: Slot, mask: u32, keeps: bool) {
        match self.value(src) {
            Value { form: EXPANDED, .. }
                if let (Ok([from, into]), EXPANDED) = (
                    self.warp.lanes.get_disjoint_mut([src as usize, dst as usize]),
                    self.warp.values[dst as usize].form,
                ) =>
            {
                if keeps {
                    vector::blend(mask, from, into)
                } else {
                    *into = *from
                }
            }
            Value { form: EXPANDED, .. } => {
                self.block.scratch[RESULT] = self.warp.lanes[src as usize];
                self.set_result(dst, mask, keeps);
            }
            value => self.set(dst, value, mask, keeps),
        }
    }

    /// `value` is not expanded.
    #[inline]
    pub(super) fn set(&mut self, dst: Slot, value: Value, mask: u32, keeps: bool) {
        if keeps && self.value(dst) != value {
            self.block.patterns.expand(value, &mut self.block.scratch[RESULT]);
            self.set_result(dst, mask, keeps);
        } else {
            self.warp.values[dst as usize] = value;
        }
    }

    /// Takes the lanes from the scratch result.
    #[inline]
    pub(super) fn set_result(&mut self, dst: Slot, mask: u32, keeps: bool) {
        let old = std::mem::replace(&mut self.warp.values[dst as usize], Value { base: 0, form: EXPANDED });
        let (result, lanes) = (&self.block.scratch[RESULT], &mut self.warp.lanes[dst as usize]);
        if !keeps {
            *lanes = *result;
            return;
        }
        if old.form != EXPANDED {
            self.block.patterns.expand(old, lanes);
        }
        vector::blend(mask, result, lanes);
    }

    #[inline]
    pub(super) fn set_predicate(&mut self, dst: Slot, bits: u32, mask: u32, keeps: bool) {
        let kept = if keeps { self.value(dst).base as u32 & !mask } else { 0 };
        self.warp.values[dst as usize] = Value::uniform((bits & mask | kept).into());
    }

    fn save_or_restore(&mut self, index: usize, mask: u32) {
        let inst = &self.plan.insts[index];
        for &slot in &inst.src {
            for lane in lanes(mask) {
                let value = self.lane(slot, lane);
                self.warp.saved[lane].push(value);
            }
        }
        for &slot in inst.dst.iter().rev() {
            let mut bits = 0;
            for lane in lanes(mask) {
                let value = self.warp.saved[lane].pop().unwrap_or(0);
                self.block.scratch[RESULT][lane] = value;
                bits |= value as u32 & 1 << lane;
            }
            if self.plan.predicates[slot as usize] {
                self.set_predicate(slot, bits, mask, true);
            } else {
                self.set_result(slot, mask, true);
            }
        }
    }
}
