//! Sends the sample through L1 and L2 under one scenario.

use std::collections::BTreeMap;

use warptally_core::{CacheState, Hints, Kind, L1Hint, LINE_BYTES, Launch, Placement, Policy, Space, locate};

use super::Demand;
use super::carry::{Carrier, Lines};
use super::counts::{Counts, Sectors};
use super::l1::{FEW_WAYS, L1, MANY_WAYS};
use super::l2::{Client, L2};
use super::sample::{Event, Sample};
use super::scaling::Scaling;
use super::scenario::{Scenario, StoresLeave};
use super::schedule::Schedule;
use crate::count::SiteRow;
use crate::footprint::{touched_sectors, whole_sectors};
use crate::hash::{fraction, mix};
use crate::host::{prefetch, with_wide_instructions};

/// Where the lines lie that stand in for blocks past the sample.
const STAND_IN_LINES: u64 = 1 << 58;

/// How many events early each is fetched from the host's memory.
const AHEAD: usize = 16;

/// One standard deviation of the sampling error for a buffer, in sampled sectors.
#[derive(Clone, Copy, Debug, Default)]
pub struct Deviations {
    pub missed: f64,
    pub refetched: f64,
    pub rewritten: f64,
}

pub struct Outcome {
    /// By the sample's rows, for the whole launch.
    pub counts: Vec<Counts>,
    /// By buffer, then one for all other memory.
    pub deviations: Vec<Deviations>,
    /// In a chain, by allocation and then for all other memory: what became of the stores of earlier launches.
    pub carried: Vec<Counts>,
    /// By allocation: the bytes that L2 held at the start.
    pub held: Vec<f64>,
}

/// Whether L1 can serve the row's loads.
pub fn uses_l1(row: &SiteRow) -> bool {
    row.op.kind == Kind::Load
        && row.op.hints.l1 != L1Hint::Bypass
        && !matches!(row.op.policy, Policy::AsyncCopyBypassL1 | Policy::Coherent | Policy::Prefetch)
}

/// The expected outcome and, if windows differ, those if each gap goes as its quieter and as its busier neighbour. With
/// them comes what L2 is left with, if another launch follows.
pub fn simulate(demand: &Demand, scaling: &Scaling, scenario: &Scenario) -> (Vec<Outcome>, Option<Lines>) {
    (if scenario.sets_conflict { with_ways::<FEW_WAYS> } else { with_ways::<MANY_WAYS> })(demand, scaling, scenario)
}

fn with_ways<const WAYS: usize>(
    demand: &Demand,
    scaling: &Scaling,
    scenario: &Scenario,
) -> (Vec<Outcome>, Option<Lines>) {
    let &Demand { sample, launch, profile, link, .. } = demand;
    let (rows, mut carrier) = (sample.rows.values.len(), link.map(|link| Carrier::new(demand, link)));
    let weight = sample.sampler.weight();
    let l1_lines = f64::from(scenario.occupancy.l1_bytes) * scenario.l1_share / (LINE_BYTES * weight) as f64;
    let new_l1 =
        || L1::<WAYS>::new(profile.multiprocessors as usize, l1_lines, scenario.crowding, &sample.lines.values);
    let mut gpu = Gpu {
        sample,
        launch,
        scenario,
        rows: sample.rows.values.iter().map(|row| Route::new(row, launch, scenario)).collect(),
        l1: sample.may_hit_l1().then(new_l1),
        l2: L2::new(profile, scenario, weight, rows + link.map_or(0, |link| link.allocation_count + 1)),
        missed: vec![0; sample.lines.values.len()],
    };
    gpu.l2.lines.reserve(sample.lines.values.len());
    let groups = carrier.as_ref().map_or(&sample.lines.values[..], Carrier::groups);
    groups.iter().for_each(|&address| gpu.l2.add_line(address));
    let held = carrier.as_mut().map(|it| it.load(&mut gpu.l2, scenario.outlook, rows)).unwrap_or_default();
    let known = gpu.l2.lines.len();

    let schedule = Schedule::new(demand, scenario);
    let (mut variants, mut stand_ins) = (Vec::new(), Vec::new());
    for number in 0..if launch.cache == CacheState::Warm { 2 } else { 1 } {
        if number > 0 {
            gpu.relaunch();
        }
        let sms = schedule.sms(sample, scenario, number + link.map_or(0, |link| link.position as u64));
        let mut done = 0;
        let mut counts_at = |end: usize| {
            let order = schedule.events(std::mem::replace(&mut done, end)..end);
            with_wide_instructions(
                #[inline(always)]
                || gpu.run(order, &sms),
            );
            gpu.l2.counts[..rows].to_vec()
        };
        let steady = Vec::from_iter(schedule.steady.iter().map(|part| [part.start, part.end].map(&mut counts_at)));
        let last = counts_at(schedule.len());
        variants = if demand.is_partial() { scaling.to_launch(&steady, &last) } else { vec![last.clone()] };
        stand_ins = gpu.stand_in(known, &last, &variants[0]);
    }
    gpu.l2.finish();
    let deviations = gpu.deviations();
    let outcome = |mut counts: Vec<Counts>| {
        for (counts, end) in counts.iter_mut().zip(&gpu.l2.counts) {
            for state in [Sectors::Earlier, Sectors::LeftDirty, Sectors::LeftPartial] {
                counts[state] = end[state];
            }
        }
        Outcome { counts, deviations: deviations.clone(), carried: gpu.l2.counts[rows..].to_vec(), held: held.clone() }
    };
    let left = carrier
        .filter(|_| scenario.is_handed_on && link.is_some_and(|link| link.is_followed))
        .map(|it| it.save(&gpu.l2, &stand_ins));
    (variants.into_iter().map(outcome).collect(), left)
}

/// What the caches do with a row's touches.
#[derive(Clone, Copy)]
struct Route {
    kind: Kind,
    is_prefetch: bool,
    uses_l1: bool,
    is_on_host: bool,
    hints: Hints,
    stores_leave: StoresLeave,
}

impl Route {
    fn new(row: &SiteRow, launch: &Launch, scenario: &Scenario) -> Self {
        Self {
            kind: row.op.kind,
            is_prefetch: row.op.is_prefetch(),
            uses_l1: uses_l1(row),
            is_on_host: row.buffer.is_some_and(|buffer| launch.buffers[buffer as usize].placement == Placement::Host),
            hints: if scenario.obeys_hints { row.op.hints } else { Hints::NONE },
            // A thread loads only the local bytes that it stored, so the rest of their sector is never missed.
            stores_leave: if row.op.space == Space::Local { StoresLeave::Everything } else { scenario.stores_leave },
        }
    }
}

struct Gpu<'a, const WAYS: usize> {
    sample: &'a Sample,
    launch: &'a Launch,
    scenario: &'a Scenario,
    rows: Vec<Route>,
    /// Left out if no load can hit.
    l1: Option<L1<WAYS>>,
    l2: L2,
    /// By line.
    missed: Vec<u32>,
}

impl<const WAYS: usize> Gpu<'_, WAYS> {
    #[inline(always)]
    fn run(&mut self, order: impl Iterator<Item = usize> + Clone, sms: &[u16]) {
        let Sample { events, invalidations, .. } = self.sample;
        // The events lie in block order, so the host must be asked for each well before its turn.
        let mut ahead = order.clone().skip(AHEAD);
        for index in order {
            ahead.next().and_then(|index| events.get(index)).into_iter().for_each(prefetch);
            match (events.get(index), &mut self.l1) {
                (Some(event), _) => self.access(event, sms[event.block as usize]),
                (None, Some(l1)) => l1.invalidate(sms[invalidations[index - events.len()][0] as usize]),
                (None, None) => {}
            }
        }
    }

    #[inline(always)]
    fn access(&mut self, event: &Event, sm: u16) {
        let &Event { line, sectors, .. } = event;
        let row @ Route { hints, .. } = self.rows[event.row as usize];
        let client = Client::new(event.row, sm.into(), hints);
        let counts = &mut self.l2.counts[event.row as usize];
        counts.add(Sectors::Seen, sectors);
        // A touch with no sectors is the second line of `.L2::256B`.
        if row.is_prefetch || sectors == 0 {
            if self.scenario.obeys_hints {
                self.l2.prefetch(client, line, if sectors == 0 { 0xF } else { sectors });
            }
            return;
        }
        if row.kind == Kind::Load {
            let hint = if row.uses_l1 { hints.l1 } else { L1Hint::Bypass };
            let valid = self.l1.as_mut().and_then(|l1| l1.touch(sm, line, hint));
            let missed = valid.map_or(sectors, |valid| sectors & !std::mem::replace(valid, *valid | sectors));
            self.missed[line as usize] += if row.uses_l1 { missed.count_ones() } else { 0 };
            counts.add(Sectors::Missed, missed);
            return self.l2.read(client, line, sectors, missed, false);
        }

        let (bytes, is_atomic) = (self.sample.bytes.values[event.bytes as usize], row.kind != Kind::Store);
        // Even `.cg` and volatile stores take room in L1.
        let hint = if hints.l1 == L1Hint::Bypass { L1Hint::Normal } else { hints.l1 };
        if is_atomic {
            self.l2.read(client, line, sectors, sectors, true);
        } else if let Some(valid) = self.l1.as_mut().and_then(|l1| l1.touch(sm, line, hint)) {
            match row.stores_leave {
                StoresLeave::Nothing => *valid &= !sectors,
                StoresLeave::WholeSectors => *valid |= whole_sectors(bytes),
                StoresLeave::Everything => *valid |= sectors,
            }
        }
        self.l2.write(client, line, (sectors, bytes), is_atomic, row.is_on_host);
    }

    fn relaunch(&mut self) {
        self.l1.iter_mut().for_each(L1::clear);
        self.l2.relaunch();
        self.missed.fill(0);
    }

    /// If the sampled blocks have not turned L2 over, the rest of the launch still changes what it holds at the end.
    /// Anonymous lines stand in for that, from each row at the rate at which it brought in new ones. They follow the
    /// `known` lines, and this gives the buffer of each.
    fn stand_in(&mut self, known: usize, sampled: &[Counts], whole: &[Counts]) -> Vec<Option<u32>> {
        let mut total = 0.0;
        let still_to_come = whole.iter().zip(sampled).map(|(whole, sampled)| {
            total += (whole.lines_brought_in() - sampled.lines_brought_in()).max(0.0);
            total
        });
        let bounds: Vec<f64> = still_to_come.collect();
        // A line that one row brings in may be written by another row of the same buffer.
        let rows = &self.sample.rows.values;
        let mut by_buffer: BTreeMap<Option<u32>, Counts> = BTreeMap::new();
        for (row, counts) in rows.iter().zip(whole) {
            let sum = by_buffer.entry(row.buffer).or_default();
            *sum = sum.plus(counts, 1.0);
        }
        let per_line = |sum: &Counts| (sum[Sectors::FirstWritten] + sum[Sectors::Rewritten]) / sum.lines_brought_in();
        let dirtied: Vec<f64> = rows.iter().map(|row| per_line(&by_buffer[&row.buffer])).collect();
        let mut buffers = vec![None; self.l2.lines.len() - known];
        let brought_in: f64 = sampled.iter().map(Counts::lines_brought_in).sum();
        for index in 0..total.min(2.0 * self.l2.capacity() as f64 - brought_in) as usize {
            if known + index == self.l2.lines.len() {
                self.l2.add_line(STAND_IN_LINES + index as u64);
                buffers.push(None);
            }
            let number = bounds.partition_point(|&bound| bound < fraction(index as u64) * total);
            buffers[index] = rows[number].buffer;
            let (row, line) = (self.rows[number], (known + index) as u32);
            let hints = Hints { fetch: Hints::NONE.fetch, ..row.hints };
            let client = Client::new(number as u32, mix(line.into()) as u32, hints);
            self.l2.read(client, line, 0xF, 0xF, false);
            let written = (dirtied[number] + fraction(!u64::from(line))) as u32;
            if written > 0 {
                let bytes = u128::MAX >> (128 - 32 * written.min(4));
                self.l2.write(client, line, (touched_sectors(bytes), bytes), false, row.is_on_host);
            }
        }
        buffers
    }

    /// One line is drawn from each group, so the error shows in the differences between neighbouring groups.
    fn deviations(&self) -> Vec<Deviations> {
        let (lines, weight) = (&self.sample.lines, self.sample.sampler.weight());
        let mut squares = vec![[0.0; 3]; self.launch.buffers.len() + 1];
        let values = |line: usize| {
            [self.missed[line], self.l2.lines[line].refetched, self.l2.lines[line].rewritten].map(f64::from)
        };
        for (line, &group) in lines.values.iter().enumerate().filter(|_| weight > 1) {
            let buffer = locate(group * weight * LINE_BYTES).0.min(self.launch.buffers.len());
            let next = lines.find(group + 1).map_or([0.0; 3], values);
            let is_first = lines.find(group.wrapping_sub(1)).is_none();
            for ((sum, own), next) in squares[buffer].iter_mut().zip(values(line)).zip(next) {
                *sum += ((own - next).powi(2) + if is_first { own * own } else { 0.0 }) / 2.0;
            }
        }
        let deviations = |squares: [f64; 3]| {
            let [missed, refetched, rewritten] = squares.map(f64::sqrt);
            Deviations { missed, refetched, rewritten }
        };
        squares.into_iter().map(deviations).collect()
    }
}
