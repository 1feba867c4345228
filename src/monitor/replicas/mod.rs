//! The replicas that are listed, and the standbys, readers and members that the primary shows.

mod reported;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use self::reported::ReportedLag;
use super::connection::{MonitorConnection, one_line, protocol};
use super::relays::{Relays, identify};
use crate::db::driver::{FOLLOWS_ANOTHER, Following, LogHead, Platform, Standby, Upstream};
use crate::db::{self, Role};
use crate::model::error::{Error, Kind, Result};
use crate::model::health::{Lag, Position, Signal, Trail};
use crate::model::schema::Engine;
use crate::policy::{Database, Policy};

pub enum ReplicaReading {
    Lag(Lag),
    /// There is nothing to follow. The error says why standbys could not be looked for.
    Alone(Option<Error>),
    Blind(Error),
    /// A listed replica does not follow this primary.
    Foreign(Error),
}

impl ReplicaReading {
    pub fn unless_foreign(self) -> Result<Self> {
        match self {
            ReplicaReading::Foreign(error) => Err(error),
            reading => Ok(reading),
        }
    }

    fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Foreign(error), _) | (_, Self::Foreign(error)) => Self::Foreign(error),
            (Self::Blind(error), _) | (_, Self::Blind(error)) => Self::Blind(error),
            (Self::Lag(one), Self::Lag(other)) => Self::Lag(one.with(other)),
            (Self::Lag(lag), _) | (_, Self::Lag(lag)) => Self::Lag(lag),
            (Self::Alone(one), Self::Alone(other)) => Self::Alone(one.or(other)),
        }
    }
}

/// The replicas of several primaries, as one reading.
pub async fn read_all(all: &mut [Replicas]) -> ReplicaReading {
    let readings = join_all(all.iter_mut().map(Replicas::read)).await;
    readings.into_iter().fold(ReplicaReading::Alone(None), ReplicaReading::with)
}

pub struct Replicas {
    pub line: Arc<MonitorConnection>,
    /// Whether the primary is the one that takes rows through `into`.
    is_into: bool,
    has_lag: bool,
    relays: Relays,
    listed: Vec<(String, Arc<MonitorConnection>)>,
    ignored: Vec<String>,
    is_required: bool,
    /// How many standbys of each name have been seen at once.
    seen: BTreeMap<String, usize>,
    primary: Option<Upstream>,
    trail: Trail,
    reported: ReportedLag,
    /// What the primary last called the slowest of those that it reports.
    slowest_reported: Option<String>,
    /// Why the primary may have standbys that we neither see nor were told of.
    pub unseen: Option<Error>,
}

/// PostgreSQL, Aurora and a group show who follows them. The replicas of other servers must be listed.
async fn can_be_followed(database: &Database, line: &MonitorConnection) -> bool {
    match protocol(database) {
        Ok(Engine::Postgres) => true,
        Ok(Engine::Sqlite) | Err(_) => false,
        Ok(_) if !database.replicas.is_empty() => true,
        Ok(_) => {
            let warn = |error: &Error| {
                tracing::warn!(
                    "cannot look for a cluster or for Aurora's readers: {}",
                    one_line(error)
                )
            };
            line.platform().await.inspect_err(warn).is_ok_and(|it| it.reports_lag())
        }
    }
}

impl Replicas {
    /// Those of each database that the policy writes to, which its line reaches.
    pub async fn of(
        policy: &Policy,
        written: Vec<(&Arc<Database>, &Arc<MonitorConnection>)>,
    ) -> Vec<Self> {
        let mut all = Vec::new();
        for (database, line) in written {
            if can_be_followed(database, line).await {
                all.push(Self::new(policy, database, line.clone()));
            }
        }
        all
    }

    fn new(policy: &Policy, database: &Database, line: Arc<MonitorConnection>) -> Self {
        let listed = |url| {
            (
                format!("replica {}", db::redacted(url)),
                Arc::new(MonitorConnection::new(url, Role::Watch)),
            )
        };
        Self {
            line,
            is_into: policy.into.as_ref().is_some_and(|into| into.database.name == database.name),
            has_lag: false,
            relays: Relays::default(),
            listed: database.replicas.iter().map(listed).collect(),
            ignored: policy.throttle.ignore_standbys.clone(),
            is_required: policy.throttle.ever(|limits| limits.lag_required),
            seen: BTreeMap::new(),
            primary: None,
            trail: Trail::default(),
            reported: ReportedLag::default(),
            slowest_reported: None,
            unseen: None,
        }
    }

    pub fn names(&self) -> String {
        let names: Vec<&str> = self
            .listed
            .iter()
            .map(|(name, _)| name)
            .chain(self.seen.keys())
            .chain(&self.slowest_reported)
            .map(String::as_str)
            .collect();
        if names.is_empty() { "any standby".to_owned() } else { names.join(", ") }
    }

    pub fn has_listed(&self) -> bool {
        !self.listed.is_empty()
    }

    /// How many of the listed replicas follow the primary itself, as of the last reading.
    pub fn direct(&self) -> usize {
        self.listed.len() - self.relays.len()
    }

    /// Whether they have to apply what `into` inserts.
    pub fn follow_into(&self) -> bool {
        self.is_into && self.has_lag
    }

    pub async fn read(&mut self) -> ReplicaReading {
        let reading = self.read_both(&self.line.clone()).await.unwrap_or_else(|error| {
            let has_seen = !self.seen.is_empty() || self.slowest_reported.is_some();
            match error.kind {
                _ if !self.is_required && self.listed.is_empty() && !has_seen => {
                    ReplicaReading::Alone(Some(error))
                }
                Kind::Failed if self.listed.is_empty() => ReplicaReading::Blind(error.advise(
                    "If this server cannot give it, remove max_lag and watch lag with a `probe`.",
                )),
                Kind::Refused => ReplicaReading::Foreign(error),
                _ => ReplicaReading::Blind(
                    error.during(format!("the lag of {} is unknown", self.names())),
                ),
            }
        });
        self.has_lag = !matches!(reading, ReplicaReading::Alone(_));
        if !matches!(reading, ReplicaReading::Lag(_)) {
            // The address may lead to another server by now.
            self.primary = None;
        }
        reading
    }

    pub fn lines(&self) -> Vec<Arc<MonitorConnection>> {
        self.listed.iter().map(|(_, line)| line).chain([&self.line]).cloned().collect()
    }

    /// The lag by positions in the log, together with the lag that the primary reports.
    async fn read_both(&mut self, primary: &MonitorConnection) -> Result<ReplicaReading> {
        let in_log = |error: Error| error.during("cannot read the primary's log position");
        let platform = primary.platform().await.map_err(in_log)?;
        let compared = self.compare(primary, &platform).await.map_err(in_log)?;
        if !platform.reports_lag() {
            return Ok(compared);
        }
        let asked = Instant::now();
        let backlogs = primary.ask(Signal::Lag, |driver| Box::pin(driver.backlogs())).await;
        let mut backlogs = match backlogs
            .map_err(|it| it.during("cannot read the cluster's own view of its lag"))
        {
            // The listed members are followed all the same.
            Err(error)
                if error.kind == Kind::Denied && platform.is_group() && self.has_listed() =>
            {
                self.unseen = Some(error);
                return Ok(compared);
            }
            backlogs => backlogs?,
        };
        backlogs.retain(|(name, _)| !self.ignored.iter().any(|it| it.eq_ignore_ascii_case(name)));
        let lag = self.reported.observe(backlogs, asked);
        self.slowest_reported = lag.as_ref().map(|lag| lag.replica.clone());
        Ok(compared.with(lag.map_or(ReplicaReading::Alone(None), ReplicaReading::Lag)))
    }

    /// Asks the replicas first: one that is then ahead of the primary cannot be its replica.
    async fn compare(
        &mut self,
        primary: &MonitorConnection,
        platform: &Platform,
    ) -> Result<ReplicaReading> {
        if self.primary.is_none() && !self.listed.is_empty() {
            self.primary = Some(identify(primary).await?);
            self.relays = Relays::default();
        }
        let lines: Vec<_> = self.listed.iter().map(|(_, line)| &**line).collect();
        let answers = match &self.primary {
            Some(primary) => self.relays.following(&lines, primary).await,
            None => Vec::new(),
        };
        let asked = Instant::now();
        // Aurora may have no log position to give.
        let has_position = |answer: &Result<Following>| matches!(answer, Ok(Following::At(_)));
        let head = match platform.reports_lag() && !answers.iter().any(has_position) {
            true => LogHead::default(),
            false => primary.ask(Signal::Lag, |driver| Box::pin(driver.log_head())).await?,
        };
        if head.hidden > self.listed.len() && self.unseen.is_none() {
            let hidden = Error::new(
                Kind::Denied,
                "the primary has WAL senders that this account cannot look at",
            );
            self.unseen =
                primary.ask(Signal::Lag, |_| Box::pin(async { Err::<(), _>(hidden) })).await.err();
        }

        let (mut positions, mut fault) = self.standbys(&head);
        if self.is_required && head.hidden > self.listed.len() {
            fault = fault.or(self.unseen.clone());
        }
        for ((name, _), answer) in self.listed.iter().zip(answers) {
            let following = answer.map(|following| match following {
                // A clone has the primary's ids, but not its position or its senders.
                Following::At(at) if at.log > head.end || head.senders == Some(0) => {
                    FOLLOWS_ANOTHER
                }
                following => following,
            });
            match following {
                Ok(Following::At(position)) => positions.push((name.clone(), position)),
                Ok(Following::SameStorage) => {}
                Ok(Following::Stopped(how)) => fault = Some(Error::failed(format!("{name} {how}"))),
                Ok(Following::Foreign(how)) => {
                    let advice = "Its lag says nothing of this database. Correct `replicas`. \
                        For a replica of a replica, list the server between them too.";
                    return Ok(ReplicaReading::Foreign(
                        Error::refused(format!("{name} {how}")).advise(advice),
                    ));
                }
                Err(mut error) => {
                    // A GRANT on a replica would be a transaction that its primary lacks.
                    if error.kind == Kind::Denied {
                        error.advice =
                            error.advice.map(|grant| format!("On the primary, run: {grant}"));
                    }
                    fault = Some(error.during(format!("cannot read {name}")));
                }
            }
        }
        if positions.is_empty() && fault.is_none() {
            return Ok(ReplicaReading::Alone(None));
        }
        if head.end > (0, 0) {
            self.trail.note(head.position, head.end, asked);
        }
        Ok(match fault {
            Some(error) => ReplicaReading::Blind(error),
            None => ReplicaReading::Lag(self.trail.lag(&positions, asked)),
        })
    }

    /// The standbys that count, and the loss of one that did.
    fn standbys(&mut self, head: &LogHead) -> (Vec<(String, Position)>, Option<Error>) {
        let counts = |standby: &&Standby| {
            let names = [&standby.name, &standby.address, &standby.slot];
            !self
                .ignored
                .iter()
                .any(|ignored| names.iter().any(|name| name.eq_ignore_ascii_case(ignored)))
        };
        let named = |standby: &Standby| {
            let place =
                if standby.address.is_empty() { "a local socket" } else { &standby.address };
            (format!("standby {} at {place}", standby.name), standby.position.clone())
        };
        let present: Vec<_> = head.standbys.iter().filter(counts).map(named).collect();
        let count = |name: &String| present.iter().filter(|(other, _)| other == name).count();
        for (name, _) in &present {
            let most = self.seen.entry(name.clone()).or_default();
            *most = count(name).max(*most);
        }
        let lost = self.seen.iter().find(|(name, most)| count(name) < **most).map(|(name, _)| {
            Error::failed(format!("{name} has disconnected"))
                .advise("If it is gone for good, start the run again.")
        });
        (present, lost)
    }
}
