//! The layer from the library's plain reference functions.

use kernels_rs::library::{gated, products, residual, rope};
use warptally::bf16;

use crate::{EPSILON, GROUP, HEADS, HIDDEN, Inputs, KV_WIDTH, TOKENS, WIDTH};

pub fn layer(Inputs { x, stream, positions, rotations, norms, matrices }: &Inputs) -> Vec<bf16> {
    let [to_queries, to_keys, to_values, to_output, to_gates, down] = matrices;
    let rows = |width: u32| vec![bf16::ZERO; (TOKENS * width) as usize];
    let project = |x: &[bf16], weights: &[bf16], width| {
        let mut y = rows(width);
        products::linear(TOKENS, width, x.len() as u32 / TOKENS, x, weights, &mut y);
        y
    };
    let (mut stream, mut normed, mut mixed, mut gated) = (stream.clone(), rows(WIDTH), rows(WIDTH), rows(HIDDEN));

    residual::reference(TOKENS, WIDTH, EPSILON, x, &mut stream, &norms[0], &mut normed);
    let (mut queries, mut keys) = (project(&normed, to_queries, WIDTH), project(&normed, to_keys, KV_WIDTH));
    rope::reference::<128>(TOKENS, HEADS, TOKENS, positions, rotations, &mut queries);
    rope::reference::<128>(TOKENS, HEADS / GROUP, TOKENS, positions, rotations, &mut keys);
    products::causal_attention(
        TOKENS,
        HEADS,
        GROUP,
        &queries,
        &keys,
        &project(&normed, to_values, KV_WIDTH),
        &mut mixed,
    );
    residual::reference(
        TOKENS,
        WIDTH,
        EPSILON,
        &project(&mixed, to_output, WIDTH),
        &mut stream,
        &norms[1],
        &mut normed,
    );
    gated::reference(TOKENS, HIDDEN, &project(&normed, to_gates, 2 * HIDDEN), &mut gated);
    project(&gated, down, WIDTH)
}
