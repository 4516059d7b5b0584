//! The sampled touches of synthesised blocks, found without making their traces.
//!
//! A block that lies whole lines away from another has the same touches, moved. Sorted by line, those that the sampler
//! takes can be looked up.

use std::collections::BTreeMap;

use warptally_core::{BlockTrace, Dim3, LINE_BYTES};

use crate::cache::{BlockSample, Sampler, Touch};
use crate::count::{BlockCounter, CountOptions, Tally};
use crate::synthesis::AffineSynthesis;

/// The most touches that are kept.
const MAX_TOUCHES: u64 = 2 << 20;
/// A template must serve this many blocks to pay for itself.
const MIN_USES: u64 = 16;

pub struct Templates {
    grid: Dim3,
    /// Blocks that are a multiple of this apart lie whole lines apart.
    cycle: Dim3,
    /// For each of the grid's first blocks within one cycle.
    templates: Vec<Template>,
}

struct Template {
    tally: Tally,
    summary: BlockSample,
    touches: Vec<Touch>,
    /// By how many bytes they move with each step along x, y and z: lines in rising order, each with a touch's index.
    lines: BTreeMap<[i64; 3], Vec<(u64, u32)>>,
}

impl Templates {
    /// For so many `blocks`, of which the first `share` has so many `lines`. `None` if they are not all translations.
    pub fn new(
        synthesis: &AffineSynthesis,
        share: f64,
        (blocks, lines): (u64, u64),
        options: CountOptions,
    ) -> Option<Self> {
        let (grid, steps) = synthesis.global_steps(share)?;
        let along = |axis: usize, size: u32| {
            let bits = steps.iter().fold(LINE_BYTES as i64, |bits, step| bits | step[axis]);
            (LINE_BYTES as u32 >> bits.trailing_zeros()).min(size)
        };
        let cycle = Dim3::new(along(0, grid.x), along(1, grid.y), along(2, grid.z));
        (cycle.count() * lines <= MAX_TOUCHES && cycle.count() * MIN_USES <= blocks).then_some(())?;
        let template = |index: u64| {
            let (block, mut trace, mut touches) =
                (grid.linear(cycle.position(index)), BlockTrace::default(), Vec::new());
            synthesis.write(block, share, &mut trace);
            let mut counter = BlockCounter::new(CountOptions { sampler: Some(Sampler::every_line()), ..options });
            let summary = counter.count(block, &trace, &mut touches);
            let (mut lines, mut next) = (BTreeMap::<_, Vec<_>>::new(), 0);
            for step in &steps {
                let own = next..next + usize::from(touches[next].spread);
                next = own.end;
                lines.entry(*step).or_default().extend(own.map(|index| (touches[index].line, index as u32)));
            }
            lines.values_mut().for_each(|lines| lines.sort_unstable());
            Template { tally: counter.take(), summary, touches, lines }
        };
        Some(Self { grid, cycle, templates: (0..cycle.count()).map(template).collect() })
    }

    /// Does what [`BlockCounter::count`] would with the block's trace.
    pub fn count(
        &self,
        block: u64,
        sampler: Option<Sampler>,
        tally: &mut Tally,
        touches: &mut Vec<Touch>,
    ) -> BlockSample {
        let (at, cycle) = (self.grid.position(block), self.cycle);
        let first = Dim3::new(at.x % cycle.x, at.y % cycle.y, at.z % cycle.z);
        let (template, distance) =
            (&self.templates[cycle.linear(first) as usize], [at.x - first.x, at.y - first.y, at.z - first.z]);
        tally.add(&template.tally);
        let mut taken = Vec::new();
        for ((step, lines), sampler) in template.lines.iter().zip(sampler.into_iter().cycle()) {
            let shift = (0..3).map(|axis| step[axis] * i64::from(distance[axis])).sum::<i64>() / LINE_BYTES as i64;
            let (moved, mut rest) = (|line: u64| line.wrapping_add_signed(shift), &lines[..]);
            while let Some(&(line, _)) = rest.first() {
                let next = sampler.next_taken(moved(line));
                rest = &rest[count_leading(rest, |line| moved(line) < next)..];
                let (same, later) = rest.split_at(count_leading(rest, |line| moved(line) == next));
                taken.extend(same.iter().map(|&(_, index)| (index, next)));
                rest = later;
            }
        }
        let fences = template.touches.iter().enumerate().rev().take_while(|(_, it)| it.line == Touch::INVALIDATION);
        taken.extend(fences.filter(|_| sampler.is_some()).map(|(index, it)| (index as u32, it.line)));
        taken.sort_unstable();
        touches.extend(taken.iter().map(|&(index, line)| Touch { line, ..template.touches[index as usize] }));
        BlockSample { touches: taken.len() as u32, ..template.summary }
    }
}

/// It is quick if they are few.
fn count_leading(lines: &[(u64, u32)], is_leading: impl Fn(u64) -> bool) -> usize {
    let mut end = 1;
    while end < lines.len() && is_leading(lines[end - 1].0) {
        end *= 4;
    }
    lines[..end.min(lines.len())].partition_point(|&(line, _)| is_leading(line))
}
