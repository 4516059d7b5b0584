//! What `cargo doc` shows of a kernel's attributes, which are gone from its signature.

use quote::ToTokens;
use syn::Expr;

use crate::ast::{Form, Kernel, ParamKind, Shape};

/// Markdown, to follow the author's own.
pub fn launch(kernel: &Kernel) -> String {
    let mut text = String::from("\n# Launch\n\n");
    for (what, shape) in [("Block", &kernel.block), ("Grid", &kernel.grid)] {
        let extents = |Shape(extents): &Shape| Vec::from_iter(extents.iter().map(code)).join(" × ");
        text += &format!("- {what}: {}\n", shape.as_ref().map_or("given by the caller".into(), extents));
    }
    text.extend(kernel.cluster.iter().map(|blocks| format!("- Cluster: {}\n", code(blocks))));
    for param in &kernel.params {
        if let Form::Tensor { rows, columns, .. } = &param.form {
            text += &format!("- Shape of `{}`: {} × {}\n", param.name, code(rows), code(columns));
            continue;
        }
        let Some(len) = param.len() else { continue };
        let place = if matches!(param.kind, ParamKind::Shared { .. }) { ", in shared memory" } else { "" };
        text += &format!("- Length of `{}`{place}: {}\n", param.name, code(len));
    }
    text
}

/// Tokens print with spaces that their author left out, as in `n . div_ceil (256)`.
fn code(expr: &Expr) -> String {
    let mut text = expr.to_token_stream().to_string().replace('\n', " ");
    let is_call =
        |before: &str| before.ends_with(|c: char| c.is_alphanumeric() || c == '_') && !before.ends_with(" if");
    for at in Vec::from_iter(text.rmatch_indices(" (").map(|(at, _)| at).filter(|&at| is_call(&text[..at]))) {
        text.remove(at);
    }
    for (spaced, tight) in [(" . ", "."), (" :: ", "::"), ("::< ", "::<"), (" > (", ">(")] {
        text = text.replace(spaced, tight);
    }
    format!("`` {text} ``")
}

#[cfg(test)]
mod tests {
    use quote::quote;

    use super::*;

    #[test]
    fn shapes_and_lengths_read_as_they_were_written() {
        let function = syn::parse_quote!(
            fn add(n: u32, #[len(2 * n)] x: In<f32>, #[len(block.x)] room: Shared<f32>) {}
        );
        let kernel = Kernel::parse(quote!(grid = (n.div_ceil(256), 4)), function).unwrap();
        let right = "\n# Launch\n\n- Block: given by the caller\n- Grid: `` n.div_ceil(256) `` × `` 4 ``\n\
                     - Length of `x`: `` 2 * n ``\n- Length of `room`, in shared memory: `` block.x ``\n";
        assert_eq!(launch(&kernel), right);
    }
}
