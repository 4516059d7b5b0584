//! What sets the speed of a launch's blocks, and so how they drift apart.

use warptally_core::{LINE_BYTES, Space};

use super::Demand;
use super::l2_set::WAYS;
use super::simulate::uses_l1;
use crate::SCHEDULERS;
use crate::request::Count;

/// The SMs set the pace if they need this many times as long as DRAM does.
const SM_BOUND: f64 = 2.0;
/// With more wavefronts than this for each that is needed, warps wait in the queue for shared memory.
const CONFLICTED: f64 = 1.25;

/// No more lines of a set of L2 are under way, however many are asked for. It is fitted to `testdata/caches`.
const MAX_IN_FLIGHT: f64 = 1.5;

/// About how many cycles a request waits for DRAM.
const LATENCY: f64 = 600.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Blocks wait for memory, each for a time of its own.
    Memory,
    /// The schedulers prefer an SM's oldest block. So its blocks spread out evenly, and each keeps step with its like on
    /// the other SMs.
    OldestFirst,
    /// Bank conflicts make warps queue for shared memory, which serves them in turn. A whole wave keeps step.
    InStep,
    /// With no barriers, warps queue for L1, and a wave comes apart slowly.
    Loose,
}

impl Pace {
    pub fn of(demand: &Demand) -> Self {
        let [wavefronts, ideal] = [Count::Units, Count::IdealUnits].map(|count| in_shared(demand, count));
        let has_barriers = demand.sample.blocks.iter().any(|block| block.longest_phase < block.ticks);
        match sm_cycles(demand) > SM_BOUND * dram_cycles(demand) {
            false => Self::Memory,
            true if !has_barriers => Self::Loose,
            true if wavefronts > CONFLICTED * ideal => Self::InStep,
            true => Self::OldestFirst,
        }
    }
}

/// Whether blocks end as quickly as the GPU starts them, which is one a cycle. Every SM then has room when its turn comes.
pub fn never_fills_sms(demand: &Demand) -> bool {
    let (blocks, wave) = (demand.launch.grid.count() as f64, demand.occupancies[0].wave as f64);
    let sampled = &demand.sample.blocks;
    let requests = sampled.iter().map(|block| f64::from(block.ticks)).sum::<f64>() / sampled.len() as f64;
    blocks > wave && sm_cycles(demand).max(dram_cycles(demand)) < blocks && requests * LATENCY < wave
}

fn in_shared(demand: &Demand, count: Count) -> f64 {
    let shared = demand.totals.rows.iter().filter(|(row, _)| row.op.space == Space::Shared);
    shared.map(|(_, it)| it.cost[count] as f64).sum()
}

fn sm_cycles(demand @ &Demand { totals, profile, .. }: &Demand) -> f64 {
    in_shared(demand, Count::Units).max(totals.instructions as f64 / SCHEDULERS as f64)
        / f64::from(profile.multiprocessors)
}

fn dram_cycles(&Demand { needed, profile, .. }: &Demand) -> f64 {
    let bytes: u64 = needed.iter().map(|it| it.read.extent.fetched_bytes + it.written.extent.sector_bytes).sum();
    bytes as f64 / profile.dram_bytes_per_second * profile.clock_hz as f64
}

/// The lines that an SM's warps ask for with one scattered load each, as a share of those that its L1 holds.
pub fn crowding(&Demand { totals, launch, profile, occupancies, .. }: &Demand) -> f64 {
    let loads = totals.rows.iter().filter(|(row, _)| uses_l1(row) && row.op.space == Space::Global);
    let (mut all, mut scattered, mut lines) = (0.0, 0.0, 0.0);
    for (_, it) in loads {
        let [requests, sectors, ideal] =
            [Count::Requests, Count::Units, Count::IdealUnits].map(|count| it.cost[count] as f64);
        all += requests;
        // Each sector of a scattered request is taken to lie in a line of its own.
        if sectors > 2.0 * ideal {
            (scattered, lines) = (scattered + requests, lines + sectors);
        }
    }
    let blocks = launch.grid.count().div_ceil(profile.multiprocessors.into()).min(occupancies[0].blocks_per_sm.into());
    let warps = blocks * launch.warps_per_block() as u64;
    // Rare ones crowd nothing.
    lines / f64::max(scattered, all / 4.0).max(1.0) * (warps * LINE_BYTES) as f64 / f64::from(occupancies[0].l1_bytes)
}

/// The global loads that a warp has under way together, on average.
pub struct Bursts {
    pub requests: f64,
    lines: f64,
}

impl Bursts {
    pub fn of(&Demand { sample, .. }: &Demand) -> Self {
        let is_load = sample.global_loads();
        let (mut lines, mut requests, mut bursts) = (0.0, 0.0, 0.0);
        for event in sample.events.iter().filter(|event| is_load[event.row as usize]) {
            let share = 1.0 / f64::from(event.spread);
            (lines, requests) = (lines + 1.0, requests + share);
            bursts += if event.in_burst == 0 { share } else { 0.0 };
        }
        let per_burst = |all: f64| if bursts > 0.0 { all / bursts } else { 1.0 };
        Self { requests: per_burst(requests), lines: per_burst(lines) }
    }

    /// How many lines of a set of L2 are under way, if each resident warp waits for a burst.
    pub fn in_flight_per_set(&self, &Demand { launch, profile, occupancies, .. }: &Demand) -> f64 {
        let warps = launch.grid.count().min(occupancies[0].wave) * launch.warps_per_block() as u64;
        let sets = profile.l2_useful_bytes as f64 / (WAYS as u64 * LINE_BYTES) as f64;
        // Half of them have a copy too.
        (1.5 * self.lines * warps as f64 / sets).min(MAX_IN_FLIGHT)
    }
}

/// The share of the sampled touches that go to local memory.
pub fn local_share(&Demand { sample, .. }: &Demand) -> f64 {
    if sample.rows.values.iter().all(|row| row.op.space != Space::Local) {
        return 0.0;
    }
    let local = sample.events.iter().filter(|event| sample.rows.values[event.row as usize].op.space == Space::Local);
    local.count() as f64 / sample.events.len().max(1) as f64
}
