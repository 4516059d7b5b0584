//! Access patterns and counters in, findings and pictures out.

mod browser;
mod counters;
mod exports;
mod patterns;
mod pictures;

use std::marker::Sync;

use warptally_core::*;
use warptally_explain::Evidence;
use warptally_model::{Options, Prediction, Profile, Rerun};

/// The element that a thread of the grid touches, if it touches one.
type Index = Box<dyn Fn(u64) -> Option<u64> + Sync>;

/// A kernel with one access on each line, on the buffers `a` and `b`.
struct Kernel {
    launch: Launch,
    lines: Vec<(Op, usize, Index)>,
}

impl Kernel {
    fn new(threads: u32) -> Self {
        let buffer = |name: &str| Buffer {
            name: name.into(),
            element: Scalar::F32,
            len: 1 << 26,
            fill: Fill::Zeros,
            upload: false,
            placement: Placement::Device,
        };
        let launch = Launch {
            kernel: "k".into(),
            grid: Dim3::new(threads.div_ceil(256), 1, 1),
            block: Dim3::new(256, 1, 1),
            dynamic_shared: 0,
            variables: Vec::new(),
            grouping: Default::default(),
            cache: CacheState::Cold,
            buffers: vec![buffer("a"), buffer("b")],
            args: Vec::new(),
        };
        Self { launch, lines: Vec::new() }
    }

    /// Loads read `a`; stores and atomics write `b`.
    fn with(mut self, space: Space, kind: Kind, index: impl Fn(u64) -> Option<u64> + Sync + 'static) -> Self {
        let op = Op::plain(space, kind, 4);
        self.lines.push((op, usize::from(kind != Kind::Load), Box::new(index)));
        self
    }

    /// Of the last line, in place of 4 bytes.
    fn width(mut self, bytes: u8) -> Self {
        self.lines.last_mut().unwrap().0.width = bytes;
        self
    }

    fn load(self, index: impl Fn(u64) -> Option<u64> + Sync + 'static) -> Self {
        self.with(Space::Global, Kind::Load, index)
    }

    fn store(self, index: impl Fn(u64) -> Option<u64> + Sync + 'static) -> Self {
        self.with(Space::Global, Kind::Store, index)
    }

    fn copy(threads: u32) -> Self {
        Self::new(threads).load(Some).store(Some)
    }

    fn predict(self) -> Predicted {
        let profile = Profile::builtin("h100").unwrap();
        let prediction = warptally_model::predict(&self, &self.launch, &profile, &Options::default()).unwrap();
        Predicted { launch: self.launch.clone(), kernel: self, prediction, profile }
    }
}

impl Executor for Kernel {
    fn worker(&self) -> Box<dyn Worker + '_> {
        Box::new(self)
    }

    fn site(&self, id: SiteId) -> Site {
        Site { file: "k.rs".into(), line: id.0 + 1 }
    }

    fn blocks_interact(&self) -> bool {
        false
    }

    fn resources(&self) -> Resources {
        Resources { registers: 16, ..Resources::default() }
    }
}

impl Worker for &Kernel {
    fn run_block(&mut self, block: Dim3, trace: &mut BlockTrace) -> Result<(), Fault> {
        trace.reset(8);
        for warp in 0..8 {
            for ((op, buffer, index), site) in self.lines.iter().zip(0..) {
                let base = if op.space == Space::Global { buffer_address(*buffer) } else { 0 };
                let first = u64::from(block.x) * 256 + 32 * warp as u64;
                let elements: [_; WARP_SIZE] = std::array::from_fn(|lane| index(first + lane as u64));
                let mask = elements.iter().rev().fold(0, |mask, element| mask << 1 | u32::from(element.is_some()));
                if mask != 0 {
                    trace.push_lanes(
                        warp,
                        SiteId(site),
                        *op,
                        mask,
                        &elements.map(|it| base + u64::from(op.width) * it.unwrap_or(0)),
                    );
                }
            }
        }
        trace.work = 8 * self.lines.len() as u64;
        Ok(())
    }
}

struct Predicted {
    kernel: Kernel,
    launch: Launch,
    prediction: Prediction,
    profile: Profile,
}

impl Rerun for Predicted {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn with_executor(&self, launch: &Launch, work: &mut dyn FnMut(&dyn Executor)) {
        if launch == &self.launch {
            work(&self.kernel);
        }
    }

    fn may_use_warps(&self) -> bool {
        false
    }
}

impl Predicted {
    /// Calls `work` with the readings and their judgement as further evidence.
    fn against<T>(&self, readings: &Readings, has_profile: bool, work: impl FnOnce(&Evidence) -> T) -> T {
        let profile = has_profile.then_some(&self.profile);
        let judgement = warptally_judge::judge(&self.prediction, profile, readings);
        work(&Evidence { measured: Some(readings), judgement: Some(&judgement), profile, ..self.evidence() })
    }

    fn evidence(&self) -> Evidence<'_> {
        let Self { launch, prediction, profile, .. } = self;
        let (launch, prediction, profile) = (Some(launch), Some(prediction), Some(profile));
        Evidence { launch, prediction, profile, rerun: Some(self), ..Evidence::default() }
    }
}

/// The distinct ids with this verdict, sorted.
fn ids(findings: &[Finding], verdict: Verdict) -> Vec<&'static str> {
    let ids = findings.iter().filter(|finding| finding.verdict == verdict).map(|finding| finding.id);
    ids.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
