//! Measures a case file on the GPU, and prints the CSV that `score` reads: `record CASES [REPEATS] [FILTER]`.
//!
//! With 0 repeats it reads only a few counters, and prints those that are not 0. That is quick for many small cases,
//! which must all have the same buffers.

use std::error::Error;

use warptally_cases::{Entry, case_file};
use warptally_core::{Counter, Launch};
use warptally_gpu::{Image, RUNNER, Session};
use warptally_ptx::Module;

const BATCH: usize = 128;
const SMALL_CASES: [Counter; 7] = [
    Counter::LoadRequests,
    Counter::LoadSectors,
    Counter::SharedLoadWavefronts,
    Counter::SharedStoreWavefronts,
    Counter::SharedAtomicWavefronts,
    Counter::L2ReadSectors,
    Counter::L2WriteSectors,
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let file = case_file::load(args.next().ok_or("usage: record CASES [REPEATS] [FILTER]")?)?;
    let (repeats, filter) = (args.next().map_or(Ok(3), |text| text.parse())?, args.next().unwrap_or_default());
    let ptx = std::fs::read_to_string(file.ptx.ok_or("the case file has no `ptx`")?)?;
    let module = Module::parse(&ptx, "the PTX")?;
    let mut session = Session::open(&RUNNER.find(&|step| eprintln!("{step}"))?)?;
    let mut csv = csv::Writer::from_writer(std::io::stdout());
    csv.write_record(["case", "metric", "median", "min", "max"])?;
    let (mut names, mut launches) = (Vec::new(), Vec::<Launch>::new());
    for case in file.cases.into_iter().filter(|case| filter.split(',').any(|part| case.name().contains(part))) {
        let case = Entry::File(case).case(&[])?;
        launches.push(module.kernel(&case.launch.kernel)?.for_driver(&case.launch));
        names.push(case.name);
    }
    if repeats == 0 {
        let wanted = [&Counter::ON_DEMAND[..], &SMALL_CASES].concat();
        for (names, launches) in names.chunks(BATCH).zip(launches.chunks(BATCH)) {
            for (name, counts) in names.iter().zip(session.count_each(Image::Ptx(&ptx), launches, &wanted)?) {
                for (counter, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
                    csv.serialize((name, counter.name(), count, count, count))?;
                }
            }
            csv.flush()?;
        }
        return Ok(());
    }
    for (name, launch) in names.iter().zip(&launches) {
        for (metric, it) in session.measure_with(&[(Image::Ptx(&ptx), launch)], &Counter::ON_DEMAND, repeats)?.by_name {
            csv.write_record([name, &metric, &it.value.to_string(), &it.min.to_string(), &it.max.to_string()])?;
        }
        csv.flush()?;
    }
    Ok(())
}
