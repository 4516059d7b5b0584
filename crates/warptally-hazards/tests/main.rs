//! Hazards in small scripted kernels.

use warptally_core::*;
use warptally_hazards::{Observed, Watched};

/// One step of every warp of a block; its position in the script is its line.
#[derive(Clone, Copy)]
enum Step {
    /// The word that thread `t` of block `b` touches, if any.
    Touch(Space, Kind, fn(b: u64, t: u64) -> Option<u64>),
    Sync(SyncKind),
    /// The warps of a mask make an event, with these lanes.
    Event(u32, u32, EventKind),
    /// They make an access in the background.
    Issue(u32, Queue, Space, Kind, fn(b: u64, t: u64) -> Option<u64>),
}

struct Script<'a>(&'a [Step]);

impl Executor for Script<'_> {
    fn worker(&self) -> Box<dyn Worker + '_> {
        Box::new(Script(self.0))
    }
    fn site(&self, id: SiteId) -> Site {
        Site { file: "k".into(), line: id.0 }
    }
    fn blocks_interact(&self) -> bool {
        false
    }
    fn resources(&self) -> Resources {
        Resources::default()
    }
}

impl Worker for Script<'_> {
    fn run_block(&mut self, block: Dim3, trace: &mut BlockTrace) -> Result<(), Fault> {
        trace.reset(2);
        for (step, line) in self.0.iter().zip(1..) {
            for warp in 0..2 {
                let event = |kind, lanes| Event { kind, site: SiteId(line), lanes, turn: 2 * line + warp as u32 };
                let (op, word) = match *step {
                    Step::Touch(space, kind, word) => (Op::plain(space, kind, 4), word),
                    Step::Issue(warps, queue, space, kind, word) if warps >> warp & 1 == 1 => {
                        let (policy, lanes) =
                            if queue == Queue::Products { (Policy::Product, !0) } else { (Policy::Bulk, 1) };
                        trace
                            .event(warp, event(EventKind::Issue { accesses: 1, end: Completion::Queue(queue) }, lanes));
                        (Op { policy, ..Op::plain(space, kind, 4) }, word)
                    }
                    other => {
                        match other {
                            Step::Sync(kind) => trace.warps[warp].sync(kind),
                            Step::Event(warps, lanes, kind) if warps >> warp & 1 == 1 => {
                                trace.event(warp, event(kind, lanes))
                            }
                            _ => {}
                        }
                        continue;
                    }
                };
                let words: [_; 32] = std::array::from_fn(|lane| word(block.x.into(), (warp * 32 + lane) as u64));
                let mask = (0..32).map(|lane| u32::from(words[lane].is_some()) << lane).sum();
                let start = if op.space == Space::Global { buffer_address(0) } else { 0 };
                if mask != 0 {
                    trace.push_lanes(warp, SiteId(line), op, mask, &words.map(|word| start + 4 * word.unwrap_or(0)));
                }
            }
            trace.fold();
        }
        trace.finish();
        Ok(())
    }
}

fn launch() -> Launch {
    let (element, fill, placement) = (Scalar::U32, Fill::Zeros, Placement::Device);
    Launch {
        kernel: String::new(),
        grid: Dim3::new(3, 1, 1),
        block: Dim3::new(64, 1, 1),
        dynamic_shared: 0,
        variables: Vec::new(),
        grouping: Default::default(),
        cache: CacheState::Cold,
        buffers: vec![Buffer { name: "x".into(), element, len: 1024, fill, upload: false, placement }],
        args: Vec::new(),
    }
}

fn observe(steps: &[Step]) -> Observed {
    let (script, launch) = (Script(steps), launch());
    let mut watched = Watched::new(&script, &launch);
    watched.sample(u64::MAX).unwrap();
    watched.finish()
}

fn hazards(steps: &[Step]) -> Vec<String> {
    let hazards = observe(steps).hazards(&launch(), |again| again(&Script(steps))).hazards;
    hazards.iter().map(|hazard| format!("{} {hazard}", hazard.kind)).collect()
}

fn kinds(steps: &[Step]) -> Vec<String> {
    hazards(steps).iter().map(|hazard| hazard.split(' ').next().unwrap().into()).collect()
}

use {Kind::*, Space::*, Step::Touch};

const BARRIER: Step = Step::Sync(SyncKind::Block);
const FILL_TILE: Step = Touch(Shared, Store, |_, t| Some(t));
const READ_MIRRORED: Step = Touch(Shared, Load, |_, t| Some(63 - t));
const READ_NEIGHBOUR: Step = Touch(Shared, Load, |_, t| Some(t ^ 1));

#[test]
fn a_missing_barrier_is_one_race_with_both_lines_and_threads() {
    let expected = "shared-race k:2: thread (32, 0, 0) of block (0, 0, 0) reads byte 124 of shared memory, and thread \
                    (31, 0, 0) of block (0, 0, 0) writes it at k:1, with nothing to order the two";
    assert_eq!(hazards(&[FILL_TILE, READ_MIRRORED]), [expected]);
    assert!(hazards(&[FILL_TILE, BARRIER, READ_MIRRORED]).is_empty());
    assert_eq!(kinds(&[FILL_TILE, BARRIER, READ_MIRRORED, FILL_TILE]), ["shared-race"]);
}

#[test]
fn a_warp_barrier_orders_only_the_lanes_that_it_names() {
    let warp = |mask| Step::Sync(SyncKind::Warp(mask));
    assert_eq!(kinds(&[FILL_TILE, READ_NEIGHBOUR]), ["shared-race"]);
    assert!(hazards(&[FILL_TILE, warp(!0), READ_NEIGHBOUR]).is_empty());
    assert!(hazards(&[FILL_TILE, warp(0xFFFF), warp(0xFFFF_0000), READ_NEIGHBOUR]).is_empty());
    assert_eq!(kinds(&[FILL_TILE, warp(0xFFFF), READ_NEIGHBOUR]), ["shared-race"]);
    assert_eq!(kinds(&[FILL_TILE, warp(!0), READ_MIRRORED]), ["shared-race"]);
}

#[test]
fn unwritten_shared_memory_is_found_for_loads_and_atomics() {
    let half = Touch(Shared, Store, |_, t| (t < 40).then_some(t));
    let expected = "unwritten-shared k:3: thread (40, 0, 0) of block (0, 0, 0) reads byte 160 of shared memory, which \
                    no thread has written";
    assert_eq!(hazards(&[half, BARRIER, Touch(Shared, Load, |_, t| Some(t))]), [expected]);
    assert_eq!(kinds(&[Touch(Shared, Reduction, |_, t| Some(t % 4))]), ["unwritten-shared"]);
    assert!(hazards(&[FILL_TILE, BARRIER, Touch(Shared, Reduction, |_, t| Some(t % 4))]).is_empty());
}

#[test]
fn a_race_does_not_hide_an_unrelated_unwritten_read() {
    let beyond = Touch(Shared, Load, |_, t| Some(64 + t));
    assert_eq!(kinds(&[FILL_TILE, READ_MIRRORED, beyond]), ["shared-race", "unwritten-shared"]);
}

#[test]
fn updating_in_place_is_no_race_but_shifting_is() {
    let own = |kind| Touch(Global, kind, |b, t| Some(64 * b + t));
    assert!(hazards(&[own(Load), own(Store), own(Load)]).is_empty());
    assert_eq!(kinds(&[Touch(Global, Load, |b, t| Some(64 * b + (t + 1) % 64)), own(Store)]), ["global-race"]);
    assert_eq!(kinds(&[Touch(Global, Store, |b, t| Some(64 * b + t / 2))]), ["global-race"]);
    assert_eq!(kinds(&[Touch(Global, Load, |b, _| Some(b)), Touch(Global, Store, |b, _| Some(b))]).len(), 2);
}

#[test]
fn blocks_race_whatever_their_barriers_but_not_through_atomics() {
    let total = |kind| Touch(Global, kind, |_, t| (t == 5).then_some(7));
    let expected = "global-race k:2: thread (5, 0, 0) of block (1, 0, 0) writes `x[7]`, and thread (5, 0, 0) of block \
                    (0, 0, 0) writes it at k:2, with nothing to order the two";
    assert_eq!(hazards(&[BARRIER, total(Store)]), [expected]);
    assert!(hazards(&[total(Reduction), total(Atomic)]).is_empty());
    assert_eq!(kinds(&[total(Reduction), BARRIER, total(Load)]), ["global-race"]);
}

#[test]
fn each_pair_of_lines_is_reported_once() {
    let first = Touch(Shared, Store, |_, t| (t % 32 == 0).then_some(0));
    let lines = |hazard: &String| {
        let mut lines = Vec::from_iter(hazard.split("k:").skip(1).map(|rest| &rest[..1]));
        lines.sort_unstable();
        lines.join(" ")
    };
    assert_eq!(Vec::from_iter(hazards(&[first, first]).iter().map(lines)), ["1 1", "1 2", "2 2"]);
}

#[test]
fn a_fence_orders_only_through_a_flag() {
    let (data, count) = (Touch(Global, Store, |_, t| (t == 0).then_some(0)), |_, t| (t == 0).then_some(9));
    let (fence, flag) = (Step::Sync(SyncKind::Fence), Touch(Global, Atomic, count));
    assert_eq!(kinds(&[data, fence]), ["global-race"]);
    assert_eq!(kinds(&[FILL_TILE, fence, READ_MIRRORED]), ["shared-race"]);
    assert!(hazards(&[flag, data, fence, flag]).is_empty());
    assert_eq!(kinds(&[Touch(Global, Reduction, count), data, fence, flag]), ["global-race"], "it reads no flag");
}

#[test]
fn one_warps_wait_ends_a_product_for_its_warpgroup() {
    let (queue, phase) = (Queue::Products, Phase { barrier: BarrierId::Memory(512), number: 0 });
    let refilled = |pending| {
        kinds(&[
            FILL_TILE,
            Step::Event(3, !0, EventKind::ProxyFence),
            BARRIER,
            Step::Issue(3, queue, Shared, Load, |_, t| Some(63 - t)),
            Step::Event(3, !0, EventKind::Commit(queue)),
            Step::Event(1, !0, EventKind::Drain { queue, pending, reads_only: false }),
            Step::Event(1, 1, EventKind::Arrive(phase)),
            Step::Event(2, !0, EventKind::Wait(phase)),
            FILL_TILE,
        ])
    };
    assert!(refilled(0).is_empty());
    assert_eq!(refilled(1), ["shared-race"]);
}

#[test]
fn a_bulk_store_ends_for_the_thread_that_waits_and_only_as_far_as_it_waits() {
    let (queue, own) = (Queue::BulkCopies, |b, t| (t < 32).then_some(32 * b + t));
    let read_back = |lanes, reads_only| {
        kinds(&[
            Step::Issue(1, queue, Global, Store, own),
            Step::Event(1, !0, EventKind::Commit(queue)),
            Step::Event(1, lanes, EventKind::Drain { queue, pending: 0, reads_only }),
            BARRIER,
            Touch(Global, Load, own),
        ])
    };
    assert!(read_back(1, false).is_empty());
    assert_eq!([read_back(1, true), read_back(2, false)], [["global-race"], ["global-race"]]);
}

#[test]
fn a_proxy_fence_may_be_the_readers_but_must_follow_the_write() {
    let (fence, store) = (
        Step::Event(1, 1, EventKind::ProxyFence),
        Step::Issue(1, Queue::BulkCopies, Shared, Load, |_, t| Some(63 - t)),
    );
    assert!(hazards(&[FILL_TILE, BARRIER, fence, store]).is_empty());
    assert!(hazards(&[FILL_TILE, fence, BARRIER, store])[0].ends_with("with no proxy fence between the two"));
}

/// Each script has one store and one load, with barriers between, so a race is easy to tell thread by thread.
#[test]
fn barriers_of_parts_of_a_warp_order_lanes_through_one_another() {
    let words: [fn(u64, u64) -> Option<u64>; 4] =
        [|_, t| Some(t), |_, t| Some(t ^ 1), |_, t| Some(t ^ 16), |_, t| (t == 3).then_some(28)];
    let masks = [0xFFFF, 0xFFFF_0000, 0x00FF_FF00, 0x5555_5555, 0xAAAA_AAAA_u32];
    for (word, choice) in words.into_iter().flat_map(|word| (0..125).map(move |choice| (word, choice))) {
        let barriers = [choice % 5, choice / 5 % 5, choice / 25].map(|index| masks[index]);
        let told = |writer: u64| {
            barriers.iter().fold(1_u32 << (writer % 32), |told, mask| if told & mask != 0 { told | mask } else { told })
        };
        let races = (0..64).any(|reader| word(0, reader).is_some_and(|writer| told(writer) >> (reader % 32) & 1 == 0));
        let [first, second, third] = barriers.map(|mask| Step::Sync(SyncKind::Warp(mask)));
        let found = kinds(&[FILL_TILE, first, second, third, Touch(Shared, Load, word)]);
        assert_eq!(found.len(), usize::from(races), "{barriers:x?}");
    }
}

#[test]
fn a_block_that_has_lost_its_flags_is_long_and_not_racy() {
    let filler = Touch(Global, Load, |_, t| (t == 0).then_some(512));
    let (data, flag) = (|kind| Touch(Shared, kind, |_, t| Some(t % 32)), Touch(Global, Atomic, |_, _| Some(9)));
    let mut steps = vec![filler; 1 << 18];
    steps.extend([flag, data(Store), Step::Sync(SyncKind::Fence), flag]);
    assert!(observe(&steps).has_long_blocks() && hazards(&steps).is_empty());
}

#[test]
fn a_doubled_stride_goes_beyond_the_footprint() {
    let dense = observe(&[Touch(Global, Load, |b, t| Some(64 * b + t))]).footprint;
    let strided = observe(&[Touch(Global, Load, |b, t| Some(2 * (64 * b + t)))]).footprint;
    assert_eq!(dense.beyond(&dense), []);
    assert_eq!(
        strided.beyond(&dense),
        [warptally_hazards::Excess { buffer: 0, is_write: false, bytes: 384, first: 768 }]
    );
}
