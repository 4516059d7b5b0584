//! A hazard as it is reported: its lines, its place and its words.

use std::fmt;

use warptally_core::{Array, Case, CheckId, Dim3, Executor, Kind, Launch, Site, SiteId, Space, buffer_address, locate};

use crate::sighting::{Cause, Sighting, Touch, Work};
use crate::words::in_shared;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hazard {
    pub kind: CheckId,
    /// `None` in shared memory.
    pub buffer: Option<usize>,
    /// The first element or byte affected.
    pub place: String,
    pub access: Party,
    /// The other side of a race.
    pub rival: Option<Party>,
    /// Whether both sides are known to store the same value. The traces cannot show that, so their reader sets it.
    pub is_one_value: bool,
    /// The instructions of all the hazards between these lines.
    pub instructions: Vec<SiteId>,
    cause: Cause,
    address: u64,
    /// Those of the other hazards between the same lines, which this one stands for.
    pub(crate) other_signatures: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Party {
    pub site: Site,
    pub kind: Kind,
    pub block: Dim3,
    pub thread: Dim3,
    work: Option<Work>,
}

impl Hazard {
    pub(crate) fn new(sighting: &Sighting, executor: &dyn Executor, launch: &Launch) -> Self {
        let &Sighting { cause, address, .. } = sighting;
        let party = |touch: Touch| Party {
            site: executor.site(touch.site),
            kind: touch.kind,
            block: launch.grid.position(touch.block),
            thread: launch.block.position(touch.thread.into()),
            work: touch.work,
        };
        let (mut access, mut rival) = (party(sighting.access), sighting.rival.map(party));
        // The words for a missing wait end with the work that it is for.
        if let Some(rival) = rival.as_mut().filter(|rival| cause == Cause::NoWait && rival.work.is_none()) {
            std::mem::swap(&mut access, rival);
        }
        let buffer = in_shared(address).is_none().then(|| locate(address).0);
        let kind = match buffer {
            _ if cause == Cause::Unwritten => CheckId::UnwrittenShared,
            Some(_) => CheckId::GlobalRace,
            None => CheckId::SharedRace,
        };
        let place = place(sighting, executor, launch);
        let instructions = Vec::from_iter([sighting.access].into_iter().chain(sighting.rival).map(|it| it.site));
        Self {
            kind,
            buffer,
            place,
            access,
            rival,
            is_one_value: false,
            instructions,
            cause,
            address,
            other_signatures: Vec::new(),
        }
    }

    /// The same for two hazards of one kind in one buffer between the same lines.
    pub(crate) fn lines(&self) -> impl Ord {
        let (one, other) = (&self.access.site, &self.rival.as_ref().unwrap_or(&self.access).site);
        (self.kind, one.min(other), one.max(other), self.buffer)
    }

    /// Of the hazards between the same lines, the least is reported.
    pub(crate) fn rank(&self) -> impl Ord {
        let threads = Vec::from_iter(self.parties().map(|it| [it.block, it.thread].map(|it| (it.z, it.y, it.x))));
        (self.cause, self.is_between_stores(), self.address, threads, self.to_string())
    }

    pub fn parties(&self) -> impl Iterator<Item = &Party> {
        [&self.access].into_iter().chain(&self.rival)
    }

    /// Whether both sides are volatile. The memory model allows that, so it is unknown whether the kernel is right.
    pub fn is_volatile(&self) -> bool {
        self.cause == Cause::Volatile
    }

    /// Whether it is a race of two plain stores.
    pub fn is_between_stores(&self) -> bool {
        self.rival.is_some() && self.parties().all(|party| party.kind == Kind::Store && party.work.is_none())
    }

    /// Whether one `cp.async` overwrites another.
    pub fn is_between_copies(&self) -> bool {
        self.rival.is_some() && self.parties().all(|party| (party.kind, party.work) == (Kind::Store, Some(Work::Copy)))
    }

    pub fn is_allowed(&self, case: &Case) -> bool {
        let is_named = |party: &Party| case.allowed_lines.iter().any(|line| line.covers(self.kind, &party.site));
        case.allow.contains(&self.kind) || self.parties().any(is_named)
    }

    /// Tells it from others without a line number or a name, which edits change: "global-race in buffer 1: load, store".
    pub fn signature(&self) -> String {
        let mut verbs: Vec<_> = self.parties().map(|party| party.kind.verb()).collect();
        verbs.sort_unstable();
        let buffer = self.buffer.map(|buffer| format!(" in buffer {buffer}")).unwrap_or_default();
        format!("{}{buffer}: {}", self.kind, verbs.join(", "))
    }

    /// A baseline may know it by another pair of accesses on the same lines.
    pub fn has_signature(&self, signature: &str) -> bool {
        self.signature() == signature || self.other_signatures.iter().any(|other| other == signature)
    }

    pub fn advice(&self) -> String {
        const IN_RUST: [(&str, &str); 4] = [
            ("`fence.proxy.async`", "`hopper::proxy_fence()`"),
            ("`cp.async.wait_group` or `consumer_wait`", "`pipeline::wait_prior`"),
            ("`cp.async.bulk.wait_group`", "`commit_stores`, `wait_for_stores`"),
            ("commit the product and wait for it (`wgmma.wait_group`)", "call `wait_for_products`"),
        ];
        let names = IN_RUST.iter().filter(|_| self.access.site.file.ends_with(".rs"));
        names.fold(self.advice_for_ptx(), |words, (ptx, rust)| words.replace(ptx, rust))
    }

    fn advice_for_ptx(&self) -> String {
        const RELEASE: &str = "refill a stage only after a barrier that its readers reach when they are done";
        let rival = self.rival.as_ref().unwrap_or(&self.access);
        let wait = rival.work.map_or("", Work::wait);
        let words = match self.cause {
            _ if self.is_one_value => {
                let line = self.access.site.line;
                return format!(
                    "that does no harm on a GPU; let one thread write it, or add line {line} to the case's `allow`"
                );
            }
            Cause::Unwritten => "write it first: shared memory starts with whatever an earlier block left there",
            Cause::Exited => "end the kernel with a barrier of the cluster",
            Cause::Volatile => {
                "`volatile` orders nothing between warps, so if the order matters, put a barrier between them"
            }
            Cause::NoProxyFence => "put `fence.proxy.async` after the write and before the barrier that follows it",
            Cause::NoWait => wait,
            Cause::Reused if rival.work.is_some() => return format!("{RELEASE}: they must first {wait}"),
            Cause::Reused => RELEASE,
            Cause::Overlaps if rival.kind == Kind::Load => wait,
            Cause::Overlaps => return format!("{wait}, and {RELEASE}"),
            Cause::Apart => {
                "blocks run in any order: give each its own elements, use an atomic, pass a flag after a fence of the \
                 device, or split the kernel in two"
            }
            Cause::Unordered if rival.site == self.access.site && rival.kind == self.access.kind => {
                "let one thread write it, or use an atomic"
            }
            Cause::Unordered if rival.block != self.access.block => {
                "put a barrier of both blocks between the two accesses"
            }
            Cause::Unordered => "put a barrier between the two accesses",
        };
        words.into()
    }
}

impl Work {
    fn name(self) -> &'static str {
        match self {
            Self::Copy => "an asynchronous copy",
            Self::BulkCopy | Self::BulkStore => "a bulk copy",
            Self::RemoteStore => "an asynchronous store",
            Self::Product => "a `wgmma`",
        }
    }

    fn wait(self) -> &'static str {
        match self {
            Self::Copy => {
                "wait for the copy (`cp.async.wait_group` or `consumer_wait`), with a barrier after that for other threads"
            }
            Self::BulkCopy => "wait for the phase of the mbarrier that counts the copy's bytes",
            Self::RemoteStore => "wait for the phase of the mbarrier that counts the store's bytes",
            Self::BulkStore => {
                "commit the copy and wait for it (`cp.async.bulk.wait_group`), with a barrier after that for other threads; \
                 if the copy should come second, put a barrier before it"
            }
            Self::Product => "commit the product and wait for it (`wgmma.wait_group`)",
        }
    }
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} {}", self.access.site, self.access, self.place)?;
        if let Some(rival) = &self.rival {
            let object = if self.is_one_value { "the same value to it" } else { "it" };
            write!(f, ", and {rival} {object} at {}", rival.site)?;
        }
        f.write_str(match self.cause {
            _ if self.is_one_value => "",
            Cause::Unwritten => ", which no thread has written",
            Cause::Exited => ", but that block may have exited",
            Cause::Volatile => ", both as volatile and in either order",
            Cause::NoProxyFence => ", with no proxy fence between the two",
            Cause::NoWait | Cause::Overlaps => ", with no wait for that to end",
            Cause::Reused => ", with no wait for that read",
            Cause::Apart | Cause::Unordered => ", with nothing to order the two",
        })
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.kind {
            Kind::Load => "reads",
            Kind::Store => "writes",
            Kind::Atomic | Kind::Reduction => "atomically updates",
        };
        if let Some(work) = self.work {
            write!(f, "{} by ", work.name())?;
        }
        write!(f, "thread {} of block {} {verb}", self.thread, self.block)
    }
}

fn place(sighting: &Sighting, executor: &dyn Executor, launch: &Launch) -> String {
    let arrays = |space, address| {
        let sites = [sighting.access].into_iter().chain(sighting.rival).map(|touch| touch.site);
        // Where the size of an element is only guessed from the accesses, the narrowest is the best guess.
        sites.filter_map(|site| executor.array(site, space, address)).min_by_key(|it| *it.strides.last().unwrap_or(&!0))
    };
    let Some((_, offset)) = in_shared(sighting.address) else {
        let (address, (index, offset)) = (sighting.address, locate(sighting.address));
        let buffer = launch.buffers.get(index).map(|buffer| Array {
            name: buffer.name.clone(),
            start: buffer_address(index),
            strides: vec![buffer.element.size() as u64],
        });
        let array = buffer.or_else(|| arrays(Space::Global, address));
        return array.map_or_else(|| format!("byte {offset} of a variable of the module"), |it| element(&it, address));
    };
    let array = arrays(Space::Shared, offset);
    let place = array.map_or_else(|| format!("byte {offset} of shared memory"), |it| element(&it, offset));
    match sighting.owner.filter(|&owner| owner != sighting.access.block) {
        Some(owner) => format!("{place} in block {}", launch.grid.position(owner)),
        None => place,
    }
}

fn element(Array { name, start, strides }: &Array, address: u64) -> String {
    let mut offset = address - start;
    if strides.is_empty() {
        return format!("byte {offset} of `{name}`");
    }
    let mut indices = String::new();
    for stride in strides {
        indices += &format!("[{}]", offset / stride);
        offset %= stride;
    }
    format!("`{name}{indices}`")
}
