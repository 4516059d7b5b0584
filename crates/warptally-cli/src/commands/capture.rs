//! `capture`: runs a program, and writes a case file of its launches. Standard output is left to the program.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::rc::Rc;
use std::sync::Mutex;
use std::thread;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use warptally_capture::{Folder, LIBRARY, Recording, Server, Settings, Trouble};
use warptally_cases::{Entry, Program};
use warptally_explain::Cost;
use warptally_model::Profile;
use warptally_verify::{Analysis, LastChain, Request};

use crate::cuda::Purpose;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::findings::{evidence, findings};
use crate::home::Home;
use crate::output::style::BAD;
use crate::program::{self, Costs};
use crate::progress::{self, Progress};
use crate::project::{Cases, Source};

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
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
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

/// Gives the program's own exit code, once it has run.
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
    let signals = Signals::new([SIGINT, SIGQUIT, SIGTERM, SIGHUP]).map_err(Error::unsupported)?;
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
            .map_err(Error::from)
            .and_then(|program| conclude(home, &args, &folder, &program, chosen)),
    };
    if let Err(error) = outcome {
        progress::to_stderr(&format!("{BAD}error{BAD:#}: {}", error.message));
    }
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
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
        ((all, _), _) => Some(format!("--kernel, --nvtx and --skip choose none of the program's {all} launches")),
    }
}

fn conclude(home: &Home, args: &Args, folder: &Folder, program: &Program, chosen: Option<Profile>) -> Result<()> {
    let (path, cases) = (&folder.files.suite, program.parts.iter().filter(|part| part.case.is_some()).count());
    progress::say(&match cases {
        0 => format!("No launch has a case, so {} was not written", path.display()),
        1 => format!("Wrote 1 case to {}. A capture can hold the program's data.", path.display()),
        _ => format!("Wrote {cases} cases to {}. A capture can hold the program's data.", path.display()),
    });
    if args.no_table {
        return Ok(());
    }
    for signal in [SIGINT, SIGQUIT, SIGTERM, SIGHUP] {
        signal_hook::flag::register_conditional_default(signal, std::sync::Arc::new(true.into()))
            .map_err(Error::unsupported)?;
    }
    let profile = chosen.or_else(|| Profile::for_gpu_name(&program.gpu)).unwrap_or_else(Profile::reference);
    let costs = if cases == 0 { Costs::new() } else { costs(home, path, &profile)? };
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

/// Models every case. Chains do not depend on each other, so they go side by side.
fn costs(home: &Home, path: &Path, profile: &Profile) -> Result<Costs> {
    let source = Source { cases: Some(path.into()), ..Source::default() };
    let all = Cases::find(home, &source, &[])?;
    let (mut chains, mut roots) = (Vec::<Vec<Entry>>::new(), BTreeMap::new());
    for entry in all.entries.iter().filter(|entry| entry.omission().is_none()) {
        let chain = entry.after().and_then(|before| roots.get(before).copied()).unwrap_or(chains.len());
        chains.resize(chains.len().max(chain + 1), Vec::new());
        chains[chain].push(entry.clone());
        roots.insert(entry.name(), chain);
    }
    chains.sort_by_key(Vec::len);

    let (progress, chains, costs) = (Progress::quiet(roots.len()), Mutex::new(chains), Mutex::new(Costs::new()));
    let work = || {
        let (profile, device) = (Rc::new(profile.clone()), Device { device: None });
        while let Some(entries) = { chains.lock().expect("no thread panics with it").pop() } {
            let (purpose, last_chain) =
                (Purpose { exported_sm: Some(profile.sm), ..Purpose::default() }, LastChain::default());
            let project = all.only(entries.clone()).compile(home, &source, &device, purpose);
            for entry in &entries {
                progress.begin(&entry.name());
                let cost = project.as_ref().map_err(|error| error.message.clone()).and_then(|project| {
                    let request = Request { last_chain: Some(&last_chain), ..Request::default() };
                    let modelled = warptally_verify::model(&project.suite, entry, &profile, request);
                    let analysis = Analysis::from(modelled.map_err(|check| check.message)?);
                    Ok(Cost::of(&evidence(&analysis), &findings(&analysis)).expect("there is a model"))
                });
                costs.lock().expect("no thread panics with it").insert(entry.name(), cost);
            }
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    Ok(costs.into_inner().expect("no thread panics with it"))
}
