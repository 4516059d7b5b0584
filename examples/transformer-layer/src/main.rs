//! One layer of a Llama-style transformer over a prompt, on the GPU and on the CPU.

mod on_cpu;
mod on_gpu;

use std::error::Error;

use kernels_rs::library::{attention, rope};
use kernels_rs::noise;
use warptally::bf16;

const TOKENS: u32 = 300;
const HEADS: u32 = 8;
/// Query heads for each head of keys and values.
const GROUP: u32 = 4;
const WIDTH: u32 = HEADS * attention::HEAD;
const KV_WIDTH: u32 = WIDTH / GROUP;
const HIDDEN: u32 = 2816;
const EPSILON: f32 = 1e-5;
/// Of the error's norm over the result's. One rounding to `bf16` is up to 0.4%.
const TOLERANCE: f32 = 0.01;

/// What the layer reads. It adds `x` to `stream` first, and its result is what the next layer would add.
struct Inputs {
    x: Vec<bf16>,
    stream: Vec<bf16>,
    positions: Vec<u32>,
    rotations: Vec<f32>,
    norms: [Vec<bf16>; 2],
    /// For the queries, keys and values, for attention's output, for the gates with the rest, and back down.
    matrices: [Vec<bf16>; 6],
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut sequences = 0..;
    let mut random = |len: u32, scale: f32| {
        let sequence = sequences.next().unwrap_or_default();
        Vec::from_iter((0..len as usize).map(|i| noise::brain(sequence, i, scale)))
    };
    let shapes =
        [(WIDTH, WIDTH), (KV_WIDTH, WIDTH), (KV_WIDTH, WIDTH), (WIDTH, WIDTH), (2 * HIDDEN, WIDTH), (WIDTH, HIDDEN)];
    let inputs = Inputs {
        x: random(TOKENS * WIDTH, 1.0),
        stream: random(TOKENS * WIDTH, 1.0),
        positions: (0..TOKENS).collect(),
        rotations: rope::rotation_table(TOKENS, attention::HEAD, 1e4),
        norms: [(); 2].map(|()| random(WIDTH, 2.0)),
        matrices: shapes.map(|(rows, columns)| random(rows * columns, 2.0 / (columns as f32).sqrt())),
    };

    let (ours, right) = (on_gpu::layer(&inputs)?, on_cpu::layer(&inputs));
    let errors: f32 = ours.iter().zip(&right).map(|(a, b)| (a.to_f32() - b.to_f32()).powi(2)).sum();
    let error = (errors / right.iter().map(|b| b.to_f32().powi(2)).sum::<f32>()).sqrt();
    println!("{TOKENS} tokens of {WIDTH}: the GPU's result is {:.2}% from the CPU's", 100.0 * error);
    if error <= TOLERANCE { Ok(()) } else { Err("that is too far".into()) }
}
