//! Makes launches replayable on other threads while the program runs on, within the limits on memory and on size.

use std::collections::HashMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

use warptally_core::Fill;

use crate::Settings;
use crate::arguments::Arguments;
use crate::code::{Code, Contents};
use crate::extent::{Finder, Settled};
use crate::server::Remote;
use crate::snapshot::{self, Snapshot};

/// The program waits while copies of so many bytes have yet to be looked at.
const MAX_HELD_BYTES: u64 = 2 << 30;
const TOO_LARGE: &str = "the capture would pass --max-size";

/// The launch, or why it cannot be replayed, once that is known.
pub type Pending = Arc<OnceLock<Result<Settled, String>>>;

pub struct Settler {
    settings: Settings,
    pool: rayon::ThreadPool,
    room: Mutex<Room>,
    has_changed: Condvar,
}

/// The bytes that the capture's files will have, and those of copies that wait to be looked at.
#[derive(Default)]
struct Room {
    files: HashMap<u64, Arc<Vec<u8>>>,
    file_bytes: u64,
    held_bytes: u64,
    jobs: usize,
}

impl Settler {
    pub fn new(settings: Settings) -> io::Result<Self> {
        let pool = rayon::ThreadPoolBuilder::new().build().map_err(io::Error::other)?;
        Ok(Self { settings, pool, room: Mutex::default(), has_changed: Condvar::new() })
    }

    /// Copies what a held launch may need, and leaves the rest for later.
    pub fn take(
        self: Arc<Self>,
        code: Arc<Code>,
        arguments: &mut Arguments,
        remote: &mut Remote,
    ) -> io::Result<Pending> {
        drop(self.room_once(|room| room.held_bytes <= MAX_HELD_BYTES));
        let kernel = code.is_decoded().then(|| code.decoded().ok()).flatten();
        let snapshots = snapshot::take(kernel, arguments, &self.settings, remote)?;
        let held: u64 = snapshots.iter().map(|snapshot| snapshot.bytes.len() as u64).sum();
        let mut room = self.room_once(|_| true);
        (room.held_bytes, room.jobs) = (room.held_bytes + held, room.jobs + 1);
        drop(room);

        let pending = Pending::default();
        let (this, answer, arguments) = (self.clone(), pending.clone(), arguments.clone());
        self.pool.spawn_fifo(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| this.settle(&code, arguments, &snapshots)));
            let (outcome, mut room) =
                (outcome.unwrap_or(Err("warptally failed on it".into())), this.room_once(|_| true));
            _ = answer.set(outcome.and_then(|settled| room.admit(&code, settled, this.settings.max_bytes)));
            (room.held_bytes, room.jobs) = (room.held_bytes - held, room.jobs - 1);
            this.has_changed.notify_all();
        });
        Ok(pending)
    }

    /// Waits until nothing is pending.
    pub fn finish(&self) {
        drop(self.room_once(|room| room.jobs == 0));
    }

    fn room_once(&self, holds: impl Fn(&Room) -> bool) -> MutexGuard<'_, Room> {
        let room = self.room.lock().unwrap_or_else(PoisonError::into_inner);
        self.has_changed.wait_while(room, |room| !holds(room)).unwrap_or_else(PoisonError::into_inner)
    }

    fn settle(&self, code: &Code, mut arguments: Arguments, snapshots: &[Snapshot]) -> Result<Settled, String> {
        let kernel = code.decoded()?;
        arguments.forget_unread(&Finder::new(kernel, &arguments).inputs()?.0.parameters);
        let outcome =
            Finder { snapshots, keeps_data: self.settings.keeps_data, ..Finder::new(kernel, &arguments) }.settle();
        // A copy that was cut at the limit ends before its buffer does.
        let is_cut = snapshots.iter().any(|it| it.bytes.len() as u64 >= self.settings.max_bytes);
        outcome.map_err(|why| if is_cut && why.contains("out of bounds") { TOO_LARGE.into() } else { why })
    }
}

impl Room {
    /// Counts a launch's files, unless they are too large. Equal contents are one file, and are held once.
    fn admit(&mut self, code: &Code, mut settled: Settled, max_bytes: u64) -> Result<Settled, String> {
        let mut files = Vec::from_iter([&code.image.contents].into_iter().chain(code.separate_ptx()).cloned());
        for fill in settled.launch.buffers.iter_mut().map(|buffer| &mut buffer.fill) {
            match fill {
                Fill::Bytes(bytes) if bytes.iter().all(|&byte| byte == 0) => *fill = Fill::Zeros,
                Fill::Bytes(bytes) => {
                    let contents = Contents::new(bytes.clone());
                    *bytes = self.files.get(&contents.hash).unwrap_or(bytes).clone();
                    files.push(contents);
                }
                _ => {}
            }
        }
        let new = HashMap::<_, _>::from_iter(
            files.into_iter().filter(|it| !self.files.contains_key(&it.hash)).map(|it| (it.hash, it.bytes)),
        );
        let variables: u64 = settled.launch.variables.iter().map(|variable| variable.value.size()).sum();
        let bytes = self.file_bytes + variables + new.values().map(|bytes| bytes.len() as u64).sum::<u64>();
        if bytes > max_bytes {
            return Err(TOO_LARGE.into());
        }
        self.file_bytes = bytes;
        self.files.extend(new);
        Ok(settled)
    }
}
