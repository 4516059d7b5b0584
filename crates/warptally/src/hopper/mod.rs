//! An H100's tensor cores, bulk copies and clusters. They need `sm = "90a"`.
//!
//! One thread starts the copy of a [`Panel`] of a [`TensorIn`], and a [`Barrier`] says when it has arrived. A *warpgroup*
//! of 128 threads then multiplies panels into its [`Sums`], while it does other work. A [`Ring`] keeps the two in step.

mod barrier;
mod sums;
pub(crate) mod tensor;

pub use self::barrier::{Barrier, Ring};
pub use self::sums::{Sums, wait_for_products};
pub use self::tensor::{Tensor, TensorIn, TensorOut, commit_stores, wait_for_stores};
use crate::instruction::{Asynchronous, Register};
use crate::{backend, mma};

/// Threads in a warpgroup. A block that has any extends along x alone.
pub const WARPGROUP: u32 = 128;

/// 64 columns of a matrix, swizzled as both bulk copies and products have them.
///
/// Take panels from the kernel's first `Shared` parameter, at multiples of eight rows.
pub type Panel<T> = mma::Tile<T, 64>;

/// The block's place in its cluster.
#[inline(always)]
pub fn cluster_rank() -> u32 {
    backend::register(Register::BlockIdx, 0) % backend::cluster_blocks()
}

/// Waits for every thread of the cluster, and makes their writes visible to each other.
///
/// A block must not end while another can still copy to it or arrive at its barriers, so kernels end with this.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub fn sync_cluster() {
    backend::asynchronous(Asynchronous::SyncCluster);
}

/// Waits for the threads of this warpgroup, and makes their writes visible to each other.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub fn sync_warpgroup() {
    backend::asynchronous(Asynchronous::SyncWarpgroup);
}

/// Makes this thread's writes to shared memory visible to the bulk copies and products that follow the next barrier.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub fn proxy_fence() {
    backend::asynchronous(Asynchronous::ProxyFence);
}

/// Leaves each thread of the warpgroup `COUNT` registers, a multiple of 8, so that others can take the rest.
#[inline(always)]
pub fn give_registers<const COUNT: u32>() {
    backend::set_registers::<COUNT>(false);
}

/// Waits until each thread of the warpgroup can have `COUNT` registers. The kernel needs `min_blocks`.
#[inline(always)]
pub fn take_registers<const COUNT: u32>() {
    backend::set_registers::<COUNT>(true);
}

/// Where a panel starts. It must have so many rows.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
fn start_of<T>(panel: Panel<T>, rows: u32) -> backend::Place {
    backend::check_panel(panel.chunks.start);
    panel.chunks.slice(0, 8 * rows).start
}
