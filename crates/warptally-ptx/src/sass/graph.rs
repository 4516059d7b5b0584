//! Cuts a kernel into basic blocks.
//!
//! A call is a jump, and a return a jump to an address in a register; neither gathers lanes. Each call gets a copy of
//! its callee, so that values of different callers do not meet. A recursive call goes back into the copy that it is in.

use rustc_hash::FxHashMap;

use super::listing::{Atom, Code, Instruction, Located, Operand, Register};
use super::{Lowered, Refusal, malformed, unsupported};
use crate::limits;

pub struct Graph {
    /// In reverse post-order, so only the edges that close a loop go backwards.
    pub blocks: Vec<Block>,
    /// Whether the depth of its stack is not known, as with recursion, calls through a pointer and `alloca`.
    pub has_open_stack: bool,
}

#[derive(Clone, Default)]
pub struct Block {
    /// The indices of its instructions.
    pub span: std::ops::Range<usize>,
    pub is_in_callee: bool,
    /// Whether it ends in a call of a function that is running.
    pub recurses: bool,
    /// Where its last instruction can jump to.
    pub targets: Vec<usize>,
    /// Where the lanes go that do not jump.
    pub next: Option<usize>,
    pub predecessors: Vec<usize>,
}

impl Block {
    pub fn successors(&self) -> impl DoubleEndedIterator<Item = usize> + '_ {
        self.targets.iter().copied().chain(self.next)
    }
}

/// One copy of a function.
struct Instance {
    entry: usize,
    caller: Option<usize>,
    /// The blocks that it returns to.
    returns: Vec<usize>,
}

struct Builder<'c> {
    code: &'c Code<'c>,
    is_leader: Vec<bool>,
    instances: Vec<Instance>,
    /// Each with its instance.
    blocks: Vec<(Block, usize)>,
    known: FxHashMap<(usize, usize), usize>,
    has_open_stack: bool,
}

fn ends_block(instruction: &Instruction) -> bool {
    match instruction.name() {
        "BRA" | "BRX" | "BRXU" | "CALL" | "RET" => true,
        "EXIT" => instruction.guard.is_none() && instruction.operands.is_empty(),
        "BPT" => instruction.guard.is_none(),
        _ => false,
    }
}

/// Whether it takes a register from the stack pointer, `R1`.
fn is_alloca(instruction: &Instruction) -> bool {
    let is_taken = |it: &Operand| it.negated && matches!(it.atom, Atom::Register(register) if !register.is_fixed());
    let sets_stack = instruction.operands.first().is_some_and(|it| it.atom == Atom::Register(Register(1)));
    sets_stack && instruction.operands.iter().any(is_taken)
}

impl Graph {
    pub fn new(code: &Code) -> Located<Self> {
        let mut is_leader = vec![false; code.instructions.len() + 1];
        code.labels.values().for_each(|&at| is_leader[at] = true);
        let kernel = Instance { entry: 0, caller: None, returns: Vec::new() };
        let (blocks, known) = (Vec::new(), FxHashMap::default());
        let has_open_stack = code.instructions.iter().any(is_alloca);
        let mut builder = Builder { code, is_leader, instances: vec![kernel], blocks, known, has_open_stack };
        builder.block(0, 0);
        let (mut done, mut size) = (0, 0);
        while let Some((block, _)) = builder.blocks.get(done) {
            let last = code.instructions.get(block.span.end - 1).or(code.instructions.last());
            let line = last.map_or(1, |last| last.line);
            size += block.span.len();
            if size > limits::INSTRUCTIONS {
                let what = format!("more than {} instructions, counting a function at each call", limits::INSTRUCTIONS);
                return Err((line, Refusal::Unsupported(what)));
            }
            builder.follow(done).map_err(|refusal| (line, refusal))?;
            done += 1;
        }
        let Builder { instances, blocks, has_open_stack, .. } = builder;
        let with_returns = |(mut block, instance): (Block, usize)| {
            if code.instructions[block.span.end - 1].name() == "RET" {
                block.targets.clone_from(&instances[instance].returns);
            }
            block
        };
        Ok(Self { blocks: ordered(blocks.into_iter().map(with_returns).collect()), has_open_stack })
    }
}

impl Builder<'_> {
    fn block(&mut self, instance: usize, first: usize) -> usize {
        *self.known.entry((instance, first)).or_insert_with(|| {
            let is_last =
                |&at: &usize| self.code.instructions.get(at).is_none_or(|it| ends_block(it) || self.is_leader[at + 1]);
            let last = (first..self.is_leader.len()).find(is_last).unwrap_or(first);
            self.blocks
                .push((Block { span: first..last + 1, is_in_callee: instance > 0, ..Block::default() }, instance));
            self.blocks.len() - 1
        })
    }

    fn label(&self, name: &str) -> Lowered<usize> {
        self.code
            .labels
            .get(name)
            .map_or_else(|| malformed(format!("`{name}` is no label of this kernel")), |&at| Ok(at))
    }

    /// Finds a block's edges.
    fn follow(&mut self, index: usize) -> Lowered<()> {
        let (code, (Block { span, .. }, instance)) = (self.code, self.blocks[index].clone());
        let Some(last) = code.instructions.get(span.end - 1) else { return malformed("the code is cut short") };
        let label = last.operands.iter().find_map(|it| if let Atom::Label(name) = it.atom { Some(name) } else { None });
        let (mut targets, mut falls_through) = (Vec::new(), last.guard.is_some() || !ends_block(last));
        match (last.name(), label) {
            ("CALL", Some(name)) if last.opcode.contains(".ABS") => {
                return unsupported(format!("a call of `{name}`, which `-rdc` or `-G` compiled separately"));
            }
            // ptxas makes a far branch as a call that never returns.
            ("BRA", Some(name)) | ("CALL", Some(name)) if last.name() == "BRA" || !code.functions.contains(&name) => {
                targets.push(self.block(instance, self.label(name)?));
                falls_through |= last.operands.len() > 1 || matches!(last.opcode, "BRA.DIV" | "BRA.CONV");
            }
            ("CALL", Some(name)) => {
                let is_indirect = last.operands.len() > 1;
                self.has_open_stack |= is_indirect;
                let named = [name];
                for callee in if is_indirect { code.functions.get(1..).unwrap_or_default() } else { &named } {
                    targets.push(self.call(index, self.label(callee)?)?);
                }
            }
            ("BRX" | "BRXU", _) => {
                let Some(names) = last.annotation.strip_prefix("BRANCH_TARGETS ") else {
                    return unsupported("a jump to an address that the listing does not give");
                };
                for name in names.split(',') {
                    targets.push(self.block(instance, self.label(name)?));
                }
            }
            // Of the driver's functions, `printf` returns. The others end their lanes.
            ("CALL", None) => falls_through = true,
            ("BRA", None) => return malformed("`BRA` takes a label"),
            _ => {}
        }
        let next = falls_through.then(|| self.block(instance, span.end));
        (self.blocks[index].0.targets, self.blocks[index].0.next) = (targets, next);
        Ok(())
    }

    /// Gives the callee's first block.
    fn call(&mut self, from: usize, entry: usize) -> Lowered<usize> {
        let (caller, after) = (self.blocks[from].1, self.blocks[from].0.span.end);
        let chain = Vec::from_iter(std::iter::successors(Some(caller), |&it| self.instances[it].caller));
        if chain.len() > limits::CALL_DEPTH as usize || self.instances.len() > limits::INSTRUCTIONS {
            return unsupported("this many calls");
        }
        let active = chain.into_iter().find(|&it| self.instances[it].entry == entry);
        self.has_open_stack |= active.is_some();
        self.blocks[from].0.recurses |= active.is_some();
        let callee = active.unwrap_or_else(|| {
            self.instances.push(Instance { entry, caller: Some(caller), returns: Vec::new() });
            self.instances.len() - 1
        });
        let back = self.block(caller, after);
        self.instances[callee].returns.push(back);
        Ok(self.block(callee, entry))
    }
}

/// Those that can be reached from the first, in reverse post-order, which is the text's order where it can be.
fn ordered(blocks: Vec<Block>) -> Vec<Block> {
    let (mut seen, mut order) = (vec![false; blocks.len()], Vec::new());
    let mut stack = vec![(0, blocks[0].successors())];
    seen[0] = true;
    while let Some((block, successors)) = stack.last_mut() {
        match successors.find(|&next| !std::mem::replace(&mut seen[next], true)) {
            Some(next) => stack.push((next, blocks[next].successors())),
            None => {
                order.push(*block);
                stack.pop();
            }
        }
    }
    let mut rank = vec![0; blocks.len()];
    order.iter().rev().enumerate().for_each(|(position, &block)| rank[block] = position);
    let renumbered = |&old: &usize| {
        let block = &blocks[old];
        let targets = block.targets.iter().map(|&it| rank[it]).collect();
        Block { targets, next: block.next.map(|it| rank[it]), ..block.clone() }
    };
    let mut blocks: Vec<_> = order.iter().rev().map(renumbered).collect();
    for from in 0..blocks.len() {
        for to in Vec::from_iter(blocks[from].successors()) {
            if blocks[to].predecessors.last() != Some(&from) {
                blocks[to].predecessors.push(from);
            }
        }
    }
    blocks
}
