//! One launch of one kernel, described so that a CPU executor and a GPU can both run it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Arg, Dim3, Fill, Scalar, Value, WARP_SIZE};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Launch {
    /// The entry point's name in the PTX.
    pub kernel: String,
    pub grid: Dim3,
    pub block: Dim3,
    /// Bytes of dynamic shared memory per block.
    pub dynamic_shared: u32,
    pub cache: CacheState,
    /// Each is an allocation of its own.
    pub buffers: Vec<Buffer>,
    /// One for each parameter of the entry point.
    pub args: Vec<Arg>,
    /// The `__constant__` and `__device__` variables that the host sets before the launch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<Arg>,
    #[serde(default, skip_serializing_if = "Grouping::is_plain")]
    pub grouping: Grouping,
}

/// Which blocks are sure to be on the GPU together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grouping {
    /// In blocks. `None` if the kernel fixes it, or has no clusters.
    pub cluster: Option<Dim3>,
    /// Whether all blocks are, so that they can wait for one another.
    pub is_cooperative: bool,
}

impl Grouping {
    pub const MAX_CLUSTER_BLOCKS: u64 = 16;

    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// Checks a cluster's shape, whether the launch or the kernel gives it.
    pub fn check_cluster(cluster: Dim3, grid: Dim3) -> Result<(), LaunchError> {
        let sides = [(grid.x, cluster.x), (grid.y, cluster.y), (grid.z, cluster.z)];
        match cluster.count() {
            0 => Err(LaunchError::Empty { what: "cluster", shape: cluster }),
            count if count > Self::MAX_CLUSTER_BLOCKS => Err(LaunchError::ClusterTooLarge(cluster)),
            _ if sides.iter().any(|(grid, cluster)| grid % cluster != 0) => {
                Err(LaunchError::PartClusters { grid, cluster })
            }
            _ => Ok(()),
        }
    }
}

/// What L2 holds when the kernel starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CacheState {
    /// Clean, unrelated lines.
    #[default]
    Cold,
    /// Cold, and then the same launch ran once.
    Warm,
    /// Cold, and then the buffers marked `upload` were copied from pageable host memory, in order.
    Uploaded,
}

impl fmt::Display for CacheState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Buffer {
    pub name: String,
    pub element: Scalar,
    /// In elements.
    pub len: u64,
    pub fill: Fill,
    /// Whether [`CacheState::Uploaded`] copies it.
    pub upload: bool,
    pub placement: Placement,
}

impl Buffer {
    pub fn bytes(&self) -> u64 {
        self.len.saturating_mul(self.element.size() as u64)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Placement {
    #[default]
    Device,
    /// Pinned host memory, mapped into the GPU.
    Host,
}

/// Why no GPU could run a launch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LaunchError {
    #[error("the {what} {shape} is empty; every dimension must be 1 or more")]
    Empty { what: &'static str, shape: Dim3 },
    #[error("the block {0} is too large; a block has at most 1024 threads, and at most 64 along z")]
    BlockTooLarge(Dim3),
    #[error("the grid {0} is too large; a grid has at most 2147483647 blocks along x, and 65535 along y and z")]
    GridTooLarge(Dim3),
    #[error("the cluster {0} is too large; a cluster has at most {max} blocks", max = Grouping::MAX_CLUSTER_BLOCKS)]
    ClusterTooLarge(Dim3),
    #[error("the grid {grid} is no whole number of clusters of {cluster}; round each side of the grid up")]
    PartClusters { grid: Dim3, cluster: Dim3 },
    #[error("the tensor map `{name}` is invalid: {reason}")]
    TensorMap { name: String, reason: String },
    #[error("buffer `{name}` takes the launch past the limit of {limit} GiB for all its buffers; use a smaller size", limit = Launch::MAX_BYTES >> 30)]
    TooMuchMemory { name: String },
    #[error("buffer `{name}` is to be filled with numbers below 0; give a bound of 1 or more")]
    EmptyRange { name: String },
    #[error("buffer `{name}` has {expected} bytes, but its input has {given}; make the two the same length")]
    InputLength { name: String, expected: u64, given: u64 },
}

impl Launch {
    /// The most bytes that a launch's buffers may have together.
    pub const MAX_BYTES: u64 = 256 << 30;
    /// The most bytes of one buffer whose contents are given, and so are held whole.
    pub const MAX_GIVEN_BYTES: u64 = 16 << 30;

    pub fn warps_per_block(&self) -> usize {
        (self.block.count() as usize).div_ceil(WARP_SIZE)
    }

    /// The same launch among other `buffers`, of which its own are those at `indices`.
    pub fn over(&self, buffers: &[Buffer], indices: &[usize]) -> Self {
        let mut launch = Self { buffers: buffers.into(), ..self.clone() };
        for arg in launch.args.iter_mut().chain(&mut launch.variables) {
            arg.value.move_pointers(&|buffer, offset| (indices[buffer], offset));
        }
        launch
    }

    /// The cache states from which it can start.
    pub fn cache_states(&self) -> impl Iterator<Item = CacheState> {
        let uploads = self.cache == CacheState::Uploaded || self.buffers.iter().any(|buffer| buffer.upload);
        [Some(CacheState::Cold), uploads.then_some(CacheState::Uploaded), Some(CacheState::Warm)].into_iter().flatten()
    }

    /// Checks the limits that all supported GPUs share. Every other stage assumes that this passed.
    pub fn validate(&self) -> Result<(), LaunchError> {
        for (what, shape) in [("grid", self.grid), ("block", self.block)] {
            if shape.count() == 0 {
                return Err(LaunchError::Empty { what, shape });
            }
        }
        if self.block.count() > 1024 || self.block.z > 64 {
            return Err(LaunchError::BlockTooLarge(self.block));
        }
        if self.grid.x > i32::MAX as u32 || self.grid.y > 65535 || self.grid.z > 65535 {
            return Err(LaunchError::GridTooLarge(self.grid));
        }
        self.grouping.cluster.map_or(Ok(()), |cluster| Grouping::check_cluster(cluster, self.grid))?;
        let mut total = 0_u64;
        // A launcher comes here for every launch, and finding an argument's fields allocates.
        let has_limits =
            |arg: &&Arg| !matches!(arg.value, Value::Scalar { .. } | Value::Pointer { .. } | Value::Bytes(_));
        let fields = || self.args.iter().chain(&self.variables).filter(has_limits).flat_map(|arg| arg.fields());
        for field in fields() {
            if let Value::TensorMap { map, .. } = field.value {
                map.validate().map_err(|reason| LaunchError::TensorMap { name: field.path, reason })?;
            }
        }
        let arrays =
            fields().filter_map(|field| if let Value::Array(array) = field.value { Some(array) } else { None });
        for buffer in self.buffers.iter().chain(arrays) {
            let (name, expected) = (buffer.name.clone(), buffer.bytes());
            total = total.saturating_add(expected);
            match &buffer.fill {
                _ if total > Self::MAX_BYTES => return Err(LaunchError::TooMuchMemory { name }),
                Fill::Below { bound: 0, .. } => return Err(LaunchError::EmptyRange { name }),
                Fill::Bytes(bytes) if bytes.len() as u64 != expected => {
                    return Err(LaunchError::InputLength { name, expected, given: bytes.len() as u64 });
                }
                _ => {}
            }
        }
        Ok(())
    }
}
