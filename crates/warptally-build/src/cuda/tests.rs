//! Scripts stand in for NVIDIA's tools, so that these tests run anywhere.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use super::NoMachineCode::{self, NotInstalled, Rejected, Unable};
use super::machine_code::Toolbox;
use super::run::Run;
use super::store::Store;
use super::tools::Folders;
use super::{cubin, ptxas};

const PTX: &str = ".version 8.0\n.target sm_80\n";
const PTXAS: &str = r#"grep -q wrong kernels.ptx && { echo "ptxas kernels.ptx, line 3; error" >&2; exit 1; }
{ echo "$1 $2"; cat kernels.ptx; } > kernels.cubin"#;
const OLD_PTXAS: &str = "echo 'Unsupported .version 8.0' >&2; exit 1";
const NVDISASM: &str = "echo listing; tr -d '\\0' < kernels.cubin";
/// Takes the fat binary's body for the names of its images, and fills each with its name.
const CUOBJDUMP: &str = r#"for name in $(tail -c +17 kernels.fatbin); do
case "$1$name" in -xelf*.cubin | -xptx*.ptx) printf %s "$name" > "$name";; esac; done"#;

/// Has the folders `path`, `toolkit` and `fetched`.
struct Machine(TempDir);

impl Machine {
    fn with(tools: &[(&str, &str, &str)]) -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        for (file, version, script) in tools {
            machine.install(file, version, script);
        }
        machine
    }

    fn at(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn install(&self, file: &str, version: &str, script: &str) {
        let script = format!(
            "#!/bin/sh\necho >> '{}'\n\
             [ \"$1\" = --version ] && echo 'Cuda compilation tools, release 0, V{version}' && exit\n{script}\n",
            self.at("runs").display()
        );
        fs::create_dir_all(self.at(file).parent().unwrap()).unwrap();
        // A file that this process wrote could still be open in another test's child, and would not start.
        let mut write = Command::new("sh");
        write.args(["-c", r#"printf %s "$1" > "$0" && chmod +x "$0""#]).arg(self.at(file)).arg(script);
        assert!(write.status().unwrap().success());
    }

    fn toolbox(&self) -> Toolbox {
        let folders = Folders { path: vec![self.at("path")], others: vec![self.at("toolkit"), self.at("fetched")] };
        Toolbox { folders, store: Store { folder: Some(self.at("cache")), max_bytes: 500 } }
    }

    fn assembler(&self, ptx: &str, sm: u32) -> Result<String, NoMachineCode> {
        self.toolbox().machine_code(ptx, sm, &[]).map(|code| code.assembler)
    }

    fn starts_a_process(&self, ptx: &str, sm: u32) -> bool {
        let _ = fs::remove_file(self.at("runs"));
        let listing = self.toolbox().machine_code(ptx, sm, &[]).unwrap().listing;
        assert_eq!(listing, format!("listing\n-arch=sm_{sm} -lineinfo\n{ptx}"));
        self.at("runs").exists()
    }

    fn entries(&self) -> Vec<PathBuf> {
        fs::read_dir(self.at("cache")).unwrap().map(|file| file.unwrap().path()).collect()
    }
}

fn equipped() -> Machine {
    Machine::with(&[
        ("path/ptxas", "13.0.88", PTXAS),
        ("path/nvdisasm", "13.0.85", NVDISASM),
        ("path/cuobjdump", "13.0.85", CUOBJDUMP),
    ])
}

fn fat_binary(names: &str) -> Vec<u8> {
    [&[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0], &(names.len() as u64).to_le_bytes(), names.as_bytes()].concat()
}

fn elf(machine: u8, abi: u8, flags: [u8; 2], rest: &[u8]) -> Vec<u8> {
    let mut header = [0; 64];
    header[..4].copy_from_slice(b"\x7fELF");
    (header[8], header[18], header[20], header[48], header[49]) = (abi, machine, 124, flags[0], flags[1]);
    [&header, rest].concat()
}

#[test]
fn ptx_is_assembled_for_the_gpu_unless_its_target_rules_that_out() {
    for (target, expected) in
        [("sm_80", "sm_89"), ("sm_90, debug", "sm_90"), ("sm_90a // Hopper", "sm_90a"), ("sm_70 // old", "sm_89")]
    {
        assert_eq!(ptxas::architecture(&format!(".target {target}\n"), 89), expected);
    }
}

#[test]
fn a_missing_tool_is_named_and_ptxas_alone_still_rejects() {
    assert_eq!(Machine::with(&[]).assembler(PTX, 90), Err(NotInstalled("ptxas")));
    let machine = Machine::with(&[("path/ptxas", "13.0.88", PTXAS)]);
    assert_eq!(machine.assembler(PTX, 90), Err(NotInstalled("nvdisasm")));
    assert_eq!(machine.assembler("wrong", 90), Err(Rejected("ptxas PTX line 3; error".into())));
    assert_eq!(machine.toolbox().read_binary(&fat_binary(""), 90, None), Err(NotInstalled("cuobjdump")));
}

#[test]
fn siblings_come_before_a_mixture() {
    let machine = Machine::with(&[("path/ptxas", "1", PTXAS), ("toolkit/nvdisasm", "2", NVDISASM)]);
    assert_eq!(machine.assembler(PTX, 90).unwrap(), "ptxas 1");
    machine.install("toolkit/ptxas", "2", PTXAS);
    assert_eq!(machine.assembler(PTX, 90).unwrap(), "ptxas 2");
}

#[test]
fn tools_that_are_too_old_give_way_to_later_ones() {
    let machine = Machine::with(&[("path/ptxas", "11.0", OLD_PTXAS), ("path/nvdisasm", "11.0", NVDISASM)]);
    assert_eq!(machine.assembler(PTX, 90), Err(Unable("Unsupported .version 8.0".into())));
    machine.install("fetched/ptxas", "13.0.88", PTXAS);
    machine.install("fetched/nvdisasm", "13.0.85", "exit 1");
    assert!(matches!(machine.assembler(PTX, 90), Err(Unable(_))));
    machine.install("fetched/nvdisasm", "13.0.85", NVDISASM);
    assert_eq!(machine.assembler(PTX, 90).unwrap(), "ptxas 13.0.88");
}

#[test]
fn the_cache_is_keyed_by_content_architecture_and_tools() {
    let machine = equipped();
    assert!(machine.starts_a_process(PTX, 90));
    assert!(!machine.starts_a_process(PTX, 90));
    assert!(machine.starts_a_process(PTX, 86));
    assert!(machine.starts_a_process(&format!("{PTX}\n"), 90));
    machine.install("path/nvdisasm", "13.10.100", NVDISASM);
    assert!(machine.starts_a_process(&format!("{PTX}\n"), 90));
}

#[test]
fn the_cache_is_bounded_and_keeps_what_is_used() {
    let machine = equipped();
    for sm in 81..90 {
        assert_eq!(machine.starts_a_process(PTX, 80), sm == 81);
        assert!(machine.starts_a_process(PTX, sm));
    }
    assert!(machine.entries().iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= 500);
}

#[test]
fn a_damaged_or_unwritable_cache_only_costs_time() {
    let machine = equipped();
    machine.starts_a_process(PTX, 90);
    let file = &machine.entries()[0];
    let whole = fs::read(file).unwrap();
    for damaged in [&[], &whole[..40], &[&whole[..70], b"?", &whole[71..]].concat()] {
        fs::write(file, damaged).unwrap();
        assert!(machine.starts_a_process(PTX, 90) && !machine.starts_a_process(PTX, 90));
    }
    fs::remove_dir_all(machine.at("cache")).unwrap();
    fs::write(machine.at("cache"), "").unwrap();
    assert!(machine.starts_a_process(PTX, 90));
}

#[test]
fn each_unit_of_a_fat_binary_gives_what_the_gpu_would_load() {
    let first = fat_binary("a.sm_80.cubin a.sm_86.cubin a.sm_90.cubin a.sm_90a.cubin a.sm_80.ptx a.sm_90a.ptx");
    let bytes = [first, vec![0; 7], fat_binary("b.sm_80.cubin b.sm_100a.cubin")].concat();
    let machine = equipped();
    let cubins = |sm| {
        let found = machine.toolbox().read_binary(&bytes, sm, None).map_err(|error| error.to_string())?;
        Ok::<_, String>(found.iter().map(|code| str::from_utf8(&code.cubin).unwrap()).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(cubins(89).unwrap(), "a.sm_86.cubin b.sm_80.cubin");
    assert_eq!(cubins(90).unwrap(), "a.sm_90a.cubin");
    assert!(cubins(103).unwrap_err().contains("machine code for sm_80, sm_86, sm_90, sm_90a, sm_100a;"));
    for (sm, ptx) in [(75, vec![]), (90, vec!["a.sm_90a.ptx"]), (103, vec!["a.sm_80.ptx"])] {
        assert_eq!(machine.toolbox().embedded_ptx(&bytes, sm).unwrap(), ptx);
    }
}

#[test]
fn a_file_that_cannot_be_used_is_told_why() {
    let machine = equipped();
    machine.install("path/nvdisasm", "13.0.85", "echo invalid >&2; exit 1");
    for (bytes, words) in [
        (vec![], "neither a cubin nor a fat binary"),
        (b"\x7fELF".to_vec(), "ends within its header"),
        (elf(62, 0, [0, 0], b""), "for a CPU"),
        (elf(190, 7, [80, 5], b""), "has machine code for sm_80;"),
        (elf(190, 8, [4, 90], b""), "the cubin is damaged"),
        (fat_binary("a.sm_90.cubin")[..20].to_vec(), "the fat binary is damaged"),
        (fat_binary("a.sm_90.ptx"), "has no machine code"),
    ] {
        let answer = machine.toolbox().read_binary(&bytes, 90, None);
        assert!(
            matches!(&answer, Err(Rejected(why) | super::NoMachineCode::NoneFits(why)) if why.contains(words)),
            "{words}: {answer:?}"
        );
    }
    let newer = elf(190, 8, [4, 90], b"\0ptxas\0Cuda compilation tools, release 14.1, V14.1.7\0");
    assert!(
        matches!(machine.toolbox().read_binary(&newer, 90, None), Err(Unable(why)) if why.contains("ptxas 14.1.7"))
    );
    let volta = elf(190, 7, [70, 5], b"");
    assert!(matches!(machine.toolbox().read_binary(&volta, 70, None), Err(Unable(why)) if why.contains("CUDA 12")));
}

#[test]
fn a_tool_that_never_ends_is_stopped() {
    let machine = Machine::with(&[("path/nvdisasm", "13.0.85", "exec sleep 60")]);
    let run = Run::new(&machine.at("path/nvdisasm"), &[], "kernels.cubin", b"", Duration::from_millis(50));
    assert!(matches!(run, Err(Rejected(why)) if why.contains("stopped after 50ms")));
}

#[test]
fn an_old_cubin_names_its_release() {
    assert_eq!(cubin::maker(&elf(190, 7, [80, 5], b"")), Some(("ptxas".into(), "12.4".into())));
}

#[test]
fn nvcc_passes_its_limit_on_registers_and_its_options_for_ptxas_on() {
    let flags =
        ["-O3", "-maxrregcount", "32", "-Xptxas=-dlcm=cg,-O2", "-DN=4", "--ptxas-options", "-v"].map(String::from);
    assert_eq!(super::ptxas_flags(&flags), ["-maxrregcount=32", "-dlcm=cg", "-O2", "-v"]);
}
