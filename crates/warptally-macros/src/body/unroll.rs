//! `#[unroll]` on a `for` loop. Rust cannot pass such a hint to LLVM, so the macro copies the body itself.

use proc_macro2::Span;
use quote::{ToTokens, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprBlock, ExprForLoop, Lifetime, LitInt, Meta, RangeLimits};

use super::Rewriter;
use super::flow::block;
use crate::ast::{hidden, is};

const MAX_COPIES: usize = 256;

impl Rewriter {
    /// Removes the loop's `#[unroll]`, and gives the number of copies that it asks for.
    pub(super) fn take_unroll(&mut self, each: &mut ExprForLoop) -> Option<usize> {
        let attribute = each.attrs.extract_if(.., |attribute| is(attribute, "unroll")).last()?;
        let copies = match &attribute.meta {
            Meta::Path(_) => literal_trip_count(&each.expr),
            _ => attribute.parse_args::<LitInt>().and_then(|count| count.base10_parse()).ok(),
        };
        let copies = copies.filter(|copies| (1..=MAX_COPIES).contains(copies));
        if copies.is_none() {
            let message =
                format!("say how many copies of the body to make, from 1 to {MAX_COPIES}, as in `#[unroll(8)]`");
            self.fail(&attribute, &message);
        }
        copies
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
///
/// `id` tells its labels from those of the loops around it.
pub fn unrolled(each: &ExprForLoop, copies: usize, id: usize) -> Expr {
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
    let tokens = quote! {
        match ::core::iter::IntoIterator::into_iter(#items) {
            mut #iterator => #exit: loop { #(#copies)* }
        }
    };
    Expr::Block(ExprBlock { attrs: each.attrs.clone(), label: None, block: block(tokens) })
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
