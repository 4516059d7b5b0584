//! The language and its model, tested through kernels.

mod attributes;
mod calls;
mod cases;
mod closures;
mod elements;
mod escapes;
mod faults;
mod hopper;
mod large;
mod reconvergence;
mod syntax;
mod warps;

use warptally_core::{BlockTrace, Case, Dim3, Memory, SourceCase};

#[test]
fn each_misuse_is_one_compile_error() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("tests/ui/*.rs");
    // With one case that passes, trybuild builds them all. A mere check misses the errors of generic constants.
    cases.pass("tests/ui/pass/*.rs");
}

fn source_case(name: &str) -> Box<dyn SourceCase> {
    warptally::__private::cases().into_iter().find(|case| case.name() == name).expect("the case is registered")
}

fn case(name: &str) -> Case {
    source_case(name).case(&[]).unwrap()
}

/// The trace of a case's first block, and the source line of each access of its first warp.
fn first_block(name: &str, overrides: &[(&str, i128)]) -> (BlockTrace, Vec<u32>) {
    let source = source_case(name);
    let launch = source.case(overrides).unwrap().launch;
    let (memory, mut trace) = (Memory::new(&launch.buffers), BlockTrace::default());
    let executor = source.executor(&launch, &memory);
    executor.worker().run_block(Dim3::default(), &mut trace).unwrap();
    let lines = trace.warps[0].accesses.iter().map(|access| executor.site(access.site).line).collect();
    (trace, lines)
}

/// The number of the line of `source` that ends in the comment `// label`.
fn line_of(source: &str, label: &str) -> u32 {
    source.lines().position(|line| line.ends_with(&format!("// {label}"))).expect("a line has the label") as u32 + 1
}
