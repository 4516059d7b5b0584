//! Divergence, calls, exits, loops that wait, and the limits on a block.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;
use warptally_core::{Access, FaultKind, Kind, WARP_SIZE};

use super::inner::Next;
use super::paths::{NO_SCOPE, Parked, Path};
use super::{Outcome, Run, halt};
use crate::limits;
use crate::plan::{Code, Step};
use crate::program::{At, Collective, Op};

/// Warp instructions between two looks at the limits.
pub const CHECK_INTERVAL: u64 = 1 << 16;
/// A warp in a loop that may be waiting yields at least once in this many passes,
const PASSES_PER_TURN: u32 = 256;
/// and lanes that wait for it to leave the loop go on after this many turns.
const TURNS_OF_PATIENCE: u32 = 16;
/// The same, for turns that surely got nowhere.
const FUTILE_TURNS: u32 = 4;

/// What a warp has been doing in loops that may be waiting.
#[derive(Default)]
pub struct Spin {
    /// How many accesses it had made at its last pass.
    accesses: usize,
    /// A hash of what it polled in that pass.
    polled: u64,
    passes: u32,
    futile: u32,
    /// Whether it has just yielded, and comes back to the same step.
    is_back: bool,
}

impl Run<'_, '_> {
    /// Queues the lanes that take a branch. The others go on.
    #[inline(never)]
    pub(super) fn diverge(&mut self, step: &Step, mask: u32, taken: u32) {
        let (paths, scope) = (&mut self.warp.paths, &mut self.warp.scope);
        let flow = &self.block.bound.kernel.flow;
        for &at in &flow.joins[step.at as usize] {
            if flow.is_join[at as usize] && paths.expecting(*scope, at).is_none() {
                *scope = paths.open(*scope, at, mask, false);
            }
        }
        paths.ready.push(Path { at: step.b, mask: taken, scope: *scope });
    }

    #[inline]
    pub(super) fn leave(&mut self, index: usize, mask: u32) -> Outcome<()> {
        let at = self.plan.steps[index].at;
        match self.plan.insts[index].op {
            Op::Exit => {
                self.warp.paths.arrive(mask, self.warp.scope, NO_SCOPE);
                Ok(())
            }
            Op::Refuse(function) => {
                let name = &self.block.bound.program().missing_functions[function as usize];
                halt(FaultKind::Unsupported, at, mask, format!("a call of `{name}`, whose code is not in the module"))
            }
            _ if self.block.bound.program().grid_workspace.is_some()
                && !self.block.bound.launch.grouping.is_cooperative =>
            {
                let detail = "`trap`, in a kernel that synchronises its grid; give the case `cooperative = true`";
                halt(FaultKind::Trap, at, mask, detail.into())
            }
            _ => halt(
                FaultKind::Trap,
                at,
                mask,
                "`trap`, in which a failed bounds check, assertion or panic ends".into(),
            ),
        }
    }

    #[inline(never)]
    pub(super) fn control(&mut self, index: usize, mask: u32) -> Outcome<Next> {
        let (step, scope) = (&self.plan.steps[index], self.warp.scope);
        let after = |mask| Path { at: step.at + 1, mask, scope };
        let active = self.guarded(step, mask);
        let paths = &mut self.warp.paths;
        match self.plan.insts[index].op {
            _ if step.code == Code::Wait => return Ok(self.pass(Path { at: step.at, mask, scope })),
            _ if active == 0 => return Ok(Next::Step),
            Op::Mbarrier(_) => return self.test_mbarrier(index, Path { at: step.at, mask, scope }, active),
            Op::ClusterBarrier { .. } => return self.wait_for_cluster(Path { at: step.at, mask, scope }, active),
            Op::Order(drain) => {
                return Ok(self.wait_for_products(index, drain, Path { at: step.at, mask, scope }, active));
            }
            Op::Call(entry) => {
                if paths.call_depth(scope) == limits::CALL_DEPTH {
                    let detail = format!("calls are nested past the limit of {}", limits::CALL_DEPTH);
                    return halt(FaultKind::WorkLimit, step.at, mask, detail);
                }
                let scope = paths.open(scope, step.at + 1, mask, true);
                paths.ready.push(Path { at: entry, mask, scope });
                if self.block.executed() > self.block.next_check {
                    self.check_limits(step.at, mask)?;
                }
            }
            Op::Return => {
                let call = paths.calls(scope).next().map_or(NO_SCOPE, |(call, _)| call);
                paths.arrive(mask, scope, call);
            }
            Op::Collective(Collective::Reconverge(_)) if active == mask => {
                return Ok(self.reconverge(Parked { path: after(mask), step: index }));
            }
            op => {
                let parked = Parked { path: after(active), step: index };
                let goes_on = matches!(op, Op::Collective(collective) if collective != Collective::SyncApart);
                if goes_on && self.awaited(&parked) & !active == 0 {
                    self.collective(&[parked]);
                    return Ok(Next::Step);
                }
                self.warp.paths.parked.push(parked);
                self.warp.paths.ready.extend((active != mask).then(|| after(mask & !active)));
                if matches!(op, Op::Collective(_)) {
                    self.complete_collective();
                }
            }
        }
        Ok(Next::OtherPath)
    }

    /// With no path ready, makes one so if it can. If not, the whole warp is at a barrier.
    pub(super) fn unblock(&mut self) -> Outcome<bool> {
        let paths = &self.warp.paths;
        let is_barrier = |parked: &Parked| matches!(self.plan.insts[parked.step].op, Op::Barrier(_));
        let first = paths.parked[0];
        if first.path.mask == paths.alive && is_barrier(&first) {
            return Ok(false);
        }
        let stuck = paths.parked.iter().copied().find(|parked| !is_barrier(parked));
        let scopes: Vec<_> = paths.parked.iter().map(|parked| parked.path.scope).collect();
        if self.complete_collective()
            || scopes.into_iter().any(|scope| self.warp.paths.release_waiting_for(scope))
            || self.release_converging()
        {
            return Ok(true);
        }
        let Some(stuck) = stuck else { return Ok(false) };
        self.warp.scope = stuck.path.scope;
        let missing = self.awaited(&stuck) & !stuck.path.mask;
        let detail = format!("its mask names lanes {missing:#010x}, which wait at another barrier or warp collective");
        halt(FaultKind::DivergentBarrier, stuck.path.at - 1, stuck.path.mask, detail)
    }

    /// Starts a pass of a loop that may be waiting for another lane or warp, and yields if it seems to be: if it
    /// polls what it polled before, and no compare-and-swap has succeeded since.
    fn pass(&mut self, path: Path) -> Next {
        let spin = &mut self.warp.spin;
        if std::mem::take(&mut spin.is_back) {
            return Next::Step;
        }
        let accesses = &self.trace.warps[self.index].accesses;
        let is_poll =
            |it: &&Access| it.op.kind == Kind::Atomic || it.op.kind == Kind::Load && it.op.policy.is_coherent();
        let (mut hasher, mut has_polled) = (FxHasher::default(), false);
        // Folding may have shortened the trace since.
        let since = std::mem::replace(&mut spin.accesses, accesses.len()).min(accesses.len());
        for access in accesses[since..].iter().filter(is_poll) {
            let first = self.trace.address(access, access.mask.trailing_zeros() as usize);
            (first, access.mask, self.block.swaps).hash(&mut hasher);
            has_polled = true;
        }
        let is_futile = std::mem::replace(&mut spin.polled, hasher.finish()) == hasher.finish() && has_polled;
        spin.passes += 1;
        if !is_futile && !spin.passes.is_multiple_of(PASSES_PER_TURN) {
            return Next::Step;
        }
        let is_awaited = path.scope != NO_SCOPE || !self.warp.paths.parked.is_empty();
        spin.futile = if is_awaited { spin.futile + u32::from(is_futile) } else { 0 };
        spin.is_back = true;
        if spin.futile >= FUTILE_TURNS || spin.passes.is_multiple_of(PASSES_PER_TURN * TURNS_OF_PATIENCE) {
            spin.futile = 0;
            _ = self.warp.paths.release_waiting_for(path.scope) || self.release_converging();
        }
        if !is_futile {
            self.note_progress();
        }
        self.warp.paths.ready.insert(0, path);
        Next::OtherWarp
    }

    #[cold]
    pub(super) fn check_limits(&mut self, at: At, mask: u32) -> Outcome<()> {
        let work = self.block.executed();
        self.block.next_check = work + CHECK_INTERVAL;
        if self.trace.fold() {
            self.block.last_progress = work;
        }
        let saved = self.warp.saved.iter().map(|saved| size_of_val(&saved[..])).sum::<usize>() * WARP_SIZE;
        let passed = if work > limits::BLOCK_WORK {
            format!("{} warp instructions", limits::BLOCK_WORK)
        } else if self.block.skipped > limits::SKIPPED_WORK {
            format!("{} warp instructions", limits::SKIPPED_WORK)
        } else if work - self.block.last_progress > limits::IDLE_WORK {
            format!("{} warp instructions with no plain load or store", limits::IDLE_WORK)
        } else if self.trace.bytes() + saved > limits::TRACE_BYTES {
            format!("{} MiB of recorded accesses", limits::TRACE_BYTES >> 20)
        } else {
            return Ok(());
        };
        let detail = format!(
            "the block is still running at the limit of {passed}; if this loop does end, spread its work over more blocks"
        );
        halt(FaultKind::WorkLimit, at, mask, detail)
    }
}
