//! Keeps a prediction honest that leaves out products and the copies that feed them.
//!
//! Kernels keep tensor maps and schedules in the same shared memory as their tiles, and no analysis tells the two apart.
//! So the run notes which words it has not computed, and stops if it needs one.

use std::sync::atomic::Ordering;

use warptally_core::FaultKind;

use super::{Outcome, Run, halt};
use crate::program::At;

impl Run<'_, '_> {
    fn words(&self, member: usize, offset: u32, bytes: u64) -> &[std::cell::Cell<bool>] {
        let range = offset as usize / 4..(u64::from(offset) + bytes).div_ceil(4) as usize;
        self.private.common.omitted[member].get(range).unwrap_or_default()
    }

    pub(super) fn mark_omitted(&self, member: usize, offset: u32, bytes: u64, is_omitted: bool) {
        self.words(member, offset, bytes).iter().for_each(|word| word.set(is_omitted));
    }

    pub(super) fn check_not_omitted(&self, at: At, lane: usize, member: usize, offset: u32, bytes: u64) -> Outcome<()> {
        if self.words(member, offset, bytes).iter().any(|word| word.get()) {
            self.block.bound.kernel.needs_tiles.store(true, Ordering::Relaxed);
            let detail = "an address or a branch that depends on a tile that was left out; bind the kernel again";
            return halt(FaultKind::Unsupported, at, 1 << lane, detail.into());
        }
        Ok(())
    }
}
