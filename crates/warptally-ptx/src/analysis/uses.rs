//! Where a loaded value can go, and which stores write the same value in every thread. The search for races asks both.

use warptally_core::{Kind, Policy, Site, SiteId, Uses, WARP_SIZE};

use super::propagate;
use crate::alu::Func;
use crate::program::{At, Collective, Inst, Op, Program, Reg, Shuffle, Source, StateSpace, reachable};

/// No value is followed back through more instructions than this.
const MAX_STEPS: u32 = 256;

pub fn uses(program: &Program, load: At) -> Uses {
    let readers = program.index_by(Inst::reads);
    let readers = |register: Reg| readers[register as usize].iter().map(|&at| (at, &program.code[at as usize]));
    let results = |register| readers(register).flat_map(|(_, inst)| inst.dst.iter().copied());
    let loaded = &program.code[load as usize].dst;
    let mut uses = Uses { escapes: program.code[load as usize].access().is_none(), ..Uses::default() };
    let reached = reachable(program.registers.len(), loaded.iter().copied(), results).into_iter().zip(0..);
    for (_, register) in reached.filter(|&(is_reached, _)| is_reached) {
        for (at, inst) in readers(register).filter(|(_, inst)| !inst.is_pure()) {
            match inst.op {
                _ if inst.guard.is_some_and(|guard| guard.predicate == register) => uses.steers = true,
                Op::Access(access) if access.space == StateSpace::Constant => {}
                Op::Access(access) => {
                    uses.accesses.push(SiteId(at));
                    uses.crosses_lanes |= access.policy == Policy::Matrix;
                }
                Op::Collective(_) if inst.src[0] != register => uses.crosses_lanes = true,
                _ => uses.escapes = true,
            }
        }
    }
    uses
}

/// The bits of a lane's number across which the value of a store has been exchanged, as a reduction by butterflies does.
pub fn agreeing_lanes(program: &Program, store: At) -> u32 {
    const ALL: u64 = WARP_SIZE as u64 - 1;
    let mut marks = vec![0; program.registers.len()];
    propagate(program, &mut marks, |_, inst, sources| match inst.op {
        Op::Collective(Collective::Shuffle(Shuffle::Butterfly)) => {
            sources | program.constant(inst.src[2]).unwrap_or(ALL)
        }
        Op::Collective(Collective::Shuffle(Shuffle::Index) | Collective::Reduce(_) | Collective::Ballot) => ALL,
        Op::Access(_) => 0,
        _ => sources,
    });
    let values = program.code[store as usize].src.iter().skip(1);
    values.map(|&value| marks[value as usize]).reduce(|all, own| all & own).unwrap_or(0) as u32
}

/// Whether the stores on these lines to `space` all write one value, which is the same in every thread of the launch or,
/// if `within_block`, of a block. Only the stores `among` those instructions count, if they are known.
pub fn stores_one_value(
    program: &Program,
    (lines, among): ([&Site; 2], Option<&[SiteId]>),
    space: StateSpace,
    within_block: bool,
) -> bool {
    let writers = program.writers();
    let values = Values { program, writers: &writers, within_block };
    let is_on = |inst: &Inst, line: &Site| {
        inst.origin.line == line.line && program.files[inst.origin.file as usize] == line.file
    };
    let code = (0..).zip(&program.code).filter(|&(at, _)| among.is_none_or(|among| among.contains(&SiteId(at))));
    let stores = code.map(|(_, inst)| inst).filter(|inst| {
        inst.access().is_some_and(|it| it.kind == Kind::Store && [space, StateSpace::Generic].contains(&it.space))
    });
    let stores = Vec::from_iter(stores.filter(|inst| lines.iter().any(|line| is_on(inst, line))));
    let value = |inst: &Inst| {
        let origins = Vec::from_iter(inst.src[1..].iter().map(|&register| values.origin(register)));
        (inst.access().map(|access| access.width), origins)
    };
    lines.iter().all(|line| stores.iter().any(|inst| is_on(inst, line)))
        && stores.iter().all(|inst| value(inst) == value(stores[0]))
        && stores[0].src[1..].iter().all(|&register| values.is_uniform(register, &mut { MAX_STEPS }))
}

struct Values<'a> {
    program: &'a Program,
    writers: &'a [Vec<At>],
    within_block: bool,
}

impl Values<'_> {
    /// A register with several writers can depend on a thread's path, or on the trip of a loop.
    fn only_writer(&self, register: Reg) -> Option<&Inst> {
        let [at] = self.writers[register as usize][..] else { return None };
        Some(&self.program.code[at as usize]).filter(|inst| inst.guard.is_none())
    }

    /// The register that this one is a copy of.
    fn origin(&self, register: Reg) -> Reg {
        let is_copy = |inst: &&Inst| matches!(inst.op, Op::Compute(alu) if alu.func == Func::Move);
        let copied = |&register: &Reg| self.only_writer(register).filter(is_copy).map(|inst| inst.src[0]);
        std::iter::successors(Some(register), copied).take(MAX_STEPS as usize).last().unwrap_or(register)
    }

    fn is_uniform(&self, register: Reg, steps: &mut u32) -> bool {
        match self.program.registers[register as usize].source {
            Source::Instructions if *steps > 0 => {
                *steps -= 1;
                let writer = self.only_writer(register).filter(|inst| inst.is_pure());
                writer.is_some_and(|inst| inst.src.iter().all(|&source| self.is_uniform(source, steps)))
            }
            Source::Constant(_) | Source::Parameter(..) | Source::BlockSize(_) | Source::GridSize(_) => true,
            Source::Block(_) => self.within_block,
            _ => false,
        }
    }
}
