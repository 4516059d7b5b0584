//! On a machine with a GPU: `cargo test -p warptally-gpu -- --ignored --test-threads 1 on_gpu`.

use std::time::Duration;

use warptally_core::{Buffer, CacheState, Counter, Fill, Launch, Placement, Real, Scalar};
use warptally_gpu::{GpuError, Image, RUNNER, Session, Status, doctor};

use crate::launches::{SM_80_CUBIN, SM_90_CUBIN, buffer, launch, words};

const TEXT: &str = include_str!("on_gpu.ptx");
const PTX: Image = Image::Ptx(TEXT);

fn open() -> Session {
    Session::open(&RUNNER.find(&|_| {}).unwrap()).unwrap()
}

fn increment() -> Launch {
    launch("increment", vec![buffer(34, Fill::Step(1))])
}

#[track_caller]
fn assert_runs(session: &mut Session, launch: &Launch) {
    let expected: Vec<_> = (1..=32).chain([100, 7]).collect();
    assert_eq!(words(&session.run(PTX, launch, &[0]).unwrap()[0]), expected);
}

#[test]
#[ignore = "needs a GPU"]
fn every_run_and_every_pass_starts_from_the_same_data() {
    let (mut session, mut launch) = (open(), increment());
    for (placement, cache) in [(Placement::Device, CacheState::Uploaded), (Placement::Host, CacheState::Cold)] {
        (launch.buffers[0].placement, launch.buffers[0].upload, launch.cache) = (placement, true, cache);
        assert_runs(&mut session, &launch);
        let counters = session.measure(PTX, &launch, 2).unwrap();
        assert_eq!(counters.value(Counter::StoreRequests), Some(3.0));
        assert_eq!(counters.value(Counter::HostReadSectors) > Some(0.0), placement == Placement::Host);
        assert_runs(&mut session, &launch);
    }
    let counts = session.count_each(PTX, &[launch], &[Counter::ReplayOverhead, Counter::LoadSectors]).unwrap();
    assert_eq!(counts, [[(Counter::LoadSectors, 4)].into()]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_cubin_runs_from_the_same_data_or_is_refused() {
    let mut session = open();
    let expected: Vec<_> = (1..=32).chain([100, 7]).collect();
    for (major, cubin) in [(8, Image::Cubin(SM_80_CUBIN)), (9, Image::Cubin(SM_90_CUBIN))] {
        let measured = session.measure(cubin, &increment(), 2);
        if session.gpu().sm / 10 == major {
            assert_eq!(measured.unwrap().value(Counter::StoreRequests), Some(3.0));
            assert_eq!(words(&session.run(cubin, &increment(), &[0]).unwrap()[0]), expected);
        } else {
            assert!(matches!(measured, Err(GpuError::CubinRefused(_))), "{measured:?}");
        }
        assert_runs(&mut session, &increment());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_large_buffer_is_filled_on_the_gpu_as_on_the_cpu() {
    let mut session = open();
    let uniform = Fill::Uniform { low: Real::new(-1.5), high: Real::new(300.0), seed: 6 };
    for (element, fill) in
        [(Scalar::U32, Fill::Step(1)), (Scalar::Bf16, uniform), (Scalar::F16, Fill::Random { seed: 1 })]
    {
        let large = Buffer { element, ..buffer((260 << 20) / element.size() as u64, fill) };
        let mut expected = vec![0; large.bytes() as usize];
        large.fill.write(element, 0, &mut expected);
        let launch = launch("increment", vec![large]);
        assert_eq!(session.measure(PTX, &launch, 2).unwrap().value(Counter::LoadRequests), Some(1.0));
        let found = session.run(PTX, &launch, &[0]).unwrap().remove(0);
        let wrong = (256..found.len()).find(|&at| found[at] != expected[at]);
        assert_eq!(wrong.map(|at| (element, at, found[at], expected[at])), None);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_bad_case_costs_only_itself() {
    let mut session = open();
    let mut fails = |image: Image, launch: &Launch| {
        let error = session.measure(image, launch, 1).unwrap_err();
        println!("{error}");
        assert_runs(&mut session, &increment());
        error
    };
    let named = |kernel: &str| Launch { kernel: kernel.to_owned(), ..increment() };
    assert!(matches!(fails(PTX, &named("write_to_null")), GpuError::Fault(_)));
    assert!(matches!(fails(PTX, &named("panic")), GpuError::Fault(_)));
    assert!(matches!(fails(PTX, &Launch { dynamic_shared: 1 << 20, ..increment() }), GpuError::LaunchRefused(_)));
    let error = fails(Image::Ptx(&TEXT.replace("trap", "trip")), &increment());
    assert!(matches!(error, GpuError::PtxRejected(log) if log.contains("line 42")));
}

#[test]
#[ignore = "needs a GPU"]
fn a_full_gpu_is_out_of_memory() {
    let largest = launch("increment", vec![buffer(4 << 30, Fill::Zeros)]);
    let mut holders = Vec::new();
    let (mut session, error) = loop {
        let mut session = open();
        match session.run(PTX, &largest, &[]) {
            Ok(_) => holders.push(session),
            Err(error) => break (session, error),
        }
    };
    println!("{error}");
    assert!(matches!(error, GpuError::OutOfMemory(_)));
    drop(holders);
    assert_runs(&mut session, &increment());
}

#[test]
#[ignore = "needs a GPU"]
fn doctor_finds_nothing_missing() {
    let checks = doctor(&|_| {});
    println!("{checks:?}");
    assert!(checks.iter().all(|check| matches!(check.status, Status::Ok | Status::Warning)));
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_past_the_time_limit_is_stopped() {
    let mut session = open();
    session.set_time_limit(Duration::from_secs(1));
    let error = session.run(PTX, &Launch { kernel: "wait_four_seconds".to_owned(), ..increment() }, &[]).unwrap_err();
    println!("{error}");
    assert!(matches!(error, GpuError::TimedOut(_)));
    assert_runs(&mut session, &increment());
}
