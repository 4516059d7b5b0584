//! Gives a `for` loop on the GPU iterators over arrays that stay in registers. The types decide whether it has any.

use quote::quote_spanned;
use syn::spanned::Spanned;
use syn::{Expr, ExprMethodCall};

/// Only `enumerate`, `zip` and `into_iter` may follow an array, as those iterators have no other abilities.
pub fn walk_in_registers(items: &mut Expr) {
    let span = items.span();
    let call = match items {
        Expr::MethodCall(call) => call,
        Expr::Array(_) | Expr::Repeat(_) | Expr::Path(_) | Expr::Field(_) => {
            *items =
                Expr::Verbatim(quote_spanned!(span=> ::warptally::__private::Items(#items).array_or(|items| items)));
            return;
        }
        _ => return,
    };
    let ExprMethodCall { receiver, method, args, .. } = call;
    let is_adaptor = matches!(**receiver, Expr::MethodCall(_));
    match (&*method.to_string(), args.first()) {
        ("into_iter", None) if !matches!(**receiver, Expr::Index(_) | Expr::Unary(_)) => {
            *items = Expr::Verbatim(
                quote_spanned!(span=> ::warptally::__private::Items(#receiver).array_or(|items| items.into_iter())),
            );
        }
        ("enumerate", None) if is_adaptor => walk_in_registers(receiver),
        ("zip", Some(other)) if is_adaptor => {
            walk_in_registers(receiver);
            *items = Expr::Verbatim(
                quote_spanned!(span=> ::warptally::__private::Pairs(#receiver, #other).array_or(|a, b| a.zip(b))),
            );
        }
        _ => {}
    }
}
