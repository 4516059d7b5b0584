//! The counters that warptally predicts, measures or reasons from.

use std::fmt;

use crate::units::Unit;
use crate::{Kind, Op, Policy, Space};

/// The part of the GPU that a counter watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// The SMs' arithmetic, or the kernel as a whole.
    Kernel,
    Shared,
    L1,
    L2,
    /// The link to the host's memory.
    Host,
    Dram,
}

macro_rules! counters {
    ($($(#[$doc:meta])* $variant:ident: $level:ident, $unit:ident, $($name:literal)|+;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Counter {
            $($(#[$doc])* $variant,)*
        }

        impl Counter {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            const fn entry(self) -> (Level, Unit, &'static [&'static str]) {
                match self {
                    $(Self::$variant => (Level::$level, Unit::$unit, &[$($name),+]),)*
                }
            }
        }
    };
}

// A second name is Blackwell's. `drain.`, `total.` and `rule.` are warptally's own prefixes.
counters! {
    LoadRequests: L1, Count, "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum";
    StoreRequests: L1, Count, "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum";
    AtomicRequests: L1, Count, "l1tex__t_requests_pipe_lsu_mem_global_op_atom.sum";
    ReductionRequests: L1, Count, "l1tex__t_requests_pipe_lsu_mem_global_op_red.sum";
    LoadSectors: L1, Sectors, "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum";
    StoreSectors: L1, Sectors, "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum";
    AtomicSectors: L1, Sectors, "l1tex__t_sectors_pipe_lsu_mem_global_op_atom.sum";
    ReductionSectors: L1, Sectors, "l1tex__t_sectors_pipe_lsu_mem_global_op_red.sum";
    LocalLoadRequests: L1, Count, "l1tex__t_requests_pipe_lsu_mem_local_op_ld.sum";
    LocalStoreRequests: L1, Count, "l1tex__t_requests_pipe_lsu_mem_local_op_st.sum";
    LocalLoadSectors: L1, Sectors, "l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum";
    LocalStoreSectors: L1, Sectors, "l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum";
    SharedLoadWavefronts: Shared, Count, "smsp__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_ld.sum";
    SharedStoreWavefronts: Shared, Count, "smsp__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_st.sum";
    SharedAtomicWavefronts: Shared, Count, "smsp__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_atom.sum";
    /// Of `ldmatrix`.
    MatrixLoadWavefronts: Shared, Count, "sm__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_ldsm.sum";
    /// Of `stmatrix`.
    MatrixStoreWavefronts: Shared, Count, "sm__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_stsm.sum";
    /// Of `cp.async`, where it writes shared memory.
    AsyncCopyWavefronts: Shared, Count, "sm__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_ldgsts.sum";
    /// Of `wgmma`, where it reads its operands.
    ProductWavefronts: Shared, Count, "sm__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_gmma.sum";
    /// Of bulk and tensor copies, which make no requests at L1. A multicast counts for each block that gets it.
    BulkLoadSectors: L1, Sectors, "l1tex__m_xbar2l1tex_read_sectors_mem_global_op_tma_ld.sum";
    BulkStoreSectors: L1, Sectors, "l1tex__m_l1tex2xbar_write_sectors_mem_global_op_tma_st.sum";
    BulkReductionSectors: L1, Sectors, "l1tex__m_l1tex2xbar_write_sectors_mem_global_op_tma_red.sum";
    /// What reaches an SM for the shared memory of a cluster.
    RemoteSharedSectors: L1, Sectors, "l1tex__m_xbar2l1tex_read_sectors_mem_dshared.sum";
    /// What L1 asks of L2, the replies to atomics included.
    L2ReadSectors: L2, Sectors, "l1tex__m_xbar2l1tex_read_sectors.sum";
    L2WriteSectors: L2, Sectors, "lts__t_sectors_srcunit_tex_op_write.sum";
    HostReadSectors: Host, Sectors,
        "lts__t_sectors_srcunit_tex_aperture_sysmem_op_read.sum"
        | "syslts__t_sectors_srcunit_tex_aperture_sysmem_op_read.sum";
    HostWriteSectors: Host, Sectors,
        "lts__t_sectors_srcunit_tex_aperture_sysmem_op_write.sum"
        | "syslts__t_sectors_srcunit_tex_aperture_sysmem_op_write.sum";
    DramReadBytes: Dram, Bytes, "dram__bytes_read.sum" | "dram__bytes_op_read.sum";
    DramWriteBytes: Dram, Bytes, "dram__bytes_write.sum" | "dram__bytes_op_write.sum";
    /// What is read to complete partly written sectors when L2 is swept after the kernel.
    DrainReadBytes: Dram, Bytes, "drain.dram__bytes_read.sum";
    /// What that sweep pushes out of L2.
    DrainWriteBytes: Dram, Bytes, "drain.dram__bytes_write.sum";
    /// Written during the kernel, plus the drain.
    TotalWriteBytes: Dram, Bytes, "total.dram__bytes_write.sum";

    // The model does not predict the rest.
    Duration: Kernel, Nanoseconds, "gpu__time_duration.sum";
    HalfAdds: Kernel, Count, "smsp__sass_thread_inst_executed_op_hadd_pred_on.sum";
    HalfMultiplies: Kernel, Count, "smsp__sass_thread_inst_executed_op_hmul_pred_on.sum";
    HalfFmas: Kernel, Count, "smsp__sass_thread_inst_executed_op_hfma_pred_on.sum";
    SingleAdds: Kernel, Count, "smsp__sass_thread_inst_executed_op_fadd_pred_on.sum";
    SingleMultiplies: Kernel, Count, "smsp__sass_thread_inst_executed_op_fmul_pred_on.sum";
    SingleFmas: Kernel, Count, "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum";
    DoubleAdds: Kernel, Count, "smsp__sass_thread_inst_executed_op_dadd_pred_on.sum";
    DoubleMultiplies: Kernel, Count, "smsp__sass_thread_inst_executed_op_dmul_pred_on.sum";
    DoubleFmas: Kernel, Count, "smsp__sass_thread_inst_executed_op_dfma_pred_on.sum";

    // Only profilers' exports have the rest.
    DramBytes: Dram, Bytes, "dram__bytes.sum";
    DramSectors: Dram, Sectors, "dram__sectors.sum";
    DramReadSectors: Dram, Sectors, "dram__sectors_read.sum" | "dram__sectors_op_read.sum";
    DramWriteSectors: Dram, Sectors, "dram__sectors_write.sum" | "dram__sectors_op_write.sum";
    DramRate: Dram, BytesPerSecond, "dram__bytes.sum.per_second";
    DramReadRate: Dram, BytesPerSecond, "dram__bytes_read.sum.per_second" | "dram__bytes_op_read.sum.per_second";
    DramWriteRate: Dram, BytesPerSecond, "dram__bytes_write.sum.per_second" | "dram__bytes_op_write.sum.per_second";
    /// Reads that reached L2 from L1, after simultaneous ones were merged.
    L2ReadsFromL1: L2, Sectors, "lts__t_sectors_srcunit_tex_op_read.sum";
    /// From every unit of the GPU.
    L2AllReads: L2, Sectors, "lts__t_sectors_op_read.sum";
    L2AllWrites: L2, Sectors, "lts__t_sectors_op_write.sum";
    L1WritesToL2: L2, Sectors, "l1tex__m_l1tex2xbar_write_sectors.sum";
    L2Size: L2, Bytes, "device__attribute_l2_cache_size";
    /// In kHz.
    MemoryClock: Dram, Count, "device__attribute_memory_clock_rate";
    /// In bits.
    MemoryBusWidth: Dram, Count, "device__attribute_global_memory_bus_width";
    /// One for each warp, even with no active lane.
    LoadInstructions: L1, Count, "smsp__inst_executed_op_global_ld.sum";
    StoreInstructions: L1, Count, "smsp__inst_executed_op_global_st.sum";
    /// Copies from global to shared memory. They are no load instructions, but their sectors are those of loads.
    AsyncCopies: L1, Count, "smsp__inst_executed_op_ldgsts.sum";
    /// What the profiler works out from each instruction's addresses: what they take, and the least that they could.
    GlobalSectors: L1, Sectors, "memory_l2_theoretical_sectors_global";
    IdealGlobalSectors: L1, Sectors, "memory_l2_theoretical_sectors_global_ideal";
    SharedWavefronts: Shared, Count, "memory_l1_wavefronts_shared";
    IdealSharedWavefronts: Shared, Count, "memory_l1_wavefronts_shared_ideal";
    /// Of all sectors at L1. Only the text of the profiler's rules has it.
    LocalShare: L1, Percent, "rule.local_sectors.pct";
    L1HitRate: L1, Percent, "l1tex__t_sector_hit_rate.pct";
    L2HitRate: L2, Percent, "lts__t_sector_hit_rate.pct";
    /// The bytes that lanes ask for.
    RequestedLoadBytes: L1, Bytes, "smsp__sass_data_bytes_mem_global_op_ld.sum";
    RequestedStoreBytes: L1, Bytes, "smsp__sass_data_bytes_mem_global_op_st.sum";
    /// Requested bytes over the bytes of their sectors.
    LoadEfficiency: L1, Percent, "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct";
    StoreEfficiency: L1, Percent, "smsp__sass_average_data_bytes_per_sector_mem_global_op_st.pct";
    /// Sectors per request.
    LoadRatio: L1, Count, "l1tex__average_t_sectors_per_request_pipe_lsu_mem_global_op_ld.ratio";
    StoreRatio: L1, Count, "l1tex__average_t_sectors_per_request_pipe_lsu_mem_global_op_st.ratio";
    SharedLoads: Shared, Count, "smsp__inst_executed_op_shared_ld.sum";
    SharedStores: Shared, Count, "smsp__inst_executed_op_shared_st.sum";
    /// With the noise of other users of the same data path.
    PlainLoadWavefronts: Shared, Count, "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum";
    PlainStoreWavefronts: Shared, Count, "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum";
    LoadConflicts: Shared, Count, "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum";
    StoreConflicts: Shared, Count, "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_st.sum";
    /// Of every kind of shared access.
    PlainWavefronts: Shared, Count, "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum";
    Conflicts: Shared, Count, "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum";
    /// Of their peaks: the busiest unit of the memory system, and of the SMs.
    MemoryShare: Kernel, Percent, "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed";
    SmShare: Kernel, Percent, "sm__throughput.avg.pct_of_peak_sustained_elapsed";
    L1Share: L1, Percent, "l1tex__throughput.avg.pct_of_peak_sustained_active";
    L2Share: L2, Percent, "lts__throughput.avg.pct_of_peak_sustained_elapsed";
    DramShare: Dram, Percent, "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed";
    // Nsight Compute has nothing like these of nvprof's.
    SingleFlops: Kernel, Count, "flop_count_sp";
    DoubleFlops: Kernel, Count, "flop_count_dp";
    /// Wavefronts per request.
    SharedLoadRatio: Shared, Count, "shared_load_transactions_per_request";
    SharedStoreRatio: Shared, Count, "shared_store_transactions_per_request";
    ReplayOverhead: Kernel, Count, "inst_replay_overhead";
}

impl Counter {
    /// Those that most kernels leave at 0. Older GPUs and older recordings lack them, and they cost another pass, so
    /// they are read only for a kernel that is expected to move one of them.
    pub const ON_DEMAND: [Self; 8] = [
        Self::MatrixLoadWavefronts,
        Self::MatrixStoreWavefronts,
        Self::AsyncCopyWavefronts,
        Self::ProductWavefronts,
        Self::BulkLoadSectors,
        Self::BulkStoreSectors,
        Self::BulkReductionSectors,
        Self::RemoteSharedSectors,
    ];

    /// Its name in reports and stored files, on every architecture.
    pub const fn name(self) -> &'static str {
        self.names()[0]
    }

    /// Every name by which an architecture knows it.
    pub const fn names(self) -> &'static [&'static str] {
        self.entry().2
    }

    /// The name by which a profiler knows it on GPUs of compute capability `sm`, times ten.
    pub fn name_on(self, sm: u32) -> &'static str {
        match (self.level(), self.names()) {
            (Level::Host, [_, blackwell]) if sm >= 100 => blackwell,
            // Blackwell's chips for data centres keep the old names.
            (Level::Dram, [_, blackwell]) if sm >= 120 => blackwell,
            _ => self.name(),
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|counter| counter.names().contains(&name))
    }

    pub const fn level(self) -> Level {
        self.entry().0
    }

    pub const fn unit(self) -> Unit {
        self.entry().1
    }

    /// Whether it follows from the addresses alone, on any GPU since Volta.
    pub const fn is_counted_at_l1(self) -> bool {
        matches!(self.level(), Level::L1 | Level::Shared)
    }

    /// The counter of such accesses' requests. Shared memory has none.
    pub const fn requests(space: Space, kind: Kind) -> Option<Self> {
        Some(match (space, kind) {
            (Space::Shared | Space::Cluster, _) => return None,
            (Space::Global, _) => Self::global(kind).0,
            (Space::Local, Kind::Load) => Self::LocalLoadRequests,
            (Space::Local, _) => Self::LocalStoreRequests,
        })
    }

    /// The counter of such accesses' sectors or, in shared memory, their wavefronts.
    pub const fn units(space: Space, kind: Kind) -> Self {
        match (space, kind) {
            (Space::Global, _) => Self::global(kind).1,
            (Space::Local, Kind::Load) => Self::LocalLoadSectors,
            (Space::Local, _) => Self::LocalStoreSectors,
            (Space::Shared | Space::Cluster, Kind::Load) => Self::SharedLoadWavefronts,
            (Space::Shared | Space::Cluster, Kind::Store) => Self::SharedStoreWavefronts,
            (Space::Shared | Space::Cluster, _) => Self::SharedAtomicWavefronts,
        }
    }

    /// The counter that has an access's sectors or wavefronts, if any does.
    pub fn of(op: Op) -> Option<Self> {
        Some(match (op.space, op.policy, op.kind) {
            _ if op.is_counted() => Self::units(op.space, op.kind),
            (_, Policy::Prefetch | Policy::Multicast, _) => return None,
            (Space::Global, _, Kind::Load) => Self::BulkLoadSectors,
            (Space::Global, _, Kind::Store) => Self::BulkStoreSectors,
            (Space::Global, ..) => Self::BulkReductionSectors,
            (Space::Cluster, ..) => Self::RemoteSharedSectors,
            (_, Policy::Matrix, Kind::Load) => Self::MatrixLoadWavefronts,
            (_, Policy::Matrix, _) => Self::MatrixStoreWavefronts,
            (_, Policy::Product, _) => Self::ProductWavefronts,
            (_, policy, _) if policy.is_async_copy() => Self::AsyncCopyWavefronts,
            _ => return None,
        })
    }

    /// The counters of requests and of sectors in global memory.
    pub const fn global(kind: Kind) -> (Self, Self) {
        match kind {
            Kind::Load => (Self::LoadRequests, Self::LoadSectors),
            Kind::Store => (Self::StoreRequests, Self::StoreSectors),
            Kind::Atomic => (Self::AtomicRequests, Self::AtomicSectors),
            Kind::Reduction => (Self::ReductionRequests, Self::ReductionSectors),
        }
    }

    /// The memory whose accesses it counts, if it is one of [`Counter::requests`] or [`Counter::units`].
    pub fn space(self) -> Option<Space> {
        let counts = |space, kind| Self::units(space, kind) == self || Self::requests(space, kind) == Some(self);
        Space::ALL.into_iter().find(|&space| Kind::ALL.into_iter().any(|kind| counts(space, kind)))
    }

    /// A value of it, as a person reads it: "46.4 MiB".
    pub fn show(self, value: f64) -> String {
        self.unit().show(value)
    }
}

impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl serde::Serialize for Counter {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
