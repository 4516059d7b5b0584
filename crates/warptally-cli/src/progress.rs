//! Progress, on standard error: a bar on a terminal, a line for each step in a log.

use std::io::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use warptally_core::units;

use crate::output::style::FAINT;

/// A step that takes longer says how far it has come.
const QUIET_TIME: Duration = Duration::from_secs(2);
const TERMINAL_INTERVAL: Duration = Duration::from_millis(250);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub fn say(message: &str) {
    to_stderr(&format!("{FAINT}{message}{FAINT:#}"));
}

/// If it cannot be written, there is nowhere to say so.
pub fn to_stderr(line: &str) {
    _ = writeln!(anstream::stderr(), "{line}");
}

pub struct Progress {
    bar: ProgressBar,
    begun: AtomicU64,
    /// The thread that watches each step, and the way to tell it of the next.
    watcher: Option<(Sender<Change>, JoinHandle<()>)>,
    /// Whether a log gets a line for each step, and not only for a slow one.
    lists_steps: bool,
}

impl Progress {
    pub fn new(steps: usize) -> Self {
        let style = ProgressStyle::with_template("[{bar:24}] {pos}/{len} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(steps as u64).with_style(style.progress_chars("=> "));
        let ((sender, changes), shown) = (mpsc::channel(), bar.clone());
        Self {
            bar,
            begun: AtomicU64::new(0),
            watcher: Some((sender, thread::spawn(move || watch(&changes, &shown)))),
            lists_steps: true,
        }
    }

    /// For steps that are many and quick.
    pub fn quiet(steps: usize) -> Self {
        let mut progress = Self::new(steps);
        progress.lists_steps = false;
        progress
    }

    pub fn begin(&self, step: &str) {
        let number = self.begun.fetch_add(1, Relaxed) + 1;
        self.bar.inc(1);
        if self.bar.is_hidden() && self.lists_steps {
            say(&format!("[{number}/{}] {step}", self.bar.length().unwrap_or(0)));
        }
        self.bar.set_message(step.to_owned());
        self.tell(Some(step.to_owned()));
    }

    /// For a step beside which other threads have theirs.
    pub fn during<T>(&self, step: &str, work: impl FnOnce() -> T) -> T {
        self.begin(step);
        let result = work();
        self.tell(None);
        result
    }

    fn tell(&self, step: Option<String>) {
        self.watcher.iter().for_each(|(sender, _)| _ = sender.send((thread::current().id(), step.clone())));
    }
}

/// A thread, and the step that it is now at.
type Change = (ThreadId, Option<String>);

struct Running {
    thread: ThreadId,
    step: String,
    start: Instant,
    blocks_before: u64,
    next_report: Instant,
    /// Whether another step has run beside it, whose blocks are counted too.
    has_company: bool,
}

/// Says how far the oldest step has come, once it is slow.
fn watch(changes: &Receiver<Change>, bar: &ProgressBar) {
    let mut running = Vec::<Running>::new();
    loop {
        let wait = running.first().map_or(Duration::MAX, |it| it.next_report.saturating_duration_since(Instant::now()));
        match (changes.recv_timeout(wait), running.first_mut()) {
            (Ok((thread, step)), _) => {
                let (start, blocks_before) = (Instant::now(), warptally_model::blocks_run());
                running.retain(|it| it.thread != thread);
                running.extend(step.map(|step| Running {
                    thread,
                    step,
                    start,
                    blocks_before,
                    next_report: start + QUIET_TIME,
                    has_company: false,
                }));
                let is_crowded = running.len() > 1;
                running.iter_mut().for_each(|it| it.has_company |= is_crowded);
            }
            (
                Err(RecvTimeoutError::Timeout),
                Some(Running { step, start, blocks_before, next_report, has_company, .. }),
            ) => {
                let blocks = units::count(warptally_model::blocks_run() - *blocks_before);
                let others = if *has_company { " and the cases beside it" } else { "" };
                let state =
                    format!("{step}{others}: {blocks} blocks run in {} s, over all passes", start.elapsed().as_secs());
                *next_report = Instant::now() + if bar.is_hidden() { LOG_INTERVAL } else { TERMINAL_INTERVAL };
                if bar.is_hidden() { say(&state) } else { bar.set_message(state) }
            }
            (Err(_), _) => return,
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.watcher.take() {
            drop(sender);
            _ = thread.join();
        }
        self.bar.finish_and_clear();
    }
}
