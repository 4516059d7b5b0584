//! Why a module, a kernel or a launch is refused.

use warptally_core::{Dim3, LaunchError, Site};

/// The text is not PTX.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{site}: {message}")]
pub struct ParseError {
    pub site: Site,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KernelError {
    #[error("{file} has no kernel `{name}`; {}", offer(.candidates))]
    NotFound { file: String, name: String, candidates: Vec<String> },
    #[error("`{name}` names several kernels of {file}; {}", offer(.candidates))]
    Ambiguous { file: String, name: String, candidates: Vec<String> },
    /// `what` lists every missing feature, and the site is the line of the first.
    #[error("{site}: kernel `{kernel}` uses {what}, which warptally cannot run")]
    Unsupported { site: Site, kernel: String, what: String },
    #[error("{site}: {message}")]
    Malformed { site: Site, message: String },
}

impl KernelError {
    /// Whether the PTX may well be right, and it is the executor that falls short.
    pub fn is_unsupported(&self) -> bool {
        matches!(self, Self::Unsupported { .. })
    }
}

fn offer(candidates: &[String]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<_> = candidates.iter().take(SHOWN).map(|name| format!("`{name}`")).collect();
    match candidates.len() {
        0 => "it has no `.entry` at all".into(),
        1..=SHOWN => format!("use one of {}", shown.join(", ")),
        all => format!("use one of {} or {} more", shown.join(", "), all - SHOWN),
    }
}

/// The launch does not fit the kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BindError {
    #[error(transparent)]
    Launch(#[from] LaunchError),
    #[error("kernel `{kernel}` takes {} arguments ({}), but the launch gives {given}", .expected.len(), .expected.join(", "))]
    ArgumentCount { kernel: String, expected: Vec<String>, given: usize },
    #[error(
        "argument {position} of kernel `{kernel}`, `{name}`, is {given}, but the kernel takes {expected} there{fix}"
    )]
    ArgumentType { kernel: String, position: usize, name: String, expected: String, given: String, fix: &'static str },
    #[error("kernel `{kernel}` allows at most {limit} threads in a block (`.maxntid`), but the block is {block}")]
    TooManyThreads { kernel: String, limit: u64, block: Dim3 },
    #[error("kernel `{kernel}` requires the block {required} (`.reqntid`), but the block is {block}")]
    WrongBlock { kernel: String, required: Dim3, block: Dim3 },
    #[error("kernel `{kernel}` fixes its cluster at {required}, but the launch gives {cluster}; remove `cluster`")]
    WrongCluster { kernel: String, required: Dim3, cluster: Dim3 },
    #[error(
        "a cooperative launch has all its blocks on the GPU at once, and no GPU holds {warps} warps; use a smaller grid"
    )]
    TooManyCooperating { warps: u64 },
    #[error("a launch cannot both be cooperative and have clusters here; remove one")]
    CooperativeClusters,
    #[error("kernel `{kernel}` would have {bytes} bytes of shared memory, but no GPU gives a block more than {limit}")]
    TooMuchShared { kernel: String, bytes: u64, limit: u64 },
    #[error(
        "kernel `{kernel}` reads a value at byte {offset} of `{name}`, where the launch has padding ({layout}); give \
         each vector or `alignas` field its `align`, such as 8 for an `int2` and 16 for a `float4`"
    )]
    Padding { kernel: String, name: String, offset: u64, layout: String },
    #[error(
        "kernel `{kernel}` uses no `__constant__` or `__device__` variable `{name}`; {}",
        if .candidates.is_empty() { "remove it".into() } else { offer(.candidates) }
    )]
    NoVariable { kernel: String, name: String, candidates: Vec<String> },
    #[error("`{name}` names several variables; {}", offer(.candidates))]
    AmbiguousVariable { name: String, candidates: Vec<String> },
    #[error("variable `{name}` has {size} bytes, but the launch gives {given}; check its type and length")]
    VariableSize { name: String, size: u64, given: String },
    #[error("variable `{name}` is set twice; remove one")]
    VariableTwice { name: String },
}
