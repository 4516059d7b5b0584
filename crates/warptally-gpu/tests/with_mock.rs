//! What a session asks of its runner, and what it makes of the answers.

use std::time::Duration;

use warptally_core::{Arg, CacheState, Counter, Dim3, Fill, Grouping, Launch, Reading, Scalar, TensorMap, Value};
use warptally_gpu::{GpuError, Image, Session};

use crate::launches::{SM_80_CUBIN, SM_90_CUBIN, buffer, launch, map_argument, tensor_map, words};
use crate::mock::{DEVICE_BYTES, LACKING, MAP_BYTE, Mock, PASSES};

const PTX: Image = Image::Ptx("ptx");

fn open(trouble: &str) -> (Mock, Session) {
    let mock = Mock::new(trouble);
    let session = Session::open(&mock.runner()).unwrap();
    (mock, session)
}

fn increment() -> Launch {
    launch("increment", vec![buffer(2, Fill::Bytes(vec![7, 0, 0, 0, 9, 0, 0, 0].into()))])
}

#[track_caller]
fn assert_runs(session: &mut Session) {
    assert_eq!(words(&session.run(PTX, &increment(), &[0]).unwrap()[0]), [8, 9]);
}

#[test]
fn buffers_are_sent_once_and_are_fresh_for_every_run() {
    let (mock, mut session) = open("");
    // Longer than one chunk, and not a multiple of it.
    let len = 300_001;
    let buffers =
        vec![buffer(len, Fill::Step(1)), buffer(len, Fill::Step(1)), buffer(2, Fill::Zeros), buffer(0, Fill::Step(1))];
    for steps in ["open load write write increment", "increment"] {
        let bytes = session.run(PTX, &launch("increment", buffers.clone()), &[3, 2, 1, 0]).unwrap();
        assert_eq!((&bytes[0][..], &bytes[1][..]), (&[][..], &[0; 8][..]));
        assert!(words(&bytes[2]).into_iter().eq(0..len as u32));
        assert!(words(&bytes[3]).into_iter().eq([1].into_iter().chain(1..len as u32)));
        assert_eq!(mock.steps(), steps);
    }
}

#[test]
fn a_variable_is_set_for_its_own_launch_alone() {
    let (_mock, mut session) = open("");
    let mut read = |variables: &[(&str, u64)]| {
        let array =
            |&(name, len): &(&str, u64)| Arg { name: name.into(), value: Value::Array(buffer(len, Fill::Constant(7))) };
        let launch = Launch {
            variables: variables.iter().map(array).collect(),
            ..launch("read_table", vec![buffer(2, Fill::Zeros)])
        };
        session.run(PTX, &launch, &[0]).map(|buffers| words(&buffers[0])).map_err(|error| error.to_string())
    };
    const FIRST: u32 = 0x0101_0101;
    assert_eq!(read(&[("table", 2)]), Ok(vec![7, 7]));
    assert_eq!(read(&[("table", 1)]), Ok(vec![7, FIRST]));
    assert_eq!(read(&[]), Ok(vec![FIRST, FIRST]));
    assert!(read(&[("table", 3)]).unwrap_err().contains("no variable `table` of 12 bytes"));
    assert!(read(&[("chair", 1)]).unwrap_err().contains("no variable `chair`"));
}

#[test]
fn the_driver_makes_a_tensor_map_and_it_lands_in_its_field() {
    let (mock, mut session) = open("");
    let map = TensorMap { element: Scalar::Bf16, swizzle: 64, l2_promotion: 256, fills_nan: true, ..tensor_map() };
    let tag = Arg { name: "tag".into(), value: Value::Scalar { ty: Scalar::U8, bits: 7 } };
    let mut launch = launch("read_last_argument", vec![buffer(48, Fill::Zeros)]);
    launch.args.push(Arg { name: "params".into(), value: Value::Struct(vec![tag, map_argument(map)]) });
    assert_eq!(session.run(PTX, &launch, &[0]).unwrap()[0], [&[7][..], &[0; 63], &[MAP_BYTE; 128]].concat());
    let steps = mock.steps();
    let asked: serde_json::Value =
        serde_json::from_str(steps.split(' ').find_map(|it| it.strip_prefix("map:")).unwrap()).unwrap();
    let expected = serde_json::json!({
        "data_type": 9, "address": 17, "dims": [64, 48], "strides": [512], "box_dims": [16, 8],
        "element_strides": [1, 1], "swizzle": 2, "l2_promotion": 3, "oob_fill": 1,
    });
    assert_eq!(asked, expected);
}

#[test]
fn only_the_kernel_itself_is_launched_in_clusters_or_cooperatively() {
    let (mock, mut session) = open("");
    let grouping = Grouping { cluster: Some(Dim3::new(2, 1, 1)), is_cooperative: true };
    session.measure(PTX, &Launch { grid: Dim3::new(4, 1, 1), grouping, ..increment() }, 1).unwrap();
    assert!(mock.steps().ends_with("[ reset sweep increment:[2,1,1]:cooperative reset sweep ]"));
}

#[test]
fn every_repeat_of_every_pass_starts_from_its_cache_state() {
    let (mock, mut session) = open("");
    let mut launch = increment();
    launch.buffers[0].upload = true;
    session.measure(PTX, &launch, 1).unwrap();
    assert!(mock.steps().starts_with("open load [ reset sweep ] [ reset sweep ] load write"), "a warm-up comes first");
    for (cache, state, first_byte) in
        [(CacheState::Cold, "", 7), (CacheState::Warm, "increment ", 8), (CacheState::Uploaded, "upload ", 7)]
    {
        let counters = session.measure(PTX, &Launch { cache, ..launch.clone() }, 2).unwrap();
        let pass = format!(" [ {}]", format!("reset sweep {state}increment reset sweep ").repeat(2));
        assert_eq!(mock.steps(), format!("increment{}", pass.repeat(PASSES)));
        assert_eq!(counters.get(Counter::DramReadBytes), Some(&Reading::of_repeats([first_byte; 3])));
    }
}

#[test]
fn a_measurement_has_medians_and_the_drain_and_no_counter_that_was_not_given() {
    let (mock, mut session) = open("");
    let measurement = session.measure(PTX, &increment(), 3).unwrap();
    assert_eq!(measurement.get(Counter::Duration), Some(&Reading::of_repeats([30, 10, 500])));
    let dram = [Counter::DramWriteBytes, Counter::DrainWriteBytes, Counter::TotalWriteBytes, Counter::DrainReadBytes];
    assert_eq!(dram.map(|counter| measurement.value(counter)), [100.0, 28.0, 128.0, 64.0].map(Some));
    assert!(!measurement.by_name.contains_key(LACKING) && measurement.get(Counter::HostWriteSectors).is_none());
    assert_eq!((measurement.repeats, measurement.resources.unwrap().local), (3, 8));

    mock.steps();
    session.measure(PTX, &increment(), 11).unwrap();
    assert_eq!(mock.steps().matches("increment").count(), 1 + 11 * PASSES);
}

#[test]
fn extra_counters_are_read_for_their_own_measurement_alone() {
    let (_mock, mut session) = open("");
    for extra in [&Counter::ON_DEMAND[..], &[], &Counter::ON_DEMAND] {
        let readings = session.measure_with(&[(PTX, &increment())], extra, 1).unwrap();
        assert_eq!(Vec::from_iter(Counter::ON_DEMAND.into_iter().filter(|&it| readings.get(it).is_some())), extra);
        assert_eq!(readings.value(Counter::DramReadBytes), Some(7.0));
    }
}

#[test]
fn kernels_run_where_counters_cannot_be_read() {
    let troubles = [
        ("NoCupti", "pip install"),
        ("NoPermission", "may not read"),
        ("CountersBusy", "dcgmi"),
        ("CountersUnsupported", "CUPTI at least as new"),
    ];
    for (trouble, fix) in troubles {
        let (_mock, mut session) = open(trouble);
        let error = session.measure(PTX, &increment(), 1).unwrap_err();
        assert!(error.only_stops_counters() && error.to_string().contains(fix), "{error}");
        assert_runs(&mut session);
    }
}

#[test]
fn a_bad_case_costs_only_itself() {
    let (mock, mut session) = open("");
    let mut fails = |ptx, launch: Launch, limit| {
        session.set_time_limit(limit);
        let error = session.measure(ptx, &launch, 1).unwrap_err();
        session.set_time_limit(Session::DEFAULT_TIME_LIMIT);
        mock.steps();
        assert_runs(&mut session);
        (error, mock.steps().starts_with("open"))
    };
    let named = |kernel: &str| Launch { kernel: kernel.to_owned(), ..increment() };
    let (long, short) = (Duration::MAX, Duration::from_millis(50));
    assert!(matches!(fails(Image::Ptx("nonsense"), increment(), long), (GpuError::PtxRejected(_), false)));
    assert!(matches!(fails(PTX, named("fault"), long), (GpuError::Fault(_), true)));
    assert!(matches!(fails(PTX, named("hang"), short), (GpuError::TimedOut(limit), true) if limit == short));
    assert!(matches!(fails(PTX, named("crash"), long), (GpuError::Runner(why), true) if why.ends_with("last words")));
    let huge = launch("increment", vec![buffer(DEVICE_BYTES, Fill::Zeros)]);
    assert!(matches!(fails(PTX, huge, long), (GpuError::OutOfMemory(_), true)));
}

#[test]
fn a_cubin_is_sent_once_and_its_variables_are_fresh_for_every_run() {
    let (mock, mut session) = open("");
    let count = Launch { kernel: "count".to_owned(), ..increment() };
    for steps in ["open cubin variable:launches write count", "count"] {
        assert_eq!(words(&session.run(Image::Cubin(SM_90_CUBIN), &count, &[0]).unwrap()[0]), [100, 9]);
        assert_eq!(mock.steps(), steps);
    }
    let counters = session.measure(Image::Cubin(SM_90_CUBIN), &increment(), 1).unwrap();
    assert_eq!(counters.value(Counter::DramReadBytes), Some(7.0));
}

#[test]
fn a_refused_cubin_is_not_the_kernels_fault_and_leaves_the_runner_for_the_ptx() {
    let cut = |end| &SM_90_CUBIN[..end];
    for (cubin, sent) in [(SM_80_CUBIN, "cubin "), (cut(0), ""), (cut(1000), ""), (cut(SM_90_CUBIN.len() - 1), "")] {
        let (mock, mut session) = open("");
        mock.steps();
        let error = session.run(Image::Cubin(cubin), &increment(), &[]).unwrap_err();
        assert!(matches!(error, GpuError::CubinRefused(_)) && !error.is_the_kernels(), "{error}");
        assert_runs(&mut session);
        assert_eq!(mock.steps(), format!("{sent}load write increment"));
    }
}

#[test]
fn a_runner_takes_only_so_many_modules() {
    let (mock, mut session) = open("");
    assert_runs(&mut session);
    for module in 2..=65 {
        mock.steps();
        session.run(Image::Ptx(&format!("module {module}")), &increment(), &[]).unwrap();
        assert_eq!(mock.steps(), if module < 65 { "load increment" } else { "open load write increment" });
    }
}

#[test]
fn a_buffer_that_fits_only_once_is_restored_from_the_host() {
    let (mock, mut session) = open("");
    session.check_counters().unwrap();
    let counters = session.measure(PTX, &launch("increment", vec![buffer(3 << 19, Fill::Step(0))]), 2).unwrap();
    assert_eq!(counters.get(Counter::DramReadBytes).unwrap().max, 0.0);
    assert!(mock.steps().ends_with("upload reset sweep increment reset sweep ]"));
}

#[test]
fn a_runner_that_cannot_start_says_why() {
    let error = |trouble| Session::open(&Mock::new(trouble).runner()).err().unwrap();
    assert!(matches!(error("NoDevice"), GpuError::NoDevice(_)));
    assert!(matches!(error("no-library"), GpuError::NoDriver(_)));
    assert!(matches!(error("old"), GpuError::Runner(why) if why.contains("version")));
    assert!(
        matches!(Session::open("no/such/runner".as_ref()), Err(GpuError::Runner(why)) if why.contains("no/such/runner"))
    );
}
