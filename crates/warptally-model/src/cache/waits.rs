//! A warp spends its time waiting for misses, so the hits that follow one come late and close together.

use super::sample::Sample;

/// A miss takes at most as long as this many hits, unless L1 is so crowded that hits queue too.
const MAX_WAIT: f64 = 8.0;

/// For each event, the earliest tick at which it can come. It is 0 unless its warp has just missed on its line.
pub fn earliest_ticks(sample: &Sample, crowding: f64) -> Vec<u32> {
    #[derive(Clone, Copy, Default)]
    struct Miss {
        warp: (u32, u8),
        sectors: u8,
        /// That of the first request of its burst.
        tick: u32,
    }
    let is_load = sample.global_loads();
    let mut last = vec![Miss::default(); sample.lines.values.len()];
    let (mut requests, mut misses) = (0.0, 0.0);
    let after_miss = sample.events.iter().map(|event| {
        let (miss, share) = (&mut last[event.line as usize], 1.0 / f64::from(event.spread));
        requests += share;
        let (warp, tick) = ((event.block, event.warp), event.tick - u32::from(event.in_burst));
        let known = if miss.warp == warp { miss.sectors } else { 0 };
        if is_load[event.row as usize] && event.sectors & !known != 0 {
            misses += share;
            *miss = Miss { warp, sectors: known | event.sectors, tick };
            return 0;
        }
        if known != 0 && tick > miss.tick { miss.tick + 1 } else { 0 }
    });
    let mut earliest = Vec::from_iter(after_miss);
    let wait = f64::min(requests / misses, MAX_WAIT * (1.0 - crowding)).round().max(1.0) as u32;
    earliest.iter_mut().filter(|tick| **tick > 0).for_each(|tick| *tick += wait - 1);
    earliest
}
