//! What a generated entry point calls to turn its parameters into handles.

use core::arch::{asm, global_asm};
use core::hint::assert_unchecked;

pub use super::Mark;
use super::{Place, register};
use crate::handle::Buffer;
use crate::instruction::Register;
use crate::{Item, Shared, Subscript};

#[cfg(not(target_feature = "sm_90a"))]
global_asm!(".extern .shared .align 16 .b8 warptally_dynamic_shared[];");
// A panel's swizzle goes by its address, and repeats every 1,024 bytes.
#[cfg(target_feature = "sm_90a")]
global_asm!(".extern .shared .align 1024 .b8 warptally_dynamic_shared[];");

/// A `CUtensorMap`. rustc cannot give a parameter its alignment of 64, so the builder does.
#[repr(C)]
pub struct MapParameter([u128; 8]);

/// The length that `#[len]` declares, which every launch has checked to be the buffer's own. Using it in place of that
/// lets LLVM drop each bounds check that the kernel's `if i < n` implies.
#[inline(always)]
pub fn declared_len(declared: impl Subscript) -> u64 {
    declared.position()
}

/// # Safety
/// `pointer` is a global allocation of `len` items.
#[inline(always)]
pub unsafe fn global<B: Buffer>(pointer: *mut u8, len: u64) -> B {
    // SAFETY: the caller's promise.
    unsafe { B::new(Place::global(pointer), len) }
}

/// A `given` length of `u64::MAX` stands for `None`.
///
/// # Safety
/// Otherwise as for [`global`].
#[inline(always)]
pub unsafe fn optional<B: Buffer>(pointer: *mut u8, len: u64, given: u64) -> Option<B> {
    // SAFETY: the caller's promise.
    (given != u64::MAX).then(|| unsafe { global(pointer, len) })
}

/// `println!` and its kin: only the source model prints.
#[doc(hidden)]
#[macro_export]
macro_rules! __unprinted {
    () => {
        ()
    };
    ($($argument:tt)*) => {{
        let _ = ::core::format_args!($($argument)*);
    }};
}

/// # Safety
/// The launch's dynamic shared memory has `len` items at `offset`, which is a multiple of 16.
#[inline(always)]
pub unsafe fn dynamic_shared<T: Item>(offset: u64, len: u64) -> Shared<T> {
    let start: u32;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("mov.u32 {}, warptally_dynamic_shared;", out(reg32) start, options(pure, nomem, nostack));
        Shared::new(Place::shared(start + (offset as u32 & !15)), len)
    }
}

/// # Safety
/// An entry point calls this once for each `ID`, before it branches, so that the declaration is not duplicated.
#[inline(always)]
pub unsafe fn static_shared<T: Item, const ID: usize, Array>() -> Shared<T> {
    let start: u32;
    // SAFETY: the array that is declared here has these items.
    unsafe {
        asm!(
            ".shared .align 16 .b8 shared_{id}[{bytes}];",
            "mov.u32 {start}, shared_{id};",
            id = const ID,
            bytes = const size_of::<Array>(),
            start = out(reg32) start,
            options(nomem, nostack),
        );
        Shared::new(Place::shared(start), (size_of::<Array>() / size_of::<T>()) as u64)
    }
}

/// Tells both compilers the block's shape. Rust cannot put a directive on an entry point, so the builder moves it there.
///
/// # Safety
/// The kernel is launched with this shape, as the driver ensures once the directive is in place.
#[inline(always)]
pub unsafe fn require_block<const X: u32, const Y: u32, const Z: u32>() {
    // SAFETY: the caller's promise.
    unsafe {
        asm!("// warptally-directive: .reqntid {}, {}, {}", const X, const Y, const Z, options(nomem, nostack));
        assume_extent(0, X);
        assume_extent(1, Y);
        assume_extent(2, Z);
    }
}

#[inline(always)]
unsafe fn assume_extent(axis: usize, extent: u32) {
    // SAFETY: as for `require_block`.
    unsafe {
        assert_unchecked(register(Register::BlockDim, axis) == extent);
        assert_unchecked(register(Register::ThreadIdx, axis) < extent);
    }
}

#[inline(always)]
pub fn require_cluster<const BLOCKS: u32>() {
    // SAFETY: comments.
    unsafe {
        asm!(
            "// warptally-directive: .explicitcluster",
            "// warptally-directive: .reqnctapercluster {}, 1, 1",
            const BLOCKS,
            options(nomem, nostack),
        )
    }
}

#[inline(always)]
pub fn require_resident_blocks<const BLOCKS: u32>() {
    // SAFETY: a comment.
    unsafe { asm!("// warptally-directive: .minnctapersm {}", const BLOCKS, options(nomem, nostack)) }
}
