//! The code of a captured kernel: whose it is, which files keep it, and its decoded form.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use warptally_build::NoMachineCode;
use warptally_ptx::{Kernel, KernelError, Listing, Module};
use xxhash_rust::xxh3::xxh3_64;

/// NVIDIA's libraries: how their files' names start, and what they are called. Their licences forbid disassembly.
const CLOSED: [(&str, &str); 14] = [
    ("libcublas", "cuBLAS"),
    ("libcudnn", "cuDNN"),
    ("libcudss", "cuDSS"),
    ("libcufft", "cuFFT"),
    ("libcurand", "cuRAND"),
    ("libcusolver", "cuSOLVER"),
    ("libcusparse", "cuSPARSE"),
    ("libcutensor", "cuTENSOR"),
    ("libnccl", "NCCL"),
    ("libnpp", "NPP"),
    ("libnvcomp", "nvCOMP"),
    ("libnvinfer", "TensorRT"),
    ("libnvjpeg", "nvJPEG"),
    ("libnvoptix", "OptiX"),
];
/// The same by parts of kernels' names, for a library that is linked into the program.
const CLOSED_KERNELS: [(&str, &str); 5] = [
    ("nvjet_", "cuBLAS"),
    ("_xmma_", "cuBLAS or cuDNN"),
    ("_ZN8cublasLt", "cuBLAS"),
    ("_ZN5cudnn", "cuDNN"),
    ("_ZN8cusparse", "cuSPARSE"),
];

const VARIABLE_SECTIONS: [&str; 3] = [".nv.global", ".nv.global.init", ".nv.constant3"];
/// Parts of the names of variables that the compiler and its headers make, and that no program sets.
const COMPILERS_VARIABLES: [&str; 5] = ["$str", "__unnamed_", "__cudart_", "4cuda3std", "6thrust"];

/// The library of NVIDIA's that a kernel is from, given the files that held and loaded its code.
pub fn closed_library(symbol: &str, files: &[String]) -> Option<&'static str> {
    let names = Vec::from_iter(files.iter().filter_map(|file| Path::new(file).file_name()?.to_str()));
    let by_file = CLOSED.iter().find(|(start, _)| names.iter().any(|name| name.starts_with(start)));
    let is_drivers = files.len() == 1 && names.iter().any(|name| name.starts_with("libcuda.so"));
    let found = by_file.or_else(|| CLOSED_KERNELS.iter().find(|(part, _)| symbol.contains(part)));
    found.map(|(_, library)| *library).or(is_drivers.then_some("driver"))
}

/// A file's contents, with their hash.
#[derive(Clone)]
pub struct Contents {
    pub bytes: Arc<Vec<u8>>,
    pub hash: u64,
}

impl Contents {
    pub fn new(bytes: impl Into<Arc<Vec<u8>>>) -> Self {
        let bytes = bytes.into();
        Self { hash: xxh3_64(&bytes), bytes }
    }
}

/// What the program loaded: PTX, a cubin or a fat binary.
pub struct Image {
    pub contents: Contents,
    pub extension: &'static str,
    sm: u32,
    /// The PTX that the GPU's machine code was made from.
    modules: Vec<Module>,
    /// That PTX, if it was found in a cubin's line information.
    debug_ptx: Option<Contents>,
    has_cubin: bool,
    has_variables: bool,
}

fn why(lack: NoMachineCode) -> String {
    match lack {
        NoMachineCode::NotInstalled(tool) => {
            format!("reading its code takes {tool}, which `doctor --fetch-tools` fetches")
        }
        lack => lack.to_string(),
    }
}

impl Image {
    /// For a GPU of `sm`.
    pub fn open(contents: Contents, sm: u32) -> Result<Self, String> {
        let bytes = &contents.bytes[..];
        let parse = |text: &str| Module::parse(text.trim_end_matches('\0'), "PTX").map_err(|error| error.to_string());
        if !warptally_build::is_binary(bytes) {
            let modules = vec![parse(&String::from_utf8_lossy(bytes))?];
            return Ok(Self {
                contents,
                extension: "ptx",
                sm,
                modules,
                debug_ptx: None,
                has_cubin: false,
                has_variables: true,
            });
        }
        let (cubins, is_cubin) =
            (warptally_build::cubins_in(bytes, sm).map_err(why)?, warptally_build::cubin_sm(bytes).is_some());
        let made_for = cubins.first().and_then(|cubin| warptally_build::cubin_sm(cubin));
        let is_source = |ptx: &String| made_for.is_none() || warptally_build::target_sm(ptx) == made_for;
        let debug_ptx = warptally_build::debug_ptx(bytes).filter(is_source);
        let mut texts = warptally_build::embedded_ptx(bytes, sm).map_err(why)?;
        texts.retain(is_source);
        let mut modules = texts.iter().map(|text| parse(text)).collect::<Result<Vec<_>, _>>()?;
        modules.extend(debug_ptx.iter().flat_map(|text| parse(text)));
        let variables =
            cubins.iter().flat_map(|cubin| warptally_build::cubin_variables(cubin, &VARIABLE_SECTIONS)).flatten();
        let is_programs = |name: &str| !COMPILERS_VARIABLES.iter().any(|part| name.contains(part));
        Ok(Self {
            has_variables: { variables }.any(is_programs),
            has_cubin: !cubins.is_empty(),
            extension: if is_cubin { "cubin" } else { "fatbin" },
            debug_ptx: debug_ptx.map(|text| Contents::new(text.into_bytes())),
            contents,
            sm,
            modules,
        })
    }
}

/// One kernel of an image.
pub struct Code {
    pub image: Arc<Image>,
    pub symbol: String,
    decoded: OnceLock<Result<Kernel, String>>,
}

impl Code {
    pub fn new(image: Arc<Image>, symbol: &str) -> Self {
        Self { image, symbol: symbol.into(), decoded: OnceLock::new() }
    }

    /// Whether the kernel has to be decoded before its launch can go on. Listing machine code takes half a second, which
    /// the program need not wait for unless the kernel may use variables.
    pub fn is_needed_at_once(&self) -> bool {
        self.image.has_variables || !self.image.modules.is_empty()
    }

    pub fn is_decoded(&self) -> bool {
        self.decoded.get().is_some()
    }

    /// The kernel, or why it cannot be run.
    pub fn decoded(&self) -> Result<&Kernel, &String> {
        // Ctrl-C for the program ends the tools too.
        self.decoded.get_or_init(|| self.decode().or_else(|_| self.decode())).as_ref()
    }

    /// The PTX that goes beside the image.
    pub fn separate_ptx(&self) -> Option<&Contents> {
        self.image.debug_ptx.as_ref().filter(|_| self.decoded().is_ok_and(|kernel| !kernel.is_machine_code()))
    }

    fn decode(&self) -> Result<Kernel, String> {
        let (image, symbol) = (&*self.image, &*self.symbol);
        let refused = |error| match error {
            KernelError::Unsupported { what, .. } => format!("it uses {what}, which warptally cannot run"),
            error => error.to_string(),
        };
        match image.modules.iter().find(|module| module.kernel_names().contains(&symbol)).map(|it| it.kernel(symbol)) {
            Some(Ok(kernel)) => return Ok(kernel),
            Some(Err(error)) if image.debug_ptx.is_none() => return Err(refused(error)),
            _ if !image.has_cubin => return Err("the code that was loaded does not have it".into()),
            _ => {}
        }
        let codes = warptally_build::read_binary(&image.contents.bytes, image.sm, Some(symbol)).map_err(why)?;
        let listing = Listing::parse(&codes[0].listing, "SASS", "SASS");
        listing.map_err(|error| error.to_string())?.kernel(symbol).map_err(refused)
    }
}

#[cfg(test)]
mod tests {
    use super::closed_library;

    #[test]
    fn nvidias_kernels_are_known_by_their_files_or_their_names() {
        let of =
            |symbol, files: &[&str]| closed_library(symbol, &Vec::from_iter(files.iter().map(|it| it.to_string())));
        assert_eq!(of("gemv", &["/l/libcuda.so.1", "/l/libcublasLt.so.13", "app"]), Some("cuBLAS"));
        assert_eq!(of("nvjet_sm90_tst", &["app"]), Some("cuBLAS"));
        assert_eq!(of("memset32", &["/l/libcuda.so.1"]), Some("driver"));
        assert_eq!(of("faster_than_cublas", &["/l/libcuda.so.1", "/libcublas/app"]), None);
    }
}
