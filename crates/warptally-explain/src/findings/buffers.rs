//! Each buffer's findings: its access patterns, and the account that leads from its needed bytes to DRAM.
//!
//! Every line of the model's ledger goes to exactly one finding, so the account closes. A pattern is only called a
//! fault when it is a real part both of the buffer's traffic and of the kernel's: edges, tails and halos are not.

use warptally_core::{CacheState, FetchHint, Kind, SECTOR_BYTES, Space};
use warptally_model::{Ailment, BufferTraffic, Credit, History, Prediction, SiteTraffic};

use super::access::{Accesses, is_atomic, plural, worst_clause};
use super::advice::Draft;
use super::alignment::Misaligned;
use super::eviction::footprint_that_fits;
use crate::speed::{Speed, Tier};
use crate::units::{bytes, count, figure, percent};
use crate::{Evidence, Finding, Verdict, id};

/// The two ends of any buffer can waste this much.
const EDGE_BYTES: u64 = 256;
/// Atomics on more words than this are spread over enough of L2's slices not to queue.
const CONTENDED_WORDS: u64 = 16 << 10;

pub(super) fn findings<'a>(evidence: &Evidence, prediction: &'a Prediction, speed: &Speed) -> Vec<Draft<'a>> {
    let global: Accesses = prediction.sites.iter().filter(|site| site.op.space == Space::Global).collect();
    let kernel =
        Totals { sectors: global.sum(|site| site.sectors), far_bytes: prediction.buffers.iter().map(far_bytes).sum() };
    let mut found = Vec::new();
    for (index, traffic) in prediction.buffers.iter().enumerate() {
        let sites = global.only(|site| site.buffer == Some(index));
        let buffer = Buffer {
            name: evidence.buffer_name(index),
            loads: sites.only(|site| site.op.kind == Kind::Load),
            stores: sites.only(|site| site.op.kind == Kind::Store),
            atomics: sites.only(is_atomic),
            traffic,
            history: evidence.history(index),
            kernel,
            evidence,
            speed,
        };
        for mut draft in buffer.findings() {
            draft.finding.buffer = Some(buffer.name.clone());
            found.push(draft);
        }
    }
    found
}

/// What a buffer moves behind L2, or would if L2 did not hold some of it.
fn far_bytes(traffic: &BufferTraffic) -> u64 {
    let ledger = &traffic.ledger;
    let held = ledger.resident + ledger.left_dirty + ledger.host_read + ledger.host_write;
    traffic.dram_read_bytes.expected + traffic.dram_write_bytes.expected + held
}

#[derive(Clone, Copy)]
struct Totals {
    sectors: u64,
    far_bytes: u64,
}

struct Buffer<'a, 'e> {
    name: String,
    loads: Accesses<'a>,
    stores: Accesses<'a>,
    atomics: Accesses<'a>,
    traffic: &'a BufferTraffic,
    history: Option<&'e History>,
    kernel: Totals,
    evidence: &'e Evidence<'e>,
    speed: &'e Speed,
}

fn scattered(site: &SiteTraffic) -> u64 {
    site.sectors.saturating_sub(site.ideal_sectors + site.misaligned_sectors)
}

/// Gives a line of the ledger to a finding.
fn owning(finding: Finding, read: i64, written: i64) -> Finding {
    Finding { dram_read: read, dram_write: written, ..finding }.of_bytes(read.unsigned_abs() + written.unsigned_abs())
}

/// For a finding whose bytes are DRAM's.
fn in_dram<'a>(finding: Finding, ailment: Ailment, accesses: &Accesses<'a>) -> Draft<'a> {
    let excess = finding.bytes;
    match accesses.max(|site| site.sectors) {
        Some(worst) => Draft::new(finding, ailment, worst, excess),
        None => finding.into(),
    }
}

impl<'a> Buffer<'a, '_> {
    fn findings(&self) -> Vec<Draft<'a>> {
        let ledger = &self.traffic.ledger;
        let wasteful = self.is_wasteful(ledger.sector_waste, self.traffic.needed_read_bytes);
        let padded = self.is_wasteful(ledger.write_padding, self.traffic.needed_write_bytes);
        let mut loads = self.uncoalesced(&self.loads, wasteful).or_else(|| self.misaligned(&self.loads));
        loads = loads.or_else(|| self.ragged_rows(&self.loads));
        let stores = self.uncoalesced(&self.stores, padded).or_else(|| self.misaligned(&self.stores));
        let stores = stores.or_else(|| self.ragged_rows(&self.stores));
        let mut atomics = self.contention().or_else(|| self.uncoalesced(&self.atomics, wasteful));

        // What no fault answers for is put down to rounding.
        let (mut rounded_reads, mut rounded_writes) = (0, 0);
        let mut found = Vec::new();
        match loads.as_mut().or(atomics.as_mut()).filter(|draft| draft.symptom.is_some()) {
            Some(Draft { finding, .. }) if ledger.sector_waste > 0 => {
                finding.dram_read = ledger.sector_waste as i64;
                if ledger.sector_waste > EDGE_BYTES {
                    finding.evidence +=
                        &format!(" {} of those sectors' bytes are never used.", bytes(ledger.sector_waste));
                }
            }
            _ if wasteful => found.push(self.sparse_reads()),
            _ => rounded_reads += ledger.sector_waste,
        }
        let scattered_stores = stores.as_ref().is_some_and(|draft| draft.finding.id == id::UNCOALESCED);
        let partial = self.partial_write(padded, scattered_stores);
        let rewritten = if partial.is_some() { 0 } else { ledger.rewritten };
        if partial.is_none() {
            rounded_reads += ledger.fill_reads;
            // An atomic writes the sector that it reads, unused bytes and all.
            match atomics.as_mut().filter(|_| self.stores.is_empty()) {
                Some(draft) => draft.finding.dram_write = ledger.write_padding as i64,
                None => rounded_writes = ledger.write_padding,
            }
        }
        found.extend([loads, stores, atomics, partial, self.host().map(Draft::from)].into_iter().flatten());
        if !self.evidence.models_caches() {
            found.iter_mut().for_each(|draft| (draft.finding.dram_read, draft.finding.dram_write) = (0, 0));
            return found;
        }

        let overfetch = self.overfetch();
        if overfetch.is_none() {
            rounded_reads += ledger.overfetch;
        }
        found.extend(overfetch.into_iter().chain(self.capacity(rewritten)));
        found.extend(self.unused_prefetch().map(Draft::from));
        let harmless =
            [self.rounding(rounded_reads, rounded_writes), self.resident(), self.earlier(), self.write_back()];
        found.extend(harmless.into_iter().flatten().map(Draft::from));
        found
    }

    /// Whether these bytes behind L2 are a real part of the kernel's.
    fn matters(&self, bytes: u64) -> bool {
        bytes > EDGE_BYTES && bytes * 20 >= self.kernel.far_bytes
    }

    fn is_wasteful(&self, waste: u64, used: u64) -> bool {
        waste * 4 >= used && self.matters(waste)
    }

    /// Whether these sectors are at least one in `parts` of the kernel's.
    fn matters_at_l1(&self, sectors: u64, parts: u64) -> bool {
        sectors * SECTOR_BYTES > EDGE_BYTES && sectors * parts >= self.kernel.sectors
    }

    fn reads(&self) -> &Accesses<'a> {
        if self.loads.is_empty() { &self.atomics } else { &self.loads }
    }

    fn writes(&self) -> &Accesses<'a> {
        if self.stores.is_empty() { &self.atomics } else { &self.stores }
    }

    fn uncoalesced(&self, accesses: &Accesses<'a>, wasteful: bool) -> Option<Draft<'a>> {
        // Up to four sectors is what a warp of floats takes anyway, as when a few rows each broadcast one value.
        let bad = accesses
            .of_lanes()
            .only(|site| scattered(site) * 4 >= site.ideal_sectors && (wasteful || site.sectors > 4 * site.requests));
        let worst = bad.max(scattered).filter(|_| self.matters_at_l1(bad.sum(scattered), 20))?;
        let extra = bad.sum(|site| site.sectors.saturating_sub(site.ideal_sectors)) * SECTOR_BYTES;
        let text = format!(
            "The {} of `{}`{} take {} sectors a request where {} would do, {} too much at L1{}.",
            plural(worst.op.kind),
            self.name,
            bad.spread(),
            bad.per_request(|site| site.sectors),
            bad.per_request(|site| site.ideal_sectors),
            bytes(extra),
            worst_clause(worst),
        );
        let finding = Finding::new(id::UNCOALESCED, Verdict::Fix, text).of_bytes(extra);
        Some(Draft::new(finding, Ailment::Scattered, worst, extra / SECTOR_BYTES))
    }

    fn misaligned(&self, accesses: &Accesses<'a>) -> Option<Draft<'a>> {
        let bad = accesses.of_lanes().only(|site| site.misaligned_sectors * 10 >= site.ideal_sectors);
        let extra = bad.sum(|site| site.misaligned_sectors);
        let worst = bad.max(|site| site.misaligned_sectors).filter(|_| self.matters_at_l1(extra, 50))?;
        let text = format!(
            "The {} of `{}`{} start inside a sector, so they take {} sectors a request for {}: {} more at L1.",
            plural(worst.op.kind),
            self.name,
            bad.spread(),
            bad.per_request(|site| site.sectors),
            bad.per_request(|site| site.ideal_sectors),
            bytes(extra * SECTOR_BYTES),
        );
        let is_extrapolated = self.evidence.prediction?.coverage.is_extrapolated();
        let distinct = self.traffic.needed_read_bytes;
        let finding = Misaligned { all: accesses, bad: &bad, worst, distinct, is_extrapolated }.finding(text);
        let draft = Draft::new(finding.of_bytes(extra * SECTOR_BYTES), Ailment::Misaligned, worst, extra);
        Some(if draft.finding.id == id::HALO { draft.finding.into() } else { draft })
    }

    fn ragged_rows(&self, accesses: &Accesses<'a>) -> Option<Draft<'a>> {
        let unused = |site: &SiteTraffic| site.sectors.saturating_sub(site.lane_bytes.div_ceil(SECTOR_BYTES));
        let bad = accesses.only(|site| site.op.policy.is_bulk() && unused(site) * 10 >= site.sectors);
        let extra = bad.sum(unused);
        let worst = bad.max(unused).filter(|_| self.matters_at_l1(extra, 50))?;
        let text = format!(
            "The rows that bulk copies {} `{}`{} start or end inside a sector, so {} take {} of sectors.",
            if worst.op.kind == Kind::Load { "read from" } else { "write to" },
            self.name,
            bad.spread(),
            bytes(bad.sum(|site| site.lane_bytes)),
            bytes(bad.sum(|site| site.sectors) * SECTOR_BYTES),
        );
        let finding = Finding::new(id::MISALIGNED, Verdict::Fix, text).of_bytes(extra * SECTOR_BYTES);
        Some(Draft::new(finding, Ailment::Misaligned, worst, extra))
    }

    fn contention(&self) -> Option<Draft<'a>> {
        let worst = self.atomics.max(|site| site.sectors).filter(|site| !site.op.policy.is_bulk())?;
        let (lanes, colliding) = (self.atomics.lanes(), self.atomics.sum(|site| site.colliding_lanes));
        let words = (self.traffic.needed_write_bytes / u64::from(worst.op.width)).max(1);
        // Lanes of one request that share a word are served one after another, as sectors are.
        let turns = self.atomics.sum(|site| site.sectors.max(site.requests + site.colliding_lanes));
        let crowded = colliding * 2 >= lanes || words <= CONTENDED_WORDS && lanes >= 32 * words;
        (crowded && turns >= 1024 && self.matters_at_l1(turns, 10)).then(|| {
            let (all, name) = (count(lanes), &self.name);
            let mut text = match words {
                1 => format!("All {all} atomics on `{name}` land on the same word."),
                _ => format!(
                    "{all} atomics land on {} words of `{name}`, {} a word on average.",
                    count(words),
                    figure(lanes as f64 / words as f64),
                ),
            };
            if words > 1 && colliding > 0 {
                let share = percent(colliding as f64, lanes as f64);
                text += &format!(" {share} of them have the same word as an earlier lane of their warp.");
            }
            text += " L2 serves atomics on one sector one after another.";
            let sectors = self.atomics.sum(|site| site.sectors);
            let finding = Finding::new(id::ATOMIC_CONTENTION, Verdict::Fix, text).of_bytes(sectors * SECTOR_BYTES);
            Draft::new(finding, Ailment::Contended, worst, sectors)
        })
    }

    /// Requests that are each as compact as can be, yet leave most of their sectors unused.
    fn sparse_reads(&self) -> Draft<'a> {
        let (used, waste) = (self.traffic.needed_read_bytes, self.traffic.ledger.sector_waste);
        let text = format!(
            "The kernel uses {} of `{}`, but memory moves whole 32 B sectors, and theirs hold {} more.",
            bytes(used),
            self.name,
            bytes(waste),
        );
        in_dram(
            owning(Finding::new(id::UNCOALESCED, Verdict::Fix, text), waste as i64, 0),
            Ailment::Sparse,
            self.reads(),
        )
    }

    fn partial_write(&self, padded: bool, scattered_stores: bool) -> Option<Draft<'a>> {
        let (ledger, stored) = (&self.traffic.ledger, self.traffic.needed_write_bytes);
        let filled = self.evidence.models_caches()
            && self.matters(ledger.fill_reads + ledger.rewritten)
            && (ledger.fill_reads * 3 >= stored || scattered_stores && ledger.fill_reads > 0);
        if !(padded || filled) || self.stores.is_empty() {
            return None;
        }
        let mut text = if ledger.write_padding > EDGE_BYTES {
            let sectors = bytes(stored + ledger.write_padding);
            format!("The kernel stores {} of `{}` in {sectors} of sectors.", bytes(stored), self.name)
        } else {
            format!("Sectors of `{}` leave L2 before all their bytes have been stored.", self.name)
        };
        text += " DRAM writes whole sectors, so one that is only partly written is also read when it leaves L2";
        if self.evidence.models_caches() && ledger.fill_reads > 0 {
            text += &format!(": {} during the kernel", bytes(ledger.fill_reads));
        }
        let finding = Finding::new(id::PARTIAL_WRITE, Verdict::Fix, text + ".");
        let finding = owning(finding, ledger.fill_reads as i64, (ledger.write_padding + ledger.rewritten) as i64);
        Some(in_dram(finding, Ailment::Sparse, &self.stores))
    }

    fn overfetch(&self) -> Option<Draft<'a>> {
        let ledger = &self.traffic.ledger;
        let sectors = self.traffic.needed_read_bytes + ledger.sector_waste;
        self.is_wasteful(ledger.overfetch.min(self.traffic.dram_read_bytes.expected), sectors).then(|| {
            let text = format!(
                "DRAM delivers a sector together with its neighbour, and the kernel never reads {} of those neighbours \
                 in `{}`, on top of the {} of sectors that it does read.",
                bytes(ledger.overfetch),
                self.name,
                bytes(sectors),
            );
            let finding = owning(Finding::new(id::OVERFETCH, Verdict::Fix, text), ledger.overfetch as i64, 0);
            in_dram(finding, Ailment::Sparse, self.reads())
        })
    }

    fn unused_prefetch(&self) -> Option<Finding> {
        let unused = self.traffic.ledger.prefetched;
        (unused > 0).then(|| {
            let text = format!(
                "{} brings {} of `{}` from DRAM that the kernel does not read while L2 holds it.",
                match self.loads.of_lanes().is_empty() && !self.loads.is_empty() {
                    true => "A prefetch or the tensor map's `l2_promotion`",
                    false => "A `prefetch`, `.L2::128B` or `.L2::256B`",
                },
                bytes(unused),
                self.name,
            );
            let (verdict, advice) = match self.matters(unused) {
                true => (Verdict::Open, "Unless a later kernel reads that data, drop the prefetch or the hint."),
                false => (Verdict::Expected, "Nothing: it is a small part of the traffic."),
            };
            let finding = owning(Finding::new(id::UNUSED_PREFETCH, verdict, text), unused as i64, 0);
            finding.at(self.loads.only(|site| site.op.hints.fetch != FetchHint::Piece).busiest()).advising(advice)
        })
    }

    fn rounding(&self, read: u64, written: u64) -> Option<Finding> {
        (read + written > 0).then(|| {
            let text = format!(
                "Memory moves whole sectors, which adds {} to `{}` where the accesses leave part of one unused.",
                bytes(read + written),
                self.name,
            );
            let accesses = if written > 0 { self.writes() } else { self.reads() };
            owning(Finding::new(id::SECTOR_ROUNDING, Verdict::Expected, text), read as i64, written as i64)
                .at(accesses.busiest().or(self.writes().busiest()))
                .advising(if self.matters((read + written) / 2) {
                    ""
                } else {
                    "Nothing: it is a small part of the traffic."
                })
        })
    }

    fn capacity(&self, rewritten: u64) -> Option<Draft<'a>> {
        let refetched = self.traffic.ledger.refetched;
        let again = [(refetched, "read from DRAM again"), (rewritten, "written to DRAM again")];
        let again =
            again.iter().filter(|(size, _)| *size > 0).map(|(size, what)| format!("{} is {what}", bytes(*size)));
        let again = again.reduce(|first, second| format!("{first} and {second}"))?;
        let size = self.evidence.profile.map(|profile| format!(" ({} in all)", bytes(profile.l2_bytes)));
        let text = format!(
            "The kernel comes back to parts of `{}` after L2{} has dropped them, so {again}.",
            self.name,
            size.unwrap_or_default(),
        );
        let extra = refetched + rewritten;
        let finding = if let Some(footprint) = footprint_that_fits(self.evidence) {
            self.early_eviction(&again, footprint, extra)
        } else if !self.matters(extra / 2) {
            Finding::new(id::L2_CAPACITY, Verdict::Expected, text)
                .advising("Nothing: it is a small part of the traffic.")
        } else {
            Finding::new(id::L2_CAPACITY, Verdict::Fix, text)
        };
        let accesses = if refetched > 0 { self.reads() } else { self.writes() };
        let finding = owning(finding, refetched as i64, rewritten as i64).at(accesses.busiest());
        match finding.verdict {
            Verdict::Fix if self.speed.is_pressed(Tier::Dram) == Some(false) => {
                let finding = Finding { verdict: Verdict::Expected, ..finding }.costing(Some(false));
                Some(finding.advising("Nothing yet: another limit is much closer than DRAM's.").into())
            }
            Verdict::Fix => Some(in_dram(finding, Ailment::Refetched, accesses)),
            _ => Some(finding.into()),
        }
    }

    fn early_eviction(&self, again: &str, footprint: u64, extra: u64) -> Finding {
        let ledger = &self.traffic.ledger;
        let cause = if ledger.refetched == 0 && ledger.fill_reads > 0 {
            "it holds only so many partly written sectors at a time"
        } else {
            "a streaming hint, or addresses that crowd a few of its sets, can make it drop lines early"
        };
        let text = format!("Of `{}`, {again}. The kernel's {} fit in L2, but {cause}.", self.name, bytes(footprint),);
        if self.matters(extra / 2) {
            Finding::new(id::EARLY_EVICTION, Verdict::Open, text)
        } else {
            Finding::new(id::EARLY_EVICTION, Verdict::Expected, text)
                .advising("Nothing: it is a small part of the traffic.")
        }
    }

    fn resident(&self) -> Option<Finding> {
        let resident = self.traffic.ledger.resident;
        let left = self.history.and_then(|history| history.user.as_ref()).map(|case| format!("left by {case}"));
        let cause = match self.evidence.launch.map(|launch| launch.cache) {
            _ if let Some(left) = &left => left,
            Some(CacheState::Warm) => "left by the launch before",
            Some(CacheState::Uploaded) if self.writes().is_empty() => "left by the upload, which passes through L2",
            Some(CacheState::Cold) => "written by this kernel before it reads them",
            _ => "left by an upload or an earlier write",
        };
        (resident > 0).then(|| {
            let text =
                format!("{} of `{}` is in L2 already, {cause}, so DRAM is not asked.", bytes(resident), self.name);
            owning(Finding::new(id::L2_RESIDENT, Verdict::Expected, text), -(resident as i64), 0)
                .at(self.reads().busiest())
                .advising("Nothing: it saves time. To see every read in DRAM, start cold or use inputs larger than L2.")
        })
    }

    fn earlier(&self) -> Option<Finding> {
        let earlier = self.traffic.ledger.earlier_writes;
        let writer = self.history.and_then(|history| history.writer.as_ref());
        (earlier > 0).then(|| {
            let text = format!(
                "{} left {} of `{}` unwritten in L2, and it is written back on this kernel's account, during it or in its drain.",
                writer.map_or("An upload or the launch before".into(), Credit::to_string),
                bytes(earlier),
                self.name,
            );
            owning(Finding::new(id::EARLIER_WRITES, Verdict::Expected, text), 0, earlier as i64)
                .at(self.writes().busiest().or(self.reads().busiest()))
                .advising("Nothing: in a run of launches, each one writes back the tail of the one before.")
        })
    }

    fn write_back(&self) -> Option<Finding> {
        let dirty = self.traffic.ledger.left_dirty;
        (dirty > 0).then(|| {
            let text = format!(
                "L2 writes back only when it needs the room, so by the model {} of `{}` is still there when the \
                 kernel ends, and DRAM has seen {}.",
                bytes(dirty),
                self.name,
                bytes(self.traffic.dram_write_bytes.expected),
            );
            owning(Finding::new(id::WRITE_BACK, Verdict::Expected, text), 0, -(dirty as i64))
                .at(self.writes().busiest())
                .advising("Nothing is lost. Judge writes by `total.dram__bytes_write.sum`, which adds these bytes, the drain.")
        })
    }

    fn host(&self) -> Option<Finding> {
        let ledger = &self.traffic.ledger;
        let crossing = ledger.host_read + ledger.host_write;
        (crossing > 0).then(|| {
            let text = format!(
                "`{}` is in pinned host memory, so its {} cross the link to the CPU and show in no DRAM counter.",
                self.name,
                bytes(crossing),
            );
            let accesses = if ledger.host_read > 0 { self.reads() } else { self.writes() };
            let finding = Finding::new(id::HOST_MEMORY, Verdict::Expected, text);
            owning(finding, -(ledger.host_read as i64), -(ledger.host_write as i64))
                .at(accesses.busiest())
                .costing(self.speed.is_pressed(Tier::Host))
                .advising(
                    "The link is many times slower than DRAM: keep data on the device if it is used more than once.",
                )
        })
    }
}
