//! Cases that run straight after others: which memory they share, what it holds by then, and what is in L2.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use warptally_cases::{Entry, Suite};
use warptally_core::{Buffer, Case, CheckId, Fill, Launch, Placement, Results};
use warptally_model::{Credit, History, Link, Options, Predecessors, Profile};
use warptally_ptx::{Inputs, Kernel, Nondeterminism, Purpose};

use crate::cpu::{self, Depth, Modelled, Request};
use crate::decoded::Decoded;
use crate::executable::Executable;
use crate::report::{Check, Outcome};

/// The warp instructions of an earlier launch past which its results are computed only under `exact`.
const MAX_EARLIER_WORK: u64 = 1 << 31;

/// By allocation: its bytes, if a launch has written it.
type Written = Vec<Option<Arc<Vec<u8>>>>;

/// What a case has from the cases before it.
#[derive(Clone)]
pub(crate) struct Chain {
    pub previous: Modelled,
    pub predecessors: Predecessors,
    /// Each with the contents that it has before the first launch, and as long as its longest buffer.
    allocations: Vec<Buffer>,
    /// For each of the case's buffers, its allocation.
    own: Vec<usize>,
    /// The case's launch with those first contents, and not with what earlier launches compute.
    pub declared: Launch,
    /// Whether the launch's buffers have all that earlier launches leave in them, and not only what steers it.
    pub has_contents: bool,
    /// A buffer that steers the kernel, and that a GPU need not fill as the CPU does.
    pub unsettled: Option<String>,
    /// Of the contents that the case gives to memory which it shares.
    pub warnings: Vec<Check>,
}

/// The chain that was modelled last. The next case mostly continues it.
#[derive(Default)]
pub struct LastChain(RefCell<Option<Modelled>>);

impl LastChain {
    pub(crate) fn keep(&self, modelled: &Modelled) {
        self.0.replace(Some(modelled.clone()));
    }

    /// One command asks for every case with the same GPU and options.
    fn find(&self, name: &str) -> Option<Modelled> {
        self.0.borrow().as_ref()?.lineage().find(|it| it.case.name == name).cloned()
    }
}

/// Models the cases before `case`, and gives its buffers the contents that they have by then.
pub(crate) fn follow(
    suite: &Suite,
    case: &mut Case,
    kernel: &Kernel,
    profile: &Rc<Profile>,
    request: Request,
) -> Result<Option<Chain>, Check> {
    let before = suite.before(&case.name).map_err(|error| Check::invalid(case, error))?;
    let Some(earlier) = before.first() else { return Ok(None) };
    let previous = previous(suite, earlier, profile, request).map_err(|check| Check {
        message: format!("it runs after `{}`, which could not be modelled: {}", earlier.name(), check.message),
        ..check
    })?;
    let (mut allocations, mut warnings) = (previous.allocations().to_vec(), Vec::new());
    let own = share(case, &previous, &mut allocations, &mut warnings)?;
    let inputs = inputs(kernel, case)?;
    let mut chain = Chain {
        predecessors: Predecessors {
            case: previous.case.name.clone(),
            launch: previous.declared_launch().clone(),
            prediction: previous.prediction.clone(),
            histories: histories(&previous, &allocations),
            intermediates: intermediates(suite, case, &previous, &own, request.sm.unwrap_or(profile.sm)),
        },
        previous,
        allocations,
        own,
        declared: case.launch.clone(),
        has_contents: true,
        unsettled: None,
        warnings,
    };

    let written = Vec::from_iter(chain.previous.lineage().flat_map(|earlier| {
        earlier.own_allocations().into_iter().zip(earlier.may_write()).filter_map(|(it, may)| may.then_some(it))
    }));
    let stale = Vec::from_iter((0..chain.own.len()).filter(|&buffer| written.contains(&chain.own[buffer])));
    let steering = Vec::from_iter(stale.iter().copied().filter(|&buffer| inputs.steering[buffer]));
    let is_affordable =
        request.exact || chain.previous.lineage().all(|it| it.prediction.instructions <= MAX_EARLIER_WORK);
    let wants_all = request.depth == Depth::Outputs && !matches!(case.results, Results::Unchecked);
    if let Some(&buffer) = steering.first().filter(|_| !is_affordable) {
        let message = format!(
            "{}: `{}` steers the kernel, and the earlier launches that compute it are too large to run whole; pass --exact",
            case.site, case.launch.buffers[buffer].name
        );
        return Err(Check::new(CheckId::WorkLimit, Outcome::Unsupported, message));
    }
    if !steering.is_empty() || !stale.is_empty() && wants_all && is_affordable {
        chain.fill(&mut case.launch, &chain.previous.written()?);
    } else {
        chain.has_contents = stale.is_empty() || !wants_all;
    }
    if !steering.is_empty() {
        let varying = chain.previous.varying()?;
        let unsettled = steering.iter().find(|&&buffer| varying[chain.own[buffer]]);
        chain.unsettled = unsettled.map(|&buffer| case.launch.buffers[buffer].name.clone());
    }
    Ok(Some(chain))
}

fn previous(suite: &Suite, entry: &Entry, profile: &Rc<Profile>, request: Request) -> Result<Modelled, Check> {
    let last_chain = request.last_chain.filter(|_| request.overrides.is_empty());
    if let Some(modelled) = last_chain.and_then(|it| it.find(&entry.name())) {
        return Ok(modelled);
    }
    // A sweep changes the earlier case too, if that has the parameter.
    let overrides = Vec::from_iter(request.overrides.iter().copied().filter(|&one| entry.case(&[one]).is_ok()));
    cpu::model(
        suite,
        entry,
        profile,
        Request { depth: Depth::Traffic, cache: None, overrides: &overrides, last_chain, ..request },
    )
}

fn inputs(kernel: &Kernel, case: &Case) -> Result<Inputs, Check> {
    kernel.inputs(&case.launch).map_err(|error| Check::invalid(case, error))
}

/// Finds each buffer's allocation, or makes one, and gives the buffer that allocation's first contents.
fn share(
    case: &mut Case,
    previous: &Modelled,
    allocations: &mut Vec<Buffer>,
    warnings: &mut Vec<Check>,
) -> Result<Vec<usize>, Check> {
    let (after, mut own) = (case.after.clone().expect("it runs after a case"), Vec::new());
    for index in 0..case.launch.buffers.len() {
        let named = after.shared.iter().find(|(buffer, _)| *buffer == index).map(|(_, name)| name);
        let found = named.and_then(|name| previous.allocation_named(name));
        if let Some(name) = named.filter(|_| !after.is_by_name && found.is_none_or(|it| own.contains(&it))) {
            let why = if found.is_some() { "two buffers cannot both be" } else { "no earlier case has a buffer" };
            return Err(Check::invalid(case, format!("{why} `{name}`; name another of `{}`", after.case)));
        }
        let buffer = &mut case.launch.buffers[index];
        let Some(allocation) = found else {
            own.push(allocations.len());
            allocations.push(buffer.clone());
            continue;
        };
        let first = &mut allocations[allocation];
        if buffer.bytes() > first.bytes() {
            let len = buffer.bytes().div_ceil(first.element.size() as u64);
            *first = Buffer { len, fill: fill_as(first, &Buffer { len, ..first.clone() }), ..first.clone() };
        }
        let fill = fill_as(first, buffer);
        let is_moved = buffer.placement == Placement::Host && first.placement != Placement::Host;
        if is_moved || after.is_by_name && ![&Fill::Random { seed: 0 }, &fill].contains(&&buffer.fill) {
            let message = format!(
                "{}: `{}` is the memory of an earlier case, so the contents or the place that this one gives it are not used; remove \
                 them, or rename it",
                case.site, buffer.name
            );
            warnings.push(Check::new(CheckId::Case, Outcome::Warning, message));
        }
        (buffer.fill, buffer.placement) = (fill, first.placement);
        own.push(allocation);
    }
    Ok(own)
}

/// The fill that gives `buffer` the first bytes of `allocation`, and goes on as that would.
fn fill_as(allocation: &Buffer, buffer: &Buffer) -> Fill {
    match &allocation.fill {
        Fill::Zeros => Fill::Zeros,
        Fill::Bytes(bytes) if bytes.len() as u64 == buffer.bytes() => allocation.fill.clone(),
        fill if allocation.element == buffer.element && !matches!(fill, Fill::Bytes(_)) => fill.clone(),
        _ => Fill::Bytes(Arc::new(first_bytes(allocation, buffer.bytes() as usize))),
    }
}

fn first_bytes(allocation: &Buffer, len: usize) -> Vec<u8> {
    let mut bytes = match &allocation.fill {
        Fill::Bytes(bytes) => bytes[..len.min(bytes.len())].to_vec(),
        fill => {
            let mut bytes = vec![0; len.next_multiple_of(allocation.element.size())];
            fill.write(allocation.element, 0, &mut bytes);
            bytes
        }
    };
    bytes.resize(len, 0);
    bytes
}

fn histories(previous: &Modelled, allocations: &[Buffer]) -> Vec<History> {
    let mut histories = previous.chain.as_ref().map(|chain| chain.predecessors.histories.clone()).unwrap_or_default();
    let new = allocations[histories.len()..].iter();
    histories.extend(new.map(|buffer| History { name: buffer.name.clone(), user: None, writer: None }));
    let buffers = previous.case.launch.buffers.iter().zip(&previous.prediction.buffers);
    for ((buffer, traffic), allocation) in buffers.zip(previous.own_allocations()) {
        let (history, case, size) = (&mut histories[allocation], &previous.case.name, buffer.bytes());
        history.name = buffer.name.clone();
        Credit::note(&mut history.user, case, traffic.needed_read_bytes.max(traffic.needed_write_bytes), size);
        Credit::note(&mut history.writer, case, traffic.needed_write_bytes, size);
    }
    histories
}

/// The buffers that the case before writes and that no case after this one reads, each with its index in the former.
fn intermediates(suite: &Suite, case: &Case, previous: &Modelled, own: &[usize], sm: u32) -> Vec<(usize, usize)> {
    let (earlier, read_later) = (previous.own_allocations(), &case.after.as_ref().expect("it has one").read_later);
    let pairs =
        own.iter().enumerate().filter_map(|(index, it)| Some((index, earlier.iter().position(|other| other == it)?)));
    let is_intermediate = |&(buffer, earlier): &(usize, usize)| {
        previous.prediction.buffers[earlier].needed_write_bytes > 0
            && !read_later.contains(&buffer)
            && !is_read_after(suite, &case.name, &case.launch.buffers[buffer].name, sm)
    };
    pairs.filter(is_intermediate).collect()
}

/// Whether a case after `case` may read the buffer `name` before it is written anew. One that cannot be made may.
fn is_read_after(suite: &Suite, case: &str, name: &str, sm: u32) -> bool {
    suite.followers(case).any(|entry| {
        let Ok(later) = entry.case(&[]) else { return true };
        let shared = later.after.iter().flat_map(|after| &after.shared).find(|(_, earlier)| earlier == name);
        let Some(&(buffer, _)) = shared else { return is_read_after(suite, &later.name, name, sm) };
        let decoded = Decoded::new(suite.code_of(&later.name), &later, sm);
        match decoded.and_then(|decoded| inputs(decoded.reference(), &later)) {
            Ok(inputs) if !inputs.read[buffer] => {
                !inputs.written[buffer] && is_read_after(suite, &later.name, &later.launch.buffers[buffer].name, sm)
            }
            _ => true,
        }
    })
}

impl Chain {
    /// `is_followed` as in [`Link`].
    pub fn link(&self, is_followed: bool) -> Link {
        Link {
            position: self.previous.lineage().count(),
            allocations: self.own.clone(),
            allocation_count: self.allocations.len(),
            before: self.previous.prediction.l2_after.clone(),
            is_followed,
        }
    }

    /// The same chain, with its earlier launches modelled for another GPU.
    pub fn for_profile(&self, profile: &Profile) -> Result<Self, Check> {
        let previous = self.previous.predict(profile, &self.previous.options)?;
        let predecessors = Predecessors { prediction: previous.prediction.clone(), ..self.predecessors.clone() };
        Ok(Self { previous, predecessors, ..self.clone() })
    }

    pub fn fingerprint(&self, own: &str) -> String {
        warptally_cases::chained_fingerprint(own, &self.previous.fingerprint(), &self.own)
    }

    /// Lays what earlier launches wrote over the first contents of a launch's buffers.
    fn fill(&self, launch: &mut Launch, written: &Written) {
        for (buffer, &allocation) in launch.buffers.iter_mut().zip(&self.own) {
            let Some(bytes) = written.get(allocation).and_then(Option::as_ref) else { continue };
            let len = buffer.bytes() as usize;
            buffer.fill = Fill::Bytes(if bytes.len() == len {
                bytes.clone()
            } else {
                let (mut all, common) = (first_bytes(buffer, len), len.min(bytes.len()));
                all[..common].copy_from_slice(&bytes[..common]);
                Arc::new(all)
            });
        }
    }
}

impl Modelled {
    /// This case, and then each one before it.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |modelled| Some(&modelled.chain.as_ref()?.previous))
    }

    /// What the case and those before it say of its launch, without anything that they compute.
    pub fn declared_launch(&self) -> &Launch {
        self.chain.as_ref().map_or(&self.case.launch, |chain| &chain.declared)
    }

    /// `None` unless it was modelled on what they leave in L2.
    pub fn predecessors(&self) -> Option<&Predecessors> {
        self.chain.as_ref().filter(|_| self.starts_after_another()).map(|chain| &chain.predecessors)
    }

    pub(crate) fn starts_after_another(&self) -> bool {
        self.options.link.as_ref().is_some_and(|link| link.before.is_some())
    }

    /// The launches that a GPU makes before this one, in order, and then this one. All have the same buffers.
    pub(crate) fn steps(&self) -> Vec<(&Decoded, Launch)> {
        if !self.starts_after_another() {
            return vec![(&self.decoded, self.decoded.reference().for_driver(&self.case.launch))];
        }
        let mut steps = Vec::from_iter(self.lineage().map(|step| {
            let launch = step.declared_launch().over(self.allocations(), &step.own_allocations());
            (&*step.decoded, step.decoded.reference().for_driver(&launch))
        }));
        steps.reverse();
        steps
    }

    fn allocations(&self) -> &[Buffer] {
        self.chain.as_ref().map_or(&self.case.launch.buffers, |chain| &chain.allocations)
    }

    fn own_allocations(&self) -> Vec<usize> {
        self.chain.as_ref().map_or_else(|| (0..self.case.launch.buffers.len()).collect(), |chain| chain.own.clone())
    }

    fn allocation_named(&self, name: &str) -> Option<usize> {
        self.lineage().find_map(|step| {
            let buffer = step.case.launch.buffers.iter().position(|buffer| buffer.name == name)?;
            Some(step.own_allocations()[buffer])
        })
    }

    /// For each buffer. Blocks that did not run may write where the others do not.
    fn may_write(&self) -> Vec<bool> {
        let inputs =
            self.prediction.coverage.is_extrapolated().then(|| inputs(self.decoded.reference(), &self.case).ok());
        let seen = || self.prediction.buffers.iter().map(|it| it.needed_write_bytes > 0).collect();
        inputs.flatten().map_or_else(seen, |inputs| inputs.written)
    }

    /// Runs this launch and all before it for their results.
    fn written(&self) -> Result<Written, Check> {
        let (mut case, mut written) =
            (Case { launch: self.declared_launch().clone(), ..Case::clone(&self.case) }, Vec::new());
        if let Some(chain) = &self.chain {
            written = chain.previous.written()?;
            chain.fill(&mut case.launch, &written);
        }
        written.resize(self.allocations().len(), None);
        let every_block = Options { exact: true, caches: false, needed_bytes: false, ..Options::default() };
        let code = Executable::Compiled(self.decoded.reference(), Purpose::Results);
        let mut memory = code.watch(&case, &self.profile, &every_block, false)?.1.memory;
        let may_write = self.may_write();
        for (bytes, allocation) in memory.contents(|buffer| may_write[buffer]).into_iter().zip(self.own_allocations()) {
            let Some(mut bytes) = bytes.map(<[u8]>::to_vec) else { continue };
            bytes.extend(written[allocation].as_ref().and_then(|old| old.get(bytes.len()..)).unwrap_or_default());
            written[allocation] = Some(Arc::new(bytes));
        }
        Ok(written)
    }

    /// By allocation: whether rounding or the order of atomics can have reached it once this launch has run.
    fn varying(&self) -> Result<Vec<bool>, Check> {
        let mut varying = self.chain.as_ref().map_or(Ok(Vec::new()), |chain| chain.previous.varying())?;
        varying.resize(self.allocations().len(), false);
        let own = self.own_allocations();
        let buffers = Vec::from_iter((0..own.len()).filter(|&buffer| varying[own[buffer]]));
        for source in [
            Nondeterminism::AtomicOrder,
            Nondeterminism::Rounding,
            Nondeterminism::Memory { buffers: &buffers, shared: false },
        ] {
            let reached = self.decoded.reference().influenced(&self.case.launch, source);
            let reached = reached.map_err(|error| Check::invalid(&self.case, error))?;
            own.iter().zip(reached).for_each(|(&allocation, is_reached)| varying[allocation] |= is_reached);
        }
        Ok(varying)
    }
}
