//! The part of a kernel that one launch's arguments let run.
//!
//! A library's kernel serves many shapes, and leaves the arguments for the others unset. This is conditional constant
//! propagation, with one value for each register.

use crate::bind::Bound;
use crate::program::{Inst, Op, Program, Reg, Source};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Unset,
    /// In every thread and at every time. 0 or 1 for a predicate.
    Known(u64),
    Varying,
}

impl Value {
    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unset, value) | (value, Self::Unset) => value,
            _ if self == other => self,
            _ => Self::Varying,
        }
    }
}

/// The instructions keep their places. Those that never run do nothing, and a settled choice has one source.
pub fn pruned(bound: &Bound) -> Program {
    let program = bound.program();
    let (values, is_reached) = propagate(bound);
    let prune = |(inst, is_reached): (&Inst, bool)| {
        let mut inst = inst.clone();
        match inst.op {
            _ if !is_reached => inst = Inst { op: Op::Nothing, guard: None, dst: Vec::new(), src: Vec::new(), ..inst },
            // The guard still decides that.
            _ if runs(&inst, &values) == Value::Known(0) && inst.is_pure() => inst.src.clone_from(&inst.dst),
            _ if runs(&inst, &values) == Value::Known(0) && inst.access().is_some() => {
                inst = Inst { op: Op::Trap, dst: Vec::new(), src: Vec::new(), ..inst };
            }
            Op::Select if let Value::Known(holds) = values[inst.src[2] as usize] => {
                inst.src[holds as usize] = inst.src[1 - holds as usize];
            }
            _ => {}
        }
        inst
    };
    Program { code: program.code.iter().zip(is_reached).map(prune).collect(), ..program.clone() }
}

fn runs(inst: &Inst, values: &[Value]) -> Value {
    match inst.guard.map(|guard| (values[guard.predicate as usize], guard.negated)) {
        None => Value::Known(1),
        Some((Value::Known(holds), negated)) => Value::Known(holds ^ u64::from(negated)),
        // A predicate that nothing has set may be set later, or never.
        Some(_) => Value::Varying,
    }
}

/// Each register's value, and whether each instruction is reached.
fn propagate(bound: &Bound) -> (Vec<Value>, Vec<bool>) {
    let program = bound.program();
    let first = program.registers.iter().map(|register| match register.source {
        Source::Instructions => Value::Unset,
        Source::Unsteady(_) => Value::Varying,
        Source::Constant(value) if register.bits == 1 => Value::Known((value != 0).into()),
        source => bound.uniform(source).map_or(Value::Varying, Value::Known),
    });
    let (mut values, mut is_reached) = (Vec::from_iter(first), vec![false; program.code.len()]);
    let (readers, mut pending) = (program.index_by(Inst::reads), vec![0]);
    is_reached[0] = true;
    while let Some(at) = pending.pop() {
        let inst = &program.code[at as usize];
        let runs = runs(inst, &values);
        let is_taken = |&next: &u32| match (inst.op, runs) {
            (_, Value::Known(0)) => next == at + 1,
            (Op::Branch(target), Value::Known(_)) => next == target,
            (_, Value::Known(_)) => !inst.leaves(),
            _ => true,
        };
        let successors = program.successors_and_callee(at).filter(is_taken);
        pending.extend(successors.filter(|&next| !std::mem::replace(&mut is_reached[next as usize], true)));
        for &dst in inst.dst.iter().filter(|_| runs != Value::Known(0)) {
            let value = values[dst as usize].or(result(inst, &values));
            if std::mem::replace(&mut values[dst as usize], value) != value {
                pending.extend(readers[dst as usize].iter().filter(|&&reader| is_reached[reader as usize]));
            }
        }
    }
    (values, is_reached)
}

fn result(inst: &Inst, values: &[Value]) -> Value {
    let value = |&register: &Reg| values[register as usize];
    let known = |source: &Reg| if let Value::Known(number) = value(source) { Some(number) } else { None };
    let are_known = inst.src.len() <= 4 && inst.src.iter().all(|source| known(source).is_some());
    let operands = std::array::from_fn(|index| inst.src.get(index).and_then(known).unwrap_or(0));
    match inst.op {
        Op::Compute(alu) if are_known && alu.is_integer() => Value::Known(alu.apply(operands)),
        Op::Test(alu) if are_known => Value::Known((alu.apply(operands) != 0).into()),
        Op::Logic(logic) => {
            // One side can settle it.
            let cases = |source| known(source).map_or(0..=1, |it| it..=it);
            let pairs = cases(&inst.src[0]).flat_map(|a| cases(&inst.src[1]).map(move |b| (a, b)));
            pairs.fold(Value::Unset, |all, (a, b)| all.or(Value::Known(logic.apply(a, b))))
        }
        Op::Select => match value(&inst.src[2]) {
            Value::Known(holds) => value(&inst.src[1 - holds as usize]),
            _ => value(&inst.src[0]).or(value(&inst.src[1])),
        },
        _ => Value::Varying,
    }
}
