//! Searches every padding and XOR swizzle of the shared array that has a bank conflict.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use warptally_core::{
    Access, BlockTrace, Change, Kind, Op, Policy, Resources, STATIC_SHARED_BYTES, Site, SiteId, Space, WARP_SIZE, lanes,
};

use super::Replay;
use super::excerpt::{Excerpt, SHORT};
use super::rewrite::{move_lanes, shape_id};
use super::trial::Candidate;
use crate::SiteTraffic;
use crate::hash::fraction;
use crate::request::{Cost, Count, Other, Sorted};

/// One turn through the banks.
const TURN: u64 = 128;
/// How many requests with a conflict, and how many without, each layout is scored on.
const SCORED: usize = 48;
/// A later layout must take away this much more of the conflicts to be chosen over an earlier one.
const MARGIN: f64 = 0.04;

#[derive(Clone)]
struct Request {
    site: SiteId,
    op: Op,
    mask: u32,
    addresses: [u64; WARP_SIZE],
    /// How many of the launch's it stands for.
    weight: f64,
    excess: u64,
}

impl Request {
    fn cost(&self, moved: impl Fn(u64) -> u64) -> Cost {
        let mut addresses = [0; WARP_SIZE];
        lanes(self.mask).for_each(|lane| addresses[lane] = moved(self.addresses[lane]));
        Cost::of(self.op, self.mask, &addresses, &Sorted::active(self.mask, &addresses), Other::None)
    }

    fn first(&self) -> u64 {
        self.addresses[self.mask.trailing_zeros() as usize]
    }
}

pub fn search(replay: &Replay, worst: &SiteTraffic) -> Option<Candidate> {
    let blocks = replay.blocks();
    let excerpt = blocks.excerpt(replay.prediction, SHORT, |access| access.op.space == Space::Shared);
    let (requests, arrays) = (distinct_requests(&excerpt), arrays(&blocks.traces.first()?.1, &excerpt));
    let is_worst = |it: &&Request| it.op == worst.op && blocks.sites[&it.site] == worst.site && it.excess > 0;
    let within = |array: &Range<u64>| Vec::from_iter(requests.iter().filter(|it| array.contains(&it.first())));
    let conflicts = |array: &Range<u64>| {
        within(array).into_iter().filter(is_worst).map(|it| it.weight * it.excess as f64).sum::<f64>()
    };
    let array = arrays.iter().max_by(|a, b| conflicts(a).total_cmp(&conflicts(b)))?;
    let own = within(array);
    // Tensor maps and descriptors allow only a few layouts of their own.
    own.iter().all(|it| !it.op.policy.is_bulk() && it.op.policy != Policy::Product).then_some(())?;

    let (conflicted, free): (Vec<_>, Vec<_>) = own.iter().copied().partition(|it| it.excess > 0);
    let scored = [thinned(&conflicted), thinned(&free)].concat();
    let excess: f64 = scored.iter().map(|it| it.weight * it.excess as f64).sum();
    let score = |change: &Change| {
        let moved = new_address(change, array.start);
        scored.iter().map(|it| it.weight * it.cost(&moved)[Count::Units] as f64).sum::<f64>()
    };
    let widths = || own.iter().map(|it| u64::from(it.op.width));
    let (narrowest, widest) = (widths().min()?, widths().max()?);
    let mut pitches = distances(own.iter().copied().filter(is_worst), widest);
    // Lanes on a diagonal are not a row apart. Those that go down a column are, and so is what the array is a multiple of.
    let columns = distances(free.iter().copied().filter(|it| it.mask.count_ones() >= 8), widest);
    if let Some(&diagonal) = pitches.first().filter(|it| !columns.contains(it)) {
        let size = array.end - array.start;
        let is_row = |row: &u64| columns.contains(row) || size % row == 0 && size % diagonal != 0;
        let rows =
            [diagonal + narrowest, diagonal - narrowest].into_iter().filter(|row| *row > widest && row % widest == 0);
        pitches.splice(0..0, Vec::from_iter(rows.filter(is_row)));
    }
    pitches.extend((!pitches.contains(&TURN)).then_some(TURN));

    let resident = replay.prediction.occupancy.blocks_per_sm;
    let mut layouts = Vec::from_iter(
        paddings(&pitches, widest)
            .chain(swizzles(narrowest, widest, array.end - array.start))
            .filter_map(|change| Some((blocks_per_sm(replay, &change, array.end - array.start)?, change))),
    );
    // Padding is the simpler change, so it goes first unless it costs an SM a quarter of its blocks.
    layouts.sort_by_key(|(blocks, _)| 4 * blocks <= 3 * resident);
    let ideal = scored.iter().map(|it| it.weight * it.cost(|address| address)[Count::IdealUnits] as f64).sum::<f64>();
    let mut best: Option<(f64, u32, Change)> = None;
    for (blocks, change) in layouts {
        let (least, score) = (best.as_ref().map_or(ideal + excess, |best| best.0), score(&change));
        if score < least - MARGIN * excess {
            best = Some((score, blocks, change));
        }
        if score <= ideal + MARGIN * excess {
            break;
        }
    }
    let (_, blocks_per_sm, change) = best?;

    let moved = new_address(&change, array.start);
    let mut counts = excerpt.after(|trace| {
        move_lanes(trace, |_| true, |address| if array.contains(&address) { moved(address) } else { address });
    });
    // One line can use another array too, whose conflict stays.
    let sites = FxHashSet::from_iter(own.iter().map(|it| it.site));
    counts.values_mut().for_each(|counted| counted.examples.retain(|(site, ..)| sites.contains(site)));
    let mut candidate = Candidate::new(change.clone(), None, counts);
    candidate.blocks_per_sm = (blocks_per_sm < resident).then_some(blocks_per_sm);
    candidate.array_line = (arrays.len() > 1).then(|| line_of_its_own(&requests, array, &blocks.sites)).flatten();
    Some(candidate)
}

fn new_address(change: &Change, start: u64) -> impl Fn(u64) -> u64 + use<> {
    let change = change.clone();
    move |address| {
        let offset = address.saturating_sub(start);
        match change {
            Change::Pad { row_bytes, pad_bytes } => address + offset / row_bytes * pad_bytes,
            Change::Swizzle { element_bytes, shift, mask } => {
                start + (offset ^ (offset >> shift & (mask * element_bytes)))
            }
            _ => address,
        }
    }
}

/// A padding that is no multiple of the widest access would leave it misaligned.
fn paddings(pitches: &[u64], widest: u64) -> impl Iterator<Item = Change> {
    pitches.iter().flat_map(move |&row_bytes| {
        let pads = (widest..TURN.min(row_bytes + 1)).step_by(widest as usize);
        // Half a word moves no whole row to another bank.
        pads.filter(move |pad| widest >= 4 || (row_bytes + pad) % 4 == 0)
            .map(move |pad_bytes| Change::Pad { row_bytes, pad_bytes })
    })
}

/// Each takes bits from above the bank's, and flips as many of the bank's own.
fn swizzles(element_bytes: u64, widest: u64, array_bytes: u64) -> impl Iterator<Item = Change> {
    let (turn, last) = (TURN.ilog2(), array_bytes.max(TURN).ilog2());
    // Flipped bits could take an element past the end of a ragged array.
    let lowest = if array_bytes.is_multiple_of(TURN) { widest.max(4).ilog2() } else { turn };
    let bits = (lowest..turn).flat_map(move |low| (low + 1..=turn).rev().map(move |high| (low, high)));
    bits.flat_map(move |(low, high)| {
        let mask = ((1 << high) - (1 << low)) / element_bytes;
        (turn..last).map(move |source| Change::Swizzle { element_bytes, shift: source - low, mask })
    })
}

/// The commonest distances between the runs of a request's lanes, which may be the array's rows.
fn distances<'a>(requests: impl Iterator<Item = &'a Request>, widest: u64) -> Vec<u64> {
    let mut distances = BTreeMap::<u64, f64>::new();
    for request in requests {
        let mut addresses = Sorted::active(request.mask, &request.addresses).to_vec();
        addresses.dedup();
        let gaps = addresses.windows(2).map(|pair| pair[1] - pair[0]);
        let step = gaps.clone().min().unwrap_or(0);
        let is_even = gaps.clone().all(|gap| gap == step);
        let runs = addresses.chunk_by(|a, b| !is_even && b - a == step);
        let starts = Vec::from_iter(runs.map(|run| run[0]));
        for pair in starts.windows(2).filter(|pair| pair[1] - pair[0] > request.op.width.into()) {
            let weight = request.weight * request.excess.max(1) as f64;
            *distances.entry(pair[1] - pair[0]).or_default() += weight / starts.len() as f64;
        }
    }
    let all: f64 = distances.values().sum();
    let mut distances =
        Vec::from_iter(distances.into_iter().filter(|&(it, share)| it % widest == 0 && share >= all / 4.0));
    distances.sort_by(|a, b| b.1.total_cmp(&a.1));
    distances.into_iter().map(|(distance, _)| distance).take(2).collect()
}

/// `None` if a block no longer fits.
fn blocks_per_sm(replay: &Replay, change: &Change, array_bytes: u64) -> Option<u32> {
    let (own, launch) = (replay.prediction, replay.launch);
    let &Change::Pad { row_bytes, pad_bytes } = change else { return Some(own.occupancy.blocks_per_sm) };
    let shared = u64::from(own.resources.static_shared) + array_bytes.div_ceil(row_bytes) * pad_bytes;
    let resources = Resources { static_shared: shared.try_into().ok()?, ..own.resources };
    replay
        .rerun
        .profile()
        .check(launch, resources)
        .ok()
        .filter(|()| shared <= STATIC_SHARED_BYTES || launch.dynamic_shared > 0)?;
    Some(replay.rerun.profile().occupancy(launch, resources).blocks_per_sm)
}

fn distinct_requests(excerpt: &Excerpt) -> Vec<Request> {
    let (mut requests, mut known) = (Vec::<Request>::new(), FxHashMap::default());
    for trace in &excerpt.traces {
        for access in trace.warps.iter().flat_map(|warp| &warp.accesses) {
            let &Access { site, op, mask, base, .. } = access;
            let index = *known.entry((site, op, mask, base, shape_id(trace, access))).or_insert(requests.len());
            if index == requests.len() {
                let addresses = std::array::from_fn(|lane| trace.address(access, lane));
                let request = Request { site, op, mask, addresses, weight: 0.0, excess: 0 };
                requests.push(Request { excess: request.cost(|address| address).excess(), ..request });
            }
            requests[index].weight += excerpt.weight(site);
        }
    }
    requests
}

/// At most [`SCORED`] requests that weigh as much as all, each picked by its weight.
fn thinned(requests: &[&Request]) -> Vec<Request> {
    if requests.len() <= SCORED {
        return requests.iter().map(|&it| it.clone()).collect();
    }
    let mut total = 0.0;
    let bounds = Vec::from_iter(requests.iter().map(|it| (total += it.weight, total).1));
    let pick = |nth: usize| {
        // Evenly spaced picks could fall into step with a loop.
        let at = (nth as f64 + fraction(nth as u64)) / SCORED as f64 * total;
        let request = requests[bounds.partition_point(|&bound| bound < at).min(requests.len() - 1)];
        Request { weight: total / SCORED as f64, ..request.clone() }
    };
    (0..SCORED).map(pick).collect()
}

/// Machine code does not say where an array ends, but no instruction goes from one array to another.
fn arrays(whole: &BlockTrace, excerpt: &Excerpt) -> Vec<Range<u64>> {
    let mut spans = FxHashMap::<SiteId, Range<u64>>::default();
    let mut seen = FxHashSet::default();
    for (number, trace) in std::iter::once(whole).chain(&excerpt.traces).enumerate() {
        let accesses = trace.warps.iter().flat_map(|warp| warp.all_in(Space::Shared));
        for access in accesses.take(1 << 16).filter(|&access| seen.insert((number, access))) {
            let addresses = || lanes(access.mask).map(|lane| trace.address(&access, lane));
            let (start, end) =
                (addresses().min().unwrap_or(0), addresses().max().unwrap_or(0) + u64::from(access.op.width));
            let span = spans.entry(access.site).or_insert(start..end);
            *span = span.start.min(start)..span.end.max(end);
        }
    }
    let mut spans = Vec::from_iter(spans.into_values());
    spans.sort_unstable_by_key(|span| span.start);
    let mut arrays: Vec<Range<u64>> = Vec::new();
    for span in spans {
        match arrays.last_mut() {
            Some(last) if span.start < last.end => last.end = last.end.max(span.end),
            // The corner of a tile with a halo may go unused.
            last => {
                let start = (span.start / 16 * 16).max(last.map_or(0, |last| last.end));
                arrays.push(start..span.end);
            }
        }
    }
    arrays
}

/// A line by which a reader can tell the array from the others; one that stores to it, if there is one.
fn line_of_its_own(requests: &[Request], array: &Range<u64>, sites: &FxHashMap<SiteId, Site>) -> Option<(Site, Kind)> {
    let lines = |is_inside: bool| {
        let requests = requests.iter().filter(|it| array.contains(&it.first()) == is_inside);
        BTreeSet::from_iter(requests.map(|it| (it.op.kind != Kind::Store, &sites[&it.site], it.op.kind)))
    };
    lines(true).difference(&lines(false)).next().map(|&(_, site, kind)| (site.clone(), kind))
}
