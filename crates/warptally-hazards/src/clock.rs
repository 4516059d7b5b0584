//! Vector clocks that share their storage until one changes, as those of a block's warps do after a barrier.

use std::rc::Rc;

/// For each component, how many of its steps are known to have happened. Missing entries are 0.
#[derive(Clone, Default)]
pub struct Clock(Option<Rc<Vec<u32>>>);

impl Clock {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn get(&self, component: u32) -> u32 {
        self.0.as_ref().and_then(|steps| steps.get(component as usize)).copied().unwrap_or(0)
    }

    pub fn raise(&mut self, component: u32, count: u32) {
        if self.get(component) < count {
            let steps = Rc::make_mut(self.0.get_or_insert_default());
            steps.resize(steps.len().max(component as usize + 1), 0);
            steps[component as usize] = count;
        }
    }

    /// Whether the two share their storage, and so are equal.
    pub fn is(&self, other: &Clock) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }

    pub fn join(&mut self, other: &Clock) {
        let Some(theirs) = &other.0 else { return };
        let ours = self.0.get_or_insert_with(|| theirs.clone());
        if Rc::ptr_eq(ours, theirs) {
        } else if covers(theirs, ours) {
            *ours = theirs.clone();
        } else if !covers(ours, theirs) {
            let ours = Rc::make_mut(ours);
            ours.resize(ours.len().max(theirs.len()), 0);
            ours.iter_mut().zip(theirs.iter()).for_each(|(ours, &theirs)| *ours = theirs.max(*ours));
        }
    }
}

/// A clock's last entry is never 0, so a shorter one cannot cover it.
fn covers(upper: &[u32], lower: &[u32]) -> bool {
    upper.len() >= lower.len() && upper.iter().zip(lower).fold(true, |all, (upper, lower)| all & (upper >= lower))
}
