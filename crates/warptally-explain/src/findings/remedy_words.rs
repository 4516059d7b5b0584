//! A change that was tried, and its figures, in words.

use warptally_core::{Change, Kind, Measure, SECTOR_BYTES, Space};
use warptally_model::{Ailment, Symptom, Trial};

use super::access::plural;
use crate::Evidence;
use crate::units::{bytes, count};

/// `None` where the finding knows the cause, and so what to do, better.
pub(super) fn action(evidence: &Evidence, symptom: &Symptom, trial: &Trial) -> Option<String> {
    let worst = symptom.worst;
    let name = match (trial.buffer, &trial.array_line) {
        (Some(buffer), _) => format!("`{}`", evidence.buffer_name(buffer)),
        (None, Some((site, Kind::Store))) => format!("the shared array that {site} stores to"),
        (None, Some((site, _))) => format!("the shared array that {site} reads"),
        (None, None) => "the shared array".into(),
    };
    let verb = if worst.op.kind == Kind::Load { "load" } else { "store" };
    let action = match &trial.change {
        // Addresses do not show whether what repeats in shared memory is a row.
        &Change::Pad { row_bytes, pad_bytes } if worst.op.space == Space::Shared => {
            let unit = u64::from(worst.op.width).min(4).min(1 << (row_bytes | pad_bytes).trailing_zeros());
            let times = if pad_bytes == unit { String::new() } else { format!(" * {}", pad_bytes / unit) };
            // A wide access may be of one element, or of several that the compiler merged.
            let index = match worst.op.width > 4 {
                true => format!("the byte offset `o` of each element into `o + o / {row_bytes} * {pad_bytes}`"),
                false => {
                    format!("the flat index `i` of its {unit} B elements into `i + i / {}{times}`", row_bytes / unit)
                }
            };
            format!(
                "Pad {name} with {pad_bytes} B after every {} B: if that is a row, make it {} B; if not, turn {index}.",
                count(row_bytes),
                count(row_bytes + pad_bytes),
            )
        }
        &Change::Pad { row_bytes, pad_bytes } => {
            format!(
                "Pad each row of {name} by {pad_bytes} B, from {} B to {} B.",
                count(row_bytes),
                count(row_bytes + pad_bytes)
            )
        }
        Change::Swizzle { element_bytes, shift, mask } => format!(
            "Swizzle {name}: wherever it is used, turn the flat index `i` of its {element_bytes} B elements into \
             `i ^ ((i >> {shift}) & {mask})`."
        ),
        Change::Align { shift_bytes } => format!(
            "Start the data of {name} {shift_bytes} B later in its allocation, so that each warp begins on a multiple \
             of {SECTOR_BYTES} B."
        ),
        Change::Widen { access_bytes } => format!(
            "Each lane goes through neighbouring bytes of {name} piece by piece: {verb} them {access_bytes} B at a time, \
             with a vector type."
        ),
        &Change::ShareRuns { run_bytes } => match run_bytes / u64::from(worst.op.width) {
            lanes @ ..32 => format!(
                "Give each record of {run_bytes} B to {lanes} neighbouring lanes, with one element for each. Where a \
                 thread added up its record, they join their parts with shuffles."
            ),
            _ => "Each thread goes through a run of elements alone. Give each run to a whole warp, whose lanes take \
                  neighbouring elements. Where a thread added up its run, they join their parts with shuffles. The \
                  figures are for the same grid, with each warp doing its 32 runs in turn."
                .into(),
        },
        Change::Tile => format!(
            "Pass {name} through a padded tile in shared memory: let the block {verb} its part with neighbouring lanes \
             on neighbouring addresses, and let each thread use the tile."
        ),
        &Change::Split { record_bytes, field_bytes } => format!(
            "If its layout is yours to choose, split {name}: keep each {field_bytes} B of its records of {} B in an array \
             of its own, so that what is used together lies side by side.",
            count(record_bytes),
        ),
        &Change::Transpose { row_bytes, .. } => format!(
            "Neighbouring lanes go down a column of {name}, whose rows are {} B. Store it transposed or, if its layout \
             is fixed, {}.",
            count(row_bytes),
            match has_coalesced_rival(evidence, symptom) {
                true => "let each block take a tile of 32 × 32 and turn it round in shared memory",
                false => "swap the roles of the two indices, and keep as many threads",
            },
        ),
        Change::SwapIndices { block, grid } => format!(
            "Swap x and y throughout the kernel, for threads and blocks alike, and launch it with block {block} and grid \
             {grid}."
        ),
        Change::BlockShape { block, grid } => format!("Launch it with block {block} and grid {grid}."),
        &Change::BlockOrder { strip } => format!(
            "Go through the grid in strips of {strip} blocks along x: with `b = y * gridDim.x + x`, let block (x, y) do \
             the work of `(b / ({strip} * gridDim.y) * {strip} + b % {strip}, b / {strip} % gridDim.y)`."
        ),
        &Change::MergeBlocks { axis, distance, blocks, threads } => {
            let lie =
                if distance == 1 { "are neighbours".into() } else { format!("lie {} apart", count(distance.into())) };
            let is_larger = evidence.launch.is_some_and(|launch| launch.block.count() < threads.into());
            let more = format!(" Give it {threads} threads, which share those loads, so that the GPU stays as full.");
            format!(
                "Let one block do the work of {blocks} that {lie} along {axis}, and load their part of {name} once for all \
                 of them.{}",
                if is_larger { &more } else { "" },
            )
        }
        &Change::Keep { shared_bytes } => format!(
            "Load the block's {} of {name} once, and keep it in shared memory or in registers.",
            bytes(shared_bytes)
        ),
        Change::CombineAtomics => format!(
            "Combine the block's updates of {name} first, with shuffles where lanes share a word and in shared memory \
             otherwise. Then make one atomic for each word that the block changed."
        ),
        Change::Sort { indices } => format!(
            "If the threads' items may come in any order, sort them by `{indices}`. What the sort costs is not counted."
        ),
        Change::Registers | Change::Fuse { .. } => return None,
    };
    let fewer = trial.blocks_per_sm.zip(evidence.prediction).map(|(blocks, prediction)| {
        format!(" An SM then holds {blocks} blocks, and not {}.", prediction.occupancy.blocks_per_sm)
    });
    Some(action + &fewer.unwrap_or_default())
}

/// Whether other indices would scatter about as much traffic that is coalesced now.
fn has_coalesced_rival(evidence: &Evidence, symptom: &Symptom) -> bool {
    evidence.prediction.iter().flat_map(|prediction| &prediction.sites).any(|line| {
        line.buffer.is_some()
            && line.sectors < 2 * line.ideal_sectors
            && line.needed_bytes * 4 >= symptom.worst.needed_bytes
    })
}

pub(super) fn outcome(evidence: &Evidence, symptom: &Symptom, trial: &Trial) -> String {
    let name = symptom.worst.buffer.map(|buffer| evidence.buffer_name(buffer)).unwrap_or_default();
    let what = plural(symptom.worst.op.kind);
    let ([before, after], [bytes_before, bytes_after]) =
        ([trial.before, trial.after].map(count), [trial.before, trial.after].map(bytes));
    let figures = match symptom.measure() {
        _ if symptom.ailment == Ailment::Local => format!("local memory then takes none of its {before} sectors"),
        Measure::Wavefronts => format!("the kernel's shared {what} then take {after} wavefronts, down from {before}"),
        Measure::Sectors => format!("the {what} of `{name}` then take {after} sectors, down from {before}"),
        Measure::L2Bytes => format!("L1 then reads {bytes_after} of `{name}` from L2, down from {bytes_before}"),
        Measure::DramBytes => format!("DRAM then moves {bytes_after} for `{name}`, down from {bytes_before}"),
    };
    format!("In the model, {figures}.")
}
