//! The one place where a counter is found right or wrong.
//!
//! A reading must lie in its predicted range, or past it by no more than its doubts allow. This crate touches neither a
//! file nor a GPU.

mod doubts;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use warptally_core::{Cause, Counter, Kind, Reading, Readings, Site, Space, WARP_SIZE};
use warptally_model::{Bound, Doubt, Estimate, Prediction, Profile, UNMEASURED_COUNTS};

#[derive(Clone, Debug, Default)]
pub struct Judgement {
    /// Every counter that the model can speak of on this GPU.
    pub counters: BTreeMap<Counter, Comparison>,
}

#[derive(Clone, Debug)]
pub struct Comparison {
    pub estimate: Estimate,
    pub status: Status,
    /// How far the reading lies above (positive) or below (negative) the range.
    pub gap: f64,
    /// The doubts that cover the gap or, if it [differs](Status::Differs), all that could not.
    pub allowances: Vec<Allowance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Agrees,
    /// In its range, but noise makes up so much of the range that this says little.
    BelowNoise,
    /// Outside its range, and within the bounds of its doubts.
    Allowed,
    /// Outside its range, but some repeats were inside or on the other side.
    TooNoisy,
    Missing,
    Differs,
}

/// What one doubt allows of one counter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    pub cause: Cause,
    pub site: Option<Site>,
    pub direction: Direction,
    /// Past the range, in the counter's unit. `None` for a polling loop's own counts.
    pub bound: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Down,
    Up,
}

/// With no `profile`, the GPU's caches are not those of the prediction, so only the counts at L1 are judged.
pub fn judge(prediction: &Prediction, profile: Option<&Profile>, readings: &Readings) -> Judgement {
    let (at_l1, past_l1): (BTreeMap<_, _>, BTreeMap<_, _>) =
        prediction.counters.clone().into_iter().partition(|(counter, _)| counter.is_counted_at_l1());
    let mut doubts = Vec::from_iter(doubts::recorded_machine_code(prediction, readings));
    let is_settled = |doubt: &&Doubt| readings.machine_counts.is_some() && doubt.cause.is_about_ptxas();
    doubts.extend(prediction.doubts.list.iter().filter(|doubt| !is_settled(doubt)).cloned());
    doubts.extend(doubts::spill(prediction, readings));

    // A miscount is no traffic, so unlike the other doubts it has no consequences in the caches.
    let with_jitter = [&doubts[..], &[doubts::jitter(prediction, readings)]].concat();

    let mut judgement = Judgement::default();
    for (counter, estimate) in at_l1 {
        // Nothing asked for it, so it is not missing.
        if estimate.high == 0 && Counter::ON_DEMAND.contains(&counter) && readings.get(counter).is_none() {
            continue;
        }
        let slack = if profile.is_some() { 0 } else { (UNMEASURED_COUNTS * estimate.expected as f64) as u64 };
        let range = Estimate { low: estimate.low.saturating_sub(slack), high: estimate.high + slack, ..estimate };
        judgement.counters.insert(counter, compare(counter, range, 0, readings.get(counter), &with_jitter));
    }
    judgement.reject_impossible_requests(prediction, readings);

    let Some(profile) = profile else { return judgement };
    let mut doubts = doubts::consequences(&doubts, prediction, &judgement, readings, profile);
    // If the GPU made other accesses than the model saw, no account of the caches can be trusted.
    if !judgement.differing().any(|counter| counter.space() == Some(Space::Global)) {
        doubts.extend(doubts::of_profiler(prediction, readings, profile));
    }
    doubts.iter_mut().for_each(doubts::cover_dram_sum);
    for (counter, estimate) in past_l1.into_iter().chain(dram_sum(prediction, readings)) {
        let comparison = compare(counter, estimate, profile.noise(counter), readings.get(counter), &doubts);
        judgement.counters.insert(counter, comparison);
    }
    judgement
}

/// DRAM's reads and writes together, for readings that do not have each.
fn dram_sum(prediction: &Prediction, readings: &Readings) -> Option<(Counter, Estimate)> {
    let parts = [Counter::DramReadBytes, Counter::DramWriteBytes];
    readings.get(Counter::DramBytes).filter(|_| parts.iter().any(|&part| readings.get(part).is_none()))?;
    let [read, written] = [prediction.counters.get(&parts[0])?, prediction.counters.get(&parts[1])?];
    let (low, high) = (read.low + written.low, read.high + written.high);
    Some((Counter::DramBytes, Estimate { expected: read.expected + written.expected, low, high }))
}

fn compare(
    counter: Counter,
    estimate: Estimate,
    noise: u64,
    reading: Option<&Reading>,
    doubts: &[Doubt],
) -> Comparison {
    let Some(&Reading { value, rounding, min, max, .. }) = reading else {
        return Comparison { estimate, status: Status::Missing, gap: 0.0, allowances: Vec::new() };
    };
    let (low, high) = (estimate.low as f64, estimate.high as f64);
    let gap = (value - rounding - high).max(0.0) + (value + rounding - low).min(0.0);
    let (shares, is_covered) = doubts::share_out(doubts, counter, gap);
    // A count that neither noise nor a doubt can move is the same in every right repeat.
    let reaches_range = (min..=max).contains(&value) && min <= high && low <= max && (noise > 0 || !shares.is_empty());
    let status = match gap == 0.0 {
        true if noise > 0 && estimate.expected <= 2 * noise => Status::BelowNoise,
        true => Status::Agrees,
        false if is_covered => Status::Allowed,
        false if reaches_range => Status::TooNoisy,
        false => Status::Differs,
    };
    let allowance = |share: doubts::Share| Allowance {
        cause: share.doubt.cause,
        site: share.doubt.site.clone(),
        direction: if gap > 0.0 { Direction::Up } else { Direction::Down },
        bound: Some(share.bound).filter(|&bound| bound != Bound::UNLIMITED),
    };
    Comparison { estimate, status, gap, allowances: shares.into_iter().map(allowance).collect() }
}

impl Judgement {
    /// However many requests the accesses in doubt make, each has from one sector to a few for each lane. So a doubt
    /// allows nothing where the two counts do not fit each other.
    fn reject_impossible_requests(&mut self, prediction: &Prediction, readings: &Readings) {
        let global = Kind::ALL.map(|kind| (Space::Global, kind));
        for (space, kind) in global.into_iter().chain([(Space::Local, Kind::Load), (Space::Local, Kind::Store)]) {
            let pair = [Counter::requests(space, kind).expect("it is not shared"), Counter::units(space, kind)];
            // The minimum and maximum that the reading leaves to the accesses in doubt.
            let [Some(requests), Some(sectors)] = pair.map(|counter| {
                let (reading, comparison) = (readings.get(counter)?, self.counters.get(&counter)?);
                let jitter = comparison.allowances.iter().find(|it| it.cause == Cause::ProfilerJitter);
                let error = reading.rounding + jitter.and_then(|it| it.bound).unwrap_or(0) as f64;
                let rest = reading.value + prediction.doubts.doubted.get(&counter).copied().unwrap_or(0) as f64;
                Some((rest - error - comparison.estimate.high as f64, rest + error - comparison.estimate.low as f64))
            }) else {
                continue;
            };
            // A wide local access takes a sector for each word of each lane.
            let max_per_request = WARP_SIZE as f64 * if space == Space::Local { 4.0 } else { 1.0 };
            let allowances = pair.iter().filter_map(|counter| self.counters.get(counter)).flat_map(|it| &it.allowances);
            let slack = allowances.fold(1.0, |slack, allowance| match allowance.cause {
                // Its request and its sectors may each be counted in another space.
                Cause::MixedPointer => f64::INFINITY,
                // Its bounds are the counts themselves.
                Cause::RecordedMachineCode => f64::INFINITY,
                cause => f64::max(slack, doubts::pass_to_pass(cause) as f64),
            });
            if requests.0 / slack > sectors.1.max(0.0) || sectors.0 / slack > max_per_request * requests.1.max(0.0) {
                for (_, comparison) in self.counters.iter_mut().filter(|(counter, _)| pair.contains(counter)) {
                    if comparison.status == Status::Allowed {
                        (comparison.status, comparison.allowances) = (Status::Differs, Vec::new());
                    }
                }
            }
        }
    }

    pub fn with(&self, status: Status) -> impl Iterator<Item = Counter> + '_ {
        self.counters.iter().filter(move |(_, it)| it.status == status).map(|(&counter, _)| counter)
    }

    pub fn differing(&self) -> impl Iterator<Item = Counter> + '_ {
        self.with(Status::Differs)
    }

    /// Whether no counter differs or is too noisy to tell.
    pub fn is_settled(&self) -> bool {
        self.differing().chain(self.with(Status::TooNoisy)).next().is_none()
    }

    /// Words for each doubt that was used: its site and its cause, and its bound on each counter.
    pub fn doubts_used(&self) -> Vec<(String, Vec<String>)> {
        let mut used = BTreeMap::<_, Vec<String>>::new();
        for (counter, comparison) in self.counters.iter().filter(|(_, it)| it.status == Status::Allowed) {
            for allowance in &comparison.allowances {
                let way = if allowance.direction == Direction::Up { "above" } else { "below" };
                let bound = allowance.bound.map(|bound| format!("up to {}", counter.show(bound as f64)));
                let bounds = used.entry((&allowance.site, allowance.cause)).or_default();
                bounds.push(format!("{counter} {} {way} its range", bound.as_deref().unwrap_or("without limit")));
            }
        }
        let sentence = |((site, cause), bounds): ((&Option<Site>, Cause), Vec<String>)| {
            let site = site.as_ref().map(|site| format!("{site}: ")).unwrap_or_default();
            (format!("{site}{}; that allows", cause.words()), bounds)
        };
        used.into_iter().map(sentence).collect()
    }
}

impl Comparison {
    /// Whether the GPU did other than the model expects: the reading is outside the range, and not by a miscount alone.
    pub fn departs(&self) -> bool {
        let is_jitter =
            self.status == Status::Allowed && self.allowances.iter().all(|it| it.cause == Cause::ProfilerJitter);
        self.gap != 0.0 && !is_jitter
    }
}

impl Status {
    pub fn words(self) -> &'static str {
        match self {
            Self::Agrees => "agrees",
            Self::BelowNoise => "below the noise",
            Self::Allowed => "allowed by a doubt",
            Self::TooNoisy => "too noisy to tell",
            Self::Missing => "missing",
            Self::Differs => "differs",
        }
    }
}
