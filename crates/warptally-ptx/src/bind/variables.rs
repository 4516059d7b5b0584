//! What `__constant__` and `__device__` variables hold when a launch starts.

use std::sync::Arc;

use warptally_core::{Arg, Buffer, Fill, Launch, Placement, Scalar, Value, buffer_address};

use super::{address_of, layout};
use crate::analysis::Targets;
use crate::program::{Program, Variable};
use crate::{BindError, names};

/// For each of the program's variables, the value that the launch gives it.
pub fn given<'l>(program: &Program, launch: &'l Launch) -> Result<Vec<Option<&'l Value>>, BindError> {
    let mut given = vec![None; program.variables.len()];
    for arg in &launch.variables {
        let (index, name) = (find(program, &arg.name)?, arg.name.clone());
        let (size, bytes) = (program.variables[index].size.unwrap_or(0), arg.value.size());
        // An array may set only the start of a variable, as `cudaMemcpyToSymbol` may.
        if bytes > size || bytes < size && !matches!(arg.value, Value::Array(_)) {
            let has_fields = matches!(arg.value, Value::Struct(_) | Value::Aligned { .. });
            let layout = if has_fields { format!(" ({})", layout::describe(arg)) } else { String::new() };
            return Err(BindError::VariableSize { name, size, given: format!("{bytes}{layout}") });
        }
        if given[index].replace(&arg.value).is_some() {
            return Err(BindError::VariableTwice { name });
        }
    }
    Ok(given)
}

/// The index of the variable with this name in the PTX or, failing that, in C++ with or without its namespaces.
pub fn find(program: &Program, name: &str) -> Result<usize, BindError> {
    let all = program.variables.iter().enumerate().filter(|(_, variable)| variable.can_be_set());
    if let Some((index, _)) = all.clone().find(|(_, variable)| variable.name == name) {
        return Ok(index);
    }
    let all = Vec::from_iter(all.map(|(index, variable)| (index, names::readable(&variable.name))));
    let (kernel, ending) = (names::readable(&program.name), format!("::{name}"));
    let exact = all.iter().find(|(_, known)| known == name);
    let fitting =
        exact.map_or_else(|| all.iter().filter(|(_, known)| known.ends_with(&ending)).collect(), |it| vec![it]);
    let listed = |variables: Vec<&(usize, String)>| variables.into_iter().map(|(_, name)| name.clone()).collect();
    match fitting[..] {
        [(index, _)] => Ok(*index),
        [] => Err(BindError::NoVariable { kernel, name: name.into(), candidates: listed(all.iter().collect()) }),
        _ => Err(BindError::AmbiguousVariable { name: name.into(), candidates: listed(fitting) }),
    }
}

/// The [`Targets`] whose addresses the launch puts in variables.
pub fn pointed_to(launch: &Launch) -> u64 {
    launch.variables.iter().flat_map(Arg::fields).fold(0, |all, field| match field.value {
        Value::Pointer { buffer, .. } | Value::TensorMap { buffer, .. } => all | Targets::buffer(*buffer),
        _ => all,
    })
}

/// Its initialiser, with what the launch gives laid over it. The rest is 0.
pub fn first_bytes(
    program: &Program,
    launch: &Launch,
    variable: &Variable,
    given: Option<&Value>,
    buffers: &dyn Fn(usize) -> u64,
) -> Vec<u8> {
    let mut initial = variable.initial.clone();
    for pointer in &variable.pointers {
        let address = address_of(launch, &program.variables[pointer.variable as usize]).wrapping_add(pointer.addend);
        initial[pointer.at..][..pointer.size]
            .copy_from_slice(&(address >> pointer.shift).to_le_bytes()[..pointer.size]);
    }
    let mut bytes = given.map(|value| value.encode(buffers)).unwrap_or_default();
    bytes.extend(initial.get(bytes.len()..).unwrap_or_default());
    bytes
}

pub fn buffer_for(program: &Program, launch: &Launch, variable: &Variable, given: Option<&Value>) -> Buffer {
    let (name, len) = (variable.name.clone(), variable.size.unwrap_or(0));
    // This way a large array is made only if it is read.
    if let Some(Value::Array(array)) = given
        && array.bytes() == len
    {
        return Buffer { name, ..array.clone() };
    }
    let mut bytes = first_bytes(program, launch, variable, given, &buffer_address);
    let fill = if bytes.is_empty() {
        Fill::Zeros
    } else {
        bytes.resize(len as usize, 0);
        Fill::Bytes(Arc::new(bytes))
    };
    Buffer { name, element: Scalar::U8, len, fill, upload: false, placement: Placement::Device }
}
