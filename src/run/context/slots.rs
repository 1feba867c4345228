//! The table's lock: a fixed set of slots, all of which a runner takes before it reads the log.

use std::time::Duration;

use crate::db::Driver;
use crate::db::source::Source;
use crate::model::error::{Kind, Result};
use crate::model::schema::TableName;
use crate::policy::MAX_WORKERS;

const SLOTS: std::ops::Range<u8> = 0..MAX_WORKERS as u8;

/// A killed runner's connection, or a `hold add`, lets go within about this long.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);

/// Once this returns, no connection of an earlier runner is left, so none can still commit.
pub async fn take_all(source: &mut dyn Source) -> Result<()> {
    let give_up = tokio::time::Instant::now() + PATIENCE;
    for slot in SLOTS {
        while let Err(error) = source.lock(slot).await {
            if error.kind != Kind::Busy || tokio::time::Instant::now() >= give_up {
                return Err(error);
            }
            tokio::time::sleep(POLL).await;
        }
    }
    Ok(())
}

/// Moves a slot to a new worker.
pub async fn hand_over(leader: &mut dyn Source, worker: &mut dyn Source, slot: u8) -> Result<()> {
    leader.unlock(slot).await?;
    worker.lock(slot).await?;
    // If the leader still has slot 0, no other runner had the table while the slot was free.
    leader.ping().await
}

/// Takes and frees every slot. If that succeeds, no runner is deleting from the table.
pub async fn table_is_free(driver: &mut dyn Driver, table: &TableName) -> Result<bool> {
    let mut taken = 0;
    while SLOTS.contains(&taken) && driver.try_lock(table, taken).await? {
        taken += 1;
    }
    for slot in (0..taken).rev() {
        driver.unlock(table, slot).await?;
    }
    Ok(taken == SLOTS.end)
}
