//! A table that rows are written to: the destination of `into`, or of `restore`.

mod catalog;
mod fit;
mod writer;

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::ops::Bound;

use super::keys::{Keys, all_columns, descriptors};
use super::predicate::hold_test;
use super::read::fetch_key;
use super::{MAX_KEY_LIST, Order, Range};
use crate::db::Driver;
use crate::error::{Error, Kind, Result};
use crate::row::{Digest, Row, Rows, Value};
use crate::schema::{Column, Engine, KeyPart, Member, Table, Type};
use crate::selector::Hold;

pub use catalog::{
    current_schema, is_same_table, may_mirror, name_for, unfit_as_destination, with_descendants,
};
pub use fit::{is_same_family, would_lose};
pub use writer::{Tables, Writer};

#[derive(Clone, Debug)]
pub struct Target {
    /// The real table, with the archived columns first and in their order, and their key as its own.
    pub table: Table,
    /// How many of its columns the archived rows have.
    width: usize,
    /// Whether it can hold one row at most for each key of the archived rows.
    pub is_unique: bool,
}

/// What a target holds under some keys.
#[derive(Default)]
pub struct Holdings {
    pub copies: HashMap<Digest, u32>,
    pub keys: HashSet<Digest>,
}

impl Target {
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

    /// A digest that a wider column does not change: servers' numbers count by their value.
    pub fn digest(&self, row: Row<'_>) -> Digest {
        let row = self.trim(row);
        if self.table.engine == Engine::Sqlite {
            return row.digest();
        }
        let (mut plain, mut number) = (Vec::with_capacity(row.0.len() + 32), String::new());
        for value in row.values() {
            let value = match value {
                Value::Decimal(mut digits, mut scale) => {
                    while scale > 0 && digits % 10 == 0 {
                        (digits, scale) = (digits / 10, scale - 1);
                    }
                    Value::Decimal(digits, scale)
                }
                Value::Int(_) | Value::UInt(_) => value,
                other => {
                    other.encode(&mut plain);
                    continue;
                }
            };
            number.clear();
            let _ = write!(number, "{value}");
            Value::Text(&number).encode(&mut plain);
        }
        Row(&plain).digest()
    }

    /// The distinct keys of some rows, in lists that fit a statement.
    pub fn key_lists<'a>(&self, rows: impl Iterator<Item = Row<'a>>) -> Vec<Rows> {
        let mut keys = Rows::default();
        rows.for_each(|row| keys.push_with(|out| self.key_of(row, out)));
        key_lists(keys.iter())
    }

    async fn holdings(&self, driver: &mut dyn Driver, key_lists: &[Rows]) -> Result<Holdings> {
        let mut holdings = Holdings::default();
        for keys in key_lists {
            let dialect = driver.dialect();
            // A range of consecutive ids costs the server far less than their list.
            let run = consecutive(keys).filter(|_| {
                self.table.key_columns().all(|key| self.table.columns[key].kind.is_integer())
            });
            let test = run.map_or_else(
                || self.keys(&*dialect).among(keys),
                |run| self.keys(&*dialect).within(&run),
            );
            let mut note = |row: Row<'_>| {
                *holdings.copies.entry(self.digest(row)).or_default() += 1;
                if self.is_unique {
                    holdings.keys.insert(self.key_digest(row));
                }
            };
            self.fetch(driver, self.width, &test, &mut note).await?;
        }
        Ok(holdings)
    }

    /// Inserts rows in the caller's transaction, and reads them back.
    ///
    /// `before` is what the table held under their keys. Fails with `Kind::Constraint` unless it now
    /// holds each of these rows as well, value for value.
    async fn insert(&self, driver: &mut dyn Driver, rows: &Rows, before: &Holdings) -> Result<()> {
        self.write(driver, self.width, rows).await?;
        let mut found = self.holdings(driver, &self.key_lists(rows.iter())).await?.copies;
        for digest in rows.iter().map(|row| self.digest(row)) {
            match found.get_mut(&digest) {
                Some(copies)
                    if *copies > before.copies.get(&digest).copied().unwrap_or_default() =>
                {
                    *copies -= 1
                }
                _ => {
                    return Err(Error::new(
                        Kind::Constraint,
                        format!("{} did not keep a row as it was written", self.table.label),
                    ));
                }
            }
        }
        Ok(())
    }

    /// Removes that many copies of each row, in the caller's transaction.
    async fn remove(
        &self,
        driver: &mut dyn Driver,
        keys: &Rows,
        surplus: &mut HashMap<Digest, u32>,
    ) -> Result<()> {
        let dialect = driver.dialect();
        let test = self.keys(&*dialect).among(keys);
        let (mut found, mut others) = (0, Rows::default());
        let mut sort = |row: Row<'_>| {
            found += 1;
            match surplus.get_mut(&self.digest(row)) {
                Some(copies @ 1..) => *copies -= 1,
                _ => others.push(row),
            }
        };
        self.fetch(driver, self.table.columns.len(), &test, &mut sort).await?;
        if found == others.len() {
            return Ok(());
        }
        // SQL cannot tell two rows under one key apart, so all go and the others come back.
        let deleted = driver
            .execute(&format!("DELETE FROM {} WHERE {test}", dialect.table(&self.table.name)))
            .await?;
        if deleted != found as u64 {
            return Err(Error::new(
                Kind::Deadlock,
                format!("somebody else is writing to {}", self.table.label),
            ));
        }
        self.write(driver, self.table.columns.len(), &others).await
    }

    async fn write(&self, driver: &mut dyn Driver, width: usize, rows: &Rows) -> Result<()> {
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

    async fn fetch(
        &self,
        driver: &mut dyn Driver,
        width: usize,
        test: &str,
        sink: crate::db::Sink<'_>,
    ) -> Result<()> {
        let dialect = driver.dialect();
        let mut named = all_columns(&*dialect, None, &self.table);
        named.truncate(width);
        let sql = format!(
            "SELECT {} FROM {} WHERE {test}",
            dialect.select_list(&named),
            dialect.table(&self.table.name)
        );
        driver.fetch(&sql, &descriptors(&named), sink).await
    }

    fn keys<'a>(&'a self, dialect: &'a dyn crate::db::Dialect) -> Keys<'a> {
        Keys::new(dialect, &dialect.name(&self.table.name.name), &self.table, &self.table.key)
    }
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

/// Reads a whole target in key order, a bounded block at a time.
pub struct Walk {
    left: Option<Range>,
    window: usize,
}

impl Default for Walk {
    fn default() -> Self {
        Self { left: Some(Range::whole(Order::Key)), window: 16 }
    }
}

impl Walk {
    /// The next rows that `filter` takes. `None` at the end.
    pub async fn next(
        &mut self,
        target: &Target,
        driver: &mut dyn Driver,
        filter: Option<&Hold>,
    ) -> Result<Option<Rows>> {
        const BLOCK_BYTES: usize = 4 << 20;
        let Some(mut range) = self.left.take() else { return Ok(None) };
        let dialect = driver.dialect();
        let (keys, from) = (target.keys(&*dialect), dialect.table(&target.table.name));
        let probe = format!(
            "{from} WHERE {} ORDER BY {} LIMIT 1 OFFSET {}",
            keys.within(&range),
            keys.order_by(false),
            self.window - 1
        );
        if let Some(boundary) = fetch_key(driver, &keys, &probe).await? {
            let rest;
            (range, rest) = range.split(boundary);
            self.left = Some(rest);
        }
        let mut test = keys.within(&range);
        if let Some(filter) = filter {
            test = format!(
                "{test} AND {}",
                hold_test(
                    &*dialect,
                    &target.table,
                    &dialect.name(&target.table.name.name),
                    filter
                )?
            );
        }
        let mut rows = Rows::default();
        target.fetch(driver, target.width, &test, &mut |row| rows.push(row)).await?;
        self.window = (self.window * BLOCK_BYTES / rows.bytes().max(1))
            .clamp(1, (self.window * 4).min(20_000));
        Ok(Some(rows))
    }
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

/// Distinct keys, in lists that fit a statement.
pub fn key_lists<'a>(keys: impl Iterator<Item = Row<'a>>) -> Vec<Rows> {
    let mut seen = HashSet::new();
    let distinct: Vec<Row<'a>> = keys.filter(|key| seen.insert(*key)).collect();
    distinct.chunks(MAX_KEY_LIST).map(|keys| keys.iter().copied().collect()).collect()
}
