//! What L2 holds when one launch of a chain ends, and how the next one finds it.
//!
//! Two launches sample lines at rates of their own. So a held line stands for its whole group, and the next launch
//! takes from that group the lines that it samples.

use rustc_hash::FxHashMap;
use warptally_core::{L2Hint, LINE_BYTES, SECTOR_BYTES, buffer_address, locate};

use super::Demand;
use super::l2::{L2, Resident};
use super::scenario::Outlook;
use crate::Link;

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
    /// Each stands for `1 << shift` lines.
    shift: u32,
    held: Vec<Held>,
    /// By allocation: the bytes of lines that stood in for blocks past the sample, and whose place is a guess.
    guessed: Vec<f64>,
}

#[derive(Clone, Copy, Debug)]
struct Held {
    /// The first line of its group, among the chain's addresses.
    first: u64,
    valid: u8,
    dirty: u8,
    is_copy: bool,
    hint: L2Hint,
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
                *sum += ((u64::from(held.valid.count_ones()) * SECTOR_BYTES) << self.shift) as f64;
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
        Self { demand, link, shift, groups: demand.sample.lines.values.iter().map(in_chain).collect() }
    }

    /// Those of the sample's lines come first.
    pub fn groups(&self) -> &[u64] {
        &self.groups
    }

    /// Puts what the launch before left into `l2`, and gives its bytes by allocation. The stores to allocation `n` are
    /// counted in row `first_row + n`, and those to no allocation in the row after them.
    pub fn load(&mut self, l2: &mut L2, outlook: Outlook, first_row: usize) -> Vec<f64> {
        let Some(before) = &self.link.before else { return vec![0.0; self.link.allocation_count] };
        let (lines, shift) = (&before.lines[outlook as usize], self.shift);
        let mut numbers = FxHashMap::from_iter(self.groups.iter().copied().zip(0_u32..));
        for &Held { first, valid, dirty, is_copy, hint } in &lines.held {
            let group = first..first + (1 << lines.shift);
            let taken = (first >> shift..=(group.end - 1) >> shift)
                .filter(|&own| shift <= lines.shift || group.contains(&self.taken_of(own)));
            for own in Vec::from_iter(taken) {
                let line = *numbers.entry(own).or_insert_with(|| {
                    l2.add_line(own);
                    self.groups.push(own);
                    self.groups.len() as u32 - 1
                });
                let row = first_row + allocation_of(first).unwrap_or(self.link.allocation_count);
                l2.preload(Resident { line, valid, dirty, is_copy, hint }, row as u32);
            }
        }
        lines.bytes(self.link.allocation_count)
    }

    /// The line that the launch samples from a group of the chain's addresses.
    fn taken_of(&self, group: u64) -> u64 {
        let line = group << self.shift;
        let buffer =
            allocation_of(line).and_then(|own| Some((own, self.link.allocations.iter().position(|&it| it == own)?)));
        let local = buffer.map_or(line, |(allocation, buffer)| line - first_line(allocation) + first_line(buffer));
        self.demand.sample.sampler.next_taken(local) - local + line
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
        let mut lines = Lines { shift, held: Vec::new(), guessed: vec![0.0; self.link.allocation_count] };
        for Resident { line, valid, dirty, is_copy, hint } in l2.residents() {
            let first = self.groups[line as usize] << shift;
            if let Some(allocation) = allocation_of(first).filter(|_| line as usize >= known && !is_copy) {
                lines.guessed[allocation] += (LINE_BYTES << shift) as f64;
            }
            lines.held.push(Held { first, valid, dirty, is_copy, hint });
        }
        lines
    }
}
