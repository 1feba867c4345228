//! The agent's loop: starts the turns that are due, reloads the policy file, and drains at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use super::http::{self, Listener};
use super::mounts::FileWatch;
use super::patterns::{self, PatternWatch};
use super::systemd::Systemd;
use super::timetable::Timetable;
use super::turn::{Knowledge, Turn};
use super::{MeterKey, Meters, Notifier, key};
use crate::archive::{Archive, Store};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::outcome::{Outcome, Reason};
use crate::ops::matching;
use crate::policy::{Config, Policy};
use crate::run::Summary;

/// Schedules follow the wall clock, which can jump while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const READ_HISTORY_AGAIN: SignedDuration = SignedDuration::from_mins(1);

type FinishedTurn = (MeterKey, Knowledge, Option<Summary>);

#[derive(Clone, Copy)]
pub struct AgentOptions {
    pub max_runs: usize,
    /// Takes the place of the policy file's.
    pub listen: Option<SocketAddr>,
    pub watch_edits: bool,
}

struct Duty {
    policy: Arc<Policy>,
    known: Knowledge,
}

struct Supervisor {
    config: Arc<Config>,
    store: Store,
    options: AgentOptions,
    meters: Arc<Meters>,
    notifier: Notifier,
    files: FileWatch,
    /// Why the policy file was rejected when it was last read.
    rejection: Option<String>,
    listener: Option<Listener>,
    duties: BTreeMap<MeterKey, Duty>,
    /// The duties that wait for a turn, by when it is due.
    queue: BTreeSet<(Timestamp, MeterKey)>,
    /// Those that are due on a database that has its fill of turns. Each that ends there frees one.
    parked: BTreeMap<String, BTreeSet<(Timestamp, MeterKey)>>,
    /// Apart from the duties, since a turn can outlive a reload that removes its policy.
    running: BTreeMap<MeterKey, CancellationToken>,
    turns: JoinSet<FinishedTurn>,
    pattern_watch: PatternWatch,
    erasure_watch: JoinSet<()>,
    erased_rows_met: Arc<tokio::sync::Notify>,
}

/// Returns once `stop` is cancelled and every run has sealed. `report` gets each run's summary.
pub async fn supervise(
    config: Arc<Config>,
    options: AgentOptions,
    stop: CancellationToken,
    report: impl Fn(&Summary),
) -> Result<()> {
    let mut hangups = signal(SignalKind::hangup()).or_kind(Kind::Failed, "cannot catch SIGHUP")?;
    let mut systemd = Systemd::new();
    let mut agent = Supervisor {
        store: Archive::for_reading(&config)?.store,
        config: config.clone(),
        options,
        meters: Arc::default(),
        notifier: Notifier::start(),
        files: FileWatch::new(&config, options.watch_edits),
        rejection: None,
        listener: None,
        duties: BTreeMap::new(),
        queue: BTreeSet::new(),
        parked: BTreeMap::new(),
        running: BTreeMap::new(),
        turns: JoinSet::new(),
        pattern_watch: PatternWatch::default(),
        erasure_watch: JoinSet::new(),
        erased_rows_met: Arc::default(),
    };
    systemd.ready(&agent.adopt(config.clone()).await?);
    if config.notify.url.is_some() {
        agent.notifier.announce_tables(&config, &matching::newcomers::not_yet_run(&config).await);
    }

    let mut draining = false;
    let mut result = Ok(());
    let mut last_beat: Option<Instant> = None;
    while !(draining && agent.turns.is_empty()) {
        // A beat visits every policy, so it does not follow each turn.
        if last_beat.is_none_or(|at| at.elapsed() >= LONGEST_SLEEP / 2) {
            agent.meters.beat(!draining);
            last_beat = Some(Instant::now());
        }
        if !draining && agent.files.has_changed(&agent.config) {
            tracing::info!("the policy file has changed");
            systemd.reloading();
            systemd.ready(&agent.reload().await);
        }
        let mut sleep = systemd.feed_watchdog().min(LONGEST_SLEEP);
        if !draining {
            sleep = sleep.min(agent.start_turns(&stop));
        }
        tokio::select! {
            biased;
            () = stop.cancelled(), if !draining => {
                (draining, last_beat) = (true, None);
                systemd.stopping();
            }
            _ = hangups.recv(), if !draining => {
                systemd.reloading();
                systemd.ready(&agent.reload().await);
            }
            Some(config) = agent.pattern_watch.changed(), if !draining => agent.rematch(config).await,
            Some(finished) = agent.turns.join_next() => {
                if let Err(error) = agent.finish(finished, &report) {
                    result = Err(error);
                    stop.cancel();
                }
            }
            () = tokio::time::sleep(sleep) => {}
        }
    }
    agent.notifier.finish(&stop).await;
    result
}

impl Supervisor {
    /// Returns a line for `systemctl status`.
    async fn reload(&mut self) -> String {
        self.files.note_reading(&self.config);
        let adopted = match Config::load(Some(&self.config.path)) {
            Ok(config) => match matching::resolve(&config).await {
                Ok(config) => self.adopt(Arc::new(config)).await,
                Err(error) => Err(error),
            },
            Err(error) => Err(error),
        };
        self.meters.reloaded(adopted.is_ok());
        match adopted {
            Ok(status) => {
                self.files.follow(&self.config);
                self.rejection = None;
                tracing::info!("reloaded {}", self.config.path.display());
                status
            }
            Err(error) => {
                tracing::error!("the reload was rejected, and the old policies go on: {error}");
                let cause = error.to_string();
                if self.rejection.replace(cause.clone()).as_ref() != Some(&cause) {
                    let headline = "the agent rejected its new policy file, and runs the old one.";
                    self.notifier.announce(&self.config, "reload_rejected", headline, &cause);
                }
                "The reload was rejected, and the old policies go on".to_owned()
            }
        }
    }

    /// Takes up the same policy file, whose patterns now match other tables.
    async fn rematch(&mut self, config: Config) {
        let newcomers = patterns::newcomers(&self.config, &config);
        if let Err(error) = self.adopt(Arc::new(config)).await {
            tracing::error!("the tables that match now were not taken up: {error}");
            self.pattern_watch = PatternWatch::start(&self.config);
            return;
        }
        newcomers.iter().for_each(|newcomer| tracing::warn!("{newcomer}"));
        self.notifier.announce_tables(&self.config, &newcomers);
    }

    /// Changes nothing if it fails.
    async fn adopt(&mut self, config: Arc<Config>) -> Result<String> {
        let store = Archive::for_writing(&config)?.store;
        let listen = self.options.listen.or(config.agent.listen);
        if listen != self.listener.as_ref().map(|listener| listener.address) {
            self.listener = match listen {
                Some(address) => Some(http::listen(address, self.meters.clone()).await?),
                None => None,
            };
        }
        // A run must not go on deleting under a rule that is no longer in force. It resumes at once.
        let is_same_file = Arc::ptr_eq(&config.declared, &self.config.declared);
        let stands = |running: &MeterKey| {
            is_same_file
                && config.policies.iter().any(|it| key(it) == *running && patterns::may_run(it))
        };
        self.running.iter().filter(|(key, _)| !stands(key)).for_each(|(_, stop)| stop.cancel());
        self.pattern_watch = PatternWatch::start(&config);

        let now = Timestamp::now();
        let mut former = std::mem::take(&mut self.duties);
        self.queue.clear();
        self.parked.clear();
        for policy in config.policies.iter().filter(|policy| patterns::is_duty(policy)) {
            let Some(schedule) = policy.schedule.clone() else {
                tracing::warn!(policy = policy.name, "it has no schedule, so the agent leaves it");
                continue;
            };
            let timetable = match former.remove(&key(policy)) {
                Some(Duty { known: Knowledge { mut timetable, .. }, .. }) => {
                    timetable.reload(schedule, now);
                    timetable
                }
                None => Timetable::new(schedule, now),
            };
            if !policy.is_gone() {
                self.meters.plan(policy, timetable.due());
            }
            let known = Knowledge { timetable, table: None, has_history: false, next_expiry: None };
            self.duties.insert(key(policy), Duty { policy: policy.clone(), known });
            if !self.running.contains_key(&key(policy)) {
                self.queue.insert((now, key(policy)));
            }
        }
        self.notifier.retain(|key| self.duties.contains_key(key));
        let left = config.policies.iter().filter(|it| patterns::is_duty(it)).map(|it| key(it));
        let left = left.filter(|key| former.contains_key(key));
        let left: Vec<_> = left.map(|(policy, on)| format!("{policy} on {on}")).collect();
        if !left.is_empty() {
            let headline = "these policies have lost their schedule, and no longer run.";
            self.notifier.announce(&config, "unscheduled", headline, &left.join("\n"));
        }
        self.meters.retain(|key| self.duties.get(key).is_some_and(|duty| !duty.policy.is_gone()));
        self.erasure_watch = JoinSet::new();
        match config.subjects.is_empty() {
            true => self.meters.checked_erasures(None),
            false => {
                _ = self.erasure_watch.spawn(super::erasures::watch(
                    config.clone(),
                    self.meters.clone(),
                    self.erased_rows_met.clone(),
                ))
            }
        }
        (self.config, self.store) = (config, store);
        let status = format!("Policies on a schedule: {}", self.duties.len());
        tracing::info!("{}", status.to_lowercase());
        Ok(status)
    }

    /// Starts those that have waited longest, and returns the time until the next one.
    fn start_turns(&mut self, stop: &CancellationToken) -> Duration {
        let now = Timestamp::now();
        while self.running.len() < self.options.max_runs {
            let Some((due, key)) = self.queue.pop_first() else { break };
            if due > now {
                self.queue.insert((due, key));
                return due.duration_since(now).unsigned_abs();
            }
            let beside = self.running.keys().filter(|(_, database)| *database == key.1).count();
            if beside >= self.config.agent.max_concurrent {
                self.parked.entry(key.1.clone()).or_default().insert((due, key));
                continue;
            }
            let Some(duty) = self.duties.get(&key) else { continue };
            let turn = Turn {
                config: self.config.clone(),
                policy: duty.policy.clone(),
                store: self.store.clone(),
                meters: self.meters.clone(),
                stop: stop.child_token(),
                known: duty.known.clone(),
            };
            self.running.insert(key.clone(), turn.stop.clone());
            self.turns.spawn(async move {
                let (known, summary) = turn.take().await;
                (key, known, summary)
            });
        }
        Duration::MAX
    }

    /// A turn that panicked ends the agent, so that its supervisor starts a sound one.
    fn finish(
        &mut self,
        finished: Result<FinishedTurn, JoinError>,
        report: impl Fn(&Summary),
    ) -> Result<()> {
        let (key, mut known, summary) =
            finished.map_err(|cause| Error::failed(format!("a run broke down: {cause}")))?;
        let was_cancelled = self.running.remove(&key).is_some_and(|stop| stop.is_cancelled());
        self.queue.extend(self.parked.get_mut(&key.1).and_then(BTreeSet::pop_first));
        if let Some(summary) = &summary {
            log_ending(summary);
            report(summary);
            // An agent that stands by for another has nothing to tell.
            let duty = self.duties.get(&key).filter(|_| summary.reason != Some(Reason::Busy));
            if let Some(duty) = duty {
                self.notifier.run_ended(&self.config, &duty.policy, summary);
            }
            if summary.outcome == Outcome::Complete {
                self.notifier.ping(&self.config);
            }
            if summary.kept.erased > 0 {
                self.erased_rows_met.notify_one();
            }
        }
        let Some(duty) = self.duties.get_mut(&key) else {
            self.meters.retain(|other| *other != key);
            return Ok(());
        };
        let now = Timestamp::now();
        if let Some(schedule) = duty.policy.schedule.clone().filter(|_| was_cancelled) {
            known.timetable.reload(schedule, now);
            duty.known.timetable = known.timetable;
            self.queue.insert((now, key));
        } else {
            let due = known.timetable.due().max(now);
            let next_turn = if known.has_history { due } else { due.min(now + READ_HISTORY_AGAIN) };
            if known.has_history && !duty.known.has_history {
                tracing::info!(policy = key.0, database = key.1, "the next run is at {due:.0}");
            }
            duty.known = known;
            self.queue.insert((next_turn, key));
        }
        match duty.policy.is_gone() {
            true => self.meters.retain(|other| *other != super::key(&duty.policy)),
            false => self.meters.plan(&duty.policy, duty.known.timetable.due()),
        }
        Ok(())
    }
}

fn log_ending(summary: &Summary) {
    let Summary { policy, database, deleted, copied, head, .. } = summary;
    let message = summary.message.as_deref().unwrap_or_default();
    match summary.outcome {
        Outcome::Complete => tracing::info!(policy, database, deleted, copied, head, "complete"),
        Outcome::Stopped if summary.reason == Some(Reason::Busy) => {
            tracing::info!(policy, database, "standing by: {message}");
        }
        Outcome::Stopped => tracing::info!(policy, database, deleted, head, "stopped: {message}"),
        Outcome::Stuck => tracing::error!(policy, database, deleted, head, "stuck: {message}"),
        Outcome::Refused => tracing::error!(policy, database, "refused: {message}"),
        Outcome::Failed => tracing::error!(policy, database, deleted, "failed: {message}"),
    }
}
