//! The operations that a back end carries out, whether on a GPU or in the model.

use crate::backend::{Map, Place};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
}

/// How an access uses the caches. Shared memory has none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hint {
    Plain,
    ReadOnly,
    BypassL1,
    Streaming,
    Coherent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AtomicOp {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Exchange,
    CompareExchange,
}

/// An atomic operation with its operands' bits.
#[derive(Clone, Copy)]
pub struct Update {
    pub op: AtomicOp,
    pub value: u64,
    /// For [`AtomicOp::CompareExchange`].
    pub expected: u64,
    pub form: Form,
}

/// How an atomic operation is written, which decides the instruction that it becomes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// The kernel looks at the old value.
    Fetch,
    Reduce,
    /// A reduction that adds the literal 1.
    Increment,
}

#[derive(Clone, Copy)]
pub enum Shuffle {
    Index,
    Up,
    Down,
    Xor,
}

#[derive(Clone, Copy)]
pub enum Scope {
    Block,
    Device,
}

/// A function that the GPU approximates in one instruction.
#[derive(Clone, Copy)]
pub enum Approximation {
    Exp2,
    Log2,
    Recip,
    Rsqrt,
    Sin,
    Cos,
    Tanh,
}

/// A bulk copy of some rows of a panel.
#[derive(Clone, Copy)]
pub struct BoxCopy {
    pub map: Map,
    pub row: u32,
    pub column: u32,
    /// The map has it too.
    #[cfg_attr(target_arch = "nvptx64", allow(dead_code))]
    pub rows: u32,
    pub panel: Place,
}

/// What one thread does with Hopper's barriers and bulk copies.
#[derive(Clone, Copy)]
pub enum Asynchronous {
    SetUp { barrier: Place, arrivals: u32 },
    Expect { barrier: Place, bytes: u32 },
    Arrive { barrier: Place, rank: u32 },
    Wait { barrier: Place, parity: u32 },
    Load { copy: BoxCopy, barrier: Place, is_for_all: bool },
    Store(BoxCopy),
    CommitStores,
    ProxyFence,
    SyncWarpgroup,
    SyncCluster,
}

/// What one `wgmma` multiplies: 16 columns of its left factor.
#[derive(Clone, Copy)]
pub enum Factors {
    /// Those of two panels, the second of which is transposed.
    Shared { a: Place, b: Place, column: u32 },
    /// A fragment, and 16 rows of two panels side by side.
    Registers { a: [u32; 4], b: [Place; 2], row: u32 },
}

/// A special register with an `x`, a `y` and a `z`.
#[derive(Clone, Copy)]
pub enum Register {
    ThreadIdx,
    BlockIdx,
    BlockDim,
    GridDim,
}
