//! The commands with NVIDIA's real tools, and without them.

use std::collections::BTreeSet;

use serde_json::Value;
use warptally_build::{MachineCode, NoMachineCode};

use crate::{NO_TOOLS, Sandbox};

const PREDICT: &str = "predict --cases cases.toml";
const VERIFY: &str = "verify --cases cases.toml --no-gpu";
const LOAD: &str = "ld.global.u32 %r7, [%rd4];";
const LOCAL_STORES: &str = "l1tex__t_requests_pipe_lsu_mem_local_op_st.sum";

/// `None` if NVIDIA's tools are missing and may be.
fn assemble(sandbox: &Sandbox, file: &str, sm: u32) -> Option<MachineCode> {
    let are_required = ["CI", "WARPTALLY_REQUIRE_TOOLS"].iter().any(|name| std::env::var_os(name).is_some());
    match warptally_build::machine_code(&sandbox.read(file).unwrap(), sm, &[]) {
        Err(error @ (NoMachineCode::NotInstalled(_) | NoMachineCode::Off)) if !are_required => {
            println!("skipped: {error}");
            None
        }
        code => Some(code.unwrap()),
    }
}

/// The copy, with a local array that ptxas keeps in registers as long as its index is 3.
fn with_array() -> Option<Sandbox> {
    let sandbox = Sandbox::with(&[("copy/a", 1)]);
    let stores =
        String::from_iter((0..128).map(|word| format!("st.local.u32 [own+{}], %r{};", 4 * word, 4 + word % 4)));
    let look_up = "mov.u64 %rd7, own; and.b32 %r0, 3, 127; mad.wide.u32 %rd7, %r0, 4, %rd7; ld.local.u32 %r7, [%rd7];";
    sandbox.edit("copy.ptx", LOAD, &format!("{LOAD} .local .align 4 .u32 own[128]; {stores} {look_up}"));
    assemble(&sandbox, "copy.ptx", 90).map(|_| sandbox)
}

fn index_at_run_time(sandbox: &Sandbox) {
    sandbox.edit("copy.ptx", "%r0, 3, 127", "%r0, %r4, 127");
}

fn first_case(sandbox: &Sandbox, line: &str) -> Value {
    sandbox.run(&format!("{line} --format json")).expect(0, "").json()["cases"][0].take()
}

fn finding_lines(case: &Value, id: &str) -> Vec<Option<u64>> {
    let findings = case["findings"].as_array().unwrap().iter().filter(|finding| finding["id"] == id);
    findings.map(|finding| finding["site"]["line"].as_u64()).collect()
}

#[test]
fn loads_that_ptxas_merges_are_counted_once_and_noted_on_their_lines() {
    let sandbox = Sandbox::of("production");
    let Some(_) = assemble(&sandbox, "kernels.ptx", 90) else { return };
    let case = first_case(&sandbox, &format!("{PREDICT} both_arms"));
    let requests = &case["counters"]["l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum"];
    assert_eq!((&requests["ptx"], &requests["expected"]), (&(5 * 65536).into(), &(3 * 65536).into()));
    assert_eq!(case["basis"]["code"], "sass");
    assert_eq!(finding_lines(&case, "compiler-changed"), [Some(54), Some(56)]);

    let without = format!("{NO_TOOLS} {PREDICT} both_arms");
    assert_eq!(first_case(&sandbox, &without)["basis"]["code"], "ptx");
    sandbox.run(&without).expect(0, "registers, spills and the accesses that ptxas changes were not checked");
}

#[test]
fn an_array_that_leaves_the_registers_fails_the_baseline_and_a_budget() {
    let Some(sandbox) = with_array() else { return };
    let case = first_case(&sandbox, &format!("{VERIFY} --bless"));
    assert_eq!(
        (&case["counters"][LOCAL_STORES]["expected"], finding_lines(&case, "local-memory")),
        (&0.into(), vec![])
    );
    assert!(sandbox.read("cases.baseline.toml").unwrap().contains("assembler = \"ptxas "));
    sandbox.run(&format!("{NO_TOOLS} {VERIFY} --strict")).expect(0, "");

    index_at_run_time(&sandbox);
    sandbox.run(VERIFY).expect(1, "copy.ptx:20: store <local> requests rose from 0 to");
    sandbox.run(PREDICT).expect(0, "The PTX keeps an array there");
    sandbox.run(&format!("{VERIFY} --bless")).expect(0, "");
    sandbox.run(&format!("{VERIFY} --strict")).expect(0, "");

    sandbox.edit("cases.toml", "block = 256", "block = 256\nbudget = { local_bytes = 0, registers = 4 }");
    sandbox.run(VERIFY).expect(1, "local_bytes is").expect(1, "over its budget of 4");
    sandbox.run(&format!("{NO_TOOLS} {VERIFY}")).expect(0, "the budget of registers was not checked");
}

#[test]
fn an_entry_with_no_machine_code_is_judged_on_the_ptx_until_it_is_blessed() {
    let Some(sandbox) = with_array() else { return };
    index_at_run_time(&sandbox);
    sandbox.run(&format!("{VERIFY} --bless")).expect(0, "");
    sandbox.run(&format!("{NO_TOOLS} {VERIFY} --bless")).expect(0, "no longer has this case's registers");
    sandbox.run(&format!("{VERIFY} --strict")).expect(0, "until `verify --bless` adds the machine code's");
    sandbox.edit("copy.ptx", "%r6, %r5, %r1", "%r6, %r5, 2");
    sandbox.run(VERIFY).expect(1, "load src sectors rose from 8,192 to 16,384");
}

#[test]
fn more_registers_fail_where_they_cost_blocks() {
    let sandbox = Sandbox::of("local");
    let Some(_) = assemble(&sandbox, "kernels.ptx", 90) else { return };
    let verify = format!("{VERIFY} tile_8");
    sandbox.run(&format!("{verify} --bless")).expect(0, "");
    sandbox.edit("cases.baseline.toml", "registers = 64", "registers = 57");
    sandbox.run(&format!("{verify} --strict")).expect(0, "from 57 to 64 a thread, and an SM holds as many blocks");
    sandbox.edit("cases.baseline.toml", "registers = 57", "registers = 48");
    sandbox.run(&verify).expect(1, "registers rose from 48 to 64 a thread, so an SM holds 4 blocks where it held 5");
}

/// Each doubt that a case's counters used, as `case: cause`.
fn doubts_used(sandbox: &Sandbox, line: &str) -> Vec<String> {
    let report = sandbox.run(&format!("{line} --strict --format json")).expect(0, "").json();
    let mut used = Vec::new();
    for case in report["cases"].as_array().unwrap() {
        let doubts = case["counters"].as_object().unwrap().values().filter_map(|it| it["doubts"].as_array()).flatten();
        let causes = BTreeSet::from_iter(doubts.map(|it| it["cause"].as_str().unwrap()));
        used.extend(causes.into_iter().map(|cause| format!("{}: {cause}", case["name"].as_str().unwrap())));
    }
    used
}

#[test]
fn on_an_h100_only_timing_recursion_and_mixed_pointers_leave_a_doubt() {
    let (doubts, ptx) = (Sandbox::of("doubts"), Sandbox::of("ptx"));
    let Some(_) = assemble(&doubts, "kernels.ptx", 90) else { return };
    assert_eq!(
        [doubts, ptx].map(|sandbox| doubts_used(&sandbox, VERIFY)).concat(),
        [
            "float_bins: retried-atomic",
            "one_long_bin: retried-atomic",
            "chained_blocks: polling-loop",
            "compaction: atomic-order",
            "flagged_lock: polling-loop",
            "ring_overrun: overwritten-copy",
            "retried_maxima: atomic-order",
            "retried_maxima: polling-loop",
            "gathered_maxima: polling-loop",
            "recursion: recursion",
            "generic_addresses: mixed-pointer",
            "spin_waits: polling-loop",
        ]
    );
}

#[test]
fn with_no_tools_a_recording_allows_what_its_machine_code_changed_and_no_more() {
    let (sandbox, verify) = (Sandbox::of("doubts"), format!("{NO_TOOLS} {VERIFY} few_spills"));
    assert_eq!(doubts_used(&sandbox, &verify), ["few_spills: recorded-machine-code"]);
    sandbox.edit("cases.recordings/h100.toml", "[6094848, 6094848, 6094848]", "[6094849, 6094849, 6094849]");
    sandbox.run(&verify).expect(1, LOCAL_STORES);
}

#[test]
fn counters_of_other_machine_code_are_given_the_ptx() {
    let (sandbox, recordings) = (Sandbox::of("doubts"), "cases.recordings/h100.toml");
    let Some(_) = assemble(&sandbox, "kernels.ptx", 90) else { return };
    // As if another ptxas had spilled a little less.
    sandbox.edit(recordings, "[6094848, 6094848, 6094848]", "[6094840, 6094840, 6094840]");
    let verify = format!("{VERIFY} few_spills");
    sandbox.run(&verify).expect(1, LOCAL_STORES);
    sandbox.edit(recordings, "\"ptxas 13.0.88\"\nfingerprint = \"", "\"ptxas 12.0\"\nfingerprint = \"0");
    sandbox.run(&verify).expect(0, "may be of other machine code, so they were compared with the PTX");
}

#[test]
fn a_cubin_needs_no_ptx() {
    let sandbox = Sandbox::with(&[("copy/a", 2)]);
    let Some(code) = assemble(&sandbox, "copy.ptx", 90) else { return };
    let expected = first_case(&sandbox, PREDICT);
    sandbox.write("copy.cubin", &code.cubin);
    sandbox.edit("cases.toml", "ptx = \"copy.ptx\"", "cubin = \"copy.cubin\"");
    let case = first_case(&sandbox, PREDICT);
    assert_eq!((&case["buffers"], &case["resources"]), (&expected["buffers"], &expected["resources"]));
    sandbox.run(&format!("{VERIFY} --bless")).expect(0, "were not looked for, as that takes the kernel's PTX");
    sandbox.run(&format!("{VERIFY} --strict")).expect(0, "traffic is that of the baseline");

    sandbox.run(&format!("{PREDICT} --device a100")).expect(2, "sm_80 cannot load this file");
    sandbox.run(&format!("{NO_TOOLS} {PREDICT}")).expect(3, "copy.cubin: this has no PTX");
    for damaged in [&code.cubin[..code.cubin.len() / 2], &code.cubin[..20], b"", b"text"] {
        sandbox.write("copy.cubin", damaged);
        sandbox.run(PREDICT).expect(2, "copy.cubin: ");
    }
}

#[test]
fn what_cannot_be_run_falls_back_to_the_ptx_or_is_refused_by_name() {
    let sandbox = Sandbox::with(&[("copy/a", 1)]);
    let Some(_) = assemble(&sandbox, "copy.ptx", 90) else { return };
    sandbox.edit("copy.ptx", "sm_70", "sm_100");
    sandbox.edit("copy.ptx", "8.0", "8.7");
    assert_eq!(first_case(&sandbox, PREDICT)["basis"]["code"], "ptx");
    sandbox.run(PREDICT).expect(0, "the PTX was run instead").expect(0, "machine code for sm_100");

    sandbox.edit("copy.ptx", "sm_100", "sm_80");
    let product = "mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.and.popc {%r7, %r0}, {%r7}, {%r7}, {%r5, %r5};";
    sandbox.edit("copy.ptx", LOAD, &format!("{LOAD} {product}"));
    sandbox.write("copy.cubin", assemble(&sandbox, "copy.ptx", 90).unwrap().cubin);
    sandbox.run(&format!("{PREDICT} --ptx copy.cubin")).expect(3, "products of 1-bit integers `BMMA`");
}

#[test]
fn a_bundle_runs_its_machine_code_with_no_tools() {
    let Some(sandbox) = with_array() else { return };
    index_at_run_time(&sandbox);
    let code = assemble(&sandbox, "copy.ptx", 90).unwrap();
    sandbox.write("bundle.ptx", sandbox.read("copy.ptx").unwrap());
    sandbox.write("bundle.cubin", code.cubin);
    sandbox.write("bundle.sass", &code.listing);
    let manifest = "version = 1\ncompiler = 'cc'\nsuite = 'cases.toml'\nsm = 90\nassemblers = ['ptxas 0.1']";
    sandbox.write("warptally-bundle.toml", manifest);
    let predict = || {
        let script = r#"cp "$0" warptally && PATH= WARPTALLY_CACHE=empty ./warptally predict"#;
        let mut command = std::process::Command::new("sh");
        let output =
            command.current_dir(sandbox.0.path()).args(["-c", script, env!("CARGO_BIN_EXE_warptally")]).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert!(predict().contains("from machine code by cc and ptxas 0.1"));
    sandbox.write("bundle.sass", code.listing.replace("/*0020*/", "/*0050*/"));
    assert!(predict().contains("an instruction is missing"));
}

#[test]
fn a_gate_on_machine_code_does_not_pass_when_that_cannot_be_run() {
    let sandbox = Sandbox::with(&[("copy/a", 1)]);
    let Some(_) = assemble(&sandbox, "copy.ptx", 90) else { return };
    sandbox.run(&format!("{VERIFY} --bless")).expect(0, "");
    sandbox.edit("copy.ptx", "8.0\n.target sm_70", "8.7\n.target sm_100");
    sandbox.run(&format!("{VERIFY} --strict")).expect(1, "its machine code could not be run");
    sandbox.run(VERIFY).expect(0, "a GPU of sm_90 cannot load PTX for sm_100");
}

#[test]
fn a_block_that_needs_more_registers_than_an_sm_has_fails() {
    let sandbox = Sandbox::of("local");
    let Some(_) = assemble(&sandbox, "kernels.ptx", 90) else { return };
    sandbox.edit("kernels.ptx", ".maxntid 1024, 1, 1", "");
    sandbox.edit("kernels.ptx", ".minnctapersm 1", "");
    sandbox.run(&format!("{PREDICT} rewrite_128/264x4")).expect(1, "threads and not 1024; make it smaller");
}

#[test]
fn right_counts_at_l1_leave_no_excuse_for_dram() {
    let sandbox = Sandbox::of("doubts");
    let Some(_) = assemble(&sandbox, "kernels.ptx", 90) else { return };
    sandbox.forget_machine_code();
    sandbox.run(&format!("{VERIFY} few_spills")).expect(0, "1 passed");
    sandbox.record("few_spills", "dram__bytes_read.sum", |_| 300_000_000);
    sandbox.run(&format!("{VERIFY} few_spills")).expect(1, "dram__bytes_read.sum");
}

#[test]
fn a_cubin_for_another_gpu_than_the_gates_is_verified() {
    let sandbox = Sandbox::with(&[("copy/a", 1)]);
    let Some(code) = assemble(&sandbox, "copy.ptx", 80) else { return };
    sandbox.write("copy.cubin", code.cubin);
    sandbox.run(&format!("{VERIFY} --ptx copy.cubin --device a100")).expect(0, "0 failed");
}

#[test]
fn a_cubin_may_grow_its_stack() {
    let sandbox = Sandbox::with(&[("copy/a", 1)]);
    let body = "mul.wide.u32 %rd7, %r1, 64; alloca.u64 %rd7, %rd7; mad.wide.u32 %rd0, %r1, 4, %rd7; \
                st.local.u32 [%rd0], %r7; ld.local.u32 %r7, [%rd7+4];";
    sandbox.edit("copy.ptx", LOAD, &format!("{LOAD} {body}"));
    let Some(code) = assemble(&sandbox, "copy.ptx", 90) else { return };
    sandbox.write("copy.cubin", code.cubin);
    assert_eq!(
        first_case(&sandbox, &format!("{PREDICT} --ptx copy.cubin"))["counters"][LOCAL_STORES]["expected"],
        2048
    );
}
