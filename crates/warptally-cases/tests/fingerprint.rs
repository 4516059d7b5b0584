//! Users' recordings depend on these values.

use std::collections::HashSet;

use warptally_cases::{case_file, fingerprint, inputs_fingerprint};
use warptally_core::{Arg, Buffer, CacheState, Dim3, Fill, Launch, Placement, Scalar, Value};
use warptally_ptx::Module;

/// The expected values are those of the first release.
#[test]
fn every_form_of_launch_keeps_its_fingerprint() {
    let kernel = Module::parse(include_str!("../../../testdata/copy.ptx"), "").unwrap().kernel("copy").unwrap();
    let fills = [
        Fill::Random { seed: 7 },
        Fill::Zeros,
        Fill::Below { bound: 9, seed: u64::MAX },
        Fill::Step(-3),
        Fill::Bytes(vec![1, 2, 3].into()),
    ];
    let buffers =
        Scalar::ALL.into_iter().take(12).zip(fills.into_iter().cycle()).zip(0..).map(|((element, fill), len)| Buffer {
            name: format!("é\"\\\n{len}"),
            element,
            len,
            fill,
            upload: len % 2 == 0,
            placement: if len % 3 == 0 { Placement::Host } else { Placement::Device },
        });
    let arg = |value| Arg { name: "a".into(), value };
    let fields = vec![arg(Value::Scalar { ty: Scalar::Bf16, bits: 5 }), arg(Value::Bytes(vec![0, 255]))];
    let launch = Launch {
        kernel: "copy".into(),
        grid: Dim3::new(1, 2, 3),
        block: Dim3::new(4, 5, 6),
        dynamic_shared: 64,
        variables: Vec::new(),
        grouping: Default::default(),
        cache: CacheState::Cold,
        buffers: buffers.collect(),
        args: vec![arg(Value::Pointer { buffer: 1, offset: 8 }), arg(Value::Struct(fields))],
    };
    let found =
        Vec::from_iter(launch.cache_states().map(|cache| fingerprint(&kernel, &Launch { cache, ..launch.clone() })));
    assert_eq!(
        found,
        ["d885b4706344b58d", "7b286fa6e64dbd54", "f28270288e012c84"].map(|launch| format!("882ea47cb2025e54-{launch}"))
    );
}

#[test]
fn variables_alignments_and_fills_each_change_it() {
    let kernel = Module::parse(include_str!("../../../testdata/copy.ptx"), "").unwrap().kernel("copy").unwrap();
    let field = |keys| format!("args = [{{ name = 'p', fields = [{{ name = 'a', len = 4, {keys} }}] }}]");
    let variable = |name, value| format!("variables = [{{ name = '{name}', type = 'u32', value = {value} }}]");
    let fields = [
        "type = 'f32'",
        "type = 'e4m3'",
        "type = 'f32', align = 16",
        "type = 'f32', pointer = false",
        "type = 'f32', fill = { constant = 1 }",
        "type = 'f32', fill = { constant = 2 }",
        "type = 'f32', fill = { range = [0, 1] }",
        "type = 'f32', fill = { range = [0, 2] }",
        "type = 'f32', fill = { normal = [0, 1] }",
        "type = 'f32', fill = { normal = [0, 1], seed = 1 }",
        "type = 'i32', fill = { range = [0, 2] }",
        "type = 'i32', fill = { range = [1, 3] }",
    ];
    let (folder, mut seen) = (tempfile::tempdir().unwrap(), HashSet::new());
    for extra in
        fields.map(field).into_iter().chain([String::new(), variable("v", 1), variable("v", 2), variable("w", 1)])
    {
        let path = folder.path().join("cases.toml");
        std::fs::write(&path, format!("ptx = ''\n[[case]]\nname = 'a'\nkernel = 'k'\ngrid = 1\nblock = 1\n{extra}"))
            .unwrap();
        let launch = case_file::load(&path).unwrap().cases[0].case(&[]).unwrap().launch;
        assert!(seen.insert(fingerprint(&kernel, &launch)) && seen.insert(inputs_fingerprint(&launch)), "{extra}");
    }
}

#[test]
fn clusters_and_each_key_of_a_tensor_map_change_it() {
    let kernel = Module::parse(include_str!("../../../testdata/copy.ptx"), "").unwrap().kernel("copy").unwrap();
    let map = |keys| format!("args = [{{ name = 'a', type = 'f32', len = 4096, tensor_map = {{ {keys} }} }}]");
    let plain = |key| map(format!("dims = [16, 16], box = [8, 8], {key}"));
    let shapes = ["dims = [16, 16], box = [8, 8]", "dims = [16, 17], box = [8, 8]", "dims = [16, 16], box = [8, 9]"];
    let keys = ["strides = [128]", "element_strides = [1, 2]", "swizzle = 64", "l2_promotion = 64", "oob_fill = 'nan'"];
    let groupings =
        ["", "cluster = [2]", "cluster = [1, 2]", "cooperative = true", "cluster = [2]\ncooperative = true"];
    let extras =
        shapes.map(String::from).map(map).into_iter().chain(keys.map(plain)).chain(groupings.map(String::from));
    let (folder, mut seen) = (tempfile::tempdir().unwrap(), Vec::new());
    for extra in extras {
        let path = folder.path().join("cases.toml");
        std::fs::write(
            &path,
            format!("ptx = ''\n[[case]]\nname = 'a'\nkernel = 'k'\ngrid = [2, 2]\nblock = 1\n{extra}"),
        )
        .unwrap();
        let found = fingerprint(&kernel, &case_file::load(&path).unwrap().cases[0].case(&[]).unwrap().launch);
        assert!(!seen.contains(&found), "{extra}");
        seen.push(found);
    }
    assert_eq!([&seen[0], &seen[12]], ["882ea47cb2025e54-d636712d8a18c29d", "882ea47cb2025e54-42626447faec4513"]);
}
