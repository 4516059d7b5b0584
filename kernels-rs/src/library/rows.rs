//! Softmax and normalisation of each row of a matrix, computed in `f32`.
//!
//! A block takes a row, and holds up to 32 KiB of it in registers between summing it up and scaling it. The rest of a
//! longer row is read twice. `N` elements of `T` should make 16 bytes.

use warptally::prelude::*;

use super::block::{BATCH, Reduction, block_reduce, load_batch, threads_for_row};

/// `exp(x − max) / Σ exp(x − max)`. An element of −∞ gives 0.
#[kernel(block = threads_for_row(width, N), grid = rows)]
#[case(f32, T = f32, N = 4, rows = 20, width = 1000, tolerance = 1e-5, bench(rows = 8192, width = 8192))]
#[case(bf16, T = bf16, N = 8, rows = 20, width = 2000, tolerance = 1e-2, bench(rows = 16384, width = 8192))]
#[case(long_rows, T = f32, N = 4, rows = 2, width = 10_000, tolerance = 1e-5)]
#[case(odd_width, T = f32, N = 4, rows = 9, width = 777, tolerance = 1e-5)]
#[case(large, T = f32, N = 4, rows = 2560, width = 8192, tolerance = 1e-5, dst = zeros, allow = [sampling])]
#[budget(dram_bytes <= 2 * size_of::<T>() * rows * width, sectors_per_request <= 17, bank_conflicts <= 0)]
pub fn softmax<T: Stored, const N: usize>(
    rows: u32,
    width: u32,
    #[len(rows * width)] src: In<T>,
    #[len(rows * width)] dst: Out<T>,
) {
    let parts = shared_array![[f32; 32]; 2];
    transform_row::<T, N, _, 2>(Softmax, width, src, dst, parts);
}

/// `x / √(mean(x²) + epsilon) × weight`.
#[kernel(block = threads_for_row(width, N), grid = rows)]
#[case(
    f32, T = f32, N = 4, rows = 20, width = 1000, epsilon = 1e-5, tolerance = 1e-5,
    bench(rows = 16384, width = 4096)
)]
#[case(
    bf16, T = bf16, N = 8, rows = 20, width = 2000, epsilon = 1e-5, tolerance = 1e-2,
    bench(rows = 32768, width = 4096)
)]
#[case(
    large, T = f32, N = 4, rows = 5120, width = 4096, epsilon = 1e-5, tolerance = 1e-5, dst = zeros, allow = [sampling]
)]
#[case(
    after_add, T = f32, N = 4, rows = 2048, width = 4096, epsilon = 1e-5, tolerance = 1e-5, dst = zeros,
    after = "vec_add/large", src = earlier(c)
)]
#[budget(dram_bytes <= size_of::<T>() * (2 * rows + 1) * width, sectors_per_request <= 17, bank_conflicts <= 0)]
pub fn rms_norm<T: Stored, const N: usize>(
    rows: u32,
    width: u32,
    epsilon: f32,
    #[len(rows * width)] src: In<T>,
    #[len(width)] weight: In<T>,
    #[len(rows * width)] dst: Out<T>,
) {
    let parts = shared_array![[f32; 32]; 1];
    transform_row::<T, N, _, 1>(RmsNorm { epsilon, weight }, width, src, dst, parts);
}

/// `(x − mean) / √(variance + epsilon) × weight + bias`. A large mean costs the variance no precision.
#[kernel(block = threads_for_row(width, N), grid = rows)]
#[case(
    f32, T = f32, N = 4, rows = 20, width = 1000, epsilon = 1e-5, absolute_tolerance = 1e-5,
    bench(rows = 16384, width = 4096)
)]
#[case(
    bf16, T = bf16, N = 8, rows = 20, width = 2000, epsilon = 1e-5, absolute_tolerance = 2e-2,
    bench(rows = 32768, width = 4096)
)]
#[case(odd_width, T = bf16, N = 8, rows = 9, width = 777, epsilon = 1e-5, absolute_tolerance = 2e-2)]
#[case(
    large, T = f32, N = 4, rows = 5120, width = 4096, epsilon = 1e-5, absolute_tolerance = 1e-5, dst = zeros,
    allow = [sampling]
)]
#[budget(dram_bytes <= size_of::<T>() * (2 * rows + 2) * width, sectors_per_request <= 17, bank_conflicts <= 0)]
pub fn layer_norm<T: Stored, const N: usize>(
    rows: u32,
    width: u32,
    epsilon: f32,
    #[len(rows * width)] src: In<T>,
    #[len(width)] weight: In<T>,
    #[len(width)] bias: In<T>,
    #[len(rows * width)] dst: Out<T>,
) {
    let parts = shared_array![[f32; 32]; 3];
    transform_row::<T, N, _, 3>(LayerNorm { epsilon, weight, bias }, width, src, dst, parts);
}

/// A float as it is kept in memory.
pub trait Stored: Element + Default + Into<f32> {
    fn rounded(value: f32) -> Self;
}

impl Stored for f32 {
    #[inline(always)]
    fn rounded(value: f32) -> Self {
        value
    }
}

impl Stored for bf16 {
    #[inline(always)]
    fn rounded(value: f32) -> Self {
        Self::from_f32(value)
    }
}

/// Scales each element by what `M` numbers say of its whole row.
pub(super) trait RowTransform<const M: usize>: Reduction<M> + Copy {
    fn summarise<const N: usize>(values: [f32; N]) -> [f32; M];

    /// The `shift` and `scale` for [`Self::apply`].
    fn conclude(self, summary: [f32; M], width: f32) -> (f32, f32);

    /// The result for vector `i` of the row.
    fn apply<const N: usize>(self, values: Vector<f32, N>, i: u32, shift: f32, scale: f32) -> Vector<f32, N>;
}

#[device]
fn transform_row<T: Stored, const N: usize, R: RowTransform<M>, const M: usize>(
    transform: R,
    width: u32,
    src: In<T>,
    dst: Out<T>,
    parts: Shared<[f32; 32]>,
) {
    let start = thread::block_idx_x() * width;
    let (src, dst) = (src.slice(start, width), dst.slice(start, width));
    if width.is_multiple_of(N as u32) {
        transform_vectors(transform, src.vectors::<N>(), dst.vectors::<N>(), parts);
    } else {
        transform_vectors(transform, src.vectors::<1>(), dst.vectors::<1>(), parts);
    }
}

#[device]
fn transform_vectors<T: Stored, const N: usize, R: RowTransform<M>, const M: usize>(
    transform: R,
    src: In<Vector<T, N>>,
    dst: Out<Vector<T, N>>,
    parts: Shared<[f32; 32]>,
) {
    let (t, threads, len) = (thread::thread_idx_x(), thread::block_dim_x(), src.len() as u32);
    let (mut start, mut summary) = (0, R::IDENTITY);
    let mut batch;
    loop {
        batch = load_batch(src, start + t, threads, Vector::default());
        #[unroll(4)]
        for slot in 0..BATCH {
            if start + t + slot * threads < len {
                summary = R::merge(summary, R::summarise(batch[slot].map(T::into).0));
            }
        }
        if len - start <= BATCH * threads {
            break;
        }
        start += BATCH * threads;
    }
    let (shift, scale) = transform.conclude(block_reduce::<R, M>(summary, parts), (len * N as u32) as f32);
    // Backwards: the last batch is still in registers, and those just before it are the likeliest to be in a cache.
    loop {
        #[unroll(4)]
        for slot in 0..BATCH {
            let i = start + t + slot * threads;
            if i < len {
                dst[i] = transform.apply(batch[slot].map(T::into), i, shift, scale).map(T::rounded);
            }
        }
        if start == 0 {
            break;
        }
        start -= BATCH * threads;
        batch = load_batch(src, start + t, threads, Vector::default());
    }
}

/// Its summary is the maximum, and the sum of exponentials relative to that.
#[derive(Clone, Copy)]
pub(super) struct Softmax;

impl Reduction<2> for Softmax {
    // With −∞ for the maximum, masked elements would give ∞ − ∞.
    const IDENTITY: [f32; 2] = [f32::MIN, 0.0];

    #[inline(always)]
    fn merge(a: [f32; 2], b: [f32; 2]) -> [f32; 2] {
        let ([max, sum], [lower_max, lower_sum]) = if a[0] >= b[0] { (a, b) } else { (b, a) };
        [max, lower_sum.mul_add(math::fast_exp(lower_max - max), sum)]
    }
}

impl RowTransform<2> for Softmax {
    #[inline(always)]
    fn summarise<const N: usize>(values: [f32; N]) -> [f32; 2] {
        let max = values.iter().fold(f32::MIN, |max, &x| max.max(x));
        [max, values.iter().map(|x| math::fast_exp(x - max)).sum()]
    }

    #[inline(always)]
    fn conclude(self, [max, sum]: [f32; 2], _: f32) -> (f32, f32) {
        (max, math::fast_recip(sum))
    }

    #[inline(always)]
    fn apply<const N: usize>(self, values: Vector<f32, N>, _: u32, shift: f32, scale: f32) -> Vector<f32, N> {
        values.map(|x| math::fast_exp(x - shift) * scale)
    }
}

/// Its summary is the sum of squares.
#[derive(Clone, Copy)]
struct RmsNorm<T> {
    epsilon: f32,
    weight: In<T>,
}

impl<T> Reduction<1> for RmsNorm<T> {
    const IDENTITY: [f32; 1] = [0.0];

    #[inline(always)]
    fn merge([a]: [f32; 1], [b]: [f32; 1]) -> [f32; 1] {
        [a + b]
    }
}

impl<T: Stored> RowTransform<1> for RmsNorm<T> {
    #[inline(always)]
    fn summarise<const N: usize>(values: [f32; N]) -> [f32; 1] {
        [values.iter().fold(0.0, |sum, &x| x.mul_add(x, sum))]
    }

    #[inline(always)]
    fn conclude(self, [squares]: [f32; 1], width: f32) -> (f32, f32) {
        (0.0, math::fast_rsqrt(squares.mul_add(math::fast_recip(width), self.epsilon)))
    }

    #[device]
    fn apply<const N: usize>(self, values: Vector<f32, N>, i: u32, _shift: f32, scale: f32) -> Vector<f32, N> {
        values * Vector::splat(scale) * self.weight.vectors::<N>().load_read_only(i).map(T::into)
    }
}

/// Its summary is the count, the mean, and the sum of squared distances from the mean.
#[derive(Clone, Copy)]
struct LayerNorm<T> {
    epsilon: f32,
    weight: In<T>,
    bias: In<T>,
}

impl<T> Reduction<3> for LayerNorm<T> {
    const IDENTITY: [f32; 3] = [0.0; 3];

    #[inline(always)]
    fn merge([count_a, mean_a, squares_a]: [f32; 3], [count_b, mean_b, squares_b]: [f32; 3]) -> [f32; 3] {
        let (count, gap) = (count_a + count_b, mean_b - mean_a);
        let step = gap * count_b * math::fast_recip(count.max(1.0));
        [count, mean_a + step, (gap * count_a).mul_add(step, squares_a + squares_b)]
    }
}

impl<T: Stored> RowTransform<3> for LayerNorm<T> {
    #[inline(always)]
    fn summarise<const N: usize>(values: [f32; N]) -> [f32; 3] {
        let mean = values.iter().sum::<f32>() / N as f32;
        [N as f32, mean, values.iter().fold(0.0, |sum, x| (x - mean).mul_add(x - mean, sum))]
    }

    #[inline(always)]
    fn conclude(self, [_, mean, squares]: [f32; 3], width: f32) -> (f32, f32) {
        (mean, math::fast_rsqrt(squares.mul_add(math::fast_recip(width), self.epsilon)))
    }

    #[device]
    fn apply<const N: usize>(self, values: Vector<f32, N>, i: u32, shift: f32, scale: f32) -> Vector<f32, N> {
        let weight = self.weight.vectors::<N>().load_read_only(i).map(T::into);
        let bias = self.bias.vectors::<N>().load_read_only(i).map(T::into);
        (values - Vector::splat(shift)) * Vector::splat(scale) * weight + bias
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{assert_close, floats};

    /// Less than a vector, an odd number, whole vectors, and more than a block holds.
    const WIDTHS: [u32; 4] = [1, 777, 1000, 20_000];

    /// Checks two rows of each width against `reference`, which is given a row, the weights and the biases.
    fn check<T: Stored>(
        offset: f32,
        tolerance: f64,
        kernel: impl Fn(u32, &[T], &[T], &[T], &mut [T]) -> Result<(), warptally::Error>,
        reference: impl Fn(&[f64], &[f64], &[f64]) -> Vec<f64>,
    ) {
        let stored = |len, salt, offset| Vec::from_iter(floats(len, salt).iter().map(|x| T::rounded(x + offset)));
        let exact = |values: &[T]| Vec::from_iter(values.iter().map(|&x| f64::from(x.into())));
        for width in WIDTHS {
            let (src, weight, bias) = (stored(2 * width, 0, offset), stored(width, 3, 0.0), stored(width, 7, 0.0));
            let mut dst = vec![T::rounded(f32::NAN); src.len()];
            kernel(width, &src, &weight, &bias, &mut dst).unwrap();
            let rows =
                src.chunks(width as usize).flat_map(|row| reference(&exact(row), &exact(&weight), &exact(&bias)));
            assert_close(&Vec::from_iter(dst.into_iter().map(T::into)), rows, tolerance);
        }
    }

    fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
        let len = values.len();
        values.sum::<f64>() / len as f64
    }

    #[test]
    fn softmax_does_not_overflow() {
        let reference = |row: &[f64], _: &[f64], _: &[f64]| {
            let sum: f64 = row.iter().map(|x| x.exp()).sum();
            row.iter().map(|x| x.exp() / sum).collect()
        };
        check(200.0, 1e-5, |width, src, _, _, dst| softmax::<f32, 4>(2, width, src, dst).run(), reference);
        check(200.0, 4e-3, |width, src, _, _, dst| softmax::<bf16, 8>(2, width, src, dst).run(), reference);
    }

    #[test]
    fn softmax_gives_masked_elements_nothing() {
        let (mut src, mut dst) = ([f32::NEG_INFINITY; 8], [f32::NAN; 8]);
        (src[5], src[6]) = (3.0, 3.0);
        softmax::<f32, 4>(1, 8, &src, &mut dst).run().unwrap();
        assert_eq!(dst, [0.0, 0.0, 0.0, 0.0, 0.0, 0.5, 0.5, 0.0]);
    }

    #[test]
    fn rms_norm_scales_and_weighs() {
        let reference = |row: &[f64], weight: &[f64], _: &[f64]| {
            let rms = (mean(row.iter().map(|x| x * x)) + 0.25).sqrt();
            row.iter().zip(weight).map(|(x, weight)| x / rms * weight).collect()
        };
        check(0.0, 1e-5, |width, x, w, _, dst| rms_norm::<f32, 4>(2, width, 0.25, x, w, dst).run(), reference);
        check(0.0, 4e-3, |width, x, w, _, dst| rms_norm::<bf16, 8>(2, width, 0.25, x, w, dst).run(), reference);
    }

    #[test]
    fn layer_norm_survives_a_large_mean() {
        let reference = |row: &[f64], weight: &[f64], bias: &[f64]| {
            let centre = mean(row.iter().copied());
            let spread = (mean(row.iter().map(|x| (x - centre).powi(2))) + 0.25).sqrt();
            (0..row.len()).map(|i| (row[i] - centre) / spread * weight[i] + bias[i]).collect()
        };
        check(1e4, 1e-3, |width, x, w, b, dst| layer_norm::<f32, 4>(2, width, 0.25, x, w, b, dst).run(), reference);
        check(9.0, 4e-3, |width, x, w, b, dst| layer_norm::<bf16, 8>(2, width, 0.25, x, w, b, dst).run(), reference);
    }
}
