//! The instructions of a warp's tensor cores.

use core::arch::asm;

use super::{Mark, Place};
use crate::element::Number;

/// # Safety
/// `row` has 16 bytes of shared memory, aligned to that.
#[inline(always)]
pub unsafe fn load_matrices(_: Mark, row: Place, is_transposed: bool) -> [u32; 4] {
    macro_rules! load {
        ($order:literal) => {{
            let (a, b, c, d);
            asm!(
                concat!("ldmatrix.sync.aligned.m8n8.x4", $order, ".shared.b16 {{{}, {}, {}, {}}}, [{}];"),
                out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg32) row.shared, options(nostack, readonly),
            );
            [a, b, c, d]
        }};
    }
    // SAFETY: the caller's promise. The model reports a warp that is not whole.
    unsafe { if is_transposed { load!(".trans") } else { load!("") } }
}

#[inline(always)]
pub fn multiply_matrices(
    number: Number,
    a: [u32; 4],
    b: [u32; 2],
    [mut c0, mut c1, mut c2, mut c3]: [f32; 4],
) -> [f32; 4] {
    macro_rules! multiply {
        ($ty:literal) => {
            asm!(
                concat!("mma.sync.aligned.m16n8k16.row.col.f32", $ty, $ty, ".f32 "),
                "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};",
                inout(reg32) c0, inout(reg32) c1, inout(reg32) c2, inout(reg32) c3,
                in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3], in(reg32) b[0], in(reg32) b[1],
                options(nostack, nomem),
            )
        };
    }
    // SAFETY: it only computes. The model reports a warp that is not whole.
    unsafe { if number == Number::BrainFloat { multiply!(".bf16") } else { multiply!(".f16") } }
    [c0, c1, c2, c3]
}

#[inline(always)]
pub fn pack_pair(number: Number, low: f32, high: f32) -> u32 {
    macro_rules! pack {
        ($ty:literal) => {{
            let pair;
            asm!(
                concat!("cvt.rn", $ty, ".f32 {}, {}, {};"),
                out(reg32) pair, in(reg32) high, in(reg32) low, options(pure, nomem, nostack),
            );
            pair
        }};
    }
    // SAFETY: it only computes.
    unsafe { if number == Number::BrainFloat { pack!(".bf16x2") } else { pack!(".f16x2") } }
}
