//! What the catalogs say about a table and its surroundings, in one vocabulary for all engines.

use super::{Driver, TextRows, mysql, postgres, sqlite};
use crate::error::{Error, Result};
use crate::schema::{Column, Engine, Family, Join, KeyPart, Table, TableName, Type};

#[derive(Clone, Debug)]
pub struct Index {
    pub name: String,
    /// Its leading plain columns, each with whether it descends.
    pub columns: Vec<(String, bool)>,
    /// No two rows share those columns.
    pub unique: bool,
    pub primary: bool,
    /// It gives rows in the order in which the columns compare.
    pub ordered: bool,
    /// It holds only the start of some column, so the server has to sort.
    pub prefixed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignKey {
    pub name: String,
    pub from: TableName,
    /// Empty where the account can see that the key exists, but not its columns.
    pub join: Join,
    /// The ON DELETE rule, where it changes the referencing rows.
    pub action: Option<&'static str>,
    /// On PostgreSQL, the schema and name of the operator that compares each pair of columns.
    pub operators: Vec<(String, String)>,
}

/// What this account can see of some list.
#[derive(Clone, Debug)]
pub struct Seen<T> {
    pub items: Vec<T>,
    /// False if the account lacks the grant to see them all.
    pub complete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Insert,
    Delete,
}

/// What makes a table unlike a plain, transactional one.
#[derive(Clone, Debug, Default)]
pub struct Traits {
    /// What it is instead, such as "a view".
    pub not_a_table: Option<String>,
    /// The storage engine, if that has no transactions.
    pub untransactional: Option<String>,
    pub versioned: bool,
    pub heirs: Vec<String>,
    pub delete_rules: Vec<String>,
    pub hides_rows: bool,
    /// The table or its partitions, quoted, where deletes are published with no replica identity.
    pub unidentified: Vec<String>,
    pub subscribed: bool,
    pub auto_increment: Option<String>,
}

macro_rules! by_engine {
    ($driver:ident, $function:ident($($argument:expr),*)) => {
        match $driver.dialect().engine() {
            Engine::Postgres => postgres::catalog::$function($driver, $($argument),*).await,
            Engine::Sqlite => sqlite::catalog::$function($driver, $($argument),*).await,
            Engine::Mysql | Engine::Mariadb => {
                mysql::catalog::$function($driver, $($argument),*).await
            }
        }
    };
}

/// The valid indexes that hold every row.
pub async fn indexes(driver: &mut dyn Driver, table: &TableName) -> Result<Vec<Index>> {
    by_engine!(driver, indexes(table))
}

/// The foreign keys that reference the table, from any schema.
pub async fn inbound_keys(driver: &mut dyn Driver, table: &TableName) -> Result<Seen<ForeignKey>> {
    by_engine!(driver, inbound_keys(table))
}

/// The names of the triggers that the event fires, on the table or any of its partitions.
pub async fn triggers(
    driver: &mut dyn Driver,
    table: &TableName,
    on: Event,
) -> Result<Seen<String>> {
    by_engine!(driver, triggers(table, on))
}

/// The code of a table's delete triggers, as far as the account can see it.
pub async fn delete_trigger_code(driver: &mut dyn Driver, table: &TableName) -> Result<String> {
    let sql = match driver.dialect().engine() {
        Engine::Postgres => postgres::catalog::delete_trigger_code_sql(table),
        Engine::Mysql | Engine::Mariadb => mysql::catalog::triggers_sql(
            &*driver.dialect(),
            table,
            Event::Delete,
        )
        .replacen("trigger_name", "action_statement", 1),
        Engine::Sqlite => return Ok(String::new()),
    };
    Ok(first_cells(&driver.query(&sql).await?).join("\n"))
}

/// The views and stored functions whose names occur in a clause, and which could read any table.
pub async fn views_and_functions(driver: &mut dyn Driver, clause: &str) -> Result<Vec<String>> {
    let clause = format!("lower({})", driver.dialect().text(clause));
    let sql = match driver.dialect().engine() {
        Engine::Postgres => format!(
            "SELECT relname FROM pg_class WHERE relkind = 'v' AND oid >= 16384
               AND strpos({clause}, lower(relname::text COLLATE \"default\")) > 0
             UNION SELECT proname FROM pg_proc JOIN pg_language l ON l.oid = prolang
             WHERE pg_proc.oid >= 16384 AND provolatile <> 'i' AND lanname NOT IN ('c', 'internal')
               AND strpos({clause}, lower(proname::text COLLATE \"default\")) > 0"
        ),
        Engine::Mysql | Engine::Mariadb => {
            let occurs = |name: &str| {
                format!(
                    "LOCATE(LOWER(CONVERT({name} USING utf8mb4)), {clause} COLLATE utf8mb4_bin)"
                )
            };
            let named = |schema: &str, name: &str| {
                format!("({schema} = DATABASE() OR {}) AND {}", occurs(schema), occurs(name))
            };
            format!(
                "SELECT table_name FROM information_schema.tables WHERE table_type = 'VIEW' AND {};
                 SELECT routine_name FROM information_schema.routines
                 WHERE routine_type = 'FUNCTION' AND sql_data_access <> 'NO SQL' AND {}",
                named("table_schema", "table_name"),
                named("routine_schema", "routine_name")
            )
        }
        Engine::Sqlite => format!(
            "SELECT name FROM sqlite_schema WHERE type = 'view' AND instr({clause}, lower(name))"
        ),
    };
    Ok(first_cells(&driver.query(&sql).await?))
}

pub async fn traits(driver: &mut dyn Driver, table: &TableName) -> Result<Traits> {
    by_engine!(driver, traits(table))
}

/// The columns in which some row names a PostgreSQL large object.
pub async fn large_object_columns(driver: &mut dyn Driver, table: &Table) -> Result<Vec<String>> {
    match table.engine {
        Engine::Postgres => postgres::catalog::large_object_columns(driver, &table.name).await,
        Engine::Mysql | Engine::Mariadb | Engine::Sqlite => Ok(Vec::new()),
    }
}

/// The other tables that have some of a family's rows: its partitions, and what it is one of.
pub async fn relatives(driver: &mut dyn Driver, family: &Family) -> Result<Vec<TableName>> {
    let mut relatives = Vec::new();
    for table in family.tables().filter(|table| table.engine == Engine::Postgres) {
        relatives.extend(postgres::catalog::relatives(driver, &table.name).await?);
    }
    Ok(relatives)
}

/// A result's cell, with NULL as the empty string.
pub(super) fn cell(row: &[Option<String>], column: usize) -> &str {
    row.get(column).and_then(Option::as_deref).unwrap_or_default()
}

pub(super) fn first_row(rows: &TextRows) -> &[Option<String>] {
    rows.first().map_or(&[], Vec::as_slice)
}

pub(super) fn first_cells(rows: &TextRows) -> Vec<String> {
    rows.iter().map(|row| cell(row, 0).to_owned()).collect()
}

/// A short, stable name for some text.
pub(super) fn digest(text: &str) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(text.as_bytes()))
}

/// The number behind a table's slot locks. Runners of every version must agree on it.
pub(super) fn lock_number(table: &TableName) -> u64 {
    let name = format!("ebbtide\0{}\0{}", table.schema, table.name);
    xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 9
}

/// Each way to read a spelling: as a bare name, and split at each dot into schema and name.
pub(super) fn readings(spelling: &str) -> Vec<(Option<&str>, &str)> {
    fn unquoted(name: &str) -> &str {
        let inside = |quote| name.strip_prefix(quote)?.strip_suffix(quote);
        inside('"').or_else(|| inside('`')).unwrap_or(name)
    }
    let mut readings = vec![(None, spelling), (None, unquoted(spelling))];
    for (dot, _) in spelling.match_indices('.') {
        readings.push((Some(unquoted(&spelling[..dot])), unquoted(&spelling[dot + 1..])));
    }
    readings.dedup();
    readings
}

/// Picks the table that a spelling means, from those that match it in some letter case.
/// Each comes with whether it is found without naming its schema.
pub(super) fn choose(spelling: &str, found: &[(TableName, bool)]) -> Result<Option<TableName>> {
    let exactly: fn(&str, &str) -> bool = |left, right| left == right;
    for same in [exactly, |left, right| left.to_lowercase() == right.to_lowercase()] {
        for (schema, name) in readings(spelling) {
            let mut fitting = found.iter().filter(|(table, visible)| {
                same(&table.name, name) && schema.map_or(*visible, |it| same(&table.schema, it))
            });
            match (fitting.next(), fitting.next()) {
                (Some((table, _)), None) => return Ok(Some(table.clone())),
                (Some((one, _)), Some((other, _))) => {
                    return Err(Error::refused(format!(
                        "{spelling} could mean {}.{} or {}.{}",
                        one.schema, one.name, other.schema, other.name
                    ))
                    .advise("Spell it in the same letter case as the one that you mean."));
                }
                _ => {}
            }
        }
    }
    Ok(None)
}

/// Gives the table its best key: unique, ordered, and on columns that are exact and never NULL.
pub(super) fn choose_key(table: &mut Table, indexes: &[Index]) {
    // SQLite's literals are exact for every value, whatever its column was declared as.
    let exact = |column: &Column| {
        table.engine == Engine::Sqlite
            || !(matches!(column.kind, Type::Float32 | Type::Float64)
                || mysql::labels::are_garbled(column))
    };
    let parts = |index: &Index| -> Option<Vec<KeyPart>> {
        let part = |(name, descending): &(String, bool)| {
            let column = table.find(name)?;
            let usable = !table.columns[column].nullable && exact(&table.columns[column]);
            usable.then_some(KeyPart { column, descending: *descending })
        };
        index.columns.iter().map(part).collect()
    };
    let best = indexes
        .iter()
        .filter(|index| index.unique && index.ordered && !index.columns.is_empty())
        .filter_map(|index| Some((index, parts(index)?)))
        .min_by_key(|(index, parts)| (!index.primary, index.prefixed, parts.len(), &index.name));
    if let Some((index, key)) = best {
        table.key = key;
        table.key_index = Some(index.name.clone()).filter(|name| !name.is_empty());
    }
}

/// Column definitions are one engine's DDL, which another cannot take.
pub(super) fn require_same_family(engine: Engine, model: &Table) -> Result<()> {
    if engine.is_kin_of(model.engine) {
        return Ok(());
    }
    let Table { label, engine: origin, .. } = model;
    Err(Error::refused(format!("{label} comes from {origin}, and cannot be made on {engine}")))
}
