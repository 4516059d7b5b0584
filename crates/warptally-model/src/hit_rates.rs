//! The hit rates that Nsight Compute would show, from a prediction's traffic.

use warptally_core::{Counter, Kind, SECTOR_BYTES, Space};

use crate::{Estimate, Prediction, Profile, SiteTraffic};

/// The points by which either rate may be off beyond its parts' ranges: other clients, and counts from separate passes.
const SLACK: f64 = 3.0;

/// A store to a line that L1 holds in part can count as a hit too. On an H100 that doubled the hits of misaligned stores.
const LINE_HITS: f64 = 3.0;

/// Expected, least and most.
type Range = [f64; 3];

impl Prediction {
    /// [`Counter::L1HitRate`] and [`Counter::L2HitRate`], in whole percent. They are never held against a measurement.
    pub fn hit_rate(&self, counter: Counter, profile: &Profile) -> Option<Estimate> {
        let [expected, low, high] = match counter {
            Counter::L1HitRate => self.l1_hit_rate()?,
            Counter::L2HitRate => self.l2_hit_rate(profile)?,
            _ => return None,
        };
        let percent = |share: f64, slack: f64| (100.0 * share + slack).clamp(0.0, 100.0).round() as u64;
        let (low, high) = (percent(low.min(expected), -SLACK), percent(high.max(expected), SLACK));
        Some(Estimate { expected: percent(expected, 0.0), low, high })
    }

    fn sectors(&self, wanted: impl Fn(&SiteTraffic) -> bool) -> f64 {
        self.sites.iter().filter(|line| wanted(line)).map(|line| line.sectors as f64).sum()
    }

    fn range(&self, counter: Counter) -> Option<Range> {
        let unit = if counter.unit().bytes() == Some(1) { SECTOR_BYTES as f64 } else { 1.0 };
        self.counters.get(&counter).map(|it| [it.expected, it.low, it.high].map(|count| count as f64 / unit))
    }

    /// Every sector is a lookup. A store hits if its sector is there already, though it goes on to L2 all the same.
    fn l1_hit_rate(&self) -> Option<Range> {
        let all = Some(self.sectors(|_| true)).filter(|&all| all > 0.0)?;
        let asked = self.sectors(|line| matches!(line.op.kind, Kind::Load | Kind::Atomic));
        let [missed, fewest, most] = self.range(Counter::L2ReadSectors)?;
        let local = self.sectors(|line| line.op.space == Space::Local && line.op.kind == Kind::Store);
        let (mut likely, mut possible) = (local / 2.0, local);
        for (index, buffer) in self.buffers.iter().enumerate() {
            let stored = self.sectors(|line| line.buffer == Some(index) && line.op.kind == Kind::Store);
            let distinct = (buffer.needed_write_bytes + buffer.ledger.write_padding) as f64 / SECTOR_BYTES as f64;
            let loaded = (buffer.needed_read_bytes as f64 / buffer.needed_write_bytes.max(1) as f64).min(1.0);
            let again = (stored - distinct * (1.0 - loaded)).max(0.0);
            (likely, possible) = (likely + again, possible + stored.min(LINE_HITS * again));
        }
        let rate = |missed: f64, stores: f64| ((asked - missed).max(0.0) + stores) / all;
        Some([rate(missed, likely), rate(most, 0.0), rate(fewest, possible)])
    }

    /// Stores hit, and the reads that complete their sectors miss. Where L2 has two partitions, half of the traffic is looked
    /// up again in the other one.
    fn l2_hit_rate(&self, profile: &Profile) -> Option<Range> {
        let far = 1.0 - 1.0 / f64::from(profile.l2_partitions);
        let [reductions, atomics] =
            [Kind::Reduction, Kind::Atomic].map(|kind| self.sectors(|line| line.op.kind == kind));
        let [reads, writes, dram] =
            [Counter::L2ReadSectors, Counter::L2WriteSectors, Counter::DramReadBytes].map(|it| self.range(it));
        let (reads, writes, dram, host) = (reads?, writes?, dram?, self.range(Counter::HostReadSectors)?[0]);
        let ledgers = |bytes: fn(&crate::Ledger) -> u64| {
            self.buffers.iter().map(|buffer| bytes(&buffer.ledger) as f64 / SECTOR_BYTES as f64).sum::<f64>()
        };
        let (fills, neighbours) = (ledgers(|it| it.fill_reads), ledgers(|it| it.overfetch + it.prefetched));
        let rate = |side: usize, other: usize, copied: f64| {
            let (loads, updates) = ((reads[side] - atomics).max(0.0), writes[side] + reductions + atomics);
            let fetched = (dram[other] - fills).max(0.0) + host;
            let missed = (fetched - neighbours).max(0.0).min(loads + reductions + atomics);
            // A line that both partitions use misses once more, and then hits at its home.
            let copies = copied * far * (loads - missed).max(0.0).min(fetched + ledgers(|it| it.resident));
            let lookups = loads + updates * (1.0 + far) + far * fetched + copies + fills;
            (lookups > 0.0).then(|| 1.0 - (missed + far * fetched + copies + fills) / lookups)
        };
        let expected = rate(0, 0, 0.5)?;
        Some([expected, rate(1, 2, 1.0).unwrap_or(expected), rate(2, 1, 0.0).unwrap_or(expected)])
    }
}
