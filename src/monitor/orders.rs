//! What an operator and a runner tell each other through the archive, from any host.
//!
//! Each file has one kind of writer, so a pause and an override never undo each other.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::progress::Snapshot;
use crate::archive::{Control, Store, escape};
use crate::model::error::{Context, Error, Kind, Result};
use crate::policy::{Limits, Policy};

const VERSION: u64 = 1;
/// How often a runner rewrites its status.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// The same in a bucket that keeps every version of it.
const SLOW_HEARTBEAT: Duration = Duration::from_secs(60);
/// How late a heartbeat may be.
const GRACE_SECONDS: u64 = 9;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub id: u32,
    pub by: String,
    pub until: Option<Timestamp>,
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.until {
            Some(until) => write!(f, "{} asked for a pause until {until:.0}", self.by),
            None => write!(f, "{} asked for a pause until `ebbtide resume`", self.by),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override<T = std::num::NonZeroU32> {
    pub value: T,
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overrides {
    pub id: Option<u32>,
    pub max_rows_per_second: Option<Override>,
    pub max_batch: Option<Override>,
    pub workers: Option<Override>,
    /// A value of `None` turns it off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_slowdown: Option<Override<Option<f64>>>,
}

impl<T> Override<T> {
    pub fn lasts(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl Overrides {
    /// The counts that have not expired, by their keys in the policy file.
    pub fn in_force(&self, now: Timestamp) -> impl Iterator<Item = (&'static str, Override)> {
        let all = [
            ("max_rows_per_second", self.max_rows_per_second),
            ("max_batch", self.max_batch),
            ("workers", self.workers),
        ];
        all.into_iter().filter_map(move |(key, it)| Some((key, it.filter(|it| it.lasts(now))?)))
    }

    pub(super) fn over(&self, mut limits: Limits, now: Timestamp) -> Limits {
        for (key, Override { value, .. }) in self.in_force(now) {
            match key {
                "max_batch" => limits.max_batch = value.get() as usize,
                "workers" => limits.workers = crate::policy::MAX_WORKERS.min(value.get() as usize),
                _ => limits.max_rows_per_second = Some(value.get().into()),
            }
        }
        if let Some(slowdown) = self.max_slowdown.filter(|it| it.lasts(now)) {
            limits.max_slowdown = slowdown.value;
        }
        limits
    }
}

#[derive(Clone, Debug, Default)]
pub struct Orders {
    pub pause: Option<Pause>,
    pub overrides: Overrides,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OrderIds {
    pub pause: Option<u32>,
    pub overrides: Option<u32>,
}

impl Orders {
    pub fn pause_at(&self, now: Timestamp) -> Option<&Pause> {
        self.pause.as_ref().filter(|pause| pause.until.is_none_or(|until| now < until))
    }

    pub fn ids(&self) -> OrderIds {
        OrderIds { pause: self.pause.as_ref().map(|pause| pause.id), overrides: self.overrides.id }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub at: Timestamp,
    pub runner: String,
    pub obeys: OrderIds,
    pub progress: Live,
    /// When the next status is due.
    #[serde(default)]
    pub next_in_seconds: u64,
}

/// A run as `status --json` shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Live {
    pub rows: u64,
    pub expected: Option<u64>,
    pub rows_per_second: u64,
    pub seconds_left: Option<u64>,
    pub batch_size: usize,
    pub workers: usize,
    pub lag_ms: Option<u64>,
    #[serde(default)]
    pub slowdown: Option<f64>,
    pub paused: bool,
    pub signal: String,
    pub limit: String,
}

pub fn host() -> String {
    whoami::hostname().unwrap_or_else(|_| "an unnamed host".to_owned())
}

impl Status {
    pub(super) fn new(obeys: OrderIds, now: &Snapshot) -> Self {
        let progress = Live {
            rows: now.rows,
            expected: now.expected,
            rows_per_second: if now.paused { 0 } else { now.rows_per_second.round() as u64 },
            seconds_left: now.time_left().filter(|_| !now.paused).map(|left| left.as_secs()),
            batch_size: now.batch_size,
            workers: now.workers,
            lag_ms: now.lag.map(|lag| lag.as_millis() as u64),
            slowdown: now.latest_slowdown.map(|slowdown| (slowdown * 100.0).round() / 100.0),
            paused: now.paused,
            signal: now.signal.clone(),
            limit: now.limit.clone(),
        };
        let runner = format!("process {} on {}", std::process::id(), host());
        Self { at: Timestamp::now(), runner, obeys, progress, next_in_seconds: 0 }
    }

    /// Whether its runner can be taken to be alive.
    pub fn is_fresh(&self) -> bool {
        let age = Timestamp::now().duration_since(self.at).as_secs().max(0).unsigned_abs();
        age < self.next_in_seconds.max(HEARTBEAT.as_secs()).saturating_add(GRACE_SECONDS)
    }
}

/// The files of one policy on one database.
#[derive(Clone)]
pub struct ControlFiles {
    control: Control,
    folder: String,
}

#[derive(Serialize)]
struct ControlFile<'a, T> {
    version: u64,
    #[serde(flatten)]
    content: &'a T,
}

impl ControlFiles {
    pub fn of(store: &Store, policy: &Policy, table: &str) -> Self {
        let folder = format!("throttle/{}", escape(&policy.name));
        Self { control: store.control(&policy.database.name, table), folder }
    }

    pub async fn orders(&self) -> Result<Orders> {
        let (pause, overrides) = tokio::try_join!(self.read("pause"), self.overrides())?;
        Ok(Orders { pause, overrides })
    }

    pub async fn overrides(&self) -> Result<Overrides> {
        Ok(self.read("overrides").await?.unwrap_or_default())
    }

    pub async fn status(&self) -> Result<Option<Status>> {
        self.read("status").await
    }

    pub async fn set_pause(&self, pause: Option<&Pause>) -> Result<()> {
        self.write("pause", pause).await
    }

    pub async fn set_overrides(&self, overrides: Option<&Overrides>) -> Result<()> {
        self.write("overrides", overrides).await
    }

    pub(super) fn heartbeat(&self) -> Duration {
        if self.control.keeps_versions() { SLOW_HEARTBEAT } else { HEARTBEAT }
    }

    pub(super) async fn publish(&self, status: &Status) -> Result<()> {
        self.write("status", Some(status)).await
    }

    pub(super) async fn withdraw(&self) -> Result<()> {
        self.write::<Status>("status", None).await
    }

    async fn read<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        let name = format!("{}/{file}.json", self.folder);
        let Some(bytes) = self.control.get(&name).await? else { return Ok(None) };
        decode(&bytes).map(Some).map_err(|error| {
            let advice =
                "`ebbtide resume` removes a pause, and `ebbtide throttle --clear` the overrides.";
            error.during(format!("cannot read control/{name}")).advise(advice)
        })
    }

    async fn write<T: Serialize + Sync>(&self, file: &str, content: Option<&T>) -> Result<()> {
        let name = format!("{}/{file}.json", self.folder);
        match content {
            Some(content) => {
                self.control.put_json(&name, &ControlFile { version: VERSION, content }).await
            }
            None => self.control.remove(&name).await,
        }
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let file: Value = serde_json::from_slice(bytes).or_kind(Kind::Damage, "it is not JSON")?;
    if file["version"] != VERSION {
        return Err(Error::damage("it was written by a newer release of Ebbtide"));
    }
    serde_json::from_value(file).or_kind(Kind::Damage, "it is incomplete")
}
