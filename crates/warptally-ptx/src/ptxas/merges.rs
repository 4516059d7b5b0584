//! The shared accesses that ptxas merges into wider ones, by the rule that its machine code shows.
//!
//! Two accesses are neighbours if their addresses differ by a constant and lie in one aligned piece of up to 16 bytes,
//! with the alignment known from the low bits of the address and the layout of the shared variables.
//!
//! - Loads merge until the next shared write, barrier or fence, across branches too, into the first of them. A load of
//!   four elements needs only three to be wanted.
//! - Stores merge only if nothing else in shared memory, and no branch, comes between them, and they fill the piece.
//! - Elements are 2, 4 or 8 bytes, at most four to an access. Bytes and volatile accesses never merge.

use std::collections::BTreeMap;

use warptally_core::{Cause, Kind, Policy};

use super::addresses::{Address, Addresses};
use crate::program::{At, Collective, Inst, MemoryOp, Op, Program, StateSpace};

const PIECE_BYTES: i64 = 16;

#[derive(Debug, Default)]
pub struct Merges {
    pub groups: Vec<Merged>,
    /// The accesses that ptxas has room to change, by this rule or otherwise.
    pub changeable: BTreeMap<At, Cause>,
}

/// One access of the machine code that stands for several of the PTX.
#[derive(Debug)]
pub struct Merged {
    pub members: Vec<At>,
    /// The member at which it is made.
    pub leader: At,
    /// From the leader's address register.
    pub offset: i64,
    pub width: u8,
}

#[derive(Clone, Copy)]
struct Candidate {
    at: At,
    access: MemoryOp,
    /// From the start of its piece.
    within: i64,
}

/// Accesses with equal keys may merge: the variable part of the address, the piece's start and size, and the element.
type Piece = (u32, i64, i64, usize);

impl Merges {
    pub fn new(program: &Program) -> Self {
        let mut merges = Self::default();
        if program.variables.iter().all(|variable| variable.space != StateSpace::Shared) {
            return merges;
        }
        let addresses = Addresses::new(program);
        merges.changeable = changeable(program, &addresses);

        // The first branch to each instruction, or 0 if one comes from further on.
        let mut entered_from = vec![At::MAX; program.code.len()];
        for (inst, at) in program.code.iter().zip(0..) {
            if let Op::Branch(target) | Op::Call(target) = inst.op {
                let from = if at < target && inst.op == Op::Branch(target) { at } else { 0 };
                entered_from[target as usize] = entered_from[target as usize].min(from);
            }
        }
        // Open runs in the order in which they began.
        let mut loads: Vec<(Piece, Vec<Candidate>)> = Vec::new();
        let mut open: BTreeMap<Piece, usize> = BTreeMap::new();
        let mut stores: Option<(Piece, Vec<Candidate>)> = None;
        for (inst, at) in program.code.iter().zip(0..) {
            let candidate = addresses.of(at).and_then(|address| candidate(program, inst, at, address));
            let access = shared_access(inst);
            // A load can only move up to one that every path to it has passed.
            let kept_before =
                if separates(inst) || access.is_some_and(MemoryOp::writes) { 0 } else { entered_from[at as usize] };
            while let Some((piece, run)) = loads.pop_if(|(_, run)| run[0].at >= kept_before) {
                open.remove(&piece);
                merges.merge(piece, &run);
            }
            let branches = entered_from[at as usize] != At::MAX || inst.leaves() || matches!(inst.op, Op::Branch(_));
            let continues = |piece: &Piece| candidate.is_some_and(|(own, it)| own == *piece && it.access.writes());
            let ends =
                |(piece, _): &mut (Piece, _)| branches || separates(inst) || access.is_some() && !continues(piece);
            if let Some((piece, run)) = stores.take_if(ends) {
                merges.merge(piece, &run);
            }
            match candidate {
                Some((piece, store)) if store.access.writes() => {
                    stores.get_or_insert((piece, Vec::new())).1.push(store)
                }
                Some((piece, load)) => {
                    let index = *open.entry(piece).or_insert(loads.len());
                    loads.extend((index == loads.len()).then(|| (piece, Vec::new())));
                    loads[index].1.push(load);
                }
                None => {}
            }
        }
        loads.into_iter().chain(stores).for_each(|(piece, run)| merges.merge(piece, &run));
        merges
    }

    pub fn undo(&mut self) {
        self.groups.clear();
    }

    fn merge(&mut self, (.., size, element): Piece, run: &[Candidate]) {
        self.merge_part(0, size, element as i64, run);
    }

    /// Makes one access of the `size` bytes from `start` on if the rule allows, and else tries each half.
    fn merge_part(&mut self, start: i64, size: i64, element: i64, run: &[Candidate]) {
        let members: Vec<_> = run.iter().filter(|it| (start..start + size).contains(&it.within)).collect();
        if members.len() < 2 || members.iter().any(|it| i64::from(it.access.width) >= size) {
            return;
        }
        let bytes = members.iter().fold(0_u32, |all, it| all | ((1 << it.access.width) - 1) << it.within).count_ones();
        let is_load = members[0].access.kind == Kind::Load;
        let spare = if is_load && size == 4 * element { element } else { 0 };
        if size > 4 * element || i64::from(bytes) < size - spare {
            [start, start + size / 2].into_iter().for_each(|half| self.merge_part(half, size / 2, element, run));
            return;
        }
        let leader = members[if is_load { 0 } else { members.len() - 1 }];
        self.changeable.entry(leader.at).or_insert(Cause::MergedShared);
        self.groups.push(Merged {
            members: members.iter().map(|it| it.at).collect(),
            leader: leader.at,
            offset: leader.access.offset.wrapping_add(start - leader.within),
            width: size as u8,
        });
    }
}

fn shared_access(inst: &Inst) -> Option<&MemoryOp> {
    inst.access().filter(|access| matches!(access.space, StateSpace::Shared | StateSpace::Generic))
}

fn separates(inst: &Inst) -> bool {
    matches!(inst.op, Op::Barrier(_) | Op::Collective(Collective::Sync) | Op::Fence { .. } | Op::Call(_) | Op::Return)
        || matches!(inst.op, Op::Mbarrier(_) | Op::Order(_) | Op::ClusterBarrier { .. })
}

fn is_plain(access: &MemoryOp) -> bool {
    access.space == StateSpace::Shared && access.policy == Policy::Plain && access.update.is_none()
}

fn candidate(program: &Program, inst: &Inst, at: At, address: &Address) -> Option<(Piece, Candidate)> {
    let access = *inst.access().filter(|access| is_plain(access) && inst.guard.is_none())?;
    let element = access.element.bytes();
    // A 16-bit load that is extended stays as it is.
    let is_extended = element == 2 && inst.dst.iter().any(|&dst| program.registers[dst as usize].bits > 16);
    let (size, within) = address.alignment();
    let piece = (address.base, address.constant.wrapping_sub(within), size, element);
    (element > 1 && !is_extended).then_some((piece, Candidate { at, access, within }))
}

/// The shared accesses that ptxas might merge, drop, narrow or unroll into others.
fn changeable(program: &Program, addresses: &Addresses) -> BTreeMap<At, Cause> {
    let readers = program.index_by(|inst| inst.reads());
    let mut found = BTreeMap::new();
    // Being deleted goes further than being merged.
    let mut note = |at: At, cause: Cause| _ = found.entry(at).and_modify(|old| *old = cause.max(*old)).or_insert(cause);
    // The plain accesses since the last barrier, by base and offset.
    let mut seen = BTreeMap::new();
    for (inst, at) in program.code.iter().zip(0..) {
        if matches!(inst.op, Op::Barrier(_)) {
            seen.clear();
        }
        let Some(access) = shared_access(inst) else { continue };
        let Some(address) = addresses.of(at) else {
            note(at, Cause::MergedShared);
            continue;
        };
        if !is_plain(access) {
            continue;
        }
        let may_widen = i64::from(access.width) < PIECE_BYTES && !address.is_surely_odd(access.width);
        if inst.dst.iter().any(|&dst| readers[dst as usize].is_empty()) {
            note(at, Cause::RedundantShared);
        }
        // Unrolling makes neighbours of one iteration's access and the next one's.
        if may_widen && address.step.is_some_and(|step| step.unsigned_abs() < PIECE_BYTES as u64) {
            note(at, if address.step == Some(0) { Cause::RedundantShared } else { Cause::MergedShared });
        }
        let near = |distance: i64| (address.base, address.constant.saturating_add(distance));
        for (&(_, constant), &(earlier_at, earlier)) in seen.range(near(1 - PIECE_BYTES)..near(PIECE_BYTES)) {
            match (constant == address.constant, earlier, access.kind) {
                (true, _, Kind::Load) => note(at, Cause::RedundantShared),
                (true, Kind::Store, _) => note(earlier_at, Cause::RedundantShared),
                (false, ..) if may_widen && earlier == access.kind => {
                    note(earlier_at, Cause::MergedShared);
                    note(at, Cause::MergedShared);
                }
                _ => {}
            }
        }
        seen.insert(near(0), (at, access.kind));
    }
    found
}
