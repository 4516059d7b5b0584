//! Runs PTX and machine code on the CPU, warp by warp, to give a kernel's results and its stream of accesses.
//!
//! [`Module`] reads PTX, and [`Listing`] what `nvdisasm` prints. Either decodes one [`Kernel`], to the same program form.
//! [`Kernel::bind`] fits it to a launch and gives an [`Executor`]. This crate touches neither a file nor a GPU.

mod alu;
mod analysis;
mod asynchronous;
mod bind;
mod cache_policy;
mod error;
pub mod limits;
mod lower;
mod names;
mod plan;
mod program;
mod ptxas;
mod run;
mod sass;
mod syntax;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

pub use analysis::{BoundsProof, Nondeterminism};
pub use bind::inputs::{ByteUse, Inputs, Interface, ParameterInfo, VariableInfo};
pub use error::{BindError, KernelError, ParseError};
pub use limits::UNSKIPPED_WORK;
pub use names::readable as readable_name;
use warptally_core::{Executor, Kind, Launch, Memory, Resources, Site, SiteId, Space, Suspicion};

/// A PTX file.
#[derive(Debug)]
pub struct Module {
    file_name: String,
    tree: syntax::Tree,
}

impl Module {
    /// Checks the grammar alone. `file_name` is for messages and sites.
    pub fn parse(text: &str, file_name: &str) -> Result<Module, ParseError> {
        Ok(Module { file_name: file_name.to_owned(), tree: syntax::parse(text, file_name)? })
    }

    /// The entry points, as the PTX names them and in its order.
    pub fn kernel_names(&self) -> Vec<&str> {
        self.entries().map(|(_, name)| name).collect()
    }

    /// Decodes the kernel with this name in the PTX or, failing that, in C++.
    pub fn kernel(&self, name: &str) -> Result<Kernel, KernelError> {
        let index = names::find(&self.entries().collect::<Vec<_>>(), name, &self.file_name)?;
        lower::lower(&self.tree, &self.file_name, index).map(Kernel::new)
    }

    fn entries(&self) -> impl Iterator<Item = (usize, &str)> {
        let functions = self.tree.functions.iter().enumerate();
        functions.filter(|(_, it)| it.is_entry && it.body.is_some()).map(|(index, it)| (index, it.name.as_str()))
    }
}

/// The machine code of a cubin.
#[derive(Debug)]
pub struct Listing {
    ptx_name: String,
    sections: sass::listing::Sections,
}

impl Listing {
    /// `text` is what `nvdisasm -hex` printed. Messages call it `file_name`, and sites call its PTX `ptx_name`.
    pub fn parse(text: &str, file_name: &str, ptx_name: &str) -> Result<Self, ParseError> {
        Ok(Self { ptx_name: ptx_name.into(), sections: sass::listing::Sections::parse(text, file_name)? })
    }

    /// The entry points, as the cubin names them.
    pub fn kernel_names(&self) -> Vec<&str> {
        self.sections.kernels.iter().map(String::as_str).collect()
    }

    /// The compute capability, times ten, that it was assembled for.
    pub fn sm(&self) -> u32 {
        self.sections.sm
    }

    /// Of the entry point with this very name, even one that cannot be decoded.
    pub fn resources(&self, name: &str) -> Option<Resources> {
        sass::resources(&self.sections, name)
    }

    /// Decodes the kernel with this name in the cubin or, failing that, in C++.
    pub fn kernel(&self, name: &str) -> Result<Kernel, KernelError> {
        let entries = Vec::from_iter(self.kernel_names().into_iter().enumerate());
        let index = names::find(&entries, name, &self.sections.file_name)?;
        sass::lower(&self.sections, &self.ptx_name, entries[index].1).map(Kernel::new)
    }
}

/// What a run is for. The trace is the same either way and, for PTX, so are `work` and `flops`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Compute everything, and leave the results in memory.
    Results,
    /// Compute only what can affect an address or a branch. Memory is left with no meaning, and mostly untouched.
    Traffic,
}

/// A decoded kernel, with the functions that it calls.
#[derive(Debug)]
pub struct Kernel {
    program: program::Program,
    flow: analysis::Flow,
    merges: ptxas::Merges,
    suspicions: Vec<Suspicion>,
    /// The instruction of [`Kernel::short_barrier`], or `u32::MAX`.
    short_barrier: AtomicU32,
    needs_tiles: AtomicBool,
}

impl Kernel {
    fn new(program: program::Program) -> Self {
        let flow = analysis::Flow::new(&program);
        let mut suspicions = analysis::suspicions(&program, &flow);
        let mut merges = ptxas::Merges::default();
        if program.assembled.is_none() {
            merges = ptxas::Merges::new(&program);
            suspicions.extend(ptxas::suspicions(&program, &flow, &merges));
        }
        Self { program, flow, merges, suspicions, short_barrier: u32::MAX.into(), needs_tiles: false.into() }
    }

    pub fn is_machine_code(&self) -> bool {
        self.program.assembled.is_some()
    }

    /// Its registers are an estimate unless it is machine code.
    pub fn resources(&self) -> Resources {
        let program = &self.program;
        program.assembled_resources().unwrap_or_else(|| Resources {
            registers: analysis::estimate_registers(program),
            static_shared: program.static_shared as u32,
            local: program.local_bytes as u32,
        })
    }

    /// The name that the driver knows it by.
    pub fn entry_name(&self) -> &str {
        &self.program.name
    }

    /// A hash of the code, which names, line numbers, paths and the module's other kernels do not change.
    pub fn fingerprint(&self) -> String {
        format!("{:016x}", self.program.fingerprint as u64)
    }

    /// Where the machine code may make other accesses than the executor does.
    pub fn suspicions(&self) -> &[Suspicion] {
        &self.suspicions
    }

    /// The first barrier with a thread count that, in the runs so far, only warps that had exited could make up. The ISA
    /// releases it, but an H100 waits for ever.
    pub fn short_barrier(&self) -> Option<Site> {
        Some(self.short_barrier.load(Ordering::Relaxed)).filter(|&at| at != u32::MAX).map(|at| self.program.site(at))
    }

    /// Whether a run for traffic has faulted because it left out a tile that it needed. Later bindings leave out none.
    pub fn needs_tiles(&self) -> bool {
        self.needs_tiles.load(Ordering::Relaxed)
    }

    /// For machine code: takes the lines of its `wgmma` from its PTX, as ptxas gives them those of their operands.
    pub fn take_product_lines(&mut self, ptx: &Kernel) {
        sass::take_product_lines(&mut self.program, &ptx.program);
    }

    /// For each of the launch's buffers, whether values from `source` can reach it.
    pub fn influenced(&self, launch: &Launch, source: Nondeterminism) -> Result<Vec<bool>, BindError> {
        let memory = Memory::new(&launch.buffers);
        let targets = bind::Bound::new(self, launch, &memory, Purpose::Traffic)?.targets;
        let objects = analysis::influenced(&self.program, &self.flow, &targets, source);
        Ok((0..launch.buffers.len()).map(|buffer| objects & analysis::Targets::buffer(buffer) != 0).collect())
    }

    pub fn interface(&self) -> Interface {
        Interface::of(&self.program)
    }

    /// What it reads of a launch's arguments and buffers, and what of that steers it.
    pub fn inputs(&self, launch: &Launch) -> Result<Inputs, BindError> {
        Ok(bind::Bound::new(self, launch, &Memory::new(&launch.buffers), Purpose::Traffic)?.inputs())
    }

    /// For each of the launch's buffers, whether a store or an atomic can reach it.
    pub fn may_write(&self, launch: &Launch) -> Result<Vec<bool>, BindError> {
        let written = bind::Bound::new(self, launch, &Memory::new(&launch.buffers), Purpose::Traffic)?.written;
        Ok((0..launch.buffers.len()).map(|buffer| written & analysis::Targets::buffer(buffer) != 0).collect())
    }

    /// For each of the launch's buffers, whether all that the kernel writes to it are tensor maps of its own.
    pub fn holds_maps(&self, launch: &Launch) -> Result<Vec<bool>, BindError> {
        let targets = bind::Bound::new(self, launch, &Memory::new(&launch.buffers), Purpose::Traffic)?.targets;
        // A map is published by an exchange whose old value goes unused.
        let is_other =
            |inst: &program::Inst| !inst.dst.is_empty() || inst.access().is_none_or(|it| it.kind != Kind::Atomic);
        let others = self.program.code.iter().zip(&targets.writes).filter(|(inst, _)| is_other(inst));
        let held = others.fold(targets.maps, |held, (_, writes)| held & !writes);
        Ok((0..launch.buffers.len()).map(|buffer| held & analysis::Targets::buffer(buffer) != 0).collect())
    }

    /// Whether the stores to `space` on two lines all write the same value, in any threads of the launch or of one block.
    /// This kernel's own instructions can narrow them down.
    pub fn stores_one_value(&self, stores: ([&Site; 2], Option<&[SiteId]>), space: Space, within_block: bool) -> bool {
        let space = if space == Space::Global { program::StateSpace::Global } else { program::StateSpace::Shared };
        analysis::stores_one_value(&self.program, stores, space, within_block)
    }

    pub fn prove_bounds(&self, launch: &Launch) -> Result<BoundsProof, BindError> {
        Ok(analysis::prove_bounds(&bind::Bound::new(self, launch, &Memory::new(&launch.buffers), Purpose::Traffic)?))
    }

    /// The launch with the names of its kernel and its variables as the driver knows them.
    pub fn for_driver(&self, launch: &Launch) -> Launch {
        let mut launch = Launch { kernel: self.entry_name().into(), ..launch.clone() };
        for variable in &mut launch.variables {
            if let Ok(index) = bind::variables::find(&self.program, &variable.name) {
                variable.name = self.program.variables[index].name.clone();
            }
        }
        launch
    }

    /// The `__constant__` and `__device__` variables that the kernel reads, but that no initialiser, nor the launch, nor
    /// the kernel sets. They are 0. The names are demangled and sorted.
    pub fn unset_variables(&self, launch: &Launch) -> Vec<String> {
        let (mut unset, given) = (analysis::unset_variables(&self.program), self.for_driver(launch).variables);
        unset.retain(|variable| given.iter().all(|it| it.name != variable.name));
        let mut names: Vec<_> = unset.iter().map(|variable| names::readable(&variable.name)).collect();
        names.sort_unstable();
        names
    }

    /// The same kernel, tracing shared accesses as the PTX has them and not as ptxas merges them.
    pub fn without_shared_merging(mut self) -> Self {
        self.merges.undo();
        self
    }

    /// Checks that the launch fits the kernel. `memory` must have been made from the launch's buffers.
    pub fn bind<'a>(
        &'a self,
        launch: &'a Launch,
        memory: &'a Memory,
        purpose: Purpose,
    ) -> Result<impl Executor + 'a, BindError> {
        let omits = purpose == Purpose::Traffic && bind::Bound::can_omit_products(self, launch)?;
        bind::Bound::with_omissions(self, launch, memory, purpose, omits)
    }
}
