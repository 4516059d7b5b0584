//! A runner with a toy GPU, which notes every step that it is asked for.
//!
//! The test binary is also the mock: `mock-runner.sh` starts it again with only [`serve`] selected.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, process, thread};

use serde_json::{Value, json};
use tempfile::TempDir;
use warptally_core::Counter;

use crate::launches::SM_90_CUBIN;
use crate::protocol::{
    self, Cause, CounterSet, Device, Failure, Id, Kernel, Memory, MemoryKind, Request, Usage, receive, send,
};

pub const PASSES: usize = 2;
pub const SWEEP_BYTES: u64 = 16 << 20;
pub const DEVICE_BYTES: u64 = SWEEP_BYTES + (8 << 20);
/// The counter that the toy GPU lacks.
pub const LACKING: &str = Counter::HostReadSectors.name();
/// Every byte of a tensor map that the toy driver makes.
pub const MAP_BYTE: u8 = 0x4D;

/// The module's one variable: 8 bytes that start as 1.
const TABLE: Id = Id::MAX;

pub struct Mock(TempDir);

impl Mock {
    /// `trouble` is a [`Cause`] that keeps the GPU or its counters from working, or `old`, `no-library` or nothing.
    pub fn new(trouble: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        symlink(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/mock-runner.sh"), folder.path().join("runner"))
            .unwrap();
        symlink(env::current_exe().unwrap(), folder.path().join("tests")).unwrap();
        fs::write(folder.path().join("trouble"), trouble).unwrap();
        Self(folder)
    }

    pub fn runner(&self) -> PathBuf {
        self.0.path().join("runner")
    }

    /// The steps since this was last called.
    pub fn steps(&self) -> String {
        let path = self.0.path().join("steps");
        let steps = fs::read_to_string(&path).unwrap();
        fs::write(&path, "").unwrap();
        steps.trim().to_owned()
    }
}

#[test]
#[ignore = "not a test: the other tests start it as their runner"]
fn serve() {
    let Some(folder) = env::var_os("MOCK_FOLDER").map(PathBuf::from) else { return };
    let trouble = fs::read_to_string(folder.join("trouble")).unwrap();
    if trouble == "no-library" {
        eprintln!("runner: error while loading shared libraries: libcuda.so.1: cannot open shared object file");
        process::exit(127);
    }
    let mut steps = File::options().create(true).append(true).open(folder.join("steps")).unwrap();
    let (mut input, mut output) = (io::stdin().lock(), File::options().write(true).open("/dev/fd/3").unwrap());
    send(&mut output, &(protocol::VERSION - u32::from(trouble == "old"))).unwrap();
    let mut gpu = ToyGpu { trouble: serde_json::from_value(json!(trouble)).ok(), ..ToyGpu::default() };
    while let Ok(request) = receive(&mut input) {
        write!(steps, "{}", gpu.describe(&request)).unwrap();
        let answer =
            gpu.answer(&request, &mut input).map_err(|cause| Failure { cause, detail: "said the mock".into() });
        send(&mut output, &answer).unwrap();
        if let Request::Read { memory } = request {
            output.write_all(&gpu.memories[&memory].1).unwrap();
        }
    }
}

#[derive(Default)]
struct ToyGpu {
    trouble: Option<Cause>,
    /// An address is an id.
    memories: HashMap<Id, (MemoryKind, Vec<u8>)>,
    made: Id,
    /// The memory of the variable `launches`.
    variable: Id,
    sets: Vec<Vec<String>>,
    /// Those of the collection under way.
    metrics: Vec<String>,
    passes: usize,
    /// The bytes read and written by each launch of this pass.
    launches: Vec<(u64, u64)>,
    dirty: u64,
}

impl ToyGpu {
    fn describe(&self, request: &Request) -> String {
        match request {
            Request::Copy { from, .. } if self.memories[from].0 == MemoryKind::Pageable => "upload ".into(),
            Request::Launch(Kernel { name, cluster, cooperative, .. }) => {
                let cluster = cluster.map(|shape| format!(":{}", json!(shape))).unwrap_or_default();
                format!("{name}{cluster}{} ", if *cooperative { ":cooperative" } else { "" })
            }
            Request::Open { .. } => "open ".into(),
            Request::Load { .. } => "load ".into(),
            Request::LoadCubin { .. } => "cubin ".into(),
            Request::Variable { name, .. } => format!("variable:{name} "),
            Request::Write { .. } => "write ".into(),
            Request::ResetPersisting => "reset ".into(),
            Request::EncodeMap(map) => format!("map:{} ", json!(map)),
            Request::Start => "[ ".into(),
            Request::Stop => "] ".into(),
            _ => String::new(),
        }
    }

    fn answer(&mut self, request: &Request, input: &mut impl BufRead) -> Result<Value, Cause> {
        match request {
            Request::Open { .. } => {
                return match self.trouble {
                    Some(cause @ (Cause::NoDevice | Cause::NoDriver)) => Err(cause),
                    _ => Ok(json!(device())),
                };
            }
            Request::Load { ptx } => return if ptx == "nonsense" { Err(Cause::PtxRejected) } else { Ok(json!(0)) },
            Request::LoadCubin { bytes, .. } => {
                let mut cubin = vec![0; *bytes as usize];
                input.read_exact(&mut cubin).unwrap();
                return if cubin == SM_90_CUBIN { Ok(json!(0)) } else { Err(Cause::CubinRefused) };
            }
            Request::Variable { name, .. } if name == "launches" => {
                let memory = self.allocate(1, MemoryKind::Device);
                self.variable = self.made;
                self.bytes(self.variable)[0] = 100;
                return memory;
            }
            Request::Allocate { bytes, place } => return self.allocate(*bytes, *place),
            Request::Free { memory: TABLE } => {}
            Request::Free { memory } => drop(self.memories.remove(memory).unwrap()),
            Request::Zero { memory } => self.bytes(*memory).fill(0),
            Request::Copy { to, from } => {
                let from = self.memories[from].1.clone();
                self.bytes(*to).iter_mut().zip(from).for_each(|(to, from)| *to = from);
            }
            Request::Variable { name, .. } if name == "table" => {
                self.memories.entry(TABLE).or_insert((MemoryKind::Pinned, vec![1; 8]));
                return Ok(json!(Memory { id: TABLE, address: TABLE.into(), bytes: 8 }));
            }
            Request::Write { memory } => input.read_exact(self.bytes(*memory)).unwrap(),
            // As a driver does, it launches a kernel of its own.
            Request::ResetPersisting => self.launches.push((0, 0)),
            Request::EncodeMap(_) => return Ok(json!(vec![MAP_BYTE; 128])),
            Request::Launch(kernel) => return self.launch(kernel),
            Request::Schedule { metrics } => {
                let known = metrics.iter().filter(|metric| *metric != LACKING && !metric.starts_with("syslts"));
                let set = CounterSet { id: self.sets.len() as Id, metrics: known.cloned().collect() };
                self.sets.push(set.metrics.clone());
                return self.trouble.map_or(Ok(json!(set)), Err);
            }
            Request::Begin { set, .. } => (self.metrics, self.passes) = (self.sets[*set as usize].clone(), 0),
            Request::Start => (self.passes, self.launches) = (self.passes + 1, Vec::new()),
            Request::Stop => return Ok(json!(self.passes == PASSES)),
            Request::Finish => {
                return Ok(json!((0..self.launches.len()).map(|at| self.counts(at)).collect::<Vec<_>>()));
            }
            Request::Read { .. } | Request::Variable { .. } => {}
        }
        Ok(Value::Null)
    }

    fn bytes(&mut self, id: Id) -> &mut Vec<u8> {
        &mut self.memories.get_mut(&id).unwrap().1
    }

    fn allocate(&mut self, bytes: u64, place: MemoryKind) -> Result<Value, Cause> {
        let on_device = self.memories.values().filter(|(place, _)| *place == MemoryKind::Device);
        if place == MemoryKind::Device
            && on_device.map(|(_, bytes)| bytes.len() as u64).sum::<u64>() + bytes > DEVICE_BYTES
        {
            return Err(Cause::OutOfMemory);
        }
        self.made += 1;
        self.memories.insert(self.made, (place, vec![0xEE; bytes as usize]));
        Ok(json!(Memory { id: self.made, address: self.made.into(), bytes }))
    }

    /// `increment` adds 1 to the first byte of its first buffer, and "reads" as many bytes as that held before. It
    /// writes 100 bytes at once and leaves 28 for the sweep, which reads 64 beyond its own.
    fn launch(&mut self, kernel: &Kernel) -> Result<Value, Cause> {
        let traffic = match kernel.name.as_str() {
            "sweep" => (SWEEP_BYTES + 64, std::mem::take(&mut self.dirty)),
            "increment" => {
                self.dirty = 28;
                let first = &mut self.bytes(Id::from_le_bytes(kernel.args[0][..4].try_into().unwrap()))[0];
                (std::mem::replace(first, *first + 1).into(), 100)
            }
            // Gives the variable's value to its first buffer, and then adds 1 to the variable.
            "count" => {
                let value = self.bytes(self.variable)[0];
                self.bytes(Id::from_le_bytes(kernel.args[0][..4].try_into().unwrap()))[0] = value;
                self.bytes(self.variable)[0] += 1;
                (0, 0)
            }
            "read_table" => {
                *self.bytes(Id::from_le_bytes(kernel.args[0][..4].try_into().unwrap())) = self.bytes(TABLE).clone();
                (0, 0)
            }
            "read_last_argument" => {
                let to = Id::from_le_bytes(kernel.args[0][..4].try_into().unwrap());
                self.bytes(to).copy_from_slice(kernel.args.last().unwrap());
                (0, 0)
            }
            "fault" => return Err(Cause::Fault),
            "crash" => {
                eprintln!("last words");
                process::exit(9)
            }
            _ => loop {
                thread::park();
            },
        };
        self.launches.push(traffic);
        Ok(json!(Usage { registers: 12, static_shared: 0, local: 8 }))
    }

    fn counts(&self, launch: usize) -> Vec<Option<u64>> {
        let count = |metric: &String| match Counter::named(metric)? {
            Counter::DramReadBytes => Some(self.launches[launch].0),
            Counter::DramWriteBytes => Some(self.launches[launch].1),
            // Out of order, so that a median is not just the middle repeat.
            Counter::Duration => Some([30, 500, 10][launch / 5 % 3]),
            // As when CUPTI gives NaN.
            Counter::HostWriteSectors => None,
            _ => Some(0),
        };
        self.metrics.iter().map(count).collect()
    }
}

fn device() -> Device {
    Device {
        name: "Toy".into(),
        sm: 90,
        multiprocessors: 1,
        l2_bytes: SWEEP_BYTES / 8,
        driver: "1.0".into(),
        ecc: true,
        pci_address: String::new(),
        cupti: Ok("libcupti.so.13".into()),
    }
}
