//! What a change does to the launch's traffic, at every level.

use std::ops::Add;

use warptally_core::{
    Change, Counter, Kind, LINE_BYTES, LaneOffsets, Launch, Measure, Placement, SECTOR_BYTES, Site, Space,
};

use super::excerpt::{Counted, Counts};
use super::{Ailment, Group, Replay, Symptom};
use crate::{BufferTraffic, Prediction, SiteTraffic};

const SECTOR: f64 = SECTOR_BYTES as f64;

/// A change that helps with one symptom.
#[derive(Clone, Debug)]
pub struct Trial {
    pub change: Change,
    /// The same for all symptoms that one change helps with.
    pub buffer: Option<usize>,
    pub before: u64,
    pub after: u64,
    pub saving: Saving,
    /// A request of the symptom's worst line, after the change.
    pub example: Option<LaneOffsets>,
    /// For a change to one of several shared arrays: a line that uses that array alone.
    pub array_line: Option<(Site, Kind)>,
    /// If the change lowers it.
    pub blocks_per_sm: Option<u32>,
}

/// By how much a change lowers the kernel's work, or raises it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Saving {
    /// Through L1 and shared memory, with 128 B for a wavefront.
    pub on_chip_bytes: f64,
    pub l2_bytes: f64,
    /// During the kernel.
    pub dram_bytes: f64,
    pub host_bytes: f64,
    pub instructions: f64,
}

impl Add for Saving {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            on_chip_bytes: self.on_chip_bytes + other.on_chip_bytes,
            l2_bytes: self.l2_bytes + other.l2_bytes,
            dram_bytes: self.dram_bytes + other.dram_bytes,
            host_bytes: self.host_bytes + other.host_bytes,
            instructions: self.instructions + other.instructions,
        }
    }
}

pub struct Candidate {
    pub change: Change,
    /// `None` for a change to shared or local memory, or to the whole launch.
    pub buffer: Option<usize>,
    /// What the kernel is to be bound to, if not its own launch.
    pub launch: Option<Launch>,
    pub counts: Counts,
    pub array_line: Option<(Site, Kind)>,
    pub blocks_per_sm: Option<u32>,
    state: State,
}

enum State {
    Counted,
    /// With each buffer's traffic past L1, where the whole model ran.
    Settled(Option<Vec<PastL1>>),
    /// The kernel faulted, or did other work.
    Refuted,
}

/// One buffer's bytes.
#[derive(Clone, Copy)]
struct PastL1 {
    l2_read: f64,
    /// Both ways, atomics included.
    l2: f64,
    dram: f64,
    drain: f64,
}

impl PastL1 {
    fn of(prediction: &Prediction, buffer: usize) -> Self {
        let traffic = &prediction.buffers[buffer];
        let lines = prediction.sites.iter().filter(|line| line.buffer == Some(buffer));
        Self {
            l2_read: lines.clone().filter(|it| it.op.kind == Kind::Load).map(|it| it.l2_bytes.expected as f64).sum(),
            l2: lines.map(|line| line.l2_bytes.expected as f64).sum(),
            dram: (traffic.dram_read_bytes.expected + traffic.dram_write_bytes.expected) as f64,
            drain: traffic.ledger.left_dirty as f64,
        }
    }

    fn scaled(self, before: Self, after: Self) -> Self {
        let scale = |part: fn(&Self) -> f64| part(&self) * (part(&after) + 1.0) / (part(&before) + 1.0);
        Self { l2_read: scale(|it| it.l2_read), l2: scale(|it| it.l2), dram: scale(|it| it.dram), drain: self.drain }
    }
}

impl Candidate {
    pub fn new(change: Change, buffer: Option<usize>, counts: Counts) -> Self {
        Self { change, buffer, launch: None, counts, array_line: None, blocks_per_sm: None, state: State::Counted }
    }

    pub fn without_local(prediction: &Prediction) -> Self {
        let lines = || prediction.sites.iter().filter(|line| line.op.space == Space::Local);
        let gone = |count: fn(&SiteTraffic) -> u64| [lines().map(count).sum::<u64>() as f64, 0.0];
        let counted = Counted { requests: gone(|it| it.requests), units: gone(|it| it.sectors), ..Counted::default() };
        Self::new(Change::Registers, None, [(Group::new(Space::Local, None, Kind::Load), counted)].into())
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (&self.change, self.buffer, &self.array_line) == (&other.change, other.buffer, &other.array_line)
    }

    /// Whether it gives a buffer another layout.
    pub fn moves_data(&self) -> bool {
        matches!(self.change, Change::Split { .. } | Change::Transpose { .. })
    }

    fn is_of_launch(&self) -> bool {
        use Change::*;
        matches!(self.change, SwapIndices { .. } | BlockShape { .. } | BlockOrder { .. } | Sort { .. })
    }

    /// The sectors or wavefronts that it takes from a line's group.
    pub fn units_saved(&self, line: &SiteTraffic) -> f64 {
        self.counts.get(&Group::of(line)).map_or(0.0, |it| it.units[0] - it.units[1])
    }

    pub fn on_chip_bytes_saved(&self) -> f64 {
        let unit = |group: &Group| if group.space == Space::Shared { LINE_BYTES as f64 } else { SECTOR };
        self.counts.iter().map(|(group, it)| (it.units[0] - it.units[1]) * unit(group)).sum()
    }
}

/// Whether DRAM moves so much more than a buffer's needed bytes that a change could show there.
fn has_dram_excess(traffic: &BufferTraffic) -> bool {
    let it = &traffic.ledger;
    let excess = it.sector_waste + it.overfetch + it.refetched + it.fill_reads + it.write_padding + it.rewritten;
    excess * 20 > traffic.needed_read_bytes + traffic.needed_write_bytes
}

impl Replay<'_> {
    /// Runs the whole model for the new candidates that need it.
    pub(super) fn settle(&self, candidates: &mut [Candidate]) {
        use Change::*;
        let mut together: Vec<&mut Candidate> = Vec::new();
        for candidate in candidates.iter_mut().filter(|it| matches!(it.state, State::Counted)) {
            candidate.state = State::Settled(None);
            // What these save past L1 follows from their counts at L1.
            let is_known = matches!(candidate.change, MergeBlocks { .. } | Keep { .. } | CombineAtomics);
            match candidate.buffer {
                _ if self.blocks().has_repeats() && !matches!(candidate.change, BlockOrder { .. }) => {}
                None if candidate.is_of_launch() => self.settle_launch(candidate),
                Some(buffer) if !is_known && has_dram_excess(&self.prediction.buffers[buffer]) => {
                    // A later change to a buffer was proposed as the earlier one did not do.
                    together.retain(|earlier| earlier.buffer != candidate.buffer);
                    together.push(candidate);
                }
                _ => {}
            }
        }
        let changes = Vec::from_iter(together.iter().map(|it| &**it));
        if let Some(after) = (!changes.is_empty()).then(|| self.predict(&changes)).flatten() {
            let traffic = self.at_full_length(&after);
            together.into_iter().for_each(|it| it.state = State::Settled(Some(traffic.clone())));
        }
    }

    /// Each buffer's traffic, from a short run. That may not last until data comes back, so a buffer of which much does
    /// is held against a run as short.
    fn at_full_length(&self, after: &Prediction) -> Vec<PastL1> {
        let own = self.prediction;
        let comes_back = |it: &BufferTraffic| it.ledger.refetched * 4 > it.dram_read_bytes.expected;
        let before = own.buffers.iter().any(comes_back).then(|| self.predict(&[])).flatten();
        let traffic = |(buffer, traffic): (usize, &BufferTraffic)| match &before {
            Some(before) if comes_back(traffic) => {
                PastL1::of(own, buffer).scaled(PastL1::of(before, buffer), PastL1::of(after, buffer))
            }
            _ => PastL1::of(after, buffer),
        };
        own.buffers.iter().enumerate().map(traffic).collect()
    }

    fn settle_launch(&self, candidate: &mut Candidate) {
        let own = self.prediction;
        let Some(after) = self.predict(&[candidate]).filter(|after| does_same_work(own, after, &candidate.change))
        else {
            return candidate.state = State::Refuted;
        };
        candidate.state = State::Settled(Some(self.at_full_length(&after)));
        if matches!(candidate.change, Change::Sort { .. }) {
            for (side, prediction) in [own, &after].into_iter().enumerate() {
                for line in &prediction.sites {
                    let counted = candidate.counts.entry(Group::of(line)).or_default();
                    counted.requests[side] += line.requests as f64;
                    counted.units[side] += (line.sectors + line.wavefronts) as f64;
                }
            }
        }
    }

    /// A buffer's traffic after a change. With no run of the caches, each level gets no more than the one before passes on.
    fn past_l1(&self, candidate: &Candidate, buffer: usize) -> PastL1 {
        let mut traffic = PastL1::of(self.prediction, buffer);
        match &candidate.state {
            _ if candidate.buffer.is_some_and(|own| own != buffer) => return traffic,
            State::Settled(Some(after)) => return after[buffer],
            _ => {}
        }
        for (group, counted) in candidate.counts.iter().filter(|(group, _)| group.buffer == Some(buffer)) {
            let lines = self.lines_of(buffer).filter(|line| Group::of(line) == *group);
            let saved =
                (lines.map(|line| line.l2_bytes.expected as f64).sum::<f64>() - counted.units[1] * SECTOR).max(0.0);
            traffic.l2 -= saved;
            traffic.l2_read -= if group.kind == Kind::Load { saved } else { 0.0 };
        }
        let BufferTraffic { needed_read_bytes, ledger, .. } = &self.prediction.buffers[buffer];
        if traffic.l2_read < PastL1::of(self.prediction, buffer).l2_read {
            let distinct = (needed_read_bytes + ledger.sector_waste) as f64;
            let again = (traffic.l2_read - distinct).max(0.0) * (1.0 + ledger.overfetch as f64 / distinct.max(1.0));
            traffic.dram -= (ledger.refetched as f64 - again).max(0.0);
        }
        traffic
    }

    fn saving(&self, candidate: &Candidate) -> Saving {
        let mut saving = Saving {
            on_chip_bytes: candidate.on_chip_bytes_saved(),
            instructions: candidate.counts.values().map(|it| it.requests[0] - it.requests[1]).sum(),
            ..Saving::default()
        };
        for (index, buffer) in self.launch.buffers.iter().enumerate() {
            let (before, after) = (PastL1::of(self.prediction, index), self.past_l1(candidate, index));
            saving.l2_bytes += before.l2 - after.l2;
            saving.dram_bytes += before.dram - after.dram;
            saving.host_bytes += if buffer.placement == Placement::Host { before.l2 - after.l2 } else { 0.0 };
        }
        if candidate.change == Change::Registers {
            let lines = self.prediction.sites.iter().filter(|line| line.op.space == Space::Local);
            saving.l2_bytes += lines.clone().map(|line| line.l2_bytes.expected as f64).sum::<f64>();
            let in_buffers = (0..self.launch.buffers.len()).map(|buffer| PastL1::of(self.prediction, buffer).dram);
            let counters = [Counter::DramReadBytes, Counter::DramWriteBytes];
            let all = counters.iter().filter_map(|it| self.prediction.counters.get(it)).map(|it| it.expected as f64);
            saving.dram_bytes += (all.sum::<f64>() - in_buffers.sum::<f64>()).max(0.0);
        }
        saving
    }

    /// What a change does for a symptom, if it takes away a third of it.
    pub(super) fn trial(&self, candidate: &Candidate, symptom: &Symptom) -> Option<Trial> {
        let Symptom { worst, excess, ailment } = *symptom;
        let is_relevant = candidate.is_of_launch() || candidate.buffer == worst.buffer;
        (is_relevant && !matches!(candidate.state, State::Refuted)).then_some(())?;
        let group =
            if ailment == Ailment::Local { Group::new(Space::Local, None, Kind::Load) } else { Group::of(worst) };
        let counted = candidate.counts.get(&group);
        let past_l1 = || Some([PastL1::of(self.prediction, worst.buffer?), self.past_l1(candidate, worst.buffer?)]);
        let [before, after] = match symptom.measure() {
            Measure::Wavefronts | Measure::Sectors => counted?.units,
            Measure::L2Bytes => past_l1()?.map(|it| it.l2_read),
            Measure::DramBytes => past_l1()?.map(|it| it.dram + it.drain),
        };
        (3.0 * (before - after) >= excess.max(1) as f64).then_some(())?;

        let examples = counted.iter().flat_map(|it| &it.examples);
        let of_line = |site| self.blocks().sites.get(site) == Some(&worst.site);
        let example = examples.rev().max_by_key(|(site, excess, _)| (of_line(site), *excess));
        // Two arrays can have the same conflict on different lines, and each needs a change of its own.
        let is_mended = |(_, left, _): &&(_, u64, _)| {
            (*left as f64) < worst.wavefronts.saturating_sub(worst.ideal_wavefronts) as f64 / worst.requests as f64
        };
        let is_shared_layout = ailment == Ailment::BankConflicts && !candidate.is_of_launch();
        (!is_shared_layout || example.filter(|it| of_line(&it.0)).as_ref().is_some_and(is_mended)).then_some(())?;
        Some(Trial {
            change: candidate.change.clone(),
            buffer: candidate.buffer,
            before: before.round() as u64,
            after: after.round() as u64,
            saving: self.saving(candidate),
            example: example.map(|(.., lanes)| lanes.clone()),
            array_line: candidate.array_line.clone(),
            blocks_per_sm: candidate.blocks_per_sm,
        })
    }
}

/// A kernel that has its block's shape built in touches other data when it is launched with another.
fn does_same_work(before: &Prediction, after: &Prediction, change: &Change) -> bool {
    let is_near = |one: u64, other: u64| one.abs_diff(other) * 20 <= one;
    let lane_bytes = |it: &Prediction| it.sites.iter().map(|line| line.lane_bytes).sum();
    let has_same_data = |(one, other): (&BufferTraffic, &BufferTraffic)| {
        is_near(one.needed_read_bytes, other.needed_read_bytes)
            && is_near(one.needed_write_bytes, other.needed_write_bytes)
    };
    let is_reshaped = matches!(change, Change::BlockShape { .. } | Change::SwapIndices { .. });
    is_near(lane_bytes(before), lane_bytes(after))
        && (!is_reshaped || before.buffers.iter().zip(&after.buffers).all(has_same_data))
}
