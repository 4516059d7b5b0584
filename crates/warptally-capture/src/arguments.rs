//! A launch's arguments and variables as the program gave them, and the same as a [`Launch`] over buffers.

use std::ops::Range;
use std::sync::Arc;

use warptally_core::{
    Arg, Buffer, CacheState, Dim3, Fill, Grouping, Launch, MapWords, Placement, Scalar, TensorMap, Value,
};
use warptally_ptx::{ByteUse, Interface};

use crate::names;
use crate::protocol::{Allocation, Shape};

/// The addresses that the driver gives out.
const ADDRESSES: Range<u64> = 1 << 32..1 << 57;
/// A larger variable is not searched for pointers, and is kept only if it steers.
pub const SMALL_VARIABLE_BYTES: usize = 64 << 10;
/// Two launches are alike only if their pointers are within a line.
pub const ALIGNMENT: u64 = warptally_core::LINE_BYTES;

/// Eight bytes of a parameter or, past the last of those, of a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot {
    pub value: usize,
    pub offset: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Pointer {
    pub slot: Slot,
    pub address: u64,
    pub allocation: Allocation,
}

#[derive(Clone)]
pub struct Arguments {
    pub shape: Shape,
    pub parameters: Vec<Vec<u8>>,
    /// Those that do not hold their initial values, each with its size and, unless they do not matter, its bytes.
    pub variables: Vec<(String, u64, Option<Vec<u8>>)>,
    /// In the order of their slots.
    pub pointers: Vec<Pointer>,
}

/// The aligned words that may be addresses. `first` is the number of the first value.
pub fn candidates<'a>(values: impl IntoIterator<Item = &'a [u8]>, first: usize) -> Vec<(Slot, u64)> {
    let words = values.into_iter().zip(first..).filter(|(bytes, _)| bytes.len() % 8 == 0).flat_map(|(bytes, value)| {
        let words = bytes.as_chunks().0.iter().zip((0..).step_by(8));
        words.map(move |(word, offset)| (Slot { value, offset }, u64::from_le_bytes(*word)))
    });
    words.filter(|(_, word)| ADDRESSES.contains(word)).collect()
}

/// What two launches of one kernel have in common if they make the same accesses on the same data.
#[derive(PartialEq, Eq)]
pub struct Key(Shape, Vec<Vec<u8>>);

impl Arguments {
    /// With no `uses`, every byte is taken to steer.
    pub fn key(&self, uses: Option<&[Vec<ByteUse>]>) -> Key {
        let mut values = self.parameters.clone();
        let read = self.pointers.iter().filter(|it| it.slot.value < values.len() && is_read(uses, it.slot));
        let read = Vec::from_iter(read);
        for Pointer { slot, address, allocation } in &read {
            let first = read.iter().position(|other| other.address == *address).unwrap_or(0) as u64;
            let word = 1 << 63 | u64::from(allocation.is_host) << 62 | first << 16 | (address % ALIGNMENT);
            values[slot.value][slot.offset..][..8].copy_from_slice(&word.to_le_bytes());
        }
        for (bytes, uses) in values.iter_mut().zip(uses.unwrap_or_default()) {
            bytes.iter_mut().zip(uses).filter(|(_, how)| **how < ByteUse::Steering).for_each(|(byte, _)| *byte = 0);
        }
        // A tensor map steers, though no register holds it.
        for (pointer, map) in read.iter().filter_map(|it| Some((it, self.tensor_map(it.slot)?))) {
            values.push(map.encode(pointer.address % ALIGNMENT).map(u32::to_le_bytes).concat());
        }
        Key(self.shape, values)
    }

    /// Drops what the kernel never reads. That is mostly padding, which holds anything, and differs from run to run.
    pub fn forget_unread(&mut self, uses: &[Vec<ByteUse>]) {
        self.pointers.retain(|pointer| is_read(Some(uses), pointer.slot));
        // A number of up to four bytes is neither padding nor an address, so the program meant it.
        for (bytes, uses) in self.parameters.iter_mut().zip(uses).filter(|(bytes, _)| bytes.len() > 4) {
            bytes.iter_mut().zip(uses).filter(|(_, how)| **how == ByteUse::Unread).for_each(|(byte, _)| *byte = 0);
        }
    }

    fn bytes(&self, value: usize) -> &[u8] {
        let variable = || self.variables[value - self.parameters.len()].2.as_deref().unwrap_or_default();
        self.parameters.get(value).map_or_else(variable, Vec::as_slice)
    }

    /// The `CUtensorMap` that starts at a slot, if the bytes there can be one.
    pub fn tensor_map(&self, Slot { value, offset }: Slot) -> Option<TensorMap> {
        let (all, alignment) = (self.bytes(value), TensorMap::ALIGNMENT as usize);
        let bytes = all.get(offset..offset + TensorMap::BYTES).filter(|_| (offset | all.len()) % alignment == 0)?;
        let words: MapWords = std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index]));
        TensorMap::decode(&words).ok().filter(|(address, _)| address % 16 == 0).map(|(_, map)| map)
    }

    /// `place` gives each pointer's buffer and offset, in the order of the pointers.
    pub fn launch(&self, symbol: &str, interface: &Interface, buffers: Vec<Buffer>, places: &[(usize, u64)]) -> Launch {
        let types = names::parameter_types(symbol, self.parameters.len());
        let parameter = |(index, bytes): (usize, &Vec<u8>)| {
            let (name, is_float) =
                (format!("arg{index}"), interface.parameters.get(index).is_some_and(|it| it.is_float));
            let declared =
                types[index].filter(|it| !it.is_pointer && it.element.size() == bytes.len()).map(|it| it.element);
            let fits = |ty: &Scalar| ty.size() == bytes.len() && ty.is_float() == is_float && !ty.is_signed();
            let ty = declared.or_else(|| Scalar::ALL.into_iter().rev().find(fits));
            let number =
                ty.map(|ty| Value::Scalar { ty, bits: bytes.iter().rfold(0, |bits, &it| bits << 8 | u64::from(it)) });
            let value =
                self.with_pointers(index, &name, interface, places).or(number).unwrap_or_else(|| array(&name, bytes));
            Arg { name, value }
        };
        let variable = |((name, size, bytes), index): (&(String, u64, Option<Vec<u8>>), usize)| {
            let plain = || bytes.as_ref().map_or_else(|| zeros(name, *size), |bytes| array(name, bytes));
            Arg { name: name.clone(), value: self.with_pointers(index, name, interface, places).unwrap_or_else(plain) }
        };
        let (Shape { grid, block, dynamic_shared, cluster, is_cooperative }, dim) =
            (self.shape, |[x, y, z]: [u32; 3]| Dim3::new(x, y, z));
        Launch {
            kernel: symbol.into(),
            grid: dim(grid),
            block: dim(block),
            dynamic_shared,
            cache: CacheState::Cold,
            buffers,
            args: self.parameters.iter().enumerate().map(parameter).collect(),
            variables: self.variables.iter().zip(self.parameters.len()..).map(variable).collect(),
            grouping: Grouping { cluster: cluster.map(dim), is_cooperative },
        }
    }

    /// `None` if the value has no pointer.
    fn with_pointers(&self, value: usize, name: &str, interface: &Interface, places: &[(usize, u64)]) -> Option<Value> {
        let (bytes, mut fields, mut end) = (self.bytes(value), Vec::new(), 0);
        let mut add = |start: usize, make: &dyn Fn(&str) -> Value| {
            let name = format!("{name}+{start}");
            fields.push(Arg { value: make(&name), name });
        };
        for (pointer, &(buffer, offset)) in self.pointers.iter().zip(places).filter(|(it, _)| it.slot.value == value) {
            let start = pointer.slot.offset;
            if start > end {
                add(end, &|name| array(name, &bytes[end..start]));
            } else if start < end {
                continue;
            }
            let field = match self.tensor_map(pointer.slot).filter(|_| interface.uses_tensor_maps) {
                Some(map) => Value::TensorMap { buffer, offset, map: Box::new(map) },
                None => Value::Pointer { buffer, offset },
            };
            end = start + field.size() as usize;
            add(start, &|_| field.clone());
        }
        if end < bytes.len() {
            add(end, &|name| array(name, &bytes[end..]));
        }
        (end > 0).then(|| if fields.len() == 1 { fields.remove(0).value } else { Value::Struct(fields) })
    }
}

fn is_read(uses: Option<&[Vec<ByteUse>]>, Slot { value, offset }: Slot) -> bool {
    let uses = uses.and_then(|uses| uses.get(value)?.get(offset..offset + 8));
    uses.is_none_or(|uses| uses.iter().any(|&how| how > ByteUse::Unread))
}

pub fn buffer(name: &str, element: Scalar, bytes: u64, fill: Fill) -> Buffer {
    Buffer {
        name: name.into(),
        element,
        len: bytes / element.size() as u64,
        fill,
        upload: false,
        placement: Placement::Device,
    }
}

fn zeros(name: &str, bytes: u64) -> Value {
    Value::Array(buffer(name, Scalar::U8, bytes, Fill::Zeros))
}

/// As words where it can be, since most structs are of those.
fn array(name: &str, bytes: &[u8]) -> Value {
    let element = if bytes.len().is_multiple_of(4) { Scalar::U32 } else { Scalar::U8 };
    Value::Array(buffer(name, element, bytes.len() as u64, Fill::Bytes(Arc::new(bytes.into()))))
}
