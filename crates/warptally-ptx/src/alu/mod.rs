//! What each arithmetic instruction computes: for one lane here, and for a whole warp in [`vector`].

mod float;
mod integer;
pub mod product;
pub mod vector;

pub use float::{decode, encode};
use warptally_core::Scalar;

/// Each with the bits of [`Outcomes`].
pub const COMPARISONS: [(&str, u8); 18] = [
    ("lt", 1),
    ("eq", 2),
    ("le", 3),
    ("gt", 4),
    ("ne", 5),
    ("ge", 6),
    ("num", 7),
    ("nan", 8),
    ("ltu", 9),
    ("equ", 10),
    ("leu", 11),
    ("gtu", 12),
    ("neu", 13),
    ("geu", 14),
    ("lo", 1),
    ("ls", 3),
    ("hi", 4),
    ("hs", 6),
];

/// For each named mode of `prmt`, the four selectors that the low bits of its last operand choose from.
pub const PERMUTATIONS: [(&str, u64); 6] = [
    ("f4e", 0x6543_5432_4321_3210),
    ("b4e", 0x0123_7012_6701_5670),
    ("rc8", 0x3333_2222_1111_0000),
    ("ecl", 0x3333_3222_3211_3210),
    ("ecr", 0x3210_2210_1110_0000),
    ("rc16", 0x3232_1010_3232_1010),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ty {
    U8,
    U16,
    U32,
    U64,
    S8,
    S16,
    S32,
    S64,
    E4m3,
    E5m2,
    F16,
    Bf16,
    Tf32,
    F32,
    F64,
}

impl Ty {
    pub const fn of(scalar: Scalar) -> Self {
        match scalar {
            Scalar::I32 => Self::S32,
            Scalar::I64 => Self::S64,
            Scalar::F16 => Self::F16,
            Scalar::Bf16 => Self::Bf16,
            Scalar::F32 => Self::F32,
            Scalar::F64 => Self::F64,
            _ => Self::unsigned(8 * scalar.size() as u32),
        }
    }

    #[inline]
    pub const fn bits(self) -> u32 {
        match self {
            Self::U8 | Self::S8 | Self::E4m3 | Self::E5m2 => 8,
            Self::U16 | Self::S16 | Self::F16 | Self::Bf16 => 16,
            Self::U32 | Self::S32 | Self::Tf32 | Self::F32 => 32,
            Self::U64 | Self::S64 | Self::F64 => 64,
        }
    }

    #[inline]
    pub const fn bytes(self) -> usize {
        self.bits() as usize / 8
    }

    pub const fn unsigned(bits: u32) -> Self {
        match bits {
            ..=8 => Self::U8,
            9..=16 => Self::U16,
            17..=32 => Self::U32,
            _ => Self::U64,
        }
    }

    #[inline]
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    #[inline]
    pub const fn is_float(self) -> bool {
        self as u8 >= Self::E4m3 as u8
    }

    #[inline]
    pub const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// The type's own bits of a register, extended to 64 by sign or by zeros.
    #[inline]
    pub const fn extend(self, bits: u64) -> u64 {
        let unused = 64 - self.bits();
        if self.is_signed() { ((bits << unused) as i64 >> unused) as u64 } else { bits & self.mask() }
    }

    /// The number that a register holds.
    #[inline]
    pub const fn integer(self, bits: u64) -> i128 {
        if self.is_signed() { self.extend(bits) as i64 as i128 } else { self.extend(bits) as i128 }
    }

    /// The least and the greatest integer of the type.
    pub const fn range(self) -> (i128, i128) {
        let max = self.mask() as i128;
        if self.is_signed() { (-(max >> 1) - 1, max >> 1) } else { (0, max) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    Nearest,
    NearestAway,
    Zero,
    Down,
    Up,
}

/// The outcomes of a comparison that count as true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcomes(pub u8);

impl Outcomes {
    pub const LESS: u8 = 1;
    pub const EQUAL: u8 = 2;
    pub const GREATER: u8 = 4;
    pub const UNORDERED: u8 = 8;

    /// The answer for all of a set of comparisons, given which outcomes occur among them.
    #[inline]
    pub fn decide(self, less: bool, equal: bool, greater: bool) -> Option<bool> {
        let possible =
            (u8::from(less) * Self::LESS) | (u8::from(equal) * Self::EQUAL) | (u8::from(greater) * Self::GREATER);
        match possible & self.0 {
            0 => Some(false),
            accepted => (accepted == possible).then_some(true),
        }
    }

    #[inline]
    pub fn accept(self, order: Option<std::cmp::Ordering>) -> bool {
        self.0 & order.map_or(Self::UNORDERED, |order| 1 << (order as i8 + 1)) != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Func {
    Move,
    Add,
    Sub,
    /// Of floats. Integers use [`Func::MulAdd`].
    Mul,
    MulAdd,
    /// The whole product, plus a value of twice the type's width.
    MulAddWide,
    MulHigh,
    Mul24 {
        high: bool,
    },
    Div,
    Rem,
    Min {
        keep_nan: bool,
    },
    Max {
        keep_nan: bool,
    },
    Abs,
    Neg,
    AbsDiffAdd,
    /// Of `a + b + c`.
    Carry,
    /// Of `a - b - c`.
    Borrow,
    /// `dp4a`, and `dp2a` with the byte of `b` at which it starts.
    Dot {
        pairs_from: Option<u8>,
        b_signed: bool,
    },
    And,
    Or,
    Xor,
    Lookup(u8),
    Shl,
    Shr,
    Funnel {
        left: bool,
        clamp: bool,
    },
    CountOnes,
    LeadingZeros,
    FindTop {
        as_shift: bool,
    },
    FindNth,
    Reverse,
    Extract,
    Insert,
    Permute,
    BitMask {
        clamp: bool,
    },
    ExtendFrom {
        clamp: bool,
    },
    /// `a` below `b`, each of the type's width.
    Pack,
    Increment,
    Decrement,
    Exchange,
    CompareAndSwap,
    Compare(Outcomes),
    /// One bit each for zero, subnormal, normal, infinite and NaN.
    Classify(u8),
    CopySign,
    Sqrt,
    Reciprocal,
    Rsqrt,
    Exp2,
    Log2,
    Sin,
    Cos,
    /// Of an angle in whole turns, as the hardware takes it.
    SinOfTurns,
    CosOfTurns,
    Tanh,
    /// To the instruction's type, and to a whole number if `integral`.
    Convert {
        from: Ty,
        integral: bool,
    },
}

/// How a result is limited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clamp {
    None,
    /// To 0..=1, or to the range of an integer type.
    Saturate,
    Finite,
    Positive,
    PositiveFinite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alu {
    pub func: Func,
    pub ty: Ty,
    pub round: Round,
    /// Whether subnormal inputs and results become 0.
    pub flush: bool,
    pub clamp: Clamp,
    /// Whether registers hold two 16-bit values side by side.
    pub paired: bool,
}

impl Alu {
    pub const fn new(func: Func, ty: Ty) -> Self {
        Self { func, ty, round: Round::Nearest, flush: false, clamp: Clamp::None, paired: false }
    }

    /// Whether it has no modifier that changes the result.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.round == Round::Nearest && self.clamp == Clamp::None && !self.flush && !self.paired
    }

    #[inline]
    pub fn is_integer(&self) -> bool {
        !self.ty.is_float() && !matches!(self.func, Func::Convert { from, .. } if from.is_float())
    }

    /// How many of the result's bits count.
    pub fn result_bits(&self) -> u32 {
        match self.func {
            Func::Convert { .. } => 64,
            Func::CountOnes | Func::LeadingZeros | Func::FindTop { .. } => 32,
            Func::MulAddWide | Func::Pack => (2 * self.ty.bits()).min(64),
            _ => (self.ty.bits() << u32::from(self.paired)).min(64),
        }
    }

    /// Floating-point operations per lane, as the profiler counts them.
    pub fn flops(&self) -> u32 {
        let each = match self.func {
            Func::Add | Func::Sub | Func::Mul if self.ty.is_float() => 1,
            Func::MulAdd if self.ty.is_float() => 2,
            _ => 0,
        };
        each << u32::from(self.paired)
    }

    pub fn apply(&self, operands: [u64; 4]) -> u64 {
        if self.paired {
            let half = |shift: u32| self.apply_one(operands.map(|operand| operand >> shift)) & 0xFFFF;
            return half(0) | half(16) << 16;
        }
        self.apply_one(operands)
    }

    fn apply_one(&self, operands: [u64; 4]) -> u64 {
        if self.is_integer() { integer::apply(self, operands) } else { float::apply(self, operands) }
    }
}
