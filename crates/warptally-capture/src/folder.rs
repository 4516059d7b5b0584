//! The folder of a capture. Writing one anew keeps what the user has added to the last.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::Write;
use std::path::Path;

use tempfile::NamedTempFile;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table};
use warptally_cases::{FileError, Files, Part, Program, case_file, text};
use warptally_core::{Buffer, Fill, Value};
use xxhash_rust::xxh3::xxh3_64;

use crate::chain;
use crate::outcome::{Case, Former, Outcome, shape_of};
use crate::recorder::Recording;
use crate::render::{self, GENERATED, MAX_LISTED_BYTES};

pub const CASE_FILE: &str = "cases.toml";
const HEADER: &str = "# Written by `warptally capture`. Capturing again keeps the names, and the keys and cases that you add.\n\
                      # The arguments here, and the files in data/, can hold the program's data.\n";
/// Set aside for the case file, so that a disk which fills up still takes it.
const RESERVED_BYTES: usize = 1 << 20;

pub struct Folder {
    pub files: Files,
    reserve: Option<NamedTempFile>,
}

impl Folder {
    /// Fails now, and not after the program has run, if the folder cannot be written or its files cannot be read.
    pub fn open(root: &Path) -> Result<Self, String> {
        let files = Files { root: root.into(), suite: root.join(CASE_FILE), is_case_file: true };
        read(&files)?;
        let reserve = fs::create_dir_all(root).and_then(|()| NamedTempFile::new_in(root));
        let mut reserve = reserve.map_err(|error| format!("cannot write in {}: {error}", root.display()))?;
        // A disk that has no room for this may have it for a few cases.
        _ = reserve.write_all(&[b'\n'].repeat(RESERVED_BYTES));
        Ok(Self { files, reserve: Some(reserve) })
    }

    /// `program` lacks only what the recording has. The case file is written last, and only if there is a case; if
    /// there is none, neither file of an earlier capture is touched.
    pub fn write(&mut self, recording: &Recording, mut program: Program) -> Result<Program, String> {
        // The user may have edited it while the program ran.
        let ((mut document, former), mut paths) = (read(&self.files)?, HashMap::new());
        let outcome = Outcome::new(recording, &former, |case| self.store(case, &mut paths));
        let (linked, following) = chain::link(recording, &outcome);
        let untimed;
        (program.parts, untimed) = outcome.parts(recording, &following);
        program.notes.extend(recording.notes.iter().cloned());
        program.notes.extend((untimed > 0).then(|| format!("{untimed} of the launches were not timed")));
        let early = outcome.cases.iter().filter(|it| it.is_read_early && it.settled.inputs.steering.contains(&true));
        program.notes.extend(early.map(|case| {
            format!(
                "what steers `{}` was read before its CUDA graph began, so it lacks what the graph computes",
                case.name
            )
        }));
        if outcome.cases.is_empty() {
            return Ok(program);
        }

        let path_of = |bytes: &[u8]| paths[&xxh3_64(bytes)].clone();
        let cases = outcome.cases.iter().zip(&linked).map(|(case, linked)| {
            render::case(case, linked, linked.after.map(|before| &*outcome.cases[before].name), &path_of)
        });
        let before = document.to_string();
        let unseen = update(&mut document, cases, &former);
        // They stay among the captured ones, so that a later capture finds their names.
        let kept = former.parts.iter().filter(|part| part.case.as_ref().is_some_and(|name| unseen.contains(name)));
        program.parts.extend(kept.map(|part| Part { launches: 0, following: 0, nanoseconds: 0, ..part.clone() }));
        program
            .notes
            .extend(unseen.iter().map(|name| format!("`{name}` did not run this time, and is kept for your edits")));
        let text = document.to_string();
        self.reserve = None;
        let text = format!("{HEADER}{}", text.replace(HEADER, ""));
        text::write(&self.files.suite, &text)
            .and_then(|()| program.save(&self.files.program()))
            .map_err(|error| error.to_string())?;
        for path in before.split('"').map(Path::new).filter(|path| is_ours(path)) {
            if path.file_name().is_some_and(|name| !text.contains(&*name.to_string_lossy())) {
                _ = fs::remove_file(self.files.root.join(path));
            }
        }
        Ok(program)
    }

    /// Writes a case's code and contents, each under a name that follows from its bytes.
    fn store(&self, case: &Case, paths: &mut HashMap<u64, String>) -> Result<(), String> {
        let (image, launch) = (&case.code.image, &case.settled.launch);
        let fields = launch.args.iter().chain(&launch.variables).flat_map(|arg| arg.fields());
        let arrays = fields.filter_map(|field| if let Value::Array(array) = field.value { Some(array) } else { None });
        let contents =
            |buffer: &'_ Buffer| if let Fill::Bytes(bytes) = &buffer.fill { Some(bytes.clone()) } else { None };
        let long =
            arrays.filter_map(contents).filter(|it| it.len() > MAX_LISTED_BYTES && it.iter().any(|&byte| byte != 0));
        let data = launch.buffers.iter().filter_map(contents).chain(long).map(|bytes| ("data", "bin", bytes));
        let code =
            [(image.extension, &image.contents)].into_iter().chain(case.code.separate_ptx().map(|it| ("ptx", it)));
        for (folder, extension, bytes) in code.map(|(extension, it)| ("code", extension, it.bytes.clone())).chain(data)
        {
            let hash = xxh3_64(&bytes);
            let path = format!("{folder}/{hash:016x}.{extension}");
            let whole = self.files.root.join(&path);
            if !whole.metadata().is_ok_and(|file| file.len() == bytes.len() as u64) {
                text::write(&whole, &*bytes).map_err(|error| error.to_string())?;
            }
            paths.insert(hash, path);
        }
        Ok(())
    }
}

/// The case file as it is, and what it says of an earlier capture.
fn read(files: &Files) -> Result<(DocumentMut, Former), String> {
    if !files.suite.exists() {
        return Ok(Default::default());
    }
    let fix = |error: FileError| format!("{error}; mend or delete the file, as a capture updates it");
    let cases = case_file::load(&files.suite).map_err(fix)?.cases;
    let text = text::read(&files.suite, "the case file", text::MAX_BYTES).map_err(fix)?;
    let parts = Program::load(&files.program()).map_err(fix)?.map(|program| program.parts).unwrap_or_default();
    let captured = HashSet::<_>::from_iter(parts.iter().flat_map(|part| part.case.as_deref()));
    let (own, users): (Vec<_>, Vec<_>) = cases.iter().partition(|case| captured.contains(case.name()));
    let shapes = own.iter().filter_map(|it| Some((it.name().into(), shape_of(&it.case(&[]).ok()?.launch)))).collect();
    let former = Former { shapes, taken: users.iter().map(|case| case.name().into()).collect(), parts };
    Ok((text.parse().map_err(|error| format!("{}: {error}", files.suite.display()))?, former))
}

fn text_of<'a>(table: &'a Table, key: &str) -> &'a str {
    table.get(key).and_then(Item::as_str).unwrap_or_default()
}

/// Whether a captured case has a comment or a key of the user's.
fn is_edited(table: &Table) -> bool {
    let comments = table.decor().prefix().and_then(|prefix| prefix.as_str()).unwrap_or_default().replace(HEADER, "");
    let is_users = |key: &str| !GENERATED.contains(&key) && (key, text_of(table, key)) != ("tolerance", "unchecked");
    comments.contains('#') || table.iter().any(|(key, _)| is_users(key))
}

/// Replaces the captured cases. A new one keeps the comments and the user's keys of the one with its name. It gives the
/// names of those that are not replaced, but stay as the user has edited them or another case runs after them.
fn update(document: &mut DocumentMut, cases: impl Iterator<Item = String>, former: &Former) -> Vec<String> {
    let name = |table: &Table| text_of(table, "name").to_owned();
    let old = document.remove("case").and_then(|item| item.into_array_of_tables().ok()).unwrap_or_default();
    let (mut old, mut tables) = (Vec::from_iter(old), ArrayOfTables::new());
    for text in cases {
        let mut parsed: DocumentMut = text.parse().expect("a rendered case is TOML");
        let new = parsed.remove("case").and_then(|item| item.into_array_of_tables().ok()?.into_iter().next());
        let mut new = new.expect("it has one case");
        new.decor_mut().set_prefix("\n");
        let wanted = name(&new);
        if let Some(old) = old.extract_if(.., |old| name(old) == wanted).next() {
            *new.decor_mut() = old.decor().clone();
            new.retain(|key, _| GENERATED.contains(&key));
            // `after` says what L2 holds.
            let is_users = |key: &str| !GENERATED.contains(&key) && (key != "cache" || !new.contains_key("after"));
            for (key, item) in Vec::from_iter(old.iter().filter(|(key, _)| is_users(key))) {
                new.insert_formatted(old.key(key).expect("it was just listed"), item.clone());
            }
        }
        tables.push(new);
    }
    let mut wanted = Vec::from_iter(old.iter().filter(|it| former.taken.contains(&name(it)) || is_edited(it)));
    let mut staying = HashSet::new();
    while let Some(table) = wanted.pop() {
        if staying.insert(name(table)) {
            wanted.extend(old.iter().find(|other| name(other) == text_of(table, "after")));
        }
    }
    old.retain(|table| staying.contains(&name(table)));
    let unseen = old.iter().map(name).filter(|name| !former.taken.contains(name)).collect();
    tables.extend(old);
    let mut position = 0;
    tables.iter_mut().for_each(|table| renumber(table, &mut position));
    document.insert("case", Item::ArrayOfTables(tables));
    unseen
}

/// Tables are written in the order of their positions.
fn renumber(table: &mut Table, position: &mut isize) {
    *position += 1;
    table.set_position(*position);
    for (_, item) in table.iter_mut() {
        match item {
            Item::Table(inner) => renumber(inner, position),
            Item::ArrayOfTables(inner) => inner.iter_mut().for_each(|inner| renumber(inner, position)),
            _ => {}
        }
    }
}

/// Whether a capture wrote a file of this path.
fn is_ours(path: &Path) -> bool {
    let is_hash = path
        .file_stem()
        .and_then(|it| it.to_str())
        .is_some_and(|it| it.len() == 16 && u64::from_str_radix(it, 16).is_ok());
    is_hash && path.parent().is_some_and(|folder| folder == Path::new("code") || folder == Path::new("data"))
}
