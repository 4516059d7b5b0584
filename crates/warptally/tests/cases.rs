//! What `#[case]` and `#[budget]` hand to the tools.

use warptally::prelude::*;
use warptally_core::{CacheState, CheckId, Dim3, Fill, Memory, Placement, Quantity, Results, Scalar, Value};

use crate::{case, line_of, source_case};

#[derive(Clone, Copy, DeviceCopy)]
#[repr(C)]
struct Padded(u8, u32);

#[kernel(block = 32, grid = (n.div_ceil(block.x), 2))]
#[case(plain, n = 40, padded = Padded(1, 2))] // plain
#[case(
    set,
    n = 4,
    padded = Padded(0, 0),
    a = |i| Vector([i as f32, 0.5]),
    b = vec![1, 2, 3, 4],
    c = below(n + 1),
    block = (2, 4),
    grid = 3,
    cache = warm,
    upload = [c],
    host = [b],
    absolute_tolerance = 0.5,
    allow = [shared_race, unwritten_shared],
)]
#[case(checked, n = 4, padded = Padded(0, 0), check = doubles)]
#[budget(dram_bytes <= 1.5 * (1 << 40) * n, sectors_per_request <= 9 / 2)]
#[budget(dram_read_bytes <= 0, dram_write_bytes <= 0, l2_bytes <= 0, requests <= 0, sectors <= 0, bank_conflicts <= 0)]
#[budget(local_bytes <= 0, registers <= 0)]
fn settings(n: u32, padded: Padded, #[len(2 * n)] a: In<f32x2>, #[len(n)] b: InOut<u8>, #[len(grid.x)] c: Out<i16>) {
    let _ = (padded.0, padded.1, a, b, c);
}

fn doubles(n: u32, _: Padded, _: &[f32x2], b: Change<u8>, c: &[i16]) -> Result<(), String> {
    assert_eq!(c, [0x0201], "c is wrong");
    if b.after.iter().zip(b.before).all(|(after, before)| *after == 2 * before) {
        Ok(())
    } else {
        Err(format!("n = {n}"))
    }
}

#[test]
fn a_plain_case_has_seeded_inputs_and_the_kernels_shape() {
    let case = case("settings/plain");
    assert_eq!(case.site.line, line_of(include_str!("cases.rs"), "plain"));
    let launch = case.launch;
    assert_eq!((&*launch.kernel, launch.grid, launch.block), ("settings", Dim3::new(2, 2, 1), Dim3::new(32, 1, 1)));
    let buffers: Vec<_> =
        launch.buffers.iter().map(|b| (&*b.name, b.element, b.len, b.fill.clone(), b.upload)).collect();
    let random = |seed| Fill::Random { seed };
    let expected = [
        ("a", Scalar::F32, 160, random(0), true),
        ("b", Scalar::U8, 40, random(1), true),
        ("c", Scalar::I16, 2, random(2), false),
    ];
    assert_eq!(buffers, expected);
    let args: Vec<_> = launch.args.into_iter().map(|arg| arg.value).take(4).collect();
    let expected = [
        Value::Scalar { ty: Scalar::U32, bits: 40 },
        Value::Bytes(vec![1, 0, 0, 0, 2, 0, 0, 0]),
        Value::Pointer { buffer: 0, offset: 0 },
        Value::Scalar { ty: Scalar::U64, bits: 80 },
    ];
    assert_eq!(args, expected);
}

#[test]
fn budgets_are_real_numbers_and_know_every_quantity() {
    let budgets = case("settings/plain").budgets;
    assert_eq!([budgets[0].limit, budgets[1].limit], [60.0 * 2_f64.powi(40), 4.5]);
    assert!(Quantity::ALL.iter().all(|quantity| budgets.iter().any(|budget| budget.quantity == *quantity)));
}

#[test]
fn every_setting_reaches_the_launch() {
    let case = case("settings/set");
    assert!(matches!(case.results, Results::Within { relative: 0.0, absolute: 0.5 }));
    assert_eq!(case.allow, [CheckId::SharedRace, CheckId::UnwrittenShared]);
    let launch = case.launch;
    assert_eq!((launch.grid, launch.block, launch.cache), (Dim3::new(3, 1, 1), Dim3::new(2, 4, 1), CacheState::Warm));
    let places: Vec<_> = launch.buffers.iter().map(|buffer| (buffer.placement, buffer.upload)).collect();
    assert_eq!(places, [(Placement::Device, false), (Placement::Host, false), (Placement::Device, true)]);
    assert_eq!(launch.buffers[2].fill, Fill::Below { bound: 5, seed: 2 });
    let mut memory = Memory::new(&launch.buffers);
    assert_eq!(memory.all()[0][56..], [7_f32.to_le_bytes(), 0.5_f32.to_le_bytes()].concat());
    assert_eq!(memory.all()[1], [1, 2, 3, 4]);
}

#[test]
fn a_check_function_gets_typed_buffers() {
    let Results::Check(check) = case("settings/checked").results else { panic!("no check") };
    let before: [&[u8]; 3] = [&[0; 64], &[1, 2, 3, 4], &[0, 0]];
    assert_eq!(check(&before, &[&[0; 64], &[2, 4, 6, 8], &[1, 2]]), Ok(()));
    assert_eq!(check(&before, &[&[0; 64], &[2, 4, 6, 9], &[1, 2]]), Err("n = 4".to_owned()));
    assert!(check(&before, &before).unwrap_err().contains("c is wrong"));
}

#[kernel(block = 1024 / N as u32, grid = n / per)]
#[case(bytes, T = u8, N = 4, n = 8, per = n / 2)]
#[case(shifted, T = Vector<u8, 2>, N = 1 << 1, n = 3 << 31, per = 1)]
#[case(huge, T = u8, N = 4, n = 1 << 30, per = 1, a = |_| unreachable!())]
fn sized<T: Element, const N: usize>(n: u32, per: u32, #[len(u64::from(n * n.min(3)) * 16)] a: In<T>) {
    let _ = a;
}

#[test]
fn overrides_flow_into_later_values() {
    let launch = source_case("sized/bytes").case(&[("n", 100)]).unwrap().launch;
    assert_eq!((&*launch.kernel, launch.grid.x, launch.block.x, launch.buffers[0].len), ("sized__u8__4", 2, 256, 4800));
}

#[test]
fn an_impossible_case_is_an_error() {
    let problems: [(_, &[_], _); 8] = [
        ("sized/shifted", &[], "3 << 31 does not fit in `u32`"),
        ("sized/huge", &[], "past the limit"),
        ("sized/bytes", &[("n", 1 << 31)], "2147483648 * 3 does not fit in `u32`"),
        ("sized/bytes", &[("per", 0)], "divide by zero"),
        ("sized/bytes", &[("per", 9)], "the grid (0, 1, 1) is empty"),
        ("sized/bytes", &[("n", -1)], "the type of `n` cannot hold -1"),
        ("sized/bytes", &[("m", 1)], "no scalar parameter `m`; it has n, per"),
        ("settings/set", &[("n", 5)], "buffer `b` has 5 bytes, but its input has 4"),
    ];
    for (name, overrides, expected) in problems {
        let message = source_case(name).case(overrides).err().expect(expected);
        assert!(message.starts_with(file!()) && message.contains(expected), "{message}");
    }
}

#[kernel(block = 1, grid = 1)]
fn forgotten() {} // forgotten

#[test]
fn cases_come_in_source_order_and_kernels_without_any_are_named() {
    let names: Vec<_> = warptally::__private::cases().iter().map(|case| case.name()).collect();
    let first = names.iter().position(|name| name == "settings/plain").unwrap();
    assert_eq!(names[first..first + 4], ["settings/plain", "settings/set", "settings/checked", "sized/bytes"]);
    let mut without = warptally::__private::kernels_without_cases();
    without.retain(|(_, site)| site.file == file!());
    let without: Vec<_> = without.iter().map(|(name, site)| (&**name, site.line)).collect();
    assert_eq!(without, [("forgotten", line_of(include_str!("cases.rs"), "forgotten"))]);
}

#[test]
fn only_global_atomics_make_blocks_interact() {
    let interacts = |name: &str| {
        let launch = case(name).launch;
        source_case(name).executor(&launch, &Memory::new(&launch.buffers)).blocks_interact()
    };
    assert_eq!([interacts("settings/plain"), interacts("every_kind/only")], [false, true]);
}

#[kernel(block = 32, grid = n.div_ceil(32))]
#[case(small, n = 64, bench(n = 1 << 20))]
#[case(untimed, n = 64)]
fn timed(n: u32) {}

#[test]
fn a_benchmark_is_a_case_with_other_sizes() {
    let small = source_case("timed/small");
    assert_eq!((case("timed/small").launch.grid.x, small.case(small.bench()).unwrap().launch.grid.x), (2, 1 << 15));
    assert_eq!(source_case("timed/untimed").bench(), []);
}

#[kernel(block = 1, grid = 1)]
#[case(given, bias = vec![7], reference = biased_reference)]
#[case(absent, bias = None, reference = biased_reference)]
fn biased(#[len(1)] bias: Option<In<u8>>, #[len(1)] dst: Out<u8>) {
    dst[0] = bias.map_or(1, |bias| bias[0]);
}

fn biased_reference(bias: Option<&[u8]>, dst: &mut [u8]) {
    dst[0] = bias.map_or(1, |bias| bias[0]);
}

#[test]
fn a_reference_is_told_of_an_absent_buffer() {
    for (name, right) in [("biased/given", 7), ("biased/absent", 1)] {
        let case = crate::case(name);
        let outputs = case.reference.unwrap()(&warptally_core::Memory::new(&case.launch.buffers).all());
        assert_eq!(outputs, Ok(vec![None, Some(vec![right])]));
    }
}

#[kernel(block = 1, grid = 1)]
#[case(filled, cache = zeros)]
#[case(warmed, cache = warm)]
fn cached(#[len(1)] cache: InOut<u8>) {
    cache[0] = 1;
}

#[test]
fn a_parameter_can_be_called_cache() {
    let [filled, warmed] = ["cached/filled", "cached/warmed"].map(|name| crate::case(name).launch);
    assert_eq!((filled.cache, &filled.buffers[0].fill), (warptally::CacheState::Cold, &warptally_core::Fill::Zeros));
    assert_eq!(warmed.cache, warptally::CacheState::Warm);
}
