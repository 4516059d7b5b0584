//! Mistakes with bulk copies, barriers and products are found on the CPU.

use warptally::hopper::{Barrier, Panel, Sums, TensorIn, TensorOut};
use warptally::prelude::*;
use warptally::{Error, FaultKind};

use crate::line_of;

#[derive(Clone, Copy, PartialEq, DeviceCopy)]
#[repr(u8)]
enum Mistake {
    Nothing,
    TooManyBytes,
    NoSetUp,
    ResultsTooSoon,
    HalfAWarp,
    MisplacedPanel,
    NoCommit,
}

/// `c = a × aᵀ` for the first 64 rows of `a`, whose columns past its end load as zeros.
#[kernel(block = 128, grid = 1)]
fn gram(
    mistake: Mistake,
    #[matrix(100, 40)] a: TensorIn<f16, 128>,
    #[matrix(64, 56)] c: TensorOut<f16, 64>,
    #[len(2048)] room: Shared<f16x8>,
    #[len(1)] words: Shared<u64>,
) {
    let (t, loaded) = (thread::thread_idx_x(), Barrier::at(words, 0));
    let panel = Panel::new(room.slice(8 * u32::from(mistake == Mistake::MisplacedPanel), 1024));
    if t == 0 {
        if mistake != Mistake::NoSetUp {
            loaded.set_up(1);
        }
        loaded.expect(128 * 128 + u32::from(mistake == Mistake::TooManyBytes) * 64); // expect
        a.load_panel(0, 0, panel, loaded); // load
    }
    thread::sync_threads();
    loaded.wait(0); // wait
    let mut sums = Sums::<16>::ZERO;
    if mistake != Mistake::HalfAWarp || t % 32 < 16 {
        sums.multiply_transposed([panel], [panel], false); // multiply
    }
    if mistake != Mistake::ResultsTooSoon {
        hopper::wait_for_products::<0>();
    }
    let (results, out) = (sums.results(), Panel::new(room.slice(1024, 512))); // results
    for i in 0..8 {
        out.store_fragment(t / 32 * 16, 8 * i, results[i]);
    }
    hopper::proxy_fence();
    hopper::sync_warpgroup();
    if t == 0 {
        c.store_panel(0, 0, out); // store
        if mistake != Mistake::NoCommit {
            hopper::commit_stores();
        }
        hopper::wait_for_stores::<0>();
    }
}

fn input() -> Vec<f16> {
    (0..4000).map(|i| f16::from_f32((i * i % 7) as f32 - 3.0)).collect()
}

#[test]
fn a_product_of_panels_is_exact_and_stays_inside_its_matrices() {
    let (a, mut c) = (input(), vec![f16::ZERO; 64 * 56]);
    gram(Mistake::Nothing, &a, &mut c).run().unwrap();
    let dot = |i: usize, j: usize| (0..40).map(|k| a[40 * i + k].to_f32() * a[40 * j + k].to_f32()).sum();
    assert_eq!(c, Vec::from_iter((0..64 * 56).map(|at| f16::from_f32(dot(at / 56, at % 56)))));
}

#[test]
fn each_mistake_is_a_fault_on_its_line() {
    for (mistake, kind, label, detail) in [
        (Mistake::TooManyBytes, FaultKind::Deadlock, "wait", "still expects 64 bytes"),
        (Mistake::NoSetUp, FaultKind::InvalidObject, "expect", "call `set_up`"),
        (Mistake::ResultsTooSoon, FaultKind::UnfinishedProduct, "results", "call `wait_for_products`"),
        (Mistake::HalfAWarp, FaultKind::DivergentBarrier, "multiply", "lane 16 is elsewhere"),
        (Mistake::MisplacedPanel, FaultKind::Misaligned, "load", "a multiple of 1,024 bytes"),
        (Mistake::NoCommit, FaultKind::UnfinishedCopy, "store", "call `commit_stores`"),
    ] {
        let Err(Error::Fault(fault)) = gram(mistake, &input(), &mut [f16::ZERO; 64 * 56]).run() else {
            panic!("no fault for `{label}`")
        };
        assert_eq!((fault.kind, fault.site.line), (kind, line_of(include_str!("hopper.rs"), label)), "{fault}");
        assert!(fault.detail.contains(detail), "{fault}");
    }
}

#[kernel(grid = 1)]
fn meeting() {
    hopper::sync_warpgroup();
}

#[test]
fn a_warpgroup_is_128_threads_along_x() {
    let passes = [(128, 1), (256, 1), (64, 1), (160, 1), (128, 2)].map(|(x, y)| meeting().block(x, y, 1).run().is_ok());
    assert_eq!(passes, [true, true, false, false, false]);
}

#[kernel(block = 64, grid = 2, cluster = 2)]
fn leaving(turns: u32) {
    if thread::thread_idx_x() < 32 {
        hopper::sync_cluster();
    } else {
        (0..turns).for_each(|_| warp::sync_warp(warp::FULL_MASK));
    }
}

#[test]
fn the_clusters_barrier_opens_whenever_the_other_warps_end() {
    assert_eq!((0..40).find(|&turns| leaving(turns).run().is_err()), None);
}
