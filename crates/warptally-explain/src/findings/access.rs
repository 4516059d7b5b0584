//! How the lanes of a request lie, and what a group of a kernel's accesses adds up to.

use warptally_core::{Kind, Policy, Site};
use warptally_model::{Example, SiteTraffic};

use crate::units;

/// How neighbouring active lanes of one request are spaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pattern {
    /// Each is this many bytes from the one before.
    Stride(i64),
    /// Runs of `lanes` lanes, whose starts are `pitch` bytes apart. `stride` is 0 unless a run has gaps.
    Rows {
        lanes: usize,
        stride: i64,
        pitch: i64,
    },
    /// Most are this many bytes from the one before.
    Mostly(i64),
    /// Evenly spaced, but not in the order of the lanes.
    Shuffled(i64),
    /// Evenly spaced, but most lanes are inactive.
    Sparse {
        active: usize,
    },
    Irregular,
}

impl Pattern {
    pub fn of(example: &Example, width: u8) -> Self {
        let lanes = example.offsets.iter().enumerate();
        let lanes: Vec<_> = lanes.filter_map(|(lane, offset)| Some((lane as i64, (*offset)? as i64))).collect();
        let steps = lanes.windows(2).map(|pair| (pair[1].1 - pair[0].1) / (pair[1].0 - pair[0].0));
        let steps = Vec::from_iter(steps);
        let times = |step: &&i64| steps.iter().filter(|other| other == step).count();
        let Some(&stride) = steps.iter().rev().max_by_key(times) else { return Self::Sparse { active: lanes.len() } };
        let is_step = |a: &(i64, i64), b: &(i64, i64)| b.1 - a.1 == stride * (b.0 - a.0);
        let runs = Vec::from_iter(lanes.chunk_by(is_step));
        if let [run] = runs[..] {
            let has_gaps = run[run.len() - 1].0 - run[0].0 >= run.len() as i64;
            let sparse = has_gaps && stride.abs() <= i64::from(width);
            return if sparse { Self::Sparse { active: run.len() } } else { Self::Stride(stride) };
        }
        // The first run and the last may be cut short.
        let length = runs.iter().map(|run| run.len()).max().unwrap_or(0);
        let end = runs[0][runs[0].len() - 1].1;
        let pitch = runs[1][0].1 - (end - stride * (length as i64 - 1));
        let is_row = |pair: &[&[(i64, i64)]]| pair[0].len() == length && pair[1][0].1 - pair[0][0].1 == pitch;
        let has_rows = length > 1 && (runs.len() > 2 || runs[0].len() == runs[1].len());
        let mut offsets = Vec::from_iter(lanes.iter().map(|&(_, offset)| offset));
        offsets.sort_unstable();
        offsets.dedup();
        if has_rows && runs[1..].windows(2).all(is_row) {
            Self::Rows { lanes: length, stride: if stride.abs() > i64::from(width) { stride } else { 0 }, pitch }
        } else if 3 * times(&&stride) >= 2 * steps.len() {
            Self::Mostly(stride)
        } else if offsets.len() > 2 && offsets.windows(2).all(|pair| pair[1] - pair[0] == offsets[1] - offsets[0]) {
            Self::Shuffled(offsets[1] - offsets[0])
        } else {
            Self::Irregular
        }
    }

    /// A clause on the lanes of the worst request.
    pub fn words(self) -> String {
        let apart = |bytes: i64| units::count(bytes.unsigned_abs());
        match self {
            Self::Stride(0) => "all lanes use one address".into(),
            Self::Stride(stride) => format!("neighbouring lanes are {} B apart", apart(stride)),
            Self::Rows { lanes, stride: 0, pitch } => format!("runs of {lanes} lanes are {} B apart", apart(pitch)),
            Self::Rows { lanes, stride, pitch: 0 } => {
                format!("lanes are {} B apart, and repeat after {lanes}", apart(stride))
            }
            Self::Rows { lanes, stride, pitch } => {
                format!("lanes are {} B apart, in runs of {lanes} that start {} B apart", apart(stride), apart(pitch))
            }
            Self::Mostly(0) => "most lanes use their neighbour's address".into(),
            Self::Mostly(stride) => format!("neighbouring lanes are {} B apart, but for a few jumps", apart(stride)),
            Self::Shuffled(stride) => {
                format!("the addresses are {} B apart, but not in the lanes' order", apart(stride))
            }
            Self::Sparse { active } => format!("only {active} of 32 lanes take part"),
            Self::Irregular => "the addresses follow no stride".into(),
        }
    }
}

/// Some of a kernel's accesses.
#[derive(Clone, Default)]
pub(super) struct Accesses<'a>(Vec<&'a SiteTraffic>);

impl<'a> FromIterator<&'a SiteTraffic> for Accesses<'a> {
    fn from_iter<I: IntoIterator<Item = &'a SiteTraffic>>(sites: I) -> Self {
        Self(sites.into_iter().collect())
    }
}

impl<'a> Accesses<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &'a SiteTraffic> {
        self.0.iter().copied()
    }

    pub fn only(&self, keep: impl Fn(&SiteTraffic) -> bool) -> Self {
        self.0.iter().copied().filter(|site| keep(site)).collect()
    }

    /// Without the bulk copies, whose requests are only pieces of a box.
    pub fn of_lanes(&self) -> Self {
        self.only(|site| !site.op.policy.is_bulk())
    }

    pub fn sum(&self, figure: impl Fn(&SiteTraffic) -> u64) -> u64 {
        self.0.iter().map(|site| figure(site)).sum()
    }

    pub fn per_request(&self, figure: impl Fn(&SiteTraffic) -> u64) -> String {
        units::figure(self.sum(figure) as f64 / self.sum(|site| site.requests).max(1) as f64)
    }

    /// The first of those with the most of `figure`.
    pub fn max(&self, figure: impl Fn(&SiteTraffic) -> u64) -> Option<&'a SiteTraffic> {
        self.0.iter().copied().rev().max_by_key(|site| figure(site))
    }

    pub fn busiest(&self) -> Option<&'a Site> {
        self.max(|site| site.sectors + site.wavefronts).map(|site| &site.site)
    }

    pub fn lanes(&self) -> u64 {
        self.sum(|site| site.lane_bytes / u64::from(site.op.width))
    }

    /// " on 4 lines", where a finding's one site stands for several.
    pub fn spread(&self) -> String {
        let lines: std::collections::BTreeSet<_> = self.0.iter().map(|site| &site.site).collect();
        if lines.len() > 1 { format!(" on {} lines", lines.len()) } else { String::new() }
    }
}

pub(super) fn pattern(site: &SiteTraffic) -> Option<Pattern> {
    let has_lanes = !site.op.policy.is_bulk() && site.op.policy != Policy::Product;
    site.worst.as_ref().filter(|_| has_lanes).map(|example| Pattern::of(example, site.op.width))
}

/// "; in the worst request, …", if one was kept.
pub(super) fn worst_clause(site: &SiteTraffic) -> String {
    pattern(site).map_or_else(String::new, |pattern| format!("; in the worst request, {}", pattern.words()))
}

pub(super) fn is_atomic(site: &SiteTraffic) -> bool {
    matches!(site.op.kind, Kind::Atomic | Kind::Reduction)
}

pub(super) fn plural(kind: Kind) -> &'static str {
    match kind {
        Kind::Load => "loads",
        Kind::Store => "stores",
        Kind::Atomic | Kind::Reduction => "atomics",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(offset: impl Fn(u64) -> Option<u64>) -> Pattern {
        let offsets = std::array::from_fn(|lane| offset(lane as u64));
        Pattern::of(&Example { block: Default::default(), warp: 0, offsets }, 4)
    }

    #[test]
    fn patterns_are_told_apart() {
        assert_eq!(of(|lane| Some(4096 - 64 * lane)), Pattern::Stride(-64));
        assert_eq!(of(|lane| Some(lane / 4 * 512 + lane % 4 * 4)), Pattern::Rows { lanes: 4, stride: 0, pitch: 512 });
        let cut_short = |lane: u64| Some((lane + 5) / 8 * 512 + (lane + 5) % 8 * 8);
        assert_eq!(of(cut_short), Pattern::Rows { lanes: 8, stride: 8, pitch: 512 });
        assert_eq!(of(|lane| Some(8 * lane + if lane > 2 { 4096 } else { 0 })), Pattern::Mostly(8));
        assert_eq!(of(|lane| Some(8 * (lane * 13 % 32))), Pattern::Shuffled(8));
        assert_eq!(of(|lane| (lane % 9 == 0).then_some(4 * lane)), Pattern::Sparse { active: 4 });
        assert_eq!(of(|lane| Some(lane * lane * 4)), Pattern::Irregular);
    }
}
