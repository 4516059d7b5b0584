//! Which of a launch's inputs a kernel reads, and which of them steer its addresses and branches.

use warptally_core::SiteId;

use super::Bound;
use crate::analysis::{Slice, Targets, pruned};
use crate::plan::Plan;
use crate::program::{Inst, Op, ParameterClass, Program, Source, StateSpace, reachable};

/// Each list of buffers has an entry for every buffer of the launch. All of it errs towards more.
#[derive(Clone, Debug)]
pub struct Inputs {
    pub read: Vec<bool>,
    pub written: Vec<bool>,
    /// Whether a buffer's contents can change the kernel's accesses.
    pub steering: Vec<bool>,
    /// The instructions that read such contents, in rising order.
    pub steering_sites: Vec<SiteId>,
    /// For each byte of each parameter.
    pub parameters: Vec<Vec<ByteUse>>,
    /// Whether the kernel works out at run time which bytes of its parameters it reads.
    pub indexes_parameters: bool,
    /// The `__device__` variables whose contents do not steer.
    pub idle_variables: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ByteUse {
    Unread,
    Read,
    Steering,
}

/// What a kernel declares, whatever its launch.
#[derive(Clone, Debug)]
pub struct Interface {
    pub parameters: Vec<ParameterInfo>,
    /// The `__constant__` and `__device__` variables that it uses.
    pub variables: Vec<VariableInfo>,
    pub uses_tensor_maps: bool,
}

#[derive(Clone, Debug)]
pub struct ParameterInfo {
    pub bytes: u64,
    /// Where the code says so.
    pub is_float: bool,
}

#[derive(Clone, Debug)]
pub struct VariableInfo {
    pub name: String,
    pub bytes: u64,
    /// Its first bytes when the module is loaded; the rest are 0. `None` if they hold addresses.
    pub initial: Option<Vec<u8>>,
}

impl Interface {
    pub(crate) fn of(program: &Program) -> Self {
        let parameters = program.parameters.iter();
        let variables = program.variables.iter().filter(|it| it.can_be_set()).map(|it| VariableInfo {
            name: it.name.clone(),
            bytes: it.size.unwrap_or(0),
            initial: it.pointers.is_empty().then(|| it.initial.clone()),
        });
        Self {
            parameters: parameters
                .map(|it| ParameterInfo { bytes: it.size, is_float: it.class == ParameterClass::Float })
                .collect(),
            variables: variables.collect(),
            uses_tensor_maps: program.has(|op| matches!(op, Op::Bulk(copy) if copy.dims > 0)),
        }
    }
}

impl Bound<'_> {
    pub fn inputs(mut self) -> Inputs {
        let program = &pruned(&self);
        let targets = &Targets::new(program, self.launch.buffers.len(), &self.pointers);
        let [whole, lean] = [false, true].map(|omits| Slice::steering(program, &self.kernel.flow, targets, omits));
        let (with_tiles, without) = (self.read(program, targets, &whole), self.read(program, targets, &lean));
        if with_tiles.steering == without.steering || self.kernel.needs_tiles() {
            return with_tiles;
        }
        self.plan = Plan::new(self.kernel, &lean, &self.targets, self.shared_bytes);
        if self.does_without_tiles() { without } else { with_tiles }
    }

    fn read(&self, program: &Program, targets: &Targets, slice: &Slice) -> Inputs {
        let each =
            |objects: u64| Vec::from_iter((0..self.launch.buffers.len()).map(|it| objects & Targets::buffer(it) != 0));
        let computed = Vec::from_iter((0..program.code.len() as u32).filter(|&at| slice.computes[at as usize]));
        let reads = |at: &u32| targets.reads[*at as usize] & Targets::all_in(StateSpace::Global);

        let mut bytes = vec![ByteUse::Unread; program.constant_bytes as usize];
        let mut mark = |start: u64, end: u64, how: ByteUse| {
            bytes.iter_mut().take(end as usize).skip(start as usize).for_each(|byte| *byte = how.max(*byte));
        };
        let (writers, effects) = (program.writers(), program.code.iter().filter(|inst| !inst.is_pure()));
        let sources =
            |register: u32| writers[register as usize].iter().flat_map(|&at| program.code[at as usize].reads());
        let is_used = reachable(program.registers.len(), effects.flat_map(Inst::reads), sources);
        for ((register, is_used), &steers) in program.registers.iter().zip(is_used).zip(&slice.needs) {
            if let (Source::Parameter(offset, ty), true) = (register.source, is_used) {
                let how = if steers { ByteUse::Steering } else { ByteUse::Read };
                mark(offset.into(), u64::from(offset) + ty.bytes() as u64, how);
            }
        }
        // An index can reach any later byte, and a tensor map or a generic pointer any byte at all.
        for (inst, at) in program.code.iter().zip(0..) {
            let how = if computed.binary_search(&at).is_ok() { ByteUse::Steering } else { ByteUse::Read };
            match inst.op {
                Op::Access(access) if access.space == StateSpace::Constant => match program.constant(inst.src[0]) {
                    Some(base) => {
                        let start = base.wrapping_add_signed(access.offset);
                        mark(start, start.saturating_add(access.width.into()), how);
                    }
                    None => mark(0, u64::MAX, how),
                },
                Op::Access(_) if targets.of[at as usize] & Targets::all_in(StateSpace::Constant) != 0 => {
                    mark(0, u64::MAX, how)
                }
                Op::Bulk(copy) if copy.dims > 0 => mark(0, u64::MAX, ByteUse::Read),
                _ => {}
            }
        }
        let steering = computed.iter().fold(targets.maps, |all, at| all | reads(at));
        let globals = program.variables.iter().filter(|variable| variable.space == StateSpace::Global);
        let idle = globals.filter(|it| steering & Targets::buffer(self.launch.buffers.len() + it.offset as usize) == 0);
        let is_indexed = |inst: &Inst| {
            inst.access().is_some_and(|it| it.space == StateSpace::Constant) && program.constant(inst.src[0]).is_none()
        };
        Inputs {
            indexes_parameters: program.code.iter().any(is_indexed),
            idle_variables: idle.map(|variable| variable.name.clone()).collect(),
            read: each(targets.reads.iter().fold(0, |all, objects| all | objects)),
            written: each(targets.written()),
            steering: each(steering),
            steering_sites: computed.iter().filter(|at| reads(at) != 0).map(|&at| SiteId(at)).collect(),
            parameters: program
                .parameters
                .iter()
                .map(|it| bytes[it.offset as usize..][..it.size as usize].into())
                .collect(),
        }
    }
}
