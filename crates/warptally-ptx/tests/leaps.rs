//! Proofs that leap over the trips of a loop must claim only what whole runs show.

use proptest::prelude::*;
use proptest::sample::select;
use warptally_core::{Fill, Launch};
use warptally_ptx::{Kernel, Purpose};

use crate::classes::{assert_sound, classes};
use crate::properties::config;
use crate::support::{kernel, launch, run_blocks};

fn with_words(blocks: u32, threads: u32, words: u64) -> Launch {
    let mut launch = launch(blocks, threads);
    launch.buffers[0].len = words;
    launch
}

/// A grid-stride loop of 132 blocks of 256 threads over `words`.
fn striding(words: u64) -> Kernel {
    let body = format!(
        "mad.lo.u32 %r0, %b, 256, %t; cvt.u64.u32 %d1, %r0;
         L: mad.lo.u64 %d0, %d1, 4, %out; ld.global.u32 %r1, [%d0]; add.u64 %d1, %d1, 33792; setp.lt.u64 %p0, %d1, {words}; @%p0 bra L;"
    );
    kernel("", &body)
}

#[test]
fn a_grid_stride_loop_of_a_million_trips_has_classes_and_bounds() {
    let words = 33_792_000_000 + 100 * 256 + 7;
    let (kernel, launch) = (striding(words), with_words(132, 256, words));
    let starts = Vec::from_iter(classes(&kernel, &launch).unwrap().iter().map(|class| class.first.x));
    assert_eq!(starts, [0, 100, 101]);
    let suspects = |launch: &Launch| {
        let proof = kernel.prove_bounds(launch).unwrap();
        (proof.is_complete, Vec::from_iter(proof.suspects.iter().map(|block| block.x)))
    };
    assert_eq!(suspects(&launch), (true, vec![100]));
    assert!(!suspects(&with_words(132, 256, words - 50 * 256)).0);
}

#[test]
fn one_odd_trip_of_one_block_is_not_leapt_over() {
    let body = "mad.lo.u32 %r1, %b, 1000000, 0;
        L: setp.eq.u32 %p1, %r1, 7654321; @%p1 st.global.u32 [%own], 1;
        add.u32 %r1, %r1, 1; add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 1000000; @%p0 bra L;";
    let classes = classes(&kernel("", body), &launch(1000, 32)).unwrap();
    assert_eq!(Vec::from_iter(classes.iter().map(|class| class.first.x)), [0, 7, 8]);
}

#[test]
fn a_value_that_a_leap_forgets_is_found_trip_by_trip() {
    let body = "mov.u32 %r1, %b; L: add.u32 %r1, %r1, %r0; add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 1000; @%p0 bra L;
        setp.lt.u32 %p1, %r1, 499600; @%p1 st.global.u32 [%own], 1;";
    let classes = classes(&kernel("", body), &launch(1000, 32)).unwrap();
    assert_eq!(Vec::from_iter(classes.iter().map(|class| class.first.x)), [0, 100]);
}

#[test]
fn a_loaded_index_that_a_leap_forgets_keeps_its_range() {
    let body = "L: mad.wide.u32 %d0, %r0, 4, %out; ld.global.u32 %r1, [%d0]; add.u32 %r0, %r0, 1;
        setp.ge.u32 %p0, %r0, 1000; @%p0 bra END; mov.u32 %r2, %r1; bra L;
        END: mad.wide.u32 %d0, %r2, 4, %out; ld.global.u32 %r3, [%d0];";
    let mut launch = with_words(1000, 32, 1000);
    launch.buffers[0].fill = Fill::Below { bound: 1000, seed: 1 };
    assert!(kernel("", body).prove_bounds(&launch).unwrap().is_complete);
}

#[test]
fn another_call_of_a_function_is_no_trip_of_its_loop() {
    let function = ".func f() { .reg .pred %q; .reg .b32 %i; mov.u32 %i, 0; AGAIN: membar.cta; add.u32 %i, %i, 1; setp.lt.u32 %q, %i, 2; @%q bra AGAIN; ret; }";
    let body = "L: call f; add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 64; @%p0 bra L;
        call f; add.u32 %r0, %r0, 1; call f; mad.wide.u32 %d0, %r0, 4, %out; ld.global.u32 %r1, [%d0];";
    let is_proven = |words| kernel(function, body).prove_bounds(&with_words(1000, 32, words)).unwrap().is_complete;
    assert_eq!([65, 66].map(is_proven), [false, true]);
}

/// How `%r1` changes in each trip, where `%r0` counts the trips.
const CHANGES: [&str; 9] = [
    "add.u32 %r1, %r1, 3;",
    "sub.u32 %r1, %r1, 1;",
    "add.u32 %r1, %r1, %b;",
    "add.u32 %r1, %r1, %r0;",
    "add.u32 %r1, %r1, 1; and.b32 %r1, %r1, 255;",
    "add.u32 %r1, %r1, 2; min.u32 %r1, %r1, 500;",
    "add.u32 %r1, %r1, 0x1000000;",
    "mov.u32 %r3, %r1; add.u32 %r1, %r2, 1; mov.u32 %r2, %r3;",
    "setp.gt.u32 %p2, %r0, 150; @%p2 add.u32 %r1, %r1, 5;",
];
/// Where `%r1` is used. The loop's count is `%r5`.
const USES: [(&str, &str); 4] = [
    ("mad.wide.u32 %d0, %r1, 4, %out; ld.global.u32 %r7, [%d0];", ""),
    ("", "mad.wide.u32 %d0, %r1, 4, %out; ld.global.u32 %r7, [%d0];"),
    ("setp.lt.u32 %p1, %r1, %r6; @%p1 ld.global.u32 %r7, [%own];", ""),
    ("", "setp.lt.u32 %p1, %r1, %r6; @%p1 ld.global.u32 %r7, [%own];"),
];

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn random_loops_are_classified_and_bounded_rightly(
        change in select(&CHANGES[..]),
        (inside, after) in select(&USES[..]),
        [first, by_block, by_thread] in [0..400_u32, 0..30, 0..2],
        (trips, longer) in (60..400_u32, select(&[0_u32, 0, 1, 40][..])),
        limit in 32..1500_u64,
    ) {
        let body = format!(
            "mad.lo.u32 %r1, %b, {by_block}, {first}; mad.lo.u32 %r1, %t, {by_thread}, %r1; mov.u32 %r2, %r1;
             mad.lo.u32 %r5, %b, {longer}, {trips}; mov.u32 %r6, {limit};
             L: {inside} {change} add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, %r5; @%p0 bra L; {after}"
        );
        let (kernel, launch) = (kernel("", &body), with_words(9, 32, limit));
        let faulty = Vec::from_iter((0..9).filter(|&it| run_blocks(&kernel, &launch, Purpose::Traffic, it..it + 1).is_err()));
        let proof = kernel.prove_bounds(&launch).unwrap();
        let is_named = |&block: &u64| proof.suspects.iter().any(|it| u64::from(it.x) == block);
        prop_assert!(!proof.is_complete || faulty.iter().all(is_named), "{body}");
        if faulty.is_empty() {
            assert_sound(&kernel, &launch, &classes(&kernel, &launch).expect("each block can be a class"));
        }
    }
}
