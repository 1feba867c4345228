//! Looking, while the agent runs, for tables that start or cease to match a pattern.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::JoinSet;

use crate::ops::matching::{failures, resolve, stand_ins};
use crate::policy::{Config, MatchState, Policy};

const USUAL_REST: Duration = Duration::from_secs(60);
/// While some database has never listed its tables, none of its patterns can run.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(5);
const SHORTEST_REST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct PatternWatch(JoinSet<Config>);

impl PatternWatch {
    pub fn start(config: &Arc<Config>) -> Self {
        let mut task = JoinSet::new();
        if stand_ins(config).next().is_some() {
            task.spawn(wait_for_change(config.clone()));
        }
        Self(task)
    }

    /// The same policies with the tables that match now. `None` at once if there is no pattern.
    pub async fn changed(&mut self) -> Option<Config> {
        self.0.join_next().await?.ok()
    }
}

/// Whether the agent takes turns at it. A table that is gone has turns only to expire its archive.
pub fn is_duty(policy: &Policy) -> bool {
    match policy.state() {
        Some(MatchState::Gone { .. }) => policy.keep_archive.is_some() && policy.schedule.is_some(),
        Some(MatchState::MinimumOnly { .. } | MatchState::Unconfirmed { .. }) => false,
        _ => true,
    }
}

/// Whether a run that is under way may go on, now that the tables have been listed again.
pub fn may_run(policy: &Policy) -> bool {
    is_duty(policy) && policy.matched.as_ref().is_none_or(|matched| matched.objection.is_none())
}

/// In words, each table that a pattern gives now and did not give before.
pub fn newcomers(old: &Config, new: &Config) -> Vec<String> {
    let is_live = |it: &&Arc<Policy>| matches!(it.state(), Some(MatchState::Live { .. }));
    let known = BTreeSet::from_iter(old.policies.iter().filter(is_live).map(|it| super::key(it)));
    let unlisted = failures(old);
    let is_new = |it: &&Arc<Policy>| {
        !known.contains(&super::key(it)) && !unlisted.contains_key(&*it.database.name)
    };
    new.policies.iter().filter(is_live).filter(is_new).filter_map(|it| it.announcement()).collect()
}

async fn wait_for_change(config: Arc<Config>) -> Config {
    loop {
        tokio::time::sleep(rest(&config)).await;
        match resolve(&config).await.map(|new| with_earlier_matches(new, &config)) {
            Ok(new) if outline(&new) != outline(&config) => return new,
            Ok(_) => {}
            Err(error) => tracing::error!("cannot look for new tables: {error}"),
        }
    }
}

/// A policy that runs more often than the usual rest has its tables looked for as often.
fn rest(config: &Config) -> Duration {
    let now = Timestamp::now();
    let due = stand_ins(config).filter_map(|policy| policy.schedule.as_ref()?.next_after(now));
    let longest = if failures(config).is_empty() { USUAL_REST } else { REST_AFTER_FAILURE };
    let until_due = due.min().map(|due| due.duration_since(now).unsigned_abs());
    until_due.unwrap_or(longest).clamp(SHORTEST_REST, longest)
}

/// A database that is out of reach keeps the tables that it had, and their runs report the failure.
fn with_earlier_matches(mut new: Config, old: &Config) -> Config {
    let failed = BTreeSet::from_iter(failures(&new).into_keys().map(str::to_owned));
    let has_failed = |policy: &Policy| failed.contains(&policy.database.name);
    new.policies.retain(|policy| !has_failed(policy));
    new.policies.extend(old.policies.iter().filter(|policy| has_failed(policy)).cloned());
    new.subjects.retain(|block| !has_failed(&block.policy));
    new.subjects.extend(old.subjects.iter().filter(|block| has_failed(&block.policy)).cloned());
    new
}

fn outline(config: &Config) -> BTreeSet<String> {
    let all = config.policies.iter().chain(config.subjects.iter().map(|block| &block.policy));
    let describe = |it: &Arc<Policy>| {
        let objection = it.matched.as_ref().map(|matched| &matched.objection);
        format!("{:?}", (&it.name, &it.database.name, it.state(), objection))
    };
    all.map(describe).collect()
}
