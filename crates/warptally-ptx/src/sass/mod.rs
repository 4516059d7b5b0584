//! The front end for machine code: from `nvdisasm`'s listing of a cubin to the same [`Program`] that PTX becomes.
//!
//! [`listing`] reads the text. [`graph`] cuts a kernel into basic blocks, with a copy of each callee for each call.
//! [`lower`] gives every instruction its meaning, as values in SSA form ([`ssa`]): machine code reuses its registers,
//! and the analyses need to tell an address from the float that the register held before. [`pairs`] puts the halves of
//! 64-bit values together again, and [`division`] the steps of a division. [`layout`] drops what is dead and makes the
//! flat program, with the copies that [`phis`] asks for.

mod division;
mod graph;
mod layout;
mod lines;
pub mod listing;
mod lower;
mod module_data;
mod pairs;
mod phis;
mod ssa;

use warptally_core::{Resources, Site};

pub use self::lines::take_product_lines;
use self::listing::Sections;
use crate::program::Program;
use crate::{KernelError, names};

/// The architectures whose instructions are known.
const ARCHITECTURES: std::ops::RangeInclusive<u32> = 80..=90;

/// Why an instruction cannot be decoded.
pub enum Refusal {
    Unsupported(String),
    Malformed(String),
}

type Lowered<T> = Result<T, Refusal>;

fn malformed<T>(message: impl Into<String>) -> Lowered<T> {
    Err(Refusal::Malformed(message.into()))
}

fn unsupported<T>(what: impl Into<String>) -> Lowered<T> {
    Err(Refusal::Unsupported(what.into()))
}

/// It needs none of the kernel's instructions, so it serves any architecture.
pub fn resources(sections: &Sections, kernel: &str) -> Option<Resources> {
    let program = module_data::ModuleData::new(sections, kernel, false).ok()?.program;
    program.assembled_resources()
}

/// `file_name` is for messages, and for the sites of instructions that have no source line.
pub fn lower(sections: &Sections, file_name: &str, kernel: &str) -> Result<Program, KernelError> {
    let attempt = || {
        if !ARCHITECTURES.contains(&sections.sm) {
            return Err((sections.target_line, Refusal::Unsupported(format!("machine code for sm_{}", sections.sm))));
        }
        lower::lower(sections, file_name, kernel)
    };
    attempt().map_err(|(line, refusal)| {
        let site = Site { file: sections.file_name.clone(), line };
        match refusal {
            Refusal::Unsupported(what) => KernelError::Unsupported { site, kernel: names::readable(kernel), what },
            Refusal::Malformed(message) => KernelError::Malformed { site, message },
        }
    })
}
