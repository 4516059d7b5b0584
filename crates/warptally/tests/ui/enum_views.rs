use warptally::prelude::*;

#[derive(Clone, Copy, Element)]
#[repr(u8)]
enum Plain {
    Zero,
}

#[kernel(block = 1, grid = 1)]
#[case(only)]
fn overwritten(#[len(1)] x: Out<Plain>) {
    x.cast::<u8>()[0] = 9;
}

fn main() {}
