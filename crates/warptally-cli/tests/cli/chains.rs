//! Cases that run one after another.

use serde_json::Value;

use crate::{NO_TOOLS, Ran, Sandbox};

const MIB: f64 = (1 << 20) as f64;

/// Copies of `n` words, each as its name, the case before it, and its two buffers with any further keys.
fn chain(n: u32, cases: &[(&str, &str, &str, &str)]) -> Sandbox {
    let case = |(name, after, src, dst): &(&str, &str, &str, &str)| {
        let after = if after.is_empty() { String::new() } else { format!("after = '{after}'\n") };
        let [src, dst] = [src, dst].map(|keys| format!("{{ name = {keys}, type = 'u32', len = {n} }}"));
        format!(
            "[[case]]\nname = '{name}'\nkernel = 'copy'\n{after}grid = {}\nblock = 256\n\
             args = [{src}, {dst}, {{ name = 'stride', type = 'u32', value = 1 }}]\n",
            n / 256
        )
    };
    let sandbox = Sandbox::with(&[]);
    sandbox.write("cases.toml", format!("ptx = 'copy.ptx'\n{}", String::from_iter(cases.iter().map(case))));
    sandbox
}

fn run(sandbox: &Sandbox, command: &str) -> Ran {
    sandbox.run(&format!("{NO_TOOLS} {command} --cases cases.toml"))
}

fn fusion(case: &Value) -> Option<&Value> {
    case["findings"].as_array().unwrap().iter().find(|finding| finding["id"] == "fusion")
}

/// The MiB that the second case reads from DRAM, and whether it is told to fuse.
fn second(sandbox: &Sandbox) -> (f64, bool) {
    let case = &run(sandbox, "predict b --format json").expect(0, "").json()["cases"][0];
    ((case["counters"]["dram__bytes_read.sum"]["expected"].as_f64().unwrap() / MIB).round(), fusion(case).is_some())
}

const PAIR: [(&str, &str, &str, &str); 2] = [("a", "", "'x'", "'y'"), ("b", "a", "'y'", "'z'")];

#[test]
fn an_intermediate_that_l2_absorbs_is_found_there_and_needs_no_fusing() {
    let sandbox = chain(1 << 20, &PAIR);
    assert_eq!(second(&sandbox), (0.0, false));
    run(&sandbox, "explain b --verbose").expect(0, "`a` left");
    assert_eq!(second(&chain(1 << 20, &[PAIR[0], ("b", "a", "'other'", "'z'")])), (4.0, false));
}

#[test]
fn chains_that_are_predicted_side_by_side_keep_their_order_and_their_caches() {
    let cases = [("c", "", "'u'", "'v'"), PAIR[0], ("e", "", "'y'", "'w'"), PAIR[1], ("d", "c", "'v'", "'w'")];
    let report = run(&chain(1 << 20, &cases), "predict --format json").expect(0, "").json();
    let found = Vec::from_iter(report["cases"].as_array().unwrap().iter().map(|case| {
        let read = case["counters"]["dram__bytes_read.sum"]["expected"].as_f64().unwrap();
        (case["name"].as_str().unwrap(), (read / MIB).round())
    }));
    assert_eq!(found, [("c", 4.0), ("a", 4.0), ("e", 4.0), ("b", 0.0), ("d", 0.0)]);
}

#[test]
fn a_large_intermediate_is_worth_fusing_unless_something_else_reads_it() {
    assert_eq!(second(&chain(1 << 24, &PAIR)), (64.0, true));
    assert_eq!(second(&chain(1 << 24, &[PAIR[0], PAIR[1], ("c", "b", "'y'", "'w'")])), (64.0, false));
    assert_eq!(second(&chain(1 << 24, &[PAIR[0], PAIR[1], ("c", "b", "'w'", "'y'")])), (64.0, true));
    assert_eq!(second(&chain(1 << 24, &[PAIR[0], ("b", "a", "'y', read_later = true", "'z'")])), (64.0, false));
}

#[test]
fn kernels_that_use_other_parts_of_a_buffer_have_nothing_to_fuse() {
    let sandbox = chain(1 << 24, &[PAIR[0], ("b", "a", "'y', offset = 16777216", "'z'")]);
    sandbox.edit("cases.toml", "16777216, type = 'u32', len = 16777216", "16777216, type = 'u32', len = 33554432");
    assert_eq!(second(&sandbox), (64.0, false));
}

#[test]
fn a_budget_leaves_out_what_an_earlier_case_wrote_to_the_same_buffer() {
    let sandbox = chain(1 << 17, &[PAIR[0], ("b", "a", "'x'", "'y'")]);
    sandbox.edit("cases.toml", "'a'\ngrid = 512", "'a'\nbudget = { dram_write_bytes = 1024 }\ngrid = 1");
    run(&sandbox, "verify b").expect(0, "dram_write_bytes is 1,024");
}

#[test]
fn the_promised_saving_is_what_the_fused_kernel_saved_on_an_h100() {
    let report = Sandbox::of("chains").run("verify --cases cases.toml --format json 128").expect(0, "").json();
    let case = |name: &str| report["cases"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    let recorded = |name, counter: &str| case(name)["counters"][counter]["recorded"].as_f64().unwrap();
    let (read, written, drained) = ("dram__bytes_read.sum", "dram__bytes_write.sum", "total.dram__bytes_write.sum");
    // What the first kernel leaves in L2 is written during the second.
    let apart = recorded("add/128", read) + recorded("add/128", written);
    let [second, fused] = ["rms_norm/128", "fused/128"].map(|name| recorded(name, read) + recorded(name, drained));
    let promised = fusion(case("rms_norm/128")).unwrap()["bytes"].as_f64().unwrap();
    assert!((promised / (apart + second - fused) - 1.0).abs() < 0.05, "{promised}");
}

#[test]
fn a_chain_that_cannot_run_says_why() {
    run(&chain(256, &[("b", "a", "'y'", "'z'")]), "predict").expect(2, "cases.toml:5: no case is named `a`");
    run(&chain(256, &[("a", "b", "'x'", "'y'"), PAIR[1]]), "predict").expect(2, "runs after itself");
    let sandbox = chain(256, &PAIR);
    sandbox.edit("cases.toml", "after = 'a'", "after = 'a'\ncache = 'warm'");
    run(&sandbox, "predict").expect(2, "remove `cache` or `after`");
    let sandbox = chain(256, &[PAIR[0], ("b", "a", "'y', fill = 'zeros'", "'z'")]);
    run(&sandbox, "verify").expect(0, "that this one gives it are not used");
}

#[test]
fn a_kernel_is_steered_by_what_the_one_before_computed() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("kernels.ptx", include_str!("../mock/kernels.ptx"));
    let buffer = |name: &str, fill: &str| format!("{{ name = '{name}', type = 'u32', len = 8192{fill} }}");
    let case = |name: &str, after: &str, args: [String; 3]| {
        format!(
            "[[case]]\nname = '{name}'\nkernel = 'gather'\n{after}grid = 1\nblock = 256\nargs = [{}]\n",
            args.join(", ")
        )
    };
    let spread = [
        buffer("first", ", fill = { step = 1 }"),
        buffer("wide", ", fill = { step = 8 }"),
        buffer("made", ", fill = 'zeros'"),
    ];
    let following = [buffer("made", ""), buffer("table", ""), buffer("out", "")];
    sandbox.write(
        "cases.toml",
        format!("ptx = 'kernels.ptx'\n{}{}", case("a", "", spread), case("b", "after = 'a'\n", following)),
    );
    let report = run(&sandbox, "predict b --format json").expect(0, "").json();
    // With the zeros that `made` starts as, the gather would take one sector a warp.
    assert_eq!(report["cases"][0]["counters"]["l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"]["expected"], 32 + 256);
}
