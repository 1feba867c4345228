//! Reading windows, keys and counts on a real connection.

use std::collections::HashMap;
use std::ops::Bound;

use async_trait::async_trait;
use jiff::Timestamp;

use super::chains::Chains;
use super::dense;
use super::first_match::FirstMatch;
use super::holds::add_operators;
use super::periods::days_in_use;
use super::positions::after_equal_ages;
use super::redactor::Redactor;
use super::referrers::{ChainOrder, Referrers};
use super::session::Session;
use super::traits::{Page, Reader, RowCounts, Scope};
use crate::db::dialect::Query;
use crate::db::driver::{Driver, Sink, cell, parse_count};
use crate::db::sql::{COUNT_LIMIT, Order, Range};
use crate::model::error::Result;
use crate::model::row::{Key, Roster, Row, Rows, Value, family_id};
use crate::model::schema::Family;
use crate::model::selector::AgeReader;

/// A family that is larger stays in the source, counted as `failed`.
pub const MAX_FAMILY_BYTES: usize = 64 << 20;

#[async_trait]
impl Reader for Session {
    async fn set_scope(&mut self, scope: &Scope) -> Result<()> {
        let mut holds = scope.holds.clone();
        self.first_match = scope.first_match.clone();
        self.on_circles = scope.on_circles.clone();
        add_operators(&mut *self.driver, &mut holds).await?;
        let highest = match self.sql.highest_id() {
            Some(query) => self.driver.fetch_key(&query).await?,
            None => None,
        };
        if let Some(rule) = &self.sql.selection.periods {
            self.sql.days_in_use = days_in_use(&mut *self.driver, rule).await?;
        }
        self.sql.set_scope(scope.cutoff, &holds, highest.as_ref())?;
        if let Some(selector) = &scope.only {
            self.sql.restrict(selector)?;
        }
        while let Some(probe) = self.sql.narrowing_probe()?
            && self.driver.query(&probe).await?.is_empty()
        {
            self.sql.narrow();
        }
        Ok(())
    }

    async fn last_key(&mut self) -> Result<Option<Key>> {
        if self.walks_positions(Order::Key) {
            return Ok(Some(self.extent().await?.1));
        }
        self.driver.fetch_key(&self.sql.last_key()).await
    }

    async fn dense_range(&mut self) -> Result<Option<Range>> {
        dense::dense_range(self).await
    }

    async fn range_of_positions(&mut self, expired: u64) -> Result<Option<Range>> {
        dense::range_of_positions(self, expired).await
    }

    async fn boundary(&mut self, range: &Range, rows: usize) -> Result<Option<Key>> {
        if self.walks_positions(range.order) {
            return self.position_boundary(range, rows).await;
        }
        self.driver.fetch_key(&self.sql.boundary(range, rows)?).await
    }

    fn firm_boundary(&self, order: Order, boundary: Key) -> Key {
        match order == Order::Age && self.sql.selection.family.is_walked_by_position() {
            true => after_equal_ages(&boundary),
            false => boundary,
        }
    }

    fn walks_positions(&self, order: Order) -> bool {
        self.sql.walks_positions(order)
    }

    async fn read(&mut self, range: &Range, max_bytes: usize) -> Result<Page> {
        let (mut rows, mut is_cut, mut key) = (Rows::default(), false, Vec::new());
        let (mut positions, has_positions) = (Rows::default(), range.order == Order::Position);
        let mut redactor = Redactor::new(&self.sql.selection.family, &self.sql.selection);
        let mut keep = |row: Row<'_>| {
            let (position, row) = row.split(has_positions.into());
            let row = redactor.apply(0, row);
            if let Some(first_match) = &self.first_match {
                key.clear();
                row.project(self.sql.selection.family.root().key_columns(), &mut key);
                if !first_match.has(Row(&key)) {
                    return;
                }
            }
            if let Some(last) = rows.last().filter(|_| rows.bytes() + row.0.len() > max_bytes) {
                // Rows that share what stands in for a key stay together, until they are too many.
                let mut columns = self.sql.selection.family.key_columns();
                let is_tied = columns.all(|at| last.cells().nth(at) == row.cells().nth(at));
                is_cut |= !is_tied || rows.bytes() > MAX_FAMILY_BYTES;
            }
            if !is_cut {
                rows.push(row);
                if has_positions {
                    positions.push(position);
                }
            }
        };
        self.driver.fetch(&self.sql.removable_rows(range)?, &mut keep).await?;
        let cut = rows.last().filter(|_| is_cut).map(|last| {
            if let Some(position) = positions.last() {
                return position.to_key();
            }
            let mut position = Vec::new();
            last.project(self.sql.keys(range.order).positions(), &mut position);
            Key(position)
        });
        Ok(Page { rows, positions, cut })
    }

    async fn read_keys(&mut self, range: &Range) -> Result<Rows> {
        let found = self.driver.fetch_all(&self.sql.removable_keys(range)?).await?;
        Ok(match &self.first_match {
            Some(first_match) => found.iter().filter(|key| first_match.has(*key)).collect(),
            None => found,
        })
    }

    async fn read_children(
        &mut self,
        member: usize,
        roots: &Rows,
        max_rows: usize,
        max_bytes: usize,
    ) -> Result<Option<Rows>> {
        let mut rows = Some(Rows::default());
        let mut redactor = Redactor::new(&self.sql.selection.family, &self.sql.selection);
        let mut keep = |row: Row<'_>| {
            let row = redactor.apply(member, row);
            rows.take_if(|rows| rows.len() >= max_rows || rows.bytes() + row.0.len() > max_bytes);
            rows.iter_mut().for_each(|rows| rows.push(row));
        };
        let limit = format!(" LIMIT {}", max_rows + 1);
        let family = &self.sql.selection.family;
        let query = self.sql.read_children(family, member, roots, &limit);
        fetch_children(&mut *self.driver, family, &query, &mut keep).await?;
        Ok(rows)
    }

    async fn present(&mut self, family: &Family, keys: &Rows) -> Result<Roster> {
        let mut roster = Roster::default();
        let mut redactor = Redactor::new(family, &self.sql.selection);
        let roots = self.sql.read_roots(family, keys);
        self.driver.fetch(&roots, &mut |row| roster.add(family, 0, redactor.apply(0, row))).await?;
        for member in 1..family.members.len() {
            let query = self.sql.read_children(family, member, keys, "");
            let mut add = |row: Row<'_>| roster.add(family, member, redactor.apply(member, row));
            fetch_children(&mut *self.driver, family, &query, &mut add).await?;
        }
        Ok(roster)
    }

    async fn count(&mut self, range: &Range, rows: usize) -> Result<RowCounts> {
        let mut counts = RowCounts::default();
        for row in self.driver.query(&self.sql.count(range, rows)?).await? {
            let count = parse_count(cell(&row, 1))?;
            counts.seen += count;
            match row[0].as_deref() {
                Some("x") => counts.removable += count,
                Some("h") => counts.held += count,
                Some("m") => counts.minimum += count,
                Some("r") => counts.referenced += count,
                Some("i") => counts.highest_id += count,
                Some("k") => counts.newest += count,
                Some("p") => counts.no_period += count,
                Some("n") if self.sql.meets_ageless(range.order)? => counts.no_age += count,
                _ => {}
            }
        }
        // The check before the last window does not wait for a rewrite that is under way.
        if range.end.is_none()
            && range.start != Bound::Unbounded
            && self.walks_positions(range.order)
        {
            self.confirm_file(false).await?;
        }
        if self.first_match.is_some() && counts.removable > 0 {
            // A count that stopped short of the range's end must not read all the rest.
            let end = self.boundary(range, rows).await?.or(range.end.clone());
            counts.removable = self.read_keys(&Range { end, ..range.clone() }).await?.len() as u64;
        }
        Ok(counts)
    }

    async fn count_ageless(&mut self) -> Result<u64> {
        let mut total = 0;
        for sql in self.sql.count_ageless()? {
            total += self.driver.count(&sql).await?;
        }
        Ok(total.min(COUNT_LIMIT))
    }

    async fn oldest(&mut self, range: &Range) -> Result<Option<Timestamp>> {
        let Some(age) = &self.sql.selection.age else { return Ok(None) };
        let query = self.sql.oldest(range)?;
        let reader = AgeReader::new(self.sql.selection.family.root(), age)?;
        let oldest = self.driver.fetch_key(&query).await?;
        let micros = oldest.and_then(|position| reader?.of_value(position.row().get(0)?));
        Ok(micros.and_then(|micros| Timestamp::from_microsecond(micros).ok()))
    }

    async fn estimate(&mut self) -> Result<Option<u64>> {
        if !self.sql.dialect.syntax().has_estimates && self.sql.selection.age_index.is_some() {
            return self.driver.count(&self.sql.count_old()?).await.map(Some);
        }
        self.driver.estimate(&self.sql.all_expired()?).await
    }

    async fn reads_block_writes(&mut self) -> Result<bool> {
        self.driver.reads_block_writes().await
    }

    async fn hash_expired(&mut self, range: &Range) -> Result<Vec<u64>> {
        let keys = self.driver.fetch_all(&self.sql.expired_keys(range)?).await?;
        Ok(keys.iter().map(FirstMatch::hash).collect())
    }

    async fn add_chains(&mut self, range: &Range, chains: &mut Chains) -> Result<()> {
        chains.add(&mut *self.driver, &self.sql, range).await
    }

    async fn add_referrers(&mut self, range: &Range, referrers: &mut Referrers) -> Result<()> {
        let roots = self.read_keys(range).await?;
        referrers.add(&mut *self.driver, &self.sql, &roots).await
    }

    async fn order_chains(&mut self, referrers: &Referrers) -> Result<ChainOrder> {
        let first_match = self.first_match.as_deref();
        Ok(referrers.order(&referrers.graph(&mut *self.driver, &self.sql, first_match).await?))
    }

    async fn read_listed(&mut self, keys: &Rows, max_bytes: usize) -> Result<Option<Rows>> {
        let mut rows = Some(Rows::default());
        let mut redactor = Redactor::new(&self.sql.selection.family, &self.sql.selection);
        let mut keep = |row: Row<'_>| {
            let row = redactor.apply(0, row);
            rows.take_if(|rows| rows.bytes() + row.0.len() > max_bytes);
            rows.iter_mut().for_each(|rows| rows.push(row));
        };
        self.driver.fetch(&self.sql.removable_rows_among(keys)?, &mut keep).await?;
        let Some(rows) = rows else { return Ok(None) };
        let found = rows.project(self.sql.selection.family.key_columns());
        // Rows may share what stands in for a key.
        let mut by_key: HashMap<Row<'_>, Vec<Row<'_>>> = HashMap::new();
        found
            .iter()
            .zip(rows.iter())
            .for_each(|(key, row)| by_key.entry(key).or_default().push(row));
        Ok(Some(keys.iter().filter_map(|key| by_key.remove(&key)).flatten().collect()))
    }
}

/// Streams one child table's rows, each with its family's id at the end in place of its root's key.
pub(super) async fn fetch_children(
    driver: &mut dyn Driver,
    family: &Family,
    query: &Query<'_>,
    sink: Sink<'_>,
) -> Result<()> {
    let (key_width, mut buffer) = (family.root().key.len(), Vec::new());
    let mut with_id = |row: Row<'_>| {
        let (root_key, child) = row.split(key_width);
        buffer.clear();
        buffer.extend_from_slice(child.0);
        Value::Bytes(&family_id(root_key)).encode(&mut buffer);
        sink(Row(&buffer));
    };
    driver.fetch(query, &mut with_id).await
}
