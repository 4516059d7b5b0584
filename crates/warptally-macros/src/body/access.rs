//! Turns indexing into method calls, and gives each access its mark.
//!
//! The calls keep the spans of the author's tokens, so that errors and the PTX's line table point at them.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{BinOp, Expr, ExprAssign, ExprIndex, ExprMethodCall, Ident, Pat, Stmt, Token, UnOp, visit_mut};

use super::{Rewriter, Side, bound_name, frame};
use crate::ast::{as_name, find_name, hidden};

/// The methods of a handle that touch memory, and their numbers of arguments. The first argument is the index.
pub const METHODS: [(&str, usize); 26] = [
    ("load", 1),
    ("load_unchecked", 1),
    ("load_read_only", 1),
    ("load_read_only_unchecked", 1),
    ("load_bypass_l1", 1),
    ("load_streaming", 1),
    ("store", 2),
    ("store_unchecked", 2),
    ("store_bypass_l1", 2),
    ("store_streaming", 2),
    ("copy_async", 3),
    ("load_a_fragment", 2),
    ("load_b_fragments", 2),
    ("load_b_fragments_transposed", 2),
    ("store_fragment", 3),
    ("atomic_load", 1),
    ("atomic_store", 2),
    ("atomic_add", 2),
    ("atomic_sub", 2),
    ("atomic_min", 2),
    ("atomic_max", 2),
    ("atomic_and", 2),
    ("atomic_or", 2),
    ("atomic_xor", 2),
    ("atomic_exchange", 2),
    ("atomic_compare_exchange", 3),
];

/// What is done with an expression.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Context {
    Value,
    /// Its value is thrown away.
    Dropped,
    /// It is a place, of which some part is changed or borrowed mutably.
    Changed,
    /// It is a place in a mutable variable, and a method is called on it, which may or may not change it.
    Receiver,
}

impl Rewriter {
    pub(super) fn visit(&mut self, expr: &mut Expr, context: Context) {
        let of_base = if context == Context::Dropped { Context::Value } else { context };
        let (is_call, callables) = (matches!(expr, Expr::Call(_) | Expr::MethodCall(_)), self.callables);
        let variable = as_name(expr).and_then(|name| self.binding(name));
        self.callables += usize::from(variable.is_some_and(|binding| binding.may_call));
        match expr {
            Expr::Index(index) if is_range(&index.index) => {
                self.visit(&mut index.expr, of_base);
                self.visit(&mut index.index, Context::Value);
            }
            Expr::Index(index) => *expr = self.index(index, of_base),
            Expr::Field(field) => self.visit(&mut field.base, of_base),
            Expr::Paren(inner) => self.visit(&mut inner.expr, context),
            Expr::Group(inner) => self.visit(&mut inner.expr, context),
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => self.visit(&mut unary.expr, of_base),
            Expr::Reference(borrow) if borrow.mutability.is_some() => self.visit(&mut borrow.expr, Context::Changed),
            Expr::Assign(assign) if destructured(&assign.left).is_some() && self.may_store(&assign.left) => {
                *expr = in_steps(assign);
                self.visit(expr, context);
            }
            Expr::Assign(assign) => {
                self.visit(&mut assign.right, Context::Value);
                if let Some(call) = self.assignment(&mut assign.left, None, &assign.right) {
                    *expr = call;
                }
            }
            Expr::Binary(binary) if is_compound(binary.op) => {
                self.visit(&mut binary.right, Context::Value);
                if let Some(call) = self.assignment(&mut binary.left, Some(binary.op), &binary.right) {
                    *expr = call;
                }
            }
            // On the left of a destructuring assignment.
            Expr::Tuple(syn::ExprTuple { elems, .. }) | Expr::Array(syn::ExprArray { elems, .. })
                if context == Context::Changed =>
            {
                let of = |element: &Expr| if self.is_in_mutable_variable(element) { context } else { Context::Value };
                let contexts: Vec<_> = elems.iter().map(of).collect();
                elems.iter_mut().zip(contexts).for_each(|(element, context)| self.visit(element, context));
            }
            Expr::MethodCall(call) => self.method_call(call, context),
            Expr::Repeat(repeat) => self.visit(&mut repeat.expr, Context::Value),
            Expr::Const(_) => {}
            _ => {
                let context = if context == Context::Dropped { context } else { Context::Value };
                if !self.visit_flow(expr, context) {
                    visit_mut::visit_expr_mut(self, expr);
                }
            }
        }
        if is_call && self.callables > callables {
            self.join_after(expr);
        }
    }

    fn index(&mut self, index: &mut ExprIndex, context: Context) -> Expr {
        let span = index.bracket_token.span.join();
        let marked = self.operands(index, context);
        let (base, position) = (&index.expr, &index.index);
        let method = Ident::new(if context == Context::Changed { "index_part" } else { "index_read" }, span);
        // Only Rust's own indexing can leave it to the method whether the element is borrowed mutably.
        if context == Context::Receiver {
            return Expr::Verbatim(quote_spanned!(span=> #base[::warptally::__private::Key(#position).key()]));
        }
        Expr::Verbatim(quote_spanned!(span=> (*#base.#method(#marked))))
    }

    /// Rewrites `place = value` or `place op= value` if the place is an element or a field of one. Rust evaluates the value first.
    fn assignment(&mut self, place: &mut Expr, operator: Option<BinOp>, value: &Expr) -> Option<Expr> {
        let (mut place, mut fields) = (place, Vec::new());
        if self.may_store(place) {
            while let Expr::Field(field) = place {
                fields.insert(0, field.member.clone());
                place = &mut field.base;
            }
        }
        let index = match place {
            Expr::Index(index) if !is_range(&index.index) => index,
            Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => {
                return self.assignment(expr, operator, value);
            }
            _ => {
                self.visit(place, Context::Changed);
                return None;
            }
        };
        let span = index.bracket_token.span.join();
        let marked = self.operands(index, Context::Changed);
        let (base, element) = (&index.expr, hidden("element"));
        let held = Ident::new("value", Span::mixed_site().located_at(value.span()));
        // The index may read the array that is being changed, so where the order allows it, it is evaluated first.
        let at = hidden("at");
        let (early, at) =
            if as_name(base).is_some() { (quote!(let #at = #marked;), quote!(#at)) } else { (quote!(), marked) };
        let field = quote_spanned!(span=> |#element| &mut #element #(.#fields)*);
        let call = match operator {
            None if !fields.is_empty() => quote_spanned!(span=> #base.field_write(#at, #field, #held)),
            Some(operator) if !fields.is_empty() => {
                quote_spanned!(span=> #base.field_update(#at, #field, |#element| *#element #operator #held))
            }
            None => quote_spanned!(span=> #base.index_write(#at, #held)),
            Some(operator) => quote_spanned!(span=> #base.index_update(#at, |#element| *#element #operator #held)),
        };
        Some(Expr::Verbatim(quote!(({ let #held = #value; #early #call }))))
    }

    /// Whether a place, or one of a tuple of them, may be a handle's element or a field of one.
    fn may_store(&self, place: &Expr) -> bool {
        match destructured(place) {
            Some(places) => places.iter().any(|place| self.may_store(place)),
            None => match place {
                Expr::Field(field) => destructured(&field.base).is_none() && self.may_store(&field.base),
                Expr::Index(index) => !is_range(&index.index) && !self.is_in_mutable_variable(place),
                _ => false,
            },
        }
    }

    /// Visits both operands, and gives the marked index.
    fn operands(&mut self, index: &mut ExprIndex, context: Context) -> TokenStream {
        if let Some(attribute) = index.attrs.first() {
            self.fail(attribute, "an attribute cannot stand on an element; put it on a block around the statement");
        }
        self.visit(&mut index.expr, context);
        self.visit(&mut index.index, Context::Value);
        let (key, span) = (&index.index, index.bracket_token.span.join());
        let mark = self.mark(span);
        quote_spanned!(span=> ::warptally::__private::Marked::keyed(#mark, ::warptally::__private::Key(#key).key()))
    }

    fn method_call(&mut self, call: &mut ExprMethodCall, context: Context) {
        let is_access = METHODS.iter().any(|&(name, arguments)| call.method == name && call.args.len() == arguments);
        let may_change = !is_access && self.is_in_mutable_variable(&call.receiver);
        self.visit(&mut call.receiver, if may_change { Context::Receiver } else { Context::Value });
        call.args.iter_mut().for_each(|argument| self.visit(argument, Context::Value));
        if is_access {
            let (mark, index) = (self.mark(call.method.span()), &call.args[0]);
            let mut marked = quote_spanned!(call.method.span()=> ::warptally::__private::Marked::new(#mark, #index));
            if context == Context::Dropped {
                let adds_one = call.method == "atomic_add" && call.args[1].to_token_stream().to_string() == "1";
                let form = if adds_one { quote!(Increment) } else { quote!(Reduce) };
                marked.extend(quote_spanned!(call.method.span()=> .with_form(::warptally::__private::Form::#form)));
            }
            call.args[0] = Expr::Verbatim(marked);
        }
    }

    fn mark(&mut self, span: Span) -> TokenStream {
        let (frame, point) = (frame(), self.point(span));
        if self.side == Side::Host { quote!(#frame.mark(#point)) } else { quote!(::warptally::__private::Mark) }
    }

    fn is_in_mutable_variable(&self, place: &Expr) -> bool {
        match place {
            Expr::Index(syn::ExprIndex { expr, .. })
            | Expr::Field(syn::ExprField { base: expr, .. })
            | Expr::Paren(syn::ExprParen { expr, .. })
            | Expr::Unary(syn::ExprUnary { expr, op: UnOp::Deref(_), .. }) => self.is_in_mutable_variable(expr),
            _ => as_name(place).and_then(|name| self.binding(name)).is_some_and(|binding| binding.is_mutable),
        }
    }
}

/// Whether a `let` binds `_`, or a name that the statements after it never mention.
pub fn is_never_read(pattern: &Pat, rest: &[Stmt]) -> bool {
    match bound_name(pattern) {
        Some(bound) if bound.ident.to_string().starts_with('_') => {
            rest.iter().all(|statement| find_name(statement.to_token_stream(), &|name| *name == bound.ident).is_none())
        }
        _ => matches!(pattern, Pat::Wild(_)),
    }
}

/// Spells out a destructuring assignment as Rust does, so that each place gets a store of its own.
fn in_steps(assign: &ExprAssign) -> Expr {
    let places = destructured(&assign.left).into_iter().flatten();
    let (mut names, mut steps) = (Vec::new(), Vec::new());
    for (number, place) in places.enumerate() {
        let name = hidden(&format!("part_{number}"));
        let is_ignored = matches!(place, Expr::Infer(_) | Expr::Range(_));
        names.push(if is_ignored { quote!(#place) } else { quote!(#name) });
        steps.extend((!is_ignored).then(|| quote!(#place = #name;)));
    }
    let pattern = if matches!(*assign.left, Expr::Tuple(_)) { quote!((#(#names,)*)) } else { quote!([#(#names),*]) };
    let value = &assign.right;
    syn::parse_quote!(({ let #pattern = #value; #(#steps)* }))
}

fn destructured(place: &Expr) -> Option<&Punctuated<Expr, Token![,]>> {
    match place {
        Expr::Tuple(syn::ExprTuple { elems, .. }) | Expr::Array(syn::ExprArray { elems, .. }) => Some(elems),
        _ => None,
    }
}

fn is_range(index: &Expr) -> bool {
    match index {
        Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => is_range(expr),
        _ => matches!(index, Expr::Range(_)),
    }
}

fn is_compound(operator: BinOp) -> bool {
    use BinOp::*;
    matches!(
        operator,
        AddAssign(_)
            | SubAssign(_)
            | MulAssign(_)
            | DivAssign(_)
            | RemAssign(_)
            | BitXorAssign(_)
            | BitAndAssign(_)
            | BitOrAssign(_)
            | ShlAssign(_)
            | ShrAssign(_)
    )
}
