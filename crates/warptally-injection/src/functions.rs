//! A library's functions, looked up once. Looking one up takes the loader's lock, whose holder may be calling CUDA.

use std::collections::HashMap;
use std::ffi::c_void;

use libloading::Library;

pub struct Functions(HashMap<&'static str, Option<usize>>);

impl Functions {
    /// The library stays loaded for good. `names` are separated by spaces.
    pub fn of(library: Library, names: &'static str) -> Self {
        // SAFETY: only the symbol's address is taken.
        let address = |name: &str| unsafe { library.get::<*const c_void>(name.as_bytes()) }.ok().map(|it| it.addr());
        let functions = Self(names.split_whitespace().map(|name| (name, address(name))).collect());
        std::mem::forget(library);
        functions
    }

    /// `None` if the library lacks it.
    pub fn address(&self, name: &str) -> Option<usize> {
        *self.0.get(name).expect("every function that is called is named")
    }
}

/// Calls one of some [`Functions`], and gives its code if it is there. It is unsafe: the types must be the function's.
macro_rules! call_in {
    ($functions:expr, $name:ident($($argument:expr => $ty:ty),* $(,)?)) => {
        $functions
            .and_then(|functions| functions.address(stringify!($name)))
            .map(|address| std::mem::transmute::<usize, unsafe extern "C" fn($($ty),*) -> u32>(address)($($argument),*))
    };
}
pub(crate) use call_in;
