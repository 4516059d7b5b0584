//! Barriers in shared memory, and the pipeline that is made of them.

use super::{WARPGROUP, proxy_fence};
use crate::backend::{self, Place};
use crate::instruction::Asynchronous;
use crate::{Shared, Subscript, thread};

/// An mbarrier. A *phase* ends once all its arrivals have come, and all the bytes that they announced.
#[derive(Clone, Copy)]
pub struct Barrier(pub(super) Place);

impl Barrier {
    /// The one in this word, which nothing else may touch.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn at(words: Shared<u64>, index: impl Subscript) -> Self {
        Self(words.slice(index, 1).start)
    }

    /// One thread does this, and a barrier of the block or the cluster follows before any use.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn set_up(self, arrivals: u32) {
        backend::asynchronous(Asynchronous::SetUp { barrier: self.0, arrivals });
        proxy_fence();
    }

    /// Arrives, and announces the bytes of the loads that this phase waits for.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn expect(self, bytes: u32) {
        backend::asynchronous(Asynchronous::Expect { barrier: self.0, bytes });
    }

    /// Arrives at this barrier of the cluster's block of that rank. A block with no cluster has rank 0.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn arrive_in(self, rank: u32) {
        backend::asynchronous(Asynchronous::Arrive { barrier: self.0, rank });
    }

    /// Waits for the end of a phase, counted from 0. It must be the present one or the one before: only its parity counts.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn wait(self, phase: u32) {
        backend::asynchronous(Asynchronous::Wait { barrier: self.0, parity: phase % 2 });
    }
}

/// The barriers of `STAGES` buffers, which one thread of each block fills in turn and whole warpgroups use.
///
/// Each thread has its own copy, which counts that thread's steps. A stage is refilled only when the warpgroups of the
/// whole cluster have released it, so that one block can load for all.
pub struct Ring<const STAGES: u32> {
    words: Shared<u64>,
    started: u32,
    released: u32,
}

impl<const STAGES: u32> Ring<STAGES> {
    /// Every thread calls it, with `2 × STAGES` words and the number of each block's warpgroups that will
    /// [`take`](Self::take). A barrier of the cluster must follow.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn new(words: Shared<u64>, warpgroups: u32) -> Self {
        let (ring, stage) =
            (Self { words: words.slice(0, 2 * STAGES), started: 0, released: 0 }, thread::thread_idx_x());
        // Every lane makes the same calls, as the model cannot see a branch here.
        backend::asynchronous_if(stage < STAGES, Asynchronous::SetUp { barrier: ring.full(stage).0, arrivals: 1 });
        let arrivals = warpgroups * backend::cluster_blocks();
        backend::asynchronous_if(stage < STAGES, Asynchronous::SetUp { barrier: ring.empty(stage).0, arrivals });
        proxy_fence();
        ring
    }

    /// Waits until the next stage is free. Gives its number, and the barrier for loads of `bytes` in all.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn fill(&mut self, bytes: u32) -> (u32, Barrier) {
        let step = self.start();
        // In the first round this is the phase before the first, which counts as ended.
        self.empty(step).wait(step / STAGES + 1);
        self.full(step).expect(bytes);
        (step % STAGES, self.full(step))
    }

    /// Waits until the next stage is full, and gives its number.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn take(&mut self) -> u32 {
        let step = self.start();
        self.full(step).wait(step / STAGES);
        step % STAGES
    }

    /// Gives back the oldest stage that the warpgroup has taken, once the products that read it have been waited for.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn release(&mut self) {
        let (barrier, rank) = (self.empty(self.released).0, thread::thread_idx_x() % WARPGROUP);
        backend::asynchronous_if(rank < backend::cluster_blocks(), Asynchronous::Arrive { barrier, rank });
        self.released = Self::after(self.released);
    }

    #[inline(always)]
    fn start(&mut self) -> u32 {
        let step = self.started;
        self.started = Self::after(step);
        step
    }

    #[inline(always)]
    fn after(step: u32) -> u32 {
        (step + 1) % (2 * STAGES)
    }

    #[inline(always)]
    fn full(&self, step: u32) -> Barrier {
        Barrier::at(self.words, step % STAGES)
    }

    #[inline(always)]
    fn empty(&self, step: u32) -> Barrier {
        Barrier::at(self.words, STAGES + step % STAGES)
    }
}
