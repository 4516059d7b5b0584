//! The rules against single requests that an H100 counted. warptally-gpu's `record_requests` example makes the table.

use warptally_core::{Kind, Op, Policy, Space, WARP_SIZE};

use super::{banks, sectors};

/// A column's name is one of these, a dot, and the width.
fn operation(column: &str) -> Op {
    let (name, width) = column.split_once('.').unwrap();
    let (space, name) = match name.split_once('_') {
        Some(("shared", name)) => (Space::Shared, name),
        Some(("local", name)) => (Space::Local, name),
        _ => (Space::Global, name),
    };
    let (kind, policy) = match name {
        "load" => (Kind::Load, Policy::Plain),
        "store" => (Kind::Store, Policy::Plain),
        "copy" => (Kind::Load, Policy::AsyncCopy),
        "bypassing_copy" => (Kind::Load, Policy::AsyncCopyBypassL1),
        "atomic" => (Kind::Atomic, Policy::Plain),
        "swap" => (Kind::Atomic, Policy::CompareAndSwap),
        "increment" => (Kind::Reduction, Policy::Increment),
        "float_reduction" => (Kind::Reduction, Policy::FloatAtomic),
        _ => panic!("unknown column {column}"),
    };
    Op { policy, ..Op::plain(space, kind, width.parse().unwrap()) }
}

/// Where the expected value is a guess within the range.
fn is_guess(op: Op, mask: u32, indices: &[Option<u64>]) -> bool {
    let one_address = indices.iter().flatten().min() == indices.iter().flatten().max();
    match (op.space, op.kind, op.policy) {
        (Space::Shared, Kind::Load, _) => op.width == 16 && mask.count_ones() != mask.trailing_ones(),
        // The recorded kernels read their addresses from a table, so ptxas could not combine their lanes.
        (_, Kind::Atomic, Policy::Plain) | (Space::Global, _, Policy::Increment) => one_address,
        _ => false,
    }
}

#[test]
fn every_recorded_request_is_in_range_and_all_but_the_guesses_are_right() {
    let table =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/requests/h100.tsv")).unwrap();
    let mut rows = table.lines().filter(|row| !row.starts_with('#')).map(|row| row.split('\t').collect::<Vec<_>>());
    let columns = rows.next().unwrap();
    let (mut right, mut wrong) = (0, Vec::new());
    for row in rows {
        let indices: Vec<Option<u64>> = row[0].split(',').map(|index| index.parse().ok()).collect();
        let mask = (0..WARP_SIZE).map(|lane| u32::from(indices[lane].is_some()) << lane).sum();
        for (column, measured) in columns.iter().zip(&row).skip(1) {
            let (op, measured) = (operation(column), measured.parse().unwrap());
            let elements = match op.space {
                Space::Global => (2 << 20) / u64::from(op.width),
                Space::Shared | Space::Cluster => 2048,
                Space::Local => 64,
            };
            let addresses = std::array::from_fn(|lane| indices[lane].unwrap_or(0) % elements * u64::from(op.width));
            let count = match op.space {
                Space::Shared => banks::wavefronts(op, mask, &addresses).count,
                _ => sectors::sectors(op, mask, &addresses, &super::Sorted::active(mask, &addresses)),
            };
            right += usize::from(count.expected == measured);
            if !count.holds(measured) || count.expected != measured && !is_guess(op, mask, &indices) {
                wrong.push(format!("{column} of {}: measured {measured}, {count:?}", row[0]));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(right, 13_331, "of 13,440: 320 patterns in 42 columns");
}
