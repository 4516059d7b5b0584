//! Generates the items that a kernel or a helper becomes: one set for the GPU, and one for the host.

mod arithmetic;
mod cases;
mod device;
mod docs;
mod host;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Error, FnArg, Generics, ItemFn, Result, parse_quote};

use crate::ast::{self, Kernel, is};
use crate::body::{self, SharedArray, Side};
use crate::case::Case;

pub fn on_host() -> TokenStream {
    quote!(#[cfg(not(target_arch = "nvptx64"))])
}

fn on_device() -> TokenStream {
    quote!(#[cfg(target_arch = "nvptx64")])
}

/// Lints that the rewritten parts of a body would raise against the author's tokens.
fn allow_rewriting() -> TokenStream {
    quote! {
        #[allow(unused_parens, unused_braces, unused_labels)]
        #[allow(clippy::double_parens, clippy::explicit_auto_deref, clippy::zero_prefixed_literal)]
    }
}

pub fn kernel(kernel: &Kernel) -> Result<TokenStream> {
    let mut function = kernel.function.clone();
    let shared = body::take_shared_arrays(&mut function.block)?;
    function.sig.generics.type_params_mut().for_each(|param| param.bounds.push(parse_quote!('static)));
    // A parameter that only the attributes use is not an unused variable.
    let described = kernel.values().map(|param| &param.name).filter(|name| kernel.is_used_by_launch(name));
    function.block.stmts.splice(0..0, described.map(|name| parse_quote!(let _ = #name;)));
    let parts = Parts { kernel, function, shared };
    let host = host::kernel(&parts, body::rewrite(&parts.function, Side::Host)?);
    let device = device::kernel(&parts, body::rewrite(&parts.function, Side::Device)?);
    let (on_host, on_device) = (on_host(), on_device());
    Ok(quote!(#on_host #host #on_device const _: () = { #device };))
}

/// What both sides generate a kernel from.
struct Parts<'a> {
    kernel: &'a Kernel,
    /// The kernel's function, with its shared arrays taken out.
    function: ItemFn,
    shared: Vec<SharedArray>,
}

impl Parts<'_> {
    fn generics(&self) -> &Generics {
        &self.function.sig.generics
    }

    /// `::<T, N>`, for passing the kernel's generic arguments on.
    fn turbofish(&self) -> TokenStream {
        let names = self.kernel.generic_names();
        quote!(::<#(#names),*>)
    }

    /// The name of the entry point that a case launches.
    fn entry_name(&self, case: &Case) -> String {
        let mut name = self.kernel.name().unraw().to_string();
        for argument in case.generics.iter().flatten() {
            name.push_str("__");
            for character in argument.to_string().chars() {
                match character {
                    'a'..='z' | 'A'..='Z' | '0'..='9' | '_' => name.push(character),
                    ' ' | '\n' => {}
                    _ => name.push_str(&format!("_{:x}", u32::from(character))),
                }
            }
        }
        name
    }

    /// One case for each entry point.
    fn instances(&self) -> Vec<&Case> {
        let mut instances: Vec<&Case> = Vec::new();
        for case in self.kernel.cases.iter().chain(&self.kernel.instances) {
            if instances.iter().all(|other| self.entry_name(other) != self.entry_name(case)) {
                instances.push(case);
            }
        }
        instances
    }

    /// Items that give the kernel's generic parameters the case's arguments.
    fn generic_items(&self, case: &Case) -> TokenStream {
        let items = self.generics().params.iter().zip(&case.generics).map(|(param, argument)| match param {
            syn::GenericParam::Const(syn::ConstParam { ident, ty, .. }) => quote!(const #ident: #ty = #argument;),
            syn::GenericParam::Type(syn::TypeParam { ident, .. }) => quote!(type #ident = #argument;),
            syn::GenericParam::Lifetime(_) => quote!(),
        });
        items.collect()
    }
}

pub fn helper(attribute: TokenStream, function: &ItemFn) -> Result<TokenStream> {
    if !attribute.is_empty() {
        return Err(Error::new_spanned(attribute, "`#[device]` takes no arguments"));
    }
    let ItemFn { attrs, vis, sig, .. } = function;
    ast::check_qualifiers(sig)?;
    let is_reserved = |&(name, arguments): &(&str, usize)| sig.ident == name && sig.inputs.len() == arguments + 1;
    if sig.receiver().is_some() && body::METHODS.iter().any(is_reserved) {
        let message = format!("in a kernel, `.{}(…)` is an access through a handle; rename this method", sig.ident);
        return Err(Error::new(sig.ident.span(), message));
    }
    let body::Rewritten { statements: host, description } = body::rewrite(function, Side::Host)?;
    let device = body::rewrite(function, Side::Device)?.statements;
    let inline = |how| if attrs.iter().any(|attribute| is(attribute, "inline")) { quote!() } else { how };
    let (host_inline, device_inline) = (inline(quote!(#[inline])), inline(quote!(#[inline(always)])));
    let (on_host, on_device, allow, frame) = (on_host(), on_device(), allow_rewriting(), body::frame());
    Ok(quote! {
        #on_host #allow #(#attrs)* #host_inline #[track_caller]
        #vis #sig {
            static __WARPTALLY_FUNCTION: ::warptally::__private::Function = #description;
            ::warptally::__private::Frame::call(&__WARPTALLY_FUNCTION, move |#frame| { #(#host)* })
        }

        #on_device #allow #(#attrs)* #device_inline
        #vis #sig { #(#device)* }
    })
}

/// The error, and a function that the kernel's callers still compile against.
pub fn failed_kernel(function: &ItemFn, error: &Error) -> TokenStream {
    let (visibility, name, error, on_host) = (&function.vis, &function.sig.ident, error.to_compile_error(), on_host());
    let (parameters, _, bounds) = function.sig.generics.split_for_impl();
    let inputs = function.sig.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(input) if ast::is_shared(&input.ty) => None,
        FnArg::Typed(input) if input.attrs.is_empty() && !ast::is_handle(&input.ty) => Some(input.ty.to_token_stream()),
        _ => Some(quote!(impl ::core::marker::Sized)),
    });
    quote! {
        #error
        #on_host #[allow(dead_code)]
        #visibility fn #name #parameters(#(_: #inputs),*) -> ::warptally::Call<'static> #bounds { ::core::unreachable!() }
    }
}

pub fn failed_helper(function: &ItemFn, error: &Error) -> TokenStream {
    let (ItemFn { vis, sig, .. }, error) = (function, error.to_compile_error());
    quote!(#[allow(unused)] #vis #sig { #error })
}
