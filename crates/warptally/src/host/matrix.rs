//! `ldmatrix` and `mma.sync` for a whole warp, with the PTX ISA's layouts of fragments.
//!
//! Each register holds a part of an 8 × 8 matrix: lane `l` has columns `2 (l % 4)` and the next of row `l / 4`.

use std::array;

use warptally_core::WARP_SIZE;

use super::backend::{bf16_to_f32, f16_to_f32};
use super::lane::Lane;

/// One lane's registers.
#[derive(Clone, Copy, Default)]
pub struct Operands {
    pub a: [u32; 4],
    pub b: [u32; 2],
    pub c: [f32; 4],
}

fn operands_of(warp: &[Lane]) -> [Operands; WARP_SIZE] {
    array::from_fn(|lane| warp[lane].operands.get())
}

fn half_of(word: u32, column: usize) -> u16 {
    (word >> (16 * (column % 2))) as u16
}

pub fn widen(is_bf16: bool, bits: u16) -> f32 {
    if is_bf16 { bf16_to_f32(bits) } else { f16_to_f32(bits) }
}

/// The lane that has element `k` of a row of a left factor, or of a column of a right one.
fn holder(line: usize, k: usize) -> usize {
    4 * (line % 8) + k % 8 / 2
}

/// `fragment` gives a lane's registers.
pub fn element_of_a(fragment: impl Fn(usize) -> [u32; 4], row: usize, k: usize) -> u16 {
    half_of(fragment(holder(row, k))[row / 8 + k / 8 * 2], k)
}

/// Lane `8 m + r` comes with row `r` of matrix `m` in `a`, and every lane leaves with its part of each matrix there.
pub fn distribute(warp: &[Lane], is_transposed: bool) {
    let rows = operands_of(warp);
    let element = |matrix: usize, row: usize, column: usize| {
        let (row, column) = if is_transposed { (column, row) } else { (row, column) };
        u32::from(half_of(rows[8 * matrix + row].a[column / 2], column))
    };
    for (id, lane) in warp[..WARP_SIZE].iter().enumerate() {
        let (row, column) = (id / 4, 2 * (id % 4));
        let a = array::from_fn(|matrix| element(matrix, row, column) | element(matrix, row, column + 1) << 16);
        lane.operands.set(Operands { a, ..Operands::default() });
    }
}

/// Adds `a × b` to `c`. The sum is rounded once, where a tensor core truncates.
pub fn multiply(warp: &[Lane], is_bf16: bool) {
    let all = operands_of(warp);
    let widen = |bits| f64::from(widen(is_bf16, bits));
    let rows: [[f64; 16]; 16] =
        array::from_fn(|row| array::from_fn(|k| widen(element_of_a(|lane| all[lane].a, row, k))));
    let columns: [[f64; 16]; 8] =
        array::from_fn(|column| array::from_fn(|k| widen(half_of(all[holder(column, k)].b[k / 8], k))));
    for (id, (lane, own)) in warp.iter().zip(all).enumerate() {
        let c = array::from_fn(|slot| {
            let terms = rows[id / 4 + slot / 2 * 8].iter().zip(columns[2 * (id % 4) + slot % 2]);
            terms.fold(f64::from(own.c[slot]), |sum, (a, b)| sum + a * b) as f32
        });
        lane.operands.set(Operands { c, ..own });
    }
}
