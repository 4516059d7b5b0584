//! The cases to work on, and the code that they launch.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use warptally_core::{Case, Omission, SourceCase};
use warptally_ptx::ParseError;

use crate::case_file::{FileCase, OwnCode};
use crate::code::{Code, MachineSource};

/// The most cases that run one after another.
pub const MAX_CHAIN: usize = 64;

pub struct Suite {
    pub entries: Vec<Entry>,
    /// Every case that is in a chain with one of those.
    pub chained: Vec<Entry>,
    /// That of the cases which name none of their own or, if all do, of the first.
    pub code: Arc<Code>,
    /// By case.
    pub own_code: BTreeMap<String, Arc<Code>>,
}

#[derive(Clone)]
pub enum Entry {
    /// A case of a Rust kernel, which has a source model too.
    Rust(Arc<dyn SourceCase>),
    File(FileCase),
}

impl Entry {
    pub fn name(&self) -> String {
        match self {
            Self::Rust(case) => case.name(),
            Self::File(case) => case.name().into(),
        }
    }

    /// The error starts with the file and the line.
    pub fn case(&self, overrides: &[(&str, i128)]) -> Result<Case, String> {
        let case = match self {
            Self::Rust(case) => case.case(overrides),
            Self::File(case) => case.case(overrides).map_err(|error| error.to_string()),
        }?;
        case.launch.validate().map_err(|error| format!("{}: {error}", case.site))?;
        Ok(case)
    }

    /// The overrides with which `bench` times the case; none if it is not a benchmark.
    pub fn bench(&self) -> &[(&str, i128)] {
        self.source().map_or(&[], SourceCase::bench)
    }

    pub fn omission(&self) -> Option<Omission<'_>> {
        match self {
            Self::Rust(case) => case.omission(),
            Self::File(case) => case.omission(),
        }
    }

    /// The name of the case that it runs straight after.
    pub fn after(&self) -> Option<&str> {
        match self {
            Self::Rust(case) => case.after(),
            Self::File(case) => case.after(),
        }
    }

    pub fn own_code(&self) -> Option<OwnCode> {
        match self {
            Self::Rust(_) => None,
            Self::File(case) => case.own_code(),
        }
    }

    /// The files that its buffers are read from, relative to the case file.
    pub fn inputs(&self) -> Vec<&Path> {
        match self {
            Self::Rust(_) => Vec::new(),
            Self::File(case) => case.inputs(),
        }
    }

    pub fn source(&self) -> Option<&dyn SourceCase> {
        match self {
            Self::Rust(case) => Some(&**case),
            Self::File(_) => None,
        }
    }
}

impl Suite {
    /// With no machine code. `file_name` is what the PTX's lines are reported by.
    pub fn of_ptx(entries: Vec<Entry>, ptx: &str, file_name: &str, compiler: &str) -> Result<Self, ParseError> {
        let code = Code::new(file_name, &[ptx.into()], MachineSource::Nowhere)?;
        Ok(Self::new(entries, code.made_by(compiler)))
    }

    pub fn new(entries: Vec<Entry>, code: Code) -> Self {
        Self { chained: related(&entries, &entries), entries, code: Arc::new(code), own_code: BTreeMap::new() }
    }

    pub fn code_of(&self, case: &str) -> &Code {
        self.own_code.get(case).unwrap_or(&self.code)
    }

    /// Each piece of code once.
    pub fn codes(&self) -> impl Iterator<Item = &Arc<Code>> {
        let mut seen = HashSet::new();
        [&self.code].into_iter().chain(self.own_code.values()).filter(move |code| seen.insert(Arc::as_ptr(code)))
    }

    /// The cases that run before this one, the nearest first.
    pub fn before(&self, case: &str) -> Result<Vec<&Entry>, String> {
        let find = |name: &str| self.chained.iter().find(|entry| entry.name() == name);
        let (mut before, mut last) = (Vec::<&Entry>::new(), find(case));
        while let Some(name) = last.and_then(Entry::after) {
            last = Some(find(name).ok_or_else(|| format!("no case is named `{name}`; `list` shows them all"))?);
            if before.iter().any(|entry| entry.name() == name) {
                return Err(format!("`{name}` runs after itself, by way of `after`; remove one of them"));
            } else if before.len() + 1 == MAX_CHAIN {
                return Err(format!("a chain has at most {MAX_CHAIN} cases; remove one `after` to start another"));
            }
            before.extend(last);
        }
        Ok(before)
    }

    /// The cases that run straight after this one.
    pub fn followers(&self, case: &str) -> impl Iterator<Item = &Entry> {
        self.chained.iter().filter(move |entry| entry.after() == Some(case))
    }
}

/// Those of `all` that are in a chain, and run before or after one of the `chosen` or are one of them.
pub fn related(all: &[Entry], chosen: &[Entry]) -> Vec<Entry> {
    let earlier = HashMap::<_, _>::from_iter(all.iter().filter_map(|it| Some((it.name(), it.after()?.to_owned()))));
    let lineage =
        |name: String| std::iter::successors(Some(name), |name| earlier.get(name).cloned()).take(MAX_CHAIN + 1);
    let chosen = HashSet::<_>::from_iter(chosen.iter().map(Entry::name));
    let lines = earlier.keys().map(|name| Vec::from_iter(lineage(name.clone())));
    let names = HashSet::<_>::from_iter(lines.filter(|line| line.iter().any(|name| chosen.contains(name))).flatten());
    all.iter().filter(|entry| names.contains(&entry.name())).cloned().collect()
}

/// A filter is a whole name or its leading parts, as `vec_add/1k` is of `vec_add/1k/cold`; failing that, any part of it.
pub fn select(entries: Vec<Entry>, filters: &[String]) -> Result<Vec<Entry>, String> {
    if entries.is_empty() {
        return Err(
            "there is no case to run; add one below a kernel's `#[kernel]`, such as `#[case(small, n = 1024)]`".into(),
        );
    }
    let names: Vec<_> = entries.iter().map(Entry::name).collect();
    let mut picked = vec![filters.is_empty(); names.len()];
    for filter in filters {
        let leads =
            |name: &String| name.strip_prefix(filter).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        let any_leads = names.iter().any(leads);
        let matches = |name: &String| if any_leads { leads(name) } else { name.contains(filter) };
        if !names.iter().any(matches) {
            let likeness = |name: &&String| (strsim::jaro_winkler(name, filter) * 1e6) as u32;
            let nearest = names.iter().rev().max_by_key(likeness).expect("there is a case");
            return Err(format!("no case matches `{filter}`; the nearest is `{nearest}`, and `list` shows them all"));
        }
        picked.iter_mut().zip(&names).for_each(|(picked, name)| *picked |= matches(name));
    }
    Ok(entries.into_iter().zip(picked).filter_map(|(entry, picked)| picked.then_some(entry)).collect())
}
