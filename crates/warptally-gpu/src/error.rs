//! Why a kernel was not run or measured, and what to do about it.

use std::fmt;
use std::time::Duration;

use warptally_build::BuildError;

use crate::environment::is_wsl;
use crate::protocol::{Cause, Failure};

/// Each `String` is the driver's or CUPTI's own account. `Display` gives [`GpuError::problem`], then [`GpuError::fix`].
#[derive(Debug, thiserror::Error)]
pub enum GpuError {
    NoDriver(String),
    NoDevice(String),
    /// With a line for each library that was tried.
    NoCupti(String),
    NoPermission(String),
    CountersBusy(String),
    CountersUnsupported(String),
    OutOfMemory(String),
    /// With the log of the driver's compiler.
    PtxRejected(String),
    /// It is for another GPU, too new for the driver, or damaged. The PTX that it came from may still run.
    CubinRefused(String),
    /// No such kernel, or a block too large for its registers or shared memory.
    LaunchRefused(String),
    Fault(String),
    TimedOut(Duration),
    /// The runner crashed, stalled, belongs to another version, or met an error that has no variant here.
    Runner(String),
    Build(#[from] BuildError),
}

impl GpuError {
    /// Whether kernels still run, though no case can be measured.
    pub fn only_stops_counters(&self) -> bool {
        matches!(self, Self::NoCupti(_) | Self::NoPermission(_) | Self::CountersBusy(_) | Self::CountersUnsupported(_))
    }

    /// Whether the kernel or its PTX is at fault, and not the machine.
    pub fn is_the_kernels(&self) -> bool {
        matches!(self, Self::Fault(_) | Self::TimedOut(_) | Self::LaunchRefused(_) | Self::PtxRejected(_))
    }

    pub fn problem(&self) -> String {
        match self {
            Self::NoDriver(detail) => format!("there is no working NVIDIA driver: {detail}"),
            Self::NoDevice(detail) => format!("the driver has no GPU to offer: {detail}"),
            Self::NoCupti(tried) => format!("CUPTI, NVIDIA's library for counters, could not be loaded:{tried}"),
            Self::NoPermission(detail) => format!("this user may not read the GPU's counters: {detail}"),
            Self::CountersBusy(detail) => format!("another program is using the GPU's counters: {detail}"),
            Self::CountersUnsupported(detail) => format!("this GPU gives no counters as it is set up: {detail}"),
            Self::OutOfMemory(detail) => format!("there is too little memory for this case: {detail}"),
            Self::PtxRejected(log) => format!("the driver rejected the PTX: {log}"),
            Self::CubinRefused(detail) => format!("the driver refused the cubin: {detail}"),
            Self::LaunchRefused(detail) => format!("the GPU refused the launch: {detail}"),
            Self::Fault(detail) => format!("the kernel faulted on the GPU: {detail}"),
            Self::TimedOut(limit) => format!("the kernel was still running after {limit:?}, and was stopped"),
            Self::Runner(detail) => format!("the runner failed: {detail}"),
            Self::Build(error) => format!("the runner could not be built: {error}"),
        }
    }

    pub fn fix(&self) -> &'static str {
        self.fix_for(is_wsl())
    }

    fn fix_for(&self, is_wsl: bool) -> &'static str {
        match self {
            Self::NoDriver(_) if is_wsl => {
                "use WSL 2, and install NVIDIA's driver in Windows, never inside WSL; it appears in /usr/lib/wsl/lib, \
                 which must be on the loader's path"
            }
            Self::NoPermission(_) if is_wsl => {
                "in Windows, open the NVIDIA Control Panel as administrator, turn on Desktop > Enable Developer \
                 Settings, and under Developer > Manage GPU Performance Counters allow access to all users; then run \
                 `wsl --shutdown`"
            }
            Self::CountersUnsupported(_) if is_wsl => {
                "update Windows and its NVIDIA driver: counters need WSL 2 on Windows 11, or on Windows 10 from build \
                 19044 with driver 545; and use a CUPTI at least as new as the GPU"
            }
            Self::NoDriver(_) => {
                "install NVIDIA's driver, or reboot if it was just updated; start a container with `--gpus all`"
            }
            Self::NoDevice(_) => "check that `nvidia-smi` lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it",
            Self::NoCupti(_) => {
                "run `pip install 'nvidia-cuda-cupti==13.*'` (for a V100 or a CUDA 12 driver, \
                 `pip install nvidia-cuda-cupti-cu12`), install a CUDA toolkit from 12.6.2 on, or set \
                 WARPTALLY_CUPTI to the library's file"
            }
            Self::NoPermission(_) => {
                "run as root (in a container, with `--cap-add SYS_ADMIN`), or put `options nvidia \
                 NVreg_RestrictProfilingToAdminUsers=0` in /etc/modprobe.d/nvidia-profiling.conf and reboot"
            }
            Self::CountersBusy(_) => "stop the other profiler, or pause DCGM with `dcgmi profile --pause`",
            Self::CountersUnsupported(_) => {
                "use a whole GPU, neither virtual nor in confidential mode, with a CUPTI at least as new as the GPU; \
                 a V100 needs that of CUDA 12: `pip install nvidia-cuda-cupti-cu12`"
            }
            Self::OutOfMemory(_) => "make the case smaller, or stop the other programs that `nvidia-smi` lists",
            Self::PtxRejected(_) => {
                "correct what the log names; if that is the PTX's target or version, compile for an older one or update the driver"
            }
            Self::CubinRefused(_) => {
                "assemble it for this GPU with a ptxas no newer than the driver, or update the driver"
            }
            Self::LaunchRefused(_) => {
                "check the kernel's name, and use a smaller block or cluster, or less shared memory"
            }
            Self::Fault(_) => "`predict --exact` on this case names the line and thread of a bad access or a panic",
            Self::TimedOut(_) => "look for a loop that never ends, or set WARPTALLY_TIMEOUT to more seconds",
            Self::Runner(_) => "run `doctor`; a runner that was copied here must come from this version of warptally",
            Self::Build(_) => "build it elsewhere with `bundle`, and set WARPTALLY_RUNNER to the bundle's runner",
        }
    }
}

impl fmt::Display for GpuError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nfix: {}", self.problem(), self.fix())
    }
}

impl From<Failure> for GpuError {
    fn from(Failure { cause, detail }: Failure) -> Self {
        match cause {
            Cause::NoDriver => Self::NoDriver(detail),
            Cause::NoDevice => Self::NoDevice(detail),
            Cause::NoCupti => Self::NoCupti(detail),
            Cause::NoPermission => Self::NoPermission(detail),
            Cause::CountersBusy => Self::CountersBusy(detail),
            Cause::CountersUnsupported => Self::CountersUnsupported(detail),
            Cause::OutOfMemory => Self::OutOfMemory(detail),
            Cause::PtxRejected => Self::PtxRejected(detail),
            Cause::CubinRefused => Self::CubinRefused(detail),
            Cause::LaunchRefused => Self::LaunchRefused(detail),
            Cause::Fault => Self::Fault(detail),
            Cause::Other => Self::Runner(detail),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::GpuError;

    #[test]
    fn advice_in_wsl_is_about_windows() {
        for error in [GpuError::NoDriver, GpuError::NoPermission, GpuError::CountersUnsupported] {
            let error = error(String::new());
            assert!(error.fix_for(true).contains("Windows") && !error.fix_for(false).contains("Windows"), "{error}");
        }
    }
}
