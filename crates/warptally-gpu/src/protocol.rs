//! What the tool and its runner say to each other: one line of JSON each way, over the runner's standard input and
//! output. Both crates compile this very file.

use std::io::{self, BufRead, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Raised with every change to this file. The runner's first line is this number.
pub const VERSION: u32 = 6;

/// Names a module, a piece of memory or a set of counters that the runner holds.
pub type Id = u32;

/// Each is answered with a `Result<T, Failure>` once the GPU has finished it. `T` is `()` unless stated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Comes first, and gives a [`Device`]. `cupti` lists the libraries to try, in order.
    Open {
        cupti: Vec<PathBuf>,
    },
    /// Gives the module's [`Id`].
    Load {
        ptx: String,
    },
    /// The cubin's bytes follow the request. It is refused if the driver cannot load `kernel` from it, as drivers load
    /// each kernel only when it is asked for. Gives the module's [`Id`].
    LoadCubin {
        bytes: u64,
        kernel: String,
    },
    /// Gives a module's global variable as an `Option<Memory>`.
    Variable {
        module: Id,
        kernel: String,
        name: String,
    },
    /// Gives a [`Memory`].
    Allocate {
        bytes: u64,
        place: MemoryKind,
    },
    Free {
        memory: Id,
    },
    Zero {
        memory: Id,
    },
    /// Copies as many bytes as the smaller has.
    Copy {
        to: Id,
        from: Id,
    },
    /// All of the memory's bytes follow the request.
    Write {
        memory: Id,
    },
    /// All of the memory's bytes follow a successful answer.
    Read {
        memory: Id,
    },
    /// Makes the lines that `evict_last` has marked in L2 ordinary ones.
    ResetPersisting,
    /// Gives the 128 bytes of a `CUtensorMap`, as a `Vec<u8>`.
    EncodeMap(TiledMap),
    /// Gives a [`Usage`].
    Launch(Kernel),
    /// Gives a [`CounterSet`].
    Schedule {
        metrics: Vec<String>,
    },
    /// Starts a collection whose passes have at most `capacity` launches. It is slow if either differs from the last.
    Begin {
        set: Id,
        capacity: usize,
    },
    /// Starts the next pass, which disturbs the caches. From here on, each launch is counted.
    Start,
    /// Ends a pass, and gives whether it was the last, a `bool`.
    Stop,
    /// Ends the collection. Gives a `Vec<Vec<Option<f64>>>`: for each launch, the set's metrics in their order.
    Finish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryKind {
    Device,
    /// Host memory that kernels can reach.
    Pinned,
    /// Host memory that only copies can reach.
    Pageable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    pub id: Id,
    pub address: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    pub module: Id,
    pub name: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    /// In blocks. Without it the kernel has the clusters that it fixes itself, if any.
    pub cluster: Option<[u32; 3]>,
    pub cooperative: bool,
    pub args: Vec<Vec<u8>>,
}

/// The arguments of `cuTensorMapEncodeTiled`. Each enum is its number in cuda.h.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TiledMap {
    pub data_type: u32,
    pub address: u64,
    pub dims: Vec<u64>,
    /// In bytes, from the second dimension on.
    pub strides: Vec<u64>,
    pub box_dims: Vec<u32>,
    pub element_strides: Vec<u32>,
    pub swizzle: u32,
    pub l2_promotion: u32,
    pub oob_fill: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub registers: u32,
    pub static_shared: u32,
    pub local: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub sm: u32,
    pub multiprocessors: u32,
    pub l2_bytes: u64,
    pub driver: String,
    pub ecc: bool,
    /// Such as "00000000:1B:00.0".
    pub pci_address: String,
    /// The library that was loaded.
    pub cupti: Result<PathBuf, Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterSet {
    pub id: Id,
    /// Those of the metrics asked for that this GPU has.
    pub metrics: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: Cause,
    /// The library's own words.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    NoDriver,
    NoDevice,
    NoCupti,
    NoPermission,
    CountersBusy,
    CountersUnsupported,
    OutOfMemory,
    PtxRejected,
    CubinRefused,
    LaunchRefused,
    Fault,
    Other,
}

pub fn send(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line)?;
    to.flush()
}

/// The other side's end is [`io::ErrorKind::UnexpectedEof`].
pub fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    from.read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
