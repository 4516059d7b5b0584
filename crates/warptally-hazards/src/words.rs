//! An access as bits of 64-byte words, and which accesses conflict.

use warptally_core::{Access, BlockTrace, Kind, Op, Policy, RANK_SHIFT, Shape, Space, lanes};

pub const WORD_BYTES: u64 = 64;
/// A cluster's shared memory is given the addresses from here on, far above every buffer.
pub const SHARED: u64 = 1 << 63;

/// What to add to an address in a block's trace, so that each byte of the cluster has one address of its own.
#[inline]
pub fn origin(rank: usize, space: Space) -> u64 {
    match space {
        Space::Shared => SHARED + ((rank as u64) << RANK_SHIFT),
        Space::Cluster => SHARED,
        Space::Global | Space::Local => 0,
    }
}

/// The rank and the offset of such an address, if it is in shared memory.
#[inline]
pub fn in_shared(address: u64) -> Option<(usize, u64)> {
    address.checked_sub(SHARED).map(|within| ((within >> RANK_SHIFT) as usize, within % (1 << RANK_SHIFT)))
}

/// How an access can meet another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Read,
    Write,
    Atomic,
    /// Also loads and stores with a memory order.
    VolatileRead,
    VolatileWrite,
    /// A volatile read of a flag, and not of data.
    Poll,
}

impl Class {
    pub const COUNT: usize = 6;

    /// It takes more than the instruction to tell a [`Class::Poll`].
    #[inline]
    pub fn of(op: Op) -> Self {
        match (op.kind, op.policy.is_coherent()) {
            (Kind::Atomic | Kind::Reduction, _) => Self::Atomic,
            (Kind::Load, true) => Self::VolatileRead,
            (Kind::Store, true) => Self::VolatileWrite,
            (Kind::Load, false) => Self::Read,
            (Kind::Store, false) => Self::Write,
        }
    }

    /// The classes that conflict with this one when nothing orders the two.
    #[inline]
    pub fn rivals(self) -> &'static [Class] {
        use Class::*;
        match self {
            Read => &[Write, Atomic, VolatileWrite],
            Write => &[Write, Read, Atomic, VolatileRead, VolatileWrite, Poll],
            Atomic => &[Write, Read],
            VolatileRead => &[Write, VolatileWrite],
            VolatileWrite => &[Write, Read, VolatileRead],
            Poll => &[Write],
        }
    }

    #[inline]
    pub fn is_read(self) -> bool {
        matches!(self, Self::Read | Self::VolatileRead | Self::Poll)
    }

    #[inline]
    pub fn is_volatile(self) -> bool {
        matches!(self, Self::VolatileRead | Self::VolatileWrite | Self::Poll)
    }
}

/// Whether it can set or read a flag.
#[inline]
pub fn is_strong(op: Op) -> bool {
    !matches!(Class::of(op), Class::Read | Class::Write)
}

/// Whether its lanes are pieces of one operation, which all of the warp makes together or one thread makes alone.
#[inline]
pub fn is_collective(op: Op) -> bool {
    matches!(op.policy, Policy::Matrix | Policy::Product) || op.policy.is_bulk()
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

/// The lanes that touch any of a word's `bits`, each with those that it touches.
pub fn lanes_within(trace: &BlockTrace, access: &Access, word: u64, bits: u64) -> impl Iterator<Item = (usize, u64)> {
    let own = u64::MAX >> (WORD_BYTES - u64::from(access.op.width));
    lanes(access.mask).filter_map(move |lane| {
        let address = trace.address(access, lane);
        let touched = own << (address % WORD_BYTES) & bits;
        (address / WORD_BYTES == word && touched != 0).then_some((lane, touched))
    })
}
