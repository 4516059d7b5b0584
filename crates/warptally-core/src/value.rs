//! The value of an argument or a variable, and how C lays it out.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Buffer, Scalar, TensorMap};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Arg {
    pub name: String,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    Scalar {
        ty: Scalar,
        bits: u64,
    },
    /// The address of byte `offset` of [`crate::Launch::buffers`]`[buffer]`.
    Pointer {
        buffer: usize,
        offset: u64,
    },
    /// A `CUtensorMap` of a tensor that starts where such a pointer would point.
    TensorMap {
        buffer: usize,
        offset: u64,
        map: Box<TensorMap>,
    },
    /// Laid out as C does.
    Struct(Vec<Arg>),
    /// A value that is laid out already.
    Bytes(Vec<u8>),
    /// The elements themselves, with no allocation of their own.
    Array(Buffer),
    /// As with `alignas`, which also pads a struct to a multiple of `align`.
    Aligned {
        align: u64,
        value: Box<Value>,
    },
}

/// A part of a value that is not a struct.
pub struct Field<'v> {
    /// Such as `params.dims.x`.
    pub path: String,
    pub bytes: Range<u64>,
    pub value: &'v Value,
}

impl Arg {
    /// In the order of their offsets. What lies between them is padding.
    pub fn fields(&self) -> Vec<Field<'_>> {
        self.value.fields(self.name.clone(), 0)
    }
}

impl Value {
    /// The value's bytes, given where each buffer starts.
    pub fn encode(&self, address_of: &dyn Fn(usize) -> u64) -> Vec<u8> {
        let zeros = || vec![0; self.size() as usize];
        match self {
            Value::Scalar { ty, bits } => bits.to_le_bytes()[..ty.size()].into(),
            Value::Pointer { buffer, offset } => (address_of(*buffer) + offset).to_le_bytes().into(),
            Value::TensorMap { buffer, offset, map } => {
                map.encode(address_of(*buffer) + offset).map(u32::to_le_bytes).as_flattened().into()
            }
            Value::Bytes(bytes) => bytes.clone(),
            Value::Array(array) => {
                let mut encoded = zeros();
                array.fill.write(array.element, 0, &mut encoded);
                encoded
            }
            Value::Struct(_) | Value::Aligned { .. } => {
                let mut encoded = zeros();
                for Field { bytes, value, .. } in self.fields(String::new(), 0) {
                    encoded[bytes.start as usize..bytes.end as usize].copy_from_slice(&value.encode(address_of));
                }
                encoded
            }
        }
    }

    /// Gives each pointer and tensor map the buffer and the offset that `to` makes of its own.
    pub fn move_pointers(&mut self, to: &dyn Fn(usize, u64) -> (usize, u64)) {
        match self {
            Value::Pointer { buffer, offset } | Value::TensorMap { buffer, offset, .. } => {
                (*buffer, *offset) = to(*buffer, *offset);
            }
            Value::Struct(fields) => fields.iter_mut().for_each(|field| field.value.move_pointers(to)),
            Value::Aligned { value, .. } => value.move_pointers(to),
            Value::Scalar { .. } | Value::Bytes(_) | Value::Array(_) => {}
        }
    }

    /// In bytes.
    pub fn size(&self) -> u64 {
        match self {
            Value::Scalar { ty, .. } => ty.size() as u64,
            Value::Pointer { .. } => 8,
            Value::TensorMap { .. } => TensorMap::BYTES as u64,
            Value::Bytes(bytes) => bytes.len() as u64,
            Value::Array(array) => array.bytes(),
            Value::Struct(fields) => round_up(places(fields).last().map_or(0, |last| last.end), self.alignment()),
            Value::Aligned { align, value } if matches!(**value, Value::Struct(_)) => round_up(value.size(), *align),
            Value::Aligned { value, .. } => value.size(),
        }
    }

    pub fn alignment(&self) -> u64 {
        match self {
            Value::Scalar { ty, .. } | Value::Array(Buffer { element: ty, .. }) => ty.size() as u64,
            Value::Pointer { .. } => 8,
            Value::TensorMap { .. } => TensorMap::ALIGNMENT,
            Value::Bytes(_) => 1,
            Value::Struct(fields) => fields.iter().map(|field| field.value.alignment()).max().unwrap_or(1),
            Value::Aligned { align, .. } => *align,
        }
    }

    fn fields(&self, path: String, start: u64) -> Vec<Field<'_>> {
        match self {
            Value::Struct(fields) => (fields.iter().zip(places(fields)))
                .flat_map(|(Arg { name, value }, at)| {
                    value.fields(format!("{path}.{name}"), start.saturating_add(at.start))
                })
                .collect(),
            Value::Aligned { value, .. } => value.fields(path, start),
            _ => vec![Field { path, bytes: start..start.saturating_add(self.size()), value: self }],
        }
    }
}

/// The bytes of each field of a struct.
fn places(fields: &[Arg]) -> impl Iterator<Item = Range<u64>> {
    fields.iter().scan(0, |end, field| {
        let start = round_up(*end, field.value.alignment());
        *end = start.saturating_add(field.value.size());
        Some(start..*end)
    })
}

fn round_up(bytes: u64, align: u64) -> u64 {
    bytes.checked_next_multiple_of(align).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn structs_are_padded_as_in_c() {
        let field = |value| Arg { name: String::new(), value };
        let value = Value::Struct(vec![
            field(Value::Scalar { ty: Scalar::U8, bits: 7 }),
            field(Value::Pointer { buffer: 0, offset: 4 }),
            field(Value::Scalar { ty: Scalar::I16, bits: u64::MAX }),
        ]);
        let expected = [[7, 0, 0, 0, 0, 0, 0, 0], [4, 1, 0, 0, 0, 0, 0, 0], [255, 255, 0, 0, 0, 0, 0, 0]];
        assert_eq!(value.encode(&|_| 256), expected.concat());
    }
}
