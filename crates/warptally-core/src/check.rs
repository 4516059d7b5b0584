//! The ids of checks. Scripts depend on their names.

use serde::{Deserialize, Serialize};

use crate::FaultKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckId {
    Case,
    Memory,
    Ptxas,
    MachineCode,
    OutOfBounds,
    MisalignedAddress,
    DivergentBarrier,
    Deadlock,
    InvalidObject,
    UnfinishedProduct,
    UnfinishedCopy,
    Trap,
    WorkLimit,
    Unsupported,
    Hazards,
    SharedRace,
    GlobalRace,
    UnwrittenShared,
    PartialOutput,
    NanOutput,
    Sampling,
    CompiledTraffic,
    CompiledResults,
    Reference,
    Budget,
    Baseline,
    Gpu,
    Profile,
    Environment,
    GpuResults,
    Recording,
    StaleRecording,
    RecordedResults,
    Counters,
    Doubt,
    Repeated,
    Skipped,
}

impl CheckId {
    /// What a case's `allow` can name.
    pub const ALLOWABLE: [Self; 6] = [
        Self::SharedRace,
        Self::GlobalRace,
        Self::UnwrittenShared,
        Self::PartialOutput,
        Self::NanOutput,
        Self::Sampling,
    ];

    pub fn is_hazard(self) -> bool {
        matches!(self, Self::SharedRace | Self::GlobalRace | Self::UnwrittenShared)
    }
}

impl std::fmt::Display for CheckId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl From<FaultKind> for CheckId {
    fn from(kind: FaultKind) -> Self {
        match kind {
            FaultKind::OutOfBounds => Self::OutOfBounds,
            FaultKind::Misaligned => Self::MisalignedAddress,
            FaultKind::DivergentBarrier => Self::DivergentBarrier,
            FaultKind::Deadlock => Self::Deadlock,
            FaultKind::InvalidObject => Self::InvalidObject,
            FaultKind::UnfinishedProduct => Self::UnfinishedProduct,
            FaultKind::UnfinishedCopy => Self::UnfinishedCopy,
            FaultKind::Trap => Self::Trap,
            FaultKind::WorkLimit => Self::WorkLimit,
            FaultKind::Unsupported => Self::Unsupported,
        }
    }
}
