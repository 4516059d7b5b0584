//! The names of a kernel's shared arrays, for reports.

use std::cell::Cell;
use std::sync::{Arc, Mutex, PoisonError};

use warptally_core::Array;

/// Shared arrays start at multiples of this.
const ALIGNMENT: usize = 16;

/// Those that any worker has met.
#[derive(Clone, Default)]
pub struct SharedArrays(Arc<Mutex<Vec<Array>>>);

/// One worker's view of them, which spares it the lock.
pub struct SeenArrays {
    all: SharedArrays,
    starts: Box<[Cell<bool>]>,
}

impl SharedArrays {
    pub fn for_worker(&self, shared_bytes: usize) -> SeenArrays {
        SeenArrays { all: self.clone(), starts: vec![Cell::new(false); shared_bytes / ALIGNMENT + 1].into() }
    }

    pub fn at(&self, address: u64) -> Option<Array> {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.iter().filter(|array| array.start <= address).max_by_key(|array| array.start).cloned()
    }
}

impl SeenArrays {
    /// `sizes` are those of an item and of the element at the bottom of its rows.
    #[inline(always)]
    pub fn note(&self, name: &str, start: usize, len: u64, sizes: [usize; 2]) {
        if len > 0 && self.starts.get(start / ALIGNMENT).is_some_and(|seen| !seen.get()) {
            self.add(name, start, sizes);
        }
    }

    #[cold]
    #[inline(never)]
    fn add(&self, name: &str, start: usize, sizes: [usize; 2]) {
        self.starts[start / ALIGNMENT].set(true);
        let mut strides = Vec::from_iter(sizes.into_iter().filter(|&size| size > 0).map(|size| size as u64));
        strides.dedup();
        let array = Array { name: name.into(), start: start as u64, strides };
        let mut all = self.all.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !all.contains(&array) {
            all.push(array);
        }
    }
}
