//! Runs one long statement on a server, while a second connection stands by to cancel it.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::db::connect::connect;
use crate::db::driver::{Driver, Role};
use crate::model::error::{Error, Kind, Result};
use crate::policy::Endpoint;

const POLL: Duration = Duration::from_millis(50);
/// The application queues behind a statement that waits for an exclusive lock.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

pub fn interrupted() -> Error {
    Error::new(Kind::Interrupted, "it was told to stop")
}

/// `is_waiting` is a query that has a row while the statement waits for such a lock.
pub async fn execute(
    driver: &mut dyn Driver,
    endpoint: &Endpoint,
    sql: &str,
    is_waiting: Option<&str>,
    stop: &CancellationToken,
) -> Result<()> {
    let mut watcher = connect(endpoint, Role::Watch).await?;
    // Behind a balancer, the session's number could be somebody else's on another server.
    if watcher.server().await?.identity != driver.server().await?.identity {
        return Err(Error::refused("two connections by the same URL reached different servers")
            .advise("Point the policy at the primary itself."));
    }
    let session = driver.session_id().unwrap_or_default();
    let ended = CancellationToken::new();
    let work = async {
        let _ends = ended.drop_guard_ref();
        driver.execute(sql).await
    };
    let watch = async {
        let (mut last_free, mut gave_way) = (Instant::now(), false);
        while ended.run_until_cancelled(tokio::time::sleep(POLL)).await.is_some() {
            let waits = match is_waiting {
                Some(query) => watcher.query(query).await.is_ok_and(|rows| !rows.is_empty()),
                None => false,
            };
            if !waits {
                last_free = Instant::now();
            }
            gave_way |= waits && last_free.elapsed() >= LONGEST_WAIT;
            // If this fails, the session's own lock timeout still bounds the wait.
            if gave_way || stop.is_cancelled() {
                let _ = watcher.cancel(session).await;
            }
        }
        gave_way
    };
    let (result, gave_way) = tokio::join!(work, watch);
    watcher.close().await;
    match result {
        Ok(_) => Ok(()),
        Err(_) if stop.is_cancelled() => Err(interrupted()),
        Err(error) if gave_way => Err(error.with_kind(Kind::LockTimeout)),
        Err(error) if error.kind == Kind::Interrupted => Err(error.with_kind(Kind::Failed)),
        Err(error) => Err(error),
    }
}
