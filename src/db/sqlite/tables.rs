//! Finding, describing and creating SQLite tables.

use crate::db::driver::{Driver, cell, choose_key, choose_table, digest, first_cells, first_row};
use crate::model::error::{Kind, Result};
use crate::model::schema::{Column, DeclaredType, Engine, KeyPart, Table, TableName, Type};

pub fn in_main(name: &str) -> TableName {
    TableName { schema: "main".to_owned(), name: name.to_owned() }
}

pub async fn find(driver: &mut dyn Driver, spelling: &str) -> Result<Option<Table>> {
    let rows =
        driver.query("SELECT name FROM sqlite_schema WHERE type IN ('table', 'view')").await?;
    let found: Vec<_> = first_cells(&rows).iter().map(|name| (in_main(name), true)).collect();
    match choose_table(spelling, &found)? {
        Some(name) => describe(driver, &name).await,
        None => Ok(None),
    }
}

pub async fn describe(driver: &mut dyn Driver, name: &TableName) -> Result<Option<Table>> {
    let text = driver.dialect().text(&name.name);
    let sql = format!(
        "SELECT t.name, wr, strict, t.type = 'table' AND s.sql LIKE '%COLLATE%'
         FROM sqlite_schema s JOIN pragma_table_list t ON t.name = s.name
         WHERE t.schema = 'main' AND s.name = {text} COLLATE NOCASE"
    );
    let listed = driver.query(&sql).await?;
    if listed.is_empty() {
        return Ok(None);
    }
    let listed = first_row(&listed);
    let name = in_main(cell(listed, 0));
    let sql = format!(
        "SELECT name, type, `notnull`, hidden FROM pragma_table_xinfo({text}) WHERE hidden <> 1"
    );
    let column = |row: &Vec<Option<String>>| {
        // Outside a STRICT table, ANY would convert text to numbers. No type at all does not.
        let any = cell(listed, 2) == "1" && cell(row, 1).eq_ignore_ascii_case("any");
        let declared = if any { "" } else { cell(row, 1) };
        Column {
            nullable: cell(row, 2) == "0",
            generated: cell(row, 3) != "0",
            ..Column::new(cell(row, 0), declared, kind(DeclaredType::parse(declared)))
        }
    };
    let mut columns: Vec<Column> = driver.query(&sql).await?.iter().map(column).collect();
    for column in columns.iter_mut().filter(|_| cell(listed, 3) == "1") {
        column.collation = collation(driver, &name, &column.name).await?.map(str::to_owned);
    }
    let (engine, label, key) = (Engine::Sqlite, name.name.clone(), Vec::new());
    let indexes = driver.indexes(&name).await?;
    let mut table = Table { engine, name, label, columns, key, key_index: None };
    // An INTEGER PRIMARY KEY is the rowid, which is never NULL.
    let rowid = indexes.iter().find(|index| index.name.is_empty());
    if let Some(column) = rowid.and_then(|index| table.find(&index.columns.first()?.0)) {
        table.columns[column].nullable = false;
    }
    // Literals are exact for every value, whatever its column was declared as.
    choose_key(&mut table, &indexes, |_| true);
    if table.key.is_empty() && cell(listed, 1) == "0" {
        add_rowid(&mut table);
    }
    Ok(Some(table))
}

/// No pragma names a column's collation, but a UNION drops what that takes for duplicates.
async fn collation(
    driver: &mut dyn Driver,
    table: &TableName,
    column: &str,
) -> Result<Option<&'static str>> {
    let dialect = driver.dialect();
    let sql = format!(
        "SELECT count(*) FROM (SELECT {} FROM {} WHERE 0
           UNION VALUES ('a'), ('A'), ('b'), ('b '), ('b  '))",
        dialect.name(column),
        dialect.table(table)
    );
    match driver.query(&sql).await {
        Ok(distinct) => Ok(match cell(first_row(&distinct), 0) {
            "4" => Some("NOCASE"),
            "3" => Some("RTRIM"),
            _ => None,
        }),
        // The application's own collations do not exist here.
        Err(error) if error.kind == Kind::Failed => Ok(Some("UNKNOWN")),
        Err(error) => Err(error),
    }
}

fn add_rowid(table: &mut Table) {
    let free = ["rowid", "_rowid_", "oid"].into_iter().find(|name| table.find(name).is_none());
    if let Some(name) = free {
        table.key = vec![KeyPart { column: table.columns.len(), descending: false }];
        let column = Column::new(name, "INTEGER", Type::Int64);
        table.columns.push(Column { nullable: false, implicit: true, ..column });
    }
}

/// Follows SQLite's rules for affinity, and then what such columns usually hold.
fn kind(declared: DeclaredType<'_>) -> Type {
    match declared {
        _ if declared.mentions(&["int"]) => Type::Int64,
        _ if declared.has_text_affinity() => Type::Text,
        _ if declared.mentions(&["blob"]) => Type::Bytes,
        _ if declared.mentions(&["real", "floa", "doub", "num", "dec"]) => Type::Float64,
        _ if declared.mentions(&["bool"]) => Type::Int64,
        _ => Type::Text,
    }
}

pub async fn fingerprint(driver: &mut dyn Driver, tables: &[&TableName]) -> Result<String> {
    let dialect = driver.dialect();
    let names: Vec<_> = tables.iter().map(|table| dialect.text(&table.name)).collect();
    let sql = format!(
        "SELECT sql FROM sqlite_schema s WHERE tbl_name COLLATE NOCASE IN ({names})
           AND (type <> 'index' OR sql LIKE 'CREATE UNIQUE%')
         UNION ALL SELECT json_array(s.name, k.`table`, k.`from`, k.`to`, k.on_delete)
           FROM sqlite_schema s, pragma_foreign_key_list(s.name) k
           WHERE s.type = 'table' AND s.sql LIKE '%REFERENCES%'
             AND k.`table` COLLATE NOCASE IN ({names})
         ORDER BY 1",
        names = names.join(", ")
    );
    Ok(digest(&first_cells(&driver.query(&sql).await?).join("\n")))
}

pub async fn create_like(driver: &mut dyn Driver, name: &TableName, model: &Table) -> Result<()> {
    let dialect = driver.dialect();
    // A type can be any text at all. Quoted, it keeps its affinity and cannot be more than a type.
    let typed = |column: &Column| match column.declared.as_str() {
        "" => dialect.name(&column.name),
        declared => format!("{} {}", dialect.name(&column.name), dialect.name(declared)),
    };
    let define = |column: &Column| match column.collation.as_deref() {
        Some(collation @ ("NOCASE" | "RTRIM")) => format!("{} COLLATE {collation}", typed(column)),
        _ => typed(column),
    };
    let table = dialect.table(name);
    let columns: Vec<_> = model.columns.iter().map(define).collect();
    let mut sql = format!("CREATE TABLE {table} ({});", columns.join(", "));
    let key: Vec<_> = model.key_columns().map(|it| dialect.name(&model.columns[it].name)).collect();
    if !key.is_empty() {
        // A renamed table keeps its index, so the name must not repeat.
        let index = dialect.name(&format!("{}_key_{:08x}", name.name, fastrand::u32(..)));
        sql.push_str(&format!("CREATE INDEX {index} ON {table} ({});", key.join(", ")));
    }
    let created = driver.execute(&format!("SAVEPOINT creating; {sql} RELEASE creating")).await;
    if created.is_err() {
        let _ = driver.execute("ROLLBACK TO creating; RELEASE creating").await;
    }
    created.map(drop)
}
