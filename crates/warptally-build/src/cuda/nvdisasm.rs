//! A cubin to its listing.

use std::path::Path;

use super::cubin::Architecture;
use super::run::{Run, reading_limit, unable};
use super::tools::{self, release};
use super::{NoMachineCode, cubin};
use crate::process::text;

/// What nvdisasm says of a GPU that it does not know.
const OWN_LIMIT: &str = "Cannot decode architecture";
const OLDEST_SM_OF_CUDA_13: u32 = 75;

/// The flag that marks each instruction with its source line and inline stack.
pub(super) const SOURCE_LINES: &str = "-gi";
/// The one that marks it with its line of PTX.
pub(super) const PTX_LINES: &str = "-gp";

pub(super) fn run(nvdisasm: &Path, cubin: &[u8], flags: &[&str]) -> Result<String, NoMachineCode> {
    let run = Run::new(nvdisasm, &[&["-hex"], flags].concat(), "kernels.cubin", cubin, reading_limit(cubin))?;
    if run.answer.status.success() {
        return Ok(text(&run.answer.stdout));
    }
    let complaints = run.complaints().replace("kernels.cubin", "the cubin");
    let (own, maker) = (tools::version(nvdisasm), cubin::maker(cubin));
    let dropped = Architecture::of_elf(cubin).ok().filter(|made| made.sm < OLDEST_SM_OF_CUDA_13);
    if let Some(made) = dropped.filter(|_| own.as_ref().is_some_and(|own| release(own) >= vec![13])) {
        return Err(unable(nvdisasm, format!("it cannot read {made}, which needs the nvdisasm of CUDA 12")));
    }
    Err(match (own, maker) {
        (Some(own), Some((tool, made))) if release(&own) < release(&made) => NoMachineCode::Unable(format!(
            "nvdisasm {own} is older than {tool} {made}, which made the cubin, and cannot read it: {complaints}"
        )),
        _ if complaints.contains(OWN_LIMIT) => unable(nvdisasm, complaints),
        _ => NoMachineCode::Rejected(format!("the cubin is damaged, and nvdisasm cannot read it: {complaints}")),
    })
}
