//! The driver's calls that are newer than cust: tensor maps, and launches with attributes. They are looked up when
//! they are needed, so the runner starts on a driver that lacks them. Types and numbers are those of cuda.h.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use cust::sys::{CUfunction, CUstream};
use libloading::os::unix::Library;

use crate::protocol::{Cause, Kernel, TiledMap};
use crate::{Result, failure};

const REQUIRED_CLUSTER_SHAPE: [u32; 3] = [11, 12, 13];
const NON_PORTABLE_CLUSTER_SIZE_ALLOWED: u32 = 14;
const LAUNCH_COOPERATIVE: u32 = 2;
const LAUNCH_CLUSTER_DIMENSION: u32 = 4;

const INVALID_VALUE: u32 = 1;
const OUT_OF_MEMORY: u32 = 2;
const LAUNCH_OUT_OF_RESOURCES: u32 = 701;
const COOPERATIVE_LAUNCH_TOO_LARGE: u32 = 720;
const NOT_SUPPORTED: u32 = 801;
const INVALID_CLUSTER_SIZE: u32 = 912;

/// A kernel has to ask for a cluster of more blocks than this.
const PORTABLE_CLUSTER: u32 = 8;
const MAX_RANK: usize = 5;

/// Calls the driver's function of that name, and gives its result code. It is unsafe: the types must be the function's.
macro_rules! call {
    ($name:ident($($argument:expr => $ty:ty),* $(,)?)) => {
        match Library::this().get::<unsafe extern "C" fn($($ty),*) -> u32>(stringify!($name).as_bytes()) {
            Ok(function) => Ok(function($($argument),*)),
            Err(_) => Err(failure(Cause::LaunchRefused, concat!("the driver is too old to have ", stringify!($name)))),
        }
    };
}

#[repr(C, align(128))]
struct TensorMap([u8; 128]);

#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared: u32,
    stream: CUstream,
    attributes: *const Attribute,
    count: u32,
}

#[repr(C, align(8))]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

impl Attribute {
    fn new(id: u32, words: &[u32]) -> Self {
        Self { id, padding: 0, value: padded(words) }
    }
}

pub fn encode_map(map: &TiledMap) -> Result<Vec<u8>> {
    let (dims, strides) = (padded::<_, MAX_RANK>(&map.dims), padded::<_, MAX_RANK>(&map.strides));
    let (extents, steps) = (padded::<_, MAX_RANK>(&map.box_dims), padded::<_, MAX_RANK>(&map.element_strides));
    let mut encoded = TensorMap([0; 128]);
    // SAFETY: each array has as many entries as the largest rank. The driver only copies the tensor's address.
    let code = unsafe {
        call!(cuTensorMapEncodeTiled(
            &mut encoded => *mut TensorMap,
            map.data_type => u32,
            map.dims.len().min(MAX_RANK) as u32 => u32,
            map.address => u64,
            dims.as_ptr() => *const u64,
            strides.as_ptr() => *const u64,
            extents.as_ptr() => *const u32,
            steps.as_ptr() => *const u32,
            0 => u32, // Not interleaved.
            map.swizzle => u32,
            map.l2_promotion => u32,
            map.oob_fill => u32,
        ))
    }?;
    match code {
        0 => Ok(encoded.0.to_vec()),
        _ => Err(failure(Cause::LaunchRefused, format!("it cannot make a tensor map: {}", words(code)))),
    }
}

/// The shape of cluster that the function itself fixes.
///
/// # Safety
/// The function must be loaded.
pub unsafe fn required_cluster(function: CUfunction) -> Option<[u32; 3]> {
    let shape = REQUIRED_CLUSTER_SHAPE.map(|attribute| {
        let mut extent = 0;
        // SAFETY: the caller's promise. Where the attribute is not known, the extent stays 0.
        let _ = unsafe { call!(cuFuncGetAttribute(&mut extent => *mut u32, attribute => u32, function => CUfunction)) };
        extent
    });
    (shape[0] > 0).then(|| shape.map(|extent| extent.max(1)))
}

/// Starts a launch in clusters, or a cooperative one.
///
/// # Safety
/// The function must be loaded, the stream live, and `args` must point to one argument for each parameter.
pub unsafe fn launch(function: CUfunction, stream: CUstream, kernel: &Kernel, args: &[*mut c_void]) -> Result<()> {
    let cluster = kernel.cluster.map(|shape| Attribute::new(LAUNCH_CLUSTER_DIMENSION, &shape));
    let cooperative = kernel.cooperative.then(|| Attribute::new(LAUNCH_COOPERATIVE, &[1]));
    let attributes: Vec<_> = cluster.into_iter().chain(cooperative).collect();
    let Kernel { grid, block, dynamic_shared, .. } = *kernel;
    let config =
        Config { grid, block, dynamic_shared, stream, attributes: attributes.as_ptr(), count: attributes.len() as u32 };
    let blocks = kernel.cluster.map_or(1, |shape| shape.into_iter().fold(1, u32::saturating_mul));
    // SAFETY: the caller's promise, and the attributes outlive the call.
    let code = unsafe {
        if blocks > PORTABLE_CLUSTER {
            // If this fails so does the launch, which says why.
            call!(cuFuncSetAttribute(function => CUfunction, NON_PORTABLE_CLUSTER_SIZE_ALLOWED => u32, 1 => i32))?;
        }
        call!(cuLaunchKernelEx(
            &config => *const Config,
            function => CUfunction,
            args.as_ptr() => *const *mut c_void,
            ptr::null() => *const *mut c_void,
        ))
    }?;
    let refused = |why: String| Err(failure(Cause::LaunchRefused, format!("{}{why}", words(code))));
    match code {
        0 => Ok(()),
        OUT_OF_MEMORY => Err(failure(Cause::OutOfMemory, words(code))),
        COOPERATIVE_LAUNCH_TOO_LARGE => refused("; all blocks must fit on the GPU at once, so use fewer".into()),
        INVALID_CLUSTER_SIZE => refused(format!("; this GPU cannot run the kernel in clusters of {blocks} blocks")),
        INVALID_VALUE | LAUNCH_OUT_OF_RESOURCES | NOT_SUPPORTED => refused(String::new()),
        // Under the profiler a launch waits for its kernel.
        _ => Err(failure(Cause::Fault, words(code))),
    }
}

fn words(code: u32) -> String {
    let mut text = ptr::null();
    // SAFETY: the driver sets `text` to a static string, or leaves it null.
    let text = unsafe {
        let _ = call!(cuGetErrorString(code => u32, &mut text => *mut *const c_char));
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    format!("{} (CUDA error {code})", text.to_string_lossy())
}

fn padded<T: Copy + Default, const N: usize>(items: &[T]) -> [T; N] {
    std::array::from_fn(|index| items.get(index).copied().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::{Attribute, Config};

    #[test]
    fn the_layouts_are_those_of_the_header() {
        assert_eq!((size_of::<Attribute>(), offset_of!(Attribute, value)), (72, 8));
        assert_eq!((size_of::<Config>(), offset_of!(Config, stream), offset_of!(Config, count)), (56, 32, 48));
    }
}
