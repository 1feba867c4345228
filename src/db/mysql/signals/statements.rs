//! The application's statements on MySQL and MariaDB.

use crate::db::driver::{Driver, SeenStatements};
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::Engine;

/// Sessions have no name that others can see, so each of ours holds a lock that is named after it.
const MARK: &str = "'ebbtide session '";

/// Without the mark, a session counts as the application's.
pub async fn mark_as_ours(driver: &mut dyn Driver) -> Result<()> {
    match driver.execute(&format!("DO GET_LOCK(CONCAT({MARK}, CONNECTION_ID()), 0)")).await {
        Err(error) if error.kind == Kind::Disconnected => Err(error),
        _ => Ok(()),
    }
}

pub async fn read(driver: &mut dyn Driver) -> Result<SeenStatements> {
    let mut seen = match driver.dialect().engine() {
        Engine::Mariadb => from_processlist(driver).await?,
        _ => from_performance_schema(driver).await?,
    };
    seen.statements.retain(|statement| Some(statement.session) != driver.session_id());
    Ok(seen)
}

/// `time_ms` is the age of a running statement, or the time since the last one ended.
async fn from_processlist(driver: &mut dyn Driver) -> Result<SeenStatements> {
    let sql = format!(
        "SELECT 0, id, query_id, IF(command = 'Sleep', NULL, -time_ms / 1e3),
            IF(command = 'Sleep', -time_ms / 1e3, NULL), UNIX_TIMESTAMP(SYSDATE(6))
         FROM information_schema.processlist
         WHERE id = CONNECTION_ID() OR user NOT IN ('system user', 'event_scheduler')
            AND (command IN ('Query', 'Execute') OR command = 'Sleep' AND time_ms < 1000)
            AND IS_USED_LOCK(CONCAT({MARK}, id)) IS NULL"
    );
    let rows = driver.query(&sql).await?;
    let now = rows.iter().filter_map(|row| row.last()?.as_ref()?.parse().ok()).reduce(f64::min);
    let now = now.ok_or_else(|| Error::failed("the list of sessions is empty"))?;
    let mut seen = SeenStatements { now, ..SeenStatements::read(&rows)? };
    for statement in &mut seen.statements {
        statement.started.iter_mut().chain(&mut statement.ended).for_each(|time| *time += now);
    }
    Ok(seen)
}

/// The timers count picoseconds, and that of a running statement ends at the present.
async fn from_performance_schema(driver: &mut dyn Driver) -> Result<SeenStatements> {
    let sql = format!(
        "SELECT s.timer_end / 1e12, t.processlist_id, s.event_id, s.timer_start / 1e12,
            IF(s.end_event_id IS NULL, NULL, s.timer_end / 1e12)
         FROM performance_schema.threads t
         JOIN performance_schema.events_statements_current s USING (thread_id)
         WHERE t.name = 'thread/sql/one_connection' AND s.nesting_event_level = 0
            AND s.timer_start IS NOT NULL
            AND (t.processlist_id = CONNECTION_ID()
                OR (t.processlist_command IN ('Query', 'Execute')
                    OR t.processlist_command = 'Sleep' AND t.processlist_time <= 1)
                AND IS_USED_LOCK(CONCAT({MARK}, t.processlist_id)) IS NULL)
         ORDER BY t.processlist_id <> CONNECTION_ID()"
    );
    let rows = driver.query(&sql).await?;
    if rows.is_empty() {
        return Err(Error::failed("performance_schema does not time statements"));
    }
    SeenStatements::read(&rows)
}
