//! The memory model: from a stream of warp accesses to the counters of a GPU.
//!
//! This crate touches neither a file nor a GPU, and never looks at the name of a kernel or a case.

mod burst;
mod cache;
pub mod calibration;
mod chain;
mod count;
mod doubt;
mod extrapolate;
mod footprint;
mod gaps;
mod hash;
mod hit_rates;
mod host;
mod local;
mod marker;
mod needed;
mod occupancy;
mod plan;
mod pool;
mod predict;
mod prediction;
mod profile;
mod replay;
mod request;
mod span;
mod survey;
mod sweep;
mod synthesis;

pub use cache::L2Contents;
pub use chain::{Credit, EarlierWrites, History, Link, Predecessors};
pub use doubt::{Bound, Doubt, Doubts};
pub use local::LocalMemory;
pub use occupancy::{DoesNotFit, Occupancy, SCHEDULERS};
pub use plan::Plan;
pub use predict::{Options, UNMEASURED_COUNTS, predict};
pub use prediction::{BufferTraffic, Coverage, Estimate, Example, Ledger, Prediction, SiteTraffic, Unsure};
pub use profile::{Profile, ProfileError, TensorPeaks};
pub use replay::{Ailment, Replay, Replayed, Rerun, Saving, Symptom, Trial};
pub use survey::blocks_run;
