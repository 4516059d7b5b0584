//! Why requests start inside a sector, as far as the model's figures show it.

use std::collections::HashSet;

use warptally_core::{Kind, SECTOR_BYTES};
use warptally_model::SiteTraffic;

use super::access::Accesses;
use crate::units::figure;
use crate::{Finding, Verdict, id};

/// Loads that come to more than this many times their distinct bytes overlap.
const OVERLAP: f64 = 1.02;

/// One buffer's loads or stores, some of which are misaligned.
pub(super) struct Misaligned<'a> {
    pub all: &'a Accesses<'a>,
    pub bad: &'a Accesses<'a>,
    pub worst: &'a SiteTraffic,
    /// The distinct bytes that the kernel reads of the buffer.
    pub distinct: u64,
    pub is_extrapolated: bool,
}

impl Misaligned<'_> {
    /// `facts` has the figures; this adds the cause.
    pub fn finding(&self, facts: String) -> Finding {
        if self.worst.op.kind != Kind::Load || self.times(self.bytes_without_repeats()) <= OVERLAP {
            return Finding::new(id::MISALIGNED, Verdict::Fix, facts + self.cause());
        }
        let times = figure(self.times(self.all.sum(|site| site.needed_bytes)));
        if self.has_shifted_lines() || self.overlaps_unevenly() {
            let text = format!(
                "{facts} The loads overlap, reading each byte {times} times on average, and loads of neighbouring \
                 elements cannot all be aligned."
            );
            return Finding::new(id::HALO, Verdict::Expected, text).advising("Nothing.");
        }
        let text = format!("{facts} They read each byte {times} times, as neighbours or in repeated passes.");
        Finding::new(id::MISALIGNED, Verdict::Fix, text)
    }

    fn times(&self, bytes: u64) -> f64 {
        bytes as f64 / self.distinct.max(1) as f64
    }

    /// Lines that are misaligned alike, as passes over the same data are, count once.
    fn bytes_without_repeats(&self) -> u64 {
        let mut seen = HashSet::new();
        let firsts = self.all.iter().filter(|site| {
            start(site).is_none_or(|start| seen.insert((start % SECTOR_BYTES, site.needed_bytes, site.sectors)))
        });
        firsts.map(|site| site.needed_bytes).sum()
    }

    /// Whether another line reads about as much and is aligned, or starts a few elements away.
    fn has_shifted_lines(&self) -> bool {
        let reach = 64 * u64::from(self.worst.op.width);
        self.all.iter().filter(|site| site.needed_bytes * 2 >= self.worst.needed_bytes).any(|site| {
            let shift = start(site).zip(start(self.worst)).map(|(one, other)| one.abs_diff(other));
            site.misaligned_sectors == 0 || shift.is_some_and(|shift| shift < reach && shift % SECTOR_BYTES != 0)
        })
    }

    /// Passes read every byte equally often. Neighbours do not, because of the edges.
    fn overlaps_unevenly(&self) -> bool {
        let slack = if self.is_extrapolated { OVERLAP - 1.0 } else { 0.0 };
        let times = [self.all, self.bad].map(|loads| self.times(loads.sum(|site| site.needed_bytes)));
        times.iter().all(|times| (times - times.round()).abs() > slack)
    }

    fn cause(&self) -> &'static str {
        if is_packed(self.worst) {
            " The lanes that take part are packed side by side, so a run starts wherever the one before it ended."
        } else if self.bad.sum(|site| site.misaligned_sectors) * 20 >= self.bad.sum(|site| site.requests) * 19 {
            " Nearly every request is off, as when the index has a fixed offset."
        } else {
            " The start differs between requests."
        }
    }
}

/// The lane and offset of each active lane of the worst request.
fn lanes(site: &SiteTraffic) -> impl Iterator<Item = (u64, u64)> {
    site.worst.iter().flat_map(|example| (0..).zip(example.offsets)).filter_map(|(lane, offset)| Some((lane, offset?)))
}

/// Where lane 0 of the worst request is, or would be if it took part.
fn start(site: &SiteTraffic) -> Option<u64> {
    // A warp's width more keeps it above zero, and changes neither alignment nor distances.
    lanes(site).next().map(|(lane, offset)| offset + (32 - lane) * u64::from(site.op.width))
}

/// Whether scattered lanes have neighbouring elements, as in a compaction.
fn is_packed(site: &SiteTraffic) -> bool {
    let (lanes, offsets): (Vec<_>, Vec<_>) = lanes(site).unzip();
    let span = |values: &[u64]| values.iter().max().zip(values.iter().min()).map_or(0, |(max, min)| max - min);
    let steps = lanes.len().saturating_sub(1) as u64;
    span(&lanes) > steps && span(&offsets) == steps * u64::from(site.op.width)
}
