//! Reading and writing the text files that users keep.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

/// For a baseline, a recording or a report.
pub const MAX_BYTES: u64 = 256 << 20;

/// Starts with the file and, where there is one, the line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct FileError(pub(crate) String);

/// UTF-8, or UTF-16 with its byte order mark, and any line ends. `what` names the file in an error.
pub fn read(path: &Path, what: &str, max_bytes: u64) -> Result<String, FileError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| FileError(format!("{}: cannot read {what}: {error}", path.display())))?;
    if bytes.len() as u64 > max_bytes {
        return Err(FileError(format!(
            "{}: {what} can have at most {} MiB; split it",
            path.display(),
            max_bytes >> 20
        )));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Parses a format of which this warptally reads versions 1 to `newest`. `fix` says how to get a good file.
pub fn parse<T: DeserializeOwned>(path: &Path, text: &str, newest: u32, fix: &str) -> Result<T, FileError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: Option<toml::Spanned<u32>>,
    }

    let at = |byte: usize, message: String| {
        FileError(format!("{}:{}: {message}", path.display(), text[..byte].matches('\n').count() + 1))
    };
    let malformed = |error: toml::de::Error| {
        let mut markers = text.match_indices("<<<<<<< ").map(|(byte, _)| byte);
        match markers.find(|&byte| byte == 0 || text[..byte].ends_with('\n')) {
            Some(byte) => at(byte, "there is a merge conflict here; resolve it, and remove its markers".into()),
            None if fix.is_empty() => at(error.span().map_or(0, |span| span.start), error.message().into()),
            None => at(error.span().map_or(0, |span| span.start), format!("{}; {fix}", error.message())),
        }
    };
    // A newer version may have keys that this one refuses, so the version is read first.
    let version = toml::from_str::<Versioned>(text).map_err(malformed)?.version;
    if let Some(version) = version.filter(|version| !(1..=newest).contains(version.get_ref())) {
        let fix = if *version.get_ref() > newest { "update warptally" } else { "versions start at 1" };
        let message = format!("this warptally reads this file up to version {newest}, not {version}; {fix}");
        return Err(at(version.span().start, message));
    }
    toml::from_str(text).map_err(malformed)
}

/// As in "2026-12-31", in UTC.
pub(crate) fn today() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()[..10].into()
}

/// Replaces the file in one step, so that a kill at any moment leaves the old contents or the new.
pub fn write(path: &Path, contents: &(impl AsRef<[u8]> + ?Sized)) -> Result<(), FileError> {
    let contents = contents.as_ref();
    let attempt = || {
        // A pipe or a device must not be replaced, and a link stands for its target.
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return std::fs::write(path, contents);
        }
        let path = &path.canonicalize().unwrap_or_else(|_| path.into());
        std::fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
        let mut file = atomic_write_file::AtomicWriteFile::open(path)?;
        file.write_all(contents)?;
        file.commit()
    };
    attempt().map_err(|error| FileError(format!("cannot write {}: {error}", path.display())))
}
