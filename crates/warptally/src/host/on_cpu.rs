//! Running a call in the source model.

use warptally_core::{BlockTrace, Executor, Fill, Launch, Memory};
use warptally_model::{Options, Profile};

use super::call::{Bound, Call, Error};
use super::executor::SourceExecutor;
use super::traffic::Traffic;
use super::unwind;

impl Call<'_> {
    /// Runs every block on the CPU and writes the outputs. After an error they are as they were.
    pub fn run(self) -> Result<(), Error> {
        let launch = self.host_launch()?;
        if launch.grid.count() == 0 {
            return Ok(());
        }
        let mut memory = Memory::new(&launch.buffers);
        let executor = SourceExecutor::new(self.model, &launch, &memory);
        let (mut worker, mut trace) = (executor.worker(), BlockTrace::default());
        for block in 0..launch.grid.count() {
            worker.run_block(launch.grid.position(block), &mut trace)?;
        }
        drop(worker);
        for (binding, bytes) in self.bindings.iter().zip(memory.all()) {
            if let Bound::Write(start) = binding.memory {
                // SAFETY: the call borrows these bytes mutably, `plan` checked their number, and the kernel stored items.
                unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), binding.bytes) };
            }
        }
        Ok(())
    }

    /// Models the launch's memory traffic on a GPU such as `"h100"`. The outputs are left as they are.
    pub fn predict(&self, gpu: &str) -> Result<Traffic, Error> {
        let unknown = || Error::UnknownGpu { name: gpu.to_owned(), known: Profile::builtin_names().join(", ") };
        let (profile, launch) = (Profile::builtin(gpu).ok_or_else(unknown)?, self.host_launch()?);
        launch.validate().map_err(|error| self.refused(error.to_string()))?;
        let memory = Memory::new(&launch.buffers);
        let executor = SourceExecutor::new(self.model, &launch, &memory);
        let options = Options { exact: true, ..Options::default() };
        Ok(Traffic::of(&warptally_model::predict(&executor, &launch, &profile, &options)?))
    }

    fn host_launch(&self) -> Result<Launch, Error> {
        let mut launch = unwind::catch_refusal(|| self.plan(true)).map_err(|reason| self.refused(reason))?.launch;
        launch.cache = self.cache;
        for (buffer, binding) in launch.buffers.iter_mut().zip(&self.bindings) {
            let start = match binding.memory {
                Bound::Read(start) => start,
                Bound::Write(start) => start.cast_const(),
                Bound::Absent => continue,
                Bound::Device(_) => return Err(self.refused(format!("`{}` is on the GPU; pass a slice", buffer.name))),
            };
            // SAFETY: the call borrows these bytes, and `bytes_of` has refused padding.
            buffer.fill = Fill::Bytes(unsafe { std::slice::from_raw_parts(start, binding.bytes) }.to_vec().into());
        }
        Ok(launch)
    }
}
