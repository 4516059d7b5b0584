//! Reads a launch from the parameters of the driver's calls. Types and numbers are those of cuda.h.

use std::ffi::c_void;
use std::slice;

use crate::driver::Handle;
use crate::protocol::{Launch, Shape};
use crate::watcher::Watcher;

pub const COOPERATIVE: u32 = 2;
pub const CLUSTER_DIMENSION: u32 = 4;
/// The keys of `extra`.
const END: usize = 0;
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

/// How `cuLaunchKernel`'s parameters and a graph's kernel node both start.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Head {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
}

/// `CUlaunchConfig`.
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared: u32,
    stream: Handle,
    attributes: *const Attribute,
    count: u32,
}

#[repr(C, align(8))]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

impl Head {
    pub fn shape(self) -> Shape {
        Shape { grid: self.grid, block: self.block, dynamic_shared: self.dynamic_shared, ..Shape::default() }
    }
}

/// Takes in the value of a launch attribute.
pub fn apply(shape: &mut Shape, id: u32, value: &[u32; 16]) {
    match id {
        COOPERATIVE => shape.is_cooperative = value[0] != 0,
        CLUSTER_DIMENSION => {
            shape.cluster = Some([value[0], value[1], value[2]]).filter(|it| !it.contains(&0) && *it != [1; 3])
        }
        _ => {}
    }
}

impl Launch {
    /// Of `cuLaunchKernel` or `cuLaunchCooperativeKernel`, with its stream.
    ///
    /// # Safety
    /// `parameters` are those of that call.
    pub unsafe fn plain(
        watcher: &mut Watcher,
        parameters: *const c_void,
        is_cooperative: bool,
    ) -> (Option<Self>, Handle) {
        // SAFETY: the head is followed by the stream, the arguments and, unless it is cooperative, `extra`.
        unsafe {
            let (head, rest) = (*parameters.cast::<Head>(), parameters.cast::<Head>().add(1).cast::<usize>());
            let extra = if is_cooperative { 0 } else { *rest.add(2) };
            (Self::new(watcher, head.function, Shape { is_cooperative, ..head.shape() }, *rest.add(1), extra), *rest)
        }
    }

    /// Of `cuLaunchKernelEx`, with its stream.
    ///
    /// # Safety
    /// `parameters` are those of that call.
    pub unsafe fn with_attributes(watcher: &mut Watcher, parameters: *const c_void) -> (Option<Self>, Handle) {
        // SAFETY: the caller's promise.
        unsafe {
            let [config, function, arguments, extra] = *parameters.cast::<[usize; 4]>();
            let Some(&Config { grid, block, dynamic_shared, stream, attributes, count }) =
                (config as *const Config).as_ref()
            else {
                return (None, 0);
            };
            let mut shape = Head { function, grid, block, dynamic_shared }.shape();
            for index in (0..count as usize).filter(|_| !attributes.is_null()) {
                let Attribute { id, value, .. } = &*attributes.add(index);
                apply(&mut shape, *id, value);
            }
            (Self::new(watcher, function, shape, arguments, extra), stream)
        }
    }

    /// `None` for a launch that the driver will refuse.
    ///
    /// # Safety
    /// `arguments` and `extra` are as `cuLaunchKernel` takes them.
    pub unsafe fn new(
        watcher: &mut Watcher,
        function: Handle,
        shape: Shape,
        arguments: usize,
        extra: usize,
    ) -> Option<Self> {
        let (kernel, function) = watcher.kernel(function)?;
        // SAFETY: the caller's promise: there is a pointer for each parameter, or one buffer for all.
        let parameters = unsafe {
            let packed = if arguments == 0 { packed(extra as *const usize) } else { &[] };
            let bytes = |(index, &(offset, size)): (usize, &(usize, usize))| match arguments {
                0 => Some((offset..offset + size).map(|at| packed.get(at).copied().unwrap_or(0)).collect()),
                _ => {
                    let start = *(arguments as *const *const u8).add(index);
                    (!start.is_null()).then(|| slice::from_raw_parts(start, size).to_vec())
                }
            };
            function.parameters.iter().enumerate().map(bytes).collect::<Option<_>>()?
        };
        Some(Self { kernel, shape, parameters, in_graph: None })
    }
}

/// # Safety
/// `extra` is null, or keys and values up to [`END`].
unsafe fn packed<'a>(mut extra: *const usize) -> &'a [u8] {
    let (mut start, mut size) = (0, 0);
    // SAFETY: the caller's promise.
    unsafe {
        while !extra.is_null() && *extra != END {
            match *extra {
                BUFFER_POINTER => start = *extra.add(1),
                BUFFER_SIZE => size = (*extra.add(1) as *const usize).as_ref().copied().unwrap_or(0),
                _ => {}
            }
            extra = extra.add(2);
        }
        if start == 0 { &[] } else { slice::from_raw_parts(start as *const u8, size) }
    }
}
