//! Launch bounds, which Rust has no way to state. `#[kernel]` leaves them as comments in an entry's body.

const MARK: &str = "// warptally-directive:";

/// Comes before the name of a parameter that is a tensor map.
const MAP_MARK: &str = "// warptally-tensor-map:";

/// Gives those parameters the alignment of a `CUtensorMap`.
pub(crate) fn align_maps(ptx: String) -> String {
    let names =
        Vec::from_iter(ptx.lines().filter_map(|line| line.trim_start().strip_prefix(MAP_MARK)).map(str::to_owned));
    names.iter().fold(ptx, |ptx, name| ptx.replace(&format!(".align 16 .b8{name}["), &format!(".align 64 .b8{name}[")))
}

/// Moves what follows each mark to just before the body that holds it.
pub(crate) fn hoist(ptx: &str) -> String {
    let mut lines = Vec::new();
    // Where the entry's opening brace is, and where its directives start.
    let (mut brace, mut first) = (None, 0);
    let mut in_entry = false;
    for line in ptx.lines() {
        if let Some(directive) = line.trim_start().strip_prefix(MARK).map(str::trim) {
            // The optimiser may have copied the comment.
            if let Some(at) = brace.filter(|&at| !lines[first..at].contains(&directive)) {
                lines.insert(at, directive);
                brace = Some(at + 1);
            }
            continue;
        }
        if line.starts_with('.') && line.split_whitespace().any(|word| word == ".entry" || word == ".func") {
            (in_entry, brace) = (line.contains(".entry"), None);
        } else if in_entry && brace.is_none() && line.starts_with('{') {
            (brace, first) = (Some(lines.len()), lines.len());
        }
        lines.push(line);
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn directives_move_before_their_own_body_once() {
        let entry = |name, body| format!(".visible .entry {name}(\n)\n{body}\tret;\n}}\n");
        let marked = "{\n\t// warptally-directive: .reqntid 256, 1, 1\n{\n// warptally-directive: .minnctapersm 2\n}\n\
                      // warptally-directive: .reqntid 256, 1, 1\n";
        let moved = ".reqntid 256, 1, 1\n.minnctapersm 2\n{\n{\n}\n";
        assert_eq!(super::hoist(&(entry("a", "{\n") + &entry("b", marked))), entry("a", "{\n") + &entry("b", moved));
    }
}
