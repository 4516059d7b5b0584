//! An access as bits of 64-byte words, and which accesses conflict.

use warptally_core::{Access, BlockTrace, Kind, Op, Policy, Shape, lanes};

pub const WORD_BYTES: u64 = 64;

/// How an access can meet another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Read,
    Write,
    Atomic,
    CoherentRead,
    CoherentWrite,
}

impl Class {
    pub const COUNT: usize = 5;

    pub fn of(op: Op) -> Self {
        match (op.kind, op.policy) {
            (Kind::Atomic | Kind::Reduction, _) => Self::Atomic,
            (Kind::Load, Policy::Coherent | Policy::BlockCoherent | Policy::Prefetch) => Self::CoherentRead,
            (Kind::Store, Policy::Coherent | Policy::BlockCoherent) => Self::CoherentWrite,
            (Kind::Load, _) => Self::Read,
            (Kind::Store, _) => Self::Write,
        }
    }

    /// The classes that race with this one when nothing orders the two.
    pub fn rivals(self) -> &'static [Class] {
        match self {
            Self::Read => &[Self::Write, Self::Atomic],
            Self::Write => &[Self::Write, Self::Read, Self::Atomic],
            Self::Atomic => &[Self::Write, Self::Read],
            Self::CoherentRead | Self::CoherentWrite => &[],
        }
    }
}

/// Calls `visit(word, bits)` so that each byte comes up once for each lane that touches it. The exception is a load
/// that all lanes share, which comes up once.
#[inline]
pub fn for_each_word(trace: &BlockTrace, access: &Access, mut visit: impl FnMut(u64, u64)) {
    let width = u64::from(access.op.width);
    let first = access.mask.trailing_zeros();
    let run = (access.mask >> first).trailing_ones();
    let bytes = match access.shape {
        Shape::Stride(stride) if stride == width as i32 && run == access.mask.count_ones() => width * u64::from(run),
        Shape::Stride(0) if access.op.kind == Kind::Load => width,
        _ => {
            let (mut word, mut bits) = (0, 0);
            for address in lanes(access.mask).map(|lane| trace.address(access, lane)) {
                let lane_bits = u64::MAX >> (WORD_BYTES - width) << (address % WORD_BYTES);
                if bits != 0 && (address / WORD_BYTES != word || bits & lane_bits != 0) {
                    visit(word, std::mem::take(&mut bits));
                }
                (word, bits) = (address / WORD_BYTES, bits | lane_bits);
            }
            return visit(word, bits);
        }
    };
    let mut address = trace.address(access, first as usize);
    let end = address + bytes;
    while address < end {
        let len = (end - address).min(WORD_BYTES - address % WORD_BYTES);
        visit(address / WORD_BYTES, u64::MAX >> (WORD_BYTES - len) << (address % WORD_BYTES));
        address += len;
    }
}

/// The address of the lowest byte in `bits`.
pub fn first_byte(word: u64, bits: u64) -> u64 {
    word * WORD_BYTES + u64::from(bits.trailing_zeros())
}

pub fn lane_touching(trace: &BlockTrace, access: &Access, byte: u64) -> Option<usize> {
    lanes(access.mask).find(|&lane| byte.wrapping_sub(trace.address(access, lane)) < access.op.width.into())
}
