//! Decides whether a run's ending is news, and sends it if so.

use std::sync::Arc;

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

/// A run that worked until its time was up has recovered too: a backlog may last for weeks.
pub fn shows_recovery(summary: &Summary) -> bool {
    let has_worked = summary.deleted + summary.copied + summary.redacted > 0;
    let is_out_of_time = matches!(summary.reason, Some(Reason::TimeLimit | Reason::Window));
    summary.outcome == Outcome::Complete || has_worked && is_out_of_time
}

pub async fn send(config: &Config, body: &Value, closing: &CancellationToken) -> Result<()> {
    let Some(address) = &config.notify.url else { return Ok(()) };
    Request::message(address, body).send(closing).await
}

pub struct Teller {
    memory: Memory,
    pub repeats: Repeats,
    closing: CancellationToken,
}

impl Teller {
    pub fn new(closing: CancellationToken) -> Self {
        Self { memory: Memory::default(), repeats: Repeats::default(), closing }
    }

    /// Remembers only what was delivered, so the next run makes up for a message that was not.
    pub async fn tell(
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

    pub async fn send_all(&self, messages: Vec<(Arc<Config>, Value)>) -> Result<()> {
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
