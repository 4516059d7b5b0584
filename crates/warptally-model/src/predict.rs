//! The model's entry point: surveys a launch, and assembles the figures.

use std::collections::BTreeMap;
use std::sync::Arc;

use warptally_core::{Counter, Executor, Fault, Kind, Launch, Level, Placement, Resources, SECTOR_BYTES, Space};

use crate::cache::{self, Accounts, Demand, Traffic};
use crate::count::{RowTally, SiteRow, Worst};
use crate::doubt::doubts;
use crate::extrapolate::{self, Totals};
use crate::gaps::gaps;
use crate::needed::{Needed, needed};
use crate::request::Count;
use crate::span::Span;
use crate::survey::{MAX_ORDERED, survey};
use crate::{
    BufferTraffic, Coverage, Estimate, Example, Link, LocalMemory, Occupancy, Plan, Prediction, Profile, SiteTraffic,
    Unsure,
};

/// The share by which an extrapolated footprint may be off.
const NEEDED_ERROR: f64 = 0.01;
/// The share by which counts at L1 may be off on a chip that is not well known.
pub const UNMEASURED_COUNTS: f64 = 1e-4;
/// What DRAM's other clients add for each byte that the kernel reads, which stands for its length.
const BUSY_NOISE: f64 = 2e-4;
/// DRAM's traffic is unsettled if the late trips of long loops leave open more than this share of the unavoidable.
const UNSETTLED: f64 = 0.1;
/// How far an executor's estimate of the registers may be from what ptxas takes, as a factor.
const REGISTER_ERROR: f64 = 1.4;

#[derive(Clone, Debug)]
pub struct Options {
    /// Run every block, whatever that costs.
    pub exact: bool,
    /// Without, there are only the counts at L1 and the needed bytes.
    pub caches: bool,
    /// Without these either, there are only the counts at L1, from fewer blocks.
    pub needed_bytes: bool,
    /// For an executor that does not run machine code: the real ones, if hardware has reported them.
    pub resources: Option<Resources>,
    /// Run the very blocks that another prediction of the same launch ran, for the counts at L1 alone.
    pub follow: Option<Plan>,
    /// Keep the order of many more accesses of each long block, at a cost in time and memory.
    pub keeps_order: bool,
    /// The largest launch that is run whole: its warp instructions plus the cache lines that its requests touch.
    pub work_limit: u64,
    /// Its place in a chain, if it is in one.
    pub link: Option<Link>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            exact: false,
            caches: true,
            needed_bytes: true,
            resources: None,
            follow: None,
            keeps_order: false,
            work_limit: 64_000_000,
            link: None,
        }
    }
}

impl Options {
    pub(crate) fn marks_bytes(&self) -> bool {
        self.follow.is_none() && (self.caches || self.needed_bytes)
    }
}

/// Predicts a launch's counters. The answer, and the fault, are the same on every machine and with any number of threads.
pub fn predict(
    executor: &dyn Executor,
    launch: &Launch,
    profile: &Profile,
    options: &Options,
) -> Result<Prediction, Fault> {
    let occupancies = occupancies(executor, launch, profile, options);
    let survey = survey(executor, launch, profile, options, occupancies[0].wave)?;
    let mut totals = extrapolate::totals(&survey, launch);
    let gaps = gaps(&survey, launch.grid.count());
    let needed = match options.marks_bytes() {
        false => vec![Default::default(); launch.buffers.len()],
        true => needed(&survey, &totals, &gaps, launch, profile.fetch_bytes),
    };
    let mut counters = l1_counters(&totals, launch, profile, survey.local);
    let doubts = doubts(executor, launch, &totals, survey.local);
    totals.rows.retain(|row, _| row.op.space != Space::Local || survey.local.exists());

    let mut accounts = Accounts { traffic: vec![Traffic::default(); launch.buffers.len() + 1], ..Accounts::default() };
    if let Some((sample, sampled)) = &survey.sample {
        let cached = totals.rows.iter().filter(|(row, _)| row.op.space.is_cached());
        let unseen = |units: Span| units.widened(totals.unseen * units.expected, totals.unseen * units.expected);
        let is_whole = survey.plan.head == launch.grid.count();
        accounts = cache::traffic(&Demand {
            launch,
            profile,
            occupancies: &occupancies,
            sample,
            sampled,
            totals: &totals,
            sectors: &cached.map(|(row, total)| (*row, unseen(total.units()))).collect(),
            windows: &survey.plan.windows,
            gaps: &gaps,
            needed: &needed,
            footprints: &survey.footprints,
            needed_error: if is_whole { 0.0 } else { NEEDED_ERROR + totals.unseen + survey.excess },
            is_partly_ordered: survey.is_partly_ordered,
            link: options.link.as_ref(),
        });
        let resent = totals.rows.values().map(|total| {
            total.units() * (total.cost[Count::ResentSectors] as f64 / total.cost[Count::Units].max(1) as f64)
        });
        let bypassing = totals.unread_sectors + counters[&Counter::RemoteSharedSectors].into() + resent.sum();
        counters.extend(cache_counters(&accounts.traffic, bypassing * SECTOR_BYTES as f64, launch, profile));
    }
    let Accounts { traffic, earlier, l2_after } = accounts;

    let unsure = |needed: &Needed| Unsure {
        fewer: needed.fewer as u64,
        more: needed.more as u64,
        unexplained: needed.unexplained as u64,
    };
    let unmarked = vec![Default::default(); launch.buffers.len()];
    let seen = survey.marks.last().map_or(&unmarked, |[_, end]| &end.extents);
    let buffers = needed.iter().zip(&traffic).zip(seen).map(|((needed, traffic), seen)| BufferTraffic {
        read_span: seen.read.span,
        write_span: seen.written.span,
        needed_read_bytes: needed.read.extent.bytes,
        needed_write_bytes: needed.written.extent.bytes,
        unsure_read: unsure(&needed.read),
        unsure_write: unsure(&needed.written),
        l2_read_bytes: traffic.l2_read.rounded(),
        l2_write_bytes: traffic.l2_write.rounded(),
        dram_read_bytes: traffic.dram_read.rounded(),
        dram_write_bytes: traffic.dram_write.rounded(),
        ledger: traffic.ledger.clone(),
    });
    let (open, certain) =
        traffic.iter().fold((0.0, 0.0), |(open, certain), it| (open + it.open, certain + it.unavoidable));
    let is_unsettled = open > UNSETTLED * certain;
    let cached = totals.rows.iter().filter(|(row, _)| row.op.space.is_cached());
    let cached_requests = cached.fold(0, |sum: u64, (_, total)| sum.saturating_add(total.cost[Count::Requests]));
    let (blocks_run, blocks) = (survey.plan.blocks_run(), launch.grid.count());
    Ok(Prediction {
        counters,
        doubts,
        is_machine_code: executor.is_machine_code(),
        resources: executor.resources(),
        instructions: totals.instructions,
        sites: sites(executor, launch, &totals, &traffic, options.link.as_ref().is_some_and(|it| it.before.is_some())),
        buffers: buffers.collect(),
        link: options.link.clone(),
        earlier,
        l2_after: l2_after.map(Arc::new),
        flops: totals.flops,
        coverage: Coverage {
            blocks_run,
            blocks,
            proven_alike: survey.plan.proven || blocks_run == blocks,
            has_long_blocks: survey.is_partly_ordered,
            is_unsettled,
            needs_order: is_unsettled && !options.keeps_order && cached_requests / blocks <= MAX_ORDERED as u64,
        },
        occupancy: occupancies[0],
        local_memory: survey.local,
        plan: survey.plan,
        replayed: Default::default(),
    })
}

/// The expected occupancy, then any others that ptxas's choice of registers may lead to.
fn occupancies(executor: &dyn Executor, launch: &Launch, profile: &Profile, options: &Options) -> Vec<Occupancy> {
    let real = if executor.is_machine_code() { Some(executor.resources()) } else { options.resources };
    let resources = real.unwrap_or_else(|| executor.resources());
    let factors = if real.is_some() { &[1.0][..] } else { &[1.0, REGISTER_ERROR, 1.0 / REGISTER_ERROR] };
    let mut occupancies = Vec::new();
    for factor in factors {
        let registers = (f64::from(resources.registers) * factor) as u32;
        let occupancy = profile.occupancy(launch, Resources { registers, ..resources });
        if !occupancies.contains(&occupancy) {
            occupancies.push(occupancy);
        }
    }
    occupancies
}

fn l1_counters(totals: &Totals, launch: &Launch, profile: &Profile, local: LocalMemory) -> BTreeMap<Counter, Estimate> {
    let mut sums = BTreeMap::new();
    let mut add = |space, kind, requests: Span, units: Span| {
        let requests = Counter::requests(space, kind).map(|counter| (counter, requests));
        for (counter, span) in requests.into_iter().chain([(Counter::units(space, kind), units)]) {
            let sum: &mut Span = sums.entry(counter).or_default();
            *sum = *sum + span;
        }
    };
    for space in Space::ALL {
        Kind::ALL.into_iter().for_each(|kind| add(space, kind, Span::default(), Span::default()));
    }
    for (row, total) in totals.rows.iter().filter(|(row, _)| row.op.is_counted()) {
        let [requests, units] = [total.requests(), total.units()].map(|span| match (row.op.space, local) {
            (Space::Local, LocalMemory::Removed { guessed }) => {
                Span::over([0.0, if guessed { span.high } else { 0.0 }])
            }
            _ => span,
        });
        add(row.op.space, row.op.kind, requests, units);
        if row.op.is_retried() {
            let loads = Span { expected: units.expected / 2.0, low: 0.0, high: 16.0 * units.high };
            add(Space::Shared, Kind::Load, Span::default(), loads);
        }
    }
    sums.extend(Counter::ON_DEMAND.map(|counter| (counter, Span::default())));
    sums.insert(Counter::BulkLoadSectors, totals.unread_sectors);
    for (row, total) in totals.rows.iter().filter(|(row, _)| !row.op.is_counted()) {
        Counter::of(row.op)
            .into_iter()
            .for_each(|counter| _ = sums.entry(counter).and_modify(|sum| *sum = *sum + total.units()));
    }

    let share = totals.unseen + if profile.is_well_known() { 0.0 } else { UNMEASURED_COUNTS };
    // A block that was left out may do what no other does, in each of its warps.
    let odd = totals.unseen * launch.grid.count() as f64 * launch.warps_per_block() as f64;
    let widen = |span: Span| span.widened(share * span.expected, (share * span.expected).max(odd)).rounded();
    // Only a kernel that is expected to move one of the rarer counters has them read.
    let is_unused = |counter, span: Span| Counter::ON_DEMAND.contains(&counter) && span.high == 0.0;
    sums.into_iter()
        .map(|(name, span)| (name, if is_unused(name, span) { Estimate::exact(0) } else { widen(span) }))
        .collect()
}

/// `bypassing` are the bytes that reach an SM with no lookup of their own in L2. The counter of L2's reads has them too.
fn cache_counters(
    traffic: &[Traffic],
    bypassing: Span,
    launch: &Launch,
    profile: &Profile,
) -> [(Counter, Estimate); 9] {
    let sum = |figure: fn(&Traffic) -> Span| traffic.iter().map(figure).sum::<Span>();
    let on_host = |figure: fn(&Traffic) -> Span| {
        let buffers = launch.buffers.iter().zip(traffic).filter(|(buffer, _)| buffer.placement == Placement::Host);
        buffers.map(|(_, traffic)| figure(traffic)).sum::<Span>()
    };
    // The counters themselves are a little off, and more may be on a chip that is not well known.
    let share = if profile.is_well_known() { 0.01 } else { 0.05 };
    // DRAM's other clients add more the longer the kernel runs.
    let busy = BUSY_NOISE * (sum(|traffic| traffic.dram_read).expected + sum(|traffic| traffic.l2_read).expected);
    let figures = [
        (Counter::L2ReadSectors, sum(|traffic| traffic.l2_read) + bypassing),
        (Counter::L2WriteSectors, sum(|traffic| traffic.l2_write)),
        (Counter::HostReadSectors, on_host(|traffic| traffic.l2_read)),
        (Counter::HostWriteSectors, on_host(|traffic| traffic.l2_write)),
        (Counter::DramReadBytes, sum(|traffic| traffic.dram_read)),
        (Counter::DramWriteBytes, sum(|traffic| traffic.dram_write)),
        (Counter::DrainReadBytes, sum(|traffic| traffic.drain_read)),
        (Counter::DrainWriteBytes, sum(|traffic| traffic.drain_write)),
        (Counter::TotalWriteBytes, sum(|traffic| traffic.total_write)),
    ];
    figures.map(|(counter, bytes)| {
        let noise = profile.noise(counter) as f64;
        let (count, down, up) = match counter.level() {
            Level::Dram => (bytes, noise / 6.0, noise + busy),
            _ => (bytes * (1.0 / SECTOR_BYTES as f64), noise / 2.0, noise),
        };
        (counter, count.widened(share * count.low + down, share * count.high + up).rounded())
    })
}

/// Gathers the rows by line of source.
fn sites(
    executor: &dyn Executor,
    launch: &Launch,
    totals: &Totals,
    traffic: &[Traffic],
    follows_another: bool,
) -> Vec<SiteTraffic> {
    let mut bytes: BTreeMap<SiteRow, [Span; 3]> = BTreeMap::new();
    for buffer in traffic {
        // What another kernel stored is not this one's lines' doing.
        let others = if follows_another { buffer.ledger.earlier_writes as f64 } else { 0.0 };
        let written = buffer.total_write * (1.0 - others / buffer.total_write.expected.max(1.0)).max(0.0);
        for row in &buffer.rows {
            bytes.insert(row.row, [row.l2, buffer.dram_read * row.read_share, written * row.write_share]);
        }
    }
    let mut lines: BTreeMap<_, (RowTally, [Span; 3])> = BTreeMap::new();
    let mut callers = BTreeMap::new();
    for (row, total) in totals.rows.iter().filter(|(row, _)| !row.op.is_prefetch()) {
        let line = (executor.site(row.site), row.op, row.buffer);
        let own = (total.cost.excess(), total.cost[Count::Units], executor.callers(row.site));
        let costliest: &mut (_, _, _) = callers.entry(line.clone()).or_default();
        *costliest = own.max(std::mem::take(costliest));
        let (RowTally { cost, worst, .. }, sums) = lines.entry(line).or_default();
        cost.add(&total.cost, 1);
        Worst::keep_worse(worst, &total.worst);
        for (sum, span) in sums.iter_mut().zip(bytes.get(row).into_iter().flatten()) {
            *sum = *sum + *span;
        }
    }
    let lines = lines.into_iter().map(|((site, op, buffer), (RowTally { cost, worst, .. }, bytes))| {
        let [l2_bytes, dram_read_bytes, dram_write_bytes] = bytes.map(Span::rounded);
        let units = (cost[Count::Units], cost[Count::IdealUnits]);
        let (sectors, wavefronts) = if op.space == Space::Shared { ((0, 0), units) } else { (units, (0, 0)) };
        let example = |worst: Box<Worst>| Example {
            block: launch.grid.position(worst.at.0),
            warp: worst.at.1,
            offsets: worst.offsets,
        };
        SiteTraffic {
            callers: callers.remove(&(site.clone(), op, buffer)).unwrap_or_default().2,
            site,
            op,
            buffer: buffer.map(|buffer| buffer as usize),
            requests: cost[Count::Requests],
            lane_bytes: cost[Count::LaneBytes],
            needed_bytes: cost[Count::NeededBytes],
            sectors: sectors.0,
            ideal_sectors: sectors.1,
            misaligned_sectors: cost[Count::MisalignedSectors],
            wavefronts: wavefronts.0,
            ideal_wavefronts: wavefronts.1,
            colliding_lanes: cost[Count::CollidingLanes],
            l2_bytes,
            dram_read_bytes,
            dram_write_bytes,
            worst: worst.map(example),
        }
    });
    lines.collect()
}
