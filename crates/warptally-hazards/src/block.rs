//! Hazards within one block, checked from one barrier to the next.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use warptally_core::{Access, BlockTrace, ByteSet, CheckId, Kind, Shape, Space, Sync, SyncKind, WarpTrace, locate};

use crate::hazard::{Key, Sighting, Touch};
use crate::threads::ThreadChecker;
use crate::words::{Class, first_byte, for_each_word, lane_touching};

/// What one warp does between two barriers of the block.
pub struct Stretch<'a> {
    /// The position of `accesses[0]` in the warp's trace.
    pub start: usize,
    pub accesses: &'a [Access],
    pub syncs: &'a [Sync],
}

#[derive(Default)]
pub struct BlockChecker {
    /// For each word, the bytes that this phase writes and those that it updates atomically.
    changed: FxHashMap<u64, [u64; 2]>,
    threads: ThreadChecker,
}

impl BlockChecker {
    /// The first sighting for each kind and pair of sites.
    pub fn check(&mut self, block: u64, trace: &BlockTrace) -> Vec<Sighting> {
        let mut found = BTreeMap::<Key, Sighting>::new();
        let mut report = |sighting: Sighting| _ = found.entry(sighting.key()).or_insert(sighting);
        let mut written = ByteSet::default();
        let mut warps: Vec<_> = trace.warps.iter().map(stretches).collect();
        let mut phase = Vec::with_capacity(warps.len());
        loop {
            phase.clear();
            phase.extend(warps.iter_mut().enumerate().filter_map(|(warp, rest)| Some((warp, rest.next()?))));
            if phase.is_empty() {
                break;
            }
            find_unwritten(block, trace, &phase, &mut written, &mut report);
            let regions = self.overlapping_regions(trace, &phase);
            if regions != 0 {
                self.threads.check(block, trace, &phase, |access| region(trace, access) & regions != 0, &mut report);
            }
        }
        // A read that comes too early for want of a barrier is a race, and saying both would mislead.
        let races = found.keys().filter(|(kind, ..)| *kind == CheckId::SharedRace);
        let racing: Vec<_> = races.flat_map(|&(_, site, rival)| [Some(site), rival]).flatten().collect();
        let is_echo = |it: &Sighting| it.kind == CheckId::UnwrittenShared && racing.contains(&it.access.site);
        found.into_values().filter(|sighting| !is_echo(sighting)).collect()
    }

    /// A quick filter: the regions in which any two conflicting accesses overlap, whichever threads made them.
    fn overlapping_regions(&mut self, trace: &BlockTrace, phase: &[(usize, Stretch)]) -> u64 {
        self.changed.clear();
        let (mut changed, mut overlapping) = (0, 0);
        for access in phase.iter().flat_map(|(_, stretch)| stretch.accesses) {
            let class = Class::of(access.op);
            if matches!(class, Class::Write | Class::Atomic) && access.op.space != Space::Local {
                changed |= region(trace, access);
                for_each_word(trace, access, |word, bits| {
                    let [written, updated] = self.changed.entry(word).or_default();
                    let rivals = *written | if class == Class::Write { *updated } else { 0 };
                    overlapping |= if rivals & bits != 0 { region(trace, access) } else { 0 };
                    *(if class == Class::Write { written } else { updated }) |= bits;
                });
            }
        }
        for (_, Stretch { accesses, .. }) in phase {
            for (index, access) in accesses.iter().enumerate() {
                let may_overlap = region(trace, access) & changed & !overlapping != 0;
                if Class::of(access.op) == Class::Read
                    && may_overlap
                    && !is_updated_in_place(access, &accesses[index..])
                {
                    for_each_word(trace, access, |word, bits| {
                        if self.changed.get(&word).is_some_and(|[written, updated]| (written | updated) & bits != 0) {
                            overlapping |= region(trace, access);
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

/// One bit for shared memory and one for each buffer, some of which share a bit. Local memory has none.
fn region(trace: &BlockTrace, access: &Access) -> u64 {
    let bit = |lane| 2 << (locate(trace.address(access, lane)).0 % 63);
    match (access.op.space, access.shape) {
        (Space::Local | Space::Cluster, _) => 0,
        (Space::Shared, _) => 1,
        (Space::Global, Shape::Stride(_)) => bit(access.mask.trailing_zeros() as usize),
        (Space::Global, Shape::Offsets(_)) => warptally_core::lanes(access.mask).fold(0, |bits, lane| bits | bit(lane)),
    }
}

fn find_unwritten(
    block: u64,
    trace: &BlockTrace,
    phase: &[(usize, Stretch)],
    written: &mut ByteSet,
    report: &mut impl FnMut(Sighting),
) {
    let shared = phase.iter().flat_map(|(warp, stretch)| {
        stretch.accesses.iter().filter(|access| access.op.space == Space::Shared).map(move |access| (*warp, access))
    });
    // Coherent stores can be seen at any time, so they count from the start of the phase.
    for (_, access) in shared.clone().filter(|(_, access)| Class::of(access.op) == Class::CoherentWrite) {
        for_each_word(trace, access, |word, bits| _ = written.insert(word, bits));
    }
    for (warp, access) in shared {
        for_each_word(trace, access, |word, bits| {
            if access.op.kind == Kind::Store {
                written.insert(word, bits);
            } else if bits & !written.word(word) != 0 {
                let address = first_byte(word, bits & !written.word(word));
                let lane = lane_touching(trace, access, address).expect("the byte came from a lane");
                let access = Touch::new(access, block, warp, lane);
                report(Sighting { kind: CheckId::UnwrittenShared, address, access, rival: None });
            }
        });
    }
}

fn stretches(warp: &WarpTrace) -> impl Iterator<Item = Stretch<'_>> {
    let (mut start, mut seen) = (0, 0);
    warp.syncs.split(|sync| sync.kind == SyncKind::Block).map(move |syncs| {
        seen += syncs.len() + 1;
        let end = warp.syncs.get(seen - 1).map_or(warp.accesses.len(), |barrier| barrier.before as usize);
        let start = std::mem::replace(&mut start, end);
        Stretch { start, accesses: &warp.accesses[start..end], syncs }
    })
}
