//! What `x[i]` becomes inside a kernel. The macro calls a method, and the type of `x` picks the meaning:
//! an access for a handle, and plain indexing for a local array.

use core::ops::{Deref, DerefMut, Index, IndexMut};

use crate::access::{Access, Readable, Updatable, Writable};
use crate::backend::Mark;
use crate::instruction::{Form, Hint};
use crate::{Element, Handle};

/// An integer that can index a handle or a local array. A negative one is out of bounds.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an index", label = "expected an integer")]
pub trait Subscript: Copy {
    #[doc(hidden)]
    fn position(self) -> u64;
}

macro_rules! subscripts {
    ($($ty:ty)*) => {$(
        impl Subscript for $ty {
            #[inline(always)]
            fn position(self) -> u64 {
                self as u64
            }
        }
    )*};
}

subscripts!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize);

/// What stands between the brackets. `key` makes any integer a `usize`, and leaves the rest to [`OtherKey`].
pub struct Key<I>(pub I);

impl<I: Subscript> Key<I> {
    #[inline(always)]
    pub fn key(self) -> usize {
        self.0.position() as usize
    }
}

pub trait OtherKey<I> {
    fn key(self) -> I;
}

impl<I> OtherKey<I> for Key<I> {
    #[inline(always)]
    fn key(self) -> I {
        self.0
    }
}

/// An index with its place in the kernel. Only the macro makes one, so no access escapes the model.
#[derive(Clone, Copy)]
pub struct Marked<I> {
    mark: Mark,
    index: I,
    form: Form,
}

impl Marked<u64> {
    #[inline(always)]
    pub fn new(mark: Mark, index: impl Subscript) -> Self {
        Self { mark, index: index.position(), form: Form::Fetch }
    }
}

impl<I> Marked<I> {
    /// For brackets, which other types than handles take too.
    #[inline(always)]
    pub fn keyed(mark: Mark, index: I) -> Self {
        Self { mark, index, form: Form::Fetch }
    }

    #[inline(always)]
    pub fn with_form(self, form: Form) -> Self {
        Self { form, ..self }
    }
}

/// An integer index, written in a `#[kernel]` or `#[device]` function.
#[diagnostic::on_unimplemented(
    message = "this access is in code that warptally cannot see",
    label = "the model could not count this",
    note = "give a helper function `#[device]`; in place of a macro, write a closure or a `#[device]` function"
)]
pub trait MarkedIndex: Copy {
    fn mark(self) -> Mark;
    fn position(self) -> u64;
    fn form(self) -> Form;
}

impl<I: Subscript> MarkedIndex for Marked<I> {
    #[inline(always)]
    fn mark(self) -> Mark {
        self.mark
    }

    #[inline(always)]
    fn position(self) -> u64 {
        self.index.position()
    }

    #[inline(always)]
    fn form(self) -> Form {
        self.form
    }
}

/// Nothing implements this. It puts our own words on `handle[i]` where the macro has not rewritten it.
#[diagnostic::on_unimplemented(
    message = "this access is in code that warptally cannot see",
    label = "the model could not count this",
    note = "give a helper function `#[device]`; in place of a macro, write a closure or a `#[device]` function",
    note = "for part of a buffer write `x.slice(start, len)`; if `x` is declared `mut`, write `x.load(i).method()`"
)]
pub trait Visible {
    fn never() -> !;
}

impl<T, A: Visible, I> Index<I> for Handle<T, A> {
    type Output = T;

    fn index(&self, _: I) -> &T {
        A::never()
    }
}

impl<T, A: Visible, I> IndexMut<I> for Handle<T, A> {
    fn index_mut(&mut self, _: I) -> &mut T {
        A::never()
    }
}

/// Nothing implements this either.
#[diagnostic::on_unimplemented(
    message = "an element of a buffer cannot be borrowed mutably, or changed in any part but a field",
    label = "this needs a reference into the buffer",
    note = "copy it out, change the copy and store it: `let mut v = x[i]; …; x[i] = v;`"
)]
pub trait Lent {}

/// Nor this.
#[diagnostic::on_unimplemented(
    message = "a row cannot be stored whole",
    label = "this is a row of the buffer",
    note = "store its elements one by one, or declare the buffer with `Vector<T, N>` in place of `[T; N]`"
)]
pub trait WholeRow {
    fn never(&self) -> !;
}

/// A temporary that stands where a local array would give a reference.
pub struct Copied<T>(T);

impl<T> Deref for Copied<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// What [`Lent`] would lend.
pub struct Unreachable<T>(Copied<T>);

impl<T> Deref for Unreachable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Unreachable<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.0
    }
}

#[doc(hidden)]
impl<T: Element, A: Access> Handle<T, A> {
    #[inline(always)]
    pub fn index_read(self, index: Marked<impl Subscript>) -> Copied<T>
    where
        A: Readable,
    {
        Copied(self.load(index))
    }

    #[inline(always)]
    pub fn index_write(self, index: Marked<impl Subscript>, value: T)
    where
        A: Writable,
    {
        self.store(index, value);
    }

    #[inline(always)]
    pub fn index_update(self, index: Marked<impl Subscript>, change: impl FnOnce(&mut T))
    where
        A: Updatable,
    {
        let mut value = self.load_with(index, Hint::Plain);
        change(&mut value);
        self.store_with(index, value, Hint::Plain);
    }

    #[inline(always)]
    pub fn field_write<F: Element>(self, index: Marked<impl Subscript>, field: impl FnOnce(&mut T) -> &mut F, value: F)
    where
        A: Writable,
    {
        self.field(index, field).index_write(Marked::new(index.mark, 0), value);
    }

    #[inline(always)]
    pub fn field_update<F: Element>(
        self,
        index: Marked<impl Subscript>,
        field: impl FnOnce(&mut T) -> &mut F,
        change: impl FnOnce(&mut F),
    ) where
        A: Updatable,
    {
        self.field(index, field).index_update(Marked::new(index.mark, 0), change);
    }

    /// One field of one element, as a buffer by itself. The compiler folds the search for its offset.
    #[inline(always)]
    fn field<F: Element>(self, index: Marked<impl Subscript>, field: impl FnOnce(&mut T) -> &mut F) -> Handle<F, A> {
        // SAFETY: zeros are a valid element.
        let mut sample: T = unsafe { core::mem::zeroed() };
        let offset = core::ptr::from_mut(field(&mut sample)).addr().wrapping_sub((&raw const sample).addr());
        let fits = offset < size_of::<T>() && size_of::<F>() <= size_of::<T>() - offset;
        assert!(fits && F::WIDTH <= T::WIDTH, "this field is not inside the element");
        Handle::part(self.checked(index.mark, index.position(), "store").offset(offset as u64, 1), 1)
    }

    pub fn index_part(self, index: Marked<impl Subscript>) -> Unreachable<T>
    where
        T: Lent,
    {
        Unreachable(Copied(self.load_with(index, Hint::Plain)))
    }
}

/// Indexing a handle of rows touches no memory: it gives a handle of that row.
#[doc(hidden)]
impl<T, const N: usize, A: Access> Handle<[T; N], A> {
    #[inline(always)]
    pub fn index_read(self, index: Marked<impl Subscript>) -> Copied<Handle<T, A>> {
        Copied(Handle::part(self.checked(index.mark, index.position(), "use"), N as u64))
    }

    #[inline(always)]
    pub fn index_part(self, index: Marked<impl Subscript>) -> Copied<Handle<T, A>> {
        self.index_read(index)
    }

    pub fn index_write<V: WholeRow>(self, _: Marked<impl Subscript>, value: V) {
        value.never()
    }
}

/// An array, a slice, or a type of the author's own.
pub trait LocalArray<I>: Index<I> {
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn index_read(&self, index: Marked<I>) -> &Self::Output {
        &self[index.index]
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn index_part(&mut self, index: Marked<I>) -> &mut Self::Output
    where
        Self: IndexMut<I>,
    {
        &mut self[index.index]
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn index_write(&mut self, index: Marked<I>, value: Self::Output)
    where
        Self: IndexMut<I, Output: Sized>,
    {
        *self.index_part(index) = value;
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn index_update(&mut self, index: Marked<I>, change: impl FnOnce(&mut Self::Output))
    where
        Self: IndexMut<I>,
    {
        change(self.index_part(index));
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn field_write<F>(&mut self, index: Marked<I>, field: impl FnOnce(&mut Self::Output) -> &mut F, value: F)
    where
        Self: IndexMut<I>,
    {
        *field(self.index_part(index)) = value;
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn field_update<F>(
        &mut self,
        index: Marked<I>,
        field: impl FnOnce(&mut Self::Output) -> &mut F,
        change: impl FnOnce(&mut F),
    ) where
        Self: IndexMut<I>,
    {
        change(field(self.index_part(index)));
    }
}

impl<C: Index<I> + ?Sized, I> LocalArray<I> for C {}
