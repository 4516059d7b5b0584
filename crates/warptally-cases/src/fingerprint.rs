//! Tells whether a recording or a baseline entry is of this kernel and launch.
//!
//! Users' files hold these hashes, so the encoding here, version 1, never changes. A field that a launch gains is
//! written only where it is not its default. An encoding that cannot be that gets a prefix such as `2:`, and this one
//! stays for the fingerprints that have none.

use warptally_core::{Arg, Buffer, CacheState, Dim3, Fill, Grouping, Launch, Placement, TensorMap, Value};
use warptally_ptx::Kernel;
use xxhash_rust::xxh3::xxh3_64;

/// Changes when the kernel's code, the launch or an input does, and not when lines move or other kernels change.
pub fn fingerprint(kernel: &Kernel, launch: &Launch) -> String {
    let Launch { kernel: name, grid, block, dynamic_shared, cache, buffers, args, variables, grouping } = launch;
    let [grid, block] = [grid, block].map(|Dim3 { x, y, z }| format!(r#"{{"x":{x},"y":{y},"z":{z}}}"#));
    let cache = match cache {
        CacheState::Cold => "cold",
        CacheState::Warm => "warm",
        CacheState::Uploaded => "uploaded",
    };
    let encoder = Encoder { name: quoted };
    let (name, inputs) = ((encoder.name)(name), encoder.inputs(buffers, args, variables));
    let Grouping { cluster, is_cooperative } = grouping;
    let cluster = cluster.map(|Dim3 { x, y, z }| format!(r#","cluster":{}"#, list([x, y, z]))).unwrap_or_default();
    let cooperative = if *is_cooperative { r#","cooperative":true"# } else { "" };
    let launch = format!(
        r#"{{"kernel":{name},"grid":{grid},"block":{block},"dynamic_shared":{dynamic_shared},"cache":"{cache}",{inputs}{cluster}{cooperative}}}"#
    );
    format!("{}-{:016x}", kernel.fingerprint(), xxh3_64(launch.as_bytes()))
}

/// Of a case that runs after another, from its `own` fingerprint, the `earlier` one's, and its buffers' allocations.
pub fn chained_fingerprint(own: &str, earlier: &str, allocations: &[usize]) -> String {
    format!("{own}-{:016x}", xxh3_64(format!("{earlier}{}", list(allocations)).as_bytes()))
}

/// Changes when an argument, a variable, or a buffer's size or contents, does, and not when an argument is renamed.
pub fn inputs_fingerprint(launch: &Launch) -> String {
    let inputs = Encoder { name: |_| String::new() }.inputs(&launch.buffers, &launch.args, &launch.variables);
    format!("{:016x}", xxh3_64(inputs.as_bytes()))
}

struct Encoder {
    name: fn(&str) -> String,
}

impl Encoder {
    fn inputs(&self, buffers: &[Buffer], args: &[Arg], variables: &[Arg]) -> String {
        let inputs =
            format!(r#""buffers":{},"args":{}"#, list(buffers.iter().map(|it| self.buffer(it))), self.args(args));
        let variable = |Arg { name, value }: &Arg| format!(r#"{}:{{{}}}"#, quoted(name), self.value(value));
        if variables.is_empty() {
            inputs
        } else {
            format!(r#"{inputs},"variables":{}"#, list(variables.iter().map(variable)))
        }
    }

    fn buffer(&self, Buffer { name, element, len, fill, upload, placement }: &Buffer) -> String {
        let fill = match fill {
            // Version 1 filled such buffers with random bytes. A recording's rule for outputs tells the two apart.
            Fill::Random { seed } | Fill::Fields { seed, .. } => format!(r#"{{"random":{{"seed":{seed}}}}}"#),
            Fill::Zeros => r#""zeros""#.into(),
            Fill::Below { bound, seed } => format!(r#"{{"below":{{"bound":{bound},"seed":{seed}}}}}"#),
            Fill::Constant(bits) => format!(r#"{{"constant":{bits}}}"#),
            Fill::Integers { first, count, seed } => format!(r#"{{"integers":{}}}"#, list([first, count, seed])),
            Fill::Uniform { low, high, seed } => format!(r#"{{"uniform":{}}}"#, list([low.0, high.0, *seed])),
            Fill::Normal { mean, deviation, seed } => format!(r#"{{"normal":{}}}"#, list([mean.0, deviation.0, *seed])),
            Fill::Step(step) => format!(r#"{{"step":{step}}}"#),
            Fill::Bytes(bytes) => format!(r#"{{"bytes":{}}}"#, list(xxh3_64(bytes).to_le_bytes())),
        };
        let placement = match placement {
            Placement::Device => "device",
            Placement::Host => "host",
        };
        let name = (self.name)(name);
        format!(
            r#"{{"name":{name},"element":"{element}","len":{len},"fill":{fill},"upload":{upload},"placement":"{placement}"}}"#
        )
    }

    fn args(&self, args: &[Arg]) -> String {
        let arg = |Arg { name, value }: &Arg| {
            format!(r#"{{"name":{},"value":{{{}}}}}"#, (self.name)(name), self.value(value))
        };
        list(args.iter().map(arg))
    }

    fn value(&self, value: &Value) -> String {
        match value {
            Value::Scalar { ty, bits } => format!(r#""scalar":{{"ty":"{ty}","bits":{bits}}}"#),
            Value::Pointer { buffer, offset } => format!(r#""pointer":{{"buffer":{buffer},"offset":{offset}}}"#),
            Value::TensorMap { buffer, offset, map } => {
                format!(r#""tensor_map":{{"buffer":{buffer},"offset":{offset},{}}}"#, tensor_map(map))
            }
            Value::Struct(fields) => format!(r#""struct":{}"#, self.args(fields)),
            Value::Bytes(bytes) => format!(r#""bytes":{}"#, list(bytes)),
            Value::Array(array) => format!(r#""array":{}"#, self.buffer(array)),
            Value::Aligned { align, value } => format!(r#""align":{align},{}"#, self.value(value)),
        }
    }
}

fn tensor_map(map: &TensorMap) -> String {
    let TensorMap { element, dims, strides, box_dims, element_strides, swizzle, l2_promotion, fills_nan } = map;
    let [dims, strides] = [dims, strides].map(list);
    let [box_dims, steps] = [box_dims, element_strides].map(list);
    format!(
        r#""element":"{element}","dims":{dims},"strides":{strides},"box":{box_dims},"element_strides":{steps},"swizzle":{swizzle},"l2_promotion":{l2_promotion},"nan":{fills_nan}"#
    )
}

fn quoted(name: &str) -> String {
    serde_json::Value::from(name).to_string()
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(","))
}
