//! Which values a run must compute.

use std::ops::Range;

use warptally_core::Policy;

use super::{Flow, Targets, propagate};
use crate::alu::product::Warpgroup;
use crate::alu::{Alu, Func};
use crate::program::{At, Inst, MemoryOp, Op, Program, Reg, Source, StateSpace};

pub struct Slice {
    /// For each register.
    pub needs: Vec<bool>,
    /// For each instruction: whether its results, or what it writes to memory, matter.
    pub computes: Vec<bool>,
    /// For each instruction: whether it writes shared memory that matters, and is left out all the same.
    pub omits: Vec<bool>,
    pub is_everything: bool,
    /// The detours in which nothing matters, in rising order.
    skipped: Vec<Range<At>>,
}

impl Slice {
    pub fn everything(program: &Program) -> Self {
        Self {
            needs: vec![true; program.registers.len()],
            computes: vec![true; program.code.len()],
            omits: vec![false; program.code.len()],
            is_everything: true,
            skipped: Vec::new(),
        }
    }

    /// What can affect an address or a branch, directly or through memory.
    pub fn traffic(program: &Program, flow: &Flow, targets: &Targets) -> Self {
        Self::traffic_without(program, flow, targets, &[], false)
    }

    /// The same, on the guess that no tile in shared memory does.
    pub fn traffic_without_tiles(program: &Program, flow: &Flow, targets: &Targets) -> Self {
        Self::traffic_without(program, flow, targets, &tile_writes(program), false)
    }

    /// The least that decides the accesses. A run needs more: the PTX's detours, to count their arithmetic, and the
    /// values of any collective that diverged lanes might join.
    pub fn steering(program: &Program, flow: &Flow, targets: &Targets, omits_tiles: bool) -> Self {
        Self::traffic_without(
            program,
            flow,
            targets,
            &if omits_tiles { tile_writes(program) } else { Vec::new() },
            true,
        )
    }

    fn traffic_without(program: &Program, flow: &Flow, targets: &Targets, optional: &[bool], is_least: bool) -> Self {
        let detours = if is_least || program.assembled.is_some() { &flow.detours[..] } else { &[] };
        let may_wait = flow.is_wait_loop.contains(&true);
        let decisive_in = |code: Range<At>| code.flat_map(|at| decisive(&program.code[at as usize], may_wait));
        let outside = (0..program.code.len() as At).filter(|&at| find(detours, at).is_none());
        let mut pending: Vec<Reg> = outside.flat_map(|at| decisive_in(at..at + 1)).collect();

        let writers = program.writers();
        let (needs, computes) = (vec![false; program.registers.len()], vec![false; program.code.len()]);
        let mut slice = Self { needs, omits: computes.clone(), computes, is_everything: false, skipped: Vec::new() };
        let mut is_taken = vec![false; detours.len()];
        // The objects that are read, and the words of the stack that are read by name.
        let (mut read, mut followed, mut words, mut words_followed) = (targets.maps, 0, Vec::new(), 0);
        let (mut found, mut collectives) = (Vec::<usize>::new(), Vec::new());
        loop {
            if let Some(register) = pending.pop() {
                if !std::mem::replace(&mut slice.needs[register as usize], true) {
                    found.extend(writers[register as usize].iter().map(|&at| at as usize));
                }
            } else if let Some(at) = found.pop() {
                let inst = &program.code[at];
                if !std::mem::replace(&mut slice.computes[at], true) {
                    pending.extend(inst.reads());
                    if let Some(detour) = find(detours, at as At).filter(|&it| !is_taken[it]) {
                        is_taken[detour] = true;
                        pending.extend(decisive_in(detours[detour].clone()));
                    }
                    // Lanes at different instructions of one kind may meet in one collective.
                    if !is_least && matches!(inst.op, Op::Collective(_)) && !collectives.contains(&inst.op) {
                        collectives.push(inst.op);
                        found.extend((0..program.code.len()).filter(|&other| program.code[other].op == inst.op));
                    }
                    if targets.reads[at] != 0 {
                        match stack_words(program, inst) {
                            Some(named) => words.extend(named),
                            None => read |= targets.reads[at],
                        }
                    }
                }
            } else if (read, words.len()) != (followed, words_followed) {
                words.sort_unstable();
                words.dedup();
                (followed, words_followed) = (read, words.len());
                let by_name = if words.is_empty() { 0 } else { Targets::all_in(StateSpace::Local) };
                let is_read = |at: &usize| match stack_words(program, &program.code[*at]) {
                    Some(mut named) if targets.of[*at] & read == 0 => named.any(|it| words.binary_search(&it).is_ok()),
                    _ => targets.writes[*at] & (read | by_name) != 0,
                };
                for at in (0..program.code.len()).filter(|&at| targets.writes[at] != 0).filter(is_read) {
                    let is_only_shared =
                        targets.writes[at] & (read | by_name) & !Targets::all_in(StateSpace::Shared) == 0;
                    slice.omits[at] = is_only_shared && optional.get(at) == Some(&true);
                    found.extend((!slice.omits[at]).then_some(at));
                }
            } else {
                let skipped = detours.iter().zip(is_taken).filter(|(_, is_taken)| !is_taken);
                return Self { skipped: skipped.map(|(detour, _)| detour.clone()).collect(), ..slice };
            }
        }
    }

    /// The detour that an instruction is in, if that is left out.
    pub fn skipping(&self, at: At) -> Option<&Range<At>> {
        find(&self.skipped, at).map(|index| &self.skipped[index])
    }
}

/// Marks what fills shared memory with the factors or the results of products or, if there are none, with floats.
fn tile_writes(program: &Program) -> Vec<bool> {
    let has_products = program.has(|op| matches!(op, Op::Product(_)));
    let mut marks = vec![0; program.registers.len()];
    let is_tile = |access: &MemoryOp| access.policy == Policy::Matrix || access.policy.is_async_copy();
    propagate(program, &mut marks, |_, inst, sources| match inst.op {
        Op::Product(_) => 1,
        // An integer division goes by way of floats.
        Op::Compute(Alu { func: Func::Convert { .. }, ty, .. }) if !has_products && !ty.is_float() => 0,
        Op::Compute(alu) if !has_products => sources | u64::from(alu.flops() > 0),
        Op::Access(access) => u64::from(is_tile(&access) || access.space == StateSpace::Global && access.width == 16),
        _ => sources,
    });
    let writes_tile = |inst: &Inst| match inst.op {
        Op::Bulk(copy) => copy.dims > 0,
        Op::Access(access) if access.width == 1 && !has_products => false,
        Op::Access(access) => is_tile(&access) || inst.src[1..].iter().any(|&value| marks[value as usize] != 0),
        _ => false,
    };
    program.code.iter().map(writes_tile).collect()
}

fn find(detours: &[Range<At>], at: At) -> Option<usize> {
    let index = detours.partition_point(|detour| detour.end <= at);
    detours.get(index).filter(|detour| detour.contains(&at)).map(|_| index)
}

/// The registers that decide what an instruction adds to the trace, or where its lanes go.
fn decisive(inst: &Inst, may_wait: bool) -> impl Iterator<Item = Reg> {
    let (dst, src) = match inst.op {
        Op::Access(access) if access.space == StateSpace::Constant => (0, None),
        // Whether it succeeds decides when a waiting warp yields.
        Op::Access(access) if access.policy == Policy::CompareAndSwap && may_wait => (inst.dst.len(), Some(1)),
        Op::Access(access) if !access.writes() => (0, Some(inst.src.len())),
        Op::Access(_) | Op::Collective(_) => (0, Some(1)),
        Op::Barrier(_) => (0, Some(2)),
        Op::Product(product) if product.warpgroup.is_some() => (0, Some(Warpgroup::DESCRIPTORS)),
        Op::Bulk(_) | Op::Mbarrier(_) | Op::Order(_) | Op::ClusterBarrier { .. } => (0, Some(inst.src.len())),
        Op::Branch(_) | Op::Exit | Op::Trap | Op::Refuse(_) | Op::Fence { .. } | Op::Convergence(_) => (0, Some(0)),
        _ => (0, None),
    };
    let guard = inst.guard.filter(|_| src.is_some()).map(|guard| guard.predicate);
    inst.dst[..dst].iter().chain(&inst.src[..src.unwrap_or(0)]).copied().chain(guard)
}

/// The words of an access at a fixed place in the stack, as a spill is. Reloading an index needs no spilled float.
fn stack_words(program: &Program, inst: &Inst) -> Option<Range<i64>> {
    let access = inst.access().filter(|access| access.space == StateSpace::Local)?;
    let is_fixed = program.registers[inst.src[0] as usize].source == Source::LocalBase;
    is_fixed.then(|| access.offset / 4..access.offset / 4 + i64::from(access.width.div_ceil(4)))
}
