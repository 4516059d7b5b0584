//! Checks a run's outputs against the case's reference function.

use warptally_core::{Case, CheckId, Memory};
use warptally_model::Coverage;

use crate::executable::Run;
use crate::report::{Check, Outcome};
use crate::results;

/// `None` if the case has no reference. Where only some blocks ran, it is about what those wrote. A hazard can reach
/// the `exempt` buffers.
pub(crate) fn check(case: &Case, coverage: &Coverage, from: &str, run: &mut Run, exempt: &[bool]) -> Option<Check> {
    let answer = |outcome, message: String| Some(Check::new(CheckId::Reference, outcome, message));
    let expected = match case.reference.as_ref()?(&Memory::new(&case.launch.buffers).all()) {
        Ok(expected) => expected,
        Err(why) => return answer(Outcome::Failed, format!("the reference function panicked: {why}")),
    };
    let (footprint, is_partial) = (&run.observed.footprint, coverage.is_extrapolated());
    let is_settled = |buffer: usize| !(exempt[buffer] || is_partial && footprint.is_accumulated(buffer));
    let expected = Vec::from_iter(expected.iter().map(Option::as_deref));
    let actual = run.memory.contents(|buffer| expected[buffer].is_some() && is_settled(buffer));
    let counts = |buffer, byte| !is_partial || footprint.writes(buffer, byte);
    if let Some(mismatch) = results::compare(case, ("the reference", &expected), (from, &actual), counts).first() {
        return answer(Outcome::Failed, mismatch.with_advice(false));
    }
    match (0..expected.len()).find(|&buffer| expected[buffer].is_some() && !is_settled(buffer)) {
        Some(buffer) => {
            let why = if exempt[buffer] { "a hazard can reach it" } else { "all blocks add to it; pass --exact" };
            let name = &case.launch.buffers[buffer].name;
            answer(Outcome::NotChecked, format!("`{name}` was not compared with the reference, as {why}"))
        }
        None => answer(Outcome::Passed, format!("{from} computes what the reference does{}", results::scope(coverage))),
    }
}

pub(crate) fn left_out(case: &Case) -> Option<Check> {
    let message = "the reference function was not run, as the outputs were not computed";
    case.reference.as_ref().map(|_| Check::new(CheckId::Reference, Outcome::NotChecked, message))
}
