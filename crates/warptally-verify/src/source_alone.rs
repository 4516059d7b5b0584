//! What is still checked of a Rust kernel whose PTX has an instruction that cannot be run.

use warptally_cases::Entry;
use warptally_core::{CheckId, Quantity};
use warptally_model::{Options, Profile};

use crate::executable::Executable;
use crate::report::{Check, Outcome};
use crate::{budget, hazards, reference};

/// The source model's faults, hazards, budgets and reference. There are none for a kernel from elsewhere.
pub(crate) fn checks(entry: &Entry, profile: &Profile, exact: bool) -> Vec<Check> {
    let (Some(source), Ok(case)) = (entry.source().map(Executable::Source), entry.case(&[])) else { return Vec::new() };
    let (prediction, mut run) = match source.watch(&case, profile, &Options { exact, ..Options::default() }, true) {
        Ok(watched) => watched,
        Err(fault) => return vec![fault],
    };
    let found = hazards::search(&case, source, &run.observed).hazards;
    let unknown = found.iter().filter(|hazard| !hazard.is_volatile() && !hazard.is_allowed(&case));
    let mut checks =
        Vec::from_iter(unknown.map(|it| Check::new(it.kind, Outcome::Failed, format!("{it}; {}", it.advice()))));
    // Only the compiled code has registers and local memory.
    let budgets =
        case.budgets.iter().filter(|budget| !matches!(budget.quantity, Quantity::Registers | Quantity::LocalBytes));
    checks.extend(budgets.map(|budget| budget::check(budget, &prediction)));
    // In a chain, the inputs would come from earlier kernels' PTX.
    let exempt = vec![!found.is_empty(); case.launch.buffers.len()];
    checks.extend(match case.after {
        Some(_) => reference::left_out(&case),
        None => reference::check(&case, &prediction.coverage, "the source model", &mut run, &exempt),
    });
    let message = "only the source model was run, so the compiled code, the baseline and the counters were not checked";
    checks.push(Check::new(CheckId::CompiledTraffic, Outcome::NotChecked, message));
    checks
}
