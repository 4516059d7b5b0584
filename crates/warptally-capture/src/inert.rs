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

/// A hash for each of the first blocks, up to any that faults. There are none if the order of blocks matters.
fn accesses(kernel: &Kernel, launch: &Launch, blocks: u64) -> Vec<u64> {
    let memory = Memory::new(&launch.buffers);
    let executor = kernel.bind(launch, &memory, Purpose::Traffic).ok();
    // On a GPU, a block can see a flag's first contents, which here an earlier block has always replaced.
    let Some(executor) = executor.filter(|it| !it.blocks_interact()) else { return Vec::new() };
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

#[cfg(test)]
mod tests {
    use warptally_core::{Arg, Buffer, CacheState, Dim3, Placement, Scalar, Value};
    use warptally_ptx::Module;

    use super::*;

    #[test]
    fn flags_that_blocks_wait_on_keep_their_contents() {
        let fill_after = |policy: &str| {
            // Each block sets the flag, and then waits until it is not 99.
            let text = format!(
                ".version 8.0 .target sm_90 .address_size 64
                .visible .entry wait(.param .u64 flag) {{
                    .reg .b64 %at; .reg .b32 %seen; .reg .pred %p;
                    ld.param.u64 %at, [flag]; st{policy}.global.u32 [%at], 1;
                    L: ld{policy}.global.u32 %seen, [%at]; setp.eq.u32 %p, %seen, 99; @%p bra L; ret;
                }}"
            );
            let kernel = Module::parse(&text, "wait.ptx").unwrap().kernel("wait").unwrap();
            let (name, fill) = ("flag".to_owned(), Fill::Bytes(vec![99, 0, 0, 0].into()));
            let mut launch = Launch {
                kernel: "wait".into(),
                grid: Dim3::new(2, 1, 1),
                block: Dim3::new(1, 1, 1),
                dynamic_shared: 0,
                variables: Vec::new(),
                grouping: Default::default(),
                cache: CacheState::Cold,
                args: vec![Arg { name: name.clone(), value: Value::Pointer { buffer: 0, offset: 0 } }],
                buffers: vec![Buffer {
                    name,
                    element: Scalar::U32,
                    len: 1,
                    fill,
                    upload: false,
                    placement: Placement::Device,
                }],
            };
            zero_what_is_inert(&kernel, &mut launch);
            launch.buffers.remove(0).fill
        };
        assert_eq!(fill_after(""), Fill::Zeros);
        assert_ne!(fill_after(".volatile"), Fill::Zeros);
    }
}
