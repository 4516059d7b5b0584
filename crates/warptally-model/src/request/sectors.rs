//! The sectors that L1 counts for one request to global or local memory.
//!
//! Results are remembered by pattern, so a rule must give the same answer when every address moves by 128 bytes. The
//! one exception is the expected value for an atomic whose lanes are out of order, which repeats every 2 MiB.

use warptally_core::{Kind, Op, Policy, SECTOR_BYTES, Space, WARP_SIZE, lanes};

use super::{LINE_BYTES, Sorted};
use crate::Estimate;

/// L1 has four banks of tags. Each bit of a line's bank is the parity of these bits of its number, on Hopper.
const TAG_BANK_BITS: [u64; 2] = [0b11_1010_1011_0101, 0b01_0101_1101_1010];

pub fn sectors(op: Op, mask: u32, addresses: &[u64; WARP_SIZE], sorted: &Sorted) -> Estimate {
    if op.space == Space::Local {
        return Estimate::exact(local(op, mask, addresses));
    }
    match (op.kind, op.policy) {
        (Kind::Atomic | Kind::Reduction, _) => atomic(op, mask, addresses, sorted),
        (_, Policy::AsyncCopyBypassL1) => bypassing_copy(mask, addresses, sorted),
        _ => Estimate::exact(sorted.distinct(SECTOR_BYTES)),
    }
}

/// `cp.async.cg` counts, for each line that it reads, the sectors of shared memory that it fills. Those are not known
/// here: the expected value is for neighbouring lanes filling one together, as they do in a plain or swizzled tile.
fn bypassing_copy(mask: u32, addresses: &[u64; WARP_SIZE], sorted: &Sorted) -> Estimate {
    let pairs = std::array::from_fn(|lane| addresses[lane] / LINE_BYTES * LINE_BYTES + lane as u64 / 2);
    let lines = sorted.chunk_by(|a, b| a / LINE_BYTES == b / LINE_BYTES);
    let low = lines.map(|line| line.len().div_ceil(2) as u64).sum();
    Estimate { expected: Sorted::active(mask, &pairs).distinct(1), low, high: sorted.len() as u64 }
}

/// Local memory interleaves the lanes word by word: one word of eight neighbouring lanes is a sector.
fn local(op: Op, mask: u32, addresses: &[u64; WARP_SIZE]) -> u64 {
    let pieces = std::array::from_fn(|lane| (addresses[lane] / 4).wrapping_mul(4) + lane as u64 / 8);
    Sorted::active(mask, &pieces).distinct(1) * u64::from(op.width).div_ceil(4)
}

/// [`in_turns`] is exact for Hopper and a buffer that starts at a multiple of its size or of 2 MiB. The range holds
/// whichever lines share a tag bank, and so for any other buffer.
fn atomic(op: Op, mask: u32, addresses: &[u64; WARP_SIZE], sorted: &Sorted) -> Estimate {
    if may_be_combined(op, sorted) {
        return Estimate { expected: 1, low: 1, high: sorted.len() as u64 };
    }
    let mut stalled = [0; WARP_SIZE];
    let mut stalls = 0;
    // For each place in a line: the first address there, and whether another has followed it.
    let mut places = [None; LINE_BYTES as usize / 2];
    for address in lanes(mask).map(|lane| addresses[lane]) {
        let (first, is_mixed) = places[place(address)].get_or_insert((address, false));
        *is_mixed |= *first != address;
        stalled[stalls] = address / SECTOR_BYTES;
        stalls += usize::from(*is_mixed);
    }
    let (mut low, mut high) = (0, 0);
    for sector in sorted.chunk_by(|a, b| a / SECTOR_BYTES == b / SECTOR_BYTES) {
        let most_hit = sector.chunk_by(|a, b| a == b).map(<[u64]>::len).max().unwrap_or(0);
        let may_wait = stalled[..stalls].iter().filter(|&&stalled| stalled == sector[0] / SECTOR_BYTES).count();
        low += most_hit as u64;
        high += sector.len().min(most_hit + may_wait) as u64;
    }
    // With whole lines one after another, the first lanes that wait are always those of the line being served.
    let line_of = |lane: usize| addresses[lane] / LINE_BYTES;
    let line_changes = lanes(mask).zip(lanes(mask).skip(1)).filter(|&(a, b)| line_of(a) != line_of(b)).count() as u64;
    if low == high || line_changes + 1 == sorted.distinct(LINE_BYTES) {
        return Estimate::exact(low);
    }
    Estimate { expected: in_turns(mask, addresses), low, high }
}

/// Where ptxas can prove that all lanes have one address, it has one lane make most integer atomics for the warp.
pub(super) fn may_be_combined(op: Op, sorted: &Sorted) -> bool {
    !matches!(op.policy, Policy::CompareAndSwap | Policy::FloatAtomic | Policy::Uncombined)
        && sorted.first() == sorted.last()
}

/// Each tag bank serves its lanes in turns. In a turn, each place in a line goes to the first waiting lane that wants
/// it, in whatever line. Of those lanes, the ones in the first waiting lane's line are sent, a sector at a time.
fn in_turns(mask: u32, addresses: &[u64; WARP_SIZE]) -> u64 {
    let mut banks = [0_u32; 4];
    for lane in lanes(mask) {
        let [low, high] = TAG_BANK_BITS.map(|bits| ((addresses[lane] / LINE_BYTES) & bits).count_ones() as usize % 2);
        banks[2 * high + low] |= 1 << lane;
    }
    let mut sent = 0;
    for mut waiting in banks {
        while waiting != 0 {
            let line = addresses[waiting.trailing_zeros() as usize] / LINE_BYTES;
            let (mut taken, mut sectors) = (0_u64, 0_u8);
            for lane in lanes(waiting) {
                let address = addresses[lane];
                if taken >> place(address) & 1 == 0 && address / LINE_BYTES == line {
                    waiting &= !(1 << lane);
                    sectors |= 1 << (address % LINE_BYTES / SECTOR_BYTES);
                }
                taken |= 1 << place(address);
            }
            sent += u64::from(sectors.count_ones());
        }
    }
    sent
}

/// No atomic is narrower than two bytes.
fn place(address: u64) -> usize {
    (address % LINE_BYTES / 2) as usize
}

#[cfg(test)]
mod tests {
    use warptally_core::{Fill, Scalar};

    use super::*;

    #[test]
    fn millions_of_random_atomics_take_what_an_h100_counted() {
        // histogram_global/256 and ticket/64k of the ground truth.
        for (kind, bound, measured) in [(Kind::Reduction, 256, 5_931_062), (Kind::Atomic, 65_536, 8_375_666)] {
            let op = Op::plain(Space::Global, kind, 4);
            let warp = |warp: u64| {
                let mut keys = [0_u64; WARP_SIZE];
                Fill::Below { bound, seed: 0 }.write(Scalar::U64, 32 * warp, bytemuck::cast_slice_mut(&mut keys));
                let addresses = keys.map(|key| 4 * key);
                let count = sectors(op, u32::MAX, &addresses, &Sorted::active(u32::MAX, &addresses));
                assert!(count.holds(count.expected));
                count.expected
            };
            assert_eq!((0..1 << 18).map(warp).sum::<u64>(), measured);
        }
    }
}
