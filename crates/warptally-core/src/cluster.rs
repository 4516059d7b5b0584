//! Blocks that run together, for readers that ask for one block at a time.

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use crate::{BlockTrace, Dim3, Fault};

/// In [`crate::Space::Cluster`], an address has its block's rank from this bit on, as on the GPU.
pub const RANK_SHIFT: u32 = 24;

/// The traces that a cluster's run has left, by rank. `None` until it has run.
type Left = Arc<Mutex<Option<Result<Vec<BlockTrace>, Fault>>>>;

/// Runs a cluster when the first of its blocks is asked for, and keeps the others' traces until they are.
#[derive(Default)]
pub struct ClusterTraces {
    /// By their first block, with how many of their blocks have been asked for.
    clusters: Mutex<FxHashMap<Dim3, (u64, Left)>>,
}

impl ClusterTraces {
    /// Replaces `trace` by that of `block`. `run` is given the cluster's first block, and a trace for each rank.
    pub fn take(
        &self,
        shape: Dim3,
        block: Dim3,
        trace: &mut BlockTrace,
        run: impl FnOnce(Dim3, &mut [BlockTrace]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if shape.count() == 1 {
            return run(block, std::slice::from_mut(trace));
        }
        let within = Dim3::new(block.x % shape.x, block.y % shape.y, block.z % shape.z);
        let first = Dim3::new(block.x - within.x, block.y - within.y, block.z - within.z);
        let left = {
            let mut clusters = self.clusters.lock().unwrap_or_else(PoisonError::into_inner);
            let (asked, left) = clusters.entry(first).or_default();
            *asked += 1;
            let (is_last, left) = (*asked == shape.count(), left.clone());
            if is_last {
                clusters.remove(&first);
            }
            left
        };
        let mut left = left.lock().unwrap_or_else(PoisonError::into_inner);
        let traces = left.get_or_insert_with(|| {
            let mut traces = vec![trace.blank(); shape.count() as usize];
            run(first, &mut traces).map(|()| traces)
        });
        *trace = std::mem::take(&mut traces.as_mut().map_err(|fault| fault.clone())?[shape.linear(within) as usize]);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_runs_once_in_whatever_order_its_blocks_are_asked_for() {
        let (clusters, mut runs, mut trace) = (ClusterTraces::default(), Vec::new(), BlockTrace::default());
        for (x, y, rank) in [(3, 1, 3), (0, 0, 0), (2, 0, 0), (2, 1, 2), (3, 0, 1)] {
            let run = |first, traces: &mut [BlockTrace]| {
                runs.push(first);
                (0..).zip(traces).for_each(|(rank, trace)| trace.work = rank);
                Ok(())
            };
            clusters.take(Dim3::new(2, 2, 1), Dim3::new(x, y, 0), &mut trace, run).unwrap();
            assert_eq!(trace.work, rank);
        }
        assert_eq!(runs, [Dim3::new(2, 0, 0), Dim3::new(0, 0, 0)]);
        assert_eq!(clusters.clusters.lock().unwrap().len(), 1);
    }
}
