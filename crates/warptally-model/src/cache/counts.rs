//! What a simulation counts for each row, in sampled sectors.

use std::ops::{Index, IndexMut};

#[derive(Clone, Copy)]
pub enum Sectors {
    /// Touched at L1.
    Seen,
    /// Loaded, and missed in L1.
    Missed,
    /// In a piece of DRAM that the launch had not read before; and those of them that were fetched.
    FirstRead,
    FirstFetched,
    Refetched,
    /// Fetched at a hint or by a prefetch, and not asked for while L2 held them.
    Unasked,
    /// Not written by the launch before; and written again after they had gone to DRAM.
    FirstWritten,
    Rewritten,
    /// Left partly written, and so read from DRAM sooner or later.
    Filled,
    /// Lines, not sectors, that were new to the launch.
    NewLines,
    /// From here on, the state at either end of the launch, which does not grow with it.
    /// Left dirty by the launch before, and not overwritten in time.
    Earlier,
    LeftDirty,
    LeftPartial,
}

const ALL: usize = Sectors::LeftPartial as usize + 1;

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts([f64; ALL]);

impl Counts {
    #[inline]
    pub fn add(&mut self, which: Sectors, sectors: u8) {
        const ONES: [f64; 16] = [0., 1., 1., 2., 1., 2., 2., 3., 1., 2., 2., 3., 2., 3., 3., 4.];
        self[which] += ONES[usize::from(sectors & 0xF)];
    }

    pub fn lines_brought_in(&self) -> f64 {
        self[Sectors::NewLines] + self[Sectors::Refetched] / 4.0
    }

    pub fn plus(mut self, other: &Self, times: f64) -> Self {
        for (sum, count) in self.0.iter_mut().zip(other.0) {
            *sum += count * times;
        }
        self
    }

    /// For each count, what `pick` makes of the two.
    pub fn zip(self, other: &Self, pick: fn(f64, f64) -> f64) -> Self {
        Self(std::array::from_fn(|which| pick(self.0[which], other.0[which])))
    }
}

impl Index<Sectors> for Counts {
    type Output = f64;

    fn index(&self, which: Sectors) -> &f64 {
        &self.0[which as usize]
    }
}

impl IndexMut<Sectors> for Counts {
    fn index_mut(&mut self, which: Sectors) -> &mut f64 {
        &mut self.0[which as usize]
    }
}
