//! A kernel on the host: a function that makes a `Call`, with the model, the plan and the cases nested inside it.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Item, Stmt, parse_quote};

use super::{Parts, allow_rewriting, arithmetic, cases, device, docs};
use crate::ast::{Form, Param, ParamKind, Shape, hidden};
use crate::body::{Rewritten, frame, shared_variable};

/// What PTX allows a kernel to declare.
const MAX_STATIC_SHARED_BYTES: usize = 48 << 10;

pub fn kernel(parts: &Parts, body: Rewritten) -> TokenStream {
    let Parts { kernel, function, .. } = parts;
    let (attrs, visibility, name, turbofish) = (&function.attrs, &function.vis, kernel.name(), parts.turbofish());
    let mut generics = parts.generics().clone();
    generics.params.insert(0, parse_quote!('call));
    let (parameters, _, bounds) = generics.split_for_impl();
    let inputs = kernel.params.iter().filter_map(|param| match (&param.kind, &param.name, param.declared()) {
        (ParamKind::Value, name, ty) => Some(quote!(#name: #ty)),
        (_, name, _) if let (Form::Tensor { .. }, ty) = (&param.form, &param.ty) => {
            Some(quote!(#name: impl ::warptally::Bind<'call, #ty>))
        }
        (ParamKind::Global { .. }, name, ty) => Some(quote!(#name: impl ::warptally::Bind<'call, #ty>)),
        (ParamKind::Shared { .. }, ..) => None,
    });
    let (values, globals) = (kernel.values().map(|param| &param.name), kernel.globals().map(|param| &param.name));
    let (body, model, plan, cases) = (self::body(parts, body), model(parts), plan(parts), cases::register(parts));
    let (text, entry, launch) = (name.unraw().to_string(), entry(parts), docs::launch(kernel));
    let [plan_variable, describe, bindings] = ["plan", "describe", "bindings"].map(hidden);
    quote! {
        #(#attrs)*
        #[doc = #launch]
        #[allow(dead_code, clippy::too_many_arguments)]
        #visibility fn #name #parameters(#(#inputs),*) -> ::warptally::Call<'call> #bounds {
            #body
            #model
            #plan
            #cases

            let #describe: ::warptally::__private::Describe<'call> = ::std::boxed::Box::new(move |#plan_variable| {
                __warptally_plan #turbofish(#plan_variable, #(#values),*)
            });
            let #bindings = ::std::vec![#(::warptally::Bind::bind(#globals)),*];
            // SAFETY: all of these were generated from one kernel.
            unsafe { ::warptally::Call::new(#text, #entry, __warptally_model #turbofish(), #describe, #bindings) }
        }
    }
}

fn body(parts: &Parts, Rewritten { statements, description }: Rewritten) -> TokenStream {
    let (inputs, allow, frame) = (&parts.function.sig.inputs, allow_rewriting(), frame());
    let (parameters, _, bounds) = parts.generics().split_for_impl();
    let sizes = shared_sizes(parts);
    let shared = parts.shared.iter().enumerate().map(|(index, array)| {
        let (variable, name, item, len) = (shared_variable(index), array.name.to_string(), &array.item, &array.len);
        let earlier = &sizes[..index];
        quote! {
            let #variable =
                #frame.static_shared::<#item>(&#name, const { ::warptally::__private::static_shared_offset(&[#(#earlier),*]) }, #len);
        }
    });
    quote! {
        #allow #[inline(always)]
        fn __warptally_body #parameters(#inputs) #bounds {
            static __WARPTALLY_FUNCTION: ::warptally::__private::Function = #description;
            let #frame = ::warptally::__private::Frame::kernel(&__WARPTALLY_FUNCTION);
            #(#shared)*
            #(#statements)*
        }
    }
}

fn shared_sizes(parts: &Parts) -> Vec<TokenStream> {
    let size = |crate::body::SharedArray { item, len, .. }: &_| quote!(::core::mem::size_of::<[#item; #len]>());
    parts.shared.iter().map(size).collect()
}

fn model(parts: &Parts) -> TokenStream {
    let (kernel, turbofish, arguments) = (parts.kernel, parts.turbofish(), hidden("arguments"));
    let (parameters, _, bounds) = parts.generics().split_for_impl();
    let names: Vec<_> = kernel.params.iter().map(|param| &param.name).collect();
    let decoded = kernel.params.iter().map(|param @ Param { name, kind, .. }| {
        let (text, ty) = (name.unraw().to_string(), param.declared());
        let decode = match kind {
            ParamKind::Value => quote!(value()),
            _ => match param.form {
                Form::Plain => quote!(buffer(&#text)),
                Form::Optional => quote!(optional_buffer(&#text)),
                Form::Tensor { .. } => quote!(tensor(&#text)),
            },
        };
        quote!(let #name: #ty = unsafe { #arguments.#decode };)
    });
    let globals = kernel.globals().map(|param| &param.ty);
    // The sizes of shared arrays may use what the body itself declares.
    let local_items = parts.function.block.stmts.iter().filter(|statement| {
        !parts.shared.is_empty() && matches!(statement, Stmt::Item(Item::Const(_) | Item::Type(_) | Item::Use(_)))
    });
    let cluster = kernel.cluster.as_ref().map_or(quote!(1), |blocks| quote!(#blocks));
    let (sizes, bytes) = (shared_sizes(parts), hidden("bytes"));
    let span = parts.shared.last().map_or_else(proc_macro2::Span::call_site, |array| array.name.span());
    let check_size = quote_spanned! {span=>
        ::core::assert!(
            #bytes <= #MAX_STATIC_SHARED_BYTES,
            "a kernel has at most 48 KiB of static shared memory; for more, take a parameter `#[len(n)] x: Shared<T>`",
        )
    };
    quote! {
        #[allow(unused)]
        unsafe fn __warptally_bind #parameters(
            #arguments: &mut ::warptally::__private::Arguments,
        ) -> ::warptally::__private::Body #bounds {
            #(#decoded)*
            ::std::boxed::Box::new(move || __warptally_body #turbofish(#(#names),*))
        }

        #[allow(unused)]
        const fn __warptally_model #parameters() -> ::warptally::__private::Model #bounds {
            #(#local_items)*
            ::warptally::__private::Model {
                bind: if const { ::warptally::__private::HAS_MODEL } {
                    ::core::option::Option::Some(__warptally_bind #turbofish)
                } else {
                    ::core::option::Option::None
                },
                static_shared: const {
                    let #bytes = ::warptally::__private::static_shared_offset(&[#(#sizes),*]);
                    #check_size;
                    #bytes
                },
                cluster: const { (#cluster) as u32 },
                has_global_atomics: false #(|| <#globals>::IS_ATOMIC)*,
            }
        }
    }
}

fn plan(parts: &Parts) -> TokenStream {
    let (kernel, plan) = (parts.kernel, hidden("plan"));
    let (parameters, _, bounds) = parts.generics().split_for_impl();
    let inputs = kernel.values().map(|Param { name, ty, .. }| quote!(#name: #ty));
    let own = |shape: &Option<Shape>| match shape.as_ref().map(arithmetic::shape) {
        Some(shape) => quote!(::core::option::Option::Some(&|| ::core::result::Result::Ok(#shape))),
        None => quote!(::core::option::Option::None),
    };
    let (own_block, own_grid) = (own(&kernel.block), own(&kernel.grid));
    let settle_block = match kernel.fixed_block().map(arithmetic::shape) {
        Some(shape) => quote!(#plan.fixed_block(#shape)?),
        None => quote!(#plan.block(#own_block)?),
    };
    let params = kernel.params.iter().map(|Param { name, ty, kind, form }| {
        let (text, span) = (name.unraw().to_string(), ty.span());
        if let Form::Tensor { declared, rows, columns } = form {
            let [rows, columns] = [rows, columns].map(|side| arithmetic::wide(side));
            let len = quote!(::warptally::__private::Plan::len);
            return quote_spanned!(span=> #plan.tensor::<#declared>(#text, #len(#text, #rows)?, #len(#text, #columns)?););
        }
        let (method, len, refusal) = match kind {
            ParamKind::Value => return quote_spanned!(span=> #plan.value::<#ty>(#text, &#name);),
            ParamKind::Global { len } => (quote_spanned!(span=> global), len, quote!()),
            ParamKind::Shared { len } => (quote_spanned!(span=> shared), len, quote!(?)),
        };
        // The GPU works a simple length out again, in the type that it is written in.
        let value = if device::is_simple(len, kernel) { arithmetic::narrow(len) } else { arithmetic::wide(len) };
        let len = quote_spanned!(len.span()=> ::warptally::__private::Plan::len(#text, #value)?);
        quote!(#plan.#method::<#ty>(#text, #len) #refusal;)
    });
    let [block, grid] = cases::shape_variables(kernel);
    let resident = kernel.min_blocks.iter();
    quote! {
        #[allow(unused_variables)]
        fn __warptally_plan #parameters(
            #plan: &mut ::warptally::__private::Plan,
            #(#inputs),*
        ) -> ::warptally::__private::Refusable<&mut ::warptally::__private::Plan> #bounds {
            #(let _ = const { (#resident) as u32 };)*
            let #block = #settle_block;
            let #grid = #plan.grid(#own_grid)?;
            #(#params)*
            ::core::result::Result::Ok(#plan)
        }
    }
}

/// An expression for the name of the entry point, if the generic arguments at hand have one.
fn entry(parts: &Parts) -> TokenStream {
    let (name, turbofish) = (parts.kernel.name().unraw().to_string(), parts.turbofish());
    if parts.generics().params.is_empty() {
        return quote!(::core::option::Option::Some(#name));
    }
    let instance = quote!(::core::any::type_name_of_val(&__warptally_body #turbofish));
    let compiled = parts.instances().into_iter().map(|case| {
        let (items, entry) = (parts.generic_items(case), parts.entry_name(case));
        quote!(({ fn instance() -> &'static str { #items #instance } instance() }, #entry))
    });
    quote!(::warptally::__private::entry_of(#instance, &[#(#compiled),*]))
}
