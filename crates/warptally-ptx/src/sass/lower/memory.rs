//! Loads, stores, atomics and asynchronous copies.

use warptally_core::{FetchHint, Hints, Kind, L1Hint, Policy};

use super::Lowering;
use super::convert::INTEGERS;
use super::operands::Cursor;
use crate::alu::{Alu, Func, Outcomes, Ty};
use crate::cache_policy;
use crate::program::{Collective, Logic, MemoryOp, Op, Reg, Source, StateSpace};
use crate::sass::Lowered;
use crate::sass::listing::{Address, Atom, Register};
use crate::sass::module_data::{CONSTANTS, PARAMETERS};

/// Modifiers that change no traffic.
const WITHOUT_EFFECT: [&str; 10] = ["E", "U", "EN", "EU", "LTC64B", "MMIO", "PRIVATE", "RN", "FTZ", "32"];
const L1_HINTS: [(&str, L1Hint); 4] =
    [("EF", L1Hint::EvictFirst), ("EL", L1Hint::EvictLast), ("LU", L1Hint::NoAllocate), ("NA", L1Hint::NoAllocate)];
const FETCH_HINTS: [(&str, FetchHint); 2] = [("LTC128B", FetchHint::Line), ("LTC256B", FetchHint::TwoLines)];
const SCOPES: [&str; 5] = ["STRONG", "CTA", "SM", "GPU", "SYS"];

pub const UPDATES: [(&str, Func); 10] = [
    ("ADD", Func::Add),
    ("MIN", Func::Min { keep_nan: false }),
    ("MAX", Func::Max { keep_nan: false }),
    ("INC", Func::Increment),
    ("DEC", Func::Decrement),
    ("AND", Func::And),
    ("OR", Func::Or),
    ("XOR", Func::Xor),
    ("EXCH", Func::Exchange),
    ("CAS", Func::CompareAndSwap),
];
/// Each with the type of its numbers, and how many there are.
const ATOMIC_TYPES: [(&str, (Ty, usize)); 14] = [
    ("S32", (Ty::S32, 1)),
    ("64", (Ty::U64, 1)),
    ("S64", (Ty::S64, 1)),
    ("F64", (Ty::F64, 1)),
    ("F32", (Ty::F32, 1)),
    ("F32x2", (Ty::F32, 2)),
    ("F32x4", (Ty::F32, 4)),
    ("F16x2", (Ty::F16, 2)),
    ("F16x4", (Ty::F16, 4)),
    ("F16x8", (Ty::F16, 8)),
    ("BF16x2", (Ty::Bf16, 2)),
    ("BF16x4", (Ty::Bf16, 4)),
    ("BF16x8", (Ty::Bf16, 8)),
    ("U32", (Ty::U32, 1)),
];

/// The type of each register, and how many there are.
fn size(cursor: &mut Cursor) -> (Ty, usize) {
    let narrow = cursor.take_from(&INTEGERS[..4]).map(|ty| (ty, 1));
    narrow.unwrap_or_else(|| (Ty::U32, cursor.take_from(&[("64", 2), ("128", 4)]).unwrap_or(1)))
}

fn policy(cursor: &mut Cursor) -> Policy {
    use Policy::*;
    // The first that an instruction has decides. `.cg` is the same instruction as a relaxed access of the GPU's scope.
    let table =
        [("SYS", Coherent), ("GPU", Coherent), ("SM", BlockCoherent), ("CTA", BlockCoherent), ("CONSTANT", ReadOnly)];
    let found = Vec::from_iter(table.into_iter().filter(|(modifier, _)| cursor.take(modifier)));
    cursor.ignore(&SCOPES);
    found.first().map_or(Plain, |it| it.1)
}

fn hints(cursor: &mut Cursor) -> Hints {
    let hints = Hints::of_l1(cursor.take_from(&L1_HINTS).unwrap_or(L1Hint::Normal));
    Hints { fetch: cursor.take_from(&FETCH_HINTS).unwrap_or(hints.fetch), ..hints }
}

impl<'l> Lowering<'_, 'l> {
    /// Gives `false` if the instruction is of another kind.
    pub(super) fn memory(&mut self, cursor: &mut Cursor<'l>) -> Lowered<bool> {
        let name = cursor.name;
        let space = match name {
            "LDG" | "STG" | "ATOMG" | "REDG" | "RED" | "LDGSTS" => StateSpace::Global,
            "LDS" | "STS" | "ATOMS" | "LDSM" | "STSM" => StateSpace::Shared,
            "LDL" | "STL" => StateSpace::Local,
            "LD" | "ST" | "ATOM" | "QSPC" => StateSpace::Generic,
            "LDC" => StateSpace::Constant,
            // An H100 fetches into L2 alone, whichever level is named.
            "CCTL" if cursor.take("PF1") || cursor.take("PF2") => StateSpace::Generic,
            _ => return Ok(false),
        };
        cursor.ignore(&WITHOUT_EFFECT);
        let hints = hints(cursor);
        match cursor.name {
            "LDC" => {
                let ((ty, count), dst) = (size(cursor), cursor.register()?);
                let Atom::Constant { bank, at } = cursor.operand()?.atom else { return cursor.refuse() };
                let word = |index| self.load_constant(bank, Address { offset: at.offset + 4 * index, ..at }, ty);
                let words = (0..count as i64).map(word).collect::<Lowered<Vec<_>>>()?;
                self.write_all(dst, &words);
            }
            "QSPC" => self.query_space(cursor)?,
            "CCTL" => {
                let mut access = MemoryOp::prefetch(space);
                let address = self.address(cursor, &mut access)?;
                self.emit(Op::Access(access), &[], &[address]);
            }
            "LDGSTS" => self.asynchronous_copy(cursor, hints)?,
            "LDSM" | "STSM" => {
                cursor.ignore(&["16", "M88"]);
                let (transposed, count) = (cursor.take("MT88"), cursor.take_from(&[("2", 2), ("4", 4)]).unwrap_or(1));
                let kind = if cursor.name == "LDSM" { Kind::Load } else { Kind::Store };
                self.transfer(
                    cursor,
                    MemoryOp { policy: Policy::Matrix, transposed, ..MemoryOp::plain(space, kind, (Ty::U32, 4)) },
                    count,
                )?;
            }
            name if name.starts_with("LD") || name.starts_with("ST") => {
                let (size, kind) = (size(cursor), if name.starts_with("LD") { Kind::Load } else { Kind::Store });
                let access = MemoryOp { policy: policy(cursor), hints, ..MemoryOp::plain(space, kind, size) };
                self.transfer(cursor, access, size.1)?;
            }
            _ => self.atomic(cursor, space, hints)?,
        }
        Ok(true)
    }

    fn write_all(&mut self, first: Register, values: &[Reg]) {
        values.iter().enumerate().for_each(|(index, &value)| self.write(first.plus(index), value));
    }

    /// A load into `count` registers, or a store from them.
    fn transfer(&mut self, cursor: &mut Cursor<'l>, mut access: MemoryOp, count: usize) -> Lowered<()> {
        if access.kind == Kind::Load {
            let (dst, address) = (cursor.register()?, self.address(cursor, &mut access)?);
            let mut values = Vec::from_iter((0..count).map(|_| self.ssa.fresh(32)));
            self.emit(Op::Access(access), &values, &[address]);
            if access.space == StateSpace::Local {
                self.refill(&access, address, &mut values);
            }
            self.write_all(dst, &values);
        } else {
            let (address, first) = (self.address(cursor, &mut access)?, cursor.register()?);
            let src = Vec::from_iter([address].into_iter().chain((0..count).map(|index| self.read(first.plus(index)))));
            self.emit(Op::Access(access), &[], &src);
            if access.space == StateSpace::Local {
                self.spill(&access, address, &src[1..]);
            }
        }
        Ok(())
    }

    /// Gives the value of an address, and puts its constant part and its cache policy into `access`.
    fn address(&mut self, cursor: &mut Cursor<'l>, access: &mut MemoryOp) -> Lowered<Reg> {
        let Atom::Memory(address) = cursor.operand()?.atom else { return cursor.refuse() };
        let (value, offset) =
            self.split_address(address, matches!(access.space, StateSpace::Global | StateSpace::Generic));
        let reserved = if access.space == StateSpace::Shared { self.module.program.reserved_shared() } else { 0 };
        access.offset = offset.wrapping_sub(reserved as i64);
        // The driver's descriptor, which accesses with no policy have, reads as 0.
        let upper = address.descriptor.map(|descriptor| self.read(descriptor.plus(1)));
        let upper = upper.and_then(|upper| self.ssa.known_word(upper)).filter(|&upper| upper != 0);
        access.hints.l2 = upper.map_or(access.hints.l2, |upper| cache_policy::decode(u64::from(upper) << 32));
        Ok(value)
    }

    pub(super) fn split_address(&mut self, address: Address, is_wide: bool) -> (Reg, i64) {
        let ty = if is_wide { Ty::U64 } else { Ty::U32 };
        let mut read = |register: Option<Register>, is_narrow: bool| match register {
            None => self.ssa.constant(0),
            Some(register) if is_wide && !is_narrow => self.read_pair(register),
            Some(register) => {
                let word = self.read(register);
                if is_wide { self.ssa.extend(word, Ty::U32) } else { word }
            }
        };
        let (base, uniform) = (read(address.base, address.is_narrow), read(address.uniform, false));
        let amount = self.ssa.constant(address.shift.into());
        let base = self.ssa.shift_left(ty, base, amount);
        let sum = self.ssa.add(ty, base, uniform);
        let (value, constant) = match self.ssa.integer_operation(sum) {
            Some((Func::Add, of, &[value, step])) if let (Some(step), true) = (self.ssa.known(step), of == ty) => {
                (value, step)
            }
            _ => (sum, 0),
        };
        let constant = if is_wide { constant } else { Ty::S32.extend(constant) };
        (value, address.offset.wrapping_add(constant as i64))
    }

    pub(super) fn load_constant(&mut self, bank: i64, at: Address, ty: Ty) -> Lowered<Reg> {
        let (mut address, mut offset) = self.split_address(at, false);
        let fixed = self.ssa.known_word(address).map(|base| u64::from(base.wrapping_add(offset as u32)));
        if let Some(value) = fixed.map(|at| self.fixed_constant(bank, at, ty)).transpose()?.flatten() {
            return Ok(value);
        }
        // An index is added to the address of its variable, which says what the kernel reads.
        let start = self.ssa.constant_term(address).wrapping_add(offset as u32);
        let named = if bank == CONSTANTS { self.module.constant_at(start.into())? } else { None };
        if let Some((variable, variable_offset)) = named {
            let variable = self.ssa.given(Source::Variable(variable), 64);
            (address, offset) = (self.ssa.add(Ty::U32, variable, address), offset - variable_offset as i64);
        } else if bank == PARAMETERS {
            offset -= self.module.parameters.0 as i64;
        } else {
            offset += self.module.bank_start(bank)? as i64;
        }
        let value = self.ssa.fresh(32);
        self.emit(
            Op::Access(MemoryOp { offset, ..MemoryOp::plain(StateSpace::Constant, Kind::Load, (ty, 1)) }),
            &[value],
            &[address],
        );
        Ok(value)
    }

    /// Whether a generic address lies in a space.
    fn is_in(&mut self, space: StateSpace, address: Reg) -> Reg {
        let size = if space == StateSpace::Global { StateSpace::FUNCTIONS } else { StateSpace::WINDOW_BYTES };
        let within = self.ssa.with_constant(Func::Sub, Ty::U64, address, space.window());
        self.ssa.compare_with(Outcomes::LESS, Ty::U64, within, size)
    }

    fn query_space(&mut self, cursor: &mut Cursor<'l>) -> Lowered<()> {
        use StateSpace::*;
        // Distributed shared memory lies in the same window.
        let space = cursor.take_from(&[("G", Global), ("S", Shared), ("D", Shared), ("L", Local)]);
        let (Some(space), dst, true) = (space, cursor.predicate()?, cursor.register()?.is_fixed()) else {
            return cursor.refuse();
        };
        let mut access = MemoryOp::plain(Generic, Kind::Load, (Ty::U8, 1));
        let address = self.address(cursor, &mut access)?;
        let address = self.ssa.with_constant(Func::Add, Ty::U64, address, access.offset as u64);
        let holds = self.is_in(space, address);
        self.write(dst, holds);
        Ok(())
    }

    fn atomic(&mut self, cursor: &mut Cursor<'l>, space: StateSpace, hints: Hints) -> Lowered<()> {
        cursor.ignore(&SCOPES);
        let (ty, count) = cursor.take_from(&ATOMIC_TYPES).unwrap_or((Ty::U32, 1));
        let (element, count) = if ty.bits() == 16 { (Ty::U32, count / 2) } else { (ty, count) };
        let (is_spin, is_count) =
            (cursor.take("CAST") && cursor.take("SPIN"), cursor.take("POPC") && cursor.take("INC"));
        let implied = [(is_spin, Func::Exchange), (is_count, Func::Add)].into_iter().find(|it| it.0).map(|it| it.1);
        let Some(func) = implied.or_else(|| cursor.take_from(&UPDATES)) else { return cursor.refuse() };
        let is_swap = is_spin || func == Func::CompareAndSwap;
        if ty.is_float() && !matches!(func, Func::Add | Func::Min { .. } | Func::Max { .. }) {
            return cursor.refuse();
        }
        let flag = cursor.predicate_if_any().filter(|flag| !flag.is_fixed());
        let dst = if cursor.name.starts_with("RED") { None } else { Some(cursor.register()?) };
        // Shared memory has one instruction for both kinds.
        let is_unused =
            space == StateSpace::Shared && !is_swap && func != Func::Exchange && dst.is_some_and(Register::is_fixed);
        let kind = if dst.is_none() || is_unused { Kind::Reduction } else { Kind::Atomic };
        let policy = match () {
            _ if is_swap => Policy::CompareAndSwap,
            _ if is_count => Policy::Increment,
            _ => Policy::Uncombined,
        };
        let update = Some(Alu { paired: ty.bits() == 16, ..Alu::new(func, ty) });
        let mut access = MemoryOp { policy, hints, update, ..MemoryOp::plain(space, kind, (element, count)) };
        let mut src = vec![self.address(cursor, &mut access)?];
        src.extend(is_count.then(|| self.ssa.constant(1)));
        for _ in 0..usize::from(!is_count) + usize::from(is_swap) {
            let first = cursor.register()?;
            let value = |index| if element.bits() == 64 { self.read_pair(first) } else { self.read(first.plus(index)) };
            src.extend((0..count).map(value));
        }

        // A generic atomic on floats says whether it was in global memory, and elsewhere does nothing.
        let mut succeeds = if flag.is_some() { self.is_in(StateSpace::Global, src[0]) } else { self.ssa.truth(true) };
        if is_spin {
            succeeds = self.is_first_in_bank(src[0], access.width);
            src.remove(1);
        }
        let runs = self.guard.map_or(succeeds, |(_, passes)| self.ssa.logic(Logic::And, passes, succeeds));
        let guard = (self.ssa.known(runs).is_none_or(|holds| holds == 0)).then(|| self.ssa.guard(runs));
        let gives_values = dst.is_some_and(|dst| !dst.is_fixed()) && !is_spin;
        let values = Vec::from_iter((0..count).filter(|_| gives_values).map(|_| self.ssa.fresh(element.bits())));
        self.ssa.emit(guard, Op::Access(access), &values, &src);
        flag.into_iter().for_each(|flag| self.write(flag, succeeds));
        match dst {
            Some(dst) if is_spin => {
                let (one, zero) = (self.ssa.constant(1), self.ssa.constant(0));
                let outcome = self.ssa.select(one, zero, succeeds, 32);
                self.write_as(element, dst, outcome);
            }
            Some(dst) => values.iter().enumerate().for_each(|(index, &it)| self.write_as(element, dst.plus(index), it)),
            None => {}
        }
        Ok(())
    }

    /// `CAST.SPIN` lets one lane for each bank try. Here that lane succeeds, as no warp runs between its load and this.
    fn is_first_in_bank(&mut self, address: Reg, width: u8) -> Reg {
        let bank = self.ssa.with_constant(Func::And, Ty::U32, address, 128 - u64::from(width));
        let (members, rivals) = (self.active_mask(), self.ssa.fresh(32));
        self.emit(Op::Collective(Collective::MatchAny(Ty::U32)), &[rivals], &[members, bank]);
        let lower = self.lane_mask(1, -1);
        let before = self.ssa.logic(Logic::And, rivals, lower);
        self.ssa.compare_with(Outcomes::EQUAL, Ty::U32, before, 0)
    }

    fn asynchronous_copy(&mut self, cursor: &mut Cursor<'l>, hints: Hints) -> Lowered<()> {
        let policy = if cursor.take("BYPASS") { Policy::AsyncCopyBypassL1 } else { Policy::AsyncCopy };
        let size = size(cursor);
        let half = |space, kind| MemoryOp { policy, ..MemoryOp::plain(space, kind, size) };
        let (mut store, mut load) = (half(StateSpace::Shared, Kind::Store), half(StateSpace::Global, Kind::Load));
        load.hints = hints;
        let (to, mut from) = (self.address(cursor, &mut store)?, self.address(cursor, &mut load)?);
        let (whole, zero) = (self.ssa.constant(load.width.into()), self.ssa.constant(0));
        let mut bytes = whole;
        if cursor.take("ZFILL") {
            // The low bits of the address say how many bytes at the end are zeros.
            let address = self.ssa.with_constant(Func::Add, Ty::U64, from, std::mem::take(&mut load.offset) as u64);
            let missing = self.ssa.with_constant(Func::And, Ty::U64, address, u64::from(load.width) - 1);
            from = self.ssa.compute(Func::Sub, Ty::U64, &[address, missing]);
            bytes = self.ssa.compute(Func::Sub, Ty::U32, &[whole, missing]);
        }
        if !cursor.left().is_empty() {
            let reads = self.condition(cursor)?;
            bytes = self.ssa.select(bytes, zero, reads, 32);
        }
        let values = Vec::from_iter((0..size.1).map(|_| self.ssa.fresh(32)));
        self.emit(Op::Access(load), &values, &[from, bytes][..1 + usize::from(bytes != whole)]);
        self.emit(Op::Access(store), &[], &[&[to], &values[..]].concat());
        Ok(())
    }
}
