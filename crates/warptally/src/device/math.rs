//! Arithmetic and conversions: one instruction where the GPU has one, and otherwise `libm`.

use core::arch::asm;

use crate::instruction::Approximation;

/// Pass floats as their bits: LLVM would fold the cast into a load before it, and give that load this line.
macro_rules! unary {
    ($instruction:literal, $to:ident, $from:ident $value:expr) => {{
        let result;
        // SAFETY: it only computes.
        unsafe { asm!(concat!($instruction, " {}, {};"), out($to) result, in($from) $value, options(pure, nomem, nostack)) };
        result
    }};
}

#[inline(always)]
pub fn approximate(function: Approximation, x: f32) -> f32 {
    match function {
        Approximation::Exp2 => unary!("ex2.approx.ftz.f32", reg32, reg32 x.to_bits()),
        Approximation::Log2 => unary!("lg2.approx.ftz.f32", reg32, reg32 x.to_bits()),
        Approximation::Recip => unary!("rcp.approx.ftz.f32", reg32, reg32 x.to_bits()),
        Approximation::Rsqrt => unary!("rsqrt.approx.ftz.f32", reg32, reg32 x.to_bits()),
        Approximation::Sin => unary!("sin.approx.ftz.f32", reg32, reg32 x.to_bits()),
        Approximation::Cos => unary!("cos.approx.ftz.f32", reg32, reg32 x.to_bits()),
        Approximation::Tanh if cfg!(target_feature = "sm_75") => unary!("tanh.approx.f32", reg32, reg32 x.to_bits()),
        Approximation::Tanh => single::tanh(x),
    }
}

#[inline(always)]
pub fn dp4a(a: u32, b: u32, sum: i32) -> i32 {
    let result;
    // SAFETY: it only computes.
    unsafe {
        asm!("dp4a.s32.s32 {}, {}, {}, {};", out(reg32) result, in(reg32) a, in(reg32) b, in(reg32) sum, options(pure, nomem, nostack));
    }
    result
}

#[inline(always)]
pub fn f32_to_f16(value: f32) -> u16 {
    unary!("cvt.rn.f16.f32", reg16, reg32 value.to_bits())
}

#[inline(always)]
pub fn f16_to_f32(bits: u16) -> f32 {
    unary!("cvt.f32.f16", reg32, reg16 bits)
}

#[inline(always)]
pub fn f32_to_bf16(value: f32) -> u16 {
    if cfg!(target_feature = "sm_80") {
        unary!("cvt.rn.bf16.f32", reg16, reg32 value.to_bits())
    } else if value.is_nan() {
        0x7FFF
    } else {
        ((value.to_bits() + 0x7FFF + (value.to_bits() >> 16 & 1)) >> 16) as u16
    }
}

#[inline(always)]
pub fn bf16_to_f32(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

macro_rules! exact {
    ($ty:ident) => {
        pub use core::$ty::math::{ceil, floor, fract, mul_add, round, round_ties_even, sqrt, trunc};

        #[inline(always)]
        pub fn abs(x: $ty) -> $ty {
            x.abs()
        }

        #[inline(always)]
        pub fn min(x: $ty, y: $ty) -> $ty {
            x.min(y)
        }

        #[inline(always)]
        pub fn max(x: $ty, y: $ty) -> $ty {
            x.max(y)
        }
    };
}

pub mod single {
    use core::arch::asm;
    use core::f32::consts::{LN_2, LOG2_E};

    pub use libm::{
        acosf as acos, asinf as asin, atan2f as atan2, atanf as atan, cbrtf as cbrt, coshf as cosh, expm1f as exp_m1,
        hypotf as hypot, log1pf as ln_1p, log2f as log2, log10f as log10, logf as ln, powf, sinhf as sinh,
        tanhf as tanh,
    };

    pub use crate::trigonometry::{cos, sin, tan};

    exact!(f32);

    #[inline(always)]
    pub fn exp2(x: f32) -> f32 {
        unary!("ex2.approx.f32", reg32, reg32 x.to_bits())
    }

    /// `exp2` of a rounded product, corrected by what the rounding lost.
    #[inline(always)]
    pub fn exp(x: f32) -> f32 {
        const LOG2_E_REST: f32 = (core::f64::consts::LOG2_E - LOG2_E as f64) as f32;
        let power = x * LOG2_E;
        let lost = mul_add(x, LOG2_E_REST, mul_add(x, LOG2_E, -power));
        // Far out of range `lost` is large or NaN, and must not change the sign of a zero or an infinity.
        exp2(power) * min(max(mul_add(lost, LN_2, 1.0), 0.5), 2.0)
    }
}

pub mod double {
    pub use libm::{
        acos, asin, atan, atan2, cbrt, cos, cosh, exp, exp2, expm1 as exp_m1, hypot, log as ln, log1p as ln_1p, log2,
        log10, pow as powf, sin, sinh, tan, tanh,
    };

    exact!(f64);
}
