//! What an access asks of the caches, beyond its data.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(C)]
pub struct Hints {
    pub l1: L1Hint,
    pub l2: L2Hint,
    pub fetch: FetchHint,
}

impl Hints {
    pub const NONE: Self = Self { l1: L1Hint::Normal, l2: L2Hint::Normal, fetch: FetchHint::Piece };

    /// With no cache policy, what L1 is told to drop soon, L2 drops first too.
    pub const fn of_l1(l1: L1Hint) -> Self {
        let l2 =
            if matches!(l1, L1Hint::EvictFirst | L1Hint::NoAllocate) { L2Hint::EvictFirst } else { L2Hint::Normal };
        Self { l1, l2, ..Self::NONE }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum L1Hint {
    Normal,
    /// `.cs` and `L1::evict_first`.
    EvictFirst,
    EvictLast,
    /// `.lu` and `L1::no_allocate`: it can hit, but brings no line in.
    NoAllocate,
    /// `.cg`.
    Bypass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum L2Hint {
    Normal,
    EvictFirst,
    EvictLast,
}

/// What L2 reads from DRAM when it misses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FetchHint {
    /// The GPU's own piece, and `.L2::64B`.
    Piece,
    /// `.L2::128B`.
    Line,
    /// `.L2::256B`.
    TwoLines,
}
