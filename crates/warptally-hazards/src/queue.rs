//! The groups of `cp.async`, bulk stores and products: which of them each wait has seen end.

use warptally_core::lanes;

/// One step of a clock's component.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Step {
    pub component: u32,
    pub number: u32,
}

/// One warp's side of a queue. Work belongs to an *epoch*: the number of commits before it.
#[derive(Default)]
pub struct Commits {
    /// The lanes of each.
    masks: Vec<u32>,
    any: u32,
}

/// Whoever knows of `step` knows that these lanes' work of the first `epochs` has ended.
#[derive(Clone, Copy)]
pub struct End {
    pub lanes: u32,
    pub epochs: u32,
    pub reads_only: bool,
    pub step: Step,
}

/// In the order in which they came, each with the most epochs of any so far.
#[derive(Default)]
pub struct Ends(Vec<(u32, End)>);

impl Commits {
    pub fn epoch(&self) -> u32 {
        self.masks.len() as u32
    }

    pub fn commit(&mut self, lanes: u32) {
        self.masks.push(lanes);
        self.any |= lanes;
    }

    /// Calls `ended(lanes, epochs)` for a wait that leaves `pending` groups. Each thread counts its own commits.
    pub fn drain(&self, waiting: u32, pending: u32, mut ended: impl FnMut(u32, u32)) {
        let mut left = waiting & self.any;
        while let Some(lane) = lanes(left).next() {
            let (mut alike, mut groups) = (left, 0);
            let last = self.masks.iter().rposition(|&mask| {
                let has_committed = mask >> lane & 1 == 1;
                alike &= if has_committed { mask } else { !mask };
                groups += u32::from(has_committed);
                groups > pending
            });
            last.into_iter().for_each(|last| ended(alike, last as u32 + 1));
            left &= !alike;
        }
    }
}

impl Ends {
    pub fn push(&mut self, end: End) {
        self.0.push((self.0.last().map_or(0, |last| last.0).max(end.epochs), end));
    }

    /// Those of `lanes` whose work of `epoch` is known to have ended.
    pub fn ended(&self, epoch: u32, lanes: u32, is_read: bool, knows: impl Fn(Step) -> bool) -> u32 {
        let mut left = lanes;
        for (_, end) in &self.0[self.0.partition_point(|&(most, _)| most <= epoch)..] {
            if end.epochs > epoch && (is_read || !end.reads_only) && knows(end.step) {
                left &= !end.lanes;
                if left == 0 {
                    break;
                }
            }
        }
        lanes & !left
    }
}
