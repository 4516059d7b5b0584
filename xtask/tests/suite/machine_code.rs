//! The machine code of every Rust kernel computes what its PTX does.

use warptally_build::NoMachineCode;
use warptally_core::{BlockTrace, Executor, Launch, Memory, Results};
use warptally_ptx::{Kernel, Listing, Module, Purpose};

/// Larger cases have smaller ones of the same kernel.
const MAX_BYTES: u64 = 16 << 20;

fn outputs(kernel: &Kernel, launch: &Launch) -> Memory {
    let memory = Memory::new(&launch.buffers);
    {
        let executor = kernel.bind(launch, &memory, Purpose::Results).unwrap();
        let (mut worker, mut trace) = (executor.worker(), BlockTrace::default());
        (0..launch.grid.count()).for_each(|block| worker.run_block(launch.grid.position(block), &mut trace).unwrap());
    }
    memory
}

#[test]
fn both_front_ends_give_the_same_outputs() {
    let are_required = ["CI", "WARPTALLY_REQUIRE_TOOLS"].iter().any(|name| std::env::var_os(name).is_some());
    let module = Module::parse(&crate::PTX, "kernels.ptx").unwrap();
    for sm in [80, 90] {
        let code = match warptally_build::machine_code(&crate::PTX, sm, &[]) {
            Err(error @ (NoMachineCode::NotInstalled(_) | NoMachineCode::Off)) if !are_required => {
                return println!("skipped: {error}");
            }
            code => code.unwrap(),
        };
        let listing = Listing::parse(&code.listing, "kernels.sass", "kernels.ptx").unwrap();
        let mut untried = module.kernel_names();
        for case in warptally::__private::cases().iter().map(|case| case.case(&[]).unwrap()) {
            let launch = &case.launch;
            if launch.buffers.iter().map(|buffer| buffer.bytes()).sum::<u64>() > MAX_BYTES {
                continue;
            }
            untried.retain(|name| *name != launch.kernel);
            let [mut ptx, mut machine] = [module.kernel(&launch.kernel), listing.kernel(&launch.kernel)]
                .map(|kernel| outputs(&kernel.unwrap(), launch));
            let (relative, absolute) = match &case.results {
                Results::Check(check) => {
                    assert_eq!(check(&Memory::new(&launch.buffers).all(), &machine.all()), Ok(()), "{}", case.name);
                    continue;
                }
                &Results::Within { relative, absolute } => (relative, absolute),
                _ => (0.0, 0.0),
            };
            for ((buffer, expected), actual) in launch.buffers.iter().zip(ptx.all()).zip(machine.all()) {
                let ty = buffer.element;
                let agrees = |(a, b): (&[u8], &[u8])| {
                    let (x, y) = (ty.to_float(a), ty.to_float(b));
                    a == b || ty.is_float() && (x - y).abs() <= absolute + relative * x.abs()
                };
                let wrong = expected.chunks(ty.size()).zip(actual.chunks(ty.size())).position(|pair| !agrees(pair));
                assert_eq!(wrong, None, "{} on sm_{sm}: `{}`", case.name, buffer.name);
            }
        }
        // That is an `#[instance]`, which has no case.
        assert_eq!(untried, ["rope__64"]);
    }
}
