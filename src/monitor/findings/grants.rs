//! The grants with which a run reads every signal that it watches.

use std::sync::Arc;

use crate::db::{self, Role};
use crate::model::error::Result;
use crate::model::health::Signal;
use crate::model::schema::Engine;
use crate::monitor::connection::protocol;
use crate::monitor::{signals, written};
use crate::policy::{Database, Policy};

/// Each with the database to run it on. A replica takes its grants from its primary.
pub async fn grants(policy: &Policy) -> Result<Vec<(Arc<Database>, String)>> {
    let (watched, mut grants) = (signals(policy, protocol(&policy.database)?), Vec::new());
    for database in written(policy) {
        let mut driver = db::connect(&database.url, Role::Read).await?;
        let (platform, is_source) = (driver.platform(), database.name == policy.database.name);
        let is_followed = driver.dialect().engine() == Engine::Postgres
            || platform.reports_lag()
            || !database.replicas.is_empty();
        let mut statements = Vec::new();
        for &signal in &watched {
            let is_read = match signal {
                Signal::Lag => is_followed,
                Signal::FlowControl => platform.cluster.is_some(),
                Signal::Slowdown => is_source && policy.throttle.ever(|it| it.requires(signal)),
                _ => is_source,
            };
            if is_read {
                statements.extend(driver.grant_for_signal(signal).await);
            }
        }
        driver.close().await;
        for replica in database.replicas.iter().filter(|_| watched.contains(&Signal::Lag)) {
            let mut driver = db::connect(replica, Role::Read).await?;
            statements.extend(driver.grant_for_signal(Signal::Lag).await);
            driver.close().await;
        }
        grants.extend(statements.into_iter().map(|statement| (database.clone(), statement)));
    }
    Ok(grants)
}
