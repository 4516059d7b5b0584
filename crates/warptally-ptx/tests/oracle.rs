//! Holds machine code against the PTX that it was made from.

use std::collections::BTreeSet;

use warptally_build::{NoMachineCode, machine_code};
use warptally_core::{Cause, Fill, Kind, Launch, Scalar, Space, locate};
use warptally_ptx::{Kernel, Listing, Nondeterminism, Purpose};

use crate::support::{Run, run_blocks};

pub const ARCHITECTURES: [u32; 2] = [80, 90];
/// A launch of more blocks runs only its first and its last, unless one may wait for another.
const WHOLE_GRID: u64 = 16;
/// Larger buffers take too long to fill.
const FILLED_BYTES: u64 = 8 << 20;

/// `None` if NVIDIA's tools are missing and may be.
pub fn assemble(ptx: &str, sm: u32) -> Option<Listing> {
    let is_portable = |line: &str| line.starts_with(".target") && !line.contains("sm_90a");
    let retarget = |line: &str| if is_portable(line) { format!(".target sm_{sm}\n") } else { line.into() };
    let are_required = ["CI", "WARPTALLY_REQUIRE_TOOLS"].iter().any(|name| std::env::var_os(name).is_some());
    match machine_code(&String::from_iter(ptx.split_inclusive('\n').map(retarget)), sm, &[]) {
        Ok(code) => Some(Listing::parse(&code.listing, "kernels.sass", "kernels.ptx").unwrap()),
        Err(error @ (NoMachineCode::NotInstalled(_) | NoMachineCode::Off)) if !are_required => {
            println!("skipped: {error}");
            None
        }
        Err(error) => panic!("sm_{sm}: {error}"),
    }
}

/// Both must write the same values to the same places, and the machine code must have one trace for both purposes.
pub fn compare(ptx: &Kernel, machine: &Kernel, launch: &Launch) -> Result<(), String> {
    let mut launch = launch.clone();
    launch.buffers.iter_mut().filter(|it| it.bytes() > FILLED_BYTES).for_each(|it| it.fill = Fill::Zeros);
    let count = launch.grid.count();
    let may_wait = ptx.suspicions().iter().any(|suspicion| suspicion.cause == Cause::PollingLoop);
    let blocks =
        if count <= WHOLE_GRID || may_wait { Vec::from_iter(0..count.min(WHOLE_GRID)) } else { vec![0, count - 1] };
    let run = |kernel, purpose, name: &str| {
        run_blocks(kernel, &launch, purpose, blocks.iter().copied()).map_err(|fault| format!("{name}: {fault}"))
    };
    let mut expected = run(ptx, Purpose::Results, "PTX")?;
    let mut got = run(machine, Purpose::Results, "machine code")?;
    let traffic = run(machine, Purpose::Traffic, "its traffic")?;
    if !got.blocks.iter().map(|it| &it.warps).eq(traffic.blocks.iter().map(|it| &it.warps)) {
        return Err("the purposes disagree".into());
    }

    let [by_order, by_rounding] =
        [Nondeterminism::AtomicOrder, Nondeterminism::Rounding].map(|it| ptx.influenced(&launch, it).unwrap());
    let (places, also) = (written(&expected, &launch), written(&got, &launch));
    if let Some((buffer, index)) = places.symmetric_difference(&also).find(|it| !by_order[it.0] && !by_rounding[it.0]) {
        return Err(format!("only one of them writes `{}[{index}]`", launch.buffers[*buffer].name));
    }
    let is_compared = |buffer: usize| !by_order[buffer] && places.range((buffer, 0)..(buffer + 1, 0)).next().is_some();
    let contents = [expected.memory.contents(is_compared), got.memory.contents(is_compared)];
    for &(buffer, index) in places.iter().filter(|it| !by_order[it.0]) {
        let ty = launch.buffers[buffer].element;
        let [expected, got] = contents.each_ref().map(|all| {
            let bytes = &all[buffer].unwrap()[index * ty.size()..][..ty.size()];
            bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
        });
        if expected != got && !is_close(ty, expected, got, if by_rounding[buffer] { 4096.0 } else { 0.0 }) {
            return Err(format!("`{}[{index}]` is {got:#x}, but {expected:#x} in PTX", launch.buffers[buffer].name));
        }
    }
    Ok(())
}

/// Each buffer and element that a run wrote.
fn written(run: &Run, launch: &Launch) -> BTreeSet<(usize, usize)> {
    let requests = run.blocks.iter().flat_map(|block| &block.warps).flat_map(|warp| &warp.0);
    let mut places = Vec::new();
    for request in requests.filter(|it| it.op.space == Space::Global && it.op.kind != Kind::Load) {
        for (buffer, offset) in request.addresses.iter().map(|&address| locate(address)) {
            let Some(size) = launch.buffers.get(buffer).map(|it| it.element.size()) else { continue };
            let bytes = offset as usize..offset as usize + usize::from(request.op.width);
            places.extend(bytes.step_by(size).map(|byte| (buffer, byte / size)));
        }
    }
    places.into_iter().collect()
}

/// Whether two floats are both NaN, or within so many units in the last place of the larger of them and 1.
pub fn is_close(ty: Scalar, a: u64, b: u64, units: f64) -> bool {
    let decode = |bits: u64| match ty {
        Scalar::F16 => Some((half::f16::from_bits(bits as u16).to_f64(), 2e-3 * units.min(2.0))),
        Scalar::Bf16 => Some((half::bf16::from_bits(bits as u16).to_f64(), 2e-2 * units.min(2.0))),
        Scalar::F32 => Some((f32::from_bits(bits as u32).into(), f64::from(f32::EPSILON) * units)),
        Scalar::F64 => Some((f64::from_bits(bits), f64::EPSILON * units)),
        _ => None,
    };
    decode(a).zip(decode(b)).is_some_and(|((a, tolerance), (b, _))| {
        a.is_nan() && b.is_nan() || (a - b).abs() < tolerance * a.abs().max(b.abs()).max(1.0)
    })
}
