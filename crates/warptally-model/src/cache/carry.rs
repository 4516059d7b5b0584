//! What L2 holds when one launch of a chain ends, and how the next one finds it.
//!
//! Two launches sample different lines. So a held line stands for the lines in use around it, and the next launch takes
//! those of them that it samples.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use warptally_core::{L2Hint, LINE_BYTES, SECTOR_BYTES, buffer_address, locate};

use super::Demand;
use super::l2::{L2, Resident};
use super::scenario::Outlook;
use crate::Link;
use crate::footprint::GROUP_LINES;

/// Lines from here on are in no allocation. Each launch of a chain has so many of its own.
const PRIVATE_LINES: u64 = 1 << 46;

#[derive(Debug, Default)]
pub struct L2Contents {
    /// By [`Outlook`].
    lines: [Lines; 3],
    /// By allocation: by how many bytes its held lines may be others, or more.
    pub(super) unsure: Vec<f64>,
}

/// The oldest first.
#[derive(Clone, Debug, Default)]
pub struct Lines {
    held: Vec<Held>,
    /// By allocation: the bytes whose place is a guess, as the blocks that touched them did not run.
    guessed: Vec<f64>,
}

#[derive(Clone, Copy, Debug)]
struct Held {
    /// A [`Piece`].
    first: u64,
    lines: u64,
    valid: u8,
    dirty: u8,
    is_copy: bool,
    hint: L2Hint,
}

/// Some lines among the chain's addresses: a multiple of [`GROUP_LINES`], and a bit for each line from there.
type Piece = (u64, u64);

fn within((first, lines): Piece, range: Range<u64>) -> Piece {
    let below = |line: u64| u64::MAX.unbounded_shr((first + GROUP_LINES).saturating_sub(line).min(GROUP_LINES) as u32);
    (first, lines & below(range.end) & !below(range.start))
}

fn first_line(index: usize) -> u64 {
    buffer_address(index) / LINE_BYTES
}

/// `None` for local memory and a module's variables.
fn allocation_of(line: u64) -> Option<usize> {
    (line < PRIVATE_LINES).then(|| locate(line * LINE_BYTES).0)
}

impl Lines {
    /// The bytes that L2 has of each allocation.
    fn bytes(&self, allocations: usize) -> Vec<f64> {
        let mut bytes = vec![0.0; allocations];
        for held in self.held.iter().filter(|held| !held.is_copy) {
            if let Some(sum) = allocation_of(held.first).and_then(|allocation| bytes.get_mut(allocation)) {
                *sum += (u64::from(held.valid.count_ones() * held.lines.count_ones()) * SECTOR_BYTES) as f64;
            }
        }
        bytes
    }
}

impl L2Contents {
    /// `uploaded` has the most that an upload may have left of each buffer.
    pub(super) fn new(demand: &Demand, link: &Link, lines: [Lines; 3], uploaded: impl Iterator<Item = f64>) -> Self {
        let held = lines[Outlook::Optimistic as usize].bytes(link.allocation_count);
        let earlier = |allocation| link.before.as_ref().and_then(|it| it.unsure.get(allocation).copied());
        let mut unsure = Vec::from_iter(held.iter().enumerate().map(|(it, held)| held.min(earlier(it).unwrap_or(0.0))));
        let expected = &lines[Outlook::Expected as usize];
        let likely = expected.bytes(link.allocation_count);
        for ((buffer, &allocation), uploaded) in demand.launch.buffers.iter().zip(&link.allocations).zip(uploaded) {
            // Where all of a buffer is held, it does not matter in which order it came.
            let absent = (buffer.bytes() as f64 - likely[allocation]).max(0.0);
            unsure[allocation] += expected.guessed[allocation].min(absent) + uploaded;
        }
        Self { lines, unsure }
    }
}

/// Translates between a launch's sampled lines and the chain's addresses.
pub struct Carrier<'a> {
    demand: &'a Demand<'a>,
    link: &'a Link,
    shift: u32,
    /// For each line of the simulated L2, its group among the chain's addresses.
    groups: Vec<u64>,
    /// The lines that L2 held at the start, as [`Piece`]s.
    inherited: BTreeMap<u64, u64>,
}

impl<'a> Carrier<'a> {
    pub fn new(demand: &'a Demand, link: &'a Link) -> Self {
        let shift = demand.sample.sampler.weight().ilog2();
        let in_chain = |&group: &u64| {
            let line = group << shift;
            let buffer = allocation_of(line).filter(|&buffer| buffer < link.allocations.len());
            let moved = |buffer| line - first_line(buffer) + first_line(link.allocations[buffer]);
            buffer.map_or(line + PRIVATE_LINES * (link.position as u64 + 1), moved) >> shift
        };
        let groups = demand.sample.lines.values.iter().map(in_chain).collect();
        Self { demand, link, shift, groups, inherited: BTreeMap::new() }
    }

    /// Those of the sample's lines come first.
    pub fn groups(&self) -> &[u64] {
        &self.groups
    }

    /// Puts what the launch before left into `l2`, and gives its bytes by allocation. The stores to allocation `n` are
    /// counted in row `first_row + n`, and those to no allocation in the row after them.
    pub fn load(&mut self, l2: &mut L2, outlook: Outlook, first_row: usize) -> Vec<f64> {
        let Some(before) = &self.link.before else { return vec![0.0; self.link.allocation_count] };
        let lines = &before.lines[outlook as usize];
        let mut numbers = FxHashMap::from_iter(self.groups.iter().copied().zip(0_u32..));
        for &Held { first, lines, valid, dirty, is_copy, hint } in &lines.held {
            *self.inherited.entry(first).or_default() |= lines;
            let row = first_row + allocation_of(first).unwrap_or(self.link.allocation_count);
            for group in Vec::from_iter(self.sampled((first, lines))) {
                let line = *numbers.entry(group).or_insert_with(|| {
                    l2.add_line(group);
                    self.groups.push(group);
                    self.groups.len() as u32 - 1
                });
                l2.preload(Resident { line, valid, dirty, is_copy, hint }, row as u32);
            }
        }
        lines.bytes(self.link.allocation_count)
    }

    /// The launch's buffer that has a line of the chain's addresses, and the line's number in it.
    fn in_buffer(&self, line: u64) -> Option<(usize, u64)> {
        let allocation = allocation_of(line)?;
        Some((self.link.allocations.iter().position(|&it| it == allocation)?, line - first_line(allocation)))
    }

    /// The first line from this one on that the launch samples.
    fn next_taken(&self, line: u64) -> u64 {
        let own = self.in_buffer(line).map_or(line, |(buffer, line)| first_line(buffer) + line);
        self.demand.sample.sampler.next_taken(own) - own + line
    }

    /// The groups whose sampled line is among these.
    fn sampled(&self, (first, lines): Piece) -> impl Iterator<Item = u64> {
        let next = move |line: u64| Some(self.next_taken(line)).filter(|&line| line < first + GROUP_LINES);
        let taken = std::iter::successors(next(first + u64::from(lines.trailing_zeros())), move |&line| next(line + 1));
        taken.filter(move |line| lines >> (line - first) & 1 == 1).map(|line| line >> self.shift)
    }

    /// The lines that a group's sampled one stands for. If the launch touched it, they are those that it touched from that
    /// group up to the next that has such a sample: where data is strided, many groups have none. Likewise if it only
    /// inherited the line.
    fn like(&self, group: u64) -> Option<Vec<Piece>> {
        let (start, footprints) = (group << self.shift, self.demand.footprints);
        let (first, taken) = (start - start % GROUP_LINES, self.next_taken(start));
        let touched = |first| self.in_buffer(first).map_or(0, |(buffer, line)| footprints.touched_in(buffer, line));
        let has_taken =
            |lines_of: &dyn Fn(u64) -> u64| lines_of(taken - taken % GROUP_LINES) >> (taken % GROUP_LINES) & 1 == 1;
        let pieces: &mut dyn Iterator<Item = Piece> = if has_taken(&touched) {
            let (buffer, line) = self.in_buffer(first)?;
            &mut footprints.touched(buffer, line).map(move |(own, lines)| (own - line + first, lines))
        } else if has_taken(&|first| self.inherited.get(&first).copied().unwrap_or(0)) {
            let pieces = self.inherited.range(first..).take_while(|it| allocation_of(*it.0) == allocation_of(first));
            &mut pieces.map(|(&first, &lines)| (first, lines & !touched(first)))
        } else {
            return None;
        };
        let mut like = Vec::new();
        for piece in pieces.map(|piece| within(piece, start..u64::MAX)) {
            let next = self.sampled(piece).find(|&other| other != group).map(|group| group << self.shift);
            like.push(piece);
            if let Some(end) = next {
                like.iter_mut().for_each(|piece| *piece = within(*piece, start..end));
                break;
            }
        }
        Some(like)
    }

    /// What `l2` holds at the launch's end. Its further lines stood in for those of `stand_ins`' buffers, in order.
    /// Blocks mostly go up through a buffer, so they are taken to be its last lines that the sample lacks.
    pub fn save(mut self, l2: &L2, stand_ins: &[Option<u32>]) -> Lines {
        let (known, sample, shift) = (self.groups.len(), self.demand.sample, self.shift);
        let buffers = self.demand.launch.buffers.iter().enumerate();
        let mut free = Vec::from_iter(buffers.map(|(index, buffer)| {
            let (start, count) = (first_line(index) >> shift, buffer.bytes().div_ceil(LINE_BYTES << shift));
            (0..count).rev().filter(move |offset| sample.lines.find(start + offset).is_none())
        }));
        let private = (PRIVATE_LINES * (self.link.position as u64 + 1) + PRIVATE_LINES / 2) >> shift;
        self.groups.extend((private..).take(stand_ins.len()));
        for (group, buffer) in self.groups[known..].iter_mut().zip(stand_ins).rev() {
            if let Some((buffer, offset)) = buffer.and_then(|it| Some((it as usize, free[it as usize].next()?))) {
                *group = (first_line(self.link.allocations[buffer]) >> shift) + offset;
            }
        }
        let mut lines = Lines { held: Vec::new(), guessed: vec![0.0; self.link.allocation_count] };
        for Resident { line, valid, dirty, is_copy, hint } in l2.residents() {
            let group = self.groups[line as usize];
            let (start, end) = (group << shift, (group + 1) << shift);
            let first = start - start % GROUP_LINES;
            let known_like = self.like(group);
            let is_guess = line as usize >= known || known_like.is_none();
            if let Some(allocation) = allocation_of(start).filter(|_| is_guess && !is_copy) {
                lines.guessed[allocation] += (LINE_BYTES << shift) as f64;
            }
            let whole_group =
                (first..end).step_by(GROUP_LINES as usize).map(|first| within((first, u64::MAX), start..end));
            let like = known_like.unwrap_or_else(|| whole_group.collect()).into_iter().filter(|piece| piece.1 != 0);
            lines.held.extend(like.map(|(first, lines)| Held { first, lines, valid, dirty, is_copy, hint }));
        }
        lines
    }
}
