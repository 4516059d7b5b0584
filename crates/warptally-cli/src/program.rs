//! The table of a captured program, from its cases' models.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::thread;

use warptally_cases::{Entry, Program};
use warptally_explain::{Cost, Share, WholeProgram};
use warptally_model::Profile;
use warptally_verify::{Analysis, LastChain, Request};

use crate::chains::side_by_side;
use crate::cuda::Purpose;
use crate::device::Device;
use crate::error::Error;
use crate::findings::{evidence, findings};
use crate::home::Home;
use crate::progress::Progress;
use crate::project::{Cases, Source};

/// By case: what its model says, or why it has none.
pub type Costs = BTreeMap<String, Result<Cost, String>>;

pub fn whole(program: &Program, costs: &Costs, profile: &str) -> WholeProgram {
    let shares = program.parts.iter().filter(|part| part.launches > 0).map(|part| {
        let cost = part.case.as_ref().and_then(|case| costs.get(case)).cloned();
        let why = || part.left_out.clone().unwrap_or_else(|| "its case is skipped, or gone from the case file".into());
        Share {
            kernel: part.kernel.clone(),
            case: part.case.clone(),
            launches: part.launches,
            following: part.following,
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

/// Models every case. Chains do not depend on each other, so they go side by side.
pub fn costs(home: &Home, path: &Path, profile: &Profile) -> Result<Costs, Error> {
    let source = Source { cases: Some(path.into()), ..Source::default() };
    let all = Cases::find(home, &source, &[])?;
    let entries = Vec::from_iter(all.entries.iter().filter(|entry| entry.omission().is_none()).cloned());
    let progress = Progress::quiet(entries.len());
    let costs = side_by_side(&entries, thread::available_parallelism().map_or(1, usize::from), |chain| {
        let (profile, last_chain) = (Rc::new(profile.clone()), LastChain::default());
        let purpose = Purpose { exported_sm: Some(profile.sm), ..Purpose::default() };
        let own = all.only(chain.iter().map(|&entry| entry.clone()).collect());
        let project = own.compile(home, &source, &Device { device: None }, purpose);
        let cost = |entry: &Entry| {
            let suite = &project.as_ref().map_err(|error| error.message.clone())?.suite;
            let request = Request { last_chain: Some(&last_chain), ..Request::default() };
            let modelled = warptally_verify::model(suite, entry, &profile, request);
            let analysis = Analysis::from(modelled.map_err(|check| check.message)?);
            Ok(Cost::of(&evidence(&analysis), &findings(&analysis)).expect("there is a model"))
        };
        chain.iter().map(|entry| (entry.name(), progress.during(&entry.name(), || cost(entry)))).collect()
    });
    Ok(costs.into_iter().collect())
}
