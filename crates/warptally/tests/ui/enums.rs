use warptally::prelude::*;

#[derive(Clone, Copy, Element)]
enum NoRepr {
    One,
}

#[derive(Clone, Copy, Element)]
#[repr(u8)]
enum WithFields {
    One(u8),
}

#[derive(Clone, Copy, Element)]
#[repr(u8)]
enum NoZero {
    One = 1,
}

#[kernel]
#[instance(T = f32)]
fn half_an_instance<T: Element, const N: usize>() {}

#[kernel]
fn optional_shared(#[len(1)] _x: Option<Shared<u8>>) {}

fn main() {}
