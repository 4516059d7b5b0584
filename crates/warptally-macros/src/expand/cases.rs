//! Registers a kernel's cases, each as a function that builds its launch.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, Ident};

use super::Parts;
use super::arithmetic::{self, checked, real};
use crate::ast::{Budget, Form, Kernel, Param, ParamKind, Shape, as_name, hidden};
use crate::body::line;
use crate::case::Case;

pub fn register(parts: &Parts) -> TokenStream {
    let kernel = parts.kernel.name();
    let file = quote_spanned!(kernel.span()=> ::core::file!());
    if parts.kernel.cases.is_empty() {
        let (name, line) = (kernel.unraw().to_string(), line(kernel.span()));
        return quote! {
            #[::warptally::__private::linkme::distributed_slice(::warptally::__private::WARPTALLY_UNCHECKED_KERNELS)]
            #[linkme(crate = ::warptally::__private::linkme)]
            static __WARPTALLY_KERNEL: ::warptally::__private::KernelWithoutCases =
                ::warptally::__private::KernelWithoutCases { name: #name, file: #file, line: #line };
        };
    }
    let register = |case: &Case| {
        let (name, entry) = (format!("{}/{}", kernel.unraw(), case.name.unraw()), parts.entry_name(case));
        let (items, turbofish, line) = (parts.generic_items(case), parts.turbofish(), line(case.name.span()));
        let (builder, steps) = (builder(), build(parts, case));
        let bench = case.bench.iter().map(|(name, value)| {
            let text = name.unraw().to_string();
            quote!((#text, #value))
        });
        let omission = match &case.omission {
            Some((kind, reason)) => {
                quote!(::core::option::Option::Some(::warptally::__private::Omission::#kind(#reason)))
            }
            None => quote!(::core::option::Option::None),
        };
        let after = match &case.after {
            Some(name) => quote!(::core::option::Option::Some(#name)),
            None => quote!(::core::option::Option::None),
        };
        quote! {
            const _: () = {
                #items

                #[allow(unused_variables)]
                fn __warptally_case(#builder: &mut ::warptally::__private::CaseBuilder) -> ::warptally::__private::Refusable {
                    #steps
                    ::core::result::Result::Ok(())
                }

                #[::warptally::__private::linkme::distributed_slice(::warptally::__private::WARPTALLY_CASES)]
                #[linkme(crate = ::warptally::__private::linkme)]
                static __WARPTALLY_CASE: ::core::option::Option<::warptally::__private::CaseSource> = ::warptally::__private::CaseSource {
                    name: #name,
                    entry: #entry,
                    file: #file,
                    line: #line,
                    model: __warptally_model #turbofish(),
                    bench: &[#(#bench),*],
                    omission: #omission,
                    after: #after,
                    build: __warptally_case,
                }
                .if_modelled();
            };
        }
    };
    parts.kernel.cases.iter().map(register).collect()
}

/// `block` and `grid`, as the kernel's attributes can name them.
pub fn shape_variables(kernel: &Kernel) -> [Ident; 2] {
    ["block", "grid"].map(|name| Ident::new(name, kernel.function.sig.fn_token.span))
}

fn builder() -> Ident {
    hidden("case")
}

fn build(parts: &Parts, case: &Case) -> TokenStream {
    let (kernel, builder, turbofish) = (parts.kernel, builder(), parts.turbofish());
    let values = case.values.iter().filter_map(|(key, value)| {
        let Param { name, ty, .. } = kernel.values().find(|param| param.name == *key)?;
        let (text, value) = (name.unraw().to_string(), checked(value));
        Some(quote! {
            let mut #name: #ty = #value;
            #builder.replace(#text, &mut #name)?;
        })
    });
    let asked = |shape: &Option<Shape>| match shape.as_ref().map(arithmetic::shape) {
        Some(shape) => quote!(::core::option::Option::Some(#shape)),
        None => quote!(::core::option::Option::None),
    };
    let (asked_grid, asked_block) = (asked(&case.grid), asked(&case.block));
    let (names, [block, grid]) = (kernel.values().map(|param| &param.name), shape_variables(kernel));
    let inputs = case.inputs.iter().filter_map(|(index, value)| {
        if let Some(name) = case.after.as_ref().and_then(|_| earlier_buffer(value)) {
            return Some(quote!(#builder.share(#index, #name);));
        }
        let (Param { ty, form, .. }, input) = (kernel.globals().nth(*index)?, input(value));
        if matches!(form, Form::Optional) && is_none(value) {
            return Some(quote!(#builder.omit(#index);));
        }
        Some(quote!(#builder.input::<#ty>(#index, #input)?;))
    });
    let budgets = kernel.budgets.iter().map(|Budget { quantity, limit }| {
        let (text, limit, line) = (quantity.to_string(), real(limit), line(quantity.span()));
        quote!(#builder.budget(#text, #limit, #line)?;)
    });
    let (cache, upload) = (case.cache.iter(), case.upload.iter().map(|buffers| quote!(&[#(#buffers),*])));
    let allowed_lines = case.allowed_lines.iter().map(
        |(check, line)| quote!(#builder.allow_line(::warptally::__private::CheckId::#check, ::core::file!(), #line);),
    );
    let (host, allow, results) = (&case.host, &case.allow, results(kernel, case));
    let reference = case.reference.as_ref().map(|function| reference(kernel, case, function));
    quote! {
        #(#values)*
        __warptally_plan #turbofish(#builder.plan(#asked_grid, #asked_block)?, #(#names),*)?;
        let (#grid, #block) = #builder.shapes()?;
        #(#inputs)*
        #(#builder.cache(::warptally::CacheState::#cache);)*
        #(#builder.upload(#upload);)*
        #builder.host(&[#(#host),*]);
        #builder.allow(&[#(::warptally::__private::CheckId::#allow),*]);
        #(#allowed_lines)*
        #(#budgets)*
        #results
        #reference
    }
}

/// The name in `earlier(name)`.
fn earlier_buffer(value: &Expr) -> Option<String> {
    let Expr::Call(call) = value else { return None };
    let name =
        call.args.first().filter(|_| call.args.len() == 1 && as_name(&call.func).is_some_and(|it| it == "earlier"));
    Some(as_name(name?)?.unraw().to_string())
}

/// A named fill, a closure from index to element, or else a `Vec`.
fn input(value: &Expr) -> TokenStream {
    let is_one_of = |expr: &Expr, names: &[&str]| as_name(expr).is_some_and(|name| names.iter().any(|n| name == n));
    let (span, module) = (value.span(), quote_spanned!(value.span()=> ::warptally::__private::input));
    match checked(value) {
        name if is_one_of(&name, &["random", "zeros"]) => quote_spanned!(span=> #module::#name()),
        Expr::Call(call) if is_one_of(&call.func, &["seed", "below", "step"]) => quote_spanned!(span=> #module::#call),
        Expr::Closure(closure) => quote_spanned!(span=> #module::from_fn(#closure)),
        elements => quote_spanned!(span=> #module::from_vec(#elements)),
    }
}

fn results(kernel: &Kernel, case: &Case) -> TokenStream {
    let builder = builder();
    let Some(check) = &case.check else {
        if case.tolerance.is_none() && case.absolute_tolerance.is_none() {
            return quote!();
        }
        let [relative, absolute] =
            [&case.tolerance, &case.absolute_tolerance].map(|t| t.as_ref().map_or(quote!(0.0), real));
        return quote!(#builder.tolerance(#relative, #absolute)?;);
    };
    if as_name(check).is_some_and(|name| name == "none") {
        return quote!(#builder.unchecked(););
    }
    let (snapshots, mut buffers) = (hidden("snapshots"), 0_usize..);
    let arguments = kernel.params.iter().filter_map(|Param { name, ty, kind, form }| match kind {
        ParamKind::Value => Some(quote!(#name)),
        ParamKind::Global { .. } => {
            buffers.next().map(|index| as_declared(quote!(#snapshots.of::<#ty>(#index).view()), form, case, index))
        }
        ParamKind::Shared { .. } => None,
    });
    let call = quote_spanned!(check.span()=> (#check)(#(#arguments),*));
    quote!(#builder.check(::std::boxed::Box::new(move |#snapshots| #call));)
}

fn is_none(value: &Expr) -> bool {
    as_name(value).is_some_and(|name| name == "None")
}

/// A buffer for a check function or a reference, in an `Option` if the kernel's is.
fn as_declared(buffer: TokenStream, form: &Form, case: &Case, index: usize) -> TokenStream {
    let is_given = !case.inputs.iter().any(|(own, value)| *own == index && is_none(value));
    if matches!(form, Form::Optional) { quote!(#is_given.then_some(#buffer)) } else { buffer }
}

/// The reference runs on copies of the buffers.
fn reference(kernel: &Kernel, case: &Case, function: &Expr) -> TokenStream {
    let (builder, snapshots, types) = (builder(), hidden("snapshots"), kernel.globals().map(|param| &param.ty));
    let (numbers, copies): (Vec<_>, Vec<_>) =
        (0..kernel.globals().count()).map(|index| (index, hidden(&format!("copy_{index}")))).unzip();
    let mut lent = copies.iter().enumerate();
    let arguments = kernel.params.iter().filter_map(|Param { name, kind, form, .. }| match kind {
        ParamKind::Value => Some(quote!(#name)),
        ParamKind::Global { .. } => {
            lent.next().map(|(index, copy)| as_declared(quote!(#copy.lend()), form, case, index))
        }
        ParamKind::Shared { .. } => None,
    });
    let call = quote_spanned!(function.span()=> let () = (#function)(#(#arguments),*););
    quote! {
        #builder.reference(::std::boxed::Box::new(move |#snapshots| {
            #(let mut #copies = #snapshots.copy::<#types>(#numbers);)*
            #[allow(clippy::redundant_closure_call)]
            #call
            ::std::vec![#(#copies.written()),*]
        }));
    }
}
