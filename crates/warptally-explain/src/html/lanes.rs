//! One warp's lanes, drawn over the sectors or banks that they touch, before a remedy and after it.

use std::collections::{BTreeMap, BTreeSet};

use warptally_core::{Kind, LaneOffsets, Op, SECTOR_BYTES, Space, WARP_SIZE};
use warptally_model::SiteTraffic;

use super::svg::{Svg, legend};
use super::{escape, prose};
use crate::content::access_name;
use crate::findings::{Pattern, line_of};
use crate::units::{bytes, count};
use crate::{Explanation, Finding, Verdict};

/// A cache line, and one turn through the banks.
const ROW_BYTES: u64 = 128;
const BANK_BYTES: u64 = 4;
const BYTE: f64 = 100.0 / ROW_BYTES as f64;
const TOP: f64 = 20.0;

/// A title and the pictures: of the first finding that has a request or else, as all are harmless, of the busiest access.
pub(super) fn draw(explanation: &Explanation) -> Option<(String, String)> {
    let evidence = &explanation.evidence;
    let can_be_drawn =
        |line: &&SiteTraffic| line.worst.is_some() && line.op.space != Space::Local && !line.op.policy.is_bulk();
    let faults = explanation.findings.iter().filter(|it| it.verdict != Verdict::Expected || it.remedy.is_some());
    let fault = faults.filter_map(|finding| Some((finding, line_of(evidence, finding).filter(can_be_drawn)?))).next();
    let busiest =
        evidence.prediction?.sites.iter().filter(can_be_drawn).rev().max_by_key(|it| it.sectors + 4 * it.wavefronts);
    let (finding, line) = (fault.map(|it| it.0), fault.map(|it| it.1).or(busiest)?);
    let example = line.worst.as_ref()?;

    let before = LaneOffsets { width: line.op.width, offsets: example.offsets.into() };
    let remedy = finding.and_then(|finding| finding.remedy.as_ref());
    let after = remedy.and_then(|remedy| remedy.example.as_ref()).map(|(_, after)| after);
    // A remedy may leave each request as it is, and make fewer of them.
    let after = after.filter(|after| after.width != before.width || shape(after) != shape(&before));
    let figures = match after {
        Some(after) => figure("Before", line.op, &before) + &figure("After the change", line.op, after),
        None => figure("As it is", line.op, &before),
    };
    let filled = line.buffer.filter(|_| line.op.kind != Kind::Load && evidence.models_caches());
    let filled =
        filled.and_then(|buffer| Some(evidence.prediction?.buffers[buffer].ledger.fill_reads)).filter(|&it| it > 0);
    let reads = filled.filter(|_| line.sectors > line.ideal_sectors).map(|filled| {
        format!(" DRAM reads a partly written sector to complete it: {} for this buffer, by the model.", bytes(filled))
    });
    let caption = format!(
        "<p><code>{}</code> at <code>{}</code>, warp {} of block {}: {}.{} Each row is 128 B, labelled with its distance \
         from the first.</p>\n",
        escape(&access_name(explanation, line)),
        escape(&line.site.to_string()),
        example.warp,
        example.block,
        Pattern::of(example, line.op.width).words(),
        prose(&reads.unwrap_or_default()),
    );
    let mut key = vec![("read", "a lane".to_owned())];
    key.extend(figures.contains("collides").then(|| ("collides", "a lane that collides with another".into())));
    key.extend((line.op.space == Space::Global).then(|| match line.op.kind {
        Kind::Load => ("moved", "moved, but not used by this request".into()),
        _ => ("moved", "not written by this request; read to fill the sector if no other does".into()),
    }));
    Some((title(finding), format!("{caption}<div class=\"pair\">{figures}</div>\n{}", legend(&key))))
}

fn title(finding: Option<&Finding>) -> String {
    match finding {
        Some(finding) if finding.verdict == Verdict::Fix => "One request of the access to fix".into(),
        Some(finding) => format!("One request behind the finding {}", finding.id),
        None => "One request of the busiest access".into(),
    }
}

/// The offsets from the row of the lowest.
fn shape(lanes: &LaneOffsets) -> [Option<u64>; WARP_SIZE] {
    let first = lanes.offsets.iter().flatten().min().map_or(0, |first| first / ROW_BYTES * ROW_BYTES);
    lanes.offsets.map(|offset| Some(offset? - first))
}

/// For each lane, how many turns its bank takes. Lanes that ask for 128 B together are served together.
fn turns(op: Op, width: u64, offsets: &[Option<u64>; WARP_SIZE]) -> [usize; WARP_SIZE] {
    let group = (ROW_BYTES / width.max(BANK_BYTES)) as usize;
    let is_atomic = matches!(op.kind, Kind::Atomic | Kind::Reduction);
    std::array::from_fn(|lane| {
        let Some(own) = offsets[lane] else { return 0 };
        if op.space == Space::Global {
            return if is_atomic { offsets.iter().filter(|&&other| other == Some(own)).count() } else { 1 };
        }
        let words = offsets[lane / group * group..][..group].iter().flatten().map(|other| other / BANK_BYTES);
        let banks = ROW_BYTES / BANK_BYTES;
        words.filter(|word| word % banks == own / BANK_BYTES % banks).collect::<BTreeSet<_>>().len()
    })
}

fn figure(title: &str, op: Op, request: &LaneOffsets) -> String {
    let (offsets, width, is_shared) = (shape(request), u64::from(request.width), op.space == Space::Shared);
    let turns = turns(op, width, &offsets);
    // The first lane at each offset.
    let lanes = offsets.iter().enumerate().rev().filter_map(|(lane, offset)| Some(((*offset)?, lane)));
    let lanes = BTreeMap::from_iter(lanes);
    let rows = Vec::from_iter(lanes.keys().map(|offset| offset / ROW_BYTES).collect::<BTreeSet<_>>());
    let sectors: BTreeSet<_> = lanes.keys().map(|offset| offset / SECTOR_BYTES).collect();
    let height = if rows.len() > 8 { 15.0 } else { 26.0 };
    let place = |offset: u64| {
        let row = rows.partition_point(|&row| row < offset / ROW_BYTES);
        ((offset % ROW_BYTES) as f64 * BYTE, TOP + row as f64 * height)
    };

    let mut svg = Svg::default();
    let (cell, heading) = if is_shared { (BANK_BYTES, "bank") } else { (SECTOR_BYTES, "sector") };
    svg.row_label(9.5, heading);
    for column in (0..ROW_BYTES / cell).step_by(if is_shared { 4 } else { 1 }) {
        svg.text("faint middle", ((column as f64 + 0.5) * cell as f64 * BYTE, 13.0), &column.to_string());
    }
    let label = |row: u64| format!("+{}", count(row * ROW_BYTES));
    for &row in &rows {
        svg.row_label(place(row * ROW_BYTES).1 + height / 2.0, &label(row));
        for offset in (row * ROW_BYTES..(row + 1) * ROW_BYTES).step_by(cell as usize) {
            let class = if !is_shared && sectors.contains(&(offset / SECTOR_BYTES)) { "moved" } else { "untouched" };
            svg.rect(class, place(offset), (cell as f64 * BYTE, height));
        }
    }
    for (&offset, &lane) in &lanes {
        let ((x, y), size) = (place(offset), width as f64 * BYTE);
        svg.rect(if turns[lane] > 1 { "lane collides" } else { "lane" }, (x, y), (size, height));
        if width >= BANK_BYTES {
            let class = if width > BANK_BYTES { "lane-name middle" } else { "lane-name middle fine" };
            svg.text(class, (x + size / 2.0, y + height / 2.0 + 3.0), &lane.to_string());
        }
    }

    let outcome = match turns.iter().max() {
        Some(1) if is_shared => "no bank is asked for two words at once".into(),
        Some(deepest) if is_shared => format!("the busiest bank is asked for {deepest} words at once"),
        _ => format!(
            "it uses {} B of the {} B in its sectors",
            lanes.len() as u64 * width,
            count(sectors.len() as u64 * SECTOR_BYTES)
        ),
    };
    let margin = rows.last().map_or(0, |&row| label(row).len()).max(heading.len());
    let picture = svg.finish("Lanes", TOP + rows.len() as f64 * height + 2.0, margin);
    format!("<figure><figcaption>{title}: <span>{outcome}</span></figcaption>\n{picture}</figure>\n")
}
