//! Which bytes of global memory a bulk copy moves, row by row.

use warptally_core::{SECTOR_BYTES, TensorMap};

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
}

/// The bytes of a whole box.
pub fn box_bytes(map: &TensorMap) -> u64 {
    (1..map.dims.len()).map(|axis| u64::from(side(map, axis))).product::<u64>() * u64::from(row_bytes(map))
}

/// The innermost dimension has no element stride.
fn row_bytes(map: &TensorMap) -> u32 {
    map.box_dims[0] * map.element.size() as u32
}

fn side(map: &TensorMap, axis: usize) -> u32 {
    map.box_dims[axis].div_ceil(map.element_strides[axis])
}

/// Appends the parts of a box's rows that are inside the tensor. Gives the sectors of the whole box.
pub fn rows(address: u64, map: &TensorMap, corner: &[i64], rows: &mut Vec<Row>) -> u64 {
    let (size, whole) = (map.element.size() as i64, row_bytes(map));
    let end = (corner[0] + i64::from(map.box_dims[0])).min(map.dims[0] as i64);
    let (skipped, bytes) = ((corner[0].max(0) - corner[0]) * size, (end - corner[0].max(0)).max(0) * size);
    let (mut position, mut sectors) = ([0; TensorMap::MAX_RANK], 0);
    for offset in (0..box_bytes(map) as u32).step_by(whole as usize) {
        let (mut start, mut is_inside) = (address.wrapping_add_signed(corner[0] * size), bytes > 0);
        for axis in 1..map.dims.len() {
            let index = corner[axis] + i64::from(position[axis] * map.element_strides[axis]);
            is_inside &= (index as u64) < map.dims[axis];
            start = start.wrapping_add((index as u64).wrapping_mul(map.strides[axis - 1]));
        }
        sectors += Row { address: start, offset, bytes: whole }.sectors();
        if is_inside {
            rows.push(Row {
                address: start.wrapping_add_signed(skipped),
                offset: offset + skipped as u32,
                bytes: bytes as u32,
            });
        }
        for (axis, position) in position.iter_mut().enumerate().take(map.dims.len()).skip(1) {
            *position += 1;
            if *position * map.element_strides[axis] < map.box_dims[axis] {
                break;
            }
            *position = 0;
        }
    }
    sectors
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
        let mut inside = Vec::new();
        assert_eq!(rows(1024, &map, &[4, -1], &mut inside), 3);
        let row = |index: u64, offset| Row { address: 1024 + 48 * index + 16, offset, bytes: 24 };
        assert_eq!(inside, [row(1, 32), row(3, 64)]);
    }
}
