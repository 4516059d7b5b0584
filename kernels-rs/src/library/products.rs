//! Plain references for the matrix product and for attention. `kernels-hopper` includes this file too.

use warptally::bf16;

const HEAD: u32 = 128;

pub fn linear(_: u32, n: u32, k: u32, a: &[bf16], b: &[bf16], c: &mut [bf16]) {
    for (a, c) in a.chunks(k as usize).zip(c.chunks_mut(n as usize)) {
        for (b, c) in b.chunks(k as usize).zip(c) {
            *c = bf16::from_f32(a.iter().zip(b).map(|(a, b)| a.to_f32() * b.to_f32()).sum());
        }
    }
}

pub fn causal_attention(
    _: u32,
    heads: u32,
    group: u32,
    queries: &[bf16],
    keys: &[bf16],
    values: &[bf16],
    dst: &mut [bf16],
) {
    for (number, (query, dst)) in (0..).zip(queries.chunks(HEAD as usize).zip(dst.chunks_mut(HEAD as usize))) {
        let places = (0..=number / heads).map(|token| ((token * heads + number % heads) / group * HEAD) as usize);
        attend(query, places.map(|at| (&keys[at..], &values[at..])), dst);
    }
}

/// One query's result, from slices that start with each token's key and value.
pub fn attend<'a>(query: &[bf16], tokens: impl Iterator<Item = (&'a [bf16], &'a [bf16])>, dst: &mut [bf16]) {
    let (mut sums, mut total) = ([0.0; HEAD as usize], f64::MIN_POSITIVE);
    for (key, value) in tokens {
        let score: f64 = query.iter().zip(key).map(|(q, k)| f64::from(q.to_f32() * k.to_f32())).sum();
        let weight = (score / f64::from(HEAD).sqrt()).exp();
        total += weight;
        sums.iter_mut().zip(value).for_each(|(sum, x)| *sum += weight * f64::from(x.to_f32()));
    }
    dst.iter_mut().zip(sums).for_each(|(dst, sum)| *dst = bf16::from_f32((sum / total) as f32));
}
