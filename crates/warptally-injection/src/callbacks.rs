//! The driver's calls that are followed, and what each one means.

use std::io;

use crate::cupti::CallbackData;
use crate::driver::{self, Handle, STREAM_PER_THREAD};
use crate::protocol::Launch;
use crate::watcher::Watcher;
use crate::{graph, nvtx};

#[derive(Clone, Copy)]
pub struct Call {
    action: Action,
    /// What stream 0 stands for.
    default_stream: Handle,
}

/// In all but the launches, only the first two parameters matter.
#[derive(Clone, Copy)]
enum Action {
    /// Makes a module or a library from memory.
    LoadData,
    LoadFile,
    Unload,
    /// Gives a handle to the code of another.
    Derive,
    Launch,
    LaunchCooperatively,
    LaunchWithAttributes,
    Instantiate,
    Update,
    Destroy,
    LaunchGraph,
    /// With the words for what is missed.
    Unfollowed(&'static str),
}

pub fn named(name: &str) -> Option<Call> {
    let plain = name.strip_suffix("_ptsz");
    let action = match plain.unwrap_or(name).trim_end_matches("_v2") {
        "cuModuleLoadData" | "cuModuleLoadDataEx" | "cuModuleLoadFatBinary" | "cuLibraryLoadData" => Action::LoadData,
        "cuModuleLoad" | "cuLibraryLoadFromFile" => Action::LoadFile,
        "cuModuleUnload" | "cuLibraryUnload" => Action::Unload,
        "cuModuleGetFunction" | "cuLibraryGetKernel" | "cuLibraryGetModule" | "cuKernelGetFunction" => Action::Derive,
        "cuLaunchKernel" => Action::Launch,
        "cuLaunchCooperativeKernel" => Action::LaunchCooperatively,
        "cuLaunchKernelEx" => Action::LaunchWithAttributes,
        "cuGraphInstantiate" | "cuGraphInstantiateWithFlags" | "cuGraphInstantiateWithParams" => Action::Instantiate,
        "cuGraphExecUpdate" => Action::Update,
        "cuGraphExecDestroy" => Action::Destroy,
        "cuGraphLaunch" => Action::LaunchGraph,
        "cuGraphExecKernelNodeSetParams"
        | "cuGraphExecNodeSetParams"
        | "cuGraphExecChildGraphNodeSetParams"
        | "cuGraphNodeSetEnabled" => Action::Unfollowed(
            "the program changed single nodes of a CUDA graph; its kernels were captured as the graph first had them",
        ),
        _ => return None,
    };
    Some(Call { action, default_stream: if plain.is_some() { STREAM_PER_THREAD } else { 0 } })
}

/// # Safety
/// `data` is CUPTI's for this call.
pub unsafe fn follow(
    watcher: &mut Watcher,
    Call { action, default_stream }: Call,
    data: &CallbackData,
) -> io::Result<()> {
    let or_default = |stream| if stream == 0 { default_stream } else { stream };
    // SAFETY: each action's calls have the parameters that it reads, and at their exit a result. What the driver has
    // accepted is valid.
    unsafe {
        let parameter = |index: usize| *data.parameters.cast::<usize>().add(index);
        let made = || *(parameter(0) as *const Handle);
        if data.is_exit == 0 {
            let (launches, stream) = match action {
                Action::Launch | Action::LaunchCooperatively | Action::LaunchWithAttributes => {
                    let (launch, stream) = match action {
                        Action::LaunchWithAttributes => Launch::with_attributes(watcher, data.parameters),
                        _ => Launch::plain(watcher, data.parameters, matches!(action, Action::LaunchCooperatively)),
                    };
                    (Vec::from_iter(launch), or_default(stream))
                }
                Action::LaunchGraph => {
                    (watcher.graphs.get(&parameter(0)).cloned().unwrap_or_default(), or_default(parameter(1)))
                }
                _ => return Ok(()),
            };
            if driver::is_capturing(stream) {
                return Ok(());
            }
            return watcher.begin(launches, nvtx::is_inside(), data.correlation, stream);
        }
        let has_succeeded = *data.result == 0;
        match action {
            Action::Launch | Action::LaunchCooperatively | Action::LaunchWithAttributes | Action::LaunchGraph => {
                watcher.end(data.correlation, has_succeeded)?;
            }
            _ if !has_succeeded => {}
            Action::LoadData => watcher.code.load(made(), parameter(1) as *const u8),
            Action::LoadFile => watcher.code.load_file(made(), parameter(1) as *const _),
            Action::Unload => watcher.code.unload(parameter(0)),
            Action::Derive => watcher.code.derive(made(), parameter(1)),
            Action::Instantiate | Action::Update => {
                let executable = if matches!(action, Action::Update) { parameter(0) } else { made() };
                let launches = graph::kernels(watcher, parameter(1));
                watcher.graphs.insert(executable, launches);
            }
            Action::Destroy => _ = watcher.graphs.remove(&parameter(0)),
            Action::Unfollowed(words) => watcher.note(words),
        }
    }
    Ok(())
}
