//! One thread's way into the [`Footprints`]. It gathers marks first, as each that all threads see costs an atomic.

use warptally_core::Kind;

use crate::footprint::{Footprints, GROUP_LINES, Side};

const GROUP_BITS: u32 = 14;
const PART_BITS: u32 = 9;
/// How many parts wait on their way out, while the host loads what they will change.
const LEAVING: usize = 16;

/// Its marks are sure to be in the footprints only once it has been dropped.
pub struct Marker<'a> {
    footprints: &'a Footprints,
    /// Keys are numbers of groups, or of lines, with the side in the lowest bit.
    groups: Box<[(u64, u64); 1 << GROUP_BITS]>,
    parts: Box<[(u64, u128); 1 << PART_BITS]>,
    leaving: [(u64, u128); LEAVING],
    next_leaving: usize,
}

impl<'a> Marker<'a> {
    pub fn new(footprints: &'a Footprints) -> Self {
        let (groups, parts) =
            (vec![(0, 0); 1 << GROUP_BITS].try_into().expect("it has that length"), Box::new([(0, 0); _]));
        Self { footprints, groups, parts, leaving: [(0, 0); _], next_leaving: 0 }
    }

    /// `line` is an address over [`LINE_BYTES`](warptally_core::LINE_BYTES).
    #[inline(always)]
    pub fn mark(&mut self, kind: Kind, line: u64, bytes: u128) {
        self.mark_side(line << 1 | u64::from(kind != Kind::Load), bytes);
        if matches!(kind, Kind::Atomic | Kind::Reduction) {
            self.mark_side(line << 1, bytes);
        }
    }

    #[inline(always)]
    fn mark_side(&mut self, key: u64, bytes: u128) {
        if bytes != u128::MAX {
            let part = &mut self.parts[slot(key, PART_BITS)];
            if part.0 != key {
                let old = std::mem::replace(part, (key, bytes));
                return self.send_part(old);
            }
            part.1 |= bytes;
            if part.1 != u128::MAX {
                return;
            }
        }
        let (line, side) = (key >> 1, key & 1);
        let key = (line / GROUP_LINES) << 1 | side;
        let group = &mut self.groups[slot(key, GROUP_BITS)];
        if group.0 != key {
            send_group(self.footprints, std::mem::replace(group, (key, 0)));
        }
        group.1 |= 1 << (line % GROUP_LINES);
    }

    #[inline(never)]
    fn send_part(&mut self, part: (u64, u128)) {
        // A part that became whole is in its group.
        if part.1 == 0 || part.1 == u128::MAX {
            return;
        }
        if let Some((bitmap, line)) = self.footprints.locate(side(part.0), part.0 >> 1) {
            bitmap.prefetch(line);
        }
        self.next_leaving = (self.next_leaving + 1) % LEAVING;
        insert_part(self.footprints, std::mem::replace(&mut self.leaving[self.next_leaving], part));
    }
}

impl Drop for Marker<'_> {
    fn drop(&mut self) {
        self.groups.iter().for_each(|&group| send_group(self.footprints, group));
        let parts = self.parts.iter().chain(&self.leaving).filter(|part| part.1 != u128::MAX);
        parts.for_each(|&part| insert_part(self.footprints, part));
    }
}

#[inline]
fn insert_part(footprints: &Footprints, (key, bytes): (u64, u128)) {
    if let Some((bitmap, line)) = footprints.locate(side(key), key >> 1).filter(|_| bytes != 0) {
        bitmap.insert(line, bytes);
    }
}

#[inline(never)]
fn send_group(footprints: &Footprints, (key, lines): (u64, u64)) {
    if let Some((bitmap, first)) = footprints.locate(side(key), (key >> 1) * GROUP_LINES).filter(|_| lines != 0) {
        bitmap.insert_lines(first, lines);
    }
}

#[inline]
fn side(key: u64) -> Side {
    Side::BOTH[key as usize & 1]
}

#[inline]
fn slot(key: u64, bits: u32) -> usize {
    (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - bits)) as usize
}

#[cfg(test)]
mod tests {
    use warptally_core::{Buffer, Fill, Placement, Scalar, buffer_address};

    use super::*;
    use crate::footprint::{Extent, fetched_with, touched_sectors};
    use crate::hash::mix;

    #[test]
    fn marks_of_any_shape_add_up_to_their_union() {
        const LINES: u64 = 3000;
        let (name, element, placement) = ("x".into(), Scalar::U32, Placement::Device);
        let buffer = Buffer { name, element, len: 32 * LINES, fill: Fill::Zeros, upload: false, placement };
        for widths in [&[128][..], &[4, 64, 128], &[1, 2, 16, 128]] {
            let (mut footprints, mut union) =
                (Footprints::new(std::slice::from_ref(&buffer)), [0_u128; LINES as usize]);
            let mut marker = Marker::new(&footprints);
            for draw in (0..6000).map(mix) {
                let (line, width) = (draw % (LINES + 50), widths[(draw >> 20) as usize % widths.len()]);
                let bytes = u128::MAX >> (128 - width) << ((draw >> 40) % (128 / width) * width);
                marker.mark(Kind::Store, buffer_address(0) / 128 + line, bytes);
                union.get_mut(line as usize).into_iter().for_each(|known| *known |= bytes);
            }
            drop(marker);
            let pieces = |size| union.map(|it| 32 * fetched_with(touched_sectors(it), size).count_ones());
            let [bytes, sector_bytes, fetched_bytes] =
                [union.map(u128::count_ones), pieces(32), pieces(64)].map(|all| all.iter().sum::<u32>().into());
            let sides = footprints.extents(64)[0];
            assert_eq!(sides.read, Extent::default());
            assert_eq!(sides.written, Extent { bytes, sector_bytes, fetched_bytes, ..sides.written });
        }
    }
}
