//! Recordings: what a GPU measured, kept so that a machine without one can still hold the model to hardware.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use warptally_core::{Gpu, Reading, Readings, Resources};

use crate::{Store, Stored};

/// One file holds the cases of one suite on one model of GPU.
pub type Recordings = Store<Recording>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recording {
    /// Of the launch, and of the kernel's PTX or else its machine code; see [`crate::fingerprint`].
    pub fingerprint: String,
    pub date: String,
    pub compiler: String,
    pub gpu: String,
    pub driver: String,
    pub ecc: bool,
    pub repeats: u32,
    /// How often it was measured, if more than once.
    pub attempts: Option<u32>,
    pub registers: u32,
    pub static_shared: u32,
    pub local: u32,
    /// A hash of the buffers that the GPU wrote.
    pub outputs: String,
    /// Whether they were found right at the time; absent if they were not checked.
    pub outputs_right: Option<bool>,
    /// How they were compared then.
    #[serde(default)]
    pub outputs_rule: String,
    /// Median, minimum and maximum.
    pub counters: BTreeMap<String, [u64; 3]>,
    /// Absent if the driver compiled the PTX, or the machine code could not be modelled.
    pub machine_code: Option<RecordedMachineCode>,
}

/// What the GPU ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedMachineCode {
    pub assembler: String,
    pub fingerprint: String,
    /// See [`Readings::machine_counts`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub modelled: BTreeMap<String, u64>,
}

impl Stored for Recording {
    const VERSION: u32 = 1;
    const HEADER: &str = "Written by warptally's `verify --record`. Counters are [median, min, max].";
    const FIX: &str = "restore the file, or delete it and record again";
}

impl Recording {
    /// With no outputs yet.
    pub fn new(fingerprint: String, compiler: &str, gpu: &Gpu, readings: &Readings, attempts: u32) -> Self {
        let Resources { registers, static_shared, local } = readings.resources.unwrap_or_default();
        let counters =
            readings.by_name.iter().map(|(name, it)| (name.clone(), [it.value, it.min, it.max].map(|it| it as u64)));
        Self {
            fingerprint,
            date: crate::text::today(),
            compiler: compiler.into(),
            gpu: gpu.name.clone(),
            driver: gpu.driver.clone(),
            ecc: gpu.ecc,
            repeats: readings.repeats,
            attempts: Some(attempts).filter(|&attempts| attempts > 1),
            registers,
            static_shared,
            local,
            outputs: String::new(),
            outputs_right: None,
            outputs_rule: String::new(),
            counters: counters.collect(),
            machine_code: None,
        }
    }

    pub fn readings(&self) -> Readings {
        let by_name = self.counters.iter().map(|(name, &counts)| (name.clone(), Reading::of_repeats(counts))).collect();
        let resources = Resources { registers: self.registers, static_shared: self.static_shared, local: self.local };
        let machine_counts = self.machine_code.as_ref().map(|code| code.modelled.clone());
        Readings { by_name, repeats: self.repeats, resources: Some(resources), machine_counts, ..Readings::default() }
    }

    /// Where and when.
    pub fn origin(&self) -> String {
        format!("{}, driver {}, ECC {}, on {}", self.gpu, self.driver, if self.ecc { "on" } else { "off" }, self.date)
    }
}
