//! The L1 of every SM: sectored lines, stores written through.
//!
//! A new line joins a queue, and is replaced when it reaches the end. A hit protects a line until so many further hits
//! have come, and it then joins the queue again. So lines that were used twice crowd out those still waiting for their
//! second use. An H100 showed this in the latencies of one warp's scripted accesses.

use warptally_core::L1Hint;

use crate::hash::{deal, fraction};

const MAX_WAYS: usize = 32;
/// For how many hits a hit protects its line, as a share of the lines that L1 holds. It varies by half of this.
const PROTECTED: f64 = 0.5;
/// The share of the lines, at the end of the queue, of which any may be replaced.
const OLDEST: f64 = 0.3;
/// How far down the queue a line marked `evict_first` must be before it is replaced, likewise.
const FIRST_OUT: f64 = 0.18;

#[derive(Clone, Copy)]
struct Way {
    line: u32,
    valid: u8,
    goes_first: bool,
    /// Its set's count of hits at its last one.
    hit_at: u8,
}

impl Way {
    const EMPTY: Self = Self { line: u32::MAX, valid: 0, goes_first: false, hit_at: 0 };
}

#[derive(Clone, Copy)]
struct Set {
    /// How many of its first ways are protected. The others are the queue.
    protected: u8,
    /// It may wrap, as no line is protected for more than [`MAX_WAYS`] hits.
    hits: u8,
    protected_hits: u8,
}

pub struct L1 {
    /// By SM, then set, then age.
    ways: Vec<Way>,
    sets: Vec<Set>,
    sets_per_sm: usize,
    associativity: usize,
    first_out: usize,
    /// How many of the oldest ways may be replaced, and the state of the draw among them.
    oldest: usize,
    draw: u32,
    set_of_line: Vec<u16>,
}

impl L1 {
    /// Each SM holds `capacity` of the sampled `lines`. Misses under way take the share `crowding` of them, protected or not.
    pub fn new(sms: usize, capacity: f64, crowding: f64, lines: &[u64]) -> Self {
        let sets = (capacity.round() as usize).div_ceil(MAX_WAYS).max(1);
        let associativity = ((capacity / sets as f64).round() as usize).max(1);
        let set_of_line =
            lines.iter().map(|&line| if sets > 1 { deal(line, sets as u64, 1) as u16 } else { 0 }).collect();
        let set = |number: u64| {
            let share = (1.0 - crowding).clamp(0.0, PROTECTED) * (0.5 + fraction(number));
            let protected_hits = (share * associativity as f64).round().min(associativity as f64 - 1.0) as u8;
            Set { protected: 0, hits: 0, protected_hits }
        };
        Self {
            oldest: ((OLDEST * associativity as f64).round() as usize).max(1),
            draw: 1,
            ways: vec![Way::EMPTY; sms * sets * associativity],
            sets: (0..(sms * sets) as u64).map(set).collect(),
            sets_per_sm: sets,
            associativity,
            first_out: (FIRST_OUT * associativity as f64) as usize,
            set_of_line,
        }
    }

    pub fn clear(&mut self) {
        self.ways.fill(Way::EMPTY);
        self.sets.iter_mut().for_each(|set| set.protected = 0);
    }

    pub fn invalidate(&mut self, sm: u16) {
        let first = usize::from(sm) * self.sets_per_sm;
        self.ways[first * self.associativity..][..self.sets_per_sm * self.associativity].fill(Way::EMPTY);
        self.sets[first..][..self.sets_per_sm].iter_mut().for_each(|set| set.protected = 0);
    }

    /// Uses a line, and gives its valid sectors, unless it is absent and stays so. An access that passes L1 by drops it.
    #[inline]
    pub fn touch(&mut self, sm: u16, line: u32, hint: L1Hint) -> Option<&mut u8> {
        let number = usize::from(sm) * self.sets_per_sm + usize::from(self.set_of_line[line as usize]);
        let (set, ways) = (&mut self.sets[number], &mut self.ways[number * self.associativity..][..self.associativity]);
        let found = ways.iter().position(|way| way.line == line);
        let from = match (found, hint) {
            (Some(age), _) => age,
            (None, L1Hint::NoAllocate | L1Hint::Bypass) => return None,
            (None, _) => {
                self.draw = self.draw.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                let old = ways.len() - 1 - (((self.draw >> 16) as usize * self.oldest) >> 16);
                victim(ways, usize::from(set.protected) + self.first_out, old.max(set.protected.into()))
            }
        };
        set.protected -= u8::from(from < set.protected.into());
        if hint == L1Hint::Bypass {
            ways.copy_within(from + 1.., from);
            ways[ways.len() - 1] = Way::EMPTY;
            return None;
        }
        let goes_first = matches!(hint, L1Hint::EvictFirst | L1Hint::NoAllocate);
        let is_protected = hint == L1Hint::EvictLast || found.is_some() && !goes_first;
        set.hits = set.hits.wrapping_add(is_protected.into());
        let way = Way { line, valid: found.map_or(0, |age| ways[age].valid), goes_first, hit_at: set.hits };
        let to = if is_protected { 0 } else { usize::from(set.protected) };
        if to <= from {
            ways.copy_within(to..from, to + 1)
        } else {
            ways.copy_within(from + 1..=to, from)
        }
        ways[to] = way;
        set.protected += u8::from(is_protected);
        let has_lapsed = |way: &Way| set.hits.wrapping_sub(way.hit_at) >= set.protected_hits;
        set.protected -= u8::from(set.protected > 0 && has_lapsed(&ways[usize::from(set.protected) - 1]));
        Some(&mut ways[to].valid)
    }
}

/// An empty way; else the youngest that goes first, from `start` on; else the `old` one.
#[inline]
fn victim(ways: &[Way], start: usize, old: usize) -> usize {
    let last = ways.len() - 1;
    if ways[last].line == Way::EMPTY.line {
        last
    } else {
        (start..last).find(|&age| ways[age].goes_first).unwrap_or(old)
    }
}
