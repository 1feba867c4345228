//! A real connection to the source, bound to one selection.

use std::sync::Arc;

use async_trait::async_trait;

use super::first_match::FirstMatch;
use super::guard::Guard;
use super::periods::{PeriodCounts, count_by_period};
use super::referrers::CircleKeys;
use super::traits::{Locks, Source};
use crate::db::connect::connect;
use crate::db::driver::{Driver, Role, Server, Sink};
use crate::db::selection::Selection;
use crate::db::sql::{Order, Range, SqlBuilder, all_columns, key_lists};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::Rows;
use crate::policy::Endpoint;

pub struct Session {
    pub(super) driver: Box<dyn Driver>,
    pub(super) sql: SqlBuilder,
    pub(super) guard: Guard,
    pub(super) first_match: Option<Arc<FirstMatch>>,
    pub(super) on_circles: Arc<CircleKeys>,
    /// Of the last window that was cut by position.
    pub(super) pages_per_row: f64,
    /// Whether a batch has shown that the server stores what the rules give it.
    pub(super) has_redacted: bool,
    /// The table's file when the last walk by position began.
    pub(super) file_number: Option<String>,
    /// The connection was set up for this selection, and would misread another.
    has_own_settings: bool,
}

impl Session {
    pub async fn open(endpoint: &Endpoint, role: Role, selection: &Arc<Selection>) -> Result<Self> {
        Self::prepare(connect(endpoint, role).await?, role, selection).await
    }

    /// Binds a connection that has only the settings of its role.
    pub async fn prepare(
        mut driver: Box<dyn Driver>,
        role: Role,
        selection: &Arc<Selection>,
    ) -> Result<Self> {
        let mut has_own_settings =
            driver.prepare_session(&selection.family, selection.clause.as_deref()).await?;
        if selection.in_place.is_some() && role == Role::Delete {
            driver.overwrite_old_values().await?;
            has_own_settings = true;
        }
        if selection.looks_at_other_rows() {
            driver.allow_hashed_subqueries().await?;
            has_own_settings = true;
        }
        Ok(Self { has_own_settings, ..Self::new(driver, selection.clone()) })
    }

    /// Ends a session that has only read. Its connection comes back if it can serve another.
    pub async fn into_reusable(mut self) -> Option<Box<dyn Driver>> {
        if self.has_own_settings {
            self.driver.close().await;
            return None;
        }
        Some(self.driver)
    }

    pub fn new(driver: Box<dyn Driver>, selection: Arc<Selection>) -> Self {
        let sql = SqlBuilder::new(driver.dialect(), selection.clone());
        Self {
            driver,
            sql,
            guard: Guard::new(selection),
            first_match: None,
            on_circles: Arc::default(),
            pages_per_row: 0.0,
            has_redacted: false,
            file_number: None,
            has_own_settings: false,
        }
    }

    pub fn driver(&mut self) -> &mut dyn Driver {
        &mut *self.driver
    }

    /// Streams every row of the root table, in no order.
    pub async fn read_whole(&mut self, sink: Sink<'_>) -> Result<()> {
        let SqlBuilder { dialect, selection, from, .. } = &self.sql;
        let columns = all_columns(&**dialect, None, selection.family.root());
        self.driver.fetch(&dialect.select(&columns, from), sink).await
    }

    /// The statement that reads a range, for `plan`.
    pub fn describe_read(&self, order: Order) -> Result<String> {
        self.sql.describe_read(order)
    }

    /// The statements that delete a batch, in short, for `plan`.
    pub fn describe_delete(&self) -> Result<Vec<String>> {
        self.sql.describe_delete()
    }

    /// How many of the range's rows would go under each period of `retain_from`, for `plan`.
    pub async fn count_by_period(&mut self, range: &Range) -> Result<PeriodCounts> {
        let sql = self.sql.count_by_period(range)?;
        count_by_period(&mut *self.driver, self.sql.selection.periods.as_ref(), sql).await
    }

    /// How many rows of a child table belong to these roots, for `plan`.
    pub async fn count_children(&mut self, member: usize, keys: &Rows) -> Result<u64> {
        let mut total = 0;
        for roots in key_lists(keys.iter()) {
            total += self.driver.count(&self.sql.count_children(member, &roots)).await?;
        }
        Ok(total)
    }
}

#[async_trait]
impl Locks for Session {
    async fn lock(&mut self, slot: u8) -> Result<()> {
        let family = &self.sql.selection.family;
        for name in self.sql.selection.changed_tables() {
            if !self.driver.try_lock(&name, slot).await? {
                let own = family.tables().find(|table| table.name == name);
                let label = own.map_or(&name.name, |table| &table.label);
                let holder = self.driver.lock_holder(&name, slot).await.ok().flatten();
                let holder = holder.map(|holder| format!(": {holder}")).unwrap_or_default();
                return Err(Error::new(
                    Kind::Busy,
                    format!("another runner holds {label}{holder}"),
                ));
            }
        }
        Ok(())
    }

    async fn unlock(&mut self, slot: u8) -> Result<()> {
        for name in self.sql.selection.changed_tables() {
            self.driver.unlock(&name, slot).await?;
        }
        Ok(())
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
