//! Measures a case file on the GPU, and prints the CSV that `score` reads: `record CASES [REPEATS] [FILTER]`.

use std::error::Error;

use warptally_cases::{Entry, case_file};
use warptally_core::Counter;
use warptally_gpu::{Image, Session, find_runner};
use warptally_ptx::Module;

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let file = case_file::load(args.next().ok_or("usage: record CASES [REPEATS] [FILTER]")?)?;
    let (repeats, filter) = (args.next().map_or(Ok(3), |text| text.parse())?, args.next().unwrap_or_default());
    let ptx = std::fs::read_to_string(&file.ptx)?;
    let module = Module::parse(&ptx, "the PTX")?;
    let mut session = Session::open(&find_runner(&|step| eprintln!("{step}"))?)?;
    let mut csv = csv::Writer::from_writer(std::io::stdout());
    csv.write_record(["case", "metric", "median", "min", "max"])?;
    for case in file.cases.into_iter().filter(|case| filter.split(',').any(|part| case.name().contains(part))) {
        let case = Entry::File(case).case(&[])?;
        let launch = module.kernel(&case.launch.kernel)?.for_driver(&case.launch);
        for (metric, reading) in session.measure_with(Image::Ptx(&ptx), &launch, &Counter::ON_DEMAND, repeats)?.by_name
        {
            let [median, min, max] = [reading.value, reading.min, reading.max].map(|count| count.to_string());
            csv.write_record([&case.name, &metric, &median, &min, &max])?;
        }
        csv.flush()?;
    }
    Ok(())
}
