//! Tries changes to a kernel by replaying its accesses changed.
//!
//! `banks`, `layout` and `schedule` propose changes, and count each at L1 on a few blocks. The best of those that can
//! change DRAM's traffic then go through the whole model, all at once and on a shortened run.

mod banks;
mod changed;
mod excerpt;
mod layout;
mod regroup;
mod rewrite;
mod schedule;
mod trial;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use warptally_core::{Change, Executor, Kind, Launch, Measure, Site, Space};

use self::excerpt::{Excerpt, TracedBlocks};
use self::trial::Candidate;
pub use self::trial::{Saving, Trial};
use crate::{Prediction, Profile, SiteTraffic};

/// A kernel that can be run again.
pub trait Rerun {
    /// The GPU that it was modelled for.
    fn profile(&self) -> &Profile;

    /// Calls `work` with the kernel bound to `launch`, on fresh memory, unless the launch does not fit it.
    fn with_executor(&self, launch: &Launch, work: &mut dyn FnMut(&dyn Executor));

    /// Whether a warp's lanes may work together, as in a shuffle. Threads can then not move to other warps.
    fn may_use_warps(&self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ailment {
    BankConflicts,
    /// Requests take more sectors than their bytes fill.
    Scattered,
    Misaligned,
    /// DRAM moves bytes that the kernel does not use.
    Sparse,
    /// Atomics queue for a few words.
    Contended,
    /// L1 asks L2 for the same data again.
    Reread,
    /// L2 asks DRAM for the same data again.
    Refetched,
    Local,
}

/// Waste that a change is wanted for.
#[derive(Clone, Debug)]
pub struct Symptom<'a> {
    pub ailment: Ailment,
    /// The line with most of it.
    pub worst: &'a SiteTraffic,
    /// In the unit of [`Symptom::measure`].
    pub excess: u64,
}

impl Symptom<'_> {
    pub fn measure(&self) -> Measure {
        match self.ailment {
            Ailment::BankConflicts => Measure::Wavefronts,
            Ailment::Scattered | Ailment::Misaligned | Ailment::Contended | Ailment::Local => Measure::Sectors,
            Ailment::Reread => Measure::L2Bytes,
            Ailment::Sparse | Ailment::Refetched => Measure::DramBytes,
        }
    }
}

/// What replays of a prediction have found. An export may have a thousand launches of one case.
#[derive(Debug, Default)]
pub struct Replayed(Mutex<Answers>);

/// What tells some symptoms from others.
type Question = Vec<(Ailment, Site, Group)>;

#[derive(Debug, Default)]
struct Answers {
    trials: BTreeMap<Question, Vec<Vec<Trial>>>,
    block_bytes: BTreeMap<usize, Option<u64>>,
    has_local_variable: Option<bool>,
}

impl Clone for Replayed {
    /// A copy of a prediction may be changed.
    fn clone(&self) -> Self {
        Self::default()
    }
}

pub struct Replay<'a> {
    rerun: &'a dyn Rerun,
    launch: &'a Launch,
    prediction: &'a Prediction,
    /// A kernel with nothing to mend never runs them.
    blocks: OnceCell<TracedBlocks>,
}

impl<'a> Replay<'a> {
    pub fn new(rerun: &'a dyn Rerun, launch: &'a Launch, prediction: &'a Prediction) -> Self {
        Self { rerun, launch, prediction, blocks: OnceCell::new() }
    }

    /// For each symptom, the changes that take away a third of it or more, the simplest first.
    pub fn trials(&self, symptoms: &[Symptom]) -> Vec<Vec<Trial>> {
        let question = symptoms.iter().map(|it| (it.ailment, it.worst.site.clone(), Group::of(it.worst)));
        self.answers().trials.entry(question.collect()).or_insert_with(|| self.search(symptoms)).clone()
    }

    fn answers(&self) -> MutexGuard<'a, Answers> {
        self.prediction.replayed.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn search(&self, symptoms: &[Symptom]) -> Vec<Vec<Trial>> {
        let mut candidates: Vec<Candidate> = Vec::new();
        let is_scattered = |symptom: &Symptom| symptom.ailment == Ailment::Scattered;
        candidates.extend(symptoms.iter().any(is_scattered).then(|| schedule::thread_layout(self)).flatten());
        self.settle(&mut candidates);
        for symptom in symptoms {
            // One change often mends several symptoms, and two changes to one buffer would get in each other's way.
            let is_taken = |it: &Candidate| match (it.buffer, symptom.measure()) {
                (Some(_), Measure::DramBytes) if symptom.ailment == Ailment::Sparse => {
                    it.buffer == symptom.worst.buffer && it.moves_data()
                }
                _ => self.trial(it, symptom).is_some(),
            };
            if !candidates.iter().any(is_taken) {
                let new = self.propose(symptom).filter(|new| candidates.iter().all(|known| !known.is_same(new)));
                candidates.extend(new);
            }
        }
        self.settle(&mut candidates);
        // Another order of work takes a run of its own, so it is tried only where nothing else helped.
        let is_left = |symptom: &&Symptom| candidates.iter().all(|it| self.trial(it, symptom).is_none());
        let reordered = symptoms.iter().filter(is_left).find_map(|symptom| schedule::order(self, symptom));
        candidates.extend(reordered);
        self.settle(&mut candidates);
        symptoms.iter().map(|symptom| candidates.iter().filter_map(|it| self.trial(it, symptom)).collect()).collect()
    }

    fn propose(&self, symptom: &Symptom) -> Option<Candidate> {
        let is_bulk = |line: &SiteTraffic| line.op.policy.is_bulk();
        match symptom.ailment {
            // A bulk copy has no lanes to deal out, and its boxes would not follow a new layout.
            _ if symptom.worst.buffer.is_some_and(|buffer| self.lines_of(buffer).any(is_bulk)) => None,
            Ailment::BankConflicts => banks::search(self, symptom.worst),
            Ailment::Scattered => layout::coalescing(self, symptom),
            Ailment::Sparse => layout::packing(self, symptom.worst),
            Ailment::Misaligned => layout::alignment(self, symptom),
            Ailment::Contended => layout::combining(self, symptom.worst),
            Ailment::Reread | Ailment::Refetched => {
                layout::keeping(self, symptom.worst).or_else(|| schedule::merging(self, symptom.worst))
            }
            Ailment::Local => Some(Candidate::without_local(self.prediction)),
        }
    }

    /// The bytes in the distinct sectors of a buffer that an average block loads. `None` if its blocks are too long.
    pub fn block_bytes(&self, buffer: usize) -> Option<u64> {
        *self.answers().block_bytes.entry(buffer).or_insert_with(|| {
            let [distinct, own] = self.blocks().loaded_bytes(buffer)?;
            // Blocks need not have equal shares of the work, as in a persistent kernel.
            let loads = self.lines_of(buffer).filter(|line| line.op.kind == Kind::Load && !line.op.is_prefetch());
            let asked = loads.map(|line| line.lane_bytes as f64).sum::<f64>() / self.launch.grid.count() as f64;
            Some((distinct as f64 * asked / own as f64) as u64)
        })
    }

    /// Whether all that local memory holds is a few words, each of which has a fixed place and changes again and again.
    pub fn has_local_variable(&self) -> bool {
        *self.answers().has_local_variable.get_or_insert_with(|| self.blocks().has_local_variable())
    }

    fn blocks(&self) -> &TracedBlocks {
        self.blocks.get_or_init(|| TracedBlocks::spread(self, self.launch))
    }

    fn lines_of(&self, buffer: usize) -> impl Iterator<Item = &'a SiteTraffic> + Clone {
        self.prediction.sites.iter().filter(move |line| line.buffer == Some(buffer))
    }

    /// Counts at L1 what a change to one buffer makes of an excerpt.
    fn count(&self, excerpt: &Excerpt, buffer: usize, change: Change) -> Candidate {
        let counts = excerpt.after(|trace| rewrite::apply(&change, buffer, self.launch, trace));
        Candidate::new(change, Some(buffer), counts)
    }
}

/// Accesses whose counts are added up: a memory, and loads, stores or atomics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    space: Space,
    buffer: Option<usize>,
    kind: Kind,
}

impl Group {
    fn new(space: Space, buffer: Option<usize>, kind: Kind) -> Self {
        Self { space, buffer, kind: if kind == Kind::Reduction { Kind::Atomic } else { kind } }
    }

    fn of(line: &SiteTraffic) -> Self {
        Self::new(line.op.space, line.buffer, line.op.kind)
    }
}
