//! Verdicts on a scripted GPU, which answers as the CPU does unless a test says otherwise.

use std::rc::Rc;

use warptally_cases::{Recording, Recordings, Suite};
use warptally_core::{BlockTrace, CheckId, Counter, Executor, Gpu, Launch, Memory, Reading, Readings, Resources};
use warptally_gpu::{GpuError, Image};
use warptally_model::{Options, Profile};
use warptally_ptx::{Module, Purpose};
use warptally_verify::report::{CaseReport, Outcome, Standing};
use warptally_verify::{Hardware, Instruments, Settings, Strictness, Verifier};

use crate::{kernel, words};

const PTX: &str = include_str!("../../../../testdata/copy.ptx");

fn suite(ptx: &str, blocks: u32) -> Suite {
    let args = r#"[{ name = "src", type = "u32", len = 65536 }, { name = "dst", type = "u32", len = 65536, fill = "zeros" },
        { name = "stride", type = "u32", value = 1 }]"#;
    crate::suite(ptx, &format!("kernel = 'copy'\ngrid = {blocks}\nblock = 256\nargs = {args}"))
}

type Distortion = fn(usize, &mut Readings) -> Result<(), GpuError>;

struct Scripted {
    gpu: Gpu,
    /// Changes the readings of the given attempt, counted from 0.
    distort: Distortion,
    /// The buffer in which it flips the lowest bit of byte 40.
    corrupts: Option<usize>,
    attempts: usize,
}

fn h100(distort: Distortion) -> Scripted {
    let (name, driver) = ("NVIDIA H100 80GB HBM3".into(), "580".into());
    let gpu = Gpu { name, sm: 90, multiprocessors: 132, l2_bytes: 50 << 20, driver, ecc: true };
    Scripted { gpu, distort, corrupts: None, attempts: 0 }
}

fn faithful() -> Scripted {
    h100(|_, _| Ok(()))
}

fn corrupting(buffer: usize) -> Scripted {
    Scripted { corrupts: Some(buffer), ..faithful() }
}

fn on_cpu<T>(ptx: &str, launch: &Launch, work: impl FnOnce(&dyn Executor) -> T) -> (T, Memory) {
    let (kernel, memory) =
        (Module::parse(ptx, "").unwrap().kernel(&launch.kernel).unwrap(), Memory::new(&launch.buffers));
    let value = work(&kernel.bind(launch, &memory, Purpose::Results).unwrap());
    (value, memory)
}

/// Its driver is older than every ptxas.
fn accepted(image: Image<'_>) -> Result<&str, GpuError> {
    match image {
        Image::Ptx(ptx) => Ok(ptx),
        Image::Cubin(_) => Err(GpuError::CubinRefused("it is too new".into())),
    }
}

impl Hardware for Scripted {
    fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    fn run(&mut self, image: Image, launch: &Launch, wanted: &[usize]) -> Result<Vec<Vec<u8>>, GpuError> {
        let (_, mut memory) = on_cpu(accepted(image)?, launch, |executor| {
            let (mut worker, mut trace) = (executor.worker(), BlockTrace::default());
            (0..launch.grid.count())
                .for_each(|block| worker.run_block(launch.grid.position(block), &mut trace).unwrap());
        });
        let mut buffers: Vec<_> = memory.all().into_iter().map(<[u8]>::to_vec).collect();
        self.corrupts.iter().for_each(|&buffer| buffers[buffer][40] ^= 1);
        Ok(wanted.iter().map(|&buffer| buffers[buffer].clone()).collect())
    }

    fn measure(&mut self, steps: &[(Image, &Launch)], extra: &[Counter], repeats: u32) -> Result<Readings, GpuError> {
        let &(image, launch) = steps.last().unwrap();
        let predict = |executor: &dyn Executor| {
            warptally_model::predict(executor, launch, &Profile::reference(), &Options::default())
        };
        let counters = on_cpu(accepted(image)?, launch, predict).0.unwrap().counters.into_iter();
        let counters = counters.filter(|(counter, _)| !Counter::ON_DEMAND.contains(counter) || extra.contains(counter));
        let counters = counters.map(|(counter, model)| (counter, Reading::exact(model.expected as f64)));
        let resources = Some(Resources { registers: 16, ..Resources::default() });
        let mut readings = Readings { repeats, resources, ..counters.collect() };
        self.attempts += 1;
        (self.distort)(self.attempts - 1, &mut readings).map(|()| readings)
    }
}

fn set(readings: &mut Readings, counter: Counter, repeats: [u64; 3]) -> Result<(), GpuError> {
    readings.insert(counter, Reading::of_repeats(repeats));
    Ok(())
}

/// The report, and the new recording if there is one.
type Verified = (CaseReport, Option<Recording>);

fn verify_with(suite: &Suite, recording: Option<&Recording>, gpu: Option<Scripted>, strict: bool) -> Verified {
    let mut recordings = Recordings::default();
    recordings.cases.extend(recording.map(|recording| ("case".into(), recording.clone())));
    let (gpu, profile) = (gpu.map(|gpu| Box::new(gpu) as _), Rc::new(Profile::reference()));
    let instruments = Instruments { gpu, profile, recordings, unmeasured: Outcome::Unsupported };
    let settings = Settings { blesses: true, strictness: Strictness { strict, in_ci: false }, ..Settings::default() };
    let mut verifier = Verifier::new(suite, instruments, Err(String::new()), settings);
    (verifier.verify(&suite.entries[0]).0, verifier.measured.remove("case"))
}

fn verify(gpu: Scripted) -> Verified {
    verify_with(&suite(PTX, 256), None, Some(gpu), false)
}

#[track_caller]
fn assert_verdict((report, _): &Verified, outcome: Outcome, words: &str) {
    let says = report.checks.iter().any(|check| check.outcome == outcome && check.message.contains(words));
    assert!(report.outcome == outcome && says, "{:#?}", report.checks);
}

#[test]
fn agreement_passes_at_the_first_attempt() {
    let verified = verify(faithful());
    assert_verdict(&verified, Outcome::Passed, "17 measured counters agree with the model, and 7 are below the noise");
    let (report, recording) = verified;
    assert_eq!(
        (recording.unwrap().attempts, report.counters[Counter::LoadSectors.name()].measured),
        (None, Some(8192))
    );
    assert_eq!(report.standing(), Standing::Passed);
}

#[test]
fn one_sector_too_many_fails_after_measuring_again() {
    let verified = verify(h100(|_, it| set(it, Counter::LoadSectors, [8193; 3])));
    assert_verdict(&verified, Outcome::Failed, &format!("{}: expected 8,192, measured 8,193", Counter::LoadSectors));
    assert_eq!(verified.1.unwrap().attempts, Some(3));
}

#[test]
fn passing_noise_is_measured_away_and_said_and_lasting_noise_is_no_verdict() {
    let verified =
        verify(h100(|attempt, it| if attempt == 0 { set(it, Counter::DramWriteBytes, [13 << 20; 3]) } else { Ok(()) }));
    assert_verdict(
        &verified,
        Outcome::Warning,
        "agreed only at measurement 2; the first had dram__bytes_write.sum at 13 MiB",
    );
    assert_verdict(
        &verify_with(&suite(PTX, 256), verified.1.as_ref(), None, true),
        Outcome::Passed,
        "measured 2 times",
    );
    let noisy = h100(|_, it| set(it, Counter::DramWriteBytes, [13 << 20, 0, 20 << 20]));
    assert_verdict(&verify(noisy), Outcome::Unsupported, "too noisy to tell");
}

#[test]
fn a_missing_counter_is_neither_zero_nor_a_pass() {
    let verified = verify(h100(|_, it| {
        it.by_name.remove(Counter::DramWriteBytes.name());
        Ok(())
    }));
    assert_verdict(&verified, Outcome::Unsupported, "the GPU gave no dram__bytes_write.sum");
    assert_eq!(verified.0.counters[Counter::DramWriteBytes.name()].measured, None);
}

#[test]
fn wrong_outputs_faults_rejected_ptx_and_missing_permission_each_have_their_verdict() {
    assert_verdict(&verify(corrupting(1)), Outcome::Failed, "`dst[10]` is ");
    assert_verdict(&verify(h100(|_, _| Err(GpuError::Fault("x".into())))), Outcome::Failed, "faulted");
    assert_verdict(&verify(h100(|_, _| Err(GpuError::PtxRejected("its log".into())))), Outcome::Failed, "its log");
    let refused = verify(h100(|_, _| Err(GpuError::NoPermission("x".into()))));
    assert_verdict(&refused, Outcome::Unsupported, "fix: run as root");
    assert!(refused.1.is_none());
}

#[test]
fn another_gpus_caches_are_not_judged_by_this_profile() {
    let mut gpu = h100(|_, it| set(it, Counter::DramReadBytes, [1 << 30; 3]));
    (gpu.gpu.name, gpu.gpu.multiprocessors) = ("NVIDIA H100 PCIe".into(), 114);
    let verified = verify(gpu);
    assert_verdict(&verified, Outcome::Unsupported, "this GPU has no profile");
    assert!(verified.1.is_none());
}

#[test]
fn a_recording_is_checked_until_the_kernel_or_the_case_changes() {
    let mut recording = verify(faithful()).1.unwrap();
    let moved_down = verify_with(&suite(&format!("\n\n{PTX}"), 256), Some(&recording), None, true);
    assert_verdict(&moved_down, Outcome::Passed, "the very bits");
    let sectors = &moved_down.0.counters[Counter::LoadSectors.name()];
    assert_eq!((sectors.measured, sectors.recorded), (None, Some(8192)));
    for changed in [suite(PTX, 255), suite(&PTX.replace("ld.global", "ld.global.nc"), 256)] {
        assert_verdict(&verify_with(&changed, Some(&recording), None, false), Outcome::NotChecked, "stale");
        for gpu in [None, Some(faithful())] {
            assert_verdict(&verify_with(&changed, Some(&recording), gpu, true), Outcome::Failed, "stale");
        }
    }

    // A median that is not among its own repeats is not noise.
    recording.counters.insert(Counter::StoreRequests.name().into(), [1, 2048, 2048]);
    assert_verdict(
        &verify_with(&suite(PTX, 256), Some(&recording), None, false),
        Outcome::Failed,
        "expected 2,048, recorded 1",
    );
}

#[test]
fn outputs_that_were_wrong_by_another_rule_are_not_judged() {
    let mut wrong = verify(corrupting(1)).1.unwrap();
    assert_verdict(&verify_with(&suite(PTX, 256), Some(&wrong), None, false), Outcome::Failed, "were wrong");
    wrong.outputs_rule = "by a check function".into();
    assert_verdict(&verify_with(&suite(PTX, 256), Some(&wrong), None, false), Outcome::NotChecked, "another rule");
}

#[test]
fn outputs_are_excused_only_where_the_cause_can_reach_them() {
    let race = "st.shared.u32 [cell], %t; ld.shared.u32 %r1, [cell];";
    let ticket =
        "setp.eq.u32 %p1, %t, 0; @%p1 st.shared.u32 [cell], 0; bar.sync 0; atom.shared.add.u32 %r1, [cell], 1;";
    let store = "st.global.u32 [%dst], %r1;";
    let steered = "setp.eq.u32 %p0, %r1, 999; @%p0 bra E; st.global.u32 [%dst], %t; E:";
    let through_memory = "st.local.u32 [own], %r1; ld.local.u32 %r2, [own]; st.global.u32 [%dst], %r2;";
    for (cause, way, why) in [
        (race, store, "a hazard can reach it"),
        (race, through_memory, "a hazard can reach it"),
        (ticket, store, "what atomics return"),
        (ticket, steered, "what atomics return"),
        ("ld.global.u32 %r1, [%src]; ex2.approx.f32 %r1, %r1;", store, "as small as rounding"),
    ] {
        // `src` is written too, with nothing that depends on the cause.
        let body = format!(".local .u32 own; {cause} {way} st.global.u32 [%src], 0f3F800000;");
        let keys = format!("grid = 1\nblock = 32\nallow = ['shared-race']\n{}", words("f32", 32));
        let suite = crate::suite(&kernel(".shared .u32 cell;", &body), &keys);
        let outputs = |buffer| {
            let (report, _) = verify_with(&suite, None, Some(corrupting(buffer)), false);
            report.checks.into_iter().find(|check| check.id == CheckId::GpuResults).unwrap()
        };
        let (unreached, reached) = (outputs(0), outputs(1));
        assert_eq!((unreached.outcome, reached.outcome), (Outcome::Failed, Outcome::NotChecked), "{body}");
        assert!(reached.message.contains(why), "{}", reached.message);
    }
}

#[test]
fn an_output_that_is_mostly_nan_is_named() {
    let verify = |lanes: u32, allow: &str| {
        let body =
            format!("setp.lt.u32 %p0, %t, {lanes}; selp.b32 %r1, 0x7FC00000, 0, %p0; st.global.u32 [%dst], %r1;");
        let suite =
            crate::suite(&kernel("", &body), &format!("grid = 1\nblock = 32\nallow = [{allow}]\n{}", words("f32", 99)));
        verify_with(&suite, None, Some(faithful()), false)
    };
    assert_verdict(&verify(17, ""), Outcome::Warning, "stores NaN in 17 of the 32 elements of `dst`");
    assert_verdict(&verify(16, ""), Outcome::Passed, "");
    assert_verdict(&verify(17, "'nan-output'"), Outcome::Passed, "");
}
