//! Products of a matrix in GGML's Q4_0 or Q8_0 format with a vector.
//!
//! The vector is quantised to bytes first, so that one `dp4a` makes four products. Blocks of 18 or 34 bytes cannot be
//! loaded as vectors, but a *group* of eight can. So half a warp copies 16 groups of its row to shared memory, and each
//! lane takes one. `columns` is a multiple of 256.

use warptally::prelude::*;

use super::block::{Sum, warp_reduce};

/// 32 weights, each `scale × (nibble − 8)`. The low nibbles come first.
#[derive(Clone, Copy, Element)]
#[repr(C)]
pub struct Q4 {
    pub scale: f16,
    pub nibbles: [u8; 16],
}

/// 32 weights, each `scale × byte`.
#[derive(Clone, Copy, Element)]
#[repr(C)]
pub struct Q8 {
    pub scale: f16,
    pub bytes: [i8; 32],
}

pub trait Block: Element {
    /// What [`Block::four`] gives for a weight of `scale`.
    const UNIT: f32;

    /// Weights `4 n` to `4 n + 3` as signed bytes, from the words that follow the scale.
    fn four(word: impl Fn(u32) -> u32, n: u32) -> u32;

    fn weight(&self, index: usize) -> f32;
}

impl Block for Q4 {
    const UNIT: f32 = 16.0;

    #[inline(always)]
    fn four(word: impl Fn(u32) -> u32, n: u32) -> u32 {
        // In the top of a byte, flipping the highest bit takes 8 away.
        (if n < 4 { word(n) << 4 } else { word(n - 4) }) & 0xF0F0_F0F0 ^ 0x8080_8080
    }

    fn weight(&self, index: usize) -> f32 {
        self.scale.to_f32() * (f32::from(self.nibbles[index % 16] >> (index / 16 * 4) & 15) - 8.0)
    }
}

impl Block for Q8 {
    const UNIT: f32 = 1.0;

    #[inline(always)]
    fn four(word: impl Fn(u32) -> u32, n: u32) -> u32 {
        word(n)
    }

    fn weight(&self, index: usize) -> f32 {
        self.scale.to_f32() * f32::from(self.bytes[index])
    }
}

/// Quantises a vector for [`quantised_gemv`], in blocks of 32.
///
/// `bytes` is `[block of the group][half of the block][group][16]`, and `scales` is `[block of the group][group]`.
#[kernel(block = 64, grid = columns.div_ceil(32 * 64))]
#[case(ragged, columns = 11_008, src = |i| crate::noise::brain(0, i, 3.0), reference = quantise_reference)]
#[budget(dram_bytes <= 4 * columns)]
pub fn quantise(
    columns: u32,
    #[len(columns)] src: In<bf16>,
    #[len(columns)] bytes: Out<i8>,
    #[len(columns / 32)] scales: Out<f32>,
) {
    assert!(columns.is_multiple_of(256));
    let (i, groups) = (thread::index_1d(), columns / 256);
    if i < 8 * groups {
        let (block, group) = (i / groups, i % groups);
        let src = src.slice(256 * group + 32 * block, 32).vectors::<8>();
        let values: [_; 4] = std::array::from_fn(|part| src[part].map(bf16::to_f32));
        let scale =
            values.iter().flat_map(|part| part.iter()).fold(f32::MIN_POSITIVE, |max, x| x.abs().max(max)) / 127.0;
        scales[i] = scale;
        #[unroll]
        for half in 0..2 {
            let byte = |at: usize| (values[2 * half + at as u32 / 8][at % 8] / scale).round_ties_even() as i8;
            bytes.vectors::<16>()[(2 * block + half) * groups + group] = Vector(std::array::from_fn(byte));
        }
    }
}

/// `dst = weights × x`, where `x` is what [`quantise`] made.
#[kernel(block = (16, 8), grid = rows.div_ceil(8))]
#[case(q4, Q = Q4, rows = 21, columns = 5376, absolute_tolerance = 0.1, reference = reference)]
#[case(q8, Q = Q8, rows = 21, columns = 5376, absolute_tolerance = 1.0, reference = reference)]
#[case(
    q4_large, Q = Q4, rows = 65_536, columns = 4096, absolute_tolerance = 0.1, allow = [sampling], bench(rows = 128_256)
)]
#[case(
    q8_large, Q = Q8, rows = 16_384, columns = 8192, absolute_tolerance = 1.0, allow = [sampling], bench(rows = 28_672)
)]
#[budget(dram_bytes <= (size_of::<Q>() * columns / 32 + 4) * rows + 2 * columns + 256, local_bytes <= 0)]
pub fn quantised_gemv<Q: Block>(
    rows: u32,
    columns: u32,
    #[len(rows * columns / 32)] weights: In<Q>,
    #[len(columns)] bytes: In<i8>,
    #[len(columns / 32)] scales: In<f32>,
    #[len(rows)] dst: Out<f32>,
) {
    let stages = shared_array![[Q; 16 * 8]; 8];
    assert!(columns.is_multiple_of(256));
    let (lane, row, groups) =
        (thread::thread_idx_x(), 8 * thread::block_idx_x() + thread::thread_idx_y(), columns / 256);
    let (stage, per_group) = (stages[thread::thread_idx_y()].cast::<u32x4>(), size_of::<Q>() as u32 / 2);
    // Rows past the end repeat the last, as the whole warp must synchronise.
    let weights = weights.slice(row.min(rows - 1) * 8 * groups, 8 * groups).cast::<u32x4>();
    let mut sum = 0.0;
    for first in (0..groups).step_by(16) {
        #[unroll]
        for round in 0..size_of::<Q>() as u32 / 2 {
            let (to, from) = (16 * round + lane, first * per_group + 16 * round + lane);
            if (from as usize) < weights.len() {
                stage.copy_async(to, weights, from);
            }
        }
        pipeline::commit();
        pipeline::wait_prior::<0>();
        warp::sync_warp(warp::FULL_MASK);
        if first + lane < groups {
            sum += dot::<Q>(stage.slice(lane * per_group, per_group), bytes.cast(), scales, first + lane, groups);
        }
        warp::sync_warp(warp::FULL_MASK);
    }
    let [sum] = warp_reduce::<Sum, 1>([sum], 16);
    if lane == 0 && row < rows {
        dst[row] = sum / Q::UNIT;
    }
}

/// Of one group of weights with that group of the vector.
#[device]
fn dot<Q: Block>(weights: Shared<u32x4>, bytes: In<u32x4>, scales: In<f32>, group: u32, groups: u32) -> f32 {
    let mut vectors = [u32x4::default(); size_of::<Q8>() / 2];
    #[unroll]
    for i in 0..size_of::<Q>() / 2 {
        vectors[i] = weights[i];
    }
    let mut sum = 0.0;
    #[unroll]
    for block in 0..8 {
        let (start, mut products) = (block * size_of::<Q>() as u32, 0);
        let word = |n| word_at(&vectors, start + 2 + 4 * n);
        #[unroll]
        for half in 0..2 {
            let x = bytes.load_read_only((2 * block + half) * groups + group);
            #[unroll]
            for n in 0..4 {
                products = math::dp4a(Q::four(word, 4 * half + n), x[n], products);
            }
        }
        let scale =
            f16::from_bits(word_at(&vectors, start) as u16).to_f32() * scales.load_read_only(block * groups + group);
        sum = scale.mul_add(products as f32, sum);
    }
    sum
}

/// The four bytes from an even offset on.
#[inline(always)]
fn word_at(vectors: &[u32x4], offset: u32) -> u32 {
    let [low, high] = [offset / 4, offset / 4 + 1].map(|word| word as usize);
    if offset.is_multiple_of(4) {
        vectors[low / 4][low % 4]
    } else {
        vectors[low / 4][low % 4] >> 16 | vectors[high / 4][high % 4] << 16
    }
}

/// Where [`quantise`] puts a column's byte, and its scale.
#[host]
fn places(columns: u32, column: usize) -> (usize, usize) {
    let (groups, group) = (columns as usize / 256, column / 256);
    ((column % 256 / 16 * groups + group) * 16 + column % 16, column % 256 / 32 * groups + group)
}

#[host]
pub fn quantise_reference(columns: u32, src: &[bf16], bytes: &mut [i8], scales: &mut [f32]) {
    for (column, x) in src.iter().enumerate() {
        let (block, (byte, scale)) = (&src[column / 32 * 32..][..32], places(columns, column));
        scales[scale] = block.iter().map(|x| x.to_f32().abs()).fold(f32::MIN_POSITIVE, f32::max) / 127.0;
        bytes[byte] = (x.to_f32() / scales[scale]).round_ties_even() as i8;
    }
}

#[host]
pub fn reference<Q: Block>(_: u32, columns: u32, weights: &[Q], bytes: &[i8], scales: &[f32], dst: &mut [f32]) {
    for (row, dst) in weights.chunks(columns as usize / 32).zip(dst) {
        let term = |column: usize| {
            let (byte, scale) = places(columns, column);
            f64::from(row[column / 32].weight(column % 32)) * f64::from(bytes[byte]) * f64::from(scales[scale])
        };
        *dst = (0..columns as usize).map(term).sum::<f64>() as f32;
    }
}
