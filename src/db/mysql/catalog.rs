//! Indexes, foreign keys, triggers and oddities, from the catalogs of MySQL and MariaDB.

pub use super::foreign_keys::inbound_keys;
use super::grants::Grants;
use crate::db::catalog::{Event, Index, Seen, Traits, cell, first_cells, first_row};
use crate::db::{Dialect, Driver};
use crate::error::Result;
use crate::schema::{Engine, TableName};

/// A condition on two columns of an `information_schema` table.
pub fn named(dialect: &dyn Dialect, schema: &str, name: &str, table: &TableName) -> String {
    format!("{schema} = {} AND {name} = {}", dialect.text(&table.schema), dialect.text(&table.name))
}

pub async fn indexes(driver: &mut dyn Driver, table: &TableName) -> Result<Vec<Index>> {
    let dialect = driver.dialect();
    let rows = driver.query(&format!("SHOW INDEX FROM {}", dialect.table(table))).await?;
    // The same column is "Ignored" on MariaDB and "Visible" on MySQL.
    let hidden = if dialect.engine() == Engine::Mariadb { "YES" } else { "NO" };
    let index = |parts: &[Vec<Option<String>>]| {
        let first = &parts[0];
        let plain: Vec<_> = parts.iter().take_while(|part| !cell(part, 4).is_empty()).collect();
        (cell(first, 10) == "BTREE" && cell(first, 13) != hidden).then(|| Index {
            name: cell(first, 2).to_owned(),
            columns: plain.iter().map(|it| (cell(it, 4).to_owned(), cell(it, 5) == "D")).collect(),
            unique: cell(first, 1) == "0" && plain.len() == parts.len(),
            primary: cell(first, 2) == "PRIMARY",
            ordered: true,
            prefixed: parts.iter().any(|part| !cell(part, 7).is_empty()),
        })
    };
    Ok(rows.chunk_by(|left, right| left[2] == right[2]).filter_map(index).collect())
}

pub fn triggers_sql(dialect: &dyn Dialect, table: &TableName, on: Event) -> String {
    format!(
        "SELECT trigger_name FROM information_schema.triggers
         WHERE {} AND event_manipulation LIKE '%{}%' ORDER BY 1",
        named(dialect, "event_object_schema", "event_object_table", table),
        if on == Event::Insert { "INSERT" } else { "DELETE" }
    )
}

pub async fn triggers(
    driver: &mut dyn Driver,
    table: &TableName,
    on: Event,
) -> Result<Seen<String>> {
    let sql = triggers_sql(&*driver.dialect(), table, on);
    let items = first_cells(&driver.query(&sql).await?);
    Ok(Seen { items, complete: Grants::read(driver).await?.allow("TRIGGER", table) })
}

pub async fn traits(driver: &mut dyn Driver, table: &TableName) -> Result<Traits> {
    let this = named(&*driver.dialect(), "table_schema", "table_name", table);
    let sql = format!(
        "SELECT table_type, engine, (SELECT column_name FROM information_schema.columns
           WHERE {this} AND extra LIKE '%auto_increment%')
         FROM information_schema.tables WHERE {this}"
    );
    let rows = driver.query(&sql).await?;
    let row = first_row(&rows);
    let not_a_table = match cell(row, 0) {
        "BASE TABLE" | "SYSTEM VERSIONED" => None,
        other => Some(format!("a {}", other.to_lowercase())),
    };
    Ok(Traits {
        untransactional: Some(cell(row, 1).to_owned())
            .filter(|engine| not_a_table.is_none() && engine != "InnoDB"),
        not_a_table,
        versioned: cell(row, 0) == "SYSTEM VERSIONED",
        auto_increment: row.get(2).cloned().flatten(),
        ..Traits::default()
    })
}

/// The catalog leaves out the columns that the account has no grant on, and `*` leaves out the
/// invisible ones. The table's definition has them all.
pub async fn shows_every_column(driver: &mut dyn Driver, table: &TableName) -> Result<bool> {
    let dialect = driver.dialect();
    let sql = format!(
        "SELECT 1 FROM information_schema.columns WHERE {} AND privileges LIKE '%select%'",
        named(&*dialect, "table_schema", "table_name", table)
    );
    let readable = driver.query(&sql).await?.len();
    let rows = driver.query(&format!("SHOW CREATE TABLE {}", dialect.table(table))).await?;
    let is_column = |line: &&str| line.starts_with("  `") || line.starts_with("  \"");
    Ok(cell(first_row(&rows), 1).lines().filter(is_column).count() <= readable)
}

/// Whether the account has these privileges on every table of this table's database.
pub async fn holds_on_database(
    driver: &mut dyn Driver,
    privileges: &[&str],
    table: &TableName,
) -> Result<bool> {
    let grants = Grants::read(driver).await?;
    let any_table = TableName { schema: table.schema.clone(), name: String::new() };
    Ok(privileges.iter().all(|privilege| grants.allow(privilege, &any_table)))
}
