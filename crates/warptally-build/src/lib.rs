//! Rust to PTX, and the tools that go with it: the toolchain, its sysroot for the GPU, and NVIDIA's tools.
//!
//! Building a crate needs no CUDA. This crate never touches a GPU.

mod carried;
mod cuda;
mod directives;
mod embed;
mod error;
mod kernels;
mod process;
mod rust_cuda;
mod source_lines;
mod sysroot;
mod toolchain;

use std::path::PathBuf;

pub use carried::Carried;
pub use cuda::{
    MachineCode, NoMachineCode, Tool, compile_cuda, cubin_sm, cubin_variables, cubins_in, cuda_homes, cuda_tool,
    debug_ptx, embedded_ptx, fetch_tools, is_binary, is_machine_code_off, machine_code, names_architecture,
    preferred_tools, ptxas_flags, read_binary, target, target_sm,
};
pub use embed::embed;
pub use error::BuildError;
pub use process::{cache_dir, lock};
pub use toolchain::Toolchain;

/// The oldest GPU that PTX is made for, a V100. Newer ones compile the same PTX when it is loaded.
///
/// A crate that needs newer instructions says `sm = 80` under `[package.metadata.warptally]`.
pub const DEFAULT_SM: u32 = 70;

#[derive(Clone, Debug)]
pub struct Request {
    /// The kernels crate's `Cargo.toml`.
    pub manifest: PathBuf,
    /// Cargo's target folder. The build has a profile of its own there, so it can be the workspace's.
    pub target_dir: PathBuf,
    pub backend: Backend,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// rustc's own NVPTX back end.
    #[default]
    Rustc,
    /// rust-cuda's `rustc_codegen_nvvm`, from the checkout that `WARPTALLY_RUST_CUDA` names.
    RustCuda,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ptx {
    pub text: String,
    /// Such as "rustc 1.95.0".
    pub compiler: String,
}

/// Compiles a crate's library to PTX. `progress` is told of every slow step before it starts.
pub fn build_ptx(request: &Request, progress: &dyn Fn(&str)) -> Result<Ptx, BuildError> {
    match request.backend {
        Backend::Rustc => kernels::build(request, progress),
        Backend::RustCuda => rust_cuda::build(request, progress),
    }
}
