//! Sine and cosine of an `f32` for the GPU, with no table, and so with no local memory.

use core::f32::consts::{FRAC_2_PI, FRAC_PI_2};

use crate::math::GpuFloat;

/// π / 2 as a sum of three floats.
const QUARTER_TURN: [f32; 3] = [FRAC_PI_2, -4.371_139e-8, -1.715_124_5e-15];
/// Below this, those three are enough.
const SMALL: f32 = 65536.0;
/// The first 256 bits of 2 / π.
const TURNS: [u128; 2] = [0xA2F9_836E_4E44_1529_FC27_57D1_F534_DDC0, 0xDB62_9599_3C43_9041_FE51_63AB_DEBB_C561];

#[inline(always)]
pub fn sin(x: f32) -> f32 {
    let (quadrant, rest) = reduce(x);
    if x == 0.0 { x } else { sine_in(quadrant, rest) }
}

#[inline(always)]
pub fn cos(x: f32) -> f32 {
    let (quadrant, rest) = reduce(x);
    sine_in(quadrant.wrapping_add(1), rest)
}

#[inline(always)]
pub fn tan(x: f32) -> f32 {
    sin(x) / cos(x)
}

/// By Taylor's series, which on an eighth of a turn are exact to the last bit at these lengths.
#[inline(always)]
fn sine_in(quadrant: u32, x: f32) -> f32 {
    let square = x * x;
    let series = |terms: [f32; 4]| terms.into_iter().fold(0.0, |sum, term| GpuFloat::mul_add(sum, square, term));
    let sine = GpuFloat::mul_add(series([1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0]), square * x, x);
    let tail = GpuFloat::mul_add(series([-1.0 / 3_628_800.0, 1.0 / 40320.0, -1.0 / 720.0, 1.0 / 24.0]), square, -0.5);
    let size = if quadrant & 1 == 0 { sine } else { GpuFloat::mul_add(tail, square, 1.0) };
    if quadrant & 2 == 0 { size } else { -size }
}

/// The nearest number of quarter turns, and what is left.
#[inline(always)]
fn reduce(x: f32) -> (u32, f32) {
    if x.abs() >= SMALL && x.is_finite() {
        return reduce_large(x);
    }
    let turns = GpuFloat::round_ties_even(x * FRAC_2_PI);
    (turns as i32 as u32, QUARTER_TURN.into_iter().fold(x, |rest, part| GpuFloat::mul_add(-turns, part, rest)))
}

/// Payne and Hanek's method: the bits of 2 / π that would give whole turns are left out of the product.
#[inline(always)]
fn reduce_large(x: f32) -> (u32, f32) {
    let (digits, skipped) = (x.to_bits() & 0x7F_FFFF | 0x80_0000, (x.to_bits() >> 23 & 0xFF) as i32 - 152);
    let window = if skipped > 0 { TURNS[0] << skipped | TURNS[1] >> (128 - skipped) } else { TURNS[0] >> -skipped };
    // In quarter turns, with 62 bits after the point.
    let turns = (window.wrapping_mul(digits.into()) >> 64) as u64;
    let turns = if x < 0.0 { turns.wrapping_neg() } else { turns };
    let rest = (turns << 2) as i64 as f64 * (core::f64::consts::FRAC_PI_2 / (1_u128 << 64) as f64);
    ((turns.wrapping_add(1 << 61) >> 62) as u32, rest as f32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_of_every_size_are_right_to_a_few_last_places() {
        let near_zeros = (1..60_000).map(|turns| (f64::from(turns) * std::f64::consts::FRAC_PI_2) as f32);
        for x in (0..=u32::MAX).step_by(9973).map(f32::from_bits).chain(near_zeros).chain([f32::INFINITY, f32::MAX]) {
            let wide = f64::from(x);
            for (ours, right, places) in
                [(sin(x), wide.sin(), 2.0), (cos(x), wide.cos(), 2.0), (tan(x), wide.tan(), 4.0)]
            {
                let is_close = (f64::from(ours) - right).abs() <= places * f64::from(f32::EPSILON) * right.abs();
                assert!(is_close || ours.is_nan() && right.is_nan(), "{x:e}: {ours:e}, not {right:e}");
            }
        }
        assert!(sin(-0.0).is_sign_negative());
    }
}
