//! Indexes, foreign keys, triggers and oddities, from the catalogs of MySQL and MariaDB.

use super::grants;
use crate::db::catalog::{Event, ForeignKey, Index, Seen, Traits, cell, first_cells, first_row};
use crate::db::{Dialect, Driver};
use crate::error::{Kind, Result};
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

/// Each row is one column of a key: its name, its table's schema and name, its rule as InnoDB
/// numbers them, and the two columns.
///
/// `information_schema` hides the keys of tables that the account has no grant on, though they
/// cascade all the same. InnoDB's own list shows them all, given PROCESS.
pub fn inbound_keys_sql(dialect: &dyn Dialect, table: &TableName, from_innodb: bool) -> String {
    let (schema, name) = (dialect.text(&table.schema), dialect.text(&table.name));
    if !from_innodb {
        return format!(
            "SELECT k.constraint_name, k.table_schema, k.table_name,
               (SELECT FIELD(r.delete_rule, 'CASCADE', 'SET NULL')
                FROM information_schema.referential_constraints r
                WHERE r.constraint_schema = k.constraint_schema AND r.table_name = k.table_name
                  AND r.constraint_name = k.constraint_name LIMIT 1),
               k.column_name, k.referenced_column_name
             FROM information_schema.key_column_usage k
             WHERE k.referenced_table_schema = {schema} AND k.referenced_table_name = {name}
             ORDER BY 2, 3, 1, k.ordinal_position"
        );
    }
    // MariaDB spells these names as it spells their files, in which a slash only separates.
    let mariadb = dialect.engine() == Engine::Mariadb;
    let prefix = if mariadb { "innodb_sys" } else { "innodb" };
    let spelt = |name: String| match mariadb {
        true => format!("CONVERT(CONVERT(CAST({name} AS BINARY) USING filename) USING utf8mb4)"),
        false => format!("CONVERT({name} USING utf8mb4)"),
    };
    let before = |column| spelt(format!("SUBSTRING_INDEX({column}, '/', 1)"));
    let after = |column| spelt(format!("SUBSTR({column}, LOCATE('/', {column}) + 1)"));
    let same = |found: String, wanted: &str| {
        format!(
            "IF(@@lower_case_table_names = 0, CAST({found} AS BINARY) = CAST({wanted} AS BINARY),
               LOWER({found}) = LOWER({wanted}))"
        )
    };
    format!(
        "SELECT SUBSTR(k.id, LOCATE('/', k.id) + 1) AS name, {} AS place, {} AS source,
           k.type & 3 AS rule, c.for_col_name, c.ref_col_name
         FROM information_schema.{prefix}_foreign k
           JOIN information_schema.{prefix}_foreign_cols c ON c.id = k.id
         WHERE {} AND {} ORDER BY 2, 3, 1, c.pos",
        before("k.for_name"),
        after("k.for_name"),
        same(before("k.ref_name"), &schema),
        same(after("k.ref_name"), &name),
    )
}

pub async fn inbound_keys(driver: &mut dyn Driver, table: &TableName) -> Result<Seen<ForeignKey>> {
    let dialect = driver.dialect();
    let (rows, complete) = match driver.query(&inbound_keys_sql(&*dialect, table, true)).await {
        Err(error) if error.kind == Kind::Denied => {
            (driver.query(&inbound_keys_sql(&*dialect, table, false)).await?, false)
        }
        rows => (rows?, true),
    };
    let key = |parts: &[Vec<Option<String>>]| {
        let text = |column| cell(&parts[0], column).to_owned();
        ForeignKey {
            name: text(0),
            from: TableName { schema: text(1), name: text(2) },
            join: parts.iter().map(|it| (cell(it, 4).to_owned(), cell(it, 5).to_owned())).collect(),
            action: match cell(&parts[0], 3) {
                "0" => None,
                "2" => Some("SET NULL"),
                _ => Some("CASCADE"),
            },
        }
    };
    let items = rows.chunk_by(|left, right| left[..3] == right[..3]).map(key).collect();
    Ok(Seen { items, complete })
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
    let granted = first_cells(&driver.query("SHOW GRANTS").await?);
    Ok(Seen { items, complete: grants::allow(&granted, "TRIGGER", table) })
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
    let granted = first_cells(&driver.query("SHOW GRANTS").await?);
    let any_table = TableName { schema: table.schema.clone(), name: String::new() };
    Ok(privileges.iter().all(|privilege| grants::allow(&granted, privilege, &any_table)))
}
