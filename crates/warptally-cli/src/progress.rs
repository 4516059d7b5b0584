//! Progress, on standard error: a bar on a terminal, a line for each step in a log.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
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
    /// The thread that watches each step, and the way to tell it of the next.
    watcher: Option<(Sender<String>, JoinHandle<()>)>,
    /// Whether a log gets a line for each step, and not only for a slow one.
    lists_steps: bool,
}

impl Progress {
    pub fn new(steps: usize) -> Self {
        let style = ProgressStyle::with_template("[{bar:24}] {pos}/{len} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(steps as u64).with_style(style.progress_chars("=> "));
        let ((sender, steps), shown) = (mpsc::channel::<String>(), bar.clone());
        let watch = move || {
            let mut next = steps.recv().ok();
            while let Some(step) = next.take() {
                let (start, blocks_before, mut wait) = (Instant::now(), warptally_model::blocks_run(), QUIET_TIME);
                next = loop {
                    match steps.recv_timeout(wait) {
                        Err(RecvTimeoutError::Timeout) => {}
                        other => break other.ok(),
                    }
                    let blocks = units::count(warptally_model::blocks_run() - blocks_before);
                    let state =
                        format!("{step}: {blocks} blocks run in {} s, over all passes", start.elapsed().as_secs());
                    wait = if shown.is_hidden() { LOG_INTERVAL } else { TERMINAL_INTERVAL };
                    if shown.is_hidden() { say(&state) } else { shown.set_message(state) }
                };
            }
        };
        Self { bar, watcher: Some((sender, std::thread::spawn(watch))), lists_steps: true }
    }

    /// For steps that are many and quick.
    pub fn quiet(steps: usize) -> Self {
        let mut progress = Self::new(steps);
        progress.lists_steps = false;
        progress
    }

    pub fn begin(&self, step: &str) {
        self.bar.inc(1);
        if self.bar.is_hidden() && self.lists_steps {
            say(&format!("[{}/{}] {step}", self.bar.position(), self.bar.length().unwrap_or(0)));
        }
        self.bar.set_message(step.to_owned());
        self.watcher.iter().for_each(|(sender, _)| _ = sender.send(step.to_owned()));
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
