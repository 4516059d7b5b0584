//! Turns operands into registers.

use super::variables::element;
use super::{Binding, Label, Lowered, Lowering, lacks, malformed};
use crate::alu::{self, Alu, Func, Round, Ty};
use crate::program::{Logic, Op, Reg, Source, StateSpace};
use crate::syntax::{Number, Operand, Symbol};

/// The special registers that the interpreter has no value for.
const HARDWARE_REGISTERS: &str =
    "%nwarpid %gridid %pm %envreg %reserved_smem %aggr_smem_size %total_smem_size %current_graph_exec";

/// The bits of a literal as a value of the type.
pub fn literal(number: Number, ty: Ty) -> u64 {
    let float = |value| alu::encode(ty, value, Round::Nearest);
    match number {
        Number::Integer(value) if matches!(ty, Ty::F32 | Ty::F64) => float(value as i64 as f64),
        Number::Single(bits) if ty.is_float() && ty.bits() != 32 => float(alu::decode(Ty::F32, bits.into())),
        Number::Double(bits) if ty.is_float() && ty != Ty::F64 => float(f64::from_bits(bits)),
        Number::Single(bits) => bits.into(),
        Number::Integer(bits) | Number::Double(bits) => bits,
    }
}

/// The registers of a vector, or the one of a scalar.
pub fn elements(operand: &Operand, count: usize) -> Lowered<&[Operand]> {
    match operand {
        Operand::List(items) if items.len() == count => Ok(items),
        _ if count == 1 => Ok(std::slice::from_ref(operand)),
        _ => malformed(format!("expected {count} registers in braces")),
    }
}

/// The special registers that have an `x`, a `y` and a `z`.
pub fn by_axis(name: &str) -> Option<fn(u8) -> Source> {
    match name {
        "%tid" => Some(Source::Thread),
        "%ntid" => Some(Source::BlockSize),
        "%ctaid" => Some(Source::Block),
        "%nctaid" => Some(Source::GridSize),
        _ => None,
    }
}

impl<'t> Lowering<'t> {
    pub(super) fn lookup(&mut self, name: &'t str) -> Lowered<Binding<'t>> {
        let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
        for depth in (0..self.current.scopes.len()).rev() {
            let scope = &self.current.scopes[depth];
            if let Some(&binding) = scope.names.get(name) {
                return Ok(binding);
            }
            // The stem of `%r<9>` may itself end in a digit.
            let numbered = (stem.len()..name.len()).take(20).find_map(|split| {
                let &(count, bits) = scope.numbered.get(&name[..split])?;
                (name[split..].parse::<u64>().ok()? < count).then_some(bits)
            });
            if let Some(bits) = numbered {
                let binding = Binding::Register(self.temporary(bits.into()));
                self.current.scopes[depth].names.insert(name, binding);
                return Ok(binding);
            }
        }
        match self.tree.symbols.get(name) {
            Some(&Symbol::Function(index)) => Ok(Binding::Function(index)),
            Some(&Symbol::Variable(index)) => self.module_variable(index).map(Binding::Variable),
            None => self.special(name).map(Binding::Register),
        }
    }

    fn special(&mut self, name: &'t str) -> Lowered<Reg> {
        let (stem, part) = name.split_once('.').unwrap_or((name, ""));
        let axis = ["x", "y", "z"].iter().position(|&axis| axis == part).map(|axis| axis as u8);
        let source = match (stem, axis) {
            (_, Some(axis)) if let Some(along) = by_axis(stem) => along(axis),
            ("%laneid", None) => Source::Lane,
            ("%warpid", None) => Source::Warp,
            ("%dynamic_smem_size", None) => Source::DynamicSharedSize,
            ("%cluster_ctarank", None) => Source::Rank,
            ("%cluster_nctarank", None) => Source::ClusterSize(3),
            ("%cluster_nctaid", Some(axis)) => Source::ClusterSize(axis),
            ("%nclusterid", Some(axis)) => Source::Clusters(axis),
            ("%cluster_ctaid" | "%clusterid", Some(axis)) => {
                let src = [Source::Block(axis), Source::ClusterSize(axis)].map(|it| self.sourced(it, 32));
                return Ok(self.computed(if stem == "%clusterid" { Func::Div } else { Func::Rem }, Ty::U32, &src));
            }
            ("%is_explicit_cluster", None) => {
                let (is_clustered, zero) = (self.sourced(Source::IsClustered, 32), self.constant(0));
                return Ok(self.tested(alu::Outcomes::GREATER, Ty::U32, is_clustered, zero));
            }
            (
                "%clock" | "%clock_hi" | "%clock64" | "%globaltimer" | "%globaltimer_lo" | "%globaltimer_hi" | "%smid",
                None,
            ) => {
                return Ok(self.sourced(Source::Unsteady(0), 64));
            }
            ("%nsmid", None) => Source::Unsteady(1),
            // The halves of the workspace's address, which is null unless the launch is cooperative.
            ("%envreg1" | "%envreg2", None) => {
                let workspace = Source::Variable(self.program.grid_workspace(&mut self.global_count));
                let src = [self.sourced(workspace, 64), self.sourced(Source::IsCooperative, 64), self.constant(0)];
                let address = self.computed(Func::MulAdd, Ty::U64, &src);
                return Ok(self.shifted_right(address, if stem == "%envreg1" { 32 } else { 0 }));
            }
            ("WARP_SZ", None) => Source::Constant(32),
            ("%lanemask_eq", None) => return Ok(self.shifted_by_lane(1, 0)),
            ("%lanemask_lt", None) => return Ok(self.shifted_by_lane(1, -1)),
            ("%lanemask_le", None) => return Ok(self.shifted_by_lane(2, -1)),
            ("%lanemask_ge", None) => return Ok(self.shifted_by_lane(-1, 0)),
            ("%lanemask_gt", None) => return Ok(self.shifted_by_lane(-2, 0)),
            _ if HARDWARE_REGISTERS.split(' ').any(|prefix| name.starts_with(prefix)) => {
                return lacks("special registers", stem);
            }
            _ => return malformed(format!("`{name}` is not declared")),
        };
        Ok(self.sourced(source, 32))
    }

    fn shifted_by_lane(&mut self, value: i64, plus: i64) -> Reg {
        let operands = [self.constant(value as u64), self.sourced(Source::Lane, 32)];
        let shifted = self.computed(Func::Shl, Ty::U32, &operands);
        self.plus(shifted, plus)
    }

    pub(super) fn plus(&mut self, value: Reg, offset: i64) -> Reg {
        if offset == 0 {
            return value;
        }
        let offset = self.constant(offset as u64);
        self.computed(Func::Add, Ty::U64, &[value, offset])
    }

    pub(super) fn label(&mut self, name: &'t str) -> Lowered<Label> {
        match self.lookup(name)? {
            Binding::Label(label) => Ok(label),
            _ => malformed(format!("`{name}` is not a label")),
        }
    }

    /// A value to read. A symbol gives its address in its own space.
    pub(super) fn value(&mut self, operand: &'t Operand, ty: Ty) -> Lowered<Reg> {
        match operand {
            Operand::Number(number) => Ok(self.constant(literal(*number, ty))),
            Operand::Name(name, offset) => {
                let (value, _) = self.named_value(name)?;
                Ok(self.plus(value, *offset))
            }
            Operand::Element(name, index) => Ok(self.element_address(name, index)?.0),
            Operand::List(items) if items.len() == 1 => self.value(&items[0], ty),
            _ => malformed("expected a register or a number"),
        }
    }

    /// A register's value, or a symbol's address and its space.
    pub(super) fn named_value(&mut self, name: &'t str) -> Lowered<(Reg, Option<StateSpace>)> {
        Ok(match self.lookup(name)? {
            Binding::Register(register) if !self.program.is_predicate(register) => (register, None),
            Binding::Variable(index) => {
                (self.sourced(Source::Variable(index), 64), Some(self.program.variables[index as usize].space))
            }
            Binding::KernelParameter(offset) => (self.constant(offset), Some(StateSpace::Constant)),
            Binding::Local(offset) => (self.plus(self.current.frame, offset as i64), Some(StateSpace::Local)),
            Binding::Words { first, bytes } => (self.copy_to_local(first, bytes)?, Some(StateSpace::Local)),
            Binding::Function(index) => (self.constant(StateSpace::FUNCTIONS + index as u64), None),
            _ => return malformed(format!("`{name}` is a predicate or a label, where a value is needed")),
        })
    }

    /// The address of `name[index]`, and its space.
    pub(super) fn element_address(&mut self, name: &'t str, index: &'t Operand) -> Lowered<(Reg, Option<StateSpace>)> {
        let (start, space) = self.named_value(name)?;
        let in_function = self.current.scopes.iter().rev().find_map(|scope| scope.declarations.get(name).copied());
        let declaration = match (in_function, self.tree.symbols.get(name)) {
            (Some(declaration), _) if space.is_some() => declaration,
            (None, Some(&Symbol::Variable(index))) => &self.tree.variables[index],
            _ => return malformed(format!("`{name}` is not an array")),
        };
        let size = element(declaration)?.bytes() as u64 * declaration.vector;
        let src = [self.value(index, Ty::S32)?, self.constant(size), start];
        Ok((self.computed(Func::MulAddWide, Ty::S32, &src), space))
    }

    pub(super) fn values(&mut self, operands: &'t [Operand], ty: Ty) -> Lowered<Vec<Reg>> {
        operands.iter().map(|operand| self.value(operand, ty)).collect()
    }

    pub(super) fn destination(&mut self, operand: &'t Operand) -> Lowered<Reg> {
        self.writable(operand, false)
    }

    pub(super) fn predicate_destination(&mut self, operand: &'t Operand) -> Lowered<Reg> {
        self.writable(operand, true)
    }

    fn writable(&mut self, operand: &'t Operand, is_predicate: bool) -> Lowered<Reg> {
        let what = if is_predicate { "a predicate" } else { "a register that is no predicate" };
        match operand {
            Operand::Name(name, 0) if name == "_" => Ok(self.temporary(if is_predicate { 1 } else { 64 })),
            Operand::Name(name, 0) => match self.lookup(name)? {
                Binding::Register(register)
                    if self.program.registers[register as usize].source == Source::Instructions
                        && self.program.is_predicate(register) == is_predicate =>
                {
                    Ok(register)
                }
                _ => malformed(format!("the result must go to {what}, but `{name}` is not one")),
            },
            Operand::List(items) if items.len() == 1 => self.writable(&items[0], is_predicate),
            _ => malformed(format!("the result must go to {what}")),
        }
    }

    /// `d` or `d|p`.
    pub(super) fn destination_and_flag(&mut self, operand: &'t Operand) -> Lowered<Vec<Reg>> {
        match operand {
            Operand::Pair(pair) => Ok(vec![self.destination(&pair[0])?, self.predicate_destination(&pair[1])?]),
            _ => Ok(vec![self.destination(operand)?]),
        }
    }

    pub(super) fn predicate(&mut self, operand: &'t Operand) -> Lowered<Reg> {
        match operand {
            Operand::Name(name, 0) => self.predicate_named(name),
            Operand::Not(name) => self.predicate_named(name).map(|predicate| self.negated(predicate)),
            _ if let Some(value) = operand.integer() => Ok(self.truth(value != 0)),
            _ => malformed("expected a predicate"),
        }
    }

    pub(super) fn predicate_named(&mut self, name: &'t str) -> Lowered<Reg> {
        match self.lookup(name)? {
            Binding::Register(register) if self.program.is_predicate(register) => Ok(register),
            _ => malformed(format!("`{name}` is not a predicate")),
        }
    }

    pub(super) fn negated(&mut self, predicate: Reg) -> Reg {
        let truth = self.truth(true);
        self.derive(Op::Logic(Logic::Xor), 1, &[predicate, truth])
    }

    pub(super) fn tested(&mut self, outcomes: u8, ty: Ty, a: Reg, b: Reg) -> Reg {
        self.derive(Op::Test(Alu::new(Func::Compare(alu::Outcomes(outcomes)), ty)), 1, &[a, b])
    }

    pub(super) fn copy(&mut self, dst: Reg, src: Reg) {
        if self.program.is_predicate(dst) {
            self.emit(Op::Logic(Logic::Or), &[dst], &[src, src]);
        } else {
            self.compute(Func::Move, Ty::U64, dst, &[src]);
        }
    }

    /// Copies a value of the type, extending it if the register is wider.
    pub(super) fn copy_extended(&mut self, dst: Reg, src: Reg, ty: Ty) {
        if u32::from(self.program.registers[dst as usize].bits) <= ty.bits() {
            return self.copy(dst, src);
        }
        let from = if ty.is_float() { Ty::unsigned(ty.bits()) } else { ty };
        self.compute(Func::Convert { from, integral: false }, Ty::U64, dst, &[src]);
    }

    pub(super) fn shifted_right(&mut self, value: Reg, bits: u32) -> Reg {
        if bits == 0 {
            return value;
        }
        let amount = self.constant(bits.into());
        self.computed(Func::Shr, Ty::U64, &[value, amount])
    }
}
