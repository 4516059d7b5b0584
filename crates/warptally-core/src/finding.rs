//! One reason for a figure.

use std::fmt;

use serde::Serialize;

use crate::{Counter, Remedy, Site};

/// The ids of findings. Scripts depend on them.
pub mod id {
    pub const WRITE_BACK: &str = "write-back";
    pub const L2_RESIDENT: &str = "l2-resident";
    pub const BELOW_NOISE: &str = "below-noise";
    pub const UNCOALESCED: &str = "uncoalesced";
    pub const MISALIGNED: &str = "misaligned";
    pub const OVERFETCH: &str = "overfetch";
    pub const PARTIAL_WRITE: &str = "partial-write";
    pub const L2_CAPACITY: &str = "l2-capacity";
    pub const BANK_CONFLICT: &str = "bank-conflict";
    pub const ATOMIC_CONTENTION: &str = "atomic-contention";
    pub const LOCAL_MEMORY: &str = "local-memory";
    pub const HOST_MEMORY: &str = "host-memory";
    pub const COMPILER_CHANGED: &str = "compiler-changed";
    pub const OTHER_CLIENTS: &str = "other-clients";
    pub const UNEXPLAINED: &str = "unexplained";

    pub const SECTOR_ROUNDING: &str = "sector-rounding";
    pub const HALO: &str = "halo";
    pub const EARLY_EVICTION: &str = "early-eviction";
    pub const EARLIER_WRITES: &str = "earlier-writes";
    pub const SCATTERED_ATOMICS: &str = "scattered-atomics";
    pub const CACHE_REUSE: &str = "cache-reuse";
    pub const CACHE_FLUSHED: &str = "cache-flushed";
    pub const COALESCED: &str = "coalesced";
    pub const WIDE_OR_STRIDED: &str = "wide-or-strided";
    pub const IMPOSSIBLE_COUNT: &str = "impossible-count";
    pub const HIT_RATE: &str = "hit-rate";
    pub const WIDE_SHARED: &str = "wide-shared";
    pub const REPLAYS: &str = "replays";
    pub const L2_REREAD: &str = "l2-reread";
    pub const UNUSED_PREFETCH: &str = "unused-prefetch";
    pub const FUSION: &str = "fusion";
}

/// What a finding asks of the reader. The most pressing sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Fix your kernel.
    Fix,
    /// The evidence does not settle it.
    Open,
    /// The counter is right and so are you.
    Expected,
}

impl Verdict {
    pub fn words(self) -> &'static str {
        match self {
            Self::Fix => "fix your kernel",
            Self::Open => "not settled",
            Self::Expected => "the counter is right and so are you",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    /// One of [`id`].
    pub id: &'static str,
    pub verdict: Verdict,
    pub buffer: Option<String>,
    pub site: Option<Site>,
    /// If its access is in an inlined function: the access's own line, and then each call. `site` is one of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inline_stack: Vec<Site>,
    /// The measured counter that it is about, if it is about one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counter: Option<Counter>,
    /// The bytes it accounts for, at the level of memory that `evidence` names.
    pub bytes: u64,
    /// What it adds to the buffer's needed reads, on the way to the DRAM bytes that the model expects.
    pub dram_read: i64,
    /// The same for the buffer's writes during the kernel.
    pub dram_write: i64,
    pub evidence: String,
    /// `None` where the evidence cannot tell.
    pub costs_time: Option<bool>,
    /// What to try. Empty if nothing is known to help.
    pub advice: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
}

impl Finding {
    pub fn new(id: &'static str, verdict: Verdict, evidence: impl Into<String>) -> Self {
        Self {
            id,
            verdict,
            buffer: None,
            site: None,
            inline_stack: Vec::new(),
            counter: None,
            bytes: 0,
            dram_read: 0,
            dram_write: 0,
            evidence: evidence.into(),
            costs_time: (verdict == Verdict::Expected).then_some(false),
            advice: String::new(),
            remedy: None,
        }
    }

    #[must_use]
    pub fn advising(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    #[must_use]
    pub fn at(self, site: Option<&Site>) -> Self {
        Self { site: site.cloned(), ..self }
    }

    #[must_use]
    pub fn of_bytes(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }

    #[must_use]
    pub fn costing(self, costs_time: Option<bool>) -> Self {
        Self { costs_time, ..self }
    }

    #[must_use]
    pub fn about(self, counter: Counter) -> Self {
        Self { counter: Some(counter), ..self }
    }

    /// The line of the access itself, which may be in a function that `site` calls.
    pub fn access_site(&self) -> Option<&Site> {
        self.inline_stack.first().or(self.site.as_ref())
    }

    /// "a.cuh:3, inlined at b.cu:9", if it was inlined.
    pub fn inlining(&self) -> Option<String> {
        self.inline_stack.iter().map(Site::to_string).reduce(|inner, outer| format!("{inner}, inlined at {outer}"))
    }

    pub fn verdict_in_words(&self) -> &'static str {
        match (self.verdict, &self.remedy) {
            (Verdict::Open, Some(_)) => "a change may pay",
            (Verdict::Expected, Some(_)) => "a change would not pay",
            (verdict, _) => verdict.words(),
        }
    }

    pub fn cost_in_words(&self) -> &'static str {
        match self.costs_time {
            Some(true) => "costs time",
            Some(false) => "costs little or no time",
            None => "may cost time",
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.id)?;
        if let Some(site) = &self.site {
            write!(f, " at {site}")?;
        }
        if let Some(inlining) = self.inlining() {
            write!(f, " ({inlining})")?;
        }
        write!(f, ": {}", self.evidence)?;
        if self.advice.is_empty() { Ok(()) } else { write!(f, " {}", self.advice) }
    }
}
