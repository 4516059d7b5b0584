//! Closures, iterators, enums and options, as they are written anywhere else.

use warptally::prelude::*;

/// Loads in closures, with a number of them that differs from lane to lane.
#[kernel(block = 128, grid = n.div_ceil(128))]
#[case(ragged, n = 10_001, lens = below(6), reference = sum_windows)]
#[budget(local_bytes <= 0)]
pub fn window_sums(n: u32, #[len(n + 8)] x: In<f32>, #[len(n)] lens: In<u32>, #[len(n)] y: Out<f32>) {
    let i = thread::index_1d();
    if i < n {
        let weights: [f32; 3] = std::array::from_fn(|j| x[j]);
        let window: f32 = (0..lens[i].min(8)).map(|j| x[i + j]).sum();
        y[i] = window * weights.iter().product::<f32>();
    }
}

#[host]
fn sum_windows(_: u32, x: &[f32], lens: &[u32], y: &mut [f32]) {
    for (i, (y, &len)) in y.iter_mut().zip(lens).enumerate() {
        *y = x[i..][..len as usize].iter().sum::<f32>() * (x[0] * x[1] * x[2]);
    }
}

/// Iterators over small arrays, in a loop, and a constant range that is unrolled.
#[kernel(block = 128, grid = n / 128)]
#[case(four, ROWS = 4, n = 1 << 13, rounds = 3)]
#[budget(local_bytes <= 0)]
pub fn quad_sums<const ROWS: u32>(
    n: u32,
    rounds: u32,
    #[len(n * ROWS * rounds)] x: In<f32x4>,
    #[len(n)] y: Out<f32x4>,
) {
    let (i, mut sums) = (thread::index_1d(), [0.0; 4]);
    for round in 0..rounds {
        #[unroll]
        for row in 0..ROWS {
            for (sum, term) in sums.iter_mut().zip(x[(round * ROWS + row) * n + i]) {
                *sum += term;
            }
        }
        for bits in [2, 1] {
            sums[0] += warp::warp_shuffle_xor(warp::FULL_MASK, sums[0], bits, 32);
        }
    }
    y[i] = sums.into();
}

#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(u8)]
pub enum Wave {
    Sine,
    Cosine,
    Tangent = 7,
}

#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(C, align(8))]
pub struct Sample {
    pub value: f32,
    pub gain: f16,
    pub level: f8e4m3,
    pub wave: Wave,
}

/// An enum as an argument and in an element, whose fields are filled and compared one by one, and an optional buffer.
#[kernel(block = 128, grid = n.div_ceil(128))]
#[case(offset, n = 10_001, muted = Wave::Tangent, reach = 50.0, tolerance = 1e-5, absolute_tolerance = 1e-6)]
#[case(far, n = 10_001, muted = Wave::Sine, reach = 1e30, offsets = None, tolerance = 1e-5)]
#[budget(local_bytes <= 0)]
pub fn sample_waves(
    n: u32,
    muted: Wave,
    reach: f32,
    #[len(n)] offsets: Option<In<f32>>,
    #[len(n)] samples: InOut<Sample>,
) {
    let i = thread::index_1d();
    if i >= n {
        return;
    }
    let Sample { value, gain, level, wave } = samples[i];
    let angle = std::f32::consts::TAU * reach * value;
    let height = match wave {
        _ if wave == muted => 0.0,
        Wave::Sine => angle.sin(),
        Wave::Cosine => angle.cos(),
        Wave::Tangent => angle.tan(),
    };
    samples[i].value = height * (gain * gain).to_f32() + offsets.map_or(0.0, |offsets| offsets[i]);
    samples[i].level = f8e4m3::from_f32(level.to_f32() * 300.0 + value);
}

/// Swaps through a tuple, in a view of bytes as words.
#[kernel(block = 128, grid = pairs.div_ceil(128))]
#[case(ragged, pairs = 5_001)]
pub fn order_by_length(pairs: u32, #[len(8 * pairs)] bytes: InOut<i8>) {
    let (words, i) = (bytes.cast::<u32>(), 2 * thread::index_1d());
    let square = |at: u32| math::dp4a(words[at], words[at], 0);
    if i < 2 * pairs && square(i) > square(i + 1) {
        (words[i], words[i + 1]) = (words[i + 1], words[i]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absent_buffer_adds_nothing() {
        let (gain, level) = (f16::from_f32(2.0), f8e4m3::from_f32(2.0));
        for (offsets, value) in [(None, 4.0), (Some(&[0.5]), 4.5)] {
            let mut samples = [Sample { value: 0.0, gain, level, wave: Wave::Cosine }];
            sample_waves(1, Wave::Sine, 1.0, offsets, &mut samples).run().unwrap();
            assert_eq!(samples, [Sample { value, gain, level: f8e4m3::from_f32(448.0), wave: Wave::Cosine }]);
        }
    }

    #[test]
    fn the_shorter_word_comes_first() {
        let mut bytes = [0, -3, 0, 0, 1, 1, 1, 2];
        order_by_length(1, &mut bytes).run().unwrap();
        assert_eq!(bytes, [1, 1, 1, 2, 0, -3, 0, 0]);
    }
}
