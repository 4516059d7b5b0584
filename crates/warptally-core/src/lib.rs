//! The terms that every stage of warptally shares: a launch, its memory, its stream of accesses, and its counters.
//!
//! This crate touches neither a file nor a GPU. It is internal: only the `warptally` crate is a stable interface.

mod byte_set;
mod case;
mod check;
mod cluster;
mod copy_link;
mod counter;
mod dim;
mod doubt;
mod event;
mod executor;
mod fault;
mod fill;
mod finding;
mod flops;
mod fp8;
mod gpu;
mod hints;
mod launch;
mod layout;
mod memory;
mod readings;
mod remedy;
mod repeat;
mod scalar;
mod tensor_map;
mod trace;
pub mod units;
mod value;
mod word;

pub use byte_set::ByteSet;
pub use case::{After, AllowedLine, Budget, Case, CheckFn, Omission, Quantity, ReferenceFn, Results, SourceCase};
pub use check::CheckId;
pub use cluster::{ClusterTraces, RANK_SHIFT};
pub use copy_link::{Link, OtherHalf, OtherHalves};
pub use counter::{Counter, Level};
pub use dim::{BlockBox, Dim3};
pub use doubt::{Cause, Suspicion};
pub use event::{BarrierId, Completion, Event, EventKind, Events, Phase, Queue};
pub use executor::{Array, Executor, Resources, Site, Uses, Worker};
pub use fault::{Fault, FaultKind};
pub use fill::{Fill, Real};
pub use finding::{Finding, Verdict, id};
pub use flops::Flops;
pub use gpu::Gpu;
pub use hints::{FetchHint, Hints, L1Hint, L2Hint};
pub use launch::{Buffer, CacheState, Grouping, Launch, LaunchError, Placement};
pub use layout::{Layout, Member};
pub use memory::{Memory, Pages, RawBuffer, buffer_address, locate};
pub use readings::{Profiler, Reading, Readings};
pub use remedy::{Change, LaneOffsets, Measure, Remedy};
pub use repeat::{Repeat, TracePosition};
pub use scalar::Scalar;
pub use tensor_map::{MapField, MapWords, TensorMap};
pub use trace::{Access, BlockTrace, Kind, Op, Policy, Shape, SiteId, Space, Sync, SyncKind, WarpTrace, lanes};
pub use value::{Arg, Field, Value};
pub use word::Word;

/// Threads in a warp.
pub const WARP_SIZE: usize = 32;
/// Bytes in a sector, the unit in which caches count.
pub const SECTOR_BYTES: u64 = 32;
/// Bytes in a line, the unit for which both caches keep a tag.
pub const LINE_BYTES: u64 = 128;
/// Warps in a warpgroup, which run a `wgmma` together.
pub const WARPGROUP_WARPS: usize = 4;
/// The most warps of a block.
pub const MAX_BLOCK_WARPS: usize = 32;
/// What a block may take of shared memory without asking for more.
pub const STATIC_SHARED_BYTES: u64 = 48 << 10;
