//! A case's kernel, as PTX and as machine code, and which of them a GPU loads.

use std::cell::OnceCell;
use std::sync::Arc;

use warptally_cases::{Code, Cubin, NoMachineCode, PtxModule};
use warptally_core::{Case, CheckId, Launch, Resources};
use warptally_gpu::{GpuError, Image, Step};
use warptally_ptx::{Kernel, KernelError, Listing};

use crate::ptx_uses::PtxUses;
use crate::report::{Check, Outcome};

const UNCHECKED: &str = "registers, spills and the accesses that ptxas changes were not checked";

/// It has at least one of the two kernels.
pub(crate) struct Decoded {
    pub ptx: Option<Kernel>,
    pub machine: Option<Kernel>,
    /// Of the machine code, whether or not it can be run.
    pub resources: Option<Resources>,
    /// Why the machine code of this one kernel cannot be run, though there is some.
    pub refusal: Option<Check>,
    /// The compute capability that the machine code is for.
    pub sm: u32,
    /// Whether this machine has the tools, and may use them.
    pub has_tools: bool,
    module: Option<Arc<PtxModule>>,
    cubin: Option<Arc<Cubin>>,
    ptx_uses: OnceCell<Option<PtxUses>>,
}

/// Says if a suite has no machine code for GPUs of `sm`. PTX that ptxas rejects fails each case instead.
pub fn lack_of_machine_code(code: &Code, sm: u32) -> Option<Check> {
    let (id, why) = match code.cubins(sm) {
        Ok(cubins) => {
            let newer = cubins.iter().flat_map(|cubin| &cubin.listing).map(Listing::sm).find(|&own| own > sm)?;
            let message = format!(
                "a GPU of sm_{sm} cannot load PTX for sm_{newer}, so the machine code is that for sm_{newer}; compile with \
                 -arch=sm_{sm}"
            );
            return Some(Check::new(CheckId::MachineCode, Outcome::NotChecked, message));
        }
        Err(NoMachineCode::Rejected(_)) => return None,
        Err(_) if code.ptx.is_empty() => return None,
        Err(lack @ NoMachineCode::Off) => (CheckId::MachineCode, lack.to_string()),
        Err(lack @ NoMachineCode::NotInstalled(_)) => {
            (CheckId::MachineCode, format!("{lack}, and `doctor --fetch-tools` fetches it"))
        }
        Err(NoMachineCode::Unable(why) | NoMachineCode::NoneFits(why)) => (CheckId::Ptxas, why.replace('\n', "; ")),
    };
    let message = format!("the PTX was run and not the machine code, so {UNCHECKED}: {why}");
    Some(Check::new(id, Outcome::NotChecked, message))
}

/// Says that a kernel's PTX stands in for its machine code.
pub(crate) fn fallback(why: impl std::fmt::Display) -> Check {
    Check::new(CheckId::MachineCode, Outcome::NotChecked, format!("the PTX was run instead, so {UNCHECKED}: {why}"))
}

/// The first part that has the kernel, with what it makes of it; or else the first part's complaint.
fn find<T>(
    parts: &[Arc<T>],
    decode: impl Fn(&T) -> Result<Kernel, KernelError>,
) -> Option<(Arc<T>, Result<Kernel, KernelError>)> {
    let mut answers = parts.iter().map(|part| (part.clone(), decode(part)));
    let is_there = |answer: &(_, Result<_, _>)| !matches!(answer.1, Err(KernelError::NotFound { .. }));
    let first = answers.next()?;
    Some(if is_there(&first) { first } else { answers.find(is_there).unwrap_or(first) })
}

impl Decoded {
    pub fn new(code: &Code, case: &Case, sm: u32) -> Result<Self, Check> {
        let (module, ptx) = find(&code.ptx, |ptx| ptx.module.kernel(&case.launch.kernel)).unzip();
        let name = ptx.as_ref().and_then(|ptx| ptx.as_ref().ok()).map_or(&*case.launch.kernel, Kernel::entry_name);
        let cubins = code.cubins(sm);
        let decode = |cubin: &Cubin| match &cubin.listing {
            Ok(listing) => listing.kernel(name),
            Err(error) => Err(KernelError::Malformed { site: error.site.clone(), message: error.message.clone() }),
        };
        let (cubin, machine) = find(cubins.as_deref().unwrap_or_default(), decode).unzip();
        let is_absent = |kernel: &Option<_>| matches!(kernel, Some(Err(KernelError::NotFound { .. })));
        let (module, cubin) = (module.filter(|_| !is_absent(&ptx)), cubin.filter(|_| !is_absent(&machine)));
        let refused = |error: KernelError| match error.is_unsupported() {
            true => Check::new(CheckId::Unsupported, Outcome::Unsupported, error),
            false => Check::invalid(case, error),
        };
        let has_tools = !matches!(cubins, Err(NoMachineCode::NotInstalled(_) | NoMachineCode::Off));
        let is_pair = module.as_ref().zip(cubin.as_ref()).is_some_and(|(ptx, cubin)| code.is_source_of(ptx, cubin));
        let (ptx, mut machine, refusal) = match (ptx, machine, cubins) {
            (_, Some(Ok(machine)), _) if !is_pair => (None, Some(machine), None),
            (Some(Ok(_)), _, Err(NoMachineCode::Rejected(log))) => {
                return Err(Check::new(CheckId::Ptxas, Outcome::Failed, format!("ptxas rejects the PTX:\n{log}")));
            }
            (Some(Ok(ptx)), Some(Err(error)), _) => (Some(ptx), None, Some(fallback(error))),
            (Some(Ok(ptx)), machine, _) => (Some(ptx), machine.and_then(Result::ok), None),
            (_, Some(Err(error)), _) if module.is_none() && cubin.is_some() => return Err(refused(error)),
            (Some(Err(error)), ..) | (None, Some(Err(error)), _) => return Err(refused(error)),
            (None, _, cubins) => {
                let why = cubins.err().map_or("there is no code".into(), |lack| lack.to_string());
                return Err(Check::new(CheckId::MachineCode, Outcome::Unsupported, why));
            }
        };
        ptx.iter().zip(&mut machine).for_each(|(ptx, machine)| machine.take_product_lines(ptx));
        let listed = cubin.as_ref().zip(ptx.as_ref().or(machine.as_ref()));
        let resources = listed.and_then(|(cubin, kernel)| cubin.listing.as_ref().ok()?.resources(kernel.entry_name()));
        Ok(Self { ptx, machine, resources, refusal, sm, has_tools, module, cubin, ptx_uses: OnceCell::new() })
    }

    /// The one that computes the outputs, and that recordings are tied to.
    pub fn reference(&self) -> &Kernel {
        self.ptx.as_ref().or(self.machine.as_ref()).expect("there is one of them")
    }

    /// A shared load that ptxas merges can take in words that no thread asked for, so hazards are looked for without.
    pub fn unmerged(&self) -> Option<Kernel> {
        let kernel = self.module.as_ref()?.module.kernel(self.ptx.as_ref()?.entry_name()).ok()?;
        Some(kernel.without_shared_merging())
    }

    pub fn ptx_uses(&self) -> Option<&PtxUses> {
        self.ptx_uses.get_or_init(|| PtxUses::of(&self.module.as_ref()?.text, self.ptx.as_ref()?.entry_name())).as_ref()
    }

    /// Such as "ptxas 13.0.88".
    pub fn assembler(&self) -> Option<&str> {
        Some(&self.cubin.as_ref()?.code.assembler)
    }

    /// The cubin or, if there is none that the driver takes, the PTX.
    fn image(&self) -> Image<'_> {
        match self.cubin.as_ref().filter(|cubin| cubin.refusal.get().is_none() || self.module.is_none()) {
            Some(cubin) => Image::Cubin(&cubin.code.cubin),
            None => Image::Ptx(&self.module.as_ref().expect("a kernel with no cubin has PTX").text),
        }
    }

    /// Why the GPU ran the PTX, though there is a cubin.
    pub fn driver_refusal(&self) -> Option<&String> {
        self.cubin.as_ref()?.refusal.get()
    }
}

/// Calls `launch` with each step's code. If the driver refuses a cubin, it is called again with what PTX there is.
pub(crate) fn load<T>(
    steps: &[(&Decoded, Launch)],
    mut launch: impl FnMut(&[Step]) -> Result<T, GpuError>,
) -> Result<T, GpuError> {
    let mut attempt = || launch(&Vec::from_iter(steps.iter().map(|(decoded, launch)| (decoded.image(), launch))));
    let with_ptx = steps.iter().filter(|(decoded, _)| decoded.module.is_some()).flat_map(|(decoded, _)| &decoded.cubin);
    let untried = Vec::from_iter(with_ptx.filter(|cubin| cubin.refusal.get().is_none()));
    match attempt() {
        Err(GpuError::CubinRefused(why)) if !untried.is_empty() => {
            untried.iter().for_each(|cubin| _ = cubin.refusal.set(why.clone()));
            attempt()
        }
        outcome => outcome,
    }
}
