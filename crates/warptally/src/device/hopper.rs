//! Hopper's instructions. A kernel that uses one fails to build for any other target.

use core::arch::asm;

use super::{Place, register};
use crate::element::Number;
use crate::instruction::{Asynchronous, BoxCopy, Factors, Register};
use crate::mma::Accumulator;

/// The generic address of a tensor map.
pub type Map = u64;
/// Only the model needs to know which product a sum waits for.
#[derive(Clone, Copy)]
pub struct Ticket;
pub const NO_TICKET: Ticket = Ticket;

#[allow(clippy::extra_unused_type_parameters, reason = "being generic, it fails only in a build that uses it")]
#[inline(always)]
fn check_target<T>() {
    const { assert!(cfg!(target_feature = "sm_90a"), "`hopper` needs `sm = \"90a\"` under [package.metadata.warptally]") }
}

#[inline(always)]
pub fn check_panel(_: Place) {}

#[inline(always)]
pub fn cluster_blocks() -> u32 {
    let blocks;
    // SAFETY: it reads a special register.
    unsafe { asm!("mov.u32 {}, %cluster_nctarank;", out(reg32) blocks, options(pure, nomem, nostack)) };
    blocks
}

#[inline(always)]
pub fn asynchronous_if(condition: bool, operation: impl Into<Asynchronous>) {
    if condition {
        asynchronous(operation);
    }
}

#[inline(always)]
pub fn asynchronous<O: Into<Asynchronous>>(operation: O) {
    check_target::<O>();
    macro_rules! load {
        ($multicast:literal, $rest:literal, $copy:expr, $barrier:expr $(, $($operand:tt)*)?) => {
            asm!(
                concat!("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes", $multicast),
                concat!("[{}], [{}, {{{}, {}}}], [{}]", $rest, ";"),
                in(reg32) $copy.panel.shared, in(reg64) $copy.map, in(reg32) $copy.column, in(reg32) $copy.row,
                in(reg32) $barrier.shared, $($($operand)*,)? options(nostack),
            )
        };
    }
    // SAFETY: each place was checked to be inside shared memory, and a map keeps its copies inside its matrix.
    unsafe {
        match operation.into() {
            Asynchronous::SetUp { barrier, arrivals } => {
                asm!("mbarrier.init.shared.b64 [{}], {};", in(reg32) barrier.shared, in(reg32) arrivals, options(nostack));
            }
            Asynchronous::Expect { barrier, bytes } => asm!(
                "mbarrier.arrive.expect_tx.shared.b64 _, [{}], {};",
                in(reg32) barrier.shared, in(reg32) bytes, options(nostack),
            ),
            Asynchronous::Arrive { barrier, rank } => asm!(
                "{{ .reg .b32 remote; mapa.shared::cluster.u32 remote, {}, {};",
                "mbarrier.arrive.shared::cluster.b64 _, [remote]; }}",
                in(reg32) barrier.shared, in(reg32) rank, options(nostack),
            ),
            #[allow(named_asm_labels, reason = "in PTX, braces give a label a scope")]
            Asynchronous::Wait { barrier, parity } => asm!(
                "{{ .reg .pred ended; again: mbarrier.try_wait.parity.shared.b64 ended, [{}], {}; @!ended bra again; }}",
                in(reg32) barrier.shared, in(reg32) parity, options(nostack),
            ),
            Asynchronous::Load { copy, barrier, is_for_all: false } => load!("", "", copy, barrier),
            Asynchronous::Load { copy, barrier, is_for_all: true } => {
                load!(".multicast::cluster", ", {}", copy, barrier, in(reg16) ((1_u32 << cluster_blocks()) - 1) as u16);
            }
            Asynchronous::Store(BoxCopy { map, row, column, panel, .. }) => asm!(
                "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [{}, {{{}, {}}}], [{}];",
                in(reg64) map, in(reg32) column, in(reg32) row, in(reg32) panel.shared, options(nostack),
            ),
            Asynchronous::CommitStores => asm!("cp.async.bulk.commit_group;", options(nostack)),
            Asynchronous::ProxyFence => asm!("fence.proxy.async.shared::cta;", options(nostack)),
            Asynchronous::SyncWarpgroup => {
                asm!("bar.sync {}, 128;", in(reg32) 1 + register(Register::ThreadIdx, 0) / 128, options(nostack));
            }
            Asynchronous::SyncCluster => asm!("barrier.cluster.arrive; barrier.cluster.wait;", options(nostack)),
        }
    }
}

#[inline(always)]
pub fn wait_for_stores<const PENDING: u32>() {
    // SAFETY: it has no precondition.
    unsafe { asm!("cp.async.bulk.wait_group.read {};", const PENDING, options(nostack)) }
}

#[inline(always)]
pub fn set_registers<const COUNT: u32>(is_more: bool) {
    // SAFETY: ptxas keeps the code that follows within the count.
    unsafe {
        match is_more {
            true => asm!("setmaxnreg.inc.sync.aligned.u32 {};", const COUNT, options(nostack)),
            false => asm!("setmaxnreg.dec.sync.aligned.u32 {};", const COUNT, options(nostack)),
        }
    }
}

#[inline(always)]
pub fn begin_products() {
    // SAFETY: it has no precondition.
    unsafe { asm!("wgmma.fence.sync.aligned;", options(nostack)) }
}

#[inline(always)]
pub fn commit_products() -> Ticket {
    // SAFETY: it has no precondition.
    unsafe { asm!("wgmma.commit_group.sync.aligned;", options(nostack)) };
    Ticket
}

#[inline(always)]
pub fn wait_for_products<const PENDING: u32>() {
    // SAFETY: it has no precondition.
    unsafe { asm!("wgmma.wait_group.sync.aligned {};", const PENDING, options(nostack)) }
}

/// Calls a macro with a `$sums`' first fragment and the numbers of the others, whichever size it has.
macro_rules! with_fragments {
    ($sums:ident, $then:ident!($($argument:tt)*)) => {
        if const { FRAGMENTS == 16 } {
            $then!($($argument)*, "128", $sums, 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
        } else {
            $then!(
                $($argument)*, "256", $sums,
                1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
            )
        }
    };
}

/// An instruction that has all the sums' registers as its first operands, in braces after `$before`.
macro_rules! on_sums {
    ([$($before:expr),*], [$($between:expr),*], $after:literal, [$($operand:tt)*], $columns:literal, $sums:ident, $($fragment:literal)*) => {
        asm!(
            concat!($($before,)* $columns, $($between,)* " {{{}, {}, {}, {}", $(on_sums!(@places $fragment),)* "}}", $after),
            inout(reg32) $sums[0].0[0][0], inout(reg32) $sums[0].0[0][1],
            inout(reg32) $sums[0].0[1][0], inout(reg32) $sums[0].0[1][1],
            $(
                inout(reg32) $sums[$fragment].0[0][0], inout(reg32) $sums[$fragment].0[0][1],
                inout(reg32) $sums[$fragment].0[1][0], inout(reg32) $sums[$fragment].0[1][1],
            )*
            $($operand)* options(nostack),
        )
    };
    (@places $fragment:literal) => {
        ", {}, {}, {}, {}"
    };
}

/// Keeps the compiler from reading the sums before the wait that comes before this.
#[inline(always)]
pub fn settle<const FRAGMENTS: usize>(sums: &mut [Accumulator; FRAGMENTS], _: Ticket) {
    let sums = &mut sums[..];
    // SAFETY: a comment.
    unsafe { with_fragments!(sums, on_sums!(["// columns: "], [], "", [])) }
}

/// Of a matrix whose groups of eight rows are 1,024 bytes apart, with the swizzle of 128 bytes.
#[inline(always)]
fn descriptor(panel: Place, offset: u32, next_panel: u32) -> u64 {
    u64::from((((panel.shared & 0x3_FFFF) >> 4) + (offset >> 4)) | (next_panel >> 4 & 0x3FFF) << 16)
        | 64 << 32
        | 1 << 62
}

#[inline(always)]
pub fn multiply_in_warpgroup<const FRAGMENTS: usize>(
    number: Number,
    sums: &mut [Accumulator; FRAGMENTS],
    factors: Factors,
    adds: bool,
) {
    check_target::<[(); FRAGMENTS]>();
    let sums = &mut sums[..];
    macro_rules! multiply {
        ($ty:literal) => {
            match factors {
                Factors::Shared { a, b, column } => with_fragments!(sums, on_sums!(
                    ["{{ .reg .pred adds; setp.ne.u32 adds, {adds}, 0; ", "wgmma.mma_async.sync.aligned.m64n"],
                    ["k16.f32", $ty, $ty],
                    ", {a}, {b}, adds, 1, 1, 0, 0; }}",
                    [
                        a = in(reg64) descriptor(a, 2 * column, 16), b = in(reg64) descriptor(b, 2 * column, 16),
                        adds = in(reg32) u32::from(adds),
                    ]
                )),
                Factors::Registers { a, b: [left, right], row } => with_fragments!(sums, on_sums!(
                    ["wgmma.mma_async.sync.aligned.m64n"],
                    ["k16.f32", $ty, $ty],
                    ", {{{a0}, {a1}, {a2}, {a3}}}, {b}, 1, 1, 1, 1;",
                    [
                        a0 = in(reg32) a[0], a1 = in(reg32) a[1], a2 = in(reg32) a[2], a3 = in(reg32) a[3],
                        b = in(reg64) descriptor(left, 128 * row, right.shared.wrapping_sub(left.shared)),
                    ]
                )),
            }
        };
    }
    // SAFETY: the panels were checked to have these rows. The model reports a warpgroup that is not whole.
    unsafe { if number == Number::BrainFloat { multiply!(".bf16") } else { multiply!(".f16") } }
}
