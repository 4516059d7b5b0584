//! The only part of warptally that links the CUDA driver. It does one small step for each request and decides
//! nothing: the method of measuring is in warptally-gpu, which also ends this process after a fault or a time-out.

mod cuda12;
mod cupti;
mod driver;
mod memory;
mod profiler;
mod protocol;

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::{process, thread};

use serde::Serialize;

use crate::cupti::Cupti;
use crate::driver::Gpu;
use crate::memory::Allocations;
use crate::profiler::Profiler;
use crate::protocol::{Cause, Failure, Request, receive, send};

type Result<T, E = Failure> = std::result::Result<T, E>;

/// cust puts the driver's words in quotes.
fn failure(cause: Cause, detail: impl ToString) -> Failure {
    Failure { cause, detail: detail.to_string().trim_matches('"').to_owned() }
}

fn main() -> ExitCode {
    if io::stdin().is_terminal() {
        eprintln!("warptally starts this program itself; try `warptally doctor`");
        return ExitCode::from(2);
    }
    let error = match pipes().and_then(|(input, output)| serve(input, output)) {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => error,
        _ => return ExitCode::SUCCESS,
    };
    eprintln!("warptally-runner: {error}");
    ExitCode::FAILURE
}

/// Takes standard input and output for the protocol alone.
fn pipes() -> io::Result<(BufReader<File>, File)> {
    let (input, output) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    // SAFETY: these calls take plain numbers, and the standard descriptors stay open.
    unsafe {
        // Larger pipes move buffers sooner, and smaller ones still work.
        libc::fcntl(0, libc::F_SETPIPE_SZ, 1 << 20);
        libc::fcntl(1, libc::F_SETPIPE_SZ, 1 << 20);
        // A kernel's printf goes to standard error.
        libc::dup2(2, 1);
    }
    Ok((BufReader::new(input.into()), output.into()))
}

/// A kernel that never ends must not hold the GPU after the tool has been killed.
fn exit_when_abandoned() {
    thread::spawn(|| {
        // Asked for no event, poll returns only when the other end has closed.
        let mut input = libc::pollfd { fd: 0, events: 0, revents: 0 };
        // SAFETY: `input` is one valid entry. `_exit` runs no handler that could wait for the GPU.
        unsafe {
            while libc::poll(&mut input, 1, -1) < 0 {}
            libc::_exit(0)
        }
    });
}

fn serve(mut input: BufReader<File>, mut output: File) -> io::Result<()> {
    send(&mut output, &protocol::VERSION)?;
    let Request::Open { cupti } = receive(&mut input)? else {
        return Err(io::Error::other("the first request must be Open"));
    };
    let opened = driver::init().and_then(|cuda_major| {
        // CUPTI has to see the modules being loaded, so it starts before the context does.
        let cupti = Cupti::load(&cupti, cuda_major, driver::first_sm()?);
        let gpu = Gpu::open()?;
        let device = gpu.describe(cupti.as_ref().map(|cupti| cupti.path.clone()).map_err(Clone::clone))?;
        let profiler = cupti.map(|cupti| Profiler::new(cupti, gpu.raw_context()));
        Ok((Runner { allocations: Allocations::default(), profiler, gpu }, device))
    });
    send(&mut output, &opened.as_ref().map(|(_, device)| device))?;
    let Ok((mut runner, _)) = opened else { process::exit(1) };
    exit_when_abandoned();
    loop {
        let request = receive(&mut input)?;
        runner.answer(request, &mut input, &mut output)?;
    }
}

struct Runner {
    allocations: Allocations,
    profiler: Result<Profiler>,
    gpu: Gpu,
}

impl Runner {
    fn answer(&mut self, request: Request, input: &mut impl Read, output: &mut impl Write) -> io::Result<()> {
        let Self { allocations, profiler, gpu } = self;
        let profiler = profiler.as_mut().map_err(|failure| failure.clone());
        match request {
            Request::Open { .. } => reply::<()>(output, Err(failure(Cause::Other, "the GPU is open already"))),
            Request::Load { ptx } => reply(output, gpu.load(&ptx)),
            Request::LoadCubin { bytes, kernel } => {
                let mut cubin = vec![0; bytes as usize];
                input.read_exact(&mut cubin)?;
                reply(output, gpu.load_cubin(&cubin, &kernel))
            }
            Request::Variable { module, kernel, name } => {
                let variable = gpu.variable(module, &kernel, &name);
                reply(output, variable.map(|found| found.map(|(address, bytes)| allocations.borrow(address, bytes))))
            }
            Request::Allocate { bytes, place } => reply(output, allocations.allocate(bytes, place)),
            Request::Free { memory } => reply(output, allocations.free(memory)),
            Request::Zero { memory } => reply(output, allocations.zero(memory)),
            Request::Copy { to, from } => reply(output, allocations.copy(to, from)),
            Request::Write { memory } => reply(output, Ok(allocations.write(memory, input)?)),
            Request::Read { memory } => reply(output, Ok(())).and_then(|()| allocations.read(memory, output)),
            Request::ResetPersisting => reply(output, gpu.reset_persisting()),
            Request::EncodeMap(map) => reply(output, cuda12::encode_map(&map)),
            Request::Launch(kernel) => reply(output, gpu.launch(kernel)),
            Request::Schedule { metrics } => reply(output, profiler.and_then(|profiler| profiler.schedule(metrics))),
            Request::Begin { set, capacity } => reply(output, profiler.and_then(|it| it.begin(set, capacity))),
            Request::Start => reply(output, profiler.and_then(Profiler::start)),
            Request::Stop => reply(output, profiler.and_then(Profiler::stop)),
            Request::Finish => reply(output, profiler.and_then(Profiler::finish)),
        }
    }
}

fn reply<T: Serialize>(output: &mut impl Write, answer: Result<T>) -> io::Result<()> {
    send(output, &answer)
}
