//! What measuring one case costs, beside Nsight Compute reading the same counters. It needs a GPU.
//!
//! `cargo run -p warptally-gpu --example measure_cost`

use std::env;
use std::error::Error;
use std::process::Command;
use std::time::Instant;

use warptally_core::{Arg, Buffer, CacheState, Dim3, Fill, Launch, Placement, Scalar, Value};
use warptally_gpu::{Image, RUNNER, Session};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PTX: &str = "testdata/ground-truth/kernels.ptx";
const ELEMENTS: u32 = 1 << 20;
const CASES: u32 = 5;

fn main() -> Result<()> {
    let (ptx, launch) = (std::fs::read_to_string(PTX).map_err(|error| format!("{PTX}: {error}"))?, vec_add());
    let runner = RUNNER.find(&|step| eprintln!("{step}"))?;
    let start = Instant::now();
    let mut session = Session::open(&runner)?;
    // This program is also what ncu profiles: given a number, it only launches that often.
    if let Some(launches) = env::args().nth(1) {
        return (0..launches.parse()?)
            .try_for_each(|_: u32| Ok(session.run(Image::Ptx(&ptx), &launch, &[]).map(drop)?));
    }

    let counters = session.measure(Image::Ptx(&ptx), &launch, 1)?.by_name;
    println!("{}, driver {}", session.gpu().name, session.gpu().driver);
    println!("warptally: {:.2?} to start and measure the first case", start.elapsed());
    for repeats in [1, 5] {
        let start = Instant::now();
        (0..CASES).try_for_each(|_| session.measure(Image::Ptx(&ptx), &launch, repeats).map(drop))?;
        println!("warptally: {:.2?} for each further case, with {repeats} repeats", start.elapsed() / CASES);
    }
    drop(session);

    let metrics = counters.keys().map(String::as_str);
    let metrics: Vec<_> = metrics.filter(|name| !name.starts_with("drain.") && !name.starts_with("total.")).collect();
    let (one, more) = (ncu_seconds(&metrics, 1)?, ncu_seconds(&metrics, 1 + CASES)?);
    println!("ncu: {one:.2}s to start and measure the first launch, {} counters and no drain", metrics.len());
    println!("ncu: {:.2}s for each further launch", (more - one) / f64::from(CASES));
    Ok(())
}

fn ncu_seconds(metrics: &[&str], launches: u32) -> Result<f64> {
    let mut ncu = Command::new("ncu");
    ncu.args(["--clock-control", "none", "--target-processes", "all", "--metrics", &metrics.join(",")]);
    // Only one profiler can be in a process.
    ncu.arg(env::current_exe()?).arg(launches.to_string()).env("WARPTALLY_CUPTI", "none");
    let start = Instant::now();
    let report = String::from_utf8(ncu.output().map_err(|error| format!("ncu: {error}"))?.stdout)?;
    if report.matches(metrics[0]).count() != launches as usize {
        return Err(format!("ncu did not report every launch:\n{report}").into());
    }
    Ok(start.elapsed().as_secs_f64())
}

fn vec_add() -> Launch {
    let buffer = |name: &str| Buffer {
        name: name.to_owned(),
        element: Scalar::F32,
        len: ELEMENTS.into(),
        fill: Fill::Random { seed: 0 },
        upload: false,
        placement: Placement::Device,
    };
    let pointers = (0..3).map(|buffer| Value::Pointer { buffer, offset: 0 });
    let values = pointers.chain([Value::Scalar { ty: Scalar::U32, bits: ELEMENTS.into() }]);
    Launch {
        kernel: "vec_add".to_owned(),
        grid: Dim3::new(ELEMENTS / 256, 1, 1),
        block: Dim3::new(256, 1, 1),
        dynamic_shared: 0,
        variables: Vec::new(),
        grouping: Default::default(),
        cache: CacheState::Cold,
        buffers: ["a", "b", "c"].map(buffer).into(),
        args: values.map(|value| Arg { name: String::new(), value }).collect(),
    }
}
