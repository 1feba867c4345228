//! How a family member's rows map onto a history table, and writing them there.

use std::collections::{HashMap, HashSet};
use std::ops::Bound;

use super::digest;
use crate::db::dialect::Dialect;
use crate::db::driver::{Driver, Sink};
use crate::db::sql::{KeyColumns, Order, Range, all_columns, key_lists};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Digest, Row, Rows, Value};
use crate::model::schema::{Column, Engine, KeyPart, Member, Table, Type};

#[derive(Clone, Debug)]
pub struct HistoryTable {
    /// The real table, with the archived columns first and in their order, and their key as its own.
    pub table: Table,
    /// How many of its columns the archived rows have.
    pub(super) width: usize,
    /// Whether it can hold one row at most for each key of the archived rows.
    pub is_unique: bool,
}

impl HistoryTable {
    /// Maps a member's columns onto a table by name.
    pub fn new(member: &Member, real: &Table) -> Result<Self> {
        let model = &member.table;
        let mut rest: Vec<Option<Column>> = real.columns.iter().cloned().map(Some).collect();
        let mut columns = Vec::new();
        for column in &model.columns {
            let mut mapped =
                real.find(&column.name).and_then(|index| rest[index].take()).ok_or_else(|| {
                    Error::refused(format!(
                        "{} has no column {}, which {} has",
                        real.label, column.name, model.label
                    ))
                })?;
            // An unbounded decimal keeps the scale that it was given.
            if let (Type::Decimal { .. }, Type::Text) = (column.kind, mapped.kind) {
                mapped.kind = column.kind;
            }
            columns.push(mapped);
        }
        let width = columns.len();
        columns.extend(
            rest.into_iter().flatten().filter(|column| !column.implicit && !column.generated),
        );
        let key = locator(member);
        let real_key = real.key_columns().map(|index| &real.columns[index].name);
        let is_unique = !model.key.is_empty()
            && real_key.collect::<HashSet<_>>()
                == key.iter().map(|part| &columns[part.column].name).collect();
        Ok(Self {
            table: Table { columns, key, key_index: None, ..real.clone() },
            width,
            is_unique,
        })
    }

    /// For rows that were written earlier. A column that is gone is taken for renamed, if another
    /// stands in its place. The rows' digests then show whether that is so.
    pub fn written_earlier(member: &Member, real: &Table) -> Result<Self> {
        let mut renamed = member.clone();
        for (own, theirs) in renamed.table.columns.iter_mut().zip(&real.columns) {
            if real.find(&own.name).is_none() && member.table.find(&theirs.name).is_none() {
                for (joined, _) in renamed.join.iter_mut().filter(|(joined, _)| *joined == own.name)
                {
                    joined.clone_from(&theirs.name);
                }
                own.name.clone_from(&theirs.name);
            }
        }
        Self::new(&renamed, real)
    }

    /// The archived columns of a row that may have more.
    pub fn trim<'a>(&self, row: Row<'a>) -> Row<'a> {
        row.split(self.width).0
    }

    pub fn key_of(&self, row: Row<'_>, out: &mut Vec<u8>) {
        row.project(self.table.key_columns(), out);
    }

    pub fn key_digest(&self, row: Row<'_>) -> Digest {
        let mut key = Vec::new();
        self.key_of(row, &mut key);
        self.digest(Row(&key))
    }

    /// A digest that a wider column does not change.
    pub fn digest(&self, row: Row<'_>) -> Digest {
        let row = self.trim(row);
        match self.table.engine {
            Engine::Sqlite => row.digest(),
            Engine::Postgres | Engine::Mysql | Engine::Mariadb => digest::by_value(row),
        }
    }

    /// The distinct keys of some rows, in lists that fit a statement.
    pub fn key_lists<'a>(&self, rows: impl Iterator<Item = Row<'a>>) -> Vec<Rows> {
        let mut keys = Rows::default();
        rows.for_each(|row| keys.push_with(|out| self.key_of(row, out)));
        key_lists(keys.iter())
    }

    pub(super) async fn existing(
        &self,
        driver: &mut dyn Driver,
        key_lists: &[Rows],
    ) -> Result<ExistingRows> {
        let mut existing = ExistingRows::default();
        let mut note = |row: Row<'_>| {
            *existing.copies.entry(self.digest(row)).or_default() += 1;
            if self.is_unique {
                existing.keys.insert(self.key_digest(row));
            }
        };
        self.fetch_under(driver, key_lists, &mut note).await?;
        Ok(existing)
    }

    async fn fetch_under(
        &self,
        driver: &mut dyn Driver,
        key_lists: &[Rows],
        sink: Sink<'_>,
    ) -> Result<()> {
        let dialect = driver.dialect();
        for keys in key_lists {
            self.fetch(driver, self.width, &self.under(&*dialect, keys), sink).await?;
        }
        Ok(())
    }

    pub(super) async fn count(&self, driver: &mut dyn Driver, key_lists: &[Rows]) -> Result<u64> {
        let (dialect, mut rows) = (driver.dialect(), 0);
        for keys in key_lists {
            let (table, test) = (dialect.table(&self.table.name), self.under(&*dialect, keys));
            rows += driver.count(&format!("SELECT count(*) FROM {table} WHERE {test}")).await?;
        }
        Ok(rows)
    }

    /// A range of consecutive ids costs the server far less than their list.
    fn under(&self, dialect: &dyn Dialect, keys: &Rows) -> String {
        let has_ids = self.table.key_columns().all(|key| self.table.columns[key].kind.is_integer());
        match consecutive(keys).filter(|_| has_ids) {
            Some(run) => self.keys(dialect).within(&run),
            None => self.keys(dialect).among(keys),
        }
    }

    /// Inserts rows in the caller's transaction, and reads them back.
    ///
    /// `before` is what the table held under their keys. Fails with `Kind::Constraint` unless it now
    /// holds each of these rows as well, value for value.
    pub(super) async fn insert(
        &self,
        driver: &mut dyn Driver,
        rows: &Rows,
        before: &ExistingRows,
    ) -> Result<()> {
        // Worked out while the server is busy with the first statement.
        let expect = async {
            let mut missing: HashMap<Digest, u32> = HashMap::with_capacity(rows.len());
            for digest in rows.iter().map(|row| self.digest(row)) {
                let there = || before.copies.get(&digest).copied().unwrap_or_default();
                *missing.entry(digest).or_insert_with(there) += 1;
            }
            (missing, self.key_lists(rows.iter()))
        };
        let (written, (mut missing, keys)) =
            tokio::join!(biased; self.write(driver, self.width, rows), expect);
        written?;
        let mut tick_off = |row: Row<'_>| {
            if let Some(copies @ 1..) = missing.get_mut(&self.digest(row)) {
                *copies -= 1;
            }
        };
        self.fetch_under(driver, &keys, &mut tick_off).await?;
        if missing.values().any(|copies| *copies > 0) {
            let message = format!("{} did not keep a row as it was written", self.table.label);
            return Err(Error::new(Kind::Constraint, message));
        }
        Ok(())
    }

    pub(super) async fn write(
        &self,
        driver: &mut dyn Driver,
        width: usize,
        rows: &Rows,
    ) -> Result<()> {
        let stored: Vec<usize> =
            (0..width).filter(|index| !self.table.columns[*index].generated).collect();
        let columns: Vec<&Column> =
            stored.iter().map(|index| &self.table.columns[*index]).collect();
        let mut values = Rows::default();
        for row in rows.iter() {
            let cells = row
                .cells()
                .zip(&self.table.columns[..width])
                .filter(|(_, column)| !column.generated);
            values.push_with(|out| cells.for_each(|(cell, _)| out.extend_from_slice(cell)));
        }
        if values.is_empty() {
            Ok(())
        } else {
            driver.insert(&self.table.name, &columns, &values).await
        }
    }

    pub(super) async fn fetch(
        &self,
        driver: &mut dyn Driver,
        width: usize,
        test: &str,
        sink: Sink<'_>,
    ) -> Result<()> {
        let dialect = driver.dialect();
        let mut named = all_columns(&*dialect, None, &self.table);
        named.truncate(width);
        let from = format!("{} WHERE {test}", dialect.table(&self.table.name));
        driver.fetch(&dialect.select(&named, &from), sink).await
    }

    pub(super) fn keys<'a>(&'a self, dialect: &'a dyn Dialect) -> KeyColumns<'a> {
        KeyColumns::new(dialect, &dialect.name(&self.table.name.name), &self.table, &self.table.key)
    }
}

/// What a history table holds under some keys.
#[derive(Default)]
pub struct ExistingRows {
    pub copies: HashMap<Digest, u32>,
    pub keys: HashSet<Digest>,
}

/// The range that holds exactly these keys, if they are integers that count up by one.
fn consecutive(keys: &Rows) -> Option<Range> {
    let (first, last) = (keys.iter().next()?, keys.last()?);
    let Value::Int(start) = first.get(0)? else { return None };
    let counts_up =
        keys.iter().zip(start..=i64::MAX).all(|(key, id)| key.values().eq([Value::Int(id)]));
    let is_whole =
        counts_up && last.get(0) == Some(Value::Int(start.checked_add(keys.len() as i64 - 1)?));
    is_whole.then(|| Range {
        order: Order::Key,
        start: Bound::Included(first.to_key()),
        end: Some(last.to_key()),
    })
}

/// The columns that find a member's rows again: its key, or else its join.
pub fn locator(member: &Member) -> Vec<KeyPart> {
    let joined = member.join.iter().filter_map(|(own, _)| member.table.find(own));
    let columns: Vec<usize> = if member.table.key.is_empty() {
        joined.collect()
    } else {
        member.table.key_columns().collect()
    };
    columns.into_iter().map(|column| KeyPart { column, descending: false }).collect()
}

/// A member's table as `create_like` should copy it.
pub fn model_of(member: &Member) -> Table {
    Table { key: locator(member), ..member.table.clone() }
}
