//! Matrix products on the tensor cores of one warp (`mma.sync`). They need `sm = 80`.
//!
//! A *fragment* is a small matrix whose elements are spread over the warp's lanes. All 32 lanes must load and multiply
//! fragments together, with the same coordinates.

use core::marker::PhantomData;

use crate::element::from_bits;
use crate::indexing::{Marked, MarkedIndex};
use crate::{Element, Shared, Vector, backend, bf16, f16, warp};

/// `f16` or `bf16`.
#[diagnostic::on_unimplemented(message = "tensor cores cannot multiply `{Self}`", note = "use `f16` or `bf16`")]
pub trait Factor: Element + sealed::Sealed {}

impl Factor for f16 {}
impl Factor for bf16 {}

mod sealed {
    pub trait Sealed: Sized {
        const CHECK_TARGET: () = assert!(
            cfg!(any(not(target_arch = "nvptx64"), target_feature = "sm_80")),
            "tensor cores need `sm = 80` under [package.metadata.warptally]"
        );
    }

    impl Sealed for crate::f16 {}
    impl Sealed for crate::bf16 {}
}

/// The left factor: 16 × 16.
#[derive(Clone, Copy)]
pub struct A<T>(pub(crate) [u32; 4], PhantomData<T>);

/// The right factor: 16 × 8.
#[derive(Clone, Copy)]
pub struct B<T>([u32; 2], PhantomData<T>);

/// The result: 16 × 8. A lane has two neighbours in one row, from [`Accumulator::corner`] on, and the two that are eight
/// rows below them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Accumulator(pub [[f32; 2]; 2]);

impl Accumulator {
    pub const ZERO: Self = Self([[0.0; 2]; 2]);

    /// The row and column of this lane's first element. Four neighbouring lanes share their rows.
    #[inline(always)]
    pub fn corner() -> (u32, u32) {
        (warp::lane_id() / 4, warp::lane_id() % 4 * 2)
    }

    /// Adds `a × b`.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn add_product<T: Factor>(&mut self, a: A<T>, b: B<T>) {
        let ((), [[c0, c1], [c2, c3]]) = (T::CHECK_TARGET, self.0);
        let [c0, c1, c2, c3] = backend::multiply_matrices(T::NUMBER, a.0, b.0, [c0, c1, c2, c3]);
        self.0 = [[c0, c1], [c2, c3]];
    }

    /// The lane's two pairs, rounded to the nearest `T`.
    #[inline(always)]
    pub fn rounded<T: Factor>(self) -> [Vector<T, 2>; 2] {
        let [upper, lower] = self.words::<T>();
        [from_bits(upper.into()), from_bits(lower.into())]
    }

    #[inline(always)]
    fn words<T: Factor>(self) -> [u32; 2] {
        let ((), [[c0, c1], [c2, c3]]) = (T::CHECK_TARGET, self.0);
        [backend::pack_pair(T::NUMBER, c0, c1), backend::pack_pair(T::NUMBER, c2, c3)]
    }
}

impl<T: Factor> A<T> {
    /// Two results side by side, rounded, as the factor of another product. No data moves between lanes.
    #[inline(always)]
    pub fn from_results(left: Accumulator, right: Accumulator) -> Self {
        let ([a0, a1], [a2, a3]) = (left.words::<T>(), right.words::<T>());
        Self([a0, a1, a2, a3], PhantomData)
    }
}

/// A matrix in shared memory with `COLUMNS` columns, a multiple of 64, kept in *chunks* of eight elements.
///
/// It is swizzled: each row has its chunks in another order, so neither a row nor a column of them has a bank conflict.
#[derive(Clone, Copy)]
pub struct Tile<T, const COLUMNS: u32> {
    pub chunks: Shared<Vector<T, 8>>,
}

impl<T: Factor, const COLUMNS: u32> Tile<T, COLUMNS> {
    #[inline(always)]
    pub fn new(chunks: Shared<Vector<T, 8>>) -> Self {
        Self { chunks }
    }

    /// The index in [`Tile::chunks`] of the chunk that holds an element.
    #[inline(always)]
    pub fn chunk_at(self, row: u32, column: u32) -> u32 {
        const { assert!(COLUMNS > 0 && COLUMNS.is_multiple_of(64), "a tile's columns are a multiple of 64") };
        row * (COLUMNS / 8) + ((column / 8) ^ (row % 8))
    }

    /// The 16 × 16 elements from `row` and `column` on, both multiples of 8.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn load_a_fragment(self, row: impl MarkedIndex, column: u32) -> A<T> {
        let lane = warp::lane_id();
        A(self.load_matrices(row, column, (lane % 16, lane / 16 * 8), false), PhantomData)
    }

    /// The same elements as two right factors: their left half, and their right half.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn load_b_fragments(self, row: impl MarkedIndex, column: u32) -> [B<T>; 2] {
        let lane = warp::lane_id();
        pair(self.load_matrices(row, column, (lane % 16, lane / 16 * 8), true))
    }

    /// The same of their transpose, for a product `a × bᵀ`.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn load_b_fragments_transposed(self, row: impl MarkedIndex, column: u32) -> [B<T>; 2] {
        let lane = warp::lane_id();
        pair(self.load_matrices(row, column, (lane % 8 + lane / 16 * 8, lane & 8), false))
    }

    /// Rounds a result into the 16 × 8 elements from `row` and `column` on, both multiples of 8.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn store_fragment(self, row: impl MarkedIndex, column: u32, result: Accumulator) {
        Self::check_corner(row.position() as u32, column, 8);
        let (pairs, (down, across), [upper, lower]) =
            (self.chunks.cast::<Vector<T, 2>>(), Accumulator::corner(), result.rounded());
        let at = row.position() as u32 * (COLUMNS / 2) + 4 * self.chunk_at(down, column) + across / 2;
        pairs.store(Marked::new(row.mark(), at), upper);
        pairs.store(Marked::new(row.mark(), at + 4 * COLUMNS), lower);
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn check_corner(row: u32, column: u32, width: u32) {
        assert!((row | column).is_multiple_of(8), "a fragment starts at a row and a column that are multiples of 8");
        assert!(column <= COLUMNS - width, "this fragment reaches past the tile's last column");
    }

    /// This lane names the chunk that is so many rows down and columns across.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    fn load_matrices(
        self,
        row: impl MarkedIndex,
        column: u32,
        (down, across): (u32, u32),
        transposes: bool,
    ) -> [u32; 4] {
        let ((), first) = (T::CHECK_TARGET, row.position() as u32);
        Self::check_corner(first, column, 16);
        // Unlike the lanes' own indices, the last row's folds to a constant.
        self.chunks.checked(row.mark(), (u64::from(first) + 16) * u64::from(COLUMNS / 8) - 1, "load");
        // In two steps, so that the fragments of a column share one register for their address.
        let place = self.chunks.start.offset(self.chunk_at(down, column + across).into(), 16);
        let place = place.offset(first.into(), 2 * COLUMNS as usize);
        // SAFETY: the chunk is in one of the 16 rows, which are inside the tile.
        unsafe { backend::load_matrices(row.mark(), place, transposes) }
    }
}

#[inline(always)]
fn pair<T>([b0, b1, b2, b3]: [u32; 4]) -> [B<T>; 2] {
    [B([b0, b1], PhantomData), B([b2, b3], PhantomData)]
}
