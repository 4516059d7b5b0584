//! The doubts that take readings to work out, and how a gap is shared out among doubts.

use warptally_core::units::Unit;
use warptally_core::{Cause, Counter, Level, Profiler, Readings, SECTOR_BYTES, Space};
use warptally_model::{Bound, Doubt, Prediction, Profile};

use crate::{Judgement, Status};

/// An instruction has at most this many operands to reload, and results to spill.
const SPILLS_PER_INSTRUCTION: u64 = 4;
/// A whole warp's spill of 16 bytes a lane.
const SECTORS_PER_SPILL: u64 = 16;
const FRAME_ALIGNMENT: u32 = 8;

/// Two counters may come from different replays of the launch. Where timing decides them, they may be this factor apart.
pub fn pass_to_pass(cause: Cause) -> u64 {
    use Cause::*;
    if matches!(cause, PollingLoop | AtomicOrder | RacingLoad | OverwrittenCopy) { 2 } else { 1 }
}

pub struct Share<'a> {
    pub doubt: &'a Doubt,
    /// The doubt's bound in the gap's direction.
    pub bound: u64,
    pub amount: u64,
}

/// Gives each doubt in turn as much of the gap as its bound takes. Also says whether nothing was left.
pub fn share_out(doubts: &[Doubt], counter: Counter, gap: f64) -> (Vec<Share<'_>>, bool) {
    let mut left = gap.abs().ceil() as u64;
    let shares = doubts.iter().filter_map(|doubt| {
        let bound = doubt.bounds.get(&counter).map(|bound| if gap > 0.0 { bound.up } else { bound.down })?;
        let amount = bound.min(left);
        left -= amount;
        (amount > 0).then_some(Share { doubt, bound, amount })
    });
    (shares.collect(), left == 0)
}

/// Local traffic that the PTX does not show, unless the machine code is known to have none but the PTX's own.
pub fn spill(prediction: &Prediction, readings: &Readings) -> Option<Doubt> {
    // The driver's figure leaves out a stack whose depth it cannot know.
    let has = |cause| prediction.doubts.list.iter().any(|doubt| doubt.cause == cause);
    let has_stack = has(Cause::Recursion) || has(Cause::IndirectCall);
    let requests = prediction.instructions.saturating_mul(SPILLS_PER_INSTRUCTION);
    let sectors = requests.saturating_mul(SECTORS_PER_SPILL);
    let bounds = [
        (Counter::LocalLoadRequests, up(requests)),
        (Counter::LocalStoreRequests, up(requests)),
        (Counter::LocalLoadSectors, up(sectors)),
        (Counter::LocalStoreSectors, up(sectors)),
    ];
    let declared = prediction.resources.local;
    let is_accounted_for = |local| [0, declared, declared.next_multiple_of(FRAME_ALIGNMENT)].contains(&local);
    let may_spill = has_stack || readings.resources.is_none_or(|it| !is_accounted_for(it.local));
    let is_known = prediction.is_machine_code || readings.machine_counts.is_some() && !has(Cause::Recursion);
    (may_spill && !is_known).then(|| Doubt::new(Cause::Spill, None, bounds))
}

/// For a prediction from PTX: by how much the machine code's counts differed when the readings were recorded.
pub fn recorded_machine_code(prediction: &Prediction, readings: &Readings) -> Option<Doubt> {
    let counts = readings.machine_counts.as_ref().filter(|_| !prediction.is_machine_code)?;
    let bounds = prediction.counters.iter().filter(|(counter, _)| counter.is_counted_at_l1()).map(|(&counter, it)| {
        let count = counts.get(counter.name()).copied().unwrap_or(0);
        (counter, Bound { down: it.expected.saturating_sub(count), up: count.saturating_sub(it.expected) })
    });
    Some(Doubt::new(Cause::RecordedMachineCode, None, bounds))
}

/// Sectors at L1 that one doubt adds to the model's or, if `is_up` is false, takes from them.
struct Departure<'a> {
    doubt: &'a Doubt,
    sectors: u64,
    is_up: bool,
}

/// How far `counter` was seen to depart from the model or, if it was not read, how far its doubts let it.
fn departures<'a>(
    doubts: &'a [Doubt],
    counter: Counter,
    judged: &Judgement,
    readings: &Readings,
) -> Vec<Departure<'a>> {
    let Some((comparison, value)) = judged.counters.get(&counter).zip(readings.value(counter)) else {
        // Any kernel might spill, so that takes evidence.
        let stated = doubts.iter().filter(|doubt| doubt.cause != Cause::Spill);
        let bounds = stated.filter_map(|doubt| Some((doubt, doubt.bounds.get(&counter)?)));
        let both = |(doubt, bound): (_, &Bound)| {
            [(bound.up, true), (bound.down, false)].map(|(sectors, is_up)| Departure { doubt, sectors, is_up })
        };
        return bounds.flat_map(both).collect();
    };
    let gap = match comparison.status {
        // A local array that was guessed to be in registers is in L1's range, but not in those of the caches.
        Status::Agrees | Status::Allowed if counter.space() == Some(Space::Local) => {
            value - comparison.estimate.expected as f64
        }
        Status::Allowed => comparison.gap,
        _ => 0.0,
    };
    let shares = share_out(doubts, counter, gap).0.into_iter();
    let departure = |Share { doubt, amount, .. }| Departure {
        doubt,
        sectors: amount.saturating_mul(pass_to_pass(doubt.cause)),
        is_up: gap > 0.0,
    };
    shares.map(departure).collect()
}

/// What follows in the caches from the sectors by which L1 departs from the model. DRAM is allowed only what got past L1.
pub fn consequences(
    doubts: &[Doubt],
    prediction: &Prediction,
    at_l1: &Judgement,
    readings: &Readings,
    profile: &Profile,
) -> Vec<Doubt> {
    use Counter::*;
    const WRITES: [Counter; 4] = [DramWriteBytes, DrainWriteBytes, TotalWriteBytes, DrainReadBytes];
    // Each count at L1, whether it writes, and the counts at L2 that it reaches. The first of those shows how far.
    let paths: [(_, _, &[_]); 6] = [
        (LoadSectors, false, &[L2ReadSectors, HostReadSectors]),
        (StoreSectors, true, &[L2WriteSectors, HostWriteSectors]),
        (AtomicSectors, true, &[L2ReadSectors, HostReadSectors]),
        (ReductionSectors, true, &[]),
        // Local stores push other lines out of L1, and local loads push dirty ones out of L2.
        (LocalLoadSectors, true, &[L2ReadSectors]),
        (LocalStoreSectors, true, &[L2WriteSectors, L2ReadSectors]),
    ];
    let expected = |counter| prediction.counters.get(&counter).map_or(0, |estimate| estimate.expected);
    let max_shift = expected(TotalWriteBytes).min(profile.l2_dirty_bytes);
    let mut found = Vec::<Doubt>::new();
    for (counter, writes, at_l2) in paths {
        // Local memory moves in whole lines, so DRAM fetches nothing with it.
        let fetched = if counter.space() == Some(Space::Local) { SECTOR_BYTES } else { profile.fetch_bytes.into() };
        for Departure { doubt, sectors, is_up } in departures(doubts, counter, at_l1, readings) {
            let past_l1 = at_l2.first().and_then(|counter| {
                let (estimate, value) = (prediction.counters.get(counter)?, readings.value(*counter)? as u64);
                Some(if is_up { value.saturating_sub(estimate.low) } else { estimate.high.saturating_sub(value) })
            });
            let limit = match is_up {
                true => doubt.dram_limit,
                false if doubt.cause.regroups() => 0,
                false => u64::MAX,
            };
            let in_dram = |each: u64| past_l1.unwrap_or(u64::MAX).min(sectors).saturating_mul(each).min(limit);
            // `printf` writes to a buffer of the driver's in host memory.
            let is_reached = |counter: &&Counter| {
                counter.level() != Level::Host || expected(**counter) > 0 || doubt.cause == Cause::Printf
            };
            let changes = (at_l2.iter().filter(is_reached).map(|&counter| (counter, sectors)))
                .chain([(DramReadBytes, in_dram(fetched))])
                .chain(WRITES.map(|counter| (counter, if writes { in_dram(SECTOR_BYTES) } else { 0 })));
            let is_same = |known: &Doubt| (known.cause, &known.site) == (doubt.cause, &doubt.site);
            let place = found.iter().position(is_same).unwrap_or_else(|| {
                found.push(Doubt::new(doubt.cause, doubt.site.clone(), []));
                found.len() - 1
            });
            for (counter, change) in changes {
                let bound = found[place].bounds.entry(counter).or_default();
                // More or fewer lines in L2 move other writes into the drain, or out of it.
                let shifts = matches!(counter, DramWriteBytes | DrainWriteBytes);
                let shift = if shifts { in_dram(SECTOR_BYTES).min(max_shift) } else { 0 };
                let (down, up) = if is_up { (shift, change.max(shift)) } else { (change.max(shift), shift) };
                // The drain is what L2 held at the end.
                let limit =
                    if matches!(counter, DrainReadBytes | DrainWriteBytes) { profile.l2_bytes } else { u64::MAX };
                *bound = Bound { down: bound.down.saturating_add(down), up: bound.up.saturating_add(up).min(limit) };
            }
        }
    }
    found
}

/// Another profiler does not set the case's cache state, so L2 may start with other contents.
pub fn of_profiler(prediction: &Prediction, readings: &Readings, profile: &Profile) -> Vec<Doubt> {
    use Counter::{DramReadBytes, DramWriteBytes, TotalWriteBytes};
    let estimates = prediction.counters.get(&DramWriteBytes).zip(prediction.counters.get(&TotalWriteBytes));
    let Some((written, total)) = estimates.filter(|_| readings.profiler != Profiler::Warptally) else {
        return Vec::new();
    };
    let (l2, stored) = (profile.l2_bytes, total.expected);
    let resident = prediction.buffers.iter().map(|buffer| buffer.ledger.resident).sum();
    let timing =
        Bound { down: written.low.saturating_sub(stored.saturating_sub(l2)), up: stored.saturating_sub(written.high) };
    let doubts = [
        (Cause::ResidentInputs, DramReadBytes, Bound { down: l2, up: 0 }),
        (Cause::WriteBackTiming, DramWriteBytes, timing),
        (Cause::FlushedCache, DramReadBytes, up(resident)),
        (Cause::EarlierWrites, DramWriteBytes, up((stored + l2).saturating_sub(stored.max(written.high)))),
    ];
    doubts.map(|(cause, counter, bound)| Doubt::new(cause, None, [(counter, bound)])).into()
}

/// A profiler's error in counting the sectors at L1.
pub fn jitter(prediction: &Prediction, readings: &Readings) -> Doubt {
    let sectors = prediction.counters.iter().filter(|(it, _)| it.level() == Level::L1 && it.unit() == Unit::Sectors);
    let bounds = sectors.map(|(&counter, estimate)| {
        let bound = (estimate.expected as f64 * readings.profiler.sector_jitter()) as u64;
        (counter, Bound { down: bound, up: bound })
    });
    Doubt::new(Cause::ProfilerJitter, None, bounds)
}

/// DRAM's sum is allowed what its reads and its writes are.
pub fn cover_dram_sum(doubt: &mut Doubt) {
    let [read, written] = [Counter::DramReadBytes, Counter::DramWriteBytes]
        .map(|part| doubt.bounds.get(&part).copied().unwrap_or_default());
    let sum = Bound { down: read.down.saturating_add(written.down), up: read.up.saturating_add(written.up) };
    doubt.bounds.insert(Counter::DramBytes, sum);
}

fn up(up: u64) -> Bound {
    Bound { down: 0, up }
}
