//! Runs the blocks of a cluster in turns. Most clusters are one block.

use std::ptr;

use warptally_core::{BlockTrace, ClusterTraces, Dim3, Fault, Worker};

use super::hopper::Common;
use super::lane::Lane;
use super::scheduler::{Failure, Scheduler};
use super::unwind::{self, Stop};

pub struct Cluster<'a> {
    /// By rank.
    blocks: Vec<Scheduler<'a>>,
    common: Common,
    traces: &'a ClusterTraces,
}

impl<'a> Cluster<'a> {
    pub fn new(blocks: Vec<Scheduler<'a>>, traces: &'a ClusterTraces) -> Self {
        Self { common: Common::new(blocks.iter().map(|it| it.block().clone()).collect()), blocks, traces }
    }

    /// Gives the rank along with any fault.
    fn run(&mut self, traces: &mut [BlockTrace]) -> Result<(), (usize, Failure)> {
        loop {
            let (steps, mut is_running) = (self.common.steps, false);
            for (rank, (block, trace)) in self.blocks.iter_mut().zip(&mut *traces).enumerate() {
                is_running |= block.run_round(&mut self.common, trace).map_err(|failure| (rank, failure))?;
            }
            if !is_running {
                return Ok(());
            }
            if self.common.steps == steps && !self.blocks.iter().any(Scheduler::can_run) {
                let ranks = self.blocks.iter().enumerate();
                let waits =
                    ranks.flat_map(|(rank, block)| block.endless_waits(&self.common).map(move |wait| (rank, wait)));
                let (rank, (_, failure)) =
                    waits.min_by_key(|(_, (is_telling, _))| !is_telling).expect("a warp is waiting");
                return Err((rank, failure));
            }
        }
    }
}

impl Worker for Cluster<'_> {
    fn run_block(&mut self, block: Dim3, trace: &mut BlockTrace) -> Result<(), Fault> {
        let (shape, traces) = (Dim3::new(self.blocks.len() as u32, 1, 1), self.traces);
        traces.take(shape, block, trace, |first, traces| self.run_cluster(first, traces))
    }

    fn run_cluster(&mut self, first: Dim3, traces: &mut [BlockTrace]) -> Result<(), Fault> {
        let position = |rank: usize| Dim3 { x: first.x + rank as u32, ..first };
        self.common.start();
        for (rank, (block, trace)) in self.blocks.iter_mut().zip(&mut *traces).enumerate() {
            block.start(position(rank), trace);
        }

        let outer = Lane::try_current().map_or(ptr::null(), ptr::from_ref);
        let failure = match unwind::catch(|| self.run(traces)) {
            Ok(result) => {
                result.err().map(|(rank, failure)| (position(rank), self.blocks[rank].thread(failure.0), failure.1))
            }
            Err(stop) => {
                let (block, thread) =
                    Lane::try_current().map_or((first, Dim3::default()), |it| (it.block().index.get(), it.thread));
                Some((block, thread, stop))
            }
        };
        if failure.is_some() {
            self.blocks.iter_mut().for_each(Scheduler::abandon_fibers);
        }
        // SAFETY: it was current when this call began. Nothing above unwinds, so no lane stays current past here.
        unsafe { Lane::set_current(outer) };
        self.blocks.iter_mut().for_each(Scheduler::end);
        traces.iter_mut().for_each(BlockTrace::finish);
        failure.map_or(Ok(()), |(block, thread, Stop { kind, site, detail })| {
            Err(Fault { kind, site, block, thread, detail })
        })
    }
}
