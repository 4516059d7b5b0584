//! Binds a kernel, in any of its forms, to a case's launch, and runs it.

use warptally_core::{
    BlockBox, BlockTrace, Case, Dim3, Executor, Memory, Resources, Site, SiteId, SourceCase, Suspicion, Worker,
};
use warptally_hazards::{Observed, Watched};
use warptally_model::{Options, Prediction, Profile};
use warptally_ptx::{Kernel, Purpose};

use crate::report::Check;

/// With no cache to settle, a shorter run shows how the footprint grows.
const COUNTING_WORK: u64 = 1 << 24;
/// A run of no more warp instructions fills its buffers only where it touches them.
const FEW_BLOCKS_WORK: u64 = 1 << 22;

#[derive(Clone, Copy)]
pub(crate) enum Executable<'a> {
    Source(&'a dyn SourceCase),
    Compiled(&'a Kernel, Purpose),
    /// For its traffic.
    MachineCode {
        machine: &'a Kernel,
        ptx: &'a Kernel,
    },
}

/// What a run left behind.
pub(crate) struct Run {
    pub observed: Observed,
    pub memory: Memory,
}

impl Executable<'_> {
    /// Calls `work` with an executor on fresh memory, which is handed back as the run left it.
    pub fn with_executor<T>(
        self,
        case: &Case,
        work: impl FnMut(&dyn Executor) -> Result<T, Check>,
    ) -> Result<(T, Memory), Check> {
        self.with_executor_for(u64::MAX, case, work)
    }

    /// The same for a run of about so many warp `instructions`.
    pub fn with_executor_for<T>(
        self,
        instructions: u64,
        case: &Case,
        mut work: impl FnMut(&dyn Executor) -> Result<T, Check>,
    ) -> Result<(T, Memory), Check> {
        let memory =
            || if instructions <= FEW_BLOCKS_WORK { Memory::for_few_blocks } else { Memory::new }(&case.launch.buffers);
        let needed_tiles = self.needs_tiles();
        match self.attempt(case, memory(), &mut work) {
            Err(_) if self.needs_tiles() && !needed_tiles => self.attempt(case, memory(), work),
            outcome => outcome,
        }
    }

    fn needs_tiles(self) -> bool {
        match self {
            Self::Source(_) => false,
            Self::Compiled(kernel, _) | Self::MachineCode { machine: kernel, .. } => kernel.needs_tiles(),
        }
    }

    fn attempt<T>(
        self,
        case: &Case,
        memory: Memory,
        work: impl FnOnce(&dyn Executor) -> Result<T, Check>,
    ) -> Result<(T, Memory), Check> {
        let (launch, invalid) = (&case.launch, |error| Check::invalid(case, error));
        let value = match self {
            Self::Source(source) => work(&*source.executor(launch, &memory)),
            Self::Compiled(kernel, purpose) => work(&kernel.bind(launch, &memory, purpose).map_err(invalid)?),
            Self::MachineCode { machine, ptx } => {
                let ptx = &ptx.bind(launch, &memory, Purpose::Traffic).map_err(invalid)?;
                work(&WithClasses { machine: &machine.bind(launch, &memory, Purpose::Traffic).map_err(invalid)?, ptx })
            }
        }?;
        Ok((value, memory))
    }

    pub fn predict(self, case: &Case, profile: &Profile, options: &Options) -> Result<Prediction, Check> {
        let work = if options.exact { u64::MAX } else { options.work_limit };
        let (prediction, _) =
            self.with_executor_for(work, case, |executor| predict(executor, case, profile, options))?;
        match prediction.coverage.needs_order {
            true => self.predict(case, profile, &Options { keeps_order: true, ..options.clone() }),
            false => Ok(prediction),
        }
    }

    pub fn count(self, case: &Case, profile: &Profile) -> Result<Prediction, Check> {
        let quick =
            self.predict(case, profile, &Options { caches: false, work_limit: COUNTING_WORK, ..Options::default() })?;
        // A few long blocks, all in the grid's first row, do not show what the other rows need.
        let is_short = quick.coverage.is_extrapolated() && quick.coverage.blocks_run < quick.occupancy.wave;
        if is_short { self.predict(case, profile, &Options::default()) } else { Ok(quick) }
    }

    pub fn watch(
        self,
        case: &Case,
        profile: &Profile,
        options: &Options,
        hazards: bool,
    ) -> Result<(Prediction, Run), Check> {
        let ((prediction, observed), memory) = self.with_executor(case, |executor| {
            let watched = (if hazards { Watched::new } else { Watched::footprint_only })(executor, &case.launch);
            Ok((predict(&watched, case, profile, options)?, watched.finish()))
        })?;
        if prediction.coverage.needs_order {
            drop((observed, memory));
            return self.watch(case, profile, &Options { keeps_order: true, ..options.clone() }, hazards);
        }
        Ok((prediction, Run { observed, memory }))
    }

    /// The warp instructions of the longer of the first block and the last. A fault is left for the real run to report.
    pub fn work_at_ends(self, case: &Case) -> u64 {
        let grid = case.launch.grid;
        let work = self.with_executor_for(0, case, |executor| {
            let (mut worker, mut trace) = (executor.worker(), BlockTrace::default());
            let last = (grid.count() > 1 && !executor.blocks_interact()).then(|| grid.count() - 1);
            [0].into_iter().chain(last).try_fold(0, |most, block| {
                worker.run_block(grid.position(block), &mut trace)?;
                Ok(trace.work.max(most))
            })
        });
        work.map_or(0, |(work, _)| work)
    }

    pub fn sample(self, case: &Case, work: u64) -> Result<Observed, Check> {
        let sample = |executor: &dyn Executor| {
            let mut watched = Watched::new(executor, &case.launch);
            watched.sample(work)?;
            Ok(watched.finish())
        };
        Ok(self.with_executor_for(work, case, sample)?.0)
    }
}

fn predict(executor: &dyn Executor, case: &Case, profile: &Profile, options: &Options) -> Result<Prediction, Check> {
    profile.check(&case.launch, executor.resources()).map_err(|error| Check::invalid(case, error))?;
    Ok(warptally_model::predict(executor, &case.launch, profile, options)?)
}

/// Machine code that takes its classes of blocks from its PTX, where they are easier to prove.
struct WithClasses<'a> {
    machine: &'a dyn Executor,
    ptx: &'a dyn Executor,
}

impl Executor for WithClasses<'_> {
    fn worker(&self) -> Box<dyn Worker + '_> {
        self.machine.worker()
    }

    fn site(&self, id: SiteId) -> Site {
        self.machine.site(id)
    }

    fn callers(&self, id: SiteId) -> Vec<Site> {
        self.machine.callers(id)
    }

    fn blocks_interact(&self) -> bool {
        self.machine.blocks_interact()
    }

    fn resources(&self) -> Resources {
        self.machine.resources()
    }

    fn cluster(&self) -> Dim3 {
        self.machine.cluster()
    }

    fn is_machine_code(&self) -> bool {
        true
    }

    fn classes(&self) -> Option<Vec<BlockBox>> {
        self.ptx.classes().or_else(|| self.machine.classes())
    }

    fn is_prompt(&self, site: SiteId) -> Option<bool> {
        self.machine.is_prompt(site)
    }

    fn suspicions(&self) -> &[Suspicion] {
        self.machine.suspicions()
    }
}
