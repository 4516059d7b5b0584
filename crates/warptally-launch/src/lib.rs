//! Launches `#[kernel]` functions on the buffers of `cust` or, in the module `cudarc`, of that crate.
//!
//! A call's types are checked by rustc, and its lengths, alignments and launch shape before it reaches the driver.

#![cfg_attr(not(any(feature = "cust", feature = "cudarc")), allow(dead_code))]

#[cfg(feature = "cudarc")]
pub mod cudarc;
#[cfg(feature = "cust")]
mod cust;
mod functions;
mod lent;
mod tensor_map;

#[cfg(feature = "cust")]
pub use self::cust::{Kernels, input, output};
pub use self::lent::Lent;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing was launched.
    #[error(transparent)]
    Refused(#[from] warptally::Error),
    #[error("`{kernel}` needs {bytes} bytes of dynamic shared memory, which this GPU cannot give a block")]
    SharedMemory { kernel: &'static str, bytes: u32 },
    #[error("the driver made no tensor map: {0}")]
    TensorMap(String),
    #[cfg(feature = "cust")]
    #[error("the driver failed: {0}")]
    Driver(#[from] ::cust::error::CudaError),
    #[cfg(feature = "cudarc")]
    #[error("the driver failed: {0}")]
    Cudarc(#[from] ::cudarc::driver::DriverError),
}
