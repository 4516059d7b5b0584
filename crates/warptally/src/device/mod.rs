//! The back end for rustc's NVPTX target: everything that knows PTX or an LLVM intrinsic is in this module.
//!
//! The block's barrier, shuffles and votes are intrinsics, as LLVM takes `asm!` for something that it may duplicate. Tensor
//! cores and Hopper's barriers have none that both back ends know. If a copy of one splits a warp, running the PTX faults.

pub mod arrays;
pub mod entry;
mod hopper;
mod math;
mod matrix;
mod memory;
pub mod unrolled;

use core::arch::{asm, nvptx};

pub use self::hopper::*;
pub use self::math::*;
pub use self::matrix::*;
pub use self::memory::*;
use crate::instruction::{Register, Scope, Shuffle};
#[cfg(feature = "rust-cuda")]
pub use crate::rust_cuda::{register, sync_threads, sync_warp};

pub const CHECKS_EVERYTHING: bool = false;

/// A place in the kernel's source, which only the model needs.
#[derive(Clone, Copy)]
pub struct Mark;

#[allow(improper_ctypes)]
unsafe extern "C" {
    #[link_name = "llvm.nvvm.read.ptx.sreg.laneid"]
    safe fn laneid() -> u32;
    #[link_name = "llvm.nvvm.bar.warp.sync"]
    safe fn bar_warp_sync(mask: u32);
    #[link_name = "llvm.nvvm.vote.ballot.sync"]
    safe fn vote_ballot(mask: u32, predicate: bool) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    safe fn shfl_idx(mask: u32, value: u32, operand: u32, bounds: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.up.i32"]
    safe fn shfl_up(mask: u32, value: u32, operand: u32, bounds: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.down.i32"]
    safe fn shfl_down(mask: u32, value: u32, operand: u32, bounds: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.bfly.i32"]
    safe fn shfl_bfly(mask: u32, value: u32, operand: u32, bounds: u32) -> u32;
}

#[inline(always)]
fn trap() -> ! {
    // SAFETY: it only ends the kernel.
    unsafe { nvptx::trap() }
}

#[inline(always)]
pub fn out_of_bounds(_: Mark, _: Place, _what: &str, _index: u64, _len: u64) -> ! {
    trap()
}

#[inline(always)]
pub fn invalid_value(_: Mark, _: Place, _of: &str) -> ! {
    trap()
}

#[inline(always)]
pub fn bad_slice(_: Place, _start: u64, _count: u64, _len: u64) -> ! {
    trap()
}

/// The hardware faults on a misaligned access by itself.
#[inline(always)]
pub fn check_alignment(_: Place, _width: usize) {}

#[cfg(not(feature = "rust-cuda"))]
#[inline(always)]
pub fn register(register: Register, axis: usize) -> u32 {
    // SAFETY: reading a special register has no precondition.
    unsafe {
        (match (register, axis) {
            (Register::ThreadIdx, 0) => nvptx::_thread_idx_x(),
            (Register::ThreadIdx, 1) => nvptx::_thread_idx_y(),
            (Register::ThreadIdx, _) => nvptx::_thread_idx_z(),
            (Register::BlockIdx, 0) => nvptx::_block_idx_x(),
            (Register::BlockIdx, 1) => nvptx::_block_idx_y(),
            (Register::BlockIdx, _) => nvptx::_block_idx_z(),
            (Register::BlockDim, 0) => nvptx::_block_dim_x(),
            (Register::BlockDim, 1) => nvptx::_block_dim_y(),
            (Register::BlockDim, _) => nvptx::_block_dim_z(),
            (Register::GridDim, 0) => nvptx::_grid_dim_x(),
            (Register::GridDim, 1) => nvptx::_grid_dim_y(),
            (Register::GridDim, _) => nvptx::_grid_dim_z(),
        }) as u32
    }
}

#[inline(always)]
pub fn lane_id() -> u32 {
    laneid()
}

#[cfg(not(feature = "rust-cuda"))]
#[inline(always)]
pub fn sync_threads() {
    // SAFETY: the model reports a barrier that only some threads reach.
    unsafe { nvptx::_syncthreads() }
}

#[inline(always)]
pub fn fence(scope: Scope) {
    // SAFETY: a fence has no precondition.
    unsafe {
        match scope {
            Scope::Block => asm!("membar.cta;", options(nostack)),
            Scope::Device => asm!("membar.gl;", options(nostack)),
        }
    }
}

#[cfg(not(feature = "rust-cuda"))]
#[inline(always)]
pub fn sync_warp(mask: u32) {
    bar_warp_sync(mask);
}

#[inline(always)]
pub fn ballot(mask: u32, predicate: bool) -> u32 {
    vote_ballot(mask, predicate)
}

#[inline(always)]
pub fn shuffle(mode: Shuffle, mask: u32, bits: u64, size: usize, operand: u32, width: u32) -> u64 {
    let low = u64::from(shuffle_word(mode, mask, bits as u32, operand, width));
    if size > 4 { low | u64::from(shuffle_word(mode, mask, (bits >> 32) as u32, operand, width)) << 32 } else { low }
}

#[inline(always)]
fn shuffle_word(mode: Shuffle, mask: u32, word: u32, operand: u32, width: u32) -> u32 {
    let group = (32 - width) << 8;
    match mode {
        Shuffle::Index => shfl_idx(mask, word, operand, group | 31),
        Shuffle::Up => shfl_up(mask, word, operand, group),
        Shuffle::Down => shfl_down(mask, word, operand, group | 31),
        Shuffle::Xor => shfl_bfly(mask, word, operand, group | 31),
    }
}
