//! The L1 of every SM: sectored lines, stores written through.
//!
//! A new line joins a queue, and is replaced when it reaches the end. A hit protects a line until so many further hits
//! have come, and it then joins the queue again. So lines that were used twice crowd out those still waiting for their
//! second use. An H100 showed this in the latencies of one warp's scripted accesses.
//!
//! Contiguous lines spread evenly over the sets. Pieces that lie apart fall on them by chance, and so overfill some long
//! before L1 is full, as the columns of `testdata/meetings` show. A sample leaves an SM only a few sets, so each SM has a
//! layout of its own, and their chances average out.

use warptally_core::L1Hint;

use crate::hash::{fraction, mix};

/// For how many hits a hit protects its line, as a share of the lines that L1 holds. It varies by half of this.
const PROTECTED: f64 = 0.5;
/// The share of the lines, at the end of the queue, of which any may be replaced.
const OLDEST: f64 = 0.3;
/// How far down the queue a line marked `evict_first` must be before it is replaced, likewise.
const FIRST_OUT: f64 = 0.18;

/// The ways of a set, and those that stand for a layout in which no set overfills.
pub const FEW_WAYS: usize = 4;
pub const MANY_WAYS: usize = 32;

const EMPTY: u32 = u32::MAX;

/// Lines stay in their ways and only their ages change, which the host does for all ways at once.
#[derive(Clone, Copy)]
struct Set<const WAYS: usize> {
    lines: [u32; WAYS],
    /// Each way's place: first the protected ones, then the queue. Ways that the set does not have come last.
    ages: [u8; WAYS],
    valid: [u8; WAYS],
    goes_first: [bool; WAYS],
    /// The count of hits at each way's last one.
    hit_at: [u8; WAYS],
    protected: u8,
    /// It may wrap, as no line is protected for more than `WAYS` hits.
    hits: u8,
    protected_hits: u8,
    /// How many ways hold no line. They are the oldest.
    empty: u8,
    ways: u8,
    /// The places in the queue that [`FIRST_OUT`] and [`OLDEST`] come to.
    first_out: u8,
    oldest: u8,
}

pub struct L1<const WAYS: usize> {
    /// By SM.
    sets: Vec<Set<WAYS>>,
    sets_per_sm: u32,
    /// The state of the draw among the oldest ways.
    draw: u32,
    /// Each line's round of `sets_per_sm` lines, folded to 32 bits, and its place in that round.
    rounds: Vec<[u32; 2]>,
}

impl<const WAYS: usize> L1<WAYS> {
    /// Each SM holds `capacity` of the sampled `lines`. Misses under way take the share `crowding` of them, protected or not.
    pub fn new(sms: usize, capacity: f64, crowding: f64, lines: &[u64]) -> Self {
        let sets = (capacity.round() as u64).div_ceil(WAYS as u64).max(1);
        let ways_before = |set: u64| (set as f64 * capacity / sets as f64).round();
        let set = |number: u64| {
            let ways = (ways_before(number + 1) - ways_before(number)).clamp(1.0, WAYS as f64);
            let share = (1.0 - crowding).clamp(0.0, PROTECTED) * (0.5 + fraction(number));
            Set::new(ways as u8, (share * ways).round().min(ways - 1.0) as u8)
        };
        Self {
            sets: (0..sms as u64 * sets).map(set).collect(),
            sets_per_sm: sets as u32,
            draw: 1,
            rounds: lines.iter().map(|&line| [fold(line / sets), (line % sets) as u32]).collect(),
        }
    }

    pub fn clear(&mut self) {
        self.sets.iter_mut().for_each(Set::clear);
    }

    pub fn invalidate(&mut self, sm: u16) {
        let sets = self.sets_per_sm as usize;
        self.sets[usize::from(sm) * sets..][..sets].iter_mut().filter(|set| set.empty < set.ways).for_each(Set::clear);
    }

    /// A round of consecutive lines visits each set once. Where it begins, and at which set, is by chance.
    #[inline(always)]
    fn set_of(&self, sm: u16, line: u32) -> usize {
        let (sets, [round, place]) = (self.sets_per_sm, self.rounds[line as usize]);
        let below_sets = |chance: u32| ((u64::from(chance) * u64::from(sets)) >> 32) as u32;
        let seed = u32::from(sm).wrapping_mul(0x9E37_79B9);
        let place = place + below_sets(seed);
        let (round, place) = if place < sets { (round, place) } else { (round.wrapping_add(1), place - sets) };
        let set = place + below_sets(mix(u64::from(seed) << 32 | u64::from(round)) as u32);
        (u32::from(sm) * sets + if set < sets { set } else { set - sets }) as usize
    }

    /// Uses a line, and gives its valid sectors, unless it is absent and stays so. An access that passes L1 by drops it.
    #[inline(always)]
    pub fn touch(&mut self, sm: u16, line: u32, hint: L1Hint) -> Option<&mut u8> {
        let set = self.set_of(sm, line);
        let set = &mut self.sets[set];
        let (found, last) = (set.way_of(line), set.ways - 1);
        let way = match (found, hint) {
            (Some(way), _) => way,
            (None, L1Hint::NoAllocate | L1Hint::Bypass) => return None,
            (None, _) => {
                self.draw = self.draw.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                let old = last - (((self.draw >> 16) * u32::from(set.oldest)) >> 16) as u8;
                let first = Some(set.youngest_to_go_first(set.protected + set.first_out)).filter(|&age| age < last);
                let way = set.way_at(if set.empty > 0 { last } else { first.unwrap_or(old.max(set.protected)) });
                (set.lines[way], set.valid[way], set.empty) = (line, 0, set.empty.saturating_sub(1));
                way
            }
        };
        let from = set.ages[way];
        set.protected -= u8::from(from < set.protected);
        if hint == L1Hint::Bypass {
            set.reorder(from, last);
            (set.lines[way], set.goes_first[way], set.empty) = (EMPTY, false, set.empty + 1);
            return None;
        }
        let goes_first = matches!(hint, L1Hint::EvictFirst | L1Hint::NoAllocate);
        let is_protected = hint == L1Hint::EvictLast || found.is_some() && !goes_first;
        set.hits = set.hits.wrapping_add(is_protected.into());
        (set.goes_first[way], set.hit_at[way]) = (goes_first, set.hits);
        set.reorder(from, if is_protected { 0 } else { set.protected });
        set.protected += u8::from(is_protected);
        if set.protected > 0 {
            let since = set.hits.wrapping_sub(set.hit_at[set.way_at(set.protected - 1)]);
            set.protected -= u8::from(since >= set.protected_hits);
        }
        Some(&mut set.valid[way])
    }
}

/// Neighbours stay neighbours, and buffers stay apart.
fn fold(round: u64) -> u32 {
    (round as u32).wrapping_add(mix(round >> 24) as u32)
}

// These loops have no early exits, so that they become vector instructions.
impl<const WAYS: usize> Set<WAYS> {
    fn new(ways: u8, protected_hits: u8) -> Self {
        Self {
            lines: [EMPTY; WAYS],
            ages: std::array::from_fn(|way| way as u8),
            valid: [0; WAYS],
            goes_first: [false; WAYS],
            hit_at: [0; WAYS],
            protected: 0,
            hits: 0,
            protected_hits,
            empty: ways,
            ways,
            first_out: (FIRST_OUT * f64::from(ways)) as u8,
            oldest: ((OLDEST * f64::from(ways)).round() as u8).max(1),
        }
    }

    fn clear(&mut self) {
        *self = Self::new(self.ways, self.protected_hits);
    }

    #[inline(always)]
    fn way_of(&self, line: u32) -> Option<usize> {
        let number = (0..WAYS).fold(0, |it, way| it | (u32::from(self.lines[way] == line) * (way as u32 + 1)));
        (number > 0).then(|| (number as usize - 1) % WAYS)
    }

    #[inline(always)]
    fn way_at(&self, age: u8) -> usize {
        usize::from((0..WAYS).fold(0, |it, way| it | (u8::from(self.ages[way] == age) * way as u8))) % WAYS
    }

    /// Its age, of at least `start`; else `u8::MAX`.
    #[inline]
    fn youngest_to_go_first(&self, start: u8) -> u8 {
        if self.goes_first == [false; WAYS] {
            return u8::MAX;
        }
        let age = |way: usize| if self.goes_first[way] & (self.ages[way] >= start) { self.ages[way] } else { u8::MAX };
        (0..WAYS).map(age).fold(u8::MAX, u8::min)
    }

    /// Moves the way of one age to another. Those between make room.
    #[inline(always)]
    fn reorder(&mut self, from: u8, to: u8) {
        for age in &mut self.ages {
            let without = *age - u8::from(*age > from);
            *age = if *age == from { to } else { without + u8::from(without >= to) };
        }
    }
}
