//! What a kernel's C++ name says: a short name for its cases, and the types of its parameters.

use warptally_core::Scalar;
use warptally_ptx::readable_name;

const MAX_PART_CHARS: usize = 48;
/// The words of a name that say nothing of what a kernel does.
const PLAIN_WORDS: [&str; 30] = [
    "void",
    "bool",
    "char",
    "short",
    "int",
    "long",
    "float",
    "double",
    "signed",
    "unsigned",
    "const",
    "volatile",
    "true",
    "false",
    "array",
    "tuple",
    "pair",
    "complex",
    "lambda",
    "operator",
    "anonymous",
    "namespace",
    "Half",
    "BFloat16",
    "__half",
    "__half2",
    "__nv_bfloat16",
    "float2",
    "float4",
    "integral_constant",
];

#[derive(Clone, Copy)]
pub struct Type {
    /// For a pointer, what it points to.
    pub element: Scalar,
    pub is_pointer: bool,
}

/// Splits off a name's parameters.
fn signature(readable: &str) -> (&str, Option<&str>) {
    let mut depth = 0;
    let open = readable.strip_suffix(')').and_then(|rest| {
        rest.rfind(|character| {
            depth += i32::from(character == ')') - i32::from(character == '(');
            depth < 0
        })
    });
    open.map_or((readable, None), |open| (&readable[..open], Some(&readable[open + 1..readable.len() - 1])))
}

/// One for each of `count` parameters: its type, if the name has it and it is a number or points to numbers.
pub fn parameter_types(symbol: &str, count: usize) -> Vec<Option<Type>> {
    let (readable, mut depth) = (readable_name(symbol), 0);
    let types = signature(&readable).1.unwrap_or_default().split(|character| {
        depth += i32::from("<({".contains(character)) - i32::from(">)}".contains(character));
        character == ',' && depth == 0
    });
    Some(Vec::from_iter(types.map(type_of))).filter(|types| types.len() == count).unwrap_or(vec![None; count])
}

fn type_of(text: &str) -> Option<Type> {
    let words =
        text.split([' ', '*']).filter(|word| !["", "const", "volatile", "restrict", "__restrict__"].contains(word));
    let is_pointer = text.contains('*');
    let element = match &*Vec::from_iter(words).join(" ") {
        _ if text.matches('*').count() > 1 => return None,
        "float" => Scalar::F32,
        "float2" | "float3" | "float4" if is_pointer => Scalar::F32,
        "double" => Scalar::F64,
        "__half" | "__half2" | "c10::Half" if is_pointer => Scalar::F16,
        "__nv_bfloat16" | "__nv_bfloat162" | "c10::BFloat16" if is_pointer => Scalar::Bf16,
        "char" | "signed char" => Scalar::I8,
        "unsigned char" | "bool" => Scalar::U8,
        "short" => Scalar::I16,
        "unsigned short" => Scalar::U16,
        "int" => Scalar::I32,
        "unsigned int" => Scalar::U32,
        "long" | "long long" => Scalar::I64,
        "unsigned long" | "unsigned long long" => Scalar::U64,
        _ => return None,
    };
    Some(Type { element, is_pointer })
}

/// The function's own name. A library has one template for many operations, so the first name among its arguments
/// follows, or the first among that one's if it has any: `reduce_kernel.MeanOps`.
pub fn stem(symbol: &str) -> String {
    let readable = readable_name(symbol);
    let (mut rest, mut depth, mut path) = (signature(&readable).0, 0, Vec::<(i32, &str)>::new());
    while let Some(start) = rest.find(|character: char| character.is_ascii_alphanumeric() || character == '_') {
        let between = &rest[..start];
        let len = rest[start..].find(|character: char| !character.is_ascii_alphanumeric() && character != '_');
        let word;
        (word, rest) = rest[start..].split_at(len.unwrap_or(rest.len() - start));
        for character in between.chars() {
            depth += i32::from(character == '<') - i32::from(character == '>');
            // The parameters of an enclosing function, and whatever follows a list of arguments, are not looked into.
            if path.len() > 1 && (character == '(' && !word.starts_with("anonymous") || depth <= path[path.len() - 1].0)
            {
                return joined(&path);
            }
        }
        let is_cast = between.ends_with('(') && rest.starts_with(')');
        let is_plain = rest.starts_with("::")
            || is_cast
            || PLAIN_WORDS.contains(&word)
            || word.starts_with(|it: char| it.is_ascii_digit());
        if !is_plain && path.last().is_none_or(|&(last, _)| depth > last) {
            path.push((depth, word));
        }
    }
    joined(&path)
}

fn joined(path: &[(i32, &str)]) -> String {
    let cut = |&(_, word): &(i32, &str)| word.chars().take(MAX_PART_CHARS).collect::<String>();
    match path {
        [] => "kernel".into(),
        [only] => cut(only),
        [first, .., last] => format!("{}.{}", cut(first), cut(last)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stem_names_the_function_and_its_operation() {
        let stems = [
            ("add_kernel", "add_kernel"),
            ("_Z6reduceIfLj256ELb1EEvPT_S1_j", "reduce"),
            (
                "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_",
                "vectorized_elementwise_kernel.CUDAFunctor_add",
            ),
            (
                "_ZN2at6native13reduce_kernelILi512ELi1ENS0_8ReduceOpIfNS0_7MeanOpsIffffEEjfLi4ELi4EEEEEvT1_",
                "reduce_kernel.MeanOps",
            ),
            ("$$", "kernel"),
        ];
        assert_eq!(stems.map(|(symbol, _)| stem(symbol)), stems.map(|(_, stem)| stem));
    }

    #[test]
    fn parameters_have_types_where_the_name_gives_them() {
        let types =
            parameter_types("_Z1kPKfPP6__half4dim3m", 4).into_iter().map(|it| it.map(|it| (it.element, it.is_pointer)));
        assert_eq!(Vec::from_iter(types), [Some((Scalar::F32, true)), None, None, Some((Scalar::U64, false))]);
        assert!(parameter_types("plain", 1)[0].is_none());
    }
}
