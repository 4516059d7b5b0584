//! Bounds each suspicion by the traffic of the accesses that it concerns.

use std::collections::BTreeMap;

use warptally_core::{Cause, Counter, Executor, Kind, Launch, Policy, Site, SiteId, Space, WARP_SIZE};

use crate::LocalMemory;
use crate::count::SiteRow;
use crate::extrapolate::{RowTotal, Totals};
use crate::request::Count;

/// The widest access of one lane.
const MAX_WIDTH: u64 = 16;

/// A known way in which hardware may count otherwise than the model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doubt {
    pub cause: Cause,
    /// `None` for a doubt of the whole kernel.
    pub site: Option<Site>,
    /// Beyond the ranges, and beyond what earlier doubts allow at the same accesses.
    pub bounds: BTreeMap<Counter, Bound>,
    /// The most that it can add to DRAM's traffic.
    pub dram_limit: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bound {
    pub down: u64,
    /// May be [`Bound::UNLIMITED`].
    pub up: u64,
}

impl Bound {
    pub const UNLIMITED: u64 = u64::MAX;
}

#[derive(Clone, Debug, Default)]
pub struct Doubts {
    pub list: Vec<Doubt>,
    /// The part of each count at L1 that is made by accesses in doubt.
    pub doubted: BTreeMap<Counter, u64>,
}

impl Doubts {
    /// Whether the order and timing of threads can change the count from run to run.
    pub fn is_timed(&self, counter: Counter) -> bool {
        use Cause::*;
        let timed = self
            .list
            .iter()
            .filter(|it| matches!(it.cause, PollingLoop | Timer | RacingLoad | AtomicOrder | RetriedAtomic));
        timed.filter_map(|doubt| doubt.bounds.get(&counter)).any(|bound| *bound != Bound::default())
    }
}

impl Doubt {
    pub fn new(cause: Cause, site: Option<Site>, bounds: impl IntoIterator<Item = (Counter, Bound)>) -> Self {
        Self { cause, site, bounds: bounds.into_iter().collect(), dram_limit: u64::MAX }
    }
}

pub(crate) fn doubts(executor: &dyn Executor, launch: &Launch, totals: &Totals, local: LocalMemory) -> Doubts {
    let mut by_site = BTreeMap::<SiteId, Vec<_>>::new();
    totals.rows.iter().for_each(|entry @ (row, _)| by_site.entry(row.site).or_default().push(entry));
    let suspected = executor
        .suspicions()
        .iter()
        .flat_map(|suspicion| suspicion.accesses.iter().map(|&access| (suspicion.cause, suspicion.site, access)));
    let traced = totals.rows.keys().filter_map(|&SiteRow { site, op, .. }| match op.space {
        _ if op.policy == Policy::Print => Some((Cause::Printf, site, site)),
        _ if executor.is_machine_code() => None,
        Space::Local if local != (LocalMemory::Removed { guessed: false }) => Some((Cause::LocalArray, site, site)),
        _ => op.is_retried().then_some((Cause::RetriedAtomic, site, site)),
    });

    let (mut doubts, mut places) = (Doubts::default(), BTreeMap::new());
    // The span that the doubts so far allow for each row's part of each counter.
    let mut granted = BTreeMap::<(SiteRow, Counter), (u64, u64)>::new();
    for (cause, site, access) in suspected.chain(traced) {
        let Some(rows) = by_site.get(&access) else { continue };
        let site = executor.site(site);
        let place = *places.entry((cause, site.clone())).or_insert_with(|| {
            doubts.list.push(Doubt::new(cause, Some(site), []));
            doubts.list.len() - 1
        });
        let doubt = &mut doubts.list[place];
        let all_lanes = rows.iter().map(|(row, total)| lanes(row, total)).sum();
        for &(row, total) in rows {
            let is_counted = row.op.space != Space::Local || local.exists();
            for (counter, modelled, min, max) in extremes(cause, row, total, all_lanes, launch) {
                let modelled = if is_counted { modelled } else { 0 };
                let (old_min, old_max) = granted.entry((*row, counter)).or_insert_with(|| {
                    *doubts.doubted.entry(counter).or_default() += modelled;
                    (modelled, modelled)
                });
                let bound = doubt.bounds.entry(counter).or_default();
                bound.down += old_min.saturating_sub(min);
                let rise = if max == Bound::UNLIMITED { max } else { max.saturating_sub(*old_max) };
                bound.up = bound.up.saturating_add(rise);
                (*old_min, *old_max) = (min.min(*old_min), max.max(*old_max));
            }
        }
        if matches!(cause, Cause::PollingLoop | Cause::RacingLoad) {
            // However often it polls, what it polls stays in L2.
            let buffers = rows.iter().filter_map(|(row, _)| launch.buffers.get(row.buffer? as usize));
            let known = if doubt.dram_limit == u64::MAX { 0 } else { doubt.dram_limit };
            doubt.dram_limit = buffers.map(|buffer| buffer.bytes()).fold(known, u64::max);
        }
    }
    doubts
}

fn lanes(row: &SiteRow, total: &RowTotal) -> u64 {
    total.cost[Count::LaneBytes] / u64::from(row.op.width)
}

/// For each counter of one row: the modelled count, and the minimum and maximum that `cause` allows.
/// `all_lanes` are those of the instruction in every space.
fn extremes(
    cause: Cause,
    row: &SiteRow,
    total: &RowTotal,
    all_lanes: u64,
    launch: &Launch,
) -> Vec<(Counter, u64, u64, u64)> {
    let (op, lanes) = (row.op, lanes(row, total));
    if cause == Cause::Printf {
        let counters =
            |space| Kind::ALL.map(|kind| [Counter::requests(space, kind), Some(Counter::units(space, kind))]);
        let counters = [Space::Global, Space::Local].into_iter().flat_map(counters).flatten().flatten();
        return counters.map(|counter| (counter, 0, 0, Bound::UNLIMITED)).collect();
    }
    let Some(own) = Counter::of(op) else { return Vec::new() };
    let (requests, units, width) = (total.cost[Count::Requests], total.cost[Count::Units], u64::from(op.width));
    // A lane by itself takes one sector or wavefront, or one for each piece of a wide access.
    let pieces = match op.space {
        Space::Global => 1,
        Space::Shared | Space::Cluster => width.div_ceil(8),
        Space::Local => width.div_ceil(4),
    };
    let span = |modelled: u64| match (cause, op.space) {
        (Cause::PollingLoop | Cause::Timer | Cause::RacingLoad, _) => Some((0, Bound::UNLIMITED)),
        (Cause::PredicatedCopy, _) => Some((0, requests * WARP_SIZE as u64)),
        (Cause::ExpandedAccess, _) => Some((0, lanes * pieces)),
        (Cause::MixedPointer, Space::Global | Space::Local) => Some((0, all_lanes * pieces)),
        (Cause::LocalArray, Space::Local) => Some((0, lanes * pieces)),
        (Cause::UnusedLoad | Cause::SunkLoad, _) | (Cause::RedundantShared, Space::Shared) => Some((0, modelled)),
        (Cause::MergedShared, Space::Shared) => Some((modelled * width / MAX_WIDTH, modelled)),
        // A lane's attempt fails only when another thread's has succeeded.
        (Cause::RetriedAtomic, Space::Shared) => Some((requests, modelled.saturating_mul(launch.block.count()))),
        _ => cause.regroups().then(|| (lanes.div_ceil(WARP_SIZE as u64), lanes * pieces)),
    };
    let counts = [(Counter::requests(op.space, op.kind).filter(|_| op.is_counted()), requests), (Some(own), units)];
    let counts = counts.into_iter().filter_map(|(counter, modelled)| {
        let (counter, (min, max)) = (counter?, span(modelled)?);
        // A mixed pointer's request is counted in one of the spaces that its lanes use, with the sectors of all.
        let is_split = cause == Cause::MixedPointer && counter != own;
        Some((counter, modelled, min, if is_split { modelled } else { max }))
    });
    // Each attempt begins with a load, which the row's own counts do not have.
    let loads =
        span(units).filter(|_| op.is_retried()).map(|(_, max)| (Counter::units(op.space, Kind::Load), 0, 0, max));
    let may_be_matrix = cause == Cause::ExpandedAccess && (op.space, op.kind) == (Space::Shared, Kind::Load);
    counts.chain(loads).chain(may_be_matrix.then_some((Counter::MatrixLoadWavefronts, 0, 0, lanes))).collect()
}
