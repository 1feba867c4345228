//! The throttle's readings on PostgreSQL.

mod aurora;

use async_trait::async_trait;

use super::client::Postgres;
use crate::db::driver::{
    Backlog, Client, FOLLOWS_ANOTHER, FOLLOWS_NONE, Following, LogHead, SeenStatements, Signals,
    Standby, Upstream, Waiter, cell, first_row, no_such_signal, number, read_waiters, session_list,
};
use crate::model::error::{Error, Kind, Result};
use crate::model::health::Position;
use crate::model::schema::Engine;

const PAGE: u64 = 8192;
const LONG_RECORD: u64 = 8 * PAGE;

const OWN_SESSION: &str = "pg_backend_pid()";

#[async_trait]
impl Signals for Postgres {
    /// The id is empty where a managed service withholds it.
    async fn upstream(&mut self) -> Result<Upstream> {
        let (mut id, mut cluster) = (String::new(), None);
        if self.platform.is_aurora() {
            cluster = Some(aurora::writer(self).await?);
        } else {
            match self.first_cell("SELECT system_identifier FROM pg_control_system()").await {
                Err(error) if error.kind == Kind::Denied => {}
                answer => id = answer?,
            }
        }
        Ok(Upstream { engine: Engine::Postgres, id, cluster })
    }

    async fn backlogs(&mut self) -> Result<Vec<(String, Backlog)>> {
        if self.platform.is_aurora() { aurora::readers(self).await } else { Ok(Vec::new()) }
    }

    async fn log_head(&mut self) -> Result<LogHead> {
        // A backup never reports a replay position, and a logical sender always has a logical slot.
        let sql = "SELECT pg_current_wal_flush_lsn() - '0/0', r.pid, r.state, r.application_name,
                     host(r.client_addr), s.slot_name, r.replay_lsn - '0/0', s.slot_type
                   FROM (SELECT) one LEFT JOIN pg_stat_replication r ON true
                     LEFT JOIN pg_replication_slots s ON s.active_pid = r.pid";
        let rows = self.query(sql).await?;
        let flushed: u64 = number(cell(first_row(&rows), 0))?;
        // The WAL writer flushes whole pages, which may end inside a record. No standby can replay
        // that record until the rest follows, and on a quiet primary that takes many seconds.
        let whole = if flushed.is_multiple_of(PAGE) {
            flushed.saturating_sub(LONG_RECORD)
        } else {
            flushed
        };
        let senders: Vec<_> = rows.iter().filter(|row| !cell(row, 1).is_empty()).collect();
        let mut head = LogHead {
            position: at(whole),
            end: (0, flushed),
            senders: Some(senders.len()),
            ..LogHead::default()
        };
        for row in senders.into_iter().filter(|row| cell(row, 7) != "logical") {
            head.hidden += usize::from(cell(row, 2).is_empty());
            if let Ok(replayed) = number(cell(row, 6)) {
                let [name, address, slot] = [3, 4, 5].map(|column| cell(row, column).to_owned());
                head.standbys.push(Standby { name, address, slot, position: at(replayed) });
            }
        }
        Ok(head)
    }

    async fn following(&mut self, primary: &Upstream) -> Result<Following> {
        if primary.engine != Engine::Postgres {
            return Ok(FOLLOWS_ANOTHER);
        }
        if self.platform.is_aurora() || primary.cluster.is_some() {
            let is_same = self.upstream().await?.cluster == primary.cluster;
            return Ok(if is_same { Following::SameStorage } else { FOLLOWS_ANOTHER });
        }
        let sql = "SELECT pg_is_wal_replay_paused()::text, pg_last_wal_replay_lsn() - '0/0',
                     (SELECT coalesce(status, 'streaming') FROM pg_stat_wal_receiver)
                   WHERE pg_is_in_recovery()";
        let rows = self.query(sql).await?;
        let Some(row) = rows.first() else { return Ok(FOLLOWS_NONE) };
        let id = self.upstream().await?.id;
        Ok(if id != primary.id && !id.is_empty() && !primary.id.is_empty() {
            FOLLOWS_ANOTHER
        } else if cell(row, 0) == "true" {
            Following::Stopped("has paused its replay".to_owned())
        } else if cell(row, 2) != "streaming" {
            Following::Stopped("is not receiving the primary's log".to_owned())
        } else {
            Following::At(at(number(cell(row, 1))?))
        })
    }

    async fn anyone_waits(&mut self) -> Result<bool> {
        Ok(self.first_cell("SELECT 1 FROM pg_locks WHERE NOT granted LIMIT 1").await? == "1")
    }

    async fn waiters(&mut self, deleting: &[u64]) -> Result<Vec<Waiter>> {
        let ours = session_list(OWN_SESSION, deleting);
        let sql = format!(
            "SELECT blocker, concat_ws('/', virtualtransaction, transactionid)
             FROM pg_locks, unnest(pg_blocking_pids(pid)) blocker
             WHERE NOT granted AND pid NOT IN ({ours}) AND blocker IN ({ours})"
        );
        read_waiters(&self.query(&sql).await?)
    }

    async fn sees_every_waiter(&mut self) -> Result<()> {
        Ok(())
    }

    async fn cancel(&mut self, session: u64) -> Result<()> {
        let sql = format!(
            "SELECT pg_cancel_backend(pid) FROM pg_stat_get_activity({session})
             WHERE pg_get_userbyid(usesysid) = session_user AND state = 'active'"
        );
        self.query(&sql).await.map(drop)
    }

    async fn history_length(&mut self) -> Result<f64> {
        no_such_signal()
    }

    async fn active_sessions(&mut self, ours: &[u64]) -> Result<f64> {
        let ours = session_list(OWN_SESSION, ours);
        // Without the grant, the list hides other accounts' work and gives no error.
        let sql = format!(
            "SELECT count(*) FROM pg_stat_activity
         WHERE state = 'active' AND backend_type = 'client backend' AND pid NOT IN ({ours})
         HAVING pg_has_role('pg_read_all_stats', 'usage')"
        );
        match self.first_cell(&sql).await?.as_str() {
            "" => Err(Error::new(Kind::Denied, "other accounts' sessions are hidden")),
            count => number(count),
        }
    }

    async fn slot_backlog(&mut self) -> Result<Vec<(String, f64)>> {
        let sql =
            "SELECT slot_name, pg_current_wal_flush_lsn() - coalesce(confirmed_flush_lsn, restart_lsn)
                   FROM pg_replication_slots WHERE restart_lsn IS NOT NULL";
        self.query(sql)
            .await?
            .iter()
            .map(|row| Ok((cell(row, 0).to_owned(), number(cell(row, 1))?)))
            .collect()
    }

    async fn wal_archive_backlog(&mut self) -> Result<f64> {
        let sql = "SELECT count(*) * pg_size_bytes(current_setting('wal_segment_size'))
            FROM pg_ls_archive_statusdir() WHERE name ~ '^[0-9A-F]{24}[.]ready$'";
        number(&self.first_cell(sql).await?)
    }

    async fn sees_statements(&mut self) -> Result<()> {
        self.active_sessions(&[]).await.map(drop)
    }

    /// A session that is idle still shows when its last statement began and ended, commit included.
    async fn statements(&mut self) -> Result<SeenStatements> {
        let sql = "SELECT date_part('epoch', clock_timestamp()), pid, query_start,
                date_part('epoch', query_start),
                CASE WHEN state <> 'active' THEN date_part('epoch', state_change) END,
                coalesce(state, 'hidden')
            FROM pg_stat_get_activity(NULL)
            WHERE pid = pg_backend_pid() OR datid IS NOT NULL AND usesysid IS NOT NULL
                AND application_name NOT LIKE 'ebbtide process %'
                AND application_name <> current_setting('application_name')
                AND (backend_type IS NULL OR backend_type = 'client backend' AND (
                    state IN ('active', 'disabled') OR query_start IS NOT NULL
                        AND state_change > statement_timestamp() - interval '1 s'))";
        let rows = self.query(sql).await?;
        if rows.iter().any(|row| cell(row, 5) == "hidden") {
            return Err(Error::new(Kind::Denied, "other accounts' sessions are hidden"));
        }
        if rows.iter().any(|row| cell(row, 5) == "disabled") {
            return Err(Error::failed("track_activities is off"));
        }
        let mut seen = SeenStatements::read(&rows)?;
        seen.statements.retain(|statement| Some(statement.session) != self.session_id());
        Ok(seen)
    }

    async fn checkpoint_wal(&mut self) -> Result<Option<(u64, bool)>> {
        no_such_signal()
    }
}

fn at(lsn: u64) -> Position {
    Position { log: (0, lsn), ..Position::default() }
}
