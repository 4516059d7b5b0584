//! Data that crosses from L2 to L1 more than once.

use warptally_core::Kind;
use warptally_model::{Ailment, BufferTraffic, Prediction, Replay};

use super::access::Accesses;
use super::advice::Draft;
use crate::speed::{Speed, Tier};
use crate::units::{bytes, figure};
use crate::{Evidence, Finding, Verdict, id};

/// Less than this is the table or the argument that every SM needs once.
const LEAST_BYTES: u64 = 1 << 20;

/// `known` are the kernel's other findings.
pub(super) fn findings<'a>(
    evidence: &Evidence,
    prediction: &'a Prediction,
    replay: Option<&Replay>,
    known: &[Draft],
) -> Vec<Draft<'a>> {
    let all: u64 = prediction.sites.iter().map(|line| line.l2_bytes.expected).sum();
    let is_pressed = Speed::of(&Evidence { measured: None, judgement: None, ..*evidence }).is_pressed(Tier::L2);
    let finding = |(index, traffic): (usize, &BufferTraffic)| {
        let lines = prediction.sites.iter().filter(|line| line.buffer == Some(index) && line.op.kind == Kind::Load);
        let loads: Accesses = lines.collect();
        let (read, distinct) =
            (loads.sum(|it| it.l2_bytes.expected), traffic.needed_read_bytes + traffic.ledger.sector_waste);
        let extra = read.checked_sub(distinct).filter(|&extra| extra >= distinct.max(LEAST_BYTES).max(all / 4))?;
        let mut symptoms = known.iter().filter_map(|draft| draft.symptom.as_ref());
        let is_explained = symptoms.any(|it| it.ailment == Ailment::Scattered && it.worst.buffer == Some(index));
        let worst = loads.max(|line| line.l2_bytes.expected).filter(|_| !is_explained)?;

        let in_blocks =
            replay.and_then(|it| it.block_bytes(index)).map(|it| it as f64 * prediction.coverage.blocks as f64);
        let sharers = |in_blocks: f64| {
            format!(
                "Several blocks fetch the same data, about {} for each byte",
                figure((in_blocks / distinct as f64).round().max(2.0))
            )
        };
        let is_bulk = worst.op.policy.is_bulk();
        let (again, holder) = match is_bulk {
            true => ("copies the same data again", "each copies it to its own shared memory"),
            false => (
                "comes back to data that L1 has dropped, or that its loads pass L1 by",
                "each SM's L1 has to get its own copy",
            ),
        };
        let cause = match in_blocks {
            Some(in_blocks) if in_blocks < 1.5 * distinct as f64 => format!("A block {again}"),
            Some(in_blocks) if read as f64 >= 1.5 * in_blocks => format!("{}, and each {again}", sharers(in_blocks)),
            Some(in_blocks) => format!("{}, and {holder}", sharers(in_blocks)),
            None => format!("Several blocks fetch the same data, or a block {again}"),
        };
        let name = evidence.buffer_name(index);
        let text = format!(
            "{} of `{name}` crosses from L2 to {}, {} times the {} of its sectors that are read. {cause}.",
            bytes(read),
            if is_bulk { "the SMs" } else { "L1" },
            figure(read as f64 / distinct.max(1) as f64),
            bytes(distinct),
        );
        let finding = |verdict| {
            Finding { buffer: Some(name.clone()), ..Finding::new(id::L2_REREAD, verdict, &text) }.of_bytes(extra)
        };
        Some(match is_pressed {
            Some(true) => Draft::new(finding(Verdict::Fix), Ailment::Reread, worst, extra),
            _ => finding(Verdict::Expected)
                .at(Some(&worst.site))
                .advising("Nothing: another limit is much closer than L2's.")
                .into(),
        })
    };
    prediction.buffers.iter().enumerate().filter(|_| evidence.models_caches()).filter_map(finding).collect()
}
