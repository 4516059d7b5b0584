//! Findings on shared memory, from the model's wavefronts.

use std::collections::BTreeSet;

use warptally_core::Space;
use warptally_model::{Ailment, Prediction, SiteTraffic};

use super::access::{Accesses, Pattern, is_atomic, pattern, plural, worst_clause};
use super::advice::Draft;
use crate::speed::L1_CYCLE_BYTES;
use crate::units::{count, percent};
use crate::{Finding, Verdict, id};

pub(super) fn findings(prediction: &Prediction) -> Vec<Draft<'_>> {
    let cycles: u64 = prediction.sites.iter().map(|site| site.wavefronts + site.sectors / 4).sum();
    let conflicted: Vec<_> =
        prediction.sites.iter().filter(|site| site.op.space == Space::Shared && extra(site) > 0).collect();
    // An unrolled loop repeats one fault on many lines of PTX, so accesses that conflict alike are one finding.
    let likeness = |site: &SiteTraffic| (plural(site.op.kind), site.wavefronts.div_ceil(site.ideal_wavefronts.max(1)));
    let groups: BTreeSet<_> = conflicted.iter().map(|site| likeness(site)).collect();
    let all_extra: u64 = conflicted.iter().map(|site| extra(site)).sum();
    let matters = |group: &Accesses| all_extra * 10 >= cycles && group.sum(extra) * 10 >= all_extra;
    let groups =
        groups.into_iter().map(|key| conflicted.iter().copied().filter(|site| likeness(site) == key).collect());
    groups
        .filter(matters)
        .filter_map(|group| finding(&group))
        .chain(contention(prediction, cycles).map(Draft::from))
        .collect()
}

fn contention(prediction: &Prediction, cycles: u64) -> Option<Finding> {
    let is_crowded = |site: &&SiteTraffic| 2 * site.colliding_lanes * u64::from(site.op.width) >= site.lane_bytes;
    let crowded: Accesses =
        prediction.sites.iter().filter(|site| site.op.space == Space::Shared).filter(is_crowded).collect();
    let colliding = crowded.sum(|site| site.colliding_lanes);
    let worst = crowded.max(|site| site.colliding_lanes).filter(|_| colliding >= cycles)?;
    let text = format!(
        "{} of the lanes of the shared atomics{} have the same word as a lower lane. The GPU combines such lanes for some \
         operations; for the others they take turns.",
        percent(colliding as f64, crowded.lanes() as f64),
        crowded.spread(),
    );
    let finding = Finding::new(id::ATOMIC_CONTENTION, Verdict::Open, text).at(Some(&worst.site));
    Some(finding.of_bytes(colliding * u64::from(worst.op.width)))
}

fn extra(site: &SiteTraffic) -> u64 {
    site.wavefronts.saturating_sub(site.ideal_wavefronts)
}

fn finding<'a>(group: &Accesses<'a>) -> Option<Draft<'a>> {
    let worst = group.max(extra)?;
    let text = format!(
        "The shared {}{} take {} wavefronts a request where {} would do, {} too many{}.",
        plural(worst.op.kind),
        group.spread(),
        group.per_request(|site| site.wavefronts),
        group.per_request(|site| site.ideal_wavefronts),
        count(group.sum(extra)),
        worst_clause(worst),
    );
    let size = group.sum(extra) * L1_CYCLE_BYTES;
    if is_atomic(worst) && pattern(worst) == Some(Pattern::Irregular) {
        let finding =
            Finding::new(id::SCATTERED_ATOMICS, Verdict::Expected, text + " Some lanes meet in a bank by chance.");
        let advice = "Nothing, if the indices come from data: padding cannot help, and global atomics are slower.";
        return Some(finding.at(Some(&worst.site)).of_bytes(size).advising(advice).into());
    }
    let text =
        text + " Lanes take turns when they want different words of one of the 32 banks, which repeat every 128 B.";
    let finding = Finding::new(id::BANK_CONFLICT, Verdict::Fix, text).of_bytes(size);
    Some(Draft::new(finding, Ailment::BankConflicts, worst, group.sum(extra)))
}
