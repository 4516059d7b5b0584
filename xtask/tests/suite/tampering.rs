//! The check can fail: PTX that is not the kernel's, run against the unchanged model.

use std::process::Command;

/// Verifies `case` with the first `from` in its kernel's PTX replaced.
fn verify_with(case: &str, from: &str, to: impl Fn(&str) -> String) -> (Option<i32>, String) {
    let start = crate::PTX.find(&format!(".entry {}(", case.split('/').next().unwrap())).unwrap();
    let line = crate::PTX[start..].lines().find(|line| line.contains(from)).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{}{}", &crate::PTX[..start], crate::PTX[start..].replacen(line, &to(line), 1)))
        .unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_xtask"))
        .args(["verify", "--no-gpu", case, "--ptx"])
        .arg(file.path())
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn untouched_ptx_passes() {
    assert_eq!(verify_with("strided_read/by_2", "mul.wide.u32", str::to_owned).0, Some(0));
}

#[test]
fn a_doubled_stride_fails_and_names_the_counter() {
    // The index wraps at the buffer's 2^18 elements, so that nothing is out of bounds.
    let (code, text) = verify_with("strided_read/by_2", "mul.wide.u32", |line| {
        let index = line.split(", ").nth(1).unwrap();
        format!("shl.b32 {index}, {index}, 1; and.b32 {index}, {index}, 262143; {line}")
    });
    assert_eq!(code, Some(1), "{text}");
    let failure = text.lines().find(|line| line.starts_with("FAILED") && line.contains("teaching.rs:")).expect(&text);
    assert!(
        failure.contains("sectors 32,768 -> 65,536")
            && failure.contains("l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"),
        "{text}"
    );
}

#[test]
fn loads_of_other_bytes_fail_though_every_count_is_the_same() {
    let (code, text) = verify_with("strided_read/by_2", "ld.global", |line| line.replace(']', "+4]"));
    assert!(
        code == Some(1) && text.contains("touch 524,288 bytes that the source's do not, from `src[1]` on"),
        "{text}"
    );
}

#[test]
fn other_arithmetic_fails_on_the_results() {
    let (code, text) = verify_with("vec_add/tiny", "add.rn.f32", |line| line.replace("add.", "sub."));
    assert!(code == Some(1) && text.contains("`c[0]` is "), "{text}");
}

#[test]
fn other_arithmetic_fails_on_the_reference_too() {
    let (code, text) = verify_with("window_sums/ragged", "mul.rn.f32", |line| line.replace("mul.", "add."));
    assert!(code == Some(1) && text.contains("from the reference"), "{text}");
}

#[test]
fn an_instruction_that_cannot_be_run_leaves_the_source_models_checks_on() {
    let texture = |line: &str| format!("{line} tex.1d.v4.f32.s32 {{%r1, %r1, %r1, %r1}}, [%rd1, {{%r1}}];");
    let (code, text) = verify_with("window_sums/ragged", "mul.rn.f32", texture);
    assert!(
        code != Some(0) && text.contains("uses textures") && text.contains("only the source model was run"),
        "{text}"
    );
}
