//! Loads the test data, and runs kernels whole.

use std::path::Path;

use warptally_cases::case_file;
use warptally_core::{
    Arg, BlockTrace, Buffer, CacheState, Cause, Dim3, Executor, Fault, Fill, Flops, Kind, Launch, Memory, Op,
    Placement, Scalar, SiteId, Space, Sync, Value, lanes,
};
use warptally_ptx::{Kernel, Module, Purpose};

pub fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata").join(path)).unwrap()
}

/// The module and the named launches of a folder of `testdata`.
pub struct Suite {
    pub module: Module,
    pub ptx: String,
    pub cases: Vec<(String, Launch)>,
}

impl Suite {
    pub fn load(folder: &str) -> Self {
        Self::of_file(&format!("{folder}/cases.toml"))
    }

    pub fn of_file(path: &str) -> Self {
        let file = case_file::load(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata").join(path)).unwrap();
        let ptx = std::fs::read_to_string(file.ptx.as_ref().unwrap()).unwrap();
        let cases = file.cases.iter().map(|case| (case.name().to_string(), case.case(&[]).unwrap().launch)).collect();
        Self { module: Module::parse(&ptx, "kernels.ptx").unwrap(), ptx, cases }
    }

    pub fn case(&self, name: &str) -> (Kernel, Launch) {
        let (_, launch) = self.cases.iter().find(|case| case.0 == name).unwrap();
        (self.module.kernel(&launch.kernel).unwrap(), launch.clone())
    }
}

/// One access, whatever shape the trace gave it.
#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    pub site: SiteId,
    pub op: Op,
    pub mask: u32,
    pub addresses: Vec<u64>,
}

/// What a block did.
#[derive(Debug, PartialEq, Eq)]
pub struct Block {
    pub warps: Vec<(Vec<Request>, Vec<Sync>)>,
    pub work: u64,
    pub flops: Flops,
}

impl Block {
    pub fn requests(&self, space: Space, kind: Kind) -> impl Iterator<Item = &Request> {
        self.warps.iter().flat_map(|warp| &warp.0).filter(move |it| (it.op.space, it.op.kind) == (space, kind))
    }

    /// Which instructions ran on which lanes.
    pub fn path(&self) -> (u64, Vec<Vec<(SiteId, u32)>>) {
        (self.work, self.warps.iter().map(|warp| warp.0.iter().map(|it| (it.site, it.mask)).collect()).collect())
    }
}

pub struct Run {
    pub blocks: Vec<Block>,
    pub memory: Memory,
}

impl Run {
    pub fn buffer<T: bytemuck::Pod>(&mut self, index: usize) -> Vec<T> {
        bytemuck::cast_slice(self.memory.all()[index]).to_vec()
    }
}

pub fn run_blocks(
    kernel: &Kernel,
    launch: &Launch,
    purpose: Purpose,
    blocks: impl Iterator<Item = u64>,
) -> Result<Run, Fault> {
    let memory = Memory::new(&launch.buffers);
    let blocks = {
        let executor = kernel.bind(launch, &memory, purpose).unwrap_or_else(|error| panic!("{error}"));
        let (mut worker, mut trace) = (executor.worker(), BlockTrace::default());
        // When shared accesses begin to be folded depends on the purpose.
        trace.folding.ordered_shared = usize::MAX;
        let run = |block| {
            worker.run_block(launch.grid.position(block), &mut trace)?;
            let request = |access: &warptally_core::Access| Request {
                site: access.site,
                op: access.op,
                mask: access.mask,
                addresses: lanes(access.mask).map(|lane| trace.address(access, lane)).collect(),
            };
            let warps =
                trace.warps.iter().map(|warp| (warp.accesses.iter().map(request).collect(), warp.syncs.clone()));
            Ok(Block { warps: warps.collect(), work: trace.work, flops: trace.flops })
        };
        blocks.map(run).collect::<Result<_, _>>()?
    };
    Ok(Run { blocks, memory })
}

/// Runs every block for both purposes, which must agree, and gives the run with results.
pub fn run(kernel: &Kernel, launch: &Launch) -> Result<Run, Fault> {
    let [results, traffic] =
        [Purpose::Results, Purpose::Traffic].map(|it| run_blocks(kernel, launch, it, 0..launch.grid.count()));
    let agree = results.as_ref().map(|run| &run.blocks) == traffic.as_ref().map(|run| &run.blocks);
    assert!(agree, "{}: the purposes disagree: {:?}, {:?}", launch.kernel, results.err(), traffic.err());
    results
}

/// A module with one kernel, `k`, whose body starts on line 2. `%out` holds the address of its one buffer, `%own` that
/// of the thread's own word, `%t` the thread's index and `%b` the block's.
pub fn module(outside: &str, body: &str) -> String {
    format!(
        ".version 9.0 .target sm_90 .address_size 64 {outside} .entry k(.param .u64 out) {{ .reg .pred %p<9>; \
         .reg .b16 %h<9>; .reg .b32 %r<9>, %t, %b; .reg .b64 %d<9>, %out, %own; ld.param.u64 %out, [out]; \
         mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mad.wide.u32 %own, %t, 4, %out;\n{body}\nret; }}"
    )
}

pub fn kernel(outside: &str, body: &str) -> Kernel {
    Module::parse(&module(outside, body), "k.ptx").unwrap().kernel("k").unwrap()
}

/// Why its accesses outside shared memory may not be the machine code's.
pub fn causes(kernel: &Kernel) -> Vec<Cause> {
    let causes = kernel.suspicions().iter().map(|suspicion| suspicion.cause);
    causes.filter(|cause| !matches!(cause, Cause::MergedShared | Cause::RedundantShared)).collect()
}

/// A launch of [`module`]'s kernel, on a buffer of 256 words that start as 0.
pub fn launch(blocks: u32, threads: u32) -> Launch {
    let name = || "out".to_owned();
    Launch {
        kernel: "k".into(),
        grid: Dim3::new(blocks, 1, 1),
        block: Dim3::new(threads, 1, 1),
        dynamic_shared: 0,
        variables: Vec::new(),
        grouping: Default::default(),
        cache: CacheState::Cold,
        buffers: vec![Buffer {
            name: name(),
            element: Scalar::U32,
            len: 256,
            fill: Fill::Zeros,
            upload: false,
            placement: Placement::Device,
        }],
        args: vec![Arg { name: name(), value: Value::Pointer { buffer: 0, offset: 0 } }],
    }
}
