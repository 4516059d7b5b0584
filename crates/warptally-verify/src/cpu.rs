//! Runs one case on the CPU. Every command comes through [`model`].

use std::rc::Rc;

use warptally_cases::{Entry, Suite};
use warptally_core::{Buffer, CacheState, Case, CheckId, Finding, Launch, Memory, Resources, Results, units};
use warptally_gpu::{GpuError, Image, Step};
use warptally_hazards::Hazard;
use warptally_model::{BufferTraffic, Link, Options, Prediction, Profile};
use warptally_ptx::{Kernel, Purpose};

use crate::chain::{self, Chain, LastChain};
use crate::decoded::{self, Decoded};
use crate::executable::Executable;
use crate::outputs::Outputs;
use crate::report::{Check, Outcome};
use crate::{compiled, reference};

/// In warp instructions. Hazards nearly always show in any block, and `verify` looks at all that it runs.
const HAZARD_WORK: u64 = 1 << 19;
/// The warp instructions of a block past which its outputs are computed only under `exact`.
const OUTPUT_WORK: u64 = 1 << 26;
/// The same for the buffers that must be held whole.
const OUTPUT_BYTES: u64 = 16 << 30;
/// The work limit of a case that allows sampling.
const SAMPLED_WORK: u64 = 1 << 22;
/// A buffer's needed bytes are called a guess if they may be more by this, and by half.
const MIN_GUESSED_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Default)]
pub struct Request<'a> {
    pub depth: Depth,
    /// Run every block.
    pub exact: bool,
    /// Instead of the case's own, and of what a case before it leaves in L2.
    pub cache: Option<CacheState>,
    /// The compute capability, times ten, whose machine code is run, if that is not the profile's.
    pub sm: Option<u32>,
    pub overrides: &'a [(&'a str, i128)],
    /// Spares modelling the cases before this one again.
    pub last_chain: Option<&'a LastChain>,
}

/// How much a run finds out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Depth {
    /// The needed bytes and the counts at L1.
    Counts,
    /// Every counter, and the hazards of some blocks.
    #[default]
    Traffic,
    /// The same from a Rust kernel's source model.
    SourceTraffic,
    /// The outputs too, the hazards of every block that runs, and the source model against the PTX.
    Outputs,
}

#[derive(Clone)]
pub struct Modelled {
    pub case: Rc<Case>,
    pub profile: Rc<Profile>,
    pub prediction: Rc<Prediction>,
    /// Where `prediction` is of machine code that has PTX: that PTX's counts at L1, in the same blocks.
    pub(crate) ptx_counts: Option<Rc<Prediction>>,
    /// All but those of [`Modelled::hazard_checks`].
    pub checks: Vec<Check>,
    /// What the compiler changed harmlessly, from source to PTX.
    pub(crate) notes: Vec<Finding>,
    /// The source model's, where it ran beside the PTX.
    pub(crate) source: Option<Rc<Prediction>>,
    /// Allowed ones too.
    pub(crate) hazards: Vec<Hazard>,
    pub(crate) decoded: Rc<Decoded>,
    /// What `prediction` was made with.
    pub(crate) options: Options,
    /// `None` unless it runs after another case.
    pub(crate) chain: Option<Rc<Chain>>,
}

pub fn model(suite: &Suite, entry: &Entry, profile: &Rc<Profile>, request: Request) -> Result<Modelled, Check> {
    let modelled = run(suite, entry, profile, request)?.0;
    let is_as_written = request.cache.is_none() && request.overrides.is_empty();
    if let Some(last_chain) = request.last_chain.filter(|_| is_as_written && modelled.prediction.l2_after.is_some()) {
        last_chain.keep(&modelled);
    }
    Ok(modelled)
}

/// At [`Depth::Outputs`] it also gives the outputs, unless they cost too much. The prediction is of the code that
/// computes them.
pub(crate) fn run(
    suite: &Suite,
    entry: &Entry,
    profile: &Rc<Profile>,
    request @ Request { depth, exact, cache, sm, overrides, .. }: Request,
) -> Result<(Modelled, Option<Outputs>), Check> {
    let mut case = entry.case(overrides).map_err(|error| Check::new(CheckId::Case, Outcome::Invalid, error))?;
    case.launch.cache = cache.unwrap_or(case.launch.cache);
    let decoded = Rc::new(Decoded::new(suite.code_of(&case.name), &case, sm.unwrap_or(profile.sm))?);
    let chain = chain::follow(suite, &mut case, decoded.reference(), profile, request)?.map(Rc::new);
    let (case, source) = (Rc::new(case), entry.source().map(Executable::Source));
    if let Some(Resources { registers, .. }) = decoded.resources {
        let (threads, max) = (case.launch.block.count(), profile.max_threads(registers));
        if threads > max {
            let message = format!(
                "{}: the machine code has {registers} registers a thread, so a block can have {max} threads and not \
                 {threads}; make it smaller, or give the kernel launch bounds",
                case.site
            );
            return Err(Check::new(CheckId::MachineCode, Outcome::Failed, message));
        }
    }
    let traffic = Executable::Compiled(decoded.reference(), Purpose::Traffic);
    let held = (depth == Depth::Outputs).then(|| held_bytes(&case, decoded.reference())).transpose()?;
    let held = held.filter(|&held| exact || held <= OUTPUT_BYTES && traffic.work_at_ends(&case) <= OUTPUT_WORK);
    let held = held.filter(|_| chain.as_ref().is_none_or(|chain| chain.has_contents));
    let computes = held.is_some();
    let code = match held {
        Some(held) => {
            let addresses: u64 = case.launch.buffers.iter().map(Buffer::bytes).sum();
            let copies = 1 + u64::from(source.is_some());
            check_memory(&case, copies * held, copies * addresses)?;
            Executable::Compiled(decoded.reference(), Purpose::Results)
        }
        None if depth == Depth::SourceTraffic => {
            source.ok_or_else(|| Check::invalid(&case, "only a Rust kernel has a source model"))?
        }
        None => traffic,
    };
    let is_followed = suite.followers(&case.name).next().is_some();
    let link = match &chain {
        Some(chain) => cache.is_none().then(|| chain.link(is_followed)),
        None => is_followed.then(|| Link::first(case.launch.buffers.len())),
    };
    let mut options = Options { exact, link, ..Options::default() };
    if case.allow.contains(&CheckId::Sampling) {
        options.work_limit = SAMPLED_WORK;
    }
    // In PTX a failed bounds check is a bare trap, so the source model, which knows the index, diagnoses it again. It is
    // not asked after the work limit, which it cannot enforce in code that the macro does not see.
    let diagnose = |fault: Check| {
        let source = source.filter(|_| fault.outcome == Outcome::Failed);
        let options = Options { caches: false, ..options.clone() };
        source.and_then(|source| source.predict(&case, profile, &options).err()).unwrap_or(fault)
    };
    let mut modelled = Modelled {
        case: case.clone(),
        profile: profile.clone(),
        prediction: Rc::default(),
        ptx_counts: None,
        checks: Vec::from_iter(decoded.refusal.clone().filter(|_| depth != Depth::SourceTraffic)),
        notes: Vec::new(),
        source: None,
        hazards: Vec::new(),
        decoded: decoded.clone(),
        options: options.clone(),
        chain,
    };
    let (hazard_work, mut run) = (if exact { u64::MAX } else { HAZARD_WORK }, None);
    let unmerged = if depth == Depth::Traffic && !exact { decoded.unmerged() } else { None };
    let search = unmerged.as_ref().map(|kernel| {
        let case = &*case;
        move || Executable::Compiled(kernel, Purpose::Traffic).sample(case, hazard_work)
    });
    let sampled = beside(search, || {
        if depth != Depth::Traffic || !modelled.run_machine_code()? {
            modelled.prediction = Rc::new(match depth {
                Depth::Counts => code.count(&case, profile)?,
                Depth::Outputs if computes => {
                    let hazards = source.is_none() && decoded.ptx.is_some();
                    let (prediction, left) = code.watch(&case, profile, &options, hazards)?;
                    run = Some(left);
                    prediction
                }
                _ => code.predict(&case, profile, &options)?,
            });
        }
        Ok(())
    });
    let sampled = sampled.map_err(diagnose)?;
    modelled.checks.extend(warnings(&case, &decoded, &modelled.prediction));
    modelled.checks.extend(modelled.chain.iter().flat_map(|chain| chain.warnings.clone()));
    if depth == Depth::Counts {
        return Ok((modelled, None));
    }
    if depth == Depth::Outputs {
        let bounds = modelled.check_bounds()?;
        modelled.checks.extend(bounds);
        let message = "the PTX was not compared with the source, as its outputs were not computed";
        let left_out = Check::new(CheckId::CompiledTraffic, Outcome::NotChecked, message);
        modelled.checks.extend((source.is_some() && !computes).then_some(left_out));
    }
    let searches_source = depth == Depth::SourceTraffic || run.is_some() && source.is_some();
    let unmerged = if searches_source { None } else { unmerged.or_else(|| decoded.unmerged()) };
    let unmerged = unmerged.as_ref().map(|kernel| Executable::Compiled(kernel, Purpose::Traffic));
    let same_blocks = Options { follow: Some(modelled.prediction.plan.clone()), caches: false, ..options };
    let Some(searched) = unmerged.or(source) else {
        let message = "races and reads of unwritten shared memory were not looked for, as that takes the kernel's PTX";
        modelled.checks.push(Check::new(CheckId::Hazards, Outcome::NotChecked, message));
        let exempt = vec![false; case.launch.buffers.len()];
        return Ok((modelled, run.map(|run| Outputs { run, exempt, is_foreign: true })));
    };
    let outputs = match (run, source) {
        (None, _) => {
            modelled.checks.extend(reference::left_out(&case).filter(|_| depth == Depth::Outputs));
            modelled.find_hazards(searched, &sampled.unwrap_or_else(|| searched.sample(&case, hazard_work))?);
            None
        }
        (Some(run), None) => {
            let again = || searched.watch(&case, profile, &same_blocks, true).map(|(_, again)| again.observed);
            let again = run.observed.has_shared_hazards().then(again).transpose()?;
            let observed = again.as_ref().unwrap_or(&run.observed);
            modelled.find_hazards(searched, observed);
            let exempt = modelled.reach_of_hazards();
            Some(Outputs { run, exempt, is_foreign: true })
        }
        (Some(run), Some(source)) => {
            let (expected, mut source_run) = source.watch(&case, profile, &same_blocks, true)?;
            modelled.find_hazards(source, &source_run.observed);
            let mut outputs = Outputs { run, exempt: modelled.reach_of_hazards(), is_foreign: false };
            let (results, results_differ) = outputs.against_source(&modelled, &mut source_run);
            let coverage = &modelled.prediction.coverage;
            modelled.checks.extend(reference::check(&case, coverage, "the PTX", &mut outputs.run, &outputs.exempt));
            let excesses = outputs.run.observed.footprint.beyond(&source_run.observed.footprint);
            let (checks, findings) =
                compiled::traffic(&case, &expected, &modelled.prediction, &excesses, results_differ);
            modelled.checks.extend(checks.into_iter().chain([results]));
            (modelled.source, modelled.notes) = (Some(Rc::new(expected)), findings);
            Some(outputs)
        }
    };
    Ok((modelled, outputs))
}

/// The search for hazards has one thread, and so has a prediction at times. Side by side they fill each other's gaps.
fn beside<T: Send>(
    search: Option<impl FnOnce() -> T + Send>,
    predict: impl FnOnce() -> Result<(), Check>,
) -> Result<Option<T>, Check> {
    std::thread::scope(|scope| {
        let search = search.map(|search| scope.spawn(search));
        predict()?;
        Ok(search.map(|search| search.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    })
}

impl Modelled {
    /// Calls `launch` with the launches before this one and this one, as the driver takes them.
    pub fn on_gpu<T>(&self, launch: impl FnMut(&[Step]) -> Result<T, GpuError>) -> Result<T, GpuError> {
        decoded::load(&self.steps(), launch)
    }

    /// The same with this launch alone, whose buffers hold what the CPU computed of the earlier ones.
    pub(crate) fn alone_on_gpu<T>(
        &self,
        mut launch: impl FnMut(Image, &Launch) -> Result<T, GpuError>,
    ) -> Result<T, GpuError> {
        let for_driver = self.decoded.reference().for_driver(&self.case.launch);
        decoded::load(&[(&self.decoded, for_driver)], |steps| launch(steps[0].0, steps[0].1))
    }

    pub fn fingerprint(&self) -> String {
        let own = warptally_cases::fingerprint(self.decoded.reference(), self.declared_launch());
        match &self.chain {
            Some(chain) if self.starts_after_another() => chain.fingerprint(&own),
            Some(_) => warptally_cases::fingerprint(self.decoded.reference(), &self.case.launch),
            None => own,
        }
    }

    /// What made the machine code, if the prediction is of that.
    pub fn assembler(&self) -> Option<&str> {
        self.decoded.assembler().filter(|_| self.prediction.is_machine_code)
    }

    /// Of the machine code, even where the prediction is of the PTX.
    pub fn assembled(&self) -> Option<Resources> {
        self.decoded.resources
    }

    /// The bytes of local memory that the PTX gives each thread.
    pub fn ptx_local_bytes(&self) -> Option<u32> {
        Some(self.ptx_counts.as_ref().or(Some(&self.prediction).filter(|it| !it.is_machine_code))?.resources.local)
    }

    /// What the compiler and ptxas changed harmlessly.
    pub fn findings(&self) -> Vec<Finding> {
        [self.notes_on_unused_buffers(), self.notes.clone(), self.notes_on_ptxas()].concat()
    }

    /// The same code's traffic again, for another GPU or with other options.
    pub(crate) fn predict(&self, profile: &Profile, options: &Options) -> Result<Self, Check> {
        let mut modelled = Self { profile: Rc::new(profile.clone()), options: options.clone(), ..self.clone() };
        if let Some((chain, link)) =
            self.chain.as_ref().zip(options.link.as_ref()).filter(|_| *profile != *self.profile)
        {
            let chain = chain.for_profile(profile)?;
            (modelled.options.link, modelled.chain) = (Some(chain.link(link.is_followed)), Some(Rc::new(chain)));
        }
        if modelled.ptx_counts.take().is_some() {
            modelled.prediction = Rc::default();
            if modelled.run_machine_code()? {
                return Ok(modelled);
            }
        }
        let code = Executable::Compiled(self.decoded.reference(), Purpose::Traffic);
        modelled.prediction = Rc::new(code.predict(&self.case, profile, &modelled.options)?);
        modelled.doubt_overwritten_copies();
        Ok(modelled)
    }

    /// With the PTX's prediction in place of the machine code's.
    pub(crate) fn of_ptx(&self) -> Result<Self, Check> {
        Self { ptx_counts: None, ..self.clone() }.predict(&self.profile, &self.options)
    }

    /// From a run for outputs to the prediction that the other commands make. To get its outputs, a kernel whose blocks
    /// add to them must run its blocks in order, and no loop can be cut short. It may then be extrapolated from other blocks.
    pub(crate) fn as_predicted(&self) -> Result<Self, Check> {
        let mut modelled = self.clone();
        if modelled.run_machine_code()? {
            return Ok(modelled);
        }
        let interact = |purpose| {
            let code = Executable::Compiled(self.decoded.reference(), purpose);
            code.with_executor(&self.case, |it| Ok(it.blocks_interact())).map(|it| it.0)
        };
        let Prediction { coverage, instructions, .. } = &*self.prediction;
        let may_skip = instructions / coverage.blocks > warptally_ptx::UNSKIPPED_WORK;
        if coverage.is_extrapolated() && (may_skip || interact(Purpose::Results)? != interact(Purpose::Traffic)?) {
            return modelled.predict(&self.profile, &self.options);
        }
        Ok(modelled)
    }
}

/// Asks for the memory beforehand, since an allocation that fails later would end the whole program.
fn check_memory(case: &Case, bytes: u64, addresses: u64) -> Result<(), Check> {
    let mut trial = Vec::<u8>::new();
    let has_memory = std::hint::black_box(&mut trial).try_reserve_exact(bytes as usize).is_ok();
    drop(trial);
    if has_memory && Memory::check_room(addresses).is_ok() {
        return Ok(());
    }
    let size = if has_memory { units::bytes(addresses) + " of address space" } else { units::bytes(bytes) };
    let message = format!(
        "{}: this machine cannot give the {size} that running the case takes; make it smaller, or use `predict`",
        case.site
    );
    Err(Check::new(CheckId::Memory, Outcome::Unsupported, message))
}

/// A run for outputs holds the small buffers and those that it compares. Of the others it holds what it touches.
fn held_bytes(case: &Case, kernel: &Kernel) -> Result<u64, Check> {
    let written = kernel.may_write(&case.launch).map_err(|error| Check::invalid(case, error))?;
    let takes_all = matches!(case.results, Results::Check(_)) || case.reference.is_some();
    let buffers = case.launch.buffers.iter().zip(written);
    let whole = buffers.filter(|(buffer, is_written)| takes_all || *is_written || !Memory::is_sparse(buffer));
    Ok(whole.map(|(buffer, _)| buffer.bytes()).sum())
}

/// Warnings of a case that runs, but hardly as its author meant.
fn warnings(case: &Case, decoded: &Decoded, prediction: &Prediction) -> Vec<Check> {
    let warn = |message| Check::new(CheckId::Case, Outcome::Warning, format!("{}: {message}", case.site));
    let (kernel, buffers) = (decoded.reference(), case.launch.buffers.len());
    let idle = prediction.sites.iter().all(|site| site.buffer.is_none()).then(|| {
        let cause = match buffers > 0 && decoded.unused_buffers(&case.launch).len() == buffers {
            true => "the compiled code has no access to them, as the compiler removes those whose results are unused",
            false => "check that the arguments are in the right order, and the sizes above 0",
        };
        format!("the kernel touches none of its buffers, so nothing was checked; {cause}")
    });
    let unset = kernel.unset_variables(&case.launch).into_iter().map(|name| {
        format!(
            "the kernel reads `{name}`, which nothing sets, so it is 0 here; if the host sets it, add it to the case's `variables`"
        )
    });
    let barrier = kernel.short_barrier().map(|site| {
        let message = format!(
            "{site}: this barrier's count includes warps that have exited; the PTX ISA releases it, but an H100 hangs, so \
             count only the threads that reach it"
        );
        Check::new(CheckId::DivergentBarrier, Outcome::Warning, message)
    });
    let unsettled = prediction.coverage.is_unsettled.then(|| {
        let message = "DRAM's traffic is only a guess within a wide range, as the loops are too long for the cache model; a \
                       case with fewer trips settles it";
        Check::new(CheckId::Sampling, Outcome::NotChecked, message)
    });
    let sum = |bytes: fn(&BufferTraffic) -> u64| prediction.buffers.iter().map(bytes).sum::<u64>();
    let unexplained = sum(|it| it.unsure_read.unexplained + it.unsure_write.unexplained);
    let is_guessed = |it: &BufferTraffic| {
        let more = it.unsure_read.unexplained + it.unsure_write.unexplained;
        more > MIN_GUESSED_BYTES.max((it.needed_read_bytes + it.needed_write_bytes) / 2)
    };
    let guessed = prediction.buffers.iter().any(is_guessed).then(|| {
        let message = format!(
            "the needed bytes and DRAM's traffic are only a guess, and may be {} more, as a few of the blocks that ran are \
             unlike the rest; --exact settles it",
            units::bytes(unexplained)
        );
        Check::new(CheckId::Sampling, Outcome::NotChecked, message)
    });
    idle.into_iter().chain(unset).map(warn).chain(barrier).chain(unsettled).chain(guessed).collect()
}
