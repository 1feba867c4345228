//! Finding what a history table holds under some keys.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Bound;

use super::table::HistoryTable;
use crate::db::dialect::Dialect;
use crate::db::driver::{Driver, Sink};
use crate::db::sql::{KeyColumns, Order, Range};
use crate::model::error::Result;
use crate::model::row::{Digest, Key, Row, Rows, Value};

/// What a history table holds under some keys.
#[derive(Default)]
pub struct ExistingRows {
    pub copies: HashMap<Digest, u32>,
    pub keys: HashSet<Digest>,
    /// A condition that takes all the keys, and that took no row.
    pub(super) vacant: Option<String>,
}

impl HistoryTable {
    /// What the table holds under these rows' keys. Archived rows mostly return to a gap, and one
    /// step into the index shows that for far less than a list of keys does.
    pub async fn existing_for(&self, driver: &mut dyn Driver, rows: &Rows) -> Result<ExistingRows> {
        let dialect = driver.dialect();
        if let Some(test) = self.around(&*dialect, rows) {
            let from = format!("{} WHERE {test}", self.own_rows(&*dialect));
            if !driver.has_rows(&from).await? {
                return Ok(ExistingRows { vacant: Some(test), ..ExistingRows::default() });
            }
        }
        self.existing(driver, &self.key_lists(rows.iter())).await
    }

    /// The range of the key's first column that the rows span, if that holds integers.
    fn around(&self, dialect: &dyn Dialect, rows: &Rows) -> Option<String> {
        let lead = self.table.key.get(..1).filter(|_| self.conversion.is_none())?;
        self.table.columns[lead[0].column].kind.is_integer().then_some(())?;
        let (mut least, mut most) = (i128::MAX, i128::MIN);
        for row in rows.iter() {
            let id = integer(row.get(lead[0].column)?)?;
            (least, most) = (least.min(id), most.max(id));
        }
        let keys =
            KeyColumns::new(dialect, &dialect.name(&self.table.name.name), &self.table, lead);
        (least <= most).then(|| keys.within(&between(least, most)))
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

    pub(super) async fn fetch_under(
        &self,
        driver: &mut dyn Driver,
        key_lists: &[Rows],
        sink: Sink<'_>,
    ) -> Result<()> {
        let dialect = driver.dialect();
        for keys in key_lists {
            let test = self.under(&*dialect, keys);
            if self.has_ids() || key_lists.len() == 1 {
                self.fetch(driver, &test, sink).await?;
                continue;
            }
            // A collation may find one row under keys of two lists, and it must count once.
            let listed: HashSet<Digest> = keys.iter().map(|key| self.digest(key)).collect();
            let mut once = |row: Row<'_>| {
                if listed.contains(&self.key_digest(row)) {
                    sink(row);
                }
            };
            self.fetch(driver, &test, &mut once).await?;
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

    fn has_ids(&self) -> bool {
        self.table.key_columns().all(|key| self.table.columns[key].kind.is_integer())
    }

    /// A range of consecutive ids costs the server far less than their list.
    pub(super) fn under(&self, dialect: &dyn Dialect, keys: &Rows) -> String {
        let keys = self.stored_keys(keys);
        match consecutive(&keys).filter(|_| self.has_ids()) {
            Some(run) => self.keys(dialect).within(&run),
            None => self.keys(dialect).among(&keys),
        }
    }

    /// No row can lie under a key that does not convert.
    fn stored_keys<'a>(&self, keys: &'a Rows) -> Cow<'a, Rows> {
        let Some(conversion) = &self.conversion else { return Cow::Borrowed(keys) };
        let (mut stored, mut converted) = (Rows::default(), Vec::new());
        for key in keys.iter() {
            converted.clear();
            if conversion.forward(key, self.table.key_columns(), &mut converted).is_ok() {
                stored.push(Row(&converted));
            }
        }
        Cow::Owned(stored)
    }
}

fn integer(value: Value<'_>) -> Option<i128> {
    match value {
        Value::Int(id) => Some(id.into()),
        Value::UInt(id) => Some(id.into()),
        _ => None,
    }
}

fn between(least: i128, most: i128) -> Range {
    let key = |id: i128| {
        let mut key = Vec::new();
        i64::try_from(id).map_or(Value::UInt(id as u64), Value::Int).encode(&mut key);
        Key(key)
    };
    Range { order: Order::Key, start: Bound::Included(key(least)), end: Some(key(most)) }
}

/// The range that holds exactly these keys, if they are integers that count up by one.
fn consecutive(keys: &Rows) -> Option<Range> {
    let id = |key: Row<'_>| integer(key.get(0).filter(|_| key.cells().count() == 1)?);
    let start = id(keys.iter().next()?)?;
    let counts_up = keys.iter().zip(start..).all(|(key, next)| id(key) == Some(next));
    counts_up.then(|| between(start, start + keys.len() as i128 - 1))
}
