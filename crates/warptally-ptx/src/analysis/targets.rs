//! Which buffers and variables each access can touch, found by following pointers from where they are made.

use warptally_core::locate;

use super::propagate;
use crate::asynchronous::{Bulk, Route};
use crate::program::{Inst, Op, Program, Source, StateSpace};

/// A set of objects is one `u64`. Global objects share its low bits, and static shared variables the next ones.
const GLOBAL_BITS: u64 = 40;
const STATIC_SHARED_BITS: u64 = 21;
const DYNAMIC_SHARED: u64 = 1 << 61;
const LOCAL: u64 = 1 << 62;
const CONSTANT: u64 = 1 << 63;

pub struct Targets {
    /// For each instruction; empty unless it is an access.
    pub of: Vec<u64>,
    /// For each instruction, bulk copies and products included.
    pub reads: Vec<u64>,
    pub writes: Vec<u64>,
    /// Where tensor maps may lie in global memory.
    pub maps: u64,
    variables: Vec<u64>,
}

/// The addresses that the host gives a launch.
pub struct Pointers {
    /// For each 8 bytes of constant memory, the address there if it is a buffer's.
    pub in_constants: Vec<Option<u64>>,
    /// The objects whose addresses are in variables, and those that have tensor maps.
    pub in_variables: u64,
    pub mapped: u64,
}

impl Targets {
    pub fn new(program: &Program, buffers: usize, pointers: &Pointers) -> Self {
        let &Pointers { in_constants: ref pointers, in_variables, mapped } = pointers;
        let variables: Vec<u64> = (program.variables.iter().zip(0..))
            .map(|(variable, index)| match variable.space {
                StateSpace::Global => Self::buffer(buffers + variable.offset as usize),
                StateSpace::Shared if variable.size.is_none() => DYNAMIC_SHARED,
                StateSpace::Shared => 1 << (GLOBAL_BITS + index % STATIC_SHARED_BITS),
                _ => CONSTANT,
            })
            .collect();
        let pointed_to = |pointer: &Option<u64>| pointer.map_or(0, |address| Self::buffer(locate(address).0));
        let in_parameters = pointers.iter().map(pointed_to).fold(0, |all, one| all | one);
        let mut marks: Vec<u64> = (program.registers.iter())
            .map(|register| match register.source {
                Source::Parameter(offset, _) => pointers.get(offset as usize / 8).map_or(0, pointed_to),
                Source::Variable(index) => variables[index as usize],
                Source::LocalBase => LOCAL,
                _ => 0,
            })
            .collect();

        // A loaded value can point only to what has had its address stored.
        let stored = program.variables.iter().flat_map(|variable| &variable.pointers);
        let mut escaped = stored.fold(in_variables, |all, pointer| all | variables[pointer.variable as usize]);
        loop {
            propagate(program, &mut marks, |_, inst, sources| match inst.op {
                Op::Access(access) if access.space == StateSpace::Constant => escaped | in_parameters,
                Op::Access(access)
                    if access.space == StateSpace::Generic && (sources == 0 || sources & CONSTANT != 0) =>
                {
                    escaped | in_parameters
                }
                Op::Access(_) => escaped,
                Op::Test(_) | Op::Product(_) | Op::Mbarrier(_) => 0,
                _ => sources,
            });
            let writes = program.code.iter().filter(|inst| inst.access().is_some_and(|access| access.writes()));
            let now = writes.flat_map(|inst| &inst.src[1..]).fold(escaped, |all, &value| all | marks[value as usize]);
            if std::mem::replace(&mut escaped, now) == now {
                break;
            }
        }

        // An address of unknown origin may be anywhere.
        let within =
            |space, marks: u64| Some(marks & Self::all_in(space)).filter(|&it| it != 0).unwrap_or(Self::all_in(space));
        let at = |inst: &Inst, position: usize, space| within(space, marks[inst.src[position] as usize]);
        let (mut of, mut reads, mut writes, mut maps) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for inst in &program.code {
            let objects = inst.access().map_or(0, |access| at(inst, 0, access.space));
            let (read, written) = match inst.op {
                Op::Access(access) => (objects * u64::from(access.reads()), objects * u64::from(access.writes())),
                Op::Product(product) if product.warpgroup.is_some() => (Self::all_in(StateSpace::Shared), 0),
                Op::Bulk(copy) => {
                    let (shared, mut global) =
                        (at(inst, Bulk::SHARED, StateSpace::Shared), at(inst, Bulk::OTHER, StateSpace::Global));
                    if copy.dims > 0 {
                        maps |= marks[inst.src[Bulk::OTHER] as usize] & Self::all_in(StateSpace::Global);
                        global = within(StateSpace::Global, escaped | mapped);
                    }
                    let (from, to) = match copy.route {
                        Route::Load => (global, shared),
                        Route::Store => (shared, global),
                        Route::Across => (at(inst, Bulk::OTHER, StateSpace::Shared), shared),
                        Route::Prefetch => (0, 0),
                    };
                    (if copy.update.is_some() { from | to } else { from }, to)
                }
                _ => (0, 0),
            };
            of.push(objects);
            reads.push(read);
            writes.push(written);
        }
        Self { of, reads, writes, maps, variables }
    }

    pub const fn buffer(index: usize) -> u64 {
        1 << (index as u64 % GLOBAL_BITS)
    }

    pub const fn all_in(space: StateSpace) -> u64 {
        match space {
            StateSpace::Global => (1 << GLOBAL_BITS) - 1,
            StateSpace::Shared => LOCAL - (1 << GLOBAL_BITS),
            StateSpace::Local => LOCAL,
            StateSpace::Constant => CONSTANT,
            StateSpace::Generic => u64::MAX,
        }
    }

    /// The objects that anything may write.
    pub fn written(&self) -> u64 {
        self.writes.iter().fold(0, |all, objects| all | objects)
    }

    /// Where the bytes start that a shared access may touch, and how many they are.
    pub fn shared_extent(&self, program: &Program, at: usize, shared_bytes: u64) -> (u64, u64) {
        let variable = self.shared_variable(at).map(|index| &program.variables[index]);
        let start = variable.map_or(0, |variable| variable.offset);
        (start, variable.and_then(|variable| variable.size).unwrap_or(shared_bytes.saturating_sub(start)))
    }

    /// The shared variable that an access must lie in, if there is just one.
    pub fn shared_variable(&self, at: usize) -> Option<usize> {
        let targets = Some(self.of[at] & Self::all_in(StateSpace::Shared)).filter(|&targets| targets != 0)?;
        let mut candidates = (0..self.variables.len()).filter(|&index| self.variables[index] & targets != 0);
        candidates.next().filter(|_| targets == DYNAMIC_SHARED || candidates.next().is_none())
    }
}
