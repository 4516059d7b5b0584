//! The inner loop. It handles unexpanded values and undivided branches itself, and passes everything else on.

use warptally_core::{Access, SiteId, buffer_address};

use super::paths::{NO_SCOPE, Path};
use super::values::{EXPANDED, UNIFORM, Value};
use super::{Outcome, Run, Stop};
use crate::alu::Outcomes;
use crate::plan::{Code, Slot, Step};
use crate::program::At;

const REGION_BYTES: u64 = buffer_address(0);

/// Whether a path goes on with its next step.
pub enum Next {
    Step,
    /// It has exited, or waits somewhere, or has been queued again.
    OtherPath,
    OtherWarp,
}

impl Run<'_, '_> {
    pub(super) fn run(&mut self) -> Outcome<Stop> {
        loop {
            while let Some(path) = self.warp.paths.ready.pop() {
                let next = if self.warp.watch.is_on() { self.follow_watched(path) } else { self.follow::<false>(path) };
                if let Next::OtherWarp = next? {
                    return Ok(Stop::Yielded);
                }
            }
            if self.warp.paths.alive == 0 {
                return Ok(Stop::Exited);
            }
            if !self.unblock()? {
                return Ok(Stop::Barrier);
            }
        }
    }

    #[inline(never)]
    fn follow_watched(&mut self, path: Path) -> Outcome<Next> {
        self.follow::<true>(path)
    }

    #[inline(always)]
    fn follow<const IS_WATCHED: bool>(&mut self, path: Path) -> Outcome<Next> {
        let steps = &self.plan.steps[..];
        let Path { at: mut uncounted, mut mask, scope } = path;
        self.warp.scope = scope;
        let mut others_at = self.warp.paths.earliest_other(mask);
        let mut next = self.plan.step_at[uncounted as usize] as usize;
        loop {
            let (index, step) = (next, &steps[next]);
            next += 1;
            if IS_WATCHED {
                self.observe(index, mask);
            }
            macro_rules! set_or_compute {
                ($quick:expr) => {
                    match $quick {
                        Some(value) if others_at >= step.preserves_before => {
                            self.warp.values[step.dst as usize] = value
                        }
                        _ => self.compute(index, mask, others_at < step.preserves_before),
                    }
                };
            }
            match step.code {
                Code::Add => set_or_compute!(self.add(index, step)),
                Code::MulAdd => set_or_compute!(self.multiply_add(index, step)),
                Code::MulAddWide => set_or_compute!(self.multiply_add_wide(index, step)),
                Code::Compare(outcomes) => set_or_compute!(self.compare(step, outcomes)),
                Code::Logic(logic) => {
                    set_or_compute!(Some(Value::uniform(
                        logic.apply(self.value(step.a).base, self.value(step.b).base)
                    )));
                }
                Code::Select => set_or_compute!(self.select(step, mask)),
                Code::Mask | Code::Enter(_) => {
                    if let Code::Enter(number) = step.code {
                        self.warp.paths.broken[usize::from(number)] &= !mask;
                    }
                    self.set(step.dst, Value::uniform(mask.into()), mask, others_at < step.preserves_before);
                }
                Code::Reconverge
                    if mask == self.warp.paths.alive || self.value(step.a) == Value::uniform(mask.into()) => {}
                Code::Global => {
                    let active = self.guarded(step, mask);
                    if active != 0 && !self.global(index, step, active) {
                        self.access(index, active)?;
                    }
                }
                Code::Shared => {
                    let active = self.guarded(step, mask);
                    if active != 0 && !self.shared(index, step, active) {
                        self.access(index, active)?;
                    }
                }
                Code::Local => {
                    let active = self.guarded(step, mask);
                    if active != 0 && (step.computes || !self.local(step, active)) {
                        self.access(index, active)?;
                    }
                }
                Code::Compute => self.compute(index, mask, others_at < step.preserves_before),
                Code::General => self.general(index, self.guarded(step, mask))?,
                Code::Branch => {
                    let taken = self.guarded(step, mask);
                    if taken != 0 {
                        self.count::<IS_WATCHED>(uncounted, step.at + 1, mask);
                        let work = self.block.executed();
                        if work > self.block.next_check {
                            self.check_limits(step.at, mask)?;
                        }
                        if taken == mask {
                            if IS_WATCHED {
                                self.count_trip(index, mask);
                            } else if work > self.warp.watch.next_attempt && step.a as usize <= index {
                                self.begin_watch(index);
                            }
                            if IS_WATCHED != self.warp.watch.is_on() {
                                self.warp.paths.ready.push(Path { at: step.b, mask, scope: self.warp.scope });
                                return Ok(Next::OtherPath);
                            }
                            (next, uncounted) = (step.a as usize, step.b);
                        } else {
                            self.diverge(step, mask, taken);
                            (mask, others_at, uncounted) = (mask & !taken, others_at.min(step.b), step.at + 1);
                        }
                    }
                }
                Code::Leave => {
                    let leaving = self.guarded(step, mask);
                    if leaving != 0 {
                        self.count::<IS_WATCHED>(uncounted, step.at + 1, mask);
                        self.leave(index, leaving)?;
                        if leaving == mask {
                            return Ok(Next::OtherPath);
                        }
                        (mask, uncounted) = (mask & !leaving, step.at + 1);
                    }
                }
                Code::Join => {
                    let scope = self.warp.scope;
                    if scope != NO_SCOPE
                        && let Some(target) = self.warp.paths.expecting(scope, step.at)
                    {
                        self.count::<IS_WATCHED>(uncounted, step.at, mask);
                        self.warp.paths.arrive(mask, scope, target);
                        return Ok(Next::OtherPath);
                    }
                }
                Code::Wait | Code::Control | Code::Reconverge => {
                    let until = step.at + At::from(step.code != Code::Wait);
                    self.count::<IS_WATCHED>(std::mem::replace(&mut uncounted, until), until, mask);
                    match self.control(index, mask)? {
                        Next::Step => {}
                        other => return Ok(other),
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn value(&self, slot: Slot) -> Value {
        self.warp.values[slot as usize]
    }

    #[inline(always)]
    pub(super) fn guarded(&self, step: &Step, mask: u32) -> u32 {
        mask & (self.value(step.guard).base as u32 ^ step.guard_flip)
    }

    /// Counts a run of instructions, whether or not steps were made for them.
    #[inline(always)]
    fn count<const IS_WATCHED: bool>(&mut self, from: At, until: At, mask: u32) {
        let (plan, lanes) = (self.plan, if mask == u32::MAX { 32 } else { mask.count_ones() });
        let mut add = |sums: &[[u32; 4]], first: usize, times: [u32; 4]| {
            let (from, until) = (&sums[from as usize], &sums[until as usize]);
            for (kind, times) in times.into_iter().enumerate() {
                let count = u64::from(until[kind].wrapping_sub(from[kind])) * u64::from(times);
                self.block.tally[first + kind] += count;
                if IS_WATCHED {
                    self.warp.watch.tally[first + kind] += count;
                }
            }
        };
        add(&plan.tally, 0, [1, lanes, lanes, lanes]);
        if !plan.tensor_tally.is_empty() {
            add(&plan.tensor_tally, 4, [lanes; 4]);
        }
    }

    #[inline(always)]
    fn add(&mut self, index: usize, step: &Step) -> Option<Value> {
        let (a, b) = (self.value(step.a), self.value(step.b));
        let form = if a.form == UNIFORM || b.form == UNIFORM {
            a.form | b.form
        } else {
            self.block.patterns.combine(&mut self.block.memos[index], a.form, 1, b.form)
        };
        (form != EXPANDED).then_some(Value { base: a.base.wrapping_add(b.base), form })
    }

    #[inline(always)]
    fn multiply_add(&mut self, index: usize, step: &Step) -> Option<Value> {
        let (a, b) = (self.value(step.a), self.value(step.b));
        let (scaled, factor) = if b.form == UNIFORM { (a, b) } else { (b, a) };
        // Extending the sign keeps a negative stride small.
        let extended = ((factor.base << step.immediate) as i64 >> step.immediate) as u64;
        (factor.form == UNIFORM).then(|| self.scale(index, scaled, extended, step.c))?
    }

    #[inline(always)]
    fn multiply_add_wide(&mut self, index: usize, step: &Step) -> Option<Value> {
        let (a, b) = (self.value(step.a), self.value(step.b));
        let extent = &self.block.patterns.extents[a.form as usize];
        // Flipping the sign bit makes signed numbers count up from 0.
        let biased = |value: u64| value & 0xFFFF_FFFF ^ step.immediate;
        let min = biased(a.base.wrapping_add(extent.min));
        if extent.span > 0xFFFF_FFFF - min || b.form != UNIFORM {
            return None;
        }
        let widened = Value { base: min.wrapping_sub(step.immediate).wrapping_sub(extent.min), form: a.form };
        self.scale(index, widened, biased(b.base).wrapping_sub(step.immediate), step.c)
    }

    #[inline(always)]
    fn scale(&mut self, index: usize, scaled: Value, factor: u64, added: Slot) -> Option<Value> {
        let added = self.value(added);
        let form = if scaled.form == UNIFORM {
            added.form
        } else {
            self.block.patterns.combine(&mut self.block.memos[index], scaled.form, factor, added.form)
        };
        (form != EXPANDED).then_some(Value { base: scaled.base.wrapping_mul(factor).wrapping_add(added.base), form })
    }

    #[inline(always)]
    fn select(&self, step: &Step, mask: u32) -> Option<Value> {
        let holds = self.value(step.c).base as u32 & mask;
        let value = self.value(if holds == 0 { step.b } else { step.a });
        ((holds == 0 || holds == mask) && value.form != EXPANDED).then_some(value)
    }

    /// Decides a comparison for all lanes at once, if the ranges of its operands allow.
    #[inline(always)]
    fn compare(&self, step: &Step, outcomes: u8) -> Option<Value> {
        let (max, sign) = (u64::MAX >> step.c, step.immediate >> step.c);
        let range = |slot| {
            let value = self.value(slot);
            let extent = &self.block.patterns.extents[value.form as usize];
            let min = value.base.wrapping_add(extent.min) & max ^ sign;
            (value.form != EXPANDED && extent.span <= max - min).then(|| (min, min + extent.span))
        };
        let ((a_min, a_max), (b_min, b_max)) = (range(step.a)?, range(step.b)?);
        let holds = Outcomes(outcomes).decide(a_min < b_max, a_min <= b_max && b_min <= a_max, a_max > b_min)?;
        Some(Value::uniform(u64::from(holds).wrapping_neg()))
    }

    /// Makes an access whose whole pattern is aligned and within one buffer. Says whether it was one.
    #[inline(always)]
    fn global(&mut self, index: usize, step: &Step, mask: u32) -> bool {
        let address = self.value(step.a);
        let base = address.base.wrapping_add(step.immediate);
        let min = base.wrapping_add(self.block.patterns.extents[address.form as usize].min);
        let buffer = ((min / REGION_BYTES) as usize).wrapping_sub(1);
        let Some(&size) = self.block.bound.sizes.get(buffer) else { return false };
        let (offset, storage) = (min % REGION_BYTES, step.computes.then(|| self.block.bound.raw(buffer)));
        if let Some((_, Some(pages))) = storage {
            let last = offset.saturating_add(self.block.patterns.extents[address.form as usize].span);
            if last >= size || !pages.has_all(offset, last) {
                return false;
            }
        }
        if !self.trace_if_within(step, Value { base, ..address }, offset, size, mask) {
            return false;
        }
        if let Some((words, _)) = storage {
            self.transfer_pattern(index, (words, (base % REGION_BYTES) as usize), address.form, mask);
        }
        true
    }

    #[inline(always)]
    fn shared(&mut self, index: usize, step: &Step, mask: u32) -> bool {
        let address = self.value(step.a);
        let base = address.base.wrapping_add(step.immediate) as u32 & self.private.offset_mask;
        let min = base.wrapping_add(self.block.patterns.extents[address.form as usize].min as u32);
        let address = Value { base: base.into(), ..address };
        let lacks_storage = step.computes && self.private.shared.is_empty();
        if lacks_storage || !self.trace_if_within(step, address, min.wrapping_sub(step.b).into(), step.c.into(), mask) {
            return false;
        }
        if step.computes {
            self.transfer_pattern(index, (&self.private.shared[..], base as usize), address.form, mask);
        }
        true
    }

    /// For an access that moves no data.
    #[inline(always)]
    fn local(&mut self, step: &Step, mask: u32) -> bool {
        let address = self.value(step.a);
        let base = address.base.wrapping_add(step.immediate) as u32;
        let min = base.wrapping_add(self.block.patterns.extents[address.form as usize].min as u32);
        self.trace_if_within(
            step,
            Value { base: base.into(), ..address },
            min.into(),
            self.block.bound.local_bytes,
            mask,
        )
    }

    /// `min` is how far the lowest lane lies into an object of `size` bytes.
    #[inline(always)]
    fn trace_if_within(&mut self, step: &Step, address: Value, min: u64, size: u64, mask: u32) -> bool {
        let (extent, width) = (&self.block.patterns.extents[address.form as usize], u64::from(step.op.width));
        if (min + width).saturating_add(extent.span) > size || (address.base | extent.bits) & (width - 1) != 0 {
            return false;
        }
        if step.traced {
            let shape = self.block.patterns.shape(address.form, self.trace);
            let (base, site, link) = (address.base, SiteId(step.at), Default::default());
            self.trace.push(self.index, Access { base, shape, site, mask, op: step.op, link });
        }
        true
    }
}
