//! What a kernel's PTX does with its parameters and its warps, which no trace shows.

use std::collections::HashSet;

/// The instructions in which a warp's lanes see each other.
const WARP_WIDE: [&str; 12] = [
    "shfl",
    "vote",
    "match",
    "redux",
    "activemask",
    "elect",
    "mma",
    "wmma",
    "wgmma",
    "ldmatrix",
    "stmatrix",
    "movmatrix",
];

pub(crate) struct PtxUses {
    /// For each parameter.
    pub parameters: Vec<ParameterUse>,
    /// In the kernel, or in any function that it might call.
    pub has_warp_instructions: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ParameterUse {
    Unused,
    Read,
    /// A struct that is stored to local memory as it is.
    CopiedToStack,
}

/// An instruction's opcode, and the names among its operands.
struct Statement<'a> {
    opcode: &'a str,
    names: Vec<&'a str>,
}

impl PtxUses {
    /// `None` if the text does not have the entry point.
    pub fn of(ptx: &str, entry: &str) -> Option<Self> {
        let text = Vec::from_iter(ptx.lines().map(|line| line.split("//").next().unwrap_or_default())).join("\n");
        let outside = text
            .split("/*")
            .enumerate()
            .map(|(at, it)| if at == 0 { it } else { it.split_once("*/").map_or(it, |it| it.1) });
        let text = Vec::from_iter(outside).join(" ");
        let (header, body) = functions(&text, ".entry").find(|(header, _)| names(header).next() == Some(entry))?;
        let own = statements(body);
        let calls = own.iter().any(|it| it.opcode.starts_with("call"));
        let called = functions(&text, ".func").filter(|_| calls).flat_map(|(_, body)| statements(body));
        let is_warp_wide = |it: &Statement| {
            WARP_WIDE.contains(&it.opcode.split('.').next().unwrap_or_default())
                || it.opcode.starts_with("bar.warp")
                || it.names.iter().any(|name| name.starts_with("%lane") || *name == "%warpid")
        };
        let declarations = header.split(".param").skip(1).map(|it| it.split([',', ')']).next().unwrap_or_default());
        let parameter = |declaration: &str| {
            let (name, is_struct) = declaration.split_once('[').map_or((declaration, false), |it| (it.0, true));
            match name.split_whitespace().last().unwrap_or_default() {
                name if !own.iter().any(|it| it.names.contains(&name)) => ParameterUse::Unused,
                name if is_struct && is_copied(&own, name) => ParameterUse::CopiedToStack,
                _ => ParameterUse::Read,
            }
        };
        Some(Self {
            parameters: declarations.map(parameter).collect(),
            has_warp_instructions: own.iter().any(is_warp_wide) || called.into_iter().any(|it| is_warp_wide(&it)),
        })
    }
}

/// The header and the body of each function that this directive defines.
fn functions<'a>(text: &'a str, directive: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    text.split(directive).skip(1).filter_map(|rest| {
        let (header, body) = rest.split_once('{').filter(|(header, _)| !header.contains(';'))?;
        let mut depth = 1;
        let closes = |it: char| (depth += i32::from(it == '{') - i32::from(it == '}'), depth == 0).1;
        Some((header, &body[..body.find(closes)?]))
    })
}

fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && !"_$%".contains(it)).filter(|name| !name.is_empty())
}

fn statements(body: &str) -> Vec<Statement<'_>> {
    let statement = |text| {
        let text = str::trim_start_matches(text, |it: char| it.is_whitespace() || "{}".contains(it));
        let is_prefix = |word: &&str| word.starts_with('@') || word.ends_with(':');
        let opcode = text.split_whitespace().find(|word| !is_prefix(word))?;
        Some(Statement { opcode, names: names(text.split_once(opcode)?.1).collect() })
    };
    // A `.loc` ends with its line, and an instruction's operands may go on over several.
    let pieces = body.split(';').flat_map(|text| match text.rfind(".loc\t").or(text.rfind(".loc ")) {
        Some(at) => text[at..].split_once('\n').map(|it| it.1),
        None => Some(text),
    });
    pieces.filter_map(statement).collect()
}

/// Whether most of what is loaded from a parameter goes straight to the stack.
fn is_copied(code: &[Statement], parameter: &str) -> bool {
    let mut addresses = HashSet::from([parameter]);
    for it in code.iter().filter(|it| it.opcode.starts_with("mov") || it.opcode.starts_with("add")) {
        if let [to, from, ..] = it.names[..]
            && addresses.contains(from)
        {
            addresses.insert(to);
        }
    }
    let is_load =
        |it: &&Statement| it.opcode.starts_with("ld.param") && it.names.iter().any(|it| addresses.contains(it));
    let values = code.iter().filter(is_load).flat_map(|it| it.names.iter().take_while(|it| !addresses.contains(*it)));
    let values = HashSet::<_>::from_iter(values);
    let is_store = |it: &&Statement| {
        it.opcode.starts_with("st.local") || it.opcode.starts_with("st.") && it.names.first() == Some(&"%SP")
    };
    let stored = code.iter().filter(is_store).flat_map(|it| &it.names).filter(|name| values.contains(name));
    2 * HashSet::<_>::from_iter(stored).len() > values.len()
}

#[cfg(test)]
mod tests {
    use super::ParameterUse::*;
    use super::*;

    #[test]
    fn each_kernel_has_its_own_uses() {
        let ptx = ".func f(.param .b32 x);\n\
            .entry k2(.param .u64 k2_0) { @%p1 shfl.sync.bfly.b32 %r1, %r1, 1, 31, -1; ret; }\n\
            .entry k(\n.param .align 8 .b8 k_1[16],\n.param .u64 k_10, // shfl\n.param .b8 k_2[8],\n.param .u64 k_3\n) {\n\
            .loc 1 2 3\n mov.b64 %rd1, k_1;\n$L: ld.param.v2.u32 {%r1, %r2}, [%rd1];\n\
            .loc 1 3 3\n st.local.v2.u32 [%rd2], {%r1, %r2};\n ld.param.u64 %rd3, [k_2];\n ld.param.u64 %rd4, [k_10];\n}";
        let uses = PtxUses::of(ptx, "k").unwrap();
        assert_eq!(
            (&uses.parameters[..], uses.has_warp_instructions),
            (&[CopiedToStack, Read, Read, Unused][..], false)
        );
        assert!(PtxUses::of(ptx, "k2").unwrap().has_warp_instructions);
        assert!(PtxUses::of(ptx, "f").is_none());
    }
}
