//! The author's own limits on a kernel's traffic.

use warptally_core::{Budget, CheckId, Quantity, SECTOR_BYTES, Space, units};
use warptally_model::{Coverage, Estimate, Prediction, SiteTraffic, Unsure};

use crate::report::{Check, Outcome};

/// What whole pieces can add at the two ends of a buffer.
const ENDS_BYTES: u64 = 128;

/// Expected values are judged, not measurements, so that the verdict is the same with a GPU and without.
pub fn check(budget: &Budget, prediction: &Prediction) -> Check {
    let Budget { quantity, limit, site } = budget;
    if matches!(quantity, Quantity::LocalBytes | Quantity::Registers) && !prediction.is_machine_code {
        let message = format!("{site}: the budget of {quantity} was not checked, as only machine code shows that");
        return Check::new(CheckId::Budget, Outcome::NotChecked, message);
    }
    let lines = || prediction.sites.iter();
    let total = |share: fn(&SiteTraffic) -> u64| {
        (lines().map(share).sum::<u64>() as f64, lines().rev().max_by_key(|line| share(line)))
    };
    let (value, largest) = match *quantity {
        Quantity::DramBytes => total(|line| line.dram_read_bytes.expected + line.dram_write_bytes.expected),
        Quantity::DramReadBytes => total(|line| line.dram_read_bytes.expected),
        Quantity::DramWriteBytes => total(|line| line.dram_write_bytes.expected),
        Quantity::L2Bytes => total(|line| line.l2_bytes.expected),
        Quantity::Requests => total(|line| if line.op.space == Space::Global { line.requests } else { 0 }),
        Quantity::Sectors => total(|line| if line.op.space == Space::Global { line.sectors } else { 0 }),
        Quantity::BankConflicts => total(|line| line.wavefronts.saturating_sub(line.ideal_wavefronts)),
        Quantity::LocalBytes => {
            total(|line| if line.op.space == Space::Local { line.sectors * SECTOR_BYTES } else { 0 })
        }
        Quantity::Registers => (prediction.resources.registers.into(), None),
        Quantity::SectorsPerRequest => {
            let ratio = |line: &SiteTraffic| line.sectors as f64 / line.requests.max(1) as f64;
            let worst = lines()
                .rev()
                .filter(|line| line.op.space == Space::Global)
                .max_by(|a, b| ratio(a).total_cmp(&ratio(b)));
            (worst.map_or(0.0, ratio), worst)
        }
    };
    let allowed = limit + allowance(*quantity, prediction);
    let shown = |value: f64| if value.fract() == 0.0 { units::count(value as u64) } else { format!("{value:.2}") };
    let least = value - unsure_bytes(*quantity, prediction, |it| it.fewer);
    let most = value + unsure_bytes(*quantity, prediction, |it| it.more);
    // A range that wide is no allowance.
    let ((least, most), bound) = late_trips(*quantity, prediction).map_or(((least, most), allowed), |it| (it, *limit));
    if least <= bound && most > bound {
        let [least, most, limit] = [least.max(0.0), most, *limit].map(shown);
        let message =
            format!("{site}: {quantity} is from {least} to {most}, as it is extrapolated, and its budget is {limit}");
        return Check::new(CheckId::Budget, Outcome::NotChecked, message);
    }
    if value <= allowed {
        let (value, limit, is_over) = (shown(value), shown(*limit), value > *limit);
        let message = match is_over {
            true => format!("{quantity} is {value}, over {limit} only by whole sectors and the model's uncertainty"),
            false => format!("{quantity} is {value}, within {limit}"),
        };
        return Check::new(CheckId::Budget, Outcome::Passed, message);
    }
    let largest = largest.map(|line| format!("; the most is at {}", line.site)).unwrap_or_default();
    Check::new(
        CheckId::Budget,
        Outcome::Failed,
        format!("{site}: {quantity} is {}, over its budget of {}{largest}", shown(value), shown(*limit)),
    )
}

/// The whole range, where it depends on trips that the cache model did not see.
fn late_trips(quantity: Quantity, prediction: &Prediction) -> Option<(f64, f64)> {
    let Coverage { has_long_blocks, is_unsettled, .. } = prediction.coverage;
    let estimates = |line: &SiteTraffic| match quantity {
        Quantity::DramBytes if is_unsettled => vec![line.dram_read_bytes, line.dram_write_bytes],
        Quantity::DramReadBytes if is_unsettled => vec![line.dram_read_bytes],
        Quantity::DramWriteBytes if is_unsettled => vec![line.dram_write_bytes],
        Quantity::L2Bytes if has_long_blocks => vec![line.l2_bytes],
        _ => Vec::new(),
    };
    let ranges = prediction.sites.iter().flat_map(estimates).map(|it| (it.low as f64, it.high as f64));
    ranges.reduce(|(low, high), other| (low + other.0, high + other.1))
}

fn unsure_bytes(quantity: Quantity, prediction: &Prediction, bytes: fn(Unsure) -> u64) -> f64 {
    let bytes = prediction.buffers.iter().map(|buffer| match quantity {
        Quantity::DramBytes | Quantity::L2Bytes => bytes(buffer.unsure_read) + bytes(buffer.unsure_write),
        Quantity::DramReadBytes => bytes(buffer.unsure_read),
        Quantity::DramWriteBytes => bytes(buffer.unsure_write),
        _ => 0,
    });
    bytes.sum::<u64>() as f64
}

/// `12 * n` bytes must hold for any `n`, though memory moves whole 64-byte pieces at each end of a buffer. Nor is a
/// budget broken by re-reads that the model is unsure of.
fn allowance(quantity: Quantity, prediction: &Prediction) -> f64 {
    let unsure = |model: Estimate, needed: u64| model.expected.saturating_sub(model.low.max(needed));
    let allowances = prediction.buffers.iter().map(|buffer| {
        let (read, written) = (buffer.needed_read_bytes, buffer.needed_write_bytes);
        let (dram_read, rewritten) = (unsure(buffer.dram_read_bytes, read), buffer.ledger.rewritten);
        let rewritten = rewritten.min(unsure(buffer.dram_write_bytes, 0));
        match quantity {
            Quantity::DramBytes => ENDS_BYTES + dram_read + rewritten,
            Quantity::DramReadBytes => ENDS_BYTES + dram_read,
            Quantity::DramWriteBytes => ENDS_BYTES + rewritten,
            Quantity::L2Bytes => {
                ENDS_BYTES + unsure(buffer.l2_read_bytes, read) + unsure(buffer.l2_write_bytes, written)
            }
            _ => 0,
        }
    });
    allowances.sum::<u64>() as f64
}
