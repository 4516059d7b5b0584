//! The table that a page of several launches opens on.

use std::cmp::Reverse;

use super::{class, escape};
use crate::speed::Speed;
use crate::units::time;
use crate::{Explanation, Verdict};

/// A C++ name can have thousands.
const NAME_CHARS: usize = 90;

/// The worst first: by hazards, then by verdict, then by the time that could be saved, then by time.
pub(super) fn table(explanations: &[Explanation]) -> String {
    let row = |(index, explanation): (usize, &Explanation)| {
        let ((headline, verdict), speed) = (explanation.headline(), Speed::of(&explanation.evidence));
        let least = speed.floors.first().map(|it| it.1).filter(|_| explanation.evidence.prediction.is_some());
        let remedies = explanation.findings.iter().filter(|it| it.verdict == Verdict::Fix);
        let saved = remedies.filter_map(|it| Some(it.remedy.as_ref()?.seconds_saved)).fold(0.0, f64::max);
        let duration = match (speed.duration, least) {
            (Some(duration), _) => format!("{} <small>{}</small>", time(duration), explanation.seen()),
            (None, Some(least)) => format!("{} <small>at least, modelled</small>", time(least)),
            (None, None) => String::new(),
        };
        let mut name: String = explanation.name.chars().take(NAME_CHARS).collect();
        name.extend((name.len() < explanation.name.len()).then_some('…'));
        let row = format!(
            "<tr class=\"{}\"><td><a href=\"#case{index}\">{}</a></td><td>{}</td><td>{duration}</td><td>{}</td></tr>\n",
            class(verdict),
            escape(&name),
            escape(&headline),
            if saved > 0.0 { format!("{} <small>modelled</small>", time(saved)) } else { String::new() },
        );
        // The bits of numbers that are not negative sort as the numbers do.
        let times = [saved, speed.duration.or(least).unwrap_or(0.0)].map(f64::to_bits);
        ((explanation.hazards.is_empty(), verdict, Reverse(times), index), row)
    };
    let mut rows = Vec::from_iter(explanations.iter().enumerate().map(row));
    rows.sort();
    format!(
        "<section><h2>{} launches, the worst first</h2><table class=\"launches\">\
         <tr><th>launch</th><th>verdict</th><th>time</th><th>a fix saves</th></tr>\n{}</table></section>\n",
        rows.len(),
        rows.into_iter().map(|(_, row)| row).collect::<String>(),
    )
}
