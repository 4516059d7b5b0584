//! The limits on a kernel's speed, the least time that each allows, and which of them binds.

use warptally_core::{Counter, Kind, LINE_BYTES, SECTOR_BYTES};
use warptally_model::{Prediction, Profile, SCHEDULERS, Saving};

use super::{Speed, Throughput, Tier};
use crate::{Evidence, units};

/// From this share of a peak on, that peak is taken to be what holds the kernel back.
pub(crate) const BOUND_SHARE: f64 = 0.6;
/// A shorter kernel spends most of its time starting and finishing.
pub(crate) const SHORT_SECONDS: f64 = 10e-6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Dram,
    L2,
    OnChip,
    Host,
    /// A line is in one slice of L2, which serves one atomic sector a cycle.
    Atomics,
    Arithmetic,
    Tensor,
    Issue,
    /// A GPU starts one block a cycle at most.
    Blocks,
}

impl Limit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dram => "DRAM",
            Self::L2 => "L2",
            Self::OnChip => "L1 with shared memory",
            Self::Host => "the link to the host",
            Self::Atomics => "L2's unit for atomics",
            Self::Arithmetic => "floating-point arithmetic",
            Self::Tensor => "the tensor cores' arithmetic",
            Self::Issue => "instruction issue",
            Self::Blocks => "starting blocks",
        }
    }

    /// For a column.
    pub fn short_name(self) -> &'static str {
        match self {
            Self::Dram | Self::L2 => self.name(),
            Self::OnChip => "L1",
            Self::Host => "host link",
            Self::Atomics => "atomics",
            Self::Arithmetic => "arithmetic",
            Self::Tensor => "tensor cores",
            Self::Issue => "issue",
            Self::Blocks => "blocks",
        }
    }

    fn peak_basis(self, profile: &Profile) -> &'static str {
        match self {
            Self::Arithmetic | Self::Tensor => "published peak",
            Self::OnChip | Self::Atomics | Self::Issue | Self::Blocks => "theoretical peak",
            _ if profile.measured => "measured peak",
            Self::L2 => "assumed peak",
            _ => "published peak",
        }
    }

    /// A grid of few blocks leaves SMs idle, and their part of a peak with them.
    pub fn share_in_use(self, evidence: &Evidence, profile: &Profile) -> f64 {
        let launch =
            evidence.launch.filter(|_| matches!(self, Self::OnChip | Self::Arithmetic | Self::Tensor | Self::Issue));
        launch.map_or(1.0, |launch| (launch.grid.count() as f64 / f64::from(profile.multiprocessors)).min(1.0))
    }

    /// The seconds that a saving takes from this limit's least time.
    pub fn relief(self, saving: &Saving, profile: &Profile) -> f64 {
        let at = |tier: Tier, bytes: f64| tier.peak(profile).map_or(0.0, |peak| bytes / peak);
        match self {
            Self::Dram => at(Tier::Dram, saving.dram_bytes),
            Self::L2 => at(Tier::L2, saving.l2_bytes),
            Self::OnChip => at(Tier::L1, saving.on_chip_bytes),
            Self::Host => at(Tier::Host, saving.host_bytes),
            Self::Issue => saving.instructions / issue_rate(profile),
            Self::Atomics | Self::Arithmetic | Self::Tensor | Self::Blocks => 0.0,
        }
    }
}

fn issue_rate(profile: &Profile) -> f64 {
    SCHEDULERS as f64 * f64::from(profile.multiprocessors) * profile.clock_hz as f64
}

/// The least times that only a model knows. The PTX has more instructions than a GPU runs.
fn modelled_floors(evidence: &Evidence) -> Vec<(Limit, f64)> {
    let Some((prediction, profile)) = evidence.prediction.zip(evidence.profile) else { return Vec::new() };
    let issue =
        prediction.is_machine_code.then(|| (Limit::Issue, prediction.instructions as f64 / issue_rate(profile)));
    let queues = (0..prediction.buffers.len()).map(|buffer| atomics_on_a_line(evidence, prediction, buffer));
    let atomics = queues.reduce(f64::max).filter(|&turns| turns > 0.0);
    let blocks = evidence.launch.map(|launch| launch.grid.count() as f64);
    let cycles = [(Limit::Atomics, atomics), (Limit::Blocks, blocks)];
    let queues = cycles.into_iter().filter_map(|(limit, cycles)| Some((limit, cycles? / profile.clock_hz as f64)));
    issue.into_iter().chain(queues).collect()
}

/// The sectors of atomics that a buffer's busiest line has at least.
pub(crate) fn atomics_on_a_line(evidence: &Evidence, prediction: &Prediction, buffer: usize) -> f64 {
    let lines = prediction.sites.iter().filter(|it| it.buffer == Some(buffer));
    let atomics = lines.filter(|it| matches!(it.op.kind, Kind::Atomic | Kind::Reduction)).map(|it| it.sectors);
    let traffic = &prediction.buffers[buffer];
    let sectors = (traffic.needed_write_bytes + traffic.ledger.write_padding).div_ceil(SECTOR_BYTES);
    let all = evidence.launch.map_or(u64::MAX, |launch| launch.buffers[buffer].bytes().div_ceil(LINE_BYTES));
    atomics.sum::<u64>() as f64 / sectors.min(all).max(1) as f64
}

/// What holds a kernel back.
pub(crate) struct Bound {
    pub words: String,
    /// `None` at no roof.
    pub limit: Option<Limit>,
}

impl Speed {
    pub(super) fn least_times(&self, evidence: &Evidence, trusts_addresses: bool) -> Vec<(Limit, f64)> {
        let floor = |level| self.level(level).and_then(Throughput::floor);
        let floors = [
            (Limit::Dram, floor(Tier::Dram)),
            (Limit::L2, floor(Tier::L2)),
            (Limit::OnChip, floor(Tier::L1).map(|l1| l1 + floor(Tier::Shared).unwrap_or(0.0))),
            (Limit::Host, floor(Tier::Host)),
            (self.flop_limit, self.flops.zip(self.flop_peak).map(|(flops, peak)| flops.value / peak)),
        ];
        let floors = floors.into_iter().filter_map(|(limit, floor)| Some((limit, floor?)));
        let in_use = |limit: Limit| evidence.profile.map_or(1.0, |profile| limit.share_in_use(evidence, profile));
        let floors = floors.chain(modelled_floors(evidence).into_iter().filter(|_| trusts_addresses));
        let mut floors = Vec::from_iter(floors.map(|(limit, floor)| (limit, floor / in_use(limit))));
        // Every FLOP is in an instruction, so that limit says more only if other instructions add much.
        let arithmetic = floors.iter().find(|it| it.0 == self.flop_limit).map_or(0.0, |it| it.1);
        floors.retain(|&(limit, floor)| limit != Limit::Issue || floor > 1.25 * arithmetic);
        floors.sort_by(|a, b| b.1.total_cmp(&a.1));
        floors
    }

    /// Whether a level is busy for so much of the kernel's time that more traffic there means more time.
    pub fn is_pressed(&self, level: Tier) -> Option<bool> {
        let time = self.duration.or(self.floors.first().map(|&(_, floor)| floor))?;
        Some(self.level(level)?.floor()? >= 0.5 * time)
    }

    /// The roofline's answer.
    pub fn bound(&self, evidence: &Evidence) -> Option<Bound> {
        let Some(&(tightest, floor)) = self.floors.first().filter(|(_, floor)| *floor > 0.0) else {
            return profilers_bound(evidence);
        };
        // The profiler watches more units than these floors cover.
        let is_bound = self.duration.is_some_and(|duration| floor >= BOUND_SHARE * duration);
        let busiest = [Counter::MemoryShare, Counter::SmShare].map(|share| evidence.value(share).unwrap_or(0.0));
        let knows_more = evidence.profile.is_none() || !is_bound && busiest.iter().any(|&it| it >= 100.0 * BOUND_SHARE);
        if let Some(bound) = profilers_bound(evidence).filter(|_| knows_more) {
            return Some(bound);
        }
        let kind = match tightest {
            Limit::Arithmetic | Limit::Tensor | Limit::Issue => "compute",
            Limit::Blocks => "the number of blocks",
            _ => "memory",
        };
        let peak = match evidence.profile {
            Some(profile) if tightest.share_in_use(evidence, profile) < 1.0 => {
                format!(
                    "{}'s {} on the SMs that have a block",
                    profile.name.to_uppercase(),
                    tightest.peak_basis(profile)
                )
            }
            Some(profile) => format!("{}'s {}", profile.name.to_uppercase(), tightest.peak_basis(profile)),
            None => "device's theoretical peak".into(),
        };
        let (limit, min) = (tightest.name(), units::time(floor));
        let unknown = match (self.flops, self.flop_peak) {
            (None, _) => " FLOPs were not counted, so compute is not ruled out.",
            (_, None) if self.tensor_flops > 0.0 => {
                " The tensor cores' peak is not known, so compute is not ruled out."
            }
            _ => "",
        };
        let words = match self.duration {
            None => format!(
                "At best bound by {kind}: {limit} needs {min} at the {peak}. No time was measured, so the kernel \
                 may be slower.{unknown}"
            ),
            Some(duration) if is_bound => format!(
                "Bound by {kind}: {limit} runs at {} of the {peak}, and needs {min} of the {} measured.",
                units::percent(floor, duration),
                units::time(duration),
            ),
            Some(duration) if self.withholds_model || evidence.profile.is_none() => format!(
                "No verdict: of the limits that are known, the closest is {limit}, at {} of the {peak}. Another may be \
                 closer.",
                units::percent(floor, duration),
            ),
            Some(duration) => format!(
                "At no roof: the closest limit is {limit}, at {} of the {peak} ({min} of the {} measured). {}{unknown}",
                units::percent(floor, duration),
                units::time(duration),
                if duration < SHORT_SECONDS {
                    "A kernel this short spends most of its time starting and finishing."
                } else {
                    "Latency, atomics, scattered accesses or other instructions may take the rest; these counters \
                     cannot say which."
                },
            ),
        };
        Some(Bound { words, limit: (is_bound || self.duration.is_none()).then_some(tightest) })
    }
}

/// By Nsight Compute's own shares of the peaks, which need no profile.
fn profilers_bound(evidence: &Evidence) -> Option<Bound> {
    let (memory, sm) = (evidence.value(Counter::MemoryShare)?, evidence.value(Counter::SmShare)?);
    let levels = [
        ("DRAM", Limit::Dram, Counter::DramShare),
        ("L2", Limit::L2, Counter::L2Share),
        ("L1", Limit::OnChip, Counter::L1Share),
    ];
    let levels = levels.into_iter().filter_map(|(name, limit, share)| Some((name, limit, evidence.value(share)?)));
    let levels = Vec::from_iter(levels);
    // Memory's share is that of its busiest level. L1's own is of its active cycles, so it is higher and comes last.
    let (name, limit) = levels.iter().find(|(.., share)| *share >= memory - 1.0).map(|it| (it.0, it.1)).unzip();
    let bound = name.map_or("Bound by memory".into(), |name| format!("Bound by memory, at {name}"));
    let (verdict, limit) = match memory.max(sm) {
        share if share < 100.0 * BOUND_SHARE => ("At no roof".into(), None),
        _ if (memory - sm).abs() < 10.0 => {
            (format!("{bound}{} and the SMs alike", if name.is_some() { "," } else { "" }), limit)
        }
        _ if memory > sm => (bound, limit),
        _ => ("Bound by the SMs".into(), Some(Limit::Issue)),
    };
    let each =
        levels.iter().rev().map(|(name, _, share)| format!("{name} {share:.0}%")).reduce(|a, b| format!("{a}, {b}"));
    let each = each.map(|each| format!(" ({each})")).unwrap_or_default();
    let words =
        format!("{verdict}: by the profiler's own peaks, memory is {memory:.0}% busy{each} and the SMs {sm:.0}%.");
    Some(Bound { words, limit })
}
