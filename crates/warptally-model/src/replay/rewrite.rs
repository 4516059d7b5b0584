//! Makes of a block's trace what a change to one buffer would.

use rustc_hash::{FxHashMap, FxHashSet};
use warptally_core::{
    Access, BlockTrace, Change, Kind, Launch, Op, SECTOR_BYTES, Shape, Space, SyncKind, Value, WARP_SIZE, WarpTrace,
    buffer_address, lanes, locate,
};
use xxhash_rust::xxh3::xxh3_64;

use super::excerpt::{buffer_of, next};

/// What a tile may take of shared memory.
const TILE_BYTES: usize = 32 << 10;
/// The arrays that a record's fields go to each start at a multiple of this many elements.
pub const ARRAY_ALIGNMENT: u64 = 256;

/// A warp, and a position among its accesses.
type Position = (usize, usize);
/// What takes the place of some accesses.
type Edits = FxHashMap<Position, Vec<Access>>;

pub fn apply(change: &Change, buffer: usize, launch: &Launch, trace: &mut BlockTrace) {
    if let Some(moved) = new_offsets(change, buffer, launch) {
        let moved = |address: u64| match locate(address) {
            (own, offset @ 0..) if own == buffer => buffer_address(buffer) + moved(offset as u64),
            _ => address,
        };
        return move_lanes(trace, |access| buffer_of(access) == Some(buffer), moved);
    }
    let edits = match *change {
        Change::Widen { access_bytes } => widen(trace, buffer, access_bytes),
        Change::ShareRuns { .. } => in_address_order(trace, buffer, false),
        Change::Tile => in_address_order(trace, buffer, true),
        Change::Keep { .. } => keep(trace, buffer),
        Change::CombineAtomics => combine(trace, buffer),
        _ => return,
    };
    edit(trace, edits);
}

/// Where each byte of a buffer goes, for a change of its layout.
fn new_offsets(change: &Change, buffer: usize, launch: &Launch) -> Option<Box<dyn Fn(u64) -> u64>> {
    let fields = launch.args.iter().flat_map(|arg| arg.fields());
    let pointers = fields.filter_map(|field| match *field.value {
        Value::Pointer { buffer: own, offset } if own == buffer => Some(offset),
        _ => None,
    });
    let (start, bytes) = (pointers.min().unwrap_or(0), launch.buffers[buffer].bytes());
    let by_columns = move |row_bytes: u64, piece: u64, rows: u64| -> Box<dyn Fn(u64) -> u64> {
        Box::new(move |offset| {
            let offset = offset.saturating_sub(start % row_bytes);
            let (row, within) = (offset / row_bytes, offset % row_bytes);
            (within / piece * rows + row) * piece + within % piece
        })
    };
    Some(match *change {
        Change::Pad { row_bytes, pad_bytes } => {
            Box::new(move |offset| offset + offset.saturating_sub(start) / row_bytes * pad_bytes)
        }
        Change::Align { shift_bytes } => Box::new(move |offset| offset + shift_bytes),
        Change::Split { record_bytes, field_bytes } => {
            by_columns(record_bytes, field_bytes, bytes.div_ceil(record_bytes).next_multiple_of(ARRAY_ALIGNMENT))
        }
        Change::Transpose { row_bytes, element_bytes } => {
            by_columns(row_bytes, element_bytes, bytes.div_ceil(row_bytes))
        }
        _ => return None,
    })
}

pub fn move_lanes(trace: &mut BlockTrace, wanted: impl Fn(&Access) -> bool, moved: impl Fn(u64) -> u64) {
    for warp in 0..trace.warps.len() {
        for position in 0..trace.warps[warp].accesses.len() {
            let access = trace.warps[warp].accesses[position];
            if wanted(&access) {
                let mut addresses = [0; WARP_SIZE];
                lanes(access.mask).for_each(|lane| addresses[lane] = moved(trace.address(&access, lane)));
                trace.warps[warp].accesses[position] = with_lanes(trace, access, &addresses);
            }
        }
    }
}

fn with_lanes(trace: &mut BlockTrace, access: Access, addresses: &[u64; WARP_SIZE]) -> Access {
    trace.push_lanes(0, access.site, access.op, access.mask, addresses);
    trace.warps[0].accesses.pop().expect("it was just pushed")
}

fn edit(trace: &mut BlockTrace, mut edits: Edits) {
    for (index, WarpTrace { accesses, syncs, .. }) in trace.warps.iter_mut().enumerate() {
        let mut starts = Vec::with_capacity(accesses.len() + 1);
        for (position, access) in std::mem::take(accesses).into_iter().enumerate() {
            starts.push(accesses.len() as u32);
            match edits.remove(&(index, position)) {
                Some(instead) => accesses.extend(instead),
                None => accesses.push(access),
            }
        }
        starts.push(accesses.len() as u32);
        syncs.iter_mut().for_each(|sync| sync.before = starts[sync.before as usize]);
    }
}

/// A warp's accesses, each with its position and the number of barriers before it.
pub fn in_phases(warp: &WarpTrace) -> impl Iterator<Item = (usize, usize, Access)> {
    let mut barriers = warp.syncs.iter().filter(|sync| sync.kind == SyncKind::Block).peekable();
    let mut phase = 0;
    warp.accesses.iter().enumerate().map(move |(position, &access)| {
        while barriers.next_if(|sync| sync.before as usize <= position).is_some() {
            phase += 1;
        }
        (position, phase, access)
    })
}

/// A number that is the same for equal shapes.
pub fn shape_id(trace: &BlockTrace, access: &Access) -> u64 {
    match access.shape {
        Shape::Stride(stride) => stride as u64,
        Shape::Offsets(index) => xxh3_64(bytemuck::cast_slice(&trace.offsets[index as usize])),
    }
}

/// Whether it is a load or store of a buffer to or from registers, which an asynchronous copy is not.
fn is_plain(access: &Access, buffer: usize) -> bool {
    let op = access.op;
    buffer_of(access) == Some(buffer)
        && matches!(op.kind, Kind::Load | Kind::Store)
        && Op { space: Space::Shared, ..op }.is_counted()
}

fn widen(trace: &BlockTrace, buffer: usize, bytes: u64) -> Edits {
    let mut edits = Edits::default();
    for (index, warp) in trace.warps.iter().enumerate() {
        // The accesses to the same aligned pieces, with a bit for each byte of a piece that they cover.
        let (mut groups, mut open) = (Vec::<(Access, u32, Vec<usize>)>::new(), FxHashMap::default());
        for (position, phase, access) in in_phases(warp) {
            let (width, within) = (u64::from(access.op.width), access.base % bytes);
            let is_alike = || lanes(access.mask).all(|lane| trace.address(&access, lane) % bytes == within);
            if !is_plain(&access, buffer) || width >= bytes || access.shape == Shape::Stride(0) || !is_alike() {
                continue;
            }
            let wide = Access { base: access.base - within, op: Op { width: bytes as u8, ..access.op }, ..access };
            let key = (phase, wide.base, wide.op, wide.mask, shape_id(trace, &access));
            let covered = ((1 << width) - 1) << within;
            let group = open.entry(key).or_insert(groups.len());
            if groups.get(*group).is_none_or(|known| known.1 & covered != 0) {
                *group = groups.len();
                groups.push((wide, 0, Vec::new()));
            }
            groups[*group].1 |= covered;
            groups[*group].2.push(position);
        }
        for (wide, covered, positions) in groups {
            // A load may take bytes that it does not need, and a store may not.
            let least = if wide.op.kind == Kind::Load { bytes / 2 } else { bytes };
            if positions.len() > 1 && u64::from(covered.count_ones()) >= least {
                edits.extend(positions.iter().map(|&position| ((index, position), Vec::new())));
                edits.insert((index, positions[0]), vec![wide]);
            }
        }
    }
    edits
}

/// Takes scattered accesses a few trips at a time, and makes them in the order of their addresses: within each warp, or
/// within the block and through shared memory.
fn in_address_order(trace: &mut BlockTrace, buffer: usize, is_tiled: bool) -> Edits {
    let mut batches = FxHashMap::<_, Vec<Position>>::default();
    for (index, warp) in trace.warps.iter().enumerate() {
        let (mut passes, mut counts) = (FxHashMap::<_, usize>::default(), FxHashMap::<_, usize>::default());
        for (position, phase, access) in in_phases(warp) {
            let width = usize::from(access.op.width);
            let is_compact = matches!(access.shape, Shape::Stride(stride) if stride.unsigned_abs() as usize <= width);
            if !is_plain(&access, buffer) || is_compact {
                continue;
            }
            let room = if is_tiled { TILE_BYTES / (trace.warps.len() * WARP_SIZE * width) } else { WARP_SIZE };
            // What is loaded a second time goes with the rest of that second pass.
            let pass = next(passes.entry((phase, access.op, access.base)).or_default());
            let batch = next(counts.entry((phase, access.op, pass)).or_default()) / room.clamp(1, WARP_SIZE);
            let owner = if is_tiled { 0 } else { index };
            batches.entry((owner, phase, access.op, pass, batch)).or_default().push((index, position));
        }
    }
    let mut edits = Edits::default();
    for positions in batches.into_values() {
        let mut requests = distinct_in_order(trace, &positions, 1).into_iter();
        for (warp, position) in positions {
            let (own, request) = (trace.warps[warp].accesses[position], requests.next());
            let stride = Shape::Stride(own.op.width.into());
            let in_tile = |access: Access| Access { base: 0, shape: stride, ..in_shared(access) };
            let shared = [Some(own), request].into_iter().flatten().filter(|_| is_tiled).map(in_tile);
            edits.insert((warp, position), request.into_iter().chain(shared).collect());
        }
    }
    edits
}

fn in_shared(access: Access) -> Access {
    Access { op: Op { space: Space::Shared, ..access.op }, ..access }
}

/// Requests like the first of some accesses, for each of their addresses once. With `unit` bytes, for all of each such piece.
fn distinct_in_order(trace: &mut BlockTrace, positions: &[Position], unit: u64) -> Vec<Access> {
    let accesses = positions.iter().map(|&(warp, position)| trace.warps[warp].accesses[position]);
    let Some(first) = accesses.clone().next() else { return Vec::new() };
    let mut pieces = FxHashSet::default();
    for access in accesses {
        pieces.extend(lanes(access.mask).map(|lane| trace.address(&access, lane) / unit * unit));
    }
    let width = usize::from(first.op.width);
    let mut elements = Vec::from_iter(pieces.into_iter().flat_map(|piece| (piece..piece + unit).step_by(width)));
    elements.sort_unstable();
    let request = |elements: &[u64]| {
        let addresses = std::array::from_fn(|lane| elements.get(lane).copied().unwrap_or(0));
        with_lanes(trace, Access { mask: u32::MAX >> (WARP_SIZE - elements.len()), ..first }, &addresses)
    };
    elements.chunks(WARP_SIZE).map(request).collect()
}

fn positions(trace: &BlockTrace, wanted: impl Fn(&Access) -> bool) -> Vec<Position> {
    let accesses = trace.warps.iter().enumerate().flat_map(|(index, warp)| {
        warp.accesses.iter().enumerate().map(move |(position, access)| ((index, position), access))
    });
    accesses.filter(|(_, access)| wanted(access)).map(|(position, _)| position).collect()
}

fn keep(trace: &mut BlockTrace, buffer: usize) -> Edits {
    let loads = positions(trace, |access| is_plain(access, buffer));
    let copies = distinct_in_order(trace, &loads, SECTOR_BYTES);
    let from_shared = |&(warp, position): &Position| vec![in_shared(trace.warps[warp].accesses[position])];
    let mut edits = Edits::from_iter(loads.iter().map(|position| (*position, from_shared(position))));
    let store = |load: Access| in_shared(Access { op: Op { kind: Kind::Store, ..load.op }, ..load });
    if let Some(first) = loads.first().and_then(|first| edits.get_mut(first)) {
        first.extend(copies.into_iter().flat_map(|load| [load, store(load)]));
    }
    edits
}

fn combine(trace: &mut BlockTrace, buffer: usize) -> Edits {
    let atomics = positions(trace, |access| buffer_of(access) == Some(buffer));
    let totals = distinct_in_order(trace, &atomics, 1);
    let in_block = |&(warp, position): &Position| {
        let access = trace.warps[warp].accesses[position];
        // Lanes that have one word add up with shuffles.
        let mask = if access.shape == Shape::Stride(0) { 1 } else { access.mask };
        vec![in_shared(Access { mask, ..access })]
    };
    let mut edits = Edits::from_iter(atomics.iter().map(|position| (*position, in_block(position))));
    atomics.first().and_then(|first| edits.get_mut(first)).into_iter().for_each(|first| first.extend(&totals));
    edits
}
