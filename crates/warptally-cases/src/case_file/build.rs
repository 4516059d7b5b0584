//! From a case as written to a launch, checking every value on the way.

use std::ops::{Range, RangeInclusive};

use toml::{Spanned, Value as Toml};
use warptally_core::{
    After, AllowedLine, Budget, Buffer, CacheState, Case, CheckId, Dim3, Grouping, Launch, LaunchError, Quantity,
    Results,
};

use super::Text;
use super::expression::{self, Params};
use super::syntax::CaseSyntax;
use crate::FileError;

pub type Result<T> = std::result::Result<T, FileError>;

pub const U32: RangeInclusive<i128> = 0..=u32::MAX as i128;
pub const U64: RangeInclusive<i128> = 0..=u64::MAX as i128;

pub fn case(text: &Text, syntax: &Spanned<CaseSyntax>, overrides: &[(&str, i128)]) -> Result<Case> {
    let case = syntax.get_ref();
    let mut params: Params = case.params.iter().map(|(name, &value)| (name.clone(), value.into())).collect();
    for &(name, value) in overrides {
        let fix = match case.params.is_empty() {
            true => format!(
                "add `params = {{ {name} = {value} }}` and write sizes as expressions, such as `len = \"{name}\"`"
            ),
            false => format!("it has {}", Vec::from_iter(case.params.keys().cloned()).join(", ")),
        };
        *params
            .get_mut(name)
            .ok_or_else(|| text.error(case.name.span(), format!("the case has no parameter `{name}`; {fix}")))? = value;
    }
    let mut builder = Builder { text, params, buffers: Vec::new(), read_later: Vec::new(), spans: Vec::new() };
    let states = [("cold", CacheState::Cold), ("warm", CacheState::Warm), ("uploaded", CacheState::Uploaded)];
    let launch = Launch {
        kernel: case.kernel.clone(),
        grid: builder.shape(&case.grid)?,
        block: builder.shape(&case.block)?,
        dynamic_shared: case.shared.as_ref().map_or(Ok(0), |bytes| builder.integer(bytes, U32))? as u32,
        cache: case.cache.as_ref().map_or(Ok(CacheState::Cold), |state| builder.word(state, &states))?,
        args: builder.args(&case.args)?,
        variables: builder.variables(&case.variables)?,
        buffers: builder.buffers.clone(),
        grouping: Grouping {
            cluster: case.cluster.as_ref().map(|shape| builder.shape(shape)).transpose()?,
            is_cooperative: case.cooperative,
        },
    };
    launch.validate().map_err(|error| text.error(builder.blame(&error, case), error))?;
    if launch.cache == CacheState::Uploaded && !launch.buffers.iter().any(|buffer| buffer.upload) {
        let message = "the cache is `uploaded`, but no buffer is; add `upload = true` to those that the host copies in";
        return Err(text.error(case.cache.as_ref().map_or(0..0, Spanned::span), message));
    }
    let allowable = CheckId::ALLOWABLE.map(|id| (id.to_string(), id));
    let (lines, kinds): (Vec<_>, Vec<_>) = case.allow.iter().partition(|entry| entry.get_ref().contains('@'));
    let after = case.after.as_ref().map(|name| After {
        case: name.get_ref().clone(),
        shared: launch.buffers.iter().map(|buffer| buffer.name.clone()).enumerate().collect(),
        is_by_name: true,
        read_later: builder.read_later.clone(),
    });
    Ok(Case {
        reference: None,
        layouts: Vec::new(),
        after,
        name: case.name.get_ref().clone(),
        site: text.site(case.name.span()),
        launch,
        outputs: Vec::new(),
        results: case.tolerance.as_ref().map_or(Ok(Results::Equal), |tolerance| builder.tolerance(tolerance))?,
        allow: kinds.iter().map(|kind| builder.word(kind, &allowable)).collect::<Result<_>>()?,
        allowed_lines: lines.iter().map(|entry| builder.allowed_line(entry)).collect::<Result<_>>()?,
        budgets: case.budget.iter().map(|(quantity, limit)| builder.budget(quantity, limit)).collect::<Result<_>>()?,
    })
}

pub struct Builder<'a> {
    pub(super) text: &'a Text,
    params: Params,
    pub buffers: Vec<Buffer>,
    pub read_later: Vec<usize>,
    /// Where each buffer and array is written, by name.
    pub spans: Vec<(String, Range<usize>)>,
}

impl Builder<'_> {
    fn tolerance(&self, tolerance: &Spanned<Toml>) -> Result<Results> {
        let part = |key| self.part(tolerance, key).map_or(Ok(0.0), |value| self.amount(&value));
        match (tolerance.get_ref(), &keys(tolerance)[..]) {
            (Toml::String(word), _) if word.eq_ignore_ascii_case("unchecked") => Ok(Results::Unchecked),
            (Toml::Float(_) | Toml::Integer(_), _) => {
                Ok(Results::Within { relative: self.amount(tolerance)?, absolute: 0.0 })
            }
            (_, ["absolute"] | ["relative"] | ["absolute", "relative"]) => {
                Ok(Results::Within { relative: part("relative")?, absolute: part("absolute")? })
            }
            _ => Err(self.text.error(
                tolerance.span(),
                "a tolerance is a relative error such as 1e-5, `{ relative = r, absolute = a }`, or \"unchecked\"",
            )),
        }
    }

    fn budget(&self, quantity: &str, limit: &Spanned<Toml>) -> Result<Budget> {
        let quantity =
            self.word(&Spanned::new(limit.span(), quantity.into()), &Quantity::ALL.map(|it| (it.to_string(), it)))?;
        Ok(Budget { quantity, limit: self.amount(limit)?, site: self.text.site(limit.span()) })
    }

    fn shape(&self, shape: &Spanned<Toml>) -> Result<Dim3> {
        let extents = shape.get_ref().as_array().map_or(std::slice::from_ref(shape.get_ref()), Vec::as_slice);
        if !(1..=3).contains(&extents.len()) {
            return Err(self.text.error(shape.span(), "give one to three numbers, such as `[256]` or `[32, 8]`"));
        }
        let extent = |axis: usize| match extents.get(axis) {
            Some(extent) => self.integer(&Spanned::new(shape.span(), extent.clone()), U32).map(|extent| extent as u32),
            None => Ok(1),
        };
        Ok(Dim3::new(extent(0)?, extent(1)?, extent(2)?))
    }

    pub fn integer(&self, value: &Spanned<Toml>, range: RangeInclusive<i128>) -> Result<i128> {
        let number = match value.get_ref() {
            Toml::Integer(number) => Ok(i128::from(*number)),
            // `1e6` is a float in TOML.
            Toml::Float(number) if number.fract() == 0.0 => Ok(*number as i128),
            Toml::String(text) => expression::evaluate(text, &self.params),
            other => Err(format!("expected a whole number, not {other}")),
        };
        let (min, max) = (range.start(), range.end());
        let checked = number.and_then(|number| match range.contains(&number) {
            true => Ok(number),
            false => Err(format!("{number} does not fit here; give a number from {min} to {max}")),
        });
        checked.map_err(|message| self.text.error(value.span(), message))
    }

    pub fn number(&self, value: &Spanned<Toml>) -> Result<f64> {
        value.get_ref().as_float().map_or_else(|| Ok(self.integer(value, i128::MIN..=i128::MAX)? as f64), Ok)
    }

    fn amount(&self, value: &Spanned<Toml>) -> Result<f64> {
        let amount = Some(self.number(value)?).filter(|amount| (0.0..f64::INFINITY).contains(amount));
        amount.ok_or_else(|| self.text.error(value.span(), "give a finite number of 0 or more"))
    }

    pub fn part(&self, table: &Spanned<Toml>, key: &str) -> Option<Spanned<Toml>> {
        Some(Spanned::new(table.span(), table.get_ref().get(key)?.clone()))
    }

    pub fn word<T: Copy>(&self, word: &Spanned<String>, choices: &[(impl AsRef<str>, T)]) -> Result<T> {
        let plain = |text: &str| text.trim().to_lowercase().replace('_', "-");
        let choice = choices.iter().find(|(name, _)| plain(name.as_ref()) == plain(word.get_ref()));
        choice.map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| name.as_ref()).collect();
            self.text.error(word.span(), format!("`{word}` is not known here; write one of {}", names.join(", ")))
        })
    }

    /// Reads `shared-race@file.cu:12`, or `shared-race@12`.
    fn allowed_line(&self, entry: &Spanned<String>) -> Result<AllowedLine> {
        let (kind, place) = entry.get_ref().split_once('@').unwrap_or_default();
        let hazards = CheckId::ALLOWABLE.into_iter().filter(|id| id.is_hazard()).map(|id| (id.to_string(), id));
        let check = self.word(&Spanned::new(entry.span(), kind.to_owned()), &Vec::from_iter(hazards))?;
        let (file, line) = place.rsplit_once(':').unwrap_or(("", place));
        let line = line.trim().parse().map_err(|_| {
            self.text.error(entry.span(), format!("`{place}` is not a line; write it as in `{check}@kernel.cu:12`"))
        })?;
        Ok(AllowedLine { check, file: file.trim().into(), line })
    }

    fn blame(&self, error: &LaunchError, case: &CaseSyntax) -> Range<usize> {
        match error {
            LaunchError::Empty { what: "grid", .. } | LaunchError::GridTooLarge(_) => case.grid.span(),
            LaunchError::Empty { what: "cluster", .. }
            | LaunchError::ClusterTooLarge(_)
            | LaunchError::PartClusters { .. } => case.cluster.as_ref().map_or(case.grid.span(), Spanned::span),
            LaunchError::Empty { .. } | LaunchError::BlockTooLarge(_) => case.block.span(),
            LaunchError::TooMuchMemory { name }
            | LaunchError::TensorMap { name, .. }
            | LaunchError::EmptyRange { name }
            | LaunchError::InputLength { name, .. } => {
                self.spans.iter().find(|it| it.0 == *name).map_or(case.name.span(), |it| it.1.clone())
            }
        }
    }
}

/// A table's keys, sorted; none for any other value.
pub fn keys(value: &Spanned<Toml>) -> Vec<&str> {
    let mut keys: Vec<_> = value.get_ref().as_table().into_iter().flatten().map(|(key, _)| key.as_str()).collect();
    keys.sort_unstable();
    keys
}
