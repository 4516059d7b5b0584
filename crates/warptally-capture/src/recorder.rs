//! Takes in the launches of a program's processes, and keeps each distinct one with the memory that it may need.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use warptally_core::Fill;
use warptally_ptx::{ByteUse, Kernel};

use crate::Settings;
use crate::arguments::{Arguments, Pointer, SMALL_VARIABLE_BYTES, Slot, candidates};
use crate::code::{Code, Contents, Image, closed_library};
use crate::extent::{Finder, Settled, Snapshot};
use crate::protocol::{self, Allocation, Progress, Request, Trouble};
use crate::server::Remote;
use crate::tally::{Clock, Tally};

/// While a kernel is being decoded, a launch with no more memory than this has all of it copied, and goes on.
const MAX_GUESSED_BYTES: u64 = 256 << 20;
/// The program waits while copies of so many bytes have yet to be looked at.
const MAX_HELD_BYTES: u64 = 2 << 30;
/// How far below a pointer memory is copied.
const MARGIN_BYTES: u64 = 1 << 20;
/// Past so many, a launch that is not kept is only counted for its kernel.
const MAX_SIGHTINGS: usize = 1 << 20;

pub const NOT_KEPT: &str = "its kernel has more distinct launches than --per-kernel keeps";
pub const TOO_LARGE: &str = "the capture would pass --max-size";

/// A kernel of the program. Processes that load the same code share it.
pub struct Known {
    pub symbol: String,
    /// Or why it is left out.
    pub code: Result<Arc<Code>, String>,
    is_chosen: bool,
    /// Its launches among [`Recording::kept`].
    pub kept: Vec<usize>,
    /// What its first launch showed, once it was decoded: each byte's use, and the pointers that do not steer.
    uses: Option<(Vec<Vec<ByteUse>>, HashSet<Slot>)>,
    /// For launches that are only counted.
    blank: Option<u32>,
}

/// Launches with the very same parameters.
pub struct Sighting {
    pub kernel: usize,
    pub kept: Option<usize>,
    /// The words among them that may be addresses.
    pub words: Vec<(Slot, u64)>,
}

pub struct Kept {
    pub arguments: Arguments,
    /// Whether memory was read before earlier kernels of its graph had run.
    pub is_read_early: bool,
    pub settled: Arc<OnceLock<Result<Settled, String>>>,
}

/// All that was seen of a program.
#[derive(Default)]
pub struct Recording {
    pub(crate) kernels: Vec<Known>,
    pub(crate) sightings: Vec<Sighting>,
    pub(crate) kept: Vec<Kept>,
    pub(crate) tally: Tally,
    pub(crate) notes: BTreeSet<String>,
    /// The processes that started CUDA.
    pub processes: usize,
    /// What kept one of them from being watched.
    pub trouble: Option<Trouble>,
    /// The GPU of the first kernel.
    pub gpu: Option<String>,
}

impl Recording {
    /// How many launches the program made, and how many of them were chosen.
    pub fn launches(&self) -> (u64, u64) {
        (self.tally.all, self.tally.totals.iter().map(|total| total.launches).sum())
    }
}

pub struct Process {
    /// By its own numbers, each with its place among the known ones.
    pub kernels: Vec<(protocol::Kernel, Option<usize>)>,
    images: HashMap<u32, Result<Arc<Image>, String>>,
    clock: Clock,
}

/// The bytes that the capture's files will have, and those of copies that wait to be looked at.
#[derive(Default)]
struct Room {
    files: HashMap<u64, Arc<Vec<u8>>>,
    file_bytes: u64,
    held_bytes: u64,
    jobs: usize,
}

pub struct Recorder {
    settings: Settings,
    recording: Recording,
    pub trouble: Option<Trouble>,
    images: HashMap<(u64, u32), Result<Arc<Image>, String>>,
    /// By their code's hash and their name.
    numbers: HashMap<(Option<u64>, String), usize>,
    pool: rayon::ThreadPool,
    room: Arc<(Mutex<Room>, Condvar)>,
}

impl Recorder {
    pub fn new(settings: Settings) -> io::Result<Self> {
        let pool = rayon::ThreadPoolBuilder::new().build().map_err(io::Error::other)?;
        let (recording, images, numbers, room) = Default::default();
        Ok(Self { settings, recording, trouble: None, images, numbers, pool, room })
    }

    pub fn note(&mut self, note: &str) {
        self.recording.notes.insert(note.into());
    }

    pub fn new_process(&mut self) -> Process {
        self.recording.processes += 1;
        Process { kernels: Vec::new(), images: HashMap::new(), clock: Clock::default() }
    }

    pub fn progress(&mut self, process: &mut Process, mut progress: Progress) {
        let Recording { kernels, sightings, tally, notes, .. } = &mut self.recording;
        notes.extend(progress.notes.drain(..));
        let kernel = |sighting: u32| Some(&kernels[sightings.get(sighting as usize)?.kernel]).filter(|it| it.is_chosen);
        tally.add(&mut process.clock, progress, &self.settings, &|sighting| Some(&*kernel(sighting)?.symbol));
    }

    pub fn end_process(&mut self, process: Process) {
        self.recording.tally.end(process.clock, &self.settings);
    }

    pub fn finish(&mut self) -> Recording {
        self.wait_until(|room| room.jobs == 0);
        Recording { trouble: self.trouble.take(), ..std::mem::take(&mut self.recording) }
    }

    fn wait_until(&self, holds: impl Fn(&Room) -> bool) {
        let (room, changed) = &*self.room;
        drop(changed.wait_while(room.lock().unwrap_or_else(PoisonError::into_inner), |room| !holds(room)));
    }

    /// Gives the answer that lets the launch go on.
    pub fn launch(
        &mut self,
        process: &mut Process,
        launch: protocol::Launch,
        remote: &mut Remote,
    ) -> io::Result<Request> {
        let (kernel, before) = (self.kernel(process, launch.kernel as usize, remote)?, self.recording.tally.chosen);
        // It is not known how many of a graph's earlier kernels are chosen.
        let latest = before + u64::from(launch.in_graph.unwrap_or(0));
        let is_chosen = self.recording.kernels[kernel].is_chosen;
        let is_early = is_chosen && latest < self.settings.skip;
        let is_taken = is_chosen && !is_early && self.settings.takes(before.max(self.settings.skip));
        let words = candidates(launch.parameters.iter().map(Vec::as_slice), 0);
        let kept = if is_taken { self.keep(kernel, launch, &words, remote)? } else { None };

        let Recording { kernels, sightings, .. } = &mut self.recording;
        let mut add = |words| {
            sightings.push(Sighting { kernel, kept, words });
            sightings.len() as u32 - 1
        };
        let is_plain = is_early || kept.is_none() && before > MAX_SIGHTINGS as u64;
        let launch = if is_plain { *kernels[kernel].blank.get_or_insert_with(|| add(Vec::new())) } else { add(words) };
        Ok(Request::Done { launch, remember: !is_early })
    }

    fn kernel(&mut self, process: &mut Process, number: usize, remote: &mut Remote) -> io::Result<usize> {
        let (kernel, known) = process.kernels.get_mut(number).ok_or(io::ErrorKind::InvalidData)?;
        if let Some(known) = known {
            return Ok(*known);
        }
        self.recording.gpu.get_or_insert_with(|| kernel.gpu.clone());
        let is_chosen = self.settings.chooses(&kernel.name);
        let image = match (closed_library(&kernel.name, &kernel.libraries), kernel.image) {
            _ if !is_chosen => Err(String::new()),
            (Some(library), _) => Err(format!("it is in NVIDIA's {library}")),
            (None, None) => Err("its code was loaded in a way that cannot be followed".into()),
            (None, Some(number)) if let Some(image) = process.images.get(&number) => image.clone(),
            (None, Some(number)) => {
                let image =
                    remote.image(number)?.map(Contents::new).ok_or("its code was unloaded before it ran".into());
                let image = image.and_then(|contents| {
                    let key = (contents.hash, kernel.sm);
                    self.images.entry(key).or_insert_with(|| Image::open(contents, kernel.sm).map(Arc::new)).clone()
                });
                process.images.entry(number).or_insert(image).clone()
            }
        };
        let (key, kernels) =
            ((image.as_ref().ok().map(|it| it.contents.hash), kernel.name.clone()), &mut self.recording.kernels);
        let index = *self.numbers.entry(key).or_insert_with(|| {
            let code = image.map(|image| Arc::new(Code::new(image, &kernel.name)));
            kernels.push(Known {
                symbol: kernel.name.clone(),
                code,
                is_chosen,
                kept: Vec::new(),
                uses: None,
                blank: None,
            });
            kernels.len() - 1
        });
        Ok(*known.insert(index))
    }

    /// The kept launch that stands for this one, which may be itself.
    fn keep(
        &mut self,
        index: usize,
        launch: protocol::Launch,
        words: &[(Slot, u64)],
        remote: &mut Remote,
    ) -> io::Result<Option<usize>> {
        let Ok(code) = self.recording.kernels[index].code.clone() else { return Ok(None) };
        let protocol::Launch { shape, parameters, in_graph, .. } = launch;
        let mut arguments = Arguments { shape, parameters, variables: Vec::new(), pointers: pointers(words, remote)? };
        let guessed: u64 = self.windows(arguments.pointers.iter()).iter().map(|(_, bytes)| bytes).sum();
        let is_full = |known: &Known| known.kept.len() >= self.settings.per_kernel;
        let known = &self.recording.kernels[index];
        let waits = code.is_decoded() || code.is_needed_at_once() || guessed > MAX_GUESSED_BYTES || is_full(known);
        let kernel = match waits.then(|| code.decoded()) {
            Some(Err(_)) => return Ok(None),
            kernel => kernel.and_then(Result::ok),
        };
        if let Some(kernel) = kernel.filter(|_| known.uses.is_none()) {
            self.recording.kernels[index].uses = uses(kernel, &arguments);
        }

        let Recording { kernels, kept, .. } = &self.recording;
        let (known, uses) = (&kernels[index], kernels[index].uses.as_ref().map(|(bytes, _)| &bytes[..]));
        let (key, keys) =
            (arguments.key(uses), Vec::from_iter(known.kept.iter().map(|&it| kept[it].arguments.key(uses))));
        if let Some(position) = keys.iter().position(|other| *other == key) {
            return Ok(Some(known.kept[position]));
        } else if (0..keys.len()).filter(|&it| !keys[..it].contains(&keys[it])).count() >= self.settings.per_kernel {
            return Ok(None);
        }

        self.wait_until(|room| room.held_bytes <= MAX_HELD_BYTES);
        if let Some(kernel) = kernel {
            read_variables(kernel, &mut arguments, self.settings.keeps_data, remote)?;
        }
        let idle = kernel.filter(|_| !self.settings.keeps_data).and_then(|kernel| self::uses(kernel, &arguments));
        let wanted =
            arguments.pointers.iter().filter(|it| idle.as_ref().is_none_or(|(_, idle)| !idle.contains(&it.slot)));
        let mut snapshots = Vec::new();
        for (start, bytes) in self.windows(wanted) {
            snapshots.extend(remote.read(start, bytes)?.map(|bytes| Snapshot { start, bytes: Arc::new(bytes) }));
        }
        let settled = self.settle_later(code, arguments.clone(), snapshots);
        self.recording.kept.push(Kept { arguments, is_read_early: in_graph > Some(0), settled });
        self.recording.kernels[index].kept.push(self.recording.kept.len() - 1);
        Ok(Some(self.recording.kept.len() - 1))
    }

    /// The starts and sizes of the memory around some pointers. It is not known yet how far the kernel goes.
    fn windows<'a>(&self, pointers: impl Iterator<Item = &'a Pointer>) -> Vec<(u64, u64)> {
        let window = |&Pointer { address, allocation: Allocation { start, bytes, .. }, .. }: &Pointer| {
            (
                start.max(address.saturating_sub(MARGIN_BYTES)),
                (start + bytes).min(address.saturating_add(self.settings.max_bytes)),
                start,
            )
        };
        let mut windows = Vec::from_iter(pointers.map(window));
        windows.sort_unstable();
        windows.dedup_by(|later, earlier| {
            let joins = later.2 == earlier.2 && later.0 <= earlier.1;
            earlier.1 = if joins { earlier.1.max(later.1) } else { earlier.1 };
            joins
        });
        windows.into_iter().map(|(start, end, _)| (start, end - start)).collect()
    }

    fn settle_later(
        &self,
        code: Arc<Code>,
        arguments: Arguments,
        snapshots: Vec<Snapshot>,
    ) -> Arc<OnceLock<Result<Settled, String>>> {
        let (settled, room, settings) = (Arc::new(OnceLock::new()), self.room.clone(), self.settings.clone());
        let held: u64 = snapshots.iter().map(|snapshot| snapshot.bytes.len() as u64).sum();
        let mut state = room.0.lock().unwrap_or_else(PoisonError::into_inner);
        (state.held_bytes, state.jobs) = (state.held_bytes + held, state.jobs + 1);
        drop(state);
        let answer = Arc::clone(&settled);
        self.pool.spawn_fifo(move || {
            let attempt = std::panic::AssertUnwindSafe(|| settle(&code, arguments, &snapshots, settings.keeps_data));
            let outcome = std::panic::catch_unwind(attempt).unwrap_or(Err("warptally failed on it".into()));
            // A copy that was cut at the limit ends before its buffer does.
            let is_cut = snapshots.iter().any(|it| it.bytes.len() as u64 >= settings.max_bytes);
            let outcome =
                outcome.map_err(|why| if is_cut && why.contains("out of bounds") { TOO_LARGE.into() } else { why });
            let mut state = room.0.lock().unwrap_or_else(PoisonError::into_inner);
            _ = answer.set(outcome.and_then(|settled| state.admit(&code, settled, settings.max_bytes)));
            (state.held_bytes, state.jobs) = (state.held_bytes - held, state.jobs - 1);
            room.1.notify_all();
        });
        settled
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

fn pointers(words: &[(Slot, u64)], remote: &mut Remote) -> io::Result<Vec<Pointer>> {
    let allocations = remote.locate(words.iter().map(|(_, address)| *address).collect())?;
    let pointer = |(&(slot, address), allocation): (_, Option<Allocation>)| {
        Some(Pointer { slot, address, allocation: allocation? })
    };
    Ok(words.iter().zip(allocations).filter_map(pointer).collect())
}

fn finder<'a>(kernel: &'a Kernel, arguments: &'a Arguments) -> Finder<'a> {
    Finder { kernel, interface: kernel.interface(), arguments, snapshots: &[], keeps_data: false }
}

/// Each byte's use, and the pointers whose memory does not steer.
fn uses(kernel: &Kernel, arguments: &Arguments) -> Option<(Vec<Vec<ByteUse>>, HashSet<Slot>)> {
    let (inputs, buffers) = finder(kernel, arguments).inputs().ok()?;
    let idle = arguments.pointers.iter().zip(buffers).filter(|(_, buffer)| !inputs.steering[*buffer]);
    Some((inputs.parameters, idle.map(|(pointer, _)| pointer.slot).collect()))
}

fn settle(code: &Code, mut arguments: Arguments, snapshots: &[Snapshot], keeps_data: bool) -> Result<Settled, String> {
    let kernel = code.decoded()?;
    let (uses, _) = finder(kernel, &arguments).inputs()?;
    arguments.forget_unread(&uses.parameters);
    Finder { snapshots, keeps_data, ..finder(kernel, &arguments) }.settle()
}

fn read_variables(kernel: &Kernel, arguments: &mut Arguments, keeps_data: bool, remote: &mut Remote) -> io::Result<()> {
    let variables = kernel.interface().variables;
    let is_small = |bytes: u64| bytes <= SMALL_VARIABLE_BYTES as u64;
    let has_large = !keeps_data && variables.iter().any(|variable| !is_small(variable.bytes));
    let idle = has_large.then(|| finder(kernel, arguments).inputs().ok()).flatten().map(|it| it.0.idle_variables);
    for variable in variables {
        let Some((mut initial, address)) = variable.initial.zip(remote.variable(&variable.name)?) else { continue };
        if !is_small(variable.bytes) && idle.as_ref().is_some_and(|idle| idle.contains(&variable.name)) {
            arguments.variables.push((variable.name, variable.bytes, None));
            continue;
        }
        let Some(bytes) = remote.read(address, variable.bytes)? else { continue };
        // A variable with no initialiser is named even if it is 0, as nothing else would be known to set it.
        let is_blank = initial.is_empty();
        initial.resize(bytes.len(), 0);
        if bytes != initial || is_blank {
            let number = arguments.parameters.len() + arguments.variables.len();
            let words = candidates(Some(&bytes[..]).filter(|_| is_small(variable.bytes)), number);
            arguments.pointers.extend(pointers(&words, remote)?);
            arguments.variables.push((variable.name, variable.bytes, Some(bytes)));
        }
    }
    Ok(())
}
