//! Nested functions with no `#[device]`. They must not touch memory or synchronise.
//!
//! An access in one fails to compile, because nothing marks it. This module refuses what else it can recognise, and
//! leaves a guard with which the model refuses the rest.

use quote::quote_spanned;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Item, ItemFn, PatIdent, parse_quote};

use super::{Rewriter, Side};
use crate::ast::{as_name, hidden, is};

const SYNCHRONISING: [&str; 11] = [
    "sync_threads",
    "block_fence",
    "device_fence",
    "sync_warp",
    "warp_vote_ballot",
    "warp_vote_any",
    "warp_vote_all",
    "warp_shuffle_idx",
    "warp_shuffle_up",
    "warp_shuffle_down",
    "warp_shuffle_xor",
];

impl Rewriter {
    pub(super) fn fence_function(&mut self, function: &mut ItemFn) {
        if function.sig.constness.is_some() || function.attrs.iter().any(|attribute| is(attribute, "device")) {
            return;
        }
        let outer = std::mem::take(&mut self.bindings);
        Unseen(self).visit_block_mut(&mut function.block);
        self.bindings = outer;
        if self.side == Side::Host {
            let guard = hidden("_hidden");
            function.block.stmts.insert(0, parse_quote!(let #guard = ::warptally::__private::hide();));
        }
    }
}

struct Unseen<'a>(&'a mut Rewriter);

impl Unseen<'_> {
    fn count_iterations(&self, body: &mut Block) {
        if self.0.side == Side::Host {
            let tick = quote_spanned!(body.span()=> ::warptally::__private::tick(););
            body.stmts.insert(0, parse_quote!(#tick));
        }
    }
}

impl VisitMut for Unseen<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        const INSTEAD: &str = "give the function `#[device]`";
        match expr {
            Expr::Call(call) => {
                if let Expr::Path(function) = &*call.func
                    && let Some(name) = function.path.segments.last().map(|segment| &segment.ident)
                    && SYNCHRONISING.iter().any(|known| name == known)
                {
                    self.0.fail(name, &format!("warptally cannot see how often this synchronises; {INSTEAD}"));
                }
                let is_handle = |name: &&syn::Ident| self.0.binding(name).is_some_and(|binding| binding.is_handle);
                if let Some(handle) = call.args.iter().filter_map(as_name).find(is_handle) {
                    self.0
                        .fail(handle, &format!("warptally cannot see how often this passes `{handle}` on; {INSTEAD}"));
                }
            }
            Expr::Loop(syn::ExprLoop { body, .. })
            | Expr::While(syn::ExprWhile { body, .. })
            | Expr::ForLoop(syn::ExprForLoop { body, .. }) => self.count_iterations(body),
            Expr::Const(_) => return,
            _ => {}
        }
        visit_mut::visit_expr_mut(self, expr);
    }

    fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
        self.0.visit_pat_ident_mut(pattern);
    }

    fn visit_item_mut(&mut self, item: &mut Item) {
        self.0.visit_item_mut(item);
    }

    fn visit_type_mut(&mut self, _: &mut syn::Type) {}
}
