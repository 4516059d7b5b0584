//! PTX as it is written. The parser knows the grammar but no instruction, so one odd kernel cannot spoil a module.

mod lexer;
mod parser;

pub use parser::parse;
use rustc_hash::FxHashMap;
use warptally_core::Dim3;

#[derive(Debug, Default)]
pub struct Tree {
    pub functions: Vec<Function>,
    pub variables: Vec<Declaration>,
    pub symbols: FxHashMap<String, Symbol>,
    pub files: FxHashMap<u64, String>,
    pub locations: Vec<Location>,
    /// The line of `.address_size 32`.
    pub narrow_addresses: Option<u32>,
    /// Such as `sm_90a`.
    pub target: String,
}

/// An index into [`Tree::functions`] or [`Tree::variables`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    Function(usize),
    Variable(usize),
}

/// One `.loc`.
#[derive(Clone, Copy, Debug)]
pub struct Location {
    pub file: u64,
    pub line: u32,
    /// An earlier entry of [`Tree::locations`].
    pub inlined_at: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Function {
    pub name: String,
    pub line: u32,
    pub is_entry: bool,
    pub returns: Vec<Declaration>,
    pub parameters: Vec<Declaration>,
    pub tuning: Tuning,
    /// Directives that change how the kernel is launched, such as `.blocksareclusters`.
    pub other_directives: Vec<String>,
    pub body: Option<Vec<Statement>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tuning {
    pub max_threads: Option<Dim3>,
    pub required_block: Option<Dim3>,
    pub required_cluster: Option<Dim3>,
    pub min_blocks: Option<u32>,
    pub max_registers: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declared {
    Register,
    Parameter,
    Global,
    Shared,
    Local,
    Constant,
    Texture,
}

#[derive(Clone, Debug)]
pub struct Declaration {
    pub name: String,
    pub line: u32,
    pub space: Declared,
    /// Without its dot.
    pub ty: String,
    pub align: Option<u64>,
    pub is_extern: bool,
    pub is_pointer: bool,
    /// The product of the array's dimensions and the vector's length; `None` for a scalar.
    pub elements: Option<u64>,
    /// 1 unless the type is a vector.
    pub vector: u64,
    /// The `n` of `%r<n>`.
    pub numbered: Option<u64>,
    pub initial: Vec<Initial>,
}

#[derive(Clone, Debug)]
pub enum Initial {
    Number(Number),
    /// The bits that `mask` picks from a symbol's address.
    Address {
        name: String,
        offset: i64,
        generic: bool,
        mask: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(u64),
    /// The bits of an `f32`.
    Single(u32),
    /// The bits of an `f64`.
    Double(u64),
}

#[derive(Debug)]
pub enum Statement {
    Open,
    Close,
    Label(String),
    Declare(Declaration),
    /// `.pragma "nounroll"`.
    NoUnroll,
    /// `.branchtargets`.
    Targets {
        name: String,
        labels: Vec<String>,
    },
    Instruction(Instruction),
}

#[derive(Debug)]
pub struct Instruction {
    pub line: u32,
    pub location: Option<usize>,
    pub guard: Option<Operand>,
    /// With its modifiers, as in `ld.global.f32`.
    pub opcode: String,
    pub operands: Vec<Operand>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// A register, label or symbol, and what is added to it.
    Name(String, i64),
    Not(String),
    /// `-a`, which only video instructions take.
    Negated(String),
    /// `array[index]`.
    Element(String, Box<Operand>),
    Number(Number),
    Address(Box<Operand>),
    /// `{a, b}`, `(a, b)` or a texture's `[a, b]`.
    List(Vec<Operand>),
    /// `a|b`.
    Pair(Box<[Operand; 2]>),
}

impl Operand {
    /// The value of an integer constant, in brackets or not.
    pub fn integer(&self) -> Option<u64> {
        match self {
            Self::Number(Number::Integer(value)) => Some(*value),
            Self::List(items) if items.len() == 1 => items[0].integer(),
            _ => None,
        }
    }

    /// Calls `visit` with each name in the operand.
    pub fn names<'t>(&'t self, visit: &mut dyn FnMut(&'t str)) {
        match self {
            Self::Name(name, _) | Self::Not(name) | Self::Negated(name) => visit(name),
            Self::Element(name, index) => {
                visit(name);
                index.names(visit);
            }
            Self::Number(_) => {}
            Self::Address(inner) => inner.names(visit),
            Self::List(items) => items.iter().for_each(|item| item.names(visit)),
            Self::Pair(items) => items.iter().for_each(|item| item.names(visit)),
        }
    }
}
