//! The attributes of warptally's kernel language. Use them through the `warptally` crate.
//!
//! A kernel is parsed and validated into [`ast`], its [`body`] is rewritten once for each side, and [`expand`] puts the
//! entry point, the model and the cases around the two.

mod ast;
mod body;
mod case;
mod derive;
mod expand;

use proc_macro::TokenStream;
use quote::quote;
use syn::{DeriveInput, ItemFn, parse_macro_input};

/// Makes a function a GPU kernel, and generates its model.
///
/// It takes `block` and `grid`, each a number or a tuple of up to three, which may use the kernel's scalar parameters;
/// `cluster`, a constant number of blocks along x; and `min_blocks`, the number of blocks that should fit on one SM. Every buffer parameter has a `#[len(…)]`.
/// Below it, `#[instance(T = f32)]` compiles a generic kernel for arguments that no case has.
///
/// On the host the function takes slices for its buffers, and returns a `warptally::Call`.
#[proc_macro_attribute]
pub fn kernel(attribute: TokenStream, item: TokenStream) -> TokenStream {
    let function = parse_macro_input!(item as ItemFn);
    let expanded = ast::Kernel::parse(attribute.into(), function.clone()).and_then(|kernel| expand::kernel(&kernel));
    expanded.unwrap_or_else(|error| expand::failed_kernel(&function, &error)).into()
}

/// Marks a function or method that touches memory or synchronises, so that kernels can call it.
#[proc_macro_attribute]
pub fn device(attribute: TokenStream, item: TokenStream) -> TokenStream {
    let function = parse_macro_input!(item as ItemFn);
    expand::helper(attribute.into(), &function).unwrap_or_else(|error| expand::failed_helper(&function, &error)).into()
}

/// Leaves an item out of the GPU's build: an input maker, a check function, or anything else that needs `std`.
#[proc_macro_attribute]
pub fn host(attribute: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(attribute as syn::parse::Nothing);
    let (host, item) = (expand::on_host(), proc_macro2::TokenStream::from(item));
    quote!(#host #item).into()
}

/// Names a launch of the `#[kernel]` above it, as in `#[case(small, n = 1000, cache = warm)]`.
#[proc_macro_attribute]
pub fn case(_: TokenStream, item: TokenStream) -> TokenStream {
    misplaced("`#[case]` belongs below a `#[kernel]` attribute", item)
}

/// Limits the traffic of every case of the `#[kernel]` above it, as in `#[budget(dram_bytes <= 12 * n)]`.
#[proc_macro_attribute]
pub fn budget(_: TokenStream, item: TokenStream) -> TokenStream {
    misplaced("`#[budget]` belongs below a `#[kernel]` attribute", item)
}

/// Declares static shared memory: `let tile = shared_array![[f32; 33]; 32];`, at the top level of a kernel's body.
#[proc_macro]
pub fn shared_array(_: TokenStream) -> TokenStream {
    syn::Error::new(proc_macro2::Span::call_site(), body::MISPLACED_SHARED).into_compile_error().into()
}

/// Lets a `#[repr(C)]` struct, or an enum with no fields, be a kernel's argument.
#[proc_macro_derive(DeviceCopy)]
pub fn derive_device_copy(item: TokenStream) -> TokenStream {
    derive::device_copy(&parse_macro_input!(item as DeriveInput)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Lets a `#[repr(C)]` struct with no padding, or an enum with no fields, be a buffer's element, and an argument too.
#[proc_macro_derive(Element)]
pub fn derive_element(item: TokenStream) -> TokenStream {
    derive::element(&parse_macro_input!(item as DeriveInput)).unwrap_or_else(syn::Error::into_compile_error).into()
}

fn misplaced(message: &str, item: TokenStream) -> TokenStream {
    let error = syn::Error::new(proc_macro2::Span::call_site(), message);
    match syn::parse::<ItemFn>(item.clone()) {
        Ok(function) => expand::failed_kernel(&function, &error).into(),
        Err(_) => [error.into_compile_error().into(), item].into_iter().collect(),
    }
}
