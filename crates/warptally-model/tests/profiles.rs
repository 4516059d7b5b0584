//! Profiles: finding, reading and checking them.

use warptally_core::{CacheState, Counter, Dim3, Gpu, Launch, Resources};
use warptally_model::calibration::{BAND_START, FitError, L2_SHARE, check_family, fit, probes};
use warptally_model::{Options, Profile};

use crate::kernel::{Kernel, MIB};

fn gpu(name: &str, multiprocessors: u32, l2_mib: u64) -> Gpu {
    Gpu { name: name.into(), sm: 90, multiprocessors, l2_bytes: l2_mib * MIB, driver: String::new(), ecc: true }
}

#[test]
fn every_profile_survives_toml() {
    for name in Profile::builtin_names() {
        let profile = Profile::builtin(name).unwrap();
        assert_eq!(profile.measured, name.starts_with('h'));
        assert_eq!(Profile::from_toml(&profile.to_toml()).unwrap(), profile);
    }
}

#[test]
fn a_bad_profile_is_refused_by_field() {
    let good = Profile::builtin("h100").unwrap().to_toml();
    let error = |from, to| Profile::from_toml(&good.replace(from, to)).unwrap_err().to_string();
    assert!(error("version = 1", "version = 2\nnovelty = 1").contains("version 2"));
    assert_eq!(error("l2_partitions = 2", "l2_partitions = 0"), "`l2_partitions` must be 1 or 2");
    assert!(error("fetch_bytes", "fetch").contains("unknown field `fetch`"));
}

#[test]
fn only_the_very_gpu_matches() {
    let name = |gpu| Profile::for_gpu(&gpu).map(|profile| profile.name);
    assert_eq!(name(gpu("NVIDIA H100 80GB HBM3", 132, 50)).as_deref(), Some("h100"));
    assert_eq!(name(gpu("NVIDIA H100 PCIe", 114, 50)), None);
    assert_eq!(name(gpu("NVIDIA H100 80GB HBM3", 60, 25)), None);
    assert_eq!(Profile::for_gpu_name("A100-SXM4-40GB").unwrap().name, "a100-40gb");
    assert!(Profile::for_gpu_name("NVIDIA L40S").is_none());
}

#[test]
fn occupancy_follows_the_tightest_limit() {
    let (profile, launch) = (Profile::builtin("h100").unwrap(), Kernel::copy(MIB).launch);
    let occupancy = |registers, static_shared| {
        let occupancy = profile.occupancy(&launch, Resources { registers, static_shared, local: 0 });
        (occupancy.blocks_per_sm, occupancy.l1_bytes >> 10)
    };
    assert_eq!([occupancy(32, 0), occupancy(33, 0), occupancy(32, 48 << 10)], [(8, 248), (6, 248), (4, 60)]);
    let check = |static_shared| profile.check(&launch, Resources { static_shared, ..Resources::default() });
    assert!(check(227 << 10).is_ok());
    assert!(check(228 << 10).unwrap_err().to_string().contains("at most 232448"));
}

#[test]
fn a_launch_past_the_thread_limit_is_refused() {
    let check = |grid| {
        let launch = Launch { grid, ..Kernel::copy(MIB).launch };
        Profile::builtin("h100").unwrap().check(&launch, Resources::default())
    };
    assert!(check(Dim3::new(1 << 30, 4, 1)).is_ok());
    for grid in [Dim3::new((1 << 30) + 1, 4, 1), Dim3::new(i32::MAX as u32, 65_535, 65_535)] {
        assert!(check(grid).unwrap_err().to_string().contains("at most 2^40"));
    }
}

#[test]
fn an_unmeasured_profile_has_wider_ranges() {
    let measured = Profile::builtin("h100").unwrap();
    let mut unmeasured = measured.clone();
    unmeasured.measured = false;
    let [narrow, wide] = [measured, unmeasured]
        .map(|profile| Kernel::copy(32 * MIB).predict_on(&profile, &Options::default()).unwrap().counters);
    let (exact, sectors) = (narrow[&Counter::LoadSectors].expected, wide[&Counter::LoadSectors]);
    assert_eq!((exact - sectors.low, sectors.high - exact), (105, 105));
    let (narrow, wide) = (narrow[&Counter::DramWriteBytes], wide[&Counter::DramWriteBytes]);
    assert!(wide.low < narrow.low && narrow.high < wide.high);
}

#[test]
fn calibrating_another_architecture_assumes_nothing_seen_only_on_hopper() {
    let hopper = Profile::builtin("h100").unwrap();
    let mut other = hopper.clone();
    other.sm = 100;
    let mut kernel = Kernel::copy(16 * MIB);
    (kernel.launch.cache, kernel.launch.buffers[1].upload) = (CacheState::Uploaded, false);
    let [hopper, other] = [hopper, other].map(|it| kernel.predict_on(&it, &Options::default()).unwrap().counters);
    assert!(!hopper[&Counter::DramReadBytes].holds(0) && other[&Counter::DramReadBytes].holds(0));
    let sectors = 16 * MIB / 32;
    assert!(!hopper[&Counter::LoadSectors].holds(sectors + 1) && other[&Counter::LoadSectors].holds(sectors + 1));
}

/// The file is as version 1 was first written, and must never be edited.
#[test]
fn a_stored_profile_stays_readable() {
    assert_eq!(
        Profile::from_toml(include_str!("../../../testdata/released/v1/profile.toml")).unwrap().l2_useful_bytes,
        54_296_576
    );
}

/// With one partition and with two.
#[test]
fn the_band_that_calibration_reads_is_the_models() {
    for name in ["l4", "h100"] {
        let profile = Profile::builtin(name).unwrap();
        let lost = |share: f64| {
            let bytes = ((share * profile.l2_useful_bytes as f64) as u64).next_multiple_of(1024);
            let prediction = Kernel::reread(bytes).predict_on(&profile, &Options::default()).unwrap();
            prediction.buffers[0].ledger.refetched as f64 / (3 * bytes) as f64
        };
        let start = L2_SHARE * BAND_START[profile.l2_partitions as usize - 1];
        let (before, after) = (lost(0.98 * start), lost(1.02 * start));
        assert!(before < 0.05 && 0.05 < after, "{name}: {before} to {after}");
    }
}

#[test]
fn probes_are_valid_and_missing_ones_are_named() {
    let gpu = gpu("NVIDIA H100 PCIe", 114, 50);
    assert!(probes(&gpu).iter().all(|launch| launch.validate().is_ok()));
    assert!(matches!(fit(&gpu, &[]), Err(FitError::Missing(_))));
    assert!(check_family(&gpu).is_ok());
    let old = Gpu { sm: 61, ..gpu };
    assert!(matches!(check_family(&old), Err(FitError::UnknownFamily(61))));
    assert!(matches!(fit(&old, &[]), Err(FitError::UnknownFamily(61))));
}

#[test]
fn a_profile_is_found_however_its_name_is_punctuated() {
    for (asked, name) in [("a100-40gb", "a100-40gb"), ("A100 40GB", "a100-40gb"), ("RTX_4090", "rtx4090")] {
        assert_eq!(Profile::builtin(asked).unwrap().name, name);
    }
}
