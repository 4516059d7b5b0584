//! Numbers branches and loops for the host, so that the model can line diverged lanes up again.
//!
//! Every arm of a branch starts a basic block, and so does the place where the arms meet. A guard marks that place,
//! because it leaves the expression's type and value alone, and also sees a `break`.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{
    BinOp, Block, Expr, ExprBlock, ExprClosure, ExprForLoop, ExprIf, ExprMatch, ExprWhile, Pat, Stmt, parse_quote,
};

use super::access::Context;
use super::{Rewriter, Side, frame};
use crate::ast::{hidden, is, is_handle};

impl Rewriter {
    /// Says whether `expr` is control flow, and so has been visited.
    pub(super) fn visit_flow(&mut self, expr: &mut Expr, context: Context) -> bool {
        if let Expr::Loop(syn::ExprLoop { attrs, .. }) | Expr::While(ExprWhile { attrs, .. }) = expr
            && let Some(unroll) = attrs.iter().find(|attribute| is(attribute, "unroll"))
        {
            self.fail(unroll, "only a `for` loop can be unrolled; write one, or remove this");
        }
        let end = match expr {
            Expr::If(branch) => self.visit_if(branch, context),
            Expr::Match(choice) => self.visit_match(choice, context),
            Expr::Binary(binary) if matches!(binary.op, BinOp::And(_) | BinOp::Or(_)) => {
                self.visit(&mut binary.left, Context::Value);
                self.visit_branch(&mut binary.right, Context::Value);
                binary.op.span()
            }
            Expr::Loop(endless) => {
                self.visit_block_of_branch(&mut endless.body, Context::Dropped);
                let iterate = self.iteration(endless.loop_token.span);
                endless.body.stmts.splice(0..0, iterate);
                endless.body.brace_token.span.close()
            }
            Expr::While(conditional) => {
                let end = conditional.body.brace_token.span.close();
                if let Some(plain) = self.visit_while(conditional) {
                    *expr = plain;
                }
                end
            }
            Expr::ForLoop(each) => {
                let end = each.body.brace_token.span.close();
                if let Some(unrolled) = self.visit_for(each) {
                    *expr = unrolled;
                }
                end
            }
            Expr::Block(ExprBlock { label: Some(_), block, .. }) => {
                self.visit_statements(block, context);
                block.brace_token.span.close()
            }
            Expr::Block(ExprBlock { block, .. }) | Expr::Unsafe(syn::ExprUnsafe { block, .. }) => {
                self.visit_statements(block, context);
                return true;
            }
            Expr::Macro(call) => {
                if !self.visit_macro(&mut call.mac) && self.side == Side::Host {
                    *expr = parse_quote!({ let _hidden = ::warptally::__private::hide(); #call });
                }
                return true;
            }
            Expr::Closure(closure) => {
                self.visit_closure(closure);
                return true;
            }
            Expr::Async(block) => {
                self.fail(block.async_token, "a kernel cannot be asynchronous; write a plain block");
                return true;
            }
            _ => return false,
        };
        self.branches += 1;
        if self.side == Side::Host {
            let (frame, guard, point) = (frame(), hidden("_join"), self.point(end));
            let attrs = take_attributes(expr);
            *expr = Expr::Block(ExprBlock {
                attrs,
                label: None,
                block: block(quote!(let #guard = #frame.join(#point); #expr)),
            });
        }
        true
    }

    fn visit_if(&mut self, branch: &mut ExprIf, context: Context) -> Span {
        self.scoped(|this| {
            this.visit_condition(&mut branch.cond, false);
            this.visit_block_of_branch(&mut branch.then_branch, context);
        });
        if let Some((_, otherwise)) = &mut branch.else_branch {
            self.visit_branch(otherwise, context);
        }
        branch.then_branch.brace_token.span.close()
    }

    fn visit_match(&mut self, choice: &mut ExprMatch, context: Context) -> Span {
        self.visit(&mut choice.expr, Context::Value);
        for arm in &mut choice.arms {
            self.scoped(|this| {
                this.visit_pat_mut(&mut arm.pat);
                if let Some((_, guard)) = &mut arm.guard {
                    this.visit_condition(guard, true);
                }
                this.visit_branch(&mut arm.body, context);
            });
        }
        choice.brace_token.span.close()
    }

    /// A chain of `&&` may hold a `let`, which cannot be wrapped. It needs no join, as a branch follows at once.
    fn visit_condition(&mut self, condition: &mut Expr, starts_block: bool) {
        match condition {
            Expr::Binary(binary) if matches!(binary.op, BinOp::And(_)) => {
                self.visit_condition(&mut binary.left, starts_block);
                self.visit_condition(&mut binary.right, true);
            }
            Expr::Let(binding) => {
                let start = starts_block.then(|| self.basic_block(binding.let_token.span)).flatten();
                self.visit(&mut binding.expr, Context::Value);
                self.visit_pat_mut(&mut binding.pat);
                if let Some(start) = start {
                    *condition = Expr::Verbatim(quote!({ #start true } && #binding));
                }
            }
            _ if starts_block => self.visit_branch(condition, Context::Value),
            _ => self.visit(condition, Context::Value),
        }
    }

    fn visit_while(&mut self, conditional: &mut ExprWhile) -> Option<Expr> {
        let start = self.basic_block(conditional.while_token.span);
        self.scoped(|this| {
            this.visit_condition(&mut conditional.cond, false);
            this.visit_block_of_branch(&mut conditional.body, Context::Dropped);
        });
        let iterate = self.iteration(conditional.while_token.span)?;
        let ExprWhile { attrs, label, cond, body, .. } = conditional;
        let body = block(quote!(#iterate #start if #cond #body else { break }));
        let (attrs, label) = (attrs.clone(), label.clone());
        Some(Expr::Loop(syn::ExprLoop { attrs, label, loop_token: Default::default(), body }))
    }

    fn visit_for(&mut self, each: &mut ExprForLoop) -> Option<Expr> {
        let copies = self.take_unroll(each);
        let is_mutable = super::lends_mutably(&each.expr) && matches!(*each.pat, Pat::Ident(_));
        self.visit(&mut each.expr, Context::Value);
        self.scoped(|this| {
            let first = this.bindings.len();
            this.visit_pat_mut(&mut each.pat);
            this.bindings[first..].iter_mut().for_each(|binding| binding.is_mutable |= is_mutable);
            this.visit_block_of_branch(&mut each.body, Context::Dropped);
        });
        let Some(iterate) = self.iteration(each.for_token.span) else {
            if copies.is_none() {
                super::arrays::walk_in_registers(&mut each.expr);
            }
            return copies.map(|copies| copies.of(each, self.points.len()));
        };
        let check = copies.map(|copies| copies.check());
        // The iterator's `next` runs between the iterations, where no point is.
        let (frame, guard, items, point) = (frame(), hidden("_next"), &each.expr, self.points.len() as u32 - 1);
        *each.expr = Expr::Verbatim(quote!({ #check #frame }.hidden(#point, #items)));
        each.body.stmts.splice(0..0, [iterate, parse_quote!(let #guard = #frame.then_hidden(#point);)]);
        None
    }

    /// A closure takes its frame from the lane, so it captures no more than its author wrote.
    fn visit_closure(&mut self, closure: &mut ExprClosure) {
        let (start, number, branches) = (self.point(closure.or1_token.span), self.closures, self.branches);
        (self.closures, self.callables) = (number.wrapping_add(1), self.callables + 1);
        self.scoped(|this| {
            for input in &mut closure.inputs {
                let first = this.bindings.len();
                this.visit_pat_mut(input);
                // With no type to go by, it may be a mutable reference.
                this.bindings[first..].iter_mut().for_each(|binding| binding.is_mutable = true);
                this.learn(input, true, matches!(&*input, Pat::Type(typed) if is_handle(&typed.ty)));
            }
            this.visit(&mut closure.body, Context::Value);
        });
        if self.side == Side::Host {
            let (frame, guard, body, has_branches) =
                (frame(), hidden("_return"), &closure.body, self.branches > branches);
            let enter = quote!(::warptally::__private::Frame::closure(&__WARPTALLY_FUNCTION, #number, #has_branches));
            let block = block(quote!(let (#frame, #guard) = #enter; #frame.at(#start); #body));
            *closure.body = Expr::Block(ExprBlock { attrs: Vec::new(), label: None, block });
        }
    }

    /// Lanes may have run a closure more or less often in this call, so a basic block starts after it.
    pub(super) fn join_after(&mut self, call: &mut Expr) {
        let (frame, point) = (frame(), self.point(call.span()));
        if self.side == Side::Host {
            *call = Expr::Verbatim(quote!(#frame.after(#point, #call)));
        }
    }

    pub(super) fn visit_branch(&mut self, expr: &mut Expr, context: Context) {
        if let Expr::Block(ExprBlock { label: None, block, .. }) = expr {
            return self.visit_block_of_branch(block, context);
        }
        let start = self.basic_block(expr.span());
        self.visit(expr, context);
        if let Some(start) = start {
            let block = Block { brace_token: Default::default(), stmts: vec![start, Stmt::Expr(expr.clone(), None)] };
            *expr = Expr::Block(ExprBlock { attrs: Vec::new(), label: None, block });
        }
    }

    fn visit_block_of_branch(&mut self, block: &mut Block, context: Context) {
        let start = self.basic_block(block.stmts.first().map_or(block.brace_token.span.open(), Spanned::span));
        self.visit_statements(block, context);
        block.stmts.splice(0..0, start);
    }

    /// On the host, the statement that starts a basic block here.
    pub(super) fn basic_block(&mut self, span: Span) -> Option<Stmt> {
        let (frame, point) = (frame(), self.point(span));
        (self.side == Side::Host).then(|| parse_quote!(#frame.at(#point);))
    }

    /// On the host, the statement that starts an iteration. Its point must be numbered after the loop's body.
    fn iteration(&mut self, span: Span) -> Option<Stmt> {
        let (frame, point) = (frame(), self.point(span));
        (self.side == Side::Host).then(|| parse_quote!(#frame.iterate(#point);))
    }
}

/// A block around tokens that need not be parsed again.
pub fn block(tokens: TokenStream) -> Block {
    Block { brace_token: Default::default(), stmts: vec![Stmt::Expr(Expr::Verbatim(tokens), None)] }
}

/// Attributes such as `cfg` are allowed on a statement, but not on the tail of the block that it is moved into.
fn take_attributes(expr: &mut Expr) -> Vec<syn::Attribute> {
    match expr {
        Expr::If(syn::ExprIf { attrs, .. })
        | Expr::Match(syn::ExprMatch { attrs, .. })
        | Expr::Loop(syn::ExprLoop { attrs, .. })
        | Expr::ForLoop(syn::ExprForLoop { attrs, .. })
        | Expr::Block(syn::ExprBlock { attrs, .. }) => std::mem::take(attrs),
        _ => Vec::new(),
    }
}
