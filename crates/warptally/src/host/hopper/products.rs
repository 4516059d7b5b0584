//! One warp's quarter of a `wgmma`.

use std::array;

use warptally_core::{Completion, EventKind, FaultKind, Kind, Op, Policy, Queue, Space, WARP_SIZE, WARPGROUP_WARPS};

use super::{Operation, Refusal, Step, chunk_index};
use crate::host::lane::Lane;
use crate::host::matrix::{element_of_a, widen};
use crate::instruction::Factors;
use crate::mma::Accumulator;

#[derive(Clone, Copy)]
pub struct Product {
    pub is_bf16: bool,
    /// On the stack of a lane that stays suspended until its warp has made the product.
    pub sums: *mut [Accumulator],
    pub factors: Factors,
    pub adds: bool,
}

impl Product {
    /// What all lanes must agree on.
    fn operands(&self) -> ([u64; 2], u32, bool, usize) {
        let (panels, at) = match self.factors {
            Factors::Shared { a, b, column } => ([a, b], column),
            Factors::Registers { b, row, .. } => (b, row),
        };
        (panels.map(|panel| panel.address), at, self.adds, self.sums.len())
    }
}

impl Step<'_> {
    /// The four warps end a product as one, so none gets further ahead of the others than its wait allows.
    pub(super) fn can_end_products(&self, rank: usize, pending: u32) -> bool {
        let own = self.common.products[self.in_cluster(rank)];
        self.common.products[self.warpgroup(rank)].iter().all(|&started| started + u64::from(pending) >= own)
    }

    pub(super) fn multiply(&mut self, rank: usize, warp: &[Lane]) -> Result<(), Refusal> {
        let divergent = |lane, detail: &str| (lane, FaultKind::DivergentBarrier, detail.to_owned());
        let mut all = Vec::<Product>::with_capacity(WARP_SIZE);
        for (id, lane) in warp[..WARP_SIZE].iter().enumerate() {
            match lane.hopper.operation.get() {
                Some(Operation::Multiply(own)) if all.first().is_none_or(|it| it.operands() == own.operands()) => {
                    all.push(own)
                }
                _ => return Err(divergent(id, "it gives this product other operands than lane 0 does")),
            }
        }
        let (Product { is_bf16, factors, adds, sums }, quarter) = (all[0], self.warp % WARPGROUP_WARPS);
        let (block, width) = (self.common.blocks[rank].clone(), 8 * sums.len());
        let element = |panel: u64, row: usize, column: usize| {
            widen(is_bf16, (block.shared[chunk_index(panel, row, column / 8)].get() >> (16 * (column % 8))) as u16)
        };
        // The chunks of a matrix, in the tiles of eight rows that are read together.
        let tiles = |panel: u64, rows: std::ops::Range<usize>, chunks: std::ops::Range<usize>| {
            let corners = rows.step_by(8).flat_map(move |top| chunks.clone().map(move |chunk| (top, chunk)));
            corners
                .flat_map(move |(top, chunk)| (top..top + 8).map(move |row| 16 * chunk_index(panel, row, chunk) as u64))
        };
        let (own_columns, mut read) = (quarter * width / 4..(quarter + 1) * width / 4, Vec::new());
        let (a, b): ([[f32; 16]; 16], Vec<[f32; 16]>) = match factors {
            Factors::Shared { a, b, column } => {
                let (a, b, left, top) = (a.address, b.address, column as usize, 16 * quarter);
                read.extend(tiles(a, top..top + 16, left / 8..left / 8 + 2).chain(tiles(
                    b,
                    own_columns,
                    left / 8..left / 8 + 2,
                )));
                let line = |panel, row| array::from_fn(|k| element(panel, row, left + k));
                (array::from_fn(|row| line(a, top + row)), (0..width).map(|row| line(b, row)).collect())
            }
            Factors::Registers { b, row: top, .. } => {
                let (top, own) = (top as usize, own_columns.start % 64 / 8);
                read.extend(tiles(b[own_columns.start / 64].address, top..top + 16, own..own + width / 32));
                let fragment =
                    |lane: usize| if let Factors::Registers { a, .. } = all[lane].factors { a } else { [0; 4] };
                let column = |n: usize| array::from_fn(|k| element(b[n / 64].address, top + k, n % 64));
                let row = |row| array::from_fn(|k| widen(is_bf16, element_of_a(fragment, row, k)));
                (array::from_fn(row), (0..width).map(column).collect())
            }
        };
        let accesses = read.len().div_ceil(WARP_SIZE) as u32;
        self.event(u32::MAX, EventKind::Issue { accesses, end: Completion::Queue(Queue::Products) });
        self.trace_pieces(Op { policy: Policy::Product, ..Op::plain(Space::Shared, Kind::Load, 16) }, &read);

        for (id, product) in all.iter().enumerate() {
            // SAFETY: the lane lent these, and is suspended.
            for (fragment, Accumulator(rows)) in unsafe { &mut *product.sums }.iter_mut().enumerate() {
                for (slot, sum) in rows.as_flattened_mut().iter_mut().enumerate() {
                    let terms = a[id / 4 + slot / 2 * 8].iter().zip(b[8 * fragment + id % 4 * 2 + slot % 2]);
                    *sum = terms.fold(if adds { *sum } else { 0.0 }, |sum, (a, b)| sum + a * b);
                }
            }
        }
        Ok(())
    }
}
