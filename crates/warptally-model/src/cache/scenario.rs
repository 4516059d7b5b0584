//! What cannot be known from a trace, as a few ways that the launch might go. Ranges span them.

use warptally_core::Space;

use super::Demand;
use super::backlog::dram_pressure;
use super::pace::{Bursts, Pace, crowding, local_share, never_fills_sms};
use crate::Occupancy;

/// The share of `l2_useful_bytes` for clean lines. That size is calibrated on blocks that keep step, which lose less
/// than most launches do.
pub const L2_SHARE: f64 = 0.95;

/// That of a kernel whose traffic is all local. It was fitted to `testdata/local`.
const UNEVENNESS: f64 = 0.8;

/// Which SM gets which block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The first wave goes to all the SMs in rounds, each in an order of its own. Later blocks go where one has ended.
    Dealt,
    /// In the same order every round.
    InTurn,
    /// Each block goes where most of what it loads was last loaded, if there is room. The real order is regular but
    /// unknown, so blocks at any distance in the grid may keep meeting.
    Together,
}

/// Which blocks share the random part of their timing, warp for warp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeepStep {
    Never,
    /// Those that wait for the same misses.
    InConvoys,
    /// Those that start together, one on each SM.
    InRounds,
}

/// What of a global store a later load finds in L1.
#[derive(Clone, Copy, Debug)]
pub enum StoresLeave {
    Nothing,
    WholeSectors,
    Everything,
}

/// Which way a scenario leans. In a chain it starts from what the same outlook left in L2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    Expected,
    Optimistic,
    Pessimistic,
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub outlook: Outlook,
    /// Whether it is the one of its outlook whose L2 the next launch of a chain gets.
    pub is_handed_on: bool,
    pub occupancy: Occupancy,
    pub placement: Placement,
    /// Over how much of a block's life the starts of an SM's blocks are spread, once the first wave has gone.
    pub stagger: f64,
    /// By what share blocks of one request differ in speed. Longer ones differ less, as their waits average out.
    pub scatter: f64,
    pub keep_step: KeepStep,
    /// By how many requests the warps of a block run apart, barriers allowing.
    pub drift: f64,
    /// The largest share of its block's life that a warp spends waiting for its turn. Local traffic and scattered loads
    /// fill the load and store pipe, so some warps run while the others stall.
    pub unevenness: f64,
    /// Whether a hit comes only once its warp has had the miss before it.
    pub waits: bool,
    /// The share of the warps that memory keeps waiting far longer than the others.
    pub stragglers: f64,
    /// Whether a warp's consecutive requests reach the caches together.
    pub bursts: bool,
    pub stores_leave: StoresLeave,
    /// Whether a store from the far partition takes a line for a copy there, though it fills no sector.
    pub copies_partial_stores: bool,
    /// Whether the caches heed hints of what to replace and how much to fetch.
    pub obeys_hints: bool,
    /// How many of the youngest lines of a set of L2 are still under way, and so cannot be replaced.
    pub in_flight: f64,
    /// How far reads that miss L2 saturate DRAM, and so hold up write-backs.
    pub dram_pressure: f64,
    /// The share of L1 that misses under way take.
    pub crowding: f64,
    /// Whether lines that lie apart meet in L1's sets. The hash spreads some layouts evenly.
    pub sets_conflict: bool,
    /// Shares of the profile's sizes.
    pub l1_share: f64,
    pub l2_share: f64,
    pub dirty_share: f64,
    /// How many lines with partly written sectors a set of L2 holds.
    pub partial_lines: f64,
    pub partitions: u32,
    pub fetch_bytes: u32,
}

impl Scenario {
    fn expected(demand: &Demand, pace: Pace, bursts: &Bursts) -> Self {
        let (profile, occupancy) = (demand.profile, demand.occupancies[0]);
        let (stagger, scatter) = match pace {
            Pace::Memory => (0.0, 1.2),
            Pace::OldestFirst => (1.0, 0.0),
            Pace::InStep => (0.0, 0.0),
            Pace::Loose => (0.42, 1.2),
        };
        Self {
            outlook: Outlook::Expected,
            is_handed_on: false,
            occupancy,
            placement: if never_fills_sms(demand) { Placement::InTurn } else { Placement::Dealt },
            stagger,
            scatter,
            keep_step: KeepStep::InConvoys,
            drift: 2.0,
            unevenness: UNEVENNESS * local_share(demand),
            waits: false,
            stragglers: 0.0,
            bursts: true,
            stores_leave: StoresLeave::WholeSectors,
            copies_partial_stores: false,
            obeys_hints: true,
            dram_pressure: dram_pressure(demand),
            in_flight: bursts.in_flight_per_set(demand),
            crowding: crowding(demand),
            sets_conflict: true,
            l1_share: 1.0,
            l2_share: L2_SHARE,
            dirty_share: 1.0,
            partial_lines: 2.2,
            partitions: profile.l2_partitions,
            fetch_bytes: profile.fetch_bytes,
        }
    }

    /// One for each outlook, in their order, then the others.
    pub fn all(demand: &Demand) -> Vec<Self> {
        let (&Demand { profile, occupancies, .. }, pace) = (demand, Pace::of(demand));
        let bursts = Bursts::of(demand);
        let expected = Self::expected(demand, pace, &bursts);
        let optimistic = Self {
            outlook: Outlook::Optimistic,
            placement: Placement::Together,
            stagger: 0.0,
            scatter: 0.0,
            keep_step: KeepStep::InRounds,
            drift: 1.0,
            unevenness: expected.unevenness / UNEVENNESS,
            in_flight: 3.0,
            dram_pressure: 1.25 * expected.dram_pressure,
            stores_leave: StoresLeave::Everything,
            sets_conflict: false,
            l1_share: 1.5,
            l2_share: 1.06,
            dirty_share: 1.02,
            partial_lines: 3.2,
            ..expected
        };
        let pessimistic = Self {
            outlook: Outlook::Pessimistic,
            placement: if expected.placement == Placement::InTurn { Placement::Dealt } else { Placement::InTurn },
            stagger: 1.0,
            scatter: 2.0,
            keep_step: KeepStep::Never,
            drift: 8.0,
            unevenness: 0.0,
            waits: pace == Pace::Memory,
            stragglers: if pace == Pace::Memory { 0.125 } else { 0.0 },
            bursts: false,
            stores_leave: StoresLeave::Nothing,
            copies_partial_stores: true,
            obeys_hints: profile.is_well_known(),
            in_flight: 0.0,
            dram_pressure: 0.5 * expected.dram_pressure,
            l1_share: 0.6,
            l2_share: 0.84,
            dirty_share: 0.97,
            partial_lines: 1.6,
            ..expected
        };
        let mut all = Vec::from([expected, optimistic, pessimistic].map(|it| Self { is_handed_on: true, ..it }));
        // Warps that all take their turn push each other's lines out, where a quick one would still find its own.
        let in_step = Self { stagger: 0.0, scatter: 0.0, stragglers: 0.0, waits: false, ..pessimistic };
        if demand.totals.rows.keys().any(|row| row.op.space == Space::Local) {
            // In `testdata/local`, frames that took a quarter of L1 already lost lines.
            all.push(Self { l1_share: 0.3, ..in_step });
        } else if expected.crowding * bursts.requests > 0.5 {
            all.push(Self { drift: 1.0, l2_share: expected.l2_share, ..in_step });
            // A queue that is this long need not be fair, either.
            all.extend((expected.crowding > 0.5).then_some(Self { unevenness: UNEVENNESS, ..expected }));
        }
        all.extend(occupancies[1..].iter().map(|&occupancy| Self { occupancy, ..expected }));
        if !profile.measured {
            // Nothing of this L2 is known but its size.
            all.push(Self {
                l2_share: 1.2,
                dirty_share: 2.0,
                partial_lines: 16.0,
                partitions: 1,
                fetch_bytes: 32,
                ..optimistic
            });
            all.push(Self { l1_share: 0.4, l2_share: 0.65, dirty_share: 0.25, partial_lines: 1.0, ..pessimistic });
        } else if !profile.is_well_known() {
            // Calibration gives L2's sizes for plain streams, but not how either cache chooses what to replace.
            all.push(Self { l2_share: 1.2, dirty_share: 1.2, partial_lines: 16.0, ..optimistic });
            all.push(Self { l1_share: 0.4, l2_share: 0.75, dirty_share: 0.5, partial_lines: 1.0, ..pessimistic });
        }
        all
    }
}
