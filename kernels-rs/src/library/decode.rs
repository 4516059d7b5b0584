//! Attention of each sequence's newest token to a paged cache of keys and values.
//!
//! A block takes one head of the cache with the `GROUP` query heads that share it, so the cache is read once. Half a warp
//! takes a token: each of its 16 lanes has eight of the head's 128 elements.

use std::array::from_fn;

use warptally::prelude::*;

use super::attention::{HEAD, SCALE};
use super::block::{Sum, warp_reduce};

/// Tokens in a page.
pub const PAGE: u32 = 16;
const THREADS: u32 = HEAD;
const HALVES: u32 = THREADS / 16;
/// The tokens that half a warp takes in one step, while those of the next step arrive.
const TOKENS: u32 = 4;
/// The vectors of one step's keys and values.
const STAGE: u32 = 2 * TOKENS * THREADS;

#[derive(Clone, Copy, DeviceCopy)]
#[repr(C)]
pub struct Pool {
    /// Of keys and values.
    pub heads: u32,
    pub pages: u32,
    /// In each row of the table.
    pub pages_per_sequence: u32,
}

/// `queries` and `dst` are `[sequence][head][GROUP][128]`, and `keys` and `values` are `[page][head][16][128]`.
///
/// `GROUP` is at most 8. A sequence of no tokens gives zeros.
#[kernel(block = THREADS, grid = (pool.heads, sequences), min_blocks = 4)]
#[case(
    ragged, GROUP = 4, sequences = 4, pool = Pool { heads: 2, pages: 24, pages_per_sequence: 6 },
    queries = |i| crate::noise::brain(0, i, 8.0), keys = |i| crate::noise::brain(1, i, 1.0), table = below(24),
    lengths = vec![91, 0, 1, 40], tolerance = 1e-2, reference = reference::<GROUP>
)]
#[case(
    large, GROUP = 4, sequences = 64, pool = Pool { heads: 8, pages: 8192, pages_per_sequence: 128 },
    table = |i| i as u32 * 2_731 % 8192, lengths = |_| 2048, tolerance = 1e-2, allow = [sampling], bench(sequences = 64)
)]
#[budget(dram_bytes <= 512 * sequences * pool.heads * (pool.pages_per_sequence * PAGE + GROUP + 1), local_bytes <= 0)]
pub fn paged_decode<const GROUP: usize>(
    sequences: u32,
    pool: Pool,
    #[len(sequences * pool.heads * GROUP * HEAD)] queries: In<bf16>,
    #[len(pool.pages * pool.heads * PAGE * HEAD)] keys: In<bf16>,
    #[len(pool.pages * pool.heads * PAGE * HEAD)] values: In<bf16>,
    #[len(sequences * pool.pages_per_sequence)] table: In<u32>,
    #[len(sequences)] lengths: In<u32>,
    #[len(sequences * pool.heads * GROUP * HEAD)] dst: Out<bf16>,
) {
    let room = shared_array![bf16x8; 2 * STAGE as usize];
    let weights = shared_array![[f32x2; GROUP]; HALVES as usize];
    let (head, sequence, t) = (thread::block_idx_x(), thread::block_idx_y(), thread::thread_idx_x());
    let (half, lane, first_query) = (t / 16, t % 16, (sequence * pool.heads + head) * GROUP as u32);
    let (table, length) = (table.slice(sequence * pool.pages_per_sequence, pool.pages_per_sequence), lengths[sequence]);
    let queries: [_; GROUP] = from_fn(|g| {
        queries.vectors::<8>().load_read_only((first_query + g as u32) * 16 + lane).map(|x| x.to_f32() * SCALE)
    });

    // A thread reads only what it has copied, so the loop needs no barrier.
    let slot = |step: u32, i: u32| step % 2 * STAGE + i * THREADS + t;
    let token = |step: u32, i: u32| (step * HALVES + half) * TOKENS + i;
    let (steps, mut running) = (length.div_ceil(HALVES * TOKENS), [Running::EMPTY; GROUP]);
    for ahead in 0..steps + 1 {
        if ahead < steps {
            // The rest of the last page may hold anything, NaNs too.
            let place = |i| token(ahead, i).min(length - 1);
            let page = u64::from(table.load_read_only(place(0) / PAGE) * pool.heads + head) * u64::from(PAGE * HEAD);
            let [keys, values] = [keys, values].map(|all| all.slice(page, PAGE * HEAD).vectors());
            #[unroll]
            for i in 0..TOKENS {
                room.copy_async(slot(ahead, i), keys, place(i) % PAGE * 16 + lane);
                room.copy_async(slot(ahead, TOKENS + i), values, place(i) % PAGE * 16 + lane);
            }
        }
        pipeline::commit();
        pipeline::wait_prior::<1>();
        let Some(step) = ahead.checked_sub(1) else { continue };
        let mut scores = [[0.0; TOKENS as usize]; GROUP];
        #[unroll]
        for i in 0..TOKENS {
            let key = room[slot(step, i)].map(bf16::to_f32);
            #[unroll]
            for g in 0..GROUP {
                let part = key.iter().zip(queries[g].iter()).fold(0.0, |sum, (k, &q)| k.mul_add(q, sum));
                let [score] = warp_reduce::<Sum, 1>([part], 16);
                scores[g][i] = if token(step, i) < length { score } else { f32::NEG_INFINITY };
            }
        }
        #[unroll]
        for g in 0..GROUP {
            running[g].prepare_for(scores[g]);
        }
        #[unroll]
        for i in 0..TOKENS {
            let value = room[slot(step, TOKENS + i)].map(bf16::to_f32);
            #[unroll]
            for g in 0..GROUP {
                running[g].add(scores[g][i], value);
            }
        }
    }

    thread::sync_threads();
    let partial = |half: u32, g: u32| room.cast::<f32>().slice((half * GROUP as u32 + g) * HEAD, HEAD);
    #[unroll]
    for g in 0..GROUP as u32 {
        let (Running { max, total, sums }, quads) = (running[g], partial(half, g).vectors::<4>());
        (quads[2 * lane], quads[2 * lane + 1]) = (from_fn(|i| sums[i]).into(), from_fn(|i| sums[4 + i]).into());
        if lane == 0 {
            weights[half][g] = Vector([max, total]);
        }
    }
    thread::sync_threads();
    for g in 0..GROUP as u32 {
        let max = (0..HALVES).map(|half| weights[half][g][0]).fold(f32::MIN, f32::max);
        let (sum, total) = (0..HALVES).fold((0.0, f32::MIN_POSITIVE), |(sum, total), half| {
            let Vector([own_max, own_total]) = weights[half][g];
            let factor = math::fast_exp2(own_max - max);
            (factor.mul_add(partial(half, g)[t], sum), factor.mul_add(own_total, total))
        });
        dst[(first_query + g) * HEAD + t] = bf16::from_f32(sum / total);
    }
}

/// A weighted sum of values so far, whose weights are relative to the largest score.
#[derive(Clone, Copy)]
struct Running {
    max: f32,
    total: f32,
    sums: Vector<f32, 8>,
}

impl Running {
    // With −∞ for the maximum, masked tokens would give ∞ − ∞.
    const EMPTY: Self = Self { max: f32::MIN, total: 0.0, sums: Vector([0.0; 8]) };

    /// Fades what came before by as much as these raise the largest score.
    #[inline(always)]
    fn prepare_for(&mut self, scores: [f32; TOKENS as usize]) {
        let max = scores.into_iter().fold(self.max, f32::max);
        let fading = math::fast_exp2(self.max - max);
        *self = Self { max, total: self.total * fading, sums: self.sums * Vector::splat(fading) };
    }

    #[inline(always)]
    fn add(&mut self, score: f32, value: Vector<f32, 8>) {
        let weight = math::fast_exp2(score - self.max);
        self.total += weight;
        self.sums = self.sums.zip_with(value, |sum, x| x.mul_add(weight, sum));
    }
}

#[host]
#[allow(clippy::too_many_arguments)]
pub fn reference<const GROUP: usize>(
    _: u32,
    pool: Pool,
    queries: &[bf16],
    keys: &[bf16],
    values: &[bf16],
    table: &[u32],
    lengths: &[u32],
    dst: &mut [bf16],
) {
    for (number, (query, dst)) in (0..).zip(queries.chunks(HEAD as usize).zip(dst.chunks_mut(HEAD as usize))) {
        let (sequence, head) = (number / GROUP as u32 / pool.heads, number / GROUP as u32 % pool.heads);
        let places = (0..lengths[sequence as usize]).map(|token| {
            let page = table[(sequence * pool.pages_per_sequence + token / PAGE) as usize];
            ((page * pool.heads + head) * PAGE + token % PAGE) as usize * HEAD as usize
        });
        super::products::attend(query, places.map(|at| (&keys[at..], &values[at..])), dst);
    }
}
