//! Parses one `#[case]`, and checks it against its kernel.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Attribute, Error, Expr, Ident, LitStr, Result, Token, Type};

use crate::ast::{Kernel, ParamKind, Shape, as_name, one_of};

pub const KEYS: [&str; 9] =
    ["block", "grid", "cache", "upload", "host", "tolerance", "absolute_tolerance", "check", "allow"];

const CACHE_STATES: [(&str, &str); 3] = [("cold", "Cold"), ("warm", "Warm"), ("uploaded", "Uploaded")];
/// How many of [`ALLOWABLE`] are hazards, which come first and can name a line.
const HAZARDS: usize = 3;
const ALLOWABLE: [(&str, &str); 6] = [
    ("shared_race", "SharedRace"),
    ("global_race", "GlobalRace"),
    ("unwritten_shared", "UnwrittenShared"),
    ("partial_output", "PartialOutput"),
    ("nan_output", "NanOutput"),
    ("sampling", "Sampling"),
];

pub struct Case {
    pub name: Ident,
    /// One for each generic parameter, in the kernel's order.
    pub generics: Vec<Option<TokenStream>>,
    /// In the order written, so that each can use those before it.
    pub values: Vec<(Ident, Expr)>,
    /// By the buffer's index.
    pub inputs: Vec<(usize, Expr)>,
    pub block: Option<Shape>,
    pub grid: Option<Shape>,
    /// A variant of `CacheState`.
    pub cache: Option<Ident>,
    pub upload: Option<Vec<usize>>,
    pub host: Vec<usize>,
    pub tolerance: Option<Expr>,
    pub absolute_tolerance: Option<Expr>,
    pub check: Option<Expr>,
    pub reference: Option<Expr>,
    /// Variants of `CheckId`.
    pub allow: Vec<Ident>,
    /// Hazards that are allowed on one line of the kernel's file.
    pub allowed_lines: Vec<(Ident, Expr)>,
    /// Other values of scalar parameters, for timing.
    pub bench: Vec<(Ident, Expr)>,
    /// A variant of `Omission`, and the reason.
    pub omission: Option<(Ident, LitStr)>,
    /// The case that it runs straight after, as `kernel/case`.
    pub after: Option<LitStr>,
}

impl Case {
    pub fn parse(attribute: &Attribute, kernel: &Kernel) -> Result<Self> {
        let case = attribute.parse_args_with(|input: ParseStream| {
            if !input.peek(Ident::peek_any) || input.peek2(Token![=]) {
                return Err(input.error("a case starts with its name, as in `#[case(small, n = 1000)]`"));
            }
            let mut case = Self::named(input.call(Ident::parse_any)?, kernel);
            let mut seen = Vec::new();
            while !input.is_empty() && input.parse::<Token![,]>().map(|_| !input.is_empty())? {
                let key: Ident = input.parse()?;
                if seen.contains(&key) {
                    return Err(Error::new(key.span(), "this is given twice; remove one"));
                }
                if key == "bench" && input.peek(syn::token::Paren) {
                    case.parse_bench(&key, input, kernel)?;
                } else {
                    input.parse::<Token![=]>()?;
                    case.parse_value(&key, input, kernel)?;
                }
                seen.push(key);
            }
            Ok(case)
        })?;
        case.check_against(kernel)?;
        Ok(case)
    }

    pub fn parse_instance(attribute: &Attribute, kernel: &Kernel) -> Result<Self> {
        let (mut instance, names) = (Self::named(kernel.name().clone(), kernel), kernel.generic_names());
        if names.is_empty() {
            return Err(Error::new_spanned(attribute, "a kernel that is not generic is always compiled; remove this"));
        }
        attribute.parse_nested_meta(|meta| match names.iter().find(|name| meta.path.is_ident(**name)) {
            Some(name) => instance.parse_value(name, meta.value()?, kernel),
            None => Err(meta.error(format!("expected {}", one_of(&names)))),
        })?;
        match names.iter().zip(&instance.generics).find(|(_, given)| given.is_none()) {
            Some((name, _)) => {
                Err(Error::new_spanned(attribute, format!("this gives `{name}` no value; add `{name} = …`")))
            }
            None => Ok(instance),
        }
    }

    fn named(name: Ident, kernel: &Kernel) -> Self {
        Self {
            name,
            generics: vec![None; kernel.generic_names().len()],
            values: Vec::new(),
            inputs: Vec::new(),
            block: None,
            grid: None,
            cache: None,
            upload: None,
            host: Vec::new(),
            tolerance: None,
            absolute_tolerance: None,
            check: None,
            reference: None,
            allow: Vec::new(),
            allowed_lines: Vec::new(),
            bench: Vec::new(),
            omission: None,
            after: None,
        }
    }

    fn parse_bench(&mut self, key: &Ident, input: ParseStream, kernel: &Kernel) -> Result<()> {
        let settings;
        syn::parenthesized!(settings in input);
        let setting = |input: ParseStream| Ok((input.parse::<Ident>()?, input.parse::<Token![=]>()?, input.parse()?));
        for (name, _, value) in settings.parse_terminated(setting, Token![,])? {
            if kernel.values().all(|param| param.name != name) {
                return Err(Error::new(name.span(), format!("`{name}` is not a scalar parameter of this kernel")));
            }
            if self.bench.iter().any(|(other, _)| *other == name) {
                return Err(Error::new(name.span(), "this is given twice; remove one"));
            }
            self.bench.push((name, value));
        }
        if self.bench.is_empty() {
            return Err(Error::new(key.span(), "give the sizes to time, as in `bench(n = 1 << 26)`"));
        }
        Ok(())
    }

    fn parse_value(&mut self, key: &Ident, input: ParseStream, kernel: &Kernel) -> Result<()> {
        if let Some(index) = kernel.generic_names().iter().position(|name| *name == key) {
            let is_type = kernel.function.sig.generics.type_params().any(|param| param.ident == *key);
            let tokens = if is_type {
                input.parse::<Type>()?.into_token_stream()
            } else {
                input.parse::<Expr>()?.into_token_stream()
            };
            self.generics[index] = Some(tokens);
            return Ok(());
        }
        let value: Expr = input.parse()?;
        let buffers = |list: &Expr| listed(list).map(|name| buffer_index(name, kernel)).collect::<Result<Vec<_>>>();
        match key.to_string().as_str() {
            "block" => self.block = Some(Shape::parse(value)?),
            "grid" => self.grid = Some(Shape::parse(value)?),
            // Many kernels have a parameter of that name.
            "cache" if variant(&value, &CACHE_STATES).is_ok() || kernel.params.iter().all(|it| it.name != *key) => {
                self.cache = Some(variant(&value, &CACHE_STATES)?);
            }
            "upload" => self.upload = Some(buffers(&value)?),
            "host" => self.host = buffers(&value)?,
            "tolerance" => self.tolerance = Some(value),
            "absolute_tolerance" => self.absolute_tolerance = Some(value),
            "check" => self.check = Some(value),
            "allow" => {
                for entry in listed(&value) {
                    match entry {
                        Expr::Call(call) if call.args.len() == 1 => {
                            self.allowed_lines
                                .push((variant(&call.func, &ALLOWABLE[..HAZARDS])?, call.args[0].clone()));
                        }
                        _ => self.allow.push(variant(entry, &ALLOWABLE)?),
                    }
                }
            }
            _ => match kernel.params.iter().find(|param| param.name == *key).map(|param| &param.kind) {
                Some(ParamKind::Value) => self.values.push((key.clone(), value)),
                Some(ParamKind::Global { .. }) => {
                    self.inputs.push((kernel.globals().take_while(|param| param.name != *key).count(), value));
                }
                Some(ParamKind::Shared { .. }) => {
                    return Err(Error::new(key.span(), "shared memory has no input; the kernel must write it"));
                }
                // A parameter of the same name comes first.
                None if key == "slow" || key == "skip" => self.parse_omission(key, value)?,
                None if key == "reference" => self.reference = Some(value),
                None if key == "after" => {
                    let form = |_| Error::new_spanned(&value, "name a case, as in `after = \"vec_add/large\"`");
                    self.after = Some(syn::parse2(value.to_token_stream()).map_err(form)?);
                }
                None => {
                    let params = kernel.values().chain(kernel.globals()).map(|param| &param.name);
                    let names = params.chain(kernel.generic_names()).map(Ident::to_string);
                    let known = one_of(names.chain(KEYS.map(String::from)));
                    return Err(Error::new(key.span(), format!("unknown setting `{key}`; expected {known}")));
                }
            },
        }
        Ok(())
    }

    fn parse_omission(&mut self, key: &Ident, reason: Expr) -> Result<()> {
        let given = syn::parse2::<LitStr>(reason.to_token_stream()).ok().filter(|it| !it.value().trim().is_empty());
        let reason =
            given.ok_or_else(|| Error::new_spanned(reason, format!("give the reason, as in `{key} = \"…\"`")))?;
        let kind = Ident::new(if key == "slow" { "Slow" } else { "Skip" }, key.span());
        match self.omission.replace((kind, reason)) {
            Some(_) => Err(Error::new(key.span(), "a case is either `slow` or `skip`; remove one")),
            None => Ok(()),
        }
    }

    fn check_against(&self, kernel: &Kernel) -> Result<()> {
        let problem = |message: String| Err(Error::new(self.name.span(), message));
        if kernel.cases.iter().any(|other| other.name == self.name) {
            return problem(format!("there is already a case `{}`; rename this one", self.name));
        }
        let generics = kernel.generic_names().into_iter().zip(&self.generics).filter(|(_, given)| given.is_none());
        let values = kernel.values().map(|param| &param.name).filter(|name| self.values.iter().all(|v| v.0 != **name));
        if let Some(missing) = generics.map(|(name, _)| name).chain(values).next() {
            return problem(format!("this case gives `{missing}` no value; add `{missing} = …`"));
        }
        for (what, own, given) in [("block", &kernel.block, &self.block), ("grid", &kernel.grid, &self.grid)] {
            if own.is_none() && given.is_none() {
                return problem(format!("this case has no {what}; add `{what} = …` here or to `#[kernel]`"));
            }
        }
        if let Some(cache) = self.cache.as_ref().filter(|_| self.after.is_some()) {
            return Err(Error::new(
                cache.span(),
                "L2 holds what the case before left there; remove `cache` or `after`",
            ));
        }
        if let Some(reference) = self.reference.as_ref().filter(|_| self.check.is_some()) {
            return Err(Error::new_spanned(
                reference,
                "`check` replaces the comparison of outputs; remove it or the reference",
            ));
        }
        match self.tolerance.as_ref().or(self.absolute_tolerance.as_ref()) {
            Some(tolerance) if self.check.is_some() => Err(Error::new_spanned(
                tolerance,
                "`check` replaces the comparison of outputs; remove it or the tolerance",
            )),
            _ => Ok(()),
        }
    }
}

/// The items of `[a, b]`, or a lone one.
fn listed(expr: &Expr) -> Box<dyn Iterator<Item = &Expr> + '_> {
    match expr {
        Expr::Array(array) => Box::new(array.elems.iter()),
        _ => Box::new(std::iter::once(expr)),
    }
}

fn buffer_index(name: &Expr, kernel: &Kernel) -> Result<usize> {
    kernel.globals().position(|param| Some(&param.name) == as_name(name)).ok_or_else(|| {
        Error::new_spanned(name, format!("expected a buffer: {}", one_of(kernel.globals().map(|param| &param.name))))
    })
}

fn variant(expr: &Expr, choices: &[(&str, &str)]) -> Result<Ident> {
    as_name(expr)
        .and_then(|name| Some(Ident::new(choices.iter().find(|(word, _)| name == word)?.1, name.span())))
        .ok_or_else(|| Error::new_spanned(expr, format!("expected {}", one_of(choices.iter().map(|(word, _)| word)))))
}
