//! Runs blocks: each warp in turn, until it exits, waits at a barrier or yields.

mod barriers;
mod bulk;
mod cluster;
mod collectives;
mod compute;
mod control;
mod drift;
mod inner;
mod memory;
mod omitted;
mod paths;
mod product;
mod skipping;
mod tiles;
mod transfer;
mod values;
mod waits;

use std::cell::Cell;
use std::rc::Rc;

use warptally_core::{BlockTrace, Dim3, Fault, FaultKind, Flops, RANK_SHIFT, WARP_SIZE};

use self::barriers::Barriers;
pub use self::cluster::Cluster;
use self::cluster::Common;
use self::paths::{NO_SCOPE, Paths, ScopeId};
use self::values::{EXPANDED, Memo, Patterns, UNIFORM, Value};
use crate::alu::vector::Lanes;
use crate::analysis::Targets;
use crate::bind::{Bound, along};
use crate::limits::UNSKIPPED_WORK;
use crate::plan::{ALL_ONES, BLOCK_INDEX, ONE, Plan};
use crate::program::{At, Source, StateSpace};

/// One block's state.
struct Machine<'a> {
    block: Block<'a>,
    private: Private,
    warps: Vec<Warp>,
    barriers: Barriers,
    /// The warp whose turn is next, if it can run.
    turn: usize,
    is_prepared: bool,
}

type Tally = [u64; 1 + Flops::KINDS];

/// What the warps of a block have in common.
struct Block<'a> {
    bound: &'a Bound<'a>,
    patterns: Patterns,
    /// One for each step.
    memos: Vec<Memo>,
    /// Warp instructions, then the flops of each kind.
    tally: Tally,
    /// The part of those instructions that was skipped in the middle of loops.
    skipped: u64,
    /// The work at which the limits are next looked at.
    next_check: u64,
    /// The work at the last look that found more than polls.
    last_progress: u64,
    /// Counts the compare-and-swaps that succeeded, each a sign that a waiting loop got somewhere.
    swaps: u64,
    scratch: Box<[Lanes; 5]>,
    products: product::Products,
    copies: bulk::Copies,
}

impl Block<'_> {
    /// The warp instructions that have really run.
    #[inline]
    fn executed(&self) -> u64 {
        self.tally[0] - self.skipped
    }
}

/// The memory that no other worker sees.
struct Private {
    common: Rc<Common>,
    /// The block's place among those that run together. In a cluster, that is its rank.
    member: usize,
    /// The bits of a shared address that are not the rank.
    offset_mask: u32,
    /// Empty if no data moves through it.
    shared: Rc<[Cell<u32>]>,
    /// Likewise. Each thread has `local_stride` bytes of it.
    local: Vec<Cell<u32>>,
    local_stride: usize,
    constants: Vec<Cell<u32>>,
}

#[derive(Default)]
struct Warp {
    values: Vec<Value>,
    /// The lanes of the values that are expanded.
    lanes: Vec<Lanes>,
    /// Each lane's registers of the recursive calls that it is within.
    saved: Vec<Vec<u64>>,
    paths: Paths,
    /// Of the path that runs, or ran last.
    scope: ScopeId,
    spin: control::Spin,
    patience: waits::Patience,
    under_way: product::UnderWay,
    /// During a store that an mbarrier counts, that barrier's address in each lane.
    counted_by: Option<Box<Lanes>>,
    watch: skipping::Watch,
    /// The lanes that a block starts with.
    threads: u32,
}

/// A warp while it runs.
struct Run<'r, 'a> {
    plan: &'a Plan,
    block: &'r mut Block<'a>,
    private: &'r Private,
    warp: &'r mut Warp,
    index: usize,
    trace: &'r mut BlockTrace,
}

/// Why a warp stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    Exited,
    /// All its lanes are parked at a barrier.
    Barrier,
    /// It seems to be waiting for another warp.
    Yielded,
}

/// A fault within a warp.
struct Halt {
    kind: FaultKind,
    at: At,
    lane: u32,
    detail: String,
}

type Outcome<T> = Result<T, Box<Halt>>;

/// Blames the first lane of `mask`.
#[cold]
fn halt<T>(kind: FaultKind, at: At, mask: u32, detail: String) -> Outcome<T> {
    Err(Box::new(Halt { kind, at, lane: mask.trailing_zeros(), detail }))
}

impl<'a> Machine<'a> {
    fn new(bound: &'a Bound<'a>, common: Rc<Common>, member: usize) -> Self {
        let plan = &bound.plan;
        let has_local = plan.touched & Targets::all_in(StateSpace::Local) != 0;
        let (threads, local_stride) =
            (bound.launch.block.count() as usize, bound.local_bytes.next_multiple_of(16) as usize);
        let private = Private {
            shared: common.shared[member].clone(),
            common,
            member,
            offset_mask: if bound.cluster.count() > 1 { (1 << RANK_SHIFT) - 1 } else { u32::MAX },
            local: vec![Cell::new(0); if has_local { local_stride * threads / 4 } else { 0 }],
            local_stride,
            constants: bound.constants.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word).into()).collect(),
        };
        let warps = (0..threads).step_by(WARP_SIZE).map(|first| Warp {
            values: vec![Value::default(); plan.slots],
            lanes: vec![[0; WARP_SIZE]; plan.slots],
            saved: vec![Vec::new(); if bound.program().is_recursive { WARP_SIZE } else { 0 }],
            threads: u32::MAX >> WARP_SIZE.saturating_sub(threads - first),
            ..Warp::default()
        });
        let block = Block {
            bound,
            patterns: Patterns::new(),
            memos: Vec::new(),
            tally: Tally::default(),
            skipped: 0,
            next_check: 0,
            last_progress: 0,
            swaps: 0,
            scratch: Box::new([[0; WARP_SIZE]; 5]),
            products: Default::default(),
            copies: Default::default(),
        };
        Self { block, private, warps: warps.collect(), barriers: Barriers::default(), turn: 0, is_prepared: false }
    }

    fn warp<'r>(&'r mut self, index: usize, trace: &'r mut BlockTrace) -> Run<'r, 'a> {
        let Self { block, private, warps, .. } = self;
        Run { plan: &block.bound.plan, block, private, warp: &mut warps[index], index, trace }
    }

    /// Gives each warp the values that are the same in every block.
    fn prepare(&mut self, trace: &mut BlockTrace) {
        self.block.patterns = Patterns::new();
        self.block.memos = vec![Memo::default(); self.block.bound.plan.steps.len()];
        for index in 0..self.warps.len() {
            self.warp(index, trace).prologue();
        }
        self.is_prepared = true;
    }

    /// The lanes that each warp starts with.
    fn threads(&self) -> impl Iterator<Item = u32> {
        self.warps.iter().map(|warp| warp.threads)
    }

    fn start(&mut self, position: Dim3, may_skip: bool, trace: &mut BlockTrace) {
        trace.reset(self.warps.len());
        if !self.is_prepared || self.block.patterns.is_crowded() {
            self.prepare(trace);
        }
        let block = &mut self.block;
        block.products.start();
        block.skipped = 0;
        let first_attempt = if may_skip { UNSKIPPED_WORK * self.warps.len() as u64 } else { u64::MAX };
        block.patterns.block += 1;
        (block.tally, block.next_check, block.last_progress, block.swaps) =
            (Tally::default(), control::CHECK_INTERVAL, 0, 0);
        // What a kernel reads before it writes must not depend on the blocks that this worker ran before.
        self.private.shared.iter().for_each(|word| word.set(0));
        self.private.common.omitted[self.private.member].iter().for_each(|word| word.set(false));
        self.private.local.fill(Cell::new(0));
        let position = [position.x, position.y, position.z].map(|index| Value::uniform(index.into()));
        for warp in &mut self.warps {
            warp.values[block.bound.plan.variables.clone()].fill(Value::default());
            warp.values[BLOCK_INDEX as usize..][..3].copy_from_slice(&position);
            warp.saved.iter_mut().for_each(Vec::clear);
            warp.paths.start(warp.threads);
            (warp.spin, warp.patience, warp.under_way, warp.counted_by) = Default::default();
            warp.watch.start(first_attempt);
        }
        self.barriers.start(self.warps.len());
        self.turn = 0;
    }

    /// Gives about every warp a turn, and says whether the block goes on. Gives the warp along with any fault.
    fn run_round(&mut self, trace: &mut BlockTrace) -> Result<bool, (usize, Box<Halt>)> {
        for _ in 0..=self.warps.len() {
            let Some(next) = self.barriers.next_runnable(self.turn) else {
                return self.check_for_deadlock().map(|()| false);
            };
            self.turn = next + 1;
            let mut run = self.warp(next, trace);
            run.note_resumption();
            let stop = run.run().map_err(|halt| (next, halt))?;
            if stop != Stop::Yielded {
                run.note_progress();
            }
            if run.plan.has_cluster_barrier {
                run.private.common.barrier.borrow_mut().update(run.warp_in_cluster(), run.warp.paths.alive, 0);
            }
            match stop {
                Stop::Exited => self.exited(next, trace)?,
                Stop::Barrier => self.arrive(next, trace)?,
                Stop::Yielded => {}
            }
        }
        Ok(true)
    }

    fn finish(&self, trace: &mut BlockTrace) {
        trace.finish();
        let [work, flops @ ..] = self.block.tally;
        (trace.work, trace.skipped, trace.flops) = (work, self.block.skipped, Flops::of_counts(flops));
    }

    #[cold]
    fn fault(&self, block: Dim3, index: usize, halt: Halt) -> Fault {
        let (bound, warp) = (self.block.bound, &self.warps[index]);
        // A library's function that was not inlined has no line of the user's, but its caller has.
        let mut stack = std::iter::once(halt.at).chain(warp.paths.calls(warp.scope).map(|(_, at)| at));
        let at = stack.find(|&at| bound.program().code[at as usize].origin.file != 0).unwrap_or(halt.at);
        let thread = bound.launch.block.position((index * WARP_SIZE) as u64 + u64::from(halt.lane));
        Fault { kind: halt.kind, site: bound.program().site(at), block, thread, detail: halt.detail }
    }
}

impl Run<'_, '_> {
    fn prologue(&mut self) {
        let (bound, plan) = (self.block.bound, self.plan);
        let Warp { values, lanes, .. } = &mut *self.warp;
        values.fill(Value::default());
        (values[ALL_ONES as usize], values[ONE as usize]) = (Value::uniform(u64::MAX), Value::uniform(1));
        for &(slot, source) in &plan.sources {
            // As on the GPU, the address of a block's own shared memory has its rank.
            let rank = if bound.cluster.count() > 1 { self.private.member as u64 } else { 0 };
            let uniform = match source {
                Source::Rank => Some(rank),
                Source::Variable(index) if bound.program().variables[index as usize].space == StateSpace::Shared => {
                    bound
                        .uniform(source)
                        .map(|offset| offset + (rank << RANK_SHIFT) * u64::from(!bound.kernel.is_machine_code()))
                }
                _ => bound.uniform(source),
            };
            values[slot as usize] = uniform.map(Value::uniform).unwrap_or_else(|| {
                let thread = |lane| bound.launch.block.position((self.index * WARP_SIZE + lane) as u64);
                let lanes = &mut lanes[slot as usize];
                *lanes = std::array::from_fn(|lane| match source {
                    Source::Thread(axis) => along(thread(lane), axis).into(),
                    Source::Warp => self.index as u64,
                    _ => lane as u64,
                });
                let form = self.block.patterns.recognise(&mut Memo::default(), lanes, 64);
                Value { base: if form == EXPANDED { 0 } else { lanes[0] }, form }
            });
        }
        self.warp.scope = NO_SCOPE;
        (0..plan.prologue_steps).for_each(|step| self.compute(step, u32::MAX, false));
    }
}
