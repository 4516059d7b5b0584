//! Barriers, collectives and atomics: their results, and what they leave in the trace.

use warptally::prelude::*;
use warptally_core::{Kind, Policy, Space, SyncKind};

use crate::first_block;

#[kernel(block = 32, grid = 1)]
fn shuffles(#[len(32)] dst: Out<[u32; 4]>) {
    let lane = warp::lane_id();
    dst[lane][0] = warp::warp_shuffle_idx(warp::FULL_MASK, lane, 11, 8);
    dst[lane][1] = warp::warp_shuffle_up(warp::FULL_MASK, lane, 3, 8);
    dst[lane][2] = warp::warp_shuffle_down(warp::FULL_MASK, lane, 3, 8);
    dst[lane][3] = warp::warp_shuffle_xor(warp::FULL_MASK, lane, 8, 8);
}

#[test]
fn shuffles_keep_to_their_groups() {
    let mut dst = [[0; 4]; 32];
    shuffles(&mut dst).run().unwrap();
    assert_eq!([dst[0], dst[9], dst[14], dst[31]], [[3, 0, 3, 0], [11, 9, 12, 1], [11, 11, 14, 6], [27, 28, 31, 23]]);
}

#[kernel(block = 24, grid = 1)]
fn votes_in_halves(#[len(24)] dst: Out<u32x4>) {
    let lane = warp::lane_id();
    let mask = 0xFFFF << (lane & 16);
    let (any, all) = (warp::warp_vote_any(mask, lane == 3), warp::warp_vote_all(mask, lane > 3));
    dst[lane] = Vector([warp::warp_vote_ballot(mask, lane % 2 == 1), any.into(), all.into(), 0]);
}

#[test]
fn votes_follow_each_lanes_mask() {
    let mut dst = [u32x4::default(); 24];
    votes_in_halves(&mut dst).run().unwrap();
    assert_eq!([dst[0].0, dst[23].0], [[0xAAAA, 1, 0, 0], [0xAA_0000, 0, 1, 0]]);
}

#[kernel(block = 64, grid = 1)]
#[case(only)]
fn every_kind(#[len(64)] src: In<u32>, #[len(64)] counts: Atomic<u32>, #[len(3)] extra: Shared<u64>) {
    let odd = shared_array![u8; 3];
    let tile = shared_array![u32; 64];
    let t = thread::thread_idx_x();
    odd[0] = 1;
    extra[0] = 1;
    tile.copy_async(t, src, t);
    thread::sync_threads();
    counts.atomic_add(t, 1);
    let _ = counts.atomic_max(t, 1);
    let _unread = counts.atomic_or(t, 1);
    let _read = counts.atomic_sub(t, 1);
    thread::device_fence();
    match _read {
        0 => 0,
        _ => tile.atomic_xor(t, 1),
    };
    warp::sync_warp(warp::FULL_MASK);
    counts.atomic_compare_exchange(t, counts.atomic_load(t), src.load_read_only(t));
}

#[test]
fn the_trace_has_each_kind_of_access_and_synchronisation() {
    use {Kind::*, Policy::*, Space::*};
    let (trace, _) = first_block("every_kind/only", &[]);
    let warp = &trace.warps[1];
    let ops: Vec<_> = warp.accesses.iter().map(|access| (access.op.space, access.op.kind, access.op.policy)).collect();
    let expected = [
        (Shared, Store, Plain),
        (Shared, Store, Plain),
        (Global, Load, AsyncCopy),
        (Shared, Store, AsyncCopy),
        (Global, Reduction, Increment),
        (Global, Reduction, Plain),
        (Global, Reduction, Plain),
        (Global, Atomic, Plain),
        (Shared, Reduction, Plain),
        (Global, Load, Coherent),
        (Global, Load, ReadOnly),
        (Global, Atomic, CompareAndSwap),
    ];
    assert_eq!(ops, expected);
    let syncs: Vec<_> = warp.syncs.iter().map(|sync| (sync.before, sync.kind)).collect();
    assert_eq!(
        syncs,
        [(4, SyncKind::Block), (8, SyncKind::Fence), (8, SyncKind::InvalidateL1), (9, SyncKind::Warp(u32::MAX))]
    );
    let starts = [0, 1, 3].map(|index| trace.address(&warp.accesses[index], 0));
    assert_eq!(starts, [0, 16 + 256, 16 + 128], "static arrays are aligned to 16, and the dynamic part follows them");
}

#[kernel(block = 1, grid = 1)]
fn atomics(#[len(7)] ints: Atomic<i64>, #[len(2)] floats: Atomic<f32>) {
    ints.atomic_min(0, -1);
    ints.atomic_sub(1, 7);
    ints.atomic_and(2, 6);
    ints.atomic_store(3, ints.atomic_exchange(4, 9));
    ints.atomic_compare_exchange(5, 5, 0);
    ints.atomic_compare_exchange(6, 4, 0);
    floats.atomic_sub(0, 0.25);
    floats.atomic_add(1, 1e-40);
}

#[test]
fn atomics_compute_as_the_gpu_does() {
    let (mut ints, mut floats) = ([5, 5, 5, 0, 5, 5, 5], [1.0, 0.0]);
    atomics(&mut ints, &mut floats).run().unwrap();
    assert_eq!((ints, floats), ([-1, -2, 4, 5, 9, 0, 5], [0.75, 0.0]));
}

#[kernel(block = 64, grid = 1)]
fn waits_for_a_later_warp(#[len(2)] flags: Atomic<u32>) {
    match thread::thread_idx_x() {
        0 => {
            while flags.atomic_load(0) == 0 {}
            flags.atomic_store(1, 7);
        }
        63 => flags.atomic_store(0, 1),
        _ => {}
    }
}

#[test]
fn a_spinning_warp_lets_the_others_run() {
    let mut flags = [0, 0];
    waits_for_a_later_warp(&mut flags).run().unwrap();
    assert_eq!(flags, [1, 7]);
}
