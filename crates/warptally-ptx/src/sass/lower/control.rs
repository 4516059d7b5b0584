//! Jumps, convergence barriers, the barriers of a block, and fences.

use super::Lowering;
use super::operands::Cursor;
use crate::alu::{Func, Outcomes, Ty};
use crate::program::{At, Barrier, BarrierAction, Collective, Convergence, Inst, Logic, MemoryOp, Op, Reg, StateSpace};
use crate::sass::listing::{Code, Register};
use crate::sass::{Lowered, unsupported};

/// These affect timing alone.
const TIMING: [&str; 11] = [
    "NOP",
    "DEPBAR",
    "UTMACCTL",
    "ERRBAR",
    "CGAERRBAR",
    "NANOSLEEP",
    "PMTRIG",
    "ACQBULK",
    "PREEXIT",
    "YIELD",
    "ENDCOLLECTIVE",
];

const FIRST_ARGUMENT: Register = Register(4);

pub fn is_jump(name: &str) -> bool {
    matches!(name, "BRA" | "BRX" | "BRXU" | "CALL" | "RET")
}

/// What an opcode that cannot be run is for.
pub fn feature(name: &str) -> String {
    let feature = match name {
        "BMMA" | "BGMMA" => "products of 1-bit integers",
        "TEX" | "TLD" | "TLD4" | "TXD" | "TXQ" | "TMML" | "SULD" | "SUST" | "SURED" | "SUATOM" => {
            "textures and surfaces"
        }
        _ => "the instruction",
    };
    format!("{feature} `{name}`")
}

impl<'l> Lowering<'_, 'l> {
    /// Gives `false` if the instruction is of another kind.
    pub(super) fn control(&mut self, cursor: &mut Cursor<'l>) -> Lowered<bool> {
        let name = cursor.name;
        match name {
            "CALL" if cursor.take("ABS") => self.call_driver(cursor)?,
            _ if is_jump(name) => self.branch(cursor)?,
            "EXIT" if cursor.left().is_empty() => self.emit(Op::Exit, &[], &[]),
            "EXIT" => {
                let also = self.condition(cursor)?;
                let leaves = self.guard.map_or(also, |(_, passes)| self.ssa.logic(Logic::And, passes, also));
                let guard = self.ssa.guard(leaves);
                self.ssa.emit(Some(guard), Op::Exit, &[], &[]);
            }
            "BPT" if cursor.take("TRAP") => {
                cursor.ignore_all();
                self.emit(Op::Trap, &[], &[]);
            }
            // Only a call of the driver's uses it, and that returns to the next instruction.
            "LEPC" => {
                let (dst, address) = (cursor.register()?, self.ssa.constant(Code::address(cursor.at)));
                cursor.ignore_all();
                self.write_as(Ty::U64, dst, address);
            }
            "BSSY" | "BSYNC" | "BREAK" | "BMOV" => self.convergence_barrier(cursor)?,
            "WARPSYNC" => {
                let mask = if cursor.take("ALL") { self.ssa.constant(u32::MAX.into()) } else { self.word(cursor)? };
                let is_scoped = cursor.take("COLLECTIVE") && cursor.operand().is_ok();
                let collective = if cursor.take("EXCLUSIVE") { Collective::SyncApart } else { Collective::Sync };
                self.emit(Op::Collective(collective), &[], &[mask]);
                // Lanes that called one function from different places are in different copies of it.
                self.members = (is_scoped || self.graph.blocks[self.ssa.block].is_in_callee).then_some(mask);
            }
            "BAR" => self.barrier(cursor)?,
            "B2R" if cursor.take("RESULT") => {
                let (count, truth) = (self.read(Register::BARRIER_COUNT), self.read(Register::BARRIER_TRUTH));
                self.write(cursor.register()?, count);
                cursor.predicate_if_any().into_iter().for_each(|dst| self.write(dst, truth));
            }
            // The second half of an acquire empties L1.
            "MEMBAR" | "CCTL" if name == "MEMBAR" || cursor.take("IVALL") => {
                cursor.ignore(&["SC", "ALL", "CTA", "SM", "GPU", "SYS", "VC"]);
                self.emit(Op::Fence { invalidates_l1: name == "CCTL", is_within_block: false }, &[], &[]);
            }
            _ if TIMING.contains(&name) => {
                cursor.ignore_all();
                self.ending.yields |= name == "YIELD";
                self.members = self.members.filter(|_| name != "ENDCOLLECTIVE");
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Adds to the block's ending. With no target, the lanes trap.
    pub(super) fn jump(&mut self, predicate: Option<Reg>, target: Option<usize>) {
        if self.ending.jumps.last().is_some_and(|last| last.guard.is_none()) {
            return;
        }
        let guard =
            predicate.filter(|&it| self.ssa.known(it).is_none_or(|holds| holds == 0)).map(|it| self.ssa.guard(it));
        let op = target.map_or(Op::Trap, |block| Op::Branch(block as At));
        let (origin, work) = (self.ssa.origin, std::mem::take(&mut self.ssa.uncounted_work));
        self.ending.jumps.push(Inst { op, guard, dst: Vec::new(), src: Vec::new(), origin, work });
    }

    fn branch(&mut self, cursor: &mut Cursor<'l>) -> Lowered<()> {
        cursor.ignore(&["REL", "NOINC", "NODEC", "U"]);
        let mut taken = self.guard.map_or_else(|| self.ssa.truth(true), |(_, passes)| passes);
        if cursor.left().first().is_some_and(|operand| operand.is_predicate()) {
            let also = self.condition(cursor)?;
            taken = self.ssa.logic(Logic::And, taken, also);
        }
        if cursor.take("ANY") {
            self.guard = None;
            [taken] = self.collective(Collective::Any, [1], &[taken]);
        }
        if let Some(is_diverged) = cursor.take_from(&[("DIV", true), ("CONV", false)]) {
            let named = if cursor.left().len() > 1 { self.word(cursor)? } else { self.ssa.constant(u32::MAX.into()) };
            let missing = self.missing_lanes(taken);
            let missing = self.ssa.logic(Logic::And, missing, named);
            taken = self.ssa.compare_with(
                if is_diverged { Outcomes::GREATER } else { Outcomes::EQUAL },
                Ty::U32,
                missing,
                0,
            );
        }
        // The low half is enough, as every target is in this kernel.
        let mut address = if cursor.left().len() > 1 { Some(self.word(cursor)?) } else { None };
        if let (Some(register), true) = (address, cursor.name.starts_with("BRX")) {
            let from = Code::address(cursor.at + 1).wrapping_add_signed(cursor.integer()?);
            address = Some(self.ssa.with_constant(Func::Add, Ty::U32, register, from));
        } else {
            cursor.operand()?;
        }
        let targets = &self.graph.blocks[self.ssa.block].targets;
        for &target in targets {
            let mut goes = taken;
            if let (Some(address), 2..) = (address, targets.len()) {
                let start = Code::address(self.graph.blocks[target].span.start);
                let is_it = self.ssa.compare_with(Outcomes::EQUAL, Ty::U32, address, start);
                goes = self.ssa.logic(Logic::And, taken, is_it);
            }
            self.jump(Some(goes), Some(target));
        }
        Ok(())
    }

    /// A jump on divergence moves all its lanes or none. Its guard only says which of them count as present.
    fn missing_lanes(&mut self, counts: Reg) -> Reg {
        let (absent, fails) = (self.ssa.fresh(32), self.ssa.not(counts));
        (self.guard, self.members) = (None, None);
        self.emit(Op::Convergence(Convergence::Absent), &[absent], &[]);
        if self.ssa.known(fails) == Some(0) {
            return absent;
        }
        let [failing] = self.collective(Collective::Ballot, [32], &[fails]);
        self.ssa.logic(Logic::Or, absent, failing)
    }

    /// `printf`, `malloc` and a failed assertion are the driver's.
    fn call_driver(&mut self, cursor: &mut Cursor<'l>) -> Lowered<()> {
        cursor.ignore(&["NOINC"]);
        let address = self.number(cursor, Ty::U64)?;
        let index = self.ssa.known(address).and_then(|address| address.checked_sub(StateSpace::FUNCTIONS));
        match index.and_then(|index| Some((index, self.module.program.missing_functions.get(index as usize)?))) {
            Some((_, name)) if name == "__assertfail" => self.emit(Op::Trap, &[], &[]),
            Some((_, name)) if name == "vprintf" => {
                let (format, byte) = (self.read_pair(FIRST_ARGUMENT), self.ssa.fresh(32));
                self.emit(Op::Access(MemoryOp::print()), &[byte], &[format]);
            }
            Some((index, _)) => self.emit(Op::Refuse(index as u32), &[], &[]),
            None => return unsupported("a call of code outside the kernel"),
        }
        Ok(())
    }

    /// A barrier's register holds the mask of the lanes that it expects.
    fn convergence_barrier(&mut self, cursor: &mut Cursor<'l>) -> Lowered<()> {
        if cursor.name == "BMOV" {
            cursor.ignore(&["32", "CLEAR"]);
            let (dst, value) = (cursor.register()?, self.word(cursor)?);
            self.write(dst, value);
            return Ok(());
        }
        if cursor.left().first().is_some_and(|operand| operand.is_predicate()) {
            let also = self.condition(cursor)?;
            let passes = self.guard.map_or(also, |(_, passes)| self.ssa.logic(Logic::And, passes, also));
            self.guard = Some((self.ssa.guard(passes), passes));
        }
        let register = cursor.register()?;
        let Some(number) = register.0.checked_sub(Register::BARRIERS.0).map(|number| number as u8) else {
            return cursor.refuse();
        };
        match cursor.name {
            "BSSY" => {
                cursor.operand()?;
                let mask = self.ssa.fresh(32);
                self.emit(Op::Convergence(Convergence::Enter(number)), &[mask], &[]);
                self.write(register, mask);
            }
            "BREAK" => self.emit(Op::Convergence(Convergence::Break(number)), &[], &[]),
            _ => {
                let mask = self.read(register);
                self.emit(Op::Collective(Collective::Reconverge(number)), &[], &[mask]);
            }
        }
        Ok(())
    }

    fn barrier(&mut self, cursor: &mut Cursor<'l>) -> Lowered<()> {
        use BarrierAction::*;
        cursor.ignore(&["DEFER_BLOCKING", "RED"]);
        let action = cursor.take_from(&[("SYNC", Wait), ("ARV", Arrive), ("POPC", Count), ("AND", All), ("OR", Any)]);
        let (Some(action), number) = (action, self.word(cursor)?) else { return cursor.refuse() };
        let is_counted = cursor.left().first().is_some_and(|operand| !operand.is_predicate());
        let mut src = vec![number, if is_counted { self.word(cursor)? } else { self.ssa.constant(0) }];
        // One register may hold both, the count above the number.
        if let [number, count] = &mut src[..]
            && number == count
            && self.ssa.known(*number).is_none()
        {
            *count = self.ssa.with_constant(Func::Shr, Ty::U32, *count, 4);
        }
        let op = Op::Barrier(Barrier { action, aligned: false });
        if matches!(action, Wait | Arrive) {
            self.emit(op, &[], &src);
            return Ok(());
        }
        src.push(self.condition(cursor)?);
        let (register, bits) =
            if action == Count { (Register::BARRIER_COUNT, 32) } else { (Register::BARRIER_TRUTH, 1) };
        let result = self.ssa.fresh(bits);
        self.emit(op, &[result], &src);
        self.write(register, result);
        Ok(())
    }
}
