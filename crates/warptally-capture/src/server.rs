//! Listens to the library in each process of the program.

use std::ffi::OsString;
use std::io::{self, BufReader, Read};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::Settings;
use crate::protocol::{self, Allocation, CHUNK, Event, Request, Setup, receive, send};
use crate::recorder::{Process, Recorder, Recording, lock};

/// How long a process may go on that outlives the program.
const GRACE: Duration = Duration::from_secs(2);

type Connection = (UnixStream, JoinHandle<()>);

pub struct Server {
    folder: TempDir,
    settings: Settings,
    recorder: Arc<Mutex<Recorder>>,
    is_closed: Arc<AtomicBool>,
    accepting: JoinHandle<Vec<Connection>>,
}

fn socket_in(folder: &TempDir) -> PathBuf {
    folder.path().join("socket")
}

impl Server {
    /// Only this user can reach its socket.
    pub fn start(settings: &Settings) -> io::Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("warptally").permissions(private).tempdir()?;
        let listener = UnixListener::bind(socket_in(&folder))?;
        let (recorder, is_closed) =
            (Arc::new(Mutex::new(Recorder::new(settings.clone())?)), Arc::new(AtomicBool::new(false)));
        let (shared, closing, cupti) = (recorder.clone(), is_closed.clone(), settings.cupti.clone());
        let accepting = thread::spawn(move || {
            let streams = listener.incoming().take_while(|_| !closing.load(Ordering::Acquire)).flatten();
            let connect = |stream: UnixStream| {
                let (recorder, setup, own) = (shared.clone(), Setup { cupti: cupti.clone() }, stream.try_clone().ok()?);
                Some((own, thread::spawn(move || serve(stream, &setup, &recorder))))
            };
            streams.filter_map(connect).collect()
        });
        Ok(Self { folder, settings: settings.clone(), recorder, is_closed, accepting })
    }

    /// The variables that make the driver load `library` into a program, and lead that here.
    pub fn environment(&self, library: &Path) -> Vec<(&'static str, OsString)> {
        let mut variables =
            vec![("CUDA_INJECTION64_PATH", library.into()), (protocol::SOCKET, socket_in(&self.folder).into())];
        if let Some(range) = &self.settings.range {
            variables.extend([("NVTX_INJECTION64_PATH", library.into()), (protocol::RANGE, range.into())]);
        }
        variables
    }

    /// To be called once the program has ended.
    pub fn finish(self) -> Recording {
        self.is_closed.store(true, Ordering::Release);
        // If the program has removed the socket, the listener cannot be woken.
        let connections = UnixStream::connect(socket_in(&self.folder)).ok().and_then(|_| self.accepting.join().ok());
        let start = Instant::now();
        for (stream, serving) in connections.into_iter().flatten() {
            while !serving.is_finished() && start.elapsed() < GRACE {
                thread::sleep(Duration::from_millis(5));
            }
            // What it has sent so far can still be read.
            _ = stream.shutdown(Shutdown::Both);
            _ = serving.join();
        }
        lock(&self.recorder).finish()
    }
}

/// Lets the process go on by itself, even after a panic.
struct Hangup(UnixStream);

impl Drop for Hangup {
    fn drop(&mut self) {
        _ = self.0.shutdown(Shutdown::Both);
    }
}

/// Until the process ends, in whatever way.
fn serve(stream: UnixStream, setup: &Setup, recorder: &Mutex<Recorder>) {
    let Ok(input) = stream.try_clone() else { return };
    let (mut remote, mut process) = (Remote { input: BufReader::new(input), output: Hangup(stream) }, None);
    let mut converse = || -> io::Result<()> {
        if receive::<u32>(&mut remote.input)? != protocol::VERSION {
            lock(recorder).trouble = Some(protocol::Trouble::OtherVersion);
            return Ok(());
        }
        send(&mut remote.output.0, setup)?;
        let process: &mut Process = process.insert(lock(recorder).new_process());
        loop {
            match receive(&mut remote.input)? {
                Event::Failed(trouble) => lock(recorder).trouble = Some(trouble),
                Event::Kernel(kernel) => process.kernels.push((kernel, None)),
                Event::Progress(progress) => lock(recorder).progress(process, progress),
                Event::Launch(launch) => {
                    let done = Recorder::launch(recorder, process, launch, &mut remote)?;
                    send(&mut remote.output.0, &done)?;
                }
            }
        }
    };
    _ = converse();
    process.into_iter().for_each(|process| lock(recorder).end_process(process));
}

/// The library, while it holds a launch back.
pub struct Remote {
    input: BufReader<UnixStream>,
    output: Hangup,
}

impl Remote {
    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<T> {
        send(&mut self.output.0, request)?;
        receive(&mut self.input)
    }

    fn append(&mut self, bytes: u64, to: &mut Vec<u8>) -> io::Result<()> {
        let read = (&mut self.input).take(bytes).read_to_end(to)?;
        if read as u64 == bytes { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    /// `None` if the program has unloaded it.
    pub fn image(&mut self, number: u32) -> io::Result<Option<Vec<u8>>> {
        let (Some(len), mut bytes) = (self.ask(&Request::Image(number))?, Vec::new()) else { return Ok(None) };
        self.append(len, &mut bytes).map(|()| Some(bytes))
    }

    pub fn locate(&mut self, addresses: Vec<u64>) -> io::Result<Vec<Option<Allocation>>> {
        self.ask(&Request::Locate(addresses))
    }

    pub fn variable(&mut self, name: &str) -> io::Result<Option<u64>> {
        self.ask(&Request::Variable(name.into()))
    }

    /// `None` if the memory cannot be read.
    pub fn read(&mut self, address: u64, bytes: u64) -> io::Result<Option<Vec<u8>>> {
        send(&mut self.output.0, &Request::Read { address, bytes })?;
        let mut contents = Vec::with_capacity(bytes as usize);
        for offset in (0..bytes).step_by(CHUNK as usize) {
            if !receive::<bool>(&mut self.input)? {
                return Ok(None);
            }
            self.append(CHUNK.min(bytes - offset), &mut contents)?;
        }
        Ok(Some(contents))
    }
}
