//! The library that the driver loads into a program which `warptally capture` runs. It reports launches and answers
//! questions about them, and decides nothing. If anything goes wrong it falls silent, and the program runs on.

mod callbacks;
mod code;
mod cupti;
mod driver;
mod functions;
mod graph;
mod launch;
mod nvtx;
mod protocol;
mod watcher;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, Once, PoisonError};
use std::time::Duration;
use std::{io, process, thread};

use crate::protocol::Event;
use crate::watcher::Watcher;

/// How often times are passed on. A crash loses those since the last.
const INTERVAL: Duration = Duration::from_millis(200);

static WATCHER: Mutex<Option<Watcher>> = Mutex::new(None);
/// The process that started the watcher. A forked child has a copy of its socket, and must leave that alone.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// Held while CUPTI is flushed, and set once the program has begun to exit.
static HAS_ENDED: Mutex<bool> = Mutex::new(false);

thread_local! {
    /// Whether this thread is in the watcher, whose own calls of the driver are not the program's.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// The driver calls this while it starts, if `CUDA_INJECTION64_PATH` names this library.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> i32 {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| _ = catch_unwind(start));
    1
}

fn start() -> io::Result<()> {
    let (mut watcher, setup) = Watcher::connect()?;
    if let Err(trouble) = driver::load().and_then(|()| cupti::start(&setup.cupti)) {
        return watcher.send(&Event::Failed(trouble));
    }
    *WATCHER.lock().unwrap_or_else(PoisonError::into_inner) = Some(watcher);
    OWNER.store(process::id(), Ordering::Release);
    // SAFETY: the library is never unloaded, so the function outlives the program.
    unsafe { libc::atexit(end) };
    let pass_on = || {
        while report(false) {
            thread::sleep(INTERVAL);
        }
    };
    spawn_without_signals(pass_on)
}

/// A signal for the program must not be handled on a thread that it does not know.
fn spawn_without_signals(work: fn()) -> io::Result<()> {
    // SAFETY: both sets are locals, and the mask is put back as it was.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = thread::Builder::new().name("warptally".into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned.map(drop)
    }
}

extern "C" fn end() {
    // A signal's handler may call `exit` while this thread holds the watcher.
    if OWNER.load(Ordering::Acquire) == process::id() && !IS_INSIDE.get() {
        report(true);
    }
}

/// Passes on what has happened, and says whether there may be more.
fn report(is_last: bool) -> bool {
    let mut has_ended = HAS_ENDED.lock().unwrap_or_else(PoisonError::into_inner);
    if std::mem::replace(&mut *has_ended, is_last) {
        *has_ended = true;
        return false;
    }
    cupti::flush(is_last);
    with_watcher(Watcher::report).is_some()
}

/// `None` if there is no watcher, or this thread is in it already. An error or a panic ends the watching.
fn with_watcher<T>(work: impl FnOnce(&mut Watcher) -> io::Result<T>) -> Option<T> {
    if OWNER.load(Ordering::Acquire) != process::id() || IS_INSIDE.replace(true) {
        return None;
    }
    let mut slot = WATCHER.lock().unwrap_or_else(PoisonError::into_inner);
    let outcome = slot.as_mut().and_then(|watcher| catch_unwind(AssertUnwindSafe(|| work(watcher))).ok()?.ok());
    if outcome.is_none() {
        *slot = None;
    }
    IS_INSIDE.set(false);
    outcome
}
