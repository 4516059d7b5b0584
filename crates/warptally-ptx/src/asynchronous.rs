//! The instructions that start work in the background, and those that wait for it.
//!
//! The interpreter does all such work at once, which is one of the orders that PTX allows. Its events tell the search
//! for hazards what else could have happened.

use warptally_core::{L2Hint, Queue};

use crate::alu::{Func, Ty};

/// A bulk copy. Its sources are at the positions that the constants name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bulk {
    pub route: Route,
    /// Of the tensor, or 0 for a plain run of bytes.
    pub dims: u8,
    /// For a reduction. Without a type, it has the tensor's.
    pub update: Option<(Func, Option<Ty>)>,
    pub l2: L2Hint,
    /// Machine code copies once for a warp, and PTX once for each thread.
    pub is_per_warp: bool,
}

impl Bulk {
    /// The address in shared memory; for [`Route::Across`], the destination's.
    pub const SHARED: usize = 0;
    /// The address in global memory, of the tensor map, or of the source in shared memory.
    pub const OTHER: usize = 1;
    pub const BARRIER: usize = 2;
    /// A bit for each rank that a multicast goes to, or 0.
    pub const RANKS: usize = 3;
    /// The size in bytes, or the box's first coordinate and then its others.
    pub const EXTENT: usize = 4;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// From global to shared memory.
    Load,
    Store,
    /// From the block's shared memory to any of the cluster's.
    Across,
    /// Into L2.
    Prefetch,
}

/// `src[0]` is the barrier's address in the cluster's shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mbarrier {
    /// For `src[1]` arrivals in each phase.
    Init,
    Invalidate,
    /// Expects `src[2]` more bytes, or fewer if that is negative, and then counts `src[1]` arrivals. It gives a state.
    Update {
        /// Whether later phases expect that many arrivals fewer.
        drops: bool,
        /// Whether it takes effect only once the thread's `cp.async` copies have ended.
        after_copies: bool,
    },
    /// Comes before the store of `st.async`, whose bytes an [`Mbarrier::Update`] then takes off.
    CountNextStore,
    /// Whether the latest phase of the parity in bit 31 of `src[1]` has completed.
    Test,
}

impl Mbarrier {
    pub const UPDATE: Self = Self::Update { drops: false, after_copies: false };
    /// An mbarrier counts arrivals and bytes to one less than this.
    pub const LIMIT: u64 = 1 << 20;
    /// A state has the parity of its phase in the top bit and, from this bit on, the limit less the pending count.
    pub const PENDING_SHIFT: u32 = 43;
}

/// What only the order of asynchronous work depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordering {
    Commit(Queue),
    Drain { queue: Queue, pending: u32, reads_only: bool },
    ProxyFence,
}
