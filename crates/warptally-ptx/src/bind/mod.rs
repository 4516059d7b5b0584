//! Fits a kernel to one launch: checks the arguments, and lays out parameters and variables.

pub mod inputs;
mod layout;
mod reports;
pub mod variables;

use std::sync::Arc;

use warptally_core::{
    Arg, Array, BlockBox, BlockTrace, Buffer, ClusterTraces, Dim3, Executor, Grouping, Launch, Memory, Pages,
    RawBuffer, Resources, Site, SiteId, Space, Suspicion, TensorMap, Uses, Value, Worker, buffer_address,
};

use crate::analysis::{self, Pointers, Slice, Targets};
use crate::plan::Plan;
use crate::program::{Op, Parameter, ParameterClass, Program, Source, StateSpace, Variable};
use crate::run::Cluster;
use crate::{BindError, Kernel, Purpose, limits};

/// Local memory is set aside for this many frames of a recursive function.
const RECURSIVE_FRAMES: u64 = 256;

pub struct Bound<'a> {
    pub kernel: &'a Kernel,
    pub launch: &'a Launch,
    memory: &'a Memory,
    /// The module's global variables. In addresses they follow the launch's buffers.
    variables: Vec<Buffer>,
    variable_memory: Memory,
    /// Of the buffers and then the variables, in bytes.
    pub sizes: Vec<u64>,
    pub has_sparse_buffers: bool,
    pub constants: Vec<u8>,
    pub shared_bytes: u64,
    pub local_bytes: u64,
    pointers: Pointers,
    pub targets: Targets,
    /// The objects that the kernel may write.
    pub written: u64,
    pub plan: Plan,
    /// In blocks.
    pub cluster: Dim3,
    pub cluster_traces: ClusterTraces,
}

impl<'a> Bound<'a> {
    pub fn new(
        kernel: &'a Kernel,
        launch: &'a Launch,
        memory: &'a Memory,
        purpose: Purpose,
    ) -> Result<Self, BindError> {
        Self::with_omissions(kernel, launch, memory, purpose, false)
    }

    pub fn can_omit_products(kernel: &Kernel, launch: &Launch) -> Result<bool, BindError> {
        if kernel.needs_tiles() || !kernel.program.has(|op| matches!(op, Op::Product(_))) {
            return Ok(false);
        }
        let memory = Memory::new(&launch.buffers);
        Ok(Bound::with_omissions(kernel, launch, &memory, Purpose::Traffic, true)?.does_without_tiles())
    }

    /// Whether its plan leaves out tiles, and the first blocks find their way all the same. It spoils the memory.
    fn does_without_tiles(&self) -> bool {
        let fails = || self.worker().run_block(Dim3::default(), &mut BlockTrace::default()).is_err();
        self.plan.omits_values && !(fails() && self.kernel.needs_tiles())
    }

    pub fn with_omissions(
        kernel: &'a Kernel,
        launch: &'a Launch,
        memory: &'a Memory,
        purpose: Purpose,
        omits: bool,
    ) -> Result<Self, BindError> {
        let program = &kernel.program;
        let shared_bytes = match launch.dynamic_shared {
            0 => program.static_shared,
            dynamic => program.dynamic_shared_at + u64::from(dynamic),
        };
        check(program, launch, shared_bytes)?;
        let cluster = cluster(program, launch)?;

        let given = variables::given(program, launch)?;

        let constant_memory = |address_of: &dyn Fn(usize) -> u64| {
            let mut bytes = vec![0; program.constant_bytes.next_multiple_of(16) as usize];
            for (parameter, arg) in program.parameters.iter().zip(&launch.args) {
                let value = arg.value.encode(address_of);
                bytes[parameter.offset as usize..][..value.len()].copy_from_slice(&value);
            }
            for (variable, given) in
                program.variables.iter().zip(&given).filter(|it| it.0.space == StateSpace::Constant)
            {
                let value = variables::first_bytes(program, launch, variable, *given, address_of);
                bytes[variable.offset as usize..][..value.len()].copy_from_slice(&value);
            }
            bytes
        };
        let constants = constant_memory(&buffer_address);
        // The pointers are the words that change when the buffers move.
        let moved = constant_memory(&|_| 0);
        let words = constants.as_chunks::<8>().0.iter().zip(moved.as_chunks::<8>().0);
        let pointers: Vec<_> = words.map(|(word, moved)| (word != moved).then(|| u64::from_le_bytes(*word))).collect();

        let globals = program.variables.iter().zip(given).filter(|it| it.0.space == StateSpace::Global);
        let variables = Vec::from_iter(globals.map(|(it, given)| variables::buffer_for(program, launch, it, given)));

        let fields = launch.args.iter().flat_map(Arg::fields);
        let mapped = fields.fold(0, |all, field| match field.value {
            Value::TensorMap { buffer, .. } => all | Targets::buffer(*buffer),
            _ => all,
        });
        let pointers = Pointers { in_constants: pointers, in_variables: variables::pointed_to(launch), mapped };
        let targets = Targets::new(program, launch.buffers.len(), &pointers);
        let slice = match purpose {
            Purpose::Results => Slice::everything(program),
            Purpose::Traffic if omits => Slice::traffic_without_tiles(program, &kernel.flow, &targets),
            Purpose::Traffic => Slice::traffic(program, &kernel.flow, &targets),
        };
        let frames = if program.is_recursive { RECURSIVE_FRAMES } else { 1 };
        Ok(Self {
            kernel,
            launch,
            memory,
            variable_memory: Memory::new(&variables),
            sizes: launch.buffers.iter().chain(&variables).map(Buffer::bytes).collect(),
            has_sparse_buffers: memory.has_pages() || variables.iter().any(Memory::is_sparse),
            variables,
            constants,
            shared_bytes,
            local_bytes: (program.local_bytes * frames).min(limits::LOCAL_BYTES),
            plan: Plan::new(kernel, &slice, &targets, shared_bytes),
            written: targets.written(),
            pointers,
            targets,
            cluster,
            cluster_traces: ClusterTraces::default(),
        })
    }

    pub fn program(&self) -> &'a Program {
        &self.kernel.program
    }

    /// The blocks that run together.
    pub fn together(&self) -> Dim3 {
        if self.launch.grouping.is_cooperative { self.launch.grid } else { self.cluster }
    }

    pub fn buffer(&self, index: usize) -> Option<&Buffer> {
        self.launch.buffers.iter().chain(&self.variables).nth(index)
    }

    #[inline]
    pub fn raw(&self, index: usize) -> (RawBuffer<'_>, Option<&Arc<Pages>>) {
        match index.checked_sub(self.launch.buffers.len()) {
            Some(variable) => self.variable_memory.raw(variable),
            None => self.memory.raw(index),
        }
    }

    /// The value of a register that is the same in every thread of the launch.
    pub fn uniform(&self, source: Source) -> Option<u64> {
        Some(match source {
            Source::Constant(value) => value,
            Source::Parameter(offset, ty) => {
                let mut bytes = [0; 8];
                bytes[..ty.bytes()].copy_from_slice(&self.constants[offset as usize..][..ty.bytes()]);
                ty.extend(u64::from_le_bytes(bytes))
            }
            Source::Variable(index) => address_of(self.launch, &self.program().variables[index as usize]),
            Source::LocalBase => 0,
            Source::BlockSize(axis) => along(self.launch.block, axis).into(),
            Source::GridSize(axis) => along(self.launch.grid, axis).into(),
            Source::DynamicSharedSize => self.launch.dynamic_shared.into(),
            Source::Rank if self.cluster.count() == 1 => 0,
            Source::ClusterSize(3) => self.cluster.count(),
            Source::ClusterSize(axis) => along(self.cluster, axis).into(),
            Source::Clusters(axis) => (along(self.launch.grid, axis) / along(self.cluster, axis)).into(),
            Source::ClusterReciprocal(axis) => match along(self.cluster, axis) {
                side if side.is_power_of_two() => (side as f32).recip().to_bits().into(),
                side => (side as f32).recip().next_up().to_bits().into(),
            },
            Source::IsClustered => {
                self.program().tuning.required_cluster.or(self.launch.grouping.cluster).is_some().into()
            }
            Source::IsCooperative => self.launch.grouping.is_cooperative.into(),
            Source::Unsteady(value) => value,
            Source::Rank
            | Source::Instructions
            | Source::Thread(_)
            | Source::Block(_)
            | Source::Lane
            | Source::Warp => return None,
        })
    }
}

pub fn along(dim: Dim3, axis: u8) -> u32 {
    [dim.x, dim.y, dim.z][axis as usize]
}

impl Executor for Bound<'_> {
    fn worker(&self) -> Box<dyn Worker + '_> {
        Box::new(Cluster::new(self))
    }

    fn site(&self, id: SiteId) -> Site {
        self.program().site(id.0)
    }

    fn callers(&self, id: SiteId) -> Vec<Site> {
        self.program().callers(id.0)
    }

    fn blocks_interact(&self) -> bool {
        self.plan.blocks_interact
    }

    fn resources(&self) -> Resources {
        self.kernel.resources()
    }

    fn cluster(&self) -> Dim3 {
        self.together()
    }

    fn is_machine_code(&self) -> bool {
        self.kernel.is_machine_code()
    }

    fn classes(&self) -> Option<Vec<BlockBox>> {
        analysis::classes(self)
    }

    fn is_prompt(&self, site: SiteId) -> Option<bool> {
        Some(self.plan.is_prompt[site.0 as usize])
    }

    fn suspicions(&self) -> &[Suspicion] {
        self.kernel.suspicions()
    }

    fn uses(&self, load: SiteId) -> Option<Uses> {
        Some(self.uses_of(load))
    }

    fn agreeing_lanes(&self, store: SiteId) -> u32 {
        crate::analysis::agreeing_lanes(self.program(), store.0)
    }

    fn array(&self, site: SiteId, space: Space, address: u64) -> Option<Array> {
        self.array_at(site, space, address)
    }
}

fn cluster(program: &Program, launch: &Launch) -> Result<Dim3, BindError> {
    let Grouping { cluster, is_cooperative } = launch.grouping;
    let shape = program.tuning.required_cluster.or(cluster).unwrap_or(Dim3::new(1, 1, 1));
    let warps = launch.grid.count().saturating_mul(launch.warps_per_block() as u64);
    match cluster {
        Some(cluster) if cluster != shape => {
            Err(BindError::WrongCluster { kernel: crate::names::readable(&program.name), required: shape, cluster })
        }
        _ if is_cooperative && shape.count() > 1 => Err(BindError::CooperativeClusters),
        _ if is_cooperative && warps > limits::COOPERATIVE_WARPS => Err(BindError::TooManyCooperating { warps }),
        _ => Ok(Grouping::check_cluster(shape, launch.grid).map(|()| shape)?),
    }
}

fn check(program: &Program, launch: &Launch, shared_bytes: u64) -> Result<(), BindError> {
    launch.validate()?;
    let (kernel, block) = (crate::names::readable(&program.name), launch.block);
    if launch.args.len() != program.parameters.len() {
        let expected = program.parameters.iter().map(|parameter| parameter.declared.clone()).collect();
        return Err(BindError::ArgumentCount { kernel, expected, given: launch.args.len() });
    }
    for ((parameter, arg), position) in program.parameters.iter().zip(&launch.args).zip(1..) {
        if let Some(given) = misfit(parameter, arg) {
            let expected = format!("`{}` ({} bytes)", parameter.declared, parameter.size);
            let (name, fix) = (arg.name.clone(), tensor_map_fix(parameter, arg));
            return Err(BindError::ArgumentType { kernel, position, name, expected, given, fix });
        }
        // Machine code reads whole words, padding and all.
        if program.assembled.is_none()
            && let Some(offset) = layout::used_padding(program, parameter, arg)
        {
            return Err(BindError::Padding { kernel, name: arg.name.clone(), offset, layout: layout::describe(arg) });
        }
    }
    match (program.tuning.required_block, program.tuning.max_threads.map(Dim3::count)) {
        (Some(required), _) if required != block => Err(BindError::WrongBlock { kernel, required, block }),
        (_, Some(limit)) if block.count() > limit => Err(BindError::TooManyThreads { kernel, limit, block }),
        _ if shared_bytes > limits::SHARED_BYTES => {
            Err(BindError::TooMuchShared { kernel, bytes: shared_bytes, limit: limits::SHARED_BYTES })
        }
        _ => Ok(()),
    }
}

/// Describes an argument that does not fit its parameter.
fn misfit(parameter: &Parameter, arg: &Arg) -> Option<String> {
    use ParameterClass::*;
    let size = arg.value.size();
    let (fits, given) = match arg.value {
        Value::Pointer { .. } => (parameter.class != Float, "a buffer".to_owned()),
        // A null pointer is given as an integer. Compilers pass narrower floats than `f32` as integers.
        Value::Scalar { ty, bits } => {
            let fits = match parameter.class {
                Untyped | Bytes => true,
                Float => ty.is_float(),
                Integer => !ty.is_float() || ty.size() <= 2,
                Pointer => !ty.is_float() && bits == 0,
            };
            (fits, format!("of type {ty}"))
        }
        Value::TensorMap { .. } => (true, format!("a tensor map of {size} bytes")),
        Value::Bytes(_) => (true, format!("a struct of {size} bytes")),
        Value::Array(_) => (parameter.class == Bytes, format!("an array of {size} bytes")),
        Value::Struct(_) | Value::Aligned { .. } => {
            (true, format!("a struct of {size} bytes ({})", layout::describe(arg)))
        }
    };
    (!fits || size != parameter.size).then_some(given)
}

fn tensor_map_fix(parameter: &Parameter, arg: &Arg) -> &'static str {
    match (&arg.value, parameter.size as usize) {
        (Value::Pointer { .. }, TensorMap::BYTES) => "; if that is a `CUtensorMap`, give the buffer a `tensor_map`",
        (Value::TensorMap { .. }, 8) => {
            "; a case cannot give a pointer to a map, so take it as `const __grid_constant__` or from a variable"
        }
        _ => "",
    }
}

fn address_of(launch: &Launch, variable: &Variable) -> u64 {
    match variable.space {
        StateSpace::Global => buffer_address(launch.buffers.len() + variable.offset as usize),
        _ => variable.offset,
    }
}
