//! 16-bit floats. They compute in `f32`, which has over twice their digits, so rounding twice changes nothing.

use core::cmp::Ordering;
use core::ops;

use crate::backend;
use crate::small_float::small_float;

macro_rules! operators {
    ($name:ident: $($operator:ident $method:ident $assigning:ident $assign:ident,)*) => {$(
        impl ops::$operator for $name {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::from_f32(ops::$operator::$method(self.to_f32(), other.to_f32()))
            }
        }

        impl ops::$assigning for $name {
            #[inline(always)]
            fn $assign(&mut self, other: Self) {
                *self = ops::$operator::$method(*self, other);
            }
        }
    )*};
}

macro_rules! float16 {
    ($(#[$doc:meta])* $name:ident, $narrow:ident, $widen:ident) => {
        small_float! { $(#[$doc])* $name(u16) }

        impl $name {
            /// The nearest value, ties to even.
            #[inline(always)]
            pub fn from_f32(value: f32) -> Self {
                Self(backend::$narrow(value))
            }

            #[inline(always)]
            pub fn to_f32(self) -> f32 {
                backend::$widen(self.0)
            }
        }

        impl PartialOrd for $name {
            #[inline(always)]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.to_f32().partial_cmp(&other.to_f32())
            }
        }

        impl ops::Neg for $name {
            type Output = Self;

            #[inline(always)]
            fn neg(self) -> Self {
                Self(self.0 ^ 0x8000)
            }
        }

        operators! {
            $name: Add add AddAssign add_assign, Sub sub SubAssign sub_assign, Mul mul MulAssign mul_assign,
            Div div DivAssign div_assign,
        }
    };
}

float16! {
    /// An IEEE 754 half-precision float.
    f16, f32_to_f16, f16_to_f32
}

float16! {
    /// A bfloat16: the upper half of an `f32`.
    bf16, f32_to_bf16, bf16_to_f32
}
