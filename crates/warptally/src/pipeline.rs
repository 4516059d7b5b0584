//! Waiting for the copies that [`Handle::copy_async`](crate::Handle::copy_async) starts.
//!
//! On the host a copy is complete at once, so only `verify` notices a missing wait, as a race.

use crate::backend;

/// Closes a group: the copies that this thread has started since the last group.
#[inline(always)]
pub fn commit() {
    backend::commit_copies();
}

/// Waits until at most the `PENDING` newest of this thread's groups are incomplete.
///
/// Other threads need a barrier as well before they read what was copied.
#[inline(always)]
pub fn wait_prior<const PENDING: u32>() {
    backend::wait_for_copies::<PENDING>();
}
