//! The task that keeps the throttle informed of the application's latency.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::connection::{MonitorConnection, one_line};
use super::live_gate::LiveGate;
use super::sampler::Sampler;
use crate::db::driver::SeenStatements;
use crate::model::error::{Error, Kind, Result};
use crate::model::health::Signal;
use crate::model::latency::Activity;

pub const CAUTIOUS: &str = "the application's latency cannot be read, so under max_slowdown a run keeps to a cautious rate";
/// How often to look while no application is at work.
const SELDOM: Duration = Duration::from_millis(50);
/// How long to wait before asking again for what was hidden.
const RETRY: Duration = Duration::from_secs(10);

/// An override may turn `max_slowdown` on at any time, so this connects only when it is in force.
pub async fn watch(throttle: Arc<LiveGate>, line: Arc<MonitorConnection>) {
    let mut watcher = LatencyWatcher::default();
    loop {
        let reading = match throttle.limits().max_slowdown {
            Some(_) => watcher.read(&line).await.map(Some),
            None => {
                watcher.sampler = Sampler::default();
                Ok(None)
            }
        };
        let is_pacing = throttle.control(|it| {
            match reading {
                Ok(activity) => it.observe_activity(activity, Instant::now()),
                Err(error) => it.blind(Signal::Slowdown, one_line(&error), Instant::now()),
            }
            it.is_pacing()
        });
        sleep(if is_pacing { watcher.sampler.interval() } else { SELDOM }).await;
    }
}

/// Fails if the application's statements are hidden, and says how long the look took.
pub async fn look(line: &MonitorConnection, is_first: bool) -> Result<(SeenStatements, Duration)> {
    line.ask(Signal::Slowdown, |driver| {
        Box::pin(async move {
            // PostgreSQL shows whether anything is hidden, so it may do without the grant.
            if is_first && driver.dialect().engine().speaks_mysql() {
                driver.sees_statements().await?;
            }
            let asked = Instant::now();
            Ok((driver.statements().await?, asked.elapsed()))
        })
    })
    .await
}

#[derive(Default)]
struct LatencyWatcher {
    sampler: Sampler,
    has_seen: bool,
    hidden_at: Option<Instant>,
}

impl LatencyWatcher {
    async fn read(&mut self, line: &MonitorConnection) -> Result<Activity> {
        if self.hidden_at.is_none_or(|at| at.elapsed() >= RETRY) {
            let looked = look(line, !self.has_seen).await;
            self.has_seen = looked.is_ok();
            match looked {
                Ok((seen, took)) => {
                    self.hidden_at = None;
                    return Ok(self.sampler.observe(seen, took));
                }
                Err(error) => self.note_hidden(error)?,
            }
        }
        let asked = Instant::now();
        line.ask(Signal::Slowdown, |driver| Box::pin(driver.query("SELECT 1"))).await?;
        Ok(self.sampler.observe_hidden(asked.elapsed()))
    }

    fn note_hidden(&mut self, error: Error) -> Result<()> {
        if !matches!(error.kind, Kind::Denied | Kind::Failed | Kind::SchemaChanged) {
            return Err(error.during("cannot read the application's latency"));
        }
        if self.hidden_at.replace(Instant::now()).is_none() {
            tracing::warn!("{CAUTIOUS}: {}", one_line(&error));
        }
        Ok(())
    }
}
