//! One look at a database's replicas, before work that cannot be throttled once it has begun.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connection::{MonitorConnection, close_all, protocol};
use super::replicas::{ReplicaReading, Replicas, read_all};
use crate::db::Role;
use crate::model::error::{Error, Result};
use crate::model::health::Signal;
use crate::policy::Policy;

const POLL: Duration = Duration::from_millis(100);

/// The replicas' names, once they are within `max_lag`, or `None` if there are none. Fails if they
/// cannot be read, or are still behind after `patience`.
pub async fn await_replicas(
    policy: &Policy,
    max_lag: Duration,
    patience: Duration,
) -> Result<Option<String>> {
    let primary = Arc::new(MonitorConnection::new(&policy.database.url, Role::Watch));
    let mut replicas = Replicas::of(policy, vec![(&policy.database, &primary)]).await;
    let began = Instant::now();
    let found = loop {
        match read_all(&mut replicas).await {
            ReplicaReading::Lag(lag) if lag.applied.is_some() && lag.behind <= max_lag => {
                break Ok(replicas.first().map(Replicas::names));
            }
            ReplicaReading::Lag(lag) if began.elapsed() > max_lag + patience => {
                break Err(Error::refused(format!(
                    "{} is behind by more than max_lag",
                    lag.replica
                )));
            }
            ReplicaReading::Lag(_) => tokio::time::sleep(POLL).await,
            ReplicaReading::Alone(_) if replicas.iter().any(|it| it.unseen.is_some()) => {
                break Ok(Some("a standby that this account cannot look at".to_owned()));
            }
            ReplicaReading::Alone(_) => break Ok(unlisted(policy, &primary).await),
            ReplicaReading::Blind(error) | ReplicaReading::Foreign(error) => break Err(error),
        }
    };
    close_all(&Vec::from_iter(replicas.iter().flat_map(Replicas::lines).chain([primary]))).await;
    found
}

async fn unlisted(policy: &Policy, primary: &MonitorConnection) -> Option<String> {
    protocol(&policy.database).ok().filter(|engine| engine.speaks_mysql())?;
    let readers = primary.ask(Signal::Lag, |driver| Box::pin(driver.log_readers())).await.ok()?;
    (!readers.is_empty()).then(|| format!("the reader of the binary log at {}", readers.join(", ")))
}
