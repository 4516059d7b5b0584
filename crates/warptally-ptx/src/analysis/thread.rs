//! An abstract thread, which stands for a box of threads within a box of blocks.

use warptally_core::{BlockBox, Dim3, Launch};

use super::linear::{AXES, Doubt, Linear, Symbols, Truth};
use crate::alu::{Alu, Func, Outcomes, Ty};
use crate::asynchronous::{Bulk, Mbarrier};
use crate::bind::Bound;
use crate::program::{At, Convergence, Inst, Logic, Op, Reg, Source};

pub fn is_choice(inst: &Inst) -> bool {
    matches!(inst.op, Op::Select | Op::Compute(Alu { func: Func::Min { .. } | Func::Max { .. }, .. }))
}

/// The sources that decide which lanes take part in an instruction, beside its guard.
pub fn deciding(inst: &Inst) -> &[Reg] {
    match inst.op {
        Op::Access(access) if !access.writes() => &inst.src[1..],
        Op::Bulk(Bulk { dims: 0, .. }) => &inst.src[Bulk::EXTENT..],
        _ => &[],
    }
}

#[derive(Clone, Copy)]
pub struct Region {
    first: [u64; AXES],
    size: [u64; AXES],
}

impl Region {
    pub fn whole(&Launch { block, grid, .. }: &Launch) -> Self {
        Self { first: [0; AXES], size: [block.x, block.y, block.z, grid.x, grid.y, grid.z].map(u64::from) }
    }

    /// The far part first.
    pub fn cut(self, axis: usize, at: u64) -> [Region; 2] {
        let (mut near, mut far) = (self, self);
        near.size[axis] = at;
        (far.first[axis], far.size[axis]) = (self.first[axis] + at, self.size[axis] - at);
        [far, near]
    }

    pub fn blocks(&self) -> BlockBox {
        let dim = |axes: &[u64; AXES]| Dim3::new(axes[3] as u32, axes[4] as u32, axes[5] as u32);
        BlockBox { first: dim(&self.first), size: dim(&self.size) }
    }
}

pub struct Thread {
    pub symbols: Symbols,
    /// Each register is in the one or the other.
    pub numbers: Vec<Linear>,
    pub truths: Vec<Truth>,
    pub calls: Vec<At>,
    saved: Vec<(Linear, Truth)>,
}

impl Thread {
    pub fn new(bound: &Bound, region: &Region) -> Self {
        let mut symbols = Symbols::new(region.size);
        let [x, y, z] = [0, 1, 2].map(|axis| symbols.position(axis, region.first[axis]));
        let rows = symbols.add(&y, &z, bound.launch.block.y.into());
        let in_block = [
            symbols.add(&x, &rows, bound.launch.block.x.into()),
            Linear::constant(32),
            Linear::default(),
            Linear::default(),
        ];
        let registers = bound.program().registers.iter();
        let numbers = registers.clone().map(|register| match register.source {
            Source::Thread(axis) => symbols.position(axis.into(), region.first[axis as usize]),
            Source::Block(axis) => symbols.position(3 + axis as usize, region.first[3 + axis as usize]),
            Source::Lane => symbols.compute(&Alu::new(Func::Rem, Ty::U32), &in_block),
            Source::Warp => symbols.compute(&Alu::new(Func::Div, Ty::U32), &in_block),
            Source::Rank if bound.cluster.count() > 1 => {
                symbols.between(0, i128::from(bound.cluster.count()) - 1, Doubt::Data)
            }
            source => Linear::constant(bound.uniform(source).unwrap_or(0)),
        });
        let numbers = numbers.collect();
        let truths = registers.map(|register| Ok(matches!(register.source, Source::Constant(1..)))).collect();
        Self { symbols, numbers, truths, calls: Vec::new(), saved: Vec::new() }
    }

    /// Leaves the thread as it was, whatever `trial` does.
    pub fn trying<T>(&mut self, trial: impl FnOnce(&mut Self) -> T) -> T {
        let before = (self.numbers.clone(), self.truths.clone(), self.calls.clone(), self.saved.clone());
        let symbols = self.symbols.count();
        let result = trial(self);
        (self.numbers, self.truths, self.calls, self.saved) = before;
        self.symbols.truncate(symbols);
        result
    }

    pub fn forget(&mut self, inst: &Inst) {
        let ty = inst.access().map(|access| access.element).filter(|ty| !ty.is_float()).unwrap_or(Ty::U64);
        for &dst in &inst.dst {
            (self.numbers[dst as usize], self.truths[dst as usize]) =
                (self.symbols.any(ty, Doubt::Data), Err(Doubt::Data));
        }
    }

    pub fn step(&mut self, bound: &Bound, inst: &Inst, computes: bool, is_strict: bool) -> Result<(), Doubt> {
        let operands: [Linear; 4] = std::array::from_fn(|index| {
            inst.src.get(index).map_or_else(Linear::default, |&src| self.numbers[src as usize])
        });
        let [a, b, ..] = &operands;
        let truth = |index: usize| self.truths[inst.src[index] as usize];
        let dst = inst.dst.first().map_or(0, |&dst| dst as usize);
        let choose = |symbols: &mut Symbols, first: Truth, ty: Ty| match first {
            Ok(first) => Ok(if first { *a } else { *b }),
            Err(doubt) if is_strict && doubt.is_about_blocks() => Err(doubt),
            Err(doubt) => Ok(symbols.hull(a, b, ty, doubt)),
        };
        match inst.op {
            Op::Compute(alu) if is_choice(inst) && alu.is_plain() && alu.is_integer() => {
                let wins = if matches!(alu.func, Func::Min { .. }) { Outcomes::LESS } else { Outcomes::GREATER };
                // A tie may count for either side, whichever decides the matter.
                let [with_ties, without] =
                    [wins | Outcomes::EQUAL, wins].map(|it| self.symbols.compare(a, b, alu.ty, it));
                self.numbers[dst] = choose(&mut self.symbols, without.or(with_ties), alu.ty)?;
            }
            Op::Compute(alu) => self.numbers[dst] = self.symbols.compute(&alu, &operands),
            Op::Select => {
                let ty = Ty::unsigned(bound.program().registers[dst].bits.into());
                let chosen = choose(&mut self.symbols, truth(2), ty)?;
                self.numbers[dst] = chosen;
            }
            Op::Test(alu) => {
                self.truths[dst] = match (alu.func, a.known(), b.known()) {
                    (_, Some(a), Some(b)) => Ok(alu.apply([a, b, 0, 0]) != 0),
                    (Func::Compare(outcomes), ..) if alu.is_integer() => self.symbols.compare(a, b, alu.ty, outcomes.0),
                    _ => Err(self.symbols.doubt(&operands)),
                };
            }
            Op::Logic(logic) => {
                self.truths[dst] = match (logic, truth(0), truth(1)) {
                    (_, Ok(a), Ok(b)) => Ok(logic.apply(a.into(), b.into()) != 0),
                    (Logic::And, Ok(false), _) | (Logic::And, _, Ok(false)) => Ok(false),
                    (Logic::Or, Ok(true), _) | (Logic::Or, _, Ok(true)) => Ok(true),
                    (_, Err(a), Err(b)) => Err(a.max(b)),
                    (_, Err(doubt), _) | (_, _, Err(doubt)) => Err(doubt),
                };
            }
            Op::Save => {
                self.saved.extend(inst.src.iter().map(|&src| (self.numbers[src as usize], self.truths[src as usize])))
            }
            Op::Restore => {
                for &dst in inst.dst.iter().rev() {
                    (self.numbers[dst as usize], self.truths[dst as usize]) = self.saved.pop().ok_or(Doubt::Data)?;
                }
            }
            // The way for a diverged warp decides all else as the way for a whole one does.
            Op::Convergence(Convergence::Absent) => self.numbers[dst] = Linear::default(),
            Op::Mbarrier(Mbarrier::Test) => (self.numbers[dst], self.truths[dst]) = (Linear::constant(1), Ok(true)),
            Op::Bulk(_) if let [bytes] = *deciding(inst) => {
                let bytes = self.numbers[bytes as usize];
                bytes.known().ok_or_else(|| self.symbols.doubt(&[bytes]))?;
            }
            _ if !deciding(inst).is_empty() => {
                self.symbols.compare(b, &Linear::default(), Ty::U32, Outcomes::EQUAL)?;
                self.forget(inst);
            }
            _ if computes => self.forget(inst),
            _ => {}
        }
        Ok(())
    }
}
