//! Accesses of any shape and in any space: checks each lane, and says what is wrong with the one that fails.

use warptally_core::{FaultKind, Kind, Policy, RANK_SHIFT, SiteId, Space, WARP_SIZE, buffer_address, lanes, locate};

use super::cluster::{SharedPlace, stray_rank};
use super::{Outcome, Run, halt};
use crate::alu::vector::{Lanes, with_avx2};
use crate::limits;
use crate::program::{MemoryOp, Op, StateSpace};

/// Rows of one matrix of `ldmatrix`, each named by one lane.
pub const MATRIX_ROWS: usize = 8;

impl Run<'_, '_> {
    #[inline(never)]
    pub(super) fn access(&mut self, index: usize, mask: u32) -> Outcome<()> {
        let inst = &self.plan.insts[index];
        let Op::Access(access) = &inst.op else { return Ok(()) };
        let mut addresses = *self.operands(&inst.src[..1]).0[0];
        let significant = match access.space {
            StateSpace::Global | StateSpace::Generic => u64::MAX,
            StateSpace::Shared => self.private.offset_mask.into(),
            _ => u32::MAX.into(),
        };
        addresses.iter_mut().for_each(|address| *address = address.wrapping_add_signed(access.offset) & significant);
        if access.policy == Policy::Prefetch {
            self.prefetch(index, &addresses, mask);
            return Ok(());
        } else if access.space != StateSpace::Generic {
            return self.access_in(index, access, (access.space, self.private.member), &addresses, mask, false);
        }
        let mut left = mask;
        while let Some(first) = lanes(left).next() {
            let place = |lane: usize| match StateSpace::of_generic(addresses[lane]) {
                StateSpace::Shared => (StateSpace::Shared, self.owner(addresses[lane] as u32).member),
                space => (space, self.private.member),
            };
            let (space, member) = place(first);
            let here = lanes(left).filter(|&lane| place(lane) == (space, member)).fold(0, |all, lane| all | 1 << lane);
            self.check_rank(self.plan.steps[index].at, first, member)?;
            let start = match space {
                StateSpace::Shared => {
                    self.block.bound.program().reserved_shared()
                        + u64::from(self.cluster_address(SharedPlace { member, offset: 0 }))
                }
                _ => 0,
            };
            let within = addresses.map(|address| address.wrapping_sub(space.window() + start));
            self.access_in(index, access, (space, member), &within, here, left != mask)?;
            left &= !here;
        }
        Ok(())
    }

    /// A prefetch cannot fault, so lanes outside the buffers just drop out.
    fn prefetch(&mut self, index: usize, addresses: &Lanes, mask: u32) {
        let (step, sizes) = (&self.plan.steps[index], &self.block.bound.sizes);
        let is_inside = |&lane: &usize| {
            let (buffer, offset) = locate(addresses[lane]);
            sizes.get(buffer).is_some_and(|&size| (offset as u64) < size)
        };
        let inside = lanes(mask).filter(is_inside).fold(0, |all, lane| all | 1 << lane);
        if inside != 0 {
            self.trace.push_lanes(self.index, SiteId(step.at), step.op, inside, addresses);
        }
    }

    /// `member` is the block whose memory it is. `follows` says that other lanes have already been given their results.
    fn access_in(
        &mut self,
        index: usize,
        access: &MemoryOp,
        (space, member): (StateSpace, usize),
        addresses: &Lanes,
        mask: u32,
        follows: bool,
    ) -> Outcome<()> {
        let (step, inst) = (&self.plan.steps[index], &self.plan.insts[index]);
        let mut widths = [access.width; WARP_SIZE];
        let mut addressing = mask;
        if access.policy == Policy::Matrix {
            let matrices = self.matrices(step.at);
            addressing &= u32::MAX >> (WARP_SIZE - MATRIX_ROWS * matrices);
        } else if let (Kind::Load, Some(&limit)) = (access.kind, inst.src.get(1)) {
            for lane in lanes(mask) {
                widths[lane] = (self.lane(limit, lane) as u32).min(access.width.into()) as u8;
                addressing &= !(u32::from(widths[lane] == 0) << lane);
            }
        }

        let (start, size) = self.object(index, space);
        let sizes = &self.block.bound.sizes;
        let is_wrong = |lane: &usize| {
            let address = addresses[*lane];
            let (offset, size) = match (space, locate(address)) {
                (StateSpace::Global, (buffer, offset)) => (offset as u64, sizes.get(buffer).copied().unwrap_or(0)),
                _ => (address.wrapping_sub(start), size),
            };
            offset.saturating_add(widths[*lane].into()) > size || address & u64::from(access.width - 1) != 0
        };
        let is_forbidden = space == StateSpace::Constant && access.writes();
        // Nearly always all lanes are fine and in the first one's object, which one pass shows.
        let first = locate(addresses[addressing.trailing_zeros() as usize % WARP_SIZE]).0;
        let object = match sizes.get(first) {
            Some(&size) if space == StateSpace::Global => (buffer_address(first), size),
            _ => (start, if space == StateSpace::Global || is_forbidden { 0 } else { size }),
        };
        let suspects = addressing & outside(addresses, object, access.width.into());
        if let Some(lane) = lanes(suspects).find(|lane| is_forbidden || is_wrong(lane)) {
            let is_inside = (addresses[lane] % (1 << RANK_SHIFT)).wrapping_sub(start) < size;
            if let Some(rank) = stray_rank(addresses[lane]).filter(|_| space == StateSpace::Shared && is_inside) {
                self.check_rank(step.at, lane, rank)?;
            }
            let (kind, detail) = self.describe(index, access, space, addresses[lane], widths[lane]);
            return halt(kind, step.at, 1 << lane, detail);
        }

        let traced = match space {
            StateSpace::Constant => None,
            StateSpace::Shared if member != self.private.member => Some(Space::Cluster),
            StateSpace::Shared => Some(Space::Shared),
            StateSpace::Local => Some(Space::Local),
            _ => Some(Space::Global),
        };
        if let (Some(traced), true) = (traced, step.traced && addressing != 0) {
            let op = warptally_core::Op { space: traced, ..step.op };
            let remote = (traced == Space::Cluster).then(|| addresses.map(|it| it | (member as u64) << RANK_SHIFT));
            self.issue_counted_store(step.at, addressing)?;
            self.trace.push_lanes(self.index, SiteId(step.at), op, addressing, remote.as_ref().unwrap_or(addresses));
        }
        if space == StateSpace::Shared && self.plan.omits_values && (step.computes || step.omits) {
            for lane in lanes(addressing) {
                let (offset, bytes) = (addresses[lane] as u32, access.width.into());
                if access.reads() && step.computes {
                    self.check_not_omitted(step.at, lane, member, offset, bytes)?;
                } else {
                    self.mark_omitted(member, offset, bytes, step.omits);
                }
            }
        }
        if !step.computes {
            return Ok(());
        }
        let (bound, private) = (self.block.bound, self.private);
        let keeps = follows || self.keeps_others(index, mask);
        let (words, stride) = match space {
            StateSpace::Shared => (&private.common.shared[member][..], 0),
            StateSpace::Local => (&private.local[..], private.local_stride),
            StateSpace::Constant => (&private.constants[..], 0),
            StateSpace::Global | StateSpace::Generic => {
                if bound.has_sparse_buffers {
                    lanes(addressing).try_for_each(|lane| self.reach_page(step.at, lane, addresses[lane]))?;
                }
                let anywhere = |lane: usize| {
                    let (buffer, offset) = locate(addresses[lane]);
                    (bound.raw(buffer).0, offset as usize)
                };
                if access.kind == Kind::Load && inst.src.len() > 1 {
                    self.load_partly(index, anywhere, &widths, mask, keeps);
                } else if suspects != 0 {
                    self.transfer(index, access, true, anywhere, mask, keeps);
                } else {
                    let (words, start) = (bound.raw(first).0, buffer_address(first));
                    self.transfer(
                        index,
                        access,
                        true,
                        move |lane| (words, (addresses[lane] - start) as usize),
                        mask,
                        keeps,
                    );
                }
                return Ok(());
            }
        };
        // A space has no storage if no pointer to it was thought to reach any access.
        if words.is_empty() && addressing != 0 {
            return halt(
                FaultKind::OutOfBounds,
                step.at,
                mask,
                "an address that no pointer to its memory leads to".into(),
            );
        }
        let words = &words[self.index * WARP_SIZE * stride / 4..];
        let locate = move |lane: usize| (words, lane * stride + addresses[lane] as usize);
        match access.policy {
            Policy::Matrix => self.transfer_matrix(index, access, locate, addressing, mask),
            _ => self.transfer(index, access, false, locate, mask, keeps),
        }
        Ok(())
    }

    pub(super) fn reach_page(&self, at: u32, lane: usize, address: u64) -> Outcome<()> {
        let (buffer, offset) = locate(address);
        if let Some(pages) = self.block.bound.raw(buffer).1 {
            pages.reach(offset as u64);
            if pages.bytes() > limits::TOUCHED_BYTES {
                let (name, limit) =
                    (self.block.bound.buffer(buffer).map_or("", |it| &it.name), limits::TOUCHED_BYTES >> 30);
                let detail = format!("the blocks that ran need more than {limit} GiB of `{name}`; use a smaller size");
                return halt(FaultKind::WorkLimit, at, 1 << lane, detail);
            }
        }
        Ok(())
    }

    /// A step that moves no data has lost its registers, so they are counted in the program.
    fn matrices(&self, at: u32) -> usize {
        let inst = &self.block.bound.program().code[at as usize];
        inst.dst.len().max(inst.src.len() - 1)
    }

    /// Where the bytes that an access may touch start, and how many they are.
    fn object(&self, index: usize, space: StateSpace) -> (u64, u64) {
        let (step, bound) = (&self.plan.steps[index], self.block.bound);
        match space {
            StateSpace::Shared => (step.b.into(), step.c.into()),
            StateSpace::Local => (0, bound.local_bytes),
            _ => (0, bound.program().constant_bytes),
        }
    }

    #[cold]
    fn describe(
        &self,
        index: usize,
        access: &MemoryOp,
        space: StateSpace,
        address: u64,
        width: u8,
    ) -> (FaultKind, String) {
        let bound = self.block.bound;
        let verb = access.kind.verb();
        let (start, size) = self.object(index, space);
        let signed = if space == StateSpace::Global { address as i64 } else { (address as i32).into() } - start as i64;
        let (name, offset, size) = match space {
            StateSpace::Global => {
                let (buffer, offset) = locate(address);
                let Some(buffer) = bound.buffer(buffer) else {
                    return (FaultKind::OutOfBounds, format!("{verb} at address {address:#x}, which is in no buffer"));
                };
                let (name, element) = (&buffer.name, buffer.element.size() as i64);
                let is_outside = (offset as u64).saturating_add(width.into()) > buffer.bytes();
                if is_outside && i64::from(width) == element && offset % element == 0 {
                    let detail =
                        format!("{verb} of `{name}[{}]`, but `{name}` has {} elements", offset / element, buffer.len);
                    return (FaultKind::OutOfBounds, detail);
                }
                (format!("`{name}`"), offset, buffer.bytes())
            }
            StateSpace::Shared => {
                let variable = bound.targets.shared_variable(self.plan.steps[index].at as usize);
                let name = match variable.map(|index| &bound.program().variables[index]) {
                    Some(variable) if variable.size.is_some() => {
                        format!("the shared `{}`", crate::names::plain(&variable.name))
                    }
                    Some(_) if !bound.kernel.is_machine_code() => "the launch's dynamic shared memory".into(),
                    _ => "shared memory".into(),
                };
                (name, signed, size)
            }
            StateSpace::Local => ("the thread's local memory".into(), signed, size),
            _ if access.writes() => return (FaultKind::OutOfBounds, format!("{verb} to constant memory")),
            _ => ("constant memory".into(), signed, size),
        };
        let what = format!("{verb} of {width} bytes at byte {offset} of {name}");
        if (offset as u64).saturating_add(width.into()) > size {
            (FaultKind::OutOfBounds, format!("{what}, which has {size} bytes"))
        } else {
            (FaultKind::Misaligned, format!("{what}, an address that is no multiple of {}", access.width))
        }
    }
}

/// The lanes that are misaligned, or not wholly within the `size` bytes from `start` on.
fn outside(addresses: &Lanes, (start, size): (u64, u64), width: u64) -> u32 {
    let Some(last) = size.checked_sub(width) else { return u32::MAX };
    with_avx2(
        #[inline(always)]
        || {
            let mut outside = 0;
            for (lane, &address) in addresses.iter().enumerate() {
                outside |= u32::from((address.wrapping_sub(start) > last) | (address & (width - 1) != 0)) << lane;
            }
            outside
        },
    )
}
