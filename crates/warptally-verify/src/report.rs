//! What `verify` and `predict` found, in the shape of their JSON.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use warptally_core::{Case, CheckId, Fault, FaultKind, Gpu, Kind, Launch, Resources, Site, Space};
use warptally_judge::{Allowance, Comparison, Status};
use warptally_model::{Estimate, Prediction, SiteTraffic};

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub command: Command,
    pub compiler: String,
    /// The GPU profile of the model.
    pub device: String,
    /// The GPU that was used, if any.
    pub gpu: Option<Gpu>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// Those that concern no one case.
    pub checks: Vec<Check>,
    pub cases: Vec<CaseReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    Predict,
    Verify,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// From 1 to `count`.
    pub index: usize,
    pub count: usize,
    /// The same in all shards of one suite.
    pub suite: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CaseReport {
    pub name: String,
    /// The case that it runs straight after.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    /// The worst of the checks.
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
    /// What made the machine code, if that was run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assembler: Option<String>,
    /// Of the machine code, if that was run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceReport>,
    /// Where and when the counters' `recorded` values were taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded: Option<String>,
    pub counters: BTreeMap<String, CounterReport>,
    pub checks: Vec<Check>,
    pub findings: Vec<FindingReport>,
    pub buffers: Vec<BufferReport>,
    pub lines: Vec<LineReport>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Basis {
    pub extrapolated: bool,
    pub blocks_run: u64,
    pub blocks: u64,
    #[serde(default)]
    pub code: CodeKind,
}

/// What was run to get the figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CodeKind {
    #[default]
    Ptx,
    Sass,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ResourceReport {
    #[serde(flatten)]
    pub taken: Resources,
    /// How many blocks they let an SM hold.
    pub blocks_per_sm: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CounterReport {
    #[serde(flatten)]
    pub model: Option<Estimate>,
    /// Whether the timing of threads decides it, whatever its range says.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timed: bool,
    /// From a GPU in this run.
    pub measured: Option<u64>,
    /// From a GPU in an earlier run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded: Option<u64>,
    /// What the source model expects, where `model` is that of the compiled code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<u64>,
    /// What the PTX makes at L1, where `model` is that of the machine code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ptx: Option<u64>,
    /// Of the comparison with hardware.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judgement: Option<Status>,
    /// Those that allow for its being outside the range.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<Allowance>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub id: CheckId,
    pub outcome: Outcome,
    pub message: String,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[default]
    Passed,
    NotChecked,
    Warning,
    /// Asked for, but it could not be run or measured.
    Unsupported,
    Failed,
    /// The input is wrong.
    Invalid,
}

/// How a case counts in a summary, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Passed,
    /// Every check was made, and one gave a warning.
    Warned,
    PartlyChecked,
    /// Its traffic was held against nothing: no hardware, baseline, budget or source.
    NotChecked,
    NotRun,
    Failed,
    Invalid,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindingReport {
    pub id: String,
    /// The whole finding as one paragraph.
    pub message: String,
    #[serde(flatten)]
    pub details: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BufferReport {
    pub name: String,
    pub needed_read_bytes: u64,
    pub needed_write_bytes: u64,
    pub l2_read_bytes: Estimate,
    pub l2_write_bytes: Estimate,
    pub dram_read_bytes: Estimate,
    pub dram_write_bytes: Estimate,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineReport {
    #[serde(flatten)]
    pub site: Site,
    pub kind: Kind,
    /// A buffer's name, `<shared>`, `<local>` or `<module>`.
    pub memory: String,
    pub needed_bytes: u64,
    pub requests: u64,
    pub sectors: u64,
    pub wavefronts: u64,
    pub l2_bytes: Estimate,
    pub dram_read_bytes: Estimate,
    /// The drain included.
    pub dram_write_bytes: Estimate,
}

impl Report {
    pub fn new(command: Command, compiler: &str, device: &str) -> Self {
        let (compiler, device) = (compiler.into(), device.into());
        Self {
            schema: SCHEMA,
            command,
            compiler,
            device,
            gpu: None,
            shard: None,
            checks: Vec::new(),
            cases: Vec::new(),
        }
    }

    /// Adds another shard of the same suite.
    pub fn absorb(&mut self, other: Report) {
        let used = |report: &Report| {
            report
                .gpu
                .as_ref()
                .map_or(format!("no GPU ({})", report.device), |gpu| format!("{} (driver {})", gpu.name, gpu.driver))
        };
        let mixed = (used(self) != used(&other)).then(|| {
            Check::new(
                CheckId::Gpu,
                Outcome::Warning,
                format!("the shards ran on unlike machines: {} and {}", used(self), used(&other)),
            )
        });
        for check in other.checks.into_iter().chain(mixed) {
            if self.checks.iter().all(|known| (known.outcome, &known.message) != (check.outcome, &check.message)) {
                self.checks.push(check);
            }
        }
        self.gpu = self.gpu.take().or(other.gpu);
        self.cases.extend(other.cases);
    }

    pub fn outcome(&self) -> Outcome {
        let own = self.checks.iter().map(|check| check.outcome);
        own.chain(self.cases.iter().map(|case| case.outcome)).max().unwrap_or_default()
    }
}

impl CaseReport {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn add(&mut self, checks: impl IntoIterator<Item = Check>) {
        for check in checks {
            self.outcome = self.outcome.max(check.outcome);
            self.checks.push(check);
        }
    }

    pub fn standing(&self) -> Standing {
        use CheckId::{Baseline, Budget, CompiledTraffic, Counters};
        let was_made = |check: &Check| check.outcome != Outcome::NotChecked;
        let holds_traffic = |check: &Check| matches!(check.id, Counters | Baseline | Budget | CompiledTraffic);
        match self.outcome {
            Outcome::Invalid => Standing::Invalid,
            Outcome::Failed => Standing::Failed,
            Outcome::Unsupported => Standing::NotRun,
            _ if !self.checks.iter().any(|check| holds_traffic(check) && was_made(check)) => Standing::NotChecked,
            _ if !self.checks.iter().all(was_made) => Standing::PartlyChecked,
            Outcome::Warning => Standing::Warned,
            _ => Standing::Passed,
        }
    }

    pub fn add_findings(&mut self, findings: &[warptally_core::Finding]) {
        self.findings.extend(findings.iter().map(|finding| {
            let Ok(serde_json::Value::Object(mut details)) = serde_json::to_value(finding) else {
                unreachable!("a finding is a struct of plain values")
            };
            details.remove("id");
            FindingReport { id: finding.id.into(), message: finding.to_string(), details }
        }));
    }

    pub fn counter(&mut self, name: &str) -> &mut CounterReport {
        self.counters.entry(name.into()).or_default()
    }

    pub fn set_prediction(&mut self, launch: &Launch, prediction: &Prediction) {
        let coverage = &prediction.coverage;
        self.basis = Some(Basis {
            extrapolated: coverage.is_extrapolated() || coverage.has_long_blocks,
            blocks_run: coverage.blocks_run,
            blocks: coverage.blocks,
            code: if prediction.is_machine_code { CodeKind::Sass } else { CodeKind::Ptx },
        });
        let (taken, blocks_per_sm) = (prediction.resources, prediction.occupancy.blocks_per_sm);
        self.resources = prediction.is_machine_code.then_some(ResourceReport { taken, blocks_per_sm });
        for (counter, &estimate) in &prediction.counters {
            let report = self.counter(counter.name());
            (report.model, report.timed) = (Some(estimate), prediction.doubts.is_timed(*counter));
        }
        let buffers = launch.buffers.iter().zip(&prediction.buffers).map(|(buffer, traffic)| BufferReport {
            name: buffer.name.clone(),
            needed_read_bytes: traffic.needed_read_bytes,
            needed_write_bytes: traffic.needed_write_bytes,
            l2_read_bytes: traffic.l2_read_bytes,
            l2_write_bytes: traffic.l2_write_bytes,
            dram_read_bytes: traffic.dram_read_bytes,
            dram_write_bytes: traffic.dram_write_bytes,
        });
        let lines = prediction.sites.iter().map(|traffic| LineReport {
            site: traffic.site.clone(),
            kind: traffic.op.kind,
            memory: memory_name(launch, traffic).into(),
            needed_bytes: traffic.needed_bytes,
            requests: traffic.requests,
            sectors: traffic.sectors,
            wavefronts: traffic.wavefronts,
            l2_bytes: traffic.l2_bytes,
            dram_read_bytes: traffic.dram_read_bytes,
            dram_write_bytes: traffic.dram_write_bytes,
        });
        (self.buffers, self.lines) = (buffers.collect(), lines.collect());
    }
}

impl FindingReport {
    pub fn needs_action(&self) -> bool {
        self.details.get("verdict").is_none_or(|verdict| verdict != "expected")
    }
}

impl CounterReport {
    pub fn set_comparison(&mut self, comparison: &Comparison) {
        let status = comparison.status;
        (self.model, self.judgement) = (Some(comparison.estimate), Some(status));
        self.doubts = if status == Status::Allowed { comparison.allowances.clone() } else { Vec::new() };
        self.outcome = Some(match status {
            Status::Agrees => Outcome::Passed,
            Status::BelowNoise | Status::Allowed | Status::TooNoisy | Status::Missing => Outcome::NotChecked,
            Status::Differs => Outcome::Failed,
        });
    }
}

impl Check {
    pub fn new(id: CheckId, outcome: Outcome, message: impl Display) -> Self {
        Self { id, outcome, message: message.to_string() }
    }

    pub(crate) fn invalid(case: &Case, error: impl Display) -> Self {
        Self::new(CheckId::Case, Outcome::Invalid, format!("{}: {error}", case.site))
    }
}

impl From<Fault> for Check {
    fn from(fault: Fault) -> Self {
        let outcome = match fault.kind {
            FaultKind::WorkLimit | FaultKind::Unsupported => Outcome::Unsupported,
            _ => Outcome::Failed,
        };
        Self::new(fault.kind.into(), outcome, fault)
    }
}

pub(crate) fn memory_name<'a>(launch: &'a Launch, traffic: &SiteTraffic) -> &'a str {
    match (traffic.buffer, traffic.op.space) {
        (Some(buffer), _) => &launch.buffers[buffer].name,
        (None, Space::Shared | Space::Cluster) => "<shared>",
        (None, Space::Local) => "<local>",
        (None, Space::Global) => "<module>",
    }
}
