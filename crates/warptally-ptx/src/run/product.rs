//! Runs a tensor core's product, and finds a warpgroup's operands in shared memory.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use warptally_core::{
    Access, BlockTrace, Completion, EventKind, FaultKind, Kind, MAX_BLOCK_WARPS, Policy, Queue, SiteId, Space,
    WARP_SIZE, WARPGROUP_WARPS, Word,
};

use super::compute::RESULT;
use super::{Outcome, Run, halt};
use crate::alu::product::{Matrices, Matrix, Product, TILE, Warpgroup};
use crate::program::At;

/// A descriptor and a swizzle place pieces of this many bytes.
pub const PIECE: u32 = 16;
/// Operands that a block remembers. A pipeline has a few for each stage.
const MAX_OPERANDS: usize = 1 << 12;

/// Within each span of `bytes`, pieces change places by the number of their line of 128 bytes.
#[inline]
pub fn swizzled(address: u32, bytes: u32, first_line: u32) -> u32 {
    address ^ ((address >> 7).wrapping_sub(first_line) & (bytes / PIECE).saturating_sub(1)) << 4
}

/// What a block keeps from one product to the next.
#[derive(Default)]
pub struct Products {
    matrices: Matrices,
    /// By step, warp of the warpgroup, matrix and descriptor. The accesses are those of the present trace.
    operands: FxHashMap<(u32, u8, bool, u64), Rc<Operand>>,
    /// The groups that each warp has committed.
    pub groups: [u64; MAX_BLOCK_WARPS],
}

impl Products {
    pub fn start(&mut self) {
        self.operands.clear();
        self.groups.fill(0);
    }

    /// Whether the rest of its warpgroup has issued all that a warp waits for, when it leaves `pending` groups.
    pub fn can_end(&self, warp: usize, pending: u32) -> bool {
        let own = &self.groups[warp - warp % WARPGROUP_WARPS..][..WARPGROUP_WARPS];
        own.iter().all(|&groups| groups + u64::from(pending) >= self.groups[warp])
    }
}

pub struct Operand {
    /// Where each piece lies, in tiles of eight.
    pieces: Vec<u32>,
    accesses: Vec<Access>,
}

/// A warp's products that it has not waited for, each with the number of its group.
#[derive(Default)]
pub struct UnderWay {
    products: VecDeque<(u64, At)>,
}

impl UnderWay {
    /// The warp has committed so many `groups`.
    pub fn drain(&mut self, groups: u64, pending: u32) {
        self.products.retain(|&(group, _)| group + u64::from(pending) >= groups);
    }

    fn issue(&mut self, group: u64, at: At) {
        self.products.retain(|&(_, other)| other != at);
        self.products.push_back((group, at));
    }
}

impl Run<'_, '_> {
    #[inline(never)]
    pub(super) fn product(&mut self, index: usize, product: &Product, mask: u32) -> Outcome<()> {
        let (step, inst) = (&self.plan.steps[index], &self.plan.insts[index]);
        if mask != u32::MAX {
            let detail = format!("a product needs its whole warp, but lanes {:#010x} are elsewhere", !mask);
            return halt(FaultKind::DivergentBarrier, step.at, mask, detail);
        }
        let (mut fragments, mut adds, mut operands) = (&inst.src[..], true, [None, None]);
        if let Some(group) = product.warpgroup {
            if self.index | (WARPGROUP_WARPS - 1) >= self.trace.warps.len() {
                let detail = "a `wgmma` needs a whole warpgroup of 128 threads; check the case's `block`";
                return halt(FaultKind::DivergentBarrier, step.at, mask, detail.into());
            }
            for (matrix, operand) in [Matrix::A, Matrix::B].into_iter().zip(&mut operands) {
                if matrix == Matrix::B || !group.has_a_in_registers {
                    *operand = Some(self.operand(index, product, matrix)?);
                }
            }
            let accesses = operands.iter().flatten().map(|it| it.accesses.len() as u32).sum();
            self.event(step.at, mask, EventKind::Issue { accesses, end: Completion::Queue(Queue::Products) });
            operands.iter().flatten().for_each(|it| self.trace.warps[self.index].accesses.extend(&it.accesses));
            if self.plan.checks_accumulators {
                self.warp.under_way.issue(self.block.products.groups[self.index], step.at);
            }
            if step.computes {
                adds = self.value(inst.src[Warpgroup::DESCRIPTORS]).base & 1 == 1;
                fragments = &fragments[Warpgroup::FRAGMENTS..];
            }
        }
        if !step.computes {
            return Ok(());
        }

        let mut matrices = std::mem::take(&mut self.block.products.matrices);
        matrices.start(product);
        let [a, b] = operands;
        let ([a_type, b_type], sum_type) = (product.factors, product.sums[0]);
        for (matrix, ty, operand) in [(Matrix::A, a_type, a), (Matrix::B, b_type, b), (Matrix::Sum, sum_type, None)] {
            match operand {
                Some(operand) => self.read_operand(product, matrix, &operand, &mut matrices),
                None if matrix == Matrix::Sum && !adds => matrices.sums.fill(0),
                None => {
                    let slots = fragments.split_off(..product.registers(matrix, ty)).unwrap_or_default();
                    for (register, &slot) in slots.iter().enumerate() {
                        matrices.load(product, matrix, ty, register, self.operands(&[slot]).0[0]);
                    }
                }
            }
        }
        matrices.multiply(product);
        for (register, &dst) in inst.dst.iter().enumerate() {
            matrices.store(product, register, &mut self.block.scratch[RESULT]);
            self.set_result(dst, mask, false);
        }
        self.block.products.matrices = matrices;
        Ok(())
    }

    /// The instruction of this step reads a register that a warpgroup's product writes.
    pub(super) fn check_accumulators(&self, index: usize, mask: u32) -> Outcome<()> {
        let (program, at) = (self.block.bound.program(), self.plan.steps[index].at);
        let writes = |&&(_, product): &&(u64, At)| {
            program.code[at as usize].src.iter().any(|src| program.code[product as usize].dst.contains(src))
        };
        let Some(&(_, product)) = self.warp.under_way.products.iter().find(writes) else { return Ok(()) };
        let detail = format!(
            "it reads the result of the `wgmma` at {}, which may still be running; commit that and wait for it first",
            program.site(product)
        );
        halt(FaultKind::UnfinishedProduct, at, mask, detail)
    }

    /// This warp's rows of A, or all of B. Of B's reads, each warp of the group has a quarter in its trace.
    fn operand(&mut self, index: usize, product: &Product, matrix: Matrix) -> Outcome<Rc<Operand>> {
        let (is_a, quarter) = (matrix == Matrix::A, self.index % WARPGROUP_WARPS);
        let descriptor = self.lane(self.plan.insts[index].src[usize::from(is_a)], 0);
        let key = (index as u32, quarter as u8, is_a, descriptor);
        if let Some(known) = self.block.products.operands.get(&key) {
            return Ok(known.clone());
        }
        let (bound, at) = (self.block.bound, self.plan.steps[index].at);
        let rows = if is_a { quarter * product.m..(quarter + 1) * product.m } else { 0..product.n };
        let pieces = pieces(descriptor, rows, is_transposed(product, matrix));
        let pieces = Vec::from_iter(pieces.map(|it| it.wrapping_sub(bound.program().reserved_shared() as u32)));
        if let Some(&piece) = pieces.iter().find(|&&it| u64::from(it) + u64::from(PIECE) > bound.shared_bytes) {
            let (name, size) = (if is_a { "A" } else { "B" }, bound.shared_bytes);
            let detail = format!(
                "the descriptor of {name}, {descriptor:#x}, leads to byte {} of shared memory, which has {size} bytes",
                piece as i32
            );
            return halt(FaultKind::OutOfBounds, at, 1, detail);
        }
        let tiles = pieces.len() / TILE;
        let share = |quarter: usize| tiles * quarter / WARPGROUP_WARPS * TILE;
        let own = if is_a { &pieces[..] } else { &pieces[share(quarter)..share(quarter + 1)] };
        let operand = Rc::new(Operand { accesses: accesses(self.trace, self.index, at, own), pieces });
        let known = &mut self.block.products.operands;
        known.extend((known.len() < MAX_OPERANDS).then(|| (key, operand.clone())));
        Ok(operand)
    }

    fn read_operand(&self, product: &Product, matrix: Matrix, operand: &Operand, matrices: &mut Matrices) {
        let ty = product.factors[usize::from(matrix == Matrix::B)];
        let (elements, per_row, per_k) = match matrix {
            Matrix::A => (&mut matrices.a, product.k, 1),
            _ => (&mut matrices.b, 1, product.n),
        };
        let (across, along) = if is_transposed(product, matrix) { (per_k, per_row) } else { (per_row, per_k) };
        let per_word = 4 / ty.bytes();
        for (index, &piece) in operand.pieces.iter().enumerate() {
            let (tile, within) = (index / TILE, index % TILE);
            let first = tile / 2 * TILE * per_row + tile % 2 * product.k / 2 * per_k + within * across;
            for (word, cell) in self.private.shared[piece as usize / 4..][..4].iter().enumerate() {
                for part in 0..per_word {
                    elements[first + (word * per_word + part) * along] =
                        (cell.bits() >> (part as u32 * ty.bits())).into();
                }
            }
        }
    }
}

fn is_transposed(product: &Product, matrix: Matrix) -> bool {
    product.warpgroup.is_some_and(|group| group.transposes[usize::from(matrix == Matrix::B)])
}

/// The addresses of an operand's pieces: for each eight rows, a tile for either half of K. These are the ISA's
/// canonical layouts.
fn pieces(descriptor: u64, rows: std::ops::Range<usize>, is_transposed: bool) -> impl Iterator<Item = u32> {
    let field = |shift: u32| (descriptor >> shift & 0x3FFF) as u32 * PIECE;
    let (start, leading, stride, first_line) = (field(0), field(16), field(32), (descriptor >> 49 & 7) as u32);
    let span = [PIECE, 128, 64, 32][(descriptor >> 62) as usize];
    let tiles = (rows.start / TILE..rows.end / TILE).flat_map(|eight| [(eight as u32, 0), (eight as u32, 1)]);
    tiles.flat_map(move |(eight, half)| {
        let tile = match is_transposed {
            _ if span == PIECE => eight * stride + half * leading,
            false => eight * stride + half * PIECE,
            true => eight * PIECE % span + eight * PIECE / span * leading + half * stride,
        };
        (0..TILE as u32).map(move |within| swizzled(start + tile + within * span, span, first_line))
    })
}

/// Makes the accesses, and leaves only their patterns in the trace.
fn accesses(trace: &mut BlockTrace, warp: usize, at: At, pieces: &[u32]) -> Vec<Access> {
    let op = warptally_core::Op::plain(Space::Shared, Kind::Load, PIECE as u8);
    let (op, before) = (warptally_core::Op { policy: Policy::Product, ..op }, trace.warps[warp].accesses.len());
    for lanes in pieces.chunks(WARP_SIZE) {
        let addresses = std::array::from_fn(|lane| lanes.get(lane).map_or(0, |&it| it.into()));
        trace.push_lanes(warp, SiteId(at), op, u32::MAX >> (WARP_SIZE - lanes.len()), &addresses);
    }
    trace.warps[warp].accesses.split_off(before)
}
