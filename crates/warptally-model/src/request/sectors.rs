//! The sectors that L1 counts for one request to global or local memory.
//!
//! Results are remembered by pattern, so a rule must give the same answer when every address moves by 128 bytes. The
//! one exception is the expected value for an atomic whose lanes are out of order, which repeats every 2 MiB.

use warptally_core::{Kind, LINE_BYTES, Op, Policy, SECTOR_BYTES, Space, WARP_SIZE, lanes};

use super::Sorted;
use crate::Estimate;
use crate::host::with_wide_instructions;

/// L1 has four banks of tags. Each bit of a line's bank is the parity of these bits of its number, on Hopper.
const TAG_BANK_BITS: [u64; 2] = [0b11_1010_1011_0101, 0b01_0101_1101_1010];

/// No atomic is narrower than two bytes.
const PLACES: usize = LINE_BYTES as usize / 2;

#[inline(always)]
pub fn sectors(op: Op, mask: u32, addresses: &[u64; WARP_SIZE], sorted: &Sorted) -> Estimate {
    if op.space == Space::Local {
        return Estimate::exact(local(op, mask, addresses));
    }
    match (op.kind, op.policy) {
        _ if op.space == Space::Cluster => remote(op, sorted),
        _ if op.policy.is_bulk() || op.is_prefetch() => {
            Estimate::exact(sorted.distinct(SECTOR_BYTES) * u64::from(op.width).div_ceil(SECTOR_BYTES))
        }
        (Kind::Atomic | Kind::Reduction, _) => with_wide_instructions(
            #[inline(always)]
            || atomic(op, mask, addresses, sorted),
        ),
        (_, Policy::AsyncCopyBypassL1) => bypassing_copy(mask, addresses, sorted),
        _ => Estimate::exact(sorted.distinct(SECTOR_BYTES)),
    }
}

/// A `cp.async.cg` whose destination is not known. The expected value is for neighbouring lanes filling a sector
/// together, as they do in a plain or swizzled tile.
fn bypassing_copy(mask: u32, addresses: &[u64; WARP_SIZE], sorted: &Sorted) -> Estimate {
    let pairs = std::array::from_fn(|lane| addresses[lane] / LINE_BYTES * LINE_BYTES + lane as u64 / 2);
    let lines = sorted.chunk_by(|a, b| a / LINE_BYTES == b / LINE_BYTES);
    let low = lines.map(|line| line.len().div_ceil(2) as u64).sum();
    Estimate { expected: Sorted::active(mask, &pairs).distinct(1), low, high: sorted.len() as u64 }
}

/// What another block's shared memory gets, and sends back.
fn remote(op: Op, sorted: &Sorted) -> Estimate {
    match op.kind {
        Kind::Load => Estimate::exact(sorted.distinct(SECTOR_BYTES)),
        Kind::Atomic | Kind::Reduction if !op.policy.is_bulk() => {
            // A sector goes once for each lane of its busiest word, and gets a reply. Lanes may also wait for others.
            let sectors = sorted.chunk_by(|a, b| a / SECTOR_BYTES == b / SECTOR_BYTES);
            let turns: usize = sectors.filter_map(|it| it.chunk_by(u64::eq).map(<[_]>::len).max()).sum();
            let most =
                if sorted.distinct(LINE_BYTES) == 1 || is_dense(sorted, op.width) { turns } else { sorted.len() };
            Estimate { expected: 2 * turns as u64, low: 2 * turns as u64, high: 2 * most as u64 }
        }
        _ => remote_store(op, sorted),
    }
}

fn is_dense(sorted: &Sorted, width: u8) -> bool {
    sorted.windows(2).all(|pair| pair[1] - pair[0] == u64::from(width))
}

/// Each 16 bytes that are written, in whole or in part, count as one. Four or more whole ones in a row, within a line,
/// count as their sectors.
fn remote_store(op: Op, sorted: &Sorted) -> Estimate {
    const PIECE: u64 = 16;
    let (width, mut addresses) = (u64::from(op.width), sorted.to_vec());
    addresses.dedup();
    let (mut whole, mut count) = (Vec::new(), 0);
    for within in addresses.chunk_by(|a, b| a / PIECE == b / PIECE) {
        let (first, pieces) = (within[0] / PIECE, within.len() as u64 * width / PIECE);
        whole.extend(first..first + pieces);
        count += u64::from(pieces == 0);
    }
    let runs = Vec::from_iter(whole.chunk_by(|a, b| a + 1 == *b && b % (LINE_BYTES / PIECE) != 0));
    count += runs
        .iter()
        .map(|run| if run.len() < 4 { run.len() as u64 } else { run[run.len() - 1] / 2 - run[0] / 2 + 1 })
        .sum::<u64>();
    // Several runs in one line may go together.
    let has_gaps = runs.windows(2).any(|pair| pair[0][0] * PIECE / LINE_BYTES == pair[1][0] * PIECE / LINE_BYTES);
    let low = if has_gaps && !op.policy.is_bulk() { sorted.distinct(SECTOR_BYTES) } else { count };
    Estimate { expected: count, low, high: count }
}

/// Local memory interleaves the lanes word by word: one word of eight neighbouring lanes is a sector.
fn local(op: Op, mask: u32, addresses: &[u64; WARP_SIZE]) -> u64 {
    let pieces = std::array::from_fn(|lane| (addresses[lane] / 4).wrapping_mul(4) + lane as u64 / 8);
    Sorted::active(mask, &pieces).distinct(1) * u64::from(op.width).div_ceil(4)
}

/// [`in_turns`] is exact for Hopper and a buffer that starts at a multiple of its size or of 2 MiB. The range holds
/// whichever lines share a tag bank, and so for any other buffer.
#[inline(always)]
fn atomic(op: Op, mask: u32, addresses: &[u64; WARP_SIZE], sorted: &Sorted) -> Estimate {
    if may_be_combined(op, sorted) {
        return Estimate { expected: 1, low: 1, high: sorted.len() as u64 };
    }
    // For each place in a line: the lanes that want it, the latest address there, and whether that has changed.
    let (mut wanting, mut latest, mut mixed, mut stalled) = ([0_u32; PLACES], [0; PLACES], 0_u64, 0);
    let (mut line, mut line_changes) = (u64::MAX, 0);
    for lane in lanes(mask) {
        let (address, place) = (addresses[lane], place(addresses[lane]));
        mixed |= u64::from((wanting[place] != 0) & (latest[place] != address)) << place;
        (wanting[place], latest[place]) = (wanting[place] | 1 << lane, address);
        stalled |= ((mixed >> place) as u32 & 1) << lane;
        line_changes += u64::from(std::mem::replace(&mut line, address / LINE_BYTES) != line);
    }
    let (mut low, mut high) = (0, 0);
    let (mut in_sector, mut at_address, mut most_hit) = (0, 0, 0);
    for (index, &address) in sorted.iter().enumerate() {
        (in_sector, at_address) = (in_sector + 1, at_address + 1);
        most_hit = at_address.max(most_hit);
        let next = sorted.get(index + 1).copied().unwrap_or(!address);
        at_address *= u32::from(next == address);
        if next / SECTOR_BYTES != address / SECTOR_BYTES {
            let may_wait =
                if in_sector > most_hit { stalled & lanes_with(addresses, address, SECTOR_BYTES) } else { 0 };
            (low, high) =
                (low + u64::from(most_hit), high + u64::from(in_sector.min(most_hit + may_wait.count_ones())));
            (in_sector, most_hit) = (0, 0);
        }
    }
    // With whole lines one after another, the first lanes that wait are always those of the line being served.
    if low == high || line_changes == sorted.distinct(LINE_BYTES) {
        return Estimate::exact(low);
    }
    Estimate { expected: in_turns(mask, addresses, &wanting), low, high }
}

/// The lanes, active or not, that lie in the same aligned `unit` of bytes as `address`.
#[inline(always)]
fn lanes_with(addresses: &[u64; WARP_SIZE], address: u64, unit: u64) -> u32 {
    let mut mask = 0;
    for (lane, other) in addresses.iter().enumerate() {
        mask |= u32::from(other / unit == address / unit) << lane;
    }
    mask
}

/// Where ptxas can prove that all lanes have one address, it has one lane make most integer atomics for the warp.
pub(super) fn may_be_combined(op: Op, sorted: &Sorted) -> bool {
    !matches!(op.policy, Policy::CompareAndSwap | Policy::FloatAtomic | Policy::Uncombined)
        && sorted.first() == sorted.last()
}

/// Each tag bank serves its lanes in turns. In a turn, each place in a line goes to the first waiting lane that wants
/// it, in whatever line. Of those lanes, the ones in the first waiting lane's line are sent, a sector at a time.
#[inline(always)]
fn in_turns(mask: u32, addresses: &[u64; WARP_SIZE], wanting: &[u32; PLACES]) -> u64 {
    let mut banks = [0_u32; 4];
    for lane in lanes(mask) {
        let bit = |index: usize| ((addresses[lane] / LINE_BYTES) & TAG_BANK_BITS[index]).count_ones() as usize % 2;
        banks[2 * bit(1) + bit(0)] |= 1 << lane;
    }
    let mut sent = 0;
    for mut waiting in banks {
        while waiting != 0 {
            let (before, mut sectors) = (waiting, 0_u8);
            for lane in lanes(before & lanes_with(addresses, addresses[before.trailing_zeros() as usize], LINE_BYTES)) {
                let has_place = (wanting[place(addresses[lane])] & before).trailing_zeros() as usize == lane;
                waiting &= !(u32::from(has_place) << lane);
                sectors |= u8::from(has_place) << (addresses[lane] % LINE_BYTES / SECTOR_BYTES);
            }
            sent += u64::from(sectors.count_ones());
        }
    }
    sent
}

#[inline(always)]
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
