//! L2: hashed sets of sectored lines, the least recently used one replaced, writes held back.
//!
//! A line has its home in one partition, which alone talks to DRAM. An SM of the other partition reaches it through a
//! copy on its own side. A set holds only so many dirty lines, and fewer still with partly written sectors. A clean line
//! marked `evict_first` is replaced before any other, and a few marked `evict_last` after all others. A dirty line that is
//! the oldest is passed over, and written back when DRAM has time.

use warptally_core::{FetchHint, Hints, L2Hint, LINE_BYTES};

use super::backlog::Backlog;
use super::counts::{Counts, Sectors};
use super::l2_set::{Limits, Set, WAYS, Way};
use super::scenario::Scenario;
use crate::Profile;
use crate::footprint::{fetched_with, whole_sectors};
use crate::hash::deal;

/// What is known of a line, whether or not L2 holds it.
#[derive(Clone, Copy, Default)]
pub struct Line {
    /// The written bytes of its partly written sectors.
    bytes: u128,
    home: u32,
    /// The ways that it last had at home, and in the other partition.
    ways: [u8; 2],
    /// The row that wrote it last.
    writer: u32,
    /// The sectors that were fetched before anything asked for them, and the row that did so.
    unasked: u8,
    fetcher: u32,
    /// The sectors that this launch has read and has written.
    read: u8,
    written: u8,
    /// For the sampling error.
    pub refetched: u32,
    pub rewritten: u32,
}

/// Who asks L2 for something.
#[derive(Clone, Copy)]
pub struct Client {
    row: u32,
    partition: u32,
    hint: L2Hint,
    fetch: FetchHint,
}

impl Client {
    #[inline]
    pub fn new(row: u32, sm: u32, hints: Hints) -> Self {
        Self { row, partition: sm % 2, hint: hints.l2, fetch: hints.fetch }
    }
}

/// A line that L2 holds, at its home or as a copy.
#[derive(Clone, Copy)]
pub struct Resident {
    pub line: u32,
    pub valid: u8,
    pub dirty: u8,
    pub is_copy: bool,
    pub hint: L2Hint,
}

pub struct L2 {
    /// Sets `2n` and `2n + 1` mirror each other if there are two partitions.
    sets: Vec<Set>,
    partitions: u32,
    fetch_bytes: u32,
    copies_partial_stores: bool,
    backlog: Backlog,
    pub lines: Vec<Line>,
    /// By row.
    pub counts: Vec<Counts>,
}

impl L2 {
    /// An L2 for one line in `weight`.
    pub fn new(profile: &Profile, scenario: &Scenario, weight: u64, rows: usize) -> Self {
        let lines = |bytes: u64, share: f64| bytes as f64 * share / (LINE_BYTES * weight) as f64;
        let partitions = scenario.partitions;
        let sets = lines(profile.l2_useful_bytes, scenario.l2_share) / WAYS as f64 / f64::from(partitions);
        let sets = (sets.round() as usize).max(1) * partitions as usize;
        let dirty_lines = lines(profile.l2_dirty_bytes, scenario.dirty_share) / sets as f64;
        let limits = |set: usize| Limits {
            dirty_lines: share_of(set, dirty_lines),
            partial_lines: share_of(set, scenario.partial_lines),
            in_flight: share_of(set / 2, scenario.in_flight),
        };
        Self {
            sets: (0..sets).map(limits).map(Set::new).collect(),
            partitions,
            fetch_bytes: scenario.fetch_bytes,
            copies_partial_stores: scenario.copies_partial_stores,
            backlog: Backlog::new(scenario.dram_pressure),
            lines: Vec::new(),
            counts: vec![Counts::default(); rows],
        }
    }

    pub fn capacity(&self) -> usize {
        self.sets.len() * WAYS
    }

    /// Gives the next number to the line at `address`. Contiguous lines spread evenly over the sets.
    pub fn add_line(&mut self, address: u64) {
        self.lines.push(Line { home: deal(address, self.sets.len() as u64, 2) as u32, ..Line::default() });
    }

    /// A load or atomic that asks L2 for `missed` of its `sectors`. Atomics are done at the line's home.
    #[inline(always)]
    pub fn read(&mut self, client: Client, line: u32, sectors: u8, missed: u8, at_home: bool) {
        let fetched = if missed == 0 { 0 } else { self.fetch(client, line, missed, at_home) };
        // An atomic from the line's own partition fetches no more than it needs.
        let is_frugal = at_home && !self.is_far(client, self.lines[line as usize].home as usize);
        let state = &mut self.lines[line as usize];
        let first = fetched_with(sectors, self.fetch_bytes) & !state.read;
        if first | fetched == 0 {
            return;
        }
        if first != 0 {
            self.backlog.note_first_read(fetched != 0);
        }
        let early = first & state.unasked & !fetched;
        self.counts[state.fetcher as usize][Sectors::Unasked] -= f64::from(early.count_ones());
        let counts = &mut self.counts[client.row as usize];
        counts.add(Sectors::NewLines, u8::from(state.read | state.written | state.unasked == 0));
        counts.add(Sectors::FirstRead, first);
        counts.add(Sectors::FirstFetched, fetched & first | early);
        let again = fetched & state.read & if is_frugal { sectors } else { 0xF };
        counts.add(Sectors::Refetched, again);
        state.refetched += again.count_ones();
        state.read |= first;
        let unasked = fetched & !state.read;
        counts.add(Sectors::Unasked, unasked);
        state.unasked = (state.unasked | unasked) & !first;
        state.fetcher = if unasked != 0 { client.row } else { state.fetcher };
    }

    /// Returns the sectors that had to come from DRAM.
    #[inline(always)]
    fn fetch(&mut self, client: Client, line: u32, sectors: u8, at_home: bool) -> u8 {
        let home = self.lines[line as usize].home as usize;
        let piece = if client.fetch == FetchHint::Piece { fetched_with(sectors, self.fetch_bytes) } else { 0xF };
        if !at_home && self.is_far(client, home) {
            let copy = self.touch_copy(home, line, client.hint);
            if sectors & !copy.valid == 0 {
                return 0;
            }
            copy.valid |= piece;
        }
        let index = self.touch(home, line, false, client.hint);
        if let Some(way) = self.sets[home].full_of_dirty() {
            self.clean(home, way);
        }
        let way = &mut self.sets[home].ways[index];
        // A hint to fetch more is followed even after a hit.
        let is_served = sectors & !way.valid == 0 && client.fetch == FetchHint::Piece;
        let fetched = if is_served { 0 } else { piece & !way.valid };
        let completed = way.partial() & fetched;
        way.valid |= fetched;
        if completed != 0 {
            self.sets[home].note(index);
            self.spare_fill(line, completed);
        }
        fetched
    }

    /// A store, or the second half of an atomic. Host memory is written through.
    #[inline(always)]
    pub fn write(&mut self, client: Client, line: u32, (sectors, bytes): (u8, u128), at_home: bool, through: bool) {
        let (home, whole) = (self.lines[line as usize].home as usize, whole_sectors(bytes));
        if !at_home && self.is_far(client, home) && (whole != 0 || self.copies_partial_stores) {
            self.touch_copy(home, line, client.hint).valid |= whole;
        } else if self.partitions == 2 {
            let copy = &mut self.sets[home ^ 1].ways[usize::from(self.lines[line as usize].ways[1]) % WAYS];
            copy.valid &= if copy.line == line { !sectors } else { 0xF };
        }

        let index = self.touch(home, line, false, client.hint);
        let way = &mut self.sets[home].ways[index];
        let before = *way;
        let (state, counts) = (&mut self.lines[line as usize], &mut self.counts[client.row as usize]);
        counts.add(Sectors::NewLines, u8::from(state.read | state.written | state.unasked == 0));
        state.bytes = if before.partial() == 0 { bytes } else { state.bytes | bytes };
        way.valid |= if before.partial() == 0 { whole } else { whole_sectors(state.bytes) };
        let again = sectors & state.written & !before.dirty;
        counts.add(Sectors::FirstWritten, sectors & !state.written);
        state.written |= sectors;
        if through {
            return self.sets[home].note(index);
        }
        counts.add(Sectors::Rewritten, again);
        state.rewritten += again.count_ones();
        (way.dirty, way.earlier) = (way.dirty | sectors, way.earlier & !sectors);
        let partial = way.partial();
        counts.add(Sectors::Filled, partial & !before.partial());
        if before.partial() == 0 {
            state.writer = client.row;
        }
        self.spare_fill(line, before.partial() & !partial);
        self.sets[home].note(index);

        if before.partial() == 0
            && partial != 0
            && let Some(way) = self.sets[home].excess_partial()
        {
            self.clean(home, way);
        }
        if before.dirty == 0
            && let Some(way) = self.sets[home].excess_dirty()
        {
            self.clean(home, way);
        }
    }

    /// A prefetch of some sectors. From the line's own partition it fetches the whole line.
    pub fn prefetch(&mut self, client: Client, line: u32, sectors: u8) {
        let is_far = self.is_far(client, self.lines[line as usize].home as usize);
        self.read(client, line, 0, if is_far { sectors } else { 0xF }, true);
    }

    fn is_far(&self, client: Client, home: usize) -> bool {
        self.partitions == 2 && home as u32 % 2 != client.partition
    }

    /// Takes back the fills that were counted for sectors which are now whole.
    fn spare_fill(&mut self, line: u32, sectors: u8) {
        if sectors != 0 {
            self.counts[self.lines[line as usize].writer as usize][Sectors::Filled] -= f64::from(sectors.count_ones());
        }
    }

    /// Only a line's home keeps it for `evict_last`.
    #[inline(always)]
    fn touch_copy(&mut self, home: usize, line: u32, hint: L2Hint) -> &mut Way {
        let way = self.touch(home ^ 1, line, true, if hint == L2Hint::EvictLast { L2Hint::Normal } else { hint });
        &mut self.sets[home ^ 1].ways[way]
    }

    /// Finds the line's way in a set or brings it in empty, and makes it the youngest.
    #[inline(always)]
    fn touch(&mut self, set: usize, line: u32, is_copy: bool, hint: L2Hint) -> usize {
        let mut way = usize::from(self.lines[line as usize].ways[usize::from(is_copy)]) % WAYS;
        let is_hit = self.sets[set].ways[way].line == line;
        let credit = if is_hit { self.backlog.per_hit } else { self.backlog.per_miss };
        if let Some(overdue) = self.sets[set].write_back(credit) {
            self.clean(set, overdue);
        }
        if !is_hit {
            way = self.sets[set].victim();
            self.replace(set, way, line, is_copy);
        }
        self.sets[set].renew(way, hint);
        way
    }

    #[inline(always)]
    fn replace(&mut self, set: usize, way: usize, line: u32, is_copy: bool) {
        if self.sets[set].ways[way].dirty != 0 {
            self.clean(set, way);
        }
        self.sets[set].assign(way, line);
        self.lines[line as usize].ways[usize::from(is_copy)] = way as u8;
    }

    /// Writes a line back, which completes its partly written sectors. That traffic was counted when they were written.
    #[inline]
    fn clean(&mut self, set: usize, index: usize) {
        let way = &mut self.sets[set].ways[index];
        if way.earlier != 0 {
            self.counts[self.lines[way.line as usize].writer as usize].add(Sectors::Earlier, way.earlier);
        }
        (way.valid, way.dirty, way.earlier) = (way.valid | way.dirty, 0, 0);
        self.sets[set].note(index);
    }

    /// Brings in a line that an earlier launch left, as the youngest. Its stores are counted in `row`.
    pub fn preload(&mut self, Resident { line, valid, dirty, is_copy, hint }: Resident, row: u32) {
        if is_copy && self.partitions == 1 {
            return;
        }
        let set = self.lines[line as usize].home as usize ^ usize::from(is_copy);
        // A line comes twice if one that stood in for later blocks was given its address.
        let mut index = usize::from(self.lines[line as usize].ways[usize::from(is_copy)]) % WAYS;
        if self.sets[set].ways[index].line != line {
            // A miss would rather replace a line marked `evict_first`, but that launch left both.
            index = self.sets[set].vacancy().unwrap_or_else(|| self.sets[set].victim());
            self.replace(set, index, line, is_copy);
        }
        self.sets[set].renew(index, hint);
        let way = &mut self.sets[set].ways[index];
        (way.valid, way.dirty, way.earlier) = (way.valid | valid, way.dirty | dirty, way.earlier | dirty);
        self.counts[row as usize].add(Sectors::Filled, dirty & !valid);
        self.lines[line as usize].writer = row;
        self.sets[set].note(index);
    }

    /// The oldest first.
    pub fn residents(&self) -> impl Iterator<Item = Resident> {
        let of_age = move |age| {
            self.sets.iter().enumerate().filter_map(move |(index, set)| {
                let (&Way { line, valid, dirty, .. }, hint) = set.of_age(age);
                let is_copy = self.lines.get(line as usize)?.home as usize != index;
                Some(Resident { line, valid, dirty, is_copy, hint })
            })
        };
        (0..WAYS).rev().flat_map(of_age)
    }

    /// Starts counting afresh for another launch, on what this one left.
    pub fn relaunch(&mut self) {
        self.counts.fill(Counts::default());
        for line in &mut self.lines {
            (line.read, line.written, line.unasked, line.refetched, line.rewritten) = (0, 0, 0, 0, 0);
        }
        for way in self.sets.iter_mut().flat_map(|set| &mut set.ways).filter(|way| way.dirty != 0) {
            way.earlier = way.dirty;
            self.counts[self.lines[way.line as usize].writer as usize].add(Sectors::Filled, way.partial());
        }
    }

    /// Counts what the launch leaves for the drain.
    pub fn finish(&mut self) {
        for way in self.sets.iter().filter(|set| set.has_dirty()).flat_map(|set| &set.ways).filter(|way| way.dirty != 0)
        {
            let counts = &mut self.counts[self.lines[way.line as usize].writer as usize];
            counts.add(Sectors::Earlier, way.earlier);
            counts.add(Sectors::LeftDirty, way.dirty);
            counts.add(Sectors::LeftPartial, way.partial());
        }
    }
}

/// A whole number for each set, such that they have this average.
fn share_of(set: usize, average: f64) -> u8 {
    ((average * (set + 1) as f64) as i64 - (average * set as f64) as i64).min(u8::MAX.into()) as u8
}
