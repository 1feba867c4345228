//! How a family member's rows map onto a history table.
//!
//! Rows and keys go in and come out in their archived form, whatever the table's engine.

use std::collections::HashSet;

use super::convert::Conversion;
use super::digest;
use super::fit::would_lose;
use crate::db::dialect::Dialect;
use crate::db::driver::{Driver, OWN_KEY, Sink};
use crate::db::sql::{KeyColumns, all_columns, key_lists};
use crate::model::error::{Error, Result};
use crate::model::row::{Digest, Row, Rows};
use crate::model::schema::{Column, Engine, KeyPart, Member, Table, Type};

#[derive(Clone, Debug)]
pub struct HistoryTable {
    /// The real table, with the archived columns first and in their order, and their key as its own.
    pub table: Table,
    /// How many of its columns the archived rows have.
    pub(super) width: usize,
    /// Whether it can hold one row at most for each key of the archived rows.
    pub is_unique: bool,
    /// Lookups leave out the rows of the tables that inherit from it.
    pub spares_heirs: bool,
    /// Set where the rows come from an engine with other types.
    pub(super) conversion: Option<Conversion>,
}

impl HistoryTable {
    /// Maps a member's columns onto a table by name.
    pub fn new(member: &Member, real: &Table) -> Result<Self> {
        let model = &member.table;
        let is_kin = real.engine.is_kin_of(model.engine);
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
            if is_kin && let (Type::Decimal { .. }, Type::Text) = (column.kind, mapped.kind) {
                mapped.kind = column.kind;
            }
            columns.push(mapped);
        }
        let width = columns.len();
        // The server fills these in anew when a row is written again.
        let is_supplied = |column: &Column| {
            column.implicit || column.generated || column.name.starts_with(OWN_KEY)
        };
        columns.extend(rest.into_iter().flatten().filter(|column| !is_supplied(column)));
        let key = locator(member);
        let real_key = real.key_columns().map(|index| &real.columns[index].name);
        let is_unique = !model.key.is_empty()
            && real_key.collect::<HashSet<_>>()
                == key.iter().map(|part| &columns[part.column].name).collect();
        let table = Table { columns, key, key_index: None, ..real.clone() };
        let conversion = (!is_kin).then(|| Conversion::new(model, &table, |_| true).exact());
        Ok(Self { table, width, is_unique, spares_heirs: false, conversion })
    }

    /// For rows that need not be read back as archived ones. The table takes and gives them in its
    /// own form, and the conversion makes that of any equal value.
    pub fn for_restore(member: &Member, real: &Table) -> Result<(Self, Conversion)> {
        let (model, target) = (&member.table, Self::new(member, real)?);
        let converts = |position: usize| {
            let (own, theirs) = (&model.columns[position], &target.table.columns[position]);
            let is_read_as_declared = real.columns.contains(theirs);
            target.is_foreign() || is_read_as_declared && would_lose(real.engine, own, theirs)
        };
        let conversion = Conversion::new(model, &target.table, converts);
        Ok((Self { conversion: None, ..target }, conversion))
    }

    pub fn is_foreign(&self) -> bool {
        self.conversion.is_some()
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

    pub fn has_distinct_keys(&self, rows: &Rows) -> bool {
        let (mut seen, mut key) = (HashSet::with_capacity(rows.len()), Vec::new());
        rows.iter().all(|row| {
            key.clear();
            self.key_of(row, &mut key);
            seen.insert(Row(&key).digest() as u64)
        })
    }

    /// A digest that a wider column does not change.
    pub fn digest(&self, row: Row<'_>) -> Digest {
        let row = self.trim(row);
        match self.conversion.as_ref().map_or(&self.table, |it| &it.source).engine {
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

    /// A row of the table, as it was archived. Every row that is read back passes through here.
    pub(super) fn archived_form<'a>(&self, stored: Row<'a>, scratch: &'a mut Vec<u8>) -> Row<'a> {
        let Some(conversion) = &self.conversion else { return stored };
        scratch.clear();
        conversion.back(stored, scratch);
        Row(scratch)
    }

    pub(super) async fn fetch(
        &self,
        driver: &mut dyn Driver,
        test: &str,
        sink: Sink<'_>,
    ) -> Result<()> {
        let mut scratch = Vec::new();
        let mut each = |row: Row<'_>| sink(self.archived_form(row, &mut scratch));
        self.fetch_stored(driver, self.width, test, &mut each).await
    }

    pub(super) async fn fetch_stored(
        &self,
        driver: &mut dyn Driver,
        width: usize,
        test: &str,
        sink: Sink<'_>,
    ) -> Result<()> {
        let dialect = driver.dialect();
        let mut named = all_columns(&*dialect, None, &self.table);
        named.truncate(width);
        let from = format!("{} WHERE {test}", self.own_rows(&*dialect));
        driver.fetch(&dialect.select(&named, &from), sink).await
    }

    /// The table as a lookup names it.
    pub(super) fn own_rows(&self, dialect: &dyn Dialect) -> String {
        let only = if self.spares_heirs { "ONLY " } else { "" };
        format!("{only}{}", dialect.table(&self.table.name))
    }

    pub(super) fn keys<'a>(&'a self, dialect: &'a dyn Dialect) -> KeyColumns<'a> {
        KeyColumns::new(dialect, &dialect.name(&self.table.name.name), &self.table, &self.table.key)
    }
}

/// The columns that find a member's rows again: its key, or else its join.
pub fn locator(member: &Member) -> Vec<KeyPart> {
    if let Some(keyless) = &member.keyless {
        return keyless
            .in_history
            .iter()
            .map(|column| KeyPart { column: *column, descending: false })
            .collect();
    }
    let joined = member.join.iter().filter_map(|(own, _)| member.table.find(own));
    let columns: Vec<usize> = if member.table.key.is_empty() {
        joined.collect()
    } else {
        member.table.key_columns().collect()
    };
    columns.into_iter().map(|column| KeyPart { column, descending: false }).collect()
}

/// The column by which to look for equal rows in a SQLite table whose rowids may have changed: the
/// first fit one of `preferred`, or else of the table.
pub fn lookup_column(table: &Table, preferred: impl Iterator<Item = usize>) -> Option<usize> {
    let all = 0..table.columns.len();
    let required = all.clone().filter(|at| !table.columns[*at].nullable);
    preferred.chain(required).chain(all).find(|at| {
        let column = &table.columns[*at];
        !column.implicit
            && !column.generated
            && !matches!(column.kind, Type::Float32 | Type::Float64)
    })
}

/// A member's table as `create_like` should copy it.
pub fn model_of(member: &Member) -> Table {
    Table { key: locator(member), ..member.table.clone() }
}
