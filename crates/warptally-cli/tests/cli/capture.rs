//! `capture`, of a program that runs on the driver in tests/mock.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use expect_test::expect_file;
use warptally_cases::Program;

use crate::{NO_TOOLS, Ran, Sandbox};

/// One allocation that holds several buffers, as a framework's does.
const START: &str = "start alloc:pool:16777216";
const SCALE: &str = "launch:scale:64:pool:pool+1048576:1:0";
const GATHER: &str = "multiples:pool+4194304:16384:8 launch:gather:64:pool+4194304:pool+5242880:pool+8388608";

/// The folder with the driver and the program.
static MOCK: LazyLock<PathBuf> = LazyLock::new(|| {
    let (folder, source) = (Path::new(env!("CARGO_TARGET_TMPDIR")).join("mock"), env!("CARGO_MANIFEST_DIR"));
    std::fs::create_dir_all(&folder).unwrap();
    let builds = [
        ("driver", "--crate-type=cdylib -Clink-arg=-Wl,-soname,libcuda.so.1 -o libcuda.so"),
        ("program", "-L. -o program"),
    ];
    for (name, flags) in builds {
        let mut rustc = Command::new("rustc");
        rustc.current_dir(&folder).args(["--edition=2024", "-Dwarnings"]).args(flags.split(' '));
        assert!(rustc.arg(format!("{source}/tests/mock/{name}.rs")).status().unwrap().success());
    }
    std::fs::rename(folder.join("libcuda.so"), folder.join("libcuda.so.1")).unwrap();
    folder
});

fn sandbox() -> Sandbox {
    let sandbox = Sandbox(tempfile::tempdir().unwrap());
    sandbox.write("kernels.ptx", include_str!("../mock/kernels.ptx"));
    std::os::unix::fs::symlink(&*MOCK, sandbox.0.path().join("mock")).unwrap();
    sandbox
}

impl Sandbox {
    /// `words` are the variables and the command, up to the program.
    fn watch(&self, words: &str, steps: &str) -> Ran {
        self.run(&format!(
            "{NO_TOOLS} LD_LIBRARY_PATH=mock WARPTALLY_CUPTI=mock/libcuda.so.1 {words} -- mock/program {steps}"
        ))
    }

    fn capture(&self, steps: &str) -> Ran {
        self.watch("capture out", &format!("{START} {steps}"))
    }

    fn on_capture(&self, command: &str) -> Ran {
        self.run(&format!("{NO_TOOLS} {command} --cases out/cases.toml"))
    }

    /// Each case, or the reason for none, with its launches.
    fn parts(&self) -> Vec<String> {
        let program = Program::load(&self.0.path().join("out/cases.program.toml")).unwrap().unwrap();
        let parts = program.parts.into_iter();
        parts.map(|part| format!("{} x{}", part.case.or(part.left_out).unwrap(), part.launches)).collect()
    }

    fn kept_data(&self) -> Vec<u64> {
        let files = self.0.path().join("out/data").read_dir().into_iter().flatten();
        let mut sizes = Vec::from_iter(files.map(|file| file.unwrap().metadata().unwrap().len()));
        sizes.sort_unstable();
        sizes
    }
}

#[test]
fn a_capture_is_a_case_file_that_every_command_takes() {
    let sandbox = sandbox();
    let strided = "launch:scale:64:pool+1048576:pool+2097152:4:0";
    let ran =
        sandbox.capture(&format!("say:hello {SCALE} {strided} {GATHER} launch:nvjet_tst:500:pool {SCALE} exit:7"));
    let ran = ran.expect(7, "can hold the program's data");
    assert_eq!(ran.stdout, "hello\n");
    let today = Program::new("", "").date;
    expect_file!["expected/capture.txt"]
        .assert_eq(&ran.stderr[ran.stderr.find("Wrote").unwrap()..].replace(&today, "DATE"));
    expect_file!["expected/capture.toml"].assert_eq(&sandbox.read("out/cases.toml").unwrap());
    // Only the indices steer.
    assert_eq!(sandbox.kept_data(), [4 * 16384]);

    let requests = |case: &str| {
        let report = sandbox.on_capture(&format!("predict {case} --format json")).expect(0, "").json();
        report["cases"][0]["counters"]["l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"]["expected"].as_u64()
    };
    assert_eq!(["scale/1", "scale/2", "gather/1"].map(requests), [2048, 8192, 2048 + 16384].map(Some));
    sandbox.on_capture("verify --bless").expect(0, "");
    sandbox.on_capture("explain").expect(0, "it is in NVIDIA's cuBLAS");
    sandbox.on_capture("explain --html page.html").expect(0, "");
    assert!(sandbox.read("page.html").unwrap().contains("3 kernels, launched 5 times"));
}

#[test]
fn launches_that_differ_only_in_their_buffers_or_their_factors_are_one_case() {
    let sandbox = sandbox();
    sandbox.capture(&format!(
        "{SCALE} launch:scale:64:pool+2097152:pool+3145728:1:77 launch:scale:64:pool+4:pool+3145728:1:0"
    ));
    assert_eq!(sandbox.parts(), ["scale/1 x2", "scale/2 x1"]);
}

#[test]
fn capturing_again_keeps_names_baseline_and_what_the_user_added() {
    let (sandbox, small) = (sandbox(), "launch:scale:8:pool:pool+1048576:1:0");
    sandbox.capture(&format!("{small} stream:5 {SCALE} stream:6 {GATHER}"));
    sandbox.on_capture("verify --bless").expect(0, "");
    sandbox.edit(
        "out/cases.toml",
        "[[case]]\nname = \"scale/2\"\n",
        "# Mine.\n[[case]]\nname = \"scale/2\"\nslow = \"it is\"\n",
    );
    let baseline = sandbox.read("out/cases.baseline.toml");

    // The order changes, and so do the addresses and the indices.
    let denser = GATHER.replace("16384:8", "16384:16");
    sandbox.capture(&format!("alloc:other:4096 {denser} stream:5 {SCALE} stream:6 {small}"));
    let text = sandbox.read("out/cases.toml").unwrap();
    let kept = text.split("# Mine.\n[[case]]").nth(1).unwrap().split("[[case]]").next().unwrap();
    assert!(["name = \"scale/2\"", "grid = [64]", "slow = \"it is\""].iter().all(|line| kept.contains(line)), "{text}");
    assert_eq!((sandbox.read("out/cases.baseline.toml"), sandbox.kept_data().len()), (baseline, 1));
    sandbox.on_capture("verify scale/1").expect(0, "");
    sandbox.on_capture("verify gather").expect(1, "rose from 589,824");
}

#[test]
fn an_edited_case_that_did_not_run_stays_with_all_that_it_needs() {
    let sandbox = sandbox();
    sandbox.capture(&format!("{GATHER} {SCALE} stream:2 launch:unless_seven:4:pool:pool+4096"));
    sandbox.edit("out/cases.toml", "after = ", "budget = { requests = 1024 }\nafter = ");
    sandbox.edit("out/cases.toml", "file = \"", "file = \"./");
    sandbox.capture("launch:chosen:1:pool:pool").expect(0, "`scale/1` did not run this time");
    assert_eq!(sandbox.parts(), ["chosen/1 x1", "gather/1 x0", "scale/1 x0"]);
    sandbox.on_capture("verify scale").expect(0, "requests is 1,024");
    sandbox.capture(SCALE);
    assert_eq!(sandbox.parts(), ["scale/1 x1"]);
    assert!(sandbox.read("out/cases.toml").unwrap().contains("budget") && sandbox.kept_data().len() <= 1);
}

#[test]
fn what_one_launch_leaves_unread_can_tell_later_ones_apart() {
    let sandbox = sandbox();
    let launches = ["0:5", "0:6", "1:2", "1:3"].map(|words| format!("launch:strided_if:1:pool:{words}"));
    sandbox.capture(&launches.join(" "));
    assert_eq!(sandbox.parts(), ["strided_if/1 x2", "strided_if/2 x1", "strided_if/3 x1"]);
}

#[test]
fn launches_are_chosen_by_name_count_and_range() {
    let steps = format!("{START} {SCALE} push:step push:inner {GATHER} pop thread:{SCALE} pop {SCALE} {SCALE}");
    let choices = [
        ("--kernel gath", &["gather/1 x1"][..]),
        ("--nvtx step", &["gather/1 x1", "scale/1 x1"]),
        ("--nvtx inner", &["gather/1 x1"]),
        ("--skip 2", &["scale/1 x3"]),
        ("--kernel scale --skip 1 --count 2", &["scale/1 x2"]),
    ];
    for (flags, parts) in choices {
        let sandbox = sandbox();
        sandbox.watch(&format!("capture out --no-table {flags}"), &steps).expect(0, "Wrote");
        assert_eq!(sandbox.parts(), parts, "{flags}");
    }
    sandbox().watch("capture out --nvtx other", &steps).expect(3, "no launch was chosen, of the 5");
}

#[test]
fn graphs_and_child_processes_are_followed() {
    let (sandbox, child) = (sandbox(), format!("child:{START},{SCALE}").replace(' ', ","));
    sandbox
        .capture(&format!("stream:3 begin {SCALE} {GATHER} end replay replay replay {child}"))
        .expect(0, "took 448 µs");
    let mut parts = sandbox.parts();
    parts.sort();
    assert_eq!(parts, ["gather/1 x3", "scale/1 x4"]);
}

#[test]
fn the_order_of_a_stream_is_kept_and_shows_what_to_fuse() {
    let sandbox = sandbox();
    let buffers = "alloc:x:134217728 alloc:y:134217728 alloc:z:134217728";
    let steps = format!("{buffers} launch:scale:131072:x:y:1:0 launch:scale:131071:y:z:1:0");
    let saving =
        |steps: &str| sandbox.capture(steps).stderr.split("fusion").nth(1).unwrap().lines().next().unwrap().to_owned();
    // Launches of the same case that follow no producer save nothing.
    assert_eq!(saving(&steps), saving(&format!("{steps} launch:scale:131071:x:z:1:0")));
    assert!(sandbox.read("out/cases.toml").unwrap().contains("after = \"scale/1\""));
    // A later kernel needs the intermediate too.
    let ran = sandbox.capture(&format!("{steps} launch:nvjet_tst:1:y"));
    assert!(!ran.stderr.contains("fusion") && sandbox.read("out/cases.toml").unwrap().contains("read_later = true"));
}

#[test]
fn what_cannot_be_replayed_or_kept_is_named() {
    let sandbox = sandbox();
    let shapes = Vec::from_iter((1..=4).map(|blocks| format!("launch:scale:{blocks}:pool:pool+1048576:1:0"))).join(" ");
    let large = "multiples:pool+4194304:524288:1 launch:gather:2048:pool+4194304:pool+8388608:pool+12582912";
    let steps = format!("{START} {shapes} {large} alloc:far:4096 store:pool:far launch:indirect:4:pool");
    sandbox.watch("capture out --per-kernel 2 --max-size 1", &steps).expect(0, "Wrote 2 cases");
    let parts = sandbox.parts().join("\n");
    for words in ["than --per-kernel keeps x2", "would pass --max-size x1", "a pointer that is stored in memory"] {
        assert!(parts.contains(words), "{parts}");
    }
}

#[test]
fn contents_that_could_steer_are_kept_only_if_they_do() {
    let launch = "launch:unless_seven:4:pool:pool+1048576";
    for (contents, kept) in [("multiples:pool:1024:2", &[][..]), ("multiples:pool:1024:2 store:pool+4000:7", &[4096])] {
        let sandbox = sandbox();
        sandbox.capture(&format!("{contents} {launch}")).expect(0, "Wrote");
        assert_eq!(sandbox.kept_data(), kept);
    }
}

#[test]
fn an_entry_of_a_table_that_no_block_follows_stays_a_number() {
    for (blocks, buffers) in [(1, 1), (2, 2)] {
        let sandbox = sandbox();
        sandbox.capture(&format!("launch:chosen:{blocks}:pool:pool+4096")).expect(0, "Wrote");
        assert_eq!(sandbox.read("out/cases.toml").unwrap().matches("len = 1024,").count(), buffers);
        assert!(!sandbox.read("out/cases.toml").unwrap().contains("len = 0"));
    }
}

#[test]
fn all_that_is_read_is_kept_if_asked() {
    let sandbox = sandbox();
    sandbox
        .watch("capture out --keep-data", &format!("{START} multiples:pool:16384:1 {SCALE}"))
        .expect(0, "Wrote 1 case ");
    assert_eq!(sandbox.kept_data(), [4 * 16384]);
}

#[test]
fn a_crash_or_a_signal_leaves_what_came_before() {
    // Ctrl-C reaches both processes. SIGTERM comes to warptally alone, which passes it on.
    for (steps, signal) in [("signal:9", 9), ("signal-parent:2 signal:2", 2), ("signal-parent:15 wait", 15)] {
        let sandbox = sandbox();
        sandbox.capture(&format!("{SCALE} {GATHER} {steps}")).expect(128 + signal, &format!("signal {signal} ended"));
        assert_eq!(sandbox.parts(), ["scale/1 x1", "gather/1 x1"]);
        sandbox.on_capture("predict").expect(0, "gather/1");
    }
}

#[test]
fn a_file_that_cannot_be_written_costs_only_its_case() {
    let sandbox = sandbox();
    std::fs::create_dir(sandbox.0.path().join("out")).unwrap();
    sandbox.write("out/data", "in the way");
    sandbox.capture(&format!("{SCALE} {GATHER}")).expect(0, "out/data");
    sandbox.on_capture("predict").expect(0, "scale/1");
}

#[test]
fn each_reason_for_an_empty_capture_has_its_message() {
    let (sandbox, steps) = (sandbox(), format!("{START} {SCALE} say:ran exit:5"));
    let empty = [
        ("WARPTALLY_CUPTI=/nowhere.so capture out", &*steps, "CUPTI was not found"),
        ("MOCK_IS_PROFILED=1 capture out", &steps, "another profiler"),
        ("capture out", "start say:ran exit:5", "launched no kernel"),
        ("capture out", "say:ran exit:5", "did not start CUDA"),
    ];
    for (words, steps, message) in empty {
        assert_eq!(sandbox.watch(words, steps).expect(5, message).stdout, "ran\n");
        assert_eq!(sandbox.read("out/cases.toml"), None);
    }
    sandbox.run("LD_LIBRARY_PATH=mock capture out -- ./missing").expect(2, "cannot run ./missing");
    if !warptally_gpu::driver_present() {
        sandbox.run("capture out -- true").expect(3, "no NVIDIA driver");
    }
}
