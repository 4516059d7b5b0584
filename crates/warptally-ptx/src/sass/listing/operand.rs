//! One operand. What the grammar does not know is kept as a word, for the instruction to take or refuse.

use super::integer;

/// A register of any file, numbered through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub usize);

/// Each file's prefix, its size, and the name of the last register, which is always 0 or true.
const FILES: [(&str, usize, &str); 5] =
    [("R", 256, "Z"), ("UR", 64, "Z"), ("P", 8, "T"), ("UP", 8, "T"), ("B", 17, "")];

impl Register {
    pub const UNIFORM: Self = Self(256);
    pub const PREDICATES: Self = Self(320);
    pub const UNIFORM_PREDICATES: Self = Self(328);
    pub const BARRIERS: Self = Self(336);
    /// Where `BAR.RED` leaves its result for `B2R`.
    pub const BARRIER_COUNT: Self = Self(353);
    pub const BARRIER_TRUTH: Self = Self(354);
    pub const COUNT: usize = 355;

    pub fn parse(text: &str) -> Option<Self> {
        let mut first = 0;
        FILES.into_iter().find_map(|(prefix, size, fixed)| {
            first += size;
            let number = match text.strip_prefix(prefix)? {
                "" => return None,
                name if name == fixed => size - 1,
                digits => digits.parse().ok().filter(|&number| number < size - 1)?,
            };
            Some(Self(first - size + number))
        })
    }

    pub fn is_predicate(self) -> bool {
        (Self::PREDICATES.0..Self::BARRIERS.0).contains(&self.0) || self == Self::BARRIER_TRUTH
    }

    /// `RZ`, `URZ`, `PT` and `UPT`.
    pub fn is_fixed(self) -> bool {
        [Self::UNIFORM, Self::PREDICATES, Self::UNIFORM_PREDICATES, Self::BARRIERS].contains(&Self(self.0 + 1))
    }

    /// The one so many further on. Past the end of its file, that is the fixed one.
    pub fn plus(self, count: usize) -> Self {
        (0..count).fold(self, |it, _| if it.is_fixed() || it.0 >= Self::BARRIERS.0 { it } else { Self(it.0 + 1) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Atom<'l> {
    Register(Register),
    Integer(i64),
    /// Its bits are in the instruction's encoding.
    Float,
    Constant {
        bank: i64,
        at: Address,
    },
    Memory(Address),
    Label(&'l str),
    Word(&'l str),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Address {
    pub base: Option<Register>,
    /// Whether the base has 32 bits even in an address of 64.
    pub is_narrow: bool,
    /// By which the base is shifted left.
    pub shift: u32,
    pub uniform: Option<Register>,
    pub offset: i64,
    /// The first of the two registers that hold its cache policy.
    pub descriptor: Option<Register>,
}

#[derive(Clone, Copy, Debug)]
pub struct Operand<'l> {
    pub atom: Atom<'l>,
    /// `-`.
    pub negated: bool,
    /// `~` or `!`.
    pub inverted: bool,
    /// `|…|`.
    pub absolute: bool,
    /// The part that is meant, such as `H1_H1` or `B2`.
    pub part: &'l str,
}

impl<'l> Operand<'l> {
    pub fn parse(text: &'l str) -> Self {
        let bare = |atom| Self { atom, negated: false, inverted: false, absolute: false, part: "" };
        let unsigned = text.trim_start_matches(['-', '+']);
        if let (Some(value), true) = (integer(text), unsigned.starts_with("0x")) {
            return bare(Atom::Integer(value));
        } else if ["INF", "QNAN", "SNAN"].contains(&unsigned) || unsigned.parse::<f64>().is_ok() {
            return bare(Atom::Float);
        } else if let Some(label) = text.strip_prefix("`(").and_then(|rest| rest.strip_suffix(')')) {
            return bare(Atom::Label(label));
        }
        let rest = text.trim_start_matches(['-', '~', '!', '|']);
        let signs = &text[..text.len() - rest.len()];
        let end = rest.rfind(']').map(|at| at + 1).or(rest.find(['.', '|'])).unwrap_or(rest.len());
        let mut parts = rest[end..].split(['.', '|']).filter(|part| !["", "reuse"].contains(part));
        match (atom(&rest[..end]), parts.next(), parts.next()) {
            (Some(atom), part, None) => Self {
                atom,
                negated: signs.contains('-'),
                inverted: signs.contains(['~', '!']),
                absolute: signs.contains('|'),
                part: part.unwrap_or(""),
            },
            _ => bare(Atom::Word(text)),
        }
    }

    pub fn is_predicate(&self) -> bool {
        matches!(self.atom, Atom::Register(register) if register.is_predicate())
    }
}

fn atom(text: &str) -> Option<Atom<'_>> {
    let Some((before, inside)) = text.strip_suffix(']').and_then(|text| text.rsplit_once('[')) else {
        return Register::parse(text).map(Atom::Register);
    };
    match before.strip_prefix("c[").and_then(|bank| bank.strip_suffix(']')) {
        Some(bank) => Some(Atom::Constant { bank: integer(bank)?, at: address(inside)? }),
        None if before.is_empty() => address(inside).map(Atom::Memory),
        None => {
            let descriptor = Register::parse(before.strip_prefix("desc[")?.strip_suffix(']')?);
            Some(Atom::Memory(Address { descriptor, ..address(inside)? }))
        }
    }
}

fn address(text: &str) -> Option<Address> {
    let mut address = Address::default();
    for term in text.split('+') {
        let mut parts = term.split('.');
        let Some(register) = Register::parse(parts.next()?) else {
            address.offset = i32::try_from(integer(term)?).ok()?.into();
            continue;
        };
        if register.0 >= Register::PREDICATES.0 {
            return None;
        }
        *if register.0 < Register::UNIFORM.0 { &mut address.base } else { &mut address.uniform } = Some(register);
        for part in parts {
            match part {
                "64" | "reuse" => {}
                "U32" => address.is_narrow = true,
                _ => address.shift = 2 + ["X4", "X8", "X16"].iter().position(|scale| *scale == part)? as u32,
            }
        }
    }
    Some(address)
}
