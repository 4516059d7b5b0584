//! What is known of the program, and the conversation with `warptally capture`.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::{env, mem};

use crate::code::Code;
use crate::cupti;
use crate::driver::{self, Function, Handle};
use crate::protocol::{self, CHUNK, Event, Kernel, Launch, Progress, Ran, Request, Setup, receive, send};

/// Past so many bytes of remembered launches, they are forgotten and asked about again.
const MAX_REMEMBERED_BYTES: usize = 64 << 20;

pub struct Watcher {
    input: BufReader<UnixStream>,
    output: Quiet,
    pub code: Code,
    /// By their numbers.
    functions: Vec<Function>,
    /// Those that have yet to be sent.
    new_kernels: Vec<Kernel>,
    /// The kernels of each executable graph.
    pub graphs: HashMap<Handle, Vec<Launch>>,
    remembered: HashMap<Launch, u32>,
    remembered_bytes: usize,
    /// The launches of each call that has not returned, and whether one of them was new.
    begun: HashMap<u32, (Vec<Ran>, bool)>,
    progress: Progress,
    noted: HashSet<&'static str>,
}

/// A socket whose writes raise no `SIGPIPE`, which would end the program.
struct Quiet(UnixStream);

impl Write for Quiet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: the socket is open, and the bytes have that length.
        let sent = unsafe { libc::send(self.0.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) };
        sent.try_into().map_err(|_| io::Error::last_os_error())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Watcher {
    pub fn connect() -> io::Result<(Self, Setup)> {
        let socket = UnixStream::connect(env::var_os(protocol::SOCKET).ok_or(io::ErrorKind::NotFound)?)?;
        let (mut input, mut output) = (BufReader::new(socket.try_clone()?), Quiet(socket));
        send(&mut output, &protocol::VERSION)?;
        let setup = receive(&mut input)?;
        let watcher = Self {
            input,
            output,
            code: Code::default(),
            functions: Vec::new(),
            new_kernels: Vec::new(),
            graphs: HashMap::new(),
            remembered: HashMap::new(),
            remembered_bytes: 0,
            begun: HashMap::new(),
            progress: Progress::default(),
            noted: HashSet::new(),
        };
        Ok((watcher, setup))
    }

    pub fn send(&mut self, event: &Event) -> io::Result<()> {
        send(&mut self.output, event)
    }

    pub fn note(&mut self, words: &'static str) {
        self.progress.notes.extend(self.noted.insert(words).then(|| words.into()));
    }

    /// The number of the kernel that a handle names, and what the driver says of it.
    pub fn kernel(&mut self, handle: Handle) -> Option<(u32, &Function)> {
        if !self.code.kernels.contains_key(&handle) {
            let (function, (gpu, sm)) = (Function::of(handle)?, driver::gpu());
            let image = self.code.number_of(handle).or_else(|| self.code.number_of(function.owner?));
            let libraries = self.code.libraries(image);
            self.new_kernels.push(Kernel { name: function.name.clone(), image, libraries, gpu, sm });
            self.code.kernels.insert(handle, self.functions.len() as u32);
            self.functions.push(function);
        }
        let number = self.code.kernels[&handle];
        Some((number, &self.functions[number as usize]))
    }

    /// The driver's `call` is about to start these launches.
    pub fn begin(&mut self, launches: Vec<Launch>, is_wanted: bool, call: u32, stream: Handle) -> io::Result<()> {
        let (mut ran, mut has_new) = (Vec::new(), false);
        for launch in launches {
            let number = match self.remembered.get(&launch) {
                _ if !is_wanted => None,
                Some(&number) => Some(number),
                None => {
                    has_new = true;
                    Some(self.describe(launch, stream)?)
                }
            };
            ran.push(Ran(number, call, stream as u64));
        }
        self.begun.insert(call, (ran, has_new));
        Ok(())
    }

    pub fn end(&mut self, call: u32, has_succeeded: bool) -> io::Result<()> {
        let Some((ran, has_new)) = self.begun.remove(&call).filter(|_| has_succeeded) else { return Ok(()) };
        self.progress.ran.extend(ran);
        // A crash must not lose a launch that was described.
        if has_new { self.report() } else { Ok(()) }
    }

    pub fn report(&mut self) -> io::Result<()> {
        cupti::take_times(&mut self.progress);
        let Progress { ran, timed, notes, .. } = &self.progress;
        if ran.len() + timed.len() + notes.len() == 0 {
            return Ok(());
        }
        let progress = mem::take(&mut self.progress);
        self.send(&Event::Progress(progress))
    }

    fn describe(&mut self, launch: Launch, stream: Handle) -> io::Result<u32> {
        self.report()?;
        mem::take(&mut self.new_kernels).into_iter().try_for_each(|kernel| self.send(&Event::Kernel(kernel)))?;
        self.send(&Event::Launch(launch.clone()))?;
        loop {
            let output = &mut self.output;
            match receive(&mut self.input)? {
                Request::Image(image) => {
                    let bytes = self.code.bytes(image);
                    send(output, &bytes.map(<[u8]>::len))?;
                    output.write_all(bytes.unwrap_or_default())?;
                }
                Request::Locate(addresses) => send(output, &Vec::from_iter(addresses.into_iter().map(driver::locate)))?,
                Request::Variable(name) => send(output, &self.functions[launch.kernel as usize].variable(&name))?,
                Request::Read { address, bytes } => copy(stream, address, bytes, output)?,
                Request::Done { launch: number, remember } => {
                    if remember {
                        self.remember(launch, number);
                    }
                    return Ok(number);
                }
            }
        }
    }

    fn remember(&mut self, launch: Launch, number: u32) {
        self.remembered_bytes += size_of::<Launch>() + launch.parameters.iter().map(|it| it.len() + 48).sum::<usize>();
        if self.remembered_bytes > MAX_REMEMBERED_BYTES {
            (self.remembered, self.remembered_bytes) = Default::default();
        }
        self.remembered.insert(launch, number);
    }
}

fn copy(stream: Handle, address: u64, bytes: u64, to: &mut Quiet) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK.min(bytes) as usize];
    for offset in (0..bytes).step_by(CHUNK as usize) {
        let chunk = &mut chunk[..CHUNK.min(bytes - offset) as usize];
        let is_read = driver::read(stream, address + offset, chunk);
        send(to, &is_read)?;
        if !is_read {
            break;
        }
        to.write_all(chunk)?;
    }
    Ok(())
}
