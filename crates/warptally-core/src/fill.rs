//! What a buffer holds before the launch.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Layout, Scalar};

/// A buffer's first contents. Below, `r` is output `i` of SplitMix64 started from `seed`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fill {
    /// Integers take the low bits of `r`; floats are `(r >> 40) / 2^24`.
    Random {
        seed: u64,
    },
    /// The same, but each float field is such a float, and each enum one of its values.
    Fields {
        seed: u64,
        layout: Arc<Layout>,
    },
    Zeros,
    /// `r mod bound`.
    Below {
        bound: u64,
        seed: u64,
    },
    /// `i * step`.
    Step(i64),
    /// The whole buffer, little-endian.
    Bytes(Arc<Vec<u8>>),
    /// These bits in every element.
    Constant(u64),
    /// `first + r mod count`, wrapping. A `count` of 0 stands for 2^64.
    Integers {
        first: u64,
        count: u64,
        seed: u64,
    },
    /// `low * (1 - u) + high * u`, where `u` is `(r >> 11) / 2^53`.
    Uniform {
        low: Real,
        high: Real,
        seed: u64,
    },
    /// The Box-Muller transform of outputs `2i` and `2i + 1`.
    Normal {
        mean: Real,
        deviation: Real,
        seed: u64,
    },
}

/// An `f64` that is compared by its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Real(pub u64);

impl Real {
    pub fn new(value: f64) -> Self {
        Self(value.to_bits())
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl Fill {
    /// The fill for elements that have this layout.
    pub fn by_field(self, layout: Option<&Arc<Layout>>) -> Self {
        match (self, layout) {
            (Fill::Random { seed }, Some(layout)) => Fill::Fields { seed, layout: layout.clone() },
            (fill, _) => fill,
        }
    }

    /// Writes the elements from index `first` on into `out`.
    pub fn write(&self, element: Scalar, first: u64, out: &mut [u8]) {
        match *self {
            Fill::Zeros => out.fill(0),
            Fill::Bytes(ref bytes) => out.copy_from_slice(&bytes[first as usize * element.size()..][..out.len()]),
            Fill::Random { seed } if element == Scalar::F32 => {
                generate::<4>(first, out, |i| unit_float(split_mix(seed, i)).to_bits().into());
            }
            Fill::Random { seed } if element.is_float() => {
                generate_any(element, first, out, |i| element.bits_of_float(unit_float(split_mix(seed, i)).into()));
            }
            Fill::Random { seed } => generate_any(element, first, out, |i| split_mix(seed, i)),
            Fill::Fields { seed, ref layout } => {
                Fill::Random { seed }.write(element, first, out);
                write_fields(layout, seed, first as usize * element.size(), out);
            }
            Fill::Below { bound, seed } if bound.is_power_of_two() && !element.is_float() => {
                generate_any(element, first, out, |i| split_mix(seed, i) & (bound - 1));
            }
            Fill::Below { bound, seed } => {
                generate_any(element, first, out, |i| element.bits_of_integer((split_mix(seed, i) % bound).into()));
            }
            Fill::Step(step) => {
                generate_any(element, first, out, |i| element.bits_of_integer(i128::from(i) * i128::from(step)));
            }
            Fill::Constant(bits) => generate_any(element, first, out, |_| bits),
            Fill::Integers { first: least, count, seed } => generate_any(element, first, out, |i| {
                let random = split_mix(seed, i);
                least.wrapping_add(random.checked_rem(count).unwrap_or(random))
            }),
            Fill::Uniform { low, high, seed } => generate_any(element, first, out, |i| {
                let share = unit_double(split_mix(seed, i));
                element.bits_of_nearest(low.get() * (1.0 - share) + high.get() * share)
            }),
            Fill::Normal { mean, deviation, seed } => generate_any(element, first, out, |i| {
                element.bits_of_nearest(mean.get() + deviation.get() * standard_normal(seed, i))
            }),
        }
    }
}

/// `out` has the buffer's bytes from `start` on, and may cut a field in two.
fn write_fields(layout: &Layout, seed: u64, start: usize, out: &mut [u8]) {
    let elements = start / layout.size..(start + out.len()).div_ceil(layout.size);
    for field in layout.fields.iter().filter(|field| field.ty.is_float() || !field.choices.is_empty()) {
        for at in elements.clone().map(|element| element * layout.size + field.offset) {
            let random = split_mix(seed, at as u64);
            let bits = match random.checked_rem(field.choices.len() as u64) {
                Some(choice) => field.choices[choice as usize] as u64,
                None => field.ty.bits_of_float(unit_float(random).into()),
            };
            for (at, &byte) in (at..).zip(&bits.to_le_bytes()[..field.ty.size()]) {
                out.get_mut(at.wrapping_sub(start)).into_iter().for_each(|place| *place = byte);
            }
        }
    }
}

fn generate_any(element: Scalar, first: u64, out: &mut [u8], bits: impl Fn(u64) -> u64) {
    match element.size() {
        1 => generate::<1>(first, out, bits),
        2 => generate::<2>(first, out, bits),
        4 => generate::<4>(first, out, bits),
        _ => generate::<8>(first, out, bits),
    }
}

fn generate<const SIZE: usize>(first: u64, out: &mut [u8], bits: impl Fn(u64) -> u64) {
    for (element, i) in out.as_chunks_mut::<SIZE>().0.iter_mut().zip(first..) {
        element.copy_from_slice(&bits(i).to_le_bytes()[..SIZE]);
    }
}

fn split_mix(seed: u64, index: u64) -> u64 {
    let mut z = seed.wrapping_add((index + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}

fn unit_float(random: u64) -> f32 {
    (random >> 40) as i32 as f32 / (1 << 24) as f32
}

fn unit_double(random: u64) -> f64 {
    (random >> 11) as i64 as f64 / (1_i64 << 53) as f64
}

/// `libm` gives the same bits on every machine, where the system's logarithm and cosine do not.
fn standard_normal(seed: u64, index: u64) -> f64 {
    let [radial, angular] = [2 * index, 2 * index + 1].map(|index| unit_double(split_mix(seed, index)));
    (-2.0 * libm::log(1.0 - radial)).sqrt() * libm::cos(std::f64::consts::TAU * angular)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(fill: Fill, element: Scalar, first: u64) -> Vec<String> {
        let mut bytes = vec![0xAA; 2 * element.size()];
        fill.write(element, first, &mut bytes);
        bytes.chunks(element.size()).map(|bytes| element.show(bytes)).collect()
    }

    #[test]
    fn fills_follow_the_case_file_format() {
        let first = 0xE220_A839_7B1D_CDAF_u64;
        assert_eq!(shown(Fill::Random { seed: 0 }, Scalar::U64, 0)[0], first.to_string());
        assert_eq!(shown(Fill::Random { seed: 0 }, Scalar::I8, 0)[0], "-81");
        assert_eq!(shown(Fill::Random { seed: 0 }, Scalar::F32, 0)[0], "0.8833108");
        assert_eq!(shown(Fill::Below { bound: 1000, seed: 0 }, Scalar::U32, 0)[0], (first % 1000).to_string());
        assert_eq!(shown(Fill::Step(-3), Scalar::F64, 5), ["-15.0", "-18.0"]);
        assert_eq!(shown(Fill::Zeros, Scalar::Bf16, 0), ["0.0", "0.0"]);
    }

    #[test]
    fn so_do_constants_ranges_and_distributions() {
        let real = Real::new;
        assert_eq!(shown(Fill::Constant(0x38), Scalar::E4m3, 9), ["1.0", "1.0"]);
        let integers = Fill::Integers { first: -50_i64 as u64, count: 100, seed: 0 };
        assert_eq!(shown(integers, Scalar::I16, 0), ["-15", "-50"]);
        let uniform = Fill::Uniform { low: real(-1.0), high: real(3.0), seed: 0 };
        assert_eq!(shown(uniform, Scalar::F32, 0), ["2.5332432", "0.726112"]);
        let normal = |mean| Fill::Normal { mean: real(mean), deviation: real(2.0), seed: 0 };
        assert_eq!(shown(normal(1.0), Scalar::F32, 5), ["1.1392366", "-1.291844"]);
        assert_eq!(shown(normal(300.0), Scalar::U8, 0), ["255", "255"]);
    }

    #[test]
    fn a_normal_fill_has_the_moments_of_one() {
        let moment = |power| (0..100_000).map(|i| standard_normal(7, i).powi(power)).sum::<f64>() / 1e5;
        assert!(moment(1).abs() < 0.01 && (moment(2) - 1.0).abs() < 0.02 && (moment(4) - 3.0).abs() < 0.1);
    }
}
