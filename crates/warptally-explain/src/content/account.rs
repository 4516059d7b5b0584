//! From each buffer's needed bytes to what DRAM saw.

use warptally_core::Counter;

use super::{Explanation, Section, Table, Tone, Topic};
use crate::findings::DRAM;
use crate::units::{bytes, signed_bytes};
use crate::{Verdict, id};

pub(super) fn section(explanation: &Explanation) -> Option<Section> {
    let evidence = &explanation.evidence;
    let prediction = evidence.prediction.filter(|_| evidence.models_caches())?;
    let mut table = Table::new(&["buffer", "", ">read", ">written", ""]);
    let change = |amount: i64| if amount == 0 { String::new() } else { signed_bytes(amount) };
    let mut in_buffers = [0, 0];
    for (index, traffic) in prediction.buffers.iter().enumerate() {
        let name = evidence.buffer_name(index);
        let needed = [traffic.needed_read_bytes, traffic.needed_write_bytes];
        let dram = [traffic.dram_read_bytes.expected, traffic.dram_write_bytes.expected];
        in_buffers = [0, 1].map(|side| in_buffers[side] + dram[side]);
        let sizes = |sizes: [u64; 2]| {
            [0, 1].map(|side| if needed[side] + dram[side] > 0 { bytes(sizes[side]) } else { String::new() })
        };
        let own = explanation.findings.iter().filter(|finding| finding.buffer.as_ref() == Some(&name));
        let steps: Vec<_> = own.filter(|finding| (finding.dram_read, finding.dram_write) != (0, 0)).collect();
        let first = if steps.is_empty() { "needed, and in DRAM" } else { "needed" };
        table.push(Tone::Plain, [name.clone(), first.into()].into_iter().chain(sizes(needed)));
        for step in &steps {
            let tone = if step.verdict == Verdict::Fix { Tone::Bad } else { Tone::Faint };
            table.push(tone, [String::new(), step.id.into(), change(step.dram_read), change(step.dram_write)]);
        }
        if !steps.is_empty() {
            table.push(Tone::Plain, [String::new(), "in DRAM".into()].into_iter().chain(sizes(dram)));
        }
    }

    for (writes, before) in
        prediction.earlier.iter().filter(|it| it.written_back > 0).zip(evidence.predecessors.into_iter().cycle())
    {
        let history = &before.histories[writes.allocation];
        let credit = before.writer(writes.allocation);
        let writer = format!("stored by {}{}", credit.case, credit.others());
        let written = change(writes.written_back as i64);
        table.push(Tone::Faint, [history.name.clone(), id::EARLIER_WRITES.into(), String::new(), written, writer]);
        in_buffers[1] += writes.written_back;
    }

    let expected = [evidence.estimate(DRAM[0])?.expected, evidence.estimate(DRAM[1])?.expected];
    let other = [0, 1].map(|side| expected[side] as i64 - in_buffers[side] as i64);
    // Each buffer's figure is rounded by itself.
    if other.iter().any(|amount| amount.unsigned_abs() > (prediction.buffers.len() + prediction.earlier.len()) as u64) {
        table.push(
            Tone::Faint,
            ["none".into(), "local memory, module variables".into()].into_iter().chain(other.map(change)),
        );
    }
    table.push(Tone::Total, ["all".into(), "expected".into()].into_iter().chain(expected.map(bytes)));
    let measured = DRAM.map(|counter| evidence.value(counter).map(|value| value.round() as u64));
    if measured.iter().any(Option::is_some) {
        for side in [0, 1] {
            let Some(rest) = measured[side].map(|value| value as i64 - expected[side] as i64).filter(|&rest| rest != 0)
            else {
                continue;
            };
            let (cause, remark, tone) = remainder(explanation, DRAM[side]);
            let amounts = [0, 1].map(|column| change(if column == side { rest } else { 0 }));
            table.push(tone, [String::new(), cause.into()].into_iter().chain(amounts).chain([remark.into()]));
        }
        let sizes = measured.map(|value| value.map_or("not collected".into(), bytes));
        table.push(Tone::Total, [String::new(), explanation.seen().into()].into_iter().chain(sizes));
    }
    let title = "DRAM bytes during the kernel, by buffer".into();
    Some(Section {
        topic: Topic::Account,
        title,
        table,
        paragraphs: sum(explanation).into_iter().chain(drain(explanation)).collect(),
    })
}

/// The remainder of reads and writes together, which fits in neither column.
fn sum(explanation: &Explanation) -> Option<String> {
    let measured = explanation.evidence.dram_sum()?.round() as u64;
    let expected = explanation.evidence.estimate(Counter::DramBytes)?.expected;
    let (cause, remark, _) = remainder(explanation, Counter::DramBytes);
    Some(format!(
        "Reads and writes together: {} expected and {} {}, so {} {cause}, {remark}.",
        bytes(expected),
        bytes(measured),
        explanation.seen(),
        signed_bytes(measured as i64 - expected as i64),
    ))
}

/// What lies between the expected and the measured figure.
fn remainder(explanation: &Explanation, counter: Counter) -> (&'static str, &'static str, Tone) {
    let about = explanation.findings.iter().find(|finding| finding.counter == Some(counter));
    let has_local = explanation.findings.iter().any(|finding| finding.id == id::LOCAL_MEMORY);
    match (about, explanation.evidence.compared(counter).is_some_and(|it| it.gap == 0.0)) {
        (Some(finding), true) => (finding.id, "inside the range", Tone::Faint),
        (None, true) => (id::UNEXPLAINED, "inside the range", Tone::Faint),
        (Some(finding), false) if finding.id != id::UNEXPLAINED => (finding.id, "outside the range", Tone::Plain),
        (None, false) if has_local => (id::LOCAL_MEMORY, "outside the range", Tone::Bad),
        (_, false) => (id::UNEXPLAINED, "outside the range", Tone::Bad),
    }
}

fn drain(explanation: &Explanation) -> Option<String> {
    let evidence = &explanation.evidence;
    let needed: u64 = evidence.prediction?.buffers.iter().map(|buffer| buffer.needed_write_bytes).sum();
    let [during, after, total] = [DRAM[1], Counter::DrainWriteBytes, Counter::TotalWriteBytes]
        .map(|counter| evidence.value(counter).map(|value| bytes(value as u64)));
    Some(format!(
        "The drain, {}: {} written during the kernel and {} after it, {} in all, for {} stored.",
        explanation.seen(),
        during?,
        after?,
        total?,
        bytes(needed),
    ))
}
