//! Where the driver and CUPTI are on this machine.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

/// The newest first.
const CUPTI_NAMES: [&str; 2] = ["libcupti.so.13", "libcupti.so.12"];

/// Whether NVIDIA's driver is installed. It builds nothing and does not start the driver, so there may yet be no GPU.
pub fn driver_present() -> bool {
    // SAFETY: the library's initialisers ask nothing of the caller, and none of its functions is called.
    cfg!(target_os = "linux") && unsafe { libloading::Library::new("libcuda.so.1") }.map(std::mem::forget).is_ok()
}

/// Whether this is the Windows Subsystem for Linux, where the driver and its settings belong to Windows.
pub(crate) fn is_wsl() -> bool {
    fs::read_to_string("/proc/sys/kernel/osrelease").is_ok_and(|release| release.to_lowercase().contains("microsoft"))
}

/// The libraries for the runner to try, in order. A bare name is left to the system's loader.
pub fn cupti_candidates(runner: &Path) -> Vec<PathBuf> {
    if let Some(chosen) = env::var_os("WARPTALLY_CUPTI").filter(|path| !path.is_empty()) {
        return vec![chosen.into()];
    }
    let mut folders: Vec<_> = runner.parent().map(Path::to_owned).into_iter().collect();
    for home in warptally_build::cuda_homes() {
        folders.extend(["extras/CUPTI/lib64", "lib64", "lib"].map(|folder| home.join(folder)));
    }
    for packages in python_packages() {
        folders.extend(["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"].map(|folder| packages.join(folder)));
    }
    let places = |name| folders.iter().map(move |folder| folder.join(name)).filter(|file| file.is_file());
    let all = CUPTI_NAMES.into_iter().flat_map(|name| places(name).chain([name.into()]));
    // The protocol is JSON, which holds only Unicode.
    all.filter(|path| path.to_str().is_some()).collect()
}

/// PyTorch and JAX bring CUPTI with them, so many machines have it nowhere else.
fn python_packages() -> Vec<PathBuf> {
    let script = "import site; print(*site.getsitepackages(), site.getusersitepackages(), sep='\\n')";
    let output = Command::new("python3").args(["-I", "-c", script]).stdin(Stdio::null()).output();
    output.map_or(Vec::new(), |output| String::from_utf8_lossy(&output.stdout).lines().map(PathBuf::from).collect())
}
