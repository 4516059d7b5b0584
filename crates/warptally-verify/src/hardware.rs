//! Where a case's readings come from: the GPU if there is one, and else a recording.

use std::rc::Rc;

use warptally_cases::{FileError, Files, Recording, Recordings, Suite};
use warptally_core::{CheckId, Counter, Gpu, Launch, Readings};
use warptally_gpu::{GpuError, Image, Session, Step};
use warptally_judge::Status;
use warptally_model::Profile;

use crate::analysis::{Analysis, Origin};
use crate::cpu::Modelled;
use crate::report::{Check, Outcome};

/// A case that disagrees is measured again, with more repeats, before it fails.
const REPEATS: [u32; 3] = [3, 5, 9];

pub trait Hardware {
    fn gpu(&self) -> &Gpu;
    /// Launches once, and returns the `wanted` buffers.
    fn run(&mut self, image: Image, launch: &Launch, wanted: &[usize]) -> Result<Vec<Vec<u8>>, GpuError>;
    /// Reads the usual counters of the last step, and the `extra` ones.
    fn measure(&mut self, steps: &[Step], extra: &[Counter], repeats: u32) -> Result<Readings, GpuError>;
}

impl Hardware for Session {
    fn gpu(&self) -> &Gpu {
        self.gpu()
    }

    fn run(&mut self, image: Image, launch: &Launch, wanted: &[usize]) -> Result<Vec<Vec<u8>>, GpuError> {
        self.run(image, launch, wanted)
    }

    fn measure(&mut self, steps: &[Step], extra: &[Counter], repeats: u32) -> Result<Readings, GpuError> {
        self.measure_with(steps, extra, repeats)
    }
}

pub struct Instruments {
    pub gpu: Option<Box<dyn Hardware>>,
    pub profile: Rc<Profile>,
    /// Made on the GPU of `profile`.
    pub recordings: Recordings,
    /// The outcome for whatever the GPU could not measure.
    pub unmeasured: Outcome,
}

impl Instruments {
    /// Models the `chosen` GPU, or else the one that is there.
    pub fn new(
        gpu: Option<Box<dyn Hardware>>,
        chosen: Option<Profile>,
        files: &Files,
        requires_gpu: bool,
    ) -> Result<Self, FileError> {
        let profile = Profile::choose(chosen, gpu.as_ref().map(|gpu| gpu.gpu()));
        let recordings = Recordings::load(&files.recordings(&profile.name))?.unwrap_or_default();
        let unmeasured = if requires_gpu { Outcome::Unsupported } else { Outcome::NotChecked };
        Ok(Self { gpu, profile: Rc::new(profile), recordings, unmeasured })
    }

    /// The compute capability whose machine code is to be run.
    pub fn sm(&self) -> u32 {
        self.gpu.as_ref().map_or(self.profile.sm, |gpu| gpu.gpu().sm)
    }

    /// The GPU, if the profile is not its own.
    pub fn unprofiled(&self) -> Option<&Gpu> {
        self.gpu.as_ref().map(|gpu| gpu.gpu()).filter(|gpu| !self.profile.describes(gpu))
    }

    /// Gets the case's readings, and judges them.
    pub fn observe(&mut self, suite: &Suite, modelled: Modelled) -> Analysis {
        let unsettled = modelled.chain.as_ref().and_then(|chain| chain.unsettled.clone());
        let mut analysis = Analysis::from(modelled);
        if let Some(buffer) = unsettled {
            let message = format!(
                "the counters were not compared: `{buffer}` steers the kernel, and what an earlier one stores there \
                 depends on rounding or on the order of atomics"
            );
            analysis.checks.push(Check::new(CheckId::Counters, self.unmeasured, message));
            return analysis;
        }
        match self.measure(&mut analysis) {
            Ok(true) => analysis,
            Ok(false) => self.recall(suite, analysis, None),
            Err(error) => self.recall(suite, analysis, Some(error)),
        }
    }

    /// Says whether there was a GPU.
    fn measure(&mut self, analysis: &mut Analysis) -> Result<bool, GpuError> {
        let has_profile = self.unprofiled().is_none();
        let Some((gpu, modelled)) = self.gpu.as_mut().zip(analysis.modelled.as_ref()) else { return Ok(false) };
        let (mut attempts, mut first_off) = (0, None);
        let mut trial = Analysis { profile: analysis.profile.clone().filter(|_| has_profile), ..analysis.clone() };
        let is_expected = |counter| modelled.prediction.counters.get(counter).is_some_and(|it| it.high > 0);
        let extra: &[_] = if Counter::ON_DEMAND.iter().any(is_expected) { &Counter::ON_DEMAND } else { &[] };
        // Running the model again can take long, so noise gets its chances first.
        let readings = loop {
            let readings = modelled.on_gpu(|steps| gpu.measure(steps, extra, REPEATS[attempts]))?;
            attempts += 1;
            let judgement = trial.judge(&readings).expect("there is a model");
            let Some(off) = judgement.differing().chain(judgement.with(Status::TooNoisy)).next() else {
                break readings;
            };
            first_off = first_off.or(readings.value(off).map(|value| (off, value)));
            if attempts == REPEATS.len() {
                break readings;
            }
        };
        // If the last attempt was off too, it was the model that changed and not the measurement.
        let was_noise = trial.judge(&readings).is_some_and(|judgement| judgement.is_settled());
        trial.checks.extend(first_off.filter(|_| was_noise).map(|(counter, value): (Counter, f64)| {
            let message = format!(
                "the counters agreed only at measurement {attempts}; the first had {counter} at {}",
                counter.show(value)
            );
            Check::new(CheckId::Repeated, Outcome::Warning, message)
        }));
        let refusal = modelled.decoded.driver_refusal();
        trial.checks.extend(refusal.map(|why| {
            let message =
                format!("the driver refused the cubin, so the GPU ran the driver's own compilation of the PTX: {why}");
            Check::new(CheckId::MachineCode, Outcome::NotChecked, message)
        }));
        trial.remodel(&readings, refusal.is_none());
        trial.conclude(readings, Origin::Gpu { gpu: gpu.gpu().clone(), attempts: attempts as u32 }, self.unmeasured);
        *analysis = trial;
        Ok(true)
    }

    /// Judges the recording, where there is no GPU or it had this `trouble`.
    pub(crate) fn recall(&self, suite: &Suite, mut analysis: Analysis, trouble: Option<GpuError>) -> Analysis {
        analysis.checks.extend(trouble.map(|error| {
            Check::new(CheckId::Gpu, if error.is_the_kernels() { Outcome::Failed } else { self.unmeasured }, error)
        }));
        match self.recording(suite, analysis.modelled.as_ref().expect("there is a model")) {
            Ok(recording) => {
                let readings = recording.readings();
                let modelled =
                    analysis.modelled.as_ref().and_then(|it| it.decoded.machine.as_ref()).map(|it| it.fingerprint());
                analysis
                    .remodel(&readings, recording.machine_code.as_ref().map(|it| it.fingerprint.clone()) == modelled);
                analysis.conclude(readings, Origin::Recording(recording.clone().into()), Outcome::NotChecked);
                if analysis.modelled.as_ref().is_some_and(|it| had_other_inputs(recording, it)) {
                    let differs = |it: &&mut Check| (it.id, it.outcome) == (CheckId::Counters, Outcome::Failed);
                    for check in analysis.checks.iter_mut().filter(differs) {
                        let why = "its structs were filled with random bytes, not field by field; record it again";
                        let message = format!("{}, but when that was recorded {why}", check.message);
                        *check = Check::new(CheckId::StaleRecording, Outcome::NotChecked, message);
                    }
                }
            }
            Err(check) => analysis.checks.push(check),
        }
        analysis
    }

    /// The recording of this very kernel and launch, or why there is none.
    pub(crate) fn recording(&self, suite: &Suite, modelled: &Modelled) -> Result<&Recording, Check> {
        let (cases, device, fingerprint) = (&self.recordings.cases, &self.profile.name, modelled.fingerprint());
        let own = cases.get(&modelled.case.name);
        // Another case may be the same launch, as when one was renamed or each cache state has a case.
        if let Some(recording) = own.into_iter().chain(cases.values()).find(|it| it.fingerprint == fingerprint) {
            let empty = || format!("the {device} recording has no counters; record it again");
            return match recording.counters.is_empty() {
                true => Err(Check::new(CheckId::StaleRecording, Outcome::NotChecked, empty())),
                false => Ok(recording),
            };
        }
        let (id, message) = match own {
            None => (CheckId::Recording, format!("there is no {device} recording to compare with")),
            Some(own) => {
                let (then, now) = (&own.compiler, &suite.code_of(&modelled.case.name).compiler);
                let cause = match own.fingerprint.starts_with(&modelled.decoded.reference().fingerprint()) {
                    true => "the case's launch, inputs or argument names have changed".into(),
                    false if then == now => "the kernel has changed".into(),
                    false => format!("the code has changed, as has the compiler, from {then} to {now}"),
                };
                let fix = "run `verify --record` on a GPU, or delete its entry";
                (CheckId::StaleRecording, format!("the {device} recording is stale: {cause}; {fix}"))
            }
        };
        Err(Check::new(id, Outcome::NotChecked, message))
    }
}

/// Such a recording still holds for a kernel that its data does not steer, so its fingerprint is unchanged.
fn had_other_inputs(recording: &Recording, Modelled { case, prediction, .. }: &Modelled) -> bool {
    let is_by_field = |rule: &str| rule.contains(crate::results::BY_FIELD);
    is_by_field(&crate::results::rule(case, &prediction.coverage)) && !is_by_field(&recording.outputs_rule)
}
