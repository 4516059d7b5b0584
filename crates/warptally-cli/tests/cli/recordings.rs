//! `verify` and `explain` on real recordings, and the files of earlier releases.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use warptally_cases::Recordings;

use crate::{NO_TOOLS, Sandbox};

const RECORDINGS: &str = "cases.recordings/h100.toml";

/// Only a polling loop makes these, and shared memory has no count of requests to hold them to.
const UNBOUNDED: [(&str, &str); 2] = [
    ("spin_waits", "smsp__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_ld.sum"),
    ("spin_waits", "smsp__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_atom.sum"),
];

impl Sandbox {
    /// Changes one counter of one recording.
    pub fn record(&self, case: &str, counter: &str, change: impl Fn(u64) -> u64) {
        let path = self.0.path().join(RECORDINGS);
        let mut cases = Recordings::load(&path).unwrap().unwrap().cases;
        let repeats = cases.get_mut(case).unwrap().counters.get_mut(counter).unwrap();
        *repeats = repeats.map(change);
        Recordings::update(&path, cases, None).unwrap();
    }

    /// Makes the recordings as the first release would have.
    pub fn forget_machine_code(&self) {
        let path = self.0.path().join(RECORDINGS);
        let mut cases = Recordings::load(&path).unwrap().unwrap().cases;
        cases.values_mut().for_each(|recording| recording.machine_code = None);
        Recordings::update(&path, cases, None).unwrap();
    }

    fn codes(&self, case: &str) -> [i32; 2] {
        ["verify", "explain"].map(|command| self.run(&format!("{command} --no-gpu --cases cases.toml {case}")).code)
    }
}

#[test]
fn any_one_counter_far_out_of_its_range_fails_both_commands() {
    let report = Sandbox::of("ptx").run("verify --cases cases.toml --format json").expect(0, "").json();
    let config = Config { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let is_judged = |figures: &serde_json::Value| figures["high"].is_u64() && figures["recorded"].is_u64();
    proptest!(config, |(case: Index, counter: Index, is_lower: bool)| {
        let case = case.get(report["cases"].as_array().unwrap());
        let modelled = Vec::from_iter(case["counters"].as_object().unwrap().iter().filter(|(_, it)| is_judged(it)));
        let (name, (counter, figures)) = (case["name"].as_str().unwrap(), counter.get(&modelled));
        let [low, high, recorded] = ["low", "high", "recorded"].map(|key| figures[key].as_u64().unwrap());
        prop_assume!(!UNBOUNDED.contains(&(name, counter)));
        let sandbox = Sandbox::of("ptx");
        // A doubt can take a shared count down to nothing.
        let is_lower = is_lower && low > 0 && !counter.contains("shared");
        sandbox.record(name, counter, |_| if is_lower { 0 } else { 100 * high.max(recorded) + 100_000_000 });
        prop_assert_eq!(sandbox.codes(name), [1, 1], "{} {}", name, counter);
    });
}

#[test]
fn a_recording_from_before_a_counter_was_modelled_still_passes() {
    let ran = Sandbox::of("ptx").run("verify async_copy --strict --cases cases.toml");
    ran.expect(0, "the recording has no sm__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_ldgsts.sum");
}

#[test]
fn no_doubt_covers_a_hundred_times_the_sectors_or_a_gibibyte_behind_a_stray_one() {
    let cases = Sandbox::of("ptx").run("list --cases cases.toml").stdout;
    let (sectors, stray) = (Sandbox::of("ptx"), Sandbox::of("ptx"));
    for case in cases.lines() {
        sectors.record(case, "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum", |count| 100 * count.max(1));
        stray.record(case, "l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum", |count| count + 1);
        stray.record(case, "dram__bytes_read.sum", |_| 1 << 30);
    }
    sectors.run("verify --cases cases.toml").expect(1, "0 passed, 34 failed");
    let report = stray.run("verify --cases cases.toml --format json").expect(1, "").json();
    let mut cases = report["cases"].as_array().unwrap().iter();
    assert!(cases.all(|case| case["counters"]["dram__bytes_read.sum"]["judgement"] == "differs"));
}

#[test]
fn from_ptx_an_h100_needs_the_doubts_and_keeps_within_them() {
    let sandbox = Sandbox::of("doubts");
    sandbox.forget_machine_code();
    let report =
        sandbox.run(&format!("{NO_TOOLS} verify --strict --cases cases.toml --format json")).expect(0, "").json();
    let doubts = |case: &serde_json::Value| {
        let counters = case["counters"].as_object().unwrap().values();
        let used = counters.filter_map(|counter| counter["doubts"].as_array()).flatten();
        let causes = std::collections::BTreeSet::from_iter(used.map(|doubt| doubt["cause"].as_str().unwrap()));
        format!("{}: {}", case["name"].as_str().unwrap(), Vec::from_iter(causes).join(", "))
    };
    assert_eq!(
        Vec::from_iter(report["cases"].as_array().unwrap().iter().map(doubts)),
        [
            "unused_load: unused-load",
            "sunk_load: sunk-load",
            "uneven_loop: unrolled-loop",
            "shared_walk: merged-shared",
            "float_bins: ",
            "one_long_bin: ",
            "few_spills: spill",
            "chained_blocks: polling-loop",
            "compaction: atomic-order",
            "work_queue: ",
            "flagged_lock: polling-loop",
            "ring_in_order: ",
            "ring_overrun: overwritten-copy",
            "ring_overrun_in_l1: ",
            "retried_maxima: atomic-order, polling-loop",
            "gathered_maxima: polling-loop",
        ]
    );
}

#[test]
fn both_commands_print_each_doubt_with_its_bound() {
    let sandbox = Sandbox::of("ptx");
    sandbox.forget_machine_code();
    for command in ["verify", "explain"] {
        let ran = sandbox.run(&format!("{NO_TOOLS} {command} --cases cases.toml function_pointers"));
        let text = ran.expect(0, "").stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        let doubt = "kernels.cu:122: lanes may not reconverge after this indirect call; that allows \
                     l1tex__t_requests_pipe_lsu_mem_global_op_st.sum up to 992 above its range";
        assert!(text.contains(doubt), "{text}");
    }
}

#[test]
fn a_recording_with_no_counters_fails_a_strict_run() {
    let sandbox = Sandbox::of("ptx");
    let path = sandbox.0.path().join(RECORDINGS);
    let mut cases = Recordings::load(&path).unwrap().unwrap().cases;
    cases.get_mut("collatz").unwrap().counters.clear();
    Recordings::update(&path, cases, None).unwrap();
    sandbox.run("verify --strict --cases cases.toml collatz").expect(1, "recording has no counters");
}

#[test]
fn stale_recordings_are_not_counted_as_passed() {
    let sandbox = Sandbox::of("ptx");
    sandbox.run("verify --cases cases.toml --strict").expect(0, "0 failed (0 measured on a GPU, 34 compared");
    sandbox.edit(RECORDINGS, "fingerprint = \"", "fingerprint = \"0");
    sandbox.run("verify --cases cases.toml").expect(0, "0 passed, 34 partly checked, 0 failed");
    let xml = sandbox.run(&format!("{NO_TOOLS} verify --cases cases.toml --format junit")).expect(0, "skipped=\"36\"");
    xml.expect(0, "name=\"passed\" value=\"0\"").expect(0, "name=\"partly checked\" value=\"34\"");
    sandbox.run("verify --cases cases.toml --strict").expect(1, "0 passed, 34 failed");
}

#[test]
fn the_files_of_the_first_release_still_verify() {
    let bundle = Sandbox::of("released/v1/bundle");
    bundle
        .run("verify --cases cases.toml --ptx bundle.ptx --strict")
        .expect(0, "2 passed, 0 failed (0 measured on a GPU, 2 compared");
    let program = bundle.0.path().join("warptally");
    // Another thread's child could hold a file that this process had written open, and it could then not be run.
    assert!(
        std::process::Command::new("cp").arg(env!("CARGO_BIN_EXE_warptally")).arg(&program).status().unwrap().success()
    );
    let output = std::process::Command::new(program).args(["verify", "--no-gpu", "--strict"]).output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("2 passed"), "{output:?}");

    let rest = Sandbox::of("released/v1");
    let mut report = rest.run("merge report.json --format json").expect(0, "").json();
    for case in report["cases"].as_array_mut().unwrap() {
        assert_eq!(case["basis"].as_object_mut().unwrap().remove("code").unwrap(), "ptx");
    }
    assert_eq!(report, serde_json::from_str::<serde_json::Value>(&rest.read("report.json").unwrap()).unwrap());
    rest.run("predict --cases bundle/cases.toml --ptx bundle/bundle.ptx --device profile.toml")
        .expect(0, "2 predicted");
}
