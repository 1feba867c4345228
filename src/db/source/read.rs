//! The statements that only read the root table: probes, pages and counts.

use std::ops::Bound;

use jiff::Timestamp;

use super::key_lists;
use super::keys::{Keys, all_columns, descriptors};
use super::predicate::{count_limited, number};
use super::session::{Session, SqlBuilder};
use super::{COUNT_LIMIT, Order, Page, Range, RowCounts, children};
use crate::db::Driver;
use crate::error::{Error, Result};
use crate::row::{Key, Roster, Row, Rows};
use crate::schema::{Engine, Family};
use crate::selector::AgeReader;

/// How many of the oldest and of the youngest expired rows show where the expired keys lie.
const SAMPLE: usize = 1_000;

/// A stretch counts as dense while at least one row in this many is removable.
pub const SPARSE: usize = 4;

pub(super) async fn fetch_keys(
    driver: &mut dyn Driver,
    keys: &Keys<'_>,
    rest: &str,
) -> Result<Rows> {
    let mut rows = Rows::default();
    let sql = format!("SELECT {} FROM {rest}", keys.select_list());
    driver.fetch(&sql, &descriptors(&keys.named), &mut |row| rows.push(row)).await?;
    Ok(rows)
}

pub async fn fetch_key(
    driver: &mut dyn Driver,
    keys: &Keys<'_>,
    rest: &str,
) -> Result<Option<Key>> {
    Ok(fetch_keys(driver, keys, rest).await?.last().map(Row::to_key))
}

impl SqlBuilder {
    /// The FROM and WHERE of a range, whatever its rows hold.
    pub(super) fn walk(&self, range: &Range) -> Result<String> {
        let mut test = self.keys(range.order).within(range);
        if let (Order::Age, Some(age)) = (range.order, &self.predicate()?.age) {
            test = format!("({}) AND {test}", age.before_range);
        }
        Ok(format!("{} WHERE {test}", self.indexed(range.order)))
    }

    fn removable_in(&self, range: &Range) -> Result<String> {
        let order = self.keys(range.order).order_by(false);
        Ok(format!("{} AND {} ORDER BY {order}", self.walk(range)?, self.predicate()?.removable()))
    }
}

impl Session {
    pub(super) async fn probe(&mut self, range: &Range, rows: usize) -> Result<Option<Key>> {
        let keys = self.text.keys(range.order);
        let (walk, order, offset) =
            (self.text.walk(range)?, keys.order_by(false), rows.saturating_sub(1));
        fetch_key(
            &mut *self.driver,
            &keys,
            &format!("{walk} ORDER BY {order} LIMIT 1 OFFSET {offset}"),
        )
        .await
    }

    pub(super) async fn find_dense_range(&mut self) -> Result<Option<Range>> {
        if self.text.selection.age_index.is_none() {
            return Ok(None);
        }
        let Some(first) = self.sampled_key(false, false).await? else { return Ok(None) };
        let oldest = Range {
            order: Order::Key,
            start: Bound::Included(first),
            end: self.sampled_key(false, true).await?,
        };
        if self.probe(&oldest, SAMPLE * SPARSE).await?.is_some() {
            return Ok(None);
        }
        Ok(self.sampled_key(true, true).await?.map(|end| Range { end: Some(end), ..oldest }))
    }

    /// The first or last key among the oldest or youngest expired rows.
    async fn sampled_key(&mut self, youngest: bool, last: bool) -> Result<Option<Key>> {
        let text = &self.text;
        let table = text.selection.family.root();
        let (key, outer) =
            (text.keys(Order::Key), Keys::new(&*text.dialect, "_s", table, &table.key));
        let named = key
            .named
            .iter()
            .map(|(name, column)| format!("{name} AS {}", text.dialect.name(&column.name)));
        let sample = format!(
            "SELECT {} FROM {} ORDER BY {} LIMIT {SAMPLE}",
            named.collect::<Vec<_>>().join(", "),
            text.walk(&Range::whole(Order::Age))?,
            text.keys(Order::Age).order_by(youngest)
        );
        let rest = format!("({sample}) AS _s ORDER BY {} LIMIT 1", outer.order_by(last));
        fetch_key(&mut *self.driver, &outer, &rest).await
    }

    pub(super) async fn read_page(&mut self, range: &Range, max_bytes: usize) -> Result<Page> {
        let text = &self.text;
        let named = all_columns(&*text.dialect, None, text.selection.family.root());
        let sql = format!(
            "SELECT {} FROM {}",
            text.dialect.select_list(&named),
            text.removable_in(range)?
        );
        let (mut rows, mut is_cut) = (Rows::default(), false);
        let mut keep = |row: Row<'_>| {
            if !text.row_matched_first(row) {
                return;
            }
            is_cut |= !rows.is_empty() && rows.bytes() + row.0.len() > max_bytes;
            if !is_cut {
                rows.push(row);
            }
        };
        self.driver.fetch(&sql, &descriptors(&named), &mut keep).await?;
        let cut = rows.last().filter(|_| is_cut).map(|last| {
            let mut position = Vec::new();
            last.project(text.keys(range.order).positions(), &mut position);
            Key(position)
        });
        Ok(Page { rows, cut })
    }

    pub(super) async fn removable_keys(&mut self, range: &Range) -> Result<Rows> {
        let (keys, rest) = (self.text.keys(Order::Key), self.text.removable_in(range)?);
        let found = fetch_keys(&mut *self.driver, &keys, &rest).await?;
        Ok(found.iter().filter(|key| self.text.matched_first(*key)).collect())
    }

    pub(super) async fn find_families(&mut self, family: &Family, keys: &Rows) -> Result<Roster> {
        let (dialect, root) = (&*self.text.dialect, family.root());
        let named = all_columns(dialect, Some("_m0"), root);
        let among = Keys::new(dialect, "_m0", root, &root.key).among(keys);
        let (list, from) = (dialect.select_list(&named), dialect.table(&root.name));
        let mut roster = Roster::default();
        let sql = format!("SELECT {list} FROM {from} AS _m0 WHERE {among}");
        self.driver
            .fetch(&sql, &descriptors(&named), &mut |row| roster.add(family, 0, row))
            .await?;
        for member in 1..family.members.len() {
            let mut add = |row: Row<'_>| roster.add(family, member, row);
            children::fetch(&mut *self.driver, family, member, keys, "", &mut add).await?;
        }
        Ok(roster)
    }

    pub(super) async fn count_rows(&mut self, range: &Range, rows: usize) -> Result<RowCounts> {
        let (verdict, walk) = (self.text.predicate()?.verdict(), self.text.walk(range)?);
        let order = self.text.keys(range.order).order_by(false);
        let judged =
            format!("SELECT {verdict} AS _verdict FROM {walk} ORDER BY {order} LIMIT {rows}");
        let sql = format!("SELECT _verdict, COUNT(*) FROM ({judged}) AS _rows GROUP BY _verdict");
        let mut counts = RowCounts::default();
        for row in self.driver.query(&sql).await? {
            let count: Option<u64> = row.get(1).and_then(|count| count.as_ref()?.parse().ok());
            let count =
                count.ok_or_else(|| Error::failed("the server answered a count with no number"))?;
            counts.seen += count;
            match row[0].as_deref() {
                Some("x") => counts.removable += count,
                Some("h") => counts.held += count,
                Some("r") => counts.referenced += count,
                Some("i") => counts.highest_id += count,
                Some("n") if range.order == Order::Key => counts.no_age += count,
                _ => {}
            }
        }
        if self.text.first_match.is_some() && counts.removable > 0 {
            // A count that stopped short of the range's end must not read all the rest.
            let end = self.probe(range, rows).await?.or(range.end.clone());
            counts.removable =
                self.removable_keys(&Range { end, ..range.clone() }).await?.len() as u64;
        }
        Ok(counts)
    }

    pub(super) async fn ageless(&mut self) -> Result<u64> {
        let predicate = self.text.predicate()?;
        let (Some(age), Some(ageless)) = (&predicate.age, predicate.ageless()) else {
            return Ok(0);
        };
        let mut total = 0;
        for range in &age.ageless_ranges {
            let test = format!("({range}) AND CASE WHEN {ageless} THEN 1 ELSE 0 END = 1");
            total += count_limited(&mut *self.driver, &self.text.from, &test).await?;
        }
        Ok(total.min(COUNT_LIMIT))
    }

    pub(super) async fn oldest_age(&mut self, range: &Range) -> Result<Option<Timestamp>> {
        let text = &self.text;
        let Some(age) = &text.selection.age else { return Ok(None) };
        let keys = text.keys(Order::Age);
        let (walk, removable) = (text.walk(range)?, text.predicate()?.removable());
        let rest = format!("{walk} AND {removable} ORDER BY {} LIMIT 1", keys.named[0].0);
        let reader = AgeReader::new(text.selection.family.root(), age)?;
        let oldest = fetch_key(&mut *self.driver, &keys, &rest).await?;
        let micros = oldest.and_then(|position| reader?.of_value(position.row().get(0)?));
        Ok(micros.and_then(|micros| Timestamp::from_microsecond(micros).ok()))
    }

    pub(super) async fn expected_rows(&mut self) -> Result<Option<u64>> {
        let text = &self.text;
        let is_indexed = text.selection.age_index.is_some();
        let (from, expired) = (&text.from, text.predicate()?.expired());
        match text.dialect.engine() {
            Engine::Sqlite if is_indexed => {
                let walk = text.walk(&Range::whole(Order::Age))?;
                number(&mut *self.driver, &format!("SELECT COUNT(*) FROM {walk}")).await.map(Some)
            }
            _ => self.driver.estimate(&format!("SELECT 1 FROM {from} WHERE {expired}")).await,
        }
    }

    /// How many rows of a child table belong to these roots, for `plan`.
    pub async fn count_children(&mut self, member: usize, keys: &Rows) -> Result<u64> {
        let mut total = 0;
        for roots in key_lists(keys.iter()) {
            let rows =
                children::reach(&*self.text.dialect, &self.text.selection.family, member, &roots);
            total += number(&mut *self.driver, &format!("SELECT COUNT(*) FROM {rows}")).await?;
        }
        Ok(total)
    }

    /// The statement that reads a range, for `plan`.
    pub fn describe_read(&self, order: Order) -> Result<String> {
        let text = &self.text;
        let (from, keys) = (text.indexed(order), text.keys(order));
        Ok(format!(
            "SELECT * FROM {from} WHERE <range of {}> AND {} ORDER BY {}",
            keys.names(),
            text.predicate()?.removable(),
            keys.order_by(false)
        ))
    }
}
