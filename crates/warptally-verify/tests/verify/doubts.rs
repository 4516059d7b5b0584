//! Each doubt allows a reading at its bound, and not one past it.

use std::rc::Rc;

use warptally_cases::{Entry, Recordings, Suite, case_file};
use warptally_core::Counter::{self, *};
use warptally_core::{Cause, Profiler, Reading, Readings, Resources};
use warptally_judge::{Judgement, Status, judge};
use warptally_model::Profile;
use warptally_verify::{Modelled, Request};

use crate::{suite, words};

const STORE: &str = "st.global.u32 [%dst], %r1;";
const COPY: &str = "ld.global.u32 %r1, [%src]; st.global.u32 [%dst], %r1;";
const MIB: u64 = 1 << 20;

/// A kernel's model, and readings that are as it expects until a test changes them.
#[derive(Clone)]
struct Trial {
    modelled: Modelled,
    readings: Readings,
}

impl Trial {
    /// One warp.
    fn of(outside: &str, body: &str) -> Self {
        Self::launched(outside, body, "grid = 1\nblock = 32")
    }

    fn launched(outside: &str, body: &str, launch: &str) -> Self {
        let suite = suite(&crate::kernel(outside, body), &format!("{launch}\n{}", words("u32", 1 << 24)));
        let profile = Rc::new(Profile::reference());
        let modelled = warptally_verify::model(&suite, &suite.entries[0], &profile, Request::default()).unwrap();
        let expected =
            modelled.prediction.counters.iter().map(|(&it, model)| (it, Reading::exact(model.expected as f64)));
        Self { readings: Readings { resources: Some(Resources::default()), ..expected.collect() }, modelled }
    }

    fn with(&self, changes: &[(Counter, u64)]) -> Self {
        let mut trial = self.clone();
        changes.iter().for_each(|&(counter, value)| trial.readings.insert(counter, Reading::exact(value as f64)));
        trial
    }

    fn with_local_bytes(mut self, local: u32) -> Self {
        self.readings.resources = Some(Resources { local, ..Resources::default() });
        self
    }

    fn range(&self, counter: Counter) -> (u64, u64) {
        let estimate = self.modelled.prediction.counters[&counter];
        (estimate.low, estimate.high)
    }

    fn judge(&self) -> Judgement {
        judge(&self.modelled.prediction, Some(&self.modelled.profile), &self.readings)
    }

    #[track_caller]
    fn assert_differs(&self, counter: Counter) {
        let judgement = self.judge();
        assert_eq!(judgement.counters[&counter].status, Status::Differs, "{:#?}", judgement.counters[&counter]);
    }

    /// `cause` is needed to allow `bound`, and nothing allows one more in the same direction.
    #[track_caller]
    fn assert_bound(&self, cause: Cause, counter: Counter, bound: u64) {
        let judgement = self.with(&[(counter, bound)]).judge();
        let comparison = &judgement.counters[&counter];
        assert_eq!(judgement.differing().collect::<Vec<_>>(), [], "{:#?}", self.modelled.prediction.doubts);
        assert_eq!(comparison.allowances.last().map(|it| it.cause), Some(cause), "{comparison:#?}");
        let mut used = judgement.doubts_used().into_iter();
        assert!(used.any(|(doubt, bounds)| doubt.contains(cause.words()) && bounds.concat().contains(counter.name())));
        let past = if comparison.gap > 0.0 { bound + 1 } else { bound - 1 };
        self.with(&[(counter, past)]).assert_differs(counter);
    }
}

#[test]
fn lanes_that_do_not_reconverge_make_a_request_and_a_sector_each() {
    let call = ".func f() { ret; } .func g() { ret; }";
    let recursive = ".func f(.param .u32 n) { .reg .u32 %n; .reg .pred %q; ld.param.u32 %n, [n]; setp.eq.u32 %q, %n, 0; \
                     @%q ret; sub.u32 %n, %n, 1; { .param .u32 a; st.param.u32 [a], %n; call f, (a); } ret; }";
    let (count, long) = ("add.u32 %r0, %r0, 1;", "mul.lo.u32 %r1, %r1, %r1; add.u32 %r1, %r1, %t;");
    for (cause, outside, body) in [
        (
            Cause::IndirectCall,
            call,
            format!("mov.u64 %d0, f; mov.u64 %d1, g; P: .callprototype _ (); call %d0, P; {STORE}"),
        ),
        (Cause::Recursion, recursive, format!("{{ .param .u32 a; st.param.u32 [a], %t; call f, (a); }} {STORE}")),
        (
            Cause::LoopExits,
            "",
            format!(
                "L: {count} setp.eq.u32 %p0, %r0, 99; @%p0 bra X; setp.lt.u32 %p1, %r0, 3; @%p1 bra L; {long} {STORE} ret; X: {STORE}"
            ),
        ),
        (
            Cause::LoopEntries,
            "",
            format!(
                "setp.lt.u32 %p0, %t, 5; @%p0 bra M; L: {long} M: {count} setp.lt.u32 %p1, %r0, 3; @%p1 bra L; {STORE}"
            ),
        ),
        (
            Cause::UnrolledLoop,
            "",
            format!("mov.u32 %r0, %t; L: {STORE} add.u32 %r0, %r0, 32; setp.lt.u32 %p0, %r0, 32; @%p0 bra L;"),
        ),
    ] {
        let trial = Trial::of(outside, &format!("ld.global.u32 %r1, [%src]; {body}"));
        trial.with(&[(StoreSectors, 32)]).assert_bound(cause, StoreRequests, 32);
        trial.assert_bound(cause, StoreSectors, 32);
        trial.with(&[(LoadSectors, 5)]).assert_differs(LoadSectors);

        // Only the sectors that L1 was seen to add can reach L2.
        let (_, high) = trial.range(L2WriteSectors);
        trial.with(&[(StoreSectors, 14)]).assert_bound(cause, L2WriteSectors, high + 10);
        trial.with(&[(L2WriteSectors, high + 1)]).assert_differs(L2WriteSectors);
    }
}

#[test]
fn a_barrier_gathers_the_lanes_again() {
    let body = format!("mov.u64 %d0, f; P: .callprototype _ (); call %d0, P; bar.sync 0; {STORE}");
    Trial::of(".func f() { ret; }", &body).with(&[(StoreSectors, 5)]).assert_differs(StoreSectors);
}

#[test]
fn a_load_that_ptxas_may_move_only_lowers_its_own_site() {
    let sunk = "setp.gt.u32 %p0, %t, 5; @%p0 st.global.u32 [%dst+128], %r2;";
    for (cause, rest) in [(Cause::UnusedLoad, ""), (Cause::SunkLoad, sunk)] {
        let trial = Trial::of("", &format!("{COPY} ld.global.u32 %r2, [%src+128]; {rest}"));
        trial.with(&[(LoadRequests, 1)]).assert_bound(cause, LoadSectors, 4);
        trial.with(&[(LoadSectors, 4)]).assert_bound(cause, LoadRequests, 1);
        trial.with(&[(LoadSectors, 9)]).assert_differs(LoadSectors);
    }
}

#[test]
fn fewer_reads_leave_at_most_as_many_more_writes_for_the_drain() {
    let trial = Trial::launched("", &format!("ld.global.u32 %r2, [%src]; {STORE}"), "grid = 65536\nblock = 256");
    let (requests, sectors) = (trial.range(LoadRequests).0, trial.range(LoadSectors).0);
    let fewer = trial.with(&[(LoadRequests, requests - 8192), (LoadSectors, sectors - 32768)]);
    let fewer = fewer.with(&[(L2ReadSectors, sectors - 32768)]);
    fewer.assert_bound(Cause::UnusedLoad, DramWriteBytes, trial.range(DramWriteBytes).0 - MIB);
    fewer.with(&[(TotalWriteBytes, trial.range(TotalWriteBytes).0 - 1)]).assert_differs(TotalWriteBytes);
}

#[test]
fn a_polling_loop_has_no_upper_bound_but_only_inside_it() {
    let poll = "L: ld.volatile.global.u32 %r2, [%dst+128]; setp.eq.u32 %p0, %r2, 77; @%p0 bra L; bar.warp.sync -1;";
    let outer = format!("O: {STORE} {poll} add.u32 %r0, %r0, 1; setp.lt.u32 %p1, %r0, 2; @%p1 bra O;");
    let polled = Trial::of("", &format!("ld.global.u32 %r1, [%src]; {outer}"));
    let busy = polled.with(&[(LoadRequests, 1 + (1 << 30)), (LoadSectors, 4 + (4 << 30))]);
    assert!(busy.judge().doubts_used()[0].1[0].contains("without limit"));
    busy.assert_bound(Cause::PollingLoop, LoadSectors, 4 + (64 << 30));
    busy.with(&[(StoreSectors, 9)]).assert_differs(StoreSectors);
    let more = 4 + (4 << 30) - polled.range(LoadSectors).1;
    busy.assert_bound(Cause::PollingLoop, L2ReadSectors, busy.range(L2ReadSectors).1 + 2 * more);
    let past_l1 = busy.with(&[(L2ReadSectors, 1 << 30)]);
    past_l1.assert_bound(Cause::PollingLoop, DramReadBytes, busy.range(DramReadBytes).1 + 64 * MIB);
    // Each request has a sector, though another pass may have polled half as often.
    polled.assert_bound(Cause::PollingLoop, LoadRequests, 1 + 2 * 8);
}

#[test]
fn lanes_that_retry_a_swap_stay_behind_until_a_barrier() {
    let retry = "L: atom.global.cas.b32 %r2, [%src], 77, 0; setp.eq.u32 %p0, %r2, 77; @%p0 bra L;";
    let apart = Trial::of("", &format!("{retry} {STORE}"));
    apart.with(&[(StoreRequests, 32)]).assert_bound(Cause::AtomicOrder, StoreSectors, 32);
    for barrier in ["bar.sync 0;", "bar.warp.sync -1;"] {
        Trial::of("", &format!("{retry} {barrier} {STORE}")).with(&[(StoreSectors, 5)]).assert_differs(StoreSectors);
    }
}

#[test]
fn a_loop_that_only_uses_what_atomics_return_is_not_polling() {
    let ticket = "atom.global.add.u32 %r2, [%src], 1; and.b32 %r3, %r2, 1;";
    let again = "add.u32 %r0, %r0, 1; setp.lt.u32 %p1, %r0, 2; @%p1 bra L;";
    let branching = format!("L: {ticket} setp.eq.u32 %p0, %r3, 2; @%p0 bra SKIP; {STORE} SKIP: {again}");
    let queue = "L: atom.global.add.u32 %r2, [%dst+128], 1; setp.gt.u32 %p0, %r2, 1; @%p0 bra END; \
                 mad.wide.u32 %d0, %r2, 256, %dst; st.global.u32 [%d0], %t; bra L; END:";
    for body in [&branching, queue] {
        Trial::of("", body).assert_bound(Cause::AtomicOrder, StoreSectors, 64);
    }
    let counted = "L: atom.global.cas.b32 %r2, [%dst], 0, 0; setp.ne.u32 %p0, %r2, 0; @%p0 bra SKIP; \
                   add.u32 %r0, %r0, 1; SKIP: setp.lt.u32 %p1, %r0, 2; @%p1 bra L;";
    let doubts = &Trial::of("", counted).modelled.prediction.doubts.list;
    assert_eq!(Vec::from_iter(doubts.iter().map(|doubt| doubt.cause)), [Cause::PollingLoop]);
}

/// A copy of 4 MiB whose loads may be regrouped.
fn regrouped_copy() -> Trial {
    let body = format!("mov.u64 %d0, f; p: .callprototype _ (); call %d0, p; {COPY}");
    Trial::launched(".func f() { ret; }", &body, "grid = 4096\nblock = 256")
}

#[test]
fn dram_is_allowed_only_what_got_past_l1() {
    let trial = regrouped_copy();
    let more = trial.with(&[(LoadSectors, 8 * trial.range(LoadSectors).0)]);
    let at_l2 = more.with(&[(L2ReadSectors, trial.range(L2ReadSectors).0 + 5000)]);
    at_l2.assert_bound(Cause::IndirectCall, DramReadBytes, trial.range(DramReadBytes).1 + 5000 * 64);
    // Other requests still touch the same bytes.
    let fewer = trial.with(&[(LoadSectors, 40_000), (L2ReadSectors, 40_000)]);
    fewer.with(&[(DramReadBytes, trial.range(DramReadBytes).0 - 1)]).assert_differs(DramReadBytes);
}

#[test]
fn a_doubt_reaches_the_caches_in_an_export_that_lacks_its_count_at_l1() {
    let mut trial = Trial::launched("", &format!("ld.global.u32 %r2, [%src]; {STORE}"), "grid = 4096\nblock = 256");
    trial.readings = Readings::default();
    trial.readings.insert(L2ReadSectors, Reading::exact(0.0));
    assert_eq!(trial.judge().counters[&L2ReadSectors].status, Status::Allowed);
    // Nothing shows that this kernel spills.
    trial.with(&[(L2WriteSectors, trial.range(L2WriteSectors).1 + 1)]).assert_differs(L2WriteSectors);
}

#[test]
fn an_exact_count_is_never_too_noisy() {
    let mut trial = Trial::of("", COPY);
    trial.readings.insert(LoadSectors, Reading::of_repeats([400, 4, 400]));
    trial.assert_differs(LoadSectors);
}

/// Real recordings of the kernels that have doubts, with each counter in turn at ten times its range and its value.
#[test]
fn only_local_memory_or_a_polling_loop_covers_a_tenfold_count() {
    let mut covered = Vec::new();
    for folder in ["doubts", "ptx"] {
        let folder = format!("{}/../../testdata/{folder}", env!("CARGO_MANIFEST_DIR"));
        let file = case_file::load(format!("{folder}/cases.toml")).unwrap();
        let recordings = Recordings::load(format!("{folder}/cases.recordings/h100.toml").as_ref()).unwrap().unwrap();
        let ptx = std::fs::read_to_string(file.ptx.as_ref().unwrap()).unwrap();
        let suite = Suite::of_ptx(file.cases.into_iter().map(Entry::File).collect(), &ptx, "k.ptx", "").unwrap();
        for entry in &suite.entries {
            let modelled = warptally_verify::model(&suite, entry, &Rc::new(Profile::reference()), Request::default());
            let trial = Trial { modelled: modelled.unwrap(), readings: recordings.cases[&entry.name()].readings() };
            let passes = |&counter: &Counter| {
                let value = 10 * trial.range(counter).1.max(trial.readings.value(counter).unwrap_or(0.0) as u64).max(1);
                trial.with(&[(counter, value)]).judge().differing().next().is_none()
            };
            let counters = Vec::from_iter(trial.modelled.prediction.counters.keys().copied().filter(passes));
            covered.extend((!counters.is_empty()).then(|| format!("{}: {counters:?}", entry.name())));
        }
    }
    let known = [
        "few_spills: [DramReadBytes, DrainReadBytes]",
        "chained_blocks: [LoadSectors]",
        "flagged_lock: [LoadSectors, StoreSectors, AtomicSectors]",
        "retried_maxima: [AtomicSectors]",
        "gathered_maxima: [AtomicSectors]",
        "recursion: [LocalLoadRequests, LocalStoreRequests, LocalLoadSectors, LocalStoreSectors, L2ReadSectors]",
        "spin_waits: [SharedLoadWavefronts, SharedAtomicWavefronts]",
    ];
    assert_eq!(covered, known);
}

#[test]
fn a_request_through_a_mixed_pointer_may_count_in_either_space() {
    let body = "cvta.local.u64 %d0, own; cvta.global.u64 %d1, %dst; setp.lt.u32 %p0, %t, 24; selp.u64 %d0, %d0, %d1, %p0; \
                st.u32 [%d0], %t;";
    let trial = Trial::of("", &format!(".local .u32 own[4]; {body}")).with_local_bytes(16);
    trial.assert_bound(Cause::MixedPointer, StoreSectors, 32);
    trial.with(&[(StoreRequests, 0)]).assert_bound(Cause::MixedPointer, StoreSectors, 32);
}

#[test]
fn shared_accesses_may_merge_vanish_or_retry() {
    let tile = ".shared .align 16 .u32 tile[256];";
    let start = "mov.u32 %r0, tile; mad.lo.u32 %r0, %t, 4, %r0; st.shared.u32 [%r0], %t; st.shared.u32 [%r0+512], %t; bar.sync 0;";
    let trial = |body: &str| Trial::of(tile, &format!("{start} {body} {STORE}"));
    let walk = "mov.u32 %r0, tile; L: ld.shared.u32 %r2, [%r0]; add.u32 %r1, %r1, %r2; add.u32 %r0, %r0, 4; \
                add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 32; @%p0 bra L;";
    trial(walk).assert_bound(Cause::MergedShared, SharedLoadWavefronts, 8);
    trial(walk).with(&[(SharedLoadWavefronts, 33)]).assert_differs(SharedLoadWavefronts);
    trial(walk).with(&[(SharedStoreWavefronts, 1)]).assert_differs(SharedStoreWavefronts);

    let twice = "ld.shared.u32 %r1, [%r0]; ld.shared.u32 %r2, [%r0]; add.u32 %r1, %r1, %r2;";
    trial(twice).assert_bound(Cause::RedundantShared, SharedLoadWavefronts, 1);

    let add = format!("{start} red.shared.add.f32 [%r0], 0f3F800000;");
    let retried = Trial::launched(tile, &add, "grid = 1\nblock = 64");
    let (once, high) = retried.range(SharedAtomicWavefronts);
    retried.assert_bound(Cause::RetriedAtomic, SharedAtomicWavefronts, high + 63 * once);
}

#[test]
fn a_local_array_may_be_laid_out_otherwise() {
    let trial = Trial::of("", ".local .u32 own[100]; st.local.u32 [own], %t;");
    trial.assert_bound(Cause::LocalArray, LocalStoreSectors, 32);
    // The machine code has the array and no more, so it does not spill.
    trial.with_local_bytes(400).assert_bound(Cause::LocalArray, LocalStoreSectors, 32);
}

#[test]
fn a_spill_adds_at_most_its_own_bytes() {
    let copy = Trial::launched("", COPY, "grid = 4096\nblock = 256");
    let spill = [(LocalStoreRequests, 1000), (LocalStoreSectors, 4000)];
    copy.with(&spill).assert_differs(LocalStoreSectors);

    let spilled = copy.with_local_bytes(8).with(&spill);
    let past_l1 = spilled.with(&[(L2WriteSectors, spilled.range(L2WriteSectors).1 + 4000)]);
    for (counter, added) in [(L2WriteSectors, 4000), (DramReadBytes, 128_000), (TotalWriteBytes, 128_000)] {
        past_l1.assert_bound(Cause::Spill, counter, spilled.range(counter).1 + added);
    }
    let max = 4 * spilled.modelled.prediction.instructions;
    spilled.with(&[(LocalStoreSectors, 4 * max)]).assert_bound(Cause::Spill, LocalStoreRequests, max);
    // One stray sector has no request to have made it.
    spilled.with(&[(LocalLoadSectors, 1)]).assert_differs(LocalLoadSectors);
}

#[test]
fn another_profilers_cache_state_moves_no_more_than_l2_holds() {
    let exported = |launch| {
        let mut trial = Trial::launched("", COPY, launch);
        trial.readings.profiler = Profiler::NsightCompute;
        trial
    };
    let (large, l2) = (exported("grid = 65536\nblock = 256"), 50 * MIB);
    large.assert_bound(Cause::ResidentInputs, DramReadBytes, large.range(DramReadBytes).0 - l2);
    large.assert_bound(Cause::WriteBackTiming, DramWriteBytes, 64 * MIB - l2);
    large.assert_bound(Cause::EarlierWrites, DramWriteBytes, 64 * MIB + l2);
    let warm = exported("grid = 4096\nblock = 256\ncache = 'warm'");
    warm.assert_bound(Cause::FlushedCache, DramReadBytes, warm.range(DramReadBytes).1 + 4 * MIB);
    warm.with(&[(DramReadBytes, 4 * MIB), (LoadSectors, 1)]).assert_differs(DramReadBytes);
}

#[test]
fn a_profilers_jitter_moves_the_sectors_at_l1_and_nothing_else() {
    let own = Trial::launched("", COPY, "grid = 65536\nblock = 256");
    let (requests, sectors) = (own.range(LoadRequests).0, own.range(LoadSectors).0);
    own.with(&[(LoadSectors, sectors - 1)]).assert_differs(LoadSectors);
    let mut exported = own.with(&[]);
    exported.readings.profiler = Profiler::NsightCompute;
    exported.assert_bound(Cause::ProfilerJitter, LoadSectors, sectors - sectors / 200);
    exported.assert_bound(Cause::ProfilerJitter, StoreSectors, sectors + sectors / 200);
    exported.with(&[(LoadRequests, requests - 1)]).assert_differs(LoadRequests);
    let at_l2 = (L2ReadSectors, own.range(L2ReadSectors).1 + 1);
    exported.with(&[(LoadSectors, sectors + 100), at_l2]).assert_differs(L2ReadSectors);
}

#[test]
fn only_copies_that_overwrite_each_other_may_be_dropped() {
    let copy = "cp.async.cg.shared.global [%r1], [%d1], 16;\n";
    let trial = |between: &str| {
        let start = "mov.u32 %r1, tile; mad.lo.u32 %r1, %x2, 16, %r1; mad.wide.u32 %d1, %t, 12, %src;";
        let body = format!("{start}\n{copy}{between}\n{copy}cp.async.wait_all;\n{copy}");
        Trial::launched(".shared .align 16 .b8 tile[512];", &body, "grid = 4096\nblock = 32")
    };
    let (racing, waiting) = (trial(""), trial("cp.async.wait_all;"));
    let sectors = racing.range(LoadSectors).0;
    racing.assert_bound(Cause::OverwrittenCopy, LoadSectors, sectors / 3);
    racing.with(&[(LoadSectors, sectors + 1)]).assert_differs(LoadSectors);
    waiting.with(&[(LoadSectors, sectors - 1)]).assert_differs(LoadSectors);
}

#[test]
fn a_range_that_noise_dominates_does_not_agree() {
    let status = |launch| Trial::launched("", COPY, launch).judge().counters[&TotalWriteBytes].status;
    assert_eq!(
        ["grid = 1024\nblock = 256", "grid = 8192\nblock = 256"].map(status),
        [Status::BelowNoise, Status::Agrees]
    );
}

#[test]
fn a_counter_that_is_read_on_demand_is_missing_only_if_it_should_have_counted() {
    let status = |expected, reading: Option<u64>| {
        let mut trial = Trial::of("", STORE);
        let estimate = warptally_model::Estimate { expected, low: expected, high: expected };
        Rc::make_mut(&mut trial.modelled.prediction).counters.insert(BulkLoadSectors, estimate);
        trial.readings.by_name.remove(BulkLoadSectors.name());
        let trial = trial.with(reading.map(|value| (BulkLoadSectors, value)).as_slice());
        trial.judge().counters.get(&BulkLoadSectors).map(|it| it.status)
    };
    assert_eq!([status(0, None), status(4, None)], [None, Some(Status::Missing)]);
    assert_eq!([status(0, Some(0)), status(0, Some(400))], [Some(Status::Agrees), Some(Status::Differs)]);
}
