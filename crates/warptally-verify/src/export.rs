//! Pairs the launches of a profiler's export with their GPU's profile and their cases.

use std::collections::HashMap;
use std::rc::Rc;

use warptally_cases::Suite;
use warptally_core::{CacheState, CheckId, Counter, Kind, Launch, Profiler};
use warptally_exports::ProfiledLaunch;
use warptally_model::Profile;

use crate::analysis::{Analysis, Origin};
use crate::cpu::{self, Request};
use crate::report::{Check, Outcome};

/// The most cases of one kernel and shape that are predicted to find out which one a launch is.
const MAX_CANDIDATES: usize = 24;
/// Of groups that differ only in their sectors, a launch is tried in the latest few, which keeps grouping linear.
const MAX_GROUPS_TRIED: usize = 256;

fn exact_counts() -> impl Iterator<Item = Counter> {
    [Kind::Load, Kind::Store].into_iter().flat_map(|kind| <[_; 2]>::from(Counter::global(kind)))
}

/// Groups the launches that asked for the same, as far as the export shows.
pub fn alike(launches: &[ProfiledLaunch]) -> Vec<Vec<&ProfiledLaunch>> {
    let (mut groups, mut places) = (Vec::<Vec<&ProfiledLaunch>>::new(), HashMap::<_, Vec<usize>>::new());
    for launch in launches {
        let readings = &launch.counters;
        let requests = [Counter::LoadRequests, Counter::StoreRequests].map(|it| readings.value(it).map(f64::to_bits));
        let key = (
            &launch.kernel,
            &launch.gpu,
            launch.sm,
            launch.grid,
            launch.block,
            launch.has_failed,
            requests,
            readings.by_name.len(),
        );
        let has_same_sectors = |other: &ProfiledLaunch| {
            let sectors =
                [Counter::LoadSectors, Counter::StoreSectors, Counter::GlobalSectors, Counter::SharedWavefronts];
            sectors.into_iter().all(|counter| match (readings.value(counter), other.counters.value(counter)) {
                (Some(a), Some(b)) => (a - b).abs() <= b * readings.profiler.sector_jitter(),
                (a, b) => a == b,
            })
        };
        let places = places.entry(key).or_default();
        match places.iter().rev().take(MAX_GROUPS_TRIED).find(|&&place| has_same_sectors(groups[place][0])) {
            Some(&place) => groups[place].push(launch),
            None => {
                places.push(groups.len());
                groups.push(vec![launch]);
            }
        }
    }
    groups
}

pub struct Matcher<'a> {
    suite: Option<&'a Suite>,
    /// For each of the suite's entries.
    requests: Vec<Request<'a>>,
    cases: Vec<Launch>,
    /// With one case and one kernel there is no doubt that they are meant to be compared, whatever their names.
    is_one_pair: bool,
    default: Rc<Profile>,
    /// Whether `default` was asked for.
    is_chosen: bool,
    /// By entry, compute capability and profile.
    modelled: HashMap<(usize, Option<u32>, String), Analysis>,
}

/// What the launches of one group are held against.
#[derive(Clone, Default)]
pub struct Pairing {
    /// With no readings yet.
    analysis: Analysis,
    entry: Option<usize>,
    /// Reasons to doubt the whole comparison.
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
}

impl Pairing {
    pub fn analyse(&self, launch: &ProfiledLaunch) -> Analysis {
        let (counters, mut analysis) = (&launch.counters, self.analysis.clone());
        let gpu = launch.gpu.as_ref().map(|gpu| format!(" on {gpu}")).unwrap_or_default();
        let launches =
            if counters.repeats > 1 { format!(", over {} launches", counters.repeats) } else { String::new() };
        let origin =
            format!("by {}{gpu}{launches}, as the export has it from line {}", counters.profiler.name(), launch.line);
        analysis.conclude(counters.clone(), Origin::Export(origin), Outcome::NotChecked);
        analysis
    }
}

impl<'a> Matcher<'a> {
    /// `requests` says how each of the suite's entries is modelled.
    pub fn new(
        launches: &[ProfiledLaunch],
        suite: Option<&'a Suite>,
        requests: Vec<Request<'a>>,
        chosen: Option<Profile>,
    ) -> Result<Self, Check> {
        let cases = suite.iter().flat_map(|suite| &suite.entries).zip(&requests);
        let cases =
            cases.map(|(entry, request)| Ok(entry.case(request.overrides)?.launch)).collect::<Result<Vec<_>, String>>();
        let cases = cases.map_err(|error| Check::new(CheckId::Case, Outcome::Invalid, error))?;
        let is_one_pair = cases.len() == 1 && launches.iter().all(|launch| launch.kernel == launches[0].kernel);
        let (is_chosen, default) = (chosen.is_some(), Rc::new(Profile::choose(chosen, None)));
        Ok(Self { suite, requests, cases, is_one_pair, default, is_chosen, modelled: HashMap::new() })
    }

    pub fn pair(&mut self, launch: &ProfiledLaunch, progress: &dyn Fn(&str)) -> Result<Pairing, Check> {
        let (mut pairing, mut candidates, readings) = (Pairing::default(), self.candidates(launch), &launch.counters);
        let profile = self.profile(launch, !candidates.is_empty(), &mut pairing);
        if (2..=MAX_CANDIDATES).contains(&candidates.len()) && exact_counts().any(|it| readings.get(it).is_some()) {
            let mut fitting = Vec::new();
            for &entry in &candidates {
                let judgement =
                    self.analysis(entry, launch.sm, &profile, progress)?.judge(readings).expect("there is a model");
                fitting.extend(exact_counts().all(|counter| !judgement.counters[&counter].departs()).then_some(entry));
            }
            if fitting.len() == 1 {
                let all = candidates.len();
                pairing
                    .notes
                    .push(format!("Of {all} cases with this kernel and shape, only one has these counts at L1."));
            }
            candidates = if fitting.is_empty() { candidates } else { fitting };
        }
        let suite = self.suite;
        let name = |&entry: &usize| suite.map(|suite| suite.entries[entry].name()).unwrap_or_default();
        match candidates[..] {
            [entry] => {
                let kernel = &self.cases[entry].kernel;
                if !launch.is_of(kernel) {
                    pairing.warnings.push(format!(
                        "Warning: the only case given has another kernel, `{kernel}`. If that is other code, no \
                         difference below means anything."
                    ));
                }
                pairing.notes.insert(0, format!("Compared with the case `{}`.", name(&entry)));
                let analysis = self.analysis(entry, launch.sm, &profile, progress)?;
                // A longer run serves later launches too, but a fallback to the PTX is for this one alone.
                _ = analysis.refine(readings);
                (pairing.analysis, pairing.entry) = (analysis.clone(), Some(entry));
                pairing.analysis.remodel(readings, false);
            }
            [] => pairing
                .notes
                .extend(suite.map(|_| "No case has this kernel and shape, so the counters stand alone.".into())),
            _ => {
                let names = Vec::from_iter(candidates.iter().map(name)).join(", ");
                pairing
                    .notes
                    .push(format!("It may be any of {names}, so the counters stand alone; name one as the filter."));
            }
        }
        pairing.analysis.profile = profile;
        Ok(pairing)
    }

    /// The paired case from another cache state. With no profile for the export's GPU, it is for the default one.
    pub fn in_state(&self, pairing: &Pairing, cache: CacheState) -> Result<Analysis, Check> {
        let (suite, entry) = self.suite.zip(pairing.entry).expect("it has a case");
        let sm = pairing.analysis.modelled.as_ref().map(|modelled| modelled.decoded.sm);
        let request = Request { cache: Some(cache), sm, ..self.requests[entry] };
        let profile = pairing.analysis.profile.as_ref().unwrap_or(&self.default);
        Ok(cpu::model(suite, &suite.entries[entry], profile, request)?.into())
    }

    /// The entries that a launch may be of.
    pub fn candidates(&self, launch: &ProfiledLaunch) -> Vec<usize> {
        let is_of = |case: &Launch| self.is_one_pair || launch.is_of(&case.kernel);
        let found = Vec::from_iter(
            (0..self.cases.len()).filter(|&it| is_of(&self.cases[it]) && launch.has_shape_of(&self.cases[it])),
        );
        // Nsight Compute flushes the caches, so of cases that differ only in their cache state it is the cold one.
        let has_cold_twin = |&entry: &usize| {
            let cold = Launch { cache: Default::default(), ..self.cases[entry].clone() };
            self.cases[entry] != cold && found.iter().any(|&other| self.cases[other] == cold)
        };
        let is_flushed = launch.counters.profiler == Profiler::NsightCompute;
        found.iter().copied().filter(|entry| !(is_flushed && has_cold_twin(entry))).collect()
    }

    /// The profile of the export's GPU. Whenever that is a guess, a note says so.
    fn profile(
        &self,
        launch: &ProfiledLaunch,
        has_case: bool,
        Pairing { warnings, notes, .. }: &mut Pairing,
    ) -> Option<Rc<Profile>> {
        let (default, name) = (&self.default, &self.default.name);
        let named = launch.gpu.as_deref().and_then(Profile::for_gpu_name);
        let capability = launch.sm.map(|sm| format!("a GPU of compute capability {}.{}", sm / 10, sm % 10));
        let gpu = launch.gpu.clone().or(capability).unwrap_or_else(|| "an unnamed GPU".into());
        let could_be_default = match &launch.gpu {
            Some(gpu) => default.gpu_names.contains(gpu) || named.as_ref().is_some_and(|named| named.name == *name),
            None => launch.sm.map_or(launch.counters.profiler != Profiler::Nvprof, |sm| sm == default.sm),
        };
        if self.is_chosen {
            let warning = format!(
                "Warning: the export is from {gpu}, but is held against the {name} profile, as `--device` asks."
            );
            warnings.extend((!could_be_default).then_some(warning));
            Some(default.clone())
        } else if named.is_some() {
            named.map(Rc::new)
        } else if could_be_default && has_case {
            notes.push(format!(
                "The export does not name its GPU, so the {name} profile is assumed; `--device` picks another."
            ));
            Some(default.clone())
        } else {
            notes.push(format!("No profile is known for {gpu}, so L2 and DRAM have no ranges; `--device` picks one."));
            None
        }
    }

    fn analysis(
        &mut self,
        entry: usize,
        sm: Option<u32>,
        profile: &Option<Rc<Profile>>,
        progress: &dyn Fn(&str),
    ) -> Result<&mut Analysis, Check> {
        let (suite, for_model) =
            (self.suite.expect("only a suite has cases"), profile.as_ref().unwrap_or(&self.default));
        let key = (entry, sm, for_model.name.clone());
        if !self.modelled.contains_key(&key) {
            progress(&format!("Modelling {}", suite.entries[entry].name()));
            // A profiler replays each kernel by itself.
            let cache = suite.entries[entry].after().map(|_| CacheState::Cold);
            let modelled =
                cpu::model(suite, &suite.entries[entry], for_model, Request { sm, cache, ..self.requests[entry] })?;
            self.modelled.insert(key.clone(), modelled.into());
        }
        let analysis = self.modelled.get_mut(&key).expect("it was just made");
        analysis.profile.clone_from(profile);
        Ok(analysis)
    }
}
