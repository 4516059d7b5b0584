//! Reads from the program, while it holds a launch back, the memory that the launch may need.

use std::collections::HashSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use warptally_ptx::Kernel;

use crate::Settings;
use crate::arguments::{Arguments, Pointer, SMALL_VARIABLE_BYTES, Slot, candidates};
use crate::extent::Finder;
use crate::protocol::Allocation;
use crate::server::Remote;

/// How far below a pointer memory is copied.
const MARGIN_BYTES: u64 = 1 << 20;

/// Memory as it was just before the launch.
#[derive(Clone)]
pub struct Snapshot {
    pub start: u64,
    pub bytes: Arc<Vec<u8>>,
}

impl Snapshot {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.bytes.len() as u64
    }

    /// With zeros where it has no bytes.
    pub fn part(&self, range: &Range<u64>) -> Arc<Vec<u8>> {
        if *range == self.range() {
            return self.bytes.clone();
        }
        let mut part = vec![0; (range.end - range.start) as usize];
        let (start, end) = (range.start.max(self.start), range.end.min(self.range().end));
        if start < end {
            let from = &self.bytes[(start - self.start) as usize..(end - self.start) as usize];
            part[(start - range.start) as usize..][..from.len()].copy_from_slice(from);
        }
        Arc::new(part)
    }
}

/// Adds the variables to `arguments`. With no `kernel` yet, any of the memory may steer.
pub fn take(
    kernel: Option<&Kernel>,
    arguments: &mut Arguments,
    settings: &Settings,
    remote: &mut Remote,
) -> io::Result<Vec<Snapshot>> {
    let mut idle = HashSet::new();
    if let Some(kernel) = kernel {
        read_variables(kernel, arguments, settings.keeps_data, remote)?;
        if let Some((inputs, buffers)) = Finder::new(kernel, arguments).inputs().ok().filter(|_| !settings.keeps_data) {
            let pointers = arguments.pointers.iter().zip(buffers);
            idle.extend(pointers.filter(|(_, buffer)| !inputs.steering[*buffer]).map(|(pointer, _)| pointer.slot));
        }
    }
    let mut snapshots = Vec::new();
    for (start, bytes) in windows(arguments.pointers.iter().filter(|it| !idle.contains(&it.slot)), settings) {
        snapshots.extend(remote.read(start, bytes)?.map(|bytes| Snapshot { start, bytes: Arc::new(bytes) }));
    }
    Ok(snapshots)
}

/// The starts and sizes of the memory around some pointers. It is not known yet how far the kernel goes.
pub fn windows<'a>(pointers: impl Iterator<Item = &'a Pointer>, settings: &Settings) -> Vec<(u64, u64)> {
    let window = |&Pointer { address, allocation: Allocation { start, bytes, .. }, .. }: &Pointer| {
        let end = (start + bytes).min(address.saturating_add(settings.max_bytes));
        (start.max(address.saturating_sub(MARGIN_BYTES)), end, start)
    };
    let mut windows = Vec::from_iter(pointers.map(window));
    windows.sort_unstable();
    windows.dedup_by(|later, earlier| {
        let joins = later.2 == earlier.2 && later.0 <= earlier.1;
        earlier.1 = if joins { earlier.1.max(later.1) } else { earlier.1 };
        joins
    });
    windows.into_iter().map(|(start, end, _)| (start, end - start)).collect()
}

/// Those of the words that point into an allocation.
pub fn pointers(words: &[(Slot, u64)], remote: &mut Remote) -> io::Result<Vec<Pointer>> {
    let allocations = remote.locate(words.iter().map(|(_, address)| *address).collect())?;
    let pointer = |(&(slot, address), allocation): (_, Option<Allocation>)| {
        Some(Pointer { slot, address, allocation: allocation? })
    };
    Ok(words.iter().zip(allocations).filter_map(pointer).collect())
}

fn read_variables(kernel: &Kernel, arguments: &mut Arguments, keeps_data: bool, remote: &mut Remote) -> io::Result<()> {
    let variables = kernel.interface().variables;
    let is_small = |bytes: u64| bytes <= SMALL_VARIABLE_BYTES as u64;
    let has_large = !keeps_data && variables.iter().any(|variable| !is_small(variable.bytes));
    let idle = has_large.then(|| Finder::new(kernel, arguments).inputs().ok()).flatten().map(|it| it.0.idle_variables);
    for variable in variables {
        let Some((mut initial, address)) = variable.initial.zip(remote.variable(&variable.name)?) else { continue };
        if !is_small(variable.bytes) && idle.as_ref().is_some_and(|idle| idle.contains(&variable.name)) {
            arguments.variables.push((variable.name, variable.bytes, None));
            continue;
        }
        let Some(bytes) = remote.read(address, variable.bytes)? else { continue };
        // A variable with no initialiser is named even if it is 0, as nothing else would be known to set it.
        let is_blank = initial.is_empty();
        initial.resize(bytes.len(), 0);
        if bytes != initial || is_blank {
            let number = arguments.parameters.len() + arguments.variables.len();
            let words = candidates(Some(&bytes[..]).filter(|_| is_small(variable.bytes)), number);
            arguments.pointers.extend(pointers(&words, remote)?);
            arguments.variables.push((variable.name, variable.bytes, Some(bytes)));
        }
    }
    Ok(())
}
