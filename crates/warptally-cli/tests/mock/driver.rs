//! A driver and a CUPTI in one library, with just enough of each for `capture`. Its memory is the host's, and its
//! kernels do nothing but take a microsecond for each block.

#![allow(non_snake_case, unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};
use std::{env, ptr, slice};

const INVALID: u32 = 1;
const CALLS: [&CStr; 5] =
    [c"cuModuleLoadData", c"cuModuleGetFunction", c"cuLaunchKernel", c"cuGraphInstantiateWithFlags", c"cuGraphLaunch"];

type Callback = unsafe extern "C" fn(usize, u32, u32, *const CallbackData);
type Requested = unsafe extern "C" fn(*mut *mut Record, *mut usize, *mut usize);
type Completed = unsafe extern "C" fn(usize, u32, *mut Record, usize, usize);

static CALLBACK: OnceLock<Callback> = OnceLock::new();
static ACTIVITY: OnceLock<(Requested, Completed)> = OnceLock::new();
static RECORDS: Mutex<Vec<Record>> = Mutex::new(Vec::new());
static ALLOCATIONS: Mutex<Vec<(u64, u64)>> = Mutex::new(Vec::new());
/// The launches of a stream that is being captured into a graph.
static CAPTURING: Mutex<Option<Vec<Node>>> = Mutex::new(None);

#[repr(C)]
pub struct CallbackData(u32, usize, *const c_void, *const u32, [usize; 4], u32);

/// The kind, the start, the end, the driver's call and the name, each where CUPTI has it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Record([u32; 4], u64, u64, [u32; 15], u32, i64, usize);

pub struct Function {
    name: CString,
    module: usize,
    sizes: Vec<usize>,
}

/// The parameters of `cuLaunchKernel`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Launch {
    function: &'static Function,
    shape: [u32; 7],
    stream: usize,
    arguments: usize,
    extra: usize,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Node(&'static Function, [u32; 7], usize, [usize; 3]);

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: i32) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> Option<unsafe extern "C" fn() -> i32>;
}

/// Runs `work` between the two callbacks of a call.
unsafe fn call<T>(name: &CStr, parameters: &T, work: impl FnOnce(u32)) -> u32 {
    static CORRELATION: AtomicU32 = AtomicU32::new(1);
    let (id, correlation) =
        (CALLS.iter().position(|it| *it == name).unwrap(), CORRELATION.fetch_add(1, Ordering::SeqCst));
    let tell = |is_exit| {
        let data = CallbackData(is_exit, 0, ptr::from_ref(parameters).cast(), &0, [0; 4], correlation);
        CALLBACK.get().map(|callback| callback(0, 1, id as u32 + 1, &data))
    };
    tell(0);
    work(correlation);
    tell(1);
    0
}

fn run(function: &Function, blocks: u32, correlation: u32) {
    let (end, name) = (1 + 1000 * u64::from(blocks), function.name.as_ptr() as usize);
    RECORDS.lock().unwrap().push(Record([10, 0, 0, 0], 1, end, [0; 15], correlation, 0, name));
}

fn allocation(address: u64) -> Option<(u64, u64)> {
    ALLOCATIONS.lock().unwrap().iter().copied().find(|&(start, bytes)| (start..start + bytes).contains(&address))
}

fn set<T>(place: &mut T, value: Option<T>) -> u32 {
    value.map_or(INVALID, |value| {
        *place = value;
        0
    })
}

macro_rules! export {
    ($($name:ident($($parameter:tt: $ty:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($parameter: $ty),*) -> u32 $body
    )*};
}

export! {
    cuInit(_: u32) {
        if let Ok(path) = env::var("CUDA_INJECTION64_PATH") {
            dlsym(dlopen(CString::new(path).unwrap().as_ptr(), 2), c"InitializeInjection".as_ptr()).unwrap()();
        }
        0
    }
    cuDeviceGetName(name: *mut c_char, _: i32, _: i32) {
        name.copy_from(c"NVIDIA H100 80GB HBM3".as_ptr(), 22);
        0
    }
    cuDeviceGetAttribute(value: &mut u32, attribute: u32, _: i32) { set(value, Some(if attribute == 75 { 9 } else { 0 })) }
    cuMemAlloc_v2(address: &mut u64, bytes: usize) {
        *address = (vec![0_u8; bytes + 1024].leak().as_ptr() as u64).next_multiple_of(512);
        ALLOCATIONS.lock().unwrap().push((*address, bytes as u64));
        0
    }
    cuPointerGetAttributes(_: u32, _: *const u32, places: &[*mut u64; 4], address: u64) {
        let values = allocation(address).map_or([0; 4], |(start, bytes)| [2, start, bytes, 0]);
        places.iter().zip(values).for_each(|(place, value)| **place = value);
        0
    }
    cuMemcpyAsync(to: *mut u8, from: *const u8, bytes: usize, _: usize) {
        to.copy_from(from, bytes);
        0
    }
    cuStreamQuery(_: usize) { 0 }
    cuStreamSynchronize(_: usize) { 0 }

    cuModuleLoadData(module: *mut usize, image: *const c_char) {
        call(c"cuModuleLoadData", &[module as usize, image as usize], |_| *module = image as usize)
    }
    cuModuleGetFunction(function: *mut &'static Function, module: *const c_char, name: *const c_char) {
        let (ptx, name) = (CStr::from_ptr(module).to_str().unwrap(), CStr::from_ptr(name));
        let rest = ptx.split_once(&format!(".entry {}(", name.to_str().unwrap())).unwrap().1;
        let parameters = rest.split_once(')').unwrap().0.split(',');
        let sizes = parameters.map(|it| if it.contains("64") { 8 } else { 4 }).collect();
        let made = Box::leak(Box::new(Function { name: name.into(), module: module as usize, sizes }));
        call(c"cuModuleGetFunction", &[function as usize, module as usize], |_| *function = made)
    }
    cuFuncGetName(name: &mut *const c_char, function: &Function) { set(name, Some(function.name.as_ptr())) }
    cuFuncGetModule(module: &mut usize, function: &Function) { set(module, Some(function.module)) }
    cuFuncGetParamInfo(function: &Function, index: usize, _: usize, size: &mut usize) {
        set(size, function.sizes.get(index).copied())
    }
    mockLaunch(function: &'static Function, blocks: u32, stream: usize, arguments: usize) {
        let launch = Launch { function, shape: [blocks, 1, 1, 256, 1, 1, 0], stream, arguments, extra: 0 };
        call(c"cuLaunchKernel", &launch, |correlation| match CAPTURING.lock().unwrap().as_mut() {
            Some(nodes) => nodes.push(Node(function, launch.shape, arguments, [0; 3])),
            None => run(function, blocks, correlation),
        })
    }

    cuStreamBeginCapture_v2(_: usize, _: u32) { set(&mut *CAPTURING.lock().unwrap(), Some(Some(Vec::new()))) }
    cuStreamIsCapturing(_: usize, status: &mut u32) { set(status, Some(CAPTURING.lock().unwrap().is_some().into())) }
    cuStreamEndCapture(_: usize, graph: &mut &'static Vec<Node>) {
        set(graph, CAPTURING.lock().unwrap().take().map(|nodes| &*Box::leak(Box::new(nodes))))
    }
    cuGraphGetNodes(graph: &Vec<Node>, nodes: *mut *const Node, count: &mut usize) {
        if !nodes.is_null() {
            slice::from_raw_parts_mut(nodes, *count).iter_mut().zip(graph).for_each(|(place, node)| *place = node);
        }
        set(count, Some(graph.len()))
    }
    cuGraphNodeGetType(_: &Node, kind: &mut u32) { set(kind, Some(0)) }
    cuGraphKernelNodeGetParams_v2(node: &Node, parameters: *mut Node) {
        parameters.write(*node);
        0
    }
    cuGraphInstantiateWithFlags(executable: *mut usize, graph: usize, _: u64) {
        call(c"cuGraphInstantiateWithFlags", &[executable as usize, graph], |_| *executable = graph)
    }
    cuGraphLaunch(graph: &Vec<Node>, stream: usize) {
        let run_all = |correlation| graph.iter().for_each(|node| run(node.0, node.1[0], correlation));
        call(c"cuGraphLaunch", &[ptr::from_ref(graph) as usize, stream], run_all)
    }

    cuptiSubscribe(_: usize, callback: Callback, _: usize) {
        if env::var_os("MOCK_IS_PROFILED").is_some() { 39 } else { CALLBACK.set(callback).map_or(39, |()| 0) }
    }
    cuptiGetCallbackName(_: u32, id: u32, name: &mut *const c_char) { set(name, CALLS.get(id as usize - 1).map(|it| it.as_ptr())) }
    cuptiActivityRegisterCallbacks(requested: Requested, completed: Completed) {
        ACTIVITY.set((requested, completed)).map_or(INVALID, |()| 0)
    }
    cuptiActivityFlushAll(_: u32) {
        let (records, (requested, completed)) = (std::mem::take(&mut *RECORDS.lock().unwrap()), ACTIVITY.get().unwrap());
        for records in records.chunks(100) {
            let (mut buffer, mut size) = (ptr::null_mut(), 0);
            requested(&mut buffer, &mut size, &mut 0);
            buffer.copy_from(records.as_ptr(), records.len());
            completed(0, 0, buffer, size, size_of_val(records));
        }
        0
    }
    cuptiActivityGetNextRecord(buffer: *const Record, valid: usize, record: &mut *const Record) {
        let next = if record.is_null() { buffer } else { record.add(1) };
        set(record, (next < buffer.byte_add(valid)).then_some(next))
    }
}
