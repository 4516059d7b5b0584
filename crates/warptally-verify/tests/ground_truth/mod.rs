//! Recorded counters, and how predictions are scored against them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::rc::Rc;

use warptally_cases::{Code, Entry, MachineSource, Suite, case_file};
use warptally_core::{Cause, Counter, Reading, Readings};
use warptally_judge::{Judgement, Status, judge};
use warptally_model::{Estimate, Prediction, Profile};
use warptally_verify::{Modelled, Request};

/// The counters past a cache, each with the noise of its measurement.
pub const CACHES: [(Counter, u64); 5] = [
    (Counter::L2ReadSectors, 64),
    (Counter::L2WriteSectors, 64),
    (Counter::DramReadBytes, 64 << 10),
    (Counter::DramWriteBytes, 384 << 10),
    (Counter::TotalWriteBytes, 384 << 10),
];

pub const TESTDATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata");

pub struct GroundTruth {
    pub suite: Suite,
    pub profile: Rc<Profile>,
    /// For each of the suite's entries.
    pub readings: Vec<Readings>,
}

impl GroundTruth {
    /// `folder` has `cases.toml` and `DEVICE.csv`, with counters for every case.
    pub fn load(folder: &Path, device: &str, source: MachineSource) -> Self {
        let mut measured: BTreeMap<String, Readings> = BTreeMap::new();
        for row in csv::Reader::from_path(folder.join(format!("{device}.csv"))).expect("the counters").records() {
            let row = row.expect("a row of counters");
            // Some sets have only the median.
            let count = |column| row.get(column).unwrap_or(&row[2]).parse().expect("a count");
            let reading = Reading::of_repeats([2, 3, 4].map(count));
            measured.entry(row[0].into()).or_default().by_name.insert(row[1].into(), reading);
        }
        let file = case_file::load(folder.join("cases.toml")).expect("the case file");
        let readings =
            file.cases.iter().map(|case| measured.remove(case.name()).expect("the case's counters")).collect();
        let (entries, ptx) = (
            file.cases.into_iter().map(Entry::File),
            std::fs::read_to_string(file.ptx.expect("a PTX file")).expect("the PTX"),
        );
        let code = Code::new("kernels.ptx", &[ptx], source).expect("valid PTX");
        let suite = Suite::new(entries.collect(), code);
        Self { suite, profile: Rc::new(Profile::builtin(device).expect("a built-in profile")), readings }
    }

    pub fn cases(&self) -> impl Iterator<Item = (&Entry, &Readings)> {
        self.suite.entries.iter().zip(&self.readings)
    }

    pub fn model(&self, entry: &Entry) -> Modelled {
        warptally_verify::model(&self.suite, entry, &self.profile, Request::default()).expect("no fault")
    }

    pub fn judge(&self, prediction: &Prediction, readings: &Readings) -> Judgement {
        judge(prediction, Some(&self.profile), readings)
    }
}

/// One prediction against one measurement. Both figures are shares of the measurement, and leave out the noise.
#[derive(Clone, Copy)]
pub struct Mark {
    error: f64,
    width: f64,
    holds: bool,
}

impl Mark {
    pub fn new(estimate: Estimate, value: u64, noise: u64) -> Self {
        let (scale, width) = (value.max(noise) as f64, estimate.high - estimate.low);
        Self {
            error: estimate.expected.abs_diff(value).saturating_sub(noise) as f64 / scale,
            width: width.saturating_sub(4 * noise) as f64 / scale,
            // A vaster range says nothing.
            holds: estimate.holds(value) && width <= 3 * value + 128 * noise,
        }
    }

    pub fn is_good(&self) -> bool {
        self.holds && self.error <= 0.05
    }
}

#[derive(Default)]
pub struct Score {
    marks: [Vec<Mark>; CACHES.len()],
    /// Each counter that is outside its range, or is a count at L1 and not the expected one, with its case.
    pub misses: Vec<String>,
    /// The cases that are left out past L1, as the PTX does not show their spills.
    pub spilling: Vec<String>,
    /// How many cases were not predicted from machine code.
    pub from_ptx: usize,
}

impl Score {
    pub fn add(&mut self, name: &str, judgement: &Judgement, readings: &Readings) {
        let mut allowed = judgement.counters.values().filter(|it| it.status == Status::Allowed);
        let spills = allowed.any(|it| it.allowances.iter().any(|allowance| allowance.cause == Cause::Spill));
        self.spilling.extend(spills.then(|| name.into()));
        for (&counter, comparison) in &judgement.counters {
            let Some(value) = readings.value(counter).map(|value| value as u64) else { continue };
            if spills && comparison.status == Status::Allowed {
                continue;
            }
            // Only the sectors of atomics that collide have a range at L1.
            let is_exact =
                counter.is_counted_at_l1() && !matches!(counter, Counter::AtomicSectors | Counter::ReductionSectors);
            if comparison.gap != 0.0 || is_exact && comparison.estimate.expected != value {
                self.misses.push(format!("{name} {counter}"));
            }
            if let Some(index) = CACHES.iter().position(|&(cache, _)| cache == counter) {
                self.marks[index].push(Mark::new(comparison.estimate, value, CACHES[index].1));
            }
        }
    }

    /// One for each of [`CACHES`]. With nothing scored, every figure is NaN and meets no target.
    pub fn summaries(&self) -> impl Iterator<Item = Summary> {
        self.marks.iter().zip(CACHES).map(|(marks, (counter, _))| {
            let mean = |figure: fn(&Mark) -> f64| marks.iter().map(figure).sum::<f64>() / marks.len() as f64;
            let mut widths: Vec<f64> = marks.iter().map(|mark| mark.width).collect();
            widths.sort_by(f64::total_cmp);
            Summary {
                counter,
                mean_error: mean(|mark| mark.error),
                worst_error: marks.iter().map(|mark| mark.error).fold(f64::NAN, f64::max),
                within: mean(|mark| f64::from(mark.error <= 0.05)),
                held: mean(|mark| f64::from(mark.holds)),
                median_width: widths.get(widths.len() / 2).copied().unwrap_or(f64::NAN),
                wide: mean(|mark| f64::from(mark.width > 0.25)),
            }
        })
    }

    /// The misses, and then each target that a counter falls short of, with its figure.
    pub fn shortfalls(&self) -> Vec<String> {
        let short = |it: Summary| {
            let targets = [
                ("mean error", it.mean_error, it.mean_error <= 0.03),
                ("within 5%", it.within, it.within >= 0.9),
                ("held", it.held, it.held == 1.0),
                ("median width", it.median_width, it.median_width <= 0.05),
                ("wider than 25%", it.wide, it.wide <= 0.2),
            ];
            let missed = targets.into_iter().filter(|&(.., is_met)| !is_met);
            missed.map(move |(target, share, _)| format!("{} {target} {:.0}%", it.counter, 100.0 * share))
        };
        self.misses.iter().cloned().chain(self.summaries().flat_map(short)).collect()
    }
}

pub struct Summary {
    counter: Counter,
    mean_error: f64,
    worst_error: f64,
    within: f64,
    held: f64,
    median_width: f64,
    wide: f64,
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shortfalls().iter().try_for_each(|shortfall| writeln!(f, "short: {shortfall}"))?;
        self.summaries().try_for_each(|it| {
            let [error, worst, within, held, width, wide] =
                [it.mean_error, it.worst_error, it.within, it.held, it.median_width, it.wide].map(|share| 100.0 * share);
            writeln!(
                f,
                "{}: mean error {error:.1}%, worst {worst:.0}%, {within:.0}% within 5%; ranges hold {held:.0}%, median width {width:.1}%, \
                 {wide:.0}% wider than 25%",
                it.counter
            )
        })
    }
}
