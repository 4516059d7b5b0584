//! Bulk copies: checks them, traces them as wide accesses, and moves their data.

use std::cell::Cell;
use std::rc::Rc;

use warptally_core::{
    Completion, EventKind, FaultKind, FetchHint, Hints, Kind, L1Hint, MapField, MapWords, Policy, Queue, RANK_SHIFT,
    SECTOR_BYTES, SiteId, Space, TensorMap, WARP_SIZE, Word, lanes, locate,
};

use super::cluster::SharedPlace;
use super::product::{PIECE, swizzled};
use super::tiles::{self, Row, Tile};
use super::{Outcome, Run, halt};
use crate::alu::{self, Alu, Func, Round, Ty};
use crate::asynchronous::{Bulk, Route};
use crate::program::{At, StateSpace};

/// The widest lane of a trace.
const MAX_WIDTH: u64 = 64;
/// Of a tensor's box in shared memory.
const BOX_ALIGNMENT: u32 = 128;
/// Decoded maps that a block remembers.
const MAX_MAPS: usize = 16;

/// What a block keeps from one copy to the next.
#[derive(Default)]
pub struct Copies {
    maps: Vec<Rc<Tensor>>,
    tile: Tile,
}

struct Tensor {
    words: MapWords,
    address: u64,
    map: TensorMap,
}

/// One thread's copy.
#[derive(Clone, Copy)]
struct Transfer<'t> {
    copy: &'t Bulk,
    at: At,
    lane: usize,
    tensor: Option<&'t Tensor>,
    /// Of global memory or, for [`Route::Across`], of the block's shared memory.
    tile: &'t Tile,
    /// The bytes that it spans in shared memory.
    extent: u64,
}

impl Run<'_, '_> {
    #[inline(never)]
    pub(super) fn bulk(&mut self, index: usize, copy: &Bulk, mask: u32) -> Outcome<()> {
        let mut tile = std::mem::take(&mut self.block.copies.tile);
        for lane in lanes(mask).take(if copy.is_per_warp { 1 } else { WARP_SIZE }) {
            tile.clear();
            self.bulk_of_lane(index, copy, lane, &mut tile)?;
        }
        self.block.copies.tile = tile;
        Ok(())
    }

    fn bulk_of_lane(&mut self, index: usize, copy: &Bulk, lane: usize, tile: &mut Tile) -> Outcome<()> {
        let (step, src) = (&self.plan.steps[index], &self.plan.insts[index].src);
        let (at, mut operands) = (step.at, [0; Bulk::EXTENT + TensorMap::MAX_RANK]);
        operands.iter_mut().zip(src).for_each(|(operand, &slot)| *operand = self.lane(slot, lane));
        let tensor = (copy.dims > 0).then(|| self.tensor(at, lane, operands[Bulk::OTHER], copy.dims)).transpose()?;
        let bytes = tensor.as_ref().map_or(u64::from(operands[Bulk::EXTENT] as u32), |it| tiles::box_bytes(&it.map));
        let extent = tensor.as_ref().map_or(bytes, |it| tiles::box_extent(&it.map));
        if let Some(alu) = update(copy, tensor.as_deref()).filter(|alu| !can_reduce(*alu)) {
            let kind = if alu.ty.is_float() { "floats" } else { "integers" };
            let detail =
                format!("a bulk copy cannot make this reduction of {}-bit {kind}; check the type", alu.ty.bits());
            return halt(FaultKind::InvalidObject, at, 1 << lane, detail);
        }
        let alignment = if tensor.is_some() { BOX_ALIGNMENT } else { PIECE };
        let place = match copy.route {
            Route::Prefetch if bytes > crate::limits::TOUCHED_BYTES.min(u32::MAX.into()) => return Ok(()),
            Route::Prefetch => SharedPlace { member: self.private.member, offset: 0 },
            _ => self.shared_place((at, lane), "a bulk copy", operands[Bulk::SHARED], (extent, alignment))?,
        };
        if let Some(Tensor { address, map, .. }) = tensor.as_deref() {
            let corner = operands.map(|it| i64::from(it as i32));
            let start = corner[Bulk::EXTENT] * map.element.size() as i64;
            if start % i64::from(PIECE) != 0 {
                let detail = format!("a box starts at byte {start} of its rows, which is no multiple of {PIECE}");
                return halt(FaultKind::Misaligned, at, 1 << lane, detail);
            }
            if copy.route == Route::Store && corner[Bulk::EXTENT..].iter().any(|&it| it < 0) {
                let detail = "a box that is stored starts at a negative coordinate, which only a load may";
                return halt(FaultKind::OutOfBounds, at, 1 << lane, detail.into());
            }
            tile.add_box(*address, map, &corner[Bulk::EXTENT..]);
        } else {
            let mut address = operands[Bulk::OTHER];
            if copy.route == Route::Across {
                let own = self.own_address(address);
                address = self.shared_place((at, lane), "a bulk copy", own, (bytes, PIECE))?.offset.into();
            }
            if !bytes.is_multiple_of(PIECE.into()) {
                let detail = format!("a bulk copy of {bytes} bytes, which is no multiple of {PIECE}");
                return halt(FaultKind::Misaligned, at, 1 << lane, detail);
            }
            tile.rows.extend((bytes > 0).then_some(Row { address, offset: 0, bytes: bytes as u32 }));
        }
        match copy.route {
            Route::Across => {}
            // A prefetch cannot fault.
            Route::Prefetch => tile.rows.retain(|row| self.check_row(at, lane, row).is_ok()),
            _ => tile.rows.iter().try_for_each(|row| self.check_row(at, lane, row))?,
        }
        // A store is cut off only in whole pieces, so it also writes the bytes up to the next one past a row's end.
        for row in tile.rows.iter_mut().filter(|row| copy.route == Route::Store && !row.bytes.is_multiple_of(PIECE)) {
            let (buffer, offset) = locate(row.address);
            row.bytes =
                (self.block.bound.sizes[buffer] - offset as u64).min(row.bytes.next_multiple_of(PIECE).into()) as u32;
        }

        let transfer = Transfer { copy, at, lane, tensor: tensor.as_deref(), tile, extent };
        if copy.route == Route::Prefetch {
            self.trace_rows(&transfer, Space::Global, Kind::Load, &tile.rows);
            return Ok(());
        }
        let ranks = operands[Bulk::RANKS] as u16;
        let members = lanes(ranks.into()).chain((ranks == 0).then_some(place.member));
        let is_more_than_read = copy.route == Route::Load && (ranks != 0 || !tile.outside.is_empty());
        let delivered = if is_more_than_read { tile.delivered_sectors(place.offset, ranks != 0) } else { 0 };
        for (count, member) in members.enumerate() {
            self.check_rank(at, lane, member)?;
            let place = SharedPlace { member, ..place };
            let end = if copy.route == Route::Store {
                Completion::Queue(Queue::BulkCopies)
            } else {
                let barrier = self.mbarrier_place(at, lane, operands[Bulk::BARRIER])?;
                let barrier = SharedPlace { member, ..barrier };
                Completion::Phase(self.update_mbarrier((at, lane), barrier, [0, -(bytes as i64)], false)?.0)
            };
            self.trace_transfer(&transfer, place, end, count == 0);
            self.trace.unread_sectors += delivered;
            if copy.route != Route::Store {
                self.mark_omitted(member, place.offset, extent, !step.computes);
            }
            if step.computes {
                self.move_data(&transfer, place)?;
            }
        }
        if is_more_than_read {
            self.trace.unread_sectors -= tile.requests(place.offset).map(|it| it.sectors()).sum::<u64>();
        }
        Ok(())
    }

    /// An address that can only be in the block's own shared memory need not have its rank.
    fn own_address(&self, address: u64) -> u64 {
        let rank = self.cluster_address(SharedPlace { member: self.private.member, offset: 0 });
        (address as u32 & self.private.offset_mask | rank).into()
    }

    fn tensor(&mut self, at: At, lane: usize, address: u64, dims: u8) -> Outcome<Rc<Tensor>> {
        let invalid = |why: String| halt(FaultKind::InvalidObject, at, 1 << lane, format!("its tensor map {why}"));
        let Some(words) = self.map_words(at, address)? else {
            return invalid("is not in a parameter, a constant or a buffer, at a multiple of 64 bytes".into());
        };
        let maps = &mut self.block.copies.maps;
        let tensor = match maps.iter().find(|known| known.words == words) {
            Some(known) => known.clone(),
            None if MapField::INTERLEAVE.get(&words) != 0 => {
                return halt(FaultKind::Unsupported, at, 1 << lane, "an interleaved tensor map".into());
            }
            None => match TensorMap::decode(&words) {
                Ok((address, map)) => {
                    maps.truncate(MAX_MAPS - 1);
                    maps.insert(0, Rc::new(Tensor { words, address, map }));
                    maps[0].clone()
                }
                Err(why) => return invalid(format!("is invalid: {why}; a case gives one with `tensor_map`")),
            },
        };
        match tensor.map.dims.len() {
            rank if rank == usize::from(dims) => Ok(tensor),
            rank => invalid(format!("has {rank} dimensions, but the copy has {dims}")),
        }
    }

    fn map_words(&self, at: At, address: u64) -> Outcome<Option<MapWords>> {
        fn read<W: Word>(words: &[W], offset: u64) -> Option<MapWords> {
            let words = words.get(offset as usize / 4..)?.first_chunk::<{ TensorMap::BYTES / 4 }>()?;
            Some(words.each_ref().map(Word::bits))
        }
        let (bound, (buffer, offset)) = (self.block.bound, locate(address));
        Ok(match StateSpace::of_generic(address) {
            StateSpace::Constant => read(&self.private.constants, address.wrapping_sub(StateSpace::Constant.window())),
            StateSpace::Global if address.is_multiple_of(TensorMap::ALIGNMENT) => {
                let row = Row { address, offset: 0, bytes: TensorMap::BYTES as u32 };
                if self.check_row(at, 0, &row).is_err() {
                    return Ok(None);
                }
                self.reach_row(at, &row)?;
                read(bound.raw(buffer).0, offset as u64)
            }
            _ => None,
        })
    }

    fn check_row(&self, at: At, lane: usize, row: &Row) -> Outcome<()> {
        let (bound, (buffer, offset)) = (self.block.bound, locate(row.address));
        let fits =
            bound.sizes.get(buffer).is_some_and(|&size| (offset as u64).saturating_add(row.bytes.into()) <= size);
        if fits && row.address.is_multiple_of(PIECE.into()) {
            return Ok(());
        }
        let (kind, detail) = match bound.buffer(buffer) {
            None => (FaultKind::OutOfBounds, format!("at address {:#x}, which is in no buffer", row.address)),
            Some(it) if fits => {
                (FaultKind::Misaligned, format!("at byte {offset} of `{}`, no multiple of {PIECE}", it.name))
            }
            Some(it) => {
                let (bytes, name, size) = (row.bytes, &it.name, it.bytes());
                (
                    FaultKind::OutOfBounds,
                    format!("of {bytes} bytes at byte {offset} of `{name}`, which has {size} bytes"),
                )
            }
        };
        halt(kind, at, 1 << lane, format!("a bulk copy {detail}"))
    }

    fn reach_row(&self, at: At, row: &Row) -> Outcome<()> {
        /// No page is smaller.
        const STEP: usize = 4096;
        let (last, is_sparse) = (row.address + u64::from(row.bytes) - 1, self.block.bound.has_sparse_buffers);
        let mut addresses = (row.address..last).step_by(STEP).chain([last]).take_while(|_| is_sparse);
        addresses.try_for_each(|address| self.reach_page(at, 0, address))
    }

    /// The side that is not at `place` is traced once, for a multicast's first destination.
    fn trace_transfer(&mut self, transfer: &Transfer, place: SharedPlace, end: Completion, is_first: bool) {
        let (events, first) = (self.trace.events.all.len(), self.trace.warps[self.index].accesses.len());
        self.event(transfer.at, 1 << transfer.lane, EventKind::Issue { accesses: 0, end });
        let writing = if transfer.copy.update.is_some() { Kind::Reduction } else { Kind::Store };
        let (space, rank) = match place.member == self.private.member {
            true => (Space::Shared, 0),
            false => (Space::Cluster, (place.member as u64) << RANK_SHIFT),
        };
        let whole = [Row { address: rank | u64::from(place.offset), offset: 0, bytes: transfer.extent as u32 }];
        let (tile, route) = (transfer.tile, transfer.copy.route);
        let is_shifted = |row: &Row| row.address % SECTOR_BYTES != u64::from(place.offset + row.offset) % SECTOR_BYTES;
        let cut = match (route, &tile.rows[..]) {
            (Route::Across, [row]) => Some(Vec::from_iter(whole[0].cut(row.address))),
            _ => tile.rows.iter().any(is_shifted).then(|| tile.requests(place.offset).collect()),
        };
        let (from, to) = match route {
            Route::Store => ((space, &whole[..]), (Space::Global, cut.as_ref().unwrap_or(&tile.rows).as_slice())),
            Route::Across => ((Space::Shared, &tile.rows[..]), (space, cut.as_deref().unwrap_or(&whole))),
            _ => ((Space::Global, cut.as_ref().unwrap_or(&tile.rows).as_slice()), (space, &whole[..])),
        };
        if is_first {
            self.trace_rows(transfer, from.0, Kind::Load, from.1);
        }
        self.trace_rows(transfer, to.0, writing, to.1);
        if let Some(event) = self.trace.events.all.get_mut(events) {
            let accesses = (self.trace.warps[self.index].accesses.len() - first) as u32;
            event.kind = EventKind::Issue { accesses, end };
        }
    }

    /// Cuts rows into lanes, as wide as their alignment allows. No sector of a row lies in two accesses, and rows
    /// that the GPU counts apart go into different ones.
    fn trace_rows(&mut self, transfer: &Transfer, space: Space, kind: Kind, rows: &[Row]) {
        let bits = rows.iter().fold(MAX_WIDTH, |bits, row| bits | row.address | u64::from(row.bytes));
        let width = 1 << bits.trailing_zeros();
        let fetch = match transfer.tensor.map(|it| it.map.l2_promotion) {
            Some(128) if kind == Kind::Load => FetchHint::Line,
            Some(256) if kind == Kind::Load => FetchHint::TwoLines,
            _ => FetchHint::Piece,
        };
        let hints = Hints { l1: L1Hint::Bypass, l2: transfer.copy.l2, fetch };
        let policy = match (transfer.copy.route, space) {
            (Route::Prefetch, _) => Policy::Prefetch,
            (Route::Load, Space::Cluster) => Policy::Multicast,
            _ => Policy::Bulk,
        };
        let hints = if space == Space::Global { hints } else { Hints::NONE };
        let op = warptally_core::Op { space, kind, width: width as u8, policy, hints };
        let (mut addresses, mut count) = ([0; WARP_SIZE], 0);
        let mut flush = |addresses: &[u64; WARP_SIZE], count: usize| {
            self.trace.push_lanes(self.index, SiteId(transfer.at), op, u32::MAX >> (WARP_SIZE - count), addresses);
        };
        let span = WARP_SIZE as u64 * width;
        for row in rows {
            let (mut start, end) = (row.address, row.address + u64::from(row.bytes));
            if count > 0 && (space == Space::Cluster || start / SECTOR_BYTES <= addresses[count - 1] / SECTOR_BYTES) {
                flush(&addresses, std::mem::take(&mut count));
            }
            while start < end {
                let stop = if end - start <= span { end } else { (start + span) & !(span.min(128) - 1) };
                if count + ((stop - start) / width) as usize > WARP_SIZE {
                    flush(&addresses, std::mem::take(&mut count));
                }
                while start < stop {
                    (addresses[count], count, start) = (start, count + 1, start + width);
                }
            }
        }
        if count > 0 {
            flush(&addresses, count);
        }
    }

    fn move_data(&self, transfer: &Transfer, place: SharedPlace) -> Outcome<()> {
        let (Transfer { copy, at, tensor, .. }, bound) = (*transfer, self.block.bound);
        let shared = &self.private.common.shared[place.member][..];
        let swizzle = tensor.map_or(0, |it| it.map.swizzle);
        let in_box = |offset: u32| swizzled(place.offset + offset, swizzle, 0) as usize;
        let rounds = copy.route == Route::Load && tensor.is_some_and(|it| MapField::ROUNDS_TO_TF32.get(&it.words) == 1);
        let change = Change { update: update(copy, tensor), rounds };
        if in_box(transfer.extent.saturating_sub(1) as u32) / 128 * 128 + 128 > shared.len() * 4 && swizzle > 0 {
            return halt(
                FaultKind::OutOfBounds,
                at,
                1 << transfer.lane,
                "a swizzled box ends past shared memory".into(),
            );
        }
        if let (Route::Load, Some(Tensor { map, .. })) = (copy.route, tensor) {
            // The hardware's NaN has this in each of its halves.
            let fill = if map.fills_nan { 0x7FF7_7FF7 } else { 0 };
            let words =
                transfer.tile.outside.iter().flat_map(|it| (it.offset / 4 * 4..it.offset + it.bytes).step_by(4));
            words.for_each(|offset| shared[in_box(offset) / 4].set(fill));
        }
        if copy.route != Route::Load {
            let (source, offset) = match transfer.tile.rows[..] {
                [row] if copy.route == Route::Across => (self.private.member, row.address as u32),
                _ => (place.member, place.offset),
            };
            self.check_not_omitted(at, transfer.lane, source, offset, transfer.extent)?;
        }
        for row in &transfer.tile.rows {
            let (buffer, start) = locate(row.address);
            if copy.route != Route::Across {
                self.reach_row(at, row)?;
            }
            for done in (0..row.bytes).step_by(PIECE as usize) {
                let (near, bytes) = ((shared, in_box(row.offset + done)), (row.bytes - done).min(PIECE) as usize);
                let far = || (bound.raw(buffer).0, start as usize + done as usize);
                let own: &[Cell<u32>] = &self.private.shared;
                match copy.route {
                    Route::Store => change.apply(near, far(), bytes),
                    Route::Across => change.apply((own, row.address as usize + done as usize), near, bytes),
                    _ => change.apply(far(), near, bytes),
                }
            }
        }
        Ok(())
    }
}

fn update(copy: &Bulk, tensor: Option<&Tensor>) -> Option<Alu> {
    let element = tensor.map(|it| Ty::of(it.map.element));
    copy.update.map(|(func, ty)| Alu::new(func, ty.or(element).unwrap_or(Ty::U32)))
}

fn can_reduce(Alu { func, ty, .. }: Alu) -> bool {
    match func {
        Func::Add | Func::Min { .. } | Func::Max { .. } => ty.bytes() >= if ty.is_float() { 2 } else { 4 },
        Func::And | Func::Or | Func::Xor | Func::Increment | Func::Decrement => !ty.is_float() && ty.bytes() >= 4,
        _ => false,
    }
}

/// What a copy does to its elements on the way.
#[derive(Clone, Copy)]
struct Change {
    update: Option<Alu>,
    rounds: bool,
}

impl Change {
    #[inline]
    fn apply(self, (from, start): (&[impl Word], usize), (to, end): (&[impl Word], usize), bytes: usize) {
        let size = self.update.map_or(1 << (bytes | 4).trailing_zeros(), |alu| alu.ty.bytes());
        for at in (0..bytes).step_by(size) {
            let mut value = Word::read(from, start + at, size);
            if let Some(update) = self.update {
                value = update.apply([Word::read(to, end + at, size), value, 0, 0]);
            } else if self.rounds {
                value = alu::encode(Ty::Tf32, alu::decode(Ty::F32, value), Round::Nearest);
            }
            Word::write(to, end + at, size, value);
        }
    }
}
