//! Boxes of blocks that behave alike.

use warptally_core::{BlockBox, Dim3, Executor, Fill, Launch, Memory};
use warptally_ptx::{Kernel, Purpose};

use crate::support::{Suite, kernel, launch, run_blocks};

pub fn classes(kernel: &Kernel, launch: &Launch) -> Option<Vec<BlockBox>> {
    kernel.bind(launch, &Memory::new(&launch.buffers), Purpose::Traffic).unwrap().classes()
}

/// Checks that the classes cover each block once, and that each block does what the first of its class does.
pub fn assert_sound(kernel: &Kernel, launch: &Launch, classes: &[BlockBox]) {
    let blocks = run_blocks(kernel, launch, Purpose::Traffic, 0..launch.grid.count()).unwrap().blocks;
    let mut covered = Vec::new();
    for &BlockBox { first, size } in classes {
        for offset in (0..size.count()).map(|index| size.position(index)) {
            let block = launch.grid.linear(Dim3::new(first.x + offset.x, first.y + offset.y, first.z + offset.z));
            assert_eq!(
                blocks[block as usize].path(),
                blocks[launch.grid.linear(first) as usize].path(),
                "block {block}"
            );
            covered.push(block);
        }
    }
    covered.sort_unstable();
    assert!(covered.into_iter().eq(0..launch.grid.count()));
}

#[test]
fn the_ground_truth_has_few_classes_unless_data_steers_it() {
    let suite = Suite::load("ground-truth");
    for (name, launch) in &suite.cases {
        let expected = match launch.kernel.as_str() {
            "masked_copy" => None,
            "stencil5" => Some(5..=9),
            "vec_add" | "fill" | "reduce_sum" | "histogram_shared" => Some(1..=3),
            _ => Some(1..=1),
        };
        let count = classes(&suite.module.kernel(&launch.kernel).unwrap(), launch).map(|classes| classes.len());
        assert!(
            count
                .zip(expected.clone())
                .map_or(count.is_none() == expected.is_none(), |(count, range)| range.contains(&count)),
            "{name}: {count:?}"
        );
    }
}

#[test]
fn classes_hold_on_whole_runs() {
    let (ground_truth, further) = (Suite::load("ground-truth"), Suite::load("ptx"));
    for (kernel, launch) in
        [ground_truth.case("vec_add/ragged"), ground_truth.case("fill/1mib"), further.case("box_blur")]
    {
        assert_sound(&kernel, &launch, &classes(&kernel, &launch).unwrap());
    }
}

/// The first block of each class of a launch of a million blocks.
fn starts(body: &str) -> Option<Vec<u32>> {
    classes(&kernel("", body), &launch(1_000_000, 64))
        .map(|classes| classes.iter().map(|class| class.first.x).collect())
}

#[test]
fn one_odd_block_gets_a_class_of_its_own() {
    let store = "@%p0 st.global.u32 [%own], 1;";
    assert_eq!(starts(&format!("setp.eq.u32 %p0, %b, 777777; {store}")).unwrap(), [0, 777_777, 777_778]);
    assert_eq!(
        starts(&format!("mad.lo.u32 %r0, %b, 64, %t; setp.eq.u32 %p0, %r0, 6403; {store}")).unwrap(),
        [0, 100, 101]
    );
    assert_eq!(starts("setp.eq.u32 %p0, %b, 5000; @%p0 trap;").unwrap(), [0, 5000, 5001]);
    let clamped = "min.u32 %r0, %b, 200; mad.wide.u32 %d0, %r0, 4, %out; ld.global.u32 %r1, [%d0];";
    assert_eq!(starts(clamped).unwrap(), [0, 201]);
}

#[test]
fn what_is_the_same_in_every_block_cuts_nothing() {
    let index = "mad.lo.u32 %r0, %b, 64, %t;";
    for test in [
        "and.b32 %r1, %r0, 31; setp.eq.u32 %p0, %r1, 0;",
        "div.u32 %r1, %r0, 1000; mul.lo.u32 %r1, %r1, 1000; sub.u32 %r1, %r0, %r1; setp.lt.u32 %p0, %r1, 1000;",
        "rem.u32 %r1, %b, 77; add.u32 %r2, %r1, 3; L: add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, %r2; @%p0 bra L;",
    ] {
        assert_eq!(starts(&format!("{index} {test} @%p0 ld.global.u32 %r3, [%own];")).unwrap(), [0], "{test}");
    }
    let checked_gather = "mad.wide.u32 %d0, %b, 0, %own; ld.global.u32 %r0, [%d0]; setp.gt.u32 %p0, %r0, 9; @%p0 trap;";
    assert_eq!(starts(checked_gather).unwrap(), [0]);
}

#[test]
fn what_cannot_be_proved_is_not_claimed() {
    assert_eq!(starts("rem.u32 %r0, %b, 3; setp.eq.u32 %p0, %r0, 0; @%p0 st.global.u32 [%own], 1;"), None);
    assert_eq!(starts("atom.global.add.u32 %r0, [%out], 1; setp.eq.u32 %p0, %r0, 9; @%p0 exit;"), None);
    assert_eq!(starts("L: add.u32 %r0, %r0, 0; setp.le.u32 %p0, %r0, %b; @%p0 bra L;"), None);
}

/// A loop that is too long for an abstract thread to run through, with its count in `%r5`.
const LONG_LOOP: &str = "L: ld.global.u32 %r7, [%own]; add.u32 %r6, %r6, 1; setp.lt.u32 %p1, %r6, %r5; @%p1 bra L;";

#[test]
fn a_long_loop_does_not_hide_the_classes() {
    let guard = "setp.ge.u32 %p0, %b, 999000; @%p0 ret;";
    assert_eq!(starts(&format!("{guard} mov.u32 %r5, 5000000; {LONG_LOOP}")).unwrap(), [0, 999_000]);

    let causal = kernel("", &format!("mad.lo.u32 %r5, %b, 1000000, 1000000; {LONG_LOOP}"));
    let launch = Launch { grid: Dim3::new(20, 500, 1), ..launch(1, 64) };
    let columns = (0..20).map(|x| BlockBox { first: Dim3::new(x, 0, 0), size: Dim3::new(1, 500, 1) });
    assert_eq!(classes(&causal, &launch).unwrap(), Vec::from_iter(columns));
}

/// Whether the proof is complete, and the blocks that it leaves to be run, for a million blocks with a word each.
fn bounds(index: &str, fill: Fill) -> (bool, Vec<u32>) {
    let mut launch = launch(1_000_000, 64);
    (launch.buffers[0].len, launch.buffers[0].fill) = (1_000_000, fill);
    let body = format!("{index} mad.wide.u32 %d0, %r0, 4, %out; ld.global.u32 %r1, [%d0];");
    let proof = kernel("", &body).prove_bounds(&launch).unwrap();
    (proof.is_complete, proof.suspects.iter().map(|block| block.x).collect())
}

#[test]
fn a_division_by_an_inverse_is_followed_only_where_it_is_exact() {
    // b % 7 as PyTorch computes it, spread out so that 6 is the last element.
    let remainder = |inverse: u32| {
        let quotient = format!("mul.hi.u32 %r0, %b, {inverse}; add.u32 %r0, %r0, %b; shr.u32 %r0, %r0, 3;");
        bounds(&format!("{quotient} mad.lo.s32 %r0, %r0, -7, %b; mul.lo.u32 %r0, %r0, 166666;"), Fill::Zeros)
    };
    assert_eq!(remainder(613_566_757), (true, vec![]));
    assert!(!remainder(613_566_756).0 && !remainder(613_586_757).0);
}

#[test]
fn bounds_are_proven_or_the_odd_block_is_named() {
    let rotated = |period| bounds(&format!("add.u32 %r0, %b, 300000; rem.u32 %r0, %r0, {period};"), Fill::Zeros);
    assert_eq!(rotated(1_000_000), (true, vec![]));
    assert_eq!(rotated(1_000_001), (true, vec![700_000]));
    assert!(!bounds("mad.lo.u32 %r0, %b, 2, 1;", Fill::Zeros).0);

    let gather = "mad.wide.u32 %d0, %b, 4, %out; ld.global.u32 %r0, [%d0];";
    assert_eq!(bounds(gather, Fill::Below { bound: 1_000_000, seed: 1 }), (true, vec![]));
    assert!(!bounds(gather, Fill::Below { bound: 1_000_001, seed: 1 }).0);
    assert!(!bounds(&format!("st.global.u32 [%own], -1; {gather}"), Fill::Zeros).0);
    let table =
        kernel(".const .u32 table[8];", "mov.u64 %d0, table; mad.wide.u32 %d0, %b, 4, %d0; ld.const.u32 %r0, [%d0];");
    assert!(!table.prove_bounds(&launch(1_000_000, 64)).unwrap().is_complete);
    assert!(!bounds("brev.b32 %r0, %b; setp.eq.u32 %p0, %r0, 4096; @%p0 trap; mov.u32 %r0, 0;", Fill::Zeros).0);
}
