//! Special registers, and the operations in which a warp's lanes meet.

use super::Lowering;
use super::operands::Cursor;
use crate::alu::{Alu, Func, Outcomes, Ty};
use crate::program::{Collective, Logic, Op, Reg, Shuffle, Source};
use crate::sass::listing::{Atom, Register};
use crate::sass::{Lowered, unsupported};

const SHUFFLES: [(&str, Shuffle); 4] =
    [("UP", Shuffle::Up), ("DOWN", Shuffle::Down), ("BFLY", Shuffle::Butterfly), ("IDX", Shuffle::Index)];
const VOTES: [(&str, Collective); 3] =
    [("ALL", Collective::All), ("ANY", Collective::Any), ("EQ", Collective::Uniform)];
const REDUCTIONS: [(&str, Func); 5] = [
    ("SUM", Func::Add),
    ("MIN", Func::Min { keep_nan: false }),
    ("MAX", Func::Max { keep_nan: false }),
    ("OR", Func::Or),
    ("XOR", Func::Xor),
];

impl<'l> Lowering<'_, 'l> {
    /// Gives `false` if the instruction is of another kind.
    pub(super) fn warp(&mut self, cursor: &mut Cursor<'l>) -> Lowered<bool> {
        match cursor.name {
            "S2R" | "S2UR" | "CS2R" => {
                let is_pair = cursor.name == "CS2R" && !cursor.take("32");
                let (dst, Atom::Word(name)) = (cursor.register()?, cursor.operand()?.atom) else {
                    return cursor.refuse();
                };
                let value = self.special_register(name)?;
                self.write_as(if is_pair { Ty::U64 } else { Ty::U32 }, dst, value);
            }
            "R2UR" => self.make_uniform(cursor)?,
            "SHFL" => {
                let Some(shuffle) = cursor.take_from(&SHUFFLES) else { return cursor.refuse() };
                let (flag, dst, src) = (cursor.predicate()?, cursor.register()?, self.words::<3>(cursor)?);
                self.collective_into(Collective::Shuffle(shuffle), dst, Some(flag), &src);
            }
            "VOTE" | "VOTEU" => {
                let Some(vote) = cursor.take_from(&VOTES) else { return cursor.refuse() };
                let ballot = if cursor.left().len() > 2 { Some(cursor.register()?) } else { None };
                let (dst, aye) = (cursor.predicate()?, self.condition(cursor)?);
                let outcome = (!dst.is_fixed()).then(|| self.collective(vote, [1], &[aye]));
                match ballot {
                    Some(ballot) if self.members.is_none() && self.ssa.known(aye).is_some_and(|holds| holds != 0) => {
                        let mask = self.active_mask();
                        self.write(ballot, mask);
                    }
                    Some(ballot) => self.collective_into(Collective::Ballot, ballot, None, &[aye]),
                    None => {}
                }
                outcome.into_iter().for_each(|[outcome]| self.write(dst, outcome));
            }
            "MATCH" => {
                let ty = if cursor.take("U64") { Ty::U64 } else { Ty::U32 };
                let kind = cursor.take_from(&[("ANY", Collective::MatchAny(ty)), ("ALL", Collective::MatchAll(ty))]);
                let (Some(kind), flag, dst) = (kind, cursor.predicate_if_any(), cursor.register()?) else {
                    return cursor.refuse();
                };
                let value = self.number(cursor, ty)?;
                self.collective_into(kind, dst, flag, &[value]);
            }
            "REDUX" => {
                let ty = if cursor.take("S32") { Ty::S32 } else { Ty::U32 };
                let alu = Alu::new(cursor.take_from(&REDUCTIONS).unwrap_or(Func::And), ty);
                let (dst, value) = (cursor.register()?, self.word(cursor)?);
                self.collective_into(Collective::Reduce(alu), dst, None, &[value]);
            }
            "ELECT" => {
                let (flag, dst, among) = (cursor.predicate()?, cursor.register()?, self.condition(cursor)?);
                if self.ssa.known(among).is_none_or(|holds| holds == 0) {
                    return cursor.refuse();
                }
                // ptxas guards it only to give each lane a turn. Lanes that have had theirs ignore the flag, whose old
                // value would tie the loop to whatever data it last held.
                let (guard, unset) = (self.guard.take(), self.ssa.truth(false));
                self.write(flag, unset);
                self.guard = guard;
                self.collective_into(Collective::Elect, dst, Some(flag), &[]);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Where lanes may differ, all get the value of the first that passes the guard, and each learns whether it had
    /// another. ptxas loops until every lane has had its turn.
    fn make_uniform(&mut self, cursor: &mut Cursor<'l>) -> Lowered<()> {
        let (differs, dst, own) = (cursor.predicate_if_any(), cursor.register()?, self.word(cursor)?);
        if differs.is_none() && self.guard.is_none() {
            self.write(dst, own);
            return Ok(());
        }
        let guard = self.guard.take();
        let passes = guard.map_or_else(|| self.ssa.truth(true), |(_, passes)| passes);
        let [givers] = self.collective(Collective::Ballot, [32], &[passes]);
        let (below, others) = (self.ssa.with_constant(Func::Sub, Ty::U32, givers, 1), self.ssa.not(givers));
        let before = self.ssa.logic(Logic::And, below, others);
        let (first, last_lane) = (self.ssa.compute(Func::CountOnes, Ty::U32, &[before]), self.ssa.constant(31));
        let [value] = self.collective(Collective::Shuffle(Shuffle::Index), [32], &[own, first, last_lane]);
        let (any, old) = (self.ssa.compare_with(Outcomes::GREATER, Ty::U32, givers, 0), self.read(dst));
        let new = self.ssa.select(value, old, any, 32);
        self.write(dst, new);
        self.guard = guard;
        if let Some(differs) = differs {
            let change = self.ssa.logic(Logic::Xor, own, value);
            let mut holds = self.ssa.compare_with(Outcomes::GREATER, Ty::U32, change, 0);
            if cursor.take("OR") {
                let earlier = self.read(differs);
                holds = self.ssa.logic(Logic::Or, holds, earlier);
            }
            self.write(differs, holds);
        }
        Ok(())
    }

    pub(super) fn active_mask(&mut self) -> Reg {
        let mask = self.ssa.fresh(32);
        self.emit(Op::ActiveMask, &[mask], &[]);
        mask
    }

    /// Machine code's collectives are of the lanes that run them, with a `WARPSYNC` before if that is in doubt.
    pub(super) fn collective<const N: usize>(
        &mut self,
        collective: Collective,
        bits: [u32; N],
        operands: &[Reg],
    ) -> [Reg; N] {
        let members = self.members.unwrap_or_else(|| self.active_mask());
        let results = bits.map(|bits| self.ssa.fresh(bits));
        self.emit(Op::Collective(collective), &results, &[&[members], operands].concat());
        results
    }

    fn collective_into(&mut self, collective: Collective, dst: Register, flag: Option<Register>, operands: &[Reg]) {
        if let Some(flag) = flag.filter(|flag| !flag.is_fixed()) {
            let [value, holds] = self.collective(collective, [32, 1], operands);
            self.write(dst, value);
            return self.write(flag, holds);
        }
        let [value] = self.collective(collective, [32], operands);
        self.write(dst, value);
    }

    /// `value << lane`, plus a constant.
    pub(super) fn lane_mask(&mut self, value: i64, plus: i64) -> Reg {
        let (value, lane, plus) =
            (self.ssa.constant(value as u64), self.ssa.given(Source::Lane, 32), self.ssa.constant(plus as u64));
        let shifted = self.ssa.shift_left(Ty::U32, value, lane);
        self.ssa.add(Ty::U32, shifted, plus)
    }

    fn special_register(&mut self, name: &str) -> Lowered<Reg> {
        let (stem, part) = name.split_once('.').unwrap_or((name, ""));
        let axis = ["X", "Y", "Z"].iter().position(|&axis| axis == part).map(|axis| axis as u8);
        Ok(match (stem, axis) {
            ("SR_TID", Some(axis)) => self.ssa.given(Source::Thread(axis), 32),
            ("SR_CTAID", Some(axis)) => self.ssa.given(Source::Block(axis), 32),
            ("SR_LANEID", None) => self.ssa.given(Source::Lane, 32),
            ("SRZ", None) => self.ssa.constant(0),
            ("SR_CgaCtaId", None) => self.ssa.given(Source::Rank, 32),
            ("SR_CLOCKLO" | "SR_CLOCKHI" | "SR_GLOBALTIMERLO" | "SR_GLOBALTIMERHI" | "SR_VIRTUALSMID", None) => {
                self.ssa.given(Source::Unsteady(0), 64)
            }
            // The lowest address of the stack, which code built for debugging checks.
            ("SR_LMEMHIOFF", None) => self.ssa.constant(0),
            ("SR_EQMASK", None) => self.lane_mask(1, 0),
            ("SR_LTMASK", None) => self.lane_mask(1, -1),
            ("SR_LEMASK", None) => self.lane_mask(2, -1),
            ("SR_GEMASK", None) => self.lane_mask(-1, 0),
            ("SR_GTMASK", None) => self.lane_mask(-2, 0),
            ("SR_SWINHI", None) => {
                let window = self.shared_window();
                self.ssa.high(window)
            }
            _ => return unsupported(format!("the special register `{name}`")),
        })
    }
}
