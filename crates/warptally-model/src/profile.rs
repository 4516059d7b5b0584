//! A GPU, as data.

use serde::{Deserialize, Serialize};
use warptally_core::{Counter, Flops, Gpu, Level};

/// What L2's counters showed at most beyond an H100's own kernels' sectors.
const NOISE_SECTORS: u64 = 64;
/// How many times its usual floor DRAM's noise may reach.
const NOISE_FLOORS: u64 = 3;
/// Rises only when a field changes its meaning. Every earlier version must stay readable.
const VERSION: u32 = 1;
/// The compute capabilities on which the model's mechanisms were checked against counters.
const STUDIED: [u32; 1] = [90];

const BUILTIN: [(&str, &str); 9] = [
    ("h100", include_str!("../profiles/h100.toml")),
    ("h200", include_str!("../profiles/h200.toml")),
    ("v100", include_str!("../profiles/v100.toml")),
    ("a100", include_str!("../profiles/a100.toml")),
    ("a100-40gb", include_str!("../profiles/a100-40gb.toml")),
    ("a800", include_str!("../profiles/a800.toml")),
    ("rtx3090", include_str!("../profiles/rtx3090.toml")),
    ("rtx4090", include_str!("../profiles/rtx4090.toml")),
    ("l4", include_str!("../profiles/l4.toml")),
];

/// A new field takes `#[serde(default)]`, with a default that keeps the old behaviour, so that stored files still load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Profile {
    pub version: u32,
    /// What `--device` takes.
    pub name: String,
    /// Whether the L2 figures, noise floors and bandwidths come from this GPU. If not, ranges are wider.
    pub measured: bool,
    /// As the driver gives them.
    pub gpu_names: Vec<String>,
    /// Compute capability times ten.
    pub sm: u32,
    pub multiprocessors: u32,
    /// The published boost clock.
    pub clock_hz: u64,

    pub threads_per_sm: u32,
    pub blocks_per_sm: u32,
    pub registers_per_sm: u32,
    /// L1 and shared memory together, in one SM.
    pub l1_bytes: u32,
    /// The sizes that shared memory can take from `l1_bytes`, in rising order.
    pub shared_carveouts_kib: Vec<u32>,
    /// What the driver adds to each block's shared memory.
    pub shared_reserved_bytes: u32,

    /// As the driver reports it.
    pub l2_bytes: u64,
    /// With two, a line that is used from the far partition is held in both.
    pub l2_partitions: u32,
    /// The size at which the modelled L2 loses re-read data as the real one does.
    pub l2_useful_bytes: u64,
    /// The most written data that L2 holds back from DRAM.
    pub l2_dirty_bytes: u64,
    /// The aligned piece in which DRAM is read: 32, 64 or 128.
    pub fetch_bytes: u32,
    /// About how much of a copy from pageable host memory stays in L2.
    pub upload_kept_bytes: u64,

    /// What DRAM reads on behalf of others during a short kernel.
    pub read_noise_bytes: u64,
    /// What DRAM writes on behalf of others during a short kernel and its drain.
    pub write_noise_bytes: u64,

    /// The three bandwidths are the best seen if `measured`; otherwise L2's is assumed and the others are published.
    pub dram_bytes_per_second: f64,
    pub l2_bytes_per_second: f64,
    pub host_bytes_per_second: f64,
    /// Always published, without tensor cores.
    pub f32_flops_per_second: f64,
    pub f64_flops_per_second: f64,
    /// Published, for dense matrices. Without it, that of the built-in profile of the same GPU applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tensor_flops_per_second: Option<TensorPeaks>,
}

/// By the type of the factors, as [`Flops`] has them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TensorPeaks {
    pub byte: Option<f64>,
    pub half: Option<f64>,
    pub tf32: Option<f64>,
    pub double: Option<f64>,
}

impl TensorPeaks {
    fn all(self) -> [Option<f64>; 4] {
        [self.byte, self.half, self.tf32, self.double]
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error("{0}")]
    Syntax(#[from] toml::de::Error),
    #[error("the profile has version {0}, but this warptally reads up to version {VERSION}; run `calibrate` again")]
    Version(u32),
    #[error("`{field}` must be {rule}")]
    Value { field: &'static str, rule: &'static str },
}

impl Profile {
    /// Case, spaces, hyphens and underscores do not matter: "RTX 4090" is `rtx4090`.
    pub fn builtin(name: &str) -> Option<Self> {
        let plain = |name: &str| name.to_lowercase().replace([' ', '-', '_'], "");
        Self::builtins().find(|profile| plain(&profile.name) == plain(name))
    }

    /// The GPU that is modelled when none is present or named.
    pub fn reference() -> Self {
        Self::builtin("h100").expect("it is built in")
    }

    /// The profile that was asked for, or else that of the GPU, or else the reference.
    pub fn choose(asked: Option<Self>, gpu: Option<&Gpu>) -> Self {
        asked.or_else(|| Self::for_gpu(gpu?)).unwrap_or_else(Self::reference)
    }

    pub fn builtin_names() -> Vec<&'static str> {
        BUILTIN.iter().map(|(name, _)| *name).collect()
    }

    pub(crate) fn builtins() -> impl Iterator<Item = Self> {
        BUILTIN.iter().map(|(_, text)| Self::from_toml(text).expect("a built-in profile is valid"))
    }

    pub fn for_gpu(gpu: &Gpu) -> Option<Self> {
        Self::builtins().find(|profile| profile.describes(gpu))
    }

    /// For profilers' exports, which give no more than the name.
    pub fn for_gpu_name(name: &str) -> Option<Self> {
        Self::builtins().find(|profile| profile.is_named(name))
    }

    /// Another board with the same chip, or a MIG slice of this one, is another GPU.
    pub fn describes(&self, gpu: &Gpu) -> bool {
        self.is_named(&gpu.name)
            && (self.sm, self.multiprocessors, self.l2_bytes) == (gpu.sm, gpu.multiprocessors, gpu.l2_bytes)
    }

    /// Whether the narrowest ranges apply. Calibration measures sizes and rates, but not the rules for counting at L1,
    /// replacement or uploads, so the architecture must also be one on which those were seen.
    pub fn is_well_known(&self) -> bool {
        self.measured && STUDIED.contains(&self.sm)
    }

    /// The most that a counter shows of what is not the kernel's doing, in its own unit.
    pub fn noise(&self, counter: Counter) -> u64 {
        match (counter.level(), counter) {
            (Level::L2 | Level::Host, _) => NOISE_SECTORS,
            (Level::Dram, Counter::DramReadBytes | Counter::DrainReadBytes) => NOISE_FLOORS * self.read_noise_bytes,
            (Level::Dram, _) => NOISE_FLOORS * self.write_noise_bytes,
            _ => 0,
        }
    }

    /// The least seconds that the tensor cores need. `None` if a peak that this takes is not known.
    pub fn tensor_seconds(&self, flops: Flops) -> Option<f64> {
        let builtin = || self.gpu_names.iter().find_map(|name| Self::for_gpu_name(name)?.tensor_flops_per_second);
        let peak = |kind: usize| self.tensor_flops_per_second.or_else(builtin)?.all()[kind];
        let used = flops.tensor().into_iter().enumerate().filter(|&(_, count)| count > 0);
        used.map(|(kind, count)| Some(count as f64 / peak(kind)?)).sum()
    }

    /// Older drivers leave out the maker's name.
    fn is_named(&self, name: &str) -> bool {
        let name = name.trim().trim_start_matches("NVIDIA ");
        self.gpu_names.iter().any(|known| known.trim_start_matches("NVIDIA ") == name)
    }

    pub fn from_toml(text: &str) -> Result<Self, ProfileError> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let Header { version } = toml::from_str(text)?;
        if !(1..=VERSION).contains(&version) {
            return Err(ProfileError::Version(version));
        }
        let profile: Self = toml::from_str(text)?;
        profile.validate().map(|()| profile)
    }

    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("a profile is plain data")
    }

    pub(crate) fn validate(&self) -> Result<(), ProfileError> {
        let carveouts = &self.shared_carveouts_kib;
        let leaves_l1 = carveouts.last().is_some_and(|&max| max < self.l1_bytes / 1024);
        let is_cache_size = |bytes| (256 << 10..=1 << 30).contains(&bytes);
        let peaks = [
            self.dram_bytes_per_second,
            self.l2_bytes_per_second,
            self.host_bytes_per_second,
            self.f32_flops_per_second,
            self.f64_flops_per_second,
        ];
        let mut peaks =
            peaks.into_iter().chain(self.tensor_flops_per_second.into_iter().flat_map(TensorPeaks::all).flatten());
        let rules = [
            ("multiprocessors", "from 1 to 1024", (1..=1024).contains(&self.multiprocessors)),
            ("threads_per_sm", "from 1024 to 8192", (1024..=8192).contains(&self.threads_per_sm)),
            ("blocks_per_sm", "from 1 to 128", (1..=128).contains(&self.blocks_per_sm)),
            ("registers_per_sm", "32768 or more", self.registers_per_sm >= 32768),
            ("l1_bytes", "from 16 KiB to 4 MiB", (16 << 10..=4 << 20).contains(&self.l1_bytes)),
            ("shared_carveouts_kib", "rising sizes below `l1_bytes`", carveouts.is_sorted() && leaves_l1),
            ("l2_bytes", "from 256 KiB to 1 GiB", is_cache_size(self.l2_bytes)),
            ("l2_useful_bytes", "from 256 KiB to 1 GiB", is_cache_size(self.l2_useful_bytes)),
            ("l2_dirty_bytes", "at most `l2_bytes`", self.l2_dirty_bytes <= self.l2_bytes),
            ("upload_kept_bytes", "at most `l2_bytes`", self.upload_kept_bytes <= self.l2_bytes),
            ("l2_partitions", "1 or 2", matches!(self.l2_partitions, 1 | 2)),
            ("fetch_bytes", "32, 64 or 128", matches!(self.fetch_bytes, 32 | 64 | 128)),
            ("*_per_second", "above 0", peaks.all(|peak| peak.is_finite() && peak > 0.0)),
        ];
        match rules.into_iter().find(|(_, _, holds)| !holds) {
            Some((field, rule, _)) => Err(ProfileError::Value { field, rule }),
            None => Ok(()),
        }
    }
}
