//! Shuffles, votes and the other operations in which a warp's lanes meet.

use warptally_core::{SyncKind, WARP_SIZE, lanes};

use super::Run;
use super::compute::RESULT;
use super::inner::Next;
use super::paths::{Parked, Path};
use super::values::{EXPANDED, UNIFORM, Value};
use crate::alu::vector::{self, Lanes};
use crate::program::{Collective, Convergence, Op, Shuffle};

impl Run<'_, '_> {
    /// The lanes that a path's collective names and that have not exited.
    pub(super) fn awaited(&self, parked: &Parked) -> u32 {
        let inst = &self.plan.insts[parked.step];
        let members = inst.src[0];
        let named = match self.value(members) {
            value if value.form == UNIFORM => value.base as u32,
            value if value.form == EXPANDED => {
                vector::union(parked.path.mask, &self.warp.lanes[members as usize]) as u32
            }
            _ => lanes(parked.path.mask).fold(0, |all, lane| all | self.lane(members, lane) as u32),
        };
        match inst.op {
            Op::Collective(Collective::Reconverge(number)) => {
                named & self.warp.paths.alive & !self.warp.paths.broken[usize::from(number)]
            }
            _ => named & self.warp.paths.alive,
        }
    }

    pub(super) fn converge(&mut self, index: usize, convergence: Convergence, mask: u32, keeps: bool) {
        let paths = &mut self.warp.paths;
        let result = match convergence {
            Convergence::Break(number) => return paths.broken[usize::from(number)] |= mask,
            Convergence::Enter(number) => {
                paths.broken[usize::from(number)] &= !mask;
                mask
            }
            Convergence::Absent => paths.alive & !mask,
        };
        self.set(self.plan.insts[index].dst[0], Value::uniform(result.into()), mask, keeps);
    }

    /// Gathers a barrier's lanes into one path as they come. [`Self::complete_collective`] finds those that came to
    /// other instructions, or that stopped being awaited later.
    pub(super) fn reconverge(&mut self, mut arrival: Parked) -> Next {
        let (own, awaited) = (arrival.path.mask, self.awaited(&arrival));
        let paths = &mut self.warp.paths;
        if let Some(earlier) = paths.parked.iter().position(|it| it.step == arrival.step && it.path.mask & awaited != 0)
        {
            arrival.path.mask |= paths.parked.remove(earlier).path.mask;
        }
        if awaited & !arrival.path.mask != 0 {
            paths.parked.push(arrival);
        } else if arrival.path.mask != own {
            paths.ready.push(arrival.path);
        } else {
            return Next::Step;
        }
        Next::OtherPath
    }

    /// Lets the lanes at one convergence barrier go on without those that are stuck. Says whether there were any.
    pub(super) fn release_converging(&mut self) -> bool {
        let (insts, paths) = (&self.plan.insts, &mut self.warp.paths);
        let barrier = |parked: &Parked| match insts[parked.step].op {
            Op::Collective(Collective::Reconverge(number)) => Some((parked.step, number)),
            _ => None,
        };
        let Some((step, number)) = paths.parked.iter().rev().find_map(barrier) else { return false };
        for Parked { path, .. } in Vec::from_iter(paths.parked.extract_if(.., |parked| parked.step == step)) {
            paths.broken[usize::from(number)] |= path.mask;
            paths.resume(path);
        }
        true
    }

    /// Runs a collective for which all lanes have come, even by different paths. Says whether there was one.
    pub(super) fn complete_collective(&mut self) -> bool {
        let parked = &self.warp.paths.parked;
        let all_parked = parked.iter().fold(0, |all, it| all | it.path.mask);
        let op = |parked: &Parked| self.plan.insts[parked.step].op;
        let complete = parked.iter().filter(|first| matches!(op(first), Op::Collective(_))).find_map(|first| {
            let wanted = self.awaited(first) | first.path.mask;
            if wanted & !all_parked != 0 {
                return None;
            }
            let group: Vec<_> =
                parked.iter().copied().filter(|it| op(it) == op(first) && it.path.mask & wanted != 0).collect();
            let present = group.iter().fold(0, |all, it| all | it.path.mask);
            group.iter().all(|it| self.awaited(it) & !present == 0).then_some((group, present))
        });
        let Some((group, present)) = complete else { return false };
        self.collective(&group);
        self.warp.paths.parked.retain(|parked| parked.path.mask & present == 0);
        let first_free = self.warp.paths.ready.len();
        group.iter().for_each(|parked| self.warp.paths.resume(parked.path));
        if self.plan.insts[group[0].step].op == Op::Collective(Collective::SyncApart) {
            self.split_by_mask(&group, first_free);
        }
        true
    }

    /// Gives each tile of a group a path of its own, among those that are ready from `first` on.
    fn split_by_mask(&mut self, group: &[Parked], first: usize) {
        for mut path in self.warp.paths.ready.split_off(first) {
            while let Some(lane) = lanes(path.mask).next() {
                let own = group.iter().find(|parked| parked.path.mask >> lane & 1 == 1);
                let tile =
                    own.map_or(u32::MAX, |own| self.lane(self.plan.insts[own.step].src[0], lane) as u32) | 1 << lane;
                self.warp.paths.ready.push(Path { mask: path.mask & tile, ..path });
                path.mask &= !tile;
            }
        }
    }

    pub(super) fn collective(&mut self, group: &[Parked]) {
        let plan = self.plan;
        let Op::Collective(collective) = plan.insts[group[0].step].op else { return };
        let present = group.iter().fold(0, |all, parked| all | parked.path.mask);
        if matches!(collective, Collective::Sync | Collective::SyncApart) {
            // Tiles of a warp may each name their own lanes in one instruction.
            let mut left = present;
            while let Some(parked) = group.iter().find(|parked| parked.path.mask & left != 0) {
                let lane = (parked.path.mask & left).trailing_zeros();
                let tile = self.lane(plan.insts[parked.step].src[0], lane as usize) as u32 & present | 1 << lane;
                self.trace.warps[self.index].sync(SyncKind::Warp(tile));
                left &= !tile;
            }
            return;
        }
        if matches!(collective, Collective::Reconverge(_))
            || !group.iter().any(|parked| plan.steps[parked.step].computes)
        {
            return;
        }

        // A lane that takes no part offers 0. On a GPU its value is undefined.
        let mut operands = [[0; WARP_SIZE]; 4];
        let mut votes = 0;
        for parked in group {
            let src = &plan.insts[parked.step].src;
            votes |= src.get(1).map_or(0, |&slot| self.value(slot).base as u32) & parked.path.mask;
            for (operand, given) in operands.iter_mut().zip(self.operands(src).0) {
                vector::blend(parked.path.mask, given, operand);
            }
        }
        let mut flags = 0;
        for lane in lanes(present) {
            let (value, flag) =
                outcome(collective, lane, operands[0][lane] as u32 & present | 1 << lane, votes, &operands);
            self.block.scratch[RESULT][lane] = value;
            flags |= u32::from(flag) << lane;
        }
        let gives_value = !matches!(collective, Collective::All | Collective::Any | Collective::Uniform);
        for &Parked { path, step } in group {
            let keeps = self.keeps_others(step, path.mask);
            for (position, &dst) in plan.insts[step].dst.iter().enumerate() {
                if position == 0 && gives_value {
                    self.set_result(dst, path.mask, keeps);
                } else {
                    self.set_predicate(dst, flags, path.mask, keeps);
                }
            }
        }
    }
}

/// One lane's value and predicate.
#[inline]
fn outcome(collective: Collective, lane: usize, members: u32, votes: u32, operands: &[Lanes; 4]) -> (u64, bool) {
    let [_, values, distances, bounds] = operands;
    let ayes = votes & members;
    let equal = |mask: u64| {
        lanes(members)
            .filter(|&other| (values[other] ^ values[lane]) & mask == 0)
            .fold(0, |all, other| all | 1 << other)
    };
    match collective {
        Collective::Sync | Collective::SyncApart | Collective::Reconverge(_) | Collective::Ballot => {
            (ayes.into(), false)
        }
        Collective::All => (0, ayes == members),
        Collective::Any => (0, ayes != 0),
        Collective::Uniform => (0, ayes == 0 || ayes == members),
        Collective::MatchAny(ty) => (equal(ty.mask()), false),
        Collective::MatchAll(ty) if equal(ty.mask()) == members.into() => (members.into(), true),
        Collective::MatchAll(_) => (0, false),
        Collective::Reduce(alu) => {
            (lanes(members).map(|other| values[other]).reduce(|a, b| alu.apply([a, b, 0, 0])).unwrap_or(0), false)
        }
        Collective::Elect => (members.trailing_zeros().into(), members.trailing_zeros() as usize == lane),
        Collective::Transpose => {
            let half = |row: usize| values[4 * row + lane / 8] >> (lane / 4 % 2 * 16) & 0xFFFF;
            (half(lane % 4 * 2) | half(lane % 4 * 2 + 1) << 16, false)
        }
        Collective::Shuffle(shuffle) => {
            let (own, distance, bound) = (lane as i32, distances[lane] as i32 & 31, bounds[lane] as i32);
            let segment = bound >> 8 & 31;
            let edge = own & segment | bound & 31 & !segment;
            let from = match shuffle {
                Shuffle::Up => own - distance,
                Shuffle::Down => own + distance,
                Shuffle::Butterfly => own ^ distance,
                Shuffle::Index => own & segment | distance & !segment,
            };
            let is_within = if shuffle == Shuffle::Up { from >= edge } else { from <= edge };
            (values[if is_within { from as usize } else { lane }], is_within)
        }
    }
}
