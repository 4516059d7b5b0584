//! A tensor core's product, `D = A × B + C`, and how a warp's registers hold its matrices.
//!
//! The GPU adds the exact products of a row and a column with a few spare bits, and truncates. Here they are added as
//! `f32`, so the last bits differ.

use std::sync::LazyLock;

use warptally_core::WARP_SIZE;

use super::vector::{Lanes, with_avx2};
use super::{Round, Ty, decode, encode};

/// One warp's part. Its sources are the fragments of A, B and C, unless it is a warpgroup's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Product {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// The types of A and B.
    pub factors: [Ty; 2],
    /// The types of C and D.
    pub sums: [Ty; 2],
    pub saturates: bool,
    pub warpgroup: Option<Warpgroup>,
}

/// Its sources are B's descriptor, A's descriptor, whether C is added, any fragment of A, and that of C.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Warpgroup {
    pub has_a_in_registers: bool,
    /// For A and B: whether shared memory has M or N innermost, and not K.
    pub transposes: [bool; 2],
    pub negates: bool,
}

impl Warpgroup {
    pub const DESCRIPTORS: usize = 2;
    pub const FRAGMENTS: usize = 3;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matrix {
    A,
    B,
    /// C or D.
    Sum,
}

/// The side of the square tiles that fragments are made of: four lanes share a row.
pub const TILE: usize = 8;

impl Product {
    /// A matrix's rows and columns, where B has a row for each of N.
    pub fn shape(&self, matrix: Matrix) -> (usize, usize) {
        match matrix {
            Matrix::A => (self.m, self.k),
            Matrix::B => (self.n, self.k),
            Matrix::Sum => (self.m, self.n),
        }
    }

    pub fn registers(&self, matrix: Matrix, ty: Ty) -> usize {
        let (rows, columns) = self.shape(matrix);
        rows * columns / WARP_SIZE / per_register(ty)
    }

    /// How many neighbouring elements of a row each lane holds.
    pub fn run(matrix: Matrix, ty: Ty) -> usize {
        if matrix == Matrix::Sum { 2 } else { per_register(ty) }
    }

    /// The row and the column of a register's first element in lane 0. Lane `l` is `l / 4` rows and `l % 4` runs on.
    pub fn place(&self, matrix: Matrix, ty: Ty, register: usize) -> (usize, usize) {
        let (run, first) = (Self::run(matrix, ty), register * per_register(ty));
        let (tile, across) = (first / run, self.shape(matrix).1 / (4 * run));
        // Tiles go down in pairs, and then across.
        let down = if matrix == Matrix::B || self.m == TILE { 1 } else { 2 };
        (TILE * (tile / (down * across) * down + tile % down), tile / down % across * 4 * run + first % run)
    }

    /// Whether its types go together, and its fragments are whole registers.
    pub fn is_valid(&self) -> bool {
        use Ty::*;
        let sums: &[Ty] = match self.factors {
            [F16, F16] | [E4m3 | E5m2, E4m3 | E5m2] => &[F16, F32],
            [Bf16, Bf16] | [Tf32, Tf32] => &[F32],
            [S8 | U8, S8 | U8] => &[S32],
            [F64, F64] => &[F64],
            _ => &[],
        };
        let (ty, bytes) = (self.factors[0], self.k.saturating_mul(self.factors[0].bytes()));
        let fits_descriptors =
            |it: Warpgroup| bytes == 32 && ty != F64 && (ty.bits() == 16 || it.transposes == [false; 2]);
        self.sums.iter().all(|it| sums.contains(it))
            && [8, 16, 32].contains(&self.m)
            && (TILE..=256).contains(&self.n)
            && self.n.is_multiple_of(TILE)
            && [1, 2, 4].map(|it| 4 * it * per_register(ty)).contains(&self.k)
            && self.warpgroup.is_none_or(fits_descriptors)
    }

    /// Of each lane.
    pub fn flops(&self) -> u32 {
        (2 * self.m * self.n * self.k / WARP_SIZE) as u32
    }
}

pub fn per_register(ty: Ty) -> usize {
    (4 / ty.bytes()).max(1)
}

/// Room for one product's matrices, each row by row.
#[derive(Default)]
pub struct Matrices {
    pub a: Vec<u64>,
    /// K by N, so that a row of the result is a sum of its rows.
    pub b: Vec<u64>,
    pub sums: Vec<u64>,
    floats: [Vec<f32>; 3],
}

impl Matrices {
    pub fn start(&mut self, product: &Product) {
        self.a.resize(product.m * product.k, 0);
        self.b.resize(product.k * product.n, 0);
        self.sums.resize(product.m * product.n, 0);
    }

    /// Takes in one register of a fragment.
    pub fn load(&mut self, product: &Product, matrix: Matrix, ty: Ty, register: usize, lanes: &Lanes) {
        let ((row, column), run) = (product.place(matrix, ty, register), Product::run(matrix, ty));
        let (elements, per_row, per_column) = match matrix {
            Matrix::A => (&mut self.a, product.k, 1),
            Matrix::B => (&mut self.b, 1, product.n),
            Matrix::Sum => (&mut self.sums, product.n, 1),
        };
        for part in 0..per_register(ty) {
            let elements = &mut elements[row * per_row + (column + part) * per_column..];
            for (lane, bits) in lanes.iter().enumerate() {
                elements[lane / 4 * per_row + lane % 4 * run * per_column] = bits >> (part as u32 * ty.bits());
            }
        }
    }

    /// Gives one register of the result.
    pub fn store(&self, product: &Product, register: usize, lanes: &mut Lanes) {
        let ty = product.sums[1];
        let (row, column) = product.place(Matrix::Sum, ty, register);
        for (lane, bits) in lanes.iter_mut().enumerate() {
            let at = (row + lane / 4) * product.n + column + lane % 4 * 2;
            *bits = if ty.bits() == 16 { self.sums[at] | self.sums[at + 1] << 16 } else { self.sums[at] };
        }
    }

    /// Replaces C by D.
    pub fn multiply(&mut self, product: &Product) {
        let Product { n, k, factors, sums: [from, to], .. } = *product;
        if to == Ty::F64 {
            for (index, sum) in self.sums.iter_mut().enumerate() {
                let term = |sum, at: usize| {
                    f64::from_bits(self.a[index / n * k + at]).mul_add(f64::from_bits(self.b[at * n + index % n]), sum)
                };
                *sum = encode(to, (0..k).fold(f64::from_bits(*sum), term), Round::Nearest);
            }
            return;
        }
        let [a, b, dots] = &mut self.floats;
        let (sums, sign) = (&mut self.sums, if product.warpgroup.is_some_and(|it| it.negates) { -1.0 } else { 1.0 });
        with_avx2(
            #[inline(always)]
            || {
                widen(factors[0], &self.a, a);
                widen(factors[1], &self.b, b);
                dots.resize(sums.len(), 0.0);
                for (row, dots) in a.chunks_exact(k).zip(dots.chunks_exact_mut(n)) {
                    for (dots, first) in dots.as_chunks_mut::<TILE>().0.iter_mut().zip((0..).step_by(TILE)) {
                        *dots = [0.0; TILE];
                        for (factor, others) in row.iter().zip(b.chunks_exact(n)) {
                            let others = &others[first..first + TILE];
                            (0..TILE).for_each(|at| dots[at] += factor * others[at]);
                        }
                    }
                }
                let each = sums.iter_mut().zip(dots.iter().map(|dot| sign * dot));
                match (from, to) {
                    // Sums of so few products of bytes are exact in `f32`.
                    (_, Ty::S32) if product.saturates => {
                        each.for_each(|(sum, dot)| *sum = (*sum as i32).saturating_add(dot as i32) as u64);
                    }
                    (_, Ty::S32) => each.for_each(|(sum, dot)| *sum = (*sum as i32).wrapping_add(dot as i32) as u64),
                    (Ty::F32, Ty::F32) => each.for_each(|(sum, dot)| {
                        let total = f32::from_bits(*sum as u32) + dot;
                        *sum = if total.is_nan() { 0x7FFF_FFFF } else { total.to_bits().into() };
                    }),
                    _ => each.for_each(|(sum, dot)| {
                        let old = if from == Ty::F16 { half_to_single(*sum) } else { f32::from_bits(*sum as u32) };
                        *sum = encode(to, (old + dot).into(), Round::Nearest);
                    }),
                }
            },
        );
    }
}

/// Only the type's own bits of each element count.
#[inline(always)]
fn widen(ty: Ty, elements: &[u64], out: &mut Vec<f32>) {
    static BYTES: LazyLock<[[f32; 256]; 2]> =
        LazyLock::new(|| [Ty::E4m3, Ty::E5m2].map(|ty| std::array::from_fn(|bits| decode(ty, bits as u64) as f32)));
    out.resize(elements.len(), 0.0);
    let each = out.iter_mut().zip(elements);
    match ty {
        Ty::F16 => each.for_each(|(out, &bits)| *out = half_to_single(bits)),
        Ty::Bf16 => each.for_each(|(out, &bits)| *out = f32::from_bits((bits as u32) << 16)),
        Ty::S8 => each.for_each(|(out, &bits)| *out = (bits as i8).into()),
        Ty::U8 => each.for_each(|(out, &bits)| *out = (bits as u8).into()),
        Ty::E4m3 | Ty::E5m2 => {
            let table = &BYTES[usize::from(ty == Ty::E5m2)];
            each.for_each(|(out, &bits)| *out = table[usize::from(bits as u8)]);
        }
        // A tensor core ignores the bits that `tf32` lacks.
        _ => each.for_each(|(out, &bits)| *out = f32::from_bits(bits as u32 & !0x1FFF)),
    }
}

/// Without branches, so that it vectorises.
#[inline(always)]
fn half_to_single(bits: u64) -> f32 {
    let (sign, magnitude) = ((bits as u32 & 0x8000) << 16, bits as u32 & 0x7FFF);
    let normal = (magnitude << 13) + if magnitude >= 0x7C00 { 224 << 23 } else { 112 << 23 };
    let subnormal = (magnitude as i32 as f32 / 16_777_216.0).to_bits();
    f32::from_bits(sign | if magnitude < 0x400 { subnormal } else { normal })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_widens_exactly() {
        for bits in 0..=0xFFFF {
            let (quick, slow) = (half_to_single(bits), decode(Ty::F16, bits) as f32);
            assert!(quick.to_bits() == slow.to_bits() || quick.is_nan() && slow.is_nan(), "{bits:#x}");
        }
    }

    #[test]
    fn fragments_lie_as_the_isa_draws_them() {
        let (factors, sums) = ([Ty::F16; 2], [Ty::F32; 2]);
        let product = Product { m: 16, n: 8, k: 16, factors, sums, saturates: false, warpgroup: None };
        let places =
            |matrix, ty| Vec::from_iter((0..product.registers(matrix, ty)).map(|it| product.place(matrix, ty, it)));
        assert_eq!(places(Matrix::A, Ty::F16), [(0, 0), (8, 0), (0, 8), (8, 8)]);
        assert_eq!(places(Matrix::B, Ty::F16), [(0, 0), (0, 8)]);
        assert_eq!(places(Matrix::Sum, Ty::F32), [(0, 0), (0, 1), (8, 0), (8, 1)]);
    }
}
