//! Proposes changes to which thread and which block does what.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use warptally_core::{Access, BlockTrace, Buffer, Change, Dim3, Fill, Kind, Launch, SECTOR_BYTES, Space, WARP_SIZE};

use super::excerpt::{SHORT, TracedBlocks};
use super::layout::Spacing;
use super::regroup::{swap_threads, swapped};
use super::rewrite::shape_id;
use super::trial::Candidate;
use super::{Ailment, Replay, Symptom};
use crate::SiteTraffic;

/// Another layout of threads must take away this share of all the kernel's excess sectors.
const ENOUGH: f64 = 0.6;
/// Merged blocks must still have one thread for every so many that the GPU can hold.
const LEAST_FILL: u64 = 10;
const MAX_THREADS: u64 = 1024;
/// Sorting more indices than this would take longer than the prediction.
const MAX_INDICES: u64 = 1 << 23;

/// Another shape of block, x and y swapped, or both.
pub fn thread_layout(replay: &Replay) -> Option<Candidate> {
    let (launch, prediction, warp) = (replay.launch, replay.prediction, WARP_SIZE as u32);
    let Launch { block, grid, .. } = *launch;
    let has_bulk_copies = prediction.sites.iter().any(|line| line.op.policy.is_bulk());
    let is_free = (block.y > 1 || grid.y > 1) && !replay.rerun.may_use_warps() && !has_bulk_copies;
    let blocks = is_free.then(|| replay.blocks()).filter(|blocks| !blocks.are_bound)?;
    // A block that has shared memory is built for its shape. Whether another shape does the same work takes a full run.
    let is_flexible = prediction.sites.iter().all(|line| line.op.space != Space::Shared) && !blocks.has_repeats();
    let across = Some(block.x * block.y / warp).filter(|across| is_flexible && across * warp == block.x * block.y);
    let shapes = [
        across.filter(|_| block.x < warp).map(|across| (Dim3::new(warp, across, block.z), false)),
        (block.y > 1).then_some((block, true)),
        across.filter(|_| block.y < warp).map(|across| (Dim3::new(across, warp, block.z), true)),
    ];

    let own = blocks.excerpt(prediction, SHORT / 4, |_| true);
    let excess: u64 = prediction.sites.iter().map(|line| line.sectors.saturating_sub(line.ideal_sectors)).sum();
    let excess = (excess * SECTOR_BYTES) as f64;
    let candidate = |(shape, is_swapped): (Dim3, bool)| {
        let cover = |blocks: u32, old: u32, new: u32| {
            // Further threads would run past the data, unless the kernel checks.
            let threads = Some(u64::from(blocks) * u64::from(old)).filter(|it| it.is_multiple_of(new.into()))?;
            u32::try_from(threads / u64::from(new)).ok()
        };
        let grid = Dim3::new(cover(grid.x, block.x, shape.x)?, cover(grid.y, block.y, shape.y)?, grid.z);
        let [new_block, new_grid] = [shape, grid].map(|it| if is_swapped { swapped(it) } else { it });
        Launch { block: new_block, grid: new_grid, ..launch.clone() }.validate().ok()?;
        let reshaped = (shape != block).then(|| Launch { block: shape, grid, ..launch.clone() });
        let other =
            reshaped.as_ref().map(|it| TracedBlocks::spread(replay, it).excerpt(prediction, SHORT / 4, |_| true));
        let other = other.as_ref().unwrap_or(&own);
        let mut traces = Some(other.traces.clone()).filter(|traces| !traces.is_empty())?;
        traces.iter_mut().filter(|_| is_swapped).for_each(|trace| swap_threads(trace, shape));
        let (block, grid) = (new_block, new_grid);
        let change = if is_swapped { Change::SwapIndices { block, grid } } else { Change::BlockShape { block, grid } };
        let mut candidate = Candidate::new(change, None, own.against(other, &traces));
        candidate.launch = reshaped;
        Some(candidate)
    };
    let helps = |it: &Candidate| {
        // A stride that only moves to another access is not mended.
        let added: f64 = it.counts.values().map(|it| it.added_excess * SECTOR_BYTES as f64).sum();
        it.on_chip_bytes_saved() >= ENOUGH * excess && added <= 0.05 * excess
    };
    let candidates = shapes.into_iter().flatten().filter_map(candidate).filter(helps);
    candidates.reduce(
        |best, next| if next.on_chip_bytes_saved() > best.on_chip_bytes_saved() + 0.1 * excess { next } else { best },
    )
}

/// For blocks whose threads load just what those of another block do.
pub fn merging(replay: &Replay, worst: &SiteTraffic) -> Option<Candidate> {
    let (launch, buffer, profile) = (replay.launch, worst.buffer?, replay.rerun.profile());
    let (grid, sms) = (launch.grid, u64::from(profile.multiprocessors));
    (!replay.blocks().are_bound && replay.lines_of(buffer).all(|line| line.op.kind == Kind::Load)).then_some(())?;
    let keeps_gpu_busy = |&count: &u32| {
        let left = grid.count() / u64::from(count);
        left >= sms && left * launch.block.count() * LEAST_FILL >= sms * u64::from(profile.threads_per_sm)
    };
    let counts = [8, 4, 3, 2].into_iter().filter(keeps_gpu_busy);
    let near = [('x', grid.x), ('y', grid.y), ('z', grid.z)].map(|(axis, size)| (axis, size, true));
    let mut budget = replay.prediction.coverage.blocks_run / 2;
    let mut best: Option<Candidate> = None;
    for (axis, size, is_near) in near.into_iter().chain([('x', grid.x, false)]) {
        for blocks in counts.clone().filter(|&count| size.is_multiple_of(count)) {
            let distance = if is_near { 1 } else { size / blocks };
            // Two blocks show whether there is anything to gain.
            let mut merged = |count: u32| {
                budget = budget.checked_sub(count.into())?;
                merge(replay, buffer, (axis, distance, blocks), count)
                    .filter(|it| it.counts.values().any(|it| it.units[1] * f64::from(count) <= 1.2 * it.units[0]))
            };
            match merged(2) {
                None if is_near => break,
                None => {}
                Some(pair) => {
                    if let Some(whole) = if blocks == 2 { Some(pair) } else { merged(blocks) } {
                        best = best.filter(|best| best.units_saved(worst) >= whole.units_saved(worst)).or(Some(whole));
                        break;
                    }
                }
            }
        }
    }
    best
}

/// A merged block gets more threads if its grid would no longer fill the GPU.
fn merged_threads(replay: &Replay, blocks: u32) -> u32 {
    let (own, left) = (replay.launch.block.count(), replay.launch.grid.count() / u64::from(blocks));
    let most = replay.rerun.profile().max_threads(replay.prediction.resources.registers).min(MAX_THREADS);
    let times = replay.prediction.occupancy.wave.div_ceil(left).next_power_of_two().min(blocks.into()).min(most / own);
    (own * times.max(1)) as u32
}

/// Runs the first `count` blocks of one merged block, and leaves out the loads that an earlier one's warp has made.
fn merge(replay: &Replay, buffer: usize, (axis, distance, blocks): (char, u32, u32), count: u32) -> Option<Candidate> {
    let grid = replay.launch.grid;
    let block = |nth: u32| {
        let along = |own: char, size: u32| match own == axis {
            true => (size - 1) / 2 / (distance * blocks) * distance * blocks + nth * distance,
            false => (size - 1) / 2,
        };
        grid.linear(Dim3::new(along('x', grid.x), along('y', grid.y), along('z', grid.z)))
    };
    let traced = TracedBlocks::run(replay, replay.launch, |_| (0..count).map(block).collect());
    let excerpt = traced.excerpt_of(replay.prediction, buffer, SHORT);
    let (mut traces, mut made) = (Some(excerpt.traces.clone()).filter(|it| !it.is_empty())?, FxHashSet::default());
    for trace in &mut traces {
        let key = |trace: &BlockTrace, warp: usize, it: &Access| (warp, it.base, it.mask, it.op, shape_id(trace, it));
        for warp in 0..trace.warps.len() {
            let mut loads = std::mem::take(&mut trace.warps[warp].accesses);
            loads.retain(|load| !made.contains(&key(trace, warp, load)));
            made.extend(loads.iter().map(|load| key(trace, warp, load)));
            trace.warps[warp].accesses = loads;
            trace.warps[warp].syncs.clear();
        }
    }
    Some(Candidate::new(
        Change::MergeBlocks { axis, distance, blocks, threads: merged_threads(replay, blocks) },
        Some(buffer),
        excerpt.against(&excerpt, &traces),
    ))
}

/// Another order of the blocks, or of the threads' work. Only the whole model can say what either does.
pub fn order(replay: &Replay, symptom: &Symptom) -> Option<Candidate> {
    let worst = symptom.worst;
    let is_irregular =
        Spacing::of_request(worst).is_none() && worst.sectors > worst.ideal_sectors + worst.misaligned_sectors;
    match symptom.ailment {
        Ailment::Scattered | Ailment::Sparse | Ailment::Refetched if is_irregular => sorting(replay, worst),
        Ailment::Refetched => strips(replay),
        _ => None,
    }
}

/// Strips in which the blocks that are resident together make a square.
fn strips(replay: &Replay) -> Option<Candidate> {
    let (grid, side) = (replay.launch.grid, replay.prediction.occupancy.wave.isqrt() as u32);
    (grid.y > 1 && grid.z == 1 && !replay.blocks().are_bound).then_some(())?;
    let strip = (1..=side.min(grid.x / 2)).rev().find(|&strip| grid.x.is_multiple_of(strip))?;
    Some(Candidate::new(Change::BlockOrder { strip }, None, Default::default()))
}

/// Sorts the one buffer of which each thread loads one index, so that the same work is done in another order.
fn sorting(replay: &Replay, worst: &SiteTraffic) -> Option<Candidate> {
    let threads = replay.launch.grid.count() * replay.launch.block.count();
    let (index, buffer) = replay.launch.buffers.iter().enumerate().find(|&(index, buffer)| {
        let mut lines = replay.lines_of(index);
        let loaded: u64 = lines.clone().map(|line| line.lane_bytes).sum();
        let is_one_each = buffer.len <= threads && loaded.abs_diff(buffer.bytes()) * 50 <= buffer.bytes();
        let is_unordered = matches!(buffer.fill, Fill::Below { .. } | Fill::Integers { .. } | Fill::Bytes(_));
        is_one_each
            && is_unordered
            && !buffer.element.is_float()
            && buffer.len <= MAX_INDICES
            && Some(index) != worst.buffer
            && lines.all(|line| line.op.kind == Kind::Load)
    })?;
    (!replay.blocks().has_repeats()).then_some(())?;
    let bytes = match buffer.element.size() {
        4 => sorted::<u32>(buffer),
        8 => sorted::<u64>(buffer),
        _ => return None,
    };
    let mut launch = replay.launch.clone();
    launch.buffers[index].fill = Fill::Bytes(Arc::new(bytes));
    let mut candidate = Candidate::new(Change::Sort { indices: buffer.name.clone() }, None, Default::default());
    candidate.launch = Some(launch);
    Some(candidate)
}

fn sorted<T: bytemuck::Pod + radsort::Key>(buffer: &Buffer) -> Vec<u8> {
    let mut values = vec![T::zeroed(); buffer.len as usize];
    buffer.fill.write(buffer.element, 0, bytemuck::cast_slice_mut(&mut values));
    radsort::sort(&mut values);
    bytemuck::cast_slice(&values).to_vec()
}
