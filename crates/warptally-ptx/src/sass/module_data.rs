//! What a kernel finds in memory: its parameters, the constant banks, and the module's variables.

use rustc_hash::FxHashMap;
use warptally_core::Dim3;

use super::listing::{Data, Located, Sections};
use super::{Lowered, Refusal, malformed, unsupported};
use crate::limits;
use crate::program::{Assembled, Parameter, ParameterClass, Program, StateSpace, StoredPointer, Variable};

/// Since Hopper, the driver has the start of each block's shared memory.
const RESERVED_SHARED: u64 = 1024;
/// For a kernel whose depth of calls is not known. The driver's default is 1 KiB.
const OPEN_STACK_BYTES: u64 = 16 << 10;

/// The constant banks.
pub const PARAMETERS: i64 = 0;
/// Tables that ptxas makes for one kernel.
pub const TABLES: i64 = 2;
/// `__constant__` variables.
pub const CONSTANTS: i64 = 3;
/// The addresses of `__device__` variables and of the driver's functions.
pub const ADDRESSES: i64 = 4;

pub struct ModuleData<'l> {
    /// With no code yet.
    pub program: Program,
    /// Where the parameters start in their bank, and their size.
    pub parameters: (u64, u64),
    pub tables: Data<'l>,
    pub addresses: Data<'l>,
    constants: Data<'l>,
    globals: [Data<'l>; 2],
    /// Where a bank starts in the interpreter's one constant memory.
    bank_starts: FxHashMap<i64, u64>,
    /// The variables that have been given a place.
    placed: FxHashMap<&'l str, u32>,
    /// Those whose pointers are still to be resolved, each with its section and offset.
    unresolved: Vec<(u32, Option<usize>, u64)>,
    global_count: u64,
}

fn variable(name: &str, space: StateSpace, size: Option<u64>, offset: u64, initial: &[u8]) -> Variable {
    // Without its last zeros, a variable that has no initialiser is empty wherever it lies in its section.
    let initial = initial[..initial.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)].into();
    Variable { name: name.into(), space, size, align: 16, offset, initial, pointers: Vec::new() }
}

impl<'l> ModuleData<'l> {
    /// The variable that stands for all of shared memory, as the machine code names no part of it.
    pub const SHARED: u32 = 0;

    pub fn new(sections: &'l Sections, kernel: &str, has_open_stack: bool) -> Located<Self> {
        let own = |prefix: &str| sections.data(&format!("{prefix}.{kernel}"));
        let (module, info, shared) = (sections.data(".nv.info")?, own(".nv.info")?, own(".nv.shared")?);
        let bad = |data: &Data, what: &str| (data.line.max(1), Refusal::Malformed(format!("`{kernel}` has {what}")));
        let registers = module.attribute_of("EIATTR_REGCOUNT", kernel).filter(|count| (1..256).contains(count));
        let registers = registers.ok_or_else(|| bad(&module, "no count of registers"))? as u32;
        let stack = ["EIATTR_MIN_STACK_SIZE", "EIATTR_FRAME_SIZE"].map(|name| module.attribute_of(name, kernel));
        let stack = stack.into_iter().flatten().filter(|&bytes| bytes <= limits::LOCAL_BYTES).max().unwrap_or(0);
        let reserved_shared = if sections.sm >= 90 { RESERVED_SHARED } else { 0 };

        let mut program = Program { name: kernel.into(), entries: vec![0], ..Program::default() };
        program.assembled = Some(Assembled { registers, stack_bytes: stack as u32, reserved_shared });
        program.local_bytes = (stack + if has_open_stack { OPEN_STACK_BYTES } else { 0 }).next_multiple_of(16);
        program.local_bytes = program.local_bytes.min(limits::LOCAL_BYTES);
        program.static_shared = shared.size.saturating_sub(reserved_shared);
        program.dynamic_shared_at = program.static_shared.next_multiple_of(shared.align.max(16));
        program.variables.push(variable("shared memory", StateSpace::Shared, None, 0, &[]));
        let shape = |name| {
            let at = info.attributes(name).next()?;
            let [x, y, z] = [0, 4, 8].map(|field| info.number(at + field, 4) as u32);
            Some(Dim3::new(x, y, z))
        };
        (program.tuning.max_threads, program.tuning.required_block) =
            (shape("EIATTR_MAX_THREADS"), shape("EIATTR_REQNTID"));
        program.tuning.required_cluster = shape("EIATTR_CTA_PER_CLUSTER");

        let bank = info.attributes("EIATTR_PARAM_CBANK").next();
        let parameters = bank.map_or((0, 0), |at| (info.number(at + 4, 2), info.number(at + 6, 2)));
        let small = info.attributes("EIATTR_KPARAM_INFO").map(|at| (at, info.number(at + 8, 4) >> 18));
        let large = info.attributes("EIATTR_KPARAM_INFO_V2").map(|at| (at, info.number(at + 8, 2)));
        let mut fields = Vec::from_iter(small.chain(large).map(|(at, size)| (info.number(at + 6, 2), size)));
        fields.sort_unstable();
        for (offset, size) in fields {
            if offset + size > parameters.1 {
                return Err(bad(&info, "a parameter outside its bank"));
            }
            let declared = if size > 8 { format!(".b8[{size}]") } else { format!(".b{}", 8 * size) };
            program.parameters.push(Parameter { declared, offset, size, class: ParameterClass::Bytes });
        }
        program.constant_bytes = parameters.1.next_multiple_of(16);

        Ok(Self {
            program,
            parameters,
            tables: own(".nv.constant2")?,
            addresses: sections.data(".nv.constant4")?,
            constants: sections.data(".nv.constant3")?,
            globals: [sections.data(".nv.global.init")?, sections.data(".nv.global")?],
            bank_starts: FxHashMap::default(),
            placed: FxHashMap::default(),
            unresolved: Vec::new(),
            global_count: 0,
        })
    }

    /// Of the kernel's tables, and of each section of variables that it uses.
    pub fn initial_bytes(&self) -> impl Iterator<Item = &[u8]> {
        let constants = self.bank_starts.contains_key(&CONSTANTS).then_some(&self.constants);
        let globals = (self.global_count > 0).then_some(&self.globals[0]);
        [&self.tables].into_iter().chain(constants).chain(globals).map(|data| data.bytes(0, data.size))
    }

    pub fn grid_workspace(&mut self) -> u32 {
        self.program.grid_workspace(&mut self.global_count)
    }

    /// Gives a bank its place in constant memory, if it has none yet.
    pub fn bank_start(&mut self, bank: i64) -> Lowered<u64> {
        if let Some(&start) = self.bank_starts.get(&bank) {
            return Ok(start);
        }
        let (start, program) = (self.program.constant_bytes, &mut self.program);
        let data = match bank {
            TABLES => &self.tables,
            CONSTANTS => &self.constants,
            _ => return unsupported(format!("an indexed read of constant bank {bank}")),
        };
        program.constant_bytes += data.size.next_multiple_of(16);
        if program.constant_bytes > limits::CONSTANT_BYTES {
            return malformed(format!("constant memory is past the limit of {} KiB", limits::CONSTANT_BYTES >> 10));
        }
        if bank == TABLES {
            program.variables.push(variable(
                "",
                StateSpace::Constant,
                Some(data.size),
                start,
                data.bytes(0, data.size),
            ));
        }
        for (symbol, &(name, _)) in data.symbols.iter().enumerate().filter(|_| bank == CONSTANTS) {
            let ((offset, size), index) = (data.extent(symbol), program.variables.len() as u32);
            program.variables.push(variable(
                name,
                StateSpace::Constant,
                Some(size),
                start + offset,
                data.bytes(offset, size),
            ));
            self.placed.insert(name, index);
            self.unresolved.push((index, None, offset));
        }
        self.bank_starts.insert(bank, start);
        Ok(start)
    }

    /// The `__constant__` variable that a byte of their bank lies in, and where in the bank that starts.
    pub fn constant_at(&mut self, offset: u64) -> Lowered<Option<(u32, u64)>> {
        self.bank_start(CONSTANTS)?;
        let symbols = &self.constants.symbols;
        let last = symbols[..symbols.partition_point(|symbol| symbol.1 <= offset)].last();
        Ok(last.map(|&(name, start)| (self.placed[name], start)))
    }

    /// `None` if the module has no variable of this name.
    pub fn variable(&mut self, name: &'l str) -> Lowered<Option<u32>> {
        let position = |data: &Data| data.symbols.iter().position(|symbol| symbol.0 == name);
        if position(&self.constants).is_some() {
            self.bank_start(CONSTANTS)?;
        }
        if let Some(&index) = self.placed.get(name) {
            return Ok(Some(index));
        }
        let found = (0..2).find_map(|section| Some((section, position(&self.globals[section])?)));
        Ok(found.map(|(section, symbol)| {
            let (data, index) = (&self.globals[section], self.program.variables.len() as u32);
            let (offset, size) = data.extent(symbol);
            let initial = data.bytes(offset, size);
            self.program.variables.push(variable(name, StateSpace::Global, Some(size), self.global_count, initial));
            self.global_count += 1;
            self.placed.insert(name, index);
            self.unresolved.push((index, Some(section), offset));
            index
        }))
    }

    /// Resolves the addresses among initial values, which may name further variables.
    pub fn finish(mut self) -> Lowered<Program> {
        while let Some((index, section, start)) = self.unresolved.pop() {
            let size = self.program.variables[index as usize].size.unwrap_or(0);
            let all = &section.map_or(&self.constants, |section| &self.globals[section]).relocations;
            let inside = all.iter().copied().filter(|it| it.0 >= start && it.0 + 8 <= start + size);
            for (at, name, addend) in Vec::from_iter(inside) {
                let Some(variable) = self.variable(name)? else {
                    return unsupported(format!("the address of `{name}`"));
                };
                let addend = addend.wrapping_add(self.program.variables[variable as usize].space.window());
                let (holder, at) = (&mut self.program.variables[index as usize], (at - start) as usize);
                holder.initial.resize(holder.initial.len().max(at + 8), 0);
                holder.pointers.push(StoredPointer { at, size: 8, variable, addend, shift: 0 });
            }
        }
        Ok(self.program)
    }
}
