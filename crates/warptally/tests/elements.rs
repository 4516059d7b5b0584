//! Enums, mixed structs, optional buffers and long lengths.

use warptally::prelude::*;
use warptally::{Error, FaultKind};
use warptally_core::Memory;

use crate::{case, source_case};

#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(i16)]
enum Sign {
    Minus = -1,
    Zero,
}

#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Mixed {
    scales: [f16; 2],
    sign: Sign,
}

#[kernel(block = 1, grid = 1)]
#[case(only, n = 5000)]
fn mixed(n: u32, #[len(n)] _src: In<Mixed>) {}

#[test]
fn each_field_is_filled_as_its_own_type() {
    let buffers = case("mixed/only").launch.buffers;
    let bytes = Memory::new(&buffers).all()[0].to_vec();
    let fields = Vec::from_iter(bytes.as_chunks::<2>().0.iter().map(|&field| u16::from_le_bytes(field)));
    assert!(fields.chunks(3).flat_map(|it| &it[..2]).all(|&bits| (0.0..=1.0).contains(&f16::from_bits(bits).to_f32())));
    let count = |sign: Sign| fields.chunks(3).filter(|it| it[2] == sign as u16).count();
    assert!(count(Sign::Minus) + count(Sign::Zero) == 5000 && count(Sign::Zero).abs_diff(2500) < 150);
    // A page can start in the middle of a field.
    let mut part = [0; 9];
    buffers[0].fill.write(buffers[0].element, 4097, &mut part);
    assert_eq!(part, bytes[4097..4106]);
}

#[kernel(block = 1, grid = 1)]
fn decoding(#[len(3)] raw: In<i16>, #[len(1)] dst: Out<Sign>) {
    dst[0] = raw.cast::<Mixed>()[0].sign;
}

#[test]
fn bits_that_are_no_variant_trap() {
    let mut dst = [Sign::Zero];
    decoding(&[7, 7, -1], &mut dst).run().unwrap();
    assert_eq!(dst, [Sign::Minus]);
    let Err(Error::Fault(fault)) = decoding(&[0, 0, 1], &mut dst).run() else { panic!("1 is no sign") };
    assert!(fault.kind == FaultKind::Trap && fault.detail.contains("`raw` are no value of"), "{fault}");
}

#[kernel(block = 1, grid = 1)]
#[case(large, rows = 1 << 18, width = 1 << 15)]
fn long(
    rows: u32,
    width: u32,
    #[len(rows * width / 4096)] _scaled: In<u8>,
    #[len((rows * width + 1).div_ceil(2))] _halved: In<u8>,
    #[len(rows as u64 * width)] _whole: In<u8>,
) {
}

#[kernel(block = 1, grid = 1)]
#[case(large, rows = 1 << 18, width = 1 << 15)]
fn narrow(rows: u32, width: u32, #[len(rows * width)] _whole: In<u8>) {}

#[test]
fn a_length_can_pass_32_bits() {
    let lengths = Vec::from_iter(case("long/large").launch.buffers.iter().map(|buffer| buffer.len));
    assert_eq!(lengths, [1 << 21, (1 << 32) + 1, 1 << 33]);
    assert!(source_case("narrow/large").case(&[]).err().unwrap().ends_with("write `as u64` after one of its terms"));
}

#[cfg(all(feature = "half", feature = "glam"))]
#[test]
fn the_types_of_other_crates_are_elements() {
    #[kernel(block = 1, grid = 1)]
    fn turning(turn: glam::Mat3, #[len(1)] gains: In<half::bf16>, #[len(1)] points: InOut<glam::Vec3>) {
        points[0] = turn * points[0] * gains[0].to_f32();
        points[0].z += points[0][1];
    }
    let (turn, mut points) = (glam::Mat3::from_diagonal(glam::vec3(1.0, 2.0, 3.0)), [glam::Vec3::ONE]);
    turning(turn, &[half::bf16::from_f32(0.5)], &mut points).run().unwrap();
    assert_eq!(points, [glam::vec3(0.5, 1.0, 2.5)]);
}
