//! What the search for races asks about a kernel's sites.

use warptally_core::{Array, Policy, SiteId, Space, Uses, locate};

use super::{Bound, address_of};
use crate::program::{StateSpace, Variable};
use crate::{analysis, names};

/// No scalar is aligned to more, so a greater alignment says nothing of an array's elements.
const WIDEST_SCALAR: u64 = 8;

impl Bound<'_> {
    pub(super) fn uses_of(&self, load: SiteId) -> Uses {
        let mut uses = analysis::uses(self.program(), load.0);
        // A merged access is traced under the site of another.
        uses.escapes |=
            self.plan.steps.iter().zip(&self.plan.insts).any(|(step, inst)| !step.traced && inst.access().is_some());
        uses
    }

    pub fn variable_at(&self, space: Space, address: u64) -> Option<&Variable> {
        let start = |variable: &Variable| address_of(self.launch, variable);
        let holds = |variable: &&Variable| match space {
            Space::Global => variable.space == StateSpace::Global && locate(start(variable)).0 == locate(address).0,
            _ => {
                let end = variable.size.map_or(u64::MAX, |size| variable.offset + size);
                variable.space == StateSpace::Shared && (variable.offset..end).contains(&address)
            }
        };
        self.program().variables.iter().filter(|variable| !variable.name.is_empty()).find(holds)
    }

    pub(super) fn array_at(&self, site: SiteId, space: Space, address: u64) -> Option<Array> {
        let (program, variable) = (self.program(), self.variable_at(space, address)?);
        // PTX declares arrays as bytes, so only their alignment or a plain access tells the size of an element.
        let is_plain = |policy: Policy| !policy.is_async_copy() && policy != Policy::Matrix;
        let access = program.code[site.0 as usize].access().filter(|access| is_plain(access.policy));
        let stride = Some(variable.align).filter(|align| (1..=WIDEST_SCALAR).contains(align));
        let stride = stride.or(access.map(|access| access.element.bytes() as u64));
        Some(Array {
            name: names::plain(&variable.name),
            start: address_of(self.launch, variable),
            strides: Vec::from_iter(stride),
        })
    }
}
