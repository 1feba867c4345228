//! Which rows a table would turn down, found by reading alone.

use std::collections::{BTreeMap, HashMap};

use super::convert::{Misfit, Obstacle};
use super::digest;
use super::table::HistoryTable;
use crate::db::driver::{Driver, InsertRules, TriggerEvent};
use crate::db::sql::{KeyColumns, key_lists};
use crate::model::error::{Kind, Result};
use crate::model::row::{Row, Rows, Value};
use crate::model::schema::{Join, KeyPart, Table, TableName, Type};

/// Hashes of some columns' values: as their collations compare them, and as they are.
type Mark = (u64, u32);

/// The rules of one table.
#[derive(Default)]
pub struct Foresight {
    /// A trigger may fill in what a row lacks.
    has_triggers: bool,
    required: Vec<String>,
    references: Vec<(Table, Join)>,
    /// The columns of each unique index, with the values of the rows that were let through.
    unique: Vec<(Vec<String>, HashMap<u64, u32>)>,
    /// It has rules that only an insert can test.
    pub is_partial: bool,
}

impl Foresight {
    /// Rows are on their way to the tables in `filling`, so what those lack now proves nothing.
    pub async fn read(
        driver: &mut dyn Driver,
        name: &TableName,
        filling: &[TableName],
    ) -> Result<Self> {
        let InsertRules { required, references, has_checks } = driver.insert_rules(name).await?;
        let has_triggers = !driver.triggers(name, TriggerEvent::Insert).await?.items.is_empty();
        let mut sight = Self {
            has_triggers,
            required,
            is_partial: has_checks || has_triggers,
            ..Self::default()
        };
        for (parent, join) in references {
            sight.is_partial |= parent == *name;
            if !has_triggers && !filling.contains(&parent) {
                let parent = driver.describe(&parent).await?;
                sight.is_partial |= parent.is_none();
                sight.references.extend(parent.map(|parent| (parent, join)));
            }
        }
        let mut indexes = driver.indexes(name).await?;
        indexes.retain(|index| index.unique && !index.columns.is_empty());
        indexes.sort_by_key(|index| !index.primary);
        for index in indexes {
            sight.is_partial |= index.prefixed;
            sight
                .unique
                .push((index.columns.into_iter().map(|(name, _)| name).collect(), HashMap::new()));
        }
        Ok(sight)
    }

    /// For rows whose parents may be in the same transaction.
    pub(super) fn ignore_references(&mut self) {
        self.references.clear();
    }

    /// For when the rows that were let through are in the table itself, or will never be.
    pub fn forget_rows(&mut self) {
        self.unique.iter_mut().for_each(|(_, passed)| passed.clear());
    }

    /// Takes rows as the table stores them, in the order of their insertion. The others count as
    /// inserted from then on. No transaction may be open.
    pub async fn judge(
        &mut self,
        driver: &mut dyn Driver,
        history: &HistoryTable,
        rows: &Rows,
    ) -> Result<BTreeMap<usize, Misfit>> {
        let (table, mut misfits) = (&history.table, BTreeMap::new());
        let given = |name: &String| table.find(name).filter(|column| *column < history.width);
        let absent = self.required.iter().find(|name| given(name).is_none());
        for (position, row) in rows.iter().enumerate().filter(|_| !self.has_triggers) {
            let mut values = row.values().zip(&table.columns);
            let null = values.find(|(value, column)| *value == Value::Null && !column.nullable);
            if let Some(column) = absent.or(null.map(|(_, column)| &column.name)) {
                misfits.insert(position, Misfit { column: column.clone(), reason: Obstacle::Null });
            }
        }
        for (parent, join) in &self.references {
            let pairs = join.iter().map(|(own, theirs)| given(own).zip(parent.find(theirs)));
            let Some((own, theirs)) = pairs.collect::<Option<(Vec<_>, Vec<_>)>>() else { continue };
            let from = driver.dialect().table(&parent.name);
            let (marks, present) = match look_up(driver, (parent, &from), &theirs, rows, &own).await
            {
                Err(error) if error.kind == Kind::Denied => {
                    self.is_partial = true;
                    continue;
                }
                found => found?,
            };
            for (position, mark) in marks.into_iter().enumerate() {
                if mark.is_some_and(|(compared, _)| !present.contains_key(&compared)) {
                    let column = names(table, &own);
                    misfits
                        .entry(position)
                        .or_insert(Misfit { column, reason: Obstacle::NoParent });
                }
            }
        }
        let (mut keys, from) = (Vec::new(), history.own_rows(&*driver.dialect()));
        for (columns, passed) in &mut self.unique {
            let Some(own) = columns.iter().map(given).collect::<Option<Vec<_>>>() else { continue };
            let (marks, present) = look_up(driver, (table, &from), &own, rows, &own).await?;
            keys.push((names(table, &own), marks, present, passed));
        }
        for position in 0..rows.len() {
            let clash = keys.iter().find_map(|(column, marks, present, passed)| {
                let (compared, exact) = marks[position]?;
                let other = present.get(&compared).or(passed.get(&compared))?;
                let reason = if *other == exact { Obstacle::Duplicate } else { Obstacle::Collides };
                Some(Misfit { column: column.clone(), reason })
            });
            // A taken key comes first, as it does where the key is looked up before an insert.
            misfits.extend(clash.map(|clash| (position, clash)));
            if !misfits.contains_key(&position) {
                keys.iter_mut().for_each(|(_, marks, _, passed)| passed.extend(marks[position]));
            }
        }
        Ok(misfits)
    }
}

fn names(table: &Table, columns: &[usize]) -> String {
    columns.iter().map(|column| table.columns[*column].name.as_str()).collect::<Vec<_>>().join(", ")
}

/// The marks of the rows' `own` columns, and of the rows of `table` whose `columns` equal any.
async fn look_up(
    driver: &mut dyn Driver,
    (table, from): (&Table, &str),
    columns: &[usize],
    rows: &Rows,
    own: &[usize],
) -> Result<(Vec<Option<Mark>>, HashMap<u64, u32>)> {
    let mut wanted = Rows::default();
    rows.iter().for_each(|row| wanted.push_with(|out| row.project(own.iter().copied(), out)));
    let (dialect, mut found) = (driver.dialect(), Rows::default());
    let parts: Vec<_> =
        columns.iter().map(|column| KeyPart { column: *column, descending: false }).collect();
    let keys = KeyColumns::new(&*dialect, &dialect.name(&table.name.name), table, &parts);
    for list in key_lists(wanted.iter().filter(|key| !has_null(*key))) {
        let from = format!("{from} WHERE {}", keys.among(&list));
        driver.fetch(&keys.select(&from), &mut |row| found.push(row)).await?;
    }
    let present = marks(driver, table, columns, &found).await?.into_iter().flatten().collect();
    Ok((marks(driver, table, columns, &wanted).await?, present))
}

fn has_null(key: Row<'_>) -> bool {
    key.values().any(|value| value == Value::Null)
}

/// A key with a NULL in it equals no other, and has no mark.
async fn marks(
    driver: &mut dyn Driver,
    table: &Table,
    columns: &[usize],
    keys: &Rows,
) -> Result<Vec<Option<Mark>>> {
    let mut collated = Vec::new();
    for (part, column) in columns.iter().map(|column| &table.columns[*column]).enumerate() {
        let texts = keys.iter().filter_map(|key| match key.get(part) {
            Some(Value::Text(text)) if column.kind == Type::Text => Some(text),
            _ => None,
        });
        let texts: Vec<_> = texts.collect();
        let own = if texts.is_empty() {
            Vec::new()
        } else {
            driver.collation_keys(column, &texts).await?
        };
        collated.push(own.into_iter());
    }
    let mark = |key: Row<'_>| {
        let mut compared = Vec::new();
        for (value, collated) in key.values().zip(&mut collated) {
            let text = matches!(value, Value::Text(_)).then(|| collated.next()).flatten();
            text.as_deref().map_or(value, Value::Text).encode(&mut compared);
        }
        (!has_null(key))
            .then(|| (digest::by_value(Row(&compared)) as u64, digest::by_value(key) as u32))
    };
    Ok(keys.iter().map(mark).collect())
}
