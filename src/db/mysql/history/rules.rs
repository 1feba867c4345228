//! What a table would make of a row, asked without inserting one.

use crate::db::dialect::Dialect;
use crate::db::driver::{Client, InsertRules, first_cells, without_value};
use crate::db::mysql::client::Mysql;
use crate::db::mysql::dialect::named;
use crate::db::mysql::labels;
use crate::model::error::{Kind, Result};
use crate::model::schema::{Column, TableName};

pub async fn insert_rules(driver: &mut Mysql, name: &TableName) -> Result<InsertRules> {
    let table = named(&driver.dialect, "table_schema", "table_name", name);
    // An ENUM with no default takes its first label.
    let required = format!(
        "SELECT column_name FROM information_schema.columns WHERE {table} AND is_nullable = 'NO'
           AND column_default IS NULL AND extra = '' AND data_type <> 'enum'"
    );
    let references = format!(
        "SELECT constraint_name, referenced_table_schema, referenced_table_name, column_name,
           referenced_column_name FROM information_schema.key_column_usage
         WHERE {table} AND referenced_table_name IS NOT NULL ORDER BY 1, ordinal_position"
    );
    let checks =
        format!("information_schema.table_constraints WHERE {table} AND constraint_type = 'CHECK'");
    Ok(InsertRules {
        required: first_cells(&driver.query(&required).await?),
        references: InsertRules::references_in(&driver.query(&references).await?),
        has_checks: driver.has_rows(&checks).await?,
    })
}

pub async fn as_stored(
    driver: &mut Mysql,
    column: &Column,
    texts: &[&str],
) -> Result<Vec<Option<String>>> {
    if column.declared_type().is(&["enum", "set"]) {
        let kept = |text: &&str| labels::keeps(column, text).then(|| (*text).to_owned());
        return Ok(texts.iter().map(kept).collect());
    }
    let dialect = driver.dialect;
    let stored = |text: &str| match &column.charset {
        Some(charset) => format!("CONVERT({} USING {})", dialect.text(text), dialect.name(charset)),
        None => format!("CAST({} AS {})", dialect.text(text), column.declared),
    };
    match each(driver, texts, |text| format!("CONVERT({} USING utf8mb4)", stored(text))).await {
        Err(error) if error.kind == Kind::Failed && error.sql_code.is_some() => {
            Err(without_value(error))
        }
        stored => stored,
    }
}

pub async fn collation_keys(
    driver: &mut Mysql,
    column: &Column,
    texts: &[&str],
) -> Result<Vec<String>> {
    let Some((charset, collation)) = column.charset.as_ref().zip(column.collation.as_ref()) else {
        return Ok(texts.iter().map(|text| (*text).to_owned()).collect());
    };
    let pads = !collation.contains("0900") && !collation.contains("nopad");
    let (dialect, mut keys) = (driver.dialect, Vec::new());
    let (charset, collation) = (dialect.name(charset), dialect.name(collation));
    let weight = |text: &str| {
        let text = dialect.text(if pads { text.trim_end_matches(' ') } else { text });
        format!("HEX(WEIGHT_STRING(CONVERT({text} USING {charset}) COLLATE {collation}))")
    };
    for texts in texts.chunks(500) {
        keys.extend(each(driver, texts, weight).await?.into_iter().map(Option::unwrap_or_default));
    }
    Ok(keys)
}

async fn each(
    driver: &mut Mysql,
    texts: &[&str],
    expression: impl Fn(&str) -> String,
) -> Result<Vec<Option<String>>> {
    let list: Vec<_> = texts.iter().map(|text| expression(text) + " AS v").collect();
    Ok(driver.query(&format!("SELECT {}", list.join(", "))).await?.pop().unwrap_or_default())
}
