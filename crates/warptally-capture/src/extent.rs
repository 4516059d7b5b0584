//! Finds the buffers of a launch. The driver knows only whole allocations, of which a framework's hold many tensors. So
//! the kernel is run on the CPU with memory of its own for each pointer, and a buffer is what it reaches through one.

use std::collections::HashSet;
use std::ops::Range;

use warptally_core::{
    Access, BlockTrace, Executor, Fault, FaultKind, Fill, Launch, Memory, Placement, Scalar, Space, lanes, locate,
};
use warptally_ptx::{Inputs, Interface, Kernel, Purpose};

use crate::arguments::{ALIGNMENT, Arguments, Pointer, Slot, buffer};
use crate::inert::zero_what_is_inert;
use crate::names;
use crate::snapshot::Snapshot;

/// Warp instructions. Up to the first, every block runs. Up to the second they do if bounds cannot be proven.
const SMALL_WORK: u64 = 1 << 22;
const LARGE_WORK: u64 = 1 << 27;
/// The blocks that run besides the grid's corners.
const SPREAD_BLOCKS: u64 = 16;

/// A launch that can be replayed.
#[derive(Clone)]
pub struct Settled {
    /// Its buffers are named after their first pointers.
    pub launch: Launch,
    /// For each buffer: a pointer into it, and how far into it that points.
    pub anchors: Vec<(Slot, u64)>,
    pub inputs: Inputs,
}

/// Some pointers that share a buffer.
#[derive(Clone)]
struct Region {
    /// Their indices, rising.
    pointers: Vec<usize>,
    addresses: Range<u64>,
    has_contents: bool,
}

/// What the blocks that ran did.
struct Reach {
    /// By buffer: the offsets that they touched, and whether any of those steered.
    touched: Vec<(Option<Range<u64>>, bool)>,
    first_work: u64,
    is_whole: bool,
}

pub struct Finder<'a> {
    pub kernel: &'a Kernel,
    pub interface: Interface,
    pub arguments: &'a Arguments,
    pub snapshots: &'a [Snapshot],
    pub keeps_data: bool,
}

impl<'a> Finder<'a> {
    /// With no contents.
    pub fn new(kernel: &'a Kernel, arguments: &'a Arguments) -> Self {
        Self { kernel, interface: kernel.interface(), arguments, snapshots: &[], keeps_data: false }
    }

    /// What the kernel reads, with a buffer for each distinct pointer. It also gives each pointer's buffer.
    pub fn inputs(&self) -> Result<(Inputs, Vec<usize>), String> {
        let regions = self.grouped(|pointer| pointer.address);
        let inputs = self.kernel.inputs(&self.launch(&regions)).map_err(|error| error.to_string())?;
        Ok((inputs, self.places(&regions).into_iter().map(|(buffer, _)| buffer).collect()))
    }

    /// The launch, or why it cannot be replayed.
    pub fn settle(&self) -> Result<Settled, String> {
        let (apart, together) = (self.grouped(|it| it.address), self.grouped(|it| it.allocation.start));
        let shares_allocations = together.len() < apart.len();
        let own = self.try_out(apart, SMALL_WORK);
        if let Some(fewer) = own.as_ref().ok().and_then(|(regions, reach)| self.without_stale(regions, reach)) {
            return Finder { arguments: &fewer, interface: self.interface.clone(), ..*self }.settle();
        }
        // A pointer that only marks an end, or is subtracted from another, has to be in that one's buffer.
        let is_doubtful = !own.as_ref().is_ok_and(|(_, reach)| reach.touched.iter().all(|it| it.0.is_some()));
        let (regions, reach) = match own {
            own if !(shares_allocations && is_doubtful) => own?,
            own => match (own, self.try_out(together, SMALL_WORK)) {
                (Ok(own), Ok((_, joint))) if own.1.first_work == joint.first_work => own,
                (_, Ok(joint)) => joint,
                (own, Err(_)) => own?,
            },
        };
        let (mut trimmed, mut is_whole) = (self.trimmed(&regions, &reach, false), reach.is_whole);
        if !reach.is_whole && !self.is_proven(&self.launch(&trimmed)) {
            let (regions, reach) = self.try_out(regions, LARGE_WORK)?;
            (trimmed, is_whole) = (self.trimmed(&regions, &reach, !reach.is_whole), reach.is_whole);
        }
        let mut launch = self.launch(&trimmed);
        let inputs = self.kernel.inputs(&launch).map_err(|error| error.to_string())?;
        if is_whole && !self.keeps_data {
            zero_what_is_inert(self.kernel, &mut launch);
        }
        let anchor = |region: &Region| {
            let first = &self.arguments.pointers[region.pointers[0]];
            (first.slot, first.address - region.addresses.start)
        };
        Ok(Settled { launch, anchors: trimmed.iter().map(anchor).collect(), inputs })
    }

    /// The arguments without the pointers that lead nowhere, if there are such and the kernel goes the same way. A
    /// table in a struct can be unset past its end, and its last entries then share a word with the rest of an old address.
    fn without_stale(&self, regions: &[Region], reach: &Reach) -> Option<Arguments> {
        reach.touched.iter().any(|it| it.0.is_none()).then_some(())?;
        self.inputs().ok().filter(|(inputs, _)| inputs.indexes_parameters)?;
        let mut longer = None;
        let reach =
            if reach.is_whole { reach } else { &longer.insert(self.try_out(regions.into(), LARGE_WORK).ok()?).1 };
        let used = regions.iter().zip(&reach.touched).filter(|(_, touched)| touched.0.is_some());
        let used = HashSet::<_>::from_iter(used.flat_map(|(region, _)| &region.pointers));
        let (mut fewer, mut indices) = (self.arguments.clone(), 0..);
        fewer.pointers.retain(|_| indices.next().is_some_and(|index| used.contains(&index)));
        let finder = Finder { arguments: &fewer, interface: self.interface.clone(), ..*self };
        let (_, new) = finder.try_out(finder.grouped(|it| it.address), 0).ok()?;
        let is_same =
            reach.is_whole && used.len() < self.arguments.pointers.len() && new.first_work == reach.first_work;
        is_same.then_some(fewer)
    }

    /// A region for each value of `key`, with all of its allocation that a launch may have.
    fn grouped(&self, key: fn(&Pointer) -> u64) -> Vec<Region> {
        let (pointers, mut regions) = (&self.arguments.pointers, Vec::<Region>::new());
        let most = Launch::MAX_BYTES / 2 / pointers.len().max(1) as u64;
        for (index, pointer @ &Pointer { address, allocation, .. }) in pointers.iter().enumerate() {
            let start = allocation.start.max(address.saturating_sub(most / 8));
            let addresses = start - start % ALIGNMENT..(allocation.start + allocation.bytes).min(address + most);
            match regions.iter_mut().find(|region| key(&pointers[region.pointers[0]]) == key(pointer)) {
                Some(region) => region.absorb(Region { pointers: vec![index], addresses, has_contents: false }),
                None => regions.push(Region { pointers: vec![index], addresses, has_contents: false }),
            }
        }
        regions
    }

    fn snapshot(&self, region: &Region) -> Option<&Snapshot> {
        let addresses = || region.pointers.iter().map(|&pointer| self.arguments.pointers[pointer].address);
        let allocation = self.arguments.pointers[region.pointers[0]].allocation;
        let own = self
            .snapshots
            .iter()
            .filter(|it| (allocation.start..allocation.start + allocation.bytes).contains(&it.start));
        { own }.find(|it| addresses().any(|address| (it.start..=it.range().end).contains(&address)))
    }

    /// Gives the regions that steer their contents, and runs the kernel within so much `work`.
    fn try_out(&self, mut regions: Vec<Region>, work: u64) -> Result<(Vec<Region>, Reach), String> {
        let inputs = self.kernel.inputs(&self.launch(&regions)).map_err(|error| error.to_string())?;
        for (index, region) in regions
            .iter_mut()
            .enumerate()
            .filter(|(index, _)| inputs.steering[*index] || self.keeps_data && inputs.read[*index])
        {
            match self.snapshot(region).map(Snapshot::range) {
                Some(held) if inputs.steering[index] => {
                    let reach = region.pointers.iter().map(|&pointer| self.arguments.pointers[pointer].address);
                    let (start, end) =
                        reach.fold((held.start, held.end), |(start, end), it| (start.min(it), end.max(it)));
                    (region.addresses, region.has_contents) = (start - start % ALIGNMENT..end, true);
                }
                None if inputs.steering[index] => return Err("memory that steers it could not be read".into()),
                held => region.has_contents = held.is_some(),
            }
        }
        let steering =
            regions.iter().zip(&inputs.steering).map(|(region, &it)| Region { has_contents: it, ..region.clone() });
        let launch = self.launch(&Vec::from_iter(steering));
        let reach = self.run(&launch, &inputs, work).or_else(|error| match self.kernel.needs_tiles() {
            true => self.run(&launch, &inputs, work),
            false => Err(error),
        })?;
        Ok((regions, reach))
    }

    fn run(&self, launch: &Launch, inputs: &Inputs, limit: u64) -> Result<Reach, String> {
        let memory = Memory::new(&launch.buffers);
        let executor = self.kernel.bind(launch, &memory, Purpose::Traffic).map_err(|error| error.to_string())?;
        let (mut worker, mut trace, blocks) = (executor.worker(), BlockTrace::default(), launch.grid.count());
        let mut touched = vec![(None, false); launch.buffers.len()];
        let mut run = |block: u64| {
            worker.run_block(launch.grid.position(block), &mut trace).map_err(|fault| why(&fault))?;
            note(&trace, inputs, &mut touched);
            Ok::<_, String>(trace.work.max(1))
        };
        let first_work = run(0)?;
        let is_in_order =
            first_work.saturating_mul(blocks) <= limit || executor.blocks_interact() || executor.cluster().count() > 1;
        let (mut work, mut count) = (first_work, 1);
        let others: Box<dyn Iterator<Item = u64>> =
            if is_in_order { Box::new(1..blocks) } else { Box::new(probes(launch)) };
        for block in others {
            if work > 2 * limit && is_in_order {
                break;
            }
            (work, count) = (work + run(block)?, count + 1);
        }
        Ok(Reach { touched, first_work, is_whole: count == blocks })
    }

    fn is_proven(&self, launch: &Launch) -> bool {
        let Ok(proof) = self.kernel.prove_bounds(launch) else { return false };
        let memory = Memory::new(&launch.buffers);
        let runs_suspects = |executor: &dyn Executor| {
            let (mut worker, mut trace) = (executor.worker(), BlockTrace::default());
            !executor.blocks_interact()
                && proof.suspects.iter().all(|&block| worker.run_block(block, &mut trace).is_ok())
        };
        proof.is_complete && self.kernel.bind(launch, &memory, Purpose::Traffic).is_ok_and(|it| runs_suspects(&it))
    }

    /// Cuts each region down to what was touched, and joins those that overlap. If it `is_unsure` of the blocks that did
    /// not run, a region goes on to the next pointer.
    fn trimmed(&self, regions: &[Region], reach: &Reach, is_unsure: bool) -> Vec<Region> {
        let pointers = &self.arguments.pointers;
        let trim = |(region, (touched, has_steered)): (&Region, &(Option<Range<u64>>, bool))| {
            let ends = region.pointers.iter().flat_map(|&pointer| {
                let map = self.arguments.tensor_map(pointers[pointer].slot).filter(|_| self.interface.uses_tensor_maps);
                [0, map.map_or(0, |map| map.span())].map(|offset| pointers[pointer].address + offset)
            });
            let ends = ends
                .chain(touched.iter().flat_map(|it| [it.start, it.end].map(|offset| region.addresses.start + offset)));
            let (start, mut end) = ends.fold((u64::MAX, 0), |(start, end), it| (start.min(it), end.max(it)));
            if is_unsure {
                end = pointers
                    .iter()
                    .map(|it| it.address)
                    .filter(|&it| it >= end && it > start)
                    .fold(region.addresses.end, u64::min)
                    .max(end);
            }
            let has_contents =
                region.has_contents && (*has_steered || is_unsure || self.keeps_data && touched.is_some());
            (
                start,
                Region { pointers: region.pointers.clone(), addresses: start - start % ALIGNMENT..end, has_contents },
            )
        };
        let mut trimmed = Vec::from_iter(regions.iter().zip(&reach.touched).map(trim));
        trimmed.sort_by_key(|(start, _)| *start);
        trimmed.dedup_by(|(start, later), (_, earlier)| {
            let overlaps = *start < earlier.addresses.end;
            if overlaps {
                earlier.absorb(later.clone());
            }
            overlaps
        });
        let mut trimmed = Vec::from_iter(trimmed.into_iter().map(|(_, region)| region));
        trimmed.sort_by_key(|region| region.pointers[0]);
        trimmed
    }

    fn places(&self, regions: &[Region]) -> Vec<(usize, u64)> {
        let mut places = vec![(0, 0); self.arguments.pointers.len()];
        for (buffer, region) in regions.iter().enumerate() {
            for &pointer in &region.pointers {
                places[pointer] = (buffer, self.arguments.pointers[pointer].address - region.addresses.start);
            }
        }
        places
    }

    fn launch(&self, regions: &[Region]) -> Launch {
        let (arguments, symbol, places) = (self.arguments, self.kernel.entry_name(), self.places(regions));
        let types = names::parameter_types(symbol, arguments.parameters.len());
        let buffer = |region: &Region| {
            let pointers = || region.pointers.iter().map(|&pointer| (&arguments.pointers[pointer], places[pointer].1));
            let mapped = pointers()
                .find_map(|(it, _)| arguments.tensor_map(it.slot))
                .filter(|_| self.interface.uses_tensor_maps);
            let declared = pointers().find_map(|(it, _)| types.get(it.slot.value)?.filter(|it| it.is_pointer));
            let element = mapped.map(|map| map.element).or(declared.map(|it| it.element));
            let element =
                element.filter(|it| pointers().all(|(_, offset)| offset % it.size() as u64 == 0)).unwrap_or(Scalar::U8);
            let Range { start, end } = region.addresses;
            let bytes = (end - start).next_multiple_of(element.size() as u64);
            let contents =
                self.snapshot(region).filter(|_| region.has_contents).map(|it| it.part(&(start..start + bytes)));
            let first = &arguments.pointers[region.pointers[0]];
            let mut buffer =
                buffer(&self.name_of(first.slot), element, bytes, contents.map_or(Fill::Zeros, Fill::Bytes));
            buffer.placement = if first.allocation.is_host { Placement::Host } else { Placement::Device };
            buffer
        };
        arguments.launch(symbol, &self.interface, regions.iter().map(buffer).collect(), &places)
    }

    fn name_of(&self, Slot { value, offset }: Slot) -> String {
        match self.arguments.parameters.get(value) {
            Some(bytes)
                if bytes.len() == 8 || offset == 0 && self.arguments.tensor_map(Slot { value, offset }).is_some() =>
            {
                format!("arg{value}")
            }
            Some(_) => format!("arg{value}+{offset}"),
            None => format!("{}+{offset}", self.arguments.variables[value - self.arguments.parameters.len()].0),
        }
    }
}

impl Region {
    fn absorb(&mut self, other: Region) {
        self.pointers.extend(other.pointers);
        self.pointers.sort_unstable();
        self.addresses = self.addresses.start.min(other.addresses.start)..self.addresses.end.max(other.addresses.end);
        self.has_contents |= other.has_contents;
    }
}

/// The grid's corners, and blocks spread over it, without the first.
fn probes(launch: &Launch) -> impl Iterator<Item = u64> + use<> {
    let grid = launch.grid;
    let corners = (1..8).map(|corner| {
        let [x, y, z] =
            [(1, grid.x), (2, grid.y), (4, grid.z)].map(|(bit, side)| if corner & bit == 0 { 0 } else { side - 1 });
        grid.linear(warptally_core::Dim3::new(x, y, z))
    });
    let spread = (1..SPREAD_BLOCKS).map(|part| grid.count() / SPREAD_BLOCKS * part);
    std::collections::BTreeSet::from_iter(corners.chain(spread)).into_iter().filter(|&block| block > 0)
}

fn note(trace: &BlockTrace, inputs: &Inputs, touched: &mut [(Option<Range<u64>>, bool)]) {
    let mut note = |access: &Access| {
        let steers = inputs.steering_sites.binary_search(&access.site).is_ok();
        for lane in lanes(access.mask) {
            let (buffer, offset) = locate(trace.address(access, lane));
            if let Some((range, has_steered)) = touched.get_mut(buffer) {
                let (start, end) = (offset as u64, offset as u64 + u64::from(access.op.width));
                *range = Some(range.as_ref().map_or(start..end, |it| it.start.min(start)..it.end.max(end)));
                *has_steered |= steers;
            }
        }
    };
    for warp in &trace.warps {
        let ends = warp.repeats.iter().flat_map(|repeat| [repeat.first, repeat.nth(repeat.length - 1)]);
        let all = warp.accesses.iter().copied().chain(ends);
        all.filter(|access| access.op.space == Space::Global && !access.op.is_prefetch())
            .for_each(|access| note(&access));
    }
}

fn why(fault: &Fault) -> String {
    match fault.kind {
        FaultKind::OutOfBounds if fault.detail.contains("in no buffer") => {
            "it follows a pointer that is stored in memory, or one to memory that CUDA did not allocate".into()
        }
        _ => format!("it stops on the CPU: {fault}"),
    }
}
