//! Whether the NVTX range that was asked for is open. Types and numbers are those of nvtxTypes.h.
//!
//! A range counts for the whole process, as a framework launches from other threads than the one that opens it.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::{env, ptr};

use crate::protocol::RANGE;

const CALLBACKS: u32 = 1;
const CORE: u32 = 1;
const CORE2: u32 = 5;
const ASCII: i32 = 1;
const UNICODE: i32 = 2;
const REGISTERED: i32 = 3;
/// What stands for a registered string, and for a started range: whether it has the wanted name.
const WANTED: usize = 2;
const OTHER: usize = 1;

static NAME: LazyLock<Option<Vec<u8>>> = LazyLock::new(|| env::var_os(RANGE).map(OsStringExt::into_vec));
static OPEN: AtomicI64 = AtomicI64::new(0);

thread_local! {
    /// The ranges that this thread has pushed, each with its domain.
    static STACK: RefCell<Vec<(usize, usize)>> = const { RefCell::new(Vec::new()) };
}

/// True if no range was asked for.
pub fn is_inside() -> bool {
    NAME.is_none() || OPEN.load(Ordering::Relaxed) > 0
}

#[repr(C)]
pub struct Callbacks {
    size: usize,
    table_of: unsafe extern "C" fn(u32, *mut *const *mut usize, *mut u32) -> i32,
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    header: [u32; 8],
    message_type: i32,
    message: usize,
}

/// Each copy of NVTX in the program calls this at its first use, if `NVTX_INJECTION64_PATH` names this library.
///
/// # Safety
/// `export_table` is NVTX's function of that name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(export_table: unsafe extern "C" fn(u32) -> *const Callbacks) -> i32 {
    let core = [
        (4, start_ex as *const ()),
        (5, start_a as _),
        (6, start_w as _),
        (7, end as _),
        (8, push_ex as _),
        (9, push_a as _),
        (10, push_w as _),
        (11, pop as _),
    ];
    let core2 = [
        (2, domain_start as *const ()),
        (3, domain_end as _),
        (4, domain_push as _),
        (5, domain_pop as _),
        (10, register_a as _),
        (11, register_w as _),
        (12, create_domain as _),
        (13, create_domain as _),
    ];
    // SAFETY: each table has a place for every function up to its size, and these have the signatures of theirs.
    unsafe {
        let Some(callbacks) = export_table(CALLBACKS).as_ref() else { return 0 };
        for (module, functions) in [(CORE, core), (CORE2, core2)] {
            let (mut table, mut size) = (ptr::null(), 0);
            (callbacks.table_of)(module, &mut table, &mut size);
            for (index, function) in functions.into_iter().filter(|&(index, _)| index < size as usize) {
                **table.add(index) = function as usize;
            }
        }
    }
    1
}

fn mark(is_wanted: bool) -> usize {
    if is_wanted { WANTED } else { OTHER }
}

fn open(mark: usize) -> usize {
    OPEN.fetch_add((mark == WANTED).into(), Ordering::Relaxed);
    mark
}

fn push(domain: usize, mark: usize) -> i32 {
    let depth = STACK.try_with(|stack| {
        stack.borrow_mut().push((domain, open(mark)));
        stack.borrow().iter().filter(|range| range.0 == domain).count() as i32 - 1
    });
    depth.unwrap_or(-1)
}

unsafe extern "C" fn register_a(_: usize, text: *const c_char) -> usize {
    // SAFETY: NVTX's caller gives a C string.
    mark(!text.is_null() && NAME.as_deref() == Some(unsafe { CStr::from_ptr(text) }.to_bytes()))
}

unsafe extern "C" fn register_w(_: usize, text: *const u32) -> usize {
    // SAFETY: NVTX's caller gives a wide string, which ends in a 0.
    let units =
        (0..).map_while(|index| (!text.is_null()).then(|| unsafe { *text.add(index) }).filter(|&unit| unit != 0));
    mark(NAME.as_deref() == Some(String::from_iter(units.filter_map(char::from_u32)).as_bytes()))
}

unsafe fn mark_of(attributes: *const Attributes) -> usize {
    // SAFETY: NVTX's caller gives attributes whose message has their type.
    unsafe {
        match attributes.as_ref().map(|it| (it.message_type, it.message)) {
            Some((ASCII, text)) => register_a(0, text as _),
            Some((UNICODE, text)) => register_w(0, text as _),
            Some((REGISTERED, mark)) => mark,
            _ => OTHER,
        }
    }
}

extern "C" fn create_domain(_: usize) -> usize {
    static DOMAINS: AtomicI64 = AtomicI64::new(1);
    DOMAINS.fetch_add(1, Ordering::Relaxed) as usize
}

extern "C" fn end(mark: usize) {
    OPEN.fetch_sub((mark == WANTED).into(), Ordering::Relaxed);
}

extern "C" fn domain_end(_: usize, mark: usize) {
    end(mark);
}

extern "C" fn pop() -> i32 {
    domain_pop(0)
}

extern "C" fn domain_pop(domain: usize) -> i32 {
    let depth = STACK.try_with(|stack| {
        let mut stack = stack.borrow_mut();
        let last = stack.iter().rposition(|range| range.0 == domain)?;
        end(stack.remove(last).1);
        Some(stack.iter().filter(|range| range.0 == domain).count() as i32)
    });
    depth.ok().flatten().unwrap_or(-1)
}

macro_rules! forward {
    ($($name:ident($($parameter:tt: $ty:ty),*) -> $result:ty = $body:expr;)*) => {$(
        unsafe extern "C" fn $name($($parameter: $ty),*) -> $result {
            // SAFETY: NVTX's caller gives what the other function needs.
            unsafe { $body }
        }
    )*};
}

forward! {
    start_ex(attributes: *const Attributes) -> usize = open(mark_of(attributes));
    start_a(text: *const c_char) -> usize = open(register_a(0, text));
    start_w(text: *const u32) -> usize = open(register_w(0, text));
    push_ex(attributes: *const Attributes) -> i32 = push(0, mark_of(attributes));
    push_a(text: *const c_char) -> i32 = push(0, register_a(0, text));
    push_w(text: *const u32) -> i32 = push(0, register_w(0, text));
    domain_start(_: usize, attributes: *const Attributes) -> usize = open(mark_of(attributes));
    domain_push(domain: usize, attributes: *const Attributes) -> i32 = push(domain, mark_of(attributes));
}
