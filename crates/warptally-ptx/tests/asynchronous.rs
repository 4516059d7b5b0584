//! Wrong and unusual uses of products, bulk copies, mbarriers and clusters.

use warptally_core::{Cause, FaultKind, Scalar, Value};
use warptally_ptx::{Module, Purpose};

use crate::support::{Suite, causes, kernel, launch, module, run, run_blocks};

fn fault(body: &str, threads: u32) -> String {
    run(&kernel("", body), &launch(1, threads)).err().map_or_else(|| "none".into(), |fault| fault.to_string())
}

#[test]
fn a_loop_that_works_between_tests_of_an_mbarrier_is_no_deadlock() {
    let body = |work| {
        format!(
            ".shared .u64 full; setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [full], 1; bar.sync 0; mov.u32 %r0, 0;
             AGAIN: mbarrier.test_wait.parity.shared.b64 %p1, [full], 0; @%p1 ret; {work}
             add.u32 %r0, %r0, 1; setp.lt.u32 %p2, %r0, 10000; @%p2 bra AGAIN;"
        )
    };
    assert_eq!(fault(&body("st.global.u32 [%own], %r0;"), 64), "none");
    let endless = fault(&body("bra AGAIN;"), 64);
    assert!(endless.contains("deadlock") && endless.contains("of the mbarrier `full`"), "{endless}");
}

#[test]
fn a_warpgroup_has_four_warps() {
    let body = ".shared .align 128 .b8 tile[2048]; mov.u64 %d0, 0;
                wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, %d0, %d0, 1, 1, 1, 0, 0;";
    assert_eq!(fault(body, 128), "none");
    for threads in [32, 96, 160] {
        assert!(fault(body, threads).contains("needs a whole warpgroup"), "{threads}");
    }
}

#[test]
fn wmma_takes_only_its_own_shapes_and_types() {
    for instruction in [
        "wmma.load.a.sync.aligned.row.m8n8k4.f16 {%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7}, [%out];",
        "wmma.load.c.sync.aligned.row.m16n16k16.u8 {%r0, %r1}, [%out];",
        "wmma.mma.sync.aligned.row.col.m32n8k32.f32.f32 {%r0}, {%r0}, {%r0}, {%r0};",
    ] {
        let error = Module::parse(&module("", instruction), "k.ptx").unwrap().kernel("k").unwrap_err();
        assert!(error.to_string().starts_with("k.ptx:2: "), "{error}");
    }
}

/// With a map of the buffer as rows of 16 elements, in place of the pointer to it.
fn tensor_fault(element: Scalar, instruction: &str) -> Option<FaultKind> {
    let ptx = format!(
        ".version 9.0 .target sm_90 .address_size 64 .entry k(.param .align 64 .b8 map[128]) {{ .reg .b64 %d;
         .shared .align 128 .b8 tile[1024]; mov.u64 %d, map; cvta.param.u64 %d, %d; {instruction} ret; }}"
    );
    let (_, product) = Suite::of_file("tensor/products.toml").case("gemm/512");
    let mut launch = launch(1, 1);
    launch.args[0].value = product.args[0].value.clone();
    let Value::TensorMap { map, .. } = &mut launch.args[0].value else { panic!("the first argument is a map") };
    (map.element, map.dims, map.strides, map.box_dims, map.swizzle) = (element, vec![16, 4], vec![64], vec![16, 4], 0);
    run(&Module::parse(&ptx, "k.ptx").unwrap().kernel("k").unwrap(), &launch).err().map(|fault| fault.kind)
}

#[test]
fn a_tensor_reduction_must_fit_the_type_of_its_map() {
    for (operation, element, is_valid) in [
        ("add", Scalar::F16, true),
        ("and", Scalar::U32, true),
        ("and", Scalar::F32, false),
        ("inc", Scalar::F16, false),
        ("add", Scalar::U8, false),
    ] {
        let copy =
            format!("cp.reduce.async.bulk.tensor.2d.global.shared::cta.{operation}.bulk_group [%d, {{0, 0}}], [tile];");
        assert_eq!(
            tensor_fault(element, &copy),
            (!is_valid).then_some(FaultKind::InvalidObject),
            "{operation} {element}"
        );
    }
}

#[test]
fn a_stored_box_may_cross_only_the_far_edges() {
    let store = |corner| format!("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d, {{{corner}}}], [tile];");
    assert_eq!(tensor_fault(Scalar::U32, &store("4, 1")), None);
    assert_eq!(tensor_fault(Scalar::U32, &store("0, -1")), Some(FaultKind::OutOfBounds));
}

#[test]
fn a_missing_cluster_is_named() {
    let body =
        ".shared .u32 s; mov.u32 %r0, s; mapa.shared::cluster.u32 %r0, %r0, 1; ld.shared::cluster.u32 %r1, [%r0];";
    assert!(fault(body, 32).ends_with("rank 1, but the cluster has 1; check the case's `cluster`"));
}

#[test]
fn a_tile_that_steers_only_later_blocks_is_computed_at_the_next_binding() {
    let kernel = kernel(
        "",
        ".shared .u32 index; setp.eq.u32 %p0, %b, 0; @%p0 ret; cp.async.ca.shared.global [index], [%out], 4; cp.async.wait_all;
         ld.shared.u32 %r0, [index]; mad.wide.u32 %d0, %r0, 4, %own;
         mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%r1, %r2, %r3, %r4}, {%t, %t}, {%t}, {%r1, %r2, %r3, %r4};
         st.global.u32 [%d0+128], %r1;",
    );
    let attempt = || run_blocks(&kernel, &launch(2, 32), Purpose::Traffic, 0..2).is_ok();
    assert_eq!([kernel.needs_tiles(), attempt(), kernel.needs_tiles(), attempt()], [false, false, true, true]);
}

#[test]
fn a_look_before_an_atomic_leaves_its_count_to_timing() {
    let body = |looked| {
        format!("ld.global.u32 %r0, [{looked}]; setp.gt.u32 %p0, %t, %r0; @%p0 red.global.max.u32 [%out], %t;")
    };
    assert_eq!(causes(&kernel("", &body("%out"))), [Cause::RacingLoad]);
    assert_eq!(causes(&kernel("", &body("%out+4"))), []);
}
