//! Decodes bulk copies, tensor maps, mbarriers and what works across a cluster.

use warptally_core::{Hints, Kind, MapField, Queue, RANK_SHIFT};

use super::memory::UPDATES;
use super::opcode::{Opcode, Typed};
use super::{Lowered, Lowering, malformed};
use crate::alu::{Alu, Func, Ty};
use crate::asynchronous::{Bulk, Mbarrier, Ordering, Route};
use crate::program::{At, Collective, MemoryOp, Op, Reg, Source, StateSpace};
use crate::syntax::Operand;

/// Every order and scope is taken to be the strongest.
const ORDERS: [&str; 8] = ["relaxed", "acquire", "release", "weak", "cta", "cluster", "gpu", "sys"];
const SHARED: [&str; 3] = ["shared", "shared::cta", "shared::cluster"];
const COMPLETIONS: [&str; 2] = ["mbarrier::complete_tx::bytes", "bulk_group"];
/// The code of `tf32` in `tensormap.replace`. It and the next are the two kinds of `f32`, rounded.
const TF32: u64 = 11;

impl<'t> Lowering<'t> {
    /// Gives `false` if the instruction is of another kind.
    pub(super) fn asynchronous(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<bool> {
        let name = opcode.name;
        match name {
            "cp" if opcode.take("bulk") => self.bulk(opcode, operands)?,
            "mbarrier" => self.mbarrier(opcode, operands)?,
            "cp" if opcode.take("mbarrier") => {
                opcode.ignore(&["async", "arrive", "b64", "shared", "shared::cta"]);
                let address = opcode.operands(operands).and_then(|[address]| self.whole_address(address))?;
                // Without `.noinc`, it adds the arrival that it makes.
                let src = [address, self.constant(opcode.take("noinc").into()), self.constant(0)];
                self.emit(Op::Mbarrier(Mbarrier::Update { drops: false, after_copies: true }), &[], &src);
            }
            "st" | "red" if opcode.take("async") => self.remote_store(opcode, operands)?,
            "tensormap" => self.tensor_map(opcode, operands)?,
            "mapa" | "getctarank" => self.map_rank(opcode, operands)?,
            "barrier" if opcode.take("cluster") => {
                opcode.ignore(&["aligned", "relaxed", "release", "acquire"]);
                let Some(waits) = opcode.take_from(&[("arrive", false), ("wait", true)]) else {
                    return opcode.refuse();
                };
                self.emit(Op::ClusterBarrier { waits }, &[], &[]);
                if waits {
                    self.emit(Op::Fence { invalidates_l1: true, is_within_block: false }, &[], &[]);
                }
            }
            "fence" | "membar" if opcode.take("proxy") || opcode.take("mbarrier_init") => {
                // Only shared memory is checked for these fences.
                if opcode.take("async") && !opcode.take("global") {
                    self.emit(Op::Order(Ordering::ProxyFence), &[], &[]);
                }
                opcode.ignore(&[&ORDERS[..], &SHARED, &["global", "alias", "tensormap::generic"]].concat());
            }
            // These affect timing alone.
            "prefetch" if opcode.take("tensormap") => opcode.ignore(&["const", "param"]),
            "setmaxnreg" => opcode.ignore(&["inc", "dec", "sync", "aligned", "u32"]),
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn drain(&mut self, queue: Queue, reads_only: bool, operands: &[Operand]) -> Lowered<()> {
        let [Some(pending)] = Vec::from_iter(operands.iter().map(Operand::integer))[..] else {
            return malformed("`wait_group` takes a constant count of groups");
        };
        self.emit(Op::Order(Ordering::Drain { queue, pending: pending as u32, reads_only }), &[], &[]);
        Ok(())
    }

    /// With its offset. A symbol gives its generic address, whose low half is that in shared memory.
    fn whole_address(&mut self, operand: &'t Operand) -> Lowered<Reg> {
        let mut access = MemoryOp::prefetch(StateSpace::Generic);
        let address = self.address(operand, &mut access)?;
        Ok(self.plus(address, access.offset.wrapping_add(access.space.window() as i64)))
    }

    pub(super) fn with_constant(&mut self, func: Func, value: Reg, constant: u64) -> Reg {
        let constant = self.constant(constant);
        self.computed(func, Ty::U32, &[value, constant])
    }

    fn bulk(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<()> {
        opcode.ignore(&["async"]);
        if opcode.take("commit_group") {
            self.emit(Op::Order(Ordering::Commit(Queue::BulkCopies)), &[], &[]);
            return Ok(());
        } else if opcode.take("wait_group") {
            return self.drain(Queue::BulkCopies, opcode.take("read"), operands);
        }
        let mut hints = Hints::NONE;
        let mut operands = self.hints(opcode, operands, &mut hints)?;
        let mut is_global =
            || opcode.take_with(|it| (it == "global" || SHARED.contains(&it)).then_some(it == "global"));
        let route = match (is_global(), is_global()) {
            (Some(false), Some(true)) => Route::Load,
            (Some(true), Some(false)) => Route::Store,
            (Some(false), Some(false)) => Route::Across,
            (Some(true), None) if opcode.take("prefetch") && opcode.take("L2") => Route::Prefetch,
            _ => return opcode.refuse(),
        };
        let dims = opcode.take_from(&[("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)]).unwrap_or(0);
        let func = opcode.take("reduce").then(|| opcode.take_from(&UPDATES)).flatten();
        let update = func.map(|func| (func, opcode.take_with(Typed::parse).map(Typed::whole)));
        opcode.ignore(&[&COMPLETIONS[..], &["tensor", "tile"]].concat());
        let zero = self.constant(0);
        let mut src = vec![zero; Bulk::EXTENT];
        if let Some(ranks) = opcode.take("multicast::cluster").then(|| operands.split_off_last()).flatten() {
            src[Bulk::RANKS] = self.value(ranks, Ty::U16)?;
        }
        opcode.finish()?;
        let (shared, other, size, barrier) = match (route, dims, operands) {
            (Route::Load | Route::Across, 0, [to, from, size, barrier]) => (Some(to), from, Some(size), Some(barrier)),
            (Route::Load, 1.., [to, from, barrier]) => (Some(to), from, None, Some(barrier)),
            (Route::Store, 0, [to, from, size]) => (Some(from), to, Some(size), None),
            (Route::Store, 1.., [to, from]) => (Some(from), to, None, None),
            (Route::Prefetch, 0, [from, size]) => (None, from, Some(size), None),
            (Route::Prefetch, 1.., [from]) => (None, from, None, None),
            _ => return malformed("this bulk copy has too many or too few operands"),
        };
        for (position, operand) in [(Bulk::SHARED, shared), (Bulk::BARRIER, barrier)] {
            src[position] = operand.map_or(Ok(zero), |it| self.whole_address(it))?;
        }
        let (other, extent) = match (size, other) {
            (Some(size), _) => (self.whole_address(other)?, std::slice::from_ref(size)),
            (None, Operand::List(parts)) if let [Operand::Name(name, offset), corner] = &parts[..] => {
                let (map, space) = self.named_value(name)?;
                let window = space.map_or(0, |space| space.window() as i64);
                (self.plus(map, offset.wrapping_add(window)), super::operands::elements(corner, dims.into())?)
            }
            _ => return malformed("expected a tensor map and its coordinates, as in `[map, {x, y}]`"),
        };
        src[Bulk::OTHER] = other;
        src.extend(self.values(extent, Ty::S32)?);
        self.emit(Op::Bulk(Bulk { route, dims, update, l2: hints.l2, is_per_warp: false }), &[], &src);
        Ok(())
    }

    fn mbarrier(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<()> {
        opcode.ignore(&[&ORDERS[..], &SHARED, &["b64", "noComplete"]].concat());
        let actions = ["init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "pending_count"];
        let action = opcode.take_any(&actions).or_else(|| opcode.take_any(&["expect_tx", "complete_tx"]));
        let Some(action) = action else { return opcode.refuse() };
        let has_result = !matches!(action, "init" | "inval" | "expect_tx" | "complete_tx");
        let (result, address, rest) = match operands {
            [result, state] if action == "pending_count" => {
                let (dst, state) = (self.destination(result)?, self.value(state, Ty::U64)?);
                let field = self.shifted_right(state, Mbarrier::PENDING_SHIFT);
                let (pending, mask) = (self.computed(Func::Neg, Ty::U32, &[field]), self.constant(Mbarrier::LIMIT - 1));
                self.compute(Func::And, Ty::U32, dst, &[pending, mask]);
                return Ok(());
            }
            [result, address, rest @ ..] if has_result => (Some(result), address, rest),
            [address, rest @ ..] if !has_result => (None, address, rest),
            _ => return opcode.wrong_count(2, operands.len()),
        };
        let (address, given) =
            (self.whole_address(address)?, rest.first().map(|it| self.value(it, Ty::U64)).transpose()?);
        let [zero, one] = [0, 1].map(|it| self.constant(it));
        let update = Mbarrier::Update { drops: action == "arrive_drop", after_copies: false };
        let (op, src) = match (action, given) {
            ("init", Some(count)) => (Mbarrier::Init, vec![address, count]),
            ("inval", None) => (Mbarrier::Invalidate, vec![address]),
            ("expect_tx", Some(bytes)) => (update, vec![address, zero, bytes]),
            ("complete_tx", Some(bytes)) => (update, vec![address, zero, self.computed(Func::Neg, Ty::U32, &[bytes])]),
            ("arrive" | "arrive_drop", Some(bytes)) if opcode.take("expect_tx") => (update, vec![address, one, bytes]),
            ("arrive" | "arrive_drop", count) => (update, vec![address, count.unwrap_or(one), zero]),
            ("test_wait" | "try_wait", Some(phase)) => {
                let parity = if opcode.take("parity") {
                    self.with_constant(Func::Shl, phase, 31)
                } else {
                    self.shifted_right(phase, 32)
                };
                (Mbarrier::Test, vec![address, parity])
            }
            _ => return malformed(format!("`mbarrier.{action}` has too many or too few operands")),
        };
        let dst =
            result.map(|it| if op == Mbarrier::Test { self.predicate_destination(it) } else { self.destination(it) });
        let dst = dst.transpose()?;
        self.emit(Op::Mbarrier(op), dst.as_slice(), &src);
        Ok(())
    }

    /// `st.async` and `red.async`: the access, and then its bytes on an mbarrier.
    fn remote_store(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<()> {
        let (true, [_, _, barrier]) = (opcode.take(COMPLETIONS[0]), operands) else { return opcode.refuse() };
        opcode.ignore(&ORDERS);
        let barrier = self.whole_address(barrier)?;
        self.emit(Op::Mbarrier(Mbarrier::CountNextStore), &[], &[barrier]);
        self.access(opcode, &operands[..2])?;
        let width = self.program.code.last().and_then(|inst| inst.access()).map_or(0, |access| access.width);
        let src = [barrier, self.constant(0), self.constant(u64::from(width).wrapping_neg())];
        self.emit(Op::Mbarrier(Mbarrier::UPDATE), &[], &src);
        Ok(())
    }

    fn map_rank(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<()> {
        opcode.ignore(&["shared::cluster", "u32", "u64"]);
        let [dst, address, rank @ ..] = operands else { return opcode.wrong_count(3, operands.len()) };
        let (dst, address) = (self.destination(dst)?, self.value(address, Ty::U64)?);
        let field = [RANK_SHIFT, 32 - RANK_SHIFT].map(|it| self.constant(it.into()));
        match (opcode.name, rank) {
            ("mapa", [rank]) => {
                let rank = self.value(rank, Ty::U32)?;
                self.compute(Func::Insert, Ty::U64, dst, &[rank, address, field[0], field[1]]);
            }
            ("getctarank", []) => self.compute(Func::Shr, Ty::U32, dst, &[address, field[0]]),
            _ => return opcode.wrong_count(3, operands.len()),
        }
        Ok(())
    }

    /// As the loads and stores that ptxas makes of it.
    fn tensor_map(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<()> {
        let word = |space, kind| MemoryOp::plain(space, kind, (Ty::U32, 1));
        if opcode.take("cp_fenceproxy") {
            opcode.ignore(&[&ORDERS[..], &["global", "shared::cta", "tensormap::generic", "sync", "aligned"]].concat());
            let [to, from, _] = opcode.operands(operands)?;
            let (lane, size, value) = (self.sourced(Source::Lane, 32), self.constant(4), self.temporary(32));
            let (to, from) = (self.whole_address(to)?, self.whole_address(from)?);
            let [to, from] = [to, from].map(|start| self.computed(Func::MulAddWide, Ty::U32, &[lane, size, start]));
            let all = self.constant(u32::MAX.into());
            self.emit(Op::Collective(Collective::Sync), &[], &[all]);
            self.emit(Op::Access(word(StateSpace::Shared, Kind::Load)), &[value], &[from]);
            let update = Some(Alu::new(Func::Exchange, Ty::U32));
            self.emit(Op::Access(MemoryOp { update, ..word(StateSpace::Global, Kind::Atomic) }), &[], &[to, value]);
            self.emit(Op::Collective(Collective::Sync), &[], &[all]);
            return Ok(());
        }
        opcode.ignore(&["replace", "tile", "b1024", "b32", "b64"]);
        let space = opcode.take_from(&super::memory::PLACES).unwrap_or(StateSpace::Generic);
        let (address, axis, value) = match operands {
            [address, value] => (address, 0, value),
            [address, axis, value] if let Some(axis @ ..5) = axis.integer() => (address, axis as usize, value),
            _ => return malformed("`tensormap.replace` takes an address, a dimension below 5 if any, and a value"),
        };
        let (address, number, value) = (self.whole_address(address)?, value.integer(), self.value(value, Ty::U64)?);
        let (less_one, whole) = (self.plus(value, -1), |word| MapField { word, shift: 0, bits: 32 });
        let names = "global_address rank box_dim global_dim global_stride element_stride elemtype interleave_layout \
            swizzle_mode fill_mode";
        let fields = match opcode.take_any(&Vec::from_iter(names.split_whitespace())) {
            Some("global_address") => vec![(whole(0), value), (whole(1), self.shifted_right(value, 32))],
            Some("rank") => vec![(MapField::RANK, value)],
            Some("box_dim") => vec![(MapField::box_dim(axis), less_one)],
            Some("global_dim") => vec![(MapField::dim(axis), less_one)],
            Some("element_stride") => vec![(MapField::element_stride(axis), less_one)],
            Some("global_stride") if axis < 4 => {
                MapField::stride(axis).into_iter().zip([4, 36].map(|bits| self.shifted_right(value, bits))).collect()
            }
            Some("elemtype") if let Some(code @ TF32..) = number => {
                vec![(MapField::ELEMENT, self.constant(code - 4)), (MapField::ROUNDS_TO_TF32, self.constant(1))]
            }
            Some("elemtype") => vec![(MapField::ELEMENT, value)],
            Some("interleave_layout") => vec![(MapField::INTERLEAVE, value)],
            Some("swizzle_mode") => vec![(MapField::SWIZZLE, value)],
            Some("fill_mode") => vec![(MapField::FILLS_NAN, value)],
            _ => return opcode.refuse(),
        };
        for (field, mut value) in fields {
            let at = |kind| Op::Access(MemoryOp { offset: 4 * field.word as i64, ..word(space, kind) });
            if field.bits < 32 {
                let (old, place) = (self.temporary(32), [field.shift, field.bits].map(|it| self.constant(it.into())));
                self.program.expanded.push(self.program.code.len() as At);
                self.emit(at(Kind::Load), &[old], &[address]);
                value = self.computed(Func::Insert, Ty::U32, &[value, old, place[0], place[1]]);
            }
            self.program.expanded.push(self.program.code.len() as At);
            self.emit(at(Kind::Store), &[], &[address, value]);
        }
        Ok(())
    }
}
