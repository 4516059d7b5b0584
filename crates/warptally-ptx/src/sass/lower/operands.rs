//! Reads and writes an instruction's operands, from left to right.

use super::Lowering;
use crate::alu::{Func, Round, Ty};
use crate::program::{Logic, Reg, Source, StateSpace};
use crate::sass::listing::{Atom, Instruction, Operand, Register};
use crate::sass::module_data::{ADDRESSES, CONSTANTS, ModuleData, PARAMETERS, TABLES};
use crate::sass::pairs::Term;
use crate::sass::{Lowered, malformed, unsupported};

/// Those of the uniform datapath that do what their namesakes without the `U` do. A uniform register is one whose
/// lanes happen to be equal.
const UNIFORM: [&str; 19] = [
    "UBMSK", "UBREV", "UF2FP", "UFLO", "UIADD3", "UIMAD", "UISETP", "ULDC", "ULEA", "ULOP3", "UMOV", "UPLOP3", "UPOPC",
    "UPRMT", "USEL", "USGXT", "USHF", "UP2UR", "UR2UP",
];

/// What is left of an instruction's modifiers and operands. Whatever is not taken is refused, so none is ignored.
pub struct Cursor<'l> {
    pub instruction: &'l Instruction<'l>,
    /// Its index in the code.
    pub at: usize,
    pub name: &'l str,
    modifiers: Vec<&'l str>,
    operands: &'l [Operand<'l>],
}

impl<'l> Cursor<'l> {
    pub fn new(instruction: &'l Instruction<'l>, at: usize) -> Self {
        let mut words = instruction.opcode.split('.');
        let name = words.next().map_or("", |name| if UNIFORM.contains(&name) { &name[1..] } else { name });
        Self { instruction, at, name, modifiers: words.collect(), operands: &instruction.operands }
    }

    /// The meaning of the first modifier that is in the table.
    pub fn take_from<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        self.take_with(|modifier| Some(table.iter().find(|it| it.0.eq_ignore_ascii_case(modifier))?.1))
    }

    pub fn take_with<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (at, meaning) = self.modifiers.iter().enumerate().find_map(|(at, it)| Some((at, meaning(it)?)))?;
        self.modifiers.remove(at);
        Some(meaning)
    }

    pub fn take(&mut self, modifier: &str) -> bool {
        self.take_from(&[(modifier, ())]).is_some()
    }

    pub fn ignore(&mut self, modifiers: &[&str]) {
        self.modifiers.retain(|modifier| !modifiers.contains(modifier));
    }

    /// For an instruction that affects timing alone.
    pub fn ignore_all(&mut self) {
        (self.modifiers, self.operands) = (Vec::new(), &[]);
    }

    pub fn rounding(&mut self) -> Round {
        use Round::*;
        let modes =
            [("RN", Nearest), ("RZ", Zero), ("RM", Down), ("RP", Up), ("TRUNC", Zero), ("FLOOR", Down), ("CEIL", Up)];
        self.take_from(&modes).unwrap_or(Nearest)
    }

    pub fn left(&self) -> &'l [Operand<'l>] {
        self.operands
    }

    pub fn operand(&mut self) -> Lowered<&'l Operand<'l>> {
        self.operands.split_off_first().map_or_else(|| self.refuse(), Ok)
    }

    /// A register that a result goes to.
    pub fn register(&mut self) -> Lowered<Register> {
        match self.operand()?.atom {
            Atom::Register(register) if !register.is_predicate() => Ok(register),
            _ => self.refuse(),
        }
    }

    pub fn predicate_if_any(&mut self) -> Option<Register> {
        let Atom::Register(register) = self.operands.first().filter(|it| it.is_predicate())?.atom else { return None };
        self.operands = &self.operands[1..];
        Some(register)
    }

    pub fn predicate(&mut self) -> Lowered<Register> {
        self.predicate_if_any().map_or_else(|| self.refuse(), Ok)
    }

    pub fn integer(&mut self) -> Lowered<i64> {
        if let Atom::Integer(value) = self.operand()?.atom { Ok(value) } else { self.refuse() }
    }

    pub fn refuse<T>(&self) -> Lowered<T> {
        unsupported(format!("this form of `{}`", self.instruction.opcode))
    }

    /// Before the operands are read, where a modifier may change what they are.
    pub fn finish_modifiers(&self) -> Lowered<()> {
        if self.modifiers.is_empty() { Ok(()) } else { self.refuse() }
    }

    pub fn finish(&self) -> Lowered<()> {
        if self.modifiers.is_empty() && self.operands.is_empty() { Ok(()) } else { self.refuse() }
    }
}

impl<'l> Lowering<'_, 'l> {
    pub(super) fn read(&mut self, register: Register) -> Reg {
        match self.state[register.0] {
            Some(value) if !register.is_fixed() => self.guard.map_or(value, |(guard, _)| self.ssa.under(value, guard)),
            _ if register.is_predicate() => self.ssa.truth(register.is_fixed()),
            _ => self.ssa.constant(0),
        }
    }

    pub(super) fn read_pair(&mut self, register: Register) -> Reg {
        let (low, high) = (self.read(register), self.read(register.plus(1)));
        self.ssa.pair(low, high)
    }

    /// Lanes that the guard stops keep what they had.
    pub(super) fn write(&mut self, register: Register, value: Reg) {
        let bits = if register.is_predicate() { 1 } else { 32 };
        self.state[register.0] = match (self.guard, self.state[register.0]) {
            _ if register.is_fixed() => None,
            (Some((_, passes)), Some(old)) => Some(self.ssa.select(value, old, passes, bits)),
            _ => Some(value),
        };
    }

    /// Writes one register or, for a type of 64 bits, two.
    pub(super) fn write_as(&mut self, ty: Ty, register: Register, value: Reg) {
        self.write(register, value);
        if ty.bits() == 64 {
            let high = self.ssa.high(value);
            self.write(register.plus(1), high);
        }
    }

    /// The word of an operand or, if `index` is 1, the one after it; without signs or parts.
    pub(super) fn bits(&mut self, cursor: &Cursor, operand: &Operand, index: usize) -> Lowered<Reg> {
        match operand.atom {
            Atom::Register(register) if !register.is_predicate() => Ok(self.read(register.plus(index))),
            Atom::Integer(value) => Ok(self.ssa.constant(value as u64 >> (32 * index) & 0xFFFF_FFFF)),
            Atom::Float => Ok(self.ssa.constant(cursor.instruction.encoding >> 32)),
            Atom::Constant { bank, mut at } => {
                at.offset += 4 * index as i64;
                self.load_constant(bank, at, Ty::U32)
            }
            Atom::Word(word) => unsupported(format!("the operand `{word}`")),
            _ => cursor.refuse(),
        }
    }

    /// A 32-bit integer, with its `-` kept apart.
    pub(super) fn term(&mut self, cursor: &mut Cursor) -> Lowered<Term> {
        let operand = cursor.operand()?;
        if operand.absolute || !operand.part.is_empty() {
            return cursor.refuse();
        }
        let value = self.bits(cursor, operand, 0)?;
        Ok(Term { value: if operand.inverted { self.ssa.not(value) } else { value }, negated: operand.negated })
    }

    pub(super) fn word(&mut self, cursor: &mut Cursor) -> Lowered<Reg> {
        let Term { value, negated } = self.term(cursor)?;
        Ok(if negated { self.ssa.negate(Ty::U32, value) } else { value })
    }

    pub(super) fn words<const N: usize>(&mut self, cursor: &mut Cursor) -> Lowered<[Reg; N]> {
        let mut words = [0; N];
        for word in &mut words {
            *word = self.word(cursor)?;
        }
        Ok(words)
    }

    /// A number of any type. One of fewer than 32 bits may be a part of its register.
    pub(super) fn number(&mut self, cursor: &mut Cursor, ty: Ty) -> Lowered<Reg> {
        let operand = cursor.operand()?;
        let mut value = self.bits(cursor, operand, 0)?;
        if ty.bits() == 64 {
            let high = self.bits(cursor, operand, 1)?;
            // The immediate of a double is its high half.
            let low = if operand.atom == Atom::Float { self.ssa.constant(0) } else { value };
            value = self.ssa.pair(low, high);
        }
        value = match operand.part {
            "" | "B0" | "H0" | "H0_H0" => value,
            "B1" => self.ssa.with_constant(Func::Shr, Ty::U32, value, 8),
            "B2" | "H1" | "H1_H1" => self.ssa.with_constant(Func::Shr, Ty::U32, value, 16),
            "B3" => self.ssa.with_constant(Func::Shr, Ty::U32, value, 24),
            _ => return cursor.refuse(),
        };
        let whole = Ty::unsigned(ty.bits().max(32));
        Ok(match operand {
            _ if ty.is_float() => self.with_float_signs(operand, value, whole, 1 << (ty.bits() - 1)),
            Operand { absolute: true, .. } => return cursor.refuse(),
            Operand { negated: true, .. } => self.ssa.negate(whole, value),
            Operand { inverted: true, .. } => self.ssa.with_constant(Func::Xor, whole, value, whole.mask()),
            _ => value,
        })
    }

    pub(super) fn with_float_signs(&mut self, operand: &Operand, value: Reg, whole: Ty, signs: u64) -> Reg {
        match (operand.absolute, operand.negated) {
            (true, true) => self.ssa.with_constant(Func::Or, whole, value, signs),
            (true, false) => self.ssa.with_constant(Func::And, whole, value, !signs & whole.mask()),
            (false, true) => self.ssa.with_constant(Func::Xor, whole, value, signs),
            (false, false) => value,
        }
    }

    pub(super) fn predicate_of(&mut self, operand: &Operand) -> Lowered<Reg> {
        let (Atom::Register(register), true) = (operand.atom, operand.is_predicate()) else {
            return malformed("expected a predicate");
        };
        let value = self.read(register);
        Ok(if operand.inverted { self.ssa.not(value) } else { value })
    }

    pub(super) fn condition(&mut self, cursor: &mut Cursor) -> Lowered<Reg> {
        let operand = cursor.operand()?;
        if operand.is_predicate() { self.predicate_of(operand) } else { cursor.refuse() }
    }

    /// Takes the way in which a comparison is combined with its last predicate.
    pub(super) fn combination(cursor: &mut Cursor) -> Lowered<Logic> {
        cursor
            .take_from(&[("AND", Logic::And), ("OR", Logic::Or), ("XOR", Logic::Xor)])
            .map_or_else(|| cursor.refuse(), Ok)
    }

    /// Reads a constant bank at an offset that is known, where that needs no access.
    pub(super) fn fixed_constant(&mut self, bank: i64, offset: u64, ty: Ty) -> Lowered<Option<Reg>> {
        let (start, size) = self.module.parameters;
        let (whole, is_high) = match bank {
            PARAMETERS if size > 0 && offset >= start => {
                if (offset - start).saturating_add(ty.bytes() as u64) > size.next_multiple_of(16) {
                    return malformed("this reads past the end of the parameters");
                }
                return Ok(Some(self.ssa.given(Source::Parameter((offset - start) as u32, ty), 64)));
            }
            TABLES => {
                return Ok(Some(self.ssa.constant(ty.extend(self.module.tables.number(offset, ty.bytes() as u64)))));
            }
            CONSTANTS => return Ok(None),
            PARAMETERS if self.sm >= 90 && GRID_WORKSPACE.contains(&offset) => {
                let src = [Source::Variable(self.module.grid_workspace()), Source::IsCooperative, Source::Constant(0)];
                let src = src.map(|source| self.ssa.given(source, 64));
                (self.ssa.compute(Func::MulAdd, Ty::U64, &src), offset == GRID_WORKSPACE[0])
            }
            PARAMETERS if let Some(source) = launch_constant(offset, self.sm) => {
                let value = self.ssa.given(source, 32);
                return Ok(Some(match (offset, ty) {
                    (STACK_TOP, _) => {
                        self.ssa.with_constant(Func::Add, Ty::U32, value, self.module.program.local_bytes)
                    }
                    (_, Ty::U32) => value,
                    _ => self.ssa.compute(Func::Convert { from: ty, integral: false }, Ty::U32, &[value]),
                }));
            }
            PARAMETERS => (self.driver_address(offset & !7)?, offset & 4 != 0),
            ADDRESSES => (self.symbol_address(offset & !7)?, offset & 4 != 0),
            _ => return unsupported(format!("constant bank {bank}")),
        };
        Ok(Some(if is_high { self.ssa.high(whole) } else { whole }))
    }

    /// The generic address of shared memory. It is made from a variable, so that pointers can be followed to it.
    pub(super) fn shared_window(&mut self) -> Reg {
        let start = self.ssa.given(Source::Variable(ModuleData::SHARED), 64);
        self.ssa.with_constant(Func::Add, Ty::U64, start, StateSpace::Shared.window())
    }

    /// The addresses that the driver puts before the parameters.
    fn driver_address(&mut self, offset: u64) -> Lowered<Reg> {
        Ok(match (offset, self.sm >= 90) {
            (0x18, _) => self.shared_window(),
            (0x20, _) => {
                self.is_stack_aliased = true;
                let start = self.ssa.given(Source::LocalBase, 32);
                self.ssa.with_constant(Func::Add, Ty::U64, start, StateSpace::Local.window())
            }
            (0x40, false) | (0xc0, true) => {
                self.ssa.constant(StateSpace::Constant.window().wrapping_sub(self.module.parameters.0))
            }
            (0x198, true) => self.ssa.constant(StateSpace::Constant.window()),
            (0x50, false) | (0xd0, true) => {
                let start = self.module.bank_start(CONSTANTS)?;
                self.ssa.constant(StateSpace::Constant.window() + start)
            }
            // The default cache policy.
            (0x118, false) | (0x208, true) => self.ssa.constant(0),
            _ => return unsupported(format!("the driver's constant c[0x0][{offset:#x}]")),
        })
    }

    fn symbol_address(&mut self, offset: u64) -> Lowered<Reg> {
        let Some((name, addend)) = self.module.addresses.relocation(offset) else {
            return malformed(format!("c[0x4][{offset:#x}] holds no address"));
        };
        if let Some(index) = self.module.variable(name)? {
            let start = self.ssa.given(Source::Variable(index), 64);
            let addend = self.module.program.variables[index as usize].space.window().wrapping_add(addend);
            let addend = self.ssa.constant(addend);
            return Ok(self.ssa.add(Ty::U64, start, addend));
        }
        let functions = &mut self.module.program.missing_functions;
        let index = functions.iter().position(|known| known == name).unwrap_or_else(|| {
            functions.push(name.into());
            functions.len() - 1
        });
        Ok(self.ssa.constant(StateSpace::FUNCTIONS + index as u64))
    }
}

const STACK_TOP: u64 = 0x28;
/// The high half of its address, and then the low one.
const GRID_WORKSPACE: [u64; 2] = [0x44, 0x48];

/// The words that the driver puts before the parameters.
fn launch_constant(offset: u64, sm: u32) -> Option<Source> {
    match offset {
        0x0 | 0x4 | 0x8 => Some(Source::BlockSize(offset as u8 / 4)),
        0xc | 0x10 | 0x14 => Some(Source::GridSize(offset as u8 / 4 - 3)),
        STACK_TOP => Some(Source::LocalBase),
        0x2c => Some(Source::DynamicSharedSize),
        _ if sm < 90 => None,
        // The count of SMs.
        0x10c => Some(Source::Unsteady(1)),
        0x140 => Some(Source::IsClustered),
        0x144 | 0x148 | 0x14c => Some(Source::ClusterSize((offset - 0x144) as u8 / 4)),
        0x150 | 0x154 | 0x158 => Some(Source::ClusterReciprocal((offset - 0x150) as u8 / 4)),
        0x15c | 0x160 | 0x164 => Some(Source::Clusters((offset - 0x15c) as u8 / 4)),
        0x188 => Some(Source::ClusterSize(3)),
        _ => None,
    }
}
