//! Gives each fault the remedy that the model found for it, and a verdict by whether that would pay.

use warptally_core::{Change, Measure, Remedy, SECTOR_BYTES};
use warptally_model::{Ailment, Profile, Replay, Saving, SiteTraffic, Symptom, Trial};

use super::remedy_words::{action, outcome};
use crate::speed::{L1_CYCLE_BYTES, Limit, SHORT_SECONDS, Speed, atomics_on_a_line};
use crate::units::time;
use crate::{Evidence, Finding, Verdict};

/// A change pays if it takes this share off the least time.
const PAYS: f64 = 0.05;
/// It may pay if it takes twice that off a limit that needs this share of the least time, as limits overlap only in part.
const PRESSED: f64 = 0.5;
/// A kernel with more keeps tiles in registers. Padding one such took it from 96 to 168, and halved its occupancy.
const MANY_REGISTERS: u32 = 64;

/// A finding whose verdict is the most that it can be, and the waste that a remedy is wanted for.
pub(super) struct Draft<'a> {
    pub finding: Finding,
    pub symptom: Option<Symptom<'a>>,
}

impl From<Finding> for Draft<'_> {
    fn from(finding: Finding) -> Self {
        Self { finding, symptom: None }
    }
}

impl<'a> Draft<'a> {
    pub fn new(finding: Finding, ailment: Ailment, worst: &'a SiteTraffic, excess: u64) -> Self {
        Self { finding: finding.at(Some(&worst.site)), symptom: Some(Symptom { ailment, worst, excess }) }
    }
}

pub(super) fn settle(evidence: &Evidence, replay: Option<&Replay>, drafts: Vec<Draft>) -> Vec<Finding> {
    let Some(floors) = Floors::of(evidence) else { return drafts.into_iter().map(|it| it.finding).collect() };
    let symptoms = Vec::from_iter(drafts.iter().filter_map(|it| it.symptom.clone()));
    let trials = replay.filter(|_| !symptoms.is_empty()).map(|replay| replay.trials(&symptoms));
    let trials = trials.unwrap_or_else(|| vec![Vec::new(); symptoms.len()]);
    // The simplest change stays unless another is clearly better.
    let better = |one: Trial, other: Trial| {
        let is_faster = floors.least(&[&other]) < floors.least(&[&one]) - PAYS * floors.least(&[]);
        if is_faster && !matches!(other.change, Change::Sort { .. }) { other } else { one }
    };
    let chosen = Vec::from_iter(trials.into_iter().map(|trials| trials.into_iter().reduce(better)));
    let mut distinct: Vec<&Trial> = Vec::new();
    for trial in chosen.iter().flatten() {
        distinct.extend(distinct.iter().all(|known| !is_same(known, trial)).then_some(trial));
    }

    let mut chosen = chosen.iter();
    let settle = |Draft { finding, symptom }| match symptom {
        None => finding,
        Some(symptom) => match chosen.next().and_then(Option::as_ref) {
            Some(trial) => floors.with_remedy(finding, &symptom, trial, &distinct),
            None => floors.without_remedy(finding, &symptom),
        },
    };
    drafts.into_iter().map(settle).collect()
}

fn is_same(one: &Trial, other: &Trial) -> bool {
    (&one.change, one.buffer, &one.array_line) == (&other.change, other.buffer, &other.array_line)
}

fn blocks_merged(trial: &Trial) -> u32 {
    if let Change::MergeBlocks { blocks, .. } = trial.change { blocks } else { 1 }
}

/// The modelled least times, which are the same with and without a measurement.
struct Floors<'a> {
    evidence: &'a Evidence<'a>,
    profile: &'a Profile,
    /// The tightest first.
    limits: Vec<(Limit, f64)>,
}

impl<'a> Floors<'a> {
    fn of(evidence: &'a Evidence<'a>) -> Option<Self> {
        let profile = evidence.rerun.map(|rerun| rerun.profile()).or(evidence.profile)?;
        let modelled = Evidence { profile: Some(profile), measured: None, judgement: None, ..*evidence };
        Some(Self { evidence, profile, limits: Speed::of(&modelled).floors }).filter(|it| !it.limits.is_empty())
    }

    fn after(&self, trials: &[&Trial]) -> impl Iterator<Item = (Limit, f64)> {
        let saving = trials.iter().fold(Saving::default(), |sum, trial| sum + trial.saving);
        self.limits.iter().map(move |&(limit, floor)| match limit {
            Limit::Atomics => (limit, self.atomics_after(trials)),
            Limit::Blocks => (limit, floor / f64::from(trials.iter().map(|it| blocks_merged(it)).max().unwrap_or(1))),
            _ => (
                limit,
                (floor - limit.relief(&saving, self.profile) / limit.share_in_use(self.evidence, self.profile))
                    .max(0.0),
            ),
        })
    }

    fn atomics_after(&self, trials: &[&Trial]) -> f64 {
        let queues = self.evidence.prediction.into_iter().flat_map(|prediction| {
            (0..prediction.buffers.len()).map(move |buffer| {
                let combined =
                    trials.iter().find(|it| it.change == Change::CombineAtomics && it.buffer == Some(buffer));
                let share = combined.map_or(1.0, |it| it.after as f64 / it.before.max(1) as f64);
                share * atomics_on_a_line(self.evidence, prediction, buffer)
            })
        });
        queues.fold(0.0, f64::max) / self.profile.clock_hz as f64
    }

    fn least(&self, trials: &[&Trial]) -> f64 {
        self.after(trials).map(|(_, floor)| floor).fold(0.0, f64::max)
    }

    fn may_pay(&self, trials: &[&Trial]) -> bool {
        let least = self.least(&[]);
        let mut pairs = self.limits.iter().zip(self.after(trials));
        pairs.any(|(&(_, before), (_, after))| before >= PRESSED * least && before - after >= 2.0 * PAYS * least)
    }

    /// Whether a change takes a quarter or more of the resident threads, and with them loads in flight.
    fn thins_out(&self, trial: &Trial) -> bool {
        let Some((launch, prediction)) = self.evidence.launch.zip(self.evidence.prediction) else { return false };
        let (grid, block) = (launch.grid.count(), launch.block.count());
        let after = match (&trial.change, trial.blocks_per_sm) {
            (&Change::MergeBlocks { blocks, threads, .. }, _) => grid / u64::from(blocks) * u64::from(threads),
            (_, Some(blocks)) => u64::from(blocks * self.profile.multiprocessors) * block,
            _ => return false,
        };
        4 * after <= 3 * grid.min(prediction.occupancy.wave) * block
    }

    /// What a change may cost in latency, which no floor shows.
    fn risk(&self, trial: &Trial) -> Option<&'static str> {
        let adds_barriers = matches!(trial.change, Change::Tile | Change::Keep { .. });
        let registers = self.evidence.prediction.map(|prediction| prediction.resources.registers);
        if self.thins_out(trial) {
            Some(" Fewer threads hide less latency, which can cost as much.")
        } else if adds_barriers && Limit::OnChip.share_in_use(self.evidence, self.profile) < 0.5 {
            Some(" Most SMs have no block, so latency may matter more, and the barriers add to it.")
        } else if matches!(trial.change, Change::Pad { .. } | Change::Swizzle { .. })
            && registers > Some(MANY_REGISTERS)
        {
            Some(" The new index can take more registers, and so cost an SM a block: compare the occupancy afterwards.")
        } else {
            None
        }
    }

    fn with_remedy(&self, finding: Finding, symptom: &Symptom, trial: &Trial, all: &[&Trial]) -> Finding {
        // Lanes that are dealt out anew are so for every buffer.
        let shares_runs = |it: &Trial| matches!(it.change, Change::ShareRuns { .. });
        let (own, others): (Vec<_>, Vec<_>) =
            all.iter().copied().partition(|other| is_same(other, trial) || shares_runs(other) && shares_runs(trial));
        let (before, after) = (self.least(&[]), self.least(&own));
        // One limit can hide another, so a change may pay only once the others are made.
        let (without, together) = (self.least(&others), self.least(all));
        let (pays, pays_together) = (before - after >= PAYS * before, without - together >= PAYS * without);
        // A short kernel stands for a longer one, so its time is not held against a saving.
        let duration = Speed::of(self.evidence).duration.filter(|&duration| duration > SHORT_SECONDS);
        let is_lost = duration.is_some_and(|duration| (before - after).max(without - together) < 0.02 * duration);
        let verdict = match trial.change {
            _ if after > 1.02 * before => return self.without_remedy(finding, symptom),
            // What a sort costs is not in the model.
            Change::Sort { .. } if pays => Verdict::Open,
            Change::Sort { .. } => Verdict::Expected,
            _ if (pays || pays_together) && !is_lost && self.risk(trial).is_none() => Verdict::Fix,
            // Local memory also adds latency, which no floor shows.
            _ if pays || self.may_pay(&own) || symptom.ailment == Ailment::Local => Verdict::Open,
            _ => Verdict::Expected,
        };
        let on = match self.evidence.profile {
            Some(_) => String::new(),
            None => format!(" on the {}", self.profile.name.to_uppercase()),
        };
        let gain = match pays {
            true => format!(
                "The least time{on} falls by {}, from {} to {}.",
                time(before - after),
                time(before),
                time(after)
            ),
            false if pays_together => format!(
                "That pays once the other changes are made: the least time{on} then falls from {} to {}.",
                time(without),
                time(together),
            ),
            false => {
                let limit = self.after(&own).max_by(|a, b| a.1.total_cmp(&b.1)).map_or(Limit::Dram, |it| it.0);
                format!("The least time{on} stays near {}, which {} needs.", time(after), limit.name())
            }
        };
        let action = action(self.evidence, symptom, trial).unwrap_or(finding.advice.clone());
        let remedy = Remedy {
            change: trial.change.clone(),
            measure: symptom.measure(),
            before: trial.before,
            after: trial.after,
            seconds_before: before,
            seconds_after: after,
            seconds_saved: (before - after).max(0.0),
            example: trial.example.clone().map(|lanes| (symptom.worst.site.clone(), lanes)),
            action,
        };
        let risk = self.risk(trial).unwrap_or_default();
        let advice = format!("{} {} {gain}{risk}", remedy.action, outcome(self.evidence, symptom, trial));
        judged(Finding { remedy: Some(remedy), advice, ..finding }, verdict)
    }

    /// With nothing to do, it is open at most: if the kernel would be faster without the waste.
    fn without_remedy(&self, finding: Finding, symptom: &Symptom) -> Finding {
        let (excess, worst) = (symptom.excess as f64, symptom.worst);
        let in_dram = (finding.dram_read + finding.dram_write).max(0) as f64;
        let saving = match symptom.measure() {
            Measure::Wavefronts => Saving { on_chip_bytes: excess * L1_CYCLE_BYTES as f64, ..Saving::default() },
            Measure::Sectors => {
                let on_chip_bytes = excess * SECTOR_BYTES as f64;
                let missed = worst.l2_bytes.expected.saturating_sub(worst.needed_bytes) as f64;
                let l2_bytes = on_chip_bytes * (missed / (worst.sectors * SECTOR_BYTES).max(1) as f64);
                Saving { on_chip_bytes, l2_bytes, dram_bytes: in_dram, ..Saving::default() }
            }
            Measure::L2Bytes => Saving { l2_bytes: excess, ..Saving::default() },
            Measure::DramBytes => Saving { dram_bytes: excess, ..Saving::default() },
        };
        let (change, buffer) = (Change::CombineAtomics, worst.buffer.filter(|_| symptom.ailment == Ailment::Contended));
        let cure =
            Trial { change, buffer, before: 1, after: 0, saving, example: None, array_line: None, blocks_per_sm: None };
        let finding = Finding { advice: String::new(), ..finding };
        match self.least(&[&cure]) <= (1.0 - PAYS) * self.least(&[]) {
            true => judged(finding, Verdict::Open).costing(Some(true)),
            false if symptom.ailment == Ailment::Local => judged(finding, Verdict::Open),
            false => judged(finding, Verdict::Expected),
        }
    }
}

fn judged(finding: Finding, verdict: Verdict) -> Finding {
    let verdict = verdict.max(finding.verdict);
    let costs_time = match verdict {
        Verdict::Fix => Some(true),
        Verdict::Open => None,
        Verdict::Expected => Some(false),
    };
    Finding { verdict, costs_time, ..finding }
}
