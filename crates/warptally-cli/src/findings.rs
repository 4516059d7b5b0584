//! Joins what `warptally_verify` found out with `warptally_explain`'s words for it.

use warptally_core::Finding;
use warptally_explain::Evidence;
use warptally_verify::{Analysis, Modelled};

pub fn evidence(analysis: &Analysis) -> Evidence<'_> {
    let (modelled, observed) = (analysis.modelled.as_ref(), analysis.observed.as_ref());
    Evidence {
        launch: modelled.map(|modelled| &modelled.case.launch),
        prediction: modelled.map(|modelled| &*modelled.prediction),
        profile: analysis.profile.as_deref(),
        measured: observed.map(|observed| &observed.readings),
        judgement: observed.and_then(|observed| observed.judgement.as_ref()),
        assembled: modelled.and_then(Modelled::assembled),
        ptx_local_bytes: modelled.and_then(Modelled::ptx_local_bytes),
        rerun: modelled.map(|modelled| modelled as _),
        copied_argument: modelled.and_then(Modelled::copied_argument),
        predecessors: modelled.and_then(Modelled::predecessors),
    }
}

pub fn findings(analysis: &Analysis) -> Vec<Finding> {
    let mut found = warptally_explain::findings(&evidence(analysis));
    found.extend(analysis.modelled.iter().flat_map(Modelled::findings));
    found
}
