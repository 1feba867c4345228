//! Finding, describing and creating PostgreSQL tables.

use super::dialect::{PostgresDialect, oid, with_tree};
use crate::db::dialect::Dialect;
use crate::db::driver::{
    Driver, cell, choose_key, choose_table, digest, first_row, is_not_float, splits, table_name,
};
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::{Column, Engine, Table, TableName, Type};

pub async fn find(driver: &mut dyn Driver, spelling: &str) -> Result<Option<Table>> {
    let lower = |(_, name): (_, &str)| format!("lower({})", PostgresDialect.text(name));
    let names: Vec<_> = splits(spelling).into_iter().map(lower).collect();
    let sql = format!(
        "SELECT n.nspname, c.relname, pg_table_is_visible(c.oid)
         FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
         WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
           AND lower(c.relname::text COLLATE \"default\") IN ({})",
        names.join(", ")
    );
    let candidate = |row: &Vec<_>| (table_name(row), cell(row, 2) == "t");
    let found: Vec<_> = driver.query(&sql).await?.iter().map(candidate).collect();
    match choose_table(spelling, &found)? {
        Some(name) => describe(driver, &name).await,
        None => Ok(None),
    }
}

pub async fn describe(driver: &mut dyn Driver, name: &TableName) -> Result<Option<Table>> {
    // A domain is read as the type beneath it.
    let sql = format!(
        "WITH RECURSIVE typed (attnum, type, modifier) AS (
           SELECT attnum, atttypid, atttypmod FROM pg_attribute
           WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped
           UNION ALL SELECT attnum, typbasetype, typtypmod
           FROM typed JOIN pg_type t ON t.oid = type AND typtype = 'd')
         SELECT attname, format_type(atttypid, atttypmod), type, modifier,
           attnotnull AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid
             AND contype = 'n' AND NOT convalidated AND conkey = ARRAY[a.attnum]),
           attgenerated <> '',
           (SELECT collnamespace::regnamespace || '.' || quote_ident(collname)
            FROM pg_collation WHERE oid = attcollation AND attcollation <> t.typcollation),
           (SELECT NOT collisdeterministic FROM pg_collation WHERE oid = attcollation),
                (SELECT nspname FROM pg_opclass c
                 JOIN pg_am am ON am.oid = opcmethod AND amname = 'btree'
                 JOIN pg_amop ON amopfamily = opcfamily AND amopstrategy = 3
                  AND amoplefttype = opcintype AND amoprighttype = opcintype
                 JOIN pg_operator o ON o.oid = amopopr
                 JOIN pg_namespace n ON n.oid = oprnamespace AND nspname <> 'pg_catalog'
                 WHERE opcintype = t.oid AND opcdefault),
           t.typname = 'citext'
         FROM typed JOIN pg_type t ON t.oid = type AND typtype <> 'd'
           JOIN pg_attribute a ON attrelid = {table} AND a.attnum = typed.attnum
         ORDER BY a.attnum",
        table = oid(name)
    );
    let column = |row: &Vec<Option<String>>| Column {
        nullable: cell(row, 4) != "t",
        generated: cell(row, 5) == "t",
        collation: row.get(6).cloned().flatten(),
        nondeterministic: cell(row, 7) == "t",
        operator_schema: row.get(8).cloned().flatten(),
        ignores_case: cell(row, 9) == "t",
        ..Column::new(cell(row, 0), cell(row, 1), kind(cell(row, 2), cell(row, 3)))
    };
    let mut columns: Vec<_> = driver.query(&sql).await?.iter().map(column).collect();
    if columns.is_empty() {
        return Ok(None);
    }
    if let Some(column) = columns.iter().find(|it| it.name.contains(char::REPLACEMENT_CHARACTER)) {
        let message = format!("the name of the column {}.{} is not UTF-8", name.name, column.name);
        return Err(Error::refused(message).advise("Rename the column."));
    }
    for column in columns.iter_mut().filter(|column| column.nondeterministic) {
        // Taken from the column, since naming a collation needs a grant on its schema.
        let (own, table) = (PostgresDialect.name(&column.name), PostgresDialect.table(name));
        let sql = format!("SELECT coalesce((SELECT {own} FROM {table} LIMIT 0), 'a') = 'A'");
        column.ignores_case = match driver.query(&sql).await {
            // Preflight names the missing grant, and an array has no such test.
            Err(error) if matches!(error.kind, Kind::Denied | Kind::Failed | Kind::Constraint) => {
                false
            }
            equal => cell(first_row(&equal?), 0) == "t",
        };
    }
    let label = match name.schema.as_str() {
        "public" => name.name.clone(),
        schema => format!("{schema}.{}", name.name),
    };
    let (engine, key) = (Engine::Postgres, Vec::new());
    let mut table = Table { engine, name: name.clone(), label, columns, key, key_index: None };
    choose_key(&mut table, &driver.indexes(name).await?, is_not_float);
    Ok(Some(table))
}

/// The built-in types have the same oids on every server.
fn kind(oid: &str, modifier: &str) -> Type {
    match oid {
        "16" => Type::Bool,
        "17" => Type::Bytes,
        "20" => Type::Int64,
        "21" | "23" => Type::Int32,
        "700" => Type::Float32,
        "701" => Type::Float64,
        "1082" => Type::Date,
        "1083" => Type::Time,
        "1114" => Type::Timestamp,
        "1184" => Type::TimestampUtc,
        "1700" => match modifier.parse::<i32>().map(|it| ((it - 4) >> 16, (it - 4) & 0xffff)) {
            Ok((precision @ 1..=38, scale)) if scale <= precision => {
                Type::Decimal { precision: precision as u8, scale: scale as u8 }
            }
            _ => Type::Text,
        },
        _ => Type::Text,
    }
}

/// Inbound foreign keys show as the internal delete triggers that enforce them.
/// Partitions may come and go without changing the result.
pub async fn fingerprint(driver: &mut dyn Driver, tables: &[&TableName]) -> Result<String> {
    let statement = |name: &&TableName| {
        format!(
            "{} SELECT c.oid, c.relkind, c.relrowsecurity,
               ARRAY(SELECT (attname, atttypid, atttypmod, attnotnull, attcollation)::text
                 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                 ORDER BY attnum),
               ARRAY(SELECT DISTINCT indkey::text FROM pg_index
                 WHERE indrelid = c.oid AND indisunique AND indisvalid ORDER BY 1),
               ARRAY(SELECT DISTINCT (tgfoid, tgenabled, CASE WHEN NOT tgisinternal THEN tgname END,
                   (SELECT (conrelid, conkey) FROM pg_constraint WHERE oid = tgconstraint
                    AND contype = 'f'))::text
                 FROM pg_trigger WHERE tgrelid = ANY (ARRAY(TABLE tree)) AND tgtype & 8 > 0
                 ORDER BY 1),
               ARRAY(SELECT rulename FROM pg_rewrite WHERE ev_class = c.oid ORDER BY 1),
               c.relkind = 'r' AND (SELECT count(*) FROM tree) > 1,
               (SELECT 'unlike heirs' FROM pg_class h
                WHERE c.relkind = 'r' AND h.oid = ANY (ARRAY(TABLE tree)) AND h.oid <> c.oid
                  AND (h.relkind = 'f' OR {}) LIMIT 1)
             FROM pg_class c WHERE c.oid = {}",
            with_tree(name),
            is_wider("h.oid", "c.oid"),
            oid(name)
        )
    };
    let sql: Vec<_> = tables.iter().map(statement).collect();
    let rows = driver.query(&sql.join(";")).await?;
    Ok(digest(&rows.into_iter().flatten().flatten().collect::<Vec<_>>().join("\n")))
}

/// Whether a table has more columns than another. Both are given as oids.
pub fn is_wider(table: &str, other: &str) -> String {
    let width = |table: &str| {
        format!(
            "(SELECT count(*) FROM pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped)"
        )
    };
    format!("{} > {}", width(table), width(other))
}

pub async fn create_like(driver: &mut dyn Driver, name: &TableName, model: &Table) -> Result<()> {
    let quoted = |column: &Column| PostgresDialect.name(&column.name);
    let define = |column: &Column| match &column.collation {
        Some(collation) => format!("{} {} COLLATE {collation}", quoted(column), column.declared),
        None => format!("{} {}", quoted(column), column.declared),
    };
    let table = PostgresDialect.table(name);
    let columns: Vec<_> = model.columns.iter().map(define).collect();
    let mut sql = format!("CREATE TABLE {table} ({})", columns.join(", "));
    // A publication may take in every table, and rows are taken out of this one by no unique key.
    sql.push_str(&format!("; ALTER TABLE {table} REPLICA IDENTITY FULL"));
    let key: Vec<_> = model.key_columns().map(|column| quoted(&model.columns[column])).collect();
    if !key.is_empty() {
        sql.push_str(&format!("; CREATE INDEX ON {table} ({})", key.join(", ")));
    }
    driver.execute(&sql).await.map(drop)
}
