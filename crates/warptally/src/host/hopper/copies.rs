//! Bulk copies between a matrix and a panel.

use warptally_core::{
    Completion, EventKind, FaultKind, FetchHint, Hints, Kind, L1Hint, Op, Policy, Queue, RANK_SHIFT, Space, WARP_SIZE,
};

use super::{Step, chunk_index};
use crate::host::backend::{Place, reach_page};
use crate::host::lane::Lane;
use crate::instruction::{self, BoxCopy};

/// The widest lane of a trace.
const WIDE: usize = 64;

/// Each chunk of the box that lies inside the matrix: its row, its number in the row, and its place there.
fn chunks(BoxCopy { map, row, column, rows, .. }: BoxCopy) -> impl Iterator<Item = (usize, usize, Place)> {
    // The GPU takes coordinates as signed.
    let [top, left] = [row, column].map(|at| i64::from(at.cast_signed()));
    let all = (0..rows as usize).flat_map(|row| (0..8).map(move |chunk| (row, chunk)));
    all.filter_map(move |(row, chunk)| {
        let (y, x) = (u64::try_from(top + row as i64).ok()?, u64::try_from(left + 8 * chunk as i64).ok()?);
        (y < map.rows && x < map.columns).then(|| (row, chunk, map.start.offset(y * map.columns + x, 2)))
    })
}

/// The accesses of one side of a copy.
struct Side {
    op: Op,
    addresses: Vec<u64>,
}

impl Side {
    fn of_matrix(copy: BoxCopy, kind: Kind) -> Self {
        let is_wide = (2 * (copy.map.columns | u64::from(copy.column))).is_multiple_of(WIDE as u64);
        let width = if is_wide { WIDE } else { 16 };
        let fetch = if kind == Kind::Load { FetchHint::Line } else { FetchHint::Piece };
        let hints = Hints { l1: L1Hint::Bypass, fetch, ..Hints::NONE };
        let addresses = chunks(copy).map(|(.., place)| place.address).step_by(width / 16).collect();
        Self { op: Op { space: Space::Global, kind, width: width as u8, policy: Policy::Bulk, hints }, addresses }
    }

    /// `rank` is that of another block.
    fn of_panel(copy: BoxCopy, kind: Kind, rank: Option<usize>) -> Self {
        let (space, policy) =
            if rank.is_some() { (Space::Cluster, Policy::Multicast) } else { (Space::Shared, Policy::Bulk) };
        let start = (rank.unwrap_or(0) as u64) << RANK_SHIFT | copy.panel.address;
        let width = if start.is_multiple_of(WIDE as u64) { WIDE } else { 16 };
        let addresses = (start..start + 128 * u64::from(copy.rows)).step_by(width).collect();
        Self { op: Op { space, kind, width: width as u8, policy, hints: Hints::NONE }, addresses }
    }
}

impl Step<'_> {
    pub(super) fn load(
        &mut self,
        own: usize,
        lane: &Lane,
        copy: BoxCopy,
        barrier: Place,
        is_for_all: bool,
    ) -> Result<(), (FaultKind, String)> {
        let mut panel = vec![0; 8 * copy.rows as usize];
        for (row, chunk, place) in chunks(copy) {
            if lane.has_pages {
                reach_page(lane, place.address);
            }
            // SAFETY: the chunk is inside the matrix, which the lane has found to be its worker's.
            unsafe { place.read(instruction::Space::Global, 16, (&raw mut panel[chunk_index(0, row, chunk)]).cast()) };
        }
        let mut read = Some(Side::of_matrix(copy, Kind::Load));
        let read_sectors = chunks(copy).count() as u64 / 2;
        for rank in if is_for_all { 0..self.common.blocks.len() } else { own..own + 1 } {
            let shared = &self.common.blocks[rank].shared[chunk_index(copy.panel.address, 0, 0)..];
            shared.iter().zip(&panel).for_each(|(word, &chunk): (_, &u128)| word.set(chunk));
            let phase = self.common.barriers.update(rank, barrier, 0, -128 * i64::from(copy.rows))?;
            let written = Side::of_panel(copy, Kind::Store, (rank != own).then_some(rank));
            self.issue(lane, Vec::from_iter(read.take().into_iter().chain([written])), Completion::Phase(phase));
            self.trace.unread_sectors += 4 * u64::from(copy.rows);
        }
        self.trace.unread_sectors -= read_sectors;
        Ok(())
    }

    pub(super) fn store(&mut self, rank: usize, lane: &Lane, copy: BoxCopy) {
        for (row, chunk, place) in chunks(copy) {
            if lane.has_pages {
                reach_page(lane, place.address);
            }
            let bytes = self.common.blocks[rank].shared[chunk_index(copy.panel.address, row, chunk)].get();
            // SAFETY: as in `load`.
            unsafe { place.write(instruction::Space::Global, 16, (&raw const bytes).cast()) };
        }
        let sides = vec![Side::of_panel(copy, Kind::Load, None), Side::of_matrix(copy, Kind::Store)];
        self.issue(lane, sides, Completion::Queue(Queue::BulkCopies));
    }

    fn issue(&mut self, lane: &Lane, sides: Vec<Side>, end: Completion) {
        let accesses = sides.iter().map(|side| side.addresses.len().div_ceil(WARP_SIZE) as u32).sum();
        self.event(1 << lane.id(), EventKind::Issue { accesses, end });
        sides.iter().for_each(|side| self.trace_pieces(side.op, &side.addresses));
    }
}
