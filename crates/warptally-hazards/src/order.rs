//! Happens-before among the threads of a cluster, as barriers, fences, flags and waits build it up.
//!
//! A clock has a component for each warp and each barrier. Towards other warps a warp acts as one, as libraries let one
//! lane signal for all. Within it, lanes are ordered only by its barriers.

use rustc_hash::FxHashMap;
use warptally_core::{BarrierId, Completion, Event, EventKind, Phase, Queue, WARP_SIZE, WARPGROUP_WARPS, lanes};

use crate::clock::Clock;
use crate::queue::{Commits, End, Ends, Step};

/// The component that counts the earlier clusters whose releases have been acquired.
pub const EARLIER: u32 = 0;
const QUEUES: usize = 3;

/// When an access was made. Warps are numbered through the whole cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Moment {
    pub warp: u32,
    /// Counts the warp's accesses and synchronisations.
    pub time: u32,
    /// The threads that make it.
    pub lanes: u32,
    pub ending: Ending,
}

/// When an access is over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    AtOnce,
    Phase(Step),
    Group { queue: Queue, epoch: u32 },
}

/// What one thread, or all of a warp, knows to have happened.
#[derive(Clone, Copy)]
pub struct View<'a> {
    clock: &'a Clock,
    /// This stands in for the clock's entry for the warp itself.
    own: Step,
}

#[derive(Clone, Default)]
struct Knowledge {
    known: Clock,
    /// The part of `known` that a proxy fence has followed.
    proxied: Clock,
    /// The parts that a fence has followed, so that a flag can pass them on: within the block, and past it.
    fenced: [Clock; 2],
}

#[derive(Default)]
struct Warp {
    knows: Knowledge,
    time: u32,
    /// The time of its last barrier of all lanes.
    converged: u32,
    /// Lane `a` is ordered after what lane `b` did before `[a][b]`.
    tiles: Option<Box<[[u32; WARP_SIZE]; WARP_SIZE]>>,
    commits: [Commits; QUEUES],
    /// A warpgroup's first warp has those of the products of all four.
    ends: [Ends; QUEUES],
    /// In that warp too: what the four knew when they issued products.
    issued: Knowledge,
    /// What it last took from a flag, which a polling loop takes again and again.
    acquired: Clock,
}

struct Barrier {
    component: u32,
    completed: Knowledge,
    /// The arrivals of the phases that no warp has waited for.
    open: Vec<(u32, Knowledge)>,
}

/// A word that atomics or volatile accesses pass knowledge through, to one block or with `None` to all.
type Flag = (u64, Option<usize>);

pub struct Order {
    warps: Vec<Warp>,
    per_block: usize,
    /// In a cooperative grid each block calls itself rank 0.
    is_cooperative: bool,
    barriers: FxHashMap<(usize, BarrierId), Barrier>,
    flags: FxHashMap<Flag, Knowledge>,
    /// What the warps that have exited knew. They count as having come to the cluster's barrier.
    exited: Knowledge,
}

impl Knowledge {
    fn join(&mut self, other: &Knowledge) {
        self.known.join(&other.known);
        self.proxied.join(&other.proxied);
        self.fenced.iter_mut().zip(&other.fenced).for_each(|(ours, theirs)| ours.join(theirs));
    }
}

impl View<'_> {
    pub fn of(clock: &Clock) -> View<'_> {
        View { clock, own: Step { component: u32::MAX, number: 0 } }
    }

    #[inline]
    fn knows(&self, step: Step) -> bool {
        step.number
            < if step.component == self.own.component { self.own.number } else { self.clock.get(step.component) }
    }

    #[inline]
    pub fn has_begun(&self, moment: &Moment) -> bool {
        self.knows(Step { component: component(moment.warp as usize), number: moment.time })
    }
}

fn component(warp: usize) -> u32 {
    warp as u32 + 1
}

/// Questions about the order so far.
impl Order {
    /// What all lanes of a warp know. If it acts `as_one`, that is all that any of them has done.
    #[inline]
    pub fn view(&self, warp: u32, as_one: bool) -> View<'_> {
        let (state, component) = (&self.warps[warp as usize], component(warp as usize));
        let number = if as_one { u32::MAX } else { state.converged.max(state.knows.known.get(component)) };
        View { clock: &state.knows.known, own: Step { component, number } }
    }

    /// What one lane knows of another of its warp, and of the other warps.
    pub fn lane_view(&self, warp: u32, lane: usize, other: usize) -> View<'_> {
        let mut view = self.view(warp, lane == other);
        let tiles = self.warps[warp as usize].tiles.as_ref();
        view.own.number = view.own.number.max(tiles.map_or(0, |tiles| tiles[lane][other]));
        view
    }

    /// The lanes whose part of an access is known to be over.
    #[inline]
    pub fn ended(&self, moment: &Moment, is_read: bool, view: View) -> u32 {
        let is_over = match moment.ending {
            Ending::AtOnce => view.has_begun(moment),
            Ending::Phase(step) => view.knows(step),
            Ending::Group { queue, epoch } => {
                let ends = &self.warps[self.keeper(moment.warp as usize, queue)].ends[queue as usize];
                return ends.ended(epoch, moment.lanes, is_read, |step| view.knows(step));
            }
        };
        if is_over { moment.lanes } else { 0 }
    }

    /// Whether a proxy fence of any thread lies between an access and where a warp is now.
    pub fn is_proxied(&self, moment: &Moment, warp: u32) -> bool {
        View::of(&self.warps[warp as usize].knows.proxied).has_begun(moment)
    }

    pub fn earlier_clusters(&self, warp: u32) -> u32 {
        self.warps[warp as usize].knows.known.get(EARLIER)
    }

    /// The addresses of the flags that reach past their block, and what each passes on.
    pub fn released(&self) -> impl Iterator<Item = (u64, &Clock)> {
        self.flags.iter().filter(|((_, block), _)| block.is_none()).map(|((address, _), it)| (*address, &it.known))
    }

    /// All that any warp of a block knows.
    pub fn known_to_block(&self, rank: usize) -> Clock {
        let mut clock = Clock::default();
        self.warps[rank * self.per_block..][..self.per_block].iter().for_each(|warp| clock.join(&warp.knows.known));
        clock
    }

    /// The warp that keeps the ends of this one's work in a queue.
    fn keeper(&self, warp: usize, queue: Queue) -> usize {
        if queue == Queue::Products { warp - warp % self.per_block % WARPGROUP_WARPS } else { warp }
    }
}

/// The steps that build it.
impl Order {
    pub fn new(blocks: usize, per_block: usize, is_cooperative: bool) -> Self {
        Self {
            warps: (0..blocks * per_block).map(|_| Warp::default()).collect(),
            per_block,
            is_cooperative,
            barriers: FxHashMap::default(),
            flags: FxHashMap::default(),
            exited: Knowledge::default(),
        }
    }

    /// Gives the time of a warp's next step.
    #[inline]
    pub fn tick(&mut self, warp: usize) -> u32 {
        self.warps[warp].time += 1;
        self.warps[warp].time - 1
    }

    pub fn group(&self, warp: usize, queue: Queue) -> Ending {
        Ending::Group { queue, epoch: self.warps[warp].commits[queue as usize].epoch() }
    }

    /// Warps that have exited take part, so a thread may return before a barrier.
    pub fn block_barrier(&mut self, rank: usize) {
        let (warps, mut all) = (rank * self.per_block..(rank + 1) * self.per_block, Knowledge::default());
        warps.clone().for_each(|warp| all.join(&self.warps[warp].knows));
        warps.clone().rev().for_each(|warp| all.known.raise(component(warp), self.warps[warp].time));
        self.warps[warps].iter_mut().for_each(|warp| warp.knows = all.clone());
    }

    pub fn warp_barrier(&mut self, warp: usize, mask: u32) {
        let warp = &mut self.warps[warp];
        if mask == u32::MAX {
            warp.converged = warp.time;
            return;
        }
        let (tiles, mut joined) = (warp.tiles.get_or_insert_default(), [0; WARP_SIZE]);
        for lane in lanes(mask) {
            joined = std::array::from_fn(|other| joined[other].max(tiles[lane][other]));
            joined[lane] = warp.time;
        }
        lanes(mask).for_each(|lane| tiles[lane] = joined);
    }

    pub fn exit(&mut self, warp: usize) {
        if self.warps.len() > self.per_block && !self.is_cooperative {
            let knows = self.so_far(warp);
            self.exited.join(&knows);
        }
    }

    pub fn fence(&mut self, warp: usize, is_within_block: bool) {
        let known = self.so_far(warp).known;
        let scopes = &mut self.warps[warp].knows.fenced[..if is_within_block { 1 } else { 2 }];
        scopes.fill(known);
    }

    /// An atomic or a volatile store passes on whatever a fence has followed. Later stores to the flag take none of it
    /// back.
    pub fn release(&mut self, warp: usize, address: u64) {
        let Knowledge { proxied, fenced, .. } = &self.warps[warp].knows;
        for (known, block) in fenced.iter().zip([Some(warp / self.per_block), None]) {
            if !known.is_empty() {
                let passed = Knowledge { known: known.clone(), proxied: proxied.clone(), fenced: fenced.clone() };
                self.flags.entry((address, block)).or_default().join(&passed);
            }
        }
    }

    /// No fence need follow, as much code that works has none there. `earlier` clusters have released to the flag.
    pub fn acquire(&mut self, warp: usize, address: u64, earlier: u32) {
        let state = &mut self.warps[warp];
        state.knows.known.raise(EARLIER, earlier);
        for block in [Some(warp / self.per_block), None] {
            if let Some(flag) = self.flags.get(&(address, block)).filter(|it| !it.known.is(&state.acquired)) {
                state.knows.join(flag);
                state.acquired = flag.known.clone();
            }
        }
    }

    /// For an [`EventKind::Issue`], gives how its accesses end.
    pub fn event(&mut self, warp: usize, &Event { kind, lanes, .. }: &Event) -> Option<Ending> {
        let now = Step { component: component(warp), number: self.tick(warp) };
        match kind {
            EventKind::Arrive(phase) => {
                let knows = self.so_far(warp);
                let open = &mut self.barrier(warp, phase).open;
                match open.iter_mut().rfind(|(number, _)| *number == phase.number) {
                    Some((_, arrivals)) => arrivals.join(&knows),
                    None => open.push((phase.number, knows)),
                }
            }
            EventKind::Wait(phase) => {
                let Barrier { component, completed, open } = self.barrier(warp, phase);
                open.extract_if(.., |(number, _)| *number <= phase.number).for_each(|(_, it)| completed.join(&it));
                completed.known.raise(*component, phase.number + 1);
                let completed = completed.clone();
                self.warps[warp].knows.join(&completed);
                if phase.barrier == BarrierId::Cluster {
                    self.warps[warp].knows.join(&self.exited);
                }
            }
            EventKind::ArriveAfterCopies(phase) => {
                let step = self.step_of(warp, phase);
                let Warp { commits, ends, .. } = &mut self.warps[warp];
                // This begins an epoch, but closes no thread's group.
                commits[Queue::Copies as usize].commit(0);
                let epochs = commits[Queue::Copies as usize].epoch();
                ends[Queue::Copies as usize].push(End { lanes, epochs, reads_only: false, step });
            }
            EventKind::ProxyFence => self.warps[warp].knows.proxied = self.so_far(warp).known,
            EventKind::Issue { end: Completion::Phase(phase), .. } => {
                return Some(Ending::Phase(self.step_of(warp, phase)));
            }
            EventKind::Issue { end: Completion::Queue(queue), .. } => {
                if queue == Queue::Products {
                    let (knows, keeper) = (self.so_far(warp), self.keeper(warp, queue));
                    self.warps[keeper].issued.join(&knows);
                }
                return Some(self.group(warp, queue));
            }
            EventKind::Commit(queue) => self.warps[warp].commits[queue as usize].commit(lanes),
            EventKind::Drain { queue, pending, reads_only } => {
                let (keeper, commits) = (self.keeper(warp, queue), &mut self.warps[warp].commits[queue as usize]);
                let commits = std::mem::take(commits);
                let ends = &mut self.warps[keeper].ends[queue as usize];
                commits.drain(lanes, pending, |lanes, epochs| ends.push(End { lanes, epochs, reads_only, step: now }));
                self.warps[warp].commits[queue as usize] = commits;
                if queue == Queue::Products {
                    let issued = self.warps[keeper].issued.clone();
                    self.warps[warp].knows.join(&issued);
                    self.warp_barrier(warp, u32::MAX);
                }
            }
        }
        None
    }

    /// What a warp knows, with all that it has done.
    fn so_far(&self, warp: usize) -> Knowledge {
        let mut knows = self.warps[warp].knows.clone();
        knows.known.raise(component(warp), self.warps[warp].time);
        knows
    }

    fn barrier(&mut self, warp: usize, phase: Phase) -> &mut Barrier {
        let block = if self.is_cooperative { warp / self.per_block } else { 0 };
        let component = component(self.warps.len() + self.barriers.len());
        let new = || Barrier { component, completed: Knowledge::default(), open: Vec::new() };
        self.barriers.entry((block, phase.barrier)).or_insert_with(new)
    }

    fn step_of(&mut self, warp: usize, phase: Phase) -> Step {
        Step { component: self.barrier(warp, phase).component, number: phase.number }
    }
}
