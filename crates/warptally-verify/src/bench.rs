//! Sets a kernel's time against the GPU's roofs.

use serde::Serialize;
use warptally_core::{Counter, Readings};
use warptally_model::{Prediction, Profile};

#[derive(Serialize)]
pub struct Timing {
    pub name: String,
    /// The median, minimum and maximum of the repeats.
    pub seconds: f64,
    min_seconds: f64,
    max_seconds: f64,
    /// Modelled, as are the FLOPs.
    pub needed_bytes: u64,
    flops: u64,
    pub extrapolated: bool,
    /// Measured: read and written, the drain included.
    pub dram_bytes: Option<u64>,
    /// `None` if the GPU has no profile.
    pub roof: Option<Roof>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Roof {
    /// "DRAM" or "compute": whichever needs longer.
    pub limit: &'static str,
    /// That time, over the measured one.
    pub share: f64,
}

impl Timing {
    /// `None` if the GPU gave no duration.
    pub fn new(name: String, prediction: &Prediction, readings: &Readings, profile: Option<&Profile>) -> Option<Self> {
        let duration = readings.get(Counter::Duration).filter(|duration| duration.min > 0.0)?;
        let [seconds, min_seconds, max_seconds] = [duration.value, duration.min, duration.max].map(|ns| ns / 1e9);
        let needed_bytes: u64 = prediction.buffers.iter().map(|it| it.needed_read_bytes + it.needed_write_bytes).sum();
        let flops = prediction.flops;
        let roof = profile.map(|profile| {
            let dram = needed_bytes as f64 / profile.dram_bytes_per_second;
            let compute =
                flops.single as f64 / profile.f32_flops_per_second + flops.double as f64 / profile.f64_flops_per_second;
            let compute = compute.max(profile.tensor_seconds(flops).unwrap_or(0.0));
            Roof { limit: if compute > dram { "compute" } else { "DRAM" }, share: dram.max(compute) / seconds }
        });
        let dram = [Counter::DramReadBytes, Counter::DrainReadBytes, Counter::TotalWriteBytes];
        Some(Self {
            name,
            seconds,
            min_seconds,
            max_seconds,
            needed_bytes,
            flops: flops.total(),
            extrapolated: prediction.coverage.is_extrapolated(),
            dram_bytes: dram.into_iter().map(|counter| Some(readings.value(counter)? as u64)).sum(),
            roof,
        })
    }
}

#[cfg(test)]
mod tests {
    use warptally_core::Reading;
    use warptally_model::BufferTraffic;

    use super::*;

    /// A kernel that needs 3 GB, on a GPU whose roofs are 3 TB/s and 60 TFLOP/s.
    fn timing(flops: u64, counters: &[(Counter, u64)]) -> Option<Timing> {
        let mut profile = Profile::builtin("h100").unwrap();
        (profile.dram_bytes_per_second, profile.f32_flops_per_second) = (3e12, 60e12);
        let buffer =
            BufferTraffic { needed_read_bytes: 2_000_000_000, needed_write_bytes: 1_000_000_000, ..Default::default() };
        let mut prediction = Prediction { buffers: vec![buffer], ..Prediction::default() };
        prediction.flops.single = flops;
        let readings = counters.iter().map(|&(counter, it)| (counter, Reading::of_repeats([it; 3]))).collect();
        Timing::new("case".into(), &prediction, &readings, Some(&profile))
    }

    #[test]
    fn the_roof_is_the_limit_that_needs_longer() {
        let roof = |flops| timing(flops, &[(Counter::Duration, 4_000_000)]).unwrap().roof.unwrap();
        assert_eq!(roof(1000), Roof { limit: "DRAM", share: 0.25 });
        assert_eq!(roof(120_000_000_000), Roof { limit: "compute", share: 0.5 });
    }

    #[test]
    fn dram_bytes_include_the_drain_and_are_never_guessed() {
        let counters = [
            (Counter::Duration, 1000),
            (Counter::DramReadBytes, 100),
            (Counter::DrainReadBytes, 20),
            (Counter::TotalWriteBytes, 3),
        ];
        assert_eq!(timing(0, &counters).unwrap().dram_bytes, Some(123));
        assert_eq!(timing(0, &counters[..3]).unwrap().dram_bytes, None);
        assert_eq!(timing(0, &counters[1..]).map(|timing| timing.seconds), None);
    }
}
