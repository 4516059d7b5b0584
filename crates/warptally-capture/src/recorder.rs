//! Takes in the launches of a program's processes, and keeps each distinct one.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use warptally_ptx::ByteUse;

use crate::Settings;
use crate::arguments::{Arguments, Slot, candidates};
use crate::code::{Code, Contents, Image, closed_library};
use crate::extent::Finder;
use crate::protocol::{self, Progress, Request, Trouble};
use crate::server::Remote;
use crate::settler::{Pending, Settler};
use crate::snapshot::{pointers, windows};
use crate::tally::{Clock, Tally};

/// While a kernel is being decoded, a launch with no more memory than this has all of it copied, and goes on.
const MAX_GUESSED_BYTES: u64 = 256 << 20;
/// Past so many, a launch that is not kept is only counted for its kernel.
const MAX_SIGHTINGS: usize = 1 << 20;

pub const NOT_KEPT: &str = "its kernel has more distinct launches than --per-kernel keeps";

/// A kernel of the program. Processes that load the same code share it.
pub struct Known {
    pub symbol: String,
    /// Or why it is left out.
    pub code: Result<Arc<Code>, String>,
    is_chosen: bool,
    /// Its launches among [`Recording::kept`].
    pub kept: Vec<usize>,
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
    pub settled: Pending,
    uses: OnceLock<Option<Vec<Vec<ByteUse>>>>,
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

pub struct Recorder {
    settings: Settings,
    recording: Recording,
    pub trouble: Option<Trouble>,
    images: HashMap<(u64, u32), Result<Arc<Image>, String>>,
    /// By their code's hash and their name.
    numbers: HashMap<(Option<u64>, String), usize>,
    settler: Arc<Settler>,
}

impl Recorder {
    pub fn new(settings: Settings) -> io::Result<Self> {
        let (settler, (recording, images, numbers)) = (Settler::new(settings.clone())?.into(), Default::default());
        Ok(Self { settings, recording, trouble: None, images, numbers, settler })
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
        self.settler.finish();
        Recording { trouble: self.trouble.take(), ..std::mem::take(&mut self.recording) }
    }

    /// Gives the answer that lets the launch go on. The lock is not held while memory is read, as that waits for the
    /// stream, and the stream may wait for a launch of another process.
    pub fn launch(
        shared: &Mutex<Self>,
        process: &mut Process,
        launch: protocol::Launch,
        remote: &mut Remote,
    ) -> io::Result<Request> {
        let mut this = lock(shared);
        let (kernel, before) = (this.kernel(process, launch.kernel as usize, remote)?, this.recording.tally.chosen);
        // It is not known how many of a graph's earlier kernels are chosen.
        let latest = before + u64::from(launch.in_graph.unwrap_or(0));
        let Known { is_chosen, ref code, .. } = this.recording.kernels[kernel];
        let is_early = is_chosen && latest < this.settings.skip;
        let is_taken = is_chosen && !is_early && this.settings.takes(before.max(this.settings.skip));
        let (words, mut kept) = (candidates(launch.parameters.iter().map(Vec::as_slice), 0), None);
        if let Some(code) = code.clone().ok().filter(|_| is_taken) {
            let protocol::Launch { shape, parameters, in_graph, .. } = launch;
            let mut arguments =
                Arguments { shape, parameters, variables: Vec::new(), pointers: pointers(&words, remote)? };
            kept = match this.recognise(kernel, &code, &arguments) {
                Novelty::Like(kept) => Some(kept),
                Novelty::Unwanted => None,
                Novelty::New => {
                    let settler = this.settler.clone();
                    drop(this);
                    let settled = settler.take(code, &mut arguments, remote)?;
                    this = lock(shared);
                    let Recording { kernels, kept, .. } = &mut this.recording;
                    kept.push(Kept { arguments, uses: OnceLock::new(), is_read_early: in_graph > Some(0), settled });
                    kernels[kernel].kept.push(kept.len() - 1);
                    Some(kept.len() - 1)
                }
            };
        }

        let Recording { kernels, sightings, .. } = &mut this.recording;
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
            kernels.push(Known { symbol: kernel.name.clone(), code, is_chosen, kept: Vec::new(), blank: None });
            kernels.len() - 1
        });
        Ok(*known.insert(index))
    }

    fn recognise(&self, kernel: usize, code: &Code, arguments: &Arguments) -> Novelty {
        let (indices, most) = (&self.recording.kernels[kernel].kept, self.settings.per_kernel);
        let guessed: u64 = windows(arguments.pointers.iter(), &self.settings).iter().map(|(_, bytes)| bytes).sum();
        let waits =
            code.is_decoded() || code.is_needed_at_once() || guessed > MAX_GUESSED_BYTES || indices.len() >= most;
        if waits && code.decoded().is_err() {
            return Novelty::Unwanted;
        }
        let kept = Vec::from_iter(indices.iter().map(|&index| &self.recording.kept[index]));
        let is_first = |&at: &usize| !kept[..at].iter().any(|earlier| earlier.stands_for(&kept[at].arguments, code));
        match kept.iter().position(|other| other.stands_for(arguments, code)) {
            Some(position) => Novelty::Like(indices[position]),
            None if kept.len() >= most && (0..kept.len()).filter(is_first).count() >= most => Novelty::Unwanted,
            None => Novelty::New,
        }
    }
}

enum Novelty {
    /// This kept launch stands for it.
    Like(usize),
    New,
    Unwanted,
}

impl Kept {
    /// Whether a launch with these arguments makes the same accesses. Which bytes matter depends on the launch, and
    /// until the kernel is decoded all do.
    pub fn stands_for(&self, other: &Arguments, code: &Code) -> bool {
        let kernel = code.is_decoded().then(|| code.decoded().ok()).flatten();
        let of = |kernel| Some(Finder::new(kernel, &self.arguments).inputs().ok()?.0.parameters);
        let uses = kernel.and_then(|kernel| self.uses.get_or_init(|| of(kernel)).as_deref());
        self.arguments.shape == other.shape && self.arguments.key(uses) == other.key(uses)
    }
}

pub fn lock(recorder: &Mutex<Recorder>) -> MutexGuard<'_, Recorder> {
    recorder.lock().unwrap_or_else(PoisonError::into_inner)
}
