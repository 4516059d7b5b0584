//! Scales the counts at L1 of the blocks that ran up to the whole launch.

use std::collections::BTreeMap;

use warptally_core::{Flops, Launch};

use crate::count::{SiteRow, Tally, Worst};
use crate::request::{Cost, Count};
use crate::span::Span;
use crate::survey::Survey;

/// How many standard deviations of the sampled blocks' error a range allows.
const DEVIATIONS: f64 = 4.0;
/// If more than this many blocks in `n` were odd, `n` sampled blocks would have met one with a chance above 99%.
const UNSEEN: f64 = 5.0;
/// The share by which later blocks may differ when only the first ones could be run.
const UNSPREAD: f64 = 0.25;

/// The counts at L1 of the whole launch.
pub struct Totals {
    pub rows: BTreeMap<SiteRow, RowTotal>,
    pub flops: Flops,
    pub instructions: u64,
    /// That bulk loads deliver without reading L2.
    pub unread_sectors: Span,
    /// The share of the launch's blocks that may differ from all that ran.
    pub unseen: f64,
}

#[derive(Default)]
pub struct RowTotal {
    pub cost: Cost,
    pub worst: Option<Box<Worst>>,
    request_error: f64,
    unit_error: f64,
    /// What blocks that are far larger than any sampled one may add.
    pub outlying_units: f64,
}

impl RowTotal {
    pub fn requests(&self) -> Span {
        let requests = self.cost[Count::Requests] as f64;
        let outlying = requests * self.outlying_units / self.cost[Count::Units].max(1) as f64;
        Span::exact(requests).widened(self.request_error, self.request_error + outlying)
    }

    /// Sectors or wavefronts.
    pub fn units(&self) -> Span {
        Span::from(self.cost.units()).widened(self.unit_error, self.unit_error + self.outlying_units)
    }
}

pub fn totals(survey: &Survey, launch: &Launch) -> Totals {
    let mut totals = Totals {
        rows: BTreeMap::new(),
        flops: Flops::default(),
        instructions: 0,
        unread_sectors: Span::default(),
        unseen: 0.0,
    };
    totals.add(&survey.in_windows, 1, 1);
    let plan = &survey.plan;
    for (stratum, blocks) in plan.strata.iter().zip(&survey.sampled) {
        let tallies = Vec::from_iter(blocks.iter().map(|block| &block.tally));
        let (sampled, corners) = tallies.split_at(stratum.sampled.len());
        corners.iter().for_each(|corner| totals.add(corner, 1, 1));
        if sampled.is_empty() {
            continue;
        }
        let mut sum = Tally::default();
        sampled.iter().for_each(|pick| sum.add(pick));
        totals.add(&sum, stratum.blocks, sampled.len() as u64);
        let unread = Vec::from_iter(tallies.iter().map(|tally| tally.unread_sectors as f64));
        let unread_error = error(&unread[..sampled.len()], Span::over(unread.iter().copied()), stratum.blocks);
        totals.unread_sectors = totals.unread_sectors.widened(unread_error, unread_error);
        for row in sum.rows.keys() {
            let error = |count| {
                let counts: Vec<f64> = tallies.iter().map(|tally| tally.cost(row)[count] as f64).collect();
                error(&counts[..sampled.len()], Span::over(counts.iter().copied()), stratum.blocks)
            };
            let total = totals.rows.entry(*row).or_default();
            total.request_error += error(Count::Requests);
            total.unit_error += error(Count::Units);
            // The windows have far more blocks, and may have met a rare pattern that the sampled ones did not.
            if plan.proven && plan.strata.len() == 1 && total.unit_error == 0.0 {
                let per_request = |cost: Cost| cost[Count::Units] as f64 / cost[Count::Requests].max(1) as f64;
                let difference = per_request(survey.in_windows.cost(row)) - per_request(sum.cost(row));
                let requests = sum.cost(row)[Count::Requests] as f64 * stratum.blocks as f64 / sampled.len() as f64;
                total.unit_error = DEVIATIONS * difference.abs() * requests;
            }
        }
        if !plan.proven {
            let odd = if plan.spread { (UNSEEN / sampled.len() as f64).min(1.0) } else { UNSPREAD };
            totals.unseen += odd * (stratum.blocks - sampled.len() as u64) as f64 / launch.grid.count() as f64;
        }
    }
    for (row, total) in totals.rows.iter_mut().filter(|_| !plan.proven) {
        total.outlying_units = outlying_units(survey, row);
    }
    totals
}

/// What outliers may add among the blocks left out. The windows have far more blocks than were sampled, so they can meet
/// one where the sample did not: half a window then does more for each block than both its neighbours and any sampled block.
fn outlying_units(survey: &Survey, row: &SiteRow) -> f64 {
    let units = |tally: &Tally| tally.cost(row)[Count::Units] as f64;
    let sampled = survey.sampled.iter().flatten().map(|block| units(&block.tally)).fold(0.0, f64::max);
    let (mut halves, mut before) = (Vec::new(), 0.0);
    for (window, marks) in survey.plan.windows.iter().zip(&survey.marks) {
        for (blocks, mark) in [window.steady - window.start, window.end - window.steady].into_iter().zip(marks) {
            let added = units(&mark.tally) - std::mem::replace(&mut before, units(&mark.tally));
            halves.extend((blocks > 0).then_some((blocks as f64, added / blocks as f64)));
        }
    }
    if survey.plan.windows.len() == 1 {
        // The sampled blocks are then the only neighbours that follow.
        halves.push((0.0, sampled));
    }
    let peaks = halves.windows(3).filter(|it| it[1].1 > it[0].1.max(it[2].1));
    let excess: f64 = peaks.map(|it| it[1].0 * (it[1].1 - sampled).max(0.0)).sum();
    let left_out: u64 = survey.plan.strata.iter().map(|stratum| stratum.blocks).sum();
    UNSEEN * excess * left_out as f64 / halves.iter().map(|it| it.0).sum::<f64>().max(1.0)
}

impl Totals {
    fn add(&mut self, tally: &Tally, blocks: u64, sampled: u64) {
        for (row, tally) in &tally.rows {
            let total = self.rows.entry(*row).or_default();
            total.cost.add(&tally.cost.scaled(blocks, sampled), 1);
            Worst::keep_worse(&mut total.worst, &tally.worst);
        }
        let scale =
            |flops| (u128::from(flops) * u128::from(blocks) / u128::from(sampled)).try_into().unwrap_or(u64::MAX);
        self.instructions = self.instructions.saturating_add(scale(tally.work));
        self.unread_sectors = self.unread_sectors + Span::exact(scale(tally.unread_sectors) as f64);
        self.flops.add(Flops::of_counts(tally.flops.counts().map(scale)));
    }
}

/// How far the sum over `blocks` blocks may lie from what `sampled` of them suggest. `seen` spans the sampled blocks and the
/// corners: a corner that differs may lie on an edge that does. Zero if they all agree.
fn error(sampled: &[f64], seen: Span, blocks: u64) -> f64 {
    let (n, left_out) = (sampled.len() as f64, (blocks - sampled.len() as u64) as f64);
    // Each block was drawn from a stretch of its own, so only the differences between neighbours are chance.
    let variance = sampled.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum::<f64>() / 2.0 / (n - 1.0).max(1.0);
    // The second term covers rare values, of which the sampled blocks met too few for their variance to be trusted.
    DEVIATIONS * (variance * left_out * blocks as f64 / n).sqrt() + (seen.high - seen.low) * left_out / n
}
