//! Local memory, where the PTX and the machine code can differ both ways.

use warptally_core::{Counter, Kind, SECTOR_BYTES, Space};
use warptally_judge::Status;
use warptally_model::{Ailment, LocalMemory, Replay};

use super::access::Accesses;
use super::advice::Draft;
use crate::speed::Tier;
use crate::units::{bytes, percent};
use crate::{Evidence, Finding, Verdict, id};

const SECTORS: [Counter; 2] = [Counter::LocalLoadSectors, Counter::LocalStoreSectors];
const SPILL_ADVICE: &str =
    "Keep fewer values alive at once, or allow more registers with smaller blocks or launch bounds.";
const ARRAY_ADVICE: &str =
    "An array indexed at run time cannot live in registers: index it by constants, or put it in shared memory.";
const ARGUMENT_ADVICE: &str = "Pass what the kernel changes as separate arguments, and index the rest by constants. In \
                               CUDA C++, an argument that is only read can be declared `const __grid_constant__`.";
const VARIABLE_ADVICE: &str = "A variable cannot live in registers while a call has its address: have that call \
                               inlined, or write the loop with a plain counter.";
const EITHER: &str = "That is spilled registers, or an array on the stack; `ptxas -v` says which.";
const EITHER_ADVICE: &str = "For spills, keep fewer values alive at once; for an array, index it by constants.";
const CALL_ADVICE: &str = "A function that is inlined needs no stack: avoid recursion and calls through pointers.";

fn accesses<'a>(evidence: &Evidence<'a>) -> Accesses<'a> {
    let sites = evidence.prediction.into_iter().flat_map(|prediction| &prediction.sites);
    sites.filter(|site| site.op.space == Space::Local).collect()
}

pub(super) fn finding<'a>(evidence: &Evidence<'a>, replay: Option<&Replay>) -> Option<Draft<'a>> {
    let finding = match evidence.is_machine_code() {
        true => of_machine_code(evidence, replay),
        false => of_ptx_or_counters(evidence, replay),
    }?;
    let local = accesses(evidence);
    // The PTX does not show what spills move, so nothing can be tried for them.
    let is_modelled =
        finding.verdict != Verdict::Expected && (evidence.is_machine_code() || evidence.spilled_bytes() == 0);
    Some(match local.max(|site| site.sectors).filter(|_| is_modelled) {
        Some(worst) => Draft::new(finding, Ailment::Local, worst, local.sum(|site| site.sectors)),
        None => finding.into(),
    })
}

/// What the PTX keeps in local memory, and what to do about it.
fn contents(evidence: &Evidence, replay: Option<&Replay>) -> (String, &'static str) {
    if let Some(name) = evidence.copied_argument {
        let cause = format!(
            "Every thread copies the argument `{name}`, which is passed by value, to its stack, as the kernel changes it, \
             indexes it at run time or takes its address."
        );
        (cause, ARGUMENT_ADVICE)
    } else if replay.is_some_and(Replay::has_local_variable) {
        let cause = "It is no array, but a few words at fixed places that are stored again on every trip: the state of \
                     an iterator, or another variable whose address is taken.";
        (cause.into(), VARIABLE_ADVICE)
    } else {
        ("The PTX keeps an array there.".into(), ARRAY_ADVICE)
    }
}

fn of_machine_code(evidence: &Evidence, replay: Option<&Replay>) -> Option<Finding> {
    let (local, prediction) = (accesses(evidence), evidence.prediction?);
    let moved = |kind| local.sum(|site| if site.op.kind == kind { site.sectors * SECTOR_BYTES } else { 0 });
    let (loaded, stored) = (moved(Kind::Load), moved(Kind::Store));
    let (frame, registers) = (prediction.resources.local, prediction.resources.registers);
    let (cause, advice) = match evidence.ptx_local_bytes {
        _ if loaded + stored == 0 => return None,
        Some(0) if frame == 0 => ("That is the stack of its calls.".into(), CALL_ADVICE),
        Some(0) => (format!("The PTX has none: ptxas spilled registers, and uses {registers}."), SPILL_ADVICE),
        Some(declared) if evidence.spilled_bytes() > 0 => {
            (format!("The PTX has only {declared} B: ptxas spilled registers, and uses {registers}."), SPILL_ADVICE)
        }
        Some(declared) if frame >= declared => contents(evidence, replay),
        _ => (EITHER.into(), EITHER_ADVICE),
    };
    let past_l1 = local.sum(|site| site.l2_bytes.expected);
    let in_dram = local.sum(|site| site.dram_read_bytes.expected + site.dram_write_bytes.expected);
    let beyond = match evidence.models_caches() {
        true => format!(" The model expects {} of that at L2, and {} in DRAM.", bytes(past_l1), bytes(in_dram)),
        false => String::new(),
    };
    let each = if frame > 0 { format!(", with {frame} B a thread") } else { String::new() };
    let text = format!(
        "The machine code loads {} and stores {} in local memory{each}. {cause}{beyond}",
        bytes(loaded),
        bytes(stored)
    );
    let all = prediction.sites.iter().map(|site| site.sectors * SECTOR_BYTES).sum::<u64>();
    Some(weighed(text, advice, loaded + stored, all as f64).of_bytes(loaded + stored).at(local.busiest()))
}

/// Something to fix if `local` is a fair share of `all` bytes at L1.
fn weighed(text: String, advice: &str, local: u64, all: f64) -> Finding {
    if local as f64 * 20.0 >= all {
        Finding::new(id::LOCAL_MEMORY, Verdict::Fix, text).costing(Some(true)).advising(advice)
    } else {
        Finding::new(id::LOCAL_MEMORY, Verdict::Expected, text).advising("Nothing: it is a small part of the traffic.")
    }
}

fn of_ptx_or_counters(evidence: &Evidence, replay: Option<&Replay>) -> Option<Finding> {
    let in_ptx = accesses(evidence);
    let modelled = in_ptx.sum(|site| site.sectors) * SECTOR_BYTES;
    let measured = evidence.measured.and_then(|measured| measured.sum(&SECTORS)).map(|n| n as u64 * SECTOR_BYTES);
    let per_thread = evidence.resources().map(|resources| resources.local);
    let spilled = evidence.spilled_bytes();

    let judged = evidence.prediction.map_or(LocalMemory::Unused, |prediction| prediction.local_memory);
    let is_gone = measured.map(|measured| measured == 0).or(per_thread.map(|local| local == 0));
    if is_gone.unwrap_or(matches!(judged, LocalMemory::Removed { .. })) {
        let fate = if is_gone.is_some() { "keeps" } else { "can be expected to keep" };
        let text =
            format!("The PTX has an array in local memory, but ptxas {fate} it in registers, so it makes no traffic.");
        let finding = Finding::new(id::COMPILER_CHANGED, Verdict::Expected, text).advising("Nothing: it saves time.");
        return (judged != LocalMemory::Unused).then(|| finding.of_bytes(modelled).at(in_ptx.busiest()));
    }
    let finding = match measured {
        Some(measured) => {
            let (cause, advice) = match evidence.prediction {
                None => (EITHER.into(), EITHER_ADVICE),
                Some(_) if judged == LocalMemory::Unused => {
                    ("The PTX has none: ptxas ran out of registers and spilled.".into(), SPILL_ADVICE)
                }
                Some(_) if spilled > 0 => ("Part is the PTX's own, and ptxas added spills.".into(), SPILL_ADVICE),
                Some(_) => contents(evidence, replay),
            };
            let text = format!(
                "{} went through local memory at L1. {cause} Local memory lies behind L1, L2 and DRAM like a buffer, so \
                 it adds to their counters.{}",
                bytes(measured),
                beyond_the_model(evidence),
            );
            let all = [false, true].iter().filter_map(|&write| Tier::L1.measured(evidence, write)).sum::<f64>();
            weighed(text, advice, measured, all)
        }
        None if spilled > 0 => {
            let text = format!(
                "The machine code has {spilled} B of local memory per thread that the PTX does not: ptxas spilled \
                 registers. The model cannot see that traffic, so hardware will count more than it says."
            );
            Finding::new(id::LOCAL_MEMORY, Verdict::Fix, text).advising(SPILL_ADVICE)
        }
        None if judged != LocalMemory::Unused => {
            let (verdict, doubt) = match per_thread {
                Some(_) => (Verdict::Fix, ""),
                None => (Verdict::Open, " ptxas may yet find registers for it; only the machine code can tell."),
            };
            let declared = evidence.ptx_local_bytes.unwrap_or(0);
            let (cause, advice) = contents(evidence, replay);
            let text = format!(
                "The kernel keeps {declared} B per thread in local memory, which makes {} of traffic at L1. {cause}{doubt}",
                bytes(modelled)
            );
            Finding::new(id::LOCAL_MEMORY, verdict, text).advising(advice)
        }
        None => {
            let share = evidence.value(Counter::LocalShare).filter(|&share| share > 0.0)?;
            let text = format!("Local memory makes {} of the sectors at L1. {EITHER}", percent(share, 100.0));
            weighed(text, EITHER_ADVICE, share as u64, 100.0)
        }
    };
    Some(finding.of_bytes(measured.unwrap_or(modelled)).at(in_ptx.busiest()))
}

fn beyond_the_model(evidence: &Evidence) -> String {
    let extra = |counter| {
        evidence.compared(counter).filter(|it| it.status == Status::Allowed && it.gap > 0.0)?;
        Some(evidence.value(counter)? as u64 - evidence.estimate(counter)?.expected)
    };
    let extras = [(Counter::DramReadBytes, "read"), (Counter::DramWriteBytes, "wrote")];
    let extras = extras.into_iter().filter_map(|(counter, verb)| Some(format!("{verb} {}", bytes(extra(counter)?))));
    let extras = extras.reduce(|read, wrote| format!("{read} and {wrote}"));
    extras.map_or_else(String::new, |extras| format!(" DRAM {extras} more than the model expects."))
}
