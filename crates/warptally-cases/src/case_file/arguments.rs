//! A case's arguments and variables.

use std::sync::Arc;

use toml::{Spanned, Value as Toml};
use warptally_core::{Arg, Buffer, Fill, Placement, Scalar, Value};

use super::build::{Builder, Result, U64};
use super::input;
use super::syntax::ArgSyntax;

const MAX_ALIGN: i128 = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Argument,
    Field,
    Variable,
}

impl Builder<'_> {
    pub fn args(&mut self, args: &[Spanned<ArgSyntax>]) -> Result<Vec<Arg>> {
        self.all(args, Role::Argument)
    }

    pub fn variables(&mut self, variables: &[Spanned<ArgSyntax>]) -> Result<Vec<Arg>> {
        self.all(variables, Role::Variable)
    }

    fn all(&mut self, args: &[Spanned<ArgSyntax>], role: Role) -> Result<Vec<Arg>> {
        args.iter().map(|arg| Ok(Arg { name: arg.get_ref().name.clone(), value: self.aligned(arg, role)? })).collect()
    }

    fn aligned(&mut self, spanned: &Spanned<ArgSyntax>, role: Role) -> Result<Value> {
        let (ArgSyntax { name, align, fields, .. }, value) = (spanned.get_ref(), self.value(spanned, role)?);
        let Some(written) = align else { return Ok(value) };
        let (align, least) = (self.integer(written, 1..=MAX_ALIGN)? as u64, value.alignment());
        let problem = if role != Role::Field && fields.is_none() {
            format!("`{name}` is neither a struct nor a field of one, so remove its `align`")
        } else if !align.is_power_of_two() || align < least {
            format!("the `align` of `{name}` must be a power of two, and at least {least}")
        } else {
            return Ok(Value::Aligned { align, value: Box::new(value) });
        };
        Err(self.text.error(written.span(), problem))
    }

    fn value(&mut self, spanned: &Spanned<ArgSyntax>, role: Role) -> Result<Value> {
        let (arg, text) = (spanned.get_ref(), self.text);
        let only = |what: &str, keys: &[&str]| match arg.keys().find(|key| !keys.contains(key)) {
            Some(key) => Err(text.error(spanned.span(), format!("`{}` is {what}, so remove its `{key}`", arg.name))),
            None => Ok(()),
        };
        if let Some(fields) = &arg.fields {
            only("a struct, as it has `fields`", &["fields"])?;
            return Ok(Value::Struct(self.all(fields, Role::Field)?));
        }
        if let Some(value) = &arg.value {
            let Some(items) = value.get_ref().as_array() else {
                only("a number, as it has a `value`", &["type", "value"])?;
                let ty = self.element(spanned)?;
                return Ok(Value::Scalar { ty, bits: self.bits(ty, value)? });
            };
            only("a list of numbers, as it has a `value`", &["type", "value"])?;
            return self.list(spanned, items);
        }
        let buffer = if let Some(name) = &arg.buffer {
            only("a pointer into another buffer", &["buffer", "offset", "tensor_map"])?;
            let index = self.buffers.iter().position(|buffer| buffer.name == *name.get_ref());
            index.ok_or_else(|| text.error(name.span(), format!("no earlier argument is a buffer named `{name}`")))?
        } else {
            self.spans.push((arg.name.clone(), spanned.span()));
            if !arg.pointer.unwrap_or(role != Role::Variable || arg.tensor_map.is_some()) {
                only("an array unless it has `pointer = true`", &["type", "len", "fill", "file", "pointer"])?;
                return Ok(Value::Array(self.buffer(spanned)?));
            }
            if self.buffers.iter().any(|buffer| buffer.name == arg.name) {
                let message = format!("`{}` is the name of an earlier buffer too; rename one", arg.name);
                return Err(text.error(spanned.span(), message));
            }
            self.read_later.extend((arg.read_later == Some(true)).then_some(self.buffers.len()));
            self.buffers.push(self.buffer(spanned)?);
            self.buffers.len() - 1
        };
        let Buffer { len, element, .. } = self.buffers[buffer];
        let offset = arg.offset.as_ref().map_or(Ok(0), |offset| self.integer(offset, 0..=len.into()))? as u64;
        let offset = offset.saturating_mul(element.size() as u64);
        match &arg.tensor_map {
            Some(map) => self.tensor_map(&arg.name, map, buffer, offset),
            None => Ok(Value::Pointer { buffer, offset }),
        }
    }

    fn list(&self, spanned: &Spanned<ArgSyntax>, items: &[Toml]) -> Result<Value> {
        let (element, mut bytes) = (self.element(spanned)?, Vec::new());
        for item in items {
            let bits = self.element_bits(element, &Spanned::new(spanned.span(), item.clone()))?;
            bytes.extend(&bits.to_le_bytes()[..element.size()]);
        }
        let (name, len, fill) = (spanned.get_ref().name.clone(), items.len() as u64, Fill::Bytes(Arc::new(bytes)));
        Ok(Value::Array(Buffer { name, element, len, fill, upload: false, placement: Placement::Device }))
    }

    fn buffer(&self, spanned: &Spanned<ArgSyntax>) -> Result<Buffer> {
        let (arg, element) = (spanned.get_ref(), self.element(spanned)?);
        let error = |message: &str| self.text.error(spanned.span(), format!("`{}` {message}", arg.name));
        let fill = match (&arg.file, &arg.fill) {
            (Some(_), Some(_)) => return Err(error("has both `file` and `fill`; remove one")),
            (Some(file), None) => {
                let bytes = input::read(&self.text.beside(file.get_ref()), element);
                let bytes = bytes.map_err(|why| self.text.error(file.span(), format!("cannot use `{file}`: {why}")))?;
                Fill::Bytes(Arc::new(bytes))
            }
            (None, Some(fill)) => self.fill(element, fill)?,
            (None, None) => Fill::Random { seed: 0 },
        };
        let len = match (&arg.len, &fill) {
            (Some(len), _) => self.integer(len, U64)? as u64,
            (None, Fill::Bytes(bytes)) => (bytes.len() / element.size()) as u64,
            (None, _) => {
                return Err(error("needs a `value` if it is a number, or a `len` or `file` if it is a buffer"));
            }
        };
        let placements = [("device", Placement::Device), ("host", Placement::Host)];
        let placement = arg.memory.as_ref().map_or(Ok(Placement::Device), |memory| self.word(memory, &placements))?;
        Ok(Buffer { name: arg.name.clone(), element, len, fill, upload: arg.upload == Some(true), placement })
    }

    fn element(&self, arg: &Spanned<ArgSyntax>) -> Result<Scalar> {
        let ArgSyntax { name, ty, .. } = arg.get_ref();
        let missing = || self.text.error(arg.span(), format!("`{name}` needs a `type`, such as `type = \"f32\"`"));
        let types = Scalar::ALL.into_iter().map(|ty| (ty.to_string(), ty)).chain([("bool".into(), Scalar::U8)]);
        self.word(ty.as_ref().ok_or_else(missing)?, &types.collect::<Vec<_>>())
    }

    /// Like [`Builder::bits`], which recordings tie to the host's own rounding of 16-bit floats.
    pub fn element_bits(&self, ty: Scalar, value: &Spanned<Toml>) -> Result<u64> {
        if ty.is_float() { Ok(ty.bits_of_nearest(self.number(value)?)) } else { self.bits(ty, value) }
    }

    /// Of one number.
    fn bits(&self, ty: Scalar, value: &Spanned<Toml>) -> Result<u64> {
        Ok(match value.get_ref() {
            _ if ty.is_float() => ty.bits_of_float(self.number(value)?),
            Toml::Boolean(flag) => u64::from(*flag),
            _ => self.integer(value, ty.range())? as u64,
        })
    }
}
