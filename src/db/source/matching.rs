//! Finding one person's rows in a live table, in statements that stay short.

use std::collections::HashSet;
use std::time::Instant;

use super::reader::fetch_children;
use super::session::Session;
use super::traits::{Reader, Scope};
use crate::db::driver::Sink;
use crate::db::sql::{Order, Range, key_lists};
use crate::model::error::Result;
use crate::model::row::{Key, Row, Rows};
use crate::model::schema::Condition;
use crate::model::selector::{Hold, Selector};

/// The rows that one statement passes over where no index helps.
const WINDOW: usize = 20_000;

impl Session {
    /// The root's rows that the selector takes.
    pub async fn read_matching(
        &mut self,
        selector: &Selector,
        condition: Option<&Condition>,
    ) -> Result<Rows> {
        let root = self.sql.selection.family.root();
        let indexes = self.driver.indexes(&root.name).await?;
        let is_named = |name: &String| {
            selector.matches.iter().any(|(column, _)| root.find(column) == root.find(name))
        };
        if indexes.iter().filter_map(|index| index.columns.first()).any(|(name, _)| is_named(name))
        {
            let query = self.sql.matching_rows(&Range::whole(Order::Key), selector, condition)?;
            return self.driver.fetch_all(&query).await;
        }
        let (mut rows, mut left, mut started) =
            (Rows::default(), Some(Range::whole(Order::Key)), None);
        while let Some(window) = self.next_window(&mut left, &mut started).await? {
            let query = self.sql.matching_rows(&window, selector, condition)?;
            self.driver.fetch(&query, &mut |row| rows.push(row)).await?;
        }
        Ok(rows)
    }

    /// Has deleted values overwritten in the database's file, which only SQLite can.
    pub async fn overwrite_what_goes(&mut self) -> Result<()> {
        if self.sql.dialect.engine() == crate::model::schema::Engine::Sqlite {
            self.driver.query("PRAGMA secure_delete = ON").await?;
        }
        Ok(())
    }

    /// Streams one column of the whole root table.
    pub async fn scan_column(&mut self, column: usize, sink: Sink<'_>) -> Result<()> {
        let (mut left, mut started) = (Some(Range::whole(Order::Key)), None);
        while let Some(window) = self.next_window(&mut left, &mut started).await? {
            self.driver.fetch(&self.sql.column_values(&window, column), sink).await?;
        }
        Ok(())
    }

    /// Rests for as long as the last window took, so that a scan leaves the server half its time.
    async fn next_window(
        &mut self,
        left: &mut Option<Range>,
        started: &mut Option<Instant>,
    ) -> Result<Option<Range>> {
        let Some(range) = left.take() else { return Ok(None) };
        match started {
            Some(started) => tokio::time::sleep(started.elapsed()).await,
            None => self.set_scope(&Scope::default()).await?,
        }
        *started = Some(Instant::now());
        if self.sql.selection.family.key().is_empty() {
            return Ok(Some(range));
        }
        let Some(boundary) = self.boundary(&range, WINDOW).await? else { return Ok(Some(range)) };
        let (window, rest) = range.split(boundary);
        *left = Some(rest);
        Ok(Some(window))
    }

    /// A member's rows in these families, each with its family's id at the end.
    pub async fn all_children(&mut self, member: usize, keys: &Rows) -> Result<Rows> {
        let (family, mut rows) = (&self.sql.selection.family, Rows::default());
        for roots in key_lists(keys.iter()) {
            let query = self.sql.read_children(family, member, &roots, "");
            fetch_children(&mut *self.driver, family, &query, &mut |row| rows.push(row)).await?;
        }
        Ok(rows)
    }

    /// Those of the keys whose families the holds keep. Takes the holds on each member.
    pub async fn held_among(&mut self, keys: &Rows, holds: &[Vec<Hold>]) -> Result<HashSet<Key>> {
        let (mut holds, mut held) = (holds.to_vec(), HashSet::new());
        super::holds::add_operators(&mut *self.driver, &mut holds).await?;
        for keys in key_lists(keys.iter()) {
            let Some(query) = self.sql.held_among(&keys, &holds)? else { break };
            held.extend(self.driver.fetch_all(&query).await?.iter().map(Row::to_key));
        }
        Ok(held)
    }
}
