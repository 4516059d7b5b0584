//! One GPU thread as the kernel's body sees it.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use corosensei::Yielder;
use warptally_core::{Dim3, Pages, WARP_SIZE};

use super::arrays::SeenArrays;
use super::collective::Request;
use super::frame::{Function, NO_FUNCTION};
use super::hopper::LaneState;
use super::log::{LogRow, ROWS, Token};
use super::matrix::Operands;

thread_local! {
    static CURRENT: Cell<*const Lane> = const { Cell::new(ptr::null()) };
}

/// No two workers of a process ever have the same one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WorkerId(u64);

impl WorkerId {
    pub fn fresh() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(MADE.fetch_add(1, Ordering::Relaxed))
    }
}

/// What the lanes of a worker have in common.
pub struct Block {
    pub worker: WorkerId,
    pub index: Cell<Dim3>,
    pub size: Dim3,
    pub grid: Dim3,
    /// The blocks of its cluster.
    pub cluster: u32,
    /// Words of 16 bytes, so that any access is aligned.
    pub shared: Box<[Cell<u128>]>,
    /// How many bytes of `shared` come before the dynamic part.
    pub static_shared: usize,
    pub arrays: SeenArrays,
    pub kernel: Cell<&'static Function>,
    /// Iterations of loops inside nested functions, which leave nothing in the log.
    pub ticks: Cell<u64>,
    /// The threads that the running fiber is to start, one after another.
    pub unstarted: Cell<(usize, usize)>,
    /// By buffer. Empty if none has pages.
    pub pages: Vec<Option<Arc<Pages>>>,
}

pub struct Lane {
    /// The row of this lane's next entry. It is `end` when there is no room.
    pub next: Cell<*mut LogRow>,
    pub end: Cell<*mut LogRow>,
    /// The basic block that the lane is in, which is where its calls and barriers happen.
    pub place: Cell<Token>,
    pub function: Cell<&'static Function>,
    pub thread: Dim3,
    /// Less than [`WARP_SIZE`].
    id: u32,
    block: *const Block,
    /// The block's, one load nearer.
    pub worker: WorkerId,
    pub has_pages: bool,
    /// Of the fiber that started the lane, on which it stays.
    pub yielder: Cell<*const Yielder<(), ()>>,
    pub request: Cell<Request>,
    pub reply: Cell<u64>,
    pub operands: Cell<Operands>,
    pub hopper: LaneState,
}

impl Lane {
    /// # Safety
    /// `block` outlives the lane.
    pub unsafe fn new(block: &Block, index: usize) -> Self {
        Self {
            next: Cell::new(ptr::null_mut()),
            end: Cell::new(ptr::null_mut()),
            place: Cell::new(Token::NOWHERE),
            function: Cell::new(&NO_FUNCTION),
            thread: block.size.position(index as u64),
            id: (index % WARP_SIZE) as u32,
            block,
            worker: block.worker,
            has_pages: !block.pages.is_empty(),
            yielder: Cell::new(ptr::null()),
            request: Cell::default(),
            reply: Cell::new(0),
            operands: Cell::default(),
            hopper: LaneState::default(),
        }
    }

    /// The lane whose code is running. Put the reference in nothing that a kernel holds, which may outlive the launch.
    #[inline(always)]
    pub fn try_current() -> Option<&'static Lane> {
        // SAFETY: the scheduler points this at a live lane, and clears it before it returns.
        unsafe { CURRENT.get().as_ref() }
    }

    #[inline(always)]
    #[track_caller]
    pub fn current() -> &'static Lane {
        Self::try_current().expect("this function works only inside a running `#[kernel]`")
    }

    /// # Safety
    /// The lane stays alive until another replaces it.
    #[inline(always)]
    pub unsafe fn set_current(lane: *const Lane) {
        CURRENT.set(lane);
    }

    #[inline(always)]
    pub fn id(&self) -> u32 {
        self.id
    }

    #[inline(always)]
    pub fn block(&self) -> &Block {
        // SAFETY: the promise made to `new`.
        unsafe { &*self.block }
    }

    #[inline(always)]
    pub fn record(&self, token: Token, payload: u64) {
        let row = self.claim_row();
        // SAFETY: the row is in this warp's log, to which nothing holds a reference while lanes run.
        unsafe {
            (&raw mut (*row).tokens).cast::<Token>().add(self.id as usize).write(token);
            (&raw mut (*row).payloads).cast::<u64>().add(self.id as usize).write(payload);
        }
    }

    /// For an event that has no payload.
    #[inline(always)]
    pub fn record_token(&self, token: Token) {
        let row = self.claim_row();
        // SAFETY: as in `record`.
        unsafe { (&raw mut (*row).tokens).cast::<Token>().add(self.id as usize).write(token) };
    }

    /// Takes the latest entry back if it is `token`, and has not been merged.
    #[inline(always)]
    pub fn retract(&self, token: Token) {
        let (next, first) = (self.next.get(), self.end.get().wrapping_sub(ROWS));
        let row = next.wrapping_sub(1);
        // SAFETY: as in `record`; the lane has written that row.
        if next != first && unsafe { (&raw const (*row).tokens).cast::<Token>().add(self.id as usize).read() } == token
        {
            self.next.set(row);
        }
    }

    #[inline(always)]
    fn claim_row(&self) -> *mut LogRow {
        let mut row = self.next.get();
        if row == self.end.get() {
            row = self.wait_for_room();
        }
        self.next.set(row.wrapping_add(1));
        row
    }

    #[cold]
    #[inline(never)]
    fn wait_for_room(&self) -> *mut LogRow {
        self.suspend();
        self.next.get()
    }

    /// Returns once the warp has consumed this lane's entries and may go on.
    #[inline(always)]
    pub fn suspend(&self) {
        // SAFETY: a kernel's code runs only while its lane is current and on its fiber, which has set the yielder.
        unsafe { &*self.yielder.get() }.suspend(());
    }
}
