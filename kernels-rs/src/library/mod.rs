//! Kernels to use or to copy from, tuned for the H100. docs/evidence.md has their times beside PyTorch, CUB and cuBLAS.
//!
//! Sizes need not fill a block or a vector. A buffer has at most 2³¹ elements, and starts at a multiple of 16 bytes,
//! as every allocation does. A kernel on matrices moves 16 bytes at a time if the rows are whole vectors, and otherwise
//! runs the same code on single elements.

pub mod attention;
pub mod block;
pub mod decode;
pub mod elementwise;
pub mod gated;
pub mod gemm;
pub mod histogram;
pub mod indexed;
pub mod linear;
pub mod loss;
pub mod matvec;
#[cfg(not(target_arch = "nvptx64"))]
pub mod products;
pub mod quantised;
pub mod reduce;
pub mod residual;
pub mod rope;
pub mod rows;
pub mod scan;
pub mod stencil;
mod tiles;
pub mod top_k;
pub mod transpose;
