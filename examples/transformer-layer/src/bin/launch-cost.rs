//! Times the host's side of a launch of seven arguments: through the launcher, and as the driver's bare call.

use std::error::Error;
use std::time::Instant;

use cudarc::driver::{CudaContext, CudaStream, result};
use kernels_rs::library::residual::add_rms_norm;
use warptally::{Dim3, bf16};
use warptally_launch::cudarc::{Kernels, output};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));
/// Few enough that the driver's queue never fills.
const BURST: u32 = 200;

fn main() -> Result<(), Box<dyn Error>> {
    let context = CudaContext::new(0)?;
    let gpu = context.new_stream()?;
    // SAFETY: build.rs compiled this PTX from the `kernels_rs` that is linked here.
    let kernels = unsafe { Kernels::load(&context, PTX) }?;
    let mut arena = gpu.alloc_zeros::<u8>(1 << 20)?;
    let mut free = output(&mut arena, &gpu);
    let [x, mut stream, weight, mut y] = [(); 4].map(|()| free.take::<bf16>(256));

    let mut laid_out = add_rms_norm(1, 256, 1e-5, &x, &mut stream, &weight, &mut y).device_launch()?;
    let function = context.load_module(PTX.into())?.load_function(laid_out.entry)?;
    let mut parameters = Vec::from_iter(laid_out.parameters.iter_mut().map(|bytes| bytes.as_mut_ptr().cast()));
    let [grid, block] = [laid_out.grid, laid_out.block].map(|Dim3 { x, y, z }| (x, y, z));

    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..101 {
        // SAFETY: there is one stream, the arena outlives it, and the parameters are this function's.
        unsafe {
            let ours = || kernels.enqueue(&add_rms_norm(1, 256, 1e-5, &x, &mut stream, &weight, &mut y), &gpu);
            rounds[0].push(microseconds(&gpu, ours)?);
            let bare =
                || result::launch_kernel(function.cu_function(), grid, block, 0, gpu.cu_stream(), &mut parameters);
            rounds[1].push(microseconds(&gpu, bare)?);
        }
    }
    let [ours, bare] = rounds.map(|mut times| *times.select_nth_unstable_by(50, f64::total_cmp).1);
    println!("{ours:.2} µs through the launcher, and {bare:.2} µs for `cuLaunchKernel` alone");
    Ok(())
}

fn microseconds<E: Error + 'static>(
    gpu: &CudaStream,
    mut launch: impl FnMut() -> Result<(), E>,
) -> Result<f64, Box<dyn Error>> {
    gpu.synchronize()?;
    let start = Instant::now();
    (0..BURST).try_for_each(|_| launch())?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(BURST))
}
