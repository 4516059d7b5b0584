//! Finds the contents that may steer a kernel as far as its code shows, but do not in this launch.

use std::hash::{Hash, Hasher};

use warptally_core::{BlockTrace, Executor, Fill, Launch, Memory, lanes};
use warptally_ptx::{Kernel, Purpose};
use xxhash_rust::xxh3::Xxh3;

/// Gives zeros to each buffer with which all blocks then make the very same accesses. It runs them all.
pub fn zero_what_is_inert(kernel: &Kernel, launch: &mut Launch) {
    let filled = Vec::from_iter((0..launch.buffers.len()).filter(|&buffer| launch.buffers[buffer].fill != Fill::Zeros));
    let mut captured = Vec::new();
    for buffer in filled {
        let original = launch.clone();
        launch.buffers[buffer].fill = Fill::Zeros;
        // Contents that do steer mostly show it in the first block.
        let is_alike = |blocks: u64, captured: &mut Vec<u64>| {
            if captured.len() < blocks as usize {
                *captured = accesses(kernel, &original, blocks);
            }
            captured.len() >= blocks as usize && accesses(kernel, launch, blocks) == captured[..blocks as usize]
        };
        if ![1, launch.grid.count()].into_iter().all(|blocks| is_alike(blocks, &mut captured)) {
            *launch = original;
        }
    }
}

/// A hash for each of the first blocks, up to any that faults.
fn accesses(kernel: &Kernel, launch: &Launch, blocks: u64) -> Vec<u64> {
    let memory = Memory::new(&launch.buffers);
    let Ok(executor) = kernel.bind(launch, &memory, Purpose::Traffic) else { return Vec::new() };
    let (mut worker, mut trace) = (executor.worker(), BlockTrace::default());
    let run = |block| {
        worker.run_block(launch.grid.position(block), &mut trace).ok()?;
        let mut hash = Xxh3::new();
        for warp in &trace.warps {
            let ends = warp.repeats.iter().flat_map(|repeat| [repeat.first, repeat.nth(repeat.length - 1)]);
            for access in warp.accesses.iter().copied().chain(ends) {
                (access.site.0, access.mask).hash(&mut hash);
                lanes(access.mask).for_each(|lane| trace.address(&access, lane).hash(&mut hash));
            }
            warp.repeats.iter().for_each(|repeat| repeat.length.hash(&mut hash));
        }
        Some(hash.finish())
    };
    (0..blocks).map_while(run).collect()
}
