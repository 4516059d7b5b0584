//! For each word of a cluster's memory, the accesses that a later one may still race with.

use rustc_hash::FxHashMap;
use warptally_core::SiteId;

use crate::order::Moment;
use crate::words::{Class, WORD_BYTES, in_shared};

/// A shorter list is not worth thinning.
const THINNED_FROM: usize = 32;

#[derive(Clone, Copy)]
pub struct Record {
    /// The bytes of the word that no later write has taken over.
    pub bits: u64,
    pub moment: Moment,
    /// The access's position in its warp's trace.
    pub index: u32,
    pub site: SiteId,
    /// See [`crate::sites::Sites::line`].
    pub line: u32,
    pub class: Class,
    pub is_collective: bool,
}

/// Reads, writes and atomics apart, so that an access need look only at those that it can conflict with.
#[derive(Default)]
pub struct Cell([Vec<Record>; 3]);

#[derive(Default)]
pub struct Shadow {
    /// By rank and word.
    shared: Vec<Vec<Cell>>,
    global: FxHashMap<u64, Cell>,
}

impl Shadow {
    pub fn clear(&mut self) {
        self.shared.iter_mut().flatten().flat_map(|cell| &mut cell.0).for_each(Vec::clear);
        self.forget_global();
    }

    pub fn forget_global(&mut self) {
        self.global.clear();
    }

    #[inline]
    pub fn cell(&mut self, word: u64) -> &mut Cell {
        let Some((rank, offset)) = in_shared(word * WORD_BYTES) else { return self.global.entry(word).or_default() };
        grown(grown(&mut self.shared, rank), (offset / WORD_BYTES) as usize)
    }
}

#[inline]
fn grown<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    if index >= items.len() {
        items.resize_with(index + 1, T::default);
    }
    &mut items[index]
}

impl Cell {
    /// Calls `meet` with each record that overlaps `new` and may conflict with it, and then adds `new`. Where `meet`
    /// gives `true`, the new record stands for the old one from now on.
    #[inline]
    pub fn add(&mut self, new: Record, mut meet: impl FnMut(&Record) -> bool) {
        let own = match new.class {
            Class::Write | Class::VolatileWrite => 1,
            Class::Atomic => 2,
            _ => 0,
        };
        for (_, list) in self.0.iter_mut().enumerate().filter(|&(index, _)| index != own || own == 1) {
            let mut has_emptied = false;
            for old in list.iter_mut().filter(|old| old.bits & new.bits != 0) {
                if meet(old) {
                    old.bits &= !new.bits;
                    has_emptied |= old.bits == 0;
                }
            }
            if has_emptied {
                list.retain(|old| old.bits != 0);
            }
        }
        let list = &mut self.0[own];
        if list.len() == list.capacity() && list.len() >= THINNED_FROM {
            thin(list);
        }
        list.push(new);
    }
}

/// Keeps each warp's last two visits to a byte from each site. The second may be of another lane.
#[cold]
fn thin(list: &mut Vec<Record>) {
    let mut seen = FxHashMap::<(u32, SiteId), [u64; 2]>::default();
    for record in list.iter_mut().rev() {
        let [once, twice] = seen.entry((record.moment.warp, record.site)).or_default();
        record.bits &= !*twice;
        (*once, *twice) = (*once | record.bits, *twice | *once & record.bits);
    }
    list.retain(|record| record.bits != 0);
    list.reserve(3 * list.len());
}
