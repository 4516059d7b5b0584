//! What an access asks of the caches, read alike from PTX and from machine code.

use warptally_core::{Executor, FetchHint, Hints, Kind, L1Hint, L2Hint, Memory, Policy, SyncKind};
use warptally_ptx::{Kernel, Purpose};

use crate::oracle::assemble;
use crate::support::{kernel, launch, module, run, run_blocks};

/// As PTX and, if NVIDIA's tools are there, as machine code.
fn both_forms(body: &str) -> impl Iterator<Item = Kernel> {
    let machine = assemble(&(module("", body).replace(".target sm_90 ", "\n.target sm_90\n") + "\n"), 90);
    [kernel("", body)].into_iter().chain(machine.map(|listing| listing.kernel("k").unwrap()))
}

#[test]
fn each_hint_reaches_the_trace() {
    use {FetchHint::*, L1Hint as L1, L2Hint as L2};
    let cases = [
        ("ld.global.u32 %r0, [%own]", L1::Normal, L2::Normal, Piece),
        ("ld.global.cs.u32 %r0, [%own]", L1::EvictFirst, L2::EvictFirst, Piece),
        ("ld.global.lu.u32 %r0, [%own]", L1::NoAllocate, L2::EvictFirst, Piece),
        ("ld.global.nc.L1::no_allocate.L2::128B.u32 %r0, [%own]", L1::NoAllocate, L2::EvictFirst, Line),
        ("ld.global.L1::evict_last.L2::256B.u32 %r0, [%own]", L1::EvictLast, L2::Normal, TwoLines),
        ("ld.global.L2::cache_hint.u32 %r0, [%own], %d1", L1::Normal, L2::EvictFirst, Piece),
        ("ld.global.L1::evict_first.L2::cache_hint.u32 %r0, [%own], %d2", L1::EvictFirst, L2::EvictLast, Piece),
    ];
    for (load, l1, l2, fetch) in cases {
        let body = format!(
            "createpolicy.fractional.L2::evict_first.b64 %d1, 1.0; createpolicy.fractional.L2::evict_last.b64 %d2, 1.0;
             {load}; st.global.u32 [%own+128], %r0;"
        );
        for kernel in both_forms(&body) {
            let run = run(&kernel, &launch(1, 32)).unwrap();
            let hints = Vec::from_iter(run.blocks[0].warps[0].0.iter().map(|it| it.op.hints));
            assert_eq!(hints, [Hints { l1, l2, fetch }, Hints::NONE], "{load}");
        }
    }
}

#[test]
fn a_prefetch_past_the_buffer_is_no_fault() {
    for kernel in both_forms("prefetch.global.L2 [%own+960]; prefetch.global.L2 [%own+4096];") {
        let run = run(&kernel, &launch(1, 32)).unwrap();
        let requests = Vec::from_iter(run.blocks[0].warps[0].0.iter().map(|it| (it.op.policy, it.mask)));
        assert_eq!(requests, [(Policy::Prefetch, 0xFFFF)]);
    }
}

#[test]
fn a_long_loop_of_prefetches_ends_at_the_buffers_end() {
    let body = "mov.u64 %d0, %own; mov.u32 %r0, 0;
                LOOP: prefetch.global.L2 [%d0]; add.u64 %d0, %d0, 128; add.u32 %r0, %r0, 1;
                setp.lt.u32 %p0, %r0, 400000; @%p0 bra LOOP;";
    let run = run_blocks(&kernel("", body), &launch(1, 32), Purpose::Traffic, 0..1).unwrap();
    assert_eq!(run.blocks[0].warps[0].0.len(), 8);
}

#[test]
fn only_a_fence_past_the_block_empties_l1() {
    for (fence, empties) in [("membar.cta", false), ("membar.gl", true), ("fence.acq_rel.sys", true)] {
        for kernel in both_forms(&format!("st.global.u32 [%own], %t; {fence}; st.global.u32 [%own+128], %t;")) {
            let run = run(&kernel, &launch(1, 32)).unwrap();
            assert_eq!(run.blocks[0].warps[0].1.iter().any(|it| it.kind == SyncKind::InvalidateL1), empties, "{fence}");
        }
    }
}

#[test]
fn a_load_that_needs_another_starts_a_burst_of_its_own() {
    let body = "ld.global.u32 %r0, [%own]; ld.global.u32 %r1, [%own+128]; add.u32 %r2, %r0, %r1;
                mad.wide.u32 %d0, %r2, 4, %out; ld.global.u32 %r3, [%d0];
                st.global.u32 [%own], %r3; st.global.u32 [%own+128], %r3;";
    for kernel in both_forms(body) {
        let launch = launch(1, 32);
        let (run, memory) = (run(&kernel, &launch).unwrap(), Memory::new(&launch.buffers));
        let executor = kernel.bind(&launch, &memory, Purpose::Traffic).unwrap();
        let found = Vec::from_iter(run.blocks[0].warps[0].0.iter().map(|it| (it.op.kind, executor.is_prompt(it.site))));
        let [load, store] = [Kind::Load, Kind::Store].map(|kind| move |is_prompt| (kind, Some(is_prompt)));
        assert_eq!(found, [load(false), load(true), load(false), store(false), store(true)]);
    }
}
