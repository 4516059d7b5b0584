//! One GPU for as long as it is needed, whatever becomes of its runner.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use warptally_core::{Counter, Gpu, Launch, Readings};

use crate::counters::Counters;
use crate::environment::cupti_candidates;
use crate::link::Link;
use crate::protocol::{Device, Request};
use crate::stage::{Stage, Step};
use crate::{GpuError, Image};

/// The first GPU that `CUDA_VISIBLE_DEVICES` leaves. After any error the session can be used for the next case.
pub struct Session {
    runner: PathBuf,
    gpu: Gpu,
    pub(crate) device: Device,
    time_limit: Duration,
    /// `None` after an error, until the next call starts another runner.
    live: Option<Live>,
}

struct Live {
    stage: Stage,
    counters: Option<Counters>,
}

impl Live {
    fn start(runner: &Path) -> Result<(Self, Device), GpuError> {
        let mut link = Link::start(runner)?;
        let device = link.ask(&Request::Open { cupti: cupti_candidates(runner) })?;
        Ok((Self { stage: Stage::new(link), counters: None }, device))
    }

    fn with_counters(&mut self, l2_bytes: u64) -> Result<(&mut Stage, &mut Counters), GpuError> {
        let counters = match self.counters.take() {
            Some(counters) => counters,
            None => Counters::new(&mut self.stage, l2_bytes)?,
        };
        Ok((&mut self.stage, self.counters.insert(counters)))
    }
}

impl Session {
    /// How long one launch may take, unless `WARPTALLY_TIMEOUT` gives other seconds.
    pub const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(10);

    /// Starts `runner`. This needs a driver and a GPU, but neither CUPTI nor permission for counters.
    pub fn open(runner: &Path) -> Result<Self, GpuError> {
        let time_limit = match env::var("WARPTALLY_TIMEOUT") {
            Err(_) => Self::DEFAULT_TIME_LIMIT,
            Ok(text) => {
                let limit = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                let bad =
                    || GpuError::Runner(format!("WARPTALLY_TIMEOUT is `{text}`, not a number of seconds above 0"));
                limit.filter(|limit| !limit.is_zero()).ok_or_else(bad)?
            }
        };
        let (live, device) = Live::start(runner)?;
        let Device { name, sm, multiprocessors, l2_bytes, driver, ecc, .. } = device.clone();
        let gpu = Gpu { name, sm, multiprocessors, l2_bytes, driver, ecc };
        Ok(Self { runner: runner.to_owned(), gpu, device, time_limit, live: Some(live) })
    }

    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// Sets how long one launch may take before it is [`GpuError::TimedOut`].
    pub fn set_time_limit(&mut self, limit: Duration) {
        self.time_limit = limit;
    }

    /// Launches once from freshly filled buffers, and gives the bytes of those whose indices are `wanted`.
    pub fn run(&mut self, image: Image, launch: &Launch, wanted: &[usize]) -> Result<Vec<Vec<u8>>, GpuError> {
        let limit = self.time_limit;
        self.attempt_with(&[image], |Live { stage, .. }| {
            let kernels = stage.prepare(&[(image, launch)])?;
            stage.restore()?;
            stage.launch(&kernels[0], limit)?;
            wanted.iter().map(|&buffer| stage.read(buffer)).collect()
        })
    }

    /// Reads every counter that the model predicts and the GPU has, but for [`Counter::ON_DEMAND`], and also the duration
    /// and those of floating-point instructions. Each is read `repeats` times; 0 is taken as 1.
    pub fn measure(&mut self, image: Image, launch: &Launch, repeats: u32) -> Result<Readings, GpuError> {
        self.measure_with(&[(image, launch)], &[], repeats)
    }

    /// Like [`Session::measure`] for the last of some launches, which run in order over the same buffers from the first
    /// one's cache state. It also reads those of the `extra` counters that the GPU has.
    pub fn measure_with(&mut self, steps: &[Step], extra: &[Counter], repeats: u32) -> Result<Readings, GpuError> {
        let (limit, l2_bytes) = (self.time_limit, self.gpu.l2_bytes);
        self.attempt_with(&Vec::from_iter(steps.iter().map(|step| step.0)), |live| {
            let (stage, counters) = live.with_counters(l2_bytes)?;
            counters.measure(stage, steps, extra, repeats.max(1), limit)
        })
    }

    /// Reads any counters for many small launches at once, which is far quicker than measuring each. They must all have
    /// the same buffers, and run one after another with nothing done to buffers or caches in between.
    pub fn count_each(
        &mut self,
        image: Image,
        launches: &[Launch],
        wanted: &[Counter],
    ) -> Result<Vec<BTreeMap<Counter, u64>>, GpuError> {
        assert!(launches.windows(2).all(|pair| pair[0].buffers == pair[1].buffers), "the launches' buffers differ");
        if launches.is_empty() {
            return Ok(Vec::new());
        }
        let (limit, l2_bytes) = (self.time_limit, self.gpu.l2_bytes);
        self.attempt_with(&[image], |live| {
            let (stage, counters) = live.with_counters(l2_bytes)?;
            let kernels = stage.prepare(&Vec::from_iter(launches.iter().map(|launch| (image, launch))))?;
            counters.count_each(stage, &kernels, wanted, limit)
        })
    }

    /// Whether [`Session::measure`] can work here. It does the work that the first measurement would.
    pub fn check_counters(&mut self) -> Result<(), GpuError> {
        let l2_bytes = self.gpu.l2_bytes;
        self.attempt(|live| live.with_counters(l2_bytes).map(drop))
    }

    fn attempt_with<T>(
        &mut self,
        images: &[Image],
        work: impl FnOnce(&mut Live) -> Result<T, GpuError>,
    ) -> Result<T, GpuError> {
        self.live.take_if(|live| !live.stage.takes(images));
        self.attempt(work)
    }

    fn attempt<T>(&mut self, work: impl FnOnce(&mut Live) -> Result<T, GpuError>) -> Result<T, GpuError> {
        let mut live = match self.live.take() {
            Some(live) => live,
            None => Live::start(&self.runner)?.0,
        };
        let outcome = work(&mut live);
        // A fault spoils the context for good, and other errors leave work half done. These come before any.
        use GpuError::{CubinRefused, NoCupti, NoPermission, PtxRejected};
        if matches!(outcome, Ok(_) | Err(NoCupti(_) | NoPermission(_) | PtxRejected(_) | CubinRefused(_))) {
            self.live = Some(live);
        }
        outcome
    }
}
