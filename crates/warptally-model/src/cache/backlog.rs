//! The write-backs that wait while DRAM is saturated, and so stay in L2.
//!
//! DRAM serves reads first. The constants are read off `testdata/write-back` and `testdata/streams`, on an H100, so
//! saturation is modelled for that architecture alone.

use warptally_core::{Placement, WARP_SIZE};

use super::Demand;

/// DRAM starts to saturate when the reads in flight take it this long, and is fully saturated at the second figure.
const QUEUE_SECONDS: (f64, f64) = (0.5e-6, 1.5e-6);
/// A set writes back one overdue line in so many misses, when DRAM is idle and when it is saturated.
const INTERVAL: (f32, f32) = (2.0, 5.2);
/// The weight of each first read in the running share that missed.
const RECENT: f32 = 0.01;

/// How fast DRAM takes write-backs, as a launch goes on.
pub struct Backlog {
    pressure: f32,
    /// The share of recent first reads that went to DRAM. Hits on what an earlier launch left do not press it.
    missing: f32,
    /// The write-backs that it takes for each miss in a set, and for each hit. Hits take no time of a saturated DRAM.
    pub per_miss: f32,
    pub per_hit: f32,
}

impl Backlog {
    pub fn new(pressure: f64) -> Self {
        let mut backlog = Self { pressure: pressure as f32, missing: 1.0, per_miss: 0.0, per_hit: 0.0 };
        backlog.note_first_read(true);
        backlog
    }

    #[inline]
    pub fn note_first_read(&mut self, is_fetched: bool) {
        // The floor keeps it clear of subnormal numbers, which are slow.
        self.missing = (self.missing + RECENT * (f32::from(is_fetched) - self.missing)).max(RECENT);
        let saturation = self.pressure * self.missing;
        self.per_miss = 1.0 / (INTERVAL.0 + (INTERVAL.1 - INTERVAL.0) * saturation);
        self.per_hit = self.per_miss * (1.0 - saturation).max(0.0);
    }
}

/// How far the launch's reads saturate DRAM if they miss, from 0 to 1.
pub fn dram_pressure(demand: &Demand) -> f64 {
    let Demand { needed, launch, profile, .. } = demand;
    let on_device = needed.iter().zip(&launch.buffers).filter(|(_, it)| it.placement == Placement::Device);
    let read: f64 = on_device.map(|(it, _)| it.read.extent.fetched_bytes as f64).sum();
    if !profile.is_well_known() || read <= 0.0 {
        return 0.0;
    }
    let (seconds, (from, to)) = (reads_in_flight(demand, read) / profile.dram_bytes_per_second, QUEUE_SECONDS);
    ((seconds - from) / (to - from)).clamp(0.0, 1.0)
}

/// Each resident warp waits for one burst of loads, and each of their bytes needs a place in L1.
fn reads_in_flight(demand: &Demand, read: f64) -> f64 {
    let Demand { sample, launch, profile, occupancies, .. } = demand;
    let loads = sample.events.iter().filter(|event| sample.rows.values[event.row as usize].loads());
    let sampled: f64 = loads.filter(|event| event.in_burst == 0).map(|event| 1.0 / f64::from(event.spread)).sum();
    let bursts_per_block = sampled * sample.sampler.weight() as f64 / sample.blocks.len() as f64;
    let bursts_per_warp = (bursts_per_block / launch.block.count().div_ceil(WARP_SIZE as u64) as f64).max(1.0);
    let waves = (launch.grid.count() as f64 / occupancies[0].wave as f64).max(1.0);
    (read / waves / bursts_per_warp).min(f64::from(occupancies[0].l1_bytes) * f64::from(profile.multiprocessors))
}
