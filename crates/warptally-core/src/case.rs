//! A named launch, with what its author expects of it.

use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use crate::{CheckId, Executor, Launch, Layout, Memory, Site};

#[derive(Clone)]
pub struct Case {
    pub name: String,
    /// Where the case is written.
    pub site: Site,
    pub launch: Launch,
    pub results: Results,
    pub reference: Option<ReferenceFn>,
    /// By buffer, for those of a Rust kernel that are compared field by field.
    pub layouts: Vec<Option<Arc<Layout>>>,
    /// The buffers that a Rust kernel declares `Out`.
    pub outputs: Vec<usize>,
    /// What the author knows of, from [`CheckId::ALLOWABLE`].
    pub allow: Vec<CheckId>,
    pub allowed_lines: Vec<AllowedLine>,
    pub budgets: Vec<Budget>,
    pub after: Option<After>,
}

impl Case {
    pub fn layout(&self, buffer: usize) -> Arc<Layout> {
        let own = self.layouts.get(buffer).cloned().flatten();
        own.unwrap_or_else(|| Layout::of_number(self.launch.buffers[buffer].element).into())
    }
}

/// The case that another runs straight after, and the memory that they share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct After {
    pub case: String,
    /// Buffers of the launch, each with the name of the earlier buffer whose memory it is.
    pub shared: Vec<(usize, String)>,
    /// Whether those are just the buffers' own names, which no earlier case need have.
    pub is_by_name: bool,
    /// The buffers that something outside the chain reads later.
    pub read_later: Vec<usize>,
}

/// Allows the hazards of one kind that a line takes part in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedLine {
    pub check: CheckId,
    /// The last parts of the file's path. Empty for any file.
    pub file: String,
    pub line: u32,
}

impl AllowedLine {
    pub fn covers(&self, check: CheckId, site: &Site) -> bool {
        (self.check, self.line) == (check, site.line) && Path::new(&site.file).ends_with(&self.file)
    }
}

/// Judges a launch's buffers, given as they were before it and after it.
pub type CheckFn = Arc<dyn Fn(&[&[u8]], &[&[u8]]) -> Result<(), String> + Send + Sync>;

/// Works out the right outputs from a launch's buffers. It gives `None` for those that are only read.
pub type ReferenceFn = Arc<dyn Fn(&[&[u8]]) -> Result<Vec<Option<Vec<u8>>>, String> + Send + Sync>;

/// How the outputs of two runs are compared.
#[derive(Clone, Default)]
pub enum Results {
    /// Equal bits, except that any NaN equals any other.
    #[default]
    Equal,
    /// Floats may differ by `absolute + relative * |expected|`.
    Within { relative: f64, absolute: f64 },
    /// The outputs depend on the order of threads, so each run is judged by itself.
    Check(CheckFn),
    /// The same, with nothing to judge them by; they are reported as not checked.
    Unchecked,
}

/// One `quantity <= limit` of a kernel's `#[budget]`, evaluated for a case.
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    pub quantity: Quantity,
    pub limit: f64,
    pub site: Site,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantity {
    DramBytes,
    DramReadBytes,
    DramWriteBytes,
    L2Bytes,
    Requests,
    Sectors,
    SectorsPerRequest,
    BankConflicts,
    LocalBytes,
    Registers,
}

impl Quantity {
    pub const ALL: [Self; 10] = {
        use Quantity::*;
        [
            DramBytes,
            DramReadBytes,
            DramWriteBytes,
            L2Bytes,
            Requests,
            Sectors,
            SectorsPerRequest,
            BankConflicts,
            LocalBytes,
            Registers,
        ]
    };
}

impl std::fmt::Display for Quantity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Why a case is not run with the others, in its author's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omission<'a> {
    Slow(&'a str),
    Skip(&'a str),
}

/// A case of a Rust kernel, together with the model that `#[kernel]` generated.
pub trait SourceCase: Send + Sync {
    /// `kernel/case`.
    fn name(&self) -> String;

    /// Makes the case and its inputs, with some scalar parameters set to other values than the case gives them.
    fn case(&self, overrides: &[(&str, i128)]) -> Result<Case, String>;

    /// The overrides with which `bench` times the case; none if it is not a benchmark.
    fn bench(&self) -> &[(&str, i128)];

    fn omission(&self) -> Option<Omission<'_>>;

    /// The name of the case that it runs straight after.
    fn after(&self) -> Option<&str>;

    /// The source model of a launch that [`SourceCase::case`] made.
    fn executor<'a>(&self, launch: &'a Launch, memory: &'a Memory) -> Box<dyn Executor + 'a>;
}
