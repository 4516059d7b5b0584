//! Integer arithmetic, bits and predicates.

use super::Lowering;
use super::operands::Cursor;
use crate::alu::{Alu, COMPARISONS, Clamp, Func, Outcomes, PERMUTATIONS, Ty};
use crate::program::{Logic, Reg};
use crate::sass::Lowered;
use crate::sass::listing::{Atom, Register};
use crate::sass::pairs::Term;

const NOT_EQUAL: u8 = Outcomes::LESS | Outcomes::GREATER;

/// The rows of a lookup table in which each of its three inputs is 1.
const ROWS: [u8; 3] = [0xF0, 0xCC, 0xAA];

fn signedness(cursor: &mut Cursor) -> Ty {
    cursor.take_from(&[("U32", Ty::U32), ("S32", Ty::S32)]).unwrap_or(Ty::S32)
}

/// The table with one input set to 0, and to 1.
fn cofactors(table: u8, input: usize) -> (u8, u8) {
    let (off, on, distance) = (table & !ROWS[input], table & ROWS[input], 4 >> input);
    (off | off << distance, on | on >> distance)
}

impl<'l> Lowering<'_, 'l> {
    /// Gives `false` if the instruction is of another kind.
    pub(super) fn integer(&mut self, cursor: &mut Cursor<'l>) -> Lowered<bool> {
        match cursor.name {
            "IADD3" | "LEA" | "IMAD" => self.addition(cursor)?,
            "ISETP" => self.integer_comparison(cursor)?,
            "LOP3" | "PLOP3" => self.lookup_instruction(cursor)?,
            "P2R" | "P2UR" | "R2P" | "R2UP" => self.move_predicates(cursor)?,
            "MOV" | "SEL" | "SHF" | "PRMT" | "IABS" | "POPC" | "BREV" | "FLO" | "BMSK" | "SGXT" | "IDP"
            | "VABSDIFF" | "VIADD" | "IMNMX" | "VIMNMX" | "VIMNMX3" | "VIADDMNMX" => {
                let dst = cursor.register()?;
                let value = self.word_operation(cursor)?;
                self.write(dst, value);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn word_operation(&mut self, cursor: &mut Cursor<'l>) -> Lowered<Reg> {
        let (func, ty, src) = match cursor.name {
            "MOV" => return self.word(cursor),
            "SEL" => {
                let ([a, b], predicate) = (self.words(cursor)?, self.condition(cursor)?);
                return Ok(self.ssa.select(a, b, predicate, 32));
            }
            "SHF" => return self.shift(cursor),
            "PRMT" => {
                let [a, mut selector, b] = self.words(cursor)?;
                if let Some(selectors) = cursor.take_from(&PERMUTATIONS) {
                    let (selectors, four) = (self.ssa.constant(selectors), self.ssa.constant(4));
                    let choice = self.ssa.with_constant(Func::And, Ty::U32, selector, 3);
                    let amount = self.ssa.shift_left(Ty::U32, choice, four);
                    selector = self.ssa.compute(Func::Shr, Ty::U64, &[selectors, amount]);
                }
                (Func::Permute, Ty::U32, vec![a, b, selector])
            }
            "IABS" => (Func::Abs, Ty::S32, vec![self.word(cursor)?]),
            "POPC" => (Func::CountOnes, Ty::U32, vec![self.word(cursor)?]),
            "BREV" => (Func::Reverse, Ty::U32, vec![self.word(cursor)?]),
            "FLO" => (Func::FindTop { as_shift: cursor.take("SH") }, signedness(cursor), vec![self.word(cursor)?]),
            "BMSK" => (Func::BitMask { clamp: !cursor.take("W") }, Ty::U32, self.words::<2>(cursor)?.into()),
            "SGXT" => {
                (Func::ExtendFrom { clamp: !cursor.take("W") }, signedness(cursor), self.words::<2>(cursor)?.into())
            }
            "VABSDIFF" => (Func::AbsDiffAdd, signedness(cursor), self.words::<3>(cursor)?.into()),
            "IDP" => {
                cursor.ignore(&["4A", "2A"]);
                let types = [("S8", true), ("U8", false), ("S16", true), ("U16", false)];
                let (Some(a_signed), Some(b_signed)) = (cursor.take_from(&types), cursor.take_from(&types)) else {
                    return cursor.refuse();
                };
                let func = Func::Dot { pairs_from: cursor.take_from(&[("LO", 0), ("HI", 2)]), b_signed };
                (func, if a_signed { Ty::S32 } else { Ty::U32 }, self.words::<3>(cursor)?.into())
            }
            _ => return self.add_or_clamp(cursor),
        };
        Ok(self.ssa.compute(func, ty, &src))
    }

    /// `VIADD`, and the minima and maxima.
    fn add_or_clamp(&mut self, cursor: &mut Cursor<'l>) -> Lowered<Reg> {
        let halves = cursor.take_from(&[("S16x2", Ty::S16), ("U16x2", Ty::U16), ("16x2", Ty::U16)]);
        let like =
            Alu { paired: halves.is_some(), ..Alu::new(Func::Add, halves.unwrap_or_else(|| signedness(cursor))) };
        let mut values = Vec::from(self.words::<2>(cursor)?);
        if cursor.name.starts_with("VIADD") {
            let sum =
                if like.paired { self.ssa.apply(like, &values) } else { self.ssa.add(Ty::U32, values[0], values[1]) };
            values = vec![sum];
        }
        if cursor.name == "VIADD" {
            return Ok(values[0]);
        }
        if matches!(cursor.name, "VIMNMX3" | "VIADDMNMX") {
            values.push(self.word(cursor)?);
        }
        let like = Alu { clamp: if cursor.take("RELU") { Clamp::Positive } else { Clamp::None }, ..like };
        self.min_or_max(cursor, like, false, &values)
    }

    /// Takes the predicate that holds for the minimum.
    pub(super) fn min_or_max(
        &mut self,
        cursor: &mut Cursor,
        like: Alu,
        keep_nan: bool,
        values: &[Reg],
    ) -> Lowered<Reg> {
        let is_min = self.condition(cursor)?;
        let [min, max] = [Func::Min { keep_nan }, Func::Max { keep_nan }].map(|func| {
            values[1..].iter().fold(values[0], |best, &it| self.ssa.apply(Alu { func, ..like }, &[best, it]))
        });
        Ok(self.ssa.select(min, max, is_min, 32))
    }

    /// Shifts two words as one value, and gives either half.
    fn shift(&mut self, cursor: &mut Cursor<'l>) -> Lowered<Reg> {
        let types = [("U32", Ty::U32), ("S32", Ty::S32), ("U64", Ty::U64), ("S64", Ty::S64)];
        let (Some(left), Some(ty)) = (cursor.take_from(&[("L", true), ("R", false)]), cursor.take_from(&types)) else {
            return cursor.refuse();
        };
        let ([low, amount, high], wants_high) = (self.words(cursor)?, cursor.take("HI"));
        let (ssa, bits) = (&mut self.ssa, u64::from(ty.bits()));
        let amount = if cursor.take("W") { ssa.with_constant(Func::And, Ty::U32, amount, bits - 1) } else { amount };
        if left != wants_high {
            let narrow = if ty.is_signed() { Ty::S32 } else { Ty::U32 };
            return Ok(if left {
                ssa.shift_left(Ty::U32, low, amount)
            } else {
                ssa.compute(Func::Shr, narrow, &[high, amount])
            });
        }
        if bits == 32 && ssa.known(amount).is_none() {
            return Ok(ssa.compute(Func::Funnel { left, clamp: true }, Ty::U32, &[low, high, amount]));
        }
        let amount =
            if bits == 32 { ssa.with_constant(Func::Min { keep_nan: false }, Ty::U32, amount, 32) } else { amount };
        let whole = ssa.pair(low, high);
        if !left {
            return Ok(ssa.compute(Func::Shr, if ty.is_signed() { Ty::S64 } else { Ty::U64 }, &[whole, amount]));
        }
        let shifted = ssa.shift_left(Ty::U64, whole, amount);
        Ok(ssa.high(shifted))
    }

    /// The instructions that end in an adder, with carries out of it and, under `.X`, into it.
    fn addition(&mut self, cursor: &mut Cursor<'l>) -> Lowered<()> {
        let dst = cursor.register()?;
        if cursor.name == "IADD3" && cursor.take("64") {
            let mut sum = self.number(cursor, Ty::U64)?;
            for _ in 0..2 {
                let term = self.number(cursor, Ty::U64)?;
                sum = self.ssa.add(Ty::U64, sum, term);
            }
            self.write_as(Ty::U64, dst, sum);
            return Ok(());
        }
        let carries_out = Vec::from_iter(std::iter::from_fn(|| cursor.predicate_if_any()));
        let (first, second) = (self.term(cursor)?, self.term(cursor)?);
        let terms = match cursor.name {
            "IADD3" => vec![first, second, self.term(cursor)?],
            "LEA" => vec![self.shifted_term(cursor, first)?, second],
            _ if first.negated || second.negated => return cursor.refuse(),
            _ => {
                cursor.ignore(&["MOV", "IADD", "SHL"]);
                let (ty, factors) = (signedness(cursor), [first.value, second.value]);
                if let Some(is_wide) = cursor.take_from(&[("WIDE", true), ("HI", false)]) {
                    let whole = self.wide_product(cursor, ty, factors, &carries_out)?;
                    let value =
                        if is_wide { whole } else { self.ssa.quotient(whole).unwrap_or_else(|| self.ssa.high(whole)) };
                    self.write_as(if is_wide { Ty::U64 } else { Ty::U32 }, dst, value);
                    return Ok(());
                }
                let product = Term { value: self.ssa.multiply(Ty::U32, factors[0], factors[1]), negated: false };
                vec![product, self.term(cursor)?]
            }
        };
        let mut carries_in = Vec::new();
        if cursor.take("X") {
            while !cursor.left().is_empty() {
                carries_in.push(self.condition(cursor)?);
            }
        }
        let (sum, carries) = self.ssa.sum(&terms, &carries_in, carries_out.len());
        self.write(dst, sum);
        carries_out.into_iter().zip(carries).for_each(|(register, carry)| self.write(register, carry));
        Ok(())
    }

    /// The first term of `LEA`. A sign on its register is one on the shifted value.
    fn shifted_term(&mut self, cursor: &mut Cursor<'l>, low: Term) -> Lowered<Term> {
        if !cursor.take("HI") {
            let amount = self.word(cursor)?;
            return Ok(Term { value: self.ssa.shift_left(Ty::U32, low.value, amount), ..low });
        }
        let is_inverted =
            cursor.instruction.operands.iter().skip(1).find(|it| !it.is_predicate()).is_some_and(|it| it.inverted);
        let word = if is_inverted { self.ssa.not(low.value) } else { low.value };
        let whole = if cursor.take("SX32") {
            self.ssa.extend(word, Ty::S32)
        } else {
            let high = cursor.operand().and_then(|high| self.bits(cursor, high, 0))?;
            self.ssa.pair(word, high)
        };
        let amount = self.word(cursor)?;
        let shifted = self.ssa.shift_left(Ty::U64, whole, amount);
        let high = self.ssa.high(shifted);
        Ok(Term { value: if is_inverted { self.ssa.not(high) } else { high }, ..low })
    }

    fn wide_product(
        &mut self,
        cursor: &mut Cursor<'l>,
        ty: Ty,
        [a, b]: [Reg; 2],
        carries: &[Register],
    ) -> Lowered<Reg> {
        let is_negated = cursor.left().first().is_some_and(|addend| addend.negated);
        let (addend, zero, one) = (self.number(cursor, Ty::U64)?, self.ssa.constant(0), self.ssa.constant(1));
        let carry_in = if cursor.take("X") { self.condition(cursor)? } else { self.ssa.truth(false) };
        let carry_in = self.ssa.select(one, zero, carry_in, 64);
        let (a, b) = if self.ssa.known(a).is_some() { (b, a) } else { (a, b) };
        let product = self.ssa.compute(Func::MulAddWide, ty, &[a, b, zero]);
        for &register in carries {
            let src = if is_negated {
                [product, self.ssa.with_constant(Func::Sub, Ty::U64, addend, 1), one]
            } else {
                [product, addend, carry_in]
            };
            let carry = self.ssa.compute(Func::Carry, Ty::U64, &src);
            let carry = self.ssa.compare(NOT_EQUAL, Ty::U32, carry, zero);
            self.write(register, carry);
        }
        let sum = self.ssa.add(Ty::U64, addend, product);
        Ok(self.ssa.add(Ty::U64, sum, carry_in))
    }

    fn integer_comparison(&mut self, cursor: &mut Cursor<'l>) -> Lowered<()> {
        let Some(outcomes) = cursor.take_from(&COMPARISONS) else { return cursor.refuse() };
        let (ty, logic, dsts) =
            (signedness(cursor), Self::combination(cursor)?, [cursor.predicate()?, cursor.predicate()?]);
        let ([a, b], other) = (self.words(cursor)?, self.condition(cursor)?);
        let holds = if cursor.take("EX") {
            let of_low = self.condition(cursor)?;
            let is_equality = [Outcomes::EQUAL, NOT_EQUAL].contains(&outcomes);
            match self.ssa.integer_operation(of_low) {
                Some((Func::Compare(same), of, &[x, y]))
                    if same.0 == outcomes && (of == Ty::U32 || of == Ty::S32 && is_equality) =>
                {
                    let (a, b) = (self.ssa.pair(x, a), self.ssa.pair(y, b));
                    self.ssa.compare(outcomes, if ty.is_signed() { Ty::S64 } else { Ty::U64 }, a, b)
                }
                _ => {
                    let [are_equal, of_high] = [Outcomes::EQUAL, outcomes].map(|it| self.ssa.compare(it, ty, a, b));
                    self.ssa.select(of_low, of_high, are_equal, 1)
                }
            }
        } else {
            self.ssa.compare(outcomes, ty, a, b)
        };
        let fails = self.ssa.not(holds);
        self.write_combined(dsts, [holds, fails], logic, other);
        Ok(())
    }

    pub(super) fn write_combined(&mut self, dsts: [Register; 2], values: [Reg; 2], logic: Logic, other: Reg) {
        for (dst, value) in dsts.into_iter().zip(values).filter(|(dst, _)| !dst.is_fixed()) {
            let value = self.ssa.logic(logic, value, other);
            self.write(dst, value);
        }
    }

    fn lookup_instruction(&mut self, cursor: &mut Cursor<'l>) -> Lowered<()> {
        cursor.ignore(&["LUT"]);
        if cursor.name == "LOP3" {
            let (flag, dst, inputs) = (cursor.predicate_if_any(), cursor.register()?, self.words(cursor)?);
            let value = self.lookup(cursor.integer()? as u8, inputs);
            let (other, logic) = (self.condition(cursor)?, if cursor.take("PAND") { Logic::And } else { Logic::Or });
            self.write(dst, value);
            if let Some(flag) = flag {
                let is_set = self.ssa.compare_with(NOT_EQUAL, Ty::U32, value, 0);
                let is_set = self.ssa.logic(logic, is_set, other);
                self.write(flag, is_set);
            }
            return Ok(());
        }
        let (dsts, mut inputs) = ([cursor.predicate()?, cursor.predicate()?], [0; 3]);
        for input in &mut inputs {
            *input = match cursor.operand()? {
                operand if operand.part == "SIGN" => {
                    let word = self.bits(cursor, operand, 0)?;
                    self.ssa.compare_with(Outcomes::LESS, Ty::S32, word, 0)
                }
                operand => self.predicate_of(operand)?,
            };
        }
        for dst in dsts {
            let value = self.lookup(cursor.integer()? as u8, inputs);
            self.write(dst, value);
        }
        Ok(())
    }

    /// Spells a table out as `and`, `or` and `xor`, which the interpreter and the analyses know well.
    fn lookup(&mut self, mut table: u8, inputs: [Reg; 3]) -> Reg {
        for (index, &input) in inputs.iter().enumerate() {
            match self.ssa.known_word(input) {
                Some(0) => table = cofactors(table, index).0,
                Some(u32::MAX) => table = cofactors(table, index).1,
                _ => {}
            }
        }
        let used = (0..3).map(|index| (inputs[index], cofactors(table, index))).filter(|(_, (off, on))| off != on);
        let is_simple =
            |&(_, (off, on)): &(Reg, (u8, u8))| off == !on || [off, on].iter().any(|it| [0, 0xFF].contains(it));
        let Some((input, (off, on))) = used.clone().find(is_simple).or(used.clone().next()) else {
            return self.ssa.filled(inputs[0], table != 0);
        };
        let mut combine = |logic, inverts: bool, rest: u8| {
            let (input, rest) = (if inverts { self.ssa.not(input) } else { input }, self.lookup(rest, inputs));
            self.ssa.logic(logic, input, rest)
        };
        match (off, on) {
            (0, _) => combine(Logic::And, false, on),
            (_, 0) => combine(Logic::And, true, off),
            (_, 0xFF) => combine(Logic::Or, false, off),
            (0xFF, _) => combine(Logic::Or, true, on),
            _ if off == !on => combine(Logic::Xor, false, off),
            _ => {
                let (set, clear) = (combine(Logic::And, false, on), combine(Logic::And, true, off));
                self.ssa.logic(Logic::Or, set, clear)
            }
        }
    }

    /// Between the predicates that a mask picks and the bits of one byte of a register.
    fn move_predicates(&mut self, cursor: &mut Cursor<'l>) -> Lowered<()> {
        let bytes = [("B0", 0), ("B1", 8), ("B2", 16), ("B3", 24)];
        let dst = if cursor.name.starts_with('P') { Some(cursor.register()?) } else { None };
        let first = match cursor.operand()?.atom {
            Atom::Word("PR") => Register::PREDICATES,
            Atom::Word("UPR") => Register::UNIFORM_PREDICATES,
            _ => return cursor.refuse(),
        };
        let (shift, mut word, mask) =
            (cursor.take_from(&bytes).unwrap_or(0), self.number(cursor, Ty::U8)?, cursor.integer()?);
        for index in (0..7).filter(|index| mask >> index & 1 == 1) {
            let (bit, predicate) = (self.ssa.constant(1 << (index + shift)), first.plus(index));
            if dst.is_some() {
                let (holds, others) = (self.read(predicate), self.ssa.not(bit));
                let [set, clear] =
                    [(Logic::Or, bit), (Logic::And, others)].map(|(logic, it)| self.ssa.logic(logic, word, it));
                word = self.ssa.select(set, clear, holds, 32);
            } else {
                let picked = self.ssa.logic(Logic::And, word, bit);
                let holds = self.ssa.compare_with(NOT_EQUAL, Ty::U32, picked, 0);
                self.write(predicate, holds);
            }
        }
        dst.into_iter().for_each(|dst| self.write(dst, word));
        Ok(())
    }
}
