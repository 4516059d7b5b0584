//! Integers over a whole box of threads at once: a constant plus multiples of symbols that each run from 0 to a bound.
//!
//! The first six symbols are the distances along the box's axes. What is not linear in those becomes a new symbol.

use crate::alu::{Alu, Func, Outcomes, Ty};

/// Three of the block's threads, then three of the grid's blocks.
pub const AXES: usize = 6;
const MAX_TERMS: usize = 6;

/// What it would take to know more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// Cut the box along an axis, so many positions from its start.
    Cut { axis: usize, at: u64 },
    /// Go through a loop trip by trip.
    Trips,
    /// Nothing would do: it depends on memory or on other lanes.
    Data,
}

impl Doubt {
    /// What a leap over a loop has forgotten may be.
    pub fn is_about_blocks(self) -> bool {
        matches!(self, Self::Cut { axis: 3.., .. } | Self::Trips)
    }
}

pub type Truth = Result<bool, Doubt>;

/// Modulo 2^64, like a register, unless it comes from [`Symbols::exact`].
#[derive(Clone, Copy, Default)]
pub struct Linear {
    base: i128,
    count: usize,
    symbols: [u32; MAX_TERMS],
    factors: [i64; MAX_TERMS],
}

impl Linear {
    pub fn constant(value: u64) -> Self {
        Self { base: (value as i64).into(), ..Self::default() }
    }

    pub fn known(&self) -> Option<u64> {
        (self.count == 0).then_some(self.base as u64)
    }

    /// What takes this to `other` in a register of the type, if that is the same in the whole box.
    pub fn step_to(&self, other: &Linear, ty: Ty) -> Option<i64> {
        let (unused, difference) = (64 - ty.bits(), other.plus(self, -1)?);
        let step = difference.map(difference.base, |factor| factor << unused).known()?;
        Some((step as i64) << unused >> unused)
    }

    fn terms(&self) -> impl Iterator<Item = (usize, i64)> + '_ {
        (0..self.count).map(|term| (self.symbols[term] as usize, self.factors[term]))
    }

    /// Changes each factor, and drops the terms whose factors become 0.
    fn map(&self, base: i128, change: impl Fn(i64) -> i64) -> Self {
        let mut result = Self { base, ..Self::default() };
        for (symbol, factor) in self.terms().map(|(symbol, factor)| (symbol, change(factor))).filter(|term| term.1 != 0)
        {
            (result.symbols[result.count], result.factors[result.count]) = (symbol as u32, factor);
            result.count += 1;
        }
        result
    }

    /// With no wrapping, if the factors stay modest.
    fn times(&self, times: i64) -> Option<Self> {
        let is_modest = |factor: i64| factor.checked_mul(times).is_some_and(|it| it.unsigned_abs() < 1 << 61);
        let base = self.base.checked_mul(times.into()).filter(|_| self.terms().all(|term| is_modest(term.1)))?;
        Some(self.map(base, |factor| factor * times))
    }

    /// `self + other * times`, if that has few enough terms.
    fn plus(mut self, other: &Linear, times: i64) -> Option<Self> {
        for (symbol, factor) in other.terms() {
            let term = self.terms().position(|term| term.0 == symbol).unwrap_or(self.count);
            if term == self.count {
                *self.symbols.get_mut(term)? = symbol as u32;
                self.count += 1;
            }
            self.factors[term] = self.factors[term].wrapping_add(factor.wrapping_mul(times));
        }
        Some(self.map(self.base.wrapping_add(other.base.wrapping_mul(times.into())), |factor| factor))
    }
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

struct Symbol {
    max: u64,
    doubt: Doubt,
    /// If it is a quotient, of what and by what.
    quotient: Option<Box<(Linear, i64)>>,
}

pub struct Symbols(Vec<Symbol>);

impl Symbols {
    pub fn new(sizes: [u64; AXES]) -> Self {
        let axis = |(axis, size): (usize, u64)| Symbol {
            max: size - 1,
            doubt: Doubt::Cut { axis, at: size / 2 },
            quotient: None,
        };
        Self(sizes.into_iter().enumerate().map(axis).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn truncate(&mut self, count: usize) {
        self.0.truncate(count);
    }

    /// The position along an axis on which the box starts at `first`.
    pub fn position(&self, axis: usize, first: u64) -> Linear {
        let count = usize::from(self.0[axis].max > 0);
        Linear { base: first.into(), count, symbols: [axis as u32; MAX_TERMS], factors: [count as i64, 0, 0, 0, 0, 0] }
    }

    pub fn between(&mut self, min: i128, max: i128, doubt: Doubt) -> Linear {
        self.0.push(Symbol { max: u64::try_from(max - min).unwrap_or(u64::MAX), doubt, quotient: None });
        Linear { base: min, ..self.position(self.0.len() - 1, 0) }
    }

    pub fn any(&mut self, ty: Ty, doubt: Doubt) -> Linear {
        self.between(ty.range().0, ty.range().1, doubt)
    }

    /// The gravest doubt of any term.
    pub fn doubt(&self, values: &[Linear]) -> Doubt {
        values.iter().flat_map(Linear::terms).map(|(symbol, _)| self.0[symbol].doubt).max().unwrap_or(Doubt::Data)
    }

    fn range(&self, value: &Linear) -> (i128, i128) {
        value.terms().fold((value.base, value.base), |(min, max), (symbol, factor)| {
            let reach = i128::from(factor) * i128::from(self.0[symbol].max);
            (min.saturating_add(reach.min(0)), max.saturating_add(reach.max(0)))
        })
    }

    /// The value as a true integer of the type, unless it wraps somewhere in the box.
    fn exact(&self, value: &Linear, ty: Ty) -> Option<Linear> {
        let unused = 64 - ty.bits();
        let offsets = value.map(0, |factor| factor << unused >> unused);
        let (min, max) = self.range(&offsets);
        let base = ty.integer((value.base as u64).wrapping_add(min as u64)).saturating_sub(min);
        let is_modest = offsets.terms().all(|(_, factor)| factor.unsigned_abs() < 1 << 62);
        (is_modest && base.saturating_add(max) <= ty.range().1).then_some(Linear { base, ..offsets })
    }

    /// `None` if it wraps somewhere in the box.
    pub fn min(&self, value: &Linear, ty: Ty) -> Option<i128> {
        Some(self.range(&self.exact(value, ty)?).0)
    }

    fn exact_or_any(&mut self, value: &Linear, ty: Ty) -> Linear {
        self.exact(value, ty).unwrap_or_else(|| self.any(ty, self.doubt(&[*value])))
    }

    /// `a + b * times`.
    pub fn add(&mut self, a: &Linear, b: &Linear, times: i64) -> Linear {
        let Some(sum) = a.plus(b, times) else {
            let (min, max) = self.range(&b.map(0, |factor| factor.wrapping_mul(times)));
            let (own_min, own_max) = self.range(&a.map(0, |factor| factor));
            let span = max.saturating_sub(min).saturating_add(own_max.saturating_sub(own_min));
            let base = a.base.wrapping_add(b.base.wrapping_mul(times.into())).wrapping_add(min).wrapping_add(own_min);
            return Linear { base, ..self.between(0, span, self.doubt(&[*a, *b])) };
        };
        self.with_remainder(&sum).unwrap_or(sum)
    }

    /// Compilers write `x % m` as `x - x / m * m`, which is small although its terms are not.
    fn with_remainder(&mut self, sum: &Linear) -> Option<Linear> {
        let (symbol, factor, (dividend, divisor)) =
            sum.terms().find_map(|(symbol, factor)| Some((symbol, factor, **self.0[symbol].quotient.as_ref()?)))?;
        let times = Some(factor / divisor).filter(|_| factor % divisor == 0)?;
        let rest = sum.plus(&self.position(symbol, 0), factor.wrapping_neg())?.plus(&dividend, times)?;
        if rest.count + dividend.count >= sum.count {
            return None;
        }
        let remainder = self.between(0, i128::from(divisor) - 1, self.0[symbol].doubt);
        rest.plus(&remainder, times.wrapping_neg())
    }

    /// Either of two values.
    pub fn hull(&mut self, a: &Linear, b: &Linear, ty: Ty, doubt: Doubt) -> Linear {
        let doubt = if a.count + b.count == 0 { doubt } else { doubt.max(self.doubt(&[*a, *b])) };
        match (self.exact(a, ty).map(|a| self.range(&a)), self.exact(b, ty).map(|b| self.range(&b))) {
            (Some(a), Some(b)) => self.between(a.0.min(b.0), a.1.max(b.1), doubt),
            _ => self.any(ty, doubt),
        }
    }

    /// The quotient, rounded down, and the remainder of an exact value.
    fn divide(&mut self, value: &Linear, divisor: i64) -> (Linear, Linear) {
        let wide = i128::from(divisor);
        let rest = value.map(value.base, |factor| if factor % divisor == 0 { 0 } else { factor });
        let (min, max) = self.range(&rest);
        let (first, last) = (min.div_euclid(wide), max.div_euclid(wide));
        let whole = value.map(first, |factor| if factor % divisor == 0 { factor / divisor } else { 0 });
        let rest = Linear { base: rest.base - first * wide, ..rest };
        if first == last {
            return (whole, rest);
        }
        // With just two quotients, the best cut is where one ends.
        let exact_cut = (last == first + 1)
            .then(|| self.compare(&rest, &Linear::constant(divisor as u64), Ty::S64, Outcomes::LESS));
        let doubt = exact_cut.and_then(Result::err).unwrap_or_else(|| self.doubt(&[rest]));
        let (remainder, quotient) = (self.between(0, wide - 1, doubt), self.between(0, last - first, doubt));
        self.0[quotient.symbols[0] as usize].quotient = Some(Box::new((rest, divisor)));
        (self.add(&whole, &quotient, 1), remainder)
    }

    /// An exact value shifted to the right.
    fn shifted(&mut self, value: &Linear, amount: u32) -> Linear {
        let (dividend, divisor) = self.as_division(value, amount).unwrap_or((*value, 1 << amount));
        self.divide(&dividend, divisor).0
    }

    /// Compilers and libraries divide by multiplying with a scaled inverse, and shifting once or twice. This gives the
    /// dividend and the divisor, if the result is their quotient in the whole box.
    fn as_division(&self, value: &Linear, amount: u32) -> Option<(Linear, i64)> {
        let mut quotients = value.terms().filter(|term| term.1 == 1);
        let (product, scale) = match quotients.find_map(|(it, _)| Some((it, **self.0[it].quotient.as_ref()?))) {
            // The first step can itself be a division, as x / 7 is (x / 7 + x) >> 3.
            Some((symbol, (dividend, divisor))) if divisor >= 1 << 32 || value.count > 1 && amount < 32 => {
                let others = value.plus(&self.position(symbol, 0), -1)?.times(divisor)?;
                (dividend.plus(&others, 1)?, i128::from(divisor) << amount)
            }
            _ => Some((*value, 1 << amount)).filter(|_| amount >= 32)?,
        };
        let common = product.terms().fold(product.base.abs(), |common, term| gcd(common, term.1.unsigned_abs().into()));
        // The dividend may be a multiple of something too.
        (1..=32).filter(|part| common > 0 && common % part == 0).find_map(|part| {
            let inverse = i64::try_from(common / part).ok()?;
            let dividend = product.map(product.base / i128::from(inverse), |factor| factor / inverse);
            let (divisor, (min, max)) = ((scale - 1) / i128::from(inverse) + 1, self.range(&dividend));
            let excess = divisor * i128::from(inverse) - scale;
            let is_exact =
                min >= 0 && (inverse > 1 << 16 || inverse > 1 && excess == 0) && excess.checked_mul(max)? < scale;
            Some((dividend, divisor.try_into().ok()?)).filter(|_| is_exact)
        })
    }

    pub fn compute(&mut self, alu: &Alu, operands: &[Linear; 4]) -> Linear {
        if operands.iter().all(|operand| operand.count == 0) {
            return Linear::constant(alu.apply(operands.map(|operand| operand.base as u64)));
        }
        let result = if alu.is_plain() && alu.is_integer() { self.compute_integer(alu, operands) } else { None };
        result.unwrap_or_else(|| self.any(Ty::unsigned(alu.result_bits()), self.doubt(operands)))
    }

    fn compute_integer(&mut self, alu: &Alu, [a, b, c, _]: &[Linear; 4]) -> Option<Linear> {
        let (ty, zero) = (alu.ty, Linear::default());
        let small = b.known().map(|value| ty.integer(value)).and_then(|value| i64::try_from(value).ok());
        Some(match alu.func {
            Func::Move => *a,
            Func::Add => self.add(a, b, 1),
            Func::Sub => self.add(a, b, -1),
            Func::Convert { from, .. } => {
                let value = self.exact_or_any(a, from);
                if ty.bits() == 64 { value } else { self.exact_or_any(&value, ty) }
            }
            Func::MulAdd => self.multiply_add(a, b, c, ty)?,
            Func::MulAddWide => {
                let (a, b) = (self.exact_or_any(a, ty), self.exact_or_any(b, ty));
                self.multiply_add(&a, &b, c, Ty::S64)?
            }
            Func::Shl => self.add(&zero, a, 1_i64.checked_shl(b.known()? as u32)?),
            Func::Shr => {
                let (value, amount) =
                    (self.exact_or_any(a, ty), Some(b.known()? as u32).filter(|amount| *amount < 63)?);
                self.shifted(&value, amount)
            }
            Func::Div | Func::Rem => {
                let value = Some(self.exact_or_any(a, ty)).filter(|value| self.range(value).0 >= 0)?;
                let (quotient, remainder) = self.divide(&value, small.filter(|divisor| *divisor > 0)?);
                if alu.func == Func::Div { quotient } else { remainder }
            }
            Func::MulHigh
                if ty.bits() == 32
                    && let Some(product) = self.exact(a, ty).zip(small).and_then(|(a, by)| a.times(by)) =>
            {
                self.shifted(&product, 32)
            }
            Func::MulHigh => {
                let (min, max) = self.range(&self.exact(a, ty)?);
                let ends = [min, max].map(|end| (end * i128::from(small.unwrap_or(0))) >> ty.bits());
                small.map(|_| self.between(ends[0].min(ends[1]), ends[0].max(ends[1]), self.doubt(&[*a])))?
            }
            Func::Xor if b.known().is_some_and(|bits| !bits & ty.mask() == 0) => self.add(b, a, -1),
            Func::And => self.and(a, b, Ty::unsigned(ty.bits()))?,
            Func::Or | Func::Xor => {
                let ty = Ty::unsigned(ty.bits());
                let (a, b) = (self.exact(a, ty)?, self.exact(b, ty)?);
                let lowest_bit =
                    |it: &Linear| it.terms().fold(it.base, |all, term| all | i128::from(term.1)).trailing_zeros();
                let [a_bits, b_bits] = [a, b].map(|it| 128 - self.range(&it).1.leading_zeros());
                let shared = (lowest_bit(&a).max(lowest_bit(&b)), a_bits.min(b_bits));
                if shared.0 >= shared.1 {
                    self.add(&a, &b, 1)
                } else {
                    self.overlap(&a, &b, a_bits.max(b_bits), shared.1)
                }
            }
            _ => return None,
        })
    }

    /// `a | b` or `a ^ b`, which have `bits` bits, of which only the lowest `shared` are in both.
    fn overlap(&mut self, a: &Linear, b: &Linear, bits: u32, shared: u32) -> Linear {
        let larger = [a, b].map(|it| self.range(it)).into_iter().max_by_key(|range| range.1).unwrap_or_default();
        let low = (1_i128 << shared) - 1;
        self.between(larger.0 & !low, (larger.1 | low).min((1 << bits) - 1), self.doubt(&[*a, *b]))
    }

    fn multiply_add(&mut self, a: &Linear, b: &Linear, c: &Linear, ty: Ty) -> Option<Linear> {
        if let (Some(factor), other, ..) | (_, _, Some(factor), other) = (a.known(), b, b.known(), a) {
            let unused = 64 - ty.bits();
            return Some(self.add(c, other, (factor as i64) << unused >> unused));
        }
        let (x, y) = (self.range(&self.exact(a, ty)?), self.range(&self.exact(b, ty)?));
        let corners = [x.0.checked_mul(y.0)?, x.0.checked_mul(y.1)?, x.1.checked_mul(y.0)?, x.1.checked_mul(y.1)?];
        let (min, max) = (corners.into_iter().min()?, corners.into_iter().max()?);
        max.checked_sub(min)?;
        let product = self.between(min, max, self.doubt(&[*a, *b]));
        Some(self.add(c, &product, 1))
    }

    fn and(&mut self, a: &Linear, b: &Linear, ty: Ty) -> Option<Linear> {
        let ((Some(mask), value, ..) | (_, _, Some(mask), value)) = (a.known(), b, b.known(), a) else { return None };
        let mask = mask & ty.mask();
        let (low, top) = (mask.trailing_zeros(), 64 - mask.leading_zeros());
        // The bits below `top` do not care whether the value wraps.
        let below_top = match top {
            0 => return Some(Linear::default()),
            _ if top == ty.bits() || top > 62 => self.exact_or_any(value, ty),
            _ => {
                let unused = 64 - top;
                let reduced =
                    value.map((value.base as u64 & u64::MAX >> unused).into(), |factor| factor << unused >> unused);
                self.divide(&reduced, 1 << top).1
            }
        };
        if low > 62 || mask.count_ones() != top - low || self.range(&below_top).1 >> top != 0 {
            return Some(match below_top.known() {
                Some(known) => Linear::constant(known & mask),
                None => self.between(0, mask.into(), self.doubt(&[below_top])),
            });
        }
        let (quotient, _) = self.divide(&below_top, 1 << low);
        Some(quotient.map(quotient.base << low, |factor| factor << low))
    }

    pub fn compare(&mut self, a: &Linear, b: &Linear, ty: Ty, outcomes: u8) -> Truth {
        let is_equality = (outcomes & Outcomes::LESS == 0) == (outcomes & Outcomes::GREATER == 0);
        // Equality does not mind if both sides wrap alike.
        let (a, b, ty) = match a.plus(b, -1).filter(|_| is_equality && ty.bits() >= 32) {
            Some(difference) if self.decide(a, b, ty, outcomes).is_none() => {
                (difference, Linear::default(), if ty.bits() == 32 { Ty::S32 } else { Ty::S64 })
            }
            _ => (*a, *b, ty),
        };
        self.decide(&a, &b, ty, outcomes).ok_or_else(|| self.best_cut(&a, &b, ty, outcomes))
    }

    fn difference(&self, a: &Linear, b: &Linear, ty: Ty) -> Option<Linear> {
        self.exact(a, ty)?.plus(&self.exact(b, ty)?, -1)
    }

    fn decide(&self, a: &Linear, b: &Linear, ty: Ty, outcomes: u8) -> Option<bool> {
        let (min, max) = self.range(&self.difference(a, b, ty)?);
        Outcomes(outcomes).decide(min < 0, min <= 0 && max >= 0, max > 0)
    }

    /// Cuts off as much as is decided, along the axis that matters most.
    fn best_cut(&mut self, a: &Linear, b: &Linear, ty: Ty, outcomes: u8) -> Doubt {
        let parts = self.difference(a, b, ty).map_or([*a, *b], |difference| [difference, Linear::default()]);
        let reach =
            |&(symbol, factor): &(usize, i64)| u128::from(factor.unsigned_abs()) * u128::from(self.0[symbol].max);
        let gravest = self.doubt(&parts);
        let (Some((axis, _)), Doubt::Cut { .. }) = (parts.iter().flat_map(Linear::terms).max_by_key(reach), gravest)
        else {
            return gravest;
        };
        let Symbol { max, doubt, .. } = self.0[axis];
        if axis >= AXES {
            return doubt;
        }
        let mut longest = |from_end: bool| {
            let (mut decided, mut undecided) = (0, max + 1);
            while undecided - decided > 1 {
                let length = decided.midpoint(undecided);
                let skipped = if from_end { max + 1 - length } else { 0 };
                let moved = |it: &Linear| {
                    let factor = it.terms().find(|term| term.0 == axis).map_or(0, |term| term.1);
                    Linear { base: it.base.wrapping_add(i128::from(factor) * i128::from(skipped)), ..*it }
                };
                self.0[axis].max = length - 1;
                *(if self.decide(&moved(a), &moved(b), ty, outcomes).is_some() {
                    &mut decided
                } else {
                    &mut undecided
                }) = length;
            }
            self.0[axis].max = max;
            decided
        };
        match (longest(false), longest(true)) {
            (0, 0) => doubt,
            (0, suffix) => Doubt::Cut { axis, at: max + 1 - suffix },
            (prefix, _) => Doubt::Cut { axis, at: prefix },
        }
    }
}
