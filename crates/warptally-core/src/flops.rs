//! Counts of arithmetic.

use serde::{Deserialize, Serialize};

/// Floating-point operations over all lanes; a fused multiply-add is two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flops {
    pub half: u64,
    pub single: u64,
    pub double: u64,
    /// The rest are those of tensor cores, by the type of their factors: fp8 and 8-bit integers,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub tensor_byte: u64,
    /// `f16` and `bf16`,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub tensor_half: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub tensor_tf32: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub tensor_double: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Flops {
    pub const KINDS: usize = 7;

    /// In the order of the fields.
    pub fn counts(self) -> [u64; Self::KINDS] {
        let Self { half, single, double, tensor_byte, tensor_half, tensor_tf32, tensor_double } = self;
        [half, single, double, tensor_byte, tensor_half, tensor_tf32, tensor_double]
    }

    pub fn of_counts(counts: [u64; Self::KINDS]) -> Self {
        let [half, single, double, tensor_byte, tensor_half, tensor_tf32, tensor_double] = counts;
        Self { half, single, double, tensor_byte, tensor_half, tensor_tf32, tensor_double }
    }

    pub fn tensor(self) -> [u64; 4] {
        [self.tensor_byte, self.tensor_half, self.tensor_tf32, self.tensor_double]
    }

    pub fn total(self) -> u64 {
        self.counts().into_iter().fold(0, u64::saturating_add)
    }

    pub fn add(&mut self, other: Self) {
        let (own, other) = (self.counts(), other.counts());
        *self = Self::of_counts(std::array::from_fn(|kind| own[kind].saturating_add(other[kind])));
    }
}
