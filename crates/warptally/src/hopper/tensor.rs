//! Matrices in global memory that bulk copies reach through a tensor map.

use core::marker::PhantomData;

use super::{Barrier, Panel, start_of};
use crate::access::{Access, Input, Output};
use crate::instruction::{Asynchronous, BoxCopy};
use crate::mma::Factor;
use crate::{Handle, backend};

/// A matrix that the kernel loads, `ROWS` rows of a [`Panel`] at a time.
pub type TensorIn<T, const ROWS: u32> = Tensor<T, Input, ROWS>;
/// A matrix that the kernel stores, likewise.
pub type TensorOut<T, const ROWS: u32> = Tensor<T, Output, ROWS>;

/// A row-major matrix, as a parameter with `#[matrix(rows, columns)]`. Its columns are a multiple of 8.
///
/// `ROWS` is a multiple of 8, up to 256. What lies outside the matrix loads as zeros, and is not stored.
pub struct Tensor<T, A, const ROWS: u32> {
    map: backend::Map,
    element: PhantomData<(T, A)>,
}

impl<T, A, const ROWS: u32> Clone for Tensor<T, A, ROWS> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, A, const ROWS: u32> Copy for Tensor<T, A, ROWS> {}

/// The type of a parameter with `#[matrix]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor",
    label = "it has `#[matrix]`",
    note = "write `hopper::TensorIn<T, ROWS>` or `hopper::TensorOut<T, ROWS>`, of `f16` or `bf16`"
)]
pub trait Mapped {
    type Handle;
    const ROWS: u32;

    /// # Safety
    /// The map is of this type's elements and box, for as long as the kernel runs.
    unsafe fn new(map: backend::Map) -> Self;
}

impl<T: Factor, A: Access, const ROWS: u32> Mapped for Tensor<T, A, ROWS> {
    type Handle = Handle<T, A>;
    const ROWS: u32 = match ROWS {
        8..=256 if ROWS.is_multiple_of(8) => ROWS,
        _ => panic!("a tensor is copied 8 to 256 rows at a time, in multiples of 8"),
    };

    #[inline(always)]
    unsafe fn new(map: backend::Map) -> Self {
        Self { map, element: PhantomData }
    }
}

impl<T: Factor, A, const ROWS: u32> Tensor<T, A, ROWS> {
    /// Of one copy, wherever it lies.
    pub const BYTES: u32 = ROWS * 128;

    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn copy(self, row: u32, column: u32, panel: Panel<T>) -> BoxCopy {
        assert!(column.is_multiple_of(8), "a bulk copy starts at a column that is a multiple of 8");
        BoxCopy { map: self.map, row, column, rows: ROWS, panel: start_of(panel, ROWS) }
    }
}

impl<T: Factor, const ROWS: u32> TensorIn<T, ROWS> {
    /// One thread starts to copy the elements from `row` and `column` on. `barrier` counts their bytes as they arrive.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn load_panel(self, row: u32, column: u32, panel: Panel<T>, barrier: Barrier) {
        backend::asynchronous(Asynchronous::Load {
            copy: self.copy(row, column, panel),
            barrier: barrier.0,
            is_for_all: false,
        });
    }

    /// The same, to that panel and that barrier in every block of the cluster.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn load_panel_for_cluster(self, row: u32, column: u32, panel: Panel<T>, barrier: Barrier) {
        backend::asynchronous(Asynchronous::Load {
            copy: self.copy(row, column, panel),
            barrier: barrier.0,
            is_for_all: true,
        });
    }
}

impl<T: Factor, const ROWS: u32> TensorOut<T, ROWS> {
    /// One thread starts to copy a panel there. Those that wrote it need a [`proxy_fence`](super::proxy_fence) and then a
    /// barrier first.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn store_panel(self, row: u32, column: u32, panel: Panel<T>) {
        backend::asynchronous(Asynchronous::Store(self.copy(row, column, panel)));
    }
}

/// Closes a group: the stores that this thread has started since the last group.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub fn commit_stores() {
    backend::asynchronous(Asynchronous::CommitStores);
}

/// Waits until all but the `PENDING` newest of this thread's groups have read their panels. They must before the block ends.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub fn wait_for_stores<const PENDING: u32>() {
    backend::wait_for_stores::<PENDING>();
}
