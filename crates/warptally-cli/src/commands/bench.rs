//! `bench`: times cases on the GPU, and sets their bandwidth against its roof.

use std::rc::Rc;

use serde_json::json;
use warptally_cases::{Entry, Suite};
use warptally_core::{Counter, Gpu, Launch, Value, units};
use warptally_gpu::Session;
use warptally_model::Profile;
use warptally_verify::report::Outcome;
use warptally_verify::{Depth, Request, Timing};

use super::explain::Format;
use crate::cuda::Purpose;
use crate::device;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::output::print;
use crate::output::table::{Cell, Table, figures, words};
use crate::progress::Progress;
use crate::project::{Project, Selection};
use crate::sweep::{self, Point, Sweep};

const REPEATS: u32 = 5;
const FILTER_HELP: &str =
    "Only these cases. Of them, those with `bench(…)` are timed at those sizes; if none has it, all are, as they are";

#[derive(clap::Args)]
#[command(mut_arg("filter", |filter| filter.help(FILTER_HELP)))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Time each case at several values of one parameter: n=1024,4096 or n=FIRST..LAST (doubling) or n=FIRST..LAST:STEP
    #[arg(long, value_name = "NAME=VALUES")]
    sweep: Option<Sweep>,
    /// Time nothing, and print the launches as JSON for another harness; this needs no GPU
    #[arg(long, conflicts_with_all = ["device", "format"])]
    launches: bool,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

/// A case at the size at which it is timed.
struct Benchmark<'a> {
    entry: &'a Entry,
    point: Point<'a>,
}

pub fn run(home: &Home, args: Args) -> Result<Outcome> {
    let Project { suite, .. } = args.selection.open(home, None, Purpose { uses_gpu: true, ..Purpose::default() })?;
    let benchmarks = benchmarks(&suite.entries, args.sweep.as_ref());
    if args.launches {
        let cases = benchmarks.iter().map(Benchmark::describe).collect::<Result<Vec<_>>>()?;
        let ptx = suite.code.ptx.first().map(|ptx| &ptx.text);
        print(&format!("{:#}\n", json!({ "schema": 1, "compiler": suite.code.compiler, "ptx": ptx, "cases": cases })))?;
        return Ok(Outcome::Passed);
    }
    // A misspelt profile is bad input, with or without a GPU.
    let chosen = args.selection.device.chosen()?;
    let mut session = device::open_gpu()?;
    session.check_counters()?;
    let gpu = session.gpu().clone();
    let profile = Rc::new(Profile::choose(chosen, Some(&gpu)));

    let progress = Progress::new(benchmarks.len());
    let (mut timings, mut failures) = (Vec::new(), Vec::new());
    for benchmark in &benchmarks {
        progress.begin(&benchmark.point.name);
        match benchmark.time(&suite, &profile, &mut session) {
            Ok(timing) => timings.push(timing),
            Err(error) => failures.push((&benchmark.point.name, error)),
        }
    }
    drop(progress);

    print(&match args.format {
        Format::Text => {
            let failures: String =
                failures.iter().map(|(name, error)| format!("\n{name}: {}\n", error.message)).collect();
            format!("{}\n{}\n{failures}", table(&timings).render(""), legend(&gpu, &profile, &timings))
        }
        Format::Json => {
            let failures =
                Vec::from_iter(failures.iter().map(|(name, it)| json!({ "name": name, "message": it.message })));
            let report = json!({ "schema": 1, "compiler": suite.code.compiler, "gpu": gpu, "cases": timings, "failures": failures });
            format!("{report:#}\n")
        }
    })?;
    Ok(failures.iter().map(|(_, error)| error.outcome).max().unwrap_or_default())
}

fn benchmarks<'a>(entries: &'a [Entry], sweep: Option<&'a Sweep>) -> Vec<Benchmark<'a>> {
    let any_declared = entries.iter().any(|entry| !entry.bench().is_empty());
    let at_each_size = |entry: &'a Entry| {
        sweep::points(&entry.name(), entry.bench(), sweep).into_iter().map(move |point| Benchmark { entry, point })
    };
    entries.iter().filter(|entry| !any_declared || !entry.bench().is_empty()).flat_map(at_each_size).collect()
}

impl Benchmark<'_> {
    /// The launch, without its buffers' contents.
    fn describe(&self) -> Result<serde_json::Value> {
        let Launch { kernel, grid, block, dynamic_shared, buffers, args, .. } =
            self.entry.case(&self.point.overrides).map_err(Error::invalid)?.launch;
        let args = args.iter().map(|arg| match arg.value {
            Value::Pointer { buffer, offset } => {
                let buffer = &buffers[buffer];
                json!({ "name": buffer.name, "type": buffer.element, "len": buffer.len, "offset": offset })
            }
            Value::TensorMap { buffer, offset, ref map } => {
                let (buffer, bytes) = (&buffers[buffer], arg.value.encode(&|_| 0));
                let map = json!({
                    "dims": map.dims, "strides": map.strides, "box": map.box_dims, "element_strides": map.element_strides,
                    "swizzle": map.swizzle, "l2_promotion": map.l2_promotion,
                });
                json!({
                    "name": arg.name, "type": buffer.element, "len": buffer.len, "offset": offset, "tensor_map": map,
                    "bytes": bytes,
                })
            }
            _ => json!({ "name": arg.name, "bytes": arg.value.encode(&|_| 0) }),
        });
        let [grid, block] = [grid, block].map(|shape| [shape.x, shape.y, shape.z]);
        Ok(json!({
            "name": self.point.name, "kernel": kernel, "grid": grid, "block": block, "shared": dynamic_shared,
            "args": Vec::from_iter(args),
        }))
    }

    fn time(&self, suite: &Suite, profile: &Rc<Profile>, session: &mut Session) -> Result<Timing> {
        let (sm, overrides) = (Some(session.gpu().sm), &self.point.overrides);
        let request = Request { depth: Depth::Counts, sm, overrides, ..Request::default() };
        let modelled = warptally_verify::model(suite, self.entry, profile, request)?;
        let readings = modelled.on_gpu(|steps| session.measure_with(steps, &[], REPEATS))?;
        let profile = profile.describes(session.gpu()).then_some(&**profile);
        let timing = Timing::new(self.point.name.clone(), &modelled.prediction, &readings, profile);
        timing.ok_or_else(|| Error::unsupported(format!("the GPU gave no {}", Counter::Duration)))
    }
}

fn table(timings: &[Timing]) -> Table {
    let row = |timing: &Timing| {
        let (needed, roof) = (timing.needed_bytes as f64, timing.roof.as_ref());
        let excess = timing.dram_bytes.filter(|_| needed > 0.0).map(|bytes| format!("{:.3}", bytes as f64 / needed));
        let cells = [
            timing.name.clone(),
            units::time(timing.seconds),
            format!("{}{}", if timing.extrapolated { "~" } else { "" }, units::bytes(timing.needed_bytes)),
            units::rate(needed / timing.seconds),
            excess.unwrap_or("-".into()),
            roof.map_or("-".into(), |roof| format!("{:.0}%", 100.0 * roof.share)),
            roof.map_or("", |roof| roof.limit).into(),
        ];
        Vec::from(cells.map(Cell::from))
    };
    let columns = vec![
        words("case"),
        figures("", "time"),
        figures("", "needed"),
        figures("", "bandwidth"),
        figures("DRAM /", "needed"),
        figures("", "roof"),
        words(""),
    ];
    Table { columns, rows: timings.iter().map(row).collect() }
}

fn legend(gpu: &Gpu, profile: &Profile, timings: &[Timing]) -> String {
    let mut text = format!(
        "Measured on {}, driver {}: medians of {REPEATS}. Bandwidth is needed bytes over time; DRAM bytes include the \
         drain. ",
        gpu.name, gpu.driver
    );
    if timings.iter().any(|timing| timing.extrapolated) {
        text += "Needed bytes with ~ are extrapolated. ";
    }
    text += &if profile.describes(gpu) {
        format!(
            "The {} profile's roofs are {} of DRAM ({}) and {} of f32 (from its clock).",
            profile.name,
            units::rate(profile.dram_bytes_per_second),
            if profile.measured { "measured" } else { "published" },
            units::flop_rate(profile.f32_flops_per_second),
        )
    } else {
        "This GPU's roof is not known; `calibrate` measures a profile to pass with `--device`.".into()
    };
    textwrap::fill(&text, 100)
}
