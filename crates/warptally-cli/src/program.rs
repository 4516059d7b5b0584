//! The table of a captured program, from its cases' models.

use std::collections::BTreeMap;

use warptally_cases::Program;
use warptally_explain::{Cost, Share, WholeProgram};

/// By case: what its model says, or why it has none.
pub type Costs = BTreeMap<String, Result<Cost, String>>;

pub fn whole(program: &Program, costs: &Costs, profile: &str) -> WholeProgram {
    let shares = program.parts.iter().map(|part| {
        let cost = part.case.as_ref().and_then(|case| costs.get(case)).cloned();
        let why = || part.left_out.clone().unwrap_or_else(|| "its case is skipped, or gone from the case file".into());
        Share {
            kernel: part.kernel.clone(),
            case: part.case.clone(),
            launches: part.launches,
            seconds: part.nanoseconds as f64 / 1e9,
            cost: cost.unwrap_or_else(|| Err(why())),
        }
    });
    WholeProgram {
        name: program.name.clone(),
        origin: format!("on {} on {}", program.gpu, program.date),
        profile: profile.into(),
        notes: program.notes.clone(),
        shares: shares.collect(),
    }
}
