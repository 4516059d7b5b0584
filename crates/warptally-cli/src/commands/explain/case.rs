//! Explains cases from the model and, where there is one, a GPU or its recording.

use warptally_cases::Entry;
use warptally_core::CacheState;
use warptally_gpu::GpuError;
use warptally_verify::{Analysis, Hardware, Instruments, LastChain, Request, lack_of_machine_code};

use super::Args;
use super::subject::Subject;
use crate::error::{Error, Result};
use crate::program::Costs;
use crate::progress::Progress;
use crate::project::Project;
use crate::{device, sweep};

/// The other cache states triple the work, so they are left out when a filter picks more cases than this.
pub const FEW_CASES: usize = 4;

/// With `failures`, it is for the table of a whole program: the GPU is left alone, and a case that fails is noted there.
pub fn subjects(Project { suite, files }: &Project, args: &Args, failures: Option<&mut Costs>) -> Result<Vec<Subject>> {
    let is_whole_program = failures.is_some();
    let (gpu, trouble) = match (!args.no_gpu && !is_whole_program).then(device::open_gpu) {
        Some(Ok(session)) => (Some(Box::new(session) as Box<dyn Hardware>), None),
        Some(Err(GpuError::NoDriver(_))) | None => (None, None),
        Some(Err(error)) => (None, Some(format!("The GPU was not used: {error}"))),
    };
    let mut instruments = Instruments::new(gpu, args.selection.device.chosen()?, files, false)?;
    let (profile, sm) = (instruments.profile.clone(), instruments.sm());

    let progress = Progress::new(suite.entries.len() * (1 + args.sweep.as_ref().map_or(0, |sweep| sweep.values.len())));
    let last_chain = LastChain::default();
    let mut explain = |entry: &Entry| {
        progress.begin(&entry.name());
        let request = Request { sm: Some(sm), last_chain: Some(&last_chain), ..args.request(entry)? };
        let model = |request: Request| {
            let modelled = warptally_verify::model(suite, entry, &profile, request);
            modelled.map_err(|check| Error {
                outcome: check.outcome,
                message: format!("{}: {}", entry.name(), check.message),
            })
        };
        // The CPU goes first: it names the line of a fault that would only stop the GPU.
        let mut subject = Subject::new(entry.name(), instruments.observe(suite, model(request)?));
        subject.notes.extend(trouble.clone());
        subject.notes.extend(
            lack_of_machine_code(suite.code_of(&entry.name()), sm)
                .map(|lack| format!("Not checked: {}.", lack.message)),
        );
        if suite.entries.len() <= FEW_CASES && entry.after().is_none() {
            subject.states = states(&subject.analysis, |cache| {
                let modelled = model(Request { cache: Some(cache), ..request })?;
                let other = instruments.observe(suite, modelled.clone());
                // One label stands for the whole row.
                Ok(if other.is_recorded() == subject.analysis.is_recorded() { other } else { modelled.into() })
            })?;
        }
        if let Some(sweep) = &args.sweep {
            let points = sweep.values.iter().zip(sweep::points(&entry.name(), request.overrides, Some(sweep)));
            let points = points.map(|(&value, point)| {
                progress.begin(&point.name);
                Ok((value, model(Request { overrides: &point.overrides, ..request })?.prediction))
            });
            subject.sweep = Some((sweep.parameter.clone(), points.collect::<Result<_>>()?));
        }
        Ok(subject)
    };
    let Some(failures) = failures else { return suite.entries.iter().map(explain).collect() };
    let entries = suite.entries.iter().filter(|entry| entry.omission().is_none());
    Ok(entries
        .filter_map(|entry| explain(entry).map_err(|error| failures.insert(entry.name(), Err(error.message))).ok())
        .collect())
}

/// The launch from each cache state. `analyse` gives those that are not its own.
pub fn states(own: &Analysis, mut analyse: impl FnMut(CacheState) -> Result<Analysis>) -> Result<Vec<Analysis>> {
    let Some(launch) = own.modelled.as_ref().map(|modelled| &modelled.case.launch) else { return Ok(Vec::new()) };
    let is_own = |cache| cache == launch.cache && own.profile.is_some();
    launch.cache_states().map(|cache| if is_own(cache) { Ok(own.clone()) } else { analyse(cache) }).collect()
}
