use warptally::prelude::*;

#[kernel]
fn barrier_in_nested_function() {
    fn wait() {
        thread::sync_threads();
    }
    wait();
}

fn method_in_unmarked_helper(a: Atomic<u32>) {
    a.atomic_add(0, 1);
}

fn load_in_unmarked_helper(a: In<f32>, i: u32) -> f32 {
    a[i]
}

fn store_in_unmarked_helper(a: Out<f32>, i: u32) {
    a[i] = 1.0;
}

macro_rules! four_times {
    ($body:expr) => {
        for _ in 0..4 {
            let _ = $body;
        }
    };
}

#[kernel]
fn index_in_macro(#[len(4)] a: In<f32>) {
    four_times!(a[0]);
}

#[kernel]
fn asynchronous() {
    let _ = async {};
}

#[kernel]
fn unroll_without_count(n: u32) {
    #[unroll]
    for _ in 0..n {}
}

#[kernel]
fn unroll_while() {
    #[unroll(2)]
    while false {}
}

fn main() {}
