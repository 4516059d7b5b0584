//! What the library in a captured program and `warptally capture` say to each other: lines of JSON over a Unix socket.
//! Both crates compile this very file.

use std::io::{self, BufRead, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Raised with every change to this file. The library's first line is this number, and a [`Setup`] answers it.
pub const VERSION: u32 = 1;
/// The variable that names the socket.
pub const SOCKET: &str = "WARPTALLY_CAPTURE_SOCKET";
/// The variable that names an NVTX range, outside which launches are not described.
pub const RANGE: &str = "WARPTALLY_CAPTURE_RANGE";

#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// The libraries to try, in order, unless the program has loaded one.
    pub cupti: Vec<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The program runs on unwatched.
    Failed(Trouble),
    /// Comes before a kernel's first launch. A process numbers its kernels from 0.
    Kernel(Kernel),
    /// A launch that is about to start, and is not known yet. [`Request`]s answer it, the last of them `Done`.
    Launch(Launch),
    Progress(Progress),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trouble {
    /// With what was tried.
    NoCupti(String),
    /// Another tool has CUPTI.
    Busy,
    /// It lacks this function.
    OldDriver(String),
    /// The library has another [`VERSION`].
    OtherVersion,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    /// The number of the code that it was loaded from, if that was seen.
    pub image: Option<u32>,
    /// The files that held that code, and whose functions loaded it.
    pub libraries: Vec<String>,
    pub gpu: String,
    /// The compute capability, times ten.
    pub sm: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Launch {
    pub kernel: u32,
    pub shape: Shape,
    pub parameters: Vec<Vec<u8>>,
    /// Its place among the kernels of a CUDA graph. Memory is read before the first of those runs.
    pub in_graph: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub cluster: Option<[u32; 3]>,
    pub is_cooperative: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Gives an `Option<u64>`, and then so many bytes.
    Image(u32),
    /// Gives a `Vec<Option<Allocation>>`, one for each address.
    Locate(Vec<u64>),
    /// Gives an `Option<u64>`: the address of a variable of the kernel's module.
    Variable(String),
    /// Waits for the launch's stream. Gives a `bool` for each [`CHUNK`], and after each true one its bytes.
    Read { address: u64, bytes: u64 },
    /// With the number for this launch in [`Ran`], and whether the same launch is to get it again without asking.
    Done { launch: u32, remember: bool },
}

pub const CHUNK: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub start: u64,
    pub bytes: u64,
    pub is_host: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub ran: Vec<Ran>,
    /// The further names that [`Timed`] can give by their numbers.
    pub names: Vec<String>,
    pub timed: Vec<Timed>,
    /// What the program did that cannot be followed.
    pub notes: Vec<String>,
}

/// A launch that the driver took: its number, or `None` outside the range; the driver's call; and the stream.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ran(pub Option<u32>, pub u32, pub u64);

/// A kernel that ended: the driver's call, its name, and its nanoseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timed(pub u32, pub u32, pub u64);

pub fn send(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// The other side's end is an error.
pub fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> io::Result<T> {
    let mut line = String::new();
    from.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
