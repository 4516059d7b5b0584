//! The table of a captured program, from its cases' models.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Mutex;
use std::thread;

use warptally_cases::{Entry, Program};
use warptally_explain::{Cost, Share, WholeProgram};
use warptally_model::Profile;
use warptally_verify::{Analysis, LastChain, Request};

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
    let (mut chains, mut roots) = (Vec::<Vec<Entry>>::new(), BTreeMap::new());
    for entry in all.entries.iter().filter(|entry| entry.omission().is_none()) {
        let chain = entry.after().and_then(|before| roots.get(before).copied()).unwrap_or(chains.len());
        chains.resize(chains.len().max(chain + 1), Vec::new());
        chains[chain].push(entry.clone());
        roots.insert(entry.name(), chain);
    }
    chains.sort_by_key(Vec::len);

    let (progress, chains, costs) = (Progress::quiet(roots.len()), Mutex::new(chains), Mutex::new(Costs::new()));
    let work = || {
        let (profile, device) = (Rc::new(profile.clone()), Device { device: None });
        while let Some(entries) = { chains.lock().expect("no thread panics with it").pop() } {
            let (purpose, last_chain) =
                (Purpose { exported_sm: Some(profile.sm), ..Purpose::default() }, LastChain::default());
            let project = all.only(entries.clone()).compile(home, &source, &device, purpose);
            for entry in &entries {
                progress.begin(&entry.name());
                let cost = project.as_ref().map_err(|error| error.message.clone()).and_then(|project| {
                    let request = Request { last_chain: Some(&last_chain), ..Request::default() };
                    let modelled = warptally_verify::model(&project.suite, entry, &profile, request);
                    let analysis = Analysis::from(modelled.map_err(|check| check.message)?);
                    Ok(Cost::of(&evidence(&analysis), &findings(&analysis)).expect("there is a model"))
                });
                costs.lock().expect("no thread panics with it").insert(entry.name(), cost);
            }
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    Ok(costs.into_inner().expect("no thread panics with it"))
}
