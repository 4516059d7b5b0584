//! The sample of lines that the cache model follows, and every touch of them.
//!
//! Following one line in `n` through caches `n` times smaller gives the same hit rates for a fraction of the work.

use rustc_hash::FxHashMap;
use warptally_core::{Kind, Op, SiteId, Space};

use super::simulate::uses_l1;
use crate::count::SiteRow;
use crate::footprint::touched_sectors;

/// Sampled touches that are worth their time when nothing forces more.
const PLENTY: u64 = 50_000;
/// Sampled touches past which no more blocks are taken in, to bound memory.
const MAX: u64 = 5_000_000;
const RUN: u64 = 16;
/// Far above every buffer.
const LOCAL_LINES: u64 = 1 << 54;
/// A thread has at most 512 KiB of local memory.
const LOCAL_WORD_BITS: u32 = 17;

/// Takes one line from each aligned group of lines, so that contiguous data is sampled with no error.
#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    shift: u32,
    /// The blocks resident together, which all have local memory of their own.
    wave: u64,
}

impl Sampler {
    /// For `lines` touches in all, of which `essential` must fit.
    pub fn new(lines: u64, essential: u64, wave: u64) -> Self {
        let shift_for = |lines: u64, room: u64| lines.div_ceil(room).next_power_of_two().trailing_zeros();
        // Past one line in 64, too little of L1 is left to model it well.
        Self { shift: shift_for(lines, PLENTY).min(6).max(shift_for(essential, MAX).min(12)), wave }
    }

    pub fn every_line() -> Self {
        Self { shift: 0, wave: 1 }
    }

    /// The line of one word of a warp's local memory. The words that a block uses lie side by side, however large its
    /// frame is.
    #[inline]
    pub fn local_line(self, block: u64, warp: usize, warps: usize, word: u64) -> u64 {
        let frame = LOCAL_LINES + ((block % self.wave) << (LOCAL_WORD_BITS + 5));
        frame.wrapping_add(word.wrapping_mul(warps as u64)).wrapping_add(warp as u64)
    }

    /// How many lines a sampled line stands for.
    pub fn weight(self) -> u64 {
        1 << self.shift
    }

    #[inline]
    pub fn takes(self, line: u64) -> bool {
        self.taken_of(line >> self.shift) == line
    }

    /// The first line from this one on that it takes.
    #[inline]
    pub fn next_taken(self, line: u64) -> u64 {
        let taken = self.taken_of(line >> self.shift);
        if taken >= line { taken } else { self.taken_of((line >> self.shift) + 1) }
    }

    #[inline]
    fn taken_of(self, group: u64) -> u64 {
        let scrambled = group.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let chosen = (scrambled ^ scrambled >> 32).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 52;
        group << self.shift | chosen & (self.weight() - 1)
    }
}

/// One request's use of one line.
#[derive(Clone, Copy)]
pub struct Touch {
    pub line: u64,
    pub bytes: u128,
    pub row: SiteRow,
    /// The barriers that came before it.
    pub phase: u32,
    /// When in its block's life it comes.
    pub tick: u32,
    /// How many requests of the same burst came before it.
    pub in_burst: u8,
    /// How many loads and atomics its warp has waited for since the last barrier or its start, up to 255.
    pub loads: u8,
    pub warp: u8,
    /// How many lines its request touches.
    pub spread: u8,
}

impl Touch {
    /// Stands for a fence that empties the SM's L1. Such touches end their block's, and every sampler takes them.
    pub const INVALIDATION: u64 = u64::MAX;

    pub fn invalidation(phase: u32, tick: u32) -> Self {
        let row = SiteRow { site: SiteId(0), op: Op::plain(Space::Global, Kind::Load, 1), buffer: None };
        Self { line: Self::INVALIDATION, bytes: 0, row, phase, tick, in_burst: 0, loads: 0, warp: 0, spread: 0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct BlockSample {
    pub touches: u32,
    pub ticks: u32,
    /// The most ticks between two barriers.
    pub longest_phase: u32,
}

/// A [`Touch`] with its line, bytes and row given by their numbers in the [`Sample`].
#[derive(Clone, Copy)]
pub struct Event {
    pub line: u32,
    pub bytes: u32,
    pub row: u32,
    pub block: u32,
    pub tick: u32,
    pub sectors: u8,
    pub in_burst: u8,
    pub loads: u8,
    pub warp: u8,
    pub spread: u8,
}

/// Gives values numbers in the order in which they are first seen.
pub struct Numbered<T> {
    pub values: Vec<T>,
    numbers: FxHashMap<T, u32>,
    latest: u32,
}

impl<T: Copy + Eq + std::hash::Hash> Numbered<T> {
    fn new() -> Self {
        Self { values: Vec::new(), numbers: FxHashMap::default(), latest: 0 }
    }

    #[inline]
    fn number(&mut self, value: T) -> u32 {
        if self.values.get(self.latest as usize) != Some(&value) {
            self.latest = *self.numbers.entry(value).or_insert_with(|| {
                self.values.push(value);
                self.values.len() as u32 - 1
            });
        }
        self.latest
    }

    pub fn find(&self, value: &T) -> Option<usize> {
        self.numbers.get(value).map(|&number| number as usize)
    }
}

/// [`Numbered`] for lines. They come in runs, so a table for each run is quicker than a hash for each line.
#[derive(Default)]
pub struct NumberedLines {
    pub values: Vec<u64>,
    /// Each number plus one, or 0.
    runs: Vec<[u32; RUN as usize]>,
    run_numbers: FxHashMap<u64, u32>,
}

impl NumberedLines {
    #[inline]
    fn number(&mut self, line: u64) -> u32 {
        let run = *self.run_numbers.entry(line / RUN).or_insert_with(|| {
            self.runs.push([0; _]);
            self.runs.len() as u32 - 1
        });
        let number = &mut self.runs[run as usize][(line % RUN) as usize];
        if *number == 0 {
            self.values.push(line);
            *number = self.values.len() as u32;
        }
        *number - 1
    }

    pub fn find(&self, line: u64) -> Option<usize> {
        (self.runs[*self.run_numbers.get(&(line / RUN))? as usize][(line % RUN) as usize] as usize).checked_sub(1)
    }
}

/// The sampled touches of a launch's first blocks.
pub struct Sample {
    pub sampler: Sampler,
    pub blocks: Vec<BlockSample>,
    pub events: Vec<Event>,
    /// The block and the tick of each fence that empties an L1.
    pub invalidations: Vec<[u32; 2]>,
    /// Each sampled line, by the number of its group.
    pub lines: NumberedLines,
    pub rows: Numbered<SiteRow>,
    pub bytes: Numbered<u128>,
    /// By line, until a sector is shared: the sectors that loads through L1 ask for, and those of any touch.
    asked: Option<Vec<[u8; 2]>>,
}

impl Sample {
    pub fn new(sampler: Sampler) -> Self {
        Self {
            sampler,
            blocks: Vec::new(),
            events: Vec::new(),
            invalidations: Vec::new(),
            lines: NumberedLines::default(),
            rows: Numbered::new(),
            bytes: Numbered::new(),
            asked: Some(Vec::new()),
        }
    }

    /// Whether any load through L1 asks for a sector that another touch has too.
    pub fn may_hit_l1(&self) -> bool {
        self.asked.is_none()
    }

    /// For each row, whether it loads from global memory.
    pub fn global_loads(&self) -> Vec<bool> {
        self.rows.values.iter().map(|row| row.loads() && row.op.space == Space::Global).collect()
    }

    fn note_sectors(&mut self, line: u32, sectors: u8, row: &SiteRow) {
        let Some(asked) = &mut self.asked else { return };
        asked.resize(self.lines.values.len(), [0; 2]);
        let ([loaded, touched], loads) = (&mut asked[line as usize], if uses_l1(row) { sectors } else { 0 });
        let is_shared = loads & *touched | sectors & *loaded != 0;
        (*loaded, *touched) = (*loaded | loads, *touched | sectors);
        if is_shared {
            self.asked = None;
        }
    }

    pub fn is_full(&self) -> bool {
        (self.events.len() + self.invalidations.len() + self.blocks.len()) as u64 >= MAX
    }

    /// Takes in the next blocks.
    pub fn extend(&mut self, blocks: &[BlockSample], touches: &[Touch]) {
        let mut touches = touches.iter();
        for &summary in blocks {
            let block = self.blocks.len() as u32;
            let first = self.events.len();
            for &Touch { line, bytes, row, tick, in_burst, loads, warp, spread, .. } in
                touches.by_ref().take(summary.touches as usize)
            {
                if line == Touch::INVALIDATION {
                    self.invalidations.push([block, tick]);
                    continue;
                }
                let (line, sectors) = (self.lines.number(line >> self.sampler.shift), touched_sectors(bytes));
                self.note_sectors(line, sectors, &row);
                self.events.push(Event {
                    line,
                    bytes: if row.writes() { self.bytes.number(bytes) } else { 0 },
                    row: self.rows.number(row),
                    sectors,
                    block,
                    tick,
                    in_burst,
                    loads,
                    warp,
                    spread,
                });
            }
            self.blocks.push(BlockSample { touches: (self.events.len() - first) as u32, ..summary });
        }
    }
}
