//! A captured case in the words of a case file.

use std::fmt::Display;

use warptally_core::{Arg, Buffer, Dim3, Fill, Placement, Scalar, TensorMap, Value};

use crate::chain::Linked;
use crate::outcome::Case;

/// The keys that a capture sets anew each time. Any other is the user's.
pub const GENERATED: [&str; 12] = [
    "name",
    "kernel",
    "ptx",
    "cubin",
    "after",
    "grid",
    "block",
    "cluster",
    "cooperative",
    "shared",
    "args",
    "variables",
];
/// A longer array goes into a file.
pub const MAX_LISTED_BYTES: usize = 4096;

/// Gives the path of the file that has these bytes.
pub type PathOf<'a> = &'a dyn Fn(&[u8]) -> String;

fn quoted(text: &str) -> String {
    toml_edit::Value::from(text).to_string()
}

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", "))
}

fn shape(Dim3 { x, y, z }: Dim3) -> String {
    list(&[x, y, z][..if z > 1 { 3 } else { 1 + usize::from(y > 1) }])
}

/// One `[[case]]`. `after` is the name of the case before it.
pub fn case(case: &Case, linked: &Linked, after: Option<&str>, path_of: PathOf) -> String {
    let (launch, image) = (&linked.launch, &case.code.image);
    let mut text = format!("[[case]]\nname = {}\nkernel = {}\n", quoted(&case.name), quoted(&launch.kernel));
    let code = [(if image.extension == "ptx" { "ptx" } else { "cubin" }, &image.contents)].into_iter();
    for (key, contents) in code.chain(case.code.separate_ptx().map(|contents| ("ptx", contents))) {
        text += &format!("{key} = {}\n", quoted(&path_of(&contents.bytes)));
    }
    text.extend(after.map(|name| format!("after = {}\n", quoted(name))));
    text += &format!("grid = {}\nblock = {}\n", shape(launch.grid), shape(launch.block));
    text.extend(launch.grouping.cluster.map(|cluster| format!("cluster = {}\n", shape(cluster))));
    text.extend(launch.grouping.is_cooperative.then_some("cooperative = true\n"));
    text.extend((launch.dynamic_shared > 0).then(|| format!("shared = {}\n", launch.dynamic_shared)));
    text += "tolerance = \"unchecked\"\n";
    let mut writer = Writer { linked, path_of, names: vec![None; launch.buffers.len()] };
    text += &format!("args = {}\n", writer.all(&launch.args, "", false));
    text.extend(
        (!launch.variables.is_empty()).then(|| format!("variables = {}\n", writer.all(&launch.variables, "", true))),
    );
    text
}

struct Writer<'a> {
    linked: &'a Linked,
    path_of: PathOf<'a>,
    /// What each buffer was called where it was first written.
    names: Vec<Option<String>>,
}

impl Writer<'_> {
    fn all(&mut self, args: &[Arg], indent: &str, are_variables: bool) -> String {
        let inner = format!("{indent}  ");
        let lines = args.iter().map(|arg| format!("{inner}{{ {} }},\n", self.arg(arg, &inner, are_variables)));
        format!("[\n{}{indent}]", String::from_iter(lines))
    }

    fn arg(&mut self, Arg { name, value }: &Arg, indent: &str, is_variable: bool) -> String {
        let keys = match value {
            &Value::Scalar { ty, bits } => format!("type = \"{ty}\", value = {}", number(ty, bits)),
            Value::Struct(fields) => format!("fields = {}", self.all(fields, indent, false)),
            Value::Array(array) => self.array(array, is_variable),
            &Value::Pointer { buffer, offset } => return self.pointer(name, buffer, offset, is_variable),
            Value::TensorMap { buffer, offset, map } => {
                return format!(
                    "{}, tensor_map = {{ {} }}",
                    self.pointer(name, *buffer, *offset, is_variable),
                    tensor_map(map)
                );
            }
            Value::Bytes(_) | Value::Aligned { .. } => unreachable!("a capture makes neither"),
        };
        format!("name = {}, {keys}", quoted(name))
    }

    fn array(&self, array: &Buffer, is_variable: bool) -> String {
        let (ty, by_value) = (array.element, if is_variable { "" } else { ", pointer = false" });
        match &array.fill {
            Fill::Bytes(bytes) if bytes.len() > MAX_LISTED_BYTES && bytes.iter().any(|&byte| byte != 0) => {
                format!("type = \"{ty}\", file = {}{by_value}", quoted(&(self.path_of)(bytes)))
            }
            Fill::Bytes(bytes) if array.len <= 4 || bytes.iter().any(|&byte| byte != 0) => {
                format!("type = \"{ty}\", value = {}", list(bytes.chunks(ty.size()).map(|element| ty.show(element))))
            }
            _ => format!("type = \"{ty}\", len = {}, fill = \"zeros\"{by_value}", array.len),
        }
    }

    fn pointer(&mut self, name: &str, index: usize, offset: u64, is_variable: bool) -> String {
        let buffer @ Buffer { element, len, .. } = &self.linked.launch.buffers[index];
        let offset = if offset == 0 { String::new() } else { format!(", offset = {}", offset / element.size() as u64) };
        if let Some(first) = &self.names[index] {
            return format!("name = {}, buffer = {}{offset}", quoted(name), quoted(first));
        }
        let name = self.names[index].insert(if is_variable { name } else { &buffer.name }.into());
        let mut text = format!("name = {}, type = \"{element}\", len = {len}{offset}", quoted(name));
        match &buffer.fill {
            _ if self.linked.shared.contains(name) => {}
            Fill::Bytes(bytes) => text += &format!(", file = {}", quoted(&(self.path_of)(bytes))),
            _ => text += ", fill = \"zeros\"",
        }
        text.extend((buffer.placement == Placement::Host).then_some(", memory = \"host\""));
        text.extend(self.linked.read_later.contains(name).then_some(", read_later = true"));
        text.extend(is_variable.then_some(", pointer = true"));
        text
    }
}

fn number(ty: Scalar, bits: u64) -> String {
    match ty.show(&bits.to_le_bytes()[..ty.size()]) {
        // TOML's integers end at 2^63.
        shown if ty == Scalar::U64 && bits > i64::MAX as u64 => quoted(&shown),
        shown => shown.to_lowercase(),
    }
}

fn tensor_map(map: &TensorMap) -> String {
    let mut text = format!("dims = {}, box = {}", list(&map.dims), list(&map.box_dims));
    text.extend((!map.strides.is_empty()).then(|| format!(", strides = {}", list(&map.strides))));
    text.extend(
        map.element_strides
            .iter()
            .any(|&step| step > 1)
            .then(|| format!(", element_strides = {}", list(&map.element_strides))),
    );
    text.extend((map.swizzle > 0).then(|| format!(", swizzle = {}", map.swizzle)));
    text.extend((map.l2_promotion > 0).then(|| format!(", l2_promotion = {}", map.l2_promotion)));
    text.extend(map.fills_nan.then_some(", oob_fill = \"nan\""));
    text
}
