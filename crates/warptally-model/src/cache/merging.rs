//! Stores to one sector that merge on their way to L2.
//!
//! An SM holds a few lines of stores back for about 30 cycles. The shares are read off `testdata/caches` and
//! `testdata/meetings`.

use warptally_core::{Kind, Space};

use super::sample::{Event, Sample};
use super::schedule::MEETING;

/// The share that merges, by the lines that were written since the earlier store began.
const BY_LINES: [(u32, f64); 4] = [(4, 0.97), (6, 0.8), (8, 0.45), (16, 0.04)];
/// The most of a warp's stores that join an earlier one of its own.
const MAX_JOINING: u8 = 3;
/// The share that merges of the stores that warps make straight after a barrier, or their start.
const AFTER_BARRIER: f64 = 0.95;
/// In bytes of one line.
const SMALL_PIECE: u32 = 8;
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
    /// The tick of the first of the stores that its warp made to the line straight after one another.
    since: u32,
    /// The sectors that a later store is likely to find, and those that it may.
    likely: u8,
    possible: u8,
    /// For each sector, how many of the same warp's stores have joined the first.
    joined: [u8; 4],
    /// Whether its warp stores the bytes that the warp before did. Such warps wait for the same loads, and keep step.
    is_echo: bool,
}

/// For each of the sample's rows.
pub fn merged(sample: &Sample, blocks_per_sm: u32) -> Vec<Merged> {
    let rows = &sample.rows.values;
    let is_store = Vec::from_iter(rows.iter().map(|row| (row.op.kind, row.op.space) == (Kind::Store, Space::Global)));
    let mut held = vec![None::<Held>; sample.lines.values.len()];
    let mut sums = vec![(0.0, Merged::default()); rows.len()];
    for event in sample.events.iter().filter(|event| is_store[event.row as usize]) {
        let (since, sectors) = (event.tick, event.sectors);
        let mut now = Held { last: *event, since, likely: sectors, possible: sectors, joined: [0; 4], is_echo: false };
        let (all, merged) = &mut sums[event.row as usize];
        *all += f64::from(event.sectors.count_ones());
        if let Some(before) = held[event.line as usize] {
            let (last, is_same_warp) = (before.last, before.last.warp == event.warp);
            now.is_echo = (last.block, last.bytes) == (event.block, event.bytes) && (before.is_echo || !is_same_warp);
            let most = possible_share(&before.last, event, blocks_per_sm);
            merged.most += most * f64::from((before.possible & event.sectors).count_ones());
            now.possible |= if most > 0.0 { before.possible } else { 0 };

            let chance = likely_share(&before, event, sample, now.is_echo);
            if chance > 0.0 {
                now.likely |= before.likely;
                now.since = if is_same_warp { before.since } else { since };
                for (sector, joined) in now.joined.iter_mut().enumerate() {
                    let joins = (before.likely & event.sectors) >> sector & 1;
                    *joined = before.joined[sector].saturating_add(joins * u8::from(is_same_warp && !now.is_echo));
                    merged.likely += if *joined <= MAX_JOINING { chance * f64::from(joins) } else { 0.0 };
                }
            }
        }
        held[event.line as usize] = Some(now);
    }
    let shares = |(all, Merged { likely, most }): (f64, Merged)| Merged {
        likely: likely / all.max(1.0),
        most: most.max(likely) / all.max(1.0),
    };
    sums.into_iter().map(shares).collect()
}

/// How often a store finds the one before it on its line still held. Events come warp by warp.
fn likely_share(Held { last: before, since, .. }: &Held, event: &Event, sample: &Sample, is_echo: bool) -> f64 {
    let ticks = event.tick.abs_diff(before.tick);
    match (before.block == event.block, before.warp == event.warp) {
        _ if is_echo && event.spread <= 8 => 1.0,
        (true, true) if ticks <= event.in_burst.into() => share(ticks * u32::from(event.spread)),
        // Warps leave a barrier together, and drift apart with each load that they wait for. Of the many that
        // share a sector in small pieces, some meet more often than two neighbours do.
        (true, false) if (*since..=before.tick).contains(&event.tick) && event.spread <= 8 => {
            let is_small = |event: &Event| sample.bytes.values[event.bytes as usize].count_ones() <= SMALL_PIECE;
            let power = if is_small(before) && is_small(event) { -1 } else { -2 };
            (1.0 + f64::from(event.loads)).powi(power).min(AFTER_BARRIER)
        }
        _ => 0.0,
    }
}

/// The most often that it can.
fn possible_share(before: &Event, event: &Event, blocks_per_sm: u32) -> f64 {
    match event.block - before.block {
        _ if share(event.spread.into()) == 0.0 => 0.0,
        _ if before.bytes == event.bytes && (before.block, before.warp) != (event.block, event.warp) => 1.0,
        0 => f64::from(event.tick.abs_diff(before.tick) <= MAX_TICKS),
        distance if distance < blocks_per_sm => MEETING,
        _ => 0.0,
    }
}

fn share(lines: u32) -> f64 {
    BY_LINES.iter().find(|&&(most, _)| lines <= most).map_or(0.0, |&(_, share)| share)
}
