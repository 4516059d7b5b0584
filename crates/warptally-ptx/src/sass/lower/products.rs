//! The products of tensor cores.

use warptally_core::{Queue, WARPGROUP_WARPS};

use super::Lowering;
use super::operands::Cursor;
use crate::alu::Ty;
use crate::alu::product::{Matrix, Product, Warpgroup};
use crate::asynchronous::Ordering;
use crate::program::{Collective, Op, Reg};
use crate::sass::Lowered;
use crate::sass::listing::{Atom, Register};

const FACTORS: [(&str, Ty); 6] =
    [("BF16", Ty::Bf16), ("TF32", Ty::Tf32), ("S8", Ty::S8), ("U8", Ty::U8), ("E4M3", Ty::E4m3), ("E5M2", Ty::E5m2)];

/// Such as `16816`, `884` or `64x128x16`.
fn shape(modifier: &str) -> Option<[usize; 3]> {
    let parts = match (modifier.contains('x'), modifier.strip_prefix("168"), modifier.strip_prefix("88")) {
        (true, ..) => modifier.split('x').collect(),
        (_, Some(k), _) => vec!["16", "8", k],
        (.., k) => vec!["8", "8", k?],
    };
    parts.into_iter().map(|it| it.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

impl<'l> Lowering<'_, 'l> {
    /// Gives `false` if the instruction is of another kind.
    pub(super) fn product(&mut self, cursor: &mut Cursor<'l>) -> Lowered<bool> {
        let name = cursor.name;
        match name {
            "HMMA" | "IMMA" | "DMMA" | "QMMA" | "HGMMA" | "IGMMA" | "QGMMA" => self.multiply(cursor)?,
            "MOVM" if cursor.take("16") && cursor.take("MT88") => {
                let (dst, value) = (cursor.register()?, self.word(cursor)?);
                let [transposed] = self.collective(Collective::Transpose, [32], &[value]);
                self.write(dst, transposed);
            }
            "WARPGROUP" if cursor.take("DEPBAR") && cursor.take("LE") => {
                let pending = cursor.operand().and_then(|_| cursor.integer())? as u32;
                self.emit(Op::Order(Ordering::Drain { queue: Queue::Products, pending, reads_only: false }), &[], &[]);
            }
            "WARPGROUP" if cursor.take("ARRIVE") => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn fragment(&mut self, product: &Product, matrix: Matrix, ty: Ty, first: Register) -> Vec<Reg> {
        let read = |it| if ty == Ty::F64 { self.read_pair(first.plus(2 * it)) } else { self.read(first.plus(it)) };
        (0..product.registers(matrix, ty)).map(read).collect()
    }

    fn multiply(&mut self, cursor: &mut Cursor<'l>) -> Lowered<()> {
        let Some([m, n, k]) = cursor.take_with(shape) else { return cursor.refuse() };
        let (factor, sum) = match &cursor.name[..1] {
            "I" => (Ty::S8, Ty::S32),
            "D" => (Ty::F64, Ty::F64),
            _ => (Ty::F16, cursor.take_from(&[("F16", Ty::F16), ("F32", Ty::F32)]).unwrap_or(Ty::F32)),
        };
        let a_type = cursor.take_from(&FACTORS).unwrap_or(factor);
        let factors = [a_type, cursor.take_from(&FACTORS).unwrap_or(a_type)];
        let mut product = Product { m, n, k, factors, sums: [sum; 2], saturates: cursor.take("SAT"), warpgroup: None };
        cursor.finish_modifiers()?;
        let (dst, mut src, mut commits) = (cursor.register()?, Vec::new(), false);
        if cursor.name.ends_with("GMMA") {
            let a = cursor.left().first().filter(|it| matches!(it.atom, Atom::Register(_)));
            let a_first = a.map(|_| cursor.register()).transpose()?;
            let Atom::Word(descriptors) = cursor.operand()?.atom else { return cursor.refuse() };
            let parts = descriptors.strip_prefix("gdesc[").and_then(|rest| rest.split_once(']'));
            let Some((Some(first), flags)) = parts.map(|(first, flags)| (Register::parse(first), flags)) else {
                return cursor.refuse();
            };
            let has = |flag| flags.split('.').any(|it| it == flag);
            let negates = has("negA") ^ has("negB") ^ a.is_some_and(|it| it.negated);
            let group =
                Warpgroup { has_a_in_registers: a.is_some(), transposes: [has("tnspA"), has("tnspB")], negates };
            product = Product { m: m / WARPGROUP_WARPS, warpgroup: Some(group), ..product };
            if !product.is_valid() {
                return cursor.refuse();
            }
            let (c, b) = (cursor.register()?, self.read_pair(first.plus(2)));
            let is_conditional = cursor.left().first().is_some_and(|it| it.is_predicate());
            let adds = if is_conditional { self.condition(cursor)? } else { self.ssa.truth(true) };
            commits = !cursor.left().is_empty() && cursor.operand()?.atom == Atom::Word("gsb0");
            src.extend([b, if a.is_some() { b } else { self.read_pair(first) }, adds]);
            src.extend(a_first.map(|first| self.fragment(&product, Matrix::A, a_type, first)).unwrap_or_default());
            src.extend(self.fragment(&product, Matrix::Sum, sum, c));
        } else {
            for (matrix, ty) in [(Matrix::A, a_type), (Matrix::B, factors[1]), (Matrix::Sum, sum)] {
                if !product.is_valid() || cursor.left().first().is_some_and(|it| it.negated || it.absolute) {
                    return cursor.refuse();
                }
                src.extend(self.fragment(&product, matrix, ty, cursor.register()?));
            }
        }
        let (count, words) = (product.registers(Matrix::Sum, sum), sum.bytes().div_ceil(4));
        let results = Vec::from_iter((0..count).map(|_| self.ssa.fresh(32 * words as u32)));
        self.emit(Op::Product(product), &results, &src);
        results.iter().enumerate().for_each(|(index, &it)| self.write_as(sum, dst.plus(index * words), it));
        if commits {
            self.emit(Op::Order(Ordering::Commit(Queue::Products)), &[], &[]);
        }
        Ok(())
    }
}
