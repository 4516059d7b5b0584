//! An argument's `tensor_map`.

use toml::{Spanned, Value as Toml};
use warptally_core::{TensorMap, Value};

use super::build::{Builder, Result, U32, U64};
use super::syntax::TensorMapSyntax;

/// Of the tensor's first byte.
const ALIGNMENT: u64 = 16;

impl Builder<'_> {
    /// The map `name`, of a tensor that starts `offset` bytes into a buffer.
    pub fn tensor_map(
        &self,
        name: &str,
        syntax: &Spanned<TensorMapSyntax>,
        buffer: usize,
        offset: u64,
    ) -> Result<Value> {
        let (written, tensor) = (syntax.get_ref(), &self.buffers[buffer]);
        let size = tensor.element.size() as u64;
        let wide = |list: &[Spanned<Toml>]| list.iter().map(|it| Ok(self.integer(it, U64)? as u64)).collect();
        let narrow = |value: &Spanned<Toml>| Ok(self.integer(value, U32)? as u32);
        let narrow_list = |list: &[Spanned<Toml>]| list.iter().map(narrow).collect::<Result<Vec<_>>>();
        let dims: Result<Vec<u64>> = wide(&written.dims);
        let dims = dims?;
        let fills = [("zero", false), ("nan", true)];
        let map = TensorMap {
            element: tensor.element,
            strides: written.strides.as_deref().map_or_else(|| Ok(dense_strides(&dims, size)), wide)?,
            box_dims: narrow_list(&written.box_dims)?,
            element_strides: written.element_strides.as_deref().map_or(Ok(vec![1; dims.len()]), narrow_list)?,
            swizzle: written.swizzle.as_ref().map_or(Ok(0), narrow)?,
            l2_promotion: written.l2_promotion.as_ref().map_or(Ok(0), narrow)?,
            fills_nan: written.oob_fill.as_ref().map_or(Ok(false), |fill| self.word(fill, &fills))?,
            dims,
        };

        let invalid =
            |why: String| self.text.error(syntax.span(), format!("the tensor map `{name}` is invalid: {why}"));
        map.validate().map_err(invalid)?;
        if !offset.is_multiple_of(ALIGNMENT) {
            let (elements, step) = (offset / size, ALIGNMENT / size);
            return Err(invalid(format!("its `offset` of {elements} must be a multiple of {step}, which is 16 bytes")));
        }
        let needed = offset.saturating_add(map.span()).div_ceil(size);
        if needed > tensor.len {
            let (buffer, len) = (&tensor.name, tensor.len);
            let fix = "raise its `len`, or lower `dims` or `strides`";
            return Err(invalid(format!("it needs {needed} elements of `{buffer}`, which has {len}; {fix}")));
        }
        Ok(Value::TensorMap { buffer, offset, map: Box::new(map) })
    }
}

fn dense_strides(dims: &[u64], element_size: u64) -> Vec<u64> {
    let strides = dims.iter().scan(element_size, |stride, &dim| {
        *stride = stride.saturating_mul(dim);
        Some(*stride)
    });
    strides.take(dims.len().saturating_sub(1)).collect()
}
