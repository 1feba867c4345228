//! Looking rows up in the tables that they were archived from.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::db::history::{HistoryConnection, HistoryScan, HistoryTable};
use crate::model::error::{Error, Result};
use crate::model::row::{Row, Rows, Value};
use crate::model::schema::{Family, KeyPart, Member, Table};
use crate::model::selector::age_column::Age;
use crate::model::selector::{Hold, Selector};
use crate::policy::{Endpoint, Policy};

pub struct LiveTables {
    connection: Mutex<HistoryConnection>,
    /// As the tables are now.
    pub family: Arc<Family>,
    pub(super) source: Endpoint,
}

impl LiveTables {
    /// The family is the one that a run would take, if children are wanted or the selector may name one.
    pub async fn connect(
        policy: &Policy,
        with_children: bool,
        selector: &Selector,
    ) -> Result<Self> {
        let mut connection = HistoryConnection::for_reading(&policy.database.url).await?;
        let gone =
            || Error::refused(format!("{} has no table {}", policy.database.name, policy.table));
        let root = connection.driver().find_table(&policy.table).await?.ok_or_else(gone)?;
        let names_child = selector.matches.iter().any(|(column, _)| root.find(column).is_none());
        let family = match (with_children || names_child) && !policy.children.is_empty() {
            true => crate::preflight::family(connection.driver(), policy).await?,
            false => Family::lone(root),
        };
        Ok(Self {
            connection: connection.into(),
            family: Arc::new(family),
            source: policy.database.url.clone(),
        })
    }

    /// One table, or `None` if it is gone.
    pub(super) async fn lone(source: &Endpoint, label: &str) -> Result<Option<Self>> {
        let mut connection = HistoryConnection::for_reading(source).await?;
        let family = connection.driver().find_table(label).await?.map(Family::lone);
        Ok(family.map(|family| Self {
            connection: connection.into(),
            family: Arc::new(family),
            source: source.clone(),
        }))
    }

    pub async fn search(
        &self,
        member: usize,
        selector: &Selector,
        age: Option<&Age>,
    ) -> Result<LiveSearch<'_>> {
        let member = &self.family.members[member];
        let table = HistoryTable::new(member, &member.table)?;
        if table.table.key.is_empty() {
            return Err(Error::refused(format!(
                "{} has no key, so --live cannot search it",
                member.table.label
            )));
        }
        let scan = table.search(self.connection.lock().await.driver(), selector).await?;
        let filter = Hold { selector: selector.clone(), age: age.cloned(), ..Hold::default() };
        Ok(LiveSearch { tables: self, table, scan, filter })
    }

    /// The rows of a member whose columns equal those of one of `rows`. Each pair names a column of
    /// the member, and then one of `table`.
    pub async fn joined(
        &self,
        member: usize,
        pairs: Vec<(&String, &String)>,
        table: &Table,
        rows: &Rows,
    ) -> Result<Rows> {
        let own = &self.family.members[member];
        let positions = pairs
            .into_iter()
            .filter_map(|(own_name, name)| own.table.find(own_name).zip(table.find(name)));
        let (key, columns): (Vec<_>, Vec<_>) = positions
            .map(|(column, theirs)| (KeyPart { column, descending: false }, theirs))
            .unzip();
        let by_join = Member { table: Table { key, ..own.table.clone() }, ..own.clone() };
        let lookup = HistoryTable::new(&by_join, &own.table)?;
        let (mut connection, keys) = (self.connection.lock().await, project(rows, &columns));
        match &own.condition {
            Some(condition) => lookup.rows_meeting(connection.driver(), &keys, condition).await,
            None => lookup.rows_under(connection.driver(), &keys).await,
        }
    }

    /// The live rows of the root table that have the key of one of these rows of `table`.
    pub(super) async fn versions_of(
        &self,
        table: &Table,
        rows: &Rows,
        key: &[String],
    ) -> Result<Rows> {
        let root = self.family.root();
        // With no other key, a row returns under its rowid.
        let rowid: Vec<String> =
            root.key_columns().map(|at| root.columns[at].name.clone()).collect();
        let key = if key.is_empty() { &rowid } else { key };
        if key.is_empty() || !key.iter().all(|name| is_comparable(root, table, name)) {
            return Ok(Rows::default());
        }
        self.joined(0, key.iter().zip(key).collect(), table, rows).await
    }
}

pub struct LiveSearch<'a> {
    tables: &'a LiveTables,
    table: HistoryTable,
    scan: HistoryScan,
    filter: Hold,
}

impl LiveSearch<'_> {
    /// A block may be empty.
    pub async fn next(&mut self) -> Result<Option<Rows>> {
        let (mut connection, started) = (self.tables.connection.lock().await, Instant::now());
        let rows = self.scan.next(&self.table, connection.driver(), Some(&self.filter)).await?;
        // A scan of the whole table leaves the server alone for half of its time.
        if !self.scan.is_indexed {
            tokio::time::sleep(started.elapsed()).await;
        }
        Ok(rows)
    }
}

/// The values that rows of `table` have in the key's columns of `keyed`.
pub(super) fn keys_for(keyed: &Table, table: &Table, rows: &Rows) -> Rows {
    let names = keyed.key_columns().map(|column| &keyed.columns[column].name);
    let columns = names.map(|name| table.find(name).filter(|_| is_comparable(keyed, table, name)));
    columns
        .collect::<Option<Vec<_>>>()
        .map_or_else(Rows::default, |columns| project(rows, &columns))
}

/// Whether a value of one table's column is a literal for the other's.
fn is_comparable(one: &Table, other: &Table, name: &str) -> bool {
    let kind = |table: &Table| table.find(name).map(|column| table.columns[column].kind);
    kind(one)
        .zip(kind(other))
        .is_some_and(|(one, other)| one == other || one.is_number() && other.is_number())
}

/// Leaves out a row that has NULL there, which equals nothing.
fn project(rows: &Rows, columns: &[usize]) -> Rows {
    let has_values = |row: &Row<'_>| {
        !columns.is_empty() && columns.iter().all(|at| row.get(*at) != Some(Value::Null))
    };
    let mut keys = Rows::default();
    for row in rows.iter().filter(has_values) {
        keys.push_with(|out| row.project(columns.iter().copied(), out));
    }
    keys
}
