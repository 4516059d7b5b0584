//! The requests that a warp makes together, before any other warp's reach the caches.

use warptally_core::Kind;

/// About how many lines a warp can ask for before it has to wait. It is read off `runs` in `testdata/hints`.
const MAX_LINES: usize = 384;

#[derive(Default)]
pub struct Burst {
    kind: Option<Kind>,
    /// The place of the latest request.
    place: u8,
    lines: usize,
    /// The first line of each of the latest requests. One that begins there again is taken to ask for no new line.
    recent: [u64; 4],
}

impl Burst {
    /// The place of a request in its burst, which may then have up to `max_requests`. At 0 it has started a new one.
    #[inline(always)]
    pub fn join(&mut self, kind: Kind, max_requests: u8, first_line: u64, lines: usize) -> u8 {
        let new = if self.recent.contains(&first_line) { 0 } else { lines };
        let joins = self.kind == Some(kind) && self.place + 1 < max_requests && self.lines + new <= MAX_LINES;
        if joins {
            (self.place, self.lines) = (self.place + 1, self.lines + new);
            self.recent[usize::from(self.place) % 4] = first_line;
        } else {
            *self = Self { kind: Some(kind), place: 0, lines, recent: [first_line; 4] };
        }
        self.place
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(first_lines: impl Iterator<Item = u64>) -> Vec<u8> {
        let mut burst = Burst::default();
        first_lines.map(|line| burst.join(Kind::Load, u8::MAX, line, 32)).collect()
    }

    #[test]
    fn only_new_lines_end_a_burst() {
        assert_eq!(places(1..15), Vec::from_iter((0..12).chain(0..2)));
        assert_eq!(places([7, 900].into_iter().cycle().take(32)), Vec::from_iter(0..32));
    }
}
