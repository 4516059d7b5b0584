//! The `f32` matrix product, without tensor cores.
//!
//! A thread has 8 × 16 results, in squares of 4 × 4 that lie 64 apart. While it multiplies one column of `a` by one row of
//! `b`, the next pair comes from shared memory, and the stage after next from global memory.

use core::array::from_fn;

use warptally::prelude::*;

/// Of a block's tile of the result.
const HEIGHT: u32 = 128;
const WIDTH: u32 = 256;
/// The columns of `a`, and rows of `b`, that go through shared memory at a time.
const DEPTH: u32 = 8;
/// Of a thread's results.
const ROWS: u32 = 8;

/// The tile of `a` is transposed, and four spare columns keep those stores in different banks.
type StageOfA = [[f32; HEIGHT as usize + 4]; DEPTH as usize];
/// With a power of two for its pitch, LLVM spends two instructions on the address of each load.
type StageOfB = [[f32; WIDTH as usize + 4]; DEPTH as usize];
type Factors = ([f32x4; 2], [f32x4; 4]);

/// `c = a × b`, where `a` is `m` × `k` and `b` is `k` × `n`, all stored by rows.
#[kernel(block = 256, grid = (n.div_ceil(WIDTH), m.div_ceil(HEIGHT)), min_blocks = 1)]
#[case(whole_vectors, m = 130, n = 264, k = 44, bench(m = 4096, n = 4096, k = 4096))]
#[case(odd_sizes, m = 67, n = 131, k = 21)]
#[case(large, m = 5 << 15, n = 256, k = 16, c = zeros, allow = [sampling])]
#[budget(l2_bytes <= 6 * (m * k * grid.x + k * n * grid.y + 4 * m * n), bank_conflicts <= 0, local_bytes <= 0)]
pub fn sgemm(m: u32, n: u32, k: u32, #[len(m * k)] a: In<f32>, #[len(k * n)] b: In<f32>, #[len(m * n)] c: Out<f32>) {
    let tiles_a = shared_array![StageOfA; 2];
    let tiles_b = shared_array![StageOfB; 2];
    if k.is_multiple_of(4) && n.is_multiple_of(4) {
        multiply::<4>([m, n, k], a, b, c, tiles_a, tiles_b);
    } else {
        multiply::<1>([m, n, k], a, b, c, tiles_a, tiles_b);
    }
}

/// One block's tile, with global accesses of `N` elements.
#[device]
fn multiply<const N: usize>(
    [m, n, k]: [u32; 3],
    a: In<f32>,
    b: In<f32>,
    c: Out<f32>,
    tiles_a: Shared<StageOfA>,
    tiles_b: Shared<StageOfB>,
) {
    let (t, top, left) = (thread::thread_idx_x(), thread::block_idx_y() * HEIGHT, thread::block_idx_x() * WIDTH);
    let (a_row, a_column, b_rows, b_column) = (t / 2, t % 2 * 4, [t / 64, t / 64 + 4], t % 64 * 4);
    // Lanes that are 1 or 2 apart read the same vector, which halves the wavefronts of a 16-byte load.
    let (x, y) = (t / 32 % 2 * 8 + t / 2 % 8, t / 64 * 4 + t / 16 % 2 * 2 + t % 2);

    // Only the end along `k` needs zeros. What is loaded past the other edges goes into sums that are never stored.
    let (a, b) = (a.slice((top + a_row).min(m - 1) * k, k).vectors::<N>(), b.vectors::<N>());
    let fetch = |step: u32| {
        let in_b = |row: u32| (step * DEPTH + row).min(k) * (n / N as u32) + (left + b_column) / N as u32;
        (load_four(a, (step * DEPTH + a_column) / N as u32), b_rows.map(|row| load_four(b, in_b(row))))
    };
    let stage = |step: u32, (from_a, from_b): (f32x4, [f32x4; 2])| {
        for i in 0..4 {
            tiles_a[step % 2][a_column + i][a_row] = from_a[i];
        }
        for i in 0..2 {
            tiles_b[step % 2][b_rows[i]].vectors::<4>()[b_column / 4] = from_b[i];
        }
    };
    let read = |step: u32, i: u32| -> Factors {
        let (column, row) = (tiles_a[step % 2][i].vectors::<4>(), tiles_b[step % 2][i].vectors::<4>());
        (from_fn(|square| column[y + 16 * square as u32]), from_fn(|square| row[x + 16 * square as u32]))
    };

    stage(0, fetch(0));
    let (mut fetched, mut sums) = (fetch(1), [[f32x4::splat(0.0); 4]; ROWS as usize]);
    thread::sync_threads();
    let mut factors = read(0, 0);
    for step in 0..k.div_ceil(DEPTH) {
        #[unroll]
        for i in 1..DEPTH {
            let next = read(step, i);
            // Other places in the step cost up to 4% more, as ptxas then assigns the registers differently.
            if i == 3 {
                stage(step + 1, fetched);
                fetched = fetch(step + 2);
            }
            add_outer_product(&mut sums, factors);
            factors = next;
        }
        thread::sync_threads();
        let next = read(step + 1, 0);
        add_outer_product(&mut sums, factors);
        factors = next;
    }

    #[unroll]
    for i in 0..ROWS {
        let row = top + i / 4 * 64 + 4 * y + i % 4;
        if row < m {
            let dst = c.slice(row * n, n).vectors::<N>();
            #[unroll]
            for square in 0..4 {
                store_four(dst, (left + 64 * square + 4 * x) / N as u32, sums[i][square]);
            }
        }
    }
}

#[device]
fn add_outer_product(sums: &mut [[f32x4; 4]; ROWS as usize], (a, b): Factors) {
    #[unroll]
    for row in 0..ROWS {
        let a = a[row / 4][row % 4];
        #[unroll]
        for square in 0..4 {
            let (Vector([b0, b1, b2, b3]), Vector([s0, s1, s2, s3])) = (b[square], sums[row][square]);
            sums[row][square] = Vector([a.mul_add(b0, s0), a.mul_add(b1, s1), a.mul_add(b2, s2), a.mul_add(b3, s3)]);
        }
    }
}

/// Four elements from vector `first` on, with zeros past the end.
#[device]
fn load_four<const N: usize>(src: In<Vector<f32, N>>, first: u32) -> f32x4 {
    let mut values = f32x4::splat(0.0);
    for part in 0..4 / N {
        if first as usize + part < src.len() {
            let vector = src.load_read_only(first as usize + part);
            for i in 0..N {
                values[part * N + i] = vector[i];
            }
        }
    }
    values
}

#[device]
fn store_four<const N: usize>(dst: Out<Vector<f32, N>>, first: u32, Vector(values): f32x4) {
    for part in 0..4 / N {
        if first as usize + part < dst.len() {
            dst[first as usize + part] = Vector(values.as_chunks::<N>().0[part]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{floats, unwritten};

    #[test]
    fn multiplies_any_shapes() {
        for (m, n, k) in [(1, 1, 1), (3, 5, 0), (130, 132, 20), (67, 131, 21), (5, 8, 7), (9, 260, 36)] {
            let (a, b, mut c) = (floats(m * k, 0), floats(k * n, 3), unwritten(m * n));
            sgemm(m, n, k, &a, &b, &mut c).run().unwrap();
            let element =
                |i: u32| (0..k).map(|j| a[(i / n * k + j) as usize] * b[(j * n + i % n) as usize]).sum::<f32>();
            assert!(c.into_iter().eq((0..m * n).map(element)), "{m} × {n} × {k}");
        }
    }
}
