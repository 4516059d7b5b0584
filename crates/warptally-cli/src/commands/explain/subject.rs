//! Everything that is gathered for one explanation.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use warptally_core::{CheckId, Finding};
use warptally_explain::{Explanation, Hazard};
use warptally_model::Prediction;
use warptally_verify::Analysis;
use warptally_verify::report::{Check, Outcome};

use crate::findings::{evidence, findings};
use crate::project::Project;

const MAX_SOURCE_BYTES: u64 = 16 << 20;
const SOURCE_EXTENSIONS: [&str; 10] = ["rs", "cu", "cuh", "c", "cc", "cpp", "h", "hpp", "inl", "py"];

type SweepPoint = (i128, Rc<Prediction>);

pub struct Subject {
    pub name: String,
    pub analysis: Analysis,
    /// The hazards first.
    pub checks: Vec<Check>,
    pub origin: String,
    /// Reasons to doubt the whole comparison.
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    /// Why an export says nothing of the launch, if that is so.
    pub lack: Option<&'static str>,
    pub states: Vec<Analysis>,
    /// The parameter, and the case at each of its values.
    pub sweep: Option<(String, Vec<SweepPoint>)>,
    pub findings: Vec<Finding>,
    pub outcome: Outcome,
}

impl Subject {
    pub fn new(name: String, analysis: Analysis) -> Self {
        let of_model = analysis.modelled.iter().flat_map(|it| [it.hazard_checks(|_| None), it.checks.clone()].concat());
        // Having no recording is how most explanations go.
        let checks =
            Vec::from_iter(of_model.chain(analysis.checks.clone()).filter(|check| check.id != CheckId::Recording));
        let (mut warnings, mut notes) = (Vec::new(), Vec::new());
        for Check { id, outcome, message } in &checks {
            match (id, outcome) {
                // These have sections of their own.
                (CheckId::Doubt, _) | (CheckId::Counters, Outcome::Failed) | (_, Outcome::Passed) => {}
                _ if id.is_hazard() => {}
                (_, Outcome::NotChecked) => notes.push(format!("Not checked: {message}.")),
                _ => warnings.push(format!("Warning: {message}.")),
            }
        }
        let outcome = checks.iter().map(|check| check.outcome).max().unwrap_or_default();
        if outcome == Outcome::Failed && analysis.modelled.iter().any(|it| it.prediction.coverage.is_extrapolated()) {
            notes.push("The model's figures are extrapolated; `--exact` rules that out as the cause.".into());
        }
        let origin = analysis.observed.as_ref().map(|observed| observed.provenance()).unwrap_or_default();
        let findings = findings(&analysis);
        Self {
            name,
            analysis,
            checks,
            origin,
            warnings,
            notes,
            lack: None,
            states: Vec::new(),
            sweep: None,
            findings,
            outcome,
        }
    }

    pub fn explanation<'a>(&'a self, sources: &'a Sources, metrics: &'a [&'a str]) -> Explanation<'a> {
        let sweep = self.sweep.as_ref().map(|(parameter, points)| warptally_explain::Sweep {
            parameter,
            points: points.iter().map(|(value, prediction)| (*value, &**prediction)).collect(),
        });
        let hazards = self.checks.iter().filter(|check| check.id.is_hazard());
        Explanation {
            name: &self.name,
            evidence: evidence(&self.analysis),
            hazards: hazards.map(|check| Hazard { id: check.id, message: &check.message }).collect(),
            warnings: &self.warnings,
            findings: &self.findings,
            is_verbose: false,
            origin: &self.origin,
            is_recorded: self.analysis.is_recorded(),
            notes: &self.notes,
            lack: self.lack,
            metrics,
            states: self.states.iter().map(evidence).collect(),
            sweep,
            sources: sources.0.iter().filter_map(|(file, text)| Some((&**file, text.as_deref()?))).collect(),
        }
    }
}

/// The files that the subjects' lines are in, where they can be read.
#[derive(Default)]
pub struct Sources(BTreeMap<String, Option<String>>);

impl Sources {
    pub fn read(project: Option<&Project>, subjects: &[Subject]) -> Self {
        let mut sources = Self::default();
        let Some(project) = project else { return sources };
        let predictions = subjects.iter().filter_map(|subject| subject.analysis.modelled.as_ref());
        for traffic in predictions.flat_map(|modelled| &modelled.prediction.sites) {
            let file = &traffic.site.file;
            sources.0.entry(file.clone()).or_insert_with(|| {
                project
                    .suite
                    .codes()
                    .find_map(|code| code.text_of(file))
                    .or_else(|| read_source(&project.files.root.join(file)))
            });
        }
        sources
    }
}

/// PTX from elsewhere can name any file, and the page is made to be passed on, so only source code is read.
fn read_source(path: &Path) -> Option<String> {
    let is_source = SOURCE_EXTENSIONS.contains(&path.extension()?.to_str()?);
    path.metadata().ok().filter(|file| is_source && file.is_file() && file.len() <= MAX_SOURCE_BYTES)?;
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into())
}
