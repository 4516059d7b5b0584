//! A hash of what a kernel does, blind to how things are named and where they were written.

use std::fmt::Write;

use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_128;

use crate::program::{Program, Source};
use crate::syntax::{Number, Operand, Statement, Tree};

/// Names that mean the same in every module.
const BUILT_IN: &str = "%tid %ntid %ctaid %nctaid %lane %warpid %dynamic_smem WARP_SZ %cluster_ %clusterid %nclusterid \
    %is_explicit_cluster %clock %globaltimer %smid %nsmid %envreg";

/// Hashes the text of the instructions that can run, with names numbered as they appear. What only leads to a trap is
/// left out, as a panic carries its file and line.
pub fn fingerprint(tree: &Tree, functions: &[usize], program: &Program) -> u128 {
    let live: FxHashSet<_> = program.code.iter().map(|inst| inst.origin.statement).collect();
    let mut text = Canonical { tree, text: String::new(), global: FxHashMap::default(), local: FxHashMap::default() };
    let tuning = program.tuning;
    let shapes = [tuning.max_threads, tuning.required_block].map(|shape| shape.map(|shape| shape.to_string()));
    text.put(format_args!("{shapes:?} {:?} {:?}", tuning.min_blocks, tuning.max_registers));
    tuning.required_cluster.into_iter().for_each(|cluster| text.put(format_args!("{cluster}")));
    for &index in functions {
        let function = &tree.functions[index];
        let body = function.body.iter().flatten().zip(0..);
        let body = body.filter(|(it, number)| {
            matches!(it, Statement::Label(_) | Statement::Targets { .. }) || live.contains(&(index as u32, *number))
        });
        let mut mentioned = FxHashSet::default();
        for (statement, _) in body.clone() {
            match statement {
                Statement::Instruction(it) => {
                    it.operands.iter().for_each(|it| it.names(&mut |name| _ = mentioned.insert(name)))
                }
                Statement::Targets { labels, .. } => mentioned.extend(labels.iter().map(String::as_str)),
                _ => {}
            }
        }
        if mentioned.is_empty() && !function.is_entry {
            continue;
        }
        text.local.clear();
        text.name(&function.name);
        for parameter in function.returns.iter().chain(&function.parameters) {
            text.name(&parameter.name);
            text.put(format_args!("{} {:?}", parameter.ty, parameter.elements));
        }
        for (statement, _) in body {
            match statement {
                Statement::Label(name) if mentioned.contains(name.as_str()) => text.name(name),
                Statement::Targets { labels, .. } => labels.iter().for_each(|label| text.name(label)),
                Statement::Instruction(instruction) => {
                    text.put(format_args!(";{}", instruction.opcode));
                    instruction.guard.iter().chain(&instruction.operands).for_each(|operand| text.operand(operand));
                }
                _ => {}
            }
        }
    }
    let mut seen = FxHashSet::default();
    for register in program.code.iter().flat_map(|inst| &inst.src) {
        if let Source::Variable(index) = program.registers[*register as usize].source
            && seen.insert(index)
        {
            let variable = &program.variables[index as usize];
            text.put(format_args!("{:?} {} {:x}", variable.size, variable.align, xxh3_128(&variable.initial)));
        }
    }
    text.put(format_args!("{}", program.static_shared));
    xxh3_128(text.text.as_bytes())
}

struct Canonical<'t> {
    tree: &'t Tree,
    text: String,
    global: FxHashMap<&'t str, usize>,
    local: FxHashMap<&'t str, usize>,
}

impl<'t> Canonical<'t> {
    fn put(&mut self, text: std::fmt::Arguments) {
        // Writing to a string cannot fail.
        _ = write!(self.text, "{text} ");
    }

    fn name(&mut self, name: &'t str) {
        if name.starts_with(['%', 'W']) && BUILT_IN.split(' ').any(|start| name.starts_with(start)) {
            return self.put(format_args!("{name}"));
        }
        let (mark, numbers) =
            if self.tree.symbols.contains_key(name) { ('g', &mut self.global) } else { ('l', &mut self.local) };
        let next = numbers.len();
        let number = *numbers.entry(name).or_insert(next);
        self.put(format_args!("{mark}{number}"));
    }

    fn operand(&mut self, operand: &'t Operand) {
        let (mark, parts) = match operand {
            Operand::Name(name, offset) => return (self.name(name), self.put(format_args!("{offset:+}"))).1,
            Operand::Not(name) => return (self.name(name), self.put(format_args!("!"))).1,
            Operand::Negated(name) => return (self.name(name), self.put(format_args!("-"))).1,
            Operand::Element(name, index) => {
                self.name(name);
                ('@', std::slice::from_ref(&**index))
            }
            Operand::Number(Number::Integer(value)) => return self.put(format_args!("{value}")),
            Operand::Number(Number::Single(bits)) => return self.put(format_args!("f{bits}")),
            Operand::Number(Number::Double(bits)) => return self.put(format_args!("d{bits}")),
            Operand::Address(inner) => ('[', std::slice::from_ref(&**inner)),
            Operand::List(items) => ('{', &items[..]),
            Operand::Pair(items) => ('|', &items[..]),
        };
        self.put(format_args!("{mark}{}", parts.len()));
        parts.iter().for_each(|part| self.operand(part));
    }
}
