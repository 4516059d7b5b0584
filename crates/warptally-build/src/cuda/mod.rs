//! NVIDIA's own tools, for those who have them: CUDA C++ to PTX, PTX to a cubin, and a cubin to its listing.

mod cubin;
mod fat_binary;
mod fetch;
mod machine_code;
mod nvcc;
mod nvdisasm;
mod ptxas;
mod run;
mod store;
#[cfg(all(test, unix))]
mod tests;
mod tools;

pub use cubin::{cubin_sm, cubin_variables, debug_ptx};
pub use fetch::fetch_tools;
pub use machine_code::{cubins_in, embedded_ptx, is_binary, machine_code, read_binary};
pub use nvcc::{compile_cuda, names_architecture, ptxas_flags};
pub use ptxas::{target, target_sm};
pub use tools::{Tool, cuda_homes, cuda_tool, is_machine_code_off, preferred_tools};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MachineCode {
    pub cubin: Vec<u8>,
    /// All that `nvdisasm -hex` prints, data sections included.
    pub listing: String,
    /// What made the cubin, such as "ptxas 13.0.88".
    pub assembler: String,
    /// Whether the cubin came ready made, and not from PTX that was assembled here.
    pub is_given: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoMachineCode {
    #[error("WARPTALLY_MACHINE_CODE is 0")]
    Off,
    /// Names the tool.
    #[error("{0} is not installed")]
    NotInstalled(&'static str),
    /// The input is at fault.
    #[error("{0}")]
    Rejected(String),
    /// A binary has no cubin that the GPU can load.
    #[error("{0}")]
    NoneFits(String),
    /// A tool does not run, or does not know this version of the input or this GPU.
    #[error("{0}")]
    Unable(String),
}
