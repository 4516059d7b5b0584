//! A CUDA program for driver.rs. Each argument is a step, whose words are joined by colons.

#![allow(unsafe_op_in_unsafe_fn)]

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_void};
use std::os::unix::process::parent_id;
use std::{env, fs, process, slice, thread};

#[link(name = "cuda")]
unsafe extern "C" {
    fn cuInit(flags: u32);
    fn cuMemAlloc_v2(address: &mut u64, bytes: usize);
    fn cuModuleLoadData(module: &mut usize, image: *const c_char);
    fn cuModuleGetFunction(function: &mut usize, module: usize, name: *const c_char);
    fn mockLaunch(function: usize, blocks: u32, stream: usize, arguments: *const *const u64);
    fn cuStreamBeginCapture_v2(stream: usize, mode: u32);
    fn cuStreamEndCapture(stream: usize, graph: &mut usize);
    fn cuGraphInstantiateWithFlags(executable: &mut usize, graph: usize, flags: u64);
    fn cuGraphLaunch(executable: usize, stream: usize);

    fn dlopen(path: *const c_char, flags: i32) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> extern "C" fn(extern "C" fn(u32) -> *const Nvtx);
    fn kill(process: u32, signal: i32);
}

#[repr(C)]
struct Nvtx(usize, unsafe extern "C" fn(u32, &mut *const *mut usize, &mut u32));

/// NVTX's two tables of functions, which a tool fills in.
static mut TABLES: [[usize; 16]; 2] = [[0; 16]; 2];

/// Calls a function of NVTX's first table, if a tool has set it.
unsafe fn nvtx(index: usize, text: &str) {
    unsafe extern "C" fn table_of(module: u32, table: &mut *const *mut usize, size: &mut u32) {
        let places = (0..16).map(|index| &raw mut TABLES[usize::from(module > 1)][index]);
        (*table, *size) = (Vec::from_iter(places).leak().as_ptr(), 16);
    }
    extern "C" fn export_table(_: u32) -> *const Nvtx {
        &Nvtx(0, table_of)
    }
    if let Ok(path) = env::var("NVTX_INJECTION64_PATH") {
        dlsym(dlopen(c(&path), 2), c("InitializeInjectionNvtx2"))(export_table);
        std::mem::transmute::<usize, extern "C" fn(*const c_char)>(TABLES[0][index])(c(text));
    }
}

fn c(text: &str) -> *const c_char {
    CString::new(text).unwrap().into_raw()
}

#[derive(Default)]
struct Program {
    /// The addresses of buffers, and the handles of functions.
    names: HashMap<String, u64>,
    module: usize,
    stream: usize,
    graph: usize,
}

impl Program {
    /// A sum of numbers and buffers.
    fn value(&self, text: &str) -> u64 {
        text.split('+').map(|term| term.parse().unwrap_or_else(|_| self.names[term])).sum()
    }

    unsafe fn step(&mut self, step: &str) {
        match *Vec::from_iter(step.split(':')) {
            ["start"] => {
                cuInit(0);
                cuModuleLoadData(&mut self.module, c(&fs::read_to_string("kernels.ptx").unwrap()));
            }
            ["alloc", name, bytes] => cuMemAlloc_v2(self.names.entry(name.into()).or_default(), bytes.parse().unwrap()),
            ["multiples", at, count, step] => {
                let words = slice::from_raw_parts_mut(self.value(at) as *mut u32, count.parse().unwrap());
                words.iter_mut().zip((0..).step_by(step.parse().unwrap())).for_each(|(word, value)| *word = value);
            }
            ["store", at, value] => *(self.value(at) as *mut u64) = self.value(value),
            ["launch", kernel, blocks, ref arguments @ ..] => {
                let (module, mut function) = (self.module, 0);
                let function = *self.names.entry(kernel.into()).or_insert_with(|| {
                    cuModuleGetFunction(&mut function, module, c(kernel));
                    function as u64
                });
                let arguments =
                    Vec::from_iter(arguments.iter().map(|it| Box::into_raw(self.value(it).into()).cast_const()));
                mockLaunch(function as usize, blocks.parse().unwrap(), self.stream, arguments.leak().as_ptr());
            }
            ["stream", number] => self.stream = number.parse().unwrap(),
            ["begin"] => cuStreamBeginCapture_v2(self.stream, 0),
            ["end"] => {
                let mut graph = 0;
                cuStreamEndCapture(self.stream, &mut graph);
                cuGraphInstantiateWithFlags(&mut self.graph, graph, 0);
            }
            ["replay"] => cuGraphLaunch(self.graph, self.stream),
            ["push", name] => nvtx(9, name),
            ["pop"] => nvtx(11, ""),
            ["thread", ref rest @ ..] => thread::scope(|scope| _ = scope.spawn(|| self.step(&rest.join(":")))),
            ["child", ref rest @ ..] => {
                _ = process::Command::new(env::current_exe().unwrap()).args(rest.join(":").split(',')).status();
            }
            ["say", words] => println!("{words}"),
            ["exit", code] => process::exit(code.parse().unwrap()),
            ["signal", number] => kill(process::id(), number.parse().unwrap()),
            ["signal-parent", number] => kill(parent_id(), number.parse().unwrap()),
            ["wait"] => loop {
                thread::park();
            },
            _ => panic!("{step} is no step"),
        }
    }
}

fn main() {
    let mut program = Program::default();
    // SAFETY: the tests' steps stay within what they allocate.
    env::args().skip(1).for_each(|step| unsafe { program.step(&step) });
}
