//! Races between blocks that do not run together.
//!
//! The footprint shows which bytes they contest, but not who took part or in what order, so the blocks run again. Here
//! a cluster that acquires a flag is ordered after all that was released up to that flag's last release, through any
//! flag. That can miss a wait for the wrong flag, but a clock then needs one entry for all earlier clusters.

use rustc_hash::FxHashMap;
use warptally_core::{Access, BlockTrace, Executor, Launch, Space};

use crate::clock::Clock;
use crate::footprint::Footprint;
use crate::order::{Ending, Moment, Order, View};
use crate::replay::{Releases, Visitor, replay};
use crate::sighting::{Cause, Sighting, Sightings, Touch};
use crate::sites::Sites;
use crate::words::{Class, SHARED, WORD_BYTES, first_byte, for_each_word, lanes_within};
use crate::{ask_for_order, blocks_of};

/// The most contested words that are followed.
const MAX_WORDS: usize = 1 << 19;
const NEVER: u32 = u32::MAX;

/// An access of an earlier cluster to a word.
struct Past {
    bits: u64,
    class: Class,
    /// How many clusters had run when it was released, or [`NEVER`].
    released: u32,
    /// That of its warp's first lane.
    touch: Touch,
    /// For each byte.
    lanes: [u8; WORD_BYTES as usize],
}

/// An access of the cluster in hand.
#[derive(Clone, Copy)]
struct Present {
    access: Access,
    moment: Moment,
    /// How many earlier clusters its warp has acquired the releases of.
    acquired: u32,
}

/// Runs the clusters that start at `firsts`, in that order. Also says whether it could follow every contested byte.
pub fn search(
    executor: &dyn Executor,
    launch: &Launch,
    firsts: &[u64],
    footprint: &Footprint,
    has_fences: bool,
) -> (Sightings, bool) {
    let mut traces = vec![BlockTrace::default(); executor.cluster().count() as usize];
    traces.iter_mut().for_each(|trace| ask_for_order(trace, has_fences));
    let (mut worker, mut releases) = (executor.worker(), Releases::default());
    let (words, found) = Default::default();
    let mut history = History { footprint, sites: Sites::new(executor), words, found, is_whole: true };
    for (&first, count) in firsts.iter().zip(1..) {
        let first = launch.grid.position(first);
        if worker.run_cluster(first, &mut traces).is_err() {
            return (history.found, false);
        }
        let cluster = Cluster { traces: &traces, blocks: &blocks_of(launch, executor.cluster(), first) };
        history.sites.begin_cluster();
        if !has_fences {
            let contested =
                || cluster.unordered().filter(|it| is_contested(footprint, &traces[cluster.place(it).0], &it.access));
            contested().for_each(|it| history.compare(&cluster, &it));
            contested().for_each(|it| history.add(&cluster, &it, NEVER));
            continue;
        }
        let mut gather = Gather { traces: &traces, footprint, accesses: Vec::new() };
        let (order, is_whole) = replay(&traces, launch.grouping.is_cooperative, Some(&releases), &mut gather);
        gather.accesses.iter().for_each(|it| history.compare(&cluster, it));
        if !is_whole {
            return (history.found, false);
        }
        let mut released = Clock::default();
        for (flag, clock) in order.released().filter(|&(flag, _)| flag < SHARED) {
            releases.insert(flag, count);
            released.join(clock);
        }
        for it in &gather.accesses {
            let ended = order.ended(&it.moment, Class::of(it.access.op).is_read(), View::of(&released));
            history.add(&cluster, it, if ended == it.moment.lanes { count } else { NEVER });
        }
    }
    (history.found, history.is_whole)
}

fn is_contested(footprint: &Footprint, trace: &BlockTrace, access: &Access) -> bool {
    let mut contested = 0;
    for_each_word(trace, access, |word, bits| contested |= footprint.contested(word) & bits);
    contested != 0
}

struct Cluster<'a> {
    traces: &'a [BlockTrace],
    blocks: &'a [u64],
}

impl Cluster<'_> {
    fn unordered(&self) -> impl Iterator<Item = Present> {
        self.traces.iter().flat_map(|trace| &trace.warps).zip(0..).flat_map(|(trace, warp)| {
            trace.all_in(Space::Global).map(move |access| {
                let moment = Moment { warp, time: 0, lanes: access.mask, ending: Ending::AtOnce };
                Present { access, moment, acquired: 0 }
            })
        })
    }

    /// An access's rank, and its warp's number in that block.
    fn place(&self, it: &Present) -> (usize, usize) {
        let per_block = self.traces[0].warps.len();
        (it.moment.warp as usize / per_block, it.moment.warp as usize % per_block)
    }
}

struct Gather<'a> {
    traces: &'a [BlockTrace],
    footprint: &'a Footprint,
    accesses: Vec<Present>,
}

impl Visitor for Gather<'_> {
    fn begin_phase(&mut self, _: usize, _: &[&[Access]]) -> bool {
        true
    }

    fn access(&mut self, order: &Order, moment: Moment, rank: usize, _: u32, access: &Access) {
        if access.op.space == Space::Global && is_contested(self.footprint, &self.traces[rank], access) {
            self.accesses.push(Present { access: *access, moment, acquired: order.earlier_clusters(moment.warp) });
        }
    }
}

struct History<'a> {
    footprint: &'a Footprint,
    sites: Sites<'a>,
    words: FxHashMap<u64, Vec<Past>>,
    found: Sightings,
    is_whole: bool,
}

impl History<'_> {
    fn part_that_matters(&mut self, cluster: &Cluster, it: &Present) -> Option<Access> {
        let (rank, warp) = cluster.place(it);
        let mask =
            it.access.mask & self.sites.used_lanes(&it.access, it.moment.warp, &cluster.traces[rank].warps[warp]);
        (mask != 0).then_some(Access { mask, ..it.access })
    }

    fn compare(&mut self, cluster: &Cluster, it: &Present) {
        let (rank, warp) = cluster.place(it);
        let Some(access) = &self.part_that_matters(cluster, it) else { return };
        let (trace, class) = (&cluster.traces[rank], self.sites.class(access));
        for_each_word(trace, access, |word, bits| {
            let pasts = (self.footprint.contested(word) & bits != 0).then(|| self.words.get(&word)).flatten();
            for past in pasts.into_iter().flatten().filter(|past| past.bits & bits != 0) {
                let cause =
                    if past.class.is_volatile() && class.is_volatile() { Cause::Volatile } else { Cause::Apart };
                if past.released <= it.acquired
                    || !class.rivals().contains(&past.class)
                    || self.found.has(word * WORD_BYTES, cause, access.site, Some(past.touch.site))
                {
                    continue;
                }
                let (lane, shared) = lanes_within(trace, access, word, past.bits & bits).next().expect("they overlap");
                let rival = past.touch.of_lane(past.lanes[shared.trailing_zeros() as usize]);
                let access = Touch::new(access, &it.moment, cluster.blocks[rank], warp, lane);
                let address = first_byte(word, shared);
                self.found.add(Sighting { cause, address, owner: None, access, rival: Some(rival) });
            }
        });
    }

    /// For each byte and site it keeps one access: that which was released last, or never.
    fn add(&mut self, cluster: &Cluster, it: &Present, released: u32) {
        let (rank, warp) = cluster.place(it);
        let Some(access) = &self.part_that_matters(cluster, it) else { return };
        let (trace, class) = (&cluster.traces[rank], self.sites.class(access));
        for_each_word(trace, access, |word, bits| {
            let mut bits = bits & self.footprint.contested(word);
            if bits == 0 {
                return;
            } else if self.words.len() >= MAX_WORDS && !self.words.contains_key(&word) {
                self.is_whole = false;
                return;
            }
            let pasts = self.words.entry(word).or_default();
            for past in pasts.iter_mut().filter(|past| past.touch.site == access.site) {
                if past.released >= released { bits &= !past.bits } else { past.bits &= !bits }
            }
            pasts.retain(|past| past.bits != 0);
            if bits != 0 {
                let mut lanes = [0; _];
                for (lane, own) in lanes_within(trace, access, word, bits) {
                    lanes[own.trailing_zeros() as usize..64 - own.leading_zeros() as usize].fill(lane as u8);
                }
                let touch = Touch::new(access, &it.moment, cluster.blocks[rank], warp, 0);
                pasts.reserve_exact(1);
                pasts.push(Past { bits, class, released, touch, lanes });
            }
        });
    }
}
