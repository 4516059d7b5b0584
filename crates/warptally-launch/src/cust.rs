//! The launcher for `cust`.

use cust::function::Function;
use cust::memory::{DeviceBuffer, DeviceCopy};
use cust::module::Module;
use cust::stream::Stream;
use cust::sys::{CUfunction_attribute, CUresult, cuFuncSetAttribute};
use warptally::{Call, Item};

use crate::functions::{self, Functions, Launch};
use crate::{Error, Lent};

/// A crate's kernels, loaded into the current context.
pub struct Kernels(Functions<Module>);

impl Kernels {
    /// # Safety
    /// `ptx` was compiled from the same source as the kernel functions that are launched through this, as
    /// `warptally_build::embed` ensures.
    pub unsafe fn load(ptx: &str) -> Result<Self, Error> {
        Ok(Self(Functions::of(Module::from_ptx(ptx, &[])?)))
    }

    /// Launches the call and waits for it to end.
    pub fn run(&self, call: Call<'_>, stream: &Stream) -> Result<(), Error> {
        // SAFETY: `call` borrows its buffers until the stream is idle again.
        unsafe { self.enqueue(&call, stream) }?;
        Ok(stream.synchronize()?)
    }

    /// Launches the call without waiting. It can be captured into a graph.
    ///
    /// # Safety
    /// Until the kernel has ended, the call's buffers are not freed, and are used only by later work on `stream`.
    pub unsafe fn enqueue(&self, call: &Call<'_>, stream: &Stream) -> Result<(), Error> {
        self.0.launch(call, |Launch { function, grid, block, shared_bytes, parameters }| {
            // SAFETY: the parameters were laid out for this entry point, and each buffer's length was checked.
            Ok(unsafe { stream.launch(function, grid, block, shared_bytes, parameters) }?)
        })
    }
}

impl functions::Module for Module {
    type Function = Function<'static>;

    fn find(&self, entry: &str) -> Result<Self::Function, Error> {
        // SAFETY: a function is only a handle, and `Functions` keeps it no longer than the module.
        Ok(unsafe { std::mem::transmute::<Function<'_>, Function<'static>>(self.get_function(entry)?) })
    }

    fn allow_shared(function: &Self::Function, bytes: u32) -> bool {
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function belongs to a module that is still loaded.
        unsafe { cuFuncSetAttribute(function.to_raw(), limit, bytes as i32) == CUresult::CUDA_SUCCESS }
    }
}

/// Lends a buffer to an `In` parameter. It takes no slice, as `cust`'s can be copied and can outlive their buffer.
pub fn input<T: Item + DeviceCopy>(buffer: &DeviceBuffer<T>) -> Lent<T, &()> {
    Lent::new(buffer.as_device_ptr().as_raw(), buffer.len())
}

/// Lends a buffer to an `Out`, `InOut` or `Atomic` parameter.
pub fn output<T: Item + DeviceCopy>(buffer: &mut DeviceBuffer<T>) -> Lent<T, &mut ()> {
    Lent::new(buffer.as_device_ptr().as_raw(), buffer.len())
}
