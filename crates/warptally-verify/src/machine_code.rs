//! Predicts a case from its machine code, and says what ptxas changed.

use std::collections::BTreeMap;
use std::rc::Rc;

use warptally_core::{Finding, Site, Space, Verdict, id, units};
use warptally_model::{LocalMemory, Options, Prediction, SiteTraffic};
use warptally_ptx::{Kernel, Purpose};

use crate::cpu::Modelled;
use crate::decoded::fallback;
use crate::executable::Executable;
use crate::report::{Check, Outcome, memory_name};

/// A kernel that was unrolled by hand can have hundreds of changed lines.
const MAX_NOTES: usize = 12;

impl Modelled {
    /// Replaces the prediction by that of the machine code, and says whether it could. The old prediction is of the PTX,
    /// or empty.
    pub(crate) fn run_machine_code(&mut self) -> Result<bool, Check> {
        let decoded = self.decoded.clone();
        let Some((machine, ptx)) = decoded.machine.as_ref().zip(decoded.ptx.as_ref()) else { return Ok(false) };
        let mut prediction =
            match (Executable::MachineCode { machine, ptx }).predict(&self.case, &self.profile, &self.options) {
                Ok(prediction) => prediction,
                // A fault of the kernel's own shows in the PTX too, which names it better.
                Err(fault) => {
                    let check = fallback(format!("the machine code stopped: {}", fault.message));
                    let outcome = if fault.outcome == Outcome::Failed { Outcome::Warning } else { check.outcome };
                    self.checks.push(Check { outcome, ..check });
                    return Ok(false);
                }
            };
        if self.prediction.plan != prediction.plan {
            self.prediction = Rc::new(self.counts_of_ptx(machine, ptx, &prediction)?);
        }
        // ptxas spells a division out in many operations, which are not the algorithm's.
        prediction.flops = self.prediction.flops;
        self.ptx_counts = Some(std::mem::replace(&mut self.prediction, Rc::new(prediction)));
        self.doubt_overwritten_copies();
        Ok(true)
    }

    /// The PTX's counts at L1 in the blocks of `predicted`, which is the machine code's. Mostly ptxas has changed
    /// nothing, which a few blocks show if all take the same path. The machine code's counts then stand for the PTX's.
    fn counts_of_ptx(&self, machine: &Kernel, ptx: &Kernel, predicted: &Prediction) -> Result<Prediction, Check> {
        let count = |code: Executable, options| code.predict(&self.case, &self.profile, &options);
        let (machine, ptx) = (Executable::MachineCode { machine, ptx }, Executable::Compiled(ptx, Purpose::Traffic));
        let counting = Options { caches: false, needed_bytes: false, ..self.options.clone() };
        if predicted.coverage.proven_alike {
            let brief = Options { exact: false, work_limit: counting.work_limit / 32, ..counting.clone() };
            let mut few = count(ptx, brief.clone())?;
            let is_typical = few.coverage.proven_alike && few.local_memory == LocalMemory::Unused;
            if few.plan == predicted.plan || is_typical && self.changes([&few, predicted]).is_empty() {
                return Ok(few);
            }
            // Where data sets the sectors, a few blocks agree only with the same few.
            let agrees = |other: Prediction| few.counters == other.counters && self.changes([&few, &other]).is_empty();
            if is_typical
                && !self.options.exact
                && predicted.local_memory == LocalMemory::Unused
                && count(machine, Options { follow: Some(few.plan.clone()), ..brief }).is_ok_and(agrees)
            {
                few.counters.iter_mut().for_each(|(counter, estimate)| *estimate = predicted.counters[counter]);
                let (sites, plan, coverage) =
                    (predicted.sites.clone(), predicted.plan.clone(), predicted.coverage.clone());
                return Ok(Prediction { sites, plan, coverage, ..few });
            }
        }
        count(ptx, Options { follow: Some(predicted.plan.clone()), ..counting })
    }

    /// The lines whose counts differ, with their memory and their verb.
    fn changes<'a>(
        &'a self,
        predictions: [&'a Prediction; 2],
    ) -> Vec<(&'a Site, &'a str, &'static str, Space, [Counts; 2])> {
        let mut groups = BTreeMap::<_, BTreeMap<&Site, [Counts; 2]>>::new();
        for (column, prediction) in predictions.into_iter().enumerate() {
            // Local traffic is a finding of its own.
            for traffic in prediction.sites.iter().filter(|it| it.op.space != Space::Local) {
                let key = (memory_name(&self.case.launch, traffic), traffic.op.kind.verb(), traffic.op.space);
                groups.entry(key).or_default().entry(&traffic.site).or_default()[column].add(traffic);
            }
        }
        let mut changes = Vec::new();
        for ((memory, verb, space), lines) in groups {
            let total = |column: usize| {
                lines.values().fold([0; 2], |[a, b], it| [a + it[column].requests, b + it[column].units])
            };
            // An access that is only put down to another line has not changed.
            if total(0) != total(1) {
                let changed = lines.into_iter().filter(|(_, [before, after])| before != after);
                changes.extend(changed.map(|(site, counts)| (site, memory, verb, space, counts)));
            }
        }
        changes
    }

    /// A note for each line whose counts differ between the PTX and the machine code.
    pub(crate) fn notes_on_ptxas(&self) -> Vec<Finding> {
        let Some(ptx) = &self.ptx_counts else { return Vec::new() };
        let mut changes = self.changes([ptx, &self.prediction]);
        changes.sort_by_key(|&(.., [before, after])| std::cmp::Reverse(before.units.abs_diff(after.units)));
        let left_out = changes.len().saturating_sub(MAX_NOTES);
        changes.truncate(MAX_NOTES);
        changes.sort_by_key(|change| change.0);
        let notes = changes.into_iter().map(|(site, memory, verb, space, [before, after])| {
            let change = |before, after| format!("{} -> {}", units::count(before), units::count(after));
            let text = format!(
                "ptxas {} this line's {verb}s of `{memory}`: from PTX to machine code, requests {}, {} {}.",
                if after.requests == 0 { "removed or merged" } else { "changed" },
                change(before.requests, after.requests),
                if space == Space::Shared { "wavefronts" } else { "sectors" },
                change(before.units, after.units),
            );
            Finding { site: Some(site.clone()), ..note(text) }
        });
        let more =
            (left_out > 0).then(|| note(format!("ptxas changed the accesses of {left_out} more lines, by less.")));
        let is_in_registers =
            ptx.local_memory != LocalMemory::Unused && self.prediction.local_memory == LocalMemory::Unused;
        let array = is_in_registers.then(|| Finding {
            site: ptx.sites.iter().find(|it| it.op.space == Space::Local).map(|it| it.site.clone()),
            ..note(
                "The PTX has an array in local memory, but ptxas keeps it in registers, so it makes no traffic.".into(),
            )
        });
        notes.chain(more).chain(array).collect()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Counts {
    requests: u64,
    /// Sectors, or wavefronts in shared memory.
    units: u64,
}

impl Counts {
    fn add(&mut self, traffic: &SiteTraffic) {
        self.requests += traffic.requests;
        self.units += traffic.sectors + traffic.wavefronts;
    }
}

fn note(text: String) -> Finding {
    let advice = "Nothing: the model's figures are those of the machine code, which the counters count.".into();
    Finding { advice, ..Finding::new(id::COMPILER_CHANGED, Verdict::Expected, text) }
}
