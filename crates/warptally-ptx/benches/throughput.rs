//! The speed of one core on the ground truth's kernels, as PTX and as machine code for sm_90.
//!
//! `cargo bench -p warptally-ptx --profile dev [-- FILTER]`

use std::error::Error;
use std::path::Path;

use cpu_time::ThreadTime;
use warptally_cases::case_file;
use warptally_core::{BlockTrace, Executor, Launch, Memory};
use warptally_ptx::{Kernel, Listing, Module, Purpose};

const CASES: [&str; 12] = [
    "vec_add/8m/cold",
    "fill/128mib",
    "copy_v4/from_host",
    "transpose_tiled/8192",
    "reduce_sum/32m",
    "histogram_shared/256",
    "gather/8mib",
    "masked_copy/one_in_16",
    "stencil5/8x32",
    "sgemm_naive/1024",
    "sgemm_tiled/1024",
    "spill/256k",
];
/// Each run has as many blocks as make this many warp instructions of PTX.
const WORK: u64 = 20_000_000;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let file = case_file::load(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/ground-truth/cases.toml"))?;
    let text = std::fs::read_to_string(file.ptx.as_ref().ok_or("no ptx")?)?;
    let (module, seconds) = timed(|| Module::parse(&text, "kernels.ptx"));
    println!("parsing: {:.0} MB/s\n", text.len() as f64 / seconds / 1e6);
    let module = module?;
    let listing =
        Listing::parse(&warptally_build::machine_code(&text, 90, &[])?.listing, "kernels.sass", "kernels.ptx")?;

    println!("{:24}{:>36}{:>48}", "", "PTX, in M warp instructions/s", "machine code, in times the PTX's time");
    let columns = ["results", "traffic", "classes", "results", "traffic", "classes", "lowering ms"];
    println!("{:24}{}", "case", String::from_iter(columns.map(|name| format!("{name:>12}"))));
    for case in file.cases.iter().filter(|case| CASES.contains(&case.name()) && case.name().contains(&filter)) {
        let launch = case.case(&[])?.launch;
        let (machine, lowering) = timed(|| listing.kernel(&launch.kernel));
        let (ptx, machine, mut memory) = (module.kernel(&launch.kernel)?, machine?, Memory::new(&launch.buffers));
        // Making the inputs is no part of the measurement, and nor is the first touch of the outputs.
        memory.all();
        let blocks = WORK.div_ceil(run(&ptx, &launch, &memory, Purpose::Traffic, 1)?);
        run(&ptx, &launch, &memory, Purpose::Results, blocks)?;

        let (mut rates, mut ratios) = (String::new(), String::new());
        for purpose in [Purpose::Results, Purpose::Traffic] {
            let [(work, seconds), (other, its_seconds)] =
                [&ptx, &machine].map(|kernel| timed(|| run(kernel, &launch, &memory, purpose, blocks)));
            rates += &format!("{:>12.0}", other.and(work)? as f64 / seconds / 1e6);
            ratios += &format!("{:>12.2}", its_seconds / seconds);
        }
        let classes = |kernel: &Kernel| -> Outcome<String> {
            let classes = kernel.bind(&launch, &memory, Purpose::Traffic)?.classes();
            Ok(format!("{:>12}", classes.map_or("none".into(), |classes| classes.len().to_string())))
        };
        println!("{:24}{rates}{}{ratios}{}{:>12.1}", case.name(), classes(&ptx)?, classes(&machine)?, lowering * 1e3);
    }
    Ok(())
}

/// With the seconds that it took.
fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = ThreadTime::now();
    (work(), start.elapsed().as_secs_f64())
}

/// Gives the warp instructions of the first `blocks`.
fn run(kernel: &Kernel, launch: &Launch, memory: &Memory, purpose: Purpose, blocks: u64) -> Outcome<u64> {
    let executor = kernel.bind(launch, memory, purpose)?;
    let (mut worker, mut trace, mut work) = (executor.worker(), BlockTrace::default(), 0);
    for block in 0..blocks.min(launch.grid.count()) {
        worker.run_block(launch.grid.position(block), &mut trace)?;
        work += trace.work;
    }
    Ok(work)
}
