//! Quick tests that spare most accesses the exact check. They speak of *regions*: one bit for shared memory, and one for
//! each buffer, some of which share a bit.

use rustc_hash::FxHashMap;
use warptally_core::{Access, BlockTrace, Kind, Policy, Shape, Space, lanes, locate};

use crate::words::{Class, for_each_word};

pub const SHARED_REGION: u64 = 1;

#[inline]
pub fn region(trace: &BlockTrace, access: &Access) -> u64 {
    let bit = |lane| 2 << (locate(trace.address(access, lane)).0 % 63);
    match (access.op.space, access.shape) {
        (Space::Local, _) => 0,
        (Space::Shared | Space::Cluster, _) => SHARED_REGION,
        (Space::Global, Shape::Stride(_)) => bit(access.mask.trailing_zeros() as usize),
        (Space::Global, Shape::Offsets(_)) => lanes(access.mask).fold(0, |bits, lane| bits | bit(lane)),
    }
}

/// The regions where a block's barrier does not settle all that came before it: those that are written, and that
/// asynchronous work or another block of the cluster touches.
pub fn unsettled_regions(traces: &[BlockTrace]) -> u64 {
    let (mut written, mut open) = (0, 0);
    for trace in traces {
        for access in trace.warps.iter().flat_map(|warp| &warp.accesses) {
            let op = access.op;
            if op.policy.is_async_copy() || op.policy.is_bulk() || op.policy == Policy::Product {
                open |= region(trace, access);
            } else if op.space == Space::Cluster {
                open |= SHARED_REGION;
            }
            if op.kind != Kind::Load {
                written |= region(trace, access);
            }
        }
    }
    written & if traces.len() > 1 { open | !SHARED_REGION } else { open }
}

#[derive(Default)]
pub struct PhaseFilter {
    /// For each word, the bytes that the phase writes and those that it updates atomically.
    changed: FxHashMap<u64, [u64; 2]>,
}

impl PhaseFilter {
    /// Adds to `overlapping` the regions in which any two conflicting accesses of a phase overlap, whichever threads
    /// made them.
    pub fn overlapping_regions(&mut self, trace: &BlockTrace, phase: &[&[Access]], mut overlapping: u64) -> u64 {
        self.changed.clear();
        let mut changed = 0;
        for access in phase.iter().copied().flatten().filter(|access| access.op.kind != Kind::Load) {
            let (region, is_store) = (region(trace, access), access.op.kind == Kind::Store);
            if region & !overlapping != 0 {
                changed |= region;
                for_each_word(trace, access, |word, bits| {
                    let [written, updated] = self.changed.entry(word).or_default();
                    let rivals = *written | if is_store { *updated } else { 0 };
                    overlapping |= if rivals & bits != 0 { region } else { 0 };
                    *(if is_store { written } else { updated }) |= bits;
                });
            }
        }
        for accesses in phase.iter().filter(|_| changed != 0) {
            for (index, access) in accesses.iter().enumerate().filter(|(_, access)| access.op.kind == Kind::Load) {
                let region = region(trace, access);
                if region & changed & !overlapping != 0 && !is_updated_in_place(access, &accesses[index..]) {
                    for_each_word(trace, access, |word, bits| {
                        if self.changed.get(&word).is_some_and(|[written, updated]| (written | updated) & bits != 0) {
                            overlapping |= region;
                        }
                    });
                }
            }
        }
        overlapping
    }
}

/// If the same lanes soon store where they loaded, whatever overlaps the load overlaps that store too.
fn is_updated_in_place(load: &Access, later: &[Access]) -> bool {
    let place = |access: &Access| (access.base, access.shape, access.mask, access.op.width, access.op.space);
    later.iter().take(8).any(|store| Class::of(store.op) == Class::Write && place(store) == place(load))
}
