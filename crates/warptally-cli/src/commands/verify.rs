//! `verify`: every check that this machine allows.

use std::path::Path;

use warptally_cases::{Baseline, Entry, Recordings, Suite, Updated};
use warptally_core::CheckId;
use warptally_gpu::GpuError;
use warptally_verify::report::{Check, Command, Outcome, Report, Shard};
use warptally_verify::{Hardware, Instruments, Settings, Strictness, Verifier};
use xxhash_rust::xxh3::xxh3_64;

use crate::cuda::Purpose;
use crate::device;
use crate::error::Result;
use crate::findings::findings;
use crate::home::{BundleManifest, Home};
use crate::output::Output;
use crate::progress::{self, Progress};
use crate::project::{Omissions, Project, Selection};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    omissions: Omissions,
    /// Also fail for a hazard that is not allowed, a missing or stale baseline entry, a stale recording, an expected
    /// figure that rose by a quarter, and a kernel that stops touching a buffer
    #[arg(long)]
    strict: bool,
    /// Exit with 3 unless a GPU measured every case
    #[arg(long)]
    require_gpu: bool,
    /// Leave the GPU alone even if there is one
    #[arg(long, conflicts_with_all = ["require_gpu", "record"])]
    no_gpu: bool,
    /// Keep the GPU's measurements as recordings, for machines that have none; implies --require-gpu
    #[arg(long)]
    record: bool,
    /// Accept today's traffic as the baseline; does nothing when CI is set
    #[arg(long, conflicts_with = "shard")]
    bless: bool,
    /// Run every block, however long that takes, instead of extrapolating large launches
    #[arg(long)]
    exact: bool,
    /// Take every Nth case, starting at the Ith; `merge` joins the JSON reports
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    shard: Option<(usize, usize)>,
    #[command(flatten)]
    output: Output,
}

pub fn run(home: &Home, args: Args) -> Result<Outcome> {
    let Selection { filter, source, device } = &args.selection;
    let in_ci = std::env::var("CI").is_ok_and(|value| !["", "0", "false"].contains(&&*value.to_lowercase()));
    let takes_all = filter.is_empty() && args.shard.is_none();
    let purpose = Purpose {
        uses_gpu: !args.no_gpu,
        blesses_all: args.bless && !in_ci && takes_all,
        records_all: args.record && takes_all,
        ..Purpose::default()
    };
    let Project { mut suite, files } = args.selection.open(home, args.output.output.as_deref(), purpose)?;
    let all = filter.is_empty().then(|| Vec::from_iter(suite.entries.iter().map(Entry::name)));
    let emptiness = args.omissions.check(&suite.entries, filter);
    let shard = args.shard.map(|(index, count)| take_shard(&mut suite, source.cases.as_deref(), index, count));
    let (chosen, requires_gpu) = (device.chosen()?, args.require_gpu || args.record);
    let (gpu, absence) = match (!args.no_gpu).then(device::open_gpu) {
        Some(Ok(session)) => (Some(Box::new(session) as Box<dyn Hardware>), None),
        // Most machines have no GPU, and are not broken.
        Some(Err(GpuError::NoDriver(_))) if !requires_gpu => (None, Some("this machine has no NVIDIA driver".into())),
        Some(Err(error)) => (None, Some(error.to_string())),
        None => (None, Some("--no-gpu was given".into())),
    };
    let instruments = Instruments::new(gpu, chosen, &files, requires_gpu)?;
    let recordings = match home {
        Home::Bundle { root, .. } if source.cases.is_none() && source.ptx.is_none() => {
            Some(root.join(BundleManifest::RESULTS))
        }
        _ => args.record.then(|| files.recordings_folder()),
    };

    let mut report = Report::new(Command::Verify, &suite.code.compiler, &instruments.profile.name);
    (report.shard, report.gpu) = (shard, instruments.gpu.as_ref().map(|gpu| gpu.gpu().clone()));
    let mut say = |id, outcome, message: &str| report.checks.push(Check::new(id, outcome, message));
    if let Some(reason) = absence {
        say(CheckId::Gpu, instruments.unmeasured, &format!("no hardware was measured: {reason}"));
    }
    if !files.is_case_file && filter.is_empty() {
        for (kernel, site) in warptally::__private::kernels_without_cases() {
            say(
                CheckId::Case,
                Outcome::Warning,
                &format!("{site}: `{kernel}` was not checked, as it has no `#[case]`"),
            );
        }
    }
    if args.bless && in_ci {
        let message = "--bless wrote nothing, as CI is set; bless on your own machine and commit the baseline";
        say(CheckId::Baseline, Outcome::Warning, message);
    }
    let settings = Settings {
        exact: args.exact,
        strictness: Strictness { strict: args.strict, in_ci },
        blesses: args.bless && !in_ci,
        is_profile_chosen: device.device.is_some(),
        records: recordings.is_some(),
    };
    // A case file takes part in the gate once it has been blessed; a workspace always does.
    let baseline = Baseline::load(&files.baseline())?.or_else(|| (!files.is_case_file).then(Baseline::default));
    let baseline = baseline.ok_or_else(|| files.baseline().display().to_string());
    let mut verifier = Verifier::new(&suite, instruments, baseline, settings.clone());
    report.checks.extend(verifier.checks(all.as_deref()).into_iter().chain(emptiness));

    let progress = Progress::new(suite.entries.len());
    for entry in &suite.entries {
        progress.begin(&entry.name());
        if let Some(omitted) = args.omissions.report(entry, filter) {
            report.cases.push(omitted);
            continue;
        }
        let (mut case, analysis) = verifier.verify(entry);
        case.add_findings(&findings(&analysis));
        report.cases.push(case);
    }
    drop(progress);

    if settings.blesses {
        let Updated { changed, dropped, total } =
            Baseline::update(&files.baseline(), verifier.accepted, all.as_deref())?;
        let (path, dropped) =
            (files.baseline(), if dropped > 0 { format!(" and {dropped} dropped") } else { String::new() });
        progress::say(&format!("Wrote {}, with {changed} of {total} cases new or changed{dropped}", path.display()));
    }
    if let Some(folder) = recordings.filter(|_| !verifier.measured.is_empty()) {
        let (path, count) = (folder.join(format!("{}.toml", report.device)), verifier.measured.len());
        Recordings::update(&path, verifier.measured, all.as_deref())?;
        progress::say(&format!("Recorded {count} cases in {}", path.display()));
        if folder != files.recordings_folder() {
            progress::say("To keep them, copy that folder back and run `import` on it");
        }
    }
    args.output.emit(&report)
}

fn parse_shard(text: &str) -> std::result::Result<(usize, usize), Box<dyn std::error::Error + Send + Sync>> {
    let (index, count) = text.split_once('/').ok_or("write I/N, such as 1/4")?;
    let (index, count) = (index.trim().parse()?, count.trim().parse()?);
    if (1..=count).contains(&index) { Ok((index, count)) } else { Err("I counts from 1 to N".into()) }
}

fn take_shard(suite: &mut Suite, case_file: Option<&Path>, index: usize, count: usize) -> Shard {
    let mut identity = suite.entries.iter().map(|entry| entry.name() + "\n").collect::<String>().into_bytes();
    identity.extend(suite.codes().flat_map(|code| code.bytes()));
    identity.extend(case_file.and_then(|path| std::fs::read(path).ok()).unwrap_or_default());
    let mut turns = (1..=count).cycle();
    suite.entries.retain(|_| turns.next() == Some(index));
    Shard { index, count, suite: format!("{:016x}", xxh3_64(&identity)) }
}
