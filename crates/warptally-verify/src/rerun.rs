//! What the findings ask of a modelled case besides its prediction: its code run again, and its arguments' uses.

use warptally_core::{Arg, Case, Executor, Finding, Launch, Value, Verdict, id};
use warptally_model::{Profile, Rerun};
use warptally_ptx::Purpose;

use crate::Modelled;
use crate::decoded::Decoded;
use crate::executable::Executable;
use crate::ptx_uses::ParameterUse;

impl Rerun for Modelled {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn with_executor(&self, launch: &Launch, work: &mut dyn FnMut(&dyn Executor)) {
        let code = match self.decoded.machine.as_ref().zip(self.decoded.ptx.as_ref()) {
            Some((machine, ptx)) if self.prediction.is_machine_code => Executable::MachineCode { machine, ptx },
            _ => Executable::Compiled(self.decoded.reference(), Purpose::Traffic),
        };
        let case = Case { launch: launch.clone(), ..Case::clone(&self.case) };
        // A launch that does not fit the kernel is a change that cannot be offered.
        _ = code.with_executor_for(0, &case, |executor| {
            work(executor);
            Ok(())
        });
    }

    fn may_use_warps(&self) -> bool {
        self.decoded.ptx_uses().is_none_or(|uses| uses.has_warp_instructions)
    }
}

impl Modelled {
    /// The name of a struct argument that every thread copies to its stack.
    pub fn copied_argument(&self) -> Option<&str> {
        self.decoded.arguments(&self.case.launch, ParameterUse::CopiedToStack).next().map(|arg| &*arg.name)
    }

    /// Where the source model ran, it says more.
    pub(crate) fn notes_on_unused_buffers(&self) -> Vec<Finding> {
        let note = |buffer: usize| {
            let name = &self.case.launch.buffers[buffer].name;
            let text = format!(
                "The compiled code has no access to `{name}`. If the source has one, the compiler removed it: its result \
                 is unused, or it cannot be reached."
            );
            let note =
                Finding { buffer: Some(name.clone()), ..Finding::new(id::COMPILER_CHANGED, Verdict::Expected, text) };
            note.advising(
                "Nothing, unless the access was meant to be measured: then store something that depends on it.",
            )
        };
        let unused = self.decoded.unused_buffers(&self.case.launch);
        unused.into_iter().filter(|_| self.source.is_none()).map(note).collect()
    }
}

impl Decoded {
    fn arguments<'a>(&self, launch: &'a Launch, wanted: ParameterUse) -> impl Iterator<Item = &'a Arg> {
        let uses = self.ptx_uses().into_iter().flat_map(|uses| &uses.parameters);
        launch.args.iter().zip(uses).filter(move |(_, own)| **own == wanted).map(|(arg, _)| arg)
    }

    /// The buffers whose pointers the code never reads.
    pub(crate) fn unused_buffers(&self, launch: &Launch) -> Vec<usize> {
        let pointers = |args: &mut dyn Iterator<Item = &Arg>, wanted: usize| {
            let fields = args.flat_map(Arg::fields);
            let points = |value: &Value| matches!(*value, Value::Pointer { buffer, .. } | Value::TensorMap { buffer, .. } if buffer == wanted);
            fields.filter(|it| points(it.value)).count()
        };
        let is_unused = |&buffer: &usize| {
            let all = pointers(&mut launch.args.iter().chain(&launch.variables), buffer);
            all > 0 && pointers(&mut self.arguments(launch, ParameterUse::Unused), buffer) == all
        };
        (0..launch.buffers.len()).filter(is_unused).collect()
    }
}
