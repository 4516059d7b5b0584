//! One kernel and its callees, decoded into a flat list of typed instructions over numbered registers.
//!
//! Every register holds 64 bits per lane. The bits above an instruction's type mean nothing: whoever reads a register
//! narrows it. A predicate is one bit per lane. Each function has registers of its own, saved only around recursion.

use warptally_core::{Hints, Kind, Policy, Resources, Site};

use crate::alu::product::Product;
use crate::alu::{Alu, Func, Ty};
use crate::asynchronous::{Bulk, Mbarrier, Ordering};
use crate::syntax::Tuning;

pub type Reg = u32;
/// The index of an instruction in [`Program::code`].
pub type At = u32;

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub name: String,
    /// The kernel starts at 0.
    pub code: Vec<Inst>,
    /// Where each function starts, the kernel first.
    pub entries: Vec<At>,
    pub registers: Vec<Register>,
    pub parameters: Vec<Parameter>,
    pub variables: Vec<Variable>,
    /// The PTX file, then the source files.
    pub files: Vec<String>,
    /// What [`Origin::callers`] names: files and lines, the innermost first.
    pub call_stacks: Vec<Vec<(u32, u32)>>,
    /// What [`Op::Refuse`] names.
    pub missing_functions: Vec<String>,
    pub tuning: Tuning,
    /// The kernel's parameters come first in constant memory.
    pub constant_bytes: u64,
    pub static_shared: u64,
    /// Where dynamic shared memory starts.
    pub dynamic_shared_at: u64,
    /// The frames of all functions, once each.
    pub local_bytes: u64,
    pub is_recursive: bool,
    /// The calls through a pointer.
    pub indirect_calls: Vec<At>,
    /// The jumps of machine code back into a function that is running.
    pub recursive_calls: Vec<At>,
    /// The float instructions whose rounding the PTX leaves open or that the hardware approximates, in rising order.
    pub inexact: Vec<At>,
    /// The accesses that stand for a part of a larger instruction, such as `wmma.load`.
    pub expanded: Vec<At>,
    /// The variable that stands for the driver's workspace, in which a grid's blocks count their arrivals.
    pub grid_workspace: Option<u32>,
    /// The instructions that follow a `.pragma "nounroll"`, in rising order.
    pub no_unroll: Vec<At>,
    pub fingerprint: u128,
    /// `None` for PTX.
    pub assembled: Option<Assembled>,
}

/// What only machine code can say.
#[derive(Clone, Copy, Debug)]
pub struct Assembled {
    pub registers: u32,
    /// Of each thread, spills included, and without the frames of recursive calls.
    pub stack_bytes: u32,
    /// The machine code's addresses of shared memory start at this.
    pub reserved_shared: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Register {
    /// 1 for a predicate.
    pub bits: u8,
    pub source: Source,
}

/// What gives a register its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Instructions,
    Constant(u64),
    /// So many bytes into constant memory.
    Parameter(u32, Ty),
    /// The address of an entry of [`Program::variables`], in its own space.
    Variable(u32),
    /// The start of the kernel's local memory, which is 0.
    LocalBase,
    Thread(u8),
    Block(u8),
    BlockSize(u8),
    GridSize(u8),
    Lane,
    Warp,
    DynamicSharedSize,
    /// The block's, in its cluster.
    Rank,
    /// In blocks, along an axis or, for 3, in all.
    ClusterSize(u8),
    /// Along an axis of the grid.
    Clusters(u8),
    /// An `f32` that divides a block's index by the cluster's side, when the product is truncated.
    ClusterReciprocal(u8),
    /// This and the next are 0 or 1.
    IsClustered,
    IsCooperative,
    /// A timer, or where the block runs. The GPU's value is anyone's guess.
    Unsteady(u64),
}

#[derive(Clone, Debug)]
pub struct Parameter {
    /// As declared, such as `.u32` or `.b8[16]`.
    pub declared: String,
    pub offset: u64,
    pub size: u64,
    pub class: ParameterClass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterClass {
    Integer,
    Float,
    Pointer,
    /// `.b32` and the like, which newer compilers use for everything.
    Untyped,
    /// A struct or an array, and anything in machine code.
    Bytes,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub space: StateSpace,
    /// `None` for dynamic shared memory.
    pub size: Option<u64>,
    pub align: u64,
    /// Within its space. For a global variable, how many came before it.
    pub offset: u64,
    /// Its first bytes; the rest are 0.
    pub initial: Vec<u8>,
    pub pointers: Vec<StoredPointer>,
}

impl Variable {
    /// Whether the host can give it a value. The tables that ptxas makes have no name.
    pub fn can_be_set(&self) -> bool {
        matches!(self.space, StateSpace::Constant | StateSpace::Global) && !self.name.is_empty()
    }
}

/// An address among a variable's initial bytes.
#[derive(Clone, Copy, Debug)]
pub struct StoredPointer {
    pub at: usize,
    pub size: usize,
    pub variable: u32,
    pub addend: u64,
    pub shift: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateSpace {
    Global,
    Shared,
    Local,
    /// `.const` and a kernel's `.param`. Reading it is no traffic.
    Constant,
    Generic,
}

impl StateSpace {
    /// Generic addresses of the other spaces lie in windows of this size, far above every buffer.
    pub const WINDOW_BYTES: u64 = 1 << 32;
    /// Functions' addresses are only ever compared.
    pub const FUNCTIONS: u64 = 0x7C << 56;

    /// The generic address of the space's first byte.
    pub const fn window(self) -> u64 {
        match self {
            Self::Global | Self::Generic => 0,
            Self::Shared => 0x7D << 56,
            Self::Local => 0x7E << 56,
            Self::Constant => 0x7F << 56,
        }
    }

    /// The space that a generic address lies in or near.
    #[inline]
    pub fn of_generic(address: u64) -> StateSpace {
        match address.wrapping_add(1 << 55) >> 56 {
            0x7D => Self::Shared,
            0x7E => Self::Local,
            0x7F => Self::Constant,
            _ => Self::Global,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Inst {
    pub op: Op,
    pub guard: Option<Guard>,
    pub dst: Vec<Reg>,
    pub src: Vec<Reg>,
    pub origin: Origin,
    /// The warp instructions that it stands for: 0 for all but the first that one line of PTX becomes.
    pub work: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    pub predicate: Reg,
    pub negated: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    /// An index into [`Program::files`]; 0 where the PTX names no line of the user's code.
    pub file: u32,
    pub line: u32,
    /// The calls in the user's code that it was inlined at, as an index into [`Program::call_stacks`].
    pub callers: Option<u32>,
    /// The function in the syntax tree, and the statement in its body.
    pub statement: (u32, u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Nothing,
    Compute(Alu),
    /// Sets a predicate where the result is not 0.
    Test(Alu),
    /// Combines two predicates.
    Logic(Logic),
    /// `src[0]` where the predicate `src[2]` holds, else `src[1]`.
    Select,
    /// `src[0]` is the address. A load's `src[1]`, if any, is how many of its bytes are read; the rest are 0.
    Access(MemoryOp),
    Branch(At),
    Call(At),
    Return,
    /// Pushes `src` on each lane's own stack.
    Save,
    /// Pops what [`Op::Save`] pushed into `dst`.
    Restore,
    Exit,
    Trap,
    /// A call of a function that the module only declares.
    Refuse(u32),
    /// `src` is the barrier's number, its thread count (0 for the whole block) and any predicate to reduce.
    Barrier(Barrier),
    /// `src[0]` is the mask of lanes that take part.
    Collective(Collective),
    ActiveMask,
    Convergence(Convergence),
    Fence {
        /// As one that reaches past the block does.
        invalidates_l1: bool,
        /// Whether it is known to order nothing for other blocks.
        is_within_block: bool,
    },
    Product(Product),
    /// Not an instruction: the next one reads a register that a warpgroup's product writes.
    ReadsProduct,
    Bulk(Bulk),
    Mbarrier(Mbarrier),
    Order(Ordering),
    /// Either half of the cluster's barrier.
    ClusterBarrier {
        waits: bool,
    },
}

/// Machine code says where lanes meet again, with numbered barriers. They wait at [`Collective::Reconverge`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convergence {
    /// Gives the mask of the lanes that run it, which the barrier is to wait for.
    Enter(u8),
    /// The barrier stops waiting for these lanes.
    Break(u8),
    /// Gives the mask of the lanes that are elsewhere and have not exited.
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logic {
    And,
    Or,
    Xor,
}

impl Logic {
    #[inline]
    pub fn apply(self, a: u64, b: u64) -> u64 {
        match self {
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryOp {
    pub space: StateSpace,
    pub kind: Kind,
    pub policy: Policy,
    pub hints: Hints,
    pub element: Ty,
    /// Bytes per lane.
    pub width: u8,
    pub offset: i64,
    /// What an atomic makes of the old value and its operands.
    pub update: Option<Alu>,
    /// For [`Policy::Matrix`].
    pub transposed: bool,
}

impl MemoryOp {
    /// An access of `count` elements, with no policy and no offset.
    pub fn plain(space: StateSpace, kind: Kind, (element, count): (Ty, usize)) -> Self {
        let width = (element.bytes() * count) as u8;
        let (policy, hints) = (Policy::Plain, Hints::NONE);
        Self { space, kind, policy, hints, element, width, offset: 0, update: None, transposed: false }
    }

    pub fn prefetch(space: StateSpace) -> Self {
        Self { policy: Policy::Prefetch, ..Self::plain(space, Kind::Load, (Ty::U8, 1)) }
    }

    pub fn print() -> Self {
        Self { policy: Policy::Print, ..Self::plain(StateSpace::Generic, Kind::Load, (Ty::U8, 1)) }
    }

    pub fn reads(&self) -> bool {
        self.kind != Kind::Store
    }

    pub fn writes(&self) -> bool {
        self.kind != Kind::Load
    }

    /// Whether it ends one try of the loop that machine code has for an atomic that shared memory lacks.
    pub fn is_retried(&self) -> bool {
        self.policy == Policy::CompareAndSwap && self.update.is_some_and(|update| update.func == Func::Exchange)
    }

    /// Whether it can see what another thread wrote with no barrier between them.
    pub fn polls(&self) -> bool {
        self.kind == Kind::Atomic || self.kind == Kind::Load && self.policy.is_coherent()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Barrier {
    pub action: BarrierAction,
    /// Whether all lanes of a warp must be at the same instruction.
    pub aligned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BarrierAction {
    Wait,
    Arrive,
    Count,
    All,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Collective {
    Sync,
    /// After it, lanes that named different masks go on apart.
    SyncApart,
    Reconverge(u8),
    Shuffle(Shuffle),
    Ballot,
    All,
    Any,
    Uniform,
    MatchAny(Ty),
    MatchAll(Ty),
    Reduce(Alu),
    Elect,
    /// Of an 8 × 8 matrix of halves.
    Transpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

impl Inst {
    /// Whether its only effect is to set `dst` from the same lane's `src`.
    pub fn is_pure(&self) -> bool {
        matches!(self.op, Op::Nothing | Op::Compute(_) | Op::Test(_) | Op::Logic(_) | Op::Select)
    }

    /// Whether it is a barrier of the block that no lane can skip, and so brings lanes together again.
    pub fn gathers_block(&self) -> bool {
        matches!(self.op, Op::Barrier(_)) && self.guard.is_none()
    }

    pub fn reads(&self) -> impl Iterator<Item = Reg> + '_ {
        self.src.iter().copied().chain(self.guard.map(|guard| guard.predicate))
    }

    pub fn access(&self) -> Option<&MemoryOp> {
        if let Op::Access(access) = &self.op { Some(access) } else { None }
    }

    /// Whether the lanes that run it never come back to this function.
    pub fn leaves(&self) -> bool {
        matches!(self.op, Op::Return | Op::Exit | Op::Trap | Op::Refuse(_))
    }
}

impl Program {
    /// Where control can go after an instruction, within its function.
    pub fn successors(&self, at: At) -> impl Iterator<Item = At> + use<> {
        let inst = &self.code[at as usize];
        let target = if let Op::Branch(target) = inst.op { Some(target) } else { None };
        let falls_through = inst.guard.is_some() || target.is_none() && !inst.leaves();
        falls_through.then_some(at + 1).into_iter().chain(target)
    }

    /// Like [`Program::successors`], and into callees.
    pub fn successors_and_callee(&self, at: At) -> impl Iterator<Item = At> + use<> {
        let callee = if let Op::Call(entry) = self.code[at as usize].op { Some(entry) } else { None };
        self.successors(at).chain(callee)
    }

    /// The index in [`Program::entries`] of the function that an instruction is in.
    pub fn function_of(&self, at: At) -> usize {
        self.entries.partition_point(|&entry| entry <= at) - 1
    }

    /// `None` for PTX.
    pub fn assembled_resources(&self) -> Option<Resources> {
        let Assembled { registers, stack_bytes, .. } = self.assembled?;
        Some(Resources { registers, static_shared: self.static_shared as u32, local: stack_bytes })
    }

    /// Makes it if there is none yet. `globals` counts the variables in global memory.
    pub fn grid_workspace(&mut self, globals: &mut u64) -> u32 {
        *self.grid_workspace.get_or_insert_with(|| {
            let (name, space, offset) = (String::new(), StateSpace::Global, std::mem::replace(globals, *globals + 1));
            let (initial, pointers) = (Vec::new(), Vec::new());
            self.variables.push(Variable { name, space, size: Some(8), align: 8, offset, initial, pointers });
            self.variables.len() as u32 - 1
        })
    }

    pub fn has(&self, wanted: impl Fn(&Op) -> bool) -> bool {
        self.code.iter().any(|inst| wanted(&inst.op))
    }

    pub fn reserved_shared(&self) -> u64 {
        self.assembled.map_or(0, |assembled| assembled.reserved_shared)
    }

    pub fn site(&self, at: At) -> Site {
        let origin = self.code[at as usize].origin;
        Site { file: self.files[origin.file as usize].clone(), line: origin.line }
    }

    pub fn callers(&self, at: At) -> Vec<Site> {
        let calls = self.code[at as usize].origin.callers.iter().flat_map(|&it| &self.call_stacks[it as usize]);
        calls.map(|&(file, line)| Site { file: self.files[file as usize].clone(), line }).collect()
    }

    /// The origin of code with these lines of the user's, the innermost first.
    pub fn origin(&mut self, lines: &[(u32, u32)]) -> Option<Origin> {
        /// No reader follows more calls than this.
        const MAX_CALLERS: usize = 16;
        let (&(file, line), callers) = lines.split_first()?;
        let callers = &callers[callers.len().saturating_sub(MAX_CALLERS)..];
        if !callers.is_empty() && self.call_stacks.last().is_none_or(|last| last != callers) {
            self.call_stacks.push(callers.into());
        }
        let callers = (!callers.is_empty()).then(|| self.call_stacks.len() as u32 - 1);
        Some(Origin { file, line, callers, ..Origin::default() })
    }

    pub fn constant(&self, register: Reg) -> Option<u64> {
        if let Source::Constant(value) = self.registers[register as usize].source { Some(value) } else { None }
    }

    pub fn is_predicate(&self, register: Reg) -> bool {
        self.registers[register as usize].bits == 1
    }

    /// For each register, the instructions that `registers` lists it for.
    pub fn index_by<'p, I: Iterator<Item = Reg>>(&'p self, registers: impl Fn(&'p Inst) -> I) -> Vec<Vec<At>> {
        let mut index = vec![Vec::new(); self.registers.len()];
        for (inst, at) in self.code.iter().zip(0..) {
            registers(inst).for_each(|register| index[register as usize].push(at));
        }
        index
    }

    pub fn writers(&self) -> Vec<Vec<At>> {
        self.index_by(|inst| inst.dst.iter().copied())
    }
}

/// Marks the nodes, of `count`, that can be reached from `starts`.
pub fn reachable<I: IntoIterator<Item = u32>>(
    count: usize,
    starts: impl IntoIterator<Item = u32>,
    next: impl Fn(u32) -> I,
) -> Vec<bool> {
    let mut seen = vec![false; count];
    let mut pending: Vec<_> = starts.into_iter().collect();
    while let Some(node) = pending.pop() {
        if !std::mem::replace(&mut seen[node as usize], true) {
            pending.extend(next(node));
        }
    }
    seen
}
