//! Has the driver make a kernel's tensor maps.

use std::sync::LazyLock;

use libloading::Library;
use warptally::DeviceTensor;

use crate::Error;

const DRIVER: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

#[repr(C, align(128))]
struct Map([u8; 128]);

/// `cuTensorMapEncodeTiled`, for two dimensions.
type Encode =
    unsafe extern "C" fn(&mut Map, u32, u32, u64, &[u64; 2], &u64, &[u32; 2], &[u32; 2], u32, u32, u32, u32) -> u32;

// It is looked up here because `cust` is older than the function, as is `cudarc` when it is built for CUDA 11.
static ENCODE: LazyLock<Result<Encode, libloading::Error>> = LazyLock::new(|| {
    // SAFETY: the driver is loaded already, and cuda.h gives the function this signature.
    unsafe { Ok(*Box::leak(Box::new(Library::new(DRIVER)?)).get(b"cuTensorMapEncodeTiled")?) }
});

pub fn encode(tensor: &DeviceTensor) -> Result<[u8; 128], Error> {
    const UINT16: u32 = 1;
    const SWIZZLE_128B: u32 = 3;
    const PROMOTION_128B: u32 = 2;
    let encode = ENCODE.as_ref().map_err(|error| Error::TensorMap(format!("it needs CUDA 12 or later: {error}")))?;
    let DeviceTensor { address, rows, columns, box_rows, .. } = *tensor;
    let (mut map, dims, stride, shape) = (Map([0; 128]), [columns, rows], 2 * columns, [64, box_rows]);
    // SAFETY: the arrays are as long as the rank says, and the address is only copied into the map.
    match unsafe {
        encode(&mut map, UINT16, 2, address, &dims, &stride, &shape, &[1, 1], 0, SWIZZLE_128B, PROMOTION_128B, 0)
    } {
        0 => Ok(map.0),
        code => Err(Error::TensorMap(format!("it gave error {code} for a matrix of {rows} × {columns}"))),
    }
}
