//! The launcher for `cudarc`.

use std::sync::Arc;

use cudarc::driver::sys::CUfunction_attribute;
use cudarc::driver::{CudaContext, CudaFunction, CudaModule, CudaStream, DevicePtr, DevicePtrMut, result};
use cudarc::nvrtc::Ptx;
use warptally::{Call, Item};

use crate::functions::{Functions, Launch, Module};
use crate::{Error, Lent};

/// A crate's kernels, loaded into a context.
pub struct Kernels(Functions<Arc<CudaModule>>);

impl Kernels {
    /// # Safety
    /// `ptx` was compiled from the same source as the kernel functions that are launched through this, as
    /// `warptally_build::embed` ensures.
    pub unsafe fn load(context: &Arc<CudaContext>, ptx: &str) -> Result<Self, Error> {
        Ok(Self(Functions::of(context.load_module(Ptx::from_src(ptx))?)))
    }

    /// Launches the call and waits for it to end.
    pub fn run(&self, call: Call<'_>, stream: &CudaStream) -> Result<(), Error> {
        // SAFETY: `call` borrows its buffers until the stream is idle again.
        unsafe { self.enqueue(&call, stream) }?;
        Ok(stream.synchronize()?)
    }

    /// Launches the call without waiting. It can be captured into a graph.
    ///
    /// # Safety
    /// Until the kernel has ended, the call's buffers are not freed, and are used only by later work on `stream`.
    /// `cudarc`'s own tracking of buffers does not see the launch.
    pub unsafe fn enqueue(&self, call: &Call<'_>, stream: &CudaStream) -> Result<(), Error> {
        stream.context().bind_to_thread()?;
        self.0.launch(call, |Launch { function, grid, block, shared_bytes, parameters }| {
            let (function, stream) = (function.cu_function(), stream.cu_stream());
            // SAFETY: the parameters were laid out for this entry point, and each buffer's length was checked.
            Ok(unsafe { result::launch_kernel(function, grid, block, shared_bytes, stream, parameters) }?)
        })
    }
}

impl Module for Arc<CudaModule> {
    type Function = CudaFunction;

    fn find(&self, entry: &str) -> Result<CudaFunction, Error> {
        Ok(self.load_function(entry)?)
    }

    fn allow_shared(function: &CudaFunction, bytes: u32) -> bool {
        function
            .set_attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes as i32)
            .is_ok()
    }
}

/// Lends a slice or a view to `In` parameters of launches on `stream`, which waits for earlier writes to it.
pub fn input<'a, T: Item>(buffer: &'a impl DevicePtr<T>, stream: &CudaStream) -> Lent<T, &'a ()> {
    Lent::new(buffer.device_ptr(stream).0, buffer.len())
}

/// The same for `Out`, `InOut` and `Atomic` parameters. The stream waits for earlier reads too.
pub fn output<'a, T: Item>(buffer: &'a mut impl DevicePtrMut<T>, stream: &CudaStream) -> Lent<T, &'a mut ()> {
    let len = buffer.len();
    Lent::new(buffer.device_ptr_mut(stream).0, len)
}
