//! What the model's figures alone give.

use warptally_core::{CacheState, Finding, Kind, Placement, Space, Verdict};
use warptally_explain::findings;

use crate::{Kernel, ids};

const N: u32 = 1 << 18;

/// The findings, after checking that they close every buffer's account.
fn explain(kernel: Kernel) -> Vec<Finding> {
    let predicted = kernel.predict();
    let found = findings(&predicted.evidence());
    for (buffer, traffic) in predicted.launch.buffers.iter().zip(&predicted.prediction.buffers) {
        let own = || found.iter().filter(|finding| finding.buffer.as_ref() == Some(&buffer.name));
        let read = traffic.needed_read_bytes as i64 + own().map(|finding| finding.dram_read).sum::<i64>();
        let written = traffic.needed_write_bytes as i64 + own().map(|finding| finding.dram_write).sum::<i64>();
        assert_eq!([read, written], [traffic.dram_read_bytes, traffic.dram_write_bytes].map(|it| it.expected as i64));
    }
    for finding in found.iter().filter(|finding| finding.verdict != Verdict::Expected) {
        assert_eq!(finding.advice.is_empty(), finding.remedy.is_none(), "{finding}");
        assert!(finding.verdict == Verdict::Open || finding.remedy.is_some(), "{finding}");
    }
    found
}

fn faults(kernel: Kernel) -> Vec<&'static str> {
    ids(&explain(kernel), Verdict::Fix)
}

fn scatter(i: u64) -> u64 {
    (i ^ i >> 3).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 32
}

#[test]
fn clean_kernels_have_nothing_to_fix() {
    let ragged = |n: u32| {
        let index = move |i| (i < u64::from(n)).then_some(i);
        Kernel::new(n).load(index).store(index)
    };
    let interior = |width: u64, shift: i64| {
        move |i: u64| (i >= width && (1..width - 1).contains(&(i % width))).then(|| i.wrapping_add_signed(shift))
    };
    let stencil = |width: u64| {
        let shifts = [0, -1, 1, -(width as i64), width as i64];
        let loads =
            shifts.into_iter().fold(Kernel::new((width * width) as u32), |k, shift| k.load(interior(width, shift)));
        loads.store(interior(width, 0))
    };
    let once_a_block = |i: u64| i.is_multiple_of(256).then_some(i / 256);
    let kernels = [
        ("three elements", ragged(3)),
        ("a ragged end", ragged(100_003)),
        ("a broadcast", Kernel::new(N).load(|i| Some(i / 256)).store(Some)),
        ("two rows broadcast", Kernel::new(N).load(|i| Some(i / 16 % 2 * 64 + i / 32 % 64)).store(Some)),
        ("a small stencil", stencil(64)),
        ("a large stencil", stencil(512)),
        ("partial sums", Kernel::new(N).load(Some).store(once_a_block)),
        (
            "one atomic a block",
            Kernel::new(N).load(Some).with(Space::Global, Kind::Reduction, move |i| once_a_block(i).and(Some(0))),
        ),
        (
            "a shared histogram",
            Kernel::new(N).load(Some).with(Space::Shared, Kind::Reduction, |i| Some(scatter(i) % 256)),
        ),
        ("a padded tile", Kernel::copy(N).with(Space::Shared, Kind::Load, |i| Some(i % 32 * 33))),
    ];
    for (name, kernel) in kernels {
        assert_eq!(faults(kernel), [""; 0], "{name}");
    }
}

#[test]
fn each_fault_gets_its_own_finding() {
    let kernels: [(_, &[&str]); 6] = [
        (Kernel::new(N).load(|i| Some(2 * i)).store(Some), &["uncoalesced"]),
        (Kernel::new(N).load(|i| Some(16 * i)).store(Some), &["overfetch", "uncoalesced"]),
        (Kernel::new(N).load(Some).store(|i| Some(8 * i)), &["partial-write", "uncoalesced"]),
        (Kernel::copy(N).with(Space::Shared, Kind::Load, |i| Some(i % 32 * 32)), &["bank-conflict"]),
        (Kernel::new(N).load(Some).with(Space::Global, Kind::Reduction, |_| Some(0)), &["atomic-contention"]),
        (Kernel::new(1 << 25).load(|i| Some(i % (1 << 24))), &["l2-capacity"]),
    ];
    for (kernel, expected) in kernels {
        assert_eq!(faults(kernel), expected);
    }
    let one_shared_word = Kernel::new(N).load(Some).with(Space::Shared, Kind::Reduction, |_| Some(0));
    assert_eq!(ids(&explain(one_shared_word), Verdict::Open), ["atomic-contention"]);
}

#[test]
fn a_finding_has_its_line_buffer_and_bytes() {
    let found = explain(Kernel::new(N).store(Some).load(|i| Some(16 * i)));
    let of = |id| found.iter().find(|finding| finding.id == id).unwrap();
    let (stride, n) = (of("uncoalesced"), u64::from(N));
    assert_eq!((stride.site.as_ref().unwrap().line, stride.buffer.as_deref()), (2, Some("a")));
    assert_eq!((stride.bytes, stride.dram_read, stride.costs_time), (28 * n, 28 * n as i64, Some(true)));
    assert!(
        stride.evidence.contains("32 sectors a request where 4 would do") && stride.evidence.contains("64 B apart")
    );
    assert_eq!(of("overfetch").bytes, 32 * n);
}

#[test]
fn the_cache_state_and_host_memory_are_no_faults() {
    let (mut warm, mut pinned) = (Kernel::copy(N), Kernel::copy(N));
    warm.launch.cache = CacheState::Warm;
    pinned.launch.buffers[0].placement = Placement::Host;
    assert_eq!(ids(&explain(warm), Verdict::Expected), ["l2-resident", "write-back"]);
    assert_eq!(ids(&explain(pinned), Verdict::Expected), ["host-memory", "write-back"]);
    assert_eq!(ids(&explain(Kernel::copy(1024)), Verdict::Expected), ["below-noise", "write-back"]);
}

/// A warp's worth of each row of 33 elements.
fn odd_rows(i: u64) -> Option<u64> {
    Some(i / 32 * 33 + i % 32)
}

fn only(found: Vec<Finding>, id: &str) -> Finding {
    let [only] = &Vec::from_iter(found.iter().filter(|finding| finding.id == id))[..] else { panic!("{found:#?}") };
    (*only).clone()
}

#[test]
fn only_neighbours_are_called_a_halo() {
    let passes = only(explain(Kernel::new(N).load(odd_rows).load(odd_rows).load(odd_rows)), "misaligned");
    assert!(passes.advice.starts_with("Pad each row of `a` by 28 B, from 132 B to 160 B."), "{passes}");
    let on_one_line = Kernel::new(N).load(|i| odd_rows(i % 4096));
    assert_eq!(only(explain(on_one_line), "misaligned").remedy.unwrap().after, 4 * u64::from(N) / 32);

    let stencils = [
        Kernel::new(N).load(Some).load(|i| Some(i + 1)),
        Kernel::new(N).load(|i| Some(i + 1)).load(|i| Some(i + 3)),
        Kernel::new(N).load(|i| Some(i / 32 * 30 + i % 32)),
    ];
    for stencil in stencils {
        assert_eq!(only(explain(stencil), "halo").verdict, Verdict::Expected);
    }
}

#[test]
fn rows_are_not_blamed_where_there_are_none() {
    let compaction = Kernel::new(N).store(|i| i.is_multiple_of(2).then_some(i / 2 + 1));
    for (kernel, words) in [(compaction, "packed"), (Kernel::new(N).load(|i| Some(i + 1)), "fixed offset")] {
        let told = only(explain(kernel), "misaligned").to_string();
        assert!(told.contains(words) && !told.contains("row"), "{told}");
    }
}

#[test]
fn l2s_size_is_not_blamed_for_data_that_fits() {
    let mut copy = Kernel::copy(N).predict();
    copy.prediction.buffers[1].ledger.rewritten = 2048;
    let found = findings(&copy.evidence());
    assert_eq!(ids(&found, Verdict::Expected), ["early-eviction", "write-back"]);
    assert_eq!(only(found, "early-eviction").dram_write, 2048);
}

#[test]
fn contention_is_told_in_plain_words() {
    let told = |words: u64| {
        let kernel = Kernel::new(N).with(Space::Global, Kind::Reduction, move |i| Some(i % words));
        only(explain(kernel), "atomic-contention").evidence
    };
    assert!(told(1).starts_with("All 262,144 atomics on `b` land on the same word. L2"));
    assert!(told(64).starts_with("262,144 atomics land on 64 words of `b`, 4,096 a word on average. L2"));
}

#[test]
fn a_remedy_is_to_be_made_only_if_it_pays() {
    let verdict = |ways: u64| {
        let kernel = Kernel::copy(N).with(Space::Shared, Kind::Load, move |i| Some(i % 32 * ways));
        let conflict = only(explain(kernel), "bank-conflict");
        assert_eq!(conflict.remedy.unwrap().after, u64::from(N) / 32);
        conflict.verdict
    };
    // DRAM needs as long for a warp's load as shared memory for eleven wavefronts.
    assert_eq!([2, 8, 16].map(verdict), [Verdict::Expected, Verdict::Open, Verdict::Fix]);
}

#[test]
fn the_larger_saving_comes_first_whatever_its_bytes() {
    let kernel = Kernel::new(N).load(|i| Some(16 * i)).with(Space::Shared, Kind::Load, |i| Some(i % 32 * 32));
    let found = explain(kernel.with(Space::Shared, Kind::Load, |i| Some(i % 32 * 32)));
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.id).take(3)), ["overfetch", "uncoalesced", "bank-conflict"]);
    assert!(found[2].bytes > found[0].bytes && found[2].advice.contains("pays once the other changes are made"));
}

#[test]
fn what_nothing_helps_gets_no_advice() {
    let table = Kernel::new(N).with(Space::Shared, Kind::Load, |i| Some(scatter(i) % 1024));
    let gather = Kernel::new(N).load(|i| Some(scatter(i) % (1 << 26)));
    // One look-up for each thread takes less time than starting its block.
    for (kernel, id, verdict) in [(table, "bank-conflict", Verdict::Expected), (gather, "uncoalesced", Verdict::Open)] {
        let finding = only(explain(kernel), id);
        assert_eq!((finding.verdict, &*finding.advice), (verdict, ""));
        assert!(finding.evidence.contains("follow no stride"), "{finding}");
    }
}
