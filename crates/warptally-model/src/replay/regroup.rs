//! Moves a block's threads to other warps.

use rustc_hash::FxHashMap;
use warptally_core::{Access, BlockTrace, Dim3, SyncKind, WARP_SIZE};

use super::rewrite::in_phases;

/// The trace of a `block` whose warps run along y, as they do once x and y have changed places.
pub fn swap_threads(trace: &mut BlockTrace, block: Dim3) {
    // A step is one instruction's nth run in each warp.
    let (mut steps, mut known) = (Vec::<(usize, usize, Vec<Option<Access>>)>::new(), FxHashMap::default());
    for (index, warp) in trace.warps.iter().enumerate() {
        let mut runs = FxHashMap::<_, u32>::default();
        for (position, phase, access) in in_phases(warp) {
            let nth = runs.entry((phase, access.site, access.op)).or_default();
            *nth += 1;
            let step = *known.entry((phase, access.site, access.op, *nth)).or_insert(steps.len());
            if step == steps.len() {
                steps.push((phase, position, vec![None; trace.warps.len()]));
            }
            steps[step].2[index] = Some(access);
        }
    }
    steps.sort_by_key(|&(phase, position, _)| (phase, position));

    let old_thread = |thread: u64| {
        let Dim3 { x, y, z } = swapped(block).position(thread);
        block.linear(Dim3::new(y, x, z)) as usize
    };
    let threads = Vec::from_iter((0..block.count()).map(old_thread));
    let mut new = BlockTrace::default();
    new.reset(trace.warps.len());
    for (warp, threads) in threads.chunks(WARP_SIZE).enumerate() {
        for (phase, _, accesses) in &steps {
            (new.warps[warp].syncs.len()..*phase).for_each(|_| new.warps[warp].sync(SyncKind::Block));
            let (mut addresses, mut mask, mut like) = ([0; WARP_SIZE], 0, None);
            for (lane, thread) in threads.iter().enumerate() {
                if let Some(access) = accesses[thread / WARP_SIZE].filter(|it| it.mask >> (thread % WARP_SIZE) & 1 == 1)
                {
                    addresses[lane] = trace.address(&access, thread % WARP_SIZE);
                    (mask, like) = (mask | 1 << lane, Some(access));
                }
            }
            if let Some(like) = like {
                new.push_lanes(warp, like.site, like.op, mask, &addresses);
            }
        }
    }
    (trace.warps, trace.offsets, trace.other_halves) = (new.warps, new.offsets, new.other_halves);
}

pub fn swapped(Dim3 { x, y, z }: Dim3) -> Dim3 {
    Dim3::new(y, x, z)
}
