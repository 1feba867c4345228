//! The messages that wait to be sent, in order, and the choice of which are news.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::memory::{Failure, Memory};
use super::message;
use super::post::Request;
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
        let mut memory = Memory::default();
        loop {
            let was_closing = closing.is_cancelled();
            let next = self.waiting().pop_front();
            let Some((config, item)) = next else {
                if was_closing {
                    return;
                }
                closing.run_until_cancelled(self.added.notified()).await;
                continue;
            };
            let sent = match item {
                Item::Notice(body) => send(&config, &body, &closing).await,
                Item::Run { policy, summary } => {
                    tell(&config, &policy, &summary, &mut memory, &closing).await
                }
            };
            if let Err(error) = sent {
                tracing::warn!("a notification was not sent: {error}");
                // The others would each hold up the exit as long.
                if closing.is_cancelled() {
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

/// Remembers only what was delivered, so the next run makes up for a message that was not.
async fn tell(
    config: &Config,
    policy: &Policy,
    summary: &Summary,
    memory: &mut Memory,
    closing: &CancellationToken,
) -> Result<()> {
    let before = memory.read(config, policy).await;
    let now = match summary.outcome > Outcome::Stopped {
        true => Some(Failure::of(summary)),
        false => before.clone().filter(|_| !shows_recovery(summary)),
    };
    if summary.outcome > Outcome::Stopped && now == before {
        return Ok(());
    }
    let recovery = (before.is_some() && now.is_none()).then_some(Occasion::Recovered);
    let mut occasions = recovery.into_iter().chain([Occasion::Ended(summary.outcome)]);
    let occasion = occasions.find(|occasion| config.notify.on.contains(occasion));
    if let Some(occasion) = occasion {
        send(config, &message::of_run(occasion, summary), closing).await?;
    }
    if now != before {
        memory.write(config, policy, now).await;
    }
    Ok(())
}
