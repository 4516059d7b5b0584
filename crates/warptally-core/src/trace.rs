//! The access stream: what one block did to memory, warp by warp. Both executors write it; everything else reads it.

use serde::{Deserialize, Serialize};

use crate::repeat::{Folding, Repeat};
use crate::{Events, Flops, Hints, Link, OtherHalves, WARP_SIZE};

/// A place in a kernel; [`crate::Executor::site`] says where.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Space {
    /// Addresses are those of [`crate::buffer_address`]. Indices past the launch's buffers are a module's variables.
    Global,
    /// Addresses are offsets into the block's shared memory.
    Shared,
    /// Addresses are offsets into each thread's own local memory.
    Local,
    /// The shared memory of another block of the cluster. Addresses are offsets with that block's rank on top; see
    /// [`crate::RANK_SHIFT`].
    Cluster,
}

impl Space {
    pub const ALL: [Self; 4] = [Self::Global, Self::Shared, Self::Local, Self::Cluster];

    /// Whether its accesses go to the caches.
    pub fn is_cached(self) -> bool {
        matches!(self, Self::Global | Self::Local)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Load,
    Store,
    /// An atomic whose result is used.
    Atomic,
    /// An atomic whose result is unused.
    Reduction,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Load, Self::Store, Self::Atomic, Self::Reduction];

    /// Its word in messages and baselines. Whether an atomic's result is used is the compiler's business.
    pub const fn verb(self) -> &'static str {
        match self {
            Self::Load => "load",
            Self::Store => "store",
            Self::Atomic | Self::Reduction => "atomic",
        }
    }
}

/// How an access departs from a plain one, in its order or its instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Policy {
    #[default]
    Plain,
    /// `.nc`.
    ReadOnly,
    /// `prefetch`, as a load of one byte that gets no further than L2.
    Prefetch,
    /// `.volatile`, `.cv`, `.wt`, and accesses with a memory order: they pass L1 and cannot race.
    Coherent,
    /// An access with a memory order and the scope `.cta`: it cannot race either, but uses L1 as a plain one does.
    BlockCoherent,
    /// Either half of `cp.async.ca`: a global load followed by a shared store.
    AsyncCopy,
    /// Either half of `cp.async.cg`.
    AsyncCopyBypassL1,
    /// `ldmatrix`: each active lane names a 16-byte row.
    Matrix,
    /// A warpgroup's product reads an operand, in rows as [`Policy::Matrix`] has them.
    Product,
    /// A part of either side of a bulk copy. Its lanes are just pieces of the box, and all belong to one thread.
    Bulk,
    /// The same, where a bulk load writes another block's shared memory.
    Multicast,
    /// A call of `printf`, as a load of its format's first byte. The driver's code does much more.
    Print,
    /// An atomic that is a compare-and-swap.
    CompareAndSwap,
    /// A 32-bit integer reduction that adds the constant 1, which shared memory does for many lanes at once.
    Increment,
    /// An atomic on floats. Lanes are never combined, and in shared memory it is a loop around a compare-and-swap.
    FloatAtomic,
    /// An atomic of machine code, where ptxas has already combined whatever lanes it could.
    Uncombined,
}

impl Policy {
    pub fn is_bulk(self) -> bool {
        matches!(self, Self::Bulk | Self::Multicast)
    }

    /// Whether it is a half of a `cp.async`.
    pub fn is_async_copy(self) -> bool {
        matches!(self, Self::AsyncCopy | Self::AsyncCopyBypassL1)
    }

    /// Whether a load or store can meet another thread's with no barrier between them.
    pub fn is_coherent(self) -> bool {
        matches!(self, Self::Coherent | Self::BlockCoherent)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(C)]
pub struct Op {
    pub space: Space,
    pub kind: Kind,
    /// Bytes per lane: 1, 2, 4, 8 or 16, and up to 64 in a bulk copy. Addresses are multiples of it.
    pub width: u8,
    pub policy: Policy,
    pub hints: Hints,
}

impl Op {
    /// A number for each different one. Its bytes are in the order of the fields, so it takes no work to make.
    #[inline(always)]
    pub fn key(self) -> u64 {
        let Self { space, kind, width, policy, hints: Hints { l1, l2, fetch } } = self;
        u64::from_le_bytes([space as u8, kind as u8, width, policy as u8, l1 as u8, l2 as u8, fetch as u8, 0])
    }

    pub const fn plain(space: Space, kind: Kind, width: u8) -> Self {
        Self { space, kind, width, policy: Policy::Plain, hints: Hints::NONE }
    }

    pub fn is_prefetch(self) -> bool {
        self.policy == Policy::Prefetch
    }

    /// Whether [`crate::Counter::units`] has it. Matrices, copies and remote accesses have counters of their own.
    pub fn is_counted(self) -> bool {
        match self.policy {
            Policy::Prefetch | Policy::Matrix | Policy::Product | Policy::Bulk | Policy::Multicast => false,
            Policy::AsyncCopy | Policy::AsyncCopyBypassL1 => self.space != Space::Shared,
            _ => self.space != Space::Cluster,
        }
    }

    /// Whether it becomes a loop that loads, and then compares and swaps, until no other lane has come between.
    pub fn is_retried(self) -> bool {
        let is_loop = self.policy == Policy::FloatAtomic || self.width == 8 && self.policy == Policy::Plain;
        self.space == Space::Shared && matches!(self.kind, Kind::Atomic | Kind::Reduction) && is_loop
    }
}

/// Where the lanes of an access lie, counted from [`Access::base`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    /// Lane `l` is `l * stride` bytes on.
    Stride(i32),
    /// Lane `l` is [`BlockTrace::offsets`]`[index][l]` bytes on. Accesses with the same pattern may share an index.
    Offsets(u32),
}

/// One warp instruction with at least one active lane. Its lanes are all in bounds and all in one buffer, unless
/// the shape is [`Shape::Offsets`], whose lanes may lie in several buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// Need not be a valid address itself: lane 0 may be inactive.
    pub base: u64,
    pub shape: Shape,
    pub site: SiteId,
    /// Bit `l` is set if lane `l` takes part.
    pub mask: u32,
    pub op: Op,
    /// For either half of a `cp.async`, the other. [`BlockTrace::push`] sets it.
    pub link: Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncKind {
    /// A barrier of the whole block.
    Block,
    /// A barrier of these lanes of the warp.
    Warp(u32),
    /// A memory fence, or the ordering half of an acquire or release.
    Fence,
    /// The same, where its scope is only the block.
    BlockFence,
    /// The warp went on from here after others had run, at this [`crate::Event::turn`]. It tells which store a load of
    /// a flag saw, so only a kernel with fences needs it.
    Resume(u32),
    /// The SM drops all that its L1 holds, as it does after a fence or an acquire that reaches past the block.
    InvalidateL1,
    /// An index into [`BlockTrace::events`].
    Event(u32),
}

/// Synchronisation that came just before access number `before` of its warp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sync {
    pub before: u32,
    pub kind: SyncKind,
}

/// One warp's accesses and synchronisations.
#[derive(Clone, Debug, Default)]
pub struct WarpTrace {
    /// In program order.
    pub accesses: Vec<Access>,
    pub syncs: Vec<Sync>,
    /// The later accesses of a long block, in no order.
    pub repeats: Vec<Repeat>,
}

impl WarpTrace {
    pub fn sync(&mut self, kind: SyncKind) {
        self.syncs.push(Sync { before: self.accesses.len() as u32, kind });
    }

    /// The ordered accesses, and then the distinct ones of each repeat, that move data in `space`.
    pub fn all_in(&self, space: Space) -> impl Iterator<Item = Access> {
        let repeated = self.repeats.iter().filter(move |it| it.first.op.space == space).flat_map(Repeat::accesses);
        self.accesses
            .iter()
            .copied()
            .filter(move |it| it.op.space == space)
            .chain(repeated)
            .filter(|it| !it.op.is_prefetch())
    }
}

#[derive(Clone, Debug, Default)]
pub struct BlockTrace {
    pub warps: Vec<WarpTrace>,
    /// The patterns of [`Shape::Offsets`]. Entries of inactive lanes mean nothing.
    pub offsets: Vec<[i64; WARP_SIZE]>,
    pub other_halves: OtherHalves,
    /// What the block cost to run, in warp instructions or their equivalent. The same on every machine.
    pub work: u64,
    /// The part of `work` that the executor could skip in the middle of loops.
    pub skipped: u64,
    /// Zero from an executor that cannot count them.
    pub flops: Flops,
    /// The sectors that the block's bulk loads deliver beyond those that they read: multicasts, and the parts of boxes
    /// that hang over an edge.
    pub unread_sectors: u64,
    pub events: Events,
    pub folding: Folding,
}

impl BlockTrace {
    /// Empties the trace for a block of `warps` warps, keeping its allocations.
    pub fn reset(&mut self, warps: usize) {
        self.warps.resize_with(warps, WarpTrace::default);
        for warp in &mut self.warps {
            warp.accesses.clear();
            warp.syncs.clear();
            warp.repeats.clear();
        }
        self.folding.reset();
        self.offsets.clear();
        self.other_halves.clear();
        (self.work, self.skipped, self.unread_sectors) = (0, 0, 0);
        self.flops = Flops::default();
        self.events.all.clear();
        self.events.gaps.clear();
    }

    /// An empty trace that asks an executor for as much as this one does.
    pub fn blank(&self) -> Self {
        let mut blank = Self::default();
        (blank.folding.ordered, blank.folding.ordered_shared) = (self.folding.ordered, self.folding.ordered_shared);
        blank.events.are_wanted = self.events.are_wanted;
        blank
    }

    #[inline]
    pub fn address(&self, access: &Access, lane: usize) -> u64 {
        access.base.wrapping_add_signed(match access.shape {
            Shape::Stride(stride) => i64::from(stride) * lane as i64,
            Shape::Offsets(index) => self.offsets[index as usize][lane],
        })
    }

    /// Whether a block was so long that accesses to one of these spaces have lost their order.
    pub fn has_repeats(&self, spaces: &[Space]) -> bool {
        self.warps.iter().flat_map(|warp| &warp.repeats).any(|repeat| spaces.contains(&repeat.first.op.space))
    }

    /// Appends an access given lane by lane, in the shortest form that holds it. `mask` must not be 0.
    pub fn push_lanes(&mut self, warp: usize, site: SiteId, op: Op, mask: u32, addresses: &[u64; WARP_SIZE]) {
        let (base, shape) = strided(mask, addresses).unwrap_or_else(|| {
            let base = addresses[mask.trailing_zeros() as usize];
            let offset =
                |lane: usize| if mask >> lane & 1 == 1 { addresses[lane].wrapping_sub(base) as i64 } else { 0 };
            (base, Shape::Offsets(self.intern(std::array::from_fn(offset))))
        });
        self.push(warp, Access { base, shape, site, mask, op, link: Link::NONE });
    }

    /// A loop repeats a few patterns, so looking a short way back finds most repeats.
    pub fn intern(&mut self, offsets: [i64; WARP_SIZE]) -> u32 {
        let recent = self.offsets.iter().enumerate().rev().take(4);
        let known = recent
            .filter(|(_, known)| known[WARP_SIZE - 1] == offsets[WARP_SIZE - 1])
            .find(|(_, known)| **known == offsets);
        known.map(|(index, _)| index as u32).unwrap_or_else(|| {
            self.offsets.push(offsets);
            self.offsets.len() as u32 - 1
        })
    }
}

fn strided(mask: u32, addresses: &[u64; WARP_SIZE]) -> Option<(u64, Shape)> {
    let mut active = lanes(mask);
    let first = active.next()?;
    let stride = match active.next() {
        Some(second) => addresses[second].wrapping_sub(addresses[first]) as i64 / (second - first) as i64,
        None => 0,
    };
    let shape = Shape::Stride(stride.try_into().ok()?);
    let base = addresses[first].wrapping_add_signed(-stride * first as i64);
    let mut misfits = 0;
    for (lane, &address) in addresses.iter().enumerate() {
        misfits |= u32::from(address != base.wrapping_add_signed(stride * lane as i64)) << lane;
    }
    (misfits & mask == 0).then_some((base, shape))
}

/// The lanes of a mask, lowest first.
#[inline]
pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lane)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_survive_their_short_form() {
        let op = Op::plain(Space::Global, Kind::Load, 4);
        let patterns: [fn(usize) -> u64; 3] =
            [|lane| 4096 - 8 * lane as u64, |lane| (lane * lane * 4) as u64, |lane| (lane as u64) << 40];
        let mut trace = BlockTrace::default();
        trace.reset(1);
        for mask in [u32::MAX, 0xA000_0100, 1 << 31] {
            for pattern in patterns {
                trace.push_lanes(0, SiteId(0), op, mask, &std::array::from_fn(pattern));
                let access = trace.warps[0].accesses.last().unwrap();
                assert!(lanes(mask).all(|lane| trace.address(access, lane) == pattern(lane)));
            }
        }
        assert_eq!(trace.warps[0].accesses[0].shape, Shape::Stride(-8));
    }
}
