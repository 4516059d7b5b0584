//! A launch's module and buffers on the GPU, with the copies that put them back as they were.

use std::io::{self, Read, Write};
use std::time::Duration;

use warptally_core::{Buffer, CacheState, Dim3, Fill, Launch, LaunchError, Placement, Resources};

use crate::fill::{self, Recipe};
use crate::image::{Image, cubin_variables};
use crate::link::{DEFAULT_TIMEOUT, Link};
use crate::protocol::{Id, Kernel, Memory, MemoryKind, Request, Usage};
use crate::variables::Variables;
use crate::{GpuError, tensor_maps};

/// Bytes of a buffer that are made at a time; a multiple of every element's size.
const CHUNK: u64 = 1 << 20;

/// A runner unloads no module, as CUPTI 13.0 crashed after a dozen were. Past so many, another runner takes over.
const MAX_MODULES: usize = 64;

/// One launch of a chain, with its code.
pub type Step<'a> = (Image<'a>, &'a Launch);

pub(crate) struct Stage {
    pub link: Link,
    modules: Vec<Module>,
    /// That of [`fill::PTX`], once it is needed.
    filler: Option<Id>,
    /// In the order of the launch's buffers.
    buffers: Vec<Resident>,
    /// For each prepared launch, its module and the variables that it sets.
    steps: Vec<(usize, Variables)>,
}

struct Module {
    id: Id,
    image: Vec<u8>,
    /// Each global variable, and a copy of its first value.
    variables: Vec<(Memory, Memory)>,
}

struct Resident {
    buffer: Buffer,
    /// What the kernel is given.
    working: Memory,
    /// The first contents, unless they are zeros or `fill` makes them.
    original: Option<Memory>,
    fill: Option<Kernel>,
    /// The same in pageable host memory, once an upload has needed them.
    pageable: Option<Memory>,
}

impl Stage {
    pub fn new(link: Link) -> Self {
        Self { link, modules: Vec::new(), filler: None, buffers: Vec::new(), steps: Vec::new() }
    }

    /// Whether it has room for these modules.
    pub fn takes(&self, images: &[Image]) -> bool {
        let new = images.iter().filter(|image| self.modules.iter().all(|module| module.image != image.bytes())).count();
        new == 0 || self.modules.is_empty() || self.modules.len() + new <= MAX_MODULES
    }

    /// Keeps what the previous launches have in common with these, which must all have the same buffers. Those hold
    /// anything until [`Stage::restore`].
    pub fn prepare(&mut self, steps: &[Step]) -> Result<Vec<Kernel>, GpuError> {
        let invalid = |error: LaunchError| GpuError::LaunchRefused(error.to_string());
        steps.iter().try_for_each(|(_, launch)| launch.validate()).map_err(invalid)?;
        for (_, mut variables) in std::mem::take(&mut self.steps) {
            variables.undo(&mut self.link)?;
        }
        let modules =
            steps.iter().map(|(image, launch)| self.load(*image, &launch.kernel)).collect::<Result<Vec<_>, _>>()?;
        self.place(&steps[0].1.buffers)?;
        let mut kernels = Vec::new();
        for (&(_, launch), index) in steps.iter().zip(modules) {
            if !launch.variables.is_empty() {
                self.restore_module(index)?;
            }
            let (module, mut variables) = (self.modules[index].id, Variables::default());
            let address_of = |index: usize| self.buffers[index].working.address;
            variables.send(&mut self.link, module, launch, &address_of)?;
            self.steps.push((index, variables));
            let args = launch.args.iter().map(|arg| tensor_maps::encode(&mut self.link, arg, &address_of));
            let triple = |Dim3 { x, y, z }| [x, y, z];
            kernels.push(Kernel {
                module,
                name: launch.kernel.clone(),
                grid: triple(launch.grid),
                block: triple(launch.block),
                dynamic_shared: launch.dynamic_shared,
                cluster: launch.grouping.cluster.map(triple),
                cooperative: launch.grouping.is_cooperative,
                args: args.collect::<Result<_, _>>()?,
            });
        }
        Ok(kernels)
    }

    /// Gives every buffer and variable its first contents. On the device that takes under 1 ms for 1 GiB, which is less
    /// than finding out which have changed.
    pub fn restore(&mut self) -> Result<(), GpuError> {
        for Resident { working, original, .. } in self.buffers.iter().filter(|resident| resident.fill.is_none()) {
            let copy = |from: Memory| Request::Copy { to: working.id, from: from.id };
            self.link.tell(&original.map_or(Request::Zero { memory: working.id }, copy))?;
        }
        for fill in self.buffers.iter().flat_map(|resident| &resident.fill) {
            self.link.ask_within::<Usage>(Some(DEFAULT_TIMEOUT), &Request::Launch(fill.clone()))?;
        }
        (0..self.steps.len())
            .try_for_each(|step| if self.reuses_module(step) { Ok(()) } else { self.set_variables(step) })
    }

    /// Whether an earlier step has the same module, so that the variables have to be set again before this one.
    pub fn reuses_module(&self, step: usize) -> bool {
        self.steps[..step].iter().any(|(module, _)| *module == self.steps[step].0)
    }

    /// Gives the variables of a step's module their first values, and then those of its launch.
    pub fn set_variables(&mut self, step: usize) -> Result<(), GpuError> {
        let module = self.steps[step].0;
        for (_, others) in self.steps.iter().filter(|(other, _)| *other == module) {
            others.withdraw(&mut self.link)?;
        }
        self.restore_module(module)?;
        self.steps[step].1.apply(&mut self.link)
    }

    fn restore_module(&mut self, index: usize) -> Result<(), GpuError> {
        let mut variables = self.modules[index].variables.iter();
        variables.try_for_each(|(to, from)| self.link.tell(&Request::Copy { to: to.id, from: from.id }))
    }

    /// How many kernels [`Stage::restore`] launches.
    pub fn restoring_launches(&self) -> usize {
        self.buffers.iter().flat_map(|resident| &resident.fill).count()
    }

    /// Makes the host's side of the uploads that `launch` asks for, and gives the copies to make, in order.
    pub fn uploads(&mut self, launch: &Launch) -> Result<Vec<Request>, GpuError> {
        let mut copies = Vec::new();
        for index in (0..launch.buffers.len()).filter(|&index| launch.buffers[index].upload) {
            let working = self.buffers[index].working;
            if launch.cache != CacheState::Uploaded || working.bytes == 0 {
                continue;
            }
            let pageable = match self.buffers[index].pageable {
                Some(pageable) => pageable,
                None => self.restore().and_then(|()| self.duplicate(working, MemoryKind::Pageable))?,
            };
            self.buffers[index].pageable = Some(pageable);
            copies.push(Request::Copy { to: working.id, from: pageable.id });
        }
        Ok(copies)
    }

    pub fn launch(&mut self, kernel: &Kernel, limit: Duration) -> Result<Resources, GpuError> {
        let Usage { registers, static_shared, local } =
            self.link.ask_within(Some(limit), &Request::Launch(kernel.clone()))?;
        Ok(Resources { registers, static_shared, local })
    }

    pub fn read(&mut self, buffer: usize) -> Result<Vec<u8>, GpuError> {
        let memory = self.buffers[buffer].working;
        self.link.tell(&Request::Read { memory: memory.id })?;
        let mut bytes = vec![0; memory.bytes as usize];
        self.link.exchange(None, |_, output| output.read_exact(&mut bytes))?;
        Ok(bytes)
    }

    pub fn allocate(&mut self, bytes: u64, place: MemoryKind) -> Result<Memory, GpuError> {
        self.link.ask(&Request::Allocate { bytes, place })
    }

    /// Gives the module's index.
    fn load(&mut self, image: Image, kernel: &str) -> Result<usize, GpuError> {
        if let Some(index) = self.modules.iter().position(|module| module.image == image.bytes()) {
            return Ok(index);
        }
        let (names, id) = match image {
            Image::Ptx(ptx) => {
                (ptx.lines().filter_map(global_variable).collect(), self.link.ask(&Request::Load { ptx: ptx.into() })?)
            }
            Image::Cubin(cubin) => (cubin_variables(cubin)?, self.load_cubin(cubin, kernel)?),
        };
        let mut variables = Vec::new();
        for name in names {
            let request = Request::Variable { module: id, kernel: kernel.to_owned(), name: name.to_owned() };
            if let Some(variable) = self.link.ask(&request)? {
                variables.push((variable, self.duplicate(variable, MemoryKind::Device)?));
            }
        }
        self.modules.push(Module { id, image: image.bytes().to_vec(), variables });
        Ok(self.modules.len() - 1)
    }

    fn load_cubin(&mut self, cubin: &[u8], kernel: &str) -> Result<Id, GpuError> {
        let request = Request::LoadCubin { bytes: cubin.len() as u64, kernel: kernel.to_owned() };
        self.link.ask_with(&request, |input| input.write_all(cubin))
    }

    /// Makes `buffers` the resident ones.
    pub fn place(&mut self, buffers: &[Buffer]) -> Result<(), GpuError> {
        let mut old = std::mem::take(&mut self.buffers);
        let mut keep = |buffer: &Buffer| {
            let fits = |old: &Resident| old.buffer.placement == buffer.placement && same_contents(&old.buffer, buffer);
            old.iter().position(fits).map(|index| old.remove(index))
        };
        let kept: Vec<_> = buffers.iter().map(&mut keep).collect();
        self.free(old.into_iter().flat_map(|old| [Some(old.working), old.original, old.pageable]).flatten())?;

        for (buffer, kept) in buffers.iter().zip(kept) {
            let place = if buffer.placement == Placement::Host { MemoryKind::Pinned } else { MemoryKind::Device };
            let resident = match kept {
                Some(kept) => kept,
                None => {
                    let working = self.allocate(buffer.bytes(), place)?;
                    let fill = self.fill_kernel(buffer, working)?;
                    Resident { buffer: buffer.clone(), working, original: None, fill, pageable: None }
                }
            };
            self.buffers.push(resident);
        }
        // Originals come last, as they can do with host memory.
        for (index, buffer) in buffers.iter().enumerate() {
            if matches!(self.buffers[index], Resident { original: None, fill: None, .. }) && buffer.fill != Fill::Zeros
            {
                self.buffers[index].original = Some(self.make_original(buffer, self.buffers[index].working)?);
            }
        }
        Ok(())
    }

    fn fill_kernel(&mut self, buffer: &Buffer, working: Memory) -> Result<Option<Kernel>, GpuError> {
        let Some(recipe) = Recipe::of(buffer) else { return Ok(None) };
        let module = self.filler.map_or_else(|| self.link.ask(&Request::Load { ptx: fill::PTX.to_owned() }), Ok)?;
        Ok(Some(recipe.kernel(*self.filler.insert(module), buffer, working.address)))
    }

    fn make_original(&mut self, buffer: &Buffer, working: Memory) -> Result<Memory, GpuError> {
        let twin =
            self.buffers.iter().find_map(|other| other.original.filter(|_| same_contents(&other.buffer, buffer)));
        match twin {
            Some(twin) => self.link.tell(&Request::Copy { to: working.id, from: twin.id })?,
            None => {
                self.link.ask_with(&Request::Write { memory: working.id }, |input| write_contents(buffer, input))?
            }
        }
        match self.duplicate(working, MemoryKind::Device) {
            Err(GpuError::OutOfMemory(_)) => self.duplicate(working, MemoryKind::Pageable),
            made => made,
        }
    }

    fn duplicate(&mut self, from: Memory, place: MemoryKind) -> Result<Memory, GpuError> {
        let copy = self.allocate(from.bytes, place)?;
        self.link.tell(&Request::Copy { to: copy.id, from: from.id })?;
        Ok(copy)
    }

    fn free(&mut self, mut memories: impl Iterator<Item = Memory>) -> Result<(), GpuError> {
        memories.try_for_each(|memory| self.link.tell(&Request::Free { memory: memory.id }))
    }
}

fn same_contents(a: &Buffer, b: &Buffer) -> bool {
    (a.element, a.len, &a.fill) == (b.element, b.len, &b.fill)
}

fn write_contents(buffer: &Buffer, to: &mut impl Write) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK.min(buffer.bytes()) as usize];
    (0..buffer.bytes()).step_by(CHUNK as usize).try_for_each(|offset| {
        let chunk = &mut chunk[..CHUNK.min(buffer.bytes() - offset) as usize];
        buffer.fill.write(buffer.element, offset / buffer.element.size() as u64, chunk);
        to.write_all(chunk)
    })
}

/// The name that a line of PTX declares in global memory, as in `.visible .global .align 4 .u32 count[2] = {1, 2};`.
fn global_variable(line: &str) -> Option<&str> {
    let words = line.split(['[', '=', ';']).next()?.split_whitespace();
    let declares = words.clone().take_while(|word| word.starts_with('.')).any(|word| word == ".global");
    words.last().filter(|_| declares && !line.trim_start().starts_with(".param"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_declarations_name_variables() {
        let ptx = ".visible .global .align 4 .u32 table[2] = {1, 2};\n.global .u64 count;\n\
                   .param .u64 .ptr .global .align 1 p,\nld.global.u32 %r1, [count];\n.shared .b8 tile[4];";
        assert_eq!(ptx.lines().filter_map(super::global_variable).collect::<Vec<_>>(), ["table", "count"]);
    }
}
