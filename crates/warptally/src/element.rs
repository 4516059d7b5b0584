//! The types that can cross between host and GPU: as arguments, and as the elements of buffers.

use crate::{bf16, f8e4m3, f8e5m2, f16};

/// The kind of number that a type is made of, by which inputs are generated and outputs compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Unsigned(usize),
    Signed(usize),
    Float(usize),
    BrainFloat,
    E4m3,
    E5m2,
}

/// One number in an element.
#[derive(Clone, Copy)]
pub struct Field {
    /// Of the element's own field that holds it.
    pub name: &'static str,
    pub offset: usize,
    pub number: Number,
    /// An enum's values.
    pub choices: &'static [i64],
}

pub fn visit_fields<T: Item>(name: &'static str, offset: usize, visit: &mut dyn FnMut(Field)) {
    let starts = (offset..offset + size_of::<T>()).step_by(size_of::<T::Element>().max(1));
    starts.for_each(|start| T::Element::visit_fields(name, start, visit));
}

/// # Safety
/// As many bytes as a `T` has can be read at `bytes`.
#[inline(always)]
pub unsafe fn is_valid<T: Item>(bytes: *const u8) -> bool {
    if T::Element::IS_ANY_BITS {
        return true;
    }
    let mut starts = (0..size_of::<T>()).step_by(size_of::<T::Element>());
    // SAFETY: an item is its elements, side by side.
    starts.all(|start| unsafe { T::Element::is_valid(bytes.add(start)) })
}

/// All that a derived struct asks of a field's type. It comes from one function, so that a wrong type is one error.
pub struct Part {
    pub number: Number,
    pub is_any_bits: bool,
    pub is_valid: unsafe fn(*const u8) -> bool,
    pub visit_fields: fn(&'static str, usize, &mut dyn FnMut(Field)),
}

#[inline(always)]
pub const fn part<T: Item>() -> Part {
    let (number, is_any_bits) = (T::Element::NUMBER, T::Element::IS_ANY_BITS);
    Part { number, is_any_bits, is_valid: is_valid::<T>, visit_fields: visit_fields::<T> }
}

/// The number that all of a struct's fields share, or else plain bytes.
pub const fn common_number(fields: &[Number]) -> Number {
    let mut index = 1;
    while index < fields.len() {
        match (fields[0], fields[index]) {
            (Number::Unsigned(a), Number::Unsigned(b))
            | (Number::Signed(a), Number::Signed(b))
            | (Number::Float(a), Number::Float(b))
                if a == b => {}
            (Number::BrainFloat, Number::BrainFloat) | (Number::E4m3, Number::E4m3) | (Number::E5m2, Number::E5m2) => {}
            _ => return Number::Unsigned(1),
        }
        index += 1;
    }
    fields[0]
}

/// A value that a kernel can take as an argument. Derive it for a `#[repr(C)]` struct, or an enum with no fields.
///
/// # Safety
/// The type holds no address and has the same layout on host and GPU, and `write_bytes` writes a valid value.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a kernel by value",
    label = "not a number, nor a struct of numbers",
    note = "give a struct `#[derive(Clone, Copy, DeviceCopy)]` and `#[repr(C)]`; give a buffer `#[len(…)]`"
)]
pub unsafe trait DeviceCopy: Copy + Send + Sync + 'static {
    /// Set if the type is passed as one number.
    #[doc(hidden)]
    const SCALAR: Option<Number> = None;

    /// Writes the value at the start of `out`, and leaves its padding alone.
    #[doc(hidden)]
    fn write_bytes(&self, out: &mut [u8]);
}

/// A value that a buffer can hold. Derive it for a `#[repr(C)]` struct with no padding, or an enum with no fields.
///
/// # Safety
/// The type has no padding. Zeros are a value, and so is every bit pattern unless it is derived from an enum. `WIDTH`
/// is 1, 2, 4, 8 or 16 and divides its size, which is not 0. A generic type may leave it to its constants to refuse the arguments for which that is false.
#[diagnostic::on_unimplemented(
    message = "a buffer cannot hold `{Self}`",
    label = "not a number, a `Vector` or a struct of them",
    note = "give a struct `#[derive(Clone, Copy, Element)]` and `#[repr(C)]`; store a `bool` as a `u8`"
)]
pub unsafe trait Element: DeviceCopy {
    /// Fails to evaluate if the type has padding at any depth, and so does `WIDTH`. Code that reads an element's bytes
    /// must name one of the two.
    #[doc(hidden)]
    const NUMBER: Number;
    /// Bytes per access. A larger element takes several.
    const WIDTH: usize;
    /// False if it holds an enum.
    #[doc(hidden)]
    const IS_ANY_BITS: bool = true;

    /// # Safety
    /// As many bytes as the element has can be read there.
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn is_valid(_bytes: *const u8) -> bool {
        true
    }

    #[doc(hidden)]
    fn visit_fields(name: &'static str, offset: usize, visit: &mut dyn FnMut(Field)) {
        let size = match Self::NUMBER {
            Number::Unsigned(size) | Number::Signed(size) | Number::Float(size) => size,
            Number::BrainFloat => 2,
            Number::E4m3 | Number::E5m2 => 1,
        };
        let starts = (offset..offset + size_of::<Self>()).step_by(size);
        starts.for_each(|offset| visit(Field { name, offset, number: Self::NUMBER, choices: &[] }));
    }
}

/// What a handle's index counts: an [`Element`], or an array of items, which is a row that is indexed in turn.
#[diagnostic::on_unimplemented(
    message = "a buffer cannot hold `{Self}`",
    label = "not a number, a `Vector` or a struct of them",
    note = "give a struct `#[derive(Clone, Copy, Element)]` and `#[repr(C)]`; store a `bool` as a `u8`"
)]
pub trait Item: Copy + 'static + sealed::Sealed {
    /// The element at the bottom of all rows.
    type Element: Element;
}

#[diagnostic::do_not_recommend]
impl<T: Element> Item for T {
    type Element = T;
}

impl<T: Item, const N: usize> Item for [T; N] {
    type Element = T::Element;
}

mod sealed {
    pub trait Sealed {}
    impl<T: super::Element> Sealed for T {}
    impl<T: Sealed, const N: usize> Sealed for [T; N] {}
}

macro_rules! numbers {
    ($($ty:ty: $number:expr;)*) => {$(
        // SAFETY: a number is its little-endian bytes on both sides.
        unsafe impl DeviceCopy for $ty {
            const SCALAR: Option<Number> = Some($number);

            fn write_bytes(&self, out: &mut [u8]) {
                out[..size_of::<Self>()].copy_from_slice(&self.to_le_bytes());
            }
        }

        // SAFETY: a number has no padding and no invalid values.
        unsafe impl Element for $ty {
            const NUMBER: Number = $number;
            const WIDTH: usize = size_of::<Self>();
        }
    )*};
}

numbers! {
    u8: Number::Unsigned(1);
    u16: Number::Unsigned(2);
    u32: Number::Unsigned(4);
    u64: Number::Unsigned(8);
    usize: Number::Unsigned(8);
    i8: Number::Signed(1);
    i16: Number::Signed(2);
    i32: Number::Signed(4);
    i64: Number::Signed(8);
    isize: Number::Signed(8);
    f16: Number::Float(2);
    bf16: Number::BrainFloat;
    f32: Number::Float(4);
    f64: Number::Float(8);
    f8e4m3: Number::E4m3;
    f8e5m2: Number::E5m2;
}

#[cfg(feature = "half")]
numbers! {
    half::f16: Number::Float(2);
    half::bf16: Number::BrainFloat;
}

const _: () =
    assert!(size_of::<usize>() == 8 && cfg!(target_endian = "little"), "the host must be 64-bit little-endian");

// SAFETY: one byte, 0 or 1, on both sides.
unsafe impl DeviceCopy for bool {
    const SCALAR: Option<Number> = Some(Number::Unsigned(1));

    fn write_bytes(&self, out: &mut [u8]) {
        out[0] = (*self).into();
    }
}

// SAFETY: an array is its elements, side by side.
unsafe impl<T: DeviceCopy, const N: usize> DeviceCopy for [T; N] {
    fn write_bytes(&self, out: &mut [u8]) {
        for (index, value) in self.iter().enumerate() {
            value.write_bytes(&mut out[index * size_of::<T>()..]);
        }
    }
}

#[cfg(not(target_arch = "nvptx64"))]
pub fn bytes_of<T: Item>(items: &[T]) -> &[u8] {
    let _ = T::Element::NUMBER;
    // SAFETY: `NUMBER` has refused padding.
    unsafe { core::slice::from_raw_parts(items.as_ptr().cast(), size_of_val(items)) }
}

/// The bits of an element of at most eight bytes.
#[inline(always)]
pub fn to_bits<T: Element>(value: T) -> u64 {
    const { assert!(size_of::<T>() <= 8, "this operation takes values of at most 8 bytes") };
    let _ = T::NUMBER;
    let mut bits = 0_u64;
    // SAFETY: the element fits, and `NUMBER` has refused padding.
    unsafe { (&raw mut bits).cast::<T>().write_unaligned(value) };
    bits
}

/// The inverse of [`to_bits`]. Bits that are no value, as a shuffle from an idle lane can give, count as zeros.
#[inline(always)]
pub fn from_bits<T: Element>(bits: u64) -> T {
    const { assert!(size_of::<T>() <= 8, "this operation takes values of at most 8 bytes") };
    // SAFETY: the element fits, and zeros are one.
    unsafe {
        let bits = if is_valid::<T>((&raw const bits).cast()) { bits } else { 0 };
        (&raw const bits).cast::<T>().read_unaligned()
    }
}
