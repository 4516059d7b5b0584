//! The model against every recorded set. What it is known to get wrong is pinned, so that any change shows.

#[allow(dead_code)]
mod ground_truth;

use std::path::Path;

use ground_truth::{GroundTruth, Score, TESTDATA};
use warptally_cases::MachineSource;
use warptally_core::{Counter, Gpu, Memory, Reading};
use warptally_judge::Status;
use warptally_model::{Options, Profile, calibration, predict};
use warptally_ptx::{Module, Purpose};

/// The folder, the GPU, and its number of launches.
const SETS: [(&str, &str, usize); 19] = [
    ("ground-truth", "h100", 122),
    ("ground-truth", "h200", 122),
    ("further", "h100", 28),
    ("held-out", "h100", 24),
    ("write-back", "h100", 69),
    ("streams", "h100", 124),
    ("local", "h100", 27),
    ("local-held-out", "h100", 17),
    ("caches", "h100", 255),
    ("meetings", "h100", 56),
    ("convoys", "h100", 49),
    ("convoys", "h200", 49),
    ("hints", "h200", 93),
    ("patterns", "h100", 41),
    ("unseen", "h100", 20),
    ("blind", "h100", 41),
    ("copies", "h100", 349),
    ("production", "h100", 10),
    ("production", "h200", 10),
];

/// The experiments on the caches take as long as all other sets, so one in this many is scored unless
/// `WARPTALLY_ALL_CASES` is set. Those that are known to miss always are.
const CACHES_STRIDE: usize = 7;
const CACHES_MISSES: [&str; 2] = ["fetch_size/1024+0/256/before", "product_64_r8/4096x4096x4096"];

fn load(folder: &str, device: &str, source: MachineSource) -> GroundTruth {
    GroundTruth::load(&Path::new(TESTDATA).join(folder), device, source)
}

fn score(folder: &str, device: &str) -> Score {
    let score = score_of(&load(folder, device, MachineSource::Nowhere), folder, device);
    assert_eq!(score.spilling, Vec::from_iter((folder == "ground-truth").then_some("spill/256k")));
    score
}

/// On the H100. `None` if NVIDIA's tools are missing and may be.
fn misses_of_machine_code(folder: &str) -> Option<Vec<String>> {
    let truth = load(folder, "h100", MachineSource::Ptxas(Vec::new()));
    if let Err(lack) = truth.suite.code.cubins(90) {
        assert!(["CI", "WARPTALLY_REQUIRE_TOOLS"].iter().all(|name| std::env::var_os(name).is_none()), "{lack}");
        println!("skipped: {lack}");
        return None;
    }
    let score = score_of(&truth, folder, "h100");
    assert_eq!((score.from_ptx, score.spilling.len()), (0, 0));
    Some(score.misses)
}

/// Also moves each counter of each launch far out of its range, which only a polling loop may cover.
fn score_of(truth: &GroundTruth, folder: &str, device: &str) -> Score {
    let mut score = Score::default();
    let stride =
        if folder == "caches" && std::env::var_os("WARPTALLY_ALL_CASES").is_none() { CACHES_STRIDE } else { 1 };
    for (index, (entry, readings)) in truth.cases().enumerate() {
        if index % stride != 0 && !CACHES_MISSES.contains(&&*entry.name()) {
            continue;
        }
        let prediction = truth.model(entry).prediction;
        score.from_ptx += usize::from(!prediction.is_machine_code);
        score.add(&entry.name(), &truth.judge(&prediction, readings), readings);
        for (&counter, estimate) in &prediction.counters {
            let Some(value) = readings.value(counter) else { continue };
            let mut edited = readings.clone();
            edited.insert(counter, Reading::exact(100.0 * value.max(estimate.high as f64) + 1e8));
            let comparison = &truth.judge(&prediction, &edited).counters[&counter];
            let is_polled = comparison.allowances.iter().any(|allowance| allowance.bound.is_none());
            assert!(comparison.status == Status::Differs || is_polled, "{} {counter}", entry.name());
        }
    }
    assert!(SETS.contains(&(folder, device, truth.readings.len())));
    score
}

#[test]
fn the_ground_truth_on_an_h100() {
    assert_eq!(score("ground-truth", "h100").shortfalls(), [""; 0]);
}

#[test]
fn the_ground_truth_on_an_h200() {
    assert_eq!(score("ground-truth", "h200").shortfalls(), [""; 0]);
}

#[test]
fn the_further_launches() {
    let known = [
        "l1tex__m_xbar2l1tex_read_sectors.sum within 5% 89%",
        "l1tex__m_xbar2l1tex_read_sectors.sum held 96%",
        "l1tex__m_xbar2l1tex_read_sectors.sum wider than 25% 21%",
        "dram__bytes_read.sum wider than 25% 21%",
        "dram__bytes_write.sum median width 14%",
    ];
    assert_eq!(score("further", "h100").shortfalls(), known);
}

#[test]
fn the_held_out_launches() {
    let known = ["dram__bytes_write.sum median width 13%"];
    assert_eq!(score("held-out", "h100").shortfalls(), known);
}

#[test]
fn the_streams_that_saturate_dram() {
    let known = ["dram__bytes_write.sum median width 18%", "dram__bytes_write.sum wider than 25% 41%"];
    assert_eq!(score("write-back", "h100").shortfalls(), known);
}

#[test]
fn the_chains_that_show_what_l2_keeps() {
    assert_eq!(score("streams", "h100").misses, [""; 0]);
}

/// The cases among some misses.
fn cases_of(misses: &[String]) -> Vec<&str> {
    let mut cases = Vec::from_iter(misses.iter().filter_map(|miss| miss.split(' ').next()));
    cases.dedup();
    cases
}

/// A doubt covers the lock, which polls. Only the machine code shows that ptxas merges the loads of `both_arms`.
#[test]
fn the_production_patterns_pass_on_both_gpus() {
    for device in ["h100", "h200"] {
        assert_eq!(cases_of(&score("production", device).misses), ["both_arms/16384", "locked_add/64"]);
        let truth = load("production", device, MachineSource::Ptxas(Vec::new()));
        for (entry, readings) in truth.cases() {
            let prediction = truth.model(entry).prediction;
            let is_left_out = !prediction.is_machine_code && entry.name() == "both_arms/16384";
            let differing = Vec::from_iter(truth.judge(&prediction, readings).differing());
            assert!(is_left_out || differing.is_empty(), "{} on the {device}: {differing:?}", entry.name());
        }
    }
}

#[test]
fn the_machine_code_misses_nothing_in_nine_sets() {
    for folder in
        ["ground-truth", "further", "held-out", "write-back", "patterns", "unseen", "blind", "local", "local-held-out"]
    {
        let Some(misses) = misses_of_machine_code(folder) else { return };
        assert_eq!(misses, [""; 0]);
    }
}

#[test]
fn the_machine_code_of_the_experiments_on_the_caches() {
    let Some(misses) = misses_of_machine_code("caches") else { return };
    assert_eq!(cases_of(&misses), CACHES_MISSES);
}

#[test]
fn the_machine_code_of_the_experiments_on_timing_within_an_sm() {
    let Some(misses) = misses_of_machine_code("meetings") else { return };
    assert_eq!(cases_of(&misses), ["columns/10x16384/others2/16x4x1024"]);
}

#[test]
fn the_blocks_that_share_pieces_of_dram() {
    for device in ["h100", "h200"] {
        assert_eq!(score("convoys", device).misses, [""; 0]);
    }
}

#[test]
fn the_lines_that_hints_keep_for_a_later_launch() {
    assert_eq!(score("hints", "h200").misses, [""; 0]);
}

/// The profiler miscounts the wavefronts of `cp.async.cg` with a predicate. No other count needs a doubt.
#[test]
fn single_copies_count_what_an_h100_did() {
    let truth = load("copies", "h100", MachineSource::Nowhere);
    let (mut exact, mut all) = (0, 0);
    for (entry, readings) in truth.cases() {
        let (name, prediction) = (entry.name(), truth.model(entry).prediction);
        let is_miscounted = name.starts_with("cg16_filling") || name.starts_with("cg16_guarded");
        for counter in Counter::ON_DEMAND.into_iter().chain([Counter::LoadSectors, Counter::L2ReadSectors]) {
            // A count of 0 is left out.
            let (estimate, value) = (prediction.counters[&counter], readings.value(counter).unwrap_or(0.0) as u64);
            if !(is_miscounted && counter == Counter::AsyncCopyWavefronts) && (value > 0 || estimate.expected > 0) {
                assert!(estimate.holds(value), "{name} {counter}: {value}, {estimate:?}");
                (exact, all) = (exact + usize::from(estimate.expected == value), all + 1);
            }
        }
        assert_eq!(truth.judge(&prediction, readings).differing().next(), None, "{name}");
    }
    assert_eq!((exact, all), (811, 837));
}

#[test]
fn every_recorded_set_is_scored_and_an_empty_score_fails() {
    let files =
        std::fs::read_dir(TESTDATA).unwrap().filter_map(|folder| folder.unwrap().path().read_dir().ok()).flatten();
    let mut found: Vec<_> =
        files.map(|file| file.unwrap().path()).filter(|file| file.extension() == Some("csv".as_ref())).collect();
    let mut scored = SETS.map(|(folder, device, ..)| Path::new(TESTDATA).join(format!("{folder}/{device}.csv")));
    found.sort();
    scored.sort();
    assert_eq!(found, scored);
    assert_eq!(Score::default().shortfalls().len(), 25);
}

#[test]
fn the_shipped_profiles_are_what_calibration_gives() {
    for device in ["h100", "h200"] {
        let truth = load("ground-truth", device, MachineSource::Nowhere);
        let measured =
            Vec::from_iter(truth.cases().map(|(entry, readings)| (entry.case(&[]).unwrap().launch, readings.clone())));
        let profile = &*truth.profile;
        let gpu = Gpu {
            name: profile.gpu_names[0].clone(),
            sm: profile.sm,
            multiprocessors: profile.multiprocessors,
            l2_bytes: profile.l2_bytes,
            driver: String::new(),
            ecc: true,
        };
        // No recorded case saturates L2, as calibration's own probe does.
        let mut fitted = calibration::fit(&gpu, &measured).unwrap();
        assert!(fitted.l2_bytes_per_second <= profile.l2_bytes_per_second);
        fitted.l2_bytes_per_second = profile.l2_bytes_per_second;
        assert_eq!(&fitted, profile);
    }
}

#[test]
fn the_probes_stay_within_their_buffers() {
    let module = Module::parse(calibration::PTX, "probes.ptx").unwrap();
    let profile = Profile::builtin("v100").unwrap();
    let (name, driver) = Default::default();
    let gpu = Gpu { name, sm: 70, multiprocessors: 8, l2_bytes: 1 << 20, driver, ecc: true };
    for launch in calibration::probes(&gpu) {
        let (kernel, memory) = (module.kernel(&launch.kernel).unwrap(), Memory::new(&launch.buffers));
        let executor = kernel.bind(&launch, &memory, Purpose::Traffic).unwrap();
        let options = Options { caches: false, work_limit: 4_000_000, ..Default::default() };
        let prediction = predict(&executor, &launch, &profile, &options).unwrap();
        assert_eq!(prediction.buffers.last().unwrap().needed_write_bytes, launch.buffers.last().unwrap().bytes());
    }
}
