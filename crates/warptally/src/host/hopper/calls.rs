//! The back end's part: what a lane does before it is suspended.

use std::panic::Location;

use warptally_core::FaultKind;

use super::Operation;
use super::products::Product;
use crate::element::Number;
use crate::host::backend::{Place, record_here};
use crate::host::frame::site_of;
use crate::host::lane::Lane;
use crate::host::log::Event;
use crate::host::unwind::stop;
use crate::instruction::{Asynchronous, BoxCopy, Factors};
use crate::mma::Accumulator;

/// A matrix of elements of two bytes.
#[derive(Clone, Copy)]
pub struct Map {
    pub(in crate::host) start: Place,
    pub(in crate::host) rows: u64,
    pub(in crate::host) columns: u64,
}

/// How many products the lane had started, with the one that it stands for.
pub type Ticket = u64;
pub const NO_TICKET: Ticket = 0;

#[track_caller]
fn ask(operation: Option<Operation>) -> &'static Lane {
    let lane = record_here(Event::Operation, "this operation");
    lane.hopper.operation.set(operation);
    lane.suspend();
    lane
}

#[track_caller]
fn check_owner(place: Place) {
    if place.worker != Lane::current().worker {
        let detail = format!("`{}` was kept from another launch or block; take it as a parameter", place.name);
        stop(FaultKind::OutOfBounds, site_of(Location::caller()), detail);
    }
}

#[track_caller]
pub fn check_panel(start: Place) {
    check_owner(start);
    let offset = (start.address as usize).checked_sub(Lane::current().block().static_shared);
    if offset.is_none_or(|offset| !offset.is_multiple_of(1024)) {
        let detail = format!(
            "this panel of `{}` must start at a multiple of 1,024 bytes of dynamic shared memory; take it from the \
             kernel's first `Shared` parameter, at a multiple of eight rows",
            start.name
        );
        stop(FaultKind::Misaligned, site_of(Location::caller()), detail);
    }
}

pub fn cluster_blocks() -> u32 {
    Lane::current().block().cluster
}

#[track_caller]
pub fn asynchronous_if(condition: bool, operation: Asynchronous) {
    if let Asynchronous::Load { copy: BoxCopy { map, .. }, .. } | Asynchronous::Store(BoxCopy { map, .. }) = operation {
        check_owner(map.start);
    }
    let state = &ask(condition.then_some(Operation::Asynchronous(operation))).hopper;
    match operation {
        Asynchronous::Store(_) if condition => {
            state.latest_store.set(Some(Location::caller()));
            state.stores.update(|bits| bits | 1);
        }
        // The oldest group stays in the highest bit.
        Asynchronous::CommitStores if condition => state.stores.update(|bits| bits << 1 | bits & 1 << 127),
        _ => {}
    }
}

#[track_caller]
pub fn asynchronous(operation: Asynchronous) {
    asynchronous_if(true, operation);
}

#[track_caller]
pub fn wait_for_stores<const PENDING: u32>() {
    let stores = &ask(Some(Operation::WaitForStores(PENDING))).hopper.stores;
    stores.update(|bits| bits & u128::MAX >> 127_u32.saturating_sub(PENDING));
}

pub fn set_registers<const COUNT: u32>(_is_more: bool) {
    const {
        assert!(
            COUNT.is_multiple_of(8) && 24 <= COUNT && COUNT <= 256,
            "a thread has 24 to 256 registers, in multiples of 8"
        )
    }
}

pub fn begin_products() {}

#[track_caller]
pub fn multiply_in_warpgroup<const FRAGMENTS: usize>(
    number: Number,
    sums: &mut [Accumulator; FRAGMENTS],
    factors: Factors,
    adds: bool,
) {
    ask(Some(Operation::Multiply(Product { is_bf16: number == Number::BrainFloat, sums, factors, adds })));
}

#[track_caller]
pub fn commit_products() -> Ticket {
    let started = &ask(Some(Operation::CommitProducts)).hopper.started;
    started.set(started.get() + 1);
    started.get()
}

#[track_caller]
pub fn wait_for_products<const PENDING: u32>() {
    let state = &ask(Some(Operation::WaitForProducts(PENDING))).hopper;
    state.ended.set(state.ended.get().max(state.started.get().saturating_sub(PENDING.into())));
}

#[track_caller]
pub fn settle<const FRAGMENTS: usize>(_: &mut [Accumulator; FRAGMENTS], latest: Ticket) {
    if latest > Lane::current().hopper.ended.get() {
        let detail = "it takes the results of a product that may still be running; call `wait_for_products` first";
        stop(FaultKind::UnfinishedProduct, site_of(Location::caller()), detail.into());
    }
}
