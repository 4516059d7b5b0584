//! A launch's global memory on the CPU.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use memmap2::{MmapMut, MmapOptions, MmapRaw};

use crate::{Buffer, Fill};

/// Buffers lie this many address bits apart, so that an address names its buffer even far out of bounds.
const REGION_BITS: u32 = 40;
/// The smallest part of a buffer that is worth a thread to fill.
const MIN_PART_BYTES: usize = 4 << 20;
/// A larger buffer is filled page by page, as it is touched.
const MAX_EAGER_BYTES: u64 = 256 << 20;
/// The same in a run of only a few blocks.
const MAX_EAGER_BYTES_FOR_FEW: u64 = 4 << 20;
const PAGE_BYTES: usize = 4096;

/// Where buffer `index` starts in the address space of both executors.
#[inline]
pub const fn buffer_address(index: usize) -> u64 {
    (index as u64 + 1) << REGION_BITS
}

/// The index of the nearest buffer, which need not exist, and the address's distance from its start.
#[inline]
pub const fn locate(address: u64) -> (usize, i64) {
    let region = address.wrapping_add(1 << (REGION_BITS - 1)) >> REGION_BITS;
    ((region as usize).wrapping_sub(1), address.wrapping_sub(region << REGION_BITS) as i64)
}

/// The contents of a launch's buffers. Each is made when first asked for, so a run that needs no data costs no memory.
pub struct Memory {
    buffers: Vec<(Buffer, OnceLock<Storage>)>,
    max_eager_bytes: u64,
}

struct Storage {
    map: Arc<MmapRaw>,
    pages: Option<Arc<Pages>>,
}

/// A buffer's bytes, rounded up to whole words. Read and write them with [`Word`](crate::Word).
pub type RawBuffer<'a> = &'a [AtomicU32];

/// Gives a large buffer its first contents where it is touched.
pub struct Pages {
    buffer: Buffer,
    map: Arc<MmapRaw>,
    /// A bit for each page.
    filled: Vec<AtomicU64>,
    filling: Mutex<()>,
    count: AtomicU64,
}

impl Memory {
    pub fn new(buffers: &[Buffer]) -> Self {
        let buffers = buffers.iter().map(|buffer| (buffer.clone(), OnceLock::new())).collect();
        Self { buffers, max_eager_bytes: MAX_EAGER_BYTES }
    }

    /// The same contents, for a run that will touch little of them.
    pub fn for_few_blocks(buffers: &[Buffer]) -> Self {
        Self { max_eager_bytes: MAX_EAGER_BYTES_FOR_FEW, ..Self::new(buffers) }
    }

    /// Whether any buffer may have [`Pages`].
    pub fn has_pages(&self) -> bool {
        self.buffers.iter().any(|(buffer, _)| buffer.bytes() > self.max_eager_bytes)
    }

    /// Whether a buffer always costs memory only where it is touched.
    pub fn is_sparse(buffer: &Buffer) -> bool {
        buffer.bytes() > MAX_EAGER_BYTES
    }

    /// Fails if this process may not have the addresses for so many bytes.
    pub fn check_room(bytes: u64) -> std::io::Result<()> {
        reserve(bytes).map(drop)
    }

    /// For executors, which share the buffers between threads. If a buffer has [`Pages`], bytes must be reached
    /// through those before they are used.
    #[inline]
    pub fn raw(&self, index: usize) -> (RawBuffer<'_>, Option<&Arc<Pages>>) {
        let (buffer, storage) = &self.buffers[index];
        let Storage { map, pages } =
            storage.get_or_init(|| Storage::new(buffer, buffer.bytes() > self.max_eager_bytes));
        (words(map, buffer), pages.as_ref())
    }

    /// The present contents of every buffer that `wanted` picks; the others are `None`.
    pub fn contents(&mut self, wanted: impl Fn(usize) -> bool) -> Vec<Option<&[u8]>> {
        let slice = |index: usize| {
            let ((words, pages), len) = (self.raw(index), self.buffers[index].0.bytes() as usize);
            pages.into_iter().for_each(|pages| pages.fill_rest());
            // SAFETY: the words have `len` bytes. `&mut self` rules out a running executor, and no page is left to fill.
            unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), len) }
        };
        (0..self.buffers.len()).map(|index| wanted(index).then(|| slice(index))).collect()
    }

    /// The present contents of every buffer.
    pub fn all(&mut self) -> Vec<&[u8]> {
        self.contents(|_| true).into_iter().flatten().collect()
    }
}

fn reserve(bytes: u64) -> std::io::Result<MmapMut> {
    MmapOptions::new().len(bytes as usize).no_reserve_swap().map_anon()
}

#[inline]
fn words<'a>(map: &'a MmapRaw, buffer: &Buffer) -> RawBuffer<'a> {
    // SAFETY: the map is whole pages, held by a raw pointer. The only other way to it is `Memory::contents`.
    unsafe { std::slice::from_raw_parts(map.as_mut_ptr().cast(), (buffer.bytes() as usize).div_ceil(4)) }
}

/// Calls `work` on each, side by side. Not on the executors' pool, whose other threads may be waiting for this buffer.
fn on_threads<T: Send>(mut parts: impl Iterator<Item = T>, work: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        let (own, work) = (parts.next(), &work);
        parts.for_each(|part| _ = scope.spawn(move || work(part)));
        own.into_iter().for_each(work);
    });
}

fn part_bytes(bytes: usize) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    bytes.div_ceil(cores).max(1).next_multiple_of(MIN_PART_BYTES)
}

impl Storage {
    #[cold]
    fn new(buffer: &Buffer, is_sparse: bool) -> Self {
        let mut map = reserve(buffer.bytes()).expect("the process has addresses for the buffer");
        // Untouched zero pages cost no memory.
        let needs_filling = buffer.fill != Fill::Zeros;
        if needs_filling && !is_sparse {
            // Taking small pages one by one costs more than filling them.
            #[cfg(target_os = "linux")]
            let _ = map.advise(memmap2::Advice::HugePage);
            let (size, part) = (buffer.element.size(), part_bytes(map.len()));
            on_threads(map.chunks_mut(part).enumerate(), |(index, bytes)| {
                buffer.fill.write(buffer.element, (index * part / size) as u64, bytes);
            });
        }
        #[cfg(target_os = "linux")]
        if is_sparse && needs_filling {
            let _ = map.advise(memmap2::Advice::NoHugePage);
        }
        let map = Arc::new(MmapRaw::from(map));
        let pages = (needs_filling && is_sparse).then(|| Pages {
            buffer: buffer.clone(),
            map: map.clone(),
            filled: (0..map.len().div_ceil(64 * PAGE_BYTES)).map(|_| AtomicU64::new(0)).collect(),
            filling: Mutex::new(()),
            count: AtomicU64::new(0),
        });
        Self { map, pages: pages.map(Arc::new) }
    }
}

impl Pages {
    /// Makes sure of the page that has this byte of the buffer.
    #[inline]
    pub fn reach(&self, byte: u64) {
        let page = byte as usize / PAGE_BYTES;
        if !self.has(page) {
            let _turn = self.filling.lock().unwrap_or_else(PoisonError::into_inner);
            self.fill(page..page + 1);
        }
    }

    /// Whether two bytes lie in the same or neighbouring pages, which have been reached.
    #[inline]
    pub fn has_all(&self, first: u64, last: u64) -> bool {
        let [first, last] = [first, last].map(|byte| byte as usize / PAGE_BYTES);
        last - first < 2 && self.has(first) && self.has(last)
    }

    /// The memory that it has taken so far.
    pub fn bytes(&self) -> u64 {
        self.count.load(Relaxed) * PAGE_BYTES as u64
    }

    #[inline]
    fn has(&self, page: usize) -> bool {
        self.filled[page / 64].load(Acquire) >> (page % 64) & 1 == 1
    }

    fn fill_rest(&self) {
        let _turn = self.filling.lock().unwrap_or_else(PoisonError::into_inner);
        let (pages, part) = (self.map.len().div_ceil(PAGE_BYTES), part_bytes(self.map.len()) / PAGE_BYTES);
        on_threads((0..pages).step_by(part), |first| self.fill(first..pages.min(first + part)));
    }

    #[cold]
    fn fill(&self, pages: Range<usize>) {
        let (Buffer { element, fill, .. }, mut bytes) = (&self.buffer, [0; PAGE_BYTES]);
        for page in pages.filter(|&page| !self.has(page)) {
            let start = page * PAGE_BYTES;
            let len = PAGE_BYTES.min(self.buffer.bytes() as usize - start);
            fill.write(*element, (start / element.size()) as u64, &mut bytes[..len]);
            for (word, value) in words(&self.map, &self.buffer)[start / 4..].iter().zip(bytes.as_chunks().0) {
                word.store(u32::from_ne_bytes(*value), Relaxed);
            }
            self.count.fetch_add(1, Relaxed);
            self.filled[page / 64].fetch_or(1 << (page % 64), Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Placement, Scalar};

    fn counting(len: u64) -> Memory {
        let (name, element, placement) = ("x".into(), Scalar::U32, Placement::Device);
        Memory::new(&[Buffer { name, element, len, fill: Fill::Step(1), upload: false, placement }])
    }

    #[test]
    fn an_address_before_a_buffer_still_names_it() {
        assert_eq!(locate(buffer_address(2) - 4), (2, -4));
        assert_eq!(locate(buffer_address(0) + (1 << 35)), (0, 1 << 35));
        assert_eq!(locate(0).0, usize::MAX);
    }

    #[test]
    fn a_pool_of_70_gib_costs_the_pages_that_are_touched() {
        let memory = counting((70 << 28) + 1);
        let (words, Some(pages)) = memory.raw(0) else { panic!("it has pages") };
        for index in [5, 6, 1 << 33 | 77, 70 << 28] {
            pages.reach(4 * index);
            assert_eq!(words[index as usize].load(Relaxed), index as u32);
        }
        assert_eq!(pages.bytes(), 3 * 4096);
    }

    #[test]
    fn a_run_of_few_blocks_fills_only_what_it_touches_and_sees_the_same_words() {
        let whole = counting(MAX_EAGER_BYTES_FOR_FEW);
        let few = Memory::for_few_blocks(&[whole.buffers[0].0.clone()]);
        assert!(few.has_pages() && !whole.has_pages());
        let (words, Some(pages)) = few.raw(0) else { panic!("it has pages") };
        pages.reach(4 * 123_456);
        assert_eq!([words, whole.raw(0).0].map(|words| words[123_456].load(Relaxed)), [123_456; 2]);
        assert_eq!(pages.bytes(), 4096);
    }

    #[test]
    fn the_contents_of_a_paged_buffer_keep_its_stores() {
        let mut memory = counting(MAX_EAGER_BYTES / 4 + 3);
        let (words, Some(pages)) = memory.raw(0) else { panic!("it has pages") };
        pages.reach(4000);
        words[1000].store(7, Relaxed);
        let values = memory.all()[0].as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes));
        assert_eq!(Vec::from_iter(values.zip(0..).filter(|(value, index)| value != index)), [(7, 1000)]);
    }
}
