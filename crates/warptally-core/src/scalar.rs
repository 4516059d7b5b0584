//! The number types of arguments and buffer elements.

use std::fmt;
use std::ops::RangeInclusive;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::fp8::{E4M3, E5M2};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scalar {
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    Bf16,
    F32,
    F64,
    E4m3,
    E5m2,
}

impl Scalar {
    pub const ALL: [Scalar; 14] = {
        use Scalar::*;
        [U8, U16, U32, U64, I8, I16, I32, I64, F16, Bf16, F32, F64, E4m3, E5m2]
    };

    /// Size in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::E4m3 | Self::E5m2 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64 | Self::E4m3 | Self::E5m2)
    }

    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The values of an integer type.
    pub const fn range(self) -> RangeInclusive<i128> {
        let width = 8 * self.size();
        if self.is_signed() { -(1 << (width - 1))..=(1 << (width - 1)) - 1 } else { 0..=(1 << width) - 1 }
    }

    /// Like [`Scalar::bits_of_float`], but integers are rounded and kept within their range. 16-bit floats go by way of
    /// `f32`, as `half` does that on some processors and not on others.
    #[inline]
    pub fn bits_of_nearest(self, value: f64) -> u64 {
        match self {
            Self::F16 | Self::Bf16 => self.bits_of_float((value as f32).into()),
            _ if self.is_float() => self.bits_of_float(value),
            _ => (value.round_ties_even() as i128).clamp(*self.range().start(), *self.range().end()) as u64,
        }
    }

    /// The bits of the nearest value of this type. Only the low [`Scalar::size`] bytes count.
    #[inline]
    pub fn bits_of_float(self, value: f64) -> u64 {
        match self {
            // `half` drops the low word on some processors, and this makes it do so on all.
            Self::F16 => f16::from_f64(f64::from_bits(value.to_bits() >> 32 << 32)).to_bits().into(),
            Self::Bf16 => bf16::from_f64(value).to_bits().into(),
            Self::F32 => (value as f32).to_bits().into(),
            Self::F64 => value.to_bits(),
            Self::E4m3 => E4M3.encode(value).into(),
            Self::E5m2 => E5M2.encode(value).into(),
            _ => value as i128 as u64,
        }
    }

    /// Like [`Scalar::bits_of_float`]; integers wrap.
    #[inline]
    pub fn bits_of_integer(self, value: i128) -> u64 {
        if self.is_float() { self.bits_of_float(value as f64) } else { value as u64 }
    }

    /// The value of one little-endian element. 64-bit integers are rounded.
    pub fn to_float(self, element: &[u8]) -> f64 {
        let bits = self.bits_of(element);
        match self {
            Self::F16 => f16::from_bits(bits as u16).to_f64(),
            Self::Bf16 => bf16::from_bits(bits as u16).to_f64(),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
            Self::E4m3 => E4M3.decode(bits as u8),
            Self::E5m2 => E5M2.decode(bits as u8),
            _ => self.to_integer(bits) as f64,
        }
    }

    /// One little-endian element as a person would write it.
    pub fn show(self, element: &[u8]) -> String {
        match self {
            Self::F64 => format!("{:?}", self.to_float(element)),
            _ if self.is_float() => format!("{:?}", self.to_float(element) as f32),
            _ => self.to_integer(self.bits_of(element)).to_string(),
        }
    }

    fn bits_of(self, element: &[u8]) -> u64 {
        let mut bytes = [0; 8];
        bytes[..self.size()].copy_from_slice(element);
        u64::from_le_bytes(bytes)
    }

    fn to_integer(self, bits: u64) -> i128 {
        let unused = 64 - 8 * self.size();
        if self.is_signed() { ((bits << unused) as i64 >> unused).into() } else { bits.into() }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
