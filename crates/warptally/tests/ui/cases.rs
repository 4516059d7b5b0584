use warptally::prelude::*;

#[kernel(block = 32, grid = 1)]
#[case(n = 1)]
fn no_name(n: u32) {}

#[kernel(block = 32, grid = 1)]
#[case(small, n = 1)]
#[case(small, n = 2)]
fn same_name(n: u32) {}

#[kernel(block = 32, grid = 1)]
#[case(small)]
fn no_value(n: u32) {}

#[kernel(block = 32, grid = 1)]
#[case(small)]
fn no_generic_argument<T>() {}

#[kernel(block = 32)]
#[case(small)]
fn no_grid() {}

#[kernel(block = 32, grid = 1)]
#[case(small, n = 1, n = 2)]
fn repeated(n: u32) {}

#[kernel(block = 32, grid = 1)]
#[case(small, m = 1)]
fn unknown_setting(n: u32) {}

#[kernel(block = 32, grid = 1)]
#[case(small, cache = hot)]
fn unknown_cache() {}

#[kernel(block = 32, grid = 1)]
#[case(small, after = other)]
fn unquoted_predecessor() {}

#[kernel(block = 32, grid = 1)]
#[case(small, after = "other/small", cache = warm)]
fn two_cache_states() {}

#[kernel(block = 32, grid = 1)]
#[case(small, allow = [race])]
fn unknown_hazard() {}

#[kernel(block = 32, grid = 1)]
#[case(small, host = [b])]
fn unknown_buffer(#[len(1)] a: In<f32>) {}

#[kernel(block = 32, grid = 1)]
#[case(small, tile = zeros)]
fn shared_input(#[len(1)] tile: Shared<f32>) {}

#[kernel(block = 32, grid = 1)]
#[case(small, tolerance = 0.1, check = none)]
fn tolerance_and_check() {}

#[kernel(block = 32, grid = 1)]
#[case(small, _n = 1.5)]
fn value_of_wrong_type(_n: u32) {}

#[kernel(block = 32, grid = 1)]
#[case(small, _a = |i| i)]
fn input_of_wrong_type(#[len(1)] _a: In<f32>) {}

#[kernel(block = 32, grid = 1)]
#[case(small, n = 1, bench(m = 2))]
fn unknown_bench_parameter(n: u32) {}

#[kernel(block = 32, grid = 1)]
#[case(small, n = 1, bench(n = 2, n = 3))]
fn repeated_bench_parameter(n: u32) {}

#[kernel(block = 32, grid = 1)]
#[case(small, n = 1, bench())]
fn empty_bench(n: u32) {}

fn main() {}
