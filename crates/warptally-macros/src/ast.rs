//! A kernel as its author wrote it, with everything checked that does not need types.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{
    Attribute, BinOp, Error, Expr, FnArg, GenericParam, Ident, ItemFn, Pat, Result, ReturnType, Signature, Token, Type,
    parse_quote, parse_quote_spanned,
};

use crate::case::{self, Case};

pub struct Kernel {
    /// Without warptally's own attributes.
    pub function: ItemFn,
    pub block: Option<Shape>,
    pub grid: Option<Shape>,
    pub min_blocks: Option<Expr>,
    /// Blocks along x.
    pub cluster: Option<Expr>,
    pub params: Vec<Param>,
    pub cases: Vec<Case>,
    /// From `#[instance]`. They have only generic arguments.
    pub instances: Vec<Case>,
    pub budgets: Vec<Budget>,
}

pub struct Param {
    pub name: Ident,
    /// For a buffer it is a handle's, whatever its `form`.
    pub ty: Type,
    pub form: Form,
    pub kind: ParamKind,
}

/// How the body gets a parameter.
pub enum Form {
    Plain,
    Optional,
    Tensor { declared: Box<Type>, rows: Box<Expr>, columns: Box<Expr> },
}

pub enum ParamKind {
    Value,
    Global { len: Expr },
    Shared { len: Expr },
}

/// One to three extents.
pub struct Shape(pub Vec<Expr>);

pub struct Budget {
    pub quantity: Ident,
    pub limit: Expr,
}

/// Kept equal to `warptally_core::Quantity::ALL` by a test in the `warptally` crate.
const QUANTITIES: [&str; 10] = [
    "dram_bytes",
    "dram_read_bytes",
    "dram_write_bytes",
    "l2_bytes",
    "requests",
    "sectors",
    "sectors_per_request",
    "bank_conflicts",
    "local_bytes",
    "registers",
];

const HANDLES: [&str; 6] = ["In", "Out", "InOut", "Atomic", "Shared", "Handle"];

impl Kernel {
    pub fn parse(attribute: TokenStream, mut function: ItemFn) -> Result<Self> {
        check_signature(&function.sig)?;
        let params = function.sig.inputs.iter_mut().map(Param::parse).collect::<Result<_>>()?;
        let is_own = |attribute: &Attribute| ["case", "instance", "budget"].iter().any(|name| is(attribute, name));
        let (own, others) = function.attrs.into_iter().partition::<Vec<_>, _>(is_own);
        function.attrs = others;
        let (cases, instances, budgets) = (Vec::new(), Vec::new(), Vec::new());
        let mut kernel = Self {
            function,
            block: None,
            grid: None,
            min_blocks: None,
            cluster: None,
            params,
            cases,
            instances,
            budgets,
        };
        syn::meta::parser(|meta| kernel.parse_setting(&meta)).parse2(attribute)?;
        kernel.check_launch_expressions()?;
        for attribute in &own {
            if is(attribute, "case") {
                kernel.cases.push(Case::parse(attribute, &kernel)?);
            } else if is(attribute, "instance") {
                kernel.instances.push(Case::parse_instance(attribute, &kernel)?);
            } else {
                for limit in attribute.parse_args_with(Punctuated::<Expr, Token![,]>::parse_terminated)? {
                    kernel.budgets.push(Budget::parse(limit)?);
                }
            }
        }
        Ok(kernel)
    }

    fn parse_setting(&mut self, meta: &syn::meta::ParseNestedMeta) -> Result<()> {
        let is_repeated = if meta.path.is_ident("block") {
            self.block.replace(Shape::parse(meta.value()?.parse()?)?).is_some()
        } else if meta.path.is_ident("grid") {
            self.grid.replace(Shape::parse(meta.value()?.parse()?)?).is_some()
        } else if meta.path.is_ident("min_blocks") {
            self.min_blocks.replace(meta.value()?.parse()?).is_some()
        } else if meta.path.is_ident("cluster") {
            self.cluster.replace(meta.value()?.parse()?).is_some()
        } else {
            return Err(Error::new_spanned(&meta.path, "expected `block`, `grid`, `cluster` or `min_blocks`"));
        };
        if is_repeated { Err(Error::new_spanned(&meta.path, "this is given twice; remove one")) } else { Ok(()) }
    }

    fn check_launch_expressions(&self) -> Result<()> {
        for expr in self.launch_expressions() {
            let is_buffer = |name: &Ident| self.params.iter().any(|param| param.len().is_some() && param.name == *name);
            if let Some(buffer) = find_name(expr.to_token_stream(), &is_buffer) {
                let message = format!("`{buffer}` is a buffer; lengths and shapes can use only scalar parameters");
                return Err(Error::new(buffer.span(), message));
            }
        }
        let literal = |extent: &Expr| extent.to_token_stream().to_string().parse::<u64>().ok();
        if let Some(Shape(extents)) = &self.block
            && let Some(threads) = extents.iter().try_fold(1_u64, |count, e| Some(count.saturating_mul(literal(e)?)))
            && !(1..=1024).contains(&threads)
        {
            return Err(Error::new_spanned(&extents[0], format!("a block has 1 to 1024 threads, not {threads}")));
        }
        Ok(())
    }

    fn launch_expressions(&self) -> impl Iterator<Item = &Expr> {
        let shapes = self.block.iter().chain(&self.grid).flat_map(|shape| &shape.0);
        shapes.chain(self.params.iter().filter_map(Param::len))
    }

    pub fn is_used_by_launch(&self, name: &Ident) -> bool {
        self.launch_expressions().any(|expr| find_name(expr.to_token_stream(), &|other| other == name).is_some())
    }

    pub fn name(&self) -> &Ident {
        &self.function.sig.ident
    }

    pub fn values(&self) -> impl Iterator<Item = &Param> {
        self.params.iter().filter(|param| matches!(param.kind, ParamKind::Value))
    }

    /// In the order of the launch's buffers.
    pub fn globals(&self) -> impl Iterator<Item = &Param> {
        self.params.iter().filter(|param| matches!(param.kind, ParamKind::Global { .. }))
    }

    pub fn generic_names(&self) -> Vec<&Ident> {
        let names = self.function.sig.generics.params.iter().filter_map(|param| match param {
            GenericParam::Type(param) => Some(&param.ident),
            GenericParam::Const(param) => Some(&param.ident),
            GenericParam::Lifetime(_) => None,
        });
        names.collect()
    }

    /// The block's shape, if every launch has the same one.
    pub fn fixed_block(&self) -> Option<&Shape> {
        let is_value = |name: &Ident| self.values().any(|param| param.name == *name);
        let is_constant = |shape: &&Shape| shape.0.iter().all(|e| find_name(e.to_token_stream(), &is_value).is_none());
        self.block.as_ref().filter(is_constant).filter(|_| self.cases.iter().all(|case| case.block.is_none()))
    }
}

impl Param {
    fn parse(input: &mut FnArg) -> Result<Self> {
        let FnArg::Typed(input) = input else {
            return Err(Error::new_spanned(input, "a kernel is a free function; pass a struct as a parameter"));
        };
        let name = match &*input.pat {
            Pat::Ident(pattern) if pattern.by_ref.is_none() && pattern.subpat.is_none() => pattern.ident.clone(),
            pattern => return Err(Error::new_spanned(pattern, "give this parameter a plain name, for cases to use")),
        };
        if case::KEYS.iter().any(|key| name == key) && name != "cache" {
            return Err(Error::new(name.span(), format!("`{name}` is a setting of `#[case]`; rename this parameter")));
        }
        let mut len = None;
        for attribute in input.attrs.extract_if(.., |attribute| is(attribute, "len")) {
            if len.replace(attribute.parse_args::<Expr>()?).is_some() {
                return Err(Error::new_spanned(attribute, "this is given twice; remove one"));
            }
        }
        if let Some(attribute) = input.attrs.extract_if(.., |attribute| is(attribute, "matrix")).last() {
            return Self::parse_tensor(name, &input.ty, &attribute, len.is_some());
        }
        let optional = inside_option(&input.ty).filter(|inner| len.is_some() || is_handle(inner));
        let (ty, is_optional) = (optional.unwrap_or(&input.ty).clone(), optional.is_some());
        let spelling = last_segment(&ty).map(Ident::to_string).unwrap_or_default();
        let problem = |message: &str| Err(Error::new_spanned(&ty, message));
        let kind = match (&ty, len) {
            (Type::Reference(_) | Type::Ptr(_) | Type::Slice(_), _) => {
                return problem(
                    "a kernel reaches memory through handles; write `#[len(n)] x: In<T>`, or `Out` or `InOut`",
                );
            }
            (Type::ImplTrait(_), _) => return problem("name a generic parameter, so that cases can choose its type"),
            (_, Some(_)) if is_number(&spelling) => return problem("only a buffer has a `#[len]`; write `In<T>`"),
            _ if is_optional && is_shared(&ty) => {
                return problem("shared memory cannot be optional; give it a length of 0");
            }
            (_, Some(len)) if is_shared(&ty) => ParamKind::Shared { len },
            (_, Some(len)) => ParamKind::Global { len },
            (_, None) if is_handle(&ty) => {
                let message = format!("this buffer needs its length, as in `#[len(n)] {name}`");
                return Err(Error::new(name.span(), message));
            }
            (_, None) if spelling == "TensorIn" || spelling == "TensorOut" => {
                let message = format!("this tensor needs its shape, as in `#[matrix(rows, columns)] {name}`");
                return Err(Error::new(name.span(), message));
            }
            (_, None) => ParamKind::Value,
        };
        Ok(Self { name, ty, form: if is_optional { Form::Optional } else { Form::Plain }, kind })
    }

    fn parse_tensor(name: Ident, declared: &Type, attribute: &Attribute, has_len: bool) -> Result<Self> {
        let sides = Vec::from_iter(attribute.parse_args_with(Punctuated::<Expr, Token![,]>::parse_terminated)?);
        let (Ok([rows, columns]), false) = (<[Expr; 2]>::try_from(sides), has_len) else {
            return Err(Error::new_spanned(attribute, "a tensor has `#[matrix(rows, columns)]`, and no `#[len]`"));
        };
        let ty = parse_quote_spanned!(declared.span()=> <#declared as ::warptally::__private::Mapped>::Handle);
        let kind = ParamKind::Global { len: parse_quote!((#rows) * (#columns)) };
        let form = Form::Tensor { declared: declared.clone().into(), rows: rows.into(), columns: columns.into() };
        Ok(Self { name, ty, form, kind })
    }

    /// The type as it is written.
    pub fn declared(&self) -> TokenStream {
        match (&self.form, &self.ty) {
            (Form::Plain, ty) => quote!(#ty),
            (Form::Optional, ty) => quote!(::core::option::Option<#ty>),
            (Form::Tensor { declared, .. }, _) => quote!(#declared),
        }
    }

    pub fn len(&self) -> Option<&Expr> {
        match &self.kind {
            ParamKind::Value => None,
            ParamKind::Global { len } | ParamKind::Shared { len } => Some(len),
        }
    }
}

impl Shape {
    pub fn parse(expr: Expr) -> Result<Self> {
        let extents: Vec<Expr> = match &expr {
            Expr::Tuple(tuple) => tuple.elems.iter().cloned().collect(),
            Expr::Array(array) => array.elems.iter().cloned().collect(),
            _ => vec![expr.clone()],
        };
        if !(1..=3).contains(&extents.len()) {
            return Err(Error::new_spanned(expr, "a shape has one to three dimensions: `x`, `(x, y)` or `(x, y, z)`"));
        }
        Ok(Self(extents))
    }
}

impl Budget {
    fn parse(expr: Expr) -> Result<Self> {
        let Expr::Binary(syn::ExprBinary { left, op: BinOp::Le(_), right, .. }) = expr else {
            return Err(Error::new_spanned(expr, "write a limit as `quantity <= value`, as in `dram_bytes <= 12 * n`"));
        };
        match as_name(&left) {
            Some(name) if QUANTITIES.iter().any(|known| name == known) => {
                Ok(Self { quantity: name.clone(), limit: *right })
            }
            _ => Err(Error::new_spanned(left, format!("expected {}", one_of(QUANTITIES)))),
        }
    }
}

fn check_signature(signature: &Signature) -> Result<()> {
    check_qualifiers(signature)?;
    let problem = |tokens: &dyn ToTokens, message: &str| Err(Error::new_spanned(tokens, message));
    if let Some(token) = &signature.unsafety {
        return problem(token, "a kernel cannot be `unsafe`; put an `unsafe` block around the access that needs it");
    }
    if let ReturnType::Type(_, ty) = &signature.output {
        return problem(ty, "a kernel returns nothing; store the result in an `Out<_>` buffer");
    }
    if let Some(lifetime) = signature.generics.lifetimes().next() {
        return problem(lifetime, "a kernel borrows nothing; remove this lifetime");
    }
    if !signature.ident.to_string().is_ascii() {
        return problem(&signature.ident, "PTX allows only ASCII in the name of a kernel");
    }
    Ok(())
}

pub fn check_qualifiers(signature: &Signature) -> Result<()> {
    let qualifiers: [&dyn ToTokens; 3] = [&signature.constness, &signature.asyncness, &signature.abi];
    match qualifiers.iter().map(ToTokens::to_token_stream).find(|tokens| !tokens.is_empty()) {
        Some(tokens) => Err(Error::new_spanned(tokens, "this must be a plain `fn`; remove the qualifier")),
        None => Ok(()),
    }
}

/// Whether an attribute has this name, with or without a path before it.
pub fn is(attribute: &Attribute, name: &str) -> bool {
    attribute.path().segments.last().is_some_and(|segment| segment.ident == name)
}

/// Whether a type is spelt like a handle. This improves messages; it is the traits that decide.
pub fn is_handle(ty: &Type) -> bool {
    last_segment(ty).is_some_and(|name| HANDLES.iter().any(|handle| name == handle))
}

pub fn is_shared(ty: &Type) -> bool {
    last_segment(ty).is_some_and(|name| name == "Shared")
}

fn inside_option(ty: &Type) -> Option<&Type> {
    let Type::Path(ty) = ty else { return None };
    let last = ty.path.segments.last().filter(|segment| segment.ident == "Option")?;
    let syn::PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    if let syn::GenericArgument::Type(inner) = arguments.args.first()? { Some(inner) } else { None }
}

fn is_number(name: &str) -> bool {
    let bits = name.strip_prefix(['u', 'i', 'f']).unwrap_or_default();
    ["8", "16", "32", "64", "size"].contains(&bits)
}

fn last_segment(ty: &Type) -> Option<&Ident> {
    match ty {
        Type::Path(ty) => ty.path.segments.last().map(|segment| &segment.ident),
        Type::Group(ty) => last_segment(&ty.elem),
        _ => None,
    }
}

pub fn as_name(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Path(expr) if expr.qself.is_none() => expr.path.get_ident(),
        Expr::Group(expr) => as_name(&expr.expr),
        _ => None,
    }
}

/// The first name in `tokens` that `wanted` picks, leaving out fields and methods.
pub fn find_name(tokens: TokenStream, wanted: &dyn Fn(&Ident) -> bool) -> Option<Ident> {
    let mut dots = 0;
    tokens.into_iter().find_map(|token| {
        let is_member = dots == 1;
        dots = if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '.') { dots + 1 } else { 0 };
        match token {
            TokenTree::Ident(name) if !is_member && wanted(&name) => Some(name),
            TokenTree::Group(group) => find_name(group.stream(), wanted),
            _ => None,
        }
    })
}

/// "`a`, `b` or `c`".
pub fn one_of<T: std::fmt::Display>(names: impl IntoIterator<Item = T>) -> String {
    let mut names: Vec<String> = names.into_iter().map(|name| format!("`{name}`")).collect();
    let last = names.pop().unwrap_or_default();
    if names.is_empty() { last } else { format!("{} or {last}", names.join(", ")) }
}

/// A name that the author's code cannot see.
pub fn hidden(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}
