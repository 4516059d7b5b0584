//! Puts the sampled touches of all blocks in the order in which a GPU might make them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::Demand;
use super::convoy::leaders;
use super::sample::Sample;
use super::scenario::{KeepStep, Placement, Scenario};
use super::simulate::uses_l1;
use super::waits::earliest_ticks;
use crate::hash::{deal, fraction, mix};
use crate::plan::Window;

/// Time is counted in 256ths of a tick.
const TICK: f64 = 256.0;
/// The most by which a block is slower or quicker than the average.
const MAX_SCATTER: f64 = 0.6;
/// A straggler falls so many ticks behind with each of its first so many. On an H100, blocks of 72 requests took from 12
/// to 40 µs, and those of 192 were within a fifth of each other.
const STRAGGLING: (f64, f64) = (3.0, 48.0);
const EVENT_BITS: u32 = 26;
const DIGIT_BITS: u32 = 12;
/// The most of the later blocks that join a neighbour on its SM, which takes two places that come free together. An
/// eighth was seen, where blocks waited for the same misses.
pub const MEETING: f64 = 1.0 / 3.0;
/// Sharing at one distance in the grid is put down to chance if it is less than one part in this many of all sharing.
const RARE_DISTANCE: usize = 32;

pub struct Schedule {
    /// Time above, the event's number below. The sample's invalidations are numbered after its events.
    order: Vec<u64>,
    /// For each window, the part of the order in which it is steady.
    pub steady: Vec<Range<usize>>,
    /// For each block, the one of the first wave whose place it has.
    places: Vec<u32>,
}

impl Schedule {
    /// The sample holds the windows one after another, as far as it had room.
    pub fn new(&Demand { sample, launch, windows, is_partly_ordered, .. }: &Demand, scenario: &Scenario) -> Self {
        let (blocks, wave) = (launch.grid.count(), scenario.occupancy.wave as usize);
        let sms = wave / scenario.occupancy.blocks_per_sm as usize;
        let per_sm = blocks.min(wave as u64).div_ceil(sms as u64);
        // The time at which each place on an SM is free again, and a lot to be drawn among those that tie.
        let mut free = BinaryHeap::from_iter((0..wave as u32).map(|place| Reverse((0_u64, place, place))));
        let (mut order, mut places) =
            (Vec::with_capacity(sample.events.len()), Vec::with_capacity(sample.blocks.len()));
        let (mut events, mut invalidations) =
            (sample.events.iter().zip(0..), sample.invalidations.iter().zip(sample.events.len() as u64..).peekable());
        let mut starts = Vec::with_capacity(sample.blocks.len() + 1);
        let (mut first_ends, mut fences) = (Vec::new(), Vec::new());
        let earliest = if scenario.waits { earliest_ticks(sample, scenario.crowding) } else { Vec::new() };
        let max_idle = scenario.unevenness;
        let leaders = if scenario.keep_step == KeepStep::InConvoys { leaders(sample, wave as u64) } else { Vec::new() };
        for (number, block) in sample.blocks.iter().enumerate() {
            let leader = match scenario.keep_step {
                KeepStep::Never => number as u64,
                KeepStep::InConvoys => leaders[number].into(),
                KeepStep::InRounds => (number / sms) as u64,
            };
            let mut next = free.peek_mut().expect("a wave has a block");
            let Reverse((start, _, place)) = *next;
            let scatter = (scenario.scatter / f64::from(block.ticks.max(1)).sqrt()).min(MAX_SCATTER);
            let mut tick = TICK * (1.0 + scatter * (2.0 * fraction(leader) - 1.0));
            if number < wave {
                // Older blocks are served first, and the gaps that this opens stay.
                tick *= 1.0 + scenario.stagger * (((number / sms) as f64 + 0.5) / per_sm as f64 - 0.5);
            }
            let end = start + (tick * f64::from(block.ticks.max(1))) as u64;
            *next = Reverse((end, mix(number as u64) as u32, place));
            starts.push(start);
            places.push(place);
            first_ends.extend((number < wave).then_some(end));
            while let Some((&[_, at], index)) = invalidations.next_if(|(it, _)| it[0] as usize == number) {
                fences.push((start + (tick * f64::from(at)) as u64) << EVENT_BITS | index);
            }
            let drift = scenario.drift.min(f64::from(block.longest_phase) / 2.0).max(1.0);
            let (mut warp, mut group, mut lag, mut straggles) = (None, 0, 0.0, false);
            for (event, index) in events.by_ref().take(block.touches as usize) {
                if warp.replace(event.warp) != Some(event.warp) {
                    lag = drift * fraction(leader << 5 | u64::from(event.warp) | 1 << 60);
                    // Barriers keep a block's warps together.
                    group =
                        (number as u64) << 5 | if block.longest_phase == block.ticks { event.warp.into() } else { 0 };
                    straggles = scenario.stragglers > 0.0 && fraction(group | 1 << 59) < scenario.stragglers;
                }
                let issue = event.tick - if scenario.bursts { event.in_burst.into() } else { 0 };
                let issue = issue.max(earliest.get(index as usize).copied().unwrap_or(0));
                let time =
                    if max_idle > 0.0 { after_waiting(issue, block.ticks, max_idle, group) } else { issue.into() };
                let lag = lag + if straggles { STRAGGLING.0 * time.min(STRAGGLING.1) } else { 0.0 };
                order.push((start + (tick * (time + lag)) as i64 as u64) << EVENT_BITS | index);
            }
        }
        order.append(&mut fences);
        sort_by_time(&mut order);
        starts.extend(free.peek().map(|Reverse((time, ..))| time));
        let until = |time: u64| order.partition_point(|key| key >> EVENT_BITS < time);
        if is_partly_ordered && windows.len() == 1 {
            // The blocks break off in mid-loop. They are steady for as long as most of the first wave is running.
            first_ends.sort_unstable();
            let end = first_ends[first_ends.len() / 8];
            let steady = Vec::from_iter(std::iter::once(until(end / 2)..until(end)));
            return Self { order, steady, places };
        }
        let before = |block: usize| until(starts[block]);
        let (held, mut next, mut done) = (sample.blocks.len(), 0, 0);
        let steady = |window: &Window| {
            let (first, end) = (next.min(held), (next + window.len() as usize).min(held));
            next += window.len() as usize;
            let warm_up = if end < next { (end - first) / 2 } else { (window.steady - window.start) as usize };
            let part = match end - first {
                blocks if blocks >= 2 * wave => before(first + warm_up.clamp(wave, blocks))..before(end),
                _ => done..if end == held { order.len() } else { before(end) },
            };
            done = part.end;
            part
        };
        let steady = windows.iter().map(steady).collect();
        Self { order, steady, places }
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// The number of each event in `range` of the order.
    pub fn events(&self, range: Range<usize>) -> impl Iterator<Item = usize> + Clone {
        self.order[range].iter().map(|key| (key & ((1 << EVENT_BITS) - 1)) as usize)
    }

    /// The SM of each sampled block. Each launch is placed anew, so `launch` seeds the choice.
    pub fn sms(&self, sample: &Sample, scenario: &Scenario, launch: u64) -> Vec<u16> {
        let (wave, blocks) = (scenario.occupancy.wave, sample.blocks.len() as u64);
        let sms = wave / u64::from(scenario.occupancy.blocks_per_sm);
        match scenario.placement {
            Placement::Together if blocks > sms => together(sample, sms, wave.min(blocks), launch),
            Placement::InTurn => (0..blocks).map(|block| deal(block % sms, sms, launch) as u16).collect(),
            Placement::Dealt | Placement::Together => {
                let sm_of_place = Vec::from_iter((0..wave).map(|place| deal(place, sms, launch) as u16));
                self.places.iter().map(|&place| sm_of_place[place as usize]).collect()
            }
        }
    }
}

/// A radix sort, which keeps the order of ties.
fn sort_by_time(order: &mut Vec<u64>) {
    let bits = u64::BITS - (order.iter().fold(0, |all, key| all | key) >> EVENT_BITS).leading_zeros();
    let width = bits.div_ceil(bits.div_ceil(DIGIT_BITS).max(1)).max(1);
    let mut sorted = vec![0; order.len()];
    for shift in (EVENT_BITS..EVENT_BITS + bits).step_by(width as usize) {
        let digit = |key: u64| (key >> shift & ((1 << width) - 1)) as usize % (1 << DIGIT_BITS);
        let mut places = [0_u32; 1 << DIGIT_BITS];
        order.iter().for_each(|&key| places[digit(key)] += 1);
        places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
        for &key in order.iter() {
            sorted[places[digit(key)] as usize] = key;
            places[digit(key)] += 1;
        }
        std::mem::swap(order, &mut sorted);
    }
}

/// When a `group` of warps makes the request of tick `issue`, if it does all its work in a part of its block's `ticks`.
fn after_waiting(issue: u32, ticks: u32, max_idle: f64, group: u64) -> f64 {
    let idle = max_idle * fraction(mix(group | 1 << 61));
    idle * f64::from(ticks) * fraction(mix(group | 1 << 62)) + (1.0 - idle) * f64::from(issue)
}

/// Each of a block's loads votes for the SM of the block that loaded its line last, if blocks at that distance often
/// share: a regular order cannot follow chance meetings. Blocks with no say are dealt out evenly.
fn together(sample: &Sample, sms: u64, wave: u64, launch: u64) -> Vec<u16> {
    let is_cached: Vec<bool> = sample.rows.values.iter().map(|row| row.reads() && uses_l1(row)).collect();
    let mut last_block = vec![u32::MAX; sample.lines.values.len()];
    let mut at_distance = vec![0; sample.blocks.len()];
    // Each is a block, and the one before it that loaded the same line.
    let mut pairs: Vec<[u32; 2]> = Vec::new();
    for event in sample.events.iter().filter(|event| is_cached[event.row as usize]) {
        let earlier = std::mem::replace(&mut last_block[event.line as usize], event.block);
        if earlier < event.block {
            at_distance[(event.block - earlier) as usize] += 1;
            pairs.push([event.block, earlier]);
        }
    }
    // Nearer blocks that share only a little would fill an SM before the ones that share most arrive.
    let often = (pairs.len() / RARE_DISTANCE).max(at_distance.iter().max().map_or(0, |most| most / 2));
    let mut pairs =
        pairs.into_iter().filter(|[block, earlier]| at_distance[(block - earlier) as usize] > often).peekable();

    let (mut room, mut votes) = (vec![0; sms as usize], vec![0_u32; sms as usize]);
    let mut in_turn = (0..).map(|turn| deal(turn, sms, launch) as usize);
    let mut placed: Vec<u16> = Vec::with_capacity(sample.blocks.len());
    for block in 0..sample.blocks.len() as u32 {
        if u64::from(block).is_multiple_of(wave) {
            room.fill(wave.div_ceil(sms));
        }
        let mut best: Option<usize> = None;
        while let Some([_, earlier]) = pairs.next_if(|pair| pair[0] == block) {
            let sm = usize::from(placed[earlier as usize]);
            if room[sm] > 0 {
                votes[sm] += 1;
                best = best.filter(|&best| votes[best] >= votes[sm]).or(Some(sm));
            }
        }
        if best.is_some() {
            votes.fill(0);
        }
        let best = best.filter(|_| u64::from(block) < wave || fraction(u64::from(block) | 1 << 58) < MEETING);
        let sm = best.or_else(|| in_turn.find(|&sm| room[sm] > 0)).expect("a wave has room for its blocks");
        room[sm] -= 1;
        placed.push(sm as u16);
    }
    placed
}
