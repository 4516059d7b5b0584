//! One set of L2: the order of its ways, and which of them is replaced or cleaned next.

use warptally_core::L2Hint;

pub const WAYS: usize = 16;
/// The most lines of a set that are marked `evict_last`: an H100 kept 8 MiB of them, and not 16.
const MAX_LAST: u32 = 3;
/// A store cleans an overdue line if a set has more than these. It is fitted to `testdata/write-back`.
const MAX_OVERDUE: u8 = 3;
const NO_LINE: u32 = u32::MAX;
const NIBBLES: u64 = 0x1111_1111_1111_1111;

#[derive(Clone, Copy)]
pub struct Way {
    pub line: u32,
    pub valid: u8,
    pub dirty: u8,
    /// The dirty sectors that only an earlier launch wrote.
    pub earlier: u8,
}

impl Way {
    pub const fn empty(line: u32) -> Self {
        Self { line, valid: 0, dirty: 0, earlier: 0 }
    }

    pub fn partial(&self) -> u8 {
        self.dirty & !self.valid
    }
}

/// A set's shares of the [`Scenario`](super::scenario::Scenario)'s figures.
#[derive(Clone, Copy)]
pub struct Limits {
    pub dirty_lines: u8,
    pub partial_lines: u8,
    pub in_flight: u8,
}

#[derive(Clone, Copy)]
pub struct Set {
    pub ways: [Way; WAYS],
    /// The ways by age, four bits for each, the youngest lowest.
    order: u64,
    /// A bit for each way that is dirty, has partly written sectors, or has one of the hints.
    dirty: u16,
    partial: u16,
    first: u16,
    last: u16,
    /// The dirty ways that a miss has passed over. Their write-backs wait for DRAM.
    overdue: u16,
    /// How many write-backs DRAM is ready to take.
    credit: f32,
    limits: Limits,
}

impl Set {
    pub fn new(limits: Limits) -> Self {
        let (ways, order) = ([Way::empty(NO_LINE); WAYS], 0xFEDC_BA98_7654_3210);
        Self { ways, order, dirty: 0, partial: 0, first: 0, last: 0, overdue: 0, credit: 1.0, limits }
    }

    pub fn has_dirty(&self) -> bool {
        self.dirty != 0
    }

    /// The way that is `age` places from the youngest, and the hint that it was last used with.
    pub fn of_age(&self, age: usize) -> (&Way, L2Hint) {
        let way = (self.order >> (4 * age)) as usize % WAYS;
        let hint = match (self.first >> way & 1, self.last >> way & 1) {
            (1, _) => L2Hint::EvictFirst,
            (_, 1) => L2Hint::EvictLast,
            _ => L2Hint::Normal,
        };
        (&self.ways[way], hint)
    }

    /// To be called when a way's dirty or partly written sectors have changed.
    #[inline]
    pub fn note(&mut self, way: usize) {
        self.dirty = with_bit(self.dirty, way, self.ways[way].dirty != 0);
        self.partial = with_bit(self.partial, way, self.ways[way].partial() != 0);
        self.overdue &= self.dirty;
    }

    /// Gives a way to another line.
    #[inline]
    pub fn assign(&mut self, way: usize, line: u32) {
        (self.ways[way], self.last) = (Way::empty(line), with_bit(self.last, way, false));
    }

    /// Makes a way the youngest. No later access takes the mark `evict_last` off.
    #[inline]
    pub fn renew(&mut self, way: usize, hint: L2Hint) {
        let others = self.order ^ (way as u64 * NIBBLES);
        // The lowest nibble that is zero is the first to borrow.
        let up_to_way = u64::MAX >> (63 - (others.wrapping_sub(NIBBLES) & !others & (NIBBLES << 3)).trailing_zeros());
        self.order = self.order & !up_to_way | (self.order << 4) & up_to_way | way as u64;
        self.last |= u16::from(hint == L2Hint::EvictLast) << way;
        self.first = with_bit(self.first, way, hint == L2Hint::EvictFirst) & !self.last;
        if hint == L2Hint::EvictLast && self.last.count_ones() > MAX_LAST {
            self.last &= !self.oldest(self.last, 0).map_or(0, |way| 1 << way);
        }
    }

    /// A way that holds no line of a launch.
    pub fn vacancy(&self) -> Option<usize> {
        by_age(self.order, 0).find(|&way| self.ways[way].line == NO_LINE)
    }

    /// The way that a miss replaces. Older ones that are dirty become overdue.
    #[inline(always)]
    pub fn victim(&mut self) -> usize {
        if let Some(way) = self.oldest(self.first & !self.dirty, self.limits.in_flight) {
            return way;
        }
        for way in by_age(self.order, 0).filter(|way| self.last >> way & 1 == 0) {
            if self.dirty >> way & 1 == 0 {
                return way;
            }
            self.overdue |= 1 << way;
        }
        (self.order >> 60) as usize
    }

    /// The overdue way to clean, if DRAM is ready for one after it has had time for `credit` more.
    #[inline(always)]
    pub fn write_back(&mut self, credit: f32) -> Option<usize> {
        self.credit = self.credit.min(1.0) + credit;
        let way = self.oldest(self.overdue, 0).filter(|_| self.credit >= 1.0)?;
        self.credit -= 1.0;
        Some(way)
    }

    /// The way to clean, if too many have partly written sectors. The youngest is spared.
    #[inline]
    pub fn excess_partial(&self) -> Option<usize> {
        self.excess(self.partial, self.limits.partial_lines)
    }

    /// The same if too many are dirty or overdue, after a store.
    #[inline]
    pub fn excess_dirty(&self) -> Option<usize> {
        self.excess(self.dirty & !self.last, self.limits.dirty_lines).or_else(|| self.excess(self.overdue, MAX_OVERDUE))
    }

    /// The same if no more may become dirty. Even a read then cleans one.
    #[inline]
    pub fn full_of_dirty(&self) -> Option<usize> {
        if self.dirty == 0 { None } else { self.excess(self.dirty & !self.last, self.limits.dirty_lines.max(1) - 1) }
    }

    #[inline]
    fn excess(&self, ways: u16, max: u8) -> Option<usize> {
        if ways.count_ones() > max.into() { self.oldest(ways, 1) } else { None }
    }

    #[inline]
    fn oldest(&self, ways: u16, min_age: u8) -> Option<usize> {
        if ways == 0 { None } else { by_age(self.order, min_age).find(|way| ways >> way & 1 == 1) }
    }
}

/// The oldest first.
#[inline]
fn by_age(order: u64, min_age: u8) -> impl Iterator<Item = usize> {
    (min_age..WAYS as u8).rev().map(move |age| (order >> (4 * age)) as usize % WAYS)
}

#[inline]
fn with_bit(bits: u16, index: usize, is_set: bool) -> u16 {
    bits & !(1 << index) | u16::from(is_set) << index
}
