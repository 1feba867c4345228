//! Tells a chat channel how runs ended, and a dead-man service that all is well. Both happen beside
//! the runs, which never wait for them and never learn of their failures.

mod memory;
mod message;
mod outbox;
mod post;
mod repeats;
mod teller;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::outbox::{Item, Outbox};
use self::post::Request;
use self::teller::shows_recovery;
use super::{MeterKey, key};
use crate::model::error::{Error, Result};
use crate::model::outcome::Outcome;
use crate::policy::{Config, Occasion, Policy, WebAddress};
use crate::run::Summary;

/// How long the process stays for messages that are still to be sent.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// The same once it has been told to stop.
const WAIT_AFTER_SIGNAL: Duration = Duration::from_secs(5);

pub struct Notifier {
    outbox: Arc<Outbox>,
    pings: watch::Sender<Option<WebAddress>>,
    senders: JoinSet<()>,
    closing: CancellationToken,
    /// The policies whose last run here failed, was refused or got stuck.
    failing: BTreeSet<MeterKey>,
}

impl Notifier {
    pub fn start() -> Self {
        let (outbox, closing) = (Arc::<Outbox>::default(), CancellationToken::new());
        let (pings, wanted) = watch::channel(None);
        let mut senders = JoinSet::new();
        senders.spawn(outbox.clone().deliver(closing.clone()));
        senders.spawn(send_pings(wanted, closing.clone()));
        Self { outbox, pings, senders, closing, failing: BTreeSet::new() }
    }

    pub fn run_ended(&mut self, config: &Arc<Config>, policy: &Arc<Policy>, summary: &Summary) {
        if summary.outcome.has_gone_wrong() {
            self.failing.insert(key(policy));
        } else if shows_recovery(summary) {
            self.failing.remove(&key(policy));
        }
        if config.notify.url.is_some() {
            let (policy, summary) = (policy.clone(), Box::new(summary.clone()));
            self.outbox.add(config.clone(), Item::Run { policy, summary });
        }
    }

    /// Sends what the agent has to say of itself to those who want to hear of refusals.
    pub(super) fn announce(&self, config: &Arc<Config>, event: &str, headline: &str, detail: &str) {
        if config.notify.on.contains(&Occasion::Ended(Outcome::Refused)) {
            self.outbox.add(config.clone(), Item::Notice(message::notice(event, headline, detail)));
        }
    }

    /// Each line tells of a table that has begun to match a pattern.
    pub fn announce_tables(&self, config: &Arc<Config>, lines: &[String]) {
        if !lines.is_empty() {
            let headline = "a pattern matches tables that it did not match before.";
            self.announce(config, "new_table", headline, &lines.join("\n"));
        }
    }

    /// Pings unless some policy is failing, so that one policy's success does not hide that.
    pub fn ping(&self, config: &Config) {
        if self.failing.is_empty() && config.notify.ping.is_some() {
            self.pings.send_replace(config.notify.ping.clone());
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&MeterKey) -> bool) {
        self.failing.retain(keep);
    }

    /// Waits a bounded time for what is still to be sent.
    pub async fn finish(self, stop: &CancellationToken) {
        let Self { pings, senders, closing, .. } = self;
        closing.cancel();
        drop(pings);
        let after_signal = async {
            stop.cancelled().await;
            tokio::time::sleep(WAIT_AFTER_SIGNAL).await;
        };
        tokio::select! {
            _ = senders.join_all() => return,
            () = after_signal => {}
            () = tokio::time::sleep(LONGEST_WAIT) => {}
        }
        tracing::warn!("some notifications were not sent in time");
    }
}

/// Pings that are asked for while one is on its way become one.
async fn send_pings(mut wanted: watch::Receiver<Option<WebAddress>>, closing: CancellationToken) {
    while wanted.changed().await.is_ok() {
        let Some(address) = wanted.borrow_and_update().clone() else { continue };
        if let Err(error) = Request::ping(&address).send(&closing).await {
            tracing::warn!("the ping was not sent: {error}");
        }
    }
}

/// Sends one message, or one ping, with no second try.
pub async fn send_test(config: &Config, is_ping: bool) -> Result<()> {
    let missing = |key: &str| {
        Error::refused(format!("{} has no `{key}` under [notify]", config.path.display()))
            .advise(format!("Add `{key}`, `{key}_env` or `{key}_file` there."))
    };
    if is_ping {
        let address = config.notify.ping.as_ref().ok_or_else(|| missing("ping_url"))?;
        return Request::ping(address).send_once().await;
    }
    let address = config.notify.url.as_ref().ok_or_else(|| missing("url"))?;
    let on: Vec<_> = config.notify.on.iter().map(|occasion| occasion.word()).collect();
    let headline = format!("this is a test. Messages are sent on: {}", on.join(", "));
    Request::message(address, &message::notice("test", &headline, "")).send_once().await
}
