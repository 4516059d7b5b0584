//! Finds the line of the user's own code that an instruction came from.

use super::Lowering;
use crate::program::Origin;
use crate::syntax::Instruction;

/// Parts of the paths of Rust's own libraries, of dependencies, of the warptally crate and of CUDA's headers.
const LIBRARY_PATHS: [&str; 16] = [
    "/rustc/",
    "/rustlib/",
    "/library/core/",
    "/library/stdarch/",
    "/library/compiler-builtins/",
    "/rust/deps/",
    "/registry/src/",
    "/git/checkouts/",
    "/warptally/src/",
    "/cuda_std/",
    "/include/crt/",
    "/include/cccl/",
    "/include/cooperative_groups",
    "/include/c++/",
    "/usr/include/",
    "-linux/include/",
];

/// How the names begin of those of CUDA's headers that have accesses in them.
const HEADER_NAMES: [&str; 8] = [
    "cuda_fp16.",
    "cuda_bf16.",
    "cuda_fp8.",
    "device_atomic_functions.",
    "sm_20_atomic_functions.",
    "sm_32_atomic_functions.",
    "sm_60_atomic_functions.",
    "sm_32_intrinsics.",
];

/// No chain of inlined calls is followed further.
const MAX_INLINING: usize = 256;

pub fn is_library(path: &str) -> bool {
    let path = format!("/{}", path.replace('\\', "/").to_lowercase());
    let in_toolkit = path.rsplit_once("/include/").is_some_and(|(folder, name)| {
        let mut parents = folder.rsplit('/');
        let is_toolkit = |part: &str| {
            let version = part.strip_prefix("cuda");
            version.is_some_and(|version| version.chars().all(|it| it.is_ascii_digit() || "-.".contains(it)))
        };
        folder.ends_with("/bin/..")
            || parents.any(is_toolkit)
            || ["cuda_", "sm_", "device_", "cuda/", "cub/", "thrust/"].iter().any(|start| name.starts_with(start))
    });
    // A build may strip every path down to its file's name.
    let name = path.rsplit('/').next().unwrap_or_default();
    let is_header = HEADER_NAMES.iter().any(|start| name.starts_with(start)) && name.contains(".h");
    in_toolkit || is_header || LIBRARY_PATHS.iter().any(|part| path.contains(part))
}

impl Lowering<'_> {
    pub(super) fn origin(&mut self, instruction: &Instruction, statement: (u32, u32)) -> Origin {
        let tree = self.tree;
        let chain = std::iter::successors(instruction.location, |&index| tree.locations[index].inlined_at);
        let mut lines = Vec::new();
        for location in chain.take(MAX_INLINING).map(|index| tree.locations[index]) {
            let files = &mut self.program.files;
            let file = self.user_files.entry(location.file).or_insert_with(|| {
                files.push(tree.files.get(&location.file).filter(|path| !is_library(path))?.clone());
                Some(files.len() as u32 - 1)
            });
            match *file {
                Some(file) if location.line != 0 => lines.push((file, location.line)),
                // Line 0 is code that the compiler merged from several lines. The one before it is the best guess.
                Some(_) if lines.is_empty() && self.current.origin.file != 0 => {
                    return Origin { statement, ..self.current.origin };
                }
                _ => {}
            }
        }
        let own = Origin { line: instruction.line, ..Origin::default() };
        Origin { statement, ..self.program.origin(&lines).unwrap_or(own) }
    }
}

#[cfg(test)]
mod tests {
    use super::is_library;

    #[test]
    fn libraries_are_told_from_the_users_code() {
        for path in [
            "/rustc/59807616e/library/core/src/ptr/mod.rs",
            "crates/warptally/src/device.rs",
            "device_atomic_functions.hpp",
            "/usr/local/cuda-13.0/bin/../targets/x86_64-linux/include/cuda_fp16.hpp",
            "C:\\Program Files\\NVIDIA GPU Computing Toolkit\\CUDA\\v13.0\\include\\mma.hpp",
        ] {
            assert!(is_library(path), "{path}");
        }
        for path in ["/home/ada/warptally/kernels-rs/src/lib.rs", "kernels.cu", "/home/ada/cuda-fft/include/fft.cuh"] {
            assert!(!is_library(path), "{path}");
        }
    }
}
