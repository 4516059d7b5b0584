//! The arithmetic of attributes, in which overflow and division by zero are errors whatever the build profile says.

use std::fmt::Display;

use super::plan::Refusable;

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a number",
    note = "operators in an attribute work on numbers; for anything else, call a function"
)]
pub trait Arithmetic: Copy + Display {
    fn add(self, other: Self) -> Option<Self>;
    fn sub(self, other: Self) -> Option<Self>;
    fn mul(self, other: Self) -> Option<Self>;
    fn to_f64(self) -> f64;
}

macro_rules! arithmetic {
    ($($ty:ty)*; $($float:ty)*) => {
        $(arithmetic!(@one $ty, Self::checked_add, Self::checked_sub, Self::checked_mul);)*
        $(impl Integer for $ty {
            type Value = Self;

            fn widened(&self) -> Option<i128> {
                (*self).try_into().ok()
            }
        })*
        $(arithmetic!(@one $float, |a, b| Some(a + b), |a, b| Some(a - b), |a, b| Some(a * b));)*
    };
    (@one $ty:ty, $add:expr, $sub:expr, $mul:expr) => {
        impl Arithmetic for $ty {
            fn add(self, other: Self) -> Option<Self> {
                $add(self, other)
            }

            fn sub(self, other: Self) -> Option<Self> {
                $sub(self, other)
            }

            fn mul(self, other: Self) -> Option<Self> {
                $mul(self, other)
            }

            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    };
}

arithmetic!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize; f32 f64);

#[cold]
fn overflow<T>(value: impl Display) -> String {
    format!("{value} does not fit in `{}`", std::any::type_name::<T>())
}

macro_rules! operators {
    ($($name:ident $symbol:literal)*) => {$(
        pub fn $name<T: Arithmetic>(left: T, right: T) -> Refusable<T> {
            left.$name(right).ok_or_else(|| overflow::<T>(format_args!("{left} {} {right}", $symbol)))
        }
    )*};
}

operators!(add "+" sub "-" mul "*");

/// Unlike `<<`, it also refuses to lose bits.
pub fn shl<T: Arithmetic>(left: T, right: impl TryInto<u8> + Display + Copy) -> Refusable<T> {
    let doubled = right.try_into().ok().and_then(|bits| (0..bits).try_fold(left, |value, _| value.add(value)));
    doubled.ok_or_else(|| overflow::<T>(format_args!("{left} << {right}")))
}

/// The operands of a `/`, `%`, `div_ceil` or `next_multiple_of` that is about to be evaluated.
///
/// They can be of any types. For integers a method call finds the checks here, and for the rest [`NotIntegers`].
pub struct Division<'a, L, R>(pub &'a L, pub &'a R);

impl<L: Integer, R: Integer> Division<'_, L, R> {
    pub fn check_quotient(self) -> Refusable {
        self.check("/", i128::checked_div)
    }

    pub fn check_multiple(self) -> Refusable {
        self.check("rounded up to a multiple of", |left, right| {
            left.checked_add(left.wrapping_neg().wrapping_rem_euclid(right))
        })
    }

    fn check(self, operator: &str, result: fn(i128, i128) -> Option<i128>) -> Refusable {
        let Self(left, right) = self;
        match (left.widened(), right.widened()) {
            (_, Some(0)) => Err(format!("{left} {operator} 0 would divide by zero")),
            (Some(a), Some(b)) if result(a, b).is_none_or(|result| L::Value::try_from(result).is_err()) => {
                Err(overflow::<L::Value>(format_args!("{left} {operator} {right}")))
            }
            _ => Ok(()),
        }
    }
}

pub trait NotIntegers: Sized {
    fn check_quotient(self) -> Refusable {
        Ok(())
    }

    fn check_multiple(self) -> Refusable {
        Ok(())
    }
}

impl<L, R> NotIntegers for Division<'_, L, R> {}

/// An integer, or a reference to one.
pub trait Integer: Display {
    type Value: TryFrom<i128>;

    fn widened(&self) -> Option<i128>;
}

impl<T: Integer> Integer for &T {
    type Value = T::Value;

    fn widened(&self) -> Option<i128> {
        T::widened(self)
    }
}

/// A length that the GPU works out too.
#[inline]
pub fn narrow<T>(len: impl FnOnce() -> Refusable<T>) -> Refusable<T> {
    len().map_err(|overflow| overflow + "; write `as u64` after one of its terms")
}

/// A term of any other length.
#[inline]
pub fn wide(term: impl Integer) -> Refusable<i128> {
    term.widened().ok_or_else(|| overflow::<i128>(term))
}

pub fn div_ceil(left: i128, right: i128) -> Refusable<i128> {
    Division(&left, &right).check_quotient()?;
    Ok(left / right + i128::from(left % right > 0))
}

/// A term of a budget. Budgets are worked out in `f64`, so that `12 * n` cannot overflow.
pub fn real(value: impl Arithmetic) -> f64 {
    value.to_f64()
}
