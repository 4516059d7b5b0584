//! A kernel on the GPU: its body, and an entry point for each choice of generic arguments that a case makes.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{BinOp, Expr};

use super::{Parts, allow_rewriting, arithmetic};
use crate::ast::{Form, Kernel, Param, ParamKind, as_name};
use crate::body::{Rewritten, shared_variable};

pub fn kernel(parts: &Parts, body: Rewritten) -> TokenStream {
    let (inputs, statements, allow) = (&parts.function.sig.inputs, body.statements, allow_rewriting());
    let (parameters, _, bounds) = parts.generics().split_for_impl();
    let lints = parts.function.attrs.iter().filter(|attribute| !attribute.path().is_ident("doc"));
    let shared = parts.shared.iter().enumerate().map(|(id, array)| {
        let (variable, item, len) = (shared_variable(id), &array.item, &array.len);
        quote!(let #variable = unsafe { ::warptally::__private::static_shared::<#item, #id, [#item; #len]>() };)
    });
    let entries: Vec<_> = if parts.generics().params.is_empty() {
        vec![entry(parts, &parts.kernel.name().unraw().to_string(), quote!())]
    } else {
        parts.instances().iter().map(|case| entry(parts, &parts.entry_name(case), parts.generic_items(case))).collect()
    };
    quote! {
        #allow #(#lints)* #[allow(dead_code)] #[inline(always)]
        fn __warptally_body #parameters(#inputs) #bounds {
            #(#shared)*
            #(#statements)*
        }

        #(#entries)*
    }
}

fn entry(parts: &Parts, name: &str, generic_items: TokenStream) -> TokenStream {
    let kernel = parts.kernel;
    let (mut inputs, mut arguments) = (Vec::new(), Vec::new());
    for param in &kernel.params {
        let (own, argument) = parameter(param, kernel, &format!("{name}_param_{}", inputs.len()));
        inputs.extend(own);
        arguments.push(argument);
    }
    let block = kernel.fixed_block().map(|shape| {
        let [x, y, z] = arithmetic::extents(shape, |extent| quote!({ (#extent) as u32 }));
        quote!(::warptally::__private::require_block::<#x, #y, #z>();)
    });
    let (resident, cluster) = (kernel.min_blocks.iter(), kernel.cluster.iter());
    let turbofish = parts.turbofish();
    quote! {
        const _: () = {
            #generic_items

            #[cfg_attr(target_feature = "compute_50", ::warptally::__private::rust_cuda_kernel)]
            #[unsafe(export_name = #name)]
            #[allow(improper_ctypes_definitions, unused)]
            unsafe extern "ptx-kernel" fn __warptally_entry(#(#inputs),*) {
                unsafe {
                    #block
                    #(::warptally::__private::require_resident_blocks::<{ (#resident) as u32 }>();)*
                    #(::warptally::__private::require_cluster::<{ (#cluster) as u32 }>();)*
                    __warptally_body #turbofish(#(#arguments),*)
                }
            }
        };
    }
}

/// The entry point's parameters for one of the kernel's, and the argument that they make. The PTX calls the first `symbol`.
fn parameter(param: &Param, kernel: &Kernel, symbol: &str) -> (Vec<TokenStream>, TokenStream) {
    let Param { name, ty, kind, form } = param;
    let given = format_ident!("__{}_len", name.unraw());
    let len = match param.len() {
        Some(len) if is_simple(len, kernel) => quote!(::warptally::__private::declared_len(#len)),
        _ => quote!(#given),
    };
    let start = format_ident!("__{}_start", name.unraw());
    let pointer = vec![quote!(#start: *mut u8), quote!(#given: u64)];
    match (kind, form) {
        (ParamKind::Value, _) => (vec![quote!(#name: #ty)], quote!(#name)),
        (ParamKind::Shared { .. }, _) => (
            vec![quote!(#start: u64), quote!(#given: u64)],
            quote!(::warptally::__private::dynamic_shared(#start, #len)),
        ),
        (_, Form::Plain) => (pointer, quote!(::warptally::__private::global::<#ty>(#start, #len))),
        (_, Form::Optional) => (pointer, quote!(::warptally::__private::optional::<#ty>(#start, #len, #given))),
        (_, Form::Tensor { declared, .. }) => {
            // A reference to the parameter would be to a copy in local memory.
            let address =
                format!("// warptally-tensor-map: {symbol}\nmov.b64 {{0}}, {symbol};\ncvta.param.u64 {{0}}, {{0}};");
            let tensor = quote!({
                let #start: u64;
                ::core::arch::asm!(#address, out(reg64) #start, options(pure, nomem, nostack));
                <#declared as ::warptally::__private::Mapped>::new(#start)
            });
            (vec![quote!(_: ::warptally::__private::MapParameter)], tensor)
        }
    }
}

/// Whether a length is cheap to work out on the GPU, and uses nothing that only the host has.
pub fn is_simple(len: &Expr, kernel: &Kernel) -> bool {
    match len {
        Expr::Lit(_) => true,
        Expr::Paren(inner) => is_simple(&inner.expr, kernel),
        Expr::Binary(binary) if matches!(binary.op, BinOp::Add(_) | BinOp::Mul(_)) => {
            is_simple(&binary.left, kernel) && is_simple(&binary.right, kernel)
        }
        _ => as_name(len).is_some_and(|name| {
            kernel.values().any(|param| param.name == *name) || kernel.generic_names().contains(&name)
        }),
    }
}
