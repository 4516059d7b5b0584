//! Tensor maps, clusters and cooperative launches. These need compute capability 9.0, and run with those of `on_gpu`.

use warptally_core::{Dim3, Fill, Grouping, Launch, TensorMap};
use warptally_gpu::{GpuError, Image, RUNNER, Session};

use crate::launches::{buffer, launch, map_argument, tensor_map, words};

const PTX: Image = Image::Ptx(include_str!("hopper.ptx"));

fn open() -> Option<Session> {
    Some(Session::open(&RUNNER.find(&|_| {}).unwrap()).unwrap()).filter(|session| session.gpu().sm >= 90)
}

fn maps() -> Vec<TensorMap> {
    let plain = tensor_map();
    let mut maps = Vec::from_iter(TensorMap::ELEMENTS.map(|element| TensorMap { element, ..plain.clone() }));
    maps.extend([32, 64, 128].map(|swizzle| TensorMap { swizzle, ..plain.clone() }));
    maps.extend([64, 128, 256].map(|l2_promotion| TensorMap { l2_promotion, ..plain.clone() }));
    maps.push(TensorMap { fills_nan: true, ..plain.clone() });
    maps.extend((1..=TensorMap::MAX_RANK).map(|rank| TensorMap {
        dims: [1000, 1 << 32, 3, 4, 5][..rank].into(),
        strides: [2000, 16 << 33, 32, 48][..rank - 1].into(),
        box_dims: [32, 256, 1, 2, 3][..rank].into(),
        element_strides: [1, 8, 2, 1, 3][..rank].into(),
        ..plain.clone()
    }));
    maps
}

/// A kernel may change a map of the driver's with `tensormap.replace`, so the two must have each field in one place.
#[test]
#[ignore = "needs a GPU"]
fn the_drivers_maps_decode_to_what_was_asked_for() {
    let Some(mut session) = open() else { return };
    let mut wrong = Vec::new();
    for map in maps() {
        let mut launch = launch("copy_map", vec![buffer(32, Fill::Zeros)]);
        launch.args.push(map_argument(map.clone()));
        let made = words(&session.run(PTX, &launch, &[0]).unwrap()[0]).try_into().unwrap();
        println!("{map:?}\n  driver {made:08x?}\n  ours   {:08x?}", map.encode(0));
        wrong.extend((TensorMap::decode(&made).map(|(_, decoded)| decoded).as_ref() != Ok(&map)).then_some(map));
    }
    assert_eq!(wrong, []);
}

#[test]
#[ignore = "needs a GPU"]
fn blocks_are_grouped_as_asked_or_the_launch_is_refused() {
    let Some(mut session) = open() else { return };
    let mut ranks = |blocks: u32, grouping| {
        let buffers = vec![buffer(blocks.into(), Fill::Step(1))];
        let launch = Launch { grid: Dim3::new(blocks, 1, 1), grouping, ..launch("rank", buffers) };
        session.run(PTX, &launch, &[0]).map(|buffers| words(&buffers[0]))
    };
    for size in [1, 2, 8, 16] {
        let grouping = Grouping { cluster: Some(Dim3::new(size, 1, 1)), is_cooperative: false };
        assert_eq!(ranks(32, grouping).unwrap(), Vec::from_iter((0..32).map(|block| block % size)));
    }
    let cooperative = Grouping { cluster: None, is_cooperative: true };
    assert_eq!(ranks(32, cooperative).unwrap(), [0; 32]);
    assert!(matches!(ranks(1 << 20, cooperative), Err(GpuError::LaunchRefused(why)) if why.contains("use fewer")));
}
