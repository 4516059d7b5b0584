//! Loads, stores and atomics. Every `match` here is on constants, and leaves one instruction.
//!
//! Plain global accesses are Rust's own, which LLVM can optimise. Rust has no address spaces or cache hints, so the
//! rest are `asm!`.

use core::arch::asm;

use super::Mark;
use crate::element::Number;
use crate::instruction::{AtomicOp, Form, Hint, Space, Update};

/// One address in each form that an instruction may need. The unused forms are optimised away.
#[derive(Clone, Copy)]
pub struct Place {
    pointer: *mut u8,
    global: u64,
    pub(super) shared: u32,
}

impl Place {
    #[inline(always)]
    pub(super) fn global(pointer: *mut u8) -> Self {
        let global;
        // SAFETY: it only converts an address.
        unsafe {
            asm!("cvta.to.global.u64 {}, {};", out(reg64) global, in(reg64) pointer.addr(), options(pure, nomem, nostack));
        }
        Self { pointer, global, shared: 0 }
    }

    #[inline(always)]
    pub(super) fn shared(shared: u32) -> Self {
        Self { pointer: core::ptr::null_mut(), global: 0, shared }
    }

    #[inline(always)]
    pub fn offset(self, index: u64, size: usize) -> Self {
        let bytes = index.wrapping_mul(size as u64);
        Self {
            pointer: self.pointer.wrapping_add(bytes as usize),
            global: self.global.wrapping_add(bytes),
            shared: self.shared.wrapping_add((index as u32).wrapping_mul(size as u32)),
        }
    }

    #[inline(always)]
    pub fn into_part(self) -> Self {
        self
    }
}

/// LLVM splits a 16-byte struct that is only copied, but keeps a vector whole.
#[derive(Clone, Copy)]
#[repr(simd)]
struct Wide([u32; 4]);

#[derive(Clone, Copy)]
#[repr(simd)]
struct Pair([u32; 2]);

macro_rules! load {
    ($name:literal, $class:ident $address:expr, $width:expr, $into:expr $(, $option:ident)*) => {
        match $width {
            1 => load!(@one $name, ".u8", reg16 u16 as u8, $class $address, $into $(, $option)*),
            2 => load!(@one $name, ".b16", reg16 u16 as u16, $class $address, $into $(, $option)*),
            4 => load!(@one $name, ".b32", reg32 u32 as u32, $class $address, $into $(, $option)*),
            8 => load!(@one $name, ".b64", reg64 u64 as u64, $class $address, $into $(, $option)*),
            _ => {
                let (a, b, c, d): (u32, u32, u32, u32);
                asm!(
                    concat!($name, ".v4.b32 {{{}, {}, {}, {}}}, [{}];"),
                    out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in($class) $address,
                    options(nostack $(, $option)*),
                );
                $into.cast::<[u32; 4]>().write_unaligned([a, b, c, d]);
            }
        }
    };
    (@one $name:literal, $suffix:literal, $register:ident $held:ty as $ty:ty, $class:ident $address:expr, $into:expr
        $(, $option:ident)*) => {{
        let value: $held;
        asm!(
            concat!($name, $suffix, " {}, [{}];"),
            out($register) value, in($class) $address, options(nostack $(, $option)*),
        );
        $into.cast::<$ty>().write_unaligned(value as $ty);
    }};
}

macro_rules! store {
    ($name:literal, $class:ident $address:expr, $width:expr, $from:expr) => {
        match $width {
            1 => store!(@one $name, ".b8", reg16 u16::from($from.read()), $class $address),
            2 => store!(@one $name, ".b16", reg16 $from.cast::<u16>().read_unaligned(), $class $address),
            4 => store!(@one $name, ".b32", reg32 $from.cast::<u32>().read_unaligned(), $class $address),
            8 => store!(@one $name, ".b64", reg64 $from.cast::<u64>().read_unaligned(), $class $address),
            _ => {
                let [a, b, c, d] = $from.cast::<[u32; 4]>().read_unaligned();
                asm!(
                    concat!($name, ".v4.b32 [{}], {{{}, {}, {}, {}}};"),
                    in($class) $address, in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d, options(nostack),
                );
            }
        }
    };
    (@one $name:literal, $suffix:literal, $register:ident $value:expr, $class:ident $address:expr) => {
        asm!(concat!($name, $suffix, " [{}], {};"), in($class) $address, in($register) $value, options(nostack))
    };
}

/// # Safety
/// `place` has `width` bytes in `space`, aligned to that, and so many can be written at `into`.
#[inline(always)]
pub unsafe fn load(_: Mark, space: Space, hint: Hint, place: Place, width: usize, into: *mut u8) {
    #[inline(always)]
    unsafe fn plain<W>(from: *const u8, into: *mut u8) {
        // SAFETY: as for `load`.
        unsafe { into.cast::<W>().write_unaligned(from.cast::<W>().read()) }
    }
    // SAFETY: the caller's promise. Read-only memory does not change while the kernel runs, hence `nomem`.
    unsafe {
        match (space, hint) {
            (Space::Global, Hint::Plain) => match width {
                1 => plain::<u8>(place.pointer, into),
                2 => plain::<u16>(place.pointer, into),
                4 => plain::<u32>(place.pointer, into),
                8 => plain::<Pair>(place.pointer, into),
                _ => plain::<Wide>(place.pointer, into),
            },
            (Space::Global, Hint::ReadOnly) => load!("ld.global.nc", reg64 place.global, width, into, pure, nomem),
            (Space::Global, Hint::BypassL1) => load!("ld.global.cg", reg64 place.global, width, into, readonly),
            (Space::Global, Hint::Streaming) => load!("ld.global.cs", reg64 place.global, width, into, readonly),
            (Space::Global, Hint::Coherent) => load!("ld.volatile.global", reg64 place.global, width, into),
            (Space::Shared, Hint::Coherent) => load!("ld.volatile.shared", reg32 place.shared, width, into),
            (Space::Shared, _) => load!("ld.shared", reg32 place.shared, width, into, readonly),
        }
    }
}

/// # Safety
/// `place` has `width` bytes in `space`, aligned to that, and so many can be read at `from`.
#[inline(always)]
pub unsafe fn store(_: Mark, space: Space, hint: Hint, place: Place, width: usize, from: *const u8) {
    #[inline(always)]
    unsafe fn plain<W>(from: *const u8, into: *mut u8) {
        // SAFETY: as for `store`.
        unsafe { into.cast::<W>().write(from.cast::<W>().read_unaligned()) }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match (space, hint) {
            (Space::Global, Hint::Plain | Hint::ReadOnly) => match width {
                1 => plain::<u8>(from, place.pointer),
                2 => plain::<u16>(from, place.pointer),
                4 => plain::<u32>(from, place.pointer),
                8 => plain::<Pair>(from, place.pointer),
                _ => plain::<Wide>(from, place.pointer),
            },
            (Space::Global, Hint::BypassL1) => store!("st.global.cg", reg64 place.global, width, from),
            (Space::Global, Hint::Streaming) => store!("st.global.cs", reg64 place.global, width, from),
            (Space::Global, Hint::Coherent) => store!("st.volatile.global", reg64 place.global, width, from),
            (Space::Shared, Hint::Coherent) => store!("st.volatile.shared", reg32 place.shared, width, from),
            (Space::Shared, _) => store!("st.shared", reg32 place.shared, width, from),
        }
    }
}

macro_rules! atomic {
    ($space:literal, $class:ident $address:expr, $number:expr, $update:expr) => {
        match $number {
            Number::Unsigned(4) => atomic!(@op $space, $class $address, $update, reg32 u32, "u32", "u32", "b32"),
            Number::Signed(4) => atomic!(@op $space, $class $address, $update, reg32 u32, "u32", "s32", "b32"),
            Number::Float(4) => atomic!(@op $space, $class $address, $update, reg32 u32, "f32", "u32", "b32"),
            Number::Unsigned(_) => atomic!(@op $space, $class $address, $update, reg64 u64, "u64", "u64", "b64"),
            Number::Signed(_) => atomic!(@op $space, $class $address, $update, reg64 u64, "u64", "s64", "b64"),
            _ => atomic!(@op $space, $class $address, $update, reg64 u64, "f64", "u64", "b64"),
        }
    };
    (@op $space:literal, $class:ident $address:expr, $update:expr, $register:ident $ty:ty,
        $sum:literal, $order:literal, $bits:literal) => {{
        let (address, value, mut old) = ($address, $update.value as $ty, 0 as $ty);
        match $update.op {
            AtomicOp::Add if $update.form == Form::Increment => {
                asm!(concat!("red.", $space, ".add.u32 [{}], 1;"), in($class) address, options(nostack))
            }
            AtomicOp::Add => atomic!(@one $space ".add." $sum, $update.form == Form::Fetch, old, $class address, $register value),
            AtomicOp::Min => atomic!(@one $space ".min." $order, $update.form == Form::Fetch, old, $class address, $register value),
            AtomicOp::Max => atomic!(@one $space ".max." $order, $update.form == Form::Fetch, old, $class address, $register value),
            AtomicOp::And => atomic!(@one $space ".and." $bits, $update.form == Form::Fetch, old, $class address, $register value),
            AtomicOp::Or => atomic!(@one $space ".or." $bits, $update.form == Form::Fetch, old, $class address, $register value),
            AtomicOp::Xor => atomic!(@one $space ".xor." $bits, $update.form == Form::Fetch, old, $class address, $register value),
            AtomicOp::Exchange => atomic!(@one $space ".exch." $bits, true, old, $class address, $register value),
            AtomicOp::CompareExchange => asm!(
                concat!("atom.", $space, ".cas.", $bits, " {}, [{}], {}, {};"),
                out($register) old, in($class) address, in($register) $update.expected as $ty, in($register) value,
                options(nostack),
            ),
        }
        old as u64
    }};
    (@one $($name:literal)*, $used:expr, $old:ident, $class:ident $address:ident, $register:ident $value:ident) => {
        if $used {
            asm!(
                concat!("atom.", $($name,)* " {}, [{}], {};"),
                out($register) $old, in($class) $address, in($register) $value, options(nostack),
            )
        } else {
            asm!(concat!("red.", $($name,)* " [{}], {};"), in($class) $address, in($register) $value, options(nostack))
        }
    };
}

/// # Safety
/// `place` holds an aligned `number` of 4 or 8 bytes in `space`.
#[inline(always)]
pub unsafe fn atomic(_: Mark, space: Space, place: Place, number: Number, update: Update) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        match space {
            Space::Global => atomic!("global", reg64 place.global, number, update),
            Space::Shared => atomic!("shared", reg32 place.shared, number, update),
        }
    }
}

/// # Safety
/// `to` in shared memory and `from` in global memory have `width` bytes, aligned to that.
#[inline(always)]
pub unsafe fn copy_async(_: Mark, to: Place, from: Place, width: usize) {
    if !cfg!(target_feature = "sm_80") {
        let mut bytes = [0_u8; 16];
        // SAFETY: the caller's promise. Before Ampere the copy goes through registers, and is complete at once.
        return unsafe {
            let hint = if width == 16 { Hint::BypassL1 } else { Hint::Plain };
            load(Mark, Space::Global, hint, from, width, bytes.as_mut_ptr());
            store(Mark, Space::Shared, Hint::Plain, to, width, bytes.as_ptr());
        };
    }
    let (to, from) = (to.shared, from.global);
    // SAFETY: the caller's promise.
    unsafe {
        match width {
            4 => asm!("cp.async.ca.shared.global [{}], [{}], 4;", in(reg32) to, in(reg64) from, options(nostack)),
            8 => asm!("cp.async.ca.shared.global [{}], [{}], 8;", in(reg32) to, in(reg64) from, options(nostack)),
            _ => asm!("cp.async.cg.shared.global [{}], [{}], 16;", in(reg32) to, in(reg64) from, options(nostack)),
        }
    }
}

#[inline(always)]
pub fn commit_copies() {
    if cfg!(target_feature = "sm_80") {
        // SAFETY: it has no precondition.
        unsafe { asm!("cp.async.commit_group;", options(nostack)) }
    }
}

#[inline(always)]
pub fn wait_for_copies<const PENDING: u32>() {
    if cfg!(target_feature = "sm_80") {
        // SAFETY: it has no precondition.
        unsafe { asm!("cp.async.wait_group {};", const PENDING, options(nostack)) }
    }
}
