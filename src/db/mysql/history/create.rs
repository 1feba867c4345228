//! Creating a history table with the source's columns.

use crate::db::dialect::Dialect;
use crate::db::driver::{Client, OWN_KEY};
use crate::db::mysql::client::Mysql;
use crate::db::mysql::labels;
use crate::model::error::Result;
use crate::model::schema::{Column, Engine, Table, TableName};

/// InnoDB's longest index entry, in characters of four bytes, less room for small columns.
const INDEX_CHARACTERS: usize = 700;

/// The collation of `utf8mb4` under which neither letter case nor trailing spaces are ignored.
pub fn exact_collation(engine: Engine) -> &'static str {
    if engine == Engine::Mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" }
}

pub async fn create_like(driver: &mut Mysql, name: &TableName, model: &Table) -> Result<()> {
    let dialect = driver.dialect;

    // MySQL and MariaDB each have collations that the other lacks, their defaults among them.
    let listed = match dialect.engine {
        Engine::Mariadb => "SELECT * FROM information_schema.collation_character_set_applicability",
        _ => "SELECT collation_name FROM information_schema.collations",
    };
    let known: Vec<_> = driver.query(listed).await?.into_iter().flatten().flatten().collect();
    let define = |column: &Column| {
        let declared = if labels::are_garbled(column) { "text" } else { &column.declared };
        let mut definition = format!("{} {declared}", dialect.name(&column.name));
        if let Some(charset) = &column.charset {
            definition.push_str(&format!(" CHARACTER SET {}", dialect.name(charset)));
        }
        let own = column.collation.as_deref().filter(|own| known.iter().any(|name| name == own));
        let is_unicode = column.charset.as_deref() == Some("utf8mb4");
        if let Some(collation) = own.or(is_unicode.then(|| exact_collation(dialect.engine))) {
            definition.push_str(&format!(" COLLATE {}", dialect.name(collation)));
        }
        definition + " NULL"
    };
    let mut parts: Vec<_> = model.columns.iter().map(define).collect();
    let key: Vec<_> = model.key_columns().map(|column| &model.columns[column]).collect();
    let lengths: Vec<_> = key.iter().map(|column| string_length(column)).collect();
    let fits = lengths.iter().sum::<usize>() <= INDEX_CHARACTERS;
    let share = INDEX_CHARACTERS / key.len().max(1);
    let index_part = |(column, length): (&&Column, &usize)| match dialect.name(&column.name) {
        name if fits || *length <= share => name,
        name if column.declared_type().name.starts_with("tiny") => {
            format!("{name}({})", share.min(63))
        }
        name => format!("{name}({share})"),
    };
    if !key.is_empty() {
        let index: Vec<_> = key.iter().zip(&lengths).map(index_part).collect();
        parts.push(format!("KEY ({})", index.join(", ")));
    }
    // The source's key cannot serve, since a key that is used again has several archived rows.
    if driver.platform.needs_primary_keys {
        let mut name = OWN_KEY.to_owned();
        while model.find(&name).is_some() {
            name.push('_');
        }
        parts.push(own_key(&name));
    }
    let (table, parts) = (dialect.table(name), parts.join(", "));
    let sql = format!("CREATE TABLE {table} ({parts}) ENGINE = InnoDB ROW_FORMAT = DYNAMIC");
    driver.execute(&sql).await.map(drop)
}

/// Defines a primary key that `SELECT *` leaves out.
pub fn own_key(name: &str) -> String {
    format!("{name} BIGINT UNSIGNED NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY")
}

/// How many characters or bytes a string column holds, as far as an index cares.
fn string_length(column: &Column) -> usize {
    let declared = column.declared_type();
    if declared.is_text_or_blob() {
        INDEX_CHARACTERS + 1
    } else if declared.is(&["char", "varchar", "binary", "varbinary"]) {
        declared.size().unwrap_or(0) as usize
    } else {
        0
    }
}
