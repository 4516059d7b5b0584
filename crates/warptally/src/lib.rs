//! GPU kernels in Rust that come with a model of their own memory traffic.
//!
//! ```
//! use warptally::prelude::*;
//!
//! #[kernel(block = 256, grid = n.div_ceil(256))]
//! #[case(tiny, n = 1024, cache = uploaded)]
//! #[case(large, n = 1 << 26)]
//! #[budget(dram_bytes <= 12 * n, sectors_per_request <= 4)]
//! pub fn vec_add(n: u32, #[len(n)] a: In<f32>, #[len(n)] b: In<f32>, #[len(n)] c: Out<f32>) {
//!     let i = thread::index_1d();
//!     if i < n {
//!         c[i] = a[i] + b[i];
//!     }
//! }
//!
//! let mut c = [0.0; 2];
//! vec_add(2, &[1.0, 2.0], &[10.0, 20.0], &mut c).run()?;
//! assert_eq!(c, [11.0, 22.0]);
//! # Ok::<(), warptally::Error>(())
//! ```
//!
//! Compiled for the GPU, that is a PTX entry point. Compiled for the host, it is the same body run against handles
//! that record every access.

#![cfg_attr(target_arch = "nvptx64", no_std, allow(internal_features))]
#![cfg_attr(
    target_arch = "nvptx64",
    feature(asm_experimental_arch, core_float_math, link_llvm_intrinsics, repr_simd, rustc_attrs, stdarch_nvptx)
)]

mod atomic;
mod element;
mod float16;
mod float8;
mod foreign;
mod handle;
pub mod hopper;
mod indexing;
mod instruction;
pub mod math;
pub mod mma;
pub mod pipeline;
mod small_float;
pub mod thread;
#[cfg(any(target_arch = "nvptx64", test))]
mod trigonometry;
mod vector;
pub mod warp;

#[cfg(target_arch = "nvptx64")]
mod device;
#[cfg(not(target_arch = "nvptx64"))]
#[cfg_attr(not(feature = "model"), allow(dead_code))]
mod host;
#[cfg(feature = "rust-cuda")]
mod rust_cuda;

#[cfg(target_arch = "nvptx64")]
use device as backend;
#[cfg(not(target_arch = "nvptx64"))]
use host::backend;

pub use atomic::{AtomicInteger, AtomicNumber};
pub use element::{DeviceCopy, Element, Item};
pub use float8::{f8e4m3, f8e5m2};
pub use float16::{bf16, f16};
pub use handle::{Atomic, Handle, In, InOut, Out, Shared, access};
#[cfg(all(not(target_arch = "nvptx64"), feature = "model"))]
pub use host::traffic::{Estimate, Requests, Traffic};
#[cfg(not(target_arch = "nvptx64"))]
pub use host::{
    call::{Bind, Binding, Call, DeviceLaunch, DeviceTensor, Error},
    case::Change,
};
pub use indexing::Subscript;
pub use vector::{Vector, bf16x2, bf16x8, f16x2, f16x8, f32x2, f32x4, f64x2, i32x4, u8x4, u8x16, u32x2, u32x4};
#[cfg(not(target_arch = "nvptx64"))]
pub use warptally_core::{CacheState, Dim3, Fault, FaultKind, Site};
pub use warptally_macros::{DeviceCopy, Element, budget, case, device, host, kernel, shared_array};

/// Everything that a file of kernels needs.
pub mod prelude {
    #[cfg(not(target_arch = "nvptx64"))]
    pub use crate::Change;
    pub use crate::math::{self, GpuFloat};
    pub use crate::{Atomic, DeviceCopy, Element, In, InOut, Out, Shared, hopper, mma, pipeline, thread, warp};
    pub use crate::{Vector, bf16x2, bf16x8, f16x2, f16x8, f32x2, f32x4, f64x2, i32x4, u8x4, u8x16, u32x2, u32x4};
    pub use crate::{bf16, f8e4m3, f8e5m2, f16};
    pub use warptally_macros::{budget, case, device, host, kernel, shared_array};
    // rustc's back end is given this name for the whole crate.
    #[cfg(all(target_arch = "nvptx64", feature = "rust-cuda"))]
    pub use core as std;
}

/// For generated code and for warptally's own tools. Nothing here is stable.
#[doc(hidden)]
pub mod __private {
    pub use crate::element::{Field, Number, common_number, part};
    pub use crate::handle::{Buffer, static_shared_offset};
    pub use crate::hopper::tensor::Mapped;
    pub use crate::indexing::{Key, Marked};
    pub use crate::instruction::Form;
    #[cfg(feature = "rust-cuda")]
    pub use crate::rust_cuda::rust_cuda_kernel;
    #[cfg(target_arch = "nvptx64")]
    pub use crate::{
        __unprinted as unprinted,
        device::arrays::{Items, Pairs},
        device::entry::*,
        device::unrolled::Unrolled,
    };
    #[cfg(not(target_arch = "nvptx64"))]
    pub use {
        crate::host::case::{CaseBuilder, CaseSource, KernelWithoutCases, Snapshots, cases, kernels_without_cases},
        crate::host::case::{WARPTALLY_CASES, WARPTALLY_UNCHECKED_KERNELS},
        crate::host::executor::{Arguments, Body, HAS_MODEL, Model},
        crate::host::frame::{Frame, Function, hide, tick},
        crate::host::plan::{Describe, Plan, Refusable, entry_of, shape},
        crate::host::{checked, input},
        linkme,
        warptally_core::{CheckId, Omission},
    };

    /// In scope in every marked body.
    pub mod traits {
        #[cfg(target_arch = "nvptx64")]
        pub use crate::device::arrays::{OtherItems as _, OtherPairs as _};
        pub use crate::indexing::{LocalArray as _, OtherKey as _};
    }
}
