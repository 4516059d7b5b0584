//! `#[unroll]` on a `for` loop. Rust cannot pass such a hint to LLVM, so the macro copies the body itself.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::visit::{self, Visit};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprBlock, ExprForLoop, ExprRange, Ident, Lifetime, LitInt, Meta, RangeLimits};

use super::flow::block;
use super::{PLAIN_MACROS, PRINTING_MACROS, Rewriter, is_named};
use crate::ast::{find_name, hidden, is};

const MAX_COPIES: usize = 256;

impl Rewriter {
    /// Removes the loop's `#[unroll]`, and gives the copies that it asks for.
    pub(super) fn take_unroll(&mut self, each: &mut ExprForLoop) -> Option<Copies> {
        let attribute = each.attrs.extract_if(.., |attribute| is(attribute, "unroll")).last()?;
        let copies = match &attribute.meta {
            Meta::Path(_) => literal_trip_count(&each.expr),
            _ => attribute.parse_args::<LitInt>().and_then(|count| count.base10_parse()).ok(),
        };
        let constant = || self.constant_trip_count(each).filter(|_| matches!(attribute.meta, Meta::Path(_)));
        let copies = match copies {
            Some(copies) => (1..=MAX_COPIES).contains(&copies).then_some(Copies::Literal(copies)),
            None => constant().map(Copies::Constant),
        };
        if copies.is_none() {
            let message =
                format!("say how many copies of the body to make, from 1 to {MAX_COPIES}, as in `#[unroll(8)]`");
            self.fail(&attribute, &message);
        }
        copies
    }

    /// Of a range that names no variable. The body becomes a closure, so it must not jump.
    fn constant_trip_count(&self, each: &ExprForLoop) -> Option<TokenStream> {
        let Expr::Range(ExprRange { start: Some(start), end: Some(end), limits, .. }) = &*each.expr else {
            return None;
        };
        let is_constant = find_name(each.expr.to_token_stream(), &|name| self.binding(name).is_some()).is_none();
        let is_unset = |name: &Ident| self.binding(name).is_some_and(|binding| binding.is_unset);
        let mut escapes = Escapes { is_found: false, is_outermost: true };
        escapes.visit_block(&each.body);
        let fits_closure = !escapes.is_found && find_name(each.body.to_token_stream(), &is_unset).is_none();
        let last = i128::from(matches!(limits, RangeLimits::Closed(_)));
        (is_constant && fits_closure).then(|| quote!(((#end) as i128 - (#start) as i128 + #last)))
    }
}

pub enum Copies {
    Literal(usize),
    /// An expression that only the compiler can evaluate.
    Constant(TokenStream),
}

impl Copies {
    /// For the host, so that a count which is not constant is an error there too.
    pub fn check(&self) -> TokenStream {
        match self {
            Self::Literal(_) => quote!(),
            Self::Constant(count) => quote!(#[allow(clippy::unnecessary_cast)] let _ = const { #count };),
        }
    }

    /// `id` tells its labels from those of the loops around it.
    pub fn of(&self, each: &ExprForLoop, id: usize) -> Expr {
        let tokens = match self {
            &Self::Literal(copies) => repeated(each, copies, id),
            Self::Constant(count) => {
                let (ExprForLoop { pat, expr, body, .. }, copies) = (each, hidden("copies"));
                let bits = (0..=MAX_COPIES.ilog2()).map(|bit| 1_usize << bit);
                let runs = bits.map(|bit| quote!(if const { #count as usize & #bit != 0 } { #copies.run::<#bit>() }));
                quote! {
                    let mut #copies = ::warptally::__private::Unrolled::new(#expr, #[inline(always)] |#pat| #body);
                    #(#runs)*
                    #copies.finish()
                }
            }
        };
        Expr::Block(ExprBlock { attrs: each.attrs.clone(), label: None, block: block(tokens) })
    }
}

fn literal_trip_count(items: &Expr) -> Option<usize> {
    let range = match items {
        Expr::Array(array) => return Some(array.elems.len()),
        Expr::Range(range) => range,
        _ => return None,
    };
    let number =
        |end: &Option<Box<Expr>>| syn::parse2::<LitInt>(end.to_token_stream()).ok()?.base10_parse::<usize>().ok();
    let count = number(&range.end)?.checked_sub(number(&range.start)?)?;
    count.checked_add(matches!(range.limits, RangeLimits::Closed(_)).into())
}

/// A loop over `copies` copies of the body. Where the trip count is a constant no larger, LLVM folds the loop away.
fn repeated(each: &ExprForLoop, copies: usize, id: usize) -> TokenStream {
    let label = |name: &str| Lifetime::new(&format!("'{name}_{id}"), Span::mixed_site());
    let own = each.label.as_ref().map(|label| label.name.clone());
    let exit = own.clone().unwrap_or_else(|| label("unrolled"));
    let mut jumps = Jumps { own, exit, next: label("copy"), depth: 0 };
    let mut body = each.body.clone();
    jumps.visit_block_mut(&mut body);
    let (iterator, pattern, items, Jumps { exit, next, .. }) = (hidden("iterator"), &each.pat, &each.expr, &jumps);
    let copy = quote! {
        match ::core::iter::Iterator::next(&mut #iterator) {
            ::core::option::Option::Some(#pattern) => #next: #body,
            ::core::option::Option::None => break #exit,
        }
    };
    let copies = std::iter::repeat_n(&copy, copies);
    quote! {
        match ::core::iter::IntoIterator::into_iter(#items) {
            mut #iterator => #exit: loop { #(#copies)* }
        }
    }
}

/// Points the `break`s and `continue`s of one loop at labels.
struct Jumps {
    own: Option<Lifetime>,
    exit: Lifetime,
    next: Lifetime,
    /// Loops between the one that is unrolled and the expression at hand.
    depth: usize,
}

impl VisitMut for Jumps {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let is_ours = |label: &Option<Lifetime>| if label.is_some() { *label == self.own } else { self.depth == 0 };
        match expr {
            Expr::Break(jump) if is_ours(&jump.label) => jump.label = Some(self.exit.clone()),
            Expr::Continue(jump) if is_ours(&jump.label) => {
                let next = &self.next;
                *expr = syn::parse_quote!(break #next);
            }
            Expr::Loop(_) | Expr::While(_) | Expr::ForLoop(_) => {
                self.depth += 1;
                visit_mut::visit_expr_mut(self, expr);
                self.depth -= 1;
            }
            // A rewritten access, whose operands may jump.
            Expr::Verbatim(tokens) => {
                if let Ok(parsed) = syn::parse2::<Expr>(tokens.clone())
                    && !matches!(parsed, Expr::Verbatim(_))
                {
                    *expr = parsed;
                    self.visit_expr_mut(expr);
                }
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
}

/// Looks for jumps that would leave a closure around a loop's body.
struct Escapes {
    is_found: bool,
    /// Whether a plain `break` or `continue` is that of the loop itself.
    is_outermost: bool,
}

impl Visit<'_> for Escapes {
    fn visit_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Return(_) | Expr::Try(_) => self.is_found = true,
            Expr::Break(syn::ExprBreak { label, .. }) | Expr::Continue(syn::ExprContinue { label, .. }) => {
                self.is_found |= label.is_some() || self.is_outermost;
                visit::visit_expr(self, expr);
            }
            Expr::Loop(_) | Expr::While(_) | Expr::ForLoop(_) => {
                let outer = std::mem::take(&mut self.is_outermost);
                visit::visit_expr(self, expr);
                self.is_outermost = outer;
            }
            Expr::Closure(_) => {}
            _ => visit::visit_expr(self, expr),
        }
    }

    /// Any other may hide a jump.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let is_jump = |name: &Ident| ["return", "break", "continue"].iter().any(|jump| name == jump);
        let is_plain = PLAIN_MACROS.iter().chain(&PRINTING_MACROS).any(|name| is_named(call, name));
        self.is_found |= !is_plain || find_name(call.tokens.clone(), &is_jump).is_some();
    }

    fn visit_item(&mut self, _: &syn::Item) {}
}
