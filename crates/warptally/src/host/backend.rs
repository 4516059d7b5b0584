//! The back end for the host: each operation is carried out at once, and written to the lane's log.

use std::panic::Location;
use std::sync::atomic::AtomicU32;

use warptally_core::{FaultKind, Hints, Kind, L1Hint, Op, Policy, RawBuffer, Word, buffer_address, locate};

use super::collective::{Collective, Request};
use super::frame::{site_of, visible_place};
pub use super::hopper::calls::*;
use super::lane::{Block, Lane, WorkerId};
use super::log::{Event, Token};
use super::matrix::Operands;
use super::unwind::stop;
use crate::element::Number;
use crate::instruction::{Approximation, AtomicOp, Form, Hint, Register, Scope, Shuffle, Space, Update};

pub const CHECKS_EVERYTHING: bool = true;

/// An access's point in the kernel.
#[derive(Clone, Copy)]
pub struct Mark {
    pub(super) token: Token,
}

impl Mark {
    /// Every access starts here. If it returns, `place` is the running worker's, and so its memory is still there.
    #[inline(always)]
    fn record(self, space: Space, kind: Kind, (policy, l1): (Policy, L1Hint), width: usize, place: Place) {
        let lane = Lane::current();
        if lane.worker != place.worker {
            foreign_handle(self.token, place.name);
        }
        if space == Space::Global && lane.has_pages {
            reach_page(lane, place.address);
        }
        let space = if space == Space::Global { warptally_core::Space::Global } else { warptally_core::Space::Shared };
        let op = Op { space, kind, width: width as u8, policy, hints: Hints::of_l1(l1) };
        lane.record(self.token.with(Event::Access(op)), place.address);
    }
}

#[inline(never)]
pub(super) fn reach_page(lane: &Lane, address: u64) {
    let (buffer, offset) = locate(address);
    lane.block().pages[buffer].iter().for_each(|pages| pages.reach(offset as u64));
}

#[cold]
#[inline(never)]
fn foreign_handle(token: Token, name: &&str) -> ! {
    let detail =
        format!("this handle of `{name}` was kept from another launch or block; take the buffer as a parameter");
    stop(FaultKind::OutOfBounds, Lane::current().function.get().site(token.point()), detail)
}

/// Some bytes: where they are on the host, and their address in the trace.
#[derive(Clone, Copy)]
pub struct Place {
    pointer: *mut u8,
    pub(super) address: u64,
    /// A handle is `'static`, so a kernel can keep it after `pointer` dangles. Only this worker may follow it.
    pub(super) worker: WorkerId,
    pub(super) name: &'static &'static str,
    /// Whether the handle that starts here is less than the whole of `name`.
    is_part: bool,
}

impl Place {
    pub(super) fn global(block: &Block, words: RawBuffer, name: &'static &'static str, buffer: usize) -> Self {
        Self {
            pointer: words.as_ptr().cast_mut().cast(),
            address: buffer_address(buffer),
            worker: block.worker,
            name,
            is_part: false,
        }
    }

    #[inline(always)]
    pub(super) fn shared(block: &Block, name: &'static &'static str, offset: usize) -> Self {
        let pointer = block.shared.as_ptr().cast_mut().cast::<u8>().wrapping_add(offset);
        Self { pointer, address: offset as u64, worker: block.worker, name, is_part: false }
    }

    #[inline(always)]
    pub fn offset(self, index: u64, size: usize) -> Self {
        let bytes = index.wrapping_mul(size as u64);
        Self { pointer: self.pointer.wrapping_add(bytes as usize), address: self.address.wrapping_add(bytes), ..self }
    }

    #[inline(always)]
    pub fn into_part(self) -> Self {
        Self { is_part: true, ..self }
    }

    /// # Safety
    /// The place has `width` bytes in `space`, aligned to that, and so many can be written at `into`.
    #[inline(always)]
    pub(super) unsafe fn read(self, space: Space, width: usize, into: *mut u8) {
        // SAFETY: the caller's promise. No other thread reaches a worker's shared memory.
        unsafe {
            if space == Space::Shared {
                return into.copy_from_nonoverlapping(self.pointer, width);
            }
            let ((words, at), size) = (self.words(width), width.min(4));
            for start in (0..words.len()).map(|word| 4 * word) {
                let bytes = Word::read(words, at + start, size).to_le_bytes();
                into.add(start).copy_from_nonoverlapping(bytes.as_ptr(), size);
            }
        }
    }

    /// # Safety
    /// The place has `width` bytes in `space`, aligned to that, and so many can be read at `from`.
    #[inline(always)]
    pub(super) unsafe fn write(self, space: Space, width: usize, from: *const u8) {
        // SAFETY: as in `read`.
        unsafe {
            if space == Space::Shared {
                return self.pointer.copy_from_nonoverlapping(from, width);
            }
            let ((words, at), size) = (self.words(width), width.min(4));
            for start in (0..words.len()).map(|word| 4 * word) {
                let mut bytes = [0; 8];
                from.add(start).copy_to_nonoverlapping(bytes.as_mut_ptr(), size);
                Word::write(words, at + start, size, u64::from_le_bytes(bytes));
            }
        }
    }

    /// The words around the place, and its offset in the first.
    ///
    /// # Safety
    /// The place has `width` bytes of global memory, aligned to that, for `'a`.
    #[inline(always)]
    unsafe fn words<'a>(self, width: usize) -> (&'a [AtomicU32], usize) {
        debug_assert!(self.pointer.addr().is_multiple_of(width));
        let at = if width < 4 { self.pointer.addr() % 4 } else { 0 };
        // SAFETY: the pointer comes from a `RawBuffer`, which is made of whole words.
        (unsafe { std::slice::from_raw_parts(self.pointer.sub(at).cast(), width.div_ceil(4)) }, at)
    }
}

#[inline(always)]
pub fn out_of_bounds(mark: Mark, start: Place, what: &'static str, index: u64, len: u64) -> ! {
    // Separate arguments keep the handle in registers on the path that is in bounds.
    #[cold]
    #[inline(never)]
    fn report(token: Token, name: &&str, is_part: bool, what: &str, index: i64, len: u64) -> ! {
        let elements = if len == 1 { "element" } else { "elements" };
        let detail = if is_part {
            format!("{what} of element {index} of a row or part of `{name}` that has {len} {elements}")
        } else {
            format!("{what} of `{name}[{index}]`, but `{name}` has {len} {elements}")
        };
        stop(FaultKind::OutOfBounds, Lane::current().function.get().site(token.point()), detail)
    }
    report(mark.token, start.name, start.is_part, what, index as i64, len)
}

#[cold]
pub fn invalid_value(mark: Mark, place: Place, of: &str) -> ! {
    let detail = format!("the bits loaded from `{}` are no value of `{of}`", place.name);
    stop(FaultKind::Trap, Lane::current().function.get().site(mark.token.point()), detail)
}

#[cold]
#[track_caller]
pub fn bad_slice(place: Place, start: u64, count: u64, len: u64) -> ! {
    let (name, start, count) = (place.name, start as i64, count as i64);
    let detail = format!("a slice of {count} elements from element {start}, but this much of `{name}` has {len}");
    stop(FaultKind::OutOfBounds, site_of(Location::caller()), detail)
}

#[inline(always)]
#[track_caller]
pub fn check_alignment(place: Place, width: usize) {
    #[cold]
    fn report(location: &Location, name: &&str, excess: u64, width: usize) -> ! {
        let detail =
            format!("accesses of {width} bytes in a part of `{name}` that starts {excess} past such a multiple");
        stop(FaultKind::Misaligned, site_of(location), detail)
    }
    if !place.address.is_multiple_of(width as u64) {
        report(Location::caller(), place.name, place.address % width as u64, width);
    }
}

#[inline(always)]
fn manner(hint: Hint) -> (Policy, L1Hint) {
    match hint {
        Hint::Plain => (Policy::Plain, L1Hint::Normal),
        Hint::ReadOnly => (Policy::ReadOnly, L1Hint::Normal),
        Hint::BypassL1 => (Policy::Plain, L1Hint::Bypass),
        Hint::Streaming => (Policy::Plain, L1Hint::EvictFirst),
        Hint::Coherent => (Policy::Coherent, L1Hint::Normal),
    }
}

/// # Safety
/// `place` has `width` bytes in `space`, aligned to that, and so many can be written at `into`.
#[inline(always)]
pub unsafe fn load(mark: Mark, space: Space, hint: Hint, place: Place, width: usize, into: *mut u8) {
    mark.record(space, Kind::Load, manner(hint), width, place);
    // SAFETY: the caller's promise, which `record` has found to hold still.
    unsafe { place.read(space, width, into) }
}

/// # Safety
/// `place` has `width` bytes in `space`, aligned to that, and so many can be read at `from`.
#[inline(always)]
pub unsafe fn store(mark: Mark, space: Space, hint: Hint, place: Place, width: usize, from: *const u8) {
    mark.record(space, Kind::Store, manner(hint), width, place);
    // SAFETY: as in `load`.
    unsafe { place.write(space, width, from) }
}

/// # Safety
/// `to` in shared memory and `from` in global memory have `width` bytes, aligned to that.
#[inline(always)]
pub unsafe fn copy_async(mark: Mark, to: Place, from: Place, width: usize) {
    let policy = if width == 16 { Policy::AsyncCopyBypassL1 } else { Policy::AsyncCopy };
    mark.record(Space::Global, Kind::Load, (policy, L1Hint::Normal), width, from);
    mark.record(Space::Shared, Kind::Store, (policy, L1Hint::Normal), width, to);
    // SAFETY: as in `load`.
    unsafe { from.read(Space::Global, width, to.pointer) }
}

#[inline(always)]
pub fn commit_copies() {
    record_anywhere(Event::Commit, 0);
}

#[inline(always)]
pub fn wait_for_copies<const PENDING: u32>() {
    record_anywhere(Event::Drain, PENDING.into());
}

/// No other lane waits for such an event, so it may be in code that the macro cannot see.
#[inline(always)]
fn record_anywhere(event: Event, payload: u64) {
    let lane = Lane::current();
    lane.record(lane.place.get().unhidden().with(event), payload);
}

/// A read and then a write are enough: lanes take turns, and blocks that share atomics run one after another.
///
/// # Safety
/// `place` holds an aligned `number` of 4 or 8 bytes in `space`.
#[inline(always)]
pub unsafe fn atomic(mark: Mark, space: Space, place: Place, number: Number, update: Update) -> u64 {
    let width = if matches!(number, Number::Unsigned(4) | Number::Signed(4) | Number::Float(4)) { 4 } else { 8 };
    let policy = match (update.op, number, update.form) {
        (AtomicOp::CompareExchange, ..) => Policy::CompareAndSwap,
        (AtomicOp::Add, Number::Float(_), _) => Policy::FloatAtomic,
        (.., Form::Increment) => Policy::Increment,
        _ => Policy::Plain,
    };
    let kind = if update.form == Form::Fetch { Kind::Atomic } else { Kind::Reduction };
    mark.record(space, kind, (policy, L1Hint::Normal), width, place);
    let mut old = 0_u64;
    // SAFETY: as in `load`.
    unsafe {
        place.read(space, width, (&raw mut old).cast());
        let new = updated(old, space, number, update);
        place.write(space, width, (&raw const new).cast());
    }
    old
}

#[inline(always)]
fn updated(old: u64, space: Space, number: Number, Update { op, value, expected, .. }: Update) -> u64 {
    let flush = |x: f32| if space == Space::Global && x.is_subnormal() { 0_f32.copysign(x) } else { x };
    let single = |bits: u64| flush(f32::from_bits(bits as u32));
    let rank = |bits: &u64| match number {
        Number::Signed(4) => i128::from(*bits as i32),
        Number::Signed(_) => i128::from(*bits as i64),
        _ => i128::from(*bits),
    };
    match (op, number) {
        (AtomicOp::Add, Number::Float(4)) => flush(single(old) + single(value)).to_bits().into(),
        (AtomicOp::Add, Number::Float(_)) => (f64::from_bits(old) + f64::from_bits(value)).to_bits(),
        (AtomicOp::Add, _) => old.wrapping_add(value),
        (AtomicOp::Min, _) => std::cmp::min_by_key(old, value, rank),
        (AtomicOp::Max, _) => std::cmp::max_by_key(old, value, rank),
        (AtomicOp::And, _) => old & value,
        (AtomicOp::Or, _) => old | value,
        (AtomicOp::Xor, _) => old ^ value,
        (AtomicOp::CompareExchange, _) if old != expected => old,
        (AtomicOp::Exchange | AtomicOp::CompareExchange, _) => value,
    }
}

#[inline(always)]
pub fn register(register: Register, axis: usize) -> u32 {
    let lane = Lane::current();
    let value = match register {
        Register::ThreadIdx => lane.thread,
        Register::BlockIdx => lane.block().index.get(),
        Register::BlockDim => lane.block().size,
        Register::GridDim => lane.block().grid,
    };
    [value.x, value.y, value.z][axis]
}

#[inline(always)]
pub fn lane_id() -> u32 {
    Lane::current().id()
}

#[inline(always)]
#[track_caller]
pub(super) fn record_here(event: Event, what: &str) -> &'static Lane {
    let (lane, location) = (Lane::current(), Location::caller());
    lane.record(visible_place(lane, location, what).with(event), location.line().into());
    lane
}

#[inline(always)]
#[track_caller]
pub fn sync_threads() {
    record_here(Event::Barrier, "this barrier").suspend();
}

#[inline(always)]
#[track_caller]
pub fn fence(scope: Scope) {
    record_here(if matches!(scope, Scope::Block) { Event::Fence } else { Event::DeviceFence }, "this fence");
}

#[inline(always)]
#[track_caller]
fn collective(kind: Collective, mask: u32, value: u64) -> u64 {
    let lane = record_here(Event::Collective, "this warp operation");
    lane.request.set(Request { kind, mask, value });
    lane.suspend();
    lane.reply.get()
}

#[inline(always)]
#[track_caller]
pub fn sync_warp(mask: u32) {
    collective(Collective::Sync, mask, 0);
}

#[inline(always)]
#[track_caller]
pub fn ballot(mask: u32, predicate: bool) -> u32 {
    collective(Collective::Ballot, mask, predicate.into()) as u32
}

#[inline(always)]
#[track_caller]
pub fn shuffle(mode: Shuffle, mask: u32, bits: u64, _size: usize, operand: u32, width: u32) -> u64 {
    let (lane, operand) = (lane_id(), operand % 32);
    let first = lane & !(width - 1);
    let source = match mode {
        Shuffle::Index => Some(first + operand % width),
        Shuffle::Up => lane.checked_sub(operand).filter(|&source| source >= first),
        Shuffle::Down => Some(lane + operand),
        Shuffle::Xor => Some(lane ^ operand),
    };
    let source = source.filter(|&source| source < first + width).unwrap_or(lane);
    collective(Collective::Shuffle { source: source as u8 }, mask, bits)
}

/// `ldmatrix` of four matrices: each lane names one row of 16 bytes.
///
/// # Safety
/// `row` has 16 bytes of shared memory, aligned to that.
#[inline(always)]
#[track_caller]
pub unsafe fn load_matrices(mark: Mark, row: Place, is_transposed: bool) -> [u32; 4] {
    mark.record(Space::Shared, Kind::Load, (Policy::Matrix, L1Hint::Normal), 16, row);
    let (lane, mut operands) = (Lane::current(), Operands::default());
    // SAFETY: as in `load`.
    unsafe { row.read(Space::Shared, 16, operands.a.as_mut_ptr().cast()) };
    lane.operands.set(operands);
    collective(Collective::Matrices { is_transposed }, u32::MAX, 0);
    lane.operands.get().a
}

/// `mma.sync` of shape m16n8k16.
#[inline(always)]
#[track_caller]
pub fn multiply_matrices(number: Number, a: [u32; 4], b: [u32; 2], c: [f32; 4]) -> [f32; 4] {
    let lane = Lane::current();
    lane.operands.set(Operands { a, b, c });
    collective(Collective::Product { is_bf16: number == Number::BrainFloat }, u32::MAX, 0);
    lane.operands.get().c
}

#[inline]
pub fn pack_pair(number: Number, low: f32, high: f32) -> u32 {
    let narrow = if number == Number::BrainFloat { f32_to_bf16 } else { f32_to_f16 };
    u32::from(narrow(low)) | u32::from(narrow(high)) << 16
}

/// The function itself, with subnormal numbers flushed as the instruction flushes them.
pub fn approximate(function: Approximation, x: f32) -> f32 {
    let flush = |x: f32| if x.is_subnormal() { 0_f32.copysign(x) } else { x };
    flush(match function {
        Approximation::Exp2 => flush(x).exp2(),
        Approximation::Log2 => flush(x).log2(),
        Approximation::Recip => flush(x).recip(),
        Approximation::Rsqrt => f64::from(flush(x)).sqrt().recip() as f32,
        Approximation::Sin => flush(x).sin(),
        Approximation::Cos => flush(x).cos(),
        Approximation::Tanh => return x.tanh(),
    })
}

pub fn dp4a(a: u32, b: u32, sum: i32) -> i32 {
    let [a, b] = [a, b].map(|word| word.to_le_bytes().map(|byte| i32::from(byte.cast_signed())));
    a.iter().zip(b).fold(sum, |sum, (a, b)| sum.wrapping_add(a * b))
}

#[inline]
pub fn f32_to_f16(value: f32) -> u16 {
    half::f16::from_f32(value).to_bits()
}

#[inline]
pub fn f16_to_f32(bits: u16) -> f32 {
    half::f16::from_bits(bits).to_f32()
}

#[inline]
pub fn f32_to_bf16(value: f32) -> u16 {
    half::bf16::from_f32(value).to_bits()
}

#[inline]
pub fn bf16_to_f32(bits: u16) -> f32 {
    half::bf16::from_bits(bits).to_f32()
}

/// On the host, `std` has every float function.
#[allow(non_camel_case_types)]
pub type single = f32;
#[allow(non_camel_case_types)]
pub type double = f64;
