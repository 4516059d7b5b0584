//! The keys of a case file. Values that can take several forms stay untyped here, to get errors of our own.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Spanned, Value};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileSyntax {
    /// Checked before the rest is read.
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(alias = "cubin", alias = "fatbin")]
    pub ptx: Option<String>,
    pub nvcc_flags: Option<Spanned<Vec<String>>>,
    #[serde(default)]
    pub case: Vec<Spanned<CaseSyntax>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaseSyntax {
    pub name: Spanned<String>,
    pub kernel: String,
    pub ptx: Option<String>,
    #[serde(alias = "fatbin")]
    pub cubin: Option<String>,
    pub after: Option<Spanned<String>>,
    #[serde(default)]
    pub params: BTreeMap<String, i64>,
    pub grid: Spanned<Value>,
    pub block: Spanned<Value>,
    pub cluster: Option<Spanned<Value>>,
    #[serde(default)]
    pub cooperative: bool,
    pub shared: Option<Spanned<Value>>,
    pub cache: Option<Spanned<String>>,
    pub tolerance: Option<Spanned<Value>>,
    pub slow: Option<Spanned<Value>>,
    pub skip: Option<Spanned<Value>>,
    #[serde(default)]
    pub allow: Vec<Spanned<String>>,
    #[serde(default)]
    pub budget: BTreeMap<String, Spanned<Value>>,
    #[serde(default)]
    pub args: Vec<Spanned<ArgSyntax>>,
    #[serde(default)]
    pub variables: Vec<Spanned<ArgSyntax>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArgSyntax {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Option<Spanned<String>>,
    pub value: Option<Spanned<Value>>,
    pub len: Option<Spanned<Value>>,
    pub fill: Option<Spanned<Value>>,
    pub file: Option<Spanned<String>>,
    pub upload: Option<bool>,
    pub memory: Option<Spanned<String>>,
    pub read_later: Option<bool>,
    pub offset: Option<Spanned<Value>>,
    pub buffer: Option<Spanned<String>>,
    pub fields: Option<Vec<Spanned<ArgSyntax>>>,
    pub pointer: Option<bool>,
    pub align: Option<Spanned<Value>>,
    pub tensor_map: Option<Spanned<TensorMapSyntax>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as `{ dims = [1024, 512], box = [64, 128] }`")]
pub struct TensorMapSyntax {
    pub dims: Vec<Spanned<Value>>,
    #[serde(rename = "box")]
    pub box_dims: Vec<Spanned<Value>>,
    pub strides: Option<Vec<Spanned<Value>>>,
    pub element_strides: Option<Vec<Spanned<Value>>>,
    pub swizzle: Option<Spanned<Value>>,
    pub l2_promotion: Option<Spanned<Value>>,
    pub oob_fill: Option<Spanned<String>>,
}

impl ArgSyntax {
    /// The keys that are given, besides `name` and `align`, which any argument may have.
    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        let given = [
            ("type", self.ty.is_some()),
            ("value", self.value.is_some()),
            ("len", self.len.is_some()),
            ("fill", self.fill.is_some()),
            ("file", self.file.is_some()),
            ("upload", self.upload.is_some()),
            ("memory", self.memory.is_some()),
            ("read_later", self.read_later.is_some()),
            ("offset", self.offset.is_some()),
            ("buffer", self.buffer.is_some()),
            ("fields", self.fields.is_some()),
            ("pointer", self.pointer.is_some()),
            ("tensor_map", self.tensor_map.is_some()),
        ];
        given.into_iter().filter_map(|(key, is_given)| is_given.then_some(key))
    }
}
