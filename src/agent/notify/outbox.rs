//! The messages that wait to be sent, in order, and the choice of which are news.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::memory::{Failure, Memory};
use super::message;
use super::post::Request;
use super::repeats::{Repeats, Topic};
use crate::model::error::Result;
use crate::model::outcome::{Outcome, Reason};
use crate::policy::{Config, Occasion, Policy};
use crate::run::Summary;

/// Twice the policies that a file can have.
const MOST_WAITING: usize = 20_000;

pub enum Item {
    Run { policy: Arc<Policy>, summary: Box<Summary> },
    Notice(Value),
}

impl Item {
    fn run_of(&self, other: &Summary) -> Option<&Summary> {
        let Item::Run { summary, .. } = self else { return None };
        (summary.policy == other.policy && summary.database == other.database).then_some(&**summary)
    }
}

type Waiting = VecDeque<(Arc<Config>, Item)>;

#[derive(Default)]
pub struct Outbox {
    waiting: Mutex<Waiting>,
    added: tokio::sync::Notify,
}

impl Outbox {
    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// While the endpoint is down, a run replaces its policy's last if that ended alike.
    pub fn add(&self, config: Arc<Config>, item: Item) {
        let mut waiting = self.waiting();
        if let Item::Run { summary, .. } = &item {
            let mut places = waiting.iter().enumerate().rev();
            let last = places.find_map(|(at, (_, it))| Some((at, it.run_of(summary)?.reason)));
            if let Some((at, _)) = last.filter(|(_, reason)| *reason == summary.reason) {
                waiting.remove(at);
            }
        }
        if waiting.len() >= MOST_WAITING {
            waiting.pop_front();
        }
        waiting.push_back((config, item));
        self.added.notify_one();
    }

    /// Returns once `closing` is cancelled and nothing is left.
    pub async fn deliver(self: Arc<Self>, closing: CancellationToken) {
        let mut teller = Teller { memory: Memory::default(), repeats: Repeats::default(), closing };
        loop {
            let was_closing = teller.closing.is_cancelled();
            let next = self.waiting().pop_front();
            let sent = match next {
                Some((config, Item::Notice(body))) => send(&config, &body, &teller.closing).await,
                Some((config, Item::Run { policy, summary })) => {
                    teller.tell(&config, &policy, &summary).await
                }
                None => {
                    let due = teller.repeats.take_due(was_closing);
                    if due.is_empty() && was_closing {
                        return;
                    } else if due.is_empty() {
                        let added = teller.closing.run_until_cancelled(self.added.notified());
                        match teller.repeats.next_due() {
                            Some(due) => _ = tokio::time::timeout_at(due, added).await,
                            None => _ = added.await,
                        }
                    }
                    teller.send_all(due).await
                }
            };
            if let Err(error) = sent {
                tracing::warn!("a notification was not sent: {error}");
                // The others would each hold up the exit as long.
                if teller.closing.is_cancelled() {
                    return;
                }
            }
        }
    }
}

/// A run that worked until its time was up has recovered too: a backlog may last for weeks.
pub fn shows_recovery(summary: &Summary) -> bool {
    let has_worked = summary.deleted + summary.copied + summary.redacted > 0;
    let is_out_of_time = matches!(summary.reason, Some(Reason::TimeLimit | Reason::Window));
    summary.outcome == Outcome::Complete || has_worked && is_out_of_time
}

async fn send(config: &Config, body: &Value, closing: &CancellationToken) -> Result<()> {
    let Some(address) = &config.notify.url else { return Ok(()) };
    Request::message(address, body).send(closing).await
}

struct Teller {
    memory: Memory,
    repeats: Repeats,
    closing: CancellationToken,
}

impl Teller {
    /// Remembers only what was delivered, so the next run makes up for a message that was not.
    async fn tell(
        &mut self,
        config: &Arc<Config>,
        policy: &Policy,
        summary: &Summary,
    ) -> Result<()> {
        let before = self.memory.read(config, policy).await;
        let now = match summary.outcome.has_gone_wrong() {
            true => Some(Failure::of(summary)),
            false => before.clone().filter(|_| !shows_recovery(summary)),
        };
        if summary.outcome.has_gone_wrong() && now == before {
            return Ok(());
        }
        // While the patterns gave no table, it was their stand-in that failed.
        let mut ended_outage = stand_in_of(config, policy).filter(|_| shows_recovery(summary));
        if let Some(stand_in) = ended_outage
            && self.memory.read(config, stand_in).await.is_none()
        {
            ended_outage = None;
        }
        let has_recovered = before.is_some() && now.is_none() || ended_outage.is_some();
        let recovery = has_recovered.then_some(Occasion::Recovered);
        let mut occasions = recovery.into_iter().chain([Occasion::Ended(summary.outcome)]);
        if let Some(occasion) = occasions.find(|occasion| config.notify.on.contains(occasion)) {
            self.post(config, policy, occasion, summary).await?;
        }
        if now != before {
            self.memory.write(config, policy, now).await;
        }
        if let Some(stand_in) = ended_outage {
            self.memory.write(config, stand_in, None).await;
        }
        Ok(())
    }

    async fn post(
        &mut self,
        config: &Arc<Config>,
        policy: &Policy,
        occasion: Occasion,
        summary: &Summary,
    ) -> Result<()> {
        let topic = Topic::of(policy, occasion, summary);
        if let Some(topic) = &topic {
            let earlier = self.repeats.take_before(topic);
            self.send_all(earlier).await?;
            if self.repeats.absorb(topic, summary) {
                return Ok(());
            }
        }
        send(config, &message::of_run(occasion, summary), &self.closing).await?;
        topic.into_iter().for_each(|topic| self.repeats.note_told(topic, config));
        Ok(())
    }

    async fn send_all(&self, messages: Vec<(Arc<Config>, Value)>) -> Result<()> {
        for (config, body) in messages {
            send(&config, &body, &self.closing).await?;
        }
        Ok(())
    }
}

fn stand_in_of<'a>(config: &'a Config, member: &Policy) -> Option<&'a Policy> {
    member.pattern()?;
    let mut declared = config.declared.0.iter().map(|policy| &**policy);
    declared.find(|it| it.name == member.section_name() && it.database.name == member.database.name)
}
