//! The `bf16` matrix product of a linear layer.
//!
//! A cluster of two blocks stays on its SMs, and makes 256 × 256 results at a time. In each block, one thread keeps a ring
//! of four stages full, and two warpgroups multiply 64 rows each. The blocks need the same rows of `b`, so each loads half
//! of them for both.

use warptally::hopper::{Panel, Ring, Sums, TensorIn, TensorOut, WARPGROUP};
use warptally::prelude::*;

const SIDE: u32 = 256;
const STAGES: u32 = 4;
/// A stage has 128 rows of `a` and then 256 of `b`.
const STAGE_ROWS: u32 = 128 + SIDE;
/// After the stages, each warpgroup has two panels of 64 rows for results on their way out.
const ROWS: u32 = STAGES * STAGE_ROWS + 4 * 64;
/// Clusters go down so many rows of tiles before they go across, so that a wave shares what it reads.
const BAND: u32 = 8;

/// `c = a × bᵀ`, added up in `f32`. `n` and `k` are multiples of 8. `sms` is the GPU's number of SMs.
#[kernel(block = 3 * WARPGROUP, cluster = 2, grid = 2 * (m.div_ceil(SIDE) * n.div_ceil(SIDE)).min(sms.max(2) / 2), min_blocks = 1)]
#[case(
    ragged, sms = 4, m = 300, n = 520, k = 328, a = |i| crate::noise::brain(0, i, 1.0),
    b = |i| crate::noise::brain(1, i, 1.0), tolerance = 1e-2, absolute_tolerance = 1e-4,
    reference = |_, m, n, k, a, b, c| crate::products::linear(m, n, k, a, b, c)
)]
#[case(square, sms = 132, m = 512, n = 512, k = 512, tolerance = 1e-2, bench(m = 4096, n = 4096, k = 4096))]
#[case(deep, sms = 132, m = 256, n = 256, k = 1024, tolerance = 1e-2, bench(m = 8192, n = 8192, k = 8192))]
#[budget(dram_bytes <= 2.1 * (m * k + n * k + m * n), bank_conflicts <= 0, local_bytes <= 0)]
pub fn linear(
    sms: u32,
    m: u32,
    n: u32,
    k: u32,
    #[matrix(m, k)] a: TensorIn<bf16, 128>,
    #[matrix(n, k)] b: TensorIn<bf16, 128>,
    #[matrix(m, n)] c: TensorOut<bf16, 64>,
    #[len(8 * ROWS)] room: Shared<bf16x8>,
    #[len(2 * STAGES)] barriers: Shared<u64>,
) {
    let room = room.slice(0, 8 * ROWS);
    let panel = |row: u32, rows: u32| Panel::new(room.slice(8 * row, 8 * rows));
    let (group, rank, steps) = (thread::thread_idx_x() / WARPGROUP, hopper::cluster_rank(), k.div_ceil(64));
    let tiles =
        (thread::block_idx_x() / 2..m.div_ceil(SIDE) * n.div_ceil(SIDE)).step_by(thread::grid_dim_x() as usize / 2);
    let mut ring = Ring::<STAGES>::new(barriers, 2);
    hopper::sync_cluster();

    if group == 2 {
        hopper::give_registers::<40>();
        if thread::thread_idx_x() == 2 * WARPGROUP {
            for tile in tiles {
                let (top, left) = corner(tile, m, n);
                for step in 0..steps {
                    let (stage, full) = ring.fill(128 * STAGE_ROWS);
                    a.load_panel(top + 128 * rank, 64 * step, panel(stage * STAGE_ROWS, 128), full);
                    let half = panel(stage * STAGE_ROWS + 128 + 128 * rank, 128);
                    b.load_panel_for_cluster(left + 128 * rank, 64 * step, half, full);
                }
            }
        }
    } else {
        hopper::take_registers::<232>();
        let mut sums = Sums::<32>::ZERO;
        for tile in tiles {
            for step in 0..steps {
                let first = ring.take() * STAGE_ROWS;
                sums.multiply_transposed([panel(first + 64 * group, 64)], [panel(first + 128, SIDE)], step > 0);
                // The tensor cores always have the next product before the last has ended.
                hopper::wait_for_products::<1>();
                if step > 0 {
                    ring.release();
                }
            }
            hopper::wait_for_products::<0>();
            ring.release();
            let (top, left) = corner(tile, m, n);
            let staging = [0, 64].map(|row| panel(STAGES * STAGE_ROWS + 128 * group + row, 64));
            write(&sums.results(), staging, c, top + 128 * rank + 64 * group, left);
        }
        hopper::wait_for_stores::<0>();
    }
    hopper::sync_cluster();
}

/// Sends a warpgroup's results out 64 columns at a time, through two panels in turn.
#[device]
fn write(results: &[mma::Accumulator; 32], staging: [Panel<bf16>; 2], c: TensorOut<bf16, 64>, top: u32, left: u32) {
    let t = thread::thread_idx_x() % WARPGROUP;
    #[unroll]
    for quarter in 0..4 {
        hopper::wait_for_stores::<1>();
        hopper::sync_warpgroup();
        #[unroll]
        for i in 0..8 {
            staging[quarter % 2].store_fragment(t / 32 * 16, 8 * i, results[8 * quarter + i]);
        }
        hopper::proxy_fence();
        hopper::sync_warpgroup();
        if t == 0 {
            c.store_panel(top, left + 64 * quarter, staging[quarter % 2]);
            hopper::commit_stores();
        }
    }
}

/// The first row and column of a tile.
#[inline(always)]
fn corner(tile: u32, m: u32, n: u32) -> (u32, u32) {
    let per_band = BAND * n.div_ceil(SIDE);
    let (first, within) = (tile / per_band * BAND, tile % per_band);
    let height = BAND.min(m.div_ceil(SIDE) - first);
    ((first + within % height) * SIDE, within / height * SIDE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_multiply_exactly() {
        let whole = |sequence, len| {
            Vec::from_iter((0..len).map(|i| bf16::from_f32((8.0 * crate::noise::signed(sequence, i)).round())))
        };
        let (a, b) = (whole(0, 260 * 72), whole(1, 24 * 72));
        let (mut c, mut right) = (vec![bf16::from_f32(f32::NAN); 260 * 24], vec![bf16::ZERO; 260 * 24]);
        linear(2, 260, 24, 72, &a, &b, &mut c).run().unwrap();
        crate::products::linear(260, 24, 72, &a, &b, &mut right);
        assert_eq!(c, right);
    }
}
