//! Refusals, names, fingerprints and the checks on a launch.

use warptally_core::{Dim3, Launch, Memory, Scalar, Value};
use warptally_ptx::{Module, Purpose};

use crate::support::{Suite, kernel, launch, module, read};

#[test]
fn bad_grammar_is_an_error_with_its_line() {
    for (text, expected) in [
        (
            "__global__ void k() {}".to_owned(),
            "k.ptx:1: expected `.version`, with which PTX begins, found `__global__`",
        ),
        (module("", "mov.u32 %r0, 1\nret;"), "k.ptx:3: expected `;`, found `ret`"),
        (module("", "/* mov"), "k.ptx:2: expected an instruction or `}`, found a comment that is never closed"),
        (module("", &"{".repeat(100_000)), "k.ptx:2: braces are nested too deeply"),
    ] {
        assert_eq!(Module::parse(&text, "k.ptx").unwrap_err().to_string(), expected);
    }
}

#[test]
fn what_cannot_run_is_refused_by_name_for_its_kernel_alone() {
    for (body, is_unsupported, expected) in [
        ("tex.1d.v4.f32.s32 {%r0, %r1, %r2, %r3}, [%d0, {%r0}];", true, "uses textures, which"),
        ("vmad.s32.s32.s32 %r0, -%r1.b0, %r2, %r3;", true, "video instructions (`vmad`)"),
        ("ld.global.v4.b64 {%d0, %d1, %d2, %d3}, [%out];", true, "other forms of instructions (`ld.global.v4.b64`)"),
        ("tcgen05.fence::before_thread_sync;", true, "Blackwell's tensor cores (`tcgen05`)"),
        ("mma.sync.aligned.m8n8k32.row.col.s32.s4.s4.s32 {%r0, %r1}, {%r2}, {%r3}, {%r0, %r1};", true, "4-bit"),
        ("cp.async.bulk.prefetch.tensor.3d.L2.global.im2col [%d0, {%r0, %r0, %r0}], {%r1};", true, "im2col copies"),
        ("wgmma.mma_async.sync.aligned.m64n9k16.f32.f16.f16 {%r0}, %d0, %d1, 1;", true, "other forms"),
        ("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0}, %d0, %d1, 1;", false, "expected 4 registers"),
        ("mov.u32 %r0, %pm0;", true, "special registers (`%pm0`)"),
        ("frobnicate.u32 %r0;", false, "`frobnicate.u32` is not an instruction"),
        ("add.u32 %r0, %r1;", false, "takes 3 operands, but has 2"),
        ("add.u32 %r0, %r1, %r9;", false, "`%r9` is not declared"),
        ("bra NOWHERE;", false, "`NOWHERE` is not declared"),
    ] {
        let module = Module::parse(&module(".entry fine() { ret; }", body), "k.ptx").unwrap();
        let error = module.kernel("k").unwrap_err();
        assert!(error.to_string().starts_with("k.ptx:2: ") && error.to_string().contains(expected), "{error}");
        assert_eq!(error.is_unsupported(), is_unsupported, "{error}");
        assert!(module.kernel("fine").is_ok());
    }
}

#[test]
fn a_refusal_lists_all_that_is_missing() {
    let refusal = |text: String| Module::parse(&text, "k.ptx").unwrap().kernel("k").unwrap_err().to_string();
    let mma =
        "mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%r0, %r1}, {%r2, %r2}, {%r3, %r3}, {%r0, %r1}, %r2, 0;";
    let body = format!("\n{mma} {mma}\ndiscard.L2 [%d0], 128; call f, ();");
    assert_eq!(
        refusal(module(
            ".func f() { .reg .b32 w; .reg .b64 t; txq.width.b32 w, [t]; tex.1d.v4.u32.s32 {w, w, w, w}, [t, {w}]; }",
            &body
        )),
        "k.ptx:3: kernel `k` uses sparse products (`mma.sp`), cache control (`discard`) and textures (`txq`), which warptally cannot run"
    );
    // `pair` is never declared, as its declaration is refused. That is not the kernel's fault.
    let body = ".reg .v2 .u32 pair; mov.u32 %r0, pair.x; mov.u32 %r0, %pm1; mov.u64 %d0, %gridid;";
    assert_eq!(
        refusal(module("", body).replace("out) {", "out) .blocksareclusters {")),
        "k.ptx:1: kernel `k` uses other directives (`.blocksareclusters`), vector registers (`pair`) and special \
         registers (`%pm1`, `%gridid`), which warptally cannot run"
    );
}

#[test]
fn cpp_kernels_go_by_any_name_that_is_not_ambiguous() {
    let text =
        ".version 9.0 .entry _ZN5image4blurILi1EEEvPf() {} .entry _ZN5image4blurILi2EEEvPf() {} .entry _Z4copyPf() {}";
    let module = Module::parse(text, "k.ptx").unwrap();
    let found =
        |name| module.kernel(name).map_or_else(|error| error.to_string(), |kernel| kernel.entry_name().to_owned());
    assert_eq!(found("copy"), "_Z4copyPf");
    for name in ["blur<2>", "image::blur<2>", "image::blur<2>(float *)"] {
        assert_eq!(found(name), "_ZN5image4blurILi2EEEvPf");
    }
    assert!(
        found("blur").ends_with("use one of `image::blur<1>(float*)`, `image::blur<2>(float*)`"),
        "{}",
        found("blur")
    );
    assert!(found("cpy").starts_with("k.ptx has no kernel `cpy`; use one of `copy(float*)`"));
}

#[test]
fn a_template_goes_by_its_spelling_in_cpp() {
    let entries = [
        "_Z6reduceIfLj256ELb1EEvPT_",
        "_Z6reduceIfLj256ELb0EEvPT_",
        "_Z6reduceIjLj256ELb0EEvPT_",
        "_Z6reduceImLj256ELb0EEvPT_",
        "_Z6reduceI6__halfLj2ELb0EEvPT_",
        "_Z2enIL4Mode1ELN2ns2OpE1ELln3ELc97ELm7EEvPi",
        "_Z2enIL4Mode0ELN2ns2OpE1ELln3ELc97ELm8EEvPi",
        "_Z2enIL4Mode1ELN2ns2OpE1ELln3ELc97ELm8EEvPi",
        "_Z4packIN2ns1PEJLi1ELi2EEEvPKT_Pi",
        "_ZN12_GLOBAL__N_14anonI1WIPKfEEEvPi",
    ];
    let text = entries.map(|name| format!(".entry {name}() {{}}")).concat();
    let module = Module::parse(&format!(".version 9.0 {text}"), "k.ptx").unwrap();
    for (index, name) in [
        (0, "reduce<float, 256, true>"),
        (0, "reduce<float,0x100u,1>(float *)"),
        (1, "::reduce<float, 256U, false>"),
        (2, "reduce<unsigned, 256, false>"),
        (2, "reduce<std::uint32_t, 256>"),
        (3, "reduce<long unsigned int, 256, false>"),
        (3, "reduce<size_t, 256, false>"),
        (4, "reduce<half, 2, false>"),
        (5, "en<Max, ns::Op::B, -3, 'a', 7>"),
        (6, "en<(Mode)0, Op(1), -3L, 97, 8ul>"),
        (7, "en<1, 1, -3, 'a', 8>"),
        (8, "pack<P, 1, 2>"),
        (9, "anon<W<const float *>>"),
    ] {
        assert_eq!(module.kernel(name).unwrap().entry_name(), entries[index], "{name}");
    }
    let error = |name| module.kernel(name).unwrap_err().to_string();
    for name in ["reduce<float, 256>", "en<Max, B, -3, 'a', 8>"] {
        assert!(error(name).contains("names several kernels"), "{}", error(name));
    }
    for name in
        ["reduce<float, 128, true>", "reduce<int, 256, false>", "reduce<float, N, true>", "anon<W<float*>>", "<'é", ""]
    {
        assert!(error(name).contains("has no kernel"), "{}", error(name));
    }
}

#[test]
fn a_fingerprint_follows_the_code_and_nothing_else() {
    let text = read("ptx/kernels.ptx");
    let fingerprint = |text: &str| Module::parse(text, "k.ptx").unwrap().kernel("recursion").unwrap().fingerprint();
    let renamed = text
        .replace("$L__BB", "$L__X")
        .replace("%rd", "%long")
        .replace("_INTERNAL_", "_OTHER_")
        .replace(".loc\t1 ", ".loc\t1 7");
    assert_eq!(fingerprint(&text), fingerprint(&format!("\n{renamed} .entry extra() {{ ret; }}")));
    assert_ne!(fingerprint(&text), fingerprint(&text.replace("ld.global.u32", "ld.global.cg.u32")));

    let failing = |line| {
        kernel(
            ".extern .func __assertfail(.param .b32 line);",
            &format!("@%p0 bra OK; call __assertfail, ({line}); OK:"),
        )
        .fingerprint()
    };
    assert_eq!(failing(10), failing(11));
    assert_ne!(kernel("", "mov.u32 %r0, %tid.y;").fingerprint(), kernel("", "mov.u32 %r0, %tid.z;").fingerprint());
}

#[test]
fn a_launch_must_fit_its_kernel() {
    let (spill, fitting) = Suite::load("ground-truth").case("spill/256k");
    let error = |kernel: &warptally_ptx::Kernel, mut launch: Launch, change: fn(&mut Launch)| {
        change(&mut launch);
        kernel.bind(&launch, &Memory::new(&launch.buffers), Purpose::Traffic).err().unwrap().to_string()
    };
    let misfit = |change| error(&spill, fitting.clone(), change);
    assert_eq!(
        misfit(|it| it.args.truncate(2)),
        "kernel `spill` takes 3 arguments (.u64, .u64, .u32), but the launch gives 2"
    );
    assert!(misfit(|it| it.args.swap(0, 2)).contains("is of type u32, but the kernel takes `.u64` (8 bytes) there"));
    assert!(misfit(|it| it.args[2].value = Value::Scalar { ty: Scalar::F32, bits: 0 }).contains("is of type f32"));
    assert!(misfit(|it| it.dynamic_shared = 300_000).contains("300000 bytes of shared memory"));
    for (directive, expected) in
        [(".maxntid 32", "at most 32 threads"), (".reqntid 64", "requires the block (64, 1, 1)")]
    {
        let text = module("", "").replace("out) {", &format!("out) {directive} {{"));
        let kernel = Module::parse(&text, "k.ptx").unwrap().kernel("k").unwrap();
        assert!(error(&kernel, launch(1, 64), |it| it.block = Dim3::new(32, 2, 1)).contains(expected));
    }
}

#[test]
fn errors_name_a_cpp_kernel_as_its_source_does() {
    let text = ".version 9.0 .entry _ZN5image4blurILi2EEEvPfi(.param .u64 a, .param .u32 n) { ret; } \
                .entry _Z4tickv() { .reg .b32 %r; mov.u32 %r, %pm0; }";
    let (module, launch) = (Module::parse(text, "k.ptx").unwrap(), launch(1, 32));
    let (blur, memory) = (module.kernel("blur").unwrap(), Memory::new(&launch.buffers));
    let error = blur.bind(&launch, &memory, Purpose::Traffic).err().unwrap().to_string();
    assert!(error.starts_with("kernel `image::blur<2>(float*, int)` takes 2 arguments"), "{error}");
    assert!(module.kernel("tick").unwrap_err().to_string().contains("kernel `tick()` uses"));
}

#[test]
fn variables_that_only_the_host_could_set_are_named() {
    let outside = ".const .u32 stride; .const .u32 given = 4; .const .u32 _ZN3cfg5tableE[8]; .global .u32 flag;";
    for (body, expected) in [
        ("ld.const.u32 %r0, [given];", ""),
        ("ld.const.u32 %r0, [stride]; st.global.u32 [%own], %r0;", "stride"),
        ("mov.u64 %d0, _ZN3cfg5tableE; mad.wide.u32 %d1, %t, 4, %d0; ld.const.u32 %r0, [%d1];", "cfg::table"),
        ("ld.const.u32 %r0, [stride]; cvta.global.u64 %d0, flag; ld.u32 %r1, [%d0];", "flag stride"),
        ("ld.global.u32 %r0, [flag]; mad.wide.u32 %d0, %r0, 4, %out; st.global.u32 [%d0], %t;", "flag"),
        ("st.global.u32 [flag], %t; ld.global.u32 %r0, [flag];", ""),
        ("atom.global.add.u32 %r0, [flag], 1; st.global.u32 [%own], %r0;", ""),
        ("mov.u64 %d0, flag; st.global.u64 [%out], %d0;", ""),
    ] {
        assert_eq!(kernel(outside, body).unset_variables(&launch(1, 32)).join(" "), expected, "{body}");
    }
}

#[test]
fn more_memory_than_ptxas_allows_is_an_error() {
    let error = |text: String| Module::parse(&text, "k.ptx").unwrap().kernel("k").err().map(|error| error.to_string());
    let shared = |bytes| module(&format!(".shared .align 4 .b8 s[{bytes}];"), "st.shared.u32 [s], 1;");
    assert_eq!(error(shared(49152)), None);
    assert!(error(shared(49156)).unwrap().starts_with("k.ptx:1: this kernel has 49156 bytes of static shared memory"));
    assert_eq!(error(shared(65536).replace("sm_90", "sm_90a")), None);
    assert_eq!(error(module("", ".shared .b8 unused[65536];")), None);
    let constant = module(".const .b8 c[65540];", "ld.const.u8 %r0, [c];");
    assert!(error(constant).unwrap().contains("65540 bytes of constant memory, but ptxas allows 65536"));
    assert!(
        error(module("", "").replace("out)", "out, .param .b8 p[32760])"))
            .unwrap()
            .contains("32768 bytes of parameters")
    );
}
