//! mbarriers, and the barriers of a warpgroup and of a cluster.

use std::collections::HashMap;

use warptally_core::{BarrierId, EventKind, FaultKind, Phase, RANK_SHIFT, WARPGROUP_WARPS, lanes};

use super::{Common, Operation, Refusal, Step};
use crate::host::backend::Place;
use crate::host::lane::Lane;
use crate::instruction::Asynchronous;

/// The PTX ISA's limit on arrivals, and on bytes.
const LIMIT: u32 = 1 << 20;

#[derive(Clone, Copy, Default)]
struct MemoryBarrier {
    expected: u32,
    pending: u32,
    bytes: i64,
    /// The phases that have ended, and those of them from before it was last set up.
    phases: u32,
    earlier_phases: u32,
}

#[derive(Default)]
pub struct Barriers {
    /// By their address in the cluster.
    memory: HashMap<u32, MemoryBarrier>,
    /// For each warp of the cluster: how often it has come to its warpgroup's barrier, and to the cluster's.
    arrivals: Vec<[u32; 2]>,
}

fn address(rank: usize, place: Place) -> u32 {
    (rank as u32) << RANK_SHIFT | place.address as u32
}

impl Barriers {
    pub(super) fn start(&mut self, warps: usize) {
        self.memory.clear();
        self.arrivals.clear();
        self.arrivals.resize(warps, [0; 2]);
    }

    /// The cluster's barrier does not wait for it. Its warpgroup's would, for ever.
    pub(super) fn note_exit(&mut self, warp: usize) {
        self.arrivals[warp][1] = u32::MAX;
    }

    pub(super) fn set_up(&mut self, rank: usize, place: Place, arrivals: u32) -> Result<(), (FaultKind, String)> {
        if !(1..LIMIT).contains(&arrivals) {
            return Err((
                FaultKind::InvalidObject,
                format!("a barrier expects 1 to {} arrivals, not {arrivals}", LIMIT - 1),
            ));
        }
        let barrier = self.memory.entry(address(rank, place)).or_default();
        *barrier = MemoryBarrier {
            expected: arrivals,
            pending: arrivals,
            bytes: 0,
            earlier_phases: barrier.phases,
            ..*barrier
        };
        Ok(())
    }

    fn find(&mut self, rank: usize, place: Place) -> Result<&mut MemoryBarrier, (FaultKind, String)> {
        self.memory.get_mut(&address(rank, place)).ok_or_else(|| {
            let detail = format!(
                "this barrier in `{}` is not set up in the block of rank {rank}; call `set_up`, and then synchronise the cluster",
                place.name
            );
            (FaultKind::InvalidObject, detail)
        })
    }

    /// Gives the phase that the arrivals and the bytes were for.
    pub(super) fn update(
        &mut self,
        rank: usize,
        place: Place,
        arrivals: u32,
        bytes: i64,
    ) -> Result<Phase, (FaultKind, String)> {
        let barrier = self.find(rank, place)?;
        let phase = Phase { barrier: BarrierId::Memory(address(rank, place)), number: barrier.phases };
        if arrivals > barrier.pending {
            let detail =
                format!("one arrival too many for this barrier in `{}`, which {}", place.name, barrier.awaits());
            return Err((FaultKind::Deadlock, detail));
        }
        (barrier.pending, barrier.bytes) = (barrier.pending - arrivals, barrier.bytes + bytes);
        if (barrier.pending, barrier.bytes) == (0, 0) {
            (barrier.pending, barrier.phases) = (barrier.expected, barrier.phases + 1);
        }
        Ok(phase)
    }
}

impl MemoryBarrier {
    fn awaits(&self) -> String {
        const FIX: &str = "the bytes that are announced must be those of the loads";
        match (self.pending, self.bytes) {
            (0, bytes @ 1..) => format!("still expects {bytes} bytes; {FIX}"),
            (0, bytes) => format!("got {} bytes more than it expected; {FIX}", -bytes),
            (pending, _) => format!("still expects {pending} of its {} arrivals", self.expected),
        }
    }
}

impl Common {
    /// For a lane that will never go on: whether its wait is the likely cause, and the words.
    pub fn why_waiting(&self, lane: &Lane) -> (bool, String) {
        let (is_telling, what) = match lane.hopper.operation.get() {
            Some(Operation::Asynchronous(Asynchronous::Wait { barrier: place, .. })) => {
                let barrier = self.barriers.memory[&address(self.rank_of(lane.block().index.get()), place)];
                let what = format!("a barrier in `{}`, which {}", place.name, barrier.awaits());
                (barrier.pending != barrier.expected || barrier.bytes != 0, what)
            }
            Some(Operation::Asynchronous(Asynchronous::SyncCluster)) => (false, "the rest of its cluster".into()),
            _ => (false, "the rest of its warpgroup".into()),
        };
        (is_telling, format!("it waits for ever for {what}"))
    }
}

impl Step<'_> {
    pub(super) fn arrive(
        &mut self,
        lane: u32,
        rank: usize,
        place: Place,
        bytes: u32,
    ) -> Result<(), (FaultKind, String)> {
        let blocks = self.common.blocks.len();
        if rank >= blocks {
            return Err((
                FaultKind::OutOfBounds,
                format!("it names the block of rank {rank}, but the cluster has {blocks}"),
            ));
        }
        let phase = self.common.barriers.update(rank, place, 1, bytes.into())?;
        self.event(lane, EventKind::Arrive(phase));
        Ok(())
    }

    pub(super) fn wait(&mut self, rank: usize, warp: &[Lane], group: u32) -> Result<bool, Refusal> {
        let mut seen = Vec::<(Phase, u32)>::new();
        for lane in lanes(group) {
            let Some(Operation::Asynchronous(Asynchronous::Wait { barrier: place, parity })) =
                warp[lane].hopper.operation.get()
            else {
                continue;
            };
            let barrier = *self.common.barriers.find(rank, place).map_err(|(kind, detail)| (lane, kind, detail))?;
            if (barrier.phases - barrier.earlier_phases) % 2 == parity {
                return Ok(false);
            }
            let phase =
                Phase { barrier: BarrierId::Memory(address(rank, place)), number: barrier.phases.wrapping_sub(1) };
            match seen.last_mut() {
                _ if barrier.phases == barrier.earlier_phases => {}
                Some((last, lanes)) if *last == phase => *lanes |= 1 << lane,
                _ => seen.push((phase, 1 << lane)),
            }
        }
        seen.into_iter().for_each(|(phase, lanes)| self.event(lanes, EventKind::Wait(phase)));
        Ok(true)
    }

    /// Arrives if the warp has not yet, and says whether all the others have.
    pub(super) fn sync(&mut self, rank: usize, group: u32, is_cluster: bool) -> bool {
        let (own, which) = (self.in_cluster(rank), usize::from(is_cluster));
        let (barrier, members) = match is_cluster {
            true => (BarrierId::Cluster, 0..self.common.barriers.arrivals.len()),
            false => (
                BarrierId::Named { rank: rank as u8, number: 1 + (self.warp / WARPGROUP_WARPS) as u8 },
                self.warpgroup(rank),
            ),
        };
        let number = self.state.arrived_in.unwrap_or_else(|| {
            let number = self.common.barriers.arrivals[own][which];
            self.common.barriers.arrivals[own][which] += 1;
            self.event(group, EventKind::Arrive(Phase { barrier, number }));
            number
        });
        let is_open = self.common.barriers.arrivals[members].iter().all(|arrivals| arrivals[which] > number);
        self.state.arrived_in = (!is_open).then_some(number);
        if is_open {
            self.event(group, EventKind::Wait(Phase { barrier, number }));
        }
        is_open
    }

    /// Its warps among the cluster's. The block's last may have fewer than four.
    pub(super) fn warpgroup(&self, rank: usize) -> std::ops::Range<usize> {
        let first = self.in_cluster(rank) - self.warp % WARPGROUP_WARPS;
        first..(first + WARPGROUP_WARPS).min((rank + 1) * self.common.warps_per_block())
    }
}
