//! 8-bit floats, for storage. They convert as CUDA's do, with the same integer code on CPU and GPU.

use crate::f16;
use crate::small_float::small_float;

const NAN: u8 = 0x7F;

/// To the nearest value, ties to even, and no further than the `largest` bits.
#[inline(always)]
fn narrow(value: f32, fraction_bits: u32, largest: u32) -> u8 {
    let (size, dropped) = (value.to_bits() & !(1 << 31), 23 - fraction_bits);
    // The bits of the least normal number, as an `f32`.
    let least = (129 - (1 << (6 - fraction_bits))) << 23;
    let magnitude = if size < least {
        // The last place of this sum is worth the least subnormal number, so the addition rounds.
        let offset = least + (dropped << 23);
        (f32::from_bits(size) + f32::from_bits(offset)).to_bits() - offset
    } else {
        (size - least + (1 << 23) + (1 << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped
    };
    if value.is_nan() { NAN } else { (magnitude.min(largest) | value.to_bits() >> 31 << 7) as u8 }
}

macro_rules! float8 {
    ($(#[$doc:meta])* $name:ident, $fraction_bits:literal, $largest:literal, |$bits:ident| $widened:expr) => {
        small_float! { $(#[$doc])* $name(u8) }

        impl $name {
            /// The nearest finite value, ties to even.
            #[inline(always)]
            pub fn from_f32(value: f32) -> Self {
                Self(narrow(value, $fraction_bits, $largest))
            }

            #[inline(always)]
            pub fn to_f32(self) -> f32 {
                let $bits = u16::from(self.0);
                $widened
            }
        }
    };
}

float8! {
    /// Four bits of exponent and three of fraction. It reaches 448, and has no infinity.
    f8e4m3, 3, 0x7E, |bits| match bits & 0x7F {
        0x7F => f32::NAN,
        size => f16::from_bits((bits & 0x80) << 8 | size << 7).to_f32() * 256.0,
    }
}

float8! {
    /// Five bits of exponent and two of fraction: the upper half of an `f16`.
    f8e5m2, 2, 0x7B, |bits| f16::from_bits(bits << 8).to_f32()
}

#[cfg(test)]
mod tests {
    use warptally_core::Scalar;

    use super::*;

    #[test]
    fn both_convert_as_the_ptx_executor_does() {
        let is_same =
            |ours: f32, right: f64| f64::from(ours).to_bits() == right.to_bits() || ours.is_nan() && right.is_nan();
        for bits in 0..=u8::MAX {
            assert!(is_same(f8e4m3(bits).to_f32(), Scalar::E4m3.to_float(&[bits])), "{bits:#x}");
            assert!(is_same(f8e5m2(bits).to_f32(), Scalar::E5m2.to_float(&[bits])), "{bits:#x}");
        }
        // Every tie, and its two neighbours.
        let ties = (0..=u32::from(u16::MAX)).map(|high| high << 16);
        for value in ties.flat_map(|tie| [tie.wrapping_sub(1), tie, tie + 1]).map(f32::from_bits) {
            let right = [Scalar::E4m3, Scalar::E5m2].map(|ty| ty.bits_of_float(value.into()) as u8);
            assert_eq!([f8e4m3::from_f32(value).0, f8e5m2::from_f32(value).0], right, "{value:e}");
        }
    }
}
