//! Everything that is known of one launch.

use warptally_core::{Counter, Kind, Launch, Level, Profiler, Readings, Resources, Space, WARP_SIZE};
use warptally_judge::{Comparison, Judgement, Status};
use warptally_model::{Estimate, History, Predecessors, Prediction, Profile, Rerun};

/// The smallest and the largest L2 of any GPU.
const ANY_L2: [f64; 2] = [(128 << 10) as f64, (132 << 20) as f64];

/// Any part may be missing; the findings then say less.
#[derive(Clone, Copy, Default)]
pub struct Evidence<'a> {
    pub launch: Option<&'a Launch>,
    pub prediction: Option<&'a Prediction>,
    /// Of the GPU that was measured, and that `prediction` is for. If that GPU has none, only the parts of the
    /// prediction that hold on every GPU are used.
    pub profile: Option<&'a Profile>,
    pub measured: Option<&'a Readings>,
    /// Of `measured` against `prediction`, if there are both.
    pub judgement: Option<&'a Judgement>,
    /// The bytes of local memory that the PTX gives each thread, if there is PTX.
    pub ptx_local_bytes: Option<u32>,
    /// Of the machine code that ptxas made here.
    pub assembled: Option<Resources>,
    /// The kernel that `prediction` is of. Without it no remedy is tried, and so none is offered.
    pub rerun: Option<&'a dyn Rerun>,
    /// The name of a struct argument that every thread copies to its stack.
    pub copied_argument: Option<&'a str>,
    /// The launches that it runs straight after.
    pub predecessors: Option<&'a Predecessors>,
}

impl<'a> Evidence<'a> {
    /// What the model expects of a counter on the GPU in question, if it can say.
    pub fn estimate(&self, counter: Counter) -> Option<Estimate> {
        match self.judgement {
            _ if matches!(counter, Counter::L1HitRate | Counter::L2HitRate) => {
                self.prediction?.hit_rate(counter, self.profile?)
            }
            Some(judgement) => Some(judgement.counters.get(&counter)?.estimate),
            None => self.prediction?.counters.get(&counter).copied(),
        }
    }

    /// The judgement of a counter that was both modelled and measured.
    pub(crate) fn compared(&self, counter: Counter) -> Option<&'a Comparison> {
        self.judgement?.counters.get(&counter).filter(|comparison| comparison.status != Status::Missing)
    }

    pub(crate) fn comparisons(&self) -> impl Iterator<Item = (Counter, &'a Comparison)> {
        Counter::ALL.iter().filter_map(|&counter| Some((counter, self.compared(counter)?)))
    }

    /// DRAM's reads and writes together, where the measurement does not have each.
    pub(crate) fn dram_sum(&self) -> Option<f64> {
        let has_each = self.value(Counter::DramReadBytes).and(self.value(Counter::DramWriteBytes)).is_some();
        self.value(Counter::DramBytes).filter(|_| !has_each)
    }

    /// Whether the GPU made the global accesses that the model did. `None` if they were not counted.
    pub(crate) fn has_same_accesses(&self) -> Option<bool> {
        let global = self.comparisons().filter(|(counter, _)| counter.space() == Some(Space::Global));
        global.map(|(_, comparison)| !comparison.departs()).reduce(|all, agrees| all && agrees)
    }

    /// Whether a measured counter of the kernel's own traffic is outside the model's range.
    pub(crate) fn contradicts_model(&self) -> bool {
        // The drain comes after the kernel's time, and ptxas rewrites shared accesses without changing the rest.
        let is_aside = |counter: Counter| {
            counter.level() == Level::Shared
                || matches!(counter, Counter::DrainReadBytes | Counter::DrainWriteBytes | Counter::TotalWriteBytes)
        };
        self.comparisons().any(|(counter, comparison)| !is_aside(counter) && comparison.departs())
    }

    pub(crate) fn is_machine_code(&self) -> bool {
        self.prediction.is_some_and(|prediction| prediction.is_machine_code)
    }

    /// Of the machine code, if that was modelled, measured or assembled.
    pub(crate) fn resources(&self) -> Option<Resources> {
        let modelled = self.prediction.filter(|it| it.is_machine_code).map(|it| it.resources);
        modelled.or_else(|| self.measured?.resources).or(self.assembled)
    }

    /// The bytes of local memory per thread that the machine code has beyond the PTX's.
    pub(crate) fn spilled_bytes(&self) -> u32 {
        let both = self.resources().zip(self.ptx_local_bytes);
        // A frame is rounded up.
        both.map_or(0, |(resources, declared)| resources.local.saturating_sub(declared.next_multiple_of(8)))
    }

    /// Whether the prediction's figures for L2 and DRAM are those of the GPU in question.
    pub(crate) fn models_caches(&self) -> bool {
        self.prediction.is_some() && (self.profile.is_some() || self.measured.is_none())
    }

    pub(crate) fn value(&self, counter: Counter) -> Option<f64> {
        self.measured?.value(counter)
    }

    pub(crate) fn buffer_name(&self, index: usize) -> String {
        let buffer = self.launch.and_then(|launch| launch.buffers.get(index));
        buffer.map_or_else(|| format!("buffer {index}"), |buffer| buffer.name.clone())
    }

    /// What the launches before this one did with a buffer's memory.
    pub(crate) fn history(&self, buffer: usize) -> Option<&'a History> {
        self.predecessors?.histories.get(self.prediction?.link.as_ref()?.allocations[buffer])
    }

    pub(crate) fn profiler(&self) -> Option<Profiler> {
        self.measured.map(|measured| measured.profiler)
    }

    /// Whether L2 holds this many bytes. `None` if that depends on which GPU an export is from.
    pub(crate) fn l2_holds(&self, bytes: f64) -> Option<bool> {
        let known = self.value(Counter::L2Size).or(self.profile.map(|profile| profile.l2_bytes as f64));
        let [smallest, largest] = known.map(|size| [size; 2]).or(self.measured?.l2_sizes).unwrap_or(ANY_L2);
        (bytes <= smallest || bytes > largest).then_some(bytes <= smallest)
    }

    /// DRAM's theoretical bytes per second, by the attributes of the device in an export.
    pub(crate) fn device_dram_peak(&self) -> Option<f64> {
        let transfers = 2e3 * self.value(Counter::MemoryClock)?;
        Some(transfers * self.value(Counter::MemoryBusWidth)? / 8.0).filter(|&peak| peak > 0.0)
    }

    /// The measured sectors of a warp's load or store, and whether that is "a request" or "an instruction".
    pub(crate) fn sectors_per_access(&self, kind: Kind) -> Option<(f64, &'static str)> {
        let (requests, sectors) = Counter::global(kind);
        let (given, instructions): (_, &[_]) = match kind {
            Kind::Load => (Counter::LoadRatio, &[Counter::LoadInstructions, Counter::AsyncCopies]),
            _ => (Counter::StoreRatio, &[Counter::StoreInstructions]),
        };
        let over = |count: Option<f64>| Some(self.value(sectors)? / count.filter(|&count| count > 0.0)?);
        let per_request = over(self.value(requests)).or(self.value(given)).map(|ratio| (ratio, "a request"));
        // More than a sector a lane means that other instructions, such as generic loads, made some of them.
        let per_instruction = over(self.value(instructions[0]).and(self.measured?.sum(instructions)))
            .filter(|&ratio| ratio < WARP_SIZE as f64 + 0.5);
        per_request.or(per_instruction.map(|ratio| (ratio, "an instruction")))
    }
}
