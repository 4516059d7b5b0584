//! The layer as twelve launches, with its intermediates in one arena, captured as a CUDA graph.

use std::error::Error;

use cudarc::driver::CudaContext;
use cudarc::driver::sys::CUgraphInstantiate_flags;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use kernels_rs::library::attention::causal_attention;
use kernels_rs::library::gated::swiglu;
use kernels_rs::library::linear::linear;
use kernels_rs::library::residual::add_rms_norm;
use kernels_rs::library::rope::rope;
use warptally::{Call, bf16};
use warptally_launch::cudarc::{Kernels, input, output};

use crate::{EPSILON, GROUP, HEADS, HIDDEN, Inputs, KV_WIDTH, TOKENS, WIDTH};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));

pub fn layer(inputs: &Inputs) -> Result<Vec<bf16>, Box<dyn Error>> {
    let context = CudaContext::new(0)?;
    let gpu = context.new_stream()?;
    // SAFETY: build.rs compiled this PTX from the `kernels_rs` that is linked here.
    let kernels = unsafe { Kernels::load(&context, PTX) }?;

    let upload = |values: &Vec<bf16>| gpu.clone_htod(&Vec::from_iter(values.iter().map(|value| value.to_bits())));
    let all = inputs.matrices.iter().chain(&inputs.norms).chain([&inputs.x]);
    let read_only = all.map(upload).collect::<Result<Vec<_>, _>>()?;
    let (positions, rotations) = (gpu.clone_htod(&inputs.positions)?, gpu.clone_htod(&inputs.rotations)?);
    let (mut stream, mut result) = (upload(&inputs.stream)?, gpu.alloc_zeros::<u16>(inputs.x.len())?);
    let mut arena = gpu.alloc_zeros::<u8>(16 << 20)?;

    let [to_queries, to_keys, to_values, to_output, to_gates, down, first_norm, second_norm, x] =
        std::array::from_fn(|i| input(&read_only[i], &gpu).cast::<bf16>());
    let (positions, rotations) = (input(&positions, &gpu), input(&rotations, &gpu));
    let [mut stream, mut out] = [&mut stream, &mut result].map(|buffer| output(buffer, &gpu).cast::<bf16>());
    let mut free = output(&mut arena, &gpu);
    let [mut normed, mut queries, mut keys, mut values, mut mixed, mut gates, mut gated] =
        [WIDTH, WIDTH, KV_WIDTH, KV_WIDTH, WIDTH, 2 * HIDDEN, HIDDEN]
            .map(|width| free.take::<bf16>((TOKENS * width) as usize));

    gpu.begin_capture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    // SAFETY: there is one stream, and the buffers last until it has been waited for.
    let launch = |call: Call| unsafe { kernels.enqueue(&call, &gpu) };
    launch(add_rms_norm(TOKENS, WIDTH, EPSILON, &x, &mut stream, &first_norm, &mut normed))?;
    launch(linear(TOKENS, WIDTH, WIDTH, &normed, &to_queries, &mut queries))?;
    launch(linear(TOKENS, KV_WIDTH, WIDTH, &normed, &to_keys, &mut keys))?;
    launch(linear(TOKENS, KV_WIDTH, WIDTH, &normed, &to_values, &mut values))?;
    launch(rope::<128>(TOKENS, HEADS, TOKENS, &positions, &rotations, &mut queries))?;
    launch(rope::<128>(TOKENS, HEADS / GROUP, TOKENS, &positions, &rotations, &mut keys))?;
    launch(causal_attention(TOKENS, HEADS, GROUP, &queries, &keys, &values, &mut mixed))?;
    launch(linear(TOKENS, WIDTH, WIDTH, &mixed, &to_output, &mut out))?;
    launch(add_rms_norm(TOKENS, WIDTH, EPSILON, &out, &mut stream, &second_norm, &mut normed))?;
    launch(linear(TOKENS, 2 * HIDDEN, WIDTH, &normed, &to_gates, &mut gates))?;
    launch(swiglu(TOKENS, HIDDEN, &gates, &mut gated))?;
    launch(linear(TOKENS, WIDTH, HIDDEN, &gated, &down, &mut out))?;
    let graph = gpu.end_capture(CUgraphInstantiate_flags(0))?.ok_or("nothing was captured")?;

    graph.launch()?;
    gpu.synchronize()?;
    Ok(gpu.clone_dtoh(&result)?.into_iter().map(bf16::from_bits).collect())
}
