//! A GPU's memory, lent to calls.

use std::marker::PhantomData;
use std::ops::Range;

use warptally::{Atomic, Bind, Binding, Element, In, InOut, Item, Out};

/// What the driver aligns an allocation to, and so what kernels expect of a buffer.
const ALIGNMENT: u64 = 256;

/// A buffer on the GPU, or a part of one. `Loan` is the borrow that it stands for.
///
/// Pass it to one call by value, or to several by reference. It may be longer than the parameter's `#[len]`.
pub struct Lent<T, Loan> {
    address: u64,
    bytes: usize,
    loan: PhantomData<(T, Loan)>,
}

impl<T: Item, Loan> Lent<T, Loan> {
    /// A kernel could otherwise leave values in it that are no variant.
    const CHECK_ANY_BITS: () = assert!(
        <T::Element as Element>::IS_ANY_BITS,
        "a buffer that holds enums cannot be lent as another type; allocate it as integers"
    );

    /// The caller has the loan of `len` elements there.
    pub(crate) fn new(address: u64, len: usize) -> Self {
        Self { address, bytes: len * size_of::<T>(), loan: PhantomData }
    }

    /// Only these elements.
    ///
    /// # Panics
    /// If the buffer does not have them.
    pub fn range(self, Range { start, end }: Range<usize>) -> Self {
        assert!(start <= end && end <= self.bytes / size_of::<T>(), "{start}..{end} is not inside the buffer");
        Self::new(self.address + (start * size_of::<T>()) as u64, end - start)
    }

    /// Splits `len` elements of any type off the front of an arena, from the next multiple of 256 bytes on.
    ///
    /// # Panics
    /// If what is left is too short.
    pub fn take<U: Item>(&mut self, len: usize) -> Lent<U, Loan> {
        let () = Self::CHECK_ANY_BITS;
        let start = self.address.next_multiple_of(ALIGNMENT);
        let used = len.saturating_mul(size_of::<U>()).saturating_add((start - self.address) as usize);
        assert!(used <= self.bytes, "this takes {used} bytes of an arena that has {} left", self.bytes);
        (self.address, self.bytes) = (self.address + used as u64, self.bytes - used);
        Lent::new(start, len)
    }

    /// The same bytes as other elements, for types that the driver's crate cannot hold, such as `f32x4` or `bf16`.
    pub fn cast<U: Item>(self) -> Lent<U, Loan> {
        let () = Self::CHECK_ANY_BITS;
        Lent { address: self.address, bytes: self.bytes, loan: PhantomData }
    }

    /// Its device pointer, for copies and for other libraries.
    pub fn address(&self) -> u64 {
        self.address
    }
}

macro_rules! bind {
    ($($handle:ident<T> for $lent:ty $(, $loan:ident)?;)*) => {$(
        impl<'a, T: Item $(, $loan)?> Bind<'a, $handle<T>> for $lent {
            fn bind(self) -> Binding<'a> {
                // SAFETY: the memory is borrowed for `'a`, and uniquely if the kernel can write it.
                unsafe { Binding::device(self.address, self.bytes) }
            }
        }
    )*};
}

bind! {
    In<T> for Lent<T, &'a ()>;
    In<T> for &'a Lent<T, Loan>, Loan;
    Out<T> for Lent<T, &'a mut ()>;
    InOut<T> for Lent<T, &'a mut ()>;
    Atomic<T> for Lent<T, &'a mut ()>;
    Out<T> for &'a mut Lent<T, &mut ()>;
    InOut<T> for &'a mut Lent<T, &mut ()>;
    Atomic<T> for &'a mut Lent<T, &mut ()>;
}
