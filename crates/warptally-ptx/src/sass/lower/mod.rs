//! Gives each instruction its meaning, block by block, and keeps track of the value in each register.

mod asynchronous;
mod control;
mod convert;
mod float;
mod integer;
mod memory;
mod operands;
mod products;
mod stack;
mod warp;

use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::Xxh3;

use self::operands::Cursor;
use self::stack::MAX_STACK_WORDS;
use super::graph::Graph;
use super::layout::{Ending, lay_out};
use super::listing::{Code, Instruction, Located, Register, Sections};
use super::module_data::ModuleData;
use super::ssa::{Merged, Ssa};
use super::{Lowered, Refusal, unsupported};
use crate::limits;
use crate::lower::is_library;
use crate::program::{Guard, Op, Origin, Program, Reg};

/// After so many passes, every loop is taken to change every register.
const OPTIMISTIC_PASSES: u32 = 8;
/// What `nvdisasm -gp` calls the PTX.
const PTX_FILE: &str = ".nv_debug_ptx_txt";
/// The listing's own place in [`Program::files`].
const LISTING_FILE: u32 = 1;
/// Opcodes that a refusal names.
const MAX_MISSING: usize = 12;

/// The value in each register and then in each word of the stack that is kept like one, if it has a value.
type State = Vec<Option<Reg>>;

struct Lowering<'a, 'l> {
    code: &'l Code<'l>,
    graph: &'a Graph,
    module: &'a mut ModuleData<'l>,
    sm: u32,
    ssa: Ssa,
    state: State,
    /// Of the present instruction, with the predicate that holds where it passes.
    guard: Option<(Guard, Reg)>,
    ending: Ending,
    /// Whether a word of the stack may be reached other than by naming it.
    is_stack_aliased: bool,
    /// The lanes that the block's next collective is for, where they need not be at the same instruction.
    members: Option<Reg>,
    /// For each file of the line table, its index in [`Program::files`], or `None` for a library's.
    files: &'a mut FxHashMap<&'l str, Option<u32>>,
}

pub fn lower(sections: &Sections, file_name: &str, kernel: &str) -> Located<Program> {
    let code = sections.code(kernel)?;
    let graph = Graph::new(&code)?;
    let mut module = ModuleData::new(sections, kernel, graph.has_open_stack)?;
    module.program.files = vec![file_name.into(), sections.file_name.clone()];
    let mut files = FxHashMap::from_iter([(PTX_FILE, Some(0))]);

    // A loop is first taken to change no register. Where that proves wrong, the kernel is lowered again.
    let mut changed = FxHashSet::default();
    let mut stack_words = Some(module.program.local_bytes / 4).filter(|&words| words <= MAX_STACK_WORDS).unwrap_or(0);
    for pass in 1.. {
        let registers = Register::COUNT + stack_words as usize;
        let (ssa, state) = (Ssa::new(graph.blocks.len()), vec![None; registers]);
        let (module_data, files, ending) = (&mut module, &mut files, Ending::default());
        let (guard, members, sm) = (None, None, sections.sm);
        let mut lowering = Lowering {
            code: &code,
            graph: &graph,
            module: module_data,
            sm,
            ssa,
            state,
            guard,
            ending,
            is_stack_aliased: false,
            members,
            files,
        };
        let blocks =
            lowering.blocks(|head, register| pass > OPTIMISTIC_PASSES || changed.contains(&(head, register)))?;
        if lowering.is_stack_aliased && std::mem::take(&mut stack_words) > 0 {
            continue;
        }
        let known = changed.len();
        for (head, block) in graph.blocks.iter().enumerate() {
            for &latch in block.predecessors.iter().filter(|&&from| from >= head) {
                let differs = |&register: &usize| blocks[head].entry[register] != blocks[latch].exit[register];
                changed.extend((0..registers).filter(differs).map(|register| (head, register)));
            }
        }
        if changed.len() == known || pass > OPTIMISTIC_PASSES {
            lowering.connect_phis(&blocks);
            let ssa = lowering.ssa;
            lay_out(&graph, ssa, blocks.into_iter().map(|block| block.ending).collect(), &mut module.program);
            break;
        }
    }
    module.program.fingerprint = fingerprint(&code, &module);
    module.finish().map_err(|refusal| (code.instructions[0].line, refusal))
}

/// Recordings hold it, so it is of the cubin's own bytes, and never changes.
fn fingerprint(code: &Code, module: &ModuleData) -> u128 {
    let mut hash = Xxh3::new();
    code.words.iter().for_each(|word| hash.update(&word.to_le_bytes()));
    module.initial_bytes().for_each(|bytes| hash.update(bytes));
    hash.digest128()
}

struct LoweredBlock {
    entry: State,
    exit: State,
    ending: Ending,
}

impl<'l> Lowering<'_, 'l> {
    /// `changes` says whether the loop with a given head may change a register.
    fn blocks(&mut self, changes: impl Fn(usize, usize) -> bool) -> Located<Vec<LoweredBlock>> {
        let (mut blocks, mut missing) = (Vec::<LoweredBlock>::new(), Vec::new());
        for (index, block) in self.graph.blocks.iter().enumerate() {
            (self.ssa.block, self.members) = (index, None);
            let earlier = &block.predecessors[..block.predecessors.partition_point(|&from| from < index)];
            for register in 0..self.state.len() {
                let mut values = earlier.iter().map(|&from| blocks[from].exit[register]);
                let first = values.next().flatten();
                let loops = earlier.len() < block.predecessors.len() && changes(index, register);
                let bits = if Register(register).is_predicate() { 1 } else { 32 };
                self.state[register] = match loops || values.any(|value| value != first) {
                    true => Some(self.ssa.phi(index, Merged::Register(register), bits)),
                    false => first,
                };
            }
            let entry = self.state.clone();
            for at in block.span.clone() {
                let instruction = &self.code.instructions[at];
                match self.instruction(instruction, at) {
                    Err(Refusal::Unsupported(what)) if missing.len() < MAX_MISSING => {
                        let is_new = missing.iter().all(|(_, known)| *known != what);
                        missing.extend(is_new.then_some((instruction.line, what)));
                    }
                    Err(Refusal::Unsupported(_)) | Ok(()) => {}
                    Err(refusal) => return Err((instruction.line, refusal)),
                }
                if self.ssa.registers.len() > 16 * limits::INSTRUCTIONS {
                    return Err((instruction.line, Refusal::Unsupported("this much code".into())));
                }
            }
            self.jump(None, block.next);
            blocks.push(LoweredBlock { entry, exit: self.state.clone(), ending: std::mem::take(&mut self.ending) });
        }
        let Some(&(line, _)) = missing.first() else { return Ok(blocks) };
        Err((line, Refusal::Unsupported(Vec::from_iter(missing.into_iter().map(|it| it.1)).join(", "))))
    }

    /// Joining two halves may make further phis, which are then connected in their turn.
    fn connect_phis(&mut self, blocks: &[LoweredBlock]) {
        let mut next = 0;
        while let Some(phi) = self.ssa.phis.get(next) {
            let (block, of) = (phi.block, phi.of);
            for &from in &self.graph.blocks[block].predecessors {
                let guard = match &blocks[from].ending.jumps[..] {
                    [first, second] if first.op == second.op => None,
                    [first, _] if first.op == Op::Branch(block as u32) => first.guard,
                    [first, _] => first.guard.map(|guard| Guard { negated: !guard.negated, ..guard }),
                    _ => None,
                };
                let input = |ssa: &Ssa, phi: usize| Some(ssa.phis[phi].inputs.iter().find(|it| it.0 == from)?.1);
                self.ssa.block = from;
                let value = match of {
                    Merged::Register(register) => {
                        blocks[from].exit[register].map(|value| guard.map_or(value, |it| self.ssa.under(value, it)))
                    }
                    Merged::Pair(low, high) => {
                        let zero = self.ssa.constant(0);
                        let [low, high] = [low, high].map(|half| input(&self.ssa, half).unwrap_or(zero));
                        Some(self.ssa.pair(low, high))
                    }
                };
                self.ssa.phis[next].inputs.extend(value.map(|value| (from, value)));
            }
            next += 1;
        }
    }

    fn instruction(&mut self, instruction: &'l Instruction<'l>, at: usize) -> Lowered<()> {
        self.ssa.origin = self.origin(instruction);
        self.ssa.uncounted_work += 1;
        self.guard = None;
        let mut cursor = Cursor::new(instruction, at);
        if let Some(guard) = &instruction.guard {
            let predicate = self.predicate_of(guard)?;
            match self.ssa.known(predicate) {
                // A jump keeps its edge, which the graph has.
                Some(0) if !control::is_jump(cursor.name) => return Ok(()),
                Some(1..) => {}
                _ => self.guard = Some((self.ssa.guard(predicate), predicate)),
            }
        }
        let cursor = &mut cursor;
        let is_known = self.integer(cursor)?
            || self.float(cursor)?
            || self.convert(cursor)?
            || self.memory(cursor)?
            || self.warp(cursor)?
            || self.product(cursor)?
            || self.asynchronous(cursor)?
            || self.control(cursor)?;
        if is_known { cursor.finish() } else { unsupported(control::feature(cursor.name)) }
    }

    /// The innermost line of the user's own code. Library code that was not inlined takes its caller's.
    fn origin(&mut self, instruction: &Instruction<'l>) -> Origin {
        if instruction.inline_stack.is_empty() {
            return Origin { file: LISTING_FILE, line: instruction.line, ..Origin::default() };
        }
        let known = &mut self.module.program.files;
        let own = instruction.inline_stack.iter().filter_map(|&(path, line)| {
            let file = self.files.entry(path).or_insert_with(|| {
                known.push(Some(path).filter(|path| !is_library(path))?.into());
                Some(known.len() as u32 - 1)
            });
            Some((file.filter(|_| line != 0)?, line))
        });
        let own = Vec::from_iter(own);
        self.module.program.origin(&own).unwrap_or(self.ssa.origin)
    }

    /// Adds an instruction that has an effect, under the present guard.
    fn emit(&mut self, op: Op, dst: &[Reg], src: &[Reg]) {
        self.ssa.emit(self.guard.map(|guard| guard.0), op, dst, src);
    }
}
