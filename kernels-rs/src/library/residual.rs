//! A transformer's residual connection, fused with the normalisation that follows it.

use warptally::prelude::*;

use super::block::{BATCH, Sum, block_reduce, threads_for_row};

/// Adds `src` to `residual`, and writes the RMSNorm of that sum to `dst`. `width` is a multiple of 8, up to 16,384.
#[kernel(block = threads_for_row(width, 8), grid = rows)]
#[case(
    ragged, rows = 20, width = 2008, epsilon = 1e-5, src = |i| crate::noise::brain(0, i, 2.0), tolerance = 1e-2,
    reference = reference, bench(rows = 16384, width = 4096)
)]
#[case(large, rows = 6144, width = 4096, epsilon = 1e-5, dst = zeros, tolerance = 1e-2, allow = [sampling])]
#[budget(dram_bytes <= (8 * rows + 2) * width + 256, sectors_per_request <= 17, bank_conflicts <= 0)]
pub fn add_rms_norm(
    rows: u32,
    width: u32,
    epsilon: f32,
    #[len(rows * width)] src: In<bf16>,
    #[len(rows * width)] residual: InOut<bf16>,
    #[len(width)] weight: In<bf16>,
    #[len(rows * width)] dst: Out<bf16>,
) {
    let parts = shared_array![[f32; 32]; 1];
    let (start, threads) = (thread::block_idx_x() * width, thread::block_dim_x());
    assert!(width.is_multiple_of(8) && width <= 8 * BATCH * threads);
    let (src, residual) = (src.slice(start, width).vectors::<8>(), residual.slice(start, width).vectors::<8>());
    let (weight, dst) = (weight.vectors::<8>(), dst.slice(start, width).vectors::<8>());
    let place = |slot: u32| Some(thread::thread_idx_x() + slot * threads).filter(|&i| i < width / 8);

    let [mut terms, mut sums] = [[bf16x8::default(); BATCH as usize]; 2];
    #[unroll]
    for slot in 0..BATCH {
        if let Some(i) = place(slot) {
            (terms[slot], sums[slot]) = (src.load_read_only(i), residual[i]);
        }
    }
    let mut squares = 0.0;
    #[unroll]
    for slot in 0..BATCH {
        sums[slot] = sums[slot] + terms[slot];
        squares = sums[slot].map(bf16::to_f32).iter().fold(squares, |squares, &x| x.mul_add(x, squares));
    }
    let [squares] = block_reduce::<Sum, 1>([squares], parts);
    let scale = math::fast_rsqrt(squares / width as f32 + epsilon);
    #[unroll]
    for slot in 0..BATCH {
        if let Some(i) = place(slot) {
            let weights = weight.load_read_only(i);
            residual[i] = sums[slot];
            dst[i] = sums[slot].zip_with(weights, |x, weight| bf16::from_f32(x.to_f32() * scale * weight.to_f32()));
        }
    }
}

#[host]
pub fn reference(
    _: u32,
    width: u32,
    epsilon: f32,
    src: &[bf16],
    residual: &mut [bf16],
    weight: &[bf16],
    dst: &mut [bf16],
) {
    residual.iter_mut().zip(src).for_each(|(old, &new)| *old += new);
    for (sums, dst) in residual.chunks(width as usize).zip(dst.chunks_mut(width as usize)) {
        let rms = (sums.iter().map(|x| x.to_f32().powi(2)).sum::<f32>() / width as f32 + epsilon).sqrt();
        for ((dst, x), weight) in dst.iter_mut().zip(sums).zip(weight) {
            *dst = bf16::from_f32(x.to_f32() / rms * weight.to_f32());
        }
    }
}
