//! What the catalogs of MySQL and MariaDB say about updating a table.

use super::tables::triggers_sql;
use crate::db::driver::{
    Driver, PendingIndex, TriggerEvent, UniqueIndex, UpdateFacts, cell, first_cells,
    pending_index_name,
};
use crate::db::mysql::dialect::named;
use crate::model::error::{Kind, Result};
use crate::model::schema::{Engine, TableName};

pub async fn facts(driver: &mut dyn Driver, table: &TableName) -> Result<UpdateFacts> {
    let dialect = driver.dialect();
    let this = named(&*dialect, "table_schema", "table_name", table);
    let mut rows = driver.query(&format!("SHOW INDEX FROM {}", dialect.table(table))).await?;
    rows.retain(|row| cell(row, 1) == "0");
    // A part with no column is one of MySQL's expressions.
    let part = |row: &Vec<_>| cell(row, if cell(row, 4).is_empty() { 14 } else { 4 }).to_owned();
    let index = |parts: &[Vec<Option<String>>]| UniqueIndex {
        name: cell(&parts[0], 2).to_owned(),
        parts: parts.iter().map(part).collect(),
        condition: String::new(),
        nulls_collide: false,
    };
    let unique = rows.chunk_by(|left, right| left[2] == right[2]).map(index).collect();
    let sql = format!(
        "SELECT column_name, generation_expression FROM information_schema.columns
        WHERE {this} AND generation_expression <> ''"
    );
    let pair = |row: &Vec<_>| (cell(row, 0).to_owned(), cell(row, 1).to_owned());
    let generated = driver.query(&sql).await?.iter().map(pair).collect();
    let mut list = async |sql: String| driver.query(&sql).await.map(|rows| first_cells(&rows));
    let referencing = list(format!(
        "SELECT column_name FROM information_schema.key_column_usage
        WHERE {this} AND referenced_table_name IS NOT NULL"
    ))
    .await?;
    let partition_keys = list(format!(
        "SELECT DISTINCT CONCAT_WS(' ', partition_expression, subpartition_expression)
        FROM information_schema.partitions WHERE {this}"
    ))
    .await?;
    let names = triggers_sql(&*dialect, table, TriggerEvent::Update);
    let code = list(names.replacen("trigger_name", "action_statement", 1)).await?;
    let (partition_key, trigger_code) = (partition_keys.join(" "), code.join("\n"));
    Ok(UpdateFacts {
        unique,
        generated,
        referencing,
        partition_key,
        trigger_code,
        ..UpdateFacts::default()
    })
}

/// There are no partial indexes, so a virtual column says whether a row is left to do. The server
/// respells its expression, so it is known by its name.
pub async fn pending_index(
    driver: &mut dyn Driver,
    table: &TableName,
    age: &str,
    pending: &str,
) -> Result<PendingIndex> {
    let (dialect, name) = (driver.dialect(), pending_index_name(table, age, pending));
    let indexes = match driver.indexes(table).await {
        Err(error) if error.kind == Kind::Denied => Vec::new(),
        indexes => indexes?,
    };
    let wanted = [(name.clone(), false), (age.to_owned(), false)];
    let (quoted, flag, age) = (dialect.table(table), dialect.name(&name), dialect.name(age));
    if let Some(index) = indexes.iter().find(|index| index.columns == wanted && !index.prefixed) {
        return Ok(PendingIndex::Found {
            name: index.name.clone(),
            condition: format!("{flag} = 1"),
        });
    }
    let column = format!("{flag} BOOL AS ({pending}) VIRTUAL INVISIBLE");
    if driver.is_multi_primary().await? {
        let remedy = format!(
            "Add the column {column} and an index on ({flag}, {age}) with an online tool such as \
             pt-online-schema-change, since DDL stops writes on a cluster."
        );
        return Ok(PendingIndex::Missing { remedy });
    }
    let quickly =
        if dialect.engine() == Engine::Mariadb { "INSTANT" } else { "INPLACE, LOCK = NONE" };
    let statements = format!(
        "ALTER TABLE {quoted} ADD COLUMN {column}, ALGORITHM = {quickly}; \
         CREATE INDEX {flag} ON {quoted} ({flag}, {age}) ALGORITHM = INPLACE LOCK = NONE;"
    );
    Ok(PendingIndex::Missing { remedy: format!("Run: {}", driver.without_queueing(&statements)) })
}
