//! `#[derive(DeviceCopy)]` and `#[derive(Element)]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DataEnum, DeriveInput, Error, Fields, Generics, Ident, Result, parse_quote};

use crate::ast::{find_name, is};

/// Wider ones could tear in a race, as the model's memory has words of 32 bits.
const ENUM_REPRS: [&str; 6] = ["u8", "i8", "u16", "i16", "u32", "i32"];

pub fn device_copy(input: &DeriveInput) -> Result<TokenStream> {
    if let Data::Enum(data) = &input.data {
        let (name, repr) = (&input.ident, enum_repr(input, data)?);
        return Ok(quote! {
            // SAFETY: it is laid out as its integer.
            unsafe impl ::warptally::DeviceCopy for #name {
                const SCALAR: ::core::option::Option<::warptally::__private::Number> = <#repr as ::warptally::DeviceCopy>::SCALAR;

                fn write_bytes(&self, out: &mut [u8]) {
                    ::warptally::DeviceCopy::write_bytes(&(*self as #repr), out);
                }
            }
        });
    }
    let fields = fields(input)?;
    let writes = fields.iter().zip(fields.members()).map(|(field, member)| {
        let ty = &field.ty;
        let write = quote_spanned!(ty.span()=> <#ty as ::warptally::DeviceCopy>::write_bytes);
        quote!(#write(&self.#member, &mut out[::core::mem::offset_of!(Self, #member)..]);)
    });
    let (name, mut generics) = (&input.ident, input.generics.clone());
    bound_all(&mut generics, &quote!(::warptally::DeviceCopy));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    Ok(quote! {
        // SAFETY: the struct is `repr(C)`, and each field is `DeviceCopy`.
        unsafe impl #parameters ::warptally::DeviceCopy for #name #arguments #bounds {
            fn write_bytes(&self, out: &mut [u8]) {
                #(#writes)*
            }
        }
    })
}

pub fn element(input: &DeriveInput) -> Result<TokenStream> {
    let device_copy = device_copy(input)?;
    if let Data::Enum(data) = &input.data {
        let element = enum_element(input, data)?;
        return Ok(quote!(#device_copy #element));
    }
    let types: Vec<_> = fields(input)?.iter().map(|field| &field.ty).collect();
    let members: Vec<_> = fields(input)?.members().collect();
    let names = members.iter().map(|member| member.to_token_stream().to_string());
    let parts =
        Vec::from_iter(types.iter().map(|ty| quote_spanned!(ty.span()=> ::warptally::__private::part::<#ty>())));
    let (name, mut generics) = (&input.ident, input.generics.clone());
    bound_all(&mut generics, &quote!(::warptally::Element));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let no_padding = quote_spanned! {name.span()=>
        ::core::assert!(
            ::core::mem::size_of::<Self>() == #(::core::mem::size_of::<#types>())+*,
            "an element cannot have padding; reorder its fields, or add one that fills the gap",
        )
    };
    let not_empty = quote_spanned! {name.span()=>
        ::core::assert!(::core::mem::size_of::<Self>() > 0, "an element cannot be empty; give its arrays a length")
    };
    // A generic struct can be checked only where it is used.
    let check_now =
        input.generics.params.is_empty().then(|| quote!(const _: usize = <#name as ::warptally::Element>::WIDTH;));
    Ok(quote! {
        #device_copy

        // SAFETY: each field is made of elements, and an alignment divides the size. `NUMBER` refuses padding between
        // the fields, and names theirs. Their `WIDTH` would not do: a `Vector` of 12 bytes has none, but can be a field.
        unsafe impl #parameters ::warptally::Element for #name #arguments #bounds {
            const NUMBER: ::warptally::__private::Number = {
                #no_padding;
                ::warptally::__private::common_number(&[#(#parts.number),*])
            };
            const WIDTH: usize = {
                let _ = <Self as ::warptally::Element>::NUMBER;
                #not_empty;
                if ::core::mem::align_of::<Self>() < 16 { ::core::mem::align_of::<Self>() } else { 16 }
            };
            const IS_ANY_BITS: bool = #(#parts.is_any_bits)&&*;

            #[inline(always)]
            unsafe fn is_valid(bytes: *const u8) -> bool {
                // SAFETY: each field is inside the element.
                unsafe { #((#parts.is_valid)(bytes.add(::core::mem::offset_of!(Self, #members))))&&* }
            }

            fn visit_fields(name: &'static str, offset: usize, visit: &mut dyn FnMut(::warptally::__private::Field)) {
                #((#parts.visit_fields)(
                    if name.is_empty() { #names } else { name },
                    offset + ::core::mem::offset_of!(Self, #members),
                    visit,
                );)*
            }
        }

        #check_now
    })
}

fn enum_element(input: &DeriveInput, data: &DataEnum) -> Result<TokenStream> {
    let (name, repr) = (&input.ident, enum_repr(input, data)?);
    let variants: Vec<_> = data.variants.iter().map(|variant| &variant.ident).collect();
    let has_zero = quote_spanned! {name.span()=>
        const _: () = ::core::assert!(#(#name::#variants as i64 == 0)||*, "give one variant the value 0, as memory may be zeroed");
    };
    Ok(quote! {
        // SAFETY: it is laid out as its integer, and 0 is a variant.
        unsafe impl ::warptally::Element for #name {
            const NUMBER: ::warptally::__private::Number = <#repr as ::warptally::Element>::NUMBER;
            const WIDTH: usize = ::core::mem::size_of::<#repr>();
            const IS_ANY_BITS: bool = false;

            #[inline(always)]
            unsafe fn is_valid(bytes: *const u8) -> bool {
                // SAFETY: the caller's promise.
                let value = unsafe { bytes.cast::<#repr>().read_unaligned() };
                #(value == Self::#variants as #repr)||*
            }

            fn visit_fields(name: &'static str, offset: usize, visit: &mut dyn FnMut(::warptally::__private::Field)) {
                let (number, choices) = (<Self as ::warptally::Element>::NUMBER, &[#(Self::#variants as i64),*]);
                visit(::warptally::__private::Field { name, offset, number, choices });
            }
        }

        #has_zero
    })
}

fn enum_repr(input: &DeriveInput, data: &DataEnum) -> Result<Ident> {
    let problem = |message| Error::new(input.ident.span(), message);
    if data.variants.iter().any(|variant| !variant.fields.is_empty()) {
        return Err(problem(
            "an enum with fields cannot be shared with the GPU; use a struct of a plain enum and the fields",
        ));
    }
    find_repr(input, &ENUM_REPRS)
        .filter(|_| find_repr(input, &["align"]).is_none())
        .ok_or_else(|| problem("give this `#[repr(u8)]`, or another integer of up to 32 bits and nothing else"))
}

fn find_repr(input: &DeriveInput, words: &[&str]) -> Option<Ident> {
    let mut lists = input.attrs.iter().filter(|a| is(a, "repr")).filter_map(|a| a.meta.require_list().ok());
    lists.find_map(|list| find_name(list.tokens.clone(), &|name| words.iter().any(|word| name == word)))
}

fn fields(input: &DeriveInput) -> Result<&Fields> {
    let problem = |message| Err(Error::new(input.ident.span(), message));
    let has_repr = |word| find_repr(input, &[word]).is_some();
    match &input.data {
        Data::Struct(data) if data.fields.is_empty() => problem("this struct has no data; make it a generic argument"),
        Data::Struct(_) if has_repr("packed") => problem("the GPU needs aligned fields; remove `packed`"),
        Data::Struct(data) if has_repr("C") || has_repr("transparent") => Ok(&data.fields),
        Data::Struct(_) => problem("add `#[repr(C)]`, so that host and GPU agree on the layout"),
        _ => problem("a union cannot be shared with the GPU; use a struct"),
    }
}

fn bound_all(generics: &mut Generics, bound: &TokenStream) {
    generics.type_params_mut().for_each(|param| param.bounds.push(parse_quote!(#bound)));
}
