//! GPU kernels written with warptally.
//!
//! Every kernel handles sizes that do not fill a block. Those in [`library`] are the ones to use. Those in [`teaching`]
//! are slow on purpose, those in [`tour`] show one feature of the language each, and the rest are the textbook forms
//! of CUDA C kernels in testdata/ground-truth.

pub mod histogram;
pub mod library;
pub mod matmul;
#[cfg(not(target_arch = "nvptx64"))]
pub mod noise;
pub mod reduce;
pub mod streaming;
pub mod teaching;
pub mod tour;
pub mod transpose;

#[cfg(test)]
mod samples;
