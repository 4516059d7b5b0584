//! Rotary position embedding.

use warptally::prelude::*;

/// Turns element `i` of each head together with element `i + DIM / 2`, as GPT-NeoX and Llama do.
///
/// `x` is `[token][head][DIM]`, and `DIM` a multiple of 16. `rotations` comes from [`rotation_table`].
#[kernel(block = 256, grid = (tokens * heads * DIM).div_ceil(16 * 256))]
#[case(
    ragged, DIM = 128, tokens = 45, heads = 6, context = 512, positions = below(context),
    rotations = rotation_table(context, DIM, 1e4), tolerance = 1e-2, absolute_tolerance = 1e-6, reference = reference::<DIM>
)]
#[case(
    large, DIM = 128, tokens = 8192, heads = 32, context = 16384, positions = step(1), tolerance = 1e-2,
    allow = [sampling], bench(tokens = 16384)
)]
#[instance(DIM = 64)]
#[budget(dram_bytes <= 4 * tokens * (heads * DIM + DIM + 1) + 256)]
pub fn rope<const DIM: u32>(
    tokens: u32,
    heads: u32,
    context: u32,
    #[len(tokens)] positions: In<u32>,
    #[len(context * DIM)] rotations: In<f32>,
    #[len(tokens * heads * DIM)] x: InOut<bf16>,
) {
    const { assert!(DIM.is_multiple_of(16)) };
    let (x, half) = (x.vectors::<8>(), DIM / 16);
    let (head, part) = (thread::index_1d() / half, thread::index_1d() % half);
    if head >= tokens * heads {
        return;
    }
    let at = head * 2 * half + part;
    let (mut low, mut high) = (x[at], x[at + half]);
    let rotations = rotations.slice(positions.load_read_only(head / heads) * DIM, DIM).vectors::<4>();
    #[unroll]
    for quad in 0..2 {
        let cosines = rotations.load_read_only(2 * part + quad);
        let sines = rotations.load_read_only(2 * (half + part) + quad);
        for (i, (cos, sin)) in (4 * quad..).zip(cosines.into_iter().zip(sines)) {
            let (a, b) = (low[i].to_f32(), high[i].to_f32());
            (low[i], high[i]) = (bf16::from_f32(a.mul_add(cos, -b * sin)), bf16::from_f32(a.mul_add(sin, b * cos)));
        }
    }
    (x[at], x[at + half]) = (low, high);
}

/// For each of `context` positions, `dim / 2` cosines and then as many sines.
#[host]
pub fn rotation_table(context: u32, dim: u32, theta: f64) -> Vec<f32> {
    let rotation = |position: u32, i: u32| {
        let angle = f64::from(position) * theta.powf(-2.0 * f64::from(i % (dim / 2)) / f64::from(dim));
        (if i < dim / 2 { angle.cos() } else { angle.sin() }) as f32
    };
    (0..context * dim).map(|i| rotation(i / dim, i % dim)).collect()
}

#[host]
pub fn reference<const DIM: u32>(_: u32, heads: u32, _: u32, positions: &[u32], rotations: &[f32], x: &mut [bf16]) {
    let half = DIM as usize / 2;
    for (number, head) in x.chunks_mut(2 * half).enumerate() {
        let rotations = &rotations[(positions[number / heads as usize] * DIM) as usize..];
        for i in 0..half {
            let (a, b, cos, sin) = (head[i].to_f32(), head[half + i].to_f32(), rotations[i], rotations[half + i]);
            (head[i], head[half + i]) = (bf16::from_f32(a * cos - b * sin), bf16::from_f32(a * sin + b * cos));
        }
    }
}
