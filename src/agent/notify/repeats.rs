//! One mistake in a policy of many tables fails them all. The first is told at once, and the
//! others in one message.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::memory::Failure;
use super::message;
use crate::policy::{Config, Occasion, Policy};
use crate::run::Summary;

/// How long others are gathered after the first.
const GATHERING: Duration = Duration::from_secs(300);

#[derive(PartialEq)]
pub struct Topic {
    policy: String,
    database: String,
    occasion: Occasion,
    failure: Option<Failure>,
}

impl Topic {
    /// `None` for a policy of one table, and for a run that is no failure and no recovery.
    pub fn of(policy: &Policy, occasion: Occasion, summary: &Summary) -> Option<Self> {
        policy.matched.as_ref()?;
        let failure = match occasion {
            Occasion::Recovered => None,
            _ if summary.outcome.has_gone_wrong() => {
                Some(Failure::on_any_table(summary, &policy.table))
            }
            Occasion::Ended(_) => return None,
        };
        let (database, policy) = (policy.database.name.clone(), policy.section_name().to_owned());
        Some(Self { policy, database, occasion, failure })
    }

    fn reverses(&self, other: &Self) -> bool {
        (&self.policy, &self.database) == (&other.policy, &other.database)
            && self.failure.is_some() != other.failure.is_some()
    }
}

struct Group {
    topic: Topic,
    config: Arc<Config>,
    ends: Instant,
    /// The policy and the head of each run after the first.
    others: Vec<(String, Option<String>)>,
}

#[derive(Default)]
pub struct Repeats(Vec<Group>);

impl Repeats {
    /// Keeps the run for later, if its topic was told lately.
    pub fn absorb(&mut self, topic: &Topic, summary: &Summary) -> bool {
        let group = self.0.iter_mut().find(|group| group.topic == *topic);
        group.map(|it| it.others.push((summary.policy.clone(), summary.head.clone()))).is_some()
    }

    pub fn note_told(&mut self, topic: Topic, config: &Arc<Config>) {
        let (config, ends) = (config.clone(), Instant::now() + GATHERING);
        self.0.push(Group { topic, config, ends, others: Vec::new() });
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.0.first().map(|group| group.ends)
    }

    pub fn take_due(&mut self, is_closing: bool) -> Vec<(Arc<Config>, Value)> {
        self.take(|group| is_closing || group.ends <= Instant::now())
    }

    /// Failures must be told before the recovery that follows them, and the other way round.
    pub fn take_before(&mut self, topic: &Topic) -> Vec<(Arc<Config>, Value)> {
        self.take(|group| group.topic.reverses(topic))
    }

    fn take(&mut self, is_due: impl Fn(&Group) -> bool) -> Vec<(Arc<Config>, Value)> {
        let due = self.0.extract_if(.., |group| is_due(group));
        let message = |Group { topic, config, others, .. }| {
            (config, message::of_others(topic.occasion, (&topic.policy, &topic.database), &others))
        };
        due.filter(|group| !group.others.is_empty()).map(message).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_others_are_told_once_the_gathering_is_over() {
        let config = Arc::new(Config::parse("archive = 'a'", "/ebbtide.toml".as_ref()).unwrap());
        let (policy, database) = ("logs".to_owned(), "main".to_owned());
        let topic = Topic { policy, database, occasion: Occasion::Recovered, failure: None };
        let (mut repeats, started) = (Repeats::default(), Instant::now());
        repeats.note_told(topic, &config);
        repeats.0[0].others.push(("logs/b".to_owned(), None));
        assert!(repeats.take_due(false).is_empty());

        tokio::time::sleep_until(repeats.next_due().unwrap()).await;
        let due = repeats.take_due(false);
        assert_eq!((due.len(), started.elapsed().as_secs()), (1, 300));
        assert!(due[0].1["text"].as_str().unwrap().contains("logs/b"));
        assert!(repeats.next_due().is_none());
    }
}
