//! A kernel that goes wrong is reported with its line and thread.

use warptally::prelude::*;
use warptally::{Call, Error, FaultKind};

use crate::line_of;

#[track_caller]
fn check(call: Call, kind: FaultKind, label: &str, thread: u32, detail: &str) {
    let Err(Error::Fault(fault)) = call.run() else { panic!("no fault") };
    let line = line_of(include_str!("faults.rs"), label);
    assert_eq!(
        (fault.kind, &*fault.site.file, fault.site.line, fault.thread.x),
        (kind, file!(), line, thread),
        "{fault}"
    );
    assert!(fault.detail.contains(detail), "{fault}");
}

#[kernel(block = 64, grid = 2)]
fn bounds(mode: u32, #[len(100)] a: InOut<f32>) {
    let tile = shared_array![[f32; 8]; 8];
    let (i, local) = (thread::index_1d(), [0.0; 40]);
    thread::sync_threads();
    match mode {
        0 => a[i] = 1.0,                                // past the end
        1 => a[0] = a[i as i32 - 1],                    // negative
        2 => a[0] = tile[0][i],                         // row
        3 => a[0] = local[i],                           // local
        4 => a.slice(i, 90)[0] = 1.0,                   // slice
        5 => a[0] = a.slice(i, 8).vectors::<4>()[0][0], // misaligned
        // SAFETY: it is not; the model is to notice.
        _ => unsafe { a.store_unchecked(i, 1.0) }, // unchecked
    }
}

#[test]
fn accesses_out_of_bounds() {
    use FaultKind::*;
    let mut a = [0.0; 100];
    check(bounds(0, &mut a), OutOfBounds, "past the end", 36, "store of `a[100]`, but `a` has 100 elements");
    check(bounds(1, &mut a), OutOfBounds, "negative", 0, "load of `a[-1]`");
    check(bounds(2, &mut a), OutOfBounds, "row", 8, "element 8 of a row or part of `tile` that has 8");
    check(bounds(3, &mut a), Trap, "local", 40, "the len is 40 but the index is 40");
    check(bounds(4, &mut a), OutOfBounds, "slice", 11, "90 elements from element 11");
    check(bounds(5, &mut a), Misaligned, "misaligned", 1, "16 bytes");
    check(bounds(6, &mut a), OutOfBounds, "unchecked", 36, "store of `a[100]`");
    assert_eq!(a, [0.0; 100]);
}

#[kernel(block = 64, grid = 1)]
fn barriers(mode: u32, limit: u32) {
    let t = thread::thread_idx_x();
    if mode == 0 && t >= limit {
        return;
    }
    for turn in 0..2 {
        if mode != 1 || (t < limit) == (turn == 0) {
            thread::sync_threads(); // barrier
        }
    }
    if t < limit {
        thread::sync_threads(); // one arm
    } else {
        thread::sync_threads();
    }
}

#[test]
fn barriers_that_only_some_threads_reach() {
    use FaultKind::DivergentBarrier;
    assert_eq!([barriers(0, 5).run(), barriers(0, 32).run()], [Ok(()), Ok(())], "a thread may return before one");
    check(barriers(1, 5), DivergentBarrier, "barrier", 5, "passes it by");
    check(barriers(2, 32), DivergentBarrier, "one arm", 32, "passes it by");
    assert_eq!(barriers(2, 64).run(), Ok(()));
    check(goes_round(&mut [0; 64]), DivergentBarrier, "gone round", 32, "passes it by");
}

#[kernel(block = 64, grid = 1)]
fn goes_round(#[len(64)] dst: Out<u32>) {
    let t = thread::thread_idx_x();
    if t < 32 {
        thread::sync_threads(); // gone round
    }
    dst[t] = t;
}

#[kernel(block = 32, grid = 1)]
fn shuffle(mask: u32, leave: bool, #[len(32)] dst: Out<u32>) {
    let lane = warp::lane_id();
    if lane < 16 {
        dst[lane] = warp::warp_shuffle_down(mask, lane, 1, 32); // shuffle
    } else if !leave {
        dst[lane] = 0;
    }
}

#[test]
fn collectives_with_the_wrong_mask() {
    use FaultKind::DivergentBarrier;
    let mut dst = [0; 32];
    check(shuffle(!0, false, &mut dst), DivergentBarrier, "shuffle", 16, "names lane 16, which takes another path");
    check(shuffle(!0, true, &mut dst), DivergentBarrier, "shuffle", 15, "from lane 16, which has ended");
    check(shuffle(0xFF, false, &mut dst), DivergentBarrier, "shuffle", 8, "not in its own mask");
    assert_eq!(shuffle(0xFFFF, false, &mut dst).run(), Ok(()));
}

#[device]
fn checked(value: u32) -> u32 {
    assert!(value != 7); // in helper
    value
}

#[kernel(block = 32, grid = 1)]
fn panics(step: usize, #[len(32)] src: In<u32>) {
    checked(src[warp::lane_id()]);
    assert!(src[warp::lane_id()] < 100); // assertion
    if step == 0 {
        let _ = (0..4).step_by(step); // in library
    }
}

#[test]
fn panics_have_their_own_line() {
    check(panics(1, &[7; 32]), FaultKind::Trap, "in helper", 0, "assertion failed: value != 7");
    let rising: Vec<u32> = (90..122).collect();
    check(panics(1, &rising), FaultKind::Trap, "assertion", 10, "assertion failed: src[warp::lane_id()] < 100");
    check(panics(0, &[0; 32]), FaultKind::Trap, "in library", 0, "step != 0");
}

#[kernel(block = 4, grid = 1)]
#[rustfmt::skip]
fn endless(step: u32) {
    let mut left = warp::lane_id() / 2;
    while left > 0 { // endless
        left -= step;
    }
}

#[test]
fn a_loop_that_never_ends() {
    check(endless(0), FaultKind::WorkLimit, "endless", 2, "still running");
}

#[device]
fn marked(dst: Out<u32>) {
    dst[0] = 1;
}

fn unmarked(dst: Out<u32>) {
    marked(dst); // unmarked caller
}

fn unmarked_barrier() {
    thread::sync_threads(); // unmarked barrier
}

macro_rules! twice {
    ($call:expr) => {
        (0..2).for_each(|_| $call)
    };
}

#[kernel(block = 32, grid = 1)]
fn unseen(mode: u32, #[len(1)] dst: Out<u32>) {
    match mode {
        0 => unmarked(dst),
        1 => unmarked_barrier(),
        2 => twice!(marked(dst)), // macro
        _ => [dst].into_iter().for_each(marked),
    }
}

#[test]
fn calls_from_unmarked_code_are_refused_rather_than_miscounted() {
    for (mode, label) in (0..).zip(["unmarked caller", "unmarked barrier", "macro"]) {
        check(unseen(mode, &mut [0]), FaultKind::Unsupported, label, 0, "`#[device]`");
    }
    assert!(matches!(unseen(3, &mut [0]).run(), Err(Error::Fault(fault)) if fault.kind == FaultKind::Unsupported));
}
