//! Lines the lanes of a warp up again: the lanes whose next token is the least run it together.

use std::hint::select_unpredictable;

use warptally_core::{Access, BlockTrace, EventKind, Queue, Shape, Site, SiteId, SyncKind, WARP_SIZE, lanes};

use super::executor::Sites;
use super::frame::Function;
use super::log::{Event, LogRow, ROWS, Token};

/// What an access is taken to cost in warp instructions, with the arithmetic around it.
const ACCESS_WORK: u64 = 8;

/// Why merging cannot go on.
pub enum Pause {
    /// These lanes have no entries left, and must run again.
    Starved(u32),
    /// These lanes wait at a barrier or a collective.
    Waiting {
        group: u32,
        token: Token,
        line: u32,
    },
    Ended,
}

/// How far a warp's log has been merged.
pub struct Cursor {
    /// For each lane, its first row that is not merged yet, and its first that is not written.
    pub heads: [u32; WARP_SIZE],
    pub tails: [u32; WARP_SIZE],
    /// Lanes that have returned from the kernel.
    pub returned: u32,
    /// Lanes that have not returned, or still have entries.
    pub live: u32,
    /// The function at each depth of calls, and the id of its first site.
    pub calls: Vec<(&'static Function, u32)>,
    /// The start of the latest iteration, and its lanes.
    pub latest_loop: Option<(&'static Function, u32, u32)>,
    /// The point of the kernel's own body that it merged last since its last barrier.
    pub point: u32,
    /// Whether it has begun an iteration since then.
    pub has_looped: bool,
}

/// Where merged entries go.
pub struct Output<'a, 'b> {
    pub trace: &'a mut BlockTrace,
    pub sites: &'a mut Sites<'b>,
    pub warp: usize,
    /// Merged entries of the whole block.
    pub steps: &'a mut u64,
}

impl Output<'_, '_> {
    fn event(&mut self, kind: EventKind, site: u32, lanes: u32) {
        self.trace
            .event(self.warp, warptally_core::Event { kind, site: SiteId(site), lanes, turn: *self.steps as u32 });
    }
}

impl Cursor {
    pub fn new() -> Self {
        let (heads, tails) = ([0; WARP_SIZE], [0; WARP_SIZE]);
        Self { heads, tails, returned: 0, live: 0, calls: Vec::new(), latest_loop: None, point: 0, has_looped: false }
    }

    pub fn site(&self, token: Token, line: u32) -> Site {
        self.calls[token.depth()].0.line(line)
    }

    pub fn site_id(&self, token: Token, line: u32) -> SiteId {
        let (function, first_site) = self.calls[token.depth()];
        SiteId(first_site + function.site_of_line(line))
    }

    pub fn merge(&mut self, log: &[LogRow], output: &mut Output) -> Pause {
        let log = log.first_chunk().expect("the warp holds a log");
        let early = self.retire().or_else(|| self.merge_converged(log, output)).or_else(|| self.retire());
        early.unwrap_or_else(|| self.merge_diverged(log, output))
    }

    /// Drops the lanes that have ended, and says why merging cannot go on, if it cannot.
    #[inline(always)]
    fn retire(&mut self) -> Option<Pause> {
        self.retire_lanes(mask_of(|lane| self.heads[lane] == self.tails[lane]))
    }

    #[inline(always)]
    fn retire_lanes(&mut self, drained: u32) -> Option<Pause> {
        self.live &= !(drained & self.returned);
        match (self.live, self.live & drained) {
            (0, _) => Some(Pause::Ended),
            (_, 0) => None,
            (_, starved) => Some(Pause::Starved(starved)),
        }
    }

    /// Merges whole rows for as long as all live lanes agree on them, which most warps do to the end.
    fn merge_converged(&mut self, log: &[LogRow; ROWS], output: &mut Output) -> Option<Pause> {
        let (group, leader) = (self.live, self.live.trailing_zeros() as usize % WARP_SIZE);
        let (start, mut tail) = (self.heads[leader], self.tails[leader]);
        if mask_of(|lane| self.heads[lane] != start) & group != 0 {
            return None;
        }
        if mask_of(|lane| self.tails[lane] != tail) & group != 0 {
            tail = lanes(group).fold(tail, |min, lane| min.min(self.tails[lane]));
        }
        let (mut head, mut pause) = (start, None);
        for row in &log[start as usize..tail as usize] {
            let token = row.tokens[leader];
            if mask_of(|lane| row.tokens[lane] != token) & group != 0 {
                break;
            }
            // A lane that waits writes nothing more, so only the last row can pause.
            head += 1;
            pause = self.emit(token, group, &row.payloads, output);
        }
        *output.steps += u64::from(head - start);
        for (own, bit) in self.heads.iter_mut().zip(BITS) {
            *own = if group & bit != 0 { head } else { *own };
        }
        pause
    }

    /// Merges entry by entry, each lane from a row of its own.
    fn merge_diverged(&mut self, log: &[LogRow; ROWS], output: &mut Output) -> Pause {
        let (mut next, mut payloads) = ([Token::NOWHERE; WARP_SIZE], [0; WARP_SIZE]);
        for lane in lanes(self.live) {
            next[lane] = log[self.heads[lane] as usize].tokens[lane];
        }
        loop {
            let min = Token::min(&next);
            let (group, mut drained) = (mask_of(|lane| next[lane] == min), 0);
            for lane in lanes(group).map(|lane| lane % WARP_SIZE) {
                let head = self.heads[lane] + 1;
                let is_drained = head == self.tails[lane];
                payloads[lane] = log[(head as usize - 1) % ROWS].payloads[lane];
                next[lane] = select_unpredictable(is_drained, Token::NOWHERE, log[head as usize % ROWS].tokens[lane]);
                drained |= u32::from(is_drained) << lane;
                self.heads[lane] = head;
            }
            *output.steps += 1;
            if let Some(pause) = self.emit(min, group, &payloads, output).or_else(|| self.retire_lanes(drained)) {
                return pause;
            }
        }
    }

    #[inline(always)]
    fn emit(&mut self, token: Token, group: u32, payloads: &[u64; WARP_SIZE], output: &mut Output) -> Option<Pause> {
        let payload = payloads[group.trailing_zeros() as usize % WARP_SIZE];
        let (function, first_site) = self.calls[token.depth()];
        output.trace.work += 1;
        self.point = if token.depth() == 0 { token.point() } else { self.point };
        match token.event() {
            Event::Access(op) => {
                output.trace.work += ACCESS_WORK - 1;
                let site = SiteId(first_site + token.point());
                if group == u32::MAX
                    && let Some(stride) = stride_of(payloads)
                {
                    let (base, shape) = (payloads[0], Shape::Stride(stride));
                    output
                        .trace
                        .push(output.warp, Access { base, shape, site, mask: group, op, link: Default::default() });
                } else {
                    output.trace.push_lanes(output.warp, site, op, group, payloads);
                }
            }
            Event::Iteration => (self.latest_loop, self.has_looped) = (Some((function, token.point(), group)), true),
            Event::Call | Event::Closure(_) => {
                // SAFETY: `Frame::descend` wrote the address of a static here.
                let callee = unsafe { &*std::ptr::with_exposed_provenance::<Function>(payload as usize) };
                self.calls.truncate(token.depth() + 1);
                self.calls.push((callee, output.sites.first_id(callee)));
            }
            Event::Fence => output.trace.warps[output.warp].sync(SyncKind::BlockFence),
            Event::DeviceFence => {
                [SyncKind::Fence, SyncKind::InvalidateL1]
                    .into_iter()
                    .for_each(|it| output.trace.warps[output.warp].sync(it));
            }
            Event::Commit => output.event(EventKind::Commit(Queue::Copies), first_site + token.point(), group),
            Event::Drain => {
                // Lanes at two waits of one basic block can have the same token.
                let mut left = group;
                while let Some(pending) = lanes(left).next().map(|lane| payloads[lane]) {
                    let alike = left & mask_of(|lane| payloads[lane] == pending);
                    let kind = EventKind::Drain { queue: Queue::Copies, pending: pending as u32, reads_only: false };
                    output.event(kind, first_site + token.point(), alike);
                    left &= !alike;
                }
            }
            Event::Barrier | Event::Collective | Event::Operation => {
                return Some(Pause::Waiting { group, token, line: payload as u32 });
            }
        }
        None
    }
}

/// The stride of a whole warp's addresses, if they have one. It is the commonest case, and the quickest to test.
#[inline(always)]
fn stride_of(addresses: &[u64; WARP_SIZE]) -> Option<i32> {
    let stride = addresses[1].wrapping_sub(addresses[0]);
    let mut misfits = 0;
    for lane in 1..WARP_SIZE {
        misfits |= addresses[lane].wrapping_sub(addresses[lane - 1]) ^ stride;
    }
    (stride as i64).try_into().ok().filter(|_| misfits == 0)
}

/// With a table, the loops over lanes compile to vector instructions that every x86-64 has.
const BITS: [u32; WARP_SIZE] = {
    let mut bits = [1; WARP_SIZE];
    let mut lane = 1;
    while lane < WARP_SIZE {
        bits[lane] <<= lane;
        lane += 1;
    }
    bits
};

#[inline(always)]
fn mask_of(test: impl Fn(usize) -> bool) -> u32 {
    let mut mask = 0;
    for (lane, bit) in BITS.iter().enumerate() {
        mask |= bit & u32::from(test(lane)).wrapping_neg();
    }
    mask
}
