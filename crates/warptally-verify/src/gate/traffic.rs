//! Compares one prediction's figures with those of a baseline's entry.

use std::collections::BTreeMap;

use warptally_cases::{Accepted, inputs_fingerprint};
use warptally_core::{CheckId, Counter, Kind, Site, Space, units};
use warptally_model::{Estimate, Prediction};

use super::Strictness;
use crate::cpu::Modelled;
use crate::report::{Check, Outcome, memory_name};

const CACHES: [(&str, Counter); 4] = [
    ("dram read bytes", Counter::DramReadBytes),
    ("dram write bytes", Counter::TotalWriteBytes),
    ("l2 read sectors", Counter::L2ReadSectors),
    ("l2 write sectors", Counter::L2WriteSectors),
];

/// A case's traffic today.
pub(super) struct Current<'a> {
    pub accepted: Accepted,
    lines: BTreeMap<String, BTreeMap<&'a Site, u64>>,
    prediction: &'a Prediction,
    /// The launch's, whether or not the kernel touches them.
    buffers: Vec<String>,
}

impl<'a> Current<'a> {
    pub fn new(modelled: &'a Modelled, compiler: &str) -> Self {
        let (launch, prediction) = (&modelled.case.launch, &*modelled.prediction);
        let mut lines = BTreeMap::<String, BTreeMap<&Site, u64>>::new();
        for traffic in &prediction.sites {
            let units = if traffic.op.space == Space::Shared {
                ("wavefronts", traffic.wavefronts)
            } else {
                ("sectors", traffic.sectors)
            };
            for (unit, count) in [("requests", traffic.requests), units] {
                let key = format!("{} {} {unit}", traffic.op.kind.verb(), memory_name(launch, traffic));
                *lines.entry(key).or_default().entry(&traffic.site).or_default() += count;
            }
        }
        let counts = lines.iter().map(|(key, lines)| (key.clone(), lines.values().copied().collect()));
        let caches = caches(prediction).map(|(key, estimate)| (key.into(), vec![estimate.expected]));
        let at_l1 = prediction.counters.iter().filter(|(counter, _)| {
            counter.space().is_some_and(|space| space != Space::Local || prediction.is_machine_code)
        });
        let widest = at_l1.map(|(_, estimate)| estimate.high - estimate.low).max();
        let start = modelled.predecessors().map_or(launch.cache.to_string(), |before| format!("after {}", before.case));
        let accepted = Accepted {
            inputs: Some(inputs_fingerprint(modelled.declared_launch())),
            hazards: Some(modelled.hazards.iter().map(|hazard| hazard.signature()).collect()),
            written: (!prediction.coverage.is_extrapolated())
                .then(|| prediction.buffers.iter().map(|buffer| buffer.needed_write_bytes).collect()),
            sampling_error: widest.filter(|&width| width > 0 && prediction.coverage.is_extrapolated()),
            compiler: compiler.into(),
            device: modelled.profile.name.clone(),
            launch: format!("grid {}, block {}, {start}", launch.grid, launch.block),
            figures: counts.chain(caches).collect(),
            machine_code: None,
        };
        Self { accepted, lines, prediction, buffers: launch.buffers.iter().map(|it| it.name.clone()).collect() }
    }

    pub fn compare(&self, before: &Accepted, strictness: Strictness) -> Vec<Check> {
        let check = |outcome, message: String| Check::new(CheckId::Baseline, outcome, message);
        let now = &self.accepted;
        let changed = |what, before, now| (before != now).then(|| format!("the {what} changed from {before} to {now}"));
        let has_other_inputs = before.inputs.is_some() && before.inputs != now.inputs;
        let stale = (changed("launch", &before.launch, &now.launch))
            .or(has_other_inputs.then(|| "the case's arguments or inputs changed".into()))
            .or(changed("GPU", &before.device, &now.device));
        let compiler = changed("compiler", &before.compiler, &now.compiler);
        let causes: String = compiler.iter().chain(&stale).map(|cause| format!("; {cause}")).collect();

        let (mut checks, mut fell, mut moved) = (Vec::new(), None, None);
        let changes = self.changes(before);
        let may_be_model = causes.is_empty() && changes.iter().all(|change| change.may_be_model);
        for Change { what, old, new, is_certain, .. } in changes {
            let (verb, is_far) = (if new > old { "rose" } else { "fell" }, new.saturating_sub(old) >= old.div_ceil(4));
            let words = format!("{what} {verb} from {} to {}", units::count(old), units::count(new));
            match (new > old, is_certain) {
                (true, true) if checks.is_empty() && may_be_model => {
                    let hint =
                        "; no request or sector at L1 changed, so if only warptally was updated, run `verify --bless`";
                    checks.push(check(Outcome::Failed, words + hint))
                }
                (true, true) => {
                    checks.push(check(Outcome::Failed, if checks.is_empty() { words + &causes } else { words }))
                }
                (true, false) if is_far => {
                    let message = format!(
                        "{words}, a quarter or more; the model's range is wide here, so only a GPU can confirm it{causes}"
                    );
                    checks.push(check(strictness.when_strict(Outcome::Warning), message));
                }
                (false, true) => _ = fell.get_or_insert(words),
                _ => _ = moved.get_or_insert(words),
            }
        }
        if self.lines.is_empty() && before.figures.keys().any(|key| !is_cache(key)) {
            checks.push(check(Outcome::Failed, format!("the kernel no longer touches memory at all{causes}")));
        } else {
            for (what, buffers) in self.untouched(before) {
                let message = format!("the kernel no longer {what} {buffers}{causes}");
                checks.push(check(strictness.when_strict(Outcome::Warning), message));
            }
        }
        if stale.is_none() {
            checks.extend(
                self.partly_dropped(before).map(|words| check(strictness.when_strict(Outcome::Warning), words)),
            );
        }
        if checks.iter().any(|check| check.outcome == Outcome::Failed) {
            return checks;
        }
        if let Some(why) = &stale {
            checks.push(check(
                strictness.unguarded(),
                format!("the baseline's entry is stale, as {why}; `verify --bless` renews it"),
            ));
        }
        if checks.is_empty() {
            checks.push(match (fell, moved) {
                (Some(words), _) => {
                    let message = format!(
                        "traffic fell below the baseline: {words}{causes}; if that is meant, run `verify --bless`"
                    );
                    check(Outcome::Warning, message)
                }
                (_, Some(words)) => {
                    check(Outcome::Passed, format!("{words}, which is within the model's range{causes}"))
                }
                _ => check(Outcome::Passed, format!("traffic is that of the baseline{causes}")),
            });
        }
        checks
    }

    /// Every figure that is not the baseline's.
    fn changes(&self, before: &Accepted) -> Vec<Change> {
        let now = &self.accepted;
        let error = before.sampling_error.unwrap_or(0).saturating_add(now.sampling_error.unwrap_or(0));
        let gone = before.figures.keys().filter(|key| !is_cache(key) && !self.lines.contains_key(*key));
        let has_copies = self.prediction.sites.iter().any(|line| line.op.policy.is_async_copy());
        let mut changes = Vec::new();
        for key in self.lines.keys().chain(gone) {
            let (old, new) = self.totals(before, key);
            let what = match self.lines.get(key).filter(|_| new > old) {
                Some(lines) => format!("{}: {key}", blame(before.figures.get(key).map_or(&[], Vec::as_slice), lines)),
                // The buffer was renamed, and the rise is reported under its new name.
                None if new > old => continue,
                None => key.clone(),
            };
            let may_be_model = has_copies && key == "store <shared> wavefronts";
            changes.push(Change { what, old, new, is_certain: old.abs_diff(new) > error, may_be_model });
        }
        let names_a_line = changes.iter().any(|change| change.new > change.old);
        for (key, estimate) in caches(self.prediction).filter(|_| before.device == now.device) {
            let (old, new) = (total(before, key), estimate.expected);
            let lead = self.heaviest(key).filter(|_| new > old && !names_a_line);
            let what = lead.map_or_else(|| key.into(), |site| format!("{site} has the most, and {key}"));
            changes.push(Change { what, old, new, is_certain: !estimate.holds(old), may_be_model: true });
        }
        changes.retain(|change| change.old != change.new);
        changes
    }

    /// The buffers of which the kernel has stopped writing a part.
    fn partly_dropped(&self, before: &Accepted) -> impl Iterator<Item = String> {
        let written = before.written.iter().flatten().zip(self.accepted.written.iter().flatten()).zip(&self.buffers);
        written.filter(|((old, new), _)| (1..**old).contains(new)).map(|((&old, &new), name)| {
            format!("the kernel writes {} bytes of `{name}`, where it wrote {}", units::count(new), units::count(old))
        })
    }

    /// Whether the launch no longer has the buffer, which may then have been renamed.
    fn lacks(&self, key: Key) -> bool {
        key.is_of_buffer() && self.buffers.iter().all(|name| name != key.memory)
    }

    /// "reads" or "writes", with the buffers that the kernel did that to and no longer does. Names that the launch lacks
    /// are taken for a renaming if as many are new.
    fn untouched(&self, before: &Accepted) -> Vec<(&'static str, String)> {
        fn touched(accepted: &Accepted, kind: Kind) -> BTreeMap<&str, Key<'_>> {
            let keys = accepted.figures.keys().filter_map(|key| Key::parse(key));
            let keys = keys.filter(|key| [kind.verb(), Kind::Atomic.verb()].contains(&key.verb) && key.is_of_buffer());
            keys.map(|key| (key.memory, key)).collect()
        }
        let lost = |(what, kind)| {
            let (old, new) = (touched(before, kind), touched(&self.accepted, kind));
            let lost = old.values().filter(|key| !new.contains_key(key.memory));
            let lost = lost.filter(|&&key| new.len() < old.len() || !self.lacks(key));
            let names = Vec::from_iter(lost.map(|key| format!("`{}`", key.memory)));
            (!names.is_empty()).then(|| (what, names.join(", ")))
        };
        [("reads", Kind::Load), ("writes", Kind::Store)].into_iter().filter_map(lost).collect()
    }

    /// A count before and now. Buffers that the launch lacks are taken together with those that are new.
    fn totals(&self, before: &Accepted, key: &str) -> (u64, u64) {
        let now = &self.accepted;
        let is_gone = |key: &str| Key::parse(key).is_some_and(|parts| self.lacks(parts));
        let is_new = |key: &str| !before.figures.contains_key(key) && Key::parse(key).is_some_and(Key::is_of_buffer);
        if !is_gone(key) && !is_new(key) {
            return (total(before, key), total(now, key));
        }
        let kind = |key| Key::parse(key).map(|parts| (parts.verb, parts.unit));
        let sum = |accepted: &Accepted, is_wanted: &dyn Fn(&str) -> bool| {
            let keys = accepted.figures.keys().filter(|other| is_wanted(other));
            let alike = keys.filter(|other| Key::parse(other).map(|parts| (parts.verb, parts.unit)) == kind(key));
            alike.fold(0, |sum: u64, key| sum.saturating_add(total(accepted, key)))
        };
        (sum(before, &is_gone), sum(now, &is_new))
    }

    /// Where no count at L1 has named a line, the line with the most of this traffic is the best lead.
    fn heaviest(&self, key: &str) -> Option<&Site> {
        let (_, counter) = CACHES.iter().find(|(name, _)| *name == key)?;
        let line = self.prediction.sites.iter().max_by_key(|line| match counter {
            Counter::DramReadBytes => line.dram_read_bytes.expected,
            Counter::TotalWriteBytes => line.dram_write_bytes.expected,
            _ if (*counter == Counter::L2WriteSectors) == (line.op.kind == Kind::Store) => line.l2_bytes.expected,
            _ => 0,
        });
        line.map(|line| &line.site)
    }
}

struct Change {
    what: String,
    old: u64,
    new: u64,
    /// Whether it is more than the model is unsure of.
    is_certain: bool,
    /// Whether releases of warptally differ on such a figure: those past L1, and the wavefronts of `cp.async`.
    may_be_model: bool,
}

fn total(accepted: &Accepted, key: &str) -> u64 {
    accepted.figures.get(key).into_iter().flatten().fold(0, |total, &figure| total.saturating_add(figure))
}

/// The parts of the key of a count at L1, such as `load x sectors`.
#[derive(Clone, Copy)]
struct Key<'a> {
    verb: &'a str,
    memory: &'a str,
    unit: &'a str,
}

impl<'a> Key<'a> {
    fn parse(key: &'a str) -> Option<Self> {
        let (verb, rest) = key.split_once(' ').filter(|_| !is_cache(key))?;
        rest.rsplit_once(' ').map(|(memory, unit)| Self { verb, memory, unit })
    }

    /// Other memory has a name such as `<shared>`.
    fn is_of_buffer(self) -> bool {
        !self.memory.starts_with('<')
    }
}

/// The line whose figure rose most or, if lines came or went, the heaviest whose figure is new.
fn blame<'a>(before: &[u64], lines: &BTreeMap<&'a Site, u64>) -> &'a Site {
    let rise = |index: usize, now: u64| match before.len() == lines.len() {
        true => now.saturating_sub(before[index]),
        false if before.contains(&now) => 0,
        false => now,
    };
    let worst = lines.iter().enumerate().max_by_key(|&(index, (_, &now))| rise(index, now));
    worst.expect("a key has a line").1.0
}

fn caches(prediction: &Prediction) -> impl Iterator<Item = (&'static str, Estimate)> {
    CACHES.into_iter().filter_map(|(key, counter)| Some((key, *prediction.counters.get(&counter)?)))
}

fn is_cache(key: &str) -> bool {
    CACHES.iter().any(|(name, _)| *name == key)
}
