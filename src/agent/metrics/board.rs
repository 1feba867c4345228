//! The meters of all policies.

use std::collections::BTreeMap;
use std::time::Instant;

use jiff::Timestamp;

use super::meter::Meter;
use crate::agent::MeterKey;

#[derive(Clone, Default)]
pub struct Board {
    pub(super) meters: BTreeMap<MeterKey, Meter>,
    /// Only the agent has these.
    pub(super) heartbeat: Option<Instant>,
    pub(super) reload_succeeded: Option<bool>,
    pub erasures: Option<ErasureCheck>,
}

impl Board {
    pub(super) fn watch(&mut self) -> &Self {
        let now = Timestamp::now();
        self.meters.values_mut().for_each(|meter| meter.watch(now));
        self
    }
}

/// What the agent last found of erased people.
#[derive(Clone, Copy, Default)]
pub struct ErasureCheck {
    pub succeeded: bool,
    /// Those that a replay would erase, or that wait for a person.
    pub rows: u64,
    /// Those that a hold or a minimum still keeps.
    pub delayed: u64,
}
