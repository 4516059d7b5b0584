//! Puts cases in chains as their first launches ran, and gives buffers that were the same memory the same name.

use std::collections::HashSet;
use std::ops::Range;

use warptally_core::{Buffer, Fill, Launch, Scalar, Value};

use crate::outcome::{Case, Outcome, first_free};
use crate::recorder::{Recording, Sighting};
use crate::tally::Turn;

/// Measuring a case runs all that come before it, so a longer chain is cut.
const MAX_LENGTH: usize = 16;
/// How many launches ahead the next use of a buffer is looked for.
const LOOK_AHEAD: usize = 4096;

/// A case as it is written.
#[derive(Clone)]
pub struct Linked {
    pub launch: Launch,
    pub after: Option<usize>,
    /// The names of the buffers that are an earlier case's memory, and of those among them that are read later.
    pub shared: HashSet<String>,
    pub read_later: HashSet<String>,
    /// For each buffer of the settled launch: its name here, and how far into that memory it starts.
    places: Vec<(String, u64)>,
}

/// Memory of an earlier launch in the chain.
struct Earlier<'a> {
    name: &'a str,
    /// Where the memory of that name starts.
    origin: u64,
    addresses: Range<u64>,
}

struct Linker<'a> {
    recording: &'a Recording,
    outcome: &'a Outcome,
    linked: Vec<Option<Linked>>,
}

/// Each case, and how many of its launches follow their predecessor as its first one did.
pub fn link(recording: &Recording, outcome: &Outcome) -> (Vec<Linked>, Vec<u64>) {
    let mut linker = Linker { recording, outcome, linked: vec![None; outcome.cases.len()] };
    for order in &recording.tally.orders {
        for at in 0..order.len() {
            if let Some((case, _)) = linker.case_of(order[at]).filter(|&(case, _)| linker.linked[case].is_none()) {
                linker.linked[case] = Some(linker.link(case, order, at));
            }
        }
    }
    for case in 0..outcome.cases.len() {
        if linker.linked[case].is_none() {
            linker.linked[case] = Some(linker.link(case, &[], 0));
        }
    }
    let following = linker.following();
    (linker.linked.into_iter().flatten().collect(), following)
}

/// Where a case's buffer was in one of its launches.
fn addresses(case: &Case, buffer: usize, sighting: &Sighting) -> Option<Range<u64>> {
    let (slot, offset) = case.settled.anchors[buffer];
    let start = sighting.words.iter().chain(&case.fixed).find(|word| word.0 == slot)?.1.checked_sub(offset)?;
    Some(start..start + case.settled.launch.buffers[buffer].bytes())
}

impl<'a> Linker<'a> {
    fn case_of(&self, turn: Turn) -> Option<(usize, &'a Sighting)> {
        let sighting = turn.sighting.filter(|_| turn.is_taken)? as usize;
        Some((*self.outcome.fates[sighting].as_ref().ok()?, &self.recording.sightings[sighting]))
    }

    /// A case and those before it in its chain.
    fn lineage(&self, last: Option<usize>) -> impl Iterator<Item = (usize, &Linked)> + Clone {
        let with_link = |case: usize| Some((case, self.linked[case].as_ref()?));
        std::iter::successors(last.and_then(with_link), move |(_, linked)| with_link(linked.after?))
    }

    /// For the case's first launch, which is `order[at]`.
    fn link(&self, index: usize, order: &[Turn], at: usize) -> Linked {
        let (case, own) = (&self.outcome.cases[index], order.get(at).and_then(|&turn| self.case_of(turn)));
        let before =
            |at: usize| order.get(at).filter(|turn| turn.follows).and_then(|_| self.case_of(order[at.checked_sub(1)?]));
        let after = before(at)
            .map(|(case, _)| case)
            .filter(|&case| (1..MAX_LENGTH).contains(&self.lineage(Some(case)).count()));
        let lineage = self.lineage(after);

        // A case stands for many launches, so only those are used that ran just as the chain has them.
        let steps = lineage.clone().zip((0..=at).rev()).map_while(|((case, linked), at)| {
            before(at).filter(|ran| ran.0 == case).map(|(_, sighting)| (&self.outcome.cases[case], linked, sighting))
        });
        let earlier = Vec::from_iter(steps.flat_map(|(case, linked, sighting)| {
            linked.places.iter().enumerate().filter_map(move |(buffer, (name, offset))| {
                let addresses = addresses(case, buffer, sighting)?;
                Some(Earlier { name, origin: addresses.start.checked_sub(*offset)?, addresses })
            })
        }));
        let written = HashSet::<_>::from_iter(lineage.clone().flat_map(|(case, linked)| {
            let places = linked.places.iter().zip(&self.outcome.cases[case].settled.inputs.written);
            places.filter(|(_, is_written)| **is_written).map(|((name, _), _)| &**name)
        }));
        let all_buffers = lineage.flat_map(|(_, linked)| &linked.launch.buffers);
        let mut names = HashSet::from_iter(all_buffers.clone().map(|buffer| buffer.name.clone()));

        let (launch, inputs) = (&case.settled.launch, &case.settled.inputs);
        let mut linked = Linked {
            launch: launch.clone(),
            after,
            shared: HashSet::new(),
            read_later: HashSet::new(),
            places: Vec::new(),
        };
        for (number, buffer) in launch.buffers.iter().enumerate() {
            let here = own
                .and_then(|(_, sighting)| addresses(case, number, sighting))
                .filter(|it| !it.is_empty() && !in_variables(launch, number));
            let same = here
                .as_ref()
                .and_then(|here| Some((here, earlier.iter().find(|it| it.addresses.contains(&here.start))?)));
            // Earlier kernels compute on zeros, so memory that steers has to hold what it was captured with.
            let same = same.filter(|(here, it)| {
                let first = all_buffers.clone().filter(|other| other.name == it.name).last();
                let is_as_captured = !written.contains(it.name)
                    && here.start == it.origin
                    && first.is_some_and(|it| it.fill == buffer.fill);
                let is_whole = (here.start - it.origin).is_multiple_of(buffer.element.size() as u64);
                is_whole && (!inputs.steering[number] || is_as_captured)
            });
            linked.places.push(match same {
                Some((here, it)) => {
                    linked.shared.insert(it.name.into());
                    let is_needed = written.contains(it.name) && self.is_read_later(here, &order[at + 1..]);
                    linked.read_later.extend(is_needed.then(|| it.name.into()));
                    (it.name.into(), here.start - it.origin)
                }
                None => {
                    let name = format!("{}.{}", case.label.rsplit('.').next().unwrap_or_default(), buffer.name);
                    let others = (2..).map(|number| format!("{name}.{number}"));
                    (first_free([name.clone()].into_iter().chain(others), &mut names), 0)
                }
            });
        }
        linked.move_buffers();
        linked
    }

    /// For each case, how many launches came straight after its predecessor, and shared memory with it as the first did.
    fn following(&self) -> Vec<u64> {
        let (linked, mut counts) = (Vec::from_iter(self.linked.iter().flatten()), vec![0; self.linked.len()]);
        for pair in self.recording.tally.orders.iter().flat_map(|order| order.windows(2)).filter(|pair| pair[1].follows)
        {
            let (Some(before), Some(own)) = (self.case_of(pair[0]), self.case_of(pair[1])) else { continue };
            let origin = |(case, sighting): (usize, &Sighting), name: &str| {
                let buffer = linked[case].places.iter().position(|place| place.0 == name)?;
                Some(
                    addresses(&self.outcome.cases[case], buffer, sighting)?
                        .start
                        .wrapping_sub(linked[case].places[buffer].1),
                )
            };
            let is_kept = |name: &String| origin(before, name).is_none_or(|it| Some(it) == origin(own, name));
            counts[own.0] +=
                u64::from(linked[own.0].after == Some(before.0) && linked[own.0].shared.iter().all(is_kept));
        }
        counts
    }

    /// Whether the next launch that uses this memory may read it.
    fn is_read_later(&self, memory: &Range<u64>, later: &[Turn]) -> bool {
        let sightings = later.iter().take(LOOK_AHEAD).filter_map(|turn| turn.sighting).map(|it| it as usize);
        let is_given =
            |&sighting: &usize| self.recording.sightings[sighting].words.iter().any(|(_, word)| memory.contains(word));
        let reads = |number: usize| {
            let Ok(&case) = self.outcome.fates[number].as_ref() else { return Some(true) };
            let (case, sighting) = (&self.outcome.cases[case], &self.recording.sightings[number]);
            let overlaps = |buffer| {
                addresses(case, buffer, sighting).is_some_and(|it| it.start < memory.end && memory.start < it.end)
            };
            let own = (0..case.settled.anchors.len()).filter(|&buffer| overlaps(buffer));
            own.map(|buffer| case.settled.inputs.read[buffer]).max()
        };
        sightings.filter(is_given).find_map(reads) == Some(true)
    }
}

/// Whether only a variable points to a buffer. A case file then names the buffer after that variable.
fn in_variables(launch: &Launch, wanted: usize) -> bool {
    let points = |value: &Value| matches!(*value, Value::Pointer { buffer, .. } | Value::TensorMap { buffer, .. } if buffer == wanted);
    !launch.args.iter().flat_map(|arg| arg.fields()).any(|field| points(field.value))
}

impl Linked {
    /// Puts the launch's buffers in their places. Two in the same memory become one.
    fn move_buffers(&mut self) {
        let (mut buffers, mut indices) = (Vec::<Buffer>::new(), Vec::new());
        for (buffer, (name, offset)) in self.launch.buffers.iter().zip(&self.places) {
            let fill = if self.shared.contains(name) { Fill::Zeros } else { buffer.fill.clone() };
            let len = buffer.len + offset / buffer.element.size() as u64;
            let moved = Buffer { name: name.clone(), len, fill, ..buffer.clone() };
            indices.push(buffers.iter().position(|other| other.name == *name).unwrap_or(buffers.len()));
            match buffers.iter_mut().find(|other| other.name == *name) {
                Some(other) if other.element == moved.element => other.len = other.len.max(len),
                Some(other) => (other.element, other.len) = (Scalar::U8, other.bytes().max(moved.bytes())),
                None => buffers.push(moved),
            }
        }
        self.launch.buffers = buffers;
        for arg in self.launch.args.iter_mut().chain(&mut self.launch.variables) {
            arg.value.move_pointers(&|buffer, offset| (indices[buffer], offset + self.places[buffer].1));
        }
    }
}
