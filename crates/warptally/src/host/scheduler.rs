//! Runs the warps of a block in turn, each until it ends or reaches a barrier.

use std::cell::Cell;
use std::ptr;
use std::rc::Rc;

use corosensei::CoroutineResult;
use warptally_core::{BlockTrace, Dim3, FaultKind, Site, SyncKind, WARP_SIZE, lanes};

use super::collective;
use super::executor::{Body, Sites};
use super::fiber::{Fiber, Stacks};
use super::frame::site_of;
use super::hopper::{Common, Step, WarpState};
use super::lane::{Block, Lane};
use super::log::{Event, LogRow, ROWS, Token};
use super::merge::{Cursor, Output, Pause};
use super::unwind::{self, Stop};

/// The most warp-level accesses, iterations and calls of one block.
const WORK_LIMIT: u64 = 1 << 26;
/// The most of those in which it only computes or polls.
pub const IDLE_LIMIT: u64 = 1 << 24;
const TRACE_BYTES: usize = 512 << 20;
/// The steps between two looks at the limits.
const CHECK_INTERVAL: u64 = 1 << 14;

/// How often a warp's lanes are resumed before the other warps get a turn, in case it is waiting for one of them.
const TURN: usize = 16;

pub struct Scheduler<'a> {
    warps: Vec<Warp>,
    /// The fiber of each suspended lane.
    fibers: Vec<Option<Fiber>>,
    lanes: Box<[Lane]>,
    block: Rc<Block>,
    body: Body,
    sites: Sites<'a>,
    stacks: Stacks,
    /// A warp holds a log only while it has unmerged entries, so most blocks use one, which stays in the CPU's cache.
    spare_logs: Vec<Vec<LogRow>>,
    steps: u64,
    /// The steps at the last look at the limits, and at the last that found more than polls.
    last_check: u64,
    last_progress: u64,
}

struct Warp {
    state: State,
    cursor: Cursor,
    log: Vec<LogRow>,
    /// The lanes that the block has.
    members: u32,
    hopper: WarpState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unstarted,
    /// These lanes are to be resumed.
    Ready(u32),
    AtBarrier {
        token: Token,
        line: u32,
    },
    /// These lanes have an operation, which may have to wait for other warps.
    Asking {
        group: u32,
        token: Token,
        line: u32,
    },
    Ended,
}

/// A fault of some thread of the block.
pub type Failure = Box<(usize, Stop)>;

impl<'a> Scheduler<'a> {
    pub fn new(block: Rc<Block>, body: Body, sites: Sites<'a>) -> Self {
        let threads = block.size.count() as usize;
        let warp = |first: usize| Warp {
            state: State::Unstarted,
            cursor: Cursor::new(),
            log: Vec::new(),
            hopper: WarpState::default(),
            members: u32::MAX >> (WARP_SIZE - (threads - first).min(WARP_SIZE)),
        };
        Self {
            warps: (0..threads).step_by(WARP_SIZE).map(warp).collect(),
            fibers: (0..threads).map(|_| None).collect(),
            // SAFETY: the scheduler keeps the block for as long as the lanes.
            lanes: (0..threads).map(|index| unsafe { Lane::new(&block, index) }).collect(),
            block,
            body,
            sites,
            stacks: Stacks::default(),
            spare_logs: Vec::new(),
            steps: 0,
            last_check: 0,
            last_progress: 0,
        }
    }

    pub fn block(&self) -> &Rc<Block> {
        &self.block
    }

    pub fn start(&mut self, block: Dim3, trace: &mut BlockTrace) {
        trace.reset(self.warps.len());
        trace.work = self.warps.len() as u64;
        (self.steps, self.last_check, self.last_progress) = (0, 0, 0);
        self.block.index.set(block);
        self.block.ticks.set(0);
        // What an earlier block left must not show, or results would depend on which worker ran this one.
        self.block.shared.iter().for_each(|word| Cell::set(word, 0));
        self.warps.iter_mut().for_each(|warp| (warp.state, warp.hopper) = (State::Unstarted, WarpState::default()));
    }

    /// Gives each warp a turn, and says whether any has more to do.
    pub fn run_round(&mut self, common: &mut Common, trace: &mut BlockTrace) -> Result<bool, Failure> {
        self.steps = common.steps;
        for warp in 0..self.warps.len() {
            self.run_turn(warp, common, trace)?;
        }
        if !self.warps.iter().any(|warp| matches!(warp.state, State::Ready(_) | State::Asking { .. })) {
            self.pass_barrier(trace)?;
        }
        common.steps = self.steps;
        Ok(self.warps.iter().any(|warp| warp.state != State::Ended))
    }

    pub fn can_run(&self) -> bool {
        self.warps.iter().any(|warp| matches!(warp.state, State::Ready(_)))
    }

    /// Each warp that waits for an operation, with whether its wait says much about why nothing moves.
    pub fn endless_waits(&self, common: &Common) -> impl Iterator<Item = (bool, Failure)> {
        self.warps.iter().enumerate().filter_map(move |(index, warp)| {
            let State::Asking { group, token, line } = warp.state else { return None };
            let thread = index * WARP_SIZE + group.trailing_zeros() as usize;
            let (is_telling, detail) = common.why_waiting(&self.lanes[thread]);
            let stop = Stop { kind: FaultKind::Deadlock, site: warp.cursor.site(token, line), detail };
            Some((is_telling, Box::new((thread, stop))))
        })
    }

    pub fn thread(&self, index: usize) -> Dim3 {
        self.lanes[index].thread
    }

    /// Says whether the lanes can go on.
    fn operate(
        &mut self,
        index: usize,
        group: u32,
        (token, line): (Token, u32),
        common: &mut Common,
        trace: &mut BlockTrace,
    ) -> Result<bool, Failure> {
        let (warp, first) = (&mut self.warps[index], index * WARP_SIZE);
        let (site, lanes) = (warp.cursor.site_id(token, line), &self.lanes[first..]);
        let mut step = Step { common, trace, warp: index, state: &mut warp.hopper, site, turn: &mut self.steps };
        step.run(lanes, group, warp.cursor.live).map_err(|(lane, kind, detail)| {
            Box::new((first + lane, Stop { kind, site: warp.cursor.site(token, line), detail }))
        })
    }

    fn run_turn(&mut self, index: usize, common: &mut Common, trace: &mut BlockTrace) -> Result<(), Failure> {
        if matches!(self.warps[index].state, State::Unstarted | State::Ready(_) | State::Asking { .. }) {
            trace.resume(index, self.steps as u32);
        }
        for _ in 0..TURN {
            let state = self.warps[index].state;
            match state {
                State::Unstarted => self.start_lanes(index)?,
                State::Ready(group) => self.resume_lanes(index, group),
                State::Asking { group, token, line } if self.operate(index, group, (token, line), common, trace)? => {
                    self.resume_lanes(index, group);
                }
                State::Asking { .. } | State::AtBarrier { .. } | State::Ended => break,
            }
            let warp = &mut self.warps[index];
            let mut output = Output { trace, sites: &mut self.sites, warp: index, steps: &mut self.steps };
            let pause = warp.cursor.merge(&warp.log, &mut output);
            if warp.cursor.heads == warp.cursor.tails {
                self.spare_logs.push(std::mem::take(&mut warp.log));
            }
            self.warps[index].state = self.state_after(index, pause, trace)?;
            if self.warps[index].state == State::Ended {
                if self.warps[index].hopper.has_stored {
                    self.check_stores(index)?;
                }
                // It may open the cluster's barrier, so it counts as progress.
                self.steps += 1;
                common.note_exit(self.block.index.get(), index);
            }
            if self.steps > self.last_check + CHECK_INTERVAL {
                self.check_limits(index, trace)?;
            }
        }
        Ok(())
    }

    fn check_stores(&self, index: usize) -> Result<(), Failure> {
        let mut own = self.lanes.iter().enumerate().skip(index * WARP_SIZE).take(WARP_SIZE);
        let Some((thread, at)) = own.find_map(|(thread, lane)| Some((thread, lane.hopper.take_unfinished_store()?)))
        else {
            return Ok(());
        };
        let detail = "the thread ends while this copy may still read shared memory; call `commit_stores` and `wait_for_stores::<0>`";
        Err(Box::new((thread, Stop { kind: FaultKind::UnfinishedCopy, site: site_of(at), detail: detail.into() })))
    }

    fn state_after(&mut self, index: usize, pause: Pause, trace: &mut BlockTrace) -> Result<State, Failure> {
        let (group, token, line) = match pause {
            Pause::Ended => return Ok(State::Ended),
            Pause::Starved(group) => return Ok(State::Ready(group)),
            Pause::Waiting { group, token, line } => (group, token, line),
        };
        let (cursor, first) = (&self.warps[index].cursor, index * WARP_SIZE);
        if token.event() == Event::Collective {
            return collective::answer(&self.lanes[first..], group, cursor.live & !group, &mut trace.warps[index])
                .map(|()| State::Ready(group))
                .map_err(|(lane, detail)| divergent(first + lane, cursor.site(token, line), detail));
        }
        if token.event() == Event::Operation {
            return Ok(State::Asking { group, token, line });
        }
        // A thread may return before a barrier.
        match lanes(cursor.live & !group).next() {
            None => Ok(State::AtBarrier { token, line }),
            Some(absent) => {
                let waiting = first + group.trailing_zeros() as usize;
                Err(self.missed_barrier(first + absent, waiting, cursor.site(token, line)))
            }
        }
    }

    /// No warp can go on, and some wait at a barrier.
    fn pass_barrier(&mut self, trace: &mut BlockTrace) -> Result<(), Failure> {
        let waiting = self.warps.iter().enumerate().find_map(|(index, warp)| match warp.state {
            State::AtBarrier { token, line } => Some((index, token, line)),
            _ => None,
        });
        let Some((leader, token, line)) = waiting else { return Ok(()) };
        let function = |warp: &Warp| ptr::from_ref(warp.cursor.calls[token.depth()].0);
        let is_there = |warp: &Warp| {
            warp.state == State::AtBarrier { token, line } && function(warp) == function(&self.warps[leader])
        };
        // Unless a loop lies between, a warp that got further in the kernel than the barrier went round it.
        let Cursor { point, has_looped, .. } = self.warps[leader].cursor;
        let has_returned = |warp: &Warp| warp.state == State::Ended && (has_looped || warp.cursor.point <= point);
        if let Some(absent) = self.warps.iter().position(|warp| !is_there(warp) && !has_returned(warp)) {
            let site = self.warps[leader].cursor.site(token, line);
            let waiting = leader * WARP_SIZE + self.warps[leader].cursor.live.trailing_zeros() as usize;
            return Err(self.missed_barrier(absent * WARP_SIZE, waiting, site));
        }
        for (warp, trace) in self.warps.iter_mut().zip(&mut trace.warps) {
            (warp.cursor.point, warp.cursor.has_looped) = (0, false);
            if warp.state != State::Ended {
                warp.state = State::Ready(warp.cursor.live);
                trace.sync(SyncKind::Block);
            }
        }
        Ok(())
    }

    /// Runs a warp's lanes one after another on one fiber. A lane that waits keeps it, and the rest go on with another.
    fn start_lanes(&mut self, index: usize) -> Result<(), Failure> {
        let first = index * WARP_SIZE;
        let members = self.warps[index].members;
        let end = first + members.count_ones() as usize;
        let log = self.log_of(index);
        for lane in &self.lanes[first..end] {
            lane.next.set(log);
            lane.end.set(log.wrapping_add(ROWS));
        }
        self.block.unstarted.set((first, end));
        let mut returned = members;
        while self.block.unstarted.get().0 < end {
            let mut fiber = self.new_fiber()?;
            if let CoroutineResult::Return(()) = fiber.resume(()) {
                self.stacks.put(fiber.into_stack());
            } else {
                let waiting = self.block.unstarted.get().0 - 1;
                returned &= !(1 << (waiting - first));
                self.fibers[waiting] = Some(fiber);
            }
        }
        let cursor = &mut self.warps[index].cursor;
        (cursor.heads, cursor.tails) = ([0; WARP_SIZE], [0; WARP_SIZE]);
        for (tail, lane) in cursor.tails.iter_mut().zip(&self.lanes[first..end]) {
            *tail = rows_written(lane, log);
        }
        (cursor.returned, cursor.live, cursor.latest_loop) = (returned, members, None);
        (cursor.point, cursor.has_looped) = (0, false);
        let kernel = self.block.kernel.get();
        cursor.calls.clear();
        cursor.calls.push((kernel, self.sites.first_id(kernel)));
        Ok(())
    }

    #[inline]
    fn new_fiber(&mut self) -> Result<Fiber, Failure> {
        let stack = self.stacks.take().map_err(|error| {
            let (site, detail) = (self.block.kernel.get().site(0), format!("no stack for this thread: {error}"));
            Box::new((self.block.unstarted.get().0, Stop { kind: FaultKind::Unsupported, site, detail }))
        })?;
        let (block, lanes, body) = (Rc::as_ptr(&self.block), self.lanes.as_ptr(), ptr::from_ref(&*self.body));
        Ok(Fiber::with_stack(stack, move |yielder, ()| {
            // SAFETY: no fiber outlives `run_cluster`, and the scheduler neither changes nor drops these meanwhile.
            let (block, body) = unsafe { (&*block, &*body) };
            while let (next, end) = block.unstarted.get()
                && next < end
            {
                block.unstarted.set((next + 1, end));
                // SAFETY: as above; `end` is at most the number of lanes.
                unsafe {
                    (*lanes.add(next)).yielder.set(yielder);
                    Lane::set_current(lanes.add(next));
                }
                body();
            }
        }))
    }

    /// Each of these lanes has had all its entries merged, so it starts its column again.
    fn resume_lanes(&mut self, index: usize, group: u32) {
        let log = self.log_of(index);
        let cursor = &mut self.warps[index].cursor;
        for id in lanes(group) {
            let (lane, slot) = (&self.lanes[index * WARP_SIZE + id], &mut self.fibers[index * WARP_SIZE + id]);
            lane.next.set(log);
            lane.end.set(log.wrapping_add(ROWS));
            // SAFETY: `run_cluster` replaces it before the lanes can be dropped.
            unsafe { Lane::set_current(lane) };
            if let Some(fiber) = slot.take_if(|fiber| matches!(fiber.resume(()), CoroutineResult::Return(()))) {
                self.stacks.put(fiber.into_stack());
                cursor.returned |= 1 << id;
            }
            (cursor.heads[id], cursor.tails[id]) = (0, rows_written(lane, log));
        }
    }

    fn log_of(&mut self, index: usize) -> *mut LogRow {
        let log = &mut self.warps[index].log;
        if log.is_empty() {
            *log = self.spare_logs.pop().unwrap_or_else(|| vec![LogRow::EMPTY; ROWS]);
        }
        log.as_mut_ptr()
    }

    #[cold]
    fn missed_barrier(&self, absent: usize, waiting: usize, site: Site) -> Failure {
        let waiting = self.lanes[waiting].thread;
        divergent(
            absent,
            site,
            format!("thread {waiting} waits at this barrier, but this thread takes a path that passes it by"),
        )
    }

    #[cold]
    fn check_limits(&mut self, index: usize, trace: &mut BlockTrace) -> Result<(), Failure> {
        self.last_check = self.steps;
        if trace.fold() {
            self.last_progress = self.steps;
        }
        let passed = if self.steps > WORK_LIMIT {
            format!("{WORK_LIMIT} warp-level accesses and iterations")
        } else if self.steps - self.last_progress > IDLE_LIMIT {
            format!("{IDLE_LIMIT} warp-level iterations with no plain load or store")
        } else if trace.bytes() > TRACE_BYTES {
            format!("{} MiB of recorded accesses", TRACE_BYTES >> 20)
        } else {
            return Ok(());
        };
        let (function, point, group) = self.warps[index].cursor.latest_loop.unwrap_or((self.block.kernel.get(), 0, 1));
        let detail = format!(
            "this loop was still running after the block's limit of {passed}; if it does end, spread the work over more blocks"
        );
        let stop = Stop { kind: FaultKind::WorkLimit, site: function.site(point), detail };
        Err(Box::new((index * WARP_SIZE + group.trailing_zeros() as usize, stop)))
    }

    pub fn end(&mut self) {
        self.stacks.end_block();
    }

    /// Unwinding runs the kernel's destructors, and a kernel can catch it, so each lane must be current meanwhile.
    #[cold]
    pub fn abandon_fibers(&mut self) {
        self.block.unstarted.set((0, 0));
        self.lanes.iter().for_each(|lane| _ = lane.hopper.take_unfinished_store());
        for (lane, slot) in self.lanes.iter().zip(&mut self.fibers) {
            let Some(mut fiber) = slot.take() else { continue };
            // SAFETY: `run_cluster` replaces it before the lanes can be dropped.
            unsafe { Lane::set_current(lane) };
            // The block has its fault already.
            let _ = unwind::catch(|| fiber.force_unwind());
            self.stacks.put(fiber.into_stack());
        }
    }
}

fn divergent(thread: usize, site: Site, detail: String) -> Failure {
    Box::new((thread, Stop { kind: FaultKind::DivergentBarrier, site, detail }))
}

#[inline(always)]
fn rows_written(lane: &Lane, log: *mut LogRow) -> u32 {
    (lane.next.get().addr() - log.addr()) as u32 / size_of::<LogRow>() as u32
}
