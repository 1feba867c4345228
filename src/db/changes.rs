//! The server's own count of what a transaction changed, which needs no faith in the catalog.

use super::catalog::{cell, first_row};
use super::{Driver, mysql, postgres};
use crate::error::{Context, Kind, Result};
use crate::schema::{Family, TableName};

/// One figure that a server keeps. Preflight chooses those that can be trusted for a policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Counter {
    /// PostgreSQL's inserts, updates and deletes in every table that the transaction wrote to.
    TableChanges,
    /// PostgreSQL's deletes from these tables.
    DeletesFrom(Vec<TableName>),
    /// InnoDB's undo records: one for each row that was changed, by any path.
    UndoRecords,
    /// MariaDB's undo records that no statement asked for, which are the work of foreign keys.
    Cascades,
    /// The rows that the session's statements and triggers deleted, and perhaps those updated.
    /// MySQL includes the work of foreign keys from 9.6 on.
    Handlers { counts_updates: bool },
    /// SQLite's `total_changes()`.
    TotalChanges,
}

/// Counts by table, or one count under an empty name where the server does not tell tables apart.
pub type Reading = Vec<(String, i64)>;

/// Changes that a transaction made and did not account for.
pub struct Excess {
    pub rows: u64,
    /// The tables in which anything changed, where the server names them.
    pub tables: Vec<String>,
}

impl Counter {
    /// Reads it in a transaction that has changed nothing yet.
    pub async fn before(&self, driver: &mut dyn Driver, family: &Family) -> Result<Reading> {
        match self {
            // Earlier transactions' counts stay until the server flushes them.
            Self::TableChanges => {
                let tables: Vec<_> = family.tables().map(|table| table.name.clone()).collect();
                postgres::changes::in_tables(driver, &tables, true).await
            }
            Self::DeletesFrom(tables) => postgres::changes::in_tables(driver, tables, false).await,
            Self::UndoRecords => Ok(total(0)),
            Self::Cascades => Ok(total(-mysql::changes::handlers(driver, ALL_WRITES).await?)),
            Self::Handlers { .. } | Self::TotalChanges => self.after(driver).await,
        }
    }

    /// Reads it once the transaction's deletes are done.
    pub async fn after(&self, driver: &mut dyn Driver) -> Result<Reading> {
        Ok(match self {
            Self::TableChanges => postgres::changes::in_locked_tables(driver).await?,
            Self::DeletesFrom(tables) => {
                postgres::changes::fire_deferred_triggers(driver).await?;
                postgres::changes::in_tables(driver, tables, false).await?
            }
            Self::UndoRecords => total(mysql::changes::undo_records(driver).await?),
            Self::Cascades => {
                let asked = mysql::changes::handlers(driver, ALL_WRITES).await?;
                total(mysql::changes::undo_records(driver).await? - asked)
            }
            Self::Handlers { counts_updates } => {
                let names = &ALL_WRITES[..1 + usize::from(*counts_updates)];
                total(mysql::changes::handlers(driver, names).await?)
            }
            Self::TotalChanges => {
                let rows = driver.query("SELECT total_changes()").await?;
                total(number(cell(first_row(&rows), 0))?)
            }
        })
    }

    /// `accounted` is how many changes the transaction meant to make in each table of the family.
    pub fn excess(
        &self,
        (before, after): (&Reading, &Reading),
        family: &Family,
        accounted: &[u64],
    ) -> Option<Excess> {
        let is_counted = |table: &TableName| match self {
            Self::DeletesFrom(tables) => tables.contains(table),
            Self::Cascades => false,
            _ => true,
        };
        let expected = family.tables().zip(accounted).filter(|(table, _)| is_counted(&table.name));
        let expected: u64 = expected.map(|(_, rows)| rows).sum();
        let (mut changed, mut tables) = (0, Vec::new());
        for (name, count) in after {
            let earlier = before.iter().find(|(other, _)| other == name).map_or(0, |it| it.1);
            if *count > earlier {
                changed += count.abs_diff(earlier);
                tables.extend(Some(name.clone()).filter(|name| !name.is_empty()));
            }
        }
        (changed > expected).then(|| Excess { rows: changed - expected, tables })
    }
}

const ALL_WRITES: &[&str] = &["Handler_delete", "Handler_update", "Handler_write"];

fn total(count: i64) -> Reading {
    vec![(String::new(), count)]
}

pub(super) fn number(text: &str) -> Result<i64> {
    text.parse().or_kind(Kind::Failed, "reading the server's count of changed rows")
}

/// What decides which counters a server and an account can offer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Support {
    /// PostgreSQL keeps table statistics, and the account may read them.
    pub has_statistics: bool,
    /// InnoDB's status can be read, and is sure to list our transaction.
    pub has_undo_count: bool,
    /// The handler counts take each row once. MariaDB takes a partitioned table's rows twice.
    pub has_exact_handlers: bool,
    /// Foreign keys work through the handlers, and not inside InnoDB.
    pub handlers_see_cascades: bool,
}

pub async fn support(driver: &mut dyn Driver, family: &Family) -> Result<Support> {
    use crate::schema::Engine;
    match family.root().engine {
        Engine::Postgres => postgres::changes::support(driver).await,
        Engine::Mysql | Engine::Mariadb => mysql::changes::support(driver, family).await,
        Engine::Sqlite => Ok(Support::default()),
    }
}
