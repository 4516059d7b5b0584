//! Why hardware may count otherwise than the model, though neither is wrong.

use serde::{Deserialize, Serialize};

use crate::SiteId;

/// The cause of a doubt. Its serialised name is its id in reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    PollingLoop,
    IndirectCall,
    Recursion,
    LoopExits,
    LoopEntries,
    UnrolledLoop,
    AtomicOrder,
    MixedPointer,
    Timer,
    RacingLoad,
    Printf,
    PredicatedCopy,
    OverwrittenCopy,
    ExpandedAccess,
    UnusedLoad,
    SunkLoad,
    MergedShared,
    RedundantShared,
    RetriedAtomic,
    LocalArray,
    Spill,
    RecordedMachineCode,
    ResidentInputs,
    WriteBackTiming,
    FlushedCache,
    EarlierWrites,
    ProfilerJitter,
}

impl Cause {
    /// Whether lanes may be put together into other requests, which touch the same bytes.
    pub fn regroups(self) -> bool {
        use Cause::*;
        matches!(self, IndirectCall | Recursion | LoopExits | LoopEntries | UnrolledLoop | AtomicOrder)
    }

    /// Whether the machine code settles it.
    pub fn is_about_ptxas(self) -> bool {
        use Cause::*;
        matches!(self, IndirectCall | LoopExits | LoopEntries | UnrolledLoop | UnusedLoad | SunkLoad)
            || matches!(self, MergedShared | RedundantShared | LocalArray | ExpandedAccess)
    }

    /// One clause, with a subject and a verb.
    pub fn words(self) -> &'static str {
        match self {
            Self::PollingLoop => "this loop runs until other threads have done their part",
            Self::IndirectCall => "lanes may not reconverge after this indirect call",
            Self::Recursion => "lanes may not reconverge after this recursive call",
            Self::LoopExits => "lanes may not reconverge after this loop, whose exits never meet",
            Self::LoopEntries => "lanes may not reconverge in this loop, which has several entries",
            Self::UnrolledLoop => "ptxas may unroll this short loop, whose count differs by lane",
            Self::AtomicOrder => "the lanes or addresses of accesses from here depend on the order of threads",
            Self::MixedPointer => "this pointer may be local or global, and a request counts as only one of them",
            Self::Timer => "a timer or the SM's number steers this access, and the model has fixed values for them",
            Self::RacingLoad => {
                "a plain load of a word that atomics change steers this access, and timing decides what it sees"
            }
            Self::Printf => "`printf` runs the driver's code, which the model does not have",
            Self::PredicatedCopy => "the profiler miscounts the wavefronts of a `cp.async.cg` that has a predicate",
            Self::OverwrittenCopy => "the GPU may drop a `cp.async.cg` that another overwrites while it is under way",
            Self::ExpandedAccess => "ptxas chooses the loads and stores that this instruction becomes",
            Self::UnusedLoad => "ptxas may delete this load, whose result is never used",
            Self::SunkLoad => "ptxas may move this load into the branch that uses it",
            Self::MergedShared => "ptxas may merge this shared access with its neighbours",
            Self::RedundantShared => "ptxas may narrow or delete this shared access",
            Self::RetriedAtomic => "ptxas makes this shared atomic a loop that retries when threads clash",
            Self::LocalArray => "ptxas may keep this local array in registers, or lay it out otherwise",
            Self::Spill => "the machine code may spill registers to local memory, which the PTX does not show",
            Self::RecordedMachineCode => "the machine code that was recorded made other accesses than its PTX does",
            Self::ResidentInputs => "an upload or an earlier launch may have left inputs in L2",
            Self::WriteBackTiming => "how many writes stay in L2 depends on what the profiler left there",
            Self::FlushedCache => "the profiler may have flushed what the case starts with in L2",
            Self::EarlierWrites => "lines of earlier work may have left L2 during the kernel",
            Self::ProfilerJitter => "the profiler's counts of sectors can be off by a fraction of a percent",
        }
    }
}

/// What an executor can tell of a doubt from the code alone. The model works out its bounds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suspicion {
    pub cause: Cause,
    pub site: SiteId,
    /// The accesses that it can change, in rising order.
    pub accesses: Vec<SiteId>,
}
