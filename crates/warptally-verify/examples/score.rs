//! Scores the model against recorded counters: `score DEVICE [FILTER] [FOLDER]`.
//!
//! Each case gets a line with its time, and one for each counter that is more than 5% off or that `verify` would fail.
//! A filter shows them all.
//! It runs the machine code where NVIDIA's tools are installed, unless `WARPTALLY_MACHINE_CODE=0`.

#[path = "../tests/ground_truth/mod.rs"]
mod ground_truth;

use std::process::ExitCode;
use std::time::Instant;

use ground_truth::{CACHES, GroundTruth, Mark, Score, TESTDATA};
use warptally_cases::MachineSource;

fn main() -> ExitCode {
    let mut args = std::env::args().skip(1);
    let (device, filter) = (args.next().unwrap_or("h100".into()), args.next().unwrap_or_default());
    let folder = args.next().unwrap_or(format!("{TESTDATA}/ground-truth"));
    let truth = GroundTruth::load(folder.as_ref(), &device, MachineSource::Ptxas(Vec::new()));
    let (mut score, start) = (Score::default(), Instant::now());
    for (entry, readings) in
        truth.cases().filter(|(entry, _)| filter.split(',').any(|part| entry.name().contains(part)))
    {
        let start = Instant::now();
        let prediction = truth.model(entry).prediction;
        let coverage = &prediction.coverage;
        println!(
            "{} {:.2} s, {} of {} blocks",
            entry.name(),
            start.elapsed().as_secs_f64(),
            coverage.blocks_run,
            coverage.blocks
        );
        for (counter, noise) in CACHES {
            let (estimate, value) = (prediction.counters[&counter], readings.value(counter).unwrap_or(0.0) as u64);
            if !filter.is_empty() || !Mark::new(estimate, value, noise).is_good() {
                let mib = |count: u64| (count * counter.unit().bytes().unwrap_or(0)) as f64 / 1_048_576.0;
                let [expected, low, high, value] = [estimate.expected, estimate.low, estimate.high, value].map(mib);
                println!("  {counter}: {expected:.2} MiB ({low:.2} to {high:.2}), measured {value:.2}");
            }
        }
        score.from_ptx += usize::from(!prediction.is_machine_code);
        let judgement = truth.judge(&prediction, readings);
        judgement.differing().for_each(|counter| println!("  false alarm: {counter}"));
        score.add(&entry.name(), &judgement, readings);
    }
    score.spilling.iter().for_each(|name| println!("{name} spills, so it is not scored past L1"));
    println!("{score}{} cases from PTX, {:.1} s in all", score.from_ptx, start.elapsed().as_secs_f64());
    ExitCode::from(u8::from(!score.shortfalls().is_empty()))
}
