//! The metrics' names and meanings, which are a promised interface.

use std::fmt;

use jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::board::Board;
use super::meter::{Meter, RunCounters, ended};
use crate::agent::MeterKey;
use crate::model::error::{Context, Kind, Result};
use crate::model::outcome::Outcome;
use crate::monitor::Snapshot;

pub const LAST_SUCCESS: &str = "ebbtide_last_success_timestamp_seconds";

/// One meter, at one instant.
struct MeterReading {
    key: MeterKey,
    meter: Meter,
    live: Option<Snapshot>,
    totals: RunCounters,
    overdue_seconds: Option<u64>,
}

impl MeterReading {
    /// A figure of the run in progress, which is 0 between runs.
    fn live(&self, read: fn(&Snapshot) -> f64) -> Option<f64> {
        Some(self.live.as_ref().map_or(0.0, read))
    }

    fn backlog(&self) -> Option<u64> {
        let live = self.live.as_ref().and_then(|run| Some(run.expected?.saturating_sub(run.rows)));
        live.or_else(|| self.meter.last_run.as_ref()?.backlog)
    }
}

/// A name, what it means, and how to read it.
type Series<T> = (&'static str, &'static str, fn(&MeterReading) -> T);

#[rustfmt::skip]
const COUNTERS: [Series<f64>; 7] = [
    ("ebbtide_archive_added_bytes", "The size of the data files that runs added to the archive.",
        |it| it.totals.archive_bytes as f64),
    ("ebbtide_rows_deleted", "Rows deleted from the policy's own table.",
        |it| it.totals.deleted as f64),
    ("ebbtide_rows_archived", "Rows archived and then deleted.",
        |it| it.totals.archived as f64),
    ("ebbtide_rows_copied", "Rows written by a copy policy.",
        |it| it.totals.copied as f64),
    ("ebbtide_rows_redacted", "Rows changed by a redact policy.",
        |it| it.totals.redacted as f64),
    ("ebbtide_retries", "Batches and attempts that were tried again.",
        |it| it.totals.retries as f64),
    ("ebbtide_connection_wait_seconds", "Time spent opening connections.",
        |it| it.totals.connection_wait.as_secs_f64()),
];

#[rustfmt::skip]
const GAUGES: [Series<Option<f64>>; 21] = [
    ("ebbtide_table_bytes", "The size of the policy's tables and their indexes after the last run.",
        |it| it.meter.space.table_bytes.map(|bytes| bytes as f64)),
    ("ebbtide_table_reusable_bytes", "About how much of that size is free for new rows.",
        |it| it.meter.space.reusable_bytes.map(|bytes| bytes as f64)),
    ("ebbtide_overdue_seconds", "How long the oldest row that should have gone has been expired.",
        |it| it.overdue_seconds.map(|seconds| seconds as f64)),
    ("ebbtide_backlog_rows", "About how many expired rows are left.",
        |it| it.backlog().map(|rows| rows as f64)),
    (LAST_SUCCESS, "When the last complete run ended, or 0 if none is known.",
        |it| Some(it.meter.last_success.unwrap_or(0) as f64)),
    ("ebbtide_last_run_timestamp_seconds", "When the last run ended.",
        |it| it.meter.last_run.as_deref().map(|run| ended(run) as f64)),
    ("ebbtide_last_run_exit_code", "0 complete, 1 failed, 2 refused, 3 stopped, 5 stuck.",
        |it| it.meter.last_run.as_ref().map(|run| run.outcome.exit_code().into())),
    ("ebbtide_next_run_timestamp_seconds", "When the agent next runs the policy.",
        |it| it.meter.next_run.map(|time| time.as_second() as f64)),
    ("ebbtide_completion_due_timestamp_seconds", "The first scheduled time since the last success.",
        |it| it.meter.completion_due.map(|time| time.as_second() as f64)),
    ("ebbtide_expire_success", "Whether keep_archive was applied at the last try.",
        |it| it.meter.expiry_succeeded.map(f64::from)),
    ("ebbtide_running", "Whether a run is in progress in this process.",
        |it| it.live(|_| 1.0)),
    ("ebbtide_throttle_paused", "Whether the throttle holds the run still.",
        |it| it.live(|run| run.paused.into())),
    ("ebbtide_rows_per_second", "The rate of the run in progress.",
        |it| it.live(|run| run.rows_per_second)),
    ("ebbtide_batch_size_rows", "How many rows the throttle allows in one transaction.",
        |it| it.live(|run| run.batch_size as f64)),
    ("ebbtide_workers", "How many connections may delete at once.",
        |it| it.live(|run| run.workers as f64)),
    ("ebbtide_queued_rows", "Rows that are copied and wait to be deleted.",
        |it| it.live(|run| run.queued as f64)),
    ("ebbtide_replica_lag_seconds", "The lag of the slowest replica during a run, or else 0.",
        |it| it.live(|run| run.lag.unwrap_or_default().as_secs_f64())),
    ("ebbtide_slowdown_ratio", "The application's latency as a multiple of its latency while the run rests.",
        |it| it.live.as_ref()?.latest_slowdown),
    ("ebbtide_last_run_slowdown_ratio", "The mean slowdown during the last run.",
        |it| it.meter.last_run.as_ref()?.slowdown?.measured),
    ("ebbtide_last_run_floor_seconds", "How long max_slowdown kept the last run at its least rate.",
        |it| Some(it.meter.last_run.as_ref()?.slowdown?.at_floor().as_secs_f64())),
    ("ebbtide_last_run_peak_lag_seconds", "The highest lag during the last run.",
        |it| it.meter.last_run.as_ref().map(|run| run.peak_lag_ms as f64 / 1000.0)),
];

const OUTCOMES: [(&str, Outcome); 5] = [
    ("complete", Outcome::Complete),
    ("stopped", Outcome::Stopped),
    ("stuck", Outcome::Stuck),
    ("refused", Outcome::Refused),
    ("failed", Outcome::Failed),
];

/// Perhaps one more label, and a value.
type Sample<M> = (Option<(&'static str, String)>, M);

fn by<M>(label: &'static str, word: &str, value: M) -> Sample<M> {
    (Some((label, word.to_owned())), value)
}

struct Scrape {
    readings: Vec<MeterReading>,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scrape").finish_non_exhaustive()
    }
}

impl Scrape {
    fn family<M: EncodeMetric, S: IntoIterator<Item = Sample<M>>>(
        &self,
        encoder: &mut DescriptorEncoder<'_>,
        (name, help): (&str, &str),
        samples: impl Fn(&MeterReading) -> S,
    ) -> fmt::Result {
        let of = |reading| samples(reading).into_iter().map(move |sample| (reading, sample));
        let mut samples = self.readings.iter().flat_map(of).peekable();
        let Some((_, (_, first))) = samples.peek() else { return Ok(()) };
        let mut family = encoder.encode_descriptor(name, help, None, first.metric_type())?;
        for (MeterReading { key: (policy, database), .. }, (label, metric)) in samples {
            let mut labels = vec![("policy", policy.clone()), ("database", database.clone())];
            labels.extend(label);
            metric.encode(family.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let out = &mut encoder;
        for (name, help, read) in GAUGES {
            self.family(out, (name, help), |it| {
                read(it).map(|value| (None, ConstGauge::new(value)))
            })?;
        }
        for (name, help, read) in COUNTERS {
            self.family(out, (name, help), |it| [(None, ConstCounter::new(read(it)))])?;
        }
        self.family(out, ("ebbtide_runs", "Runs that ended, by outcome."), |it| {
            let count = |outcome| it.meter.runs.get(&outcome).copied().unwrap_or(0);
            OUTCOMES.map(|(word, outcome)| by("outcome", word, ConstCounter::new(count(outcome))))
        })?;
        self.family(out, ("ebbtide_throttled_seconds", "The time that each signal cost."), |it| {
            let times = it.totals.throttled.iter();
            let times = times.map(|(signal, time)| (signal, ConstCounter::new(time.as_secs_f64())));
            times.map(|(signal, time)| by("signal", signal, time)).collect::<Vec<_>>()
        })?;
        self.family(
            out,
            ("ebbtide_throttle_limit", "The signal that limits the run now."),
            |it| {
                let limited = it.live.as_ref().filter(|run| !run.signal.is_empty());
                limited.map(|run| by("signal", &run.signal, ConstGauge::new(1)))
            },
        )?;
        self.family(out, ("ebbtide_kept_rows", "Rows that the last run left, by cause."), |it| {
            let causes = it.meter.last_run.iter().map(|run| serde_json::json!(run.kept));
            let causes = causes.filter_map(|kept| kept.as_object().cloned()).flatten();
            let rows = |count: serde_json::Value| ConstGauge::new(count.as_i64().unwrap_or(0));
            causes.map(|(cause, count)| by("cause", &cause, rows(count))).collect::<Vec<_>>()
        })?;
        let batch_time = ("ebbtide_batch_duration_seconds", "How long committed batches took.");
        self.family(out, batch_time, |it| [(None, it.meter.batch_time.clone())])
    }
}

pub fn render(board: Board, now: Timestamp) -> Result<String> {
    let read = |(key, meter): (MeterKey, Meter)| {
        let live = meter.snapshot();
        let overdue_seconds = meter.overdue_seconds(now);
        MeterReading { key, totals: meter.totals(live.as_ref()), overdue_seconds, meter, live }
    };
    let mut registry = Registry::default();
    if let Some(succeeded) = board.reload_succeeded {
        let help = "Whether the policy file was accepted when it was last read";
        registry.register("ebbtide_reload_success", help, ConstGauge::new(i64::from(succeeded)));
    }
    if let Some(check) = board.erasures {
        for (name, help, value) in [
            (
                "ebbtide_erasure_check_success",
                "Whether the last check for erased people reached every place",
                check.succeeded.into(),
            ),
            (
                "ebbtide_erasure_pending_rows",
                "Rows of erased people that wait for `subject replay`",
                check.rows,
            ),
            (
                "ebbtide_erasure_delayed_rows",
                "Rows of erased people that a hold or a minimum keeps",
                check.delayed,
            ),
        ] {
            registry.register(name, help, ConstGauge::new(value as f64));
        }
    }
    let readings = board.meters.into_iter().map(read).collect();
    registry.register_collector(Box::new(Scrape { readings }));
    let mut page = String::new();
    text::encode_registry(&mut page, &registry)
        .or_kind(Kind::Failed, "cannot encode the metrics")?;
    Ok(with_classic_counters(page))
}

/// OpenMetrics describes a counter without its `_total`. node_exporter reads only the older format.
fn with_classic_counters(page: String) -> String {
    let counters =
        page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    let mut classic = page.clone();
    for name in counters {
        for word in ["HELP", "TYPE"] {
            classic = classic
                .replace(&format!("\n# {word} {name} "), &format!("\n# {word} {name}_total "));
        }
    }
    classic
}
