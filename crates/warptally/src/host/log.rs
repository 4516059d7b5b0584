//! What the lanes of a warp did, before they are lined up: one column per lane.

use warptally_core::{Hints, Kind, L1Hint, Op, Policy, Space, WARP_SIZE};

/// Entries that a lane may write before it must wait for its warp.
pub const ROWS: usize = 128;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct LogRow {
    pub tokens: [Token; WARP_SIZE],
    /// An access's address, or what another [`Event`] says.
    pub payloads: [u64; WARP_SIZE],
}

impl LogRow {
    pub const EMPTY: LogRow = LogRow { tokens: [Token(0); WARP_SIZE], payloads: [0; WARP_SIZE] };
}

/// A point in the kernel and what happens there, ordered as a warp reconverges: of the tokens that its lanes have
/// next, the least runs first.
///
/// Deeper calls come first. Within a function the macro numbers points in the order of evaluation, and puts the start
/// of an iteration after the loop's body, so that lanes wait for each other at the end of each iteration and branch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Token(pub u32);

const EVENT_BITS: u32 = 11;
const POINT_BITS: u32 = 14;
/// The kernel is at depth 0.
pub const MAX_DEPTH: usize = 62;

impl Token {
    /// After every other, and hidden.
    pub const NOWHERE: Token = Token(i32::MAX as u32);

    /// The same place, from which the lane has gone into code that the macro has not marked.
    #[inline(always)]
    pub const fn hidden(self) -> Self {
        Self(self.0 | 1)
    }

    #[inline(always)]
    pub const fn unhidden(self) -> Self {
        Self(self.0 & !1)
    }

    /// Tokens have 31 bits, because the vector instructions that every x86-64 has compare only signed numbers.
    #[inline(always)]
    pub fn min(tokens: &[Token; WARP_SIZE]) -> Self {
        let mut min = i32::MAX;
        for token in tokens {
            min = min.min(token.0 as i32);
        }
        Self(min as u32)
    }

    #[inline(always)]
    pub const fn start_of_depth(depth: usize) -> Self {
        Self(((MAX_DEPTH - depth) as u32) << (POINT_BITS + EVENT_BITS))
    }

    #[inline(always)]
    pub const fn at(self, point: u32) -> Self {
        Self(self.0 | point << EVENT_BITS)
    }

    #[inline(always)]
    pub const fn with(self, event: Event) -> Self {
        Self(self.0 | event.encode())
    }

    #[inline(always)]
    pub const fn depth(self) -> usize {
        MAX_DEPTH - (self.0 >> (POINT_BITS + EVENT_BITS)) as usize
    }

    #[inline(always)]
    pub const fn point(self) -> u32 {
        self.0 >> EVENT_BITS & ((1 << POINT_BITS) - 1)
    }

    #[inline(always)]
    pub fn event(self) -> Event {
        let code = (self.0 & ((1 << EVENT_BITS) - 1)) as usize;
        if code & ACCESS as usize == 0 {
            return code.checked_sub(CLOSURES as usize).map_or(Event::Closure(code as u16), |code| CONTROLS[code]);
        }
        let (policy, l1) = MANNERS[code >> 6 & 15];
        Event::Access(Op {
            space: if code & 1 == 0 { Space::Global } else { Space::Shared },
            kind: KINDS[code >> 1 & 3],
            policy,
            hints: Hints::of_l1(l1),
            width: 1 << (code >> 3 & 7),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Access(Op),
    /// A call of the function's closure with this number. It comes before all else at its place, so lanes that are done
    /// with an iterator wait for those that are not. The payload is as for [`Event::Call`].
    Closure(u16),
    Iteration,
    /// The payload is the address of the callee's [`super::frame::Function`].
    Call,
    Fence,
    DeviceFence,
    /// The lane is suspended, here and at a collective. The payload is the line.
    Barrier,
    Collective,
    /// The same, for the lane's [`Operation`](super::hopper::Operation).
    Operation,
    /// Closes a group of asynchronous copies.
    Commit,
    /// Waits for such groups. The payload is how many may stay pending.
    Drain,
}

const ACCESS: u32 = 1 << (EVENT_BITS - 1);
const CLOSURES: u32 = ACCESS / 2;
const CONTROLS: [Event; 9] = {
    use Event::*;
    [Iteration, Call, Fence, Barrier, Collective, DeviceFence, Commit, Drain, Operation]
};
const KINDS: [Kind; 4] = [Kind::Load, Kind::Store, Kind::Atomic, Kind::Reduction];
/// The ways in which a kernel's source can make an access.
const MANNERS: [(Policy, L1Hint); 11] = {
    use {L1Hint::*, Policy::*};
    [
        (Plain, Normal),
        (ReadOnly, Normal),
        (Plain, Bypass),
        (Plain, EvictFirst),
        (Coherent, Normal),
        (AsyncCopy, Normal),
        (AsyncCopyBypassL1, Normal),
        (CompareAndSwap, Normal),
        (Increment, Normal),
        (FloatAtomic, Normal),
        (Matrix, Normal),
    ]
};

impl Event {
    #[inline(always)]
    const fn encode(self) -> u32 {
        match self {
            Event::Closure(number) => number as u32 % CLOSURES,
            Event::Iteration => CLOSURES,
            Event::Call => CLOSURES + 1,
            Event::Fence => CLOSURES + 2,
            Event::Barrier => CLOSURES + 3,
            Event::Collective => CLOSURES + 4,
            Event::DeviceFence => CLOSURES + 5,
            Event::Commit => CLOSURES + 6,
            Event::Drain => CLOSURES + 7,
            Event::Operation => CLOSURES + 8,
            Event::Access(op) => {
                let kind = match op.kind {
                    Kind::Load => 0,
                    Kind::Store => 1,
                    Kind::Atomic => 2,
                    Kind::Reduction => 3,
                };
                let manner = match op.policy {
                    Policy::ReadOnly => 1,
                    _ if matches!(op.hints.l1, L1Hint::Bypass) => 2,
                    _ if matches!(op.hints.l1, L1Hint::EvictFirst) => 3,
                    Policy::Coherent => 4,
                    Policy::AsyncCopy => 5,
                    Policy::AsyncCopyBypassL1 => 6,
                    Policy::CompareAndSwap => 7,
                    Policy::Increment => 8,
                    Policy::FloatAtomic => 9,
                    Policy::Matrix => 10,
                    _ => 0,
                };
                ACCESS | manner << 6 | op.width.ilog2() << 3 | kind << 1 | matches!(op.space, Space::Shared) as u32
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_keeps_every_field() {
        let mut events = [&CONTROLS[..], &[0, 511].map(Event::Closure)].concat();
        for (space, width) in [(Space::Global, 1), (Space::Shared, 16)] {
            for kind in KINDS {
                let op = |(policy, l1)| Op { space, kind, width, policy, hints: Hints::of_l1(l1) };
                events.extend(MANNERS.map(op).map(Event::Access));
            }
        }
        for event in events {
            for (depth, point) in [(0, 16383), (MAX_DEPTH, 0)] {
                let token = Token::start_of_depth(depth).at(point).with(event);
                assert_eq!((token.depth(), token.point(), token.event()), (depth, point, event));
                assert!(token < Token::NOWHERE);
            }
        }
    }
}
