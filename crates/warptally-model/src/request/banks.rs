//! The wavefronts that one request to shared memory takes, as the `smsp__sass_*` counters give them.
//!
//! Results are remembered by pattern, so a rule must give the same answer when every address moves by 128 bytes.

use warptally_core::{Kind, Op, Policy, WARP_SIZE, lanes};

use super::Sorted;
use super::sectors::may_be_combined;
use crate::Estimate;

const BANKS: usize = 32;
const BANK_BYTES: u64 = 4;
/// Each success of a compare-and-swap can make every other warp of the block try again.
const MAX_WARPS: u64 = warptally_core::MAX_BLOCK_WARPS as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wavefronts {
    pub count: Estimate,
    /// With no bank conflict.
    pub ideal: u64,
}

/// A warp is served in groups of lanes that ask for 128 bytes together. Each group takes as many wavefronts as its
/// busiest bank has distinct words.
pub fn wavefronts(op: Op, mask: u32, addresses: &[u64; WARP_SIZE]) -> Wavefronts {
    if op.policy.is_bulk() {
        let lines = Sorted::active(mask, addresses).distinct(BANKS as u64 * BANK_BYTES);
        return Wavefronts { count: Estimate::exact(lines), ideal: lines };
    }
    let size = (BANKS * BANK_BYTES as usize / usize::from(op.width)).min(WARP_SIZE);
    if op.kind == Kind::Load && size < WARP_SIZE && !matches!(op.policy, Policy::Matrix | Policy::Product) {
        return wide_load(size, mask, addresses);
    }
    let Busiest { words, askers, groups } = Busiest::sum(size, mask, addresses);
    let range = |low, expected, high| Estimate { expected, low, high };
    let (count, steps) = match (op.kind, op.policy) {
        (Kind::Load | Kind::Store, _) | (_, Policy::Increment) => (Estimate::exact(words), 1),
        // Other atomics take a turn for each lane, even on one word.
        (_, Policy::CompareAndSwap) => (Estimate::exact(2 * askers), 2),
        (_, Policy::Uncombined) => (Estimate::exact(askers), 1),
        // These are loops around a compare-and-swap, except for an exchange of 8 bytes.
        (_, Policy::FloatAtomic) => (range(2 * askers, 2 * askers, 2 * askers * MAX_WARPS), 2),
        _ if op.width == 8 => (range(askers, 2 * askers, 2 * askers * MAX_WARPS), 2),
        _ if may_be_combined(op, &Sorted::active(mask, addresses)) => (range(1, 1, askers), 1),
        // ptxas may find that the operand is 1.
        (Kind::Reduction, _) => (range(words, askers, askers), 1),
        (Kind::Atomic, _) => (Estimate::exact(askers), 1),
    };
    Wavefronts { count, ideal: steps * groups }
}

/// Two groups share one wavefront if neighbouring lanes share their addresses and no bank is wanted twice.
fn wide_load(size: usize, mask: u32, addresses: &[u64; WARP_SIZE]) -> Wavefronts {
    let (mut expected, mut low, mut high, mut ideal) = (0, 0, 0, 0);
    for both in groups(2 * size, mask) {
        let apart = Busiest::sum(size, both, addresses);
        let fits = Busiest::sum(2 * size, both, addresses).words == 1;
        let is_paired = [1, 2].into_iter().any(|distance| shares_with(distance, both, addresses));
        expected += if fits && is_paired { 1 } else { apart.words };
        low += if fits { 1 } else { apart.words };
        high += apart.words;
        ideal += if is_paired { 1 } else { apart.groups };
    }
    // For 16-byte loads with gaps among the active lanes, the counter pairs lanes by a rule that we have not found.
    if 2 * size == WARP_SIZE || mask & mask.wrapping_add(1) == 0 {
        return Wavefronts { count: Estimate::exact(expected), ideal };
    }
    let sorted = Sorted::active(mask, addresses);
    let low = if sorted.first() == sorted.last() { 1 } else { low };
    Wavefronts { count: Estimate { expected, low, high }, ideal }
}

/// The busiest bank of each group, added up over the groups.
#[derive(Default)]
struct Busiest {
    /// By distinct words.
    words: u64,
    /// By lanes.
    askers: u64,
    groups: u64,
}

impl Busiest {
    fn sum(size: usize, mask: u32, addresses: &[u64; WARP_SIZE]) -> Self {
        let mut sum = Self::default();
        for group in groups(size, mask) {
            let (mut words, mut askers, mut last) = ([0_u8; BANKS], [0_u8; BANKS], u64::MAX);
            for word in Sorted::active(group, addresses).iter().map(|address| address / BANK_BYTES) {
                words[word as usize % BANKS] += u8::from(std::mem::replace(&mut last, word) != word);
                askers[word as usize % BANKS] += 1;
            }
            sum.words += u64::from(words.into_iter().fold(0, u8::max));
            sum.askers += u64::from(askers.into_iter().fold(0, u8::max));
            sum.groups += 1;
        }
        sum
    }
}

/// The active lanes of each run of `size` lanes that has any.
pub(super) fn groups(size: usize, mask: u32) -> impl Iterator<Item = u32> {
    let runs = (0..WARP_SIZE).step_by(size).map(move |first| u32::MAX >> (WARP_SIZE - size) << first);
    runs.map(move |run| mask & run).filter(|&group| group != 0)
}

/// Whether every lane has the address of the lane `distance` away, where both are active.
fn shares_with(distance: usize, mask: u32, addresses: &[u64; WARP_SIZE]) -> bool {
    lanes(mask).all(|lane| mask >> (lane ^ distance) & 1 == 0 || addresses[lane] == addresses[lane ^ distance])
}
