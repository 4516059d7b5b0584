//! Causal attention over a whole prompt, for heads of 128.
//!
//! A block takes 128 queries of one head, 64 in each of two warpgroups, and goes back through the keys 128 at a time. One
//! thread loads. A warpgroup turns one tile's scores into weights while the tensor cores add up the values of the last.

use warptally::hopper::{Barrier, Panel, Ring, Sums, TensorIn, TensorOut, WARPGROUP};
use warptally::prelude::*;

/// The elements of a head, and the tokens of a tile.
const SIDE: u32 = 128;
const STAGES: u32 = 2;
const TILE_BYTES: u32 = 2 * SIDE * SIDE;
/// `log₂ e / √128`: it makes a dot product the exponent of 2 in its weight.
const SCALE: f32 = std::f32::consts::LOG2_E * std::f32::consts::FRAC_1_SQRT_2 / 8.0;

/// `queries` and `dst` are `[token][head][128]`. `keys` and `values` have one head for each `group` of theirs.
#[kernel(block = 3 * WARPGROUP, grid = (tokens.div_ceil(SIDE), heads), min_blocks = 1)]
#[case(
    ragged, tokens = 420, heads = 2, group = 2, queries = |i| crate::noise::brain(0, i, 8.0),
    keys = |i| crate::noise::brain(1, i, 1.0), tolerance = 2e-2, reference = crate::products::causal_attention
)]
#[case(whole, tokens = 256, heads = 2, group = 1, tolerance = 2e-2, bench(tokens = 8192, heads = 32))]
#[budget(dram_bytes <= 512 * tokens * (heads + heads / group), bank_conflicts <= 0, local_bytes <= 0)]
pub fn causal_attention(
    tokens: u32,
    heads: u32,
    group: u32,
    #[matrix(tokens, heads * SIDE)] queries: TensorIn<bf16, SIDE>,
    #[matrix(tokens, heads / group * SIDE)] keys: TensorIn<bf16, SIDE>,
    #[matrix(tokens, heads / group * SIDE)] values: TensorIn<bf16, SIDE>,
    #[matrix(tokens, heads * SIDE)] dst: TensorOut<bf16, 64>,
    #[len((1 + 2 * STAGES) * TILE_BYTES / 16)] room: Shared<bf16x8>,
    #[len(4 * STAGES + 1)] barriers: Shared<u64>,
) {
    assert!(heads.is_multiple_of(group));
    let room = room.slice(0, (1 + 2 * STAGES) * TILE_BYTES / 16);
    // The queries come first, then the stages of keys, and then those of values.
    let rows_of = |tile: u32, row: u32, rows: u32| {
        [0, 1].map(|half| Panel::new(room.slice(8 * ((2 * tile + half) * SIDE + row), 8 * rows)))
    };
    let (key_tile, value_tile) = (|stage| rows_of(1 + stage, 0, SIDE), |stage| rows_of(1 + STAGES + stage, 0, SIDE));
    let mut key_ring = Ring::<STAGES>::new(barriers, 2);
    let mut value_ring = Ring::<STAGES>::new(barriers.slice(2 * STAGES, 2 * STAGES), 2);
    let (queries_loaded, t) = (Barrier::at(barriers, 4 * STAGES), thread::thread_idx_x());
    if t == 0 {
        queries_loaded.set_up(1);
    }
    thread::sync_threads();
    // The last queries have the most keys, so they start first.
    let (tiles, head) = (thread::grid_dim_x() - thread::block_idx_x(), thread::block_idx_y());
    let top = (tiles - 1) * SIDE;

    if t >= 2 * WARPGROUP {
        hopper::give_registers::<24>();
        if t == 2 * WARPGROUP {
            queries_loaded.expect(TILE_BYTES);
            load(queries, top, head, rows_of(0, 0, SIDE), queries_loaded);
            for tile in (0..tiles).rev() {
                let (stage, full) = key_ring.fill(TILE_BYTES);
                load(keys, tile * SIDE, head / group, key_tile(stage), full);
                let (stage, full) = value_ring.fill(TILE_BYTES);
                load(values, tile * SIDE, head / group, value_tile(stage), full);
            }
        }
        return;
    }

    hopper::take_registers::<240>();
    let own_queries = rows_of(0, t / WARPGROUP * 64, 64);
    let (mut scores, mut sums, mut softmax) = (Sums::<16>::ZERO, Sums::<16>::ZERO, Softmax::EMPTY);
    queries_loaded.wait(0);
    scores.multiply_transposed(own_queries, key_tile(key_ring.take()), false);
    hopper::wait_for_products::<0>();
    key_ring.release();
    let mut weights = scores.change(|first| {
        hide_later_keys(first, t / 32 * 16);
        softmax.weigh(first);
        rounded(first)
    });
    for _ in 1..tiles {
        scores.multiply_transposed(own_queries, key_tile(key_ring.take()), false);
        sums.add_product(&weights, value_tile(value_ring.take()));
        hopper::wait_for_products::<1>();
        key_ring.release();
        let fading = scores.change(|next| softmax.weigh(next));
        hopper::wait_for_products::<0>();
        value_ring.release();
        sums.change(|sums| scale(sums, fading));
        weights = rounded(&scores.results());
    }
    sums.add_product(&weights, value_tile(value_ring.take()));
    hopper::wait_for_products::<0>();

    // The results leave through the place of the warpgroup's own queries.
    let mut results = sums.results();
    scale(&mut results, softmax.total.map(|total| math::fast_recip(over_row(total, |a, b| a + b))));
    #[unroll]
    for i in 0..16 {
        own_queries[i / 8].store_fragment(t % WARPGROUP / 32 * 16, i % 8 * 8, results[i]);
    }
    hopper::proxy_fence();
    hopper::sync_warpgroup();
    if t % WARPGROUP == 0 {
        dst.store_panel(top + t / 2, head * SIDE, own_queries[0]);
        dst.store_panel(top + t / 2, head * SIDE + 64, own_queries[1]);
        hopper::commit_stores();
        hopper::wait_for_stores::<0>();
    }
}

#[device]
fn load(matrix: TensorIn<bf16, SIDE>, token: u32, head: u32, [left, right]: [Panel<bf16>; 2], barrier: Barrier) {
    matrix.load_panel(token, head * SIDE, left, barrier);
    matrix.load_panel(token, head * SIDE + 64, right, barrier);
}

/// A warp's 16 rows of a tile.
type Strip = [mma::Accumulator; 16];

/// In the tile on the diagonal. The strip starts at row `top` of it.
#[device]
fn hide_later_keys(scores: &mut Strip, top: u32) {
    let (row, column) = mma::Accumulator::corner();
    let lead = (top + row) as i32 - column as i32;
    #[unroll]
    for i in 0..64 {
        let (fragment, lower, right) = (i / 4, i / 2 % 2, i % 2);
        if 8 * fragment + right - 8 * lower > lead {
            scores[fragment].0[lower][right] = f32::NEG_INFINITY;
        }
    }
}

/// By a factor for each of the lane's two rows.
#[device]
fn scale(strip: &mut Strip, factors: [f32; 2]) {
    #[unroll]
    for i in 0..64 {
        strip[i / 4].0[i / 2 % 2][i % 2] *= factors[i / 2 % 2];
    }
}

#[inline(always)]
fn rounded(weights: &Strip) -> [mma::A<bf16>; 8] {
    std::array::from_fn(|i| mma::A::from_results(weights[2 * i], weights[2 * i + 1]))
}

/// For the lane's two rows: the largest score so far, and the lane's share of the weights relative to that.
struct Softmax {
    max: [f32; 2],
    total: [f32; 2],
}

impl Softmax {
    const EMPTY: Self = Self { max: [f32::MIN; 2], total: [0.0; 2] };

    /// Turns scores into weights, and gives the factors by which earlier sums must fade.
    #[device]
    fn weigh(&mut self, scores: &mut Strip) -> [f32; 2] {
        let mut fading = [0.0; 2];
        #[unroll]
        for row in 0..2 {
            let largest =
                scores.iter().fold(f32::MIN, |max, fragment| max.max(fragment.0[row][0].max(fragment.0[row][1])));
            let max = self.max[row].max(over_row(largest, f32::max) * SCALE);
            fading[row] = math::fast_exp2(self.max[row] - max);
            (self.max[row], self.total[row]) = (max, self.total[row] * fading[row]);
            #[unroll]
            for i in 0..32 {
                let score = &mut scores[i / 2].0[row][i % 2];
                *score = math::fast_exp2(score.mul_add(SCALE, -max));
                self.total[row] += *score;
            }
        }
        fading
    }
}

/// Merges over the four lanes that share a row.
#[device]
fn over_row(value: f32, merge: impl Fn(f32, f32) -> f32) -> f32 {
    [1, 2].into_iter().fold(value, |value, bits| merge(value, warp::warp_shuffle_xor(warp::FULL_MASK, value, bits, 32)))
}
