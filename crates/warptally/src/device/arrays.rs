//! Iterators over arrays whose `next` has no branch.
//!
//! LLVM does not thread jumps for a GPU. So inside another loop, a loop over `core`'s iterator keeps the branch in `next`,
//! is not unrolled, and holds its arrays in local memory. A method call finds the `array_or` for arrays if it fits, and else
//! that of a trait, which does what the author wrote.

use crate::Vector;

pub trait Array: Copy {
    type Item: Copy;
    const LEN: usize;

    fn items(&self) -> &[Self::Item];
}

impl<T: Copy, const N: usize> Array for [T; N] {
    type Item = T;
    const LEN: usize = N;

    #[inline(always)]
    fn items(&self) -> &[T] {
        self
    }
}

impl<T: Copy, const N: usize> Array for Vector<T, N> {
    type Item = T;
    const LEN: usize = N;

    #[inline(always)]
    fn items(&self) -> &[T] {
        &self.0
    }
}

pub struct Walk<A> {
    array: A,
    next: usize,
}

impl<A: Array> Walk<A> {
    #[inline(always)]
    fn next_if(&mut self, is_wanted: bool) -> Option<A::Item> {
        let item = self.array.items()[self.next.min(A::LEN.checked_sub(1)?)];
        let is_taken = is_wanted & (self.next < A::LEN);
        self.next += usize::from(is_taken);
        is_taken.then_some(item)
    }
}

impl<A: Array> Iterator for Walk<A> {
    type Item = A::Item;

    #[inline(always)]
    fn next(&mut self) -> Option<A::Item> {
        self.next_if(true)
    }
}

pub struct Zip<I, A>(I, Walk<A>);

impl<I: Iterator, A: Array> Iterator for Zip<I, A> {
    type Item = (I::Item, A::Item);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let first = self.0.next();
        let second = self.1.next_if(first.is_some());
        first.zip(second)
    }
}

pub struct Items<T>(pub T);

impl<A: Array> Items<A> {
    #[inline(always)]
    pub fn array_or<R>(self, _: impl FnOnce(A) -> R) -> Walk<A> {
        Walk { array: self.0, next: 0 }
    }
}

pub trait OtherItems<T> {
    fn array_or<R>(self, written: impl FnOnce(T) -> R) -> R;
}

impl<T> OtherItems<T> for Items<T> {
    #[inline(always)]
    fn array_or<R>(self, written: impl FnOnce(T) -> R) -> R {
        written(self.0)
    }
}

pub struct Pairs<I, T>(pub I, pub T);

impl<I: Iterator, A: Array> Pairs<I, A> {
    #[inline(always)]
    pub fn array_or<R>(self, _: impl FnOnce(I, A) -> R) -> Zip<I, A> {
        Zip(self.0, Walk { array: self.1, next: 0 })
    }
}

pub trait OtherPairs<I, T> {
    fn array_or<R>(self, written: impl FnOnce(I, T) -> R) -> R;
}

impl<I, T> OtherPairs<I, T> for Pairs<I, T> {
    #[inline(always)]
    fn array_or<R>(self, written: impl FnOnce(I, T) -> R) -> R {
        written(self.0, self.1)
    }
}
