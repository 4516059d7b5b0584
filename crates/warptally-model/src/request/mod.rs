//! What one request costs at L1, and which lines it touches.

mod banks;
mod copies;
#[cfg(test)]
mod recorded;
mod sectors;

use std::ops::Deref;

use warptally_core::{Kind, LINE_BYTES, Op, OtherHalf, Policy, SECTOR_BYTES, Space, WARP_SIZE, lanes};

use self::banks::Wavefronts;
use self::copies::AsyncCopy;
use crate::Estimate;
use crate::host::with_wide_instructions;

/// The counts of one request, or the sum of several. [`crate::SiteTraffic`] says what each means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost([u64; Count::ALL]);

#[derive(Clone, Copy)]
pub enum Count {
    Requests,
    LaneBytes,
    NeededBytes,
    /// Sectors, or wavefronts in shared memory.
    Units,
    MinUnits,
    MaxUnits,
    IdealUnits,
    MisalignedSectors,
    /// What L2 sends for a `cp.async.cg` beyond the sectors that L1 counts.
    ResentSectors,
    CollidingLanes,
}

/// The other half of a `cp.async`.
#[derive(Clone, Copy)]
pub enum Other<'a> {
    /// The request is no copy, or only writes zeros.
    None,
    Known(&'a OtherHalf),
    Unknown,
}

impl Count {
    pub const ALL: usize = Self::CollidingLanes as usize + 1;
}

impl std::ops::Index<Count> for Cost {
    type Output = u64;

    fn index(&self, count: Count) -> &u64 {
        &self.0[count as usize]
    }
}

impl Cost {
    /// What [`Cost::take_part`] leaves out.
    pub const REQUEST: Self = {
        let mut counts = [0; Count::ALL];
        counts[Count::Requests as usize] = 1;
        Self(counts)
    };

    #[inline(always)]
    pub fn of(op: Op, mask: u32, addresses: &[u64; WARP_SIZE], sorted: &Sorted, other: Other) -> Self {
        let (width, active) = (u64::from(op.width), sorted.len() as u64);
        // Each thread has its own local memory, so equal offsets are different bytes.
        let distinct = if op.space == Space::Local { active } else { sorted.distinct(1) };
        let mut resent = 0;
        let (units, ideal, misaligned) = if op.space == Space::Shared {
            let Wavefronts { count, ideal } = match other {
                Other::Known(other) => AsyncCopy::new(op, mask, addresses, other).wavefronts(),
                _ => banks::wavefronts(op, mask, addresses),
            };
            (if let Other::Unknown = other { Estimate { low: 1, high: active, ..count } } else { count }, ideal, 0)
        } else {
            let sectors = match other {
                Other::Known(other) if op.policy == Policy::AsyncCopyBypassL1 => {
                    let (counted, sent) = AsyncCopy::new(op, mask, addresses, other).sectors();
                    resent = sent - counted;
                    Estimate::exact(counted)
                }
                _ => sectors::sectors(op, mask, addresses, sorted),
            };
            let ideal = (distinct * width).div_ceil(SECTOR_BYTES);
            let touched = if op.space == Space::Global { sorted.distinct(SECTOR_BYTES) } else { 0 };
            let aligned = if touched > ideal { aligned_sectors(sorted, width) } else { 0 };
            (sectors, ideal, touched.saturating_sub(ideal.max(aligned)))
        };
        let colliding = if matches!(op.kind, Kind::Atomic | Kind::Reduction) && !op.policy.is_bulk() {
            active - distinct
        } else {
            0
        };
        let Estimate { expected, low, high } = units;
        // Local memory is interleaved by words, and each word is a request.
        let requests = if op.space == Space::Local { width.div_ceil(4) } else { 1 };
        Self([
            requests,
            active * width,
            distinct * width,
            expected,
            low,
            high,
            ideal.min(expected),
            misaligned,
            resent,
            colliding,
        ])
    }

    /// Takes from a global request's cost what the lanes of `mask` add to it, all but the request itself. Atomics and
    /// copies need not cost the sum of their parts, so the last part gets all the sectors that are left.
    pub fn take_part(&mut self, op: Op, mask: u32, addresses: &[u64; WARP_SIZE], is_last: bool) -> Self {
        let sorted = Sorted::active(mask, addresses);
        let mut part = Self::of(op, mask, addresses, &sorted, Other::None);
        // These lanes may have one address, but the request has several, so they are not combined.
        let is_serial = matches!(op.kind, Kind::Atomic | Kind::Reduction) && sorted.distinct(1) == 1;
        for count in [Count::Units, Count::MinUnits, Count::MaxUnits, Count::ResentSectors].map(|count| count as usize)
        {
            let own = if is_serial { sorted.len() as u64 } else { part.0[count] };
            part.0[count] = if is_last { self.0[count] } else { own.min(self.0[count]) };
            self.0[count] -= part.0[count];
        }
        part.0[Count::IdealUnits as usize] = part[Count::IdealUnits].min(part[Count::Units]);
        part.0[Count::Requests as usize] = 0;
        part
    }

    pub fn add(&mut self, other: &Self, times: u64) {
        for (sum, count) in self.0.iter_mut().zip(other.0) {
            *sum = sum.saturating_add(count.saturating_mul(times));
        }
    }

    /// Multiplies by `numerator / denominator`, to the nearest whole number.
    pub fn scaled(&self, numerator: u64, denominator: u64) -> Self {
        let (numerator, denominator) = (u128::from(numerator), u128::from(denominator));
        let scale = |count| (u128::from(count) * numerator + denominator / 2) / denominator;
        Self(self.0.map(|count| scale(count).try_into().unwrap_or(u64::MAX)))
    }

    pub fn units(&self) -> Estimate {
        Estimate { expected: self[Count::Units], low: self[Count::MinUnits], high: self[Count::MaxUnits] }
    }

    pub fn excess(&self) -> u64 {
        self[Count::Units] - self[Count::IdealUnits]
    }
}

/// The sectors that a request would take if each run of adjacent elements began at the start of one.
#[inline(always)]
fn aligned_sectors(sorted: &Sorted, width: u64) -> u64 {
    let (mut sum, mut start) = (0, sorted[0]);
    for (&last, &next) in sorted.iter().zip(&sorted[1..]) {
        let ends = next - last > width;
        sum += u64::from(ends) * (last - start + width).div_ceil(SECTOR_BYTES);
        start = if ends { next } else { start };
    }
    sum + (sorted[sorted.len() - 1] - start + width).div_ceil(SECTOR_BYTES)
}

/// The addresses of a request's active lanes, in rising order.
pub struct Sorted {
    addresses: [u64; WARP_SIZE],
    len: usize,
}

impl Sorted {
    #[inline(always)]
    pub fn active(mask: u32, addresses: &[u64; WARP_SIZE]) -> Self {
        let mut sorted = Self { addresses: [0; WARP_SIZE], len: mask.count_ones() as usize };
        if mask == u32::MAX {
            sorted.addresses = *addresses;
        } else {
            sorted.addresses.iter_mut().zip(lanes(mask)).for_each(|(slot, lane)| *slot = addresses[lane]);
        }
        if !sorted.is_sorted() {
            with_wide_instructions(
                #[inline(always)]
                || sorted.sort(),
            );
        }
        sorted
    }

    /// Counting the smaller addresses has no branches and becomes vector instructions, if they lie within 2 GiB.
    #[inline(always)]
    fn sort(&mut self) {
        let (origin, addresses) = (self.addresses[0].wrapping_sub(1 << 30), &mut self.addresses[..self.len]);
        if addresses.iter().fold(0, |all, address| all | address.wrapping_sub(origin)) >= i32::MAX as u64 {
            return addresses.sort_unstable();
        }
        let (mut keys, mut ranks, mut ranked) = ([0; WARP_SIZE], [0_u32; WARP_SIZE], [0; WARP_SIZE]);
        keys.iter_mut().zip(&*addresses).for_each(|(key, address)| *key = address.wrapping_sub(origin) as i32);
        for &other in &keys[..self.len] {
            // Otherwise the compiler turns the outer loop into vectors, which is far slower.
            let other = std::hint::black_box(other);
            ranks.iter_mut().zip(&keys).for_each(|(rank, &key)| *rank += u32::from(other < key));
        }
        addresses.iter().zip(ranks).for_each(|(&address, rank)| ranked[rank as usize % WARP_SIZE] = address);
        // Equal addresses have one rank, and leave the places after it empty.
        let mut latest = 0;
        for (address, ranked) in addresses.iter_mut().zip(ranked) {
            latest = ranked.max(latest);
            *address = latest;
        }
    }

    /// How many aligned pieces of `unit` bytes the addresses fall in.
    #[inline(always)]
    pub fn distinct(&self, unit: u64) -> u64 {
        let mut count = u64::from(self.len > 0);
        for index in 1..self.len.min(WARP_SIZE) {
            count += u64::from(self.addresses[index - 1] / unit != self.addresses[index] / unit);
        }
        count
    }

    /// Adds each line, counted from `origin`, with a bit for each of its bytes that a lane of `width` bytes touches.
    #[inline(always)]
    pub fn add_lines(&self, width: u8, origin: u64, lines: &mut Vec<(u64, u128)>) {
        let (element, first) = ((1_u128 << width) - 1, lines.len());
        lines.resize(first + self.distinct(LINE_BYTES) as usize, (0, 0));
        let (mut line, mut bytes, mut end) = (u64::MAX, 0, first);
        for address in self.iter() {
            let is_new = std::mem::replace(&mut line, address / LINE_BYTES) != line;
            bytes = element << (address % LINE_BYTES) | if is_new { 0 } else { bytes };
            end += usize::from(is_new);
            lines[end - 1] = (line.wrapping_sub(origin), bytes);
        }
    }
}

impl Deref for Sorted {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        &self.addresses[..self.len]
    }
}
