//! Decodes one kernel and its callees: resolves every name once, and refuses by name what cannot be run.

mod arithmetic;
mod asynchronous;
mod control;
mod features;
mod fingerprint;
mod memory;
mod opcode;
mod operands;
mod products;
mod sources;
mod tidy;
mod variables;

use rustc_hash::{FxHashMap, FxHashSet};
use warptally_core::Site;

use self::features::{Missing, Need};
use self::opcode::Opcode;
pub use self::sources::is_library;
use crate::alu::{Alu, Func, Ty};
use crate::program::{At, Guard, Inst, Op, Origin, Program, Reg, Register, Source};
use crate::syntax::{Declaration, Function, Initial, Instruction, Operand, Statement, Symbol, Tree};
use crate::{KernelError, limits, names};

/// Why a statement cannot be decoded.
enum Refusal {
    Unsupported(Need),
    Malformed(String),
}

type Lowered<T> = Result<T, Refusal>;

fn malformed<T>(message: impl Into<String>) -> Lowered<T> {
    Err(Refusal::Malformed(message.into()))
}

fn unsupported<T>(feature: impl Into<String>) -> Lowered<T> {
    lacks(feature, "")
}

fn lacks<T>(feature: impl Into<String>, example: impl Into<String>) -> Lowered<T> {
    Err(Refusal::Unsupported(Need::new(feature, example)))
}

/// An index into [`Lowering::labels`], which stands in for an instruction's index until all are known.
type Label = u32;

/// What a name stands for.
#[derive(Clone, Copy)]
enum Binding<'t> {
    Register(Reg),
    /// A function's `.param`, kept in registers of four bytes each.
    Words {
        first: Reg,
        bytes: u64,
    },
    /// So many bytes into constant memory.
    KernelParameter(u64),
    /// So many bytes into the function's frame.
    Local(u64),
    Variable(u32),
    Function(usize),
    Label(Label),
    Targets(&'t [String]),
}

#[derive(Default)]
struct Scope<'t> {
    names: FxHashMap<&'t str, Binding<'t>>,
    declarations: FxHashMap<&'t str, &'t Declaration>,
    /// The count and the bits of each `%r<n>`. Its registers are made when first used.
    numbered: FxHashMap<&'t str, (u64, u8)>,
}

/// What callers and the callee share.
#[derive(Clone)]
struct Signature<'t> {
    entry: Label,
    parameters: Vec<Binding<'t>>,
    returns: Vec<Binding<'t>>,
    /// Holds the start of the function's local memory.
    frame: Reg,
}

/// The function that is being decoded.
#[derive(Default)]
struct Current<'t> {
    is_kernel: bool,
    scopes: Vec<Scope<'t>>,
    frame: Reg,
    frame_bytes: u64,
    /// A constant that gets the final `frame_bytes`.
    frame_size: Reg,
    carry: Reg,
    end: Label,
    guard: Option<Guard>,
    origin: Origin,
    /// Of the PTX.
    line: u32,
    uncounted_work: u32,
}

struct Lowering<'t> {
    tree: &'t Tree,
    program: Program,
    sources: FxHashMap<(Source, u8), Reg>,
    signatures: FxHashMap<usize, Signature<'t>>,
    /// Functions that an indirect call may reach.
    address_taken: Vec<usize>,
    /// By index in the tree.
    module_variables: FxHashMap<usize, u32>,
    /// Module variables whose initial values are still to be worked out.
    uninitialised: Vec<usize>,
    /// For each `.file`, its index in [`Program::files`], or `None` for a library's.
    user_files: FxHashMap<u64, Option<u32>>,
    global_count: u64,
    global_bytes: u64,
    labels: Vec<At>,
    /// The registers that `createpolicy` has written.
    cache_policies: FxHashMap<Reg, u64>,
    current: Current<'t>,
    missing: Missing,
}

pub fn lower(tree: &Tree, file_name: &str, kernel: usize) -> Result<Program, KernelError> {
    let entry = &tree.functions[kernel];
    let (functions, address_taken) = functions_used_by(tree, kernel);
    let program =
        Program { name: entry.name.clone(), files: vec![file_name.into()], tuning: entry.tuning, ..Program::default() };
    let mut lowering = Lowering {
        tree,
        program,
        sources: FxHashMap::default(),
        signatures: FxHashMap::default(),
        address_taken,
        module_variables: FxHashMap::default(),
        uninitialised: Vec::new(),
        cache_policies: FxHashMap::default(),
        user_files: FxHashMap::default(),
        global_count: 0,
        global_bytes: 0,
        labels: Vec::new(),
        current: Current::default(),
        missing: Missing::default(),
    };
    let site = |line| Site { file: file_name.into(), line };
    let outcome = lowering.kernel(&functions);
    if let Err(Refusal::Malformed(message)) = lowering.go_on(outcome) {
        return Err(KernelError::Malformed { site: site(lowering.current.line), message });
    }
    if let Some(line) = lowering.missing.line {
        let (kernel, what) = (names::readable(&entry.name), lowering.missing.describe());
        return Err(KernelError::Unsupported { site: site(line), kernel, what });
    }
    let mut program = lowering.program;
    program.fingerprint = fingerprint::fingerprint(tree, &functions, &program);
    Ok(program)
}

/// The kernel and every defined function that it names, however indirectly; and those whose address is taken.
fn functions_used_by(tree: &Tree, kernel: usize) -> (Vec<usize>, Vec<usize>) {
    let (mut functions, mut address_taken) = (Vec::new(), Vec::new());
    let mut pending = vec![Symbol::Function(kernel)];
    let mut seen: FxHashSet<_> = pending.iter().copied().collect();
    while let Some(symbol) = pending.pop() {
        let mut mention = |name: &str, is_called: bool| match tree.symbols.get(name) {
            Some(&Symbol::Function(index)) if tree.functions[index].is_entry => {}
            Some(&Symbol::Function(index)) if tree.functions[index].body.is_none() => {}
            Some(&symbol) => {
                if let (Symbol::Function(index), false) = (symbol, is_called) {
                    address_taken.push(index);
                }
                pending.extend(seen.insert(symbol).then_some(symbol));
            }
            None => {}
        };
        match symbol {
            Symbol::Function(index) => {
                functions.push(index);
                for statement in tree.functions[index].body.iter().flatten() {
                    if let Statement::Instruction(Instruction { opcode, operands, .. }) = statement {
                        let is_call = opcode.starts_with("call");
                        operands.iter().for_each(|operand| operand.names(&mut |name| mention(name, is_call)));
                    }
                }
            }
            Symbol::Variable(index) => {
                for initial in &tree.variables[index].initial {
                    if let Initial::Address { name, .. } = initial {
                        mention(name, false);
                    }
                }
            }
        }
    }
    address_taken.sort_unstable();
    address_taken.dedup();
    (functions, address_taken)
}

impl<'t> Lowering<'t> {
    fn kernel(&mut self, functions: &[usize]) -> Lowered<()> {
        let tree = self.tree;
        if let Some(line) = tree.narrow_addresses {
            self.missing.note(Need::new("32-bit addresses", ""), line);
        }
        for &index in functions {
            let signature = self.signature(&tree.functions[index])?;
            self.signatures.insert(index, signature);
        }
        for &index in functions {
            self.program.entries.push(self.program.code.len() as At);
            self.function(index)?;
        }
        self.finish_variables()?;
        if self.missing.line.is_some() {
            return Ok(());
        }
        for inst in &mut self.program.code {
            if let Op::Branch(target) | Op::Call(target) = &mut inst.op {
                *target = self.labels[*target as usize];
            }
        }
        self.current.line = tree.functions[functions[0]].line;
        self.check_memory_limits()?;
        tidy::tidy(&mut self.program)
    }

    /// Notes a missing feature and goes on, so that all of them are found. A later error may well follow from it.
    fn go_on<T>(&mut self, outcome: Lowered<T>) -> Lowered<Option<T>> {
        match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(Refusal::Unsupported(need)) => self.missing.note(need, self.current.line),
            Err(refusal) if self.missing.line.is_none() => return Err(refusal),
            Err(Refusal::Malformed(_)) => {}
        }
        Ok(None)
    }

    fn signature(&mut self, function: &'t Function) -> Lowered<Signature<'t>> {
        self.current.line = function.line;
        for directive in &function.other_directives {
            self.missing.note(Need::new("other directives", format!(".{directive}")), function.line);
        }
        self.current.is_kernel = function.is_entry;
        let parameter = if function.is_entry { Self::kernel_parameter } else { Self::storage };
        let mut parameters = Vec::new();
        for declaration in &function.parameters {
            self.check_size()?;
            let binding = parameter(self, declaration);
            parameters.push(self.go_on(binding)?.unwrap_or(Binding::Local(0)));
        }
        Ok(Signature {
            entry: self.new_label(),
            parameters,
            returns: function.returns.iter().map(|it| self.storage(it)).collect::<Lowered<_>>()?,
            frame: if function.is_entry { self.sourced(Source::LocalBase, 32) } else { self.temporary(32) },
        })
    }

    fn function(&mut self, index: usize) -> Lowered<()> {
        let function = &self.tree.functions[index];
        let body = function.body.as_deref().unwrap_or_default();
        let signature = self.signatures[&index].clone();
        self.current = Current {
            is_kernel: function.is_entry,
            frame: signature.frame,
            frame_size: self.temporary(32),
            carry: self.temporary(32),
            end: self.new_label(),
            line: function.line,
            origin: Origin { line: function.line, statement: (index as u32, u32::MAX), ..Origin::default() },
            ..Current::default()
        };
        self.place(signature.entry);
        let mut labels = self.labels_by_scope(body)?.into_iter();
        let mut outermost = labels.next().unwrap_or_default();
        let declared = function.parameters.iter().chain(&function.returns);
        let bindings = signature.parameters.iter().chain(&signature.returns);
        outermost.declarations.extend(declared.clone().map(|it| (it.name.as_str(), it)));
        outermost.names.extend(declared.map(|it| it.name.as_str()).zip(bindings.copied()));
        self.current.scopes.push(outermost);

        for (statement, number) in body.iter().zip(0..) {
            match statement {
                Statement::Open => self.current.scopes.extend(labels.next()),
                Statement::Close => drop(self.current.scopes.pop()),
                Statement::Label(name) => {
                    let label = self.label(name)?;
                    self.place(label);
                }
                Statement::Declare(declaration) => {
                    let outcome = self.declare(declaration);
                    self.go_on(outcome)?;
                }
                Statement::Targets { .. } => {}
                Statement::NoUnroll => self.program.no_unroll.push(self.program.code.len() as At),
                Statement::Instruction(instruction) => {
                    self.current.origin = self.origin(instruction, (index as u32, number));
                    let named = |refusal| Need::of_opcode(&instruction.opcode).map_or(refusal, Refusal::Unsupported);
                    let outcome = self.instruction(instruction).map_err(named);
                    self.go_on(outcome)?;
                }
            }
            self.check_size()?;
        }

        self.current.guard = None;
        self.current.origin.statement.1 = u32::MAX;
        self.place(self.current.end);
        self.emit(if function.is_entry { Op::Exit } else { Op::Return }, &[], &[]);
        let frame_bytes = self.current.frame_bytes.next_multiple_of(16);
        self.program.registers[self.current.frame_size as usize].source = Source::Constant(frame_bytes);
        self.program.local_bytes += frame_bytes;
        Ok(())
    }

    /// The scopes of a body in the order in which they open, each with its labels, as branches may go forward.
    fn labels_by_scope(&mut self, body: &'t [Statement]) -> Lowered<Vec<Scope<'t>>> {
        let mut scopes = vec![Scope::default()];
        let mut open = vec![0];
        for statement in body {
            let (name, binding) = match statement {
                Statement::Label(name) => (name, Binding::Label(self.new_label())),
                Statement::Targets { name, labels } => (name, Binding::Targets(labels)),
                Statement::Open => {
                    open.push(scopes.len());
                    scopes.push(Scope::default());
                    continue;
                }
                Statement::Close => {
                    open.pop();
                    continue;
                }
                _ => continue,
            };
            if scopes[open[open.len() - 1]].names.insert(name, binding).is_some() {
                return malformed(format!("this function defines the label `{name}` twice"));
            }
        }
        Ok(scopes)
    }

    fn instruction(&mut self, instruction: &'t Instruction) -> Lowered<()> {
        self.current.line = instruction.line;
        self.current.uncounted_work = 1;
        self.current.guard = match &instruction.guard {
            Some(Operand::Not(name)) => Some(Guard { predicate: self.predicate_named(name)?, negated: true }),
            Some(Operand::Name(name, 0)) => Some(Guard { predicate: self.predicate_named(name)?, negated: false }),
            Some(_) => return malformed("a guard is `@p` or `@!p`"),
            None => None,
        };
        let (mut opcode, operands) = (Opcode::new(&instruction.opcode), instruction.operands.as_slice());
        let known = self.arithmetic(&mut opcode, operands)?
            || self.product(&mut opcode, operands)?
            || self.asynchronous(&mut opcode, operands)?
            || self.memory(&mut opcode, operands)?
            || self.control(&mut opcode, operands)?;
        if !known {
            return malformed(format!("`{}` is not an instruction of PTX 9.0", instruction.opcode));
        }
        if self.current.uncounted_work != 0 {
            self.emit(Op::Nothing, &[], &[]);
        }
        opcode.finish()
    }

    fn check_size(&self) -> Lowered<()> {
        if self.program.code.len().max(self.program.registers.len()) > limits::INSTRUCTIONS {
            return unsupported(format!("more than {} instructions or registers", limits::INSTRUCTIONS));
        }
        Ok(())
    }

    /// Appends an instruction under the current guard.
    fn emit(&mut self, op: Op, dst: &[Reg], src: &[Reg]) {
        self.emit_if(self.current.guard, op, dst, src);
    }

    fn emit_if(&mut self, guard: Option<Guard>, op: Op, dst: &[Reg], src: &[Reg]) {
        let (origin, work) = (self.current.origin, std::mem::take(&mut self.current.uncounted_work));
        self.program.code.push(Inst { op, guard, dst: dst.to_vec(), src: src.to_vec(), origin, work });
    }

    fn compute(&mut self, func: Func, ty: Ty, dst: Reg, src: &[Reg]) {
        self.emit(Op::Compute(Alu::new(func, ty)), &[dst], src);
    }

    /// Computes into a new register. That needs no guard, as it has no other effect.
    fn derive(&mut self, op: Op, bits: u32, src: &[Reg]) -> Reg {
        let result = self.temporary(bits);
        self.emit_if(None, op, &[result], src);
        result
    }

    fn computed(&mut self, func: Func, ty: Ty, src: &[Reg]) -> Reg {
        let alu = Alu::new(func, ty);
        self.derive(Op::Compute(alu), alu.result_bits(), src)
    }

    fn temporary(&mut self, bits: u32) -> Reg {
        self.program.registers.push(Register { bits: bits as u8, source: Source::Instructions });
        self.program.registers.len() as Reg - 1
    }

    fn sourced(&mut self, source: Source, bits: u8) -> Reg {
        *self.sources.entry((source, bits)).or_insert_with(|| {
            self.program.registers.push(Register { bits, source });
            self.program.registers.len() as Reg - 1
        })
    }

    fn constant(&mut self, value: u64) -> Reg {
        self.sourced(Source::Constant(value), 64)
    }

    fn truth(&mut self, value: bool) -> Reg {
        self.sourced(Source::Constant(if value { u32::MAX.into() } else { 0 }), 1)
    }

    fn new_label(&mut self) -> Label {
        self.labels.push(0);
        self.labels.len() as Label - 1
    }

    fn place(&mut self, label: Label) {
        self.labels[label as usize] = self.program.code.len() as At;
    }
}
