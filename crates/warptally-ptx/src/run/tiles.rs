//! Which bytes of global memory a bulk copy moves, row by row.

use warptally_core::{LINE_BYTES, SECTOR_BYTES, TensorMap};

use super::product::PIECE;

/// Bytes that lie side by side in global memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub address: u64,
    /// From the start of the box in shared memory, before any swizzle.
    pub offset: u32,
    pub bytes: u32,
}

impl Row {
    pub fn sectors(&self) -> u64 {
        (self.address % SECTOR_BYTES + u64::from(self.bytes)).div_ceil(SECTOR_BYTES)
    }

    /// Cuts it where `place`, which is the address of its first byte in some memory, reaches a new line.
    pub fn cut(self, place: u64) -> impl Iterator<Item = Self> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let bytes =
                (LINE_BYTES as u32 - (place as u32).wrapping_add(done) % LINE_BYTES as u32).min(self.bytes - done);
            let piece = Self { address: self.address + u64::from(done), offset: self.offset + done, bytes };
            done += bytes;
            (bytes > 0).then_some(piece)
        })
    }
}

/// What a copy moves.
#[derive(Default)]
pub struct Tile {
    /// The parts of its rows that are inside the tensor.
    pub rows: Vec<Row>,
    /// The other parts, which a load fills. Their addresses are those in the box.
    pub outside: Vec<Row>,
}

impl Tile {
    pub fn clear(&mut self) {
        self.rows.clear();
        self.outside.clear();
    }

    pub fn add_box(&mut self, address: u64, map: &TensorMap, corner: &[i64]) {
        let (size, whole) = (map.element.size() as i64, row_bytes(map));
        let end = (corner[0] + i64::from(map.box_dims[0])).min(map.dims[0] as i64);
        let (skipped, bytes) = ((corner[0].max(0) - corner[0]) * size, (end - corner[0].max(0)).max(0) * size);
        let mut position = [0; TensorMap::MAX_RANK];
        for offset in (0..box_extent(map) as u32).step_by(pitch(map) as usize) {
            let (mut start, mut is_inside) = (address.wrapping_add_signed(corner[0] * size), bytes > 0);
            for axis in 1..map.dims.len() {
                let index = corner[axis] + i64::from(position[axis] * map.element_strides[axis]);
                is_inside &= (index as u64) < map.dims[axis];
                start = start.wrapping_add((index as u64).wrapping_mul(map.strides[axis - 1]));
            }
            let (before, bytes) = if is_inside { (skipped as u32, bytes as u32) } else { (0, 0) };
            if is_inside {
                self.rows.push(Row { address: start.wrapping_add_signed(skipped), offset: offset + before, bytes });
            }
            if bytes < whole {
                let parts = [(offset, before), (offset + before + bytes, whole - before - bytes)].into_iter();
                let parts = parts.map(|(offset, bytes)| Row { address: offset.into(), offset, bytes });
                self.outside.extend(parts.filter(|part| part.bytes > 0));
            }
            for (axis, position) in position.iter_mut().enumerate().take(map.dims.len()).skip(1) {
                *position += 1;
                if *position * map.element_strides[axis] < map.box_dims[axis] {
                    break;
                }
                *position = 0;
            }
        }
    }

    /// Each line of shared memory takes a request of its own, so a sector that two of them need is moved twice.
    pub fn requests(&self, start: u32) -> impl Iterator<Item = Row> {
        self.rows.iter().flat_map(move |row| row.cut((start + row.offset).into()))
    }

    /// The sectors that a block counts when it gets this as a load. A multicast's packets have a least size.
    pub fn delivered_sectors(&self, start: u32, is_multicast: bool) -> u64 {
        let [least, least_filled] = if is_multicast { [2, 3] } else { [1, 1] };
        let packets = self.requests(start).flat_map(|request| request.cut(request.address));
        let read =
            packets.map(|it| it.sectors().max(if it.bytes.is_multiple_of(PIECE) { least } else { least_filled }));
        // The rest of a row's last piece comes with that.
        let whole_pieces = self.outside.iter().map(|&Row { offset, bytes, .. }| {
            let first = offset.next_multiple_of(PIECE);
            Row { address: first.into(), offset: first, bytes: offset + bytes - first }
        });
        let filled = whole_pieces.flat_map(|part| part.cut(part.address)).map(|it| it.sectors().max(least_filled));
        read.chain(filled).sum()
    }
}

/// The bytes of a whole box.
pub fn box_bytes(map: &TensorMap) -> u64 {
    box_rows(map) * u64::from(row_bytes(map))
}

/// What it spans in shared memory.
pub fn box_extent(map: &TensorMap) -> u64 {
    box_rows(map) * u64::from(pitch(map))
}

fn box_rows(map: &TensorMap) -> u64 {
    (1..map.dims.len()).map(|axis| u64::from(map.box_dims[axis].div_ceil(map.element_strides[axis]))).product()
}

/// The innermost dimension has no element stride.
fn row_bytes(map: &TensorMap) -> u32 {
    map.box_dims[0] * map.element.size() as u32
}

/// A row that is narrower than the swizzle still takes all of its span.
fn pitch(map: &TensorMap) -> u32 {
    row_bytes(map).max(map.swizzle)
}

#[cfg(test)]
mod tests {
    use warptally_core::Scalar;

    use super::*;

    #[test]
    fn a_box_over_two_edges_keeps_its_inside() {
        let map = TensorMap {
            element: Scalar::F32,
            dims: vec![10, 5],
            strides: vec![48],
            box_dims: vec![8, 6],
            element_strides: vec![1, 2],
            swizzle: 0,
            l2_promotion: 0,
            fills_nan: false,
        };
        let mut tile = Tile::default();
        tile.add_box(1024, &map, &[4, -1]);
        let row = |index: u64, offset| Row { address: 1024 + 48 * index + 16, offset, bytes: 24 };
        assert_eq!(tile.rows, [row(1, 32), row(3, 64)]);
        assert_eq!(Vec::from_iter(tile.outside.iter().map(|it| (it.offset, it.bytes))), [(0, 32), (56, 8), (88, 8)]);
    }
}
