//! Hazards in small scripted kernels.

use warptally_core::*;
use warptally_hazards::{Observed, Watched};

/// One step of every warp of a block; its position in the script is its line.
#[derive(Clone, Copy)]
enum Step {
    /// The word that thread `t` of block `b` touches, if any.
    Touch(Space, Kind, fn(b: u64, t: u64) -> Option<u64>),
    Sync(SyncKind),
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
        for warp in 0..2 {
            for (step, line) in self.0.iter().zip(1..) {
                match *step {
                    Step::Sync(kind) => trace.warps[warp].sync(kind),
                    Step::Touch(space, kind, word) => {
                        let words: [_; 32] =
                            std::array::from_fn(|lane| word(block.x.into(), (warp * 32 + lane) as u64));
                        let mask = (0..32).map(|lane| u32::from(words[lane].is_some()) << lane).sum();
                        let start = if space == Space::Global { buffer_address(0) } else { 0 };
                        let op = Op::plain(space, kind, 4);
                        if mask != 0 {
                            trace.push_lanes(
                                warp,
                                SiteId(line),
                                op,
                                mask,
                                &words.map(|word| start + 4 * word.unwrap_or(0)),
                            );
                        }
                    }
                }
            }
        }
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
    let hazards = observe(steps).hazards(&launch(), |again| again(&Script(steps)));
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
fn fences_turn_the_search_off_and_say_so() {
    let steps = [Touch(Global, Store, |_, _| Some(0)), Step::Sync(SyncKind::Fence)];
    assert!(hazards(&steps).is_empty() && observe(&steps).has_own_ordering());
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
