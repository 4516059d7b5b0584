//! The largest few elements of each row, for sampling.
//!
//! Each warp keeps its best so far in order, one to a lane. Few elements beat the last of those, so most cost one vote.

use warptally::prelude::*;

use super::block::{BATCH, load_batch};

const WARPS: u32 = 8;

/// The `k` largest of each row and their indices, the largest first. Of equals, the earlier wins.
///
/// `k` is from 1 to 32, and at most `width`. Floats are ordered as by `total_cmp`.
#[kernel(block = 32 * WARPS, grid = rows)]
#[case(vectors, rows = 5, width = 20_000, k = 20, src = |i| crate::noise::signed(0, i), reference = reference)]
#[case(ties, rows = 7, width = 777, k = 32, src = |i| (i % 50) as f32 - 48.0, reference = reference)]
#[case(large, rows = 1056, width = 32_000, k = 8, allow = [sampling], bench(width = 128_256, k = 20))]
#[budget(dram_bytes <= (4 * width + 8 * k + 64) * rows + 256, bank_conflicts <= 0)]
pub fn top_k(
    rows: u32,
    width: u32,
    k: u32,
    #[len(rows * width)] src: In<f32>,
    #[len(rows * k)] values: Out<f32>,
    #[len(rows * k)] indices: Out<u32>,
) {
    let finalists = shared_array![[Rank; 32]; WARPS as usize];
    assert!((1..=width.min(32)).contains(&k));
    let (row, own, lane) = (thread::block_idx_x(), thread::thread_idx_x() / 32, warp::lane_id());
    let (src, mut best) = (src.slice(row * width, width), Best { k, own: Rank::NONE, last: Rank::NONE });
    if width.is_multiple_of(4) {
        best.offer_row(src.vectors::<4>());
    } else {
        best.offer_row(src.vectors::<1>());
    }
    finalists[own][lane] = best.own;
    thread::sync_threads();
    if own == 0 {
        (1..WARPS).for_each(|other| best.offer(finalists[other][lane]));
        if lane < k {
            (values[row * k + lane], indices[row * k + lane]) = best.own.parts();
        }
    }
}

/// A value and its index, as an integer that is greater for the better one.
#[derive(Clone, Copy, PartialEq, PartialOrd, Element)]
#[repr(transparent)]
struct Rank(u64);

impl Rank {
    const NONE: Self = Self(0);

    fn new(value: f32, index: u32) -> Self {
        let flipped = (value.to_bits().cast_signed() >> 31).cast_unsigned() | 1 << 31;
        Self(u64::from(value.to_bits() ^ flipped) << 32 | u64::from(!index))
    }

    fn parts(self) -> (f32, u32) {
        let bits = (self.0 >> 32) as u32;
        (f32::from_bits(if bits >> 31 == 1 { bits ^ 1 << 31 } else { !bits }), !self.0 as u32)
    }
}

/// A warp's list. Lane `n` has the `n`th best, and every lane knows the last that counts.
struct Best {
    k: u32,
    own: Rank,
    last: Rank,
}

impl Best {
    #[device]
    fn offer_row<const N: usize>(&mut self, row: In<Vector<f32, N>>) {
        let (len, threads) = (row.len() as u32, 32 * WARPS);
        for start in (0..len).step_by((BATCH * threads) as usize) {
            let first = start + thread::thread_idx_x();
            let batch = load_batch(row, first, threads, Vector::default());
            #[unroll]
            for slot in 0..BATCH {
                let i = first + slot * threads;
                #[unroll]
                for part in 0..N {
                    self.offer(if i < len {
                        Rank::new(batch[slot][part], i * N as u32 + part as u32)
                    } else {
                        Rank::NONE
                    });
                }
            }
        }
    }

    /// Every lane brings a candidate.
    #[device]
    fn offer(&mut self, mut candidate: Rank) {
        while let waiting @ 1.. = warp::warp_vote_ballot(warp::FULL_MASK, candidate > self.last) {
            let (lane, bringer) = (warp::lane_id(), waiting.trailing_zeros());
            let new = warp::warp_shuffle_idx(warp::FULL_MASK, candidate, bringer, 32);
            let better = warp::warp_shuffle_up(warp::FULL_MASK, self.own, 1, 32);
            if new > self.own {
                self.own = if lane > 0 && new > better { better } else { new };
            }
            if lane == bringer {
                candidate = Rank::NONE;
            }
            self.last = warp::warp_shuffle_idx(warp::FULL_MASK, self.own, self.k - 1, 32);
        }
    }
}

#[host]
pub fn reference(_: u32, width: u32, k: u32, src: &[f32], values: &mut [f32], indices: &mut [u32]) {
    let best_of = |row: &[f32]| {
        let mut ranked = Vec::from_iter(row.iter().copied().zip(0..));
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranked.into_iter().take(k as usize)
    };
    for (at, best) in src.chunks(width as usize).flat_map(best_of).enumerate() {
        (values[at], indices[at]) = best;
    }
}
