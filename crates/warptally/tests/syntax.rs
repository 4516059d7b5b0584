//! Ordinary Rust keeps its meaning when the macro rewrites it.

use warptally::prelude::*;

use crate::first_block;

#[derive(Clone, Copy, Default)]
struct Tally {
    total: u32,
}

impl Tally {
    fn bump(&mut self) {
        self.total += 1;
    }

    #[device]
    fn add_from(&mut self, src: In<u32>, index: u32) -> Option<&mut u32> {
        self.total += src[index.checked_sub(1)?];
        Some(&mut self.total)
    }
}

#[device]
fn double_all(values: &mut [u32]) {
    for index in 0..values.len() {
        values[index] *= 2;
    }
}

#[kernel(block = 1, grid = 1)]
fn local_arrays(#[len(4)] src: In<u32>, #[len(8)] dst: Out<u32>) {
    const LEN: usize = [2, 4][1];
    fn larger(a: u32, b: u32) -> u32 {
        [a, b][usize::from(b > a)]
    }
    let (mut grid, mut tallies, mut order) = ([[0; LEN]; 2], [Tally::default(); 2], [1_u32, 0, 0]);
    grid[1][2] = src[3];
    grid[1][2] += grid[1][2] + 1;
    order[order[1]] = 2;
    (grid[0][0], order[1]) = (src[1], 5);
    double_all(&mut grid[0][..2]);
    core::mem::swap(&mut grid[0][3], &mut order[1]);
    tallies[1_u32].bump();
    tallies[0].total = src[0].pow(2);
    *tallies[1].add_from(src, 3).unwrap() += 100;
    assert!(tallies[1].add_from(src, 0).is_none());
    let borrowed = &src[2];
    let sum: u32 = grid.iter().map(|row| row[0] + row[3]).sum();
    let results = [grid[1][2], order[0], grid[0][0], sum, tallies[0].total, tallies[1].total, *borrowed, larger(3, 4)];
    for (index, result) in results.into_iter().enumerate() {
        dst[index] = result;
    }
}

#[test]
fn local_arrays_and_methods_work_as_ever() {
    let mut dst = [0; 8];
    local_arrays(&[10, 20, 30, 40], &mut dst).run().unwrap();
    assert_eq!(dst, [81, 2, 40, 45, 100, 131, 30, 4]);
}

#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(C)]
struct Point<T> {
    x: T,
    y: T,
    z: T,
}

type Points = InOut<Point<f32>>;

#[kernel(block = 1, grid = 1)]
#[case(only)]
fn narrow_struct(#[len(1)] points: Points) {
    let Point { x, y, z } = points[0];
    points[0] = Point { x: y, y: z, z: x };
}

#[test]
fn a_struct_moves_in_pieces_as_wide_as_its_alignment() {
    let (trace, _) = first_block("narrow_struct/only", &[]);
    let pieces: Vec<_> = trace.warps[0].accesses.iter().map(|access| (access.base % 16, access.op.width)).collect();
    assert_eq!(pieces, [(0, 4), (4, 4), (8, 4)].repeat(2));
    let mut points = [Point { x: 1.0, y: 2.0, z: 3.0 }];
    narrow_struct(&mut points).run().unwrap();
    assert_eq!(points, [Point { x: 2.0, y: 3.0, z: 1.0 }]);
}

macro_rules! elementwise {
    ($name:ident, $operator:tt) => {
        #[kernel(block = 32, grid = n.div_ceil(block.x))]
        fn $name(n: u32, #[len(n)] values: InOut<u32>) {
            const SLOTS: usize = 32;
            let staged = shared_array![u32; SLOTS];
            let t = thread::thread_idx_x();
            staged[t] = 3;
            thread::sync_threads();
            if t < n {
                values[t] $operator staged[31 - t];
            }
        }
    };
}

elementwise!(triple, *=);

#[test]
fn a_macro_can_write_a_whole_kernel() {
    let mut values = [1, 2];
    triple(2, &mut values).run().unwrap();
    assert_eq!(values, [3, 6]);
}

#[kernel(block = 2, grid = 1)]
fn swaps(#[len(6)] keys: InOut<u32>) {
    let i = thread::index_1d();
    let last;
    (keys[i], keys[i + 2]) = (keys[i + 2], keys[i]);
    (_, [last, .., keys[i + 4]]) = ((), [keys[i], 0, 0, keys[i + 4] + 100]);
    keys[i] = last * 10;
}

#[test]
fn elements_can_be_swapped_through_a_tuple() {
    let mut keys = [1, 2, 3, 4, 5, 6];
    swaps(&mut keys).run().unwrap();
    assert_eq!(keys, [30, 40, 1, 2, 105, 106]);
}

#[kernel(block = 1, grid = 1)]
fn short_floats(#[len(2)] halves: InOut<f16>, #[len(2)] brains: InOut<bf16>) {
    halves[0] += halves[1] * halves[1];
    halves[1] = -halves[1] / halves[0];
    if brains[0] > brains[1] {
        brains[0] -= brains[1];
    }
}

#[test]
fn sixteen_bit_floats_round_after_each_operation() {
    let (mut halves, mut brains) = ([2048.0, 3.0].map(f16::from_f32), [512.0, 3.0].map(bf16::from_f32));
    short_floats(&mut halves, &mut brains).run().unwrap();
    // 2,057 and 509 are ties, which go to the even neighbour.
    assert_eq!(halves, [2056.0, -3.0 / 2056.0].map(f16::from_f32));
    assert_eq!(brains[0].to_f32(), 508.0);
}

struct Corner {
    x: u32,
    y: u32,
}

impl core::ops::Index<usize> for Corner {
    type Output = u32;

    fn index(&self, axis: usize) -> &u32 {
        [&self.x, &self.y][axis]
    }
}

impl core::ops::IndexMut<usize> for Corner {
    fn index_mut(&mut self, axis: usize) -> &mut u32 {
        if axis == 0 { &mut self.x } else { &mut self.y }
    }
}

#[kernel(block = 1, grid = 1)]
fn own_types(#[len(11)] bytes: In<u8>, #[len(3)] dst: Out<u32>) {
    let (words, mut corner) = (bytes.cast::<u32>(), Corner { x: 1, y: 2 });
    corner[0] = words[1];
    #[unroll]
    for step in [100, 10] {
        corner[1_u32] += step;
    }
    (dst[0], dst[1], dst[2]) = (corner[0], corner[1], words.len() as u32);
}

#[test]
fn a_type_can_have_its_own_index_and_bytes_can_be_viewed_as_words() {
    let mut dst = [0; 3];
    own_types(&[0, 0, 0, 0, 1, 2, 3, 4, 9, 9, 9], &mut dst).run().unwrap();
    assert_eq!(dst, [0x0403_0201, 112, 2]);
}

#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(C, align(16))]
struct Body {
    mass: f32,
    at: Point<f32>,
}

#[kernel(block = 2, grid = 1)]
#[case(only)]
fn fields(#[len(2)] bodies: InOut<Body>) {
    let i = thread::index_1d();
    bodies[i].at.y = 7.0;
    bodies[i].mass += 0.5;
}

#[test]
fn a_store_to_a_field_moves_only_that_field() {
    let body = |mass, y| Body { mass, at: Point { x: 3.0, y, z: 4.0 } };
    let mut bodies = [body(1.0, 0.0), body(2.0, 0.0)];
    fields(&mut bodies).run().unwrap();
    assert_eq!(bodies, [body(1.5, 7.0), body(2.5, 7.0)]);

    let (trace, _) = first_block("fields/only", &[]);
    let of_second = |access| (warptally_core::locate(trace.address(access, 1)).1, access.op.width);
    assert_eq!(Vec::from_iter(trace.warps[0].accesses.iter().map(of_second)), [(24, 4), (16, 4), (16, 4)]);
}
