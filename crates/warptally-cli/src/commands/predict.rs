//! `predict`: counters with no GPU.

use std::rc::Rc;

use warptally_cases::Entry;
use warptally_core::{CheckId, Counter};
use warptally_model::Profile;
use warptally_verify::report::{CaseReport, Check, Command, Outcome, Report};
use warptally_verify::{Analysis, Depth, LastChain, Request};

use crate::chains::side_by_side;
use crate::cuda::Purpose;
use crate::error::Result;
use crate::findings::{evidence, findings};
use crate::home::Home;
use crate::output::Output;
use crate::progress::Progress;
use crate::project::{Omissions, Project, Selection};
use crate::sweep::{self, Point, Sweep};

/// A prediction uses every core for most of its time. A second fills the gaps, and more would only add memory.
const AT_ONCE: usize = 2;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    omissions: Omissions,
    /// Run every block, however long that takes, instead of extrapolating large launches
    #[arg(long)]
    exact: bool,
    /// Run the model that `#[kernel]` generated instead of the compiled code
    #[arg(long)]
    source_model: bool,
    /// Try each case at several values of one parameter: n=1024,4096 or n=FIRST..LAST (doubling) or n=FIRST..LAST:STEP
    #[arg(long, value_name = "NAME=VALUES")]
    sweep: Option<Sweep>,
    #[command(flatten)]
    output: Output,
}

pub fn run(home: &Home, args: Args) -> Result<Outcome> {
    let profile = Profile::choose(args.selection.device.chosen()?, None);
    let Project { suite, .. } = args.selection.open(home, args.output.output.as_deref(), Purpose::default())?;
    let mut report = Report::new(Command::Predict, &suite.code.compiler, &profile.name);
    if !profile.measured {
        let message = format!(
            "the {} profile is made from published figures, not measured; `calibrate` measures one",
            profile.name
        );
        report.checks.push(Check::new(CheckId::Profile, Outcome::Warning, message));
    }

    if !args.source_model {
        report.checks.extend(suite.codes().find_map(|code| warptally_verify::lack_of_machine_code(code, profile.sm)));
    }

    report.checks.extend(args.omissions.check(&suite.entries, &args.selection.filter));
    let depth = if args.source_model { Depth::SourceTraffic } else { Depth::Traffic };
    let progress = Progress::new(suite.entries.len() * args.sweep.as_ref().map_or(1, |sweep| sweep.values.len()));
    let cases = side_by_side(&suite.entries, AT_ONCE, |chain| {
        let (profile, last_chain) = (Rc::new(profile.clone()), LastChain::default());
        let case = |entry: &Entry, Point { name, overrides }| {
            if let Some(omitted) = args.omissions.report(entry, &args.selection.filter) {
                return CaseReport { name, ..omitted };
            }
            let (exact, last_chain) = (args.exact, Some(&last_chain));
            let request = Request { depth, exact, overrides: &overrides, last_chain, ..Request::default() };
            let analysis = match warptally_verify::model(&suite, entry, &profile, request) {
                Ok(modelled) => Analysis { checks: modelled.hazard_checks(|_| None), ..modelled.into() },
                Err(check) => Analysis { checks: vec![check], ..Analysis::default() },
            };
            case_report(name, &analysis)
        };
        let each_point = |entry: &&Entry| {
            let points = sweep::points(&entry.name(), &[], args.sweep.as_ref()).into_iter();
            Vec::from_iter(points.map(|point| progress.during(&point.name.clone(), || case(entry, point))))
        };
        chain.iter().map(each_point).collect()
    });
    drop(progress);
    report.cases.extend(cases.into_iter().flatten());
    args.output.emit(&report)
}

fn case_report(name: String, analysis: &Analysis) -> CaseReport {
    let mut case = analysis.report(name);
    for counter in [Counter::L1HitRate, Counter::L2HitRate] {
        if let Some(rate) = evidence(analysis).estimate(counter) {
            case.counter(counter.name()).model = Some(rate);
        }
    }
    case.add_findings(&findings(analysis));
    case
}
