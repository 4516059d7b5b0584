//! A kernel's generated model, bound to one launch and its memory.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::rc::Rc;
use std::sync::{Mutex, PoisonError};

use warptally_core::{
    Arg, Array, ClusterTraces, Dim3, Executor, Launch, Memory, Resources, Site, SiteId, Space, Value, Worker,
};

use super::arrays::SharedArrays;
use super::backend::{Map, Place};
use super::cluster::Cluster;
use super::frame::{Function, NO_FUNCTION};
use super::lane::{Block, WorkerId};
use super::plan::ABSENT;
use super::scheduler::Scheduler;
use crate::Handle;
use crate::hopper::tensor::Mapped;

/// Runs the kernel for the current lane.
pub type Body = Box<dyn Fn()>;

/// Without it, kernels' bodies and cases are type-checked for the host, but no code is made of them.
pub const HAS_MODEL: bool = cfg!(feature = "model");

/// What `#[kernel]` generates for one choice of generic arguments.
#[derive(Clone, Copy)]
pub struct Model {
    /// Safe to call with the arguments of a launch that this kernel planned. `None` unless [`HAS_MODEL`].
    pub bind: Option<unsafe fn(&mut Arguments) -> Body>,
    pub static_shared: usize,
    pub has_global_atomics: bool,
    /// Blocks along x.
    pub cluster: u32,
}

/// Only ptxas knows. This many is typical, and never limits how many blocks are resident.
const REGISTERS: u32 = 32;

pub struct SourceExecutor<'a> {
    model: Model,
    launch: &'a Launch,
    memory: &'a Memory,
    /// Each function that has run, and the id of its first site.
    functions: Mutex<Vec<(&'static Function, u32)>>,
    arrays: SharedArrays,
    clusters: ClusterTraces,
}

impl<'a> SourceExecutor<'a> {
    /// `launch` must come from the same kernel's plan, and `memory` from its buffers.
    pub fn new(model: Model, launch: &'a Launch, memory: &'a Memory) -> Self {
        Self {
            model,
            launch,
            memory,
            functions: Mutex::default(),
            arrays: SharedArrays::default(),
            clusters: ClusterTraces::default(),
        }
    }

    fn scheduler(&self) -> Scheduler<'_> {
        let shared_bytes = self.model.static_shared + self.launch.dynamic_shared as usize;
        let block = Rc::new(Block {
            worker: WorkerId::fresh(),
            index: Cell::new(Dim3::default()),
            size: self.launch.block,
            grid: self.launch.grid,
            cluster: self.model.cluster,
            shared: vec![Cell::new(0); shared_bytes.div_ceil(16)].into(),
            static_shared: self.model.static_shared,
            arrays: self.arrays.for_worker(shared_bytes),
            kernel: Cell::new(&NO_FUNCTION),
            ticks: Cell::new(0),
            unstarted: Cell::new((0, 0)),
            pages: match self.memory.has_pages() {
                true => (0..self.launch.buffers.len()).map(|buffer| self.memory.raw(buffer).1.cloned()).collect(),
                false => Vec::new(),
            },
        });
        let (args, memory) = (self.launch.args.iter(), self.memory);
        let bind = self.model.bind.expect("only the feature `model` makes executors");
        // SAFETY: the launch is this kernel's, and the worker, which keeps the body and the block, borrows the memory.
        let body = unsafe { bind(&mut Arguments { args, memory, block: &block }) };
        Scheduler::new(block, body, Sites { all: &self.functions, seen: Vec::new() })
    }
}

impl Executor for SourceExecutor<'_> {
    fn worker(&self) -> Box<dyn Worker + '_> {
        Box::new(Cluster::new((0..self.model.cluster).map(|_| self.scheduler()).collect(), &self.clusters))
    }

    fn cluster(&self) -> Dim3 {
        Dim3::new(self.model.cluster, 1, 1)
    }

    fn site(&self, SiteId(id): SiteId) -> Site {
        let functions = self.functions.lock().unwrap_or_else(PoisonError::into_inner);
        let found = functions.iter().rfind(|(_, first)| *first <= id);
        found.map_or_else(Site::default, |(function, first)| function.site(id - first))
    }

    fn blocks_interact(&self) -> bool {
        self.model.has_global_atomics
    }

    fn resources(&self) -> Resources {
        Resources { registers: REGISTERS, static_shared: self.model.static_shared as u32, local: 0 }
    }

    fn array(&self, _: SiteId, space: Space, address: u64) -> Option<Array> {
        self.arrays.at(address).filter(|_| space == Space::Shared)
    }
}

/// A worker's view of the executor's numbering of sites.
pub struct Sites<'a> {
    all: &'a Mutex<Vec<(&'static Function, u32)>>,
    seen: Vec<(&'static Function, u32)>,
}

impl Sites<'_> {
    #[inline]
    pub fn first_id(&mut self, function: &'static Function) -> u32 {
        let find = |known: &[(&Function, u32)]| known.iter().find(|(other, _)| ptr::eq(*other, function)).map(|f| f.1);
        find(&self.seen).unwrap_or_else(|| {
            let mut all = self.all.lock().unwrap_or_else(PoisonError::into_inner);
            let id = find(&all).unwrap_or_else(|| {
                let next = all.last().map_or(0, |(last, first)| first + last.site_count());
                all.push((function, next));
                next
            });
            self.seen.push((function, id));
            id
        })
    }
}

/// Turns a launch's arguments back into the kernel's parameters, in order.
///
/// The methods have no trait bounds: [`super::plan::Plan`] has them, and one wrong type should give one error.
pub struct Arguments<'a> {
    args: std::slice::Iter<'a, Arg>,
    memory: &'a Memory,
    block: &'a Block,
}

impl Arguments<'_> {
    /// # Safety
    /// The next argument was made from a `T`.
    pub unsafe fn value<T>(&mut self) -> T {
        let bytes = self.bytes(size_of::<T>());
        // SAFETY: the caller's promise.
        unsafe { bytes.as_ptr().cast::<T>().read_unaligned() }
    }

    /// # Safety
    /// The next two arguments were made for such a handle.
    pub unsafe fn buffer<T, A>(&mut self, name: &'static &'static str) -> Handle<T, A> {
        let (start, len) = self.extent(name, size_of::<T>());
        Handle { start, len, item: PhantomData }
    }

    /// # Safety
    /// As for [`Arguments::buffer`].
    pub unsafe fn optional_buffer<T, A>(&mut self, name: &'static &'static str) -> Option<Handle<T, A>> {
        if matches!(self.args.as_slice(), [_, Arg { value: Value::Scalar { bits: ABSENT, .. }, .. }, ..]) {
            self.args.nth(1);
            return None;
        }
        // SAFETY: the caller's promise.
        Some(unsafe { self.buffer(name) })
    }

    /// # Safety
    /// The next argument was made for such a tensor.
    pub unsafe fn tensor<T: Mapped>(&mut self, name: &'static &'static str) -> T {
        let (memory, block) = (self.memory, self.block);
        let &Value::TensorMap { buffer, offset: 0, ref map } = self.next() else {
            panic!("the launch gives `{name}` no map")
        };
        let (raw, _) = memory.raw(buffer);
        let map = Map { start: Place::global(block, raw, name, buffer), rows: map.dims[1], columns: map.dims[0] };
        assert!(2 * map.rows * map.columns <= size_of_val(raw) as u64, "the launch's `{name}` is as large as it says");
        // SAFETY: the caller's promise.
        unsafe { T::new(map) }
    }

    fn next(&mut self) -> &Value {
        &self.args.next().expect("the launch has an argument for every parameter").value
    }

    fn bytes(&mut self, size: usize) -> Vec<u8> {
        let bytes = self.next().encode(&|_| 0);
        assert_eq!(bytes.len(), size, "the launch's argument has the parameter's size");
        bytes
    }

    fn extent(&mut self, name: &'static &'static str, item_size: usize) -> (Place, u64) {
        let mut shared_offset = None;
        let (place, room) = match *self.next() {
            Value::Pointer { buffer, offset: 0 } => {
                let (raw, _) = self.memory.raw(buffer);
                (Place::global(self.block, raw, name, buffer), size_of_val(raw))
            }
            Value::Scalar { bits, .. } => {
                let offset = *shared_offset.insert(self.block.static_shared + bits as usize);
                (Place::shared(self.block, name, offset), size_of_val(&*self.block.shared).saturating_sub(offset))
            }
            _ => panic!("the launch gives `{name}` no buffer"),
        };
        // SAFETY: any eight bytes are a `u64`.
        let len = unsafe { self.value::<u64>() };
        assert!(len.saturating_mul(item_size as u64) <= room as u64, "the launch's `{name}` is as long as it says");
        if let Some(offset) = shared_offset {
            self.block.arrays.note(name, offset, len, [item_size; 2]);
        }
        (place, len)
    }
}
