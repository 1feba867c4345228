//! The settings of a session on MySQL or MariaDB, and its place in replication.

use async_trait::async_trait;

use super::client::Mysql;
use crate::db::driver::{Client, Platform, Quoting, Settings, TextRows, Zone, cell, read_zone};
use crate::model::error::{Kind, Result};
use crate::model::schema::{Engine, Family, Table, Type};

#[async_trait]
impl Settings for Mysql {
    fn platform(&self) -> Platform {
        self.platform.clone()
    }

    async fn zone(&mut self) -> Result<Zone> {
        let offset = |second| {
            format!("TIMESTAMPDIFF(SECOND, '1970-01-01', FROM_UNIXTIME({second})) - {second}")
        };
        read_zone(self, "IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone)", offset).await
    }

    async fn quoting(&mut self) -> Result<Quoting> {
        let mode = self.first_cell("SELECT @@sql_mode").await?;
        Ok(Quoting {
            backslash_escapes: !mode.contains("NO_BACKSLASH_ESCAPES"),
            ansi_quotes: mode.contains("ANSI_QUOTES"),
        })
    }

    /// MySQL compares a TIMESTAMP with a literal by the session's wall clock, so a walk along one
    /// is exact only in a zone that never repeats an hour. Preflight allows no such walk where the
    /// policy's `where` needs a zone that does.
    async fn prepare_session(&mut self, family: &Family, clause: Option<&str>) -> Result<bool> {
        let has_instants =
            family.tables().flat_map(|it| &it.columns).any(|it| it.kind == Type::TimestampUtc);
        let needs_utc =
            has_instants && !clause.is_some_and(|clause| depends_on_zone(clause, family.root()));
        if needs_utc {
            self.execute("SET time_zone = '+00:00'").await?;
        }
        Ok(needs_utc)
    }

    async fn repeats_hours(&mut self, root: &Table, clause: &str) -> Result<bool> {
        Ok(depends_on_zone(clause, root) && self.zone().await?.shifts)
    }

    async fn needs_own_zone(&mut self, table: &Table, clause: &str) -> Result<bool> {
        let clause = clause.to_lowercase();
        let mut instants = table.columns.iter().filter(|it| it.kind == Type::TimestampUtc);
        let of_time = ["now(", "curdate", "curtime", "current_", "localtime", "sysdate", "unix"];
        let uses_time = instants.any(|column| clause.contains(&column.name.to_lowercase()))
            || of_time.iter().any(|word| clause.contains(word));
        Ok(uses_time && !self.zone().await?.is_utc)
    }

    async fn reads_block_writes(&mut self) -> Result<bool> {
        Ok(false)
    }

    async fn is_multi_primary(&mut self) -> Result<bool> {
        if !self.platform.is_group() {
            return Ok(self.platform.cluster.is_some());
        }
        Ok(self.first_cell("SELECT @@group_replication_single_primary_mode").await? == "0")
    }

    async fn follows_another(&mut self) -> Result<Option<&'static str>> {
        // A group's members have a relay log too, but no thread that receives from one source.
        let applies = match self.platform.is_group() {
            true => "",
            false => "OR command LIKE 'Slave%' OR state LIKE '%relay log%'",
        };
        let threads = format!(
            "SELECT 1 FROM information_schema.processlist
             WHERE user = 'system user' AND (state LIKE '%send event%' {applies})"
        );
        let follows = match self.has_channels().await {
            Err(error) if matches!(error.kind, Kind::Denied | Kind::Failed) => {
                !self.query(&threads).await?.is_empty()
            }
            answer => answer?,
        };
        Ok(follows.then(|| self.replica_status_sql()))
    }

    async fn why_read_only(&mut self) -> Result<Option<(String, String)>> {
        let sql = "SHOW SESSION VARIABLES WHERE variable_name IN ('transaction_read_only', 'tx_read_only')";
        let rows = self.query(sql).await?;
        let setting = rows.iter().find(|row| cell(row, 1) == "ON");
        let remedy = "Turn it off, if this server is meant to take writes.".to_owned();
        Ok(setting.map(|row| (format!("is read-only, since {} is on", cell(row, 0)), remedy)))
    }
}

impl Mysql {
    pub(super) fn replica_status_sql(&self) -> &'static str {
        if self.dialect.engine == Engine::Mariadb {
            "SHOW ALL SLAVES STATUS"
        } else {
            "SHOW REPLICA STATUS"
        }
    }

    /// Whether the server replicates from another, whether it takes writes or not.
    pub(super) async fn has_channels(&mut self) -> Result<bool> {
        Ok(!self.channels().await?.is_empty())
    }

    /// The status of each channel, except those through which a group's members catch up.
    pub(super) async fn channels(&mut self) -> Result<TextRows> {
        let mut rows = self.query(self.replica_status_sql()).await?;
        let own = ["group_replication_applier", "group_replication_recovery"];
        rows.retain(|row| !row.iter().flatten().any(|cell| own.contains(&cell.as_str())));
        Ok(rows)
    }
}

/// Whether a clause could mean something else in another zone. It errs towards yes.
fn depends_on_zone(clause: &str, table: &Table) -> bool {
    let clause = clause.to_lowercase();
    let mut instants =
        table.columns.iter().filter(|it| it.kind == Type::TimestampUtc || it.generated);
    let calls = clause.match_indices('(').any(|(at, _)| {
        let head = clause[..at].trim_end();
        let word = head.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next();
        head.ends_with(['`', '"']) || !matches!(word, Some("" | "in" | "and" | "or" | "not"))
    });
    calls
        || instants.any(|column| clause.contains(&column.name.to_lowercase()))
        || ["select", "current_", "localtime", "@", ":"].iter().any(|word| clause.contains(word))
}
