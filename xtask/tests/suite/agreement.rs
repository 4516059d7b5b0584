//! The source model and the PTX executor agree at sizes and launch shapes that no case names.

use std::rc::Rc;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use warptally_cases::{Entry, Suite};
use warptally_core::{Case, CheckId, Executor, Fill, Launch, Memory, Results, Scalar, SourceCase, Value};
use warptally_model::Profile;
use warptally_verify::report::Outcome;
use warptally_verify::{Depth, Request};

const TRIALS_PER_KERNEL: u32 = 5;
const LARGEST_SIZE: u64 = 5000;

/// A case with its sizes and its grid cut down, and with other blocks if the kernel is not compiled for one shape.
struct Varied {
    inner: Arc<dyn SourceCase>,
    dice: [u64; 8],
    warps: Option<u32>,
    /// Whether each size stays a multiple of the power of two that it was, as some kernels assert.
    stays_round: bool,
}

impl SourceCase for Varied {
    fn omission(&self) -> Option<warptally_core::Omission<'_>> {
        None
    }

    fn after(&self) -> Option<&str> {
        None
    }

    fn name(&self) -> String {
        self.inner.name()
    }

    fn case(&self, _: &[(&str, i128)]) -> Result<Case, String> {
        let original = self.inner.case(&[])?;
        let is_large = |buffer: &warptally_core::Buffer| buffer.len > LARGEST_SIZE;
        let sizes: Vec<_> = original
            .launch
            .args
            .iter()
            .filter_map(|arg| match arg.value {
                Value::Scalar { ty: Scalar::U32, bits } if bits > 16 => Some((&arg.name[..], bits)),
                _ => None,
            })
            .collect();
        let cap = if sizes.len() > 1 && original.launch.buffers.iter().any(is_large) { 300 } else { LARGEST_SIZE };
        // A smaller table would no longer hold the indices that the case makes for it.
        let has_indices =
            original.launch.buffers.iter().any(|buffer| !matches!(buffer.fill, Fill::Random { .. } | Fill::Zeros));
        let varied = sizes.iter().take(if has_indices { 1 } else { 5 }).zip(self.dice);
        let unit = |size: u64| if self.stays_round { 1 << size.trailing_zeros().min(8) } else { 1 };
        let vary = |size: u64, die: u64| i128::from((1 + die % size.min(cap)).next_multiple_of(unit(size)));
        let overrides: Vec<_> = varied.map(|(&(name, size), die)| (name, vary(size, die))).collect();

        let mut case = self.inner.case(&overrides)?;
        case.budgets.clear();
        // A check function expects the whole result.
        if !matches!(case.results, Results::Check(_)) && self.dice[5].is_multiple_of(2) {
            let grid = &mut case.launch.grid;
            (grid.x, grid.y) = (1 + self.dice[6] as u32 % grid.x, 1 + self.dice[7] as u32 % grid.y);
        }
        if let Some(warps) = self.warps {
            case.launch.block.x = 32 * warps;
        }
        Ok(case)
    }

    fn bench(&self) -> &[(&str, i128)] {
        &[]
    }

    fn executor<'a>(&self, launch: &'a Launch, memory: &'a Memory) -> Box<dyn Executor + 'a> {
        self.inner.executor(launch, memory)
    }
}

#[test]
fn both_executors_give_the_same_results_and_traffic() {
    let suite = Suite::of_ptx(Vec::new(), &crate::PTX, "kernels.ptx", "").unwrap();
    let (profile, request) =
        (Rc::new(Profile::reference()), Request { depth: Depth::Outputs, exact: true, ..Request::default() });

    let mut cases: Vec<Arc<dyn SourceCase>> = warptally::__private::cases().into_iter().map(Arc::from).collect();
    cases.dedup_by_key(|case| case.case(&[]).unwrap().launch.kernel);
    assert!(cases.len() >= 14);
    let config =
        Config { cases: TRIALS_PER_KERNEL, failure_persistence: None, max_shrink_iters: 32, ..Config::default() };
    for (inner, seed) in cases.into_iter().zip(1..) {
        let entry = crate::PTX.split(&format!(".entry {}(", inner.case(&[]).unwrap().launch.kernel)).nth(1).unwrap();
        let has_free_block = !entry.split('{').next().unwrap().contains(".reqntid");
        let mut runner =
            TestRunner::new_with_rng(config.clone(), TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]));
        let outcome = runner.run(&(any::<[u64; 8]>(), 1..=8_u32), |(dice, warps)| {
            let model = |stays_round: bool| {
                let warps = (has_free_block && !stays_round).then_some(warps);
                let varied = Varied { inner: inner.clone(), dice, warps, stays_round };
                warptally_verify::model(&suite, &Entry::Rust(Arc::new(varied)), &profile, request)
            };
            let modelled = match model(false) {
                Err(check) if check.message.contains("assertion failed") => model(true).unwrap(),
                other => other.unwrap(),
            };
            let passed = |id| modelled.checks.iter().any(|check| check.id == id && check.outcome == Outcome::Passed);
            prop_assert!(
                passed(CheckId::CompiledTraffic) && passed(CheckId::CompiledResults),
                "{:#?}",
                modelled.checks
            );
            Ok(())
        });
        outcome.unwrap_or_else(|error| panic!("{}: {error}", inner.name()));
    }
}
