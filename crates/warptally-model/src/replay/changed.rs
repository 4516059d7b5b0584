//! A kernel with changes made to it, as an executor that the whole model can run.

use warptally_core::{BlockBox, BlockTrace, Change, Dim3, Executor, Fault, Launch, Resources, Site, SiteId, Worker};

use super::regroup::{swap_threads, swapped};
use super::trial::Candidate;
use super::{Replay, rewrite};
use crate::{Link, Options, Prediction, predict};

/// A shortened run has this share of the work of the launch's own prediction, within these limits.
const SHARE_OF_WORK: u64 = 16;
const WORK: (u64, u64) = (1 << 16, 1 << 20);

impl Replay<'_> {
    /// Either all of `changes` are to buffers, or there is one. `None` if the kernel then faults.
    pub(super) fn predict(&self, changes: &[&Candidate]) -> Option<Prediction> {
        let bound = changes.iter().find_map(|it| it.launch.as_ref()).unwrap_or(self.launch);
        let mut launch = bound.clone();
        for Candidate { change, buffer, .. } in changes {
            match (change, buffer) {
                (&Change::SwapIndices { block, grid }, _) => (launch.block, launch.grid) = (block, grid),
                // As a third axis, the strips keep the addresses linear in the block's index.
                (&Change::BlockOrder { strip }, _) => {
                    launch.grid = Dim3::new(strip, bound.grid.y, bound.grid.x / strip)
                }
                (&Change::Pad { row_bytes, pad_bytes }, &Some(buffer)) => {
                    launch.buffers[buffer].len += launch.buffers[buffer].len.div_ceil(row_bytes) * pad_bytes;
                }
                // Its arrays are rounded up.
                (Change::Split { record_bytes, .. }, &Some(buffer)) => {
                    launch.buffers[buffer].len += rewrite::ARRAY_ALIGNMENT * record_bytes
                }
                (Change::Transpose { row_bytes: more, .. } | Change::Align { shift_bytes: more }, &Some(buffer)) => {
                    launch.buffers[buffer].len += more;
                }
                _ => {}
            }
        }
        let own = self.prediction;
        let work_limit =
            (own.instructions / own.coverage.blocks * own.coverage.blocks_run / SHARE_OF_WORK).clamp(WORK.0, WORK.1);
        let link = own.link.clone().map(|link| Link { is_followed: false, ..link });
        let options = Options { work_limit, resources: Some(own.resources), link, ..Options::default() };
        let mut prediction = None;
        self.rerun.with_executor(bound, &mut |inner| {
            prediction = predict(&Changed { inner, bound, changes }, &launch, self.rerun.profile(), &options).ok();
        });
        prediction
    }
}

struct Changed<'a> {
    inner: &'a dyn Executor,
    /// The launch that `inner` runs.
    bound: &'a Launch,
    changes: &'a [&'a Candidate],
}

impl Changed<'_> {
    fn old_block(&self, block: Dim3) -> Option<Dim3> {
        match self.changes.first()?.change {
            Change::SwapIndices { .. } => Some(swapped(block)),
            Change::BlockOrder { strip } => Some(Dim3::new(block.z * strip + block.x, block.y, 0)),
            _ => None,
        }
    }
}

impl Executor for Changed<'_> {
    fn worker(&self) -> Box<dyn Worker + '_> {
        Box::new(ChangedWorker { changed: self, inner: self.inner.worker() })
    }

    fn site(&self, id: SiteId) -> Site {
        self.inner.site(id)
    }

    fn blocks_interact(&self) -> bool {
        self.inner.blocks_interact()
    }

    fn resources(&self) -> Resources {
        self.inner.resources()
    }

    fn is_machine_code(&self) -> bool {
        self.inner.is_machine_code()
    }

    fn is_prompt(&self, site: SiteId) -> Option<bool> {
        self.inner.is_prompt(site)
    }

    fn classes(&self) -> Option<Vec<BlockBox>> {
        self.old_block(Dim3::default()).is_none().then(|| self.inner.classes()).flatten()
    }
}

struct ChangedWorker<'a> {
    changed: &'a Changed<'a>,
    inner: Box<dyn Worker + 'a>,
}

impl Worker for ChangedWorker<'_> {
    fn run_block(&mut self, block: Dim3, trace: &mut BlockTrace) -> Result<(), Fault> {
        let Changed { bound, changes, .. } = self.changed;
        self.inner.run_block(self.changed.old_block(block).unwrap_or(block), trace)?;
        for Candidate { change, buffer, .. } in *changes {
            match (change, buffer) {
                (Change::SwapIndices { .. }, _) => swap_threads(trace, bound.block),
                (_, &Some(buffer)) => rewrite::apply(change, buffer, bound, trace),
                _ => {}
            }
        }
        Ok(())
    }
}
