//! What DRAM counters support where there is no model of the GPU's caches.

use warptally_core::{Counter, Kind, Profiler, Readings, SECTOR_BYTES};

use super::{DRAM, NOISY_BYTES};
use crate::speed::{Speed, Tier};
use crate::units::{bytes, figure, percent, rate};
use crate::{Evidence, Finding, Verdict, id};

/// Few GPUs have a larger L2, so it is not taken for granted that one whose size is unknown holds more.
const LARGE_L2: f64 = (64 << 20) as f64;

/// The bytes that a kernel would move in one direction if L2 held nothing back.
#[derive(Clone, Copy)]
struct Wanted {
    bytes: f64,
    /// From the kernel's addresses, with each sector counted once. A counter counts it every time.
    distinct: bool,
}

pub(super) fn findings(evidence: &Evidence, measured: &Readings, patterns: &[Finding]) -> Vec<Finding> {
    let [to_read, to_write] = [false, true].map(|write| wanted(evidence, write));
    let dram = DRAM.map(|counter| measured.value(counter));
    let reads = dram[0].zip(to_read).and_then(|(read, wanted)| reads(evidence, read, wanted, patterns));
    let writes = match dram[1].zip(to_write) {
        Some((written, wanted)) => writes(evidence, written, wanted, patterns),
        None => fewer_writes_than_reads(evidence, measured, to_read.zip(to_write)),
    };
    let reads = reads.map(|finding| finding.about(Counter::DramReadBytes));
    let writes = writes.map(|finding| finding.about(Counter::DramWriteBytes));
    [reads, writes, host(evidence)].into_iter().flatten().collect()
}

fn size(value: f64) -> String {
    bytes(value.round() as u64)
}

fn wanted(evidence: &Evidence, write: bool) -> Option<Wanted> {
    let local = if write { Counter::LocalStoreSectors } else { Counter::LocalLoadSectors };
    if let Some(prediction) = evidence.prediction.filter(|_| evidence.value(local).unwrap_or(0.0) == 0.0) {
        let sectors = prediction.buffers.iter().map(|buffer| {
            let ledger = &buffer.ledger;
            if write {
                (buffer.needed_write_bytes + ledger.write_padding).saturating_sub(ledger.host_write)
            } else {
                (buffer.needed_read_bytes + ledger.sector_waste).saturating_sub(ledger.host_read)
            }
        });
        return Some(Wanted { bytes: sectors.sum::<u64>() as f64, distinct: true });
    }
    let all_units = evidence.value(if write { Counter::L2AllWrites } else { Counter::L2AllReads });
    let asked = Tier::L2.measured(evidence, write).or(Tier::L1.measured(evidence, write));
    let asked = asked.or(all_units.map(|sectors| sectors * SECTOR_BYTES as f64))?;
    // Atomics reach memory too, but no counter of L2's reads and writes has them all.
    let atomics = evidence.measured?.sum(&[Counter::AtomicSectors, Counter::ReductionSectors]).unwrap_or(0.0);
    let host = Tier::Host.measured(evidence, write).unwrap_or(0.0);
    Some(Wanted { bytes: (asked.max(atomics * SECTOR_BYTES as f64) - host).max(0.0), distinct: false })
}

fn reads(evidence: &Evidence, read: f64, wanted: Wanted, patterns: &[Finding]) -> Option<Finding> {
    let gap = (read - wanted.bytes).abs();
    let asked = if wanted.distinct { "the kernel's sectors come to" } else { "the SMs asked for" };
    let facts = format!("DRAM read {}, and {asked} {}.", size(read), size(wanted.bytes));
    let holds = evidence.l2_holds(gap);
    let finding = match read < wanted.bytes {
        _ if gap <= 0.05 * wanted.bytes => return None,
        true if holds == Some(false) && wanted.distinct => unexplained(facts + " L2 cannot have held the rest."),
        true if holds == Some(false) => return repeated_sectors(evidence, Kind::Load, facts, gap, patterns),
        true => {
            let share = percent(gap, wanted.bytes);
            let text = match (wanted.distinct, holds) {
                (true, _) => format!(
                    "The other {share} were in L2 already, left by an upload or an earlier launch{}.",
                    if_large_enough(holds),
                ),
                // Nsight Compute flushes the caches unless told not to.
                (false, Some(_)) if evidence.profiler() == Some(Profiler::Nvprof) => format!(
                    "The other {share} were in L2 already, left by an upload or an earlier launch, unless the kernel \
                     reads the same sectors more than once."
                ),
                (false, _) => format!(
                    "The other {share} came from a cache: the kernel reads the same sectors more than once, or an \
                     upload or an earlier launch left some in L2."
                ),
            };
            let verdict = if wanted.distinct { verdict_if_held(holds, gap) } else { Verdict::Open };
            Finding::new(id::L2_RESIDENT, verdict, format!("{facts} {text}")).costing(Some(false)).advising(
                "Nothing: it saves time. To see every read in DRAM, read a buffer larger than L2 just before the kernel.",
            )
        }
        false => surplus_reads(evidence, facts, gap, wanted, patterns),
    };
    Some(finding.of_bytes(gap as u64))
}

fn if_large_enough(holds: Option<bool>) -> &'static str {
    if holds.is_none() { ", if this GPU's L2 is that large" } else { "" }
}

fn verdict_if_held(holds: Option<bool>, bytes: f64) -> Verdict {
    if holds.is_none() && bytes > LARGE_L2 { Verdict::Open } else { Verdict::Expected }
}

/// Whether the counts at L1 show, or allow, that such accesses are strided.
fn is_suspect(patterns: &[Finding], kind: Kind) -> bool {
    let mut strided = patterns.iter().filter(|finding| [id::UNCOALESCED, id::WIDE_OR_STRIDED].contains(&finding.id));
    strided.any(|finding| finding.counter.is_none_or(|counter| counter == Counter::global(kind).1))
}

/// More sectors than DRAM moved and L2 holds. That is reuse only if the accesses are coalesced: a stride repeats sectors too.
fn repeated_sectors(evidence: &Evidence, kind: Kind, facts: String, gap: f64, patterns: &[Finding]) -> Option<Finding> {
    if is_suspect(patterns, kind) {
        return None;
    }
    // Neighbouring loads of a stride meet in L1, so reads that repeat at L2 are reuse.
    let is_past_l1 = kind == Kind::Load && Tier::L2.measured(evidence, false).is_some();
    let is_cleared = is_past_l1
        || evidence.sectors_per_access(kind).is_some()
        || evidence.value(Counter::GlobalSectors).is_some()
        || Speed::of(evidence).efficiency[usize::from(kind == Kind::Store)].is_some();
    let (cause, either) = match kind {
        Kind::Load => ("the kernel reads sectors again and finds them in a cache", "reuse, or strided loads"),
        _ => (
            "stores to the same sectors were merged there",
            "strided stores, which each fill part of a sector, or repeated ones",
        ),
    };
    let text = format!("{facts} The rest is more than L2 holds, so {cause}.");
    let finding = if is_cleared {
        Finding::new(id::CACHE_REUSE, Verdict::Expected, text).advising("Nothing: it saves time.")
    } else {
        // Reading again is what most kernels do, and storing again is not.
        let id = if kind == Kind::Load { id::CACHE_REUSE } else { id::UNCOALESCED };
        let advice = format!("Collect `{}` too: the sectors per request tell them apart.", Counter::global(kind).0);
        Finding::new(id, Verdict::Open, format!("{text} That is {either}.")).advising(advice)
    };
    Some(finding.of_bytes(gap as u64))
}

fn surplus_reads(evidence: &Evidence, facts: String, gap: f64, wanted: Wanted, patterns: &[Finding]) -> Finding {
    if gap < NOISY_BYTES {
        let text =
            facts + " A surplus this small is what instruction fetch, page tables and other clients of DRAM add.";
        return Finding::new(id::OTHER_CLIENTS, Verdict::Expected, text)
            .advising("Nothing: it does not grow with the kernel.");
    }
    let stored = Tier::L1.measured(evidence, true).or(Tier::L1.modelled(evidence, true));
    let loaded = Tier::L1.measured(evidence, false).or(Tier::L1.modelled(evidence, false));
    let stores_are_whole = match evidence.prediction {
        Some(_) => !patterns.iter().any(|finding| finding.id == id::PARTIAL_WRITE),
        None => stored.is_some() && !is_suspect(patterns, Kind::Store),
    };
    let has_gaps = evidence.prediction.is_none_or(|p| p.buffers.iter().any(|buffer| buffer.ledger.overfetch > 256));
    let loads_are_dense = evidence.value(Counter::LoadSectors).is_some() && !is_suspect(patterns, Kind::Load);
    // Each sector that is read to complete it is then written.
    let max_fill = [stored, evidence.value(Counter::DramWriteBytes)].into_iter().flatten().reduce(f64::min);
    let causes = [
        (
            id::OVERFETCH,
            has_gaps && gap <= 1.05 * wanted.bytes && (evidence.prediction.is_some() || !loads_are_dense),
            "DRAM delivers each sector with its neighbour, used or not",
            "Read aligned runs of 64 B or more.",
        ),
        (
            id::PARTIAL_WRITE,
            !stores_are_whole && max_fill.is_none_or(|max| gap <= 1.05 * max),
            "a sector that is only partly written is read when it leaves L2",
            "Store all 32 B of a sector together.",
        ),
        (
            id::L2_CAPACITY,
            wanted.distinct && loaded.is_some_and(|loaded| gap <= 1.05 * (loaded - wanted.bytes)),
            "the kernel comes back to data that L2 has dropped",
            "Tile the work so that what is reused fits in L2.",
        ),
    ];
    match causes.iter().filter(|cause| cause.1).collect::<Vec<_>>()[..] {
        [] => unexplained(facts + " Nothing in the counters accounts for the surplus; on GDDR memory, ECC adds some."),
        [&(id, _, cause, advice)] => {
            let text = format!("{facts} Of the kernel's own doing, one cause fits the surplus: {cause}.");
            Finding::new(id, Verdict::Open, text).costing(Some(true)).advising(advice)
        }
        ref several => {
            let causes: Vec<_> = several.iter().map(|cause| cause.2).collect();
            unexplained(format!("{facts} More than one cause fits the surplus: {}.", causes.join("; or ")))
        }
    }
}

fn writes(evidence: &Evidence, written: f64, wanted: Wanted, patterns: &[Finding]) -> Option<Finding> {
    let gap = (written - wanted.bytes).abs();
    let stored = if wanted.distinct { "the kernel stored" } else { "the sectors of the kernel's stores come to" };
    let facts = format!("DRAM wrote {}, and {stored} {}", size(written), size(wanted.bytes));
    let holds = evidence.l2_holds(gap);
    let finding = match written < wanted.bytes {
        _ if gap <= 0.01 * wanted.bytes => return None,
        true if holds != Some(false) => {
            let rest = match (wanted.distinct, holds) {
                (true, _) => format!("was still in L2 when the kernel ended{}", if_large_enough(holds)),
                (false, Some(_)) => {
                    "was still in L2 when the kernel ended, or was stored over while it was there".into()
                }
                (false, None) => {
                    "was stored over while in L2 or, as far as this GPU's L2 holds it, not written yet".into()
                }
            };
            let rate = if wanted.distinct || holds.is_some() { closing_rate(evidence, gap) } else { String::new() };
            let text = format!(
                "{facts}. L2 writes back only when it needs the room, so the other {} {rest}.{rate}",
                size(gap)
            );
            Finding::new(id::WRITE_BACK, verdict_if_held(holds, gap), text).advising(DRAIN_ADVICE)
        }
        true if wanted.distinct => unexplained(facts + ". L2 cannot have held the rest."),
        true => return repeated_sectors(evidence, Kind::Store, facts + ".", gap, patterns),
        false => {
            let times = if wanted.bytes > 0.0 {
                format!(": {} times as much", figure(written / wanted.bytes))
            } else {
                String::new()
            };
            let stored = Tier::L1.modelled(evidence, true).unwrap_or(0.0);
            if wanted.distinct && stored >= written {
                let text =
                    format!("{facts}{times}. It stores to sectors more than once, and L2 may drop them in between.");
                Finding::new(id::L2_CAPACITY, Verdict::Open, text).advising("Store all of a sector at one time.")
            } else if holds != Some(false) {
                let text = format!(
                    "{facts}{times}. The surplus is not the kernel's: DRAM counters also count lines that an upload or an \
                     earlier launch left unwritten in L2, and every other client. They do not say whose it is."
                );
                Finding::new(id::OTHER_CLIENTS, verdict_if_held(holds, gap), text).advising(
                    "Nothing: such a surplus stays within the size of L2, so its share falls as the buffers grow.",
                )
            } else {
                unexplained(format!(
                    "{facts}{times}. The surplus is more than L2 holds; on GDDR memory, ECC adds some."
                ))
            }
        }
    };
    Some(finding.of_bytes(gap as u64))
}

const DRAIN_ADVICE: &str = "Nothing is lost. `warptally verify` also measures what is left in L2, the drain.";

/// Why bandwidth by the clock is higher than the profiler's.
fn closing_rate(evidence: &Evidence, left: f64) -> String {
    let sentence = || {
        let seconds = evidence.value(Counter::Duration).filter(|&ns| ns > 0.0)? * 1e-9;
        let counted = evidence.value(Counter::DramReadBytes)? + evidence.value(Counter::DramWriteBytes)?;
        // A rate that DRAM cannot reach, or may not, would pass for the kernel's true bandwidth.
        let peak = evidence.profile.map(|profile| profile.dram_bytes_per_second).or(evidence.device_dram_peak());
        let is_possible = peak.map_or(left <= 0.2 * counted, |peak| counted + left <= peak * seconds);
        let [counted, all] = [counted, counted + left].map(|bytes| rate(bytes / seconds));
        (left >= NOISY_BYTES && is_possible)
            .then(|| format!(" DRAM ran at {counted}; a count by hand includes those bytes, and gives {all}."))
    };
    sentence().unwrap_or_default()
}

/// For an export with no count of the stores, or with rates and no duration.
fn fewer_writes_than_reads(
    evidence: &Evidence,
    measured: &Readings,
    wanted: Option<(Wanted, Wanted)>,
) -> Option<Finding> {
    let pair = |read, written| measured.value(read).zip(measured.value(written));
    let sizes = pair(Counter::DramReadBytes, Counter::DramWriteBytes);
    let (read, written) = sizes.or_else(|| pair(Counter::DramReadRate, Counter::DramWriteRate))?;
    let ratio = wanted.map_or(1.0, |(read, written)| written.bytes / read.bytes);
    let due = read * ratio;
    let holds = sizes.and_then(|_| evidence.l2_holds(due - written));
    let is_too_much = holds == Some(false) || sizes.is_some() && verdict_if_held(holds, due - written) == Verdict::Open;
    if !(0.5 * due..0.98 * due).contains(&written) || is_too_much {
        return None;
    }
    let show = if sizes.is_some() { size } else { rate };
    let premise = match wanted {
        Some(_) => {
            format!("The kernel stores {} B for each that it reads, so if every read came from DRAM", figure(ratio))
        }
        None => "The export does not say how much the kernel stored. If it stores as much as it reads".into(),
    };
    let text = format!(
        "DRAM read {} and wrote {}. {premise}, the missing {} of the writes were still in L2 when it ended{}.{}",
        show(read),
        show(written),
        percent(due - written, due),
        if_large_enough(holds),
        if holds.is_some() { closing_rate(evidence, due - written) } else { String::new() },
    );
    let finding = Finding::new(id::WRITE_BACK, Verdict::Open, text).costing(Some(false)).advising(DRAIN_ADVICE);
    Some(finding.of_bytes(sizes.map_or(0, |_| (due - written) as u64)))
}

fn host(evidence: &Evidence) -> Option<Finding> {
    let crossing: f64 = [false, true].iter().filter_map(|&write| Tier::Host.measured(evidence, write)).sum();
    (evidence.prediction.is_none() && crossing >= 65536.0).then(|| {
        let text = format!("{} crossed the link to host memory, and show in no DRAM counter.", size(crossing));
        Finding::new(id::HOST_MEMORY, Verdict::Expected, text)
            .of_bytes(crossing as u64)
            .costing(None)
            .advising("The link is many times slower than DRAM: keep data on the device if it is used more than once.")
    })
}

fn unexplained(text: String) -> Finding {
    Finding::new(id::UNEXPLAINED, Verdict::Open, text)
        .advising("Give the kernel with `--cases`, on a GPU that has a profile; `warptally calibrate` makes one.")
}
