//! Small launches for the tests.

use warptally_core::{Arg, Buffer, CacheState, Dim3, Fill, Launch, Placement, Scalar, TensorMap, Value};

/// From `ptxas -lineinfo -arch=sm_80 on_gpu.ptx`, in CUDA 13.0.
pub const SM_80_CUBIN: &[u8] = include_bytes!("on_gpu.sm_80.cubin");
pub const SM_90_CUBIN: &[u8] = include_bytes!("on_gpu.sm_90.cubin");

pub fn buffer(len: u64, fill: Fill) -> Buffer {
    Buffer { name: "data".to_owned(), element: Scalar::U32, len, fill, upload: false, placement: Placement::Device }
}

/// One warp, given a pointer to each buffer.
pub fn launch(kernel: &str, buffers: Vec<Buffer>) -> Launch {
    let pointer = |buffer| Arg { name: "data".to_owned(), value: Value::Pointer { buffer, offset: 0 } };
    Launch {
        kernel: kernel.to_owned(),
        grid: Dim3::new(1, 1, 1),
        block: Dim3::new(32, 1, 1),
        dynamic_shared: 0,
        variables: Vec::new(),
        grouping: Default::default(),
        cache: CacheState::Cold,
        args: (0..buffers.len()).map(pointer).collect(),
        buffers,
    }
}

pub fn tensor_map() -> TensorMap {
    TensorMap {
        element: Scalar::F16,
        dims: vec![64, 48],
        strides: vec![512],
        box_dims: vec![16, 8],
        element_strides: vec![1, 1],
        swizzle: 0,
        l2_promotion: 0,
        fills_nan: false,
    }
}

/// Its tensor starts 16 bytes into the first buffer.
pub fn map_argument(map: TensorMap) -> Arg {
    Arg { name: "map".to_owned(), value: Value::TensorMap { buffer: 0, offset: 16, map: Box::new(map) } }
}

pub fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}
