//! The `__constant__` and `__device__` variables that a launch sets on the GPU.

use std::io::Write;

use warptally_core::Launch;

use crate::link::Link;
use crate::protocol::{Id, Memory, MemoryKind, Request};
use crate::{GpuError, tensor_maps};

#[derive(Default)]
pub(crate) struct Variables(Vec<Setting>);

struct Setting {
    /// In the module.
    variable: Memory,
    /// What it held, which the next launch must find there.
    before: Memory,
    /// The launch's value, which may be shorter than the variable.
    value: Memory,
}

impl Variables {
    /// Sends the launch's values to the GPU. The module's variables must hold their first values.
    pub fn send(
        &mut self,
        link: &mut Link,
        module: Id,
        launch: &Launch,
        address_of: &dyn Fn(usize) -> u64,
    ) -> Result<(), GpuError> {
        for arg in &launch.variables {
            let (name, bytes) = (&arg.name, arg.value.size());
            let request = Request::Variable { module, kernel: launch.kernel.clone(), name: name.clone() };
            let Some(variable) = link.ask::<Option<Memory>>(&request)?.filter(|it| bytes <= it.bytes) else {
                return Err(GpuError::LaunchRefused(format!("the module has no variable `{name}` of {bytes} bytes")));
            };
            let mut allocate = |bytes| link.ask::<Memory>(&Request::Allocate { bytes, place: MemoryKind::Device });
            let (before, value) = (allocate(variable.bytes)?, allocate(bytes)?);
            link.tell(&Request::Copy { to: before.id, from: variable.id })?;
            let encoded = tensor_maps::encode(link, arg, address_of)?;
            link.ask_with::<()>(&Request::Write { memory: value.id }, |input| input.write_all(&encoded))?;
            self.0.push(Setting { variable, before, value });
        }
        Ok(())
    }

    /// Gives each variable the launch's value.
    pub fn apply(&self, link: &mut Link) -> Result<(), GpuError> {
        self.0.iter().try_for_each(|it| link.tell(&Request::Copy { to: it.variable.id, from: it.value.id }))
    }

    /// Gives each variable the value that it had before.
    pub fn withdraw(&self, link: &mut Link) -> Result<(), GpuError> {
        self.0.iter().try_for_each(|it| link.tell(&Request::Copy { to: it.variable.id, from: it.before.id }))
    }

    /// Leaves the module as [`Variables::send`] found it.
    pub fn undo(&mut self, link: &mut Link) -> Result<(), GpuError> {
        self.withdraw(link)?;
        for Setting { variable, before, value } in self.0.drain(..) {
            [variable, before, value].iter().try_for_each(|memory| link.tell(&Request::Free { memory: memory.id }))?;
        }
        Ok(())
    }
}
