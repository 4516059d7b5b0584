//! A `CUtensorMap`: which tensor a bulk copy reads or writes, and the box that one copy moves.

use serde::{Deserialize, Serialize};

use crate::Scalar;

/// Every list has the innermost dimension first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorMap {
    pub element: Scalar,
    /// In elements.
    pub dims: Vec<u64>,
    /// In bytes, of every dimension but the innermost.
    pub strides: Vec<u64>,
    /// In elements.
    pub box_dims: Vec<u32>,
    /// A copy takes every so-manyth element along each dimension.
    pub element_strides: Vec<u32>,
    /// 0, or the 32, 64 or 128 bytes within which pieces of 16 change places in shared memory.
    pub swizzle: u32,
    /// 0, or the 64, 128 or 256 bytes that L2 fetches on a miss.
    pub l2_promotion: u32,
    /// Whether elements outside the tensor load as NaN, and not as 0.
    pub fills_nan: bool,
}

/// Some bits of a map, which `tensormap.replace` sets. They lie where ptxas puts them for `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapField {
    /// The index of its 32-bit word.
    pub word: usize,
    pub shift: u32,
    pub bits: u32,
}

impl MapField {
    /// One less than the number of dimensions.
    pub const RANK: Self = Self::at(2, 4, 3);
    /// An index into [`TensorMap::ELEMENTS`].
    pub const ELEMENT: Self = Self::at(2, 7, 4);
    pub const INTERLEAVE: Self = Self::at(2, 11, 2);
    pub const SWIZZLE: Self = Self::at(2, 13, 2);
    pub const FILLS_NAN: Self = Self::at(2, 15, 1);
    /// Whether a load rounds `f32` to `tf32`.
    pub const ROUNDS_TO_TF32: Self = Self::at(2, 16, 1);
    const L2_PROMOTION: Self = Self::at(2, 17, 2);

    const fn at(word: usize, shift: u32, bits: u32) -> Self {
        Self { word, shift, bits }
    }

    /// The low and the high bits of a stride, in units of 16 bytes.
    pub const fn stride(axis: usize) -> [Self; 2] {
        [Self::at(3 + axis, 0, 32), Self::at(7, 4 * axis as u32, 4)]
    }

    /// This and the next two hold one less than their value.
    pub const fn dim(axis: usize) -> Self {
        Self::at(8 + axis, 0, 32)
    }

    pub const fn element_stride(axis: usize) -> Self {
        Self::at(13, 3 * axis as u32, 3)
    }

    pub const fn box_dim(axis: usize) -> Self {
        if axis == 0 { Self::at(13, 24, 8) } else { Self::at(14, 8 * (axis as u32 - 1), 8) }
    }

    pub fn get(self, words: &MapWords) -> u32 {
        words[self.word] >> self.shift & u32::MAX >> (32 - self.bits)
    }

    fn put(self, words: &mut MapWords, value: u32) {
        words[self.word] |= (value & u32::MAX >> (32 - self.bits)) << self.shift;
    }
}

/// A map as it lies in memory. The first two words are the tensor's address.
pub type MapWords = [u32; TensorMap::BYTES / 4];

impl TensorMap {
    pub const BYTES: usize = 128;
    pub const ALIGNMENT: u64 = 64;
    pub const MAX_RANK: usize = 5;
    /// By the hardware's code. The second `f32` flushes subnormal sums to 0.
    pub const ELEMENTS: [Scalar; 11] = {
        use Scalar::*;
        [U8, U16, U32, I32, U64, I64, F16, F32, F32, F64, Bf16]
    };

    /// The hardware's code of the element. Types that it does not know are copied as unsigned integers.
    pub fn element_code(&self) -> u32 {
        let position = |wanted: &dyn Fn(Scalar) -> bool| Self::ELEMENTS.iter().position(|&it| wanted(it));
        let code = position(&|it| it == self.element).or_else(|| position(&|it| it.size() == self.element.size()));
        code.expect("there is an integer of every size") as u32
    }

    /// The bytes from the tensor's first to the end of its last.
    pub fn span(&self) -> u64 {
        let inner = self.dims[0].saturating_mul(self.element.size() as u64);
        let outer = self.dims[1..].iter().zip(&self.strides).map(|(dim, stride)| (dim - 1).saturating_mul(*stride));
        outer.fold(inner, u64::saturating_add)
    }

    /// The rules of `cuTensorMapEncodeTiled`. An error says which is broken, and what would mend it.
    pub fn validate(&self) -> Result<(), String> {
        let (rank, size) = (self.dims.len(), self.element.size() as u32);
        let need = |holds: bool, message: String| if holds { Ok(()) } else { Err(message) };
        need((1..=Self::MAX_RANK).contains(&rank), format!("a tensor has 1 to 5 dimensions, but `dims` has {rank}"))?;
        let lengths = [
            ("box", self.box_dims.len(), rank),
            ("strides", self.strides.len(), rank - 1),
            ("element_strides", self.element_strides.len(), rank),
        ];
        for (key, given, expected) in lengths {
            need(given == expected, format!("`{key}` has {given} numbers, but {rank} dimensions need {expected}"))?;
        }
        need(self.dims.iter().all(|dim| (1..=1 << 32).contains(dim)), "each of `dims` must be 1 to 2^32".into())?;
        need(self.box_dims.iter().all(|it| (1..=256).contains(it)), "each side of `box` must be 1 to 256".into())?;
        let steps = &self.element_strides;
        need(steps.iter().all(|it| (1..=8).contains(it)), "each of `element_strides` must be 1 to 8".into())?;
        for stride in &self.strides {
            let message = format!("a stride of {stride} bytes must be a multiple of 16 below 2^40; pad the rows");
            need(stride % 16 == 0 && *stride < 1 << 40, message)?;
        }
        let (row, swizzle) = (self.box_dims[0] * size, self.swizzle);
        need(row % 16 == 0, format!("the box's rows have {row} bytes, which must be a multiple of 16"))?;
        need([0, 32, 64, 128].contains(&swizzle), format!("`swizzle` is 0, 32, 64 or 128, not {swizzle}"))?;
        let message = format!("the box's rows have {row} bytes, more than the swizzle's {swizzle}; narrow the box");
        need(swizzle == 0 || row <= swizzle, message)?;
        need([0, 64, 128, 256].contains(&self.l2_promotion), "`l2_promotion` is 0, 64, 128 or 256".into())?;
        need(!self.fills_nan || self.element.is_float() && size > 1, "only 16, 32 and 64-bit floats load as NaN".into())
    }

    /// The map must be valid.
    pub fn encode(&self, address: u64) -> MapWords {
        let mut words = MapWords::default();
        (words[0], words[1]) = (address as u32, (address >> 32) as u32);
        let mut put = |field: MapField, value: u32| field.put(&mut words, value);
        put(MapField::RANK, self.dims.len() as u32 - 1);
        put(MapField::ELEMENT, self.element_code());
        put(MapField::SWIZZLE, (self.swizzle / 16).checked_ilog2().unwrap_or(0));
        put(MapField::L2_PROMOTION, (self.l2_promotion / 32).checked_ilog2().unwrap_or(0));
        put(MapField::FILLS_NAN, self.fills_nan.into());
        for (axis, stride) in self.strides.iter().enumerate() {
            let [low, high] = MapField::stride(axis);
            put(low, (stride >> 4) as u32);
            put(high, (stride >> 36) as u32);
        }
        for (axis, dim) in self.dims.iter().enumerate() {
            put(MapField::dim(axis), (dim - 1) as u32);
            put(MapField::box_dim(axis), self.box_dims[axis] - 1);
            put(MapField::element_stride(axis), self.element_strides[axis] - 1);
        }
        words
    }

    /// The tensor's address and its map, or why the words are none that a copy can use.
    pub fn decode(words: &MapWords) -> Result<(u64, Self), String> {
        let get = |field: MapField| field.get(words);
        let rank = get(MapField::RANK) as usize + 1;
        let element = Self::ELEMENTS.get(get(MapField::ELEMENT) as usize).filter(|_| rank <= Self::MAX_RANK);
        let element = *element.ok_or("it has no known type and number of dimensions")?;
        let each = |field: fn(usize) -> MapField| (0..rank).map(move |axis| u64::from(get(field(axis))) + 1);
        let stride = |axis| {
            let [low, high] = MapField::stride(axis).map(|field| u64::from(get(field)));
            (high << 32 | low) << 4
        };
        let bytes = |field, unit: u32| if get(field) == 0 { 0 } else { unit << get(field) };
        let map = Self {
            element,
            dims: each(MapField::dim).collect(),
            strides: (0..rank - 1).map(stride).collect(),
            box_dims: each(MapField::box_dim).map(|it| it as u32).collect(),
            element_strides: each(MapField::element_stride).map(|it| it as u32).collect(),
            swizzle: bytes(MapField::SWIZZLE, 16),
            l2_promotion: bytes(MapField::L2_PROMOTION, 32),
            fills_nan: get(MapField::FILLS_NAN) == 1,
        };
        map.validate().map(|()| (u64::from(words[1]) << 32 | u64::from(words[0]), map))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map() -> TensorMap {
        TensorMap {
            element: Scalar::Bf16,
            dims: vec![1000, 1 << 32, 3, 4, 5],
            strides: vec![2000, 16 << 33, 32, 48],
            box_dims: vec![32, 256, 1, 2, 3],
            element_strides: vec![1, 8, 2, 1, 3],
            swizzle: 64,
            l2_promotion: 256,
            fills_nan: true,
        }
    }

    #[test]
    fn a_map_survives_its_encoding() {
        assert_eq!(TensorMap::decode(&map().encode(0x12_3456_7800)), Ok((0x12_3456_7800, map())));
    }

    #[test]
    fn zeros_are_no_map_and_wide_rows_cannot_be_swizzled() {
        assert!(TensorMap::decode(&MapWords::default()).is_err());
        assert!(TensorMap { swizzle: 32, ..map() }.validate().unwrap_err().contains("narrow the box"));
    }
}
