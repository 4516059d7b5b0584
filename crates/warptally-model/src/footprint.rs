//! The distinct bytes that a launch reads and writes, gathered by all threads at once.

use std::ops::{Index, IndexMut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use warptally_core::{BlockTrace, Buffer, Kind, LINE_BYTES, SECTOR_BYTES, Shape, Space, lanes, locate};

use crate::hash::mix;
use crate::host::{prefetch, with_wide_instructions};

const PAGE_LINES: usize = 512;
const PAGE_GROUPS: usize = PAGE_LINES / GROUP_LINES as usize;
/// The lines that share a word of [`Bitmap::whole`].
pub const GROUP_LINES: u64 = 64;

const NIBBLES: u64 = 0x1111_1111_1111_1111;
/// Where 16 bits lie at each step from four apart to side by side.
const SPREAD: [u64; 5] = [NIBBLES, 0x0303_0303_0303_0303, 0x000F_000F_000F_000F, 0x0000_00FF_0000_00FF, 0xFFFF];

/// The marked bytes of one buffer, as the union of three sets. The finer ones are seldom needed, and cost more memory.
pub struct Bitmap {
    /// A bit for each line, for each four bytes, and for each byte.
    whole: Pages<AtomicU64, PAGE_GROUPS>,
    words: Pages<AtomicU32, PAGE_LINES>,
    parts: Pages<[AtomicU64; 2], PAGE_LINES>,
    bytes: u64,
}

/// The table and each page are made when first touched.
struct Pages<T, const LEN: usize>(OnceLock<Vec<OnceLock<Box<[T; LEN]>>>>);

impl<T: Default, const LEN: usize> Pages<T, LEN> {
    #[inline]
    fn get(&self, line: u64) -> Option<&[T; LEN]> {
        Some(self.0.get()?.get(line as usize / PAGE_LINES)?.get()?)
    }

    fn get_mut(&mut self, line: u64) -> Option<&mut [T; LEN]> {
        Some(self.0.get_mut()?.get_mut(line as usize / PAGE_LINES)?.get_mut()?)
    }

    #[inline]
    fn make(&self, line: u64, lines: u64) -> &[T; LEN] {
        let table = self.0.get_or_init(|| (0..lines).step_by(PAGE_LINES).map(|_| OnceLock::new()).collect());
        table[line as usize / PAGE_LINES].get_or_init(|| Box::new(std::array::from_fn(|_| T::default())))
    }
}

/// The size of a set of bytes, in bytes, as it is rounded up to ever larger pieces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub bytes: u64,
    pub sector_bytes: u64,
    pub fetched_bytes: u64,
    /// The offsets between which a footprint's bytes lie, to a page of its bitmap.
    pub span: [u64; 2],
}

impl Extent {
    /// All of a buffer.
    pub fn whole(bytes: u64, fetch_bytes: u32) -> Self {
        Self {
            bytes,
            sector_bytes: bytes.next_multiple_of(SECTOR_BYTES),
            fetched_bytes: bytes.next_multiple_of(fetch_bytes.into()),
            span: [0, bytes],
        }
    }
}

impl Bitmap {
    fn new(bytes: u64) -> Self {
        Self { whole: Pages(OnceLock::new()), words: Pages(OnceLock::new()), parts: Pages(OnceLock::new()), bytes }
    }

    /// Lines past these, which a synthesised block at the grid's edge may touch, are left out.
    #[inline]
    fn lines(&self) -> u64 {
        self.bytes.div_ceil(LINE_BYTES)
    }

    /// Marks whole lines of the group that starts with `first`.
    #[inline]
    pub fn insert_lines(&self, first: u64, lines: u64) {
        if first < self.lines() {
            let inside = u64::MAX >> GROUP_LINES.saturating_sub(self.lines() - first);
            set_bits(&self.whole.make(first, self.lines())[group_of(first)], lines & inside);
        }
    }

    #[inline]
    pub fn insert(&self, line: u64, bytes: u128) {
        let (halves, index) = ([bytes as u64, (bytes >> 64) as u64], within_page(line));
        if line >= self.lines() {
            return;
        }
        if halves.iter().all(|&half| (half & NIBBLES) * 0xF == half) {
            let (word, bits) = (&self.words.make(line, self.lines())[index], whole_words(halves));
            if bits & !word.load(Relaxed) != 0 {
                word.fetch_or(bits, Relaxed);
            }
        } else {
            self.parts.make(line, self.lines())[index].iter().zip(halves).for_each(|(word, bits)| set_bits(word, bits));
        }
    }

    /// Starts loading a line's bits. Inserting waits for memory, so scattered lines are far quicker if asked for early.
    #[inline]
    pub fn prefetch(&self, line: u64) {
        self.words.get(line).into_iter().for_each(|words| prefetch(&words[within_page(line)]));
        self.parts.get(line).into_iter().for_each(|parts| prefetch(&parts[within_page(line)]));
    }

    /// The marked bytes of a line.
    #[inline]
    fn line(&self, line: u64) -> u128 {
        if self.whole.get(line).is_some_and(|it| it[group_of(line)].load(Relaxed) >> (line % GROUP_LINES) & 1 == 1) {
            return u128::MAX;
        }
        let (index, parts) = (within_page(line), self.parts.get(line));
        let words = self.words.get(line).map_or(0, |words| words[index].load(Relaxed));
        let half = |half: usize| {
            bytes_of_words((words >> (16 * half)) as u16) | parts.map_or(0, |it| it[index][half].load(Relaxed))
        };
        u128::from(half(0)) | u128::from(half(1)) << 64
    }

    fn has_page(&self, line: u64) -> bool {
        self.whole.get(line).is_some() || self.words.get(line).is_some() || self.parts.get(line).is_some()
    }

    /// A bit for each line that has a mark, of the group that starts with `first`.
    fn marked_lines(&self, first: u64) -> u64 {
        let those = |is_marked: &dyn Fn(usize) -> bool| {
            (0..GROUP_LINES).fold(0, |lines, bit| lines | u64::from(is_marked(within_page(first + bit))) << bit)
        };
        let whole = self.whole.get(first).map_or(0, |it| it[group_of(first)].load(Relaxed));
        let words = || self.words.get(first).map_or(0, |it| those(&|index| it[index].load(Relaxed) != 0));
        let has_part = |part: &[AtomicU64; 2]| part.iter().any(|half| half.load(Relaxed) != 0);
        let parts = || self.parts.get(first).map_or(0, |it| those(&|index| has_part(&it[index])));
        if whole == u64::MAX { whole } else { whole | words() | parts() }
    }

    fn contains(&self, byte: u64) -> bool {
        self.line(byte / LINE_BYTES) >> (byte % LINE_BYTES) & 1 == 1
    }

    #[inline(always)]
    fn extent(&mut self, fetch_bytes: u32) -> Extent {
        // The bytes, and the pieces of 32, 64 and 128 that they lie in.
        let (mut sums, mut span) = ([0_u64; 4], [0; 2]);
        for first in (0..self.lines()).step_by(PAGE_LINES) {
            let groups = self.whole.get(first).into_iter().flatten();
            let whole: u32 = groups.map(|group| group.load(Relaxed).count_ones()).sum();
            let mut page = [0; 4];
            let mut add = |bytes: u32, quarters: u32| {
                let has = |bits: u32| u32::from(quarters & bits != 0);
                page[0] += bytes;
                page[1] += has(0xFF) + has(0xFF00) + has(0xFF_0000) + has(0xFF00_0000);
                page[2] += has(0xFFFF) + has(0xFFFF_0000);
                page[3] += has(u32::MAX);
            };
            match (self.parts.get(first).is_some(), self.words.get_mut(first)) {
                (has_parts, words) if !has_parts && words.is_none() || whole == PAGE_LINES as u32 => {
                    page = [128 * whole, 4 * whole, 2 * whole, whole];
                }
                (false, Some(words)) if whole == 0 => {
                    for word in words {
                        add(4 * word.get_mut().count_ones(), *word.get_mut());
                    }
                }
                _ => {
                    let lines = (first..first + PAGE_LINES as u64).map(|line| self.line(line));
                    for bytes in lines.filter(|&bytes| bytes != 0) {
                        add(bytes.count_ones(), (u32::from(touched_sectors(bytes)) * 0x20_4081) & 0x0101_0101);
                    }
                }
            }
            if page[0] > 0 {
                let start = if sums[0] == 0 { first * LINE_BYTES } else { span[0] };
                span = [start, self.bytes.min((first + PAGE_LINES as u64) * LINE_BYTES)];
            }
            sums.iter_mut().zip(page).for_each(|(sum, count)| *sum += u64::from(count));
        }
        let in_pieces = |size: u32| sums[(size / 16).ilog2().clamp(1, 3) as usize] * u64::from(size.min(128));
        Extent {
            bytes: sums[0].min(self.bytes),
            sector_bytes: in_pieces(32),
            fetched_bytes: in_pieces(fetch_bytes),
            span,
        }
    }
}

#[inline]
fn group_of(line: u64) -> usize {
    (line / GROUP_LINES) as usize % PAGE_GROUPS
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
    let gathered = |half: u64| (1..5).fold(half & SPREAD[0], |it, step| (it | it >> (3 << step >> 1)) & SPREAD[step]);
    (gathered(halves[0]) | gathered(halves[1]) << 16) as u32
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

    /// The groups of a buffer's lines that are read or written, from the line `first` on, which starts one. Each is its
    /// first line, and a bit for each line.
    pub fn touched(&self, buffer: usize, first: u64) -> impl Iterator<Item = (u64, u64)> {
        let Sides { read, written } = &self.0[buffer];
        let pages = (first - first % PAGE_LINES as u64..read.lines()).step_by(PAGE_LINES);
        let groups = pages.filter(|&page| read.has_page(page) || written.has_page(page));
        let groups =
            groups.flat_map(move |page| (page.max(first)..page + PAGE_LINES as u64).step_by(GROUP_LINES as usize));
        groups.map(move |first| (first, self.touched_in(buffer, first))).filter(|it| it.1 != 0)
    }

    /// The same bits for one group.
    pub fn touched_in(&self, buffer: usize, first: u64) -> u64 {
        self.0[buffer].read.marked_lines(first) | self.0[buffer].written.marked_lines(first)
    }

    pub fn extents(&mut self, fetch_bytes: u32) -> Vec<Sides<Extent>> {
        let extent = |bitmap: &mut Bitmap| {
            with_wide_instructions(
                #[inline(always)]
                || bitmap.extent(fetch_bytes),
            )
        };
        self.0
            .iter_mut()
            .map(|sides| Sides { read: extent(&mut sides.read), written: extent(&mut sides.written) })
            .collect()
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
