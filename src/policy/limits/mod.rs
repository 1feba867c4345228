//! The `throttle` sections, merged key by key.

mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use self::window::Window;
use super::document::{Field, Section};
use super::lookup::find_database;
use super::units::{parse_bytes, parse_duration, parse_positive, parse_share, parse_slowdown};
use super::{Database, WebAddress, clause};
use crate::model::error::Result;
use crate::model::health::Signal;

pub const MAX_BATCH: usize = 1_000_000;
pub const MAX_WORKERS: usize = 8;
const MAX_WINDOWS: usize = 100;

/// The keys that a window may override.
const LIMIT_KEYS: [&str; 16] = [
    "max_flow_control",
    "max_slowdown",
    "max_wal_archive_backlog",
    "batch_time",
    "min_batch",
    "max_batch",
    "max_lag",
    "max_pause",
    "max_rows_per_second",
    "workers",
    "give_way_after",
    "max_history_length",
    "max_active_sessions",
    "max_slot_backlog",
    "max_wal_size",
    "max_probe",
];
const OTHER_KEYS: [&str; 5] =
    ["windows", "probe", "probe_database", "probe_prometheus", "ignore_standbys"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub batch_time: Duration,
    /// The same for SQLite while nobody else writes. It differs only by default.
    pub lone_batch_time: Duration,
    /// The application's latency, as a multiple of what it is while we rest.
    pub max_slowdown: Option<f64>,
    pub min_batch: usize,
    pub max_batch: usize,
    pub max_lag: Duration,
    pub max_pause: Duration,
    pub max_rows_per_second: Option<u64>,
    pub workers: usize,
    /// How long the application may wait on one of our locks before we roll back.
    pub give_way_after: Duration,
    pub max_history_length: Option<u64>,
    /// Whether the user chose `max_history_length`, so that it may not go unread.
    pub history_required: bool,
    /// The same of `max_lag`.
    pub lag_required: bool,
    /// How near a cluster may come to holding back all writes, from 0 to 1.
    pub max_flow_control: Option<f64>,
    /// Whether the user chose it.
    pub flow_control_required: bool,
    pub max_active_sessions: Option<u64>,
    /// In bytes.
    pub max_slot_backlog: Option<u64>,
    /// In bytes.
    pub max_wal_archive_backlog: Option<u64>,
    /// SQLite's write-ahead log, in bytes.
    pub max_wal_size: Option<u64>,
    pub max_probe: Option<f64>,
    /// Only in a window.
    pub pause: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            batch_time: Duration::from_millis(100),
            lone_batch_time: Duration::from_millis(500),
            max_slowdown: None,
            max_wal_archive_backlog: None,
            min_batch: 1,
            max_batch: 50_000,
            max_lag: Duration::from_secs(1),
            max_pause: Duration::from_mins(30),
            max_rows_per_second: None,
            workers: 1,
            give_way_after: Duration::from_millis(250),
            max_history_length: Some(1_000_000),
            history_required: false,
            lag_required: false,
            max_flow_control: Some(0.1),
            flow_control_required: false,
            max_active_sessions: None,
            max_slot_backlog: None,
            max_wal_size: Some(32 << 20),
            max_probe: None,
            pause: false,
        }
    }
}

impl Limits {
    /// The value past which a measured signal pauses the run. Lag is in seconds.
    pub fn of(&self, signal: Signal) -> Option<f64> {
        let whole = match signal {
            Signal::Lag => return Some(self.max_lag.as_secs_f64()),
            Signal::Probe => return self.max_probe,
            Signal::Slowdown => return self.max_slowdown,
            Signal::FlowControl => return self.max_flow_control,
            Signal::WalArchiveBacklog => self.max_wal_archive_backlog,
            Signal::HistoryLength => self.max_history_length,
            Signal::ActiveSessions => self.max_active_sessions,
            Signal::SlotBacklog => self.max_slot_backlog,
            Signal::WalSize => self.max_wal_size,
            _ => None,
        };
        whole.map(|limit| limit as f64)
    }

    /// Whether the run pauses when the signal cannot be read.
    pub fn requires(&self, signal: Signal) -> bool {
        match signal {
            Signal::HistoryLength => self.history_required,
            Signal::FlowControl => self.flow_control_required,
            Signal::WalSize => false,
            signal => self.of(signal).is_some(),
        }
    }

    fn overridden(mut self, section: &Section<'_>) -> Result<Self> {
        for field in LIMIT_KEYS.iter().filter_map(|key| section.get(key)) {
            let duration = || field.parsed(parse_duration);
            let up_to = |most: usize| field.whole(1, most as u64).map(|number| number as usize);
            let on = (!field.is_off()).then_some(field);
            let count = || on.map(|field| field.whole(1, u32::MAX.into())).transpose();
            let size = || on.map(|field| field.parsed(parse_bytes)).transpose();
            match field.key {
                "batch_time" => {
                    (self.batch_time, self.lone_batch_time) = (duration()?, duration()?)
                }
                "max_slowdown" => {
                    self.max_slowdown = on.map(|field| field.parsed(parse_slowdown)).transpose()?
                }
                "max_wal_archive_backlog" => self.max_wal_archive_backlog = size()?,
                "min_batch" => self.min_batch = up_to(MAX_BATCH)?,
                "max_batch" => self.max_batch = up_to(MAX_BATCH)?,
                "max_lag" => (self.max_lag, self.lag_required) = (duration()?, true),
                "max_pause" => self.max_pause = duration()?,
                "max_rows_per_second" => self.max_rows_per_second = count()?,
                "workers" => self.workers = up_to(MAX_WORKERS)?,
                "give_way_after" => self.give_way_after = duration()?,
                "max_history_length" => {
                    self.max_history_length = count()?;
                    self.history_required = on.is_some();
                }
                "max_flow_control" => {
                    let share = on.map(|field| {
                        let mistake =
                            |_| field.must_be("a share above 0 and up to 1, such as \"10%\"");
                        field.parsed(parse_share).map_err(mistake)
                    });
                    self.max_flow_control = share.transpose()?;
                    self.flow_control_required = on.is_some();
                }
                "max_active_sessions" => self.max_active_sessions = count()?,
                "max_slot_backlog" => self.max_slot_backlog = size()?,
                "max_wal_size" => self.max_wal_size = size()?,
                _ => self.max_probe = on.map(|field| field.parsed(parse_positive)).transpose()?,
            }
        }
        Ok(self)
    }

    fn describe(&self) -> Value {
        let spelt = |duration| humantime::format_duration(duration).to_string();
        json!({
            "batch_time": spelt(self.batch_time),
            "min_batch": self.min_batch,
            "max_batch": self.max_batch,
            "max_lag": spelt(self.max_lag),
            "max_pause": spelt(self.max_pause),
            "max_rows_per_second": self.max_rows_per_second,
            "workers": self.workers,
            "give_way_after": spelt(self.give_way_after),
            "max_history_length": self.max_history_length,
            "max_active_sessions": self.max_active_sessions,
            "max_slot_backlog": self.max_slot_backlog,
            "max_wal_size": self.max_wal_size,
            "max_flow_control": self.max_flow_control,
            "max_probe": self.max_probe,
            "max_slowdown": self.max_slowdown,
            "max_wal_archive_backlog": self.max_wal_archive_backlog,
        })
    }
}

/// The user's own query, which returns one number.
#[derive(Clone, Debug)]
pub struct Probe {
    pub query: String,
    /// Where it runs, if not on the policy's database.
    pub database: Option<Arc<Database>>,
    /// Set where the query is in PromQL, and not in SQL.
    pub prometheus: Option<WebAddress>,
}

#[derive(Clone, Debug, Default)]
pub struct Throttle {
    /// In force outside every window.
    pub limits: Limits,
    pub windows: Vec<(Window, Limits)>,
    pub probe: Option<Probe>,
    /// The names or addresses of PostgreSQL standbys whose lag does not count.
    pub ignore_standbys: Vec<String>,
}

impl Throttle {
    /// The limits in force, and the window that sets them.
    pub fn at(&self, now: Timestamp) -> (Limits, Option<&Window>) {
        let open = self.windows.iter().find(|(window, _)| window.contains(now));
        open.map_or((self.limits, None), |(window, limits)| (*limits, Some(window)))
    }

    /// Whether something is true of the limits at any time of the week.
    pub fn ever(&self, test: impl Fn(&Limits) -> bool) -> bool {
        test(&self.limits) || self.windows.iter().any(|(_, limits)| test(limits))
    }

    /// Each window, with the settings in which it differs from the hours outside it.
    pub fn windows_in_words(&self) -> Vec<String> {
        let outside = self.limits.describe();
        let setting = |(key, value): (&String, &Value)| match value {
            Value::Null => format!("{key} = off"),
            Value::String(text) => format!("{key} = {text}"),
            number => format!("{key} = {}", number.as_f64().unwrap_or_default()),
        };
        let window = |(window, limits): &(Window, Limits)| {
            let own = limits.describe();
            let changed = own.as_object().into_iter().flatten().filter(|it| outside[it.0] != *it.1);
            match Vec::from_iter(changed.map(setting)).join(", ") {
                _ if limits.pause => format!("{window}: no runs"),
                settings if settings.is_empty() => format!("{window}: the usual limits"),
                settings => format!("{window}: {settings}"),
            }
        };
        self.windows.iter().map(window).collect()
    }

    /// Every setting, for `check`.
    pub fn describe(&self) -> Value {
        let window = |(window, limits): &(Window, Limits)| json!({ "when": window.to_string(), "pause": limits.pause, "limits": limits.describe() });
        let probe = self.probe.as_ref();
        let mut settings = self.limits.describe();
        settings["probe"] = json!(probe.map(|probe| &probe.query));
        settings["probe_prometheus"] = json!(probe.is_some_and(|it| it.prometheus.is_some()));
        settings["probe_database"] =
            json!(probe.and_then(|probe| Some(&probe.database.as_ref()?.name)));
        settings["ignore_standbys"] = json!(self.ignore_standbys);
        settings["windows"] = self.windows.iter().map(window).collect();
        settings
    }

    /// Checks one section alone, so that a mistake shows even where it is overridden or unused.
    pub(super) fn layer(field: Field<'_>) -> Result<Section<'_>> {
        let section = field.section(&[&LIMIT_KEYS[..], &OTHER_KEYS].concat())?;
        let limits = Limits::default().overridden(&section)?;
        section.read("windows", |windows| read_windows(windows, limits))?;
        section.read("ignore_standbys", Field::names::<Vec<_>>)?;
        Ok(section)
    }

    /// Merges the sections, of which the last is the most particular.
    pub(super) fn merge(
        layers: &[&Section<'_>],
        source: &Database,
        databases: &BTreeMap<String, Arc<Database>>,
    ) -> Result<Self> {
        let last = |key: &str| layers.iter().rev().find_map(|layer| layer.get(key));
        let on = |key: &str| last(key).filter(|field| !field.is_off());
        let limits =
            layers.iter().try_fold(Limits::default(), |limits, layer| limits.overridden(layer))?;
        let windows = on("windows").map(|windows| read_windows(windows, limits)).transpose()?;
        let database =
            on("probe_database").map(|name| find_database(name, databases)).transpose()?;
        let engines = database.as_deref().unwrap_or(source).url.engines();
        let prometheus = on("probe_prometheus");
        if let Some(field) = prometheus.filter(|_| database.is_some()) {
            return Err(field.refuse("`probe_prometheus` and `probe_database` exclude each other"));
        }
        let prometheus = prometheus.map(|url| WebAddress::read(url, url.folder())).transpose()?;
        let check = |query: &str| match prometheus {
            Some(_) => Ok(query.to_owned()),
            None => clause::check_offline(query.trim_end_matches(';'), engines),
        };
        let query = on("probe").map(|probe| probe.parsed(check)).transpose()?;
        let throttle = Self {
            limits,
            windows: windows.unwrap_or_default(),
            probe: query.map(|query| Probe { query, database, prometheus }),
            ignore_standbys: on("ignore_standbys")
                .map(Field::names)
                .transpose()?
                .unwrap_or_default(),
        };

        if let Some(field) = last("min_batch").or(last("windows"))
            && throttle.ever(|limits| limits.min_batch > limits.max_batch)
        {
            return Err(field.refuse("`min_batch` is larger than `max_batch`"));
        }
        let limited = throttle.ever(|limits| limits.max_probe.is_some());
        let for_probe = on("probe_database")
            .or(on("probe_prometheus"))
            .or(on("max_probe"))
            .or(on("windows").filter(|_| limited));
        match (last("probe"), for_probe) {
            (Some(probe), _) if !probe.is_off() && !limited => {
                Err(probe.refuse("`probe` needs `max_probe`, the value at which the run pauses"))
            }
            (None, Some(field)) => {
                Err(field
                    .refuse("`max_probe`, `probe_database` and `probe_prometheus` need a `probe`"))
            }
            _ => Ok(throttle),
        }
    }
}

fn read_windows(field: Field<'_>, outside: Limits) -> Result<Vec<(Window, Limits)>> {
    let items = field.items();
    if items.len() > MAX_WINDOWS {
        return Err(field.refuse(format!("there are more than {MAX_WINDOWS} windows")));
    }
    let window = |item: Field<'_>| {
        let section = item.section(&[&LIMIT_KEYS[..], &Window::KEYS, &["pause"]].concat())?;
        let pause = section.read("pause", Field::flag)?.unwrap_or(false);
        if pause {
            section.forbid(&LIMIT_KEYS, "has no effect in a window with `pause = true`")?;
        }
        Ok((Window::read(&section)?, Limits { pause, ..outside.overridden(&section)? }))
    };
    items.into_iter().map(window).collect()
}
