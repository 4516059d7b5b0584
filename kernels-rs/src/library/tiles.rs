//! Moves tiles of a `bf16` matrix between global and shared memory and multiplies them, for blocks of four warps.

use warptally::Handle;
use warptally::access::{Access, Input, Output};
use warptally::prelude::*;

pub const THREADS: u32 = 128;

/// A row-major matrix whose columns are a multiple of eight.
pub struct Matrix<A> {
    chunks: Handle<bf16x8, A>,
    rows: u32,
    /// In chunks.
    width: u32,
}

impl<A: Access> Matrix<A> {
    #[inline(always)]
    pub fn new(elements: Handle<bf16, A>, rows: u32, columns: u32) -> Self {
        // With a length of 32 bits, each bounds check is one instruction.
        Self { chunks: elements.vectors().slice(0, rows * (columns / 8)), rows, width: columns / 8 }
    }
}

/// The row and column of this thread's chunk in one of the rounds that cover a tile, and the chunk itself.
#[inline(always)]
fn share<const COLUMNS: u32>(tile: mma::Tile<bf16, COLUMNS>, round: u32) -> (u32, u32, Shared<bf16x8>) {
    let (t, per_row) = (thread::thread_idx_x(), COLUMNS / 8);
    let (row, column) = (t / per_row, t % per_row * 8);
    // A round has a multiple of eight rows, so each is swizzled alike.
    let chunk = tile.chunks.slice(round * THREADS, THREADS).slice(tile.chunk_at(row, column), 1);
    (round * (THREADS / per_row) + row, column, chunk)
}

impl Matrix<Input> {
    /// Starts to copy the elements from `top` and `left` on. Rows past the end repeat the last.
    #[device]
    pub fn fetch<const ROWS: u32, const COLUMNS: u32>(&self, top: u32, left: u32, tile: mma::Tile<bf16, COLUMNS>) {
        let (row, column, _) = share(tile, 0);
        let [first, last] = [top + row, self.rows - 1].map(|row| row * self.width + (left + column) / 8);
        #[unroll]
        for round in 0..ROWS * COLUMNS / 8 / THREADS {
            let from = first + round * (8 * THREADS / COLUMNS) * self.width;
            share(tile, round).2.copy_async(0, self.chunks, from.min(last));
        }
    }
}

impl Matrix<Output> {
    /// Writes what of a tile lies inside the matrix.
    #[device]
    pub fn write<const ROWS: u32, const COLUMNS: u32>(&self, top: u32, left: u32, tile: mma::Tile<bf16, COLUMNS>) {
        #[unroll]
        for round in 0..ROWS * COLUMNS / 8 / THREADS {
            let (row, column, chunk) = share(tile, round);
            if top + row < self.rows && (left + column) / 8 < self.width {
                self.chunks[(top + row) * self.width + (left + column) / 8] = chunk[0];
            }
        }
    }
}

/// Adds to the 16 columns of a row of results that start at `16 × pair`.
#[device]
pub fn add_pair<const N: usize>(
    row: &mut [mma::Accumulator; N],
    pair: u32,
    a: mma::A<bf16>,
    [left, right]: [mma::B<bf16>; 2],
) {
    row[2 * pair].add_product(a, left);
    row[2 * pair + 1].add_product(a, right);
}
