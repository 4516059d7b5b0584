//! What the executor knows of a kernel's sites: their lines, and what becomes of the values that they load.

use rustc_hash::FxHashMap;
use warptally_core::{Access, BlockTrace, Executor, Kind, Policy, Site, SiteId, Space, Uses, WarpTrace};

use crate::words::{Class, is_collective};

/// How many accesses before a compare-and-swap its first guess is looked for.
const GUESS_DISTANCE: usize = 8;

pub struct Sites<'a> {
    executor: &'a dyn Executor,
    /// Numbers for the lines, and each site's.
    lines: FxHashMap<Site, u32>,
    line_of: FxHashMap<SiteId, u32>,
    uses: FxHashMap<SiteId, Option<Uses>>,
    agreeing: FxHashMap<SiteId, u32>,
    /// For some warps of the cluster in hand and some sites, the lanes that use what they load there.
    used: FxHashMap<(u32, SiteId), u32>,
    /// The sites that those warps ran, and with which lanes.
    ran: FxHashMap<u32, FxHashMap<SiteId, u32>>,
}

impl<'a> Sites<'a> {
    pub fn new(executor: &'a dyn Executor) -> Self {
        let (lines, line_of, uses, agreeing, used, ran) = Default::default();
        Self { executor, lines, line_of, uses, agreeing, used, ran }
    }

    /// A number that the sites of one line share, as those of an unrolled loop do.
    #[inline]
    pub fn line(&mut self, site: SiteId) -> u32 {
        *self.line_of.entry(site).or_insert_with(|| {
            let next = self.lines.len() as u32;
            *self.lines.entry(self.executor.site(site)).or_insert(next)
        })
    }

    pub fn begin_cluster(&mut self) {
        self.used.clear();
        self.ran.clear();
    }

    #[inline]
    pub fn class(&mut self, access: &Access) -> Class {
        match Class::of(access.op) {
            Class::VolatileRead if self.is_poll(access) => Class::Poll,
            class => class,
        }
    }

    /// A flag's value decides a branch. Where that is not known, flags are taken to be in global memory.
    fn is_poll(&mut self, load: &Access) -> bool {
        let uses = self.uses.entry(load.site).or_insert_with(|| self.executor.uses(load.site));
        uses.as_ref().map_or(load.op.space == Space::Global, |uses| uses.steers)
    }

    pub fn agreeing_lanes(&mut self, store: SiteId) -> usize {
        *self.agreeing.entry(store).or_insert_with(|| self.executor.agreeing_lanes(store)) as usize
    }

    /// The lanes whose part of an access matters. That of a load does not if its value can reach nothing that the lane
    /// ran. `number` is the warp's in the cluster.
    pub fn used_lanes(&mut self, access: &Access, number: u32, warp: &WarpTrace) -> u32 {
        if access.op.kind != Kind::Load || matches!(access.op.policy, Policy::Bulk | Policy::Product) {
            return u32::MAX;
        }
        *self.used.entry((number, access.site)).or_insert_with(|| {
            let uses = self.uses.entry(access.site).or_insert_with(|| self.executor.uses(access.site));
            let Some(uses) = uses.as_ref().filter(|uses| !uses.steers && !uses.escapes) else { return u32::MAX };
            let ran = self.ran.entry(number).or_insert_with(|| lanes_by_site(warp));
            let lanes = uses.accesses.iter().filter_map(|site| ran.get(site)).fold(0, |all, lanes| all | lanes);
            if lanes != 0 && (uses.crosses_lanes || is_collective(access.op)) { u32::MAX } else { lanes }
        })
    }
}

fn lanes_by_site(warp: &WarpTrace) -> FxHashMap<SiteId, u32> {
    let mut lanes = FxHashMap::default();
    for access in warp.accesses.iter().chain(warp.repeats.iter().map(|repeat| &repeat.first)) {
        *lanes.entry(access.site).or_default() |= access.mask;
    }
    lanes
}

/// The loads that a compare-and-swap of the same word follows. It checks their value, so a stale one does no harm.
pub fn guesses(trace: &BlockTrace) -> impl Iterator<Item = SiteId> {
    trace.warps.iter().flat_map(move |warp| {
        let swaps = warp.accesses.iter().enumerate().filter(|(_, it)| it.op.policy == Policy::CompareAndSwap);
        swaps.flat_map(move |(index, swap)| {
            let lane = swap.mask.trailing_zeros() as usize;
            let is_guess = move |load: &&Access| {
                (Class::of(load.op), load.op.space, load.mask >> lane & 1) == (Class::Read, swap.op.space, 1)
                    && trace.address(swap, lane).abs_diff(trace.address(load, lane)) < swap.op.width.into()
            };
            warp.accesses[index.saturating_sub(GUESS_DISTANCE)..index].iter().filter(is_guess).map(|load| load.site)
        })
    })
}
