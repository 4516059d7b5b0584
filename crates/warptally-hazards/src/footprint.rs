//! The bytes that a whole launch touches, and those that several of its clusters contest.

use warptally_core::{BlockTrace, ByteSet, Shape, Space, locate};

use crate::sites::Sites;
use crate::words::{Class, WORD_BYTES, first_byte, for_each_word};

/// Which bytes of each buffer were touched, and how.
pub struct Footprint {
    buffers: Vec<BufferFootprint>,
    is_contested: bool,
}

#[derive(Clone, Default)]
struct BufferFootprint {
    touched: [ByteSet; Class::COUNT],
    /// The bytes that two clusters make conflicting accesses to.
    contested: ByteSet,
}

/// Bytes of a buffer that one run reads or writes and another does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Excess {
    pub buffer: usize,
    pub is_write: bool,
    pub bytes: u64,
    /// The offset of the lowest.
    pub first: u64,
}

impl Footprint {
    pub(crate) fn new(buffers: usize) -> Self {
        Self { buffers: vec![BufferFootprint::default(); buffers], is_contested: false }
    }

    /// Where this run goes and `other`, a run of the same blocks, does not.
    pub fn beyond(&self, other: &Footprint) -> Vec<Excess> {
        let mut excess = Vec::new();
        for (buffer, (ours, theirs)) in self.buffers.iter().zip(&other.buffers).enumerate() {
            for is_write in [false, true] {
                let (mut bytes, mut first) = (0, u64::MAX);
                let mut counted = ByteSet::default();
                for (word, bits) in ours.sets(is_write).flat_map(ByteSet::words) {
                    let extra = theirs.sets(is_write).fold(bits, |bits, set| bits & !set.word(word));
                    if extra != 0 {
                        bytes += u64::from(counted.insert(word, extra).count_ones());
                        first = first.min(first_byte(word, extra));
                    }
                }
                excess.extend((bytes > 0).then_some(Excess { buffer, is_write, bytes, first }));
            }
        }
        excess
    }

    /// Whether anything was written to the buffer.
    pub fn is_written(&self, buffer: usize) -> bool {
        self.buffers[buffer].sets(true).any(|set| set.words().next().is_some())
    }

    /// Whether the buffer is updated by atomics.
    pub fn is_accumulated(&self, buffer: usize) -> bool {
        self.buffers[buffer].touched[Class::Atomic as usize].words().next().is_some()
    }

    /// Whether this byte of the buffer was written.
    pub fn writes(&self, buffer: usize, byte: u64) -> bool {
        self.buffers[buffer].sets(true).any(|set| set.word(byte / WORD_BYTES) >> (byte % WORD_BYTES) & 1 == 1)
    }

    /// The offsets of the written elements, which have `size` bytes. One may come up for each way it was written.
    pub fn written(&self, buffer: usize, size: u64) -> impl Iterator<Item = u64> {
        self.buffers[buffer].sets(true).flat_map(ByteSet::words).flat_map(move |(word, bits)| {
            ((word * WORD_BYTES).next_multiple_of(size) - word * WORD_BYTES..WORD_BYTES)
                .step_by(size as usize)
                .filter(move |byte| bits >> byte & 1 == 1)
                .map(move |byte| word * WORD_BYTES + byte)
        })
    }

    /// The lowest byte of the buffer that was not written, which may be its end.
    pub fn first_unwritten(&self, buffer: usize) -> u64 {
        let gaps = (0..).map(|word| (word, self.buffers[buffer].sets(true).fold(!0, |it, set| it & !set.word(word))));
        gaps.filter(|&(_, gaps)| gaps != 0).map(|(word, gaps)| first_byte(word, gaps)).next().expect("a buffer ends")
    }

    pub(crate) fn add(&mut self, trace: &BlockTrace, sites: &mut Sites) {
        self.visit(
            trace,
            sites,
            |_, _| true,
            |buffer, class, word, bits| _ = buffer.touched[class as usize].insert(word, bits),
        );
    }

    /// Compares a block with those added so far.
    pub(crate) fn note_conflicts(&mut self, trace: &BlockTrace, sites: &mut Sites) {
        let mut is_contested = self.is_contested;
        let has_rivals = |buffer: &BufferFootprint, class: Class| {
            class.rivals().iter().any(|&rival| !buffer.touched[rival as usize].is_untouched())
        };
        self.visit(trace, sites, has_rivals, |buffer, class, word, bits| {
            let rivals = class.rivals().iter().fold(0, |all, &rival| all | buffer.touched[rival as usize].word(word));
            if rivals & bits != 0 {
                buffer.contested.insert(word, rivals & bits);
                is_contested = true;
            }
        });
        self.is_contested = is_contested;
    }

    pub(crate) fn is_contested(&self) -> bool {
        self.is_contested
    }

    /// The contested bytes of a word of the whole address space.
    pub(crate) fn contested(&self, word: u64) -> u64 {
        let (index, offset) = locate(word * WORD_BYTES);
        self.buffers.get(index).map_or(0, |buffer| buffer.contested.word(offset as u64 / WORD_BYTES))
    }

    fn visit(
        &mut self,
        trace: &BlockTrace,
        sites: &mut Sites,
        matters: impl Fn(&BufferFootprint, Class) -> bool,
        mut visit: impl FnMut(&mut BufferFootprint, Class, u64, u64),
    ) {
        for ref access in trace.warps.iter().flat_map(|warp| warp.all_in(Space::Global)) {
            let class = sites.class(access);
            let [first, last] = [access.mask.trailing_zeros(), access.mask.ilog2()]
                .map(|lane| locate(trace.address(access, lane as usize)).0);
            let is_in_one = first == last && matches!(access.shape, Shape::Stride(_));
            if is_in_one && self.buffers.get(first).is_some_and(|buffer| !matters(buffer, class)) {
                continue;
            }
            for_each_word(trace, access, |word, bits| {
                let (index, offset) = locate(word * WORD_BYTES);
                // A module's variables come after the launch's buffers.
                if index >= self.buffers.len() {
                    self.buffers.resize_with(index + 1, BufferFootprint::default);
                }
                visit(&mut self.buffers[index], class, offset as u64 / WORD_BYTES, bits);
            });
        }
    }
}

impl BufferFootprint {
    fn sets(&self, is_write: bool) -> impl Iterator<Item = &ByteSet> {
        let classes: &[Class] = match is_write {
            true => &[Class::Write, Class::VolatileWrite, Class::Atomic],
            false => &[Class::Read, Class::VolatileRead, Class::Poll, Class::Atomic],
        };
        classes.iter().map(|&class| &self.touched[class as usize])
    }
}
