//! Points every `.loc` at the author's own line, and at the author's calls that it was inlined at.
//!
//! LLVM gives an inlined instruction the line of the innermost function, which for a memory access is somewhere in
//! `core` or `warptally`. It does not write PTX's `inlined_at`, but its verbose output has the callers in a comment:
//!
//! ```text
//! .loc 3 1570 9 // /rustc/library/core/src/num/f32.rs:1570:9 @[ kernels/src/lib.rs:7:27 ]
//! ```

use std::collections::HashMap;
use std::fmt::Write;
use std::path::Path;

/// `inlined_at` needs the label of a function's name. The comments have no names, so all share one.
const INLINED: &str = "$L__inlined";

#[derive(Clone, Copy, PartialEq)]
struct Frame<'a> {
    file: &'a str,
    line: u32,
    column: u32,
}

/// Also drops the comments, the debug labels and the files that are no longer named.
pub(crate) fn attribute(verbose: &str) -> String {
    attribute_where(verbose, &mut |_| true)
}

/// For comments in which a relative path may also be from a dependency's own folder, as rustc's are.
pub(crate) fn attribute_in(workspace: &Path, verbose: &str) -> String {
    let mut known = HashMap::new();
    attribute_where(verbose, &mut |file| *known.entry(file).or_insert_with(|| workspace.join(file).is_file()))
}

fn attribute_where<'a>(verbose: &'a str, in_workspace: &mut dyn FnMut(&'a str) -> bool) -> String {
    let mut ptx = String::new();
    let mut files = Vec::new();
    let mut current = Vec::new();
    let (mut in_header, mut in_entry) = (true, false);
    for line in verbose.lines() {
        in_header &= !line.starts_with(".version");
        let (code, comment) = line.split_once("//").filter(|_| !in_header).unwrap_or((line, ""));
        match code.split_whitespace().next() {
            Some(".loc") => {
                let mut frames = own_frames(comment, in_workspace);
                // An entry point is made by `#[kernel]`, and only calls the author's function.
                if in_entry && frames.len() > 1 {
                    frames.pop();
                }
                if frames.is_empty() {
                    frames.extend(current.first().map(|&frame| Frame { line: 0, column: 0, ..frame }));
                }
                if frames != current {
                    // A call must have a `.loc` before another names it.
                    let mut call = String::new();
                    for frame in frames.iter().rev() {
                        if !files.contains(&frame.file) {
                            files.push(frame.file);
                        }
                        let number = files.iter().take_while(|&&file| file != frame.file).count() + 1;
                        let place = format!("{number} {} {}", frame.line, frame.column);
                        let _ = writeln!(ptx, "\t.loc\t{place}{call}");
                        call = format!(", function_name {INLINED}, inlined_at {place}");
                    }
                    current = frames;
                }
            }
            Some(".file") => {}
            Some(label) if label.starts_with("$L__tmp") => {}
            None if !line.is_empty() => {}
            _ => {
                in_entry = code.contains(".entry") || in_entry && !line.starts_with('}');
                // Each function states its first line afresh.
                current.retain(|_| !line.starts_with('}'));
                let _ = writeln!(ptx, "{}", code.trim_end());
            }
        }
    }
    for (number, file) in (1..).zip(files) {
        let _ = writeln!(ptx, "\t.file\t{number} \"{}\"", quoted(file));
    }
    if ptx.contains(INLINED) {
        let _ = writeln!(ptx, "\t.section\t.debug_str\n\t{{\n{INLINED}:\n.b8 102,0\n\t}}");
    }
    ptx
}

/// The author's lines, the innermost first, or, in a library function that was not inlined, the outermost line.
fn own_frames<'a>(comment: &'a str, in_workspace: &mut dyn FnMut(&'a str) -> bool) -> Vec<Frame<'a>> {
    let frames = comment.split(" @[ ").filter_map(|frame| {
        let (rest, last) = frame.trim_start().trim_end_matches([' ', ']']).rsplit_once(':')?;
        let last = last.parse().ok()?;
        // Column 0 is left out.
        Some(match rest.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?))) {
            Some((file, line)) => Frame { file, line, column: last },
            None => Frame { file: rest, line: last, column: 0 },
        })
    });
    let frames = frames.filter(|frame| frame.line != 0);
    let mut is_own =
        |file| Path::new(file).is_relative() && !str::contains(file, "warptally/src/") && in_workspace(file);
    let own = Vec::from_iter(frames.clone().filter(|frame| is_own(frame.file)));
    if own.is_empty() { Vec::from_iter(frames.last()) } else { own }
}

/// PTX is ASCII, with C's escapes in its strings.
fn quoted(file: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    file.bytes().map(escape).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_inlined_access_gets_the_innermost_line_of_the_author() {
        let verbose = "\
// Generated
.version 8.0
                 // @k
{
\t.loc\t1 4 0    // k/src/lib.rs:4
$L__tmp0:
\t.loc\t2 9 5    // /rustc/ptr.rs:9:5 @[ crates/warptally/src/a.rs:3:1 @[ k/src/é.rs:7:2 @[ k/src/lib.rs:5:1 ] ] ]
\tld.global.b32 %r1, [%rd1];
\t.loc\t2 10 5   // /rustc/ptr.rs:10:5 @[ k/src/é.rs:7:2 @[ k/src/lib.rs:5:1 ] ]
$L__BB0_1:       // in Loop
\t.loc\t2 0 5    // /rustc/ptr.rs:0:5
\tret;
}
\t.file\t1 \"k/src/lib.rs\"
\t.file\t2 \"/rustc/ptr.rs\"
";
        let expected = "\
// Generated
.version 8.0
{
\t.loc\t1 4 0
\t.loc\t1 5 1
\t.loc\t2 7 2, function_name $L__inlined, inlined_at 1 5 1
\tld.global.b32 %r1, [%rd1];
$L__BB0_1:
\t.loc\t2 0 0
\tret;
}
\t.file\t1 \"k/src/lib.rs\"
\t.file\t2 \"k/src/\\303\\251.rs\"
\t.section\t.debug_str
\t{
$L__inlined:
.b8 102,0
\t}
";
        assert_eq!(super::attribute(verbose), expected);
    }
}
