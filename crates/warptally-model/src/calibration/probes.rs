//! The launches that show each of a profile's measured figures, sized by the GPU's L2.

use warptally_core::{Arg, Buffer, CacheState, Dim3, Fill, Gpu, Launch, Placement, Scalar, Value};

const THREADS: u64 = 256;
const MIB: u64 = 1 << 20;

/// About 25 launches of the kernels in [`super::PTX`], with at most 1 GiB of buffers each.
pub fn probes(gpu: &Gpu) -> Vec<Launch> {
    let share_of_l2 = |percent: u64| (gpu.l2_bytes.min(256 * MIB) * percent / 100).next_multiple_of(16 * THREADS);
    // Half of what any SM holds, so that all blocks are resident together.
    let blocks = 4 * u64::from(gpu.multiprocessors);
    let mut probes = Vec::new();
    for bytes in [4096, 65536, share_of_l2(130), share_of_l2(200), share_of_l2(260)] {
        probes.push(launch("fill", blocks, &[("dst", bytes)], &[("n", bytes / 4)]));
    }
    for percent in [32, 48, 56, 64, 72, 80, 88, 96, 104, 116, 128, 160] {
        let (bytes, out) = (share_of_l2(percent), 4 * THREADS * blocks);
        let scalars = [("n", bytes / 4), ("passes", 4), ("shift", 0)];
        probes.push(launch("reread", blocks, &[("src", bytes), ("dst", out)], &scalars));
    }

    let copy = |bytes| launch("copy_v4", bytes / 16 / THREADS, &[("src", bytes), ("dst", bytes)], &[]);
    for bytes in [360 << 10, share_of_l2(16)] {
        let mut uploaded = Launch { cache: CacheState::Uploaded, ..copy(bytes) };
        uploaded.buffers[0].upload = true;
        probes.push(uploaded);
    }
    for side in 0..2 {
        let mut across = copy(16 * MIB);
        across.buffers[side].placement = Placement::Host;
        probes.push(across);
    }
    probes.push(copy(512 * MIB));

    let threads = MIB;
    let buffers = [("src", 128 * threads), ("dst", 4 * threads)];
    probes.push(launch("strided_read", threads / THREADS, &buffers, &[("stride", 32)]));
    let bytes = share_of_l2(16).next_power_of_two();
    let buffers = [("src", bytes), ("dst", 4 * THREADS * 2 * blocks)];
    probes.push(launch("reread_v4", 2 * blocks, &buffers, &[("n", bytes / 16), ("loads", 256)]));
    probes
}

/// Buffers are given in bytes, and come before the scalars.
fn launch(kernel: &str, blocks: u64, buffers: &[(&str, u64)], scalars: &[(&str, u64)]) -> Launch {
    let buffer = |&(name, bytes): &(&str, u64)| Buffer {
        name: name.into(),
        element: Scalar::F32,
        len: bytes / 4,
        fill: Fill::Random { seed: 0 },
        upload: false,
        placement: Placement::Device,
    };
    let pointers = buffers.iter().enumerate().map(|(buffer, (name, _))| (*name, Value::Pointer { buffer, offset: 0 }));
    let scalars = scalars.iter().map(|&(name, bits)| (name, Value::Scalar { ty: Scalar::U32, bits }));
    Launch {
        kernel: kernel.into(),
        grid: Dim3::new(blocks as u32, 1, 1),
        block: Dim3::new(THREADS as u32, 1, 1),
        dynamic_shared: 0,
        variables: Vec::new(),
        grouping: Default::default(),
        cache: CacheState::Cold,
        buffers: buffers.iter().map(buffer).collect(),
        args: pointers.chain(scalars).map(|(name, value)| Arg { name: name.into(), value }).collect(),
    }
}
