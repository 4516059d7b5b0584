//! The gated activation of a transformer's feed-forward block.

use warptally::prelude::*;

/// `silu(gate) × up`, where each row of `src` has the gates and then the rest. `width` is a multiple of 8.
#[kernel(block = 256, grid = (rows * width).div_ceil(8 * 256))]
#[case(
    ragged, rows = 37, width = 1000, src = |i| crate::noise::brain(0, i, 6.0), tolerance = 1e-2, reference = reference,
    bench(rows = 4096, width = 14336)
)]
#[case(large, rows = 2048, width = 14336, dst = zeros, tolerance = 1e-2, allow = [sampling])]
#[budget(dram_bytes <= 6 * rows * width + 256, sectors_per_request <= 17)]
pub fn swiglu(rows: u32, width: u32, #[len(rows * 2 * width)] src: In<bf16>, #[len(rows * width)] dst: Out<bf16>) {
    assert!(width.is_multiple_of(8));
    let (src, dst, i, vectors) = (src.vectors::<8>(), dst.vectors::<8>(), thread::index_1d(), width / 8);
    if i < rows * vectors {
        let gates = i + i / vectors * vectors;
        dst[i] = src.load_read_only(gates).zip_with(src.load_read_only(gates + vectors), |gate, up| {
            let gate = gate.to_f32();
            bf16::from_f32(gate * math::fast_recip(1.0 + math::fast_exp(-gate)) * up.to_f32())
        });
    }
}

#[host]
pub fn reference(_rows: u32, width: u32, src: &[bf16], dst: &mut [bf16]) {
    let width = width as usize;
    for (src, dst) in src.chunks(2 * width).zip(dst.chunks_mut(width)) {
        for (column, dst) in dst.iter_mut().enumerate() {
            let (gate, up) = (src[column].to_f32(), src[width + column].to_f32());
            *dst = bf16::from_f32(gate / (1.0 + (-gate).exp()) * up);
        }
    }
}
