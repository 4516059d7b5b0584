//! One launch as the model and hardware saw it, with the judgement put into checks.

use std::rc::Rc;

use warptally_cases::Recording;
use warptally_core::{CheckId, Counter, Gpu, Profiler, Reading, Readings, units};
use warptally_judge::{Comparison, Judgement, Status, judge};
use warptally_model::{Options, Profile};

use crate::cpu::Modelled;
use crate::report::{CaseReport, Check, Outcome};

/// About a minute of work on two cores.
const MAX_REQUESTS_RERUN: u64 = 1 << 31;

#[derive(Clone, Default)]
pub struct Analysis {
    /// `None` for an export that matches no case.
    pub modelled: Option<Modelled>,
    /// `None` if the GPU that was measured has none.
    pub profile: Option<Rc<Profile>>,
    pub observed: Option<Observation>,
    /// Of the readings, and of what kept there from being any.
    pub checks: Vec<Check>,
}

#[derive(Clone)]
pub struct Observation {
    pub readings: Readings,
    pub origin: Origin,
    /// `None` with no model.
    pub judgement: Option<Judgement>,
}

#[derive(Clone)]
pub enum Origin {
    Gpu {
        gpu: Gpu,
        attempts: u32,
    },
    Recording(Box<Recording>),
    /// With where the export has it.
    Export(String),
}

impl From<Modelled> for Analysis {
    fn from(modelled: Modelled) -> Self {
        Self { profile: Some(modelled.profile.clone()), modelled: Some(modelled), ..Self::default() }
    }
}

impl Analysis {
    pub fn is_recorded(&self) -> bool {
        self.observed.as_ref().is_some_and(Observation::is_recorded)
    }

    pub(crate) fn judge(&self, readings: &Readings) -> Option<Judgement> {
        Some(judge(&self.modelled.as_ref()?.prediction, self.profile.as_deref(), readings))
    }

    /// Gives the model every fair chance before it is found wrong. `is_same_code` says whether the readings are known to
    /// be of the machine code that was modelled; if they are not, the PTX and its doubts stand for whatever code ran.
    pub(crate) fn remodel(&mut self, readings: &Readings, is_same_code: bool) {
        let mut attempt = || {
            self.refine(readings)?;
            let differing =
                |analysis: &Self| Vec::from_iter(analysis.judge(readings).iter().flat_map(Judgement::differing));
            // Other machine code would show at L1.
            let may_be_other = !is_same_code && differing(self).into_iter().any(Counter::is_counted_at_l1);
            let machine = self.modelled.as_ref().filter(|it| it.ptx_counts.is_some() && may_be_other);
            let Some(machine) = machine else { return Ok(()) };
            let message = format!(
                "the counters are not those of the machine code from {}, but may be of other machine code, so they were \
                 compared with the PTX",
                machine.assembler().unwrap_or("ptxas")
            );
            let mut of_ptx = Self { modelled: Some(machine.of_ptx()?), ..self.clone() };
            of_ptx.refine(readings)?;
            if differing(&of_ptx).is_empty() {
                *self = of_ptx;
                self.checks.push(Check::new(CheckId::MachineCode, Outcome::NotChecked, message));
            }
            Ok(())
        };
        let fault: Option<Check> = attempt().err();
        self.checks.extend(fault);
    }

    /// Before PTX is found wrong or needs a doubt, it gets the machine code's real resources. If the model still differs
    /// and had extrapolated, it runs every block.
    pub(crate) fn refine(&mut self, readings: &Readings) -> Result<(), Check> {
        for exact in [false, true] {
            let (Some(judgement), Some(modelled)) = (self.judge(readings), &mut self.modelled) else { break };
            let (old, prediction) = (&modelled.options, &modelled.prediction);
            let requests = prediction.sites.iter().fold(0, |sum: u64, site| sum.saturating_add(site.requests));
            let resources = readings.resources.filter(|_| !prediction.is_machine_code);
            let can_help = match exact {
                false => judgement.counters.values().any(|it| it.gap != 0.0) && resources != old.resources,
                true => {
                    let is_affordable = prediction.coverage.is_extrapolated() && requests <= MAX_REQUESTS_RERUN;
                    is_affordable && judgement.differing().next().is_some()
                }
            };
            if can_help {
                let options = Options { exact: old.exact || exact, resources, ..old.clone() };
                *modelled = modelled.predict(&modelled.profile, &options)?;
            }
        }
        Ok(())
    }

    /// Takes in the readings that count. `unmeasured` is the outcome for a counter that they leave open.
    pub(crate) fn conclude(&mut self, readings: Readings, origin: Origin, unmeasured: Outcome) {
        let judgement = self.judge(&readings);
        let observed = self.observed.insert(Observation { readings, origin, judgement });
        let Some((judgement, modelled)) = observed.judgement.as_ref().zip(self.modelled.as_ref()) else { return };
        let mut say = |id, outcome, message: String| self.checks.push(Check::new(id, outcome, message));
        let or_extrapolation = match modelled.prediction.coverage.is_extrapolated() {
            true => "; the model is extrapolated, which --exact rules out as the cause",
            false => "",
        };
        for counter in judgement.differing() {
            say(CheckId::Counters, Outcome::Failed, observed.figures(counter, judgement) + or_extrapolation);
        }
        for counter in judgement.with(Status::TooNoisy) {
            let figures = observed.figures(counter, judgement);
            say(CheckId::Counters, unmeasured, format!("the repeats are too noisy to tell: {figures}"));
        }
        for (doubt, bounds) in judgement.doubts_used() {
            say(CheckId::Doubt, Outcome::NotChecked, format!("{doubt}\n  {}", bounds.join("\n  ")));
        }
        // An export has what its author chose to collect.
        if observed.readings.profiler == Profiler::Warptally {
            // A recording does not go stale because warptally has learnt to model more.
            let is_newer =
                |it: &Counter| matches!(observed.origin, Origin::Recording(_)) && Counter::ON_DEMAND.contains(it);
            let (newer, missing): (Vec<_>, Vec<_>) = judgement.with(Status::Missing).partition(is_newer);
            let [newer, missing] = [newer, missing].map(|it| Vec::from_iter(it.into_iter().map(Counter::name)));
            if !newer.is_empty() {
                let message = format!("the recording has no {}; `verify --record` adds that", newer.join(", "));
                say(CheckId::Counters, Outcome::NotChecked, message);
            }
            if !missing.is_empty() {
                say(CheckId::Counters, unmeasured, format!("the GPU gave no {}", missing.join(", ")));
            }
            if self.profile.is_none() {
                let message =
                    "L2 and DRAM traffic were not compared: this GPU has no profile; `calibrate` measures one";
                say(CheckId::Counters, unmeasured, message.into());
            }
        }
        let [agreeing, below_noise] = [Status::Agrees, Status::BelowNoise].map(|status| judgement.with(status).count());
        if agreeing > 0 && judgement.is_settled() {
            let mut message = format!("{agreeing} {} counters agree with the model", observed.word());
            message.extend((below_noise > 0).then(|| format!(", and {below_noise} are below the noise")));
            if let Origin::Recording(recording) = &observed.origin
                && let Some(attempts) = recording.attempts
            {
                message += &format!("; it was measured {attempts} times before it was recorded");
            }
            say(CheckId::Counters, Outcome::Passed, message);
        }
    }

    /// Everything but the findings and the hazards, which the command words and weighs.
    pub fn report(&self, name: String) -> CaseReport {
        let mut report = CaseReport::new(name);
        if let Some(modelled) = &self.modelled {
            report.set_prediction(&modelled.case.launch, &modelled.prediction);
            report.after = modelled.case.after.as_ref().map(|after| after.case.clone());
            for (counter, estimate) in modelled.source.iter().flat_map(|source| &source.counters) {
                report.counter(counter.name()).source = Some(estimate.expected);
            }
            for (counter, estimate) in modelled.ptx_counts.iter().flat_map(|ptx| &ptx.counters) {
                report.counter(counter.name()).ptx = counter.is_counted_at_l1().then_some(estimate.expected);
            }
            report.assembler = modelled.assembler().map(Into::into);
            report.add(modelled.checks.iter().cloned());
        }
        if let Some(Observation { readings, origin, judgement }) = &self.observed {
            report.recorded = if let Origin::Recording(recording) = origin { Some(recording.origin()) } else { None };
            for (name, reading) in &readings.by_name {
                let is_recorded = report.recorded.is_some();
                let counter = report.counter(name);
                *(if is_recorded { &mut counter.recorded } else { &mut counter.measured }) = Some(reading.value as u64);
            }
            for (counter, comparison) in judgement.iter().flat_map(|judgement| &judgement.counters) {
                report.counter(counter.name()).set_comparison(comparison);
            }
        }
        report.add(self.checks.iter().cloned());
        report
    }
}

impl Observation {
    fn is_recorded(&self) -> bool {
        matches!(self.origin, Origin::Recording(_))
    }

    fn word(&self) -> &'static str {
        if self.is_recorded() { "recorded" } else { "measured" }
    }

    /// Where and when, to follow "Measured" or "Recorded".
    pub fn provenance(&self) -> String {
        match &self.origin {
            Origin::Gpu { gpu, .. } => {
                format!("on {}, driver {}; medians of {}", gpu.name, gpu.driver, self.readings.repeats)
            }
            Origin::Recording(recording) => format!("on {}", recording.origin()),
            Origin::Export(words) => words.clone(),
        }
    }

    /// A counter that is outside its range, with its figures in full.
    fn figures(&self, counter: Counter, judgement: &Judgement) -> String {
        let Comparison { estimate, allowances, .. } = &judgement.counters[&counter];
        let &Reading { value, min, max, .. } = self.readings.get(counter).expect("it is not missing");
        let span = |low, high| {
            if low == high { String::new() } else { format!(" ({} to {})", units::count(low), units::count(high)) }
        };
        let expected = units::count(estimate.expected) + &span(estimate.low, estimate.high);
        let seen = units::count(value as u64) + &span(min as u64, max as u64);
        let allowed = allowances.iter().filter_map(|allowance| allowance.bound).reduce(u64::saturating_add);
        let doubts = allowed.map(|allowed| format!("; its doubts allow only {} past the range", units::count(allowed)));
        format!("{counter}: expected {expected}, {} {seen}{}", self.word(), doubts.unwrap_or_default())
    }
}
