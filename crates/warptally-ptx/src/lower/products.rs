//! Decodes `mma`, `wgmma` and `wmma`.

use warptally_core::{Kind, Queue};

use super::memory::PLACES;
use super::opcode::{Opcode, Typed};
use super::operands::elements;
use super::{Lowered, Lowering, malformed};
use crate::alu::product::{Matrix, Product, Warpgroup, per_register};
use crate::alu::{Func, Ty};
use crate::asynchronous::Ordering;
use crate::program::{At, Collective, MemoryOp, Op, Reg, Source, StateSpace};
use crate::syntax::Operand;

const LAYOUTS: [(&str, bool); 2] = [("row", true), ("col", false)];

/// Such as `m16n8k16`.
fn shape(modifier: &str) -> Option<[usize; 3]> {
    let (m, rest) = modifier.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
}

fn types(opcode: &mut Opcode) -> Vec<Ty> {
    std::iter::from_fn(|| opcode.take_with(Typed::parse).map(Typed::whole)).collect()
}

fn is_wmma_fragment(shape: [usize; 3], matrix: Matrix, ty: Ty) -> bool {
    use Ty::*;
    let (factors, sums): (&[Ty], &[Ty]) = match shape {
        [16, 16, 16] | [32, 8, 16] | [8, 32, 16] => (&[F16, Bf16, S8, U8], &[F16, F32, S32]),
        [16, 16, 8] => (&[Tf32], &[F32]),
        [8, 8, 4] => (&[F64], &[F64]),
        _ => return false,
    };
    if matrix == Matrix::Sum { sums } else { factors }.contains(&ty)
}

impl<'t> Lowering<'t> {
    /// Gives `false` if the instruction is of another kind.
    pub(super) fn product(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<bool> {
        let name = opcode.name;
        if !matches!(name, "mma" | "wmma" | "wgmma" | "movmatrix") {
            return Ok(false);
        }
        opcode.ignore(&["sync", "aligned", "rn"]);
        match name {
            "movmatrix" => {
                opcode.ignore(&["m8n8", "trans", "b16"]);
                let [dst, src] = opcode.operands(operands)?;
                let (dst, src) = (self.destination(dst)?, self.value(src, Ty::U32)?);
                self.transpose(dst, src);
            }
            // It orders the registers of a warp's own instructions, which run in order here.
            "wgmma" if opcode.take("fence") => {}
            "wgmma" if opcode.take("commit_group") => self.emit(Op::Order(Ordering::Commit(Queue::Products)), &[], &[]),
            "wgmma" if opcode.take("wait_group") => self.drain(Queue::Products, false, operands)?,
            "wgmma" if opcode.take("mma_async") => self.warpgroup_product(opcode, operands)?,
            "wmma" if !opcode.take("mma") => self.fragment_access(opcode, operands)?,
            _ => self.warp_product(opcode, operands)?,
        }
        Ok(true)
    }

    fn transpose(&mut self, dst: Reg, src: Reg) {
        let all = self.constant(u32::MAX.into());
        self.emit(Op::Collective(Collective::Transpose), &[dst], &[all, src]);
    }

    /// A `wmma` fragment of `f16` always has eight registers, and repeats those that it needs.
    fn fragment(
        product: &Product,
        matrix: Matrix,
        ty: Ty,
        operand: &'t Operand,
        is_wmma: bool,
    ) -> Lowered<&'t [Operand]> {
        let is_padded = is_wmma && matrix != Matrix::Sum && ty == Ty::F16;
        elements(operand, if is_padded { 8 } else { product.registers(matrix, ty) })
    }

    fn emit_product(&mut self, product: Product, dst: &'t Operand, src: &[Reg]) -> Lowered<()> {
        let dst = elements(dst, product.registers(Matrix::Sum, product.sums[1]))?;
        let dst: Vec<_> = dst.iter().map(|it| self.destination(it)).collect::<Lowered<_>>()?;
        self.emit(Op::Product(product), &dst, src);
        Ok(())
    }

    fn warp_product(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<()> {
        let (is_wmma, layouts) = (opcode.name == "wmma", [opcode.take_from(&LAYOUTS), opcode.take_from(&LAYOUTS)]);
        let (Some([m, n, k]), saturates) = (opcode.take_with(shape), opcode.take("satfinite")) else {
            return opcode.refuse();
        };
        let (factors, sums) = match types(opcode)[..] {
            [d, a, b, c] => ([a, b], [c, d]),
            [d, c] if is_wmma => ([Ty::F16; 2], [c, d]),
            _ => return opcode.refuse(),
        };
        opcode.finish()?;
        let product = Product { m, n, k, factors, sums, saturates, warpgroup: None };
        let is_known = match is_wmma {
            true => is_wmma_fragment([m, n, k], Matrix::A, factors[0]),
            false => layouts == [Some(true), Some(false)],
        };
        if !product.is_valid() || !is_known {
            return opcode.refuse();
        }
        let ([d, a, b, c], mut src) = (opcode.operands(operands)?, Vec::new());
        for (matrix, ty, operand) in [(Matrix::A, factors[0], a), (Matrix::B, factors[1], b), (Matrix::Sum, sums[0], c)]
        {
            let fragment = Self::fragment(&product, matrix, ty, operand, is_wmma)?;
            src.extend(self.values(&fragment[..product.registers(matrix, ty)], ty)?);
        }
        self.emit_product(product, d, &src)
    }

    fn warpgroup_product(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<()> {
        let (shape, saturates, types) = (opcode.take_with(shape), opcode.take("satfinite"), types(opcode));
        opcode.finish()?;
        let (Some([64, n, k]), &[sum, a_type, b_type], [d, a, b, adds, flags @ ..]) = (shape, &types[..], operands)
        else {
            return opcode.refuse();
        };
        let Some(flags) = flags.iter().map(Operand::integer).collect::<Option<Vec<_>>>() else {
            return malformed("the scales and transposes of `wgmma` are constants");
        };
        let (has_a_in_registers, is_set) = (matches!(a, Operand::List(_)), |at: usize| flags.get(at) == Some(&1));
        let negates = flags.iter().take(2).filter(|&&scale| scale != 1).count() == 1;
        let transposes = if has_a_in_registers { [false, is_set(2)] } else { [is_set(2), is_set(3)] };
        let warpgroup = Some(Warpgroup { has_a_in_registers, transposes, negates });
        let product = Product { m: 16, n, k, factors: [a_type, b_type], sums: [sum; 2], saturates, warpgroup };
        if !product.is_valid() {
            return opcode.refuse();
        }
        let b = self.value(b, Ty::U64)?;
        let mut src = vec![b, if has_a_in_registers { b } else { self.value(a, Ty::U64)? }, self.predicate(adds)?];
        if has_a_in_registers {
            src.extend(self.values(elements(a, product.registers(Matrix::A, a_type))?, a_type)?);
        }
        src.extend(self.values(elements(d, product.registers(Matrix::Sum, sum))?, sum)?);
        self.emit_product(product, d, &src)
    }

    /// `wmma.load` and `wmma.store`, as the plain accesses that ptxas makes of them in global memory.
    fn fragment_access(&mut self, opcode: &mut Opcode, operands: &'t [Operand]) -> Lowered<()> {
        let kind = opcode.take_from(&[("load", Kind::Load), ("store", Kind::Store)]);
        let matrix = opcode.take_from(&[("a", Matrix::A), ("b", Matrix::B), ("c", Matrix::Sum), ("d", Matrix::Sum)]);
        let (is_row, shape, space) = (opcode.take_from(&LAYOUTS), opcode.take_with(shape), opcode.take_from(&PLACES));
        let space = space.unwrap_or(StateSpace::Generic);
        let (Some(kind), Some(matrix), Some(is_row), Some([m, n, k]), &[ty]) =
            (kind, matrix, is_row, shape, &types(opcode)[..])
        else {
            return opcode.refuse();
        };
        opcode.finish()?;
        let (fragment, address, stride) = match (kind, operands) {
            (Kind::Load, [fragment, address, stride @ ..]) | (_, [address, fragment, stride @ ..]) => {
                (fragment, address, stride)
            }
            _ => return opcode.wrong_count(3, operands.len()),
        };
        if !is_wmma_fragment([m, n, k], matrix, ty) {
            return opcode.refuse();
        }
        let product = Product { m, n, k, factors: [ty; 2], sums: [ty; 2], saturates: false, warpgroup: None };
        let (fragment, count) = (Self::fragment(&product, matrix, ty, fragment, true)?, product.registers(matrix, ty));
        let registers: Vec<_> = match kind {
            Kind::Load => fragment.iter().map(|it| self.destination(it)).collect::<Lowered<_>>()?,
            _ => self.values(fragment, ty)?,
        };

        // Whether memory has the elements of a lane's run side by side.
        let is_along = is_row != (matrix == Matrix::B);
        let ((rows, columns), size, run) = (product.shape(matrix), ty.bytes(), Product::run(matrix, ty));
        let mut access = MemoryOp::plain(space, kind, (Ty::U32, 1));
        let start = self.address(address, &mut access)?;
        let stride = match stride.first() {
            Some(stride) => self.value(stride, Ty::U32)?,
            None => self.constant(if is_along { columns } else { rows } as u64),
        };
        // Halves that lie apart are moved in tiles, which are transposed in registers.
        let is_transposed = !is_along && size == 2;
        let lane = self.sourced(Source::Lane, 32);
        let [row, column] = [(Func::Shr, 2), (Func::And, 3)].map(|(func, by)| self.with_constant(func, lane, by));
        let column = self.with_constant(Func::Shl, column, run.ilog2().into());
        let (major, minor) = if is_along || is_transposed { (row, column) } else { (column, row) };
        let (first, bytes) =
            (self.computed(Func::MulAdd, Ty::U32, &[major, stride, minor]), self.constant(size as u64));
        let start = self.computed(Func::MulAddWide, Ty::U32, &[first, bytes, start]);
        let emit = |this: &mut Self, (row, column): (usize, usize), element: Ty, registers: &[Reg]| {
            let (major, minor) = if is_along { (row, column) } else { (column, row) };
            let step = this.constant((major * size) as u64);
            let address = this.computed(Func::MulAddWide, Ty::U32, &[stride, step, start]);
            let plain = MemoryOp::plain(access.space, kind, (element, registers.len()));
            let op = Op::Access(MemoryOp { offset: access.offset + (minor * size) as i64, ..plain });
            this.program.expanded.push(this.program.code.len() as At);
            match kind {
                Kind::Load => this.emit(op, registers, &[address]),
                _ => this.emit(op, &[], &[&[address], registers].concat()),
            }
        };
        let (word, together) = (Ty::unsigned(ty.bits().max(32)), if is_along { run / per_register(ty) } else { 1 });
        for (index, registers) in registers[..count].chunks(together).enumerate() {
            let (row, column) = product.place(matrix, ty, index * together);
            if is_transposed {
                let tile = self.temporary(32);
                if kind == Kind::Store {
                    self.transpose(tile, registers[0]);
                }
                emit(self, (row, column), word, &[tile]);
                if kind == Kind::Load {
                    self.transpose(registers[0], tile);
                }
            } else if !is_along && size == 1 {
                for part in 0..4 {
                    let (byte, field) = (self.temporary(32), [8 * part as u64, 8].map(|it| self.constant(it)));
                    emit(self, (row, column + part), Ty::U8, &[byte]);
                    let rest = if part == 0 { byte } else { registers[0] };
                    self.compute(Func::Insert, Ty::U32, registers[0], &[byte, rest, field[0], field[1]]);
                }
            } else {
                emit(self, (row, column), word, registers);
            }
        }
        (count..registers.len()).for_each(|index| self.copy(registers[index], registers[index % count]));
        Ok(())
    }
}
