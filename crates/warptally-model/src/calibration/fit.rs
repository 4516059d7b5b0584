//! Reads a profile's figures off the probes' counters. Each comes from one kind of probe, with no search.

use warptally_core::{CacheState, Counter, Gpu, Launch, Placement, Readings, SECTOR_BYTES, Value};

use super::family::published;
use crate::{Profile, ProfileError};

/// The capacity band is taken to start where this share of what is re-read comes from DRAM again.
const LOST: f64 = 0.05;
/// Where the modelled L2's band starts, as a share of its size, with one partition and with two. A test holds these to the model.
#[doc(hidden)]
pub const BAND_START: [f64; 2] = [0.98, 0.637];
/// The least noise that a profile allows for, however quiet the GPU was.
const READ_NOISE: u64 = 64 << 10;
const WRITE_NOISE: u64 = 384 << 10;

#[derive(Debug, thiserror::Error)]
pub enum FitError {
    #[error("the limits of compute capability {}.{} are not known; write a profile from a similar GPU's", .0 / 10, .0 % 10)]
    UnknownFamily(u32),
    #[error("no probe shows {0}; measure all the probes, with DRAM counters and durations")]
    Missing(&'static str),
    #[error("re-read data does not go from staying in L2 to being lost as it grows; calibrate on an idle GPU")]
    NoBand,
    #[error("the probes give an impossible profile ({0}); calibrate on an idle GPU")]
    Impossible(#[from] ProfileError),
}

/// Whether [`fit`] knows this GPU's compute capability, so that measuring it is worth the time.
pub fn check_family(gpu: &Gpu) -> Result<(), FitError> {
    published(gpu).map(drop).ok_or(FitError::UnknownFamily(gpu.sm))
}

/// Makes a profile from measurements of [`super::probes`], or of the same kernels at other sizes.
pub fn fit(gpu: &Gpu, measured: &[(Launch, Readings)]) -> Result<Profile, FitError> {
    let published = published(gpu).ok_or(FitError::UnknownFamily(gpu.sm))?;
    let probes: Vec<Probe> = measured.iter().map(|(launch, readings)| Probe { launch, readings }).collect();
    let each = |figure: &dyn Fn(&Probe) -> Option<f64>| probes.iter().filter_map(figure).collect::<Vec<f64>>();
    let best = |what, figure: &dyn Fn(&Probe) -> Option<f64>| {
        each(figure).into_iter().reduce(f64::max).ok_or(FitError::Missing(what))
    };
    let mean = |what, figure: &dyn Fn(&Probe) -> Option<f64>| match each(figure) {
        values if values.is_empty() => Err(FitError::Missing(what)),
        values => Ok(values.iter().sum::<f64>() / values.len() as f64),
    };
    let rate = |what, names: &[Counter], unit: u64| {
        let bytes = |probe: &Probe| names.iter().map(|&name| probe.counter(name)).sum::<Option<f64>>();
        let seconds =
            |probe: &Probe| probe.counter(Counter::Duration).filter(|&time| time > 0.0).map(|time| time / 1e9);
        best(what, &|probe| Some(bytes(probe)? * unit as f64 / seconds(probe)?)).map(|rate| (rate / 1e8).round() * 1e8)
    };
    let kib = |bytes: f64| (bytes / 1024.0).round() as u64 * 1024;

    let l2 = gpu.l2_bytes as f64;
    let band_start = band_start(probes.iter().filter_map(Probe::lost_share).collect())?;
    let noise = |name, own: fn(&Probe) -> f64| {
        let excess = |probe: &Probe| Some(probe.counter(name)? - own(probe));
        best("the noise", &|probe| excess(probe).filter(|_| probe.is("fill") && probe.bytes(0) < l2 / 4.0))
    };
    let fetched = mean("the size of a fetch", &|probe| probe.fetched_bytes())?;
    let profile = Profile {
        measured: true,
        l2_useful_bytes: kib(band_start / BAND_START[published.l2_partitions as usize - 1]),
        l2_dirty_bytes: kib(mean("how much L2 holds back", &|probe| probe.held_back(l2))?.min(l2)),
        fetch_bytes: 1 << fetched.log2().round().clamp(0.0, 31.0) as u32,
        upload_kept_bytes: kib(mean("what an upload leaves", &|probe| probe.upload_kept(l2))?),
        read_noise_bytes: kib(2.0 * noise(Counter::DramReadBytes, |_| 0.0)?).max(READ_NOISE),
        write_noise_bytes: kib(noise(Counter::TotalWriteBytes, |probe| probe.bytes(0))?).max(WRITE_NOISE),
        dram_bytes_per_second: rate("DRAM's bandwidth", &[Counter::DramReadBytes, Counter::DramWriteBytes], 1)?,
        l2_bytes_per_second: rate("L2's bandwidth", &[Counter::L2ReadSectors, Counter::L2WriteSectors], SECTOR_BYTES)?,
        host_bytes_per_second: best("the host's bandwidth", &|probe| probe.host_rate())?,
        ..published
    };
    profile.validate()?;
    Ok(profile)
}

/// Where the curve of lost share against size passes [`LOST`]. It is close to a logistic curve between two probes.
fn band_start(mut curve: Vec<(f64, f64)>) -> Result<f64, FitError> {
    if curve.is_empty() {
        return Err(FitError::Missing("L2's useful size"));
    }
    curve.sort_by(|a, b| a.0.total_cmp(&b.0));
    let pair = curve.windows(2).rfind(|pair| pair[0].1 < LOST && pair[1].1 >= LOST).ok_or(FitError::NoBand)?;
    let [below, wanted, above] =
        [pair[0].1, LOST, pair[1].1].map(|share| share.clamp(1e-3, 0.999)).map(|share| (share / (1.0 - share)).ln());
    Ok(pair[0].0 + (pair[1].0 - pair[0].0) * (wanted - below) / (above - below))
}

struct Probe<'a> {
    launch: &'a Launch,
    readings: &'a Readings,
}

impl Probe<'_> {
    fn is(&self, kernel: &str) -> bool {
        self.launch.kernel == kernel && self.launch.cache == CacheState::Cold
    }

    fn counter(&self, counter: Counter) -> Option<f64> {
        self.readings.value(counter)
    }

    fn bytes(&self, buffer: usize) -> f64 {
        self.launch.buffers.get(buffer).map_or(0.0, |buffer| buffer.bytes() as f64)
    }

    fn scalar(&self, name: &str) -> Option<u64> {
        match self.launch.args.iter().find(|arg| arg.name == name)?.value {
            Value::Scalar { bits, .. } => Some(bits),
            _ => None,
        }
    }

    /// The size that is re-read, and the share of it that came from DRAM again.
    fn lost_share(&self) -> Option<(f64, f64)> {
        let passes = self.scalar("passes").filter(|&passes| self.is("reread") && passes > 1)?;
        let share = (self.counter(Counter::DramReadBytes)? / self.bytes(0) - 1.0) / (passes - 1) as f64;
        (self.scalar("shift")? == 0).then_some((self.bytes(0), share.clamp(0.0, 1.0)))
    }

    fn held_back(&self, l2: f64) -> Option<f64> {
        let written = self.counter(Counter::DramWriteBytes)?;
        (self.is("fill") && (1.25 * l2..3.0 * l2).contains(&self.bytes(0))).then(|| self.bytes(0) - written)
    }

    /// What DRAM reads for a word that is alone in its line.
    fn fetched_bytes(&self) -> Option<f64> {
        self.scalar("stride").filter(|&stride| self.is("strided_read") && stride >= 32)?;
        Some(self.counter(Counter::DramReadBytes)? / (self.launch.grid.count() * self.launch.block.count()) as f64)
    }

    /// For a launch that reads each uploaded byte once, and nothing else.
    fn upload_kept(&self, l2: f64) -> Option<f64> {
        let uploaded =
            self.launch.buffers.iter().filter(|buffer| buffer.upload).map(|buffer| buffer.bytes() as f64).sum();
        let counts = self.launch.cache == CacheState::Uploaded && (262_144.0..l2 / 4.0).contains(&uploaded);
        counts.then_some((uploaded - self.counter(Counter::DramReadBytes)?).max(0.0))
    }

    fn host_rate(&self) -> Option<f64> {
        let on_host = self.launch.buffers.iter().find(|buffer| buffer.placement == Placement::Host)?;
        Some((on_host.bytes() as f64 / self.counter(Counter::Duration)? * 10.0).round() * 1e8)
    }
}
