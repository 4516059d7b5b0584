//! Ties the two halves of a `cp.async` together. What each costs depends on where the other's lanes lie, and a long
//! trace does not keep them side by side.

use rustc_hash::FxHashMap;

use crate::{Access, BlockTrace, Kind, LINE_BYTES, Shape, WARP_SIZE, lanes};

/// Which of a trace's [`OtherHalf`]s belongs to an access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Link(pub u8);

impl Link {
    /// The access is no copy, or is one that only writes zeros.
    pub const NONE: Self = Self(0);
    /// The block has too many patterns to keep.
    const UNKNOWN: Self = Self(u8::MAX);
}

/// The lanes of a copy's source or destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OtherHalf {
    pub mask: u32,
    /// Each has its real place within a line of 128 bytes, but the lines are numbered as the lanes meet them.
    pub addresses: [u16; WARP_SIZE],
}

#[derive(Clone, Debug, Default)]
pub struct OtherHalves {
    pub all: Vec<OtherHalf>,
    /// By shape, mask and place in a line.
    known: FxHashMap<(Shape, u32, u64), Link>,
}

impl OtherHalves {
    pub fn get(&self, link: Link) -> Option<&OtherHalf> {
        self.all.get(usize::from(link.0).checked_sub(1)?)
    }

    pub(crate) fn clear(&mut self) {
        self.all.clear();
        self.known.clear();
    }
}

impl BlockTrace {
    /// Appends an access. The store of a `cp.async` must come straight after its load.
    #[inline(always)]
    pub fn push(&mut self, warp: usize, access: Access) {
        self.warps[warp].accesses.push(access);
        if access.op.policy.is_async_copy() && access.op.kind == Kind::Store {
            self.link_halves(warp);
        }
    }

    #[inline(never)]
    fn link_halves(&mut self, warp: usize) {
        let Some(&[load, store]) = self.warps[warp].accesses.last_chunk() else { return };
        if load.op.policy == store.op.policy && load.op.kind == Kind::Load {
            let (to_store, to_load) = (self.link_to(&store), self.link_to(&load));
            let [.., load, store] = &mut self.warps[warp].accesses[..] else { return };
            (load.link, store.link) = (to_store, to_load);
        }
    }

    fn link_to(&mut self, access: &Access) -> Link {
        let key = (access.shape, access.mask, access.base % LINE_BYTES);
        if let Some(&link) = self.other_halves.known.get(&key) {
            return link;
        }
        let (mut half, mut lines) = (OtherHalf { mask: access.mask, addresses: [0; WARP_SIZE] }, Vec::new());
        for lane in lanes(access.mask) {
            let address = self.address(access, lane);
            let line = number(&mut lines, address / LINE_BYTES) as u64;
            half.addresses[lane] = (line * LINE_BYTES + address % LINE_BYTES) as u16;
        }
        let OtherHalves { all, known } = &mut self.other_halves;
        if all.len() + 1 == usize::from(Link::UNKNOWN.0) && !all.contains(&half) {
            return Link::UNKNOWN;
        }
        let link = Link(number(all, half) as u8 + 1);
        known.insert(key, link);
        link
    }
}

/// Its place in the list, to which it is added if it is new.
fn number<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Op, Policy, SiteId, Space};

    fn push(trace: &mut BlockTrace, (space, kind): (Space, Kind), address: impl Fn(u64) -> u64) -> Link {
        let op = Op { policy: Policy::AsyncCopy, ..Op::plain(space, kind, 4) };
        trace.push_lanes(0, SiteId(0), op, u32::MAX, &std::array::from_fn(|lane| address(lane as u64)));
        trace.warps[0].accesses.last().unwrap().link
    }

    fn copy(trace: &mut BlockTrace, source: impl Fn(u64) -> u64) -> Link {
        push(trace, (Space::Global, Kind::Load), source);
        push(trace, (Space::Shared, Kind::Store), |lane| 4 * lane)
    }

    #[test]
    fn gathered_rows_have_one_pattern_and_too_many_patterns_have_none() {
        let mut trace = BlockTrace::default();
        trace.reset(1);
        let rows = |far: u64| move |lane: u64| lane / 16 * far * 128 + lane % 16 * 4;
        let link = copy(&mut trace, rows(7));
        assert_eq!((copy(&mut trace, rows(9_000)), trace.other_halves.get(link).unwrap().addresses[17]), (link, 132));
        assert_eq!(push(&mut trace, (Space::Shared, Kind::Store), |lane| 4 * lane), Link::NONE);

        let odd = |number: u64| move |lane: u64| if lane == number % 32 { 128 + number / 32 * 4 } else { 0 };
        let last = (0..300).map(|number| copy(&mut trace, odd(number))).last().unwrap();
        assert!(last != Link::NONE && trace.other_halves.get(last).is_none());
        assert_eq!(copy(&mut trace, rows(5)), link);
    }
}
