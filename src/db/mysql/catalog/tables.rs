//! Finding and describing tables, and telling when they change.

use super::foreign_keys::{listed_sql, visible_sql};
use crate::db::dialect::Dialect;
use crate::db::driver::{
    Catalog, Client, TextRows, TriggerEvent, cell, choose_key, choose_table, digest, first_cells,
    is_not_float, splits,
};
use crate::db::mysql::client::Mysql;
use crate::db::mysql::dialect::named;
use crate::db::mysql::labels;
use crate::model::error::{Kind, Result};
use crate::model::schema::{Column, Table, TableName, Type};

pub async fn find(driver: &mut Mysql, spelling: &str) -> Result<Option<Table>> {
    let dialect = driver.dialect;
    let mut found = Vec::new();
    for (schema, name) in splits(spelling) {
        // DatabaseNames the schema exactly keeps the server from opening every other one.
        let schemas = match schema {
            None => vec![driver.database.clone()],
            Some(schema) => {
                let sql = format!(
                    "SELECT schema_name FROM information_schema.schemata
                     WHERE LOWER(CONVERT(schema_name USING utf8mb4)) = LOWER({})",
                    dialect.text(schema)
                );
                first_cells(&driver.query(&sql).await?)
            }
        };
        for schema in schemas {
            let sql = format!(
                "SELECT table_name FROM information_schema.tables WHERE table_schema = {}
                 AND LOWER(CONVERT(table_name USING utf8mb4)) = LOWER({})",
                dialect.text(&schema),
                dialect.text(name)
            );
            for row in driver.query(&sql).await? {
                let name = TableName { schema: schema.clone(), name: cell(&row, 0).to_owned() };
                let candidate = (name, schema == driver.database);
                if !found.contains(&candidate) {
                    found.push(candidate);
                }
            }
        }
    }
    match choose_table(spelling, &found)? {
        Some(name) => describe(driver, &name).await,
        None => Ok(None),
    }
}

pub async fn describe(driver: &mut Mysql, name: &TableName) -> Result<Option<Table>> {
    let sql = format!(
        "SELECT column_name, column_type, data_type, is_nullable, character_set_name,
           collation_name, extra, numeric_precision, numeric_scale
         FROM information_schema.columns WHERE {} ORDER BY ordinal_position",
        named(&driver.dialect, "table_schema", "table_name", name)
    );
    let column = |row: &Vec<Option<String>>| {
        let charset = row.get(4).cloned().flatten().filter(|charset| charset != "binary");
        Column {
            nullable: cell(row, 3) == "YES",
            collation: row.get(5).cloned().flatten().filter(|_| charset.is_some()),
            charset,
            generated: ["VIRTUAL", "STORED", "PERSISTENT"]
                .iter()
                .any(|it| cell(row, 6).contains(it)),
            ..Column::new(cell(row, 0), cell(row, 1), kind(row))
        }
    };
    let columns: Vec<_> = driver.query(&sql).await?.iter().map(column).collect();
    if columns.is_empty() {
        return Ok(None);
    }
    let label = if name.schema == driver.database {
        name.name.clone()
    } else {
        format!("{}.{}", name.schema, name.name)
    };
    let (engine, key) = (driver.dialect.engine, Vec::new());
    let mut table = Table { engine, name: name.clone(), label, columns, key, key_index: None };
    let is_exact = |column: &Column| is_not_float(column) && !labels::are_garbled(column);
    choose_key(&mut table, &driver.indexes(name).await?, is_exact);
    Ok(Some(table))
}

pub async fn self_updating_columns(driver: &mut Mysql, name: &TableName) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT column_name FROM information_schema.columns
         WHERE {} AND LOWER(extra) LIKE '%on update%'",
        named(&driver.dialect, "table_schema", "table_name", name)
    );
    Ok(first_cells(&driver.query(&sql).await?))
}

fn kind(row: &[Option<String>]) -> Type {
    let unsigned = cell(row, 1).contains("unsigned");
    match cell(row, 2) {
        "bigint" if unsigned => Type::Uint64,
        "bigint" => Type::Int64,
        "int" if unsigned => Type::Int64,
        "tinyint" | "smallint" | "mediumint" | "int" | "year" => Type::Int32,
        "decimal" => match (cell(row, 7).parse(), cell(row, 8).parse()) {
            (Ok(precision @ ..=38), Ok(scale)) => Type::Decimal { precision, scale },
            _ => Type::Text,
        },
        "float" => Type::Float32,
        "double" => Type::Float64,
        "date" => Type::Date,
        "time" => Type::Time,
        "datetime" => Type::Timestamp,
        "timestamp" => Type::TimestampUtc,
        "json" | "uuid" | "inet4" | "inet6" | "enum" | "set" => Type::Text,
        _ if !matches!(cell(row, 4), "" | "binary") => Type::Text,
        _ => Type::Bytes,
    }
}

pub async fn fingerprint(driver: &mut Mysql, tables: &[&TableName]) -> Result<String> {
    let dialect = driver.dialect;
    let transaction = driver.link.transaction;
    let sql = |sees_all_keys| {
        let statements = tables.iter().flat_map(|table| {
            [
                format!("SHOW CREATE TABLE {}", dialect.table(table)),
                triggers_sql(&dialect, table, TriggerEvent::Delete),
                match sees_all_keys {
                    true => listed_sql(&dialect, table),
                    false => visible_sql(&dialect, table, None),
                },
            ]
        });
        statements.collect::<Vec<_>>().join(";")
    };
    let rows = match driver.query(&sql(driver.sees_all_keys.unwrap_or(true))).await {
        // A denied SELECT leaves the transaction as it was.
        Err(error) if error.kind == Kind::Denied && driver.sees_all_keys.is_none() => {
            driver.link.transaction = transaction;
            driver.sees_all_keys = Some(false);
            driver.query(&sql(false)).await?
        }
        rows => rows?,
    };
    Ok(digest_definitions(&rows))
}

/// Any statement that names a table keeps its metadata lock until the transaction ends.
pub async fn lock_definitions(driver: &mut Mysql, tables: &[&TableName]) -> Result<String> {
    let dialect = driver.dialect;
    let statements = tables.iter().map(|table| {
        let (name, triggers) =
            (dialect.table(table), triggers_sql(&dialect, table, TriggerEvent::Delete));
        format!("SELECT 1 FROM {name} WHERE 1 = 0 FOR UPDATE; SHOW CREATE TABLE {name}; {triggers}")
    });
    Ok(digest_definitions(&driver.query(&statements.collect::<Vec<_>>().join(";")).await?))
}

fn digest_definitions(rows: &TextRows) -> String {
    let cells = rows.iter().flatten().flatten();
    digest(&cells.flat_map(|text| lasting_lines(text)).collect::<Vec<_>>().join("\n"))
}

/// A definition without what changes by itself or with the session: the next auto-increment
/// value, the partitions, and a TIMESTAMP's default, which is shown in the session's zone.
fn lasting_lines(definition: &str) -> impl Iterator<Item = &str> {
    let mut ended = false;
    definition.lines().map_while(move |line| {
        if std::mem::replace(&mut ended, line.starts_with(')')) {
            return None;
        }
        Some(match line.split_once(" DEFAULT '") {
            _ if ended => line.split(' ').nth(1).unwrap_or_default(),
            Some((head, _)) if head.contains(" timestamp") => head,
            _ => line,
        })
    })
}

pub fn triggers_sql(dialect: &dyn Dialect, table: &TableName, on: TriggerEvent) -> String {
    format!(
        "SELECT trigger_name FROM information_schema.triggers
         WHERE {} AND event_manipulation LIKE '%{}%' ORDER BY 1",
        named(dialect, "event_object_schema", "event_object_table", table),
        on.sql()
    )
}
