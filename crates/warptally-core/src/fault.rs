//! What stops a kernel on the CPU.

use std::fmt;

use crate::{Dim3, Site};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Fault {
    pub kind: FaultKind,
    pub site: Site,
    pub block: Dim3,
    pub thread: Dim3,
    /// One clause with the particulars, such as "load of `a[1024]`, but `a` has 1024 elements".
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    OutOfBounds,
    Misaligned,
    /// A barrier or warp collective that only some of its threads reach.
    DivergentBarrier,
    /// A wait for an mbarrier or a cluster's barrier that nothing will complete.
    Deadlock,
    /// An mbarrier or a tensor map that was not set up, or is used against its rules.
    InvalidObject,
    /// A read of a warpgroup's product before the wait for it.
    UnfinishedProduct,
    /// A thread of a Rust kernel ends while its bulk copy may still be reading shared memory.
    UnfinishedCopy,
    /// A panic, a failed assertion or `trap`.
    Trap,
    /// The block was still running at the work limit.
    WorkLimit,
    /// The executor met something that it cannot run.
    Unsupported,
}

impl FaultKind {
    /// The finding's id in reports.
    pub fn id(self) -> &'static str {
        match self {
            Self::OutOfBounds => "out-of-bounds",
            Self::Misaligned => "misaligned-address",
            Self::DivergentBarrier => "divergent-barrier",
            Self::Deadlock => "deadlock",
            Self::InvalidObject => "invalid-object",
            Self::UnfinishedProduct => "unfinished-product",
            Self::UnfinishedCopy => "unfinished-copy",
            Self::Trap => "trap",
            Self::WorkLimit => "work-limit",
            Self::Unsupported => "unsupported",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, site, block, thread, detail } = self;
        write!(f, "{site}: {} in thread {thread} of block {block}: {detail}", kind.id().replace('-', " "))
    }
}
