//! What this machine has for measuring, and what to do about the rest.

use std::process::Command;

use serde::Serialize;

use crate::environment::is_wsl;
use crate::{GpuError, RUNNER, Session, driver_present};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Ok,
    /// Measuring works, but less well.
    Warning,
    /// Nothing can be measured.
    Missing,
    /// It could not be tried, for want of something else.
    NotChecked,
}

const DRIVER: &str = "driver";
const CUPTI: &str = "CUPTI";
const PERMISSION: &str = "counter permission";
const OTHER_USERS: &str = "other users of the GPU";

impl Check {
    fn new(name: &'static str, status: Status, detail: impl ToString) -> Self {
        Self { name, status, detail: detail.to_string(), fix: None }
    }

    fn with_fix(self, fix: &str) -> Self {
        Self { fix: Some(fix.to_owned()), ..self }
    }

    fn failed(name: &'static str, error: &GpuError) -> Self {
        Self::new(name, Status::Missing, error.problem()).with_fix(error.fix())
    }
}

/// Tries the driver, CUPTI and the counters for real, building the runner if there is a driver and no runner yet.
pub fn doctor(progress: &dyn Fn(&str)) -> Vec<Check> {
    let session = match driver_present() {
        true => RUNNER.find(progress).map_err(GpuError::from).and_then(|runner| Session::open(&runner)),
        false => Err(GpuError::NoDriver("libcuda.so.1 cannot be loaded".to_owned())),
    };
    match session {
        Ok(session) => try_gpu(session),
        Err(error) => {
            let rest = [CUPTI, PERMISSION, OTHER_USERS].map(|name| Check::new(name, Status::NotChecked, "needs a GPU"));
            [Check::failed(DRIVER, &error)].into_iter().chain(rest).collect()
        }
    }
}

fn try_gpu(mut session: Session) -> Vec<Check> {
    let device = session.device.clone();
    let ecc = if device.ecc { "on" } else { "off" };
    let driver = Check::new(DRIVER, Status::Ok, format!("{} for {}, ECC {ecc}", device.driver, device.name));
    let library = device.cupti.map_or("found".to_owned(), |path| path.display().to_string());
    let found = Check::new(CUPTI, Status::Ok, library);
    let (cupti, permission) = match session.check_counters() {
        Ok(()) => (found, Check::new(PERMISSION, Status::Ok, "a trial kernel was measured")),
        Err(error @ GpuError::NoCupti(_)) => {
            (Check::failed(CUPTI, &error), Check::new(PERMISSION, Status::NotChecked, "needs CUPTI"))
        }
        Err(error) => (found, Check::failed(PERMISSION, &error)),
    };
    // Our own runner would be listed.
    drop(session);
    vec![driver, cupti, permission, other_users(&device.pci_address)]
}

fn other_users(pci_address: &str) -> Check {
    if is_wsl() {
        return Check::new(OTHER_USERS, Status::NotChecked, "nvidia-smi in WSL does not list Windows's programs")
            .with_fix("close those that Task Manager shows on this GPU, as their traffic is counted too");
    }
    let ask = |query: &str| {
        let output = Command::new("nvidia-smi").args([query, "--format=csv,noheader", "--id", pci_address]).output();
        output
            .ok()
            .filter(|output| output.status.success())
            .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
    };
    match ask("--query-compute-apps=pid,process_name,used_memory").zip(ask("--query-gpu=display_active")) {
        Some((programs, display)) => judge_users(&programs, &display),
        None => {
            Check::new(OTHER_USERS, Status::NotChecked, "nvidia-smi gave no answer").with_fix("put nvidia-smi on PATH")
        }
    }
}

fn judge_users(programs: &str, display: &str) -> Check {
    let programs = programs.lines().filter(|line| !line.trim().is_empty()).map(|line| format!("process {line}"));
    let users: Vec<_> = programs.chain((display.trim() == "Enabled").then(|| "a display".to_owned())).collect();
    if users.is_empty() {
        return Check::new(OTHER_USERS, Status::Ok, "none that nvidia-smi can see");
    }
    Check::new(OTHER_USERS, Status::Warning, format!("{}: their traffic is counted too", users.join("; ")))
        .with_fix("stop them, or choose an idle GPU with CUDA_VISIBLE_DEVICES")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_and_displays_are_other_users() {
        assert_eq!(judge_users("\n", "Disabled\n").status, Status::Ok);
        let busy = judge_users("4021, python3, 512 MiB\n", "Enabled\n");
        assert_eq!(busy.detail, "process 4021, python3, 512 MiB; a display: their traffic is counted too");
        assert_eq!(busy.status, Status::Warning);
    }
}
