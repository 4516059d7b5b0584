//! A kernel for tests: a closure that says what each warp accesses.

use std::sync::Mutex;

use warptally_core::{
    Access, BlockBox, BlockTrace, Buffer, CacheState, Dim3, Executor, Fault, FaultKind, Fill, Hints, Kind, L1Hint,
    Launch, Op, Placement, Resources, Scalar, Shape, Site, SiteId, Space, SyncKind, Worker, buffer_address,
};
use warptally_model::{Options, Prediction, Profile, predict};

pub const MIB: u64 = 1 << 20;
pub const THREADS: u64 = 256;

pub struct Kernel {
    pub launch: Launch,
    pub classes: Option<Vec<BlockBox>>,
    pub interacts: bool,
    pub resources: Resources,
    /// The blocks that have run.
    pub ran: Mutex<Vec<u64>>,
    body: Box<dyn Fn(&mut Warp) + Sync>,
}

pub struct Warp<'a> {
    pub block: Dim3,
    /// The index of lane 0 within its block, and within the whole grid.
    pub thread: u64,
    pub global: u64,
    pub mask: u32,
    pub hints: Hints,
    pub traps: bool,
    trace: &'a mut BlockTrace,
}

impl Warp<'_> {
    /// Lane `l` accesses word `first + l * stride` of the buffer.
    pub fn strided(&mut self, line: u32, kind: Kind, buffer: usize, first: u64, stride: i32) {
        let op = Op { hints: self.hints, ..Op::plain(Space::Global, kind, 4) };
        let (base, shape) = (buffer_address(buffer) + 4 * first, Shape::Stride(4 * stride));
        if self.mask != 0 {
            let access = Access { base, shape, site: SiteId(line), mask: self.mask, op, link: Default::default() };
            self.trace.warps[self.thread as usize / 32].accesses.push(access);
        }
        self.trace.work += 4;
    }

    pub fn load(&mut self, buffer: usize, first: u64) {
        self.strided(1, Kind::Load, buffer, first, 1);
    }

    pub fn store(&mut self, buffer: usize, first: u64) {
        self.strided(2, Kind::Store, buffer, first, 1);
    }

    pub fn scattered(&mut self, space: Space, kind: Kind, address: impl Fn(u64) -> u64) {
        let op = Op { hints: self.hints, ..Op::plain(space, kind, 4) };
        let addresses = std::array::from_fn(|lane| address(lane as u64));
        self.trace.push_lanes(self.thread as usize / 32, SiteId(3), op, self.mask, &addresses);
        self.trace.work += 4;
    }

    pub fn barrier(&mut self) {
        self.trace.warps[self.thread as usize / 32].sync(SyncKind::Block);
    }

    /// Leaves only the lanes `l` with `first + l < end`.
    pub fn below(&mut self, first: u64, end: u64) {
        self.mask = ((1_u64 << end.saturating_sub(first).min(32)) - 1) as u32;
    }
}

impl Kernel {
    /// `buffers` are sizes in bytes.
    pub fn new(grid: (u64, u64), buffers: &[u64], body: impl Fn(&mut Warp) + Sync + 'static) -> Self {
        let buffer = |bytes: &u64| Buffer {
            name: String::new(),
            element: Scalar::U32,
            len: bytes / 4,
            fill: Fill::Zeros,
            upload: true,
            placement: Placement::Device,
        };
        let launch = Launch {
            kernel: String::new(),
            grid: Dim3::new(grid.0 as u32, grid.1 as u32, 1),
            block: Dim3::new(THREADS as u32, 1, 1),
            dynamic_shared: 0,
            variables: Vec::new(),
            grouping: Default::default(),
            cache: CacheState::Cold,
            buffers: buffers.iter().map(buffer).collect(),
            args: Vec::new(),
        };
        let resources = Resources { registers: 16, ..Resources::default() };
        Self { launch, classes: None, interacts: false, resources, ran: Mutex::default(), body: Box::new(body) }
    }

    pub fn copy(bytes: u64) -> Self {
        Self::new((bytes / 4 / THREADS, 1), &[bytes, bytes], |warp| {
            warp.load(0, warp.global);
            warp.store(1, warp.global);
        })
    }

    /// Reads a buffer four times past L1.
    pub fn reread(bytes: u64) -> Self {
        Self::new((256, 1), &[bytes], move |warp| {
            warp.hints.l1 = L1Hint::Bypass;
            for _ in 0..4 {
                (warp.global..bytes / 4).step_by(256 * THREADS as usize).for_each(|word| warp.load(0, word));
            }
        })
    }

    /// The loads of a matrix product of `n` by `n`: a warp makes 32 neighbours of one row.
    pub fn product(n: u64) -> Self {
        Self::new((n / 32, n / 8), &[4 * n * n; 3], move |warp| {
            let (row, column) = (u64::from(warp.block.y) * 8 + warp.thread / 32, u64::from(warp.block.x) * 32);
            for k in 0..n {
                warp.strided(0, Kind::Load, 0, row * n + k, 0);
                warp.load(1, k * n + column);
            }
            warp.store(2, row * n + column);
        })
    }

    pub fn predict_on(&self, profile: &Profile, options: &Options) -> Result<Prediction, Fault> {
        self.ran.lock().unwrap().clear();
        predict(self, &self.launch, profile, options)
    }

    pub fn predict_with(&self, options: &Options) -> Prediction {
        self.predict_on(&Profile::builtin("h100").unwrap(), options).unwrap()
    }

    pub fn predict(&self) -> Prediction {
        self.predict_with(&Options::default())
    }
}

impl Executor for Kernel {
    fn worker(&self) -> Box<dyn Worker + '_> {
        Box::new(self)
    }

    fn site(&self, id: SiteId) -> Site {
        Site { file: "test.rs".into(), line: id.0 }
    }

    fn blocks_interact(&self) -> bool {
        self.interacts
    }

    fn resources(&self) -> Resources {
        self.resources
    }

    fn classes(&self) -> Option<Vec<BlockBox>> {
        self.classes.clone()
    }
}

impl Worker for &Kernel {
    fn run_block(&mut self, block: Dim3, trace: &mut BlockTrace) -> Result<(), Fault> {
        let linear = self.launch.grid.linear(block);
        self.ran.lock().unwrap().push(linear);
        trace.reset(self.launch.warps_per_block());
        for thread in (0..THREADS).step_by(32) {
            let global = linear * THREADS + thread;
            let mut warp = Warp { block, thread, global, mask: u32::MAX, hints: Hints::NONE, traps: false, trace };
            (self.body)(&mut warp);
            if warp.traps {
                let (site, thread, detail) = Default::default();
                return Err(Fault { kind: FaultKind::Trap, site, block, thread, detail });
            }
        }
        Ok(())
    }
}
