//! Every check of a suite's cases, in order: the CPU's, budgets and the baseline, then hardware or its recording.

use std::collections::BTreeMap;
use std::rc::Rc;

use warptally_cases::{Accepted, Baseline, Entry, RecordedMachineCode, Recording, Suite};
use warptally_core::CheckId;
use warptally_gpu::GpuError;
use warptally_hazards::Hazard;
use warptally_model::Profile;

use crate::analysis::{Analysis, Observation, Origin};
use crate::chain::LastChain;
use crate::cpu::{self, Depth, Modelled, Request};
use crate::decoded::{Decoded, lack_of_machine_code};
use crate::gate::{Columns, Strictness};
use crate::hardware::Instruments;
use crate::outputs::Outputs;
use crate::report::{CaseReport, Check, Outcome};
use crate::{budget, results};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub exact: bool,
    pub strictness: Strictness,
    /// Whether today's traffic is to become the baseline, and so is not compared with it.
    pub blesses: bool,
    /// Whether the profile was asked for. Blessing then moves the baseline to that GPU.
    pub is_profile_chosen: bool,
    /// Whether the GPU's measurements are to replace the recordings.
    pub records: bool,
}

pub struct Verifier<'a> {
    suite: &'a Suite,
    pub instruments: Instruments,
    settings: Settings,
    /// Or the check that says why there is none.
    baseline: Result<Baseline, Check>,
    /// The profile for budgets and the baseline, whose verdicts must not depend on this machine's GPU.
    gate_profile: Rc<Profile>,
    last_chain: LastChain,
    /// The entries for a new baseline, of the cases that ran.
    pub accepted: BTreeMap<String, Accepted>,
    /// Of the cases that a GPU with a profile measured.
    pub measured: BTreeMap<String, Recording>,
}

impl<'a> Verifier<'a> {
    /// `baseline` may be the name of the file that is missing.
    pub fn new(
        suite: &'a Suite,
        instruments: Instruments,
        baseline: Result<Baseline, String>,
        settings: Settings,
    ) -> Self {
        // A baseline keeps to its GPU until it is blessed for another, and only a built-in profile is on every machine.
        let chosen = (settings.blesses && settings.is_profile_chosen).then_some(&instruments.profile.name);
        let devices = baseline.iter().flat_map(|baseline| baseline.cases.values()).map(|accepted| &accepted.device);
        let gate_profile = chosen.into_iter().chain(devices.take(1)).find_map(|name| Profile::builtin(name));
        let baseline = baseline.map_err(|file| {
            let outcome = settings.strictness.when_strict(Outcome::NotChecked);
            Check::new(CheckId::Baseline, outcome, format!("there is no baseline; `verify --bless` writes {file}"))
        });
        let gate_profile = Rc::new(gate_profile.unwrap_or_else(Profile::reference));
        Self {
            suite,
            instruments,
            settings,
            baseline,
            gate_profile,
            last_chain: LastChain::default(),
            accepted: BTreeMap::new(),
            measured: BTreeMap::new(),
        }
    }

    /// The checks that concern no one case. `all` names every case of the suite, unless some were filtered out.
    pub fn checks(&self, all: Option<&[String]>) -> Vec<Check> {
        let (profile, mut checks) = (&self.instruments.profile.name, Vec::new());
        if let Some(gpu) = self.instruments.unprofiled() {
            let message = format!(
                "the {profile} profile is not that of this GPU, {}, so only counts at L1 are compared and nothing is \
                 recorded; run `calibrate` and pass its file to --device",
                gpu.name
            );
            checks.push(Check::new(CheckId::Profile, self.instruments.unmeasured.max(Outcome::Warning), message));
        }
        checks.extend(self.suite.codes().find_map(|code| lack_of_machine_code(code, self.instruments.sm())));
        let baseline = match &self.baseline {
            _ if self.settings.blesses => return checks,
            Ok(baseline) => &baseline.cases,
            Err(missing) => return [checks, vec![missing.clone()]].concat(),
        };
        let gate = &self.gate_profile.name;
        if !baseline.is_empty() && gate != profile {
            let message = format!(
                "the GPU changed from {gate} to {profile}; the baseline and budgets are still judged for the {gate}"
            );
            checks.push(Check::new(CheckId::Baseline, Outcome::Warning, message));
        }
        let of_ptx = baseline.values().filter(|entry| entry.machine_code.is_none()).count();
        if of_ptx > 0 && self.suite.code.cubins(self.gate_profile.sm).is_ok() {
            let message = format!(
                "{of_ptx} of the baseline's {} entries have no machine code, so a spill or more registers would pass them; \
                 `verify --bless` adds it",
                baseline.len()
            );
            checks.push(Check::new(CheckId::Baseline, Outcome::NotChecked, message));
        }
        let all = all.map(std::collections::BTreeSet::from_iter);
        let gone = baseline.keys().filter(|name| all.as_ref().is_some_and(|all| !all.contains(name)));
        checks.extend(gone.map(|name| {
            let message =
                format!("the baseline has an entry for `{name}`, a case that is gone; `verify --bless` drops it");
            Check::new(CheckId::Baseline, self.settings.strictness.when_strict(Outcome::Warning), message)
        }));
        checks
    }

    /// The report has no findings yet.
    pub fn verify(&mut self, entry: &Entry) -> (CaseReport, Analysis) {
        let mut checks = Vec::new();
        let mut analysis = self.run_checks(entry, &mut checks).unwrap_or_else(|check| {
            let lacks_instruction = (check.id, check.outcome) == (CheckId::Unsupported, Outcome::Unsupported);
            checks.push(check);
            if lacks_instruction {
                let of_source = crate::source_alone::checks(entry, &self.gate_profile, self.settings.exact);
                // The source model may have been the one that could not run.
                checks.extend(of_source.into_iter().filter(|check| check.outcome != Outcome::Unsupported));
            }
            Analysis::default()
        });
        analysis.checks.splice(0..0, checks);
        for check in analysis.checks.iter_mut().filter(|check| check.id == CheckId::StaleRecording) {
            check.outcome = self.settings.strictness.when_strict(check.outcome);
        }
        (analysis.report(entry.name()), analysis)
    }

    fn run_checks(&mut self, entry: &Entry, checks: &mut Vec<Check>) -> Result<Analysis, Check> {
        let request = Request {
            depth: Depth::Outputs,
            exact: self.settings.exact,
            sm: Some(self.instruments.sm()),
            last_chain: Some(&self.last_chain),
            ..Request::default()
        };
        let (modelled, mut outputs) = cpu::run(self.suite, entry, &self.instruments.profile, request)?;
        checks.extend(outputs.iter_mut().flat_map(|outputs| outputs.unwritten_or_nan(&modelled)));
        let predicted = modelled.as_predicted()?;
        checks.extend(self.gate(&modelled, &predicted, entry.source().is_none())?);

        let (analysis, returned) = match self.run_on_gpu(&modelled, outputs.as_mut()).transpose() {
            Ok(returned) => (self.instruments.observe(self.suite, predicted), returned),
            Err(error) => (self.instruments.recall(self.suite, predicted.into(), Some(error)), None),
        };
        checks.extend(returned.iter().map(|(check, _)| check.clone()));
        match (&analysis.observed, returned) {
            (Some(Observation { origin: Origin::Recording(recording), .. }), _) => {
                checks.push(
                    outputs.map_or_else(not_computed, |mut outputs| outputs.against_recording(&modelled, recording)),
                );
            }
            (Some(Observation { origin: Origin::Gpu { gpu, attempts }, readings, .. }), Some((check, digest))) => {
                let recording = Recording {
                    outputs: digest,
                    outputs_right: (check.outcome != Outcome::NotChecked).then_some(check.outcome == Outcome::Passed),
                    outputs_rule: results::rule(&modelled.case, &modelled.prediction.coverage),
                    machine_code: analysis.modelled.as_ref().and_then(recorded_machine_code),
                    ..Recording::new(
                        modelled.fingerprint(),
                        &self.suite.code_of(&entry.name()).compiler,
                        gpu,
                        readings,
                        *attempts,
                    )
                };
                checks.extend(self.against_old_recording(&modelled, &recording, &analysis));
                self.measured.extend(analysis.profile.is_some().then(|| (entry.name(), recording)));
            }
            (_, Some(_)) => {}
            (_, None) => {
                checks.extend(outputs.map_or_else(|| Some(not_computed()), |it| it.without_hardware(&modelled)))
            }
        }
        Ok(analysis)
    }

    /// The case for the gate's GPU, from its `reference` code and, if that is not its machine code, from that too.
    fn for_gate(&self, reference: &Modelled, predicted: &Modelled) -> Result<[Modelled; 2], Check> {
        let (profile, sm) = (&self.gate_profile, self.gate_profile.sm);
        if *profile == reference.profile && sm == reference.decoded.sm {
            return Ok([reference.clone(), predicted.clone()]);
        }
        // A cubin is for one generation alone.
        let decoded = Decoded::new(self.suite.code_of(&reference.case.name), &reference.case, sm)
            .map_or_else(|_| reference.decoded.clone(), Rc::new);
        let reference = Modelled { decoded, ..reference.clone() }.predict(profile, &reference.options)?;
        let mut machine = reference.clone();
        machine.run_machine_code()?;
        Ok([reference, machine])
    }

    /// Hazards, budgets and the baseline.
    fn gate(&mut self, modelled: &Modelled, predicted: &Modelled, is_foreign: bool) -> Result<Vec<Check>, Check> {
        let (case, strictness) = (&modelled.case, self.settings.strictness);
        let [reference, best] = self.for_gate(modelled, predicted)?;
        let current = Columns::new(&reference, &best, &self.suite.code_of(&case.name).compiler);
        let prediction = if best.prediction.is_machine_code { &best.prediction } else { &reference.prediction };
        let before = self.baseline.as_ref().map(|baseline| baseline.cases.get(&case.name));

        let known = before.ok().flatten().filter(|_| !self.settings.blesses).and_then(|it| it.hazards.as_ref());
        let mut checks = modelled.hazard_checks(|hazard| {
            // A signature has no lines, as those move, so hazards of one kind can only be counted.
            let count = |signatures: &Vec<String>| signatures.iter().filter(|it| hazard.has_signature(it)).count();
            let is_worse = |other: &Hazard| {
                !other.is_one_value && !other.is_allowed(case) && other.signature() == hazard.signature()
            };
            let takes_blame = !hazard.is_one_value || !modelled.hazards.iter().any(is_worse);
            match known.map(count).zip(current.accepted.hazards.as_ref().map(count)) {
                Some((0, _)) => Some(" (it is new since the baseline)"),
                Some((then, now)) if now > then && takes_blame => {
                    Some(" (it or another of its kind is new since the baseline)")
                }
                _ => (!is_foreign || strictness.strict).then_some(""),
            }
        });
        checks.extend(case.budgets.iter().map(|budget| budget::check(budget, prediction)));
        match before {
            Ok(Some(before)) if self.settings.blesses => checks.extend(current.loss_by_blessing(before)),
            _ if self.settings.blesses => {}
            Ok(before) => checks.extend(current.compare(before, strictness)),
            // The run says so once, but a case that it fails must not be counted as passed.
            Err(missing) => checks.extend(strictness.strict.then(|| missing.clone())),
        }
        self.accepted.insert(case.name.clone(), current.accepted);
        Ok(checks)
    }

    /// The check of the GPU's outputs, and their hash. `None` with no GPU.
    fn run_on_gpu(
        &mut self,
        modelled: &Modelled,
        outputs: Option<&mut Outputs>,
    ) -> Option<Result<(Check, String), GpuError>> {
        let gpu = self.instruments.gpu.as_mut()?;
        let Some(outputs) = outputs else { return Some(Ok((not_computed(), String::new()))) };
        let is_wanted = outputs.wanted(modelled);
        let wanted = Vec::from_iter((0..is_wanted.len()).filter(|&buffer| is_wanted[buffer]));
        Some(modelled.alone_on_gpu(|image, launch| gpu.run(image, launch, &wanted)).map(|returned| {
            let mut returned = returned.iter();
            let contents = Vec::from_iter(
                is_wanted.iter().map(|&is_wanted| is_wanted.then(|| returned.next())?.map(Vec::as_slice)),
            );
            (outputs.against_gpu(modelled, &contents), results::digest(&modelled.case, &contents))
        }))
    }

    /// What a run on a GPU has to say of the recording that it did not need.
    fn against_old_recording(&self, modelled: &Modelled, new: &Recording, analysis: &Analysis) -> Option<Check> {
        match self.instruments.recording(self.suite, modelled) {
            Ok(old) => ((&old.driver, old.ecc) != (&new.driver, new.ecc)).then(|| {
                let is_off = analysis.checks.iter().any(|check| check.outcome == Outcome::Failed);
                let message = format!("the driver or ECC setting changed since the recording ({})", old.origin());
                Check::new(CheckId::Environment, if is_off { Outcome::Warning } else { Outcome::Passed }, message)
            }),
            Err(check) => {
                let is_gated = self.settings.strictness.strict && !self.settings.records;
                Some(check).filter(|check| check.id == CheckId::StaleRecording && is_gated)
            }
        }
    }
}

fn not_computed() -> Check {
    let message = "the outputs were not computed, as a block or an earlier launch runs too long, or they take over 16 GiB; a smaller case checks them";
    Check::new(CheckId::GpuResults, Outcome::NotChecked, message)
}

/// What a recording keeps of the machine code, if the GPU ran the very code that was modelled.
fn recorded_machine_code(modelled: &Modelled) -> Option<RecordedMachineCode> {
    let counts =
        modelled.prediction.counters.iter().filter(|(counter, it)| counter.is_counted_at_l1() && it.expected > 0);
    Some(RecordedMachineCode {
        assembler: modelled.assembler().filter(|_| modelled.decoded.driver_refusal().is_none())?.into(),
        fingerprint: modelled.decoded.machine.as_ref()?.fingerprint(),
        modelled: counts.map(|(counter, estimate)| (counter.name().into(), estimate.expected)).collect(),
    })
}
