//! What L2 holds when one launch of a chain ends, and how the next one finds it.
//!
//! Two launches sample different lines. So a held line stands for the lines in use around it, and the next launch takes
//! those of them that it samples.

use rustc_hash::FxHashMap;
use warptally_core::{L2Hint, LINE_BYTES, SECTOR_BYTES, buffer_address, locate};

use super::Demand;
use super::l2::{L2, Resident};
use super::scenario::Outlook;
use crate::Link;
use crate::footprint::GROUP_LINES;

/// Lines from here on are in no allocation. Each launch of a chain has so many of its own.
const PRIVATE_LINES: u64 = 1 << 46;
/// A held line stands for lines in no more of the sampler's groups than this.
const REACH: u64 = 128;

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
    /// By allocation: the bytes of lines that stood in for blocks past the sample, and whose place is a guess.
    guessed: Vec<f64>,
}

#[derive(Clone, Copy, Debug)]
struct Held {
    /// Among the chain's addresses, a multiple of [`GROUP_LINES`], and a bit for each held line from there.
    first: u64,
    lines: u64,
    valid: u8,
    dirty: u8,
    is_copy: bool,
    hint: L2Hint,
}

/// How a line came to be in L2 at a launch's end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Touched,
    Inherited,
    /// Local memory, and the lines of blocks that did not run.
    Unknown,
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
    /// The lines that L2 held at the start, as in [`Held`].
    inherited: FxHashMap<u64, u64>,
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
        Self { demand, link, shift, groups, inherited: FxHashMap::default() }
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
            let (own, sampler) = (self.in_launch(first).unwrap_or(first), self.demand.sample.sampler);
            for bit in (0..GROUP_LINES).filter(|bit| lines >> bit & 1 == 1 && sampler.takes(own + bit)) {
                let group = (first + bit) >> self.shift;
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

    /// A line of the chain's addresses among the launch's, if it is in one of its buffers.
    fn in_launch(&self, line: u64) -> Option<u64> {
        let allocation = allocation_of(line)?;
        let buffer = self.link.allocations.iter().position(|&it| it == allocation)?;
        Some(line - first_line(allocation) + first_line(buffer))
    }

    /// The lines that a group's sampled one stands for: those of the same [`Origin`], from that group up to the next that
    /// has a sample of it. Where data is strided, many groups have none.
    fn like(&self, group: u64) -> impl Iterator<Item = u64> {
        let (start, sampler) = (group << self.shift, self.demand.sample.sampler);
        let (own, weight) = (self.in_launch(start), sampler.weight());
        let origin = move |distance: u64| {
            let line = start + distance;
            let inherited = || self.inherited.get(&(line - line % GROUP_LINES)).copied().unwrap_or(0);
            match own.is_some_and(|own| self.demand.footprints.has(own + distance)) {
                true => Origin::Touched,
                false if inherited() >> (line % GROUP_LINES) & 1 == 1 => Origin::Inherited,
                false => Origin::Unknown,
            }
        };
        let sampled = |groups: u64| {
            let first = own.unwrap_or(start);
            origin(sampler.next_taken(first + groups * weight) - first)
        };
        let kind = sampled(0);
        let groups = match kind == Origin::Unknown || weight == 1 {
            true => 1,
            false => (1..REACH).find(|&groups| sampled(groups) == kind).unwrap_or(REACH),
        };
        (0..groups * weight).filter(move |&distance| origin(distance) == kind).map(move |distance| start + distance)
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
            if let Some(allocation) = allocation_of(group << shift).filter(|_| line as usize >= known && !is_copy) {
                lines.guessed[allocation] += (LINE_BYTES << shift) as f64;
            }
            let from = lines.held.len();
            for line in self.like(group) {
                let (first, bit) = (line - line % GROUP_LINES, 1 << (line % GROUP_LINES));
                match lines.held[from..].last_mut().filter(|held| held.first == first) {
                    Some(held) => held.lines |= bit,
                    None => lines.held.push(Held { first, lines: bit, valid, dirty, is_copy, hint }),
                }
            }
        }
        lines
    }
}
