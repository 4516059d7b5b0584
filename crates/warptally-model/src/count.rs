//! Reads a block's trace once: counts its requests, marks its bytes, and picks out what the cache model samples.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use warptally_core::{
    Access, BlockTrace, Executor, FetchHint, Flops, Kind, LINE_BYTES, Link, Op, OtherHalf, Repeat, Shape, SiteId,
    Space, SyncKind, WARP_SIZE, WarpTrace, buffer_address, lanes, locate,
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::burst::Burst;
use crate::cache::{BlockSample, Sampler, Touch};
use crate::footprint::{Footprints, Side};
use crate::host::with_wide_instructions;
use crate::marker::Marker;
use crate::request::{Cost, Count, Other, Sorted};

/// The table of patterns starts small, and grows for kernels that have thousands of sites.
const PATTERN_BITS: (u32, u32) = (8, 14);
/// The bits of an address that say which buffer is nearest.
const REGION_MASK: u64 = (buffer_address(0) / 2).wrapping_neg();
const PAGE_BYTES: u64 = 2 << 20;
/// Where the executor cannot tell, a warp issues this many loads, or stores, before it waits.
const BURST: u8 = 4;

/// Skipped instructions still count for something, as an executor that follows the plan may have to run them.
const SKIPPED_PER_EFFORT: u64 = 16;

/// What the model keeps figures for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteRow {
    pub site: SiteId,
    pub op: Op,
    /// One of the launch's buffers.
    pub buffer: Option<u32>,
}

impl SiteRow {
    pub fn reads(&self) -> bool {
        self.op.kind != Kind::Store
    }

    /// Whether its warp waits for data.
    pub fn loads(&self) -> bool {
        self.op.kind == Kind::Load && !self.op.is_prefetch()
    }

    pub fn writes(&self) -> bool {
        self.op.kind != Kind::Load
    }

    pub fn is_of(&self, buffer: usize, side: Side) -> bool {
        self.buffer == Some(buffer as u32) && !self.op.is_prefetch() && side.has(self.op.kind)
    }
}

/// The request of a row that was furthest from ideal.
#[derive(Clone, Debug)]
pub struct Worst {
    pub excess: u64,
    /// Block, warp and position in the warp.
    pub at: (u64, u32, u32),
    pub offsets: [Option<u64>; WARP_SIZE],
}

impl Worst {
    pub fn keep_worse(kept: &mut Option<Box<Worst>>, other: &Option<Box<Worst>>) {
        if other.as_ref().is_some_and(|other| Self::is_beaten(kept, other.excess, other.at)) {
            kept.clone_from(other);
        }
    }

    fn is_beaten(kept: &Option<Box<Worst>>, excess: u64, at: (u64, u32, u32)) -> bool {
        kept.as_ref().is_none_or(|kept| (excess, kept.at) > (kept.excess, at))
    }
}

#[derive(Clone, Debug, Default)]
pub struct RowTally {
    pub cost: Cost,
    pub worst: Option<Box<Worst>>,
    /// The sectors that came too late in a long block for the cache model to see them.
    pub unordered: u64,
}

/// The counts of some blocks. Adding is associative and commutative, so threads can divide blocks as they like.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub rows: BTreeMap<SiteRow, RowTally>,
    pub flops: Flops,
    /// As [`BlockTrace::unread_sectors`].
    pub unread_sectors: u64,
    pub work: u64,
    /// The part of it that the executor skipped.
    pub skipped: u64,
    /// Lines touched by the ordered requests, one by one.
    pub lines: u64,
}

impl Tally {
    pub fn add(&mut self, other: &Tally) {
        for (row, tally) in &other.rows {
            let sum = self.rows.entry(*row).or_default();
            sum.cost.add(&tally.cost, 1);
            sum.unordered += tally.unordered;
            Worst::keep_worse(&mut sum.worst, &tally.worst);
        }
        self.flops.add(other.flops);
        self.unread_sectors += other.unread_sectors;
        self.work += other.work;
        self.skipped += other.skipped;
        self.lines += other.lines;
    }

    /// What running and counting the blocks took, in the unit of [`crate::Options::work_limit`].
    pub fn effort(&self) -> u64 {
        self.work - self.skipped + self.skipped / SKIPPED_PER_EFFORT + self.lines
    }

    /// The sum of a count over the rows that read, or write, a buffer.
    pub fn of_buffer(&self, buffer: usize, side: Side, count: Count) -> f64 {
        let rows = self.rows.iter().filter(|(row, _)| row.is_of(buffer, side));
        rows.map(|(_, tally)| tally.cost[count] as f64).sum()
    }

    /// The sectors of a row that the cache model can see.
    pub fn ordered(&self, row: &SiteRow) -> u64 {
        self.rows.get(row).map_or(0, |tally| tally.cost[Count::Units] - tally.unordered)
    }

    pub fn is_partly_ordered(&self) -> bool {
        self.rows.values().any(|tally| tally.unordered > 0)
    }

    pub fn cost(&self, row: &SiteRow) -> Cost {
        self.rows.get(row).map(|tally| tally.cost).unwrap_or_default()
    }
}

/// Requests that differ only by a whole number of lines cost the same, so each such pattern is worked out once.
#[derive(Clone, Default)]
struct Pattern {
    /// All zeros matches nothing, as a request has an active lane.
    key: [u64; 3],
    /// A request's base must agree with the first one's in these bits: those of its buffer, and of its place in a [`cycle`].
    base: u64,
    fixed_bits: u64,
    times: u64,
    /// A pattern that data gave seldom comes again, so it is no reason for a larger table.
    is_regular: bool,
    /// Whether its bytes belong to the footprint.
    is_needed: bool,
    /// The most requests that a burst can have once it has joined; 1 if it starts its own.
    max_burst: u8,
    /// One for each buffer that its lanes lie in: an index into [`BlockCounter::rows`], and what that row is charged.
    parts: Vec<(usize, Cost)>,
    /// Counted from the line of the request's base, with the bytes touched.
    lines: Vec<(u64, u128)>,
}

/// What a [`BlockCounter`] does besides counting.
#[derive(Clone, Copy)]
pub struct CountOptions<'a> {
    pub executor: &'a dyn Executor,
    pub buffers: usize,
    pub footprints: Option<&'a Footprints>,
    pub sampler: Option<Sampler>,
    /// Whether local memory is taken to exist in the machine code.
    pub local: bool,
}

/// One thread's counting state. It must be given blocks in rising order. Footprints are complete once it is dropped.
pub struct BlockCounter<'a> {
    options: CountOptions<'a>,
    marker: Option<Marker<'a>>,
    patterns: Vec<Pattern>,
    /// How many useful patterns have been pushed out of the table at its present size.
    clashes: usize,
    /// The patterns that are in use.
    live: Vec<usize>,
    rows: Vec<(SiteRow, RowTally)>,
    row_numbers: FxHashMap<SiteRow, usize>,
    offset_hashes: Vec<u64>,
    /// By link.
    half_hashes: Vec<u64>,
    totals: Tally,
}

impl<'a> BlockCounter<'a> {
    pub fn new(options: CountOptions<'a>) -> Self {
        Self {
            options,
            marker: options.footprints.map(Marker::new),
            patterns: vec![Pattern::default(); 1 << PATTERN_BITS.0],
            clashes: 0,
            live: Vec::new(),
            rows: Vec::new(),
            row_numbers: FxHashMap::default(),
            offset_hashes: Vec::new(),
            half_hashes: Vec::new(),
            totals: Tally::default(),
        }
    }

    /// Appends the block's sampled touches to `touches`.
    pub fn count(&mut self, block: u64, trace: &BlockTrace, touches: &mut Vec<Touch>) -> BlockSample {
        with_wide_instructions(
            #[inline(always)]
            || self.count_block(block, trace, touches),
        )
    }

    #[inline(always)]
    fn count_block(&mut self, block: u64, trace: &BlockTrace, touches: &mut Vec<Touch>) -> BlockSample {
        self.totals.work += trace.work.max(1);
        self.totals.skipped += trace.skipped;
        self.totals.unread_sectors += trace.unread_sectors;
        self.totals.flops.add(trace.flops);
        self.offset_hashes.clear();
        self.offset_hashes.extend(trace.offsets.iter().map(|offsets| xxh3_64(bytemuck::cast_slice(offsets))));
        self.half_hashes.clear();
        self.half_hashes.push(0);
        let hash = |half: &OtherHalf| xxh3_64_with_seed(bytemuck::cast_slice(&half.addresses), half.mask.into());
        self.half_hashes.extend(trace.other_halves.all.iter().map(hash));

        if self.clashes > self.patterns.len() / 4 && self.patterns.len() < 1 << PATTERN_BITS.1 {
            self.retire_all();
            self.patterns.resize(4 * self.patterns.len(), Pattern::default());
            self.clashes = 0;
        }

        let first_touch = touches.len();
        // Barriers cut a block into phases, each as long as its slowest warp.
        let mut phase_ticks: Vec<u32> = Vec::new();
        let mut invalidations = Vec::new();
        for (warp, stream) in trace.warps.iter().enumerate() {
            if self.options.sampler.is_some() {
                invalidations.extend(invalidations_of(stream));
            }
            let barriers = stream.syncs.iter().filter(|sync| sync.kind == SyncKind::Block);
            let mut start = 0;
            for (phase, end) in barriers.map(|sync| sync.before as usize).chain([stream.accesses.len()]).enumerate() {
                let ticks = self.count_phase(trace, (block, warp, phase), start..end, touches);
                phase_ticks.resize(phase_ticks.len().max(phase + 1), 0);
                phase_ticks[phase] = phase_ticks[phase].max(ticks);
                start = end;
            }
            let neighbour = warp.checked_sub(1).map_or(&[][..], |before| &trace.warps[before].repeats);
            for (index, repeat) in stream.repeats.iter().enumerate() {
                self.count_repeat(trace, repeat, (block, warp as u32, (start + index) as u32));
                if repeat.first.op.space == Space::Global && neighbour.get(index) != Some(repeat) {
                    self.mark_repeat(trace, repeat, (block, warp as u32, (start + index) as u32));
                }
            }
        }
        invalidations.sort_unstable();
        invalidations.dedup();
        touches.extend(invalidations.into_iter().map(|(phase, tick)| Touch::invalidation(phase, tick)));
        let (mut ticks, longest_phase) = (0, phase_ticks.iter().copied().max().unwrap_or(0));
        for start in &mut phase_ticks {
            ticks += std::mem::replace(start, ticks);
        }
        for touch in &mut touches[first_touch..] {
            touch.tick += phase_ticks[touch.phase as usize];
        }
        BlockSample { touches: (touches.len() - first_touch) as u32, ticks, longest_phase }
    }

    /// Accesses that lie a whole number of cycles apart cost the same.
    fn count_repeat(&mut self, trace: &BlockTrace, repeat: &Repeat, at: (u64, u32, u32)) {
        let bytes = cycle(&repeat.first);
        let cycle = bytes >> repeat.stride.trailing_zeros().min(bytes.ilog2());
        for index in 0..cycle.min(repeat.length) {
            let times = (repeat.length - index).div_ceil(cycle) * repeat.times;
            let slot = self.pattern(trace, &repeat.nth(index), at, times);
            let pattern = &self.patterns[slot];
            for (row, cost) in pattern.parts.iter().filter(|_| !pattern.lines.is_empty()) {
                self.rows[*row].1.unordered += cost[Count::Units] * times;
            }
        }
    }

    fn mark_repeat(&mut self, trace: &BlockTrace, repeat: &Repeat, at: (u64, u32, u32)) {
        if self.marker.is_none() || repeat.first.op.is_prefetch() {
            return;
        }
        for access in repeat.accesses() {
            let slot = self.pattern(trace, &access, at, 0);
            let Some(marker) = &mut self.marker else { return };
            for &(distance, bytes) in &self.patterns[slot].lines {
                marker.mark(access.op.kind, (access.base / LINE_BYTES).wrapping_add(distance), bytes);
            }
        }
    }

    /// Returns the phase's length in ticks: one for each request that goes to the caches.
    #[inline(always)]
    fn count_phase(
        &mut self,
        trace: &BlockTrace,
        (block, warp, phase): (u64, usize, usize),
        positions: std::ops::Range<usize>,
        touches: &mut Vec<Touch>,
    ) -> u32 {
        let (mut tick, mut burst, mut loads) = (0, Burst::default(), 0_u8);
        let sampler = self.options.sampler;
        for (position, access) in positions.clone().zip(&trace.warps[warp].accesses[positions]) {
            let slot = self.pattern(trace, access, (block, warp as u32, position as u32), 1);
            let pattern = &self.patterns[slot];
            if pattern.lines.is_empty() {
                continue;
            }
            let is_awaited = matches!(access.op.kind, Kind::Load | Kind::Atomic) && !access.op.is_prefetch();
            loads = loads.saturating_add(is_awaited.into());
            self.totals.lines += pattern.lines.len() as u64;
            let (mut first_line, mut spacing) = (access.base / LINE_BYTES, 1);
            let in_burst = burst.join(
                access.op.kind,
                pattern.max_burst,
                first_line.wrapping_add(pattern.lines[0].0),
                pattern.lines.len(),
            );
            let line_at = |first: u64, distance: u64| first.wrapping_add(distance) & (u64::MAX / LINE_BYTES);
            if let Some(marker) = self.marker.as_mut().filter(|_| pattern.is_needed) {
                for &(distance, bytes) in &pattern.lines {
                    marker.mark(access.op.kind, line_at(first_line, distance), bytes);
                }
            }
            if let Some(sampler) = sampler {
                if access.op.space == Space::Local {
                    let (word, warps) = (first_line * (LINE_BYTES / 4), trace.warps.len());
                    (first_line, spacing) = (sampler.local_line(block, warp, warps, word), warps as u64);
                }
                for &(distance, bytes) in &pattern.lines {
                    let line = line_at(first_line, distance.wrapping_mul(spacing));
                    if sampler.takes(line) {
                        let (phase, warp, spread) = (phase as u32, warp as u8, pattern.lines.len() as u8);
                        let row = self.row_of_line(pattern, access, line);
                        touches.push(Touch { line, bytes, row, phase, tick, in_burst, loads, warp, spread });
                    }
                }
            }
            tick += 1;
        }
        tick
    }

    fn row_of_line(&self, pattern: &Pattern, access: &Access, line: u64) -> SiteRow {
        match pattern.parts[..] {
            [(row, _)] => self.rows[row].0,
            _ => self.row(access, locate(line * LINE_BYTES).0),
        }
    }

    /// `region` is the buffer or the module's variable that the lanes lie in.
    fn row(&self, &Access { site, op, .. }: &Access, region: usize) -> SiteRow {
        SiteRow {
            site,
            op,
            buffer: (op.space == Space::Global && region < self.options.buffers).then_some(region as u32),
        }
    }

    /// A number that is the same for equal shapes with equal other halves.
    #[inline]
    fn shape(&self, access: &Access) -> u64 {
        let other = self.half_hashes.get(usize::from(access.link.0)).map_or(1 << 63, |hash| hash.rotate_left(1));
        other
            ^ match access.shape {
                Shape::Stride(stride) => stride as u64,
                Shape::Offsets(index) => self.offset_hashes[index as usize],
            }
    }

    /// Counts the request so many `times`, and says where its pattern is.
    #[inline(always)]
    fn pattern(&mut self, trace: &BlockTrace, access: &Access, at: (u64, u32, u32), times: u64) -> usize {
        let key = [self.shape(access), u64::from(access.mask) << 32 | u64::from(access.site.0), access.op.key()];
        // The few patterns whose cycle is a page share a slot, which is quicker than finding the cycle here.
        let place = REGION_MASK
            | if access.op.hints.fetch == FetchHint::TwoLines { 2 * LINE_BYTES - 1 } else { LINE_BYTES - 1 };
        let folded = key[0] ^ key[1].rotate_left(20) ^ key[2].rotate_left(5) ^ (access.base & place).rotate_left(12);
        let slot =
            (folded.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - PATTERN_BITS.1)) as usize & (self.patterns.len() - 1);
        let known = &self.patterns[slot];
        let differences = (known.key[0] ^ key[0]) | (known.key[1] ^ key[1]) | (known.key[2] ^ key[2]);
        if differences | (known.base ^ access.base) & known.fixed_bits != 0 {
            self.vacate(slot);
            let pattern = &mut self.patterns[slot];
            (pattern.key, pattern.base, pattern.fixed_bits) = (key, access.base, REGION_MASK | (cycle(access) - 1));
            self.learn(slot, trace, access, at);
        }
        self.patterns[slot].times += times;
        if let parts @ [_, _, ..] = &self.patterns[slot].parts[..] {
            // The buffers take turns to count the request, so that each row's sectors per request stay near those of a
            // whole request. Turns are the same in every block, and do not fall into step with a loop.
            let turn = (at.1 + at.2.count_ones()) as usize % parts.len();
            self.rows[parts[turn].0].1.cost.add(&Cost::REQUEST, times);
        }
        slot
    }

    #[inline(never)]
    fn vacate(&mut self, slot: usize) {
        let Pattern { key, times, is_regular, .. } = self.patterns[slot];
        if key[1] == 0 {
            return self.live.push(slot);
        }
        self.clashes += usize::from(is_regular || times > 2);
        self.retire(slot);
    }

    #[inline(never)]
    fn learn(&mut self, slot: usize, trace: &BlockTrace, access: &Access, at: (u64, u32, u32)) {
        with_wide_instructions(
            #[inline(always)]
            || self.work_out(slot, trace, access, at),
        );
    }

    #[inline(always)]
    fn work_out(&mut self, slot: usize, trace: &BlockTrace, access: &Access, at: (u64, u32, u32)) {
        let Access { op, mask, base, .. } = *access;
        let mut addresses = [0; WARP_SIZE];
        for (lane, address) in addresses.iter_mut().enumerate() {
            *address = trace.address(access, lane);
        }
        let sorted = Sorted::active(mask, &addresses);
        let other = match access.link {
            Link::NONE => Other::None,
            link => trace.other_halves.get(link).map_or(Other::Unknown, Other::Known),
        };
        let mut whole = Cost::of(op, mask, &addresses, &sorted, other);
        self.patterns[slot].parts.clear();
        let region_of = |lane: usize| locate(addresses[lane]).0;
        let is_split = op.space == Space::Global && locate(sorted[0]).0 != locate(sorted[sorted.len() - 1]).0;
        let mut left = mask;
        while left != 0 {
            let region = region_of(left.trailing_zeros() as usize);
            let within = lanes(left).filter(|&lane| region_of(lane) == region);
            let part = if is_split { within.fold(0, |part, lane| part | 1 << lane) } else { mask };
            left &= !part;
            let cost = if is_split { whole.take_part(op, part, &addresses, left == 0) } else { whole };
            let row = self.row(access, region);
            let number = *self.row_numbers.entry(row).or_insert(self.rows.len());
            if number == self.rows.len() {
                self.rows.push((row, RowTally::default()));
            }
            self.patterns[slot].parts.push((number, cost));

            let (worst, excess) = (&mut self.rows[number].1.worst, cost.excess());
            if Worst::is_beaten(worst, excess, at) {
                let origin = if op.space == Space::Global { buffer_address(region) } else { 0 };
                let offset = |lane: usize| (part >> lane & 1 == 1).then(|| addresses[lane].wrapping_sub(origin));
                *worst = Some(Box::new(Worst { excess, at, offsets: std::array::from_fn(offset) }));
            }
        }

        let pattern = &mut self.patterns[slot];
        pattern.is_regular = mask == u32::MAX && matches!(access.shape, Shape::Stride(_));
        pattern.is_needed = op.space == Space::Global && !op.is_prefetch();
        pattern.max_burst =
            self.options.executor.is_prompt(access.site).map_or(BURST, |is| if is { u8::MAX } else { 1 });
        pattern.lines.clear();
        match op.space {
            Space::Global => sorted.add_lines(op.width, base / LINE_BYTES, &mut pattern.lines),
            Space::Local if self.options.local => local_lines(access, &addresses, &mut pattern.lines),
            Space::Local | Space::Shared | Space::Cluster => {}
        }
        if op.hints.fetch == FetchHint::TwoLines && !is_split {
            add_second_lines(base / LINE_BYTES, &mut pattern.lines);
        }
    }

    fn retire(&mut self, slot: usize) {
        let pattern = &mut self.patterns[slot];
        pattern.parts.iter().for_each(|(row, cost)| self.rows[*row].1.cost.add(cost, pattern.times));
        (pattern.key, pattern.times) = ([0; 3], 0);
    }

    fn retire_all(&mut self) {
        while let Some(slot) = self.live.pop() {
            self.retire(slot);
        }
    }

    /// The counts since this was last called.
    pub fn take(&mut self) -> Tally {
        self.retire_all();
        self.row_numbers.clear();
        Tally { rows: self.rows.drain(..).collect(), ..std::mem::take(&mut self.totals) }
    }
}

/// What a scattered atomic costs depends on where in a page its lines lie.
#[inline]
fn cycle(access: &Access) -> u64 {
    match (access.shape, access.op.space, access.op.kind) {
        (Shape::Offsets(_), Space::Global, Kind::Atomic | Kind::Reduction) => PAGE_BYTES,
        _ if access.op.hints.fetch == FetchHint::TwoLines => 2 * LINE_BYTES,
        _ => LINE_BYTES,
    }
}

/// A request for the first sector of an aligned pair of lines fetches the second line too, with none of its bytes asked for.
fn add_second_lines(base: u64, lines: &mut Vec<(u64, u128)>) {
    for index in 0..lines.len() {
        let (distance, bytes) = lines[index];
        let (starts_pair, second) = (base.wrapping_add(distance).is_multiple_of(2), distance.wrapping_add(1));
        if starts_pair && bytes as u32 != 0 && lines.get(index + 1).is_none_or(|next| next.0 != second) {
            lines.push((second, 0));
        }
    }
}

/// The phase of each fence of a warp that empties L1, and its tick in that phase.
fn invalidations_of(warp: &WarpTrace) -> impl Iterator<Item = (u32, u32)> {
    let has_any = warp.syncs.iter().any(|sync| sync.kind == SyncKind::InvalidateL1);
    let (mut phase, mut tick, mut done) = (0, 0, 0);
    warp.syncs.iter().take_while(move |_| has_any).filter_map(move |sync| {
        let since = &warp.accesses[std::mem::replace(&mut done, sync.before as usize)..sync.before as usize];
        tick += since.iter().filter(|access| access.op.space.is_cached()).count() as u32;
        if sync.kind == SyncKind::Block {
            (phase, tick) = (phase + 1, 0);
        }
        (sync.kind == SyncKind::InvalidateL1).then_some((phase, tick))
    })
}

/// In local memory a line is one word of every lane of a warp.
fn local_lines(access: &Access, addresses: &[u64; WARP_SIZE], lines: &mut Vec<(u64, u128)>) {
    let width = u64::from(access.op.width);
    if access.shape == Shape::Stride(0) && access.mask == u32::MAX && width >= 4 {
        return lines.extend((0..width / 4).map(|word| (access.base % LINE_BYTES / 4 + word, u128::MAX)));
    }
    for lane in lanes(access.mask) {
        let offset = addresses[lane].wrapping_sub(access.base / LINE_BYTES * LINE_BYTES) as i64;
        let bytes = ((1_u128 << width.min(4)) - 1) << (4 * lane + (offset & 3) as usize);
        for word in (0..width.div_ceil(4)).map(|word| word.wrapping_add_signed(offset >> 2)) {
            match lines.iter_mut().find(|(line, _)| *line == word) {
                Some((_, known)) => *known |= bytes,
                None => lines.push((word, bytes)),
            }
        }
    }
}
