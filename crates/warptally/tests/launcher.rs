//! `device_launch` is for programs that may abort on a panic, or have a panic hook of their own.

use std::panic;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use warptally::prelude::*;
use warptally::{Call, Error};

static PANICS: AtomicUsize = AtomicUsize::new(0);
static UNWINDINGS: AtomicUsize = AtomicUsize::new(0);

struct Witness;

impl Drop for Witness {
    fn drop(&mut self) {
        UNWINDINGS.fetch_add(std::thread::panicking().into(), Relaxed);
    }
}

fn own_function() -> i64 {
    panic!("the author's own")
}

#[kernel(block = 1, grid = {
    let _witness = Witness;
    match mode {
        0 => a + b,
        1 => a << b,
        2 => a / b,
        3 => a % b,
        4 => (a as u32).div_ceil(b as u32) as i64,
        5 => (a as u8).next_multiple_of(b as u8) as i64,
        _ => own_function(),
    }
})]
fn arithmetic(mode: u32, a: i64, b: i64) {}

#[kernel(grid = 1)]
fn shared(n: i32, #[len(n)] _tile: Shared<u32>) {}

#[kernel(block = 1, grid = 1)]
fn rows(#[len(2)] _rows: In<[u32; 2]>) {}

#[track_caller]
fn check(call: Call, expected: &str) {
    let Err(Error::Launch { reason, .. }) = call.device_launch() else { panic!("not refused: {expected}") };
    assert!(reason.contains(expected), "{reason}");
}

#[test]
fn refusals_are_returned_with_no_hook_and_no_unwinding() {
    let default = panic::take_hook();
    let hook: Box<dyn Fn(&panic::PanicHookInfo) + Send + Sync> = Box::new(move |info| {
        PANICS.fetch_add(1, Relaxed);
        default(info);
    });
    let own_hook = &raw const *hook;
    panic::set_hook(hook);

    assert_eq!(arithmetic(4, 7, 2).device_launch().unwrap().grid.x, 4);
    assert_eq!(arithmetic(5, 250, 5).device_launch().unwrap().grid.x, 250);
    check(arithmetic(0, i64::MAX, 1), "9223372036854775807 + 1 does not fit in `i64`");
    check(arithmetic(1, 1, 63), "1 << 63 does not fit");
    (2..6).for_each(|mode| check(arithmetic(mode, 7, 0), "would divide by zero"));
    (2..4).for_each(|mode| check(arithmetic(mode, i64::MIN, -1), "/ -1 does not fit in `i64`"));
    check(arithmetic(5, 250, 16), "250 rounded up to a multiple of 16 does not fit in `u8`");
    check(arithmetic(0, -1, 0), "-1 cannot be a dimension");
    assert_eq!(arithmetic(0, 0, 0).device_launch().unwrap().grid.count(), 0);
    check(arithmetic(0, 1, 0).block(2, 1, 1), "compiled for blocks of (1, 1, 1)");
    check(shared(1), "has no `block`");
    check(shared(-1).block(1, 1, 1), "must be 0 or more");
    check(shared(1 << 20).block(1, 1, 1), "bytes of shared memory");
    check(rows(&[[0; 2]; 3]), "has 3 elements");
    check(rows(&[[0; 2]; 2]), "in the host's memory");
    assert_eq!([PANICS.load(Relaxed), UNWINDINGS.load(Relaxed)], [0, 0]);

    assert!(panic::catch_unwind(|| arithmetic(6, 0, 0).device_launch()).is_err());
    assert_eq!([PANICS.load(Relaxed), UNWINDINGS.load(Relaxed)], [1, 1]);
    assert!(std::ptr::addr_eq(own_hook, &raw const *panic::take_hook()), "the hook was replaced");

    let refused = Error::Launch { kernel: "arithmetic", reason: "the author's own".to_owned() };
    assert_eq!(arithmetic(6, 0, 0).predict("h100").unwrap_err(), refused);
    assert_eq!(arithmetic(6, 0, 0).run(), Err(refused));
}
