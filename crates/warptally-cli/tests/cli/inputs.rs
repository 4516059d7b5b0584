//! Bad input gets its own message and exit code, and costs no other case.

use crate::Sandbox;

const PREDICT: &str = "predict --cases cases.toml";

#[test]
fn usage_errors_exit_with_2() {
    let sandbox = Sandbox::with(&[("copy/a", 1)]);
    sandbox.run("predict").expect(2, "--cases FILE");
    sandbox.run("verify --cases nowhere.toml").expect(2, "nowhere.toml: cannot read");
    sandbox.run(&format!("{PREDICT} cpy/a")).expect(2, "the nearest is `copy/a`");
    sandbox.run(&format!("{PREDICT} --device h300")).expect(2, "h100, h200");
    sandbox.run(&format!("{PREDICT} --sweep m=1,2")).expect(2, "no parameter `m`");
}

#[test]
fn a_filter_prefers_whole_parts_of_a_name() {
    let sandbox = Sandbox::with(&[("copy/1", 1), ("copy/16", 1), ("big_copy/1", 1)]);
    let listed = |filter| sandbox.run(&format!("list --cases cases.toml {filter}")).expect(0, "").stdout;
    assert_eq!(listed("copy/1"), "copy/1\n");
    assert_eq!(listed("copy"), "copy/1\ncopy/16\n");
    assert_eq!(listed("/16 big"), "copy/16\nbig_copy/1\n");
}

#[test]
fn each_fault_in_the_ptx_or_the_launch_has_its_code() {
    for (file, from, to, code, words) in [
        ("copy.ptx", "mad.lo.s32 %r5,", "mad.lo.s32 %r5,,", 2, "copy.ptx:16"),
        ("copy.ptx", "ld.global.u32 %r7, [%rd4];", "tcgen05.fence::before_thread_sync;", 3, "tcgen05"),
        ("copy.ptx", "[%rd4]", "[%rd4+2]", 1, "copy.ptx:20: misaligned address in thread (0, 0, 0)"),
        ("cases.toml", "kernel = \"copy\"", "kernel = \"cpy\"", 2, "cases.toml:3"),
        ("cases.toml", "  { name = \"stride\", type = \"u32\", value = 1 },\n", "", 2, "cases.toml:3"),
        ("cases.toml", "type = \"u32\"", "type = \"u64\"", 2, "stride"),
        ("cases.toml", "block = 256", "block = 256\nshared = 300000", 2, "shared"),
        (
            "cases.toml",
            "len = \"n\"",
            "len = \"n - 1\"",
            1,
            "copy.ptx:23: out of bounds in thread (255, 0, 0) of block (255, 0, 0)",
        ),
    ] {
        let sandbox = Sandbox::with(&[("copy/a", 1)]);
        sandbox.edit(file, from, to);
        sandbox.run(PREDICT).expect(code, words);
        sandbox.run("verify --cases cases.toml").expect(code, words);
    }
}

#[test]
fn a_race_in_a_case_file_is_a_warning_that_can_be_allowed() {
    let sandbox = Sandbox::with(&[("copy/a", 1)]);
    sandbox.edit("copy.ptx", "mul.wide.u32 %rd5, %r5", "mul.wide.u32 %rd5, %r4");
    for command in [PREDICT, "verify --cases cases.toml"] {
        sandbox.run(command).expect(0, "warning: copy/a: copy.ptx:23: thread (0, 0, 0) of block (");
    }
    sandbox.edit("cases.toml", "block = 256", "block = 256\nallow = [\"global-race\"]");
    assert!(!sandbox.run(PREDICT).expect(0, "").stdout.contains("warning"));
}

#[test]
fn no_gpu_is_said_and_fails_only_when_one_is_required() {
    let sandbox = Sandbox::with(&[("copy/a", 1)]);
    sandbox.run("verify --cases cases.toml").expect(0, "no hardware was measured");
    sandbox.run("verify --cases cases.toml --require-gpu").expect(3, "fix: ");
    sandbox.run("doctor").expect(0, "Counters cannot be measured here");
}

#[test]
fn files_are_read_as_editors_and_c_programs_save_them() {
    let sandbox = Sandbox::with(&[("copy/a", 1)]);
    let clean = sandbox.run(PREDICT).expect(0, "").stdout;
    let utf16 = |text: &str| format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let [cases, ptx] = ["cases.toml", "copy.ptx"].map(|name| sandbox.read(name).unwrap());
    for (name, contents) in [
        ("copy.ptx", format!("{ptx}\0").into_bytes()),
        ("copy.ptx", format!("\u{FEFF}{ptx}").into_bytes()),
        ("copy.ptx", utf16(&ptx)),
        ("copy.ptx", ptx.replace('\n', "\r").into_bytes()),
        ("cases.toml", cases.replace('\n', "\r").into_bytes()),
        ("cases.toml", utf16(&cases)),
        ("cases.toml", [cases.as_bytes(), b"# caf\xE9"].concat()),
    ] {
        sandbox.write(name, contents);
        assert_eq!(sandbox.run(PREDICT).expect(0, "").stdout, clean);
    }
    let (before, after) = cases.split_once("/a").unwrap();
    sandbox.write("cases.toml", [before.as_bytes(), b"/caf\xE9", after.as_bytes()].concat());
    sandbox.run(PREDICT).expect(2, "cases.toml:3: this name is not in UTF-8");
    sandbox.write("cases.toml", format!("version = 2\nnewkey = 1\n{cases}"));
    sandbox
        .run(PREDICT)
        .expect(2, "cases.toml:1: this warptally reads this file up to version 1, not 2; update warptally");
}

#[test]
fn a_report_is_not_written_over_an_input() {
    let sandbox = Sandbox::with(&[("copy/a", 1)]);
    sandbox.run("verify --cases cases.toml --bless --format json -o report.json").expect(0, "");
    for (command, file) in [
        ("verify --cases cases.toml -o", "./cases.toml"),
        ("verify --cases cases.toml -o", "cases.baseline.toml"),
        ("predict --cases cases.toml -o", "copy.ptx"),
        ("explain --cases cases.toml --html", "cases.toml"),
        ("merge report.json -o", "report.json"),
    ] {
        let before = sandbox.read(file);
        sandbox.run(&format!("{command} {file}")).expect(2, "will not write over it");
        assert_eq!(sandbox.read(file), before);
    }
}

#[test]
fn progress_that_cannot_be_written_stops_nothing() {
    let sandbox = Sandbox::with(&[("copy/a", 1)]);
    for (file, code) in [("cases.toml", 0), ("nowhere.toml", 2)] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_warptally"));
        command.current_dir(sandbox.0.path()).args(["predict", "--cases", file]);
        assert_eq!(
            command.stderr(std::fs::File::create("/dev/full").unwrap()).output().unwrap().status.code(),
            Some(code)
        );
    }
}

#[test]
fn every_built_in_device_can_be_named() {
    let sandbox = Sandbox::with(&[("copy", 1)]);
    for name in warptally_model::Profile::builtin_names() {
        sandbox.run(&format!("predict --cases cases.toml --device {name}")).expect(0, name);
    }
}

#[test]
fn a_case_sets_a_variable_that_would_otherwise_be_0() {
    let sandbox = Sandbox::with(&[("copy/a", 1)]);
    sandbox.edit("copy.ptx", ".visible .entry", ".const .u32 step; .visible .entry");
    sandbox.edit("copy.ptx", "ld.param.u32 %r1, [stride]", "ld.const.u32 %r1, [step]");
    sandbox.run(PREDICT).expect(0, "the kernel reads `step`, which nothing sets");
    sandbox.edit("cases.toml", "block = 256", "block = 256\nvariables = [{ name = 'step', type = 'u32', value = 2 }]");
    assert!(!sandbox.run(PREDICT).expect(0, "16,384").stdout.contains("warning"));
    sandbox.edit("cases.toml", "'step'", "'stop'");
    sandbox
        .run(PREDICT)
        .expect(2, "cases.toml:3: kernel `copy` uses no `__constant__` or `__device__` variable `stop`");
}

/// The first two are one machine instruction.
#[test]
fn a_load_that_is_ordered_within_its_block_hits_in_l1() {
    let sectors_from_l2 = |form: &str| {
        let sandbox = Sandbox::with(&[("copy/a", 1)]);
        let twice = format!("ld.{form}.u32 %r0, [%rd4]; ld.{form}.u32 %r7, [%rd4]; add.u32 %r7, %r7, %r0;");
        sandbox.edit("copy.ptx", "ld.global.u32 %r7, [%rd4];", &twice);
        let report = sandbox.run(&format!("{PREDICT} --format json")).expect(0, "").json();
        report["cases"][0]["counters"]["l1tex__m_xbar2l1tex_read_sectors.sum"]["expected"].as_f64().unwrap()
    };
    assert_eq!(
        ["global.ca", "relaxed.cta.global", "relaxed.gpu.global"].map(sectors_from_l2),
        [8192.0, 8192.0, 16384.0]
    );
}

#[test]
fn a_barrier_that_counts_on_exited_warps_is_a_warning() {
    let sandbox = Sandbox::with(&[("copy/a", 1)]);
    sandbox.edit(
        "copy.ptx",
        "st.global",
        ".reg .pred %p; setp.ge.u32 %p, %r4, 32; @%p exit; bar.sync 1, 32; st.global",
    );
    assert!(!sandbox.run(PREDICT).expect(0, "").stdout.contains("warning"));
    sandbox.edit("copy.ptx", "bar.sync 1, 32", "bar.sync 1, 64");
    sandbox
        .run(PREDICT)
        .expect(0, "warning: copy/a: copy.ptx:23: this barrier's count includes warps that have exited");
}
