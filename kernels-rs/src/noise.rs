//! Inputs of both signs for cases. With the default fill, which is positive, sums hide a misplaced term.

use warptally::bf16;

/// Element `index` of a sequence that is spread evenly from −1 to 1.
pub fn signed(sequence: u64, index: usize) -> f32 {
    let mut bits = (index as u64 + (sequence << 40) + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    bits = (bits ^ bits >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    (bits >> 40) as f32 / (1 << 23) as f32 - 1.0
}

/// The same, times `scale`.
pub fn brain(sequence: u64, index: usize, scale: f32) -> bf16 {
    bf16::from_f32(scale * signed(sequence, index))
}
