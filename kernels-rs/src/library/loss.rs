//! The loss of a classifier or a language model.

use warptally::prelude::*;

use super::block::{BATCH, Reduction, block_reduce, load_batch, threads_for_row};
use super::rows::{RowTransform, Softmax, Stored};

/// `ln Σ exp(logits) − logits[target]` for each row, in one pass. A target past the row's end gives 0, as padding should.
#[kernel(block = threads_for_row(width, N), grid = rows)]
#[case(
    bf16, T = bf16, N = 8, rows = 6, width = 20_000, logits = |i| crate::noise::brain(0, i, 20.0),
    targets = below(width + width / 4), tolerance = 1e-5, reference = reference
)]
#[case(odd_width, T = f32, N = 4, rows = 9, width = 777, targets = below(width), tolerance = 1e-5, reference = reference)]
#[case(
    large, T = bf16, N = 8, rows = 640, width = 128_256, targets = below(width), tolerance = 1e-5, allow = [sampling],
    bench(rows = 2048)
)]
#[budget(dram_bytes <= (size_of::<T>() * width + 72) * rows + 256, bank_conflicts <= 0)]
pub fn cross_entropy<T: Stored, const N: usize>(
    rows: u32,
    width: u32,
    #[len(rows * width)] logits: In<T>,
    #[len(rows)] targets: In<u32>,
    #[len(rows)] losses: Out<f32>,
) {
    let parts = shared_array![[f32; 32]; 2];
    let (row, is_first) = (thread::block_idx_x(), thread::thread_idx_x() == 0);
    let (logits, target) = (logits.slice(row * width, width), targets[row]);
    let chosen = (is_first && target < width).then(|| logits[target].into());
    let own = if width.is_multiple_of(N as u32) {
        summarise(logits.vectors::<N>())
    } else {
        summarise(logits.vectors::<1>())
    };
    let [max, sum] = block_reduce::<Softmax, 2>(own, parts);
    if is_first {
        losses[row] = chosen.map_or(0.0, |chosen: f32| max - chosen + math::fast_ln(sum));
    }
}

/// Of this thread's share of the row.
#[device]
fn summarise<T: Stored, const N: usize>(row: In<Vector<T, N>>) -> [f32; 2] {
    let (threads, padding) = (thread::block_dim_x(), Vector::splat(T::rounded(f32::NEG_INFINITY)));
    let mut summary = Softmax::IDENTITY;
    for start in (thread::thread_idx_x()..row.len() as u32).step_by((BATCH * threads) as usize) {
        let batch = load_batch(row, start, threads, padding);
        #[unroll]
        for slot in 0..BATCH {
            summary = Softmax::merge(summary, Softmax::summarise(batch[slot].map(T::into).0));
        }
    }
    summary
}

#[host]
pub fn reference<T: Stored>(_: u32, width: u32, logits: &[T], targets: &[u32], losses: &mut [f32]) {
    let exact = |&logit: &T| f64::from(logit.into());
    for ((row, &target), loss) in logits.chunks(width as usize).zip(targets).zip(losses) {
        let sum: f64 = row.iter().map(|logit| exact(logit).exp()).sum();
        *loss = row.get(target as usize).map_or(0.0, |chosen| (sum.ln() - exact(chosen)) as f32);
    }
}
