//! Turns what the search for hazards saw into checks.

use std::collections::BTreeSet;
use std::rc::Rc;

use warptally_core::{Case, Cause, CheckId, Counter, Policy, Space, units};
use warptally_hazards::{Found, Hazard, Observed};
use warptally_model::{Bound, Doubt, Prediction};

use crate::cpu::Modelled;
use crate::executable::Executable;
use crate::report::{Check, Outcome};

pub(crate) fn search(case: &Case, code: Executable, observed: &Observed) -> Found {
    observed.hazards(&case.launch, |again| {
        // The same launch was bound before, so this cannot fail.
        _ = code.with_executor(case, |executor| {
            again(executor);
            Ok(())
        });
    })
}

impl Modelled {
    /// One for each hazard that the case does not allow. It is a warning, unless `fails` gives words to end it with.
    pub fn hazard_checks(&self, mut fails: impl FnMut(&Hazard) -> Option<&'static str>) -> Vec<Check> {
        let check = |hazard: &Hazard| {
            let (outcome, why) = fails(hazard).map_or((Outcome::Warning, ""), |why| (Outcome::Failed, why));
            Check::new(hazard.kind, outcome, format!("{hazard}; {}{why}", hazard.advice()))
        };
        self.hazards.iter().filter(|hazard| !hazard.is_allowed(&self.case)).map(check).collect()
    }

    pub(crate) fn find_hazards(&mut self, code: Executable, observed: &Observed) {
        let case = &self.case;
        let Found { mut hazards, has_too_much_sharing } = search(case, code, observed);
        hazards.iter_mut().for_each(|hazard| hazard.is_one_value = self.stores_one_value(code, hazard));
        let (seen, all) = (units::count(observed.blocks()), units::count(case.launch.grid.count()));
        let but = if hazards.is_empty() { "" } else { ", but for those that the case allows" };

        let volatile = hazards.extract_if(.., |hazard| hazard.is_volatile()).filter(|it| !it.is_allowed(case));
        let mut open = Vec::from_iter(volatile.map(|hazard| format!("{hazard}; {}", hazard.advice())));
        if observed.has_long_blocks() {
            open.push(format!(
                "races, unwritten shared reads and skipped barriers were looked for only early in {seen} of {all} blocks, \
                 as those are long"
            ));
        } else if has_too_much_sharing {
            open.push(
                "races between blocks were looked for in only some of the memory that they share, as there is so much"
                    .into(),
            );
        }
        if open.is_empty() && hazards.iter().all(|hazard| hazard.is_allowed(case)) {
            let message = format!("no race or read of unwritten shared memory in {seen} of {all} blocks{but}");
            self.checks.push(Check::new(CheckId::Hazards, Outcome::Passed, message));
        }
        self.checks.extend(open.into_iter().map(|message| Check::new(CheckId::Hazards, Outcome::NotChecked, message)));
        self.hazards = hazards;
        self.doubt_overwritten_copies();
    }

    /// Adds a doubt to the prediction for each line whose copies race with other copies. An H100 drops some of those that
    /// pass L1 by, and none of the others.
    pub(crate) fn doubt_overwritten_copies(&mut self) {
        let races = self.hazards.iter().filter(|hazard| hazard.is_between_copies());
        let lines = BTreeSet::from_iter(races.flat_map(Hazard::parties).map(|party| &party.site));
        if lines.is_empty() {
            return;
        }
        let Prediction { sites, doubts, .. } = Rc::make_mut(&mut self.prediction);
        doubts.list.retain(|doubt| doubt.cause != Cause::OverwrittenCopy);
        doubts.list.extend(lines.into_iter().map(|line| {
            let copies = sites.iter().filter(|it| it.site == *line && it.op.policy == Policy::AsyncCopyBypassL1);
            let bound = Bound { down: copies.map(|it| it.sectors).sum(), up: 0 };
            Doubt::new(Cause::OverwrittenCopy, Some(line.clone()), [(Counter::LoadSectors, bound)])
        }));
    }

    /// The PTX answers for a Rust kernel's source too, as they have the same lines.
    fn stores_one_value(&self, code: Executable, hazard: &Hazard) -> bool {
        let space = if hazard.buffer.is_some() { Space::Global } else { Space::Shared };
        hazard.rival.as_ref().filter(|_| hazard.is_between_stores()).is_some_and(|rival| {
            let lines = [&hazard.access.site, &rival.site];
            let among = matches!(code, Executable::Compiled(..)).then_some(&hazard.instructions[..]);
            self.decoded.reference().stores_one_value((lines, among), space, rival.block == hazard.access.block)
        })
    }
}
