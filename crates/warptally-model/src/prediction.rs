//! What the model says of one launch.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warptally_core::{Counter, Dim3, Flops, Op, Resources, Site, WARP_SIZE};

use crate::{Doubts, EarlierWrites, L2Contents, Link, LocalMemory, Occupancy, Plan, Replayed};

/// An expected value and the range in which a measurement must lie. An exact count has all three equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Estimate {
    pub expected: u64,
    pub low: u64,
    pub high: u64,
}

impl Estimate {
    pub const fn exact(value: u64) -> Self {
        Self { expected: value, low: value, high: value }
    }

    pub const fn holds(self, value: u64) -> bool {
        self.low <= value && value <= self.high
    }
}

#[derive(Clone, Debug, Default)]
pub struct Prediction {
    /// Ranges include the measurement's own noise.
    pub counters: BTreeMap<Counter, Estimate>,
    pub doubts: Doubts,
    /// Whether it is of what the GPU runs, and not of PTX or source.
    pub is_machine_code: bool,
    /// As the executor has them.
    pub resources: Resources,
    /// Warp instructions, or their equivalent.
    pub instructions: u64,
    /// One entry for each line, operation and buffer, sorted by them.
    pub sites: Vec<SiteTraffic>,
    /// One entry for each of the launch's buffers, in their order.
    pub buffers: Vec<BufferTraffic>,
    /// Its place in a chain, if it is in one.
    pub link: Option<Link>,
    pub earlier: Vec<EarlierWrites>,
    /// What it leaves in L2, if another launch follows.
    pub l2_after: Option<Arc<L2Contents>>,
    pub flops: Flops,
    pub coverage: Coverage,
    pub plan: Plan,
    pub occupancy: Occupancy,
    pub local_memory: LocalMemory,
    pub replayed: Replayed,
}

/// How much of the launch was run. If that is not all of it, the figures are extrapolated.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub blocks_run: u64,
    pub blocks: u64,
    /// Whether the blocks left out are known to take the same path as blocks that ran.
    pub proven_alike: bool,
    /// Whether the figures past L1 are extrapolated from the first trips of each block's loops.
    pub has_long_blocks: bool,
    /// Whether DRAM's traffic then depends on the order of the later trips.
    pub is_unsettled: bool,
    /// Whether [`crate::Options::keeps_order`] may settle it.
    pub needs_order: bool,
}

impl Coverage {
    pub fn is_extrapolated(&self) -> bool {
        self.blocks_run < self.blocks
    }
}

#[derive(Clone, Debug)]
pub struct SiteTraffic {
    pub site: Site,
    /// The calls that its costliest instruction was inlined at, the innermost first.
    pub callers: Vec<Site>,
    pub op: Op,
    /// `None` outside the launch's buffers: shared and local memory, and a module's variables.
    pub buffer: Option<usize>,
    pub requests: u64,
    /// Active lanes times their width.
    pub lane_bytes: u64,
    /// The distinct bytes of each request, added up.
    pub needed_bytes: u64,
    /// At L1. Zero in shared memory.
    pub sectors: u64,
    /// The sectors if every request's distinct bytes lay side by side, from the start of a sector.
    pub ideal_sectors: u64,
    /// The part of `sectors - ideal_sectors` that is due only to where runs of neighbouring lanes start.
    pub misaligned_sectors: u64,
    /// Zero outside shared memory.
    pub wavefronts: u64,
    /// The wavefronts with no bank conflict.
    pub ideal_wavefronts: u64,
    /// For atomics: lanes whose word a lower lane of the same request has too.
    pub colliding_lanes: u64,
    /// Between L1 and L2, in the direction of the access.
    pub l2_bytes: Estimate,
    pub dram_read_bytes: Estimate,
    /// The drain included.
    pub dram_write_bytes: Estimate,
    /// The first of the requests that were furthest from ideal.
    pub worst: Option<Example>,
}

/// One request, kept to be drawn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Example {
    pub block: Dim3,
    pub warp: u32,
    /// Bytes from the start of the buffer or of shared memory; `None` for an inactive lane.
    pub offsets: [Option<u64>; WARP_SIZE],
}

#[derive(Clone, Debug, Default)]
pub struct BufferTraffic {
    /// Distinct bytes that are loaded or changed by an atomic.
    pub needed_read_bytes: u64,
    /// Distinct bytes that are stored or changed by an atomic.
    pub needed_write_bytes: u64,
    /// Roughly, the offsets between which the blocks that ran read, and wrote.
    pub read_span: [u64; 2],
    pub write_span: [u64; 2],
    pub unsure_read: Unsure,
    pub unsure_write: Unsure,
    pub l2_read_bytes: Estimate,
    pub l2_write_bytes: Estimate,
    /// During the kernel.
    pub dram_read_bytes: Estimate,
    /// During the kernel.
    pub dram_write_bytes: Estimate,
    pub ledger: Ledger,
}

/// By how much extrapolated needed bytes may be off.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unsure {
    pub fewer: u64,
    pub more: u64,
    /// The part of `more` for sampled blocks that went to new data, where how much of it there is was not seen.
    pub unexplained: u64,
}

/// Why a buffer's expected DRAM bytes are not its needed bytes. Both accounts close exactly:
///
/// ```text
/// needed_read + sector_waste + overfetch + prefetched + refetched + fill_reads - resident - host_read = dram_read
/// needed_write + write_padding + rewritten + earlier_writes - left_dirty - host_write = dram_write
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    /// Unneeded bytes of the sectors that are read.
    pub sector_waste: u64,
    /// Unread sectors that DRAM delivers with their neighbours.
    pub overfetch: u64,
    /// Fetched for a prefetch or a hint of size, and not read while L2 held them.
    pub prefetched: u64,
    /// Read again after L2 had dropped them.
    pub refetched: u64,
    /// Read to complete partly written sectors.
    pub fill_reads: u64,
    /// In L2 already: left by an upload or an earlier launch, or written by this kernel before it was read.
    pub resident: u64,
    /// Read from host memory instead.
    pub host_read: u64,
    /// Unwritten bytes of the sectors that are written.
    pub write_padding: u64,
    /// Written back more than once.
    pub rewritten: u64,
    /// Left dirty by an upload or an earlier launch, and written back on top of this kernel's own writes.
    pub earlier_writes: u64,
    /// Still in L2 when the kernel ends: the drain.
    pub left_dirty: u64,
    /// Written to host memory instead.
    pub host_write: u64,
}
