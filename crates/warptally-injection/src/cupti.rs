//! CUPTI: callbacks for the driver's calls, and each kernel's time. Types and numbers are those of its headers.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::path::PathBuf;
use std::ptr;
use std::sync::{Mutex, OnceLock, PoisonError};

use libloading::Library;
use libloading::os::unix;

use crate::callbacks::{self, Call};
use crate::driver::text_of;
use crate::functions::{Functions, call_in};
use crate::protocol::{Progress, Timed, Trouble};

const DRIVER_API: u32 = 1;
const CONCURRENT_KERNEL: u32 = 10;
const MULTIPLE_SUBSCRIBERS: u32 = 39;
/// Callbacks are found by their names. CUPTI 13.0 has 807.
const MAX_CALLBACKS: u32 = 2048;
const BUFFER_BYTES: usize = 256 << 10;

const NAMES: &str = "
    cuptiActivityEnable cuptiActivityFlushAll cuptiActivityGetNextRecord cuptiActivityRegisterCallbacks
    cuptiEnableCallback cuptiGetCallbackName cuptiSubscribe";

static LIBRARY: OnceLock<Functions> = OnceLock::new();
static CALLS: OnceLock<HashMap<u32, Call>> = OnceLock::new();
static TIMES: Mutex<Option<Times>> = Mutex::new(None);

#[derive(Default)]
struct Times {
    numbers: HashMap<String, u32>,
    new_names: Vec<String>,
    timed: Vec<Timed>,
}

/// The start of `CUpti_CallbackData`.
#[repr(C)]
pub struct CallbackData {
    pub is_exit: u32,
    function: *const c_char,
    pub parameters: *const c_void,
    pub result: *const u32,
    symbol: *const c_char,
    context: usize,
    context_id: u32,
    own_data: *mut u64,
    pub correlation: u32,
}

/// The start of `CUpti_ActivityKernel4`, which every later version has kept.
#[repr(C)]
struct KernelRecord {
    kind: u32,
    settings: [u32; 3],
    start: u64,
    end: u64,
    completed: u64,
    launch: [u32; 13],
    correlation: u32,
    grid_id: i64,
    name: *const c_char,
}

type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const CallbackData);
type BufferRequested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type BufferCompleted = unsafe extern "C" fn(usize, u32, *mut u8, usize, usize);

pub fn start(candidates: &[PathBuf]) -> Result<(), Trouble> {
    // Two copies in one process would fight over the driver, so the program's own comes first.
    let loaded = candidates.iter().filter_map(|path| path.file_name()).filter_map(|name| {
        // SAFETY: this opens only a library that is loaded already.
        unsafe { unix::Library::open(Some(name), libc::RTLD_NOW | libc::RTLD_NOLOAD) }
            .ok()
            .map(|it| Ok(Library::from(it)))
    });
    // SAFETY: CUPTI's initialisers ask nothing of the caller.
    let others = candidates.iter().map(|path| unsafe { Library::new(path) });
    let (mut tried, mut subscriber) = (String::new(), 0);
    for library in loaded.take(1).chain(others).map(|library| library.map(|it| Functions::of(it, NAMES))) {
        // SAFETY: that is the function's signature.
        let code = unsafe {
            call_in!(
                library.as_ref().ok(),
                cuptiSubscribe(&mut subscriber => *mut usize, called => Callback, ptr::null() => *const c_void)
            )
        };
        match (library, code) {
            (Ok(library), Some(0)) => return watch(LIBRARY.get_or_init(|| library), subscriber),
            (Ok(_), Some(MULTIPLE_SUBSCRIBERS)) => return Err(Trouble::Busy),
            (Ok(_), code) => tried += &format!("\n  cuptiSubscribe gave error {}", code.unwrap_or_default()),
            (Err(error), _) => tried += &format!("\n  {error}"),
        }
    }
    Err(Trouble::NoCupti(tried))
}

fn watch(library: &Functions, subscriber: usize) -> Result<(), Trouble> {
    let library = Some(library);
    // SAFETY: these are the functions' signatures. A name is static, or left null.
    unsafe {
        let call_of = |id| {
            let mut name = ptr::null();
            call_in!(library, cuptiGetCallbackName(DRIVER_API => u32, id => u32, &mut name => *mut *const c_char));
            Some((id, callbacks::named(&text_of(name))?))
        };
        for &id in CALLS.get_or_init(|| (1..MAX_CALLBACKS).filter_map(call_of).collect()).keys() {
            call_in!(library, cuptiEnableCallback(1 => u32, subscriber => usize, DRIVER_API => u32, id => u32));
        }
        call_in!(library, cuptiActivityRegisterCallbacks(requested => BufferRequested, completed => BufferCompleted));
        // Without times the launches are still worth having.
        call_in!(library, cuptiActivityEnable(CONCURRENT_KERNEL => u32));
    }
    Ok(())
}

/// Has CUPTI hand over the records that are complete or, if `is_forced`, all.
pub fn flush(is_forced: bool) {
    // SAFETY: that is the function's signature.
    unsafe { call_in!(LIBRARY.get(), cuptiActivityFlushAll(is_forced.into() => u32)) };
}

/// Moves the times that have come in.
pub fn take_times(into: &mut Progress) {
    if let Some(times) = TIMES.lock().unwrap_or_else(PoisonError::into_inner).as_mut() {
        into.names.append(&mut times.new_names);
        into.timed.append(&mut times.timed);
    }
}

unsafe extern "C" fn called(_: *mut c_void, domain: u32, id: u32, data: *const CallbackData) {
    if let Some(&call) = CALLS.get().and_then(|calls| calls.get(&id)).filter(|_| domain == DRIVER_API) {
        // SAFETY: CUPTI gives the data of the driver's call with that id.
        crate::with_watcher(|watcher| unsafe { callbacks::follow(watcher, call, &*data) });
    }
}

unsafe extern "C" fn requested(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    // SAFETY: CUPTI gives places for all three. `calloc` aligns as it needs, and a null buffer only drops records.
    unsafe { (*buffer, *size, *max_records) = (libc::calloc(BUFFER_BYTES, 1).cast(), BUFFER_BYTES, 0) };
}

unsafe extern "C" fn completed(_: usize, _: u32, buffer: *mut u8, _: usize, valid: usize) {
    let mut times = TIMES.lock().unwrap_or_else(PoisonError::into_inner);
    let (Times { numbers, new_names, timed }, mut record) = (times.get_or_insert_default(), ptr::null());
    // SAFETY: the buffer came from `requested`, and each record starts with its kind.
    unsafe {
        while call_in!(
            LIBRARY.get(),
            cuptiActivityGetNextRecord(buffer => *mut u8, valid => usize, &mut record => *mut *const KernelRecord)
        ) == Some(0)
        {
            if *record.cast::<u32>() != CONCURRENT_KERNEL
                || (*record).end <= (*record).start
                || (*record).name.is_null()
            {
                continue;
            }
            let name = CStr::from_ptr((*record).name).to_string_lossy();
            let number = numbers.get(&*name).copied().unwrap_or_else(|| {
                new_names.push(name.to_string());
                numbers.insert(name.to_string(), numbers.len() as u32);
                numbers.len() as u32 - 1
            });
            timed.push(Timed((*record).correlation, number, (*record).end - (*record).start));
        }
        libc::free(buffer.cast());
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::{CallbackData, KernelRecord};

    #[test]
    fn the_layouts_are_those_of_the_headers() {
        assert_eq!((offset_of!(CallbackData, result), offset_of!(CallbackData, correlation)), (24, 64));
        let record =
            [offset_of!(KernelRecord, start), offset_of!(KernelRecord, correlation), offset_of!(KernelRecord, name)];
        assert_eq!(record, [16, 92, 104]);
    }
}
