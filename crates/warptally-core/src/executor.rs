//! What the memory model asks of whatever runs a kernel on the CPU.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{BlockBox, BlockTrace, Dim3, Fault, SiteId, Space, Suspicion};

/// A kernel bound to one launch and its memory.
///
/// Running a block changes that memory, so each block is run at most once. Blocks may be left out.
pub trait Executor: Sync {
    /// The state with which one host thread runs blocks.
    fn worker(&self) -> Box<dyn Worker + '_>;

    fn site(&self, id: SiteId) -> Site;

    /// The calls in the user's code that a site was inlined at, the innermost first.
    fn callers(&self, _: SiteId) -> Vec<Site> {
        Vec::new()
    }

    /// Whether the order of blocks can change what they do or compute, as with atomics. If so they must run one after
    /// another, in rising order, so that every run gives the same answer.
    fn blocks_interact(&self) -> bool;

    fn resources(&self) -> Resources;

    /// The blocks that run together: a cluster, or the whole grid of a cooperative launch.
    fn cluster(&self) -> Dim3 {
        Dim3::new(1, 1, 1)
    }

    /// Whether it runs what the GPU runs, so that its registers and its local memory are real.
    fn is_machine_code(&self) -> bool {
        false
    }

    /// Splits the grid into boxes whose blocks provably run the same instructions on the same lanes, or gives `None`
    /// where that cannot be shown. It changes no memory.
    fn classes(&self) -> Option<Vec<BlockBox>> {
        None
    }

    /// Whether a warp issues this site's load while its last one is under way, or this site's store within a few
    /// instructions of its last one. `None` if that is not known.
    fn is_prompt(&self, _site: SiteId) -> Option<bool> {
        None
    }

    /// Where the machine code may make other accesses than the traces have.
    fn suspicions(&self) -> &[Suspicion] {
        &[]
    }

    /// Where the values that a site loads can go. `None` if that is not known.
    fn uses(&self, _load: SiteId) -> Option<Uses> {
        None
    }

    /// The bits in which two lanes' numbers may differ if shuffles could have given them the same value to store at a site.
    fn agreeing_lanes(&self, _store: SiteId) -> u32 {
        0
    }

    /// The shared array or the module's variable in which a site has touched an address.
    fn array(&self, _site: SiteId, _space: Space, _address: u64) -> Option<Array> {
        None
    }
}

/// What a loaded value can reach through registers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Uses {
    /// The accesses that it can give an address or data to.
    pub accesses: Vec<SiteId>,
    /// Whether it can decide a branch, or which lanes make an access.
    pub steers: bool,
    /// Whether it can reach anything else that has an effect.
    pub escapes: bool,
    /// Whether it can pass to another lane on the way.
    pub crosses_lanes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    pub name: String,
    /// The address of its first byte.
    pub start: u64,
    /// The bytes that each index steps over, the outermost first. Empty if they are not known.
    pub strides: Vec<u64>,
}

pub trait Worker {
    /// Runs one block to its end, replacing the contents of `trace`. The rest of its cluster runs with it.
    fn run_block(&mut self, block: Dim3, trace: &mut BlockTrace) -> Result<(), Fault>;

    /// Gives the traces of all of [`Executor::cluster`] at once, by rank. A reader uses this or the other, never both.
    fn run_cluster(&mut self, first: Dim3, traces: &mut [BlockTrace]) -> Result<(), Fault> {
        self.run_block(first, &mut traces[0])
    }
}

/// A line of source or, where the PTX names no source, of the PTX.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Site {
    pub file: String,
    pub line: u32,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// What a kernel takes from an SM, which decides how many of its blocks are resident together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// Per thread. It is an estimate, unless it is that of machine code.
    pub registers: u32,
    /// Bytes per block, without the launch's dynamic part.
    pub static_shared: u32,
    /// Bytes per thread.
    pub local: u32,
}
