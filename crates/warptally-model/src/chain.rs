//! Launches that run one after another over shared memory, each on what the one before left in L2.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use warptally_core::Launch;

use crate::Prediction;
use crate::cache::L2Contents;

/// A launch's place in a chain. The chain numbers its allocations from 0, in the order of their first use.
#[derive(Clone, Debug)]
pub struct Link {
    /// How many launches came before.
    pub position: usize,
    /// For each of the launch's buffers, its allocation.
    pub allocations: Vec<usize>,
    /// How many allocations this launch and the earlier ones have.
    pub allocation_count: usize,
    /// `None` for the first launch.
    pub before: Option<Arc<L2Contents>>,
    /// Whether a later launch needs [`Prediction::l2_after`].
    pub is_followed: bool,
}

impl Link {
    /// Of a launch with so many buffers that starts a chain.
    pub fn first(buffers: usize) -> Self {
        Self {
            position: 0,
            allocations: (0..buffers).collect(),
            allocation_count: buffers,
            before: None,
            is_followed: true,
        }
    }
}

/// The stores of earlier launches to an allocation that this launch does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EarlierWrites {
    pub allocation: usize,
    /// Bytes that go to DRAM during this launch.
    pub written_back: u64,
    /// Bytes that L2 still holds after it.
    pub left_dirty: u64,
}

/// What an explanation needs to know of the launches before one.
#[derive(Clone, Debug)]
pub struct Predecessors {
    /// The case just before.
    pub case: String,
    pub launch: Launch,
    pub prediction: Rc<Prediction>,
    /// By allocation.
    pub histories: Vec<History>,
    /// The buffers that the case before may write and no later one reads, each with its index in that case.
    pub intermediates: Vec<(usize, usize)>,
}

#[derive(Clone, Debug)]
pub struct History {
    /// What the last case that has the allocation calls it.
    pub name: String,
    /// Who touched it, and who wrote it.
    pub user: Option<Credit>,
    pub writer: Option<Credit>,
}

/// The last case that went through nine tenths of an allocation, or else the first that had a part of it.
#[derive(Clone, Debug)]
pub struct Credit {
    pub case: String,
    /// Whether later cases had parts of it too.
    pub is_shared: bool,
}

impl Predecessors {
    /// Who wrote an allocation. If none is known to have, it is the case just before.
    pub fn writer(&self, allocation: usize) -> Credit {
        let just_before = || Credit { case: self.case.clone(), is_shared: false };
        self.histories[allocation].writer.clone().unwrap_or_else(just_before)
    }
}

impl Credit {
    /// What follows the case's name.
    pub fn others(&self) -> &'static str {
        if self.is_shared { " or a later case" } else { "" }
    }

    /// Takes in a later `case`, which had so many `bytes` of an allocation of this `size`.
    pub fn note(credit: &mut Option<Self>, case: &str, bytes: u64, size: u64) {
        match credit {
            _ if bytes == 0 => {}
            Some(credit) if bytes < size - size / 10 => credit.is_shared = true,
            _ => *credit = Some(Self { case: case.into(), is_shared: false }),
        }
    }
}

impl fmt::Display for Credit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}`{}", self.case, self.others())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_case_that_has_a_part_of_a_buffer_does_not_take_all_the_credit() {
        let mut credit = None;
        let named = [("qkv", 300), ("other", 0), ("q", 100), ("all", 300)].map(|(case, bytes)| {
            Credit::note(&mut credit, case, bytes, 300);
            credit.as_ref().unwrap().to_string()
        });
        assert_eq!(named, ["`qkv`", "`qkv`", "`qkv` or a later case", "`all`"]);
    }
}
