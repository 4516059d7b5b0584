//! Makes a stand-in for the driver's library to link against, so that building needs no CUDA.
//!
//! It has the real library's name, `libcuda.so.1`, so the real one is what the runner loads.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// The driver's functions that the runner and the parts of cust that it uses call. The linker names any that is missing.
const FUNCTIONS: &str = "
    cuInit cuDriverGetVersion cuGetErrorName cuGetErrorString
    cuDeviceGet cuDeviceGetAttribute cuDeviceGetName cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2
    cuCtxSetCurrent cuCtxSynchronize cuCtxResetPersistingL2Cache
    cuStreamCreateWithPriority cuStreamDestroy_v2 cuLaunchKernel
    cuModuleLoadDataEx cuModuleUnload cuModuleGetFunction cuModuleGetGlobal_v2
    cuFuncGetAttribute cuFuncSetAttribute cuFuncGetModule
    cuMemGetInfo_v2 cuMemAlloc_v2 cuMemFree_v2 cuMemAllocHost_v2 cuMemFreeHost cuMemcpy cuMemsetD8_v2";

const CUDA_ERROR_NO_DEVICE: u32 = 100;

fn main() -> std::io::Result<()> {
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let define =
        |name| format!("#[unsafe(no_mangle)] pub extern \"C\" fn {name}() -> u32 {{ {CUDA_ERROR_NO_DEVICE} }}\n");
    fs::write(folder.join("cuda.rs"), FUNCTIONS.split_whitespace().map(define).collect::<String>())?;

    let mut rustc = Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"));
    rustc.current_dir(&folder).args(["cuda.rs", "--edition=2024", "--crate-type=cdylib", "-Cstrip=symbols"]);
    assert!(rustc.arg("-Clink-arg=-Wl,-soname,libcuda.so.1").status()?.success(), "the stub did not compile");
    // For `cargo test`, which puts this folder on the loader's path.
    fs::copy(folder.join("libcuda.so"), folder.join("libcuda.so.1"))?;

    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=dylib=cuda");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
