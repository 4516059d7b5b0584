//! Measures a case file on the GPU, and prints the CSV that `score` reads: `record CASES [REPEATS] [FILTER]`.
//!
//! With 0 repeats it reads only a few counters, and prints those that are not 0. That is quick for many small cases,
//! which must all have the same buffers.

use std::error::Error;

use warptally_cases::{Entry, Suite, case_file};
use warptally_core::{Buffer, Counter, Launch};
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
    let suite = Suite::of_ptx(file.cases.into_iter().map(Entry::File).collect(), &ptx, "the PTX", "")?;
    let launch_of = |entry: &Entry| -> Result<Launch, Box<dyn Error>> {
        let launch = entry.case(&[])?.launch;
        Ok(module.kernel(&launch.kernel)?.for_driver(&launch))
    };
    let mut session = Session::open(&RUNNER.find(&|step| eprintln!("{step}"))?)?;
    let mut csv = csv::Writer::from_writer(std::io::stdout());
    csv.write_record(["case", "metric", "median", "min", "max"])?;
    let chosen =
        Vec::from_iter(suite.entries.iter().filter(|it| filter.split(',').any(|part| it.name().contains(part))));
    if repeats == 0 {
        let wanted = [&Counter::ON_DEMAND[..], &SMALL_CASES].concat();
        for entries in chosen.chunks(BATCH) {
            let launches: Vec<_> = entries.iter().copied().map(launch_of).collect::<Result<_, _>>()?;
            for (entry, counts) in entries.iter().zip(session.count_each(Image::Ptx(&ptx), &launches, &wanted)?) {
                for (counter, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
                    csv.serialize((entry.name(), counter.name(), count, count, count))?;
                }
            }
            csv.flush()?;
        }
        return Ok(());
    }
    for entry in chosen {
        let chain = suite.before(&entry.name())?.into_iter().rev().chain([entry]);
        let launches = over_shared_buffers(chain.map(launch_of).collect::<Result<_, _>>()?);
        let steps = Vec::from_iter(launches.iter().map(|launch| (Image::Ptx(&ptx), launch)));
        for (metric, it) in session.measure_with(&steps, &Counter::ON_DEMAND, repeats)?.by_name {
            csv.write_record([
                &*entry.name(),
                &metric,
                &it.value.to_string(),
                &it.min.to_string(),
                &it.max.to_string(),
            ])?;
        }
        csv.flush()?;
    }
    Ok(())
}

/// Buffers of one name are one allocation, as the first launch declares it.
fn over_shared_buffers(launches: Vec<Launch>) -> Vec<Launch> {
    let mut all = Vec::<Buffer>::new();
    let mut index_of = |buffer: &Buffer| {
        all.iter().position(|it| it.name == buffer.name).unwrap_or_else(|| {
            all.push(buffer.clone());
            all.len() - 1
        })
    };
    let indices = Vec::from_iter(launches.iter().map(|it| Vec::from_iter(it.buffers.iter().map(&mut index_of))));
    launches.iter().zip(indices).map(|(launch, indices)| launch.over(&all, &indices)).collect()
}
