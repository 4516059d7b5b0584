//! Rewrites the body of a `#[kernel]` or `#[device]` function for one side.
//!
//! On both sides, [`access`] gives every index its mark. For the host, [`flow`] also numbers the branches, loops and
//! closures in the order of evaluation, and [`unseen`] fences off the code that cannot be numbered. For the GPU there are [`unroll`] and [`arrays`].

mod access;
mod arrays;
mod flow;
mod unroll;
mod unseen;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Error, Expr, FnArg, Ident, Item, ItemFn, Local, Macro, Pat, PatIdent, Result, Stmt, Token, Type};

use self::access::Context;
pub use self::access::METHODS;
use crate::ast::{find_name, hidden, is_handle};

pub const MISPLACED_SHARED: &str = "declare shared memory at the top level of a `#[kernel]` body, as in \
     `let tile = shared_array![f32; 256];`, and pass it to helpers";

/// The standard macros whose arguments are expressions.
const PLAIN_MACROS: [&str; 6] = ["assert", "assert_eq", "assert_ne", "panic", "unreachable", "unimplemented"];
const PRINTING_MACROS: [&str; 4] = ["print", "println", "eprint", "eprintln"];

/// As many points as a token of the model can number.
const MAX_POINTS: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    Device,
}

pub struct Rewritten {
    pub statements: Vec<Stmt>,
    /// For the host: an expression for the `Function` that describes the body.
    pub description: TokenStream,
}

/// A `let name = shared_array![item; len];`.
pub struct SharedArray {
    pub name: Ident,
    pub item: Type,
    pub len: Expr,
}

/// The variable through which a body on the host reaches its lane.
pub fn frame() -> Ident {
    hidden("frame")
}

/// The variable that holds a kernel's shared array before its `let`.
pub fn shared_variable(index: usize) -> Ident {
    hidden(&format!("shared_{index}"))
}

/// Replaces each declaration of shared memory with its [`shared_variable`].
pub fn take_shared_arrays(body: &mut Block) -> Result<Vec<SharedArray>> {
    let mut arrays = Vec::new();
    for statement in &mut body.stmts {
        if let Stmt::Local(Local { pat, init: Some(init), .. }) = statement
            && let Expr::Macro(call) = &*init.expr
            && is_named(&call.mac, "shared_array")
            && let Some(name) = bound_name(pat)
        {
            let SharedShape(item, len) = call.mac.parse_body()?;
            *init.expr = Expr::Verbatim(shared_variable(arrays.len()).into_token_stream());
            arrays.push(SharedArray { name: name.ident.clone(), item, len });
        }
    }
    Ok(arrays)
}

struct SharedShape(Type, Expr);

impl Parse for SharedShape {
    fn parse(input: ParseStream) -> Result<Self> {
        let item = input.parse()?;
        input.parse::<Token![;]>().map_err(|error| Error::new(error.span(), "write `shared_array![Type; length]`"))?;
        Ok(Self(item, input.parse()?))
    }
}

pub fn rewrite(function: &ItemFn, side: Side) -> Result<Rewritten> {
    let mut rewriter = Rewriter {
        side,
        points: Vec::new(),
        closures: 0,
        callables: 0,
        branches: 0,
        bindings: Vec::new(),
        error: None,
    };
    rewriter.point(function.sig.ident.span());
    for input in &function.sig.inputs {
        match input {
            FnArg::Receiver(receiver) => {
                let is_mutable = receiver.mutability.is_some();
                rewriter.bindings.push(Binding {
                    name: receiver.self_token.into(),
                    is_mutable,
                    is_handle: false,
                    is_unset: false,
                    may_call: false,
                });
            }
            FnArg::Typed(input) => {
                let first = rewriter.bindings.len();
                rewriter.visit_pat_mut(&mut input.pat.clone());
                let may_call = !is_handle(&input.ty) && may_be_callable(&input.ty, &function.sig.generics);
                rewriter.bindings[first..].iter_mut().for_each(|binding| binding.may_call = may_call);
                rewriter.learn(&input.pat, is_mutable_reference(&input.ty), is_handle(&input.ty));
            }
        }
    }
    let mut block = (*function.block).clone();
    rewriter.visit_block_mut(&mut block);
    if rewriter.points.len() > MAX_POINTS {
        rewriter.fail(&function.sig.ident, "this function is too long; move parts of it to `#[device]` functions");
    }
    if let Some(error) = rewriter.error {
        return Err(error);
    }
    let braces = block.brace_token.span;
    let (first, last, lines) = (line(braces.open()), line(braces.close()), rewriter.points.into_iter().map(line));
    let file = quote_spanned!(braces.open()=> ::core::file!());
    let description = quote!(::warptally::__private::Function::new(#file, #first, #last, &[#(#lines),*]));
    block.stmts.insert(
        0,
        syn::parse_quote!(
            #[allow(unused_imports)]
            use ::warptally::__private::traits::*;
        ),
    );
    Ok(Rewritten { statements: block.stmts, description })
}

pub fn line(span: Span) -> TokenStream {
    quote_spanned!(span=> ::core::line!())
}

struct Rewriter {
    side: Side,
    /// Where each numbered point is.
    points: Vec<Span>,
    /// How many closures, and how many branches and loops, have been visited.
    closures: u16,
    branches: usize,
    /// How many closures, and uses of variables that may hold one, have been visited.
    callables: usize,
    /// The variables in scope, innermost last.
    bindings: Vec<Binding>,
    /// Only the first, as later ones often follow from it.
    error: Option<Error>,
}

/// What a variable's spelling suggests. A wrong guess can cost a compile error, but never a wrong count.
struct Binding {
    name: Ident,
    is_mutable: bool,
    is_handle: bool,
    /// Whether it was declared with no value.
    is_unset: bool,
    /// Whether it may hold a closure, as an iterator does.
    may_call: bool,
}

impl Rewriter {
    fn point(&mut self, span: Span) -> u32 {
        self.points.push(span);
        self.points.len() as u32 - 1
    }

    fn fail(&mut self, tokens: impl ToTokens, message: &str) {
        self.error.get_or_insert_with(|| Error::new_spanned(tokens, message));
    }

    fn binding(&self, name: &Ident) -> Option<&Binding> {
        self.bindings.iter().rfind(|binding| binding.name == *name)
    }

    /// Adds to what is known of the variable that `pattern` has just bound.
    fn learn(&mut self, pattern: &Pat, is_mutable: bool, is_handle: bool) {
        if let (Some(_), Some(binding)) = (bound_name(pattern), self.bindings.last_mut()) {
            binding.is_mutable = (binding.is_mutable || is_mutable) && !is_handle;
            binding.is_handle = is_handle;
        }
    }

    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = self.bindings.len();
        visit(self);
        self.bindings.truncate(outer);
    }

    fn visit_local(&mut self, local: &mut Local, rest: &[Stmt]) {
        let (mut is_mutable, mut is_shared, callables) = (false, false, self.callables);
        if let Some(init) = &mut local.init {
            is_mutable = lends_mutably(&init.expr);
            is_shared = matches!(&*init.expr, Expr::Verbatim(_));
            let context = if access::is_never_read(&local.pat, rest) { Context::Dropped } else { Context::Value };
            self.visit(&mut init.expr, context);
            if let Some((_, otherwise)) = &mut init.diverge {
                self.visit_branch(otherwise, Context::Value);
            }
        }
        let declared = if let Pat::Type(typed) = &local.pat { Some(&*typed.ty) } else { None };
        let (is_mutable, is_handle) =
            (is_mutable || declared.is_some_and(is_mutable_reference), is_shared || declared.is_some_and(is_handle));
        let first = self.bindings.len();
        self.visit_pat_mut(&mut local.pat);
        for binding in &mut self.bindings[first..] {
            (binding.is_unset, binding.may_call) = (local.init.is_none(), self.callables > callables);
        }
        self.learn(&local.pat, is_mutable, is_handle);
    }

    /// `context` is that of the block's value.
    fn visit_statements(&mut self, block: &mut Block, context: Context) {
        let outer = self.bindings.len();
        let mut rest = std::mem::take(&mut block.stmts).into_iter();
        while let Some(mut statement) = rest.next() {
            let is_last = rest.as_slice().is_empty();
            if let Stmt::Macro(syn::StmtMacro { attrs, mac, semi_token: None }) = &statement
                && is_last
            {
                statement = Stmt::Expr(Expr::Macro(syn::ExprMacro { attrs: attrs.clone(), mac: mac.clone() }), None);
            }
            let mut splits_block = None;
            match &mut statement {
                Stmt::Local(local) => {
                    self.visit_local(local, rest.as_slice());
                    splits_block =
                        local.init.as_ref().and_then(|init| init.diverge.as_ref()).map(|(token, _)| token.span);
                }
                Stmt::Item(item) => self.visit_item_mut(item),
                Stmt::Expr(expr, None) if is_last => self.visit(expr, context),
                Stmt::Expr(expr, _) => self.visit(expr, Context::Dropped),
                Stmt::Macro(call) => {
                    if !self.visit_macro(&mut call.mac) && self.side == Side::Host {
                        let (frame, point) = (frame(), self.point(call.span()));
                        block.stmts.push(syn::parse_quote!(#frame.hidden(#point, ());));
                        splits_block = Some(call.span());
                    }
                }
            }
            block.stmts.push(statement);
            block.stmts.extend(splits_block.and_then(|span| self.basic_block(span)));
        }
        self.bindings.truncate(outer);
    }

    /// Rewrites the arguments of the standard macros that take expressions, and says whether this is one of them.
    fn visit_macro(&mut self, call: &mut Macro) -> bool {
        if is_named(call, "shared_array") {
            self.fail(&*call, MISPLACED_SHARED);
        }
        let parser = syn::punctuated::Punctuated::<Expr, Token![,]>::parse_terminated;
        match call.parse_body_with(parser) {
            Ok(mut arguments) if PRINTING_MACROS.iter().any(|name| is_named(call, name)) => {
                arguments.iter_mut().for_each(|argument| self.visit(argument, Context::Value));
                // Standard output may be carrying a report.
                let name = if is_named(call, "print") || is_named(call, "eprint") { "eprint" } else { "eprintln" };
                let name = Ident::new(name, call.path.span());
                (call.path, call.tokens) = match self.side {
                    Side::Host => (syn::parse_quote!(::std::#name), arguments.into_token_stream()),
                    Side::Device => {
                        (syn::parse_quote!(::warptally::__private::unprinted), arguments.into_token_stream())
                    }
                };
                true
            }
            Ok(mut arguments) if PLAIN_MACROS.iter().any(|name| is_named(call, name)) => {
                // The rest are the message, which is evaluated only by a lane that is about to stop the kernel.
                let evaluated = if is_named(call, "assert") { 1 } else { 2 };
                if let (true, 1, Some(condition)) = (is_named(call, "assert"), arguments.len(), arguments.first()) {
                    let text = call.delimiter.span().join().source_text();
                    let text = text.as_deref().and_then(|text| text.strip_prefix('(')?.strip_suffix(')'));
                    let text = text.map_or_else(|| condition.to_token_stream().to_string(), str::to_owned);
                    let message = format!("assertion failed: {}", text.trim());
                    arguments.extend::<[Expr; 2]>([syn::parse_quote!("{}"), syn::parse_quote!(#message)]);
                }
                arguments.iter_mut().take(evaluated).for_each(|argument| self.visit(argument, Context::Value));
                call.tokens = arguments.into_token_stream();
                true
            }
            _ => false,
        }
    }
}

impl VisitMut for Rewriter {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        self.visit(expr, Context::Value);
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        self.visit_statements(block, Context::Value);
    }

    fn visit_item_mut(&mut self, item: &mut Item) {
        if let Item::Fn(function) = item {
            self.fence_function(function);
        }
    }

    fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
        let (name, is_mutable) = (pattern.ident.clone(), pattern.mutability.is_some());
        self.bindings.push(Binding { name, is_mutable, is_handle: false, is_unset: false, may_call: false });
        visit_mut::visit_pat_ident_mut(self, pattern);
    }

    // These hold only constant expressions.
    fn visit_type_mut(&mut self, _: &mut Type) {}
    fn visit_generic_argument_mut(&mut self, _: &mut syn::GenericArgument) {}
    fn visit_attribute_mut(&mut self, _: &mut syn::Attribute) {}
}

fn is_named(call: &Macro, name: &str) -> bool {
    call.path.segments.last().is_some_and(|segment| segment.ident == name)
}

fn is_mutable_reference(ty: &Type) -> bool {
    matches!(ty, Type::Reference(reference) if reference.mutability.is_some())
}

/// As `&mut x` and `x.iter_mut()` do.
fn lends_mutably(expr: &Expr) -> bool {
    match expr {
        Expr::Reference(reference) => reference.mutability.is_some(),
        Expr::MethodCall(call) => call.method.to_string().ends_with("_mut"),
        _ => false,
    }
}

fn may_be_callable(ty: &Type, generics: &syn::Generics) -> bool {
    let is_open = |name: &Ident| {
        ["impl", "dyn", "fn"].iter().any(|word| name == word) || generics.type_params().any(|it| it.ident == *name)
    };
    find_name(ty.to_token_stream(), &is_open).is_some()
}

fn bound_name(pattern: &Pat) -> Option<&PatIdent> {
    match pattern {
        Pat::Ident(name) if name.subpat.is_none() => Some(name),
        Pat::Type(typed) => bound_name(&typed.pat),
        _ => None,
    }
}
