//! Decides which blocks of a launch to run, from what the first ones show.

use std::collections::BTreeSet;

use warptally_core::Fault;

use super::{Mark, Run};
use crate::footprint::Side;
use crate::plan::{Plan, Stratum, Window, edges_and_interior, stratify};
use crate::request::Count;
use crate::synthesis::{self, AffineSynthesis, MAX_EXCESS};

/// How many times the work limit may be spent to let the caches settle.
const OVERRUN: u64 = 6;
/// The bytes that a wave must write for its last blocks to matter to the drain.
const MUCH_WRITTEN: f64 = (2 << 20) as f64;
/// The fewest and the most blocks that are sampled from those outside the windows, unless blocks are very long.
const SAMPLED_BLOCKS: (u64, u64) = (24, 4096);
/// The fewest and the most blocks that must confirm that a launch is affine, likewise.
const WITNESSES: (u64, u64) = (4, 256);
/// The most windows past the first.
const LATER_WINDOWS: u64 = 7;
/// A footprint has settled if it grows at most this much faster early in a window than late.
const SETTLED: f64 = 1.03;

impl Run<'_> {
    /// Runs the first window, and plans the rest.
    pub(super) fn decide(&mut self) -> Result<Plan, Fault> {
        let (grid, total, limit) = (self.blocks.launch.grid, self.total(), self.options.work_limit);
        let Some(mut effort) = self.run_while_affordable()? else { return self.run_whole() };
        let (mut plan, mut lines) = (Plan::default(), self.average().1);
        // Counts alone need no rates, and so no windows but a short first one.
        let needs_rates = self.options.marks_bytes();
        if self.blocks.are_independent() && needs_rates {
            plan.probes = self.probe(effort)?;
            let elsewhere = self.blocks.average(&plan.probes, self.counting_only());
            if elsewhere.0 > 2 * effort {
                (effort, lines) = (elsewhere.0, elsewhere.1.max(1));
                self.start_sample(lines);
            }
        }

        let started = self.next.max(self.pilot.0);
        let two_waves = if self.options.caches { 2 * self.wave } else { 2 };
        let synthesises = self.affine.is_some() && two_waves.min(total).saturating_mul(effort) > limit / 2;
        let cost = if synthesises { lines } else { effort };
        let mut length =
            (limit / if needs_rates { 2 } else { 16 } / cost).max(two_waves).min(limit.saturating_mul(OVERRUN) / cost);
        if synthesises && self.affine.as_ref().is_some_and(AffineSynthesis::is_partly_ordered) {
            // One wave outlasts all that the caches hold, so its first trips show the rates.
            length = (two_waves / 2).min(total);
            self.synthesised_share = (limit as f64 / 2.0 / length as f64 / lines as f64).min(1.0);
            self.start_sample((lines as f64 * self.synthesised_share) as u64 + 1);
        } else if !synthesises && length < two_waves.min(total) / 2 {
            // Nothing that is affordable would let the caches settle.
            length = limit / cost;
        }
        let first = Window::at(grid, self.next, length.max(self.pilot.0 + self.pilot.0 / 2 + 1));
        let written: f64 = (0..self.blocks.launch.buffers.len())
            .map(|it| self.pilot.1.of_buffer(it, Side::Written, Count::NeededBytes))
            .sum();
        let writes_much = written / self.pilot.0 as f64 * self.wave as f64 > MUCH_WRITTEN;
        let first = if synthesises && writes_much && length >= two_waves {
            first.ending_like_launch(grid, self.wave)
        } else {
            first
        };
        plan.head = if synthesises { started } else { first.end };

        // In an affine launch one window is like any other.
        let is_varied = self.affine.is_none() && self.blocks.are_independent() && needs_rates;
        let later =
            |length: u64| if is_varied { (limit / length.saturating_mul(effort).max(1)).min(LATER_WINDOWS) } else { 0 };
        let (long, short) = (first.len(), (first.len() / 4).max(two_waves).max(2));
        let sample_size =
            |budget: u64| (limit / 4 / effort).clamp((budget / effort).clamp(2, SAMPLED_BLOCKS.0), SAMPLED_BLOCKS.1);
        let sampled = sample_size(limit.saturating_mul(OVERRUN));
        if total - plan.head <= sampled + (later(long) * long).max(later(short) * short) {
            return self.run_whole();
        }

        plan.windows.push(Window { start: 0, ..first });
        if !synthesises {
            let trial = Window::at(grid, first.start, short);
            let early =
                (later(short) > 0 && trial.end <= first.steady).then(|| self.marks_of(trial, plan.head)).transpose()?;
            let marks = self.marks_of(first, plan.head)?;
            let length = if early.is_some_and(|early| has_settled(&early, &marks)) { short } else { long };
            self.marks.push(marks);
            plan.windows.extend(Window::spread(grid, first.end, length, later(length)));
        }

        let affordable = |boxes: &Vec<_>| (boxes.len() as u64).saturating_mul(effort) <= limit.saturating_mul(OVERRUN);
        let classes = self.blocks.executor.classes().filter(affordable);
        plan.proven = classes.is_some();
        let sampled = if plan.proven { sample_size(limit) } else { sampled };
        // A block may be waiting for the one before it, so none can be skipped unless its path is known.
        plan.spread = plan.proven || self.blocks.are_independent();
        plan.strata = if plan.spread {
            stratify(grid, &classes.unwrap_or_else(|| edges_and_interior(grid)), &plan.ranges_run(), sampled)
        } else {
            let sampled = (plan.head..plan.head + sampled).collect();
            vec![Stratum { blocks: total - plan.head, sampled, corners: Vec::new() }]
        };
        Ok(plan)
    }

    fn run_whole(&mut self) -> Result<Plan, Fault> {
        let plan = Plan::whole(self.total());
        self.take_in(plan.windows[0], plan.head)?;
        Ok(plan)
    }

    /// Runs blocks for as long as the whole launch looks affordable. If it stops short, it gives a block's effort.
    fn run_while_affordable(&mut self) -> Result<Option<u64>, Fault> {
        let (total, limit) = (self.total(), self.options.work_limit);
        let mut effort = self.average().0;
        while !self.options.exact && self.next < total {
            let left = (total - self.next.max(self.pilot.0)).saturating_mul(effort);
            if self.tally.effort().max(self.pilot.1.effort()).saturating_add(left) > limit && left > limit / 4 {
                return Ok(Some(effort));
            }
            // The first blocks may be idle, as padding is, and the later ones far longer.
            let step = (limit / 8 / effort).min((total / 32).max(4096)).max(64).min(total - self.next);
            let before = self.tally.effort();
            self.advance(self.next + step, false)?;
            effort = self.average().0.max((self.tally.effort() - before) / step);
        }
        Ok(None)
    }

    /// Runs a few blocks from all over the grid, to see whether it is affine and what its blocks cost.
    fn probe(&mut self, effort: u64) -> Result<Vec<u64>, Fault> {
        let (grid, limit) = (self.blocks.launch.grid, self.options.work_limit);
        let fewest = (limit / effort).clamp(1, WITNESSES.0);
        let mut probes = synthesis::probes(grid, fewest);
        // Once blocks have been counted their traces are gone, and they cannot run again.
        if self.next > 0 {
            probes.retain(|&block| block >= self.next);
            self.blocks.keep(&probes)?;
            return Ok(probes);
        }
        self.blocks.keep(&probes)?;
        let mut affine = AffineSynthesis::guess(grid, &probes, &self.blocks.kept);
        if let Some(longest) = affine.longest() {
            self.blocks.keep(&[longest])?;
            affine = affine.moved_to(longest, &self.blocks.kept[&longest]);
            probes.push(longest);
        }
        let effort = effort.max(self.blocks.average(&probes, self.counting_only()).0);
        let mut excess = self.excess_in(&affine, &probes);
        if excess.is_some() {
            let mut more = synthesis::probes(grid, (limit / 64 / effort).clamp(fewest, WITNESSES.1));
            more.retain(|block| !probes.contains(block));
            self.blocks.keep(&more)?;
            excess = excess.zip(self.excess_in(&affine, &more)).map(|(first, second)| first.max(second));
            probes.extend(more);
        }
        (self.affine, self.excess) = (excess.map(|_| affine), excess.unwrap_or(0.0));
        Ok(probes)
    }

    /// The most by which synthesis overstates a kept block, if it accounts for them all.
    fn excess_in(&self, affine: &AffineSynthesis, blocks: &[u64]) -> Option<f64> {
        let excess = |block: &u64| affine.excess(*block, &self.blocks.kept[block]).filter(|&it| it <= MAX_EXCESS);
        BTreeSet::from_iter(blocks).into_iter().try_fold(0.0, |max: f64, block| Some(max.max(excess(block)?)))
    }
}

/// Whether a short window shows how the footprints grow as well as a long one. It does not if data comes back later.
fn has_settled(early: &[Mark; 2], late: &[Mark; 2]) -> bool {
    let rate = |marks: &[Mark; 2], buffer: usize, side: Side| {
        let [asked_before, asked] = marks.each_ref().map(|mark| mark.tally.of_buffer(buffer, side, Count::NeededBytes));
        let [before, after] = marks.each_ref().map(|mark| mark.extents[buffer][side].sector_bytes);
        (after - before) as f64 / (asked - asked_before).max(1.0)
    };
    let mut sides = (0..late[0].extents.len()).flat_map(|buffer| Side::BOTH.map(|side| (buffer, side)));
    sides.all(|(buffer, side)| rate(early, buffer, side) <= SETTLED * rate(late, buffer, side))
}
