//! The method of measuring: which counters, and what happens around every pass. docs/measuring.md describes it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use warptally_core::{CacheState, Counter, Reading, Readings, Resources};

use crate::GpuError;
use crate::link::DEFAULT_TIMEOUT;
use crate::protocol::{CounterSet, Kernel, MemoryKind, Request};
use crate::stage::{self, Stage};

/// One set for every kernel: changing to another costs more than all the passes of this one.
#[rustfmt::skip]
const COUNTERS: [Counter; 31] = {
    use Counter::*;
    [
        DramReadBytes, DramWriteBytes, Duration, L2ReadSectors, L2WriteSectors, HostReadSectors, HostWriteSectors,
        LoadRequests, StoreRequests, AtomicRequests, ReductionRequests, LoadSectors, StoreSectors, AtomicSectors,
        ReductionSectors, LocalLoadRequests, LocalStoreRequests, LocalLoadSectors, LocalStoreSectors,
        // CUPTI rewrites the kernel to count the rest, in a pass of their own.
        SharedLoadWavefronts, SharedStoreWavefronts, SharedAtomicWavefronts, HalfAdds, HalfMultiplies, HalfFmas,
        SingleAdds, SingleMultiplies, SingleFmas, DoubleAdds, DoubleMultiplies, DoubleFmas,
    ]
};

/// The sweep reads at least this many times the size of L2.
const SWEEP_FACTOR: u64 = 8;
const SWEEP_BLOCK: u32 = 256;
const SWEEP_BYTES_PER_THREAD: u64 = 16;

/// A rewritten kernel may take this many times the limit, having once ended within it.
const PATCHED_SLOWDOWN: u32 = 30;

/// Repeats share their passes, since starting a pass costs more than a launch does.
const REPEATS_PER_PASS: u32 = 8;
/// A repeat has two resets, two sweeps and the launch, and perhaps one that warms the cache or fills a buffer.
const LAUNCHES_PER_PASS: usize = 8 * REPEATS_PER_PASS as usize;

/// No GPU needs so many passes; a runner that asks for more is broken.
const MAX_PASSES: usize = 1000;

/// What one launch gave.
pub(crate) type Counts = BTreeMap<Counter, u64>;

pub(crate) struct Counters {
    /// Reads a buffer far larger than L2, which leaves L2 full of clean lines that no kernel wants.
    sweep: Kernel,
    sweep_bytes: u64,
    /// How many kernels of its own the driver launches for [`Step::ResetPersisting`]. CUPTI counts them too.
    reset_launches: usize,
    sets: HashMap<Vec<String>, CounterSet>,
}

impl Counters {
    /// Fails at once if counters cannot be read.
    pub fn new(stage: &mut Stage, l2_bytes: u64) -> Result<Self, GpuError> {
        let mut sets = HashMap::new();
        let set = schedule(&mut sets, stage, &COUNTERS)?;
        if set.metrics.is_empty() {
            return Err(GpuError::CountersUnsupported("CUPTI knows none of its memory counters".to_owned()));
        }
        let sweep_bytes = (SWEEP_FACTOR * l2_bytes).next_power_of_two().max(16 << 20);
        let buffer = match stage.allocate(sweep_bytes, MemoryKind::Device) {
            // An earlier launch's originals may be in the way.
            Err(GpuError::OutOfMemory(_)) => {
                stage.place(&[]).and_then(|()| stage.allocate(sweep_bytes, MemoryKind::Device))
            }
            allocated => allocated,
        }?;
        stage.link.tell(&Request::Zero { memory: buffer.id })?;
        let sweep = Kernel {
            module: stage.link.ask(&Request::Load { ptx: include_str!("sweep.ptx").to_owned() })?,
            name: "sweep".to_owned(),
            grid: [(sweep_bytes / SWEEP_BYTES_PER_THREAD) as u32 / SWEEP_BLOCK, 1, 1],
            block: [SWEEP_BLOCK, 1, 1],
            dynamic_shared: 0,
            cluster: None,
            cooperative: false,
            args: vec![buffer.address.to_le_bytes().to_vec()],
        };
        // A trial, which also keeps the profiler's own first writes out of the first case.
        let trial =
            collect(stage, &set, &[Step::ResetPersisting, Step::Launch(&sweep)], LAUNCHES_PER_PASS, DEFAULT_TIMEOUT)?;
        Ok(Self { sweep, sweep_bytes, reset_launches: trial.len().saturating_sub(1), sets })
    }

    pub fn measure(
        &mut self,
        stage: &mut Stage,
        chain: &[stage::Step],
        extra: &[Counter],
        repeats: u32,
        limit: Duration,
    ) -> Result<Readings, GpuError> {
        let (kernels, first) = (stage.prepare(chain)?, chain[0].1);
        let uploads = stage.uploads(first)?;
        let mut launches = Vec::new();
        for (step, kernel) in kernels.iter().enumerate() {
            launches.extend(stage.reuses_module(step).then_some(Step::SetVariables(step)));
            launches.push(Step::Launch(kernel));
        }
        // A fault or a hang shows here, away from the profiler, and the driver does its work for a first launch.
        stage.restore()?;
        let mut resources = None;
        for step in &launches {
            resources = take(stage, step, limit)?;
        }

        let sweep = [Step::ResetPersisting, Step::Launch(&self.sweep)];
        let mut repeat = [&[Step::Restore][..], &sweep].concat();
        match first.cache {
            CacheState::Cold => {}
            CacheState::Warm => repeat.push(Step::Launch(&kernels[0])),
            CacheState::Uploaded => repeat.extend(uploads.iter().map(Step::Upload)),
        }
        repeat.extend(launches);
        repeat.extend(sweep);

        let set = schedule(&mut self.sets, stage, &[&COUNTERS, extra].concat())?;
        let mut runs = Vec::new();
        for done in (0..repeats).step_by(REPEATS_PER_PASS as usize) {
            let steps = repeat.repeat(REPEATS_PER_PASS.min(repeats - done) as usize);
            let counts = self.count(stage, &set, &steps, limit)?;
            for counts in counts.chunks(self.launches(stage, &repeat)) {
                let (until, after) = counts.split_at(counts.len() - self.launches(stage, &sweep));
                runs.extend(until.last().map(|during| self.with_drain(during.clone(), after)));
            }
        }
        Ok(Readings { repeats, resources, ..summarise(runs) })
    }

    /// Counts launches one after another, as they find the caches.
    pub fn count_each(
        &mut self,
        stage: &mut Stage,
        kernels: &[Kernel],
        counters: &[Counter],
        limit: Duration,
    ) -> Result<Vec<Counts>, GpuError> {
        let set = schedule(&mut self.sets, stage, counters)?;
        let steps: Vec<_> = [Step::Restore].into_iter().chain(kernels.iter().map(Step::Launch)).collect();
        Ok(self.count(stage, &set, &steps, limit)?.split_off(stage.restoring_launches()))
    }

    fn launches(&self, stage: &Stage, steps: &[Step]) -> usize {
        let launches = |step: &Step| match step {
            Step::Restore => stage.restoring_launches(),
            Step::ResetPersisting => self.reset_launches,
            Step::Upload(_) | Step::SetVariables(_) => 0,
            Step::Launch(_) => 1,
        };
        steps.iter().map(launches).sum()
    }

    /// The counts of each launch that `steps` make.
    fn count(
        &self,
        stage: &mut Stage,
        set: &CounterSet,
        steps: &[Step],
        limit: Duration,
    ) -> Result<Vec<Counts>, GpuError> {
        let made = self.launches(stage, steps);
        if set.metrics.is_empty() {
            return Ok(vec![Counts::new(); made]);
        }
        let counts = collect(stage, set, steps, made.next_power_of_two().max(LAUNCHES_PER_PASS), limit)?;
        let miscounted = || GpuError::Runner(format!("CUPTI counted {} of {made} launches", counts.len()));
        if counts.len() == made { Ok(counts) } else { Err(miscounted()) }
    }

    /// Adds to a kernel's counts what the reset and the sweep after it pushed out of L2.
    fn with_drain(&self, mut during: Counts, after: &[Counts]) -> Counts {
        let after = |counter| after.iter().map(|counts| counts.get(&counter)).sum::<Option<u64>>();
        if let Some(read) = after(Counter::DramReadBytes) {
            during.insert(Counter::DrainReadBytes, read.saturating_sub(self.sweep_bytes));
        }
        if let Some((&written, drained)) = during.get(&Counter::DramWriteBytes).zip(after(Counter::DramWriteBytes)) {
            during.insert(Counter::DrainWriteBytes, drained);
            during.insert(Counter::TotalWriteBytes, written + drained);
        }
        during
    }
}

fn schedule(
    sets: &mut HashMap<Vec<String>, CounterSet>,
    stage: &mut Stage,
    counters: &[Counter],
) -> Result<CounterSet, GpuError> {
    // The runner leaves out the names that this GPU does not know.
    let metrics: Vec<_> = counters.iter().flat_map(|counter| counter.names()).map(|&name| name.to_owned()).collect();
    if !sets.contains_key(&metrics) {
        sets.insert(metrics.clone(), stage.link.ask(&Request::Schedule { metrics: metrics.clone() })?);
    }
    Ok(sets[&metrics].clone())
}

/// Something that is done in every pass.
#[derive(Clone, Copy)]
enum Step<'a> {
    Restore,
    /// Lines marked `evict_last` would outlast a sweep.
    ResetPersisting,
    Upload(&'a Request),
    /// Of this launch of the chain.
    SetVariables(usize),
    Launch(&'a Kernel),
}

/// A launch gives what its kernel uses.
fn take(stage: &mut Stage, step: &Step, limit: Duration) -> Result<Option<Resources>, GpuError> {
    match *step {
        Step::Restore => stage.restore()?,
        Step::ResetPersisting => stage.link.tell(&Request::ResetPersisting)?,
        Step::Upload(copy) => stage.link.tell(copy)?,
        Step::SetVariables(step) => stage.set_variables(step)?,
        Step::Launch(kernel) => return stage.launch(kernel, limit).map(Some),
    }
    Ok(None)
}

/// Takes `steps` once for each pass that the set needs, and gives the counts of each launch among them.
fn collect(
    stage: &mut Stage,
    set: &CounterSet,
    steps: &[Step],
    capacity: usize,
    limit: Duration,
) -> Result<Vec<Counts>, GpuError> {
    stage.link.tell(&Request::Begin { set: set.id, capacity })?;
    for _ in 0..MAX_PASSES {
        stage.link.tell(&Request::Start)?;
        for step in steps {
            take(stage, step, limit.saturating_mul(PATCHED_SLOWDOWN))?;
        }
        if stage.link.ask(&Request::Stop)? {
            let launches: Vec<Vec<Option<f64>>> = stage.link.ask(&Request::Finish)?;
            let named = |values: Vec<Option<f64>>| {
                let values = set.metrics.iter().zip(values);
                let mut counts: Vec<_> =
                    values.filter_map(|(name, value)| Some((Counter::named(name)?, value?.round() as u64))).collect();
                // Where a chip knows two of a counter's names, the larger count is kept.
                counts.sort_unstable();
                counts.into_iter().collect()
            };
            return Ok(launches.into_iter().map(named).collect());
        }
    }
    Err(GpuError::Runner(format!("the counters were not complete after {MAX_PASSES} passes")))
}

/// Of an even number of values the median is the lower middle one, since noise only adds.
fn summarise(runs: Vec<Counts>) -> Readings {
    let mut values = BTreeMap::<Counter, Vec<u64>>::new();
    for (counter, value) in runs.into_iter().flatten() {
        values.entry(counter).or_default().push(value);
    }
    let reading = |mut values: Vec<u64>| {
        values.sort_unstable();
        Reading::of_repeats([values[(values.len() - 1) / 2], values[0], values[values.len() - 1]])
    };
    values.into_iter().map(|(counter, values)| (counter, reading(values))).collect()
}
