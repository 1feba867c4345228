//! [`Source`] on a real connection.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::guard::Guard;
use super::keys::Keys;
use super::partition::{self, Partition, PartitionView};
use super::predicate::Predicate;
use super::read::fetch_key;
use super::{
    Chains, FirstMatch, Locks, Mutator, Order, Page, Partitions, Range, Reader, RowCounts, Scope,
    Source, Span, Taken, children,
};
use crate::db::{self, Dialect, Driver, Role, Selection, Server};
use crate::error::{Error, Kind, Result};
use crate::policy::Endpoint;
use crate::row::{Key, Roster, Row, Rows};
use crate::schema::{Engine, Family, KeyPart, Table, TableName};

pub struct Session {
    pub(super) driver: Box<dyn Driver>,
    pub(super) text: SqlBuilder,
    pub(super) guard: Guard,
}

/// The pieces that statements are made of.
pub(super) struct SqlBuilder {
    pub(super) dialect: Arc<dyn Dialect>,
    pub(super) selection: Arc<Selection>,
    /// What statements call the root table.
    pub(super) root: String,
    /// Where its rows are: the table itself, or one of its partitions.
    pub(super) from: String,
    predicate: Option<Predicate>,
    pub(super) first_match: Option<Arc<FirstMatch>>,
}

impl SqlBuilder {
    pub(super) fn predicate(&self) -> Result<&Predicate> {
        self.predicate
            .as_ref()
            .ok_or_else(|| Error::failed("a statement was built before its cutoff was set"))
    }

    pub(super) fn keys(&self, order: Order) -> Keys<'_> {
        let table = self.selection.family.root();
        let mut parts = table.key.clone();
        if let (Order::Age, Some(column)) =
            (order, self.selection.age.as_ref().and_then(|age| table.find(&age.column)))
        {
            parts.retain(|part| part.column != column);
            parts.insert(0, KeyPart { column, descending: false });
        }
        Keys::new(&*self.dialect, &self.root, table, &parts)
    }

    /// The table with the index that a walk must use, on the engines that take a hint.
    pub(super) fn indexed(&self, order: Order) -> String {
        let index = match order {
            Order::Key => &self.selection.family.root().key_index,
            Order::Age => &self.selection.age_index,
        };
        match (self.dialect.engine(), index) {
            (Engine::Mysql | Engine::Mariadb, Some(index)) => {
                format!("{} FORCE INDEX ({})", self.from, self.dialect.name(index))
            }
            _ => self.from.clone(),
        }
    }
}

impl Session {
    pub async fn open(endpoint: &Endpoint, role: Role, selection: &Arc<Selection>) -> Result<Self> {
        let mut driver = db::connect(endpoint, role).await?;
        db::prepare_session(&mut *driver, selection).await?;
        Ok(Self::new(driver, selection.clone()))
    }

    pub fn new(driver: Box<dyn Driver>, selection: Arc<Selection>) -> Self {
        let dialect = driver.dialect();
        let name = &selection.family.root().name;
        let (root, from) = (dialect.name(&name.name), dialect.table(name));
        let text =
            SqlBuilder { dialect, selection, root, from, predicate: None, first_match: None };
        Self { driver, text, guard: Guard::default() }
    }

    /// Whether a second connection's reads would hold up our own commits, as without SQLite's WAL.
    pub async fn reads_block_writes(&mut self) -> Result<bool> {
        if self.text.dialect.engine() != Engine::Sqlite {
            return Ok(false);
        }
        Ok(self.driver.query("PRAGMA journal_mode").await?.concat() != [Some("wal".to_owned())])
    }

    /// A hold stores its tables as they were, perhaps before an extension moved to another schema.
    async fn add_operators(&mut self, scope: &mut Scope) -> Result<()> {
        let mut live: HashMap<TableName, Option<Table>> = HashMap::new();
        let ancestors = scope.holds.iter_mut().flatten().flat_map(|hold| &mut hold.ancestors);
        for (_, stored) in ancestors.filter(|(_, table)| table.engine == Engine::Postgres) {
            if !live.contains_key(&stored.name) {
                live.insert(stored.name.clone(), self.driver.describe(&stored.name).await?);
            }
            let Some(Some(table)) = live.get(&stored.name) else { continue };
            for column in &mut stored.columns {
                let current = table.columns.iter().find(|it| it.name == column.name);
                column.operator_schema = current.and_then(|it| it.operator_schema.clone());
            }
        }
        Ok(())
    }

    pub fn driver(&mut self) -> &mut dyn Driver {
        &mut *self.driver
    }
}

#[async_trait]
impl Reader for Session {
    async fn set_scope(&mut self, scope: &Scope) -> Result<()> {
        let mut scope = scope.clone();
        self.text.first_match = scope.first_match.take();
        self.add_operators(&mut scope).await?;
        let text = &self.text;
        let mut highest = None;
        if let Some(column) = text.selection.highest_id {
            let parts = [KeyPart { column, descending: false }];
            let id = Keys::new(&*text.dialect, &text.root, text.selection.family.root(), &parts);
            let rest = format!("{} ORDER BY {} LIMIT 1", text.from, id.order_by(true));
            highest = fetch_key(&mut *self.driver, &id, &rest).await?;
        }
        self.text.predicate =
            Some(Predicate::new(&*text.dialect, &text.selection, &scope, highest.as_ref())?);
        Ok(())
    }

    async fn last_key(&mut self) -> Result<Option<Key>> {
        let keys = self.text.keys(Order::Key);
        let rest =
            format!("{} ORDER BY {} LIMIT 1", self.text.indexed(Order::Key), keys.order_by(true));
        fetch_key(&mut *self.driver, &keys, &rest).await
    }

    async fn dense_range(&mut self) -> Result<Option<Range>> {
        self.find_dense_range().await
    }

    async fn boundary(&mut self, range: &Range, rows: usize) -> Result<Option<Key>> {
        self.probe(range, rows).await
    }

    async fn read(&mut self, range: &Range, max_bytes: usize) -> Result<Page> {
        self.read_page(range, max_bytes).await
    }

    async fn read_keys(&mut self, range: &Range) -> Result<Rows> {
        self.removable_keys(range).await
    }

    async fn read_children(
        &mut self,
        member: usize,
        roots: &Rows,
        max_rows: usize,
        max_bytes: usize,
    ) -> Result<Option<Rows>> {
        let mut rows = Some(Rows::default());
        let mut keep = |row: Row<'_>| {
            rows.take_if(|rows| rows.len() >= max_rows || rows.bytes() + row.0.len() > max_bytes);
            rows.iter_mut().for_each(|rows| rows.push(row));
        };
        let limit = format!(" LIMIT {}", max_rows + 1);
        children::fetch(
            &mut *self.driver,
            &self.text.selection.family,
            member,
            roots,
            &limit,
            &mut keep,
        )
        .await?;
        Ok(rows)
    }

    async fn present(&mut self, family: &Family, keys: &Rows) -> Result<Roster> {
        self.find_families(family, keys).await
    }

    async fn count(&mut self, range: &Range, rows: usize) -> Result<RowCounts> {
        self.count_rows(range, rows).await
    }

    async fn count_ageless(&mut self) -> Result<u64> {
        self.ageless().await
    }

    async fn oldest(&mut self, range: &Range) -> Result<Option<Timestamp>> {
        self.oldest_age(range).await
    }

    async fn estimate(&mut self) -> Result<Option<u64>> {
        self.expected_rows().await
    }

    async fn reads_block_writes(&mut self) -> Result<bool> {
        Session::reads_block_writes(self).await
    }

    async fn hash_expired(&mut self, range: &Range) -> Result<Vec<u64>> {
        Session::hash_expired(self, range).await
    }

    async fn add_chains(&mut self, range: &Range, chains: &mut Chains) -> Result<()> {
        Session::add_chains(self, range, chains).await
    }
}

#[async_trait]
impl Mutator for Session {
    async fn begin(&mut self) -> Result<()> {
        self.driver.begin().await?;
        self.start_guard().await
    }

    async fn take(&mut self, span: Span<'_>) -> Result<Taken> {
        self.take_span(span).await.inspect_err(|error| self.note_failure(error))
    }

    async fn purge(&mut self, span: Span<'_>) -> Result<Vec<u64>> {
        self.purge_span(span).await.inspect_err(|error| self.note_failure(error))
    }

    async fn confirm(&mut self, deleted: &[u64]) -> Result<()> {
        self.guard.accounted.iter_mut().zip(deleted).for_each(|(changes, rows)| *changes += rows);
        self.finish_guard().await
    }

    async fn commit(&mut self) -> Result<()> {
        self.driver.commit().await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.driver.rollback().await
    }

    async fn unlocked(&mut self, keys: &Rows) -> Result<Option<Rows>> {
        self.free_keys(keys).await
    }
}

#[async_trait]
impl Locks for Session {
    async fn lock(&mut self, slot: u8) -> Result<()> {
        for table in self.text.selection.family.tables() {
            if !self.driver.try_lock(&table.name, slot).await? {
                let holder = self.driver.lock_holder(&table.name, slot).await.ok().flatten();
                let holder = holder.map(|holder| format!(": {holder}")).unwrap_or_default();
                return Err(Error::new(
                    Kind::Busy,
                    format!("another runner holds {}{holder}", table.label),
                ));
            }
        }
        Ok(())
    }

    async fn unlock(&mut self, slot: u8) -> Result<()> {
        for table in self.text.selection.family.tables() {
            self.driver.unlock(&table.name, slot).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Partitions for Session {
    async fn expired_partitions(&mut self, cutoff: Timestamp) -> Result<Vec<Partition>> {
        partition::expired(&mut *self.driver, &self.text.selection, cutoff).await
    }

    fn partitions_are_tables(&self) -> bool {
        !self.text.dialect.engine().speaks_mysql()
    }

    fn look_at(&mut self, view: PartitionView<'_>) {
        Session::look_at(self, view)
    }

    async fn has_rows_in(&mut self, partition: &Partition) -> Result<bool> {
        Session::has_rows_in(self, partition).await
    }

    async fn has_at_least(&mut self, partition: &Partition, rows: u64) -> Result<bool> {
        Session::has_at_least(self, partition, rows).await
    }

    async fn holds_highest_id(&mut self) -> Result<bool> {
        Session::holds_highest_id(self).await
    }

    async fn prepare_return(&mut self, partition: &Partition) -> Result<Option<Partition>> {
        Session::prepare_return(self, partition).await
    }

    async fn detach(&mut self, partition: &Partition) -> Result<()> {
        Session::detach(self, partition).await
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        self.driver.describe(name).await
    }

    async fn drop_private(&mut self, partition: &Partition) -> Result<()> {
        Session::drop_private(self, partition).await
    }

    async fn drop_if_empty(&mut self, partition: &Partition) -> Result<()> {
        Session::drop_if_empty(self, partition).await
    }

    async fn put_back(&mut self, partition: &Partition) -> Result<()> {
        Session::put_back(self, partition).await
    }

    async fn unfence(&mut self, partition: &Partition) -> Result<()> {
        Session::unfence(self, partition).await
    }
}

#[async_trait]
impl Source for Session {
    fn session_id(&self) -> Option<u64> {
        self.driver.session_id()
    }

    async fn server(&mut self) -> Result<Server> {
        self.driver.server().await
    }

    async fn ping(&mut self) -> Result<()> {
        self.driver.query("SELECT 1").await.map(drop)
    }

    async fn close(&mut self) {
        self.driver.close().await;
    }

    fn driver(&mut self) -> Option<&mut dyn Driver> {
        Some(&mut *self.driver)
    }
}
