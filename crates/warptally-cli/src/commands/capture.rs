//! `capture`: runs a program, and writes a case file of its launches. Standard output is left to the program.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::thread;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use warptally_capture::{Folder, LIBRARY, Recording, Server, Settings, Trouble};
use warptally_cases::Program;
use warptally_model::Profile;

use crate::device::Device;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::output::style::BAD;
use crate::program::{self, Costs};
use crate::progress;

#[derive(clap::Args)]
pub struct Args {
    /// The folder for cases.toml and what it needs; an earlier capture there is brought up to date
    dir: PathBuf,
    /// Only kernels with this in their name; it can be repeated
    #[arg(long, value_name = "TEXT")]
    kernel: Vec<String>,
    /// Only launches while an NVTX range of this name is open, in any thread
    #[arg(long, value_name = "NAME")]
    nvtx: Option<String>,
    /// Pass over so many of the chosen launches first
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: u64,
    /// Take only so many launches
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Make cases of at most so many distinct launches of each kernel; the rest are only timed
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..))]
    per_kernel: u16,
    /// Keep the contents of every buffer that a kernel reads, not only of those that steer it
    #[arg(long)]
    keep_data: bool,
    /// The most that code and contents may take together, in MiB
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = clap::value_parser!(u64).range(1..=16 << 10))]
    max_size: u64,
    /// Only write the capture; `explain --cases` gives the table later
    #[arg(long)]
    no_table: bool,
    #[command(flatten)]
    device: Device,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

/// Gives the program's own exit code, unless that is 0 and the capture failed.
pub fn run(home: &Home, args: Args) -> Result<u8> {
    let chosen = args.device.chosen()?;
    if !warptally_gpu::driver_present() {
        return Err(Error::unsupported(
            "this machine has no NVIDIA driver, so the program was not run; capture on a machine with a GPU, where \
             `bundle` can bring warptally",
        ));
    }
    let library = LIBRARY.find(&progress::say)?;
    let library = library.canonicalize().map_err(Error::at(&library))?;
    let mut folder = Folder::open(&args.dir).map_err(Error::invalid)?;
    let settings = Settings {
        kernels: args.kernel.clone(),
        range: args.nvtx.clone(),
        skip: args.skip,
        count: args.count,
        per_kernel: args.per_kernel.into(),
        keeps_data: args.keep_data,
        max_bytes: args.max_size << 20,
        cupti: warptally_gpu::cupti_candidates(&library),
    };
    let server = Server::start(&settings)
        .map_err(|error| Error::unsupported(format!("cannot listen for the program: {error}")))?;
    let signals = Signals::new(heeded_signals()).map_err(Error::unsupported)?;
    // Past a limit on the size of files, a write is then an error and not the end.
    signal_hook::flag::register(SIGXFSZ, Default::default()).map_err(Error::unsupported)?;
    let name = Path::new(&args.program[0]);
    let status = wait_for(Command::new(name).args(&args.program[1..]).envs(server.environment(&library)), signals);
    let recording = server.finish();
    let status = status.map_err(|error| Error::invalid(format!("cannot run {}: {error}", name.display())))?;

    let mut program = Program::new(
        &name.file_name().unwrap_or_default().to_string_lossy(),
        recording.gpu.as_deref().unwrap_or_default(),
    );
    program.notes.extend(
        status.signal().map(|signal| format!("signal {signal} ended the program, so this is what came before")),
    );
    program
        .notes
        .extend(recording.trouble.as_ref().map(|it| format!("one of its processes was not watched: {}", words(it))));
    let outcome = match lack(&recording) {
        Some(why) => Err(Error::unsupported(format!("nothing was captured: {why}"))),
        None => folder
            .write(&recording, program)
            .map_err(Error::unsupported)
            .and_then(|program| conclude(home, &args, &folder, &program, chosen)),
    };
    match outcome {
        Err(error) if status.success() => return Err(error),
        Err(error) => progress::to_stderr(&format!("{BAD}error{BAD:#}: {}", error.message)),
        Ok(()) => {}
    }
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

/// Those that end a program, but for any that this process was told to ignore, as by `nohup`. A handler would undo that
/// for the program too.
fn heeded_signals() -> Vec<i32> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    [SIGINT, SIGQUIT, SIGTERM, SIGHUP]
        .into_iter()
        .filter(|signal| ignored.unwrap_or(0) >> (signal - 1) & 1 == 0)
        .collect()
}

/// A terminal sends Ctrl-C to the program too, so only the signals that come to this process alone are passed on.
fn wait_for(command: &mut Command, mut signals: Signals) -> std::io::Result<ExitStatus> {
    let (mut child, handle) = (command.spawn()?, signals.handle());
    let program = rustix::process::Pid::from_child(&child);
    let passing = thread::spawn(move || {
        let passed = signals.forever().filter(|&signal| signal == SIGTERM || signal == SIGHUP);
        passed
            .filter_map(rustix::process::Signal::from_named_raw)
            .for_each(|it| _ = rustix::process::kill_process(program, it));
        signals
    });
    let status = child.wait();
    handle.close();
    // They stay caught until the capture is written.
    std::mem::forget(passing.join());
    status
}

fn words(trouble: &Trouble) -> String {
    match trouble {
        Trouble::NoCupti(tried) => format!(
            "CUPTI was not found; install it with `pip install nvidia-cuda-cupti`, or name its file in WARPTALLY_CUPTI. \
             These were tried:{tried}"
        ),
        Trouble::OtherVersion => format!("{} is of another version of warptally; replace it", LIBRARY.file),
        Trouble::Busy => "another profiler has CUPTI; run the program without it".into(),
        Trouble::OldDriver(function) => format!("the driver has no {function}; it must be for CUDA 12.4 or later"),
    }
}

/// Why a recording has no launch.
fn lack(recording: &Recording) -> Option<String> {
    match (recording.launches(), &recording.trouble) {
        ((_, 1..), _) => None,
        ((0, _), Some(trouble)) => Some(words(trouble)),
        ((0, _), None) if recording.processes == 0 => Some(
            "the program did not start CUDA, or did so in a process that lacks its environment, as under sudo or in a \
             container"
                .into(),
        ),
        ((0, _), None) => Some("the program started CUDA, but launched no kernel".into()),
        ((all, _), _) => Some(format!("no launch was chosen, of the {all} that the program made; loosen the flags")),
    }
}

fn conclude(home: &Home, args: &Args, folder: &Folder, program: &Program, chosen: Option<Profile>) -> Result<()> {
    let (path, cases) =
        (&folder.files.suite, program.parts.iter().filter(|part| part.case.is_some() && part.launches > 0).count());
    progress::say(&match cases {
        0 => format!("No launch has a case, so {} was not written", path.display()),
        1 => format!("Wrote 1 case to {}. A capture can hold the program's data.", path.display()),
        _ => format!("Wrote {cases} cases to {}. A capture can hold the program's data.", path.display()),
    });
    if args.no_table {
        return Ok(());
    }
    for signal in heeded_signals() {
        signal_hook::flag::register_conditional_default(signal, std::sync::Arc::new(true.into()))
            .map_err(Error::unsupported)?;
    }
    let profile = chosen.or_else(|| Profile::for_gpu_name(&program.gpu)).unwrap_or_else(Profile::reference);
    let costs = if cases == 0 { Costs::new() } else { program::costs(home, path, &profile)? };
    let whole = program::whole(program, &costs, &profile.name);
    progress::to_stderr(&format!("\n{}", warptally_explain::program_text(&whole)));
    if let Some(case) = whole.leading_cases().into_iter().flatten().next() {
        progress::to_stderr(&format!(
            "For one case in depth: {} explain --cases {} {case}",
            home.command(),
            path.display()
        ));
    }
    Ok(())
}
