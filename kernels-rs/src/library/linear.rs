//! The `bf16` matrix product of a linear layer, on tensor cores.
//!
//! A block makes 128 × 128 results, a quarter in each warp, from a ring of three stages of 64 columns.

use warptally::prelude::*;

#[host]
use super::products;
use super::tiles::{Matrix, THREADS, add_pair};

const SIDE: u32 = 128;
const DEPTH: u32 = 64;
const STAGES: u32 = 3;
/// In a tile of either factor.
const CHUNKS: u32 = SIDE * DEPTH / 8;
/// Blocks go down so many rows of tiles before they go across, so that a wave shares what it reads.
const BAND: u32 = 16;

/// `c = a × bᵀ`, added up in `f32`. `a` is `m × k` and `b` is `n × k`; `n` is a multiple of 8, and `k` of 64.
#[kernel(block = THREADS, grid = m.div_ceil(SIDE) * n.div_ceil(SIDE), min_blocks = 2)]
#[case(
    ragged, m = 150, n = 136, k = 320, a = |i| crate::noise::brain(0, i, 1.0), b = |i| crate::noise::brain(1, i, 1.0),
    tolerance = 1e-2, absolute_tolerance = 1e-4, reference = products::linear
)]
#[case(square, m = 256, n = 256, k = 256, tolerance = 1e-2, bench(m = 4096, n = 4096, k = 4096))]
#[budget(dram_bytes <= 2 * (m * k + n * k + m * n) + 8192, local_bytes <= 0)]
pub fn linear(
    m: u32,
    n: u32,
    k: u32,
    #[len(m * k)] a: In<bf16>,
    #[len(n * k)] b: In<bf16>,
    #[len(m * n)] c: Out<bf16>,
    #[len(STAGES * 2 * CHUNKS)] ring: Shared<bf16x8>,
) {
    assert!(n.is_multiple_of(8) && k.is_multiple_of(DEPTH));
    let (a, b) = (Matrix::new(a, m, k), Matrix::new(b, n, k));
    let ring = ring.slice(0, STAGES * 2 * CHUNKS);
    let tile =
        |step: u32, factor: u32| mma::Tile::<_, DEPTH>::new(ring.slice((step % STAGES * 2 + factor) * CHUNKS, CHUNKS));
    let ((top, left), own, steps) = (corner(m, n), thread::thread_idx_x() / 32, k / DEPTH);
    let (down, across) = (own / 2 * 64, own % 2 * 64);

    let mut results = [[mma::Accumulator::ZERO; 8]; 4];
    // The first two rounds only fetch.
    for ahead in 0..steps + STAGES - 1 {
        pipeline::wait_prior::<{ STAGES - 2 }>();
        thread::sync_threads();
        if ahead < steps {
            a.fetch::<SIDE, DEPTH>(top, ahead * DEPTH, tile(ahead, 0));
            b.fetch::<SIDE, DEPTH>(left, ahead * DEPTH, tile(ahead, 1));
        }
        pipeline::commit();
        let Some(step) = ahead.checked_sub(STAGES - 1) else { continue };
        let (a, b) = (tile(step, 0), tile(step, 1));
        for column in [0, 16, 32, 48] {
            let rows = [0, 16, 32, 48].map(|row| a.load_a_fragment(down + row, column));
            #[unroll]
            for pair in 0..4 {
                let columns = b.load_b_fragments_transposed(across + 16 * pair, column);
                #[unroll]
                for i in 0..4 {
                    add_pair(&mut results[i], pair, rows[i], columns);
                }
            }
        }
    }

    thread::sync_threads();
    // Straight to global memory, each store would fill only half a sector.
    let staged = mma::Tile::<_, SIDE>::new(ring.slice(0, SIDE * SIDE / 8));
    #[unroll]
    for i in 0..32 {
        staged.store_fragment(down + i / 8 * 16, across + i % 8 * 8, results[i / 8][i % 8]);
    }
    thread::sync_threads();
    Matrix::new(c, m, n).write::<SIDE, SIDE>(top, left, staged);
}

/// The first row and column of this block's results.
#[inline(always)]
fn corner(m: u32, n: u32) -> (u32, u32) {
    let per_band = BAND * n.div_ceil(SIDE);
    let (first, within) = (thread::block_idx_x() / per_band * BAND, thread::block_idx_x() % per_band);
    let height = BAND.min(m.div_ceil(SIDE) - first);
    ((first + within % height) * SIDE, within / height * SIDE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::floats;

    #[test]
    fn whole_numbers_multiply_exactly() {
        let [a, b] = [(17, 0), (24, 5)]
            .map(|(rows, salt)| Vec::from_iter(floats(rows * 128, salt).into_iter().map(bf16::from_f32)));
        let (mut c, mut right) = ([bf16::from_f32(f32::NAN); 17 * 24], [bf16::ZERO; 17 * 24]);
        linear(17, 24, 128, &a, &b, &mut c).run().unwrap();
        products::linear(17, 24, 128, &a, &b, &mut right);
        assert_eq!(c, right);
    }
}
