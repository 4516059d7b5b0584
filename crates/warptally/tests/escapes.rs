//! Safe code cannot reach memory that is not its launch's.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};

use warptally::prelude::*;
use warptally::{Call, Error, Fault, FaultKind};

use crate::line_of;

fn fault(call: Call) -> Fault {
    let Err(Error::Fault(fault)) = call.run() else { panic!("no fault") };
    fault
}

type Handles = (In<u32>, Out<u32>, Atomic<u32>, Shared<[u32; 2]>);

thread_local! {
    static HANDLES: Cell<Option<Handles>> = const { Cell::new(None) };
    static ACCESS: Cell<Option<Box<dyn Fn() -> u32>>> = const { Cell::new(None) };
    static UNWOUND: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) };
}

#[kernel(block = 1, grid = 1)]
fn keep(nests: bool, #[len(4)] src: In<u32>, #[len(4)] dst: Out<u32>, #[len(4)] counts: Atomic<u32>) {
    let tile = shared_array![[u32; 2]; 2];
    HANDLES.set(Some((src, dst, counts, tile)));
    if nests {
        dst[0] = u32::from(fault(reuse(0, &[0; 4])).kind == FaultKind::OutOfBounds);
    }
}

#[kernel(block = 1, grid = 1)]
fn reuse(mode: u32, #[len(4)] own: In<u32>) {
    let own_tile = shared_array![u32; 4];
    let (src, dst, counts, tile) = HANDLES.get().unwrap();
    match mode {
        0 => own_tile[0] = src[0],                               // load
        1 => dst[0] = own[0],                                    // store
        2 => _ = counts.atomic_add(0, 1),                        // atomic
        3 => tile[1][1] = 1,                                     // row
        4 => own_tile[0] = src.slice(2, 2).vectors::<2>()[0][0], // view
        5 => own_tile.copy_async(0, src, 0),                     // copy from
        _ => tile[0].copy_async(0, own, 0),                      // copy to
    }
}

#[test]
fn a_handle_of_an_earlier_launch_is_a_fault() {
    keep(false, &[0; 4], &mut [0; 4], &mut [0; 4]).run().unwrap();
    let labels = ["load", "store", "atomic", "row", "view", "copy from", "copy to"];
    for (mode, (label, name)) in
        (0..).zip(labels.into_iter().zip(["src", "dst", "counts", "tile", "src", "src", "tile"]))
    {
        let fault = fault(reuse(mode, &[0; 4]));
        assert_eq!((fault.kind, fault.site.line), (FaultKind::OutOfBounds, line_of(include_str!("escapes.rs"), label)));
        assert!(fault.detail.contains(&format!("`{name}` was kept from another launch")), "{fault}");
    }
}

#[test]
fn a_handle_of_an_outer_launch_is_a_fault_of_the_inner_one_alone() {
    let mut dst = [0; 4];
    keep(true, &[0; 4], &mut dst, &mut [0; 4]).run().unwrap();
    assert_eq!(dst[0], 1);
}

/// The macro marks the argument of any method called `load`.
struct Echo;

impl Echo {
    fn load<I>(self, index: I) -> I {
        index
    }
}

#[kernel(block = 1, grid = 1)]
fn keep_access(#[len(1)] src: In<u32>) {
    let index = Echo.load(0);
    ACCESS.set(Some(Box::new(move || In::load(src, index))));
}

#[test]
fn an_access_outside_any_launch_panics() {
    keep_access(&[0]).run().unwrap();
    let panic = catch_unwind(AssertUnwindSafe(ACCESS.take().unwrap())).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("only inside a running `#[kernel]`"));
}

const fn length() -> usize {
    4
}

#[kernel(block = 1, grid = 1)]
fn shadowed() {
    const fn length() -> usize {
        4096
    }
    let tile = shared_array![u32; length()];
    tile[4095] = 1;
}

#[test]
fn a_shared_array_cannot_outgrow_what_the_model_set_aside() {
    let fault = fault(shadowed());
    assert!(fault.kind == FaultKind::Unsupported && fault.detail.contains("the size of `tile`"), "{fault}");
}

struct Witness;

impl Drop for Witness {
    fn drop(&mut self) {
        UNWOUND.with_borrow_mut(|threads| threads.push(thread::thread_idx_x()));
    }
}

/// The last thread fails while the others wait for room in their logs, and they catch their unwinding and carry on.
#[kernel(block = 4, grid = 1)]
fn stubborn(#[len(1)] src: In<u32>) {
    let (_witness, index) = (Witness, Echo.load(0));
    assert!(thread::thread_idx_x() < 3);
    let _ = catch_unwind(AssertUnwindSafe(|| (0..1000).map(|_| In::load(src, index)).sum::<u32>()));
    if thread::thread_idx_x() == 0 {
        thread::sync_threads();
    }
    assert!(thread::thread_idx_x() != 1);
}

#[test]
fn each_waiting_thread_is_unwound_as_itself() {
    assert_eq!(fault(stubborn(&[0])).thread.x, 3);
    assert_eq!(UNWOUND.take(), [3, 0, 1, 2]);
    assert!(catch_unwind(thread::thread_idx_x).is_err(), "a lane is still current");
}
