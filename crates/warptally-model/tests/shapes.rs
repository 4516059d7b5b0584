//! Extrapolation against `exact`, on random launches of the shapes that production kernels have.

use warptally_core::{Counter, Dim3, Kind, L1Hint, Space, buffer_address};
use warptally_model::{Options, Prediction};

use crate::caches::closed;
use crate::kernel::{Kernel, MIB, THREADS, Warp};

const JUDGED: [Counter; 5] = [
    Counter::LoadSectors,
    Counter::L2ReadSectors,
    Counter::L2WriteSectors,
    Counter::DramReadBytes,
    Counter::TotalWriteBytes,
];

type Shape = fn(&mut Random) -> Kernel;

const SHAPES: [(&str, Shape); 5] = [
    ("batched", batched),
    ("triangular", triangular),
    ("skewed", skewed),
    ("two-phase", two_phase),
    ("persistent", persistent),
];

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        (z ^ (z >> 31)) % bound
    }

    fn between(&mut self, min: u64, max: u64) -> u64 {
        min + self.below(max - min + 1)
    }
}

fn block_of(warp: &Warp) -> u64 {
    warp.global / THREADS
}

/// Each block of a batch reads a strip of its own `a` and a strip of that batch's `b`. Batches may be padded, and the
/// grid may be flat.
fn batched(random: &mut Random) -> Kernel {
    let (columns, rows, depth) = (random.between(8, 32), random.between(8, 256), random.between(2, 6));
    let batches = (random.between(80_000, 160_000) / (columns * rows)).max(2);
    let (padding, is_flat) = (random.between(1, 2), random.below(2) == 0);
    let strip = depth * THREADS;
    let sizes = [rows * strip * padding, columns * strip * padding, columns * rows * THREADS];
    let mut kernel = Kernel::new((columns * rows * batches, 1), &sizes.map(|words| 4 * words * batches), move |warp| {
        let block = block_of(warp);
        let (column, row, batch) = (block % columns, block / columns % rows, block / (columns * rows));
        for word in (warp.thread..strip).step_by(THREADS as usize) {
            warp.strided(0, Kind::Load, 0, batch * sizes[0] + row * strip + word, 1);
            warp.load(1, batch * sizes[1] + column * strip + word);
        }
        warp.store(2, warp.global);
    });
    if !is_flat {
        kernel.launch.grid = Dim3::new(columns as u32, rows as u32, batches as u32);
    }
    kernel
}

/// Causal attention: block `x` of a head reads that head's tiles up to `x`. Or one triangle of a matrix, by tiles.
fn triangular(random: &mut Random) -> Kernel {
    if random.below(2) == 0 {
        let tiles = random.between(4, 16);
        let heads = random.between(80_000, 160_000) / tiles;
        return Kernel::new((tiles, heads), &[1024 * tiles * heads; 2], move |warp| {
            let (head, own) = (u64::from(warp.block.y), u64::from(warp.block.x));
            (0..=own).for_each(|tile| warp.load(0, (head * tiles + tile) * THREADS + warp.thread));
            warp.store(1, warp.global);
        });
    }
    let (side, is_lower) = (random.between(600, 800), random.below(2) == 0);
    Kernel::new((side, side), &[1024 * side * side; 2], move |warp| {
        if (warp.block.x <= warp.block.y) == is_lower {
            warp.load(0, warp.global);
            warp.store(1, warp.global);
        }
    })
}

/// Rows of very unequal lengths, as they come or sorted, behind some that are empty. Or tokens sorted by their expert.
fn skewed(random: &mut Random) -> Kernel {
    let (blocks, order) = (random.between(120_000, 200_000), random.below(4));
    let mut lengths = Vec::from_iter((0..blocks).map(|_| (4096 / random.between(64, 4096)).min(32)));
    match order {
        0 => lengths.sort_unstable(),
        1 => lengths.sort_unstable_by(|a, b| b.cmp(a)),
        2 => lengths[..(blocks * random.between(10, 60) / 100) as usize].fill(0),
        _ => {
            let (experts, tiles) = (random.between(16, 256), random.between(64, 256));
            let expert_of = move |block: u64| ((block as f64 / blocks as f64).powi(2) * experts as f64) as u64;
            return Kernel::new((blocks, 1), &[1024 * experts * tiles, 1024 * blocks, 1024 * blocks], move |warp| {
                let block = block_of(warp);
                warp.strided(0, Kind::Load, 0, (expert_of(block) * tiles + block % tiles) * THREADS + warp.thread, 1);
                warp.load(1, warp.global);
                warp.store(2, warp.global);
            });
        }
    }
    let starts = Vec::from_iter(lengths.iter().scan(0, |sum, length| Some(std::mem::replace(sum, *sum + length))));
    Kernel::new((blocks, 1), &[1024 * lengths.iter().sum::<u64>(), 1024 * blocks], move |warp| {
        let block = block_of(warp) as usize;
        (0..lengths[block]).for_each(|tile| warp.load(0, (starts[block] + tile) * THREADS + warp.thread));
        warp.store(1, warp.global);
    })
}

/// Two of: a stream, a small table, tiles that eight blocks share, and a gather.
fn two_phase(random: &mut Random) -> Kernel {
    let blocks = random.between(300_000, 500_000);
    let (change, first) = (blocks * random.between(15, 85) / 100, random.below(4));
    let second = (first + random.between(1, 3)) % 4;
    Kernel::new((blocks, 1), &[1024 * blocks; 2], move |warp| {
        let (block, global) = (block_of(warp), warp.global);
        match if block < change { first } else { second } {
            0 => warp.load(0, global),
            1 => warp.load(0, global % 65_536),
            2 => warp.load(0, (block - block % 8) * THREADS + warp.thread),
            _ => warp.scattered(Space::Global, Kind::Load, |lane| {
                buffer_address(0) + Random(global + lane / 16).below(4 * MIB / 64) * 64 + lane % 16 * 4
            }),
        }
        warp.store(1, global);
    })
}

/// A few waves of long blocks, which stride over the grid or take a chunk each, once or twice.
fn persistent(random: &mut Random) -> Kernel {
    let (blocks, trips) = (132 * random.between(2, 16), random.between(300, 500));
    let (is_chunked, passes) = (random.below(2) == 0, random.between(1, 2));
    let tiles = blocks * trips - random.below(blocks / 4);
    Kernel::new((blocks, 1), &[1024 * tiles; 2], move |warp| {
        warp.hints.l1 = L1Hint::Bypass;
        let block = block_of(warp);
        let own = (0..trips).map(|trip| if is_chunked { block * trips + trip } else { trip * blocks + block });
        for pass in 1..=passes {
            for word in
                own.clone().filter(|&tile| tile < tiles).map(|tile| tile * THREADS + warp.thread).collect::<Vec<_>>()
            {
                warp.load(0, word);
                if pass == passes {
                    warp.store(1, word);
                }
            }
        }
    })
}

fn both(kernel: &Kernel) -> [Prediction; 2] {
    [false, true]
        .map(|exact| closed(kernel.predict_with(&Options { exact, work_limit: 4_000_000, ..Options::default() })))
}

#[test]
fn the_exact_figure_is_in_a_narrow_range() {
    let seeds = std::env::var("WARPTALLY_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    let (mut misses, mut widths) = (Vec::new(), Vec::new());
    for (seed, (name, shape)) in (0..seeds).flat_map(|seed| SHAPES.map(|shape| (seed, shape))) {
        let [scaled, exact] = both(&shape(&mut Random(seed)));
        for counter in JUDGED.into_iter().filter(|_| scaled.coverage.is_extrapolated()) {
            let (range, right) = (scaled.counters[&counter], exact.counters[&counter].expected);
            widths.push((range.high - range.low) as f64 / right as f64);
            misses.extend((!range.holds(right)).then(|| format!("{name} {seed} {counter}: {range:?} against {right}")));
        }
    }
    widths.sort_by(f64::total_cmp);
    let median = widths[widths.len() / 2];
    println!("{} figures, of median width {:.1}%", widths.len(), 100.0 * median);
    assert!(widths.len() >= 4 * JUDGED.len() * seeds as usize, "most launches must be extrapolated");
    assert!(misses.is_empty() && median < 0.1, "{misses:#?}\nmedian width {median}");
}

/// Long blocks in four columns, of which the last is mostly past the rows' end. The first also writes one word for its row.
#[test]
fn the_faces_of_a_synthesised_grid_do_less_and_more_than_its_inside() {
    const ROWS: u64 = 400;
    let kernel = Kernel::new((4, ROWS), &[4096 * ROWS, 1024 * ROWS, 1 << 18], |warp| {
        let (x, y) = (u64::from(warp.block.x), u64::from(warp.block.y));
        (0..200).for_each(|trip| warp.load(2, trip * THREADS + warp.thread));
        if x * THREADS + warp.thread < 800 {
            warp.store(0, warp.global);
        }
        if x == 0 {
            warp.store(1, y * THREADS + warp.thread);
        }
    });
    let [scaled, exact] = both(&kernel);
    assert!(scaled.coverage.blocks_run < 400);
    for (scaled, exact) in scaled.buffers.iter().zip(&exact.buffers) {
        assert_eq!(scaled.needed_write_bytes, exact.needed_write_bytes);
    }
}
