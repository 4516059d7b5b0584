//! A crate to PTX through cargo and rustc's NVPTX back end.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use serde::Deserialize;

use crate::error::at;
use crate::process::{lock, output, stdout, text};
use crate::sysroot::{self, Cpu, TARGET};
use crate::{BuildError, DEFAULT_SM, Ptx, Request, Toolchain, directives, source_lines};

const PROFILE: &str = "warptally-ptx";

/// One module of PTX with everything inlined, whatever the user's own release profile says.
const PROFILE_SETTINGS: [&str; 9] = [
    "inherits='release'",
    "opt-level=3",
    "lto='fat'",
    "codegen-units=1",
    "debug=false",
    "debug-assertions=false",
    "overflow-checks=false",
    "incremental=false",
    "strip=false",
];

/// Given to the kernels crate, so that its source need not have them.
pub(crate) const CRATE_ATTRIBUTES: [&str; 2] =
    ["no_std", "feature(abi_ptx, asm_experimental_arch, stdarch_nvptx, link_llvm_intrinsics, core_intrinsics)"];

pub(crate) fn build(request: &Request, progress: &dyn Fn(&str)) -> Result<Ptx, BuildError> {
    let manifest = request.manifest.canonicalize().map_err(at(&request.manifest))?;
    let target_dir = std::path::absolute(&request.target_dir).map_err(at(&request.target_dir))?;
    let toolchain = Toolchain::find(manifest.parent().unwrap_or(&manifest))?;
    let package = Package::read(&toolchain, manifest)?;
    let sysroot = sysroot::ensure(&toolchain, package.cpu(), progress)?;

    let folder = target_dir.join(TARGET).join(PROFILE);
    let _lock = lock(&folder, progress)?;
    let ptx = folder.join(format!("{}.s", package.name));
    let job = Job { toolchain: &toolchain, package: &package, sysroot: &sysroot, target_dir: &target_dir, ptx: &ptx };
    progress(&format!("Compiling {} to PTX", package.name));
    // Cargo does not know of the PTX. If it found an older build fresh, the PTX is another build's, or is gone.
    if !written_just_before(&ptx, &job.compile()?) {
        stdout(job.cargo("clean").args(["--package", &package.name]), "removing a stale build")?;
        job.compile()?;
    }
    let verbose = fs::read_to_string(&ptx).map_err(at(&ptx))?;
    Ok(Ptx {
        text: source_lines::attribute_in(&package.workspace, &directives::align_maps(directives::hoist(&verbose))),
        compiler: toolchain.name(),
    })
}

fn written_just_before(ptx: &Path, library: &Path) -> bool {
    let written = |path: &Path| path.metadata().and_then(|metadata| metadata.modified());
    matches!((written(ptx), written(library)), (Ok(ptx), Ok(library)) if ptx <= library)
}

pub(crate) struct Package {
    pub name: String,
    pub manifest: PathBuf,
    pub workspace: PathBuf,
    pub sm: u32,
    /// Whether the code is for that one architecture alone, and may use all its instructions.
    pub is_specific: bool,
    /// As `cargo metadata` lists them.
    pub dependencies: Vec<serde_json::Value>,
}

impl Package {
    fn cpu(&self) -> Cpu {
        Cpu { sm: self.sm, is_specific: self.is_specific }
    }

    pub fn read(toolchain: &Toolchain, manifest: PathBuf) -> Result<Self, BuildError> {
        #[derive(Deserialize)]
        struct Workspace {
            packages: Vec<Member>,
            workspace_root: PathBuf,
        }
        #[derive(Deserialize)]
        struct Member {
            name: String,
            manifest_path: PathBuf,
            metadata: serde_json::Value,
            dependencies: Vec<serde_json::Value>,
        }

        let bad = |problem: String| BuildError::Manifest { manifest: manifest.clone(), problem };
        let mut cargo = toolchain.cargo();
        let answer =
            output(cargo.args(["metadata", "--no-deps", "--format-version=1", "--manifest-path"]).arg(&manifest))?;
        if !answer.status.success() {
            return Err(bad(format!("cargo cannot read it:\n{}", text(&answer.stderr).trim_end())));
        }
        let workspace: Workspace = serde_json::from_slice(&answer.stdout).map_err(|error| bad(error.to_string()))?;
        let is_ours = |member: &Member| member.manifest_path.canonicalize().is_ok_and(|path| path == manifest);
        let member = workspace.packages.into_iter().find(is_ours);
        let member = member.ok_or_else(|| bad("it has no [package]; name the kernels crate's own manifest".into()))?;
        let given = member.metadata.pointer("/warptally/sm");
        let is_specific = given.is_some_and(|sm| sm == "90a");
        let sm = match given {
            None => DEFAULT_SM,
            Some(_) if is_specific => 90,
            Some(sm) => sm.as_u64().filter(|sm| (DEFAULT_SM.into()..1000).contains(sm)).ok_or_else(|| {
                bad(format!(
                    "package.metadata.warptally.sm is {sm}; give a number such as 80, and {DEFAULT_SM} or more, or \"90a\""
                ))
            })? as u32,
        };
        Ok(Self {
            name: member.name,
            manifest,
            workspace: workspace.workspace_root,
            sm,
            is_specific,
            dependencies: member.dependencies,
        })
    }
}

struct Job<'a> {
    toolchain: &'a Toolchain,
    package: &'a Package,
    sysroot: &'a Path,
    target_dir: &'a Path,
    ptx: &'a Path,
}

impl Job<'_> {
    /// Gives the static library that rustc writes after the PTX.
    fn compile(&self) -> Result<PathBuf, BuildError> {
        #[derive(Deserialize)]
        struct Artifact {
            filenames: Vec<PathBuf>,
        }

        let colour = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let mut cargo = self.cargo("rustc");
        // A static library is the one kind of output that gets link-time optimisation with no linker.
        cargo.args(["--lib", "--crate-type=staticlib", "--message-format=json-render-diagnostics"]);
        cargo.args(["--color", if colour { "always" } else { "never" }, "--"]);
        cargo.arg(format!("--emit=asm={}", self.ptx.display())).arg("-Zverbose-asm");
        cargo.args(CRATE_ATTRIBUTES.map(|attribute| format!("-Zcrate-attr={attribute}")));
        // So that paths such as `std::f32::consts::PI` work.
        cargo.arg(format!("--extern=std={}", sysroot::libraries(self.sysroot).join("libcore.rlib").display()));
        let answer = output(&mut cargo)?;

        let messages = text(&answer.stdout);
        let last = messages.lines().rev().find_map(|line| serde_json::from_str::<Artifact>(line).ok());
        let library = last.filter(|_| answer.status.success()).and_then(|last| last.filenames.into_iter().next());
        library.ok_or_else(|| {
            let diagnostics = lack_of_std(&text(&answer.stderr)).unwrap_or_else(|| text(&answer.stderr));
            BuildError::Compile { what: self.package.name.clone(), diagnostics }
        })
    }

    fn cargo(&self, command: &str) -> Command {
        let mut cargo = self.toolchain.cargo();
        cargo.current_dir(&self.package.workspace).env("RUSTC_BOOTSTRAP", "1");
        cargo.env("CARGO_ENCODED_RUSTFLAGS", self.flags().join("\x1f"));
        cargo.args([command, "--quiet", "--target", TARGET, "--profile", PROFILE]);
        cargo.arg("--manifest-path").arg(&self.package.manifest).arg("--target-dir").arg(self.target_dir);
        cargo.args(PROFILE_SETTINGS.map(|setting| format!("--config=profile.{PROFILE}.{setting}")));
        cargo
    }

    fn flags(&self) -> Vec<String> {
        let mut flags = sysroot::codegen_flags(self.package.cpu());
        flags.push(format!("--sysroot={}", self.sysroot.display()));
        // Every warning has been shown by the host's build, and would bury the errors here.
        flags.push("-Awarnings".to_owned());
        // The PTX is the same wherever it is built: only the workspace's own files have relative paths.
        flags.push(format!("--remap-path-prefix={}=", self.package.workspace.display()));
        let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".cargo")));
        flags.extend(home.map(|home| format!("--remap-path-prefix={}=/cargo", home.display())));
        flags
    }
}

/// Thousands of errors follow from this one, and would bury it.
fn lack_of_std(diagnostics: &str) -> Option<String> {
    let name = diagnostics.split_once("`std` is required by `")?.1.split_once('`')?.0;
    Some(format!(
        "the crate `{name}` needs `std`, which a GPU lacks; give the dependency `default-features = false`, or put it \
         under [target.'cfg(not(target_arch = \"nvptx64\"))'.dependencies]"
    ))
}
