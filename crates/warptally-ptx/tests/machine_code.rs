//! nvcc's kernels as machine code, with their PTX as the oracle.

use std::collections::BTreeSet;

use warptally_core::Cause;

use crate::classes::classes;
use crate::oracle::{ARCHITECTURES, assemble, compare};
use crate::support::{Suite, read};

/// A kernel with one of these cannot be assembled for sm_80.
const TOO_NEW: [&str; 5] = ["add.rn.bf16", "mul.bf16x2", "mul.rn.bf16", "e4m3x2", "e5m2x2"];

fn check(file: &str, sm: u32) -> Vec<String> {
    let suite = Suite::of_file(file);
    let mut ptx = suite.ptx.clone();
    if sm != 90 && ptx.contains(".target sm_90a") {
        return Vec::new();
    }
    while let Some(at) = TOO_NEW.iter().find_map(|word| ptx.find(word)).filter(|_| sm < 90) {
        let end = at + ptx[at..].find("\n\n}\n").unwrap() + "\n\n}\n".len();
        ptx.replace_range(ptx[..at].rfind(".visible .entry").unwrap()..end, "");
    }
    let Some(listing) = assemble(&ptx, sm) else { return Vec::new() };
    let is_kept = |name: &str| ptx.contains(&format!(".entry {}(", suite.case(name).0.entry_name()));
    let failures = suite.cases.iter().filter(|case| is_kept(&case.0)).filter_map(|(name, launch)| {
        let machine = listing.kernel(&launch.kernel).map_err(|error| error.to_string());
        let why = machine.and_then(|machine| compare(&suite.case(name).0, &machine, launch)).err()?;
        Some(format!("{file}: {name} on sm_{sm}: {why}"))
    });
    failures.collect()
}

/// The suspicions that an H100's counters bear out.
#[test]
fn what_machine_code_leaves_open_is_a_suspicion() {
    let Some(listing) = assemble(&read("ptx/kernels.ptx"), 90) else { return };
    let causes = |name| BTreeSet::from_iter(listing.kernel(name).unwrap().suspicions().iter().map(|it| it.cause));
    assert_eq!(causes("recursion"), [Cause::Recursion].into());
    assert_eq!(causes("generic_addresses"), [Cause::MixedPointer].into());
    for name in ["function_pointers", "break_continue", "nested_return", "local_sort"] {
        assert_eq!(causes(name), [].into(), "{name}");
    }
}

/// Indices go through spills here, and through the steps of a division.
#[test]
fn spills_and_divisions_cost_no_classes() {
    let Some(listing) = assemble(&read("ground-truth/kernels.ptx"), 90) else { return };
    for name in ["spill/256k", "reread/8mib/shift37"] {
        let (ptx, launch) = Suite::load("ground-truth").case(name);
        assert_eq!(classes(&listing.kernel(&launch.kernel).unwrap(), &launch), classes(&ptx, &launch), "{name}");
    }
}

#[test]
fn every_recorded_case_computes_what_its_ptx_does() {
    let folders = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata")).unwrap();
    let mut failures = Vec::new();
    let is_recorded = |path: &std::path::Path| ["h100.csv", "cases.recordings"].iter().any(|it| path.join(it).exists());
    for folder in folders
        .map(Result::unwrap)
        .filter(|folder| is_recorded(&folder.path()) && folder.path().join("kernels.ptx").exists())
    {
        let file = format!("{}/cases.toml", folder.file_name().display());
        failures.extend(ARCHITECTURES.iter().flat_map(|&sm| check(&file, sm)));
    }
    failures.extend(["tensor/instructions.toml", "tensor/products.toml"].iter().flat_map(|file| check(file, 90)));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
