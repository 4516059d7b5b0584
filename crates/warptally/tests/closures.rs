//! Accesses in closures line up as those of the loops that they stand for.

use warptally::prelude::*;

use crate::{first_block, line_of};

fn masks(name: &str) -> Vec<u32> {
    first_block(name, &[]).0.warps[0].accesses.iter().map(|access| access.mask).collect()
}

#[kernel(block = 4, grid = 1)]
#[case(only)]
fn two_sums(#[len(4)] a: In<u32>, #[len(4)] b: In<u32>, #[len(4)] dst: Out<u32>) {
    let lane = warp::lane_id();
    let of_a = |j| a[j] / 16; // a
    let of_b = |j| b[j] / 16; // b
    dst[lane] = (0..lane).map(of_a).sum::<u32>() + (lane..3).map(of_b).sum::<u32>(); // dst
}

#[test]
fn lanes_that_are_done_with_one_iterator_wait_before_the_next() {
    assert_eq!(masks("two_sums/only"), [0b1110, 0b1100, 0b1000, 0b0111, 0b0011, 0b0001, 0b1111]);
    let lines = ["a", "a", "a", "b", "b", "b", "dst"].map(|label| line_of(include_str!("closures.rs"), label));
    assert_eq!(first_block("two_sums/only", &[]).1, lines);
}

#[kernel(block = 4, grid = 1)]
#[case(only)]
fn masked(#[len(4)] src: In<u32>, #[len(4)] dst: Out<u32>) {
    let lane = warp::lane_id() as usize;
    let taken: [u32; 4] = std::array::from_fn(|turn| if turn == 3 - lane { src[lane] } else { 0 });
    for value in (0..lane).map(|j| src[j]) {
        dst[lane] = value ^ taken[0];
    }
}

#[test]
fn calls_that_load_nothing_still_count_and_so_do_those_of_a_for_loop() {
    assert_eq!(masks("masked/only"), [8, 4, 2, 1, 0b1110, 0b1110, 0b1100, 0b1100, 0b1000, 0b1000]);
}

#[kernel(block = 4, grid = 1)]
#[case(only)]
fn named(#[len(4)] x: In<u32>, #[len(4)] dst: Out<u32>) {
    let lane = warp::lane_id();
    let swap = |value: u32| warp::warp_shuffle_xor(0b1111, value, 1, 32);
    let get = |i: u32| x[i] / 16;
    let mut rows = [[[1, 2]; 1]; 1];
    let mut turn = || {
        for row in rows.iter_mut() {
            row[0].reverse()
        }
    };
    turn();
    dst[lane] = swap((0..lane).map(get).sum()) + (0..lane / 2).map(get).sum::<u32>() + get(lane);
}

#[test]
fn lanes_meet_again_after_each_call_that_runs_a_named_closure() {
    assert_eq!(masks("named/only"), [0b1110, 0b1100, 0b1000, 0b1100, 0b1111, 0b1111]);
}

#[device]
fn twice(mut step: impl FnMut() -> u32) -> u32 {
    step() + step()
}

#[kernel(block = 32, grid = 1)]
fn synchronising(#[len(32)] dst: InOut<u32>) {
    let lane = warp::lane_id();
    let halve: fn(u32) -> u32 = |x| x / 2;
    let count = (0..1000 + lane).map(halve).filter(|&half| half >= 500).count() as u32;
    let neighbours = twice(|| warp::warp_shuffle_xor(warp::FULL_MASK, count, 1, 32));
    [1, 2].iter().for_each(|factor| {
        thread::sync_threads();
        dst[lane] += factor * neighbours;
    });
}

#[test]
fn a_closure_can_synchronise_be_passed_on_and_be_a_plain_function() {
    let mut dst = [0; 32];
    synchronising(&mut dst).run().unwrap();
    assert_eq!(dst, std::array::from_fn(|lane| 6 * (lane as u32 ^ 1)));
}

#[kernel(block = 1, grid = 1)]
#[case(none, calls = 0)]
#[case(many, calls = 10_000)]
fn computing(calls: u32, #[len(1)] dst: Out<u32>) {
    dst[0] = (0..calls).map(|i| i % 3).sum();
}

#[test]
fn a_closure_that_only_computes_costs_no_work() {
    assert_eq!(first_block("computing/many", &[]).0.work, first_block("computing/none", &[]).0.work);
}

#[derive(Clone, Copy)]
enum Side {
    Left,
    Right,
}

struct Pair([u32; 2]);

impl std::ops::Index<Side> for Pair {
    type Output = u32;

    fn index(&self, side: Side) -> &u32 {
        &self.0[side as usize]
    }
}

#[kernel(block = 1, grid = 1)]
fn keyed(#[len(2)] dst: InOut<u32>) {
    let (pair, mut rows) = (Pair([3, 5]), [[1_u32; 2]; 2]);
    rows.iter_mut().for_each(|row| row[1].clone_from(&pair[Side::Right]));
    for handle in &[dst] {
        handle[0] = [Side::Left, Side::Right].map(|side| pair[side]).iter().product();
        println!("the product is {}", handle[0]);
    }
    dst[1] = rows[1][1];
}

#[test]
fn any_index_type_works_in_and_out_of_closures() {
    let mut dst = [0; 2];
    keyed(&mut dst).run().unwrap();
    assert_eq!(dst, [15, 5]);
}
