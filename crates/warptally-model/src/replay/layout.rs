//! Proposes changes to how one buffer is laid out or gone through.

use std::collections::{BTreeMap, BTreeSet};

use warptally_core::{
    Access, BlockTrace, Change, Kind, Resources, SECTOR_BYTES, STATIC_SHARED_BYTES, Shape, Space, lanes, locate,
};

use super::excerpt::{SHORT, TracedBlocks, buffer_of};
use super::trial::Candidate;
use super::{Replay, Symptom};
use crate::SiteTraffic;

/// Lanes that lie further apart than this are taken to be in rows of a matrix, and not in records.
const RECORD_BYTES: u64 = 64;
/// Pieces that lie further apart than this are not fields of one record.
const MAX_RECORD_BYTES: u64 = 1 << 20;
/// The simplest change that takes away this share of the waste is chosen.
const ENOUGH: f64 = 0.6;
const LEAST_THREADS: u64 = 512;

pub fn coalescing(replay: &Replay, symptom: &Symptom) -> Option<Candidate> {
    let (worst, buffer) = (symptom.worst, symptom.worst.buffer?);
    let (spacing, width) = (Spacing::of_request(worst), u64::from(worst.op.width));
    let run_bytes = own_run(replay.blocks(), worst).min(spacing.map_or(u64::MAX, |it| it.pitch));
    let widened = [16, 8, 4].map(|access_bytes| (run_bytes > width).then_some(Change::Widen { access_bytes }));
    let has_runs = run_bytes >= SECTOR_BYTES;
    let shared = (has_runs && !has_coalesced_peers(replay, worst)).then_some(Change::ShareRuns { run_bytes });
    let tiled = (has_runs || spacing.is_some()).then_some(Change::Tile);
    let moved = spacing.and_then(|spacing| by_columns(replay, buffer, spacing));

    let mut changes = Vec::new();
    changes.extend(moved.clone().filter(|_| has_unused_bytes(replay, buffer)));
    if spacing.map_or(run_bytes, |it| it.pitch) > RECORD_BYTES {
        changes.extend([shared, tiled, moved].into_iter().chain(widened).flatten());
    } else {
        changes.extend(widened.into_iter().chain([moved, shared, tiled]).flatten());
    }
    best(replay, symptom, changes)
}

/// The first that does enough, or else the one that does most.
fn best(replay: &Replay, symptom: &Symptom, changes: Vec<Change>) -> Option<Candidate> {
    let buffer = symptom.worst.buffer?;
    let excerpt = replay.blocks().excerpt_of(replay.prediction, buffer, SHORT);
    let mut best: Option<Candidate> = None;
    for change in changes {
        let candidate = replay.count(&excerpt, buffer, change);
        let saved = candidate.units_saved(symptom.worst);
        // Sectors must not just move to other accesses of the buffer.
        if candidate.on_chip_bytes_saved() < 0.25 * saved * SECTOR_BYTES as f64 {
            continue;
        } else if saved >= ENOUGH * symptom.excess as f64 {
            return Some(candidate);
        } else if saved > best.as_ref().map_or(0.0, |best| best.units_saved(symptom.worst)) {
            best = Some(candidate);
        }
    }
    best
}

/// For pieces of a buffer that lie apart, in one request or from one to the next.
pub fn packing(replay: &Replay, worst: &SiteTraffic) -> Option<Candidate> {
    let (buffer, blocks) = (worst.buffer?, replay.blocks());
    let excerpt = blocks.excerpt_of(replay.prediction, buffer, SHORT);
    let addresses = excerpt.traces.iter().take(2).flat_map(|trace| {
        let accesses = trace.warps.iter().flat_map(|warp| &warp.accesses).take(4 * SHORT);
        accesses.flat_map(move |access| {
            let words = (0..u64::from(access.op.width)).step_by(worst.op.width.into());
            words.flat_map(move |word| lanes(access.mask).map(move |lane| trace.address(access, lane) + word))
        })
    });
    let spacing = Spacing::of(addresses.collect(), worst.op.width.into()).or(Spacing::of_request(worst))?;
    let change = by_columns(replay, buffer, spacing).filter(|it| matches!(it, Change::Split { .. }))?;
    Some(replay.count(&excerpt, buffer, change)).filter(|it| it.on_chip_bytes_saved() >= 0.0)
}

pub fn alignment(replay: &Replay, symptom: &Symptom) -> Option<Candidate> {
    let (worst, buffer) = (symptom.worst, symptom.worst.buffer?);
    let widest = replay.lines_of(buffer).map(|line| u64::from(line.op.width)).max()?;
    let shifts = (widest..SECTOR_BYTES).step_by(widest as usize);
    // A warp whose first lane is idle starts at lane 0 all the same.
    let example = (0..).zip(worst.worst.as_ref()?.offsets).find_map(|(lane, offset)| Some((lane, offset?)))?;
    let starts = [example.1, example.1.wrapping_sub(example.0 * u64::from(worst.op.width))];
    let shifts = shifts.filter(|shift| starts.iter().any(|start| start.wrapping_add(*shift) % SECTOR_BYTES == 0));
    let pads = row_pitches(replay.blocks(), worst).into_iter().filter(|pitch| pitch % widest == 0).take(3);
    let pads = pads
        .map(|row_bytes| Change::Pad { row_bytes, pad_bytes: row_bytes.next_multiple_of(SECTOR_BYTES) - row_bytes });
    let changes = shifts.map(|shift_bytes| Change::Align { shift_bytes }).chain(pads).collect();
    best(replay, symptom, changes).filter(|it| it.units_saved(worst) >= ENOUGH * symptom.excess as f64)
}

/// Only atomics whose result is unused can be put off.
pub fn combining(replay: &Replay, worst: &SiteTraffic) -> Option<Candidate> {
    let (buffer, blocks) = (worst.buffer?, replay.blocks());
    let taken = u64::from(replay.prediction.resources.static_shared) + u64::from(replay.launch.dynamic_shared);
    let fits = taken + replay.prediction.buffers[buffer].needed_write_bytes <= STATIC_SHARED_BYTES;
    (fits && blocks.is_brief(buffer) && replay.lines_of(buffer).all(|line| line.op.kind == Kind::Reduction)).then(
        || replay.count(&blocks.excerpt_of(replay.prediction, buffer, usize::MAX), buffer, Change::CombineAtomics),
    )
}

/// For a block that comes back to its own data after the caches have dropped it.
pub fn keeping(replay: &Replay, worst: &SiteTraffic) -> Option<Candidate> {
    let (buffer, blocks, own) = (worst.buffer?, replay.blocks(), replay.prediction);
    let [shared_bytes, _] = blocks.loaded_bytes(buffer)?;
    let static_shared = own.resources.static_shared.checked_add(shared_bytes.try_into().ok()?)?;
    let (resources, profile) = (Resources { static_shared, ..own.resources }, replay.rerun.profile());
    profile.check(replay.launch, resources).ok()?;
    let resident = profile.occupancy(replay.launch, resources).blocks_per_sm;
    // With few threads left on an SM, latency would cost more than the traffic saves.
    let threads = u64::from(resident) * replay.launch.block.count();
    (resident == own.occupancy.blocks_per_sm || resident > 1 && threads >= LEAST_THREADS).then_some(())?;
    let comes_back =
        own.buffers[buffer].l2_read_bytes.expected as f64 >= 1.4 * shared_bytes as f64 * own.coverage.blocks as f64;
    let is_regular = |line: &SiteTraffic| line.op.kind == Kind::Load && line.sectors <= 2 * line.ideal_sectors;
    (comes_back && replay.lines_of(buffer).all(is_regular)).then_some(())?;
    let mut candidate =
        replay.count(&blocks.excerpt_of(own, buffer, usize::MAX), buffer, Change::Keep { shared_bytes });
    candidate.blocks_per_sm = (resident < own.occupancy.blocks_per_sm).then_some(resident);
    Some(candidate)
}

fn has_unused_bytes(replay: &Replay, buffer: usize) -> bool {
    let traffic = &replay.prediction.buffers[buffer];
    (traffic.ledger.sector_waste + traffic.ledger.write_padding) * 4
        >= traffic.needed_read_bytes + traffic.needed_write_bytes
}

/// Whether other lines, about as busy, give each lane an element of its own side by side. To deal the lanes out anew
/// would scatter those.
fn has_coalesced_peers(replay: &Replay, worst: &SiteTraffic) -> bool {
    replay.prediction.sites.iter().any(|line| {
        let is_coalesced = line.needed_bytes * 2 > line.lane_bytes && line.sectors < 2 * line.ideal_sectors;
        (is_coalesced || line.op.space == Space::Shared) && line.requests * 2 >= worst.requests
    })
}

/// Pieces of `piece` bytes, which start `pitch` bytes apart.
#[derive(Clone, Copy)]
pub struct Spacing {
    pitch: u64,
    piece: u64,
    /// Of a piece, within its record.
    start: u64,
}

impl Spacing {
    pub fn of_request(line: &SiteTraffic) -> Option<Self> {
        Self::of(line.worst.as_ref()?.offsets.iter().flatten().copied().collect(), line.op.width.into())
    }

    /// If most of the addresses lie so.
    fn of(addresses: BTreeSet<u64>, width: u64) -> Option<Self> {
        let addresses = Vec::from_iter(addresses);
        let runs = Vec::from_iter(addresses.chunk_by(|a, b| b - a <= width));
        let mut counts = BTreeMap::<_, usize>::new();
        for pair in runs.windows(2) {
            *counts.entry((pair[1][0] - pair[0][0], pair[0].len() as u64 * width)).or_default() += 1;
        }
        let ((pitch, piece), count) = counts.into_iter().rev().max_by_key(|&(_, count)| count)?;
        (3 * count >= 2 * (runs.len() - 1)).then_some(Self { pitch, piece, start: locate(runs[1][0]).1 as u64 % pitch })
    }
}

/// The layout that puts the pieces side by side. Each access to the buffer must lie within one.
fn by_columns(replay: &Replay, buffer: usize, Spacing { pitch, piece, start }: Spacing) -> Option<Change> {
    let ledger = &replay.prediction.buffers[buffer].ledger;
    let is_sparse = has_unused_bytes(replay, buffer)
        || ledger.overfetch * 4 >= replay.prediction.buffers[buffer].needed_read_bytes.max(1);
    let widest = replay.lines_of(buffer).map(|line| u64::from(line.op.width)).max()?;
    // A field must end where the piece starts.
    let mut fields = (1..=(piece / widest).clamp(1, MAX_RECORD_BYTES)).rev().map(|count| count * widest);
    let field_bytes = fields.find(|field| start % field < widest && piece.max(widest) % field == 0)?;
    (pitch % widest == 0 && field_bytes % widest == 0 && pitch > field_bytes).then_some(())?;
    match pitch <= RECORD_BYTES || is_sparse {
        true => (pitch <= MAX_RECORD_BYTES).then_some(Change::Split { record_bytes: pitch, field_bytes }),
        false => (piece == widest).then_some(Change::Transpose { row_bytes: pitch, element_bytes: widest }),
    }
}

/// The bytes side by side that one lane of a line goes through, with those of the buffer's other lines of its kind.
fn own_run(blocks: &TracedBlocks, line: &SiteTraffic) -> u64 {
    let run = |trace: &BlockTrace, accesses: &[Access]| {
        let first = accesses.iter().find(|access| blocks.is_of(access, line) && access.shape != Shape::Stride(0))?;
        // A middle lane's data is seldom that of a broadcast as well.
        let lane = lanes(first.mask).nth(first.mask.count_ones() as usize / 2)?;
        let own = accesses
            .iter()
            .filter(|it| buffer_of(it) == line.buffer && it.op.kind == line.op.kind && it.mask >> lane & 1 == 1);
        let pieces = BTreeMap::from_iter(own.map(|it| (trace.address(it, lane), u64::from(it.op.width))));
        let (pieces, start) = (Vec::from_iter(pieces), trace.address(first, lane));
        // A field between two others may go unread.
        let mut runs = pieces.chunk_by(|a, b| b.0 - a.0 <= 2 * a.1);
        let run = runs.find(|run| run.iter().any(|piece| piece.0 == start))?;
        Some(run[run.len() - 1].0 + run[run.len() - 1].1 - run[0].0)
    };
    let mut warps = blocks.traces.iter().flat_map(|(_, trace)| trace.warps.iter().map(move |warp| (trace, warp)));
    warps.find_map(|(trace, warp)| run(trace, &warp.accesses)).unwrap_or(0)
}

/// The distances between a line's requests that may be a misaligned row's, the shortest first.
fn row_pitches(blocks: &TracedBlocks, line: &SiteTraffic) -> BTreeSet<u64> {
    let (mut within, mut firsts) = (BTreeSet::new(), Vec::new());
    for (_, trace) in &blocks.traces {
        let mut previous = None;
        for warp in &trace.warps {
            let mut own = warp.accesses.iter().filter(|access| blocks.is_of(access, line));
            let Some(first) = own.next() else { continue };
            let addresses = Vec::from_iter(lanes(first.mask).map(|lane| trace.address(first, lane)));
            let runs = Vec::from_iter(addresses.chunk_by(|a, b| b.wrapping_sub(*a) <= line.op.width.into()));
            within.extend(runs.windows(2).map(|pair| pair[0][0].abs_diff(pair[1][0])));
            within.extend(own.take(8).map(|next| next.base.abs_diff(first.base)));
            match previous.replace(first.base) {
                Some(previous) => _ = within.insert(first.base.abs_diff(previous)),
                None => firsts.push(first.base),
            }
        }
    }
    let between = firsts.iter().skip(1).take(2).map(|first| first.abs_diff(firsts[0]));
    // The step from one tile to the next is no row: the tile's own rows lie further apart, and not by a multiple of it.
    let is_row = |&pitch: &u64| {
        let is_longer_row = |&other: &u64| other > pitch && other % SECTOR_BYTES == 0 && other % pitch != 0;
        pitch > SECTOR_BYTES && pitch % SECTOR_BYTES != 0 && !within.iter().any(is_longer_row)
    };
    within.iter().copied().chain(between).filter(is_row).collect()
}
