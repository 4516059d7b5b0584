//! Case files: launches of PTX from any compiler, written in TOML.

mod arguments;
mod build;
mod expression;
mod fill;
mod input;
mod nvcc_flags;
mod syntax;
mod tensor_map;

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::{Spanned, Value};
use warptally_core::{Case, Omission, Site};

use crate::text::{self, FileError};
pub use expression::evaluate;
use syntax::{ArgSyntax, CaseSyntax, FileSyntax};

const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct CaseFile {
    /// A PTX file, a cubin, a fat binary or, if it ends in `.cu`, CUDA source. `None` if each case has its own.
    pub ptx: Option<PathBuf>,
    /// For CUDA source. Their paths are ready to use, as `ptx` is.
    pub nvcc_flags: Vec<String>,
    pub cases: Vec<FileCase>,
}

/// A case as it is written. Its inputs are not read until it is built.
#[derive(Clone)]
pub struct FileCase {
    text: Arc<Text>,
    syntax: Arc<Spanned<CaseSyntax>>,
}

/// The code that one case names for itself. It has at least one of the files, whose paths are ready to use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnCode {
    pub ptx: Option<PathBuf>,
    /// A cubin or a fat binary.
    pub binary: Option<PathBuf>,
    pub kernel: String,
}

pub fn load(path: impl AsRef<Path>) -> Result<CaseFile, FileError> {
    let path = path.as_ref();
    if path.extension().is_some_and(|extension| ["cu", "ptx", "cubin", "fatbin"].iter().any(|code| extension == *code))
    {
        let path = path.display();
        return Err(FileError(format!("{path}: this is code; give a TOML case file that names it with `ptx = \"…\"`")));
    }
    let source = text::read(path, "the case file", MAX_FILE_BYTES)?;
    let file: FileSyntax = text::parse(path, &source, VERSION, "")?;
    let text = Arc::new(Text { path: path.into(), newlines: source.match_indices('\n').map(|(at, _)| at).collect() });
    if file.case.is_empty() {
        return Err(
            text.error(0..0, "there is no case; add a `[[case]]` with `name`, `kernel`, `grid`, `block` and `args`")
        );
    }
    let mut first_lines = HashMap::new();
    for name in file.case.iter().map(|case| &case.get_ref().name) {
        if name.get_ref().trim().is_empty() || name.get_ref().contains(char::is_control) {
            return Err(text.error(name.span(), "a case needs a name of one line, such as \"vec_add/small\""));
        }
        if name.get_ref().contains(char::REPLACEMENT_CHARACTER) {
            return Err(text.error(name.span(), "this name is not in UTF-8; save the file as UTF-8"));
        }
        if let Some(line) = first_lines.insert(name.get_ref(), text.site(name.span()).line) {
            return Err(text.error(name.span(), format!("the case on line {line} is named `{name}` too; rename one")));
        }
    }
    for CaseSyntax { slow, skip, .. } in file.case.iter().map(Spanned::get_ref) {
        if let Some(mark) = slow.iter().chain(skip).find(|mark| reason(mark).is_none()) {
            return Err(text.error(mark.span(), "give the reason, in quotes; the report shows it"));
        } else if let (Some(_), Some(skip)) = (slow, skip) {
            return Err(text.error(skip.span(), "a case is either `slow` or `skip`; remove one"));
        }
    }
    for case in file.case.iter().map(Spanned::get_ref) {
        if file.ptx.is_none() && case.ptx.is_none() && case.cubin.is_none() {
            return Err(
                text.error(case.name.span(), "this case has no code; add `ptx = \"FILE\"` at the top of the file")
            );
        }
        match (&case.after, &case.cache) {
            (Some(after), _) if !first_lines.contains_key(after.get_ref()) => {
                return Err(
                    text.error(after.span(), format!("no case is named `{after}`; give a whole name from this file"))
                );
            }
            (Some(_), Some(cache)) => {
                return Err(
                    text.error(cache.span(), "L2 holds what the case before left there; remove `cache` or `after`")
                );
            }
            _ => {}
        }
    }
    let ptx = file.ptx.as_ref().map(|ptx| text.beside(ptx));
    let mut named = file.ptx.iter().chain(file.case.iter().flat_map(|case| &case.get_ref().ptx));
    let has_cuda = named.any(|path| is_cuda(path.as_ref()));
    let nvcc_flags = file.nvcc_flags.map_or(Ok(Vec::new()), |flags| {
        let resolved = match has_cuda {
            true => nvcc_flags::resolve(flags.get_ref(), &text.beside("")),
            false => Err("`nvcc_flags` are for a `.cu` file; name one with `ptx`, or remove them".into()),
        };
        resolved.map_err(|message| text.error(flags.span(), message))
    })?;
    let cases = file.case.into_iter().map(|syntax| FileCase { text: text.clone(), syntax: Arc::new(syntax) }).collect();
    Ok(CaseFile { ptx, nvcc_flags, cases })
}

/// Whether a file is CUDA source.
pub fn is_cuda(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cu"))
}

impl FileCase {
    pub fn name(&self) -> &str {
        self.syntax.get_ref().name.get_ref()
    }

    pub fn after(&self) -> Option<&str> {
        self.syntax.get_ref().after.as_ref().map(|name| name.get_ref().as_str())
    }

    pub fn own_code(&self) -> Option<OwnCode> {
        let CaseSyntax { ptx, cubin, kernel, .. } = self.syntax.get_ref();
        let [ptx, binary] = [ptx, cubin].map(|path| path.as_ref().map(|path| self.text.beside(path)));
        (ptx.is_some() || binary.is_some()).then(|| OwnCode { ptx, binary, kernel: kernel.clone() })
    }

    /// The files that its buffers and variables are read from, relative to the case file.
    pub fn inputs(&self) -> Vec<&Path> {
        fn of(arg: &Spanned<ArgSyntax>) -> Vec<&Path> {
            let ArgSyntax { file, fields, .. } = arg.get_ref();
            file.iter().map(|file| Path::new(file.get_ref())).chain(fields.iter().flatten().flat_map(of)).collect()
        }
        let CaseSyntax { args, variables, .. } = self.syntax.get_ref();
        args.iter().chain(variables).flat_map(of).collect()
    }

    pub fn omission(&self) -> Option<Omission<'_>> {
        let CaseSyntax { slow, skip, .. } = self.syntax.get_ref();
        skip.as_ref().and_then(reason).map(Omission::Skip).or(slow.as_ref().and_then(reason).map(Omission::Slow))
    }

    /// Builds the case, with some of its `params` set to other values.
    pub fn case(&self, overrides: &[(&str, i128)]) -> Result<Case, FileError> {
        build::case(&self.text, &self.syntax, overrides)
    }
}

/// Turns byte offsets into lines.
struct Text {
    path: PathBuf,
    newlines: Vec<usize>,
}

impl Text {
    fn site(&self, span: Range<usize>) -> Site {
        let line = self.newlines.partition_point(|&newline| newline < span.start) + 1;
        Site { file: self.path.display().to_string(), line: line as u32 }
    }

    fn error(&self, span: Range<usize>, message: impl Display) -> FileError {
        FileError(format!("{}: {message}", self.site(span)))
    }

    fn beside(&self, relative: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(relative)
    }
}

/// Why a case is marked slow or skipped.
fn reason(mark: &Spanned<Value>) -> Option<&str> {
    mark.get_ref().as_str().filter(|reason| !reason.trim().is_empty())
}
