//! What a `cp.async` counts, from where its lanes read and where they write.

use warptally_core::{Kind, LINE_BYTES, Op, OtherHalf, Policy, SECTOR_BYTES, WARP_SIZE, lanes};

use super::Sorted;
use super::banks::{Wavefronts, groups};
use crate::Estimate;

/// What `cp.async.cg` moves for each lane: half a sector.
const HALF: u64 = 16;

pub struct AsyncCopy {
    op: Op,
    from: [u64; WARP_SIZE],
    to: [u64; WARP_SIZE],
    /// Lanes that write and do not read fill in zeros.
    reading: u32,
    writing: u32,
}

/// What one sector from L2 gives to one sector of shared memory.
#[derive(Clone, Copy, PartialEq)]
struct Delivery {
    from: u64,
    to: u64,
    swaps_halves: bool,
    /// A bit for each half that it fills.
    halves: u8,
}

impl AsyncCopy {
    /// From either half.
    pub fn new(op: Op, mask: u32, addresses: &[u64; WARP_SIZE], other: &OtherHalf) -> Self {
        let (own, other) = ((*addresses, mask), (other.addresses.map(u64::from), other.mask));
        let ((from, reading), (to, writing)) = if op.kind == Kind::Load { (own, other) } else { (other, own) };
        Self { op, from, to, reading, writing }
    }

    /// `cp.async.cg` counts, for each line that it reads, the sectors of shared memory that it fills. Also gives the
    /// sectors that L2 sends for those.
    pub fn sectors(&self) -> (u64, u64) {
        let pairs = std::array::from_fn(|lane| (self.from[lane] / LINE_BYTES) << 16 ^ (self.to[lane] / SECTOR_BYTES));
        (Sorted::active(self.reading, &pairs).distinct(1), self.deliveries().len() as u64)
    }

    /// In the order of their first lanes.
    fn deliveries(&self) -> Vec<Delivery> {
        let mut all = Vec::<Delivery>::with_capacity(WARP_SIZE);
        for lane in lanes(self.reading) {
            let (from, to) = (self.from[lane] / HALF, self.to[lane] / HALF);
            let new = Delivery { from: from / 2, to: to / 2, swaps_halves: from % 2 != to % 2, halves: 1 << (to % 2) };
            match all.iter_mut().find(|known| **known == Delivery { halves: known.halves, ..new }) {
                Some(known) => known.halves |= new.halves,
                None => all.push(new),
            }
        }
        all
    }

    /// The ideal leaves out only what bank conflicts in shared memory add.
    pub fn wavefronts(&self) -> Wavefronts {
        match (self.op.policy == Policy::AsyncCopyBypassL1, self.reading == self.writing) {
            (true, true) => {
                let count = self.wavefronts_from_l2();
                Wavefronts { count, ideal: count.expected }
            }
            // With lanes that only write zeros, the counter has been seen to give what a plain store takes.
            (true, false) => self.wavefronts_from_l1(0),
            (false, _) => self.wavefronts_from_l1(self.reading),
        }
    }

    /// A wavefront takes deliveries of one form from one line to one line, through a butterfly network.
    fn wavefronts_from_l2(&self) -> Estimate {
        const SECTORS: u64 = LINE_BYTES / SECTOR_BYTES;
        let form = |it: &Delivery| (it.from / SECTORS, it.to / SECTORS, it.swaps_halves, it.halves);
        let go_together = |a: &Delivery, b: &Delivery| {
            form(a) == form(b) && (a.from ^ b.from).trailing_zeros() == (a.to ^ b.to).trailing_zeros()
        };
        let (mut waiting, mut count) = (self.deliveries(), 0);
        while !waiting.is_empty() {
            let mut taken = Vec::new();
            waiting.retain(|next| {
                let fits = taken.iter().all(|other| go_together(next, other));
                taken.extend(fits.then_some(*next));
                !fits
            });
            count += 1;
        }
        // Lanes that read the same bytes may take more.
        let sources = Sorted::active(self.reading, &self.from);
        let is_distinct = sources.distinct(1) == sources.len() as u64;
        Estimate { expected: count, low: count, high: if is_distinct { count } else { sources.len() as u64 } }
    }

    /// Lanes conflict in the banks that they read in L1, as in those that they write. Where a group has conflicts of
    /// both kinds, the order in which it settles them is not known.
    fn wavefronts_from_l1(&self, reading: u32) -> Wavefronts {
        let width = u64::from(self.op.width);
        let busiest = |mask: u32, addresses: &[u64; WARP_SIZE]| {
            let mut askers = [0; WARP_SIZE];
            lanes(mask).for_each(|lane| askers[(addresses[lane] % LINE_BYTES / width) as usize] += 1);
            askers.into_iter().fold(1, u64::max)
        };
        let mut sum = Wavefronts { count: Estimate::exact(0), ideal: 0 };
        for group in groups((LINE_BYTES / width) as usize, self.writing) {
            let (reads, writes) = (busiest(group & reading, &self.from), busiest(group, &self.to));
            sum.count.expected += reads.max(writes);
            sum.count.low += reads.max(writes);
            sum.count.high += (reads * writes).min(group.count_ones().into());
            sum.ideal += reads;
        }
        sum
    }
}
