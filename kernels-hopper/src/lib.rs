//! The library's kernels that need an H100's `wgmma` and bulk copies. `kernels-rs` has forms of them for any GPU since Ampere.
//!
//! They have a crate of their own because it is compiled for `sm_90a`, which no other GPU loads.

pub mod attention;
pub mod linear;

#[cfg(not(target_arch = "nvptx64"))]
#[path = "../../kernels-rs/src/noise.rs"]
mod noise;
#[cfg(not(target_arch = "nvptx64"))]
#[path = "../../kernels-rs/src/library/products.rs"]
mod products;
