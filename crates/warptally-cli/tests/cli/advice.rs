//! Remedies: each is made to its kernel, and must give the figure that was promised.
//! `UPDATE_EXPECT=1` rewrites `testdata/advice/reports`.

use std::collections::BTreeSet;

use serde_json::Value;
use warptally_core::{Fill, Scalar};

use crate::{NO_TOOLS, Sandbox};

fn predict(sandbox: &Sandbox, environment: &str, file: &str) -> Vec<Value> {
    let ran = sandbox.run(&format!("{environment}predict --cases {file} --format json")).expect(0, "");
    ran.json()["cases"].as_array().unwrap().clone()
}

fn remedied(case: &Value) -> impl Iterator<Item = &Value> {
    case["findings"].as_array().unwrap().iter().filter(|finding| finding["remedy"].is_object())
}

/// Does to a case what a remedy says.
fn apply(sandbox: &Sandbox, case: &mut toml::Table, remedy: &Value) {
    let kernel =
        format!("{}_{}", case["kernel"].as_str().unwrap(), remedy["change"].as_str().unwrap().replace('-', "_"));
    if sandbox.read("kernels.ptx").unwrap().contains(&format!(".entry {kernel}(")) {
        case["kernel"] = kernel.into();
    }
    for (name, value) in case.get_mut("params").and_then(toml::Value::as_table_mut).into_iter().flatten() {
        remedy[name].as_i64().into_iter().for_each(|given| *value = given.into());
    }
    for shape in ["grid", "block"].into_iter().filter(|&shape| remedy[shape].is_object()) {
        case[shape] = Vec::from(["x", "y", "z"].map(|axis| remedy[shape][axis].as_i64().unwrap())).into();
    }
    let mut args = case["args"].as_array_mut().unwrap().iter_mut().filter_map(toml::Value::as_table_mut);
    if let Some(indices) = args.find(|arg| arg["name"].as_str() == remedy["indices"].as_str()) {
        let bound = indices.remove("fill").unwrap()["below"].as_integer().unwrap() as u64;
        let mut bytes = vec![0; 4 * indices["len"].as_integer().unwrap() as usize];
        Fill::Below { bound, seed: 0 }.write(Scalar::U32, 0, &mut bytes);
        bytes.as_chunks_mut().0.sort_unstable_by_key(|&index| u32::from_le_bytes(index));
        sandbox.write("sorted.bin", bytes);
        indices.insert("file".into(), "sorted.bin".into());
    }
}

/// What a finding's remedy counts, in a case's report.
fn figure(case: &Value, finding: &Value) -> f64 {
    let memory =
        finding["buffer"].as_str().unwrap_or(if finding["id"] == "local-memory" { "<local>" } else { "<shared>" });
    let lines = || case["lines"].as_array().unwrap().iter().filter(|line| line["memory"] == memory);
    let of = |kinds: &[&str], key: &str| -> f64 {
        let lines = lines().filter(|line| kinds.is_empty() || kinds.contains(&line["kind"].as_str().unwrap()));
        lines.map(|line| line[key].as_f64().or(line[key]["expected"].as_f64()).unwrap()).sum()
    };
    let says = |words: &str| finding["advice"].as_str().unwrap().contains(words);
    let kinds: &[&str] = match () {
        () if says("loads of") || says("shared loads") => &["load"],
        () if says("stores of") || says("shared stores") => &["store"],
        () if says("atomics of") => &["atomic", "reduction"],
        () => &[],
    };
    match finding["remedy"]["measure"].as_str().unwrap() {
        "l2-bytes" => of(&["load"], "l2_bytes"),
        "dram-bytes" => of(&[], "dram_read_bytes") + of(&[], "dram_write_bytes"),
        at_l1 => of(kinds, at_l1),
    }
}

fn follow_every_remedy(environment: &str) {
    let sandbox = Sandbox::of("advice");
    let before = predict(&sandbox, environment, "cases.toml");
    let mut file: toml::Table = sandbox.read("cases.toml").unwrap().parse().unwrap();
    let (mut changes, mut followed) = (BTreeSet::new(), Vec::new());
    for (case, report) in file["case"].as_array().unwrap().iter().zip(&before) {
        // A case is named after its change.
        let name = report["name"].as_str().unwrap();
        let offered = BTreeSet::from_iter(remedied(report).map(|it| it["remedy"]["change"].as_str().unwrap()));
        assert_eq!(offered, BTreeSet::from_iter(name.split('/').next().filter(|&it| it != "none")), "{name}");
        changes.extend(offered);
        if let Some(finding) = remedied(report).next() {
            let mut case = case.as_table().unwrap().clone();
            apply(&sandbox, &mut case, &finding["remedy"]);
            followed.push((case, report));
        }
    }
    assert!(followed.len() >= 40 && changes.len() == 16, "{} {changes:?}", followed.len());

    file["case"] = Vec::from_iter(followed.iter().map(|(case, _)| case.clone())).into();
    sandbox.write("followed.toml", file.to_string());
    for ((_, before), after) in followed.iter().zip(predict(&sandbox, environment, "followed.toml")) {
        for finding in remedied(before) {
            let remedy = &finding["remedy"];
            // Caches are sampled, and so are blocks whose addresses come from data.
            let is_exact = !remedy["measure"].as_str().unwrap().ends_with("bytes")
                && !["sort/gather", "combine-atomics/bins"].contains(&before["name"].as_str().unwrap());
            for (case, promised) in [(*before, "before"), (&after, "after")] {
                let (got, promised) = (figure(case, finding), remedy[promised].as_f64().unwrap());
                let slack = if is_exact { 0.0 } else { 0.03 * promised };
                assert!((got - promised).abs() <= slack, "{}: got {got}, for {remedy:#}", case["name"]);
            }
            let again = remedied(&after).find(|it| it["remedy"]["change"] == remedy["change"]);
            assert!(again.is_none(), "{}: the advice is repeated: {again:#?}", after["name"]);
        }
    }
}

#[test]
fn every_remedy_gives_its_figure() {
    follow_every_remedy("");
}

#[test]
fn every_remedy_gives_its_figure_from_the_ptx_alone() {
    follow_every_remedy(&format!("{NO_TOOLS} "));
}

#[test]
fn one_of_two_arrays_that_conflict_on_one_line_gets_a_remedy() {
    let sandbox = Sandbox::of("advice");
    sandbox.write(
        "kernels.ptx",
        ".version 8.0\n.target sm_90\n.address_size 64\n.entry k(.param .u64 out) { .reg .b32 %r<6>; .reg .b64 %d;
         .shared .align 4 .b8 a[4096]; .shared .align 4 .b8 b[4096]; ld.param.u64 %d, [out]; mov.u32 %r0, %laneid;
         mov.u32 %r1, a; mad.lo.u32 %r1, %r0, 128, %r1; mov.u32 %r2, b; mad.lo.u32 %r2, %r0, 128, %r2;
         st.volatile.shared.u32 [%r1], %r0; st.volatile.shared.u32 [%r2], %r0;
         ret; }",
    );
    let case = "name = 'k'\nkernel = 'k'\ngrid = 65536\nblock = 32\nargs = [{ name = 'out', type = 'u32', len = 1 }]";
    sandbox.write("cases.toml", format!("ptx = 'kernels.ptx'\n[[case]]\n{case}"));
    let report = predict(&sandbox, &format!("{NO_TOOLS} "), "cases.toml");
    let remedy = &remedied(&report[0]).next().unwrap()["remedy"];
    assert_eq!([&remedy["before"], &remedy["after"]], [64 << 16, 33 << 16]);
}

#[test]
fn each_kind_of_answer_gets_its_whole_report() {
    let sandbox = Sandbox::of("advice");
    let names = [
        "pad/odd-quads --verbose",
        "share-runs/256",
        "split/atomics",
        "split/stores",
        "merge-blocks/near",
        "registers/argument",
        "registers/iterator",
        "none/look-ups",
        "none/unused",
    ];
    for name in names {
        let report = sandbox.run(&format!("{NO_TOOLS} explain {name} --cases cases.toml")).expect(0, "").stdout;
        let stem = name.split(' ').next().unwrap().replace('/', "-");
        let path = format!("{}/../../testdata/advice/reports/{stem}.txt", env!("CARGO_MANIFEST_DIR"));
        expect_test::expect_file![path].assert_eq(&report);
    }
}

#[test]
fn a_finding_is_on_the_calling_line_with_paths_from_the_case_file() {
    let sandbox = Sandbox::of("advice");
    let source = sandbox.0.path().join("kernels.cu");
    sandbox.edit("kernels.ptx", "\"kernels.cu\"", &format!("\"{}\"", source.display()));
    let text = sandbox.read("kernels.cu").unwrap();
    let line = |code: &str| text.lines().position(|line| line.contains(code)).unwrap() + 1;
    let site = |code: &str| serde_json::json!({ "file": "kernels.cu", "line": line(code) });
    for environment in [String::new(), format!("{NO_TOOLS} ")] {
        let cases = predict(&sandbox, &environment, "cases.toml pad/column share-runs/96");
        let [wrapped, called] = [0, 1].map(|case| &cases[case]["findings"][0]);
        assert_eq!(called["site"], site("sum += element("));
        assert_eq!(called["inline_stack"], Value::from([site("float element("), site("sum += element(")]));
        // The kernel's own line only calls a template.
        assert_eq!([&wrapped["site"], &wrapped["inline_stack"][1]], [&site("sum_of(tile["), &site("ROWS(rows_4")]);
    }
}

#[test]
fn a_change_that_leaves_fewer_threads_is_not_sure_to_pay() {
    let cases = predict(&Sandbox::of("advice"), "", "cases.toml keep/row merge-blocks/near");
    let [merged, kept] = [0, 1].map(|case| &cases[case]["findings"][0]);
    assert_eq!((&merged["verdict"], &merged["remedy"]["threads"]), (&"fix".into(), &1024.into()));
    assert!(kept["verdict"] == "open" && kept["advice"].as_str().unwrap().contains("Fewer threads"), "{kept:#}");
}

#[test]
fn a_grid_of_few_blocks_or_of_tiny_ones_can_hide_a_saving() {
    let sandbox = Sandbox::of("advice");
    sandbox.edit("cases.toml", "\"run_fill\"\ngrid = 1024\nblock = 256", "\"run_fill\"\ngrid = 8192\nblock = 32");
    sandbox.edit("cases.toml", "\"turn\"\ngrid = [16, 16]", "\"turn\"\ngrid = [4, 4]");
    let cases = predict(&sandbox, "", "cases.toml widen/stores tile/32x32");
    for (case, (verdict, words)) in cases.iter().zip([("expected", "starting blocks"), ("open", "Most SMs")]) {
        let finding = remedied(case).next().unwrap();
        assert!(finding["verdict"] == verdict && finding["advice"].as_str().unwrap().contains(words), "{finding:#}");
    }
}

#[test]
fn hit_rates_are_those_that_nsight_compute_gave_on_an_h100() {
    let measured = [
        ("vec_add/8m/cold", [0, 34]),
        ("strided_write/2", [0, 47]),
        ("scale_in_place/32m", [50, 50]),
        ("struct_fields/8m", [62, 21]),
        ("sgemm_naive/1024", [88, 96]),
    ];
    let names = measured.map(|(name, _)| name).join(" ");
    let cases = predict(&Sandbox::of("ground-truth"), "", &format!("cases.toml {names}"));
    for (name, rates) in measured {
        let counters = &cases.iter().find(|case| case["name"] == name).unwrap()["counters"];
        for (counter, rate) in ["l1tex__t_sector_hit_rate.pct", "lts__t_sector_hit_rate.pct"].into_iter().zip(rates) {
            let expected = counters[counter]["expected"].as_u64().unwrap();
            assert!(expected.abs_diff(rate) <= 3, "{name}: {counter} is {expected}, and was {rate}");
        }
    }
}
