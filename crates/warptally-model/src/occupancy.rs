//! How many of a launch's blocks are resident together, and how much L1 they leave.

use warptally_core::{Launch, Resources, WARP_SIZE};

use crate::Profile;

/// An SM has four schedulers, each with a quarter of the registers. Each starts one warp instruction in a cycle.
pub const SCHEDULERS: u64 = 4;
/// Up to this size, a launch's counts and bytes fit in 64 bits with room to spare.
const MAX_THREADS: u128 = 1 << 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Occupancy {
    pub blocks_per_sm: u32,
    /// Blocks resident on the whole GPU.
    pub wave: u64,
    /// What shared memory leaves of an SM's L1.
    pub l1_bytes: u32,
}

/// Why a GPU cannot hold what a launch needs at once, or the model cannot count it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DoesNotFit {
    #[error(
        "a block needs {needed} bytes of shared memory, but `{gpu}` gives it at most {limit}; use a smaller tile or \
         less dynamic shared memory"
    )]
    SharedMemory { gpu: String, needed: u64, limit: u64 },
    #[error("the launch has {threads} threads, but warptally models at most 2^40 ({MAX_THREADS}); use a smaller grid")]
    Threads { threads: u128 },
    #[error(
        "a cooperative launch needs all its {blocks} blocks at once, but `{gpu}` holds at most {limit}; use a smaller grid"
    )]
    Cooperative { gpu: String, blocks: u64, limit: u64 },
}

impl Profile {
    /// Registers are not checked: they may be an estimate. See [`Profile::max_threads`].
    pub fn check(&self, launch: &Launch, resources: Resources) -> Result<(), DoesNotFit> {
        let threads = u128::from(launch.grid.count()) * u128::from(launch.block.count());
        if threads > MAX_THREADS {
            return Err(DoesNotFit::Threads { threads });
        }
        let needed = u64::from(resources.static_shared) + u64::from(launch.dynamic_shared);
        let limit = self.max_shared().saturating_sub(self.shared_reserved_bytes.into());
        if needed > limit {
            return Err(DoesNotFit::SharedMemory { gpu: self.name.clone(), needed, limit });
        }
        if launch.grouping.is_cooperative {
            let (blocks, limit) =
                (launch.grid.count(), self.occupancy(launch, Resources { registers: 0, ..resources }).wave);
            if blocks > limit {
                return Err(DoesNotFit::Cooperative { gpu: self.name.clone(), blocks, limit });
            }
        }
        Ok(())
    }

    /// The most threads that a block can have, with so many registers each.
    pub fn max_threads(&self, registers: u32) -> u64 {
        let warp_registers = u64::from(registers.max(1)).next_multiple_of(8) * WARP_SIZE as u64;
        u64::from(self.registers_per_sm) / SCHEDULERS / warp_registers * SCHEDULERS * WARP_SIZE as u64
    }

    pub fn occupancy(&self, launch: &Launch, resources: Resources) -> Occupancy {
        let warps = launch.warps_per_block() as u64;
        let shared = u64::from(resources.static_shared) + u64::from(launch.dynamic_shared);
        let shared = (shared + u64::from(self.shared_reserved_bytes)).next_multiple_of(128);
        let blocks = u64::from(self.blocks_per_sm)
            .min(u64::from(self.threads_per_sm) / WARP_SIZE as u64 / warps)
            .min(self.max_threads(resources.registers) / WARP_SIZE as u64 / warps)
            .min(self.max_shared() / shared.max(1))
            .max(1);
        // The driver takes the least carve-out that costs no block.
        let carveout = self.carveouts().find(|&bytes| bytes >= blocks * shared).unwrap_or(self.max_shared());
        Occupancy {
            blocks_per_sm: blocks as u32,
            wave: blocks * u64::from(self.multiprocessors),
            l1_bytes: self.l1_bytes - carveout as u32,
        }
    }

    fn carveouts(&self) -> impl Iterator<Item = u64> {
        self.shared_carveouts_kib.iter().map(|&kib| u64::from(kib) << 10)
    }

    fn max_shared(&self) -> u64 {
        self.carveouts().last().unwrap_or(0)
    }
}
