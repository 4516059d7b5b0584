//! Compiles the instructions that a run needs into compact steps over a small file of slots.
//!
//! What is the same in every block moves into a prologue that each warp runs once. Short-lived values share slots.

use std::cell::Cell;

use warptally_core::{Kind, Policy, Queue, Space};

use crate::Kernel;
use crate::alu::product::Warpgroup;
use crate::alu::{Alu, Func, Ty};
use crate::analysis::{Slice, Targets, prompt_accesses, readers_of_products};
use crate::asynchronous::{Mbarrier, Ordering};
use crate::program::{
    At, BarrierAction, Collective, Convergence, Inst, Logic, MemoryOp, Op, Program, Reg, Source, StateSpace,
};

/// An index into a warp's values.
pub type Slot = u32;

pub const ZERO: Slot = 0;
/// Every bit set: the predicate that always holds, and -1.
pub const ALL_ONES: Slot = 1;
pub const ONE: Slot = 2;
/// Takes results that nothing needs.
const UNUSED: Slot = 3;
/// The first of three.
pub const BLOCK_INDEX: Slot = 4;
const FIRST_FREE: Slot = 7;

/// The cases that the inner loop tries by itself. Each falls back on the step's [`Inst`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    General,
    /// Any other that is pure and has no guard.
    Compute,
    /// `a + b`.
    Add,
    /// `a * b + c`, where the top `immediate` bits of a factor mean nothing.
    MulAdd,
    /// `a * b + c`, with 32-bit factors, of which `immediate` is the sign bit if they have one.
    MulAddWide,
    /// Of integers, whose top `c` bits mean nothing and whose sign bit, moved to the top, is `immediate`.
    Compare(u8),
    Logic(Logic),
    /// `a` where the predicate `c` holds, else `b`.
    Select,
    /// The lanes that run it.
    Mask,
    /// The same, for a convergence barrier.
    Enter(u8),
    /// [`Code::Control`], unless all lanes of the mask `a` are here.
    Reconverge,
    /// At `a + immediate`.
    Global,
    /// At `a + immediate`, within the `c` bytes from `b` on.
    Shared,
    /// At `a + immediate`, in the thread's own memory.
    Local,
    /// To step `a`, which is instruction `b`.
    Branch,
    /// `Exit`, `Trap` and `Refuse`.
    Leave,
    /// Calls, returns, barriers and collectives: whatever else may stop a path.
    Control,
    /// Lanes that parted may meet here.
    Join,
    /// The head of a loop that may be waiting for another thread.
    Wait,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub code: Code,
    /// Lanes that wait before this instruction may still need what `dst` held.
    pub preserves_before: At,
    /// Whether data moves, for an access; whether results are wanted, for a collective.
    pub computes: bool,
    pub traced: bool,
    /// Whether it leaves out a value that shared memory would have.
    pub omits: bool,
    pub op: warptally_core::Op,
    /// The lanes that run are those set in this slot, after `guard_flip`.
    pub guard: Slot,
    pub guard_flip: u32,
    pub dst: Slot,
    pub a: Slot,
    pub b: Slot,
    pub c: Slot,
    pub at: At,
    pub immediate: u64,
}

pub struct Plan {
    /// The prologue, then the kernel.
    pub steps: Vec<Step>,
    /// For each step, with slots for registers.
    pub insts: Vec<Inst>,
    pub prologue_steps: usize,
    /// For each instruction, the first step at or after it.
    pub step_at: Vec<u32>,
    /// Warp instructions, and half, single and double flops per lane, of all instructions before each.
    pub tally: Vec<[u32; 4]>,
    /// The same for the four kinds of tensor flops. Empty if there are none.
    pub tensor_tally: Vec<[u32; 4]>,
    /// Slots that are set before the prologue.
    pub sources: Vec<(Slot, Source)>,
    /// Slots that could be read before they are written, so every block starts them at 0.
    pub variables: std::ops::Range<usize>,
    pub slots: usize,
    /// For each slot, whether it is one that a predicate has to itself.
    pub predicates: Vec<bool>,
    /// The objects that data moves to or from.
    pub touched: u64,
    pub blocks_interact: bool,
    /// Whether a warp can need what another computes.
    pub warps_interact: bool,
    /// The steps that branch back, if trips may be skipped. That takes a block that can be run again.
    pub latches: Vec<usize>,
    /// For each instruction, whether it is an access that follows the one before without a wait.
    pub is_prompt: Vec<bool>,
    /// Whether any step omits a value.
    pub omits_values: bool,
    /// Whether it has steps of [`Op::ReadsProduct`].
    pub checks_accumulators: bool,
    pub has_cluster_barrier: bool,
    /// Whether a warp may arrive at a barrier without waiting.
    pub has_arrivals: bool,
    /// Whether threads may order one another with fences and flags.
    pub has_flags: bool,
}

/// A step before its registers have slots.
struct Draft {
    inst: Inst,
    at: At,
    marker: Option<Code>,
    computes: bool,
    traced: bool,
    /// Steps of one stretch run one after another, with no other path of the warp in between.
    stretch: u32,
}

impl Plan {
    pub fn new(kernel: &Kernel, slice: &Slice, targets: &Targets, shared_bytes: u64) -> Self {
        let program = &kernel.program;
        let (prologue, mut body) = hoist(program, select(kernel, slice));
        fuse(program, &prologue, &mut body);
        let slots = Slots::new(program, &prologue, &body);

        let prologue_steps = prologue.len();
        let step_at: Vec<_> = (0..=program.code.len() as At)
            .map(|at| (prologue_steps + body.partition_point(|draft| draft.at < at)) as u32)
            .collect();
        let (mut steps, mut insts, mut touched, mut blocks_interact) = (Vec::new(), Vec::new(), 0, false);
        let omits_values = slice.omits.contains(&true);
        for Draft { mut inst, at, marker, computes, traced, .. } in prologue.into_iter().chain(body) {
            let preserves = inst.dst.iter().any(|&dst| slots.of[dst as usize] < slots.first_temporary);
            let live_until = inst.dst.first().and_then(|&dst| kernel.flow.live_until.get(dst as usize));
            let preserves_before = if preserves { live_until.map_or(At::MAX, |at| at.saturating_add(1)) } else { 0 };
            let guard = inst.guard.iter_mut().map(|guard| &mut guard.predicate);
            inst.dst.iter_mut().chain(&mut inst.src).chain(guard).for_each(|it| *it = slots.of[*it as usize]);
            let mut step = Step { preserves_before, computes, traced, ..Step::new(&inst, at) };
            match inst.op {
                Op::Branch(target) => (step.a, step.b) = (step_at[target as usize], target),
                Op::Access(access) => {
                    let (start, size) = targets.shared_extent(program, at as usize, shared_bytes);
                    // A merged load may cover a word that the PTX does not ask for.
                    let is_merged = program.assembled.is_some() || Some(&access) != program.code[at as usize].access();
                    let unit = if is_merged { u64::from(access.width) } else { 1 };
                    let (start, end) = (start / unit * unit, (start + size).next_multiple_of(unit));
                    (step.b, step.c) = (start as u32, (end - start) as u32);
                    let objects = if computes { targets.of[at as usize] } else { 0 };
                    let is_ordered = access.update.is_some() || access.policy == Policy::Coherent;
                    blocks_interact |= is_ordered && objects & Targets::all_in(StateSpace::Global) != 0;
                    touched |= objects;
                    step.omits = slice.omits[at as usize];
                    if step.code == Code::Shared && omits_values && (computes || step.omits) {
                        step.code = Code::General;
                    }
                }
                Op::Bulk(_) | Op::Product(_) if computes => {
                    touched |= targets.reads[at as usize] | targets.writes[at as usize];
                    blocks_interact |= matches!(inst.op, Op::Bulk(copy) if copy.update.is_some());
                }
                _ => {}
            }
            steps.push(Step { code: marker.unwrap_or(step.code), ..step });
            insts.push(inst);
        }
        let mut predicates = vec![false; slots.count as usize];
        for (&slot, register) in slots.of.iter().zip(&program.registers) {
            predicates[slot as usize] = register.bits == 1;
        }
        let all = || steps.iter().zip(&insts).enumerate();
        let writes = all().filter(|(_, (step, inst))| step.computes && inst.op != Op::Nothing);
        let written = writes.fold(0, |all, (_, (step, _))| all | targets.writes[step.at as usize]);
        let votes =
            all().any(|(_, (step, inst))| step.computes && matches!(inst.op, Op::Barrier(_)) && !inst.dst.is_empty());
        let latches = all().filter(|&(index, (step, _))| step.code == Code::Branch && step.a as usize <= index);
        let may_skip = !slice.is_everything && written & Targets::all_in(StateSpace::Global) == 0;
        Self {
            warps_interact: votes || written & Targets::all_in(StateSpace::Shared) != 0,
            latches: latches.filter(|_| may_skip).map(|(index, _)| index).collect(),
            is_prompt: prompt_accesses(program),
            omits_values,
            checks_accumulators: insts.iter().any(|inst| inst.op == Op::ReadsProduct),
            has_cluster_barrier: program.has(|op| matches!(op, Op::ClusterBarrier { .. })),
            has_arrivals: program.has(|op| matches!(op, Op::Barrier(it) if it.action == BarrierAction::Arrive)),
            has_flags: program.has(|op| matches!(op, Op::Fence { .. }))
                && program.has(|op| matches!(op, Op::Access(it) if it.polls())),
            tensor_tally: tensor_tally(program),
            predicates,
            steps,
            insts,
            prologue_steps,
            step_at,
            tally: tally(program),
            sources: slots.sources,
            variables: slots.first_variable as usize..slots.first_temporary as usize,
            slots: slots.count as usize,
            touched,
            blocks_interact,
        }
    }
}

impl Step {
    fn new(inst: &Inst, at: At) -> Self {
        let [a, b, c] = [0, 1, 2].map(|index| inst.src.get(index).copied().unwrap_or(ZERO));
        let mut step = Step {
            code: if inst.is_pure() && inst.guard.is_none() { Code::Compute } else { Code::General },
            preserves_before: At::MAX,
            computes: true,
            traced: true,
            omits: false,
            op: warptally_core::Op::plain(Space::Global, Kind::Load, 0),
            guard: inst.guard.map_or(ALL_ONES, |guard| guard.predicate),
            guard_flip: if inst.guard.is_some_and(|guard| guard.negated) { u32::MAX } else { 0 },
            dst: inst.dst.first().copied().unwrap_or(UNUSED),
            a,
            b,
            c,
            at,
            immediate: 0,
        };
        let is_quick = |alu: Alu| alu.is_plain() && alu.is_integer() && inst.guard.is_none();
        let sign_bit = |ty: Ty, top: u32| u64::from(ty.is_signed()) << top;
        match inst.op {
            Op::Compute(alu @ Alu { func, ty, .. }) if is_quick(alu) => {
                let unused = u64::from(64 - ty.bits());
                (step.code, step.a, step.b, step.c, step.immediate) = match func {
                    Func::Move | Func::Add => (Code::Add, a, b, c, 0),
                    Func::Sub => (Code::MulAdd, b, ALL_ONES, a, unused),
                    Func::MulAdd => (Code::MulAdd, a, b, c, unused),
                    Func::MulAddWide if ty.bits() == 32 => (Code::MulAddWide, a, b, c, sign_bit(ty, 31)),
                    Func::Convert { from, .. } if from.bits() == 32 && ty.bits() == 64 => {
                        (Code::MulAddWide, a, ONE, ZERO, sign_bit(from, 31))
                    }
                    _ => return step,
                };
            }
            Op::Test(alu @ Alu { func: Func::Compare(outcomes), ty, .. }) if is_quick(alu) => {
                (step.code, step.c, step.immediate) = (Code::Compare(outcomes.0), 64 - ty.bits(), sign_bit(ty, 63));
            }
            Op::Logic(logic) if inst.guard.is_none() => step.code = Code::Logic(logic),
            Op::Access(MemoryOp { space, kind, policy, hints, width, offset, .. }) => {
                let is_plain =
                    !matches!(policy, Policy::Matrix | Policy::Prefetch) && (kind != Kind::Load || inst.src.len() == 1);
                let (code, traced) = match space {
                    StateSpace::Global | StateSpace::Generic if is_plain => (Code::Global, Space::Global),
                    StateSpace::Shared if is_plain => (Code::Shared, Space::Shared),
                    StateSpace::Local => (Code::Local, Space::Local),
                    _ => (Code::General, Space::Global),
                };
                (step.code, step.op, step.immediate) =
                    (code, warptally_core::Op { space: traced, kind, width, policy, hints }, offset as u64);
            }
            Op::Select if inst.guard.is_none() => step.code = Code::Select,
            Op::ActiveMask if inst.guard.is_none() => step.code = Code::Mask,
            Op::Convergence(Convergence::Enter(number)) if inst.guard.is_none() => step.code = Code::Enter(number),
            Op::Collective(Collective::Reconverge(_)) if inst.guard.is_none() => step.code = Code::Reconverge,
            Op::Branch(_) => step.code = Code::Branch,
            Op::Exit | Op::Trap | Op::Refuse(_) => step.code = Code::Leave,
            _ if may_stop(inst) => step.code = Code::Control,
            _ => {}
        }
        step
    }
}

fn may_stop(inst: &Inst) -> bool {
    matches!(inst.op, Op::Call(_) | Op::Return | Op::Barrier(_) | Op::Collective(_))
        || matches!(inst.op, Op::Mbarrier(Mbarrier::Test) | Op::ClusterBarrier { waits: true })
        || matches!(inst.op, Op::Order(Ordering::Drain { queue: Queue::Products, .. }))
}

/// Picks the instructions that the slice needs, and adds the points where paths meet or yield.
fn select(kernel: &Kernel, slice: &Slice) -> Vec<Draft> {
    let Kernel { program, flow, merges, .. } = kernel;
    let mut merged = vec![None; program.code.len()];
    for group in &merges.groups {
        group.members.iter().for_each(|&at| merged[at as usize] = Some(group));
    }
    let mut is_target = flow.is_join.clone();
    for inst in &program.code {
        if let Op::Branch(target) | Op::Call(target) = inst.op {
            is_target[target as usize] = true;
        }
    }
    let reads_product = readers_of_products(program, &is_target);
    let (mut drafts, mut stretch) = (Vec::new(), 0);
    for (index, inst) in program.code.iter().enumerate() {
        stretch += u32::from(is_target[index] || flow.is_wait_loop[index] || may_stop(inst));
        let at = index as At;
        let mut add =
            |inst: Inst, marker, computes, traced| drafts.push(Draft { inst, at, marker, computes, traced, stretch });
        let bare = Inst { op: Op::Nothing, guard: None, dst: Vec::new(), src: Vec::new(), ..*inst };
        for (code, is_here) in [(Code::Join, flow.is_join[index]), (Code::Wait, flow.is_wait_loop[index])] {
            if is_here {
                add(bare.clone(), Some(code), false, false);
            }
        }
        if reads_product.binary_search(&at).is_ok() {
            add(Inst { op: Op::ReadsProduct, ..bare.clone() }, None, false, false);
        }
        if let Some(detour) = slice.skipping(at) {
            if at == detour.start {
                add(Inst { op: Op::Branch(detour.end), ..bare }, None, false, false);
            }
            continue;
        }
        if let (Some(group), Op::Access(access)) = (merged[index].filter(|group| group.leader == at), inst.op) {
            let op = Op::Access(MemoryOp { offset: group.offset, width: group.width, ..access });
            add(Inst { op, guard: inst.guard, src: vec![inst.src[0]], ..bare }, None, false, true);
        }
        let (computes, traced) = (slice.computes[index], merged[index].is_none());
        let mut inst = inst.clone();
        let is_wanted = match inst.op {
            Op::Nothing => false,
            // Merged with a store that is computed, it has to note for itself what it leaves out.
            Op::Access(_)
                if slice.omits[index]
                    && merged[index].is_some_and(|group| group.members.iter().any(|&it| !slice.omits[it as usize])) =>
            {
                true
            }
            Op::Access(access) => computes || traced && access.space != StateSpace::Constant,
            Op::Save | Op::Restore => {
                inst.src.retain(|&register| slice.needs[register as usize]);
                inst.dst.retain(|&register| slice.needs[register as usize]);
                true
            }
            Op::ActiveMask => computes,
            Op::Product(product) if !computes => {
                inst.dst.clear();
                inst.src.truncate(Warpgroup::DESCRIPTORS);
                product.warpgroup.is_some()
            }
            _ => computes || !inst.is_pure(),
        };
        let stops = may_stop(&inst);
        if is_wanted {
            if let (Op::Access(access), false) = (inst.op, computes) {
                inst.dst.clear();
                inst.src.truncate(if access.writes() { 1 } else { 2 });
            }
            add(inst, None, computes, traced);
        }
        stretch += u32::from(stops);
    }
    drafts
}

/// How many times each register is named in one role.
fn count<'d, I: Iterator<Item = Reg>>(
    program: &Program,
    drafts: impl Iterator<Item = &'d Draft>,
    role: impl Fn(&'d Inst) -> I,
) -> Vec<u32> {
    let mut counts = vec![0; program.registers.len()];
    drafts.flat_map(|draft| role(&draft.inst)).for_each(|register| counts[register as usize] += 1);
    counts
}

/// Splits off the steps whose results depend on neither the block nor the path.
fn hoist(program: &Program, drafts: Vec<Draft>) -> (Vec<Draft>, Vec<Draft>) {
    let writes = count(program, drafts.iter(), |inst| inst.dst.iter().copied());
    let is_given = |source| !matches!(source, Source::Instructions | Source::Block(_));
    let mut is_fixed: Vec<_> = program.registers.iter().map(|register| is_given(register.source)).collect();
    drafts.into_iter().partition(|Draft { inst, .. }| {
        let [dst] = inst.dst[..] else { return false };
        let is_only_writer = inst.is_pure() && inst.guard.is_none() && writes[dst as usize] == 1;
        is_fixed[dst as usize] = is_only_writer && inst.src.iter().all(|&src| is_fixed[src as usize]);
        is_fixed[dst as usize]
    })
}

/// Folds a product into the sum that follows it, which is how most addresses are made.
fn fuse(program: &Program, prologue: &[Draft], body: &mut Vec<Draft>) {
    let reads = count(program, prologue.iter().chain(body.iter()), |inst| inst.reads());
    body.dedup_by(|sum, product| {
        let (Op::Compute(add), Op::Compute(multiply)) = (sum.inst.op, product.inst.op) else { return false };
        let is_product = matches!(multiply.func, Func::MulAdd | Func::MulAddWide)
            && multiply.is_integer()
            && multiply.is_plain()
            && program.constant(product.inst.src[2]) == Some(0);
        let is_sum = add == Alu::new(Func::Add, add.ty) && add.is_integer() && add.ty.bits() == multiply.result_bits();
        let between = product.inst.dst[0];
        let side = sum.inst.src.iter().position(|&src| src == between);
        let are_adjacent = sum.stretch == product.stretch && sum.inst.guard.is_none() && product.inst.guard.is_none();
        let Some(side) = side.filter(|_| is_product && is_sum && are_adjacent && reads[between as usize] == 1) else {
            return false;
        };
        (product.inst.src[2], product.inst.dst[0]) = (sum.inst.src[1 - side], sum.inst.dst[0]);
        true
    });
}

/// The fixed slots, then sources and the prologue's results, then variables, then temporaries.
struct Slots {
    of: Vec<Slot>,
    sources: Vec<(Slot, Source)>,
    first_variable: Slot,
    first_temporary: Slot,
    count: Slot,
}

impl Slots {
    fn new(program: &Program, prologue: &[Draft], body: &[Draft]) -> Self {
        let mut of = vec![UNUSED; program.registers.len()];
        let (count, mut sources) = (Cell::new(FIRST_FREE), Vec::new());
        let fresh = || count.replace(count.get() + 1);
        for register in prologue.iter().chain(body).flat_map(|draft| draft.inst.reads()) {
            match program.registers[register as usize].source {
                Source::Block(axis) => of[register as usize] = BLOCK_INDEX + Slot::from(axis),
                source if source != Source::Instructions && of[register as usize] == UNUSED => {
                    of[register as usize] = fresh();
                    sources.push((of[register as usize], source));
                }
                _ => {}
            }
        }
        prologue.iter().for_each(|draft| of[draft.inst.dst[0] as usize] = fresh());
        let first_variable = count.get();

        // A temporary lives within one stretch, and starts with a write by every lane that runs.
        let mut home = vec![None; of.len()];
        let mut is_temporary = vec![false; of.len()];
        let mut last_use = vec![0; of.len()];
        for (index, Draft { inst, stretch, .. }) in body.iter().enumerate() {
            let writes = inst.dst.iter().map(|&dst| (dst, true));
            for (register, is_write) in inst.reads().map(|src| (src, false)).chain(writes) {
                let register = register as usize;
                let stays = home[register].map_or(is_write, |home| home == *stretch && is_temporary[register]);
                is_temporary[register] =
                    stays && !(is_write && (inst.guard.is_some() || may_stop(inst) || inst.op == Op::Restore));
                (home[register], last_use[register]) = (Some(*stretch), index);
            }
        }
        for register in 0..of.len() {
            if home[register].is_some() && of[register] == UNUSED && !is_temporary[register] {
                of[register] = fresh();
            }
        }
        let first_temporary = count.get();
        let mut free = Vec::new();
        for (index, Draft { inst, .. }) in body.iter().enumerate() {
            for &dst in &inst.dst {
                if of[dst as usize] == UNUSED {
                    of[dst as usize] = free.pop().unwrap_or_else(fresh);
                }
            }
            for register in inst.reads().chain(inst.dst.iter().copied()).map(|register| register as usize) {
                if last_use[register] == index && std::mem::take(&mut is_temporary[register]) {
                    free.push(of[register]);
                }
            }
        }
        Self { of, sources, first_variable, first_temporary, count: count.get() }
    }
}

fn tally(program: &Program) -> Vec<[u32; 4]> {
    let mut sums = vec![[0_u32; 4]];
    for inst in &program.code {
        let mut sum = sums[sums.len() - 1];
        sum[0] = sum[0].wrapping_add(inst.work);
        if let Op::Compute(alu) = inst.op {
            sum[(alu.ty.bits().ilog2() as usize - 3).max(1)] += alu.flops();
        }
        sums.push(sum);
    }
    sums
}

fn tensor_tally(program: &Program) -> Vec<[u32; 4]> {
    let sums = program.code.iter().scan([0_u32; 4], |sum, inst| {
        if let Op::Product(product) = inst.op {
            let kind = &mut sum[product.factors[0].bytes().ilog2() as usize];
            *kind = kind.wrapping_add(product.flops());
        }
        Some(*sum)
    });
    if program.has(|op| matches!(op, Op::Product(_))) { [[0; 4]].into_iter().chain(sums).collect() } else { Vec::new() }
}
