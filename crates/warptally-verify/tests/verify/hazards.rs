//! The kernels of `testdata/hazards` are quiet when right, and each planted fault is found on its lines.

use std::rc::Rc;

use expect_test::expect_file;
use warptally_cases::{Entry, Suite, case_file};
use warptally_core::CheckId;
use warptally_model::Profile;
use warptally_verify::report::{Check, Outcome};
use warptally_verify::{Depth, Request};

const SOURCE: &str = include_str!("../../../../testdata/hazards/kernels.cu");
const PTX: &str = include_str!("../../../../testdata/hazards/kernels.ptx");
const CASES: &str = include_str!("../../../../testdata/hazards/cases.toml");

/// A kernel, its `fault`, and each report's check with the comments on the lines that it names.
const FAULTS: &[(&str, i128, &[&str])] = &[
    ("one_value", 1, &["global-race: set flag", "global-race: store result"]),
    ("volatile_sum", 1, &["hazards: add halves"]),
    ("swap_loop", 1, &["global-race: read maximum, swap"]),
    ("early_return", 1, &["shared-race: fill before return, read after return"]),
    ("spare_warps", 1, &["shared-race: read sums, store sum"]),
    ("spare_lanes", 1, &["global-race: read element, store element"]),
    ("last_block", 1, &["global-race: read partials, store partial"]),
    ("last_block", 2, &["global-race: read partials, store partial"]),
    ("last_block", 3, &["global-race: read partials, store partial"]),
    ("last_block", 4, &["shared-race: fill beside fence, store partial"]),
    ("lock", 1, &["global-race: add under lock"]),
    ("handoff", 1, &["shared-race: read message, write message"]),
    ("named_barrier", 1, &["shared-race: consume, produce"]),
    ("grid_barrier", 1, &["global-race: read next part, write own part"]),
    ("copies", 1, &["shared-race: copy stage", "shared-race: copy stage, read copied"]),
    ("copies", 2, &["shared-race: copy stage", "shared-race: copy stage, read copied"]),
    ("copies", 3, &["shared-race: copy stage, read copied"]),
    ("copies", 4, &["shared-race: copy stage, read copied"]),
    ("copies_to_barrier", 1, &["shared-race: copy tile, read tile"]),
    ("bulk_loads", 1, &["shared-race: load stage, read stage"]),
    ("bulk_loads", 2, &["shared-race: load stage, read stage"]),
    ("bulk_loads", 3, &["deadlock: wait for empty, wait for full"]),
    ("bulk_loads", 4, &["deadlock: wait for full"]),
    ("bulk_stores", 1, &["shared-race: fill to store, store tile"]),
    ("bulk_stores", 2, &["shared-race: fill to store, store tile"]),
    ("bulk_stores", 3, &["shared-race: fill to store, store tile"]),
    ("products", 1, &["shared-race: fill operands, multiply"]),
    ("products", 2, &["shared-race: fill operands, multiply"]),
    ("staged_products", 1, &["shared-race: load operands, multiply stage"]),
    ("remote_stores", 1, &["shared-race: read sent, send"]),
    ("neighbours", 1, &["shared-race: fill own, read neighbour"]),
    ("neighbours", 2, &["shared-race: read neighbour"]),
];

fn suite(cases: &str) -> Suite {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, cases).unwrap();
    let entries = case_file::load(&file).unwrap().cases.into_iter().map(Entry::File).collect();
    Suite::of_ptx(entries, PTX, "kernels.ptx", "cc 1").unwrap()
}

/// The fault that stops the kernel, or else what is said of its hazards.
fn reports(suite: &Suite, kernel: &str, fault: i128, depth: Depth) -> Vec<Check> {
    let entry = suite.entries.iter().find(|entry| entry.name() == kernel).unwrap();
    let request = Request { depth, overrides: &[("fault", fault)], ..Request::default() };
    match warptally_verify::model(suite, entry, &Rc::new(Profile::reference()), request) {
        Ok(modelled) => {
            let open = modelled.checks.iter().filter(|it| it.id == CheckId::Hazards && it.outcome != Outcome::Passed);
            modelled.hazard_checks(|_| None).into_iter().chain(open.cloned()).collect()
        }
        Err(fault) => vec![fault],
    }
}

fn summaries(checks: &[Check]) -> Vec<String> {
    let comment = |rest: &str| {
        let line: usize = rest.split(|it: char| !it.is_ascii_digit()).next().unwrap().parse().unwrap();
        SOURCE.lines().nth(line - 1).unwrap().split_once("  // ").map_or("another line", |(_, comment)| comment)
    };
    let summary = |check: &Check| {
        let mut comments = Vec::from_iter(check.message.split("kernels.cu:").skip(1).map(comment));
        comments.sort_unstable();
        comments.dedup();
        format!("{}: {}", check.id, comments.join(", "))
    };
    checks.iter().map(summary).collect()
}

#[test]
fn the_right_kernels_are_quiet() {
    let suite = suite(CASES);
    for name in suite.entries.iter().map(Entry::name) {
        let expected: &[&str] = if name == "one_value" { &["global-race: set flag"] } else { &[] };
        for depth in [Depth::Outputs, Depth::Traffic] {
            let reports = reports(&suite, &name, 0, depth);
            assert_eq!(summaries(&reports), expected, "{name}: {reports:#?}");
        }
    }
}

#[test]
fn each_planted_fault_is_found_on_its_lines() {
    let (suite, mut words, mut wrong) = (suite(CASES), String::new(), Vec::new());
    for &(kernel, fault, expected) in FAULTS {
        let reports = reports(&suite, kernel, fault, Depth::Outputs);
        wrong.extend((summaries(&reports) != expected).then(|| (kernel, fault, summaries(&reports))));
        words.extend(reports.iter().map(|check| format!("{kernel} {fault}: {}\n", check.message)));
    }
    expect_file!["../../../../testdata/hazards/reports.txt"].assert_eq(&words);
    assert_eq!(wrong, []);
}

#[test]
fn allowing_a_line_leaves_the_other_races() {
    let line = SOURCE.lines().position(|line| line.ends_with("// set flag")).unwrap() + 1;
    let left = |allow: String| {
        let cases = CASES.replacen("grid =", &format!("allow = ['{allow}']\ngrid ="), 1);
        summaries(&reports(&suite(&cases), "one_value", 1, Depth::Outputs))
    };
    assert_eq!(left(format!("global-race@kernels.cu:{line}")), ["global-race: store result"]);
    assert_eq!(left(format!("global-race@{line}")), ["global-race: store result"]);
    assert_eq!(left(format!("global-race@other.cu:{line}")).len(), 2);
    assert_eq!(left(format!("shared-race@{line}")).len(), 2);
    assert_eq!(left("global-race".into()).len(), 0);
    for (entry, words) in [("global-race@k.cu", "is not a line"), ("sampling@3", "is not known here")] {
        let suite = suite(&CASES.replacen("grid =", &format!("allow = ['{entry}']\ngrid ="), 1));
        assert!(suite.entries[0].case(&[]).is_err_and(|error| error.contains(words)), "{entry}");
    }
}
