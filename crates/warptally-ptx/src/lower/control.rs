//! Decodes branches, calls, barriers and the collectives of a warp.

use super::opcode::Opcode;
use super::{Binding, Label, Lowered, Lowering, lacks, malformed};
use crate::alu::{Alu, Func, Outcomes, Ty};
use crate::program::{At, Barrier, BarrierAction, Collective, Guard, Logic, MemoryOp, Op, Reg, Shuffle, StateSpace};
use crate::syntax::{Operand, Symbol};

const SHUFFLES: [(&str, Shuffle); 4] =
    [("up", Shuffle::Up), ("down", Shuffle::Down), ("bfly", Shuffle::Butterfly), ("idx", Shuffle::Index)];
const VOTES: [(&str, Collective); 4] =
    [("ballot", Collective::Ballot), ("all", Collective::All), ("any", Collective::Any), ("uni", Collective::Uniform)];
const REDUCTIONS: [(&str, Func); 6] = [
    ("add", Func::Add),
    ("min", Func::Min { keep_nan: false }),
    ("max", Func::Max { keep_nan: false }),
    ("and", Func::And),
    ("or", Func::Or),
    ("xor", Func::Xor),
];

/// The registers that hold one argument or result.
type Slots = Vec<Reg>;

fn slots(binding: Binding) -> Option<Slots> {
    match binding {
        Binding::Register(register) => Some(vec![register]),
        Binding::Words { first, bytes } => Some((first..first + bytes.div_ceil(4) as Reg).collect()),
        _ => None,
    }
}

impl<'t> Lowering<'t> {
    /// Gives `false` if the instruction is of another kind.
    pub(super) fn control(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<bool> {
        let name = opcode.name;
        match name {
            "bra" => {
                let [Operand::Name(name, 0)] = operands else { return malformed("`bra` takes one label") };
                let target = self.label(name)?;
                self.emit(Op::Branch(target), &[], &[]);
            }
            "brx" if opcode.take("idx") => self.skippable(|this| this.switch(operands))?,
            "call" => self.skippable(|this| this.call(operands))?,
            "ret" => self.emit(Op::Branch(self.current.end), &[], &[]),
            "exit" => self.emit(Op::Exit, &[], &[]),
            "trap" | "brkpt" => self.emit(Op::Trap, &[], &[]),
            "bar" | "barrier" if !opcode.take("warp") => self.barrier(opcode, operands)?,
            "bar" | "shfl" | "vote" | "match" | "redux" | "elect" => self.collective(opcode, operands)?,
            "activemask" if opcode.take("b32") => {
                let dst = opcode.operands(operands).and_then(|[dst]| self.destination(dst))?;
                self.emit(Op::ActiveMask, &[dst], &[]);
            }
            "membar" | "fence" => {
                let is_within_block = opcode.take("cta");
                let invalidates_l1 = !(is_within_block | opcode.take("release"));
                opcode.ignore(&["gl", "cluster", "gpu", "sys", "sc", "acq_rel", "acquire"]);
                opcode.ignore(&["sync_restrict::shared::cta", "sync_restrict::shared::cluster"]);
                self.emit(Op::Fence { invalidates_l1, is_within_block }, &[], &[]);
            }
            // These affect timing alone.
            "nanosleep" | "pmevent" | "griddepcontrol" => opcode.ignore(&["u32", "mask", "wait", "launch_dependents"]),
            _ => return Ok(false),
        }
        opcode.ignore(&["uni"]);
        Ok(true)
    }

    /// Turns the guard into a branch around what `lower` emits.
    fn skippable(&mut self, lower: impl FnOnce(&mut Self) -> Lowered<()>) -> Lowered<()> {
        let after = self.new_label();
        if let Some(guard) = self.current.guard.take() {
            self.emit_if(Some(Guard { negated: !guard.negated, ..guard }), Op::Branch(after), &[], &[]);
        }
        lower(self)?;
        self.place(after);
        Ok(())
    }

    fn switch(&mut self, operands: &'t [Operand]) -> Lowered<()> {
        let [index, Operand::Name(list, 0)] = operands else { return malformed("`brx.idx` takes an index and a list") };
        let Binding::Targets(names) = self.lookup(list)? else {
            return malformed(format!("`{list}` is no list of labels"));
        };
        let index = self.value(index, Ty::U32)?;
        let mut cases: Vec<(Label, u64)> =
            names.iter().zip(0..).map(|(name, case)| Ok((self.label(name)?, case))).collect::<Lowered<_>>()?;
        cases.sort_unstable();
        // Lanes with the same target go there together.
        for same_target in cases.chunk_by(|a, b| a.0 == b.0) {
            let mut taken = self.truth(false);
            for &(_, case) in same_target {
                self.current.uncounted_work = 1;
                let case = self.constant(case);
                let equal = self.tested(Outcomes::EQUAL, Ty::U32, index, case);
                taken = self.derive(Op::Logic(Logic::Or), 1, &[taken, equal]);
            }
            self.emit_if(Some(Guard { predicate: taken, negated: false }), Op::Branch(same_target[0].0), &[], &[]);
        }
        self.emit(Op::Trap, &[], &[]);
        Ok(())
    }

    fn call(&mut self, operands: &'t [Operand]) -> Lowered<()> {
        let (results, rest) = match operands {
            [Operand::List(results), rest @ ..] => (&results[..], rest),
            _ => (&[][..], operands),
        };
        let (name, arguments) = match rest {
            [Operand::Name(name, 0), Operand::List(arguments), ..] => (name, &arguments[..]),
            [Operand::Name(name, 0), ..] => (name, &[][..]),
            _ => return malformed("expected `call (results), function, (arguments)`"),
        };
        let results: Vec<_> = results.iter().map(|it| self.call_operand(it, true)).collect::<Lowered<_>>()?;
        let arguments: Vec<_> = arguments.iter().map(|it| self.call_operand(it, false)).collect::<Lowered<_>>()?;
        match self.tree.symbols.get(name) {
            Some(&Symbol::Function(index)) if self.tree.functions[index].is_entry => lacks("calls of kernels", name),
            Some(&Symbol::Function(index)) if !self.signatures.contains_key(&index) => {
                if let ("vprintf", Some([low, high])) = (name.as_str(), arguments.first().map(Vec::as_slice)) {
                    let (format, byte) = (self.computed(Func::Pack, Ty::U32, &[*low, *high]), self.temporary(32));
                    self.emit(Op::Access(MemoryOp::print()), &[byte], &[format]);
                    return Ok(());
                }
                let missing = &mut self.program.missing_functions;
                missing.push(name.clone());
                let fails = name == "__assertfail" || name.contains("4core9panicking");
                let op = if fails { Op::Trap } else { Op::Refuse(missing.len() as u32 - 1) };
                self.emit(op, &[], &[]);
                Ok(())
            }
            Some(&Symbol::Function(index)) if self.fits(index, &arguments, &results) => {
                self.call_function(index, &arguments, &results)
            }
            Some(_) => malformed(format!("this call does not match the declaration of `{name}`")),
            None => {
                let (pointer, _) = self.named_value(name)?;
                self.call_pointer(pointer, &arguments, &results)
            }
        }
    }

    fn call_operand(&mut self, operand: &'t Operand, is_result: bool) -> Lowered<Slots> {
        match operand {
            Operand::Name(name, 0) if let words @ Binding::Words { .. } = self.lookup(name)? => {
                Ok(slots(words).unwrap_or_default())
            }
            _ if is_result => Ok(vec![self.destination(operand)?]),
            _ => Ok(vec![self.value(operand, Ty::U64)?]),
        }
    }

    fn fits(&self, function: usize, arguments: &[Slots], results: &[Slots]) -> bool {
        let fit = |formal: &[Binding], actual: &[Slots]| {
            let formal =
                formal.iter().map(|&it| slots(it).filter(|it| !it.iter().any(|&it| self.program.is_predicate(it))));
            formal.map(|it| it.map(|it| it.len())).eq(actual.iter().map(|it| Some(it.len())))
        };
        let signature = &self.signatures[&function];
        fit(&signature.parameters, arguments) && fit(&signature.returns, results)
    }

    fn call_function(&mut self, function: usize, arguments: &[Slots], results: &[Slots]) -> Lowered<()> {
        let signature = self.signatures[&function].clone();
        let flat = |bindings: &[Binding]| bindings.iter().filter_map(|&it| slots(it)).flatten().collect::<Vec<_>>();
        self.emit(Op::Save, &[], &[]);
        self.copy_all(&flat(&signature.parameters), &arguments.concat());
        self.compute(Func::Add, Ty::U32, signature.frame, &[self.current.frame, self.current.frame_size]);
        self.emit(Op::Call(signature.entry), &[], &[]);
        self.copy_all(&results.concat(), &flat(&signature.returns));
        // Until it is tidied, `Restore` lists the registers that it must leave alone.
        self.emit(Op::Restore, &results.concat(), &[]);
        self.check_size()
    }

    /// Copies as if all at once, as a function that calls itself may pass its own parameters in another order.
    fn copy_all(&mut self, dst: &[Reg], src: &[Reg]) {
        self.current.uncounted_work += src.len() as u32;
        let held: Vec<_> = src.iter().map(|&src| self.computed(Func::Move, Ty::U64, &[src])).collect();
        dst.iter().zip(held).for_each(|(&dst, src)| self.copy(dst, src));
    }

    fn call_pointer(&mut self, pointer: Reg, arguments: &[Slots], results: &[Slots]) -> Lowered<()> {
        let done = self.new_label();
        self.program.indirect_calls.push(self.program.code.len() as At);
        for function in self.address_taken.clone() {
            if self.fits(function, arguments, results) {
                let (next, address) = (self.new_label(), self.constant(StateSpace::FUNCTIONS + function as u64));
                self.current.uncounted_work = 1;
                let predicate = self.tested(Outcomes::EQUAL, Ty::U64, pointer, address);
                self.emit_if(Some(Guard { predicate, negated: true }), Op::Branch(next), &[], &[]);
                self.call_function(function, arguments, results)?;
                self.emit(Op::Branch(done), &[], &[]);
                self.place(next);
            }
        }
        self.emit(Op::Trap, &[], &[]);
        self.place(done);
        Ok(())
    }

    fn barrier(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<()> {
        use BarrierAction::*;
        let aligned = opcode.take("aligned") || opcode.name == "bar";
        opcode.ignore(&["cta", "red", "u32", "pred"]);
        let action =
            opcode.take_from(&[("sync", Wait), ("arrive", Arrive), ("popc", Count), ("and", All), ("or", Any)]);
        opcode.finish()?;
        let Some(action) = action else { return opcode.refuse() };
        let (dst, numbers, predicate) = match (action, operands) {
            (Wait | Arrive, _) => (None, operands, None),
            (Count, [dst, numbers @ .., c]) => (Some(self.destination(dst)?), numbers, Some(self.predicate(c)?)),
            (_, [dst, numbers @ .., c]) => (Some(self.predicate_destination(dst)?), numbers, Some(self.predicate(c)?)),
            _ => return opcode.wrong_count(3, operands.len()),
        };
        let mut src = self.values(numbers, Ty::U32)?;
        match src.len() {
            1 => src.push(self.constant(0)),
            2 => {}
            _ => return malformed("a barrier takes its number and, if not for the whole block, a count of threads"),
        }
        src.extend(predicate);
        self.emit(Op::Barrier(Barrier { action, aligned }), dst.as_slice(), &src);
        Ok(())
    }

    fn collective(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<()> {
        // The forms without `.sync` went away with Volta.
        let (true, Some((members, operands))) = (opcode.take("sync"), operands.split_last()) else {
            return opcode.refuse();
        };
        let mut src = vec![self.value(members, Ty::U32)?];
        let name = opcode.name;
        let (collective, dst) = match name {
            "bar" => opcode.operands(operands).map(|[]| (Collective::Sync, Vec::new()))?,
            "shfl" if let (Some(shuffle), true) = (opcode.take_from(&SHUFFLES), opcode.take("b32")) => {
                let [dst, _, _, _] = opcode.operands(operands)?;
                src.extend(self.values(&operands[1..], Ty::U32)?);
                (Collective::Shuffle(shuffle), self.destination_and_flag(dst)?)
            }
            "vote" if let Some(vote) = opcode.take_from(&VOTES) => {
                opcode.ignore(&["pred", "b32"]);
                let [dst, a] = opcode.operands(operands)?;
                src.push(self.predicate(a)?);
                let is_ballot = vote == Collective::Ballot;
                (vote, vec![if is_ballot { self.destination(dst)? } else { self.predicate_destination(dst)? }])
            }
            "elect" => (Collective::Elect, opcode.operands(operands).and_then(|[dst]| self.destination_and_flag(dst))?),
            _ => {
                let (ty, [dst, a]) = (opcode.typed()?.whole(), opcode.operands(operands)?);
                src.push(self.value(a, ty)?);
                let collective = match name {
                    "match" if opcode.take("any") => Collective::MatchAny(ty),
                    "match" if opcode.take("all") => Collective::MatchAll(ty),
                    "redux" if let (Some(func), false) = (opcode.take_from(&REDUCTIONS), ty.is_float()) => {
                        Collective::Reduce(Alu::new(func, ty))
                    }
                    _ => return opcode.refuse(),
                };
                (collective, self.destination_and_flag(dst)?)
            }
        };
        self.emit(Op::Collective(collective), &dst, &src);
        Ok(())
    }
}
