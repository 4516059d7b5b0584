//! The cache model: samples lines, orders their touches, sends them through L1 and L2, and scales the result up.

mod backlog;
mod carry;
mod convoy;
mod counts;
mod l1;
mod l2;
mod l2_set;
mod merging;
mod pace;
mod sample;
mod scaling;
mod scenario;
mod schedule;
mod simulate;
mod traffic;
mod waits;

pub use carry::L2Contents;
pub use sample::{BlockSample, Sample, Sampler, Touch};
pub use scenario::L2_SHARE;
pub use traffic::{Accounts, Demand, Traffic, traffic};
