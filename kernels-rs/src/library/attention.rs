//! Causal attention over a whole prompt, on tensor cores, with no matrix of scores in memory.
//!
//! A block takes 128 queries of one head, 32 in each warp, and goes through the keys 64 at a time. The values arrive
//! while the scores are computed, and the next keys while the values are added up.

use warptally::prelude::*;

use super::tiles::{Matrix, THREADS, add_pair};

/// The elements of a head.
pub const HEAD: u32 = 128;
/// `log₂ e / √128`: it makes a dot product the exponent of 2 in its weight.
pub(super) const SCALE: f32 = std::f32::consts::LOG2_E * std::f32::consts::FRAC_1_SQRT_2 / 8.0;
const QUERIES: u32 = 128;
const KEYS: u32 = 64;

type Tile = mma::Tile<bf16, HEAD>;

/// `queries` and `dst` are `[token][head][128]`. `keys` and `values` have one head for each `group` of theirs.
#[kernel(block = THREADS, grid = (heads, tokens.div_ceil(QUERIES)), min_blocks = 2)]
#[case(
    ragged, tokens = 150, heads = 2, group = 2, queries = |i| crate::noise::brain(0, i, 8.0),
    keys = |i| crate::noise::brain(1, i, 1.0), tolerance = 2e-2, reference = super::products::causal_attention
)]
#[case(whole, tokens = 128, heads = 2, group = 1, tolerance = 2e-2, bench(tokens = 8192, heads = 32))]
#[budget(dram_read_bytes <= 256 * tokens * (heads + 2 * heads / group) + 256)]
pub fn causal_attention(
    tokens: u32,
    heads: u32,
    group: u32,
    #[len(tokens * heads * HEAD)] queries: In<bf16>,
    #[len(tokens * heads / group * HEAD)] keys: In<bf16>,
    #[len(tokens * heads / group * HEAD)] values: In<bf16>,
    #[len(tokens * heads * HEAD)] dst: Out<bf16>,
    #[len((QUERIES + 2 * KEYS) * HEAD / 8)] room: Shared<bf16x8>,
) {
    assert!(heads.is_multiple_of(group));
    let [keys, values] = [keys, values].map(|elements| Matrix::new(elements, tokens, heads / group * HEAD));
    let tile = |first: u32, rows: u32| Tile::new(room.slice(first * HEAD / 8, rows * HEAD / 8));
    let (query_tile, key_tile, value_tile) = (tile(0, QUERIES), tile(QUERIES, KEYS), tile(QUERIES + KEYS, KEYS));
    // The last queries have the most keys, so they start first.
    let (top, own) = ((thread::grid_dim_y() - 1 - thread::block_idx_y()) * QUERIES, thread::thread_idx_x() / 32 * 32);
    let (left, shared_left, end) =
        (thread::block_idx_x() * HEAD, thread::block_idx_x() / group * HEAD, tokens.min(top + QUERIES));

    Matrix::new(queries, tokens, heads * HEAD).fetch::<QUERIES, HEAD>(top, left, query_tile);
    keys.fetch::<KEYS, HEAD>(0, shared_left, key_tile);
    let mut strips = [Strip::EMPTY; 2];
    for first in (0..end).step_by(KEYS as usize) {
        await_tiles();
        values.fetch::<KEYS, HEAD>(first, shared_left, value_tile);
        let mut scores = scores(query_tile, own, key_tile);
        await_tiles();
        if first + KEYS < end {
            keys.fetch::<KEYS, HEAD>(first + KEYS, shared_left, key_tile);
        }
        if first + KEYS > top + own {
            hide_later_keys(&mut scores, top + own, first);
        }
        let weights = [strips[0].weigh(scores[0]), strips[1].weigh(scores[1])];
        add_values(&mut strips, weights, value_tile);
    }

    // Only this warp has read these rows.
    warp::sync_warp(warp::FULL_MASK);
    strips[0].finish(query_tile, own);
    strips[1].finish(query_tile, own + 16);
    thread::sync_threads();
    Matrix::new(dst, tokens, heads * HEAD).write::<QUERIES, HEAD>(top, left, query_tile);
}

#[device]
fn await_tiles() {
    pipeline::commit();
    pipeline::wait_prior::<0>();
    thread::sync_threads();
}

/// Of 16 queries with 64 keys.
type Scores = [mma::Accumulator; 8];

/// For the 32 queries from row `own` on.
#[device]
fn scores(queries: Tile, own: u32, keys: Tile) -> [Scores; 2] {
    let mut scores = [[mma::Accumulator::ZERO; 8]; 2];
    #[unroll]
    for step in 0..HEAD / 16 {
        let (upper, lower) = (queries.load_a_fragment(own, 16 * step), queries.load_a_fragment(own + 16, 16 * step));
        #[unroll]
        for pair in 0..KEYS / 16 {
            let keys = keys.load_b_fragments_transposed(16 * pair, 16 * step);
            add_pair(&mut scores[0], pair, upper, keys);
            add_pair(&mut scores[1], pair, lower, keys);
        }
    }
    scores
}

#[device]
fn hide_later_keys(scores: &mut [Scores; 2], first_query: u32, first_key: u32) {
    let (row, column) = mma::Accumulator::corner();
    let lead = (first_query + row) as i32 - (first_key + column) as i32;
    #[unroll]
    for i in 0..KEYS as i32 {
        let (strip, fragment, lower, right) = (i / 32, i / 4 % 8, i / 2 % 2, i % 2);
        if 8 * fragment + right - 16 * strip - 8 * lower > lead {
            scores[strip][fragment].0[lower][right] = f32::NEG_INFINITY;
        }
    }
}

#[device]
fn add_values(strips: &mut [Strip; 2], weights: [[mma::A<bf16>; 4]; 2], values: Tile) {
    #[unroll]
    for step in 0..KEYS / 16 {
        #[unroll]
        for pair in 0..HEAD / 16 {
            let values = values.load_b_fragments(16 * step, 16 * pair);
            add_pair(&mut strips[0].sums, pair, weights[0][step], values);
            add_pair(&mut strips[1].sums, pair, weights[1][step], values);
        }
    }
}

/// The results of 16 queries so far, with weights that are relative to each one's largest score.
#[derive(Clone, Copy)]
struct Strip {
    sums: [mma::Accumulator; 16],
    /// Of the lane's two rows. The totals are of its own columns alone.
    max: [f32; 2],
    total: [f32; 2],
}

impl Strip {
    const EMPTY: Self = Self { sums: [mma::Accumulator::ZERO; 16], max: [f32::MIN; 2], total: [0.0; 2] };

    /// Turns scores into weights, and fades what came before by as much as the largest score rose.
    #[device]
    fn weigh(&mut self, mut scores: Scores) -> [mma::A<bf16>; 4] {
        #[unroll]
        for row in 0..2 {
            let largest =
                scores.iter().fold(f32::MIN, |max, fragment| max.max(fragment.0[row][0]).max(fragment.0[row][1]));
            let max = self.max[row].max(over_row(largest, f32::max) * SCALE);
            let fading = math::fast_exp2(self.max[row] - max);
            (self.max[row], self.total[row]) = (max, self.total[row] * fading);
            #[unroll]
            for i in 0..HEAD / 8 {
                let score = &mut scores[i / 2].0[row][i % 2];
                *score = math::fast_exp2(score.mul_add(SCALE, -max));
                self.total[row] += *score;
                self.sums[i].0[row][0] *= fading;
                self.sums[i].0[row][1] *= fading;
            }
        }
        [0, 2, 4, 6].map(|left| mma::A::from_results(scores[left], scores[left + 1]))
    }

    #[device]
    fn finish(&self, tile: Tile, top: u32) {
        let [upper, lower] = self.total.map(|total| math::fast_recip(over_row(total, |a, b| a + b)));
        #[unroll]
        for i in 0..HEAD / 8 {
            let [[a, b], [c, d]] = self.sums[i].0;
            tile.store_fragment(top, 8 * i, mma::Accumulator([[a * upper, b * upper], [c * lower, d * lower]]));
        }
    }
}

/// Merges over the four lanes that share a row.
#[device]
fn over_row(value: f32, merge: impl Fn(f32, f32) -> f32) -> f32 {
    [1, 2].into_iter().fold(value, |value, bits| merge(value, warp::warp_shuffle_xor(warp::FULL_MASK, value, bits, 32)))
}
