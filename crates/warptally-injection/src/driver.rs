//! The driver's functions, from the library that the program has loaded. Types and numbers are those of cuda.h.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use libloading::Library;

use crate::functions::{Functions, call_in};
use crate::protocol::{Allocation, Trouble};

/// A module, a library, a function, a kernel, a stream, a graph or one of its nodes.
pub type Handle = usize;

pub const STREAM_PER_THREAD: Handle = 2;
const NOT_READY: u32 = 600;
const CAPTURE_MODE_RELAXED: u32 = 2;
const COMPUTE_CAPABILITY: [u32; 2] = [75, 76];
/// `MEMORY_TYPE`, `RANGE_START_ADDR`, `RANGE_SIZE` and `IS_MANAGED`.
const POINTER_ATTRIBUTES: [u32; 4] = [2, 11, 12, 8];
const HOST_MEMORY: u64 = 1;

/// A stream can wait for something that the program has yet to do.
const MAX_WAIT: Duration = Duration::from_secs(20);
/// The most pieces of a reserved range of addresses that are joined, on either side of a pointer.
const MAX_PIECES: usize = 4096;

const NAMES: &str = "
    cuCtxGetDevice cuDeviceGetAttribute cuDeviceGetName cuFuncGetModule cuFuncGetName cuFuncGetParamInfo
    cuGraphChildGraphNodeGetGraph cuGraphGetEdges_v2 cuGraphGetNodes cuGraphKernelNodeGetAttribute
    cuGraphKernelNodeGetParams_v2 cuGraphNodeGetType cuKernelGetFunction cuKernelGetLibrary cuMemGetAddressRange_v2
    cuMemcpyAsync cuModuleGetGlobal_v2 cuPointerGetAttributes cuStreamIsCapturing cuStreamQuery cuStreamSynchronize
    cuThreadExchangeStreamCaptureMode";

pub static DRIVER: OnceLock<Functions> = OnceLock::new();

/// Like [`call_in`] for the driver. It says whether the call succeeded.
macro_rules! call {
    ($($call:tt)*) => {
        $crate::functions::call_in!($crate::driver::DRIVER.get(), $($call)*) == Some(0)
    };
}
pub(crate) use call;

pub fn load() -> Result<(), Trouble> {
    const NEWEST: &str = "cuFuncGetParamInfo";
    // SAFETY: the driver is loaded already, as it has called this library.
    let functions = unsafe { Library::new("libcuda.so.1") }.ok().map(|library| Functions::of(library, NAMES));
    _ = DRIVER.set(functions.filter(|it| it.address(NEWEST).is_some()).ok_or(Trouble::OldDriver(NEWEST.into()))?);
    Ok(())
}

/// # Safety
/// `text` is null or a C string.
pub unsafe fn text_of(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// The current context's GPU: its name, and its compute capability times ten.
pub fn gpu() -> (String, u32) {
    let (mut device, mut name, mut capability) = (0, [0; 256], [0; 2]);
    // SAFETY: every pointer is to a local of the right size, and the name keeps its last NUL.
    unsafe {
        _ = call!(cuCtxGetDevice(&mut device => *mut i32));
        _ = call!(cuDeviceGetName(name.as_mut_ptr() => *mut c_char, 255 => i32, device => i32));
        for (part, attribute) in capability.iter_mut().zip(COMPUTE_CAPABILITY) {
            _ = call!(cuDeviceGetAttribute(part => *mut u32, attribute => u32, device => i32));
        }
        (text_of(name.as_ptr()), 10 * capability[0] + capability[1])
    }
}

/// What a launch names: a function of a module, or a kernel of a library.
pub struct Function {
    pub name: String,
    /// The offset and the size of each.
    pub parameters: Vec<(usize, usize)>,
    /// Its module or its library.
    pub owner: Option<Handle>,
    handle: Handle,
}

impl Function {
    /// `None` if the driver knows no such handle.
    pub fn of(handle: Handle) -> Option<Self> {
        let (mut function, mut name, mut owner, mut parameters) = (handle, ptr::null(), 0, Vec::new());
        // SAFETY: the driver checks its handles, and every pointer is to a local.
        unsafe {
            let is_kernel = call!(cuKernelGetFunction(&mut function => *mut Handle, handle => Handle));
            function = if is_kernel { function } else { handle };
            call!(cuFuncGetName(&mut name => *mut *const c_char, function => Handle)).then_some(())?;
            let has_owner = is_kernel && call!(cuKernelGetLibrary(&mut owner => *mut Handle, handle => Handle))
                || call!(cuFuncGetModule(&mut owner => *mut Handle, function => Handle));
            let (mut offset, mut size) = (0, 0);
            while call!(cuFuncGetParamInfo(
                function => Handle,
                parameters.len() => usize,
                &mut offset => *mut usize,
                &mut size => *mut usize,
            )) {
                parameters.push((offset, size));
            }
            Some(Self { name: text_of(name), parameters, owner: has_owner.then_some(owner), handle })
        }
    }

    /// The address of a variable of its module.
    pub fn variable(&self, name: &str) -> Option<u64> {
        let (name, mut module, mut address, mut bytes) = (CString::new(name).ok()?, 0, 0, 0);
        let mut function = 0;
        // SAFETY: every pointer is to a local.
        let is_found = unsafe {
            // A kernel is another function on each GPU.
            let is_kernel = call!(cuKernelGetFunction(&mut function => *mut Handle, self.handle => Handle));
            call!(cuFuncGetModule(&mut module => *mut Handle, if is_kernel { function } else { self.handle } => Handle))
                && call!(cuModuleGetGlobal_v2(
                    &mut address => *mut u64,
                    &mut bytes => *mut usize,
                    module => Handle,
                    name.as_ptr() => *const c_char,
                ))
        };
        is_found.then_some(address)
    }
}

/// Whether work for this stream goes into a graph, and does not run.
pub fn is_capturing(stream: Handle) -> bool {
    let mut status = 0;
    // SAFETY: the pointer is to a local.
    let is_known = unsafe { call!(cuStreamIsCapturing(stream => Handle, &mut status => *mut u32)) };
    is_known && status != 0
}

/// The memory that an address lies in, or ends.
pub fn locate(address: u64) -> Option<Allocation> {
    let containing = |address: u64| {
        let mut values = [0_u64; 4];
        let places = values.each_mut().map(|value| ptr::from_mut(value).cast::<c_void>());
        // SAFETY: there is a place of eight bytes for each attribute, and none is larger.
        let is_answered = unsafe {
            call!(cuPointerGetAttributes(
                places.len() as u32 => u32,
                POINTER_ATTRIBUTES.as_ptr() => *const u32,
                places.as_ptr() => *const *mut c_void,
                address => u64,
            ))
        };
        let [kind, start, bytes, is_managed] = values;
        let whole = Allocation { start, bytes, is_host: kind == HOST_MEMORY && is_managed == 0 };
        (is_answered && kind != 0 && bytes != 0).then(|| mapped_part(whole, address))
    };
    containing(address).or_else(|| containing(address - 1))
}

/// A range of addresses may be reserved whole and mapped piece by piece. This gives the pieces around `address`.
fn mapped_part(whole: Allocation, address: u64) -> Allocation {
    let piece = |address: u64| {
        let (mut start, mut bytes) = (0, 0);
        // SAFETY: both pointers are to locals.
        let is_mapped =
            unsafe { call!(cuMemGetAddressRange_v2(&mut start => *mut u64, &mut bytes => *mut u64, address => u64)) };
        (is_mapped && (whole.start..whole.start + whole.bytes).contains(&address)).then(|| start..start + bytes)
    };
    let first = std::iter::successors(piece(address), |it| piece(it.start.checked_sub(1)?)).take(MAX_PIECES).last();
    let last = std::iter::successors(piece(address), |it| piece(it.end)).take(MAX_PIECES).last();
    first.zip(last).map_or(whole, |(first, last)| Allocation {
        start: first.start,
        bytes: last.end - first.start,
        ..whole
    })
}

/// Copies memory as it is once the stream's earlier work has ended.
pub fn read(stream: Handle, address: u64, into: &mut [u8]) -> bool {
    let (start, mut mode) = (Instant::now(), CAPTURE_MODE_RELAXED);
    // SAFETY: the copy has ended, or never began, when this returns, and `into` has the length that is given.
    unsafe {
        // Otherwise these calls would spoil a graph that another thread is capturing.
        _ = call!(cuThreadExchangeStreamCaptureMode(&mut mode => *mut u32));
        let state = || call_in!(DRIVER.get(), cuStreamQuery(stream => Handle));
        while state() == Some(NOT_READY) && start.elapsed() < MAX_WAIT {
            thread::sleep(Duration::from_micros(50));
        }
        let is_read = state() == Some(0)
            && call!(cuMemcpyAsync(into.as_mut_ptr() as u64 => u64, address => u64, into.len() => usize, stream => Handle))
            && call!(cuStreamSynchronize(stream => Handle));
        _ = call!(cuThreadExchangeStreamCaptureMode(&mut mode => *mut u32));
        is_read
    }
}
