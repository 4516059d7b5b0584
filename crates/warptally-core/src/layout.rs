//! The fields of an element that is not one kind of number throughout.

use serde::{Deserialize, Serialize};

use crate::Scalar;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    /// In bytes.
    pub size: usize,
    pub fields: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    /// Empty if it is the whole element.
    pub name: String,
    pub offset: usize,
    pub ty: Scalar,
    /// An enum's values.
    pub choices: Vec<i64>,
}

impl Layout {
    pub fn of_number(ty: Scalar) -> Self {
        Self { size: ty.size(), fields: vec![Member { name: String::new(), offset: 0, ty, choices: Vec::new() }] }
    }

    /// Each field of the elements in so many bytes, with its offset among them.
    pub fn fields_in(&self, bytes: usize) -> impl Iterator<Item = (usize, &Member)> {
        (0..bytes)
            .step_by(self.size)
            .flat_map(|start| self.fields.iter().map(move |field| (start + field.offset, field)))
    }
}
