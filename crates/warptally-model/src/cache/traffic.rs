//! Turns the simulations' sampled counts into bytes for each buffer, with ranges.
//!
//! What a launch must move at least is known from its footprint. The sample supplies only what comes on top.

use std::collections::BTreeMap;

use rayon::prelude::*;
use warptally_core::{CacheState, Kind, L2Hint, Launch, Placement, SECTOR_BYTES, Space};

use super::carry::{L2Contents, Lines};
use super::counts::{Counts, Sectors};
use super::merging::{Merged, merged};
use super::sample::Sample;
use super::scaling::Scaling;
use super::scenario::Scenario;
use super::simulate::{Deviations, Outcome, simulate, uses_l1};
use crate::count::{SiteRow, Tally};
use crate::extrapolate::Totals;
use crate::footprint::{Extent, Footprints, Side, Sides};
use crate::gaps::Gap;
use crate::needed::{Needed, RETURNS};
use crate::plan::Window;
use crate::span::Span;
use crate::{EarlierWrites, Ledger, Link, Occupancy, Profile};

const SECTOR: f64 = SECTOR_BYTES as f64;
/// How many standard deviations of sampling error a range allows.
const DEVIATIONS: f64 = 3.0;
/// The share of traffic past the unavoidable by which the mechanisms themselves may be off.
const MECHANISM_ERROR: f64 = 0.1;
/// The share of prefetches that L2 may drop when it is busy, or that the kernel may end before.
const DROPPED: f64 = 0.6;
/// The shares by which L2 may hold more, and less, dirty data than its replacement alone would leave.
const LATE: f64 = 0.2;
const EARLY: f64 = 0.06;
/// The share by which lines that wait for a fill may add to that; `strided_write` in the ground truth needs it.
const LATE_FILLS: f64 = 0.7;
/// Uploads up to this size travel with the commands, and stay in L2 whole.
const INLINE_UPLOAD: u64 = 64 << 10;
/// The share of L2 that uploads may hold. They seem to be the first lines to be replaced, so a launch finds them only
/// if it reads them before its own misses have pushed them out.
const UPLOAD_SHARE: f64 = 0.125;
/// Where re-reads depend on L2's size they also depend on its replacement, by this share of the scenarios' spread.
const REPLACEMENT_ERROR: f64 = 0.5;
/// Once L2 is full, lines age less evenly than they are simulated to. Of what an earlier launch left, an H100 had up to
/// 15% more or less than the expected.
const SOFT_EDGE: f64 = 0.2;

/// The share of L2 that a launch is sure to keep, though both partitions hold a copy.
const SURE_TO_STAY: f64 = 0.4;

/// What a launch asks of the caches.
pub struct Demand<'a> {
    pub launch: &'a Launch,
    pub profile: &'a Profile,
    /// The expected one first.
    pub occupancies: &'a [Occupancy],
    pub sample: &'a Sample,
    /// The counts of the sample's blocks.
    pub sampled: &'a Tally,
    pub totals: &'a Totals,
    /// The sectors at L1 of each row that reaches the caches, for the whole launch.
    pub sectors: &'a BTreeMap<SiteRow, Span>,
    pub windows: &'a [Window],
    pub gaps: &'a [Gap<'a>],
    pub needed: &'a [Sides<Needed>],
    pub footprints: &'a Footprints,
    /// The share by which `needed` may be off beyond its own range, if it is extrapolated.
    pub needed_error: f64,
    /// Whether the sample has only the first accesses of each block.
    pub is_partly_ordered: bool,
    pub link: Option<&'a Link>,
}

impl Demand<'_> {
    /// Whether L2 starts with none of the launch's data.
    fn is_cold(&self) -> bool {
        self.launch.cache == CacheState::Cold && self.before().is_none()
    }

    fn before(&self) -> Option<&L2Contents> {
        self.link?.before.as_deref()
    }

    /// Whether the launch goes on past the sample.
    pub fn is_partial(&self) -> bool {
        self.is_partly_ordered || (self.sample.blocks.len() as u64) < self.launch.grid.count()
    }
}

/// The bytes of one buffer, or of all memory outside the buffers.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    pub l2_read: Span,
    pub l2_write: Span,
    pub dram_read: Span,
    pub dram_write: Span,
    pub drain_read: Span,
    pub drain_write: Span,
    pub total_write: Span,
    /// DRAM's bytes that no cache can spare, and those that depend on the order of late trips.
    pub unavoidable: f64,
    pub open: f64,
    pub ledger: Ledger,
    pub rows: Vec<RowTraffic>,
}

#[derive(Clone, Debug)]
pub struct RowTraffic {
    pub row: SiteRow,
    pub l2: Span,
    /// Its shares of the buffer's DRAM traffic.
    pub read_share: f64,
    pub write_share: f64,
}

#[derive(Default)]
pub struct Accounts {
    /// One for each buffer, then one for local memory and a module's variables. After another launch, a last one has
    /// that launch's other memory.
    pub traffic: Vec<Traffic>,
    pub earlier: Vec<EarlierWrites>,
    pub l2_after: Option<L2Contents>,
}

pub fn traffic(demand: &Demand) -> Accounts {
    let (scaling, scenarios) = (Scaling::new(demand), Scenario::all(demand));
    let merged = merged(demand.sample, demand.occupancies[0].blocks_per_sm);
    let (outcomes, left): (Vec<Vec<Outcome>>, Vec<Option<Lines>>) =
        scenarios.par_iter().map(|scenario| simulate(demand, &scaling, scenario)).unzip();
    let outcomes = Vec::from_iter(outcomes.into_iter().flatten());
    let buffers = (0..demand.launch.buffers.len() as u32).map(Some).chain([None]);
    let mut accounts = Vec::from_iter(buffers.map(|buffer| Account::new(demand, &outcomes, &merged, buffer)));

    let mut earlier = Vec::new();
    if let Some(link) = demand.link.filter(|link| link.before.is_some()) {
        let carried = Vec::from_iter((0..=link.allocation_count).filter(|it| !link.allocations.contains(it)));
        let others = Account { rows: Vec::new(), carried, ..Account::new(demand, &outcomes, &merged, None) };
        for &allocation in others.carried.iter().filter(|&&it| it < link.allocation_count) {
            let bytes = |which| (outcomes[0].carried[allocation][which] * others.weight) as u64;
            let (all, left_dirty) = (bytes(Sectors::Earlier), bytes(Sectors::LeftDirty));
            earlier.extend((all > 0).then(|| EarlierWrites { allocation, written_back: all - left_dirty, left_dirty }));
        }
        accounts.push(others);
    }
    let left = Vec::from_iter(left.into_iter().flatten()).try_into().ok();
    let uploaded = accounts.iter().map(|account| account.uploaded().high);
    let l2_after = demand.link.zip(left).map(|(link, lines)| L2Contents::new(demand, link, lines, uploaded));
    Accounts { traffic: accounts.iter().map(Account::traffic).collect(), earlier, l2_after }
}

/// The DRAM bytes of one buffer in one scenario.
#[derive(Clone, Copy)]
struct Dram {
    first_read: f64,
    resident: f64,
    refetched: f64,
    unasked: f64,
    fills: f64,
    drain_fills: f64,
    first_written: f64,
    rewritten: f64,
    earlier: f64,
    left_dirty: f64,
}

impl Dram {
    fn read(&self) -> f64 {
        self.first_read - self.resident + self.refetched + self.unasked + self.fills
    }

    fn total_write(&self) -> f64 {
        self.first_written + self.rewritten + self.earlier
    }

    fn written_back(&self) -> f64 {
        self.total_write() - self.left_dirty
    }
}

struct Account<'a> {
    demand: &'a Demand<'a>,
    outcomes: &'a [Outcome],
    merged: &'a [Merged],
    buffer: Option<u32>,
    /// With their sectors at L1 and their numbers in the sample.
    rows: Vec<(SiteRow, Span, Option<usize>)>,
    /// The allocations of a chain whose earlier stores it answers for.
    carried: Vec<usize>,
    needed: Sides<Extent>,
    /// The bytes that a sampled sector stands for.
    weight: f64,
}

impl<'a> Account<'a> {
    fn new(demand: &'a Demand, outcomes: &'a [Outcome], merged: &'a [Merged], buffer: Option<u32>) -> Self {
        let rows = demand.sectors.iter().filter(|(row, _)| row.buffer == buffer);
        let mut rows: Vec<_> = rows.map(|(row, sectors)| (*row, *sectors, demand.sample.rows.find(row))).collect();
        // Site ids may depend on the threads' timing, and the order of a sum of floats must not.
        rows.sort_by_key(|&(_, sectors, number)| (number, sectors.expected as u64));
        Self {
            demand,
            outcomes,
            merged,
            buffer,
            rows,
            carried: Vec::from_iter(demand.link.zip(buffer).map(|(link, buffer)| link.allocations[buffer as usize])),
            needed: Sides::from_fn(|side| buffer.map(|it| demand.needed[it as usize][side].extent).unwrap_or_default()),
            weight: demand.sample.sampler.weight() as f64 * SECTOR,
        }
    }

    fn is_on_host(&self) -> bool {
        self.buffer.is_some_and(|buffer| self.demand.launch.buffers[buffer as usize].placement == Placement::Host)
    }

    /// By how many bytes the footprint may be smaller, and larger.
    fn needed_range(&self, side: Side) -> (f64, f64) {
        let needed = self.buffer.map(|buffer| &self.demand.needed[buffer as usize][side]);
        needed.map_or((0.0, 0.0), |needed| (needed.fewer, needed.more))
    }

    fn traffic(&self) -> Traffic {
        let rows = self.row_traffic();
        let l2 =
            |wanted: fn(&SiteRow) -> bool| rows.iter().filter(|row| wanted(&row.row)).map(|row| row.l2).sum::<Span>();
        let mut traffic = Traffic {
            l2_read: self.cached_loads() + l2(|row| matches!(row.op.kind, Kind::Load | Kind::Atomic) && !uses_l1(row)),
            l2_write: l2(|row| row.op.kind == Kind::Store),
            ..Traffic::default()
        };
        let Sides { read, written } = self.needed;
        traffic.ledger = Ledger {
            sector_waste: read.sector_bytes - read.bytes,
            write_padding: written.sector_bytes - written.bytes,
            ..Ledger::default()
        };
        if self.is_on_host() {
            (traffic.ledger.host_read, traffic.ledger.host_write) = (read.sector_bytes, written.sector_bytes);
        } else {
            self.add_dram(&mut traffic);
        }
        Traffic { rows, ..traffic }
    }

    fn counts(&self, outcome: &Outcome, wanted: impl Fn(&SiteRow) -> bool) -> Counts {
        let numbers = self.rows.iter().filter(|(row, ..)| wanted(row)).filter_map(|(.., number)| *number);
        numbers.fold(Counts::default(), |sum, number| sum.plus(&outcome.counts[number], 1.0))
    }

    /// The bytes at L1 of some rows.
    fn l1_bytes(&self, wanted: impl Fn(&SiteRow) -> bool) -> Span {
        self.rows.iter().filter(|(row, ..)| wanted(row)).map(|(_, sectors, _)| *sectors * SECTOR).sum()
    }

    /// Whether the sample has too few blocks for the caches to settle.
    fn is_short(&self) -> bool {
        let Demand { sample, launch, occupancies, .. } = self.demand;
        let waves = if self.demand.is_partly_ordered { 1 } else { 2 };
        (sample.blocks.len() as u64) < launch.grid.count().min(waves * occupancies[0].wave)
    }

    /// The bytes at L1 of which the sample cannot speak: all of them if it `is_short`, else those of rows that came after it.
    fn unknown_bytes(&self, is_short: bool, wanted: impl Fn(&SiteRow) -> bool) -> f64 {
        self.l1_bytes(|row| wanted(row) && (is_short || self.demand.sampled.ordered(row) == 0)).high
    }

    /// Whether L2 keeps this buffer's data, in whatever order the launch comes back to it.
    fn is_sure_to_stay(&self) -> bool {
        let Demand { needed, profile, .. } = self.demand;
        let size = |needed: &Needed| needed.extent.fetched_bytes as f64 + needed.more;
        let footprint: f64 = needed.iter().map(|sides| size(&sides.read) + size(&sides.written)).sum();
        let drops_early = self.rows.iter().any(|(row, ..)| row.op.hints.l2 == L2Hint::EvictFirst);
        self.buffer.is_some() && !drops_early && footprint <= SURE_TO_STAY * profile.l2_useful_bytes as f64
    }

    /// The sampling error of a count, in bytes. It grows with the launch as the count does.
    fn sampling_error(&self, which: fn(&Deviations) -> f64) -> f64 {
        let index = self.buffer.map_or(self.demand.launch.buffers.len(), |buffer| buffer as usize);
        let sampled: u64 = self.rows.iter().map(|(row, ..)| self.demand.sampled.ordered(row)).sum();
        let growth = self.l1_bytes(|_| true).expected / (sampled as f64 * SECTOR).max(1.0);
        DEVIATIONS * which(&self.outcomes[0].deviations[index]) * self.weight * growth.max(1.0)
    }

    /// What the loads that L1 can serve ask of L2.
    fn cached_loads(&self) -> Span {
        let wanted = uses_l1;
        let asked = self.l1_bytes(wanted);
        // Each sector misses once at least, unless other rows may have read it or left it in L1.
        let alone = self.rows.iter().all(|(row, ..)| wanted(row));
        let distinct = (self.needed.read.sector_bytes as f64).min(asked.expected);
        let (fewer, more) = self.needed_range(Side::Read);
        let min = if alone { (distinct * (1.0 - self.demand.needed_error) - fewer).max(0.0) } else { 0.0 };

        let counts: Vec<Counts> = self.outcomes.iter().map(|outcome| self.counts(outcome, wanted)).collect();
        let seen = counts[0][Sectors::Seen] * self.weight;
        let mut missed = if seen == 0.0 {
            // So few lines that none was sampled: each SM loads them once, or at worst each block does.
            let distinct = if self.buffer.is_some() { distinct } else { self.weight * 4.0 };
            let (sms, blocks) = (self.demand.profile.multiprocessors.into(), self.demand.launch.grid.count() as f64);
            Span::over([distinct * blocks.min(sms), 0.0, distinct * blocks])
        } else {
            // Scaling by the known sectors cancels most of the sampling error, unless a few hot lines have most of them.
            let scales = [asked.expected / seen, 1.0];
            let first = usize::from(!(0.5..2.0).contains(&scales[0]));
            let scaled = |scale: f64| counts.iter().map(move |counts| counts[Sectors::Missed] * self.weight * scale);
            let error = self.sampling_error(|deviations| deviations.missed);
            Span::over(scaled(scales[first]).chain(scaled(scales[1 - first]))).widened(error, error)
        };
        let margin =
            MECHANISM_ERROR * (missed.expected - distinct).max(0.0).min(asked.expected - missed.expected).max(0.0);
        missed = missed.widened(margin, margin);
        let unknown =
            if self.demand.is_partly_ordered { asked.high } else { self.unknown_bytes(self.is_short(), wanted) };
        let slack = asked.high / asked.expected.max(1.0) - 1.0;
        missed = missed.widened(unknown + slack.max(0.0) * missed.low, unknown + more + slack.max(0.0) * missed.high);
        let bounded = missed.within(min.min(asked.low), asked.high);
        Span { expected: bounded.expected.min(asked.expected), ..bounded }
    }

    fn row_traffic(&self) -> Vec<RowTraffic> {
        let counts = |number: Option<usize>| number.map(|number| self.outcomes[0].counts[number]).unwrap_or_default();
        let shares = |wanted: &dyn Fn(&SiteRow) -> bool, parts: &[Sectors]| -> Vec<f64> {
            let sampled = |number| parts.iter().map(|&part| counts(number)[part].max(0.0)).sum::<f64>();
            let any = self.rows.iter().any(|(row, _, number)| wanted(row) && sampled(*number) > 0.0);
            let weigh = |(row, sectors, number): &(SiteRow, Span, _)| match (wanted(row), any) {
                (false, _) => 0.0,
                (true, true) => sampled(*number),
                (true, false) => sectors.expected,
            };
            let sum: f64 = self.rows.iter().map(weigh).sum();
            self.rows.iter().map(|row| if sum > 0.0 { weigh(row) / sum } else { 0.0 }).collect()
        };
        let misses = shares(&uses_l1, &[Sectors::Missed]);
        let reads = shares(&|_| true, &[Sectors::FirstFetched, Sectors::Refetched, Sectors::Unasked, Sectors::Filled]);
        let writes = shares(&SiteRow::writes, &[Sectors::FirstWritten, Sectors::Rewritten]);
        let cached_loads = self.cached_loads();
        let row = |(index, &(row, sectors, number)): (usize, &(SiteRow, Span, Option<usize>))| {
            let asked = sectors * SECTOR;
            let l2 = match row.op.kind {
                Kind::Load if uses_l1(&row) => (cached_loads * misses[index]).within(0.0, asked.high),
                Kind::Load if row.op.is_prefetch() => Span::default(),
                Kind::Store if row.op.space == Space::Global && !row.op.policy.is_bulk() => self.stores(asked, number),
                _ => asked,
            };
            RowTraffic { row, l2, read_share: reads[index], write_share: writes[index] }
        };
        self.rows.iter().enumerate().map(row).collect()
    }

    /// What is left of a row's stores after those to the same sector have merged on their way to L2. If none was
    /// sampled, any may have.
    fn stores(&self, asked: Span, number: Option<usize>) -> Span {
        let Merged { likely, most } = number.map_or(Merged { likely: 0.0, most: 1.0 }, |number| self.merged[number]);
        Span { expected: asked.expected * (1.0 - likely), low: asked.low * (1.0 - most), high: asked.high }
    }

    fn dram(&self, outcome: &Outcome) -> Dram {
        let carried = self.carried.iter().map(|&allocation| &outcome.carried[allocation]);
        let own = carried.fold(self.counts(outcome, |_| true), |sum, counts| sum.plus(counts, 1.0));
        let all = outcome.counts.iter().fold(Counts::default(), |sum, counts| sum.plus(counts, 1.0));
        // A buffer too small to be sampled is taken to fare as the others do.
        let guide = |which| if own[which] > 0.0 { &own } else { &all };
        let bytes = |which| own[which].max(0.0) * self.weight;
        let (first_read, first_written) = match self.buffer {
            Some(_) => (self.needed.read.fetched_bytes as f64, self.needed.written.sector_bytes as f64),
            None => (bytes(Sectors::FirstRead), bytes(Sectors::FirstWritten)),
        };

        let reads = guide(Sectors::FirstRead);
        let is_cold = self.demand.launch.cache != CacheState::Warm && own[Sectors::FirstRead] == 0.0;
        let hit = if is_cold { 0.0 } else { 1.0 - reads[Sectors::FirstFetched] / reads[Sectors::FirstRead].max(1.0) };
        let writes = if own[Sectors::Earlier] > 0.0 { &own } else { guide(Sectors::FirstWritten) };
        let written = writes[Sectors::FirstWritten] + writes[Sectors::Rewritten] + writes[Sectors::Earlier];
        let left = if written > 0.0 { (writes[Sectors::LeftDirty] / written).min(1.0) } else { 1.0 };
        let drain_fills = bytes(Sectors::LeftPartial).min(bytes(Sectors::Filled));
        let mut dram = Dram {
            first_read,
            resident: first_read * hit.clamp(0.0, 1.0),
            refetched: bytes(Sectors::Refetched),
            unasked: bytes(Sectors::Unasked),
            fills: bytes(Sectors::Filled) - drain_fills,
            drain_fills,
            first_written,
            rewritten: bytes(Sectors::Rewritten),
            earlier: bytes(Sectors::Earlier),
            left_dirty: 0.0,
        };
        // Hits at the sample's rate cannot outnumber what L2 has had.
        if let Some(held) = self.held(outcome).filter(|_| self.demand.is_partial()) {
            dram.resident = dram.resident.min(held + first_written);
        }
        // New lines cannot outlast the buffer: past its end, the launch must be coming back to old ones.
        if self.comes_back() {
            dram.refetched += returns(bytes(Sectors::FirstRead), first_read);
            dram.rewritten += returns(bytes(Sectors::FirstWritten), first_written);
        }
        dram.left_dirty = (dram.total_write() * left).min(self.demand.profile.l2_bytes as f64);
        dram
    }

    /// The bytes of the buffer that the launch before left in L2, if there is such a launch.
    fn held(&self, outcome: &Outcome) -> Option<f64> {
        self.demand.before().and(self.buffer).map(|_| outcome.held[self.carried[0]])
    }

    /// By how many bytes the hits on what the launch before left may be more, and fewer, than any scenario has them.
    fn unsure_hits(&self, dram: &Dram) -> (f64, f64) {
        let Some((before, held)) = self.demand.before().zip(self.held(&self.outcomes[0])) else { return (0.0, 0.0) };
        let missed = dram.first_read - dram.resident;
        if !self.demand.profile.is_well_known() {
            return (missed.min(self.demand.profile.l2_bytes as f64), dram.resident);
        }
        let mut unsure = before.unsure.get(self.carried[0]).copied().unwrap_or(0.0);
        // Blocks past the sample may come to lines that the sampled ones did not, or come too late.
        if self.demand.is_partial() && !(self.is_sure_to_stay() && missed <= MECHANISM_ERROR * dram.first_read) {
            unsure += held;
        }
        let most =
            self.outcomes.iter().filter_map(|outcome| self.held(outcome)).fold(0.0, f64::max).min(dram.first_read);
        if self
            .outcomes
            .iter()
            .any(|outcome| self.dram(outcome).resident < (1.0 - self.demand.needed_error - 0.01) * most)
        {
            unsure += SOFT_EDGE * most;
        }
        (unsure.min(missed), unsure.min(dram.resident))
    }

    /// Whether the launch goes on past the sample, over a buffer too large to stay in L2.
    fn comes_back(&self) -> bool {
        let footprint = self.needed.read.fetched_bytes.max(self.needed.written.sector_bytes);
        self.demand.is_partial() && footprint > self.demand.profile.l2_useful_bytes / 2
    }

    /// What an upload left of the buffer in L2. Later uploads push out earlier ones.
    fn uploaded(&self) -> Span {
        let Demand { launch, profile, .. } = self.demand;
        let index = self.buffer.map(|buffer| buffer as usize);
        let Some(index) = index.filter(|&index| launch.cache == CacheState::Uploaded && launch.buffers[index].upload)
        else {
            return Span::default();
        };
        let likely = |bytes: u64| if bytes <= INLINE_UPLOAD || !profile.is_well_known() { bytes } else { bytes / 2 };
        let later = launch.buffers[index + 1..].iter().filter(|buffer| buffer.upload);
        let later: u64 = later.map(|buffer| likely(buffer.bytes())).sum();
        let room = profile.upload_kept_bytes.saturating_sub(later);
        let bytes = launch.buffers[index].bytes();
        let max = if profile.is_well_known() {
            ((UPLOAD_SHARE * profile.l2_bytes as f64) as u64).saturating_sub(later).max(4 * profile.upload_kept_bytes)
        } else {
            profile.l2_bytes
        };
        let max = max.min(profile.l2_bytes).min(bytes);
        Span { expected: likely(bytes).min(room) as f64, low: 0.0, high: max as f64 }
    }

    fn add_dram(&self, traffic: &mut Traffic) {
        let scenarios: Vec<Dram> = self.outcomes.iter().map(|outcome| self.dram(outcome)).collect();
        let over = |figure: &dyn Fn(&Dram) -> f64| Span::over(scenarios.iter().map(figure));
        let (dram, profile) = (scenarios[0], self.demand.profile);
        let read = self.needed.read;

        let uploaded = self.uploaded();
        let size = self.buffer.map_or(1, |buffer| self.demand.launch.buffers[buffer as usize].bytes().max(1));
        let read_share = ((dram.first_read - dram.resident) / size as f64).min(1.0);
        // Only about half of the atomics that miss fetch a whole piece; none may, or all.
        let is_atomic = |row: &SiteRow| row.reads() && row.writes();
        let atomics = self.l1_bytes(is_atomic).expected / self.l1_bytes(SiteRow::reads).expected.max(1.0);
        let spared = ((read.fetched_bytes - read.sector_bytes) as f64 * atomics / 2.0) as u64;
        let first_read = dram.first_read as u64 - spared;
        let ledger = &mut traffic.ledger;
        ledger.overfetch = read.fetched_bytes - read.sector_bytes - spared;
        ledger.prefetched = dram.unasked as u64;
        ledger.resident = ((dram.resident + uploaded.expected * read_share) as u64).min(first_read);
        (ledger.refetched, ledger.fill_reads) = (dram.refetched as u64, dram.fills as u64);
        (ledger.rewritten, ledger.earlier_writes) = (dram.rewritten as u64, dram.earlier as u64);
        let total_write = dram.first_written as u64 + ledger.rewritten + ledger.earlier_writes;
        ledger.left_dirty = (dram.left_dirty as u64).min(total_write);
        let total_read = first_read + ledger.prefetched + ledger.refetched + ledger.fill_reads - ledger.resident;
        let expecting = |span: Span, value: u64| Span { expected: value as f64, ..span }.holding(value as f64);

        let partly_resident = dram.resident.min(dram.first_read - dram.resident);
        let error = self.sampling_error(|deviations| deviations.refetched)
            + MECHANISM_ERROR * (dram.refetched + dram.unasked + partly_resident + dram.drain_fills)
            + line_error(dram.fills + dram.unasked, self.weight)
            + atomics * dram.refetched / 3.0
            + self.demand.needed_error * dram.first_read;
        let is_short = self.is_short() && !(self.is_sure_to_stay() && self.demand.is_cold());
        let unknown = self.unknown_bytes(is_short, SiteRow::reads);
        let overfetch =
            if profile.is_well_known() { 2 * spared } else { read.fetched_bytes - read.sector_bytes } as f64;
        let replacement = REPLACEMENT_ERROR * (over(&|dram| dram.refetched).high - dram.refetched).min(dram.refetched);
        let dropped = if self.rows.iter().any(|(row, ..)| row.op.is_prefetch()) { DROPPED * dram.unasked } else { 0.0 };
        let (fewer, more) = self.needed_range(Side::Read);
        let reads = over(&Dram::read).widened(
            error + fewer + dropped + uploaded.high + overfetch + if unknown > 0.0 { dram.refetched } else { 0.0 },
            error + more + replacement + unknown * f64::from(profile.fetch_bytes) / SECTOR,
        );
        // Late trips may hit every time, or miss every time.
        let is_open = self.demand.is_partly_ordered && !self.is_sure_to_stay();
        let pieces = read.fetched_bytes.max(1) as f64 / read.sector_bytes.max(1) as f64;
        let [all_reads, all_writes] = [SiteRow::reads, SiteRow::writes].map(|side| self.l1_bytes(side));
        let open = |all: f64, first: f64| if is_open { (all - first).max(0.0) } else { 0.0 };
        let (more_reads, more_writes) =
            (open(all_reads.high * pieces, dram.read()), open(all_writes.high, dram.total_write()));
        traffic.unavoidable = dram.first_read + dram.first_written;
        traffic.open =
            open(all_reads.expected * pieces, dram.first_read) + open(all_writes.expected, dram.first_written);
        let (more_hits, fewer_hits) = self.unsure_hits(&dram);
        let reads = reads.widened(open(dram.refetched, 0.0) + more_hits, more_reads + fewer_hits);
        let is_cold_input = self.demand.is_cold() && all_writes.high == 0.0;
        let least = (dram.first_read * (1.0 - self.demand.needed_error) - fewer - overfetch) * f64::from(is_cold_input);
        traffic.dram_read = expecting(reads.within(least.min(reads.expected), f64::MAX), total_read);
        traffic.drain_read = over(&|dram| dram.drain_fills).widened(0.2 * dram.drain_fills, 0.2 * dram.drain_fills);

        let error = self.sampling_error(|deviations| deviations.rewritten)
            + MECHANISM_ERROR * (dram.rewritten + dram.earlier)
            + self.demand.needed_error * dram.first_written
            + more_hits.max(fewer_hits).min(dram.first_written);
        // An upload's lines may still be dirty.
        let uploaded = if profile.is_well_known() { uploaded.expected } else { uploaded.high };
        let (fewer, more) = self.needed_range(Side::Written);
        let up = error + more + more_writes + self.unknown_bytes(is_short, SiteRow::writes) + uploaded;
        let down = error + fewer + open(dram.rewritten, 0.0) + dram.drain_fills / 2.0;
        let all_dirty: f64 =
            self.outcomes[0].counts.iter().map(|counts| counts[Sectors::LeftDirty] * self.weight).sum();
        let room = (profile.l2_dirty_bytes as f64 / all_dirty.max(1.0) - 1.0).max(0.0);
        let late = LATE.min(room) * dram.left_dirty + LATE_FILLS * dram.drain_fills;
        let written_back = over(&Dram::written_back);
        let early = (EARLY * dram.left_dirty).min(written_back.high);
        let total = over(&Dram::total_write).widened(down, up);
        traffic.total_write = expecting(total, total_write);
        let during = written_back.widened(down + late, up + early);
        traffic.dram_write = expecting(during, total_write - ledger.left_dirty);
        // An earlier launch's line may be written back just after this one's store to it, and not just before.
        let overtaken = dram.earlier.min(dram.first_written).min(dram.written_back());
        let drain = over(&|dram| dram.left_dirty).widened(early + overtaken + down.min(late), late + uploaded);
        traffic.drain_write = expecting(drain.within(0.0, total.high), ledger.left_dirty);
    }
}

/// The bytes that seemed new at the sample's rate but cannot be.
fn returns(extrapolated: f64, distinct: f64) -> f64 {
    if extrapolated > RETURNS * distinct { extrapolated - distinct } else { 0.0 }
}

/// The error of `bytes` that were counted on sampled lines, each of which has up to four sectors.
fn line_error(bytes: f64, weight: f64) -> f64 {
    DEVIATIONS * (4.0 * bytes * (weight - SECTOR)).sqrt()
}
