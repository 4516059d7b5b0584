//! The `warptally` binary, driven as a user would.

mod advice;
mod bench;
#[cfg(target_os = "linux")]
mod capture;
mod chains;
mod explain;
mod exports;
mod gate;
mod inputs;
mod large;
mod machine_code;
mod recordings;
mod reports;
mod strict;
#[cfg(unix)]
mod tools;

use std::process::Command;

use serde_json::Value;

/// Put before a command, it runs the PTX whatever tools this machine has.
const NO_TOOLS: &str = "WARPTALLY_MACHINE_CODE=0";

/// A folder with `copy.ptx` and a case file, in which commands are run.
struct Sandbox(tempfile::TempDir);

struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Sandbox {
    /// One case of `dst[i] = src[i * stride]` for each name and stride.
    fn with(cases: &[(&str, u32)]) -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.write("copy.ptx", include_str!("../../../../testdata/copy.ptx"));
        sandbox.set_cases(cases);
        sandbox
    }

    /// A copy of a folder of `testdata`.
    fn of(folder: &str) -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        let folder = format!("{}/../../testdata/{folder}/.", env!("CARGO_MANIFEST_DIR"));
        assert!(Command::new("cp").args(["-r", &folder]).arg(sandbox.0.path()).status().unwrap().success());
        sandbox
    }

    fn set_cases(&self, cases: &[(&str, u32)]) {
        let case = |(name, stride): &(&str, u32)| {
            format!(
                r#"[[case]]
name = '{name}'
kernel = "copy"
params = {{ n = 65536 }}
grid = "n / 256"
block = 256
args = [
  {{ name = "src", type = "f32", len = "2 * n" }},
  {{ name = "dst", type = "f32", len = "n" }},
  {{ name = "stride", type = "u32", value = {stride} }},
]
"#
            )
        };
        self.write("cases.toml", format!("ptx = \"copy.ptx\"\n{}", cases.iter().map(case).collect::<String>()));
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(self.0.path().join(name)).ok()
    }

    fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name).unwrap();
        assert!(text.contains(from), "{name} lacks {from}");
        self.write(name, text.replace(from, to));
    }

    /// The words of `line` are the arguments, except that leading `NAME=value` words are the environment.
    fn run(&self, line: &str) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_warptally"));
        // The tests must not depend on this machine's GPU or CI.
        command.current_dir(self.0.path()).env_remove("CI").env("CUDA_VISIBLE_DEVICES", "");
        let mut words = line.split(' ').peekable();
        while let Some((name, value)) = words.next_if(|word| word.contains('=')).and_then(|word| word.split_once('=')) {
            command.env(name, value);
        }
        let output = command.args(words).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    fn expect(self, code: i32, words: &str) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(
            self.code == code && all.contains(words),
            "expected exit {code} and `{words}`, got exit {}:\n{all}",
            self.code
        );
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
