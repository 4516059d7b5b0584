//! Handles: the only way to a kernel's memory. They copy values in and out, and never lend a reference.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use self::access::{Access, GlobalMemory, Readable, Writable};
use crate::backend::{self, Mark, Place};
use crate::element::is_valid;
use crate::indexing::MarkedIndex;
use crate::instruction::Hint;
use crate::{Element, Item, Subscript, Vector};

/// Global memory that the kernel only reads.
pub type In<T> = Handle<T, access::Input>;
/// Global memory that the kernel only writes.
pub type Out<T> = Handle<T, access::Output>;
/// Global memory that the kernel reads and writes.
pub type InOut<T> = Handle<T, access::InputOutput>;
/// Global memory that the kernel reaches only through atomic operations.
pub type Atomic<T> = Handle<T, access::Atomics>;
/// A block's shared memory: static from `shared_array!`, or dynamic as a parameter with `#[len]`.
pub type Shared<T> = Handle<T, access::BlockShared>;

/// A run of items in global or shared memory. Write it as [`In`], [`Out`], [`InOut`], [`Atomic`] or [`Shared`].
///
/// Inside `#[kernel]` and `#[device]` functions, `handle[i]` loads and `handle[i] = v` stores.
pub struct Handle<T, A> {
    pub(crate) start: Place,
    pub(crate) len: u64,
    pub(crate) item: PhantomData<(*mut T, A)>,
}

/// What each kind of handle allows, for helpers that are generic over them.
pub mod access {
    use crate::instruction::Space;

    pub trait Access: 'static + sealed::Sealed {
        #[doc(hidden)]
        const SPACE: Space;
        #[doc(hidden)]
        const IS_INPUT: bool;
        #[doc(hidden)]
        const IS_OUTPUT: bool;
        #[doc(hidden)]
        const IS_ATOMIC: bool;
    }

    #[diagnostic::on_unimplemented(
        message = "this buffer cannot be read",
        label = "a load",
        note = "declare it `InOut<_>`; read an `Atomic<_>` with `atomic_load`"
    )]
    pub trait Readable: Access {}

    #[diagnostic::on_unimplemented(
        message = "this buffer cannot be written",
        label = "a store",
        note = "declare it `Out<_>` or `InOut<_>`; write an `Atomic<_>` with `atomic_store`"
    )]
    pub trait Writable: Access {}

    #[diagnostic::on_unimplemented(
        message = "this buffer cannot be both read and written",
        label = "a load and then a store",
        note = "declare it `InOut<_>`; change an `Atomic<_>` with `atomic_add` and the like"
    )]
    pub trait Updatable: Access {}

    #[diagnostic::on_unimplemented(
        message = "this buffer has no atomic operations",
        label = "an atomic operation",
        note = "declare it `Atomic<_>`"
    )]
    pub trait AtomicMemory: Access {}

    #[diagnostic::on_unimplemented(
        message = "this needs global memory",
        label = "shared memory has no cache",
        note = "index shared memory plainly, as in `tile[i]`"
    )]
    pub trait GlobalMemory: Access {}

    macro_rules! kinds {
        ($($name:ident: $space:ident, $input:literal, $output:literal, $atomic:literal, $($allows:ident)*;)*) => {$(
            pub enum $name {}
            impl sealed::Sealed for $name {}
            impl Access for $name {
                const SPACE: Space = Space::$space;
                const IS_INPUT: bool = $input;
                const IS_OUTPUT: bool = $output;
                const IS_ATOMIC: bool = $atomic;
            }
            $(impl $allows for $name {})*
        )*};
    }

    kinds! {
        Input: Global, true, false, false, GlobalMemory Readable;
        Output: Global, false, true, false, GlobalMemory Writable;
        InputOutput: Global, true, true, false, GlobalMemory Readable Writable Updatable;
        Atomics: Global, true, true, true, GlobalMemory AtomicMemory;
        BlockShared: Shared, false, false, false, Readable Writable Updatable AtomicMemory;
    }

    mod sealed {
        pub trait Sealed {}
    }
}

/// A handle, as the type of a parameter with `#[len]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a buffer",
    label = "it has `#[len]`",
    note = "write `In<T>`, `Out<T>`, `InOut<T>`, `Atomic<T>` or `Shared<T>`"
)]
pub trait Buffer: Copy + 'static {
    type Item: Item;
    type Access: Access;

    /// # Safety
    /// `start` has `len` items in the right space, aligned to their width, for as long as the kernel runs.
    unsafe fn new(start: Place, len: u64) -> Self;
}

impl<T: Item, A: Access> Buffer for Handle<T, A> {
    type Item = T;
    type Access = A;

    #[inline(always)]
    unsafe fn new(start: Place, len: u64) -> Self {
        Self { start, len, item: PhantomData }
    }
}

/// Where a static shared array starts, given the sizes of those before it.
pub const fn static_shared_offset(earlier: &[usize]) -> usize {
    match earlier {
        [] => 0,
        [rest @ .., last] => (static_shared_offset(rest) + *last).next_multiple_of(16),
    }
}

impl<T, A> Clone for Handle<T, A> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, A> Copy for Handle<T, A> {}

impl<T, A: Access> Handle<T, A> {
    #[doc(hidden)]
    pub const IS_ATOMIC: bool = A::IS_ATOMIC;

    /// The number of items.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len as usize
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The `len` items from `start` on.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn slice(self, start: impl Subscript, len: impl Subscript) -> Self {
        let (start, len) = (start.position(), len.position());
        if start > self.len || len > self.len - start {
            backend::bad_slice(self.start, start, len, self.len);
        }
        Self::part(self.start.offset(start, size_of::<T>()), len)
    }

    #[inline(always)]
    pub(crate) fn part(start: Place, len: u64) -> Self {
        Self { start: start.into_part(), len, item: PhantomData }
    }

    /// The place of an item, or a fault that calls the access `what`.
    #[inline(always)]
    pub(crate) fn checked(self, mark: Mark, index: u64, what: &'static str) -> Place {
        if index >= self.len {
            backend::out_of_bounds(mark, self.start, what, index, self.len);
        }
        self.start.offset(index, size_of::<T>())
    }

    /// The model checks even the accesses that the GPU does not.
    #[inline(always)]
    fn unchecked(self, mark: Mark, index: u64, what: &'static str) -> Place {
        if backend::CHECKS_EVERYTHING {
            self.checked(mark, index, what)
        } else {
            self.start.offset(index, size_of::<T>())
        }
    }
}

impl<T: Element, A: Access> Handle<T, A> {
    /// The same memory as vectors of `N` elements, without the elements left over at its end.
    ///
    /// It must start at a multiple of the vector's size, as a whole buffer does.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn vectors<const N: usize>(self) -> Handle<Vector<T, N>, A> {
        backend::check_alignment(self.start, Vector::<T, N>::WIDTH);
        Handle::part(self.start, self.len / N as u64)
    }

    /// The same bytes as elements of another type, without those left over at the end. It must start aligned for them.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn cast<U: Element>(self) -> Handle<U, A> {
        const { assert!(size_of::<U>() > 0, "a buffer cannot be viewed as a type of no size") };
        const {
            assert!(
                T::IS_ANY_BITS,
                "a buffer that holds enums cannot be viewed as another type; declare it as integers"
            )
        };
        backend::check_alignment(self.start, U::WIDTH);
        Handle::part(self.start, self.len * size_of::<T>() as u64 / size_of::<U>() as u64)
    }

    /// What `handle[index]` does.
    #[inline(always)]
    pub fn load(self, index: impl MarkedIndex) -> T
    where
        A: Readable,
    {
        self.load_with(index, Hint::Plain)
    }

    /// What `handle[index] = value` does.
    #[inline(always)]
    pub fn store(self, index: impl MarkedIndex, value: T)
    where
        A: Writable,
    {
        self.store_with(index, value, Hint::Plain);
    }

    /// A load that L1 does not keep (`ld.global.cg`).
    #[inline(always)]
    pub fn load_bypass_l1(self, index: impl MarkedIndex) -> T
    where
        A: Readable + GlobalMemory,
    {
        self.load_with(index, Hint::BypassL1)
    }

    /// A load of data that will not be used again (`ld.global.cs`).
    #[inline(always)]
    pub fn load_streaming(self, index: impl MarkedIndex) -> T
    where
        A: Readable + GlobalMemory,
    {
        self.load_with(index, Hint::Streaming)
    }

    /// A store that L1 does not keep (`st.global.cg`).
    #[inline(always)]
    pub fn store_bypass_l1(self, index: impl MarkedIndex, value: T)
    where
        A: Writable + GlobalMemory,
    {
        self.store_with(index, value, Hint::BypassL1);
    }

    /// A store of data that will not be used again soon (`st.global.cs`).
    #[inline(always)]
    pub fn store_streaming(self, index: impl MarkedIndex, value: T)
    where
        A: Writable + GlobalMemory,
    {
        self.store_with(index, value, Hint::Streaming);
    }

    /// A load with no bounds check on the GPU.
    ///
    /// # Safety
    /// `index` is less than the length.
    #[inline(always)]
    pub unsafe fn load_unchecked(self, index: impl MarkedIndex) -> T
    where
        A: Readable,
    {
        // SAFETY: the caller's promise.
        unsafe { Self::read(index.mark(), self.unchecked(index.mark(), index.position(), "load"), Hint::Plain) }
    }

    /// A store with no bounds check on the GPU.
    ///
    /// # Safety
    /// `index` is less than the length.
    #[inline(always)]
    pub unsafe fn store_unchecked(self, index: impl MarkedIndex, value: T)
    where
        A: Writable,
    {
        // SAFETY: the caller's promise.
        unsafe {
            Self::write(index.mark(), self.unchecked(index.mark(), index.position(), "store"), value, Hint::Plain)
        }
    }

    #[inline(always)]
    pub(crate) fn load_with(self, index: impl MarkedIndex, hint: Hint) -> T {
        // SAFETY: the place is checked.
        unsafe { Self::read(index.mark(), self.checked(index.mark(), index.position(), "load"), hint) }
    }

    #[inline(always)]
    pub(crate) fn store_with(self, index: impl MarkedIndex, value: T, hint: Hint) {
        // SAFETY: the place is checked.
        unsafe { Self::write(index.mark(), self.checked(index.mark(), index.position(), "store"), value, hint) }
    }

    /// # Safety
    /// `place` is one of this handle's elements.
    #[inline(always)]
    unsafe fn read(mark: Mark, place: Place, hint: Hint) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        let into = value.as_mut_ptr().cast::<u8>();
        // SAFETY: each piece lies inside both the element and `value`.
        unsafe {
            // Out of a loop that runs once, LLVM would hoist the access, and drop its source line.
            backend::load(mark, A::SPACE, hint, place, T::WIDTH, into);
            if const { size_of::<T>() > T::WIDTH } {
                for start in (T::WIDTH..size_of::<T>()).step_by(T::WIDTH) {
                    backend::load(mark, A::SPACE, hint, place.offset(start as u64, 1), T::WIDTH, into.add(start));
                }
            }
        }
        // SAFETY: the pieces cover it.
        unsafe {
            if !is_valid::<T>(into) {
                backend::invalid_value(mark, place, core::any::type_name::<T>());
            }
            value.assume_init()
        }
    }

    /// # Safety
    /// `place` is one of this handle's elements.
    #[inline(always)]
    unsafe fn write(mark: Mark, place: Place, value: T, hint: Hint) {
        let from = (&raw const value).cast::<u8>();
        // SAFETY: each piece lies inside both the element and `value`, which has no padding.
        unsafe {
            backend::store(mark, A::SPACE, hint, place, T::WIDTH, from);
            if const { size_of::<T>() > T::WIDTH } {
                for start in (T::WIDTH..size_of::<T>()).step_by(T::WIDTH) {
                    backend::store(mark, A::SPACE, hint, place.offset(start as u64, 1), T::WIDTH, from.add(start));
                }
            }
        }
    }
}

impl<T: Element> In<T> {
    /// A load through the read-only path (`ld.global.nc`), which the compilers may move above stores.
    #[inline(always)]
    pub fn load_read_only(self, index: impl MarkedIndex) -> T {
        self.load_with(index, Hint::ReadOnly)
    }

    /// [`Handle::load_read_only`] with no bounds check on the GPU.
    ///
    /// # Safety
    /// `index` is less than the length.
    #[inline(always)]
    pub unsafe fn load_read_only_unchecked(self, index: impl MarkedIndex) -> T {
        // SAFETY: the caller's promise.
        unsafe { Self::read(index.mark(), self.unchecked(index.mark(), index.position(), "load"), Hint::ReadOnly) }
    }
}

impl<T: Element> Shared<T> {
    /// Starts to copy `source[from]` to `self[index]` without passing through registers (`cp.async`).
    ///
    /// The element has 4, 8 or 16 bytes. It may be read once [`crate::pipeline::wait_prior`] has waited for it.
    #[inline(always)]
    pub fn copy_async(self, index: impl MarkedIndex, source: In<T>, from: impl Subscript) {
        const { assert!(T::WIDTH == size_of::<T>() && T::WIDTH >= 4, "`copy_async` moves 4, 8 or 16 bytes") };
        let from = source.checked(index.mark(), from.position(), "load");
        let to = self.checked(index.mark(), index.position(), "store");
        // SAFETY: both places are checked.
        unsafe { backend::copy_async(index.mark(), to, from, T::WIDTH) }
    }
}
