//! Stores to one sector that merge on their way to L2.
//!
//! An SM holds a few lines of stores back for a few dozen cycles. The shares are read off `testdata/caches`.

use warptally_core::{Kind, Space};

use super::sample::{Event, Sample};

/// The share that merges, by the lines that were written since the earlier store began.
const BY_LINES: [(u32, f64); 4] = [(4, 0.97), (6, 0.8), (8, 0.45), (16, 0.04)];
/// The most of a warp's stores that join an earlier one of its own.
const MAX_JOINING: u8 = 3;
/// Stores may merge if they are at most so many requests apart, as ptxas may hoist the loads between them.
const MAX_TICKS: u32 = 16;

/// The shares of a row's sectors that are expected to merge, and that may.
#[derive(Clone, Copy, Default)]
pub struct Merged {
    pub likely: f64,
    pub most: f64,
}

/// The latest stores to a line.
#[derive(Clone, Copy)]
struct Held {
    last: Event,
    /// The sectors that a later store is likely to find, and those that it may.
    likely: u8,
    possible: u8,
    joined: u8,
}

/// For each of the sample's rows.
pub fn merged(sample: &Sample) -> Vec<Merged> {
    let rows = &sample.rows.values;
    let is_store = Vec::from_iter(rows.iter().map(|row| (row.op.kind, row.op.space) == (Kind::Store, Space::Global)));
    let (mut held, mut sums) =
        (vec![None::<Held>; sample.lines.values.len()], vec![(0.0, Merged::default()); rows.len()]);
    for event in sample.events.iter().filter(|event| is_store[event.row as usize]) {
        let mut now = Held { last: *event, likely: event.sectors, possible: event.sectors, joined: 0 };
        let (all, merged) = &mut sums[event.row as usize];
        let sectors = |earlier: u8| f64::from((earlier & event.sectors).count_ones());
        *all += sectors(0xF);
        if let Some(before) = held[event.line as usize] {
            let (last, ticks) = (before.last, event.tick.abs_diff(before.last.tick));
            let is_in_block = last.block == event.block;
            // Other blocks' stores come at other times, but there may be any number of them to the same bytes.
            if share(event.spread.into()) > 0.0
                && if is_in_block { ticks <= MAX_TICKS } else { last.bytes == event.bytes }
            {
                merged.most += sectors(before.possible);
                now.possible |= before.possible;
            }
            let chance = match (is_in_block, last.warp == event.warp) {
                (true, true) if ticks <= event.in_burst.into() => {
                    now.joined = before.joined.saturating_add(1);
                    if now.joined <= MAX_JOINING { share(ticks * u32::from(event.spread)) } else { 0.0 }
                }
                // Warps leave a barrier together, and drift apart with each request that they wait for.
                (true, false) if ticks == 0 && event.spread <= 8 => {
                    f64::from(sample.blocks[event.block as usize].longest_phase).powi(-2)
                }
                _ => 0.0,
            };
            merged.likely += chance * sectors(before.likely);
            now.likely |= if chance > 0.0 { before.likely } else { 0 };
        }
        held[event.line as usize] = Some(now);
    }
    let shares = |(all, Merged { likely, most }): (f64, Merged)| Merged {
        likely: likely / all.max(1.0),
        most: most.max(likely) / all.max(1.0),
    };
    sums.into_iter().map(shares).collect()
}

fn share(lines: u32) -> f64 {
    BY_LINES.iter().find(|&&(most, _)| lines <= most).map_or(0.0, |&(_, share)| share)
}
