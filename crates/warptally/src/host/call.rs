//! Calling a kernel from host code: on the CPU, for its counters, or through a launcher.

use std::marker::PhantomData;

use warptally_core::{Arg, Buffer, CacheState, Dim3, Fault, TensorMap, Value};

use super::executor::Model;
use super::plan::{Describe, Plan, Refusable};
use crate::access::{Atomics, InputOutput, Output};
use crate::element::bytes_of;
use crate::{Handle, In};

/// Why a call gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel went wrong while it ran.
    #[error(transparent)]
    Fault(#[from] Fault),
    /// The arguments do not make a launch.
    #[error("`{kernel}` cannot be launched: {reason}")]
    Launch { kernel: &'static str, reason: String },
    #[error("there is no profile of a GPU called `{name}`; there are {known}")]
    UnknownGpu { name: String, known: String },
}

/// A kernel with its arguments. On the host, calling a `#[kernel]` function makes one, and runs nothing yet.
#[must_use = "a call does nothing until `.run()`"]
pub struct Call<'a> {
    kernel: &'static str,
    entry: Option<&'static str>,
    pub(super) model: Model,
    describe: Describe<'a>,
    pub(super) bindings: Vec<Binding<'a>>,
    grid: Option<Dim3>,
    block: Option<Dim3>,
    pub(super) cache: CacheState,
}

/// The memory that a call gives one buffer parameter.
pub struct Binding<'a> {
    pub(super) memory: Bound,
    pub(super) bytes: usize,
    borrow: PhantomData<&'a mut ()>,
}

#[derive(Clone, Copy)]
pub(super) enum Bound {
    Read(*const u8),
    Write(*mut u8),
    Device(u64),
    Absent,
}

/// Memory that can be passed for a parameter of type `H`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed for this buffer",
    note = "pass a slice, an array or a `Vec` of its elements: by `&` for `In`, and by `&mut` otherwise"
)]
pub trait Bind<'a, H> {
    fn bind(self) -> Binding<'a>;
}

impl<'a, T: crate::Item, S: AsRef<[T]> + ?Sized> Bind<'a, In<T>> for &'a S {
    fn bind(self) -> Binding<'a> {
        let bytes = bytes_of(self.as_ref());
        Binding { memory: Bound::Read(bytes.as_ptr()), bytes: bytes.len(), borrow: PhantomData }
    }
}

macro_rules! writable {
    ($($access:ty)*) => {$(
        impl<'a, T: crate::Item, S: AsMut<[T]> + ?Sized> Bind<'a, Handle<T, $access>> for &'a mut S {
            fn bind(self) -> Binding<'a> {
                let items = self.as_mut();
                Binding { bytes: bytes_of(items).len(), memory: Bound::Write(items.as_mut_ptr().cast()), borrow: PhantomData }
            }
        }
    )*};
}

writable!(Output InputOutput Atomics);

impl<'a, H, B: Bind<'a, H>> Bind<'a, Option<H>> for Option<B> {
    fn bind(self) -> Binding<'a> {
        self.map_or(Binding { memory: Bound::Absent, bytes: 0, borrow: PhantomData }, B::bind)
    }
}

impl Binding<'_> {
    /// For a launcher's own implementations of [`Bind`].
    ///
    /// # Safety
    /// The GPU has `bytes` bytes at `address` for this lifetime. If the kernel may write them, nothing else uses them.
    pub unsafe fn device(address: u64, bytes: usize) -> Self {
        Self { memory: Bound::Device(address), bytes, borrow: PhantomData }
    }
}

/// A checked launch on a GPU's memory, as the driver takes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceLaunch {
    /// The entry point's name in the PTX.
    pub entry: &'static str,
    /// It has no blocks for an empty batch, which must not reach the driver.
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared_bytes: u32,
    /// The bytes of each of the entry point's parameters.
    pub parameters: Vec<Vec<u8>>,
    /// The parameters among those that the driver must make.
    pub tensor_maps: Vec<DeviceTensor>,
}

/// What `cuTensorMapEncodeTiled` is told of a row-major matrix. Its box has 64 columns, with the swizzle of 128 bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceTensor {
    /// An index into [`DeviceLaunch::parameters`].
    pub parameter: usize,
    pub address: u64,
    /// Its elements have 2 bytes.
    pub rows: u64,
    pub columns: u64,
    pub box_rows: u32,
}

impl<'a> Call<'a> {
    /// # Safety
    /// `model` and `describe` belong to one kernel, and there is a binding of the right type for each global buffer.
    #[doc(hidden)]
    pub unsafe fn new(
        kernel: &'static str,
        entry: Option<&'static str>,
        model: Model,
        describe: Describe<'a>,
        bindings: Vec<Binding<'a>>,
    ) -> Self {
        Self { kernel, entry, model, describe, bindings, grid: None, block: None, cache: CacheState::Cold }
    }

    /// Replaces the kernel's own grid.
    pub fn grid(self, x: u32, y: u32, z: u32) -> Self {
        Self { grid: Some(Dim3::new(x, y, z)), ..self }
    }

    /// Replaces the kernel's own block, unless the kernel is compiled for that one alone.
    pub fn block(self, x: u32, y: u32, z: u32) -> Self {
        Self { block: Some(Dim3::new(x, y, z)), ..self }
    }

    /// What L2 holds when the kernel starts; cold by default.
    pub fn cache(self, cache: CacheState) -> Self {
        Self { cache, ..self }
    }

    /// For launchers: checks the lengths, alignments and shape of a call whose buffers are all [`Binding::device`].
    ///
    /// It neither unwinds nor installs a panic hook, so it works under `panic = "abort"`.
    ///
    /// # Panics
    /// If the kernel's own attributes do, as in a function that they call. [`Call::run`] makes that an error.
    pub fn device_launch(&self) -> Result<DeviceLaunch, Error> {
        // Only an error needs the names.
        self.lay_out(false).or_else(|_| self.lay_out(true)).map_err(|reason| self.refused(reason))
    }

    fn lay_out(&self, is_detailed: bool) -> Refusable<DeviceLaunch> {
        let Plan { launch, items, .. } = self.plan(is_detailed)?;
        let entry = self.entry.ok_or(
            "it is not compiled with these generic arguments; add a `#[case]` or an `#[instance]` that has them",
        )?;
        for ((Buffer { name, .. }, binding), (_, alignment)) in launch.buffers.iter().zip(&self.bindings).zip(items) {
            match binding.memory {
                Bound::Device(address) if !address.is_multiple_of(alignment as u64) => {
                    return Err(format!("`{name}` must start at a multiple of {alignment} bytes"));
                }
                Bound::Device(_) | Bound::Absent => {}
                _ => return Err(format!("`{name}` is in the host's memory; pass a buffer on the GPU")),
            }
        }
        let address =
            |buffer: usize| if let Bound::Device(address) = self.bindings[buffer].memory { address } else { 0 };
        let (mut parameters, mut tensor_maps) = (Vec::with_capacity(launch.args.len()), Vec::new());
        for (parameter, Arg { value, .. }) in launch.args.iter().enumerate() {
            parameters.push(match value {
                Value::TensorMap { buffer, map, .. } => {
                    let (address, rows, columns) = (address(*buffer), map.dims[1], map.dims[0]);
                    tensor_maps.push(DeviceTensor { parameter, address, rows, columns, box_rows: map.box_dims[1] });
                    vec![0; TensorMap::BYTES]
                }
                _ => value.encode(&address),
            });
        }
        let (grid, block, dynamic_shared_bytes) = (launch.grid, launch.block, launch.dynamic_shared);
        Ok(DeviceLaunch { entry, grid, block, dynamic_shared_bytes, parameters, tensor_maps })
    }

    pub(super) fn plan(&self, is_detailed: bool) -> Refusable<Plan> {
        let mut plan = Plan::new(self.entry.unwrap_or(self.kernel), &self.model, self.grid, self.block);
        plan.is_detailed = is_detailed;
        (self.describe)(&mut plan)?;
        for (index, binding) in self.bindings.iter().enumerate() {
            let (buffer, given) = (&plan.launch.buffers[index], binding.bytes as u64);
            match binding.memory {
                Bound::Absent => plan.omit(index),
                // An engine allocates for its largest batch.
                Bound::Device(_) if given >= buffer.bytes() => {}
                _ if given == buffer.bytes() => {}
                _ => {
                    // A row can be empty.
                    let (name, size) = (&buffer.name, plan.items[index].0.max(1) as u64);
                    let (given, wanted) = (given / size, buffer.bytes() / size);
                    return Err(format!("`{name}` has {given} elements, but its `#[len]` comes to {wanted}"));
                }
            }
        }
        // An empty batch launches nothing, so no limit applies to it.
        if plan.launch.grid.count() > 0 {
            plan.validate()?;
        }
        Ok(plan)
    }

    pub(super) fn refused(&self, reason: String) -> Error {
        Error::Launch { kernel: self.kernel, reason }
    }
}
