//! The float functions of `std` that `core` lacks, and the GPU's quick instructions for arithmetic.

use core::ops::{Add, Div, Mul, Neg, Sub};

use crate::instruction::Approximation;
use crate::{Element, backend};

/// Past this, 1 is lost beside a number's square even in an `f64`.
const HUGE: f32 = (1 << 28) as f32;

/// For an odd function, whose value at zero is that zero.
#[inline(always)]
fn with_sign_of<T: GpuFloat>(argument: T, size: T) -> T {
    match argument {
        _ if argument < T::default() => -size,
        _ if argument > T::default() => size,
        _ => argument,
    }
}

/// It is exact while the whole quotient fits the float's digits.
#[inline(always)]
fn remainder<T: GpuFloat>(dividend: T, divisor: T) -> T {
    if dividend.abs() < divisor.abs() { dividend } else { (-(dividend / divisor).trunc()).mul_add(divisor, dividend) }
}

macro_rules! floats {
    ($($name:ident($($operand:ident),*);)*) => {
        /// The methods that `std` gives `f32` and `f64`, for the GPU and for kernels that are generic over both.
        ///
        /// `mul_add`, `sqrt` and the roundings give the same bits on CPU and GPU. The rest may differ in the last few.
        pub trait GpuFloat:
            Element
            + Default
            + PartialOrd
            + From<f32>
            + Add<Output = Self>
            + Sub<Output = Self>
            + Mul<Output = Self>
            + Div<Output = Self>
            + Neg<Output = Self>
        {
            $(fn $name(self $(, $operand: Self)*) -> Self;)*

            /// By repeated squaring, which a constant exponent reduces to a few multiplications.
            #[inline(always)]
            fn powi(self, exponent: i32) -> Self {
                let (mut power, mut square, mut bits) = (Self::from(1.0), self, exponent.unsigned_abs());
                while bits != 0 {
                    if bits & 1 == 1 {
                        power = power * square;
                    }
                    (square, bits) = (square * square, bits >> 1);
                }
                if exponent < 0 { Self::from(1.0) / power } else { power }
            }

            #[inline(always)]
            fn sin_cos(self) -> (Self, Self) {
                (self.sin(), self.cos())
            }

            #[inline(always)]
            fn log(self, base: Self) -> Self {
                self.ln() / base.ln()
            }

            #[inline(always)]
            fn asinh(self) -> Self {
                let (size, one) = (self.abs(), Self::from(1.0));
                let result = if size > Self::from(HUGE) {
                    size.ln() + Self::from(2.0).ln()
                } else {
                    (size + size * size / (one + size.hypot(one))).ln_1p()
                };
                with_sign_of(self, result)
            }

            #[inline(always)]
            fn acosh(self) -> Self {
                let excess = self - Self::from(1.0);
                if self > Self::from(HUGE) {
                    self.ln() + Self::from(2.0).ln()
                } else {
                    (excess + excess.sqrt() * (self + Self::from(1.0)).sqrt()).ln_1p()
                }
            }

            #[inline(always)]
            fn atanh(self) -> Self {
                let size = self.abs();
                with_sign_of(self, ((size + size) / (Self::from(1.0) - size)).ln_1p() * Self::from(0.5))
            }

            #[inline(always)]
            fn div_euclid(self, divisor: Self) -> Self {
                let quotient = (self / divisor).trunc();
                let is_over = remainder(self, divisor) < Self::default();
                if is_over { quotient - with_sign_of(divisor, Self::from(1.0)) } else { quotient }
            }

            #[inline(always)]
            fn rem_euclid(self, divisor: Self) -> Self {
                let rest = remainder(self, divisor);
                if rest < Self::default() { rest + divisor.abs() } else { rest }
            }
        }

        floats!(@implement f32 single, $($name($($operand),*);)*);
        floats!(@implement f64 double, $($name($($operand),*);)*);
    };
    (@implement $ty:ident $module:ident, $($name:ident($($operand:ident),*);)*) => {
        impl GpuFloat for $ty {$(
            #[inline(always)]
            fn $name(self $(, $operand: Self)*) -> Self {
                backend::$module::$name(self $(, $operand)*)
            }
        )*}
    };
}

floats! {
    mul_add(a, b); sqrt(); floor(); ceil(); trunc(); round(); round_ties_even(); fract(); abs(); min(other); max(other);
    exp(); exp2(); exp_m1(); ln(); ln_1p(); log2(); log10(); powf(exponent); cbrt(); hypot(other);
    sin(); cos(); tan(); asin(); acos(); atan(); atan2(other); sinh(); cosh(); tanh();
}

/// Gives the GPU's floats those methods as their own, as `std` does, so that they need no `use`.
#[cfg(all(target_arch = "nvptx64", not(feature = "rust-cuda")))]
mod inherent {
    use super::GpuFloat;

    macro_rules! methods {
        ($($name:ident($($operand:ident: $ty:ty),*) $(-> $result:ty)?;)*) => {
            impl f32 { $(methods!(@one $name($($operand: $ty),*) $(-> $result)?);)* }
            impl f64 { $(methods!(@one $name($($operand: $ty),*) $(-> $result)?);)* }
        };
        (@one $name:ident $operands:tt) => {
            methods!(@one $name $operands -> Self);
        };
        (@one $name:ident($($operand:ident: $ty:ty),*) -> $result:ty) => {
            #[rustc_allow_incoherent_impl]
            #[inline(always)]
            pub fn $name(self $(, $operand: $ty)*) -> $result {
                GpuFloat::$name(self $(, $operand)*)
            }
        };
    }

    methods! {
        mul_add(a: Self, b: Self); sqrt(); floor(); ceil(); trunc(); round(); round_ties_even(); fract();
        exp(); exp2(); exp_m1(); ln(); ln_1p(); log(base: Self); log2(); log10(); powf(exponent: Self); powi(exponent: i32);
        cbrt(); hypot(other: Self); div_euclid(divisor: Self); rem_euclid(divisor: Self);
        sin(); cos(); sin_cos() -> (Self, Self); tan(); asin(); acos(); atan(); atan2(other: Self);
        sinh(); cosh(); tanh(); asinh(); acosh(); atanh();
    }
}

macro_rules! approximations {
    ($($(#[$doc:meta])* $name:ident: $function:ident;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(x: f32) -> f32 {
            backend::approximate(Approximation::$function, x)
        }
    )*};
}

approximations! {
    /// 2ˣ in one instruction (`ex2.approx.ftz`).
    fast_exp2: Exp2;
    /// log₂ x in one instruction (`lg2.approx.ftz`).
    fast_log2: Log2;
    /// 1 / x in one instruction (`rcp.approx.ftz`).
    fast_recip: Recip;
    /// 1 / √x in one instruction (`rsqrt.approx.ftz`).
    fast_rsqrt: Rsqrt;
    /// `sin.approx.ftz`; it loses accuracy outside ±π.
    fast_sin: Sin;
    /// `cos.approx.ftz`; it loses accuracy outside ±π.
    fast_cos: Cos;
    /// `tanh.approx`, good to about 11 bits.
    fast_tanh: Tanh;
}

/// eˣ as CUDA's `__expf` computes it: the error grows with |x|.
#[inline(always)]
pub fn fast_exp(x: f32) -> f32 {
    fast_exp2(x * core::f32::consts::LOG2_E)
}

/// ln x as CUDA's `__logf` computes it.
#[inline(always)]
pub fn fast_ln(x: f32) -> f32 {
    fast_log2(x) * core::f32::consts::LN_2
}

/// `sum` plus the dot product of two words of four signed bytes each, in one instruction. It wraps.
#[inline(always)]
pub fn dp4a(a: u32, b: u32, sum: i32) -> i32 {
    backend::dp4a(a, b, sum)
}

#[cfg(test)]
mod tests {
    use super::GpuFloat;

    #[test]
    fn what_the_gpu_builds_from_other_functions_agrees_with_std() {
        let sizes = [0.0, 1e-30, 1e-4, 0.3, 0.999, 1.0, 1.001, 2.5, 1e3, 3e8, 1e30, f32::INFINITY, f32::NAN];
        let is_close = |ours: f32, right: f64| {
            f64::from(ours) == right || (f64::from(ours) / right - 1.0).abs() < 1e-6 || ours.is_nan() && right.is_nan()
        };
        for x in sizes.into_iter().flat_map(|size| [size, -size]) {
            let wide = f64::from(x);
            let ours = [GpuFloat::asinh(x), GpuFloat::acosh(x), GpuFloat::atanh(x), GpuFloat::log(x, 3.0)];
            let right = [wide.asinh(), wide.acosh(), wide.atanh(), wide.log(3.0)];
            assert!(ours.into_iter().zip(right).all(|(ours, right)| is_close(ours, right)), "{x}: {ours:?}, {right:?}");
        }
        for (x, y) in
            [(7.5_f32, 2.0), (-7.5, 2.0), (7.5, -2.0), (-7.5, -2.0), (-4.0, 2.0), (-1e-3, 360.0), (1234.5, 0.1)]
        {
            assert_eq!(GpuFloat::rem_euclid(x, y), x.rem_euclid(y), "{x}, {y}");
            let exact = f64::from(x).div_euclid(y.into());
            assert_eq!(f64::from(GpuFloat::div_euclid(x, y)), exact, "{x}, {y}");
        }
    }

    #[test]
    fn bytes_are_multiplied_with_their_signs() {
        let word = |bytes: [i8; 4]| u32::from_le_bytes(bytes.map(i8::cast_unsigned));
        assert_eq!(super::dp4a(word([1, -2, 127, -128]), word([5, 6, -1, -128]), 1000), 1000 + 5 - 12 - 127 + 16384);
        assert_eq!(super::dp4a(1, 1, i32::MAX), i32::MIN);
    }

    #[test]
    fn whole_powers() {
        assert_eq!([0, 1, 5, -2].map(|exponent| GpuFloat::powi(-2.0_f32, exponent)), [1.0, -2.0, -32.0, 0.25]);
    }
}
