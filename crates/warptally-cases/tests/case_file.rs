//! Case files as people write them, and get them wrong.

use std::path::Path;

use warptally_cases::case_file;
use warptally_core::{CacheState, Case, Dim3, Fill, Grouping, Scalar, TensorMap, Value};

fn load_in(folder: &Path, text: &str, overrides: &[(&str, i128)]) -> Result<Case, String> {
    let path = folder.join("cases.toml");
    std::fs::write(&path, text).unwrap();
    let case = case_file::load(&path).and_then(|file| file.cases[0].case(overrides));
    case.map_err(|error| error.to_string().replace(&format!("{}/", folder.display()), ""))
}

/// The extra lines start at line 7.
fn with(extra: &str) -> String {
    format!("ptx = \"k.ptx\"\n[[case]]\nname = \"k/a\"\nkernel = \"k\"\ngrid = [2]\nblock = [32, 2]\n{extra}\n")
}

fn load(text: &str) -> Result<Case, String> {
    load_in(tempfile::tempdir().unwrap().path(), text, &[])
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[test]
fn the_ground_truth_loads() {
    let file = case_file::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/ground-truth/cases.toml")).unwrap();
    assert_eq!(file.cases.iter().filter(|case| case.case(&[]).is_ok()).count(), 122);
}

#[test]
fn letter_case_line_ends_and_a_byte_order_mark_change_nothing() {
    let clean = with("cache = \"warm\"\nargs = [{ name = \"a\", type = \"f32\", len = 1000, fill = \"zeros\" }]");
    let messy = clean.replace("warm", "Warm").replace("f32", "F32").replace("zeros", "ZEROS").replace("1000", "1e3");
    let launch = load(&format!("\u{FEFF}# title\n\n{messy}").replace('\n', "\r\n")).unwrap().launch;
    assert_eq!(launch, load(&clean).unwrap().launch);
    assert_eq!((launch.cache, launch.block), (CacheState::Warm, Dim3::new(32, 2, 1)));
}

#[test]
fn structs_offsets_and_aliases_become_pointers() {
    let args = r#"args = [
        { name = "p", fields = [{ name = "a", type = "u16", len = 8, offset = 3 }, { name = "k", type = "i8", value = -1 }] },
        { name = "again", buffer = "a", offset = 8 },
    ]"#;
    let launch = load(&with(args)).unwrap().launch;
    assert_eq!(launch.args[0].value.encode(&|_| 256), [6, 1, 0, 0, 0, 0, 0, 0, 255, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(launch.args[1].value, Value::Pointer { buffer: 0, offset: 16 });
    assert_eq!(launch.buffers.len(), 1);
}

#[test]
fn a_field_can_be_aligned_and_can_be_an_array() {
    let args = r#"args = [{ name = "p", align = 32, fields = [
        { name = "tag", type = "e4m3", value = -1.5 },
        { name = "dims", type = "i16", value = [2, -1], align = 4 },
        { name = "inner", align = 8, fields = [{ name = "x", type = "u8", value = 7 }] },
        { name = "ones", type = "e5m2", len = 3, fill = { constant = 1 }, pointer = false },
    ] }]"#;
    let launch = load(&with(args)).unwrap().launch;
    let expected =
        [[0xBC, 0, 0, 0, 2, 0, 255, 255], [7, 0, 0, 0, 0, 0, 0, 0], [0x3C, 0x3C, 0x3C, 0, 0, 0, 0, 0], [0; 8]];
    assert_eq!((launch.args[0].value.encode(&|_| 0), launch.buffers.len()), (expected.concat(), 0));
}

#[test]
fn a_variable_holds_its_elements_unless_it_is_a_pointer() {
    let text = with(
        r#"params = { n = 3 }
        args = [{ name = "a", type = "u16", len = 8 }]
        variables = [
            { name = "count", type = "u8", value = "2 * n" },
            { name = "table", type = "i8", len = "n", fill = { range = [-2, -1] } },
            { name = "heap", type = "f32", len = 64, pointer = true },
            { name = "alias", buffer = "a", offset = 1 },
        ]"#,
    );
    let launch = load(&text).unwrap().launch;
    let bytes = Vec::from_iter(launch.variables.iter().map(|it| it.value.encode(&|buffer| 100 * buffer as u64)));
    assert_eq!(bytes, [&[6][..], &[254; 3], &100_u64.to_le_bytes(), &2_u64.to_le_bytes()]);
}

#[test]
fn params_can_be_swept() {
    let text = with("params = { n = 100 }\nargs = [{ name = \"n\", type = \"u64\", value = \"2 * n\" }]")
        .replace("[2]", "\"div_ceil(n, 64)\"");
    let folder = tempfile::tempdir().unwrap();
    let launch = load_in(folder.path(), &text, &[("n", 1000)]).unwrap().launch;
    assert_eq!((launch.grid.x, &launch.args[0].value), (16, &Value::Scalar { ty: Scalar::U64, bits: 2000 }));
    assert!(
        load_in(folder.path(), &text, &[("m", 1)])
            .err()
            .unwrap()
            .starts_with("cases.toml:3: the case has no parameter `m`")
    );
}

#[test]
fn inputs_come_from_npy_and_raw_files() {
    let folder = tempfile::tempdir().unwrap();
    let input = |name: &str, contents: &[u8]| {
        std::fs::write(folder.path().join(name), contents).unwrap();
        let text = with(&format!("args = [{{ name = \"a\", type = \"u16\", file = \"{name}\" }}]"));
        load_in(folder.path(), &text, &[]).map(|case| (case.launch.buffers[0].len, case.launch.buffers[0].fill.clone()))
    };
    let expected = Ok((2, Fill::Bytes(vec![1, 0, 2, 0].into())));
    assert_eq!(input("a.bin", &[1, 0, 2, 0]), expected);
    assert_eq!(input("a.NPY", &npy("<u2", "False", "(2, 1)", &[1, 0, 2, 0])), expected);
    assert_eq!(input("a.npy", &npy(">u2", "False", "(2,)", &[0, 1, 0, 2])), expected);
    for (name, contents, cause) in [
        ("a.bin", vec![1, 0, 2], "not a whole number of u16"),
        ("a.csv", b"1,2\n".to_vec(), "only `.npy` files and raw"),
        ("a.npy", npy("<f8", "False", "(1,)", &[0; 8]), "holds `<f8`, not u16"),
        ("a.npy", npy("<u2", "True", "(2, 2)", &[0; 8]), "Fortran order"),
        ("a.npy", npy("<u2", "False", "(4,)", &[0; 6]), "promises 8 bytes"),
    ] {
        let error = input(name, &contents).unwrap_err();
        assert!(error.starts_with("cases.toml:7: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn mistakes_are_named_with_their_line() {
    let arg = |keys: &str| with(&format!("args = [\n{{ name = \"a\", {keys} }}]"));
    for (text, expected) in [
        (with("cach = \"warm\""), "cases.toml:7: unknown field `cach`"),
        (with("cache = \"hot\""), "cases.toml:7: `hot` is not known here; write one of cold, warm, uploaded"),
        (with("cache = \"uploaded\""), "cases.toml:7: the cache is `uploaded`, but no buffer is"),
        (with("").replace("[32, 2]", "[64, 32]"), "cases.toml:6: the block (64, 32, 1) is too large"),
        (with("").replace("[2]", "[0]"), "cases.toml:5: the grid (0, 1, 1) is empty"),
        (with("").replace("[2]", "[1, 1, 1, 1]"), "cases.toml:5: give one to three numbers"),
        (with("") + &with("")[13..], "cases.toml:10: the case on line 3 is named `k/a` too"),
        (format!("version = 2\n{}", with("")), "cases.toml:1: this warptally reads this file up to version 1, not 2"),
        ("ptx = \"k.ptx\"".into(), "cases.toml:1: there is no case"),
        (arg("type = \"u8\", value = 256"), "cases.toml:8: 256 does not fit here; give a number from 0 to 255"),
        (arg("type = \"u32\", value = 1.5"), "cases.toml:8: expected a whole number, not 1.5"),
        (
            arg("type = \"u32\", value = 1, len = 1"),
            "cases.toml:8: `a` is a number, as it has a `value`, so remove its `len`",
        ),
        (arg("type = \"u32\""), "cases.toml:8: `a` needs a `value`"),
        (
            arg("type = \"f64\", len = \"1 << 62\""),
            "cases.toml:8: buffer `a` takes the launch past the limit of 256 GiB",
        ),
        (
            arg("type = \"u32\", len = 4, fill = { below = 0 }"),
            "cases.toml:8: buffer `a` is to be filled with numbers below 0",
        ),
        (arg("type = \"u32\", len = 4, fill = { belwo = 3 }"), "cases.toml:8: a fill is"),
        (arg("type = 'u32', len = 4, fill = { constant = 1, seed = 1 }"), "cases.toml:8: a fill is"),
        (arg("type = 'u32', len = 4, fill = { range = 3 }"), "cases.toml:8: a fill is"),
        (arg("type = 'u8', len = 4, fill = { constant = -1 }"), "cases.toml:8: -1 does not fit here"),
        (
            arg("type = 'u8', len = 4, fill = { range = [5, 5] }"),
            "cases.toml:8: 5 does not fit here; give a number from 6 to 256",
        ),
        (arg("type = 'f32', len = 4, fill = { range = [0, nan] }"), "cases.toml:8: a `range` takes two finite numbers"),
        (arg("type = 'f32', len = 4, fill = { normal = [0, -1] }"), "cases.toml:8: `normal` takes a finite mean"),
        (arg("type = 'u32', len = 4, align = 16"), "cases.toml:8: `a` is neither a struct nor a field"),
        (
            arg("align = 2, fields = [{ name = 'x', type = 'u32', value = 1 }]"),
            "cases.toml:8: the `align` of `a` must be a power of two, and at least 4",
        ),
        (
            arg("type = 'u32', len = 4, offset = 1").replace("args", "variables"),
            "cases.toml:8: `a` is an array unless it has `pointer = true`",
        ),
        (
            arg("type = 'u32', len = 4, fill = { below = 0 }").replace("args", "variables"),
            "cases.toml:8: buffer `a` is to be filled",
        ),
        (
            arg("fields = [{ name = 'x', type = 'f64', len = '1 << 62', pointer = false }]"),
            "cases.toml:8: buffer `x` takes the launch past",
        ),
        (arg("type = \"u32\", len = 4, offset = 5"), "cases.toml:8: 5 does not fit here"),
    ] {
        let error = load(&text).err().unwrap();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_tensor_map_can_be_an_argument_a_field_or_a_variable() {
    let text = r#"params = { k = 96 }
        cluster = [2]
        cooperative = true
        args = [
          { name = "a", type = "f16", len = 4096, tensor_map = { dims = ["k", 8, 2], box = [64, 4, 1], swizzle = 128 } },
          { name = "p", fields = [
            { name = "tag", type = "u8", value = 1 },
            { name = "m", buffer = "a", offset = 8, tensor_map = { dims = [8, 2], strides = [64], box = [8, 2], element_strides = [1, 2], l2_promotion = 256, oob_fill = "NaN" } },
          ] },
        ]
        variables = [{ name = "v", type = "u8", len = 16, tensor_map = { dims = [16], box = [16] } }]"#;
    let launch = load(&with(text)).unwrap().launch;
    assert_eq!(launch.grouping, Grouping { cluster: Some(Dim3::new(2, 1, 1)), is_cooperative: true });
    let dense = TensorMap {
        element: Scalar::F16,
        dims: vec![96, 8, 2],
        strides: vec![192, 1536],
        box_dims: vec![64, 4, 1],
        element_strides: vec![1; 3],
        swizzle: 128,
        l2_promotion: 0,
        fills_nan: false,
    };
    assert_eq!(launch.args[0].value, Value::TensorMap { buffer: 0, offset: 0, map: Box::new(dense) });
    let field = &launch.args[1].fields()[1];
    let Value::TensorMap { buffer: 0, offset: 16, map } = field.value else { panic!("{:?}", field.value) };
    assert_eq!((&field.bytes, &map.strides[..], &map.element_strides[..]), (&(64..192), &[64][..], &[1, 2][..]));
    assert_eq!((map.l2_promotion, map.fills_nan), (256, true));
    assert!(matches!(launch.variables[0].value, Value::TensorMap { buffer: 1, .. }));
}

#[test]
fn each_rule_of_tensor_maps_and_clusters_is_named_with_its_line() {
    let arg = |keys: &str| with(&format!("args = [\n{{ name = 'a', {keys} }}]"));
    let map = |keys: &str| arg(&format!("type = 'f16', len = 4096, tensor_map = {{ {keys} }}"));
    let square = |key: &str| map(&format!("dims = [64, 64], box = [32, 8], {key}"));
    let row = |keys: &str, more: &str| arg(&format!("{keys}, tensor_map = {{ dims = [16], box = [16]{more} }}"));
    for (text, line, expected) in [
        (map("dims = [], box = []"), 8, "`a` is invalid: a tensor has 1 to 5 dimensions, but `dims` has 0"),
        (map("dims = [8, 1, 1, 1, 1, 1], box = [8]"), 8, "`dims` has 6"),
        (map("dims = [64, 64], box = [8]"), 8, "`box` has 1 numbers, but 2 dimensions need 2"),
        (map("dims = [64, 0], box = [8, 8]"), 8, "each of `dims` must be 1 to 2^32"),
        (map("dims = [8, '1 << 63', 8], box = [8, 8, 8]"), 8, "each of `dims` must be 1 to 2^32"),
        (map("dims = [64, 64], box = [8, 257]"), 8, "each side of `box` must be 1 to 256"),
        (map("dims = [64, 64], box = [4, 8]"), 8, "rows have 8 bytes, which must be a multiple of 16"),
        (map("dims = [60, 64], box = [8, 8]"), 8, "a stride of 120 bytes must be a multiple of 16"),
        (map("dims = [64, 65], box = [8, 8]"), 8, "it needs 4160 elements of `a`, which has 4096; raise its `len`"),
        (map("dims = [64, -1], box = [8, 8]"), 8, "-1 does not fit here"),
        (map("dims = [64, 64]"), 8, "missing field `box`"),
        (square("strides = [2, 128]"), 8, "`strides` has 2 numbers, but 2 dimensions need 1"),
        (square("strides = ['1 << 40']"), 8, "below 2^40"),
        (square("element_strides = [1, 9]"), 8, "each of `element_strides` must be 1 to 8"),
        (square("swizzle = 16"), 8, "`swizzle` is 0, 32, 64 or 128, not 16"),
        (square("swizzle = 32"), 8, "more than the swizzle's 32; narrow the box"),
        (square("l2_promotion = 32"), 8, "`l2_promotion` is 0, 64, 128 or 256"),
        (square("oob_fill = 'one'"), 8, "write one of zero, nan"),
        (square("swizle = 128"), 8, "unknown field `swizle`"),
        (row("type = 'u32', len = 16", ", oob_fill = 'nan'"), 8, "floats load as NaN"),
        (row("type = 'f16', len = 64, offset = 4", ""), 8, "its `offset` of 4 must be a multiple of 8"),
        (row("type = 'f16', len = 16, offset = 8", ""), 8, "it needs 24 elements"),
        (row("type = 'u64', value = 0", ""), 8, "remove its `tensor_map`"),
        (row("type = 'u8', len = 16, pointer = false", ""), 8, "remove its `tensor_map`"),
        (arg("type = 'u8', len = 16, tensor_map = true"), 8, "expected a table such as `{ dims ="),
        (with("cluster = [0]"), 7, "the cluster (0, 1, 1) is empty"),
        (with("cluster = [4, 8]"), 7, "a cluster has at most 16 blocks"),
        (with("cluster = [4]"), 7, "round each side of the grid up"),
        (with("cluster = [1, 1, 1, 1]"), 7, "give one to three numbers"),
        (with("cooperative = 1"), 7, "expected a boolean"),
    ] {
        let error = load(&text).err().expect(expected);
        assert!(error.starts_with(&format!("cases.toml:{line}: ")) && error.contains(expected), "{error}");
    }
}
