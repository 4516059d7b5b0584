//! Takes a call to the driver, whichever crate that is reached through.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::{PoisonError, RwLock};

use warptally::{Call, Dim3};

use crate::{Error, tensor_map};

/// A module that the driver has loaded.
pub trait Module {
    type Function;

    fn find(&self, entry: &str) -> Result<Self::Function, Error>;

    /// Says whether the GPU has so much dynamic shared memory for a block.
    fn allow_shared(function: &Self::Function, bytes: u32) -> bool;
}

/// What `cuLaunchKernel` takes, but for the stream.
pub struct Launch<'a, F> {
    pub function: &'a F,
    pub grid: (u32, u32, u32),
    pub block: (u32, u32, u32),
    pub shared_bytes: u32,
    pub parameters: &'a mut [*mut c_void],
}

/// A module's functions, each looked up once.
pub struct Functions<M: Module> {
    /// With the dynamic shared memory that each may have. They are dropped before their module.
    found: RwLock<HashMap<&'static str, (M::Function, u32)>>,
    module: M,
}

impl<M: Module> Functions<M> {
    pub fn of(module: M) -> Self {
        Self { found: RwLock::default(), module }
    }

    /// Checks the call and, unless its grid is empty, gives it to `launch`.
    pub fn launch(
        &self,
        call: &Call,
        launch: impl FnOnce(Launch<M::Function>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut checked = call.device_launch()?;
        if checked.grid.count() == 0 {
            return Ok(());
        }
        for tensor in &checked.tensor_maps {
            checked.parameters[tensor.parameter].copy_from_slice(&tensor_map::encode(tensor)?);
        }
        let mut parameters = Vec::from_iter(checked.parameters.iter_mut().map(|bytes| bytes.as_mut_ptr().cast()));
        let [grid, block] = [checked.grid, checked.block].map(|Dim3 { x, y, z }| (x, y, z));
        let shared_bytes = checked.dynamic_shared_bytes;
        loop {
            let found = self.found.read().unwrap_or_else(PoisonError::into_inner);
            if let Some((function, _)) = found.get(checked.entry).filter(|(_, allowed)| *allowed >= shared_bytes) {
                return launch(Launch { function, grid, block, shared_bytes, parameters: &mut parameters });
            }
            drop(found);
            self.prepare(checked.entry, shared_bytes)?;
        }
    }

    #[cold]
    fn prepare(&self, kernel: &'static str, bytes: u32) -> Result<(), Error> {
        let mut found = self.found.write().unwrap_or_else(PoisonError::into_inner);
        if !found.contains_key(kernel) {
            found.insert(kernel, (self.module.find(kernel)?, 0));
        }
        let (function, allowed) = found.get_mut(kernel).expect("it has just been found");
        if bytes > *allowed && !M::allow_shared(function, bytes) {
            return Err(Error::SharedMemory { kernel, bytes });
        }
        *allowed = bytes.max(*allowed);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use warptally::prelude::*;

    use super::*;
    use crate::Lent;

    thread_local! {
        static CALLS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
    }

    struct Logging;

    impl Module for Logging {
        type Function = ();

        fn find(&self, entry: &str) -> Result<(), Error> {
            CALLS.with_borrow_mut(|calls| calls.push(format!("find {entry}")));
            Ok(())
        }

        fn allow_shared((): &(), bytes: u32) -> bool {
            CALLS.with_borrow_mut(|calls| calls.push(format!("allow {bytes}")));
            bytes <= 1000
        }
    }

    #[kernel(block = 32, grid = n.div_ceil(32))]
    fn staged(n: u32, #[len(n)] _src: In<f32>, #[len(n)] _dst: Out<f32>, #[len(n)] _room: Shared<f32>) {}

    #[test]
    fn the_driver_is_asked_only_what_is_new() {
        let (functions, mut arena) = (Functions::of(Logging), Lent::<u8, &mut ()>::new(0x1004, 1 << 20));
        let (src, mut dst) = (arena.take::<f32>(300), arena.take::<f32>(300));
        let results = [0, 100, 40, 200, 260, 301].map(|n| {
            let launched = functions.launch(&staged(n, &src, &mut dst), |Launch { grid, parameters, .. }| {
                // SAFETY: each buffer's first parameter is its address.
                let [src, dst] = [1, 3].map(|index| unsafe { parameters[index].cast::<u64>().read_unaligned() });
                CALLS.with_borrow_mut(|calls| calls.push(format!("launch {} {src:x} {dst:x}", grid.0)));
                Ok(())
            });
            launched.err().map(|error| error.to_string())
        });
        let right = [
            "find staged",
            "allow 400",
            "launch 4 1100 1600",
            "launch 2 1100 1600",
            "allow 800",
            "launch 7 1100 1600",
            "allow 1040",
        ];
        assert_eq!(CALLS.take(), right);
        assert_eq!(results[..4], [None, None, None, None]);
        assert!(results[4].as_ref().unwrap().contains("1040 bytes of dynamic shared memory"));
        assert!(results[5].as_ref().unwrap().contains("`_src` has 300 elements, but its `#[len]` comes to 301"));
    }
}
