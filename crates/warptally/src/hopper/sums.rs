//! A warpgroup's matrix products (`wgmma`).

use super::{Panel, start_of};
use crate::backend;
use crate::instruction::Factors;
use crate::mma::{A, Accumulator, Factor};

/// 64 rows of results, in `FRAGMENTS` fragments of 8 columns: 16 or 32 of them. Warp `w` of the group has rows `16 w` on.
///
/// All 128 threads start each product together, with the same panels. It runs until [`wait_for_products`] has seen it end.
pub struct Sums<const FRAGMENTS: usize> {
    fragments: [Accumulator; FRAGMENTS],
    latest: backend::Ticket,
}

impl<const FRAGMENTS: usize> Sums<FRAGMENTS> {
    pub const ZERO: Self = {
        assert!(FRAGMENTS == 16 || FRAGMENTS == 32, "a warpgroup's sums have 16 or 32 fragments");
        Self { fragments: [Accumulator::ZERO; FRAGMENTS], latest: backend::NO_TICKET }
    };

    /// Starts `a × bᵀ`, whose factors are `PANELS` panels wide. It is added to the sums, or else replaces them.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn multiply_transposed<T: Factor, const PANELS: usize>(
        &mut self,
        a: [Panel<T>; PANELS],
        b: [Panel<T>; PANELS],
        adds: bool,
    ) {
        backend::begin_products();
        for (number, (a, b)) in a.iter().zip(&b).enumerate() {
            let (a, b) = (start_of(*a, 64), start_of(*b, 8 * FRAGMENTS as u32));
            self.step::<T>(Factors::Shared { a, b, column: 0 }, adds || number > 0);
            self.step::<T>(Factors::Shared { a, b, column: 16 }, true);
            self.step::<T>(Factors::Shared { a, b, column: 32 }, true);
            self.step::<T>(Factors::Shared { a, b, column: 48 }, true);
        }
        self.latest = backend::commit_products();
    }

    /// A copy of the results, which no product may still be working on.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn results(&mut self) -> [Accumulator; FRAGMENTS] {
        backend::settle(&mut self.fragments, self.latest);
        self.fragments
    }

    /// Changes them, as before more is added.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn change<R>(&mut self, change: impl FnOnce(&mut [Accumulator; FRAGMENTS]) -> R) -> R {
        // An index that is not constant puts its array in local memory, where no product can work on it.
        let mut copy = self.results();
        let outcome = change(&mut copy);
        self.fragments = copy;
        outcome
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn step<T: Factor>(&mut self, factors: Factors, adds: bool) {
        backend::multiply_in_warpgroup(T::NUMBER, &mut self.fragments, factors, adds);
    }
}

impl Sums<16> {
    /// Starts to add `a × b`. Each warp brings its own 16 rows of `a`, and `b` has 128 rows in two panels side by side.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn add_product<T: Factor>(&mut self, a: &[A<T>; 8], [left, right]: [Panel<T>; 2]) {
        let b = [start_of(left, 128), start_of(right, 128)];
        backend::begin_products();
        macro_rules! steps {
            ($($step:literal)*) => {$(self.step::<T>(Factors::Registers { a: a[$step].0, b, row: 16 * $step }, true);)*};
        }
        steps!(0 1 2 3 4 5 6 7);
        self.latest = backend::commit_products();
    }
}

/// Waits until at most the `PENDING` newest of the warpgroup's products are running.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub fn wait_for_products<const PENDING: u32>() {
    backend::wait_for_products::<PENDING>();
}
