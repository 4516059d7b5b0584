//! Extrapolated figures against those from running every block.

use warptally_core::{BlockBox, CacheState, Counter, Dim3, Kind};
use warptally_model::{Options, Prediction, Profile};

use crate::caches::closed;
use crate::kernel::{Kernel, MIB, THREADS};

/// Each with the noise of its measurement.
const CACHES: [(Counter, u64); 5] = [
    (Counter::L2ReadSectors, 64),
    (Counter::L2WriteSectors, 64),
    (Counter::DramReadBytes, 64 << 10),
    (Counter::DramWriteBytes, 384 << 10),
    (Counter::TotalWriteBytes, 384 << 10),
];

fn limited() -> Options {
    Options { work_limit: 1_000_000, ..Options::default() }
}

/// The extrapolated and the exact prediction, once the first has passed the checks that always apply.
#[track_caller]
fn both(kernel: &Kernel) -> (Prediction, Prediction) {
    let scaled = closed(kernel.predict_with(&limited()));
    let mut ran = kernel.ran.lock().unwrap().clone();
    ran.sort_unstable();
    assert!(scaled.plan.blocks().eq(ran), "each block of the plan runs, and only once");
    assert!(scaled.coverage.blocks_run < scaled.coverage.blocks / 2);
    let exact = closed(kernel.predict_with(&Options { exact: true, ..limited() }));
    assert!(!exact.coverage.is_extrapolated());
    for (name, estimate) in &scaled.counters {
        assert!(
            estimate.holds(exact.counters[name].expected),
            "{name}: {estimate:?} against {:?}",
            exact.counters[name]
        );
    }
    for (name, noise) in CACHES {
        let (scaled, exact) = (scaled.counters[&name].expected, exact.counters[&name].expected);
        assert!(scaled.abs_diff(exact) <= exact / 20 + noise, "{name}: {scaled} against {exact}");
    }
    (scaled, exact)
}

fn boxed(first: (u32, u32), size: (u32, u32)) -> BlockBox {
    BlockBox { first: Dim3::new(first.0, first.1, 0), size: Dim3::new(size.0, size.1, 1) }
}

/// Copies an image whose rows end within the last block, and whose last row is missing.
fn ragged() -> Kernel {
    let (width, pitch, rows) = (7 * THREADS + 77, 8 * THREADS, 6000);
    Kernel::new((8, rows + 1), &[4 * pitch * rows; 2], move |warp| {
        warp.below(warp.global % pitch, if u64::from(warp.block.y) < rows { width } else { 0 });
        warp.load(0, warp.global);
        warp.store(1, warp.global);
    })
}

/// A copy in which one block in the middle also adds to a counter.
fn with_odd_block() -> Kernel {
    Kernel::new((50_001, 1), &[50_001 * 1024, 50_001 * 1024, 4], |warp| {
        warp.load(0, warp.global);
        warp.store(1, warp.global);
        if warp.block.x == 31_337 {
            warp.mask = 1;
            warp.strided(3, Kind::Reduction, 2, 0, 0);
        }
    })
}

#[test]
fn ragged_edges_are_exact_when_the_classes_are_proven() {
    let mut kernel = ragged();
    kernel.classes = Some(vec![boxed((0, 0), (7, 6000)), boxed((7, 0), (1, 6000)), boxed((0, 6000), (8, 1))]);
    let (scaled, exact) = both(&kernel);
    assert!(scaled.coverage.proven_alike);
    for name in [Counter::LoadRequests, Counter::LoadSectors, Counter::StoreSectors] {
        assert_eq!(scaled.counters[&name], exact.counters[&name]);
    }
    assert_eq!(scaled.buffers[0].needed_read_bytes, exact.buffers[0].needed_read_bytes);
}

#[test]
fn ragged_edges_are_found_without_proof_but_not_called_exact() {
    let (scaled, exact) = both(&ragged());
    let sectors = scaled.counters[&Counter::LoadSectors];
    assert_eq!(sectors.expected, exact.counters[&Counter::LoadSectors].expected);
    assert!(!scaled.coverage.proven_alike && sectors.low < sectors.high);
}

#[test]
fn an_odd_block_is_counted_if_it_has_a_class_and_allowed_for_if_not() {
    let mut kernel = with_odd_block();
    let (unproven, _) = both(&kernel);
    assert_eq!(unproven.counters[&Counter::ReductionRequests].expected, 0);

    kernel.classes =
        Some(vec![boxed((0, 0), (31_337, 1)), boxed((31_337, 0), (1, 1)), boxed((31_338, 0), (18_663, 1))]);
    let (proven, exact) = both(&kernel);
    assert_eq!(proven.counters[&Counter::ReductionRequests], exact.counters[&Counter::ReductionRequests]);
}

#[test]
fn a_fault_in_any_corner_of_a_class_is_found() {
    for corner in [(0, 299), (299, 299), (299, 200), (0, 201)] {
        let mut kernel = Kernel::new((300, 300), &[1024], move |warp| {
            warp.load(0, warp.thread);
            warp.traps = (warp.block.x, warp.block.y) == corner;
        });
        kernel.classes = Some(vec![boxed((0, 0), (300, 201)), boxed((0, 201), (300, 99))]);
        let fault = kernel.predict_on(&Profile::builtin("h100").unwrap(), &limited()).unwrap_err();
        assert_eq!((fault.block.x, fault.block.y), corner);
    }
}

#[test]
fn a_corner_counts_once_and_makes_the_rest_doubtful_if_it_differs() {
    // As a clamped index does, the last block asks for one word on the same path.
    let mut kernel = Kernel::new((50_000, 1), &[50_000 * 1024], |warp| {
        warp.strided(1, Kind::Load, 0, warp.global, i32::from(warp.block.x < 49_999));
    });
    kernel.classes = Some(vec![boxed((0, 0), (50_000, 1))]);
    let sectors = both(&kernel).0.counters[&Counter::LoadSectors];
    assert_eq!(sectors.expected, 49_999 * 32 + 8);
    assert!(sectors.low < sectors.expected);
}

#[test]
fn alignment_that_varies_within_a_class_gets_a_range() {
    let mut kernel =
        Kernel::new((50_000, 1), &[50_000 * 1028], |warp| warp.load(0, warp.global + u64::from(warp.block.x)));
    kernel.classes = Some(vec![boxed((0, 0), (50_000, 1))]);
    let (scaled, exact) = both(&kernel);
    assert_eq!(scaled.counters[&Counter::LoadRequests], exact.counters[&Counter::LoadRequests]);
    assert_ne!(scaled.counters[&Counter::LoadSectors], exact.counters[&Counter::LoadSectors]);
}

#[test]
fn a_warm_start_is_right_though_the_blocks_that_ran_would_fit_in_l2() {
    for (bytes, resident) in [(64 * MIB, 0), (8 * MIB, 8 * MIB)] {
        // Each load is repeated, so that even the small launch is past the limit.
        let mut kernel = Kernel::new((bytes / 1024, 1), &[bytes; 2], move |warp| {
            (0..64 * MIB / bytes).for_each(|_| warp.load(0, warp.global));
            warp.store(1, warp.global);
        });
        kernel.launch.cache = CacheState::Warm;
        assert!(both(&kernel).0.buffers[0].ledger.resident.abs_diff(resident) <= bytes / 100);
    }
}

#[test]
fn long_blocks_are_imitated() {
    let (scaled, exact) = both(&Kernel::product(384));
    assert!(scaled.coverage.blocks_run < 64);
    assert_eq!(scaled.counters[&Counter::LoadSectors].expected, exact.counters[&Counter::LoadSectors].expected);
    assert_eq!(scaled.buffers[0].needed_read_bytes, exact.buffers[0].needed_read_bytes);
}

#[test]
fn interacting_blocks_are_never_skipped_over() {
    let mut kernel = Kernel::copy(64 * MIB);
    kernel.interacts = true;
    let (scaled, _) = both(&kernel);
    assert!(scaled.plan.blocks().eq(0..scaled.coverage.blocks_run));
}

#[test]
fn another_executor_can_follow_the_plan() {
    for kernel in [ragged(), Kernel::product(384), Kernel::copy(MIB)] {
        let first = kernel.predict_with(&limited());
        for caches in [true, false] {
            let second =
                kernel.predict_with(&Options { follow: Some(first.plan.clone()), caches, ..Options::default() });
            let mut ran = kernel.ran.lock().unwrap().clone();
            ran.sort_unstable();
            assert!(first.plan.blocks().eq(ran));
            assert_eq!(second.counters[&Counter::LoadSectors], first.counters[&Counter::LoadSectors]);
        }
    }
}

#[test]
fn a_vast_grid_costs_no_more_than_the_limit() {
    let kernel = Kernel::new((i32::MAX as u64, 65_535), &[1024], |warp| warp.load(0, warp.thread));
    let prediction = closed(kernel.predict_with(&limited()));
    assert!(prediction.coverage.blocks_run < 50_000);
    assert_eq!(prediction.counters[&Counter::LoadRequests].expected, 8 * kernel.launch.grid.count());
    assert_eq!(prediction.counters[&Counter::DramReadBytes].expected, 1024);
}

/// Spreads numbers as if by chance.
fn scrambled(number: u64) -> u64 {
    let number = number.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (number ^ number >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 32
}

#[test]
fn a_few_huge_rows_that_only_the_windows_meet_are_allowed_for() {
    let (blocks, long, apart) = (400_000, 8000, 20_000);
    // The footprint of the second grid is swept, as no window spans one of its rows.
    for grid in [(blocks, 1), (blocks / 2, 2)] {
        let kernel = Kernel::new(grid, &[2048 * blocks], move |warp| {
            let row = warp.global / THREADS;
            warp.load(0, warp.global);
            for trip in 0..if row % apart == 9000 { long } else { 0 } {
                warp.load(0, (blocks + row / apart * long + trip) * THREADS + warp.thread);
            }
        });
        let (scaled, trips) = (kernel.predict_with(&limited()), blocks + blocks / apart * long);
        let (sectors, read) = (scaled.counters[&Counter::LoadSectors], scaled.counters[&Counter::DramReadBytes]);
        assert!(sectors.expected < 32 * trips * 9 / 10, "no sampled block is huge: {sectors:?}");
        assert!(sectors.holds(32 * trips) && read.holds(1024 * trips), "{grid:?}, {trips}: {sectors:?}, {read:?}");
        assert!(scaled.buffers[0].unsure_read.unexplained > 0, "{grid:?}");
    }
}

#[test]
fn pages_that_are_drawn_from_a_pool_at_random_are_needed_once() {
    let (blocks, pages) = (200_000, 20_000);
    let kernel = Kernel::new((blocks, 1), &[1 << 30], move |warp| {
        warp.load(0, 2 * (scrambled(warp.block.x.into()) % pages) * THREADS + warp.thread);
    });
    let buffer = &closed(kernel.predict_with(&limited())).buffers[0];
    assert!(buffer.needed_read_bytes.abs_diff(1024 * pages) < 1024 * pages / 8, "{}", buffer.needed_read_bytes);
    assert_eq!(buffer.ledger.overfetch, 0);
}
