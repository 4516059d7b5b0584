//! Checks what a kernel computed: the PTX against the source, a GPU against the CPU, and the CPU against a recording.

use warptally_cases::Recording;
use warptally_core::{CheckId, Kind, Policy, Results, units};
use warptally_ptx::Nondeterminism;

use crate::cpu::Modelled;
use crate::executable::Run;
use crate::report::{Check, Outcome};
use crate::results::{self, Contents, IN_SOME_BLOCKS, Mismatch};

/// The PTX's run, with what may differ between two right runs.
pub struct Outputs {
    pub run: Run,
    /// For each buffer, whether a hazard can reach it.
    pub exempt: Vec<bool>,
    /// PTX from elsewhere, whose author could not be expected to give it a tolerance.
    pub is_foreign: bool,
}

impl Modelled {
    fn reach(&self, source: Nondeterminism) -> Vec<bool> {
        self.decoded.reference().influenced(&self.case.launch, source).expect("the launch has run")
    }

    pub(crate) fn reach_of_hazards(&self) -> Vec<bool> {
        let harmful = Vec::from_iter(self.hazards.iter().filter(|hazard| !hazard.is_one_value));
        if harmful.is_empty() {
            return vec![false; self.case.launch.buffers.len()];
        }
        self.reach(Nondeterminism::Memory {
            buffers: &Vec::from_iter(harmful.iter().filter_map(|hazard| hazard.buffer)),
            shared: harmful.iter().any(|hazard| hazard.buffer.is_none()),
        })
    }

    fn has_atomics(&self) -> bool {
        self.prediction.sites.iter().any(|site| matches!(site.op.kind, Kind::Atomic | Kind::Reduction))
    }
}

impl Outputs {
    /// For each buffer, whether judging the outputs takes it.
    pub fn wanted(&self, modelled: &Modelled) -> Vec<bool> {
        let takes_all = matches!(modelled.case.results, Results::Check(_));
        // A tensor map holds an address, which is another on the GPU.
        let has_copies = modelled.prediction.sites.iter().any(|site| site.op.policy.is_bulk());
        let maps = has_copies.then(|| modelled.decoded.reference().holds_maps(&modelled.case.launch).ok()).flatten();
        let is_output = |buffer: usize| {
            self.run.observed.footprint.is_written(buffer) && !maps.as_ref().is_some_and(|maps| maps[buffer])
        };
        (0..self.exempt.len()).map(|buffer| takes_all || is_output(buffer)).collect()
    }

    /// The check, and whether the outputs differ by more than rounding.
    pub fn against_source(&mut self, modelled: &Modelled, source: &mut Run) -> (Check, bool) {
        let mut wanted = self.wanted(modelled);
        (0..wanted.len()).for_each(|buffer| wanted[buffer] |= source.observed.footprint.is_written(buffer));
        let expected = ("the source model", &source.memory.contents(|buffer| wanted[buffer])[..]);
        let actual = ("the PTX", &self.run.memory.contents(|buffer| wanted[buffer])[..]);
        let mut differ = false;
        let (outcome, message) = match modelled.case.results {
            Results::Check(_) if modelled.prediction.coverage.is_extrapolated() => (
                Outcome::NotChecked,
                "the check function needs every block to have run on the CPU; pass --exact".into(),
            ),
            Results::Check(_) => by_function(modelled, &[expected, actual]),
            _ => compare(modelled, &self.exempt, expected, actual, &|_, _| true, |mismatch| {
                differ |= !mismatch.is_rounding && !modelled.has_atomics();
                None
            }),
        };
        (Check::new(CheckId::CompiledResults, outcome, message), differ)
    }

    pub fn against_gpu(&mut self, modelled: &Modelled, gpu: &Contents) -> Check {
        let (footprint, is_partial) = (&self.run.observed.footprint, modelled.prediction.coverage.is_extrapolated());
        // A sum over some of the blocks says nothing of the sum over all.
        let is_comparable = |buffer: usize| gpu[buffer].is_some() && !(is_partial && footprint.is_accumulated(buffer));
        let is_unstated = self.is_foreign && matches!(modelled.case.results, Results::Equal);
        let excuse = |&Mismatch { buffer, is_rounding, .. }: &Mismatch| {
            if is_unstated && is_rounding && modelled.reach(Nondeterminism::Rounding)[buffer] {
                Some(
                    "that is as small as rounding, which ptxas or the order of atomics may change; give the case a `tolerance`",
                )
            } else {
                (is_unstated && modelled.reach(Nondeterminism::AtomicOrder)[buffer])
                    .then_some("it depends on what atomics return, and so on the order of threads")
            }
        };
        let (outcome, message) = match modelled.case.results {
            Results::Check(_) => by_function(modelled, &[("the GPU", gpu)]),
            _ if gpu.iter().all(Option::is_none) => (Outcome::NotChecked, "the kernel writes no buffer".into()),
            _ if !(0..gpu.len()).any(is_comparable) => (
                Outcome::NotChecked,
                "the outputs add up over all blocks, and only some ran on the CPU; pass --exact".into(),
            ),
            _ => {
                let expected = ("the CPU", &self.run.memory.contents(is_comparable)[..]);
                let counts = |buffer, byte| !is_partial || footprint.writes(buffer, byte);
                compare(modelled, &self.exempt, expected, ("the GPU", gpu), &counts, excuse)
            }
        };
        Check::new(CheckId::GpuResults, outcome, message)
    }

    pub fn against_recording(&mut self, modelled: &Modelled, recording: &Recording) -> Check {
        let (case, coverage, wanted) = (&*modelled.case, &modelled.prediction.coverage, self.wanted(modelled));
        let rule = results::rule(case, coverage);
        let is_bitwise = rule.trim_end_matches(results::BY_FIELD) == results::EQUAL_BITS;
        let is_same = !coverage.is_extrapolated()
            && wanted.contains(&true)
            && results::digest(case, &self.run.memory.contents(|buffer| wanted[buffer])) == recording.outputs;
        let (outcome, message) = match recording.outputs_right {
            _ if is_same => (Outcome::Passed, "the CPU computes the very bits that were recorded from the GPU"),
            None => (Outcome::NotChecked, "the GPU's outputs were not checked when they were recorded"),
            Some(true)
                if rule != recording.outputs_rule
                    && rule.trim_end_matches(IN_SOME_BLOCKS)
                        == recording.outputs_rule.trim_end_matches(IN_SOME_BLOCKS) =>
            {
                (Outcome::Passed, "the GPU's outputs were right when they were recorded")
            }
            Some(_) if rule != recording.outputs_rule => {
                (Outcome::NotChecked, "the GPU's outputs were compared by another rule when they were recorded")
            }
            Some(false) => (Outcome::Failed, "the GPU's outputs were wrong when they were recorded"),
            Some(true) if is_bitwise && self.exempt.contains(&true) => {
                (Outcome::NotChecked, "the outputs are not the recorded ones, but a hazard can reach them")
            }
            Some(true) if is_bitwise => {
                (Outcome::Failed, "the CPU's outputs are not those that were recorded from the GPU")
            }
            Some(true) => (Outcome::Passed, "the GPU's outputs were right when they were recorded"),
        };
        Check::new(CheckId::RecordedResults, outcome, message)
    }

    /// What only a GPU could have shown.
    pub fn without_hardware(&self, modelled: &Modelled) -> Option<Check> {
        let mut ops = modelled.prediction.sites.iter().map(|site| site.op);
        let is_ordered = ops.any(|op| op.kind == Kind::Atomic || op.policy == Policy::FloatAtomic);
        let message = "the outputs may depend on the order of atomics, which a GPU does not keep; if they do, give the \
                       case a `tolerance` or a `check`";
        (is_ordered && !self.is_foreign && matches!(modelled.case.results, Results::Equal))
            .then(|| Check::new(CheckId::GpuResults, Outcome::NotChecked, message))
    }

    /// Names the outputs that two wrong runs would agree on too: unwritten elements, and NaNs.
    pub fn unwritten_or_nan(&mut self, modelled: &Modelled) -> Vec<Check> {
        let (case, footprint) = (&modelled.case, &self.run.observed.footprint);
        let mut found = Vec::new();
        let contents = self.run.memory.contents(|buffer| footprint.is_written(buffer));
        for (index, buffer) in case.launch.buffers.iter().enumerate() {
            let (name, size) = (&buffer.name, buffer.element.size() as u64);
            let is_known = case.outputs.contains(&index) && !modelled.prediction.coverage.is_extrapolated();
            if let Some(first) = is_known.then(|| footprint.first_unwritten(index)).filter(|&it| it < buffer.bytes()) {
                let written = modelled.prediction.buffers[index].needed_write_bytes;
                let (left, all) = (units::count((buffer.bytes() - written).div_ceil(size)), units::count(buffer.len));
                let what = format!(
                    "leaves {left} of the {all} elements of `{name}` unwritten, from `{name}[{}]` on",
                    first / size
                );
                found.push((CheckId::PartialOutput, what));
            }
            let is_compared = !matches!(case.results, Results::Unchecked) || !self.is_foreign;
            let layout = case.layout(index);
            let floats = Vec::from_iter(layout.fields.iter().filter(|field| field.ty.is_float()));
            let Some(bytes) = contents[index].filter(|_| !floats.is_empty() && is_compared) else { continue };
            let has_nan = |at: usize| floats.iter().any(|field| results::is_nan(field.ty, &bytes[at + field.offset..]));
            let written = footprint.written(index, layout.size as u64);
            let (nans, all) = written.fold((0, 0), |(nans, all), at| (nans + u64::from(has_nan(at as usize)), all + 1));
            if 2 * nans > all {
                let what = format!(
                    "stores NaN in {} of the {} elements of `{name}` that it writes",
                    units::count(nans),
                    units::count(all)
                );
                found.push((CheckId::NanOutput, what));
            }
        }
        let check = |(id, what): (CheckId, String)| {
            let word = if self.is_foreign { format!("\"{id}\"") } else { id.to_string().replace('-', "_") };
            let message = format!(
                "{}: the kernel {what}, so nothing checks them; if that is meant, give the case `allow = [{word}]`",
                case.site
            );
            Check::new(id, Outcome::Warning, message)
        };
        found.into_iter().filter(|(id, _)| !case.allow.contains(id)).map(check).collect()
    }
}

fn by_function(modelled: &Modelled, runs: &[(&str, &Contents)]) -> (Outcome, String) {
    match runs.iter().find_map(|(from, contents)| Some((from, results::apply_check(&modelled.case, contents).err()?))) {
        Some((from, why)) => (Outcome::Failed, format!("the check function rejects the outputs of {from}: {why}")),
        None => {
            let names = Vec::from_iter(runs.iter().map(|(from, _)| *from)).join(" and ");
            (Outcome::Passed, format!("the check function accepts the outputs of {names}"))
        }
    }
}

/// Compares the buffers that are not `exempt`. A mismatch fails unless `excuse` gives a reason for it.
fn compare(
    modelled: &Modelled,
    exempt: &[bool],
    expected: (&str, &Contents),
    actual: (&str, &Contents),
    counts: &dyn Fn(usize, u64) -> bool,
    mut excuse: impl FnMut(&Mismatch) -> Option<&'static str>,
) -> (Outcome, String) {
    let case = &modelled.case;
    if matches!(case.results, Results::Unchecked) {
        return (Outcome::NotChecked, "the case asks for its outputs not to be compared".into());
    }
    let mut unchecked = Vec::new();
    for mismatch in results::compare(case, expected, actual, |buffer, byte| !exempt[buffer] && counts(buffer, byte)) {
        match excuse(&mismatch) {
            Some(why) => unchecked.push(format!("{}; {why}", mismatch.message)),
            None => return (Outcome::Failed, mismatch.with_advice(modelled.has_atomics())),
        }
    }
    let reached =
        case.launch.buffers.iter().zip(exempt).zip(actual.1).filter(|((_, is), bytes)| **is && bytes.is_some());
    unchecked.extend(
        reached.map(|((buffer, _), _)| format!("`{}` was not compared, as a hazard can reach it", buffer.name)),
    );
    if !unchecked.is_empty() {
        return (Outcome::NotChecked, unchecked.join("; "));
    }
    let scope = results::scope(&modelled.prediction.coverage);
    (Outcome::Passed, format!("{} computes what {} does{scope}", actual.0, expected.0))
}
