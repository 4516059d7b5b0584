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

#[inline(always)]
pub fn position(index: impl Subscript) -> usize {
    index.position() as usize
}

/// An index with its place in the kernel. Only the macro makes one, so no access escapes the model.
#[derive(Clone, Copy)]
pub struct Marked {
    mark: Mark,
    position: u64,
    form: Form,
}

impl Marked {
    #[inline(always)]
    pub fn new(mark: Mark, index: impl Subscript) -> Self {
        Self { mark, position: index.position(), form: Form::Fetch }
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
    note = "give a helper function `#[device]`; in place of a closure or a macro, write a loop or a `#[device]` function"
)]
pub trait MarkedIndex: Copy {
    fn mark(self) -> Mark;
    fn position(self) -> u64;
    fn form(self) -> Form;
}

#[diagnostic::do_not_recommend]
impl MarkedIndex for Marked {
    #[inline(always)]
    fn mark(self) -> Mark {
        self.mark
    }

    #[inline(always)]
    fn position(self) -> u64 {
        self.position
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
    note = "give a helper function `#[device]`; in place of a closure or a macro, write a loop or a `#[device]` function",
    note = "for part of a buffer write `x.slice(start, len)`; if `x` is declared `mut`, write `x.load(i).method()`"
)]
pub trait Visible {
    fn never(&self) -> !;
}

impl<T, A, I: Visible> Index<I> for Handle<T, A> {
    type Output = T;

    fn index(&self, index: I) -> &T {
        index.never()
    }
}

impl<T, A, I: Visible> IndexMut<I> for Handle<T, A> {
    fn index_mut(&mut self, index: I) -> &mut T {
        index.never()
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
    pub fn index_read(self, index: Marked) -> Copied<T>
    where
        A: Readable,
    {
        Copied(self.load(index))
    }

    #[inline(always)]
    pub fn index_write(self, index: Marked, value: T)
    where
        A: Writable,
    {
        self.store(index, value);
    }

    #[inline(always)]
    pub fn index_update(self, index: Marked, change: impl FnOnce(&mut T))
    where
        A: Updatable,
    {
        let mut value = self.load_with(index, Hint::Plain);
        change(&mut value);
        self.store_with(index, value, Hint::Plain);
    }

    #[inline(always)]
    pub fn field_write<F: Element>(self, index: Marked, field: impl FnOnce(&mut T) -> &mut F, value: F)
    where
        A: Writable,
    {
        self.field(index, field).index_write(Marked { position: 0, ..index }, value);
    }

    #[inline(always)]
    pub fn field_update<F: Element>(
        self,
        index: Marked,
        field: impl FnOnce(&mut T) -> &mut F,
        change: impl FnOnce(&mut F),
    ) where
        A: Updatable,
    {
        self.field(index, field).index_update(Marked { position: 0, ..index }, change);
    }

    /// One field of one element, as a buffer by itself. The compiler folds the search for its offset.
    #[inline(always)]
    fn field<F: Element>(self, index: Marked, field: impl FnOnce(&mut T) -> &mut F) -> Handle<F, A> {
        // SAFETY: any bytes are a valid element.
        let mut sample: T = unsafe { core::mem::zeroed() };
        let offset = core::ptr::from_mut(field(&mut sample)).addr().wrapping_sub((&raw const sample).addr());
        let fits = offset < size_of::<T>() && size_of::<F>() <= size_of::<T>() - offset;
        assert!(fits && F::WIDTH <= T::WIDTH, "this field is not inside the element");
        Handle::part(self.checked(index.mark, index.position, "store").offset(offset as u64, 1), 1)
    }

    pub fn index_part(self, index: Marked) -> Unreachable<T>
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
    pub fn index_read(self, index: Marked) -> Copied<Handle<T, A>> {
        Copied(Handle::part(self.checked(index.mark, index.position, "use"), N as u64))
    }

    #[inline(always)]
    pub fn index_part(self, index: Marked) -> Copied<Handle<T, A>> {
        self.index_read(index)
    }

    pub fn index_write<V: WholeRow>(self, _: Marked, value: V) {
        value.never()
    }
}

/// An array, a slice, or a type of the author's own.
pub trait LocalArray: Index<usize> {
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn index_read(&self, index: Marked) -> &Self::Output {
        &self[index.position as usize]
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn index_part(&mut self, index: Marked) -> &mut Self::Output
    where
        Self: IndexMut<usize>,
    {
        &mut self[index.position as usize]
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn index_write(&mut self, index: Marked, value: Self::Output)
    where
        Self: IndexMut<usize, Output: Sized>,
    {
        *self.index_part(index) = value;
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn index_update(&mut self, index: Marked, change: impl FnOnce(&mut Self::Output))
    where
        Self: IndexMut<usize>,
    {
        change(self.index_part(index));
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn field_write<F>(&mut self, index: Marked, field: impl FnOnce(&mut Self::Output) -> &mut F, value: F)
    where
        Self: IndexMut<usize>,
    {
        *field(self.index_part(index)) = value;
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn field_update<F>(
        &mut self,
        index: Marked,
        field: impl FnOnce(&mut Self::Output) -> &mut F,
        change: impl FnOnce(&mut F),
    ) where
        Self: IndexMut<usize>,
    {
        change(field(self.index_part(index)));
    }
}

impl<C: Index<usize> + ?Sized> LocalArray for C {}
