//! Launches that are too large to run whole.

use serde_json::Value;

use crate::Sandbox;

const MIB: u64 = 1 << 20;
const LOAD_SECTORS: &str = "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum";
const DRAM_READ: &str = "dram__bytes_read.sum";

fn predict(sandbox: &Sandbox, case: &str) -> Value {
    sandbox.run(&format!("predict --cases cases.toml {case} --format json")).expect(0, "").json()["cases"][0].take()
}

/// The low end, the expected figure and the high end.
fn range(case: &Value, counter: &str) -> [u64; 3] {
    ["low", "expected", "high"].map(|which| case["counters"][counter][which].as_u64().unwrap())
}

/// A sandbox in which one case has these lines too, and may be sampled so as to be quick.
fn with_lines(case: &str, lines: &str) -> Sandbox {
    let (sandbox, name) = (Sandbox::of("large"), format!("name = \"{case}\"\n"));
    sandbox.edit("cases.toml", &name, &format!("{name}allow = [\"sampling\"]\n{lines}\n"));
    sandbox
}

#[test]
fn a_batch_needs_every_matrix() {
    let case = predict(&Sandbox::of("large"), "batched_product/4");
    assert_eq!(case["basis"]["extrapolated"], true);
    assert_eq!(case["buffers"][1]["needed_read_bytes"], 16 * MIB);
    assert_eq!(range(&case, DRAM_READ)[1], 32 * MIB);
}

#[test]
fn causal_attention_is_counted_exactly_and_reads_its_inputs_once() {
    let case = predict(&Sandbox::of("large"), "attention_causal/1x");
    // A thread loads its query word by word. Block `x` loads 2 (x + 1) tiles of keys and values, of 256 sectors each.
    assert_eq!(range(&case, LOAD_SECTORS), [64 * (2048 * 64 + (1..=32).sum::<u64>() * 4 * 256); 3]);
    let [low, _, high] = range(&case, DRAM_READ);
    assert!((90 * MIB..=96 * MIB).contains(&low) && (96 * MIB..102 * MIB).contains(&high), "{low} to {high}");
}

#[test]
fn ten_million_trips_are_counted_exactly_but_their_outputs_are_not_checked() {
    let sandbox = Sandbox::of("large");
    let case = predict(&sandbox, "rounds/10x");
    assert_eq!(range(&case, LOAD_SECTORS), [132 * 32 * 10_000_000; 3]);
    assert_eq!(case["buffers"][0]["needed_read_bytes"], 256 << 10);
    sandbox.run("verify --cases cases.toml rounds/10x").expect(0, "the outputs were not computed");
}

#[test]
fn a_pool_of_70_gib_is_predicted_and_verified() {
    let sandbox = Sandbox::of("large");
    assert_eq!(predict(&sandbox, "paged_sum")["buffers"][0]["needed_read_bytes"], 16 * MIB);
    sandbox.run("verify --cases cases.toml paged_sum --bless").expect(0, "1 of 1 cases new");
}

#[test]
fn late_blocks_that_read_new_data_break_the_budget() {
    let sandbox = with_lines("two_phases/half", "budget = { dram_read_bytes = \"1 << 20\" }");
    let [low, _, high] = range(&predict(&sandbox, "two_phases"), DRAM_READ);
    assert!((low..=high).contains(&(256 * MIB + MIB / 4)), "{low} to {high}");
    sandbox.run("verify --cases cases.toml two_phases").expect(1, "over its budget of 1,048,576");

    sandbox.edit("cases.toml", "change = 262144", "change = 524288");
    sandbox.run("verify --cases cases.toml two_phases -v").expect(0, "dram_read_bytes is 262,144, within 1,048,576");
}

#[test]
fn a_budget_just_above_an_unsure_footprint_is_not_passed() {
    let sandbox = with_lines("two_phases/half", "budget = { dram_read_bytes = \"1 << 20\" }");
    let [_, expected, _] = range(&predict(&sandbox, "two_phases"), DRAM_READ);
    sandbox.edit("cases.toml", "1 << 20", &(expected + 1024).to_string());
    sandbox.run("verify --cases cases.toml two_phases").expect(0, "as it is extrapolated, and its budget is");
}

#[test]
fn an_inner_block_that_leaves_its_buffer_is_found_by_the_proof() {
    let sandbox = with_lines("rotate/inside", "");
    sandbox.run("verify --cases cases.toml rotate -v").expect(0, "of 524,288 blocks, and proven for the rest");
    sandbox.edit("cases.toml", "period = 524288", "period = 524289");
    sandbox.run("verify --cases cases.toml rotate").expect(1, "of block (324288, 0, 0)");
}

#[test]
fn a_slow_or_skipped_case_is_reported_and_runs_when_asked_for() {
    let sandbox = Sandbox::with(&[("a/quick", 1), ("a/slow", 1), ("a/broken", 1)]);
    sandbox.run("verify --cases cases.toml --bless").expect(0, "3 of 3 cases new");
    sandbox.edit("cases.toml", "'a/slow'\n", "'a/slow'\nslow = 'a minute'\n");
    sandbox.edit("cases.toml", "'a/broken'\n", "'a/broken'\nskip = 'see the ticket'\n");
    let verify = |arguments: &str| sandbox.run(format!("verify --cases cases.toml --strict {arguments}").trim_end());
    verify("")
        .expect(0, "a/slow: it is marked slow (a minute)")
        .expect(0, "(see the ticket)")
        .expect(0, "2 not checked");
    verify("--slow").expect(0, "1 not checked");
    verify("a/broken").expect(0, "1 partly checked");
    verify("broken").expect(3, "no case ran");
    verify("--bless").expect(0, "0 of 3 cases new");
    sandbox.run("predict --cases cases.toml").expect(0, "1 predicted, 2 skipped");

    sandbox.edit("cases.toml", "slow = 'a minute'", "slow = ' '");
    verify("").expect(2, "give the reason");
    sandbox.edit("cases.toml", "slow = ' '", "slow = true");
    verify("").expect(2, "give the reason");
}

#[test]
fn late_trips_that_miss_are_seen_or_left_open() {
    let (sandbox, name) = (Sandbox::of("large"), "name = \"hot_then_sweeps/5\"\n");
    sandbox.edit("cases.toml", name, &format!("{name}budget = {{ dram_read_bytes = \"1 << 28\" }}\n"));
    let [low, _, high] = range(&predict(&sandbox, "hot_then_sweeps"), DRAM_READ);
    assert!((500 * MIB..=660 * MIB).contains(&low) && (660 * MIB..800 * MIB).contains(&high), "{low} to {high}");

    sandbox.edit("cases.toml", "hot = 70000", "hot = 7000000");
    let [low, _, high] = range(&predict(&sandbox, "hot_then_sweeps"), DRAM_READ);
    assert!((120 * MIB..=132 * MIB).contains(&low) && high >= 660 * MIB, "{low} to {high}");
    sandbox
        .run("verify --cases cases.toml hot_then_sweeps")
        .expect(0, "only a guess")
        .expect(0, "its budget is 268,435,456");
}
