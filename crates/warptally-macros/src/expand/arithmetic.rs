//! Expressions in attributes, rewritten so that bad arithmetic is an error that `?` returns.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{BinOp, Expr, ExprMethodCall, Ident, Lit, LitInt, UnOp, parse_quote_spanned};

use crate::ast::{Shape, hidden};

/// `expr`, with `+`, `-`, `*`, `<<`, `/`, `%`, `div_ceil` and `next_multiple_of` checked.
pub fn checked(expr: &Expr) -> Expr {
    let mut expr = expr.clone();
    Checker.visit_expr_mut(&mut expr);
    expr
}

struct Checker;

impl VisitMut for Checker {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        // In these, `?` is not allowed or would return from something else.
        if matches!(expr, Expr::Closure(_) | Expr::Async(_) | Expr::Const(_) | Expr::Repeat(_)) {
            return;
        }
        visit_mut::visit_expr_mut(self, expr);
        if let Some(checked) = operator(expr).or_else(|| method(expr)) {
            *expr = Expr::Verbatim(checked);
        }
    }

    // Likewise.
    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
    fn visit_type_mut(&mut self, _: &mut syn::Type) {}
    fn visit_generic_argument_mut(&mut self, _: &mut syn::GenericArgument) {}
}

fn operator(expr: &Expr) -> Option<TokenStream> {
    let Expr::Binary(binary) = expr else { return None };
    let name = match binary.op {
        BinOp::Add(_) => "add",
        BinOp::Sub(_) => "sub",
        BinOp::Mul(_) => "mul",
        BinOp::Shl(_) => "shl",
        op @ (BinOp::Div(_) | BinOp::Rem(_)) if !is_safe_divisor(&binary.right) => {
            return Some(division(
                bare(&binary.left),
                &binary.right,
                "check_quotient",
                |left, right| quote!(#left #op #right),
            ));
        }
        _ => return None,
    };
    let span = binary.op.span();
    let (function, left, right) = (Ident::new(name, span), bare(&binary.left), bare(&binary.right));
    Some(quote_spanned!(span=> ::warptally::__private::checked::#function(#left, #right)?))
}

fn method(expr: &Expr) -> Option<TokenStream> {
    let Expr::MethodCall(ExprMethodCall { receiver, method, turbofish: None, args, .. }) = expr else { return None };
    let divisor = args.first().filter(|_| args.len() == 1)?;
    let check = match &*method.to_string() {
        "div_ceil" if !is_safe_divisor(divisor) => "check_quotient",
        "next_multiple_of" => "check_multiple",
        _ => return None,
    };
    // A method of another type may borrow its receiver, even mutably. So a place stays put, and a value is a temporary.
    Some(if is_place(receiver) {
        division(quote!(&#receiver), divisor, check, |_, right| quote!(#receiver.#method(#right)))
    } else {
        division(bare(receiver), divisor, check, |left, right| quote!(({ #left }).#method(#right)))
    })
}

/// Checks the operands and then leaves the `result` to Rust, so that the same types are allowed and inferred.
fn division(
    dividend: impl ToTokens,
    divisor: &Expr,
    check: &str,
    result: impl Fn(&Ident, &Ident) -> TokenStream,
) -> TokenStream {
    let [left, right, check] = ["left", "right", check].map(hidden);
    let (divisor, result) = (bare(divisor), result(&left, &right));
    quote! {
        (match (#dividend, #divisor) {
            (#left, #right) => {
                #[allow(unused_imports)]
                use ::warptally::__private::checked::NotIntegers as _;
                ::warptally::__private::checked::Division(&#left, &#right).#check()?;
                #result
            }
        })
    }
}

fn is_safe_divisor(divisor: &Expr) -> bool {
    match bare(divisor) {
        Expr::Lit(syn::ExprLit { lit: Lit::Int(integer), .. }) => integer.base10_digits() != "0",
        divisor => matches!(divisor, Expr::Lit(_)),
    }
}

fn is_place(expr: &Expr) -> bool {
    match bare(expr) {
        Expr::Field(syn::ExprField { base: expr, .. })
        | Expr::Index(syn::ExprIndex { expr, .. })
        | Expr::Unary(syn::ExprUnary { op: UnOp::Deref(_), expr, .. })
        | Expr::Group(syn::ExprGroup { expr, .. }) => is_place(expr),
        expr => matches!(expr, Expr::Path(_)),
    }
}

/// Parentheses around an argument would draw a warning.
fn bare(expr: &Expr) -> &Expr {
    if let Expr::Paren(inner) = expr { bare(&inner.expr) } else { expr }
}

/// A checked length whose overflow says what to do.
pub fn narrow(len: &Expr) -> TokenStream {
    let value = checked(len);
    // With the user's span, clippy would ask them to remove the `Ok`.
    let wrapped = quote!(|| ::core::result::Result::Ok(#value));
    quote_spanned!(len.span()=> ::warptally::__private::checked::narrow(#wrapped)?)
}

/// A checked length, with its outermost arithmetic done in `i128`.
pub fn wide(len: &Expr) -> TokenStream {
    // What these give depends on the type of the other operand.
    let is_inferred = |name: &Ident| ["into", "try_into", "sum", "product", "default"].iter().any(|it| name == it);
    let widened = widened(len).filter(|_| crate::ast::find_name(len.to_token_stream(), &is_inferred).is_none());
    checked(widened.as_ref().unwrap_or(len)).into_token_stream()
}

/// `None` unless it has an operator that only numbers can have in an attribute.
fn widened(expr: &Expr) -> Option<Expr> {
    let term = |expr: &Expr| {
        widened(expr).unwrap_or_else(|| match bare(expr) {
            Expr::Lit(syn::ExprLit { lit: Lit::Int(integer), .. }) => Expr::Verbatim(
                LitInt::new(&format!("{}i128", integer.base10_digits()), integer.span()).into_token_stream(),
            ),
            term => parse_quote_spanned!(term.span()=> ::warptally::__private::checked::wide(#term)?),
        })
    };
    let joined = |left: Expr, op, right| {
        let (left, right) = (Box::new(left), Box::new(right));
        Expr::Binary(syn::ExprBinary { attrs: Vec::new(), left, op, right })
    };
    match bare(expr) {
        Expr::Binary(syn::ExprBinary { left, op, right, .. }) => match op {
            BinOp::Add(_) | BinOp::Sub(_) | BinOp::Mul(_) | BinOp::Shl(_) => Some(joined(term(left), *op, term(right))),
            BinOp::Div(_) | BinOp::Rem(_) => {
                let quotient = joined(widened(left)?, *op, term(right));
                Some(Expr::Paren(syn::ExprParen {
                    attrs: Vec::new(),
                    paren_token: Default::default(),
                    expr: quotient.into(),
                }))
            }
            _ => None,
        },
        Expr::MethodCall(call) if call.method == "div_ceil" && call.args.len() == 1 => {
            let [dividend, divisor] = [widened(&call.receiver)?, term(&call.args[0])].map(|it| checked(&it));
            Some(Expr::Verbatim(quote!(::warptally::__private::checked::div_ceil(#dividend, #divisor)?)))
        }
        _ => None,
    }
}

/// `expr` as an `f64`, with its outermost arithmetic done in `f64` too.
pub fn real(expr: &Expr) -> TokenStream {
    match bare(expr) {
        Expr::Binary(binary) => {
            let (left, operator, right) = (real(&binary.left), binary.op, real(&binary.right));
            match operator {
                BinOp::Add(_) | BinOp::Sub(_) | BinOp::Mul(_) | BinOp::Div(_) => quote!((#left #operator #right)),
                BinOp::Shl(_) => quote!((#left * f64::exp2(#right))),
                _ => term(expr),
            }
        }
        Expr::Lit(syn::ExprLit { lit: Lit::Int(integer), .. }) => {
            integer.base10_parse::<f64>().map_or_else(|_| term(expr), |value| value.to_token_stream())
        }
        _ => term(expr),
    }
}

fn term(expr: &Expr) -> TokenStream {
    let value = checked(bare(expr));
    quote_spanned!(expr.span()=> ::warptally::__private::checked::real(#value))
}

/// The shape as a `Dim3`.
pub fn shape(shape: &Shape) -> TokenStream {
    let [x, y, z] = extents(shape, |extent| {
        let value = checked(extent);
        quote_spanned!(extent.span()=> ::warptally::__private::Plan::extent(#value)?)
    });
    quote!(::warptally::__private::shape(#x, #y, #z))
}

/// All three extents, each given one made into code by `each`.
pub fn extents(shape: &Shape, each: impl Fn(&Expr) -> TokenStream) -> [TokenStream; 3] {
    std::array::from_fn(|axis| shape.0.get(axis).map_or_else(|| quote!(1), &each))
}
