//! Throughput at each level of memory, and which limit a kernel is closest to.

mod limits;

use std::collections::BTreeMap;

use serde::Serialize;
use warptally_core::{Counter, Kind, SECTOR_BYTES, Space};
use warptally_model::{Profile, SiteTraffic};

pub(crate) use self::limits::{BOUND_SHARE, Limit, SHORT_SECONDS, atomics_on_a_line};
use crate::Evidence;

/// What a wavefront, or four sectors, can carry through L1 in one cycle.
pub(crate) const L1_CYCLE_BYTES: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tier {
    Requested,
    Shared,
    L1,
    L2,
    Dram,
    Host,
}

impl Tier {
    pub const ALL: [Tier; 6] = [Self::Requested, Self::Shared, Self::L1, Self::L2, Self::Dram, Self::Host];

    pub fn name(self) -> &'static str {
        ["requested", "shared", "L1", "L2", "DRAM", "host"][self as usize]
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Requested => "what the lanes ask for",
            Self::Shared => "wavefronts, at 128 B each",
            Self::L1 => "whole sectors, hit or miss",
            Self::L2 => "between L1 and L2",
            Self::Dram => "during the kernel; \"the\" bandwidth",
            Self::Host => "over the link to the CPU",
        }
    }

    /// In bytes per second.
    pub fn peak(self, profile: &Profile) -> Option<f64> {
        match self {
            Self::Requested => None,
            Self::Shared | Self::L1 => {
                Some(f64::from(profile.multiprocessors) * profile.clock_hz as f64 * L1_CYCLE_BYTES as f64)
            }
            Self::L2 => Some(profile.l2_bytes_per_second),
            Self::Dram => Some(profile.dram_bytes_per_second),
            Self::Host => Some(profile.host_bytes_per_second),
        }
    }

    /// The counters that add up to the level's reads or writes, and the bytes in their unit.
    pub fn counters(self, write: bool) -> (&'static [Counter], f64) {
        let sector = SECTOR_BYTES as f64;
        match (self, write) {
            (Self::Requested, false) => (&[Counter::RequestedLoadBytes], 1.0),
            (Self::Requested, true) => (&[Counter::RequestedStoreBytes], 1.0),
            (Self::Shared, false) => (
                &[Counter::SharedLoadWavefronts, Counter::MatrixLoadWavefronts, Counter::ProductWavefronts],
                L1_CYCLE_BYTES as f64,
            ),
            (Self::Shared, true) => (
                &[
                    Counter::SharedStoreWavefronts,
                    Counter::SharedAtomicWavefronts,
                    Counter::MatrixStoreWavefronts,
                    Counter::AsyncCopyWavefronts,
                ],
                L1_CYCLE_BYTES as f64,
            ),
            (Self::L1, false) => (&[Counter::LoadSectors, Counter::LocalLoadSectors], sector),
            (Self::L1, true) => (
                &[Counter::StoreSectors, Counter::LocalStoreSectors, Counter::AtomicSectors, Counter::ReductionSectors],
                sector,
            ),
            (Self::L2, false) => (&[Counter::L2ReadSectors], sector),
            // Every atomic's sector goes on to L2, whose own counter of writes leaves them out.
            (Self::L2, true) => (
                &[
                    Counter::L2WriteSectors,
                    Counter::AtomicSectors,
                    Counter::ReductionSectors,
                    Counter::BulkReductionSectors,
                ],
                sector,
            ),
            (Self::Dram, false) => (&[Counter::DramReadBytes], 1.0),
            (Self::Dram, true) => (&[Counter::DramWriteBytes], 1.0),
            (Self::Host, false) => (&[Counter::HostReadSectors], sector),
            (Self::Host, true) => (&[Counter::HostWriteSectors], sector),
        }
    }

    /// The counter that an export has in place of the level's own, if it lacks that.
    pub fn stand_in(self, evidence: &Evidence, write: bool) -> Option<Counter> {
        let stand_in = match (self, write) {
            (Self::Shared, false) => Counter::PlainLoadWavefronts,
            (Self::Shared, true) => Counter::PlainStoreWavefronts,
            (Self::L2, false) => Counter::L2ReadsFromL1,
            (Self::L2, true) => Counter::L1WritesToL2,
            _ => return None,
        };
        (evidence.value(self.counters(write).0[0]).is_none() && evidence.value(stand_in).is_some()).then_some(stand_in)
    }

    /// The level's bytes in one direction, as hardware counted them.
    pub fn measured(self, evidence: &Evidence, write: bool) -> Option<f64> {
        let (measured, (counters, unit)) = (evidence.measured?, self.counters(write));
        let count = match self.stand_in(evidence, write) {
            Some(stand_in) => measured.value(stand_in),
            // The other counters only add to the first, so they mean nothing without it.
            None => measured.get(counters[0]).and_then(|_| measured.sum(counters)),
        };
        Some(count? * unit)
    }

    /// The same as the model expects them.
    pub fn modelled(self, evidence: &Evidence, write: bool) -> Option<f64> {
        if self == Self::Requested {
            let kinds: &[_] =
                if write { &[Kind::Store, Kind::Atomic, Kind::Reduction] } else { &[Kind::Load, Kind::Atomic] };
            return site_total(evidence, kinds, |site| site.lane_bytes);
        }
        let (counters, unit) = self.counters(write);
        evidence.estimate(counters[0])?;
        let estimates = counters.iter().filter_map(|&counter| evidence.estimate(counter));
        estimates.map(|estimate| estimate.expected as f64 * unit).reduce(|sum, bytes| sum + bytes)
    }
}

fn site_total(evidence: &Evidence, kinds: &[Kind], figure: fn(&SiteTraffic) -> u64) -> Option<f64> {
    let sites = evidence.prediction?.sites.iter();
    let sites = sites.filter(|site| site.op.space == Space::Global && kinds.contains(&site.op.kind));
    Some(sites.map(figure).sum::<u64>() as f64)
}

/// A figure that was measured, or else modelled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Figure {
    pub value: f64,
    pub measured: bool,
}

impl Figure {
    fn best(measured: Option<f64>, modelled: Option<f64>) -> Option<Self> {
        Some(Self { value: measured.or(modelled)?, measured: measured.is_some() })
    }
}

pub(crate) struct Throughput {
    pub level: Tier,
    pub read: Option<Figure>,
    pub written: Option<Figure>,
    /// Both directions, where only their sum was measured.
    pub sum: Option<f64>,
    /// Bytes per second.
    pub peak: Option<f64>,
}

impl Throughput {
    pub fn bytes(&self) -> f64 {
        self.sum.unwrap_or_else(|| [self.read, self.written].iter().flatten().map(|figure| figure.value).sum())
    }

    fn is_known(&self) -> bool {
        self.sum.is_some() || self.read.or(self.written).is_some()
    }

    /// Whether both directions are known. Half of a level's traffic would pass for all of it.
    pub fn is_whole(&self) -> bool {
        self.sum.is_some() || self.read.and(self.written).is_some()
    }

    /// The least time in which the level can carry its bytes.
    pub fn floor(&self) -> Option<f64> {
        let larger = [self.read, self.written].iter().flatten().map(|figure| figure.value).fold(0.0, f64::max);
        // The link to the host has lanes of its own for each direction.
        Some(if self.level == Tier::Host { larger } else { self.bytes() } / self.peak?)
    }
}

pub(crate) struct Speed {
    pub levels: Vec<Throughput>,
    /// Measured, in seconds.
    pub duration: Option<f64>,
    /// Requested bytes over the bytes of their sectors, for loads and for stores.
    pub efficiency: [Option<Figure>; 2],
    pub flops: Option<Figure>,
    /// The part of them that tensor cores do.
    pub tensor_flops: f64,
    /// FLOPs per second, for this kernel's mix of precisions.
    pub flop_peak: Option<f64>,
    /// The kind of arithmetic that sets that peak.
    flop_limit: Limit,
    /// Whether modelled bytes were left out, because the measurement that gave the duration contradicts the model.
    pub withholds_model: bool,
    /// The least time that each limit allows, the tightest first.
    pub floors: Vec<(Limit, f64)>,
}

impl Speed {
    pub fn of(evidence: &Evidence) -> Self {
        let profile = evidence.profile;
        let duration = evidence.value(Counter::Duration).filter(|&ns| ns > 0.0).map(|ns| ns * 1e-9);
        let is_disputed = duration.is_some() && evidence.contradicts_model();
        // What follows from the addresses alone still stands if the counts at L1 bear those out.
        let trusts_addresses = !is_disputed || evidence.has_same_accesses() == Some(true);
        let has_atomics = site_total(evidence, &[Kind::Atomic, Kind::Reduction], |it| it.requests) > Some(0.0);
        let mut withholds_model = false;
        let levels = Tier::ALL.map(|level| {
            let sum = evidence.dram_sum().filter(|_| level == Tier::Dram);
            let is_trusted = if matches!(level, Tier::L2 | Tier::Dram) { !is_disputed } else { trusts_addresses };
            let [read, written] = [false, true].map(|write| {
                // A profiler's requested bytes leave out atomics.
                let measured = level.measured(evidence, write).filter(|_| level != Tier::Requested || !has_atomics);
                let figure = Figure::best(measured, level.modelled(evidence, write))
                    .filter(|figure| figure.measured || sum.is_none())?;
                withholds_model |= !figure.measured && !is_trusted;
                (figure.measured || is_trusted).then_some(figure)
            });
            let own_peak = evidence.device_dram_peak().filter(|_| level == Tier::Dram);
            Throughput { level, read, written, sum, peak: profile.and_then(|profile| level.peak(profile)).or(own_peak) }
        });
        let (flops, double) = flops(evidence).filter(|(flops, _)| flops.measured || trusts_addresses).unzip();
        let modelled = evidence.prediction.filter(|_| flops.is_some()).map(|it| it.flops).unwrap_or_default();
        let (all, double) = (flops.map_or(0.0, |flops| flops.value).max(1.0), double.unwrap_or(0.0));
        let tensor_flops = modelled.tensor().iter().map(|&count| count as f64).sum();
        // Tensor cores work beside the others, so the slower kind sets the time.
        let slower = profile.and_then(|profile| {
            let plain =
                double / profile.f64_flops_per_second + (all - tensor_flops - double) / profile.f32_flops_per_second;
            let tensor = profile.tensor_seconds(modelled)?;
            Some(if tensor > plain { (Limit::Tensor, tensor) } else { (Limit::Arithmetic, plain) })
        });
        let speed = Self {
            levels: levels.into_iter().filter(Throughput::is_known).collect(),
            duration,
            withholds_model,
            floors: Vec::new(),
            efficiency: [false, true].map(|write| efficiency(evidence, write)),
            flops,
            tensor_flops,
            flop_peak: slower.map(|(_, seconds)| all / seconds),
            flop_limit: slower.map_or(Limit::Arithmetic, |(limit, _)| limit),
        };
        Self { floors: speed.least_times(evidence, trusts_addresses), ..speed }
    }

    pub fn level(&self, level: Tier) -> Option<&Throughput> {
        self.levels.iter().find(|throughput| throughput.level == level)
    }

    /// FLOPs per byte of DRAM traffic.
    pub fn intensity(&self) -> Option<f64> {
        let dram = self.level(Tier::Dram).filter(|dram| dram.is_whole() && dram.bytes() > 0.0)?;
        Some(self.flops?.value / dram.bytes())
    }
}

/// The throughput section, for scripts. Each figure is measured if it was, and modelled otherwise.
#[derive(Clone, Debug, Serialize)]
pub struct Throughputs {
    /// By level. Empty with no measured duration.
    pub bytes_per_second: BTreeMap<&'static str, f64>,
    /// From 0 to 1, or more where lanes share an address.
    pub load_efficiency: Option<f64>,
    pub store_efficiency: Option<f64>,
    pub flops: Option<f64>,
    pub flops_per_dram_byte: Option<f64>,
    pub verdict: Option<String>,
    /// The share of an SM's warps that can be resident.
    pub occupancy: Option<f64>,
}

impl Throughputs {
    pub fn of(evidence: &Evidence) -> Self {
        let speed = Speed::of(evidence);
        let whole = speed.levels.iter().filter(|level| level.is_whole());
        let [load_efficiency, store_efficiency] = speed.efficiency.map(|used| Some(used?.value));
        Self {
            bytes_per_second: whole.filter_map(|it| Some((it.level.name(), it.bytes() / speed.duration?))).collect(),
            load_efficiency,
            store_efficiency,
            flops: speed.flops.map(|flops| flops.value),
            flops_per_dram_byte: speed.intensity(),
            verdict: speed.bound(evidence).map(|bound| bound.words),
            occupancy: crate::content::occupancy_share(evidence),
        }
    }
}

/// All FLOPs, and those in double precision.
fn flops(evidence: &Evidence) -> Option<(Figure, f64)> {
    let counted = |[add, multiply, fused]: [Counter; 3], total| {
        let parts = || Some(evidence.value(add)? + evidence.value(multiply)? + 2.0 * evidence.value(fused)?);
        parts().or(evidence.value(total))
    };
    let single = counted([Counter::SingleAdds, Counter::SingleMultiplies, Counter::SingleFmas], Counter::SingleFlops);
    let double = counted([Counter::DoubleAdds, Counter::DoubleMultiplies, Counter::DoubleFmas], Counter::DoubleFlops);
    let modelled = evidence.prediction.map(|prediction| prediction.flops);
    if single.or(double).is_some() && modelled.is_none_or(|flops| flops.half == 0 && flops.tensor() == [0; 4]) {
        let double = double.unwrap_or(0.0);
        return Some((Figure { value: single.unwrap_or(0.0) + double, measured: true }, double));
    }
    let flops = modelled?;
    Some((Figure { value: flops.total() as f64, measured: false }, flops.double as f64))
}

fn efficiency(evidence: &Evidence, write: bool) -> Option<Figure> {
    let (given, sectors, kind) = if write {
        (Counter::StoreEfficiency, Counter::StoreSectors, Kind::Store)
    } else {
        (Counter::LoadEfficiency, Counter::LoadSectors, Kind::Load)
    };
    let ratio = |bytes: Option<f64>, sectors: Option<f64>| {
        Some(bytes? / (sectors.filter(|&sectors| sectors > 0.0)? * SECTOR_BYTES as f64))
    };
    let given = evidence.value(given).filter(|&percent| percent > 0.0).map(|percent| percent / 100.0);
    Figure::best(
        given.or_else(|| ratio(Tier::Requested.measured(evidence, write), evidence.value(sectors))),
        ratio(site_total(evidence, &[kind], |it| it.lane_bytes), site_total(evidence, &[kind], |it| it.sectors)),
    )
}
