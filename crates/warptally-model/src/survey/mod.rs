//! Runs the blocks of a plan, and gathers what they did.

mod blocks;
mod decide;
mod template;

use std::collections::BTreeMap;

use warptally_core::{Executor, Fault, Launch};

use self::blocks::{Blocks, WorkerState};
pub use self::blocks::{MAX_ORDERED, blocks_run};
use self::template::Templates;
use crate::cache::{BlockSample, Sample, Sampler, Touch};
use crate::count::{BlockCounter, CountOptions, Tally};
use crate::footprint::{Extent, Footprints, Sides};
use crate::local::LocalMemory;
use crate::plan::{Plan, Stratum, Window};
use crate::pool::in_order;
use crate::sweep::sweep;
use crate::synthesis::AffineSynthesis;
use crate::{Options, Profile};

/// The effort spent on the first blocks before anything is decided.
const PILOT: u64 = 100_000;
const PILOT_BLOCKS: u64 = 1024;
/// The effort that a thread takes on at a time.
const JOB: u64 = 100_000;
/// The sampled touches, or blocks, that are held at once on their way into the sample.
const BATCH: u64 = 500_000;

/// Everything that running a launch's blocks showed.
pub struct Survey {
    pub plan: Plan,
    pub local: LocalMemory,
    /// The blocks of the windows, but for those that were synthesised.
    pub in_windows: Tally,
    /// For each stratum, its sampled blocks and then its corners.
    pub sampled: Vec<Vec<SampledBlock>>,
    /// At the two ends of each window's steady part.
    pub marks: Vec<[Mark; 2]>,
    pub swept: Option<Swept>,
    /// The bytes of the windows' blocks, unless sweeping spared marking them.
    pub footprints: Footprints,
    /// With the counts of its blocks.
    pub sample: Option<(Sample, Tally)>,
    /// Whether the windows' blocks were so long that the cache model has only their first accesses.
    pub is_partly_ordered: bool,
    /// The share by which synthesised blocks may do more than real ones.
    pub excess: f64,
}

/// The footprints of an affine launch, with the counts of an inner block.
pub type Swept = (Vec<Sides<Extent>>, Tally);

/// The state after the windows' blocks up to some point.
#[derive(Clone)]
pub struct Mark {
    pub tally: Tally,
    pub extents: Vec<Sides<Extent>>,
}

pub struct SampledBlock {
    pub index: u64,
    pub tally: Tally,
    /// By buffer, the share of its traffic that goes where no window's did.
    pub fresh: Vec<Sides<f64>>,
    /// Whether it goes elsewhere than the probes made out.
    pub breaks_affinity: bool,
}

pub fn survey(
    executor: &dyn Executor,
    launch: &Launch,
    profile: &Profile,
    options: &Options,
    wave: u64,
) -> Result<Survey, Fault> {
    let mut run = Run {
        blocks: Blocks { executor, launch, keeps_order: options.keeps_order, kept: BTreeMap::new() },
        options,
        wave,
        fetch_bytes: profile.fetch_bytes,
        footprints: Footprints::new(&launch.buffers),
        is_swept: false,
        templates: None,
        local: LocalMemory::Unused,
        sample: None,
        affine: None,
        excess: 0.0,
        synthesised_share: 1.0,
        next: 0,
        taken: 0,
        tally: Tally::default(),
        before_synthesis: None,
        marks: Vec::new(),
        pilot: (1, Tally::default()),
    };
    run.pilot()?;
    let plan = match &options.follow {
        Some(plan) => run.follow(plan.clone())?,
        None => run.decide()?,
    };
    let (sampled, swept) = run.complete(&plan)?;
    let synthesised = run.affine.as_ref().filter(|_| run.before_synthesis.is_some());
    let is_partly_ordered =
        run.tally.is_partly_ordered() || synthesised.is_some_and(AffineSynthesis::is_partly_ordered);
    let excess = if synthesised.is_some() || swept.is_some() { run.excess } else { 0.0 };
    let in_windows = run.before_synthesis.unwrap_or(run.tally);
    Ok(Survey {
        plan,
        local: run.local,
        in_windows,
        sampled,
        marks: run.marks,
        swept,
        footprints: run.footprints,
        sample: run.sample,
        is_partly_ordered,
        excess,
    })
}

struct Run<'a> {
    blocks: Blocks<'a>,
    options: &'a Options,
    wave: u64,
    fetch_bytes: u32,
    footprints: Footprints,
    /// Whether the footprints are known without the windows.
    is_swept: bool,
    templates: Option<Templates>,
    local: LocalMemory,
    sample: Option<(Sample, Tally)>,
    affine: Option<AffineSynthesis>,
    excess: f64,
    /// How much of each block's ordered accesses is synthesised.
    synthesised_share: f64,
    next: u64,
    /// How many blocks are in `tally`, `footprints` and, until it is full, `sample`.
    taken: u64,
    tally: Tally,
    before_synthesis: Option<Tally>,
    marks: Vec<[Mark; 2]>,
    /// How many blocks the pilot ran, and their counts.
    pilot: (u64, Tally),
}

impl<'a> Run<'a> {
    fn total(&self) -> u64 {
        self.blocks.launch.grid.count()
    }

    /// The effort and the lines of an average block, as far as is known.
    fn average(&self) -> (u64, u64) {
        let (blocks, tally) =
            if self.taken > self.pilot.0 { (self.taken, &self.tally) } else { (self.pilot.0, &self.pilot.1) };
        (tally.effort().div_ceil(blocks).max(1), tally.lines.div_ceil(blocks).max(1))
    }

    fn counting_only(&self) -> CountOptions<'a> {
        CountOptions {
            executor: self.blocks.executor,
            buffers: self.blocks.launch.buffers.len(),
            footprints: None,
            sampler: None,
            local: self.local.exists(),
        }
    }

    /// Runs the first blocks, to see how large the launch is.
    fn pilot(&mut self) -> Result<(), Fault> {
        let end = self.options.follow.as_ref().map_or(self.total(), |plan| plan.head).min(PILOT_BLOCKS);
        let (mut state, mut kept) = (WorkerState::default(), BTreeMap::new());
        let mut counter = BlockCounter::new(CountOptions { local: true, ..self.counting_only() });
        let mut tally = Tally::default();
        while (kept.len() as u64) < end && tally.effort() < PILOT.min(self.options.work_limit / 8).max(1) {
            let block = kept.len() as u64;
            counter.count(block, self.blocks.trace(block, &mut state)?, &mut Vec::new());
            tally.add(&counter.take());
            kept.insert(block, std::mem::take(&mut state.trace));
        }
        self.local = LocalMemory::judge(self.blocks.executor, self.options.resources, kept.values());
        self.pilot = (kept.len().max(1) as u64, tally);
        self.blocks.kept = kept;
        self.start_sample(self.average().1);
        Ok(())
    }

    /// For blocks of so many `lines`. It does nothing once the sample has begun.
    fn start_sample(&mut self, lines: u64) {
        if self.options.caches && self.options.follow.is_none() && self.taken == 0 {
            let essential = lines.saturating_mul(self.total().min(2 * self.wave));
            let likely = lines.saturating_mul(self.total()).min(self.options.work_limit.max(essential));
            self.sample = Some((Sample::new(Sampler::new(likely, essential, self.wave)), Tally::default()));
        }
    }

    /// Runs the probes and the first window of another executor's plan.
    fn follow(&mut self, plan: Plan) -> Result<Plan, Fault> {
        if self.blocks.are_independent() {
            self.blocks.keep(&plan.probes)?;
        }
        self.advance(plan.head, false)?;
        Ok(plan)
    }

    /// Runs what is left of a plan.
    fn complete(&mut self, plan: &Plan) -> Result<(Vec<Vec<SampledBlock>>, Option<Swept>), Fault> {
        let (first, grid) = (plan.windows[0], self.blocks.launch.grid);
        if plan.head < first.end && self.options.follow.is_none() {
            // Marking the bytes of long blocks costs more than all else, and is not needed if they can be swept.
            let sampled = self.sampled_blocks(&plan.strata, None)?;
            let swept = self.sweep(plan, &sampled);
            // The next launch of a chain must know which lines these were, though.
            let is_followed = self.options.link.as_ref().is_some_and(|link| link.is_followed);
            self.is_swept = swept.is_some() && (!is_followed || self.pilot.1.is_partly_ordered());
            self.templates =
                self.affine.as_ref().filter(|_| self.is_swept).zip(swept.as_ref()).and_then(|(affine, (_, inner))| {
                    let share = self.synthesised_share;
                    let size = (first.end - plan.head, (inner.lines as f64 * share) as u64);
                    Templates::new(affine, share, size, self.counting_only())
                });
            self.take_in(first, plan.head)?;
            return Ok((sampled, swept));
        }
        for &window in &plan.windows[1..] {
            self.next = window.start;
            self.take_in(window, window.end)?;
        }
        let sampled = self.sampled_blocks(&plan.strata, self.options.marks_bytes().then_some(&self.footprints))?;
        let swept = (!plan.strata.is_empty() && !first.spans_every_axis(grid)).then(|| self.sweep(plan, &sampled));
        Ok((sampled, swept.flatten()))
    }

    fn sweep(&self, plan: &Plan, sampled: &[Vec<SampledBlock>]) -> Option<Swept> {
        let affine = self.affine.as_ref().filter(|_| !sampled.iter().flatten().any(|block| block.breaks_affinity))?;
        let mut counter = BlockCounter::new(self.counting_only());
        counter.count(plan.probes[0], &self.blocks.kept[&plan.probes[0]], &mut Vec::new());
        Some((sweep(affine, self.blocks.launch, self.fetch_bytes)?, counter.take()))
    }

    fn take_in(&mut self, window: Window, head: u64) -> Result<(), Fault> {
        let is_whole = window.len() == self.total();
        let marks =
            self.marks_of(Window { steady: if is_whole { window.end } else { window.steady }, ..window }, head)?;
        self.marks.push(marks);
        Ok(())
    }

    /// Takes in the blocks up to a window's end, synthesising those from `head` on.
    fn marks_of(&mut self, window: Window, head: u64) -> Result<[Mark; 2], Fault> {
        let mut mark = |end: u64| {
            self.advance(end.min(head), false)?;
            if end > head {
                self.before_synthesis.get_or_insert_with(|| self.tally.clone());
                self.advance(end, true)?;
            }
            Ok(Mark { tally: self.tally.clone(), extents: self.footprints.extents(self.fetch_bytes) })
        };
        let steady = mark(window.steady)?;
        let end = if window.end > window.steady { mark(window.end)? } else { steady.clone() };
        Ok([steady, end])
    }

    /// Takes in the blocks up to `end`, synthesised or run.
    fn advance(&mut self, end: u64, synthesises: bool) -> Result<(), Fault> {
        let synthesis = self.affine.as_ref().filter(|_| synthesises);
        while self.next < end {
            let (effort, lines) = self.average();
            let sampler =
                self.sample.as_ref().filter(|(sample, _)| !sample.is_full()).map(|(sample, _)| sample.sampler);
            let batch = sampler.map_or(BATCH, |sampler| (BATCH * sampler.weight() / lines).clamp(32, BATCH));
            // Later blocks may be far larger than those seen so far.
            let batch = batch.min(16 * self.taken.max(self.pilot.0).max(16)).min(JOB * 4096 / effort + 32);
            let (first, end, per_job) = (self.next, end.min(self.next + batch), (JOB / effort).max(1));

            let is_marked =
                self.options.marks_bytes() && !(self.is_swept && (synthesises || self.pilot.1.is_partly_ordered()));
            let footprints = is_marked.then_some(&self.footprints);
            let options = CountOptions { footprints, sampler, ..self.counting_only() };
            let job = |(state, counter): &mut (WorkerState<'a>, BlockCounter), job: usize| {
                let (mut tally, mut blocks, mut touches): (Tally, Vec<BlockSample>, Vec<Touch>) = Default::default();
                for block in (first + job as u64 * per_job..end).take(per_job as usize) {
                    if let Some(templates) = self.templates.as_ref().filter(|_| synthesises) {
                        blocks.push(templates.count(block, sampler, &mut tally, &mut touches));
                        continue;
                    }
                    let trace = match synthesis {
                        Some(synthesis) => {
                            synthesis.write(block, self.synthesised_share, &mut state.trace);
                            &state.trace
                        }
                        None => self.blocks.trace(block, state)?,
                    };
                    blocks.push(counter.count(block, trace, &mut touches));
                }
                tally.add(&counter.take());
                Ok((tally, blocks, touches))
            };
            let jobs = (end - first).div_ceil(per_job) as usize;
            let new_state = || (WorkerState::default(), BlockCounter::new(options));
            for (tally, blocks, touches) in in_order(jobs, self.blocks.are_independent(), new_state, job)? {
                self.tally.add(&tally);
                if let Some((sample, sampled)) = self.sample.as_mut().filter(|(sample, _)| !sample.is_full()) {
                    sample.extend(&blocks, &touches);
                    sampled.add(&tally);
                }
            }
            (self.next, self.taken) = (end, self.taken + end - first);
        }
        Ok(())
    }

    /// With no `footprints`, all their traffic counts as fresh.
    fn sampled_blocks(
        &self,
        strata: &[Stratum],
        footprints: Option<&Footprints>,
    ) -> Result<Vec<Vec<SampledBlock>>, Fault> {
        let mut blocks: Vec<u64> = strata.iter().flat_map(Stratum::blocks_run).collect();
        blocks.sort_unstable();
        let new_state = || (WorkerState::default(), BlockCounter::new(self.counting_only()));
        let job = |(state, counter): &mut (WorkerState<'a>, BlockCounter), job: usize| {
            let (index, trace) = (blocks[job], self.blocks.trace(blocks[job], state)?);
            counter.count(index, trace, &mut Vec::new());
            let breaks_affinity = self.affine.as_ref().is_some_and(|affine| !affine.allows(index, trace));
            let fresh = footprints.map_or_else(
                || vec![Sides::from_fn(|_| 1.0); self.blocks.launch.buffers.len()],
                |it| it.fresh_shares(trace),
            );
            Ok(SampledBlock { index, tally: counter.take(), fresh, breaks_affinity })
        };
        let done = in_order(blocks.len(), self.blocks.are_independent(), new_state, job)?;
        let mut done: BTreeMap<u64, SampledBlock> = blocks.into_iter().zip(done).collect();
        Ok(strata
            .iter()
            .map(|stratum| stratum.blocks_run().filter_map(|block| done.remove(&block)).collect())
            .collect())
    }
}
