//! Divergence, barriers and waiting.

use warptally_core::{Cause, Kind, Policy, Space, SyncKind};

use crate::support::{Suite, causes, kernel, launch, run};

/// Global load and store requests, from the counters of an H100.
const MEASURED: [(&str, usize, usize); 8] = [
    ("collatz", 4167, 32),
    ("break_continue", 2336, 413),
    ("nested_return", 1430, 254),
    ("binary_search", 416, 32),
    ("ragged_rows", 768, 32),
    ("short_circuit", 128, 64),
    ("dispatch", 158, 61),
    ("call_struct", 96, 128),
];

#[test]
fn divergent_kernels_make_as_many_requests_as_on_the_h100() {
    let suite = Suite::load("ptx");
    for (name, loads, stores) in MEASURED {
        let (kernel, launch) = suite.case(name);
        let blocks = run(&kernel, &launch).unwrap().blocks;
        let count = |kind| blocks.iter().flat_map(|block| block.requests(Space::Global, kind)).count();
        assert_eq!((count(Kind::Load), count(Kind::Store)), (loads, stores), "{name}");
    }
}

#[test]
fn only_odd_control_flow_is_called_unsure() {
    let unsure = |folder| {
        let module = Suite::load(folder).module;
        let names = module.kernel_names().into_iter();
        let mut unsure: Vec<_> = names.filter(|name| !causes(&module.kernel(name).unwrap()).is_empty()).collect();
        unsure.sort_unstable();
        unsure.join(" ")
    };
    assert_eq!(unsure("ground-truth"), "");
    assert_eq!(
        unsure("ptx"),
        "async_copy binary_search function_pointers generic_addresses nested_return recursion spin_waits"
    );
    let (kernel, _) = Suite::load("ptx").case("function_pointers");
    assert_eq!(causes(&kernel), [Cause::IndirectCall]);
}

/// Each expectation is what ptxas 13.0 does with such a loop for `sm_90`.
#[test]
fn a_loop_that_ptxas_unrolls_is_unsure_if_its_count_differs_by_lane() {
    let long = "mad.lo.u32 %r2, %r2, %r2, %r1;".repeat(80);
    for (start, extra, step, expected) in [
        ("%t", "", "add.u32 %r0, %r0, 32", true),
        ("%t", "", "add.u32 %r3, %r0, 1; mov.u32 %r0, %r3", true),
        ("%b", "", "add.u32 %r0, %r0, 32", false),
        ("%t", "", "add.u32 %r0, %r0, %b", false),
        ("%t", "", "shl.b32 %r0, %r0, 1", false),
        ("%t", ".pragma \"nounroll\";", "add.u32 %r0, %r0, 32", false),
        ("%t", "setp.eq.u32 %p1, %r0, %b; @%p1 trap;", "add.u32 %r0, %r0, 32", false),
        ("%t", "red.global.add.u32 [%own], %t;", "add.u32 %r0, %r0, 32", false),
        ("%t", &long, "add.u32 %r0, %r0, 32", false),
    ] {
        let body = format!(
            "mov.u32 %r0, {start}; L: {extra} mad.wide.u32 %d0, %r0, 4, %out; st.global.u32 [%d0], %r2; {step}; \
             setp.lt.u32 %p0, %r0, 200; @%p0 bra L;"
        );
        assert_eq!(causes(&kernel("", &body)), Vec::from_iter(expected.then_some(Cause::UnrolledLoop)), "{body}");
    }
}

fn store_masks(body: &str) -> Vec<u32> {
    run(&kernel("", body), &launch(1, 32)).unwrap().blocks[0]
        .requests(Space::Global, Kind::Store)
        .map(|it| it.mask)
        .collect()
}

#[test]
fn a_path_that_exits_does_not_keep_the_others_apart() {
    let body =
        "setp.lt.u32 %p0, %t, 16; setp.eq.u32 %p1, %t, 20; @%p0 bra JOIN; @%p1 bra OUT; ld.global.u32 %r0, [%own];
                JOIN: st.global.u32 [%own], 1; ret; OUT: st.global.u32 [%own], 2;";
    assert_eq!(store_masks(body), [1 << 20, !(1 << 20)]);
}

#[test]
fn a_loop_with_two_ways_in_runs_every_lane_to_its_end() {
    let body = "and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 1; @%p0 bra B;
                A: add.u32 %r0, %r0, 1; B: add.u32 %r0, %r0, 2; setp.lt.u32 %p1, %r0, %t; @%p1 bra A; st.global.u32 [%own], %r0;";
    assert_eq!(store_masks(body), [u32::MAX]);
    assert_eq!(run(&kernel("", body), &launch(1, 32)).unwrap().buffer::<u32>(0)[..8], [3, 2, 3, 5, 6, 5, 6, 8]);
}

#[test]
fn lanes_on_different_paths_meet_in_one_shuffle() {
    let body =
        "setp.lt.u32 %p0, %t, 16; add.u32 %r1, %t, 100; @%p0 bra LOW; shfl.sync.bfly.b32 %r0, %t, 16, 31, -1; bra DONE;
                LOW: shfl.sync.bfly.b32 %r0, %r1, 16, 31, -1; DONE: st.global.u32 [%own], %r0;";
    assert_eq!(run(&kernel("", body), &launch(1, 32)).unwrap().buffer::<u32>(0)[15..17], [31, 100]);
}

#[test]
fn a_lane_can_wait_for_one_that_comes_after_it() {
    let body =
        "setp.ne.u32 %p0, %t, 0; @%p0 bra GO; WAIT: ld.volatile.global.u32 %r0, [%out+124]; setp.eq.u32 %p1, %r0, 0;
                @%p1 bra WAIT; GO: add.u32 %r0, %r0, %t; st.volatile.global.u32 [%own], %r0;";
    assert_eq!(run(&kernel("", body), &launch(1, 32)).unwrap().buffer::<u32>(0)[..3], [31, 1, 2]);
}

#[test]
fn the_trace_has_kinds_policies_and_syncs() {
    use {Kind::*, Policy::*};
    let body = "ld.global.nc.u32 %r0, [%own]; ld.global.cg.u32 %r0, [%own]; st.global.cs.u32 [%own], %r0; bar.sync 0;
                ld.acquire.gpu.global.u32 %r0, [%own]; atom.global.add.u32 %r1, [%own], 1; atom.global.add.u32 %r2, [%own], 1;
                bar.warp.sync -1; red.global.add.f32 [%own], %r2; atom.add.u32 %r3, [%own], 1; atom.global.cas.b32 %r4, [%own], 0, 1;";
    let run = run(&kernel("", body), &launch(1, 32)).unwrap();
    let (requests, syncs) = &run.blocks[0].warps[0];
    let expected = [
        (Load, ReadOnly),
        (Load, Plain),
        (Store, Plain),
        (Load, Coherent),
        (Reduction, Increment),
        (Atomic, Plain),
        (Reduction, FloatAtomic),
        (Atomic, Plain),
        (Atomic, CompareAndSwap),
    ];
    assert_eq!(requests.iter().map(|it| (it.op.kind, it.op.policy)).collect::<Vec<_>>(), expected);
    let expected =
        [(3, SyncKind::Block), (4, SyncKind::Fence), (4, SyncKind::InvalidateL1), (6, SyncKind::Warp(u32::MAX))];
    assert_eq!(syncs.iter().map(|it| (it.before, it.kind)).collect::<Vec<_>>(), expected);
}

#[test]
fn an_order_within_the_block_keeps_l1_and_can_be_polled() {
    let body = "setp.lt.u32 %p0, %t, 32; @%p0 bra WAIT; st.release.cta.global.u32 [%out], 1; ret;
                WAIT: ld.relaxed.cta.global.u32 %r0, [%out]; setp.eq.u32 %p1, %r0, 0; @%p1 bra WAIT;
                ld.relaxed.gpu.global.u32 %r0, [%out]; st.relaxed.gpu.global.u32 [%own+4], %r0;";
    let run = run(&kernel("", body), &launch(1, 64)).unwrap();
    let mut policies = Vec::from_iter(run.blocks[0].warps[0].0.iter().map(|it| (it.op.kind, it.op.policy)));
    policies.dedup();
    assert_eq!(
        policies,
        [(Kind::Load, Policy::BlockCoherent), (Kind::Load, Policy::Coherent), (Kind::Store, Policy::Coherent)]
    );
}
