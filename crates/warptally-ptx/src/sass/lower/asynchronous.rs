//! Bulk copies, mbarriers and what works across a cluster.

use warptally_core::{Kind, L2Hint, Policy, Queue};

use super::Lowering;
use super::memory::UPDATES;
use super::operands::Cursor;
use crate::alu::{Alu, Func, Ty};
use crate::asynchronous::{Bulk, Mbarrier, Ordering, Route};
use crate::cache_policy;
use crate::program::{MemoryOp, Op, Reg, StateSpace};
use crate::sass::Lowered;
use crate::sass::listing::{Atom, Register};

const TYPES: [(&str, Ty); 9] = [
    ("U32", Ty::U32),
    ("S32", Ty::S32),
    ("64", Ty::U64),
    ("U64", Ty::U64),
    ("S64", Ty::S64),
    ("F16", Ty::F16),
    ("BF16", Ty::Bf16),
    ("F32", Ty::F32),
    ("F64", Ty::F64),
];

impl<'l> Lowering<'_, 'l> {
    /// Gives `false` if the instruction is of another kind.
    pub(super) fn asynchronous(&mut self, cursor: &mut Cursor<'l>) -> Lowered<bool> {
        let name = cursor.name;
        match name {
            "UTMALDG" | "UTMASTG" | "UTMAREDG" | "UTMAPF" | "UBLKCP" | "UBLKRED" | "UBLKPF" => self.bulk(cursor)?,
            "SYNCS" | "ARRIVES" => self.mbarrier(cursor)?,
            "STAS" | "REDAS" => self.remote_store(cursor)?,
            "UCGABAR_ARV" | "UCGABAR_WAIT" => self.emit(Op::ClusterBarrier { waits: name == "UCGABAR_WAIT" }, &[], &[]),
            "LDGDEPBAR" => self.emit(Op::Order(Ordering::Commit(Queue::Copies)), &[], &[]),
            "UTMACMDFLUSH" => self.emit(Op::Order(Ordering::Commit(Queue::BulkCopies)), &[], &[]),
            // One scoreboard counts the groups of both kinds of copies.
            "DEPBAR" if cursor.take("LE") => {
                let (board, pending) = (cursor.operand()?.atom, cursor.integer()? as u32);
                for queue in [Queue::Copies, Queue::BulkCopies].into_iter().filter(|_| board == Atom::Word("SB0")) {
                    self.emit(Op::Order(Ordering::Drain { queue, pending, reads_only: false }), &[], &[]);
                }
                cursor.ignore_all();
            }
            "FENCE" if cursor.take("VIEW") && cursor.take("ASYNC") => {
                cursor.ignore(&["S"]);
                if !cursor.take("G") {
                    self.emit(Op::Order(Ordering::ProxyFence), &[], &[]);
                }
            }
            // More registers are always to be had.
            "USETMAXREG" => {
                let granted = self.ssa.truth(true);
                cursor.predicate_if_any().into_iter().for_each(|dst| self.write(dst, granted));
                cursor.ignore_all();
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The first of the registers that hold an instruction's operands in brackets.
    fn packed(cursor: &mut Cursor) -> Lowered<Register> {
        let Atom::Memory(address) = cursor.operand()?.atom else { return cursor.refuse() };
        address.uniform.or(address.base).filter(|_| address.offset == 0).map_or_else(|| cursor.refuse(), Ok)
    }

    fn bulk(&mut self, cursor: &mut Cursor<'l>) -> Lowered<()> {
        let dims = cursor.take_from(&[("1D", 1), ("2D", 2), ("3D", 3), ("4D", 4), ("5D", 5)]).unwrap_or(0);
        let mut is_global = || cursor.take_from(&[("G", true), ("S", false)]);
        let route = match ((is_global(), is_global()), cursor.name) {
            (_, "UTMAPF" | "UBLKPF") => Route::Prefetch,
            (_, "UTMALDG") | ((Some(false), Some(true)), _) => Route::Load,
            ((Some(false), Some(false)), _) => Route::Across,
            _ => Route::Store,
        };
        let own_type = cursor.take_from(&TYPES).or((dims == 0).then_some(Ty::U32));
        let update = cursor.take_from(&UPDATES).map(|func| (func, own_type));
        cursor.ignore(&["L2", "RN"]);
        let is_multicast = cursor.take("MULTICAST");
        let (shared, other) = match (dims, route) {
            (0, Route::Prefetch) => Self::packed(cursor).map(|global| (global, global))?,
            (0, Route::Store) => Self::packed(cursor).and_then(|global| Ok((Self::packed(cursor)?, global)))?,
            _ => (Self::packed(cursor)?, Self::packed(cursor)?),
        };
        // After the address in shared memory come the barrier, unless it is a store, and the coordinates.
        let zero = self.ssa.constant(0);
        let mut src = vec![zero; Bulk::EXTENT];
        src[Bulk::OTHER] = if route == Route::Across { self.read(other) } else { self.read_pair(other) };
        if route != Route::Prefetch {
            src[Bulk::SHARED] = self.read(shared);
        }
        let has_barrier = matches!(route, Route::Load | Route::Across);
        if has_barrier {
            src[Bulk::BARRIER] = self.read(shared.plus(1));
        }
        let first = match route {
            Route::Prefetch => 0,
            _ => 1 + usize::from(has_barrier),
        };
        src.extend((0..usize::from(dims)).map(|axis| self.read(shared.plus(first + axis))));
        if dims == 0 || is_multicast {
            // The ranks are in the upper half, and the size, in units of 16 bytes, in the lower.
            let word = self.word(cursor)?;
            let units = if is_multicast { self.ssa.with_constant(Func::And, Ty::U32, word, 0xFFFF) } else { word };
            src.extend((dims == 0).then(|| self.ssa.with_constant(Func::Shl, Ty::U32, units, 4)));
            src[Bulk::RANKS] = if is_multicast { self.ssa.with_constant(Func::Shr, Ty::U32, word, 16) } else { zero };
        }
        let mut l2 = L2Hint::Normal;
        if let Some(Atom::Word(word)) = cursor.left().first().map(|it| it.atom)
            && let Some(policy) = word.strip_prefix("desc[").and_then(|it| Register::parse(it.strip_suffix(']')?))
        {
            cursor.operand()?;
            let upper = self.read(policy.plus(1));
            l2 = self.ssa.known_word(upper).map_or(l2, |upper| cache_policy::decode(u64::from(upper) << 32));
        }
        self.emit(Op::Bulk(Bulk { route, dims, update, l2, is_per_warp: true }), &[], &src);
        Ok(())
    }

    fn barrier_address(&mut self, cursor: &mut Cursor<'l>) -> Lowered<Reg> {
        let Atom::Memory(address) = cursor.operand()?.atom else { return cursor.refuse() };
        let (value, offset) = self.split_address(address, false);
        Ok(self.ssa.with_constant(Func::Add, Ty::U32, value, u64::from(offset as u32)))
    }

    fn mbarrier(&mut self, cursor: &mut Cursor<'l>) -> Lowered<()> {
        cursor.ignore(&["TRANS64", "64", "TRYWAIT", "RED", "TMASK"]);
        let [zero, one, minus_one] = [0, 1, u32::MAX.into()].map(|it| self.ssa.constant(it));
        if cursor.take("LDGSTSBAR") {
            let counts = cursor.take_from(&[("ARVCNT", [one, zero]), ("TRANSCNT", [zero, minus_one])]);
            // Before Hopper, an mbarrier is a word that plain instructions work on.
            let (Some([arrivals, bytes]), address) = (counts, self.barrier_address(cursor)?) else {
                return cursor.refuse();
            };
            self.emit(
                Op::Mbarrier(Mbarrier::Update { drops: false, after_copies: true }),
                &[],
                &[address, arrivals, bytes],
            );
        } else if cursor.take("CCTL") && cursor.take("IV") {
            let address = self.barrier_address(cursor)?;
            self.emit(Op::Mbarrier(Mbarrier::Invalidate), &[], &[address]);
        } else if cursor.take("PHASECHK") {
            let (dst, src, passes) =
                (cursor.predicate()?, [self.barrier_address(cursor)?, self.word(cursor)?], self.ssa.fresh(1));
            self.emit(Op::Mbarrier(Mbarrier::Test), &[passes], &src);
            self.write(dst, passes);
        } else if cursor.take("EXCH") && cursor.register()?.is_fixed() {
            // The new state has the limit less the count, from bit 1 on.
            let (address, state) = (self.barrier_address(cursor)?, self.word(cursor)?);
            let field = self.ssa.with_constant(Func::Shr, Ty::U32, state, 1);
            let count = self.ssa.negate(Ty::U32, field);
            let count = self.ssa.with_constant(Func::And, Ty::U32, count, Mbarrier::LIMIT - 1);
            self.emit(Op::Mbarrier(Mbarrier::Init), &[], &[address, count]);
        } else if cursor.take("ARRIVE") {
            let (dst, address, given) = (cursor.register()?, self.barrier_address(cursor)?, self.word(cursor)?);
            // `A` is the arrivals and `T` the bytes; `R` takes them from the register, and `X` takes them away.
            let counts = [
                ("A1T0", [one, zero]),
                ("ART0", [given, zero]),
                ("A0T1", [zero, one]),
                ("A0TR", [zero, given]),
                ("A0TX", [zero, self.ssa.negate(Ty::U32, given)]),
            ];
            let [arrivals, bytes] = cursor.take_from(&counts).unwrap_or([one, given]);
            let op = Op::Mbarrier(Mbarrier::Update { drops: cursor.take("OPTOUT"), after_copies: false });
            let state = (!dst.is_fixed()).then(|| self.ssa.fresh(64));
            self.emit(op, state.as_slice(), &[address, arrivals, bytes]);
            state.into_iter().for_each(|state| self.write_as(Ty::U64, dst, state));
        } else {
            return cursor.refuse();
        }
        Ok(())
    }

    /// A pair of registers holds the addresses of the data and of the barrier.
    fn remote_store(&mut self, cursor: &mut Cursor<'l>) -> Lowered<()> {
        let (kind, func) = match cursor.take_from(&UPDATES) {
            Some(func) => (Kind::Reduction, Some(func)),
            None => (Kind::Store, None),
        };
        let size = match func {
            Some(_) => (cursor.take_from(&TYPES).unwrap_or(Ty::U32), 1),
            None => (Ty::U32, cursor.take_from(&[("64", 2), ("128", 4)]).unwrap_or(1)),
        };
        let (addresses, first) = (Self::packed(cursor)?, cursor.register()?);
        let (data, barrier) = (self.read(addresses), self.read(addresses.plus(1)));
        let window = self.shared_window();
        let window = self.ssa.high(window);
        let mut src = vec![self.ssa.pair(data, window)];
        src.extend(
            (0..size.1).map(|it| if size.0.bits() == 64 { self.read_pair(first) } else { self.read(first.plus(it)) }),
        );
        let (update, policy) =
            (func.map(|func| Alu::new(func, size.0)), func.map_or(Policy::Plain, |_| Policy::Uncombined));
        let access = MemoryOp { update, policy, ..MemoryOp::plain(StateSpace::Generic, kind, size) };
        self.emit(Op::Mbarrier(Mbarrier::CountNextStore), &[], &[barrier]);
        self.emit(Op::Access(access), &[], &src);
        let counts = [0, u32::from(access.width).wrapping_neg()].map(|it| self.ssa.constant(it.into()));
        self.emit(Op::Mbarrier(Mbarrier::UPDATE), &[], &[barrier, counts[0], counts[1]]);
        Ok(())
    }
}
