//! The distinct bytes that a launch reads and writes, gathered by all threads at once.

use std::ops::{Index, IndexMut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use warptally_core::{BlockTrace, Buffer, Kind, SECTOR_BYTES, Shape, Space, lanes, locate};

use crate::hash::mix;
use crate::host::prefetch;
use crate::request::LINE_BYTES;

const PAGE_LINES: usize = 512;
/// The lines that share a word of [`Page::whole`].
pub const GROUP_LINES: u64 = 64;

const NIBBLES: u64 = 0x1111_1111_1111_1111;
/// Where 16 bits lie at each step from four apart to side by side.
const SPREAD: [u64; 5] = [NIBBLES, 0x0303_0303_0303_0303, 0x000F_000F_000F_000F, 0x0000_00FF_0000_00FF, 0xFFFF];

/// The marked bytes of one buffer. Pages are made when first touched.
pub struct Bitmap {
    pages: Vec<OnceLock<Box<Page>>>,
    bytes: u64,
}

/// The union of three sets. The finer ones are seldom needed, and cost far more memory.
#[derive(Default)]
struct Page {
    /// A bit for each line, for each four bytes, and for each byte.
    whole: [AtomicU64; PAGE_LINES / GROUP_LINES as usize],
    words: OnceLock<Box<[AtomicU32; PAGE_LINES]>>,
    bytes: OnceLock<Box<[[AtomicU64; 2]; PAGE_LINES]>>,
}

/// The size of a set of bytes, in bytes, as it is rounded up to ever larger pieces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub bytes: u64,
    pub sector_bytes: u64,
    pub fetched_bytes: u64,
}

impl Extent {
    /// All of a buffer.
    pub fn whole(bytes: u64, fetch_bytes: u32) -> Self {
        Self {
            bytes,
            sector_bytes: bytes.next_multiple_of(SECTOR_BYTES),
            fetched_bytes: bytes.next_multiple_of(fetch_bytes.into()),
        }
    }
}

impl Bitmap {
    fn new(bytes: u64) -> Self {
        let pages = bytes.div_ceil(LINE_BYTES * PAGE_LINES as u64);
        Self { pages: (0..pages).map(|_| OnceLock::new()).collect(), bytes }
    }

    /// Lines outside the buffer, which a synthesised block at the grid's edge may touch, have none.
    #[inline]
    fn page(&self, line: u64) -> Option<&Page> {
        let is_inside = line < self.bytes.div_ceil(LINE_BYTES);
        is_inside.then(|| &**self.pages[line as usize / PAGE_LINES].get_or_init(Box::default))
    }

    /// Marks whole lines of the group that starts with `first`.
    #[inline]
    pub fn insert_lines(&self, first: u64, lines: u64) {
        let Some(page) = self.page(first) else { return };
        let inside = (self.bytes.div_ceil(LINE_BYTES) - first).min(GROUP_LINES);
        set_bits(page.group(first), lines & u64::MAX >> (GROUP_LINES - inside));
    }

    #[inline]
    pub fn insert(&self, line: u64, bytes: u128) {
        let Some(page) = self.page(line) else { return };
        let (halves, index) = ([bytes as u64, (bytes >> 64) as u64], within_page(line));
        if halves.iter().all(|&half| (half & NIBBLES) * 0xF == half) {
            let (word, bits) = (&page.words.get_or_init(zeros)[index], whole_words(halves));
            if bits & !word.load(Relaxed) != 0 {
                word.fetch_or(bits, Relaxed);
            }
        } else {
            page.bytes.get_or_init(zeros)[index].iter().zip(halves).for_each(|(word, bits)| set_bits(word, bits));
        }
    }

    /// Starts loading a line's bits. Inserting waits for memory, so scattered lines are far quicker if asked for early.
    #[inline]
    pub fn prefetch(&self, line: u64) {
        if let Some(page) = self.pages.get(line as usize / PAGE_LINES).and_then(OnceLock::get) {
            page.words.get().into_iter().for_each(|words| prefetch(&words[within_page(line)]));
            page.bytes.get().into_iter().for_each(|bytes| prefetch(&bytes[within_page(line)]));
        }
    }

    fn contains(&self, byte: u64) -> bool {
        let (line, bit) = (byte / LINE_BYTES, byte % LINE_BYTES);
        let page = self.pages.get(line as usize / PAGE_LINES).and_then(OnceLock::get);
        page.is_some_and(|page| page.has_whole(line) || page.part(line) >> bit & 1 == 1)
    }

    fn extent(&self, fetch_bytes: u32) -> Extent {
        let (mut bytes, mut by_sectors) = (0, [0_u64; 16]);
        for (page, first) in self.pages.iter().zip((0..).step_by(PAGE_LINES)) {
            let Some(page) = page.get() else { continue };
            let whole = page.whole.iter().map(|group| u64::from(group.load(Relaxed).count_ones())).sum::<u64>();
            (bytes, by_sectors[0xF]) = (bytes + whole * LINE_BYTES, by_sectors[0xF] + whole);
            let lines = (first..first + PAGE_LINES as u64).filter(|&line| !page.has_whole(line));
            match (page.words.get(), page.bytes.get()) {
                (None, None) => {}
                (Some(words), None) => lines.map(|line| words[within_page(line)].load(Relaxed)).for_each(|words| {
                    bytes += 4 * u64::from(words.count_ones());
                    by_sectors[(0..4).fold(0, |all, it| all | usize::from(words >> (8 * it) & 0xFF != 0) << it)] += 1;
                }),
                _ => lines.map(|line| page.part(line)).for_each(|part| {
                    bytes += u64::from(part.count_ones());
                    by_sectors[usize::from(touched_sectors(part))] += 1;
                }),
            }
        }
        let in_pieces = |piece: u32| {
            let sectors = |(sectors, lines): (u8, u64)| lines * u64::from(fetched_with(sectors, piece).count_ones());
            (0..).zip(by_sectors).map(sectors).sum::<u64>() * SECTOR_BYTES
        };
        Extent { bytes: bytes.min(self.bytes), sector_bytes: in_pieces(32), fetched_bytes: in_pieces(fetch_bytes) }
    }
}

impl Page {
    #[inline]
    fn group(&self, line: u64) -> &AtomicU64 {
        &self.whole[line as usize % PAGE_LINES / GROUP_LINES as usize]
    }

    #[inline]
    fn has_whole(&self, line: u64) -> bool {
        self.group(line).load(Relaxed) >> (line % GROUP_LINES) & 1 == 1
    }

    /// A line's bytes in the two finer sets.
    #[inline]
    fn part(&self, line: u64) -> u128 {
        let index = within_page(line);
        let words = self.words.get().map_or(0, |words| words[index].load(Relaxed));
        let half = |half: usize| {
            bytes_of_words((words >> (16 * half)) as u16)
                | self.bytes.get().map_or(0, |it| it[index][half].load(Relaxed))
        };
        u128::from(half(0)) | u128::from(half(1)) << 64
    }
}

fn zeros<T: Default>() -> Box<[T; PAGE_LINES]> {
    Box::new(std::array::from_fn(|_| T::default()))
}

#[inline]
fn set_bits(word: &AtomicU64, bits: u64) {
    if bits & !word.load(Relaxed) != 0 {
        word.fetch_or(bits, Relaxed);
    }
}

/// Every fourth bit of a line's two halves, side by side.
#[inline]
fn whole_words(halves: [u64; 2]) -> u32 {
    let [low, high] =
        halves.map(|half| (1..5).fold(half & SPREAD[0], |it, step| (it | it >> (3 << step >> 1)) & SPREAD[step]));
    (low | high << 16) as u32
}

#[inline]
fn bytes_of_words(words: u16) -> u64 {
    (0..4).rev().fold(u64::from(words), |it, step| (it | it << (3 << step)) & SPREAD[step]) * 0xF
}

/// Scrambled, so that walking down a column of a matrix does not keep hitting the same few sets of the host's caches.
#[inline]
fn within_page(line: u64) -> usize {
    (line ^ ((line >> 9).wrapping_mul(0x9E37_79B1) >> 16 & 0x1F0)) as usize % PAGE_LINES
}

/// What is read and what is written of one buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sides<T> {
    pub read: T,
    pub written: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Read,
    Written,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Read, Self::Written];

    pub fn has(self, kind: Kind) -> bool {
        kind != if self == Self::Read { Kind::Store } else { Kind::Load }
    }
}

impl<T> Sides<T> {
    pub fn from_fn(mut of: impl FnMut(Side) -> T) -> Self {
        Self { read: of(Side::Read), written: of(Side::Written) }
    }
}

impl<T> Index<Side> for Sides<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        if side == Side::Read { &self.read } else { &self.written }
    }
}

impl<T> IndexMut<Side> for Sides<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        if side == Side::Read { &mut self.read } else { &mut self.written }
    }
}

pub struct Footprints(pub Vec<Sides<Bitmap>>);

impl Footprints {
    pub fn new(buffers: &[Buffer]) -> Self {
        let sides = |buffer: &Buffer| Sides { read: Bitmap::new(buffer.bytes()), written: Bitmap::new(buffer.bytes()) };
        Self(buffers.iter().map(sides).collect())
    }

    /// The bitmap that has a `line`, which is an address over [`LINE_BYTES`], and the line's number in it.
    #[inline]
    pub fn locate(&self, side: Side, line: u64) -> Option<(&Bitmap, u64)> {
        let (buffer, offset) = locate(line.wrapping_mul(LINE_BYTES));
        Some((&self.0.get(buffer)?[side], offset as u64 / LINE_BYTES))
    }

    pub fn extents(&self, fetch_bytes: u32) -> Vec<Sides<Extent>> {
        let extents = |sides: &Sides<Bitmap>| {
            let (read, written) = rayon::join(|| sides.read.extent(fetch_bytes), || sides.written.extent(fetch_bytes));
            Sides { read, written }
        };
        self.0.iter().map(extents).collect()
    }

    /// For each buffer, the share of a block's traffic that goes to bytes which are not marked. One lane speaks for each
    /// request.
    pub fn fresh_shares(&self, trace: &BlockTrace) -> Vec<Sides<f64>> {
        let mut bytes = vec![Sides::<[u64; 2]>::default(); self.0.len()];
        for (ref access, number) in trace.warps.iter().flat_map(|warp| warp.all_in(Space::Global)).zip(0..) {
            let active = u64::from(access.mask.count_ones());
            let lane = lanes(access.mask).nth((mix(number) % active) as usize).expect("a request has an active lane");
            let (buffer, offset) = locate(trace.address(access, lane));
            let asked = u64::from(access.op.width) * if access.shape == Shape::Stride(0) { 1 } else { active };
            for side in Side::BOTH.into_iter().filter(|side| side.has(access.op.kind) && buffer < self.0.len()) {
                let [fresh, all] = &mut bytes[buffer][side];
                *fresh += if self.0[buffer][side].contains(offset as u64) { 0 } else { asked };
                *all += asked;
            }
        }
        let share = |[fresh, all]: [u64; 2]| fresh as f64 / all.max(1) as f64;
        bytes.iter().map(|bytes| Sides::from_fn(|side| share(bytes[side]))).collect()
    }
}

/// A bit for each of a line's four sectors that has any of `bytes`.
#[inline]
pub fn touched_sectors(bytes: u128) -> u8 {
    (0..4).fold(0, |sectors, sector| sectors | u8::from((bytes >> (32 * sector)) as u32 != 0) << sector)
}

/// A bit for each of a line's four sectors that `bytes` covers.
#[inline]
pub fn whole_sectors(bytes: u128) -> u8 {
    !touched_sectors(!bytes) & 0xF
}

/// The sectors that DRAM delivers when asked for `sectors`.
#[inline]
pub fn fetched_with(sectors: u8, fetch_bytes: u32) -> u8 {
    match fetch_bytes {
        32 => sectors,
        64 => sectors | (sectors & 0b0101) << 1 | (sectors & 0b1010) >> 1,
        _ => 0xF * u8::from(sectors != 0),
    }
}
