//! The marks that the macro puts on a function's calls, branches and loops.

use std::panic::Location;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use warptally_core::{FaultKind, Site};

use super::backend::{Mark, Place};
use super::lane::Lane;
use super::log::{Event, MAX_DEPTH, Token};
use super::scheduler::IDLE_LIMIT;
use super::unwind::stop;
use crate::handle::Buffer;
use crate::{Item, Shared};

/// A `#[kernel]` or `#[device]` function.
pub struct Function {
    file: &'static str,
    first_line: u32,
    last_line: u32,
    /// The line of each point that the macro numbered.
    pub(super) lines: &'static [u32],
    /// The address of another copy of `file`, so that its text is not compared at every barrier.
    same_file: AtomicUsize,
}

/// What a lane is in before it starts.
pub(super) static NO_FUNCTION: Function = Function::new("", 0, 0, &[]);

impl Function {
    pub const fn new(file: &'static str, first_line: u32, last_line: u32, lines: &'static [u32]) -> Self {
        Self { file, first_line, last_line, lines, same_file: AtomicUsize::new(0) }
    }

    /// Its sites are its points and then its lines, for the operations that the macro does not mark.
    pub(super) fn site(&self, number: u32) -> Site {
        let past_points = self.first_line + number.saturating_sub(self.lines.len() as u32);
        self.line(self.lines.get(number as usize).copied().unwrap_or(past_points.min(self.last_line)))
    }

    pub(super) fn site_of_line(&self, line: u32) -> u32 {
        self.lines.len() as u32 + line.saturating_sub(self.first_line)
    }

    pub(super) fn site_count(&self) -> u32 {
        self.site_of_line(self.last_line) + 1
    }

    pub(super) fn line(&self, line: u32) -> Site {
        Site { file: self.file.to_owned(), line }
    }

    #[inline(always)]
    pub(super) fn contains(&self, location: &Location) -> bool {
        (self.first_line..=self.last_line).contains(&location.line())
            && (self.same_file.load(Relaxed) == location.file().as_ptr().addr() || self.is_in(location.file()))
    }

    #[cold]
    fn is_in(&self, file: &str) -> bool {
        if self.file == file {
            self.same_file.store(file.as_ptr().addr(), Relaxed);
        }
        self.file == file
    }
}

/// One lane's run of one function.
///
/// A kernel can keep a frame, a mark or a guard past its launch, so they look the lane up and do not hold it.
#[derive(Clone, Copy)]
pub struct Frame {
    depth: Token,
}

impl Frame {
    #[inline(always)]
    pub fn kernel(function: &'static Function) -> Self {
        let lane = Lane::current();
        lane.block().kernel.set(function);
        Self::enter(lane, function, 0)
    }

    /// Runs a `#[device]` function's body. As a closure, the body keeps its own lines under `#[track_caller]`.
    #[inline(always)]
    #[track_caller]
    pub fn call<R>(function: &'static Function, body: impl FnOnce(Frame) -> R) -> R {
        let lane = Lane::current();
        let event = visible_place(lane, Location::caller(), "this call").with(Event::Call);
        let (frame, _return) = Self::descend(lane, function, event);
        body(frame)
    }

    /// Starts the body of one of `function`'s closures, which any code may call.
    ///
    /// Most closures only compute. One with no branches does so in every lane alike, and then leaves nothing in the log.
    #[inline(always)]
    #[track_caller]
    pub fn closure(function: &'static Function, number: u16, has_branches: bool) -> (Self, Return) {
        let lane = Lane::current();
        let event = lane.place.get().unhidden().with(Event::Closure(number));
        let (frame, mut guard) = Self::descend(lane, function, event);
        guard.needless = (!has_branches).then_some(event);
        (frame, guard)
    }

    #[inline(always)]
    #[track_caller]
    fn descend(lane: &Lane, function: &'static Function, event: Token) -> (Self, Return) {
        if event.depth() == MAX_DEPTH {
            too_deep(Location::caller());
        }
        lane.record(event, std::ptr::from_ref(function).expose_provenance() as u64);
        let guard = Return { place: lane.place.get(), function: lane.function.get(), needless: None };
        (Self::enter(lane, function, event.depth() + 1), guard)
    }

    #[inline(always)]
    fn enter(lane: &Lane, function: &'static Function, depth: usize) -> Self {
        let frame = Self { depth: Token::start_of_depth(depth) };
        lane.function.set(function);
        lane.place.set(frame.depth.at(0));
        frame
    }

    /// Starts a basic block.
    #[inline(always)]
    pub fn at(self, point: u32) {
        move_to(self.depth.at(point));
    }

    /// The same, with a value that was computed before it.
    #[inline(always)]
    pub fn after<T>(self, point: u32, value: T) -> T {
        self.at(point);
        value
    }

    /// Starts a basic block when the guard is dropped, which is where the branches in its scope meet again.
    #[inline(always)]
    pub fn join(self, point: u32) -> Guard {
        Guard { place: self.depth.at(point) }
    }

    /// Starts an iteration of a loop.
    #[inline(always)]
    pub fn iterate(self, point: u32) {
        Lane::current().record_token(self.depth.at(point).with(Event::Iteration));
    }

    /// Enters code that the macro cannot mark, with a value that was computed before it.
    #[inline(always)]
    pub fn hidden<T>(self, point: u32, value: T) -> T {
        move_to(self.depth.at(point).hidden());
        value
    }

    /// Like [`Frame::join`], where code that the macro cannot mark follows.
    #[inline(always)]
    pub fn then_hidden(self, point: u32) -> Guard {
        Guard { place: self.depth.at(point).hidden() }
    }

    #[inline(always)]
    pub fn mark(self, point: u32) -> Mark {
        Mark { token: self.depth.at(point) }
    }

    /// The macro sizes the arrays outside the body, where a name may mean something else, so this checks the size.
    #[inline(always)]
    pub fn static_shared<T: Item>(self, name: &'static &'static str, offset: usize, len: usize) -> Shared<T> {
        let block = Lane::current().block();
        let end = len.saturating_mul(size_of::<T>()).saturating_add(offset);
        if end > block.static_shared || !offset.is_multiple_of(16) {
            misjudged_array(name);
        }
        block.arrays.note(name, offset, len as u64, [size_of::<T>(), size_of::<T::Element>()]);
        // SAFETY: the items are aligned, and lie in the block's shared memory.
        unsafe { Buffer::new(Place::shared(block, name, offset), len as u64) }
    }
}

/// Moves the lane to a place when it is dropped.
pub struct Guard {
    place: Token,
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        move_to(self.place);
    }
}

/// Takes the lane back to the caller when it is dropped.
pub struct Return {
    place: Token,
    function: &'static Function,
    /// The call's entry in the log, if it can go unless another has followed.
    needless: Option<Token>,
}

impl Drop for Return {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(lane) = Lane::try_current() {
            // A lane that unwinds may have lost its log.
            self.needless.filter(|_| !std::thread::panicking()).into_iter().for_each(|entry| lane.retract(entry));
            lane.place.set(self.place);
            lane.function.set(self.function);
        }
    }
}

#[inline(always)]
fn move_to(place: Token) {
    if let Some(lane) = Lane::try_current() {
        lane.place.set(place);
    }
}

/// Covers a macro or the body of a nested function, whose branches and loops have no marks.
#[inline(always)]
pub fn hide() -> Guard {
    let hide = |lane: &Lane| lane.place.replace(lane.place.get().hidden());
    Guard { place: Lane::try_current().map_or(Token::NOWHERE, hide) }
}

/// Counts an iteration in such a body, so that a loop there cannot run for ever either.
#[inline(always)]
#[track_caller]
pub fn tick() {
    if let Some(lane) = Lane::try_current() {
        let ticks = &lane.block().ticks;
        ticks.set(ticks.get() + 1);
        if ticks.get() > 32 * IDLE_LIMIT {
            endless(Location::caller());
        }
    }
}

/// The lane's place, provided that `location` is in the marked part of the function that it is running. Anywhere else
/// an unmarked loop or branch could stand between the two, and the lanes would be lined up wrongly.
#[inline(always)]
pub(super) fn visible_place(lane: &Lane, location: &Location, what: &str) -> Token {
    let place = lane.place.get();
    if place != place.unhidden() || !lane.function.get().contains(location) {
        unseen(lane, location, what);
    }
    place
}

#[cold]
fn unseen(lane: &Lane, location: &Location, what: &str) -> ! {
    let detail = format!(
        "{what} is in code that warptally cannot see; give the function around it `#[device]`, \
         and in place of a macro or an iterator's `next`, write a loop or a closure"
    );
    stop(FaultKind::Unsupported, site_near(lane, location), detail)
}

#[cold]
fn misjudged_array(name: &str) -> ! {
    let detail =
        format!("the size of `{name}` depends on an item of the kernel's body; declare that outside the kernel");
    stop(FaultKind::Unsupported, Lane::current().function.get().site(0), detail)
}

#[cold]
fn too_deep(location: &Location) -> ! {
    let detail = format!("calls are nested more than {MAX_DEPTH} deep; write a loop in place of the recursion");
    stop(FaultKind::Unsupported, site_of(location), detail)
}

#[cold]
fn endless(location: &Location) -> ! {
    let detail = format!("this loop was still running after {} iterations of the block's lanes", 32 * IDLE_LIMIT);
    stop(FaultKind::WorkLimit, site_of(location), detail)
}

pub(super) fn site_of(location: &Location) -> Site {
    Site { file: location.file().to_owned(), line: location.line() }
}

/// `location`, unless it is inside Rust's own library; then the start of the basic block that led there.
pub(super) fn site_near(lane: &Lane, location: &Location) -> Site {
    if !["/library/core/src/", "/library/std/src/", "/library/alloc/src/"]
        .iter()
        .any(|library| format!("/{}", location.file()).contains(library))
    {
        return site_of(location);
    }
    lane.function.get().site(lane.place.get().point())
}
