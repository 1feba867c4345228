//! The server's own count of what a transaction changed, which does not rely on the catalog.

use async_trait::async_trait;

use super::client::Client;
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::schema::{Family, TableName};

/// One figure that a server keeps. Preflight chooses those that can be trusted for a policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Counter {
    /// PostgreSQL's inserts, updates and deletes in every table that the transaction wrote to.
    TableChanges,
    /// PostgreSQL's deletes from these tables.
    DeletesFrom(Vec<TableName>),
    /// InnoDB's undo records: one for each row that was changed, by any path.
    UndoRecords,

    /// The rows that the session's statements and triggers deleted, and perhaps those updated.
    /// MySQL includes the work of foreign keys from 9.6 on.
    Handlers { counts_updates: bool },
    /// SQLite's `total_changes()`.
    TotalChanges,
}

impl Counter {
    /// `accounted` is how many changes the transaction meant to make in each table of the family,
    /// and `updated` is how many rows it meant to update besides.
    pub fn excess(
        &self,
        (before, after): (&ChangeCounts, &ChangeCounts),
        family: &Family,
        (accounted, updated): (&[u64], u64),
    ) -> Option<Excess> {
        let is_counted = |table: &TableName| match self {
            Self::DeletesFrom(tables) => tables.contains(table),

            _ => true,
        };
        let expected = family.tables().zip(accounted).filter(|(table, _)| is_counted(&table.name));
        let counts_updates =
            !matches!(self, Self::DeletesFrom(_) | Self::Handlers { counts_updates: false });
        let expected =
            expected.map(|(_, rows)| rows).sum::<u64>() + if counts_updates { updated } else { 0 };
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

/// Counts by table, or one count under an empty name where the server does not tell tables apart.
pub type ChangeCounts = Vec<(String, i64)>;

/// Changes that a transaction made and did not account for.
pub struct Excess {
    pub rows: u64,
    /// The tables in which anything changed, where the server names them.
    pub tables: Vec<String>,
}

/// What decides which counters a server and an account can offer.
#[derive(Clone, Copy, Debug, Default)]
pub struct CounterSupport {
    /// PostgreSQL keeps table statistics, and the account may read them.
    pub has_statistics: bool,
    /// InnoDB's status can be read, and is sure to list our transaction.
    pub has_undo_count: bool,
    /// The handler counts take each row once. MariaDB takes a partitioned table's rows twice.
    pub has_exact_handlers: bool,
    /// Foreign keys work through the handlers, and not inside InnoDB.
    pub handlers_see_cascades: bool,
}

/// When a deleting transaction compares the whole fingerprint, which can be costly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FingerprintCheck {
    AtStart,
    AtEnd,
    /// Only when the locked definitions or the counters show that something changed.
    OnChange,
}

/// Reads the counters with which each batch checks what it changed.
#[async_trait]
pub trait ChangeCounters: Client {
    async fn counter_support(&mut self, family: &Family) -> Result<CounterSupport>;

    /// Reads a counter in a transaction that has changed nothing yet, and will change `tables`.
    async fn count_before(
        &mut self,
        counter: &Counter,
        tables: &[TableName],
    ) -> Result<ChangeCounts>;

    /// Reads a counter once the transaction's deletes are done.
    async fn count_after(&mut self, counter: &Counter) -> Result<ChangeCounts>;

    /// Whether the counters can be read in a transaction that deleted nothing.
    fn counts_empty_transactions(&self) -> bool;

    /// `counts_cascades` is whether the counters would show the work of a new foreign key.
    fn fingerprint_check(&self, counts_cascades: bool) -> FingerprintCheck;
}

pub fn total(count: i64) -> ChangeCounts {
    vec![(String::new(), count)]
}

pub fn parse_changes(text: &str) -> Result<i64> {
    text.parse().or_kind(Kind::Failed, "reading the server's count of changed rows")
}

pub fn no_such_counter(counter: &Counter) -> Result<ChangeCounts> {
    Err(Error::failed(format!("this server keeps no counter {counter:?}")))
}
