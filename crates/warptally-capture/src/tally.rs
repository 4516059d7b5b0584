//! How often each launch ran, for how long, and in what order.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::Settings;
use crate::protocol::{Progress, Ran, Timed};

/// Later launches are counted and timed, but follow no other.
const MAX_ORDER: usize = 1 << 22;

#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub launches: u64,
    /// How many of them were timed, and their time together.
    pub timed: u64,
    pub nanoseconds: u64,
}

impl Total {
    pub fn add(&mut self, other: Self) {
        self.launches += other.launches;
        self.timed += other.timed;
        self.nanoseconds += other.nanoseconds;
    }
}

/// One launch, in the order of its process.
#[derive(Clone, Copy)]
pub struct Turn {
    /// `None` outside the range.
    pub sighting: Option<u32>,
    pub is_taken: bool,
    /// Whether it is on the stream of the one before.
    pub follows: bool,
}

#[derive(Default)]
pub struct Tally {
    /// All launches, and those that the kernels' names and the range choose.
    pub all: u64,
    pub chosen: u64,
    /// By sighting, of the launches that were taken.
    pub totals: Vec<Total>,
    /// Kernels that were timed, though no call that launched them was seen.
    pub strays: BTreeMap<String, Total>,
    /// One for each process that has ended.
    pub orders: Vec<Vec<Turn>>,
}

/// One process's launches that wait for their times.
#[derive(Default)]
pub struct Clock {
    names: Vec<String>,
    /// By the driver's call.
    waiting: HashMap<u32, VecDeque<Turn>>,
    /// Times that came before their launches.
    early: Vec<Timed>,
    order: Vec<Turn>,
    stream: Option<u64>,
}

impl Tally {
    /// `symbol` gives the name of a sighting's kernel, if that is chosen.
    pub fn add<'a>(
        &mut self,
        clock: &mut Clock,
        progress: Progress,
        settings: &Settings,
        symbol: &dyn Fn(u32) -> Option<&'a str>,
    ) {
        clock.names.extend(progress.names);
        for Ran(sighting, call, stream) in progress.ran {
            let is_chosen = sighting.and_then(symbol).is_some();
            let is_taken = is_chosen && settings.takes(self.chosen);
            let turn = Turn { sighting, is_taken, follows: clock.stream.replace(stream) == Some(stream) };
            (self.all, self.chosen) = (self.all + 1, self.chosen + u64::from(is_chosen));
            if let Some(total) = self.total(turn) {
                total.launches += 1;
            }
            if clock.order.len() < MAX_ORDER && (is_taken || !clock.order.is_empty()) {
                clock.order.push(turn);
            }
            clock.waiting.entry(call).or_default().push_back(turn);
        }
        let earlier = std::mem::take(&mut clock.early).into_iter().map(|timed| (timed, true));
        for (timed @ Timed(call, name, nanoseconds), has_waited) in
            earlier.chain(progress.timed.into_iter().map(|it| (it, false)))
        {
            let name = clock.names.get(name as usize).map_or("", String::as_str);
            // The kernels of a graph share one call.
            let waiting = clock.waiting.entry(call).or_default();
            let position = |wanted| waiting.iter().position(|turn| turn.sighting.and_then(symbol) == wanted);
            let turn = position(Some(name)).or_else(|| position(None)).and_then(|position| waiting.remove(position));
            if waiting.is_empty() {
                clock.waiting.remove(&call);
            }
            match turn.map(|turn| self.total(turn)) {
                Some(total) => total.into_iter().for_each(|it| it.add(Total { launches: 0, timed: 1, nanoseconds })),
                None if has_waited => self.add_stray(name, nanoseconds, settings),
                None => clock.early.push(timed),
            }
        }
    }

    pub fn end(&mut self, clock: Clock, settings: &Settings) {
        for Timed(_, name, nanoseconds) in clock.early {
            self.add_stray(clock.names.get(name as usize).map_or("", String::as_str), nanoseconds, settings);
        }
        self.orders.push(clock.order);
    }

    fn total(&mut self, turn: Turn) -> Option<&mut Total> {
        let index = turn.sighting.filter(|_| turn.is_taken)? as usize;
        self.totals.resize(self.totals.len().max(index + 1), Total::default());
        Some(&mut self.totals[index])
    }

    /// It is not known when a stray was launched, so it counts only if all launches of its name do.
    fn add_stray(&mut self, name: &str, nanoseconds: u64, settings: &Settings) {
        if settings.range.is_none() && settings.skip == 0 && settings.count.is_none() && settings.chooses(name) {
            self.strays.entry(name.into()).or_default().add(Total { launches: 1, timed: 1, nanoseconds });
        }
    }
}
