//! Short vectors that are loaded and stored in one access.

#![allow(non_camel_case_types)]

use core::ops::{Add, Deref, DerefMut, Div, Mul, Sub};

use crate::element::{Field, Number, is_valid, visit_fields};
use crate::{DeviceCopy, Element, bf16, f16};

/// `N` numbers, of 2, 4, 8 or 16 bytes together, that move in one access. It dereferences to its array.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Vector<T, const N: usize>(pub [T; N]);

pub type f32x2 = Vector<f32, 2>;
pub type f32x4 = Vector<f32, 4>;
pub type f64x2 = Vector<f64, 2>;
pub type u32x2 = Vector<u32, 2>;
pub type u32x4 = Vector<u32, 4>;
pub type i32x4 = Vector<i32, 4>;
pub type u8x4 = Vector<u8, 4>;
pub type u8x16 = Vector<u8, 16>;
pub type f16x2 = Vector<f16, 2>;
pub type f16x8 = Vector<f16, 8>;
pub type bf16x2 = Vector<bf16, 2>;
pub type bf16x8 = Vector<bf16, 8>;

impl<T: Copy, const N: usize> Vector<T, N> {
    #[inline(always)]
    pub fn splat(value: T) -> Self {
        Self([value; N])
    }

    #[inline(always)]
    pub fn map<U>(self, mut f: impl FnMut(T) -> U) -> Vector<U, N> {
        Vector(core::array::from_fn(|lane| f(self.0[lane])))
    }

    /// Combines two vectors, element by element.
    #[inline(always)]
    pub fn zip_with<U: Copy, V>(self, other: Vector<U, N>, mut f: impl FnMut(T, U) -> V) -> Vector<V, N> {
        Vector(core::array::from_fn(|lane| f(self.0[lane], other.0[lane])))
    }
}

impl<T: Copy + Default, const N: usize> Default for Vector<T, N> {
    #[inline(always)]
    fn default() -> Self {
        Self::splat(T::default())
    }
}

impl<T, const N: usize> Deref for Vector<T, N> {
    type Target = [T; N];

    #[inline(always)]
    fn deref(&self) -> &[T; N] {
        &self.0
    }
}

impl<T, const N: usize> DerefMut for Vector<T, N> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T; N] {
        &mut self.0
    }
}

impl<T, const N: usize> IntoIterator for Vector<T, N> {
    type Item = T;
    type IntoIter = core::array::IntoIter<T, N>;

    #[inline(always)]
    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<T, const N: usize> From<[T; N]> for Vector<T, N> {
    #[inline(always)]
    fn from(numbers: [T; N]) -> Self {
        Self(numbers)
    }
}

macro_rules! elementwise {
    ($($operator:ident $method:ident),*) => {$(
        impl<T: Copy + $operator<Output = T>, const N: usize> $operator for Vector<T, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip_with(other, T::$method)
            }
        }
    )*};
}

elementwise!(Add add, Sub sub, Mul mul, Div div);

// SAFETY: it is laid out as its array.
unsafe impl<T: DeviceCopy, const N: usize> DeviceCopy for Vector<T, N> {
    fn write_bytes(&self, out: &mut [u8]) {
        self.0.write_bytes(out);
    }
}

// SAFETY: an array adds no padding, both constants name `T::NUMBER`, and the width is checked here.
unsafe impl<T: Element, const N: usize> Element for Vector<T, N> {
    const NUMBER: Number = T::NUMBER;
    const WIDTH: usize = match size_of::<Self>() {
        size @ (1 | 2 | 4 | 8 | 16) => {
            let _ = T::NUMBER;
            size
        }
        _ => {
            panic!("a `Vector` in memory must have 2, 4, 8 or 16 bytes; for other sizes use rows, as in `In<[f32; 3]>`")
        }
    };
    const IS_ANY_BITS: bool = T::IS_ANY_BITS;

    #[inline(always)]
    unsafe fn is_valid(bytes: *const u8) -> bool {
        // SAFETY: the caller's promise.
        unsafe { is_valid::<[T; N]>(bytes) }
    }

    fn visit_fields(name: &'static str, offset: usize, visit: &mut dyn FnMut(Field)) {
        visit_fields::<[T; N]>(name, offset, visit);
    }
}
