//! One test for each mechanism past L1. The figures are those of an H100.

use warptally_core::{CacheState, Counter, Kind, L2Hint, Placement};
use warptally_model::{Link, Options, Prediction};

use crate::kernel::{Kernel, MIB, THREADS};

/// Predicts, and checks that every buffer's two accounts close.
pub fn closed(prediction: Prediction) -> Prediction {
    for buffer in &prediction.buffers {
        let ledger = &buffer.ledger;
        let read = buffer.needed_read_bytes
            + ledger.sector_waste
            + ledger.overfetch
            + ledger.prefetched
            + ledger.refetched
            + ledger.fill_reads;
        assert_eq!(read - ledger.resident - ledger.host_read, buffer.dram_read_bytes.expected);
        let written = buffer.needed_write_bytes + ledger.write_padding + ledger.rewritten + ledger.earlier_writes;
        assert_eq!(written - ledger.left_dirty - ledger.host_write, buffer.dram_write_bytes.expected);
    }
    assert!(prediction.counters.values().all(|estimate| estimate.holds(estimate.expected)));
    prediction
}

fn run(mut kernel: Kernel, cache: CacheState) -> Prediction {
    kernel.launch.cache = cache;
    closed(kernel.predict())
}

#[track_caller]
fn assert_mib(bytes: u64, range: std::ops::RangeInclusive<f64>) {
    let mib = bytes as f64 / MIB as f64;
    assert!(range.contains(&mib), "{mib} MiB is not in {range:?}");
}

#[test]
fn writes_stay_in_l2_until_the_drain() {
    let small = run(Kernel::copy(4 * MIB), CacheState::Cold);
    assert_eq!(small.counters[&Counter::DramWriteBytes].expected, 0);
    assert_eq!(small.counters[&Counter::DrainWriteBytes].expected, 4 * MIB);
    let large = run(Kernel::copy(64 * MIB), CacheState::Cold);
    assert_mib(large.counters[&Counter::DrainWriteBytes].expected, 16.0..=19.0);
    assert_eq!(large.counters[&Counter::TotalWriteBytes].expected, 64 * MIB);
}

#[test]
fn a_warm_start_keeps_what_fits_and_inherits_the_dirty_lines() {
    assert_eq!(run(Kernel::copy(4 * MIB), CacheState::Warm).buffers[0].ledger.resident, 4 * MIB);
    let large = run(Kernel::copy(64 * MIB), CacheState::Warm);
    assert_eq!(large.buffers[0].ledger.resident, 0);
    assert_mib(large.buffers[1].ledger.earlier_writes, 16.0..=19.0);
}

#[test]
fn an_upload_leaves_only_a_little() {
    assert_eq!(run(Kernel::copy(4096), CacheState::Uploaded).counters[&Counter::DramReadBytes].expected, 0);
    assert_mib(run(Kernel::copy(8 * MIB), CacheState::Uploaded).counters[&Counter::DramReadBytes].expected, 7.5..=8.0);
}

#[test]
fn rereading_falls_out_of_l2_across_a_band() {
    let refetched = |mib| run(Kernel::reread(mib * MIB), CacheState::Cold).buffers[0].ledger.refetched;
    assert_mib(refetched(20), 0.0..=0.1);
    assert_mib(refetched(38), 20.0..=95.0);
    assert_mib(refetched(56), 165.0..=168.0);
}

#[test]
fn dram_is_read_in_pairs_of_sectors_and_partial_sectors_are_filled() {
    let threads = MIB / 2;
    let kernel = Kernel::new((threads / THREADS, 1), &[128 * threads; 2], |warp| {
        warp.strided(1, Kind::Load, 0, 32 * warp.global, 32);
        warp.strided(2, Kind::Store, 1, 32 * warp.global, 32);
    });
    let prediction = run(kernel, CacheState::Cold);
    let (read, written) = (&prediction.buffers[0].ledger, &prediction.buffers[1].ledger);
    assert_eq!((read.sector_waste, read.overfetch), (28 * threads, 32 * threads));
    assert_mib(written.fill_reads + prediction.counters[&Counter::DrainReadBytes].expected, 15.7..=16.3);
}

#[test]
fn sectors_that_are_completed_in_time_need_no_fill() {
    let kernel = Kernel::new((512, 1), &[MIB], |warp| {
        warp.strided(1, Kind::Store, 0, 2 * warp.global, 2);
        warp.strided(2, Kind::Store, 0, 2 * warp.global + 1, 2);
    });
    let prediction = run(kernel, CacheState::Cold);
    assert_mib(
        prediction.buffers[0].ledger.fill_reads + prediction.counters[&Counter::DrainReadBytes].expected,
        0.0..=0.02,
    );
    let to_l2 = prediction.counters[&Counter::L2WriteSectors];
    assert!(to_l2.holds(MIB / 32) && to_l2.holds(MIB / 16), "the two stores may or may not merge");
}

#[test]
fn stores_may_merge_across_loads_that_ptxas_can_hoist() {
    let kernel = Kernel::new((512, 1), &[MIB; 2], |warp| {
        for half in 0..2 {
            (0..6).for_each(|_| warp.load(1, warp.global));
            warp.strided(2, Kind::Store, 0, 2 * warp.global + half, 2);
        }
    });
    let to_l2 = run(kernel, CacheState::Cold).buffers[0].l2_write_bytes;
    assert_eq!((to_l2.low, to_l2.expected), (MIB, 2 * MIB));
}

#[test]
fn the_stores_of_warps_that_have_just_left_a_barrier_merge() {
    let sectors = |kind: Kind, waits: bool, words: u64| {
        let kernel = Kernel::new((4096, 1), &[64 * MIB, MIB], move |warp| {
            (0..16).for_each(|line| warp.strided(1, kind, 0, 16 * warp.global + 32 * line, 1));
            if waits {
                warp.barrier();
            }
            warp.mask = 1;
            (0..words).for_each(|word| warp.store(1, warp.global / 32 * words + word));
        });
        run(kernel, CacheState::Cold).buffers[1].l2_write_bytes.expected as f64 / 32.0 / 4096.0
    };
    // A word from each of a block's eight warps is one sector.
    for kind in [Kind::Load, Kind::Atomic] {
        for (waits, words, range) in [(true, 1, 1.0..2.5), (false, 1, 6.5..8.1), (true, 2, 2.0..5.0)] {
            let sectors = sectors(kind, waits, words);
            assert!(range.contains(&sectors), "{kind:?} {waits} {words}: {sectors}");
        }
    }
}

#[test]
fn each_sm_loads_a_small_table_once() {
    let kernel = Kernel::new((2000, 1), &[4096], |warp| (0..32).for_each(|line| warp.load(0, 32 * line)));
    let prediction = run(kernel, CacheState::Cold);
    assert_eq!(prediction.buffers[0].l2_read_bytes.expected, 132 * 4096);
    assert_eq!(prediction.buffers[0].dram_read_bytes.expected, 4096);
}

#[test]
fn a_table_near_the_size_of_l1_misses_about_as_often_when_few_of_its_lines_are_sampled() {
    let missed = |blocks: u64, kib: u64| {
        let mut kernel = Kernel::new((blocks, 1), &[kib << 10], move |warp| {
            (0..32 * kib).for_each(|step| warp.load(0, step % kib * THREADS + warp.thread));
        });
        kernel.launch.dynamic_shared = 190_000;
        run(kernel, CacheState::Cold).buffers[0].l2_read_bytes.expected as f64 / (32 * blocks * (kib << 10)) as f64
    };
    // L1 has 56 KiB.
    for (kib, range) in [(40, 0.0..0.1), (64, 0.2..0.6)] {
        let shares = [2, 264].map(|blocks| missed(blocks, kib));
        assert!(shares.iter().all(|share| range.contains(share)), "{kib} KiB: {shares:?}");
    }
}

#[test]
fn lines_that_were_used_twice_crowd_out_those_that_wait_for_their_second_use() {
    let read_twice = |lines: u64| {
        let bytes = 32 * MIB;
        let kernel = Kernel::new((bytes / 1024 / lines, 1), &[bytes; 2], move |warp| {
            let first = warp.global * lines;
            (0..lines).for_each(|line| warp.load(0, first + 32 * line));
            for line in 0..lines {
                warp.load(0, first + 32 * line);
                warp.store(1, first + 32 * line);
            }
        });
        run(kernel, CacheState::Cold).buffers[0].l2_read_bytes
    };
    let (near, far) = (read_twice(1), read_twice(8));
    assert_eq!(near.expected, 32 * MIB);
    assert_mib(near.high, 32.0..=36.0);
    // An H100 lost a third of these hits, though all the lines in between fit in L1.
    assert_mib(far.expected, 35.0..=46.0);
    assert_mib(far.high, 42.5..=56.0);
}

#[test]
fn blocks_far_apart_in_the_grid_may_share_an_l1() {
    let kernel = Kernel::new((512, 1), &[MIB], |warp| warp.strided(1, Kind::Load, 0, 4 * warp.global % (MIB / 4), 4));
    let read = run(kernel, CacheState::Cold).buffers[0].l2_read_bytes;
    assert_mib(read.expected, 1.95..=2.0);
    assert_mib(read.low, 1.0..=1.1);
}

#[test]
fn a_launch_may_find_megabytes_of_the_last_uploads() {
    let mut kernel = Kernel::copy(2 * MIB);
    kernel.launch.buffers[1].upload = false;
    assert_eq!(run(kernel, CacheState::Uploaded).buffers[0].dram_read_bytes.low, 0);
    let mut kernel = Kernel::copy(64 * MIB);
    kernel.launch.buffers[1].upload = false;
    assert_mib(run(kernel, CacheState::Uploaded).buffers[0].dram_read_bytes.low, 56.0..=60.0);
}

#[test]
fn sparse_atomics_fetch_between_a_sector_and_two() {
    let kernel = Kernel::new((16, 1), &[MIB], |warp| warp.strided(1, Kind::Reduction, 0, 32 * warp.global, 32));
    let read = run(kernel, CacheState::Cold).buffers[0].dram_read_bytes;
    assert_eq!([read.low, read.expected, read.high], [32, 48, 64].map(|bytes| bytes * 16 * THREADS));
}

#[test]
fn host_memory_is_not_dram() {
    let mut kernel = Kernel::copy(MIB);
    kernel.launch.buffers[0].placement = Placement::Host;
    let prediction = run(kernel, CacheState::Cold);
    assert_eq!(prediction.counters[&Counter::DramReadBytes].expected, 0);
    assert_eq!(prediction.counters[&Counter::HostReadSectors].expected, MIB / 32);
    assert_eq!(prediction.counters[&Counter::HostWriteSectors].expected, 0);
}

#[test]
fn a_launch_that_touches_nothing_moves_nothing() {
    let prediction = run(Kernel::new((3, 2), &[0, 64], |_| {}), CacheState::Warm);
    assert!(prediction.counters.values().all(|estimate| estimate.expected == 0));
}

#[test]
fn a_hint_of_size_adds_only_what_nothing_reads() {
    let hinted = |stride: u64| {
        let kernel = Kernel::new((1024, 1), &[1024 * 256 * 4 * stride], move |warp| {
            warp.hints.fetch = warptally_core::FetchHint::TwoLines;
            warp.strided(1, warptally_core::Kind::Load, 0, warp.global * stride, stride as i32);
        });
        run(kernel, CacheState::Cold).buffers[0].ledger.prefetched
    };
    assert_eq!(hinted(1), 0);
    // Each thread's 64 B piece brings the other 192 B of its pair of lines.
    assert_mib(hinted(256), 44.0..=52.0);
}

/// What each launch of a chain reads of its first buffer from DRAM. All have the same two.
fn read_in_chain<const N: usize>(kernels: [&Kernel; N]) -> [u64; N] {
    let mut link = Link::first(2);
    kernels.map(|kernel| {
        let prediction = closed(kernel.predict_with(&Options { link: Some(link.clone()), ..Options::default() }));
        link = Link { position: link.position + 1, before: prediction.l2_after.clone(), ..link.clone() };
        prediction.buffers[0].dram_read_bytes.expected
    })
}

/// Reads 8 MiB of the first buffer, or all of the second.
fn hinted_read(buffer: usize, l2: L2Hint) -> Kernel {
    let sizes = [8 * MIB, 64 * MIB];
    Kernel::new((sizes[buffer] / 1024, 1), &sizes, move |warp| {
        warp.hints.l2 = l2;
        warp.load(buffer, warp.global);
    })
}

#[test]
fn lines_marked_evict_first_are_still_there_for_the_next_launch() {
    let marking = hinted_read(0, L2Hint::EvictFirst);
    let read = read_in_chain([&hinted_read(0, L2Hint::Normal), &marking, &marking]);
    assert_eq!(read[..2], [8 * MIB, 0]);
    // The second launch lost a few to its copies in the other partition.
    assert_mib(read[2], 0.0..=2.0);
}

#[test]
fn no_later_load_takes_evict_last_off_a_line() {
    let (plain, stream) = (hinted_read(0, L2Hint::Normal), hinted_read(1, L2Hint::Normal));
    for later in [L2Hint::Normal, L2Hint::EvictFirst] {
        let read = read_in_chain([&hinted_read(0, L2Hint::EvictLast), &hinted_read(0, later), &stream, &plain]);
        assert_mib(read[3], 0.0..=0.5);
    }
    assert_mib(read_in_chain([&plain, &stream, &plain])[2], 7.5..=8.0);
}

#[test]
fn a_chain_keeps_strided_lines_whichever_each_launch_samples() {
    // A block reads 1 KiB of every 4. More trips make it sample fewer lines.
    let quarter = |quarter: u64, trips: u64| {
        Kernel::new((8 * MIB / 1024, 1), &[32 * MIB, MIB], move |warp| {
            let word = warp.global / 256 * 1024 + quarter * 256 + warp.global % 256;
            (0..trips).for_each(|_| warp.load(0, word));
        })
    };
    let read = read_in_chain([&quarter(0, 2), &quarter(0, 12), &quarter(1, 4), &quarter(0, 1)]);
    for (read, mib) in read.into_iter().zip([8.0, 0.0, 8.0, 0.0]) {
        assert_mib(read, mib - 0.4..=mib + 0.4);
    }
    // Most blocks of this one are synthesised.
    let long = quarter(0, 512);
    assert!(long.predict().coverage.is_extrapolated());
    assert_mib(read_in_chain([&long, &quarter(0, 1)])[1], 0.0..=0.4);
}

#[test]
fn a_chain_keeps_a_column_past_a_launch_that_samples_few_lines() {
    let sizes = [512 * MIB, MIB];
    let column = Kernel::new((2048, 1), &sizes, |warp| warp.load(0, warp.global * 256));
    let other = Kernel::new((1024, 1), &sizes, |warp| (0..256).for_each(|_| warp.load(1, warp.global)));
    let read = read_in_chain([&column, &other, &column]);
    assert_eq!(read[0], 2 * MIB);
    assert_mib(read[2], 0.0..=0.1);
}

#[test]
fn scattered_warps_that_take_turns_keep_fewer_lines_in_use() {
    let kernel = Kernel::new((1024, 1), &[64 * MIB], |warp| {
        (0..64).for_each(|word| warp.strided(1, Kind::Load, 0, 64 * warp.global + word, 64));
    });
    // H100s read from 66.4 to 72 MiB.
    let read = run(kernel, CacheState::Cold).counters[&Counter::DramReadBytes];
    assert!(read.holds(69_600_000) && read.holds(75_500_000), "{read:?}");
}
