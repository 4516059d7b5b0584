//! What becomes of each launch: a case, or a reason why it has none. Cases keep the names of an earlier capture.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use warptally_cases::Part;
use warptally_core::Launch;

use crate::arguments::Slot;
use crate::code::Code;
use crate::extent::Settled;
use crate::names;
use crate::recorder::{NOT_KEPT, Recording};
use crate::tally::Total;

pub struct Case {
    pub name: String,
    /// The short name of its kernel.
    pub label: String,
    pub code: Arc<Code>,
    pub settled: Settled,
    /// The pointers of its variables, which are taken to stay as they were.
    pub fixed: Vec<(Slot, u64)>,
    pub is_read_early: bool,
    kernel: usize,
}

pub struct Outcome {
    /// In the order of their first launches.
    pub cases: Vec<Case>,
    /// By sighting: its case, or why there is none.
    pub fates: Vec<Result<usize, String>>,
    /// By kernel.
    labels: Vec<String>,
}

/// An earlier capture's parts, and the shapes of its cases.
#[derive(Default)]
pub struct Former {
    pub parts: Vec<Part>,
    pub shapes: BTreeMap<String, String>,
    /// The names of cases that the user wrote.
    pub taken: HashSet<String>,
}

pub fn shape_of(launch: &Launch) -> String {
    format!("{} {} {}", launch.grid, launch.block, launch.dynamic_shared)
}

impl Outcome {
    /// `store` writes a launch's files, or says why it cannot.
    pub fn new(recording: &Recording, former: &Former, mut store: impl FnMut(&Case) -> Result<(), String>) -> Self {
        let Recording { kernels, sightings, kept, tally, .. } = recording;
        let mut outcome = Self {
            cases: Vec::new(),
            fates: vec![Err(String::new()); sightings.len()],
            labels: labels(recording, former),
        };
        let mut of_kept: Vec<Option<Result<usize, String>>> = vec![None; kept.len()];
        let in_order = tally.orders.iter().flatten().filter(|turn| turn.is_taken).filter_map(|turn| turn.sighting);
        let counted = (0..tally.totals.len()).filter(|&sighting| tally.totals[sighting].launches > 0);
        for number in in_order.map(|sighting| sighting as usize).chain(counted) {
            let (sighting, kernel) = (&sightings[number], &kernels[sightings[number].kernel]);
            let code = kernel.code.as_ref().and_then(|code| code.decoded().map(|_| code));
            let mut make = |index: usize, code: &Arc<Code>| {
                let settled = kept[index].settled.get().expect("all have been looked at").clone()?;
                // It may have been kept before the kernel was decoded, when more bytes seemed to matter.
                let twins = kernel.kept.iter().filter(|&&other| kept[other].stands_for(&kept[index].arguments, code));
                if let Some(case) = { twins }.find_map(|&other| of_kept[other].clone()?.ok()) {
                    return Ok(case);
                }
                let arguments = &kept[index].arguments;
                let fixed = arguments.pointers.iter().filter(|it| it.slot.value >= arguments.parameters.len());
                let case = Case {
                    name: String::new(),
                    label: outcome.labels[sighting.kernel].clone(),
                    code: code.clone(),
                    settled,
                    fixed: fixed.map(|pointer| (pointer.slot, pointer.address)).collect(),
                    is_read_early: kept[index].is_read_early,
                    kernel: sighting.kernel,
                };
                store(&case)?;
                outcome.cases.push(case);
                Ok(outcome.cases.len() - 1)
            };
            outcome.fates[number] = match (code, sighting.kept) {
                (Err(why), _) => Err(why.clone()),
                (Ok(_), None) => Err(NOT_KEPT.into()),
                (Ok(_), Some(index)) if let Some(fate) = &of_kept[index] => fate.clone(),
                (Ok(code), Some(index)) => {
                    let fate = make(index, code);
                    of_kept[index].insert(fate).clone()
                }
            };
        }
        outcome.name_cases(former);
        outcome
    }

    /// A case takes the name of a former one with its shape, else of another former one, else a new number.
    fn name_cases(&mut self, former: &Former) {
        let mut taken = former.taken.clone();
        for needs_shape in [true, false] {
            for case in self.cases.iter_mut().filter(|case| case.name.is_empty()) {
                let shape = shape_of(&case.settled.launch);
                let names = former.parts.iter().filter(|part| part.kernel == case.label).flat_map(|part| &part.case);
                let mut names = names.filter(|name| !needs_shape || former.shapes.get(*name) == Some(&shape));
                case.name = names.find(|name| taken.insert(name.to_string())).cloned().unwrap_or_default();
            }
        }
        taken.extend(former.parts.iter().flat_map(|part| part.case.clone()));
        for case in self.cases.iter_mut().filter(|case| case.name.is_empty()) {
            case.name = first_free((1..).map(|number| format!("{}/{number}", case.label)), &mut taken);
        }
    }

    /// Each case's launches, and each kernel's others by the reason why they have none.
    pub fn parts(&self, recording: &Recording, following: &[u64]) -> (Vec<Part>, u64) {
        let mut totals = BTreeMap::<_, Total>::new();
        for (number, total) in recording.tally.totals.iter().enumerate().filter(|(_, total)| total.launches > 0) {
            let fate = &self.fates[number];
            let kernel = fate.as_ref().map_or(recording.sightings[number].kernel, |&case| self.cases[case].kernel);
            totals.entry((fate, kernel)).or_default().add(*total);
        }
        let part = |label: &str, symbol: &str, fate: &Result<usize, String>, total: Total| Part {
            kernel: label.into(),
            symbol: symbol.into(),
            case: fate.as_ref().ok().map(|&case| self.cases[case].name.clone()),
            left_out: fate.clone().err(),
            launches: total.launches,
            following: fate.as_ref().map_or(0, |&case| following[case]),
            nanoseconds: total.nanoseconds,
        };
        let untimed = totals.values().map(|total| total.launches.saturating_sub(total.timed)).sum();
        let seen = totals.iter().map(|(&(fate, kernel), &total)| {
            part(&self.labels[kernel], &recording.kernels[kernel].symbol, fate, total)
        });
        let unseen = Err("it was launched from the GPU, or in another way that cannot be followed".into());
        let strays =
            recording.tally.strays.iter().map(|(symbol, &total)| part(&names::stem(symbol), symbol, &unseen, total));
        (seen.chain(strays).collect(), untimed)
    }
}

pub fn first_free(mut names: impl Iterator<Item = String>, taken: &mut HashSet<String>) -> String {
    names.find(|name| taken.insert(name.clone())).expect("the names never end")
}

/// A short name for each kernel that was taken: that of the former kernel with its symbol, else a free one of its stem.
fn labels(recording: &Recording, former: &Former) -> Vec<String> {
    let totals = recording.tally.totals.iter().zip(&recording.sightings);
    let launched = HashSet::<_>::from_iter(totals.filter(|(total, _)| total.launches > 0).map(|(_, it)| it.kernel));
    let (mut labels, mut taken) = (vec![String::new(); recording.kernels.len()], HashSet::new());
    let kernels = || recording.kernels.iter().enumerate().filter(|(index, _)| launched.contains(index));
    for (index, kernel) in kernels() {
        let mut own = former.parts.iter().filter(|part| part.symbol == kernel.symbol).map(|part| &part.kernel);
        labels[index] = own.find(|label| taken.insert(label.to_string())).cloned().unwrap_or_default();
    }
    for (index, kernel) in kernels() {
        if labels[index].is_empty() {
            let stem = names::stem(&kernel.symbol);
            labels[index] =
                first_free([stem.clone()].into_iter().chain((2..).map(|it| format!("{stem}-{it}"))), &mut taken);
        }
    }
    labels
}
