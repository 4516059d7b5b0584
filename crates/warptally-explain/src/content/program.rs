//! A whole program in one table: where its time goes, and where most of that could be saved.

use std::collections::BTreeMap;

use super::{Section, Table, Tone, Topic, needed};
use crate::findings::own_dram_bytes;
use crate::speed::{BOUND_SHARE, SHORT_SECONDS, Speed};
use crate::units::{bytes, count, percent, time};
use crate::{Evidence, Finding, Verdict, id};

/// A longer name is cut.
const NAME_CHARS: usize = 52;

/// What the model makes of one launch.
#[derive(Clone, Debug)]
pub struct Cost {
    needed: u64,
    moved: u64,
    is_extrapolated: bool,
    /// The tightest limit, and the least time that it allows.
    floor: Option<(&'static str, f64)>,
    /// The finding that saves most, with its verdict and the seconds.
    top: Option<(&'static str, Verdict, f64)>,
}

impl Cost {
    /// `None` with no model.
    pub fn of(evidence: &Evidence, findings: &[Finding]) -> Option<Self> {
        let (prediction, modelled) = (evidence.prediction?, Evidence { measured: None, judgement: None, ..*evidence });
        let saved = |finding: &Finding| finding.remedy.as_ref().map_or(0.0, |remedy| remedy.seconds_saved);
        let open = findings
            .iter()
            .filter(|it| it.verdict == Verdict::Fix || it.verdict == Verdict::Open && it.remedy.is_some());
        Some(Self {
            needed: needed(prediction).iter().sum(),
            moved: own_dram_bytes(prediction),
            is_extrapolated: prediction.coverage.is_extrapolated(),
            floor: Speed::of(&modelled).floors.first().map(|&(limit, seconds)| (limit.short_name(), seconds)),
            top: open.rev().max_by(|a, b| saved(a).total_cmp(&saved(b))).map(|it| (it.id, it.verdict, saved(it))),
        })
    }
}

/// Launches of one kernel that are alike.
#[derive(Clone, Debug)]
pub struct Share {
    pub kernel: String,
    pub case: Option<String>,
    pub launches: u64,
    /// Those among them that come after the kernel that the case does.
    pub following: u64,
    /// Of them all, as measured.
    pub seconds: f64,
    /// Of one, or why it is not known.
    pub cost: Result<Cost, String>,
}

#[derive(Clone, Debug)]
pub struct WholeProgram {
    pub name: String,
    /// Where and when it ran.
    pub origin: String,
    /// The name of the GPU that was modelled.
    pub profile: String,
    pub notes: Vec<String>,
    pub shares: Vec<Share>,
}

impl Share {
    fn saving(&self) -> f64 {
        match self.cost.as_ref().ok().and_then(|cost| cost.top) {
            // Fusing also shortens the kernel before.
            Some((id::FUSION, _, seconds)) => seconds * self.following as f64,
            Some((.., seconds)) => (seconds * self.launches as f64).min(self.seconds),
            None => 0.0,
        }
    }

    fn bound(&self) -> &'static str {
        let each = self.seconds / self.launches.max(1) as f64;
        match self.cost.as_ref().ok().and_then(|cost| cost.floor) {
            Some((limit, least)) if each > 0.0 && least >= BOUND_SHARE * each => limit,
            Some(_) if each >= SHORT_SECONDS => "no roof",
            Some(_) if each > 0.0 => "too short",
            _ => "",
        }
    }
}

impl WholeProgram {
    /// The shares of each kernel, by the time that could be saved and then by time.
    fn ranked(&self) -> Vec<Vec<&Share>> {
        let mut kernels = BTreeMap::<&str, Vec<&Share>>::new();
        self.shares.iter().for_each(|share| kernels.entry(&share.kernel).or_default().push(share));
        let rank = |shares: &[&Share]| {
            [Share::saving, |it: &Share| it.seconds].map(|of| shares.iter().map(|it| of(it)).sum::<f64>())
        };
        let mut kernels = Vec::from_iter(kernels.into_values());
        kernels.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).expect("times are numbers"));
        kernels
            .iter_mut()
            .for_each(|shares| shares.sort_by(|a, b| rank(&[b]).partial_cmp(&rank(&[a])).expect("likewise")));
        kernels
    }

    /// For each row of the table, the case that says most of it.
    pub fn leading_cases(&self) -> Vec<Option<&str>> {
        let leading = self.ranked().into_iter().map(|shares| {
            let modelled = || shares.iter().copied().filter(|it| it.cost.is_ok());
            let with_finding = modelled().find(|it| it.cost.as_ref().is_ok_and(|cost| cost.top.is_some()));
            with_finding.or(modelled().next())?.case.as_deref()
        });
        leading.collect()
    }

    pub(crate) fn section(&self) -> Section {
        let columns =
            ["kernel", ">launches", ">time", ">share", ">needed", ">moved", "bound", "top finding", ">could save"];
        let (mut table, all) = (Table::new(&columns), self.shares.iter().map(|share| share.seconds).sum::<f64>());
        let mut reasons = Vec::<&str>::new();
        let ranked = self.ranked();
        for shares in &ranked {
            let (seconds, saving) =
                shares.iter().fold((0.0, 0.0), |sums, it| (sums.0 + it.seconds, sums.1 + it.saving()));
            let costs = Vec::from_iter(shares.iter().filter_map(|it| Some((it.cost.as_ref().ok()?, it.launches))));
            let about = if costs.iter().any(|(cost, _)| cost.is_extrapolated) { "~" } else { "" };
            let total = |of: fn(&Cost) -> u64| match costs
                .iter()
                .map(|(cost, times)| of(cost).saturating_mul(*times))
                .reduce(u64::saturating_add)
            {
                Some(sum) => format!("{about}{}", bytes(sum)),
                None => String::new(),
            };
            let top = costs.iter().find_map(|(cost, _)| cost.top);
            let longest = shares.iter().filter(|it| it.cost.is_ok()).max_by(|a, b| a.seconds.total_cmp(&b.seconds));
            let mut finding = Vec::from_iter(top.map(|(id, ..)| id.to_owned()));
            for reason in shares.iter().filter_map(|it| it.cost.as_ref().err()) {
                reasons.extend((!reasons.contains(&&**reason)).then_some(&**reason));
                finding.push(format!("[{}]", reasons.iter().position(|other| other == reason).unwrap_or(0) + 1));
            }
            finding.dedup();
            let cells = [
                cut(&shares[0].kernel),
                count(shares.iter().map(|it| it.launches).sum()),
                if seconds > 0.0 { time(seconds) } else { String::new() },
                if seconds > 0.0 { percent(seconds, all) } else { String::new() },
                total(|cost| cost.needed),
                total(|cost| cost.moved),
                longest.map_or("", |share| share.bound()).into(),
                finding.join(" "),
                if saving > 0.0 { time(saving) } else { String::new() },
            ];
            let tone = match top {
                Some((_, Verdict::Fix, _)) => Tone::Bad,
                _ if costs.is_empty() => Tone::Faint,
                _ => Tone::Plain,
            };
            table.push(tone, cells);
        }
        let times = match self.shares.iter().map(|share| share.launches).sum() {
            1 => "once".into(),
            launches => format!("{} times", count(launches)),
        };
        let mut paragraphs = vec![format!(
            "Times were measured {}. The rest is modelled for the {} from each case's first launch: needed bytes are the \
             distinct ones, and moved bytes are DRAM's.{}",
            self.origin,
            self.profile.to_uppercase(),
            if table.rows.iter().any(|row| matches!(row, super::TableRow::Cells(cells, _) if cells[4].starts_with('~')))
            {
                " ~ is extrapolated."
            } else {
                ""
            },
        )];
        for (reason, number) in reasons.iter().zip(1..) {
            let launches: u64 = self
                .shares
                .iter()
                .filter(|it| it.cost.as_ref().is_err_and(|it| it == reason))
                .map(|it| it.launches)
                .sum();
            let launches =
                if launches == 1 { "1 launch is".into() } else { format!("{} launches are", count(launches)) };
            paragraphs.push(format!("[{number}] {launches} not modelled: {reason}."));
        }
        paragraphs.extend(self.notes.iter().map(|note| format!("Note: {note}.")));
        let kernels = if ranked.len() == 1 { "1 kernel".into() } else { format!("{} kernels", ranked.len()) };
        let title = format!("{}: {kernels}, launched {times}, took {}", self.name, time(all));
        Section { topic: Topic::Program, title, table, paragraphs }
    }
}

/// The end of a name says most.
fn cut(name: &str) -> String {
    let extra = name.chars().count().saturating_sub(NAME_CHARS);
    if extra == 0 { name.into() } else { "…".chars().chain(name.chars().skip(extra + 1)).collect() }
}
