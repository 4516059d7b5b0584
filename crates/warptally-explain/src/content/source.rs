//! The source, with each line's traffic under it.

use std::collections::{BTreeMap, BTreeSet};

use warptally_core::{Kind, Site, Space};
use warptally_model::{Estimate, SiteTraffic};

use super::{Explanation, Section, Table, TableRow, Tone, Topic};
use crate::Verdict;
use crate::units::{bytes, count, figure};

/// Unrolled PTX can have hundreds of lines that touch memory.
const MAX_LINES: usize = 24;
const MAX_CODE_CHARS: usize = 110;

pub(super) fn section(explanation: &Explanation) -> Option<Section> {
    let mut lines = BTreeMap::<&Site, Vec<&SiteTraffic>>::new();
    for traffic in &explanation.evidence.prediction?.sites {
        lines.entry(&traffic.site).or_default().push(traffic);
    }
    let has_finding = |site: &Site| explanation.findings.iter().any(|finding| finding.access_site() == Some(site));
    let mut shown: Vec<_> = lines.keys().copied().collect();
    let weight = |site: &Site| lines[site].iter().map(|traffic| traffic.sectors + 4 * traffic.wavefronts).sum::<u64>();
    shown.sort_by_cached_key(|site| std::cmp::Reverse((has_finding(site), weight(site))));
    shown.truncate(MAX_LINES);

    let columns =
        ["", ">requests", ">each takes", ">could take", ">asked for", ">L2", ">DRAM read", ">written + drain", ""];
    let mut table = Table::new(&columns);
    for file in shown.iter().map(|site| site.file.as_str()).collect::<BTreeSet<_>>() {
        let text: Vec<_> = explanation.sources.get(file).map_or(Vec::new(), |text| text.lines().collect());
        // A line of PTX means little more with its neighbours.
        let reach = if file.ends_with(".ptx") { 0 } else { 3 };
        let sites = || shown.iter().filter(|site| site.file == file);
        let around = sites().flat_map(|site| site.line.saturating_sub(reach)..=site.line.saturating_add(reach.min(2)));
        table.rows.push(TableRow::Caption(file.into()));
        for number in around.collect::<BTreeSet<_>>() {
            let code = number.checked_sub(1).and_then(|index| text.get(index as usize));
            let site = sites().find(|site| site.line == number);
            if code.is_some() || site.is_some() {
                let code = code.unwrap_or(&"").replace('\t', " ").chars().take(MAX_CODE_CHARS).collect();
                table.rows.push(TableRow::Code(number, code));
            }
            table.rows.extend(site.into_iter().flat_map(|site| &lines[*site]).map(|traffic| row(explanation, traffic)));
        }
    }
    let hidden = lines.len() - shown.len();
    let hidden =
        (hidden > 0).then(|| format!("{hidden} lines with no more traffic are left out; `--format json` has all."));
    let is_bare = !shown.is_empty() && shown.iter().all(|site| site.file.ends_with(".ptx"));
    let hint = is_bare.then(|| "The PTX names no source lines; nvcc adds them with `-lineinfo`.".into());
    let paragraphs = hidden.into_iter().chain(hint).collect();
    Some(Section { topic: Topic::Source, title: "Traffic by line, modelled".into(), table, paragraphs })
}

/// "load a", "store shared".
pub(crate) fn access_name(explanation: &Explanation, traffic: &SiteTraffic) -> String {
    let memory = match (traffic.buffer, traffic.op.space) {
        (None, Space::Cluster) => "the cluster's shared memory".into(),
        (Some(index), _) => explanation.evidence.buffer_name(index),
        (None, Space::Shared) => "shared memory".into(),
        (None, Space::Local) => "local memory".into(),
        (None, Space::Global) => "a module variable".into(),
    };
    match traffic.op.kind {
        Kind::Load => format!("load {memory}"),
        Kind::Store => format!("store {memory}"),
        Kind::Atomic | Kind::Reduction => format!("atomic {memory}"),
    }
}

fn row(explanation: &Explanation, traffic: &SiteTraffic) -> TableRow {
    let (units, ideal, unit) = match traffic.op.space {
        Space::Shared => (traffic.wavefronts, traffic.ideal_wavefronts, "wavefront"),
        _ => (traffic.sectors, traffic.ideal_sectors, "sector"),
    };
    let [units, ideal] = [units, ideal].map(|total| figure(total as f64 / traffic.requests.max(1) as f64));
    let far = |estimate: Estimate| {
        if estimate.expected > 0 && explanation.evidence.models_caches() {
            bytes(estimate.expected)
        } else {
            String::new()
        }
    };
    let buffer = traffic.buffer.map(|index| explanation.evidence.buffer_name(index));
    let faults = explanation.findings.iter().filter(|finding| {
        finding.verdict == Verdict::Fix && finding.access_site() == Some(&traffic.site) && finding.buffer == buffer
    });
    let faults: BTreeSet<_> = faults.map(|finding| finding.id).collect();
    let cells = vec![
        access_name(explanation, traffic),
        count(traffic.requests),
        format!("{units} {unit}{}", if units == "1" { "" } else { "s" }),
        if ideal == units { String::new() } else { ideal },
        bytes(traffic.needed_bytes),
        far(traffic.l2_bytes),
        far(traffic.dram_read_bytes),
        far(traffic.dram_write_bytes),
        Vec::from_iter(faults.iter().copied()).join(", "),
    ];
    TableRow::Cells(cells, if faults.is_empty() { Tone::Plain } else { Tone::Bad })
}
