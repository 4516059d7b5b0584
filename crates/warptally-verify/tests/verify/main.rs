//! Verdicts on small kernels.

mod doubts;
mod hardware;
mod hazards;

use warptally_cases::{Entry, Suite, case_file};
use warptally_core::Counter;

/// A kernel `k` in which `%t` is the thread's index in the grid, and `%src` and `%dst` point to its own words.
fn kernel(outside: &str, body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_70\n.address_size 64\n{outside}\n.visible .entry k(.param .u64 src, .param .u64 dst) {{
        .reg .b32 %r<4>, %t, %x<3>; .reg .b64 %d<2>, %src, %dst; .reg .pred %p<2>;
        mov.u32 %x0, %ctaid.x; mov.u32 %x1, %ntid.x; mov.u32 %x2, %tid.x; mad.lo.u32 %t, %x0, %x1, %x2;
        ld.param.u64 %src, [src]; ld.param.u64 %dst, [dst]; mad.wide.u32 %src, %t, 4, %src; mad.wide.u32 %dst, %t, 4, %dst;
        {body}
        ret; }}"
    )
}

/// The keys of a case of [`kernel`].
fn words(ty: &str, len: u32) -> String {
    let buffer = |name, fill| format!("{{ name = '{name}', type = '{ty}', len = {len}, fill = {fill} }}");
    format!("kernel = 'k'\nargs = [{}, {}]", buffer("src", "{ seed = 0 }"), buffer("dst", "'zeros'"))
}

/// A suite of one case, named `case`.
fn suite(ptx: &str, keys: &str) -> Suite {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("ptx = ''\n[[case]]\nname = 'case'\n{keys}")).unwrap();
    let entries = case_file::load(&file).unwrap().cases.into_iter().map(Entry::File).collect();
    Suite::of_ptx(entries, ptx, "k.ptx", "cc 1").unwrap()
}

#[test]
fn a_case_that_allows_sampling_runs_fewer_blocks_for_the_same_counts() {
    let predict = |allow: &str| {
        let keys = format!("grid = 131072\nblock = 256\nallow = [{allow}]\n{}", words("u32", 1 << 25));
        let suite = suite(&kernel("", "ld.global.u32 %r1, [%src]; st.global.u32 [%dst], %r1;"), &keys);
        let profile = warptally_model::Profile::reference().into();
        warptally_verify::model(&suite, &suite.entries[0], &profile, Default::default()).unwrap().prediction
    };
    let (whole, sampled) = (predict(""), predict("'sampling'"));
    assert!(!whole.coverage.is_extrapolated() && sampled.coverage.blocks_run < 131072 / 4);
    assert_eq!(whole.counters[&Counter::LoadSectors], sampled.counters[&Counter::LoadSectors]);
}
