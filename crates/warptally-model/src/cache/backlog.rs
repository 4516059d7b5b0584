//! The write-backs that wait while DRAM is saturated, and so stay in L2 for the drain.
//!
//! DRAM serves reads first. The constants are read off the 69 streams of `testdata/write-back`, on an H100, so it is
//! modelled for that architecture alone.

use warptally_core::{Placement, WARP_SIZE};

use super::Demand;
use super::l2_set::WAYS;

/// DRAM starts to saturate when the bytes in flight take it this long, and is fully saturated at the second figure.
const QUEUE_SECONDS: (f64, f64) = (1.0e-6, 2.8e-6);
/// Write-backs start to wait when writes are this share of DRAM's traffic, and wait most from the second figure.
const WRITE_SHARE: (f64, f64) = (0.24, 0.33);
/// The largest share of write-backs that wait.
const MAX_WAITING: f64 = 0.2;
/// The largest share that they take of L2's room for more dirty lines.
const MAX_ROOM: f64 = 0.5;

/// How many misses in its set a dirty line outlasts once it is the oldest. A kernel that something else slows has none.
pub fn backlog(demand: &Demand) -> f64 {
    let Demand { needed, launch, profile, .. } = demand;
    let on_device = needed.iter().zip(&launch.buffers).filter(|(_, it)| it.placement == Placement::Device);
    let (read, written) = on_device.fold((0.0, 0.0), |(read, written), (it, _)| {
        (read + it.read.extent.fetched_bytes as f64, written + it.written.extent.sector_bytes as f64)
    });
    if !profile.is_well_known() || read <= 0.0 || written <= 0.0 {
        return 0.0;
    }
    let in_flight = reads_in_flight(demand, read) * (1.0 + written / read);
    let pressure = ramp(in_flight / profile.dram_bytes_per_second, QUEUE_SECONDS);
    let starved = ramp(written / (written + read), WRITE_SHARE);
    // Half of all lines have a copy in the other partition.
    let misses_per_write = 1.5 * (read + written) / written;
    let (size, max_dirty) = (profile.l2_useful_bytes as f64, profile.l2_dirty_bytes as f64);
    let dirty = (size / misses_per_write).min(max_dirty).min(written);
    let waiting = (MAX_WAITING * (written - dirty)).min(MAX_ROOM * (max_dirty - dirty));
    pressure * starved * waiting / size * WAYS as f64 * misses_per_write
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

fn ramp(value: f64, (from, to): (f64, f64)) -> f64 {
    ((value - from) / (to - from)).clamp(0.0, 1.0)
}
