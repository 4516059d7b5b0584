//! The 64 bits that `createpolicy` makes, as ptxas 13.0 encodes them.

use warptally_core::L2Hint;

const NORMAL: u64 = 0x10F0 << 48;
const PRIORITY_SHIFT: u32 = 57;

/// For all of the accesses that have it.
pub fn encode(hint: L2Hint) -> u64 {
    let priority = match hint {
        L2Hint::Normal => 0,
        L2Hint::EvictFirst => 1,
        L2Hint::EvictLast => 2,
    };
    NORMAL | priority << PRIORITY_SHIFT
}

/// Its primary priority. The share of accesses that get that is left out.
pub fn decode(policy: u64) -> L2Hint {
    match policy >> PRIORITY_SHIFT & 3 {
        1 => L2Hint::EvictFirst,
        2 => L2Hint::EvictLast,
        _ => L2Hint::Normal,
    }
}
