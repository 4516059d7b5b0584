//! Decodes loads, stores, atomics and conversions of addresses.

use warptally_core::{FetchHint, Hints, Kind, L1Hint, L2Hint, Policy, Queue};

use super::opcode::Opcode;
use super::operands::elements;
use super::{Binding, Lowered, Lowering, malformed, unsupported};
use crate::alu::{Alu, Func, Outcomes, Ty};
use crate::asynchronous::Ordering;
use crate::cache_policy;
use crate::program::{Logic, MemoryOp, Op, Reg, Source, StateSpace};
use crate::syntax::{Number, Operand};

pub const PLACES: [(&str, StateSpace); 5] = [
    ("global", StateSpace::Global),
    ("shared", StateSpace::Shared),
    ("shared::cta", StateSpace::Shared),
    ("local", StateSpace::Local),
    ("const", StateSpace::Constant),
];
const PARAMETER: [&str; 3] = ["param", "param::entry", "param::func"];
const SCOPES: [&str; 4] = ["cta", "cluster", "gpu", "sys"];

/// Modifiers that change no traffic.
const WITHOUT_EFFECT: [&str; 7] = ["ca", "wb", "weak", "noftz", "L1::evict_normal", "L1::evict_unchanged", "mmio"];
const L1_HINTS: [(&str, L1Hint); 6] = [
    ("cg", L1Hint::Bypass),
    ("cs", L1Hint::EvictFirst),
    ("lu", L1Hint::NoAllocate),
    ("L1::no_allocate", L1Hint::NoAllocate),
    ("L1::evict_first", L1Hint::EvictFirst),
    ("L1::evict_last", L1Hint::EvictLast),
];
const L2_HINTS: [(&str, L2Hint); 4] = [
    ("L2::evict_normal", L2Hint::Normal),
    ("L2::evict_unchanged", L2Hint::Normal),
    ("L2::evict_first", L2Hint::EvictFirst),
    ("L2::evict_last", L2Hint::EvictLast),
];
const FETCH_HINTS: [(&str, FetchHint); 3] =
    [("L2::64B", FetchHint::Piece), ("L2::128B", FetchHint::Line), ("L2::256B", FetchHint::TwoLines)];

pub const UPDATES: [(&str, Func); 10] = [
    ("add", Func::Add),
    ("min", Func::Min { keep_nan: false }),
    ("max", Func::Max { keep_nan: false }),
    ("inc", Func::Increment),
    ("dec", Func::Decrement),
    ("and", Func::And),
    ("or", Func::Or),
    ("xor", Func::Xor),
    ("exch", Func::Exchange),
    ("cas", Func::CompareAndSwap),
];

impl<'t> Lowering<'t> {
    /// Gives `false` if the instruction is of another kind.
    pub(super) fn memory(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<bool> {
        let name = opcode.name;
        match name {
            "ld" | "ldu" | "st" | "atom" | "red" => self.access(opcode, operands)?,
            "ldmatrix" | "stmatrix" => self.matrix(opcode, operands)?,
            "cp" if opcode.take("async") => self.async_copy(opcode, operands)?,
            "cvta" | "isspacep" => self.convert_address(opcode, operands)?,
            "createpolicy" => {
                let policy = cache_policy::encode(opcode.take_from(&L2_HINTS).unwrap_or(L2Hint::Normal));
                opcode.ignore(&[
                    "fractional",
                    "range",
                    "cvt",
                    "L2",
                    "L2::evict_first",
                    "L2::evict_unchanged",
                    "global",
                    "b64",
                ]);
                let Some(dst) = operands.first() else { return opcode.wrong_count(1, 0) };
                let (dst, value) = (self.destination(dst)?, self.constant(policy));
                self.cache_policies.insert(dst, policy);
                self.copy(dst, value);
            }
            "prefetch" => {
                // An H100 fetches into L2 alone, whichever level is named.
                opcode.ignore(&["L1", "L2"]);
                let mut access = MemoryOp::prefetch(opcode.take_from(&PLACES).unwrap_or(StateSpace::Generic));
                let [address] =
                    self.hints(opcode, operands, &mut access.hints).and_then(|rest| opcode.operands(rest))?;
                let address = self.address(address, &mut access)?;
                if matches!(access.space, StateSpace::Global | StateSpace::Generic) {
                    self.emit(Op::Access(access), &[], &[address]);
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Reads an instruction's hints, and gives its operands without the cache policy. A policy that is not a constant
    /// is taken to be the usual one.
    pub(super) fn hints(
        &mut self,
        opcode: &mut Opcode,
        mut operands: &'t [Operand],
        hints: &mut Hints,
    ) -> Lowered<&'t [Operand]> {
        opcode.ignore(&WITHOUT_EFFECT);
        *hints = Hints::of_l1(opcode.take_from(&L1_HINTS).unwrap_or(L1Hint::Normal));
        hints.l2 = opcode.take_from(&L2_HINTS).unwrap_or(hints.l2);
        hints.fetch = opcode.take_from(&FETCH_HINTS).unwrap_or(hints.fetch);
        if let Some(policy) = opcode.take("L2::cache_hint").then(|| operands.split_off_last()).flatten() {
            let policy = self.value(policy, Ty::U64)?;
            let known = self.program.constant(policy).or(self.cache_policies.get(&policy).copied());
            hints.l2 = known.map_or(hints.l2, cache_policy::decode);
        }
        Ok(operands)
    }

    pub(super) fn access(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<()> {
        if opcode.has("bulk") {
            return opcode.refuse();
        }
        let mut hints = Hints::NONE;
        let operands = self.hints(opcode, operands, &mut hints)?;
        let is_within_block = opcode.take_any(&SCOPES) == Some("cta");
        let is_parameter = opcode.take_any(&PARAMETER).is_some();
        let parameters = if self.current.is_kernel { StateSpace::Constant } else { StateSpace::Local };
        let is_in_cluster = opcode.take("shared::cluster");
        let space = opcode.take_from(&PLACES).unwrap_or(if is_parameter { parameters } else { StateSpace::Generic });
        let order = opcode.take_any(&["acquire", "release", "acq_rel"]);
        let is_coherent = opcode.take_any(&["volatile", "relaxed", "cv", "wt"]).or(order).is_some();
        let policy = match (is_coherent, opcode.take("nc")) {
            // A block's threads share one L1, so an order among them alone need not pass it.
            (true, _) if is_within_block && space != StateSpace::Shared => Policy::BlockCoherent,
            (true, _) => Policy::Coherent,
            (false, true) => Policy::ReadOnly,
            (false, false) => Policy::Plain,
        };
        let count = opcode.take_from(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1);
        let typed = opcode.typed()?;
        let ty = typed.whole();
        if ty.bytes() * count > 16 {
            return opcode.refuse();
        }

        let mut access = MemoryOp { policy, hints, ..MemoryOp::plain(space, Kind::Load, (ty, count)) };
        let (results, address, values) = match opcode.name {
            "ld" | "ldu" => opcode.operands(operands).map(|[dst, address]| (Some(dst), address, &[][..]))?,
            "st" => {
                access.kind = Kind::Store;
                opcode.operands(operands).map(|[address, _]| (None, address, &operands[1..]))?
            }
            name => {
                let Some(func) = opcode.take_from(&UPDATES) else { return opcode.refuse() };
                let is_swap = func == Func::CompareAndSwap;
                if typed.ty.is_float() && !matches!(func, Func::Add | Func::Min { .. } | Func::Max { .. })
                    || is_swap && count > 1
                {
                    return opcode.refuse();
                }
                let first = usize::from(name == "atom");
                if operands.len() != first + 2 + usize::from(is_swap) {
                    return opcode.wrong_count(first + 2 + usize::from(is_swap), operands.len());
                }
                access.kind = if name == "atom" { Kind::Atomic } else { Kind::Reduction };
                access.policy = match is_swap {
                    true => Policy::CompareAndSwap,
                    false if typed.ty.is_float() => Policy::FloatAtomic,
                    false => Policy::Plain,
                };
                access.update = Some(Alu { paired: typed.paired, ..Alu::new(func, typed.ty) });
                (operands[..first].first(), &operands[first], &operands[first + 1..])
            }
        };
        let results = results.map_or(Ok(&[][..]), |results| elements(results, count))?;
        let dst: Vec<_> = results.iter().map(|result| self.destination(result)).collect::<Lowered<_>>()?;
        let mut src = Vec::new();
        for value in values {
            src.extend(self.values(elements(value, count)?, ty)?);
        }

        if is_parameter && access.update.is_none() && self.parameter_access(address, ty, &dst, &src)? {
            return Ok(());
        }
        if space == StateSpace::Constant && access.writes() {
            return malformed("constant memory and a kernel's parameters cannot be written");
        }
        src.insert(0, self.address(address, &mut access)?);
        if is_in_cluster {
            // Only a generic address reaches another block.
            let (one, window) = (self.constant(1), self.constant(StateSpace::Shared.window()));
            src[0] = self.computed(Func::MulAddWide, Ty::U32, &[src[0], one, window]);
            access.space = StateSpace::Generic;
        }
        if matches!(order, Some("release" | "acq_rel")) {
            self.emit(Op::Fence { invalidates_l1: false, is_within_block }, &[], &[]);
        }
        self.emit(Op::Access(access), &dst, &src);
        if matches!(order, Some("acquire" | "acq_rel")) {
            self.emit(Op::Fence { invalidates_l1: !is_within_block, is_within_block }, &[], &[]);
        }
        Ok(())
    }

    /// Gives the register of an address, and puts the constant part into `access`.
    pub(super) fn address(&mut self, operand: &'t Operand, access: &mut MemoryOp) -> Lowered<Reg> {
        let (name, (register, space)) = match operand {
            Operand::Element(name, index) => (name, self.element_address(name, index)?),
            Operand::Address(inner) => {
                let Operand::Name(name, offset) = &**inner else { return self.value(inner, Ty::U64) };
                access.offset = *offset;
                (name, self.named_value(name)?)
            }
            _ => return malformed("expected an address in square brackets"),
        };
        match space {
            Some(space) if access.space == StateSpace::Generic => access.space = space,
            Some(space) if access.space != space => return malformed(format!("`{name}` is in another state space")),
            _ => {}
        }
        Ok(register)
    }

    /// Reads or writes a parameter that is named outright. That needs no memory.
    fn parameter_access(&mut self, address: &'t Operand, ty: Ty, dst: &[Reg], src: &[Reg]) -> Lowered<bool> {
        let Operand::Address(inner) = address else { return Ok(false) };
        let Operand::Name(name, offset) = &**inner else { return Ok(false) };
        let (size, offset) = (ty.bytes() as u64, *offset as u64);
        let end = offset.saturating_add(size * dst.len().max(src.len()) as u64);
        let offsets = (0..).map(|index| offset + index * size);
        match self.lookup(name)? {
            Binding::KernelParameter(start) if src.is_empty() => {
                let parameters = &self.program.parameters;
                if !parameters.iter().any(|parameter| parameter.offset == start && end <= parameter.size) {
                    return malformed(format!("this reads past the end of `{name}`"));
                }
                for (&dst, offset) in dst.iter().zip(offsets) {
                    let value = self.sourced(Source::Parameter((start + offset) as u32, ty), 64);
                    self.copy(dst, value);
                }
            }
            Binding::Words { bytes, .. } if end > bytes.next_multiple_of(4) || offset % size.min(4) != 0 => {
                return malformed(format!("this is misaligned or past the end of `{name}`"));
            }
            Binding::Words { first, .. } => {
                for (&register, offset) in dst.iter().chain(src).zip(offsets) {
                    let (word, shift) = (first + (offset / 4) as Reg, (offset % 4 * 8) as u32);
                    if src.is_empty() {
                        self.read_word(register, word, shift, ty)
                    } else {
                        self.write_word(register, word, shift, ty)
                    }
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn read_word(&mut self, dst: Reg, word: Reg, shift: u32, ty: Ty) {
        if ty.bits() == 64 {
            return self.compute(Func::Pack, Ty::U32, dst, &[word, word + 1]);
        }
        let shifted = self.shifted_right(word, shift);
        self.copy_extended(dst, shifted, ty);
    }

    fn write_word(&mut self, src: Reg, word: Reg, shift: u32, ty: Ty) {
        if ty.bits() < 32 {
            let field = [shift, ty.bits()].map(|bits| self.constant(bits.into()));
            return self.compute(Func::Insert, Ty::U32, word, &[src, word, field[0], field[1]]);
        }
        self.copy(word, src);
        if ty.bits() == 64 {
            let upper = self.shifted_right(src, 32);
            self.copy(word + 1, upper);
        }
    }

    /// Taking the address of a function's parameter puts it in local memory.
    pub(super) fn copy_to_local(&mut self, first: Reg, bytes: u64) -> Lowered<Reg> {
        let start = self.allocate_local((bytes.next_multiple_of(4), 16))?;
        let address = self.plus(self.current.frame, start as i64);
        for (word, offset) in (first..).zip((0..bytes as i64).step_by(4)) {
            self.emit(
                Op::Access(MemoryOp { offset, ..MemoryOp::plain(StateSpace::Local, Kind::Store, (Ty::U32, 1)) }),
                &[],
                &[address, word],
            );
        }
        Ok(address)
    }

    fn matrix(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<()> {
        opcode.ignore(&["sync", "aligned", "m8n8", "b16"]);
        let Some(count) = opcode.take_from(&[("x1", 1), ("x2", 2), ("x4", 4)]) else { return opcode.refuse() };
        let space = if opcode.take_any(&["shared", "shared::cta"]).is_some() {
            StateSpace::Shared
        } else {
            StateSpace::Generic
        };
        let kind = if opcode.name == "ldmatrix" { Kind::Load } else { Kind::Store };
        let mut access = MemoryOp {
            policy: Policy::Matrix,
            transposed: opcode.take("trans"),
            ..MemoryOp::plain(space, kind, (Ty::U32, 4))
        };
        opcode.finish()?;
        let [first, second] = opcode.operands(operands)?;
        let (address, fragments) = if kind == Kind::Load { (second, first) } else { (first, second) };
        let mut src = vec![self.address(address, &mut access)?];
        // A generic address can only be in the shared window, where its low half is the offset.
        access.space = StateSpace::Shared;
        let mut dst = Vec::new();
        for fragment in elements(fragments, count)? {
            if kind == Kind::Load {
                dst.push(self.destination(fragment)?)
            } else {
                src.push(self.value(fragment, Ty::U32)?)
            }
        }
        self.emit(Op::Access(access), &dst, &src);
        Ok(())
    }

    fn async_copy(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<()> {
        if let Some(action) = opcode.take_any(&["commit_group", "wait_group", "wait_all"]) {
            if action != "wait_group" {
                self.emit(Op::Order(Ordering::Commit(Queue::Copies)), &[], &[]);
            }
            return match action {
                "wait_group" => self.drain(Queue::Copies, false, operands),
                "wait_all" => self.drain(Queue::Copies, false, &[Operand::Number(Number::Integer(0))]),
                _ => Ok(()),
            };
        }
        let policy = if opcode.take("cg") { Policy::AsyncCopyBypassL1 } else { Policy::AsyncCopy };
        opcode.ignore(&["shared", "shared::cta", "global"]);
        let mut hints = Hints::NONE;
        let (to, from, size, limit) = match self.hints(opcode, operands, &mut hints)? {
            [to, from, size] => (to, from, size, None),
            [to, from, size, limit] => (to, from, size, Some(limit)),
            operands => return opcode.wrong_count(3, operands.len()),
        };
        let size = self.value(size, Ty::U32)?;
        let Some(bytes @ (4 | 8 | 16)) = self.program.constant(size) else {
            return malformed("`cp.async` copies 4, 8 or 16 bytes");
        };
        let half = |space, kind| MemoryOp { policy, ..MemoryOp::plain(space, kind, (Ty::U32, bytes as usize / 4)) };
        let (mut load, mut store) = (half(StateSpace::Global, Kind::Load), half(StateSpace::Shared, Kind::Store));
        load.hints = hints;
        let mut load_src = vec![self.address(from, &mut load)?];
        if let Some(limit) = limit {
            let limit = match (limit, self.predicate(limit)) {
                (Operand::Name(..) | Operand::Not(_), Ok(ignores_source)) => {
                    let zero = self.constant(0);
                    self.derive(Op::Select, 32, &[zero, size, ignores_source])
                }
                _ => self.value(limit, Ty::U32)?,
            };
            load_src.extend((limit != size).then_some(limit));
        }
        let mut store_src = vec![self.address(to, &mut store)?];
        store_src.extend((0..bytes / 4).map(|_| self.temporary(32)));
        self.emit(Op::Access(load), &store_src[1..], &load_src);
        self.emit(Op::Access(store), &[], &store_src);
        Ok(())
    }

    fn convert_address(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<()> {
        let space = opcode.take_any(&PARAMETER).map(|_| StateSpace::Constant).or_else(|| opcode.take_from(&PLACES));
        let Some(space) = space.or(opcode.take("shared::cluster").then_some(StateSpace::Shared)) else {
            return opcode.refuse();
        };
        let [dst, address] = opcode.operands(operands)?;
        let address = self.value(address, Ty::U64)?;
        if opcode.name == "isspacep" {
            let (start, end) = match space {
                StateSpace::Global => (0, StateSpace::FUNCTIONS),
                _ => (space.window(), space.window() + StateSpace::WINDOW_BYTES),
            };
            let (start, end, dst) = (self.constant(start), self.constant(end), self.predicate_destination(dst)?);
            let after = self.tested(Outcomes::GREATER | Outcomes::EQUAL, Ty::U64, address, start);
            let before = self.tested(Outcomes::LESS, Ty::U64, address, end);
            self.emit(Op::Logic(Logic::And), &[dst], &[after, before]);
            return Ok(());
        }
        if !opcode.take("u64") {
            return unsupported("32-bit generic addresses");
        }
        let dst = self.destination(dst)?;
        if space == StateSpace::Global {
            self.copy(dst, address);
        } else if opcode.take("to") {
            let window = self.constant(space.window().wrapping_neg());
            self.compute(Func::Add, Ty::U64, dst, &[address, window]);
        } else {
            // A pointer may lie before its array, so the offset is signed.
            let (one, window) = (self.constant(1), self.constant(space.window()));
            self.compute(Func::MulAddWide, Ty::S32, dst, &[address, one, window]);
        }
        opcode.ignore(&["to"]);
        Ok(())
    }
}
