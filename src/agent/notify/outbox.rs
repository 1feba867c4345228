//! The messages that wait to be sent, in order.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::teller::{Teller, send};
use crate::policy::{Config, Policy};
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
        let mut teller = Teller::new(closing.clone());
        loop {
            let was_closing = closing.is_cancelled();
            let next = self.waiting().pop_front();
            let sent = match next {
                Some((config, Item::Notice(body))) => send(&config, &body, &closing).await,
                Some((config, Item::Run { policy, summary })) => {
                    teller.tell(&config, &policy, &summary).await
                }
                None => {
                    let due = teller.repeats.take_due(was_closing);
                    if due.is_empty() && was_closing {
                        return;
                    } else if due.is_empty() {
                        let added = closing.run_until_cancelled(self.added.notified());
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
                if closing.is_cancelled() {
                    return;
                }
            }
        }
    }
}
